"""What the commands share: options from the declared settings, and results printed for people or as JSON."""

import argparse
import dataclasses
import inspect
import math
import os
import sys
from collections.abc import Collection, Mapping
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, option


def add_settings(parser: argparse.ArgumentParser, *groups: type[Settings], without: Collection[str] = ()) -> None:
    """Add one option per setting. Options that are not given stay out of the parsed arguments."""
    for group in groups:
        section = parser.add_argument_group((inspect.getdoc(group) or "").splitlines()[0].rstrip("."))
        for field in dataclasses.fields(group):
            if field.name in without:
                continue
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


def conclude(run: Any, as_json: bool) -> None:
    """Print the summary of a finished run. One that was stopped must not wait for its diagnostics."""
    if run.finished:
        show(run.summary(), as_json)
    elif as_json:
        show({"path": run.path, "finished": False}, as_json)
