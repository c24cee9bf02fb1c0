"""Quantile residuals and variance shares, on data whose truth is known.

Residuals: the Kolmogorov distance of all cells from the uniform, and the share of species whose test against x1 has
p < 0.05, with the right formula and without the square of x1, which all species have.
Shares: how often 95% intervals hold the true share, and what a shuffled category gets in beech_fungi.
"""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

import gjamclust
from benchmarks.common import DATA, SETS, tables, tables_of
from gjamclust.posterior.coefficients import variance_shares
from gjamclust.settings.data import RESPONSES

LENGTH: dict[str, Any] = {"chains": 1, "warmup": 300, "draws": 300, "thin": 2, "seed": 1, "jobs": 1}


def residuals(response: str) -> dict[str, Any]:
    power: dict[str, Any] = {"count_power": 0.3} if response == "count" else {}
    made = gjamclust.simulate(sites=600, species=40, factors=2, response=response, missing=0.05, seed=1, **power)
    assert made.sites is not None
    # The simulated x2 becomes the square of a new x1, but for its sign and a constant.
    signs = np.random.default_rng(0).choice([-1, 1], len(made.sites))
    sites = pd.DataFrame({"x1": signs * np.sqrt(made.sites["x2"] - made.sites["x2"].min()), "x2": made.sites["x1"]})
    row: dict[str, Any] = {"response": response}
    for name, formula in (("right", "x1 + I(x1^2) + x2"), ("no square", "x1 + x2")):
        fit = gjamclust.fit(made.occurrences, sites, formula=formula, response=response, factors=2, **LENGTH)
        if name == "right":
            row["distance"] = float(stats.kstest(fit.residuals().stack().dropna(), "uniform").statistic)
        p_values = fit.check_residuals().loc["x1"].groupby("species")["p_value"].first()
        row[f"p < 0.05, {name}"] = float(np.mean(p_values < 0.05))
    return row


def coverage(sites: int) -> dict[str, Any]:
    held, means_held = [], []
    for seed in range(10):
        made = gjamclust.simulate(sites=sites, species=30, factors=2, covariates=3, seed=seed)
        fit = gjamclust.fit(made.occurrences, made.sites, formula="x1 + x2 + x3", factors=2, **LENGTH)
        assert made.coefficients is not None
        truth = variance_shares(fit.community, {"beta": made.coefficients.to_numpy()[None, None]}).iloc[:, :3]
        for found, true, overall in ((held, truth.to_numpy(), False), (means_held, truth.mean().to_numpy(), True)):
            shares = fit.variance_shares(interval=0.95, overall=overall)[truth.columns]
            lower, upper = (shares.xs(end, level="statistic").to_numpy() for end in ("lower", "upper"))
            found.append(np.mean((lower <= true) & (true <= upper)))
    return {"sites": sites, "coverage by species": float(np.mean(held)), "of the mean": float(np.mean(means_held))}


def shuffled(data: Path) -> dict[str, Any]:
    tables = tables_of("beech_fungi", data)
    sites = pd.read_csv(tables["sites"], index_col=0)
    sites["shuffled"] = np.random.default_rng(1).permutation("r" + sites["RESERVE"].astype(str))
    formula = tomllib.loads(SETS["beech_fungi"].read_text())["formula"] + " + shuffled"
    fit = gjamclust.fit(tables["occurrences"], sites, config=SETS["beech_fungi"], formula=formula, **LENGTH)
    share = fit.variance_shares(interval=0.95, overall=True)["shuffled"].droplevel("species")
    return {"levels": sites["shuffled"].nunique(), **share.to_dict(), "under 3%": bool(share["mean"] < 0.03)}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    args = parser.parse_args(argv)
    results = {
        "residuals": [residuals(response) for response in RESPONSES],
        "coverage": [coverage(sites) for sites in (100, 500)],
        "shuffled": [shuffled(args.data)] if args.data.is_dir() else [],
    }
    print(tables(results))
    return results


if __name__ == "__main__":
    main(None)
