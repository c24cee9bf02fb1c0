"""Sixteen small Gaussian systems at once, one in each lane.

They are laid out as in `gaussian`, with a last axis for the lanes: (unknown, unknown or `size`, lane).
"""

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.simd import fma, load, sqrt, store


@inner
def eliminate(systems: np.ndarray, last: int, size: int) -> None:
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
def solve(systems: np.ndarray, size: int, x: np.ndarray) -> None:
    """Write the means of the unknowns into `x`. All must have been eliminated."""
    for k in range(size - 1, -1, -1):
        store(x, (k, 0), load(systems, (k, size, 0)))
    _substitute(systems, size, size, x)


@inner
def draw(systems: np.ndarray, last: int, size: int, x: np.ndarray, spread: float) -> None:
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
