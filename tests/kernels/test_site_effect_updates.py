"""Each update for groups, time and space alone, against the dense joint density and against a slightly wrong one."""

import functools
import itertools

import numpy as np
import pytest
from scipy import linalg

from gjamclust.models import factor_sweep
from gjamclust_kernels.factor import effects, scores, terms
from gjamclust_kernels.factor.basis import new_basis
from gjamclust_kernels.factor.site_effects import (
    field,
    field_scores,
    intercepts,
    pairs,
    regression,
    roots,
    spatial_map,
    units,
)
from gjamclust_kernels.factor.site_effects.levels import set_precision
from gjamclust_kernels.factor.state import Columns
from gjamclust_kernels.probit.observations import SCALED
from tests.kernels.site_effect_joint import FACTORS, LINKED, PLOT, SPECIES, TERMS, TIME, TREND_VARIANCE, Joint
from tests.kernels.updates import alone, lattice, misfit, normal_misfit, repeated, tally_row
from tests.models.factor_prior import small_model
from tests.models.site_effect_prior import (
    SITES,
    field_covariance,
    level_covariance,
    multipliers,
    site_precision,
    structured,
)

LIMIT = 4.5
SIZE = TERMS + FACTORS


def assert_draws_along(s, directions, step, count=4000):
    """The step keeps to the directions, and draws from the joint density along them and not from its power 1.25."""
    directions = linalg.orth(np.transpose(directions), 1e-6).T
    precision, linear = s.law_along(directions)
    start = s.point()
    moves = repeated(step, s.point, count)[200:] - start
    draws = moves @ directions.T
    np.testing.assert_allclose(draws @ directions, moves, atol=1e-3)
    assert normal_misfit(draws, precision, linear) < LIMIT < normal_misfit(draws, 1.25 * precision, 1.25 * linear)


def log_normal(columns, covariances):
    """Of independent columns with mean 0, for each covariance matrix."""
    squares = np.sum(columns * (np.linalg.inv(covariances) @ columns), axis=(-2, -1))
    return -0.5 * (squares + columns.shape[-1] * np.linalg.slogdet(covariances)[1])


def set_field(s):
    residuals = s.work.grams.columns
    residuals[0, :FACTORS, :SITES] = s.eps().T
    alone(field.set_field)(s.space.hoods, s.space.precision.weights, residuals, s.space.field)


@pytest.mark.parametrize("deviations", [False, True])
def test_the_scores_by_place(deviations):
    s = Joint()
    space, work, columns = s.space, s.work.scores, s.chain.species.columns
    work.curvature[:, :FACTORS] = s.loadings.T @ s.loadings
    tile_work = scores.new_tile_work(columns, work.gradients.shape[2])
    given = space.hoods, space.precision, space.field, s.work.grams.columns, s.sweep_work.scores, tile_work

    def step():
        work.gradients[:] = 0
        work.gradients[0, :, :SITES] = ((s.z - s.means()) @ s.loadings).T
        set_field(s)
        alone(field_scores.move_places)(space.hoods, space.precision.weights, space.field, work, s.stream)
        if deviations:
            alone(field_scores.move_deviations)(*given, work, s.stream)
        else:
            work.gradients[:] = 0
        alone(field_scores.take_steps)(space.hoods, s.chain.sites.predictors, work)

    places = np.unique(s.effects.places.index)[:, None] == s.effects.places.index
    by_place = [s.direction(scores=move) for move in np.kron(places, np.eye(FACTORS))]
    assert_draws_along(s, s.entries("scores") if deviations else by_place, step, 8000)


@pytest.mark.parametrize(("level", "space"), [(PLOT, True), (TIME, True), (TIME, False)])
def test_a_levels_factors(level, space):
    s = Joint(space)
    given = s.levels, level, s.space.hoods, s.space.precision, s.space.field, s.space.overlaps, s.work.units

    def step():
        s.work.units.sums[:-1] = s.members[level].T @ s.eps()
        if space:
            set_field(s)
        alone(units.draw_unit_factors)(*given, s.stream)

    assert_draws_along(s, s.entries("xi", s.units[level]), step)


