"""One chain of a run: the tasks that advance it, how long each is, and when it is checkpointed."""

import time
from dataclasses import dataclass, field

import numpy as np

from gjamclust import __version__
from gjamclust.errors import GjamclustError
from gjamclust.machine import one_blas_thread
from gjamclust.models.sampler import Sampler, Schedule, State, Team
from gjamclust.record import Record
from gjamclust.store.runfile import environment
from gjamclust.store.writer import SEGMENT_BYTES, Writer
from gjamclust.wording import NO_RESUMING

_SHORT_SECONDS = 0.02
"""The length of a first task."""
_WHOLE_CORE = 0.8
"""The least share of its time that a thread with a core of its own spends computing."""
_ALLOWANCE = 0.05
"""The share of one thread's time that goes to pay the debt, and so to trying the team again."""
_GRACE_SWEEPS = 2
_GRACE_SECONDS = 0.005
"""The debt that a team at work may have, so that the fixed cost of its first short tasks does not stop it."""
_TEAM_SWEEPS = 32
"""A team's task has this many sweeps or is short, since a load that arrives stalls each sweep that is left."""
_TEAM_TASKS = 256
"""After this many, one thread is timed again, since the load changes its speed too."""


class Pace:
    """Chooses how many sweeps a chain's next task has, and whether a team of threads shares them.

    Neither changes a draw. The threads of a team wait for one another many times in a sweep. If other programs take
    their cores, each wait lasts a time slice, and the team is up to a hundred times slower than one thread. So a team
    starts only if one thread has had a whole core. It gains the time that it saves, pays the time that it loses, and
    rests while it is in debt.
    """

    def __init__(self, sweep_seconds: float) -> None:
        self._sweeps = max(int(_SHORT_SECONDS / max(sweep_seconds, 1e-7)), 1)
        self._alone_seconds = sweep_seconds
        """The time of a sweep on one thread, as last measured."""
        self._credit = 0.0
        self._team_tasks_left = 0
        self._together = False

    def next(self, has_team: bool) -> tuple[int, bool]:
        """Return the most sweeps for the next task, and whether it goes to the team, which starts with one sweep."""
        starting = not self._together
        self._together = has_team and self._team_tasks_left > 0
        if self._together and starting:
            self._sweeps = 1
        return self._sweeps, self._together

    def record(self, sweeps: int, seconds: float, cpu_seconds: float, goal: float) -> None:
        """Note what the last task took, and size the next to last at most about `goal` seconds."""
        sweep_seconds = max(seconds, 1e-6) / sweeps
        if self._together:
            self._credit += sweeps * self._alone_seconds - seconds
            self._team_tasks_left -= 1
            if self._credit < -(_GRACE_SWEEPS * self._alone_seconds + _GRACE_SECONDS):
                self._team_tasks_left = 0
            most = min(2 * self._sweeps, max(_TEAM_SWEEPS, _SHORT_SECONDS / sweep_seconds))
        else:
            self._alone_seconds = sweep_seconds
            self._credit += _ALLOWANCE * seconds
            if self._credit >= 0 and cpu_seconds >= _WHOLE_CORE * seconds:
                self._team_tasks_left = _TEAM_TASKS
            most = 8 * self._sweeps
        self._credit = min(self._credit, goal)  # An old gain must not pay for a long run of losses.
        self._sweeps = max(int(min(goal / sweep_seconds, most)), 1)


CHECKPOINT_SECONDS = (2.0, 50.0)
"""The shortest and longest time between checkpoints. Within them, checkpoints get `CHECKPOINT_SHARE` of the time."""
CHECKPOINT_SHARE = 0.01


@dataclass(frozen=True)
class Task:
    """Advance a chain. It holds all that it needs but the sampler, so it can be run anywhere, and run again."""

    state: State | None
    seed: int
    chain: int
    sweeps: int
    schedule: Schedule
    team: Team | None = None

    def __call__(self, sampler: Sampler) -> "Step":
        """Run the sweeps, from a new state if there is none. A non-finite value is returned as the step's `fault`."""
        with one_blas_thread:
            state = self.state or sampler.init(self.seed, self.chain)
            state = {name: np.require(array, requirements=["A", "W"]) for name, array in state.items()}
            start = time.perf_counter()
            cpu_start = time.thread_time()
            try:
                state, draws = sampler.advance(state, self.sweeps, self.schedule, self.team)
            except (ArithmeticError, np.linalg.LinAlgError) as error:
                return Step({}, {}, 0.0, f"the arithmetic broke down ({error})")
        draws = {name: np.asarray(draws[name], variable.dtype) for name, variable in sampler.variables.items()}
        posterior = {name: array for name, array in draws.items() if not sampler.variables[name].statistic}
        for name, array in (*state.items(), *posterior.items()):
            if array.dtype.kind == "f" and array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
                return Step({}, {}, 0.0, f"a value of '{name}' was not finite")
        return Step(state, draws, time.perf_counter() - start, cpu_seconds=time.thread_time() - cpu_start)


