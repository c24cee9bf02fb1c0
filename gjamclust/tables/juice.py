"""Read the spreadsheet format of JUICE, the program for relevés (Tichý 2002).

    A title
    Number of relevés: 2

    ;;101;102
    Poa annua;6;+;.

    Table head:

    Table number;Releve number;ALTITUDE
    1;101;300
    2;102;335

The second column is the layer, which may be left out, and a dot is an absence. The table head describes the sites.
"""

import csv
import io
import re
from typing import NamedTuple

from gjamclust.errors import InputError
from gjamclust.tables.cells import label

_NUMBERS = re.compile(r'^(?:"")?(?P<separator>[;,\t])(?:"")?(?P=separator)? *"?\d+"? *(?P=separator)', re.MULTILINE)
"""The start of the line that numbers the relevés."""
_COUNT = re.compile(r"Number of relev\S{1,3}s: *(\d{0,9})", re.IGNORECASE)
_HEAD = "Table head:"
_LONGEST_TITLE = 2000

_Rows = list[tuple[int, list[str]]]


class Juice(NamedTuple):
    """The two tables of a file, each as rows with their line numbers, the header first."""

    species: _Rows
    sites: _Rows
    """Empty without a table head."""


def read_juice(text: str, name: str) -> Juice | None:
    """Return the tables in the text of the file `name`, or None if it is not in JUICE's format."""
    numbers = _NUMBERS.search(text[:_LONGEST_TITLE].replace("\r", "\n"))
    count = _COUNT.search(text, 0, numbers.start()) if numbers else None
    if not numbers or not (count or _HEAD in text):
        return None
    before = len(text[: numbers.start()].splitlines())
    lines = io.StringIO(text[numbers.start() :], newline="")
    reader = csv.reader(lines, delimiter=numbers["separator"], skipinitialspace=True, strict=True)
    try:
        rows = [(before + reader.line_num, list(map(label, row))) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise InputError(f"{name}, line {before + reader.line_num}: not a readable row ({error}).") from None
    end = next((position for position, (_, row) in enumerate(rows) if row[0] == _HEAD), len(rows))
    (line, header), *body = _same_width(rows[:end], name)
    headings = ["species"] if header[1] else ["species", "layer"]
    releves = header[len(headings) :]
    if count and count[1] and int(count[1]) != len(releves):
        raise InputError(
            f"{name}, line {line}: there are {len(releves)} relevés, but the title counts {count[1]}. Export the table "
            "again, or correct that number."
        )
    species = [(line, [*headings, *releves])]
    species += [(line, [row[0], *("0" if cell == "." else cell for cell in row[1:])]) for line, row in body]
    return Juice(species, _labelled_by_releve(_same_width(rows[end + 1 :], name), releves, name))


def _same_width(rows: _Rows, name: str) -> _Rows:
    """Return the rows without the blanks that a spreadsheet adds at their ends, and refuse one that is cut short."""
    if not rows:
        return rows
    width = max(position + 1 for position, heading in enumerate(rows[0][1]) if heading)
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise InputError(
                f"{name}, line {line}: the row has {len(row)} cells, but its header has {width}. Export it again."
            )
    return [(line, row[:width]) for line, row in rows]


def _labelled_by_releve(head: _Rows, releves: list[str], name: str) -> _Rows:
    """Return the table head with a first column that names the relevés as the table of species does.

    That is the first column with the same numbers in the same order, or else the only one with them in any order.
    """
    if not head:
        return head
    columns = [list(column[1:]) for column in zip(*(row for _, row in head), strict=True)]
    keys = [j for j, column in enumerate(columns) if column == releves][:1]
    keys = keys or [j for j, column in enumerate(columns) if set(column) >= set(releves)]
    if len(keys) != 1:
        raise InputError(
            f"{name}, line {head[0][0]}: no one column of the table head has the numbers of the relevés above it. "
            "Export the table again, or save the head as a table of its own and pass it as --sites."
        )
    (key,) = keys
    return [(line, [row[key], *row[:key], *row[key + 1 :]]) for line, row in head]
