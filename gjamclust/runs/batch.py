"""Run what is missing of a list of fits. It is safe to start again at any time, and from two processes at once.

Compare the run of a batch's member with what the batch now asks for.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gjamclust.errors import GjamclustError, InputError, out_of_memory
from gjamclust.machine import one_blas_thread
from gjamclust.models import registry
from gjamclust.models.sampler import Sampler
from gjamclust.record import Record
from gjamclust.runs.job import Job, reopen, revised_plan, start, tidy
from gjamclust.runs.runner import drive
from gjamclust.runs.signals import Stop
from gjamclust.runs.workers import Workers, open_workers
from gjamclust.settings.batch import BatchFit, BatchSettings
from gjamclust.settings.config import files_of
from gjamclust.settings.model import unused_by
from gjamclust.store.naming import ExistsError, TakenError, check_destination
from gjamclust.store.reader import DamagedError, Store
from gjamclust.tables.labels import listed
from gjamclust.tables.sheets import file_and_sheet
from gjamclust.tables.writing import sha256

_CHAIN_SETTINGS = ("chains", "warmup", "thin", "seed")
_NOT_COMPARED = {"suspects", "found", "units", "revised"}
"""Parts of a record that are not fitted, that follow from the levels, or that leave the posterior as it is."""


class MissingInputError(InputError):
    """A file that a member names cannot be read."""


def _content(name: str) -> str:
    file, sheet = file_and_sheet(name)
    try:
        if file.exists() and not file.is_file():
            raise OSError(errno.EINVAL, "Not a regular file")
        return sha256(file) + ("" if sheet is None else f"#{sheet}")
    except OSError as error:
        raise MissingInputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from None


class Requests:
    """Each input file is read once, however many members name it."""

    def __init__(self) -> None:
        self._content = functools.cache(_content)

    def of(self, member: BatchFit) -> Record:
        """The header's `request`, with the content of each input in place of its path, and which of it was `given`."""
        request = {**vars(member.data), **vars(member.model)}
        request |= {name: getattr(member.run, name) for name in _CHAIN_SETTINGS}
        request |= {name: self._content(os.fspath(file)) for name, file in files_of(member.data, member.model).items()}
        return {"request": json.loads(json.dumps(request)), "given": sorted(member.given & request.keys())}


def differing(store: Store, asked: Record) -> tuple[list[str], list[str]]:
    """The settings that the user has changed, and those newly given, which the run may have had by default.

    A setting that was left to its default then and now is neither, whatever has become of the default.
    """
    was = store.header["request"]
    given = store.header["given"]
    other = [name for name, value in asked["request"].items() if name not in was or was[name] != value]
    changed = [name for name in other if name in given]
    return changed, [name for name in other if name not in given and name in asked["given"]]


def _leaves(value: Any, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*place, key))
    else:
        yield place, value


def _alike(first: Any, second: Any) -> bool:
    """But for rounding, in which machines differ."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_alike, first, second))
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_alike(first[key], second[key]) for key in first)
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        same_shape = first.shape == second.shape
        return same_shape and (np.array_equal(first, second) or np.allclose(first, second, equal_nan=True))
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-9) or (math.isnan(first) and math.isnan(second))
    return not (isinstance(first, np.ndarray) or isinstance(second, np.ndarray)) and first == second


def _comparable(sampler: Sampler) -> dict[tuple[str, ...], Any]:
    """The leaves of its record. The levels, named or found, stand for `site_groups`, and their prior has one name."""
    leaves: dict[tuple[str, ...], Any] = {}
    for place, value in _leaves(sampler.to_record()):
        if place[-2:] == ("structure", "groups"):
            leaves["settings", "site_groups"] = value
        elif place[0] == "site_effects":
            leaves[(*place, "site_effects")] = value
        elif place[-1] != "site_groups" and _NOT_COMPARED.isdisjoint(place[:3]):
            leaves[place] = value
    return leaves


class Contrast:
    """A member's stored model beside the one that a new fit would get."""

    def __init__(self, store: Store, member: BatchFit, stored: Sampler, fresh: Sampler) -> None:
        old, new = _comparable(stored), _comparable(fresh)
        self._alike = {place: _alike(old.get(place), new.get(place)) for place in new | old}
        for name in _CHAIN_SETTINGS:
            self._alike["source", name] = getattr(store.plan, name) == getattr(member.run, name)
        self._unused = unused_by(member.model.model)

    def agrees_on(self, name: str) -> bool:
        """Whether the run has the value that the member gives this setting."""
        found = [alike for place, alike in self._alike.items() if place[-1] == name]
        return name in self._unused or (bool(found) and all(found))

    def other_defaults(self) -> list[str]:
        """Where the models differ. Under `source`, a record only says how the data were read."""
        places = [place for place, alike in self._alike.items() if not alike and "source" not in place]
        settings = [place for place in places if place[0] == "settings"]
        return list(dict.fromkeys(place[-1] for place in (*settings, *places) if place[-1] not in self._unused))


log = logging.getLogger(__name__)


def _restore(store: Store) -> Sampler:
    return registry.restore(store.header["kind"], store.record("model"))


