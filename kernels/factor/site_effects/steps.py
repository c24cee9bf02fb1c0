"""The steps that the sweep gains or exchanges where the sites are in groups, in time or in space.

`SiteEffects.calls` puts them among those of `factor.sweep`. The levels take turns, one a pass, to be integrated out in
step 2 and to have their factors drawn in step 3.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor import basis, scores, sweep
from gjamclust_kernels.factor.context import Context
from gjamclust_kernels.factor.site_effects import field, field_scores, intercepts, pairs, recording, regression, units
from gjamclust_kernels.factor.site_effects.levels import (
    Levels,
    SiteEffectPrior,
    map_units,
    set_precision,
    set_residual_scores,
    units_of,
)
from gjamclust_kernels.factor.site_effects.spatial_map import draw_spatial_map
from gjamclust_kernels.factor.state import Columns, SiteTiles, gather_levels, set_offsets, sum_family
from gjamclust_kernels.factor.terms import map_rows
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import copy_matrix
from gjamclust_kernels.numerics.products import combine, cross
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros
from gjamclust_kernels.numerics.vectors import add_by_unit, clear_table, sum_by_unit
from gjamclust_kernels.steps import Now, step
from gjamclust_kernels.team import share


class Space(NamedTuple):
    """The spatial prior of the scores. Without coordinates there are no places."""

    hoods: field.Neighbourhoods
    overlaps: units.Overlaps
    precision: field.Precision
    proposed: field.Precision
    steps: np.ndarray
    """The size of the random-walk step on each factor's share and range."""
    field: field.Field


class StretchWork(NamedTuple):
    """The working space of `level_stretch`."""

    blocks: np.ndarray
    """(derivative, species, site), of 16 species in one tile."""
    by_site: np.ndarray
    """The same as (derivative, site, species)."""
    old_intercepts: np.ndarray
    old_sds: np.ndarray
    stretches: np.ndarray
    slopes: np.ndarray
    informations: np.ndarray
    """The last four have an entry for each level."""


class SiteEffectWork(NamedTuple):
    """The working space of these steps."""

    scores: field_scores.FieldScoreWork
    intercepts: intercepts.InterceptWork
    whitening: intercepts.Whitening
    units: units.UnitWork
    pairs: pairs.PairWork
    grams: regression.GramWork
    regression: regression.Regression
    stretch: StretchWork
    atom_form: np.ndarray
    """psi D^-1."""


class SitePart(NamedTuple):
    """All that these steps need beyond the sweep's context."""

    prior: SiteEffectPrior
    levels: Levels
    linked_units: pairs.LinkedUnits
    space: Space
    work: SiteEffectWork
    trace: recording.SiteEffectTrace


def new_site_effect_work(columns: Columns, sites: SiteTiles, levels: Levels, places: int) -> SiteEffectWork:
    """Allocate the working space for these levels and this many places."""
    terms, factors, _ = columns
    tiles, species, length = sites.latent.shape
    count = int(levels.starts[-1])
    predictors = terms + factors * levels.linked
    return SiteEffectWork(
        scores=field_scores.new_field_score_work(columns, tiles, length, places),
        intercepts=intercepts.new_intercept_work(columns, species, levels),
        whitening=intercepts.new_whitening(columns),
        units=units.new_unit_work(columns, species, count),
        pairs=pairs.new_pair_work(factors, species, len(levels.sds)),
        grams=regression.new_gram_work(tiles, length, places, predictors + factors),
        regression=regression.new_regression(factors if places else 1, factors, predictors),
        stretch=StretchWork(
            aligned_zeros((2, LANES, length)),
            aligned_zeros((2, length, LANES)),
            aligned_zeros(sites.intercepts.shape),
            *np.zeros((4, len(levels.sds))),
        ),
        atom_form=np.zeros((factors, factors)),
    )


@inline
def _level(context: Context, now: Now, part: SitePart) -> int:
    """Return the level whose family has its turn, or 0 if there is none."""
    return (now.sweep * context.given.passes + now.this_pass) % max(len(part.levels.sizes), 1)


@inline
def _degrees(context: Context) -> float:
    """Return the degrees of freedom of the linear map of the factors."""
    return context.work.sums.sites + context.chain.species.columns.factors + context.given.factor_constants.atom_degrees


@step(shared=True)
def open_levels(context: Context, now: Now, part: SitePart) -> None:
    """Before the first sweep of a call, derive the sites' offsets and each level's precision from the state."""
    if not now.opening:
        return
    for tile in share(context.member, len(context.given.design)):
        set_offsets(context.chain.sites, tile, context.own.squares[0])
    if context.member.part == 0:
        for level in range(part.levels.sds.size):
            set_precision(part.levels, level)


