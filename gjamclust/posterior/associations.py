"""Which species have a supported correlation, and whether the factors suffice, without forming the correlations."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gjamclust.machine import slices
from gjamclust.posterior.draws import MOST_VALUES, Draws, central_interval, gather

SMALLEST_CORRELATION = 0.05
"""Species that are associated with nothing share a cluster near 0, and so a correlation that is tiny but sure."""
SUPPORT = f"its 95% interval excludes 0 and its size is at least {SMALLEST_CORRELATION}"
_IDLE_SHARE = 0.04
"""A factor is in use above this share of the shared variance. Past ten factors the limit falls as 1 / factors."""
_DRAWS = (100, 400)
_PASSES = 4
_PARTNERS = 20
_ROWS_AT_ONCE = 32


def is_supported(mean: Any, lower: Any, upper: Any) -> Any:
    """Return whether correlations with these means and interval ends are sure of their sign, and large enough."""
    return ((lower > 0) | (upper < 0)) & (abs(mean) >= SMALLEST_CORRELATION)


def sampled_loadings(draws: Draws) -> np.ndarray:
    """Return 100 to 400 evenly spaced draws of the loadings, as (species, factor, draw)."""
    limit = np.clip(MOST_VALUES // np.prod(draws["loadings"].shape[2:]), *_DRAWS)
    return np.ascontiguousarray(gather(draws, "loadings", int(limit)).transpose(1, 2, 0), np.float32)


def principal_axes(stacks: Callable[[], Iterable[np.ndarray]], start: np.ndarray) -> np.ndarray:
    """Return the matrix P, shaped like `start`, with orthogonal axes and P P' nearest to the mean of U U' over draws.

    `start` is one draw of U, species by axes, and `stacks()` yields all the draws, a few side by side at a time.
    Subspace iteration avoids the mean itself, which takes 3 GB at 20,000 species.
    """
    basis = np.linalg.qr(start)[0]
    for _ in range(_PASSES):
        basis = np.linalg.qr(sum(stack @ (stack.T @ basis) for stack in stacks()))[0]
    projected = np.concatenate([stack.T @ basis for stack in stacks()], dtype=np.float64)
    draws = len(projected) // start.shape[1]
    squares, rotation = np.linalg.eigh(projected.T @ projected / draws)
    return np.asarray(basis @ (rotation * np.sqrt(squares.clip(0)))[:, ::-1], start.dtype)


def principal_loadings(loadings: np.ndarray) -> np.ndarray:
    """Return the `principal_axes` of loadings that are held as (species, factor, draw)."""
    stack = loadings.reshape(len(loadings), -1)
    return principal_axes(lambda: [stack], loadings[:, :, -1])


def associated(loadings: np.ndarray, principal: np.ndarray) -> np.ndarray:
    """Return whether each species has a supported correlation with one of its 20 strongest partners."""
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
    """Return the mean `eigenvalues` of Lambda'Lambda, falling, and whether the factors are `too_few`.

    They are if even the last is in use, some pair is supported, and they are fewer than the species less one. Each
    chain is asked for a supported pair alone, since too few factors leave chains with different answers.
    """
    loadings = sampled_loadings(draws)
    species, factors, count = loadings.shape
    products = np.array([draw.T @ draw for draw in loadings.transpose(2, 0, 1)], np.float64)
    eigenvalues = np.linalg.eigvalsh(products).mean(axis=0)[::-1].clip(0)
    in_use = eigenvalues[-1] > _IDLE_SHARE * min(10 / factors, 1) * eigenvalues.sum()
    chains = np.array_split(loadings, min(draws["loadings"].shape[0], count), axis=2)
    correlated = (associated(chain, principal_loadings(chain)).any() for chain in chains)
    too_few = in_use and factors < species - 1 and any(correlated)
    return {"eigenvalues": eigenvalues.tolist(), "too_few": bool(too_few)}
