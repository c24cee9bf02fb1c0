"""Integrate a site's scores out of its likelihood by expectation propagation (Minka 2001), with a site in each lane.

The arguments are those of `site_integral`, except that sites which differ give the covariances of their scores.
With f_j = loadings_j w, species j's likelihood is replaced by a term exp(pull f_j - precision f_j^2 / 2). The term is
fitted so that, times the normal law of f_j under all other terms (its cavity), it gives the mean and variance that
the likelihood would. Species are split into groups, and the members of a group are refitted together.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.simd import (
    LANES,
    Vector,
    fma,
    largest,
    load,
    maximum,
    minimum,
    some,
    splat,
    sqrt,
    store,
    where,
)
from gjamclust_kernels.numerics.vectors import clear
from gjamclust_kernels.prediction.site_integral import FAR, expand_interval
from gjamclust_kernels.prediction.skewness import add_correction, third_cumulant
from gjamclust_kernels.prediction.tiles import (
    TILE,
    add_product,
    entry,
    log_determinant,
    set_scaled,
    solve,
    tile_rows,
)

_HALVINGS = 3
_GROUPS = 2**_HALVINGS
_ROUGH_STEP = 1.0
_PRECISE_STEP = 0.05
"""A sweep is the last if it moves the mean of w by fewer deviations. The error is of third order in that step."""
_MOST_SWEEPS = 10
_JITTER = 1e-4
"""Added to the variances of a site's scores, which may be nearly singular, before they are inverted."""

_LOW, _HIGH, _WIDTH = range(3)
_PRECISION, _PULL = range(2)
_VARIANCE, _MEAN = range(2)
_INVERSE_SD, _LOG_CHANCE, _SLOPE, _CURVATURE = range(4)


class _Work(NamedTuple):
    """One draw and one tile, in units of each species' own deviation. Place p is member p // 8 of group p % 8.

    A system is a lower triangle by rows: the precision of w, then a last row with its linear term and a corner.
    """

    places: np.ndarray
    """Of each species."""
    inverse_sd: np.ndarray
    own_precision: np.ndarray
    """(group, member)."""
    squares: np.ndarray
    """(group, member, pair of factors): the products of the loadings."""
    loadings: np.ndarray
    """(group, member, factor)."""
    ends: np.ndarray
    """(group, member, low or high or width, site)."""
    inflations: np.ndarray
    terms: np.ndarray
    """(halving, group, precision or pull, member, site)."""
    systems: np.ndarray
    """(halving, entry, site)."""
    solved: np.ndarray
    """A system turned into minus the covariance, the mean, and minus the mean times the linear term."""
    columns: np.ndarray
    marginals: np.ndarray
    """(variance or mean, member, site): of f in the group at hand."""
    cells: np.ndarray
    """(member, quantity, site): of its observations under their cavities."""
    changes: np.ndarray
    """(precision or pull, member, site): of its terms."""
    constants: np.ndarray
    """The sum of the logs of the constants that go with the terms."""
    earlier_mean: np.ndarray
    """(factor, site): of w before a sweep."""
    log_likelihood: np.ndarray


