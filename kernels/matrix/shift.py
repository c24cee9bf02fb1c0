"""Gibbs steps that move all species' coefficients together, since one species at a time cannot leave its likes.

Given z, each draws g for B += c_j g', where c_j is a column of C (Liu and Sabatti 2000). Omega c_j is the j-th unit
vector and X'X = sites * I, so the likelihood of g needs only species j's residuals.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, lean
from gjamclust_kernels.matrix.correlated import CorrelatedPart
from gjamclust_kernels.numerics import gaussian, vectors
from gjamclust_kernels.numerics.products import cross
from gjamclust_kernels.numerics.random import normal, split
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior


class ShiftWork(NamedTuple):
    """The work arrays of `shift_beta`, in float32."""

    sums: np.ndarray
    """(species, term), with columns to spare: X'z."""
    pooled: np.ndarray
    """Like `beta`: u = beta - gamma."""
    system: np.ndarray
    """The law of g, as a system of `gaussian`."""
    weighted_sum: np.ndarray
    noise: np.ndarray
    g: np.ndarray


def new_shift_work(species: int, terms: int) -> ShiftWork:
    width = padded(terms + 1)
    return ShiftWork(
        aligned_zeros((species, padded(terms + 8))),
        aligned_zeros((species, width)),
        aligned_zeros((terms + 1, width)),
        *aligned_zeros((3, width)),
    )


@inline
def _shift_pooled_part(
    stream: np.ndarray,
    prior: CoefficientPrior,
    part: CorrelatedPart,
    column: np.ndarray,
    sites: int,
    j: int,
    work: ShiftWork,
) -> None:
    """Draw g and add c_j g' to u in `work.pooled`, where all species have the first one's prior mean."""
    species, terms = prior.means.shape
    total = 0.0
    squares = 0.0
    vectors.clear(work.weighted_sum)
    for k in range(species):
        weight = prior.weights[k] * column[k]
        total += weight
        squares += weight * column[k]
        vectors.add(work.weighted_sum, weight, work.pooled[k])
    for a in range(terms):
        linear = work.sums[j, a] - sites * (work.pooled[j, a] + part.values[a, j])
        for b in range(terms):
            linear -= prior.precision[a, b] * (work.weighted_sum[b] - total * prior.means[0, b])
            from_data = sites * column[j] if a == b else 0.0
            work.system[a, b] = squares * prior.precision[a, b] + from_data
        work.system[a, terms] = linear
    gaussian.eliminate(work.system, 0, terms, terms)
    fill_normal(split(stream), work.noise)
    vectors.clear(work.g)
    gaussian.draw(work.system, 0, terms, terms, work.g, work.noise, 1.0)
    for k in range(species):
        vectors.add(work.pooled[k], column[k], work.g)


@inline
def _shift_correlated_part(
    stream: np.ndarray, part: CorrelatedPart, column: np.ndarray, sites: int, j: int, work: ShiftWork
) -> None:
    """Draw g, whose terms are independent, and add c_j g' to gamma in `part`. `column` is c_j."""
    for a in range(part.precisions.size):
        values = part.values[a]
        variance = 1.0 / (column[j] * (sites + part.precisions[a]))
        linear = work.sums[j, a] - sites * (work.pooled[j, a] + values[j]) - part.precisions[a] * values[j]
        g = variance * linear + math.sqrt(variance) * normal(stream)
        for k in range(values.size):
            values[k] += g * column[k]


@lean
def shift_beta(
    stream: np.ndarray,
    latent: np.ndarray,
    design: np.ndarray,
    sites: int,
    covariance: np.ndarray,
    prior: CoefficientPrior,
    part: CorrelatedPart,
    beta: np.ndarray,
    work: ShiftWork,
) -> None:
    """Shift u and then gamma along each column of C. Overwrites `beta` and `part`, and leaves u in `work.pooled`.

    Meanwhile each species' u and z are moved by the excess of its prior mean over the first species', so that one
    mean serves all.
    """
    species, terms = prior.means.shape
    cross(latent, design, work.sums)
    for j in range(species):
        for a in range(terms):
            excess = prior.means[j, a] - prior.means[0, a]
            work.pooled[j, a] = beta[j, a] - part.values[a, j] - excess
            work.sums[j, a] -= sites * excess
    for j in range(species):
        _shift_pooled_part(stream, prior, part, covariance[j], sites, j, work)
        _shift_correlated_part(stream, part, covariance[j], sites, j, work)
    for j in range(species):
        for a in range(terms):
            work.pooled[j, a] += prior.means[j, a] - prior.means[0, a]
            beta[j, a] = work.pooled[j, a] + part.values[a, j]
