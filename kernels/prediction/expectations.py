"""What a normal latent value implies for each type of response, and the two loops in which maps spend their time.

`latent` (site, species, lane) holds means, and `inverse_sd` one over their standard deviation. Where that is the same
throughout, it may have one site, or one vector of lanes. A lane is a posterior draw or a particle, with its own `scale`
(species, lane) and `edges` (species, edge, lane). Latent rows beyond the species of `out` are left to `hurdles`.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, maximum, minimum, splat, sqrt, store, where
from gjamclust_kernels.numerics.vector_normal import log_mass

PRESENCE, ORDINAL, COUNT, CONTINUOUS, ABUNDANCE, FRACTION = range(6)
"""The types of response, as `kinds` holds them."""

_SUMMED_COUNTS = 4
"""K, the number of terms of a count's mean that are summed one by one."""
REACH = 4.5
_ROOTS, _ROOT_WEIGHTS = np.polynomial.legendre.leggauss(14)
NODES = (_ROOTS + 1.0) / 2.0
WEIGHTS = _ROOT_WEIGHTS / 2.0
"""A Gauss-Legendre rule from 0 to 1, for integrals that reach `REACH` standard deviations."""


class Rates(NamedTuple):
    """How the links of counts give rates. A power uses each species' centre, and the log its ceiling."""

    power: float
    log_centres: np.ndarray
    ceilings: np.ndarray


@inline
def of_lanes(cell: np.ndarray, k: int) -> Vector:
    """Return the vector of lanes that starts at k, or the only one if `cell` has just one."""
    return load(cell, min(k, cell.size - LANES))


@inline
def _positive_part(t: Vector) -> Vector:
    """Return E max(t + e, 0) for a standard normal e."""
    return maximum(t, 0.0) + fast.bell(t) * maximum(fast.DENSITY_AT_0 - abs(t) * fast.scaled_tail(abs(t)), 0.0)


@inline
def _link(rate: float, rates: Rates, j: int) -> float:
    """Return species j's link of a rate: its Box-Cox power, or its log up to the ceiling and the tangent beyond."""
    if rates.power:
        return rates.log_centres[j] + math.expm1(rates.power * (math.log(rate) - rates.log_centres[j])) / rates.power
    ceiling = rates.ceilings[j]
    excess = math.log(rate) - ceiling
    if excess > 0.0:
        return ceiling + math.expm1(excess)
    return ceiling + excess


@inline
def _weight_of_term(count: int) -> float:
    """Return the weight of P(T > count - 1/2) in a count's mean. Euler-Maclaurin moves 1 / 24 from K to K + 1."""
    if count < _SUMMED_COUNTS:
        return 1.0
    if count == _SUMMED_COUNTS:
        return 23.0 / 24.0
    return 1.0 / 24.0


@inline
def _excess_of_log(centre: Vector, sd: Vector, effort: float, start: float, ceiling: float) -> Vector:
    """Return E max(T - K, 0), where T is the effort times the rate whose log link is sd (centre + e).

    It has a closed form on each side of the ceiling. `start` is the link at which T is K.
    """
    top = effort * math.exp(ceiling)
    low = start / sd - centre
    high = ceiling / sd - centre
    excess = top * sd * _positive_part(-maximum(low, high))
    if start < ceiling:
        log_body = fma(sd, fma(sd, 0.5, centre), log_mass(low - sd, high - sd, (ceiling - start) / sd))
        excess += effort * fast.exp(log_body) + top * fast.cdf(-high) - _SUMMED_COUNTS * fast.cdf(-low)
    return excess


@inline
def _excess_of_power(centre: Vector, sd: Vector, effort: float, start: float, rates: Rates, j: int) -> Vector:
    """Return E max(T - K, 0) as `_excess_of_log` does, but under a Box-Cox link, by Gauss-Legendre quadrature.

    T phi(e) falls at least as fast as phi on each side of its mode, so the nodes need reach no further than for phi.
    """
    exponent = 1.0 / rates.power
    log_centre = rates.log_centres[j]
    slope = sd * rates.power
    shift = centre + (exponent - log_centre) / sd
    root = sqrt(fma(shift, shift, 4.0 * exponent))
    mode = where(shift > 0.0, 2.0 * exponent / (root + shift), 0.5 * (root - shift))
    low = start / sd - centre
    first = maximum(low, mode - REACH)
    width = maximum(low, mode) + REACH - first
    level = math.log(effort * fast.DENSITY_AT_0) + log_centre
    integral = splat(0.0)
    for node in range(NODES.size):
        e = fma(width, NODES[node], first)
        log_rate = fast.log(maximum(slope * (shift + e), 1e-30)) * exponent
        integral = fma(fast.exp(minimum(fma(e * e, -0.5, log_rate + level), 80.0)), WEIGHTS[node], integral)
    return integral * width - _SUMMED_COUNTS * fast.cdf(-low)


