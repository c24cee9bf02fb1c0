"""Step 3 for dependent sites: the scores as a regression W = F Gamma + eps, with F = [X xi_1 xi_2 ...].

Gamma stacks G and the levels' L, and has a diagonal prior precision P0. Without Gamma, and with N = n + r + degrees,

    E_k = F'Q_k F + P0,    A_k = W'Q_k W - W'Q_k F E_k^-1 F'Q_k W + psi D^-1

kappa, the spatial shares and ranges, and the linear map of the factors all move so (Liu 1994). Gamma is then redrawn.
Q_k is factor k's prior precision over the sites. Without coordinates it is I, and one product serves all factors.
Sums over many sites are taken in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.site_effects.field import Neighbourhoods, Precision, average_places, has_places
from gjamclust_kernels.factor.site_effects.levels import Levels, SiteEffectPrior
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import simd
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, solve_lower, solve_upper
from gjamclust_kernels.numerics.products import weighted_gram
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, fma, load, store
from gjamclust_kernels.numerics.vectors import add_by_unit
from gjamclust_kernels.sweeps import count

_ACCEPTANCE = 0.3
"""At which warm-up aims the steps of the shares and ranges."""


class Regression(NamedTuple):
    """The matrices of the regression. Without coordinates, a first axis of factors has one entry for all."""

    grams: np.ndarray
    """[F W]'Q_k [F W]."""
    proposed_grams: np.ndarray
    prior: np.ndarray
    """P0."""
    roots: np.ndarray
    """The Cholesky factors of E_k."""
    solved: np.ndarray
    """Their inverses times F'Q_k W, with a row for each column of W."""
    forms: np.ndarray
    """A_k."""
    accepted: np.ndarray
    vector: np.ndarray


def new_regression(forms: int, factors: int, predictors: int) -> Regression:
    """Allocate the regression on this many `predictors`, with `forms` different prior precisions."""
    grams, proposed = np.zeros((2, forms, predictors + factors, predictors + factors))
    return Regression(
        grams=grams,
        proposed_grams=proposed,
        prior=np.zeros(predictors),
        roots=np.zeros((forms, predictors, predictors)),
        solved=np.zeros((forms, factors, predictors)),
        forms=np.zeros((forms, factors, factors)),
        accepted=simd.aligned_zeros((simd.padded(factors),)),
        vector=np.zeros(predictors),
    )


