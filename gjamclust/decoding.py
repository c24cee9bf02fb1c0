"""Turn a user's file into bytes or text, and unpack it if it is gzip or zip.

A name such as `download.zip#event.txt` chooses one file of a zip archive. QIIME 2's `.qza` is such an archive.
"""

import contextlib
import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.wording import first_few, size_text, tell

MAX_UNPACKED = 1_000_000_000
"""The most bytes that a compressed file may hold."""
_ZIP = (".zip", ".qza")
_DAMAGED = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError)


def file_and_part(name: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """Split book.xlsx#sites or download.zip#event.txt into the path and the part, which is None if none is named."""
    location, part = os.fspath(name), None
    if both := re.fullmatch(r"(.*\.(?:xls[xm]|zip|qza))#(.+)", location, re.IGNORECASE):
        location, part = both.groups()
    return Path(os.path.expanduser(location)), part


def unpacked_suffix(name: str | os.PathLike[str]) -> str:
    """Return the suffix, in lower case, of the file that `read_bytes` would read: `.csv` for `counts.csv.gz`."""
    path, part = file_and_part(name)
    if path.suffix.lower() == ".gz":
        return path.with_suffix("").suffix.lower()
    if path.suffix.lower() in _ZIP:
        with _reported(name), zipfile.ZipFile(path) as archive:
            return PurePosixPath(_member(archive, path, part).filename).suffix.lower()
    return path.suffix.lower()


def read_bytes(name: str | os.PathLike[str]) -> bytes:
    """Return the contents of a file, unpacked if its name ends in .gz, .zip or .qza."""
    path, part = file_and_part(name)
    with _reported(name):
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:
                _refuse_too_large(stream.seek(MAX_UNPACKED + 1), name)  # Seeking unpacks, but keeps nothing.
                stream.seek(0)
                return stream.read()
        if path.suffix.lower() in _ZIP:
            with zipfile.ZipFile(path) as archive:
                member = _member(archive, path, part)
                _refuse_too_large(member.file_size, name)
                with archive.open(member) as packed:
                    return packed.read(member.file_size + 1)  # Bounded, even if the archive understates the size.
        return path.read_bytes()


@contextlib.contextmanager
def _reported(name: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to read or unpack the file, in a `with` block, into an `InputError`."""
    try:
        yield
    except _DAMAGED as error:
        raise InputError(f"{name}: cannot be unpacked ({error}). Fetch it again, or unpack it first.") from None
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from None


def _refuse_too_large(size: int, name: str | os.PathLike[str]) -> None:
    """Refuse a compressed file that holds so many bytes, if they pass the limit or the memory."""
    if size > MAX_UNPACKED:
        raise InputError(
            f"{name}: it unpacks to more than the limit of {size_text(MAX_UNPACKED)}. Unpack it to read it anyway."
        )
    require_memory(3 * size, f"{name}, unpacked,", "keep fewer rows or columns in it")


def _member(archive: zipfile.ZipFile, path: Path, part: str | None) -> zipfile.ZipInfo:
    """Return the file of a zip archive that `part` names, with or without its folder, or else its only file of data."""
    files = {one.filename: one for one in archive.infolist() if not re.search(r"/$|(^|/)(\.\w|__MACOSX)", one.filename)}
    if path.suffix.lower() == ".qza":  # The rest is its provenance.
        files = {name: one for name, one in files.items() if name.split("/")[1:2] == ["data"]}
    chosen = list(files)
    if part is not None:
        chosen = [part] if part in files else [name for name in files if name.endswith(f"/{part}")]
    if not files:
        raise InputError(f"{path}: the archive holds no file. Fetch it again.")
    if len(chosen) != 1:
        likeliest = sorted(files, key=lambda name: (name.endswith(".xml"), -files[name].file_size))
        raise InputError(
            f"{path}: which of its files is meant? It holds {first_few(likeliest, 6, repr)}. "
            f"Name one after a #, as in {path.name}#{likeliest[0]}."
        )
    member = files[chosen[0]]
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{path}: {member.filename!r} has a password or an unusual compression. Unpack it first.")
    return member


def read_text(path: str | os.PathLike[str]) -> str:
    """Return a file's text: as UTF-16 if a byte-order mark says so, else as UTF-8 if valid, else as Windows-1252."""
    from charset_normalizer import from_bytes

    # One sample of no length leaves the choice to validity alone. Judged as prose, a short table is often refused.
    match = from_bytes(
        read_bytes(path), cp_isolation=["utf_8", "utf_16", "cp1252"], steps=1, chunk_size=0, preemptive_behaviour=False
    ).best()
    if match is None:
        raise InputError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252. Save it again as UTF-8.")
    if match.encoding == "cp1252":
        _refuse_mixed(match.raw.decode("utf-8", "surrogateescape"), path)
        tell(f"{path}: read as Windows-1252.")
    return str(match)


def _refuse_mixed(text: str, path: str | os.PathLike[str]) -> None:
    """Refuse a text with both accents in UTF-8 and other bytes, which stand in it as surrogates."""
    if re.search("[\x80-\ud7ff\ue000-\U0010ffff]", text) and (stray := re.search("[\udc80-\udcff]", text)):
        line = 1 + len(re.findall(r"\r\n?|\n", text[: stray.start()]))
        raise InputError(
            f"{path}, line {line}: a character is not in UTF-8, though others in the file are. "
            "Type it again, and save the file as UTF-8."
        )
