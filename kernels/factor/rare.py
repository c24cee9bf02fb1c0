"""Move the effects of a species with few presences, with z integrated out, at a fraction of the cost of step 4.

Over the sites, let the species' latent mean have the mean m and the variance s^2. Its prevalence is then about Phi(t),
with t = m / sqrt(1 + s^2). Take t as a variable in place of the intercept, with the Jacobian sqrt(1 + s^2).
At a fixed t the absences say almost nothing of the other effects, so the log likelihood l has a cheap stand-in:

    q = absences log Phi(-t) + the sum over the presences of log Phi(latent mean)

Two kernels are reversible under q, and they run in a random order. One draws the label. The other picks among 16
exchangeable points, of which the current one is the first (Tjelmeland 2004). The result is accepted by the change in
l - q, so the stand-in cannot change the target (Liu 2001, surrogate transitions).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor import labels, rooms
from gjamclust_kernels.factor.atoms import NULL, Atoms, list_members
from gjamclust_kernels.factor.expansion import Likelihood
from gjamclust_kernels.factor.labels import UNCLUSTERED, URN, Allocation
from gjamclust_kernels.factor.state import Columns, SiteTiles, renew_quantiles, set_mean
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import simd, vectors
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, identity, solve_upper
from gjamclust_kernels.numerics.products import cross
from gjamclust_kernels.numerics.random import normal, split, uniform
from gjamclust_kernels.numerics.simd import LANES, Vector, aligned_zeros, entry, fma, lane, load, store, where
from gjamclust_kernels.numerics.vector_normal import fill_normal, log, log_cdf
from gjamclust_kernels.probit.likelihood import expand
from gjamclust_kernels.probit.observations import cells_of
from gjamclust_kernels.sweeps import count

MOST_PRESENCES = 19
"""A species with more does not take this move."""
_REACH = 0.6
"""About the variance of the step in the latent means, times the number of presences."""
_PREVALENCE_STEP = 0.25
"""The sd of each half of the step in t, for one presence."""
_ABSENT, _PRESENT = 1, 2
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class RareWork(NamedTuple):
    """The working space of this move. Its rows are like those of `effects`."""

    intercept: np.ndarray
    """The effects that add 1 to the latent mean at every site."""
    centre: np.ndarray
    covariance: np.ndarray
    """The last two are of the predictors, over the sites."""
    tile_gram: np.ndarray
    factorised: np.ndarray
    root: np.ndarray
    """Its rows are the columns of a root of D."""
    presences: np.ndarray
    """The predictors at each of the species' presences, and then its offset there."""
    prior_mean: np.ndarray
    prior_sds: np.ndarray
    """Of each coefficient. For the loadings, the factor of the root of D."""
    point: np.ndarray
    """The effects that the kernels have reached, with any intercept, and then their t."""
    deviation: np.ndarray
    """Of the loadings from their atom."""
    noise: np.ndarray
    points: np.ndarray
    weights: np.ndarray
    """The last three are in lanes."""


class Tally(NamedTuple):
    """What the stand-in knows of one species' cells, beside `RareWork.presences`."""

    presences: int
    absences: float
    offset_mean: float
    offset_variance: float


def new_rare_work(columns: Columns) -> RareWork:
    """Allocate the working space of this move."""
    factorised, root = np.zeros((2, columns.factors, columns.factors))
    return RareWork(
        intercept=columns.rows(),
        centre=columns.rows(),
        covariance=columns.rows(columns.size),
        tile_gram=columns.rows(columns.size),
        factorised=factorised,
        root=root,
        presences=columns.rows(MOST_PRESENCES),
        prior_mean=columns.rows(),
        prior_sds=columns.rows(),
        point=columns.rows(),
        deviation=columns.rows(),
        noise=aligned_zeros((columns.size + 1, LANES)),
        points=aligned_zeros((columns.size + 1, LANES)),
        weights=aligned_zeros((LANES,)),
    )


