"""The update of traits and a tree: its passes against dense formulas, and Geweke's (2004) test of it."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.models import trait_prior
from gjamclust.models.probit import coefficient_prior_of
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.probit import trait_prior as kernels
from gjamclust_kernels.probit.tree import Tree, draw_down, new_messages, pass_up
from tests.calibration.full import coefficient_prior, ridge_prior
from tests.models.factor_prior import TIGHT, community_of
from tests.models.faults import fault
from tests.models.geweke import LIMIT
from tests.models.pooled_prior import draw_pool, draw_rows, shared_lengths, trait_statistics, with_traits_and_tree
from tests.montecarlo import two_sample_z, z_scores


def random_tree(rng, tips):
    """With polytomies, nodes of one child, inner nodes that lead nowhere, and branches of length 0."""
    nodes = tips + int(rng.integers(1, tips + 1))
    parents = [rng.integers(max(tips, node + 1), nodes) for node in range(nodes - 1)]
    return Tree(np.array([*parents, nodes - 1]), rng.exponential(size=nodes) * (rng.random(nodes) < 0.8))


def passed_up(rng, tree, species, signal):
    weights, messages, cross = rng.gamma(4, 0.25, species), new_messages(tree, 3), np.zeros((3, 3))
    messages.means[:species] = rng.standard_normal((species, 3))
    log_det = pass_up(tree, signal, weights, messages, cross)
    covariance = signal * shared_lengths(tree)[:species, :species] + np.diag((1 - signal) / weights)
    return messages, cross, log_det, covariance


@given(st.integers(0, 10**6), st.integers(1, 200), st.sampled_from([0.0, 0.3, kernels.MOST_SIGNAL]))
def test_the_pass_up_gives_the_dense_products_and_determinant(seed, species, signal):
    rng = np.random.default_rng(seed)
    messages, cross, log_det, covariance = passed_up(rng, random_tree(rng, species + 2), species, signal)
    data = messages.means[:species]
    np.testing.assert_allclose(cross, np.tril(data.T @ np.linalg.solve(covariance, data)), rtol=1e-8, atol=1e-8)
    assert log_det == pytest.approx(np.linalg.slogdet(covariance)[1], abs=1e-8)


def test_the_draw_down_has_the_dense_law_at_all_nodes_and_at_tips_without_data():
    rng, signal, species = np.random.default_rng(4), 0.7, 6
    tree = random_tree(rng, species + 2)
    messages, _, _, covariance = passed_up(rng, tree, species, signal)
    prior = signal * shared_lengths(tree)
    gain = np.linalg.solve(covariance, prior[:species]).T
    precision = np.array([[2.0, 1.0], [1.0, 1.5]])
    expected = np.kron(prior - gain @ prior[:species], np.linalg.inv(precision))
    draws, stream = np.zeros((10_000, len(prior), 2)), np.ones(1, np.uint64)
    for inherited in draws:
        draw_down(stream, tree, signal, messages, np.linalg.cholesky(precision), inherited)
    errors = (draws - gain @ messages.means[:species, :2]).reshape(len(draws), -1)
    assert np.abs(z_scores(errors, 0)).max() < LIMIT
    assert np.abs(z_scores(errors[:, :, None] * errors[:, None], expected)).max() < LIMIT


@functools.cache
def prior_sample(traits, tree):
    data = trait_prior.lay_out(with_traits_and_tree(community_of(np.ones((3, 6)), np.ones((3, 1))), traits, tree))
    rng = np.random.default_rng(0)
    return data, [trait_statistics(data, draw_pool(rng, TIGHT, 6, 2, data)) for _ in range(6000)]


def worst_z(traits=True, tree=True):
    """The update alternates with fresh coefficients, drawn from the means and weights that it hands over."""
    data, expected = prior_sample(traits, tree)
    rng, stream = np.random.default_rng(1), np.ones(1, np.uint64)
    state = draw_pool(rng, TIGHT, 6, 2, data)
    prior, pool = coefficient_prior_of(state)
    own, chain = trait_prior.unpack(data, state, np.zeros(0)), []
    for _ in range(12_000):
        state["beta"] = prior.means + draw_rows(rng, prior.precision, 6) / np.sqrt(prior.weights)[:, None]
        kernels.update_trait_prior(own, prior, pool, state["beta"], TIGHT, stream)
        chain.append(trait_statistics(data, state))
    return np.abs(two_sample_z(chain, expected)).max()


@pytest.mark.parametrize(("traits", "tree"), [(True, True), (True, False), (False, True)])
def test_the_update_keeps_the_prior(traits, tree):
    assert worst_z(traits, tree) < LIMIT


@pytest.mark.parametrize(
    "name",
    [
        None,
        "weights without 1 - zeta",
        "zeta without det K",
        "V without Gamma",
        "unknown traits drawn from the prior",
        "the intercept in the shape of v",
        "a jump of zeta without its density",
    ],
)
def test_a_fault_in_the_kernels_source_is_caught(name):
    with fault(name, kernels, "update_trait_prior"):
        assert (worst_z() > LIMIT) == bool(name)


def test_the_sweep_of_a_full_matrix_keeps_the_prior():
    rng = np.random.default_rng(2)
    community = with_traits_and_tree(community_of(np.eye(4, 5), np.column_stack([np.ones(4), np.arange(4) ** 2])))
    model = dataclasses.replace(build(community, ModelSettings(model="full")), constants=TIGHT)
    data, design = model.trait_data, model.data.design[0, :, :4]

    def from_prior():
        state = ridge_prior(rng, 5)
        return state | coefficient_prior(rng, state["omega"], 2, data, TIGHT)

    def statistics(state):
        return trait_statistics(data, state | {"beta": state["beta"] - state["trends"].T})

    state = model.init(1, 0) | from_prior() | {"sweep": np.array([1000])}
    state["covariance"] = np.linalg.inv(state["omega"])
    chain = []
    for _ in range(8000):
        state["latent"][0] = 0
        state["latent"][0, :, :4] = state["beta"] @ design + draw_rows(rng, state["omega"], 4).T
        model.data.observations.codes[0, :, :4] = 1 + (state["latent"][0, :, :4] > 0)
        state = model.advance(state, 2, Schedule(10**9, 1))[0]
        chain.append(statistics(state))
    assert np.abs(two_sample_z(chain, [statistics(from_prior()) for _ in range(3000)])).max() < LIMIT
