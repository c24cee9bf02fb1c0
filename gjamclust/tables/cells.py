"""What one cell means: a label, a number, or nothing."""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"})
_AS_NAN: Any = dict.fromkeys(MISSING, "nan")
_INVISIBLE = {0xA0: " ", 0x202F: " ", 0xFEFF: None, 0x200B: None}
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d++)(e[+-]?\d+)?|[+-]?inf(inity)?", re.IGNORECASE)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}(?P<gap>[., '’])\d{3}(?:(?P=gap)\d{3})*)(?!(?P=gap))([.,]\d+)?")
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[+-]?(?:\d*|[1-9]\d{0,2}(?:,\d{3}(?=\.)|\.\d{3}(?=,)))(?P<mark>[.,])\d+(?:[eE][+-]?\d+)?")
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def label(cell: Any) -> str:
    """Return a cell as text, without stray spaces or the guard of `guarded`. The number 7.0 is the label 7."""
    if not isinstance(cell, str):
        return _as_text(cell)
    text = cell.rstrip("\0").strip()
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE).strip())
    return text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_START) else text


def _as_text(cell: Any) -> str:
    """Return a cell of a workbook or a DataFrame as a text file would have it."""
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else repr(float(cell) + 0.0).removesuffix(".0")
    if isinstance(cell, bool | np.bool_):
        return str(cell).upper()
    return "" if cell is None else str(cell)


def guarded(text: str) -> str:
    """Return the text with an apostrophe before it, if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.startswith(_FORMULA_START) and not _NUMBER.fullmatch(text) else text


class NotANumber(ValueError):
    """A cell is no number. The message completes "the value ...", and `position` is the cell's flat index."""

    position = 0


@dataclass(frozen=True)
class Notation:
    """How a table writes numbers, which decides whether 1,234 is about one or about a thousand."""

    decimal_mark: str = "."
    proven: bool = False
    """Some number, such as 0,5, shows the decimal mark and none contradicts it, so the other mark groups thousands."""
    codes: Callable[[str], float | None] | None = None
    """The number that other text stands for, if any."""

    @classmethod
    def of(cls, cells: Iterable[Any], separator: str) -> "Notation":
        """Return the notation that these cells show, or else the usual one with this separator of cells."""
        texts = {cell.strip() for cell in cells if isinstance(cell, str)}
        found = (_DECIMAL.fullmatch(text) for text in texts if not _EITHER.fullmatch(text))
        marks = "".join({match["mark"] for match in found if match})
        if len(marks) != 1:
            return cls("," if separator == ";" else ".")
        return cls(marks, proven=separator != "," or marks == ".")

    def number(self, cell: Any) -> float:
        """Return a cell as a number, with NaN for the missing, or raise `NotANumber`."""
        text = label(cell).replace("\u2212", "-")
        if text in MISSING:
            return math.nan
        if not isinstance(cell, str) and _NUMBER.fullmatch(text):
            return float(text)
        if either := _EITHER.fullmatch(text):
            if either[1] == self.decimal_mark:
                return float(text.replace(",", "."))
            if not self.proven:
                raise NotANumber(
                    f"may have a decimal mark or a thousands separator. Write {text.replace(either[1], '')} for the "
                    "latter, or save the table with commas between the cells and points in the numbers"
                )
        if grouped := _GROUPED.fullmatch(text):
            text = grouped[1].replace(grouped["gap"], "") + (grouped[3] or "")
        if _NUMBER.fullmatch(text := text.replace(",", ".")):
            return float(text)
        if text.casefold() in _TRUTH:
            return _TRUTH[text.casefold()]
        if self.codes and (coded := self.codes(text)) is not None:
            return coded
        raise NotANumber("is not a number. Write a plain number, or NA only if the value is unknown")

    def number_or_nan(self, cell: Any) -> float:
        try:
            return self.number(cell)
        except NotANumber:
            return math.nan

    def numbers(self, cells: np.ndarray) -> np.ndarray:
        """Return the cells as `number` reads each, but at once where all are plain numbers."""
        if cells.dtype != object:
            return cells
        flat = cells.ravel().tolist()
        try:  # Python's float reads 1_0 as ten, and knows only the decimal point.
            if not isinstance(flat[0], str) and str not in set(map(type, flat)):
                return cells.astype(np.float64)
            text = "".join(flat)
            if len(text) == len(flat) and text.isascii() and text.isdigit() and all(flat):
                return (np.frombuffer(text.encode(), np.uint8) - np.float64(ord("0"))).reshape(cells.shape)
            if "_" not in text and (self.decimal_mark == "." or "." not in text):
                return np.fromiter(map(float, map(_AS_NAN.get, flat, flat)), np.float64, len(flat)).reshape(cells.shape)
        except (TypeError, ValueError, IndexError):
            pass
        remaining = iter(flat)
        try:
            return np.fromiter(map(functools.cache(self.number), remaining), np.float64, len(flat)).reshape(cells.shape)
        except NotANumber as error:
            error.position = len(flat) - sum(1 for _ in remaining) - 1
            raise
