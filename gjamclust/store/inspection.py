"""Read all of a run file, and print "verdict:" with "whole" or the fault. `integrity` runs this as a program."""

import errno
import faulthandler
import json
import math
import signal
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import h5py

from gjamclust.store import upgrade
from gjamclust.store.hdf5 import FORMAT_VERSION, read_record, reading


def labels_crc32(labels: Sequence[str]) -> int:
    """Return the checksum that a run's header keeps of the labels along one dimension."""
    return zlib.crc32(json.dumps(list(labels)).encode())


def _allow_a_step(size: int = 0) -> None:
    """Set a timer that ends the process if reading the next `size` bytes takes too long.

    It counts CPU time where the system can, since a disk may be slow.
    """
    seconds = 3 + size / 2e7
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)
    else:
        faulthandler.dump_traceback_later(2 * seconds, exit=True)


def _crc32(dataset: h5py.Dataset) -> int:
    """Return the checksum of a dataset of labels, or of one of draws, which is read in blocks."""
    if dataset.ndim == 1:
        return labels_crc32(dataset.asstr()[...])
    width = dataset.dtype.itemsize * math.prod(dataset.shape[2:])
    rows = max((1 << 22) // max(width, 1), 1)
    value = 0
    for chain in range(len(dataset)):
        for start in range(0, dataset.shape[1], rows):
            _allow_a_step(rows * width)
            value = zlib.crc32(dataset[chain, start : start + rows].tobytes(), value)
    return value


def _inspect(file: h5py.File, size: int) -> None:
    """Raise ValueError if a record, a variable or a label fails its checksum. `size` is the file's, in bytes."""
    version = file.attrs.get("format_version")
    if version is None or version > FORMAT_VERSION:  # The reader has a message for each.
        return
    header = read_record(file["run"])
    if file.attrs["id"] != header["id"]:
        raise ValueError("its id has changed")
    records = ["run", "model"]
    if header["outcome"]:
        records += ["diagnostics", *(f"state/{chain}" for chain in range(header["plan"]["chains"]))]
    for name in records:
        _allow_a_step(size)
        if "sha256" not in file[name].attrs:
            raise ValueError(f"/{name} has lost its checksum")
        read_record(file[name])
    if version == 1:
        upgrade.check_format_1(file, header, _allow_a_step)
        return
    for name, wanted in header["crc32"].items():
        if _crc32(file[name]) != wanted:
            raise ValueError(f"{name} fails its checksum")


def _verdict(path: Path) -> str:
    """Return "whole", the damage that was found, or "unknown" and why the file could not be checked."""
    try:
        _allow_a_step()
        with reading(path) as file:
            _inspect(file, path.stat().st_size)
    except Exception as error:  # On a damaged file, h5py raises errors of most kinds.
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)):
            return f"unknown {str(error) or 'out of memory'}"
        return str(error)
    return "whole"


if __name__ == "__main__":
    print("verdict:", end="", flush=True)
    sys.stdout.buffer.write(_verdict(Path(sys.argv[1])).encode(errors="replace"))
