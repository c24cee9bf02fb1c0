"""Harris's (2016) study on new landscapes, and the time and memory of Markov network fits."""

import argparse
import multiprocessing
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import gjamclust as gc
from gjamclust.data.landscapes import SCENARIOS, simulate_landscape
from gjamclust.markov_network.estimate import estimate
from gjamclust.markov_network.parameters import pairs

SIZES = (25, 200, 1600)
PUBLISHED = {"constant": (0.525, 0.024), "environment": (0.451, 0.138), "abundance": (0.384, None)}
"""Mean R2 and type I error."""
KERNEL_SD = 0.0927
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def one_landscape(scenario: str, sites: int, seed: int) -> pd.DataFrame:
    """The true and estimated interactions. As in the study, constant species are dropped and covariates unseen."""
    landscape = simulate_landscape(sites, 20, scenario, seed, every_species=False)
    presences = landscape.occurrences.to_numpy()
    varies, (first, second) = presences.std(axis=0) > 0, pairs(20)
    fit, species = estimate(presences[:, varies], np.ones((sites, 1)), "exact"), varies.sum()
    truth = landscape.interactions["beta"].to_numpy()[varies[first] & varies[second]]
    return pd.DataFrame({"sites": sites, "truth": truth, "estimate": fit.theta[species:], "se": fit.errors[species:]})


def study(scenario: str, landscapes: int, seed: int) -> dict[str, Any]:
    seeds = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    table = pd.concat(
        [one_landscape(scenario, sites, int(seeds.integers(2**32))) for sites in SIZES for _ in range(landscapes)]
    )
    slope = table["truth"] @ table["estimate"] / (table["estimate"] @ table["estimate"])
    by_size = [
        float(1 - ((rows["truth"] - slope * rows["estimate"]) ** 2).sum() / (rows["truth"] ** 2).sum())
        for _, rows in table.groupby("sites")
    ]
    weights = np.exp(-0.5 * (table["truth"] / KERNEL_SD) ** 2)
    rejected = float(np.average(table["estimate"].abs() > 1.96 * table["se"], weights=weights))
    r2, error = PUBLISHED[scenario]
    return {
        "r2_by_size": by_size,
        "r2": float(np.mean(by_size)),
        "published_r2": r2,
        "type_1_error": None if error is None else rejected,
        "published_type_1_error": error,
    }


def peak_mb() -> float:
    """The peak of this process alone. getrusage would report that of the parent which started it."""
    status = Path("/proc/self/status")
    if not status.exists():
        return psutil.Process().memory_info().rss / 1e6
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def timed_fit(occurrences: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Runs in a fresh process, after a tiny fit has loaded what is imported on first use."""
    gc.markov(np.eye(3))
    imports, start = psutil.Process().memory_info().rss / 1e6, time.process_time()
    network = gc.markov(occurrences, jobs=1, seed=1, **options)
    seconds, peak = time.process_time() - start, peak_mb()
    return {"method": network.method, "cpu_seconds": seconds, "peak_mb": peak, "above_imports_mb": peak - imports}


def fits(data: Path) -> dict[str, tuple[Any, dict[str, Any]]]:
    cases: dict[str, tuple[Any, dict[str, Any]]] = {
        f"{species} species, 1,600 sites": (simulate_landscape(1600, species, seed=1).occurrences, {})
        for species in (10, 20, 25)
    }
    varying = simulate_landscape(1600, 20, "environment", seed=1)
    cases["20 species, 2 covariates"] = (varying.occurrences, {"sites": varying.sites, "formula": "x1 + x2"})
    if (bauges := data / "bauges").is_dir():
        options = {"sites": bauges / "sites.csv", "formula": "PC1 + PC2 + I(PC1^2) + I(PC2^2)", "min_presences": 20}
        cases["Bauges, 111 species, 4 covariates"] = (bauges / "occurrences.csv", options)
    return cases


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--landscapes", type=int, default=50, help="per size and scenario; 0 skips the study")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args(argv)
    results: dict[str, Any] = {"fits": {}, "study": {}}

    print(f"{'fit':36}{'method':12}{'CPU s':>8}{'peak MB':>9}{'above imports':>15}")
    for name, case in fits(args.data).items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results["fits"][name] = row = process.submit(timed_fit, *case).result()
        print(
            f"{name:36}{row['method']:12}{row['cpu_seconds']:8.3f}{row['peak_mb']:9.0f}{row['above_imports_mb']:15.0f}"
        )

    if args.landscapes:
        print(f"\n{'scenario':13}{'R2 at 25, 200, 1,600 sites':28}{'mean R2 (published)':21}type I error (published)")
        for scenario in SCENARIOS:
            results["study"][scenario] = row = study(scenario, args.landscapes, args.seed)
            sizes, mean = ", ".join(f"{r2:.3f}" for r2 in row["r2_by_size"]), f"{row['r2']:.3f} ({row['published_r2']})"
            error = row["published_type_1_error"] and f"{row['type_1_error']:.3f} ({row['published_type_1_error']})"
            print(f"{scenario:13}{sizes:28}{mean:21}{error or 'not defined'}")
    return results


if __name__ == "__main__":
    main(None)
