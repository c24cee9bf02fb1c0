"""Estimates from the draws of the graphical model."""

import numpy as np
from scipy.spatial.distance import squareform

from gjamclust.posterior.draws import Draws, blocks


def mean_covariance(draws: Draws) -> np.ndarray:
    size = draws["sd"].shape[2]
    first, second = np.triu_indices(size, 1)
    variances, covariances, count = np.zeros(size), np.zeros(first.size), 0
    for block in blocks(draws, ("sd", "correlation")):
        sd = block["sd"]
        variances += (sd**2).sum(axis=0)
        covariances += np.einsum("dp,dp,dp->p", block["correlation"], sd[:, first], sd[:, second])
        count += len(sd)
    return (squareform(covariances) + np.diag(variances)) / count


def precision_estimate(draws: Draws) -> np.ndarray:
    """The inverse of the posterior mean of Sigma, which minimises the expected Kullback-Leibler loss."""
    covariance = mean_covariance(draws)
    units = np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    inverse = np.linalg.inv(covariance / units)
    return (inverse + inverse.T) / (2 * units)
