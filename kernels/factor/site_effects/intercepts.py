"""Step 2 with levels: integrate one family's effects u out, so that the coefficients can move past them (Liu 1994).

Let s and y_j be the sums by unit of [X W] and of z_j less the other families' u, each times the sites' multipliers.
With R as in `roots` and theta_j = (beta_j, lambda_j), the residual R'u_j - R^-1 (y_j - s theta_j) is standard normal.
It is over-relaxed and set aside. The family's prior and step 2 then move without u, and u is rebuilt.

Step 2 wants X'X = n I and a diagonal prior, which integrating u out has spoilt, so the terms are whitened again.
With X'X / n = K K' and the eigenvectors E of K^-1 diag(prior) K^-T as rows, the new coefficients are E K' beta.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.effects import Sums
from gjamclust_kernels.factor.site_effects import roots
from gjamclust_kernels.factor.site_effects.levels import (
    Levels,
    SiteEffectPrior,
    add_prior_squares,
    family_of,
    prior_product,
    set_precision,
    units_of,
)
from gjamclust_kernels.factor.state import RELAXATION, Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior, TermMap, map_rows, new_term_map
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import (
    add_product,
    add_row,
    cholesky,
    diagonalise,
    fill,
    identity,
    solve_lower,
    solve_upper,
    square,
)
from gjamclust_kernels.numerics.random import integer, normal, split, uniform
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.probit.observations import TWO_CLASSES
from gjamclust_kernels.sweeps import count

_OWN_MOVES = 6
_SLOPE_MOVES = 3
_ROTATIONS = 4
"""The proposals in one turn for the first level of a family, and of two kinds for each of its slopes."""
_ROTATION_ANGLE = 0.15
_LEAST_VARIANCE = 0.01
"""The floor of the field's likeliest tau^2. Below it, tau says little of the range."""


class InterceptWork(NamedTuple):
    """Padded tables with a row for each unit, in float64 since step 2 gets small differences of large sums."""

    sums: np.ndarray
    """y."""
    predictor_sums: np.ndarray
    """s."""
    whitened_predictors: np.ndarray
    """R^-1 s."""
    errors: np.ndarray
    """y - s theta."""
    whitened: np.ndarray
    """R^-1 times the errors, and during step 2 R^-1 y."""
    residuals: np.ndarray
    root: roots.Root
    field_squares: np.ndarray
    """(range, axis): the errors' sum of squares along each axis of the field, whatever tau. NaN until it is needed."""
    effects: np.ndarray
    """theta, a column for each species."""
    weights: np.ndarray
    """An entry for each unit."""
    old_sds: np.ndarray
    """An entry for each level."""
    row: np.ndarray
    """An entry for each predictor."""
    totals: np.ndarray
    noise: np.ndarray
    """The last two have an entry for each species."""
    species: int


def new_intercept_work(columns: Columns, species: int, levels: Levels) -> InterceptWork:
    """Allocate the tables for the units of these levels."""
    rows = levels.starts[-1] + 1
    sums, errors, whitened, residuals = aligned_zeros((4, rows, padded(species)), np.float64)
    predictor_sums, whitened_predictors = aligned_zeros((2, rows, padded(columns.size)), np.float64)
    return InterceptWork(
        sums=sums,
        predictor_sums=predictor_sums,
        whitened_predictors=whitened_predictors,
        errors=errors,
        whitened=whitened,
        residuals=residuals,
        root=roots.new_root(levels),
        field_squares=np.zeros(levels.field.values.shape),
        effects=aligned_zeros((columns.size, padded(species)), np.float64),
        weights=np.zeros(rows),
        old_sds=np.zeros(len(levels.sds)),
        row=np.zeros(columns.size),
        totals=np.zeros(padded(species)),
        noise=aligned_zeros((padded(species),)),
        species=species,
    )


