"""Each update of the factor sweep alone, against dense algebra. Each is also compared with a slightly wrong target."""

import contextlib
import functools
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats
from scipy.linalg import block_diag

from gjamclust.models import factor_sweep
from gjamclust_kernels.factor import (
    atoms,
    basis,
    context,
    effects,
    expansion,
    labels,
    proposal,
    rooms,
    scatter,
    scores,
    stretches,
    terms,
    urn,
)
from gjamclust_kernels.factor.state import NOISE, RELAXATION
from gjamclust_kernels.probit import thresholds
from gjamclust_kernels.probit.coefficient_prior import update_pool
from gjamclust_kernels.team import Member
from tests.kernels.updates import alone, lattice, misfit, normal_misfit, repeated, tally_row
from tests.models.factor_prior import draw_state, small_model
from tests.models.faults import fault
from tests.montecarlo import z_scores

LIMIT = 4.5
SITES, SPECIES, TERMS, FACTORS = 12, 18, 2, 2
"""More species than a vector has lanes."""
LABELS = np.arange(SPECIES) % 4 * 2


def setting(share):
    """A chain with this scatter, its work arrays, and the same things as plain arrays."""
    model = small_model({"factors": FACTORS, "clusters": 4, "scatter": share}, ("presence",) * SPECIES, SITES)
    rng = np.random.default_rng(4)
    state = model.init(1, 0) | draw_state(rng, model)
    covariance = np.array([[0.6, 0.2], [0.2, 0.4]])
    state |= {"labels": LABELS.copy(), "atoms": rng.normal(0, 0.7, (SPECIES, FACTORS))[LABELS]}
    state["loadings"] = state["atoms"] + rng.normal(0, 0.7 * share**0.5, (SPECIES, FACTORS))
    state["atom_precision"] = np.linalg.inv(covariance)
    chain = factor_sweep.unpack(state, model.prior, "urn")
    chain.coefficient_prior.means[:] = rng.normal(size=(SPECIES, TERMS))
    work = context.new_work(chain, SITES, TERMS)
    alone(atoms.list_members)(chain.atoms)
    alone(terms.diagonalise_prior)(chain.coefficient_prior, chain.pool.mean, work.rotation, work.prior)
    chain.sites.predictors[:, :TERMS] = model.data.design
    predictors = chain.sites.predictors[0, :, :SITES].T.astype(float)
    z = rng.normal(predictors @ np.c_[state["beta"], state["loadings"]].T)
    work.sums.products[:, :4] = z.T @ predictors
    work.sums.gram[:, :4] = predictors.T @ predictors
    work.stream[0] = 1
    beta_precisions = work.prior.weights[:, None] * work.prior.precisions[:TERMS]
    return SimpleNamespace(**locals(), constants=model.factor_constants, stream=work.stream)


def test_the_turned_prior_is_diagonal_and_falling():
    s = setting(0)
    axes, prior = s.work.rotation.axes, s.chain.coefficient_prior
    precisions = s.work.prior.precisions[:TERMS]
    np.testing.assert_allclose(axes @ prior.precision @ axes.T, np.diag(precisions), atol=1e-5)
    np.testing.assert_allclose(s.work.prior.means[:, :TERMS], prior.means @ axes.T, atol=1e-6)
    assert precisions[0] > precisions[1]


def test_the_map_of_the_scores_over_relaxes_their_conditional_law():
    s = setting(0.2)
    score_map = s.work.score_map
    alone(scores.map_scores)(s.chain.species, RELAXATION, score_map, s.work.scores)
    beta, loadings, x, old = s.state["beta"], s.state["loadings"], *np.hsplit(s.predictors, [TERMS])
    covariance = np.linalg.inv(np.eye(FACTORS) + loadings.T @ loadings)
    mean = (x @ s.state["trends"].T + (s.z - x @ beta.T) @ loadings) @ covariance
    found = s.z @ score_map.latent[:, :SPECIES].T + s.predictors @ score_map.predictors.T
    np.testing.assert_allclose(found, mean - RELAXATION * (old - mean), atol=1e-4)
    np.testing.assert_allclose(score_map.noise @ score_map.noise.T, NOISE**2 * covariance, atol=1e-6)


