"""Step 3: moves of the factor basis that leave every latent mean unchanged.

Each is a generalised Gibbs step (Liu and Sabatti 2000). Together they take omega to M'(omega + H'x), beta to
beta - H lambda, and the loadings and atoms to M^-1 times themselves, with D going along.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms
from gjamclust_kernels.factor.effects import Sums
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns, FactorConstants, SiteTiles, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import (
    cholesky,
    draw_from_precision,
    inverse_row,
    matmul,
    rotate_at_random,
    wishart,
)
from gjamclust_kernels.numerics.products import combine_all
from gjamclust_kernels.numerics.random import normal


class Basis(NamedTuple):
    """The change of basis, and working space."""

    shifts: np.ndarray
    """[H' I], in rows like `effects`."""
    root: np.ndarray
    """M'."""
    square: np.ndarray
    """M M'."""
    transform: np.ndarray
    """M'[H' I], which takes a site's predictors to its new scores."""
    inverse: np.ndarray
    """Row a is what loading a adds to a species' new effects."""
    pulls: np.ndarray
    """(r, p): the gradient in H' of minus the log prior of the scores."""
    moments: np.ndarray
    amount_moments: np.ndarray
    old: np.ndarray
    matrix: np.ndarray
    vector: np.ndarray
    shift_matrix: np.ndarray
    shift_vector: np.ndarray
    """For one term's row of H, and then the step of its mu."""


def new_basis(columns: Columns) -> Basis:
    """Allocate a change of basis, with no shift."""
    terms, factors, size = columns
    shifts = columns.rows(factors)
    shifts[:, terms:size] = np.eye(factors)
    return Basis(
        shifts=shifts,
        root=np.zeros((factors, factors)),
        square=np.zeros((factors, factors)),
        transform=columns.rows(factors),
        inverse=columns.rows(factors),
        pulls=np.zeros((factors, terms)),
        moments=columns.rows(factors + 1),
        amount_moments=columns.rows(factors + 1),
        shift_matrix=np.zeros((factors + 1, factors + 1)),
        shift_vector=np.zeros(factors + 1),
        old=columns.rows(),
        matrix=np.zeros((factors, factors)),
        vector=np.zeros(factors),
    )


@inner
def _sum_moments(
    columns: Columns, effects: np.ndarray, means: np.ndarray, weights: np.ndarray, centred: np.ndarray, out: np.ndarray
) -> None:
    """Write into `out` the weighted products of (lambda, 1) with (beta less its prior mean, lambda, 1).

    `centred` is working space.
    """
    terms, factors, size = columns
    vectors.clear(out)
    for j in range(len(means)):
        vectors.copy(centred, effects[j])
        vectors.add(centred, -1.0, means[j])
        centred[size] = 1.0
        for a in range(factors + 1):
            vectors.add(out[a], weights[j] * centred[terms + a], centred)


@inner
def _add_amounts(columns: Columns, precision: np.ndarray, k: int, basis: Basis) -> None:
    """Add the prior of a hurdle's amounts to the system of term k's shift, given their mu and the earlier terms'."""
    terms, factors, _ = columns
    moments = basis.amount_moments
    for a in range(factors):
        for term in range(terms):
            basis.shift_vector[a] += precision[k, term] * moments[a, term]
        for b in range(factors):
            basis.shift_matrix[a, b] += precision[k, k] * moments[a, terms + b]
            for term in range(k):
                basis.shift_vector[a] -= precision[k, term] * moments[a, terms + b] * basis.shifts[b, term]


@inner
def draw_shift(
    species: Species, prior: DiagonalPrior, curvature: float, mean_variance: float, basis: Basis, stream: np.ndarray
) -> None:
    """Over-relax H and mu as one block (Adler 1981), a term at a time, into `basis.shifts` and the `prior`.

    The log prior of the scores changes by -curvature |H|^2 / 2, less H' times `basis.pulls`. mu is the intercept of
    this regression of beta on the loadings, so the two crawl unless they move together. Every species' prior mean moves
    with mu, and what traits and a tree add to it stays. The prior of beta must be Gaussian and diagonal.
    """
    terms, factors, _ = species.columns
    matrix = basis.shift_matrix
    step = basis.shift_vector
    amounts = prior.amounts
    _sum_moments(species.columns, species.effects, prior.means, prior.weights, basis.old, basis.moments)
    if len(amounts.means):
        rows = species.effects[len(prior.means) :]
        _sum_moments(species.columns, rows, amounts.means, amounts.weights, basis.old, basis.amount_moments)
    for k in range(terms):
        for a in range(factors + 1):
            step[a] = prior.precisions[k] * basis.moments[a, k]
            for b in range(a + 1):
                matrix[a, b] = prior.precisions[k] * basis.moments[a, terms + b]
        for a in range(factors):
            step[a] -= basis.pulls[a, k]
            matrix[a, a] += curvature
        if len(amounts.means):
            _add_amounts(species.columns, amounts.precision, k, basis)
        step[factors] -= prior.centre[0, k] / mean_variance
        matrix[factors, factors] += 1.0 / mean_variance
        for a in range(factors + 1):  # An over-relaxed step is a plain draw from this system, times NOISE.
            step[a] *= (1.0 + RELAXATION) / NOISE
        draw_from_precision(stream, matrix, step, factors + 1)
        for a in range(factors):
            basis.shifts[a, k] = NOISE * step[a]
        prior.centre[0, k] += NOISE * step[factors]
        for j in range(len(prior.means)):
            prior.means[j, k] += NOISE * step[factors]


@inner
def clear_shift(columns: Columns, basis: Basis) -> None:
    """Set H to 0, for a pass after the first: a second over-relaxed step would undo the first."""
    for a in range(columns.factors):
        for k in range(columns.terms):
            basis.shifts[a, k] = 0.0


@inner
def draw_map(degrees: float, basis: Basis, stream: np.ndarray) -> None:
    """Draw M M' ~ Wishart(degrees, `basis.matrix`^-1), and M as its root times a uniform rotation.

    The draw of M M' needs the priors of the scores, of the atoms given D and of D to be Gaussian and inverse Wishart.
    The rotation needs all three to be the same in every direction.
    """
    wishart(stream, degrees, basis.matrix, basis.root, basis.square)
    rotate_at_random(stream, basis.root, basis.vector)


@inner
def _set_maps(columns: Columns, basis: Basis) -> None:
    """Fill in `transform` and `inverse` from H and M."""
    terms, factors, _ = columns
    cholesky(basis.square, factors)
    vectors.clear(basis.transform)
    for a in range(factors):
        for b in range(factors):
            vectors.add(basis.transform[a], basis.root[a, b], basis.shifts[b])
        inverse_row(basis.root, basis.square, a, basis.vector)
        for b in range(factors):
            basis.inverse[b, terms + a] = basis.vector[b]
        for k in range(terms):
            basis.inverse[a, k] = -basis.shifts[a, k]


@inline
def _carry_row(columns: Columns, row: np.ndarray, is_term: np.ndarray, basis: Basis) -> None:
    """Take one row of effects to the new basis, in place."""
    vectors.copy(basis.old, row)
    vectors.multiply(row, is_term)
    for a in range(columns.factors):
        vectors.add(row, basis.old[columns.terms + a], basis.inverse[a])


@inner
def carry_species(species: Species, atoms: Atoms, is_term: np.ndarray, basis: Basis) -> None:
    """Take the effects, the atoms and D to the new basis. `carry_tile` must then do so for the sites."""
    columns = species.columns
    _set_maps(columns, basis)
    for j in range(len(species.effects)):
        _carry_row(columns, species.effects[j], is_term, basis)
    for k in range(atoms.first.size):
        if atoms.first[k] >= 0:
            _carry_row(columns, atoms.values[k], is_term, basis)
            for a in range(columns.terms):
                atoms.values[k, a] = 0.0
    matmul(basis.root, atoms.precision, basis.matrix)
    for a in range(columns.factors):
        for b in range(columns.factors):
            basis.square[a, b] = basis.root[b, a]
    matmul(basis.matrix, basis.square, atoms.precision)  # M'D^-1 M.


@inner
def carry_tile(sites: SiteTiles, tile: int, transform: np.ndarray, stretches: np.ndarray, scores: np.ndarray) -> None:
    """Apply steps 2 and 3 to a tile: its scores become transform @ predictors, and each z is multiplied by its stretch.

    `scores` is working space.
    """
    predictors = sites.predictors[tile]
    combine_all(transform, 0, predictors, scores, False)
    vectors.copy(predictors[len(predictors) - len(transform) :], scores)
    for j in range(stretches.size):
        if stretches[j] != 1.0:
            vectors.scale(sites.latent[tile, j], stretches[j])


@inner
def _draw_trends(species: Species, sums: Sums, variance: float, basis: Basis, stream: np.ndarray) -> None:
    """Draw G given the new scores. Each entry has this conditional `variance`."""
    terms, factors, _ = species.columns
    for a in range(factors):
        for k in range(terms):
            product = np.float64(sums.sites * basis.transform[a, k])
            for b in range(factors):
                product += basis.root[a, b] * sums.gram[k, terms + b]
            species.trends[a, k] = variance * product + math.sqrt(variance) * normal(stream)


@inner
def move_basis(
    species: Species,
    atoms: Atoms,
    prior: DiagonalPrior,
    sums: Sums,
    constants: FactorConstants,
    mean_variance: float,
    shifts: bool,
    basis: Basis,
    stream: np.ndarray,
) -> None:
    """Draw the map, and if it `shifts` also H, with G integrated out. Then take the species along, and draw G.

    The sites must be independent. `mean_variance` is that of mu's prior.
    """
    terms, factors, _ = species.columns
    sites = sums.sites
    gram = sums.gram
    term_precision = 1.0 / (1.0 + sites * constants.trend_variance)  # Of the scores along a term, without G.
    for a in range(factors):
        for k in range(terms):
            basis.pulls[a, k] = term_precision * gram[k, terms + a]
    if shifts:
        draw_shift(species, prior, term_precision * sites, mean_variance, basis, stream)
    else:
        clear_shift(species.columns, basis)
    for a in range(factors):
        for b in range(factors):
            value = gram[terms + a, terms + b] + atoms.scale[0] * atoms.precision[a, b]
            for k in range(terms):
                before = np.float64(gram[k, terms + a]) * gram[k, terms + b]
                after = gram[k, terms + a] + sites * basis.shifts[a, k]
                after *= gram[k, terms + b] + sites * basis.shifts[b, k]
                value += (term_precision * after - before) / sites
            basis.matrix[a, b] = value
    draw_map(sites + factors + constants.atom_degrees, basis, stream)
    carry_species(species, atoms, prior.is_term, basis)
    _draw_trends(species, sums, term_precision * constants.trend_variance, basis, stream)
