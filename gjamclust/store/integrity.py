"""Know that a run file is whole before HDF5 reads it, since on a damaged one HDF5 may spin, crash or return zeros.

A file ends in a seal, the checksum of all its bytes, which settles the matter quickly. A file without a valid seal is
older than seals, or was touched by another program, or is damaged. A process of its own then inspects what it holds.
"""

import functools
import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from gjamclust.errors import GjamclustError
from gjamclust.store.hdf5 import crc32
from gjamclust.tables.writing import HDF5_SIGNATURE

_MARK = b"gjamclust crc32 "
_SEAL_BYTES = len(_MARK) + 8
_FROM_OUTSIDE = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGKILL")
_STOPPED = {0xC000013A, *(-getattr(signal, name) for name in _FROM_OUTSIDE if hasattr(signal, name))}
"""The statuses of a process that was stopped, which says nothing of the file. The first is Ctrl-C on Windows."""


def seal(draft: BinaryIO) -> None:
    """Append the checksum of all of a run file's bytes. HDF5 ignores what follows the end that it has recorded."""
    draft.write(_MARK + crc32(draft).encode())


def _ending(stream: BinaryIO) -> bytes:
    """Return the last bytes of a file, where its seal would be."""
    stream.seek(max(stream.seek(0, io.SEEK_END) - _SEAL_BYTES, 0))
    return stream.read()


def looks_like_run(path: Path) -> bool:
    """Return whether a file is a run, or what damage or truncation has left of one."""
    with open(path, "rb") as stream:
        start = stream.read(1 << 13)
        if _ending(stream).startswith(_MARK):
            return True
    named = b"format_version" in start and b"gjamclust" in start
    return HDF5_SIGNATURE.startswith(start[:8]) and (named or len(start) < 512)


def verify(path: Path, again: bool = False) -> None:
    """Raise ValueError if a run file is damaged. One that has passed and is unchanged is skipped, unless `again`."""
    found = path.stat()
    check = _verify.__wrapped__ if again else _verify
    check(path, (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@functools.lru_cache(maxsize=1 << 14)
def _verify(path: Path, version: tuple[int, ...]) -> None:
    """Raise ValueError unless the file has a valid seal or passes inspection. `version` only keys the cache."""
    with open(path, "rb") as stream:
        if _ending(stream) == _MARK + crc32(stream, _SEAL_BYTES).encode():
            return
        stream.seek(0)
        if stream.read(len(HDF5_SIGNATURE)) != HDF5_SIGNATURE:
            raise ValueError("it does not begin as an HDF5 file")
    _inspect(path)


def _inspect(path: Path) -> None:
    """Raise ValueError if `inspection`, run as a process of its own, finds damage or dies on the file."""
    line = [sys.executable, "-P", "-m", "gjamclust.store.inspection", os.fspath(path)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    done = subprocess.run(line, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    _, begun, verdict = done.stdout.decode(errors="replace").partition("verdict:")
    if not begun or verdict.startswith("unknown") or done.returncode in _STOPPED:
        cause = verdict.removeprefix("unknown") or done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GjamclustError(f"Cannot check {path}: {cause.strip() or 'the check was stopped'}.")
    if verdict != "whole":
        raise ValueError(verdict or "HDF5 cannot get through it")
