"""Moves of the partition form that carry the entries of Omega along with their penalty.

Given Omega, a label or delta_out can hardly change, since the entries between blocks have been shrunk to suit it.
Both moves are Metropolis-Hastings steps with a one-to-one map, whose Jacobian enters the test (Green 1995).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, kernel, lean
from gjamclust_kernels.matrix.fiedler import INSIDE, OUTSIDE, BlockConstants, Blocks, penalty_of
from gjamclust_kernels.matrix.precision import InverseWork, Precision, invert
from gjamclust_kernels.matrix.regression import TauTarget
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, matmul
from gjamclust_kernels.numerics.random import distinct_pair, normal, shuffle, uniform

_STRETCH_SD = 0.5
"""Of the change in log delta_out."""


class Point(NamedTuple):
    """All that these moves change: Omega, tau and the blocks."""

    omega: np.ndarray
    tau: np.ndarray
    blocks: Blocks


class MoveWork(NamedTuple):
    proposal: Point
    inverse: InverseWork
    order: np.ndarray
    sides: np.ndarray
    """The variables of the two blocks that are parted or joined, a row for each."""
    sizes: np.ndarray


def new_move_work(size: int, inverse: InverseWork) -> MoveWork:
    proposal = Point(np.zeros((size, size)), np.zeros(size), Blocks(np.zeros(size, np.int64), np.zeros(2)))
    return MoveWork(proposal, inverse, np.zeros(size, np.int64), np.zeros((2, size), np.int64), np.zeros(2, np.int64))


@inner
def _copy_point(out: Point, source: Point) -> None:
    copy_matrix(out.omega, source.omega)
    for j in range(out.tau.size):
        out.tau[j] = source.tau[j]
        out.blocks.labels[j] = source.blocks.labels[j]
    for penalty in (INSIDE, OUTSIDE):
        out.blocks.penalties[penalty] = source.blocks.penalties[penalty]


@lean
def _log_density(point: Point, data: TauTarget, factor: np.ndarray) -> float:
    """Return the log posterior of Theta = T Omega T, less the priors of the labels and penalties.

    It is NaN unless Omega is positive definite. Overwrites `factor`.
    """
    omega, tau, blocks = point
    size = tau.size
    log_penalties = math.log(blocks.penalties[INSIDE]), math.log(blocks.penalties[OUTSIDE])
    copy_matrix(factor, omega)
    value = data.n * cholesky(factor, size)
    for i in range(size):
        value += (data.n - size) * math.log(tau[i]) - data.rate * tau[i] - 0.5 * data.scatter[i, i] * tau[i] ** 2
        for k in range(i):
            penalty = penalty_of(blocks.labels, i, k)
            value += log_penalties[penalty] - 2.0 * blocks.penalties[penalty] * abs(omega[i, k])
            value -= tau[i] * tau[k] * data.scatter[i, k] * omega[i, k]
    return value


@lean
def _accept(
    stream: np.ndarray, point: Point, covariance: np.ndarray, data: TauTarget, log_ratio: float, work: MoveWork
) -> bool:
    """Accept or reject `work.proposal`, and return which. Overwrites `point` and `covariance` if it is accepted.

    `log_ratio` has the factors of the acceptance ratio that `_log_density` lacks.
    """
    log_ratio += _log_density(work.proposal, data, work.inverse.factor)
    log_ratio -= _log_density(point, data, work.inverse.factor)
    if not math.log(uniform(stream)) < log_ratio:
        return False
    _copy_point(point, work.proposal)
    invert(Precision(point.omega, covariance), work.inverse)
    return True


@lean
def stretch_outside(
    stream: np.ndarray, point: Point, covariance: np.ndarray, data: TauTarget, constants: BlockConstants, work: MoveWork
) -> bool:
    """Propose to multiply delta_out by a random factor and to divide the entries between blocks by it.

    Return whether that is accepted, and then overwrite `point` and `covariance`.
    This is the non-centred update of Papaspiliopoulos, Roberts and Skold (2007).
    """
    log_factor = _STRETCH_SD * normal(stream)
    factor = math.exp(log_factor)
    penalties = point.blocks.penalties
    if factor * penalties[OUTSIDE] <= penalties[INSIDE]:
        return False
    _copy_point(work.proposal, point)
    work.proposal.blocks.penalties[OUTSIDE] *= factor
    log_ratio = constants.level_shape * log_factor - constants.outside_rate * (factor - 1.0) * penalties[OUTSIDE]
    for i in range(point.tau.size):
        for k in range(point.tau.size):
            if penalty_of(point.blocks.labels, i, k) == OUTSIDE:
                work.proposal.omega[i, k] /= factor
                log_ratio -= 0.5 * log_factor
    return _accept(stream, point, covariance, data, log_ratio, work)


@inner
def _log_weight(data: TauTarget, j: int, side: np.ndarray) -> float:
    """Return how well variable j suits a side, by its size and by j's mean squared correlation with it."""
    squares = 0.0
    for k in side:
        squares += data.scatter[j, k] ** 2 / max(data.scatter[j, j] * data.scatter[k, k], 1e-300)
    return math.log(side.size) + 0.5 * data.n * squares / side.size


