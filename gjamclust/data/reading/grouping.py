"""Levels of groups: those that the user names, and those that the design shows."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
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


def groupings(table: Table, fewest: int, excluded: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each column that has from `fewest` values to half as many as there are sites, with its `codes_of`."""
    names = Counter(table.columns)
    for column, cells in zip(table.columns, table.cells.T, strict=True):
        if column in excluded or names[column] > 1:
            continue
        distinct = set(map(str, cells)) if cells.dtype == object else pd.unique(cells)
        if not fewest <= len(distinct) <= 0.75 * len(table):  # Spares most columns the reading of their labels.
            continue
        codes = codes_of(unit_labels(table, [column]))
        if fewest <= codes.max() + 1 <= len(table) / 2:
            yield column, codes


def found_levels(table: Table, covariates: Mapping[str, Any], taken: Sequence[Any] = ()) -> dict[str, str]:
    """Return the columns within whose groups a covariate was measured once, each with such a covariate.

    A column that only recodes a covariate is passed over, as is one that groups the sites like any of `taken`.
    """
    if not covariates:
        return {}
    values = {name: _comparable(column) for name, column in covariates.items()}
    categories = [name for name, column in covariates.items() if not isinstance(column, np.ndarray)]
    seen = {codes_of(column).tobytes() for column in [*taken, *(covariates[name] for name in categories)]}
    found = {}
    for column, codes in groupings(table, FEW_UNITS, covariates):
        first = np.unique(codes, return_index=True)[1]
        constant = [name for name, value in values.items() if np.array_equal(value[first][codes], value)]
        if not constant or codes.tobytes() in seen:
            continue
        if table.number_share(column) == 1:
            numbers = table.take(first).numbers(column)
            if (numbers > np.floor(numbers)).any():
                continue
            constant = [name for name in constant if name in categories or not _monotone(numbers, values[name][first])]
        if constant:
            found[column] = constant[0]
            seen.add(codes.tobytes())
    return found


def _comparable(column: Any) -> np.ndarray:
    """Return a covariate as an array: its numbers, or the codes of its levels."""
    return column if isinstance(column, np.ndarray) else codes_of(column)


def _monotone(numbers: np.ndarray, values: np.ndarray) -> bool:
    """Return whether the values only rise, or only fall, as the numbers rise."""
    known = ~np.isnan(numbers)
    steps = np.diff(values[known][np.argsort(numbers[known])])
    return bool((steps > 0).all() or (steps < 0).all())
