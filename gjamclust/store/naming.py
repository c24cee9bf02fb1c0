"""Lock a run, and create, copy, replace or delete it. A replaced run is kept until the new one has finished."""

import contextlib
import errno
import functools
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from gjamclust.errors import InputError
from gjamclust.models.sampler import Sampler
from gjamclust.record import Record
from gjamclust.store.integrity import looks_like_run
from gjamclust.store.parts import RunParts, folder_of
from gjamclust.store.reader import Store, locate, run_id
from gjamclust.store.runfile import write_run_file
from gjamclust.tables.atomic import WriteError, drafting, flush_drive, patiently, publish, remove
from gjamclust.tables.writing import check_file, discard
from gjamclust.wording import warn

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


class TakenError(InputError):
    """A live process is writing the run."""


def _acquire(lock: filelock.BaseFileLock, folder: Path, name: str) -> None:
    """Take the lock in a run's `folder` of parts, or refuse with the cause. `name` is the run's, for messages."""
    try:
        with contextlib.suppress(FileNotFoundError):  # The last holder has just removed the folder.
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        if not lock.is_locked:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
    except filelock.Timeout:
        raise TakenError(
            f"Another process is writing {name}, and the run is locked. Let it finish or stop it first; "
            "'gjamclust status' shows its progress."
        ) from None
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_FLOCK:
            raise InputError(f"Cannot write {name}: {error.strerror}.") from error
        _remove_if_empty(folder)
        raise InputError(f"Cannot lock {name}: its file system has no flock. Write the run elsewhere.") from None


def _remove_if_empty(folder: Path) -> None:
    """Delete a folder of parts that holds nothing, or only the lock."""
    with contextlib.suppress(OSError):
        if os.listdir(folder) == ["lock"]:
            (folder / "lock").unlink()
        folder.rmdir()


@contextlib.contextmanager
def locked(path: str | os.PathLike[str], name: str | None = None) -> Iterator[None]:
    """Be the only writer of the run at `path` while inside, or raise `TakenError`. Messages call the run `name`.

    The system frees the lock when its holder dies, so it is never stale. A marker file in its place could be.
    """
    folder = folder_of(locate(path))
    lock = filelock.FileLock(folder / "lock", timeout=0, thread_local=False, fallback_to_soft=False)
    _acquire(lock, folder, name or os.fspath(path))
    try:
        yield
    finally:
        _remove_if_empty(folder)  # Once it is released, the lock file may be another's.
        lock.release()
        with contextlib.suppress(OSError):  # Windows and NFS keep an open file in its folder.
            folder.rmdir()


log = logging.getLogger(__name__)


class ExistsError(InputError):
    """There is already a run of that name."""


def check_destination(name: str | os.PathLike[str], overwrite: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse a name to which a run may not be written. `overwrite` allows a run, damaged or not, and no other file."""
    path = check_file(name, inputs)
    if not os.path.exists(os.path.expanduser(name)):
        return
    if not path.is_file():
        raise InputError(f"{name} is a pipe or a device. Give --out the name of a file, such as run.h5.")
    if not (os.access(path, os.R_OK) and looks_like_run(path)):
        raise InputError(f"{name} already exists and is not a run, so it is never replaced. Choose another --out.")
    if not overwrite:
        raise ExistsError(
            f"{name} already exists. Continue it with 'gjamclust resume', choose another --out, "
            "or replace it with --overwrite."
        )


def _set_aside(path: Path, parts: RunParts) -> Path:
    """Keep the old run at `path` among its own parts, and return where. It is deleted when the new `parts` are."""
    if known := run_id(path):
        old = RunParts(parts.folder, known)
        replaced = [old.run, *old.replaced()]
    else:  # It is damaged, so any of the parts may be its own.
        old = RunParts(parts.folder, secrets.token_hex(4))
        replaced = [old.run, *(other.run for other in parts.neighbours())]
    parts.write_note("replaces", {"runs": [run for run in replaced if run != parts.run]})
    remove(old.kept_file)
    try:
        os.link(path, old.kept_file)  # The name then has one run or the other at every instant.
    except OSError:
        try:
            patiently(lambda: path.replace(old.kept_file))
        except OSError as error:
            raise WriteError(path, error) from error
    return old.kept_file


def _take_name(draft: Path, name: str | os.PathLike[str], parts: RunParts, finished: bool) -> None:
    """Rename a complete `draft` of a run file to `name`, and set aside any run that had that name.

    `parts` are the new run's. If it is `finished`, they are deleted at once, and so is the old run.
    """
    path, kept = locate(name), None
    try:
        if path.exists():
            kept = _set_aside(path, parts)
        publish(draft, path)
    except WriteError:
        if kept and not path.exists():
            kept.replace(path)
        elif kept:
            remove(kept)
        remove(draft)
        parts.remove_files()
        raise
    if finished:
        flush_drive(path)
        parts.clear()
    elif kept:
        log.info(f"The old {name} is kept until the new one has finished. To have it back, move {kept} to {name}.")
    for other in parts.neighbours():
        if other.run in parts.replaced():
            continue
        if other.scan() or other.kept_file.exists():
            warn(f"{parts.folder} holds parts of an earlier run ({other.run}-*). Delete them if it is gone.")
        else:
            other.remove_files()


def create(name: str | os.PathLike[str], header: Record, sampler: Sampler, overwrite: bool) -> None:
    """Write a run with no draws yet. The caller holds the lock."""
    check_destination(name, overwrite)
    parts = RunParts(folder_of(locate(name)), header["id"])
    write_run_file(parts.run_draft, locate(name), header, sampler)
    _take_name(parts.run_draft, name, parts, finished=False)


def copy_run(store: Store, name: str | os.PathLike[str], overwrite: bool) -> None:
    """Copy a run to `name`, with its parts if it is unfinished."""
    check_destination(name, overwrite)
    if (path := locate(name)) == store.path:
        return

    def copy(source: Path, draft: Path) -> Path:
        with drafting(draft, like=path) as file, open(source, "rb") as original:
            shutil.copyfileobj(original, file)
        return draft

    with locked(name), contextlib.nullcontext() if store.outcome else locked(store.path):
        store.refresh()
        parts = RunParts(folder_of(path), store.parts.run)
        parts.remove_files()
        for source in () if store.outcome else (store.parts, *store.strays):
            for file in source.names():
                if file.endswith((".h5", "plan.json", "progress.json")):
                    publish(copy(source.folder / file, parts.draft), parts.folder / file)
        _take_name(copy(store.path, parts.run_draft), name, parts, finished=bool(store.outcome))


def delete_run(store: Store) -> None:
    """Delete a run's file and its parts. If it was opened by a symbolic link, delete only the link."""
    with locked(store.path, store.name):
        discard(Path(store.name or store.path))
        if not store.path.exists():  # The name may have been a link.
            store.parts.clear()


def gather_parts(store: Store) -> None:
    """Move the parts that a renamed run has left under its old name to its new one, whose lock the caller holds."""
    for stray in store.strays:
        with locked(stray.run_file):
            for parts in (*(RunParts(stray.folder, run) for run in stray.replaced()), stray):
                for file in parts.names():
                    source = stray.folder / file
                    try:
                        patiently(functools.partial(source.replace, store.parts.folder / file))
                    except OSError as error:
                        raise WriteError(source, error) from error
        log.info(f"Moved the checkpoints of {store.name} from {stray.folder} to {store.parts.folder}.")
    if store.strays:
        store.refresh()
