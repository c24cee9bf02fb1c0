"""The scales of the graphical model, whose rows are N(0, (T Omega T)^-1) with T = diag(tau)."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.numerics.random import normal, scale_variate, uniform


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