@inner
def _mean_counts(
    latent: np.ndarray, inverse_sd: np.ndarray, scale: np.ndarray, effort: float, rates: Rates, j: int, out: np.ndarray
) -> None:
    """Write to `out` the expected count of species j at one site, in each lane.

    With T the effort times the rate, E round(T) is the sum of P(T > k - 1/2) over k >= 1. Past the first K terms,
    that sum is the midpoint rule for E max(T - K, 0).
    """
    start = _link(_SUMMED_COUNTS / effort, rates, j)
    for k in range(0, out.size, LANES):
        sd = load(scale, k) / of_lanes(inverse_sd, k)
        centre = load(latent, k) * of_lanes(inverse_sd, k)
        if rates.power:
            excess = _excess_of_power(centre, sd, effort, start, rates, j)
        else:
            excess = _excess_of_log(centre, sd, effort, start, rates.ceilings[j])
        store(out, k, maximum(excess, 0.0))
    for count in range(1, _SUMMED_COUNTS + 2):
        edge = _link((count - 0.5) / effort, rates, j)
        weight = _weight_of_term(count)
        for k in range(0, out.size, LANES):
            above = fast.cdf((load(latent, k) - edge / load(scale, k)) * of_lanes(inverse_sd, k))
            store(out, k, fma(above, weight, load(out, k)))


@inline
def _mean_class(z: Vector, inverse_sd: Vector, classes: np.ndarray, edges: np.ndarray, j: int, k: int) -> Vector:
    """Return species j's expected class: the lowest, plus each step up times the chance of passing its cut point."""
    value = splat(classes[j, 0])
    for cut in range(1, classes.shape[1]):
        step = classes[j, cut] - classes[j, cut - 1]
        if step > 0.0:
            value = fma(fast.cdf((z - load(edges, (j, cut, k))) * inverse_sd), step, value)
    return value


