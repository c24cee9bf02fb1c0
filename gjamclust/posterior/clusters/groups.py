"""Which of the mixture's clusters are groups, and how they join into fewer.

A cluster is only a set of species with alike loadings. It may be one species, many whose loadings are all near 0, or
a remainder: all the species that no tighter cluster has taken.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gjamclust.posterior import associations
from gjamclust.posterior.clusters.grouping import GROUP, LONE, REMAINDER, UNASSOCIATED, cluster_means
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.search import by_size
from gjamclust.posterior.clusters.vectors import SpeciesVectors
from gjamclust.posterior.residuals import Factors

_LEAST_EXCESS = 0.1
"""The largest cluster is a remainder unless its mean correlation is this far above that of all pairs."""


def merges(principal: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of clusters in the order in which Ward's (1963) method joins them, and what each join costs.

    It works on the rows of the mean correlations L L', with `principal` as L. The first of a pair is the lower number,
    and stands for the union from then on. SciPy's linkage cannot start from clusters, and its distances would take 1.6
    GB at 20,000 species, so this follows a chain of nearest neighbours (Murtagh 1983).
    """
    rows = principal.astype(np.float64) * np.linalg.norm(principal, axis=0)  # As far apart as the rows of L L'.
    centres = cluster_means(rows, labels)
    sizes = np.bincount(labels).astype(np.float64)
    squares = (centres**2).sum(axis=1)
    pairs: list[list[int]] = []
    costs: list[float] = []
    reached = np.zeros(len(sizes))
    chain: list[int] = []
    while len(pairs) < len(sizes) - 1:
        chain = chain or [0]
        last = chain[-1]
        added = (squares + squares[last] - 2 * (centres @ centres[last])) / (1 / sizes + 1 / sizes[last])
        added[last] = np.inf
        added[chain[:-2]] = np.inf  # Rounding among equal costs must not close a loop.
        nearest = int(added.argmin())
        if len(chain) == 1 or added[nearest] < added[chain[-2]]:
            chain.append(nearest)
            continue
        reached_by_both = max(added[chain[-2]], *reached[chain[-2:]])  # Nor put a join before its parts.
        kept, gone = sorted([chain.pop(), chain.pop()])
        pairs.append([kept, gone])
        costs.append(reached_by_both)
        reached[kept] = reached_by_both
        centres[kept] = np.average(centres[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
        sizes[kept] += sizes[gone]
        squares[kept] = centres[kept] @ centres[kept]
        squares[gone] = np.inf
    order = np.argsort(costs, kind="stable")
    return np.array(pairs, np.int64).reshape(-1, 2)[order], np.array(costs)[order]


def cut(labels: np.ndarray, pairs: np.ndarray, most: int) -> np.ndarray:
    """Return the labels once enough of the `pairs` have joined to leave `most` clusters. They are not consecutive."""
    union = np.arange(len(pairs) + 1)
    for kept, gone in pairs[: max(len(union) - most, 0)][::-1]:
        union[gone] = union[kept]
    return np.asarray(union[labels])


class Estimates:
    """The mixture's partitions, and the order in which their clusters join."""

    def __init__(self, vectors: SpeciesVectors, species: Sequence[str], atoms: int) -> None:
        """`vectors` are those by associations, and `atoms` is the most clusters that the model allows."""
        self.draws = vectors.draws
        self._vectors = vectors
        self._species = species
        self._atoms = atoms
        self._associated = associations.associated(associations.sampled_loadings(self.draws), vectors.axes)
        self._optimal: dict[str, Partition] = {}
        self._merges: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._capped: dict[tuple[str, int], Partition] = {}

    def optimal(self, loss: str = "vi") -> Partition:
        """Return the partition with the least expected `loss`. The search runs once."""
        if loss not in self._optimal:
            self._optimal[loss] = self._classified(Partition.estimate(self.draws, self._species, loss))
        return self._optimal[loss]

    def merges(self, loss: str = "vi") -> tuple[np.ndarray, np.ndarray]:
        """Return the `merges` of the optimal partition's clusters."""
        if loss not in self._merges:
            self._merges[loss] = merges(self._vectors.axes, self.optimal(loss).labels)
        return self._merges[loss]

    def partition(self, loss: str = "vi", most: int | None = None) -> Partition:
        """Return the optimal partition, with its clusters joined down to `most` and to the number of atoms.

        The optimum leaves unsure species alone, so it can have more clusters than the model has atoms.
        """
        found = self.optimal(loss)
        most = min(most or self._atoms, self._atoms)
        if found.n_clusters <= most:
            return found
        if (loss, most) not in self._capped:
            labels = cut(found.labels, self.merges(loss)[0], most)
            self._capped[loss, most] = self._classified(dataclasses.replace(found, labels=labels, merged=True))
        return self._capped[loss, most]

    def _classified(self, found: Partition) -> Partition:
        """Return the same clusters with their kinds, numbered by kind and then by falling size."""
        labels = by_size(found.labels)
        sizes = np.bincount(labels)
        linked = np.bincount(labels, self._associated)
        within = Factors.within_clusters(self.draws, labels)
        (overall,) = Factors.within_clusters(self.draws, np.zeros_like(labels))
        kinds = np.where(2 * linked >= sizes, LONE, UNASSOCIATED)
        unassociated = kinds[0] == UNASSOCIATED
        kinds[(linked > 1) & (within >= associations.SMALLEST_CORRELATION)] = GROUP
        if within[0] < overall + _LEAST_EXCESS:
            kinds[0] = UNASSOCIATED if unassociated else REMAINDER
        order = np.argsort(kinds, kind="stable")
        labels = np.argsort(order)[labels]
        return dataclasses.replace(
            found, labels=labels, kinds=kinds[order], associated=self._associated, vectors=self._vectors
        )
