"""What a run will take, and the refusal of one that cannot fit."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.models.sampler import Sampler
from gjamclust.store.plan import Plan, draw_bytes
from gjamclust.wording import size_text, warn

COMPILING_BYTES = 200_000_000
_OVERHEAD = 1.2
"""The time of a run over that of its sweeps. Storing and diagnosing the draws take the rest."""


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
