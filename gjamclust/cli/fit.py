"""`gjamclust fit`."""

import argparse
from typing import Any

import gjamclust
from gjamclust.cli.options import add_occurrences, add_settings, with_occurrences
from gjamclust.cli.output import add_json, show
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.errors import InputError
from gjamclust.settings.config import read_config
from gjamclust.settings.data import DataSettings
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.run import RunSettings, merged

GROUPS = (DataSettings, ModelSettings, RunSettings)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OCCURRENCES --out RUN.h5 [options]\n       %(prog)s --config FILE.toml [options]"
    add_occurrences(parser)
    add_json(parser)
    add_settings(parser, *GROUPS)


def run(args: argparse.Namespace) -> None:
    options = with_occurrences(args)
    config, as_json = options.pop("config"), options.pop("json")
    settings = merged(read_config(config, *GROUPS) if config else {}, options)
    if "occurrences" not in settings:
        raise InputError("fit needs the table of occurrences, or a --config that names it.")
    if "out" not in settings:
        raise InputError("fit needs --out RUN.h5, the file for the run.")
    start_blas_with_one_thread()
    conclude(gjamclust.fit(config=config, **options), as_json)


def conclude(run: Any, as_json: bool) -> None:
    """Print the summary of a finished run. One that was stopped must not wait for its diagnostics."""
    if run.finished:
        show(run.summary(), as_json)
    elif as_json:
        show({"path": run.path, "finished": False}, as_json)
