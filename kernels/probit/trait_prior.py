"""Traits and a tree in the pooled prior of the coefficients, after Ovaskainen et al. (2017).

    beta_j = mu + Gamma't_j + a_j + u_j,   u_j ~ N(0, (1 - zeta) V / w_j),   a gains N(0, zeta l V) along a branch
    each of the q rows of Gamma ~ N(0, V / q)
    zeta is 0 with probability no_signal, and else uniform on (0, MOST_SIGNAL)

mu, V and w are as in `coefficient_prior`. Given a at the inner nodes the species are independent, so the other
updates still see only a mean and a weight for each.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.numerics.linalg import (
    cholesky,
    copy_matrix,
    draw_from_precision,
    identity,
    solve_lower,
    solve_upper,
    wishart,
)
from gjamclust_kernels.numerics.random import categorical, gamma, uniform
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool, move_scales, prior_scale
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.probit.tree import Messages, Tree, draw_down, draw_noise, new_messages, pass_up

MOST_SIGNAL = 0.999
"""Beyond this, float32 cannot tell a species from its sister."""


class TraitData(NamedTuple):
    """The traits and the tree, which no update changes."""

    candidates: np.ndarray
    """Rows of whitened traits, without the 1. A species with an unknown trait has several, equally likely."""
    first: np.ndarray
    """Species j has the rows from first[j] up to first[j + 1]."""
    tree: Tree
    has_tree: bool
    """Without one, `tree` is a star and zeta stays 0."""


class TraitState(NamedTuple):
    """The parameters that traits and a tree add to a chain."""

    effects: np.ndarray
    """Gamma: (trait, term)."""
    signal: np.ndarray
    """zeta, as one element."""
    own_weights: np.ndarray
    """w."""
    chosen: np.ndarray
    """Each species' present row of the candidates."""


class TraitWork(NamedTuple):
    """The working space of their update."""

    messages: Messages
    inherited: np.ndarray
    """a: (node, term)."""
    factor: np.ndarray
    """The Cholesky factor of V^-1."""
    cross: np.ndarray
    """The cross products of the traits, the 1 and the coefficients, in that order."""
    scales: np.ndarray
    """The diagonal scale of V's prior."""
    row: np.ndarray
    log_weights: np.ndarray


class TraitPrior(NamedTuple):
    """All that `update_trait_prior` needs beyond the pool."""

    data: TraitData
    state: TraitState
    work: TraitWork
    signals: np.ndarray
    """The stored draws of zeta. Empty without a tree."""


def new_trait_prior(data: TraitData, state: TraitState, signals: np.ndarray) -> TraitPrior:
    """Return the data and state together with new working space. The stored draws of zeta go to `signals`."""
    traits, terms = state.effects.shape
    columns = traits + 1 + terms
    work = TraitWork(
        messages=new_messages(data.tree, columns),
        inherited=np.zeros((len(data.tree.parents), terms)),
        factor=np.zeros((terms, terms)),
        cross=np.zeros((columns, columns)),
        scales=np.zeros(terms),
        row=np.zeros(terms),
        log_weights=np.zeros(np.diff(data.first).max()),
    )
    return TraitPrior(data, state, work, signals)


@inner
def _expected(mean: np.ndarray, effects: np.ndarray, traits: np.ndarray, term: int) -> float:
    """Return one term's entry of mu + Gamma't, for a species with these traits."""
    value = mean[term]
    for k in range(len(traits)):
        value += traits[k] * effects[k, term]
    return value


@inner
def _distance(factor: np.ndarray, offset: np.ndarray) -> float:
    """Return offset' V^-1 offset, where `factor` is the Cholesky factor of V^-1."""
    squares = 0.0
    for a in range(len(factor)):
        value = 0.0
        for b in range(a, len(factor)):
            value += factor[b, a] * offset[b]
        squares += value * value
    return squares


@inner
def _set_residuals(trait_prior: TraitPrior, mean: np.ndarray, beta: np.ndarray) -> None:
    """Write E = B - mu - T Gamma into the species' messages, as the data of the passes over the tree."""
    data, state, work = trait_prior.data, trait_prior.state, trait_prior.work
    for j in range(len(state.chosen)):
        traits = data.candidates[state.chosen[j]]
        for a in range(len(mean)):
            work.messages.means[j, a] = beta[j, a] - _expected(mean, state.effects, traits, a)


