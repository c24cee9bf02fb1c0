"""Time and peak memory of reading large tables, each in a fresh process."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.data.loading import load_community
from gjamclust.data.new_sites import read_new_sites
from gjamclust.data.simulate import simulate_community
from gjamclust.settings.data import DataSettings

FORMULA = "x1 + x2"


def write_tables(folder: Path, sites: int, species: int, new_sites: int) -> None:
    random = np.random.default_rng(1)
    with (folder / "wide.csv").open("wb") as wide, (folder / "long.csv").open("w") as long:
        wide.write(",".join(["site", *(f"sp{j}" for j in range(species))]).encode() + b"\n")
        long.write("site,species,count\n")
        text = np.full(2 * species, ord(","), np.uint8)
        for site in range(sites):
            present = random.random(species) < 0.03
            present[site % species] = True
            text[1::2] = present + ord("0")
            wide.write(b"s%d%b\n" % (site, text.tobytes()))
            long.write("".join(f"s{site},sp{j},1\n" for j in np.flatnonzero(present).tolist()))
    for name, rows in (("sites.csv", sites), ("new.csv", new_sites)):
        with (folder / name).open("w") as file:
            file.write("site,x1,x2\n")
            file.writelines(f"s{i},{a:.6f},{b:.6f}\n" for i, (a, b) in enumerate(random.normal(size=(rows, 2))))


def load(folder: Path, name: str) -> int:
    return load_community(DataSettings(folder / name, folder / "sites.csv", FORMULA)).values.size


def stream(folder: Path, name: str) -> int:
    community, _ = simulate_community(sites=20, species=2, seed=1)
    return sum(chunk.design[:, 1:].size for chunk in read_new_sites(community, folder / name))


def measure(task: Callable[[Path, str], int], folder: Path, name: str) -> dict[str, float]:
    start = time.process_time()
    cells = task(folder, name)
    seconds = time.process_time() - start
    return {"cells": cells, "cpu_seconds": seconds, "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=100_000)
    parser.add_argument("--species", type=int, default=1_000)
    parser.add_argument("--new-sites", type=int, default=1_000_000)
    args = parser.parse_args(argv)
    results = {}
    print(f"{'table':10}{'cells':>13}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder, args.sites, args.species, args.new_sites)
        for task, table in ((load, "wide.csv"), (load, "long.csv"), (stream, "new.csv")):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[table] = row = process.submit(measure, task, folder, table).result()
            print(f"{table:10}{row['cells']:13,}{row['cpu_seconds']:8.1f}{row['peak_mb']:9.0f}")
    return results


if __name__ == "__main__":
    main(None)
