"""A user's table once it is read.

Cells stay as they came until a caller asks for numbers or for text, so a label is never taken for a number.
"""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.cells import MISSING, NotANumber, Notation, label
from gjamclust.tables.labels import find, key_columns, listed, positions, shown, suggestion, unmatched

MAX_CELLS = 2_000_000_000
_FILL_OR_DROP = "Fill it in or remove the site; a fit also takes --drop-incomplete-sites."
_NUMBER_LIKE = re.compile(r"[<>~≤≥$€£(]?\s*[+\-−]?[$€£]?[.,]?\d|(true|false|-?inf)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Table:
    """Labelled rows by named columns."""

    name: str
    """The path, or a phrase such as "the sites table", for messages."""
    heading: str
    """The name of the label column, which may be empty."""
    labels: Sequence[str]
    columns: tuple[str, ...]
    cells: np.ndarray
    """Rows by columns: floats, or objects as they were read."""
    notation: Notation = Notation()
    categories: frozenset[str] = frozenset()
    """The columns that are declared to be text."""
    labelled: bool = True
    """False if the rows can only be taken in order, as an array's."""
    logical: frozenset[str] = frozenset()
    """The columns that are declared to be true or false."""
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The declared order of some categories' levels."""
    advice: str = ""
    """Ends a message about the labels, if an option could name another column for them."""
    locate: Callable[[int], str] | None = None
    """Gives the place of a row in a message, where the row stands for records that have no label of their own."""

    how_to_blank: ClassVar[str] = "write NA in its place"
    _numbers: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _texts: dict[str, list[str]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def header(self) -> tuple[str, ...]:
        return self.heading, *self.columns

    @property
    def numbered(self) -> bool:
        """Whether the labels are whole numbers without a heading, as R and pandas number their rows."""
        return not self.heading and all(map(str.isdecimal, self.labels))

    def take(self, rows: np.ndarray) -> Self:
        """Return these rows, by position or by mask."""
        rows = np.arange(len(self))[rows]
        return dataclasses.replace(self, labels=[self.labels[row] for row in rows.tolist()], cells=self.cells[rows])

    def select(self, columns: Sequence[int]) -> Self:
        """Return the columns at these positions."""
        if len(columns) == len(self.columns) and list(columns) == sorted(columns):
            return self
        return dataclasses.replace(self, columns=tuple(self.columns[j] for j in columns), cells=self.cells[:, columns])

    def without(self, names: Collection[str]) -> Self:
        """Return the table without the columns of these names."""
        return self.select([j for j, name in enumerate(self.columns) if name not in names])

    def with_column(self, name: str, cells: Sequence[str]) -> Self:
        """Return the table with this column of text before the others."""
        stacked = np.column_stack([np.array(cells, object), self.cells])
        return dataclasses.replace(self, columns=(name, *self.columns), cells=stacked)

    def beside(self, other: "Table", names: Collection[str]) -> Self:
        """Return the table with those of these columns that only `other` has, joined by label, or else blank."""
        added = [name for name in other.columns if name in names and not find(name, self.header)]
        if not added:
            return self
        cells = np.full((len(other) + 1, len(added)), "", object)
        for position, name in enumerate(added):
            cells[:-1, position] = other._written_like(name, self.notation)
        return dataclasses.replace(
            self,
            columns=(*self.columns, *added),
            cells=np.column_stack([self.cells, cells[positions(self.labels, other.labels)]]),
            categories=self.categories | other.categories.intersection(added),
            logical=self.logical | other.logical.intersection(added),
            orders={name: order for name, order in other.orders.items() if name in added} | dict(self.orders),
        )

    def _written_like(self, column: str, notation: Notation) -> list[Any]:
        """Return a column's cells, with floats for the numbers that another notation would misread."""
        cells = self.cells[:, self.position(column)].tolist()
        numbers = {cell: self.notation.number_or_nan(cell) for cell in cells if isinstance(cell, str)}
        misread = {
            cell: number
            for cell, number in numbers.items()
            if abs(number) >= 0 and notation.number_or_nan(cell) != number
        }
        return [misread.get(cell, cell) if isinstance(cell, str) else cell for cell in cells]

    def keyed_by(self, column: str | None, first: int = 1) -> Self:
        """Return the table labelled by this column, or with None by the rows' numbers from `first`.

        The present labels become a column, if they have a heading. With several columns, as in plot:year, a label is
        like P1:2020, or blank if any part is missing, and those columns stay.
        """
        if column == self.heading:
            return self
        if column is not None and len(parts := key_columns(column, self.header)) > 1:
            table = self.keyed_by(None)
            rows = zip(*([text.replace(":", "::") for text in table.levels(part)] for part in parts), strict=True)
            labels = [":".join(row) if all(row) else "" for row in rows]
            return dataclasses.replace(table, heading=":".join(parts), labels=labels, labelled=True)
        if column is None:
            table = dataclasses.replace(self, heading="", labels=[str(first + row) for row in range(len(self))])
        else:
            at = self.position(column)
            labels = [label(cell) for cell in self.cells[:, at].tolist()]
            others = [j for j in range(len(self.columns)) if j != at]
            table = dataclasses.replace(self.select(others), heading=self.columns[at], labels=labels)
        if self.heading and len(key_columns(self.heading, self.columns)) < 2:
            table = table.with_column(self.heading, self.labels)
        return dataclasses.replace(table, labelled=column is not None)

    def rows_for(self, labels: Sequence[str], what: str) -> Self:
        """Return the row of each label in turn. `what` says in a message what the labels are."""
        rows = positions(labels, self.labels)
        if (rows < 0).any():
            raise InputError(
                f"{self.name}: no row for {(rows < 0).sum():,} of the {len(labels):,} {what}: "
                f"{unmatched(labels, self.labels)} {self._label_column} must hold the same labels.{self.advice}"
            )
        return self.take(rows)

    @property
    def _label_column(self) -> str:
        """The column of labels in words, to begin a sentence."""
        return f"The column {shown(self.heading)}" if self.heading else "The first column"

    def position(self, column: str) -> int:
        """Return where a column is, or refuse its name. Case counts only if several columns differ in nothing else."""
        found = None
        if column != self.heading or column in self.columns:
            found = find(column, self.columns)
        if found is None and self.heading and find(column, [self.heading]):
            raise InputError(f"{self.name}: {shown(self.heading)} is the column of labels.{self.advice}")
        if found is None:
            raise InputError(
                f"{self.name}: there is no column {shown(column)}.{suggestion([column], self.columns)} "
                f"The columns are: {listed(self.columns, 30) or 'none'}."
            )
        if self.columns.count(found) > 1:
            raise InputError(f"{self.name}: several columns are named {shown(found)}. Give each its own name.")
        return self.columns.index(found)

    def place(self, row: int, column: str) -> str:
        """Return where a cell stands, to begin a message."""
        if self.locate:
            return self.locate(row)
        return f"{self.name}, row {shown(self.labels[row])}, column {shown(column)}"

    def _parsed(self, cells: np.ndarray, columns: Sequence[str], remedy: str = "") -> np.ndarray:
        """Return the cells of these columns as numbers, and refuse the first that is none by its place."""
        try:
            return self.notation.numbers(cells)
        except NotANumber as error:
            row, column = divmod(error.position, len(columns))
            value = shown(label(cells[row, column]))
            raise InputError(f"{self.place(row, columns[column])}: {value} {error}.{remedy}") from None

    def matrix(self, remedy: str = "") -> np.ndarray:
        """Return all cells as floats, with NaN for the missing."""
        return self._parsed(self.cells, self.columns, remedy)

    def numbers(self, column: str, remedy: str = "") -> np.ndarray:
        """Return a column as float64, with NaN for the missing. `remedy` ends the message about any other text."""
        if column not in self._numbers:
            self._numbers[column] = self._parsed(self.cells[:, [self.position(column)]], [column], remedy)[:, 0]
        return self._numbers[column].astype(np.float64)

    def finite(self, column: str, remedy: str = "", limit: float = np.inf) -> np.ndarray:
        """Return a column as `numbers` does, and refuse a value that is infinite or as large as `limit`."""
        values = self.numbers(column, remedy)
        if (beyond := np.abs(values) >= limit).any():
            row = int(beyond.argmax())
            fault = "infinite" if np.isinf(values[row]) else f"{values[row]:g}, which is too large"
            raise InputError(f"{self.place(row, column)}: the value is {fault}. Correct it.")
        return values

    def refuse_missing(self, column: str, missing: np.ndarray, remedy: str = _FILL_OR_DROP) -> None:
        """Refuse a column if the mask `missing` marks any of its rows."""
        if count := int(missing.sum()):
            others = f", as in {count - 1:,} more rows" if count > 1 else ""
            raise InputError(f"{self.place(int(missing.argmax()), column)}: the value is missing{others}. {remedy}")

    def filled(self, column: str) -> list[str]:
        """Return a column as `levels` does, and refuse a missing cell."""
        levels = self.levels(column)
        self.refuse_missing(column, np.array([not level for level in levels]))
        return levels

    def texts(self, column: str) -> list[str]:
        """Return a column as text, with "" for the missing."""
        if column not in self._texts:
            texts = map(label, self.cells[:, self.position(column)].tolist())
            self._texts[column] = ["" if text in MISSING else text for text in texts]
        return list(self._texts[column])

    def levels(self, column: str) -> list[str]:
        """Return a column as the levels of a category, in which the codes 2 and 2.0 are one."""
        texts = self.texts(column)
        level = {text: re.sub(r"^(-?\d+)[.,]0$", r"\1", text) for text in set(texts)}
        return [level[text] for text in texts]

    def number_share(self, column: str) -> float:
        """Return the share of numbers among the cells that are not missing."""
        times = Counter(filter(None, self.texts(column)))
        numbers = sum(count for text, count in times.items() if not math.isnan(self.notation.number_or_nan(text)))
        return numbers / times.total() if times else 1.0

    def is_category(self, column: str, declarable: bool = True) -> bool:
        """Return whether a covariate or a trait has levels.

        Classes such as "1-5 m" start like numbers. They are a category unless the user can declare one with `C()`.
        """
        if self.is_logical(column) or not self.is_numeric(column):
            return True
        return not declarable and self.number_share(column) <= 0.5

    def is_numeric(self, column: str) -> bool:
        """Return whether most cells start like a number, so that one slip does not make a category of a measurement."""
        if column in self.categories:
            return False
        if self.cells.dtype != object:
            return True
        texts = [text for text in self.texts(column) if text]
        return 2 * sum(1 for text in texts if _NUMBER_LIKE.match(text)) >= len(texts)

    def is_logical(self, column: str) -> bool:
        """Return whether a column holds only true and false."""
        if column in self.logical:
            return True
        if self.cells.dtype != object or column in self.orders:
            return False
        texts = {text.casefold() for text in set(self.texts(column)) if text}
        return bool(texts) and texts <= {"true", "false"}

    def refuse_repeats(self, seen: set[str] | None = None) -> None:
        """Refuse a label that two rows share. `seen` holds the labels of earlier chunks, and gains these."""
        seen = set() if seen is None else seen
        if len(set(self.labels)) < len(self) or not seen.isdisjoint(self.labels):
            repeated = [name for name, count in Counter(self.labels).items() if count > 1 or name in seen]
            raise InputError(
                f"{self.name}: labels are repeated: {listed(repeated)}. "
                f"{self._label_column} must give each row a label of its own.{self.advice}"
            )
        seen.update(self.labels)


def refuse_size(name: str, rows: int, columns: int) -> None:
    """Refuse a table with more than `MAX_CELLS` cells."""
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name}: {rows:,} by {columns:,} is more than the limit of {MAX_CELLS:,} cells.")
