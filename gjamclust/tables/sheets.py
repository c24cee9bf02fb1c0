"""Read the rows of a text file or of a workbook's sheet, from the header on."""

import contextlib
import csv
import io
import itertools
import re
import statistics
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from gjamclust.decoding import file_and_part, read_text, unpacked_suffix
from gjamclust.errors import InputError
from gjamclust.tables import qiime
from gjamclust.tables.cells import MISSING, Notation, label
from gjamclust.tables.juice import read_juice
from gjamclust.tables.labels import listed, names_labels, names_sites, shown
from gjamclust.tables.qiime import Row
from gjamclust.wording import tell, warn

_XML = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"


SAMPLE_ROWS = 200
_END = "\udfff"
"""No text holds this lone surrogate, so it can mark the end of a file."""
_OPENS_QUOTE = re.compile(r'(?<![^\t]) *+"[^\t\r\n]*')
_OTHER_FORMATS = (".xls", ".ods", ".rds", ".rdata", ".rda", ".h5", ".parquet")


class Block(NamedTuple):
    """Some rows of a table."""

    first: list[Any]
    """The cells of the first column."""
    cells: np.ndarray
    """The other columns: floats, or objects as they were read."""
    lines: Sequence[int]
    """The line of each row in its file, or its number in a table in memory."""


