"""Step 2: the scales and atoms with the coefficients integrated out, then the coefficients (Liu 1994).

With X'X = n I and a diagonal prior, beta_j given its loadings has a diagonal covariance h_j, and the mean
m_j = h_j (X'z_j + prior term - X'W lambda_j). The residual beta_j - m_j is independent of all else. It is over-relaxed
by itself and set aside, the scales and atoms move with beta integrated out, and the new m_j is added back.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms, embed_prior
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import gaussian, simd
from gjamclust_kernels.numerics.random import split
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, store
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.probit.observations import TWO_CLASSES, Constants, Observations
from gjamclust_kernels.probit.thresholds import stretch

RESIDUAL_RELAXATION = 0.98
"""The over-relaxation of beta's residual, which needs little noise: it gets that from z and from step 4."""


class Sums(NamedTuple):
    """All that step 2 knows of the sites, in rows like `effects`."""

    sites: int
    products: np.ndarray
    """z_j'[X W], followed by z_j'z_j."""
    gram: np.ndarray
    """[X W]'[X W]."""


class EffectWork(NamedTuple):
    """The working space of step 2."""

    noise: np.ndarray
    """Standard normal, like `effects`."""
    quadratics: np.ndarray
    linears: np.ndarray
    """With beta integrated out, g z_j has the log density -quadratic g^2 / 2 + linear g."""
    stretches: np.ndarray
    """The factor g by which each species' z is still to be multiplied."""
    atom_prior: np.ndarray
    system: np.ndarray
    variances: np.ndarray
    means: np.ndarray
    linear: np.ndarray
    """The last three are summed over the members of one cluster."""
    step: np.ndarray


def new_effect_work(columns: Columns, species: int, rows: int) -> EffectWork:
    """Allocate the working space of step 2. Of the latent `rows`, the amounts of a hurdle have their own step."""
    return EffectWork(
        noise=columns.rows(species),
        quadratics=np.zeros(species),
        linears=np.zeros(species),
        stretches=np.ones(rows),
        atom_prior=columns.system(),
        system=columns.system(),
        variances=columns.rows(),
        means=columns.rows(),
        linear=columns.rows(),
        step=columns.rows(),
    )


@inline
def conditional(prior: DiagonalPrior, sites: int, j: int, i: int) -> tuple[Vector, Vector]:
    """Return species j's h_j, which is 0 beyond the terms, and its prior term, at entries i to i + 15."""
    precision = load(prior.precisions, i) * prior.weights[j]
    return load(prior.is_term, i) / (precision + sites), precision * load(prior.means, (j, i))


@inline
def fitted(columns: Columns, gram: np.ndarray, row: np.ndarray, i: int) -> Vector:
    """Return [X W]'W times the loadings in `row`, at entries i to i + 15."""
    value = simd.splat(0.0)
    for a in range(columns.terms, columns.size):
        value = fma(row[a], load(gram, (a, i)), value)
    return value


@inner
def set_coefficients_aside(
    species: Species, prior: DiagonalPrior, sums: Sums, work: EffectWork, stream: np.ndarray
) -> None:
    """Overwrite each species' beta with its over-relaxed residual, and prepare `work` for the stretch."""
    effects = species.effects
    spread = math.sqrt(1.0 - RESIDUAL_RELAXATION**2)
    fill_normal(split(stream), work.noise)
    for j in range(len(prior.means)):
        explained = simd.splat(0.0)
        linear = simd.splat(0.0)
        for i in range(0, effects.shape[1], LANES):
            variance, pull = conditional(prior, sums.sites, j, i)
            fit = fitted(species.columns, sums.gram, effects[j], i)
            products = load(sums.products, (j, i))
            old = load(effects, (j, i))
            is_term = load(prior.is_term, i) > 0.0
            residual = old - variance * (products + pull - fit)
            residual = fma(spread * simd.sqrt(variance), load(work.noise, (j, i)), -RESIDUAL_RELAXATION * residual)
            store(effects, (j, i), simd.where(is_term, residual, old))
            explained = fma(variance * products, products, explained)
            linear = fma(products, simd.where(is_term, variance * (pull - fit), old), linear)
        squares = sums.products[j, species.columns.size]
        work.quadratics[j] = max(squares - simd.total(explained), 1e-7 * squares)
        work.linears[j] = simd.total(linear)


