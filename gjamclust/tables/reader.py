"""The one reader of users' tables, from files or from memory, and the rules that choose their column of labels."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gjamclust.decoding import unpacked_suffix
from gjamclust.errors import InputError
from gjamclust.tables.biom import read_biom
from gjamclust.tables.cells import label
from gjamclust.tables.labels import find_key, mothur_columns, names_labels, shown, site_headings
from gjamclust.tables.sheets import SAMPLE_ROWS, Block, Sheet
from gjamclust.tables.sparse import Sparse
from gjamclust.tables.table import Table
from gjamclust.wording import tell

MAX_COLUMNS = 1_000_000
_CHUNK_CELLS = 1 << 18
_R_MISSING = np.iinfo(np.int32).min
"""R's integer NA, which reticulate hands over as a number."""


class _Frame:
    """A DataFrame, Series or mapping, with the parts of a `Sheet`. Its index is the first column."""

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
        frame = _with_one_index(frame)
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
        self.sample = next(self.blocks(SAMPLE_ROWS, False))

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        """Yield the rows `size` at a time. Numbers come as floats, whatever `numeric` says."""
        for start in range(0, len(self._frame), size):
            rows = self._frame.iloc[start : start + size]
            first = np.where(rows.index.isna(), "", rows.index.astype(object)).tolist()
            if self._numeric:
                cells = rows.to_numpy(np.float64, na_value=np.nan)
            else:
                cells = np.where(rows.isna().to_numpy(), "", rows.astype(object).to_numpy())
            yield Block(first, cells, range(start + 1, start + 1 + len(rows)))


def _with_one_index(frame: Any) -> Any:
    """Return a DataFrame as a file would hold it: with one level of row names, which no column repeats."""
    if list(frame.columns[:1]) == ["Unnamed: 0"]:  # What pandas makes of R's row names.
        frame = frame.set_index("Unnamed: 0").rename_axis(None)
    if frame.index.nlevels > 1:
        frame = frame.reset_index()
    first = list(frame.columns[:1])
    if first in (["site"], ["species"]) and list(map(label, frame.iloc[:, 0])) == list(map(label, frame.index)):
        frame = frame.set_index(first[0])
    return frame


class _Array:
    """Numbers in rows and columns, with the parts of a `Sheet`. The row's number is the first column."""

    def __init__(self, source: Any, role: str) -> None:
        self.name = f"the {role} array"
        try:
            array = np.asanyarray(source)
        except ValueError:
            array = np.empty(())
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf":
            raise InputError(f"The {role} must be a path, a DataFrame, or an array of numbers in rows and columns.")
        if not len(array):
            raise InputError(f"{self.name}: there are no rows.")
        if array.dtype == np.int32:
            array = np.ma.masked_equal(array, _R_MISSING)
        self._array = array[:, None] if array.ndim == 1 else array
        self.header = _numbered_header(role, self._array.shape[1])
        self.sample = next(self.blocks(SAMPLE_ROWS, True))

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        """Yield the rows `size` at a time. Numbers come as floats, whatever `numeric` says."""
        for start in range(0, len(self._array), size):
            cells = np.asarray(np.ma.filled(self._array[start : start + size].astype(np.float64), np.nan))
            yield Block(list(range(start, start + len(cells))), cells, range(start + 1, start + 1 + len(cells)))


def _numbered_header(role: str, columns: int) -> list[str]:
    """Return the header of an array: no heading for the labels, and then sp1, sp2, ... or x1, x2, ..."""
    stem = "sp" if role == "occurrences" else "x"
    return ["", *(f"{stem}{j + 1}" for j in range(columns))]


def _open_file(name: str, role: str, stem: str) -> tuple[Sheet | Sparse, bool]:
    """Return the table of a file that suits the role, and whether the file describes the sites beside it."""
    if unpacked_suffix(name) != ".biom":
        sheet = Sheet(name, stem, role)
        return sheet, sheet.holds_sites
    counts, samples, observations = read_biom(name)
    if role in ("occurrences", "data"):
        return Sparse(name, counts, ["sample", *observations.ids], samples.ids), bool(samples.metadata)
    heading, axis = ("sample", samples) if role == "sites" else ("OTU", observations)
    if not axis.metadata:
        raise InputError(f"{name} has no metadata for each {heading}. Pass a table of the {role} instead.")
    return Sheet(name, rows=axis.rows(heading)), False


