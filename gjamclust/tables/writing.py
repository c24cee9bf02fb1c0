"""Check where a result is to go before the work that fills it, and write it whole or not at all.

A command replaces or deletes only what the user named as its output (`check_output`), or what it can show that it wrote
(`ResultFolder`). It never replaces an input.
"""

import contextlib
import contextvars
import csv
import hashlib
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from gjamclust.decoding import file_and_part
from gjamclust.errors import InputError
from gjamclust.tables.atomic import WriteError, drafting, patiently, publish, remove
from gjamclust.tables.cells import guarded

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

RECORD = ".gjamclust-written"
"""In a folder of results, a line for each file ever written there: the command, the name and the SHA-256."""
_DRAWING = ("report", "plot")
"""These commands replace their own earlier files, and each other's, without --overwrite."""
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_drafts: contextvars.ContextVar[dict[Path, Path]] = contextvars.ContextVar("drafts")
"""The draft of each file that waits for the end of a `together` block."""


def sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def paths_among(sources: Iterable[object]) -> list[Path]:
    """Return the paths of those sources that are files. A sheet stands for its workbook."""
    return [file_and_part(os.fspath(one))[0] for one in sources if isinstance(one, str | os.PathLike)]


def _same_file(first: str | Path, second: Path) -> bool:
    """Return whether the first path exists and leads to the second file."""
    return os.path.exists(first) and os.path.samefile(first, second)


@dataclass(frozen=True)
class StoredInput:
    """A file that a run was made from. Without a `sha256`, only its `path` is known, as typed in an unknown folder."""

    path: str
    from_run: str | None = None
    """The way to it from the run's folder, which still holds if the two have moved together."""
    size: int | None = None
    sha256: str | None = None

    @classmethod
    def of(cls, path: Path, run_folder: Path) -> "StoredInput":
        """Describe the file at `path`, for a run that is kept in `run_folder`."""
        path, from_run = path.resolve(), None
        with contextlib.suppress(ValueError):  # On Windows, no way leads to another drive.
            from_run = Path(os.path.relpath(path, run_folder)).as_posix()
        return cls(str(path), from_run, path.stat().st_size, sha256(path))

    def is_at(self, file: Path) -> bool:
        """Return whether `file` is this input, by its place or its content. Without a digest, its name decides."""
        if self.sha256 is None:
            name = self.path.replace("\\", "/").rpartition("/")[2]
            return _same_file(self.path, file) or name.casefold() in (file.name.casefold(), file.resolve().name)
        if _same_file(self.path, file) or (self.from_run is not None and _same_file(self.from_run, file)):
            return True
        return file.stat().st_size == self.size and os.access(file, os.R_OK) and sha256(file) == self.sha256


def is_input(file: Path, inputs: Sequence[object]) -> bool:
    """Return whether `file`, or what it links to, is among `inputs`. Only paths and `StoredInput`s count there."""
    if not os.path.isfile(file):
        return False
    stored = [one for one in inputs if isinstance(one, StoredInput)]
    return any(_same_file(path, file) for path in paths_among(inputs)) or any(one.is_at(file) for one in stored)


def check_file(out: Any, inputs: Iterable[object] = ()) -> Path:
    """Refuse an output that is a folder, an input or not writable. Return its path, with links followed."""
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise InputError(f"The output must be the name of a file, not {out!r}.")
    path = Path(os.path.realpath(os.path.expanduser(out)))
    if os.path.isdir(path) or os.fspath(out).endswith(("/", os.sep)):
        raise InputError(f"{out} is a folder. Give the name of a file to write.")
    if is_input(Path(os.path.expanduser(out)), list(inputs)):
        raise InputError(f"{out} is an input, of this command or of the run. Choose another name to write to.")
    if is_stream(out):
        return path
    if os.path.exists(path) and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{out} is write-protected. Allow writing to it, or choose another name to write to.")
    if obstacle := _obstacle(path.parent):
        raise InputError(f"Cannot write {out}: {obstacle} is not a folder that can be written. Choose another place.")
    return path


def check_output(out: Any, *inputs: Any) -> None:
    """Refuse an output that fails `check_file`, is a run, or is held by another program. None passes."""
    if out is None:
        return
    path = check_file(out, inputs)
    if os.path.isfile(path) and not is_stream(out):
        try:
            with patiently(lambda: path.open("r+b")) as file:  # Windows refuses this while Excel shows the file.
                start = file.read(len(HDF5_SIGNATURE))
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}. Close the program that has it open.") from None
        if start == HDF5_SIGNATURE:
            raise InputError(f"{out} is a run, which a table would replace. Choose another name to write to.")


def check_outputs(outs: Iterable[Any], inputs: Sequence[object] = ()) -> None:
    """Refuse outputs of which one fails `check_output`, or two are the same file."""
    taken = set()
    for out in outs:
        if out is not None:
            check_output(out, *inputs)
            if (path := Path(out).expanduser().resolve()) in taken:
                raise InputError(f"{out} is named for two outputs. Give each its own file.")
            taken.add(path)


