"""The report on one run or several, its figures one by one, and the demo that ends in a report.

`runs` is a `Fit` or the path of one, a list of either, or a mapping from names to either.
"""

import logging
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gjamclust import keywords
from gjamclust.api import fitting
from gjamclust.api.stored import Fits, load, load_fits
from gjamclust.api.tools import simulate
from gjamclust.report import catalogue, sections
from gjamclust.report.catalogue import Comparison
from gjamclust.report.figures.plot import Plot
from gjamclust.report.page import check_folder
from gjamclust.results.fit import Fit
from gjamclust.settings.declare import split, takes
from gjamclust.settings.results import DemoSettings, FigureSettings, GroupingSettings, ReportSettings
from gjamclust.simulation.tables import SENTENCES, Simulation, recovery
from gjamclust.store.naming import check_destination
from gjamclust.wording import Summary

log = logging.getLogger(__name__)
_TRUTH: dict[str, Any] = {"sites": 900, "species": 60, "clusters": 6, "scatter": 0.05}
_FIT: dict[str, Any] = {"formula": "x1 + x2", "model": "py_c", "max_draws": 1000}


@takes(ReportSettings, GroupingSettings)
def write_report(runs: Fits, out: Any, **settings: Unpack["keywords.Report"]) -> Path:
    """Write `out`/index.html, with each figure also as an SVG and a CSV, and return its path.

    The keywords are the options of `gjamclust report`. An earlier report in the folder is replaced, but nothing else.
    """
    return sections.write_report(Comparison.of(load_fits(runs), settings), out)


@takes(ReportSettings, FigureSettings, GroupingSettings)
def plot(runs: Fits, name: str, **settings: Unpack["keywords.Plot"]) -> Plot:
    """Return the figure of this name, with its `table` and a way to `save` both. An option of no use is refused."""
    return catalogue.plot(load_fits(runs), name, settings)


def sensitivity(runs: Fits, loss: str = "vi", max_clusters: int | None = None) -> pd.DataFrame:
    """Return a row for each clustered run: its prior, posterior and estimated number of clusters."""
    return Comparison.of(load_fits(runs), {"loss": loss, "max_clusters": max_clusters}).table()


@takes(DemoSettings)
def demo(out: Any = None, **settings: Unpack["keywords.Demo"]) -> Summary:
    """Simulate a community with known clusters, fit it, write the report, and return what was recovered.

    The keywords are the options of `gjamclust demo`. Run again, it takes up the run that it made before.
    """
    (asked,) = split({"out": out, **settings}, DemoSettings)
    folder, truth = check_folder(asked.out), simulate(**_TRUTH, seed=asked.seed)
    path, tables = folder / "run.h5", folder / "data"
    if not asked.overwrite and _is_fit_of(path, truth):
        log.info("Taking up the demo's earlier run, %s.", path)
        fit = fitting.resume(path, jobs=asked.jobs)
    else:
        check_destination(path, asked.overwrite)
        truth.write(tables, asked.overwrite)
        log.info("Simulated {species} species in {clusters} scattered clusters at {sites} sites.".format(**_TRUTH))
        run = {"out": path, "seed": asked.seed, "jobs": asked.jobs, "overwrite": asked.overwrite}
        fit = fitting.fit(tables / "occurrences.csv", tables / "sites.csv", **_FIT, **run)
    page = fit.report(folder, groups=truth.clusters)
    found = recovery(truth, fit.grouping(), fit.correlation_pairs(), fit.coefficients())
    figures = {**found, "converged": fit.converged, "run": str(path), "report": str(page), "data": str(tables)}
    places = f"Tables and truth: {tables}\nRun:              {path}\nReport:           {page}"
    return Summary(figures, f"{fit.verdict}\n\n{SENTENCES.format(**found)}\n\n{places}")


def _is_fit_of(path: Path, truth: Simulation) -> bool:
    """Return whether the file is the demo's own fit of this simulation."""
    run = load(path) if path.is_file() else None
    if not isinstance(run, Fit) or (run.settings.seed, run.model) != (truth.seed, _FIT["model"]):
        return False
    return run.community.formula["text"] == _FIT["formula"] and np.array_equal(run.community.values, truth.occurrences)
