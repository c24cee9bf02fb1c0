"""Step 2 with levels: integrate one level's intercepts u out, so that the coefficients can move past them (Liu 1994).

Let s and y_j be the sums by unit of [X W] and of z_j less the other levels' u, and R R' = diag(n_g) + J / tau^2, with R
lower bidiagonal. Given theta_j = (beta_j, lambda_j), the residual R'u_j - R^-1 (y_j - s theta_j) is standard normal.
It is over-relaxed and set aside. tau, T and step 2 then move without u, and u is rebuilt.

Step 2 wants X'X = n I and a diagonal prior, which integrating u out has spoilt, so the terms are whitened again.
With X'X / n = K K' and the eigenvectors E of K^-1 diag(prior) K^-T as rows, the new coefficients are E K' beta.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.effects import Sums
from gjamclust_kernels.factor.site_effects.levels import Levels, SiteEffectPrior, prior_product, set_precision, units_of
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior, TermMap, map_rows, new_term_map
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import cholesky, diagonalise, identity, solve_lower, solve_upper, square
from gjamclust_kernels.numerics.random import normal, split, uniform
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.probit.observations import TWO_CLASSES
from gjamclust_kernels.sweeps import count


class InterceptWork(NamedTuple):
    """Tables with a row for each unit, in float64 since step 2 gets small differences of large sums."""

    sums: np.ndarray
    """y, and later R^-1 y."""
    predictor_sums: np.ndarray
    """s."""
    whitened_predictors: np.ndarray
    """R^-1 s."""
    errors: np.ndarray
    """y - s theta."""
    whitened: np.ndarray
    residuals: np.ndarray
    pivots: np.ndarray
    links: np.ndarray
    """R[g, g] and R[g, g - 1]."""
    effects: np.ndarray
    """theta, a column for each species."""
    totals: np.ndarray
    noise: np.ndarray
    """The last two have an entry for each species."""


def new_intercept_work(columns: Columns, species: int, units: int) -> InterceptWork:
    """Allocate the tables for this many units."""
    sums, errors, whitened, residuals = np.zeros((4, units + 1, species))
    predictor_sums, whitened_predictors = np.zeros((2, units + 1, columns.size))
    pivots, links = np.zeros((2, units + 1))
    return InterceptWork(
        sums=sums,
        predictor_sums=predictor_sums,
        whitened_predictors=whitened_predictors,
        errors=errors,
        whitened=whitened,
        residuals=residuals,
        pivots=pivots,
        links=links,
        effects=np.zeros((columns.size, species)),
        totals=np.zeros(species),
        noise=aligned_zeros((padded(species),)),
    )


@inner
def _add(out: np.ndarray, factor: float, source: np.ndarray) -> None:
    """Add `factor` times `source` to `out`, which needs no padding."""
    for j in range(out.size):
        out[j] += factor * source[j]


@inner
def _fill(out: np.ndarray, value: float) -> None:
    for j in range(out.size):
        out[j] = value


@inner
def _set_errors(levels: Levels, level: int, species: Species, predictor_sums: np.ndarray, work: InterceptWork) -> None:
    """Write `work.sums` less `predictor_sums` times the species' effects into `work.errors`, for one level."""
    for j in range(len(species.effects)):
        for k in range(species.columns.size):
            work.effects[k, j] = species.effects[j, k]
    for g in units_of(levels, level):
        _fill(work.errors[g], 0.0)
        _add(work.errors[g], 1.0, work.sums[g])
        for k in range(species.columns.size):
            _add(work.errors[g], -predictor_sums[g, k], work.effects[k])


@inner
def _factorise(levels: Levels, level: int, sd: float, work: InterceptWork) -> float:
    """Write R for this tau into `work.pivots` and `work.links`, and return its log determinant."""
    log_det = 0.0
    pivot = 1.0
    for g in units_of(levels, level):
        work.links[g] = levels.below[g] / (sd * sd * pivot)
        pivot = math.sqrt(levels.counts[g] + levels.diagonal[g] / (sd * sd) - work.links[g] ** 2)
        work.pivots[g] = pivot
        log_det += math.log(pivot)
    return log_det


