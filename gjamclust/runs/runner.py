"""The loop that hands the chains of one or more runs to the workers, a short stretch at a time.

Workers only compute. This thread does all the writing, so they need no shared disk.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait

from gjamclust.errors import GjamclustError
from gjamclust.runs.chain import Chain
from gjamclust.runs.job import Job
from gjamclust.runs.signals import Abandoned, Stop
from gjamclust.runs.workers import Workers
from gjamclust.wording import counted, resume_command

_COUNT_SECONDS = 5
log = logging.getLogger(__name__)


@contextlib.contextmanager
def _failing(job: Job) -> Iterator[None]:
    """A failure ends one run, and leaves the others going."""
    try:
        yield
    except Abandoned:
        pass
    except GjamclustError as error:
        job.fail(error)
    except MemoryError:
        job.fail(GjamclustError("Out of memory. The last checkpoint is intact: resume the run with fewer --jobs."))


class _Loop:
    def __init__(self, workers: Workers, stop: Stop, alone: bool, ended: Callable[[Job], None]) -> None:
        self.workers, self.stop, self.alone, self.ended = workers, stop, alone, ended
        self.jobs: list[Job] = []
        self.running: dict[Future, tuple[Job, Chain]] = {}
        self._slots, self._counted = workers.slots(), time.monotonic()

    def _count_slots(self) -> None:
        """Workers come and go. If their scheduler has gone, the tasks fail, and that ends each run with its message."""
        if time.monotonic() - self._counted > _COUNT_SECONDS:
            with contextlib.suppress(GjamclustError):
                self._slots = self.workers.slots()
            self._counted = time.monotonic()

    def has_room(self) -> bool:
        return sum(len(job.chains) for job in self.jobs) < self._slots

    def _submit(self) -> None:
        idle = [(job, chain) for job in self.jobs for chain in job.behind() if not chain.busy]
        idle.sort(key=lambda item: item[1].sweeps)
        for job, chain in idle[: self.workers.jobs - len(self.running) if self.workers.local else None]:
            with _failing(job), self._losing_workers(job):
                team = self.workers.team(chain.number, len(job.chains)) if self.alone else None
                self.running[self.workers.executor.submit(chain.task(job.target, team), job.shared)] = job, chain
                chain.busy = self.stop.sampling = True

    @contextlib.contextmanager
    def _losing_workers(self, job: Job) -> Iterator[None]:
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
        while self.running and self.workers.local:
            self._collect(None)

    def turn(self) -> None:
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
    unfinished = list(loop.jobs)
    loop.close()
    for job in unfinished:
        if stop.requested and not job.over:
            log.warning(
                f"Stopped {stop.reason} with {counted(job.store.length, 'draw')} a chain kept. "
                f"Continue with: {resume_command(job.store.name)}"
            )