@pytest.mark.parametrize(("level", "space"), [(TIME, True), (PLOT, False)])
def test_the_trade_of_factors_with_terms(level, space):
    s = Joint(space)
    term_means = np.linalg.pinv(s.members[level]) @ s.x
    s.work.units.term_means[:-1] = term_means
    within = s.x - s.members[level] @ term_means

    def step():
        given = s.chain.species.trends, TREND_VARIANCE, s.grams(within, s.eps()), s.work.units
        alone(units.trade_terms)(s.levels, level, *given, s.stream)

    moves = np.eye(TERMS * FACTORS).reshape(-1, TERMS, FACTORS)
    assert_draws_along(s, [s.direction(xi=-term_means @ d, trends=(d @ s.maps[level]).T) for d in moves], step)


@pytest.mark.parametrize("level", [PLOT, TIME])
def test_the_trade_of_factors_with_intercepts(level):
    s = Joint()
    moves = np.eye(s.xi.size).reshape(*s.xi.shape, *s.xi.shape)[s.units[level]].reshape(-1, *s.xi.shape)
    directions = [
        s.direction(xi=d, scores=s.members[level] @ d @ s.maps[level], u=-d @ s.maps[level] @ s.loadings.T)
        for d in moves
    ]
    given = s.levels, level, s.chain.species, s.chain.sites, s.work.units, s.stream
    assert_draws_along(s, directions, functools.partial(alone(units.trade_intercepts), *given))


def cancelling(s, maps):
    """The steps of two levels' rows, each times its level's map, that cancel at every site."""
    width = len(maps[0])
    entries = np.arange(len(s.xi) * width).reshape(-1, width)
    for pair in itertools.combinations(range(len(maps)), 2):
        chosen = np.concatenate([entries[s.units[level]].ravel() for level in pair])
        at_sites = sum(np.kron(s.members[level], maps[level].T) for level in pair)
        yield from linalg.null_space(at_sites[:, chosen]).T @ np.eye(entries.size)[chosen]


def test_the_trade_of_intercepts_between_levels():
    s = Joint()
    given = s.levels, s.parts, s.chain.sites.intercepts, SPECIES, s.work.pairs, s.stream
    directions = [s.direction(u=move) for move in cancelling(s, [np.eye(SPECIES)] * len(s.units))]
    assert_draws_along(s, directions, functools.partial(alone(pairs.trade_level_intercepts), *given))


def test_the_trade_of_factors_between_levels():
    s = Joint()
    step = functools.partial(alone(pairs.trade_level_factors), s.levels, s.parts, s.work.pairs, s.stream)
    assert_draws_along(s, [s.direction(xi=move) for move in cancelling(s, s.maps)], step)


@pytest.mark.parametrize("level", [PLOT, TIME])
def test_a_levels_own_basis(level):
    """The map M has the Jacobian |det M|^(units - r) and the Haar measure dM / |det M|^r. Weighted draws integrate."""
    s = Joint()
    own = s.units[level]
    xi, level_map = s.xi[own].copy(), s.maps[level].copy()
    root = linalg.cholesky(xi.T @ s.unit_precision[own, own] @ xi)
    to_white = root @ np.linalg.pinv(xi)
    step = functools.partial(alone(units.move_level_basis), s.levels, level, s.work.units, tally_row(), s.stream)
    draws = repeated(step, lambda: to_white @ s.xi[own], 10_000)
    np.testing.assert_allclose(s.xi[own] @ s.maps[level], xi @ level_map, atol=1e-6)
    white = np.random.default_rng(0).normal(0, 1.5, (200_000, FACTORS, FACTORS))
    log_det = np.linalg.slogdet(white)[1]
    density = (len(xi) - 2 * FACTORS) * log_det - 0.5 * (1 - 1.5**-2) * np.sum(white**2, axis=(1, 2))
    new_maps = np.linalg.inv(white) @ root @ level_map
    density -= 0.5 * FACTORS * np.sum(new_maps**2, axis=(1, 2)) / s.levels.map_sds[level] ** 2
    points = white.reshape(len(white), -1)
    assert misfit(draws, points, density) < LIMIT < misfit(draws, points, density + log_det)


