"""The updates of one species in a probit model whose latent rows are N(Bx, Omega^-1), with a unit diagonal in Omega.

Given the others, species j is a probit regression with variance 1 and the offset -sum_k omega_jk (z_k - beta_k'x).
The sites are in one tile. `design` is (whitened term, site), and all arrays over sites or padded terms are float32.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.matrix.correlated import MarginalPrior
from gjamclust_kernels.numerics import gaussian, vectors
from gjamclust_kernels.numerics.products import combine, cross, weighted_gram
from gjamclust_kernels.numerics.random import split, uniform
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, load, padded, store
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.probit import thresholds
from gjamclust_kernels.probit.likelihood import expand
from gjamclust_kernels.probit.observations import Cells, Constants, Observations
from gjamclust_kernels.sweeps import count


class SpeciesRows(NamedTuple):
    """The part of a chain that has a row for each species."""

    latent: np.ndarray
    """z. Before the first sweep, and while a species has z integrated out, its quantiles."""
    beta: np.ndarray
    """Padded with at least one 0."""
    thresholds: np.ndarray
    residuals: np.ndarray
    """z - Bx, which each sweep works out afresh."""


def species_rows(latent: np.ndarray, beta: np.ndarray, thresholds: np.ndarray) -> SpeciesRows:
    """Return the rows of a chain, which share `latent` and `thresholds` and have a padded copy of `beta`."""
    species, terms = beta.shape
    padded_beta = aligned_zeros((species, padded(terms + 1)))
    padded_beta[:, :terms] = beta
    return SpeciesRows(latent, padded_beta, thresholds, aligned_zeros(latent.shape))


@lean
def set_residuals(rows: SpeciesRows, design: np.ndarray, j: int) -> None:
    """Overwrite species j's row of `rows.residuals` with z - beta'x."""
    residuals = rows.residuals[j]
    combine(rows.beta[j], design, residuals, False)
    for i in range(0, residuals.size, LANES):
        store(residuals, i, load(rows.latent, (j, i)) - load(residuals, i))


class Conditional(NamedTuple):
    """One species' z given the other species."""

    weights: np.ndarray
    """Of the species' residuals in the offset."""
    offset: np.ndarray
    mean: np.ndarray
    """The offset plus beta'x."""
    mean_by_tile: np.ndarray
    """The same memory, as one row."""


def new_conditional(species: int, length: int) -> Conditional:
    mean = aligned_zeros((1, length))
    return Conditional(aligned_zeros((species,)), aligned_zeros((length,)), mean[0], mean)


@inner
def _set_mean(conditional: Conditional, design: np.ndarray, beta: np.ndarray) -> None:
    """Overwrite `conditional.mean` with the offset plus beta'x."""
    vectors.copy(conditional.mean, conditional.offset)
    combine(beta, design, conditional.mean, True)


@lean
def set_conditional(out: Conditional, rows: SpeciesRows, design: np.ndarray, omega: np.ndarray, j: int) -> None:
    """Overwrite `out` with the law of species j's z, given the residuals of the other species."""
    for k in range(len(omega)):
        out.weights[k] = -omega[j, k]
    out.weights[j] = 0.0
    combine(out.weights, rows.residuals, out.offset, False)
    _set_mean(out, design, rows.beta[j])


class BetaWork(NamedTuple):
    derivatives: np.ndarray
    """(2, site): the slope and the negative curvature of each cell's log likelihood."""
    expansion: np.ndarray
    """The log posterior to second order in the step, as a system of `gaussian`."""
    eliminated: np.ndarray
    step: np.ndarray
    noise: np.ndarray
    proposal: np.ndarray


def new_beta_work(terms: int, length: int) -> BetaWork:
    width = padded(terms + 1)
    return BetaWork(aligned_zeros((2, length)), *aligned_zeros((2, terms + 1, width)), *aligned_zeros((3, width)))


