"""Choose the rows of a table that meet the conditions of --where."""

import operator
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.cells import Notation, label
from gjamclust.tables.dates import iso_days, read_dates
from gjamclust.tables.labels import find, listed, natural_key, spelling_key
from gjamclust.tables.table import Table

_CONDITION = re.compile(r"(`[^`]++`\s*+|[^=!<>]++)(==?|!=|<=?|>=?)\s*+(.+)", re.DOTALL)
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Condition(NamedTuple):
    """One part of --where, such as year>=2010."""

    column: str
    test: str
    value: str
    lenient: bool = False
    """Whether a value that no row has is allowed. Otherwise it is taken for a slip."""

    def __str__(self) -> str:
        return f"{self.column}{self.test}{self.value}"


def conditions(where: str | None) -> list[Condition]:
    """Parse --where into the conditions that & joins."""
    if where is None:
        return []
    found = []
    for condition in re.split(r"&(?=[^&=<>]++[=<>])", where):
        if not (parts := _CONDITION.fullmatch(condition.strip())):
            raise InputError(f"--where {where!r} is not understood. Write COLUMN=VALUE, such as split=train.")
        found.append(Condition(label(parts[1].strip().strip("`")), parts[2], parts[3]))
    return found


def matching(sites: Table, where: str | None, date_order: str | None = None, done: Collection[str] = ()) -> np.ndarray:
    """Return a mask of the sites that meet every condition, but those on the columns `done`. Refuse an empty one."""
    chosen = np.ones(len(sites), bool)
    for condition in conditions(where):
        if not find(condition.column, done):
            chosen &= meeting(sites, condition, date_order)
    if not chosen.any():
        raise InputError(f"{sites.name}: no site meets --where {where!r}.")
    return chosen


def meeting(table: Table, condition: Condition, date_order: str | None = None) -> np.ndarray:
    """Return a mask of the rows that meet one condition. A missing value meets none."""
    column, test, wanted, lenient = condition
    if find(column, [table.heading, *table.columns]) == table.heading and table.heading not in table.columns:
        table = table.with_column(table.heading, table.labels)
        texts = list(table.labels)
    else:
        texts = table.levels(column)
    if test in _ORDER:
        return _ORDER[test](*_comparable(table, condition, date_order))
    present = set(texts) - {""}
    accepted: set[str] = set()
    for value in [wanted] if wanted.strip("'\"") in present else wanted.split(","):
        value = label(label(value).strip("'\""))
        same = _equal_texts(table, texts, condition._replace(value=value), date_order)
        if not (same or lenient):
            raise InputError(
                f"{table.name}: no row has {column} = {value!r}, as --where asks. "
                f"The values are: {listed(sorted(present, key=natural_key))}."
            )
        accepted |= same
    spellings = set(map(spelling_key, accepted))
    if wanted[0] not in "'\"" and (alike := [text for text in present - accepted if spelling_key(text) in spellings]):
        raise InputError(
            f"{table.name}: {column} also has the spelling {min(alike)!r}. Correct it, or name it in --where too; "
            f"if it is another value, put the one you want in quotes: {column}{test}'{wanted}'."
        )
    if test == "!=":
        accepted = present - accepted
    return np.array([text in accepted for text in texts], bool)


def _comparable(table: Table, condition: Condition, date_order: str | None) -> tuple[np.ndarray, float]:
    """Return the column and the condition's value as numbers. Beside a date without a time, cells count by the day."""
    column, test, wanted, _ = condition
    if (limit := iso_days(wanted.strip("'\""))) is not None:
        days = read_dates(table, column, order=date_order)[0]
        return (days if ":" in wanted else np.floor(days)), limit
    if np.isnan(limit := Notation().number_or_nan(wanted)):
        raise InputError(f"--where compares {column} with {wanted!r}, but {test} needs a number or a date: 2024-01-31.")
    return table.numbers(column, " To compare dates, write the one in --where as 2024-01-31."), limit


def _equal_texts(table: Table, texts: list[str], condition: Condition, date_order: str | None) -> set[str]:
    """Return those of a column's texts that are the condition's value, or else the same date or number."""
    if condition.value and condition.value in texts:
        return {condition.value}
    if iso_days(condition.value) is not None:
        days, day = _comparable(table, condition, date_order)
        return {texts[row] for row in np.flatnonzero(days == day)}
    number = Notation().number_or_nan(condition.value)
    return {text for text in set(texts) if table.notation.number_or_nan(text) == number}
