"""The levels of a survey, each of which puts every site in one unit: a plot, an observer, a year.

z_ij has the offset sum_l h_l[i] u_l[g, j], and omega_i the prior mean G'x_i + sum_l L_l' xi_l[g], where g is site i's
unit. The multiplier h is 1, or for a level of slopes one standardised term. A level and its slopes are a family.
Each column of xi_l is N(0, J^-1), and of u_l N(0, tau_l^2 J^-1). Each entry of L_l is N(0, kappa_l^2 / r).
J is I for groups and slopes. For time it is the tridiagonal inverse of exp(-abs(t - t') / T) (Rue and Held
2005). For the species' own field it is dense.

The units of all levels are numbered together, and tables have one spare row of zeros after them.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.state import SiteTiles, Species
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import add_row, fill
from gjamclust_kernels.numerics.products import combine
from gjamclust_kernels.numerics.vectors import add_by_unit


class SiteEffectPrior(NamedTuple):
    """The constants of the prior for groups, time and space. A run stores them."""

    level_sd: float
    map_sd: float
    """The scales of the half-normal priors of tau and of kappa."""
    time_centre: float
    time_spread: float
    """log T is normal."""
    spatial_cap: float
    """Each factor's spatial share is uniform from 0 to this."""
    range_centre: float
    range_spread: float
    """The log of each factor's range is normal."""


class OwnField(NamedTuple):
    """The level whose units are cells, among which each species' effects are smooth. Its range takes a few values."""

    level: int
    """-1 if there is none."""
    ranges: np.ndarray
    choice: np.ndarray
    """The place of the present range among them, in an array of one element."""
    axes: np.ndarray
    """(range, axis, cell): E' diag(n_g)^(-1/2), in the terms of `roots`."""
    values: np.ndarray
    """(range, axis): d."""


class Levels(NamedTuple):
    """The units of all levels, with their factors and the parameters of their prior."""

    starts: np.ndarray
    """Each level's first unit, and then the number of units."""
    linked: int
    """How many levels, from the first, have factors."""
    time: int
    """The level of time, or -1."""
    field: OwnField
    families: np.ndarray
    """For each level, the level whose slopes it holds, or itself. Slopes come last."""
    members: np.ndarray
    sizes: np.ndarray
    """For each family, its levels, padded to one length, and their number."""
    sites: int
    counts: np.ndarray
    """Sites per unit."""
    grams: np.ndarray
    """(unit, member, member): the products of a family's multipliers over the sites of a unit."""
    gaps: np.ndarray
    """From the time before. Infinite for a level's first unit, and for groups and slopes."""
    factors: np.ndarray
    """xi, units by factors. u is `SiteTiles.intercepts`."""
    maps: np.ndarray
    """L, by level."""
    sds: np.ndarray
    """tau."""
    map_sds: np.ndarray
    """kappa."""
    time_range: np.ndarray
    """The time range T, in an array of one element."""
    carry: np.ndarray
    """The prior correlation of each unit with the one before."""
    diagonal: np.ndarray
    below: np.ndarray
    """J[g, g] and J[g, g - 1]. The field has 1 / d in the first."""


@inline
def units_of(levels: Levels, level: int) -> range:
    """Return the range of a level's units."""
    return range(levels.starts[level], levels.starts[level + 1])


class Family(NamedTuple):
    """A level with its slopes. Without Numba's runtime, a kernel can return a view of an array only in a tuple."""

    members: np.ndarray


@inline
def family_of(levels: Levels, level: int) -> Family:
    """Return the family that a level leads: itself, and then its slopes."""
    return Family(levels.members[level][: levels.sizes[level]])


@inner
def set_precision(levels: Levels, level: int) -> float:
    """Set a level's J for the present range, and return its log determinant. The field's is that of 1 / d."""
    time_range = levels.time_range[0]
    field = levels.field
    log_det = 0.0
    for g in units_of(levels, level):
        levels.carry[g] = 0.0
        levels.diagonal[g] = 1.0
        levels.below[g] = 0.0
        if level == field.level:
            levels.diagonal[g] = 1.0 / field.values[field.choice[0], g - levels.starts[level]]
            log_det += math.log(levels.diagonal[g])
        elif levels.gaps[g] < math.inf:
            carry = math.exp(-levels.gaps[g] / time_range)
            precision = -1.0 / math.expm1(-2.0 * levels.gaps[g] / time_range)
            levels.carry[g] = carry
            levels.diagonal[g] = precision
            levels.diagonal[g - 1] += carry * carry * precision
            levels.below[g] = -carry * precision
            log_det += math.log(precision)
    return log_det


@inline
def times_precision(levels: Levels, table: np.ndarray, g: int, column: int) -> float:
    """Return entry (g, column) of J times a table of units. It is not for the field."""
    value = levels.diagonal[g] * table[g, column] + levels.below[g + 1] * table[g + 1, column]
    return value + levels.below[g] * table[max(g - 1, 0), column]


@inner
def prior_product(levels: Levels, level: int, left: np.ndarray, a: int, right: np.ndarray, b: int) -> float:
    """Return left[:, a]' J right[:, b], over one level's units."""
    value = 0.0
    for g in units_of(levels, level):
        value += left[g, a] * times_precision(levels, right, g, b)
    return value


@inner
def add_prior_squares(
    levels: Levels, level: int, table: np.ndarray, factor: float, out: np.ndarray, row: np.ndarray
) -> None:
    """Add `factor` times u'J u to `out`, for each column u of one level's rows of `table`. `row` is working space."""
    first = levels.starts[level]
    field = levels.field
    for g in units_of(levels, level):
        fill(row, 0.0)
        if level == field.level:
            axis = field.axes[field.choice[0], g - first]
            for cell in range(axis.size):
                add_row(row, axis[cell] * levels.counts[first + cell], table[first + cell])
            weight = factor * levels.diagonal[g]
        else:  # The innovations of the Markov chain are independent.
            add_row(row, 1.0, table[g])
            if levels.carry[g]:
                add_row(row, -levels.carry[g], table[g - 1])
            weight = factor / -math.expm1(-2.0 * levels.gaps[g] / levels.time_range[0])
        for j in range(out.size):
            out[j] += weight * row[j] * row[j]


@inner
def map_units(levels: Levels, level: int, factors: np.ndarray, out: np.ndarray) -> None:
    """Overwrite the rows of one level's units in `out` with their `factors` times the level's L."""
    size = levels.maps.shape[1]
    for g in units_of(levels, level):
        for k in range(size):
            value = 0.0
            for h in range(size):
                value += factors[g, h] * levels.maps[level, h, k]
            out[g, k] = value


@inner
def set_residual_scores(
    species: Species, sites: SiteTiles, levels: Levels, unit_scores: np.ndarray, out: np.ndarray, first: int
) -> None:
    """Write eps, the scores less their prior mean, into the rows of each tile of `out` from `first` on."""
    terms, factors, _ = species.columns
    for level in range(levels.linked):
        map_units(levels, level, levels.factors, unit_scores)
    for tile in range(len(out)):
        predictors = sites.predictors[tile]
        for k in range(factors):
            row = out[tile, first + k]
            combine(species.trends[k], predictors[:terms], row, False)
            vectors.scale(row, -1.0)
            vectors.add(row, 1.0, predictors[terms + k])
            for level in range(levels.linked):
                add_by_unit(row, sites.units[level, tile], unit_scores, k, -1.0)
