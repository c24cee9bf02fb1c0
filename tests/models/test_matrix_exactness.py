"""Geweke's (2004) test of `full` and `fiedler`: sweeps that alternate with new data must leave the prior unchanged."""

import functools

import numpy as np
import pandas as pd
import pytest

from gjamclust.models.matrix import chain_of
from gjamclust.models.probit import CONSTANTS
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.matrix.correlated import draw_correlated_part, new_marginal_prior, set_marginal_prior
from gjamclust_kernels.matrix.precision import Precision, new_row_work, new_target, update_row
from gjamclust_kernels.matrix.species import set_residuals, stretch_species
from tests.calibration.full import MATRIX_PRIORS, coefficient_prior
from tests.graphical.test_graph import quantities, worst
from tests.models.factor_prior import community_of
from tests.montecarlo import two_sample_z

SITES, NEVER = 5, Schedule(10**9, 1)
RESPONSES = ("presence", "ordinal", "abundance")
LOG_FACTORS = np.linspace(-5, 6, 20_001)


def prior_state(rng, name):
    factors = np.exp(LOG_FACTORS)
    weights = np.cumsum(np.exp(-0.5 * (factors / CONSTANTS.finest) ** 2 - 0.5 / (factors * CONSTANTS.widest) ** 2))
    cuts = [[0, 0], [0, rng.gamma(CONSTANTS.gap_shape, 1 / CONSTANTS.gap_rate)], [0, 0]]
    cuts[2][0] = factors[np.searchsorted(weights, rng.uniform() * weights[-1])]
    state = MATRIX_PRIORS[name](rng, 3)
    return state | coefficient_prior(rng, state["omega"], 2) | {"thresholds": np.array(cuts)}


def statistics(states):
    """Bounded functions of every parameter, so that batch means are close to normal."""
    draws = {name: np.array([state[name] for state in states]) for name in states[0] if name != "latent"}
    pairs, beta = draws["omega"].reshape(-1, 9)[:, [1, 2, 5]], np.tanh(draws["beta"].reshape(-1, 6) / 2)
    positive = [draws["thresholds"][:, 1, 1], draws["thresholds"][:, 2, 0], draws["pool_weights"]]
    positive += [
        draws["pool_precision"][:, 0, 0] / 8,
        *(draws[name] / 8 for name in ("ridge", "levels") if name in draws),
    ]
    centred = draws["beta"] - draws["trends"].swapaxes(1, 2) - draws["pool_mean"][:, None]
    pull = draws["pool_weights"][:, :, None] * centred @ draws["pool_precision"]
    whitened = draws["trends"] * np.sqrt(draws["trend_precisions"])[:, :, None]
    positive += [(pull * centred).sum(axis=2), ((whitened @ draws["omega"]) * whitened).sum(axis=2)]
    positive.append(draws["trend_precisions"] / 30)
    columns = [np.tanh((pull * draws["beta"]).sum(axis=2) / 10), np.tanh((whitened.swapaxes(1, 2) * pull).sum(axis=2))]
    columns += [pairs, pairs**2, pairs.prod(axis=1), beta, beta**2, (beta[:, 0] - beta[:, 2]) ** 2]
    columns += [pairs[:, 0] * beta[:, 0] * beta[:, 2], *(value / (1 + value) for value in positive)]
    if "labels" in draws:
        columns.append(draws["labels"][:, 0] == draws["labels"][:, 1])
    return np.column_stack(columns)


@functools.cache
def prior_statistics(name):
    rng = np.random.default_rng(1)
    return statistics([prior_state(rng, name) for _ in range(6000)])


