"""Summaries, sizes, times and commands as a user reads them.

Say how the input was understood, in Python as on the command line.
"""

import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

NO_RESUMING = "Resuming would fail in the same place"
"""Stands in the error of a run to which nothing may suggest `resume`."""


class Summary(dict[str, Any]):
    """A dictionary that prints as text."""

    def __init__(self, figures: Mapping[str, Any], text: str = "") -> None:
        super().__init__(figures)
        self.text = text

    def __repr__(self) -> str:
        return self.text


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def time_text(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 172800 else f"{seconds / 86400:,.1f} days"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], limit: int, show: Callable[[str], str] = str) -> str:
    """At most `limit` items, and how many more there are."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + more


def joined_by_and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def command_line(*words: str) -> str:
    """A command of gjamclust, quoted for this system's shell."""
    if sys.platform == "win32":  # Its shells take single quotes for part of the name.
        return " ".join(word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"' for word in ("gjamclust", *words))
    return shlex.join(["gjamclust", *words])


def resume_command(name: str | None, draws: int | None = None) -> str:
    """The command that continues a run. One without a file can be continued only from Python."""
    if name is None:
        return f"gjamclust.resume(fit{f', draws={draws}' if draws else ''})"
    name = os.path.join(".", name) if name.startswith("-") else name
    return command_line("resume", name, *(["--draws", str(draws)] if draws else []))


log = logging.getLogger("gjamclust")


def tell(text: str) -> None:
    """Log it as information. Where nobody has set up logging, which would hide that, write it to standard error."""
    if log.hasHandlers() or log.level:
        log.info("%s", text)
    elif sys.stderr is not None:
        print(text, file=sys.stderr)
