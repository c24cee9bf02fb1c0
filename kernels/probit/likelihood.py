"""The log likelihood of one species with z integrated out, and its derivatives in the latent mean."""

import numpy as np

from gjamclust_kernels.jit import inline, lean
from gjamclust_kernels.numerics import simd, vector_normal
from gjamclust_kernels.numerics.simd import LANES, fma, load, maximum, minimum, store, where
from gjamclust_kernels.numerics.vector_normal import DENSITY_AT_0, LOG_2, bell, is_narrow, scaled_tail
from gjamclust_kernels.probit.observations import TWO_CLASSES, Cells, half_line, interval

SLOPE = 0
CURVATURE = 1
"""The rows of `derivatives`."""


@inline
def _expand(cells: Cells, mean: np.ndarray, derivatives: np.ndarray, one_sided: bool) -> float:
    """Do `expand`, with `one_sided` for two classes.

    A cell's probability is held as mass * exp(-peak^2 / 2), where peak is the point of its interval nearest to the
    mean, so no tail underflows. The masses are multiplied up, and one log serves them all.
    """
    product = simd.splat(1.0)
    power = simd.splat(0.0)
    squares = simd.splat(0.0)
    for i in range(0, mean.size, LANES):
        centre = load(mean, i)
        if one_sided:
            side, upper = half_line(cells, i, centre)
        else:
            side, lower, upper, width = interval(cells, i, centre)
        peak = minimum(upper, 0.0)
        tail = scaled_tail(abs(upper))
        at_upper = bell(maximum(upper, 0.0))
        mass = where(upper < 0.0, tail, fma(-at_upper, tail, 1.0))
        if one_sided:
            shift = -DENSITY_AT_0 * at_upper / mass
            curvature = shift * (shift - upper)
        else:
            at_lower = vector_normal.exp(0.5 * (peak - lower) * (peak + lower))
            mass -= at_lower * scaled_tail(-lower)
            density = DENSITY_AT_0 / mass
            shift = density * (at_lower - at_upper)
            curvature = fma(density, upper * at_upper - lower * at_lower, shift * shift)
            # A difference of Phi is too coarse for a narrow interval: expand the density around its middle.
            middle = 0.5 * (lower + upper)
            narrow = is_narrow(middle, width)
            span = where(width > 0.0, width, cells.thresholds[0])
            series = DENSITY_AT_0 * span * fma(fma(middle, middle, -1.0), width * width * (1.0 / 24.0), 1.0)
            peak = where(narrow, middle, peak)
            mass = where(narrow, series, mass)
            shift = where(narrow, middle, shift)
            curvature = where(narrow, 1.0, curvature)
        product *= maximum(mass, 1e-30)
        power += simd.exponent(product)
        product = simd.mantissa(product)
        squares = fma(peak, peak, squares)
        store(derivatives, (SLOPE, i), side * shift)
        store(derivatives, (CURVATURE, i), minimum(maximum(curvature, 1e-12), 1.0))
    return simd.total(vector_normal.log(product)) + LOG_2 * simd.total(power) - 0.5 * simd.total(squares)


@lean
def expand(cells: Cells, mean: np.ndarray, derivatives: np.ndarray) -> float:
    """Return the log likelihood. Each cell's slope and negative curvature go to the two rows of `derivatives`."""
    if cells.kind == TWO_CLASSES:
        return _expand(cells, mean, derivatives, True)
    return _expand(cells, mean, derivatives, False)
