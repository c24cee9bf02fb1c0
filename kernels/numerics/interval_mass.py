"""The probability that a normal variable falls in an interval, on vectors, however narrow or far out it lies."""

import math

from gjamclust_kernels.jit import inline
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.normal import LOG_SQRT_2PI
from gjamclust_kernels.numerics.simd import Vector, maximum, splat, where


@inline
def is_narrow(middle: Vector, width: Vector) -> Vector:
    """Return whether the density at an interval's middle gives its mass better than a difference of tails would."""
    return width * (1.0 + abs(middle)) < 0.15


@inline
def log_mass(low: Vector, high: Vector, width: Vector) -> Vector:
    """Return log(Phi(high) - Phi(low)), or the log density for a width of 0. The ends may be infinite.

    `width` is high - low, taken before the ends were rounded.
    """
    middle = 0.5 * (low + high)
    top = fast.log_cdf(where(middle > 0.0, -low, high))
    bottom = fast.log_cdf(where(middle > 0.0, -high, low))
    narrow, square = is_narrow(middle, width), middle * middle
    share = where(narrow, where(width > 0.0, width, 1.0), 1.0 - fast.exp(bottom - top))
    level = where(narrow, width * width * (square - 1.0) * (1.0 / 24.0) - 0.5 * square - LOG_SQRT_2PI, top)
    return level + fast.log(maximum(share, 1e-30))


@inline
def log_chance(low: float, high: float, mean: Vector, inverse_sd: float) -> Vector:
    """Return the log probability of one interval under many means. For an exact value, add log `inverse_sd` to it."""
    if low == -math.inf:
        return fast.log_cdf((high - mean) * inverse_sd)
    if high == math.inf:
        return fast.log_cdf((mean - low) * inverse_sd)
    return log_mass((low - mean) * inverse_sd, (high - mean) * inverse_sd, splat((high - low) * inverse_sd))
