"""Updates of a species' scale or cut points.

A scale is held as the factor t, one over the residual standard deviation. `Constants` states the priors.

`step` has z integrated out and suits heavily censored data. `stretch` moves z along and suits exact values.
"""

import math

import numpy as np

from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.numerics.random import integer, normal, scale_variate, uniform
from gjamclust_kernels.probit.likelihood import expand
from gjamclust_kernels.probit.observations import SCALED, TWO_CLASSES, Constants, Observations, cells_of
from gjamclust_kernels.sweeps import count

_MOST_GAPS = 4
"""The most gaps that one call of `step` moves."""


@inner
def _log_prior(kind: int, thresholds: np.ndarray, constants: Constants) -> float:
    """Return the log prior density of one species' log gaps between cut points, or of its log t."""
    if kind == SCALED:
        t = thresholds[0]
        return -0.5 * (t / constants.finest) ** 2 - 0.5 / (t * constants.widest) ** 2
    value = -constants.gap_rate * thresholds[-1]
    for k in range(1, thresholds.size):
        value += constants.gap_shape * math.log(thresholds[k] - thresholds[k - 1])
    return value


@inner
def _log_posterior(
    observations: Observations,
    constants: Constants,
    thresholds: np.ndarray,
    species: int,
    means: np.ndarray,
    derivatives: np.ndarray,
) -> float:
    """Return the log posterior of one species' thresholds, with z integrated out. Overwrites `derivatives`."""
    cells = cells_of(observations, thresholds, 0, species)
    value = _log_prior(cells.kind, cells.thresholds, constants)
    for tile in range(len(means)):
        value += expand(cells_of(observations, thresholds, tile, species), means[tile], derivatives)
    return value


@lean
def step(
    observations: Observations,
    constants: Constants,
    thresholds: np.ndarray,
    species: int,
    means: np.ndarray,
    derivatives: np.ndarray,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move one species' thresholds by Metropolis steps on log t, or on the log of a gap with the higher cuts carried.

    `means` is (tile, site) and `derivatives` (2, site). `accepted` is a row of a tally. The species' latent row must
    hold quantiles. Steps are two-humped (Yang and Rodriguez 2013), which wastes no evaluation on a tiny move.
    """
    kind = observations.kinds[species]
    cuts = observations.cuts[species]
    if kind == TWO_CLASSES:
        return
    row = thresholds[species]
    gaps = max(cuts - 1, 1)
    current = _log_posterior(observations, constants, thresholds, species, means, derivatives)
    first = integer(stream, gaps)
    for attempt in range(min(gaps, _MOST_GAPS)):
        k = 0 if kind == SCALED else 1 + (first + attempt) % gaps
        size = math.copysign(0.95 + 0.3 * normal(stream), uniform(stream) - 0.5)
        change = math.expm1(2.0 * size / math.sqrt(observations.support[species, k] + 2.0))
        change *= row[k] - (row[k - 1] if k else 0.0)
        for higher in range(k, cuts):
            row[higher] += change
        proposed = _log_posterior(observations, constants, thresholds, species, means, derivatives)
        if count(accepted, math.log(uniform(stream)) < proposed - current):
            current = proposed
        else:
            for higher in range(k, cuts):
                row[higher] -= change


@lean
def stretch(
    observations: Observations,
    constants: Constants,
    thresholds: np.ndarray,
    species: int,
    power: float,
    quadratic: float,
    linear: float,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> float:
    """Multiply a species' thresholds by a factor g, and return g, by which the caller must multiply its z.

    `power` counts the values that the caller multiplies, and -quadratic g^2 / 2 + linear g is their log density
    afterwards (the generalised Gibbs step of Liu and Sabatti 2000). The thresholds' prior joins that density, all but
    its bound on wide residuals, which enters by a Metropolis test. A test of the whole prior would reject every
    proposal for a species that the terms fit closely.
    """
    if power < 2.0:
        return 1.0
    cells = cells_of(observations, thresholds, 0, species)
    if cells.kind == SCALED:
        t = cells.thresholds[0]
        g = scale_variate(stream, power - 1.0, quadratic + (t / constants.finest) ** 2, linear)
        log_ratio = 0.5 * (1.0 - 1.0 / (g * g)) / (t * constants.widest) ** 2
        if not count(accepted, math.log(uniform(stream)) < log_ratio):
            return 1.0
    else:
        gaps = cells.thresholds.size - 1
        linear -= constants.gap_rate * cells.thresholds[-1]
        g = scale_variate(stream, power - 1.0 + constants.gap_shape * gaps, quadratic, linear)
    for k in range(cells.thresholds.size):
        cells.thresholds[k] *= g
    return g
