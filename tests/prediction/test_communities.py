import numpy as np
import pytest
from scipy import stats

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction import checks, communities
from gjamclust.prediction.predictor import Predictor
from tests.posterior import quadrature as small

DRAWS = small.made_up_draws()
FORMS = ("loadings", "correlation")


def predictor(form, times=1000, **options):
    return Predictor(Posterior(small.COMMUNITY, small.in_form(small.repeated(DRAWS, times), form)), **options)


def both_absent(site, known):
    """Species by species: the probability that both are 0 at the site, given the known values."""
    total = 0
    for draw in range(3):
        weights = small.WEIGHTS * small.on_grid(DRAWS, draw, site, known).prod(axis=0)
        zero = small.on_grid(DRAWS, draw, site, np.zeros(7))
        total += ((zero * weights) @ zero.T + np.diag((zero - zero**2) @ weights)) / weights.sum() / 3
    return total


def largest_z(drawn, site, known):
    free = np.isnan(known) & (np.arange(7) != 3)
    zero, expected = 1.0 * (drawn[site][:, free] == 0), both_absent(site, known)[np.ix_(free, free)]
    return np.abs(
        (zero.T @ zero / len(zero) - expected) / np.sqrt((expected * (1 - expected) + 1e-4) / len(zero))
    ).max()


@pytest.mark.parametrize("form", [*FORMS, "independent"])
def test_draws_of_communities_have_the_joint_law(form):
    drawn = communities.communities(predictor(form), small.SITES)
    assert (max(largest_z(drawn, site, np.full(7, np.nan)) for site in range(2)) < 4) == (form != "independent")
    assert set(drawn[..., 1].flat) == {0, 2, 5} and (drawn[..., 2] % 1 == 0).all()
    assert drawn[..., 4].min() == drawn[..., 5].min() == 0 and drawn[..., 5].max() == 1


@pytest.mark.parametrize("form", FORMS)
def test_draws_keep_what_is_given_and_condition_on_it(form):
    drawn = communities.communities(predictor(form, 400, particles=256), small.SITES, small.VALUES)
    known = ~np.isnan(small.VALUES)
    assert (drawn.swapaxes(0, 1)[:, known] == small.VALUES[known]).all()
    assert max(largest_z(drawn, site, small.VALUES[site]) for site in (2, 3, 4)) < 4


def test_richness_and_observation_intervals_come_from_the_same_draws():
    model = predictor("loadings")
    drawn = communities.communities(model, small.SITES)
    found = (np.delete(drawn, 3, axis=2) > 0).sum(axis=2)
    table = communities.richness(model, small.SITES, 0.8)
    assert (np.abs(table[:, 0] - found.mean(axis=1)) < 4 * found.std(axis=1) / np.sqrt(3000)).all()
    np.testing.assert_allclose(table[:, 1], found.std(axis=1))
    assert (((found >= table[:, 3:4]) & (found <= table[:, 4:])).mean(axis=1) >= 0.8).all()
    ends = communities.observation_interval(model, small.SITES, 0.8)[:, :, 3]
    np.testing.assert_allclose((drawn[:, :, None, 3] <= ends[:, None]).mean(axis=1), [[0.5, 0.1, 0.9]] * 6, atol=1e-3)


def test_draws_follow_the_seed_and_not_the_threads(monkeypatch):
    monkeypatch.setattr(communities, "_HELD_CELLS", 1)
    one, two, other = (
        communities.communities(predictor("loadings", 2, **options), small.SITES)
        for options in ({"jobs": 1}, {"jobs": 2}, {"seed": 1})
    )
    assert np.array_equal(one, two) and not np.array_equal(one, other)


def test_checks_pass_the_true_model_and_fail_one_without_its_correlations():
    random = np.random.default_rng(0)
    values = 1.0 * (0.8 * random.normal(size=(400, 1)) + 0.6 * random.normal(size=(400, 8)) > 0.3)
    values[::4, 0] = np.nan
    names = tuple(map(str, range(400)))
    community = Community(Sites(names, np.ones((400, 1))), tuple("ABCDEFGH"), values, ("presence",) * 8, ("Intercept",))
    draws = {"beta": np.full((1, 200, 8, 1), -0.3), "loadings": np.full((1, 200, 8, 1), 0.8)}
    right, wrong = Posterior(community, draws), Posterior(community, small.in_form(draws, "independent"))

    def outside(table):
        return ((table["observed"] < table["lower"]) | (table["observed"] > table["upper"])).sum()

    richness = checks.richness_check(right, 0.99)
    assert outside(richness) <= 1 and outside(checks.richness_check(wrong, 0.99)) >= 5
    chance = stats.norm.cdf((0.8 * stats.norm.ppf((np.arange(2000) + 0.5) / 2000) - 0.3) / 0.6)[:, None]
    exact = (300 * stats.binom.pmf(range(9), 8, chance) + 100 * stats.binom.pmf(range(9), 7, chance)).mean(axis=0)
    assert (np.abs(richness["mean"] - exact) < 4 * np.sqrt(exact / 200)).all()
    pairs = checks.cooccurrence_check(right)
    both = stats.multivariate_normal([0, 0], [[1, 0.64], [0.64, 1]]).cdf([-0.3, -0.3])
    assert pairs.loc[[("A", "B"), ("B", "C")], "mean"].tolist() == pytest.approx([300 * both, 400 * both], abs=2.5)
    assert pairs.loc[("B", "C"), "sd"] == pytest.approx(np.sqrt(400 * both * (1 - both)), rel=0.2)
    assert pairs.loc[("A", "C"), "observed"] == np.nansum(values[:, 0] * values[:, 2])
    assert pairs["p_value"].min() > 0.005 and checks.cooccurrence_check(wrong)["p_value"].median() < 0.005
