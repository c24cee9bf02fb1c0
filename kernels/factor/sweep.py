"""The sweep of the factor models, in the steps of docs/models.md, and the loop over sweeps.

Every thread of a team runs it. They share out the tiles of sites, and the leader alone does what cannot be split.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor import effects, partition, rooms, scatter, scores, stretches
from gjamclust_kernels.factor.atoms import (
    Atoms,
    ClusterMoments,
    draw_atoms,
    draw_precision,
    list_members,
    move_scale,
    move_scatter,
    new_cluster_moments,
    set_scale_matrix,
    sum_clusters,
)
from gjamclust_kernels.factor.basis import Basis, Shift, carry_tile, move_basis, new_basis
from gjamclust_kernels.factor.labels import UNCLUSTERED, Allocation, LabelWork, move_labels, new_label_work
from gjamclust_kernels.factor.recording import Trace, record_effects, record_partition
from gjamclust_kernels.factor.site_effects import field_scores, intercepts, pairs, steps, units
from gjamclust_kernels.factor.site_effects.recording import record_site_effects, set_total_variance
from gjamclust_kernels.factor.split_merge import SplitWork, new_split_work, split_or_merge
from gjamclust_kernels.factor.state import (
    RELAXATION,
    Columns,
    FactorConstants,
    SiteTiles,
    Species,
    set_mean,
    set_offsets,
)
from gjamclust_kernels.factor.terms import (
    DiagonalPrior,
    TermMap,
    diagonalise_prior,
    map_rows,
    new_diagonal_prior,
    new_term_map,
)
from gjamclust_kernels.factor.urn import update_parameter
from gjamclust_kernels.jit import inner, lean
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.products import combine, cross
from gjamclust_kernels.numerics.random import subkey
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros
from gjamclust_kernels.probit import thresholds
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool, update_pool
from gjamclust_kernels.probit.observations import TWO_CLASSES, Constants, Observations
from gjamclust_kernels.probit.trait_prior import TraitPrior, record_signal, update_trait_prior
from gjamclust_kernels.sweeps import HITS, TRIALS, Sweeps, clear_tally, is_held, is_stored, record_rates
from gjamclust_kernels.team import Member, meet, share

LABEL_HOLD = 100
"""Sweeps for which the labels are held while the factors form."""
SCATTER_HOLD = 250
"""Sweeps for which rho is held at its small start. A large one early on can merge groups for good."""
SPLIT_MERGE_ATTEMPTS = 5
RATES = (
    "accept_labels",
    "failed_expansions",
    "accept_thresholds",
    "accept_stretch",
    "accept_scatter_stretch",
    "accept_split_merge",
    "accept_scatter",
    "accept_atom_scale",
    "accept_level_sd",
    "accept_level_basis",
    "accept_level_map_sd",
    "accept_ranges",
    "accept_scale_stretch",
)
"""The rows of the tally. Add new ones at the end, since stored states hold it."""
_LABELS, _FAILED, _THRESHOLDS, _STRETCH, _SCATTER_STRETCH, _SPLIT_MERGE, _SCATTER, _SCALE = range(8)
_LEVEL_SD, _LEVEL_BASIS, _MAP_SD, _RANGES, _SCALE_STRETCH = range(8, len(RATES))


class Data(NamedTuple):
    observations: Observations
    design: np.ndarray
    """(tile, whitened term, site)."""
    periods: np.ndarray
    """The sweeps from one step 4 of each species to its next."""


class Priors(NamedTuple):
    probit: Constants
    factor: FactorConstants
    learns_scatter: bool
    mean_variance: float
    """That of mu where it moves with the shift of step 3, and else 0."""


class FactorChain(NamedTuple):
    """All that one sweep hands to the next."""

    key: np.ndarray
    species: Species
    sites: SiteTiles
    atoms: Atoms
    allocation: Allocation
    coefficient_prior: CoefficientPrior
    pool: Pool
    tally: np.ndarray


class Work(NamedTuple):
    """What the threads share within a sweep."""

    passes: int
    """How often a sweep runs steps 1 to 3."""
    stream: np.ndarray
    """The leader's random numbers."""
    turn: TermMap
    prior: DiagonalPrior
    score_map: scores.ScoreMap
    scores: scores.ScoreWork
    tile_sums: np.ndarray
    """The rows of `sums` for each tile. The leader adds the others to the first."""
    sums: effects.Sums
    effects: effects.EffectWork
    basis: Basis
    labels: LabelWork
    scatter: scatter.ScatterWork
    partition: partition.PartitionWork
    split: SplitWork
    moments: ClusterMoments
    threshold_tally: np.ndarray
    """A row for each species."""


