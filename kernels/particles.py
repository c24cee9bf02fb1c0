"""Condition a site's residuals on its observations one species at a time: the GHK simulator, with resampling.

A particle has drawn a residual inside the interval of every species so far. What is left to know is then Gaussian,
with a mean for each particle and one covariance for all: the site scores if the model has `loadings`, and otherwise
the residuals of the species still to come. `prior` is that covariance at the start: the identity, or R.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels import fast_normal as fast
from gjamclust_kernels.interval_mass import largest, log_chance
from gjamclust_kernels.jit import kernel, lean
from gjamclust_kernels.random import subkey
from gjamclust_kernels.simd import LANES, fma, lane, load, maximum, minimum, splat, store, total, uniforms, where

_FORECAST, _WEIGHT, _SPARE = range(3)


class _Cloud(NamedTuple):
    """Particles at several levels, each of which has seen more species than the one before."""

    means: np.ndarray
    covariance: np.ndarray
    log_weights: np.ndarray
    rows: np.ndarray
    gain: np.ndarray
    parents: np.ndarray
    loadings: np.ndarray
    own_variance: np.ndarray


@kernel
def _cloud(levels: int, size: int, count: int, loadings: np.ndarray, own_variance: np.ndarray) -> _Cloud:
    return _Cloud(
        np.zeros((levels, size, count), np.float32),
        np.zeros((levels, size, size)),
        np.zeros((levels, count), np.float32),
        np.zeros((3, count), np.float32),
        np.zeros(size),
        np.zeros(count, np.uint32),
        loadings,
        own_variance,
    )


@lean
def _live(cloud: _Cloud, start: int, stop: int) -> tuple[int, int]:
    """The coordinates that matter to the species from `start` to `stop`."""
    factors = cloud.loadings.shape[1]
    return (0, factors) if factors else (start, stop)


@lean
def _forecast(cloud: _Cloud, level: int, j: int) -> float:
    """Put each particle's mean of residual j in its row, and return the standard deviation around it."""
    factors, count = cloud.loadings.shape[1], cloud.parents.size
    if factors == 0:
        for p in range(0, count, LANES):
            store(cloud.rows, (_FORECAST, p), load(cloud.means, (level, j, p)))
        return math.sqrt(max(cloud.covariance[level, j, j], 1e-8))
    variance = cloud.own_variance[j]
    for k in range(factors):
        gain = 0.0
        for m in range(factors):
            gain += cloud.covariance[level, k, m] * cloud.loadings[j, m]
        cloud.gain[k] = gain
        variance += gain * cloud.loadings[j, k]
    for p in range(0, count, LANES):
        mean = splat(0.0)
        for k in range(factors):
            mean = fma(load(cloud.means, (level, k, p)), cloud.loadings[j, k], mean)
        store(cloud.rows, (_FORECAST, p), mean)
    return math.sqrt(variance)


@lean
def _normalise(cloud: _Cloud, level: int) -> tuple[float, float]:
    """Scale the weights to sum to 1. Return the log of what they summed to, and the effective number of particles."""
    count, tops, mass, squares = cloud.parents.size, splat(-math.inf), splat(0.0), splat(0.0)
    for p in range(0, count, LANES):
        tops = maximum(load(cloud.log_weights, (level, p)), tops)
    top = largest(tops)
    for p in range(0, count, LANES):
        weight = fast.exp(load(cloud.log_weights, (level, p)) - top)
        store(cloud.rows, (_WEIGHT, p), weight)
        mass, squares = mass + weight, fma(weight, weight, squares)
    whole = total(mass)
    log_whole = math.log(whole)
    for p in range(0, count, LANES):
        store(cloud.rows, (_WEIGHT, p), load(cloud.rows, (_WEIGHT, p)) * (1.0 / whole))
        store(cloud.log_weights, (level, p), load(cloud.log_weights, (level, p)) - top - log_whole)
    return top + log_whole, whole * whole / total(squares)


