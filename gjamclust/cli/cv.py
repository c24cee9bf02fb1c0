"""`gjamclust cv`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_occurrences, add_settings, with_occurrences
from gjamclust.cli.output import add_json, show
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.settings.data import DataSettings
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.prediction import FoldChainSettings, FoldSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s OCCURRENCES [options of fit] [--folds K] [--fold-by COLUMN]"
    parser.epilog = "A comma list in --model, --factors or --clusters compares them."
    add_occurrences(parser)
    parser.add_argument("--out", metavar="FILE.csv", help="Write the comparison, which `report` can take.")
    parser.add_argument("--out-species", metavar="FILE.csv", help="Write the scores of each model and species.")
    parser.add_argument("--overwrite", action="store_true", help="Not needed: earlier scores are always replaced.")
    add_json(parser)
    add_settings(parser, FoldSettings, DataSettings, ModelSettings, FoldChainSettings)


def run(args: argparse.Namespace) -> None:
    options = with_occurrences(args)
    as_json = options.pop("json")
    start_blas_with_one_thread()
    result = gjamclust.cv(**options)
    show({"folds": result.folds.max(), "models": result.scores, "species": result.species}, as_json, str(result))
