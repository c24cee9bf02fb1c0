"""Time and peak memory of reading large tables, each in a fresh process."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import call, table
from gjamclust.data.reading.new_sites import read_new_sites
from gjamclust.data.reading.survey import load_community
from gjamclust.settings.data import DataSettings
from gjamclust.settings.prediction import SiteSettings
from gjamclust.simulation.community import simulate_community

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
    with (folder / "decimals.csv").open("w") as decimals:
        decimals.write(",".join(["site", *(f"sp{j}" for j in range(species))]) + "\n")
        bodies = [",".join(f"{value:.3f}" for value in row) for row in random.random((100, species))]
        decimals.writelines(f"s{site},{bodies[site % 100]}\n" for site in range(sites // 10))
    with (folder / "records.csv").open("w") as records:
        records.write("plot,year,x1,x2,species,count\n")
        for site in range(sites):
            start = f"p{site // 20},{2001 + site % 20},{random.normal():.2f},{random.normal():.2f},"
            records.writelines(f"{start}sp{j},1\n" for j in random.permutation(min(species, 300))[:50].tolist())
    for name, rows in (("sites.csv", sites), ("new.csv", new_sites)):
        with (folder / name).open("w") as file:
            file.write("site,x1,x2\n")
            file.writelines(f"s{i},{a:.6f},{b:.6f}\n" for i, (a, b) in enumerate(random.normal(size=(rows, 2))))


def load(folder: Path, name: str) -> int:
    response = "abundance" if name == "decimals.csv" else "presence"
    settings = DataSettings(folder / name, folder / "sites.csv", FORMULA, response=response)
    if name == "records.csv":
        settings = DataSettings(folder / name, None, FORMULA, label_column="plot:year")
    return load_community(settings).values.size


def stream(folder: Path, name: str) -> int:
    community, _ = simulate_community(sites=20, species=2, seed=1)
    chunks = read_new_sites(community, folder / name, SiteSettings(), 20_000)
    return sum(chunk.sites.design[:, 1:].size for chunk in chunks)


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=100_000)
    parser.add_argument("--species", type=int, default=1_000)
    parser.add_argument("--new-sites", type=int, default=1_000_000)
    args = parser.parse_args(argv)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder), args.sites, args.species, args.new_sites)
        loaded = [(load, f"{name}.csv") for name in ("wide", "decimals", "long", "records")]
        for task, name in (*loaded, (stream, "new.csv")):
            cells, cost = call(task, Path(folder), name)
            rows.append({"table": name, "cells": f"{cells:,}"} | cost)
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