@lean
def _inherit(row: np.ndarray, parents: np.ndarray, spare: np.ndarray) -> None:
    for p in range(0, row.size, LANES):
        store(spare, p, load(row, p))
    for p in range(row.size):
        row[p] = spare[parents[p]]


@lean
def _resample(cloud: _Cloud, level: int, start: int, stop: int, u: float) -> None:
    """Systematic resampling."""
    count, parent, reached = cloud.parents.size, 0, float(cloud.rows[_WEIGHT, 0])
    log_weight = -math.log(count)
    for p in range(count):
        while reached * count < p + u and parent < count - 1:
            parent += 1
            reached += cloud.rows[_WEIGHT, parent]
        cloud.parents[p], cloud.log_weights[level, p] = parent, log_weight
    _inherit(cloud.rows[_FORECAST], cloud.parents, cloud.rows[_SPARE])
    for k in range(start, stop):
        _inherit(cloud.means[level, k], cloud.parents, cloud.rows[_SPARE])


@lean
def _absorb(
    cloud: _Cloud, level: int, j: int, low: float, high: float, live: tuple[int, int], key: np.uint64
) -> tuple[float, float]:
    """Learn that residual j is in the interval. Return the log probability of that, and its standard deviation.

    Each particle's draw is left, standardised, in the spare row.
    """
    count, (start, stop) = cloud.parents.size, live
    sd = _forecast(cloud, level, j)
    inverse = 1.0 / sd
    for p in range(0, count, LANES):
        chance = log_chance(low, high, load(cloud.rows, (_FORECAST, p)), inverse)
        store(cloud.log_weights, (level, p), load(cloud.log_weights, (level, p)) + chance)
    log_probability, effective = _normalise(cloud, level)
    if effective < 0.7 * count:
        _resample(cloud, level, start, stop, float(lane(uniforms(key, count), 0)))
    for p in range(0, count, LANES):
        mean = load(cloud.rows, (_FORECAST, p))
        below, above = (low - mean) * inverse, (high - mean) * inverse
        flip = below + above > 0.0
        below, above = where(flip, -above, below), where(flip, -below, above)
        bottom = fast.cdf(below) if low > -math.inf and high < math.inf else splat(0.0)
        drawn = fast.quantile(fma(uniforms(key, p), fast.cdf(above) - bottom, bottom))
        drawn = where(above < -11.0, above, minimum(maximum(drawn, below), above))
        store(cloud.rows, (_SPARE, p), where(flip, -drawn, drawn))
    gain = cloud.gain[start:stop] if cloud.loadings.shape[1] else cloud.covariance[level, j][start:stop]
    for k in range(gain.size):
        pull = gain[k] * inverse
        for p in range(0, count, LANES):
            moved = fma(load(cloud.rows, (_SPARE, p)), pull, load(cloud.means, (level, start + k, p)))
            store(cloud.means, (level, start + k, p), moved)
        row = cloud.covariance[level, start + k][start:stop]
        for m in range(gain.size):
            row[m] -= pull * inverse * gain[m]
    return log_probability + (math.log(inverse) if low == high else 0.0), sd


@lean
def _restart(cloud: _Cloud, prior: np.ndarray, order: np.ndarray) -> None:
    for p in range(0, cloud.parents.size, LANES):
        store(cloud.log_weights, (0, p), splat(-math.log(cloud.parents.size)))
        for k in range(len(prior)):
            store(cloud.means, (0, k, p), splat(0.0))
    for k in range(len(prior)):
        for m in range(len(prior)):
            cloud.covariance[0, k, m] = prior[k, m] if cloud.loadings.shape[1] else prior[order[k], order[m]]


