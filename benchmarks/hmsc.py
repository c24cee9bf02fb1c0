"""Effective draws per CPU second against R's Hmsc, one core each, one after the other.

ESS is the smaller of bulk and tail ESS, by arviz-stats for both. It is taken over all coefficients and 500 pairs of R,
on the correlation scale. Both pay for their warm-up. Our time is that of the whole `gjamclust fit` process; Hmsc's is
that of its sampling call alone. Each figure is the median over the seeds, and a ratio is taken within each seed.

Both fit like models. Ours has learned scatter, and only the site groups that a problem names. Hmsc has as many factors
for the sites, and as many again for each level of groups. With coordinates its sites are sorted along the long axis,
which makes it four times faster, and it has ten neighbours as we do.

With traits and a tree there are also the trait effects and the signal. Ours are the reported ones, and our time
includes their regression. Hmsc then runs without its GammaEta step.

    micromamba create -p DIR -c conda-forge r-base=4.5 r-hmsc
    python -m benchmarks.hmsc --rscript DIR/bin/Rscript
"""

import argparse
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import gjamclust
from benchmarks.common import CONFIGS, command, process, table
from gjamclust.data.community import Community
from gjamclust.data.phylogeny import as_dendropy
from gjamclust.data.sites import levels_of
from gjamclust.posterior.trait_effects import TraitRegression

PAIRS = 500
WARMUP = 1000
ONE_THREAD = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
NO_DESIGN = "--site-groups", "none", "--time", "none", "--coordinates", "none", "--slopes", "none"
"""Hmsc is given no part that a problem's own options do not name."""


class Problem(NamedTuple):
    source: Path | tuple[int, int]
    """A config, or the sites and species of a simulation."""
    hmsc_iterations: int
    sweeps: int = 24_000
    models: tuple[str, ...] = ("py_c",)
    factors: int = 5
    options: tuple[str, ...] = ()


PROBLEMS = {
    "bauges": Problem(CONFIGS / "bauges.toml", 6_000, 60_000, models=("lvm", "py_c")),
    "bauges_10": Problem(CONFIGS / "bauges.toml", 4_000, 30_000, factors=10),
    "bauges_space": Problem(
        CONFIGS / "bauges.toml", 4_000, 16_000, options=("--coordinates", "x,y", "--cell-size", "none")
    ),
    "beech_reserves": Problem(
        CONFIGS / "sets" / "beech_fungi.toml",
        3_000,
        12_000,
        options=("--site-groups", "RESERVE,none", "--min-presences", "20"),
    ),
    "swiss_birds": Problem(CONFIGS / "swiss_birds.toml", 1_500),
    "eucalypts": Problem(CONFIGS / "sets" / "eucalypts.toml", 12_000, 100_000),
    "beech_fungi": Problem(CONFIGS / "sets" / "beech_fungi.toml", 3_000, 12_000),
    "madagascar": Problem(CONFIGS / "sets" / "madagascar.toml", 3_000, 12_000),
    "beetle": Problem(CONFIGS / "sets" / "beetle.toml", 12_000, options=("--count-power", "0")),
    "simulated_300x40": Problem((300, 40), 8_000, 50_000),
    "simulated_3000x50": Problem((3000, 50), 3_000),
}


def smaller_ess(series: np.ndarray) -> np.ndarray:
    """For each column of one chain."""
    axes = {"chain_axis": 0, "draw_axis": 1}
    bulk = array_stats.ess(series[None], method="bulk", **axes)
    return np.minimum(bulk, array_stats.ess(series[None], method="tail", prob=(0.05, 0.95), **axes))


def rates(beta: np.ndarray, loadings: np.ndarray, seconds: float, niches: np.ndarray | None) -> dict[str, float]:
    """The median and 5th percentile of effective draws per second. A row of `niches` has Gamma, then rho."""
    first, second = np.triu_indices(loadings.shape[1], 1)
    chosen = np.random.default_rng(0).permutation(first.size)[:PAIRS]
    pairs = np.column_stack([np.sum(loadings[:, first[k]] * loadings[:, second[k]], axis=1) for k in chosen])
    quantities = {"beta": beta.reshape(len(beta), -1), "R": pairs}
    if niches is not None:
        quantities |= {"effects": niches[:, :-1], "signal": niches[:, -1:]}
    return {
        f"{name} {level}": float(value / seconds)
        for name, series in quantities.items()
        for level, value in zip(("median", "5%"), np.percentile(smaller_ess(series), [50, 5]), strict=True)
    }