class ThreadWork(NamedTuple):
    tile: scores.TileWork
    means: np.ndarray
    """(tile, site), of one species."""
    block: np.ndarray
    """(species of a block, site)."""
    square: np.ndarray
    """(site, species of a block), for 16 sites."""
    stream: np.ndarray


def new_work(chain: FactorChain, sites: int, passes: int, moved_terms: int) -> Work:
    columns = chain.species.columns
    tiles, species, _ = chain.sites.latent.shape
    tile_sums = columns.rows(tiles, species + columns.size)
    return Work(
        passes=passes,
        stream=np.zeros(1, np.uint64),
        turn=new_term_map(columns),
        prior=new_diagonal_prior(columns, chain.coefficient_prior.weights),
        score_map=scores.new_score_map(columns, chain.sites),
        scores=scores.new_score_work(columns),
        tile_sums=tile_sums,
        sums=effects.Sums(sites, tile_sums[0, :species], tile_sums[0, species:]),
        effects=effects.new_effect_work(columns, species),
        basis=new_basis(columns),
        labels=new_label_work(columns, species, tiles, moved_terms, chain.atoms.scatter),
        scatter=scatter.new_scatter_work(columns, species),
        partition=partition.new_partition_work(columns, species, len(chain.atoms.first)),
        split=new_split_work(columns, species),
        moments=new_cluster_moments(columns, species),
        threshold_tally=np.zeros((species, 2), np.int64),
    )


def new_thread_work(columns: Columns, tiles: int, length: int) -> ThreadWork:
    return ThreadWork(
        tile=scores.new_tile_work(columns, length),
        means=aligned_zeros((tiles, length)),
        block=aligned_zeros((LANES, length)),
        square=aligned_zeros((LANES, LANES)),
        stream=aligned_zeros((8,), np.uint64),
    )


@inner
def _turn_terms(
    design: np.ndarray,
    species: Species,
    sites: SiteTiles,
    prior: CoefficientPrior,
    turn: TermMap,
    out: DiagonalPrior,
    member: Member,
) -> None:
    if member.part == 0:
        diagonalise_prior(prior, turn, out)
        map_rows(species.effects, turn.forward, turn)
        map_rows(species.trends, turn.forward, turn)
    meet(member)
    for tile in share(member, len(design)):
        for k in range(species.columns.terms):
            combine(turn.axes[k], design[tile], sites.predictors[tile, k], False)


@inner
def _move_thresholds(
    observations: Observations,
    constants: Constants,
    species: Species,
    sites: SiteTiles,
    tallies: np.ndarray,
    accepted: np.ndarray,
    own: ThreadWork,
    key: np.uint64,
    member: Member,
) -> None:
    """Move the scales and cut points with z integrated out. Here the threads share out species, not tiles."""
    meet(member)
    for j in range(member.part, len(species.effects), member.parts):
        if observations.kinds[j] != TWO_CLASSES:
            for tile in range(len(sites.latent)):
                set_mean(sites, tile, j, species.effects[j], own.means[tile])
            own.stream[0] = subkey(key, j)
            thresholds.step(
                observations, constants, species.thresholds, j, own.means, own.tile.derivatives, tallies[j], own.stream
            )
    meet(member)
    if member.part == 0:
        for j in range(len(tallies)):
            accepted[HITS] += tallies[j, HITS]
            accepted[TRIALS] += tallies[j, TRIALS]
        clear_tally(tallies)


