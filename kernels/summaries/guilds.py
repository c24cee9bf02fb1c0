"""Spherical k-means weighted by length: the partition of some points that has the greatest sum of |sum of a guild|.

A point's direction decides its guild, and its length how hard it pulls on that guild's centre.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics.random import uniform

_LEAST_GAIN = 1e-7
"""A move must gain more than rounding could, so that the search ends."""
_MOST_PASSES = 200


class GuildSearch(NamedTuple):
    """Some points, with their present partition."""

    points: np.ndarray
    """(point, axis)."""
    labels: np.ndarray
    sums: np.ndarray
    """(guild, axis): the sum of each guild's points."""
    lengths: np.ndarray
    """The length of each of those sums."""
    gaps: np.ndarray
    """While seeds are chosen: each point's length, less its projection on the nearest seed."""


def new_search(points: np.ndarray, guilds: int) -> GuildSearch:
    """Return a search for this many guilds, with all the points in the first."""
    count, axes = points.shape
    points = np.array(points, np.float64, order="C")
    return GuildSearch(points, np.zeros(count, np.int64), np.zeros((guilds, axes)), np.zeros(guilds), np.zeros(count))


@inline
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    total = 0.0
    for axis in range(one.size):
        total += one[axis] * other[axis]
    return total


@inner
def _add(search: GuildSearch, point: int, guild: int, sign: float) -> None:
    """Add a point to a guild's sum, or with a `sign` of -1 take it out, and update the length of that sum."""
    for axis in range(search.points.shape[1]):
        search.sums[guild, axis] += sign * search.points[point, axis]
    search.lengths[guild] = math.sqrt(_dot(search.sums[guild], search.sums[guild]))


@inner
def _best_guild(search: GuildSearch, point: int) -> int:
    """Return the guild whose sum this point lengthens most. Ties leave it where it is."""
    own = search.labels[point]
    square = _dot(search.points[point], search.points[point])
    best = own
    most = -math.inf
    for guild in range(search.lengths.size):
        length = search.lengths[guild]
        product = _dot(search.points[point], search.sums[guild])
        if guild == own:
            gain = length - math.sqrt(max(length * length - 2.0 * product + square, 0.0)) + _LEAST_GAIN
        else:
            gain = math.sqrt(max(length * length + 2.0 * product + square, 0.0)) - length
        if gain > most:
            best = guild
            most = gain
    return best


@lean
def settle(search: GuildSearch) -> float:
    """Move single points to their best guilds until none gains (Hartigan 1975). Return the guilds' summed lengths.

    Starts from `labels`, and overwrites them, `sums` and `lengths`.
    """
    for guild in range(search.lengths.size):
        search.lengths[guild] = 0.0
        for axis in range(search.sums.shape[1]):
            search.sums[guild, axis] = 0.0
    count = search.labels.size
    for point in range(count):
        _add(search, point, search.labels[point], 1.0)
    unmoved = 0
    for step in range(_MOST_PASSES * count):
        point = step % count
        best = _best_guild(search, point)
        if best != search.labels[point]:
            _add(search, point, search.labels[point], -1.0)
            _add(search, point, best, 1.0)
            search.labels[point] = best
            unmoved = 0
        unmoved += 1
        if unmoved == count:
            break
    total = 0.0
    for length in search.lengths:
        total += length
    return total


@inner
def _pick(weights: np.ndarray, stream: np.ndarray) -> int:
    """Return a position with probability in proportion to its weight. If all weights are 0, return the last."""
    left = 0.0
    for weight in weights:
        left += weight
    left *= uniform(stream)
    for position in range(weights.size):
        left -= weights[position]
        if left < 0.0:
            return position
    return weights.size - 1


@lean
def scatter_seeds(search: GuildSearch, stream: np.ndarray) -> None:
    """Overwrite `labels` with each point's nearest of seeds chosen by k-means++ (Arthur and Vassilvitskii 2007)."""
    points = search.points
    for point in range(len(points)):
        search.gaps[point] = math.sqrt(_dot(points[point], points[point]))
    for guild in range(search.lengths.size):
        seed = points[_pick(search.gaps, stream)]
        seed_length = max(math.sqrt(_dot(seed, seed)), 1e-300)
        for point in range(len(points)):
            gap = math.sqrt(_dot(points[point], points[point])) - _dot(points[point], seed) / seed_length
            if guild == 0 or gap < search.gaps[point]:
                search.gaps[point] = max(gap, 0.0)
                search.labels[point] = guild
