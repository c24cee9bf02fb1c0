"""The truncated-normal update of the latent values z, over-relaxed through their quantiles.

A cell's quantile u within its interval is uniform and independent of all parameters. So it can be held through any
move that has z integrated out, and 1 - u plus symmetric noise, folded into (0, 1), is an exact update of it.
The latent values are those of Albert and Chib (1993), and the reflection is over-relaxation as in Neal (1998).
"""

import math

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics import normal, simd, vector_normal
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, lane, load, maximum, minimum, where
from gjamclust_kernels.probit.observations import TWO_CLASSES, Cells, half_line, interval

JITTER = 0.05
"""The usual half-width of the noise in a reflected quantile. A small one moves the means of z farthest."""
WIDE_JITTER = 0.5
"""A reflection keeps a cell's distance from the middle, on which small variances rest. This jitter forgets it."""
_FAR = -9.0
"""Cells whose interval lies beyond this many standard deviations are worked in float64."""


@inline
def _limits(cells: Cells, i: int, centre: Vector, one_sided: bool) -> tuple[Vector, Vector, Vector]:
    """Return (side, lower, upper) for 16 cells, as `interval` does. `one_sided` is for two classes."""
    if one_sided:
        side, upper = half_line(cells, i, centre)
        return side, simd.splat(-math.inf), upper
    side, lower, upper, _ = interval(cells, i, centre)
    return side, lower, upper


@inline
def _reflect(u: Vector, jitter: float, key: np.uint64, i: int) -> Vector:
    """Return the quantiles 1 - u, jittered and folded back into (0, 1)."""
    u = abs(fma(simd.uniforms(key, i), 2.0 * jitter, 1.0 - jitter - u))
    return maximum(minimum(u, 2.0 - u), 1e-8)


@inline
def _refresh_near(
    cells: Cells,
    mean: np.ndarray,
    latent: np.ndarray,
    key: np.uint64,
    had_z: bool,
    want_z: bool,
    jitter: float,
    one_sided: bool,
) -> bool:
    """Do `refresh` for all but the far cells, and return whether there are any.

    Two short loops keep the CPU busier than a long one.
    """
    farthest = simd.splat(0.0)
    for i in range(0, latent.size, LANES):
        centre = load(mean, i)
        old = load(latent, i)
        side, lower, upper = _limits(cells, i, centre, one_sided)
        floor = simd.splat(0.0) if one_sided else vector_normal.cdf(lower)
        mass = vector_normal.cdf(upper) - floor
        farthest = minimum(upper, farthest)
        u = old
        if had_z:
            u = minimum(maximum((vector_normal.cdf(side * (old - centre)) - floor) / mass, 0.0), 1.0)
        if want_z:
            u = fma(_reflect(u, jitter, key, i), mass, floor)
        simd.store(latent, i, where(upper < _FAR, old, u))
    if want_z:
        for i in range(0, latent.size, LANES):
            centre = load(mean, i)
            old = load(latent, i)
            side, lower, upper = _limits(cells, i, centre, one_sided)
            value = minimum(maximum(vector_normal.quantile(old), lower), upper)
            simd.store(latent, i, where(upper < _FAR, old, fma(side, value, centre)))
    return simd.some(farthest < _FAR)


@inner
def _refresh_far(
    cells: Cells, mean: np.ndarray, latent: np.ndarray, key: np.uint64, had_z: bool, want_z: bool, jitter: float
) -> None:
    """Do `refresh` for the far cells alone, in float64."""
    for i in range(0, latent.size, LANES):
        side, lower, upper = _limits(cells, i, load(mean, i), cells.kind == TWO_CLASSES)
        if not simd.some(upper < _FAR):
            continue
        for k in range(LANES):
            low = np.float64(lane(lower, k))
            high = np.float64(lane(upper, k))
            x: float = np.float64(latent[i + k])
            if not high < _FAR:
                continue
            if had_z:
                x = min(lane(side, k) * (x - mean[i + k]), high)
                x = math.exp(normal.log_interval(low, x) - normal.log_interval(low, high)) if x > low else 0.0
            if want_z:
                x = normal.truncated_quantile(low, high, np.float64(lane(_reflect(simd.splat(x), jitter, key, i), k)))
                x = mean[i + k] + lane(side, k) * x
            latent[i + k] = x


@lean
def refresh(
    cells: Cells, mean: np.ndarray, latent: np.ndarray, key: np.uint64, had_z: bool, want_z: bool, jitter: float
) -> None:
    """Update one species' row of `latent` in place, given the conditional means of its z.

    The row holds z if `had_z`, else quantiles. With `want_z` it gets new z (0 in the padding); without, only the
    quantiles of the z that it had. The `jitter` is at most 1.
    """
    if cells.kind == TWO_CLASSES:  # Each call is pasted in with its constant, so presences pay for nothing else.
        far = _refresh_near(cells, mean, latent, key, had_z, want_z, jitter, True)
    else:
        far = _refresh_near(cells, mean, latent, key, had_z, want_z, jitter, False)
    if far:
        _refresh_far(cells, mean, latent, key, had_z, want_z, jitter)
    if want_z:
        for i in range(cells.sites, latent.size):
            latent[i] = 0.0


@inline
def _mirror(cells: Cells, mean: np.ndarray, latent: np.ndarray, one_sided: bool) -> None:
    """Do `mirror`, with `one_sided` for two classes."""
    for i in range(0, latent.size, LANES):
        centre = load(mean, i)
        old = load(latent, i)
        side, lower, upper = _limits(cells, i, centre, one_sided)
        image = side * (centre - old)
        simd.store(latent, i, where((lower < image) & (image < upper), fma(side, image, centre), old))


@lean
def mirror(cells: Cells, mean: np.ndarray, latent: np.ndarray) -> None:
    """Take each z to the other side of its mean, unless it would leave its interval.

    This Metropolis step needs no quantile. It moves the cells that are barely truncated, which hold the chain back,
    but it does not reach every value, so it must alternate with `refresh`.
    """
    if cells.kind == TWO_CLASSES:
        _mirror(cells, mean, latent, True)
    else:
        _mirror(cells, mean, latent, False)
