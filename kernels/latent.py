"""The truncated-normal update of the latent values z, over-relaxed through their quantiles.

A cell's quantile u within its interval is uniform and independent of all parameters. So it can be held through any
move that has z integrated out, and 1 - u plus symmetric noise, folded into (0, 1), is an exact update of it.
"""

import math

import numpy as np

from gjamclust_kernels import fast_normal, normal, simd
from gjamclust_kernels.jit import lean
from gjamclust_kernels.observations import TWO_CLASSES, Cells, half_line, interval
from gjamclust_kernels.simd import LANES, Vector, fma, lane, load, maximum, minimum

JITTER = 0.05
_FAR = -9.0
"""Cells whose interval lies beyond this many standard deviations are worked in float64."""


@lean
def _far_tail(lower: Vector, upper: Vector, given: Vector, result: Vector, invert: bool) -> Vector:
    """Redo the far lanes of `result`: the quantiles of the `given` values, or the reverse if `invert`."""
    for k in range(LANES):
        low, high, x = np.float64(lane(lower, k)), np.float64(lane(upper, k)), np.float64(lane(given, k))
        if low < high < _FAR:
            if invert:
                x = normal.truncated_quantile(low, high, max(x, 1e-9))
            else:
                x = (
                    math.exp(normal.log_interval(low, min(x, high)) - normal.log_interval(low, high))
                    if x > low
                    else 0.0
                )
            result = simd.with_lane(result, k, x)
    return result


@lean
def refresh(cells: Cells, mean: np.ndarray, latent: np.ndarray, key: np.uint64, had_z: bool, want_z: bool) -> None:
    """Update one species' row of `latent` in place, given the conditional means of its z.

    The row holds z if `had_z`, else quantiles. With `want_z` it gets new z (0 in the padding); without, only the
    quantiles of the z that it had.
    """
    for i in range(0, latent.size, LANES):
        centre, u = load(mean, i), load(latent, i)
        if cells.kind == TWO_CLASSES:
            side, upper = half_line(cells, i, centre)
            lower, floor = simd.splat(-math.inf), simd.splat(0.0)
        else:
            side, lower, upper, _ = interval(cells, i, centre)
            floor = fast_normal.cdf(lower)
        mass = fast_normal.cdf(upper) - floor
        far = simd.some((upper < _FAR) & (lower < upper))
        if had_z:
            value = side * (u - centre)
            u = (fast_normal.cdf(value) - floor) / mass
            if far:
                u = _far_tail(lower, upper, value, u, False)
            u = minimum(maximum(u, 0.0), 1.0)
        if want_z:
            u = abs(fma(simd.uniforms(key, i), 2.0 * JITTER, 1.0 - JITTER - u))
            u = maximum(minimum(u, 2.0 - u), 1e-8)
            value = fast_normal.quantile(fma(u, mass, floor))
            if far:
                value = _far_tail(lower, upper, u, value, True)
            u = fma(side, minimum(maximum(value, lower), upper), centre)
        simd.store(latent, i, u)
    if want_z:
        for i in range(cells.sites, latent.size):
            latent[i] = 0.0