@inner
def _whiten(levels: Levels, level: int, work: InterceptWork, table: np.ndarray, out: np.ndarray) -> None:
    """Overwrite one level's rows of `out` with R^-1 times those of `table`. The two may be one array."""
    for g in units_of(levels, level):
        inverse = 1.0 / work.pivots[g]
        row = out[g]
        source = table[g]
        for j in range(row.size):
            row[j] = inverse * source[j]
        if work.links[g] != 0.0:
            _add(row, -inverse * work.links[g], out[g - 1])


@inner
def _sum_squares(levels: Levels, level: int, table: np.ndarray, out: np.ndarray) -> float:
    """Write each column's sum of squares over the level's units into `out`, and return their total."""
    _fill(out, 0.0)
    for g in units_of(levels, level):
        row = table[g]
        for j in range(out.size):
            out[j] += row[j] * row[j]
    total = 0.0
    for value in out:
        total += value
    return total


@inner
def _log_density(
    levels: Levels, level: int, sd: float, time_range: float, prior: SiteEffectPrior, work: InterceptWork
) -> float:
    """Return the log density of (log tau, log T), with the intercepts u integrated out.

    Overwrites J, R and `work.whitened`.
    """
    species = work.totals.size
    log_det = set_precision(levels, level, time_range)
    value = species * (
        0.5 * log_det - len(units_of(levels, level)) * math.log(sd) - _factorise(levels, level, sd, work)
    )
    _whiten(levels, level, work, work.errors, work.whitened)
    value += 0.5 * _sum_squares(levels, level, work.whitened, work.totals)
    value += math.log(sd) - 0.5 * (sd / prior.level_sd) ** 2
    if level == levels.time:
        value -= 0.5 * ((math.log(time_range) - prior.time_centre) / prior.time_spread) ** 2
        for h in range(levels.factors.shape[1]):
            value += 0.5 * (log_det - prior_product(levels, level, levels.factors, h, levels.factors, h))
    return value


@inner
def set_intercepts_aside(
    levels: Levels,
    level: int,
    species: Species,
    intercepts: np.ndarray,
    work: InterceptWork,
    stream: np.ndarray,
) -> None:
    """Over-relax the residual of the level's u (Adler 1981), and keep it in `work`."""
    _set_errors(levels, level, species, work.predictor_sums, work)
    _factorise(levels, level, levels.sds[level], work)
    _whiten(levels, level, work, work.errors, work.whitened)
    for g in units_of(levels, level):
        fill_normal(split(stream), work.noise)
        pivot = work.pivots[g]
        link = work.links[g + 1]
        for j in range(work.totals.size):
            residual = pivot * intercepts[g, j] + link * intercepts[g + 1, j] - work.whitened[g, j]
            work.residuals[g, j] = NOISE * work.noise[j] - RELAXATION * residual


@inner
def move_level_prior(
    levels: Levels, level: int, prior: SiteEffectPrior, work: InterceptWork, accepted: np.ndarray, stream: np.ndarray
) -> None:
    """Move a level's tau, and for time also T, by random-walk Metropolis on their logs with u set aside.

    Short steps suit a level that matters, and long ones a tau near 0. Close times inform only tau^2 / T, so one step
    keeps that.
    """
    short = 3.0 / math.sqrt(work.totals.size * len(units_of(levels, level)))
    middle = math.sqrt(short)
    steps = (
        (short, 0.0),
        (middle, 0.0),
        (short, 0.0),
        (1.0, 0.0),
        (0.0, 2.0 * short),
        (0.0, middle),
        (short, 2.0 * short),
    )
    current = _log_density(levels, level, levels.sds[level], levels.time_range[0], prior, work)
    for sd_step, time_step in steps:
        if time_step > 0.0 and level != levels.time:
            break
        step = normal(stream)
        sd = levels.sds[level] * math.exp(sd_step * step)
        time_range = levels.time_range[0] * math.exp(time_step * step)
        proposed = _log_density(levels, level, sd, time_range, prior, work)
        if count(accepted, math.log(uniform(stream)) < proposed - current):
            levels.sds[level] = sd
            levels.time_range[0] = time_range
            current = proposed
    set_precision(levels, level, levels.time_range[0])
    _factorise(levels, level, levels.sds[level], work)