@inner
def _set_scatter(trait_prior: TraitPrior, signal: float, out: np.ndarray) -> float:
    """Set the lower triangle of `out` to A = diag(v0, v, ..., v) + E'K^-1 E + q Gamma'Gamma. Return log det K."""
    data, state, work = trait_prior.data, trait_prior.state, trait_prior.work
    traits, terms = state.effects.shape
    log_det = pass_up(data.tree, signal, state.own_weights, work.messages, out)
    for a in range(terms):
        out[a, a] += work.scales[a]
        for k in range(traits):
            for b in range(a + 1):
                out[a, b] += traits * state.effects[k, a] * state.effects[k, b]
    return log_det


@inner
def _log_density(trait_prior: TraitPrior, signal: float, degrees: float, matrix: np.ndarray) -> float:
    """Return the log density of a `signal` with a and V integrated out. Overwrites `matrix`.

    The density is det(K)^(-p / 2) det(A)^(-degrees / 2).
    """
    log_det = _set_scatter(trait_prior, signal, matrix)
    return -0.5 * len(matrix) * log_det - degrees * cholesky(matrix, len(matrix))


@inner
def _jump_signal(
    trait_prior: TraitPrior, no_signal: float, degrees: float, matrix: np.ndarray, stream: np.ndarray
) -> None:
    """Try to move zeta from 0 to a draw from its uniform prior, or back to 0 (Green 1995). Overwrites `matrix`."""
    signal = trait_prior.state.signal
    trial = 0.0
    log_ratio = math.log(no_signal / (1.0 - no_signal))
    if signal[0] == 0.0:
        trial = MOST_SIGNAL * uniform(stream)
        log_ratio = -log_ratio
    gain = _log_density(trait_prior, trial, degrees, matrix) - _log_density(trait_prior, signal[0], degrees, matrix)
    if math.log(uniform(stream)) < log_ratio + gain:
        signal[0] = trial


@inner
def _draw_signal(trait_prior: TraitPrior, degrees: float, matrix: np.ndarray, stream: np.ndarray) -> None:
    """Draw a zeta above 0 by slice sampling that shrinks from the whole range (Neal 2003). Overwrites `matrix`."""
    signal = trait_prior.state.signal
    level = _log_density(trait_prior, signal[0], degrees, matrix) + math.log(uniform(stream))
    low = 0.0
    high = MOST_SIGNAL
    while high - low > 1e-12:
        trial = low + (high - low) * uniform(stream)
        if _log_density(trait_prior, trial, degrees, matrix) > level:
            signal[0] = trial
            return
        if trial < signal[0]:
            low = trial
        else:
            high = trial


@inner
def _draw_effects(
    trait_prior: TraitPrior,
    pool: Pool,
    precision: np.ndarray,
    beta: np.ndarray,
    mean_variance: float,
    stream: np.ndarray,
) -> None:
    """Draw mu with a and Gamma integrated out, and then Gamma.

    Let L L' be the cross products of (T, 1), with q added to the traits' diagonal, and H = L^-1 (T, 1)'K^-1 B. The
    rows of L'(Gamma; mu) are then independent and N(row of H, V), except that the last also has the prior of mu.
    """
    data, state, work = trait_prior.data, trait_prior.state, trait_prior.work
    traits, terms = state.effects.shape
    size = traits + 1
    cross = work.cross
    for j in range(len(state.chosen)):
        for k in range(traits):
            work.messages.means[j, k] = data.candidates[state.chosen[j], k]
        work.messages.means[j, traits] = 1.0
        for a in range(terms):
            work.messages.means[j, size + a] = beta[j, a]
    pass_up(data.tree, state.signal[0], state.own_weights, work.messages, cross)
    for k in range(traits):
        cross[k, k] += traits
    cholesky(cross, size)
    for a in range(terms):
        solve_lower(cross, cross[size + a], size)

    last = cross[traits, traits]
    for a in range(terms):
        pool.mean[a] = 0.0
        for b in range(terms):
            pool.mean[a] += precision[a, b] * last * cross[size + b, traits]
            pool.matrix[a, b] = last * last * precision[a, b] + identity(a, b) / mean_variance
    draw_from_precision(stream, pool.matrix, pool.mean, terms)

    for k in range(traits):
        draw_noise(stream, work.factor, work.row)
        for a in range(terms):
            cross[size + a, k] += work.row[a]
    for a in range(terms):
        cross[size + a, traits] = last * pool.mean[a]
        solve_upper(cross, cross[size + a], size)
        for k in range(traits):
            state.effects[k, a] = cross[size + a, k]


