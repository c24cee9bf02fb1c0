"""Rotate the terms so that the coefficients' prior precision is diagonal, which the sweep's steps 2 to 4 need."""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.state import Columns
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import copy_matrix, diagonalise
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior


class DiagonalPrior(NamedTuple):
    """The coefficients' prior in the rotated terms, in rows like `effects`."""

    means: np.ndarray
    centre: np.ndarray
    """mu, as an array of one row. Without traits or a tree, it is each species' mean."""
    precisions: np.ndarray
    """Before a species' weight. They fall from the first term to the last."""
    weights: np.ndarray
    is_term: np.ndarray
    """1 for each term, and 0 beyond."""
    amounts: CoefficientPrior
    """That of any rows of `effects` after these, which are the amounts of a hurdle. Its precision is not diagonal."""


class TermMap(NamedTuple):
    """A linear map of the terms."""

    axes: np.ndarray
    """(p, p): the new terms as rows."""
    forward: np.ndarray
    back: np.ndarray
    """Row a is what coefficient a adds to the coefficients on the other side."""
    matrix: np.ndarray
    old: np.ndarray
    beyond_terms: np.ndarray


def new_diagonal_prior(columns: Columns, weights: np.ndarray, amounts: int = 0) -> DiagonalPrior:
    """Allocate a diagonal prior that shares the species' `weights`, with room for so many rows of `amounts`."""
    is_term = columns.rows()
    is_term[: columns.terms] = 1.0
    of_amounts = CoefficientPrior(columns.rows(amounts), np.zeros((columns.terms, columns.terms)), np.zeros(amounts))
    return DiagonalPrior(columns.rows(len(weights)), columns.rows(1), columns.rows(), weights, is_term, of_amounts)


def new_term_map(columns: Columns) -> TermMap:
    """Allocate a linear map of the terms."""
    terms = columns.terms
    beyond_terms = columns.rows()
    beyond_terms[terms:] = 1.0
    return TermMap(
        axes=np.zeros((terms, terms)),
        forward=columns.rows(terms),
        back=columns.rows(terms),
        matrix=np.zeros((terms, terms)),
        old=columns.rows(),
        beyond_terms=beyond_terms,
    )


@inner
def map_rows(rows: np.ndarray, images: np.ndarray, term_map: TermMap) -> None:
    """Replace the coefficients in each row with their image under `images`, which is the map's `forward` or `back`."""
    for j in range(len(rows)):
        vectors.copy(term_map.old, rows[j])
        vectors.multiply(rows[j], term_map.beyond_terms)
        for a in range(len(images)):
            vectors.add(rows[j], term_map.old[a], images[a])


@inner
def diagonalise_prior(prior: CoefficientPrior, mean: np.ndarray, term_map: TermMap, out: DiagonalPrior) -> None:
    """Set `term_map` to the rotation onto the eigenvectors of V^-1, and `out` to the rotated prior. `mean` is mu."""
    species, terms = prior.means.shape
    matrix = term_map.matrix
    axes = term_map.axes
    copy_matrix(matrix, prior.precision)
    diagonalise(matrix, axes, terms)
    for a in range(terms):
        top = a
        for b in range(a + 1, terms):
            if matrix[b, b] > matrix[top, top]:
                top = b
        out.precisions[a] = matrix[top, top]
        matrix[top, top] = matrix[a, a]
        for b in range(terms):
            axes[a, b], axes[top, b] = axes[top, b], axes[a, b]
            term_map.back[a, b] = axes[a, b]
            term_map.forward[b, a] = axes[a, b]
    for j in range(species):
        for a in range(terms):
            out.means[j, a] = prior.means[j, a]
    for a in range(terms):
        out.centre[0, a] = mean[a]
    map_rows(out.means, term_map.forward, term_map)
    map_rows(out.centre, term_map.forward, term_map)