@lean
def _allocate(
    stream: np.ndarray, labels: np.ndarray, first: int, second: int, is_alone: bool, data: TauTarget, work: MoveWork
) -> float:
    """Deal the block mates of two variables out to their sides, and return the log chance of that deal.

    It is random if the two share a block, and else follows the blocks (Dahl and Newcomb 2022). If `is_alone`, the
    second gets no mates. Overwrites `work.sides` and `work.sizes`.
    """
    sides = work.sides
    sizes = work.sizes
    sides[0, 0] = first
    sides[1, 0] = second
    sizes[0] = sizes[1] = 1
    for j in range(labels.size):
        work.order[j] = j
    shuffle(stream, work.order)
    log_chance = 0.0
    for j in work.order:
        if j in (first, second) or labels[j] not in (labels[first], labels[second]):
            continue
        chance_of_second = 0.0
        if not is_alone:
            gap = _log_weight(data, j, sides[0, : sizes[0]]) - _log_weight(data, j, sides[1, : sizes[1]])
            chance_of_second = 1.0 / (1.0 + math.exp(min(max(gap, -20.0), 20.0)))
        joins_second = labels[j] == labels[second]
        if labels[first] == labels[second]:
            joins_second = uniform(stream) < chance_of_second
        side = 1 if joins_second else 0
        log_chance += math.log(chance_of_second if joins_second else 1.0 - chance_of_second)
        sides[side, sizes[side]] = j
        sizes[side] += 1
    return log_chance


