"""What steps 1 to 3 of the sweep become where the sites are in groups, in time or in space.

The levels take turns, one a pass, to be integrated out in step 2 and to have their factors drawn in step 3.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms
from gjamclust_kernels.factor.basis import Basis, Shift, carry_species, draw_map, draw_shift
from gjamclust_kernels.factor.effects import Sums
from gjamclust_kernels.factor.scores import ScoreMap, ScoreWork, TileWork, sum_species
from gjamclust_kernels.factor.site_effects import field, field_scores, intercepts, pairs, regression, units
from gjamclust_kernels.factor.site_effects import regression as grams
from gjamclust_kernels.factor.site_effects.intercepts import Whitening, new_whitening, whiten_terms
from gjamclust_kernels.factor.site_effects.levels import (
    Levels,
    SiteEffectPrior,
    map_units,
    set_precision,
    set_residual_scores,
    units_of,
)
from gjamclust_kernels.factor.site_effects.recording import SiteEffectTrace
from gjamclust_kernels.factor.site_effects.spatial_map import draw_spatial_map
from gjamclust_kernels.factor.state import RELAXATION, Columns, FactorConstants, SiteTiles, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import copy_matrix
from gjamclust_kernels.numerics.products import combine, cross
from gjamclust_kernels.numerics.simd import LANES
from gjamclust_kernels.numerics.vectors import add_by_unit, clear_table, gather_levels, sum_by_unit
from gjamclust_kernels.team import Member, share


class Space(NamedTuple):
    """Without coordinates there are no places."""

    hoods: field.Neighbourhoods
    overlaps: units.Overlaps
    precision: field.Precision
    proposed: field.Precision
    steps: np.ndarray
    """Of each factor's share and range."""
    field: field.Field


class SiteEffectWork(NamedTuple):
    scores: field_scores.FieldScoreWork
    intercepts: intercepts.InterceptWork
    whitening: Whitening
    units: units.UnitWork
    pairs: pairs.PairWork
    grams: grams.GramWork
    regression: regression.Regression
    atom_form: np.ndarray
    """psi D^-1."""


class SitePart(NamedTuple):
    prior: SiteEffectPrior
    levels: Levels
    parts: pairs.LinkedUnits
    space: Space
    work: SiteEffectWork
    trace: SiteEffectTrace


def new_site_effect_work(
    columns: Columns, sites: SiteTiles, levels: Levels, places: int, weights: np.ndarray
) -> SiteEffectWork:
    """`weights` are those of the coefficients' prior."""
    terms, factors, _ = columns
    tiles, species, length = sites.latent.shape
    count = int(levels.starts[-1])
    predictors = terms + factors * levels.linked
    return SiteEffectWork(
        scores=field_scores.new_field_score_work(columns, tiles, length, places),
        intercepts=intercepts.new_intercept_work(columns, species, count),
        whitening=new_whitening(columns, weights),
        units=units.new_unit_work(columns, species, count),
        pairs=pairs.new_pair_work(factors, species, len(levels.sds)),
        grams=grams.new_gram_work(tiles, length, places, predictors + factors),
        regression=regression.new_regression(factors if places else 1, factors, predictors),
        atom_form=np.zeros((factors, factors)),
    )


@inline
def is_spatial(space: Space) -> bool:
    return len(space.hoods.members) > 0


@inner
def prepare(levels: Levels, space: Space) -> None:
    """Derive the precisions of time and space from the state, before the first sweep of a call."""
    for level in range(levels.sds.size):
        set_precision(levels, level, levels.time_range[0])
    field.factorise(space.hoods, space.precision, space.field)


@inner
def map_unit_scores(
    levels: Levels, table: np.ndarray, inverse: np.ndarray, unit_scores: np.ndarray, out: ScoreMap
) -> None:
    """What each unit adds to its sites' new scores: its u, in `table`, leaves z, and its xi L joins their mean."""
    for level in range(levels.sds.size):
        map_units(levels, level, levels.factors, unit_scores)
        for g in units_of(levels, level):
            for a in range(len(inverse)):
                value = -vectors.dot(out.latent[a], table[g])
                for b in range(len(inverse)):
                    value += (1.0 + RELAXATION) * inverse[a, b] * unit_scores[g, b]
                out.units[g, a] = value


