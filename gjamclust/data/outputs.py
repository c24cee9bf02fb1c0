"""Check where a table is to be written, before the work that fills it."""

import os
from pathlib import Path
from typing import Any

from gjamclust.errors import InputError

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def check_output(out: Any, *others: Any) -> None:
    """An earlier result may be replaced, but not a run, nor any of `others` that is a path."""
    if out is None:
        return
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise InputError(f"The output must be the name of a file, not {out!r}.")
    path = Path(out)
    if path.is_dir():
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    for other in (Path(other).expanduser() for other in others if isinstance(other, str | os.PathLike)):
        if path.resolve() == other.resolve() or (path.is_file() and other.is_file() and path.samefile(other)):
            raise InputError(f"{out} is also an input or another output. Choose another name to write to.")
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                raise InputError(f"{out} is a run, which a table would replace. Choose another name to write to.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not path.exists() and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out}: cannot be written. Choose another place.")
