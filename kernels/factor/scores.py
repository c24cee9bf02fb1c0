"""Step 1, a tile of sites at a time: z (Albert and Chib 1993), then the site scores, both over-relaxed."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.state import Columns, SiteTiles, Species
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import cholesky, identity, solve_lower, solve_upper
from gjamclust_kernels.numerics.products import BLOCK_ROWS, combine_all, cross
from gjamclust_kernels.numerics.random import subkey
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.numerics.vectors import add_by_unit
from gjamclust_kernels.probit.latent import mirror, refresh
from gjamclust_kernels.probit.observations import TWO_CLASSES, Observations, cells_of

_BLOCK = 2 * BLOCK_ROWS
"""Species whose z go into the scores together, while they are still in cache."""


class ScoreMap(NamedTuple):
    """The new scores are linear in z less its offsets, the predictors and noise. These three have a row per factor."""

    latent: np.ndarray
    predictors: np.ndarray
    noise: np.ndarray
    units: np.ndarray
    """What the factors xi of each unit add at its sites."""


class ScoreWork(NamedTuple):
    """The working space of the scores' map."""

    moments: np.ndarray
    """Lambda'[B Lambda]."""
    precision: np.ndarray
    inverse: np.ndarray


class TileWork(NamedTuple):
    """Rows of one tile's sites. Each thread has its own."""

    scores: np.ndarray
    noise: np.ndarray
    mean: np.ndarray
    derivatives: np.ndarray
    block: np.ndarray
    """Rows for a block of 16 species."""


def new_score_map(columns: Columns, sites: SiteTiles) -> ScoreMap:
    """Allocate the scores' map."""
    units, species = sites.intercepts.shape
    factors = columns.factors
    return ScoreMap(
        latent=aligned_zeros((factors, species)),
        predictors=aligned_zeros((factors, columns.size)),
        noise=aligned_zeros((factors, factors)),
        units=aligned_zeros((units, factors)),
    )


def new_score_work(columns: Columns) -> ScoreWork:
    """Allocate the working space of the scores' map."""
    precision, inverse = np.zeros((2, columns.factors, columns.factors))
    return ScoreWork(columns.rows(columns.factors), precision, inverse)


def new_tile_work(columns: Columns, length: int) -> TileWork:
    """Allocate one thread's rows for tiles of `length` sites."""
    return TileWork(
        scores=aligned_zeros((columns.factors, length)),
        noise=aligned_zeros((columns.factors, length)),
        mean=aligned_zeros((length,)),
        derivatives=aligned_zeros((2, length)),
        block=aligned_zeros((LANES, length)),
    )


@inner
def sum_moments(species: Species, out: np.ndarray) -> None:
    """Overwrite `out` with Lambda'[B Lambda], the products of the loadings with all effects."""
    vectors.clear(out)
    for j in range(len(species.effects)):
        for a in range(species.columns.factors):
            vectors.add(out[a], species.effects[j, species.columns.terms + a], species.effects[j])


@inner
def relax_inverse(work: ScoreWork, relaxation: float, noise: np.ndarray) -> None:
    """Invert `work.precision`, and set the matrix that takes standard normal draws to an over-relaxed step's noise."""
    factors = len(noise)
    cholesky(work.precision, factors)
    for a in range(factors):
        row = work.inverse[a]
        for b in range(factors):
            row[b] = identity(a, b)
        solve_lower(work.precision, row, factors)
        for b in range(factors):
            noise[a, b] = math.sqrt(1.0 - relaxation**2) * row[b]
        solve_upper(work.precision, row, factors)


@inner
def map_scores(species: Species, relaxation: float, out: ScoreMap, work: ScoreWork) -> None:
    """Set the map that over-relaxes the scores around their conditional law.

    That law is N(Q^-1 (G'x + Lambda'(z - B x)), Q^-1), with Q = I + Lambda'Lambda.
    """
    terms, factors, _ = species.columns
    effects = species.effects
    sum_moments(species, work.moments)
    for a in range(factors):
        for b in range(factors):
            work.precision[a, b] = work.moments[a, terms + b] + identity(a, b)
    relax_inverse(work, relaxation, out.noise)
    for a in range(factors):
        for j in range(len(effects)):
            value = 0.0
            for b in range(factors):
                value += work.inverse[a, b] * effects[j, terms + b]
            out.latent[a, j] = (1.0 + relaxation) * value
        for k in range(terms):
            value = 0.0
            for b in range(factors):
                value += work.inverse[a, b] * (species.trends[b, k] - work.moments[b, k])
            out.predictors[a, k] = (1.0 + relaxation) * value
        out.predictors[a, terms + a] = -relaxation


@inner
def update_tile(
    observations: Observations,
    species: Species,
    sites: SiteTiles,
    score_map: ScoreMap,
    tile: int,
    work: TileWork,
    key: np.uint64,
    is_first: bool,
    mirrors: bool,
    jitter: float,
) -> None:
    """Update a tile's z, and write its new scores into `work.scores`.

    If this pass `is_first`, some rows may hold quantiles. With `mirrors`, which needs z, they are only mirrored.
    """
    factors = species.columns.factors
    predictors = sites.predictors[tile]
    latent = sites.latent[tile]
    fill_normal(subkey(key, len(latent)), work.noise)
    combine_all(score_map.noise, 0, work.noise, work.scores, False)
    combine_all(score_map.predictors, 0, predictors, work.scores, True)
    for a in range(factors):
        for level in range(sites.linked):
            add_by_unit(work.scores[a], sites.units[level, tile], score_map.units, a, 1.0)
    for first in range(0, len(latent), _BLOCK):
        rows = latent[first : first + _BLOCK]
        means = work.block[: len(rows)]
        combine_all(species.effects[first:], 0, predictors, means, False)
        if len(sites.units):
            vectors.add(means, 1.0, sites.offsets[tile][first:])
        for k in range(len(rows)):
            cells = cells_of(observations, species.thresholds, tile, first + k)
            if mirrors:
                mirror(cells, means[k], rows[k])
            else:
                had_z = sites.holds_z[first + k] or not is_first
                refresh(cells, means[k], rows[k], subkey(key, first + k), had_z, True, jitter)
        if len(sites.units):
            rows = means
            vectors.copy(rows, latent[first:])
            vectors.add(rows, -1.0, sites.offsets[tile][first:])
        combine_all(score_map.latent, first, rows, work.scores, True)
    for i in range(cells_of(observations, species.thresholds, tile, 0).sites, work.mean.size):
        for a in range(factors):
            work.scores[a, i] = 0.0


@inner
def sum_species(kinds: np.ndarray, predictors: np.ndarray, latent: np.ndarray, out: np.ndarray) -> None:
    """Write the sums that step 2 needs into `out`: for each species z_j'[X W], followed by z_j'z_j."""
    cross(latent, predictors, out)
    for j in range(len(latent)):
        if kinds[j] != TWO_CLASSES:
            out[j, len(predictors)] = vectors.dot(latent[j], latent[j])