@inner
def _set_errors(
    levels: Levels, family: int, species: Species, sums: np.ndarray, predictor_sums: np.ndarray, work: InterceptWork
) -> None:
    """Write `sums` less `predictor_sums` times the species' effects into `work.errors`, for one family."""
    size = species.columns.size
    for j in range(work.species):
        for k in range(size):
            work.effects[k, j] = species.effects[j, k]
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            fill(work.errors[g], 0.0)
            add_row(work.errors[g], 1.0, sums[g])
            add_product(work.errors[g], -1.0, predictor_sums[g][:size], work.effects)


@inner
def _sum_squares(levels: Levels, family: int, table: np.ndarray, out: np.ndarray) -> float:
    """Write each column's sum of squares over the family's rows into `out`, and return their total."""
    fill(out, 0.0)
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            row = table[g]
            for j in range(out.size):
                out[j] += row[j] * row[j]
    total = 0.0
    for value in out:
        total += value
    return total


@inner
def _set_field_squares(levels: Levels, work: InterceptWork) -> None:
    """Fill the row of `work.field_squares` for the field's present range, if it is not yet known."""
    field = levels.field
    first = levels.starts[field.level]
    squares = work.field_squares[field.choice[0]]
    if not math.isnan(squares[0]):
        return
    row = work.totals
    for k in range(squares.size):
        fill(row, 0.0)
        add_product(row, 1.0, field.axes[field.choice[0], k], work.errors[first:])
        total = 0.0
        for value in row:
            total += value * value
        squares[k] = total


@inner
def _likeliest_sd(levels: Levels, work: InterceptWork) -> float:
    """Return about the likeliest tau of the field at its present range, by Fisher scoring from a fixed start."""
    _set_field_squares(levels, work)
    squares = work.field_squares[levels.field.choice[0]]
    values = levels.field.values[levels.field.choice[0]]
    variance = 1.0
    for _step in range(4):
        excess = information = 0.0
        for k in range(values.size):
            weight = values[k] / (1.0 + variance * values[k]) ** 2
            excess += weight * (squares[k] / work.species - 1.0)
            information += weight * values[k]
        variance = max(excess / information, _LEAST_VARIANCE)
    return math.sqrt(variance)


@inner
def _explained(levels: Levels, family: int, work: InterceptWork) -> float:
    """Return the sum of squares of R^-1 times the errors. It may overwrite `work.whitened`."""
    if family != levels.field.level:
        roots.whiten(levels, family, work.root, work.errors, work.whitened)
        return _sum_squares(levels, family, work.whitened, work.totals)
    first = levels.starts[family]
    _set_field_squares(levels, work)
    squares = work.field_squares[levels.field.choice[0]]
    total = 0.0
    for k in range(squares.size):
        total += squares[k] / work.root.pivots[first + k, 0, 0] ** 2
    return total


@inner
def _log_density(levels: Levels, family: int, prior: SiteEffectPrior, work: InterceptWork) -> float:
    """Return the log density of the family's log taus and its range, with the effects u integrated out.

    Overwrites J, R and `work.whitened`.
    """
    log_det = set_precision(levels, family)
    log_root = roots.factorise(levels, family, work.root)
    value = 0.5 * _explained(levels, family, work) + work.species * (0.5 * log_det - log_root)
    for level in family_of(levels, family).members:
        sd = levels.sds[level]
        value -= work.species * len(units_of(levels, level)) * math.log(sd)
        value += math.log(sd) - 0.5 * (sd / prior.level_sd) ** 2
    if family == levels.time:
        value -= 0.5 * ((math.log(levels.time_range[0]) - prior.time_centre) / prior.time_spread) ** 2
        for h in range(levels.factors.shape[1]):
            value += 0.5 * (log_det - prior_product(levels, family, levels.factors, h, levels.factors, h))
    return value


