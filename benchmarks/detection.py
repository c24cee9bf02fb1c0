"""Occupancy from repeated visits: recovery in simulated surveys, convergence on two surveys of birds, and speed.

A simulated survey has 20 species and four visits to 800 sites, with detection near 0.3. `w2` is a covariate of the
sites that changes detection alone, and is in the formula of occupancy too. A ratio is the slope of estimate on truth.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, command, table
from benchmarks.hmsc import NO_DESIGN, run_ours
from benchmarks.studies import STUDIES
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.simulation.tables import Simulation

CHAINS: dict[str, Any] = {"chains": 1, "warmup": 500, "draws": 500, "thin": 2, "jobs": 1}
_HUBBARD, _SWISS = STUDIES / "hubbard_brook", DATA / "birds" / "swiss_birds"
SURVEYS: dict[str, tuple[object, ...]] = {
    "hubbard_brook": (
        *(_HUBBARD / "detections.csv", "--sites", _HUBBARD / "sites.csv", "--formula", "Elevation + I(Elevation^2)"),
        *("--visit-column", "visit", "--visits", _HUBBARD / "visits.csv", "--detection", "day + I(day^2) + tod"),
    ),
    "swiss_birds": (
        *(_SWISS / "detections.csv", "--config", CONFIGS / "swiss_birds.toml", "--binarize"),
        *("--visit-column", "visit", "--visits", _SWISS / "visits.csv", "--detection", "date + I(date^2) + dur"),
    ),
}
PEER_RATE = 4.0
PEER_SHARES = {"BTBW": 0.871, "BLBW": 0.848, "MAWA": 0.263}
"""Recorded from `lfMsPGOcc` of spOccupancy 0.8.1 on Hubbard Brook, with these formulas, three factors and 16,000
iterations: the median effective draws per CPU second of the coefficients of occupancy, and shares of occupied sites."""
Rows = Iterator[dict[str, Any]]


def _against_truth(fit: gc.Fit, truth: Simulation) -> dict[str, float]:
    assert truth.correlation is not None
    species, coefficients = list(fit.species), fit.coefficients()
    slopes = coefficients.query("term in ['x1', 'x2']"), truth.coefficients.loc[species, ["x1", "x2"]].to_numpy()
    pairs = fit.correlation_pairs(), squareform(truth.correlation.loc[species, species].to_numpy(), checks=False)
    found = {"% false on w2": 100 * excludes_zero(coefficients.xs("w2", level="term")).mean()}
    for name, (estimates, values) in {"slopes": slopes, "correlations": pairs}.items():
        true = values.ravel()
        found[f"ratio of {name}"] = np.polyfit(true, estimates["mean"], 1)[0]
        found[f"% of {name} covered"] = 100 * np.mean((estimates["lower"] <= true) & (true <= estimates["upper"]))
    return found


def recovery(args: argparse.Namespace, folder: Path) -> Rows:
    """Fits to the visits, and to whether a species was seen at least once: means over the surveys, and their errors."""
    found: dict[str, list[dict[str, float]]] = {"visits": [], "seen at least once": []}
    for seed in range(1, args.surveys + 1):
        truth = gc.simulate(800, 20, visits=4, detection=0.3, seed=seed)
        shared = {"sites": truth.sites, "formula": "x1 + x2 + w2", "seed": seed} | CHAINS
        fit = gc.fit(truth.occurrences, visit_column="visit", visits=truth.visits, detection="w1 + w2", **shared)
        found["visits"].append(_against_truth(fit, truth))
        seen = truth.occurrences.drop(columns="visit").groupby("site").max()
        found["seen at least once"].append(_against_truth(gc.fit(seen, **shared), truth))
    for name, rows in found.items():
        yield {"fit to": name, **pd.DataFrame(rows).mean()}
        yield {"fit to": "its standard error", **pd.DataFrame(rows).sem()}


def convergence(args: argparse.Namespace, folder: Path) -> Rows:
    """Default fits, which find the coordinates, with the cost of the whole process."""
    run = folder / "default.h5"
    for name in args.sets:
        line = "fit", *SURVEYS[name], "--out", run, "--overwrite", "--jobs", args.jobs
        command(*line, "--chains", 1, "--factors", 2, "--warmup", 0, "--draws", 50)  # Compiles, if need be.
        for seed in range(1, args.seeds + 1):
            cost = command(*line, "--seed", seed)[1]
            fit = gc.load(run)
            _, draws, species, factors = fit.draws["loadings"].shape
            row = {"survey": name, "seed": seed, "species": species, "factors": factors, "converged": fit.converged}
            yield row | {"draws a chain": draws, "s": cost["seconds"], "CPU s": cost["cpu_seconds"]}


def speed(args: argparse.Namespace, folder: Path) -> Rows:
    """Hubbard Brook with three factors and independent sites, measured as in `benchmarks.hmsc`."""
    run = folder / "speed.h5"
    for seed in range(1, args.seeds + 1):
        found = run_ours((*SURVEYS["hubbard_brook"], *NO_DESIGN, "--factors", 3, "--seed", seed), args.sweeps, 1, run)
        shares = gc.load(run).detection()["occupied"][list(PEER_SHARES)]
        row = {"seed": seed, **{key: found[key] for key in ("CPU s", "beta median", "beta 5%")}}
        row["x spOccupancy"] = found["beta median"] / PEER_RATE
        yield row | dict(shares) | {"largest gap": (shares - pd.Series(PEER_SHARES)).abs().max()}


PARTS = {part.__name__: part for part in (recovery, convergence, speed)}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--surveys", type=int, default=20, help="For recovery.")
    parser.add_argument("--sets", nargs="+", choices=SURVEYS, default=list(SURVEYS), help="For convergence.")
    parser.add_argument("--jobs", type=int, default=2, help="For convergence.")
    parser.add_argument("--seeds", type=int, default=3, help="For convergence and speed.")
    parser.add_argument("--sweeps", type=int, default=16_000, help="For speed.")
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    results: dict[str, Any] = {name: [] for name in args.parts}
    with tempfile.TemporaryDirectory() as folder:
        for name in args.parts:
            for row in PARTS[name](args, Path(folder)):
                results[name].append(row)
                print(row, file=sys.stderr)
            print(table(results[name]), end="\n\n", flush=True)
    return results


if __name__ == "__main__":
    main(None)