def test_a_tile_draws_the_scores_given_the_presences():
    s = setting(0.2)
    species, sites, score_map = s.chain.species, s.chain.sites, s.work.score_map
    alone(scores.map_scores)(species, RELAXATION, score_map, s.work.scores)
    work, keys = scores.new_tile_work(species.columns, sites.latent.shape[2]), itertools.count()

    def step():
        key = np.uint64(next(keys))
        steps = not key, bool(key % 2), s.model.given.jitter
        alone(scores.update_tile)(s.model.data.observations, species, sites, score_map, 0, work, key, *steps)
        sites.predictors[0, TERMS:] = work.scores

    draws = np.hsplit(repeated(step, lambda: work.scores[:, :SITES].T, 20_000)[200:], SITES)
    eps = lattice(*[np.linspace(-6, 6, 61)] * FACTORS)
    for x, presences, own in zip(s.predictors[:, :TERMS], s.model.community.values, draws, strict=True):
        grid = s.state["trends"] @ x + eps
        means = s.state["beta"] @ x + grid @ s.state["loadings"].T
        density = _log_chance(presences, means) - 0.5 * np.sum(eps**2, axis=1)
        assert misfit(own, grid, density) < LIMIT < misfit(own, grid, density + grid[:, 0])


def _log_chance(presences, means):
    return np.nansum(special.log_ndtr((2 * presences - 1) * means), axis=-1)


@pytest.mark.parametrize("method", ["urn", "stick"])
def test_the_move_of_the_labels(method):
    """Two species, one term and one factor. The reference sums over a grid, with z and the atoms integrated out."""
    share = 0.3
    model = small_model({"model": "dp", "factors": 1, "scatter": share}, ("presence",) * 2, SITES, terms=1)
    state = model.init(1, 0) | draw_state(np.random.default_rng(4), model)
    state |= {"atom_precision": np.ones((1, 1)), "urn": np.array([3.0])}
    chain = factor_sweep.unpack(state, model.prior, method)
    chain.sites.predictors[:, :1] = model.data.design
    work = context.new_work(chain, SITES, 1)
    work.prior.precisions[0], work.prior.means[:, 0], work.stream[0] = 2.0, (0.5, -0.8), 1
    tile_work = scores.new_tile_work(chain.species.columns, chain.sites.latent.shape[2])
    likelihood = expansion.Likelihood(model.data.observations, chain.species, chain.sites, tile_work)
    due = labels.Due(False, 1, model.periods, model.is_rare, model.keeps_z)
    given = likelihood, chain.atoms, work.prior, chain.allocation, due
    member = Member(0, 1, np.zeros(16, np.int64))
    rest = work.labels, np.zeros((2, 2), np.int64), work.stream, member
    step = functools.partial(alone(labels.move_labels), *given, *rest)
    own = chain.atoms.labels
    draws = repeated(step, lambda: [own[0] == own[1], *chain.species.effects[:, :2].T.ravel()], 20_000)

    axis = np.linspace(-3, 3, 25)
    points, predictors = lattice(axis, axis), chain.sites.predictors[0, :, :SITES]
    each = _log_chance(model.community.values.T[:, None], points @ predictors)
    each -= work.prior.weights[:, None] * (points[:, 0] - work.prior.means[:, :1]) ** 2
    tied, first, second = lattice([0, 1], *[np.arange(len(points))] * 2).T
    grid = np.c_[tied, points[first, 0], points[second, 0], points[first, 1], points[second, 1]]
    together, correlation = (1 + 3 / model.prior.atoms) / (1 + 3), tied * (1 - share)
    density = each[0, first] + each[1, second] + np.log([1 - together, together])[tied] - grid[:, 3] ** 2 / 2
    density += stats.norm.logpdf(grid[:, 4], correlation * grid[:, 3], np.sqrt(1 - correlation**2))
    assert misfit(draws[200:], grid, density) < LIMIT < misfit(draws[200:], grid, density + 0.3 * tied)


