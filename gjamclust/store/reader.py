"""Read a run, finished or not: its header, draws and states, from its file and the parts beside it."""

import bisect
import contextlib
import copy
import functools
import operator
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from gjamclust.errors import GjamclustError, InputError
from gjamclust.models.sampler import State
from gjamclust.posterior.convergence import SIGNAL, Convergence, Judge
from gjamclust.posterior.draws import Draws, VariableDraws
from gjamclust.posterior.quantities import Quantities, stored_quantities
from gjamclust.record import Record
from gjamclust.store import upgrade
from gjamclust.store.hdf5 import FORMAT_VERSION, read_record, reading
from gjamclust.store.integrity import verify
from gjamclust.store.parts import Part, RunParts, covering, elsewhere, folder_of
from gjamclust.store.plan import Plan
from gjamclust.tables.atomic import SCRATCH_PREFIX, patiently
from gjamclust.tables.writing import StoredInput
from gjamclust.wording import warn

_Result = TypeVar("_Result")


def locate(path: str | os.PathLike[str]) -> Path:
    """Return the real path of a run. Links are followed, so that all its names lead to the same parts and lock."""
    return Path(os.path.realpath(os.path.expanduser(path)))


class DamagedError(InputError):
    """The file is not a whole run. One that merely cannot be read now is not called damaged."""


def _from_file(path: Path, name: object, read: Callable[[h5py.File], _Result], again: bool = False) -> _Result:
    """Return what `read` takes from a run file, or refuse a file that is damaged, foreign or too new.

    Messages call the file `name`. `again` verifies it even if it has passed before.
    """

    def attempt() -> _Result:
        verify(path, again)
        with reading(path) as file:
            version = file.attrs.get("format_version")
            if version is None:
                raise InputError(f"{name} is an HDF5 file, but not a gjamclust run.")
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{name} has format version {version}, from a newer gjamclust; this one reads up to version "
                    f"{FORMAT_VERSION}. Upgrade gjamclust. The run has not been changed."
                )
            return read(file)

    try:
        return patiently(attempt)
    except InputError:
        raise
    except (OSError, KeyError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"Cannot open the run {name}: {error.strerror}.") from error
        raise DamagedError(
            f"{name} is damaged, or is not a gjamclust run ({error}). Give the file that --out named, "
            "or restore it from a copy."
        ) from error


def run_id(path: Path) -> str | None:
    """Return the id of the run at `path`, or None if there is no whole run."""
    try:
        return _from_file(path, path, lambda file: file.attrs["id"])
    except GjamclustError:
        return None


def _abandoned(parts: RunParts) -> bool:
    """Return whether the run file of these parts has gone. If not, they are that file's, and not a copy's."""
    return run_id(parts.run_file) != parts.run and not parts.kept_file.exists()


