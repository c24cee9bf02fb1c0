"""What the two normal latent values of a species with a hurdle imply for its amount.

Arrays are as in `expectations`, but by latent row: all the species, and then the amounts. Presence has the standardised
mean m, and the link of the amount is `centre + sd e`, where e is standard normal and correlated r with presence. Where
the species is present, e therefore has the density phi(e) Phi((m + r e) / sqrt(1 - r^2)) / Phi(m) (Heckman 1979).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, lean
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.normal import LOG_SQRT_2PI
from gjamclust_kernels.numerics.simd import LANES, Vector, fma, load, maximum, minimum, splat, sqrt, store, where
from gjamclust_kernels.prediction.expectations import NODES, REACH, WEIGHTS, of_lanes

_EVEN_NODES = 20
_RAREST = -8.0
"""A lower m gives the law of e that this one does, which keeps the densities within float32."""
_MOST_CORRELATED = 0.999


class Links(NamedTuple):
    """The species with a hurdle, and how the link of each gives its amount."""

    species: np.ndarray
    is_cover: np.ndarray
    ceilings: np.ndarray
    """The log of an abundance turns into its tangent here."""
    squeeze: float
    """A cover is the inverse logit over this, and at most 1."""


class Law(NamedTuple):
    """The normal law of z, by site, latent row and lane."""

    mean: np.ndarray
    inverse_sd: np.ndarray
    scale: np.ndarray
    covariance: np.ndarray
    """Between the two rows of each hurdle. Like `inverse_sd`, it may have one site or one vector of lanes."""


@inline
def _parts(law: Law, links: Links, i: int, hurdle: int, k: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Return m, r, and the centre and the sd of the amount's link, at site i and in the lanes from k on."""
    j = links.species[hurdle]
    row = law.mean.shape[1] - links.species.size + hurdle
    inverses = law.inverse_sd[min(i, len(law.inverse_sd) - 1)]
    of_presence = of_lanes(inverses[j], k)
    of_amount = of_lanes(inverses[row], k)
    r = of_lanes(law.covariance[min(i, len(law.covariance) - 1), hurdle], k) * of_presence * of_amount
    r = minimum(maximum(r, -_MOST_CORRELATED), _MOST_CORRELATED)
    unit = load(law.scale, (row, k))
    return load(law.mean, (i, j, k)) * of_presence, r, load(law.mean, (i, row, k)) * unit, unit / of_amount


@inline
def _selection(m: Vector, r: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the mean of e where the species is present, and a and b such that given e it is so with Phi(a + b e)."""
    m = maximum(m, _RAREST)
    inverse = 1.0 / sqrt(1.0 - r * r)
    return r * fast.DENSITY_AT_0 * fast.bell(m) / fast.cdf(m), m * inverse, r * inverse


@inline
def _mean_amount(m: Vector, r: Vector, centre: Vector, sd: Vector, links: Links, hurdle: int) -> Vector:
    """Return the expected amount where the species is present, by the trapezoid rule in e.

    That rule converges exponentially for such integrands (Trefethen and Weideman 2014). Up to its bend the amount grows
    as exp(sd e), which moves the mass up by as much as sd.
    """
    is_cover = links.is_cover[hurdle]
    bend = 0.0 if is_cover else links.ceilings[hurdle]
    middle, a, b = _selection(m, r)
    tilt = minimum(maximum((bend - centre) / sd - middle, 0.0), sd)
    step = (2.0 * REACH + tilt) / _EVEN_NODES
    mass = splat(0.0)
    moment = splat(0.0)
    for node in range(_EVEN_NODES):
        e = fma(step, node + 0.5, middle - REACH)
        weight = fast.bell(e) * fast.cdf(fma(b, e, a))
        link = fma(sd, e, centre - bend)
        if is_cover:
            amount = minimum((1.0 / links.squeeze) / (1.0 + fast.exp(minimum(-link, 40.0))), 1.0)
        else:
            amount = where(link < 0.0, fast.exp(minimum(link, 0.0)), 1.0 + link)
        mass += weight
        moment = fma(weight, amount, moment)
    return moment / mass * math.exp(bend)


@inline
def _share_above(m: Vector, r: Vector, end: Vector) -> Vector:
    """Return P(e > end) where the species is present, from the tail away from e's mean, by Gauss-Legendre."""
    middle, a, b = _selection(m, r)
    side = where(end > middle, 1.0, -1.0)
    end = minimum(maximum(end, -30.0), 30.0)
    tail = splat(0.0)
    for node in range(NODES.size):
        e = fma(side, REACH * NODES[node], end)
        tail = fma(fast.bell(e) * fast.cdf(fma(b, e, a)), WEIGHTS[node], tail)
    tail *= REACH * fast.DENSITY_AT_0 / fast.cdf(maximum(m, _RAREST))
    return where(side > 0.0, tail, 1.0 - tail)


@lean
def means(law: Law, links: Links, where_present: bool, out: np.ndarray) -> None:
    """Write to `out` (site, species, lane) each hurdle's expected amount: absences included, or `where_present`."""
    for i in range(len(out)):
        for hurdle, j in enumerate(links.species):
            for k in range(0, out.shape[2], LANES):
                m, r, centre, sd = _parts(law, links, i, hurdle, k)
                amount = _mean_amount(m, r, centre, sd, links, hurdle)
                store(out, (i, j, k), amount if where_present else amount * fast.cdf(m))


@lean
def chances_below(law: Law, links: Links, low: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the probability of an absence, or of a link below these `ends` (site, hurdle).

    Cells without an amount, where `low` is -inf, keep what their row of presence gave.
    """
    for i in range(len(out)):
        for hurdle, j in enumerate(links.species):
            if low[i, hurdle] > -math.inf:
                for k in range(0, out.shape[2], LANES):
                    m, r, centre, sd = _parts(law, links, i, hurdle, k)
                    store(out, (i, j, k), 1.0 - fast.cdf(m) * _share_above(m, r, (ends[i, hurdle] - centre) / sd))


@lean
def log_chances(
    law: Law, links: Links, low: np.ndarray, high: np.ndarray, log_slopes: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` the log density of each amount in the data's units, or the log probability of full cover.

    `low`, `high` and the `log_slopes` of the links are (site, hurdle). Other cells are kept, as by `chances_below`.
    """
    for i in range(len(out)):
        for hurdle, j in enumerate(links.species):
            if low[i, hurdle] > -math.inf:
                for k in range(0, out.shape[2], LANES):
                    m, r, centre, sd = _parts(law, links, i, hurdle, k)
                    e = (low[i, hurdle] - centre) / sd
                    if high[i, hurdle] == math.inf:
                        value = fast.log_cdf(m) + fast.log(maximum(_share_above(m, r, e), 1e-37))
                    else:
                        value = fast.log_cdf(fma(r, e, m) / sqrt(1.0 - r * r))
                        value += log_slopes[i, hurdle] - LOG_SQRT_2PI - 0.5 * e * e - fast.log(sd)
                    store(out, (i, j, k), where(value > -1e30, value, -1e30))
