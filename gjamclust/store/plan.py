"""What a run sets out to do, and the draw counts at which it may stop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gjamclust.models.sampler import Sampler, Schedule
from gjamclust.settings.run import ChainSettings, chosen_seed

CAP_DRAWS, CAP_BYTES, CAP_SECONDS = 10_000, 10**9, 3600.0
SMALLEST_CAP = 300


def draw_bytes(sampler: Sampler) -> int:
    """Return the size of one stored draw of one chain."""
    coords = sampler.coords
    return sum(
        np.dtype(variable.dtype).itemsize * math.prod(len(coords[dim]) for dim in variable.dims)
        for variable in sampler.variables.values()
    )


def _checks() -> Iterator[int]:
    """Yield the draw counts at which convergence is checked: 100, 150, 200, 300, ... All cost 3.5 times the last."""
    draws = 100
    while True:
        yield from (draws, draws * 3 // 2)
        draws *= 2


@dataclass(frozen=True)
class Plan:
    """All the settings that decide the draws. Either `draws` or `max_draws` is set."""

    seed: int
    chains: int
    warmup: int
    thin: int
    draws: int | None
    max_draws: int | None

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.warmup, self.thin)

    @property
    def limit(self) -> int:
        """The most draws that a chain will store."""
        return self.draws or self.max_draws or 0

    def next_stop(self, draws: float) -> int:
        """Return the first number of draws a chain, from `draws` on, at which the run may end."""
        if self.draws or draws >= self.limit:
            return self.limit
        return min(next(check for check in _checks() if check >= draws), self.limit)


def make_plan(sampler: Sampler, settings: ChainSettings) -> Plan:
    """Return the plan of a new run. Its defaults depend on the problem alone, and not on the machine."""
    warmup = sampler.schedule.warmup if settings.warmup is None else settings.warmup
    thin = settings.thin or sampler.schedule.thin
    cap = settings.max_draws
    if settings.draws is None and cap is None:
        by_size = CAP_BYTES / (settings.chains * max(draw_bytes(sampler), 1))
        by_time = CAP_SECONDS / (thin * max(sampler.cost.sweep_seconds, 1e-9))
        cap = max(int(min(CAP_DRAWS, by_size, by_time)) // 100 * 100, SMALLEST_CAP)
    seed = chosen_seed(settings.seed)
    return Plan(seed, settings.chains, warmup, thin, settings.draws, cap)