class Sheet:
    """A table in a file, whose body can be read once. `name` is a path, or BOOK.xlsx#SHEET.

    With a `stem`, the table has no header, and its columns are named by the stem and their number. Of a file with
    both occurrences and sites, it is the table that `role` names. Any `rows` stand in for the file's.
    """

    def __init__(self, name: str, stem: str = "", role: str = "", rows: Iterator[Row] | None = None) -> None:
        self.name = name
        self.holds_sites = False
        """Whether the file also has a table of the sites."""
        self._separator = ""
        self._lines: Iterator[str] = iter(())
        self._rows = rows or self._open(role)
        self._plain_lines = bool(self._separator)
        """Whether the lines that are left can be split as they stand."""
        self._read_start(stem, role)

    def _open(self, role: str) -> Iterator[Row]:
        """Return the rows of the file. If it is delimited text, set its separator and its lines too."""
        path, title = file_and_part(self.name)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _workbook_rows(path, title, self.name)
        suffix = unpacked_suffix(self.name)
        if suffix in (".xlsx", ".xlsm", ".gz", ".zip", ".tar", ".tgz"):
            raise InputError(f"{self.name}: a {suffix} file in an archive is not read. Unpack it first.")
        if suffix in _OTHER_FORMATS:
            raise InputError(f"{self.name}: {suffix} files are not read. Save the table as CSV or xlsx.")
        text = read_text(self.name)
        if juice := read_juice(text, self.name):
            self.holds_sites = bool(juice.sites)
            if role == "sites" and not juice.sites:
                raise InputError(f"{self.name}: this export of JUICE has no table head, so it describes no sites.")
            return iter(juice.sites if role == "sites" else juice.species)
        lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # A StringIO takes 4 bytes a letter.
        start = list(itertools.islice(lines, SAMPLE_ROWS))
        self._separator = _separator(start, suffix)
        self._lines = itertools.chain(start, lines)
        if self._separator == "\t" and '"' in text:
            self._lines = _with_plain_quotes(self._lines, statistics.mode(line.count("\t") for line in start))
        return self._split(self._lines, 0)

    def _split(self, lines: Iterable[str], before: int, most: float = np.inf) -> Iterator[Row]:
        """Yield the rows that are not empty, until `most` of the lines are read. `before` lines precede these."""
        # The last line is read as a row of its own, unless a quote is open.
        reader = csv.reader(itertools.chain(lines, ["\n", _END]), delimiter=self._separator, skipinitialspace=True)
        done = 0
        try:
            for row in reader:
                if reader.line_num > done + 1:
                    self._refuse_swallowed_rows(row, before + done + 1)
                done = reader.line_num
                self._line = before + done
                if any(map(str.strip, row)) and row[0] != _END:
                    yield self._line, row
                if done >= most:
                    return
        except csv.Error:
            raise self._open_quote(before + done + 1, "or a cell is longer than 131,072 characters") from None

    def _refuse_swallowed_rows(self, row: list[str], line: int) -> None:
        """Refuse a row of several lines if a quoted cell runs to the end of the file, or holds what look like rows."""
        if row[-1].endswith(_END):
            raise self._open_quote(line, "so the rest of the file would be one cell")
        for cell in row:
            marks = [part.count(self._separator) for part in re.split(r"[\r\n]+", cell)]
            if len(marks) > 1 and len(row) > 1 and len(row) - 1 in (marks[0] + marks[-1], *marks[1:-1]):
                raise self._open_quote(line, "so the next rows would be taken for a part of its cell")

    def _open_quote(self, line: int, consequence: str) -> InputError:
        """Return the refusal of a quotation mark that opens on this line."""
        return InputError(
            f"{self.name}, line {line}: a quotation mark is not closed, {consequence}. Close it or remove it."
        )

    def _read_start(self, stem: str, role: str) -> None:
        """Read the header and a sample of the rows, and judge from them how numbers are written."""
        start = list(itertools.islice(self._rows, SAMPLE_ROWS))
        if len(start) < 2:
            raise InputError(f"{self.name}: the table is empty. It needs a header and at least one row.")
        rows = [row for _, row in start]
        metadata = None if stem or role in ("occurrences", "data") else qiime.header_of_metadata(rows)
        position = _after_titles(rows) if stem else _header_position(rows)
        (line, cells), *body = start[position if metadata is None else metadata :]
        header = [label(cell) for cell in cells]
        self.categories: frozenset[str] = frozenset()
        """The columns that the file declares to be text."""
        if stem:
            header, body = [f"{stem}{number + 1}" for number in range(len(cells))], start[position:]
        elif metadata is not None:
            categorical = qiime.declared("types", "categorical", body)
            self.categories = frozenset(header[column] for column in categorical if column < len(header))
            insdc = qiime.declared("missing", "INSDC:missing", body)
            self._rows = qiime.plain_rows(itertools.chain(body, self._rows), len(header), insdc)
            body, position, self._plain_lines = list(itertools.islice(self._rows, SAMPLE_ROWS)), 0, False
        if not body:
            raise InputError(f"{self.name}: no rows follow the header on line {line}.")
        if position:
            tell(f"{self.name}: the table starts on line {line}, and the text above it is skipped.")
        if self._separator and _lacks_corner(header, [row for _, row in body]):
            header = ["", *header]
        while len(header) > 1 and not header[-1]:
            header.pop()
        self._width = len(header)
        self._start = list(self._aligned(body))
        self._filled = [j for j, text in enumerate(header) if text or any(label(row[j]) for _, row in self._start)]
        if not self._filled:
            raise InputError(f"{self.name}: the table is empty. It needs a header and at least one row.")
        if unnamed := [j for j in self._filled[1:] if not header[j]]:
            raise self._unnamed(unnamed[0])
        self.header = [header[j] for j in self._filled]
        self.sample = self._block(self._start)
        self._judged = self.sample.cells[:, :100].ravel().tolist()
        self.notation = Notation.of(self._judged, self._separator)
        self._contrary: str | None = None
        """A number whose decimal mark is not the notation's."""
        self._revised = self.notation
        """What the notation would be with that number among the first."""
        self._doubtful: set[str] = set()
        """The marks that stand before three last digits, and so might group thousands."""

    def _unnamed(self, column: int) -> InputError:
        """Return the refusal of the column at this position, which has cells but no heading."""
        return InputError(
            f"{self.name}: column {column + 1} has no name in the header. Name it or remove it. "
            "If the table has no header, pass --headerless."
        )

    def _watch(self, text: str) -> None:
        """Refuse cells, one to a line, that would have changed a number if they had stood among the first."""
        marks = {mark for mark in ".," if mark in text}
        self._doubtful |= {mark for mark in marks - self._doubtful if re.search(rf"\{mark}\d{{3}}[ \r]*$", text, re.M)}
        if self._contrary is None and (others := marks - {self.notation.decimal_mark}):
            other = others.pop()
            cells = (cell for cell in dict.fromkeys(text.splitlines()) if other in cell)
            self._contrary = next((cell for cell in cells if Notation.of([cell], "") == Notation(other, True)), None)
            if self._contrary is not None:
                self._revised = Notation.of([*self._judged, self._contrary], self._separator)
        for number in [f"1{mark}234" for mark in sorted(self._doubtful) if self._contrary is not None]:
            read = self.notation.number_or_nan(number)
            if not np.isnan(read) and read != self._revised.number_or_nan(number):
                raise InputError(
                    f"{self.name}: the decimal mark of {shown(self._contrary or '')} leaves in doubt whether numbers "
                    f"like {number} have decimals or thousands. Use one decimal mark, and no thousands separators."
                )

    def _aligned(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows with as many cells as the header has, and refuse one of another length."""
        width = self._width
        for line, row in rows:
            if len(row) != width:
                if any(map(label, row[width:])) or (self._separator and len(row) < width):
                    raise InputError(
                        f"{self.name}, line {line}: the row that starts with {shown(label(row[0]))} has {len(row)} "
                        f"cells, but the header names {width}. Give each column a name and a cell, and remove notes "
                        "under the table."
                    )
                row = row[:width] + [""] * (width - len(row))
            yield line, row

    def _block(self, rows: Iterable[Row]) -> Block:
        """Return these rows as a block, without the columns that have neither a heading nor a cell."""
        flat: list[Any] = []  # Keeping the rows as lists would have the garbage collector walk them all.
        lines = []
        for line, row in rows:
            flat += row
            lines.append(line)
        cells = np.fromiter(flat, object, len(flat)).reshape(len(lines), self._width)
        if len(self._filled) < self._width:
            for column in np.setdiff1d(np.arange(self._width), self._filled).tolist():
                if any(map(label, cells[:, column].tolist())):
                    raise self._unnamed(column)
            cells = cells[:, self._filled]
        return Block(cells[:, 0].tolist(), cells[:, 1:], lines)

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        """Yield the body `size` rows at a time. With `numeric`, plain numbers after the first column come as floats."""
        for block in self._blocks(size, numeric):
            if block.cells.dtype == object:
                cells = block.cells.ravel().tolist()
                if not self._separator:
                    cells = [cell for cell in cells if isinstance(cell, str)]
                self._watch("\n".join(cells))
            yield block

    def _blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        """Yield what `blocks` does, without its watch on decimal marks. Regular lines are read many at once."""
        at_once = self._plain_lines and len(self._filled) == self._width
        rows: Iterator[Row] = itertools.chain(self._start, self._aligned(self._rows))
        if at_once and numeric:
            yield self.sample
        else:
            done = 0
            while not (at_once and done >= len(self._start)):
                if not (block := self._block(itertools.islice(rows, size))).first:
                    return
                yield block
                done += size
        while lines := list(itertools.islice(self._lines, size)):
            if (
                parsed := self._numbers_at_once(lines)
                if numeric
                else _texts_at_once(lines, self._separator, self._width)
            ):
                yield Block(*parsed, range(self._line + 1, self._line + len(lines) + 1))
                self._line += len(lines)
                continue
            rows = self._split(itertools.chain(lines, self._lines), self._line, len(lines))
            if (block := self._block(self._aligned(rows))).first:
                yield block

    def _numbers_at_once(self, lines: list[str]) -> tuple[list[str], np.ndarray] | None:
        """Return what `_parsed` does, and watch the decimal marks."""
        parsed = _parsed(lines, self._separator, self._width - 1, self.notation)
        if parsed and parsed[1].dtype == np.float64:  # Single digits have no marks.
            body = "".join(line.partition(self._separator)[2] for line in lines)
            self._watch(body.replace(self._separator, "\n"))
        return parsed


def _texts_at_once(lines: list[str], separator: str, width: int) -> tuple[list[str], np.ndarray] | None:
    """Return the first cells and the other cells of these lines, or None unless each is a whole, labelled row."""
    try:
        rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    if len(rows) < len(lines) or set(map(len, rows)) != {width}:
        return None
    cells = np.fromiter(itertools.chain.from_iterable(rows), object, len(rows) * width).reshape(-1, width)
    first = cells[:, 0].tolist()
    return (first, cells[:, 1:]) if all(map(str.strip, first)) else None


def _with_plain_quotes(lines: Iterable[str], tabs: int) -> Iterator[str]:
    """Yield lines with tabs, rewritten so that a quote which does not close within its cell is a plain character.

    eBird and Darwin Core quote nothing. Only a line that is no whole row, or is continued, may hold a quoted break.
    """
    for line, following in itertools.pairwise(itertools.chain(lines, [""])):
        if '"' in line and line.count("\t") == tabs and (following.count("\t") >= tabs or not following):
            line = _OPENS_QUOTE.sub(_as_one_cell, line)
        yield line


def _as_one_cell(match: re.Match[str]) -> str:
    """Return a cell that starts with a quote as it is if that closes at its end, and else in quotes of its own."""
    cell = match[0].strip(" ")
    return cell if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else '"' + cell.replace('"', '""') + '"'


def _parsed(lines: list[str], separator: str, width: int, notation: Notation) -> tuple[list[str], np.ndarray] | None:
    """Return the labels and the numbers of these lines, or None if any is more than a label and plain numbers."""
    import pandas as pd

    labels, bodies = [], []
    for line in lines:
        first, _, body = line.rstrip("\r\n").partition(separator)
        first = first[1:-1] if re.fullmatch('".*"', first) else first
        if '"' in first or not first.strip() or body.count(separator) != width - 1:
            return None
        labels.append(first)
        bodies.append(body)
    text = f"{separator.join(bodies)}\n".encode()
    if len(text) == 2 * len(lines) * width and (digits := text[::2]).isdigit():  # Presences need no parser.
        return labels, (np.frombuffer(digits, np.uint8) - np.float32(ord("0"))).reshape(len(lines), width)
    if b"\0" in text:
        return None
    try:  # As one long column, since pandas pays for each column.
        values = pd.read_csv(
            io.BytesIO(text.replace(separator.encode(), b"\n")),
            sep=separator,
            names=["value"],
            dtype=np.float64,
            decimal=notation.decimal_mark,
            na_values=list(MISSING),
            keep_default_na=False,
            skip_blank_lines=False,
            quoting=csv.QUOTE_NONE,
            low_memory=False,
        )
        return labels, values.to_numpy().reshape(len(lines), width)
    except ValueError:
        return None


def _separator(lines: list[str], suffix: str) -> str:
    """Return the mark that cuts the most lines into the same number of cells."""
    bare = [line for line in re.sub(r'"[^"]*"', '"', "".join(lines)).splitlines() if line.strip()]
    if bare and re.match(r'" +[^\s,;|]', bare[-1]):  # R's write.table
        return " "
    agreement = {}
    for mark in "\t;,|":
        counts = Counter(count for line in bare if (count := line.count(mark)))
        if 2 * counts.total() >= len(bare) > 0:
            agreement[mark] = max(counts.values())
    return max(agreement, key=agreement.__getitem__, default="," if suffix == ".csv" else " ")


def _after_titles(sample: list[list[Any]]) -> int:
    """Return the position of the first row with two cells or more, or 0 if there is none."""
    return next((position for position, row in enumerate(sample) if sum(1 for cell in row if label(cell)) > 1), 0)


def _header_position(sample: list[list[Any]]) -> int:
    """Return the position of the header among the first rows, after titles and notes, which fill few of the columns."""
    counts = [sum(1 for cell in row if label(cell)) for row in sample]
    usual = statistics.median_high(counts)
    for position, row in enumerate(sample[:30]):
        first = label(row[0])
        widest = counts[position] > max(counts[:position], default=min(usual, 2) - 1)
        if widest and 2 * counts[position] > usual and names_labels(first):
            return position
    return next(
        position
        for position, row in enumerate(sample)
        if 2 * counts[position] > usual or len(row) == counts[position] == usual - 1 or not label(row[0])
        if counts[position] >= usual - 1 or not label(row[0]).startswith("#")
    )


def _lacks_corner(header: list[str], rows: list[list[str]]) -> bool:
    """Return whether the first column has no heading, as with the row names of R's write.table.

    A header that starts with "site" can only follow row numbers.
    """
    if not header[0] or any(len(row) != len(header) + 1 for row in rows) or not any(label(row[-1]) for row in rows):
        return False
    return not names_sites(header[0]) or all(row[0].isdecimal() for row in rows) or rows[0][1][:1].isalpha()


def _workbook_rows(path: Path, title: str | None, name: str) -> Iterator[Row]:
    """Yield the rows that are not empty in a workbook's sheet, and at the end warn of cells that only look filled."""
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f'{name}: to read xlsx, run pip install ".[xlsx]" in the checkout of gjamclust. Or save it as CSV.'
        ) from None
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror}). Check the path.") from None
    with file, _understanding(name):
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions that it does not keep.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheet = _chosen_sheet(book, title, name)
        header, width, blanks = 0, 0, False
        for number, row in _filled(sheet):
            if header:
                blanks = blanks or len(row) < width or "" in row
            elif sum(cell != "" for cell in row) > 1:
                header, width = number, len(row)
            yield number, row
        if blanks:
            _explain_blanks(sheet, header, name)


