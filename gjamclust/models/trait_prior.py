"""Traits and a tree in the coefficients' prior, as the kernels take them."""

from collections.abc import Sequence

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.terms import whiten
from gjamclust.data.traits import Candidates
from gjamclust.models.sampler import State
from gjamclust_kernels.probit.trait_prior import TraitData, TraitPrior, TraitState, new_trait_prior
from gjamclust_kernels.probit.tree import Tree


def candidates_of(community: Community) -> Candidates:
    return community.traits.candidates if community.traits else Candidates.of_intercept(len(community.species))


def has_traits_or_tree(community: Community) -> bool:
    """Whether traits or a tree enter the model."""
    return community.phylogeny is not None or candidates_of(community).design.shape[1] > 1


def lay_out(community: Community, new: Sequence[str] = ()) -> TraitData:
    """The `new` species become tips without data."""
    candidates = candidates_of(community)
    whitened = candidates.design @ whiten(candidates.means).T
    if community.phylogeny:
        tree = community.phylogeny.pruned(community.species, new)
    else:
        tree = Phylogeny.star([*community.species, *new])
    has_tree = community.phylogeny is not None
    return TraitData(whitened[:, 1:].copy(), candidates.first, Tree(tree.parents, tree.lengths), has_tree)


def start(data: TraitData, mean: np.ndarray, generator: np.random.Generator) -> State:
    """The entries that a state gains. `mean` is mu."""
    species = len(data.first) - 1
    return {
        "pool_means": np.tile(mean, (species, 1)),
        "own_weights": np.ones(species),
        "trait_effects": np.zeros((data.candidates.shape[1], len(mean))),
        "chosen_traits": generator.integers(data.first[:-1], data.first[1:]),
        "phylo_signal": generator.uniform(0.1, 0.9, 1) * data.has_tree,
    }


def unpack(data: TraitData, state: State, signals: np.ndarray) -> TraitPrior:
    """They share memory with `state`. The stored draws of rho go to `signals`."""
    own = TraitState(state["trait_effects"], state["phylo_signal"], state["own_weights"], state["chosen_traits"])
    return new_trait_prior(data, own, signals)
