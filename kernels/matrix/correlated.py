"""The prior of the coefficients in the probit models with a full matrix: a pooled part plus a correlated part.

    beta_j = u_j + gamma_j,   u_j from the pooled prior,   term a's gamma over the species ~ N(0, v_a C)

gamma lets correlated species have similar niches. With the pooled part alone, a response that they share would be
taken for a chance pattern in the residuals, and predictions at new sites would lose it.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.numerics.linalg import add_outer, cholesky, draw_from_factor, solve
from gjamclust_kernels.numerics.random import gamma
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior


class CorrelatedPart(NamedTuple):
    values: np.ndarray
    """(term, species): gamma."""
    precisions: np.ndarray
    """1 / v."""


class MarginalPrior(NamedTuple):
    """The normal prior of one species' beta with its gamma integrated out, and what is needed to draw that again."""

    mean: np.ndarray
    precision: np.ndarray
    factor: np.ndarray
    """The Cholesky factor of the precision of gamma_j given beta_j."""
    column: np.ndarray
    """A work array."""


def new_marginal_prior(terms: int) -> MarginalPrior:
    return MarginalPrior(np.zeros(terms), np.zeros((terms, terms)), np.zeros((terms, terms)), np.zeros(terms))


@lean
def set_marginal_prior(
    out: MarginalPrior, pooled: CoefficientPrior, part: CorrelatedPart, omega: np.ndarray, j: int
) -> None:
    """Overwrite `out` with the prior of beta_j, given the other species' gamma and with its own integrated out.

    With P the precision of u_j and D = diag(1 / v), the precision is (P^-1 + D^-1)^-1 = D - D (P + D)^-1 D.
    """
    terms = out.mean.size
    for a in range(terms):
        mean = pooled.means[j, a] + part.values[a, j]
        for k in range(len(omega)):
            mean -= omega[j, k] * part.values[a, k]
        out.mean[a] = mean
        for b in range(a + 1):
            out.factor[a, b] = pooled.weights[j] * pooled.precision[a, b]
        out.factor[a, a] += part.precisions[a]
    cholesky(out.factor, terms)
    for a in range(terms):
        for b in range(terms):
            out.column[b] = 0.0
        out.column[a] = part.precisions[a]
        solve(out.factor, out.column, terms)
        for b in range(terms):
            identity = 1.0 if a == b else 0.0
            out.precision[a, b] = part.precisions[b] * (identity - out.column[b])


@lean
def draw_correlated_part(
    stream: np.ndarray,
    marginal: MarginalPrior,
    pooled: CoefficientPrior,
    part: CorrelatedPart,
    beta: np.ndarray,
    j: int,
) -> None:
    """Overwrite gamma_j in `part` with a Gibbs draw given its `beta`. `marginal` must be set for species j."""
    terms = marginal.mean.size
    deviation = marginal.column
    for a in range(terms):
        deviation[a] = 0.0
        for b in range(terms):
            deviation[a] += pooled.weights[j] * pooled.precision[a, b] * (beta[b] - marginal.mean[b])
    draw_from_factor(stream, marginal.factor, deviation, terms)
    for a in range(terms):
        part.values[a, j] = marginal.mean[a] - pooled.means[j, a] + deviation[a]


@inner
def add_to_scatter(scatter: np.ndarray, part: CorrelatedPart) -> None:
    """Add each term's gamma to the residuals' `scatter`, since it informs Omega as one more site does."""
    for a in range(part.precisions.size):
        add_outer(scatter, part.values[a], part.precisions[a])


@lean
def draw_precisions(stream: np.ndarray, part: CorrelatedPart, omega: np.ndarray, shape: float, rate: float) -> None:
    """Overwrite each 1 / v_a in `part` with a Gibbs draw. Its prior is Gamma(shape, rate)."""
    for a in range(part.precisions.size):
        values = part.values[a]
        half_form = 0.0  # gamma' Omega gamma / 2.
        for j in range(values.size):
            half_row = 0.5 * values[j]
            for k in range(j):
                half_row += omega[j, k] * values[k]
            half_form += half_row * values[j]
        part.precisions[a] = gamma(stream, shape + 0.5 * values.size) / (rate + half_form)
