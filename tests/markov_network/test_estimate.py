import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from gjamclust.errors import InputError
from gjamclust.markov_network import estimate as methods
from gjamclust.markov_network import pseudo, stochastic
from gjamclust.markov_network.estimate import choose_method, estimate
from gjamclust.markov_network.parameters import pack, standardise, unpack
from gjamclust.simulation.landscapes import simulate_landscape
from tests.markov_network import enumeration


def survey(sites, species, scenario="constant", seed=1):
    landscape = simulate_landscape(sites, species, scenario, seed, every_species=False)
    return landscape.occurrences.to_numpy(float), np.c_[np.ones(sites), landscape.sites.to_numpy(float)]


def distance(fit, exact):
    return np.sqrt(np.mean(((fit.theta - exact.theta) / exact.errors) ** 2))


def second_differences(function, theta, h=1e-3):
    shifts = h * np.eye(theta.size)
    return np.array(
        [
            [sum(s * t * function(theta + s * a + t * b) for s in (1, -1) for t in (1, -1)) for a in shifts]
            for b in shifts
        ]
    ) / (4 * h * h)


@pytest.mark.parametrize(("scale", "agrees"), [(2.0, True), (1.0, False)])
def test_the_map_and_its_errors_match_the_reference_and_rosalia(shared, scale, agrees):
    presences = pd.read_csv(shared / "reference/markov_10_occurrences.csv").to_numpy()
    expected = pd.read_csv(shared / "reference/markov_10_fit.csv")
    fit = estimate(presences, np.ones((500, 1)), "exact", scale)
    for found, column in ((fit.theta, "map"), (fit.errors, "se"), (fit.theta, "rosalia_map")):
        assert (np.abs(found - expected[column]).max() < 1e-6) == agrees
    assert (abs(fit.log_posterior + 2332.8200744575) < 1e-8) == agrees


def test_with_covariates_the_map_and_errors_are_those_of_a_brute_force_posterior_in_the_users_units():
    presences, _ = survey(60, 3)
    elevation = np.tile([900.0, 1000.0, 1400.0], 20)
    fit = estimate(presences, np.c_[np.ones(60), elevation], "exact")
    scaled = np.c_[np.ones(60), stats.zscore(elevation, ddof=1)]

    def loss(theta):
        return -enumeration.log_posterior(theta, presences, scaled)

    mode = optimize.minimize(loss, np.zeros(9), tol=1e-7).x
    units = np.eye(9)
    units[:6, :6] = np.kron([[1, -elevation.mean() / elevation.std(ddof=1)], [0, 1 / elevation.std(ddof=1)]], np.eye(3))
    errors = np.sqrt(np.diag(units @ np.linalg.inv(second_differences(loss, mode)) @ units.T))
    assert np.abs((fit.theta - units @ mode) / errors).max() < 1e-4
    assert fit.errors == pytest.approx(errors, rel=1e-4)


def test_pseudolikelihood_and_its_sandwich_match_a_plain_version():
    presences, design = survey(300, 3, "constant", seed=3)
    design = standardise(np.c_[design, np.random.default_rng(3).normal(size=(300, 2))])[0]

    def by_site(theta):
        gamma, beta = unpack(theta, 3)
        return 0.5 * stats.bernoulli.logpmf(presences, special.expit(design @ gamma + presences @ beta)).sum(axis=1)

    def prior(theta):
        return stats.logistic.logpdf(theta, scale=2).sum()

    fit = estimate(presences, design, "pseudolikelihood")
    shifts = 1e-5 * np.eye(12)
    scores = np.array([by_site(fit.theta + h) - by_site(fit.theta - h) for h in shifts]) / 2e-5
    assert scores.sum(axis=1) == pytest.approx(np.tanh(fit.theta / 4) / 2, abs=1e-6)
    inverse = np.linalg.inv(-second_differences(lambda theta: by_site(theta).sum() + prior(theta), fit.theta))
    sandwich = np.diag(inverse @ (scores @ scores.T - second_differences(prior, fit.theta)) @ inverse)
    assert 0 < np.sum(sandwich > np.diag(inverse)) < 12
    assert fit.errors == pytest.approx(np.sqrt(np.maximum(sandwich, np.diag(inverse))), rel=1e-4)


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
@pytest.mark.parametrize("scenario", ["constant", "environment"])
def test_permuting_the_species_permutes_the_fit(scenario, method):
    presences, design = survey(100, 8, scenario)
    order = np.random.default_rng(0).permutation(8)
    fit, permuted = (estimate(table, design, method) for table in (presences, presences[::, order]))
    for name in ("theta", "errors"):
        gamma, beta = unpack(getattr(fit, name), 8)
        assert getattr(permuted, name) == pytest.approx(pack(gamma[:, order], beta[np.ix_(order, order)]), abs=1e-6)


