"""The spatial prior of eps, the scores less their mean, in Vecchia's (1988) form. Each factor has a lane of its own.

Column k has the covariance s_k exp(-distance / range_k) + (1 - s_k) I. A place is a distinct point. Deviations from
its mean are independent of all else, and the mean is regressed on those of its nearest earlier places, with weights b
and residual sd d. The precision Q_k that this defines is the prior, so the sampler is exact for it:

    v'Q v = sum over places ((mean - b' means of its neighbours) / d)^2 + sum over sites deviation^2 / (1 - s)

Tables of places have one spare row, which also stands for a neighbour that does not exist.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics import gaussian, simd, vector_normal
from gjamclust_kernels.numerics.simd import LANES, Vector, aligned_zeros, fma, load, padded, store
from gjamclust_kernels.numerics.vectors import clear_table, sum_by_unit


class Neighbourhoods(NamedTuple):
    """The places, and the neighbours on which each is regressed."""

    places: np.ndarray
    """(tile, site): each site's place."""
    counts: np.ndarray
    """Sites per place, float32."""
    repeats: int
    """Sites less places."""
    members: np.ndarray
    """(place, neighbours + 1): its neighbours, then itself."""
    distances: np.ndarray
    """(place, pair of members): the upper triangle, row by row."""
    starts: np.ndarray
    readers: np.ndarray
    slots: np.ndarray
    """From `starts[p]` to `starts[p + 1]`: the places that have p among their members, and where."""


class Precision(NamedTuple):
    """Q for each factor."""

    shares: np.ndarray
    ranges: np.ndarray
    """s and range, padded with factors that are not spatial."""
    weights: np.ndarray
    """(place, member, factor): -b / d, then 1 / d."""
    log_dets: np.ndarray
    """log det Q / 2, but for a constant."""


class Field(NamedTuple):
    """eps by place, with working space."""

    sums: np.ndarray
    means: np.ndarray
    whitened: np.ndarray
    """Each place's standardised residual."""
    systems: np.ndarray
    solution: np.ndarray
    row: np.ndarray


def new_precision(hoods: Neighbourhoods, factors: int, shares: np.ndarray, ranges: np.ndarray) -> Precision:
    """Return a precision with these shares and ranges, whose weights `factorise` has still to fill in."""
    width = padded(factors)
    precision = Precision(
        np.zeros(width), np.ones(width), aligned_zeros((*hoods.members.shape, width)), np.zeros(width)
    )
    precision.shares[: len(shares)] = shares
    precision.ranges[: len(ranges)] = ranges
    return precision


def new_field(hoods: Neighbourhoods, factors: int) -> Field:
    """Allocate eps by place."""
    places, members = hoods.members.shape
    width = padded(factors)
    return Field(
        sums=np.zeros((places + 1, factors)),
        means=aligned_zeros((places + 1, width)),
        whitened=aligned_zeros((places, width)),
        systems=aligned_zeros((members, members, LANES)),
        solution=aligned_zeros((members, LANES)),
        row=aligned_zeros((LANES,)),
    )


@inline
def has_places(hoods: Neighbourhoods) -> bool:
    """Return whether the model has a spatial prior."""
    return len(hoods.members) > 0


@lean
def factorise(hoods: Neighbourhoods, precision: Precision, work: Field) -> None:
    """Set the weights and log determinants from the shares and ranges."""
    places, members = hoods.members.shape
    last = members - 1
    systems = work.systems
    for i in range(0, precision.shares.size, LANES):
        share = load(precision.shares, i)
        decay = -1.0 / (vector_normal.LOG_2 * load(precision.ranges, i))
        log_dets = precision.log_dets[i : i + LANES]
        for k in range(LANES):
            log_dets[k] = -0.5 * hoods.repeats * math.log1p(-precision.shares[i + k])
        for place in range(places):
            pair = 0
            for a in range(last):
                store(systems, (a, a, 0), share + (1.0 - share) / hoods.counts[hoods.members[place, a]])
                for b in range(a + 1, members):
                    store(systems, (a, b, 0), share * vector_normal.exp2(hoods.distances[place, pair] * decay))
                    pair += 1
            gaussian.eliminate_lanes(systems, last, last)
            nugget = (1.0 - share) / hoods.counts[place]
            smooth = share
            for a in range(last):
                smooth -= load(systems, (a, last, 0)) * load(systems, (a, last, 0)) / load(systems, (a, a, 0))
            gaussian.solve_lanes(systems, last, work.solution)
            inverse_sd = 1.0 / simd.sqrt(nugget + simd.maximum(0.0, smooth))
            for a in range(last):
                store(precision.weights, (place, a, i), -inverse_sd * load(work.solution, (a, 0)))
            store(precision.weights, (place, last, i), inverse_sd)
            store(work.row, 0, vector_normal.log(inverse_sd) + 0.0 * inverse_sd)  # A failure stays NaN.
            for k in range(LANES):
                log_dets[k] += work.row[k]


@inner
def average_places(hoods: Neighbourhoods, rows: np.ndarray, count: int, sums: np.ndarray, out: np.ndarray) -> None:
    """Write the mean by place of the first `count` rows of each tile into `out`. `sums` is working space."""
    clear_table(sums, 0, count)
    for tile in range(len(rows)):
        sum_by_unit(rows[tile][:count], hoods.places[tile], sums, 0)
    for place in range(len(hoods.members)):
        inverse = 1.0 / hoods.counts[place]
        for k in range(count):
            out[place, k] = inverse * sums[place, k]


@inner
def set_field(hoods: Neighbourhoods, weights: np.ndarray, residuals: np.ndarray, field: Field) -> None:
    """Fill `field` with the places' means of eps and their standardised residuals.

    eps is the first rows of each tile of `residuals`.
    """
    average_places(hoods, residuals, field.sums.shape[1], field.sums, field.means)
    for place in range(len(hoods.members)):
        for i in range(0, weights.shape[2], LANES):
            value = simd.splat(0.0)
            for a in range(weights.shape[1]):
                value = fma(load(weights, (place, a, i)), load(field.means, (hoods.members[place, a], i)), value)
            store(field.whitened, (place, i), value)


@inline
def pull_at(hoods: Neighbourhoods, weights: np.ndarray, field: Field, place: int, i: int) -> tuple[Vector, Vector]:
    """Return (Q means)[place] and Q[place, place] for factors i to i + 15, where Q is the precision of the means."""
    pull = simd.splat(0.0)
    curvature = simd.splat(0.0)
    for entry in range(hoods.starts[place], hoods.starts[place + 1]):
        reader = hoods.readers[entry]
        weight = load(weights, (reader, hoods.slots[entry], i))
        pull = fma(weight, load(field.whitened, (reader, i)), pull)
        curvature = fma(weight, weight, curvature)
    return pull, curvature


@inline
def move_place(hoods: Neighbourhoods, weights: np.ndarray, field: Field, place: int, i: int, step: Vector) -> None:
    """Add `step` to a place's mean. Only the places that regress on it are touched."""
    store(field.means, (place, i), load(field.means, (place, i)) + step)
    for entry in range(hoods.starts[place], hoods.starts[place + 1]):
        reader = hoods.readers[entry]
        weight = load(weights, (reader, hoods.slots[entry], i))
        store(field.whitened, (reader, i), fma(weight, step, load(field.whitened, (reader, i))))
