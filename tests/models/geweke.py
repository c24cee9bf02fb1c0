"""Geweke's (2004) test: sweeps that alternate with fresh data must keep the prior."""

import numpy as np

from gjamclust.models.sampler import Schedule
from gjamclust_kernels.probit.observations import SCALED
from tests.models.factor_prior import draw_state, observe
from tests.montecarlo import two_sample_z

STEPS, LIMIT = 6000, 4.2
"""The wrong kernels are caught within as many steps as the right ones run."""
BEYOND_DOUBT = 6.5
"""From this z on, more steps would only confirm the failure."""


def statistics(state):
    """Bounded functions of every part of the state, since the prior has heavy tails."""
    labels, scores = state["labels"], state["site_scores"][0, :, :7]
    beta, loadings = state["beta"][: len(labels)], state["loadings"][: len(labels)]
    gram, sizes, thresholds = (
        loadings @ loadings.T,
        np.bincount(labels[labels >= 0]),
        state["thresholds"][: len(labels)],
    )
    offsets, trends = beta - state["pool_mean"], state["trends"]
    atoms, scatter, precision = state["atoms"], state["scatter"][0], state["atom_precision"]
    deviations = loadings - atoms
    values = [
        [scatter, state["atom_scale"][0], atoms[0] @ atoms[1], deviations[0] @ loadings[0], deviations[0] @ atoms[0]],
        [np.sum(deviations @ precision * deviations) / (12 * scatter + 1e-9)],
        [np.trace(precision) * state["atom_scale"][0] / 8],
        [np.sum(atoms @ precision * atoms) / (12 - 12 * scatter), scatter * sizes.max() / 3],
        beta.mean(axis=0), abs(beta).mean(axis=1), offsets[0] * offsets[1], abs(state["pool_mean"]),
        state["pool_scale"], state["pool_precision"][0] * state["pool_scale"] / 6,
        state["pool_intercept_scale"] / 3, state["pool_precision"][0, :1] * state["pool_intercept_scale"] / 6,
        state["pool_precision"][-1, -1:] * state["pool_scale"] / 6,
        state["pool_precision"][0] / 4, state["pool_weights"][:2], gram.diagonal(), gram[0, 1:3],
        [np.mean((offsets @ state["pool_precision"] * offsets).T * state["pool_weights"])],
        [np.trace(state["atom_precision"]) / 16, np.sum(loadings @ state["atom_precision"] * loadings) / 12],
        [np.sum(scores**2) / 14, np.sum(scores.mean(axis=1) ** 2), loadings[0] @ scores.mean(axis=1) * beta[0, 0]],
        [np.sum(trends**2), trends[:, 0] @ scores.mean(axis=1), trends[:, 1] @ loadings[1]],
        [np.mean(labels < 0), labels[0] < 0, np.mean(labels < 0) * scatter, np.any(loadings[labels < 0])],
        loadings[0], [np.count_nonzero(sizes) / 6, sizes.max() / 6, labels[0] == labels[-1], state["urn"][0] / 5],
        thresholds[:, 0] / 3, np.diff(thresholds[1]), thresholds[:, 0] * abs(beta[:, 1]) / 3,
    ]  # fmt: skip
    return np.tanh(np.concatenate(values))


def renew_exact_cells(rng, model, state):
    """An exact value has no quantile. It needs one here, since the next data may censor the cell."""
    observations = model.data.observations
    scaled = observations.kinds == SCALED
    if scaled.any():
        old, exact = state["latent"][:, scaled], np.diff(observations.bounds, axis=2)[:, :, 0] < 1e-3
        state["latent"][:, scaled] = np.where(exact, rng.random(old.shape), old)


def worst_z(model, kernel=None, rooms=1, steps=STEPS, statistics=statistics):
    """The largest z score between the chain and the prior. `kernel` replaces the model's own sweep."""
    rng = np.random.default_rng(1)
    kernel = kernel or (lambda state: model.advance(state, 1, Schedule(0, 10**9))[0])
    state = model.init(1, 0) | draw_state(rng, model) | {"rooms": np.array([rooms])}
    chain, prior = [], []
    for length in (steps // 4, steps // 2, steps):
        while len(chain) < length:
            renew_exact_cells(rng, model, state)
            observe(rng, model, state)
            state = kernel(state)
            chain.append(statistics(state))
        prior += [statistics(draw_state(rng, model)) for _ in range(len(prior), length // 3)]
        worst = np.nan_to_num(np.abs(two_sample_z(chain, prior)).max(), nan=np.inf)
        if worst > BEYOND_DOUBT:
            break
    return worst
