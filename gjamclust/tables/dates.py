"""Read a column of dates, in the one form that all its cells share.

A form names the parts of a date in their order, with the letters of `strftime`: "%d %m %Y". A run stores it.
"""

import dataclasses
import datetime
import re
from collections.abc import Iterable, Sequence

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.labels import shown
from gjamclust.tables.table import Table

_ORDERS = {
    "ymd": ("%Y %m %d", "%Y %b %d"),
    "dmy": ("%d %m %Y", "%d %b %Y"),
    "mdy": ("%m %d %Y", "%b %d %Y"),
    "ym": ("%Y %m", "%Y %b"),
    "my": ("%m %Y", "%b %Y"),
}
"""The forms of each answer to --date-order. With that answer, a year may also have two digits."""
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: month for month, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_DIGITS = {"%Y": r"1[5-9]\d\d|2[01]\d\d", "%y": r"\d\d", "%m": r"\d\d?", "%d": r"\d\d?"}
_CLOCK = re.compile(
    r"[ t]([01]?\d|2[0-4]):([0-5]\d)(?::([0-6]\d(?:\.\d+)?))?(?: ?([ap])m)?(?: ?(?:z|utc|[+-]\d\d(?::?\d\d)?))?$"
)
_INTERVAL = re.compile(r"\d{4}(-[^/]*/|/\d{4}).*")
"""As ISO 8601 and Darwin Core write one: 2007-11/12 is November to December."""
_EPOCH = datetime.date(1970, 1, 1)
_LONGEST = 60
_WRITE_ISO = "Write every date as 2024-01-31"


def holds_dates(table: Table, column: str, order: str | None = None) -> bool:
    """Return whether a column of times holds dates, and not plain numbers. `order` is that of --date-order.

    Numbers like 20240131 are dates. Others that may be dates, such as 240131 or 11.2019, raise a question.
    """
    if order is not None:
        return order != "none"
    if table.number_share(column) <= 0.5:
        return True
    texts = _distinct(table.levels(column))[:1000]
    if _most_are_dates(texts, ["%Y %m %d"]):
        return True
    if orders := [order for order in _ORDERS if _most_are_dates(texts, _forms(order))]:
        raise InputError(
            f"{table.name}: is {shown(texts[0])} in the column {shown(column)} a date? If so, give the order of year, "
            f"month and day, as in --date-order {' or '.join(orders)}. If it is a plain number, pass --date-order none."
        )
    return False


def read_dates(
    table: Table, column: str, expected: str | None = None, order: str | None = None
) -> tuple[np.ndarray, str]:
    """Return the dates as days since 1970, with NaN for the missing, and their form.

    The form `expected` is taken if it fits every cell. Else only one reading may fit, among those of `order`.
    """
    texts = table.levels(column)
    distinct = _distinct(texts)

    def refusal(text: str, fault: str) -> InputError:
        return InputError(f"{table.place(texts.index(text), column)}: {shown(text)} {fault}.")

    forms = [expected, *_forms(order)] if expected else _forms(order)
    readings = {form: _read_until_failure(distinct, form) for form in forms}
    fitting = [form for form in forms if len(readings[form]) == len(distinct)]
    if not fitting:
        text = distinct[max(map(len, readings.values()))]
        raise refusal(text, _fault(text, order))
    form = fitting[0]
    days = readings[form]
    if distinct and form != expected:
        if differing := [text for rival in fitting for text in distinct if readings[rival][text] != days[text]]:
            fault = "is ambiguous, and no other row shows whether the day or the month comes first"
            raise refusal(differing[0], f"{fault}. {_WRITE_ISO}, or pass --date-order dmy or mdy to the fit")
        if order is None and all(map(_is_season, distinct)):
            fault = "may be a month, or a season that spans two years"
            raise refusal(distinct[0], f"{fault}. Write a season as its first year, or pass --date-order ym for months")
        if "%y" in form and np.ptp(list(days.values())) > 60 * 365:
            raise refusal(distinct[0], f"has a year of two digits, which is taken as 1969 to 2068. {_WRITE_ISO}")
    return np.array([days.get(text, np.nan) for text in texts]), form


def date_form(chunks: Iterable[Table], column: str, expected: str, order: str | None = None) -> str:
    """Return the form that `read_dates` would find in the whole of a table that comes in chunks."""
    first_rows: dict[str, str] = {}
    for chunk in chunks:
        for text, row in zip(chunk.levels(column), chunk.labels, strict=True):
            first_rows.setdefault(text, row)
    cells = np.array(list(first_rows), object)[:, None]
    distinct = dataclasses.replace(chunk, labels=list(first_rows.values()), columns=(column,), cells=cells)
    return read_dates(distinct, column, expected, order)[1]