@lean
def means(
    latent: np.ndarray,
    inverse_sd: np.ndarray,
    scale: np.ndarray,
    edges: np.ndarray,
    kinds: np.ndarray,
    classes: np.ndarray,
    rates: Rates,
    effort: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` the expected response for each site, species and lane, in the user's units."""
    sites, species, lanes = out.shape
    for i in range(sites):
        for j in range(species):
            kind = kinds[j]
            inverses = inverse_sd[min(i, len(inverse_sd) - 1), j]
            if kind == PRESENCE:
                for k in range(0, lanes, LANES):
                    store(out, (i, j, k), fast.cdf(load(latent, (i, j, k)) * of_lanes(inverses, k)))
            elif kind == COUNT:
                _mean_counts(latent[i, j], inverses, scale[j], effort[i], rates, j, out[i, j])
            elif kind == ORDINAL:
                for k in range(0, lanes, LANES):
                    z = load(latent, (i, j, k))
                    store(out, (i, j, k), _mean_class(z, of_lanes(inverses, k), classes, edges, j, k))
            elif kind == CONTINUOUS:
                for k in range(0, lanes, LANES):
                    store(out, (i, j, k), load(latent, (i, j, k)) * load(scale, (j, k)))
            else:  # An abundance is censored at 0, and a fraction at 1 too.
                for k in range(0, lanes, LANES):
                    z = load(latent, (i, j, k))
                    unit = load(scale, (j, k))
                    inverse = of_lanes(inverses, k)
                    sd = unit / inverse
                    value = _positive_part(z * inverse) * sd
                    if kind == FRACTION:
                        value -= _positive_part((z - 1.0 / unit) * inverse) * sd
                        value = minimum(maximum(value, 0.0), 1.0)
                    store(out, (i, j, k), value)


@lean
def chances_above(
    latent: np.ndarray, inverse_sd: np.ndarray, scale: np.ndarray, threshold: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` P(scale z > threshold) in each lane, with a threshold for each site and species."""
    sites, species, lanes = out.shape
    for i in range(sites):
        for j in range(species):
            inverses = inverse_sd[min(i, len(inverse_sd) - 1), j]
            for k in range(0, lanes, LANES):
                distance = load(latent, (i, j, k)) - threshold[i, j] / load(scale, (j, k))
                store(out, (i, j, k), fast.cdf(distance * of_lanes(inverses, k)))


@inline
def _latent_end(end: float, scale: np.ndarray, edges: np.ndarray, kind: int, j: int, k: int) -> Vector:
    """Return z at one `end` of an observation. With classes the end is an index into `edges`, and else a link."""
    if kind in (PRESENCE, ORDINAL):
        return load(edges, (j, int(end), k))
    return end / load(scale, (j, k))


@lean
def chances_below(
    latent: np.ndarray,
    inverse_sd: np.ndarray,
    scale: np.ndarray,
    edges: np.ndarray,
    kinds: np.ndarray,
    ends: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` the probability, in each lane, of falling below one of the `ends` of each observation."""
    sites, species, lanes = out.shape
    for i in range(sites):
        for j in range(species):
            inverses = inverse_sd[min(i, len(inverse_sd) - 1), j]
            for k in range(0, lanes, LANES):
                end = _latent_end(ends[i, j], scale, edges, kinds[j], j, k)
                store(out, (i, j, k), fast.cdf((end - load(latent, (i, j, k))) * of_lanes(inverses, k)))


@lean
def log_chances(
    latent: np.ndarray,
    inverse_sd: np.ndarray,
    scale: np.ndarray,
    edges: np.ndarray,
    kinds: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to `out` each lane's log probability of each observation, or its log density where `low` is `high`."""
    sites, species, lanes = out.shape
    for i in range(sites):
        for j in range(species):
            has_classes = kinds[j] in (PRESENCE, ORDINAL)
            inverses = inverse_sd[min(i, len(inverse_sd) - 1), j]
            for k in range(0, lanes, LANES):
                z = load(latent, (i, j, k))
                inverse = of_lanes(inverses, k)
                inverse_scale = 1.0 / load(scale, (j, k))
                below = _latent_end(low[i, j], scale, edges, kinds[j], j, k)
                above = _latent_end(high[i, j], scale, edges, kinds[j], j, k)
                width = above - below if has_classes else (high[i, j] - low[i, j]) * inverse_scale
                value = log_mass((below - z) * inverse, (above - z) * inverse, width * inverse)
                if low[i, j] == high[i, j]:
                    value = value + fast.log(inverse_scale * inverse)
                store(out, (i, j, k), where(value > -1e30, value, -1e30))


SITES_AT_ONCE = 4 * LANES


@lean
def summed_chances(design: np.ndarray, beta: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` (species, site) the sum over draws of Phi(x'beta).

    `design` is (term, site), padded to `SITES_AT_ONCE`, and `beta` is (species, draw, term). The latent values stay in
    registers, so this is twice as fast as a matrix product followed by `expectations.chances_above`.
    """
    species, draws, terms = beta.shape
    for j in range(species):
        for i in range(0, design.shape[1], SITES_AT_ONCE):
            sum_0 = sum_1 = sum_2 = sum_3 = splat(0.0)
            for draw in range(draws):
                z_0 = z_1 = z_2 = z_3 = splat(0.0)
                for term in range(terms):
                    coefficient = splat(beta[j, draw, term])
                    z_0 = fma(load(design, (term, i)), coefficient, z_0)
                    z_1 = fma(load(design, (term, i + LANES)), coefficient, z_1)
                    z_2 = fma(load(design, (term, i + 2 * LANES)), coefficient, z_2)
                    z_3 = fma(load(design, (term, i + 3 * LANES)), coefficient, z_3)
                sum_0 += fast.cdf(z_0)
                sum_1 += fast.cdf(z_1)
                sum_2 += fast.cdf(z_2)
                sum_3 += fast.cdf(z_3)
            store(out, (j, i), sum_0)
            store(out, (j, i + LANES), sum_1)
            store(out, (j, i + 2 * LANES), sum_2)
            store(out, (j, i + 3 * LANES), sum_3)


@lean
def compare(before: np.ndarray, after: np.ndarray, areas: np.ndarray, sites: np.ndarray, species: np.ndarray) -> None:
    """Sum the probability `before`, its gain and its loss `after`. Both are (site, species, lane), and NaN is 0.

    `sites` (site, 3, lane) gets the sums over species. Those over sites, weighted by `areas`, are added to `species`.
    """
    count, width, lanes = before.shape
    for i in range(count):
        area = splat(areas[i])
        for k in range(0, lanes, LANES):
            richness = gains = losses = splat(0.0)
            for j in range(width):
                chance = maximum(load(before, (i, j, k)), 0.0)
                change = load(after, (i, j, k)) - chance
                gain = maximum(change, 0.0)
                loss = maximum(-change, 0.0)
                richness += chance
                gains += gain
                losses += loss
                store(species, (j, 0, k), fma(chance, area, load(species, (j, 0, k))))
                store(species, (j, 1, k), fma(gain, area, load(species, (j, 1, k))))
                store(species, (j, 2, k), fma(loss, area, load(species, (j, 2, k))))
            store(sites, (i, 0, k), richness)
            store(sites, (i, 1, k), gains)
            store(sites, (i, 2, k), losses)
