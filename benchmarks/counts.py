"""The power of the count link: totals and held-out scores on real counts, and the choice and coverage on simulated.

A total is the predicted over the observed, at the fitted sites. `sd` is the 95th percentile over species of the
residual sd, and `prior` is the median ratio of its posterior mean to its single-species maximum likelihood estimate.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gjamclust
from benchmarks.common import DATA, SETS, tables, tables_of
from gjamclust.api.fitting import sample
from gjamclust.models import registry
from gjamclust.models.count_power import SingleSpeciesFits
from gjamclust.posterior.draws import gather
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.run import RunSettings
from gjamclust.simulation.community import simulate_community

LIMITS = {"beetle": 0.25, "forest_trees": 0.10, "microbial": 0.10}
"""How far each set's predicted total may lie from the observed."""


def real(name: str, data: Path, length: dict[str, Any], folds: int) -> dict[str, Any]:
    settings = {"config": SETS[name], **tables_of(name, data), **length}
    fit, log = (gjamclust.fit(**settings, count_power=power) for power in ("auto", 0))
    community = fit.community
    total, of_log = (run.predict(jobs=1).to_numpy().sum() / community.values.sum() for run in (fit, log))
    alone = SingleSpeciesFits(community)
    alone.log_likelihoods(community.count_link.power)
    sd = gather(fit.draws, "scale").mean(axis=0)
    scores = gjamclust.cv(**settings, count_power="auto,0", folds=folds).scores
    gain = scores["log_score"].iloc[0] - scores["log_score"].iloc[1]
    return {
        "set": name,
        "power": community.count_power,
        "total": float(total),
        "with the log": float(of_log),
        "log score": f"{scores['log_score'].iloc[0]:.4f}",
        "gain (se)": f"{gain:+.4f} ({scores['log_score_difference_se'].max():.4f})",
        "sd": float(np.quantile(sd, 0.95)),
        "prior": float(np.median(sd * alone.estimates[:, -1])),
        "met": bool(abs(total - 1) <= LIMITS[name] and gain > 0),
    }


def simulated(power: float, repeats: int, length: dict[str, Any]) -> dict[str, Any]:
    """Slopes on the correlation scale mean the same under every power. A scale is compared under the true power."""
    chosen, slopes, scales = [], [], []
    for seed in range(repeats):
        community, truth = simulate_community(
            sites=200, species=20, factors=2, response="count", effort=4, count_power=power, seed=seed
        )
        fit = sample(registry.build(community, ModelSettings(factors=3)), RunSettings(**length))
        chosen.append(fit.community.count_power)
        lower, upper = np.quantile(gather(fit.draws, "beta"), [0.025, 0.975], axis=0)
        slopes.append(((lower < truth.beta) & (truth.beta < upper))[:, 1:].mean())
        if chosen[-1] == power:
            lower, upper = np.quantile(gather(fit.draws, "scale"), [0.025, 0.975], axis=0)
            scales.append(np.mean((lower < truth.scale) & (truth.scale < upper)))
    return {
        "true power": power,
        "chosen": f"{min(chosen):g} to {max(chosen):g}",
        "exactly": f"{chosen.count(power)} of {repeats}",
        "coverage of slopes": float(np.mean(slopes)),
        "coverage of scales": float(np.mean(scales)) if scales else None,
    }


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--sets", nargs="*", choices=LIMITS, default=LIMITS)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=20, help="Simulations for each power.")
    args = parser.parse_args(argv)
    length = {"chains": 1, "warmup": 400, "draws": 300, "thin": 2, "seed": 1, "jobs": 1}
    results = {
        "real": [real(name, args.data, length, args.folds) for name in args.sets],
        "simulated": [simulated(power, args.repeats, length) for power in (0.0, 0.3) if args.repeats],
    }
    print(tables(results))
    return results


if __name__ == "__main__":
    main(None)
