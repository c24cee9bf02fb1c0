"""Whether the default model finds the groups that are there, and no others: in simulations, and on the Bauges plants.

A simulated row is over several surveys of presences, at about 30% of the sites. Every fit has the default settings,
but for a lower cap on the draws, and the true number of groups as `clusters` where the row has a belief.
"""

import argparse
import dataclasses
import logging
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, command, figures, tables, tables_of
from gjamclust.posterior.clusters.search import adjusted_rand

SPECIES, FACTORS, INDEPENDENT = 60, 4, 20
ATOM_SD, SCATTER_SD = 0.8, 0.18


class Truth(NamedTuple):
    """On the scale where a species' own noise is 1. Groups count from 1, and 0 is none."""

    loadings: np.ndarray
    groups: np.ndarray
    slopes: np.ndarray = np.zeros((SPECIES, 0))
    niche_groups: np.ndarray | None = None


def scattered(random: np.random.Generator, sd: float = SCATTER_SD, groups: int = 6, atom_sd: float = ATOM_SD) -> Truth:
    labels = np.arange(SPECIES) % groups
    return Truth(random.normal(random.normal(0, atom_sd, (groups, FACTORS))[labels], sd), labels + 1)


def at_right_angles(random: np.random.Generator, sd: float, groups: int, atom_sd: float) -> Truth:
    """As `scattered`, but each group's centre lies along a factor of its own, and all are equally long."""
    labels = np.arange(SPECIES) % groups
    return Truth(random.normal(atom_sd * np.sqrt(groups) * np.eye(groups)[labels], sd), labels + 1)


def with_niches(random: np.random.Generator, draw: Callable[..., Truth], scatter: float = 0.15) -> Truth:
    """Five groups by loadings, crossed with four by slopes. Of each one's variance, `scatter` lies within groups."""
    within, between = np.sqrt([scatter, 1 - scatter])
    by_slopes = draw(random, 0.5 * within, 4, 0.5 * between)
    by_loadings = draw(random, ATOM_SD * within, 5, ATOM_SD * between)
    return Truth(by_loadings.loadings, by_loadings.groups, by_slopes.loadings, by_slopes.groups)


def beside_two_groups(random: np.random.Generator) -> Truth:
    truth = scattered(random, groups=2)
    truth.loadings[:INDEPENDENT] = truth.groups[:INDEPENDENT] = 0
    return truth


def blocks(_: np.random.Generator, count: int = 15, correlation: float = 0.6) -> Truth:
    labels = np.arange(SPECIES) % count
    return Truth(np.sqrt(correlation / (1 - correlation)) * np.eye(count)[labels], labels + 1)


@dataclasses.dataclass(frozen=True)
class Case:
    truth: Callable[[np.random.Generator], Truth]
    sites: int = 800
    surveys: int = 5
    belief: bool = False


CASES = {
    "scatter 0.15, apart": Case(lambda random: with_niches(random, at_right_angles), 400, 10),
    "scatter 0.15, at random": Case(lambda random: with_niches(random, scattered), 400, 10),
    "scattered": Case(scattered),
    "scattered, belief": Case(scattered, belief=True),
    "ties, belief": Case(lambda random: scattered(random, sd=0), belief=True),
    "continuum": Case(lambda random: scattered(random, sd=0, groups=SPECIES)),
    "independent": Case(lambda _: Truth(np.zeros((SPECIES, FACTORS)), np.zeros(SPECIES, int)), surveys=20),
    "beside two groups": Case(beside_two_groups, surveys=10),
    "beside two groups, belief": Case(beside_two_groups, surveys=10, belief=True),
    "fifteen blocks": Case(blocks, 500, 3),
}


def survey(truth: Truth, sites: int, random: np.random.Generator) -> dict[str, Any]:
    """The `occurrences` of a new survey, with its `sites` and `formula` if the species have slopes."""
    effects = np.hstack([truth.loadings, truth.slopes])
    scores = random.normal(size=(sites, effects.shape[1]))
    latent = scores @ effects.T + random.normal(size=(sites, SPECIES))
    cuts = ndtri(random.uniform(0.6, 0.8, SPECIES)) * np.sqrt(1 + (effects**2).sum(axis=1))
    settings: dict[str, Any] = {"occurrences": pd.DataFrame((latent > cuts).astype(int)).add_prefix("sp")}
    if truth.slopes.size:
        settings["sites"] = pd.DataFrame(scores[:, truth.loadings.shape[1] :]).add_prefix("x")
        settings["formula"] = " + ".join(settings["sites"])
    return settings


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """The adjusted Rand index of two sets of groups from 1, with each species of group 0 taken as alone.

    It is 0 if either has no group at all.
    """
    if not (first.any() and second.any()):
        return 0.0
    alone = len(first) + np.arange(len(first))
    return adjusted_rand(*(np.where(groups > 0, groups, alone) for groups in (first, second)))