class Reader:
    """A path, DataFrame or array, opened so that its labels can be chosen before its rows are read, once.

    `role` names it in messages if it is no file. With a `stem`, a file has no header: see `Sheet`.
    """

    def __init__(self, source: Any, role: str, stem: str = "") -> None:
        self._source: Sheet | Sparse | _Frame | _Array | None = None
        self.holds_sites = False
        """Whether the same file, opened in the role of sites, describes them."""
        declared: dict[str, Any] = {}
        if isinstance(source, Table):
            self.head = source
            return
        if isinstance(source, str | os.PathLike):
            self._source, self.holds_sites = _open_file(os.fspath(source), role, stem)
            if isinstance(self._source, Sheet):
                declared = {"notation": self._source.notation, "categories": self._source.categories}
        elif hasattr(source, "tocsr"):  # First, since a dok_array is a mapping too.
            matrix = source.reshape(-1, 1) if source.ndim == 1 else source
            if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
                raise InputError(f"The {role} must be a sparse matrix of real numbers in rows and columns.")
            header = _numbered_header(role, matrix.shape[1])
            self._source = Sparse(f"the {role} array", matrix, header, range(matrix.shape[0]))
            declared = {"labelled": False}
        elif isinstance(source, Mapping) or hasattr(source, "iloc"):
            self._source = frame = _Frame(source, role)
            declared = {"categories": frame.categories, "logical": frame.logical, "orders": frame.orders}
        else:
            self._source = _Array(source, role)
            declared = {"labelled": False}
        name, (heading, *columns), sample = self._source.name, self._source.header, self._source.sample
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{name}: {len(columns):,} columns are more than the limit of {MAX_COLUMNS:,}.")
        self.head = Table(name, heading, list(map(label, sample.first)), tuple(columns), sample.cells, **declared)
        """The first rows, labelled by the first column."""

    @property
    def header(self) -> tuple[str, ...]:
        return self.head.header

    @property
    def from_file(self) -> bool:
        return isinstance(self._source, Sheet)

    def blocks(self, rows: int | None = None, numeric: bool = False) -> Iterator[Block]:
        """Yield the cells a few rows at a time. `numeric` says that all but the first column are wanted as numbers."""
        if self._source is None:
            table, size = self.head, rows or max(len(self.head), 1)
            parts = (slice(start, start + size) for start in range(0, len(table), size))
            return (
                Block(list(table.labels[part]), table.cells[part], range(1, len(table) + 1)[part]) for part in parts
            )
        return self._source.blocks(rows or max(_CHUNK_CELLS // len(self.header), 1), numeric)

    def _table(self, block: Block) -> Table:
        """Return a block as a table that its first column labels."""
        return dataclasses.replace(self.head, labels=list(map(label, block.first)), cells=block.cells)

    def chunks(self, key: str | None, rows: int | None = None, numeric: bool = False) -> Iterator[Table]:
        """Yield the `blocks` as tables, labelled by the column `key` or with None by number. Labels may repeat."""
        done = 0
        for block in self.blocks(rows, numeric):
            table = self._table(block).keyed_by(key, done + 1)
            if not all(table.labels):
                raise self._unlabelled(table, block.lines[list(table.labels).index("")])
            yield table
            done += len(table)

    def _unlabelled(self, table: Table, line: int) -> InputError:
        """Return the refusal of a row whose label is blank."""
        if not self.from_file:
            return InputError(
                f"{table.name}: row {line} has no label. "
                "pandas reads the label NA as missing: pass the path, or read with keep_default_na=False."
            )
        column = f"the column {shown(table.heading)}" if table.heading else "the first column"
        return InputError(f"{table.name}, line {line}: {column} is empty. Label the row.{table.advice}")

    def whole(self) -> Table:
        """Return all rows, labelled by the first column, whatever it holds."""
        return joined([self._table(block) for block in self.blocks()])


def joined(chunks: Sequence[Table]) -> Table:
    """Return the rows of these chunks as one table."""
    labels = list(itertools.chain.from_iterable(chunk.labels for chunk in chunks))
    return dataclasses.replace(chunks[0], labels=labels, cells=np.concatenate([chunk.cells for chunk in chunks]))


@dataclasses.dataclass(frozen=True)
class Clues:
    """What is known, from outside a table, of the column with its labels."""

    asked: str | None = None
    """The value of --label-column."""
    covariates: Collection[str] = ()
    """Columns that are known to hold something else."""
    partner: str | None = None
    """The heading of the labels in the table to which it is joined, or which was fitted."""
    labels: Collection[str] = ()
    """The labels that it should have."""
    numbers_will_do: bool = False
    """Whether its row numbers can serve as labels."""
    words: Collection[str] = ()
    """Columns of words in a table that should hold values."""
    may_start_with_values: bool = False


def label_column(table: Table, clues: Clues) -> str | None:
    """Return the column with a table's labels, by the first of `_RULES` that names one, or None if it has no labels."""
    if clues.asked == "none":
        return None
    if table.columns:
        for rule in _RULES:
            if (column := rule(table, clues)) is not None:
                return column
    return table.heading


def _asked_for(table: Table, clues: Clues) -> str | None:
    """Return the column or columns that --label-column names, if the table has them."""
    return find_key(clues.asked, table.header) if clues.asked else None


def _group_of_mothur(table: Table, clues: Clues) -> str | None:
    """Return the column of samples, if the table is a shared file of mothur."""
    return "Group" if mothur_columns(table.header) else None


def _named_as_partner(table: Table, clues: Clues) -> str | None:
    """After row numbers, return the column that is named as the other table's labels are."""
    if table.numbered and clues.partner in table.columns and _numbers_before_repeats(table, clues) is None:
        return clues.partner
    return None


def _holding_the_labels(table: Table, clues: Clues) -> str | None:
    """Return the column with most of the expected labels, if the one that the other rules choose has none of them.

    Numbers may match by chance, so they count only in a named first column, or under a name like site or species.
    """
    if len(clues.labels) == 0 or not table.labelled:
        return None
    wanted = {spelt for name in clues.labels for spelt in (name, name.replace("_", " "), name.replace(" ", "_"))}
    usual = label_column(table, dataclasses.replace(clues, labels=()))
    if not wanted.isdisjoint(table.keyed_by(usual).labels):
        return usual
    words = {name for name in wanted if np.isnan(table.notation.number_or_nan(name))}
    held = {table.heading: (wanted if table.heading else words).intersection(table.labels)}
    for column, cells in zip(table.columns, table.cells.T, strict=True):
        if sought := wanted if names_labels(column) else words:
            held[column] = sought.intersection(map(label, cells.tolist()))
    best = max(held, key=lambda column: len(held[column]))
    return best if held[best] else usual


def _numbers_before_repeats(table: Table, clues: Clues) -> str | None:
    """Return the column of row numbers, if they can serve and the next column repeats, as one of plots may."""
    if clues.numbers_will_do and table.numbered and table.columns[0] != "site":
        following = set(map(label, table.cells[:, 0].tolist()))
        if len(following) < len(table):
            return table.heading
    return None


def _following_the_numbers(table: Table, clues: Clues) -> str | None:
    """After row numbers, return the next column if it holds words or is named like labels, and is no covariate."""
    following = table.columns[0]
    if table.numbered and following not in clues.covariates and (following in clues.words or names_labels(following)):
        return following
    return None


def _last_after_values(table: Table, clues: Clues) -> str | None:
    """Return the last column, if it alone is named like sites and the first holds values."""
    if clues.may_start_with_values and site_headings(table.header) == [table.columns[-1]] and starts_with_values(table):
        return table.columns[-1]
    return None


_RULES = (
    _asked_for,
    _group_of_mothur,
    _named_as_partner,
    _holding_the_labels,
    _numbers_before_repeats,
    _following_the_numbers,
    _last_after_values,
)
"""If none names a column, the labels are the first."""


def starts_with_values(table: Table) -> bool:
    """Return whether the first column has numbers that are not named as labels, and are not whole and rising."""
    numbers = np.array([table.notation.number_or_nan(name) for name in table.labels])
    if not table.heading or names_labels(table.heading) or np.isnan(numbers).any():
        return False
    return not (np.isfinite(numbers).all() and (numbers % 1 == 0).all() and (np.diff(numbers) > 0).all())


def labelled_by(table: Table, key: str | None) -> Table:
    """Return the table labelled by the column `key`, and refuse repeated labels. Rows without a label are dropped."""
    table = table.keyed_by(key)
    table = table.take(np.array([bool(name) for name in table.labels], bool))
    table.refuse_repeats()
    return table


def read_chunks(source: Any, role: str, rows: int | None = None) -> Iterator[Table]:
    """Read a table a few rows at a time. Labels may repeat."""
    reader = Reader(source, role)
    return reader.chunks(label_column(reader.head, Clues()), rows)


def read_table(source: Any, role: str = "data") -> Table:
    """Read a path, DataFrame or array whose rows have distinct labels."""
    if isinstance(source, Table):
        return source
    table = joined(list(read_chunks(source, role)))
    table.refuse_repeats()
    return table


def read_keyed(source: Any, role: str, labels: Collection[str], only_these: bool = False) -> Table:
    """Read a table about these species, labelled by whichever column holds them.

    If `only_these` matter, other labels that repeat are dropped, as placeholders such as "." do.
    """
    table = Reader(source, role).whole()
    key = label_column(table, Clues(labels=labels))
    if key and key != label_column(table, Clues()):
        tell(f"{table.name}: the species are those of the column {shown(key)}.")
    if only_these:
        names = [name.replace("_", " ") for name in table.keyed_by(key).labels]
        repeated = {name for name, count in Counter(names).items() if count > 1}
        repeated.difference_update(name.replace("_", " ") for name in labels)
        table = table.take(np.array([name not in repeated for name in names], bool))
    return labelled_by(table, key)
