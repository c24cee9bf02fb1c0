"""Guilds: the best summary of the species in a few groups, whether or not they form clusters.

Species that go with nothing are set aside. The rest, as the rows p_j of `SpeciesVectors.axes`, are divided to maximise

    the cohesion C = sum over guilds of |sum of its p_j| / sum of all |p_j|,

and the number of guilds k maximises C - 0.025 k. The price and the limits of `_CLARITY` are conventions.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from gjamclust.errors import InputError
from gjamclust.posterior.clusters.grouping import (
    GROUP,
    LONE,
    NO_GROUPS,
    STABILITY_DRAWS,
    UNASSOCIATED,
    Grouping,
    Memberships,
    mean_best_jaccard,
)
from gjamclust.posterior.clusters.search import by_size
from gjamclust.posterior.clusters.vectors import LEAST_STRENGTH, SpeciesVectors, unit
from gjamclust.wording import counted, joined_by_and
from gjamclust_kernels.summaries.guilds import new_search, scatter_seeds, settle

PRICE = 0.025
"""The cohesion that one more guild must add."""
DISTINCT = 0.10
"""Groups are distinct up to this border."""
_CLARITY = {DISTINCT: "distinct", 0.20: "touching", 1.0: "cuts through a continuum"}
_MOST_GUILDS = 20
_PATIENCE = 3
"""The search for k stops this far past the best."""
_STARTS = 50
_STARTS_IN_A_DRAW = 5
_SEARCHED_SPECIES = 2000
_BY = {
    "associations": ("by associations", "their shared residual variation", "associated with nothing"),
    "niche": ("by niche", "their responses to the covariates", "with no clear response"),
    "both": ("by niche and associations", "their shared variation", "with no clear response or association"),
}
"""For each kind of vector: how guilds are made, what they carry, and what the species set aside are."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Guilds(Grouping):
    """The guilds of a run. The species that are in none share one last cluster."""

    method: ClassVar[str] = "guilds"
    noun: ClassVar[str] = "guild"

    vectors: SpeciesVectors
    path: pd.DataFrame
    """For each number of `guilds` that was tried: its `cohesion`, that less the price as `score`, and if `chosen`."""

    @classmethod
    def estimate(
        cls, vectors: SpeciesVectors, species: Sequence[str], count: int | None = None, most: int | None = None
    ) -> Self:
        """Find `count` guilds, or else the best number of them up to `most`. A guild of one species is dissolved."""
        associated = np.flatnonzero(vectors.associated)
        if count and 2 * count > associated.size:
            raise InputError(
                f"--guilds is {count}, but a guild needs two species, and {associated.size:,} can be placed "
                f"{_BY[vectors.by][0]}. That allows {counted(associated.size // 2, 'guild')}."
            )
        points = vectors.axes[associated].astype(np.float64)
        searched = _searched(points)
        path = _cohesions(searched, min(most or _MOST_GUILDS, _MOST_GUILDS, associated.size // 2))
        groups = np.full(len(species), -1)
        if path:
            count = count or _best_count(path)
            centres, path[count] = best_centres(searched, count)
            groups[associated] = _without_lone(points, _settled(points, centres))
        labels, kinds = _numbered(groups, vectors.associated)
        table = pd.DataFrame({"cohesion": path.values()}, pd.Index(list(path), int, name="guilds"), dtype=float)
        table["score"] = table["cohesion"] - PRICE * table.index
        return cls(
            species=pd.Index(species, name="species"),
            labels=labels,
            kinds=kinds,
            associated=vectors.associated,
            vectors=vectors,
            path=table.assign(chosen=table.index == count),
        )

    @property
    def by(self) -> str:
        """What the species are compared by: associations, niche or both."""
        return self.vectors.by

    @property
    def separate_labels(self) -> np.ndarray:
        """The labels, with one of its own for each species that is in no guild."""
        unplaced = self.groups == 0
        return np.where(unplaced, self.n_groups + np.cumsum(unplaced) - 1, self.labels)

    @cached_property
    def memberships(self) -> Memberships:
        """The probability that a species' own centre is the nearest, and the other guild that most often is.

        A species that is associated with nothing has no such runner-up.
        """
        nearest, count = self.closeness.nearest, self.labels.size
        certainty = np.full(count, np.nan)
        placed = np.flatnonzero(self.groups)
        certainty[placed] = nearest[placed, self.labels[placed]]
        if self.n_groups < 2:
            return Memberships(certainty, np.full(count, -1), np.full(count, np.nan))
        ranks = nearest + self.closeness.projections / (4 * self.vectors.count)  # The projections only break ties.
        ranks[placed, self.labels[placed]] = -np.inf
        rivals = ranks.argmax(axis=1)
        chances = nearest[np.arange(count), rivals]
        return Memberships(certainty, np.where(self.species_kinds == UNASSOCIATED, -1, rivals), chances)

    @cached_property
    def stability(self) -> np.ndarray:
        """Each guild's mean Jaccard index with its best match when a draw is grouped afresh. NaN for the rest."""
        stability = np.full(self.n_clusters, np.nan)
        if self.n_groups:
            stability[: self.n_groups] = mean_best_jaccard(self.labels[self.groups > 0], self._regrouped())
        return stability

    def _regrouped(self) -> Iterator[np.ndarray]:
        """Yield the labels of the placed species when each of 50 evenly spaced draws is grouped by itself."""
        chosen = set(np.arange(STABILITY_DRAWS) * self.vectors.count // STABILITY_DRAWS)
        placed = np.flatnonzero(self.groups)
        for number, draw in enumerate(itertools.chain.from_iterable(self.vectors.blocks())):
            if number in chosen:
                centres = best_centres(_searched(draw[placed]), self.n_groups, _STARTS_IN_A_DRAW)[0]
                yield (draw[placed] @ centres.T).argmax(axis=1)

    def _remark(self, kind: int) -> str:
        return "in no guild"

    def _clarity(self) -> tuple[str, str]:
        made, carried, aside = _BY[self.by]
        found, kinds = self.closeness, self.species_kinds
        left = {"lone species": np.sum(kinds == LONE), f"species {aside}": np.sum(kinds == UNASSOCIATED)}
        rest = [f"{count:,} {name}" for name, count in left.items() if count]
        if not self.n_groups:
            return NO_GROUPS, f"There are {NO_GROUPS} {made}, only {joined_by_and(rest)}."
        held = f"{np.count_nonzero(self.groups):,} of {self.labels.size:,} species"
        left_out = f" That leaves {joined_by_and(rest)}." if rest else ""
        if found.border is None:
            return "one gradient", (
                f"One guild {made} holds {held}, and carries {found.captured:.0%} of {carried}. "
                f"Its species lie along one gradient, and differ more in strength than in kind.{left_out}"
            )
        word = next(word for limit, word in _CLARITY.items() if found.border <= limit)
        text = (
            f"{counted(self.n_groups, 'guild')} {made} hold {held}, and carry {found.captured:.0%} of {carried} "
            f"(one guild: {found.captured_by_one:.0%}). "
            f"They are {word}: {found.border:.0%} of their species lie midway between two."
        )
        if word == _CLARITY[1.0]:
            text += " Few sites can also blur true clusters."
        elif self.by != "associations":
            text += " Even so, they may be the ends of a gradient."
        return word, text + left_out


def best_centres(points: np.ndarray, count: int, starts: int = _STARTS) -> tuple[np.ndarray, float]:
    """Return the unit centres of the most cohesive `count` guilds that seeded starts find, and their cohesion."""
    search, stream = new_search(points, count), np.zeros(1, np.uint64)
    best, most = search.sums, -1.0
    for _ in range(starts if count > 1 else 1):
        scatter_seeds(search, stream)
        if (length := settle(search)) > most:
            best, most = unit(search.sums), length
    return best, most / max(np.linalg.norm(search.points, axis=1).sum(), 1e-300)


def _searched(points: np.ndarray) -> np.ndarray:
    """Return the points, or a seeded sample if they are too many to search from many starts."""
    if len(points) <= _SEARCHED_SPECIES:
        return points
    return points[np.random.default_rng(0).choice(len(points), _SEARCHED_SPECIES, replace=False)]


def _cohesions(points: np.ndarray, most: int) -> dict[int, float]:
    """Return the greatest cohesion found for 1, 2, ... guilds, up to `most` or to three past the best number."""
    path: dict[int, float] = {}
    for count in range(1, most + 1):
        path[count] = best_centres(points, count)[1]
        if count >= _best_count(path) + _PATIENCE:
            break
    return path


def _best_count(path: dict[int, float]) -> int:
    """Return the number of guilds whose cohesion most exceeds its price."""
    return max(path, key=lambda count: path[count] - PRICE * count)


def _settled(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the points' guilds, once each has gone to its nearest centre and all have then been free to move."""
    search = new_search(points, len(centres))
    search.labels[:] = (points @ centres.T).argmax(axis=1)
    settle(search)
    return search.labels


def _without_lone(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the labels with -1 for each point that hardly goes with the rest of its guild, or is left alone."""
    sums = np.zeros((labels.max() + 1, points.shape[1]))
    np.add.at(sums, labels, points)
    belongs = (points * unit(sums[labels] - points)).sum(axis=1) >= LEAST_STRENGTH
    sizes = np.bincount(labels[belongs], minlength=len(sums))
    return np.where(belongs & (sizes[labels] > 1), labels, -1)


def _numbered(groups: np.ndarray, associated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return labels by falling size with the species of group -1 last, and the kind of each cluster."""
    placed = groups >= 0
    kinds = [GROUP] * np.unique(groups[placed]).size
    labels = np.full(groups.size, len(kinds))
    labels[placed] = by_size(groups[placed])
    if not placed.all():
        kinds.append(LONE if associated[~placed].mean() >= 0.5 else UNASSOCIATED)
    return labels, np.array(kinds)