def recovery(grouping: Any, groups: np.ndarray, effects: np.ndarray) -> dict[str, float]:
    """How well a grouping finds the true `groups`. A placed species is right if most of its group share its own.

    The bound is the ARI of giving each species' true `effects` to the nearest true centre, which shows any overlap.
    """
    centres = pd.DataFrame(effects).groupby(groups).mean()
    nearest = centres.index[np.linalg.norm(effects[:, None] - centres.to_numpy(), axis=2).argmin(axis=1)]
    found = {"ARI": agreement(grouping.groups, groups), "bound": agreement(nearest.to_numpy(), groups)}
    if (placed := grouping.groups > 0).any():
        true = pd.Series(groups[placed])
        usual = true.groupby(grouping.groups[placed]).transform(lambda members: members.mode()[0])
        found["certainty"] = grouping.table()["certainty"][placed].mean()
        found["right"] = ((true == usual) & (true > 0)).mean()
    return found


def measure(fit: gc.Fit, truth: Truth) -> dict[str, Any]:
    grouping = fit.grouping()
    found = {
        "converged": fit.converged,
        "partition converged": bool(fit.partition_converged),
        "draws": fit.draws["beta"].shape[1],
        "factors": fit.draws["loadings"].shape[-1],
        "by the mixture": grouping.method == "mixture",
        "groups": grouping.n_groups,
        "no group": not grouping.n_groups,
        "called a continuum": "continuum" in grouping.summary()["clarity"],
    }
    first, second = np.triu_indices(SPECIES, 1)
    pairs = fit.correlation_pairs()
    if 1 < truth.groups.max() < SPECIES:
        found |= recovery(grouping, truth.groups, truth.loadings)
        mates = (truth.groups[first] == truth.groups[second]) & (truth.groups[first] > 0)
        found["R within groups"] = pairs["mean"][mates].mean()
    if truth.niche_groups is not None:
        by_niche = recovery(fit.grouping(guilds_by="niche"), truth.niche_groups, truth.slopes)
        found |= {f"{name} by niche": value for name, value in by_niche.items()}
    if (alone := truth.groups == 0).any():
        found["% supported, with an independent species"] = (
            100 * pairs["supported"][alone[first] | alone[second]].mean()
        )
    return found


def simulated(name: str, folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    """Means over the surveys. A verdict has the number of surveys that got it."""
    case, rows = CASES[name], []
    for seed in range(1, (args.surveys or case.surveys) + 1):
        random = np.random.default_rng(seed)
        truth = case.truth(random)
        run = folder / f"{name} {seed}.h5"
        if not run.exists():
            settings = survey(truth, case.sites, random) | {"seed": seed, "max_draws": args.max_draws, "out": run}
            gc.fit(**settings, clusters=int(truth.groups.max()) if case.belief else None, jobs=args.jobs)
        rows.append(measure(gc.resume(run, jobs=args.jobs), truth))
        print(name, seed, {key: round(float(value), 2) for key, value in rows[-1].items()}, file=sys.stderr)
    found = pd.DataFrame(rows)
    row = {key: int(values.sum()) if values.dtype == bool else values.mean() for key, values in found.items()}
    return {"truth": name, "sites": case.sites, "surveys": len(rows)} | row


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
                    "grouping": fit.grouping().method,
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
    parser.add_argument("--surveys", type=int, help="The surveys of each simulated row. Default: its own number.")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        results = {"simulated": [simulated(name, folder, args) for name in CASES if name in args.only]}
        if "bauges" in args.only and DATA.is_dir():
            results["bauges"] = bauges(folder, args.jobs)
    print(tables(results))
    return results


if __name__ == "__main__":
    main(None)
