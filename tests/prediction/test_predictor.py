import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from gjamclust.data.community import Community
from gjamclust.data.counts import LOG, CountLink
from gjamclust.data.sites import Sites
from gjamclust.posterior import parameters
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.predictor import Predictor
from tests.posterior import quadrature as small

DRAWS = small.made_up_draws()
FORMS = ("loadings", "correlation")
DISCRETE = [0, 1, 2, 4, 5, 6]


def predictor(draws=DRAWS, **options):
    return Predictor(Posterior(small.COMMUNITY, draws), **options)


def test_means_and_presences_match_the_integral_of_what_would_be_observed():
    posterior = Posterior(small.COMMUNITY, DRAWS)
    block = next(posterior.blocks())
    z = np.linspace(-7, 7, 20_001)
    weights = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    found = predictor().average(small.SITES, ("mean", "presence"))
    for site, effort in enumerate(small.EFFORT):
        latent = (block.beta @ small.DESIGN[site])[:, None] + z[:, None]
        seen = posterior.responses.observe(latent, block.scale, block.edges, np.full(len(z), effort))
        np.testing.assert_allclose(found["mean"][site], (weights @ seen).mean(axis=0), rtol=1e-3, atol=5e-4)
        chance = (weights @ (seen > 0)).mean(axis=0)
        np.testing.assert_allclose(found["presence"][site, DISCRETE], chance[DISCRETE], atol=2e-4)
    assert np.isnan(found["presence"][:, 3]).all()


def test_log_scores_match_scipy_also_beyond_the_largest_count():
    values = small.VALUES.copy()
    values[:2, 2] = 300, 161
    found = predictor().average(small.SITES, ("log_score",), scored=values)["log_score"]
    for (site, j), value in np.ndenumerate(values):
        expected = np.mean([small.probability(DRAWS, draw, site, j, value, 0.0, 1.0) for draw in range(3)])
        assert found[site, j] == pytest.approx(np.log(expected), abs=2e-4)


def one_count(largest, mean, scale, link=LOG):
    community = Community(
        Sites(("a", "b"), np.ones((2, 1))),
        ("A",),
        np.array([[0.0], [largest]]),
        ("count",),
        ("Intercept",),
        count_link=link,
    )
    draws = {"beta": np.full((1, 1, 1, 1), mean / scale), "scale": np.full((1, 1, 1), scale)}
    return Predictor(Posterior(community, draws), jobs=1)


@given(st.integers(1, 60), st.floats(-8, 6), st.floats(0.3, 5), st.floats(0.1, 5))
def test_the_mean_count_is_that_of_the_scored_distribution(largest, mean, scale, effort):
    counts = np.arange(12_000.0)
    sites = Sites(counts, np.ones((len(counts), 1)), np.full(len(counts), effort))
    found = one_count(largest, mean, scale).average(sites, ("mean", "log_score"), scored=counts[:, None])
    chances = np.exp(found["log_score"][:, 0])
    assert chances.sum() == pytest.approx(1, abs=1e-3)
    assert found["mean"][0, 0] == pytest.approx(chances @ counts, rel=5e-3, abs=1e-6)


@given(st.floats(0.01, 1), st.floats(0.2, 200), st.floats(-8, 4), st.floats(0.3, 4), st.floats(0.1, 5))
def test_the_mean_count_under_a_power_is_the_integral_of_the_rounded_rate(power, centre, mean, scale, effort):
    e = np.linspace(-9, 13, 400_001)
    rate = centre * np.nan_to_num(special.inv_boxcox(mean + scale * e, power))
    rate[1 + power * (mean + scale * e) <= 0] = 0
    expected = np.rint(effort * rate) @ stats.norm.pdf(e) * (e[1] - e[0])
    one = one_count(1, mean + np.log(centre), scale, CountLink(power, np.array([centre])))
    found = one.average(Sites(["a"], np.ones((1, 1)), np.array([effort])), ("mean",))["mean"][0, 0]
    assert found == pytest.approx(expected, rel=5e-3, abs=1e-5)


def test_overdispersed_counts_have_a_modest_mean():
    found = one_count(100, 1.0, 4.0).average(Sites(["a"], np.ones((1, 1))), ("mean",))["mean"][0, 0]
    assert 10 < found < 100 < np.exp(1 + 4**2 / 2)


def test_a_class_that_was_never_fitted_scores_as_its_nearest():
    values = np.tile(small.VALUES[:1], (6, 1))
    values[:, 1] = 0, 1, 2, 4, 5, 9
    sites = Sites(list("abcdef"), np.ones((6, 2)), np.ones(6))
    scores = predictor().average(sites, ("log_score",), scored=values)["log_score"][:, 1]
    assert scores[0] != scores[1] == scores[2] != scores[3] == scores[4] == scores[5]


def test_covariates_far_from_zero_lose_no_precision():
    year = np.linspace(1990, 2020, 30)
    design = np.column_stack([year**0, year, year**2])
    community = Community(
        Sites(tuple(map(str, year)), design), ("A",), np.eye(30, 1), ("presence",), ("Intercept", "t", "t2")
    )
    beta = np.array([1 - 2005**2 / 100, 2 * 2005 / 100, -1 / 100])
    found = Predictor(Posterior(community, {"beta": beta[None, None, None]})).average(Sites(year, design), ("mean",))
    np.testing.assert_allclose(found["mean"][:, 0], stats.norm.cdf(design @ beta), atol=1e-6)


