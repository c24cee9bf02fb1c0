"""Elementwise operations on C-ordered float32 arrays whose size is a multiple of `LANES`.

Turn a padded float32 row of log weights into weights, without overflow.

Move numbers between the sites of a tile and a table with a row for each unit, such as a plot or a place.

`index` is unsigned, and gives each site's row. The sites that pad a tile have the table's last row, which is spare.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics import vector_normal
from gjamclust_kernels.numerics.simd import (
    LANES,
    entry,
    fma,
    largest,
    load,
    maximum,
    splat,
    store,
    store_transposed,
    total,
)


@inline
def copy(out: np.ndarray, source: np.ndarray) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(source, i))


@inline
def clear(out: np.ndarray) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, splat(0.0))


@inline
def add(out: np.ndarray, factor: float, source: np.ndarray) -> None:
    """out += factor * source."""
    for i in range(0, out.size, LANES):
        store(out, i, fma(factor, load(source, i), load(out, i)))


@inline
def scale(out: np.ndarray, factor: float) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(out, i) * factor)


@inline
def multiply(out: np.ndarray, factors: np.ndarray) -> None:
    for i in range(0, out.size, LANES):
        store(out, i, load(factors, i) * load(out, i))


@inline
def dot(left: np.ndarray, right: np.ndarray) -> float:
    products = splat(0.0)
    for i in range(0, left.size, LANES):
        products = fma(load(left, i), load(right, i), products)
    return total(products)


@inline
def exponentiate(log_weights: np.ndarray, weights: np.ndarray, length: int) -> tuple[float, float]:
    """Set the first `length` `weights`, which may be the same array. Return the log of their unit, and their sum."""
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
    """Set `weights`, which may be the same array, to sum to 1. Return the log of what they summed to."""
    top, whole = exponentiate(log_weights, weights, weights.size)
    scale(weights, 1.0 / whole)
    return top + math.log(whole)


@inner
def add_by_unit(out: np.ndarray, index: np.ndarray, table: np.ndarray, column: int, factor: float) -> None:
    """out += factor * table[index, column]."""
    weight = np.float32(factor)
    for i in range(out.size):
        out[i] += weight * np.float32(table[index[i], np.uint64(column)])


@inner
def gather_levels(
    out: np.ndarray, indices: np.ndarray, tile: int, skip: int, table: np.ndarray, first: int, square: np.ndarray
) -> None:
    """Row k of `out` is the sum over all levels but `skip` of table[indices[level, tile], first + k], for 16 rows.

    `table` is float32 and padded. `square` is working space, 16 by 16.
    """
    for i in range(0, out.shape[1], LANES):
        for site in range(LANES):
            total = splat(0.0)
            for level in range(len(indices)):
                if level != skip:
                    total += load(table, (entry(indices, (level, tile, i + site)), first))
            store(square, (site, 0), total)
        store_transposed(out, (0, i), square)


@inner
def sum_by_unit(rows: np.ndarray, index: np.ndarray, table: np.ndarray, first: int) -> None:
    """Add each site's column of `rows` to its unit's row of `table`, from column `first` on."""
    for i in range(index.size):
        target = table[index[i]][first:]
        for k in range(len(rows)):
            target[k] += rows[k, i]


@inner
def clear_table(table: np.ndarray, first: int, last: int) -> None:
    """Columns `first` to `last - 1`."""
    for unit in range(len(table)):
        for k in range(first, last):
            table[unit, k] = 0.0
