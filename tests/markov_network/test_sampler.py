import dataclasses

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.markov_network.estimate import estimate
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.models.sampler import Schedule
from tests.kernels.updates import lattice, misfit
from tests.markov_network import enumeration
from tests.models.stretches import same_in_stretches
from tests.montecarlo import z_scores

NEVER_TOGETHER = np.repeat([[0, 0], [1, 0], [0, 1]], [3, 5, 4], axis=0)


class AlwaysAccepts(MarkovModel):
    def _leapfrog(self, point, momentum, step, steps):
        return super()._leapfrog(point, momentum, 1.0, 2)[0], 1.0


def model(presences, design=None, kind=MarkovModel):
    sites, species = presences.shape
    design = np.ones((sites, 1)) if design is None else design
    labels = [tuple(map(str, range(count))) for count in (sites, species, design.shape[1])]
    community = Community(
        Sites(labels[0], design), labels[1], presences.astype(np.float32), ("presence",) * species, labels[2]
    )
    return kind(community, estimate(presences, design, "exact"))


def thetas(sampler, draws, seed=1):
    trace = sampler.advance(sampler.init(seed, 0), 200 + draws, Schedule(200, 1))[1]
    return np.c_[trace["coefficient"].transpose(0, 2, 1).reshape(draws, -1), trace["interaction"]]


def test_draws_match_quadrature_for_two_species_and_wrong_kernels_do_not():
    grid = lattice(np.linspace(-5, 6, 45), np.linspace(-5, 6, 45), np.linspace(-40, 6, 116))
    truth = grid, enumeration.log_posterior(grid, NEVER_TOGETHER, np.ones((12, 1)))
    sampler = model(NEVER_TOGETHER)
    assert misfit(thetas(sampler, 5000), *truth) < 4
    assert misfit(thetas(model(NEVER_TOGETHER, kind=AlwaysAccepts), 3000), *truth) > 4
    narrow_prior = MarkovModel(sampler.community, dataclasses.replace(sampler.estimate, scale=1.5))
    assert misfit(thetas(narrow_prior, 2000), *truth) > 4


def test_draws_with_a_covariate_match_quadrature_in_its_own_units():
    depth = np.tile([10.0, 20.0, 60.0], 5)
    presences = np.array([[0, 0, 1, 0, 1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 0]]).T
    grid, spread = lattice(*[np.linspace(-8, 10, 91)] * 2), depth.std(ddof=1)
    density = enumeration.log_posterior(grid, presences, np.c_[np.ones(15), (depth - 30) / spread])
    own_units = np.c_[grid[:, 0] - 30 * grid[:, 1] / spread, grid[:, 1] / spread]
    draws = thetas(model(presences, np.c_[np.ones(15), depth]), 3000)
    assert misfit(draws, own_units, density) < 4 < misfit(draws, grid, density)


def test_posterior_means_match_the_reference_which_the_map_does_not(shared):
    expected = pd.read_csv(shared / "reference/markov_10_fit.csv")
    draws = thetas(model(pd.read_csv(shared / "reference/markov_10_occurrences.csv").to_numpy()), 3000)
    assert np.abs(z_scores(draws, expected["post_mean"], expected["post_mcse"])).max() < 4
    assert draws.std(axis=0) == pytest.approx(expected["post_sd"], rel=0.2)
    assert np.abs(z_scores(draws, expected["map"])).max() > 8


def test_the_bits_do_not_depend_on_how_a_run_is_cut_or_stored():
    rng = np.random.default_rng(5)
    sampler = model(rng.integers(0, 2, (40, 4)), np.c_[np.ones(40), rng.normal(size=40)])
    _, draws = same_in_stretches(sampler, Schedule(10, 3), (0, 7, 4, 2, 1, 26))
    assert draws["coefficient"].shape == (10, 4, 2) and draws["interaction"].shape == (10, 6)
    assert not np.array_equal(sampler.init(7, 2)["position"], sampler.init(7, 1)["position"])
