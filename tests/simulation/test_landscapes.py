import itertools

import numpy as np
import pytest
from scipy import special, stats

from gjamclust.errors import InputError
from gjamclust.simulation import landscapes
from gjamclust.simulation.landscapes import draw_presences, simulate_landscape

ALPHA = np.array([0.3, -0.5, -1.0, 0.2])
BETA = np.array([[0, -1.0, 0.7, 0.2], [-1.0, 0, 0.4, -0.6], [0.7, 0.4, 0, -1.3], [0.2, -0.6, -1.3, 0]])


def fit_to_exact_law(presences, alpha):
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    exact = special.softmax(states @ alpha + 0.5 * np.sum(states @ BETA * states, axis=1))
    return stats.chisquare(np.bincount(presences @ [8, 4, 2, 1], minlength=16), len(presences) * exact).pvalue


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (2, False)])
def test_states_follow_the_exact_law_of_their_site(factor, passes):
    alpha = np.tile([ALPHA, -ALPHA], (5000, 1))
    presences = draw_presences(alpha, factor * BETA, np.random.default_rng(1), rounds=30)
    assert (fit_to_exact_law(presences[::2], ALPHA) > 1e-3) == passes
    assert (fit_to_exact_law(presences[1::2], -ALPHA) > 1e-3) == passes


def test_abundances_are_poisson_and_act_per_individual():
    beta = np.array([[0.0, -0.8], [0.0, 0.0]])  # One way only, so that the law is a plain mixture.
    presences = draw_presences(np.full((40_000, 2), 3.0), beta, np.random.default_rng(2), rounds=2, counts=True)
    count = np.arange(50)
    expected = stats.poisson.pmf(count, np.logaddexp(0, 3.0)) @ special.expit(3.0 - 0.8 * count)
    assert stats.binomtest(int(presences[:, 1].sum()), 40_000, expected).pvalue > 1e-3
    assert stats.binomtest(int(presences[:, 1].sum()), 40_000, special.expit(2.2)).pvalue < 1e-9


def test_rounds_go_on_until_every_species_occurs(monkeypatch):
    alpha, beta = np.tile([0.0, -8.0], (5, 1)), np.zeros((2, 2))
    assert not draw_presences(alpha, beta, np.random.default_rng(3))[:, 1].any()
    assert draw_presences(alpha, beta, np.random.default_rng(3), every_species=True).any(axis=0).all()
    monkeypatch.setattr(landscapes, "_EXTRA_UPDATES", 1000)
    with pytest.raises(InputError, match="1 of the 2 species still occur at no site"):
        draw_presences(5 * alpha, beta, np.random.default_rng(3), every_species=True)


def test_the_truth_follows_the_published_recipe():
    landscape = simulate_landscape(2, 120, "environment", seed=4, every_species=False)
    beta = landscape.interactions["beta"]
    assert stats.kstest(beta.abs(), "expon").pvalue > 1e-3
    assert stats.binomtest(int((beta < 0).sum()), beta.size, 0.75).pvalue > 1e-3
    assert stats.kstest(landscape.coefficients["Intercept"], "norm", (-1, 1)).pvalue > 1e-3
    assert stats.kstest(landscape.coefficients[["x1", "x2"]].to_numpy().ravel(), "norm", (0, 2)).pvalue > 1e-3
    assert (simulate_landscape(2, 10, "abundance", seed=4, every_species=False).interactions["beta"] < 0).all()


def test_a_seed_gives_one_landscape():
    first, again, other = (simulate_landscape(30, 5, seed=seed).occurrences for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 5), "0 sites"), ((10, 501), "501 species"), ((10**7, 2), "10,000,000 sites"), ((10, 5, "tidal"), "'tidal'")],
)
def test_impossible_requests_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_landscape(*arguments)
