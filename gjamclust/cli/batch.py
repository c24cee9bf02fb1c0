"""`gjamclust batch`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_settings
from gjamclust.cli.output import add_json, show
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.errors import GjamclustError
from gjamclust.settings.batch import BatchSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="FILE.toml", help="Shared settings, then [[fit]] tables. A list means each.")
    add_json(parser)
    add_settings(parser, BatchSettings)


def run(args: argparse.Namespace) -> None:
    options = vars(args)
    as_json = options.pop("json")
    start_blas_with_one_thread()
    fits = gjamclust.batch(**options)
    show(fits, as_json, fits.reset_index().to_string(index=False))
    if len(failed := fits.index[fits["state"] == "failed"]):
        raise GjamclustError(f"{len(failed)} of {len(fits)} fits failed: {', '.join(failed)}.")
