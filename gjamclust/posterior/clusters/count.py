"""The number of clusters K before and after seeing the data, and how the clusters differ between runs."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.posterior.diagnostics import monte_carlo_error
from gjamclust.posterior.draws import Draws, blocks
from gjamclust.priors.partition import PartitionPrior

_NULL_DRAWS = 100


@dataclass(frozen=True, eq=False)
class ClusterCount:
    """The posterior of K beside its exact prior, if the model has one of known law."""

    prior: PartitionPrior | None
    """Where some species are null, that of as many species as typically are not."""
    pmf: np.ndarray
    """P(K = 1), P(K = 2), ... given the data."""
    error: float = np.nan
    """The Monte Carlo error of the posterior mean. No run waits for it to be small."""
    nulls: int = 0
    """The posterior median of the number of species in the null cluster, which K does not count."""

    @classmethod
    def from_draws(cls, draws: Draws, prior: PartitionPrior | None) -> "ClusterCount":
        """Tally the number of clusters over all the draws."""
        most = draws["cluster"].shape[2] if prior is None else prior.pmf.size
        counts = np.zeros(most + 1)
        for block in blocks(draws, ["n_clusters"]):
            counts += np.bincount(block["n_clusters"].astype(np.int64), minlength=most + 1)
        nulls = 0
        if prior and "scatter" in draws:
            some = blocks(draws, ["loadings"], _NULL_DRAWS)
            nulls = int(np.median(np.concatenate([np.sum(~block["loadings"].any(axis=2), axis=1) for block in some])))
            prior = dataclasses.replace(prior, species=prior.species - nulls) if nulls else prior
        return cls(prior, counts[1:] / counts.sum(), monte_carlo_error(draws, "n_clusters"), nulls)

    @property
    def mean(self) -> float:
        return float(self.pmf @ np.arange(1, self.pmf.size + 1))

    def quantile(self, share: float) -> int:
        """Return the least K that has this `share` of the posterior at or below it."""
        return int(np.searchsorted(np.cumsum(self.pmf)[:-1], share)) + 1

    @property
    def contradicts_prior(self) -> bool:
        """Whether the posterior median lies outside the prior's central 95% interval."""
        if self.prior is None:
            return False
        low, high = self.prior.interval()
        return not low <= self.quantile(0.5) <= high

    def table(self) -> pd.DataFrame:
        """Return the prior and the posterior probability of each K."""
        columns = {"prior": np.full(self.pmf.size, np.nan), "posterior": self.pmf}
        if self.prior:
            columns["prior"] = np.pad(self.prior.pmf, (0, self.pmf.size - self.prior.pmf.size))
        return pd.DataFrame(columns, pd.RangeIndex(1, self.pmf.size + 1, name="n_clusters"))

    def figures(self) -> dict[str, float]:
        """Return the means and the central 95% intervals of the prior and the posterior, and the `error`."""
        prior = (np.nan,) * 3 if self.prior is None else (self.prior.mean, *self.prior.interval())
        names = [f"{law}_{figure}" for law in ("prior", "posterior") for figure in ("mean", "lower", "upper")]
        posterior = self.mean, self.quantile(0.025), self.quantile(0.975)
        return dict(zip(names, (*prior, *posterior), strict=True)) | {"posterior_mean_error": self.error}

    def __str__(self) -> str:
        error = f"Monte Carlo error {self.error:.1f}; " if np.isfinite(self.error) else ""
        text = (
            f"The mixture's posterior mean number of clusters is {self.mean:.1f} "
            f"({error}95% interval {self.quantile(0.025)} to {self.quantile(0.975)})"
        )
        if self.prior is None:
            return f"{text}."
        (low, high), median = self.prior.interval(), self.quantile(0.5)
        among = f" for the {self.prior.species:,} species that are associated with any" if self.nulls else ""
        text += f"; the prior mean{among} is {self.prior.mean:.1f} ({low} to {high})."
        if not self.contradicts_prior:
            return f"{text} The data do not contradict the prior."
        side, tail = "fewer", self.prior.pmf[:median]
        if median > high:
            side, tail = "more", self.prior.pmf[median - 1 :]
        return (
            f"{text} The data contradict the prior: they ask for {side} clusters, and the prior gave {median} or "
            f"{side} a probability of {tail.sum():.1g}. Refit under other priors to see what depends on it."
        )


def sensitivity_table(runs: Mapping[str, tuple[str, ClusterCount, Partition]]) -> pd.DataFrame:
    """Return a row for each run, from its model's name, its law of K and its optimal partition."""
    rows = {
        name: {
            "model": model,
            **count.figures(),
            "estimate": partition.n_clusters,
            "contradicts_prior": count.contradicts_prior,
        }
        for name, (model, count, partition) in runs.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")


def agreement(partitions: Mapping[str, Grouping]) -> pd.DataFrame:
    """Return the adjusted Rand index between each two runs' partitions, over the species that both have."""
    labels: Any = pd.DataFrame(
        {name: pd.Series(found.separate_labels, found.species) for name, found in partitions.items()}
    )
    return labels.corr(adjusted_rand, min_periods=2).rename_axis("run")