def set_sums(s, level):
    """Those of step 2. Return the predictors, and z less the other levels' u."""
    sums, work, member = s.sweep_work.sums, s.work.intercepts, s.members[level]
    predictors = np.hstack([s.x, s.scores])
    rest = s.z - (sum(s.members) - member) @ s.u
    sums.products[:, :SIZE] = rest.T @ predictors
    sums.products[:, SIZE] = np.sum(rest**2, axis=0)
    sums.gram[:, :SIZE] = predictors.T @ predictors
    work.sums[:-1, :SPECIES] = member.T @ rest
    work.predictor_sums[:-1, :SIZE] = member.T @ predictors
    return predictors, rest


def set_aside(s, level):
    given = s.chain.species, s.chain.sites.intercepts, s.work.intercepts
    alone(intercepts.set_intercepts_aside)(s.levels, level, *given, s.stream)


def adjust_sums(s, level):
    given = s.chain.sites.intercepts, np.full(SPECIES, SCALED), s.sweep_work.sums, s.work.intercepts
    return alone(intercepts.adjust_sums)(s.levels, level, *given)


@pytest.mark.parametrize("level", [PLOT, TIME])
def test_the_block_of_intercepts_and_coefficients(level):
    s = Joint()
    species, work, white = s.chain.species, s.sweep_work, s.work.whitening
    given = species, work.effects.stretches, s.chain.sites.intercepts, s.work.intercepts

    def step():
        set_sums(s, level)
        set_aside(s, level)
        adjust_sums(s, level)
        alone(intercepts.whiten_terms)(species.effects, s.beta_prior, work.sums, white, work.effect_prior)
        alone(effects.set_coefficients_aside)(species, work.effect_prior, work.sums, work.effects, s.stream)
        alone(effects.restore_coefficients)(species, work.effect_prior, work.sums)
        alone(terms.map_rows)(species.effects, white.term_map.back, work.rotation)
        alone(intercepts.restore_intercepts)(s.levels, level, *given)

    assert_draws_along(s, s.entries("beta") + s.entries("u", s.units[level]), step, 6000)


def test_the_adjusted_sums_are_those_of_generalised_least_squares():
    s = Joint()
    predictors, rest = set_sums(s, TIME)
    set_aside(s, TIME)
    power = adjust_sums(s, TIME)
    member, sums = s.members[TIME], s.sweep_work.sums
    weight = np.linalg.inv(
        np.eye(SITES) + s.levels.sds[TIME] ** 2 * member @ np.linalg.inv(s.unit_precision) @ member.T
    )
    others = np.delete(np.arange(len(s.u)), s.units[TIME])
    scaled = (s.u / np.repeat(s.levels.sds, np.diff(s.effects.starts))[:, None])[others]
    squares = np.diag(rest.T @ weight @ rest + scaled.T @ scaled)
    np.testing.assert_allclose(sums.gram[:, :SIZE], predictors.T @ weight @ predictors, atol=1e-3)
    np.testing.assert_allclose(sums.products[:, : SIZE + 1], np.c_[rest.T @ weight @ predictors, squares], atol=1e-3)
    assert power == SITES + len(others)


