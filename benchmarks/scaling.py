"""The cost of one sweep: by size, response type, threads and instruction set."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import command, process, table
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.data import RESPONSES
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community

SIZES = ((1_000, 100), (10_000, 100), (100_000, 100), (1_000, 1_000), (1_000, 10_000), (10_000, 1_000))
TYPICAL = (800, 111)
WITHOUT_AVX512 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+sse4.2,+popcnt"}


def sweep_seconds(
    sites: int, species: int, threads: int = 1, model: str = "py_c", factors: int | None = None, **simulation: Any
) -> float:
    """Wall seconds per sweep of the default model with 5 terms, after a warm-up: the best of three stretches."""
    community = simulate_community(sites=sites, species=species, covariates=4, seed=1, **simulation)[0]
    sampler, sweeps = (
        FactorModel.build(community, ModelSettings(model=model, factors=factors)),
        max(10**8 // (sites * species), 10),
    )
    schedule, times = Schedule(sweeps, 5), []
    with ThreadPoolExecutor(threads) as pool:

        def team(work: Callable[[int, int], Any]) -> None:
            list(pool.map(work, range(threads), [threads] * threads))

        state = sampler.init(1, 0)
        for _ in range(4):
            start = time.perf_counter()
            state = sampler.advance(state, sweeps, schedule, team)[0]
            times.append((time.perf_counter() - start) / sweeps)
    return min(times[1:])


def without_avx512() -> float:
    program = "import json; from benchmarks.scaling import *; print(json.dumps(sweep_seconds(*TYPICAL)))"
    return json.loads(process(sys.executable, "-c", program, environment={**os.environ, **WITHOUT_AVX512})[0])


def whole_fit(species: int, chains: int, *options: object, spatial: bool = False) -> dict[str, Any]:
    """The `fit` process for 140 sweeps a chain on 100,000 sites."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        space = ("--spatial-range", 50) if spatial else ()
        command("simulate", "--sites", 100_000, "--species", species, *space, "--seed", 1, "--out", folder)
        data = folder / "occurrences.csv", "--sites", folder / "sites.csv", "--formula", "x1 + x2"
        options += ("--coordinates", "x,y", "--planar") if spatial else ()
        length = "--chains", chains, "--jobs", 2, "--warmup", 60, "--thin", 1, "--draws", 80
        cost = command("fit", *data, *options, *length, "--out", folder / "run.h5")[1]
        return {"species": species, "chains": chains, "options": " ".join(map(str, options))} | cost


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parts = ("sizes", "responses", "threads", "avx2", "space", "largest")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    chosen, rows = parser.parse_args(argv).parts, []

    def add(case: str, size: tuple[int, int], seconds: float) -> None:
        cells = size[0] * size[1]
        rows.append(
            {
                "case": case,
                "sites": size[0],
                "species": size[1],
                "ms": 1e3 * seconds,
                "ns a cell": 1e9 * seconds / cells,
            }
        )

    add("py_c", TYPICAL, sweep_seconds(*TYPICAL))
    if "avx2" in chosen:
        add("py_c without AVX-512", TYPICAL, without_avx512())
    for response in RESPONSES[1:] if "responses" in chosen else ():
        add(f"py_c, {response}", TYPICAL, sweep_seconds(*TYPICAL, response=response))
    for size in SIZES if "sizes" in chosen else ():
        add("py_c", size, sweep_seconds(*size))
    for size in SIZES[3:5] if "sizes" in chosen else ():
        add("dp", size, sweep_seconds(*size, model="dp", clusters=size[1] // 2))
    for size in (SIZES[2], SIZES[5]) if "threads" in chosen else ():
        add("py_c, two threads", size, sweep_seconds(*size, threads=2))
    for factors in (5, 10) if "space" in chosen else ():
        add(f"py_c, {factors} factors", SIZES[2], sweep_seconds(*SIZES[2], factors=factors))
        add("the same with coordinates", SIZES[2], sweep_seconds(*SIZES[2], factors=factors, spatial_range=50))
    print(table(rows))
    results: dict[str, Any] = {"rows": rows}
    if "space" in chosen:
        results["space"] = [whole_fit(100, 4, "--factors", factors, spatial=True) for factors in (5, 10)]
        print(f"\n{table(results['space'])}")
    if "largest" in chosen:
        results["largest"] = whole_fit(1000, 2)
        print(f"\n{table([results['largest']])}")
    return results


if __name__ == "__main__":
    main(None)
