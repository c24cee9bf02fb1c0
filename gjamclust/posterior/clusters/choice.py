"""Which grouping answers a request: the guilds, or the partition of the mixture."""

import dataclasses
from collections.abc import Callable
from functools import cached_property

import numpy as np

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.posterior.clusters.grouping import GROUP, Grouping
from gjamclust.posterior.clusters.groups import Estimates
from gjamclust.posterior.clusters.guilds import DISTINCT, Guilds
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.vectors import SpeciesVectors
from gjamclust.posterior.correlation import has_correlations
from gjamclust.posterior.draws import Draws, posterior_mean
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.results import GroupingSettings
from gjamclust.wording import counted

_LOOSE_SHARE = 0.3
"""With more of the loadings' variation within its clusters, the mixture cannot have distinct groups."""
_LEAST_GAIN = 0.05
"""The share of all the shared variation that distinct clusters must carry beyond the guilds, to be the default."""


class Groupings:
    """The groupings of one run, each found once."""

    def __init__(
        self, community: Community, draws: Draws, model: ModelSettings, atoms: int, converged: Callable[[], bool | None]
    ) -> None:
        """`atoms` is the most clusters that a mixture allows, and `converged` tells whether its labels have."""
        self._community = community
        self._draws = draws
        self._model = model
        self._atoms = atoms
        self._converged = converged
        self._vectors: dict[str, SpeciesVectors] = {}
        self._guilds: dict[tuple[str, int | None, int | None], Guilds] = {}
        self._chosen: dict[GroupingSettings, Grouping] = {}

    @property
    def possible(self) -> bool:
        """Whether the run has associations or niches to group by."""
        return has_correlations(self._draws) or self._community.has_niches

    @cached_property
    def mixture(self) -> Estimates:
        """The partitions of the mixture. Refuses a model that has none."""
        if "cluster" not in self._draws:
            raise InputError(
                f"The model {self._model.model} has no mixture of clusters, as dp, dp_c and py_c have. "
                "Leave out --grouping and --loss to get its guilds."
            )
        return Estimates(self._vectors_by("associations"), self._community.species, self._atoms)

    def choose(self, asked: GroupingSettings) -> Grouping:
        """Return the grouping that these settings ask for, or else the default, with the reason for it."""
        if asked not in self._chosen:
            method, reason = self._default() if asked.method == "auto" else (asked.method, "")
            found: Grouping
            if method == "mixture":
                found = self.mixture.partition(asked.loss or "vi", asked.max_clusters)
            else:
                found = self._guilds_of(asked.guilds_by, asked.guilds, asked.max_clusters)
                reason = f"{reason} {self._on_belief(found, asked)}".strip()
            self._chosen[asked] = dataclasses.replace(found, reason=reason) if reason else found
        return self._chosen[asked]

    def _default(self) -> tuple[str, str]:
        """Return the default way to group, and a sentence on why if that is not the usual one for the model."""
        if "cluster" not in self._draws:
            return "guilds", ""
        if self._model.scatter == 0:
            return "mixture", ""
        if self._model.clusters is not None:
            if fault := _fault(self.mixture.partition()):
                return "guilds", f"These are guilds, since the mixture {fault}; --grouping mixture gives its clusters."
            return "mixture", ""
        if posterior_mean(self._draws, "within_share") > _LOOSE_SHARE or not self._converged():
            return "guilds", ""
        clusters, guilds = self.mixture.partition(), self._guilds_of(None, None, None)
        finer = clusters.n_groups > max(guilds.n_groups, 1) and _carried(clusters) >= _carried(guilds) + _LEAST_GAIN
        if finer and (clusters.closeness.border or 0.0) <= DISTINCT:
            return "mixture", (
                f"These are the mixture's clusters, since they are distinct, and {counted(guilds.n_groups, 'guild')} "
                "would carry less; --grouping guilds gives those."
            )
        return "guilds", ""

    def _on_belief(self, found: Guilds, asked: GroupingSettings) -> str:
        """Return the sentence that tells a user who stated a number of clusters how to get that many guilds."""
        belief = round(self._model.clusters or 0)
        if asked.guilds or asked.guilds_by or asked.max_clusters or belief == found.n_groups:
            return ""
        if not 0 < 2 * belief <= np.count_nonzero(found.associated):
            return ""
        return f"--clusters is a prior mean, and does not set the number of guilds: --guilds {belief} does."

    def _guilds_of(self, by: str | None, count: int | None, most: int | None) -> Guilds:
        """Return the guilds `by` these vectors: by default associations, or niche for a model without any."""
        by = by or ("associations" if has_correlations(self._draws) else "niche")
        if (by, count, most) not in self._guilds:
            self._guilds[by, count, most] = Guilds.estimate(self._vectors_by(by), self._community.species, count, most)
        return self._guilds[by, count, most]

    def _vectors_by(self, by: str) -> SpeciesVectors:
        """Return the species' vectors, or refuse those that need a part that the run lacks."""
        if not self.possible:
            raise InputError("The model sdm without covariates has neither associations nor niches to group by.")
        if by != "niche" and not has_correlations(self._draws):
            raise InputError(f"--guilds-by {by} needs associations, which sdm lacks. Use niche, or fit another model.")
        if by != "associations" and not self._community.has_niches:
            raise InputError(f"--guilds-by {by} needs covariates, and the run has none. Use associations.")
        if by not in self._vectors:
            self._vectors[by] = SpeciesVectors(self._draws, by, self._community.niche_design)
        return self._vectors[by]


def _carried(found: Grouping) -> float:
    """Return the share of all the species' squared lengths that the groups capture. Species in none add nothing."""
    assert found.vectors is not None
    squares = (found.vectors.axes**2).sum(axis=1)
    return float((found.closeness.captured or 0.0) * squares[found.groups > 0].sum() / squares.sum())


def _fault(found: Partition) -> str:
    """Return why the mixture's partition is of no use, as the end of a sentence. It is empty if there is no reason."""
    sizes = np.bincount(found.labels)
    share = sizes.max() / sizes.sum()
    if not found.n_groups:
        return "has no group"
    if share > 0.5 and found.kinds[sizes.argmax()] != GROUP:
        return f"leaves {share:.0%} of the species in one cluster that is no group"
    return ""
