"""What can be read from a fitted graphical model.

Estimates from the draws of the graphical model.

The figure of the graphical model.
"""

import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from gjamclust.graphical.sampler import GraphModel
from gjamclust.models.blocks import spectral_blocks
from gjamclust.models.sampler import Description
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.draws import COLUMNS, Draws, blocks, posterior_mean, summarise_variable
from gjamclust.report.figures.pairs import pair_map, sure_below
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import styled
from gjamclust.results.folders import writing_results
from gjamclust.results.run import Run
from gjamclust.settings.networks import GraphOutput
from gjamclust.settings.run import merged
from gjamclust.tables.writing import write_csv, write_text


def mean_covariance(draws: Draws) -> np.ndarray:
    size = draws["sd"].shape[2]
    first, second = np.triu_indices(size, 1)
    variances, covariances, count = np.zeros(size), np.zeros(first.size), 0
    for block in blocks(draws, ("sd", "correlation")):
        sd = block["sd"]
        variances += (sd**2).sum(axis=0)
        covariances += np.einsum("dp,dp,dp->p", block["correlation"], sd[:, first], sd[:, second])
        count += len(sd)
    return (squareform(covariances) + np.diag(variances)) / count


def precision_estimate(draws: Draws) -> np.ndarray:
    """The inverse of the posterior mean of Sigma, which minimises the expected Kullback-Leibler loss."""
    covariance = mean_covariance(draws)
    units = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    inverse = np.linalg.inv(covariance / units)
    return (inverse + inverse.T) / (2 * units)


def partial_correlations(draws: Draws, names: Sequence[str], probability: float) -> pd.DataFrame:
    index = pd.MultiIndex.from_tuples(list(itertools.combinations(names, 2)), names=["variable_1", "variable_2"])
    return pd.DataFrame(summarise_variable(draws, "partial_correlation", probability), index, COLUMNS)


def describe_results(pairs: pd.DataFrame, labels: pd.Series, probability: float) -> Description:
    sizes, clear = np.bincount(labels)[1:].tolist(), int(excludes_zero(pairs).sum())
    rows = {
        "Blocks": f"{len(sizes)}, of sizes {', '.join(map(str, sizes))}" if len(sizes) > 1 else "none",
        "Links": f"the {100 * probability:g}% interval excludes 0 for {clear:,} of {len(pairs):,} partial correlations",
    }
    return Description({"blocks": len(sizes), "block_sizes": sizes, "links": clear, "interval": probability}, rows)


@styled()
def partial_correlation_map(pairs: pd.DataFrame, blocks: pd.Series, probability: float) -> Plot:
    """`pairs` is the upper triangle in the order of `blocks`."""
    order = np.argsort(blocks.to_numpy(), kind="stable")
    boxes = blocks.to_numpy()[order] if blocks.max() > 1 else None
    square = sure_below(pairs["mean"], excludes_zero(pairs), order)
    figure = pair_map(square, blocks.index[order], "Partial correlation", boxes, "variables")
    key = f"Above the diagonal, all posterior means.\nBelow it, those whose {100 * probability:g}% interval excludes 0."
    figure.axes[0].set_title(key)
    caption = f"{' '.join(key.split())} {'No blocks were found' if boxes is None else 'Boxes are the blocks'}."
    return Plot(figure, pairs, "Partial correlations", caption)


if TYPE_CHECKING:
    from gjamclust.report.figures.plot import Plot


class Graph(Run[GraphModel]):
    """What `graph` returns. Tables keep the variables in the order of the data."""

    FILES = (
        "precision.csv",
        "blocks.csv",
        "summary.txt",
        *(f"partial_correlations.{end}" for end in ("svg", "png", "csv")),
    )
    chosen: Mapping[str, Any] = {}
    """The `blocks` and `interval` of the call that opened the run."""

    def _output(self, **given: Any) -> GraphOutput:
        """The number of blocks and the interval: as given now, or else when the result was made or fitted."""
        output = GraphOutput(**merged(self.sampler.source.get("output", {}) | dict(self.chosen), given))
        output.check_blocks(len(self.sampler.names))
        return output

    def _square(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, pd.Index(self.sampler.names, name="variable"), self.sampler.names)

    @functools.cached_property
    def _mean_partial(self) -> Any:
        return squareform(posterior_mean(self.draws, "partial_correlation"))

    def covariance(self) -> pd.DataFrame:
        """The posterior mean of Sigma, in the table's own units."""
        return self._square(mean_covariance(self.draws))

    def precision(self) -> pd.DataFrame:
        """The inverse of `covariance`."""
        return self._square(precision_estimate(self.draws))

    def partial_correlations(self, interval: float | None = None) -> pd.DataFrame:
        """A row for each pair: the posterior `mean` and `sd`, the interval `lower` to `upper`, and `p_positive`."""
        return partial_correlations(self.draws, self.sampler.names, self._output(interval=interval).interval)

    def blocks(self, count: int | None = None) -> pd.DataFrame:
        """The `block` of each variable, numbered from 1. A single block means that none were found."""
        labels = spectral_blocks(self._mean_partial, self._output(blocks=count).blocks)
        return pd.DataFrame({"block": labels + 1}, pd.Index(self.sampler.names, name="variable"))

    def delta_scores(self) -> pd.DataFrame:
        """The held-out log likelihood a row of every delta that was tried. Empty unless delta was chosen that way."""
        return pd.DataFrame(self.sampler.source.get("tried", []), columns=["level", "k", "extra", "log_likelihood"])

    def plot(self, count: int | None = None, interval: float | None = None) -> "Plot":
        """The partial correlations as a heat map, with the blocks boxed."""

        level = self._output(interval=interval).interval
        plot = partial_correlation_map(self.partial_correlations(level), self.blocks(count)["block"], level)
        return dataclasses.replace(plot, inputs=self.inputs)

    @property
    def inputs(self) -> Sequence[object]:
        """The files that it was made from, which no output replaces."""
        return self.store.inputs()

    def _description(self) -> Description:
        described = self.sampler.describe()
        if self._length:
            interval = self._output().interval
            described |= describe_results(self.partial_correlations(), self.blocks()["block"], interval)
        return described

    def write(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables, the figure and the summary, as `gjamclust graph` does."""
        with writing_results(folder, self.FILES, overwrite, "graph", self.store, self.inputs) as paths:
            precision, blocks, summary, *images, table = paths
            self.plot().write(images, table)
            write_csv(self.precision(), precision)
            write_csv(self.blocks(), blocks)
            write_text(f"{self.summary()}\n", summary)
