"""The sweeps of the Gaussian graphical model, one for each form of the Fiedler prior. docs/graph.md has the steps."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, kernel
from gjamclust_kernels.matrix import block_moves, fiedler, spectral
from gjamclust_kernels.matrix.precision import (
    INVERT_EVERY,
    InverseWork,
    Precision,
    RowWork,
    Target,
    invert,
    new_inverse_work,
    new_row_work,
    new_target,
    record_correlation,
    update_row,
)
from gjamclust_kernels.matrix.regression import (
    Approximation,
    RegressionWork,
    TauTarget,
    new_regression_work,
    scale_scatter,
    update_regression,
    update_tau,
)
from gjamclust_kernels.numerics.random import subkey, uniform
from gjamclust_kernels.sweeps import Sweeps, clear_tally, count, is_held, is_stored, record_rates

BLOCK_HOLD = 10
"""The most sweeps for which the starting blocks are held while Omega forms."""
_STRETCH_EVERY = 3

RATES = ("accept_length", "accept_levels", "accept_rows", "accept_regression", "accept_split_merge", "accept_stretch")
_LENGTH, _PENALTIES, _ROWS, _REGRESSION, _SPLIT_MERGE, _STRETCH = range(len(RATES))
"""The rows of the tally."""


class GraphChain(NamedTuple):
    key: np.ndarray
    tau: np.ndarray
    matrix: Precision
    approximation: Approximation
    chances: np.ndarray
    """Of a move of each variable's regression in a sweep."""
    tally: np.ndarray


class GraphWork(NamedTuple):
    stream: np.ndarray
    target: Target
    inverse: InverseWork
    row: RowWork
    regression: RegressionWork


def new_graph_work(size: int, n: float) -> GraphWork:
    return GraphWork(
        np.zeros(1, np.uint64),
        new_target(size, n),
        new_inverse_work(size),
        new_row_work(size),
        new_regression_work(size),
    )


class GraphDraws(NamedTuple):
    sd: np.ndarray
    correlation: np.ndarray
    partial_correlation: np.ndarray
    rates: np.ndarray


def new_graph_draws(draws: int, size: int) -> GraphDraws:
    pairs = size * (size - 1) // 2
    return GraphDraws(
        np.empty((draws, size)),
        np.empty((draws, pairs)),
        np.empty((draws, pairs), np.float32),
        np.empty((draws, len(RATES)), np.float32),
    )


@inner
def _record(tau: np.ndarray, matrix: Precision, tally: np.ndarray, sweeps: Sweeps, sweep: int, out: GraphDraws) -> None:
    """Write this sweep's draw and rates to `out` if it is stored. Clear the tally then, and when warm-up ends."""
    if sweep == sweeps.warmup:
        clear_tally(tally)
    if is_stored(sweep, sweeps.warmup, sweeps.thin):
        draw = (sweep - max(sweeps.first, sweeps.warmup + 1)) // sweeps.thin
        for j in range(tau.size):
            out.sd[draw, j] = math.sqrt(matrix.covariance[j, j]) / tau[j]
        record_correlation(matrix.covariance, 1.0, out.correlation[draw])
        record_correlation(matrix.omega, -1.0, out.partial_correlation[draw])
        record_rates(tally, out.rates[draw])


@kernel
def run_partition_form(
    data: TauTarget,
    chain: GraphChain,
    blocks: fiedler.Blocks,
    constants: fiedler.BlockConstants,
    work: GraphWork,
    block_work: fiedler.BlockWork,
    move_work: block_moves.MoveWork,
    sweeps: Sweeps,
    out: GraphDraws,
) -> None:
    """Run `sweeps` under the partition form. Overwrites `chain` and `blocks`, and writes the draws to `out`."""
    key, tau, matrix, approximation, chances, tally = chain
    stream = work.stream
    rates = work.target.rates
    point = block_moves.Point(matrix.omega, tau, blocks)
    for sweep in range(sweeps.first, sweeps.last + 1):
        stream[0] = subkey(key[0], sweep)
        if sweep % INVERT_EVERY == 0:
            invert(matrix, work.inverse)

        # 1. tau.
        update_tau(stream, tau, matrix.omega, data)
        scale_scatter(data.scatter, tau, work.target.scatter)

        # 2. Omega.
        fiedler.set_block_rates(blocks, rates)
        for j in range(tau.size):
            update_row(stream, matrix, work.target, j, work.row)

        # 3. The labels and the penalties.
        if not is_held(sweep, sweeps.warmup, BLOCK_HOLD):
            fiedler.update_labels(stream, matrix.omega, blocks, constants, block_work)
            fiedler.update_penalties(stream, matrix.omega, blocks, constants, tally[_PENALTIES])
            for is_alone in (False, True):
                moved = block_moves.split_or_merge(
                    stream, point, matrix.covariance, data, constants, is_alone, move_work
                )
                count(tally[_SPLIT_MERGE], moved)
            if sweep % _STRETCH_EVERY == 0:
                moved = block_moves.stretch_outside(stream, point, matrix.covariance, data, constants, move_work)
                count(tally[_STRETCH], moved)

        # 4. Some variables' regressions on the others.
        fiedler.set_block_rates(blocks, rates)
        for j in range(tau.size):
            if uniform(stream) < chances[j]:
                update_regression(stream, matrix, tau, data, rates, approximation, j, work.regression, tally[_LENGTH])

        _record(tau, matrix, tally, sweeps, sweep, out)


@kernel
def run_spectral_form(
    data: TauTarget,
    chain: GraphChain,
    spectrum: spectral.Spectrum,
    work: GraphWork,
    spectral_work: spectral.SpectralWork,
    sweeps: Sweeps,
    out: GraphDraws,
) -> None:
    """Run `sweeps` under the spectral form. Overwrites `chain` and `spectrum.slope`, and writes the draws to `out`."""
    key, tau, matrix, approximation, chances, tally = chain
    stream = work.stream
    rates = work.target.rates
    proposed_tau = spectral_work.proposed_tau
    for sweep in range(sweeps.first, sweeps.last + 1):
        stream[0] = subkey(key[0], sweep)
        if sweep % INVERT_EVERY == 0:
            invert(matrix, work.inverse)

        # 1. tau.
        update_tau(stream, tau, matrix.omega, data)
        scale_scatter(data.scatter, tau, work.target.scatter)

        # 2. Omega, under a linear function that is tuned in warm-up.
        if sweep <= sweeps.warmup:
            spectral.average_slope(matrix.omega, spectrum, 2.0 / (sweep + 1.0))
        spectral.update_rows_in_batches(stream, matrix, work.target, spectrum, spectral_work, work.row, tally[_ROWS])

        # 4. Some variables' regressions on the others, under the same function.
        is_saved = False
        for j in range(tau.size):
            if uniform(stream) >= chances[j]:
                continue
            if not is_saved:
                spectral.save(stream, matrix, spectrum, spectral_work)
                is_saved = True
            for k in range(tau.size):
                proposed_tau[k] = tau[k]
            update_regression(
                stream, matrix, proposed_tau, data, rates, approximation, j, work.regression, tally[_LENGTH]
            )
            if count(tally[_REGRESSION], spectral.accept_or_restore(stream, matrix, spectrum, spectral_work)):
                for k in range(tau.size):
                    tau[k] = proposed_tau[k]

        _record(tau, matrix, tally, sweeps, sweep, out)
