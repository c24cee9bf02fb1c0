"""Fit each real data set with the defaults, and cross-validate that model against `sdm` and `lvm`.

Every fit is a whole `gjamclust fit` process, stopped by its own rule or at the time limit. The held-out score is the
mean log score of each species given the others at its site. For `sdm` that is the same as its marginal score.
"""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import gjamclust as gc
from benchmarks.common import SETS, command, figures, table
from gjamclust.api import validation
from gjamclust.posterior.draws import blocks
from gjamclust.prediction.cv import HeldOut
from gjamclust.store.reader import Store


def all_finite(run: Path) -> bool:
    draws = Store(run).draws()
    return all(np.isfinite(values).all() for block in blocks(draws, list(draws)) for values in block.values())


def fitted(name: str, args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    run = folder / f"{name}.h5"
    limits = "--jobs", args.jobs, "--max-time", args.max_time
    summary, cost = figures("fit", "--config", SETS[name], "--seed", args.seed, "--out", run, *limits)
    if not summary["finished"]:
        summary = figures("summary", run)[0]
    keys = "sites", "species", "draws", "converged", "partition_converged", "too_few_factors", "verdict", "groups"
    result = {key: summary[key] for key in keys} | cost
    return result | {"response": ", ".join(summary["responses"]), "finite": all_finite(run)}


def held_out(name: str, args: argparse.Namespace, **settings: Any) -> Mapping[str, HeldOut]:
    """What `cv` compares, by model. The seed fixes the folds."""
    length = {"folds": args.folds, "chains": 2, "warmup": args.fold_warmup, "draws": args.fold_draws}
    with mock.patch.object(validation, "compare", wraps=validation.compare) as compare:
        gc.cv(config=SETS[name], given=True, seed=args.seed, jobs=args.jobs, **length, **settings)
    return compare.call_args.args[0]


def cross_validated(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """The default's log score, and its gain over each rival with the standard error, on the same folds."""
    rivals = dict(held_out(name, args, model="sdm,lvm,py_c"))
    default = rivals.pop("py_c")
    gains = {title: default.less(rival, "gain") for title, rival in rivals.items()}
    return {
        "log_score": default.species["log_score"].mean(),
        "gains": {title: (gain["log_score_gain"], gain["log_score_gain_se"]) for title, gain in gains.items()},
    }


def shown(result: dict[str, Any]) -> dict[str, Any]:
    if "error" in result:
        return {"converged": "FAILED"}
    row = _shown_fit(result) if "verdict" in result else {}
    if "gains" in result:
        row["log score"] = f"{result['log_score']:.4f}"
        row |= {f"over {title} (se)": f"{gain:+.4f} ({se:.4f})" for title, (gain, se) in result["gains"].items()}
    return row


def _shown_fit(result: dict[str, Any]) -> dict[str, Any]:
    row = {key: result[key] for key in ("response", "sites", "species", "seconds", "cpu_seconds", "peak_mb", "draws")}
    for title, key in {"converged": "converged", "partition": "partition_converged"}.items():
        row[title] = "yes" if result[key] else "no"
    if not result["finite"]:
        row["converged"] = "NOT FINITE"
    row["groups + lone + unassociated"] = "{groups} + {lone} + {unassociated}".format(**result["groups"])
    row["clarity"] = result["groups"]["clarity"]
    return row


def conclusions(results: dict[str, Any]) -> str:
    fits = {name: row for name, row in results.items() if "converged" in row}
    lines = [
        f"{name}: {row.get('error') or row['verdict'].partition(' Continue with')[0]}"
        for name, row in fits.items()
        if not row.get("verdict", "").startswith("Converged:")
    ]
    converged, partitions = (sum(row[key] for row in fits.values()) for key in ("converged", "partition_converged"))
    lines.append(f"Of {len(fits)} sets fitted, {converged} converged, and the partition on {partitions}.")
    gains = {f"{name} ({title})": gain for name, row in results.items() for title, gain in row.get("gains", {}).items()}
    if gains:
        worse = [name for name, (gain, error) in gains.items() if gain < -2 * error]
        lines.append(f"Worse than a rival by over two standard errors: {', '.join(worse) or 'none'}.")
    return "\n".join(lines)


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--max-time", default="15m", help="The limit for each fit.")
    parser.add_argument("--no-fits", action="store_true", help="Only cross-validate.")
    parser.add_argument("--folds", type=int, default=4, help="0 skips the cross-validation.")
    parser.add_argument("--fold-warmup", type=int, default=500)
    parser.add_argument("--fold-draws", type=int, default=100, help="Draws for each of a fold's two chains.")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        first = SETS[next(iter(args.sets))]
        command("fit", "--config", first, "--out", Path(folder) / "compile.h5", "--warmup", 0, "--draws", 10)
        for name in args.sets:
            try:
                results[name] = {} if args.no_fits else fitted(name, args, Path(folder))
                if args.folds:
                    results[name] |= cross_validated(name, args)
            except (RuntimeError, gc.GjamclustError) as error:
                results[name] = {"converged": False, "partition_converged": False, "error": str(error)}
            print(name, shown(results[name]), file=sys.stderr)
    print(table([{"set": name} | shown(result) for name, result in results.items()]))
    print(f"\n{conclusions(results)}")
    return results


if __name__ == "__main__":
    main(None)
