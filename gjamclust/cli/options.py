"""What the commands share: options from the declared settings, and results printed for people or as JSON."""

import argparse
import dataclasses
import inspect
import math
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, option

MOST_FITS_NEED = ("sites", "formula", "response", "out", "site_groups", "time", "coordinates", "model", "seed")
_FINE_TUNING = ("clusters_sd", "discount", "atoms", "allocation", "count_power", "neighbours", "warmup", "thin")


def add_settings(
    parser: argparse.ArgumentParser, *groups: type[Settings], without: Collection[str] = (), first: Sequence[str] = ()
) -> None:
    """Add one option per setting. Options that are not given stay out of the parsed arguments.

    The help lists those in `first` first, then the others by their class, and last those for fine tuning.
    """
    fields = {field.name: field for group in groups for field in dataclasses.fields(group) if field.name not in without}
    sections = [("What most fits need", list(first))]
    for group in groups:
        title = (inspect.getdoc(group) or "").splitlines()[0].rstrip(".")
        sections.append((title, [name for name in group.specs() if name not in _FINE_TUNING]))
    for title, names in [*sections, ("Fine tuning", list(_FINE_TUNING))]:
        section = parser.add_argument_group(title)
        for field in [fields.pop(name) for name in names if name in fields]:
            spec = field.metadata["spec"]
            shown = field.default is not None and spec.kind is not bool
            text = f"{spec.help} Default: {field.default}." if shown else spec.help
            metavar = spec.metavar or "|".join(spec.choices) or "N"
            form: dict[str, Any] = {"action": "store_true"} if spec.kind is bool else {"metavar": metavar}
            section.add_argument(option(field.name), default=argparse.SUPPRESS, help=text.replace("%", "%%"), **form)


def add_occurrences(parser: argparse.ArgumentParser) -> None:
    """Add the table as the first argument, and --config. Read the parsed arguments with `with_occurrences`."""
    parser.add_argument("table", nargs="?", metavar="OCCURRENCES", help="The table of sites by species.")
    parser.add_argument(
        "--config", metavar="FILE.toml", help="Read the options from this file. Options given here win."
    )


def with_occurrences(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parsed arguments as keywords, with the table of the first argument as `occurrences`."""
    options = vars(args)
    if (table := options.pop("table")) is not None and options.setdefault("occurrences", table) != table:
        raise InputError("Give the occurrences once: as the first argument, or as --occurrences.")
    return options


def start_blas_with_one_thread() -> None:
    """Limit BLAS to one thread before NumPy loads it, as it would start a spinning thread on every core."""
    if "numpy" not in sys.modules:
        names = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
        os.environ.update(dict.fromkeys(names, "1"))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print the result as JSON.")


def _as_json(value: Any) -> Any:
    """Return the value in JSON's own types. A number that is not finite is null, and a table a list of rows."""
    if hasattr(value, "columns"):
        value = (value.reset_index() if any(value.index.names) else value).to_dict("records")
    elif hasattr(value, "to_dict"):
        value = value.to_dict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def show(result: Any, as_json: bool, text: str | None = None) -> None:
    """Print `result` as JSON, or else `text`, which defaults to `str(result)`."""
    if as_json:
        import json  # Here, to spare --help.

        print(json.dumps(_as_json(result), indent=2))
    else:
        print(result if text is None else text)


def when_to_warn(as_json: bool) -> Literal["now", "never"]:
    """Return when a run is to warn of its problems: never, if `conclude` will print them in the same place."""
    try:
        shared = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except (AttributeError, OSError, ValueError):  # One of them is closed, or is no file.
        shared = False
    return "never" if shared and not as_json else "now"


def conclude(run: Any, as_json: bool, short: bool = True) -> None:
    """Print the summary of a finished run, `short` or whole. One that was stopped must not wait for its diagnostics."""
    if run.finished:
        summary = run.summary()
        show(summary, as_json, summary.short if short else None)
    elif as_json:
        show({"path": run.path, "finished": False}, as_json)
