"""Long records, with a row for each finding of a species, and what the standards for such records add to them."""

import dataclasses
import itertools
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gjamclust.data.reading.codes import PRESENT, Codes
from gjamclust.errors import InputError
from gjamclust.tables.cells import label
from gjamclust.tables.labels import heading_like, listed, shown
from gjamclust.tables.reader import Reader
from gjamclust.tables.table import Table


class Mark(NamedTuple):
    """A kind of record: those with one of these values in the column whose heading is like this one."""

    heading: str = ""
    values: Collection[str] = ()


@dataclass(frozen=True)
class Standard:
    """What a standard for records says beyond site, species and value."""

    name: str
    headings: Sequence[str]
    """Any of these columns shows that a table follows it."""
    no_species: Mark = Mark()
    """Records that show only that their site was surveyed."""
    unexamined: Mark = Mark()
    """Records that do not even show that."""
    overlapping: Mark = Mark()
    """Records that may be of the same individuals, and so cannot be added up."""
    unit: str = ""
    """The column with the unit of each value."""

    def columns(self, header: Sequence[str]) -> list[str]:
        """Return the columns of a header that bear on what its records mean."""
        wanted = [self.no_species.heading, self.overlapping.heading, self.unit, "occurrenceStatus"]
        return [column for heading in wanted if (column := heading_like(heading, header))]


EBIRD = Standard(
    "eBird",
    ["SAMPLING EVENT IDENTIFIER", "Submission ID"],
    no_species=Mark("CATEGORY", ["spuh", "slash", "hybrid"]),
)
CAMTRAP_DP = Standard(
    "Camtrap DP",
    ["deploymentID", "observationType", "observationLevel"],
    no_species=Mark("observationType", ["human", "vehicle", "blank", "unknown", "unclassified"]),
    unexamined=Mark("observationType", ["unknown", "unclassified"]),
    overlapping=Mark("observationLevel", ["media"]),
)
DARWIN_CORE = Standard(
    "Darwin Core",
    ["eventID", "occurrenceID", "gbifID", "occurrenceStatus", "individualCount", "organismQuantity"],
    unit="organismQuantityType",
)
NO_STANDARD = Standard("", [])


def standard_of(header: Sequence[str]) -> Standard:
    """Return the first standard of which this header has a column."""
    for standard in (EBIRD, CAMTRAP_DP, DARWIN_CORE):
        if any(heading_like(heading, header) for heading in standard.headings):
            return standard
    return NO_STANDARD


class Column(NamedTuple):
    """A column of many records, which holds each distinct cell once."""

    cells: np.ndarray
    codes: np.ndarray
    """The position of each record's cell in `cells`."""


@dataclass(frozen=True, eq=False)
class Records:
    """Some columns of a table of records."""

    head: Table
    """The table's first rows, for its name and its way of writing numbers."""
    columns: dict[str, Column]
    lines: np.ndarray
    """The line of each record in its file, or its row in a table in memory."""
    from_file: bool

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, mask: np.ndarray) -> Self:
        """Return these records alone, without the cells that only others have."""
        columns = {}
        for name, column in self.columns.items():
            codes, used = pd.factorize(column.codes[mask])
            columns[name] = Column(column.cells[used], codes.astype(column.codes.dtype))
        return dataclasses.replace(self, columns=columns, lines=self.lines[mask])

    def place(self, record: int, column: str) -> str:
        """Return where a cell stands, to begin a message."""
        return f"{self.head.name}, {'line' if self.from_file else 'row'} {self.lines[record]}, column {shown(column)}"

    def distinct(self, column: str) -> Table:
        """Return a table of a column's distinct cells. Its messages name the first record that has the cell."""
        cells, codes = self.columns[column]
        return dataclasses.replace(
            self.head,
            heading="",
            labels=[""] * len(cells),
            columns=(column,),
            cells=cells[:, None],
            locate=lambda row: self.place(int((codes == row).argmax()), column),
        )

    def numbered(self, column: str, blanks: Collection[str] = ("",)) -> tuple[list[str], np.ndarray]:
        """Return a column's distinct labels, and the position of each record's among them, or -1 for a blank."""
        cells, codes = self.columns[column]
        index: dict[str, int] = {}
        places = [-1 if name in blanks else index.setdefault(name, len(index)) for name in map(label, cells.tolist())]
        return list(index), np.array(places, np.int32)[codes]

    def marked(self, mark: Mark) -> np.ndarray:
        """Return a mask of the records of this kind."""
        if not (column := heading_like(mark.heading, self.columns)):
            return np.zeros(len(self), bool)
        texts = self.distinct(column).texts(column)
        return np.array([text.casefold() in mark.values for text in texts])[self.columns[column].codes]

    def numbers(self, column: str, codes: Codes, remedy: str = "") -> np.ndarray:
        """Return a column as numbers, with NaN for the missing."""
        return codes.into(self.distinct(column)).numbers(column, remedy)[self.columns[column].codes]

    def site_table(self, sites: Sequence[str], site_of: np.ndarray, heading: str, apart: Collection[str]) -> Table:
        """Return a row for each site, with the columns that never vary within a site, but for those `apart`."""
        first = np.empty(len(sites), np.intp)
        first[site_of[::-1]] = np.arange(len(self))[::-1]
        constant = {}
        for name in self.columns:
            if name and name not in apart:
                same = pd.factorize(np.array(self.distinct(name).levels(name), object))[0].astype(np.int32)
                cells, codes = self.columns[name]
                if np.array_equal(same[codes], same[codes[first]][site_of]):
                    constant[name] = cells[codes[first]]
        cells = np.array(list(constant.values()), object).reshape(len(constant), len(sites)).T
        return dataclasses.replace(self.head, heading=heading, labels=sites, columns=tuple(constant), cells=cells)


