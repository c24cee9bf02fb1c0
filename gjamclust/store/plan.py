"""What a run sets out to do, where it may stop, and the time, memory and disk that it will take."""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.models.sampler import Sampler, Schedule
from gjamclust.settings.run import ChainSettings, chosen_seed
from gjamclust.wording import size_text, warn

CAP_DRAWS, CAP_BYTES, CAP_SECONDS = 10_000, 10**9, 3600.0
SMALLEST_CAP = 300
COMPILING_BYTES = 200_000_000
_OVERHEAD = 1.2
"""The time of a run over that of its sweeps. Storing and diagnosing the draws take the rest."""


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
    discard: int = 0
    """The first stored draws of each chain that all results leave out."""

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


@dataclass(frozen=True)
class Needs:
    """Estimates for a run that goes to a given length."""

    seconds: float
    memory_bytes: int
    file_bytes: int
    disk_bytes: int
    """The peak, when the merged file stands beside its parts."""


def estimate(sampler: Sampler, plan: Plan, draws: int, jobs: int) -> Needs:
    """Return what it takes to bring every chain to `draws` draws on `jobs` threads."""
    cost, busy = sampler.cost, min(jobs, plan.chains)
    states = plan.chains * cost.state_bytes
    data = cost.state_bytes  # A state holds a latent value for each cell of the table.
    file = plan.chains * draws * draw_bytes(sampler) + states + data
    return Needs(
        seconds=_OVERHEAD * plan.schedule.sweeps_for(draws) * cost.sweep_seconds * plan.chains / busy,
        memory_bytes=busy * cost.memory_bytes + (plan.chains - busy) * cost.state_bytes,
        file_bytes=file,
        disk_bytes=2 * file + states,
    )


def refuse_if_too_large(sampler: Sampler, plan: Plan, jobs: int, folder: Path, written: int = 0) -> None:
    """Refuse a run that lacks the memory, or the disk in `folder`, to reach its first check.

    `jobs` is 0 if the chains run elsewhere. `written` counts the bytes that the run's parts already take.
    """
    needs = estimate(sampler, plan, plan.next_stop(0), jobs or 1)
    memory = needs.memory_bytes if jobs else plan.chains * sampler.cost.state_bytes
    require_memory(memory + COMPILING_BYTES, "This run", "use fewer --chains or --jobs, or fewer sites or species")
    free = shutil.disk_usage(folder).free
    if needs.disk_bytes - written > free:
        raise InputError(
            f"This run needs about {size_text(needs.disk_bytes - written)} of disk, and {folder} has "
            f"{size_text(free)} free. Make room, write it elsewhere, or store fewer --draws with a larger --thin."
        )
    if (most := estimate(sampler, plan, plan.limit, 1).disk_bytes - written) > free:
        warn(f"At its cap this run would need {size_text(most)} of disk, and only {size_text(free)} is free.")
