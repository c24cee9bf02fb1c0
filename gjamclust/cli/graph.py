"""`gjamclust graph`."""

import argparse

import gjamclust
from gjamclust.cli.fit import conclude
from gjamclust.cli.options import add_settings
from gjamclust.cli.output import add_json
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.errors import InputError
from gjamclust.settings.graph import GraphOutput, GraphSettings
from gjamclust.settings.run import ChainSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s TABLE --out DIR [options]\n       %(prog)s RUN.h5 --out DIR"
    parser.add_argument(
        "table", metavar="TABLE", help="One continuous variable in each column. Or a run, to write its results again."
    )
    add_json(parser)
    add_settings(parser, GraphOutput, GraphSettings, ChainSettings)


def run(args: argparse.Namespace) -> None:
    options = vars(args)
    if "out" not in options:
        raise InputError("graph needs --out DIR, the folder for the results.")
    as_json = options.pop("json")
    start_blas_with_one_thread()
    conclude(gjamclust.graph(**options), as_json)
