"""The steps of the factor models' sweep, in the order and with the numbers of docs/models.md.

`FactorModel.calls` lists those that a model runs. Each only hands its arrays to the module that has its move.
"""

import numpy as np

from gjamclust_kernels.factor import (
    atoms,
    basis,
    effects,
    labels,
    light,
    partition,
    rare,
    rooms,
    scatter,
    scores,
    stretches,
    urn,
)
from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.expansion import Likelihood
from gjamclust_kernels.factor.recording import record_effects, record_partition
from gjamclust_kernels.factor.split_merge import split_or_merge
from gjamclust_kernels.factor.state import set_mean
from gjamclust_kernels.factor.terms import diagonalise_prior, map_rows
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.products import combine, cross
from gjamclust_kernels.numerics.random import subkey
from gjamclust_kernels.probit import coefficient_prior, thresholds, trait_prior
from gjamclust_kernels.probit.observations import TWO_CLASSES
from gjamclust_kernels.steps import Now, step
from gjamclust_kernels.sweeps import HITS, TRIALS, clear_tally, is_held
from gjamclust_kernels.team import meet, share

LABEL_HOLD = 100
"""Sweeps for which the labels are held while the factors form."""
SCATTER_HOLD = 250
"""Sweeps for which rho is held at its small start. A large one early on can merge groups for good."""
SPLIT_MERGE_ATTEMPTS = 5
_LEADER, _THRESHOLDS, _FIRST_PASS = range(3)
"""The streams of random numbers within a sweep."""


@inline
def _key(context: Context, now: Now, stream: int) -> np.uint64:
    """Return the key of one of this sweep's streams."""
    return subkey(subkey(context.chain.key[0], now.sweep), stream)


@inline
def _holds_labels(now: Now) -> bool:
    return is_held(now.sweep, now.warmup, LABEL_HOLD)


@inline
def _holds_scatter(now: Now) -> bool:
    return is_held(now.sweep, now.warmup, SCATTER_HOLD)


# Before step 1: rotate the terms so that the coefficients' prior is diagonal.


@step()
def begin(context: Context, now: Now, _: None) -> None:
    """Start the leader's random numbers, and rotate the coefficients, their prior and G."""
    chain = context.chain
    work = context.work
    work.stream[0] = _key(context, now, _LEADER)
    chain.allocation.urn.known[0] = 0
    atoms.list_members(chain.atoms)
    diagonalise_prior(chain.coefficient_prior, chain.pool.mean, work.rotation, work.prior)
    map_rows(chain.species.effects, work.rotation.forward, work.rotation)
    map_rows(chain.species.trends, work.rotation.forward, work.rotation)


@step(shared=True)
def rotate_terms(context: Context, now: Now, _: None) -> None:
    """Write the rotated terms into the sites' predictors."""
    design = context.given.design
    axes = context.work.rotation.axes
    for tile in share(context.member, len(design)):
        for k in range(len(axes)):
            combine(axes[k], design[tile], context.chain.sites.predictors[tile, k], False)


# Step 1: z and the site scores.


@step()
def map_scores(context: Context, now: Now, _: None) -> None:
    """Set the linear map that gives the new scores."""
    scores.map_scores(context.chain.species, context.given.relaxation, context.work.score_map, context.work.scores)


@inner
def update_tile(context: Context, now: Now, tile: int) -> None:
    """Update a tile's z, and leave the result of the scores' map in the thread's own `tile.scores`.

    Every second pass only mirrors z.
    """
    chain = context.chain
    key = subkey(_key(context, now, _FIRST_PASS + now.this_pass), tile)
    is_first = now.this_pass == 0
    mirrors = now.this_pass % 2 == 1
    observations = context.given.observations
    score_map = context.work.score_map
    work = context.own.tile
    jitter = context.given.jitter
    scores.update_tile(observations, chain.species, chain.sites, score_map, tile, work, key, is_first, mirrors, jitter)