def iso_days(text: str) -> float | None:
    """Return the days since 1970 of a date like 2024-01-31 or 2024-01-31 12:30, and None for any other text."""
    return _days(text, "%Y %m %d") if "-" in text else None


def _distinct(texts: Sequence[str]) -> list[str]:
    """Return each text once, in order, without the blank."""
    return [text for text in dict.fromkeys(texts) if text]


def _forms(order: str | None) -> list[str]:
    """Return the forms to try: those of this order and ISO's, or without an order all whose year has four digits."""
    if order not in _ORDERS:
        return [form for forms in _ORDERS.values() for form in forms]
    return [form.replace("%Y", year) for year in ("%Y", "%y") for form in _ORDERS[order]] + ["%Y %m %d"]


def _most_are_dates(numbers: Sequence[str], forms: Sequence[str]) -> bool:
    """Return whether one form fits over half of these numbers. Years and Excel's days never count."""
    if max(map(len, numbers), default=0) < 6:
        return False
    long = [text for text in numbers if re.fullmatch(r"\d{5,8}|\d\d?[.,]\d{4}|\d{4}[.,]\d\d", text)]
    return any(2 * sum(_days(text, form) is not None for text in long) > len(numbers) for form in forms)


def _is_season(text: str) -> bool:
    """Return whether a text may be two years in a row, as 2010/11 is."""
    years = re.fullmatch(r"(\d{4})[/-](\d\d)", text)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def _fault(text: str, order: str | None) -> str:
    """Return why a cell does not fit the form of the cells above it, and the remedy."""
    if _INTERVAL.fullmatch(text):
        return "is an interval. Write one date for it, such as its middle, as 2024-01-31"
    if any(_days(text, form) is not None for form in _forms(order)):
        return f"is not written like the dates above it. {_WRITE_ISO}"
    if order in _ORDERS:
        return f"cannot be read as a date with --date-order {order}. {_WRITE_ISO}"
    if re.fullmatch(r"\d\d?\W\w+\W\d\d( .*)?", text):
        return f"is ambiguous, since its year does not have four digits. {_WRITE_ISO}, or pass --date-order to the fit"
    return f"cannot be read as a date. {_WRITE_ISO}, or give years as numbers"


def _read_until_failure(texts: Sequence[str], form: str) -> dict[str, float]:
    """Return the days of each text, up to the first that does not fit the form."""
    readings = {}
    for text in texts:
        if (days := _days(text, form)) is None:
            break
        readings[text] = days
    return readings


def _days(text: str, form: str) -> float | None:
    """Return the days since 1970, or None if the text does not fit the form. A time counts as written, in any zone."""
    if len(text) > _LONGEST or _INTERVAL.fullmatch(text):
        return None
    text, hours = _without_clock(text.lower())
    letters = form.split()
    words = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    if text.isdecimal() and len(text) > 4:
        words = _unpacked(text, letters)
    if len(words) != len(letters):
        return None
    parts = {"%d": 1}
    for letter, word in zip(letters, words, strict=True):
        if letter == "%b" and word in _MONTH_NUMBERS:
            parts["%m"] = _MONTH_NUMBERS[word]
        elif letter != "%b" and re.fullmatch(_DIGITS[letter], word):
            parts[letter] = int(word)
        else:
            return None
    if "%y" in parts:
        parts["%Y"] = 1969 + (parts["%y"] - 69) % 100
    try:
        return (datetime.date(parts["%Y"], parts["%m"], parts["%d"]) - _EPOCH).days + hours / 24
    except ValueError:
        return None


def _without_clock(text: str) -> tuple[str, float]:
    """Split a text in lower case into its date, and its time of day in hours."""
    if not (clock := _CLOCK.search(text)):
        return text, 0.0
    hour = int(clock[1])
    if clock[4]:
        hour %= 12
    if clock[4] == "p":
        hour += 12
    return text[: clock.start()], hour + int(clock[2]) / 60 + float(clock[3] or 0) / 3600


def _unpacked(digits: str, letters: Sequence[str]) -> list[str]:
    """Cut a date without marks into its parts, or none if its length is wrong. As a number, it may have lost a 0."""
    widths = [4 if letter == "%Y" else 2 for letter in letters]
    parts = re.fullmatch("".join(f"(.{{{width}}})" for width in widths), digits.zfill(len(digits) + len(digits) % 2))
    return list(parts.groups()) if parts else []