@inner
def _prepare(sites: SiteTiles, number: int, intercept: np.ndarray, atoms: Atoms, work: RareWork) -> float:
    """Set what all species share, for this `number` of sites. Return the variance of W lambda for lambda ~ N(0, D)."""
    size = len(work.covariance)
    factors = len(work.root)
    terms = size - factors
    vectors.copy(work.intercept, intercept)
    vectors.clear(work.covariance)
    for tile in range(len(sites.predictors)):
        cross(sites.predictors[tile], sites.predictors[tile], work.tile_gram)
        vectors.add(work.covariance, 1.0 / number, work.tile_gram)
    for a in range(size):
        work.centre[a] = vectors.dot(intercept, work.covariance[a])
    for a in range(size):
        vectors.add(work.covariance[a], -work.centre[a], work.centre)

    copy_matrix(work.factorised, atoms.precision)
    cholesky(work.factorised, factors)
    variance = 0.0
    for c in range(factors):
        column = work.root[c]
        for a in range(factors):
            column[a] = identity(a, c)
        solve_upper(work.factorised, column, factors)
        for a in range(factors):
            for b in range(factors):
                variance += column[a] * work.covariance[terms + a, terms + b] * column[b]
    return variance


@inner
def _tally_cells(likelihood: Likelihood, j: int, work: RareWork) -> Tally:
    """Return species j's tally, and list its presences in `work` as far as they fit."""
    sites = likelihood.sites
    size = likelihood.species.columns.size
    has_offsets = len(sites.units) > 0
    presences = 0
    absences = simd.splat(0.0)
    sums = simd.splat(0.0)
    squares = simd.splat(0.0)
    for tile in range(len(sites.latent)):
        codes = likelihood.observations.codes[tile, j]
        for first in range(0, codes.size, LANES):
            code = load(codes, first)
            absences += where(code == _ABSENT, 1.0, 0.0)
            if has_offsets:
                offset = load(sites.offsets, (tile, j, first))
                sums += offset
                squares = fma(offset, offset, squares)
            if not simd.some(code == _PRESENT):
                continue
            for i in range(first, first + LANES):
                if codes[i] == _PRESENT:
                    row = work.presences[min(presences, MOST_PRESENCES - 1)]
                    presences += 1
                    for a in range(size):
                        row[a] = entry(sites.predictors, (tile, a, i))
                    row[size] = sites.offsets[tile, j, i] if has_offsets else 0.0
    mean = simd.total(sums) / likelihood.observations.sites
    variance = simd.total(squares) / likelihood.observations.sites - mean * mean
    return Tally(presences, simd.total(absences), mean, variance)


@inner
def _set_prior(columns: Columns, prior: DiagonalPrior, j: int, work: RareWork) -> None:
    """Write the prior of species j's coefficients into `work`."""
    vectors.copy(work.prior_mean, prior.means[j])
    for k in range(columns.terms):
        work.prior_sds[k] = 1.0 / math.sqrt(prior.weights[j] * prior.precisions[k])


@inline
def _fill_lanes(work: RareWork) -> None:
    """Put the current point in every lane."""
    for a in range(len(work.points)):
        store(work.points, (a, 0), simd.splat(work.point[a]))


@inner
def _weigh_lanes(columns: Columns, tally: Tally, sets_t: bool, work: RareWork) -> Vector:
    """Give each lane the intercept that goes with its t, or with `sets_t` the reverse, and return its q.

    `work.weights` gets q, plus the logs of the Jacobian and of the intercept's prior given the other coefficients.
    """
    terms, _, size = columns
    points = work.points
    mean = simd.splat(tally.offset_mean)
    variance = simd.splat(1.0 + tally.offset_variance)
    for a in range(size):
        effect = load(points, (a, 0))
        row = np.float32(0.5) * entry(work.covariance, (a, a)) * effect
        for b in range(a):
            row = fma(entry(work.covariance, (a, b)), load(points, (b, 0)), row)
        variance = fma(row, effect + effect, variance)
        mean = fma(work.centre[a], effect, mean)
    sd = simd.sqrt(variance)
    if sets_t:
        store(points, (size, 0), mean / sd)
    t = load(points, (size, 0))

    shift = fma(t, sd, -mean)
    pull = simd.splat(0.0)
    curvature = 0.0
    for k in range(terms):
        effect = fma(work.intercept[k], shift, load(points, (k, 0)))
        store(points, (k, 0), effect)
        weight = work.intercept[k] / work.prior_sds[k] ** 2
        pull = fma(weight, effect - work.prior_mean[k], pull)
        curvature += weight * work.intercept[k]

    stand_in = tally.absences * log_cdf(-t)
    for i in range(tally.presences):
        latent_mean = simd.splat(work.presences[i, size])
        for a in range(size):
            latent_mean = fma(entry(work.presences, (i, a)), load(points, (a, 0)), latent_mean)
        stand_in += log_cdf(latent_mean)
    store(work.weights, 0, stand_in + log(sd) + pull * pull * (-0.5 / curvature))
    return stand_in