@step(shared=True)
def update_scores(context: Context, now: Now, _: None) -> None:
    """Update z and the scores, and take each tile's sums for step 2 while it is in cache."""
    species = context.chain.species
    sites = context.chain.sites
    for tile in share(context.member, len(sites.latent)):
        update_tile(context, now, tile)
        predictors = sites.predictors[tile]
        sums = context.work.tile_sums[tile]
        vectors.copy(predictors[species.columns.terms :], context.own.tile.scores)
        scores.sum_species(context.given.observations.kinds, predictors, sites.latent[tile], sums)
        cross(predictors, predictors, sums[len(species.effects) :])


@step()
def add_tiles(context: Context, now: Now, _: None) -> None:
    """Add the sums of all tiles to those of the first."""
    tile_sums = context.work.tile_sums
    for tile in range(1, len(tile_sums)):
        vectors.add(tile_sums[0], 1.0, tile_sums[tile])


# Step 2: scales, atoms and loadings with the coefficients integrated out, then the coefficients.


@step()
def set_coefficients_aside(context: Context, now: Now, _: None) -> None:
    """Replace each species' coefficients by their over-relaxed residual."""
    work = context.work
    effects.set_coefficients_aside(context.chain.species, work.effect_prior, work.sums, work.effects, work.stream)


@step("accept_stretch")
def stretch_species(context: Context, now: Now, _: None) -> None:
    """Stretch each species' z together with its scale or cut points."""
    given = context.given
    work = context.work
    species = context.chain.species
    effects.stretch_species(
        given.observations,
        given.constants,
        species,
        work.sums,
        work.stretched[0],
        work.effects,
        now.tally[0],
        work.stream,
    )


@step()
def update_loadings(context: Context, now: Now, _: None) -> None:
    """Update the atoms and the loadings that scatter around them."""
    chain = context.chain
    work = context.work
    scatter.update_loadings(
        chain.species, chain.atoms, work.effect_prior, work.sums, work.effects.noise, work.scatter, work.stream
    )


@step()
def update_tied_atoms(context: Context, now: Now, _: None) -> None:
    """Update the atoms where they are their members' loadings: with ties, or without clusters."""
    work = context.work
    effects.update_tied_atoms(context.chain.species, context.chain.atoms, work.effect_prior, work.sums, work.effects)


@step("accept_scatter_stretch")
def stretch_scatter(context: Context, now: Now, _: None) -> None:
    """Move rho, with the deviations from the atoms stretched along."""
    if _holds_scatter(now):
        return
    chain = context.chain
    work = context.work
    constants = context.given.factor_constants
    stretches.stretch_scatter(
        chain.species, chain.atoms, work.effect_prior, work.sums, constants, work.scatter, now.tally[0], work.stream
    )


@step("accept_scale_stretch")
def stretch_scale(context: Context, now: Now, _: None) -> None:
    """Move psi, with D, the atoms and the loadings stretched along."""
    chain = context.chain
    work = context.work
    constants = context.given.factor_constants
    stretches.stretch_scale(
        chain.species, chain.atoms, work.effect_prior, work.sums, constants, work.scatter, now.tally[0], work.stream
    )


@step()
def restore_coefficients(context: Context, now: Now, _: None) -> None:
    """Rebuild the coefficients from the residual that was set aside."""
    effects.restore_coefficients(context.chain.species, context.work.effect_prior, context.work.sums)


@step()
def update_effects_lightly(context: Context, now: Now, _: None) -> None:
    """In a light pass, which has no other step 2 or 3, update each species' effects given its atom."""
    chain = context.chain
    work = context.work
    clustered = chain.allocation.method != labels.UNCLUSTERED
    relaxation = context.given.relaxation
    light.update_effects(
        chain.species, chain.atoms, work.prior, work.sums, clustered, relaxation, work.light, work.stream
    )


# Step 3: moves that leave every latent mean unchanged.