@kernel
def _part(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return a copy of these rows and columns of a matrix."""
    out = np.empty((rows.size, columns.size))
    for i in range(rows.size):
        for k in range(columns.size):
            out[i, k] = matrix[rows[i], columns[k]]
    return out


@kernel
def _product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    out = np.empty((len(left), right.shape[1]))
    matmul(left, right, out)
    return out


@inner
def _add_explained(omega: np.ndarray, a: np.ndarray, cross: np.ndarray, values: np.ndarray, sign: float) -> None:
    """Add sign Omega_AB Omega_BB^-1 Omega_BA to Omega_AA. `cross` is Omega_AB on the axes of Omega_BB."""
    for i in range(a.size):
        for k in range(a.size):
            for m in range(values.size):
                omega[a[i], a[k]] += sign * (cross[i, m] * cross[k, m]) / values[m]


@kernel
def _carry_entries(point: Point, data: TauTarget, a: np.ndarray, b: np.ndarray, old: float, new: float) -> float:
    """Move Theta_AB from where the `old` penalty puts it to where the `new` one would, and return the log Jacobian.

    Overwrites Omega and tau in `point`. Theta_BB and P = Theta_AA - Theta_AB Theta_BB^-1 Theta_BA stay. The likelihood
    of the two blocks is then normal in Theta_AB, with independent coordinates on the axes of their scatter and of
    Omega_BB. With a normal stand-in for the prior, each coordinate keeps its standard score.
    """
    omega, tau, _ = point
    values, b_axes = np.linalg.eigh(_part(omega, b, b))
    cross = _product(_part(omega, a, b), b_axes)
    _add_explained(omega, a, cross, values, -1.0)

    # In units of sqrt(P_ii) and tau_k, which the move keeps. Theta's factor tau^-p acts as a ridge.
    units = np.empty(a.size)
    own_scatter = _part(data.scatter, a, a)
    cross_scatter = _part(data.scatter, a, b)
    for i in range(a.size):
        if not (omega[a[i], a[i]] > 0.0 and values[0] > 0.0):
            return math.nan
        units[i] = math.sqrt(omega[a[i], a[i]])
        for k in range(a.size):
            own_scatter[i, k] *= tau[a[i]] * units[i]
            own_scatter[k, i] *= tau[a[i]] * units[i]
        for m in range(b.size):
            cross_scatter[i, m] *= tau[a[i]] * units[i] * tau[b[m]]
            cross[i, m] /= units[i]
    spreads, a_axes = np.linalg.eigh(own_scatter)
    linear = _product(a_axes.T, _product(cross_scatter, b_axes))
    turned = _product(a_axes.T, cross)

    log_jacobian = 0.0
    for i in range(a.size):
        for m in range(b.size):
            information = (spreads[i] + tau.size) / values[m]
            before = information + 2.0 * old**2
            after = information + 2.0 * new**2
            widening = math.sqrt(before / after)
            turned[i, m] = (turned[i, m] + linear[i, m] / before) * widening - linear[i, m] / after
            log_jacobian += math.log(widening)

    cross = _product(a_axes, turned)
    for i in range(a.size):
        for m in range(b.size):
            cross[i, m] *= units[i]
    _add_explained(omega, a, cross, values, 1.0)
    entries = _product(cross, b_axes.T)
    for i in range(a.size):
        for m in range(b.size):
            omega[a[i], b[m]] = omega[b[m], a[i]] = entries[i, m]
    for j in a:
        scale = math.sqrt(omega[j, j])
        tau[j] *= scale
        for k in range(tau.size):
            omega[j, k] = omega[k, j] = omega[j, k] / scale
        omega[j, j] = 1.0
    return log_jacobian


@inner
def _unused_label(labels: np.ndarray) -> int:
    label = 0
    at = 0
    while at < labels.size:
        if labels[at] == label:
            label += 1
            at = 0
        else:
            at += 1
    return label


@kernel
def split_or_merge(
    stream: np.ndarray,
    point: Point,
    covariance: np.ndarray,
    data: TauTarget,
    constants: BlockConstants,
    is_alone: bool,
    work: MoveWork,
) -> bool:
    """Propose to split the block of two random variables, or to merge their blocks (Jain and Neal 2004).

    Return whether that is accepted, and then overwrite `point` and `covariance`. `is_alone` splits off one variable.
    """
    labels, penalties = point.blocks
    if labels.size < 2:
        return False
    first, second = distinct_pair(stream, labels.size)
    log_chance = _allocate(stream, labels, first, second, is_alone, data, work)
    if log_chance == -math.inf:
        return False
    a = work.sides[0, : work.sizes[0]]
    b = work.sides[1, : work.sizes[1]]
    log_odds_of_split = math.lgamma(a.size) + math.lgamma(b.size) - math.lgamma(a.size + b.size)
    log_odds_of_split += math.log(constants.concentration) - log_chance
    _copy_point(work.proposal, point)
    if labels[first] == labels[second]:
        label = _unused_label(labels)
        log_ratio = _carry_entries(work.proposal, data, a, b, penalties[INSIDE], penalties[OUTSIDE]) + log_odds_of_split
    else:
        label = labels[first]
        log_ratio = _carry_entries(work.proposal, data, a, b, penalties[OUTSIDE], penalties[INSIDE]) - log_odds_of_split
    for j in b:
        work.proposal.blocks.labels[j] = label
    return _accept(stream, point, covariance, data, log_ratio, work)
