"""After step 4, with levels: multiply each level's u and tau by a number of its own, with z integrated out.

Given z, the effects u of rare species seem well known, and so a small tau crawls. This move holds u / tau in place of
z, which is the interweaving of Yu and Meng (2011). The latent means are then linear in the taus, so their posterior is
nearly normal. It is taken as even in each tau, so a stretch may be negative.
"""

import math

import numpy as np

from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.site_effects.levels import units_of
from gjamclust_kernels.factor.site_effects.steps import SitePart, StretchWork
from gjamclust_kernels.factor.state import SiteTiles, renew_quantiles, set_mean, set_offsets
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import simd, vectors
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.numerics.simd import LANES, entry, fma, load, store, store_transposed
from gjamclust_kernels.probit.likelihood import CURVATURE, SLOPE, expand
from gjamclust_kernels.probit.observations import cells_of
from gjamclust_kernels.steps import Now, step
from gjamclust_kernels.sweeps import count

_RELAXATION = 0.8


@inner
def _add_block(sites: SiteTiles, tile: int, first: int, square: np.ndarray, work: StretchWork) -> None:
    """Add what 16 species from `first` on, whose derivatives are in `work.blocks`, tell of each level's stretch."""
    for i in range(0, sites.latent.shape[2], LANES):
        for order in (SLOPE, CURVATURE):
            for k in range(LANES):
                store(square, (k, 0), load(work.blocks, (order, k, i)))
            store_transposed(work.by_site[order], (i, 0), square)
    for level in range(len(sites.units)):
        units = sites.units[level, tile]
        multipliers = sites.multipliers[level, tile]
        slope = information = simd.splat(0.0)
        for i in range(len(units)):
            effect = entry(multipliers, (i,)) * load(sites.intercepts, (entry(units, (i,)), first))
            slope = fma(effect, load(work.by_site, (SLOPE, i, 0)), slope)
            information = fma(effect * effect, load(work.by_site, (CURVATURE, i, 0)), information)
        work.slopes[level] += simd.total(slope)
        work.informations[level] += simd.total(information)


@inner
def _expand(context: Context, part: SitePart) -> float:
    """Return the log density of the taus given u / tau. Its derivatives in each stretch go into the working space."""
    species = context.chain.species
    sites = context.chain.sites
    work = part.work.stretch
    mean = context.own.tile.mean
    derivatives = context.own.tile.derivatives
    value = 0.0
    for level in range(part.levels.sds.size):
        size = (part.levels.sds[level] / part.prior.level_sd) ** 2
        value -= 0.5 * size
        work.slopes[level] = -size
        work.informations[level] = size
    for tile in range(len(sites.latent)):
        for first in range(0, len(species.effects), LANES):
            for j in range(first, min(first + LANES, len(species.effects))):
                set_mean(sites, tile, j, species.effects[j], mean)
                value += expand(cells_of(context.given.observations, species.thresholds, tile, j), mean, derivatives)
                for order in (SLOPE, CURVATURE):
                    vectors.copy(work.blocks[order, j - first], derivatives[order])
            _add_block(sites, tile, first, context.own.squares[0], work)
    return value


@inner
def _centre(work: StretchWork, level: int) -> float:
    """Return the mean of a level's proposed stretch: the over-relaxed Newton step from the last expansion."""
    return 1.0 + (1.0 + _RELAXATION) * work.slopes[level] / work.informations[level]


@inner
def _log_proposal(work: StretchWork, level: int, stretch: float) -> float:
    """Return the log density of proposing this stretch from the last expansion."""
    precision = work.informations[level] / (1.0 - _RELAXATION**2)
    return 0.5 * (math.log(precision) - precision * (stretch - _centre(work, level)) ** 2)


@inner
def _set_all_offsets(context: Context) -> None:
    for tile in range(len(context.given.design)):
        set_offsets(context.chain.sites, tile, context.own.squares[0])


@step("accept_level_stretch")
def stretch_levels(context: Context, now: Now, part: SitePart) -> None:
    """Propose all the stretches by over-relaxed Newton steps (Adler 1981), and correct them together."""
    sites = context.chain.sites
    sds = part.levels.sds
    work = part.work.stretch
    stream = context.work.stream
    log_ratio = -_expand(context, part)
    vectors.copy(work.old_intercepts, sites.intercepts)
    for level in range(sds.size):
        stretch = _centre(work, level) + normal(stream) * math.sqrt((1.0 - _RELAXATION**2) / work.informations[level])
        log_ratio -= _log_proposal(work, level, stretch) + math.log(abs(stretch))
        work.stretches[level] = stretch
        work.old_sds[level] = sds[level]
        sds[level] *= abs(stretch)
        for g in units_of(part.levels, level):
            vectors.scale(sites.intercepts[g], stretch)
    _set_all_offsets(context)
    log_ratio += _expand(context, part)
    for level in range(sds.size):
        log_ratio += _log_proposal(work, level, 1.0 / work.stretches[level])
    if count(now.tally[0], math.log(uniform(stream)) < log_ratio):
        for j in range(len(sites.holds_z)):
            renew_quantiles(sites, j, stream)
        return
    for level in range(sds.size):
        sds[level] = work.old_sds[level]
    vectors.copy(sites.intercepts, work.old_intercepts)
    _set_all_offsets(context)
