"""Sample one run or many, by handing their chains to the workers a short stretch at a time.

Workers only compute. This thread does all the writing, so they need no shared disk.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait

from gjamclust.errors import GjamclustError
from gjamclust.models.sampler import Sampler
from gjamclust.runs.chain import LiveChain
from gjamclust.runs.job import Job, reopen, revised_plan, start, tidy
from gjamclust.runs.signals import Abandoned, Stop
from gjamclust.runs.workers import Workers, open_workers
from gjamclust.settings.run import ResumeSettings, RunSettings, WorkSettings
from gjamclust.store.reader import Store
from gjamclust.wording import counted, resume_command, warn

_COUNT_SECONDS = 5
log = logging.getLogger(__name__)


@contextlib.contextmanager
def _failing(job: Job) -> Iterator[None]:
    """Turn an error inside into the failure of this job, and leave the other jobs going."""
    try:
        yield
    except Abandoned:
        pass
    except GjamclustError as error:
        job.fail(error)
    except MemoryError:
        job.fail(GjamclustError("Out of memory. The last checkpoint is intact: resume the run with fewer --jobs."))


class _Loop:
    """The jobs that are being sampled, and their tasks that are with the workers."""

    def __init__(self, workers: Workers, stop: Stop, alone: bool, ended: Callable[[Job], None]) -> None:
        self.workers, self.stop, self.alone, self.ended = workers, stop, alone, ended
        self.jobs: list[Job] = []
        self.running: dict[Future, tuple[Job, LiveChain]] = {}
        self._slots, self._counted = workers.slots(), time.monotonic()

    def _count_slots(self) -> None:
        """Count the workers again, every few seconds. A lost scheduler is left for the failing tasks to report."""
        if time.monotonic() - self._counted > _COUNT_SECONDS:
            with contextlib.suppress(GjamclustError):
                self._slots = self.workers.slots()
            self._counted = time.monotonic()

    def has_room(self) -> bool:
        """Return whether the workers could run more chains than the present jobs have."""
        return sum(len(job.chains) for job in self.jobs) < self._slots

    def _submit(self) -> None:
        """Give the workers a task for each idle chain that they have room for, the furthest behind first."""
        idle = [(job, chain) for job in self.jobs for chain in job.behind() if not chain.busy]
        idle.sort(key=lambda item: item[1].sweeps)
        for job, chain in idle[: self.workers.jobs - len(self.running) if self.workers.local else None]:
            with _failing(job), self._losing_workers(job):
                team = self.workers.team(chain.number, len(job.chains)) if self.alone else None
                self.running[self.workers.executor.submit(chain.task(job.target, team), job.shared)] = job, chain
                chain.busy = self.stop.sampling = True

    @contextlib.contextmanager
    def _losing_workers(self, job: Job) -> Iterator[None]:
        """Turn the loss of remote workers inside into one message that says how to go on."""
        try:
            yield
        except GjamclustError:
            raise
        except Exception as error:
            lost = isinstance(error, BrokenExecutor | CancelledError | OSError | ImportError)
            if self.workers.local or not (lost or type(error).__module__.startswith("distributed")):
                raise
            advice = "Install the same gjamclust on them. " if isinstance(error, ImportError) else ""
            raise GjamclustError(
                f"The workers failed ({str(error) or type(error).__name__}). {advice}The draws so far are kept. "
                f"Continue with: {resume_command(job.store.name)}"
            ) from error

    def _collect(self, timeout: float | None) -> None:
        """Wait up to `timeout` seconds for a task to end, and give each finished task's result to its chain."""
        for future in wait(self.running, timeout, FIRST_COMPLETED).done:
            job, chain = self.running.pop(future)
            chain.busy = False
            if self.stop.signal and not self.workers.local:  # Ctrl-C also reaches the processes of a pool.
                continue
            with _failing(job):
                with self._losing_workers(job):
                    step = future.result()
                chain.take(step, self.workers.task_seconds(job.sampler))

    def _drain(self) -> None:
        """Wait for all local tasks to end. Remote ones are not waited for."""
        while self.running and self.workers.local:
            self._collect(None)

    def turn(self) -> None:
        """Hand out tasks, collect results, check each run that has reached its target, and end those that are over."""
        self._submit()
        self._collect(0.1)
        self._count_slots()
        for job in list(self.jobs):
            if not (job.over or job.behind() or self.stop.signal):
                self._drain()  # The diagnostics take over the threads.
                with _failing(job):
                    job.check(self.stop)
            if not job.over:
                job.progress.update([chain.sweeps for chain in job.chains])
            elif not any(chain.busy for chain in job.chains):
                self._end(job)

    def _end(self, job: Job) -> None:
        self.jobs.remove(job)
        job.progress.update([chain.sweeps for chain in job.chains])  # Tasks may have ended since the last turn.
        job.close()
        self.ended(job)

    def close(self) -> None:
        """Collect the local tasks, cancel the remote ones, and checkpoint and end every job."""
        with contextlib.ExitStack() as stack:
            for job in reversed(self.jobs):
                stack.callback(self._end, job)
            self._drain()
            for future in self.running:
                future.cancel()


