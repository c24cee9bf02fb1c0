"""Integrate a site's scores w ~ N(0, I) out of its likelihood, by cubature centred and scaled at their mode.

The residual of species j is N(loadings_j w, own_variance_j), and is known to lie between `low` and `high`. Where
sites differ, site i has the loadings times `roots[i]`, and the own variances times `inflations[i]`.
Otherwise those two are empty. Where a species may have been missed, `misses` has the chance q that its cell says
nothing, so that its likelihood is q + (1 - q) P(low < residual < high). Otherwise that is empty too.
`nodes` has a row for each factor and a last row of log weights, with sum(weight exp(-|node|^2 / 2)) = 1.
Adapting a rule to the mode and the curvature there is due to Naylor and Smith (1982).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.linalg import cholesky, solve_lower, solve_upper
from gjamclust_kernels.numerics.normal import LOG_SQRT_2PI
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, maximum, minimum, some, splat, store, total, where
from gjamclust_kernels.numerics.vector_normal import is_narrow, log_chance, log_mass
from gjamclust_kernels.numerics.vectors import normalise

FAR = 1e9
"""Stands for an infinite end."""
_MOST_NEWTON_STEPS = 50

# The rows of `_Work.cells`. The last two are derivatives of a species' log likelihood in its mean.
_LOW, _HIGH, _WIDTH, _MISS, _SLOPE, _CURVATURE = range(6)


class _Work(NamedTuple):
    """One draw, and work arrays for one site. Loadings and bounds are in units of each species' own deviation."""

    loadings: np.ndarray
    """(factor, padded species)."""
    inverse_sd: np.ndarray
    common_loadings: np.ndarray
    common_inverse_sd: np.ndarray
    """The same two, before a site's root and inflation."""
    nodes: np.ndarray
    cells: np.ndarray
    mode: np.ndarray
    newton_step: np.ndarray
    root: np.ndarray
    """The Cholesky factor of the negative Hessian at the mode."""
    points: np.ndarray
    """(factor, node): the scores at which the integrand is taken."""
    log_terms: np.ndarray
    """The log of each point's weight times the integrand."""


