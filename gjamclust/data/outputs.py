"""Check where a table is to be written, before the work that fills it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gjamclust.data.files import file_and_sheet
from gjamclust.errors import InputError

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def refuse_if_input(out: str | os.PathLike[str], inputs: Iterable[object]) -> None:
    """`inputs` that are not paths are skipped. Links, and a sheet of the same workbook, count as the same file."""
    path = os.path.expanduser(out)
    for other in (file_and_sheet(os.fspath(one))[0] for one in inputs if isinstance(one, str | os.PathLike)):
        if os.path.exists(path) and os.path.exists(other) and other.samefile(path):
            raise InputError(f"{out} is an input. Choose another name to write to.")


def check_outputs(first: Any, second: Any, *inputs: Any) -> None:
    for out in (first, second):
        check_output(out, *inputs)
    if (
        first is not None
        and second is not None
        and len({Path(out).expanduser().resolve() for out in (first, second)}) < 2
    ):
        raise InputError(f"{second} is named for two outputs. Give each its own file.")


def check_output(out: Any, *inputs: Any) -> None:
    """An earlier result may be replaced, but not a run, nor any of `inputs`."""
    if out is None:
        return
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise InputError(f"The output must be the name of a file, not {out!r}.")
    path = Path(os.path.expanduser(out))
    if path.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    refuse_if_input(out, inputs)
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                raise InputError(f"{out} is a run, which a table would replace. Choose another name to write to.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out}: cannot be written. Choose another place.")
