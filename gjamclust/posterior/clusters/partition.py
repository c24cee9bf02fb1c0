"""One partition that sums up the posterior, and how sure it is."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from gjamclust.machine import slices
from gjamclust.posterior.clusters.search import by_size, distances, search, similarity
from gjamclust.posterior.draws import Draws, gather
from gjamclust.wording import counted

MOST_CELLS = 4_000_000
"""Past this many labels, evenly spaced draws stand in for all."""
_ROWS_AT_ONCE = 32
KINDS = ("group", "lone", "unassociated")
GROUP, LONE, UNASSOCIATED = range(len(KINDS))


@dataclass(frozen=True, eq=False)
class CredibleBall:
    """The smallest ball around the estimate that holds `probability` of the posterior (Wade and Ghahramani 2018)."""

    probability: float
    radius: float
    bounds: pd.DataFrame
    """Three partitions in the ball: the coarsest, the finest (the farthest of each), and the farthest of all."""


@dataclass(frozen=True, eq=False)
class Partition:
    """The partition with the least posterior expected loss that the search found, or a merger of its clusters."""

    species: pd.Index
    labels: np.ndarray
    """From 0, the groups first and by falling size. Tables number the clusters from 1."""
    loss: str
    draws: np.ndarray
    """The sampled partitions that the expectation is over, one a row."""
    kinds: np.ndarray
    """Of each cluster, as places in `KINDS`."""
    associated: np.ndarray
    """Whether each species has a supported correlation."""
    merged: bool = False
    """Whether clusters were joined to meet a cap."""

    @classmethod
    def estimate(cls, draws: Draws, species: Sequence[str], loss: str = "vi") -> "Partition":
        """Search for the optimal partition. From the labels alone, any cluster of two passes for a group."""
        sampled = gather(draws, "cluster", max(MOST_CELLS // len(species), 200)).astype(np.int32)
        labels = search(sampled, loss)
        kinds = np.where(np.bincount(labels) > 1, GROUP, LONE)
        return cls(pd.Index(species, name="species"), labels, loss, sampled, kinds, np.ones(len(species), bool))

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def n_groups(self) -> int:
        """The number of clusters whose members go together. They come first."""
        return int((self.kinds == GROUP).sum())

    @property
    def groups(self) -> np.ndarray:
        """Each species' group from 1, or 0 if its cluster is none."""
        return np.where(self.labels < self.n_groups, self.labels + 1, 0)

    @property
    def species_kinds(self) -> np.ndarray:
        """A species is unassociated if it has no supported correlation, and else lone if its cluster is no group."""
        return np.where(self.associated, np.where(self.groups, GROUP, LONE), UNASSOCIATED)

    @property
    def expected_loss(self) -> float:
        """The posterior expected loss: in bits for `vi`, and in pairs of species for `binder`."""
        return float(self._distances.mean())

    def members(self, most: int | None = None) -> pd.Series:
        """Return the names of each cluster's species as one text, the surest first, and at most `most` of them."""
        surest = self.table().reset_index().sort_values("certainty", ascending=False, kind="stable")
        return surest.groupby("cluster")["species"].agg(lambda names: ", ".join(names.iloc[:most]))

    def table(self) -> pd.DataFrame:
        """Return each species' cluster, its size, two probabilities, and the species' kind.

        `certainty` is the probability of sharing a cluster with one of its mates, averaged over them, or of being
        alone if it has none. `next_similarity` is that average for `next_cluster`, the best of the other clusters.
        """
        sizes = np.bincount(self.labels)
        mates = sizes[self.labels] - 1
        with_mates, next_cluster, next_similarity = self._affinities
        alone = sum(np.bincount(draw)[draw] == 1 for draw in self.draws) / len(self.draws)
        table = pd.DataFrame(
            {
                "cluster": self.labels + 1,
                "certainty": np.where(mates > 0, with_mates / np.maximum(mates, 1), alone).clip(0, 1),
                "size": mates + 1,
                "next_cluster": pd.array(next_cluster + 1, "Int64"),
                "next_similarity": next_similarity,
                "kind": np.array(KINDS)[self.species_kinds],
            },
            self.species,
        )
        if sizes.size == 1:
            table.loc[:, ["next_cluster", "next_similarity"]] = np.nan
        return table

    def names(self, called: Callable[[str], str] = str) -> pd.Index:
        """Return each cluster's name in figures: its number, with its size or what its only species is `called`."""
        _, first, sizes = np.unique(self.labels, return_index=True, return_counts=True)
        names = []
        for label, size in enumerate(sizes):
            members = called(self.species[first[label]]) if size == 1 else f"{size} species"
            remark = "" if self.kinds[label] == GROUP or size == 1 else f", {KINDS[self.kinds[label]]}"
            names.append(f"{label + 1}: {members}{remark}")
        return pd.Index(names)

    def similarity(self, chosen: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Return the posterior probability that two species share a cluster, among those at the `chosen` positions."""
        labels, names = self.draws.T[chosen], self.species[chosen]
        return pd.DataFrame(similarity(labels, labels), names, names.rename(None), copy=False)

    def order(self, chosen: np.ndarray, affinity: np.ndarray) -> np.ndarray:
        """Return an order of the `chosen` species: by cluster, and the surest members first.

        Groups come first. Clusters of a kind lie side by side if the mean `affinity` of their chosen species is high.
        """
        labels = np.unique(self.labels[chosen], return_inverse=True)[1]
        averages = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
        places = np.argsort(seriate(averages.T @ affinity @ averages))
        return np.lexsort((-self._affinities[0][chosen], places[labels], self.kinds[self.labels[chosen]]))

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

    @functools.cached_property
    def _affinities(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each species' summed similarity to its mates, the best other cluster, and its mean similarity to that.

        The similarity matrix is made a few rows at a time: whole, it would take 3 GB at 20,000 species.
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
        return with_mates, next_cluster, next_similarity


def seriate(affinity: np.ndarray) -> np.ndarray:
    """Return an order that puts alike things side by side, by average linkage of a symmetric matrix of affinities."""
    if len(affinity) < 3:
        return np.arange(len(affinity))
    pairs = np.nan_to_num(squareform(np.asarray(affinity, dtype=float), checks=False))
    tree = hierarchy.linkage(pairs.max() - pairs, "average", optimal_ordering=len(affinity) <= 200)
    return hierarchy.leaves_list(tree)
