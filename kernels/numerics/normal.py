"""The standard normal distribution in float64, accurate however far into the tails."""

import math

from gjamclust_kernels.jit import lean

LOG_SQRT_2PI = 0.5 * math.log(2.0 * math.pi)
_SQRT_HALF = math.sqrt(0.5)


@lean
def cdf(x: float) -> float:
    """Return Phi(x)."""
    return 0.5 * math.erfc(-x * _SQRT_HALF)


@lean
def log_pdf(x: float) -> float:
    """Return the log of the density at x."""
    return -0.5 * x * x - LOG_SQRT_2PI


@lean
def log_cdf(x: float) -> float:
    """Return log Phi(x). Below -35, where Phi soon underflows, Phi = phi / abs(x) (1 - 1/x^2 + 3/x^4 - ...)."""
    if x > 0.0:
        return math.log1p(-cdf(-x))
    if x > -35.0:
        return math.log(cdf(x))
    t = 1.0 / (x * x)
    return log_pdf(x) - math.log(-x) + math.log1p(t * (-1.0 + t * (3.0 + t * (-15.0 + t * 105.0))))


@lean
def log_interval(low: float, high: float) -> float:
    """Return log(Phi(high) - Phi(low)), worked in the nearer tail."""
    if low > -high:
        low, high = -high, -low
    top = log_cdf(high)
    if low == -math.inf:
        return top
    return top + math.log(-math.expm1(log_cdf(low) - top))


@lean
def quantile_of_log(log_p: float) -> float:
    """Return the x with log Phi(x) = log_p, by Hastings's approximation and then two Halley steps."""
    sign = 1.0
    if log_p > -math.log(2.0):
        sign, log_p = -1.0, math.log(-math.expm1(min(log_p, -1e-300)))
    t = math.sqrt(-2.0 * log_p)
    x = (2.515517 + t * (0.802853 + t * 0.010328)) / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308))) - t
    for _ in range(2):
        value = log_cdf(x)
        slope = math.exp(log_pdf(x) - value) if x > -1e3 else -x
        step = (value - log_p) / slope
        x -= step / (1.0 + 0.5 * step * (x + slope))
    return sign * x


@lean
def truncated_quantile(low: float, high: float, u: float) -> float:
    """Return the u-quantile of the standard normal restricted to (low, high). A uniform u gives an exact draw."""
    sign = 1.0
    if low > -high:
        sign, low, high, u = -1.0, -high, -low, 1.0 - u
    top = log_cdf(high)
    share = 0.0 if low == -math.inf else math.exp(log_cdf(low) - top)
    x = quantile_of_log(top + math.log(share + max(u, 1e-300) * (1.0 - share)))
    return sign * min(max(x, low), high)
