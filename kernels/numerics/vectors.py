"""Loops over padded float32 arrays: elementwise operations, weights from log weights, and sums by unit.

An array here is C-ordered, and its size is a multiple of `LANES`.
A table has a row for each unit, such as a plot or a place, and an unsigned `index` gives each site's row.
The sites that pad a tile have the table's last row, which is spare.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics import vector_normal
from gjamclust_kernels.numerics.simd import (
    LANES,
    fma,
    largest,
    load,
    maximum,
    splat,
    store,
    total,
)


@inline
def copy(out: np.ndarray, source: np.ndarray) -> None:
    """Overwrite `out` with the start of `source`."""
    for i in range(0, out.size, LANES):
        store(out, i, load(source, i))


@inline
def clear(out: np.ndarray) -> None:
    """Overwrite `out` with zeros."""
    for i in range(0, out.size, LANES):
        store(out, i, splat(0.0))


@inline
def add(out: np.ndarray, factor: float, source: np.ndarray) -> None:
    """Add `factor` times `source` to `out`."""
    for i in range(0, out.size, LANES):
        store(out, i, fma(factor, load(source, i), load(out, i)))


@inline
def scale(out: np.ndarray, factor: float) -> None:
    """Multiply `out` by a number."""
    for i in range(0, out.size, LANES):
        store(out, i, load(out, i) * factor)


@inline
def multiply(out: np.ndarray, factors: np.ndarray) -> None:
    """Multiply each entry of `out` by that of `factors`."""
    for i in range(0, out.size, LANES):
        store(out, i, load(factors, i) * load(out, i))


@inline
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the inner product, over the size of `left`."""
    products = splat(0.0)
    for i in range(0, left.size, LANES):
        products = fma(load(left, i), load(right, i), products)
    return total(products)


@inline
def exponentiate(log_weights: np.ndarray, weights: np.ndarray, length: int) -> tuple[float, float]:
    """Write the first `length` weights, relative to the largest. Return that one's log, and the sum of those written.

    `weights` may be the array of the logs.
    """
    tops = splat(-math.inf)
    for i in range(0, length, LANES):
        tops = maximum(load(log_weights, i), tops)
    top = largest(tops)
    mass = splat(0.0)
    for i in range(0, length, LANES):
        weight = vector_normal.exp(load(log_weights, i) - top)
        store(weights, i, weight)
        mass += weight
    return top, total(mass)


@lean
def normalise(log_weights: np.ndarray, weights: np.ndarray) -> float:
    """Write the weights, scaled to sum to 1, and return the log of their sum before. The two arrays may be one."""
    top, whole = exponentiate(log_weights, weights, weights.size)
    scale(weights, 1.0 / whole)
    return top + math.log(whole)


@inner
def add_by_unit(out: np.ndarray, index: np.ndarray, table: np.ndarray, column: int, factor: float) -> None:
    """Add to each site's entry of `out` its unit's entry in one column of `table`, times `factor`."""
    weight = np.float32(factor)
    for i in range(out.size):
        out[i] += weight * np.float32(table[index[i], np.uint64(column)])


@inner
def sum_by_unit(rows: np.ndarray, index: np.ndarray, table: np.ndarray, first: int) -> None:
    """Add each site's column of `rows` to its unit's row of `table`, from column `first` on."""
    for i in range(index.size):
        target = table[index[i]][first:]
        for k in range(len(rows)):
            target[k] += rows[k, i]


@inner
def clear_table(table: np.ndarray, first: int, last: int) -> None:
    """Set columns `first` to `last - 1` of a table to 0."""
    for unit in range(len(table)):
        for k in range(first, last):
            table[unit, k] = 0.0
