"""Whether intervals are honest in common designs, when a fit is given nothing but its formula.

A survey has presences of 30 species. No species responds, on average over the plots, to the term that is idle, so 5%
of its 95% intervals or fewer should exclude 0. Coverage is that of a term to which they do respond.
"""

import argparse
import dataclasses
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

import gjamclust as gc
from benchmarks.common import table
from gjamclust.posterior.correlation import excludes_zero

SPECIES = 30
CHAINS: dict[str, Any] = {"chains": 1, "warmup": 300, "draws": 300, "thin": 2, "jobs": 1}
Random = np.random.Generator


@dataclasses.dataclass
class Survey:
    """Sites, and the species' latent values there, which begin as noise of variance 1 around an intercept."""

    random: Random
    sites: pd.DataFrame
    formula: str
    idle: str | None = None
    active: str | None = None

    def __post_init__(self) -> None:
        self.latent = self.random.normal(-0.3, 0.5, SPECIES) + self.random.normal(size=(len(self.sites), SPECIES))
        self.variance = np.ones(SPECIES)
        self.slopes = self.random.normal(0, 0.5, SPECIES)
        if self.active:
            column = self.sites[self.active]
            self.slopes /= column.std()
            self.latent += np.outer(column - column.mean(), self.slopes)

    def with_factors(self) -> "Survey":
        loadings = self.random.normal(0, 0.5, (2, SPECIES))
        self.latent += self.random.normal(size=(len(self.sites), 2)) @ loadings
        self.variance += (loadings**2).sum(axis=0)
        return self

    def with_effects(self, units: Any, sd: float, times: Any = 1.0) -> "Survey":
        """Give each species its own effect in each unit, or with `times` its own slope on that column."""
        index = pd.factorize(units)[0]
        self.latent += self.random.normal(0, sd, (index.max() + 1, SPECIES))[index] * np.reshape(times, (-1, 1))
        self.variance += sd**2 * np.mean(np.square(times))
        return self

    @property
    def occurrences(self) -> pd.DataFrame:
        return pd.DataFrame(self.latent > 0, self.sites.index, dtype=int).add_prefix("sp")


def _standard(column: pd.Series) -> np.ndarray:
    return ((column - column.mean()) / column.std(ddof=0)).to_numpy()