@pytest.mark.parametrize("kept", [0, 1 << 30])
def test_intervals_are_quantiles_over_all_blocks_of_draws(monkeypatch, kept):
    monkeypatch.setattr(parameters, "_KEPT_BYTES", kept)
    draws = {name: values.reshape(2, 301, *values.shape[2:]) for name, values in small.made_up_draws(602).items()}
    chances = stats.norm.cdf(draws["beta"][:, :, 0].reshape(-1, 2) @ small.DESIGN.T)
    found = predictor(draws).interval(small.SITES, "mean", 0.8)[:, :, 0]
    np.testing.assert_allclose(found.T, [chances.mean(axis=0), *np.quantile(chances, [0.1, 0.9], axis=0)], atol=1e-6)
    np.testing.assert_allclose(predictor(draws).average(small.SITES, ("mean",))["mean"][:, 0], found[:, 0], atol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_conditional_prediction_matches_quadrature(form):
    many = small.in_form(small.repeated(DRAWS, 30), form)
    found = predictor(many).average(small.SITES, ("presence", "log_score", "mean"), small.VALUES, small.VALUES)
    alone = predictor(many).average(small.SITES, ("presence",))["presence"]
    presence = 1 - np.array([small.given_others(DRAWS, site, np.zeros(7)) for site in range(6)])[:, DISCRETE]
    scores = np.log([small.given_others(DRAWS, site, small.VALUES[site]) for site in range(6)])
    np.testing.assert_allclose(found["presence"][:, DISCRETE], presence, atol=0.006)
    np.testing.assert_allclose(found["mean"][:, [0, 6]], presence[:, [0, -1]], atol=0.006)
    np.testing.assert_allclose(found["log_score"], scores, atol=0.03, rtol=0.01)
    assert np.abs(alone[:, DISCRETE] - presence).max() > 0.3  # Ignoring the other species would be caught.


@pytest.mark.parametrize("form", FORMS)
def test_a_species_own_value_changes_nothing_in_its_prediction(form):
    model = predictor(small.in_form(DRAWS, form))
    before = model.average(small.SITES, ("mean",), small.VALUES)["mean"]
    for j in range(7):
        for value in (0.0, 1.0, np.nan):
            changed = small.VALUES.copy()
            changed[:, j] = value
            after = model.average(small.SITES, ("mean",), changed)["mean"]
            informed = ~np.isnan(changed).all(axis=1)
            np.testing.assert_array_equal(after[informed, j], before[informed, j])
            assert not np.array_equal(after, before)


@pytest.mark.parametrize("form", [*FORMS, "independent"])
def test_nothing_given_is_the_plain_prediction(form):
    model = predictor(small.in_form(DRAWS, form))
    found = model.average(small.SITES, ("mean",), np.full((6, 7), np.nan))["mean"]
    np.testing.assert_array_equal(found, model.average(small.SITES, ("mean",))["mean"])


@pytest.mark.parametrize("form", FORMS)
def test_an_absurd_observation_leaves_everything_finite(form):
    values = small.VALUES.copy()
    values[:, 2:5] = 1e6, -300, 500
    found = predictor(small.in_form(DRAWS, form)).average(small.SITES, ("mean", "log_score"), values, values)
    assert np.isfinite(found["mean"]).all() and np.isfinite(found["log_score"]).all()


def test_a_site_depends_on_neither_its_neighbours_nor_the_threads():
    rows = np.arange(60) % 6
    sites, values = small.SITES.take(rows), small.VALUES[rows]
    together = predictor(jobs=2).average(sites, ("mean",), values)["mean"]
    alone = predictor(jobs=1).average(sites.take(slice(3, 4)), ("mean",), values[3:4])["mean"]
    np.testing.assert_allclose(together[57], alone[0], rtol=1e-5)
    assert not np.array_equal(predictor(seed=1).average(sites, ("mean",), values)["mean"], together)


def many_continuous(species, factors, own_variance, form):
    """A predictor, values at 30 sites with some missing, and the exact mean and sd of each given the others."""
    random = np.random.default_rng(5)
    loadings = random.normal(size=(species, factors))
    loadings *= np.sqrt(1 - own_variance) / np.linalg.norm(loadings, axis=1, keepdims=True)
    correlation = loadings @ loadings.T + own_variance * np.eye(species)
    values = random.multivariate_normal(np.zeros(species), correlation, 30)
    values[random.random(values.shape) < 0.2] = np.nan
    means, sds = np.empty((2, *values.shape))
    for site, j in np.ndindex(values.shape):
        others = ~np.isnan(values[site]) & (np.arange(species) != j)
        slopes = np.linalg.solve(correlation[np.ix_(others, others)], correlation[j, others])
        means[site, j], sds[site, j] = slopes @ values[site, others], np.sqrt(1 - slopes @ correlation[j, others])
    names = tuple(map(str, range(max(species, 30))))
    community = Community(
        Sites(names[:30], np.ones((30, 1))), names[:species], values, ("continuous",) * species, ("1",)
    )
    draws = small.repeated({"beta": np.zeros((1, 1, species, 1)), "loadings": loadings[None, None]}, 40)
    return Predictor(Posterior(community, small.in_form(draws, form))), community.fitted_sites, values, means, sds


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("species", "factors", "own_variance"), [(21, 3, 0.3), (12, 6, 0.05), (70, 10, 0.1), (80, 5, 0.1)]
)
def test_many_species_match_the_gaussian_conditional_and_never_see_themselves(form, species, factors, own_variance):
    model, sites, values, means, sds = many_continuous(species, factors, own_variance, form)
    found = model.average(sites, ("mean", "log_score"), values, values)
    errors = (found["mean"] - means) / sds
    assert np.sqrt(np.mean(errors**2)) < 0.03 and np.abs(errors).max() < 0.3
    assert abs(np.nanmean(found["log_score"] - stats.norm.logpdf(values, means, sds))) < 0.01
    changed = values + 3 * (np.arange(species) == 9)
    assert model.average(sites, ("mean",), changed)["mean"][:, 9] == pytest.approx(found["mean"][:, 9], abs=1e-5)
