"""`gjamclust summary`."""

import argparse

import gjamclust
from gjamclust.cli.output import add_json, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN.h5", help="The run, finished or not.")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    show(gjamclust.load(args.path).summary(), args.json)