@lean
def _branch(cloud: _Cloud, level: int, live: tuple[int, int]) -> None:
    """Copy the level before to this one."""
    start, stop = live
    for p in range(0, cloud.parents.size, LANES):
        store(cloud.log_weights, (level, p), load(cloud.log_weights, (level - 1, p)))
        for k in range(start, stop):
            store(cloud.means, (level, k, p), load(cloud.means, (level - 1, k, p)))
    for k in range(start, stop):
        source, target = cloud.covariance[level - 1, k][start:stop], cloud.covariance[level, k][start:stop]
        for m in range(source.size):
            target[m] = source[m]


@kernel
def complete(
    low: np.ndarray,
    high: np.ndarray,
    orders: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    prior: np.ndarray,
    count: int,
    keys: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The log of an unbiased estimate of each site's likelihood, and one joint draw of its unknown residuals.

    Each site takes its species in its row of `orders`, which must put the unknown ones last.
    """
    sites, species = low.shape
    cloud = _cloud(1, len(prior), count, loadings, own_variance)
    log_likelihood, residuals = np.zeros(sites), np.zeros((sites, species))
    for i in range(sites):
        _restart(cloud, prior, orders[i])
        chosen = -1
        for turn in range(species):
            j, key, live = orders[i, turn], subkey(keys[i], turn), _live(cloud, turn + 1, species)
            unknown = low[i, j] == -math.inf and high[i, j] == math.inf
            if unknown and chosen < 0:
                _normalise(cloud, 0)
                start, stop = _live(cloud, turn, species)
                u = uniforms(subkey(keys[i], species), 0)
                _resample(cloud, 0, start, stop, float(lane(u, 0)))
                chosen = int(lane(u, 1) * float(count))
            place = j if loadings.shape[1] else turn
            log_probability, sd = _absorb(cloud, 0, place, low[i, j], high[i, j], live, key)
            if unknown:
                residuals[i, j] = cloud.rows[_FORECAST, chosen] + sd * cloud.rows[_SPARE, chosen]
            else:
                log_likelihood[i] += log_probability
    return log_likelihood, residuals


@kernel
def leave_each_out(
    low: np.ndarray,
    high: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    prior: np.ndarray,
    count: int,
    key: np.uint64,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each residual given the site's other species, as a normal mixture: means, weights and one deviation.

    The species are halved again and again, and each half goes on with particles that have absorbed the other. That
    takes S log S steps, and the particles that reach a species have never met its own value.
    """
    sites, species = low.shape
    levels = int(math.log2(species)) + 2
    cloud = _cloud(levels, len(prior), count, loadings, own_variance)
    means, weights = np.empty((sites, species, count), np.float32), np.empty((sites, species, count), np.float32)
    spread, order = np.empty((sites, species)), np.empty(species, np.int64)
    starts, stops, known = np.zeros(levels, np.int64), np.zeros(levels, np.int64), np.zeros(species + 1, np.int64)
    for j in range(species):
        order[j] = j
    _restart(cloud, prior, order)
    stops[0] = species
    for i in range(sites):
        for j in range(species):
            known[j + 1] = known[j] + (low[i, j] > -math.inf or high[i, j] < math.inf)
        level = 0
        for j in range(species):
            while j >= stops[level]:
                level -= 1
            while stops[level] - starts[level] > 1 and known[stops[level]] > known[starts[level]]:
                start, stop = starts[level], stops[level]
                middle, level = (start + stop) // 2, level + 1
                _branch(cloud, level, _live(cloud, start, stop))
                while start < middle if j >= middle else stop > middle:
                    other = start if j >= middle else stop - 1
                    start, stop = (start + 1, stop) if j >= middle else (start, stop - 1)
                    if known[other + 1] > known[other]:
                        live = _live(cloud, start, stop)
                        _absorb(cloud, level, other, low[i, other], high[i, other], live, subkey(key, other))
                starts[level], stops[level] = start, stop
            spread[i, j] = _forecast(cloud, level, j)
            for p in range(0, count, LANES):
                store(means, (i, j, p), load(cloud.rows, (_FORECAST, p)))
                store(weights, (i, j, p), fast.exp(load(cloud.log_weights, (level, p))))
    return means, weights, spread
