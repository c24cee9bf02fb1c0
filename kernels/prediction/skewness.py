"""The leading correction to the log likelihood of expectation propagation (Opper, Paquet and Winther 2013).

It is the sum over species i != j of skew_i skew_j cov(f_i, f_j)^3 / 12. With f_j = u_j' e for a standard normal e, the
sum over all i and j is the squared norm of the tensor sum_j skew_j u_j u_j u_j, so the time is linear in the species.
"""

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, minimum, splat, store, where
from gjamclust_kernels.numerics.vectors import clear
from gjamclust_kernels.prediction.tiles import TILE, add_product, entry, take_root, tile_rows

_NEARLY_EXACT = 0.99
"""Past this curvature, rounding outweighs what skewness an observation has."""


@inline
def third_cumulant(low: Vector, high: Vector, slope: Vector, curvature: Vector, is_bounded: Vector) -> Vector:
    """Return the third cumulant of a truncated standard normal, with mean `slope` and variance 1 - `curvature`."""
    below = low - slope
    above = high - slope
    nearer = minimum(abs(below), abs(above))
    at_ends = where(is_bounded, -below * above * slope - curvature * (below + above), slope * nearer * nearer)
    return where(curvature < _NEARLY_EXACT, at_ends - slope * (1.0 - curvature), 0.0)


@inner
def _sum_over_pairs(
    skews: np.ndarray, whitened: np.ndarray, lane: int, squares: np.ndarray, cubes: np.ndarray
) -> Vector:
    """Return the sum over species i != j of skew_i skew_j cov(f_i, f_j)^3, for one vector of sites.

    Overwrites `squares` and `cubes` with the distinct entries of u_j u_j and of the tensor.
    """
    factors = len(whitened)
    total = splat(0.0)
    clear(cubes)
    for j in range(len(skews)):
        skew = load(skews, (j, lane))
        variance = splat(0.0)
        at = 0
        for k in range(factors):
            u = load(whitened, (k, j, lane))
            variance = fma(u, u, variance)
            for m in range(k + 1):
                store(squares, entry(k, m) * LANES, u * load(whitened, (m, j, lane)))
            for pair in range(entry(k + 1, 0)):
                store(cubes, at, fma(skew * u, load(squares, pair * LANES), load(cubes, at)))
                at += LANES
        total -= skew * skew * variance * variance * variance
    at = 0
    for k in range(factors):
        for m in range(k + 1):
            for n in range(m + 1):
                orderings = 3
                if k == n:
                    orderings = 1
                elif k > m > n:
                    orderings = 6
                total = fma(load(cubes, at) * orderings, load(cubes, at), total)
                at += LANES
    return total


@kernel
def add_correction(loadings: np.ndarray, skews: np.ndarray, columns: np.ndarray, log_likelihood: np.ndarray) -> None:
    """Add the correction for skewness to each site's `log_likelihood`.

    `skews` is (species, site), in the order of `loadings`. `columns`, of the scores' solved system, is used up.
    """
    factors = len(columns)
    pairs = entry(factors, 0)
    whitened = tile_rows(factors * len(skews)).reshape(factors, len(skews), TILE)
    squares = tile_rows(pairs, LANES)
    cubes = tile_rows(pairs * (factors + 2) // 3, LANES)
    clear(whitened)
    take_root(columns)
    for k in range(factors):
        add_product(loadings, 1, factors, columns[k][: k + 1], whitened[k])
    for lane in range(0, TILE, LANES):
        correction = _sum_over_pairs(skews, whitened, lane, squares, cubes) / 12.0
        store(log_likelihood, lane, load(log_likelihood, lane) + correction)