def read_records(reader: Reader, site: str, needed: Collection[str]) -> Records:
    """Read the column `site`, those that are `needed`, and all others that may be constant within each site."""
    header = reader.header
    times = Counter(header)
    for name in (site, *needed):
        if times[name] > 1:
            raise InputError(f"{reader.head.name}: several columns are named {shown(name)}. Give each its own name.")
    readers = {
        name: _ColumnReader(position) for position, name in enumerate(header) if name == site or times[name] == 1
    }
    lines: list[np.ndarray] = []
    for block in reader.blocks():
        for column in readers.values():
            column.add(block.first if column.position == 0 else block.cells[:, column.position - 1].tolist())
        lines.append(np.array(block.lines, np.int32))
        sites = len(readers[site].index)
        readers = {name: column for name, column in readers.items() if name in needed or len(column.index) <= sites}
    columns = {name: readers.pop(name).column() for name in list(readers)}
    return Records(reader.head, columns, np.concatenate(lines), reader.from_file)


class _ColumnReader:
    """Gathers a `Column` from the blocks of a table."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.index: dict[Any, int] = defaultdict(itertools.count().__next__)
        self._codes: list[np.ndarray] = []

    def add(self, cells: list[Any]) -> None:
        """Append the cells of the next block."""
        codes = np.fromiter(map(self.index.__getitem__, cells), np.int32, len(cells))
        self._codes.append(codes.astype(np.min_scalar_type(len(self.index))))

    def column(self) -> Column:
        """Return the column of all the cells that were added."""
        return Column(np.fromiter(self.index, object, len(self.index)), np.concatenate(self._codes))


def record_values(records: Records, column: str | None, standard: Standard, codes: Codes) -> np.ndarray:
    """Return the value of each record. It is 1 without a column of values, and 0 where the status says absent.

    In the standards a count is optional, so a blank one means present, but not counted.
    """
    values = np.ones(len(records))
    if column is not None:
        values = records.numbers(column, codes)
    status = heading_like("occurrenceStatus", records.columns)
    if status and status != column:
        values[records.numbers(status, Codes(), " As a status, write present or absent.") == 0] = 0
    if standard is not NO_STANDARD and column != status and (uncounted := np.isnan(values)).any():
        values[uncounted] = PRESENT
        codes.seen.add(PRESENT)
    return values


def refuse_mixed_units(records: Records, standard: Standard, amounts: np.ndarray) -> None:
    """Refuse values in several units, such as individuals and cover, among the records of the mask `amounts`."""
    if column := heading_like(standard.unit, records.columns):
        names, places = records.numbered(column)
        units = {names[place].casefold() for place in np.unique(places[amounts]).tolist() if place >= 0}
        if len(units) > 1:
            raise InputError(
                f"{records.head.name}: the values are in several units, {listed(sorted(units))}, as {shown(column)} "
                "says. Keep the records of one, or pass --binarize to fit presences."
            )


def remarks_on_ranks(species: Sequence[str]) -> list[str]:
    """Return sentences on scientific names that are above the rank of species, or that are of one species."""
    by_binomial = defaultdict(list)
    for name in species:
        by_binomial[" ".join(name.split()[:2])].append(name)
    remarks = []
    higher = [name for name in species if re.fullmatch(r"[A-Z][a-z]+( spp?\.?)?", name)]
    if 0 < 2 * len(higher) < len(species):
        remarks.append(
            f"These seem to be above the rank of species, and are fitted as if they were species: {listed(higher)}."
        )
    if split := [name for names in by_binomial.values() if len(names) > 1 for name in names]:
        remarks.append(f"These share their first two words, and are fitted as different species: {listed(split)}.")
    return remarks


def refuse_incomplete_lists(sites: Table, where: str | None) -> None:
    """Refuse eBird's checklists on which not all species were reported, since their zeros would be no absences."""
    for heading in ("ALL SPECIES REPORTED", "All Obs Reported"):
        if (column := heading_like(heading, sites.columns)) and (incomplete := sites.numbers(column) == 0).any():
            complete = sites.texts(column)[int(incomplete.argmin())] if not incomplete.all() else "1"
            condition = " & ".join(filter(None, [where, f"{column}={complete}"]))
            raise InputError(
                f"{sites.name}: {incomplete.sum():,} checklists are incomplete, so a species that they lack may have "
                f"been there: {listed(sites.take(incomplete).labels, 3)}. Pass --where {shlex.quote(condition)}."
            )


def shared_lists(sites: Table) -> list[list[int]]:
    """Return the rows of each set of eBird's checklists that a party shared, the one with the lowest number first."""
    parties = defaultdict(list)
    if column := heading_like("GROUP IDENTIFIER", sites.columns):
        for row, party in enumerate(sites.texts(column)):
            if party:
                parties[party].append(row)
    numbers = [(len(name), name) for name in sites.labels]
    return [sorted(rows, key=numbers.__getitem__) for rows in parties.values() if len(rows) > 1]


def parent_events(sites: Table) -> set[str]:
    """Return the events of Darwin Core that hold other events, and so are no sites."""
    column = heading_like("parentEventID", sites.columns)
    return set(sites.texts(column)) if column else set()