def _effects_law(s, share):
    """The precision and linear term of all betas, and then of all loadings, or of the atoms where they are tied."""
    x, w = np.hsplit(s.predictors, [TERMS])
    member = (LABELS[:, None] == np.unique(LABELS)).astype(float)
    between = share * np.eye(SPECIES) + (1 - share) * member @ member.T if share else np.eye(4)
    design = np.hstack([np.kron(np.eye(SPECIES), x), np.kron(np.eye(SPECIES) if share else member, w)])
    prior = block_diag(np.diag(s.beta_precisions.ravel()), np.linalg.inv(np.kron(between, s.covariance)))
    linear = design.T @ s.z.T.ravel()
    linear[: SPECIES * TERMS] += (s.beta_precisions * s.work.prior.means[:, :TERMS]).ravel()
    return design.T @ design + prior, linear


@pytest.mark.parametrize("share", [0, 0.3])
def test_the_block_of_effects(share):
    s = setting(share)
    species, given, work = s.chain.species, (s.work.prior, s.work.sums), s.work

    def step():
        alone(effects.set_coefficients_aside)(species, *given, work.effects, s.stream)
        if share:
            alone(scatter.update_loadings)(species, s.chain.atoms, *given, work.effects.noise, work.scatter, s.stream)
        else:
            alone(effects.update_tied_atoms)(species, s.chain.atoms, *given, work.effects)
        alone(effects.restore_coefficients)(species, *given)

    rows = SPECIES if share else 4
    draws = repeated(step, lambda: np.r_[species.effects[:, :2].ravel(), species.effects[:rows, 2:4].ravel()], 12_000)
    assert normal_misfit(draws[200:], *_effects_law(s, share)) < LIMIT
    s.beta_precisions *= 1.2
    assert normal_misfit(draws[200:], *_effects_law(s, share)) > LIMIT


def _log_likelihood(s, loadings):
    """Of each set of loadings, with beta integrated out."""
    x, w = np.hsplit(s.predictors, [TERMS])
    return sum(
        stats.multivariate_normal.logpdf(
            s.z[:, j] - loadings[:, j] @ w.T,
            x @ s.work.prior.means[j, :TERMS],
            np.eye(SITES) + x / s.beta_precisions[j] @ x.T,
        )
        for j in range(SPECIES)
    )


def test_the_stretch_of_the_scale():
    s = setting(0.3)
    s.chain.atoms.scale[0] = 0.4
    given = s.chain.species, s.chain.atoms, s.work.prior, s.work.sums, s.constants, s.work.scatter
    step = functools.partial(alone(stretches.stretch_scale), *given, tally_row(), s.stream)
    draws = repeated(step, lambda: s.chain.atoms.scale)
    scales = np.linspace(0.002, 2, 1000)
    density = _log_likelihood(s, np.sqrt(scales / 0.4)[:, None, None] * s.state["loadings"]) - 2 * scales
    assert misfit(draws, scales[:, None], density) < LIMIT < misfit(draws, scales[:, None], density + np.log(scales))


@pytest.mark.parametrize("wrong", [None, "no atoms in the stretch of rho"])
def test_the_stretch_of_the_scatter(wrong):
    s = setting(0.3)
    given = s.chain.species, s.chain.atoms, s.work.prior, s.work.sums, s.constants, s.work.scatter
    with fault(wrong, stretches, "stretch_scatter") if wrong else contextlib.nullcontext():
        step = functools.partial(alone(stretches.stretch_scatter), *given, tally_row(), s.stream)
        draws = repeated(step, lambda: s.chain.atoms.scatter)
    shares = np.linspace(0.0005, 0.9995, 1000)
    loadings = s.state["atoms"] + np.sqrt(shares / 0.3)[:, None, None] * (s.state["loadings"] - s.state["atoms"])
    likelihood = _log_likelihood(s, loadings)
    prior = [
        stats.multivariate_normal.logpdf(s.state["atoms"][:4], cov=(1 - one) * s.covariance).sum() for one in shares
    ]
    assert (misfit(draws, shares[:, None], likelihood + prior) > LIMIT) == bool(wrong)


