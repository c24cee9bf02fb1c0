"""The HTML page, and the files beside it. The page holds its figures and small tables, so it can be sent alone."""

import base64
import functools
import io
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from gjamclust import __version__
from gjamclust.errors import InputError
from gjamclust.tables.labels import listed
from gjamclust.tables.writing import ResultFolder, output_folder, put_csv, replacing, write_csv, write_text
from gjamclust.wording import rounded

log = logging.getLogger(__name__)

MOST_BYTES = 50_000_000
"""Of the page and its files together."""
MOST_EMBEDDED = 400_000
"""The largest table, by `csv_bytes`, whose CSV the page itself holds."""
FLOAT_FORMAT = "%.8g"
_FLOAT_BYTES = len(FLOAT_FORMAT % -1.2345678e-300)
_LIMIT = f"{MOST_BYTES // 10**6} MB"
_LINK_BYTES = 500
"""Allowed for the markup that goes with a file."""
_SIGNATURE = b'<meta name="generator" content="gjamclust'

Cell = tuple[str, bool]
"""A cell's text, and whether it is in bold."""


@dataclass(frozen=True, eq=False)
class Printed:
    """A table as the page prints it, with its index as the first columns."""

    table: pd.DataFrame
    forms: Mapping[str, str] = field(default_factory=dict)
    """The format of some columns, such as "z.0%". Other numbers get three significant digits."""
    bold: pd.DataFrame | None = None
    """For some columns, whether each cell is in bold."""
    heading: str = ""
    """What the fold is called, if the table lies under a figure."""

    def cells(self) -> tuple[list[str], list[bool], list[tuple[Cell, ...]]]:
        """Return the headings, whether each column holds numbers, and the rows."""
        table = self.table.reset_index(allow_duplicates=True)
        columns = []
        for name, values in table.items():
            bold = [False] * len(table)
            if self.bold is not None and name in self.bold:
                bold = self.bold[name].tolist()
            form = self.forms.get(str(name))
            columns.append([(_cell(value, form), flag) for value, flag in zip(values.tolist(), bold, strict=True)])
        numeric = [dtype.kind in "iuf" for dtype in table.dtypes]
        return list(map(str, table.columns)), numeric, list(zip(*columns, strict=True))


def _cell(value: Any, form: str | None) -> str:
    """Return a value as the page's tables print it: a number in this format, and never with an exponent."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    return format(value, form) if form else rounded(value)


@dataclass(frozen=True, eq=False)
class Item:
    """A figure or a table. Its files are `name`.svg and `name`.csv."""

    name: str
    title: str
    caption: str
    table: pd.DataFrame
    recipe: str
    """The Python that makes it, for a reader of a report that had no room for it."""
    image: bytes | None = None
    shown: Printed | None = None
    """What the page prints in place of an image, or folds away under it."""

    def sizes(self) -> dict[str, int]:
        """Return the most bytes that each of its files adds to the report, with its copy in the page."""
        sizes = {f"{self.name}.csv": self._table_bytes + len(self.table_url) + _LINK_BYTES}
        if self.image:
            sizes[f"{self.name}.svg"] = len(self.image) + len(self.image_url) + _LINK_BYTES
        return sizes

    @property
    def image_url(self) -> str:
        """The image as a data URL."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.image or b"").decode()

    @functools.cached_property
    def table_url(self) -> str:
        """The CSV as a data URL, or nothing if it is too large for the page."""
        if self._table_bytes > MOST_EMBEDDED:
            return ""
        put_csv(self.table, buffer := io.BytesIO(), float_format=FLOAT_FORMAT)
        return "data:text/csv;base64," + base64.b64encode(buffer.getvalue()).decode()

    @functools.cached_property
    def _table_bytes(self) -> int:
        return csv_bytes(self.table)


@dataclass(frozen=True)
class Section:
    """A heading in the menu, and what stands under it. Text is a paragraph."""

    title: str
    parts: Sequence[str | Item]
    folded: Sequence[str | Item] = ()
    """What the reader must unfold to see."""

    @property
    def fold_heading(self) -> str:
        """The titles of what is folded away."""
        titles = [part.title for part in self.folded if isinstance(part, Item)]
        return f"More: {' · '.join(titles)}" if titles else "More"


