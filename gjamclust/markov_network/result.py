"""What can be read from a fitted Markov network.

A fitted Markov network as tables and in words.

The figure of a Markov network.
"""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.special import ndtri

from gjamclust.data.community import Community
from gjamclust.markov_network.estimate import Estimate
from gjamclust.markov_network.parameters import pairs, unpack
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.models.sampler import Description
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.draws import COLUMNS, Draws, gather, summarise
from gjamclust.report.figures.pairs import network
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import MOST_LABELS
from gjamclust.report.summary import titled_lines
from gjamclust.results.folders import writing_results
from gjamclust.results.run import Run
from gjamclust.settings.networks import MarkovSettings
from gjamclust.tables.writing import write_csv, write_text
from gjamclust.wording import Summary

_METHODS = {
    "exact": "exact MAP",
    "pseudolikelihood": "pseudolikelihood, an approximation of the MAP",
    "stochastic": "pseudolikelihood, then stochastic approximation of the MAP",
}
CAUTION = "An association is not proof of an interaction: any environment that the formula leaves out acts like one."


def _table(
    labels: dict[str, Any], fit: Estimate, places: Any, draws: np.ndarray | None, probability: float
) -> pd.DataFrame:
    """Wald intervals, or central credible intervals if there are draws."""
    estimate, error = fit.theta[places], fit.errors[places]
    reach = ndtri(0.5 + probability / 2) * error
    columns = {**labels, "estimate": estimate, "se": error, "lower": estimate - reach, "upper": estimate + reach}
    if draws is not None:
        columns |= zip(COLUMNS, summarise(draws.reshape(len(draws), -1).T.copy(), probability).T, strict=True)
    return pd.DataFrame({**columns, "method": fit.method}).set_index(list(labels))


def interactions(community: Community, fit: Estimate, draws: Draws | None, probability: float) -> pd.DataFrame:
    names, (first, second) = np.array(community.species, dtype=object), pairs(len(community.species))
    labels = {"species_1": names[first], "species_2": names[second]}
    return _table(labels, fit, slice(-first.size, None), gather(draws, "interaction") if draws else None, probability)


def coefficient_table(community: Community, fit: Estimate, draws: Draws | None, probability: float) -> pd.DataFrame:
    species, terms = (np.array(names, dtype=object) for names in (community.species, community.terms))
    labels = {"species": species.repeat(terms.size), "term": np.tile(terms, species.size)}
    places = np.arange(terms.size * species.size).reshape(terms.size, -1).T.ravel()
    return _table(labels, fit, places, gather(draws, "coefficient") if draws else None, probability)


def interval_name(table: pd.DataFrame, probability: float) -> str:
    return f"{100 * probability:g}% {'credible' if 'mean' in table else 'Wald'} interval"


def describe(fit: Estimate, table: pd.DataFrame, probability: float) -> Description:
    """The method, and the table of interactions."""
    positive, negative = int((table["lower"] > 0).sum()), int((table["upper"] < 0).sum())
    figures = {
        "method": fit.method,
        "standard_errors": fit.error_source,
        "log_likelihood": fit.log_likelihood,
        "log_posterior": fit.log_posterior,
        "gap": fit.gap,
        "interval": probability,
        "pairs": len(table),
        "positive": positive,
        "negative": negative,
    }
    method = f"{_METHODS[fit.method]}; standard errors from the {fit.error_source}"
    if fit.log_likelihood is not None:
        method += f"; log likelihood {fit.log_likelihood:.2f}"
    if fit.gap is not None:
        figures["seed"] = fit.seed
        method += f"; about {fit.gap:.2f} SE from the optimum; seed {fit.seed}"
    rows = {
        "Method": method,
        "Pairs": f"{positive:,} positive and {negative:,} negative of {len(table):,}, "
        f"by the {interval_name(table, probability)}. {CAUTION}",
    }
    return Description(figures, rows)