@pytest.mark.parametrize("sites", [25, 200, 1600])
def test_both_approximate_steps_come_close_to_the_exact_fit_of_twenty_species(sites):
    data = survey(sites, 20)
    exact, first, second = (estimate(*data, method) for method in ("exact", "pseudolikelihood", "stochastic"))
    assert distance(first, exact) < 0.25
    assert distance(second, exact) < 0.1 < distance(first, exact)
    assert np.quantile(second.errors / exact.errors, [0.05, 0.95]) == pytest.approx(1, abs=0.1)
    assert second.gap < 0.15


def test_chains_with_a_wrong_law_miss_the_exact_fit(monkeypatch):
    gibbs, data = stochastic.gibbs_in_tiles, survey(200, 20)
    monkeypatch.setattr(
        stochastic, "gibbs_in_tiles", lambda chains, weights, *rest: gibbs(chains, 1.2 * weights, *rest)
    )
    assert distance(estimate(*data, "stochastic"), estimate(*data, "exact")) > 0.1


def test_an_approximation_that_stops_early_shows_in_its_gap(monkeypatch):
    data = survey(300, 12, "environment")
    settled = estimate(*data, "stochastic").gap
    monkeypatch.setattr(stochastic, "STEPS", 2)
    assert estimate(*data, "stochastic").gap > 3 * settled


def test_with_covariates_the_methods_for_large_tables_agree_with_the_exact_fit(monkeypatch):
    data = survey(300, 12, "environment")
    exact, factored, whole = (estimate(*data, method) for method in ("exact", "pseudolikelihood", "stochastic"))
    assert distance(whole, exact) < 0.1
    assert np.quantile(whole.errors / exact.errors, [0.05, 0.95]) == pytest.approx(1, abs=0.1)
    monkeypatch.setattr(pseudo, "FACTORED_SIZE", 0)
    monkeypatch.setattr(methods, "WHOLE_SIZE", 0)
    first, second = (estimate(*data, method) for method in ("pseudolikelihood", "stochastic"))
    assert first.theta == pytest.approx(factored.theta, abs=1e-6)
    assert distance(second, exact) < 0.1
    ratios = second.errors / exact.errors
    assert ratios.min() > 0.97 and np.median(ratios) < 1.15
    assert np.median(first.errors / factored.errors) == pytest.approx(1, abs=0.15)


def test_the_method_follows_the_size():
    plain, distinct = np.ones((4096, 1)), np.c_[np.ones(4096), np.arange(4096)]
    assert [choose_method(species, plain) for species in (25, 26, 500)] == ["exact", "stochastic", "stochastic"]
    assert [choose_method(species, distinct) for species in (19, 20)] == ["exact", "stochastic"]
    assert choose_method(25, distinct % 64) == choose_method(30, plain, "exact") == "exact"
    for arguments in ((501, plain), (31, plain, "exact"), (24, distinct, "exact"), (5, np.ones((200, 101)))):
        with pytest.raises(InputError, match="limit"):
            choose_method(*arguments)


def test_the_scatter_of_the_chains_is_that_of_their_statistics():
    random = np.random.default_rng(2)
    kept = (random.random((300, 9, 7)) < np.linspace(0, 1, 7)).astype(np.int8)
    design = np.c_[np.ones(300), random.normal(size=(300, 2))]
    rows = np.array([enumeration.statistics(states, row) for states, row in zip(kept, design, strict=True)])
    rows = np.concatenate(rows - rows.mean(axis=1, keepdims=True))
    assert np.triu(stochastic.chain_scatter(kept, design)) == pytest.approx(np.triu(rows.T @ rows), abs=1e-8)
