"""Rank-normalised split R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Buerkner 2021).

A quantity is a row of float32 draws: its half chains, end to end.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, lean

LANES = 256
"""Sums run in this many separate lanes, which vectorises without reordering any addition."""

_MOST_LAGS = 400
"""Beyond this, a Fourier transform is cheaper than sums lag by lag."""


class Series(NamedTuple):
    """The four float32 series that the diagnostics of one quantity rest on."""

    bulk: np.ndarray
    """The normal scores of the ranks."""
    lower_tail: np.ndarray
    """Whether a draw is among the lowest 5%."""
    upper_tail: np.ndarray
    folded: np.ndarray
    """The normal scores of the distance from the median."""


class Sorted(NamedTuple):
    """Work arrays: the draws and their distances from the median, each in rising order with its place in the run."""

    values: np.ndarray
    value_places: np.ndarray
    distances: np.ndarray
    distance_places: np.ndarray


def arrays_for(size: int) -> tuple[Sorted, Series]:
    """Return the work arrays for a quantity with `size` draws."""
    work = Sorted(np.empty(size), np.empty(size, np.uint32), np.empty(size), np.empty(size, np.uint32))
    return work, Series(*np.empty((4, size), np.float32))


@lean
def pair_products(loadings: np.ndarray, first: np.ndarray, second: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` (draw, pair) with the inner products of the loadings of the species `first` and `second`."""
    for draw in range(loadings.shape[0]):
        for pair in range(first.size):
            one = first[pair]
            other = second[pair]
            total = np.float32(0.0)
            for factor in range(loadings.shape[2]):
                total += loadings[draw, one, factor] * loadings[draw, other, factor]
            out[draw, pair] = total


@lean
def sort_keys(bits: np.ndarray, keys: np.ndarray) -> None:
    """Overwrite `keys` with each float's bits above its position, so that sorting them is an argsort of the floats."""
    for row in range(bits.shape[0]):
        for i in range(bits.shape[1]):
            value = np.int64(bits[row, i])
            if value < 0:
                value = -(value & 0x7FFFFFFF)
            keys[row, i] = (value << 32) | i


@inner
def _normal_scores(ordered: np.ndarray, places: np.ndarray, scores: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` at each place with the score of its rank. `scores` steps by half a rank, for the mean of ties."""
    start = 0
    for i in range(ordered.size):
        if i + 1 == ordered.size or ordered[i + 1] != ordered[i]:
            if start == i:
                out[places[i]] = scores[2 * i]
            else:
                for tied in range(start, i + 1):
                    out[places[tied]] = scores[start + i]
            start = i + 1


@inner
def _sort_distances(work: Sorted) -> None:
    """Overwrite `work.distances` and their places with the sorted distances of the sorted draws from their median.

    These fall and then rise along the draws, so a merge from both ends sorts them.
    """
    size = work.values.size
    median = 0.5 * (work.values[size // 2 - 1] + work.values[size // 2])
    left = 0
    right = size - 1
    for i in range(size - 1, -1, -1):
        below = median - work.values[left]
        above = work.values[right] - median
        from_left = int(below > above)  # As a number, since a branch would be mispredicted half the time.
        work.distances[i] = max(below, above)
        work.distance_places[i] = work.value_places[right + from_left * (left - right)]
        left += from_left
        right -= 1 - from_left


@lean
def set_series(values: np.ndarray, keys: np.ndarray, scores: np.ndarray, work: Sorted, out: Series) -> None:
    """Overwrite `out` with the four series of one quantity, from its draws and their sorted keys. Overwrites `work`."""
    size = values.size
    for i in range(size):
        work.value_places[i] = keys[i] & 0xFFFFFFFF
        work.values[i] = values[work.value_places[i]]
    _normal_scores(work.values, work.value_places, scores, out.bulk)
    low = work.values[(size - 1) // 20]
    high = work.values[19 * (size - 1) // 20]
    for i in range(size):
        out.lower_tail[i] = values[i] <= low
        out.upper_tail[i] = values[i] > high
    _sort_distances(work)
    _normal_scores(work.distances, work.distance_places, scores, out.folded)


@inner
def _add_products(first: np.ndarray, second: np.ndarray, lanes: np.ndarray) -> None:
    """Add the products of two series to the running sums in `lanes`, as far as `second` reaches."""
    for start in range(0, second.size, LANES):
        one = first[start:]
        other = second[start:]
        for lane in range(min(LANES, other.size)):
            lanes[lane] += one[lane] * other[lane]


@inner
def _take_total(lanes: np.ndarray) -> float:
    """Return the sum of the lanes, and set them to 0."""
    total = 0.0
    for lane in range(LANES):
        total += lanes[lane]
        lanes[lane] = 0.0
    return total


@inner
def _autocovariance(series: np.ndarray, halves: int, lag: int, lanes: np.ndarray) -> float:
    """Return the autocovariance at a lag of centred half chains that lie end to end. `lanes` is a zeroed work array."""
    length = series.size // halves
    for start in range(0, series.size, length):
        _add_products(series[start : start + length], series[start + lag : start + length], lanes)
    return _take_total(lanes) / series.size


@lean
def centre(series: np.ndarray, halves: int, lanes: np.ndarray) -> tuple[float, float]:
    """Subtract each half chain's mean in place. Return the mean variance within them, and the variance of the means."""
    length = series.size // halves
    grand = np.float64(0.0)
    between = np.float64(0.0)
    for index in range(halves):
        half = series[index * length : (index + 1) * length]
        origin = half[0]  # Summing about it makes a half chain that never moves exactly zero.
        for start in range(0, length, LANES):
            rest = half[start:]
            for lane in range(min(LANES, rest.size)):
                lanes[lane] += rest[lane] - origin
        mean = np.float32(origin + _take_total(lanes) / length)
        for i in range(length):
            half[i] -= mean
        step = np.float64(mean) - grand
        grand += step / (index + 1)
        between += step * (np.float64(mean) - grand)
    return _autocovariance(series, halves, 0, lanes), between / (halves - 1)


@inner
def _known_or_summed(series: np.ndarray, halves: int, lag: int, known: np.ndarray, lanes: np.ndarray) -> float:
    """Return the autocovariance at a lag: from `known`, or from the series if that is empty."""
    if known.size:
        return known[lag]
    return _autocovariance(series, halves, lag, lanes)


@lean
def effective_size(
    series: np.ndarray, halves: int, within: float, between: float, known: np.ndarray, lanes: np.ndarray
) -> float:
    """Return the ESS of a centred series, by Geyer's (1992) initial monotone sequence.

    `known` holds every autocovariance or none. Without them they are summed lag by lag, and NaN asks for them when
    the sequence is so long that a Fourier transform is cheaper.
    """
    if within + between == 0.0:
        return float(series.size)
    length = series.size // halves
    offset = within * length / (length - 1.0)
    total = 0.0
    bound = math.inf
    lag = 0
    while True:
        if not known.size and lag > _MOST_LAGS:
            return math.nan
        even = 1.0  # The autocorrelation at this lag.
        if lag > 0:
            even -= (offset - _known_or_summed(series, halves, lag, known, lanes)) / (within + between)
        pair = even + 1.0 - (offset - _known_or_summed(series, halves, lag + 1, known, lanes)) / (within + between)
        if pair <= 0.0 or lag + 4 >= length:
            break
        bound = min(bound, pair)
        total += bound
        lag += 2
    time = 2.0 * total - 1.0
    if even > 0.0 or pair >= 0.0:
        time += even
    return series.size / max(time, 1.0 / math.log10(series.size))