@inner
def _settle(columns: Columns, tally: Tally, sets_t: bool, work: RareWork) -> float:
    """Do `_weigh_lanes` for the current point alone, and return its q."""
    _fill_lanes(work)
    stand_in = _weigh_lanes(columns, tally, sets_t, work)
    for a in range(len(work.points)):
        work.point[a] = work.points[a, 0]
    return lane(stand_in, 0)


@inner
def _move_effects(
    columns: Columns, tally: Tally, atom: np.ndarray, share: float, variance: float, work: RareWork, stream: np.ndarray
) -> None:
    """Move the point among 15 others that are each two steps from it, through one hidden centre.

    A step of the effects keeps their prior, in which the loadings are N(`atom`, `share` D). One of t is a random walk.
    `variance` is what `_prepare` returned.
    """
    terms, factors, size = columns
    variance *= share
    for k in range(terms):
        variance += work.covariance[k, k] * work.prior_sds[k] ** 2
    for a in range(terms, size):
        work.prior_mean[a] = atom[a]
        work.prior_sds[a] = math.sqrt(share)
    presences = max(tally.presences, 1)
    step = math.sqrt(_REACH / max(presences * variance, _REACH))
    kept = math.sqrt(1.0 - step * step)

    is_current = load(_LANE_NUMBERS, 0) == 0.0
    fill_normal(split(stream), work.noise)
    for a in range(size):
        store(work.noise, (a, 0), load(work.noise, (a, 0)) + kept * work.noise[a, 0])
    for a in range(size):
        noise = load(work.noise, (a, 0))
        if a >= terms:
            noise = simd.splat(0.0)
            for c in range(a - terms, factors):
                noise = fma(entry(work.root, (c, a - terms)), load(work.noise, (terms + c, 0)), noise)
        shrunk = work.prior_mean[a] + kept * kept * (work.point[a] - work.prior_mean[a])
        store(work.points, (a, 0), where(is_current, work.point[a], fma(step * work.prior_sds[a], noise, shrunk)))
    walk = _PREVALENCE_STEP / math.sqrt(presences) * (load(work.noise, (size, 0)) + work.noise[size, 0])
    store(work.points, (size, 0), work.point[size] + where(is_current, 0.0, walk))

    _weigh_lanes(columns, tally, False, work)
    total = vectors.exponentiate(work.weights, work.weights, LANES)[1]
    chosen = rooms.choose(work.weights, LANES, total, stream)
    for a in range(size + 1):
        work.point[a] = work.points[a, chosen]


@inner
def _move_label(
    columns: Columns, tally: Tally, atoms: Atoms, allocation: Allocation, old: int, work: RareWork, stream: np.ndarray
) -> int:
    """Draw the point's label among the open choices, with its deviation from the atom held. Return the label.

    A null species has no deviation, so it is lent one from the prior (Carlin and Chib 1995).
    """
    terms, factors, size = columns
    choices = allocation.choices
    deviation = work.deviation
    for a in range(terms, size):
        deviation[a] = work.point[a] - atoms.values[old, a]
    if old == NULL:
        for c in range(factors):
            noise = math.sqrt(atoms.scatter[0]) * normal(stream)
            for a in range(c + 1):
                deviation[terms + a] += noise * work.root[c, a]
    for first in range(0, choices.length[0], LANES):
        _fill_lanes(work)
        is_null = load(_LANE_NUMBERS, 0) == rooms.NULL_COLUMN - first
        for a in range(terms, size):
            store(work.points, (a, 0), where(is_null, 0.0, load(choices.atoms, (a, first)) + deviation[a]))
        _weigh_lanes(columns, tally, False, work)
        store(choices.posterior, first, load(choices.prior, first) + load(work.weights, 0))
    total = vectors.exponentiate(choices.posterior, choices.posterior, choices.length[0])[1]
    new = rooms.atom_of(allocation.rooms, rooms.choose(choices.posterior, choices.length[0], total, stream), old)
    for a in range(terms, size):
        work.point[a] = 0.0 if new == NULL else atoms.values[new, a] + deviation[a]
    return new


