"""Contrasts in simulated experiments: how often their intervals hold the truth, and how long they take.

An experiment follows 24 plots for 8 years, under a control, a warming and a placebo. Its 20 species have effects of
plots and years, and two factors. Half the experiments record presences, and half counts.
"""

import argparse
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

import gjamclust
from benchmarks.common import tables

LENGTH: dict[str, Any] = {"chains": 4, "warmup": 300, "draws": 150, "thin": 2, "seed": 1, "jobs": 1}
TREATMENTS = ("control", "placebo", "warmed")
PLOTS, YEARS, SPECIES = 24, 8, 20
_LOG_SD = 0.8
_COUNT_EDGES = np.log(np.arange(2000) + 0.5)


def experiment(seed: int) -> pd.DataFrame:
    """The contrasts of one experiment, with the true value of each."""
    random = np.random.default_rng(seed)
    counts = seed % 2 == 1
    plot, year = np.indices((PLOTS, YEARS)).reshape(2, -1)
    sites = pd.DataFrame({"plot": plot, "year": year, "treatment": np.array(TREATMENTS)[plot % 3]})
    intercept, trend, warming, warming_trend = random.normal(0, [[0.6], [0.08], [0.4], [0.08]], (4, SPECIES))
    held = intercept + random.normal(0, 0.5, (PLOTS, SPECIES))[plot] + random.normal(0, 0.3, (YEARS, SPECIES))[year]

    def latent(treatment: Any, step: float = 0.0) -> np.ndarray:
        times = (year + step - year.mean())[:, None]
        return np.asarray(
            held + times * trend + np.reshape(treatment == "warmed", (-1, 1)) * (warming + times * warming_trend)
        )

    def expected(treatment: str, step: float = 0.0) -> pd.Series:
        z = latent(treatment, step)
        chances = ndtr(z - _COUNT_EDGES[0] / _LOG_SD if counts else z).mean(axis=0)
        means = ndtr(z[..., None] - _COUNT_EDGES / _LOG_SD).sum(axis=2).mean(axis=0) if counts else chances
        return pd.Series([chances.sum(), means.sum(), *means], ["(richness)", "(total)", *names])

    loadings = random.normal(0, 0.35, (2, SPECIES)).clip(-0.65, 0.65)
    noise = random.normal(size=(len(sites), 2)) @ loadings
    noise += random.normal(size=noise.shape) * np.sqrt(1 - (loadings**2).sum(axis=0))
    z = latent(sites["treatment"].to_numpy()) + noise
    names = [f"sp{j}" for j in range(SPECIES)]
    values = pd.DataFrame(np.rint(np.exp(_LOG_SD * z)) if counts else (z > 0) * 1, columns=names)
    design: dict[str, Any] = {"site_groups": "plot", "time": "year", "response": "count" if counts else "presence"}
    fit = gjamclust.fit(values, sites, formula="year * treatment", factors=2, **design, **LENGTH)

    slopes = {level: (expected(level, 0.01) - expected(level, -0.01)) / 0.02 for level in TREATMENTS}
    truth = {("year", level): slope for level, slope in slopes.items()}
    for level in TREATMENTS[1:]:
        truth["year", f"{level} - control"] = slopes[level] - slopes["control"]
        truth[level, "all"] = expected(level) - expected("control")
    table = pd.concat([fit.contrasts("year", "treatment", jobs=1), fit.contrasts("treatment", jobs=1)]).reset_index()
    table["truth"] = [truth[row.contrast, row.within][row.species] for row in table.itertuples()]
    return table.assign(response=design["response"])


def coverage(experiments: int) -> list[dict[str, Any]]:
    table = pd.concat(map(experiment, range(experiments)))
    table["covered"] = (table["lower"] <= table["truth"]) & (table["truth"] <= table["upper"])
    table["supported"] = (table["lower"] > 0) | (table["upper"] < 0)
    table["rows"] = np.where(table["species"].str.startswith("("), "sums", "species")
    shares = table.groupby(["rows", "contrast", "within"])[["covered", "supported"]].mean()
    overall = table.groupby(["rows", "response"])[["covered"]].mean().rename_axis(["rows", "contrast"])
    return list(pd.concat([shares.reset_index(), overall.reset_index()]).fillna("").to_dict("records"))


def speed(name: str, sites: int, species: int, **options: Any) -> dict[str, Any]:
    made = gjamclust.simulate(sites, species, seed=1, **options)
    table = made.sites.assign(treatment=np.resize(TREATMENTS, sites))
    design: dict[str, Any] = {"site_groups": "plot" if "plots" in options else "none"}
    design |= {"coordinates": "x,y"} if "spatial_range" in options else {}
    length = LENGTH | {"warmup": 5, "draws": 250, "thin": 1}
    response = options.get("response", "presence")
    fit = gjamclust.fit(
        made.occurrences, table, formula="x1 + x2 * treatment", response=response, factors=5, **design, **length
    )
    fit.contrasts("x2", draws=1, jobs=1)
    row: dict[str, Any] = {"data": name}
    for title, within in (("slope, CPU s", None), ("within 3 levels, CPU s", "treatment")):
        start = time.process_time()
        fit.contrasts("x2", within, jobs=1)
        row[title] = round(time.process_time() - start, 1)
    return row


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=20)
    parser.add_argument("--sites", type=int, default=3000, help="For the times, with a tenth as many species.")
    args = parser.parse_args(argv)
    results = {}
    if args.experiments:
        results["coverage"] = coverage(args.experiments)
    if size := args.sites:
        results["speed"] = [
            speed("presences", size, size // 10),
            speed("presences, plots and space", size, size // 10, plots=size // 10, spatial_range=200),
            speed("counts", size, size // 10, response="count", count_power=0.3),
        ]
    print(tables(results))
    return results


if __name__ == "__main__":
    main(None)
