"""Run the benchmark suite, and write results.json, results.md and speed.png."""

import argparse
import contextlib
import importlib
import io
import json
import shutil
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import numba
from llvmlite.binding import get_host_cpu_name
from matplotlib.figure import Figure

import gjamclust
from benchmarks.common import DATA
from gjamclust.machine import usable_cores


class Part(NamedTuple):
    quick: str
    """Its options for a small run."""
    needs_data: bool = False
    needs_r: bool = False
    full: str = ""


PARTS = {
    "scaling": Part("--parts responses"),
    "crowding": Part("--sweeps 100 --repeats 1"),
    "reports": Part("--species 500"),
    "commands": Part("--sizes small --warm"),
    "reading": Part("--sites 10000 --new-sites 10000"),
    "maps": Part("--side 200 --surveys 2"),
    "recovery": Part("--seeds 1"),
    "groups": Part("--only scattered --surveys 2 --max-draws 100"),
    "studies": Part("--parts halves --sets swiss_birds --splits 1", needs_data=True),
    "design": Part("--cases plots smooth idle alarms --surveys 2"),
    "intervals": Part("--surveys 1"),
    "reads": Part("--surveys 1"),
    "checks": Part(""),
    "contrasts": Part("--experiments 2 --sites 300"),
    "graph": Part("--seeds 1"),
    "hmsc": Part("--problems simulated_300x40 --seeds 1", needs_data=True, needs_r=True, full="--problems all"),
    "datasets": Part("--sets frogs", needs_data=True),
    "coefficient_prior": Part("--sets frogs aravo", needs_data=True),
    "counts": Part("--sets beetle --repeats 2", needs_data=True),
    "hurdle": Part("--cases apart --surveys 1 --folds 0", needs_data=True),
    "detection": Part("--parts recovery --surveys 1", needs_data=True),
    "predict": Part("--sites 10000", needs_data=True),
    "integrals": Part("--sites 4", needs_data=True),
    "held_out": Part("--draws 20 --folds 0 --grid 10000", needs_data=True),
    "traits": Part("--parts recovery shuffled --replicates 2", needs_data=True),
    "partition": Part("--draws 400", needs_data=True, needs_r=True),
    "markov": Part("--landscapes 1", needs_data=True),
    "full": Part("--parts eucalypts", needs_data=True),
    "reliability": Part("--kills 5 --copies 20 --sweeps 20000 --cells 100000 --seconds 2", needs_data=True),
}


def plot(results: dict[str, Any], path: Path) -> None:
    """The ratios to Hmsc, and the cost of a sweep by size, as far as they were measured."""
    figure = Figure((11, 4.2), layout="constrained")
    ratios, costs = figure.subplots(1, 2)
    rows = [row for row in results.get("hmsc", {}).get("rows", []) if not row["sampler"].startswith("Hmsc")]
    names = [f"{row['problem']}, {row['sampler']}" for row in rows]
    for key, title, marker, colour in (("beta", "coefficients", "o", "#0072B2"), ("R", "correlations", "s", "#D55E00")):
        ratios.plot([row[f"x {key} median"] for row in rows], names, marker, color=colour, label=title)
    ratios.set(
        xscale="log", xlabel="Median effective draws per CPU second, as a multiple of Hmsc's", visible=bool(rows)
    )
    ratios.set_xlim(left=1)
    ratios.invert_yaxis()
    ratios.legend(loc="lower left")
    rows = [row for row in results.get("scaling", {}).get("rows", []) if row["case"] == "py_c"]
    costs.barh(
        [f"{row['sites']:,} x {row['species']:,}" for row in rows], [row["ns a cell"] for row in rows], color="#0072B2"
    )
    costs.set(xlabel="Nanoseconds per cell in a py_c sweep", ylabel="Sites x species", visible=bool(rows))
    costs.invert_yaxis()
    for axes in (ratios, costs):
        axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=120)


def measured(name: str, options: list[str]) -> dict[str, Any]:
    """A part's results, with what it printed. If it fails, the others still run."""
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            found = importlib.import_module(f"benchmarks.{name}").main(options)
        except Exception:
            print(traceback.format_exc())
            found = {"failed": True}
    machine = (
        f"gjamclust {gjamclust.__version__}, Numba {numba.__version__}, {usable_cores()} {get_host_cpu_name()} cores"
    )
    method = f"{machine}, {time.perf_counter() - start:,.0f} s: python -m benchmarks.{name} {' '.join(options)}"
    return found | {"method": method.strip(), "printed": printed.getvalue()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="Run these, and keep the other results.")
    parser.add_argument("--quick", action="store_true", help="Run each part small. Its figures are then rough.")
    parser.add_argument("--rscript", default="Rscript", help="An Rscript that has Hmsc and salso.")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    stored = args.out / "results.json"
    results = json.loads(stored.read_text()) if args.only and stored.exists() else {}
    for name in args.only or PARTS:
        part = PARTS[name]
        if part.needs_data and not DATA.is_dir() or part.needs_r and not shutil.which(args.rscript):
            print(f"Skipping {name}: it needs the data in {DATA}{' and --rscript' if part.needs_r else ''}.")
            continue
        print(f"Running {name}.", flush=True)
        options = (part.quick if args.quick else part.full).split()
        results[name] = measured(name, [*options, "--rscript", args.rscript] if part.needs_r else options)
        print(results[name]["method"], results[name]["printed"], sep="\n", flush=True)
        stored.write_text(json.dumps(results, indent=1, default=float))
    sections = [f"## {name}\n\n{found['method']}\n\n```\n{found['printed']}```\n" for name, found in results.items()]
    (args.out / "results.md").write_text("\n".join(sections))
    plot(results, args.out / "speed.png")
    if failed := [name for name, found in results.items() if found.get("failed")]:
        sys.exit(f"These failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
