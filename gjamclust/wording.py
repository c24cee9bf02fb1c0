"""What a user reads: notes, warnings, summaries, sizes, times and commands."""

import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

log = logging.getLogger("gjamclust")

NO_RESUMING = "Resuming would fail in the same place"
"""The words by which a run's stored error says that `resume` must not be suggested."""
_CODE = re.compile(r"[A-Za-z]*\d\w*")
_TAXON = re.compile(r"[^\W\d][\w.: -]+")
_UNNAMED = ("na", "nan", "none", "sp", "sp.", "unknown", "unclassified", "unidentified", "uncultured")


def tell(text: str) -> None:
    """Tell the user how the input was understood, in Python as on the command line.

    The note is logged as information. Where nobody has set up logging, which would hide it, it goes to standard error.
    """
    if log.hasHandlers() or log.level:
        log.info("%s", text)
    elif sys.stderr is not None:
        print(text, file=sys.stderr)


def warn(text: str) -> None:
    """Log a warning for the user, with the prefix "Warning: "."""
    log.warning("Warning: %s", text)


class Summary(dict[str, Any]):
    """A dictionary that prints as text."""

    def __init__(self, figures: Mapping[str, Any], text: str = "") -> None:
        super().__init__(figures)
        self.text = text

    def __repr__(self) -> str:
        return self.text


def size_text(size: float) -> str:
    """Return a number of bytes in the unit that suits it, such as "1.5 MB"."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def time_text(seconds: float) -> str:
    """Return a duration in seconds, minutes, hours or days, whichever suits it."""
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    if seconds < 172800:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:,.1f} days"


def rounded(value: float, digits: int = 3) -> str:
    """Return a number with this many significant digits, or all those before the point, and never an exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:zg}"
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:z,.{min(max(decimals, 0), 12)}f}"


def with_interval(estimate: float, lower: float, upper: float) -> str:
    """Return "1.2 (0.4 to 2.0)", all three rounded to the decimals that give the interval's width two digits."""
    decimals = len(rounded(upper - lower, 2).partition(".")[2])
    return "{:z,.{n}f} ({:z,.{n}f} to {:z,.{n}f})".format(estimate, lower, upper, n=decimals)


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, which takes an s unless the count is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], limit: int, show: Callable[[str], str] = str) -> str:
    """Return the first `limit` items, each as `show` prints it, and how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + more


def cut_lineage(name: str, width: int) -> str:
    """Return a sequence's name, such as Otu12_Insecta_Diptera_Culex_n=9, as its code and its lowest taxa.

    The text has at most `width` letters. It is empty for a name of any other form.
    """
    code, *words = re.split(r"[_;|]+", name)
    taxa = [word for word in words if _TAXON.fullmatch(word) and word.lower() not in _UNNAMED]
    if not (_CODE.fullmatch(code) and len(taxa) > 1 and len(code) + 6 <= width):
        return ""
    kept = taxa.pop()
    while taxa and (len(code) + len(taxa[-1]) + len(kept) + 2 <= width or kept[0].islower()):
        kept = f"{taxa.pop()}_{kept}"
    text = f"{code}…{kept}"
    return text if len(text) <= width else f"{text[: width - 1]}…"


def joined_by_and(parts: Sequence[str]) -> str:
    """Return the parts as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def command_line(*words: str) -> str:
    """Return the gjamclust command with these words, quoted for this system's shell."""
    if sys.platform == "win32":  # Its shells take single quotes for part of the name.
        return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in ("gjamclust", *words))
    return shlex.join(["gjamclust", *words])


def resume_command(name: str | None, draws: int | None = None, discard: int | None = None) -> str:
    """Return the command that continues the run in the file `name`, or the Python call if it has no file."""
    given = {option: value for option, value in {"draws": draws, "discard": discard}.items() if value}
    if name is None:
        return f"gjamclust.resume({', '.join(['fit', *(f'{option}={value}' for option, value in given.items())])})"
    name = os.path.join(".", name) if name.startswith("-") else name
    return command_line("resume", name, *(word for option in given for word in (f"--{option}", str(given[option]))))
