"""What the loadings say at any number of species: which have a supported correlation, and if the factors suffice."""

from typing import Any

import numpy as np

from gjamclust.machine import slices
from gjamclust.posterior.draws import MOST_VALUES, Draws, central_interval, gather

SMALLEST_CORRELATION = 0.05
"""Species that are associated with nothing share a cluster near 0, and so a correlation that is tiny but sure."""
SUPPORT = f"its 95% interval excludes 0 and its size is at least {SMALLEST_CORRELATION}"
IDLE_SHARE = 0.04
"""A factor is in use above this share of the shared variance. Past ten factors the limit falls as 1 / factors."""
_DRAWS = (100, 400)
_PARTNERS = 20
_ROWS_AT_ONCE = 32


def is_supported(mean: Any, lower: Any, upper: Any) -> Any:
    """Whether correlations with these means and interval ends are both sure of their sign and of a size to matter."""
    return ((lower > 0) | (upper < 0)) & (abs(mean) >= SMALLEST_CORRELATION)


def sampled_loadings(draws: Draws) -> np.ndarray:
    """Evenly spaced draws, as species by factors by draws."""
    limit = np.clip(MOST_VALUES // np.prod(draws["loadings"].shape[2:]), *_DRAWS)
    return np.ascontiguousarray(gather(draws, "loadings", int(limit)).transpose(1, 2, 0), np.float32)


def principal_loadings(loadings: np.ndarray) -> np.ndarray:
    """Species by orthogonal axes, L, such that L L' is nearest to the mean correlations.

    Subspace iteration finds the axes without forming the correlations, which take 3 GB at 20,000 species.
    """
    species, _, count = loadings.shape
    stacked = loadings.reshape(species, -1)
    basis = np.linalg.qr(loadings[:, :, -1])[0]
    for _ in range(6):
        basis = np.linalg.qr(stacked @ (stacked.T @ basis))[0]
    _, lengths, axes = np.linalg.svd(stacked.T @ basis, full_matrices=False)
    return np.asarray(basis @ axes.T * lengths / count**0.5)


def associated(loadings: np.ndarray, principal: np.ndarray) -> np.ndarray:
    """Whether each species has a supported correlation, among those with its strongest partners."""
    species = len(loadings)
    found = np.zeros(species, bool)
    count = min(_PARTNERS, species - 1)
    for rows in slices(species if count else 0, _ROWS_AT_ONCE):
        strength = np.abs(principal[rows] @ principal.T)
        strength[np.arange(len(strength)), np.arange(species)[rows]] = -1
        partners = np.argpartition(strength, -count, axis=1)[:, -count:]
        correlations = np.einsum("jfd,jpfd->jpd", loadings[rows], loadings[partners])
        ends = central_interval(correlations, 0.95)
        found[rows] = is_supported(correlations.mean(axis=2), ends[..., 0], ends[..., 1]).any(axis=1)
    return found


def factor_use(draws: Draws) -> dict[str, Any]:
    """The mean eigenvalues of Lambda'Lambda, falling, and whether even the last factor is at work.

    With one factor fewer than the species, any correlations can be had, so those are never too few. Nor are they
    if no pair is supported. Each chain is asked alone, since too few factors leave chains with different answers.
    """
    loadings = sampled_loadings(draws)
    species, factors, count = loadings.shape
    products = np.array([draw.T @ draw for draw in loadings.transpose(2, 0, 1)], np.float64)
    eigenvalues = np.linalg.eigvalsh(products).mean(axis=0)[::-1].clip(0)
    in_use = eigenvalues[-1] > IDLE_SHARE * min(10 / factors, 1) * eigenvalues.sum()
    chains = np.array_split(loadings, min(draws["loadings"].shape[0], count), axis=2)
    correlated = (associated(chain, principal_loadings(chain)).any() for chain in chains)
    too_few = in_use and factors < species - 1 and any(correlated)
    return {"eigenvalues": eigenvalues.tolist(), "too_few": bool(too_few)}
