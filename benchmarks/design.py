"""Coverage of the 95% intervals in nested and spatial surveys, with the design and with independent sites.

Each simulated survey has 600 sites and 30 species. The placebos are random numbers, one for each reserve of
beech_fungi, so 5% of the species or fewer should respond to them. Every fit is of the default model.
"""

import argparse
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

import gjamclust
from benchmarks.common import DATA, INDEPENDENT, SETS, table
from gjamclust.api.fitting import FIT_SETTINGS
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.settings.config import read_config
from gjamclust.simulation.tables import Simulation

CASES = ("plots", "smooth", "idle", "alarms", "placebos")
CHAINS: dict[str, Any] = {"chains": 1, "warmup": 200, "draws": 400, "thin": 1, "jobs": 1}
Row = dict[str, Any]


def fitted(survey: Simulation, **design: Any) -> Any:
    return gjamclust.fit(survey.occurrences, survey.sites, formula="x1 + x2", seed=survey.seed, **CHAINS, **design)


def coverage(survey: Simulation, term: str, design: Row) -> float:
    found = fitted(survey, **design).coefficients().xs(term, level="term")
    return float(survey.coefficients[term].loc[found.index].between(found["lower"], found["upper"]).mean())


def mean_and_error(values: Sequence[float]) -> str:
    return f"{np.mean(values):.3f} ({pd.Series(values).sem():.3f})"


def covered(title: str, surveys: list[Simulation], term: str, design: Row) -> Row:
    fits = {"with the design": design, "independent sites": INDEPENDENT}
    rates = {name: [coverage(survey, term, settings) for survey in surveys] for name, settings in fits.items()}
    return {"figure (se)": title} | {name: mean_and_error(values) for name, values in rates.items()}


def simulated(count: int, **design: Any) -> list[Simulation]:
    return [gjamclust.simulate(600, 30, seed=seed, **design) for seed in range(1, count + 1)]


def plots(args: argparse.Namespace) -> list[Row]:
    """The fit is told nothing: it finds the plots in the sites table."""
    rows = []
    for sd in (0, 0.5, 1):
        surveys = simulated(args.surveys, plots=30, level_sd=sd, level_factor_sd=0)
        rows.append(covered(f"coverage of a plot-level slope, plot sd {sd}", surveys, "x1", {}))
    return rows


def smooth(args: argparse.Namespace) -> list[Row]:
    surveys = simulated(args.surveys, spatial_range=200)
    return [covered("coverage of a smooth covariate's slope", surveys, "x2", {"coordinates": "x,y"})]


def idle(args: argparse.Namespace) -> list[Row]:
    """A level of 8 units that has no effect."""
    figures = []
    for survey in simulated(args.surveys, observers=8, level_sd=0, level_factor_sd=0):
        assert survey.correlation is not None
        fits = [fitted(survey, site_groups=groups) for groups in ("observer", "none")]
        truth = squareform(survey.correlation.loc[fits[0].species, fits[0].species], checks=False)
        found = [squareform(fit.correlation(), checks=False) for fit in fits]
        figures.append(
            [
                [np.mean(fits[0].draws["level_share"][:]), 0.0],
                [np.polyfit(truth, values, 1)[0] for values in found],
                [np.sqrt(np.mean((values - truth) ** 2)) for values in found],
            ]
        )
    titles = ("variance share of an idle level", "with it, slope of R on the truth", "with it, rms error of R")
    return [
        {"figure (se)": title, "with the design": mean_and_error(pair[0]), "independent sites": mean_and_error(pair[1])}
        for title, pair in zip(titles, np.moveaxis(figures, 0, -1), strict=True)
    ]


def alarms(args: argparse.Namespace) -> list[Row]:
    """The plots have effects. Their regions and coordinates, and the sites' observers, have none."""
    found = []
    for survey in simulated(args.surveys, plots=60):
        random = np.random.default_rng(survey.seed)
        plot = pd.factorize(survey.sites["plot"])[0]
        x, y = random.uniform(0, 1000, (2, 60))[:, plot]
        sites = survey.sites.assign(region=plot % 6, observer=random.integers(8, size=len(plot)), x=x, y=y)
        survey = dataclasses.replace(survey, sites=sites)
        found.append([fitted(survey).dependence()["z"].max(), fitted(survey, **INDEPENDENT).dependence()["z"].max()])
    spans = [f"{z.min():.1f} to {z.max():.1f}" for z in np.transpose(found)]
    return [{"figure (se)": "greatest z of the residuals", "with the design": spans[0], "independent sites": spans[1]}]


def placebos(args: argparse.Namespace) -> list[Row]:
    settings = read_config(SETS["beech_fungi"], *FIT_SETTINGS) | CHAINS | {"site_groups": None}
    settings["formula"] += " + placebo"
    sites = pd.read_csv(settings.pop("sites"), index_col=0)
    reserve = pd.factorize(sites["RESERVE"])[0]
    row = {"figure (se)": "share of beech fungi that respond to a placebo"}
    for name, design in (("with the design", {}), ("independent sites", INDEPENDENT)):
        shares = []
        for seed in range(1, args.placebos + 1):
            placebo = np.random.default_rng(seed).standard_normal(reserve.max() + 1)[reserve]
            fit = gjamclust.fit(sites=sites.assign(placebo=placebo), seed=seed, **(settings | design))
            found = fit.coefficients().xs("placebo", level="term")
            shares.append(float(excludes_zero(found).mean()))
        row[name] = mean_and_error(shares)
    return [row]


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES if DATA.is_dir() else CASES[:-1])
    parser.add_argument("--surveys", type=int, default=20)
    parser.add_argument("--placebos", type=int, default=5)
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    measures = dict(zip(CASES, (plots, smooth, idle, alarms, placebos), strict=True))
    rows = [row for case in args.cases for row in measures[case](args)]
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
