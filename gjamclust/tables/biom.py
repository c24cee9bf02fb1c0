"""Read BIOM, the table of observations (such as OTUs) by samples: version 1 is JSON, and version 2 is HDF5.

The format is that of McDonald et al. (2012). A file may also describe each sample and each observation.
"""

import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gjamclust.decoding import MAX_UNPACKED, read_bytes
from gjamclust.errors import InputError
from gjamclust.tables.cells import label


class Axis(NamedTuple):
    """The samples, or the observations."""

    ids: list[str]
    metadata: dict[str, list[Any]]
    """Columns with a value for each id. A lineage is a list of its ranks."""

    def rows(self, heading: str) -> Iterator[tuple[int, list[str]]]:
        """Yield the header and the rows of a table of the metadata, numbered from 1. `heading` names the ids."""
        yield 1, [heading, *self.metadata]
        for number, row in enumerate(zip(self.ids, *self.metadata.values(), strict=True), 2):
            yield number, list(map(_text, row))


class Biom(NamedTuple):
    counts: Any
    """A `scipy.sparse.csr_array` of samples by observations."""
    samples: Axis
    observations: Axis


def read_biom(name: str) -> Biom:
    """Read a BIOM file of either version, which may be in an archive."""
    content = read_bytes(name)
    try:
        biom = _from_hdf5(content) if content.startswith(b"\x89HDF") else _from_json(content)
    except Exception as error:  # A damaged file can fail in any way in json, h5py, NumPy or SciPy.
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{name}: not a readable BIOM file ({reason[:200]}). Export it again, or if it is a table in text, "
            "rename it to end in .tsv."
        ) from None
    if 0 in biom.counts.shape:
        raise InputError(f"{name}: the table is empty. It needs samples and observations.")
    return biom


def _from_json(content: bytes) -> Biom:
    """Return the table of a version 1 file, whose data are dense rows or triples (observation, sample, value)."""
    from scipy import sparse

    table = json.loads(content)
    samples, observations = (
        Axis([_text(entry["id"]) for entry in entries], _as_columns([entry.get("metadata") for entry in entries]))
        for entries in (table["columns"], table["rows"])
    )
    shape = len(observations.ids), len(samples.ids)
    data = np.array(table["data"], np.float64)
    if tuple(table["shape"]) != shape:
        raise ValueError("its shape is not that of its rows and columns")
    if table["matrix_type"] == "dense" and data.shape == shape:
        return Biom(sparse.csr_array(data.T), samples, observations)
    if table["matrix_type"] != "sparse" or (data.size and data.shape[1:] != (3,)):
        raise ValueError("its data do not suit its matrix_type and shape")
    rows, columns, values = data.reshape(-1, 3).T
    if not (np.isin(rows, range(shape[0])).all() and np.isin(columns, range(shape[1])).all()):
        raise ValueError("an entry lies outside its shape")
    return Biom(sparse.csr_array((values, (columns.astype(int), rows.astype(int))), shape[::-1]), samples, observations)


def _from_hdf5(content: bytes) -> Biom:
    """Return the table of a version 2 file."""
    import h5py
    from scipy import sparse

    unpacked = 0

    def read(dataset: Any) -> Any:
        nonlocal unpacked
        if (unpacked := unpacked + dataset.nbytes) > MAX_UNPACKED:
            raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED:,} bytes")
        return dataset[()]

    def axis(group: Any) -> Axis:
        ids = list(map(_text, read(group["ids"])))
        stored = group.get("metadata", {})
        if isinstance(stored, h5py.Dataset):  # Version 2.0 keeps it as JSON.
            columns = _as_columns(json.loads(read(stored)[0]) or [])
        else:
            columns = {key.replace("@@SLASH@@", "/"): read(column).tolist() for key, column in stored.items()}
        if any(len(column) != len(ids) for column in columns.values()):
            raise ValueError("its metadata do not match its ids")
        return Axis(ids, columns)

    with h5py.File(io.BytesIO(content), "r") as file:
        samples, observations = axis(file["sample"]), axis(file["observation"])
        data, indices, starts = (read(file["observation/matrix"][part]) for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_array((data.astype(np.float64), indices, starts), (len(observations.ids), len(samples.ids)))
    matrix.check_format(full_check=True)  # SciPy would follow a wrong index out of its memory.
    return Biom(matrix.T.tocsr(), samples, observations)


def _as_columns(entries: list[dict[str, Any] | None]) -> dict[str, list[Any]]:
    """Return the metadata of each id as columns, with None where an id lacks a key."""
    keys = dict.fromkeys(key for entry in entries for key in entry or {})
    return {key: [(entry or {}).get(key) for entry in entries] for key in keys}


def _text(value: Any) -> str:
    """Return an id or an item of metadata as a cell's text. A list is joined by semicolons."""
    if isinstance(value, list):
        return ";".join(map(_text, value))
    return label(value.decode(errors="replace") if isinstance(value, bytes) else value)