def drive(jobs: Iterable[Job], workers: Workers, stop: Stop, ended: Callable[[Job], None], alone: bool) -> None:
    """Sample until every run has ended or `stop` is requested. A job is made only when there is room for it.

    `ended` gets each job once it is closed. A run that is `alone` may give its chains the spare threads.
    """
    loop, waiting = _Loop(workers, stop, alone, ended), iter(jobs)
    more = True
    try:
        while more or loop.jobs:
            # Signals are not held back while a job is made, so that reading and compiling end at once.
            if more and (job := next(waiting, None)):
                loop.jobs.append(job)
                job.progress.begin(announce=alone or job.store.name is not None)  # Folds have no name.
            more = more and job is not None and not alone
            with stop.holding():
                while loop.jobs:
                    loop.turn()
                    if stop.requested or more and loop.has_room():
                        break
                if stop.requested:
                    return _wind_up(loop, stop)
    finally:
        with stop.holding():
            _wind_up(loop, stop)


def _wind_up(loop: _Loop, stop: Stop) -> None:
    """Close the loop, and say how to continue each run that the stop has left unfinished."""
    unfinished = list(loop.jobs)
    loop.close()
    for job in unfinished:
        if stop.requested and not job.over:
            warn(
                f"Stopped {stop.reason} with {counted(job.store.length, 'draw')} a chain kept. "
                f"Continue with: {resume_command(job.store.name)}"
            )


def _alone(make: Callable[[Workers], Job | None], work: WorkSettings, stop: Stop) -> Job | None:
    """Sample the one job that `make` returns for the workers, if any, and return it. Raise its error if it fails."""
    with open_workers(work) as workers:
        job = make(workers)
        drive([job] if job else [], workers, stop, lambda job: None, alone=True)
    if job and job.error:
        raise job.error
    stop.deliver(keep_going=True)
    return job


def sample_one(
    sampler: Sampler, settings: RunSettings, stop: Stop, inputs: Iterable[object] = ()
) -> tuple[Store, Sampler]:
    """Start a new run, and sample it until it ends or `stop` is requested. Return it, with the sampler that it ran.

    It remembers its `inputs`.
    """
    job = _alone(lambda workers: start(sampler, settings, workers, inputs), settings, stop)
    assert job is not None
    return job.store, job.sampler


def resume_one(store: Store, sampler: Callable[[], Sampler], settings: ResumeSettings, stop: Stop) -> None:
    """Take a stored run as far as `settings` ask. `sampler` returns its model, and is called only if needed."""
    if revised_plan(store, settings) is None:
        tidy(store)
        log.info(f"Nothing to do: the run is finished, with {counted(store.length, 'draw')} a chain.")
    else:
        _alone(lambda workers: reopen(store, sampler, settings, workers), settings, stop)


def sample_many(runs: Iterable[tuple[Sampler, RunSettings]], work: WorkSettings) -> list[Store]:
    """Sample new runs on one set of workers, and return them finished. Raise if one fails or the time runs out."""
    stop, stores = Stop(work.max_time), []
    waiting = iter(runs)

    def jobs(workers: Workers) -> Iterator[Job]:
        for sampler, settings in waiting:
            job = start(sampler, settings, workers)
            stores.append(job.store)
            yield job

    def ended(job: Job) -> None:
        if job.error:
            raise job.error

    with open_workers(work) as workers:
        drive(jobs(workers), workers, stop, ended, alone=False)
    stop.deliver()
    if not all(store.outcome for store in stores) or next(waiting, None):
        raise GjamclustError(f"Stopped {stop.reason} before every fit had finished.")
    return stores
