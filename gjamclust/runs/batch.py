"""Run what is missing of a list of fits. It is safe to start again at any time, and from two processes at once."""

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

from gjamclust.decoding import file_and_part
from gjamclust.errors import GjamclustError, InputError, out_of_memory
from gjamclust.machine import one_blas_thread
from gjamclust.models import registry
from gjamclust.models.registry import Probit
from gjamclust.record import Record
from gjamclust.runs.job import Job, reopen, revised_plan, start, tidy
from gjamclust.runs.runner import drive
from gjamclust.runs.signals import Stop
from gjamclust.runs.workers import Workers, open_workers
from gjamclust.settings.batch import BatchFit, BatchSettings
from gjamclust.settings.config import files_of
from gjamclust.store.naming import ExistsError, TakenError, check_destination
from gjamclust.store.reader import DamagedError, Store
from gjamclust.tables.labels import listed
from gjamclust.tables.writing import sha256
from gjamclust.wording import warn

_SEARCHED = ("site_groups", "time", "coordinates", "slopes", "cell_size")
"""The settings whose defaults the data decide, so that two runs are compared by what those became."""
_CHAIN_SETTINGS = ("chains", "warmup", "thin", "seed")
log = logging.getLogger(__name__)


class _MissingInputError(InputError):
    """A file that a member names cannot be read."""


def _content(name: str) -> str:
    """Return the SHA-256 of an input file, followed by the sheet if `name` has one."""
    file, sheet = file_and_part(name)
    try:
        if file.exists() and not file.is_file():
            raise OSError(errno.EINVAL, "Not a regular file")
        return sha256(file) + ("" if sheet is None else f"#{sheet}")
    except OSError as error:
        raise _MissingInputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from None


class _Requests:
    """Says what each member of a batch asks for. An input file is read once, however many members name it."""

    def __init__(self) -> None:
        self._content = functools.cache(_content)

    def of(self, member: BatchFit) -> Record:
        """Return a member's `request`, with each input's checksum for its path, and the names that were `given`."""
        request = {**vars(member.data), **vars(member.model)}
        request |= {name: getattr(member.run, name) for name in _CHAIN_SETTINGS}
        request |= {name: self._content(os.fspath(file)) for name, file in files_of(member.data, member.model).items()}
        return {"request": json.loads(json.dumps(request)), "given": sorted(member.given & request.keys())}


def _differing(store: Store, asked: Record) -> tuple[list[str], list[str]]:
    """Return the settings that have changed since a run began, and those newly given, which it may have had anyway.

    A setting that was left to its default then and now is neither, whatever has become of the default.
    """
    was, given = store.header["request"], store.header["given"]
    other = [name for name, value in asked["request"].items() if name not in was or was[name] != value]
    changed = [name for name in other if name in given]
    return changed, [name for name in other if name not in given and name in asked["given"]]


