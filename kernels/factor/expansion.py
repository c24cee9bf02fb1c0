"""Expand one species' log posterior, with z integrated out, to second order in its effects."""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.scores import TileWork
from gjamclust_kernels.factor.state import Columns, SiteTiles, Species, set_mean
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.products import cross, weighted_gram
from gjamclust_kernels.numerics.simd import aligned_zeros
from gjamclust_kernels.probit.latent import refresh
from gjamclust_kernels.probit.likelihood import CURVATURE, SLOPE, expand
from gjamclust_kernels.probit.observations import Cells, Observations, cells_of
from gjamclust_kernels.team import Member, meet, share


class Expansions(NamedTuple):
    """Of the log likelihood, for each tile."""

    held: int
    """Leading coefficients whose curvature is not needed."""
    systems: np.ndarray
    """(tile, p + r + 1, row): the negative Hessian's upper triangle, then the gradient."""
    values: np.ndarray
    """(tile, 8): the value first, in a cache line of its own."""


def new_expansions(columns: Columns, tiles: int, held: int) -> Expansions:
    return Expansions(held, columns.rows(tiles, columns.size + 1), aligned_zeros((tiles, 8), np.float64))


@inline
def _set_tile(
    observations: Observations,
    species: Species,
    sites: SiteTiles,
    tile: int,
    j: int,
    point: np.ndarray,
    had_z: bool,
    mean: np.ndarray,
) -> Cells:
    """Set the means at `point`, and turn any z into quantiles."""
    cells = cells_of(observations, species.thresholds, tile, j)
    set_mean(sites, tile, j, point, mean)
    if had_z:
        refresh(cells, mean, sites.latent[tile, j], np.uint64(0), True, False)
    return cells


@inner
def pass_over(
    observations: Observations, species: Species, sites: SiteTiles, j: int, work: TileWork, member: Member
) -> None:
    """Only turn species j's z into quantiles."""
    for tile in share(member, len(sites.latent)):
        _set_tile(observations, species, sites, tile, j, species.effects[j], True, work.mean)


@inner
def expand_tiles(
    observations: Observations,
    species: Species,
    sites: SiteTiles,
    j: int,
    point: np.ndarray,
    had_z: bool,
    out: Expansions,
    work: TileWork,
    member: Member,
) -> None:
    """Expand species j's log likelihood at `point`. If its latent row holds z, turn that into quantiles on the way.

    The threads start together, share out the tiles, and end together.
    """
    meet(member)
    for tile in share(member, len(sites.latent)):
        cells = _set_tile(observations, species, sites, tile, j, point, had_z, work.mean)
        predictors = sites.predictors[tile]
        out.values[tile, 0] = expand(cells, work.mean, work.derivatives)
        weighted_gram(predictors, work.derivatives[CURVATURE], out.systems[tile], out.held)
        cross(work.derivatives[SLOPE : SLOPE + 1], predictors, out.systems[tile][species.columns.size :])
    meet(member)


@inner
def gather(
    columns: Columns, expansions: Expansions, prior: DiagonalPrior, j: int, point: np.ndarray, out: np.ndarray
) -> float:
    """Sum the tiles and add the prior of beta, into the system `out`. Return the log posterior at `point`."""
    size = columns.size
    value = expansions.values[0, 0]
    vectors.copy(out, expansions.systems[0])
    for tile in range(1, len(expansions.values)):
        vectors.add(out, 1.0, expansions.systems[tile])
        value += expansions.values[tile, 0]
    for k in range(columns.terms):
        precision = prior.weights[j] * prior.precisions[k]
        offset = point[k] - prior.means[j, k]
        out[k, k] += precision
        out[size, k] -= precision * offset
        value -= 0.5 * precision * offset * offset
    for k in range(size):
        out[k, size] = out[size, k]
    return value
