"""Show how far a run has come: a bar on a terminal, an occasional log line elsewhere, and a note for `status`."""

import contextlib
import logging
import os
import socket
import sys
import time
from typing import Any

import psutil

from gjamclust.posterior.convergence import Convergence
from gjamclust.store.reader import Store
from gjamclust.wording import counted, time_text

NOTE_SECONDS = 2.0
LOG_SECONDS = (15.0, 600.0)
"""The first gap between log lines, which doubles up to the second."""
_SILENT_SECONDS = 300.0
log = logging.getLogger(__name__)


def _watched() -> bool:
    """Return whether someone would see a progress bar, on a terminal or in a notebook."""
    shown = sys.stderr is not None and sys.stderr.isatty() or "ipykernel" in sys.modules
    return shown and log.isEnabledFor(logging.WARNING)


class RunProgress:
    """Reports on one run, whose chains start at these `sweeps` and are `expected` to end at so many draws."""

    def __init__(self, store: Store, sweeps: list[int], expected: int) -> None:
        self._store, self._sweeps, self._first, self._expected = store, sweeps, sum(sweeps), expected
        self._started = self._noted = self._logged = time.monotonic()
        self._gap = LOG_SECONDS[0]
        self._check: dict[str, Any] | None = None
        self._label = f"{os.path.basename(store.name)}: " if store.name else ""
        self._bar: Any = None
        self.error: str | None = None
        self._note()

    def begin(self, announce: bool) -> None:
        """Start the run's clock, `announce` its plan if asked to, and open a bar if anyone is watching."""
        plan, self._started = self._store.plan, time.monotonic()
        self._logged = self._started
        length = counted(plan.limit, "draw") if plan.draws else f"until converged, at most {plan.limit:,} draws"
        if announce:
            log.info(
                f"{self._label}{'resuming' if self._first else 'sampling'} {counted(plan.chains, 'chain')}, {length} "
                f"(warm-up {plan.warmup:,}, thin {plan.thin}, seed {plan.seed})."
            )
        if _watched():
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {elapsed}, {desc}"
            self._bar = tqdm(total=self._total, initial=self._first, bar_format=layout, leave=False, miniters=0)

    @property
    def _total(self) -> int:
        return self._store.plan.chains * self._store.plan.schedule.sweeps_for(self._expected)

    @property
    def _seconds_left(self) -> float | None:
        done = sum(self._sweeps) - self._first
        return (time.monotonic() - self._started) * (self._total - sum(self._sweeps)) / done if done > 0 else None

    def _text(self) -> str:
        """Return how far the slowest chain has come, and the time that is left."""
        plan, sweeps, left = self._store.plan, min(self._sweeps), self._seconds_left
        about = ""
        if not plan.draws:
            about = "about " if self._check else "at least "
        place = f"{plan.schedule.draws_after(sweeps):,} of {about}{self._expected:,} draws"
        if sweeps < plan.warmup:
            place = f"warm-up {sweeps:,} of {plan.warmup:,}"
        return place if left is None else f"{place}, {about}{time_text(left)} left"

    def expect(self, draws: int, check: Convergence) -> None:
        """Expect the run to end at `draws` a chain, after this `check` of convergence has failed."""
        self._expected, self._check = draws, check.brief()

    def update(self, sweeps: list[int]) -> None:
        """Take each chain's count of `sweeps`, and refresh the bar, the log and the note as they fall due."""
        self._sweeps, now = sweeps, time.monotonic()
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.set_description_str(self._label + self._text(), refresh=False)
            self._bar.update(sum(sweeps) - self._bar.n)
        elif now - self._logged >= self._gap:
            log.info(f"{self._label}{self._text()}.")
            self._logged, self._gap = now, min(2 * self._gap, LOG_SECONDS[1])
        if now - self._noted >= NOTE_SECONDS:
            self._note()

    def _note(self, running: bool = True) -> None:
        """Write the note from which `status` learns how far the run has come, and which process writes it."""
        if self._store.outcome:  # The parts of a finished run have been deleted, and none may come back.
            return
        writer = {"host": socket.gethostname(), "pid": os.getpid(), "since": psutil.Process().create_time()}
        note = {
            "writer": writer if running else None,
            "time": time.time(),
            "sweeps": self._sweeps,
            "expected_draws": self._expected,
            "seconds_left": self._seconds_left,
            "convergence": self._check,
            "error": self.error,
        }
        self._store.parts.jot_note("progress", note)
        self._noted = time.monotonic()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._note(running=False)


def last_note(store: Store) -> dict[str, Any]:
    """Return the run's last note of progress. Its `writer` is None unless that process still seems to be at work."""
    try:
        note = store.parts.read_note("progress")
    except ValueError:
        note = {}
    writer, alive = note.get("writer"), False
    if writer and writer["host"] == socket.gethostname():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(writer["pid"])
            alive = abs(process.create_time() - writer["since"]) < 5 and process.status() != psutil.STATUS_ZOMBIE
    elif writer:
        alive = time.time() - note["time"] < _SILENT_SECONDS
    return {**note, "writer": writer if alive else None}