def _stored_choices(record: Record, place: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the place and the value of each single number or word in a record, at any depth."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _stored_choices(value, (*place, name))
        elif isinstance(value, str | int | float | None):
            yield (*place, name), value


def _choices(sampler: Probit) -> dict[tuple[str, ...], Any]:
    """Return a model's filled-in settings, its levels and its prior's constants, by their places in its record."""
    record = sampler.to_record()
    del record["community"]
    if record.pop("factor_choice", "given") != "given":  # The pilot of a new fit has not run.
        record["settings"]["factors"] = "auto"
    structure = sampler.community.structure
    cells = structure.cell_size, structure.own_field
    effects = structure.groups, structure.time, structure.coordinates, structure.slopes, cells
    return {**{(name,): part for name, part in zip(_SEARCHED, effects, strict=True)}, **dict(_stored_choices(record))}


def _differences(stored: Probit, fresh: Probit) -> list[str]:
    """Return the names of the choices in which two models differ, by more than the rounding of two machines."""
    old, new = _choices(stored), _choices(fresh)
    names = []
    for place in (place for place in new if place in old):
        if isinstance(old[place], float) and isinstance(new[place], float):
            alike = math.isclose(old[place], new[place], rel_tol=1e-6, abs_tol=1e-9)
        else:
            alike = old[place] == new[place]
        if not alike and place[-1] not in names:
            names.append(place[-1])
    return names


def _restore(store: Store) -> Probit:
    """Return the model that a run stores."""
    return registry.restore(store.header["kind"], store.record("model"))


class Batch:
    """The `members` of the batch file `config`. `build` reads a member's data and returns its model."""

    def __init__(
        self, config: object, settings: BatchSettings, members: Sequence[BatchFit], build: Callable[[BatchFit], Probit]
    ) -> None:
        self.config, self.settings, self.members, self.build = config, settings, members, build
        self.errors: dict[str, GjamclustError] = {}
        """By the path of the run."""
        self._requests = _Requests()
        self._changes: dict[str, list[str]] = {}
        """By the id of a run, the settings that are no longer those with which it was begun."""
        self._other_defaults: dict[str, list[str]] = {}
        """By the id of a run, where its model differs from a new fit's although the settings are the same."""

    def _store(self, member: BatchFit) -> Store | None:
        """Return the run of the member's name, or None if there is none or it is damaged and is to be replaced."""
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
        """Return the settings in which a member no longer asks for its stored run, and note any other defaults."""
        changed, newly_given = _differing(store, self._requests.of(member))
        if changed:
            return changed
        try:
            with one_blas_thread:
                stored, fresh = _restore(store), self.build(member)
        except InputError as error:
            if newly_given:
                raise
            warn(f"{member.name} keeps its run, but a new fit would be refused. {error}")
            return []
        differences = self._other_defaults[store.header["id"]] = _differences(stored, fresh)
        # A newly given setting changes nothing if the run had that value by default.
        had = vars(stored.community.reading.settings) | vars(store.plan)
        asked = vars(fresh.community.reading.settings) | vars(member.run)
        unlike = {name for name in had.keys() & asked.keys() - set(_SEARCHED) if had[name] != asked[name]}
        return [name for name in newly_given if name in unlike or name in differences]

    def _as_asked(self, member: BatchFit, store: Store | None) -> Store | None:
        """Return `store` if the member still asks for that run. Otherwise return None to replace it, or refuse."""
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
        """Refuse bad settings before the first sweep, and set aside each member whose files cannot be read."""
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
        missing = [error for error in self.errors.values() if isinstance(error, _MissingInputError)]
        if len(missing) == len(self.members):
            raise missing[0]
        for path, problem in self.errors.items():
            self._failed(path, problem)
        for other_defaults, names in older.items():
            warn(
                f"begun under other defaults, so that a new fit would differ in {other_defaults}: "
                f"{', '.join(names)}. Each keeps its model. To fit one under today's defaults, delete or move its run."
            )

    def _job(self, member: BatchFit, workers: Workers) -> Job | None:
        """Return the job that starts or resumes a member's run, or None if that run is finished."""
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
        """Yield a job for each member with work to do. Those that another process holds are added to `taken`."""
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
        warn(f"{path} failed: {error}")

    def run(self, stop: Stop) -> None:
        """Sample every member that is not finished. One that another process held is tried again afterwards."""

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
        """Return a member's row of the table that `gjamclust.batch` returns."""
        path, store = os.fspath(member.run.out), None
        with contextlib.suppress(GjamclustError):
            store = self._store(member)
            if path not in self.errors:
                store = self._as_asked(member, store)
        if path in self.errors:
            state = "failed"
        elif store is None:
            state = "missing"
        else:
            state = "unfinished" if revised_plan(store, member.run) else "finished"
        found = store.stored_convergence(store.length) if store else None
        return {
            "name": member.name,
            "state": state,
            "draws": store.length if store else 0,
            "converged": bool(found and found.converged),
            "partition_converged": found and found.partition_converged,
            "too_few_factors": bool(found and found.too_few_factors),
            "other_defaults": bool(store and self._other_defaults.get(store.header["id"])),
            "path": path,
        }
