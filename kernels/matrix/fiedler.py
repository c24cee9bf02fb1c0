"""The partition form of the Fiedler prior: a lasso that is weak within blocks and strong between them.

p(Omega, z, delta) is proportional to p(z) p(delta) 1[Omega > 0] prod_{i<j} d_ij exp(-2 d_ij |omega_ij|), where d_ij is
delta_in if z_i = z_j and else delta_out, and z follows a Chinese restaurant process.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics.random import categorical, gamma
from gjamclust_kernels.sweeps import count

INSIDE = 0
OUTSIDE = 1
"""The places of delta_in and delta_out in `Blocks.penalties`."""


class BlockConstants(NamedTuple):
    concentration: float
    """Of the Chinese restaurant process."""
    level_shape: float
    inside_rate: float
    outside_rate: float
    """delta_in and delta_out are Gamma, restricted to delta_in < delta_out."""


class Blocks(NamedTuple):
    labels: np.ndarray
    """z, each below the number of variables."""
    penalties: np.ndarray


@inline
def penalty_of(labels: np.ndarray, i: int, j: int) -> int:
    """Return which penalty the pair (i, j) has: `INSIDE` a block, or `OUTSIDE`."""
    if labels[i] == labels[j]:
        return INSIDE
    return OUTSIDE


@inner
def set_block_rates(blocks: Blocks, rates: np.ndarray) -> None:
    """Overwrite `rates` with the lasso's rate for each entry of Omega, r_ij = 2 d_ij."""
    for j in range(len(rates)):
        for i in range(len(rates)):
            rates[j, i] = 2.0 * blocks.penalties[penalty_of(blocks.labels, i, j)]


class BlockWork(NamedTuple):
    log_weights: np.ndarray
    sizes: np.ndarray


def new_block_work(size: int) -> BlockWork:
    return BlockWork(np.zeros(size), np.zeros(size, np.int64))


@lean
def update_labels(
    stream: np.ndarray, omega: np.ndarray, blocks: Blocks, constants: BlockConstants, work: BlockWork
) -> None:
    """Overwrite each of `blocks.labels` in turn with a Gibbs draw (Neal 2000, algorithm 3)."""
    labels = blocks.labels
    log_ratio = math.log(blocks.penalties[INSIDE] / blocks.penalties[OUTSIDE])
    rate_gap = 2.0 * (blocks.penalties[OUTSIDE] - blocks.penalties[INSIDE])
    log_concentration = math.log(constants.concentration)
    for j in range(labels.size):
        for k in range(labels.size):
            work.log_weights[k] = 0.0
            work.sizes[k] = 0
        for i in range(labels.size):
            if i != j:
                work.log_weights[labels[i]] += log_ratio + rate_gap * abs(omega[j, i])
                work.sizes[labels[i]] += 1
        log_weight_if_empty = log_concentration  # The first empty block stands for a new one.
        for k in range(labels.size):
            if work.sizes[k]:
                work.log_weights[k] += math.log(work.sizes[k])
            else:
                work.log_weights[k] = log_weight_if_empty
                log_weight_if_empty = -math.inf
        labels[j] = categorical(stream, work.log_weights)


@inner
def _propose_penalty(
    stream: np.ndarray, omega: np.ndarray, labels: np.ndarray, penalty: int, shape: float, rate: float
) -> float:
    """Return a draw of the `INSIDE` or `OUTSIDE` penalty from its conditional law, were it free of the other."""
    for j in range(labels.size):
        for i in range(j):
            if penalty_of(labels, i, j) == penalty:
                shape += 1.0
                rate += 2.0 * abs(omega[j, i])
    return gamma(stream, shape) / rate


@lean
def update_penalties(
    stream: np.ndarray, omega: np.ndarray, blocks: Blocks, constants: BlockConstants, accepted: np.ndarray
) -> None:
    """Update delta_in and delta_out in `blocks`, and count the trials in `accepted`.

    These are independence Metropolis-Hastings steps (Tierney 1994), which accept whatever keeps the two in order.
    """
    inside = _propose_penalty(stream, omega, blocks.labels, INSIDE, constants.level_shape, constants.inside_rate)
    if count(accepted, inside < blocks.penalties[OUTSIDE]):
        blocks.penalties[INSIDE] = inside
    outside = _propose_penalty(stream, omega, blocks.labels, OUTSIDE, constants.level_shape, constants.outside_rate)
    if count(accepted, outside > blocks.penalties[INSIDE]):
        blocks.penalties[OUTSIDE] = outside
