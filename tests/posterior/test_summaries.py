"""Correlations, effects and the ordination, from made-up draws whose answers are known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from gjamclust.data.reading.survey import load_community
from gjamclust.data.sites import Sites
from gjamclust.posterior import coefficients, correlation
from gjamclust.posterior import draws as intervals
from gjamclust.posterior.coefficients import variance_shares
from gjamclust.posterior.ordination import ordinate
from gjamclust.posterior.residuals import FACTORS, RESIDUAL
from gjamclust.prediction.curves import response_curves
from gjamclust.settings.data import DataSettings
from gjamclust.simulation.community import simulate_community


@pytest.fixture(scope="module")
def case():
    """Noisy draws around a truth, each with its factors turned at random."""
    community, truth = simulate_community(sites=300, species=24, clusters=4, factors=3, seed=1)
    random = np.random.default_rng(0)
    turns = stats.ortho_group.rvs(3, size=120, random_state=random).reshape(2, 60, 3, 3)
    draws = {
        "beta": truth.beta + 0.1 * random.standard_normal((2, 60, *truth.beta.shape)),
        "loadings": (truth.loadings + 0.03 * random.standard_normal((2, 60, 24, 3))) @ turns,
    }
    matrices = (draws["loadings"] @ draws["loadings"].mT).reshape(120, 24, 24)
    return community, truth, draws, matrices


def summary_of(values):
    ends = np.quantile(values, [0.05, 0.95], axis=0)
    return np.c_[values.mean(axis=0), values.std(axis=0), ends.T, (values > 0).mean(axis=0)]


@pytest.mark.parametrize("stored", ["loadings", "correlation"])
def test_correlations_match_the_full_matrices(case, stored):
    community, truth, draws, matrices = case
    pairs = matrices[:, *np.triu_indices(24, 1)]
    if stored == "correlation":
        draws = {"beta": draws["beta"], "correlation": pairs.reshape(2, 60, -1)}
    expected = np.where(np.eye(24), 1, matrices.mean(axis=0))
    np.testing.assert_allclose(correlation.mean_correlation(draws), expected, atol=1e-12)
    table = correlation.species_pairs(draws, community.species, 0.9)
    np.testing.assert_allclose(table[list(intervals.COLUMNS)], summary_of(pairs), atol=1e-6)
    assert table.index[23] == community.species[1:3]

    members = [truth.cluster == k for k in range(4)]
    between = [matrices[:, members[a]][..., members[b]].mean(axis=(1, 2)) for b in range(4) for a in range(b)]
    table = correlation.cluster_pairs(draws, truth.cluster, 0.9).sort_index(level=1)
    np.testing.assert_allclose(table[list(intervals.COLUMNS)], summary_of(np.transpose(between)), atol=1e-6)
    assert correlation.cluster_pairs(draws, np.zeros(24, int), 0.9).empty


def test_coefficients_match_numpy(case):
    community, _, draws, _ = case
    table = coefficients.coefficients(community, draws, 0.9)
    np.testing.assert_allclose(table, summary_of(draws["beta"].reshape(120, -1)), atol=1e-12)
    assert table.index[4] == (community.species[1], "x1")


def test_large_traces_are_thinned_evenly(monkeypatch):
    monkeypatch.setattr(intervals, "MOST_VALUES", 1500)
    trace = np.arange(2000.0).reshape(2, 1000, 1).repeat(3, axis=2)
    np.testing.assert_array_equal(intervals.gather({"x": trace}, "x")[:, 0], np.arange(0, 2000, 4))


def test_ordination_undoes_the_rotations(case):
    community, truth, draws, _ = case
    found = ordinate(community, draws)
    species = found.species.to_numpy()
    np.testing.assert_allclose(species @ species.T, truth.loadings @ truth.loadings.T, atol=0.02)
    assert np.abs(draws["loadings"].mean(axis=(0, 1))).max() < 0.3 < np.abs(species).max()
    assert found.shares.is_monotonic_decreasing
    shifts = np.random.default_rng(0).standard_normal((4000, 3)) @ truth.loadings.T
    spread = np.sqrt(1 - (truth.loadings**2).sum(axis=1))
    latent = (community.design[:30, None] @ truth.beta.T + shifts) / spread
    weights = special.softmax(special.log_ndtr((2 * community.values[:30, None] - 1) * latent).sum(axis=2), axis=1)
    assert np.abs(found.sites.to_numpy()[:30] @ species.T - weights @ shifts).mean() < 0.04


def test_variance_shares_and_curves_of_a_worked_case():
    sites = pd.DataFrame({"x": [-1.0, 0.0, 1.0] * 4, "soil": ["a"] * 9 + ["b"] * 3})
    occurrences = pd.DataFrame({"oak": [0, 1] * 6})
    community = load_community(DataSettings(occurrences=occurrences, sites=sites, formula="x + I(x^2) + soil"))
    draws = {"beta": np.array([[[[0.3, 1.0, -0.6, 2.0]]]]), "loadings": np.full((1, 1, 1, 1), 0.6)}
    parts = np.array([np.var(sites.x - 0.6 * sites.x**2), np.var(2.0 * (sites.soil == "b")), 0.36, 0.64])
    shares = variance_shares(community, draws)
    assert list(shares) == ["x", "soil", FACTORS, RESIDUAL]
    np.testing.assert_allclose(shares.iloc[0], parts / parts.sum())

    curves = response_curves(community, draws, None, 0.95)
    x = curves.loc["x", "value"].to_numpy(float)
    np.testing.assert_allclose(curves.loc["x", "mean"], special.ndtr(0.3 + x - 0.6 * x**2), atol=1e-5)
    np.testing.assert_allclose(curves.loc["soil", "mean"], special.ndtr([0.3, 2.3]), atol=1e-5)


def test_correlated_covariates_share_what_they_explain(case):
    community, truth, _, _ = case
    design = community.design @ np.array([[1, 0, 0], [0, 1, 0.9], [0, 0, 0.4]])
    shares = variance_shares(
        dataclasses.replace(community, fitted_sites=Sites(community.sites, design)), {"beta": truth.beta[None, None]}
    )
    assert shares.to_numpy().min() >= 0
    np.testing.assert_allclose(shares[RESIDUAL], 1 / (1 + np.var(design @ truth.beta.T, axis=0)))
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_shares_with_an_interaction_do_not_depend_on_the_zero_of_a_covariate():
    sites = pd.DataFrame({"a": [-1.0, 1.0] * 4, "b": [-1.0, -1.0, 1.0, 1.0] * 2})
    for shift in (0, 200):
        settings = DataSettings(
            occurrences=pd.DataFrame({"oak": [0, 1] * 4}), sites=sites + [shift, 0], formula="a * b"
        )
        beta = np.array([[[[-2 * shift, 2.0, 1 - 0.5 * shift, 0.5]]]])
        shares = variance_shares(load_community(settings), {"beta": beta})
        np.testing.assert_allclose(shares.iloc[0], np.array([4, 1, 0.25, 1]) / 6.25)
