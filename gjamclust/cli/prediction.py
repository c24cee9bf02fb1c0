"""The commands that predict, and that score predictions."""

import argparse
import logging

import gjamclust
from gjamclust.cli.options import (
    add_json,
    add_occurrences,
    add_settings,
    show,
    start_blas_with_one_thread,
    with_occurrences,
)

_SITES = "A table of labels and covariates, or layers: a folder of NAME.tif, or a GeoTIFF with named bands."


def add_predict(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.prediction import DrawSettings, PredictSettings

    parser.usage = "%(prog)s RUN.h5 [SITES | LAYERS] --out FILE [options]"
    parser.add_argument("path", metavar="RUN.h5", help="The fitted run.")
    sites = parser.add_argument("sites", metavar="SITES", help=f"{_SITES} Default: the fitted sites.")
    sites.required = False  # With nargs="?", argparse would not find it after an option.
    parser.add_argument("--out", required=True, metavar="FILE", help="The table to write, or for layers the map.tif.")
    add_json(parser)
    add_settings(parser, PredictSettings, DrawSettings)


def run_predict(args: argparse.Namespace, as_json: bool) -> None:
    """Write the predictions of a stored run, and with `as_json` print the counts of sites."""
    from gjamclust.api.stored import load_fit

    settings = vars(args)
    counts = load_fit(settings.pop("path")).write_predictions(**settings)
    logging.getLogger(__name__).info("Wrote %s.", args.out)
    if as_json:
        show(counts, as_json)


def add_change(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.prediction import ChangeSettings, DrawSettings

    parser.usage = "%(prog)s RUN.h5 SITES SCENARIO --out DIR [options]"
    parser.add_argument("path", metavar="RUN.h5", help="The fitted run.")
    parser.add_argument("sites", metavar="SITES", help=_SITES)
    parser.add_argument("scenario", metavar="SCENARIO", help="The same sites or cells, with other covariates.")
    parser.add_argument("--out", required=True, metavar="DIR", help="For species.csv, and sites.csv or sites.tif.")
    add_json(parser)
    add_settings(parser, ChangeSettings, DrawSettings, without=["particles", "seed"])


def run_change(args: argparse.Namespace, as_json: bool) -> None:
    """Write what a scenario changes, and print the largest changes."""
    from gjamclust.api.stored import load_fit

    settings = vars(args)
    change = load_fit(settings.pop("path")).change(**settings)
    logging.getLogger(__name__).info("Wrote %s.", args.out)
    show({"unit": change.unit, **change.counts, "species": change.species}, as_json, str(change))


def add_evaluate(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.prediction import DrawSettings, ReadingSettings

    parser.add_argument("path", metavar="RUN.h5", help="The fitted run.")
    parser.add_argument("occurrences", metavar="OCCURRENCES", help="The observations to score.")
    parser.add_argument("--sites", metavar="FILE", help="Their covariates.")
    parser.add_argument(
        "--given",
        nargs="?",
        const=True,
        metavar="OCCURRENCES",
        help="Predict each species given the others at its site: those in this table, or else in the scored one.",
    )
    parser.add_argument("--out", metavar="FILE.csv", help="Write each species' scores.")
    add_json(parser)
    add_settings(parser, ReadingSettings, DrawSettings)


def run_evaluate(args: argparse.Namespace, as_json: bool) -> None:
    """Print the scores of a stored run on other observations."""
    from gjamclust.api.stored import load_fit
    from gjamclust.prediction.scores import describe, overall

    settings = vars(args)
    table = load_fit(settings.pop("path")).evaluate(**settings)
    show({**overall(table), "species": table}, as_json, describe(table))


def add_cv(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.data import DataSettings
    from gjamclust.settings.model import ModelSettings
    from gjamclust.settings.prediction import FoldChainSettings, FoldSettings

    parser.usage = "%(prog)s OCCURRENCES [options of fit] [--folds K] [--fold-by COLUMN | --fold-blocks D]"
    parser.epilog = "A comma list in --model, --factors, --clusters, --scatter, --count-power or --zeros compares them."
    add_occurrences(parser)
    parser.add_argument("--out", metavar="FILE.csv", help="Write the comparison, which `report` can take.")
    parser.add_argument("--out-species", metavar="FILE.csv", help="Write the scores of each model and species.")
    parser.add_argument("--formula", action="append", metavar="TEXT", help="As for fit. Repeat it to compare several.")
    parser.add_argument("--importance", action="store_true", help="Also drop each covariate in turn.")
    parser.add_argument("--out-importance", metavar="FILE.csv", help="Do so, and write what each one's loss costs.")
    add_json(parser)
    first = ("sites", "response", "model", "folds", "fold_by", "fold_blocks")
    add_settings(parser, FoldSettings, DataSettings, ModelSettings, FoldChainSettings, without=["formula"], first=first)


def run_cv(args: argparse.Namespace, as_json: bool) -> None:
    """Cross-validate the models, and print their comparison."""
    options = with_occurrences(args)
    start_blas_with_one_thread()
    result = gjamclust.cv(**options)
    tables = {"models": result.scores, "species": result.species, "importance": result.importance}
    show({"folds": result.folds.max(), "question": result.question, **tables}, as_json, str(result))


def add_loo(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.prediction import DrawSettings

    parser.add_argument("runs", nargs="+", metavar="RUN.h5", help="Fits of the same occurrences.")
    parser.add_argument("--out", metavar="FILE.csv", help="Write the comparison, which `report` can take.")
    parser.add_argument("--out-sites", metavar="FILE.csv", help="Write each site's share, and its Pareto k.")
    add_json(parser)
    add_settings(parser, DrawSettings, without=["effects"])


def run_loo(args: argparse.Namespace, as_json: bool) -> None:
    """Print PSIS-LOO and WAIC of stored runs."""
    settings = vars(args)
    table = gjamclust.loo(*settings.pop("runs"), **settings)
    question = table.attrs["question"]
    text = table.T.to_string(float_format="{:.1f}".format)
    show({"question": question, "runs": table}, as_json, f"{text}\n{question}")
