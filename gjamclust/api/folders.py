"""Check a folder of results before the work that fills it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gjamclust.errors import InputError
from gjamclust.runs.writer import check_destination

RUN_FILE = "run.h5"


def destinations(folder: Any, names: Sequence[str], overwrite: bool, inputs: Sequence[Any] = ()) -> list[Path]:
    """The paths of these files. None may be an input, nor exist without `overwrite`."""
    if not (isinstance(folder, str | os.PathLike) and os.fspath(folder)):
        raise InputError(f"--out takes the name of a folder, not {folder!r}.")
    folder = Path(folder).expanduser()
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")
    for name in names:
        check_destination(folder / name, overwrite or name != RUN_FILE, inputs)
        if (folder / name).exists() and not overwrite:
            raise InputError(f"{folder / name} exists. Choose another --out, or pass --overwrite to replace it.")
    return [folder / name for name in names]