@inner
def stretch_species(
    observations: Observations,
    constants: Constants,
    species: Species,
    sums: Sums,
    power: int,
    work: EffectWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Draw a factor for each species with thresholds, and multiply those and its sums by it.

    `power` counts the values that the factor multiplies. z itself is multiplied later, by `work.stretches`.
    """
    for j in range(len(work.quadratics)):
        if observations.kinds[j] != TWO_CLASSES:
            work.stretches[j] = stretch(
                observations, constants, species.thresholds, j, power, work.quadratics[j], work.linears[j],
                accepted, stream,
            )  # fmt: skip
            for k in range(species.columns.size):
                sums.products[j, k] *= work.stretches[j]


@inner
def _set_cluster_system(
    columns: Columns, prior: DiagonalPrior, sums: Sums, following: np.ndarray, first: int, work: EffectWork
) -> None:
    """Write into `work.system` the law of the atom whose cluster starts with species `first`.

    Its mean is multiplied by 1 + RELAXATION.
    """
    terms, _, size = columns
    gram = sums.gram
    members = 0
    for i in range(0, gram.shape[1], LANES):
        variance_sum = simd.splat(0.0)
        mean_sum = simd.splat(0.0)
        product_sum = simd.splat(0.0)
        members = 0
        j = first
        while j >= 0:
            variance, pull = conditional(prior, sums.sites, j, i)
            variance_sum += variance
            product_sum += load(sums.products, (j, i))
            mean_sum = fma(variance, load(sums.products, (j, i)) + pull, mean_sum)
            members += 1
            j = following[j]
        store(work.variances, i, variance_sum)
        store(work.means, i, mean_sum)
        store(work.linear, i, product_sum)
    for i in range(terms - terms % LANES, gram.shape[1], LANES):
        value = load(work.linear, i)
        for k in range(terms):
            value = fma(-work.means[k], load(gram, (k, i)), value)
        store(work.linear, i, (1.0 + RELAXATION) * value)
        for a in range(terms, size):
            value = fma(members, load(gram, (a, i)), load(work.atom_prior, (a, i)))
            for k in range(terms):
                value = fma(-work.variances[k] * gram[k, a], load(gram, (k, i)), value)
            store(work.system, (a, i), value)
    for a in range(terms, size):
        work.system[a, size] = work.linear[a]


@inner
def update_tied_atoms(species: Species, atoms: Atoms, prior: DiagonalPrior, sums: Sums, work: EffectWork) -> None:
    """Over-relax each atom with its members' beta integrated out, and give it to them as their loadings."""
    terms, _, size = species.columns
    embed_prior(species.columns, atoms, 1.0, work.atom_prior)
    for k in range(atoms.first.size):
        j = atoms.first[k]
        if j < 0:
            continue
        _set_cluster_system(species.columns, prior, sums, atoms.following, j, work)
        gaussian.eliminate(work.system, terms, size, size)
        gaussian.draw(work.system, terms, size, size, work.step, work.noise[j], NOISE)
        for a in range(terms, size):
            atoms.values[k, a] = work.step[a] - RELAXATION * atoms.values[k, a]
        while j >= 0:
            for a in range(terms, size):
                species.effects[j, a] = atoms.values[k, a]
            j = atoms.following[j]


@inner
def restore_coefficients(species: Species, prior: DiagonalPrior, sums: Sums) -> None:
    """Add each beta's new conditional mean to the residual that was set aside."""
    effects = species.effects
    for j in range(len(prior.means)):
        for i in range(0, species.columns.terms, LANES):
            variance, pull = conditional(prior, sums.sites, j, i)
            fit = fitted(species.columns, sums.gram, effects[j], i)
            store(effects, (j, i), fma(variance, load(sums.products, (j, i)) + pull - fit, load(effects, (j, i))))
