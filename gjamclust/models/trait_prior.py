"""Traits and a tree in the coefficients' prior, as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.terms import whiten
from gjamclust.data.traits import Candidates
from gjamclust.models import description
from gjamclust.models.sampler import Cost, Description, State, Variable
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.context import FactorChain
from gjamclust_kernels.probit.trait_prior import TraitData, TraitPrior, TraitState, new_trait_prior
from gjamclust_kernels.probit.tree import Tree
from gjamclust_kernels.steps import Step


def candidates_of(community: Community) -> Candidates:
    """Return the rows of traits that each species may have. Without traits, each has the intercept alone."""
    return community.traits.candidates if community.traits else Candidates.of_intercept(len(community.species))


def has_traits_or_tree(community: Community) -> bool:
    """Return whether traits or a tree enter the model."""
    return community.phylogeny is not None or candidates_of(community).design.shape[1] > 1


def lay_out(community: Community, new: Sequence[str] = (), kept: np.ndarray | None = None) -> TraitData:
    """Return the whitened traits and the pruned tree, of all species or of those at the rising positions `kept`.

    The `new` species become tips without data.
    """
    candidates = candidates_of(community)
    whitened = candidates.design @ whiten(candidates.means).T
    first = candidates.first
    if kept is not None:
        whitened = whitened[np.isin(np.arange(len(community.species)).repeat(candidates.counts), kept)]
        first = np.r_[0, candidates.counts[kept].cumsum()]
        community = community.with_species(kept)
    if community.phylogeny:
        tree = community.phylogeny.pruned(community.species, new)
    else:
        tree = Phylogeny.star([*community.species, *new])
    has_tree = community.phylogeny is not None
    return TraitData(whitened[:, 1:].copy(), first, Tree(tree.parents, tree.lengths), has_tree)


def start(data: TraitData, mean: np.ndarray, generator: np.random.Generator) -> State:
    """Return the entries that traits and a tree add to a new state. `mean` is mu."""
    species = len(data.first) - 1
    return {
        "pool_means": np.tile(mean, (species, 1)),
        "own_weights": np.ones(species),
        "trait_effects": np.zeros((data.candidates.shape[1], len(mean))),
        "chosen_traits": generator.integers(data.first[:-1], data.first[1:]),
        "phylo_signal": np.where(data.has_tree, generator.uniform(0.1, 0.9, 1), 0.0),
    }


def unpack(data: TraitData, state: State, signals: np.ndarray) -> TraitPrior:
    """Return the kernels' view of the traits' prior, sharing memory with `state`. Draws of zeta go to `signals`."""
    own = TraitState(state["trait_effects"], state["phylo_signal"], state["own_weights"], state["chosen_traits"])
    return new_trait_prior(data, own, signals)


@dataclass(frozen=True, eq=False)
class TraitsAndTree:
    """Traits or a tree as a `ModelPart`. All that defines it is in the community, so it has no record of its own."""

    name: ClassVar[str] = "traits"
    community: Community
    data: TraitData

    @property
    def variables(self) -> dict[str, Variable]:
        if not self.data.has_tree:
            return {}
        return {"phylo_signal": Variable((), "float64", title="signal", limits="loose", role="summary")}

    @property
    def coords(self) -> dict[str, Sequence[str]]:
        return {}

    @property
    def cost(self) -> Cost:
        """Its update passes over the tree about ten times."""
        nodes = len(self.data.tree.parents)
        columns = self.data.candidates.shape[1] + 1 + len(self.community.terms)
        return Cost(1e-8 * nodes * columns, 0, 16 * nodes * columns)

    @property
    def edits(self) -> dict[Step, list[Step]]:
        return {sweep.update_pool: [sweep.update_trait_prior]}

    def describe(self) -> Description:
        return description.of_traits_and_tree(self.community)

    def start(self, state: State, generator: np.random.Generator) -> State:
        return start(self.data, state["pool_mean"], generator)

    def arrays(self, state: State, draws: State) -> TraitPrior:
        """Return the kernels' view of this part. It shares memory with both arguments."""
        return unpack(self.data, state, draws.get("phylo_signal", np.zeros(0)))

    def unpack(self, state: State, chain: FactorChain, draws: State) -> tuple[FactorChain, TraitPrior]:
        return chain, self.arrays(state, draws)

    def pack(self, chain: FactorChain, part: TraitPrior, state: State, draws: State) -> None:
        """Copy nothing, since `unpack` shared everything."""
