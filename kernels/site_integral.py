"""Integrate a site's scores w ~ N(0, I) out of its likelihood, by cubature centred and scaled at their mode.

The residual of species j is N(loadings_j w, own_variance_j), and is known to lie between `low` and `high`.
"""

import math

import numpy as np

from gjamclust_kernels import fast_normal as fast
from gjamclust_kernels.interval_mass import is_narrow, largest, log_chance, log_mass
from gjamclust_kernels.jit import kernel, lean
from gjamclust_kernels.linalg import cholesky, solve_lower, solve_upper
from gjamclust_kernels.normal import LOG_SQRT_2PI
from gjamclust_kernels.simd import LANES, fma, load, maximum, minimum, splat, store, total, where

_LOW, _HIGH, _WIDTH, _SLOPE, _CURVATURE = range(5)
_FAR = 1e9


@lean
def _expand(cells: np.ndarray, loadings: np.ndarray, scores: np.ndarray) -> float:
    """The log posterior at `scores`, leaving each species' first two derivatives in `cells`."""
    value = splat(0.0)
    for j in range(0, cells.shape[1], LANES):
        mean = splat(0.0)
        for k in range(scores.size):
            mean = fma(load(loadings, (k, j)), scores[k], mean)
        low, high, width = load(cells, (_LOW, j)) - mean, load(cells, (_HIGH, j)) - mean, load(cells, (_WIDTH, j))
        mass, middle = log_mass(low, high, width), 0.5 * (low + high)
        at_low = fast.exp(-0.5 * low * low - LOG_SQRT_2PI - mass)
        at_high = fast.exp(-0.5 * high * high - LOG_SQRT_2PI - mass)
        slope = at_low - at_high
        curvature = minimum(maximum(slope * slope + high * at_high - low * at_low, 0.0), 1.0)
        nearest = maximum(low, minimum(high, 0.0))
        point = is_narrow(middle, width) | (abs(nearest) > 12.0)
        store(cells, (_SLOPE, j), where(point, nearest, slope))
        store(cells, (_CURVATURE, j), where(point, 1.0, curvature))
        value += mass
    penalty = 0.0
    for k in range(scores.size):
        penalty += 0.5 * scores[k] * scores[k]
    return total(value) - penalty


@lean
def _find_mode(
    cells: np.ndarray, loadings: np.ndarray, scores: np.ndarray, step: np.ndarray, root: np.ndarray
) -> float:
    """Damped Newton steps from 0. Leave the Cholesky factor of the curvature in `root`, and return its log det."""
    factors, best, log_det = scores.size, -math.inf, 0.0
    for k in range(factors):
        scores[k] = step[k] = 0.0
    for _ in range(50):
        value = _expand(cells, loadings, scores)
        if value < best:
            for k in range(factors):
                step[k] *= 0.5
                scores[k] -= step[k]
            continue
        best = value
        for k in range(factors):
            pull = splat(0.0)
            for j in range(0, cells.shape[1], LANES):
                pull = fma(load(cells, (_SLOPE, j)), load(loadings, (k, j)), pull)
            step[k] = total(pull) - scores[k]
            for m in range(k + 1):
                bend = splat(0.0)
                for j in range(0, cells.shape[1], LANES):
                    bend = fma(load(cells, (_CURVATURE, j)) * load(loadings, (k, j)), load(loadings, (m, j)), bend)
                root[k, m] = total(bend)
            root[k, k] = 1.0 + 1.00001 * root[k, k]  # The excess outweighs rounding, so it stays definite.
        log_det = cholesky(root, factors)
        gain = solve_lower(root, step, factors)
        solve_upper(root, step, factors)
        for k in range(factors):
            scores[k] += step[k]
        if gain < 0.01:
            break
    return log_det


@lean
def _place_nodes(
    nodes: np.ndarray, mode: np.ndarray, root: np.ndarray, points: np.ndarray, log_terms: np.ndarray
) -> None:
    """Set `points` to mode + root^-T nodes, and `log_terms` to their log weights times the prior."""
    for p in range(0, log_terms.size, LANES):
        for k in range(mode.size - 1, -1, -1):
            offset = load(nodes, (k, p))
            for m in range(k + 1, mode.size):
                offset = fma(load(points, (m, p)), -root[m, k], offset)
            store(points, (k, p), offset * (1.0 / root[k, k]))
        term = load(nodes, (mode.size, p))
        for k in range(mode.size):
            point = load(points, (k, p)) + mode[k]
            store(points, (k, p), point)
            term = fma(point * point, -0.5, term)
        store(log_terms, p, term)


@kernel
def integrate(
    low: np.ndarray, high: np.ndarray, loadings: np.ndarray, own_variance: np.ndarray, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each site's log likelihood, and the posterior mean of its scores.

    `nodes` has a row for each factor and a last row of log weights, with sum(weight exp(-|node|^2 / 2)) = 1.
    """
    (sites, species), factors, count = low.shape, loadings.shape[1], nodes.shape[1]
    log_likelihood, scores = np.empty(sites), np.empty((sites, factors))
    cells = np.empty((5, -(-species // LANES) * LANES), np.float32)
    scaled, inverse_sd = np.zeros((factors, cells.shape[1]), np.float32), np.empty(species)
    mode, step, root = np.empty(factors), np.empty(factors), np.empty((factors, factors))
    points, log_terms = np.empty((factors, count), np.float32), np.empty(count, np.float32)
    for j in range(cells.shape[1]):
        cells[_LOW, j], cells[_HIGH, j], cells[_WIDTH, j] = -_FAR, _FAR, _FAR
    for j in range(species):
        inverse_sd[j] = 1.0 / math.sqrt(own_variance[j])
        for k in range(factors):
            scaled[k, j] = loadings[j, k] * inverse_sd[j]
    for i in range(sites):
        for j in range(species):
            below, above = max(low[i, j] * inverse_sd[j], -_FAR), min(high[i, j] * inverse_sd[j], _FAR)
            cells[_LOW, j], cells[_HIGH, j], cells[_WIDTH, j] = below, above, above - below
        constant = -_find_mode(cells, scaled, mode, step, root)
        _place_nodes(nodes, mode, root, points, log_terms)
        for j in range(species):
            below, above = low[i, j] * inverse_sd[j], high[i, j] * inverse_sd[j]
            if low[i, j] == high[i, j]:
                constant += math.log(inverse_sd[j])
            if below == -math.inf and above == math.inf:
                continue
            for p in range(0, count, LANES):
                mean = splat(0.0)
                for k in range(factors):
                    mean = fma(load(points, (k, p)), scaled[k, j], mean)
                store(log_terms, p, load(log_terms, p) + log_chance(below, above, mean, 1.0))
        tops, mass = splat(-math.inf), splat(0.0)
        for p in range(0, count, LANES):
            tops = maximum(load(log_terms, p), tops)
        top = largest(tops)
        for p in range(0, count, LANES):
            term = fast.exp(load(log_terms, p) - top)
            store(log_terms, p, term)
            mass += term
        log_likelihood[i] = constant + top + math.log(total(mass))
        for k in range(factors):
            moment = splat(0.0)
            for p in range(0, count, LANES):
                moment = fma(load(log_terms, p), load(points, (k, p)), moment)
            scores[i, k] = total(moment) / total(mass)
    return log_likelihood, scores
