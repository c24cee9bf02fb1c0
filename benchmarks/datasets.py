"""Fit each real data set with the sampler's defaults, and cross-validate the default model against `sdm`.

Every fit is a whole `gjamclust fit` process, stopped by its own rule or at the time limit. The held-out score is the
mean log score of each species given the others at its site. For `sdm` that is the same as its marginal score.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.posterior.draws import blocks
from gjamclust.runs.store import Store

CONFIGS = Path(__file__).resolve().parents[1] / "configs" / "sets"
SETS = sorted(path.stem for path in CONFIGS.glob("*.toml"))
MODEL = "py_c"


def command(*arguments: object) -> tuple[dict[str, Any], dict[str, float]]:
    """The JSON that a gjamclust command prints, and what its process took."""
    line = [sys.executable, "-m", "gjamclust", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(line, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if status:
            raise RuntimeError(f"gjamclust {arguments[0]} failed: {errors.read()[-500:].strip()}")
        taken = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1e3}
        return json.load(output), taken


def all_finite(run: Path) -> bool:
    """Read in small blocks, since the peak memory of this process is the floor of its children's."""
    draws = Store(run).draws()
    return all(np.isfinite(values).all() for block in blocks(draws, list(draws)) for values in block.values())


def measure(name: str, args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    common = "--config", CONFIGS / f"{name}.toml", "--seed", args.seed, "--jobs", args.jobs
    run = folder / f"{name}.h5"
    summary, row = command("fit", *common, "--out", run, "--max-time", args.max_time)
    if not summary["finished"]:
        summary = command("summary", run)[0]
    result = {key: summary[key] for key in ("sites", "species", "draws", "converged", "stopped_by", "verdict")} | row
    result |= {"response": ", ".join(summary["responses"]), "finite": all_finite(run)}
    if args.folds:
        length = "--folds", args.folds, "--chains", 2, "--draws", args.fold_draws
        models = command("cv", *common, *length, "--model", f"sdm,{MODEL}", "--given")[0]["models"]
        result["cv"] = {model["model"]: model for model in models}
    return result


def line_of(row: dict[str, Any]) -> str:
    verdict = "converged" if row["converged"] else "at cap" if row["stopped_by"] else "time limit"
    text = (
        f"{row['response']:10}{row['sites']:6}{row['species']:8}{row['seconds']:8.1f}{row['cpu_seconds']:8.1f}"
        f"{row['peak_mb']:9.0f}{row['draws']:7}  {verdict if row['finite'] else 'NOT FINITE':11}"
    )
    if "cv" in row:
        alone, joint = row["cv"]["sdm"], row["cv"][MODEL]
        error = max(alone["log_score_difference_se"], joint["log_score_difference_se"])
        text += f"{alone['log_score']:9.4f}{joint['log_score']:9.4f}"
        text += f"{joint['log_score'] - alone['log_score']:+9.4f} ({error:.4f})"
    return text


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--max-time", default="5m", help="The limit for each fit.")
    parser.add_argument("--folds", type=int, default=5, help="0 skips the cross-validation.")
    parser.add_argument("--fold-draws", type=int, default=100, help="Draws for each of a fold's two chains.")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(argv)
    results: dict[str, Any] = {}
    print(
        f"{'set':14}{'response':10}{'sites':>6}{'species':>8}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}{'draws':>7}  "
        f"{'verdict':11}{'sdm':>9}{MODEL:>9}{'gain (se)':>18}"
    )
    with tempfile.TemporaryDirectory() as folder:
        first = CONFIGS / f"{args.sets[0]}.toml"
        command("fit", "--config", first, "--out", Path(folder) / "compile.h5", "--warmup", 0, "--draws", 10)
        for name in args.sets:
            try:
                results[name] = measure(name, args, Path(folder))
                print(f"{name:14}{line_of(results[name])}", flush=True)
            except RuntimeError as error:
                results[name] = {"converged": False, "error": str(error)}
                print(f"{name:14}{error}", flush=True)
    for name, row in results.items():
        if not row["converged"] and "verdict" in row:
            print(f"\n{name}: {row['verdict'].partition(' Continue with')[0]}")
    print(f"\n{sum(row['converged'] for row in results.values())} of {len(results)} converged.")
    return results


if __name__ == "__main__":
    main(None)