@step()
def move_basis(context: Context, now: Now, _: None) -> None:
    """Shift the factors and map them linearly, then draw G. `carry_sites` must follow."""
    chain = context.chain
    work = context.work
    constants = context.given.factor_constants
    mean_variance = context.given.constants.mean_variance
    shifts = now.this_pass == 0
    basis.move_basis(
        chain.species, chain.atoms, work.prior, work.sums, constants, mean_variance, shifts, work.basis, work.stream
    )


@step(shared=True)
def carry_sites(context: Context, now: Now, _: None) -> None:
    """Apply the stretches of step 2 to z, and the new basis to the scores."""
    sites = context.chain.sites
    work = context.work
    for tile in share(context.member, len(sites.latent)):
        basis.carry_tile(sites, tile, work.basis.transform, work.effects.stretches, context.own.tile.scores)


# Steps 4 and 5: with z integrated out.


@step("accept_labels", "failed_expansions", shared=True)
def move_labels(context: Context, now: Now, _: None) -> None:
    """Move each species' label, loadings and coefficients together, if it is due."""
    chain = context.chain
    work = context.work
    likelihood = Likelihood(context.given.observations, chain.species, chain.sites, context.own.tile)
    given = context.given
    due = labels.Due(_holds_labels(now), now.sweep, given.periods, given.is_rare, given.keeps_z)
    labels.move_labels(
        likelihood, chain.atoms, work.prior, chain.allocation, due, work.labels, now.tally, work.stream, context.member
    )


@step("accept_rare")
def move_rare_species(context: Context, now: Now, _: None) -> None:
    """Move the label and effects of each species with few presences, by a cheap stand-in for its likelihood."""
    if _holds_labels(now):
        return
    chain = context.chain
    work = context.work
    likelihood = Likelihood(context.given.observations, chain.species, chain.sites, context.own.tile)
    rare.move_rare_species(
        likelihood, chain.atoms, work.prior, chain.allocation, context.given.is_rare, work.rotation.forward[0],
        work.rare, now.tally[0], work.stream,
    )  # fmt: skip


@step("accept_thresholds", shared=True)
def move_thresholds(context: Context, now: Now, _: None) -> None:
    """Move the scales and cut points. Here the threads share out species, and not tiles."""
    observations = context.given.observations
    species = context.chain.species
    own = context.own
    member = context.member
    tallies = context.work.threshold_tally
    for j in range(member.part, len(species.effects), member.parts):
        if observations.kinds[j] == TWO_CLASSES:
            continue
        for tile in range(len(own.means)):
            set_mean(context.chain.sites, tile, j, species.effects[j], own.means[tile])
        own.stream[0] = subkey(_key(context, now, _THRESHOLDS), j)
        constants = context.given.constants if j < context.chain.atoms.labels.size else context.given.amount_constants
        derivatives = own.tile.derivatives
        thresholds.step(observations, constants, species.thresholds, j, own.means, derivatives, tallies[j], own.stream)
    meet(member)
    if member.part == 0:
        for j in range(len(tallies)):
            now.tally[0, HITS] += tallies[j, HITS]
            now.tally[0, TRIALS] += tallies[j, TRIALS]
        clear_tally(tallies)


# Step 6: the parameters of the priors. The atoms are integrated out until `draw_loading_prior`.


@step()
def rotate_back(context: Context, now: Now, _: None) -> None:
    """Take the coefficients, G and mu back to the whitened terms."""
    rotation = context.work.rotation
    map_rows(context.chain.species.effects, rotation.back, rotation)
    map_rows(context.chain.species.trends, rotation.back, rotation)
    centre = context.work.prior.centre
    map_rows(centre, rotation.back, rotation)
    for k in range(len(rotation.back)):
        context.chain.pool.mean[k] = centre[0, k]


