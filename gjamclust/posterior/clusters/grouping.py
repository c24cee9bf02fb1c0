"""What the two ways to group species share: the guilds, and the partition of the mixture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from gjamclust.posterior.clusters.vectors import Closeness, SpeciesVectors
from gjamclust.posterior.draws import gather
from gjamclust.wording import Summary

KINDS = ("group", "lone", "remainder", "unassociated")
GROUP, LONE, REMAINDER, UNASSOCIATED = range(len(KINDS))
NO_GROUPS = "no clear groups"
STABILITY_DRAWS = 50


class Memberships(NamedTuple):
    """How sure each species' place is."""

    certainty: np.ndarray
    next_cluster: np.ndarray
    """The runner-up, from 0. It is -1 where there is none."""
    next_similarity: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Grouping(ABC):
    """A cluster for each species. The clusters whose members go together are the groups."""

    method: ClassVar[str]
    """The value of `--grouping` that asks for it."""
    noun: ClassVar[str]
    """What text calls one of its groups."""

    species: pd.Index
    labels: np.ndarray
    """From 0, the groups first and by falling size. Tables number the clusters from 1."""
    kinds: np.ndarray
    """Of each cluster, as places in `KINDS`."""
    associated: np.ndarray
    """Whether each species goes with, or avoids, any other."""
    vectors: SpeciesVectors | None = None
    """What the species are compared by. None for a partition that was made from labels alone."""
    reason: str = ""
    """Why the default chose this way to group, if that needs saying."""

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
    def separate_labels(self) -> np.ndarray:
        """The labels by which traits and known groups are compared: two species share one only if placed together."""
        return self.labels

    @property
    def species_kinds(self) -> np.ndarray:
        """Each species' place in `KINDS`. An associated one is lone unless its cluster is a group or the remainder."""
        of_cluster = self.kinds[self.labels]
        of_cluster[of_cluster == UNASSOCIATED] = LONE
        return np.where(self.associated, of_cluster, UNASSOCIATED)

    @cached_property
    def closeness(self) -> Closeness:
        """How the species lie among the centres of the groups."""
        if self.vectors is None:
            unknown = np.full((self.labels.size, self.n_groups), np.nan)
            return Closeness(unknown, unknown, None, None, None)
        return self.vectors.closeness(self.groups)

    @property
    @abstractmethod
    def memberships(self) -> Memberships:
        """Each species' certainty and runner-up."""

    @property
    @abstractmethod
    def stability(self) -> np.ndarray:
        """Each cluster's mean Jaccard index with its best match in single draws. NaN for one that is no group."""

    @abstractmethod
    def _clarity(self) -> tuple[str, str]:
        """Return how clear the groups are in a few words, and the sentences that sum them up."""

    def table(self) -> pd.DataFrame:
        """Return each species' cluster, its certainty there, the runner-up, its kind, and its strength in its group."""
        certainty, next_cluster, next_similarity = self.memberships
        placed = np.flatnonzero(self.groups)
        strength = np.full(self.labels.size, np.nan)
        strength[placed] = self.closeness.projections[placed, self.labels[placed]]
        columns = {
            "cluster": self.labels + 1,
            "certainty": certainty,
            "size": np.bincount(self.labels)[self.labels],
            "next_cluster": pd.arrays.IntegerArray(next_cluster + 1, next_cluster < 0),
            "next_similarity": np.where(next_cluster < 0, np.nan, next_similarity),
            "kind": np.array(KINDS)[self.species_kinds],
            "strength": strength,
        }
        return pd.DataFrame(columns, self.species)

    def summary(self) -> Summary:
        """Return how many groups there are, how clear they are, and how many species are in none, also as text."""
        word, text = self._clarity()
        counts = np.bincount(self.species_kinds, minlength=len(KINDS)).tolist()
        shares = self._within_shares
        figures: dict[str, Any] = {
            "grouping": self.method,
            "guilds_by": self.vectors.by if self.vectors and self.method == "guilds" else None,
            "clarity": word,
            "groups": self.n_groups,
            **dict(zip(("grouped", *KINDS[1:]), counts, strict=True)),
            "captured": self.closeness.captured,
            "captured_by_one": self.closeness.captured_by_one,
            "border": self.closeness.border,
            "within_share": None if shares is None else float(shares.mean()),
        }
        return Summary(figures, f"{text} {self.reason}".strip())

    @cached_property
    def _within_shares(self) -> np.ndarray | None:
        """The draws of the share of the loadings' variation within the mixture's clusters, if the run has them."""
        if self.vectors is None or "within_share" not in self.vectors.draws:
            return None
        return gather(self.vectors.draws, "within_share")

    def members(self, most: int | None = None) -> pd.Series:
        """Return the names of each cluster's species as one text, the surest first, and at most `most` of them."""
        surest = self.table().reset_index().sort_values(["certainty", "strength"], ascending=False, kind="stable")
        return surest.groupby("cluster")["species"].agg(lambda names: ", ".join(names.iloc[:most]))

    def names(self, called: Callable[[str], str] = str) -> pd.Index:
        """Return each cluster's name in figures: its number, with its size or what its only species is `called`."""
        _, first, sizes = np.unique(self.labels, return_index=True, return_counts=True)
        names = []
        for label, size in enumerate(sizes):
            if size == 1:
                members = called(self.species[first[label]])
            elif self.kinds[label] == GROUP:
                members = f"{size} species"
            else:
                members = f"{size} species, {self._remark(self.kinds[label])}"
            names.append(f"{label + 1}: {members}")
        return pd.Index(names)

    def _remark(self, kind: int) -> str:
        """Return what a figure says of a cluster of this kind, which is no group."""
        return KINDS[kind]

    def order(self, chosen: np.ndarray, affinity: np.ndarray) -> np.ndarray:
        """Return an order of the `chosen` species: by cluster, and the surest members first.

        Groups come first. Clusters of a kind lie side by side if the mean `affinity` of their chosen species is high.
        """
        labels = np.unique(self.labels[chosen], return_inverse=True)[1]
        averages = np.eye(labels.max() + 1)[labels] / np.bincount(labels)
        places = np.argsort(seriate(averages.T @ affinity @ averages))
        return np.lexsort((-self.memberships.certainty[chosen], places[labels], self.kinds[self.labels[chosen]]))

    def strongest(self) -> np.ndarray:
        """Return the size of each cluster's strongest mean inner product, or correlation, with another."""
        assert self.vectors is not None
        means = cluster_means(self.vectors.axes, self.labels)
        return np.array([np.delete(np.abs(means @ mean), k).max(initial=0) for k, mean in enumerate(means)])