@kernel
def _work_for(loadings: np.ndarray, own_variance: np.ndarray, nodes: np.ndarray) -> _Work:
    """Return the work arrays for one draw's loadings and own variances, and a cubature rule."""
    species, factors = loadings.shape
    count = nodes.shape[1]
    width = -(-species // LANES) * LANES
    work = _Work(
        loadings=np.zeros((factors, width), np.float32),
        inverse_sd=np.empty(species),
        common_loadings=np.zeros((factors, width), np.float32),
        common_inverse_sd=np.empty(species),
        nodes=nodes,
        cells=np.zeros((6, width), np.float32),
        mode=np.empty(factors),
        newton_step=np.empty(factors),
        root=np.empty((factors, factors)),
        points=np.empty((factors, count), np.float32),
        log_terms=np.empty(count, np.float32),
    )
    for j in range(width):
        work.cells[_LOW, j] = -FAR
        work.cells[_HIGH, j] = FAR
        work.cells[_WIDTH, j] = FAR
    for j in range(species):
        work.inverse_sd[j] = 1.0 / math.sqrt(own_variance[j])
        work.common_inverse_sd[j] = work.inverse_sd[j]
        for k in range(factors):
            work.loadings[k, j] = loadings[j, k] * work.inverse_sd[j]
            work.common_loadings[k, j] = work.loadings[k, j]
    return work


@inner
def _set_site(work: _Work, root: np.ndarray, inflation: float) -> None:
    """Overwrite the loadings and inverse sds in `work` with those of a site with this `root` and `inflation`."""
    shrinkage = 1.0 / math.sqrt(inflation)
    for j in range(work.inverse_sd.size):
        work.inverse_sd[j] = work.common_inverse_sd[j] * shrinkage
    for k in range(len(root)):
        for j in range(0, work.loadings.shape[1], LANES):
            loading = splat(0.0)
            for m in range(len(root)):
                loading = fma(load(work.common_loadings, (m, j)), root[m, k] * shrinkage, loading)
            store(work.loadings, (k, j), loading)


@inline
def expand_interval(low: Vector, high: Vector, width: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the log chance of a standard normal's interval, and its slope and negative curvature in the mean."""
    log_probability = log_mass(low, high, width)
    at_low = fast.exp(-0.5 * low * low - LOG_SQRT_2PI - log_probability)
    at_high = fast.exp(-0.5 * high * high - LOG_SQRT_2PI - log_probability)
    slope = at_low - at_high
    curvature = minimum(maximum(slope * slope + high * at_high - low * at_low, 0.0), 1.0)
    # An interval that is narrow acts as an exact value at its middle, and one that is far out at its nearest point.
    middle = 0.5 * (low + high)
    narrow = is_narrow(middle, width)
    point = where(narrow, middle, maximum(low, minimum(high, 0.0)))
    is_point = narrow | (abs(point) > 12.0)
    return log_probability, where(is_point, point, slope), where(is_point, 1.0, curvature)


@inline
def _or_missed(log_probability: Vector, miss: Vector) -> Vector:
    """Return log(q + (1 - q) P), from log P and the chance q of a miss."""
    mixed = fast.log(maximum(fma(1.0 - miss, fast.exp(log_probability), miss), 1e-37))
    return where(miss > 0.0, mixed, log_probability)


@inner
def _log_posterior(cells: np.ndarray, loadings: np.ndarray, scores: np.ndarray) -> float:
    """Return the log posterior at `scores`, and write each species' first two derivatives to `cells`."""
    value = splat(0.0)
    for j in range(0, cells.shape[1], LANES):
        mean = splat(0.0)
        for k in range(scores.size):
            mean = fma(load(loadings, (k, j)), scores[k], mean)
        low = load(cells, (_LOW, j)) - mean
        high = load(cells, (_HIGH, j)) - mean
        log_probability, slope, curvature = expand_interval(low, high, load(cells, (_WIDTH, j)))
        miss = load(cells, (_MISS, j))
        if some(miss > 0.0):  # The mixture's log is not concave, so its curvature is cut off at 0.
            mixed = _or_missed(log_probability, miss)
            share = (1.0 - miss) * fast.exp(log_probability - mixed)
            curvature = share * maximum(curvature - (1.0 - share) * slope * slope, 0.0)
            slope *= share
            log_probability = mixed
        store(cells, (_SLOPE, j), slope)
        store(cells, (_CURVATURE, j), curvature)
        value += log_probability
    penalty = 0.0
    for k in range(scores.size):
        penalty += 0.5 * scores[k] * scores[k]
    return total(value) - penalty


@inline
def _set_derivatives(
    cells: np.ndarray, loadings: np.ndarray, scores: np.ndarray, gradient: np.ndarray, precision: np.ndarray
) -> None:
    """Write the log posterior's `gradient`, and the lower triangle of its negative Hessian to `precision`."""
    for k in range(scores.size):
        sums = splat(0.0)
        for j in range(0, cells.shape[1], LANES):
            sums = fma(load(cells, (_SLOPE, j)), load(loadings, (k, j)), sums)
        gradient[k] = total(sums) - scores[k]
        for m in range(k + 1):
            sums = splat(0.0)
            for j in range(0, cells.shape[1], LANES):
                sums = fma(load(cells, (_CURVATURE, j)) * load(loadings, (k, j)), load(loadings, (m, j)), sums)
            precision[k, m] = total(sums)
        precision[k, k] = 1.0 + 1.00001 * precision[k, k]  # The excess outweighs rounding, so it stays definite.


@inner
def _find_mode(
    cells: np.ndarray, loadings: np.ndarray, scores: np.ndarray, step: np.ndarray, root: np.ndarray
) -> float:
    """Overwrite `scores` with their mode, found by damped Newton steps from 0, and return the log det of `root`.

    `root` gets the Cholesky factor of the negative Hessian there.
    """
    factors = scores.size
    best = -math.inf
    log_det = 0.0
    for k in range(factors):
        scores[k] = 0.0
        step[k] = 0.0
    for _ in range(_MOST_NEWTON_STEPS):
        value = _log_posterior(cells, loadings, scores)
        if value < best:
            for k in range(factors):
                step[k] *= 0.5
                scores[k] -= step[k]
            continue
        best = value
        _set_derivatives(cells, loadings, scores, step, root)
        log_det = cholesky(root, factors)
        decrement = solve_lower(root, step, factors)
        solve_upper(root, step, factors)
        for k in range(factors):
            scores[k] += step[k]
        if decrement < 0.01:
            break
    return log_det


@inner
def _place_points(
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


@inline
def _residual_mean(points: np.ndarray, loadings: np.ndarray, j: int, p: int) -> Vector:
    """Return loadings_j w at the vector of points that starts at p."""
    mean = splat(0.0)
    for k in range(len(points)):
        mean = fma(load(points, (k, p)), loadings[k, j], mean)
    return mean


@inline
def _add_species(work: _Work, j: int, low: float, high: float, log_terms: np.ndarray) -> None:
    """Add to `log_terms` the log likelihood at each point of species j's residual lying between `low` and `high`."""
    if low > -math.inf or high < math.inf:
        low *= work.inverse_sd[j]
        high *= work.inverse_sd[j]
        for p in range(0, log_terms.size, LANES):
            chance = log_chance(low, high, _residual_mean(work.points, work.loadings, j, p), 1.0)
            if work.cells[_MISS, j] > 0.0:
                chance = _or_missed(chance, splat(work.cells[_MISS, j]))
            store(log_terms, p, load(log_terms, p) + chance)


@inner
def _weigh_points(work: _Work, low: np.ndarray, high: np.ndarray) -> float:
    """Place and weigh the points for one site, and return the log of the factor that all the terms share."""
    constant = 0.0
    for j in range(low.size):
        below = max(low[j] * work.inverse_sd[j], -FAR)
        above = min(high[j] * work.inverse_sd[j], FAR)
        if low[j] == high[j]:
            constant += math.log(work.inverse_sd[j])
        work.cells[_LOW, j] = below
        work.cells[_HIGH, j] = above
        work.cells[_WIDTH, j] = above - below
    constant -= _find_mode(work.cells, work.loadings, work.mode, work.newton_step, work.root)
    _place_points(work.nodes, work.mode, work.root, work.points, work.log_terms)
    for j in range(low.size):
        _add_species(work, j, low[j], high[j], work.log_terms)
    return constant


@kernel
def integrate(
    low: np.ndarray,
    high: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    inflations: np.ndarray,
    misses: np.ndarray,
    uniforms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each site's log likelihood, the mean of its scores, and the point that its uniform number draws."""
    sites = len(low)
    factors = loadings.shape[1]
    count = nodes.shape[1]
    log_likelihood = np.empty(sites)
    means = np.empty((sites, factors))
    drawn = np.empty((sites, factors))
    weights = np.empty(count, np.float32)
    work = _work_for(loadings, own_variance, nodes)
    for i in range(sites):
        if inflations.size:
            _set_site(work, roots[i], inflations[i])
        for j in range(misses.shape[1]):
            work.cells[_MISS, j] = misses[i, j]
        log_likelihood[i] = _weigh_points(work, low[i], high[i])
        log_likelihood[i] += normalise(work.log_terms, weights)
        chosen = 0
        left = uniforms[i] - weights[0]
        while left > 0.0 and chosen < count - 1:
            chosen += 1
            left -= weights[chosen]
        for k in range(factors):
            moment = splat(0.0)
            for p in range(0, count, LANES):
                moment = fma(load(weights, p), load(work.points, (k, p)), moment)
            means[i, k] = total(moment)
            drawn[i, k] = work.points[k, chosen]
    return log_likelihood, means, drawn


@inline
def _group_count(species: int, factors: int) -> int:
    """Return into how many groups `leave_each_out` splits the species.

    Each group costs a pass over the species. With many for each factor, any three quarters place the points.
    """
    if species < max(16 * factors, 64):
        return min(species, 8)
    return 4


@inner
def _add_rows(work: _Work, j: int, amount_row: int, low: np.ndarray, high: np.ndarray, log_terms: np.ndarray) -> None:
    """Add to `log_terms` the log likelihood of species j's own row, and that of its amount if this is another."""
    _add_species(work, j, low[j], high[j], log_terms)
    if amount_row != j:
        _add_species(work, amount_row, low[amount_row], high[amount_row], log_terms)


@inline
def _store_means(work: _Work, row: int, out: np.ndarray) -> None:
    """Write to `out` the loadings of a row times each point."""
    for p in range(0, out.size, LANES):
        store(out, p, _residual_mean(work.points, work.loadings, row, p) / work.inverse_sd[row])


@kernel
def leave_each_out(
    low: np.ndarray,
    high: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    nodes: np.ndarray,
    roots: np.ndarray,
    inflations: np.ndarray,
    misses: np.ndarray,
    amount_rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and weights of loadings_j w given the site's other species, for every site and j.

    The species are split into a few groups, and a group's points are placed without it. Each member then weighs
    them by the members before it and after it, so its own value enters nothing that it gets.
    `amount_rows` has each species' second row, or else its only one. Both get points, and share the weights.
    """
    sites, rows = low.shape
    species = amount_rows.size
    count = nodes.shape[1]
    groups = _group_count(species, loadings.shape[1])
    means = np.empty((sites, rows, count), np.float32)
    weights = np.empty((sites, species, count), np.float32)
    log_terms_after = np.empty(count, np.float32)
    others_low = np.empty(rows)
    others_high = np.empty(rows)
    work = _work_for(loadings, own_variance, nodes)
    for i in range(sites):
        if inflations.size:
            _set_site(work, roots[i], inflations[i])
        for j in range(misses.shape[1]):
            work.cells[_MISS, j] = misses[i, j]
        for group in range(groups):
            for row in range(rows):
                others_low[row] = low[i, row]
                others_high[row] = high[i, row]
            for j in range(group, species, groups):
                others_low[j] = others_low[amount_rows[j]] = -math.inf
                others_high[j] = others_high[amount_rows[j]] = math.inf
            _weigh_points(work, others_low, others_high)
            for j in range(group, species, groups):
                _store_means(work, j, means[i, j])
                if amount_rows[j] != j:
                    _store_means(work, amount_rows[j], means[i, amount_rows[j]])
                for p in range(0, count, LANES):
                    store(weights, (i, j, p), load(work.log_terms, p))
                _add_rows(work, j, amount_rows[j], low[i], high[i], work.log_terms)
            for p in range(0, count, LANES):
                store(log_terms_after, p, splat(0.0))
            last_member = group + (species - 1 - group) // groups * groups
            for j in range(last_member, -1, -groups):
                for p in range(0, count, LANES):
                    store(weights, (i, j, p), load(weights, (i, j, p)) + load(log_terms_after, p))
                normalise(weights[i, j], weights[i, j])
                _add_rows(work, j, amount_rows[j], low[i], high[i], log_terms_after)
    return means, weights
