"""Sweeps of the Gaussian graphical model: rows are N(0, (T Omega T)^-1), with T = diag(tau) and tau_j ~ Exp(1)."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.fiedler import Blocks, update_partition_form
from gjamclust_kernels.jit import kernel, lean
from gjamclust_kernels.precision import REFRESH, Precision, draw_stretch, record_correlation, refresh
from gjamclust_kernels.random import subkey
from gjamclust_kernels.spectral import Spectrum, update_spectral_form

HOLD = 10
"""Sweeps for which the starting blocks are held while Omega forms."""


class Chain(NamedTuple):
    scatter: np.ndarray
    """Y'Y."""
    n: float
    tau: np.ndarray
    key: np.ndarray
    stream: np.ndarray
    first: int
    """The sweep to make next, counted from 1."""
    last: int
    warmup: int
    thin: int


class Trace(NamedTuple):
    sd: np.ndarray
    correlation: np.ndarray
    partial_correlation: np.ndarray


@lean
def open_sweep(chain: Chain, matrix: Precision, sweep: int) -> None:
    """Update tau, and scale the scatter matrix by it."""
    tau, scatter = chain.tau, chain.scatter
    chain.stream[0] = subkey(chain.key[0], sweep)
    if sweep % REFRESH == 0:
        refresh(matrix)
    for j in range(tau.size):
        rate = 1.0
        for k in range(tau.size):
            if k != j:
                rate += matrix.omega[j, k] * tau[k] * scatter[j, k]
        tau[j] = draw_stretch(chain.stream, chain.n, scatter[j, j], rate)
    for j in range(tau.size):
        for k in range(tau.size):
            matrix.scatter[j, k] = tau[j] * tau[k] * scatter[j, k]


@lean
def _record(chain: Chain, matrix: Precision, sweep: int, trace: Trace) -> None:
    if sweep > chain.warmup and (sweep - chain.warmup) % chain.thin == 0:
        draw = (sweep - max(chain.first, chain.warmup + 1)) // chain.thin
        for j in range(chain.tau.size):
            trace.sd[draw, j] = math.sqrt(matrix.covariance[j, j]) / chain.tau[j]
        record_correlation(matrix.covariance, 1.0, trace.correlation[draw])
        record_correlation(matrix.omega, -1.0, trace.partial_correlation[draw])


@lean
def advance_partition_form(chain: Chain, matrix: Precision, blocks: Blocks, trace: Trace) -> None:
    for sweep in range(chain.first, chain.last + 1):
        open_sweep(chain, matrix, sweep)
        update_partition_form(chain.stream, matrix, blocks, chain.n, sweep <= HOLD)
        _record(chain, matrix, sweep, trace)


@kernel
def advance_spectral_form(chain: Chain, matrix: Precision, spectrum: Spectrum, trace: Trace) -> None:
    for sweep in range(chain.first, chain.last + 1):
        open_sweep(chain, matrix, sweep)
        tuning = 2.0 / (sweep + 1.0) if sweep <= chain.warmup else 0.0
        update_spectral_form(chain.stream, matrix, spectrum, chain.n, tuning)
        _record(chain, matrix, sweep, trace)
