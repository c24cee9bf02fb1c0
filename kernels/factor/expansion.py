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


class Likelihood(NamedTuple):
    """All that a thread needs to work out the likelihood of any species."""

    observations: Observations
    species: Species
    sites: SiteTiles
    work: TileWork


class Expansions(NamedTuple):
    """The second-order expansion of one species' log likelihood in each tile."""

    held: int
    """Leading coefficients whose curvature is not needed."""
    systems: np.ndarray
    """(tile, p + r + 1, row): the negative Hessian's upper triangle, then the gradient."""
    values: np.ndarray
    """(tile, 8): the value first, in a cache line of its own."""


def new_expansions(columns: Columns, tiles: int, held: int) -> Expansions:
    """Allocate the expansions of all tiles."""
    return Expansions(held, columns.rows(tiles, columns.size + 1), aligned_zeros((tiles, 8), np.float64))


@inline
def _set_tile(likelihood: Likelihood, tile: int, j: int, point: np.ndarray, had_z: bool) -> Cells:
    """Return species j's cells in a tile. Set their means for the effects `point`, and turn any z into quantiles."""
    cells = cells_of(likelihood.observations, likelihood.species.thresholds, tile, j)
    mean = likelihood.work.mean
    set_mean(likelihood.sites, tile, j, point, mean)
    if had_z:
        refresh(cells, mean, likelihood.sites.latent[tile, j], np.uint64(0), True, False, 0.0)
    return cells


@inner
def pass_over(likelihood: Likelihood, j: int, member: Member) -> None:
    """Turn species j's z into quantiles, in this thread's tiles."""
    for tile in share(member, len(likelihood.sites.latent)):
        _set_tile(likelihood, tile, j, likelihood.species.effects[j], True)


@inner
def expand_tiles(
    likelihood: Likelihood, j: int, point: np.ndarray, had_z: bool, out: Expansions, member: Member
) -> None:
    """Expand species j's log likelihood at the effects `point`, into `out`. If `had_z`, its z become quantiles.

    The threads start together, share out the tiles, and end together.
    """
    work = likelihood.work
    size = likelihood.species.columns.size
    meet(member)
    for tile in share(member, len(likelihood.sites.latent)):
        cells = _set_tile(likelihood, tile, j, point, had_z)
        predictors = likelihood.sites.predictors[tile]
        out.values[tile, 0] = expand(cells, work.mean, work.derivatives)
        weighted_gram(predictors, work.derivatives[CURVATURE], out.systems[tile], out.held)
        cross(work.derivatives[SLOPE : SLOPE + 1], predictors, out.systems[tile][size:])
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
    if j < len(prior.means):
        for k in range(columns.terms):
            precision = prior.weights[j] * prior.precisions[k]
            offset = point[k] - prior.means[j, k]
            out[k, k] += precision
            out[size, k] -= precision * offset
            value -= 0.5 * precision * offset * offset
    else:
        amounts = prior.amounts
        row = j - len(prior.means)
        for k in range(columns.terms):
            for other in range(columns.terms):
                precision = amounts.weights[row] * amounts.precision[k, other]
                offset = point[other] - amounts.means[row, other]
                out[k, other] += precision
                out[size, k] -= precision * offset
                value -= 0.5 * precision * offset * (point[k] - amounts.means[row, k])
    for k in range(size):
        out[k, size] = out[size, k]
    return value