class Pass(NamedTuple):
    """One run of steps 1 to 3."""

    key: np.uint64
    first: bool
    """Whether it is the first of its sweep, at which the latent rows hold quantiles."""
    quick: bool
    """Whether z is only mirrored, and rho and psi are not stretched."""
    level: int
    """The level whose turn it is, or 0 if there is none."""
    moves_scatter: bool
    tuning: float
    """The gain by which steps adapt. It is 0 after warm-up."""


@inner
def _update_scores(
    observations: Observations,
    species: Species,
    sites: SiteTiles,
    structure: steps.SitePart | None,
    work: Work,
    own: ThreadWork,
    turn: Pass,
    member: Member,
) -> None:
    """Step 1. It ends with the sums for step 2."""
    terms = species.columns.terms
    spatial = False
    if structure is not None:
        spatial = steps.is_spatial(structure.space)
    if member.part == 0 and not spatial:
        scores.map_scores(species, work.score_map, work.scores)
    if structure is not None and member.part == 0:
        if spatial:
            field_scores.map_gradients(species, work.score_map, work.scores, structure.work.scores)
        steps.map_unit_scores(
            structure.levels, sites.intercepts, work.scores.inverse, structure.work.units.scores, work.score_map
        )
    meet(member)
    for tile in share(member, len(sites.latent)):
        predictors = sites.predictors[tile]
        tile_key = subkey(turn.key, tile)
        scores.update_tile(
            observations, species, sites, work.score_map, tile, own.tile, tile_key, not turn.first, turn.quick
        )
        if not spatial:
            vectors.copy(predictors[terms:], own.tile.scores)
        if structure is None:
            scores.sum_species(observations.kinds, predictors, sites.latent[tile], work.tile_sums[tile])
            cross(predictors, predictors, work.tile_sums[tile][len(species.effects) :])
        elif spatial:
            vectors.copy(structure.work.scores.gradients[tile], own.tile.scores)
    meet(member)
    if structure is not None:
        if spatial and member.part == 0:
            steps.move_field(
                species, sites, structure.levels, structure.space, structure.work, work.scores, own.tile, work.stream
            )
        meet(member)
        steps.sum_sites(
            observations.kinds, sites, turn.level, work.tile_sums, structure.work.intercepts,
            own.block, own.square, member,
        )  # fmt: skip
        meet(member)
    if member.part == 0:
        for tile in range(1, len(work.tile_sums)):
            vectors.add(work.tile_sums[0], 1.0, work.tile_sums[tile])


@inner
def _update_effects(
    observations: Observations,
    priors: Priors,
    chain: FactorChain,
    structure: steps.SitePart | None,
    work: Work,
    turn: Pass,
) -> None:
    """Step 2."""
    species = chain.species
    atoms = chain.atoms
    tally = chain.tally
    stream = work.stream
    sums = work.sums
    prior = work.prior
    power = sums.sites
    has_levels = len(chain.sites.units) > 0
    if structure is not None and has_levels:
        power = steps.integrate_level(
            structure.levels, turn.level, structure.prior, observations.kinds, species, chain.sites.intercepts,
            prior, sums, structure.work, tally[_LEVEL_SD], stream,
        )  # fmt: skip
        prior = structure.work.whitening.prior
    relaxation = effects.FULLER_RELAXATION if priors.factor.revised else RELAXATION
    effects.set_coefficients_aside(species, prior, sums, relaxation, work.effects, stream)
    effects.stretch_species(observations, priors.probit, species, sums, power, work.effects, tally[_STRETCH], stream)
    if atoms.scatter[0] > 0.0:
        scatter.update_loadings(species, atoms, prior, sums, work.effects.noise, work.scatter, stream)
    elif species.columns.factors:
        effects.update_tied_atoms(species, atoms, prior, sums, work.effects)
    if turn.moves_scatter and not turn.quick:
        stretches.stretch_scatter(
            species, atoms, prior, sums, priors.factor, work.scatter, tally[_SCATTER_STRETCH], stream
        )
    if priors.factor.atom_scale_mean and not turn.quick:
        stretches.stretch_scale(species, atoms, prior, sums, priors.factor, work.scatter, tally[_SCALE_STRETCH], stream)
    effects.restore_coefficients(species, prior, sums)
    if structure is not None and has_levels:
        map_rows(species.effects, structure.work.whitening.turn.back, work.turn)
        intercepts.restore_intercepts(
            structure.levels, turn.level, species, work.effects.stretches, chain.sites.intercepts,
            structure.work.intercepts,
        )  # fmt: skip


