"""`gjamclust check`."""

import argparse

import gjamclust
from gjamclust.cli import fit
from gjamclust.cli.options import with_occurrences
from gjamclust.cli.output import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fit.add_arguments(parser)
    parser.usage = "%(prog)s OCCURRENCES [options of fit]\n       %(prog)s --config FILE.toml [options of fit]"


def run(args: argparse.Namespace) -> None:
    options = with_occurrences(args)
    as_json = options.pop("json")
    show(gjamclust.check(**options), as_json)
