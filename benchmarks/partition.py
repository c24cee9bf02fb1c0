"""The optimal partition against R's salso, on the same draws and one core each.

    python -m benchmarks.partition [--run RUN.h5] [--rscript PATH]

Without a run it fits `dp_c` to the Bauges plants first. salso comes from conda-forge (`r-salso`) and keeps its
defaults, and runs again without its default cap on the number of clusters. All losses are recomputed here.
"""

import argparse
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, process, table, tables_of
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.search import distances
from gjamclust.posterior.draws import gather

SALSO = """
args <- commandArgs(TRUE)
draws <- as.matrix(read.table(args[1]))
loss <- if (args[2] == "vi") salso::VI() else salso::binder()
set.seed(1)
spent <- system.time(found <- suppressWarnings(salso::salso(draws, loss, as.integer(args[3]), nCores = 1)))
cat(spent[["user.self"]] + spent[["sys.self"]], found)
"""


def salso(draws: np.ndarray, loss: str, most: int, rscript: str) -> tuple[np.ndarray, float]:
    """Its labels, and the CPU seconds of the search alone. A cap of 0 is its default: the most in any draw."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(file := Path(folder, "draws.txt"), draws + 1, fmt="%d")
        (script := Path(folder, "search.R")).write_text(SALSO)
        words = process(rscript, script, file, loss, most)[0].split()
    return np.array(words[1:], dtype=int) - 1, float(words[0])


def ours(draws: np.ndarray, loss: str) -> tuple[np.ndarray, float]:
    start = time.process_time()
    labels = Partition.estimate({"cluster": draws[None]}, [str(j) for j in range(draws.shape[1])], loss).labels
    return labels, time.process_time() - start


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", help="A run of a clustered model.")
    parser.add_argument("--data", type=Path, default=DATA, help="The folder that holds bauges/.")
    parser.add_argument("--rscript", default="Rscript", help="The Rscript of an R that has salso.")
    parser.add_argument("--draws", type=int, default=4000, help="Evenly spaced draws to use in all.")
    args = parser.parse_args(argv)
    settings = {**tables_of("bauges", args.data), "config": CONFIGS / "bauges_dp_c.toml", "draws": -(-args.draws // 4)}
    fit = gc.load(args.run) if args.run else gc.fit(**settings)
    draws = gather(fit.draws, "cluster", args.draws)
    ours(draws[:2, :5], "vi")  # Loads the compiled kernels, as salso's time leaves out loading R.
    rows = []
    for loss in ("vi", "binder"):
        searches = {
            "gjamclust": ours(draws, loss),
            "salso": salso(draws, loss, 0, args.rscript),
            "salso, no cap": salso(draws, loss, draws.shape[1], args.rscript),
        }
        for name, (labels, seconds) in searches.items():
            figures = {"clusters": len(set(labels)), "expected_loss": float(distances(labels, draws, loss).mean())}
            rows.append({"loss": loss, "search": name, **figures, "cpu_seconds": round(seconds, 3)})
    print(f"{len(draws):,} draws of {draws.shape[1]} species")
    print(table([{**row, "expected_loss": f"{row['expected_loss']:.6f}"} for row in rows]))
    return {"draws": len(draws), "species": draws.shape[1], "searches": rows}


if __name__ == "__main__":
    main(None)