@pytest.mark.parametrize(("mean_variance", "told"), [(0.05, 0.05), (0.05, 0.5)])
def test_the_shift_is_a_regression_of_the_coefficients_on_the_loadings(mean_variance, told):
    """mu is its intercept, beside which each species has a mean of its own. The last case has a wrong variance."""
    s = setting(0.3)
    species, prior, work, curvature = s.chain.species, s.work.prior, s.work.basis, 3.0
    beta, loadings = species.effects[:, 0] - prior.means[:, 0] + prior.centre[0, 0], s.state["loadings"]
    total = np.zeros((FACTORS, TERMS))

    def step():
        work.pulls[:] = 0.7 + curvature * total
        alone(basis.draw_shift)(species, prior, curvature, told, work, s.stream)
        total[:] += work.shifts[:, :TERMS]
        species.effects[:, :TERMS] -= loadings @ work.shifts[:, :TERMS]

    draws = repeated(step, lambda: [*total[:, 0], prior.centre[0, 0]])
    design, weights = np.c_[loadings, np.ones(SPECIES)], s.beta_precisions[:, 0]
    precision = design.T * weights @ design + np.diag([curvature, curvature, 1 / mean_variance])
    linear = design.T * weights @ beta - [0.7, 0.7, 0]
    assert (normal_misfit(draws[100:], precision, linear) > LIMIT) == (told != mean_variance)


@pytest.mark.parametrize("extra", [0, 1])
def test_the_map_has_a_wishart_square_and_no_preferred_direction(extra):
    s = setting(0.3)
    work, form, degrees = s.work.basis, np.array([[2.0, 0.5], [0.5, 1.0]]), 5.0

    def step():
        work.matrix[:] = form
        alone(basis.draw_map)(degrees + extra, work, s.stream)

    roots = repeated(step, lambda: work.root).reshape(-1, 2, 2)
    found = np.c_[(roots.swapaxes(1, 2) @ roots).reshape(-1, 4), roots.reshape(-1, 4), roots[:, :, 0] ** 2]
    square = degrees * np.linalg.inv(form)
    expected = np.r_[square.ravel(), np.zeros(4), square[0, 0] / 2, square[0, 0] / 2]
    assert (np.abs(z_scores(found, expected)).max() > LIMIT) == bool(extra)


def test_the_moves_of_the_basis_change_no_latent_mean_and_no_atoms_distance():
    s = setting(0.3)
    chain, work = s.chain, s.work

    def invariants():
        offsets = chain.species.effects[:, 2:4] - chain.atoms.values[LABELS, 2:4]
        return chain.species.effects[:, :4] @ chain.sites.predictors[0], offsets @ chain.atoms.precision @ offsets.T

    before = invariants()
    shift = 0.3, True
    alone(basis.move_basis)(
        chain.species, chain.atoms, work.prior, work.sums, s.constants, *shift, work.basis, s.stream
    )
    rows = context.new_thread_work(chain.species.columns, 1, 16).tile.scores
    alone(basis.carry_tile)(chain.sites, 0, work.basis.transform, work.effects.stretches, rows)
    for old, new in zip(before, invariants(), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-4)
    assert np.abs(chain.species.effects[:, :4] - np.c_[s.state["beta"], s.state["loadings"]]).min() > 0


@pytest.mark.parametrize("share", [0, 0.3])
def test_the_urns_weights_are_gaussian_integrals(share):
    s = setting(share)
    plan, choices = s.work.labels.proposal, s.chain.allocation.choices
    curvature, gradient = s.predictors.T @ s.predictors, s.z[:, 0] @ s.predictors
    plan.expansion[:4, :5] = np.c_[curvature, gradient]
    choices.prior[:] = rooms.CLOSED
    choices.prior[:6] = log_priors = np.log([0.5, 0.7, 1, 2, 3, 4])
    choices.atoms[2:4, 2:6] = s.state["atoms"][:4].T
    choices.length[0] = 6
    point = s.chain.species.effects[0]
    alone(proposal.prepare)(s.chain.atoms, plan)
    log_total, total = alone(proposal.weigh)(plan, point, choices)
    covariance = np.linalg.inv(curvature)
    peak = point[:4] + covariance @ gradient
    height = 0.5 * (gradient @ covariance @ gradient + np.linalg.slogdet(covariance)[1]) + math.log(2 * math.pi)
    new_and_null = [(np.zeros(2), s.covariance), (np.zeros(2), 0)]
    priors = [*new_and_null, *((atom, share * s.covariance) for atom in s.state["atoms"][:4])]
    expected = log_priors + [stats.multivariate_normal.logpdf(peak[2:], m, covariance[2:, 2:] + v) for m, v in priors]
    np.testing.assert_allclose(choices.posterior[:6] / total, special.softmax(expected), atol=1e-5)
    assert log_total == pytest.approx(special.logsumexp(expected) + height, abs=1e-3)


