"""Wall time of every command as a whole process, and of every public call, on a small and a large simulated survey."""

import argparse
import inspect
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import gjamclust
from benchmarks.common import command, table

SIZES = {"small": (150, 20), "large": (3000, 300)}


def _lines(folder: Path, sites: int, species: int) -> dict[str, tuple[object, ...]]:
    run, occurrences, covariates, out = (
        folder / name for name in ("run.h5", "occurrences.csv", "sites.csv", "out.csv")
    )
    data = occurrences, "--sites", covariates, "--formula", "x1 + x2"
    short = "--chains", 2, "--warmup", 100, "--seed", 1
    graph, markov = folder / "continuous", folder / "markov"
    simulate = "simulate", "--sites", sites, "--seed", 1, "--overwrite"
    return {
        "--help": ("--help",),
        "fit --help": ("fit", "--help"),
        "calibrate": ("calibrate", "--model", "dp_c", "--species", species, "--clusters", 6),
        "simulate": (*simulate, "--species", species, "--missing", 0.01, "--out", folder),
        "check": ("check", *data),
        "fit, 2 x 500 sweeps": ("fit", *data, *short, "--thin", 1, "--draws", 400, "--out", run, "--overwrite"),
        "resume, 100 more": ("resume", run, "--draws", 500),
        "status": ("status", run),
        "summary": ("summary", run),
        "clusters": ("clusters", run, "--out", out),
        "predict": ("predict", run, covariates, "--out", out),
        "predict --given": ("predict", run, covariates, "--given", occurrences, "--out", out),
        "evaluate": ("evaluate", run, occurrences, "--sites", covariates),
        "loo": ("loo", run),
        "report": ("report", run, "--out", folder / "report"),
        "cv, 3 x 2 x 200 sweeps": ("cv", *data, *short, "--folds", 3, "--draws", 20),
        "fit full, 2 x 200 sweeps": (
            *("fit", *data, *short, "--model", "full", "--thin", 2, "--draws", 50),
            *("--out", folder / "full.h5", "--overwrite"),
        ),
        "simulate markov": (*simulate, "--model", "markov", "--species", species // 5 + 6, "--out", markov),
        "markov, S / 5 + 6 species": ("markov", markov / "occurrences.csv", "--out", markov / "fit", "--overwrite"),
        "simulate continuous": (*simulate, "--response", "continuous", "--species", species // 5 + 6, "--out", graph),
        "graph, S / 5 + 6 variables": ("graph", graph / "occurrences.csv", "--out", graph / "fit", "--overwrite"),
    }


def _calls(folder: Path) -> dict[str, Callable[[Any], Any]]:
    """Every method of a fit that needs no argument, and those that take the simulated tables."""
    occurrences, sites = (pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("occurrences", "sites"))
    traits = occurrences.iloc[:4].T.fillna(0).add(occurrences.mean(), axis=0)
    calls: dict[str, Callable[[Any], Any]] = {
        "evaluate": lambda fit: fit.evaluate(occurrences, sites),
        "trait_ratios": lambda fit: fit.trait_ratios(traits),
    }
    for name, method in inspect.getmembers(gjamclust.Fit, inspect.isfunction):
        others = list(inspect.signature(method).parameters.values())[1:]
        if name[0] != "_" and all(one.default is not one.empty or one.kind is one.VAR_KEYWORD for one in others):
            calls[name] = method
    return calls


def measure(sites: int, species: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        times = {
            f"gjamclust {title}": command(*line)[1]["seconds"] for title, line in _lines(folder, sites, species).items()
        }
        for title, call in _calls(folder).items():
            fit, start = gjamclust.load(folder / "run.h5"), time.perf_counter()
            call(fit)
            times[f"fit.{title}()"] = time.perf_counter() - start
    return times


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    measure(*SIZES["small"])  # Compiles and imports.
    times = {f"{sites:,} x {species}, s": measure(sites, species) for sites, species in SIZES.values()}
    rows = [
        {"call": call} | {size: found[call] for size, found in times.items()} for call in next(iter(times.values()))
    ]
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
