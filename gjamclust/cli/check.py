"""`gjamclust check`."""

import argparse

import gjamclust
from gjamclust.cli import fit
from gjamclust.cli.output import show
from gjamclust.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fit.add_arguments(parser)
    parser.usage = "%(prog)s OCCURRENCES [options of fit]\n       %(prog)s --config FILE.toml [options of fit]"


def run(args: argparse.Namespace) -> None:
    options = vars(args)
    as_json, table = options.pop("json"), options.pop("table")
    if table is not None and options.setdefault("occurrences", table) != table:
        raise InputError("Give the occurrences once: as the first argument, or as --occurrences.")
    show(gjamclust.check(**options), as_json)