@inner
def _expand_posterior(
    cells: Cells,
    design: np.ndarray,
    mean: np.ndarray,
    prior: MarginalPrior,
    beta: np.ndarray,
    derivatives: np.ndarray,
    out: np.ndarray,
) -> float:
    """Return the log posterior of `beta`, with z integrated out, and write its expansion to `out`.

    `mean` is the mean of z under that beta. Overwrites `derivatives`.
    """
    terms = len(design)
    value = expand(cells, mean, derivatives)
    slopes = derivatives[:1]
    curvatures = derivatives[1]
    weighted_gram(design, curvatures, out, 0)
    cross(slopes, design, out[terms:])
    for a in range(terms):
        prior_slope = 0.0
        for b in range(terms):
            prior_slope -= prior.precision[a, b] * (beta[b] - prior.mean[b])
            out[a, b] += prior.precision[a, b]
        out[a, terms] = out[terms, a] + prior_slope
        value += 0.5 * prior_slope * (beta[a] - prior.mean[a])
    return value


@inline
def _eliminate(work: BetaWork, terms: int) -> float:
    """Overwrite `work.eliminated` with the expansion made ready to draw from, and return the log of its integral."""
    vectors.copy(work.eliminated, work.expansion)
    gaussian.eliminate(work.eliminated, 0, terms, terms)
    return gaussian.log_integral(work.eliminated, 0, terms, terms)


@lean
def move_beta(
    stream: np.ndarray,
    cells: Cells,
    design: np.ndarray,
    conditional: Conditional,
    prior: MarginalPrior,
    beta: np.ndarray,
    work: BetaWork,
    accepted: np.ndarray,
    failed: np.ndarray,
) -> None:
    """Update one species' `beta` and `conditional.mean` by Metropolis-Hastings, with z integrated out.

    The proposal comes from the expansion at the current point (Gamerman 1997). An expansion fails if rounding leaves
    it without a finite integral, and the proposal is then rejected. `accepted` and `failed` count the two events.
    """
    terms = len(design)
    mean = conditional.mean
    log_ratio = -_expand_posterior(cells, design, mean, prior, beta, work.derivatives, work.expansion)
    log_integral = _eliminate(work, terms)
    fill_normal(split(stream), work.noise)
    vectors.clear(work.step)
    gaussian.draw(work.eliminated, 0, terms, terms, work.step, work.noise, 1.0)
    log_ratio -= gaussian.log_density(work.expansion, 0, terms, work.step, 1.0) - log_integral

    vectors.copy(work.proposal, beta)
    vectors.add(work.proposal, 1.0, work.step)
    _set_mean(conditional, design, work.proposal)
    log_ratio += _expand_posterior(cells, design, mean, prior, work.proposal, work.derivatives, work.expansion)
    log_ratio += gaussian.log_density(work.expansion, 0, terms, work.step, -1.0)
    log_ratio -= _eliminate(work, terms)

    count(failed, not math.isfinite(log_ratio))
    if count(accepted, math.log(uniform(stream)) < log_ratio < math.inf):
        vectors.copy(beta, work.proposal)
    else:
        _set_mean(conditional, design, beta)


@lean
def stretch_species(
    stream: np.ndarray,
    observations: Observations,
    constants: Constants,
    rows: SpeciesRows,
    offset: np.ndarray,
    prior: MarginalPrior,
    j: int,
    accepted: np.ndarray,
) -> None:
    """Multiply species j's z, beta and thresholds in `rows` by a draw of their common scale (Liu and Wu 1999)."""
    terms = prior.mean.size
    beta = rows.beta[j]
    residuals = rows.residuals[j]
    quadratic = vectors.dot(residuals, residuals)
    linear = vectors.dot(residuals, offset)
    for a in range(terms):
        for b in range(terms):
            quadratic += prior.precision[a, b] * beta[a] * beta[b]
            linear += prior.precision[a, b] * beta[a] * prior.mean[b]
    power = observations.sites + terms
    factor = thresholds.stretch(observations, constants, rows.thresholds, j, power, quadratic, linear, accepted, stream)
    vectors.scale(rows.latent[j], factor)
    vectors.scale(residuals, factor)
    vectors.scale(beta, factor)
