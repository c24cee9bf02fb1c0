"""After step 4, with levels: multiply all latent means by one number c, with z integrated out (Liu and Sabatti 2000).

Presences say little of how large the effects are beside a species' own noise, once units and factors can stand in for
that noise. Given z that ratio is all but fixed, so the taus would crawl.

The move multiplies beta, the loadings, the atoms, u and tau by c, and D and a learned psi by c^2. The priors of the
loadings, the atoms and u then cancel against their Jacobians. It needs quantiles in all latent rows, and two classes.
"""

import math

import numpy as np

from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.site_effects.steps import SitePart
from gjamclust_kernels.factor.state import set_mean
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.probit.likelihood import CURVATURE, SLOPE, expand
from gjamclust_kernels.probit.observations import cells_of
from gjamclust_kernels.steps import Now, step
from gjamclust_kernels.sweeps import count

_RELAXATION = 0.9


@inner
def _expand_likelihood(context: Context, stretch: float) -> tuple[float, float, float]:
    """Return the log likelihood after this stretch, with its slope and its information in log c."""
    species = context.chain.species
    sites = context.chain.sites
    mean = context.own.tile.mean
    derivatives = context.own.tile.derivatives
    value = slope = information = 0.0
    for tile in range(len(sites.latent)):
        for j in range(len(species.effects)):
            set_mean(sites, tile, j, species.effects[j], mean)
            vectors.scale(mean, stretch)
            value += expand(cells_of(context.given.observations, species.thresholds, tile, j), mean, derivatives)
            slope += vectors.dot(derivatives[SLOPE], mean)
            vectors.multiply(derivatives[CURVATURE], mean)
            information += vectors.dot(derivatives[CURVATURE], mean)
    return value, slope, information


@inner
def _expand(context: Context, part: SitePart, stretch: float) -> tuple[float, float, float]:
    """Return the log density of log c at this stretch, the Newton step from there, and the sd that goes with it."""
    species = context.chain.species
    atoms = context.chain.atoms
    prior = context.work.prior
    constants = context.given.factor_constants
    terms, factors, _ = species.columns
    value, slope, information = _expand_likelihood(context, stretch)
    for j in range(len(species.effects)):
        for k in range(terms):
            precision = prior.weights[j] * prior.precisions[k]
            beta = stretch * species.effects[j, k]
            value -= 0.5 * precision * (beta - prior.means[j, k]) ** 2
            slope -= precision * (beta - prior.means[j, k]) * beta
            information += precision * beta * beta

    # The rest is c^power exp(-rising - falling), where the two parts go as c^2 and as 1 / c^2.
    power = float(len(species.effects) * terms + part.levels.sds.size)
    rising = falling = 0.0
    for sd in part.levels.sds:
        rising += 0.5 * (stretch * sd / part.prior.level_sd) ** 2
    if constants.atom_scale_mean:
        power += 2.0
        rising += stretch**2 * atoms.scale[0] / constants.atom_scale_mean
    else:
        power -= factors * (factors + constants.atom_degrees)
        for a in range(factors):
            falling += 0.5 * atoms.scale[0] * atoms.precision[a, a] / stretch**2
    value += power * math.log(stretch) - rising - falling
    slope += power - 2.0 * rising + 2.0 * falling
    information += len(species.effects) * terms + 4.0 * (rising + falling)
    return value, slope / information, 1.0 / math.sqrt(information)


@inner
def _apply(context: Context, part: SitePart, stretch: float) -> None:
    """Stretch all that the move does, but for the sites' offsets."""
    atoms = context.chain.atoms
    vectors.scale(context.chain.species.effects, stretch)
    vectors.scale(context.chain.sites.intercepts, stretch)
    vectors.scale(atoms.values, stretch)
    for level in range(part.levels.sds.size):
        part.levels.sds[level] *= stretch
    for a, b in np.ndindex(atoms.precision.shape):
        atoms.precision[a, b] /= stretch**2
    if context.given.factor_constants.atom_scale_mean:
        atoms.scale[0] *= stretch**2


@step("accept_common_stretch")
def stretch_all(context: Context, now: Now, part: SitePart) -> None:
    """Propose log c by an over-relaxed Newton step (Adler 1981), and correct it. `refresh_offsets` must follow."""
    stream = context.work.stream
    spread = math.sqrt(1.0 - _RELAXATION**2)
    old, newton, old_sd = _expand(context, part, 1.0)
    noise = normal(stream)
    change = (1.0 + _RELAXATION) * newton + spread * old_sd * noise
    new, newton, new_sd = _expand(context, part, math.exp(change))
    way_back = (change + (1.0 + _RELAXATION) * newton) / (spread * new_sd)
    log_ratio = new - old + 0.5 * (noise**2 - way_back**2) + math.log(old_sd / new_sd)
    if count(now.tally[0], math.log(uniform(stream)) < log_ratio):
        _apply(context, part, math.exp(change))
