"""What the benchmarks share: where the data are, and what a process costs."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
CONFIGS = ROOT / "configs"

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


def figures(*arguments: object) -> tuple[dict[str, Any], dict[str, float]]:
    """The JSON that a gjamclust command prints, and its cost."""
    printed, cost = command(*arguments, "--json")
    return json.loads(printed), cost


def table(rows: list[dict[str, Any]]) -> str:
    """Rows with the same keys as a Markdown table, with numbers to three or four significant digits."""

    def cell(value: Any) -> str:
        if not isinstance(value, float):
            return "" if value is None else str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    lines = [list(rows[0]), ["---"] * len(rows[0]), *([cell(value) for value in row.values()] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
