"""The commands that need no data: demo, calibrate and simulate."""

import argparse

import gjamclust
from gjamclust.cli.options import add_json, add_settings, show, start_blas_with_one_thread
from gjamclust.errors import InputError


def add_demo(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.results import DemoSettings

    add_json(parser)
    add_settings(parser, DemoSettings)


def run_demo(args: argparse.Namespace, as_json: bool) -> None:
    start_blas_with_one_thread()
    show(gjamclust.demo(**vars(args)), as_json)


_BELIEFS = ("clusters", "clusters_sd", "discount", "atoms")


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
    if "out" not in args:
        raise InputError("simulate needs --out DIR, the folder for the tables.")
    simulation = gjamclust.simulate(**vars(args))
    sites, species = simulation.occurrences.shape
    print(f"Wrote {sites:,} sites by {species:,} species, and the truth, to {args.out} (seed {simulation.seed}).")
