"""Whether the default model finds the groups that are there, and no others: in simulations, and on the Bauges plants.

A simulated row is over several surveys of presences, at about 30% of the sites. Every fit has the default settings,
except that the simulated ones have a lower cap on their draws.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, command, figures, tables, tables_of
from gjamclust.posterior.clusters.search import adjusted_rand

SPECIES, GROUPS, FACTORS = 60, 6, 4
ATOM_SD, SCATTER_SD = 0.8, 0.18
INDEPENDENT = 20
Truth = tuple[np.ndarray, np.ndarray]
"""The loadings, on the scale where a species' own noise is 1, and the true groups."""


def scattered(random: np.random.Generator, sd: float = SCATTER_SD, groups: int = GROUPS) -> Truth:
    labels = np.arange(SPECIES) % groups
    return random.normal(random.normal(0, ATOM_SD, (groups, FACTORS))[labels], sd), labels


def independent_beside_two_groups(random: np.random.Generator) -> Truth:
    loadings, labels = scattered(random, groups=2)
    loadings[:INDEPENDENT] = 0
    labels[:INDEPENDENT] = 2
    return loadings, labels


CASES: dict[str, tuple[Callable[[np.random.Generator], Truth], int, int]] = {
    "scattered": (scattered, 800, 5),
    "scattered, many sites": (scattered, 3200, 5),
    "exact ties": (lambda random: scattered(random, sd=0), 800, 5),
    "no groups": (lambda random: scattered(random, sd=0, groups=SPECIES), 800, 5),
    "independent": (lambda random: (np.zeros((SPECIES, FACTORS)), np.zeros(SPECIES, int)), 800, 10),
    f"{INDEPENDENT} independent beside two groups": (independent_beside_two_groups, 800, 10),
}
"""The truth, the number of sites and the number of surveys."""


def survey(loadings: np.ndarray, sites: int, random: np.random.Generator) -> pd.DataFrame:
    latent = random.normal(size=(sites, FACTORS)) @ loadings.T + random.normal(size=(sites, SPECIES))
    cuts = ndtri(random.uniform(0.6, 0.8, SPECIES)) * np.sqrt(1 + (loadings**2).sum(axis=1))
    return pd.DataFrame((latent > cuts).astype(int)).add_prefix("sp")


def measure(fit: gc.Fit, truth: Truth) -> dict[str, float]:
    loadings, labels = truth
    summary = fit.summary()
    found = {
        "converged": summary["converged"],
        "partition converged": summary["partition_converged"],
        "too few factors": summary["too_few_factors"],
        "no clear groups": summary["groups"]["clarity"] == "no clear groups",
        "groups": summary["groups"]["groups"],
        "within share": summary["groups"]["within_share"],
    }
    if 1 < len(set(labels)) < SPECIES:
        found["adjusted Rand"] = adjusted_rand(fit.partition().labels, labels)
    if (alone := ~loadings.any(axis=1)).any():
        first, second = np.triu_indices(SPECIES, 1)
        supported = fit.correlation_pairs()["supported"]
        found["% supported, both independent"] = 100 * supported[alone[first] & alone[second]].mean()
        found["% supported, either"] = 100 * supported[alone[first] | alone[second]].mean()
        kinds = fit.clusters()["kind"][alone]
        found["% of them unassociated"] = 100 * (kinds == "unassociated").mean()
        found["% of them in a group"] = 100 * (kinds == "group").mean()
    return found


def simulated(name: str, folder: Path, jobs: int, max_draws: int) -> dict[str, Any]:
    """Means over the surveys. A verdict has the number of surveys that got it."""
    draw, sites, surveys = CASES[name]
    rows = []
    for seed in range(1, surveys + 1):
        random = np.random.default_rng(seed)
        truth = draw(random)
        run = folder / f"{name} {seed}.h5"
        if not run.exists():
            gc.fit(survey(truth[0], sites, random), seed=seed, jobs=jobs, max_draws=max_draws, out=run)
        rows.append(measure(gc.resume(run, jobs=jobs), truth))
        print(name, seed, rows[-1], file=sys.stderr)
    found = pd.DataFrame(rows)
    row = {key: int(values.sum()) if values.dtype == bool else values.mean() for key, values in found.items()}
    return {"truth": name, "sites": sites, "surveys": surveys} | row


def negative_within(fit: gc.Fit, cap: int | None) -> float:
    """The percentage of the pairs within clusters whose 95% interval lies below 0."""
    labels = fit.partition(max_clusters=cap).labels
    first, second = np.triu_indices(len(labels), 1)
    return 100 * float((fit.correlation_pairs()["upper"][labels[first] == labels[second]] < 0).mean())


def bauges(folder: Path, jobs: int) -> list[dict[str, Any]]:
    """Two seeds of the default at K* = 16, each timed as a whole process, and two of the model with 16 atoms."""
    line = "fit", "--config", CONFIGS / "bauges.toml", "--jobs", jobs, "--overwrite"
    command(*line, "--out", folder / "compile.h5", "--warmup", 0, "--draws", 10)
    rows = []
    for name, options in {"default": (), "--atoms 16": ("--atoms", 16)}.items():
        runs = {seed: folder / f"bauges {name} {seed}.h5" for seed in (1, 2)}
        costs = {seed: figures(*line, *options, "--seed", seed, "--out", run)[1] for seed, run in runs.items()}
        fits = {seed: gc.load(run) for seed, run in runs.items()}
        for seed, fit in fits.items():
            published = fit.compare_groups(DATA / "bauges" / "published_clusters.csv")["adjusted_rand"]
            rows.append(
                {
                    "fit": f"{name}, seed {seed}",
                    "converged": fit.diagnostics.sound,
                    "seconds": costs[seed]["seconds"],
                    "CPU s": costs[seed]["cpu_seconds"],
                    "mean K": fit.cluster_count().mean,
                    "estimate": fit.partition().n_clusters,
                    "ARI with published py_c": published["py_c"],
                    "between seeds": adjusted_rand(fits[1].partition().labels, fits[2].partition().labels),
                    "test AUC": fit.evaluate(**tables_of("bauges"), where="split=test", draws=400)["auc"].mean(),
                    **{f"% negative within, cap {cap}": negative_within(fit, cap) for cap in (8, 16)},
                }
            )
    return rows


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*CASES, "bauges"], default=[*CASES, "bauges"])
    parser.add_argument("--out", type=Path, help="Keep the runs here, and take up the simulated ones that are there.")
    parser.add_argument("--max-draws", type=int, default=600, help="The cap of the simulated fits.")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = {
            "simulated": [simulated(name, folder, args.jobs, args.max_draws) for name in CASES if name in args.only]
        }
        if "bauges" in args.only and DATA.is_dir():
            results["bauges"] = bauges(folder, args.jobs)
    print(tables(results))
    return results


if __name__ == "__main__":
    main(None)
