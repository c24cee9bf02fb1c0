"""Which sweeps a call runs, holds and stores, and the tally of what their Metropolis steps accepted."""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, lean


class Sweeps(NamedTuple):
    """The sweeps of one call, and the schedule that says which are stored."""

    first: int
    last: int
    """The first and the last sweep to run, counted from 1."""
    warmup: int
    thin: int


@lean
def is_stored(sweep: int, warmup: int, thin: int) -> bool:
    """Return whether a sweep, counted from 1, is stored. `models.sampler.Schedule` counts those that are."""
    return sweep > warmup and (sweep - warmup) % thin == 0


@inline
def is_held(sweep: int, warmup: int, most: int) -> bool:
    """Return whether a parameter that waits for the first `most` sweeps still does.

    None waits past half the warm-up.
    """
    return sweep <= min(most, warmup // 2)


HITS = 0
TRIALS = 1
"""The columns of a tally, an int64 array with a row for each rate. It is part of a chain's state."""


@inline
def count(row: np.ndarray, hit: bool) -> bool:
    """Add a trial to one row of a tally, and return `hit`."""
    if hit:
        row[HITS] += 1
    row[TRIALS] += 1
    return hit


@inline
def clear_tally(tally: np.ndarray) -> None:
    """Set every count of a tally to 0."""
    for step in range(len(tally)):
        tally[step, HITS] = 0
        tally[step, TRIALS] = 0


@inline
def record_rates(tally: np.ndarray, out: np.ndarray) -> None:
    """Write each row's share of hits, NaN without trials, and start the tally afresh."""
    for step in range(len(tally)):
        out[step] = tally[step, HITS] / tally[step, TRIALS]
    clear_tally(tally)
