import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from gjamclust import markov_network as network
from gjamclust.errors import InputError
from gjamclust.markov_network import exact
from gjamclust.markov_network.parameters import size
from tests.markov_network import enumeration


def random_case(species, covariates, seed=0, sites=4):
    rng = np.random.default_rng([seed, species, covariates])
    theta = rng.normal(size=size(species, covariates + 1))
    design = np.c_[np.ones(sites), rng.normal(size=(sites, covariates))]
    design[-1] = design[0]
    return theta, rng.integers(0, 2, (sites, species)), design


def errors(theta, presences, design, wrong=1.0):
    """The largest errors of log Z, E[T] and Cov[T], per site."""
    covariates, sites = design[:, 1:] if design.shape[1] > 1 else None, len(design)
    by_site = (enumeration.moments(wrong * theta, presences.shape[1], row) for row in design)
    log_z, mean, covariance = (np.array(values) for values in zip(*by_site, strict=True))
    observed = sum(enumeration.statistics(y[None], row)[0] for y, row in zip(presences, design, strict=True))
    value = network.log_likelihood(theta, presences, covariates)
    return (
        np.abs(network.log_partition(theta, covariates) - log_z).max() / max(np.abs(log_z).max(), 1),
        abs(observed @ theta - value - log_z.sum()) / max(np.abs(log_z).sum(), 1),
        np.abs(observed - network.gradient(theta, presences, covariates) - mean.sum(axis=0)).max() / sites,
        np.abs(network.information(theta, presences, covariates) - covariance.sum(axis=0)).max() / sites,
    )


@pytest.mark.parametrize("tile", [None, 1, 1000, 1 << 20])
def test_log_z_matches_forty_digit_sums_by_products_and_in_logs_with_any_tile(shared, monkeypatch, tile):
    if tile:
        monkeypatch.setattr(exact, "SMALLEST_SUM", np.inf)
        monkeypatch.setattr(exact, "TILE", tile)
    for case in pd.read_csv(shared / "reference/markov_logz.csv").itertuples():
        assert network.log_partition(np.array(case.theta.split(), float)) == pytest.approx(case.log_z, rel=1e-12)


@pytest.mark.parametrize("covariates", [0, 2])
@pytest.mark.parametrize("species", range(1, 13))
def test_moments_match_enumeration(species, covariates):
    assert max(errors(*random_case(species, covariates))) < 1e-12


def test_enumeration_catches_a_slightly_wrong_theta():
    assert min(errors(*random_case(6, 2), wrong=1 + 1e-8)) > 1e-11


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(exact, "SMALLEST_SUM", np.inf), (exact, "_TABLE_SPECIES", 0), (exact, "_BLOCK_CELLS", 1)],
)
def test_every_way_of_summing_agrees(monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(exact, "TILE", 40)
    assert max(errors(*random_case(7, 2))) < 1e-12


@given(st.integers(1, 7), st.integers(0, 2), st.sampled_from([10.0, 300.0, 3000.0]), st.integers(0, 1000))
def test_huge_coefficients_neither_overflow_nor_underflow(species, covariates, scale, seed):
    theta, presences, design = random_case(species, covariates, seed)
    assert max(errors(scale * theta, presences, design)) < 1e-13 * scale


@pytest.mark.parametrize("covariates", [None, np.array([0.5, -1.0, 2.0, 0.5])])
def test_derivatives_match_finite_differences(covariates):
    theta, presences, _ = random_case(5, 0 if covariates is None else 1)

    def slope(function):
        return (
            np.array(
                [
                    function(theta + h, presences, covariates) - function(theta - h, presences, covariates)
                    for h in shifts
                ]
            )
            / 2e-5
        )

    shifts = 1e-5 * np.eye(theta.size)
    assert slope(network.log_likelihood) == pytest.approx(network.gradient(theta, presences, covariates), abs=1e-7)
    assert -slope(network.gradient) == pytest.approx(network.information(theta, presences, covariates), abs=1e-7)


def test_energy_counts_each_pair_once_and_gives_the_conditionals():
    theta = network.pack([3, 2, 1], [[0, -3, -4], [-3, 0, -1], [-4, -1, 0]])
    assert theta.tolist() == [3, 2, 1, -3, -4, -1]
    assert network.energy(theta, [1, 1, 0]) == -2.0
    assert network.energy(theta, [0, 1, 1]) - network.energy(theta, [1, 1, 1]) == 3 - 3 - 4
    energies = network.energy(theta, enumeration.communities(3))
    assert special.logsumexp(-energies) == pytest.approx(network.log_partition(theta))


def test_energy_and_log_z_add_up_to_the_likelihood_with_covariates():
    theta, presences, design = random_case(5, 2)
    parts = network.energy(theta, presences, design[:, 1:]) + network.log_partition(theta, design[:, 1:])
    assert -parts.sum() == pytest.approx(network.log_likelihood(theta, presences, design[:, 1:]))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (network.log_partition, ([1, 2],), "theta has 2 values"),
        (network.log_partition, (np.zeros(size(31, 1)),), "past the limit"),
        (network.log_partition, ([np.nan],), "missing or infinite"),
        (network.energy, ([1, 2, 3], [0, 2]), "must be 0 or 1"),
        (network.gradient, ([1, 2, 3], [[0, 1, 1]]), "for 2 species"),
        (network.log_likelihood, ([1, 2], [[0], [1]], [1.0]), "covariates has 1 rows"),
        (network.log_likelihood, ([1], [["a"]]), "numbers alone"),
        (network.pack, ([0, 0], [[0, 1], [0, 0]]), "symmetric"),
    ],
)
def test_bad_arguments_are_refused(function, arguments, message):
    with pytest.raises(InputError, match=message):
        function(*arguments)
