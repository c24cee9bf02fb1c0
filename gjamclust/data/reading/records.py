"""Long records, with a row for each finding of a species: read them, choose among them, and describe their sites."""

import dataclasses
import itertools
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gjamclust.data.reading.codes import Codes
from gjamclust.errors import InputError
from gjamclust.tables.cells import label
from gjamclust.tables.labels import find, find_key, key_columns, shown
from gjamclust.tables.reader import Reader, read_table
from gjamclust.tables.table import Table
from gjamclust.tables.where import Condition, meeting

_BLOCK_CELLS = 1 << 14
"""Blocks this small stay in the cache, and are read twice as fast as blocks of sixteen times the size."""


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
    key: str
    """The column of sites. One like plot:year is made of several."""
    columns: dict[str, Column]
    lines: np.ndarray
    """The line of each record in its file, or its row in a table in memory."""
    from_file: bool

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, mask: np.ndarray) -> Self:
        """Return these records alone, without the cells that only others have."""
        if mask.all():
            return self
        columns = {}
        for name, column in self.columns.items():
            codes, used = pd.factorize(column.codes[mask])
            columns[name] = Column(column.cells[used], codes.astype(column.codes.dtype))
        return dataclasses.replace(self, columns=columns, lines=self.lines[mask])

    def _line(self, record: int) -> str:
        """Return a record's line in words."""
        return f"{'line' if self.from_file else 'row'} {self.lines[record]}"

    def place(self, record: int, column: str) -> str:
        """Return where a cell stands, to begin a message."""
        return f"{self.head.name}, {self._line(record)}, column {shown(column)}"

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
        names, places = _numbered(list(map(label, cells.tolist())), blanks)
        return names, places[codes]

    def numbers(self, column: str, codes: Codes, remedy: str = "") -> np.ndarray:
        """Return a column as numbers, with NaN for the missing."""
        return codes.into(self.distinct(column)).numbers(column, remedy)[self.columns[column].codes]

    def meeting(self, condition: Condition, date_order: str | None, labels: bool) -> np.ndarray:
        """Return a mask of the records that meet a condition of --where.

        If the column holds `labels`, NA is one of them, and != NA leaves out the blanks too.
        """
        table = self.distinct(condition.column)
        if labels:
            table = table.keyed_by(condition.column)
            if condition.value == "NA":
                condition = condition._replace(lenient=True)
        return meeting(table, condition, date_order)[self.columns[condition.column].codes]

    def _by_site(self, column: str, site_of: np.ndarray, gaps: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's first record with a value in this column, and a mask of the records with another value.

        `site_of` numbers the site of each record. With `gaps`, a blank is no other value.
        """
        level = _numbered(self.distinct(column).levels(column), ("",))[1][self.columns[column].codes]
        filled = level >= 0
        first = np.empty(site_of.max() + 1, np.int32)
        for rows in (np.flatnonzero(~filled), np.flatnonzero(filled)[::-1]):  # The last to be written stays.
            first[site_of[rows]] = rows
        differing = level != level[first][site_of]
        return first, differing & filled if gaps else differing

    def varies(self, column: str, required: Collection[str]) -> bool:
        """Return whether a column varies within a site. One that is `required` for each site may have blanks."""
        return bool(self._by_site(column, self.numbered(self.key)[1], gaps=column in required)[1].any())

    def site_table(self, apart: Collection[str], required: Collection[str]) -> Table:
        """Return a row for each site, with the columns that never vary within a site, but for those `apart`.

        A column that is `required` may be blank in some records of a site, and is refused if it varies.
        """
        sites, site_of = self.numbered(self.key)
        constant = {}
        for name, (cells, codes) in self.columns.items():
            if name in (self.key, "") or (name in apart and name not in required):
                continue
            first, differing = self._by_site(name, site_of, gaps=name in required)
            if name in required and differing.any():
                other = int(differing.argmax())
                raise self._varying(name, sites[site_of[other]], int(first[site_of[other]]), other)
            if name in required or (not differing.any() and any(map(label, cells))):
                constant[name] = cells[codes[first]]
        cells = np.array(list(constant.values()), object).reshape(len(constant), len(sites)).T
        return dataclasses.replace(self.head, heading=self.key, labels=sites, columns=tuple(constant), cells=cells)

    def _varying(self, column: str, site: str, one: int, other: int) -> InputError:
        """Return the refusal of a column in which these two records of a site differ."""
        cells, codes = self.columns[column]
        both = " but ".join(f"{shown(label(cells[codes[row]]))} in {self._line(row)}" for row in (one, other))
        return InputError(
            f"{self.head.name}: {shown(column)} varies within the site {shown(site)}, where it is {both}. Correct it, "
            f"or choose records by --where. If these are two sites, name them by {shlex.quote(f'{self.key}:{column}')} "
            "in --label-column or --record-columns."
        )


def _numbered(names: Sequence[str], blanks: Collection[str]) -> tuple[list[str], np.ndarray]:
    """Return each name once, and the position of each among these, or -1 for one of the `blanks`."""
    index: dict[str, int] = {}
    places = [-1 if name in blanks else index.setdefault(name, len(index)) for name in names]
    return list(index), np.array(places, np.int32)


def read_records(reader: Reader, key: str, needed: Collection[str]) -> Records:
    """Read the columns of the site `key`, those that are `needed`, and all others that may be constant in a site."""
    parts = key_columns(key, reader.header)
    needed = {*parts, *needed}
    times = Counter(reader.header)
    if twice := [name for name in times if name in needed and times[name] > 1]:
        raise InputError(f"{reader.head.name}: several columns are named {shown(twice[0])}. Give each its own name.")
    readers = {name: _ColumnReader(position) for position, name in enumerate(reader.header) if times[name] == 1}
    lines: list[np.ndarray] = []
    for block in reader.blocks(max(_BLOCK_CELLS // len(reader.header), 256)):
        for column in readers.values():
            column.add(block.first if column.position == 0 else block.cells[:, column.position - 1].tolist())
        lines.append(np.array(block.lines, np.int32))
        most = math.prod(len(readers[part].index) for part in parts) + 1  # A cell for each site, and the blank.
        readers = {name: column for name, column in readers.items() if name in needed or len(column.index) <= most}
    columns = {name: readers.pop(name).column() for name in list(readers)}
    if len(parts) > 1:
        columns[key] = _joined_column(reader.head, key, {part: columns[part] for part in parts})
    return Records(reader.head, key, columns, np.concatenate(lines), reader.from_file)


def read_site_column(source: Any, key: str | None, column: str) -> Table:
    """Return a row for each site of a table of sites or of records, with this column. `key` names the sites there."""
    reader = Reader(source, "sites")
    site, found = find_key(key or "", reader.header), find(column, reader.header)
    if not (site and found):
        return read_table(source, "sites")
    return sites_of_records(reader, site, [found])


def sites_of_records(reader: Reader, key: str, required: Collection[str]) -> Table:
    """Return a row for each site that records name, with the `required` columns and all others that are constant."""
    records = read_records(reader, key, required)
    sites, site_of = records.numbered(key)
    if not sites:
        raise InputError(f"{reader.head.name}: {shown(key)} names no site. Fill it in.")
    return records.take(site_of >= 0).site_table((), required)


def _joined_column(head: Table, key: str, parts: dict[str, Column]) -> Column:
    """Return the column of the sites that several columns name together, labelled as in any other table."""
    joined = np.zeros(1, np.int64)
    for cells, codes in parts.values():
        joined = pd.factorize(joined * len(cells) + codes)[0]
    one_of_each = np.empty(joined.max() + 1, np.intp)
    one_of_each[joined] = np.arange(len(joined))
    rows = np.column_stack([cells[codes[one_of_each]] for cells, codes in parts.values()])
    sites = dataclasses.replace(head, heading="", labels=[""] * len(rows), columns=tuple(parts), cells=rows)
    return Column(np.array(sites.keyed_by(key).labels, object), joined.astype(np.int32))


class _ColumnReader:
    """Gathers a `Column` from the blocks of a table."""

    def __init__(self, position: int) -> None:
        self.position = position
        self.index: dict[Any, int] = defaultdict(itertools.count().__next__)
        self._codes: list[np.ndarray] = []

    def add(self, cells: list[Any]) -> None:
        """Append the cells of the next block."""
        try:
            codes = np.fromiter(map(self.index.__getitem__, cells), np.int32, len(cells))
        except TypeError:  # A DataFrame may hold lists, which are no keys.
            codes = np.array([self.index[label(cell)] for cell in cells])
        self._codes.append(codes.astype(np.min_scalar_type(len(self.index))))

    def column(self) -> Column:
        """Return the column of all the cells that were added."""
        return Column(np.fromiter(self.index, object, len(self.index)), np.concatenate(self._codes))
