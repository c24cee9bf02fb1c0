"""The one reader of users' tables, and its choice of the column of labels.

Tables in memory, with the same parts as a `Sheet`: a header, a sample of the first rows, and blocks of rows.
"""

import dataclasses
import itertools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.cells import label
from gjamclust.tables.labels import names_labels, shown
from gjamclust.tables.sheets import SAMPLE_ROWS, Block, Sheet
from gjamclust.tables.table import Table
from gjamclust.wording import tell

_R_MISSING = np.iinfo(np.int32).min
"""R's integer NA, which reticulate hands over as a number."""


class Frame:
    """A DataFrame, Series or mapping. Its index is the first column."""

    def __init__(self, source: Any, role: str) -> None:
        import pandas as pd

        if isinstance(source, Mapping) and all(np.ndim(value) == 0 for value in source.values()):
            source = [source] if role == "sites" else pd.Series(dict(source), name=role, dtype=object)
        self.name = f"the {role} table"
        try:
            frame = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"{self.name}: {error}.") from None
        if (frame.dtypes == np.int32).any():
            frame = frame.mask(frame.isin([_R_MISSING]))
        if list(frame.columns[:1]) == ["Unnamed: 0"]:  # What pandas makes of R's row names.
            frame = frame.set_index("Unnamed: 0").rename_axis(None)
        if frame.index.nlevels > 1:
            frame = frame.reset_index()
        first = list(frame.columns[:1])
        if first in (["site"], ["species"]) and list(map(label, frame.iloc[:, 0])) == list(map(label, frame.index)):
            frame = frame.set_index(first[0])
        if not len(frame):
            raise InputError(f"{self.name}: there are no rows.")
        self._frame = frame
        self.header = [label(heading) for heading in (frame.index.name, *frame.columns)]
        kinds = [dtype.kind for dtype in frame.dtypes]
        self._numeric = set(kinds) <= set("biuf")
        self.logical = frozenset(name for name, kind in zip(self.header[1:], kinds, strict=True) if kind == "b")
        others = {self.header[j + 1]: frame.iloc[:, j] for j, kind in enumerate(kinds) if kind not in "biuf"}
        inferred = {name: pd.api.types.infer_dtype(column) for name, column in others.items()}
        self.categories = frozenset(name for name in others if inferred[name] in ("string", "categorical"))
        self.orders = {
            name: [label(level) for level in column.cat.categories]
            for name, column in others.items()
            if inferred[name] == "categorical"
        }
        self.sample = self._block(frame.iloc[:SAMPLE_ROWS])

    def _block(self, rows: Any) -> Block:
        first = np.where(rows.index.isna(), "", rows.index.astype(object)).tolist()
        if self._numeric:
            return Block(first, rows.to_numpy(np.float64, na_value=np.nan))
        return Block(first, np.where(rows.isna().to_numpy(), "", rows.astype(object).to_numpy()))

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        for start in range(0, len(self._frame), size):
            yield self._block(self._frame.iloc[start : start + size])


class Array:
    """Numbers in rows and columns, which may be masked or sparse. The row's number is the first column."""

    def __init__(self, source: Any, role: str) -> None:
        self.name = f"the {role} array"
        try:
            array = np.asanyarray(source.toarray() if hasattr(source, "toarray") else source)
        except ValueError:
            array = np.empty(())
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise InputError(f"The {role} must be a path, a DataFrame, or an array of numbers in rows and columns.")
        if not len(array):
            raise InputError(f"{self.name}: there are no rows.")
        if array.dtype == np.int32:
            array = np.ma.masked_equal(array, _R_MISSING)
        self._array = array[:, None] if array.ndim == 1 else array
        self.header = ["", *(f"{'sp' if role == 'occurrences' else 'x'}{j + 1}" for j in range(self._array.shape[1]))]
        self.sample = next(self.blocks(SAMPLE_ROWS, True))

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        for start in range(0, len(self._array), size):
            cells = np.asarray(np.ma.filled(self._array[start : start + size].astype(np.float64), np.nan))
            yield Block(list(range(start, start + len(cells))), cells)


MAX_COLUMNS = 1_000_000
_CHUNK_CELLS = 1 << 18


