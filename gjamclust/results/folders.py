"""The folder into which `markov` and `graph` write their results."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gjamclust.errors import GjamclustError, InputError
from gjamclust.store.naming import check_destination, delete_run
from gjamclust.store.reader import Store
from gjamclust.tables.writing import ResultFolder, output_files, output_folder

RUN_FILE = "run.h5"


def _earlier_run(folder: Any, kind: str, overwrite: bool, own: Store | None = None) -> Store | None:
    """Return the folder's run of this `kind` unless it is `own`. It would pass for the source of the new results."""
    path = output_folder(folder) / RUN_FILE
    try:
        store = Store(path)
    except GjamclustError:
        return None
    if store.header["kind"] != kind or (own and own.header["id"] == store.header["id"]):
        return None
    if not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to delete it.")
    check_destination(path, overwrite)
    return store


def check_results(folder: Any, names: Sequence[str], overwrite: bool, inputs: Sequence[object], sampled: bool) -> None:
    """Refuse before the work what would be refused after it. A result that is to be `sampled` also writes its run."""
    if sampled:
        check_destination(output_folder(folder) / RUN_FILE, overwrite, inputs)
    output_files(folder, names, overwrite, inputs)


@contextlib.contextmanager
def writing_results(
    folder: Any, names: Sequence[str], overwrite: bool, kind: str, own: Store | None, inputs: Iterable[object]
) -> Iterator[list[Path]]:
    """Yield the paths for the results of the command `kind`, and delete any run of it there that is not `own`."""
    stale = _earlier_run(folder, kind, overwrite, own)
    with ResultFolder(folder, kind, overwrite, inputs).writing(names) as paths:
        yield paths
        if stale:
            delete_run(stale)