def cluster_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` in each cluster."""
    sizes = np.bincount(labels)
    sums = np.add.reduceat(values[np.argsort(labels, kind="stable")], np.cumsum(sizes) - sizes)
    return np.asarray((sums.T / sizes.astype(sums.dtype)).T)


def mean_best_jaccard(labels: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """Return each cluster's Jaccard index with its best match in another partition, averaged over the `others`."""
    sizes, found = np.bincount(labels), []
    for other in others:
        other_sizes = np.bincount(other)
        cells, shared = np.unique(labels * other_sizes.size + other, return_counts=True)
        cluster, match = np.divmod(cells, other_sizes.size)
        best = np.zeros(sizes.size)
        np.maximum.at(best, cluster, shared / (sizes[cluster] + other_sizes[match] - shared))
        found.append(best)
    return np.asarray(np.mean(found, axis=0))


def seriate(affinity: np.ndarray) -> np.ndarray:
    """Return an order that puts alike things side by side, by average linkage of a symmetric matrix of affinities."""
    if len(affinity) < 3:
        return np.arange(len(affinity))
    pairs = np.nan_to_num(squareform(np.asarray(affinity, dtype=float), checks=False))
    tree = hierarchy.linkage(pairs.max() - pairs, "average", optimal_ordering=len(affinity) <= 200)
    return hierarchy.leaves_list(tree)
