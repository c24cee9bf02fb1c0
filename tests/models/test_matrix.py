import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import squareform

from benchmarks.full import recovery
from gjamclust.errors import InputError
from gjamclust.models.matrix import MAX_SPECIES
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community
from tests.calibration import full, graph
from tests.models.factor_prior import community_of
from tests.models.stretches import same_in_stretches

each_model = pytest.mark.parametrize("name", ["full", "fiedler"])


def sample(community, name, sweeps):
    model = build(community, ModelSettings(model=name))
    return model.advance(model.init(1, 0), sweeps, Schedule(sweeps // 4, 5))[1]


@each_model
def test_the_draws_do_not_depend_on_how_a_run_is_cut(name):
    community, _ = simulate_community(sites=45, species=19, response="mixed", missing=0.1, seed=1)
    model = build(community, ModelSettings(model=name))
    _, draws = same_in_stretches(model, Schedule(95, 3), (0, 1, 18, 1, 79, 2, 39))
    assert set(draws) > {"beta", "scale", "cutpoints", "correlation", "accept_beta"}
    assert all(len(trace) == 15 and np.isfinite(trace).all() for trace in draws.values())


@pytest.mark.parametrize(
    ("truth", "response"), [("factors", "presence"), ("wishart", "presence"), ("factors", "mixed")]
)
def test_full_recovers_the_correlations_with_honest_intervals(truth, response):
    found = recovery(truth, response, sites=600, species=12, seeds=3, sweeps=3000)
    assert 0.85 < found["slope"] < 1.1
    assert 0.88 < found["coverage"] <= 0.99 and found["beta_coverage"] > 0.85


@each_model
def test_species_that_always_or_never_co_occur_give_finite_estimates(name):
    community, _ = simulate_community(sites=200, species=6, seed=2)
    values = community.values.copy()
    values[:, 1], values[:, 2], values[:, 3], values[:, 4] = values[:, 0], 1 - values[:, 0], 1, 0
    draws = sample(dataclasses.replace(community, values=values), name, 4000)
    correlation = squareform(draws["correlation"].mean(axis=0))
    assert np.isfinite(draws["beta"]).all() and np.abs(draws["correlation"]).max() < 1
    assert correlation[0, 1] > 0.9 and correlation[0, 2] < -0.9


@each_model
def test_a_response_that_correlated_species_share_is_not_pooled_away(name):
    rng = np.random.default_rng(4)
    design, loadings = np.column_stack([np.ones(300), rng.normal(size=300)]), np.resize([1.5, -1.5], 40)
    values = np.outer(0.15 * design[:, 1] + rng.normal(size=300), loadings) + rng.normal(size=(300, 40))
    draws = sample(community_of(values, design, ["continuous"] * 40), name, 800)
    slopes, least_squares = (draws["beta"][..., 1] * draws["scale"]).mean(axis=0), np.linalg.lstsq(design, values)[0][1]
    assert 0.6 < (slopes @ loadings) / (least_squares @ loadings) < 1.1


@each_model
def test_more_species_than_sites(name):
    draws = sample(simulate_community(sites=8, species=30, seed=3)[0], name, 400)
    assert all(np.linalg.eigvalsh(squareform(pairs) + np.eye(30))[0] > 0 for pairs in draws["correlation"])


@each_model
@pytest.mark.parametrize(
    ("species", "settings", "message"),
    [
        (MAX_SPECIES + 1, {}, "at most 500 species"),
        (1, {}, "two species or more"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(name, species, settings, message):
    community = community_of(np.zeros((3, species)), np.ones((3, 1)))
    with pytest.raises(InputError, match=message):
        build(community, ModelSettings(model=name, **settings))


@pytest.mark.parametrize("suite", [full, graph])
def test_the_calibration_suites_rank_the_truth_inside_the_draws(suite):
    found = np.array(list(suite.ranks(4, seed=1).values()))
    assert found.shape[1] == 4 and found.min() >= 0 and found.max() <= 99 and 30 < found.mean() < 70
