"""Name the columns that make a level, and number its units."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.errors import InputError
from gjamclust.tables.labels import find
from gjamclust.tables.table import Table

FEW_UNITS = 5
"""With fewer, the prior sets a level's variance."""


def column_names(text: str, columns: Collection[str], mark: str = ",") -> list[str]:
    """Split a list at `mark`, and spell each part as in `columns`.

    A name with the mark in it must stand alone, or in backticks.
    """
    if whole := find(text.strip(), columns):
        return [whole]
    parts = [part.strip() for part in re.findall(f"(?:`[^`]*`|[^{mark}])+", text)]
    names = [part[1:-1] if re.fullmatch("`[^`]*`", part) else part for part in parts if part]
    return [find(name, columns) or name for name in names]


def quoted(column: str) -> str:
    """Return a column's name as an option's list takes it: in backticks if it could be misread."""
    return f"`{column}`" if column == "none" or re.search("[,:/]", column) else column


def without_none(text: str | None) -> tuple[str, bool]:
    """Return the list of --site-groups without the word none, and whether it had that word, which stops the search."""
    parts = re.findall("(?:`[^`]*`|[^,])+", text or "")
    named = [part for part in parts if part.strip() != "none"]
    return ",".join(named), len(named) < len(parts)


def named_levels(lists: Sequence[str], columns: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Return the columns of each level in these lists, by its name. `a:b` joins two, and `a/b` is `a` and `a:b`."""
    levels = {}
    for term in (term for text in lists for term in column_names(text, columns)):
        joined: tuple[str, ...] = ()
        for nested in column_names(term, columns, "/"):
            joined += tuple(column_names(nested, columns, ":"))
            if not joined:
                raise InputError(f"The level {term!r} names no column. Write plot, plot:year or region/plot.")
            levels[":".join(joined)] = joined
    return levels


def unit_labels(table: Table, columns: Sequence[str]) -> list[str | None]:
    """Return the unit of each site in the level that these columns make, or None where a cell is blank."""
    parts = [table.levels(column) for column in columns]
    if len(parts) > 1:
        parts = [[text.replace(":", "::") for text in part] for part in parts]
    return [":".join(cells) if all(cells) else None for cells in zip(*parts, strict=True)]


def codes_of(values: Any) -> np.ndarray:
    """Number the units as they first appear, so that columns which group alike are equal. A None is alone."""
    codes = pd.factorize(np.asarray(values, object))[0]
    blank = codes < 0
    codes[blank] = -1 - np.flatnonzero(blank)
    return pd.factorize(codes)[0].astype(np.int32)