@step()
def open_space(context: Context, now: Now, part: SitePart) -> None:
    """Before the first sweep of a call, derive the spatial precision from the state."""
    if now.opening:
        field.factorise(part.space.hoods, part.space.precision, part.space.field)


# Step 1.


@step()
def map_gradients(context: Context, now: Now, part: SitePart) -> None:
    """With coordinates, make the scores' map give the likelihood's gradient, and not new scores."""
    field_scores.map_gradients(context.chain.species, context.work.score_map, context.work.scores, part.work.scores)


@step()
def map_unit_scores(context: Context, now: Now, part: SitePart) -> None:
    """Set what each unit adds to the scores' map at its sites, whose prior mean has its xi L."""
    levels = part.levels
    inverse = context.work.scores.inverse
    unit_scores = part.work.units.scores
    for level in range(levels.linked):
        map_units(levels, level, levels.factors, unit_scores)
        for g in units_of(levels, level):
            for a in range(len(inverse)):
                value = 0.0
                for b in range(len(inverse)):
                    value += inverse[a, b] * unit_scores[g, b]
                context.work.score_map.units[g, a] = (1.0 + context.given.relaxation) * value


@step(shared=True)
def update_scores(context: Context, now: Now, part: SitePart) -> None:
    """Update z and the scores. With coordinates, leave the scores' gradients for `move_field`."""
    sites = context.chain.sites
    terms = context.chain.species.columns.terms
    for tile in share(context.member, len(sites.latent)):
        sweep.update_tile(context, now, tile)
        if field.has_places(part.space.hoods):
            vectors.copy(part.work.scores.gradients[tile], context.own.tile.scores)
        else:
            vectors.copy(sites.predictors[tile][terms:], context.own.tile.scores)


@step()
def move_field(context: Context, now: Now, part: SitePart) -> None:
    """With coordinates, update the scores: their means place by place, then the deviations within places."""
    sites = context.chain.sites
    stream = context.work.stream
    space = part.space
    work = part.work.scores
    residuals = part.work.grams.columns
    set_residual_scores(context.chain.species, sites, part.levels, part.work.units.scores, residuals, 0)
    field.set_field(space.hoods, space.precision.weights, residuals, space.field)
    field_scores.move_places(space.hoods, space.precision.weights, space.field, work, stream)
    if space.hoods.repeats:
        field_scores.move_deviations(
            space.hoods, space.precision, space.field, residuals, context.work.scores, context.own.tile, work, stream
        )
    field_scores.take_steps(space.hoods, sites.predictors, work)


