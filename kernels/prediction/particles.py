"""Condition residuals with any correlation matrix on their intervals: the GHK simulator, with resampling.

A particle has drawn a residual inside the interval of every species so far. The residuals of the species still to
come are then Gaussian, with a mean for each particle and one covariance for all (Ridgway 2016).

So that particles look ahead, the Gaussian may first be multiplied by a factor exp(shift z - precision z^2 / 2) in
place of each interval. A species' interval replaces its factor when its turn comes, so any factors are valid.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics import normal
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.random import subkey
from gjamclust_kernels.numerics.simd import (
    LANES,
    Vector,
    fma,
    lane,
    load,
    maximum,
    minimum,
    splat,
    store,
    total,
    uniforms,
    where,
)
from gjamclust_kernels.numerics.vector_normal import log_chance
from gjamclust_kernels.numerics.vectors import normalise

_SMALLEST_VARIANCE = 1e-6
_SMALLEST_SHARE = 1.0 / 30.0
"""Of its variance that a look-ahead factor leaves to a residual."""


class _Particles(NamedTuple):
    """Particles at several depths, each of which has seen more species than the one before."""

    means: np.ndarray
    """(depth, species, particle). A species that has been seen holds its drawn residual."""
    covariance: np.ndarray
    """(depth, species, species and a vector more), since an update may run past the species that still matter."""
    log_weights: np.ndarray
    """(depth, particle)."""
    weights: np.ndarray
    """Those of one depth, summing to 1. Resampling uses them up."""
    parents: np.ndarray


class _Cell(NamedTuple):
    """The interval of one residual, and the look-ahead factor that the Gaussian holds in its place."""

    low: float
    high: float
    precision: float
    shift: float


@kernel
def _particles_for(depths: int, species: int, count: int) -> _Particles:
    """Return zeroed room for `count` particles at each of so many `depths`."""
    return _Particles(
        means=np.zeros((depths, species, count), np.float32),
        covariance=np.zeros((depths, species, (species // LANES + 2) * LANES), np.float32),
        log_weights=np.zeros((depths, count), np.float32),
        weights=np.zeros(count, np.float32),
        parents=np.zeros(count, np.uint32),
    )


@inline
def _is_unknown(low: float, high: float) -> bool:
    return low == -math.inf and high == math.inf


@inner
def _resample(particles: _Particles, depth: int, start: int, stop: int, u: float) -> None:
    """Overwrite the particles' means of the species from `start` to `stop` with a resample by their weights.

    It is systematic resampling (Kitagawa 1996), with the uniform number u.
    """
    count = particles.parents.size
    log_weight = -math.log(count)
    parent = 0
    reached = np.float64(particles.weights[0])
    for p in range(count):
        while reached * count < p + u and parent < count - 1:
            parent += 1
            reached += particles.weights[parent]
        particles.parents[p] = parent
        particles.log_weights[depth, p] = log_weight
    old = particles.weights
    for k in range(start, stop):
        row = particles.means[depth, k]
        for p in range(0, count, LANES):
            store(old, p, load(row, p))
        for p in range(count):
            row[p] = old[particles.parents[p]]


@inline
def _subtract_outer(covariance: np.ndarray, j: int, start: int, stop: int, factor: float) -> None:
    """Subtract `factor` times the outer square of row j from the other rows between `start` and `stop`."""
    for k in range(start, stop):
        if k != j:
            weight = splat(-factor * covariance[j, k])
            for m in range(start, stop, LANES):
                store(covariance, (k, m), fma(load(covariance, (j, m)), weight, load(covariance, (k, m))))


@inline
def _draw_in_interval(cell: _Cell, centre: Vector, inverse_sd: float, u: Vector) -> Vector:
    """Return the u-quantile of a normal truncated to the cell. An upper interval is mirrored, for precision."""
    low = (cell.low - centre) * inverse_sd
    high = (cell.high - centre) * inverse_sd
    mirrored = low + high > 0.0
    below = where(mirrored, -high, low)
    above = where(mirrored, -low, high)
    bottom = splat(0.0)
    if cell.low > -math.inf and cell.high < math.inf:
        bottom = fast.cdf(below)
    drawn = fast.quantile(fma(u, fast.cdf(above) - bottom, bottom))
    drawn = where(above < -11.0, above, minimum(maximum(drawn, below), above))
    return fma(where(mirrored, -drawn, drawn), 1.0 / inverse_sd, centre)


@inner
def _condition(particles: _Particles, depth: int, j: int, start: int, stop: int, cell: _Cell, key: np.uint64) -> float:
    """Draw each particle's residual j in its interval, and return the log of the mean weight.

    Overwrites the weights at this depth, and the law of the species from `start` to `stop`, which lie next to j.
    """
    count = particles.parents.size
    means = particles.means[depth]
    log_weights = particles.log_weights[depth]
    variance = max(particles.covariance[depth, j, j], _SMALLEST_VARIANCE)
    widening = 1.0 / max(1.0 - cell.precision * variance, 1e-3)
    free_variance = variance * widening  # Without the look-ahead factor.
    inverse_sd = 1.0 / math.sqrt(free_variance)

    # Weigh each particle by its chance of the interval.
    for p in range(0, count, LANES):
        mean = load(means, (j, p))
        slope = cell.shift - cell.precision * mean
        removed = 0.5 * (free_variance * slope * slope - mean * (slope + cell.shift))
        chance = log_chance(cell.low, cell.high, mean - free_variance * slope, inverse_sd)
        store(log_weights, p, load(log_weights, p) + chance + removed)
    log_mean = normalise(log_weights, particles.weights)

    # Resample if fewer than half are effective.
    squares = splat(0.0)
    for p in range(0, count, LANES):
        store(log_weights, p, load(log_weights, p) - log_mean)
        squares = fma(load(particles.weights, p), load(particles.weights, p), squares)
    if total(squares) * count > 2.0:
        _resample(particles, depth, min(start, j), max(stop, j + 1), np.float64(lane(uniforms(key, count), 0)))

    # Draw the residual, and regress the others on it.
    for p in range(0, count, LANES):
        mean = load(means, (j, p))
        centre = mean - free_variance * (cell.shift - cell.precision * mean)
        drawn = _draw_in_interval(cell, centre, inverse_sd, uniforms(key, p))
        store(means, (j, p), drawn)
        innovation = (drawn - mean) * (1.0 / variance)
        for k in range(start, stop):
            store(means, (k, p), fma(innovation, particles.covariance[depth, j, k], load(means, (k, p))))
    _subtract_outer(particles.covariance[depth], j, start, stop, 1.0 / variance)

    if cell.precision != 0.0:
        log_mean += 0.5 * math.log(widening)
    if cell.low == cell.high:
        log_mean += math.log(inverse_sd)
    return log_mean


@inner
def _truncated_moments(low: float, high: float) -> tuple[float, float]:
    """Return the mean and variance of a standard normal in an interval, roughly if that is very narrow or far out."""
    if high - low < 1e-3 or max(low, -high) > 30.0:
        return min(max(low, 0.0), high), 0.0
    log_mass = normal.log_interval(low, high)
    low = max(low, -1e3)
    high = min(high, 1e3)
    at_low = math.exp(normal.log_pdf(low) - log_mass)
    at_high = math.exp(normal.log_pdf(high) - log_mass)
    mean = at_low - at_high
    return mean, 1.0 + low * at_low - high * at_high - mean**2


@inner
def _look_ahead(
    covariance: np.ndarray, mean: np.ndarray, j: int, low: float, high: float
) -> tuple[float, float, float]:
    """Multiply the Gaussian by the factor that gives residual j the moments that its interval would (Minka 2001).

    Overwrites `mean` and `covariance`. Return the factor's precision and shift, and the log of its mean.
    """
    species = mean.size
    old_variance = np.float64(covariance[j, j])
    old_mean = mean[j]
    if _is_unknown(low, high) or old_variance < 1e-4:
        return 0.0, 0.0, 0.0
    sd = math.sqrt(old_variance)
    offset, share = _truncated_moments((low - old_mean) / sd, (high - old_mean) / sd)
    share = min(max(share, _SMALLEST_SHARE), 1.0)
    new_variance = old_variance * share
    new_mean = old_mean + sd * offset
    for k in range(species):
        mean[k] += offset / sd * covariance[j, k]
    _subtract_outer(covariance, j, 0, species, (1.0 - share) / old_variance)
    for m in range(0, species, LANES):
        store(covariance, (j, m), load(covariance, (j, m)) * share)
    precision = 1.0 / new_variance - 1.0 / old_variance
    shift = new_mean / new_variance - old_mean / old_variance
    log_mass = 0.5 * (math.log(share) + new_mean * new_mean / new_variance - old_mean * old_mean / old_variance)
    return precision, shift, log_mass


@inline
def _reorder(correlation: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with the correlation matrix of the species in this `order`, padded with zeros."""
    for k in range(order.size):
        for m in range(order.size):
            out[k, m] = correlation[order[k], order[m]]
        for m in range(order.size, out.shape[1]):
            out[k, m] = 0.0


