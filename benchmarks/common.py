"""What the benchmarks share: where the data are, what a process costs, and the table that they print."""

import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
CONFIGS = ROOT / "configs"
SETS = {path.stem: path for path in sorted((CONFIGS / "sets").glob("*.toml"))}
"""The config of each real data set."""
INDEPENDENT = {"site_groups": "none", "time": "none", "coordinates": "none"}
"""The settings under which no design is looked for."""

# A child's peak memory starts at its parent's, so a small process in between does the measuring.
_METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[2:])
seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
cost = {"seconds": seconds, "cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss * 1024e-6}
json.dump(cost, open(sys.argv[1], "w"))
sys.exit(status)
"""


def tables_of(name: str, data: Path = DATA) -> dict[str, str]:
    """The `occurrences` and `sites` settings of a real data set."""
    return {part: str(data.resolve() / name / f"{part}.csv") for part in ("occurrences", "sites")}


def process(*line: object, environment: Mapping[str, str] | None = None) -> tuple[str, dict[str, float]]:
    """What a program prints, and the wall time, CPU time and peak memory of its whole process."""
    words = list(map(str, line))
    with tempfile.NamedTemporaryFile("r") as meter:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _METER, meter.name, *words], capture_output=True, text=True, env=environment
        )
        if done.returncode:
            raise RuntimeError(f"{' '.join(words)} failed: {done.stderr[-800:].strip()}")
        return done.stdout, json.load(meter)


def command(*arguments: object, environment: Mapping[str, str] | None = None) -> tuple[str, dict[str, float]]:
    return process(sys.executable, "-m", "gjamclust", *arguments, environment=environment)


def plot_for_manual(run: Path, name: str, shown: Mapping[str, str], out: Path, *options: object) -> None:
    """Draw a figure at a page's width, with these display names. Its table stays beside the run."""
    names, figure = run.with_name("names.csv"), run.with_name(f"{name}.png")
    pd.Series(shown, name="shown").rename_axis("name").to_csv(names)
    command("plot", run, name, *options, "--display-names", names, "--width", 170, "--out", figure)
    shutil.copyfile(figure, out)


def figures(*arguments: object) -> tuple[dict[str, Any], dict[str, float]]:
    """The JSON that a gjamclust command prints, and its cost."""
    printed, cost = command(*arguments, "--json")
    return json.loads(printed), cost


def _peak_bytes() -> int:
    """The peak of this process alone, where getrusage would start from that of its parent."""
    status = Path("/proc/self/status")
    if not status.exists():
        return psutil.Process().memory_info().rss
    return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])


def _metered(function: Callable[..., Any], *arguments: Any) -> tuple[Any, dict[str, float]]:
    imports, start = psutil.Process().memory_info().rss, time.process_time()
    value = function(*arguments)
    seconds, peak = time.process_time() - start, _peak_bytes()
    return value, {"cpu_seconds": seconds, "peak_mb": peak / 1e6, "above_imports_mb": (peak - imports) / 1e6}


def call(
    function: Callable[..., Any], *arguments: Any, first: Callable[[], Any] | None = None
) -> tuple[Any, dict[str, float]]:
    """What a function returns in a fresh process, and its cost apart from the imports and from `first`."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), first) as fresh:
        return fresh.submit(_metered, function, *arguments).result()


def table(rows: list[dict[str, Any]]) -> str:
    """Rows as a Markdown table, with numbers to three or four significant digits."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    keys = list(dict.fromkeys(key for row in rows for key in row))
    lines = [keys, ["---"] * len(keys), *([cell(row.get(key)) for key in keys] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def tables(results: Mapping[str, list[dict[str, Any]]]) -> str:
    return "\n\n".join(table(rows) for rows in results.values() if rows)
