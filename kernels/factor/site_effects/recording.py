"""Store what levels and space add to a draw.

With Omega = I + sum_l L_l'L_l, z_j has the variance V_j = 1 + lambda_j' Omega lambda_j + sum_l tau_l^2 at a new site in
new units, on average over the multipliers of any slopes.
The stored loadings are Omega^(1/2) lambda_j / sqrt(V_j), by the symmetric root.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.recording import Trace
from gjamclust_kernels.factor.site_effects.field import Precision
from gjamclust_kernels.factor.site_effects.levels import Levels
from gjamclust_kernels.factor.state import Species
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.linalg import copy_matrix, diagonalise, identity, matmul, square


class SiteEffectTrace(NamedTuple):
    """The stored draws of the levels' and the spatial prior's parameters."""

    level_map: np.ndarray
    level_sd: np.ndarray
    level_share: np.ndarray
    """Of V_j, on average over the species."""
    time_range: np.ndarray
    field_range: np.ndarray
    factor_spatial_share: np.ndarray
    factor_spatial_range: np.ndarray
    spatial_share: np.ndarray
    """Of V_j, on average over the species."""
    spatial_range: np.ndarray
    """The factors' geometric mean, weighted by what each adds to that share."""
    matrix: np.ndarray
    other: np.ndarray
    """Working space."""


def new_site_effect_trace(draws: int, levels: int, factors: int) -> SiteEffectTrace:
    """Allocate the trace for this many draws."""
    return SiteEffectTrace(
        level_map=np.zeros((draws, levels, factors, factors)),
        level_sd=np.zeros((draws, levels)),
        level_share=np.zeros((draws, levels)),
        time_range=np.zeros(draws),
        field_range=np.zeros(draws),
        factor_spatial_share=np.zeros((draws, factors)),
        factor_spatial_range=np.zeros((draws, factors)),
        spatial_share=np.zeros(draws),
        spatial_range=np.zeros(draws),
        matrix=np.zeros((factors, factors)),
        other=np.zeros((factors, factors)),
    )


@inner
def set_total_variance(levels: Levels, work: SiteEffectTrace, trace: Trace) -> None:
    """Write Omega^(1/2) and 1 + sum tau^2 into the factor model's `trace`, for `record_effects`."""
    total = work.matrix
    factors = len(total)
    trace.own_variance[0] = 1.0
    for a in range(factors):
        for b in range(factors):
            total[a, b] = identity(a, b)
    for level in range(levels.sds.size):
        trace.own_variance[0] += levels.sds[level] ** 2
        square(levels.maps[level], work.other)
        for a in range(factors):
            for b in range(factors):
                total[a, b] += work.other[a, b]
    diagonalise(total, work.other, factors)
    for a in range(factors):
        for b in range(factors):
            work.other[a, b] *= total[a, a] ** 0.25
    square(work.other, trace.score_root)


@inner
def record_site_effects(
    out: SiteEffectTrace, draw: int, species: Species, variances: np.ndarray, levels: Levels, precision: Precision
) -> None:
    """Store this draw's parameters of levels and space, and their shares of each species' variance V_j."""
    terms, factors, _ = species.columns
    moments = out.matrix  # The mean of lambda lambda' / V.
    own = 0.0
    for a in range(factors):
        for b in range(factors):
            moments[a, b] = 0.0
    for j in range(variances.size):
        weight = 1.0 / (variances[j] * variances.size)
        own += weight
        for a in range(factors):
            for b in range(factors):
                moments[a, b] += weight * species.effects[j, terms + a] * species.effects[j, terms + b]
    for level in range(levels.sds.size):
        share = own * levels.sds[level] ** 2
        if level < levels.linked:
            copy_matrix(out.level_map[draw, level], levels.maps[level])
            matmul(levels.maps[level], moments, out.other)
            for a in range(factors):
                for b in range(factors):
                    share += out.other[a, b] * levels.maps[level, a, b]
        out.level_sd[draw, level] = levels.sds[level]
        out.level_share[draw, level] = share
    out.time_range[draw] = levels.time_range[0]
    out.field_range[draw] = levels.field.ranges[levels.field.choice[0]]
    share = 0.0
    log_range = 0.0
    for k in range(factors):
        out.factor_spatial_share[draw, k] = precision.shares[k]
        out.factor_spatial_range[draw, k] = precision.ranges[k]
        share += precision.shares[k] * moments[k, k]
        log_range += precision.shares[k] * moments[k, k] * math.log(precision.ranges[k])
    out.spatial_share[draw] = share
    out.spatial_range[draw] = math.exp(log_range / share)