@inner
def move_field(
    species: Species,
    sites: SiteTiles,
    levels: Levels,
    space: Space,
    work: SiteEffectWork,
    score_work: ScoreWork,
    tile_work: TileWork,
    stream: np.ndarray,
) -> None:
    """The rest of step 1 with coordinates, once the tiles have left their gradients."""
    residuals = work.grams.columns
    set_residual_scores(species, sites, levels, work.units.scores, residuals, 0)
    field.set_field(space.hoods, space.precision.weights, residuals, space.field)
    field_scores.move_places(space.hoods, space.precision.weights, space.field, work.scores, stream)
    if space.hoods.repeats:
        field_scores.move_deviations(
            space.hoods, space.precision, space.field, residuals, score_work, tile_work, work.scores, stream
        )
    field_scores.take_steps(space.hoods, sites.predictors, work.scores)


@inner
def sum_sites(
    kinds: np.ndarray,
    sites: SiteTiles,
    level: int,
    tile_sums: np.ndarray,
    work: intercepts.InterceptWork,
    block: np.ndarray,
    square: np.ndarray,
    member: Member,
) -> None:
    """The sums for step 2, of z less the u of all levels but `level`. Here the threads share out blocks of species."""
    tiles, species, _ = sites.latent.shape
    for index in share(member, -(-species // LANES)):
        first = index * LANES
        last = min(first + LANES, species)
        clear_table(work.sums, first, last)
        for tile in range(tiles):
            rows = sites.latent[tile][first:last]
            if len(sites.units) > 1:
                gather_levels(block, sites.units, tile, level, sites.intercepts, first, square)
                vectors.scale(block, -1.0)
                vectors.add(block[: last - first], 1.0, rows)
                rows = block[: last - first]
            sum_species(kinds[first:last], sites.predictors[tile], rows, tile_sums[tile][first:])
            if len(sites.units):
                sum_by_unit(rows, sites.units[level, tile], work.sums, first)
    if member.part == member.parts - 1:
        clear_table(work.predictor_sums, 0, sites.predictors.shape[1])
        for tile in range(tiles):
            cross(sites.predictors[tile], sites.predictors[tile], tile_sums[tile][species:])
            if len(sites.units):
                sum_by_unit(sites.predictors[tile], sites.units[level, tile], work.predictor_sums, 0)


@inner
def integrate_level(
    levels: Levels,
    level: int,
    prior: SiteEffectPrior,
    kinds: np.ndarray,
    species: Species,
    table: np.ndarray,
    coefficient_prior: DiagonalPrior,
    sums: Sums,
    work: SiteEffectWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> int:
    """Before step 2: set the level's u aside, move its prior, and whiten the terms. Return a stretch's power."""
    intercepts.set_intercepts_aside(levels, level, species, table, work.intercepts, stream)
    intercepts.move_level_prior(levels, level, prior, work.intercepts, accepted, stream)
    power = intercepts.adjust_sums(levels, level, table, kinds, sums, work.intercepts)
    whiten_terms(species.effects, coefficient_prior, sums, work.whitening)
    return power


@inner
def move_units(
    levels: Levels,
    level: int,
    space: Space,
    species: Species,
    sites: SiteTiles,
    trend_variance: float,
    work: SiteEffectWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """With the scores fixed: one level's xi, then its trade with the terms, then its own basis."""
    terms, factors, size = species.columns
    columns = work.grams.columns
    unit_work = work.units
    set_residual_scores(species, sites, levels, unit_work.scores, columns, 0)
    clear_table(unit_work.sums, 0, factors)
    for tile in range(len(columns)):
        sum_by_unit(columns[tile][:factors], sites.units[level, tile], unit_work.sums, 0)
    if is_spatial(space):
        field.set_field(space.hoods, space.precision.weights, columns, space.field)
    units.draw_unit_factors(levels, level, space.hoods, space.precision, space.field, space.overlaps, unit_work, stream)

    set_residual_scores(species, sites, levels, unit_work.scores, columns, terms)
    for g in units_of(levels, level):
        for a in range(terms):
            unit_work.term_means[g, a] = work.intercepts.predictor_sums[g, a] / levels.counts[g]
    for tile in range(len(columns)):
        vectors.copy(columns[tile][:terms], sites.predictors[tile])
        for a in range(terms):
            add_by_unit(columns[tile, a], sites.units[level, tile], unit_work.term_means, a, -1.0)
    grams.split_columns(space.hoods, size, work.grams)
    grams.set_grams(space.hoods, space.precision, size, work.grams, work.regression.grams)
    units.trade_terms(levels, level, species.trends, trend_variance, work.regression.grams, unit_work, stream)

    units.move_level_basis(levels, level, unit_work, accepted, stream)


@inner
def _set_regression_columns(
    columns: Columns, sites: SiteTiles, levels: Levels, shifts: np.ndarray, out: np.ndarray
) -> None:
    """[F W], with the scores already shifted."""
    terms, factors, _ = columns
    for tile in range(len(out)):
        rows = out[tile]
        vectors.copy(rows[:terms], sites.predictors[tile])
        vectors.clear(rows[terms:])
        for k in range(factors):
            for level in range(levels.linked):
                add_by_unit(rows[terms + level * factors + k], sites.units[level, tile], levels.factors, k, 1.0)
            combine(shifts[k], sites.predictors[tile], rows[len(rows) - factors + k], False)


@inner
def move_basis(
    species: Species,
    sites: SiteTiles,
    atoms: Atoms,
    coefficient_prior: DiagonalPrior,
    constants: FactorConstants,
    shift: Shift,
    prior: SiteEffectPrior,
    levels: Levels,
    level: int,
    space: Space,
    degrees: float,
    tuning: float,
    basis: Basis,
    work: SiteEffectWork,
    accepted_map_sd: np.ndarray,
    accepted_ranges: np.ndarray,
    stream: np.ndarray,
) -> None:
    """The shift given G. Then kappa, the ranges and the linear map, with G and L integrated out. Then G and L."""
    terms, factors, _ = species.columns
    fit = work.regression
    count = fit.grams.shape[1]
    for a in range(factors):
        for k in range(terms):
            basis.pulls[a, k] = species.trends[a, k] / constants.trend_variance
        for b in range(factors):
            work.atom_form[a, b] = atoms.scale[0] * atoms.precision[a, b]
    draw_shift(species, coefficient_prior, 1.0 / constants.trend_variance, shift, basis, stream)

    _set_regression_columns(species.columns, sites, levels, basis.shifts, work.grams.columns)
    grams.split_columns(space.hoods, count, work.grams)
    grams.set_grams(space.hoods, space.precision, count, work.grams, fit.grams)
    regression.set_prior(levels, constants.trend_variance, fit)
    if level < levels.linked:
        regression.move_map_sd(levels, level, prior, constants.trend_variance, fit, accepted_map_sd, stream)
    if is_spatial(space):
        regression.propose_ranges(space.precision, space.steps, prior, space.proposed, stream)
        field.factorise(space.hoods, space.proposed, space.field)
        grams.set_grams(space.hoods, space.proposed, count, work.grams, fit.proposed_grams)
        regression.accept_ranges(
            space.precision, space.proposed, work.atom_form, degrees, prior,
            space.steps, tuning, fit, accepted_ranges, stream,
        )  # fmt: skip
    regression.set_forms(work.atom_form, fit)
    if is_spatial(space):
        draw_spatial_map(fit.forms, degrees, basis, stream)
    else:
        copy_matrix(basis.matrix, fit.forms[0])
        draw_map(degrees, basis, stream)
    regression.draw_coefficients(basis.root, species.trends, levels, fit, stream)
    carry_species(species, atoms, coefficient_prior.is_term, basis)
