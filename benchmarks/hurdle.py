"""The hurdle against the censored model: on simulated biomass, and held out on the kelp forest.

A survey has 20 species at 300 sites, and 500 new sites. `wet` sets presence, and `rich` the lognormal amount; in the
case `alike`, `wet` sets both. Two factors correlate the species and the parts. `censored` is the other model's truth.
"""

import argparse
import logging
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import norm

import gjamclust as gc
from benchmarks.common import CONFIGS, table
from gjamclust.posterior.correlation import excludes_zero

CHAINS: dict[str, Any] = {"chains": 1, "warmup": 300, "draws": 400, "thin": 2, "jobs": 1}
CASES = ("apart", "alike", "censored")
ZEROS = ("hurdle", "censored")
_FITTED, _NEW = 300, 500


class Survey(NamedTuple):
    values: pd.DataFrame
    sites: pd.DataFrame
    chances: np.ndarray
    means: np.ndarray
    """The true probabilities of presence and expected biomass."""
    amount_slopes: np.ndarray
    """Of the log amounts."""


def biomass(random: np.random.Generator, sites: int, species: int, case: str = "apart") -> Survey:
    """Return a survey of one of the `CASES`."""
    wet, rich = random.normal(size=(2, sites, 1))
    loadings = random.normal(0, 0.5, (2, species, 2))
    spread = np.sqrt(1 + (loadings**2).sum(axis=2))
    noise = (random.normal(size=(sites, 2)) @ loadings.mT + random.normal(size=(2, sites, species))) / spread[:, None]
    correlation = (loadings[0] * loadings[1]).sum(axis=1) / spread.prod(axis=0)
    presence_slopes = random.normal(0, 0.8, species)
    presence = random.normal(-0.4, 0.6, species) + wet * presence_slopes
    slopes = 0.6 * presence_slopes if case == "alike" else random.normal(0, 0.7, species)
    logs = random.normal(1, 1, species) + (wet if case == "alike" else rich) * slopes
    sd = random.uniform(0.6, 1.0, species)
    values = (presence + noise[0] > 0) * np.exp(logs + sd * noise[1])
    means = np.exp(logs + sd**2 / 2) * norm.cdf(presence + sd * correlation)
    if case == "censored":
        values = np.maximum(presence + noise[0], 0)
        means = presence * norm.cdf(presence) + norm.pdf(presence)
    frame = pd.DataFrame(values, columns=[f"sp{j}" for j in range(species)])
    return Survey(frame, pd.DataFrame({"wet": wet[:, 0], "rich": rich[:, 0]}), norm.cdf(presence), means, slopes)


def measure(case: str, zeros: str, seed: int) -> dict[str, float]:
    survey = biomass(np.random.default_rng(seed), _FITTED + _NEW, 20, case)
    fitted = survey.values[:_FITTED], survey.sites[:_FITTED]
    fit = gc.fit(*fitted, formula="wet + rich", response="abundance", zeros=zeros, seed=seed, **CHAINS)
    new, kept = survey.sites[_FITTED:], survey.values.columns.get_indexer(fit.species)
    chances, means = survey.chances[_FITTED:, kept], survey.means[_FITTED:, kept]
    ends = fit.predict(new, type="presence", interval=0.95)
    lower, upper = (ends.xs(end, level="statistic").to_numpy() for end in ("lower", "upper"))
    predicted = fit.predict(new).to_numpy()
    found = {
        "% false on presence": 100 * excludes_zero(fit.coefficients().xs("rich", level="term")).mean(),
        "presence covered": np.mean((lower <= chances) & (chances <= upper)),
        "total": predicted.sum() / means.sum(),
        "error of the mean": np.abs(predicted - means).sum() / means.sum(),
    }
    if zeros == "hurdle":
        amounts = fit.coefficients(part="amount").xs("wet" if case == "apart" else "rich", level="term")
        found["% false on amount"] = 100 * excludes_zero(amounts).mean()
    return found


def simulated(cases: Sequence[str], surveys: int) -> list[dict[str, Any]]:
    rows = []
    for case in cases:
        for zeros in ZEROS:
            found = pd.DataFrame([measure(case, zeros, seed) for seed in range(1, surveys + 1)])
            errors = {f"se of {name}": found[name].sem() for name in ("% false on presence", "total")}
            rows.append({"case": case, "zeros": zeros, **found.mean(), **errors})
            print(rows[-1], file=sys.stderr)
    return rows


def kelp_forest(folds: int, fold_by: str | None) -> list[dict[str, Any]]:
    """Return the means over species of each model's held-out scores, and of the hurdle's gain with its error."""
    config = CONFIGS / "sets" / "kelpforest.toml"
    scores = gc.cv(config=config, zeros=ZEROS, folds=folds, fold_by=fold_by, **CHAINS | {"draws": 200}).species
    hurdle, censored = (scores.loc[f"py_c zeros={zeros}"] for zeros in ZEROS)
    rows = []
    for name in ("presence_log_score", "auc", "rmse", "r2", "spearman", "log_score"):
        gain = hurdle[name] - censored[name]
        means = {"hurdle": hurdle[name].mean(), "censored": censored[name].mean(), "difference": gain.mean()}
        rows.append({"score": name, **means, "se": gain.sem(), "median difference": gain.median()})
    return rows


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--surveys", type=int, default=20)
    parser.add_argument("--folds", type=int, default=5, help="For the kelp forest. 0 skips it.")
    parser.add_argument("--fold-by", help="Hold out whole units of this column, such as SITE.")
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    found = {
        "rows": simulated(args.cases, args.surveys),
        "kelp_forest": kelp_forest(args.folds, args.fold_by) if args.folds else [],
    }
    print("\n\n".join(table(rows) for rows in found.values() if rows))
    return found


if __name__ == "__main__":
    main(None)
