"""What people write in place of a number among the occurrences.

Codes for no data, such as -9999, which would wipe out a slope if they were taken as measurements.
"""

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
    """The number for a code, as `Notation` asks for it. It remembers which it gave."""

    def __init__(self, percent: bool = False) -> None:
        self._percent = percent
        self.seen: set[float] = set()

    def into(self, table: Table) -> Table:
        """The table with these codes among its numbers."""
        return dataclasses.replace(table, notation=dataclasses.replace(table.notation, codes=self))

    def __call__(self, text: str) -> float | None:
        if self._percent and (share := re.fullmatch(r"(\d+([.,]\d+)?) ?%", text)):
            return float(share[1].replace(",", "."))
        value = _WORDS.get(text.casefold())
        if value in SPELLINGS:
            self.seen.add(value)
        return value


_NINES = [10.0**digits - last for digits in range(3, 10) for last in (1, 0.1, 0.01)]
_CODES = np.array([-99, -99.9, -99.99, *_NINES, *(-code for code in _NINES), -32768, -32767, 32767, 65535, -(2**31)])
_ABSURD = 1e30
"""Rasters and netCDF files mark no data with numbers near the largest float32."""


def first_code(values: np.ndarray, known: np.ndarray | None = None) -> int | None:
    """Where a usual code stands more than twice as far from 0 as any other value of its sign, here or in `known`."""
    both = values if known is None else np.concatenate([values, known])
    coded = np.isin(both, _CODES) | (np.abs(both) > _ABSURD)
    lowest = np.fmin.reduce(both[~coded], initial=0)
    highest = np.fmax.reduce(both[~coded], initial=0)
    far = (coded & ((both < 2 * lowest) | (both > 2 * highest)))[: len(values)]
    return int(far.argmax()) if far.any() else None


def code_message(place: str, value: float, how_to_blank: str = Table.how_to_blank) -> str:
    return (
        f"{place}: {value:.10g} lies far outside the other values, and looks like a code for no data. "
        f"If it is one, {how_to_blank}. If it is real, pass --keep-extremes."
    )


def refuse_codes(table: Table, column: str, known: np.ndarray | None = None) -> None:
    """A column that does not read as numbers is left to its own reader."""
    try:
        values = table.numbers(column)
    except InputError:
        return
    if (row := first_code(values, known)) is not None:
        raise InputError(code_message(table.place(row, column), values[row], table.how_to_blank))
