"""What every sampler does around its kernel: plan the sweeps of a call, and name its acceptance rates."""

from collections.abc import Iterable, Sequence

import numpy as np

from gjamclust.models.sampler import Schedule, State, Variable
from gjamclust_kernels.sweeps import Sweeps


def next_sweeps(state: State, count: int, schedule: Schedule) -> tuple[Sweeps, int]:
    """Return the `count` sweeps that follow a state, and how many of them are stored."""
    done = int(state["sweep"][0])
    stored = schedule.draws_after(done + count) - schedule.draws_after(done)
    return Sweeps(done + 1, done + count, schedule.warmup, schedule.thin), stored


def with_tally(state: State, rates: Sequence[str]) -> State:
    """Return the state, with an empty tally unless it has one for this many rates."""
    if len(state.get("tally", ())) == len(rates):
        return state
    return state | {"tally": np.zeros((len(rates), 2), np.int64)}


def rate_variables(rates: Iterable[str]) -> dict[str, Variable]:
    """Return the variables under which these acceptance rates are stored."""
    return {name: Variable((), "float32", statistic=True) for name in rates}


def by_name(rates: Sequence[str], recorded: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns of a (draw, rate) array by the rates' names."""
    return dict(zip(rates, recorded.T.copy(), strict=True))
