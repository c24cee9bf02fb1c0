"""Residuals, calibration and replicated totals, under the true parameters and under wrong ones."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

from gjamclust.errors import InputError
from gjamclust.posterior import correlation
from gjamclust.posterior.correlation import as_factor_model
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.checks import (
    PREDICTION,
    calibration,
    cooccurrence_check,
    missed_pairs,
    quantile_residuals,
    residual_trends,
    totals_check,
)
from gjamclust.prediction.predictor import Predictor
from gjamclust.simulation.community import simulate_community

COMMUNITY, TRUTH = simulate_community(
    sites=2000, species=24, response="mixed", zeros="censored", count_power=0.3, effort=5, missing=0.1, seed=3
)


def posterior(community=COMMUNITY, count=1, **changed):
    values = {name: getattr(TRUTH, name) for name in ("beta", "loadings", "scale", "cutpoints")} | changed
    return Posterior(community, {name: np.repeat(value[None, None], count, axis=1) for name, value in values.items()})


def uniformity(**changed):
    residuals = quantile_residuals(Predictor(posterior(**changed), jobs=1))
    np.testing.assert_array_equal(np.isnan(residuals), np.isnan(COMMUNITY.values))
    return stats.kstest(residuals, "uniform", nan_policy="omit").pvalue


def test_residuals_of_every_type_are_uniform_under_the_truth_alone():
    assert uniformity().min() > 0.01 / 24
    assert uniformity(beta=TRUTH.beta + np.array([0.5, 0, 0])).max() < 1e-4


def test_a_missing_square_shows_against_its_covariate_and_no_other():
    root = np.random.default_rng(0).choice([-1, 1], 2000) * np.sqrt(np.ptp(x2 := COMMUNITY.covariates["x2"]) + x2)
    soil = list(np.resize(["clay", "sand", "peat"], 2000))
    sites = dataclasses.replace(COMMUNITY.fitted_sites, covariates={"root": root, "soil": soil})
    community = dataclasses.replace(COMMUNITY, fitted_sites=sites)

    def p_values(**changed):
        table = residual_trends(Predictor(posterior(community, **changed), jobs=1))
        assert list(table.loc["soil", "value"][:3]) == ["clay", "peat", "sand"]
        assert table.loc["root", "sites"].sum() == np.count_nonzero(~np.isnan(community.values))
        return table.groupby(["against", "species"])["p_value"].first()

    assert p_values().min() > 0.01 / 72
    wrong = p_values(beta=TRUTH.beta * [1, 1, 0])
    assert (wrong["root"][np.abs(TRUTH.beta[:, 2]) > 0.4] < 1e-4).all()
    assert wrong["soil"].min() > 0.01 / 24
    assert p_values(beta=TRUTH.beta * [1, 3, 3])[PREDICTION].median() < 1e-6


def test_the_range_of_calibration_holds_true_chances_of_correlated_species():
    random = np.random.default_rng(0)
    mean = random.normal(0, 1, 40) + random.normal(0, 0.5, (400, 40))

    def outside(shift):
        latent = mean + shift + 0.8 * random.standard_normal((400, 1)) + 0.6 * random.standard_normal(mean.shape)
        table = calibration((latent > 0).astype(float), special.ndtr(mean), 0.9)
        assert table["cells"].sum() == mean.size
        return np.mean((table["observed"] < table["lower"]) | (table["observed"] > table["upper"]))

    found = [outside(0.0) for _ in range(150)]
    assert np.mean(found) == pytest.approx(0.1, abs=4 * stats.sem(found))
    assert outside(0.4) > 0.8


def test_replicated_zeros_and_totals_hold_the_data_under_the_truth_alone():
    table = totals_check(posterior(count=200), 0.95, seed=0)
    np.testing.assert_allclose(table.loc["total", "observed"], np.nansum(COMMUNITY.values, axis=0))
    assert len(table.loc["zeros"]) == 20
    assert table["observed"].between(table["lower"], table["upper"]).mean() > 0.8
    wrong = totals_check(posterior(count=50, beta=TRUTH.beta + np.array([0.4, 0, 0])), 0.95, seed=0)
    assert (wrong.loc["total", "p_value"] > 0.97).all() and (wrong.loc["zeros", "p_value"] < 0.03).all()


def test_shared_responses_are_the_correlations_of_the_linear_predictors():
    beta = np.random.default_rng(1).normal(TRUTH.beta, 0.2, (2, 30, 24, 3))
    mixing = np.array([[1, 2000, 0], [0, 10, 0.8], [0, 0, 0.5]])
    sites = dataclasses.replace(COMMUNITY.fitted_sites, design=COMMUNITY.design @ mixing)
    community = dataclasses.replace(COMMUNITY, fitted_sites=sites)
    each = np.array([np.corrcoef(draw @ sites.design.T) for draw in beta.reshape(-1, 24, 3)])
    draws = as_factor_model(community, {"beta": beta})
    np.testing.assert_allclose(correlation.mean_correlation(draws), each.mean(axis=0), atol=1e-5)
    pairs = correlation.species_pairs(draws, community.species, 0.8)
    np.testing.assert_allclose(pairs["lower"], np.quantile(each, 0.1, axis=0)[np.triu_indices(24, 1)], atol=1e-5)
    with pytest.raises(InputError, match="no covariates"):
        as_factor_model(community.with_terms([0]), {"beta": beta[..., :1]})


@pytest.mark.parametrize("seed", range(3))
def test_the_pairs_that_a_model_misses_are_named_and_no_others(seed):
    community, truth = simulate_community(sites=600, species=30, seed=seed)
    random = np.random.default_rng(seed)
    beta = truth.beta * [0, 0.3, 0.3] + np.c_[np.linspace(0, -2.5, 30), np.zeros((30, 2))]
    errors = random.normal(size=(600, 30))

    def checked(loadings):
        values = community.fitted_sites.design @ beta.T + errors > 0
        draws = {"beta": np.tile(beta, (1, 200, 1, 1)), "loadings": np.tile(loadings, (1, 200, 1, 1))}
        return cooccurrence_check(Posterior(dataclasses.replace(community, values=values.astype(np.float32)), draws))

    assert missed_pairs(checked(np.zeros((30, 2)))) == ""
    errors[:, 1] = 0.8 * errors[:, 0] + 0.6 * errors[:, 1]
    errors[:, 3] = -0.6 * errors[:, 2] + 0.8 * errors[:, 3]
    a, b, c, d = community.species[:4]
    note = missed_pairs(checked(np.zeros((30, 2))))
    assert f"2 pairs: {a} and {b} meet more" in note and f"{c} and {d} meet less" in note and "--model full" in note
    right = np.zeros((30, 2))
    right[:4] = np.sqrt([0.8, 0.6]) * [[1, 0], [1, 0], [0, 1], [0, -1]]
    assert missed_pairs(checked(right)) == ""
