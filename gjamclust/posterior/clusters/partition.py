"""The one partition that sums up the mixture's posterior, and how sure it is."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gjamclust.machine import slices
from gjamclust.posterior.clusters.grouping import (
    GROUP,
    LONE,
    NO_GROUPS,
    REMAINDER,
    STABILITY_DRAWS,
    UNASSOCIATED,
    Grouping,
    Memberships,
    mean_best_jaccard,
)
from gjamclust.posterior.clusters.search import by_size, distances, search, similarity
from gjamclust.posterior.diagnostics import monte_carlo_error
from gjamclust.posterior.draws import Draws, gather
from gjamclust.wording import counted, joined_by_and

MOST_CELLS = 4_000_000
"""Past this many labels, evenly spaced draws stand in for all."""
_ROWS_AT_ONCE = 32
_MOST_WITHIN = 0.6
"""Groups are claimed only if the share of the loadings' variance within clusters is surely (95%) no more than this."""
_CLARITY = {0.02: "as good as tied", 0.3: "clear", 1.0: "loose"}
"""By the largest posterior mean of that share."""


@dataclass(frozen=True, eq=False)
class CredibleBall:
    """The smallest ball around the estimate that holds `probability` of the posterior (Wade and Ghahramani 2018)."""

    probability: float
    radius: float
    bounds: pd.DataFrame
    """Three partitions in the ball: the coarsest, the finest (the farthest of each), and the farthest of all."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Partition(Grouping):
    """The partition with the least posterior expected loss that the search found, or a merger of its clusters."""

    method: ClassVar[str] = "mixture"
    noun: ClassVar[str] = "cluster"

    loss: str
    draws: np.ndarray
    """The sampled partitions that the expectation is over, one a row."""
    merged: bool = False
    """Whether clusters were joined to meet a cap."""

    @classmethod
    def estimate(cls, draws: Draws, species: Sequence[str], loss: str = "vi") -> "Partition":
        """Search for the optimal partition. From the labels alone, any cluster of two passes for a group."""
        sampled = gather(draws, "cluster", max(MOST_CELLS // len(species), 200)).astype(np.int32)
        labels = search(sampled, loss)
        kinds = np.where(np.bincount(labels) > 1, GROUP, LONE)
        names, associated = pd.Index(species, name="species"), np.ones(len(species), bool)
        return cls(species=names, labels=labels, kinds=kinds, associated=associated, loss=loss, draws=sampled)

    @property
    def expected_loss(self) -> float:
        """The posterior expected loss: in bits for `vi`, and in pairs of species for `binder`."""
        return float(self._distances.mean())

    @functools.cached_property
    def memberships(self) -> Memberships:
        """A species' mean probability of sharing a cluster with each of its mates, and with those of the best other.

        The certainty of a species without mates is its probability of being alone. The similarity matrix is made a
        few rows at a time: whole, it would take 3 GB at 20,000 species.
        """
        count, sizes = self.labels.size, np.bincount(self.labels)
        by_cluster = np.ascontiguousarray(self.draws.T[np.argsort(self.labels, kind="stable")])
        with_mates, next_cluster, next_similarity = np.empty(count), np.empty(count, np.int64), np.empty(count)
        for rows in slices(count, _ROWS_AT_ONCE):
            together = similarity(self.draws.T[rows], by_cluster)
            sums = np.add.reduceat(together, np.cumsum(sizes) - sizes, axis=1)
            own = np.arange(len(sums)), self.labels[rows]
            with_mates[rows] = sums[own] - 1.0
            means = sums / sizes
            means[own] = -1.0
            next_cluster[rows] = means.argmax(axis=1)
            next_similarity[rows] = means.max(axis=1)
        mates = sizes[self.labels] - 1
        alone = sum(np.bincount(draw)[draw] == 1 for draw in self.draws) / len(self.draws)
        certainty = np.where(mates > 0, with_mates / np.maximum(mates, 1), alone).clip(0, 1)
        if sizes.size == 1:
            next_cluster[:] = -1
        return Memberships(certainty, next_cluster, next_similarity)

    @functools.cached_property
    def stability(self) -> np.ndarray:
        """Each group's mean Jaccard index with its best match in the sampled partitions. NaN for the other clusters."""
        sampled = self.draws[:: max(len(self.draws) // STABILITY_DRAWS, 1)]
        return np.where(self.kinds == GROUP, mean_best_jaccard(self.labels, sampled), np.nan)

    def table(self) -> pd.DataFrame:
        """Return the table of any grouping, with each species' probability `p_null` of having no loadings at all."""
        table = super().table()
        if self.vectors is not None:
            counts = sum(np.count_nonzero(~block.any(axis=2), axis=0) for block in self.vectors.blocks())
            table["p_null"] = counts / self.vectors.count
        return table

    def similarity(self, chosen: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return the posterior probability that two species share a cluster, among those at the `chosen` positions."""
        labels, names = self.draws.T[chosen], self.species[chosen]
        return pd.DataFrame(similarity(labels, labels), names, names.rename(None), copy=False)

    def credible_ball(self, probability: float = 0.95) -> CredibleBall:
        """Return the smallest ball around this partition that holds `probability` of the sampled ones."""
        radius = float(np.quantile(self._distances, probability, method="inverted_cdf"))
        inside = np.flatnonzero(self._distances <= radius + 1e-9)
        inside = inside[np.argsort(-self._distances[inside], kind="stable")]
        counts = np.array([np.count_nonzero(np.bincount(draw)) for draw in self.draws[inside]])
        chosen = {"coarsest": inside[counts.argmin()], "finest": inside[counts.argmax()], "farthest": inside[0]}
        bounds = {name: by_size(self.draws[draw]) + 1 for name, draw in chosen.items()}
        return CredibleBall(probability, radius, pd.DataFrame(bounds, self.species))

    def figures(self) -> dict[str, Any]:
        """Return the loss, the counts of clusters and the size of the 95% credible ball, by name."""
        ball = self.credible_ball()
        return {
            "loss": self.loss,
            "expected_loss": self.expected_loss,
            "draws": len(self.draws),
            "n_clusters": self.n_clusters,
            "singletons": int((np.bincount(self.labels) == 1).sum()),
            "ball_radius": ball.radius,
            **{f"ball_{name}": int(bound.max()) for name, bound in ball.bounds.items()},
        }

    def __str__(self) -> str:
        name, unit = ("variation of information", "bits") if self.loss == "vi" else ("Binder loss", "pairs")
        figures = self.figures()
        which = "merged" if self.merged else "optimal"
        text = (
            "The {which} partition has {clusters}, {singletons} of them with one species. Its expected "
            "{name} over {draws:,} draws is {expected_loss:.4g} {unit}. The 95% credible ball around it has a radius "
            "of {ball_radius:.4g} {unit}, and its coarsest and finest partitions have {ball_coarsest} and "
            "{ball_finest} clusters."
        ).format(**figures, which=which, name=name, unit=unit, clusters=counted(self.n_clusters, "cluster"))
        if self.n_clusters > figures["ball_finest"]:
            text += (
                " The estimate is finer than any of them because it leaves alone the species whose place is unsure; "
                "--max-clusters gives a coarser one."
            )
        return text

    @functools.cached_property
    def _distances(self) -> np.ndarray:
        return distances(self.labels, self.draws, self.loss)

    def _clarity(self) -> tuple[str, str]:
        word, sentence = self._how_clear()
        if self.n_clusters == 1:
            return word, sentence
        counts = np.bincount(self.species_kinds, minlength=UNASSOCIATED + 1)
        names = {
            GROUP: f"species in {counted(self.n_groups, 'group')}",
            LONE: "lone species",
            REMAINDER: "species in a remainder, which are hardly more correlated than any two species",
            UNASSOCIATED: "species associated with nothing",
        }
        census = [f"{counts[kind]:,} {names[kind]}" for kind in (GROUP, LONE, UNASSOCIATED, REMAINDER) if counts[kind]]
        return word, f"{sentence} The estimate has {joined_by_and(census)}."

    def _how_clear(self) -> tuple[str, str]:
        """Return how clear the groups are, in a few words and in a sentence."""
        shares = self._within_shares
        if self.n_clusters == 1:
            return NO_GROUPS, f"There are {NO_GROUPS}: the estimate puts all species in one cluster."
        if not self.n_groups:
            return NO_GROUPS, f"There are {NO_GROUPS}: no cluster has members that go together."
        if shares is None:
            return "tied by the model", "The model ties a cluster's loadings, so cannot tell how clear the groups are."
        within = "of the variation between species' loadings"
        if (most := np.quantile(shares, 0.95)) > _MOST_WITHIN:
            return NO_GROUPS, f"There are {NO_GROUPS}: as much as {most:.0%} {within} may lie within clusters."
        word = next(word for limit, word in _CLARITY.items() if shares.mean() <= limit)
        if self.merged:  # The share is that within the sampled clusters.
            return "joined", (
                f"The groups are joined from finer clusters, and so are looser than those, which are {word}: "
                f"{shares.mean():.0%} {within} lies within them."
            )
        assert self.vectors is not None
        text = f"The groups are {word}: {shares.mean():.0%} {within} lies within clusters"
        if (error := monte_carlo_error(self.vectors.draws, "within_share")) >= 0.005:
            text += f" (Monte Carlo error {error:.0%})"
        return word, f"{text}."
