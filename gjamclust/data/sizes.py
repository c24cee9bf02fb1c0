"""The size factor of sequencing reads: each sample's depth, measured on the median taxon.

Reads show only shares, so one taxon that blooms lowers all the others' share of the total. Instead, the counts get a
negative binomial regression with log mean a_i + x_i'b_j for sample i and taxon j. They fix no slope that all taxa
share, so the median taxon is given slopes of 0. The size of sample i is then exp(a_i).
"""

import numpy as np

from gjamclust.machine import slices

_SHAPE = 1.5
"""Of the negative binomial. It bounds the weight of a taxon, however many reads that has."""
_RIDGE = 0.1
_OUTLYING = 3 * 1.4826
"""Three sds of a normal, in median absolute deviations."""
_MOST_STEPS = 60
_SETTLED = 1e-3
"""The change in every log size below which the steps end."""
_BLOCK_VALUES = 1 << 18


def fit_size_coefficients(counts: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return b as taxa by terms, with intercepts for which the median size is near the median total.

    `counts` is samples by taxa, and every sample must have a read. Newton's steps for a and b alternate. In the median,
    a taxon weighs as much as the samples that have it, so that a long tail of rare ones does not decide it.
    """
    centre, spread = design.mean(axis=0), design.std(axis=0)
    centre[0], spread[0] = 0.0, 1.0
    terms = ((design - centre) / spread).astype(np.float32)
    reads = np.ascontiguousarray(counts.T, np.float32)
    totals = np.nansum(reads, axis=0, dtype=np.float64)
    weights = np.count_nonzero(reads > 0, axis=1)
    start = np.zeros((len(reads), terms.shape[1]), np.float32)
    start[:, 0] = np.log((np.nansum(reads, axis=1) + 0.5) / totals.sum())

    coefficients, depths = start.copy(), np.log(totals)
    log_sizes = depths.copy()
    for _ in range(_MOST_STEPS):
        for taxa in slices(len(reads), max(_BLOCK_VALUES // terms.size, 1)):
            coefficients[taxa] += _taxon_steps(reads[taxa], terms, depths, coefficients[taxa], start[taxa])
        depths += _depth_steps(reads, terms, depths, coefficients)
        previous, log_sizes = log_sizes, depths + terms @ _median(coefficients, weights)
        if np.ptp(log_sizes - previous) < _SETTLED:
            break
    median = np.array([_median_of_bulk(column, weights) for column in coefficients.T])
    median[0] -= np.median(depths + terms @ median) - np.log(np.median(totals))
    relative = (coefficients - median) / spread
    relative[:, 0] -= relative @ centre
    return np.asarray(relative)


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted median along the first axis."""
    return np.asarray(np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf"))


def _median_of_bulk(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median of the values that are no outliers, which would pull it if they lay on one side."""
    distances = np.abs(values - _median(values, weights))
    near = distances <= _OUTLYING * _median(distances, weights)
    return float(_median(values[near], weights[near]))


def size_factors(counts: np.ndarray, design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return exp(a) of fitted or new samples for these coefficients b. Every sample must have a read."""
    reads = np.ascontiguousarray(counts.T, np.float32)
    depths = np.log(np.nansum(reads, axis=0, dtype=np.float64))
    for _ in range(_MOST_STEPS):
        steps = _depth_steps(reads, design, depths, coefficients)
        depths += steps
        if np.abs(steps).max() < _SETTLED:
            break
    return np.asarray(np.exp(depths))


def _derivatives(reads: np.ndarray, log_means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and the negative curvature of each cell's log likelihood in its log mean. 0 where missing."""
    odds = np.exp(np.clip(log_means, -60, 60), dtype=np.float32) / _SHAPE
    failure = 1 / (1 + odds)
    slopes = (reads - _SHAPE * odds) * failure
    curvatures = (reads + _SHAPE) * failure * (odds * failure)
    missing = np.isnan(reads)
    slopes[missing] = curvatures[missing] = 0
    return slopes, curvatures


def _taxon_steps(
    reads: np.ndarray, terms: np.ndarray, depths: np.ndarray, coefficients: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return Newton's step for some taxa's b, with a ridge towards `start`. It changes no log mean by more than 1."""
    slopes, curvatures = _derivatives(reads, coefficients @ terms.T + depths.astype(np.float32))
    information = (terms.T * curvatures[:, None]) @ terms + _RIDGE * np.eye(terms.shape[1])
    gradients = slopes @ terms - _RIDGE * (coefficients - start)
    steps = np.linalg.solve(information, gradients[..., None])[..., 0].astype(np.float32)
    return np.asarray(steps / np.maximum(np.abs(steps @ terms.T).max(axis=1, keepdims=True), 1))


def _depth_steps(reads: np.ndarray, terms: np.ndarray, depths: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Return Newton's step for each sample's a, cut to at most 1."""
    slope, curvature = np.zeros((2, len(depths)))
    for taxa in slices(len(reads), max(_BLOCK_VALUES // len(depths), 1)):
        slopes, curvatures = _derivatives(reads[taxa], coefficients[taxa] @ terms.T + depths.astype(terms.dtype))
        slope += slopes.sum(axis=0)
        curvature += curvatures.sum(axis=0)
    return np.asarray(np.clip(slope / np.maximum(curvature, 1e-30), -1, 1))
