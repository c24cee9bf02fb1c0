"""`gjamclust calibrate`."""

import argparse

import gjamclust
from gjamclust.cli.output import add_json, show
from gjamclust.settings.declare import option
from gjamclust.settings.model import CLUSTERED, ModelSettings

_BELIEFS = ("clusters", "clusters_sd", "discount", "atoms")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="|".join(CLUSTERED), help=f"Default: {ModelSettings.model}.")
    parser.add_argument("--species", required=True, metavar="S", help="Number of species.")
    for name in _BELIEFS:
        spec = ModelSettings.specs()[name]
        parser.add_argument(option(name), metavar=spec.metavar or "N", help=spec.help)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    prior = gjamclust.calibrate(args.model, args.species, **{name: getattr(args, name) for name in _BELIEFS})
    show(prior, args.json)
