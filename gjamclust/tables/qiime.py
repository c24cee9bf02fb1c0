"""The metadata of QIIME 2: a table with comment rows, rows that stop short, and rows that declare its columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gjamclust.tables.cells import label

Row = tuple[int, list[Any]]
"""A line number and its cells."""

_EXACT_IDS = ("#SampleID", "#Sample ID", "sample_name")
_IDS = ("sampleid", "sample id", "sample-id", "featureid", "feature id", "feature-id")
_INSDC_MISSING = ("not applicable", "missing", "not collected", "not provided", "restricted access")


def header_of_metadata(rows: Sequence[list[Any]]) -> int | None:
    """Return the position of the header among a table's first rows if it is QIIME's metadata, and else None."""
    firsts = [label(cells[0]) for cells in rows]
    for position, first in enumerate(firsts):
        if first in _EXACT_IDS or first.casefold() in _IDS:
            return position
        if not first.startswith("#"):
            break
    return next((position for position, first in enumerate(firsts[1:]) if first.startswith("#q2:")), None)


def declared(name: str, value: str, rows: Iterable[Row]) -> list[int]:
    """Return the columns that have this value in the row #q2:NAME."""
    cells = next((cells for _, cells in rows if label(cells[0]) == f"#q2:{name}"), [])
    return [column for column, cell in enumerate(cells) if label(cell).casefold() == value.casefold()]


def plain_rows(rows: Iterable[Row], width: int, insdc: Sequence[int]) -> Iterator[Row]:
    """Yield the rows that are no comments, padded to `width`, with blanks for INSDC's terms in the columns `insdc`."""
    for line, cells in rows:
        if not label(cells[0]).startswith("#"):
            cells = cells + [""] * (width - len(cells))
            for column in insdc:
                if column < width and label(cells[column]) in _INSDC_MISSING:
                    cells[column] = ""
            yield line, cells
