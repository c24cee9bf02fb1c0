"""A run while it is being sampled: its chains, the stopping rule, and its end."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gjamclust.errors import GjamclustError, InputError
from gjamclust.models.sampler import Piloted, Sampler
from gjamclust.posterior.convergence import Convergence
from gjamclust.record import Record
from gjamclust.runs.chain import LiveChain
from gjamclust.runs.progress import RunProgress
from gjamclust.runs.signals import Stop, interruptibly
from gjamclust.runs.workers import Workers
from gjamclust.settings.run import LengthSettings, ResumeSettings, RunSettings
from gjamclust.store.naming import check_destination, create, gather_parts, locked
from gjamclust.store.parts import elsewhere
from gjamclust.store.plan import Plan, draw_bytes, make_plan, refuse_if_too_large
from gjamclust.store.reader import Scratch, Store, locate
from gjamclust.store.runfile import new_header
from gjamclust.store.writer import Writer
from gjamclust.tables.atomic import WriteError
from gjamclust.tables.writing import StoredInput, check_file, paths_among
from gjamclust.wording import counted, resume_command, warn

_FEWEST_KEPT = 4
log = logging.getLogger(__name__)


@contextlib.contextmanager
def _announcing_compilation() -> Iterator[None]:
    """Tell the user, once, if Numba starts to compile while inside."""
    from numba.core import event

    class Notice(event.Listener):
        given = False

        def on_start(self, _: Any) -> None:
            if not self.given:
                log.info("Compiling the sampler for this machine. Only the first run waits for this.")
            self.given = True

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Notice()):
        yield


def outcome_of(plan: Plan, found: Convergence) -> str | None:
    """Return why a run ends with the diagnostics `found` at this check, or None if it goes on.

    A run that awaits its partition gives up if all else has converged and that would need over twice the cap.
    A short run says little of how long that is, so none gives up before a fifth of the cap.
    """
    if plan.draws:
        return "draws"
    if found.overall_shortfall <= 1:
        return "converged"
    if found.draws >= plan.limit:
        return "cap"
    if found.converged and found.draws * min(found.overall_shortfall, 10) > 2 * plan.limit:
        return "slow_partition"
    return None


class Job:
    """A run that is being sampled. It holds the run's lock from its making until `close`."""

    def __init__(self, writer: Writer, sampler: Sampler, workers: Workers, lock: contextlib.ExitStack) -> None:
        self.writer, self.store, self.sampler, self.workers = writer, writer.store, sampler, workers
        self.plan = plan = self.store.plan
        self.error: GjamclustError | None = None
        # No chain passes a check before it has failed, so the furthest one shows which check is next.
        self.target = plan.next_stop(writer.furthest())
        seconds, size = sampler.cost.sweep_seconds, draw_bytes(sampler)
        self.chains = [LiveChain(number, writer, seconds, size) for number in range(plan.chains)]
        self.progress = RunProgress(self.store, [chain.sweeps for chain in self.chains], self.target)
        lock.callback(self.progress.close)
        interruptibly(self._compile)
        self.shared = workers.share(sampler)
        self._lock = lock.pop_all()

    def _compile(self) -> None:
        """Compile the sampler and the diagnostics, so that no task's time includes that."""
        from gjamclust.posterior.diagnostics import compile_kernels

        with _announcing_compilation():
            if self.workers.local:
                first = self.chains[0]
                first.state = self.writer.state(0) or self.sampler.init(self.plan.seed, 0)
                self.sampler.advance(first.state, 0, self.plan.schedule, self.workers.team(0, 1))
            compile_kernels()

    @property
    def over(self) -> bool:
        return bool(self.store.outcome or self.error)

    def behind(self) -> list[LiveChain]:
        """Return the chains that have yet to reach the next check."""
        goal = self.plan.schedule.sweeps_for(self.target)
        return [] if self.over else [chain for chain in self.chains if chain.sweeps < goal]

    def check(self, stop: Stop) -> None:
        """Diagnose the chains, which have all reached the target, and finish the run or set the next target."""
        for chain in self.chains:
            chain.write_draws()
        if self.target == self.plan.limit:
            self._release_states()
        self.writer.verify("draws", stop.poll)
        judge = self.store.judge(self.workers.jobs, stop.poll, self.store.parts.folder)
        found = judge.assess(self.store.posterior(), explain=self.target == self.plan.limit)
        if outcome := outcome_of(self.plan, found):
            self._release_states()
            self.writer.merge(self.sampler, outcome, found, stop.poll)
        else:
            self.target = self.plan.next_stop(self.target + 1)
            self.progress.expect(self.plan.next_stop(max(self.target, found.draws * found.overall_shortfall)), found)

    def _release_states(self) -> None:
        """Checkpoint every chain, and free the memory of its state."""
        for chain in self.chains:
            chain.checkpoint()
            chain.state = None

    def fail(self, error: GjamclustError) -> None:
        """End the run with `error`, unless an earlier error has ended it. A failed write gets advice on resuming."""
        if isinstance(error, WriteError) and self.store.name:
            remedy = f"{error.remedy}, then run: {resume_command(self.store.name)}"
            error = GjamclustError(f"{error.cause} Every checkpoint so far is intact. {remedy}")
        self.error = self.error or error
        self.progress.error = str(self.error)

    def close(self) -> None:
        """Checkpoint what is not yet on disk, and let go of the run."""
        with self._lock:
            try:
                if not self.store.outcome:
                    self._release_states()
            except WriteError as error:
                self.fail(error)