def write_problem(community: Community, folder: Path) -> None:
    """The files that hmsc.R reads."""
    sites = community.fitted_sites
    order = np.arange(len(sites))
    if sites.points is not None:
        centred = sites.points - sites.points.mean(axis=0)
        order = np.argsort(centred @ np.linalg.svd(centred, full_matrices=False)[2][0])
        np.savetxt(folder / "points.csv", centred[order], delimiter=",")
    if levels := levels_of(community.structure, sites):
        np.savetxt(folder / "units.csv", np.column_stack([level.index[order] for level in levels]), "%d", ",")
    if community.traits and community.phylogeny:
        np.savetxt(folder / "traits.csv", community.traits.candidates.means, delimiter=",")
        columns = [f"V{j + 1}" for j in range(len(community.species))]
        tree = as_dendropy(dataclasses.replace(community.phylogeny.pruned(community.species), tips=columns))
        tree.write(path=folder / "tree.nwk", schema="newick", suppress_rooting=True)
    np.savetxt(folder / "y.csv", community.values[order], "%d", ",")
    np.savetxt(folder / "x.csv", community.design[order], delimiter=",")


def run_hmsc(rscript: str, community: Community, problem: Problem, seed: int, folder: Path) -> dict[str, Any]:
    write_problem(community, folder)
    distribution = "lognormal poisson" if "count" in community.responses else "probit"
    iterations = problem.hmsc_iterations
    warmup = iterations // 12
    arguments = folder, distribution, problem.factors, warmup, iterations - warmup, seed
    printed, cost = process(rscript, Path(__file__).with_suffix(".R"), *arguments, environment=ONE_THREAD)
    version, seconds = printed.split()[-2:]
    shape = iterations - warmup, len(community.species), -1
    beta, loadings = (np.fromfile(folder / f"{name}.bin").reshape(shape) for name in ("beta", "loadings"))
    row = {"sampler": f"Hmsc {version}", "sweeps": iterations, "CPU s": float(seconds), "peak MB": cost["peak_mb"]}
    niches = np.fromfile(folder / "niches.bin").reshape(len(beta), -1) if community.phylogeny else None
    return row | rates(beta, loadings, float(seconds), niches)


def run_ours(options: Sequence[object], sweeps: int, thin: int, run: Path) -> dict[str, Any]:
    line = "fit", *options, "--chains", 1, "--jobs", 1, "--out", run, "--overwrite"
    command(*line, "--warmup", 0, "--draws", 50, environment=ONE_THREAD)  # Compiles, if need be.
    length = "--warmup", WARMUP, "--thin", thin, "--draws", (sweeps - WARMUP) // thin
    cost = command(*line, *length, environment=ONE_THREAD)[1]
    fit = gjamclust.load(run)
    draws, seconds = fit.draws, cost["cpu_seconds"]
    niches = None
    if fit.community.phylogeny:
        start = time.process_time()
        found = TraitRegression.of(fit.community, draws, fit.sampler.constants, fit.settings.seed)
        seconds += time.process_time() - start
        niches = np.column_stack([found.effects.reshape(len(found.signals), -1), found.signals])
    clusters = float(smaller_ess(draws["n_clusters"][0][:, None])[0] / seconds) if "n_clusters" in draws else None
    row = {"sweeps": sweeps, "CPU s": seconds, "peak MB": cost["peak_mb"]}
    return row | rates(draws["beta"][0], draws["loadings"][0], seconds, niches) | {"K": clusters}


def compare(name: str, rscript: str, seed: int, thin: int, folder: Path) -> list[dict[str, Any]]:
    problem, run = PROBLEMS[name], folder / "run.h5"
    if isinstance(problem.source, Path):
        data: tuple[object, ...] = ("--config", problem.source)
    else:
        sites, species = problem.source
        command("simulate", "--sites", sites, "--species", species, "--seed", sites, "--out", folder / name)
        data = folder / name / "occurrences.csv", "--sites", folder / name / "sites.csv", "--formula", "x1 + x2"
    options = *data, *NO_DESIGN, *problem.options, "--factors", problem.factors, "--seed", seed
    rows = [
        {"sampler": model} | run_ours((*options, "--model", model), problem.sweeps, thin, run)
        for model in problem.models
    ]
    peer = run_hmsc(rscript, gjamclust.load(run).community, problem, seed, folder)
    keys = [key for key in peer if key.endswith(("median", "5%"))]
    return [{"problem": name} | row | {f"x {key}": row[key] / peer[key] for key in keys} for row in (peer, *rows)]


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rscript", default="Rscript", help="An Rscript that has Hmsc.")
    parser.add_argument("--problems", nargs="+", choices=[*PROBLEMS, "all"], default=["bauges"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--thin", type=int, default=1, help="Ours. Hmsc keeps every draw.")
    args = parser.parse_args(argv)
    if not shutil.which(args.rscript):
        parser.error(f"{args.rscript} is not a program. Install Hmsc as --help says, and pass --rscript.")
    rows: list[dict[str, Any]] = []
    for name in PROBLEMS if "all" in args.problems else args.problems:
        each = []
        for seed in range(1, args.seeds + 1):
            with tempfile.TemporaryDirectory() as folder:
                each += compare(name, args.rscript, seed, args.thin, Path(folder))
        medians = pd.DataFrame(each).groupby(["problem", "sampler"], sort=False).median().reset_index()
        found = [row.dropna().to_dict() for _, row in medians.iterrows()]
        print(table(found), end="\n\n", flush=True)
        rows += found
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
