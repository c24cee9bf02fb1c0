"""Linear algebra for a tile of sites, each in a lane. An array's last axis is the sites."""

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, splat, sqrt, store

TILE = 4 * LANES
"""Sites that are worked on together."""


@inline
def entry(row: int, column: int) -> int:
    """Return an entry's place in a symmetric matrix that is stored as its lower triangle, by rows."""
    high = max(row, column)
    return high * (high + 1) // 2 + min(row, column)


@kernel
def tile_rows(count: int, width: int = TILE) -> np.ndarray:
    """Return uninitialised rows that start on a cache line, so that no vector load straddles two."""
    buffer = np.empty(count * width + LANES, np.float32)
    start = -np.int64(buffer.ctypes.data) % 64 // 4
    return buffer[start : start + count * width].reshape(count, width)


@inner
def set_scaled(out: np.ndarray, source: np.ndarray, factor: float) -> None:
    """Overwrite `out` with the start of `source` times `factor`."""
    for at in range(0, out.size, LANES):
        store(out, at, load(source, at) * factor)


@inline
def _add_weighted(sums: tuple, weight: float, rows: np.ndarray, row: int) -> tuple:
    """Return a tile's four vectors of `sums`, plus `weight` times one of the `rows`."""
    return (
        fma(weight, load(rows, row * TILE), sums[0]),
        fma(weight, load(rows, row * TILE + LANES), sums[1]),
        fma(weight, load(rows, row * TILE + 2 * LANES), sums[2]),
        fma(weight, load(rows, row * TILE + 3 * LANES), sums[3]),
    )


@inner
def add_product(weights: np.ndarray, across: int, down: int, rows: np.ndarray, out: np.ndarray) -> None:
    """Add W @ rows to `out`, where W[i, k] is weights[i * down + k * across]. Two rows at a time keep the CPU busy."""
    zero = splat(0.0)
    for i in range(0, len(out), 2):
        other = min(i + 1, len(out) - 1)
        first = second = (zero, zero, zero, zero)
        for k in range(len(rows)):
            first = _add_weighted(first, weights.flat[i * down + k * across], rows, k)
            second = _add_weighted(second, weights.flat[other * down + k * across], rows, k)
        for part in range(4):
            lane = part * LANES
            other_sum = load(out, (other, lane)) + second[part]
            store(out, (i, lane), load(out, (i, lane)) + first[part])
            store(out, (other, lane), other_sum)


@inner
def solve(system: np.ndarray, solved: np.ndarray, columns: np.ndarray) -> None:
    """Overwrite `solved` with a symmetric `system` swept on all rows but the last (Goodnight 1979).

    `columns[k]` gets column k as it was just before its sweep: its regression on the earlier ones, then its pivot.
    """
    set_scaled(solved, system, 1.0)
    for k in range(len(columns)):
        column = columns[k]
        for i in range(len(column)):
            for lane in range(0, TILE, LANES):
                store(column, i * TILE + lane, load(solved, entry(i, k) * TILE + lane))
        pivots = column[k]
        at = 0
        for i in range(len(column)):
            ratios = (
                -load(column, i * TILE) / load(pivots, 0),
                -load(column, i * TILE + LANES) / load(pivots, LANES),
                -load(column, i * TILE + 2 * LANES) / load(pivots, 2 * LANES),
                -load(column, i * TILE + 3 * LANES) / load(pivots, 3 * LANES),
            )
            for m in range(i + 1):
                for part in range(4):
                    store(solved, at, fma(ratios[part], load(column, m * TILE + part * LANES), load(solved, at)))
                    at += LANES
        for lane in range(0, TILE, LANES):
            inverse = 1.0 / load(pivots, lane)
            for i in range(len(column)):
                store(solved, entry(i, k) * TILE + lane, load(column, i * TILE + lane) * inverse)
            store(solved, (entry(k, k), lane), -inverse)


@inline
def log_determinant(columns: np.ndarray, lane: int) -> Vector:
    """Return the log determinant of the rows that `solve` has swept, for one vector of sites."""
    value = splat(0.0)
    for k in range(len(columns)):
        value += fast.log(load(columns, (k, k, lane)))
    return value


@inner
def take_root(columns: np.ndarray) -> None:
    """Turn the first k + 1 entries of each column k into vectors whose outer products sum to the inverse."""
    for k in range(len(columns)):
        for lane in range(0, TILE, LANES):
            inverse_sd = 1.0 / sqrt(load(columns, (k, k, lane)))
            for m in range(k):
                store(columns, (k, m, lane), -load(columns, (k, m, lane)) * inverse_sd)
            store(columns, (k, k, lane), inverse_sd)