@inner
def set_intercepts_aside(
    levels: Levels, family: int, species: Species, intercepts: np.ndarray, work: InterceptWork, stream: np.ndarray
) -> None:
    """Over-relax the residual of the family's u (Adler 1981), and keep it in `work`.

    That of the slopes is drawn afresh. Over-relaxation hardly changes its size, which would hold their taus back.
    """
    roots.factorise(levels, family, work.root)
    _set_errors(levels, family, species, work.sums, work.predictor_sums, work)
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            for j in range(work.species):
                work.whitened[g, j] = intercepts[g, j]
    roots.standardise(levels, family, work.root, work.whitened, work.residuals)
    roots.whiten(levels, family, work.root, work.errors, work.whitened)
    for level in family_of(levels, family).members:
        relaxation = RELAXATION if level == family else 0.0
        spread = math.sqrt(1.0 - relaxation**2)
        for g in units_of(levels, level):
            fill_normal(split(stream), work.noise)
            residuals = work.residuals[g]
            means = work.whitened[g]
            for j in range(work.species):
                residuals[j] = spread * work.noise[j] - relaxation * (residuals[j] - means[j])


@inner
def _slope_step(sd: float, levels: Levels, level: int, species: int) -> float:
    """Return a good size for a step from this tau: about twice its sd given z, whether it is near 0 or not."""
    units = len(units_of(levels, level))
    noise = units / levels.sites
    error = math.sqrt(2.0 / (species * units))
    return min(2.4 * error * (sd * sd + noise) / (2.0 * sd + math.sqrt(error * noise)), 1.0)


@inner
def _propose_slope(levels: Levels, level: int, species: int, stream: np.ndarray) -> float:
    """Change the tau of a level of slopes by a random step. Return the log of the Hastings ratio, in log tau."""
    old = levels.sds[level]
    forth = _slope_step(old, levels, level, species)
    step = forth * normal(stream)
    levels.sds[level] = abs(old + step)  # The target is taken as even in tau.
    back = _slope_step(levels.sds[level], levels, level, species)
    return math.log(forth * old / (back * levels.sds[level])) + 0.5 * ((step / forth) ** 2 - (step / back) ** 2)


@inner
def _propose_rotation(levels: Levels, members: np.ndarray, stream: np.ndarray) -> float:
    """Rotate the taus of two levels of a family by a random angle. Return the log of the Hastings ratio, in log tau.

    The sum of their squares stays. Where their terms are alike, the data fix little else.
    """
    place = integer(stream, len(members))
    first = members[place]
    second = members[(place + 1 + integer(stream, len(members) - 1)) % len(members)]
    angle = _ROTATION_ANGLE * normal(stream)
    a, b = levels.sds[first], levels.sds[second]
    levels.sds[first] = abs(a * math.cos(angle) - b * math.sin(angle))
    levels.sds[second] = abs(a * math.sin(angle) + b * math.cos(angle))
    return math.log(a * b / (levels.sds[first] * levels.sds[second]))


@inner
def _propose_own(levels: Levels, level: int, move: int, work: InterceptWork, stream: np.ndarray) -> float:
    """Change a level's tau or range by one of its symmetric moves. Return 0, or NaN if that changed nothing.

    Short steps on log tau suit a level that matters, and long ones a tau near 0. Close times inform only tau^2 / T, so
    one step keeps that. The field's range moves to a neighbour or farther, and tau keeps its ratio to the likeliest.
    """
    short = 3.0 / math.sqrt(work.species * len(units_of(levels, level)))
    middle = math.sqrt(short)
    if move < 3:
        levels.sds[level] *= math.exp((short, middle, 1.0)[move] * normal(stream))
    elif level == levels.time:
        step = normal(stream)
        levels.sds[level] *= math.exp((0.0, 0.0, short)[move - 3] * step)
        levels.time_range[0] *= math.exp((2.0 * short, middle, 2.0 * short)[move - 3] * step)
    elif level == levels.field.level and move < 5:
        field = levels.field
        distance = 1 if move == 3 else int(len(field.ranges) ** uniform(stream))
        choice = field.choice[0] + (2 * integer(stream, 2) - 1) * distance
        if not 0 <= choice < len(field.ranges):
            return math.nan
        levels.sds[level] /= _likeliest_sd(levels, work)
        field.choice[0] = choice
        levels.sds[level] *= _likeliest_sd(levels, work)
    elif move == 5:
        levels.sds[level] *= math.exp(short * normal(stream))
    else:
        return math.nan
    return 0.0


