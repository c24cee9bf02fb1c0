"""False slopes and associations from sequencing reads and from unequal effort, with the default and without it.

Reads: 40 independent lognormal taxa in 200 samples, half of them treated, at depths with a log sd of 0.7. In a bloom,
one taxon holds about 40% of the reads, and its log rises by 1.5 under treatment. Effort: 30 species with a mean count
near 0.5 at 300 sites, whose log effort is 0.7 times an idle covariate, plus noise.
"""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gjamclust as gc
from benchmarks.common import table
from gjamclust.posterior.correlation import excludes_zero

CHAINS: dict[str, Any] = {"chains": 1, "warmup": 300, "draws": 300, "thin": 2, "jobs": 1}
Random = np.random.Generator


class Survey(NamedTuple):
    counts: pd.DataFrame
    sites: pd.DataFrame
    """With the covariate x."""
    idle: pd.Index
    """The species that do not respond to x."""
    rising: Sequence[str] = ()
    guild: Sequence[str] = ()
    """The species that are correlated, by 0.5. All other pairs are independent."""


def reads(
    random: Random, bloom: bool = True, rising: int = 0, guild: int = 0, depth: float = 5000, deeper: float = 0.0
) -> Survey:
    """Return reads in which the first taxon may bloom, the next ones rise by 1, and the last ones form a guild."""
    names = pd.Index([f"OTU{j}" for j in range(40)])
    treated = np.arange(200) % 2
    noise = random.normal(size=(200, 40))
    noise[:, 40 - guild :] = (noise[:, 40 - guild :] + random.normal(size=(200, 1))) / np.sqrt(2)
    logs = random.normal(0, 1.2, 40) + 0.7 * noise
    logs[:, 1 : 1 + rising] += treated[:, None]
    if bloom:
        logs[:, 0] = np.log(np.exp(logs[:, 1:]).sum(axis=1).mean()) - 1.2 + 1.5 * treated + noise[:, 0]
    depths = np.ceil(depth * np.exp(0.7 * random.normal(size=200) + deeper * treated)).astype(int)
    counts = random.multinomial(depths, np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True))
    frame, sites = pd.DataFrame(counts, columns=names), pd.DataFrame({"x": treated})
    return Survey(frame, sites, names[1 + rising :], list(names[1 : 1 + rising]), list(names[40 - guild :]))


def small_counts(random: Random) -> Survey:
    names = pd.Index([f"sp{j}" for j in range(30)])
    idle = random.normal(size=300)
    hours = np.exp(0.7 * idle + random.normal(0, 0.4, 300))
    counts = random.poisson(np.outer(hours / hours.mean(), np.exp(random.normal(np.log(0.5), 0.4, 30))))
    return Survey(pd.DataFrame(counts, columns=names), pd.DataFrame({"x": idle, "hours": hours}), names)


class Case(NamedTuple):
    simulate: Callable[[Random], Survey]
    options: dict[str, Any]
    without: dict[str, Any]
    """The further options that turn the default off."""


COUNTS, PRESENCES = {"response": "count"}, {"binarize": True}
SUM, NONE = {"effort": "sum"}, {"effort": "none"}
CASES = {
    "bloom": Case(reads, COUNTS, SUM),
    "six rise": Case(lambda random: reads(random, rising=6), COUNTS, SUM),
    "six rise, 150 reads": Case(lambda random: reads(random, rising=6, depth=150), COUNTS, SUM),
    "guild": Case(lambda random: reads(random, guild=8), COUNTS, SUM),
    "deeper": Case(lambda random: reads(random, bloom=False, deeper=0.5), COUNTS, NONE),
    "deeper, presences": Case(lambda random: reads(random, bloom=False, depth=150, deeper=0.5), PRESENCES, NONE),
    "bloom, presences": Case(lambda random: reads(random, depth=150), PRESENCES, SUM),
    "effort": Case(small_counts, COUNTS | {"effort": "hours"}, {"effort_term": "no"}),
    "effort, presences": Case(small_counts, PRESENCES | {"effort": "hours"}, NONE),
}


def measure(case: Case, seed: int, without: bool) -> dict[str, float]:
    survey = case.simulate(np.random.default_rng(seed))
    options = case.options | (case.without if without else {})
    fit = gc.fit(survey.counts, survey.sites, formula="x", seed=seed, **options, **CHAINS)
    slopes, pairs = fit.coefficients().xs("x", level="term"), fit.correlation_pairs()
    within = pairs.index.to_frame().isin(survey.guild).all(axis=1)
    found = {
        "% false slopes": 100 * excludes_zero(slopes[slopes.index.isin(survey.idle)]).mean(),
        "% false pairs": 100 * pairs["supported"][~within].mean(),
    }
    if survey.rising:
        found["% found to rise"] = 100 * (slopes["lower"].reindex(survey.rising) > 0).mean()
    if survey.guild:
        found["guild (0.5)"] = pairs["mean"][within].mean()
    return found


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--surveys", type=int, default=20)
    parser.add_argument("--without", action="store_true", help="Turn the defaults off.")
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    rows = []
    for name in args.cases:
        found = pd.DataFrame([measure(CASES[name], seed, args.without) for seed in range(1, args.surveys + 1)])
        rows.append({"case": name, **found.mean(), "se of % false slopes": found["% false slopes"].sem()})
        print(rows[-1], file=sys.stderr)
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
