"""Observations of every response type as intervals of the latent value z, and the constants of their priors.

z has a conditional variance of 1. Sites are cut into equal tiles, padded with missing cells.
Each species has a row of `thresholds` in a chain's state: its cut points, the first of which is 0, or the one factor
that takes its bounds to the scale of z.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline
from gjamclust_kernels.numerics import simd
from gjamclust_kernels.numerics.simd import Vector, load, where

TWO_CLASSES = 0
CLASSES = 1
SCALED = 2


class Observations(NamedTuple):
    """All cells of a survey, in tiles."""

    sites: int
    kinds: np.ndarray
    """Of each species: `TWO_CLASSES`, `CLASSES` or `SCALED`."""
    cuts: np.ndarray
    """How many thresholds each species has."""
    bound_rows: np.ndarray
    """Each scaled species' place in `bounds`."""
    codes: np.ndarray
    """int8 (tile, species, site): the class counted from 1, and 0 where missing."""
    bounds: np.ndarray
    """float32 (tile, scaled species, lower or upper, site). Equal bounds are an exact value."""
    support: np.ndarray
    """(species, threshold): the cells that inform a threshold, which sizes the steps proposed for it."""


class Cells(NamedTuple):
    """One species in one tile."""

    kind: int
    sites: int
    codes: np.ndarray
    bounds: np.ndarray
    thresholds: np.ndarray


@inline
def cells_of(observations: Observations, thresholds: np.ndarray, tile: int, species: int) -> Cells:
    """Return one species' cells in one tile, with its present thresholds."""
    length = observations.codes.shape[2]
    return Cells(
        observations.kinds[species],
        max(min(observations.sites - tile * length, length), 0),
        observations.codes[tile, species],
        observations.bounds[tile, observations.bound_rows[species]],
        thresholds[species][: observations.cuts[species]],
    )


@inline
def half_line(cells: Cells, i: int, mean: Vector) -> tuple[Vector, Vector]:
    """Return (side, upper) for 16 cells of two classes from site i on, such that side * (z - mean) < upper."""
    code = load(cells.codes, i)
    side = where(code > 1.0, -1.0, 1.0)
    return side, where(code > 0.0, -side * mean, 1e6)


@inline
def interval(cells: Cells, i: int, mean: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Return (side, lower, upper, width) for 16 cells from site i on, such that lower < side * (z - mean) < upper.

    The side makes lower + upper <= 0, which is the tail where Phi is accurate. An open end is at 1e6.
    """
    if cells.kind == SCALED:
        low = load(cells.bounds, (0, i))
        high = load(cells.bounds, (1, i))
        factor = cells.thresholds[0]
        width = (high - low) * factor
        low *= factor
        high *= factor
    else:
        code = load(cells.codes, i)
        low = simd.splat(-math.inf)
        high = simd.splat(math.inf)
        for k in range(cells.thresholds.size):
            cut = simd.splat(cells.thresholds[k])
            low = where(code == k + 2, cut, low)
            high = where(code == k + 1, cut, high)
        width = high - low
    low = simd.maximum(low - mean, -1e6)
    high = simd.minimum(high - mean, 1e6)
    flip = low > -high
    return where(flip, -1.0, 1.0), where(flip, -high, low), where(flip, -low, high), width


class Constants(NamedTuple):
    """The constants of the priors that all probit models share. A run stores them."""

    tail: float
    """The degrees of freedom of the coefficients' t distribution."""
    mean_variance: float
    """The prior variance of each entry of mu."""
    degrees: float
    scale: float
    """V is inverse Wishart with terms + `degrees` degrees and the scale diag(v0, v, ..., v). A fixed v is `scale`."""
    scale_mean: float
    """With 0, v is fixed. Else v - scale / terms is exponential with this mean."""
    intercept_floor: float
    intercept_mean: float
    """With 0, v0 is v. Else v0 - `intercept_floor` is exponential with this mean."""
    no_signal: float
    """The prior probability that the phylogenetic signal is exactly 0."""
    gap_shape: float
    gap_rate: float
    """The gaps between cut points are Gamma."""
    finest: float
    widest: float
    """A residual sd s has, in log s, a density proportional to exp(-(s / widest)^2 / 2 - 1 / (s finest)^2 / 2)."""
