"""The commands that fit a model, and those that prepare a fit: check, calibrate and simulate."""

import argparse
from typing import Any

import gjamclust
from gjamclust.cli.options import (
    MOST_FITS_NEED,
    add_json,
    add_occurrences,
    add_settings,
    conclude,
    show,
    start_blas_with_one_thread,
    when_to_warn,
    with_occurrences,
)
from gjamclust.errors import GjamclustError, InputError

_BELIEFS = ("clusters", "clusters_sd", "discount", "atoms")


def add_fit(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.data import DataSettings
    from gjamclust.settings.model import ModelSettings
    from gjamclust.settings.run import RunSettings

    parser.usage = "%(prog)s OCCURRENCES --out RUN.h5 [options]\n       %(prog)s --config FILE.toml [options]"
    add_occurrences(parser)
    add_json(parser)
    add_settings(parser, DataSettings, ModelSettings, RunSettings, first=MOST_FITS_NEED)


def run_fit(args: argparse.Namespace, as_json: bool) -> None:
    start_blas_with_one_thread()
    from gjamclust.api.fitting import fit_as_set, fit_settings

    options = with_occurrences(args)
    data, model, run = fit_settings(**options)
    if data.occurrences is None:
        raise InputError("fit needs the table of occurrences, or a --config that names it.")
    if run.out is None:
        raise InputError("fit needs --out RUN.h5, the file for the run.")
    conclude(fit_as_set(data, model, run, options["config"], when_to_warn(as_json)), as_json)


def add_check(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    parser.usage = "%(prog)s OCCURRENCES [options of fit]\n       %(prog)s --config FILE.toml [options of fit]"


def run_check(args: argparse.Namespace, as_json: bool) -> None:
    show(gjamclust.check(**with_occurrences(args)), as_json)


def add_resume(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.run import ResumeSettings

    parser.add_argument("path", metavar="RUN.h5", help="The run. Without options it goes on as it was planned.")
    add_json(parser)
    add_settings(parser, ResumeSettings)


def run_resume(args: argparse.Namespace, as_json: bool) -> None:
    start_blas_with_one_thread()
    from gjamclust.api.fitting import resume_as_set

    path = vars(args).pop("path")
    conclude(resume_as_set(path, vars(args), when_to_warn(as_json)), as_json)


def add_batch(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.batch import BatchSettings

    parser.add_argument("config", metavar="FILE.toml", help="Shared settings, then [[fit]] tables. A list means each.")
    add_json(parser)
    add_settings(parser, BatchSettings)


def run_batch(args: argparse.Namespace, as_json: bool) -> None:
    start_blas_with_one_thread()
    fits = gjamclust.batch(**vars(args))
    show(fits, as_json, fits.reset_index().to_string(index=False))
    if len(failed := fits.index[fits["state"] == "failed"]):
        raise GjamclustError(f"{len(failed)} of {len(fits)} fits failed: {', '.join(failed)}.")


def add_markov(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.networks import MarkovSettings, PresenceSettings
    from gjamclust.settings.run import ChainSettings

    parser.usage = "%(prog)s OCCURRENCES --out DIR [options]\n       %(prog)s RUN.h5 --out DIR"
    parser.add_argument(
        "occurrences", metavar="OCCURRENCES", help="Sites by species, 0 or 1. Or a run, to write its results again."
    )
    add_json(parser)
    add_settings(parser, MarkovSettings, PresenceSettings, ChainSettings)


def run_markov(args: argparse.Namespace, as_json: bool) -> None:
    _run_network("markov", vars(args), as_json)


def add_graph(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.networks import GraphOutput, GraphSettings
    from gjamclust.settings.run import ChainSettings

    parser.usage = "%(prog)s TABLE --out DIR [options]\n       %(prog)s RUN.h5 --out DIR"
    parser.add_argument(
        "table", metavar="TABLE", help="One continuous variable in each column. Or a run, to write its results again."
    )
    add_json(parser)
    add_settings(parser, GraphOutput, GraphSettings, ChainSettings)


def run_graph(args: argparse.Namespace, as_json: bool) -> None:
    _run_network("graph", vars(args), as_json)


def _run_network(command: str, options: dict[str, Any], as_json: bool) -> None:
    """Run `markov` or `graph`, and print the summary of what it returns."""
    if "out" not in options:
        raise InputError(f"{command} needs --out DIR, the folder for the results.")
    start_blas_with_one_thread()
    from gjamclust.results.run import Run

    result = getattr(gjamclust, command)(**options)
    if isinstance(result, Run):
        conclude(result, as_json, short=False)
    else:
        show(result.summary(), as_json)


def add_demo(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.results import DemoSettings

    add_json(parser)
    add_settings(parser, DemoSettings)


def run_demo(args: argparse.Namespace, as_json: bool) -> None:
    start_blas_with_one_thread()
    show(gjamclust.demo(**vars(args)), as_json)


def add_calibrate(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.declare import option
    from gjamclust.settings.model import CLUSTERED, ModelSettings

    parser.add_argument("--model", metavar="|".join(CLUSTERED), help=f"Default: {ModelSettings.model}.")
    parser.add_argument("--species", required=True, metavar="S", help="Number of species.")
    for name in _BELIEFS:
        spec = ModelSettings.specs()[name]
        parser.add_argument(option(name), metavar=spec.metavar or "N", help=spec.help)
    add_json(parser)


def run_calibrate(args: argparse.Namespace, as_json: bool) -> None:
    prior = gjamclust.calibrate(args.model, args.species, **{name: getattr(args, name) for name in _BELIEFS})
    show(prior, as_json)


def add_simulate(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.simulate import CommunitySettings, SimulateSettings

    add_settings(parser, SimulateSettings, CommunitySettings)


def run_simulate(args: argparse.Namespace, as_json: bool) -> None:
    """Write a simulation's tables, and say where. The command has no --json, so `as_json` is false."""
    if "out" not in args:
        raise InputError("simulate needs --out DIR, the folder for the tables.")
    simulation = gjamclust.simulate(**vars(args))
    sites, species = len(simulation.sites), len(simulation.coefficients)
    print(f"Wrote {sites:,} sites by {species:,} species, and the truth, to {args.out} (seed {simulation.seed}).")
