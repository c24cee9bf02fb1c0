"""Step 3 with several levels: level against level, nested or crossed (Papaspiliopoulos, Roberts and Zanella 2020).

Link the units of two levels that share a site. Within each connected part, what is added to all units of the one can be
taken from all units of the other, and no latent mean changes. Intercepts trade in the same way with the slopes of a
term that is constant within their units.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.site_effects.levels import Levels, times_precision
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import cholesky, solve, square
from gjamclust_kernels.numerics.random import normal, split
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.numerics.vector_normal import fill_normal


class LinkedUnits(NamedTuple):
    """The connected parts.

    Part n has the sides 2 n and 2 n + 1, one in each level, with their units in rising order.
    """

    levels: np.ndarray
    starts: np.ndarray
    units: np.ndarray
    weights: np.ndarray
    """How much of a step each of `units` takes: 1, or for intercepts against slopes the term's value in the unit."""


class PairWork(NamedTuple):
    """The working space of the trades between levels."""

    intercept_step: np.ndarray
    squares: np.ndarray
    """L'L, by level."""
    steps: np.ndarray
    """Of xi, by side."""
    matrix: np.ndarray
    excess: np.ndarray


def new_pair_work(factors: int, species: int, levels: int) -> PairWork:
    """Allocate the working space of the trades between levels."""
    return PairWork(
        intercept_step=aligned_zeros((padded(species),)),
        squares=np.zeros((levels, factors, factors)),
        steps=np.zeros((2, factors)),
        matrix=np.zeros((factors, factors)),
        excess=np.zeros(factors),
    )


@inner
def _weight(levels: Levels, linked: LinkedUnits, side: int) -> float:
    """Return w'J w, where w has the weights of a side's units."""
    value = 0.0
    previous = -2
    for place in range(linked.starts[side], linked.starts[side + 1]):
        g = linked.units[place]
        value += levels.diagonal[g] * linked.weights[place] ** 2
        if g == previous + 1:
            value += 2.0 * levels.below[g] * linked.weights[place] * linked.weights[place - 1]
        previous = g
    return value


@inner
def _sign(side: int) -> int:
    """Return 1 for the side of a part that gains the step, and -1 for the side that loses it."""
    return 1 if side % 2 == 0 else -1


@inner
def trade_level_intercepts(
    levels: Levels, linked: LinkedUnits, intercepts: np.ndarray, species: int, work: PairWork, stream: np.ndarray
) -> None:
    """Draw h for u_a += w h and u_b -= h in each part, from its Gaussian conditional law."""
    step = work.intercept_step
    for first in range(0, linked.levels.size, 2):
        precision = 0.0
        for side in range(first, first + 2):
            precision += _weight(levels, linked, side) / levels.sds[linked.levels[side]] ** 2
        fill_normal(split(stream), step)
        vectors.scale(step, 1.0 / math.sqrt(precision))
        for j in range(species, step.size):
            step[j] = 0.0
        for side in range(first, first + 2):
            gain = -_sign(side) / (precision * levels.sds[linked.levels[side]] ** 2)
            for place in range(linked.starts[side], linked.starts[side + 1]):
                g = linked.units[place]
                weighted = gain * linked.weights[place]
                for j in range(species):
                    step[j] += weighted * times_precision(levels, intercepts, g, j)
        for side in range(first, first + 2):
            for place in range(linked.starts[side], linked.starts[side + 1]):
                vectors.add(intercepts[linked.units[place]], _sign(side) * linked.weights[place], step)


@inner
def trade_level_factors(levels: Levels, linked: LinkedUnits, work: PairWork, stream: np.ndarray) -> None:
    """Add h_a to xi_a and h_b to xi_b in each part, such that L_a'h_a + L_b'h_b = 0.

    Both are drawn freely and then conditioned on that constraint (Rue 2001).
    """
    factors = len(work.excess)
    for level in range(levels.linked):
        square(levels.maps[level], work.squares[level])
    for first in range(0, linked.levels.size, 2):
        if linked.levels[first + 1] >= levels.linked:
            continue
        for a in range(factors):
            work.excess[a] = 0.0
            for b in range(a + 1):
                work.matrix[a, b] = 0.0
        for side in range(first, first + 2):
            level = linked.levels[side]
            variance = 1.0 / _weight(levels, linked, side)
            for a in range(factors):
                step = math.sqrt(variance) * normal(stream)
                for g in linked.units[linked.starts[side] : linked.starts[side + 1]]:
                    step -= variance * times_precision(levels, levels.factors, g, a)
                work.steps[side - first, a] = step
                for b in range(factors):
                    work.excess[b] += step * levels.maps[level, a, b]
                    work.matrix[a, b] += variance * work.squares[level, a, b]
        cholesky(work.matrix, factors)
        solve(work.matrix, work.excess, factors)
        for side in range(first, first + 2):
            variance = 1.0 / _weight(levels, linked, side)
            for a in range(factors):
                step = work.steps[side - first, a]
                for b in range(factors):
                    step -= variance * levels.maps[linked.levels[side], a, b] * work.excess[b]
                for g in linked.units[linked.starts[side] : linked.starts[side + 1]]:
                    levels.factors[g, a] += step