@inner
def _move_basis(priors: Priors, chain: FactorChain, structure: steps.SitePart | None, work: Work, turn: Pass) -> None:
    """Step 3, but for carrying the sites along."""
    species = chain.species
    sites = chain.sites
    tally = chain.tally
    stream = work.stream
    factors = species.columns.factors
    constants = priors.factor
    shift = Shift(turn.first or not priors.mean_variance, priors.mean_variance)
    if structure is None:
        if factors:
            move_basis(species, chain.atoms, work.prior, work.sums, constants, shift, work.basis, stream)
    else:
        prior, levels, parts, space, own, _ = structure
        pairs.trade_level_intercepts(levels, parts, sites.intercepts, len(species.effects), own.pairs, stream)
        if not factors:
            return
        if turn.level < levels.linked:
            steps.move_units(
                levels, turn.level, space, species, sites, constants.trend_variance, own, tally[_LEVEL_BASIS], stream
            )
        for level in range(levels.linked):
            units.trade_intercepts(levels, level, species, sites, own.units, stream)
        pairs.trade_level_factors(levels, parts, own.pairs, stream)
        degrees = work.sums.sites + factors + constants.atom_degrees
        steps.move_basis(
            species, sites, chain.atoms, work.prior, constants, shift, prior, levels, turn.level, space, degrees,
            turn.tuning, work.basis, own, tally[_MAP_SD], tally[_RANGES], stream,
        )  # fmt: skip


@inner
def _update_loading_prior(
    constants: FactorConstants, chain: FactorChain, work: Work, hold: bool, moves_scatter: bool
) -> None:
    """The part of step 6 that concerns the loadings. The atoms are integrated out until they are drawn again."""
    species = chain.species
    atoms = chain.atoms
    allocation = chain.allocation
    tally = chain.tally
    stream = work.stream
    scattered = atoms.scatter[0] > 0.0
    if scattered and not hold:
        rooms.deal(atoms, allocation.rooms, allocation.deal_work, stream)
        partition.scan_labels(
            species, atoms, allocation.rooms, allocation.urn, allocation.choices, work.partition, stream
        )
        list_members(atoms)
        sum_clusters(species, atoms, work.moments)
        degrees = set_scale_matrix(work.moments, constants, atoms.scatter[0], atoms.scale[0])
        for _ in range(SPLIT_MERGE_ATTEMPTS):
            split_or_merge(
                species, atoms, allocation.rooms.sizes, allocation.urn, work.moments.matrix, degrees,
                work.split, tally[_SPLIT_MERGE], stream,
            )  # fmt: skip
        list_members(atoms)
    sum_clusters(species, atoms, work.moments)
    if moves_scatter:
        move_scatter(atoms, work.moments, constants, tally[_SCATTER], stream)
    if constants.atom_scale_mean:
        move_scale(atoms, work.moments, constants, tally[_SCALE], stream)
    draw_precision(atoms, work.moments, constants, stream)
    if scattered:
        draw_atoms(species.columns, atoms, work.moments, stream)
    if allocation.method != UNCLUSTERED and not hold:
        update_parameter(allocation.urn, allocation.rooms.sizes, stream)


