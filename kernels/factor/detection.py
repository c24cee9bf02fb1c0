"""The steps that the sweep gains where sites were visited several times, and a species that is there may be missed.

A history of zeros has the likelihood q + (1 - q) P(z < 0), with q as in `visits`: that of a missing cell with weight
q, and of an absence with weight 1 - q. The chain holds which of the two each such cell is, and so whether the species
would have been missed had it been there. All other steps then see presences, absences and missing cells.

These steps follow step 4, while the latent rows hold quantiles, which stay valid whatever a cell is coded as.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.state import Columns, set_mean
from gjamclust_kernels.factor.visits import MEAN, SITE_ROWS, VISIT_ROWS, VisitTiles, VisitWork, add_tile
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, fill, solve_lower, solve_upper
from gjamclust_kernels.numerics.random import normal, split, subkey, uniform
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, load, store, uniforms, where
from gjamclust_kernels.probit import coefficient_prior
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool
from gjamclust_kernels.steps import Now, step
from gjamclust_kernels.sweeps import count

_ACCEPTANCE = 0.5
"""During warm-up a species' reach shrinks until this share of its moves is accepted."""
_SHORT_CHANCE = 0.2
_SHORT_REACH = 0.2
"""Some moves are this much shorter, since a whole Newton step is seldom accepted far out in a tail."""
_CURRENT, _PROPOSED = range(2)


class MoveWork(NamedTuple):
    """The working space of the move. Each array has a first axis for the threads."""

    tile: VisitWork
    systems: np.ndarray
    absences: np.ndarray
    """What `add_tile` gives, at the current point and at the proposed one."""
    step: np.ndarray
    effects: np.ndarray
    alpha: np.ndarray
    """The proposed point."""


class DetectionPart(NamedTuple):
    """All that these steps need beyond the sweep's context."""

    visits: VisitTiles
    alpha: np.ndarray
    """(species, whitened term of the visits)."""
    prior: CoefficientPrior
    pool: Pool
    reach: np.ndarray
    """The share of a Newton step that each species takes."""
    trace: np.ndarray
    """The stored draws of `alpha`."""
    key: np.ndarray
    accepted: np.ndarray
    """Of this sweep, for each species."""
    work: MoveWork


def new_move_work(columns: Columns, visits: VisitTiles, length: int) -> MoveWork:
    """Allocate the working space for tiles of `length` sites, and for as many threads as there are tiles."""
    tiles, terms, cells = visits.design.shape
    size = columns.terms + terms
    shapes = (SITE_ROWS, length), (VISIT_ROWS, cells), (terms, length), (size, size)
    return MoveWork(
        tile=VisitWork(*(aligned_zeros((tiles, *shape)) for shape in shapes)),
        systems=np.zeros((tiles, 2, size + 1, size)),
        absences=aligned_zeros((tiles, 2, tiles, length)),
        step=np.zeros((tiles, size)),
        effects=columns.rows(tiles),
        alpha=np.zeros((tiles, terms)),
    )


@inline
def _moved(context: Context) -> tuple[int, int]:
    """Return the first of the rotated terms whose coefficients move, as in step 4, and their number."""
    held = context.work.labels.proposal.held
    return held, context.chain.species.columns.terms - held


@inner
def _add_priors(
    context: Context, part: DetectionPart, j: int, effects: np.ndarray, alpha: np.ndarray, system: np.ndarray
) -> float:
    """Add the priors of species j's beta and alpha to `system`, and return their log density."""
    first, moved = _moved(context)
    gradient = system[moved + alpha.size]
    prior = context.work.prior
    value = 0.0
    for k in range(moved):
        precision = prior.weights[j] * prior.precisions[first + k]
        offset = effects[first + k] - prior.means[j, first + k]
        system[k, k] += precision
        gradient[k] -= precision * offset
        value -= 0.5 * precision * offset * offset
    for a in range(alpha.size):
        for b in range(alpha.size):
            precision = part.prior.weights[j] * part.prior.precision[a, b]
            pull = precision * (alpha[b] - part.prior.means[j, b])
            system[moved + a, moved + b] += precision
            gradient[moved + a] -= pull
            value -= 0.5 * pull * (alpha[a] - part.prior.means[j, a])
    return value