@dataclass(frozen=True)
class Step:
    """What a task returns: the new state and its draws, or else the `fault` that ended it."""

    state: State
    draws: dict[str, np.ndarray]
    seconds: float
    fault: str | None = None
    cpu_seconds: float = 0.0
    environment: Record = field(default_factory=environment)
    """That of the process which ran the task."""


class LiveChain:
    """Sizes a chain's tasks, keeps what they return, and checkpoints it."""

    def __init__(self, number: int, writer: Writer, sweep_seconds: float, draw_bytes: int) -> None:
        self.number, self.writer, self.plan = number, writer, writer.store.plan
        self.busy = False
        self._pace = Pace(sweep_seconds)
        self._full = max(SEGMENT_BYTES // max(draw_bytes, 1), 1)
        self._failing: int | None = None
        """A sweep by which the chain is known to fail."""
        self._due = time.monotonic() + CHECKPOINT_SECONDS[0]
        self._restore()

    def _restore(self) -> None:
        """Go back to the chain's newest checkpoint, and forget all that is not on disk."""
        self.state: State | None = None
        self.sweeps = self._saved = self.writer.sweeps(self.number)
        self._gap_end = self.writer.gap_end(self.number)
        self._pending: list[dict[str, np.ndarray]] = []
        self._kept = self.writer.store.stored(self.number)

    def task(self, target: int, team: Team | None) -> Task:
        """Return the task for the next stretch of sweeps on the way to `target` draws."""
        schedule = self.plan.schedule
        self.state = self.state or self.writer.state(self.number)
        draws = min(target, self._gap_end or target, schedule.draws_after(self.sweeps) + self._full)
        most, together = self._pace.next(team is not None)
        sweeps = min(most, schedule.sweeps_for(draws) - self.sweeps)
        if self._failing is not None:
            sweeps = min(sweeps, max((self._failing - self.sweeps) // 2, 1))
        self._asked = sweeps
        return Task(self.state, self.plan.seed, self.number, sweeps, schedule, team if together else None)

    def take(self, step: Step, seconds: float) -> None:
        """Keep the result of the last task, checkpoint if that is due, and size the next task to last `seconds`."""
        if (version := step.environment["gjamclust"]) != __version__:
            raise GjamclustError(
                f"A worker has gjamclust {version}, and this process has {__version__}, so its draws were not kept. "
                "Install the same version everywhere, then resume the run."
            )
        self.writer.note_environment(step.environment, "A worker differs")
        if step.fault:
            self._failing = self.sweeps + self._asked
            if self._asked == 1:
                raise GjamclustError(
                    f"Chain {self.number + 1} failed in sweep {self._failing:,}: {step.fault}. It stops at its last "
                    f"good state, and no draw is affected. {NO_RESUMING}: look for extreme "
                    "values in the data, or fit again with another --seed."
                )
            return
        self._pace.record(self._asked, step.seconds, step.cpu_seconds, seconds)
        before = self.plan.schedule.draws_after(self.sweeps)
        self.state, self.sweeps = step.state, self.sweeps + self._asked
        after = self.plan.schedule.draws_after(self.sweeps)
        if after > self._kept:  # Otherwise the chain is catching up with draws that the store already has.
            self._pending.append({name: array[self._kept - before :] for name, array in step.draws.items()})
            self._kept = after
        if after == self._gap_end:
            self.checkpoint()
            self._restore()
        elif time.monotonic() >= self._due:
            self.checkpoint()
        elif self._kept - self.writer.store.stored(self.number) >= self._full:
            self.write_draws()

    def write_draws(self) -> None:
        """Write the draws that are still only in memory."""
        if pending := self._pending:
            joined = {name: np.concatenate([draws[name] for draws in pending]) for name in pending[0]}
            self.writer.add_draws(self.number, pending[0] if len(pending) == 1 else joined)
            self._pending = []

    def checkpoint(self) -> None:
        """Write the chain's draws and then its state, and set when the next checkpoint is due."""
        start = time.monotonic()
        self.write_draws()
        if self.state and self.sweeps > self._saved:
            self.writer.add_state(self.number, self.state)
            self._saved = self.sweeps
        now, (shortest, longest) = time.monotonic(), CHECKPOINT_SECONDS
        self._due = now + min(max((now - start) * self.plan.chains / CHECKPOINT_SHARE, shortest), longest)
