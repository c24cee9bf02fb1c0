"""The report on one run or several, and its figures one by one.

`runs` is a `Fit` or the path of one, a list of either, or a mapping from names to either.
"""

from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from gjamclust import keywords
from gjamclust.api.stored import Fits, load_fits
from gjamclust.report import sections
from gjamclust.report.catalogue import Comparison
from gjamclust.report.figures.plot import Plot
from gjamclust.settings.declare import takes
from gjamclust.settings.results import PartitionSettings, ReportSettings


@takes(PartitionSettings, ReportSettings)
def write_report(runs: Fits, out: Any, **settings: Unpack["keywords.Report"]) -> Path:
    """Write `out`/index.html, with each figure also as an SVG and a CSV, and return its path.

    The keywords are the options of `gjamclust report`. An earlier report in the folder is replaced, but nothing else.
    """
    return sections.write_report(Comparison.of(load_fits(runs), settings), out)


@takes(PartitionSettings, ReportSettings)
def plot(runs: Fits, name: str, **settings: Unpack["keywords.Report"]) -> Plot:
    """Return one figure of the report, by the name of its file, with its `figure`, `table` and a way to `save` both."""
    return Comparison.of(load_fits(runs), settings).plot(name)


def sensitivity(runs: Fits, loss: str = "vi", max_clusters: int | None = None) -> pd.DataFrame:
    """Return a row for each clustered run: its prior, posterior and estimated number of clusters."""
    return Comparison.of(load_fits(runs), {"loss": loss, "max_clusters": max_clusters}).table()
