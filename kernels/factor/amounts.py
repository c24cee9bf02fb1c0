"""The steps that the sweep gains where species have a hurdle, and so a second latent row for their amounts.

These rows come after those of all the species. They have their own mu and V, and loadings N(0, D) outside the urn.
The terms are rotated to make the first V diagonal, which leaves theirs full, so they have a step 2 of their own.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns
from gjamclust_kernels.factor.terms import map_rows
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, fill, matmul, solve_lower, solve_upper
from gjamclust_kernels.numerics.random import normal
from gjamclust_kernels.probit import coefficient_prior, thresholds, trait_prior
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool
from gjamclust_kernels.steps import Now, step


class Amounts(NamedTuple):
    """The prior of the amounts' coefficients, with working space."""

    prior: CoefficientPrior
    pool: Pool
    traits: trait_prior.TraitPrior | None
    factor: np.ndarray
    """The Cholesky factor L of the precision of one row's effects, given its z."""
    from_data: np.ndarray
    from_prior: np.ndarray
    """L^-1 times the two parts of their linear term."""


def new_amounts(
    columns: Columns, prior: CoefficientPrior, pool: Pool, traits: trait_prior.TraitPrior | None
) -> Amounts:
    """Return the amounts' prior together with new working space."""
    return Amounts(prior, pool, traits, np.zeros((columns.size, columns.size)), *np.zeros((2, columns.size)))


@step()
def rotate_prior(context: Context, now: Now, amounts: Amounts) -> None:
    """Write the amounts' prior in the rotated terms."""
    rotation = context.work.rotation
    out = context.work.prior.amounts
    terms = len(out.precision)
    for row in range(len(out.weights)):
        out.weights[row] = amounts.prior.weights[row]
        for k in range(terms):
            out.means[row, k] = amounts.prior.means[row, k]
    map_rows(out.means, rotation.forward, rotation)
    matmul(rotation.axes, amounts.prior.precision, rotation.matrix)
    for a in range(terms):
        for b in range(terms):
            out.precision[a, b] = 0.0
            for k in range(terms):
                out.precision[a, b] += rotation.matrix[a, k] * rotation.axes[b, k]


@inner
def _set_system(context: Context, row: int, j: int, amounts: Amounts) -> None:
    """Fill in the working space for one `row` of the amounts, which is row j of the effects."""
    terms, factors, size = context.chain.species.columns
    prior = context.work.prior.amounts
    sums = context.work.sums
    copy_matrix(amounts.factor, sums.gram)
    fill(amounts.from_prior, 0.0)
    for a in range(terms):
        for b in range(terms):
            precision = prior.weights[row] * prior.precision[a, b]
            amounts.factor[a, b] += precision
            amounts.from_prior[a] += precision * prior.means[row, b]
    for a in range(factors):
        for b in range(factors):
            amounts.factor[terms + a, terms + b] += context.chain.atoms.precision[a, b]
    for a in range(size):
        amounts.from_data[a] = sums.products[j, a]
    cholesky(amounts.factor, size)
    solve_lower(amounts.factor, amounts.from_data, size)
    solve_lower(amounts.factor, amounts.from_prior, size)


@step("accept_amount_stretch")
def update_effects(context: Context, now: Now, amounts: Amounts) -> None:
    """Stretch each row's z and scale with its effects integrated out (Liu 1994), and then rebuild those.

    Their residual L'effects - from_data - from_prior is standard normal, and is over-relaxed (Adler 1981).
    """
    species = context.chain.species
    size = species.columns.size
    work = context.work
    products = work.sums.products
    first = len(work.prior.means)
    for j in range(first, len(species.effects)):
        _set_system(context, j - first, j, amounts)
        quadratic = np.float64(products[j, size])
        linear = 0.0
        for a in range(size):
            quadratic -= amounts.from_data[a] ** 2
            linear += amounts.from_data[a] * amounts.from_prior[a]
        stretch = thresholds.stretch(
            context.given.observations, context.given.amount_constants, species.thresholds, j, work.stretched[0],
            max(quadratic, 1e-7 * products[j, size]), linear, now.tally[0], work.stream,
        )  # fmt: skip
        work.effects.stretches[j] = stretch
        new = amounts.from_prior
        for a in range(size):
            residual = -amounts.from_data[a] - amounts.from_prior[a]
            for b in range(a, size):
                residual += amounts.factor[b, a] * species.effects[j, b]
            new[a] += stretch * amounts.from_data[a] - RELAXATION * residual + NOISE * normal(work.stream)
        solve_upper(amounts.factor, new, size)
        for a in range(size):
            species.effects[j, a] = new[a]
            products[j, a] *= stretch


@step()
def update_pool(context: Context, now: Now, amounts: Amounts) -> None:
    """Update the prior of the amounts' coefficients."""
    beta = context.chain.species.effects[len(context.work.prior.means) :]
    coefficient_prior.update_pool(amounts.prior, amounts.pool, beta, context.given.constants, context.work.stream)


@step()
def update_trait_prior(context: Context, now: Now, amounts: Amounts) -> None:
    """Update that prior where it has traits or a tree, with effects and a signal of its own."""
    beta = context.chain.species.effects[len(context.work.prior.means) :]
    constants = context.given.constants
    trait_prior.update_trait_prior(amounts.traits, amounts.prior, amounts.pool, beta, constants, context.work.stream)