class Scratch:
    """The place of a run that has no name. It is deleted with the last store that uses it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX)) / "run.h5"
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)


class Store:
    """A run as it was when last scanned. No file is held open, so a writer may go on beside it."""

    def __init__(self, path: str | os.PathLike[str], scratch: Scratch | None = None) -> None:
        self.path, self._scratch = locate(path), scratch
        self.name = None if scratch else os.path.expanduser(path)
        """The path as the user gave it."""
        self.header: Record = {}
        self._checked: dict[Part, bool] = {}
        self.refresh()

    def _get(self, read: Callable[[h5py.File], _Result], again: bool = False) -> _Result:
        """Return what `read` takes from the run file, or refuse if another run has taken its name."""
        name = self.name or self.path

        def from_same_run(file: h5py.File) -> _Result:
            if self.header and file.attrs["id"] != self.header["id"]:
                raise InputError(f"{name} has been replaced by another run. Load it again.")
            return read(file)

        return _from_file(self.path, name, from_same_run, again)

    def verify(self) -> None:
        """Refuse the run file if anything has happened to it since it was first read."""
        self._get(lambda file: None, again=True)

    def refresh(self) -> None:
        """Read the header, the plan and the list of intact parts anew."""
        while True:
            self.header = self.record("run")
            self.parts = RunParts(folder_of(self.path), self.header["id"])
            self.strays = [parts for parts in elsewhere(self.parts) if _abandoned(parts)]
            """Its parts under a name that it no longer has."""
            with contextlib.suppress(FileNotFoundError):  # The writer has tidied a part away: look again.
                self.found = patiently(self._scan)
                note = self._plan_note()
                if self.record("run") == self.header:
                    break
        self.plan = Plan(**note["plan"])
        self.environments: list[Record] = note["environments"]
        self.segments = [covering(self.select("draws", chain), self.merged) for chain in range(self.plan.chains)]

    def again(self) -> "Store":
        """Return a new store of the same run as it is now."""
        other = copy.copy(self)
        other._checked = {}
        other.refresh()
        return other

    def _scan(self) -> list[Part]:
        return [part for parts in (self.parts, *self.strays) for part in parts.scan() if self._intact(part)]

    def _plan_note(self) -> Record:
        """Return the note in which `resume` changed the plan, or else the header, which has the same entries."""
        try:
            return next(filter(None, (parts.read_note("plan") for parts in (self.parts, *self.strays))), self.header)
        except ValueError:
            warn(f"The note of how far to extend {self.name} is damaged. Give --draws again.")
            return self.header

    def _intact(self, part: Part) -> bool:
        """Return whether a part passes its checksum. Check it, and warn, only once."""
        if part not in self._checked:
            self._checked[part] = part.intact()
            if not self._checked[part]:
                warn(
                    f"{part.path} is truncated or corrupt: it fails its checksum, and is not used. "
                    "Resuming the run samples what it held again, and keeps all that is intact."
                )
        return self._checked[part]

    @property
    def damaged(self) -> list[Part]:
        return [part for part, intact in self._checked.items() if not intact and part.path.exists()]

    def trust_new_parts(self) -> None:
        """Forget which parts were damaged, since one that is sampled again gets the same name."""
        self._checked = dict.fromkeys(self.found, True)

    def select(self, kind: str, chain: int) -> list[Part]:
        """Return a chain's parts of the `kind` "draws" or "state", in order of their end."""
        parts = (part for part in self.found if part.chain == chain and part.kind == kind)
        return sorted(parts, key=lambda part: part.stop)

    @property
    def merged(self) -> int:
        """The draws a chain in the run file itself."""
        return self.header["draws"]

    @property
    def outcome(self) -> str | None:
        """Why the run ended: `converged`, `slow_partition`, `cap` or `draws`. None while it is unfinished."""
        return self.header["outcome"] if Plan(**self.header["plan"]) == self.plan else None

    def stored(self, chain: int) -> int:
        """Return how many draws a chain has without a gap, in the run file and its parts together."""
        return self.segments[chain][-1].stop if self.segments[chain] else self.merged

    @property
    def length(self) -> int:
        """The draws that every chain has."""
        return min(map(self.stored, range(self.plan.chains)))

    def record(self, name: str) -> Record:
        """Return a record of the run file in today's form: `run`, `model`, `diagnostics` or `state/CHAIN`."""
        stored = self._stored_record(name)
        if name == "run":
            return upgrade.header(stored, lambda: self._stored_record("model"))
        if name == "model":
            return upgrade.model(self.header["kind"], stored)
        if name.startswith("state/"):
            return upgrade.state(self.header["kind"], stored)
        return stored

    def _stored_record(self, name: str) -> Record:
        return self._get(lambda file: read_record(file[name]))

    @property
    def checksum(self) -> str:
        """The SHA-256 of the data and the model."""
        return self._get(lambda file: file["model"].attrs["sha256"])

    def inputs(self) -> list[StoredInput]:
        """Return the files that the run was made from."""
        stored = [StoredInput(**entry) for entry in self.header["inputs"]]
        return [replace(one, from_run=one.from_run and str(self.path.parent / one.from_run)) for one in stored]

    @functools.cached_property
    def coords(self) -> dict[str, list[str]]:
        dims = self.header["sizes"]
        return self._get(lambda file: {dim: file["posterior"][dim].asstr()[...].tolist() for dim in dims})

    @functools.cached_property
    def quantities(self) -> list[Quantities]:
        return stored_quantities(self.header, self.coords)

    def stored_convergence(self, draws: int) -> Convergence | None:
        """Return the diagnostics in the run file, or None unless they are of this many `draws` a chain."""
        stored = self.record("diagnostics") if self.header["outcome"] else None
        if stored is None or stored["draws"] != draws:
            return None
        if upgrade.has_todays_verdict(stored):
            return Convergence(**stored)
        known = {name: values for name, values in stored["values"].items() if name != SIGNAL}
        return self.judge().assess(self.posterior(), known)

    def judge(self, jobs: int = 1, poll: Callable[[], None] = lambda: None, folder: Path | None = None) -> Judge:
        """Return the convergence rule of this run, which is to assess its `posterior`."""
        return Judge(self.quantities, self._factor_settings, self.plan.discard, jobs, poll, folder)

    @functools.cached_property
    def _factor_settings(self) -> Record:
        """The entries of a factor model's record that the convergence rule depends on."""
        if "loadings" not in self.header["variables"]:
            return {}
        model = self.record("model")
        return {name: model[name] for name in ("settings", "factor_choice")}

    def posterior(self) -> Draws:
        """Return the draws as they are judged and reported: without those discarded, and with the derived signal."""
        first = min(self.plan.discard, self.length)
        draws: dict[str, VariableDraws] = {name: trace.after(first) for name, trace in self.draws().items()}
        if SIGNAL in draws:
            from gjamclust.posterior.trait_effects import SignalDraws  # Only a run with a tree loads the kernels.

            draws[SIGNAL] = SignalDraws(draws["beta"], lambda: self.record("model"), self.plan.seed)
        return draws

    def draws(self) -> dict[str, "StoredTrace"]:
        """Return each variable of the posterior, to be read when it is indexed."""
        return self.traces(self.header["variables"], self.header["sizes"])

    def statistics(self) -> dict[str, "StoredTrace"]:
        """Return each of the sampler's own statistics, such as an acceptance rate, to be read when it is indexed."""
        return self.traces(self.header["statistics"], self.header["sizes"])

    def traces(self, variables: Record, sizes: dict[str, int]) -> dict[str, "StoredTrace"]:
        """Return a trace for each of the `variables`, as a header describes them. `sizes` are those of the dims."""
        lead = (self.plan.chains, self.length)
        return {
            name: StoredTrace(self, name, (*lead, *(sizes[dim] for dim in entry["dims"])), np.dtype(entry["dtype"]))
            for name, entry in variables.items()
        }

    def read(self, name: str, chain: int, start: int, out: np.ndarray) -> None:
        """Fill `out` with a chain's draws of a variable, from draw `start` on."""
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError):
                if start + len(out) <= self.stored(chain):
                    return patiently(lambda: self._read(name, chain, start, out))
            self.refresh()
        raise InputError(f"Draws of {self.name} have gone from {self.parts.folder}. Load the run again.")

    def _read(self, name: str, chain: int, start: int, out: np.ndarray) -> None:
        """Fill `out` as `read` does, from the run file and then the parts that were last scanned."""
        stop, done = start + len(out), max(min(start + len(out), self.merged), start)
        if name not in self.header["variables"]:
            out[...] = np.nan  # A statistic stays so for the draws of a release that did not record it.
        group = "posterior" if name in self.header["variables"] else "sample_stats"
        if done > start and (group == "posterior" or name in self.header["statistics"]):
            self._get(lambda file: file[group][name].read_direct(out, np.s_[chain, start:done], np.s_[: done - start]))
        segments = self.segments[chain]
        index = bisect.bisect_right(segments, done, key=lambda segment: segment.stop)
        while done < stop:
            segment = segments[index]
            end = min(segment.stop, stop)
            with reading(segment.path) as file:
                source = np.s_[done - segment.start : end - segment.start]
                if group == "posterior" or name in file["draws"]:
                    file["draws"][name].read_direct(out, source, np.s_[done - start : end - start])
            done, index = end, index + 1


