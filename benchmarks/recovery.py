"""How well default fits recover simulated communities of 900 sites, 60 species and 6 clusters, for each response."""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np

import gjamclust
from benchmarks.common import table
from gjamclust.settings.data import RESPONSES
from gjamclust.simulation.tables import recovery

CASES: dict[str, dict[str, Any]] = {
    **{name: {"response": name} for name in RESPONSES},
    **{f"{name}, 20% missing": {"response": name, "missing": 0.2} for name in RESPONSES},
    "count, tenfold effort": {"response": "count", "effort": 10},
}


def recovered(case: dict[str, Any], seed: int, **settings: Any) -> dict[str, float]:
    truth = gjamclust.simulate(seed=seed, **case)
    effort = "effort" if "effort" in case else None
    fit = gjamclust.fit(
        truth.occurrences,
        truth.sites,
        formula="x1 + x2",
        response=case["response"],
        effort=effort,
        seed=seed,
        **settings,
    )
    return recovery(truth, fit.partition(), fit.correlation_pairs(), fit.coefficients())


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="Communities for each row, over which it is averaged.")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args(argv)
    rows = []
    for index, (name, case) in enumerate(CASES.items()):
        seeds = range(100 * index, 100 * index + args.seeds)
        found = [recovered(case, seed, chains=2, warmup=400, draws=300, thin=3, jobs=args.jobs) for seed in seeds]
        means = {key: float(np.mean([one[key] for one in found])) for key in found[0] if key != "true_clusters"}
        rows.append({"response": name} | means | {"least adjusted_rand": min(one["adjusted_rand"] for one in found)})
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