@step()
def update_pool(context: Context, now: Now, _: None) -> None:
    """Update the coefficients' prior."""
    chain = context.chain
    constants = context.given.constants
    stream = context.work.stream
    coefficient_prior.update_pool(chain.coefficient_prior, chain.pool, chain.species.effects, constants, stream)


@step()
def update_trait_prior(context: Context, now: Now, traits: trait_prior.TraitPrior) -> None:
    """Update the coefficients' prior where it has traits or a tree, and store the phylogenetic signal."""
    chain = context.chain
    constants = context.given.constants
    stream = context.work.stream
    trait_prior.update_trait_prior(
        traits, chain.coefficient_prior, chain.pool, chain.species.effects, constants, stream
    )
    if now.draw >= 0:
        trait_prior.record_signal(traits, now.draw)


@step()
def scan_labels(context: Context, now: Now, _: None) -> None:
    """Draw each label given the loadings."""
    if _holds_labels(now):
        return
    chain = context.chain
    allocation = chain.allocation
    work = context.work
    rooms.deal(chain.atoms, allocation.rooms, allocation.deal_work, work.stream)
    partition.scan_labels(
        chain.species, chain.atoms, allocation.rooms, allocation.urn, allocation.choices, work.partition, work.stream
    )
    atoms.list_members(chain.atoms)


@step()
def sum_clusters(context: Context, now: Now, _: None) -> None:
    """Take the moments of each cluster's loadings, which the next steps read."""
    atoms.sum_clusters(context.chain.species, context.chain.atoms, context.work.moments)


@step("accept_split_merge")
def split_and_merge(context: Context, now: Now, _: None) -> None:
    """Try several times to split a cluster or to merge two."""
    if _holds_labels(now):
        return
    chain = context.chain
    work = context.work
    sizes = chain.allocation.rooms.sizes
    constants = context.given.factor_constants
    degrees = atoms.set_scale_matrix(work.moments, constants, chain.atoms.scatter[0], chain.atoms.scale[0])
    for _attempt in range(SPLIT_MERGE_ATTEMPTS):
        split_or_merge(
            chain.species, chain.atoms, sizes, chain.allocation.urn, work.moments.matrix, degrees,
            work.split, now.tally[0], work.stream,
        )  # fmt: skip
    atoms.list_members(chain.atoms)


@step("accept_scatter")
def move_scatter(context: Context, now: Now, _: None) -> None:
    """Move rho given the loadings."""
    if not _holds_scatter(now):
        work = context.work
        atoms.move_scatter(context.chain.atoms, work.moments, context.given.factor_constants, now.tally[0], work.stream)


@step("accept_atom_scale")
def move_scale(context: Context, now: Now, _: None) -> None:
    """Move psi given the loadings."""
    work = context.work
    atoms.move_scale(context.chain.atoms, work.moments, context.given.factor_constants, now.tally[0], work.stream)


@step()
def draw_loading_prior(context: Context, now: Now, _: None) -> None:
    """Draw D, and with scatter then the atoms."""
    chain = context.chain
    work = context.work
    atoms.draw_precision(chain.atoms, work.moments, context.given.factor_constants, work.stream)
    if chain.atoms.scatter[0] > 0.0:
        atoms.draw_atoms(chain.species.columns, chain.atoms, work.moments, work.stream)


@step()
def update_urn(context: Context, now: Now, _: None) -> None:
    """Draw the urn's parameter. During warm-up, also fit the number of rooms to that of the clusters."""
    if _holds_labels(now):
        return
    allocation = context.chain.allocation
    urn.update_parameter(allocation.urn, allocation.rooms.sizes, context.work.stream)
    if now.sweep <= now.warmup:
        rooms.fit_number(allocation.rooms)


@step()
def record(context: Context, now: Now, _: None) -> None:
    """Write this sweep into the trace, if it is stored."""
    if now.draw >= 0:
        chain = context.chain
        record_effects(context.trace, now.draw, context.given.observations, chain.species)
        record_partition(context.trace, now.draw, chain.atoms, chain.allocation.urn)
