"""Each update of the matrix samplers alone, against its own target. The constants differ from the defaults."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.linalg import block_diag

from gjamclust.models.probit import CONSTANTS, prepare
from gjamclust_kernels.matrix import correlated, fiedler, regression, shift, species
from gjamclust_kernels.matrix.precision import Precision, draw_ridge, draw_strong_pairs
from gjamclust_kernels.matrix.regression import TauTarget, update_tau
from gjamclust_kernels.numerics.simd import aligned_zeros
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior
from gjamclust_kernels.probit.observations import TWO_CLASSES, Cells
from gjamclust_kernels.sweeps import HITS, TRIALS
from tests.kernels.updates import lattice, misfit, normal_misfit, repeated, tally_row
from tests.models.factor_prior import community_of

OMEGA = np.array([[1, -0.5, 0.05], [-0.5, 1, 0.2], [0.05, 0.2, 1]])
PAIRS = np.triu_indices(3, 1)
BLOCK_CONSTANTS = fiedler.BlockConstants(concentration=2.5, level_shape=3.0, inside_rate=0.5, outside_rate=0.4)
SITES = 12


@pytest.fixture
def stream():
    return np.array([1], np.uint64)


def test_labels(stream):
    blocks, work = fiedler.Blocks(np.arange(3), np.array([1.0, 4.0])), fiedler.new_block_work(3)
    draws = repeated(
        lambda: fiedler.update_labels(stream, OMEGA, blocks, BLOCK_CONSTANTS, work),
        lambda: np.equal.outer(blocks.labels, blocks.labels)[PAIRS],
    )
    together = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]])
    levels = np.where(together, 1.0, 4.0)
    log_likelihood = (np.log(levels) - 2 * levels * np.abs(OMEGA[PAIRS])).sum(axis=1)
    right, wrong = (np.log([alpha**3, alpha**2, alpha**2, alpha**2, 2 * alpha]) for alpha in (2.5, 1.0))
    assert misfit(draws, together, log_likelihood + right) < 4 < misfit(draws, together, log_likelihood + wrong)


def test_levels(stream):
    blocks, accepted = fiedler.Blocks(np.array([0, 0, 1]), np.array([1.0, 4.0])), tally_row()
    draws = repeated(
        lambda: fiedler.update_penalties(stream, OMEGA, blocks, BLOCK_CONSTANTS, accepted), lambda: blocks.penalties
    )
    points = lattice(np.arange(0.025, 20, 0.05), np.arange(0.05, 30, 0.05))
    free = stats.gamma.logpdf(points, [3 + 1, 3 + 2], scale=[1 / (0.5 + 1.0), 1 / (0.4 + 0.5)]).sum(axis=1)
    ordered = np.where(points[:, 0] < points[:, 1], free, -np.inf)
    assert misfit(draws, points, ordered) < 4 < misfit(draws, points, free)
    assert accepted[TRIALS] == draws.size
    assert accepted[HITS] == np.count_nonzero(np.diff(draws, axis=0, prepend=[[1.0, 4.0]]))


def test_the_ridge_with_its_strong_pairs(stream):
    strong, ridges, draws = np.zeros((3, 3), bool), np.zeros((3, 3)), [[1.0]]
    for _ in range(12_000):
        draw_strong_pairs(stream, OMEGA, draws[-1][0], 0.8, 0.5, strong, ridges)
        draws.append([draw_ridge(stream, OMEGA, strong, 7.0)])
    points = np.arange(0.01, 400, 0.02)
    weak = stats.norm.pdf(OMEGA[PAIRS], scale=points[:, None] ** -0.5)
    for chance in (0.4, 0.2):
        mixture = (1 - chance) * weak + chance * stats.norm.pdf(OMEGA[PAIRS], scale=0.5)
        log_density = np.log(mixture).sum(axis=1) + stats.expon.logpdf(points, scale=3 * 7.0)
        assert (misfit(np.array(draws), points, log_density) < 4) == (chance == 0.4)


def test_tau(stream):
    scatter, omega, tau = np.array([[4.0, 3], [3, 5]]), OMEGA[:2, :2].copy(), np.ones(2)
    draws = repeated(lambda: update_tau(stream, tau, omega, TauTarget(5.0, scatter, 2.5)), lambda: tau)
    points = lattice(*[np.arange(0.01, 5, 0.02)] * 2)
    log_likelihood = 5 * np.log(points).sum(axis=1) - 0.5 * np.sum(points @ (omega * scatter) * points, axis=1)
    right, wrong = (log_likelihood - rate * points.sum(axis=1) for rate in (2.5, 1.0))
    assert misfit(draws, points, right) < 4 < misfit(draws, points, wrong)


def test_regression(stream):
    scatter, tau, accepted = np.array([[4.0, 3], [3, 5]]), np.ones(2), tally_row()
    matrix, work = Precision(np.eye(2), np.eye(2)), regression.new_regression_work(2)
    approximation = regression.Approximation(np.ones(2), np.linalg.cholesky(np.linalg.inv(scatter + np.eye(2))))
    target, rates = TauTarget(5.0, scatter, 2.5), np.full((2, 2), 1.5)

    def step():
        for j in range(2):
            regression.update_regression(stream, matrix, tau, target, rates, approximation, j, work, accepted)

    draws = repeated(step, lambda: [*tau, matrix.omega[0, 1]])
    points = lattice(*[np.arange(0.04, 4, 0.08)] * 2, np.arange(-0.99, 1, 0.02))
    first, second, entry = points.T
    log_likelihood = 5 * np.log(first * second * np.sqrt(1 - entry**2))
    log_likelihood -= 2 * first**2 + 2.5 * second**2 + 3 * first * second * entry
    right, wrong = (log_likelihood - 1.5 * np.abs(entry) - rate * (first + second) for rate in (2.5, 1.0))
    assert misfit(draws, points, right) < 4 < misfit(draws, points, wrong)
    assert np.allclose(matrix.covariance @ matrix.omega, np.eye(2))
    assert 0.2 < accepted[HITS] / accepted[TRIALS] < 0.8


@pytest.fixture
def prior():
    """Every species has a mean and a weight of its own."""
    means = np.array([[0.5, -1.0], [-1.0, 0.3], [1.5, 0.8]])
    return CoefficientPrior(means, np.array([[3.0, 1], [1, 2]]), np.array([0.6, 1.0, 1.7]))


@pytest.fixture
def part():
    return correlated.CorrelatedPart(np.array([[0.2, -0.4, 0.7], [-0.5, 0.1, 0.3]]), np.array([3.0, 6.0]))


@pytest.fixture
def data():
    rng = np.random.default_rng(1)
    return prepare(community_of(rng.random((SITES, 3)) < 0.3, np.c_[np.ones(SITES), rng.normal(size=SITES)]))


@pytest.fixture
def rows(data):
    rng = np.random.default_rng(2)
    latent = aligned_zeros(data.observations.codes[0].shape)
    latent[:, :SITES] = rng.normal(size=(3, SITES))
    rows = species.species_rows(latent, rng.normal(size=(3, 2)), data.thresholds)
    for j in range(3):
        species.set_residuals(rows, data.design[0], j)
    return rows


def marginal_of(prior, part, j):
    marginal = correlated.new_marginal_prior(2)
    correlated.set_marginal_prior(marginal, prior, part, OMEGA, j)
    return marginal


def conditional_of(rows, data, j):
    conditional = species.new_conditional(*rows.latent.shape)
    species.set_conditional(conditional, rows, data.design[0], OMEGA, j)
    return conditional


def regression_on_the_others(j):
    """The slopes of one species on the others, from the covariance."""
    covariance, others, slopes = np.linalg.inv(OMEGA), np.arange(3) != j, np.zeros(3)
    slopes[others] = np.linalg.solve(covariance[others][:, others], covariance[others, j])
    return slopes


@pytest.mark.parametrize("j", range(3))
def test_a_species_given_the_others(prior, part, rows, data, j):
    marginal, slopes = marginal_of(prior, part, j), regression_on_the_others(j)
    variance = np.linalg.inv(prior.weights[j] * prior.precision) + np.diag(1 / part.precisions)
    assert np.allclose(marginal.mean, prior.means[j] + part.values @ slopes)
    assert np.allclose(marginal.precision @ variance, np.eye(2))
    fitted = rows.beta[:, :2] @ data.design[0]
    assert np.allclose(conditional_of(rows, data, j).mean, fitted[j] + slopes @ (rows.latent - fitted), atol=1e-5)


def test_correlated_part(stream, prior, part):
    marginal, beta = marginal_of(prior, part, 2), np.array([0.4, 1.1], np.float32)
    draws = repeated(
        lambda: correlated.draw_correlated_part(stream, marginal, prior, part, beta, 2), lambda: part.values[:, 2]
    )
    pooled = prior.weights[2] * prior.precision
    linear = part.precisions * (part.values @ regression_on_the_others(2))
    right, wrong = (linear + pooled @ (beta - mean) for mean in (prior.means[2], prior.means[0]))
    precision = pooled + np.diag(part.precisions)
    assert normal_misfit(draws, precision, right) < 4 < normal_misfit(draws, precision, wrong)


def test_precisions_of_the_correlated_part(stream, part):
    draws = repeated(lambda: correlated.draw_precisions(stream, part, OMEGA, 3.0, 0.4), lambda: part.precisions[1])
    points = np.arange(0.01, 80, 0.01)
    log_prior = stats.gamma.logpdf(points, 3.0, scale=1 / 0.4)
    right, wrong = (
        log_prior + 1.5 * np.log(points) - 0.5 * points * (part.values[1] @ omega @ part.values[1])
        for omega in (OMEGA, np.linalg.inv(OMEGA) * 2)
    )
    assert misfit(draws, points, right) < 4 < misfit(draws, points, wrong)


def test_beta(stream, prior, part, rows, data):
    marginal, conditional, design = marginal_of(prior, part, 1), conditional_of(rows, data, 1), data.design[0]
    work, accepted, failed = species.new_beta_work(2, design.shape[1]), tally_row(), tally_row()
    codes, bounds = data.observations.codes[0, 1], data.observations.bounds[0, 0]
    cells, start = Cells(TWO_CLASSES, SITES, codes, bounds, np.zeros(1)), rows.beta[1, 0]

    def step():
        species.move_beta(stream, cells, design, conditional, marginal, rows.beta[1], work, accepted, failed)

    draws = repeated(step, lambda: rows.beta[1, :2])
    points = lattice(*[np.arange(-4, 4, 0.05)] * 2)
    signs = 2.0 * codes[:SITES] - 3
    log_prior = stats.multivariate_normal(marginal.mean, np.linalg.inv(marginal.precision)).logpdf(points)
    right, wrong = (
        log_prior + special.log_ndtr(signs * (points @ design + offset)[:, :SITES]).sum(axis=1)
        for offset in (conditional.offset, 0)
    )
    assert misfit(draws, points, right) < 4 < misfit(draws, points, wrong)
    assert list(accepted) == [np.count_nonzero(np.diff(draws[:, 0], prepend=start)), len(draws)]
    assert list(failed) == [0, len(draws)]

    marginal.precision[:] = -100 * np.eye(2)
    step()
    assert failed[HITS] == 1 and np.array_equal(rows.beta[1, :2], draws[-1])


def test_stretch(stream, prior, part, rows, data):
    marginal, offset = marginal_of(prior, part, 1), conditional_of(rows, data, 1).offset
    beta, latent, accepted = rows.beta[1, :2].copy(), rows.latent[1].copy(), tally_row()
    draws = repeated(
        lambda: species.stretch_species(stream, data.observations, CONSTANTS, rows, offset, marginal, 1, accepted),
        lambda: rows.beta[1, 0] / beta[0],
    )
    assert np.allclose(rows.latent[1], draws[-1] * latent, rtol=1e-3)
    points = np.arange(0.002, 4, 0.002)[:, None]
    log_joint = stats.norm.logpdf(points * (latent - beta @ data.design[0]), offset).sum(axis=1)
    log_joint += stats.multivariate_normal(marginal.mean, np.linalg.inv(marginal.precision)).logpdf(points * beta)
    right, wrong = (log_joint + (values - 1) * np.log(points[:, 0]) for values in (SITES + 2, SITES))
    assert misfit(draws, points, right) < 4 < misfit(draws, points, wrong)


def test_shift(stream, prior, part, rows, data):
    design, covariance, work = data.design[0], np.linalg.inv(OMEGA), shift.new_shift_work(3, 2)
    draws = repeated(
        lambda: shift.shift_beta(stream, rows.latent, design, SITES, covariance, prior, part, rows.beta, work),
        lambda: [work.pooled[:, :2], part.values.T],
        count=12_000,
    )
    assert np.allclose(rows.beta[:, :2], work.pooled[:, :2] + part.values.T, atol=1e-6)
    pooled = np.kron(np.diag(prior.weights), prior.precision)
    precision = np.kron(np.ones((2, 2)), np.kron(OMEGA, design @ design.T))
    precision += block_diag(pooled, np.kron(OMEGA, np.diag(part.precisions)))
    sums = (OMEGA @ rows.latent @ design.T).ravel()
    right, wrong = (np.r_[sums + pooled @ means.ravel(), sums] for means in (prior.means, prior.means[[0, 0, 0]]))
    assert normal_misfit(draws, precision, right) < 4 < normal_misfit(draws, precision, wrong)