@lean
def run(
    data: Data,
    priors: Priors,
    chain: FactorChain,
    structure: steps.SitePart | None,
    niches: TraitPrior | None,
    work: Work,
    own: ThreadWork,
    sweeps: Sweeps,
    trace: Trace,
    member: Member,
) -> None:
    """Run `sweeps` in place. Numba compiles none of the steps of a `structure` or of `niches` that is None."""
    observations = data.observations
    _, species, sites, atoms, allocation, coefficient_prior, pool, tally = chain
    stream = work.stream
    leads = member.part == 0
    draw = 0
    if structure is not None:
        if leads:
            steps.prepare(structure.levels, structure.space)
        for tile in share(member, len(data.design)):
            set_offsets(sites, tile, own.square)
    for sweep in range(sweeps.first, sweeps.last + 1):
        key = subkey(chain.key[0], sweep)
        warming = sweep <= sweeps.warmup
        hold = is_held(sweep, sweeps.warmup, LABEL_HOLD)
        moves_scatter = priors.learns_scatter and not is_held(sweep, sweeps.warmup, SCATTER_HOLD)
        if leads:
            stream[0] = subkey(key, 0)
            allocation.urn.known[0] = 0
            list_members(atoms)
        _turn_terms(data.design, species, sites, coefficient_prior, work.turn, work.prior, member)

        for number in range(work.passes):
            level = (sweep * work.passes + number) % max(len(sites.units), 1)
            quick = priors.factor.revised and number % 2 == 1
            tuning = warming / math.sqrt(sweep + 10)
            turn = Pass(subkey(key, 2 + number), number == 0, quick, level, moves_scatter, tuning)

            # 1. z and the site scores.
            _update_scores(observations, species, sites, structure, work, own, turn, member)
            if leads:
                # 2. Scales, atoms and loadings with the coefficients integrated out, then the coefficients.
                _update_effects(observations, priors, chain, structure, work, turn)

                # 3. Moves that leave every latent mean unchanged.
                _move_basis(priors, chain, structure, work, turn)
            meet(member)
            for tile in share(member, len(data.design)):
                carry_tile(sites, tile, work.basis.transform, work.effects.stretches, own.tile.scores)
                if structure is not None:
                    set_offsets(sites, tile, own.square)

        # 4. Labels, loadings and coefficients, with z integrated out.
        move_labels(
            observations, species, sites, atoms, work.prior, allocation, hold, data.periods, sweep,
            work.labels, own.tile, tally[_LABELS], tally[_FAILED], stream, member,
        )  # fmt: skip

        # 5. Scales and cut points, with z integrated out.
        _move_thresholds(
            observations, priors.probit, species, sites,
            work.threshold_tally, tally[_THRESHOLDS], own, subkey(key, 1), member,
        )  # fmt: skip
        if not leads:
            continue

        # 6. The parameters of the priors.
        map_rows(species.effects, work.turn.back, work.turn)
        map_rows(species.trends, work.turn.back, work.turn)
        if niches is None:
            update_pool(coefficient_prior, pool, species.effects, priors.probit, stream)
        else:
            update_trait_prior(niches, coefficient_prior, pool, species.effects, priors.probit, stream)
        _update_loading_prior(priors.factor, chain, work, hold, moves_scatter)

        if warming and not hold and allocation.method != UNCLUSTERED:
            allocation.rooms.number[0] = -(-rooms.count_clusters(allocation.rooms) // rooms.ROOM)
        if sweep == sweeps.warmup:
            clear_tally(tally)
        if is_stored(sweep, sweeps.warmup, sweeps.thin):
            if structure is not None:
                set_total_variance(structure.levels, structure.trace, trace)
            record_effects(trace, draw, observations, species)
            if structure is not None:
                record_site_effects(
                    structure.trace, draw, species, trace.variances, structure.levels, structure.space.precision
                )
            if niches is not None:
                record_signal(niches, draw)
            record_partition(trace, draw, atoms)
            record_rates(tally, trace.rates[draw])
            trace.alpha[draw] = allocation.urn.alpha if allocation.urn.discount else allocation.urn.parameter[0]
            draw += 1
