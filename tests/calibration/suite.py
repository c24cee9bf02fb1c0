"""Test the ranks of the truth for uniformity, for every sampler."""

import argparse
import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.common import table

FAMILIES = ("factor", "traits", "full", "graph", "markov")


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--replicates", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    rows, p_values = [], {}
    for family in args.families:
        ranks = importlib.import_module(f"tests.calibration.{family}").ranks(args.replicates, args.seed)
        tests = {
            name: float(stats.chisquare(np.bincount(found // 10, minlength=10)).pvalue) for name, found in ranks.items()
        }
        worst, pooled = min(tests, key=tests.__getitem__), np.concatenate(list(ranks.values()))
        p_values[family] = tests
        rows.append(
            {
                "family": family,
                "quantities": len(tests),
                "replicates": args.replicates,
                "in the 90% interval": float(np.mean((pooled >= 5) & (pooled < 95))),
                "least p": tests[worst],
                "times quantities": min(tests[worst] * len(tests), 1.0),
                "of": worst,
            }
        )
    print(table(rows))
    return {"rows": rows, "p_values": p_values}