class Reader:
    """A path, DataFrame or array, opened so that its labels can be chosen before its rows are read, once.

    `role` names it in messages if it is no file.
    """

    def __init__(self, source: Any, role: str) -> None:
        self._source: Sheet | Frame | Array | None = None
        declared: dict[str, Any]
        if isinstance(source, Table):
            self.head = source
            return
        if isinstance(source, str | os.PathLike):
            self._source = sheet = Sheet(os.fspath(source))
            declared = {"notation": sheet.notation, "categories": sheet.categories}
        elif isinstance(source, Mapping) or hasattr(source, "iloc"):
            self._source = frame = Frame(source, role)
            declared = {"categories": frame.categories, "logical": frame.logical, "orders": frame.orders}
        else:
            self._source = Array(source, role)
            declared = {"labelled": False}
        name, (heading, *columns), sample = self._source.name, self._source.header, self._source.sample
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name}: {len(columns):,} columns are more than the limit of {MAX_COLUMNS:,}.")
        self.head = Table(name, heading, list(map(label, sample.first)), tuple(columns), sample.cells, **declared)
        """The first rows, labelled by the first column."""

    @property
    def header(self) -> tuple[str, ...]:
        return self.head.heading, *self.head.columns

    @property
    def from_file(self) -> bool:
        return isinstance(self._source, Sheet)

    @property
    def numbered(self) -> bool:
        """Whether it starts with whole numbers without a heading, as R and pandas number their rows."""
        return not self.head.heading and all(map(str.isdecimal, self.head.labels))

    def usual_key(self, covariates: Collection[str] = ()) -> str:
        """The first column, or after row numbers one that is named like site or species and is not a covariate."""
        if self.numbered and self.head.columns:
            following = self.head.columns[0]
            if names_labels(following) and following not in covariates:
                return following
        return self.head.heading

    def _table(self, block: Block) -> Table:
        return dataclasses.replace(self.head, labels=list(map(label, block.first)), cells=block.cells)

    def chunks(self, key: str | None, rows: int | None = None, numeric: bool = False) -> Iterator[Table]:
        """A few rows at a time, labelled as `Table.keyed_by` says. Labels may repeat.

        `numeric` says that the text of the cells after the first column is of no use.
        """
        if self._source is None:
            yield self.head.keyed_by(key)
            return
        done = 0
        for block in self._source.blocks(rows or max(_CHUNK_CELLS // len(self.header), 1), numeric):
            table = self._table(block).keyed_by(key, done + 1)
            if not all(table.labels):
                raise InputError(_unlabelled(table, block.lines, done))
            yield table
            done += len(table)

    def whole(self) -> Table:
        """All rows, labelled by the first column, whatever it holds."""
        if self._source is None:
            return self.head
        return joined([self._table(block) for block in self._source.blocks(1 << 14, False)])


def _unlabelled(table: Table, lines: Sequence[int] | None, before: int) -> str:
    row = list(table.labels).index("")
    if lines is None:
        return (
            f"{table.name}: row {before + row + 1} has no label. "
            "pandas reads the label NA as missing: pass the path, or read with keep_default_na=False."
        )
    column = f"the column {shown(table.heading)}" if table.heading else "the first column"
    return f"{table.name}, line {lines[row]}: {column} is empty. Label the row.{table.advice}"


def joined(chunks: Sequence[Table]) -> Table:
    labels = list(itertools.chain.from_iterable(chunk.labels for chunk in chunks))
    return dataclasses.replace(chunks[0], labels=labels, cells=np.concatenate([chunk.cells for chunk in chunks]))


def read_chunks(source: Any, role: str, rows: int | None = None) -> Iterator[Table]:
    """Read a table a few rows at a time. Labels may repeat."""
    reader = Reader(source, role)
    return reader.chunks(reader.usual_key(), rows)


def read_table(source: Any, role: str = "data") -> Table:
    """Read a path, DataFrame or array whose rows have distinct labels."""
    if isinstance(source, Table):
        return source
    table = joined(list(read_chunks(source, role)))
    table.refuse_repeats()
    return table


def column_with(table: Table, labels: Collection[str], usual: str) -> str:
    """The column that holds these labels: the `usual` one, unless that has none of them and another does.

    Numbers may match by chance, so they count only in a named first column, or under a name like site or species.
    """
    wanted = {*labels, *(name.replace("_", " ") for name in labels), *(name.replace(" ", "_") for name in labels)}
    if not wanted.isdisjoint(table.keyed_by(usual).labels):
        return usual
    words = {name for name in wanted if np.isnan(table.notation.number_or_nan(name))}
    held = {table.heading: (wanted if table.heading else words).intersection(table.labels)}
    for column, cells in zip(table.columns, table.cells.T, strict=True):
        if sought := wanted if names_labels(column) else words:
            held[column] = sought.intersection(map(label, cells.tolist()))
    best = max(held, key=lambda column: len(held[column]))
    return best if held[best] else usual


def labelled_by(table: Table, key: str | None) -> Table:
    """`Table.keyed_by`, for labels that must be distinct. A row without one can be joined to nothing, and goes."""
    table = table.keyed_by(key)
    table = table.take(np.array([bool(name) for name in table.labels]))
    table.refuse_repeats()
    return table


def read_keyed(source: Any, role: str, labels: Collection[str]) -> Table:
    """Read a table about these species, labelled by whichever column holds them."""
    reader = Reader(source, role)
    table, usual = reader.whole(), reader.usual_key()
    key = column_with(table, labels, usual) if table.labelled else usual
    if key != usual:
        tell(f"{table.name}: the species are those of the column {shown(key)}.")
    return labelled_by(table, key)
