"""Codes in place of numbers: marks such as X or + among the occurrences, and numbers such as -9999 for no data."""

import dataclasses
import math
import re

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.table import Table

_STEP = 2.0**-20
PRESENT = 1 + _STEP
"""Present, but not counted. Until the response types are known, a code is a number that sorts as it does, that
float32 holds exactly, and that nobody writes."""
_COVER = {"r": _STEP, "+": 2 * _STEP, "2m": 2 + _STEP, "2a": 2 + 2 * _STEP, "2b": 2 + 3 * _STEP}
SPELLINGS = {PRESENT: "present, but not counted"} | {value: f"the cover code {code}" for code, value in _COVER.items()}
PRESENCE_MARKS = (PRESENT, _COVER["+"])
COVER_CLASSES = {0: 0, _COVER["r"]: 1, _COVER["+"]: 2, 1: 3, _COVER["2m"]: 4, 2: 5}
COVER_CLASSES |= {_COVER["2a"]: 5, _COVER["2b"]: 6, 3: 7, 4: 8, 5: 9}
"""Braun-Blanquet's codes on van der Maarel's ordinal scale."""
ANSWERS = {"yes": PRESENT, "y": PRESENT, "no": 0.0, "n": 0.0}
_WORDS = (
    _COVER
    | ANSWERS
    | dict.fromkeys(("x", "present", "detected"), PRESENT)
    | dict.fromkeys(("absent", "notdetected", "not detected"), 0.0)
    | dict.fromkeys((".", "-"), math.nan)
)


class Codes:
    """Gives `Notation` the number for a mark such as X or +, and remembers in `seen` which it gave."""

    def __init__(self, percent: bool = False) -> None:
        self._percent = percent
        self.seen: set[float] = set()

    def into(self, table: Table) -> Table:
        """Return the table with a notation that reads these codes as numbers."""
        return dataclasses.replace(table, notation=dataclasses.replace(table.notation, codes=self))

    def __call__(self, text: str) -> float | None:
        if self._percent and (share := re.fullmatch(r"(\d+([.,]\d+)?) ?%", text)):
            return float(share[1].replace(",", "."))
        value = _WORDS.get(text.casefold())
        if value in SPELLINGS:
            self.seen.add(value)
        return value


_NINES = [10.0**digits - last for digits in range(3, 10) for last in (1, 0.1, 0.01)]
_REPEATED = [float(str(digit) * digits) for digits in range(3, 10) for digit in range(1, 9)]
_NO_DATA = [-99, -99.9, -99.99, *_NINES, *np.negative(_NINES + _REPEATED), -32768, -32767, 32767, 65535, -(2**31)]
_NEAR_NINES = [10.0**digits - last for digits in range(2, 10) for last in (2, 3, 4)]
_SECOND_CODES = [-55, -66, -77, -88, *_REPEATED, *_NEAR_NINES, *np.negative(_NEAR_NINES)]
"""Codes for a second kind of gap, such as 888 or -998. They are suspected only beside one of `_NO_DATA`."""
_ABSURD = 1e30
"""Rasters and netCDF files mark no data with numbers near the largest float32."""


def _no_data(values: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """Return a mask of the codes that are over twice as far from 0 as any real value of their sign, here or `known`."""
    both = values if known is None else np.concatenate([values, known])
    usual = np.isin(both, _NO_DATA) | (np.abs(both) > _ABSURD)
    if not usual.any():
        return usual[: len(values)]
    real = both[~usual & ~np.isin(both, _SECOND_CODES)]
    far = (both < 2 * np.fmin.reduce(real, initial=0)) | (both > 2 * np.fmax.reduce(real, initial=0))
    return (far & (far & usual).any())[: len(values)]


def first_code(values: np.ndarray, known: np.ndarray | None = None) -> int | None:
    """Return the position of the first value that looks like a code for no data, or None. `known` are more values."""
    coded = _no_data(values, known)
    return int(coded.argmax()) if coded.any() else None


def code_message(place: str, value: float, how_to_blank: str = Table.how_to_blank) -> str:
    """Return the refusal of a value that looks like a code for no data."""
    return (
        f"{place}: {value:.10g} lies far outside the other values, and looks like a code for no data. "
        f"If it is one, {how_to_blank}. If it is real, pass --keep-extremes."
    )


def refuse_codes(table: Table, column: str, known: np.ndarray | None = None) -> None:
    """Refuse a column with codes for no data, naming the first cell of each. One with text is left to its reader."""
    try:
        values = table.numbers(column)
    except InputError:
        return
    rows = np.flatnonzero(_no_data(values, known))
    if rows.size:
        first, *others = np.sort(rows[np.unique(values[rows], return_index=True)[1]])[:4].tolist()
        more = "".join(f" The same goes for {values[row]:.10g} at {table.place(row, column)}." for row in others)
        raise InputError(code_message(table.place(first, column), values[first], table.how_to_blank) + more)
