"""What threads cost when other programs hold every core: one chain of 8,000 sites by 30 species, against one thread.

Each row gives the team all of `--jobs`, as on a large machine whose cores are taken.
"""

import argparse
import contextlib
import logging
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import gjamclust as gc
from benchmarks.common import table
from gjamclust.machine import usable_cores
from gjamclust.runs import workers

JOBS = (1, 2, 4, 8)
_SPIN = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN]))
            stack.callback(process.kill)
        yield


def fit_seconds(truth: Any, jobs: int, sweeps: int) -> float:
    start = time.perf_counter()
    with mock.patch.object(workers, "physical_cores", lambda: jobs):
        gc.fit(truth.occurrences, truth.sites, formula="x1 + x2", chains=1, warmup=sweeps, draws=1, seed=1, jobs=jobs)
    return time.perf_counter() - start


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=usable_cores(), help="Competing processes; 0 shows the gain.")
    parser.add_argument("--sweeps", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    truth = gc.simulate(8000, 30, seed=1)
    fit_seconds(truth, 1, 10)  # Compiles.
    with busy_processes(args.busy):
        rounds = [[fit_seconds(truth, jobs, args.sweeps) for jobs in JOBS] for _ in range(args.repeats)]
    alone = statistics.median(times[0] for times in rounds)
    rows = [
        {
            "threads": jobs,
            "median s": statistics.median(times),
            "median / one thread": statistics.median(times) / alone,
            "worst / one thread": max(times) / alone,
        }
        for jobs, times in zip(JOBS, zip(*rounds, strict=True), strict=True)
    ]
    print(table(rows))
    return {"rows": rows}


if __name__ == "__main__":
    main(None)