@kernel
def _work_for(loadings: np.ndarray, own_variance: np.ndarray, places: np.ndarray) -> _Work:
    """Return the work arrays for one draw's loadings and own variances, with the species at these `places`."""
    species, factors = loadings.shape
    members = -(-species // _GROUPS)
    entries = entry(factors, factors) + 1
    depth = _HALVINGS + 1
    work = _Work(
        places=places,
        inverse_sd=np.empty(species),
        own_precision=np.ones((_GROUPS, members), np.float32),
        squares=np.zeros((_GROUPS, members, entry(factors, 0)), np.float32),
        loadings=np.zeros((_GROUPS, members, factors), np.float32),
        ends=tile_rows(_GROUPS * members * 3).reshape(_GROUPS, members, 3, TILE),
        inflations=tile_rows(1)[0],
        terms=tile_rows(depth * _GROUPS * members * 2).reshape(depth, _GROUPS, 2, members, TILE),
        systems=tile_rows(depth * entries).reshape(depth, entries, TILE),
        solved=tile_rows(entries),
        columns=tile_rows(factors * (factors + 1)).reshape(factors, factors + 1, TILE),
        marginals=tile_rows(2 * members).reshape(2, members, TILE),
        cells=tile_rows(4 * members).reshape(members, 4, TILE),
        changes=tile_rows(2 * members).reshape(2, members, TILE),
        constants=tile_rows(1)[0],
        earlier_mean=tile_rows(factors),
        log_likelihood=tile_rows(1)[0],
    )
    for j, place in enumerate(places):
        work.inverse_sd[j] = 1.0 / math.sqrt(own_variance[j])
        work.own_precision[place % _GROUPS, place // _GROUPS] = 1.0 / own_variance[j]
        row = work.loadings[place % _GROUPS, place // _GROUPS]
        for k in range(factors):
            row[k] = loadings[j, k] * work.inverse_sd[j]
            for m in range(k + 1):
                work.squares[place % _GROUPS, place // _GROUPS, entry(k, m)] = row[k] * row[m]
    return work


@inner
def _set_ends(work: _Work, low: np.ndarray, high: np.ndarray) -> None:
    """Overwrite `work.ends` with a tile's observations. The lanes and members that are left over know nothing."""
    sites, species = low.shape
    for place in range(_GROUPS * work.ends.shape[1]):
        ends = work.ends[place % _GROUPS, place // _GROUPS]
        first_unknown = sites if place < species else 0
        for i in range(first_unknown, TILE):
            ends[_LOW, i] = -FAR
            ends[_HIGH, i] = FAR
            ends[_WIDTH, i] = FAR
    for j in range(np.uint64(species)):
        ends = work.ends[work.places[j] % _GROUPS, work.places[j] // _GROUPS]
        inverse_sd = work.inverse_sd[j]
        for i in range(np.uint64(sites)):
            below = low[i, j] * inverse_sd
            above = high[i, j] * inverse_sd
            ends[_LOW, i] = below
            ends[_HIGH, i] = above
            ends[_WIDTH, i] = above - below
        for at in range(0, ends.size, LANES):
            store(ends, at, minimum(maximum(load(ends, at), -FAR), FAR))


@inner
def _start_tile(
    work: _Work, low: np.ndarray, high: np.ndarray, covariances: np.ndarray, inflations: np.ndarray
) -> None:
    """Set `work` to up to TILE sites: their observations and the prior of their scores, with no terms yet."""
    sites = len(low)
    factors = work.loadings.shape[2]
    _set_ends(work, low, high)
    system = work.systems[0]
    clear(work.terms[0])
    clear(system)
    clear(work.log_likelihood)
    for i in range(TILE):
        work.inflations[i] = 1.0
        for k in range(factors):
            system[entry(k, k), i] = 1.0
    if inflations.size:
        for i in range(sites):
            work.inflations[i] = inflations[i]
            for k in range(factors):
                for m in range(k):
                    system[entry(k, m), i] = covariances[i, k, m]
                system[entry(k, k), i] = covariances[i, k, k] + _JITTER
        solve(system, work.solved, work.columns)
        set_scaled(system, work.solved, -1.0)
        for lane in range(0, TILE, LANES):
            store(work.log_likelihood, lane, -0.5 * log_determinant(work.columns, lane))


@inner
def _set_marginals(work: _Work, halving: int, group: int) -> None:
    """Overwrite `work.marginals` with the variance and mean of f for a group's members, under this halving's terms."""
    factors = work.loadings.shape[2]
    pairs = work.squares.shape[2]
    solve(work.systems[halving], work.solved, work.columns)
    for k in range(factors):
        set_scaled(work.solved[entry(k, 0) : entry(k, k)], work.solved[entry(k, 0) :], -2.0)
        set_scaled(work.solved[entry(k, k)], work.solved[entry(k, k)], -1.0)
    clear(work.marginals)
    add_product(work.squares[group], 1, pairs, work.solved[:pairs], work.marginals[_VARIANCE])
    add_product(work.loadings[group], 1, factors, work.solved[pairs:-1], work.marginals[_MEAN])


@inline
def _cavity(marginals: np.ndarray, terms: np.ndarray, member: int, lane: int) -> tuple[Vector, Vector]:
    """Return the mean and variance of a member's f without its own term."""
    variance = maximum(load(marginals, (_VARIANCE, member, lane)), 0.0)
    widening = 1.0 / maximum(1.0 - load(terms, (_PRECISION, member, lane)) * variance, 1e-6)
    mean = load(marginals, (_MEAN, member, lane)) - load(terms, (_PULL, member, lane)) * variance
    return mean * widening, variance * widening


@inline
def _standard_ends(work: _Work, ends: np.ndarray, member: int, lane: int) -> tuple[Vector, Vector, Vector]:
    """Return the ends and width of an observation, in the standard units of its law under the cavity."""
    mean = load(work.marginals, (_MEAN, member, lane))
    inverse_sd = load(work.cells, (member, _INVERSE_SD, lane))
    low = (load(ends, (member, _LOW, lane)) - mean) * inverse_sd
    high = (load(ends, (member, _HIGH, lane)) - mean) * inverse_sd
    return low, high, load(ends, (member, _WIDTH, lane)) * inverse_sd


@inline
def _expand(
    low: Vector, high: Vector, width: Vector, is_bounded: Vector, needs_log: bool
) -> tuple[Vector, Vector, Vector]:
    """Return what `expand_interval` does, at a third of its cost where no lane has two finite ends."""
    is_above = low > -high
    inside = where(is_above, -low, high)
    tail = fast.scaled_tail(abs(inside))
    bell = fast.bell(inside)
    hazard = fast.DENSITY_AT_0 * where(inside < 0.0, 1.0, bell) / where(inside < 0.0, tail, 1.0 - bell * tail)
    log_chance = splat(0.0)
    if needs_log:
        log_chance = fast.log_cdf(inside)
    slope = where(is_above, hazard, -hazard)
    curvature = where(inside < -30.0, 1.0, minimum(hazard * (hazard + inside), 1.0))
    if some(is_bounded):
        bounded = expand_interval(low, high, width)
        log_chance = where(is_bounded, bounded[0], log_chance)
        slope = where(is_bounded, bounded[1], slope)
        curvature = where(is_bounded, bounded[2], curvature)
    return log_chance, slope, curvature


@inner
def _add_changes(work: _Work, system: np.ndarray, group: int, changes: np.ndarray) -> None:
    """Add changes in a group's terms to the system."""
    pairs = work.squares.shape[2]
    add_product(work.squares[group], pairs, 1, changes[_PRECISION], system[:pairs])
    add_product(work.loadings[group], work.loadings.shape[2], 1, changes[_PULL], system[pairs:-1])


@inner
def _refit(work: _Work, halving: int, group: int, is_scored: bool) -> None:
    """Overwrite a group's terms with new fits, and update the system. If `is_scored`, add to `work.constants`.

    The CPU overlaps the iterations of a short loop better than those of a long one, so the work takes several loops.
    """
    _set_marginals(work, halving, group)
    terms = work.terms[halving, group]
    ends = work.ends[group]
    cells = work.cells
    for member in range(len(ends)):
        for lane in range(0, TILE, LANES):
            mean, variance = _cavity(work.marginals, terms, member, lane)
            store(work.marginals, (_MEAN, member, lane), mean)
            store(work.marginals, (_VARIANCE, member, lane), variance)
            store(cells, (member, _INVERSE_SD, lane), 1.0 / sqrt(variance + load(work.inflations, lane)))
    for member in range(len(ends)):
        for lane in range(0, TILE, LANES):
            low, high, width = _standard_ends(work, ends, member, lane)
            is_bounded = load(ends, (member, _WIDTH, lane)) < FAR
            log_chance, slope, curvature = _expand(low, high, width, is_bounded, is_scored)
            store(cells, (member, _LOG_CHANCE, lane), log_chance)
            store(cells, (member, _SLOPE, lane), slope)
            store(cells, (member, _CURVATURE, lane), curvature)
    for lane in range(0, TILE, LANES):
        constants = splat(0.0)
        for member in range(len(ends)):
            mean = load(work.marginals, (_MEAN, member, lane))
            variance = load(work.marginals, (_VARIANCE, member, lane))
            inverse_sd = load(cells, (member, _INVERSE_SD, lane))
            curvature = load(cells, (member, _CURVATURE, lane))
            slope = load(cells, (member, _SLOPE, lane))
            whole = variance + load(work.inflations, lane)
            gain = 1.0 / (whole - curvature * variance)
            precision = curvature * gain
            pull = fma(slope, whole * inverse_sd, curvature * mean) * gain
            store(work.changes, (_PRECISION, member, lane), precision - load(terms, (_PRECISION, member, lane)))
            store(work.changes, (_PULL, member, lane), pull - load(terms, (_PULL, member, lane)))
            store(terms, (_PRECISION, member, lane), precision)
            store(terms, (_PULL, member, lane), pull)
            if is_scored:
                # An exact value has a density, which divides by its deviation in the user's units.
                is_exact = load(ends, (member, _WIDTH, lane)) == 0.0
                log_ratio = fast.log(where(is_exact, work.own_precision[group, member], whole) * gain)
                exponent = (pull * fma(pull, variance, 2.0 * mean) - precision * mean * mean) / (whole * gain)
                constants += fma(log_ratio - exponent, 0.5, load(cells, (member, _LOG_CHANCE, lane)))
        store(work.constants, lane, load(work.constants, lane) + constants)
    _add_changes(work, work.systems[halving], group, work.changes)


@inner
def _set_skews(work: _Work, group: int, skews: np.ndarray) -> None:
    """Write to `skews`, for the group just refitted, each f's third cumulant over its variance cubed."""
    for member in range(len(skews)):
        for lane in range(0, TILE, LANES):
            low, high, _ = _standard_ends(work, work.ends[group], member, lane)
            slope = load(work.cells, (member, _SLOPE, lane))
            curvature = load(work.cells, (member, _CURVATURE, lane))
            third = third_cumulant(low, high, slope, curvature, load(work.ends[group], (member, _WIDTH, lane)) < FAR)
            variance = load(work.marginals, (_VARIANCE, member, lane))
            inverse_sd = load(work.cells, (member, _INVERSE_SD, lane))
            unit = inverse_sd / (1.0 - curvature * variance * inverse_sd * inverse_sd)
            store(skews, (member, lane), third * unit * unit * unit)


@inner
def _longest_step(work: _Work, mean: np.ndarray) -> float:
    """Return how far the `mean` of w has moved in this sweep, in its deviations, at the site where that is most."""
    most = splat(0.0)
    for lane in range(0, TILE, LANES):
        square = splat(0.0)
        for k in range(len(mean)):
            step = load(mean, (k, lane)) - load(work.earlier_mean, (k, lane))
            for m in range(len(mean)):
                other = load(mean, (m, lane)) - load(work.earlier_mean, (m, lane))
                square = fma(step * other, load(work.systems, (0, entry(k, m), lane)), square)
        most = maximum(square, most)
    return math.sqrt(largest(most))


@inner
def _settle(work: _Work, last_step: float, skews: np.ndarray) -> None:
    """Refit all terms until no site moves by `last_step`, and add to `work.log_likelihood`. Set any `skews`."""
    members = work.loadings.shape[1]
    mean = work.solved[work.squares.shape[2] : -1]
    solve(work.systems[0], work.solved, work.columns)
    for _ in range(_MOST_SWEEPS):
        clear(work.constants)
        set_scaled(work.earlier_mean, mean, 1.0)
        for group in range(_GROUPS):
            _refit(work, 0, group, True)
            _set_skews(work, group, skews[group * members : (group + 1) * members])
        solve(work.systems[0], work.solved, work.columns)
        if _longest_step(work, mean) < last_step:
            break
    for lane in range(0, TILE, LANES):
        normal = log_determinant(work.columns, lane) + load(work.solved[-1], lane)
        value = fma(normal, -0.5, load(work.constants, lane))
        store(work.log_likelihood, lane, load(work.log_likelihood, lane) + value)


@kernel
def log_likelihood(
    low: np.ndarray,
    high: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    covariances: np.ndarray,
    inflations: np.ndarray,
    start: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's log likelihood, and the terms from which like draws can `start`.

    With an empty `start`, the skewness is allowed for. With another it is not, and no terms are returned.
    """
    out = np.empty(len(low))
    work = _work_for(loadings, own_variance, np.arange(len(loadings)))
    is_precise = start.size == 0
    skews = tile_rows(_GROUPS * work.loadings.shape[1] if is_precise else 0)
    tiles = -(-len(low) // TILE)
    settled = np.empty((tiles if is_precise else 0, work.terms[0].size), np.float32)
    for first in range(0, len(low), TILE):
        tile = slice(first, first + TILE)
        _start_tile(work, low[tile], high[tile], covariances[tile], inflations[tile])
        if is_precise:
            _settle(work, _PRECISE_STEP, skews)
            set_scaled(settled[first // TILE], work.terms[0], 1.0)
            add_correction(work.loadings, skews, work.columns, work.log_likelihood)
        else:
            set_scaled(work.terms[0], start[first // TILE], 1.0)
            for group in range(_GROUPS):
                _add_changes(work, work.systems[0], group, work.terms[0, group])
            _settle(work, _ROUGH_STEP, skews)
        for i in range(first, min(first + TILE, len(low))):
            out[i] = work.log_likelihood[i - first]
    return out, settled


@inner
def _halve(work: _Work, halving: int, group: int) -> None:
    """Set this halving's terms: those of the one before, and of the groups it left out the half that lacks `group`.

    Then refit all that are in, unless only one group came, which moves them too little to pay for it.
    """
    size = _GROUPS >> halving
    set_scaled(work.terms[halving], work.terms[halving - 1], 1.0)
    set_scaled(work.systems[halving], work.systems[halving - 1], 1.0)
    for other in range(_GROUPS):
        if other // size == (group // size) ^ 1:
            _refit(work, halving, other, False)
    if size > 1:
        for other in range(_GROUPS):
            if other // size != group // size:
                _refit(work, halving, other, False)


@kernel
def leave_each_out(
    low: np.ndarray,
    high: np.ndarray,
    loadings: np.ndarray,
    own_variance: np.ndarray,
    covariances: np.ndarray,
    inflations: np.ndarray,
    places: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of each residual given the site's other species, as species by padded sites.

    The other groups' terms are fitted without a group, and then its own in one step. So a species' value enters no
    term but its own, which its cavity lacks. Leaving out a half, a quarter and an eighth in turn shares the work.
    `places` is a permutation, which deals the species out to the groups.
    """
    sites, species = low.shape
    means = np.empty((species, -(-sites // TILE) * TILE), np.float32)
    sds = np.empty_like(means)
    work = _work_for(loadings, own_variance, places)
    for first in range(0, sites, TILE):
        tile = slice(first, first + TILE)
        _start_tile(work, low[tile], high[tile], covariances[tile], inflations[tile])
        for group in range(_GROUPS):
            for halving in range(1, _HALVINGS + 1):
                if group % (_GROUPS >> halving) == 0:
                    _halve(work, halving, group)
            _refit(work, _HALVINGS, group, False)
            _set_marginals(work, _HALVINGS, group)
            for j in range(species):
                if places[j] % _GROUPS != group:
                    continue
                own_sd = 1.0 / work.inverse_sd[j]
                for lane in range(0, TILE, LANES):
                    mean, variance = _cavity(work.marginals, work.terms[_HALVINGS, group], places[j] // _GROUPS, lane)
                    store(means, (j, first + lane), mean * own_sd)
                    store(sds, (j, first + lane), sqrt(variance + load(work.inflations, lane)) * own_sd)
    return means, sds
