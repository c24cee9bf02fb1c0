"""What can be read from a fitted Markov network: its tables, its figure and its summary."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from scipy.special import ndtri

from gjamclust.markov_network.estimate import Estimate
from gjamclust.markov_network.parameters import pairs, unpack
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.models.sampler import Description
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.draws import COLUMNS, gather, summarise
from gjamclust.report.summary import titled_lines
from gjamclust.results.folders import NetworkResult
from gjamclust.results.run import Run
from gjamclust.wording import Summary

if TYPE_CHECKING:
    from gjamclust.report.figures.plot import Plot

_METHODS = {
    "exact": "exact MAP",
    "pseudolikelihood": "pseudolikelihood, an approximation of the MAP",
    "stochastic": "pseudolikelihood, then stochastic approximation of the MAP",
}
_CAUTION = "An association is not proof of an interaction: any environment that the formula leaves out acts like one."


def _interval_name(table: pd.DataFrame, probability: float) -> str:
    """Return what the intervals of a table are called, such as "95% Wald interval"."""
    return f"{100 * probability:g}% {'credible' if 'mean' in table else 'Wald'} interval"


def _described(fit: Estimate, interactions: pd.DataFrame, probability: float) -> Description:
    """Return the summary's entries on the method, and on how many interactions are clear."""
    positive, negative = int((interactions["lower"] > 0).sum()), int((interactions["upper"] < 0).sum())
    figures = {
        "method": fit.method,
        "standard_errors": fit.error_source,
        "log_likelihood": fit.log_likelihood,
        "log_posterior": fit.log_posterior,
        "gap": fit.gap,
        "interval": probability,
        "pairs": len(interactions),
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
        "Pairs": f"{positive:,} positive and {negative:,} negative of {len(interactions):,}, "
        f"by the {_interval_name(interactions, probability)}. {_CAUTION}",
    }
    return Description(figures, rows)


class MarkovNetwork(NetworkResult):
    """What `markov` returns. Tables keep the species in the order of the data.

    `interval` is the probability in an interval, by default that of the call which made the result.
    """

    COMMAND = "markov"
    TABLES = ("interactions", "coefficients")
    FIGURE = "network"

    def __init__(self, model: MarkovModel) -> None:
        self._fitted = model

    @property
    def sampler(self) -> MarkovModel:
        """The data and the MAP."""
        return self._fitted

    @property
    def inputs(self) -> Sequence[object]:
        """The files that it was made from, which no output replaces."""
        return super().inputs or self.sampler.community.files

    @property
    def method(self) -> str:
        """`exact`, `pseudolikelihood` or `stochastic`."""
        return self.sampler.estimate.method

    @property
    def theta(self) -> np.ndarray:
        """The MAP as the functions of `gjamclust.markov_network` take it, in the covariates' own units."""
        return self.sampler.estimate.theta.copy()

    def _table(self, labels: dict[str, Any], places: Any, variable: str, interval: float | None) -> pd.DataFrame:
        """Return the estimates at these `places` in theta, with Wald intervals or those of any draws of `variable`."""
        fit, probability = self.sampler.estimate, self._probability(interval)
        estimate, error = fit.theta[places], fit.errors[places]
        reach = ndtri(0.5 + probability / 2) * error
        columns = {**labels, "estimate": estimate, "se": error, "lower": estimate - reach, "upper": estimate + reach}
        if isinstance(self, Run) and self._length:
            draws = gather(self.draws, variable)
            columns |= zip(COLUMNS, summarise(draws.reshape(len(draws), -1).T.copy(), probability).T, strict=True)
        return pd.DataFrame({**columns, "method": fit.method}).set_index(list(labels))

    def interactions(self, interval: float | None = None) -> pd.DataFrame:
        """Return a row for each pair: the MAP as `estimate`, its `se`, and `lower` and `upper`."""
        names = np.array(self.sampler.community.species, dtype=object)
        first, second = pairs(len(names))
        labels = {"species_1": names[first], "species_2": names[second]}
        return self._table(labels, slice(-first.size, None), "interaction", interval)

    def coefficients(self, interval: float | None = None) -> pd.DataFrame:
        """Return a row for each species and term, with the columns of `interactions`.

        `Intercept` is alpha: the log odds when no other species is present.
        """
        species = np.array(self.sampler.community.species, dtype=object)
        terms = np.array(self.sampler.community.terms, dtype=object)
        labels = {"species": species.repeat(terms.size), "term": np.tile(terms, species.size)}
        places = np.arange(terms.size * species.size).reshape(terms.size, -1).T.ravel()
        return self._table(labels, places, "coefficient", interval)

    def matrix(self) -> pd.DataFrame:
        """Return the MAP of the interactions, species by species."""
        names = pd.Index(self.sampler.community.species)
        return pd.DataFrame(unpack(self.theta, len(names))[1], names.rename("species"), names)

    def plot(self, interval: float | None = None) -> "Plot":
        """Return the network of the interactions whose interval excludes 0."""
        from gjamclust.report.figures.pairs import network
        from gjamclust.report.figures.plot import Plot
        from gjamclust.report.figures.style import MOST_LABELS

        matrix, table = self.matrix(), self.interactions(interval)
        clear, name = excludes_zero(table), _interval_name(table, self._probability(interval))
        shown = squareform(clear.to_numpy())
        caption = f"A link is an interaction whose {name} excludes 0. {_CAUTION}"
        if len(matrix) > MOST_LABELS and shown.any():  # Without the unlinked species, the names may fit.
            linked = shown.any(axis=0)
            matrix, shown = matrix.iloc[linked, linked], shown[linked][:, linked]
            caption += " Species without a link are left out."
        figure = network(matrix, f"Interaction in log odds, where the {name} excludes 0", shown)
        return Plot(figure, table[clear], "Network of the interactions", caption, inputs=self.inputs)

    def _description(self) -> Description:
        return self.sampler.describe() | _described(self.sampler.estimate, self.interactions(), self._probability(None))

    def summary(self) -> Summary:
        """Return the data, the method and the number of clear interactions, as a dictionary that prints as text."""
        described = self._description()
        return Summary(described.figures, "\n".join(titled_lines(described.rows)))

    def __repr__(self) -> str:
        return f"<MarkovNetwork of {len(self.sampler.community.species)} species: {self.method}>"


class MarkovRun(Run[MarkovModel], MarkovNetwork):
    """A Markov network with posterior draws. Its tables have credible intervals, `mean`, `sd` and `p_positive`."""

    _description = MarkovNetwork._description
