"""`gjamclust loo`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_settings
from gjamclust.cli.output import add_json, show
from gjamclust.settings.prediction import DrawSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN.h5", help="Fits of the same occurrences.")
    parser.add_argument("--out", metavar="FILE.csv", help="Write the comparison, which `report` can take.")
    parser.add_argument("--out-sites", metavar="FILE.csv", help="Write each site's share, and its Pareto k.")
    add_json(parser)
    add_settings(parser, DrawSettings)


def run(args: argparse.Namespace) -> None:
    settings = vars(args)
    as_json = settings.pop("json")
    table = gjamclust.loo(*settings.pop("runs"), **settings)
    show({"runs": table}, as_json, table.T.to_string(float_format="{:.1f}".format))