@dataclass(frozen=True)
class Chapter:
    """The sections on one run, or on the comparison of several."""

    title: str
    sections: Sequence[Section]

    @property
    def items(self) -> list[Item]:
        return [
            part for section in self.sections for part in (*section.parts, *section.folded) if isinstance(part, Item)
        ]


@dataclass(frozen=True)
class Verdict:
    """The head of a run's report: whether it can be relied on, and its findings."""

    run: str
    subject: str
    headline: str
    provisional: bool
    remedy: tuple[str, str] | None
    """What to do next: a few words, and a command or its options."""
    findings: Sequence[str]


def check_folder(out: object) -> Path:
    """Return the report's folder, or refuse one whose index.html is not a report. Call it before any work."""
    folder = output_folder(out)
    if (page := folder / "index.html").exists() and not _is_report(page):
        raise InputError(f"{page} is not a report of gjamclust, and would be replaced. Choose another --out.")
    return folder


def _is_report(page: Path) -> bool:
    return page.is_file() and _SIGNATURE in page.read_bytes()[:1000]


def _earlier_files(page: Path) -> list[str]:
    """Return the name of an earlier report's page. One from before the folder's record lists its files too."""
    if not _is_report(page):
        return []
    head = page.read_text("utf-8").partition('<meta name="files" content="')[2]
    return [page.name, *head.partition('"')[0].split()]


def write_page(
    folder: Path,
    verdicts: Sequence[Verdict],
    chapters: Sequence[Chapter],
    references: Sequence[str],
    inputs: Iterable[object] = (),
) -> Path:
    """Write the page and its files in place of an earlier report, and return the page's path. `inputs` are kept."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("gjamclust.report", ""), autoescape=True)
    contents = {"verdicts": verdicts, "chapters": chapters, "references": references}
    render = functools.partial(templates.get_template("page.html").render, contents, version=__version__, limit=_LIMIT)
    items = [item for chapter in chapters for item in chapter.items]
    sizes = {name: size for item in items for name, size in item.sizes().items()}
    names = sorted(smallest_that_fit(sizes, len(render(files=[], left_out=list(sizes)).encode())))
    left_out = [name for name in sizes if name not in names]
    page = folder / "index.html"
    with ResultFolder(folder, "report", inputs=inputs, listed=_earlier_files(page)).writing([page.name, *names]):
        write_text(render(files=names, left_out=left_out), page)
        for item in items:
            if f"{item.name}.csv" in names:
                write_csv(item.table, folder / f"{item.name}.csv", float_format=FLOAT_FORMAT)
            if item.image and f"{item.name}.svg" in names:
                with replacing(folder / f"{item.name}.svg") as file:
                    file.write(item.image)
    if left_out:
        log.info(f"Left out to stay under {_LIMIT}: {listed(left_out)}. The page says how to get them.")
    return page


def smallest_that_fit(sizes: Mapping[str, int], taken: int) -> set[str]:
    """Return the names of the most files that fit within `MOST_BYTES`, beside the bytes already `taken`."""
    names = sorted(sizes, key=sizes.__getitem__)
    totals = taken + np.cumsum([sizes[name] for name in names])
    return {name for name, total in zip(names, totals, strict=True) if total < MOST_BYTES}


def csv_bytes(table: pd.DataFrame) -> int:
    """Return an upper bound on a table's size as CSV, without formatting its numbers."""
    header = pd.Series([*table.index.names, *table.columns], dtype=object)
    labels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    return sum(map(_column_bytes, [header, *labels, *(column for _, column in table.items())]))


def _column_bytes(column: pd.Series | pd.Index) -> int:
    """Return an upper bound on a column's size as CSV, with separators, quotes and a guard for text."""
    if column.dtype.kind == "f":
        return len(column) * (_FLOAT_BYTES + 1)
    texts = [(str(cell), count) for cell, count in column.value_counts(dropna=False).items()]
    return sum((len(text.encode()) + text.count('"') + 4) * int(count) for text, count in texts)
