"""Expectation propagation against exact normal algebra, and against cubature, which is held to quadrature."""

import numba
import numpy as np
import pytest
from scipy import special, stats

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.posterior.conditional import Cubature
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction import loo
from gjamclust.prediction.predictor import Predictor
from gjamclust_kernels.numerics.simd import LANES, splat, total
from gjamclust_kernels.prediction.site_integral import FAR
from gjamclust_kernels.prediction.skewness import add_correction, third_cumulant
from gjamclust_kernels.prediction.tiles import TILE, solve

SITES, SPECIES, FACTORS = 70, 101, 3
RANDOM = np.random.default_rng(4)
LOADINGS = RANDOM.normal(0, 0.6, (SPECIES, FACTORS))
LOADINGS /= np.sqrt(1 + (LOADINGS**2).sum(axis=1, keepdims=True))
OWN = 1 - (LOADINGS**2).sum(axis=1)
RESIDUALS = RANDOM.normal(size=(SITES, FACTORS)) @ LOADINGS.T + RANDOM.normal(size=(SITES, SPECIES)) * np.sqrt(OWN)
BETA = RANDOM.normal(-0.8, 0.6, SPECIES)
PRESENCES = 1.0 * (BETA + RESIDUALS > 0)
SCALES = np.tril(RANDOM.normal(0, 0.3, (SITES, FACTORS, FACTORS))) + np.eye(FACTORS), RANDOM.uniform(1, 2, SITES)


def integrals(count=None, scales=None):
    return Cubature(LOADINGS[None], OWN[None], count, (0,), scales and (lambda draw: scales))


def mixed_bounds():
    """Presences, classes, narrow intervals, exact values and unknown cells."""
    edges = [-np.inf, 0.5, np.inf], [-np.inf, -0.3, 0.4, 1.5, np.inf], np.arange(-9, 9, 0.01), [-np.inf, np.inf]
    low, high = RESIDUALS.copy(), RESIDUALS.copy()
    for kind, cuts in enumerate(map(np.array, edges)):
        place = np.searchsorted(cuts, RESIDUALS[:, kind::5])
        low[:, kind::5], high[:, kind::5] = cuts[place - 1], cuts[place]
    return low, high


def presence_bounds(beta):
    present = beta + RESIDUALS > 0
    return np.where(present, -beta, -np.inf), np.where(present, np.inf, -beta)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def posterior(draws):
    sites = Sites(tuple(map(str, range(SITES))), np.ones((SITES, 1)))
    community = Community(sites, tuple(map(str, range(SPECIES))), PRESENCES, ("presence",) * SPECIES, ("Intercept",))
    beta = BETA[:, None] + np.random.default_rng(0).normal(0, 0.05, (1, draws, SPECIES, 1))
    return Posterior(community, {"beta": beta, "loadings": np.tile(LOADINGS, (1, draws, 1, 1))})


def test_it_is_exact_for_exact_values():
    quick = integrals(scales=SCALES).propagation
    likelihood, _ = quick.log_likelihood(0, (RESIDUALS, RESIDUALS))
    means, sds = quick.leave_each_out(0, (RESIDUALS, RESIDUALS))
    for i in (0, 33, 69):
        covariance = LOADINGS @ SCALES[0][i] @ SCALES[0][i].T @ LOADINGS.T + np.diag(OWN * SCALES[1][i])
        inverse = np.linalg.inv(covariance)
        assert likelihood[i] == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(RESIDUALS[i]), abs=2e-3)
        assert means[i] == pytest.approx(RESIDUALS[i] - inverse @ RESIDUALS[i] / np.diag(inverse), abs=2e-4)
        assert sds[i] == pytest.approx(np.diag(inverse) ** -0.5, abs=2e-4)


@pytest.mark.parametrize("scales", [None, SCALES], ids=["alike", "site effects"])
def test_it_matches_fine_cubature_for_every_kind_of_value(scales):
    bounds = mixed_bounds()
    fine = integrals(512, scales)
    means, weights, spread = fine.leave_each_out(0, bounds)
    chances = (weights * special.ndtr(means / spread[..., None])).sum(axis=2)

    def errors(quick):
        likelihoods = quick.log_likelihood(0, bounds)[0] - fine.log_likelihood(0, bounds)
        return np.abs([likelihoods, (special.ndtr(np.divide(*quick.leave_each_out(0, bounds))) - chances).std(axis=1)])

    assert (errors(integrals(None, scales).propagation).max(axis=1) < [0.02, 0.003]).all()
    assert (errors(integrals(None, None if scales else SCALES).propagation).max(axis=1) > [0.5, 0.01]).all()


