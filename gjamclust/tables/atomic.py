"""Write, then rename: a file is whole or absent, whenever the process dies or the disk fills."""

import contextlib
import errno
import os
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

from gjamclust.errors import GjamclustError

PATIENCE_SECONDS = 2.0
SCRATCH_PREFIX = "gjamclust-scratch-"
"""Of the temporary folder of a run that has no name."""
_Result = TypeVar("_Result")


class WriteError(GjamclustError):
    """The system refused a write. `remedy` is a clause, so that a caller can say what to do after it."""

    def __init__(self, path: Path, error: OSError) -> None:
        self.cause = f"Cannot write in {path.parent}: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            temporary = path.parent == Path(tempfile.gettempdir()) or SCRATCH_PREFIX in str(path.parent)
            self.remedy = "Make room or set TMPDIR to a larger folder" if temporary else "Make room"
        elif isinstance(error, PermissionError) and os.path.exists(path):
            self.remedy = f"Close the program that has {path} open"
        else:
            self.remedy = "Put that right"
        super().__init__(f"{self.cause} {self.remedy}, then try again.")


def patiently(action: Callable[[], _Result]) -> _Result:
    """Return the result of `action`, trying it again for a moment if the system's refusal may pass.

    Windows denies access to a file that another program has open or is deleting, as virus scanners do to new files. NFS
    calls a file stale if another machine has just replaced it.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return action()
        except OSError as error:
            passing = isinstance(error, PermissionError) or error.errno == errno.ESTALE
            if not passing or time.monotonic() >= deadline:
                raise
        time.sleep(PATIENCE_SECONDS / 40)


def remove(path: Path) -> None:
    """Delete a file if that is possible. It is for files that do no harm if they stay."""
    with contextlib.suppress(OSError):
        path.unlink()


def _adopt_access(draft: Path, original: Path) -> None:
    """Give the draft the mode, group and owner of the original, as far as the system allows."""
    with contextlib.suppress(OSError):  # There may be no original, or a file system without modes and owners.
        found = original.stat()
        draft.chmod(stat.S_IMODE(found.st_mode) | stat.S_IWUSR)
        if hasattr(os, "chown"):
            os.chown(draft, -1, found.st_gid)
            os.chown(draft, found.st_uid, -1)


@contextlib.contextmanager
def drafting(draft: Path, like: Path, sync: bool = True) -> Iterator[BinaryIO]:
    """Yield the new file `draft`, with the mode and owner of `like`. It is deleted if the block fails."""
    try:
        with patiently(lambda: draft.open("w+b")) as file:
            _adopt_access(draft, like)
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
    except BaseException as error:
        remove(draft)
        if isinstance(error, OSError):
            raise WriteError(draft, error) from error
        raise


def publish(draft: Path, path: Path, sync: bool = True) -> None:
    """Rename a complete draft to `path`, and with `sync` wait until the new name is on the disk."""
    try:
        patiently(lambda: draft.replace(path))
    except OSError as error:
        remove(draft)
        raise WriteError(path, error) from error
    if sync:
        _sync(path.parent, os.fsync)


def flush_drive(path: Path) -> None:
    """Empty the drive's own cache on macOS, where `fsync` does not. It is slow, so is for what cannot be redone."""
    if sys.platform == "darwin":
        import fcntl

        _sync(path, lambda descriptor: fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC))


def _sync(path: Path, call: Callable[[int], object]) -> None:
    """Apply `call` to a descriptor of the file or folder, and ignore a failure."""
    with contextlib.suppress(OSError):  # Not every file system can.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            call(descriptor)
        finally:
            os.close(descriptor)
