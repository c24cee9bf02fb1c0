"""The sweeps that a sampler is asked for, as the kernels take them.

The counts from which a sampler reports its acceptance rates. `gjamclust_kernels.sweeps` fills them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from gjamclust.models.sampler import Schedule, State, Variable
from gjamclust_kernels.sweeps import Sweeps


def next_sweeps(state: State, count: int, schedule: Schedule) -> tuple[Sweeps, int]:
    """The `count` sweeps that follow a state, and how many of them are stored."""
    done = int(state["sweep"][0])
    stored = schedule.draws_after(done + count) - schedule.draws_after(done)
    return Sweeps(done + 1, done + count, schedule.warmup, schedule.thin), stored


def with_tally(state: State, rates: Sequence[str]) -> State:
    """The state, with an empty tally for these rates if it has none. A state of format 1 has none."""
    if len(state.get("tally", ())) == len(rates):
        return state
    return state | {"tally": np.zeros((len(rates), 2), np.int64)}


def rate_variables(rates: Iterable[str]) -> dict[str, Variable]:
    return {name: Variable((), "float32", statistic=True) for name in rates}


def by_name(rates: Sequence[str], recorded: np.ndarray) -> dict[str, np.ndarray]:
    """The columns of a (draw, rate) array."""
    return dict(zip(rates, recorded.T.copy(), strict=True))
