"""What groups, time and space add to the mean and variance of the latent values. A lane is a posterior draw."""

import math

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel, lean
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.gaussian import eliminate_lanes
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, maximum, splat, sqrt, store

_LEAST_NUGGET = 1e-5
"""Keeps the covariance of close places with very many sites definite in float32."""


@lean
def add_effects(
    units: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    unknown: np.ndarray,
    intercepts: np.ndarray,
    loadings: np.ndarray,
    variances: np.ndarray,
    noise: np.ndarray,
    means: np.ndarray,
    inverse_sd: np.ndarray,
) -> None:
    """Add each site's weighted `intercepts` and its `scores` times the `loadings` to `means` (site, species, lane).

    Overwrites `inverse_sd`. The variance is the `noise`, plus the `unknown` share of the `variances` of each part.
    """
    sites, species, lanes = means.shape
    for i in range(sites):
        for j in range(species):
            for lane in range(0, lanes, LANES):
                mean = load(means, (i, j, lane))
                for slot in range(units.shape[1]):
                    mean = fma(load(weights, (i, slot, lane)), load(intercepts, (units[i, slot], j, lane)), mean)
                for k in range(scores.shape[1]):
                    mean = fma(load(scores, (i, k, lane)), load(loadings, (j, k, lane)), mean)
                variance = load(noise, (j, lane))
                for part in range(unknown.shape[1]):
                    variance = fma(load(unknown, (i, part, lane)), load(variances, (j, part, lane)), variance)
                store(means, (i, j, lane), mean)
                store(inverse_sd, (i, j, lane), 1.0 / sqrt(variance))


@lean
def add_in_lanes(values: np.ndarray, rows: np.ndarray, lanes: np.ndarray, means: np.ndarray) -> None:
    """Add `values` (site, species, draw) to `means` at these `rows` and `lanes`."""
    for i in range(rows.size):
        for j in range(values.shape[1]):
            own = means[rows[i], j]
            for draw in range(lanes.size):
                own[lanes[draw]] += values[i, j, draw]


@inline
def _end_of_run(neighbours: np.ndarray, first: int) -> int:
    """Return the first site after `first` that has other neighbours."""
    for i in range(first + 1, len(neighbours)):
        for a in range(neighbours.shape[1]):
            if neighbours[i, a] != neighbours[first, a]:
                return i
    return len(neighbours)


@inner
def _set_distances(points: np.ndarray, members: np.ndarray, between: np.ndarray) -> None:
    """Overwrite the upper triangle of `between` with the distances among the points of these `members`."""
    for a in range(members.size):
        for b in range(a + 1, members.size):
            square = 0.0
            for axis in range(points.shape[1]):
                square += (points[members[a], axis] - points[members[b], axis]) ** 2
            between[a, b] = math.sqrt(square)


@inline
def _explained(systems: np.ndarray, covariances: np.ndarray) -> tuple[Vector, Vector]:
    """Return c'C^-1 means and c'C^-1 c, where `systems` has C eliminated. Uses up the `covariances` c."""
    size = len(covariances)
    mean = splat(0.0)
    explained = splat(0.0)
    for a in range(size):
        covariance = load(covariances, (a, 0))
        weight = covariance * load(systems, (a, a, 0))
        mean = fma(weight, load(systems, (a, size, 0)), mean)
        explained = fma(weight, covariance, explained)
        for b in range(a + 1, size):
            store(covariances, (b, 0), fma(-weight, load(systems, (a, b, 0)), load(covariances, (b, 0))))
    return mean, explained


@kernel
def krige(
    neighbours: np.ndarray,
    distances: np.ndarray,
    points: np.ndarray,
    counts: np.ndarray,
    place_means: np.ndarray,
    shares: np.ndarray,
    ranges: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of eps at new sites, given its means over the `counts` sites of nearby places.

    Each lane is a field with the covariance share exp(-distance / range), and a nugget that makes its variance 1.
    Consecutive sites with the same neighbours share one factorisation, which is most of the cost.
    """
    sites, size = neighbours.shape
    means = np.empty((sites, shares.size), np.float32)
    variances = np.empty((sites, shares.size), np.float32)
    between = np.empty((size, size), np.float32)
    systems = np.empty((size, size + 1, LANES), np.float32)
    covariances = np.empty((size, LANES), np.float32)
    first = 0
    while first < sites:
        stop = _end_of_run(neighbours, first)
        members = neighbours[first]
        _set_distances(points, members, between)
        for lane in range(0, shares.size, LANES):
            share = load(shares, lane)
            decay = -1.0 / (fast.LOG_2 * load(ranges, lane))
            for a in range(size):
                store(systems, (a, a, 0), share + maximum((1.0 - share) / counts[members[a]], _LEAST_NUGGET))
                store(systems, (a, size, 0), load(place_means, (members[a], lane)))
                for b in range(a + 1, size):
                    store(systems, (a, b, 0), share * fast.exp2(between[a, b] * decay))
            eliminate_lanes(systems, size, size)
            for a in range(size):
                store(systems, (a, a, 0), 1.0 / load(systems, (a, a, 0)))
            for i in range(first, stop):
                for a in range(size):
                    store(covariances, (a, 0), share * fast.exp2(distances[i, a] * decay))
                mean, explained = _explained(systems, covariances)
                store(means, (i, lane), mean)
                store(variances, (i, lane), 1.0 - share + maximum(share - explained, 0.0))
        first = stop
    return means, variances
