"""The root R of the precision that one family's effects u have given z, and products with it.

A family is a level with its slopes. With H the sites' multipliers in the rows of their units,

    R R' = H'H + J / tau^2.

For groups R has one small triangular block for each unit, and for time also a row that links it to the unit before.
For the species' own field, H'H is diag(n_g), and R = diag(n_g)^(1/2) E diag(1 + 1 / (tau^2 d))^(1/2), where E and d are
the eigenvectors and eigenvalues of diag(n_g)^(1/2) J^-1 diag(n_g)^(1/2).

A table here is float64, with a row for each unit of each level. Only the family's rows are read and written.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.site_effects.levels import Levels, family_of, units_of
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics.linalg import add_product, add_row, cholesky, fill, solve_lower


class Root(NamedTuple):
    """The blocks of R, by the units of the family's first level."""

    pivots: np.ndarray
    """(unit, member, member): the lower triangular block on the diagonal. For the field, the root's diagonal."""
    links: np.ndarray
    """(unit, member): for time, the first row of the block to its left. The rest of that block is 0."""
    weights: np.ndarray
    """Working space, with an entry for each cell of the field."""


def new_root(levels: Levels) -> Root:
    """Allocate the root for the largest family."""
    return Root(np.zeros(levels.grams.shape), np.zeros(levels.grams.shape[:2]), np.zeros(levels.field.values.shape[1]))


@inline
def _row(levels: Levels, family: int, member: int, g: int) -> int:
    """Return the row in which a family's `member` has the effect of unit g of its first level."""
    return levels.starts[levels.members[family, member]] + g - levels.starts[family]


@inner
def factorise(levels: Levels, family: int, root: Root) -> float:
    """Set R for the present tau and J, and return log det R. For the field, it leaves out a constant."""
    members = family_of(levels, family).members
    log_det = 0.0
    for g in units_of(levels, family):
        pivot = root.pivots[g]
        if family == levels.field.level:
            pivot[0, 0] = math.sqrt(1.0 + levels.diagonal[g] / levels.sds[family] ** 2)
            log_det += math.log(pivot[0, 0])
            continue
        for a in range(len(members)):
            for b in range(a + 1):
                pivot[a, b] = levels.grams[g, a, b]
            pivot[a, a] += levels.diagonal[_row(levels, family, a, g)] / levels.sds[members[a]] ** 2
        if family == levels.time and g > levels.starts[family]:
            link = root.links[g]
            fill(link, 0.0)
            link[0] = levels.below[g] / levels.sds[family] ** 2
            pivot[0, 0] -= solve_lower(root.pivots[g - 1], link, len(members))
        log_det += cholesky(pivot, len(members))
    return log_det


@inner
def whiten(levels: Levels, family: int, root: Root, table: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with R^-1 times `table`, which must be another array."""
    size = levels.sizes[family]
    first = levels.starts[family]
    for g in units_of(levels, family):
        pivot = root.pivots[g]
        for a in range(size):
            inverse = 1.0 / pivot[a, a]
            row = out[_row(levels, family, a, g)]
            fill(row, 0.0)
            if family == levels.field.level:
                add_product(row, inverse, levels.field.axes[levels.field.choice[0], g - first], table[first:])
                continue
            add_row(row, inverse, table[_row(levels, family, a, g)])
            for b in range(a):
                add_row(row, -inverse * pivot[a, b], out[_row(levels, family, b, g)])
            if family == levels.time and g > first and a == 0:
                for b in range(size):
                    add_row(row, -inverse * root.links[g, b], out[_row(levels, family, b, g - 1)])


@inner
def standardise(levels: Levels, family: int, root: Root, table: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with R' times `table`, which must be another array."""
    size = levels.sizes[family]
    first = levels.starts[family]
    for g in units_of(levels, family):
        for a in range(size):
            row = out[_row(levels, family, a, g)]
            fill(row, 0.0)
            if family == levels.field.level:
                for cell in range(root.weights.size):
                    axis = levels.field.axes[levels.field.choice[0], g - first]
                    root.weights[cell] = axis[cell] * levels.counts[first + cell]
                add_product(row, root.pivots[g, 0, 0], root.weights, table[first:])
                continue
            for b in range(a, size):
                add_row(row, root.pivots[g, b, a], table[_row(levels, family, b, g)])
            if family == levels.time and g + 1 < levels.starts[family + 1]:
                add_row(row, root.links[g + 1, a], table[g + 1])


@inner
def restore(levels: Levels, family: int, root: Root, table: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with R^-T times `table`, which must be another array. This undoes `standardise`."""
    size = levels.sizes[family]
    first = levels.starts[family]
    for g in range(levels.starts[family + 1] - 1, first - 1, -1):
        for a in range(size - 1, -1, -1):
            row = out[_row(levels, family, a, g)]
            fill(row, 0.0)
            if family == levels.field.level:
                for k in range(root.weights.size):
                    axis = levels.field.axes[levels.field.choice[0], k]
                    root.weights[k] = axis[g - first] / root.pivots[first + k, 0, 0]
                add_product(row, 1.0, root.weights, table[first:])
                continue
            inverse = 1.0 / root.pivots[g, a, a]
            add_row(row, inverse, table[_row(levels, family, a, g)])
            for b in range(a + 1, size):
                add_row(row, -inverse * root.pivots[g, b, a], out[_row(levels, family, b, g)])
            if family == levels.time and g + 1 < levels.starts[family + 1]:
                add_row(row, -inverse * root.links[g + 1, a], out[g + 1])
