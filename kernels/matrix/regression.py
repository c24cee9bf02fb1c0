"""The updates of the graphical model that change its scales tau. Its rows are N(0, Theta^-1), with Theta = T Omega T.

Beside a Gibbs step for tau, there is a move for nearly collinear variables, whose entries of Omega can barely change.
Write Theta = P + t t', where t is row j of Theta over tau_j. Changing t at fixed P changes the regression of variable j
on the others, and not their covariance. With p variables, t has the density t_j^(n + p) exp(-t'St / 2) times the prior
of Theta, which is prod_k tau_k^-p exp(-tau_rate tau_k) times that of Omega.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.matrix.precision import Precision
from gjamclust_kernels.numerics.random import normal, scale_variate, uniform
from gjamclust_kernels.sweeps import count


class TauTarget(NamedTuple):
    """The data, and the prior of tau."""

    n: float
    scatter: np.ndarray
    """Y'Y."""
    rate: float
    """Each tau_j is exponential."""


@lean
def draw_tau(stream: np.ndarray, n: float, a: float, b: float) -> float:
    """Return a draw from the density tau^n exp(-a tau^2 / 2 - b tau), by rejection (Devroye 1986, section II.3).

    For a collinear variable, b is far below 0. A Gamma envelope is then rarely accepted, but a normal one is.
    """
    if n == 0.0:
        return -math.log(uniform(stream)) / b
    if not b < -2.0 * math.sqrt(a * n):
        return scale_variate(stream, n, a, -b)
    mode = (math.sqrt(b * b + 4.0 * a * n) - b) / (2.0 * a)
    while True:
        excess = normal(stream) / (mode * math.sqrt(a))
        if excess <= -1.0:
            continue
        if not math.log(uniform(stream)) > n * (math.log1p(excess) - excess):  # NaN ends it too
            return mode * (1.0 + excess)


@lean
def update_tau(stream: np.ndarray, tau: np.ndarray, omega: np.ndarray, target: TauTarget) -> None:
    """Overwrite each tau_j in turn with a Gibbs draw."""
    for j in range(tau.size):
        rate = target.rate
        for k in range(tau.size):
            if k != j:
                rate += omega[j, k] * tau[k] * target.scatter[j, k]
        tau[j] = draw_tau(stream, target.n, target.scatter[j, j], rate)


