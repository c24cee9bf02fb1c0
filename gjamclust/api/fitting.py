"""Fit a model, or many, and take a run further."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, Unpack, overload

import pandas as pd

from gjamclust import keywords
from gjamclust.api.stored import result_of
from gjamclust.data.community import Community
from gjamclust.data.reading.overview import tell_overview
from gjamclust.data.reading.survey import load_community
from gjamclust.machine import one_blas_thread
from gjamclust.models import registry
from gjamclust.models.sampler import Sampler
from gjamclust.report.preview import preview
from gjamclust.results.fit import Fit
from gjamclust.results.run import Run, Warn
from gjamclust.runs import runner
from gjamclust.runs.batch import Batch
from gjamclust.runs.signals import Stop
from gjamclust.settings.batch import BatchSettings, read_batch
from gjamclust.settings.config import files_of, read_config
from gjamclust.settings.data import DataSettings
from gjamclust.settings.declare import split, takes
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.run import ResumeSettings, RunSettings, WorkSettings, merged
from gjamclust.store.naming import check_destination
from gjamclust.store.reader import Store
from gjamclust.wording import Summary

FIT_SETTINGS = (DataSettings, ModelSettings, RunSettings)
Result = TypeVar("Result", bound=Run)


def fit_settings(config: Any, **given: Any) -> tuple[DataSettings, ModelSettings, RunSettings]:
    """Return a fit's settings, from a TOML file and the keywords that win over it. Refuse an `out` that is taken."""
    data, model, run = split(merged(read_config(config, *FIT_SETTINGS) if config else {}, given), *FIT_SETTINGS)
    if run.out is not None:
        check_destination(run.out, run.overwrite, (config, *files_of(data, model).values()))
    return data, model, run


@takes(*FIT_SETTINGS)
def fit(occurrences: Any = None, sites: Any = None, *, config: Any = None, **settings: Unpack["keywords.Fit"]) -> Fit:
    """Fit a joint species distribution model to DataFrames, arrays or files, and return a `Fit`.

    The keywords are the options of `gjamclust fit`, and win over those of a TOML file `config`. `executor` is any
    `concurrent.futures` executor or Dask client. Without `out` the draws last as long as the result, which `save`
    can keep. After Ctrl-C or `max_time` the result has the draws so far, and `resume` goes on.
    """
    return fit_as_set(*fit_settings(config, occurrences=occurrences, sites=sites, **settings), config)


def fit_as_set(
    data: DataSettings, model: ModelSettings, run: RunSettings, config: Any = None, warn: Warn = "now"
) -> Fit:
    """Read the data, say how they were understood, and sample. `config` is only named so that it is not replaced."""
    stop = Stop(run.max_time)
    with one_blas_thread:
        sampler = registry.build(load_community(data), model)
    tell_overview(sampler.community)
    return result_of(*runner.sample_one(sampler, run, stop, (config, *files_of(data, model).values())), warn)


def sample(sampler: Sampler, settings: RunSettings, inputs: Iterable[object] = ()) -> Any:
    """Run any sampler as `fit` does, and return the subclass of `Run` that belongs to it."""
    return result_of(*runner.sample_one(sampler, settings, Stop(settings.max_time), inputs), warn="now")


def sample_all(runs: Iterable[tuple[Sampler, RunSettings]], work: WorkSettings) -> list[Any]:
    """Run many samplers on one set of workers, and return their results in order.

    `runs` is consumed as workers come free, and each result reads its sampler back on demand, so few are in memory.
    None warns that it has not converged: the caller judges them together.
    """
    return [result_of(store, warn="never") for store in runner.sample_many(runs, work)]


@overload
def resume(
    run: str | os.PathLike[str], draws: int | None = None, **settings: Unpack["keywords.Resume"]
) -> Fit | Any: ...
@overload
def resume(run: Result, draws: int | None = None, **settings: Unpack["keywords.Resume"]) -> Result: ...
@takes(ResumeSettings)
def resume(run: Run | str | os.PathLike[str], draws: int | None = None, **settings: Unpack["keywords.Resume"]) -> Run:
    """Finish a stopped run, or extend one to `draws` a chain, as if it had never stopped.

    The keywords are the options of `gjamclust resume`, and `executor`.
    """
    return resume_as_set(run, {"draws": draws, **settings})


def resume_as_set(run: Run | str | os.PathLike[str], settings: Mapping[str, Any], warn: Warn = "now") -> Run:
    """Do what `resume` does, given its keywords. `warn` says when the result warns of its problems."""
    (request,) = split(merged({}, settings), ResumeSettings)
    stop = Stop(request.max_time)
    if isinstance(run, Run):
        store = run.store.again()
        sampler = run.sampler
    else:
        store = Store(run)
        sampler = result_of(store).sampler
    runner.resume_one(store, lambda: sampler, request, stop)
    resumed: Run = result_of(store, sampler, warn)
    return resumed


@takes(*FIT_SETTINGS)
def check(
    occurrences: Any = None, sites: Any = None, *, config: Any = None, **settings: Unpack["keywords.Fit"]
) -> Summary:
    """Take the arguments of `fit`, raise what it would raise, and return a dictionary that prints as text.

    It says what was read and dropped. `seconds`, `memory_bytes` and `disk_bytes` are estimates for the longest run.
    """
    data, model, run = fit_settings(config, occurrences=occurrences, sites=sites, **settings)
    return preview(registry.build(load_community(data), model), run)


def _load_and_tell(data: DataSettings) -> Community:
    community = load_community(data)
    tell_overview(community)
    return community


@takes(BatchSettings)
def batch(config: str | os.PathLike[str], **settings: Unpack["keywords.Batch"]) -> pd.DataFrame:
    """Run or resume the fits of a batch file that are not finished. The keywords are the options of `gjamclust batch`.

    Returns a row for each fit: its `state` (finished, unfinished, missing or failed), `draws`, `converged`,
    `partition_converged`, `too_few_factors`, `path`, and whether it was begun under `other_defaults`.
    """
    options, members = read_batch(config, dict(settings))
    stop, community = Stop(options.max_time), functools.lru_cache(maxsize=1)(_load_and_tell)
    fits = Batch(config, options, members, lambda member: registry.build(community(member.data), member.model))
    fits.check()
    if not options.dry_run:
        fits.run(stop)
    return pd.DataFrame(map(fits.row, members)).set_index("name")