def test_dealing_keeps_the_partition_and_the_atoms_and_fills_rooms_evenly():
    s = setting(0.3)
    own, allocation = s.chain.atoms, s.chain.allocation
    allocation.rooms.number[0] = 3
    step = functools.partial(alone(rooms.deal), own, allocation.rooms, allocation.deal_work, s.stream)
    places = repeated(step, lambda: own.labels[:2] // 6)
    assert (
        np.abs(
            z_scores(np.c_[places[:, :1] == np.arange(3), places[:, 0] == places[:, 1]], [1 / 3] * 3 + [5 / 17])
        ).max()
        < LIMIT
    )
    np.testing.assert_array_equal(own.labels[:, None] == own.labels, LABELS[:, None] == LABELS)
    np.testing.assert_allclose(own.values[own.labels, 2:4], s.state["atoms"], rtol=1e-6)
    assert (np.diff(own.labels[allocation.rooms.order] // 6) >= 0).all()


def test_the_pitman_yor_gains_match_the_table_of_generalised_factorials():
    one = urn.new_urn(12, 7, np.array([2.5]), discount=0.4)
    table = np.eye(1, 14)
    for m in range(12):
        table = np.vstack([table, (m - 0.4 * np.arange(14)) * table[m] + 0.4 * np.roll(table[m], 1)])
    gains = np.diff(np.log(table @ (2.5 / 7) ** np.arange(14)))
    np.testing.assert_allclose([alone(urn.log_gain)(one, m) for m in range(12)], gains)


def test_alpha_and_the_sticks():
    one, sizes = urn.new_urn(9, 4, np.ones(1), shape=2.0, rate=0.5), np.array([5, 0, 3, 1])
    stream, weights = np.ones(1, np.uint64), np.zeros(4)
    draws = repeated(lambda: alone(urn.update_parameter)(one, sizes, stream), lambda: one.parameter)
    alphas = np.linspace(0.01, 60, 3000)
    density = special.gammaln(alphas) - special.gammaln(alphas + 9) + stats.gamma.logpdf(alphas, 2, scale=2)
    density += sum(special.gammaln(size + alphas / 4) - special.gammaln(alphas / 4) for size in sizes)
    assert (
        misfit(draws, alphas[:, None], density) < LIMIT < misfit(draws, alphas[:, None], density + np.log(alphas) / 2)
    )
    one.parameter[0] = 2.0
    shares = repeated(lambda: alone(urn.break_sticks)(one, sizes, weights, stream), lambda: np.exp(weights))
    assert np.abs(z_scores(shares, (sizes + 0.5) / 11)).max() < LIMIT < np.abs(z_scores(shares, sizes / 9)).max()


def test_the_prior_of_the_loadings():
    """Given the loadings, rho and psi have a matrix t likelihood, D is inverse Wishart, and the atoms are Gaussian."""
    s = setting(0.3)
    own, moments, loadings = s.chain.atoms, s.work.moments, s.state["loadings"]
    together = (LABELS[:, None] == LABELS).astype(float)
    alone(atoms.sum_clusters)(s.chain.species, own, moments)

    def between(share):
        return share * np.eye(SPECIES) + (1 - share) * together

    def conjugate():
        alone(atoms.draw_precision)(own, moments, s.constants, s.stream)
        alone(atoms.draw_atoms)(s.chain.species.columns, own, moments, s.stream)

    draws = repeated(conjugate, lambda: np.r_[own.precision.ravel(), own.values[0, 2:4]])
    solved = np.linalg.solve(between(0.3), loadings)
    inverse = np.linalg.inv(own.scale[0] * np.eye(2) + loadings.T @ solved)
    for degrees in (4 + SPECIES, 5 + SPECIES):
        worst = np.abs(z_scores(draws, np.r_[degrees * inverse.ravel(), 0.7 * together[0] @ solved])).max()
        assert (worst < LIMIT) == (degrees == 4 + SPECIES)

    def walk():
        alone(atoms.move_scatter)(own, moments, s.constants, tally_row(), s.stream)
        alone(atoms.move_scale)(own, moments, s.constants, tally_row(), s.stream)

    draws = repeated(walk, lambda: np.r_[own.scatter, own.scale])
    grid = lattice(np.linspace(0.005, 0.995, 100), np.linspace(0.02, 6, 150))
    density = []
    for share, scale in grid:
        spread = np.linalg.slogdet(between(share) + loadings @ loadings.T / scale)[1]
        own_part = (4 + SPECIES - 2) * np.linalg.slogdet(between(share))[1] - 2 * SPECIES * math.log(scale)
        density.append(0.5 * (own_part - (4 + SPECIES) * spread) - 2 * scale)
    assert misfit(draws, grid, np.array(density)) < LIMIT < misfit(draws, grid, density + 0.5 * grid[:, 1])


def test_the_pool_of_one_term():
    model = small_model({"model": "sdm"}, ("presence",) * 4, terms=1)
    chain, constants = factor_sweep.unpack(model.init(1, 0), None, "urn"), model.constants
    beta, stream = np.array([[-0.4], [0.1], [0.5], [2.5]], np.float32), np.ones(1, np.uint64)
    step = functools.partial(alone(update_pool), chain.coefficient_prior, chain.pool, beta, constants, stream)
    draws = repeated(step, lambda: np.r_[chain.pool.mean, chain.coefficient_prior.precision[0]], 20_000)
    grid = lattice(np.linspace(-3, 3, 200), np.linspace(0.01, 25, 600))
    mean, precision = grid.T
    prior = stats.norm.logpdf(mean, 0, constants.mean_variance**0.5)
    scales = constants.intercept_floor + stats.expon.ppf(np.arange(0.5, 100) / 100, scale=constants.intercept_mean)
    prior += np.log(stats.gamma.pdf(precision, (1 + constants.degrees) / 2, scale=2 / scales[:, None]).mean(axis=0))
    for tail in (constants.tail, 2 * constants.tail):
        density = prior + stats.t.logpdf(beta, tail, mean, precision**-0.5).sum(axis=0)
        assert (misfit(draws, grid, density) < LIMIT) == (tail == constants.tail)


def test_a_total_that_was_rounded_up_never_chooses_a_closed_column():
    choices, stream = rooms.new_choices(setting(0).chain.species.columns, 40), np.ones(1, np.uint64)
    choices.length[0] = 41
    choices.posterior[[3, 20]] = 1.0
    assert {alone(rooms.choose)(choices.posterior, choices.length[0], 3.0, stream) for _ in range(100)} == {3, 20}


@pytest.mark.parametrize("move", ["step", "stretch"])
def test_the_scale_of_a_continuous_species(move):
    model = small_model({"model": "sdm"}, ("continuous",), 7)
    chain = factor_sweep.unpack(model.init(1, 0), None, "urn")
    work, own = context.new_work(chain, 7, 2), context.new_thread_work(chain.species.columns, 1, 16)
    given, factor = (model.data.observations, model.constants), chain.species.thresholds
    values = model.data.observations.bounds[0, 0, 0, :6].astype(float)
    means = own.means[0, :6] = np.linspace(-2, 1.5, 6)

    def step():
        thresholds.step(*given, factor, 0, own.means, own.tile.derivatives, tally_row(), work.stream)

    def stretch():
        z = factor[0, 0] * values
        work.effects.quadratics[0], work.effects.linears[0] = z @ z, z @ means
        alone(effects.stretch_species)(*given, chain.species, work.sums, 6, work.effects, tally_row(), work.stream)

    draws = repeated({"step": step, "stretch": stretch}[move], lambda: factor)
    t = np.linspace(0.01, 6, 1200)
    density = 5 * np.log(t) + stats.norm.logpdf(np.outer(t, values), means).sum(axis=1) - t**2 / 200 - 1 / (8 * t**2)
    assert misfit(draws, t[:, None], density) < LIMIT < misfit(draws, t[:, None], density + np.log(t))
