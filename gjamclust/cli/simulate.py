"""`gjamclust simulate`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_settings
from gjamclust.errors import InputError
from gjamclust.settings.simulate import SimulateSettings, SimulationSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, SimulateSettings, SimulationSettings)


def run(args: argparse.Namespace) -> None:
    if "out" not in args:
        raise InputError("simulate needs --out DIR, the folder for the tables.")
    simulation = gjamclust.simulate(**vars(args))
    sites, species = simulation.occurrences.shape
    print(f"Wrote {sites:,} sites by {species:,} species, and the truth, to {args.out} (seed {simulation.seed}).")
