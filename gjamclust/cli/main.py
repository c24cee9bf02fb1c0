"""Parse the command line, run one command, and turn its outcome into an exit status."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from gjamclust import __version__
from gjamclust.errors import GjamclustError, InputError, out_of_memory
from gjamclust.runs.signals import Signalled, raising_on_signals

COMMANDS = {
    "demo": ("fitting", "Simulate a community with known clusters, fit it, and write the report."),
    "check": ("fitting", "Read the input as fit would, and estimate the cost, without sampling."),
    "fit": ("fitting", "Fit a joint species distribution model."),
    "resume": ("fitting", "Finish a stopped run, or extend a finished one."),
    "status": ("results", "Show the progress of a run, also while it is being written."),
    "summary": ("results", "Show the data, model, number of clusters and convergence of a run."),
    "batch": ("fitting", "Run the fits of a TOML file that are still missing."),
    "predict": ("prediction", "Predict the species at new sites, or map them."),
    "change": ("prediction", "Compare a scenario with the present: what each species and site gains and loses."),
    "evaluate": ("prediction", "Score a run on other data."),
    "clusters": ("results", "Estimate the partition of the species."),
    "table": ("results", "Write any table of a run as CSV."),
    "plot": ("results", "Draw one figure of the report, ready for print."),
    "report": ("results", "Write an HTML report with every figure and table."),
    "cv": ("prediction", "Cross-validate a model, or compare several."),
    "loo": ("prediction", "Compare runs by PSIS-LOO and WAIC, without refitting."),
    "calibrate": ("fitting", "Find the partition prior that matches a belief about the number of clusters."),
    "simulate": ("fitting", "Simulate tables, and write the truth behind them."),
    "markov": ("fitting", "Fit a Markov network of species interactions."),
    "graph": ("fitting", "Fit the Fiedler graphical model to a continuous table."),
}
"""Each command's module in this folder, and its purpose.

There `add_NAME(parser)` declares its arguments, and `run_NAME(args, as_json)` runs it and prints its result.
"""


def functions_of(name: str) -> tuple[Callable[[argparse.ArgumentParser], None], Callable[..., None]]:
    """Return a command's `add_NAME` and `run_NAME`. Only its own module is imported, which keeps `--help` quick."""
    module = importlib.import_module(f"gjamclust.cli.{COMMANDS[name][0]}")
    return getattr(module, f"add_{name}"), getattr(module, f"run_{name}")


class _Parser(argparse.ArgumentParser):
    """A parser that raises an `InputError` where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def _run(argv: Sequence[str], own_process: bool) -> None:
    """Parse the words and run their command. Only in a process of its own may a watchdog end it on a signal."""
    parser = _Parser(prog="gjamclust", description="Joint species distribution models.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"gjamclust {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (_, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name in argv[:1]:
            add_arguments, run = functions_of(name)
            add_arguments(command)
            args = command.parse_args(argv[1:])
            if own_process:
                from gjamclust.runs.signals import start_watchdog  # After parsing, to spare --help.

                start_watchdog()
            as_json = vars(args).pop("json", False)
            run(args, as_json)
            return
    parser.parse_args(argv)  # With no command first, this gives the help, the version or an error.


def _print_error(error: GjamclustError) -> int:
    """Print the error, and return the exit status for it."""
    print(f"gjamclust: error: {error}", file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


def _drop_unwritable_output() -> None:
    """Discard standard output if it cannot be written, or Python would print a second error as it exits."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or else that of this process, and return its exit status."""
    if argv is None:
        os.environ.pop("NUMBA_DISABLE_JIT", None)  # It is meant for other code: the kernels run only when compiled.
        atexit.register(gc.freeze)  # Spares the exit a search for cycles among all that the libraries have made.
    log, handler = logging.getLogger("gjamclust"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with raising_on_signals():
            _run(sys.argv[1:] if argv is None else argv, own_process=argv is None)
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        _drop_unwritable_output()
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _drop_unwritable_output()
        return _print_error(GjamclustError(f"{place or 'Reading or writing failed: '}{error.strerror or error}."))
    except MemoryError as error:
        return _print_error(out_of_memory(error))
    except GjamclustError as error:
        return _print_error(error)
    except KeyboardInterrupt as stop:
        return stop.exit_status if isinstance(stop, Signalled) else 130
    finally:
        log.removeHandler(handler)
    return 0
