"""The probit with an unrestricted correlation matrix: recovery of R, speed on eucalypts, and convergence on Bauges.

python -m benchmarks.full [--data DIR] [--parts recovery eucalypts bauges]
"""

import argparse
import dataclasses
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from scipy.linalg import block_diag
from scipy.spatial.distance import squareform

import gjamclust as gc
from benchmarks.common import DATA, table, tables_of
from gjamclust.data.community import Community
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community

PARTS = ("recovery", "eucalypts", "bauges")


def simulated(
    truth: str, response: str, sites: int, species: int, seed: int
) -> tuple[Community, np.ndarray, np.ndarray]:
    """A community, its coefficients and its correlations, from a few factors, a Wishart draw or a few pairs.

    There are three pairs, each correlated 0.6.
    """
    zeros = "censored" if response == "mixed" else None
    community, parameters = simulate_community(sites=sites, species=species, response=response, zeros=zeros, seed=seed)
    correlation = parameters.correlation
    if truth != "factors":
        rng = np.random.default_rng(seed)
        correlation = np.corrcoef(rng.normal(size=(species, 2 * species)))
        if truth == "pairs":
            correlation = block_diag(*[[[1, 0.6], [0.6, 1]]] * 3, np.eye(species - 6))
        noise = rng.multivariate_normal(np.zeros(species), correlation, sites, method="cholesky")
        community = dataclasses.replace(community, values=np.float32(community.design @ parameters.beta.T + noise > 0))
    return community, parameters.beta, squareform(correlation, checks=False)


def _covered(draws: np.ndarray, truth: np.ndarray) -> float:
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return float(np.mean((low < truth) & (truth < high)))


def recovery(truth: str, response: str, sites: int, species: int, seeds: int, sweeps: int) -> dict[str, float]:
    """The slope of estimated on true R, and the coverage of 95% intervals, as means over new communities."""
    rows = []
    for seed in range(7000, 7000 + seeds):
        community, beta, pairs = simulated(truth, response, sites, species, seed)
        model = build(community, ModelSettings(model="full"))
        _, draws = model.advance(model.init(seed, 0), sweeps, Schedule(sweeps // 6, 5))
        slope = np.polyfit(pairs, draws["correlation"].mean(axis=0), 1)[0]
        largest = draws["correlation"][:, np.argsort(pairs)[-3:]].mean()
        rows.append((slope, largest, _covered(draws["correlation"], pairs), _covered(draws["beta"], beta)))
    return dict(
        zip(("slope", "three_largest", "coverage", "beta_coverage"), np.mean(rows, axis=0).tolist(), strict=True)
    )


def default_fit(**options: Any) -> dict[str, Any]:
    """Run until converged on two threads. The time covers reading, warm-up, diagnostics and the file, not compiling."""
    options |= {"model": "full", "seed": 1, "jobs": 2}
    gc.fit(**options, warmup=2, thin=1, draws=20)
    with tempfile.TemporaryDirectory() as scratch:
        out, clocks = Path(scratch) / "run.h5", np.array([time.perf_counter(), time.process_time()])
        fit = gc.fit(**options, out=out)
        wall, cpu = np.array([time.perf_counter(), time.process_time()]) - clocks
        pairs = np.asarray(fit.draws["correlation"][:, :])
        some = np.moveaxis(pairs[:, :, :: max(pairs.shape[2] // 500, 1)], 2, 0).astype(float)
        bulk, tail = array_stats.ess(some, method="bulk"), array_stats.ess(some, method="tail", prob=(0.05, 0.95))
        rates = np.minimum(bulk, tail) / cpu
        return {
            "converged": fit.converged,
            "draws_a_chain": pairs.shape[1],
            "wall_seconds": float(wall),
            "cpu_seconds": float(cpu),
            "megabytes": out.stat().st_size / 1e6,
            "median_ess_per_cpu_second": float(np.median(rates)),
            "fifth_percentile": float(np.quantile(rates, 0.05)),
        }


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args(argv)
    results: dict[str, Any] = {}
    if "recovery" in args.parts:
        cases = [("factors", "presence"), ("wishart", "presence"), ("factors", "mixed")]
        results["recovery"] = {", ".join(case): recovery(*case, 900, 30, seeds=5, sweeps=6000) for case in cases}
        results["recovery"]["three pairs"] = recovery("pairs", "presence", 500, 30, seeds=20, sweeps=3000)
        print(table([{"truth": case} | row for case, row in results["recovery"].items()]), end="\n\n")
    surveys: dict[str, dict[str, Any]] = {
        "eucalypts": {"formula": "Rockiness + Sandiness + VallyBotFlat + PPTann + Loaminess + cvTemp + T0"},
        "bauges": {"formula": "PC1 + PC2 + I(PC1^2) + I(PC2^2)", "where": "split=train", "min_presences": 20},
    }
    fits = {name: default_fit(**tables_of(name, args.data), **surveys[name]) for name in surveys if name in args.parts}
    if fits:
        print(table([{"set": name} | row for name, row in fits.items()]))
    return results | fits


if __name__ == "__main__":
    main(None)
