"""The arrays of the factor models' sweep, by subject.

With p whitened terms and r factors, a species' `effects` are one float32 row (beta, lambda), and a site's `predictors`
one column (x, omega). Rows are padded to whole vectors, with at least one entry to spare.

The prior lets the coefficients depend on the loadings: they are beta_j + G lambda_j, and only beta_j is pooled. The
sweep holds G'x_i as part of the site scores, so that omega_i ~ N(G'x_i, I) and each species keeps its own beta_j.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.products import combine
from gjamclust_kernels.numerics.random import split
from gjamclust_kernels.numerics.simd import (
    LANES,
    accumulate,
    aligned_zeros,
    entry,
    fma,
    load,
    padded,
    store,
    store_transposed,
    uniforms,
)

RELAXATION = 0.9
"""An over-relaxed Gaussian block moves to mean - RELAXATION (x - mean) + NOISE * (a draw of x - mean) (Adler 1981)."""
NOISE = (1.0 - RELAXATION**2) ** 0.5


class FactorConstants(NamedTuple):
    """The constants of the factor models' prior. A run stores them."""

    atom_degrees: float
    atom_scale: float
    """D is inverse Wishart with r + `atom_degrees` degrees of freedom and scale psi I. psi starts at `atom_scale`."""
    atom_scale_mean: float
    """psi is exponential with this mean. With 0, it stays where it starts."""
    scatter_floor: float
    """A learned rho is uniform from here to 1."""
    trend_variance: float
    """The prior variance of each entry of G."""
    null_weight: float
    """With scatter, the chance that a species is in the null cluster is Beta(`null_weight`, 1). 0 turns that off."""
    amount_finest: float
    amount_widest: float
    """For the amounts of a hurdle, these take the place of `finest` and `widest` of `Constants`."""


class Columns(NamedTuple):
    """A row of effects has beta before `terms`, and lambda from there up to `size`."""

    terms: int
    factors: int
    size: int

    def rows(self, *shape: int) -> np.ndarray:
        """Return zeros in padded rows like those of `effects`, with these leading dimensions."""
        return aligned_zeros((*shape, padded(self.size + 1)))

    def system(self) -> np.ndarray:
        """Return zeros for a system of `numerics.gaussian` in one species' effects."""
        return self.rows(self.size + 1)


class Species(NamedTuple):
    """Each species' effects and thresholds, and the slopes G of the site scores on the terms."""

    columns: Columns
    effects: np.ndarray
    thresholds: np.ndarray
    trends: np.ndarray
    """G', a row per factor."""


class SiteTiles(NamedTuple):
    """What the sweep holds for each site, tile by tile."""

    predictors: np.ndarray
    """(tile, p + r, site)."""
    latent: np.ndarray
    """(tile, species, site): z within the Gibbs passes. Outside them a species' row may hold its quantiles."""
    holds_z: np.ndarray
    """Whether each species' row holds z outside the passes."""
    units: np.ndarray
    """(level, tile, site): each site's unit. Independent sites have no levels."""
    multipliers: np.ndarray
    """Likewise, the number by which a site multiplies its unit's effect: 1, or a term for a level of slopes."""
    linked: int
    """How many levels, from the first, have factors."""
    families: np.ndarray
    """For each level, the level whose slopes it holds, or itself."""
    intercepts: np.ndarray
    """The effects u, as (unit, species), padded."""
    offsets: np.ndarray
    """(tile, species, site), padded: the sum of u times its multiplier over a site's units.

    Without levels it has no species.
    """


@inner
def gather_levels(sites: SiteTiles, tile: int, skip: int, first: int, square: np.ndarray, out: np.ndarray) -> None:
    """Overwrite row k of `out` with the offsets of species `first + k` in a tile, for 16 species.

    The family `skip` is left out. `square` is working space, 16 by 16.
    """
    for i in range(0, out.shape[1], LANES):
        vectors.clear(square)
        for level in range(len(sites.units)):
            if sites.families[level] != skip:
                units = sites.units[level, tile]
                multipliers = sites.multipliers[level, tile]
                for site in range(LANES):
                    effect = load(sites.intercepts, (entry(units, (i + site,)), first))
                    store(square, (site, 0), fma(entry(multipliers, (i + site,)), effect, load(square, (site, 0))))
        store_transposed(out, (0, i), square)


@inner
def sum_family(
    sites: SiteTiles, tile: int, family: int, rows: np.ndarray, squares: np.ndarray, table: np.ndarray, first: int
) -> None:
    """Add each site's column of up to 16 `rows`, times its multipliers, to its units' rows of a float64 `table`.

    It does so for the levels of one family, from column `first` on. `squares` is working space, 2 by 16 by 16.
    """
    vectors.clear(squares[0])
    for i in range(0, rows.shape[1], LANES):
        for k in range(min(len(rows), LANES)):
            store(squares, (0, k, 0), load(rows, (k, i)))
        store_transposed(squares[1], (0, 0), squares[0])
        for level in range(len(sites.units)):
            if sites.families[level] == family:
                units = sites.units[level, tile]
                multipliers = sites.multipliers[level, tile]
                for site in range(LANES):
                    weighted = entry(multipliers, (i + site,)) * load(squares, (1, site, 0))
                    accumulate(table, (entry(units, (i + site,)), first), weighted)


@inline
def set_offsets(sites: SiteTiles, tile: int, square: np.ndarray) -> None:
    """Bring a tile's offsets up to date with u. `square` is working space."""
    for first in range(0, sites.offsets.shape[1], LANES):
        gather_levels(sites, tile, -1, first, square, sites.offsets[tile][first:])


@inline
def set_mean(sites: SiteTiles, tile: int, j: int, effects: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with the mean of species j's z in one tile, if it had these effects."""
    combine(effects, sites.predictors[tile], out, False)
    if len(sites.units):
        vectors.add(out, 1.0, sites.offsets[tile, j])


@inner
def renew_quantiles(sites: SiteTiles, j: int, stream: np.ndarray) -> None:
    """Give species j's latent row new quantiles if it holds z, which go with its old effects."""
    if sites.holds_z[j]:
        sites.holds_z[j] = False
        for tile in range(len(sites.latent)):
            key = split(stream)
            for i in range(0, sites.latent.shape[2], LANES):
                store(sites.latent, (tile, j, i), uniforms(key, i))
