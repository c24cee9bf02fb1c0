"""Updates of a positive-definite matrix Omega with unit diagonal, and of its inverse C.

The target is det(Omega)^(n/2) exp(-sum_{i<j} [S_ij omega_ij + r_ij |omega_ij| + ridge_ij omega_ij^2 / 2]), where S
is the scatter matrix of n rows that are N(0, C). It is log-concave along every entry.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics.linalg import add_outer, cholesky, copy_matrix, solve
from gjamclust_kernels.numerics.random import gamma, shuffle, uniform

INVERT_EVERY = 20
"""Sweeps between two factorisations, which stop rounding errors from piling up in C."""


class Precision(NamedTuple):
    omega: np.ndarray
    covariance: np.ndarray
    """C."""


class Target(NamedTuple):
    """The density of Omega given all else."""

    n: float
    scatter: np.ndarray
    rates: np.ndarray
    """r_ij."""
    ridge: np.ndarray


def new_target(size: int, n: float) -> Target:
    return Target(float(n), np.zeros((size, size)), np.zeros((size, size)), np.zeros((size, size)))


class InverseWork(NamedTuple):
    factor: np.ndarray
    column: np.ndarray


def new_inverse_work(size: int) -> InverseWork:
    return InverseWork(np.zeros((size, size)), np.zeros(size))


@lean
def invert(matrix: Precision, work: InverseWork) -> None:
    """Overwrite C with the inverse of Omega, worked out afresh."""
    size = work.column.size
    copy_matrix(work.factor, matrix.omega)
    cholesky(work.factor, size)
    for j in range(size):
        for k in range(size):
            work.column[k] = 0.0
        work.column[j] = 1.0
        solve(work.factor, work.column, size)
        for k in range(j + 1):
            matrix.covariance[j, k] = work.column[k]
            matrix.covariance[k, j] = work.column[k]


@lean
def roots(curvature: float, slope: float, height: float) -> tuple[float, float]:
    """Return the ends of the interval around 0 on which height - 2 slope t - curvature t^2 is positive."""
    far = slope + math.copysign(math.sqrt(slope * slope + curvature * height), slope)
    first = height / far
    second = -far / curvature
    return min(first, second), max(first, second)


@inline
def _bracket(entry: float, curvature: float, slope: float, rate: float, depth: float) -> tuple[float, float]:
    """Return the interval on which depth - 2 slope t - curvature t^2 - rate (|entry + t| - |entry|) is positive."""
    if rate == 0.0:
        return roots(curvature, slope, depth)
    side = math.copysign(0.5 * rate, entry)
    low, high = roots(curvature, slope + side, depth)
    low_across_0, high_across_0 = roots(curvature, slope - side, depth + 4.0 * side * entry)
    return max(low, low_across_0), min(high, high_across_0)


@inner
def _slice_step(
    stream: np.ndarray, entry: float, a: float, g: float, half_n: float, linear: float, rate: float, ridge: float
) -> float:
    """Return a step t for one `entry` of Omega, by slice sampling, or NaN if the arithmetic fails.

    The density is (1 - 2 g t - a t^2)^half_n exp(-linear t - rate |entry + t| - ridge (entry + t)^2 / 2).
    The slice is an interval, so shrinking (Neal 2003) draws uniformly from it whichever interval around it is the
    start. log(1 + x) <= x gives one that is barely wider, and log(1 + x) >= x / (1 + x) saves most logarithms.
    """
    depth = -math.log(uniform(stream))
    linear += ridge * entry
    curvature = half_n * a + 0.5 * ridge
    slope = half_n * g + 0.5 * linear
    if not (a > 0.0 and abs(slope) + curvature + rate < math.inf):
        return math.nan
    if curvature == 0.0:
        low, high = roots(a, g, 1.0)
    else:
        low, high = _bracket(entry, curvature, slope, rate, depth)
    while low < high:
        step = low + (high - low) * uniform(stream)
        det_change = -step * (2.0 * g + step * a)
        margin = depth - step * (linear + 0.5 * ridge * step) - rate * (abs(entry + step) - abs(entry))
        if det_change > -1.0:
            if margin * (1.0 + det_change) + half_n * det_change > 0.0:
                return step
            if margin + half_n * math.log1p(det_change) > 0.0:
                return step
        if step < 0.0:
            low = step
        elif step > 0.0:
            high = step
        else:
            break
    return math.nan


@inline
def _remove_variable(inverse: np.ndarray, j: int, g: np.ndarray) -> float:
    """Overwrite C, in `inverse`, with the A of `update_row` and zeros in row and column j. Set g, and return s."""
    s = 1.0 / inverse[j, j]
    root = math.sqrt(s)
    for k in range(g.size):
        g[k] = -root * inverse[j, k]
    add_outer(inverse, g, -1.0)
    for k in range(g.size):
        g[k] *= root
        inverse[j, k] = 0.0
        inverse[k, j] = 0.0
    return s


@inline
def _restore_variable(inverse: np.ndarray, j: int, g: np.ndarray, s: float) -> None:
    """Undo `_remove_variable`: overwrite A, in `inverse`, with the C that g and s imply. Uses up g."""
    g[j] = -1.0
    inverse_root = 1.0 / math.sqrt(s)
    for k in range(g.size):
        g[k] *= inverse_root
    add_outer(inverse, g, 1.0)


class RowWork(NamedTuple):
    g: np.ndarray
    order: np.ndarray


def new_row_work(size: int) -> RowWork:
    return RowWork(np.zeros(size), np.zeros(size, np.int64))


@lean
def update_row(stream: np.ndarray, matrix: Precision, target: Target, j: int, work: RowWork) -> None:
    """Redraw row and column j of Omega, in random order so that the move is reversible, and update C to match.

    With A the inverse of Omega without row and column j, g = A omega_j and s = 1 - omega_j' g = 1 / c_jj,
    det Omega is proportional to s (as in Wang 2012), and adding t to omega_ij turns s into s - 2 t g_i - t^2 A_ii.
    """
    omega = matrix.omega
    g = work.g
    half_n = 0.5 * target.n
    s = _remove_variable(matrix.covariance, j, g)
    for k in range(g.size):
        work.order[k] = k
    shuffle(stream, work.order)
    for i in work.order:
        if i == j:
            continue
        row_of_a = matrix.covariance[i]
        over_s = 1.0 / s
        linear = target.scatter[j, i]
        rate = target.rates[j, i]
        ridge = target.ridge[j, i]
        step = _slice_step(stream, omega[j, i], row_of_a[i] * over_s, g[i] * over_s, half_n, linear, rate, ridge)
        omega[j, i] += step
        omega[i, j] = omega[j, i]
        s -= step * (2.0 * g[i] + step * row_of_a[i])
        for k in range(g.size):
            g[k] += step * row_of_a[k]
    _restore_variable(matrix.covariance, j, g, s)


@inner
def record_correlation(matrix: np.ndarray, sign: float, out: np.ndarray) -> None:
    """Write to `out` the upper triangle of `matrix` scaled to a unit diagonal, row by row, times `sign`."""
    pair = 0
    for i in range(len(matrix)):
        for k in range(i + 1, len(matrix)):
            out[pair] = sign * matrix[i, k] / math.sqrt(matrix[i, i] * matrix[k, k])
            pair += 1


@lean
def draw_strong_pairs(
    stream: np.ndarray, omega: np.ndarray, delta: float, partners: float, sd: float, strong: np.ndarray, out: np.ndarray
) -> None:
    """Draw which pairs are `strong` in the model `full`, and write the precision of each entry's prior into `out`.

    A pair is strong with the chance that gives a species this many strong `partners`. Its entry is then N(0, sd^2),
    and else N(0, 1 / delta) (George and McCulloch 1993). So the many pairs near 0 do not shrink the few that are not.
    """
    chance = partners / (len(omega) - 1)
    log_odds_at_0 = math.log(chance / (1.0 - chance) / (sd * math.sqrt(delta)))
    for j in range(len(omega)):
        for k in range(j):
            log_odds = log_odds_at_0 + 0.5 * (delta - sd**-2) * omega[j, k] ** 2
            strong[j, k] = uniform(stream) * (1.0 + math.exp(-log_odds)) < 1.0
            out[j, k] = sd**-2 if strong[j, k] else delta
            out[k, j] = out[j, k]


@lean
def draw_ridge(stream: np.ndarray, omega: np.ndarray, strong: np.ndarray, mean_per_species: float) -> float:
    """Return a Gibbs draw of delta, the precision of the partial correlations of `full` that are not `strong`.

    p(delta) is exponential. Omega is kept positive definite by truncating the joint density of all the parameters, so
    no unknown constant enters (as in Wang 2012).
    """
    species = len(omega)
    shape = 1.0
    rate = 1.0 / (mean_per_species * species)
    for j in range(species):
        for k in range(j):
            if not strong[j, k]:
                shape += 0.5
                rate += 0.5 * omega[j, k] ** 2
    return gamma(stream, shape) / rate