@contextlib.contextmanager
def _understanding(name: str) -> Iterator[None]:
    """Turn whatever openpyxl raises into one refusal. It has no error of its own for a file that it cannot read."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception:
        raise InputError(
            f"{name}: not an xlsx workbook that can be read. Save it again as an Excel Workbook (not Strict Open XML) "
            "or as CSV. If it is text, give it the ending .csv."
        ) from None


def _filled(sheet: Any) -> Iterator[Row]:
    """Yield the rows of a workbook's sheet that are not empty."""
    sheet.reset_dimensions()  # Some programs write wrong ones.
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(map(label, row)):
            yield number, ["" if cell is None else cell for cell in row]


def _chosen_sheet(book: Any, title: str | None, name: str) -> Any:
    """Return the sheet with this title, or without a title the only one that holds a table."""
    if title is not None:
        titles = [sheet.title for sheet in book.worksheets]
        if title not in titles:
            raise InputError(f"{name}: there is no such sheet of cells. The sheets are: {listed(titles)}.")
        return book[title]
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    tables = [sheet for sheet in visible if any(len(row) > 1 for _, row in itertools.islice(_filled(sheet), 30))]
    if len(tables) > 1:
        titles = [sheet.title for sheet in tables]
        raise InputError(
            f"{name}: several sheets hold a table: {listed(titles)}. Name one, as in '{name}#{titles[0]}'."
        )
    return (tables or book.worksheets)[0]


def _explain_blanks(sheet: Any, header: int, name: str) -> None:
    """Warn of cells that look filled in Excel and are blank in the file. openpyxl's streaming reader hides them."""
    from openpyxl.utils import range_boundaries

    formulas, merged = [], []
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag == f"{_XML}row":
                formulas += [cell.get("r", "?") for cell in element if _lacks_result(cell)]
                element.clear()
            elif element.tag == f"{_XML}mergeCell" and range_boundaries(element.attrib["ref"])[3] > header:
                merged.append(element.attrib["ref"])
    if formulas:
        warn(
            f"{name}: formulas without a stored result are read as blank: {listed(formulas)}. "
            "Open the workbook in Excel or LibreOffice, and save it."
        )
    if merged:
        warn(f"{name}: merged cells are read as blank, all but the first: {listed(merged)}. Unmerge and fill them.")


def _lacks_result(cell: ElementTree.Element) -> bool:
    """Return whether a cell has a formula but no stored result. A result that is empty text has the type `str`."""
    return cell.find(f"{_XML}f") is not None and not cell.findtext(f"{_XML}v") and cell.get("t") != "str"
