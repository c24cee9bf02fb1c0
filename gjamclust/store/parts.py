"""The folder beside an unfinished run: immutable segments of draws, chain states, and small notes."""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gjamclust.record import Record
from gjamclust.store.hdf5 import crc32, read_record, reading, write_record, writing
from gjamclust.tables.atomic import WriteError, drafting, patiently, publish, remove

_NAME = re.compile(r"(\w+)-(draws|state)-(\d+)-(\d+)-(\d+)-([0-9a-f]{8})\.h5")


@dataclass(frozen=True)
class Part:
    """Draws `start` up to `stop` of a chain, or its state after `stop` sweeps. The name holds the file's checksum."""

    path: Path
    kind: str
    chain: int
    start: int
    stop: int

    def intact(self) -> bool:
        """Return whether the file's content has the checksum in its name."""
        with patiently(lambda: open(self.path, "rb")) as stream:
            return self.path.stem.endswith(crc32(stream))

    def read(self) -> Record:
        """Return the draws or the state in the file, as they were stored."""
        with reading(self.path) as file:
            return read_record(file[self.kind])


def covering(segments: Iterable[Part], start: int) -> list[Part]:
    """Return the segments of one chain that follow draw `start` without a gap."""
    chosen = []
    for segment in sorted(segments, key=lambda segment: (segment.start, -segment.stop)):
        if segment.start <= start < segment.stop:
            chosen.append(segment)
            start = segment.stop
    return chosen


def folder_of(path: Path) -> Path:
    """Return the folder for the parts of the run file at `path`."""
    return path.with_name(path.name + ".parts")


@dataclass(frozen=True)
class RunParts:
    """The files of one run. They carry its id, so what an earlier run of the same name left is never mixed in."""

    folder: Path
    run: str

    def _file(self, name: str) -> Path:
        return self.folder / f"{self.run}-{name}"

    @property
    def draft(self) -> Path:
        return self._file("draft.tmp")

    @property
    def run_draft(self) -> Path:
        return self._file("run.tmp")

    @property
    def run_file(self) -> Path:
        return self.folder.with_suffix("")

    @property
    def kept_file(self) -> Path:
        """Where the run file waits while another run has its name."""
        return self._file("replaced.h5")

    def neighbours(self) -> list["RunParts"]:
        """Return the parts of the other runs that have files in the folder."""
        runs = {name[:8] for name in os.listdir(self.folder) if re.match(r"[0-9a-f]{8}-", name)}
        return [RunParts(self.folder, run) for run in sorted(runs - {self.run})]

    def names(self) -> list[str]:
        """Return the names of all of this run's files in the folder."""
        try:
            return [name for name in os.listdir(self.folder) if name.startswith(f"{self.run}-")]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def scan(self) -> list[Part]:
        """Return this run's segments of draws and its states, intact or not."""
        matches = filter(None, map(_NAME.fullmatch, self.names()))
        return [Part(self.folder / match[0], match[2], *map(int, match.group(3, 4, 5))) for match in matches]

    def write(self, kind: str, chain: int, start: int, stop: int, record: Record) -> Part:
        """Write `record` as a new part of the `kind` "draws" or "state", and return that part."""
        with drafting(self.draft, like=self.run_file) as draft:
            with writing(draft) as file:
                write_record(file, kind, record, public=False)
            path = self._file(f"{kind}-{chain}-{start:09}-{stop:09}-{crc32(draft)}.h5")
        publish(self.draft, path)
        return Part(path, kind, chain, start, stop)

    def write_note(self, name: str, note: Record, sync: bool = True) -> None:
        """Write or replace a small JSON note, with a checksum. `sync` waits until it is on the disk."""
        with drafting(self.draft, like=self.run_file, sync=sync) as file:
            file.write(json.dumps(note | {"crc32": _note_crc32(note)}).encode())
        publish(self.draft, self._file(f"{name}.json"), sync)

    def jot_note(self, name: str, note: Record) -> None:
        """Write a note that may be lost: do not wait for the disk, and leave a full one to the next checkpoint."""
        with contextlib.suppress(WriteError):
            self.write_note(name, note, sync=False)

    def read_note(self, name: str) -> Record:
        """Return a note, which is empty if there is none. Raise ValueError if it has a checksum and fails it."""
        try:
            note = json.loads(patiently(self._file(f"{name}.json").read_bytes))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        if "crc32" in note and note.pop("crc32") != _note_crc32(note):
            raise ValueError(f"the note '{name}' fails its checksum")
        return note

    def replaced(self) -> list[str]:
        """Return the ids of the replaced runs that are kept until this one has finished."""
        try:
            return self.read_note("replaces").get("runs", [])
        except ValueError:
            return []

    def remove_files(self) -> None:
        """Delete this run's files. One that a reader has open on Windows stays, and does no harm."""
        for name in self.names():
            remove(self.folder / name)

    def clear(self) -> None:
        """Delete what a finished run no longer needs: the runs that it has replaced, and its own parts."""
        for run in (*self.replaced(), self.run):
            RunParts(self.folder, run).remove_files()


def _note_crc32(note: Record) -> int:
    return zlib.crc32(json.dumps(note).encode())


def elsewhere(parts: RunParts) -> list[RunParts]:
    """Return the parts of the same run that lie in the folders of other names, as after a renaming."""
    try:
        names = [name for name in os.listdir(parts.folder.parent) if name.endswith(".parts")]
    except OSError:
        return []
    others = [RunParts(parts.folder.with_name(name), parts.run) for name in names if name != parts.folder.name]
    return [other for other in others if os.access(other.folder, os.R_OK) and other.names()]
