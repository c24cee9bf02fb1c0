"""Small Gaussian systems in float32, a vector per row.

A system of `size` unknowns stands for exp(b'x - x'Ax / 2). Its rows hold the upper triangle of A, then b in column
`size`; what lies below the diagonal is ignored. Eliminating an unknown integrates it out, and leaves in its row its
conditional law given the later ones.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.simd import LANES, entry, fma, load, store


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