@inner
def _draw_own_weights(trait_prior: TraitPrior, tail: float, stream: np.ndarray) -> None:
    """Draw each species' weight w_j given its own part u_j."""
    state, work = trait_prior.state, trait_prior.work
    terms = len(work.row)
    for j in range(len(state.own_weights)):
        for a in range(terms):
            work.row[a] = work.messages.means[j, a] - work.inherited[j, a]
        distance = _distance(work.factor, work.row) / (1.0 - state.signal[0])
        state.own_weights[j] = 2.0 * gamma(stream, 0.5 * (tail + terms)) / (tail + distance)


@inner
def _hand_over(
    trait_prior: TraitPrior, prior: CoefficientPrior, mean: np.ndarray, beta: np.ndarray, stream: np.ndarray
) -> None:
    """Draw the unknown traits, and write each species' mean and weight into `prior`.

    a is integrated out at the tips.
    """
    data, state, work = trait_prior.data, trait_prior.state, trait_prior.work
    signal = state.signal[0]
    for j in range(len(state.chosen)):
        above = work.inherited[data.tree.parents[j]]
        prior.weights[j] = 1.0 / (signal * data.tree.lengths[j] + (1.0 - signal) / state.own_weights[j])
        count = data.first[j + 1] - data.first[j]
        if count > 1:
            for k in range(count):
                traits = data.candidates[data.first[j] + k]
                for a in range(len(mean)):
                    work.row[a] = beta[j, a] - above[a] - _expected(mean, state.effects, traits, a)
                work.log_weights[k] = -0.5 * prior.weights[j] * _distance(work.factor, work.row)
            state.chosen[j] = data.first[j] + categorical(stream, work.log_weights[:count])
        traits = data.candidates[state.chosen[j]]
        for a in range(len(mean)):
            prior.means[j, a] = above[a] + _expected(mean, state.effects, traits, a)


@lean
def update_trait_prior(
    trait_prior: TraitPrior,
    prior: CoefficientPrior,
    pool: Pool,
    beta: np.ndarray,
    constants: Constants,
    stream: np.ndarray,
) -> None:
    """Update the whole prior of the coefficients, as `update_pool` does without traits or a tree.

    `beta` is (species, terms or more).
    """
    data, state, work = trait_prior.data, trait_prior.state, trait_prior.work
    traits, terms = state.effects.shape
    degrees = terms + constants.degrees + len(state.chosen) + traits

    # 1. zeta, and 2. V and its scales. Until step 4, a is integrated out.
    _set_residuals(trait_prior, pool.mean, beta)
    for a in range(terms):
        work.scales[a] = prior_scale(pool, constants, a)
    if data.has_tree and constants.no_signal:
        _jump_signal(trait_prior, constants.no_signal, degrees, pool.matrix, stream)
    if data.has_tree and state.signal[0] > 0.0:
        _draw_signal(trait_prior, degrees, pool.matrix, stream)
    _set_scatter(trait_prior, state.signal[0], pool.matrix)
    wishart(stream, degrees, pool.matrix, pool.root, prior.precision)
    move_scales(prior, pool, constants, stream)
    copy_matrix(work.factor, prior.precision)
    cholesky(work.factor, terms)

    # 3. mu and Gamma.
    _draw_effects(trait_prior, pool, prior.precision, beta, constants.mean_variance, stream)

    # 4. a.
    _set_residuals(trait_prior, pool.mean, beta)
    if data.has_tree:
        pass_up(data.tree, state.signal[0], state.own_weights, work.messages, pool.matrix)
        draw_down(stream, data.tree, state.signal[0], work.messages, work.factor, work.inherited)

    # 5. w, and the unknown traits.
    _draw_own_weights(trait_prior, constants.tail, stream)
    _hand_over(trait_prior, prior, pool.mean, beta, stream)


@inner
def record_signal(trait_prior: TraitPrior, draw: int) -> None:
    """Store zeta as this draw, if there is a tree."""
    if trait_prior.data.has_tree:
        trait_prior.signals[draw] = trait_prior.state.signal[0]