def interaction_network(matrix: pd.DataFrame, table: pd.DataFrame, probability: float) -> Plot:
    clear, interval = excludes_zero(table), interval_name(table, probability)
    shown = squareform(clear.to_numpy())
    caption = f"A link is an interaction whose {interval} excludes 0. {CAUTION}"
    if len(matrix) > MOST_LABELS and shown.any():  # Without the unlinked species, the names may fit.
        linked = shown.any(axis=0)
        matrix, shown = matrix.iloc[linked, linked], shown[linked][:, linked]
        caption += " Species without a link are left out."
    figure = network(matrix, f"Interaction in log odds, where the {interval} excludes 0", shown)
    return Plot(figure, table[clear], "Network of the interactions", caption)


if TYPE_CHECKING:
    from gjamclust.report.figures.plot import Plot


class MarkovNetwork:
    """What `markov` returns. Tables keep the species in the order of the data.

    `interval` is the probability in an interval, by default that of the call which made the result.
    """

    FILES = ("interactions.csv", "coefficients.csv", "network.svg", "network.png", "network.csv", "summary.txt")
    interval = 0.95

    def __init__(self, model: MarkovModel) -> None:
        self._fitted = model

    @property
    def sampler(self) -> MarkovModel:
        """The data and the MAP."""
        return self._fitted

    @property
    def _posterior(self) -> Draws | None:
        return None

    def _level(self, interval: float | None) -> float:
        return self.interval if interval is None else MarkovSettings(interval=interval).interval

    @property
    def method(self) -> str:
        """`exact`, `pseudolikelihood` or `stochastic`."""
        return self.sampler.estimate.method

    @property
    def theta(self) -> np.ndarray:
        """The MAP as the functions of `gjamclust.markov_network` take it, in the covariates' own units."""
        return self.sampler.estimate.theta.copy()

    def interactions(self, interval: float | None = None) -> pd.DataFrame:
        """A row for each pair: the MAP as `estimate`, its `se`, and `lower` and `upper`."""
        return interactions(self.sampler.community, self.sampler.estimate, self._posterior, self._level(interval))

    def coefficients(self, interval: float | None = None) -> pd.DataFrame:
        """The same for each species and term. `Intercept` is alpha: the log odds when no other species is present."""
        return coefficient_table(self.sampler.community, self.sampler.estimate, self._posterior, self._level(interval))

    def matrix(self) -> pd.DataFrame:
        """The MAP of the interactions, species by species."""
        names = pd.Index(self.sampler.community.species)
        return pd.DataFrame(unpack(self.theta, len(names))[1], names.rename("species"), names)

    def plot(self, interval: float | None = None) -> "Plot":
        """The network of the interactions whose interval excludes 0."""

        plot = interaction_network(self.matrix(), self.interactions(interval), self._level(interval))
        return dataclasses.replace(plot, inputs=self.inputs)

    @property
    def inputs(self) -> Sequence[object]:
        """The files that it was made from, which no output replaces."""
        return self.store.inputs() if isinstance(self, Run) else self.sampler.community.files

    def _description(self) -> Description:
        return self.sampler.describe() | describe(self.sampler.estimate, self.interactions(), self.interval)

    def summary(self) -> Summary:
        """The data, the method and the number of clear interactions: a dictionary that prints as text."""
        described = self._description()
        return Summary(described.figures, "\n".join(titled_lines(described.rows)))

    def write(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables, the figure and the summary, as `gjamclust markov` does."""
        store = self.store if isinstance(self, Run) else None
        with writing_results(folder, self.FILES, overwrite, "markov", store, self.inputs) as paths:
            pairs, coefficients, *images, table, summary = paths
            write_csv(self.interactions(), pairs)
            write_csv(self.coefficients(), coefficients)
            self.plot().write(images, table)
            write_text(f"{self.summary()}\n", summary)

    def __repr__(self) -> str:
        return f"<MarkovNetwork of {len(self.sampler.community.species)} species: {self.method}>"


class MarkovRun(Run[MarkovModel], MarkovNetwork):
    """A Markov network with posterior draws. Its tables have credible intervals, `mean`, `sd` and `p_positive`."""

    @property
    def _posterior(self) -> Draws | None:
        return self.draws if self._length else None

    _description = MarkovNetwork._description