def new_data(model, state, rng):
    """Draw z, and write what is seen of it into the model's own arrays. One cell of each species is missing."""
    noise = np.linalg.cholesky(state["covariance"]) @ rng.normal(size=(3, SITES))
    latent = state["beta"] @ model.data.design[0, :, :SITES] + noise
    state["latent"][0, :, :SITES], state["latent"][0, :, SITES:] = latent, 0
    codes, bounds = model.data.observations.codes[0], model.data.observations.bounds[0, 0]
    codes[:2, 1:SITES] = 1 + (latent[:2, 1:] > 0)
    codes[1, 1:SITES] += latent[1, 1:] > state["thresholds"][1, 1]
    link = latent[2, 1:] / state["thresholds"][2, 0]
    bounds[:, 1:SITES] = np.where(link > 0, link, -np.inf), np.maximum(link, 0)


def joint_chain(name, steps, after=lambda model, state, stream: None):
    rng, stream = np.random.default_rng(2), np.array([3], np.uint64)
    values = np.array([[np.nan] * 3, [0, 0, 0], [1, 1, 1], [0, 2, 2], [1, 0, 0]])
    design = np.column_stack([np.ones(SITES), np.arange(SITES) ** 2])
    model = build(community_of(values, design, RESPONSES), ModelSettings(model=name))
    state = model.init(1, 0) | prior_state(rng, name) | {"sweep": np.array([1000])}
    state["covariance"] = np.linalg.inv(state["omega"])
    states = []
    for _ in range(steps):
        new_data(model, state, rng)
        state, _ = model.advance(state, 2, NEVER)
        after(model, state, stream)
        states.append({name: value.copy() for name, value in state.items()})
    return states


def stretch_without_the_jacobian_of_beta(model, state, stream):
    chain, marginal = chain_of(state), new_marginal_prior(2)
    rows, prior, part = chain.rows, chain.coefficient_prior, chain.correlated_part
    observations = model.data.observations._replace(sites=SITES - 2)
    for j in range(3):
        set_residuals(rows, model.data.design[0], j)
    for j in range(3):
        offset = (rows.residuals[j] - state["omega"][j] @ rows.residuals).astype(np.float32)
        set_marginal_prior(marginal, prior, part, state["omega"], j)
        stretch_species(stream, observations, model.constants, rows, offset, marginal, j, np.zeros(2, np.int64))
        draw_correlated_part(stream, marginal, prior, part, rows.beta[j], j)
    state["beta"][:] = rows.beta[:, :2]


def row_with_too_many_sites(model, state, stream):
    target = new_target(3, SITES + 30)
    residuals = state["latent"][0] - state["beta"] @ model.data.design[0]
    target.scatter[:] = residuals @ residuals.T
    target.rates[:] = 2 * state["levels"][0] if "levels" in state else 0
    target.ridge[:] = state.get("ridge", 0.0)
    for j in range(3):
        update_row(stream, Precision(state["omega"], state["covariance"]), target, j, new_row_work(3))


@pytest.mark.parametrize("name", MATRIX_PRIORS)
def test_the_sweep_keeps_the_joint_distribution(name):
    assert np.abs(two_sample_z(statistics(joint_chain(name, 20_000)), prior_statistics(name))).max() < 4


@pytest.mark.parametrize("name", MATRIX_PRIORS)
@pytest.mark.parametrize("wrong", [stretch_without_the_jacobian_of_beta, row_with_too_many_sites])
def test_a_wrong_step_is_caught(name, wrong):
    assert np.abs(two_sample_z(statistics(joint_chain(name, 5000, wrong)), prior_statistics(name))).max() > 5


def test_with_equal_levels_the_probit_recovers_the_lasso_prior(shared):
    def hold_equal(model, state, stream):
        state["levels"][:], state["sweep"][0] = 2.0, 10
        state["key"] += np.uint64(1)

    pairs = np.array([state["omega"].flat[[1, 2, 5]] for state in joint_chain("fiedler", 12_000, hold_equal)])
    reference = pd.read_csv(shared / "reference" / "fiedler_p3.csv").query("case == 'prior_equal'")
    assert worst(reference, quantities(pairs)) < 4
