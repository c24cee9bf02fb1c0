"""What can be read from a fitted graphical model: its estimates, blocks and figure."""

import functools
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from gjamclust.graphical.sampler import GraphModel
from gjamclust.models.blocks import spectral_blocks
from gjamclust.models.sampler import Description
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.draws import COLUMNS, Draws, blocks, posterior_mean, summarise_variable
from gjamclust.results.folders import NetworkResult
from gjamclust.results.run import Run
from gjamclust.settings.networks import GraphOutput

if TYPE_CHECKING:
    from gjamclust.report.figures.plot import Plot


def mean_covariance(draws: Draws) -> np.ndarray:
    """Return the posterior mean of Sigma, from the draws of `sd` and `correlation`."""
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
    """Return the inverse of the posterior mean of Sigma, which minimises the expected Kullback-Leibler loss."""
    covariance = mean_covariance(draws)
    units = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    inverse = np.linalg.inv(covariance / units)
    return (inverse + inverse.T) / (2 * units)


class Graph(Run[GraphModel], NetworkResult):
    """What `graph` returns. Tables keep the variables in the order of the data."""

    COMMAND = "graph"
    TABLES = ("precision", "blocks")
    FIGURE = "partial_correlations"

    def _defaults(self) -> Mapping[str, Any]:
        return {**self.sampler.source.get("output", {}), **self.chosen}

    def _square(self, values: Any) -> pd.DataFrame:
        return pd.DataFrame(values, pd.Index(self.sampler.names, name="variable"), self.sampler.names)

    @functools.cached_property
    def _mean_partial(self) -> Any:
        return squareform(posterior_mean(self.draws, "partial_correlation"))

    def covariance(self) -> pd.DataFrame:
        """Return the posterior mean of Sigma, in the table's own units."""
        return self._square(mean_covariance(self.draws))

    def precision(self) -> pd.DataFrame:
        """Return the inverse of `covariance`."""
        return self._square(precision_estimate(self.draws))

    def partial_correlations(self, interval: float | None = None) -> pd.DataFrame:
        """Return a row for each pair: the posterior `mean` and `sd`, `lower` and `upper`, and `p_positive`."""
        pairs = list(itertools.combinations(self.sampler.names, 2))
        figures = summarise_variable(self.draws, "partial_correlation", self._probability(interval))
        return pd.DataFrame(figures, pd.MultiIndex.from_tuples(pairs, names=["variable_1", "variable_2"]), COLUMNS)

    def blocks(self, count: int | None = None) -> pd.DataFrame:
        """Return the `block` of each variable, numbered from 1. A single block means that none were found."""
        output = GraphOutput(blocks=self._defaults().get("blocks") if count is None else count)
        output.check_blocks(len(self.sampler.names))
        labels = spectral_blocks(self._mean_partial, output.blocks)
        return pd.DataFrame({"block": labels + 1}, pd.Index(self.sampler.names, name="variable"))

    def delta_scores(self) -> pd.DataFrame:
        """Return the held-out log likelihood a row of each delta that was tried. It is empty if delta was given."""
        return pd.DataFrame(self.sampler.source.get("tried", []), columns=["level", "k", "extra", "log_likelihood"])

    def plot(self, count: int | None = None, interval: float | None = None) -> "Plot":
        """Return the partial correlations as a heat map, with the blocks boxed."""
        from gjamclust.report.figures.pairs import pair_map, sure_below
        from gjamclust.report.figures.plot import Plot
        from gjamclust.report.figures.style import styled

        pairs, labels = self.partial_correlations(interval), self.blocks(count)["block"]
        order = np.argsort(labels.to_numpy(), kind="stable")
        boxes = labels.to_numpy()[order] if labels.max() > 1 else None
        square = sure_below(pairs["mean"], excludes_zero(pairs), order)
        percent = f"{100 * self._probability(interval):g}%"
        key = f"Above the diagonal, all posterior means.\nBelow it, those whose {percent} interval excludes 0."
        with styled():
            figure = pair_map(square, labels.index[order], "Partial correlation", boxes, "variables")
            figure.axes[0].set_title(key)
        caption = f"{' '.join(key.split())} {'No blocks were found' if boxes is None else 'Boxes are the blocks'}."
        return Plot(figure, pairs, "Partial correlations", caption, inputs=self.inputs)

    def _description(self) -> Description:
        if not self._length:
            return self.sampler.describe()
        probability, pairs = self._probability(None), self.partial_correlations()
        sizes, clear = np.bincount(self.blocks()["block"])[1:].tolist(), int(excludes_zero(pairs).sum())
        rows = {
            "Blocks": f"{len(sizes)}, of sizes {', '.join(map(str, sizes))}" if len(sizes) > 1 else "none",
            "Links": f"the {100 * probability:g}% interval excludes 0 for {clear:,} of {len(pairs):,} partial "
            "correlations",
        }
        figures = {"blocks": len(sizes), "block_sizes": sizes, "links": clear, "interval": probability}
        return self.sampler.describe() | Description(figures, rows)
