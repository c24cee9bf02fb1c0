import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.ordination import site_scores
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction import loo
from tests.posterior import quadrature as small

DRAWS = small.made_up_draws()
DENSITY = np.array(
    [[small.WEIGHTS * small.on_grid(DRAWS, d, i, small.VALUES[i]).prod(axis=0) for i in range(6)] for d in range(3)]
)


def log_likelihood(draws, community=small.COMMUNITY):
    posterior = Posterior(community, draws)
    observations = ObservedValues(posterior.responses, community.fitted_sites, community.values)
    return loo.log_likelihood(observations, next(posterior.blocks()), posterior.size, (0,))


@pytest.mark.parametrize(("form", "noise"), [("loadings", 0.005), ("correlation", 0.06)])
def test_the_site_likelihood_matches_quadrature(form, noise):
    errors = log_likelihood(small.in_form(small.repeated(DRAWS, 40), form)).reshape(40, 3, 6) - np.log(DENSITY.sum(2))
    assert errors.std(axis=0).max() < noise
    assert (np.abs(np.exp(errors).mean(axis=0) - 1) < 4 * errors.std(axis=0) / np.sqrt(40) + 2e-4).all()


def test_without_correlation_the_likelihood_is_a_product():
    found = log_likelihood(small.in_form(DRAWS, "independent"))
    for (draw, site), value in np.ndenumerate(found):
        cells = [small.probability(DRAWS, draw, site, j, small.VALUES[site, j], 0.0, 1.0) for j in range(7)]
        assert value == pytest.approx(np.log(cells).sum(), abs=2e-4)
    assert np.abs(found - np.log(DENSITY.sum(axis=2))).max() > 1  # So quadrature would catch a lost correlation.


def test_both_integrals_agree_on_many_species_and_factors():
    random = np.random.default_rng(3)
    loadings = random.normal(0, 0.45, (60, 5))
    sd = np.sqrt(1 + (loadings**2).sum(axis=1))
    beta = random.normal(-1, 0.7, (60, 1))
    values = 1.0 * (beta.T + random.normal(size=(8, 5)) @ loadings.T + random.normal(size=(8, 60)) > 0)
    names = tuple(map(str, range(60)))
    community = Community(Sites(names[:8], np.ones((8, 1))), names, values, ("presence",) * 60, ("Intercept",))
    draw = {"beta": (beta / sd[:, None])[None, None], "loadings": (loadings / sd[:, None])[None, None]}
    first, second = (
        np.exp(log_likelihood(small.in_form(small.repeated(draw, 200), form), community))
        for form in ("loadings", "correlation")
    )
    assert np.log(first).std(axis=0).max() < 0.04
    assert (np.abs(first.mean(axis=0) - second.mean(axis=0)) < 4 * second.std(axis=0) / np.sqrt(200)).all()


def test_site_scores_are_the_posterior_means():
    for draw, (loadings, scores) in enumerate(site_scores(small.COMMUNITY, DRAWS)):
        np.testing.assert_array_equal(loadings, DRAWS["loadings"][0, draw])
        np.testing.assert_allclose(scores, DENSITY[draw] @ small.GRID.T / DENSITY[draw].sum(1)[:, None], atol=0.01)


def normal_means(sites=12, draws=2000):
    """A flat prior on the mean of unit normals, whose leave-one-out density is known."""
    random = np.random.default_rng(0)
    values = random.normal(size=(sites, 1))
    names = tuple(map(str, range(sites)))
    community = Community(Sites(names, np.ones((sites, 1))), ("A",), values, ("continuous",), ("Intercept",))
    return community, {"beta": random.normal(values.mean(), sites**-0.5, (2, draws // 2, 1, 1))}


def test_loo_and_waic_match_leaving_each_site_out():
    community, draws = normal_means()
    y = community.values[:, 0]
    exact = stats.norm.logpdf(y, (y.sum() - y) / 11, np.sqrt(1 + 1 / 11))
    table = loo.site_criteria(Posterior(community, draws))
    np.testing.assert_allclose(table["elpd_loo"], exact, atol=0.03)
    np.testing.assert_allclose(table["elpd_waic"], exact, atol=0.03)
    assert table["p_loo"].sum() > 0.3 and table["pareto_k"].max() < 0.7
    assert table["integration_variance"].max() == 0


def test_a_site_without_observations_is_left_out_and_few_draws_are_refused():
    community, draws = normal_means(draws=100)
    community = dataclasses.replace(community, values=np.where(np.arange(12)[:, None] == 2, np.nan, community.values))
    assert "2" not in loo.site_criteria(Posterior(community, draws)).index
    with pytest.raises(InputError, match="at least 100 draws"):
        loo.site_criteria(Posterior(community, draws, 99))


@pytest.mark.parametrize(("count", "flagged"), [(100, [0, 1, 1, 1]), (400, [0, 0, 1, 1]), (4000, [0, 0, 0, 1])])
def test_the_limit_on_pareto_k_follows_the_draws_and_a_failed_fit_is_high(monkeypatch, caplog, count, flagged):
    found = np.zeros(4), np.array([0.45, 0.55, 0.65, np.nan]), np.zeros(4)
    monkeypatch.setattr(loo, "smoothed_loo", lambda draws: found)
    table = loo.site_criteria(Posterior(*normal_means(4, count)))
    assert table["high_pareto_k"].tolist() == flagged
    assert loo.compare({"run": table}).loc["run", "high_pareto_k"] == sum(flagged)
    assert f"at {sum(flagged)} of 4 sites" in caplog.text


def test_sites_without_a_tail_keep_their_raw_weights():
    random = np.random.default_rng(0)
    noise = -1e-7 * random.pareto(1, 400).clip(max=1000)
    heavy = -1.5 * random.exponential(size=400)
    elpd, pareto_k, _ = loo.smoothed_loo(np.c_[np.full(400, -2.0), noise, np.log([0.2, 0.6] * 200), heavy])
    np.testing.assert_allclose(elpd[:3], [-2, noise.mean(), np.log(0.3)], atol=1e-9)
    assert pareto_k[:3].tolist() == [0, 0, 0] and pareto_k[3] > 0.7


def test_runs_are_compared_site_by_site():
    community, draws = normal_means(draws=200)
    good = loo.site_criteria(Posterior(community, draws))
    bad = loo.site_criteria(Posterior(community, {"beta": draws["beta"] + 2})).iloc[::-1]
    table, gaps = loo.compare({"bad": bad, "good": good}), bad["elpd_loo"] - good["elpd_loo"]
    expected = pd.DataFrame({"difference": [gaps.sum(), 0], "difference_se": [12 * gaps.sem(), 0]})
    np.testing.assert_allclose(table[expected.columns], expected)