def of_plots(random: Random, labels: str, plots: int = 24, size: int = 15, between: float = 1.0) -> Survey:
    """Plots have effects of sd 0.8, and this share of the idle covariate's variance lies `between` them."""
    plot = np.arange(plots).repeat(size)
    of_plot = random.normal(size=plots)
    dose = np.sqrt(between) * of_plot[plot] + np.sqrt(1 - between) * random.normal(size=plot.size)
    columns = {
        "named": {"plot": [f"P{number}" for number in plot]},
        "along": {"code": of_plot.argsort().argsort()[plot] + 1},
        "by region": {"region": [f"R{number}" for number in plot // 6], "plot": plot % 6 + 1},
        "absent": {},
    }[labels]
    sites = pd.DataFrame({"dose": dose, "moisture": random.normal(size=plot.size), **columns})
    return Survey(random, sites, "dose + moisture", "dose", "moisture").with_factors().with_effects(plot, 0.8)


def monitoring(random: Random, plots: int, years: int, trend_sd: float = 0.0, idle: bool = True) -> Survey:
    """Every plot is seen every year. Each species has good and bad years, of sd 0.4, and maybe a trend by plot."""
    plot, year = np.divmod(np.arange(plots * years), years)
    sites = pd.DataFrame({"plot": [f"P{number}" for number in plot], "year": 2000 + year})
    survey = Survey(random, sites, "year", "year") if idle else Survey(random, sites, "year", active="year")
    survey.with_factors().with_effects(plot, 0.8).with_effects(year, 0.4)
    return survey.with_effects(plot, trend_sd, _standard(sites["year"]))


def varying_slopes(random: Random, plots: int, size: int, sd: float = 0.4) -> Survey:
    plot = np.arange(plots).repeat(size)
    sites = pd.DataFrame(random.normal(size=(plot.size, 2)), columns=["light", "moisture"])
    sites["plot"] = [f"P{number}" for number in plot]
    survey = Survey(random, sites, "light + moisture", "light", "moisture").with_factors().with_effects(plot, 0.8)
    return survey.with_effects(plot, sd, _standard(sites["light"])).with_effects(plot, sd, _standard(sites["moisture"]))


def before_and_after(random: Random) -> Survey:
    """Six of 12 plots are treated, to no effect, and all drift between the two periods by sd 0.5."""
    plot, after = np.arange(12).repeat(30), np.tile(np.arange(2).repeat(15), 12)
    sites = pd.DataFrame({"plot": [f"P{number}" for number in plot], "treated": plot % 2, "after": after})
    survey = Survey(random, sites, "treated * after", "treated:after").with_factors()
    return survey.with_effects(plot, 0.8).with_effects(plot, 0.5, after)


def own_fields(random: Random, count: int = 400) -> Survey:
    """Independent species have Matern 3/2 fields of sd 1 and range 250 in a square of side 1,000, as do the terms."""
    points = random.uniform(0, 1000, (count, 2))
    reach = np.sqrt(3) * cdist(points, points) / 250
    root = np.linalg.cholesky((1 + reach) * np.exp(-reach) + 1e-8 * np.eye(count))
    sites = pd.DataFrame(np.hstack([points, root @ random.normal(size=(count, 2))]), columns=["x", "y", "rain", "heat"])
    survey = Survey(random, sites, "rain + heat", "rain", "heat")
    survey.latent += root @ random.normal(size=(count, SPECIES))
    survey.variance += 1
    return survey


def vegetation_type(random: Random) -> Survey:
    """The sites are independent, but a column sorts them into eight types by their species. It is no level."""
    sites = pd.DataFrame(random.normal(size=(360, 2)), columns=["light", "moisture"])
    survey = Survey(random, sites, "light + moisture", "light", "moisture").with_factors()
    types = kmeans2(survey.occurrences.to_numpy(float), 8, minit="++", rng=random)[1]
    sites["vegetation"] = [f"type {number}" for number in types]
    return survey


CASES: dict[str, Callable[[Random], Survey]] = {
    "90% between plots": lambda random: of_plots(random, "named", between=0.9),
    "plots numbered along it": lambda random: of_plots(random, "along"),
    "plots numbered by region": lambda random: of_plots(random, "by region"),
    "plots unnamed": lambda random: of_plots(random, "absent"),
    "four plots": lambda random: of_plots(random, "named", 4, 60),
    "a trend": lambda random: monitoring(random, 30, 12),
    "slopes in 15 plots": lambda random: varying_slopes(random, 15, 24),
    "slopes in 6 plots": lambda random: varying_slopes(random, 6, 60),
    "before and after": before_and_after,
    "trends by plot": lambda random: monitoring(random, 10, 30, trend_sd=0.4, idle=False),
    "own fields": own_fields,
    "even slopes": lambda random: varying_slopes(random, 15, 24, sd=0.0),
    "vegetation type": vegetation_type,
}


def measure(name: str, seed: int) -> dict[str, Any]:
    survey = CASES[name](np.random.default_rng(seed))
    fit = gc.fit(survey.occurrences, survey.sites, formula=survey.formula, seed=seed, **CHAINS)
    coefficients, design = fit.coefficients(), fit.community.structure
    taken = [*design.groups, design.time, ",".join(design.coordinates)]
    found: dict[str, Any] = {"taken": ", ".join(filter(None, taken)) or "nothing", "slopes": len(design.slopes)}
    if survey.idle:
        found["% idle supported"] = 100 * excludes_zero(coefficients.xs(survey.idle, level="term")).mean()
    if survey.active:
        active = coefficients.xs(survey.active, level="term")
        truth = pd.Series(survey.slopes / np.sqrt(survey.variance), survey.occurrences.columns)[active.index]
        found["coverage"] = truth.between(active["lower"], active["upper"]).mean()
    if name == "own fields":
        found["% pairs supported"] = 100 * fit.correlation_pairs()["supported"].mean()
    if name == "even slopes":
        plain = gc.fit(survey.occurrences, survey.sites, formula=f"{survey.formula} + (1 | plot)", seed=seed, **CHAINS)
        sds = [one.coefficients()["sd"].drop("Intercept", level="term").mean() for one in (fit, plain)]
        found["% wider than without slopes"] = 100 * (sds[0] / sds[1] - 1)
    return found


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--surveys", type=int, default=20)
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    rows = []
    for name in args.cases:
        found = pd.DataFrame([measure(name, seed) for seed in range(1, args.surveys + 1)])
        taken = "; ".join(f"{design} ({count})" for design, count in found.pop("taken").value_counts().items())
        errors = {f"se of {key}": found[key].sem() for key in ("% idle supported", "coverage") if key in found}
        rows.append({"case": name, "taken (surveys)": taken, **found.mean(), **errors})
        print(rows[-1], file=sys.stderr)
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
