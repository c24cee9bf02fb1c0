"""`gjamclust resume`."""

import argparse

import gjamclust
from gjamclust.cli.fit import conclude
from gjamclust.cli.options import add_settings
from gjamclust.cli.output import add_json
from gjamclust.cli.threads import start_blas_with_one_thread
from gjamclust.settings.run import ResumeSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN.h5", help="The run. Without options it goes on as it was planned.")
    add_json(parser)
    add_settings(parser, ResumeSettings)


def run(args: argparse.Namespace) -> None:
    options = vars(args)
    path, as_json = options.pop("path"), options.pop("json")
    start_blas_with_one_thread()
    conclude(gjamclust.resume(path, **options), as_json)
