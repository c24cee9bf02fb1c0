"""`gjamclust demo`."""

import argparse

import gjamclust
from gjamclust.cli.options import add_settings
from gjamclust.cli.output import add_json, show
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.settings.results import DemoSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    add_settings(parser, DemoSettings)


def run(args: argparse.Namespace) -> None:
    settings = vars(args)
    as_json = settings.pop("json")
    start_blas_with_one_thread()
    show(gjamclust.demo(**settings), as_json)