class Batch:
    def __init__(
        self, config: object, settings: BatchSettings, members: Sequence[BatchFit], build: Callable[[BatchFit], Sampler]
    ) -> None:
        self.config, self.settings, self.members, self.build = config, settings, members, build
        self.errors: dict[str, GjamclustError] = {}
        """By the path of the run."""
        self._requests = Requests()
        self._changes: dict[str, list[str]] = {}
        """By the id of a run, the settings that are no longer those with which it was begun."""
        self._other_defaults: dict[str, list[str]] = {}
        """By the id of a run, where its model differs from a new fit's although the settings are the same."""

    def _store(self, member: BatchFit) -> Store | None:
        """The run of the member's name, unless there is none or it is damaged and is to be replaced."""
        if not os.path.exists(member.run.out):
            return None
        try:
            return Store(member.run.out)
        except DamagedError as error:
            check_destination(member.run.out, overwrite=True)
            if self.settings.overwrite:
                return None
            raise DamagedError(f"{error} To fit it again, pass --overwrite.") from error

    def _compare(self, member: BatchFit, store: Store) -> list[str]:
        changed, newly_given = differing(store, self._requests.of(member))
        if changed:
            return changed
        try:
            with one_blas_thread:
                contrast = Contrast(store, member, _restore(store), self.build(member))
        except InputError as error:
            if newly_given:
                raise
            log.warning(f"Warning: {member.name} keeps its run, but a new fit would be refused. {error}")
            return []
        self._other_defaults[store.header["id"]] = contrast.other_defaults()
        return [name for name in newly_given if not contrast.agrees_on(name)]

    def _as_asked(self, member: BatchFit, store: Store | None) -> Store | None:
        """The store, unless it is of another request and is to be replaced."""
        if store is None:
            return None
        cause = "was not made by a batch"
        if store.header.get("request"):
            if (run := store.header["id"]) not in self._changes:
                self._changes[run] = self._compare(member, store)
            if not self._changes[run]:
                return store
            cause = f"was begun with other {', '.join(self._changes[run])}"
        if self.settings.overwrite:
            return None
        raise InputError(f"{member.run.out} {cause}. Choose another --out, or replace it with --overwrite.")

    def check(self) -> None:
        """Before the first sweep, refuse bad settings, and set aside each member whose files cannot be read."""
        older: dict[str, list[str]] = {}
        for member in self.members:
            try:
                self._requests.of(member)
                store = self._store(member)
            except GjamclustError as error:
                self.errors[os.fspath(member.run.out)] = error
                continue
            try:
                if (store := self._as_asked(member, store)) is None:
                    with one_blas_thread:
                        self.build(member)
                elif other := self._other_defaults.get(store.header["id"]):
                    older.setdefault(listed(other, 6), []).append(member.name)
            except InputError as error:
                raise InputError(f"{member.name}: {error}") from error
            except MemoryError as error:
                self.errors[os.fspath(member.run.out)] = out_of_memory(error)
        missing = [error for error in self.errors.values() if isinstance(error, MissingInputError)]
        if len(missing) == len(self.members):
            raise missing[0]
        for path, problem in self.errors.items():
            self._failed(path, problem)
        for other_defaults, names in older.items():
            log.warning(
                f"Warning: begun under other defaults, so that a new fit would differ in {other_defaults}: "
                f"{', '.join(names)}. Each keeps its model. To fit one under today's defaults, delete or move its run."
            )

    def _job(self, member: BatchFit, workers: Workers) -> Job | None:
        if (store := self._as_asked(member, self._store(member))) is None:
            replace = self.settings.overwrite and os.path.exists(member.run.out)
            inputs = [self.config, *files_of(member.data, member.model).values()]
            settings = dataclasses.replace(member.run, overwrite=replace)
            with one_blas_thread:
                sampler = self.build(member)
            try:
                job = start(sampler, settings, workers, inputs, self._requests.of(member))
            except ExistsError:  # Another process has begun it meanwhile.
                return self._job(member, workers)
            self._changes[job.store.header["id"]] = []
            return job
        if revised_plan(store, member.run) is None:
            tidy(store)
            return None
        return reopen(store, lambda: _restore(store), member.run, workers)

    def _jobs(self, members: Sequence[BatchFit], workers: Workers, taken: list[BatchFit]) -> Iterator[Job]:
        for member in members:
            try:
                if job := self._job(member, workers):
                    yield job
            except TakenError:
                taken.append(member)
            except GjamclustError as error:
                self._failed(os.fspath(member.run.out), error)
            except MemoryError as error:
                self._failed(os.fspath(member.run.out), out_of_memory(error))

    def _failed(self, path: str, error: GjamclustError) -> None:
        self.errors[path] = error
        log.warning(f"{path} failed: {error}")

    def run(self, stop: Stop) -> None:
        """A fit that another process held may have been left meanwhile, so go round until all that wait are held."""

        def ended(job: Job) -> None:
            if job.error:
                self._failed(str(job.store.name), job.error)

        waiting = [member for member in self.members if os.fspath(member.run.out) not in self.errors]
        with open_workers(self.settings) as workers:
            while waiting and not stop.requested:
                taken: list[BatchFit] = []
                drive(self._jobs(waiting, workers, taken), workers, stop, ended, alone=len(waiting) == 1)
                if len(taken) == len(waiting):
                    log.info(f"Another process is sampling: {', '.join(member.name for member in taken)}.")
                    break
                waiting = taken
        stop.deliver()

    def row(self, member: BatchFit) -> dict[str, Any]:
        path, store = os.fspath(member.run.out), None
        with contextlib.suppress(GjamclustError):
            store = self._store(member)
            if path not in self.errors:
                store = self._as_asked(member, store)
        state = "missing" if store is None else "unfinished" if revised_plan(store, member.run) else "finished"
        found = store.stored_convergence(store.length) if store else None
        return {
            "name": member.name,
            "state": "failed" if path in self.errors else state,
            "draws": store.length if store else 0,
            "converged": bool(found and found.converged),
            "partition_converged": found and found.partition_converged,
            "too_few_factors": bool(found and found.too_few_factors),
            "other_defaults": bool(store and self._other_defaults.get(store.header["id"])),
            "path": path,
        }
