"""exp, log and the standard normal distribution on float32 vectors, with the probability of any interval.

The coefficients are minimax fits (Lawson's iteration) with relative errors below 1e-7, so rounding sets the accuracy.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inline, lean
from gjamclust_kernels.numerics import simd
from gjamclust_kernels.numerics.normal import LOG_SQRT_2PI
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, maximum, minimum, polynomial, splat, where

LOG_2 = math.log(2.0)
DENSITY_AT_0 = 1.0 / math.sqrt(2.0 * math.pi)
BELOW_1 = 1.0 - 2.0**-24

# fmt: off
# 2^x for |x| <= 1/2
_EXP2 = (1.00000007, 0.693146967, 0.240221197, 0.055507133, 0.00967554183, 0.00132764662)
# log(1 + x) / x for sqrt(1/2) <= 1 + x <= sqrt(2)
_LOG = (0.999999974, -0.49999988, 0.333341857, -0.250020736, 0.19956832, -0.165624018, 0.149522914, -0.143667946,
        0.0872222863)
# Phi(-a) exp(a^2 / 2) for all a >= 0
_TAIL_NUMERATOR = (0.500000021, 0.47456153, 0.21132147, 0.0504390654, 0.00566065479)
_TAIL_DENOMINATOR = (1.0, 1.74701025, 1.31652949, 0.543873384, 0.126432267, 0.0141891567)
# quantile(p) / (2p - 1) in sqrt(4 - log(4p(1 - p))) - 2, for p > 1e-38
_NUMERATOR = (1.25331422, 1.16665352, 1.40897776, 1.00837718, 0.677303539, 0.318498408, 0.168001656, 0.0448491442)
_DENOMINATOR = (1.0, -0.116334102, 0.77552516, 0.113081475, 0.194072492, 0.0575324742, 0.0316681115)
# fmt: on


@inline
def exp2(x: Vector) -> Vector:
    """Return 2^x, up to x = 127. It is 0 below -100, which keeps slow subnormal numbers out of later products."""
    whole = simd.rounded(x)
    return where(x > -100.0, simd.ldexp(polynomial(x - whole, _EXP2), whole), 0.0)


@inline
def exp(x: Vector) -> Vector:
    return exp2(x * (1.0 / LOG_2))


@inline
def log(x: Vector) -> Vector:
    """Return the natural log of a finite x above 1e-38."""
    rest = simd.mantissa(x) - 1.0
    return fma(simd.exponent(x), LOG_2, rest * polynomial(rest, _LOG))


@inline
def bell(x: Vector) -> Vector:
    """Return exp(-x^2 / 2)."""
    return exp2(x * x * (-0.5 / LOG_2))


@inline
def scaled_tail(a: Vector) -> Vector:
    """Return Phi(-a) exp(a^2 / 2) for a >= 0, which does not underflow."""
    a = minimum(a, 1e7)
    return polynomial(a, _TAIL_NUMERATOR) / polynomial(a, _TAIL_DENOMINATOR)


@inline
def cdf(x: Vector) -> Vector:
    """Return Phi(x), with a small relative error down to x = -11."""
    tail = bell(x) * scaled_tail(abs(x))
    return where(x < 0.0, tail, 1.0 - tail)


@inline
def log_cdf(x: Vector) -> Vector:
    """Return log Phi(x), for any finite x."""
    tail, below = scaled_tail(abs(x)), minimum(x, 0.0)
    return fma(below * below, -0.5, log(where(x < 0.0, tail, 1.0 - bell(x) * tail)))


@inline
def quantile(p: Vector) -> Vector:
    """Return the inverse of Phi, with p first brought into [1e-37, 1)."""
    p = minimum(maximum(p, 1e-37), BELOW_1)
    t = simd.sqrt(4.0 - log(4.0 * p * (1.0 - p))) - 2.0
    return fma(p, 2.0, -1.0) * polynomial(t, _NUMERATOR) / polynomial(t, _DENOMINATOR)


@lean
def fill_normal(key: np.uint64, out: np.ndarray) -> None:
    """Fill a padded C-ordered array with standard normal draws."""
    for i in range(0, out.size, LANES):
        simd.store(out, i, quantile(simd.uniforms(key, i)))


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
    top = log_cdf(where(middle > 0.0, -low, high))
    bottom = log_cdf(where(middle > 0.0, -high, low))
    narrow, square = is_narrow(middle, width), middle * middle
    share = where(narrow, where(width > 0.0, width, 1.0), 1.0 - exp(bottom - top))
    level = where(narrow, width * width * (square - 1.0) * (1.0 / 24.0) - 0.5 * square - LOG_SQRT_2PI, top)
    return level + log(maximum(share, 1e-30))


@inline
def log_chance(low: float, high: float, mean: Vector, inverse_sd: float) -> Vector:
    """Return the log probability of one interval under many means. For an exact value, add log `inverse_sd` to it."""
    if low == -math.inf:
        return log_cdf((high - mean) * inverse_sd)
    if high == math.inf:
        return log_cdf((mean - low) * inverse_sd)
    return log_mass((low - mean) * inverse_sd, (high - mean) * inverse_sd, splat((high - low) * inverse_sd))