@inline
def _start_at(particles: _Particles, mean: np.ndarray) -> None:
    """Overwrite the particles at depth 0 with equally weighted copies of `mean`."""
    count = particles.parents.size
    for p in range(0, count, LANES):
        store(particles.log_weights, (0, p), splat(-math.log(count)))
        for k in range(mean.size):
            store(particles.means, (0, k, p), splat(mean[k]))


@inline
def _choose_particle(particles: _Particles, start: int, stop: int, key: np.uint64) -> int:
    """Resample the species from `start` to `stop`, and return the number of a particle picked at random."""
    u = uniforms(key, 0)
    normalise(particles.log_weights[0], particles.weights)
    _resample(particles, 0, start, stop, np.float64(lane(u, 0)))
    return int(np.float64(lane(u, 1)) * particles.parents.size)


@kernel
def complete(
    low: np.ndarray, high: np.ndarray, orders: np.ndarray, correlation: np.ndarray, count: int, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log of an unbiased estimate of each site's likelihood, and one draw of its unknown residuals.

    Each site takes its species in its row of `orders`, which must put the unknown ones last.
    """
    sites, species = low.shape
    log_likelihood = np.zeros(sites)
    residuals = np.zeros((sites, species))
    particles = _particles_for(1, species, count)
    covariance = particles.covariance[0]
    mean = np.empty(species)
    precisions = np.empty(species)
    shifts = np.empty(species)
    for i in range(sites):
        order = orders[i]
        _reorder(correlation, order, covariance)
        for k in range(species):
            mean[k] = 0.0
        for k in range(species):
            precisions[k], shifts[k], log_mass = _look_ahead(covariance, mean, k, low[i, order[k]], high[i, order[k]])
            log_likelihood[i] += log_mass
        _start_at(particles, mean)
        chosen = -1
        for k in range(species):
            cell = _Cell(low[i, order[k]], high[i, order[k]], precisions[k], shifts[k])
            if chosen < 0 and _is_unknown(cell.low, cell.high):
                chosen = _choose_particle(particles, k, species, subkey(keys[i], species))
            log_weight = _condition(particles, 0, k, k + 1, species, cell, subkey(keys[i], k))
            if chosen < 0:
                log_likelihood[i] += log_weight
            else:
                residuals[i, order[k]] = particles.means[0, k, chosen]
    return log_likelihood, residuals


@inner
def _keep_half(
    particles: _Particles, depth: int, start: int, stop: int, j: int, low: np.ndarray, high: np.ndarray, key: np.uint64
) -> tuple[int, int]:
    """Copy these species from the depth before, and condition the half that holds j on the other half.

    Return the start and stop of the half that is kept.
    """
    for p in range(0, particles.parents.size, LANES):
        store(particles.log_weights, (depth, p), load(particles.log_weights, (depth - 1, p)))
        for k in range(start, stop):
            store(particles.means, (depth, k, p), load(particles.means, (depth - 1, k, p)))
    for k in range(start, stop):
        for m in range(start, stop, LANES):
            store(particles.covariance, (depth, k, m), load(particles.covariance, (depth - 1, k, m)))
    middle = (start + stop) // 2
    while start < middle < stop:
        if j >= middle:
            other = start
            start += 1
        else:
            stop -= 1
            other = stop
        if not _is_unknown(low[other], high[other]):
            cell = _Cell(low[other], high[other], 0.0, 0.0)
            _condition(particles, depth, other, start, stop, cell, subkey(key, other))
    return start, stop


@kernel
def leave_each_out(
    low: np.ndarray, high: np.ndarray, correlation: np.ndarray, count: int, key: np.uint64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the law of each residual given the site's other species, as a normal mixture: means, weights and sd.

    The species are halved again and again, and each half goes on with particles conditioned on the other. That
    takes S log S steps, and the particles that reach a species have never met its own value.
    """
    sites, species = low.shape
    means = np.empty((sites, species, count), np.float32)
    weights = np.empty((sites, species, count), np.float32)
    spread = np.empty((sites, species))
    depths = int(math.log2(species)) + 2
    particles = _particles_for(depths, species, count)
    starts = np.zeros(depths, np.int64)  # With `stops`, the species that each depth still holds.
    stops = np.zeros(depths, np.int64)
    known_before = np.zeros(species + 1, np.int64)
    stops[0] = species
    for k in range(species):
        for m in range(species):
            particles.covariance[0, k, m] = correlation[k, m]
    for i in range(sites):
        for j in range(species):
            known_before[j + 1] = known_before[j]
            if not _is_unknown(low[i, j], high[i, j]):
                known_before[j + 1] += 1
        depth = 0
        for j in range(species):
            while j >= stops[depth]:
                depth -= 1
            start = starts[depth]
            stop = stops[depth]
            while stop - start > 1 and known_before[stop] > known_before[start]:
                depth += 1
                start, stop = _keep_half(particles, depth, start, stop, j, low[i], high[i], key)
                starts[depth] = start
                stops[depth] = stop
            spread[i, j] = math.sqrt(max(particles.covariance[depth, j, j], _SMALLEST_VARIANCE))
            normalise(particles.log_weights[depth], weights[i, j])
            for p in range(0, count, LANES):
                store(means, (i, j, p), load(particles.means, (depth, j, p)))
    return means, weights, spread