@inner
def scale_scatter(scatter: np.ndarray, tau: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with T Y'Y T, which is all that Omega sees of the data."""
    for j in range(tau.size):
        for k in range(tau.size):
            out[j, k] = tau[j] * tau[k] * scatter[j, k]


class Approximation(NamedTuple):
    """A Gaussian close to the density of t, with precision S + diag(ridge). Any ridge gives an exact move."""

    ridge: np.ndarray
    root: np.ndarray
    """The lower Cholesky factor of its covariance."""


class _Split(NamedTuple):
    rest: np.ndarray
    """The lower triangle of P."""
    t: np.ndarray
    proposal: np.ndarray
    """Another t."""
    inverse_tau: np.ndarray
    """At the t whose prior was last taken."""


class RegressionWork(NamedTuple):
    split: _Split
    slopes: np.ndarray
    """The covariances of t with t_j under the approximation."""
    noise: np.ndarray
    """A draw from the approximation."""
    column: np.ndarray
    """The new column j of C."""
    ratios: np.ndarray
    """New tau over old."""


def new_regression_work(size: int) -> RegressionWork:
    return RegressionWork(_Split(np.zeros((size, size)), *np.zeros((3, size))), *np.zeros((4, size)))


@inner
def _log_prior(split: _Split, t: np.ndarray, rates: np.ndarray, tau_rate: float) -> float:
    """Return the log prior of Theta = P + t t', under the lasso with these `rates`. Overwrites `inverse_tau`."""
    value = 0.0
    for i in range(t.size):
        tau = math.sqrt(split.rest[i, i] + t[i] * t[i])
        split.inverse_tau[i] = 1.0 / tau
        penalty = 0.0
        for k in range(i):
            penalty += rates[i, k] * split.inverse_tau[k] * abs(split.rest[i, k] + t[i] * t[k])
        value -= tau_rate * tau + t.size * math.log(tau) + penalty / tau
    return value


@inline
def _accept(split: _Split) -> None:
    """Overwrite t with the proposal."""
    for i in range(split.t.size):
        split.t[i] = split.proposal[i]


@inner
def _move_length(stream: np.ndarray, split: _Split, target: TauTarget, rates: np.ndarray) -> bool:
    """Make a Metropolis step on the log of the length of `split.t`, and return whether it was accepted."""
    t = split.t
    step = normal(stream) * 1.5 / math.sqrt(target.n + t.size)
    squares = 0.0
    for i in range(t.size):
        split.proposal[i] = t[i] * math.exp(step)
        for k in range(t.size):
            squares += t[i] * target.scatter[i, k] * t[k]
    log_ratio = (target.n + 2.0 * t.size) * step - 0.5 * squares * math.expm1(2.0 * step)
    log_ratio += _log_prior(split, split.proposal, rates, target.rate)
    log_ratio -= _log_prior(split, t, rates, target.rate)
    if math.log(uniform(stream)) < log_ratio:
        _accept(split)
        return True
    return False


@inline
def _log_excess(split: _Split, t: np.ndarray, rates: np.ndarray, tau_rate: float, ridge: np.ndarray) -> float:
    """Return the log of the density of t given t_j, over that of the Gaussian approximation."""
    value = _log_prior(split, t, rates, tau_rate)
    for i in range(t.size):
        value += 0.5 * ridge[i] * t[i] * t[i]
    return value


@inner
def _move_on_ellipse(
    stream: np.ndarray, work: RegressionWork, approximation: Approximation, rates: np.ndarray, tau_rate: float, j: int
) -> None:
    """Redraw `work.split.t` given t_j, by elliptical slice sampling (Murray, Adams and MacKay 2010)."""
    split = work.split
    t = split.t
    slopes = work.slopes
    noise = work.noise
    standard = split.proposal
    for i in range(t.size):
        standard[i] = normal(stream)
        slopes[i] = 0.0
        noise[i] = 0.0
        for k in range(i + 1):
            slopes[i] += approximation.root[i, k] * approximation.root[j, k]
            noise[i] += approximation.root[i, k] * standard[k]
    t_on_slopes = t[j] / slopes[j]
    noise_on_slopes = noise[j] / slopes[j]
    height = _log_excess(split, t, rates, tau_rate, approximation.ridge) + math.log(uniform(stream))
    angle = -2.0 * math.pi * uniform(stream)
    low = angle
    high = angle + 2.0 * math.pi
    while high - low > 1e-9 and math.isfinite(height):
        cosine = math.cos(angle)
        sine = math.sin(angle)
        for i in range(t.size):
            mean = t_on_slopes * slopes[i]
            split.proposal[i] = mean + cosine * (t[i] - mean) + sine * (noise[i] - noise_on_slopes * slopes[i])
        if _log_excess(split, split.proposal, rates, tau_rate, approximation.ridge) > height:
            _accept(split)
            return
        if angle < 0.0:
            low = angle
        else:
            high = angle
        angle = low + (high - low) * uniform(stream)


@inline
def _split_off(omega: np.ndarray, tau: np.ndarray, j: int, split: _Split) -> None:
    """Overwrite `split` with the P and t of variable j."""
    for i in range(tau.size):
        split.t[i] = tau[i] * omega[j, i]
        for k in range(i + 1):
            split.rest[i, k] = tau[i] * tau[k] * (omega[i, k] - omega[j, i] * omega[j, k])


@inline
def _set_column(covariance: np.ndarray, tau: np.ndarray, t: np.ndarray, j: int, column: np.ndarray) -> None:
    """Overwrite row and column j of C with what t implies, with the other variables still scaled by the old tau."""
    variance = 1.0
    for i in range(tau.size):
        column[i] = 0.0
        for k in range(tau.size):
            if k != j and i != j:
                column[i] -= covariance[i, k] * t[k] / tau[k]
        variance -= column[i] * t[i] / tau[i]
    column[j] = variance
    for i in range(tau.size):
        covariance[i, j] = column[i]
        covariance[j, i] = column[i]


@inline
def _rejoin(matrix: Precision, tau: np.ndarray, j: int, work: RegressionWork) -> None:
    """Overwrite tau, Omega and C with those of P + t t'."""
    rest = work.split.rest
    t = work.split.t
    _set_column(matrix.covariance, tau, t, j, work.column)
    for i in range(tau.size):
        new_tau = math.sqrt(rest[i, i] + t[i] * t[i])
        work.ratios[i] = new_tau / tau[i]
        tau[i] = new_tau
    work.ratios[j] = 1.0
    for i in range(tau.size):
        for k in range(i + 1):
            covariance = matrix.covariance[i, k] * work.ratios[i] * work.ratios[k]
            matrix.covariance[i, k] = covariance
            matrix.covariance[k, i] = covariance
        for k in range(i):
            entry = (rest[i, k] + t[i] * t[k]) / (tau[i] * tau[k])
            matrix.omega[i, k] = entry
            matrix.omega[k, i] = entry
        matrix.omega[i, i] = 1.0


@lean
def update_regression(
    stream: np.ndarray,
    matrix: Precision,
    tau: np.ndarray,
    target: TauTarget,
    rates: np.ndarray,
    approximation: Approximation,
    j: int,
    work: RegressionWork,
    accepted: np.ndarray,
) -> None:
    """Move variable j's regression on the others in O(p^2), by two steps in random order so that it is reversible.

    Overwrites Omega, C and tau, and counts the step on the length in `accepted`. `rates` are the lasso's.
    """
    _split_off(matrix.omega, tau, j, work.split)
    step_of_length = 1 if uniform(stream) < 0.5 else 0
    for step in range(2):
        if step == step_of_length:
            count(accepted, _move_length(stream, work.split, target, rates))
        else:
            _move_on_ellipse(stream, work, approximation, rates, target.rate, j)
    _rejoin(matrix, tau, j, work)
