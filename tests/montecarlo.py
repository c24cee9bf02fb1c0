"""Comparisons scaled by Monte Carlo error."""

import numpy as np


def batch_error(series, batches=40):
    """The batch-means standard error of the mean of each column of an autocorrelated series."""
    series = np.asarray(series, dtype=float)
    length = len(series) // batches
    means = series[: length * batches].reshape(batches, length, *series.shape[1:]).mean(axis=1)
    return means.std(axis=0, ddof=1) / np.sqrt(batches)


def z_scores(series, expected, expected_error=0.0):
    """How many standard errors each column's mean lies from its expected value."""
    error = np.hypot(batch_error(series), expected_error)
    return (np.mean(series, axis=0, dtype=float) - expected) / np.maximum(error, 1e-12)


def two_sample_z(first, second):
    return z_scores(first, np.mean(second, axis=0, dtype=float), batch_error(second))