@inner
def move_level_prior(
    levels: Levels, family: int, prior: SiteEffectPrior, work: InterceptWork, accepted: np.ndarray, stream: np.ndarray
) -> None:
    """Move a family's taus and any range by Metropolis-Hastings steps, with u set aside."""
    members = family_of(levels, family).members
    for choice in range(len(work.field_squares)):
        fill(work.field_squares[choice], math.nan)
    current = _log_density(levels, family, prior, work)
    slopes = len(members) - 1
    for move in range(_OWN_MOVES + (_SLOPE_MOVES + _ROTATIONS) * slopes):
        for level in members:
            work.old_sds[level] = levels.sds[level]
        old = (levels.time_range[0], levels.field.choice[0])
        if move < _OWN_MOVES:
            log_ratio = _propose_own(levels, family, move, work, stream)
        elif move < _OWN_MOVES + _SLOPE_MOVES * slopes:
            log_ratio = _propose_slope(levels, members[1 + (move - _OWN_MOVES) % slopes], work.species, stream)
        else:
            log_ratio = _propose_rotation(levels, members, stream)
        if math.isnan(log_ratio):
            continue
        proposed = _log_density(levels, family, prior, work)
        if count(accepted, math.log(uniform(stream)) < proposed - current + log_ratio):
            current = proposed
        else:
            levels.time_range[0], levels.field.choice[0] = old
            for level in members:
                levels.sds[level] = work.old_sds[level]
    set_precision(levels, family)
    roots.factorise(levels, family, work.root)


@inner
def adjust_sums(
    levels: Levels, family: int, intercepts: np.ndarray, kinds: np.ndarray, sums: Sums, work: InterceptWork
) -> int:
    """Integrate the family's u out of the sums. Return how many values a species' stretch multiplies.

    A stretch takes the other families' u along, so their prior joins z_j'z_j.
    """
    size = len(sums.gram)
    roots.whiten(levels, family, work.root, work.sums, work.whitened)
    roots.whiten(levels, family, work.root, work.predictor_sums, work.whitened_predictors)
    for a in range(size):
        fill(work.row, 0.0)
        fill(work.totals, 0.0)
        for level in family_of(levels, family).members:
            first = levels.starts[level]
            weights = work.weights[first : levels.starts[level + 1]]
            for g in units_of(levels, level):
                work.weights[g] = work.whitened_predictors[g, a]
            add_product(work.row, 1.0, weights, work.whitened_predictors[first:])
            add_product(work.totals, 1.0, weights, work.whitened[first:])
        for b in range(size):
            sums.gram[a, b] -= work.row[b]
        for j in range(work.species):
            sums.products[j, a] -= work.totals[j]
    stretched = sums.sites
    if max(kinds) != TWO_CLASSES:
        _sum_squares(levels, family, work.whitened, work.totals)
        for level in range(levels.sds.size):
            if levels.families[level] != family:
                add_prior_squares(
                    levels, level, intercepts, -1.0 / levels.sds[level] ** 2, work.totals, work.errors[-1]
                )
                stretched += len(units_of(levels, level))
        for j in range(work.species):
            sums.products[j, size] -= work.totals[j]
    return stretched


@inner
def restore_intercepts(
    levels: Levels, family: int, species: Species, stretches: np.ndarray, intercepts: np.ndarray, work: InterceptWork
) -> None:
    """Stretch the sums and the other families' u as z was stretched, and rebuild this family's u."""
    for g in range(levels.starts[-1]):
        for j in range(work.species):
            intercepts[g, j] *= stretches[j]
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            for j in range(work.species):
                work.whitened[g, j] *= stretches[j]
    _set_errors(levels, family, species, work.whitened, work.whitened_predictors, work)
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            add_row(work.errors[g], 1.0, work.residuals[g])
    roots.restore(levels, family, work.root, work.errors, work.whitened)
    for level in family_of(levels, family).members:
        for g in units_of(levels, level):
            for j in range(work.species):
                intercepts[g, j] = work.whitened[g, j]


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
