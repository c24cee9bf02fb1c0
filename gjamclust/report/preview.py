"""What a fit would read and what it would cost: what `check` prints."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from gjamclust.data.reading.overview import Lines, as_text, overview
from gjamclust.machine import usable_cores
from gjamclust.models.registry import Probit
from gjamclust.settings.run import RunSettings
from gjamclust.store.plan import estimate, make_plan, refuse_if_too_large
from gjamclust.store.reader import locate
from gjamclust.wording import Summary, counted, size_text, time_text

_LIBRARY_BYTES = 250 * 10**6
"""Python with NumPy, SciPy, Numba, pandas and the compiled kernels."""


def preview(sampler: Probit, settings: RunSettings) -> Summary:
    """Describe a probit sampler that has not run. One that `fit` would refuse as too large is refused here too."""
    described = sampler.describe()
    rows = {title: row for title, row in described.rows.items() if title != "Design"}  # The overview has it.
    community = sampler.community
    needs, cost = _cost(sampler, settings)
    lines = [*overview(community), *rows.items(), *cost]
    figures = described.figures | {
        "dropped_species": {pair[0]: pair[1] for pair in community.reading.dropped_species},
        "notes": community.reading.notes() + community.structure.notes(),
    }
    return Summary(figures | needs, f"{as_text(lines)}\n\nThe input can be fitted. Nothing was sampled or written.")


def _cost(sampler: Probit, settings: RunSettings) -> tuple[dict[str, Any], Lines]:
    """Return the time, memory and disk that a run would need, as figures and as lines, or refuse it as too large.

    Without a fixed length, a run ends between its first check of convergence and its cap.
    """
    plan, jobs = make_plan(sampler, settings), settings.jobs or usable_cores()
    folder = next(filter(os.path.exists, locate(settings.out).parents)) if settings.out else Path.cwd()
    refuse_if_too_large(sampler, plan, 0 if settings.scheduler else jobs, folder)
    least, most = (estimate(sampler, plan, draws, jobs) for draws in (plan.next_stop(0), plan.limit))
    memory = most.memory_bytes + sampler.community.values.nbytes + _LIBRARY_BYTES

    def between(low: str, high: str) -> str:
        return f"roughly {high}" if low == high else f"roughly {low} to {high}"

    length = f"{plan.next_stop(0):,} to {plan.limit:,} draws, until converged"
    if plan.draws:
        length = f"{plan.draws:,} draws"
    times = between(*(time_text(max(needs.seconds, 1)) for needs in (least, most)))
    sizes = between(size_text(least.file_bytes), size_text(most.file_bytes))
    lines = [
        ("Sampling", f"{counted(plan.chains, 'chain')} of {length}, warm-up {plan.warmup:,}, thin {plan.thin}"),
        ("Time", f"{times} on {counted(jobs, 'thread')} of a recent processor, apart from compiling on the first run"),
        ("Memory", f"about {size_text(memory)}"),
        ("Disk", f"{sizes}, and up to {size_text(most.disk_bytes)} while the run is merged"),
    ]
    figures = {**dataclasses.asdict(plan), "seed": settings.seed, "jobs": jobs}
    return figures | dataclasses.asdict(most) | {"memory_bytes": memory, "least_seconds": least.seconds}, lines
