"""Step 3 with levels: moves of one level's factors xi that leave every latent mean unchanged.

Each draws along a group of translations or linear maps, as in Liu and Sabatti (2000). L_k is column k of the level's L.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.site_effects.field import (
    Field,
    Neighbourhoods,
    Precision,
    has_places,
    move_place,
    pull_at,
)
from gjamclust_kernels.factor.site_effects.levels import Levels, map_units, prior_product, times_precision, units_of
from gjamclust_kernels.factor.state import Columns, SiteTiles, Species
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import linalg, simd, vectors
from gjamclust_kernels.numerics.linalg import identity
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, fma, load, padded, store
from gjamclust_kernels.numerics.vectors import add_by_unit
from gjamclust_kernels.sweeps import count


class Overlaps(NamedTuple):
    """From `starts[g]` to `starts[g + 1]`: the places at which unit g has sites, and how many."""

    starts: np.ndarray
    places: np.ndarray
    counts: np.ndarray


class UnitWork(NamedTuple):
    """The working space of the moves of xi."""

    sums: np.ndarray
    """Of eps, by unit."""
    steps: np.ndarray
    """Of xi."""
    scores: np.ndarray
    """xi L, or the steps times L."""
    term_means: np.ndarray
    """Of the terms, by unit."""
    loadings: np.ndarray
    """Lambda', padded."""
    weights: np.ndarray
    pulls: np.ndarray
    """1'Q_k 1 and 1'Q_k eps_k, where 1 marks one unit's sites."""
    shift: np.ndarray
    matrix: np.ndarray
    root: np.ndarray
    square: np.ndarray
    vector: np.ndarray
    noise: np.ndarray
    term_products: np.ndarray
    term_matrix: np.ndarray
    term_vector: np.ndarray


def new_unit_work(columns: Columns, species: int, units: int) -> UnitWork:
    """Allocate the working space of the moves of xi."""
    terms, factors, _ = columns
    sums, steps, scores = np.zeros((3, units + 1, factors))
    weights, pulls, shift = np.zeros((3, padded(factors)))
    matrix, root, square = np.zeros((3, factors, factors))
    return UnitWork(
        sums=sums,
        steps=steps,
        scores=scores,
        term_means=np.zeros((units + 1, terms)),
        loadings=aligned_zeros((factors, padded(species))),
        weights=weights,
        pulls=pulls,
        shift=shift,
        matrix=matrix,
        root=root,
        square=square,
        vector=np.zeros(factors),
        noise=np.zeros(factors),
        term_products=np.zeros((terms, terms)),
        term_matrix=np.zeros((terms, terms)),
        term_vector=np.zeros(terms),
    )


@inner
def _shift_unit(
    hoods: Neighbourhoods, weights: np.ndarray, field: Field, overlaps: Overlaps, g: int, shift: np.ndarray
) -> None:
    """Add `shift` to eps at unit g's sites, as the field sees it."""
    for entry in range(overlaps.starts[g], overlaps.starts[g + 1]):
        place = overlaps.places[entry]
        for i in range(0, shift.size, LANES):
            move_place(hoods, weights, field, place, i, load(shift, i) * (overlaps.counts[entry] / hoods.counts[place]))


