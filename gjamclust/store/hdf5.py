"""Open the HDF5 files of a run, and keep a `Record` in them as one JSON text and a dataset for each array.

Reading a record executes nothing.
"""

import contextlib
import hashlib
import io
import json
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from gjamclust.record import Record

FORMAT_VERSION = 3


class _Sink(io.FileIO):
    """A file that keeps a failed write to itself: HDF5 cannot close a file after one, and may crash at exit."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and self.error is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


@contextlib.contextmanager
def writing(draft: BinaryIO) -> Iterator[h5py.File]:
    """Yield a new HDF5 file inside the open `draft`. A failed write is raised only once HDF5 has closed it."""
    with _Sink(draft.fileno(), "r+", closefd=False) as sink:
        try:
            with h5py.File(sink, "w", libver=("v108", "v108"), track_order=True, rdcc_nbytes=0) as file:
                yield file
        finally:
            if sink.error:
                raise sink.error


@contextlib.contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Yield an HDF5 file, opened without locks. No file of a run changes once it has its name, so none is needed."""
    with open(path, "rb") as stream, h5py.File(stream, "r", rdcc_nbytes=0) as file:
        yield file


def crc32(stream: BinaryIO, but_last: int = 0) -> str:
    """Return the CRC-32 of a whole file, less its last `but_last` bytes, in hexadecimal."""
    left, value = stream.seek(0, io.SEEK_END) - but_last, 0
    stream.seek(0)
    while left > 0 and (block := stream.read(min(left, 1 << 18))):
        value = zlib.crc32(block, value)
        left -= len(block)
    return f"{value:08x}"


_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def _strip(value: Any, place: list[str | int], arrays: dict[str, np.ndarray], places: Record) -> Any:
    """Return `value`, which lies at `place` in a record, with None for each array.

    The arrays are added to `arrays`, and where each belongs to `places`. A recursive closure would keep them alive.
    """
    if isinstance(value, np.ndarray):
        name = re.sub(r"[^A-Za-z0-9_.]", "_", ".".join(map(str, place)))
        while name in arrays or re.fullmatch(r"json|axis\d+_\d+|\.*", name):
            name += "_"
        arrays[name] = value
        places[name] = {"place": place, "dtype": value.dtype.str, "shape": value.shape}
        return None
    if isinstance(value, Mapping):
        return {str(key): _strip(item, [*place, str(key)], arrays, places) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = enumerate(value)
        return [item if isinstance(item, str) else _strip(item, [*place, at], arrays, places) for at, item in items]
    return value.item() if isinstance(value, np.generic) else value


def _digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of a record's JSON text and its arrays."""
    digest = hashlib.sha256(text.encode())
    for array in arrays.values():
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_record(parent: h5py.Group, name: str, record: Record, public: bool = True) -> None:
    """Write a record as the group `name`. A `public` one gets a checksum, and dimensions for netCDF readers."""
    group = parent.create_group(name, track_order=True)
    arrays: dict[str, np.ndarray] = {}
    places: Record = {}
    text = json.dumps({"record": _strip(record, [], arrays, places), "arrays": places})
    group["json"] = text
    for key, array in arrays.items():
        dataset = group.create_dataset(key, data=array.view(np.uint8) if array.dtype == bool else array)
        for axis, size in enumerate(array.shape if public else ()):
            if (dim := f"axis{axis}_{size}") not in group:
                group.create_dataset(dim, (size,), "f4").make_scale(f"{_BARE_DIMENSION}{size:10}")
            dataset.dims[axis].attach_scale(group[dim])
    if public:
        group.attrs["sha256"] = _digest(text, arrays)


def read_record(group: h5py.Group) -> Record:
    """Return the record that a group holds. Raise ValueError if it fails its checksum."""
    text = group["json"].asstr()[()]
    content = json.loads(text)
    arrays = {name: group[name][...].view(entry["dtype"]) for name, entry in content["arrays"].items()}
    if "sha256" in group.attrs and group.attrs["sha256"] != _digest(text, arrays):
        raise ValueError(f"{group.name} fails its checksum")
    for name, entry in content["arrays"].items():
        holder = content["record"]
        for key in entry["place"][:-1]:
            holder = holder[key]
        holder[entry["place"][-1]] = arrays[name]
    return content["record"]