def output_folder(out: Any) -> Path:
    """Return the path of a folder for results, without making it. Refuse one that could not be written."""
    if not (isinstance(out, str | os.PathLike) and os.fspath(out)):
        raise InputError(f"--out takes the name of a folder, not {out!r}.")
    folder = Path(out).expanduser()
    if obstacle := _obstacle(folder):
        raise InputError(f"{obstacle} is not a folder that can be written. Choose another --out.")
    return folder


def _obstacle(folder: Path) -> Path | None:
    """Return the folder or its nearest existing parent if that is a file or read-only, and otherwise None."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK) else nearest


def is_stream(out: str | os.PathLike[str]) -> bool:
    """Return whether `out` is a pipe or a device. /dev/stdout is one even if the shell has led it into a file."""
    path = os.path.expanduser(out)
    return os.path.exists(path) and (not os.path.isfile(path) or path.startswith(("/dev/std", "/dev/fd/")))


@contextlib.contextmanager
def together(stale: Iterable[Path] = ()) -> Iterator[None]:
    """Hold back the files that the block writes until all are complete, so that a failure mixes no new with old.

    `stale` are earlier results, which are deleted unless the block writes them again.
    """
    outermost = _drafts.get(None) is None
    token = _drafts.set(drafts := _drafts.get({}))
    try:
        yield
        for path in stale:
            if Path(os.path.realpath(path)) not in drafts:
                discard(path)
        for path, draft in drafts.items() if outermost else ():
            _put_in_place(draft, path)
    finally:
        _drafts.reset(token)
        for draft in drafts.values() if outermost else ():
            remove(draft)


def discard(path: Path) -> None:
    """Delete an earlier result, which would pass for a new one if it stayed."""
    try:
        patiently(lambda: path.unlink(missing_ok=True))
    except OSError as error:
        raise WriteError(path, error) from error


def _put_in_place(draft: Path, path: Path) -> None:
    """Give a complete draft the name `path`, or copy it into that file if it has hard links."""
    if path.exists() and path.stat().st_nlink > 1:  # A rename would part it from its other names.
        try:
            shutil.copyfile(draft, path)
        except OSError as error:
            raise WriteError(path, error) from error
    else:
        publish(draft, path)


@contextlib.contextmanager
def replacing(out: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `out` once it is complete. The mode and the links of `out` are kept."""
    check_output(out)
    if is_stream(out):
        with open(os.path.expanduser(out), "ab") as stream:
            yield stream
        return
    path = Path(os.path.realpath(os.path.expanduser(out)))
    made = [folder for folder in path.parents if not os.path.exists(folder)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with together():
            drafts = _drafts.get()
            draft = drafts.setdefault(path, path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}.partial"))
            with drafting(draft, like=path) as file:
                yield file
    except OSError as error:
        raise WriteError(path, error) from error
    finally:
        with contextlib.suppress(OSError):  # They are empty only after a failure.
            for folder in made:
                folder.rmdir()


def write_text(text: str, path: str | os.PathLike[str]) -> None:
    """Write text as UTF-8, whole or not at all."""
    with replacing(path) as file:
        file.write(text.encode())


def write_csv(frame: "pd.DataFrame | Iterable[pd.DataFrame]", path: str | os.PathLike[str], **options: Any) -> None:
    """Write a table or its chunks as `put_csv` does, to a file that is whole or absent."""
    with replacing(path) as file:
        put_csv(frame, file, **options)


def put_csv(frame: "pd.DataFrame | Iterable[pd.DataFrame]", file: IO[bytes], **options: Any) -> None:
    """Write a table, or its chunks in turn, as UTF-8 with labels that a spreadsheet will not run.

    The index is written unless it is unnamed row numbers. `options` go to `DataFrame.to_csv`.
    """
    import pandas as pd

    def safe(cell: Any) -> Any:
        return guarded(cell) if isinstance(cell, str) else cell

    for number, chunk in enumerate([frame] if isinstance(frame, pd.DataFrame) else frame):
        indexed = any(chunk.index.names) or chunk.index.dtype.kind not in "iu"
        chunk = chunk.rename(index=safe, columns=safe).rename_axis([safe(name) for name in chunk.index.names])
        for position, dtype in enumerate(chunk.dtypes):
            if dtype.kind == "O":
                chunk.isetitem(position, chunk.iloc[:, position].astype(object).map(safe).to_numpy())
        chunk.to_csv(file, **{"index": indexed, "header": number == 0, "lineterminator": "\n", **options})


class _Echo:
    """A file for `csv.writer`, which then returns each line."""

    write = staticmethod(str)


def _csv_lines(rows: Iterable[Sequence[object]]) -> list[bytes]:
    """Return each row of labels as CSV, without its line end."""
    writer = csv.writer(_Echo())
    return [writer.writerow([guarded(str(label)) for label in row])[:-2].encode() for row in rows]


def write_numbers(chunks: "Iterable[pd.DataFrame]", path: str | os.PathLike[str]) -> None:
    """Write the chunks as one CSV file, with six significant digits. They share their columns and index names.

    A kernel formats the numbers, for speed: 1.1 million cells take 0.07 s, against 0.16 s with NumPy's `savetxt`, which
    writes no labels, and 0.76 s with pandas.
    """
    from gjamclust_kernels.digits import CELL_BYTES, format_rows

    with replacing(path) as file:
        for number, chunk in enumerate(chunks):
            if number == 0:
                file.write(_csv_lines([[*chunk.index.names, *chunk.columns]])[0] + b"\n")
            labels = _csv_lines(chunk.index.tolist() if chunk.index.nlevels > 1 else zip(chunk.index.tolist()))
            text = np.frombuffer(b"".join(labels), np.uint8)
            ends = np.cumsum([len(label) for label in labels], dtype=np.int64)
            out = np.empty(text.size + len(chunk) + CELL_BYTES * chunk.size, np.uint8)
            values = np.ascontiguousarray(chunk, np.float64).view()
            values.flags.writeable = False  # One signature for the kernel, however pandas hands the array over.
            file.write(out[: format_rows(text, ends, values, out)].data)


class ResultFolder:
    """A folder in which `command` chooses the names of the files, so that one of them may be the user's own.

    A file counts as an earlier result only if the folder's `RECORD` has its name and content. No other file is replaced
    or deleted, even with `overwrite`. `listed` names earlier results from before there was a record.
    """

    def __init__(
        self, out: Any, command: str, overwrite: bool = False, inputs: Iterable[object] = (), listed: Iterable[str] = ()
    ) -> None:
        self.path = output_folder(out)
        self._command = command
        self._overwrite = overwrite
        self._inputs = list(inputs)
        self._listed = set(listed)
        self._digests: dict[str, set[str]] = {}
        with contextlib.suppress(OSError):  # Without a record, nothing can be shown to be an earlier result.
            for line in (self.path / RECORD).read_text("ascii", "replace").splitlines():
                key, _, digest = line.rpartition(" ")
                self._digests.setdefault(key, set()).add(digest)
        self._has_record = any(key.startswith(f"{command} ") for key in self._digests)

    def _is_written_by(self, command: str, path: Path) -> bool:
        """Return whether the file can be shown to be as this command once wrote it."""
        if not (path.is_file() and os.access(path, os.R_OK)):
            return False
        if path.name in self._listed and not self._has_record:
            return True
        digests = self._digests.get(_record_key(command, path))
        return digests is not None and sha256(path) in digests

    def stale(self, names: Sequence[str] = ()) -> list[Path]:
        """Return the command's earlier results, but for these `names` and the inputs. Each plot stands alone."""
        if self._command == "plot":
            return []
        others = [path for path in sorted(self.path.glob("*")) if path.name not in names]
        return [
            path for path in others if self._is_written_by(self._command, path) and not is_input(path, self._inputs)
        ]

    def check(self, names: Sequence[str]) -> list[Path]:
        """Return the paths for results of these names, or refuse if writing them would lose a file."""
        paths = [self.path / name for name in names]
        stale = self.stale(names)
        check_outputs(paths, self._inputs)
        for path in stale:
            check_file(path)
        existing = [path for path in paths if path.exists()]
        drawing = self._command in _DRAWING
        writers = _DRAWING if drawing else [self._command]
        foreign = [path for path in existing if not any(self._is_written_by(writer, path) for writer in writers)]
        if foreign:
            raise InputError(
                f"{self._command} would replace {_named(foreign)}, which it did not write, or cannot show to be "
                "unchanged. Move or delete what is in the way, or choose another --out."
            )
        if (existing or stale) and not (drawing or self._overwrite):
            raise InputError(
                f"{self._command} would replace or delete what already exists: {_named([*existing, *stale])}. "
                "Choose another --out, or pass --overwrite."
            )
        return paths

    @contextlib.contextmanager
    def writing(self, names: Sequence[str]) -> Iterator[list[Path]]:
        """Yield the paths for results of these names. Once all are written, they replace the earlier results."""
        paths, stale = self.check(names), self.stale(names)
        with together(stale):
            yield paths
            self._record(paths)
        if stale:
            log.info(f"Deleted the earlier results {_named(stale)}.")

    def _record(self, paths: Sequence[Path]) -> None:
        """Add the drafts of these files to the record before they take their names.

        Lines are only ever appended, so neither an interruption nor a command that runs at the same time loses one.
        """
        lines = []
        for path in paths:
            if draft := _drafts.get().get(Path(os.path.realpath(path))):
                key, digest = _record_key(self._command, path), sha256(draft)
                if digest not in self._digests.get(key, ()):
                    lines.append(f"\n{key} {digest}")
        try:
            with patiently(lambda: (self.path / RECORD).open("ab")) as file:
                file.write("".join(lines).encode())
        except OSError as error:
            raise WriteError(self.path / RECORD, error) from error


def _record_key(command: str, path: Path) -> str:
    """Return the start of a file's line in the `RECORD`."""
    return f"{command} {json.dumps(path.name)}"


def _named(paths: Sequence[Path]) -> str:
    """Return the names of files in one folder, and that folder, for a message."""
    return f"{', '.join(path.name for path in paths)} in {paths[0].parent}"