@dataclass(frozen=True, eq=False)
class StoredTrace:
    """The draws of a variable, read on indexing. `numpy.asarray` reads them all."""

    store: Store
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    first: int = 0
    """The stored draws of each chain that come before these."""

    def after(self, count: int) -> "StoredTrace":
        """Return these draws without the first `count` of each chain."""
        chains, length, *cells = self.shape
        return replace(self, shape=(chains, length - count, *cells), first=self.first + count)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> Any:
        """Read what NumPy would give for this index. Chains and draws take integers and forward slices."""
        index = index if isinstance(index, tuple) else (index,)
        for at, item in enumerate(index):
            if item is Ellipsis:
                return self[(*index[:at], *[slice(None)] * (self.ndim - len(index) + 1), *index[at + 1 :])]
        chains, draws, *rest = [*index, slice(None), slice(None)][: max(len(index), 2)]
        if isinstance(chains, slice):
            return np.stack([self[(chain, draws, *rest)] for chain in range(self.shape[0])[chains]])
        chain = range(self.shape[0])[operator.index(chains)]
        if not isinstance(draws, slice):
            draw = range(self.shape[1])[operator.index(draws)]
            return self[(chain, slice(draw, draw + 1), *rest)][0]
        rows, cells = range(self.shape[1])[draws], (slice(None), *rest)
        if rows.step < 0:
            raise IndexError("Stored draws are read forwards.")
        template = np.empty((0, *self.shape[2:]), self.dtype)
        out = np.empty((len(rows), *template[cells].shape[1:]), self.dtype)
        if out.size and rows.step == 1 and not rest:
            self.store.read(self.name, chain, self.first + rows.start, out)
        elif out.size:
            span = max((1 << 22) // (self.dtype.itemsize * int(np.prod(self.shape[2:])) * rows.step), 1)
            for done in range(0, len(rows), span):
                some = rows[done : done + span]
                out[done : done + span] = self[chain, some[0] : some[-1] + 1][:: rows.step][cells]
        return out


def usable_states(store: Store, chain: int) -> list[Part]:
    """Return a chain's checkpointed states that follow no missing draw, oldest first."""
    reached, stored = store.plan.schedule.draws_after, store.stored(chain)
    return [part for part in store.select("state", chain) if store.merged <= reached(part.stop) <= stored]


def newest_state(store: Store, chain: int) -> State | None:
    """Return the state from which a chain goes on, or None if it has not begun."""
    if states := usable_states(store, chain):
        return upgrade.state(store.header["kind"], states[-1].read())
    return store.record(f"state/{chain}") if store.merged else None


def chain_states(store: Store) -> Iterator[State]:
    """Yield each chain's newest state, one at a time since they are large. A writer may be at work meanwhile."""
    for chain in range(store.plan.chains):
        state = None
        for _ in range(5):
            with contextlib.suppress(FileNotFoundError):
                if state := newest_state(store, chain):
                    break
            store = store.again()
        if state is None:
            raise InputError(f"Chain {chain + 1} of {store.name} has no checkpoint yet. Let it go on, or resume it.")
        yield state