def test_a_prediction_depends_on_neither_its_own_value_nor_the_other_sites():
    predictor = Predictor(posterior(20))
    sites = predictor.posterior.community.fitted_sites
    given = PRESENCES.copy()
    given[3, 10:] = np.nan  # Too few for the shortcut.
    chances = predictor.average(sites, ("mean",), given)["mean"]
    fine = Predictor(predictor.posterior, particles=256).average(sites, ("mean",), given)["mean"]
    assert 0 < rms(chances - fine) < 0.002
    assert predictor.each_draw(sites, "mean", given).mean(axis=1) == pytest.approx(chances, abs=1e-6)
    assert np.array_equal(predictor.average(sites.take(np.arange(2, 5)), ("mean",), given[2:5])["mean"], chances[2:5])
    given[:, 5] = 1 - given[:, 5]
    change = np.abs(predictor.average(sites, ("mean",), given)["mean"] - chances)
    assert change[:, 5].max() < 1e-6 < 0.02 < change.max()


@pytest.mark.parametrize(("low", "high"), [(-FAR, -3.0), (0.4, FAR), (-1.0, 2.5), (1.0, 2.0), (-FAR, FAR)])
def test_the_third_cumulant_of_an_interval(low, high):
    @numba.njit
    def third(low, high, mean, variance, is_bounded):
        return total(third_cumulant(splat(low), splat(high), splat(mean), splat(1 - variance), splat(is_bounded) > 0))

    mean, variance, skewness = map(float, stats.truncnorm(max(low, -40), min(high, 40)).stats("mvs"))
    found = third(low, high, mean, variance, float(high - low < 10)) / LANES
    assert found == pytest.approx(skewness * variance**1.5, abs=1e-5)


def test_the_correction_is_the_sum_over_pairs_of_species():
    @numba.njit
    def corrected(system, columns, loadings, skews, out):
        solve(system, system.copy(), columns)
        add_correction(loadings, skews, columns, out)

    random = np.random.default_rng(1)
    roots = random.normal(size=(TILE, FACTORS + 1, 8))
    systems = roots @ roots.mT
    skews = random.normal(size=(SPECIES, TILE)).astype(np.float32)
    found = np.zeros(TILE, np.float32)
    packed = systems.T[np.tril_indices(FACTORS + 1)].astype(np.float32, order="C")
    corrected(packed, np.empty((FACTORS, FACTORS + 1, TILE), np.float32), LOADINGS.astype(np.float32), skews, found)
    covariances = LOADINGS @ np.linalg.inv(systems[:, :-1, :-1]) @ LOADINGS.T * (1 - np.eye(SPECIES))
    assert found == pytest.approx(np.einsum("is,js,sij->s", skews, skews, covariances**3) / 12, rel=1e-3, abs=1e-6)


def test_the_skewness_removes_most_of_the_bias():
    bounds = presence_bounds(BETA)
    quick = integrals().propagation
    fine = integrals(16384).log_likelihood(0, bounds)
    precise, start = quick.log_likelihood(0, bounds)
    assert rms(precise - fine) < 0.2 * rms(quick.rough_log_likelihood(0, bounds, start) - fine)


def test_a_poor_start_does_no_harm():
    quick = integrals().propagation
    bounds = presence_bounds(BETA)
    starts = (quick.log_likelihood(0, origin)[1] for origin in (bounds, presence_bounds(BETA + 2), mixed_bounds()))
    own, *others = (quick.rough_log_likelihood(0, bounds, start) for start in starts)
    assert np.abs(others - own).max() < 0.01


def test_loo_is_as_accurate_as_by_cubature():
    fitted = posterior(64)
    block = next(fitted.blocks())
    observed = ObservedValues(fitted.responses, fitted.community.fitted_sites, PRESENCES)
    found, coarse, fine = (loo.log_likelihood(observed, block, 64, (0,), count) for count in (None, 64, 2048))
    assert 0 < rms(found - fine) < rms(coarse - fine)
    assert rms((found - fine).mean(axis=0)) < rms((coarse - fine).mean(axis=0))


def test_the_errors_of_predictions_cancel_over_the_draws():
    quick = Cubature(np.tile(LOADINGS, (32, 1, 1)), np.tile(OWN, (32, 1)), None, (0,)).propagation
    bounds = presence_bounds(BETA)
    means, weights, spread = integrals(2048).leave_each_out(0, bounds)
    fine = (weights * special.ndtr((BETA[:, None] + means) / spread[..., None])).sum(axis=2)
    laws = (quick.leave_each_out(draw, bounds) for draw in range(32))
    errors = np.array([special.ndtr((BETA + mean) / sd) - fine for mean, sd in laws])
    assert rms(errors.mean(axis=0)) < 0.8 * rms(errors)
