"""`gjamclust report`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_settings
from gjamclust.settings.results import PartitionSettings, ReportSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN.h5", help="One run, or several to compare.")
    parser.add_argument("--out", required=True, metavar="DIR", help="The folder for index.html and its files.")
    add_settings(parser, ReportSettings, PartitionSettings)


def run(args: argparse.Namespace) -> None:
    print(gjamclust.write_report(**vars(args)))