@pytest.mark.parametrize("family", [0, 1, 2])
def test_the_root_of_a_family_is_that_of_its_dense_precision(family):
    """Plots and years have two slopes each, and the last family is the own field."""
    slopes = [(level, column) for level in ("plot", "year") for column in (1, 2)]
    change = functools.partial(structured, groups=("plot",), field=True, slopes=slopes)
    model = small_model({"model": "sdm"}, sites=SITES, terms=3, change=change)
    own, state = model.site_effects, model.init(1, 0)
    levels = own.unpack(state, factor_sweep.unpack(state, None, "urn"), model.empty_draws(0)[0])[1].levels
    members = np.flatnonzero(levels.families == family)
    rows = np.concatenate([np.arange(*own.starts[[member, member + 1]]) for member in members])
    first = own.levels[family]
    between = level_covariance(first, state["time_range"])
    if first.kind == "field":
        between = field_covariance(own, first, own.field_ranges[state["field_choice"][0]])
    unit = np.eye(len(first.units))[first.index]
    design = np.hstack([(unit.T * multipliers(own, own.levels[member])).T for member in members])
    priors = [np.linalg.inv(between), *[np.eye(len(between))] * (len(members) - 1)]
    precision = design.T @ design + linalg.block_diag(*(priors / levels.sds[members, None, None] ** 2))
    root = roots.new_root(levels)
    for member in members:
        alone(set_precision)(levels, member)
    alone(roots.factorise)(levels, family, root)

    def matrix_of(product):
        out = np.zeros((own.starts[-1], own.starts[-1]))
        alone(product)(levels, family, root, np.eye(len(out)), out)
        return out[np.ix_(rows, rows)]

    transposed = matrix_of(roots.standardise)
    np.testing.assert_allclose(transposed.T @ transposed, precision, rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(matrix_of(roots.whiten) @ transposed.T, np.eye(len(rows)), atol=1e-8)
    np.testing.assert_allclose(matrix_of(roots.restore) @ transposed, np.eye(len(rows)), atol=1e-8)


def test_restored_intercepts_follow_a_stretch():
    """The level's own u moves with its conditional mean, and the other levels' u are stretched."""
    plain, s = Joint(), Joint()
    own, stretches = s.units[TIME], np.linspace(0.6, 1.5, SPECIES)
    for one, factors in (plain, np.ones(SPECIES)), (s, stretches):
        _, rest = set_sums(one, TIME)
        set_aside(one, TIME)
        adjust_sums(one, TIME)
        given = one.chain.species, factors, one.chain.sites.intercepts, one.work.intercepts
        alone(intercepts.restore_intercepts)(one.levels, TIME, *given)
    member = s.members[TIME][:, own]
    precision = member.T @ member + s.unit_precision[own, own] / s.levels.sds[TIME] ** 2
    expected = plain.u * stretches
    expected[own] = plain.u[own] + np.linalg.solve(precision, member.T @ rest) * (stretches - 1)
    np.testing.assert_allclose(s.u, expected, atol=1e-5)


@pytest.mark.parametrize("level", [PLOT, TIME])
def test_a_levels_sd_and_the_range_of_time(level):
    s = Joint()
    prior, own, moved = s.prior, s.units[level], 1 + (level == TIME)
    member = s.members[level][:, own]
    errors = s.z - s.means() + member @ s.u[own]
    s.work.intercepts.errors[own, :SPECIES] = member.T @ errors
    given = s.levels, level, prior, s.work.intercepts, tally_row(), s.stream
    step = functools.partial(alone(intercepts.move_level_prior), *given)
    draws = repeated(step, lambda: np.log([s.levels.sds[level], s.levels.time_range[0]][:moved]))
    grid = lattice(np.linspace(-9, 2, 150), prior.time_centre + prior.time_spread * np.linspace(-5, 5, 40))
    sds, ranges = np.exp(grid.T)
    between = np.array([level_covariance(s.effects.levels[level], one) for one in ranges])
    density = log_normal(errors, np.eye(SITES) + sds[:, None, None] ** 2 * (member @ between @ member.T))
    density += log_normal(s.xi[own], between) + np.log(sds) - 0.5 * (sds / prior.level_sd) ** 2
    density -= 0.5 * ((grid[:, 1] - prior.time_centre) / prior.time_spread) ** 2
    points = grid[:, :moved]
    assert misfit(draws, points, density) < LIMIT
    for log_value in points.T:
        assert misfit(draws, points, density + log_value) > LIMIT


def set_regression(s):
    fit = s.work.regression
    fit.grams[:] = s.grams(s.regressors(), s.scores)
    alone(regression.set_prior)(s.levels, TREND_VARIANCE, fit)
    return fit


def explained(s, map_sds):
    """The covariance that G and L give to a column of the scores."""
    variances = np.r_[[TREND_VARIANCE] * TERMS, np.repeat(map_sds[:LINKED] ** 2 / FACTORS, FACTORS)]
    return s.regressors() * variances @ s.regressors().T


@pytest.mark.parametrize("space", [True, False])
def test_the_sd_of_a_levels_map(space):
    s = Joint(space)
    given = s.levels, TIME, s.prior, TREND_VARIANCE, set_regression(s), tally_row(), s.stream
    draws = repeated(functools.partial(alone(regression.move_map_sd), *given), lambda: s.levels.map_sds[TIME], 10_000)
    sds = np.linspace(0.005, 4.995, 500)
    density = -0.5 * (sds / s.prior.map_sd) ** 2
    for n, sd in enumerate(sds):
        s.levels.map_sds[TIME] = sd
        covariances = np.linalg.inv(s.site_precisions) + explained(s, s.levels.map_sds)
        density[n] += log_normal(s.scores.T[:, :, None], covariances).sum()
    assert misfit(draws, sds[:, None], density) < LIMIT < misfit(draws, sds[:, None], density + np.log(sds))


def test_the_spatial_shares_and_ranges():
    """A column c w has the density N(c w; 0, covariance) c^(N - 1) exp(-c^2 psi D^-1[k, k] / 2), integrated over c."""
    s = Joint()
    prior, (hoods, _, current, proposed, steps, own_field) = s.prior, s.space
    fit, form, degrees = set_regression(s), np.array([[0.7, 0.2], [0.2, 2.0]]), SITES + 4.0
    count = fit.grams.shape[1]
    s.work.grams.columns[0, :, :SITES] = np.hstack([s.regressors(), s.scores]).T
    alone(regression.split_columns)(hoods, count, s.work.grams)

    def step():
        alone(regression.propose_ranges)(current, steps, prior, proposed, s.stream)
        field.factorise(hoods, proposed, own_field)
        alone(regression.set_grams)(hoods, proposed, count, s.work.grams, fit.proposed_grams)
        alone(regression.accept_ranges)(current, proposed, form, degrees, prior, steps, 0.0, fit, tally_row(), s.stream)

    draws = repeated(step, lambda: np.c_[current.shares[:FACTORS], np.log(current.ranges[:FACTORS])], 12_000)
    log_ranges = prior.range_centre + prior.range_spread * np.linspace(-4.5, 4.5, 16)
    grid = lattice(prior.spatial_cap * np.arange(0.5, 40) / 40, log_ranges)
    covariances = np.linalg.inv([site_precision(s.effects, share, np.exp(log_range)) for share, log_range in grid])
    covariances += explained(s, s.levels.map_sds)
    for k, (column, own) in enumerate(zip(s.scores.T, np.hsplit(draws, FACTORS), strict=True)):
        density = -0.5 * degrees * np.log(np.linalg.inv(covariances) @ column @ column + form[k, k])
        density -= 0.5 * (
            np.linalg.slogdet(covariances)[1] + ((grid[:, 1] - prior.range_centre) / prior.range_spread) ** 2
        )
        assert misfit(own, grid, density) < LIMIT < misfit(own, grid, density + 0.5 * np.log(grid[:, 0]))
    kept = current.weights.copy()
    field.factorise(hoods, current, own_field)
    np.testing.assert_array_equal(kept, current.weights)


def test_the_map_of_spatial_factors():
    """M has the density |det M|^(N - r) exp(-sum_k m_k'A_k m_k / 2). Weighted draws of its columns integrate it."""
    rng, stream, basis = np.random.default_rng(1), np.ones(1, np.uint64), new_basis(Columns(1, 3, 4))
    roots = np.eye(3) + rng.normal(0, 0.4, (3, 3, 3))
    forms, total = roots.transpose(0, 2, 1) @ roots, np.eye(3)

    def step():
        alone(spatial_map.draw_spatial_map)(forms, 5.0, basis, stream)
        total[:] = basis.root @ total

    draws = repeated(step, lambda: np.einsum("kab,kb->ka", roots, total))
    np.testing.assert_allclose(basis.square, basis.root.T @ basis.root)
    white = rng.normal(0, 1.3, (200_000, 3, 3))
    log_det = np.linalg.slogdet(np.einsum("kab,nkb->nka", np.linalg.inv(roots), white))[1]
    points = white.reshape(len(white), -1)
    density = 2 * log_det - 0.5 * (1 - 1.3**-2) * np.sum(points**2, axis=1)
    assert misfit(draws, points, density) < LIMIT < misfit(draws, points, density + log_det)


@pytest.mark.parametrize("space", [True, False])
def test_the_trends_and_the_levels_maps(space):
    s = Joint(space)
    fit, root = set_regression(s), np.array([[0.9, -0.5], [0.3, 1.2]])
    alone(regression.set_forms)(np.eye(FACTORS), fit)
    s.scores[:] = s.scores @ root.T
    step = functools.partial(alone(regression.draw_coefficients), root, s.chain.species.trends, s.levels, fit, s.stream)
    assert_draws_along(s, s.entries("trends") + s.entries("maps"), step)
