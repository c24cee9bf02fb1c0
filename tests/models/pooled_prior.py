"""The pooled prior of the coefficients, with any traits and tree, simulated forwards without any kernel."""

import dataclasses

import dendropy
import numpy as np
import pandas as pd

from gjamclust.data.phylogeny import read_phylogeny
from gjamclust.data.traits import load_traits
from gjamclust_kernels.probit.trait_prior import MOST_SIGNAL

NEWICK = "(((sp0:0.2,sp1:0.2,sp5:0.3):0.5,sp2:0):0.4,((sp3:0.6,sp4:0.5):0,other:1):0.5);"
"""It has a polytomy, branches of length 0 and an extra tip, and is not ultrametric."""
TRAITS = pd.DataFrame(
    {"size": [1.0, np.nan, 4.0, -2.0, 0.5, 3.0], "diet": ["seeds", "fish", "fish", "seeds", None, "fish"]},
    [f"sp{j}" for j in range(6)],
)


def tree_of(newick):
    return read_phylogeny(dendropy.Tree.get(data=newick, schema="newick"), None)


def with_traits_and_tree(community, traits=True, tree=True):
    """For five or six species."""
    return dataclasses.replace(
        community,
        traits=load_traits(TRAITS, "size + diet", community.species) if traits else None,
        phylogeny=tree_of(NEWICK) if tree else None,
    )


def paths(tree):
    """Nodes by nodes: whether the branch above the second lies between the first and the root."""
    on_path = np.eye(len(tree.parents))
    on_path[-1] = 0
    for node in reversed(range(len(on_path) - 1)):
        on_path[node] += on_path[tree.parents[node]]
    return on_path


def shared_lengths(tree):
    """C, for all nodes."""
    return paths(tree) * tree.lengths @ paths(tree).T


def draw_wishart(rng, degrees, scale, size):
    root = rng.standard_normal((int(degrees), size))
    return root.T @ root / scale


def draw_rows(rng, precision, count):
    return rng.standard_normal((count, len(precision))) @ np.linalg.inv(np.linalg.cholesky(precision))


def draw_pool(rng, hyper, species, terms, trait_data=None):
    """The entries of a chain's state, `beta` among them."""
    mean = rng.normal(0, np.sqrt(hyper.mean_variance), terms)
    scale = hyper.scale / terms + rng.exponential(hyper.scale_mean) if hyper.scale_mean else hyper.scale
    intercept_scale = hyper.intercept_floor + rng.exponential(hyper.intercept_mean)
    roots = np.sqrt([intercept_scale if hyper.intercept_mean else scale, *[scale] * (terms - 1)])
    precision = draw_wishart(rng, terms + hyper.degrees, np.outer(roots, roots), terms)
    weights = rng.gamma(hyper.tail / 2, 2 / hyper.tail, species)
    own = draw_rows(rng, precision, species) / np.sqrt(weights)[:, None]
    state = {"pool_mean": mean, "pool_scale": np.array([scale]), "pool_precision": precision, "pool_weights": weights}
    state["pool_intercept_scale"] = np.array([intercept_scale])
    if trait_data is None:
        return state | {"beta": mean + own}
    candidates, first, tree, has_tree = trait_data
    signal = rng.uniform(0, MOST_SIGNAL) if has_tree and rng.random() >= hyper.no_signal else 0.0
    effects = draw_rows(rng, precision * max(candidates.shape[1], 1), candidates.shape[1])
    chosen = rng.integers(first[:-1], first[1:])
    inherited = paths(tree) * np.sqrt(signal * tree.lengths) @ draw_rows(rng, precision, len(tree.parents))
    expected = mean + candidates[chosen] @ effects
    return state | {
        "beta": expected + inherited[:species] + np.sqrt(1 - signal) * own,
        "pool_means": expected + inherited[tree.parents[:species]],
        "pool_weights": 1 / (signal * tree.lengths[:species] + (1 - signal) / weights),
        "own_weights": weights,
        "trait_effects": effects,
        "chosen_traits": chosen,
        "phylo_signal": np.array([signal]),
    }


def trait_statistics(data, state):
    """Bounded functions of every part of the prior's state."""
    beta, effects, precision = state["beta"], state["trait_effects"], state["pool_precision"]
    signal, traits = state["phylo_signal"][0], data.candidates[state["chosen_traits"]]
    residuals = beta - state["pool_mean"] - traits @ effects
    inherited = state["pool_means"] - state["pool_mean"] - traits @ effects
    offsets = beta - state["pool_means"]
    forms = np.sum(offsets @ precision * offsets, axis=1)
    values = [
        [signal == 0, state["pool_intercept_scale"][0] / 3, precision[0, 0] * state["pool_intercept_scale"][0] / 8],
        [signal, signal**2, signal * residuals[0] @ precision @ residuals[1], residuals[3] @ precision @ residuals[4]],
        state["own_weights"], state["own_weights"] * signal, forms * state["pool_weights"] / 2,
        effects.ravel(), np.sum(effects @ precision * effects, axis=1), effects @ precision @ state["pool_mean"],
        np.sum(inherited @ precision * inherited, axis=1), np.sum(inherited @ precision * offsets, axis=1),
        traits[[1, 4]].ravel(), (traits[[1, 4]] @ effects * beta[[1, 4]]).ravel(),
        state["pool_mean"], state["pool_mean"] ** 2, state["pool_scale"], precision.ravel() * state["pool_scale"] / 8,
    ]  # fmt: skip
    return np.tanh(np.concatenate(values))