@inner
def set_prior(levels: Levels, trend_variance: float, work: Regression) -> None:
    """Write the diagonal of P0 into `work.prior`, from the variance of G and each level's kappa."""
    factors = work.forms.shape[1]
    terms = work.prior.size - factors * levels.linked
    for a in range(work.prior.size):
        if a < terms:
            work.prior[a] = 1.0 / trend_variance
        else:
            work.prior[a] = factors / levels.map_sds[(a - terms) // factors] ** 2


@inner
def _factorise(gram: np.ndarray, form: int, work: Regression) -> float:
    """Write the Cholesky factor of E into `work.roots[form]`, and return log det E / 2."""
    root = work.roots[form]
    copy_matrix(root, gram)
    for a in range(len(root)):
        root[a, a] += work.prior[a]
    return cholesky(root, len(root))


@inner
def _explain(gram: np.ndarray, form: int, k: int, work: Regression) -> float:
    """Return w'Q F E^-1 F'Q w for column k of W, and fill its row of `work.solved`. `_factorise` must come first."""
    size = work.prior.size
    for a in range(size):
        work.solved[form, k, a] = gram[size + k, a]
    return solve_lower(work.roots[form], work.solved[form, k], size)


@inner
def _log_map_sd(levels: Levels, level: int, prior: SiteEffectPrior, work: Regression) -> float:
    """Return the log density of a level's log kappa, with G and L integrated out."""
    factors = work.forms.shape[1]
    sd = levels.map_sds[level]
    value = (1.0 - factors * factors) * math.log(sd) - 0.5 * (sd / prior.map_sd) ** 2
    log_det = 0.0
    for k in range(factors):
        form = min(k, len(work.grams) - 1)
        if form == k:
            log_det = _factorise(work.grams[form], form, work)
        value += 0.5 * _explain(work.grams[form], form, k, work) - log_det
    return value


@inner
def move_map_sd(
    levels: Levels,
    level: int,
    prior: SiteEffectPrior,
    trend_variance: float,
    work: Regression,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move a level's kappa by random-walk Metropolis on its log: a short step, and a long one for a kappa near 0."""
    current = _log_map_sd(levels, level, prior, work)
    for spread in (1.7 / work.forms.shape[1], 1.0):
        old = levels.map_sds[level]
        levels.map_sds[level] *= math.exp(spread * normal(stream))
        set_prior(levels, trend_variance, work)
        proposed = _log_map_sd(levels, level, prior, work)
        if count(accepted, math.log(uniform(stream)) < proposed - current):
            current = proposed
        else:
            levels.map_sds[level] = old
    set_prior(levels, trend_variance, work)


@inner
def propose_ranges(
    current: Precision, steps: np.ndarray, prior: SiteEffectPrior, out: Precision, stream: np.ndarray
) -> None:
    """Write into `out` a random-walk step from each factor's logit(s / cap) and log range."""
    for k in range(steps.size):
        odds = current.shares[k] / (prior.spatial_cap - current.shares[k]) * math.exp(steps[k] * normal(stream))
        out.shares[k] = prior.spatial_cap * odds / (1.0 + odds)
        out.ranges[k] = current.ranges[k] * math.exp(steps[k] * normal(stream))


@inner
def _log_range(
    precision: Precision,
    gram: np.ndarray,
    k: int,
    extra: float,
    degrees: float,
    prior: SiteEffectPrior,
    work: Regression,
) -> float:
    """Return the log density of factor k's share and range. `extra` is psi D^-1[k, k].

    The density is their prior times det(Q_k)^(1/2) det(E_k)^(-1/2) A_k[k, k]^(-N/2).
    """
    own = work.prior.size + k
    value = precision.log_dets[k] - _factorise(gram, k, work)
    value -= 0.5 * degrees * math.log(gram[own, own] - _explain(gram, k, k, work) + extra)
    value += math.log(precision.shares[k] * (prior.spatial_cap - precision.shares[k]))
    return value - 0.5 * ((math.log(precision.ranges[k]) - prior.range_centre) / prior.range_spread) ** 2


@inner
def accept_ranges(
    current: Precision,
    proposed: Precision,
    atom_form: np.ndarray,
    degrees: float,
    prior: SiteEffectPrior,
    steps: np.ndarray,
    tuning: float,
    work: Regression,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Accept or refuse each factor's proposed share and range, with its scale integrated out. Draw the scales next.

    `atom_form` is psi D^-1. `tuning` is the gain by which the steps adapt (Robbins and Monro 1951), 0 after warm-up.
    """
    for k in range(steps.size):
        log_ratio = _log_range(proposed, work.proposed_grams[k], k, atom_form[k, k], degrees, prior, work)
        log_ratio -= _log_range(current, work.grams[k], k, atom_form[k, k], degrees, prior, work)
        work.accepted[k] = count(accepted, math.log(uniform(stream)) < log_ratio < math.inf)
        steps[k] = min(steps[k] * math.exp(tuning * (work.accepted[k] - _ACCEPTANCE)), 3.0)
        if work.accepted[k]:
            current.shares[k] = proposed.shares[k]
            current.ranges[k] = proposed.ranges[k]
            current.log_dets[k] = proposed.log_dets[k]
            copy_matrix(work.grams[k], work.proposed_grams[k])
    width = work.accepted.size
    for row in range(0, current.weights.size, width):
        for i in range(0, width, LANES):
            old = load(current.weights, row + i)
            store(
                current.weights, row + i, simd.where(load(work.accepted, i) > 0.0, load(proposed.weights, row + i), old)
            )


@inner
def set_forms(atom_form: np.ndarray, work: Regression) -> None:
    """Write each A_k into `work.forms`. `atom_form` is psi D^-1."""
    size = work.prior.size
    for form in range(len(work.grams)):
        gram = work.grams[form]
        solved = work.solved[form]
        _factorise(gram, form, work)
        for a in range(len(solved)):
            _explain(gram, form, a, work)
            for b in range(a + 1):
                value = gram[size + a, size + b] + atom_form[a, b]
                for c in range(size):
                    value -= solved[a, c] * solved[b, c]
                work.forms[form, a, b] = value
                work.forms[form, b, a] = value


@inner
def draw_coefficients(
    root: np.ndarray, trends: np.ndarray, levels: Levels, work: Regression, stream: np.ndarray
) -> None:
    """Draw Gamma by generalised least squares for the scores W M, where `root` is M'. `set_forms` comes first."""
    factors = len(root)
    size = work.prior.size
    terms = size - factors * levels.linked
    for k in range(factors):
        form = min(k, len(work.grams) - 1)
        for c in range(size):
            work.vector[c] = normal(stream)
            for a in range(factors):
                work.vector[c] += root[k, a] * work.solved[form, a, c]
        solve_upper(work.roots[form], work.vector, size)
        for a in range(terms):
            trends[k, a] = work.vector[a]
        for level in range(levels.linked):
            for h in range(factors):
                levels.maps[level, h, k] = work.vector[terms + level * factors + h]


_CHUNK = 32
"""Places whose products are summed in float32."""


class GramWork(NamedTuple):
    """The working space of the products V'Q_k V of some columns V over the sites."""

    columns: np.ndarray
    """(tile, column, site): V. Its place means are taken off it."""
    ones: np.ndarray
    tile: np.ndarray
    within: np.ndarray
    """The product of the deviations from the places' means. Only upper triangles are filled."""
    between: np.ndarray
    """(column, column, lane)."""
    sums: np.ndarray
    means: np.ndarray
    whitened: np.ndarray
    row: np.ndarray


def new_gram_work(tiles: int, length: int, places: int, most: int) -> GramWork:
    """Allocate the working space for at most `most` columns."""
    return GramWork(
        columns=aligned_zeros((tiles, most, length)),
        ones=aligned_zeros((length,)) + 1,
        tile=aligned_zeros((most, most)),
        within=np.zeros((most, most)),
        between=np.zeros((most, most, LANES)),
        sums=np.zeros((places + 1, most)),
        means=aligned_zeros((places + 1, most)),
        whitened=aligned_zeros((most, _CHUNK, LANES)),
        row=aligned_zeros((LANES,)),
    )


@inner
def split_columns(hoods: Neighbourhoods, count: int, work: GramWork) -> None:
    """Split the first `count` columns into their means by place and the product of their deviations."""
    spatial = has_places(hoods)
    for a in range(count):
        for b in range(a, count):
            work.within[a, b] = 0.0
    if spatial:
        average_places(hoods, work.columns, count, work.sums, work.means)
        if not hoods.repeats:
            return
    for tile in range(len(work.columns)):
        if spatial:
            for a in range(count):
                add_by_unit(work.columns[tile, a], hoods.places[tile], work.means, a, -1.0)
        weighted_gram(work.columns[tile][:count], work.ones, work.tile, 0)
        for a in range(count):
            for b in range(a, count):
                work.within[a, b] += work.tile[a, b]


@inner
def _add_chunk(hoods: Neighbourhoods, weights: np.ndarray, count: int, start: int, i: int, work: GramWork) -> None:
    """Add the products of the whitened means of the places from `start` on, for factors i to i + 15."""
    length = min(_CHUNK, len(hoods.members) - start)
    whitened = work.whitened
    for place in range(length):
        members = hoods.members[start + place]
        for a in range(count):
            value = simd.splat(0.0)
            for member in range(members.size):
                value = fma(work.means[members[member], a], load(weights, (start + place, member, i)), value)
            store(whitened, (a, place, 0), value)
    for a in range(count):
        for b in range(a, count):
            value = simd.splat(0.0)
            for place in range(length):
                value = fma(load(whitened, (a, place, 0)), load(whitened, (b, place, 0)), value)
            store(work.row, 0, value)
            for k in range(LANES):
                work.between[a, b, k] += work.row[k]


@inner
def set_grams(hoods: Neighbourhoods, precision: Precision, count: int, work: GramWork, out: np.ndarray) -> None:
    """Write V'Q_k V for the first `count` columns into `out`, for each factor or for all.

    `split_columns` comes first.
    """
    for i in range(0, len(out), LANES):
        for a in range(count):
            for b in range(a, count):
                for k in range(LANES):
                    work.between[a, b, k] = 0.0
        for start in range(0, len(hoods.members), _CHUNK):
            _add_chunk(hoods, precision.weights, count, start, i, work)
        for k in range(i, min(i + LANES, len(out))):
            inverse_nugget = 1.0 / (1.0 - precision.shares[k])
            for a in range(count):
                for b in range(a, count):
                    out[k, a, b] = work.between[a, b, k - i] + inverse_nugget * work.within[a, b]
                    out[k, b, a] = out[k, a, b]
