"""What follows from detection histories under made-up draws, against sums over a grid of the site scores."""

import numpy as np
import pytest
from scipy.special import ndtr

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.data.visits import Visits
from gjamclust.posterior.occupancy import Occupancy, detectability
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.communities import communities
from gjamclust.prediction.loo import site_criteria
from gjamclust.prediction.predictor import Predictor
from tests.posterior.quadrature import DESIGN, GRID, WEIGHTS, in_form, made_up_draws, repeated

RNG = np.random.default_rng(4)
CODES = RNG.choice(3, (6, 3, 7), p=[0.15, 0.65, 0.2]).astype(np.int8)
CODES[0, 1:] = CODES[1, :, 2] = 0
VISITS = Visits(CODES, np.dstack([np.ones((6, 3)), RNG.normal(size=(6, 3))]), ("Intercept", "w"))
SITES = Sites(tuple("abcdef"), DESIGN, visits=VISITS)
COMMUNITY = Community(SITES, tuple("ABCDEFG"), VISITS.values, ("presence",) * 7, ("Intercept", "x"))
DRAW = {name: made_up_draws(1)[name] for name in ("beta", "loadings")}
DRAW["detection"] = RNG.normal(-0.3, 0.5, (1, 1, 7, 2))
CHANCES = ndtr(VISITS.design @ DRAW["detection"][0, 0].T)
IF_THERE = np.choose(CODES, [1.0, 1 - CHANCES, CHANCES]).prod(axis=1)
MISSED = np.where(CODES > 0, 1 - CHANCES, 1.0).prod(axis=1)
SEEN = (CODES == 2).any(axis=1)
FORMS = pytest.mark.parametrize("form", ["loadings", "independent"])


def on_grid(form):
    """Sites by species by scores: the probability of occupancy, and that of the history."""
    loadings = DRAW["loadings"][0, 0] * (form == "loadings")
    means = (DESIGN @ DRAW["beta"][0, 0].T)[..., None] + loadings @ GRID
    psi = ndtr(means / np.sqrt(1 - np.sum(loadings**2, axis=1))[:, None])
    return psi, psi * IF_THERE[..., None] + (1 - psi) * ~SEEN[..., None]


def averaged(values, likelihood):
    return np.sum(values * likelihood * WEIGHTS, axis=-1) / np.sum(likelihood * WEIGHTS, axis=-1)


def posterior(form, count):
    return Posterior(COMMUNITY, repeated(in_form(DRAW, form), count), count)


@FORMS
@pytest.mark.parametrize("is_given", [False, True])
def test_predictions_are_of_occupancy_and_scores_are_of_histories(form, is_given):
    psi, history = on_grid(form)
    others = history.prod(axis=1, keepdims=True) / np.maximum(history, 1e-300) if is_given else np.ones(1)
    predictor, given = Predictor(posterior(form, 32), particles=256), COMMUNITY.values if is_given else None
    found = predictor.average(SITES, ("presence",), given)
    np.testing.assert_allclose(found["presence"], averaged(psi, others), atol=0.01)
    found = predictor.average(SITES, ("presence", "log_score"), given, COMMUNITY.values)
    np.testing.assert_allclose(found["presence"], averaged(psi, others) * (1 - MISSED), atol=0.01)
    np.testing.assert_allclose(found["log_score"], np.log(averaged(history, others)), atol=0.03)


@FORMS
def test_loo_scores_the_histories_of_a_whole_site(form):
    expected = np.log(on_grid(form)[1].prod(axis=1) @ WEIGHTS)
    np.testing.assert_allclose(site_criteria(posterior(form, 100), 0, 256, 1)["elpd_waic"], expected, atol=0.02)


@FORMS
def test_occupancy_and_joint_draws_keep_a_species_that_was_not_seen_in_doubt(form):
    psi, history = on_grid(form)
    expected = averaged(psi * IF_THERE[..., None] / np.maximum(history, 1e-300), history.prod(axis=1, keepdims=True))
    assert expected[~SEEN].min() > 0 and expected[~SEEN].mean() > 0.15
    limit = 4 * 0.5 / np.sqrt(1500)
    found = Occupancy.of(posterior(form, 1500), 0, None, 1)
    np.testing.assert_allclose(found.chances, expected, atol=limit)
    np.testing.assert_allclose(found.richness.mean(axis=1), expected.sum(axis=1), atol=4 * limit)
    drawn = communities(Predictor(posterior(form, 1500)), SITES, COMMUNITY.values)
    np.testing.assert_allclose(drawn.mean(axis=1), expected, atol=limit)


def test_the_visits_needed_follow_from_the_mean_chance():
    table = detectability(COMMUNITY, DRAW, 0.95)
    chance = np.mean(CHANCES, axis=(0, 1), where=CODES > 0)
    np.testing.assert_allclose(table["chance"], chance, rtol=1e-4)
    np.testing.assert_allclose(table["found"], np.mean(1 - MISSED, axis=0, where=CODES.any(axis=1)), rtol=1e-4)
    assert ((1 - chance) ** table["visits_needed"] <= 0.05).all()
    assert ((1 - chance) ** (table["visits_needed"] - 1) > 0.05).all()
    assert table["doubtful"][(CODES == 2).sum(axis=1).max(axis=0) < 2].all()
