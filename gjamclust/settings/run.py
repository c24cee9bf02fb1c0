"""The settings that say how long a sampler runs, where, and into which file."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, jobs_setting, setting
from gjamclust.settings.model import ModelSettings, unused_by
from gjamclust.wording import warn

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d+(?:\.\d*)?|\.\d+) *([dhms]) *"


def seconds_in(duration: Any) -> float:
    """Return the seconds in a duration such as `90`, `45m`, `1d12h` or a scheduler's `1-12:00:00`."""
    text = str(duration).strip().lower()
    seconds = 0.0
    if re.fullmatch(f"(?:{_PART})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    elif clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        seconds = sum(float(number or 0) * unit for number, unit in zip(clock.groups(), _SECONDS.values(), strict=True))
    elif re.fullmatch(r"\d+(\.\d*)?(e[-+]\d+)?", text):
        seconds = float(text)
        if isinstance(duration, str) and seconds >= 1:
            warn(f"--max-time {text} is in seconds. For minutes, as SLURM counts, write {text}m.")
    if seconds <= 0:
        raise InputError(f"--max-time is {duration!r}. Give a time above zero, such as 90s, 45m, 12h or 1d12h.")
    return seconds


@dataclass(frozen=True)
class WorkSettings(Settings):
    """Where and for how long to work.

    None of these changes a draw.
    """

    jobs: int | None = jobs_setting()
    scheduler: Any = setting(
        None, None, "Run the chains on this Dask scheduler. In Python, also any executor.", metavar="ADDRESS"
    )
    max_time: Any = setting(
        None, None, "Stop at a checkpoint after this long, such as 45m or 12h. `resume` goes on.", metavar="TIME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_time is not None:
            object.__setattr__(self, "max_time", seconds_in(self.max_time))
        if not (self.scheduler is None or isinstance(self.scheduler, str) or hasattr(self.scheduler, "submit")):
            raise InputError(f"--scheduler takes a Dask scheduler's address or an executor, not {self.scheduler!r}.")


@dataclass(frozen=True)
class LengthSettings(WorkSettings):
    """Sampling."""

    draws: int | None = setting(
        None, int, "Stored draws a chain. Default: go on until converged, or until --max-draws.", low=1, high=10**9
    )
    max_draws: int | None = setting(
        None,
        int,
        "Cap on the draws a chain of a run that goes on until converged. Default: 10,000, fewer for a large problem.",
        low=1,
        high=10**9,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws is not None and self.max_draws is not None:
            raise InputError("Give --draws for a fixed length or --max-draws to stop on convergence, but not both.")


@dataclass(frozen=True)
class ResumeSettings(LengthSettings):
    """Sampling."""

    discard: int | None = setting(
        None,
        int,
        "Leave the first N draws of each chain out of all results. They stay in the file and count towards --draws, "
        "and 0 takes them back. Default: as before.",
        metavar="N",
        low=0,
        high=10**9,
    )


@dataclass(frozen=True)
class ChainSettings(LengthSettings):
    """Sampling."""

    chains: int = setting(4, int, "Independent chains.", low=1, high=1000)
    warmup: int | None = setting(
        None, int, "Sweeps discarded at the start of each chain. Default: set by the model.", low=0, high=10**9
    )
    thin: int | None = setting(None, int, "Sweeps per stored draw. Default: set by the model.", low=1, high=10**6)
    seed: int | None = setting(None, int, "Random seed. Default: drawn, and stored.", low=0, high=2**128)


@dataclass(frozen=True)
class RunSettings(ChainSettings):
    """Sampling and output."""

    out: Any = setting(None, None, "The run file to write.", metavar="RUN.h5", path=True)
    overwrite: bool = setting(False, bool, "Replace an existing run.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out is not None and not (isinstance(self.out, str | os.PathLike) and os.fspath(self.out)):
            raise InputError(f"--out takes the name of a file, not {self.out!r}.")


def merged(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a file, `base`, with those `given` laid over them. None is not given.

    `executor` is `scheduler`. Either way to set the length replaces the other. Another model leaves out the settings
    that it has no use for.
    """
    given = {"scheduler" if name == "executor" else name: value for name, value in given.items() if value is not None}
    lengths = {"draws", "max_draws"}
    replaced = lengths if lengths & set(given) else set()
    if "model" in given and str(given["model"]) != str(base.get("model", ModelSettings.model)):
        replaced |= unused_by(given["model"])
    return {name: value for name, value in base.items() if name not in replaced} | given


def chosen_seed(seed: int | None) -> int:
    """Return the user's seed, or else a new one that is short enough to type."""
    return int.from_bytes(os.urandom(4)) % 2**31 if seed is None else seed
