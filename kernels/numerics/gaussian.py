"""Small Gaussian systems in float32, a vector per row.

A system of `size` unknowns stands for exp(b'x - x'Ax / 2). Its rows hold the upper triangle of A, then b in column
`size`; what lies below the diagonal is ignored. Eliminating an unknown integrates it out, and leaves in its row its
conditional law given the later ones.

The functions that end in `_lanes` work on sixteen systems at once, one in each lane.
Those have a last axis for the lanes: (unknown, unknown or `size`, lane).
"""

import math

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.simd import LANES, entry, fma, load, sqrt, store


@inner
def eliminate(system: np.ndarray, first: int, last: int, size: int) -> None:
    """Integrate unknowns `first` to `last - 1` out of a system, in place."""
    for k in range(first, last):
        inverse = np.float32(-1.0) / entry(system, (k, k))
        for block in range((k + 1) // LANES, size // LANES + 1):
            column = block * LANES
            pivot_row = load(system, (k, column))
            for i in range(k + 1, min(size, column + LANES)):
                store(system, (i, column), fma(entry(system, (k, i)) * inverse, pivot_row, load(system, (i, column))))


@inner
def log_integral(system: np.ndarray, first: int, last: int, size: int) -> float:
    """Return what eliminating these unknowns added to the log density, without powers of 2 pi. NaN if not definite."""
    value = 0.0
    product = 1.0
    for k in range(first, last):
        pivot = np.float64(entry(system, (k, k)))
        value += entry(system, (k, size)) ** 2 / pivot if pivot > 0.0 else math.nan
        product *= pivot
        if not 1e-200 < product < 1e200:
            value -= math.log(product)
            product = 1.0
    return 0.5 * (value - math.log(product))


@inner
def draw(system: np.ndarray, first: int, last: int, size: int, x: np.ndarray, noise: np.ndarray, spread: float) -> None:
    """Draw eliminated unknowns into `x`, given those after them, from standard normal `noise` times `spread`."""
    for k in range(last - 1, first - 1, -1):
        value = system[k, size] + np.float32(spread) * noise[k] * np.sqrt(system[k, k])
        for i in range(size - 1, k, -1):
            value -= entry(system, (k, i)) * entry(x, (i,))
        x[k] = value * (np.float32(1.0) / system[k, k])


@inner
def log_density(system: np.ndarray, first: int, size: int, x: np.ndarray, sign: float) -> float:
    """Return b'y - y'Ay / 2 at y = sign * x, with the unknowns before `first` at 0. Nothing may be eliminated yet."""
    value = 0.0
    for k in range(first, size):
        row = np.float32(sign) * system[k, size] - np.float32(0.5) * system[k, k] * x[k]
        for i in range(k + 1, size):
            row -= entry(system, (k, i)) * entry(x, (i,))
        value += row * x[k]
    return value


@inner
def eliminate_lanes(systems: np.ndarray, last: int, size: int) -> None:
    """Integrate the unknowns before `last` out of each system, in place."""
    for k in range(last):
        inverse = -1.0 / load(systems, (k, k, 0))
        for i in range(k + 1, size):
            factor = load(systems, (k, i, 0)) * inverse
            for column in range(i, size + 1):
                store(
                    systems, (i, column, 0), fma(factor, load(systems, (k, column, 0)), load(systems, (i, column, 0)))
                )


@inner
def solve_lanes(systems: np.ndarray, size: int, x: np.ndarray) -> None:
    """Write the means of the unknowns into `x`. All must have been eliminated."""
    for k in range(size - 1, -1, -1):
        store(x, (k, 0), load(systems, (k, size, 0)))
    _substitute(systems, size, size, x)


@inner
def draw_lanes(systems: np.ndarray, last: int, size: int, x: np.ndarray, spread: float) -> None:
    """Draw the eliminated unknowns given the later ones in `x`, whose first `last` rows hold standard normal noise."""
    for k in range(last):
        store(x, (k, 0), fma(spread * sqrt(load(systems, (k, k, 0))), load(x, (k, 0)), load(systems, (k, size, 0))))
    _substitute(systems, last, size, x)


@inner
def _substitute(systems: np.ndarray, last: int, size: int, x: np.ndarray) -> None:
    """Solve for the first `last` unknowns by back substitution. `x` comes with their right-hand sides and the rest."""
    for k in range(last - 1, -1, -1):
        value = load(x, (k, 0))
        for i in range(size - 1, k, -1):
            value = fma(-load(systems, (k, i, 0)), load(x, (i, 0)), value)
        store(x, (k, 0), value * (1.0 / load(systems, (k, k, 0))))