@inner
def _expand(context: Context, part: DetectionPart, j: int, effects: np.ndarray, alpha: np.ndarray, slot: int) -> float:
    """Return the log posterior of species j at this point, plus log det C, where C C' is its information there.

    The system in `slot` gets C, and then a row with C^-1 times the gradient.
    """
    sites = context.chain.sites
    thread = context.member.part
    rows = part.work.tile
    work = VisitWork(rows.sites[thread], rows.visits[thread], rows.hazards[thread], rows.block[thread])
    system = part.work.systems[thread, slot]
    first, moved = _moved(context)
    size = moved + alpha.size
    for row in range(size + 1):
        fill(system[row], 0.0)
    value = _add_priors(context, part, j, effects, alpha, system)
    for tile in range(len(sites.latent)):
        set_mean(sites, tile, j, effects, work.sites[MEAN])
        terms = sites.predictors[tile][first : first + moved]
        absences = part.work.absences[thread, slot, tile]
        value += add_tile(terms, part.visits.design[tile], part.visits.codes[tile, j], alpha, work, system, absences)
    for k in range(size):
        system[k, k] *= 1.0001  # The excess outweighs rounding, so it stays definite.
    log_det = cholesky(system, size)
    solve_lower(system, system[size], size)
    return value + log_det


@inner
def _move(context: Context, part: DetectionPart, j: int, stream: np.ndarray) -> bool:
    """Move species j's beta and alpha together, with z and the codes integrated out. Return whether it moved.

    With g the gradient, H the information and t the reach, the step is N(t H^-1 g, t (2 - t) H^-1). A reach of 1 is
    the proposal of Gamerman (1997), and any reach is exact for a Gaussian posterior.
    """
    thread = context.member.part
    effects = context.chain.species.effects[j]
    new_effects = part.work.effects[thread]
    new_alpha = part.work.alpha[thread]
    old = part.work.systems[thread, _CURRENT]
    new = part.work.systems[thread, _PROPOSED]
    change = part.work.step[thread]
    first, moved = _moved(context)
    size = moved + new_alpha.size
    reach = part.reach[j] * (_SHORT_REACH if uniform(stream) < _SHORT_CHANCE else 1.0)
    spread = math.sqrt(reach * (2.0 - reach))

    log_ratio = -_expand(context, part, j, effects, part.alpha[j], _CURRENT)
    for k in range(size):
        noise = normal(stream)
        change[k] = reach * old[size, k] + spread * noise
        log_ratio += 0.5 * noise * noise
    solve_upper(old, change, size)
    vectors.copy(new_effects, effects)
    for k in range(moved):
        new_effects[first + k] += change[k]
    for k in range(new_alpha.size):
        new_alpha[k] = part.alpha[j, k] + change[moved + k]

    log_ratio += _expand(context, part, j, new_effects, new_alpha, _PROPOSED)
    for k in range(size):
        way_back = reach * new[size, k]
        for later in range(k, size):
            way_back += new[later, k] * change[later]
        log_ratio -= 0.5 * (way_back / spread) ** 2
    if not math.log(uniform(stream)) < log_ratio:
        return False
    vectors.copy(effects, new_effects)
    for k in range(new_alpha.size):
        part.alpha[j, k] = new_alpha[k]
    return True


@inner
def _recode(absences: np.ndarray, key: np.uint64, codes: np.ndarray) -> None:
    """Draw the codes of one species in a tile: present, or absent with these chances, or else missing. Uses them up."""
    for i in range(0, absences.size, LANES):
        chance = load(absences, i)
        store(absences, i, where(chance < 0.0, 2.0, where(uniforms(key, i) < chance, 1.0, 0.0)))
    for i in range(absences.size):
        codes[i] = np.int8(absences[i])


@step()
def update_detection_pool(context: Context, now: Now, part: DetectionPart) -> None:
    """Update the prior of alpha, and draw the key of the species' moves."""
    stream = context.work.stream
    coefficient_prior.update_pool(part.prior, part.pool, part.alpha, context.given.constants, stream)
    part.key[0] = split(stream)


@step(shared=True)
def move_detection(context: Context, now: Now, part: DetectionPart) -> None:
    """Move each species' beta and alpha, and then draw its codes. The threads share out species, and not tiles."""
    member = context.member
    stream = context.own.stream
    codes = context.given.observations.codes
    for j in range(member.part, len(part.alpha), member.parts):
        stream[0] = subkey(part.key[0], j)
        part.accepted[j] = _move(context, part, j, stream)
        absences = part.work.absences[member.part, _PROPOSED if part.accepted[j] else _CURRENT]
        for tile in range(len(absences)):
            _recode(absences[tile], split(stream), codes[tile, j])


@step("accept_detection")
def record_detection(context: Context, now: Now, part: DetectionPart) -> None:
    """Count the accepted moves, adapt the reaches during warm-up, and store alpha if this sweep is stored."""
    for j in range(len(part.alpha)):
        surplus = count(now.tally[0], part.accepted[j]) - _ACCEPTANCE
        if now.sweep <= now.warmup:
            part.reach[j] = min(part.reach[j] * math.exp(4.0 * surplus / math.sqrt(now.sweep + 10)), 1.0)
    if now.draw >= 0:
        copy_matrix(part.trace[now.draw], part.alpha)
