"""One stretch of work on one run or many, from opening the workers to passing on a signal."""

import logging
from collections.abc import Callable, Iterable, Iterator

from gjamclust.errors import GjamclustError
from gjamclust.models.sampler import Sampler
from gjamclust.runs.job import Job, reopen, revised_plan, start, tidy
from gjamclust.runs.runner import drive
from gjamclust.runs.signals import Stop
from gjamclust.runs.workers import Workers, open_workers
from gjamclust.settings.run import ResumeSettings, RunSettings, WorkSettings
from gjamclust.store.reader import Store
from gjamclust.wording import counted

log = logging.getLogger(__name__)


def _alone(make: Callable[[Workers], Job | None], work: WorkSettings, stop: Stop) -> Job | None:
    with open_workers(work) as workers:
        job = make(workers)
        drive([job] if job else [], workers, stop, lambda job: None, alone=True)
    if job and job.error:
        raise job.error
    stop.deliver(keep_going=True)
    return job


def sample_one(sampler: Sampler, settings: RunSettings, stop: Stop, inputs: Iterable[object] = ()) -> Store:
    job = _alone(lambda workers: start(sampler, settings, workers, inputs), settings, stop)
    assert job is not None
    return job.store


def resume_one(store: Store, sampler: Callable[[], Sampler], settings: ResumeSettings, stop: Stop) -> None:
    if revised_plan(store, settings) is None:
        tidy(store)
        log.info(f"Nothing to do: the run is finished, with {counted(store.length, 'draw')} a chain.")
    else:
        _alone(lambda workers: reopen(store, sampler, settings, workers), settings, stop)


def sample_many(runs: Iterable[tuple[Sampler, RunSettings]], work: WorkSettings) -> list[Store]:
    """All the runs, finished. Raises if one fails or the time runs out."""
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