def start(
    sampler: Sampler,
    settings: RunSettings,
    workers: Workers,
    inputs: Iterable[object] = (),
    request: Record | None = None,
) -> Job:
    """Create a new run's file and return its job, or refuse a run that cannot be written or is too large.

    The run remembers the files among `inputs`. A batch knows its runs by their `request`.
    """
    scratch = Scratch() if settings.out is None else None
    plan, out = make_plan(sampler, settings), scratch.path if scratch else settings.out
    check_destination(out, settings.overwrite)
    folder = next(parent for parent in locate(out).parents if os.path.exists(parent))
    refuse_if_too_large(sampler, plan, workers.jobs if workers.local else 0, folder)
    files = [vars(StoredInput.of(path, locate(out).parent)) for path in paths_among(inputs) if os.path.isfile(path)]
    with contextlib.ExitStack() as lock:
        lock.enter_context(locked(out))
        if isinstance(sampler, Piloted):
            with _announcing_compilation():
                sampler = interruptibly(functools.partial(sampler.after_pilot, workers.team(0, 1)))
        create(out, new_header(sampler, plan) | {"inputs": files} | (request or {}), sampler, settings.overwrite)
        return Job(Writer(Store(out, scratch)), sampler, workers, lock)


def revised_plan(store: Store, settings: LengthSettings) -> Plan | None:
    """Return the plan under which a run goes on, or None if it has done all that `settings` ask."""
    plan = store.plan
    if isinstance(settings, ResumeSettings) and settings.discard is not None:
        if settings.discard > max(store.length - _FEWEST_KEPT, 0):
            raise InputError(
                f"--discard is {settings.discard:,}, but the run has {counted(store.length, 'draw')} a chain, and must "
                f"keep at least {_FEWEST_KEPT}. Discard fewer, or first extend it with --draws."
            )
        plan = dataclasses.replace(plan, discard=settings.discard)
    finished = store.outcome and plan == store.plan
    asked = settings.draws or settings.max_draws
    if asked is None or (store.outcome and asked <= store.merged):
        return None if finished else plan
    if finished and store.outcome == "converged" and settings.max_draws:
        return None
    return dataclasses.replace(plan, draws=settings.draws, max_draws=settings.max_draws)


def tidy(store: Store) -> None:
    """Delete the parts that a finished run leaves if it is killed just after its merge."""
    if store.parts.folder.exists():
        with contextlib.suppress(GjamclustError), locked(store.path):
            store.refresh()
            if store.outcome:
                store.parts.clear()


def _warn_if_parts_are_missing(store: Store) -> None:
    """Warn if a run has neither draws nor parts, since one that has begun has at least a note of its progress."""
    if not (store.merged or store.parts.names()):
        original = next((f" Those of its original are in {parts.folder}." for parts in elsewhere(store.parts)), "")
        warn(
            f"{store.name} has no checkpoints, and starts from its first sweep.{original} "
            f"If it was moved or copied, stop it and copy them into {store.parts.folder}."
        )


def reopen(store: Store, restore: Callable[[], Sampler], settings: LengthSettings, workers: Workers) -> Job | None:
    """Return the job that takes a run up where it stopped, or None if another process has finished it meanwhile.

    `restore` returns the run's sampler, and is called only if there is work to do.
    """
    with contextlib.ExitStack() as lock:
        lock.enter_context(locked(store.path, store.name))
        store.refresh()
        if (plan := revised_plan(store, settings)) is None:
            return None
        check_file(store.name or store.path)
        gather_parts(store)
        _warn_if_parts_are_missing(store)
        sampler, writer = restore(), Writer(store)
        if (furthest := writer.furthest()) > plan.limit:
            warn(f"A chain already has {counted(furthest, 'draw')}, so the run goes to that length.")
            plan = dataclasses.replace(plan, draws=plan.draws and furthest, max_draws=plan.max_draws and furthest)
        jobs = workers.jobs if workers.local else 0
        written = sum(part.path.stat().st_size for part in store.found)
        refuse_if_too_large(sampler, plan, jobs, store.path.parent, written)
        writer.adopt(plan)
        return Job(writer, sampler, workers, lock)