@inner
def _pull_on_unit(
    hoods: Neighbourhoods,
    precision: Precision,
    field: Field,
    overlaps: Overlaps,
    g: int,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write 1'Q_k eps_k for each factor k into `out`, where 1 marks unit g's sites and `sums` is 1'eps."""
    for i in range(0, out.size, LANES):
        between = simd.splat(0.0)
        within = load(sums, i)
        for entry in range(overlaps.starts[g], overlaps.starts[g + 1]):
            place = overlaps.places[entry]
            pull, _ = pull_at(hoods, precision.weights, field, place, i)
            between = fma(overlaps.counts[entry] / hoods.counts[place], pull, between)
            within = fma(-overlaps.counts[entry], load(field.means, (place, i)), within)
        if not hoods.repeats:
            within = simd.splat(0.0)
        store(out, i, between + within / (1.0 - load(precision.shares, i)))


@inner
def _weigh_unit(
    hoods: Neighbourhoods, precision: Precision, field: Field, overlaps: Overlaps, g: int, sites: float, work: UnitWork
) -> None:
    """With coordinates, take `work.pulls` from 1'eps to 1'Q eps, and set `work.weights`.

    1'Q 1 is by how much 1'Q eps grows when eps does by 1 at the unit's sites. The field is left so shifted.
    """
    for k in range(work.shift.size):
        work.weights[k] = work.pulls[k] + sites
        work.shift[k] = 1.0
    _pull_on_unit(hoods, precision, field, overlaps, g, work.pulls, work.pulls)
    _shift_unit(hoods, precision.weights, field, overlaps, g, work.shift)
    _pull_on_unit(hoods, precision, field, overlaps, g, work.weights, work.weights)
    for k in range(work.shift.size):
        work.weights[k] -= work.pulls[k]


@inner
def draw_unit_factors(
    levels: Levels,
    level: int,
    hoods: Neighbourhoods,
    precision: Precision,
    field: Field,
    overlaps: Overlaps,
    work: UnitWork,
    stream: np.ndarray,
) -> None:
    """Draw each unit's xi given the scores. `work.sums` and the field must be those of the present eps.

    Its step has the precision J[g, g] I + sum_k (1'Q_k 1) L_k L_k',
    and the linear term sum_k L_k 1'Q_k eps_k - (J xi)[g].
    """
    spatial = has_places(hoods)
    level_map = levels.maps[level]
    factors = len(level_map)
    for g in units_of(levels, level):
        for k in range(factors):
            work.weights[k] = levels.counts[g]
            work.pulls[k] = work.sums[g, k]
        if spatial:
            _weigh_unit(hoods, precision, field, overlaps, g, levels.counts[g], work)
        for a in range(factors):
            work.vector[a] = -times_precision(levels, levels.factors, g, a)
            for k in range(factors):
                work.vector[a] += level_map[a, k] * work.pulls[k]
            for b in range(a + 1):
                value = levels.diagonal[g] * identity(a, b)
                for k in range(factors):
                    value += work.weights[k] * level_map[a, k] * level_map[b, k]
                work.matrix[a, b] = value
        linalg.draw_from_precision(stream, work.matrix, work.vector, factors)
        for k in range(work.shift.size):
            work.shift[k] = -1.0  # This undoes the shift of `_weigh_unit`.
        for a in range(factors):
            levels.factors[g, a] += work.vector[a]
            for k in range(factors):
                work.shift[k] -= work.vector[a] * level_map[a, k]
        if spatial:
            _shift_unit(hoods, precision.weights, field, overlaps, g, work.shift)


@inner
def trade_terms(
    levels: Levels,
    level: int,
    trends: np.ndarray,
    trend_variance: float,
    grams: np.ndarray,
    work: UnitWork,
    stream: np.ndarray,
) -> None:
    """Trade the terms against the units: take Xb d from each column h of xi, and add d L[h] to G.

    The scores stay fixed. Xb holds the terms' means by unit, and `grams` the products of their deviations and of eps.
    """
    terms = len(work.term_vector)
    level_map = levels.maps[level]
    step = work.term_vector
    for a in range(terms):
        for b in range(a + 1):
            work.term_products[a, b] = prior_product(levels, level, work.term_means, a, work.term_means, b)
    for h in range(len(level_map)):
        linalg.copy_matrix(work.term_matrix, work.term_products)
        for a in range(terms):
            step[a] = prior_product(levels, level, work.term_means, a, levels.factors, h)
            for k in range(len(level_map)):
                gram = grams[min(k, len(grams) - 1)]
                step[a] += level_map[h, k] * (gram[a, terms + k] - trends[k, a] / trend_variance)
                for b in range(a + 1):
                    work.term_matrix[a, b] += level_map[h, k] ** 2 * (gram[a, b] + identity(a, b) / trend_variance)
        linalg.draw_from_precision(stream, work.term_matrix, step, terms)
        for a in range(terms):
            for g in units_of(levels, level):
                levels.factors[g, h] -= work.term_means[g, a] * step[a]
            for k in range(len(level_map)):
                gram = grams[min(k, len(grams) - 1)]
                trends[k, a] += level_map[h, k] * step[a]
                for b in range(terms):
                    gram[b, terms + k] -= level_map[h, k] * gram[a, b] * step[a]


@inner
def trade_intercepts(
    levels: Levels, level: int, species: Species, sites: SiteTiles, work: UnitWork, stream: np.ndarray
) -> None:
    """Trade a level's factors against its u: add d to xi and d L to the scores, and take d Y from u.

    With Y = L Lambda' and C = I + Y Y' / tau^2, row g of d has the mean C^-1 (Y u[g] / tau^2 - xi[g]).
    The covariance of d is J^-1 (x) C^-1.
    """
    terms, factors, _ = species.columns
    level_map = levels.maps[level]
    inverse_variance = 1.0 / levels.sds[level] ** 2
    for a in range(factors):
        for j in range(len(species.effects)):
            work.loadings[a, j] = species.effects[j, terms + a]
        for b in range(a + 1):
            value = 0.0
            for j in range(len(species.effects)):
                value += np.float64(work.loadings[a, j]) * work.loadings[b, j]
            work.square[a, b] = value
            work.square[b, a] = value
    linalg.matmul(level_map, work.square, work.root)
    for a in range(factors):
        for b in range(a + 1):
            work.matrix[a, b] = identity(a, b)
            for k in range(factors):
                work.matrix[a, b] += inverse_variance * work.root[a, k] * level_map[b, k]
    linalg.cholesky(work.matrix, factors)
    for g in units_of(levels, level):
        step = work.steps[g]
        for k in range(factors):
            work.vector[k] = inverse_variance * vectors.dot(work.loadings[k], sites.intercepts[g])
        for a in range(factors):
            step[a] = -levels.factors[g, a]
            for k in range(factors):
                step[a] += level_map[a, k] * work.vector[k]
        linalg.solve_lower(work.matrix, step, factors)
        for a in range(factors):
            work.noise[a] = levels.carry[g] * work.noise[a] + math.sqrt(1.0 - levels.carry[g] ** 2) * normal(stream)
            step[a] += work.noise[a]
        linalg.solve_upper(work.matrix, step, factors)
    map_units(levels, level, work.steps, work.scores)
    for k in range(factors):
        for g in units_of(levels, level):
            levels.factors[g, k] += work.steps[g, k]
            vectors.add(sites.intercepts[g], -work.scores[g, k], work.loadings[k])
        for tile in range(len(sites.predictors)):
            add_by_unit(sites.predictors[tile, terms + k], sites.units[level, tile], work.scores, k, 1.0)


@inner
def move_level_basis(levels: Levels, level: int, work: UnitWork, accepted: np.ndarray, stream: np.ndarray) -> None:
    """Propose xi -> xi M and L -> M^-1 L, with M M' ~ Wishart(units - r, (xi'J xi)^-1). Accept by L's prior."""
    level_map = levels.maps[level]
    factors = len(level_map)
    units = len(units_of(levels, level))
    if units < 2 * factors:
        return
    for a in range(factors):
        for b in range(a + 1):
            work.matrix[a, b] = prior_product(levels, level, levels.factors, a, levels.factors, b)
    linalg.wishart(stream, float(units - factors), work.matrix, work.root, work.square)
    linalg.rotate_at_random(stream, work.root, work.vector)
    linalg.cholesky(work.square, factors)
    growth = 0.0
    for a in range(factors):
        linalg.inverse_row(work.root, work.square, a, work.vector)
        for k in range(factors):
            value = 0.0
            for b in range(factors):
                value += work.vector[b] * level_map[b, k]
            work.matrix[a, k] = value
            growth += value**2 - level_map[a, k] ** 2
    if count(accepted, math.log(uniform(stream)) < -0.5 * factors * growth / levels.map_sds[level] ** 2):
        linalg.copy_matrix(level_map, work.matrix)
        for g in units_of(levels, level):
            for a in range(factors):
                work.vector[a] = 0.0
                for b in range(factors):
                    work.vector[a] += work.root[a, b] * levels.factors[g, b]
            for a in range(factors):
                levels.factors[g, a] = work.vector[a]
