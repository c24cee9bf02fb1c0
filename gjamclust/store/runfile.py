"""Write the run file, in the netCDF-4 layout that xarray and ArviZ read. docs/file-format.md describes it."""

import dataclasses
import datetime
import math
import platform
import secrets
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import h5py
import numpy as np

from gjamclust import __version__
from gjamclust.models.sampler import Sampler, State
from gjamclust.posterior.convergence import Convergence
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.quantities import diagnosis
from gjamclust.record import Record
from gjamclust.store.hdf5 import FORMAT_VERSION, write_record, writing
from gjamclust.store.inspection import labels_crc32
from gjamclust.store.integrity import seal
from gjamclust.store.plan import Plan
from gjamclust.tables.atomic import drafting

_CHUNK_BYTES = 1 << 17
_COPY_BYTES = 1 << 22


def environment() -> Record:
    """Return the versions and the CPU of this process: all that can change the last bit of a draw."""
    import llvmlite.binding
    import numba
    import scipy

    return {
        "gjamclust": __version__,
        "python": platform.python_version(),
        **{module.__name__: module.__version__ for module in (np, scipy, numba)},
        "cpu": f"{platform.machine()} {numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()}",
    }


def described(sampler: Sampler, statistic: bool) -> Record:
    """Return the header's entries for a sampler's statistics, or without `statistic` for its posterior's variables."""
    return {
        name: {"dims": list(variable.dims), "dtype": variable.dtype}
        for name, variable in sampler.variables.items()
        if variable.statistic == statistic
    }


def new_header(sampler: Sampler, plan: Plan) -> Record:
    """Return the header of a run that has no draws yet, with a new random id."""
    return {
        "id": secrets.token_hex(4),
        "kind": sampler.kind,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "plan": dataclasses.asdict(plan),
        "environments": [environment()],
        "variables": described(sampler, statistic=False),
        "statistics": described(sampler, statistic=True),
        "sizes": {dim: len(labels) for dim, labels in sampler.coords.items()},
        **diagnosis(sampler.variables),
        "draws": 0,
        "outcome": None,
    }


def _write_variable(group: h5py.Group, name: str, variable: Record, draws: Draws, poll: Callable[[], None]) -> int:
    """Copy one variable from `draws` into the group, in blocks, and return the checksum of its values.

    `variable` is its entry in the header. `poll` is called between blocks, and may raise to abandon the work.
    """
    dims = ("chain", "draw", *variable["dims"])
    chains, length, *cells = shape = [len(group[dim]) for dim in dims]
    width = math.prod(cells) * np.dtype(variable["dtype"]).itemsize
    rows = min(max(_CHUNK_BYTES // max(width, 1), 1), length)
    layout = {"chunks": (1, rows, *cells), "fletcher32": True} if rows and width else {}
    dataset = group.create_dataset(name, shape, variable["dtype"], **layout)
    for axis, dim in enumerate(dims):
        dataset.dims[axis].attach_scale(group[dim])
    checksum = 0
    for chain in range(chains if layout else 0):
        span = rows * max(_COPY_BYTES // (rows * width), 1)
        for start in range(0, length, span):
            poll()
            window = slice(start, min(start + span, length))
            block = np.ascontiguousarray(draws[name][chain, window], variable["dtype"])
            dataset[chain, window] = block
            checksum = zlib.crc32(block.data, checksum)
    return checksum


def _write_dimensions(group: h5py.Group, header: Record, coords: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Write the numbers of the chains and draws and the labels in `coords`, and return the labels' checksums."""
    length, checksums = header["draws"], {}
    group.attrs.update(inference_library="gjamclust", inference_library_version=__version__)
    group["chain"] = np.arange(header["plan"]["chains"])
    numbers = group.create_dataset("draw", (length,), np.int64)
    for start in range(0, length, _CHUNK_BYTES):
        numbers[start : start + _CHUNK_BYTES] = np.arange(start, min(start + _CHUNK_BYTES, length))
    for dim, labels in coords.items():
        texts = [str(label) for label in labels]
        dataset = group.create_dataset(dim, data=np.array(texts, object), dtype=h5py.string_dtype())
        checksums[dataset.name] = labels_crc32(texts)
    for dim in group:
        group[dim].make_scale(dim)
    return checksums


def write_run_file(
    path: Path,
    like: Path,
    header: Record,
    sampler: Sampler,
    draws: Draws | None = None,
    states: Iterable[State] = (),
    convergence: Convergence | None = None,
    poll: Callable[[], None] = lambda: None,
) -> None:
    """Write a whole, sealed run file at `path`, with the mode and owner of the file `like`.

    `poll` is called now and then, and may raise to abandon the work.
    """
    coords, statistics = sampler.coords, header["statistics"]
    groups = {"posterior": (header["variables"], coords)}
    if statistics:
        groups["sample_stats"] = statistics, {dim: coords[dim] for one in statistics.values() for dim in one["dims"]}
    with drafting(path, like) as draft:
        with writing(draft) as file:
            file.attrs.update(format_version=FORMAT_VERSION, id=header["id"], kind=header["kind"])
            file.attrs["gjamclust_version"] = __version__
            checksums: dict[str, int] = {}
            for title, (variables, labels) in groups.items():
                group = file.create_group(title, track_order=True)
                checksums |= _write_dimensions(group, header, labels)
                for name, variable in variables.items():
                    checksums[f"/{title}/{name}"] = _write_variable(group, name, variable, draws or {}, poll)
            write_record(file, "run", header | {"crc32": checksums})
            write_record(file, "model", sampler.to_record())
            for chain, state in enumerate(states):
                poll()
                write_record(file.require_group("state"), str(chain), state)
            if convergence:
                write_record(file, "diagnostics", vars(convergence))
        seal(draft)