@step(shared=True)
def sum_sites(context: Context, now: Now, part: SitePart) -> None:
    """Take the sums for step 2, of z less the u of all other families. The threads share out blocks of species."""
    sites = context.chain.sites
    kinds = context.given.observations.kinds
    tile_sums = context.work.tile_sums
    block = context.own.tile.block
    squares = context.own.squares
    work = part.work.intercepts
    family = _level(context, now, part)
    tiles, species, _ = sites.latent.shape
    for index in share(context.member, -(-species // LANES)):
        first = index * LANES
        last = min(first + LANES, species)
        clear_table(work.sums, first, last)
        for tile in range(tiles):
            rows = sites.latent[tile][first:last]
            if len(part.levels.sizes) > 1:
                gather_levels(sites, tile, family, first, squares[0], block)
                vectors.scale(block, -1.0)
                vectors.add(block[: last - first], 1.0, rows)
                rows = block[: last - first]
            scores.sum_species(kinds[first:last], sites.predictors[tile], rows, tile_sums[tile][first:])
            if len(sites.units):
                sum_family(sites, tile, family, rows, squares, work.sums, first)
    if context.member.part == context.member.parts - 1:
        clear_table(work.predictor_sums, 0, sites.predictors.shape[1])
        for tile in range(tiles):
            predictors = sites.predictors[tile]
            cross(predictors, predictors, tile_sums[tile][species:])
            for first in range(0, len(predictors), LANES):
                sum_family(sites, tile, family, predictors[first:], squares, work.predictor_sums, first)


# Step 2.


@step("accept_level_sd")
def integrate_level(context: Context, now: Now, part: SitePart) -> None:
    """Set this family's u aside, move its prior, and give step 2 the sums that go with that."""
    species = context.chain.species
    table = context.chain.sites.intercepts
    kinds = context.given.observations.kinds
    work = context.work
    own = part.work.intercepts
    level = _level(context, now, part)
    intercepts.set_intercepts_aside(part.levels, level, species, table, own, work.stream)
    intercepts.move_level_prior(part.levels, level, part.prior, own, now.tally[0], work.stream)
    work.stretched[0] = intercepts.adjust_sums(part.levels, level, table, kinds, work.sums, own)


@step()
def whiten_terms(context: Context, now: Now, part: SitePart) -> None:
    """Give step 2 terms that are white under those sums."""
    work = context.work
    effects = context.chain.species.effects
    intercepts.whiten_terms(effects, work.prior, work.sums, part.work.whitening, work.effect_prior)


@step()
def restore_level(context: Context, now: Now, part: SitePart) -> None:
    """Take the coefficients back to the rotated terms, and rebuild this family's u."""
    species = context.chain.species
    stretches = context.work.effects.stretches
    table = context.chain.sites.intercepts
    term_map = part.work.whitening.term_map
    map_rows(species.effects, term_map.back, term_map)
    intercepts.restore_intercepts(
        part.levels, _level(context, now, part), species, stretches, table, part.work.intercepts
    )


# Step 3.


@step()
def trade_level_intercepts(context: Context, now: Now, part: SitePart) -> None:
    """Trade u between each pair of levels."""
    table = context.chain.sites.intercepts
    species = len(context.chain.species.effects)
    pairs.trade_level_intercepts(part.levels, part.linked_units, table, species, part.work.pairs, context.work.stream)


@step()
def draw_unit_factors(context: Context, now: Now, part: SitePart) -> None:
    """Draw this level's xi given the scores."""
    level = _level(context, now, part)
    if level >= part.levels.linked:
        return
    sites = context.chain.sites
    factors = context.chain.species.columns.factors
    space = part.space
    work = part.work.units
    residuals = part.work.grams.columns
    set_residual_scores(context.chain.species, sites, part.levels, work.scores, residuals, 0)
    clear_table(work.sums, 0, factors)
    for tile in range(len(residuals)):
        sum_by_unit(residuals[tile][:factors], sites.units[level, tile], work.sums, 0)
    if field.has_places(space.hoods):
        field.set_field(space.hoods, space.precision.weights, residuals, space.field)
    stream = context.work.stream
    units.draw_unit_factors(part.levels, level, space.hoods, space.precision, space.field, space.overlaps, work, stream)


@step("accept_level_basis")
def move_units(context: Context, now: Now, part: SitePart) -> None:
    """With the scores fixed, trade this level's xi with G, and then move its own basis."""
    levels = part.levels
    level = _level(context, now, part)
    if level >= levels.linked:
        return
    species = context.chain.species
    sites = context.chain.sites
    stream = context.work.stream
    terms, _, size = species.columns
    work = part.work.units
    columns = part.work.grams.columns
    grams = part.work.regression.grams
    set_residual_scores(species, sites, levels, work.scores, columns, terms)
    for g in units_of(levels, level):
        for a in range(terms):
            work.term_means[g, a] = part.work.intercepts.predictor_sums[g, a] / levels.counts[g]
    for tile in range(len(columns)):
        vectors.copy(columns[tile][:terms], sites.predictors[tile])
        for a in range(terms):
            add_by_unit(columns[tile, a], sites.units[level, tile], work.term_means, a, -1.0)
    regression.split_columns(part.space.hoods, size, part.work.grams)
    regression.set_grams(part.space.hoods, part.space.precision, size, part.work.grams, grams)
    units.trade_terms(levels, level, species.trends, context.given.factor_constants.trend_variance, grams, work, stream)
    units.move_level_basis(levels, level, work, now.tally[0], stream)


@step()
def trade_intercepts(context: Context, now: Now, part: SitePart) -> None:
    """Trade each level's xi with its own u."""
    chain = context.chain
    for level in range(part.levels.linked):
        units.trade_intercepts(part.levels, level, chain.species, chain.sites, part.work.units, context.work.stream)


@step()
def trade_level_factors(context: Context, now: Now, part: SitePart) -> None:
    """Trade xi between each pair of levels."""
    pairs.trade_level_factors(part.levels, part.linked_units, part.work.pairs, context.work.stream)


@inner
def _set_regression_columns(
    columns: Columns, sites: SiteTiles, levels: Levels, shifts: np.ndarray, out: np.ndarray
) -> None:
    """Overwrite `out` with the columns [F W] of `regression`, with the scores W already shifted."""
    terms, factors, _ = columns
    for tile in range(len(out)):
        rows = out[tile]
        vectors.copy(rows[:terms], sites.predictors[tile])
        vectors.clear(rows[terms:])
        for k in range(factors):
            for level in range(levels.linked):
                add_by_unit(rows[terms + level * factors + k], sites.units[level, tile], levels.factors, k, 1.0)
            combine(shifts[k], sites.predictors[tile], rows[len(rows) - factors + k], False)


@step()
def shift_scores(context: Context, now: Now, part: SitePart) -> None:
    """Draw the shift of the scores given G, and set up their regression. G and L are integrated out from here."""
    species = context.chain.species
    atoms = context.chain.atoms
    work = context.work
    trend_variance = context.given.factor_constants.trend_variance
    terms, factors, _ = species.columns
    for a in range(factors):
        for k in range(terms):
            work.basis.pulls[a, k] = species.trends[a, k] / trend_variance
        for b in range(factors):
            part.work.atom_form[a, b] = atoms.scale[0] * atoms.precision[a, b]
    if now.this_pass == 0:
        mean_variance = context.given.constants.mean_variance
        basis.draw_shift(species, work.prior, 1.0 / trend_variance, mean_variance, work.basis, work.stream)
    else:
        basis.clear_shift(species.columns, work.basis)

    grams = part.work.grams
    fit = part.work.regression
    _set_regression_columns(species.columns, context.chain.sites, part.levels, work.basis.shifts, grams.columns)
    regression.split_columns(part.space.hoods, fit.grams.shape[1], grams)
    regression.set_grams(part.space.hoods, part.space.precision, fit.grams.shape[1], grams, fit.grams)
    regression.set_prior(part.levels, trend_variance, fit)


@step("accept_level_map_sd")
def move_map_sd(context: Context, now: Now, part: SitePart) -> None:
    """Move this level's kappa."""
    level = _level(context, now, part)
    if level < part.levels.linked:
        trend_variance = context.given.factor_constants.trend_variance
        fit = part.work.regression
        regression.move_map_sd(part.levels, level, part.prior, trend_variance, fit, now.tally[0], context.work.stream)


@step("accept_ranges")
def move_ranges(context: Context, now: Now, part: SitePart) -> None:
    """Move each factor's spatial share and range. During warm-up the steps adapt."""
    space = part.space
    fit = part.work.regression
    stream = context.work.stream
    tuning = 0.0
    if now.sweep <= now.warmup:
        tuning = 1.0 / math.sqrt(now.sweep + 10)
    regression.propose_ranges(space.precision, space.steps, part.prior, space.proposed, stream)
    field.factorise(space.hoods, space.proposed, space.field)
    regression.set_grams(space.hoods, space.proposed, fit.grams.shape[1], part.work.grams, fit.proposed_grams)
    regression.accept_ranges(
        space.precision, space.proposed, part.work.atom_form, _degrees(context), part.prior,
        space.steps, tuning, fit, now.tally[0], stream,
    )  # fmt: skip


@step()
def draw_map(context: Context, now: Now, part: SitePart) -> None:
    """Draw the linear map of factors that all have one prior."""
    regression.set_forms(part.work.atom_form, part.work.regression)
    copy_matrix(context.work.basis.matrix, part.work.regression.forms[0])
    basis.draw_map(_degrees(context), context.work.basis, context.work.stream)


@step()
def draw_map_in_space(context: Context, now: Now, part: SitePart) -> None:
    """Draw the linear map of factors that each have their own spatial prior."""
    regression.set_forms(part.work.atom_form, part.work.regression)
    draw_spatial_map(part.work.regression.forms, _degrees(context), context.work.basis, context.work.stream)


@step()
def finish_basis(context: Context, now: Now, part: SitePart) -> None:
    """Draw G and L for the mapped scores, and take the species to the new basis."""
    species = context.chain.species
    work = context.work
    regression.draw_coefficients(work.basis.root, species.trends, part.levels, part.work.regression, work.stream)
    basis.carry_species(species, context.chain.atoms, work.prior.is_term, work.basis)


@step(shared=True)
def refresh_offsets(context: Context, now: Now, part: SitePart) -> None:
    """Bring the sites' offsets up to date with u."""
    for tile in share(context.member, len(context.given.design)):
        set_offsets(context.chain.sites, tile, context.own.squares[0])


# Around the step that stores a draw.


@step()
def set_total_variance(context: Context, now: Now, part: SitePart) -> None:
    """Tell the trace what the levels add to the variance at a new site."""
    if now.draw >= 0:
        recording.set_total_variance(part.levels, part.trace, context.trace)


@step()
def record(context: Context, now: Now, part: SitePart) -> None:
    """Write the levels and the spatial prior into their trace, if this sweep is stored."""
    if now.draw >= 0:
        variances = context.trace.variances[: context.chain.atoms.labels.size]
        species = context.chain.species
        recording.record_site_effects(part.trace, now.draw, species, variances, part.levels, part.space.precision)