@inner
def _log_likelihood(likelihood: Likelihood, j: int, effects: np.ndarray) -> float:
    """Return species j's l, if it had these effects."""
    work = likelihood.work
    value = 0.0
    for tile in range(len(likelihood.sites.latent)):
        set_mean(likelihood.sites, tile, j, effects, work.mean)
        cells = cells_of(likelihood.observations, likelihood.species.thresholds, tile, j)
        value += expand(cells, work.mean, work.derivatives)
    return value


@inner
def _move_species(
    likelihood: Likelihood,
    atoms: Atoms,
    allocation: Allocation,
    j: int,
    tally: Tally,
    variance: float,
    work: RareWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move species j, which has left its cluster, and whose prior and presences are in `work`.

    It keeps its label if it was alone in its cluster.
    """
    columns = likelihood.species.columns
    terms, _, size = columns
    effects = likelihood.species.effects[j]
    label = atoms.labels[j]
    moves_label = allocation.method == URN and (label == NULL or allocation.rooms.sizes[label] > 0)
    vectors.copy(work.point, effects)
    log_ratio = _settle(columns, tally, True, work)
    label_first = uniform(stream) < 0.5
    for turn in range(2):
        if (turn == 0) == label_first and moves_label:
            label = _move_label(columns, tally, atoms, allocation, label, work, stream)
        elif allocation.method == UNCLUSTERED:
            _move_effects(columns, tally, atoms.values[NULL], 1.0, variance, work, stream)
        else:
            share = 0.0 if label == NULL else atoms.scatter[0]
            _move_effects(columns, tally, atoms.values[label], share, variance, work, stream)
    log_ratio -= _settle(columns, tally, False, work)
    work.point[size] = 0.0
    log_ratio += _log_likelihood(likelihood, j, work.point) - _log_likelihood(likelihood, j, effects)
    if count(accepted, math.log(uniform(stream)) < log_ratio):
        vectors.copy(effects, work.point)
        atoms.labels[j] = label
        if allocation.method == UNCLUSTERED:
            for a in range(terms, size):
                atoms.values[label, a] = effects[a]
        renew_quantiles(likelihood.sites, j, stream)


@inner
def move_rare_species(
    likelihood: Likelihood,
    atoms: Atoms,
    prior: DiagonalPrior,
    allocation: Allocation,
    is_rare: np.ndarray,
    intercept: np.ndarray,
    work: RareWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move each species that `is_rare`, in turn. Clusters must have scatter. `intercept` is as in `RareWork`."""
    columns = likelihood.species.columns
    variance = _prepare(likelihood.sites, likelihood.observations.sites, intercept, atoms, work)
    has_urn = allocation.method == URN
    if has_urn:
        rooms.deal(atoms, allocation.rooms, allocation.deal_work, stream)
    nulls = labels.count_nulls(atoms)
    for j in allocation.rooms.order:
        if not is_rare[j]:
            continue
        tally = _tally_cells(likelihood, j, work)
        if tally.presences > MOST_PRESENCES:
            continue
        _set_prior(columns, prior, j, work)
        if has_urn:
            if allocation.rooms.homes[j] >= allocation.rooms.stop[0]:
                labels.offer_room(columns, atoms, allocation, allocation.rooms.homes[j])
            nulls = labels.leave(atoms, allocation, j, nulls)
            allocation.choices.prior[rooms.NEW_COLUMN] = rooms.CLOSED
        _move_species(likelihood, atoms, allocation, j, tally, variance, work, accepted, stream)
        if has_urn:
            nulls = labels.join(atoms, allocation, j, nulls)
    list_members(atoms)