@inner
def adjust_sums(
    levels: Levels, level: int, intercepts: np.ndarray, kinds: np.ndarray, sums: Sums, work: InterceptWork
) -> int:
    """Integrate the level's u out of the sums. Return how many values a species' stretch multiplies.

    A stretch takes the other levels' u along, so their prior joins z_j'z_j.
    """
    size = len(sums.gram)
    whitened = work.whitened_predictors
    _whiten(levels, level, work, work.sums, work.sums)
    _whiten(levels, level, work, work.predictor_sums, whitened)
    for a in range(size):
        for b in range(size):
            value = 0.0
            for g in units_of(levels, level):
                value += whitened[g, a] * whitened[g, b]
            sums.gram[a, b] -= value
        _fill(work.totals, 0.0)
        for g in units_of(levels, level):
            _add(work.totals, whitened[g, a], work.sums[g])
        for j in range(work.totals.size):
            sums.products[j, a] -= work.totals[j]
    _sum_squares(levels, level, work.sums, work.totals)
    for j in range(work.totals.size):
        if kinds[j] != TWO_CLASSES:
            squares = sums.products[j, size] - work.totals[j]
            for other in range(levels.sds.size):
                if other != level:
                    squares += prior_product(levels, other, intercepts, j, intercepts, j) / levels.sds[other] ** 2
            sums.products[j, size] = squares
    return sums.sites + levels.starts[-1] - len(units_of(levels, level))


@inner
def restore_intercepts(
    levels: Levels, level: int, species: Species, stretches: np.ndarray, intercepts: np.ndarray, work: InterceptWork
) -> None:
    """Stretch the sums and the other levels' u as z was stretched, and rebuild this level's u."""
    for g in range(levels.starts[-1]):
        for j in range(stretches.size):
            intercepts[g, j] *= stretches[j]
    for g in units_of(levels, level):
        for j in range(stretches.size):
            work.sums[g, j] *= stretches[j]
    _set_errors(levels, level, species, work.whitened_predictors, work)
    for g in range(levels.starts[level + 1] - 1, levels.starts[level] - 1, -1):
        inverse = 1.0 / work.pivots[g]
        link = work.links[g + 1]
        for j in range(stretches.size):
            intercepts[g, j] = inverse * (work.errors[g, j] + work.residuals[g, j] - link * intercepts[g + 1, j])


_ROUNDING = 3e-7
"""Of X'X / n in float32. Adding it keeps that matrix definite, however little a level leaves of a term."""


class Whitening(NamedTuple):
    """The map to the terms of step 2, with working space."""

    term_map: TermMap
    sums: np.ndarray
    """Like `term_map.forward`, for the sums."""
    factor: np.ndarray
    root: np.ndarray


def new_whitening(columns: Columns) -> Whitening:
    """Allocate the map to the terms of step 2."""
    factor, root = np.zeros((2, columns.terms, columns.terms))
    return Whitening(new_term_map(columns), columns.rows(columns.terms), factor, root)


@inner
def whiten_terms(effects: np.ndarray, prior: DiagonalPrior, sums: Sums, work: Whitening, out: DiagonalPrior) -> None:
    """Take `effects` and `sums` to the terms of step 2, and write the prior in those terms into `out`.

    `work.term_map.back` takes the effects back.
    """
    term_map = work.term_map
    factor = work.factor
    terms = len(factor)
    for a in range(terms):
        for b in range(terms):
            factor[a, b] = sums.gram[a, b] / sums.sites + _ROUNDING * identity(a, b)
            work.root[a, b] = np.sqrt(np.float64(prior.precisions[a])) * identity(a, b)
    cholesky(factor, terms)
    for a in range(terms):
        solve_lower(factor, work.root[a], terms)
    square(work.root, term_map.matrix)
    diagonalise(term_map.matrix, term_map.axes, terms)
    for b in range(terms):
        axis = term_map.axes[b]
        out.precisions[b] = term_map.matrix[b, b]
        for a in range(terms):
            value = 0.0
            for k in range(a + 1):
                value += factor[a, k] * axis[k]
            term_map.forward[a, b] = value
        solve_upper(factor, axis, terms)
        for a in range(terms):
            term_map.back[b, a] = axis[a]
            work.sums[a, b] = axis[a]
    vectors.copy(out.means, prior.means)
    map_rows(out.means, term_map.forward, term_map)
    map_rows(effects, term_map.forward, term_map)
    map_rows(sums.products, work.sums, term_map)
    map_rows(sums.gram, work.sums, term_map)
    for a in range(terms):
        for b in range(len(sums.gram)):
            sums.gram[a, b] = sums.sites * identity(a, b) if b < terms else sums.gram[b, a]
