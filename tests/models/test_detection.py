"""The sweep where a species may be missed, against its prior, against quadrature, and against the plain sweep."""

import dataclasses
import functools

import numpy as np
import pytest
from scipy.special import ndtr

from gjamclust.data.visits import Visits
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community
from gjamclust_kernels.factor import detection
from tests.models.detection_prior import visited
from tests.models.factor_prior import CASES, TIGHT, TwoTiles, community_of, small_model
from tests.models.faults import fault
from tests.models.geweke import LIMIT, statistics, worst_z
from tests.models.pooled_prior import draw_pool, trait_statistics, with_traits_and_tree
from tests.models.site_effect_prior import structured
from tests.models.stretches import assert_same_in_threads, same_in_stretches
from tests.models.test_site_effects_geweke import structure_statistics
from tests.montecarlo import two_sample_z, z_scores


def detection_statistics(state):
    alpha, beta = state["detection"], state["beta"]
    mean, precision = state["detection_pool_mean"], state["detection_pool_precision"]
    offsets, weights = alpha - mean, state["detection_pool_weights"]
    values = [
        alpha.mean(axis=0), abs(alpha).mean(axis=1), np.mean(alpha * beta[:, :1], axis=0), mean, abs(mean),
        state["detection_pool_scale"], state["detection_pool_intercept_scale"] / 3, precision[0] / 4, weights[:2],
        [np.mean((offsets @ precision * offsets).T * weights), np.mean(alpha[:, 0] * np.abs(beta[:, 0]))],
    ]  # fmt: skip
    return np.tanh(np.concatenate(values))


def both_parts(state):
    return np.concatenate([statistics(state), detection_statistics(state)])


def geweke(model, steps, statistics):
    """New data come with new codes, so only the later of several sweeps read those that the kernel draws."""
    return worst_z(model, lambda state: model.advance(state, 3, Schedule(0, 10**9))[0], 1, steps, statistics)


def test_visits_with_every_other_part_in_two_tiles_keep_the_prior():
    def everything(community):
        return visited(with_traits_and_tree(structured(community, field=True, slopes=[("plot", 1), ("year", 2)])))

    model = small_model(CASES["py_c"], sites=18, terms=3, kind=TwoTiles, change=everything)

    def all_statistics(state):
        of_traits = trait_statistics(model.trait_data, state)
        return np.concatenate([structure_statistics(model, state), detection_statistics(state), of_traits])

    assert geweke(model, 3000, all_statistics) < LIMIT


@pytest.mark.parametrize(
    "name", [None, "recoding by the probability of occupancy", "a move of detection without its determinants"]
)
def test_the_prior_is_kept_where_a_term_is_held_but_not_with_a_fault(name):
    with fault(name, detection, "move_detection"):
        model = dataclasses.replace(small_model(CASES["lvm"], sites=6, terms=3, change=visited), moved_terms=2)
        assert (geweke(model, 2000, both_parts) > LIMIT) == bool(name)


def with_histories(community, seen):
    visits = Visits((1 + seen).astype(np.int8), np.ones((*seen.shape[:2], 1)), ("Intercept",))
    sites = dataclasses.replace(community.fitted_sites, visits=visits)
    return dataclasses.replace(community, fitted_sites=sites, values=visits.values)


def sampled(community, sweeps, **settings):
    model = dataclasses.replace(FactorModel.build(community, ModelSettings(**settings)), constants=TIGHT)
    return model.advance(model.init(1, 0), sweeps, Schedule(300, 1))[1]


def test_one_species_agrees_with_quadrature_over_occupancy_and_detection():
    rng = np.random.default_rng(1)
    times = np.repeat([0, 1, 2, 3], [26, 9, 4, 1])
    seen = (np.arange(3) < times[:, None])[..., None]
    draws = sampled(with_histories(community_of(seen[:, 0], np.ones((40, 1))), seen), 20_000, model="sdm")

    pools = [draw_pool(rng, TIGHT, 1, 1) for _ in range(3000)]
    sds = np.sqrt([TIGHT.mean_variance + 1 / (one["pool_precision"][0] * one["pool_weights"]) for one in pools])
    grid = np.linspace(-4, 6, 301)
    prior, chance = np.mean(np.exp(-0.5 * (grid / sds) ** 2) / sds, axis=0), ndtr(grid)
    psi, p = np.meshgrid(chance, chance)
    weights = np.outer(prior, prior) * (1 - psi + psi * (1 - p) ** 3) ** 26 * psi**14 * p**20 * (1 - p) ** 22

    def moments(psi, p):
        return np.array([psi, p, psi**2, p**2, psi * p])

    expected = np.sum(moments(psi, p) * weights, axis=(1, 2)) / weights.sum()
    found = moments(ndtr(draws["beta"][:, 0, 0]), ndtr(draws["detection"][:, 0, 0])).T
    assert abs(z_scores(found, expected, 3e-4)).max() < 4 and expected[0] > 14 / 40 + 0.05


def test_visits_that_miss_nothing_give_the_posterior_of_the_presences():
    community, _ = simulate_community(sites=40, species=5, covariates=1, factors=1, seed=2)
    always = with_histories(community, np.repeat(community.values[:, None], 6, axis=1))

    def summaries(draws):
        return np.hstack([draws["beta"].reshape(-1, 10), draws["loadings"][:, :, 0] * draws["loadings"][:, :1, 0]])

    run = functools.partial(sampled, sweeps=8000, model="lvm", factors=1)
    assert abs(two_sample_z(summaries(run(always)), summaries(run(community)))).max() < 4


def test_a_chain_depends_on_neither_its_threads_nor_its_pauses():
    model = small_model(CASES["py_c"], sites=40, kind=TwoTiles, change=visited)
    codes = model.data.observations.codes.copy()
    same_in_stretches(model, Schedule(8, 3), (5, 6, 9))
    assert_same_in_threads(model, 2)
    np.testing.assert_array_equal(model.data.observations.codes, codes)
