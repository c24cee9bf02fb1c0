"""Species and sites on common axes.

The factors of each draw may be rotated or mirrored at no cost, so a plain mean of the loadings tends to 0. Every
draw is first turned onto a common reference (generalised Procrustes analysis).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.machine import slices
from gjamclust.posterior.centring import association_draws, centred_loadings
from gjamclust.posterior.conditional import Cubature
from gjamclust.posterior.draws import MOST_VALUES, Draws
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.residuals import Factors
from gjamclust.posterior.site_effects.law import EffectsLaw
from gjamclust.posterior.site_effects.parts import SPACE, draws_of_part

_SPECIES_DRAWS = (50, 1000)
_SITE_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class Ordination:
    """Posterior means of the aligned draws, on principal axes of the loadings, the strongest first."""

    species: pd.DataFrame
    sites: pd.DataFrame
    shares: pd.Series
    """Each axis' share of the squared mean loadings."""


def _rotation(loadings: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix that takes each draw of the loadings closest to the reference."""
    left, _, right = np.linalg.svd(loadings.mT @ reference)
    return np.asarray(left @ right)


def _aligned_mean(loadings: np.ndarray) -> np.ndarray:
    """Return the mean of the aligned draws on its principal axes, with the largest loading of each axis positive."""
    reference = loadings[-1]
    for _ in range(50):
        previous, reference = reference, (loadings @ _rotation(loadings, reference)).mean(axis=0)
        if np.abs(reference - previous).max() < 1e-4:
            break
    reference = reference @ np.linalg.eigh(reference.T @ reference)[1][:, ::-1]
    largest = reference[np.abs(reference).argmax(axis=0), np.arange(reference.shape[1])]
    return np.asarray(reference * np.where(largest < 0, -1.0, 1.0))


def site_scores(
    community: Community, draws: Draws, limit: int | None = None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each draw's `centred_loadings`, and the fitted sites' mean scores in their axes, which no run stores."""
    posterior = Posterior(community, draws, limit)
    observed = ObservedValues.fitted(posterior)
    sites = observed.sites
    rows = community.rows_of(community.part)
    for parameters in posterior.blocks():
        cubature = parameters.conditioner(sites, None, 0)
        assert isinstance(cubature, Cubature)
        shown = centred_loadings(community, cubature.loadings[:, rows], parameters.scale[:, rows])
        for draw, loadings in enumerate(shown):
            scores = cubature.mean_scores(draw, observed.residual_bounds(parameters, draw))
            yield loadings, scores + parameters.residuals.mean_scores(sites, draw)


def ordinate(community: Community, draws: Draws) -> Ordination:
    """Return the species' mean loadings and the fitted sites' mean scores on common axes."""
    species = _species_axes(association_draws(community, draws))
    total, count = np.zeros((len(community.sites), species.shape[1])), 0
    for loadings, scores in site_scores(community, draws, int(np.clip(_SITE_CELLS // community.values.size, 8, 100))):
        total += scores @ _rotation(loadings, species)
        count += 1
    return _ordination(community, species, total / count)


def ordinate_space(community: Community, draws: Draws) -> Ordination:
    """Return the ordination of the smooth spatial fields alone.

    Factors swap places between draws, so the fields' effect on the species is projected on common axes.
    """
    if "factor_spatial_share" not in draws:
        raise InputError("The run has no spatial scores. They need a model with factors, and --coordinates.")
    species = _species_axes(draws_of_part(association_draws(community, draws), SPACE))
    projection = np.linalg.pinv(species).T
    posterior = Posterior(community, draws)
    own = community.rows_of(community.part)
    total = np.zeros((len(community.sites), species.shape[1]))
    for rows in slices(len(total), posterior.most_sites):
        sites = community.fitted_sites.take(rows)
        for parameters in posterior.blocks():
            law = parameters.residuals
            assert isinstance(law, EffectsLaw)
            fields = law.spatial_scores(sites)[0][..., : len(parameters)]
            shown = centred_loadings(community, law.parts.total.loadings[:, own], parameters.scale[:, own])
            loadings = shown @ law.parts.whitening
            total[rows] += np.tensordot(fields, loadings.mT @ projection, ([2, 1], [0, 1]))
    return _ordination(community, species, total / posterior.size)


def _species_axes(draws: Draws) -> np.ndarray:
    """Return the `_aligned_mean` of up to 1,000 evenly spaced draws of the loadings."""
    limit = np.clip(MOST_VALUES // np.prod(draws["loadings"].shape[2:]), *_SPECIES_DRAWS)
    return _aligned_mean(Factors.gather_loadings(draws, int(limit)).astype(np.float64))


def _ordination(community: Community, species: np.ndarray, sites: np.ndarray) -> Ordination:
    """Return the coordinates of the species and of the sites as labelled tables, with each axis' share."""
    axes = [f"axis_{axis + 1}" for axis in range(species.shape[1])]
    squares = (species**2).sum(axis=0)
    return Ordination(
        pd.DataFrame(species, pd.Index(community.species, name="species"), axes),
        pd.DataFrame(sites, pd.Index(community.sites, name="site"), axes),
        pd.Series(squares / squares.sum(), axes),
    )
