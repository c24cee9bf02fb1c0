"""Held-out log score and AUC of `py_c` under candidate priors on the coefficients, on every set as presences."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr
from sklearn.metrics import log_loss, roc_auc_score

from benchmarks.common import INDEPENDENT, SETS, table
from gjamclust.api.fitting import FIT_SETTINGS
from gjamclust.data.community import Community
from gjamclust.data.reading.survey import load_community
from gjamclust.models.factor import FACTOR_CONSTANTS, FactorModel
from gjamclust.models.probit import CONSTANTS
from gjamclust.models.sampler import Schedule
from gjamclust.settings.config import read_config
from gjamclust.settings.declare import split
from gjamclust.settings.model import ModelSettings

NO_TRENDS = {"factor_constants": FACTOR_CONSTANTS._replace(trend_variance=0.0)}
PRIORS: dict[str, dict[str, Any]] = {
    "fixed N(0, 25)": {
        "constants": CONSTANTS._replace(tail=1e7, mean_variance=1e-8, degrees=1e7, scale=25e7, scale_mean=0.0),
        **NO_TRENDS,
    },
    "pooled Gaussian": {"constants": CONSTANTS._replace(tail=1e7), **NO_TRENDS},
    "pooled t": NO_TRENDS,
    "fixed scale": {"constants": CONSTANTS._replace(scale_mean=0.0)},
    "default": {},
}


def held_out(community: Community, test: np.ndarray, prior: dict[str, Any]) -> tuple[float, float]:
    model = dataclasses.replace(FactorModel.build(community.take(np.flatnonzero(~test)), ModelSettings()), **prior)
    beta = model.advance(model.init(1, 1), 800, Schedule(200, 4))[1]["beta"]
    chance = sum(ndtr(community.design[test] @ draw.T) for draw in beta) / len(beta)
    values, seen = community.values[test], ~np.isnan(community.values[test])
    columns = [(y[known], p[known]) for y, p, known in zip(values.T, chance.T, seen.T, strict=True)]
    return -log_loss(values[seen], chance[seen]), np.mean([roc_auc_score(y, p) for y, p in columns if len(set(y)) > 1])


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--priors", nargs="+", choices=PRIORS, default=PRIORS)
    args = parser.parse_args(argv)
    rows = []
    for name in args.sets:
        settings = read_config(SETS[name], *FIT_SETTINGS)
        settings |= {"binarize": True, "response": "presence", "effort": None}
        settings |= INDEPENDENT
        community = load_community(split(settings, *FIT_SETTINGS)[0])
        fold = np.random.default_rng(0).permutation(len(community.sites)) % 3
        folds = range(3 if len(community.sites) < 500 else 1)  # One third of a large set is enough.
        scores = {
            title: np.mean([held_out(community, fold == k, PRIORS[title]) for k in folds], axis=0)
            for title in args.priors
        }
        rows.append({"set": name} | {title: f"{score:.4f}, {auc:.3f}" for title, (score, auc) in scores.items()})
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
