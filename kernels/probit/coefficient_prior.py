"""The pooled, heavy-tailed prior on the coefficients of the whitened terms, and its updates.

    beta_j ~ N(mu, V / w_j),   w_j ~ Gamma(tail / 2, rate tail / 2)
    mu ~ N(0, mean_variance I),   V ~ inverse Wishart(terms + degrees, diag(v0, v, ..., v))
    v = scale / terms + Exponential(mean scale_mean),   v0 = intercept_floor + Exponential(mean intercept_mean)

The weights make beta_j a multivariate t (Andrews and Mallows 1974). v is the prior mean of each slope's variance. Were
it fixed, a category with many levels would seem to matter even if it were noise. Without its floor, V could collapse in
some directions, and the coefficients of rare species would mix several times more slowly.

The intercepts have a scale of their own. Many small slopes make v far too small for them, and the posterior would then
hide the species' prevalence in a spare factor or in a level.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.linalg import draw_from_precision, identity, wishart
from gjamclust_kernels.numerics.random import gamma, normal, uniform
from gjamclust_kernels.probit.observations import Constants


class CoefficientPrior(NamedTuple):
    """All that the other updates see: beta_j ~ N(means[j], (weights[j] precision)^-1), independently."""

    means: np.ndarray
    precision: np.ndarray
    weights: np.ndarray


class Pool(NamedTuple):
    """The parameters that the species share, beside V, with working space."""

    mean: np.ndarray
    """mu."""
    scale: np.ndarray
    intercept_scale: np.ndarray
    """v and v0, each in an array of one element."""
    sums: np.ndarray
    matrix: np.ndarray
    root: np.ndarray
    """The last three are working space."""


def new_pool(mean: np.ndarray, scale: np.ndarray, intercept_scale: np.ndarray) -> Pool:
    """Return a pool that shares memory with mu, v and v0."""
    terms = len(mean)
    return Pool(mean, scale, intercept_scale, np.zeros(terms), np.zeros((terms, terms)), np.zeros((terms, terms)))


@inner
def prior_scale(pool: Pool, constants: Constants, term: int) -> float:
    """Return one term's entry of the diagonal scale of V's prior."""
    if term == 0 and constants.intercept_mean:
        return pool.intercept_scale[0]
    return pool.scale[0]


@inner
def _draw_mean(prior: CoefficientPrior, pool: Pool, beta: np.ndarray, constants: Constants, stream: np.ndarray) -> None:
    """Draw mu given the coefficients, and copy it into every species' prior mean."""
    species, terms = prior.means.shape
    total = 0.0
    for j in range(species):
        total += prior.weights[j]
    for a in range(terms):
        pool.sums[a] = 0.0
        for j in range(species):
            pool.sums[a] += prior.weights[j] * beta[j, a]
    for a in range(terms):
        pool.mean[a] = 0.0
        for b in range(terms):
            pool.mean[a] += prior.precision[a, b] * pool.sums[b]
            pool.matrix[a, b] = total * prior.precision[a, b] + identity(a, b) / constants.mean_variance
    draw_from_precision(stream, pool.matrix, pool.mean, terms)
    for j in range(species):
        for a in range(terms):
            prior.means[j, a] = pool.mean[a]


@inner
def _draw_precision(
    prior: CoefficientPrior, pool: Pool, beta: np.ndarray, constants: Constants, stream: np.ndarray
) -> None:
    """Draw V^-1 given the coefficients, into `prior.precision`."""
    species, terms = prior.means.shape
    for a in range(terms):
        for b in range(a + 1):
            value = prior_scale(pool, constants, a) * identity(a, b)
            for j in range(species):
                value += prior.weights[j] * (beta[j, a] - prior.means[j, a]) * (beta[j, b] - prior.means[j, b])
            pool.matrix[a, b] = value
    wishart(stream, terms + constants.degrees + species, pool.matrix, pool.root, prior.precision)


@inner
def _move_above(value: np.ndarray, floor: float, shape: float, rate: float, stream: np.ndarray) -> None:
    """Move `value[0]` by random-walk Metropolis on its log, under a Gamma law that is cut off below `floor`."""
    for _ in range(5):
        step = 2.0 * normal(stream) / math.sqrt(shape)
        old = value[0]
        new = old * math.exp(step)
        if new >= floor and math.log(uniform(stream)) < shape * step - rate * (new - old):
            value[0] = new


@inner
def move_scales(prior: CoefficientPrior, pool: Pool, constants: Constants, stream: np.ndarray) -> None:
    """Move v0 and v given V, where they are learned. Each is then Gamma above its floor."""
    terms = len(pool.mean)
    degrees = terms + constants.degrees
    first = 0
    if constants.intercept_mean:
        first = 1
        rate = 1.0 / constants.intercept_mean + 0.5 * prior.precision[0, 0]
        _move_above(pool.intercept_scale, constants.intercept_floor, 1.0 + 0.5 * degrees, rate, stream)
    if constants.scale_mean:
        rate = 1.0 / constants.scale_mean
        for a in range(first, terms):
            rate += 0.5 * prior.precision[a, a]
        _move_above(pool.scale, constants.scale / terms, 1.0 + 0.5 * (terms - first) * degrees, rate, stream)


@inner
def _draw_weights(prior: CoefficientPrior, beta: np.ndarray, constants: Constants, stream: np.ndarray) -> None:
    """Draw each species' weight w_j given its coefficients, into `prior.weights`."""
    species, terms = prior.means.shape
    for j in range(species):
        distance = 0.0
        for a in range(terms):
            value = 0.0
            for b in range(terms):
                value += prior.precision[a, b] * (beta[j, b] - prior.means[j, b])
            distance += value * (beta[j, a] - prior.means[j, a])
        prior.weights[j] = 2.0 * gamma(stream, 0.5 * (constants.tail + terms)) / (constants.tail + distance)


@inner
def update_pool(
    prior: CoefficientPrior, pool: Pool, beta: np.ndarray, constants: Constants, stream: np.ndarray
) -> None:
    """Update mu, V, its scales and the weights. `beta` is (species, terms or more)."""
    _draw_mean(prior, pool, beta, constants, stream)
    _draw_precision(prior, pool, beta, constants, stream)
    move_scales(prior, pool, constants, stream)
    _draw_weights(prior, beta, constants, stream)
