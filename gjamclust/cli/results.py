"""The commands that read a run: `status`, `summary`, `clusters`, `plot`, `report` and `table`."""

import argparse
import inspect
import logging
import sys
from collections.abc import Callable
from typing import Any

import gjamclust
from gjamclust.cli.options import add_json, add_settings, show
from gjamclust.settings.declare import option


def add_status(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="RUN.h5", help="The run, finished or not.")
    add_json(parser)


def run_status(args: argparse.Namespace, as_json: bool) -> None:
    show(gjamclust.status(args.path), as_json)


add_summary = add_status


def run_summary(args: argparse.Namespace, as_json: bool) -> None:
    show(gjamclust.load(args.path).summary(), as_json)


def add_clusters(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.results import GroupingSettings

    parser.add_argument("path", metavar="RUN.h5", help="A run of any model.")
    parser.add_argument("--out", metavar="FILE.csv", help="Write the table here. Default: print it.")
    add_json(parser)
    add_settings(parser, GroupingSettings)


def run_clusters(args: argparse.Namespace, as_json: bool) -> None:
    from gjamclust.api.stored import load_fit
    from gjamclust.settings.results import GroupingSettings

    settings = {name: value for name, value in vars(args).items() if name in GroupingSettings.specs()}
    show(load_fit(args.path).write_clusters(args.out, **settings), as_json)


def add_plot(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.results import FigureSettings, GroupingSettings, ReportSettings

    parser.add_argument("runs", nargs="+", metavar="RUN.h5", help="One run, or several to compare.")
    parser.add_argument("name", metavar="NAME", help="The figure: map, change, contrasts, or any of the report.")
    parser.add_argument(
        "--out", required=True, metavar="FILE", help="A .pdf, .svg or .png file. Its table goes beside it as a .csv."
    )
    add_settings(parser, ReportSettings, FigureSettings, GroupingSettings)


def run_plot(args: argparse.Namespace, as_json: bool) -> None:
    out = vars(args).pop("out")
    drawn = gjamclust.plot(**vars(args))
    drawn.save(out)
    print(f"{drawn.title}. {drawn.caption}")


def add_report(parser: argparse.ArgumentParser) -> None:
    from gjamclust.settings.results import GroupingSettings, ReportSettings

    parser.add_argument("runs", nargs="+", metavar="RUN.h5", help="One run, or several to compare.")
    parser.add_argument("--out", required=True, metavar="DIR", help="The folder for index.html and its files.")
    add_settings(parser, ReportSettings, GroupingSettings)


def run_report(args: argparse.Namespace, as_json: bool) -> None:
    print(gjamclust.write_report(**vars(args)))


_NUMBERS = {"int": int, "float": float}


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN.h5 [NAME] [--out FILE.csv] [options of NAME]"
    parser.epilog = "'gjamclust table RUN.h5' lists the names, and 'gjamclust table RUN.h5 NAME --help' the options."
    parser.add_argument("path", metavar="RUN.h5", help="The run.")
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="NAME", help="A method, such as coefficients or ordination.sites."
    )
    parser.add_argument("--out", metavar="FILE.csv", help="Write the table here. Default: standard output.")
    parser.set_defaults(new_parser=type(parser))


def run_table(args: argparse.Namespace, as_json: bool) -> None:
    """Write the table that a method of the run returns, or list the methods. Its keywords are the options."""
    from gjamclust.results.run import table_in, table_method, table_methods
    from gjamclust.tables.writing import check_output, put_csv, write_csv

    run = gjamclust.load(args.path)
    anywhere = args.new_parser(prog="gjamclust table", add_help=False, allow_abbrev=False)
    anywhere.add_argument("--out")
    args.words = anywhere.parse_known_args(args.words, args)[1]
    if not args.words or args.words[0] in ("-h", "--help"):
        for name, method in table_methods(run).items():
            print(f"{name:<23} {(inspect.getdoc(method) or ' ').splitlines()[0]}")
        return
    name, _, part = args.words[0].replace("-", "_").partition(".")
    method = table_method(run, name)
    parser = args.new_parser(
        prog=f"gjamclust table RUN.h5 {name}",
        description=inspect.getdoc(method),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--out", metavar="FILE.csv", default=args.out, help="Default: standard output.")
    _add_keywords(parser, method)
    keywords = vars(parser.parse_args(args.words[1:]))
    out = keywords.pop("out")
    named = [value for value in keywords.values() if isinstance(value, str)]
    check_output(out, args.path, *named, *run.inputs)
    table = table_in(method(**keywords), name, part)
    if question := table.attrs.get("question"):
        logging.getLogger(__name__).info("%s", question)
    if out is None:
        sys.stdout.flush()
        put_csv(table, sys.stdout.buffer)
        return
    write_csv(table, out)
    logging.getLogger(__name__).info("Wrote %s.", out)


def _add_keywords(parser: argparse.ArgumentParser, method: Callable[..., Any]) -> None:
    """Give the parser an option for each keyword of the method, of the type that its annotation names."""
    for name, parameter in inspect.signature(method).parameters.items():
        if name == "out":
            continue
        kind = inspect.formatannotation(parameter.annotation).strip("'").removesuffix(" | None")
        form: dict[str, Any] = {}
        if kind == "bool":
            form = {"action": argparse.BooleanOptionalAction}
        elif kind in _NUMBERS:
            form = {"type": _NUMBERS[kind]}
        elif name == "given":
            form = {"nargs": "?", "const": True}
        parser.add_argument(
            option(name), default=argparse.SUPPRESS, required=parameter.default is parameter.empty, **form
        )
