"""The time of every command as a whole process, and of every public call, on a small and a large simulated survey.

python -m benchmarks.commands [--only "gjamclust loo" predict_missing] [--sizes large] [--keep DIR]
"""

import argparse
import functools
import inspect
import logging
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gjamclust
from benchmarks.common import command, table

SIZES = {"small": (150, 20), "large": (3000, 300)}
_FORMULA = "x1 + x2"
_SHORT: dict[str, Any] = {"chains": 2, "warmup": 100, "seed": 1}
_SHORT_OPTIONS = tuple(word for name, value in _SHORT.items() for word in (f"--{name}", value))
_OF_DESIGN = ("autocorrelation", "dependence", "site_effects", "spatial_scores", "phylo_signal", "unit_slopes")
"""The methods that need groups, places, traits or a tree. So does any with "trait" in its name."""
_OF_VISITS = ("occupancy", "corrected_richness", "detection", "detection_coefficients", "check_detections")

Job = Callable[[], dict[str, float]]


class Inputs:
    """The tables and runs of one size. Each is made when it is first needed, and is not timed then."""

    def __init__(self, folder: Path, sites: int, species: int) -> None:
        self.folder = folder
        self.sites = sites
        self.species = species
        self.variables = species // 5 + 6
        folder.mkdir(parents=True, exist_ok=True)

    def simulation(self, kind: str) -> tuple[object, ...]:
        options = {
            "plain": (self.species, "--missing", 0.01),
            "design": (self.species, "--plots", self.sites // 5, "--spatial-range", 200, "--traits", 2),
            "visits": (self.species, "--visits", 3),
            "biomass": (self.species, "--response", "abundance"),
            "markov": (self.variables, "--model", "markov"),
            "continuous": (self.variables, "--response", "continuous"),
        }[kind]
        tree = ("--phylo-signal", 0.5, "--covariates", 3) if kind == "design" else ()
        return "simulate", "--sites", self.sites, "--seed", 1, "--species", *options, *tree

    def file(self, name: str, kind: str = "plain") -> Path:
        if not (self.folder / kind).exists():
            command(*self.simulation(kind), "--out", self.folder / kind)
        return self.folder / kind / name

    def data(self, kind: str = "plain") -> tuple[object, ...]:
        tables = self.file("occurrences.csv", kind), "--sites", self.file("sites.csv", kind)
        if kind != "design":
            visits = "--visit-column", "visit", "--visits", self.file("visits.csv", kind), "--detection", "w1"
            own = {"plain": (), "visits": visits, "biomass": ("--response", "abundance")}
            return *tables, "--formula", _FORMULA, *own[kind]
        niches = "--traits", self.file("traits.csv", kind), "--trait-formula", "t1 + t2"
        tree = "--tree", self.file("tree.nwk", kind)
        return *tables, *niches, *tree, "--formula", f"{_FORMULA} + (x2|plot)", "--coordinates", "x,y"

    def fitting(self, kind: str = "plain") -> tuple[object, ...]:
        return "fit", *self.data(kind), *_SHORT_OPTIONS, "--thin", 1, "--draws", 500

    def run(self, kind: str = "plain") -> Path:
        path = self.file("run.h5", kind)
        if not path.exists():
            command(*self.fitting(kind), "--out", path)
        return path

    def out(self, name: str = "out") -> Path:
        """A path at which nothing is yet."""
        return Path(tempfile.mkdtemp(dir=self.folder)) / name

    def copied_run(self) -> Path:
        return Path(shutil.copy(self.run(), self.out("run.h5")))

    def frame(self, name: str, kind: str = "plain") -> pd.DataFrame:
        return pd.read_csv(self.file(f"{name}.csv", kind), index_col=0)

    def saved(self, frame: pd.DataFrame) -> Path:
        frame.to_csv(path := self.out("table.csv"))
        return path

    def blocks(self) -> pd.DataFrame:
        """40 rows by 24 variables, in four blocks with a correlation of 0.5."""
        random = np.random.default_rng(1)
        values = random.normal(size=(40, 24)) + random.normal(size=(40, 4)).repeat(6, axis=1)
        return pd.DataFrame(values).add_prefix("v").rename_axis("site")

    def batch(self) -> Path:
        settings = {"occurrences": str(self.file("occurrences.csv")), "draws": 20, **_SHORT}
        path = self.out("batch.toml")
        path.write_text("".join(f"{k} = {v!r}\n" for k, v in settings.items()) + '[[fit]]\nmodel = ["lvm", "py_c"]\n')
        return path


def _lines(at: Inputs) -> dict[str, Callable[[], tuple[object, ...]]]:
    """The words of each command."""

    def predict(*options: object, kind: str = "plain") -> tuple[object, ...]:
        return "predict", at.run(kind), at.file("sites.csv", kind), *options, "--out", at.out("out.csv")

    def short_fit(model: str) -> tuple[object, ...]:
        return "fit", *at.data(), *_SHORT_OPTIONS, "--model", model, "--thin", 2, "--draws", 50, "--out", at.out("a.h5")

    def evaluate(*options: object) -> tuple[object, ...]:
        return "evaluate", at.run(), *at.data()[:3], *options

    def warmer() -> tuple[Path, Path]:
        return at.file("sites.csv"), at.saved(at.frame("sites") + 0.5)

    kinds = "plain", "design", "markov", "continuous"
    seen = "visits", "biomass"
    types = "presence", "observation", "richness", "expected-richness", "extrapolation"
    return {
        "--help": lambda: ("--help",),
        "fit --help": lambda: ("fit", "--help"),
        "demo": lambda: ("demo", "--out", at.out()),
        "calibrate": lambda: ("calibrate", "--model", "dp_c", "--species", at.species, "--clusters", 6),
        **{f"simulate, {kind}": lambda kind=kind: (*at.simulation(kind), "--out", at.out()) for kind in kinds},
        "check": lambda: ("check", *at.data()),
        "fit, 2 x 600 sweeps": lambda: (*at.fitting(), "--out", at.out("run.h5")),
        "fit, with design, traits and tree": lambda: (*at.fitting("design"), "--out", at.out("run.h5")),
        **{
            f"fit --model {model}, 2 x 200 sweeps": functools.partial(short_fit, model)
            for model in ("sdm", "lvm", "dp", "dp_c", "full", "fiedler")
        },
        **{f"fit, {kind}": lambda kind=kind: (*at.fitting(kind), "--out", at.out("run.h5")) for kind in seen},
        **{f"predict, {kind}": functools.partial(predict, kind=kind) for kind in seen},
        **{f"loo, {kind}": lambda kind=kind: ("loo", at.run(kind)) for kind in seen},
        **{f"report, {kind}": lambda kind=kind: ("report", at.run(kind), "--out", at.out()) for kind in seen},
        "resume, 100 more": lambda: ("resume", at.copied_run(), "--draws", 600),
        "batch, 2 short fits": lambda: ("batch", at.batch()),
        "status": lambda: ("status", at.run()),
        "summary": lambda: ("summary", at.run()),
        "clusters": lambda: ("clusters", at.run(), "--out", at.out("out.csv")),
        "table": lambda: ("table", at.run(), "coefficients", "--out", at.out("out.csv")),
        "plot": lambda: ("plot", at.run(), "correlation", "--out", at.out("out.pdf")),
        "predict": predict,
        **{f"predict --type {name}": functools.partial(predict, "--type", name) for name in types},
        "predict --type communities, 10 draws": lambda: predict("--type", "communities", "--draws", 10),
        "predict --interval": lambda: predict("--interval", 0.95),
        "predict --given": lambda: predict("--given", at.file("occurrences.csv")),
        "predict, with design": lambda: predict(kind="design"),
        "predict --given, with design": lambda: predict("--given", at.file("occurrences.csv", "design"), kind="design"),
        "change": lambda: ("change", at.run(), *warmer(), "--out", at.out()),
        "evaluate": evaluate,
        "loo": lambda: ("loo", at.run()),
        "loo, with design": lambda: ("loo", at.run("design")),
        "report": lambda: ("report", at.run(), "--out", at.out()),
        "report, with design": lambda: ("report", at.run("design"), "--out", at.out()),
        "cv, 3 x 2 x 200 sweeps": lambda: ("cv", *at.data(), *_SHORT_OPTIONS, "--folds", 3, "--draws", 20),
        "markov, S / 5 + 6 species": lambda: ("markov", at.file("occurrences.csv", "markov"), "--out", at.out()),
        "graph, S / 5 + 6 variables": lambda: ("graph", at.file("occurrences.csv", "continuous"), "--out", at.out()),
        "graph, 40 x 24 in four blocks": lambda: ("graph", at.saved(at.blocks()), "--seed", 1, "--out", at.out()),
    }


def _functions(at: Inputs) -> dict[str, Callable[[], Callable[[], Any]]]:
    """What prepares each call of the package's functions."""
    ready = functools.partial

    def on_tables(function: Callable[..., Any], **settings: Any) -> Callable[[], Any]:
        return ready(function, at.frame("occurrences"), at.frame("sites"), formula=_FORMULA, **settings)

    return {
        "simulate": lambda: ready(gjamclust.simulate, at.sites, at.species, seed=1),
        "calibrate": lambda: ready(gjamclust.calibrate, "dp_c", at.species, 6),
        "check": lambda: on_tables(gjamclust.check),
        "fit": lambda: on_tables(gjamclust.fit, thin=1, draws=500, **_SHORT),
        "cv": lambda: on_tables(gjamclust.cv, folds=3, draws=20, **_SHORT),
        "resume": lambda: ready(gjamclust.resume, at.copied_run(), 600),
        "batch": lambda: ready(gjamclust.batch, at.batch()),
        "demo": lambda: ready(gjamclust.demo, at.out()),
        "load": lambda: ready(gjamclust.load, at.run()),
        "status": lambda: ready(gjamclust.status, at.run()),
        "loo": lambda: ready(gjamclust.loo, [at.run()]),
        "sensitivity": lambda: ready(gjamclust.sensitivity, [at.run(), at.copied_run()]),
        "plot": lambda: ready(gjamclust.plot, [at.run()], "correlation"),
        "write_report": lambda: ready(gjamclust.write_report, [at.run()], at.out()),
        "markov": lambda: ready(gjamclust.markov, at.frame("occurrences", "markov")),
        "graph": lambda: ready(gjamclust.graph, at.frame("occurrences", "continuous")),
    }


def _method(at: Inputs, name: str) -> Callable[[], Any]:
    """A call of a method on a freshly opened fit."""
    arguments: dict[str, Callable[[], tuple[Any, ...]]] = {
        "change": lambda: (at.frame("sites"), at.frame("sites") + 0.5),
        "compare_groups": lambda: (at.frame("occurrences").mean().gt(0.3).map({True: "common", False: "rare"}),),
        "contrasts": lambda: ("x1",),
        "evaluate": lambda: (at.frame("occurrences"), at.frame("sites")),
        "of_part": lambda: ("amount",),
        "plot": lambda: ("correlation",),
        "report": lambda: (at.out(),),
        "save": lambda: (at.out("run.h5"),),
        "write_clusters": lambda: (at.out("out.csv"),),
        "write_predictions": lambda: (at.out("out.csv"),),
    }
    kinds = {"of_part": "biomass"} | dict.fromkeys(_OF_VISITS, "visits") | dict.fromkeys(_OF_DESIGN, "design")
    fit = gjamclust.load(at.run("design" if "trait" in name else kinds.get(name, "plain")))
    return functools.partial(getattr(fit, name), *arguments.get(name, tuple)())


def _of_line(words: Callable[[], tuple[object, ...]]) -> dict[str, float]:
    return command(*words())[1]


def _of_call(prepare: Callable[[], Callable[[], Any]]) -> dict[str, float]:
    call = prepare()
    start = time.perf_counter()
    cpu_start = time.process_time()
    call()
    return {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}


def jobs(at: Inputs) -> dict[str, Job]:
    methods = [name for name, _ in inspect.getmembers(gjamclust.Fit, inspect.isfunction) if name[0] != "_"]
    calls = {f"gjamclust.{name}()": prepare for name, prepare in _functions(at).items()}
    calls |= {f"fit.{name}()": functools.partial(_method, at, name) for name in methods}
    found = {f"gjamclust {title}": functools.partial(_of_line, words) for title, words in _lines(at).items()}
    return {**found, **{title: functools.partial(_of_call, prepare) for title, prepare in calls.items()}}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="Whole titles, or else parts.")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="Keep the tables and runs here, and use them again.")
    parser.add_argument("--warm", action="store_true", help="The kernels are compiled, so skip the untimed pass.")
    options = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    rows: dict[str, dict[str, Any]] = {}
    with tempfile.TemporaryDirectory() as temporary:

        def chosen(name: str, sites: int, species: int) -> dict[str, Job]:
            inputs = Inputs((options.keep or Path(temporary)) / name, sites, species)
            known = jobs(inputs)
            parts = [text for text in options.only if text not in known]
            wanted = [title for title in known if title in options.only or any(part in title for part in parts)]
            return {title: known[title] for title in wanted}

        if not options.warm:
            for job in chosen("compiling", 150, 110).values():  # Enough species for the methods of the large survey.
                job()
        for size in options.sizes:
            sites, species = SIZES[size]
            for title, job in chosen(size, sites, species).items():
                cost = job()
                print(f"{size}, {title}: {cost['seconds']:.2f} s, {cost['cpu_seconds']:.2f} CPU s", file=sys.stderr)
                row = rows.setdefault(title, {"call": title})
                row[f"{sites:,} x {species}, s"] = cost["seconds"]
                row[f"{sites:,} x {species}, CPU s"] = cost["cpu_seconds"]
    print(table(list(rows.values())))
    return {"rows": list(rows.values())}


if __name__ == "__main__":
    main(None)
