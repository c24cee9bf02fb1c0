"""Groups, time and space as the runner sees them, and their parts against dense forms."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gjamclust.data.sites import Structure
from gjamclust.models import full_draws, site_layout
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.site_effects import steps
from gjamclust_kernels.numerics.random import von_mises
from tests.kernels.updates import alone, misfit, repeated
from tests.models.factor_prior import CASES, draw_state, small_model
from tests.models.site_effect_prior import SITES, offsets, site_precision, structured
from tests.models.stretches import assert_finite, assert_same_in_threads, same_in_stretches
from tests.models.test_factor import survey


def small(**design):
    return small_model(CASES["py_c"], sites=SITES, change=functools.partial(structured, **design))


@given(
    st.sampled_from([{"model": "sdm"}, {"model": "lvm"}, {}, {"scatter": 0}, {"factors": 18}]),
    st.integers(14, 60),
    st.sampled_from([(), ("plot",), ("region", "plot")]),
    st.booleans(),
    st.integers(0, 40),
)
def test_a_run_is_finite_and_the_same_however_it_is_cut(settings, sites, groups, space, cut):
    community = structured(survey(sites, 19, 3), groups, space=space, cells=space and cut % 2 == 0)
    model = FactorModel.build(community, ModelSettings(**settings))
    end, draws = same_in_stretches(model, Schedule(8, 3), (cut, 40 - cut), chain=cut)
    assert_finite(model, end, draws)


def test_threads_within_a_chain_change_no_draw():
    model = FactorModel.build(structured(survey(3300, 40, 3)), ModelSettings(factors=3))
    assert_same_in_threads(model, 3)


@pytest.mark.parametrize("count", [3, 9])
def test_the_spatial_prior_is_the_dense_one_with_all_earlier_places_as_neighbours(count):
    model = small(neighbours=count)
    effects, points = model.site_effects, model.community.fitted_sites.points
    shares, ranges = np.array([0.3, 0.95]), np.array([0.7, 4.0])
    scores = np.random.default_rng(0).normal(size=(SITES, 2))
    means, variances = site_layout.site_conditionals(model.site_effects.layout, shares, ranges, scores)
    for k in range(2):
        precision = site_precision(effects, shares[k], ranges[k])
        np.testing.assert_allclose(variances[:, k], 1 / precision.diagonal(), rtol=1e-4)
        np.testing.assert_allclose(means[:, k], scores[:, k] - precision @ scores[:, k] * variances[:, k], atol=1e-4)
        dense = shares[k] * np.exp(-cdist(points, points) / ranges[k]) + (1 - shares[k]) * np.eye(SITES)
        assert np.allclose(precision @ dense, np.eye(SITES)) == (count == 9)


@pytest.mark.parametrize("most_ordered", [10, 5000])
def test_neighbours_are_the_nearest_earlier_places(monkeypatch, most_ordered):
    monkeypatch.setattr(site_layout, "_MOST_ORDERED", most_ordered)
    points = np.random.default_rng(1).standard_cauchy((300, 2))
    found, order = site_layout.earlier_neighbours(points, 4), site_layout._order(points)
    for rank, place in enumerate(order):
        nearest = order[np.argsort(cdist(points[[place]], points[order[:rank]])[0])[:4]]
        assert found[place].tolist() == [*nearest, *[300] * (4 - len(nearest))]


def test_step_3_changes_no_latent_mean():
    model = small(cells=True)
    state = model.init(1, 0) | draw_state(np.random.default_rng(1), model)
    around = {sweep.begin, sweep.rotate_terms, steps.open_levels, steps.open_space, steps.sum_sites, sweep.rotate_back}
    step_3 = {steps.trade_level_intercepts, *model.site_effects.edits[sweep.move_basis], sweep.carry_sites}
    model.__dict__["calls"] = [call for call in model.calls if call.step in around | step_3]
    del model.__dict__["rates"]

    def means(state):
        predicted = state["beta"] @ model.data.design[0] + state["loadings"] @ state["site_scores"][0]
        return predicted[:, :SITES] + offsets(model.site_effects, state)

    moved = model.advance(state, 1, Schedule(1, 1))[0]
    np.testing.assert_allclose(means(moved), means(state), atol=2e-4)
    for name in ("unit_intercepts", "beta", "loadings"):
        assert np.abs(moved[name] - state[name]).min() > 0


@pytest.mark.parametrize("concentration", [0.0, 0.7, 300.0])
def test_von_mises_angles(concentration):
    stream, angle = np.ones(1, np.uint64), [0.0]
    draws = repeated(lambda: angle.insert(0, alone(von_mises)(stream, concentration)), lambda: angle[0])
    grid = np.linspace(-np.pi, np.pi, 4001)
    assert misfit(draws, grid[:, None], concentration * np.cos(grid)) < 4.2
    assert misfit(draws, grid[:, None], (1.3 * concentration + 0.2) * np.cos(grid)) > 4.2


def test_a_stored_draw_is_on_the_scale_of_the_total_variance():
    model = small(cells=True)
    state, draws = model.advance(model.init(1, 0), 30, Schedule(29, 1))
    loadings, maps, sds, shares = (state[key] for key in ("loadings", "level_map", "level_sd", "factor_spatial_share"))
    covariance = loadings @ (np.eye(2) + np.einsum("lhk,lhm->km", maps, maps)) @ loadings.T
    variances = 1 + np.sum(sds**2) + covariance.diagonal()
    stored = draws["loadings"][0]
    np.testing.assert_allclose(stored @ stored.T, covariance / np.sqrt(np.outer(variances, variances)), atol=1e-5)
    beta = (state["beta"] + loadings @ state["trends"]) @ model.data.units.terms / np.sqrt(variances)[:, None]
    np.testing.assert_allclose(draws["beta"][0], beta, atol=1e-5)
    by_level = np.sum((maps @ loadings.T) ** 2, axis=1) + sds[:, None] ** 2
    np.testing.assert_allclose(draws["level_share"][0], np.mean(by_level / variances, axis=1), rtol=1e-5)
    assert draws["spatial_share"][0] == pytest.approx(np.mean(loadings**2 @ shares / variances))


def test_full_draws_span_the_chain_and_belong_to_their_sweeps(monkeypatch):
    monkeypatch.setattr(full_draws, "SLOTS", 10)
    model, schedule = small(), Schedule(5, 2)
    states = [model.advance(model.init(1, chain), schedule.sweeps_for(80), schedule)[0] for chain in range(2)]
    kept = full_draws.full_draws(states, 39)
    assert kept.draw.tolist() == [7, 15, 23, 31] * 2 and kept.chain.tolist() == [0] * 4 + [1] * 4
    then = model.advance(model.init(1, 1), schedule.sweeps_for(16), schedule)[0]
    np.testing.assert_array_equal(kept.unit_intercepts[5], then["unit_intercepts"])
    np.testing.assert_allclose(
        kept.site_scores[5], model.site_effects.residual_scores(model.data.design, then), rtol=1e-6
    )


def test_places_that_nearly_coincide_and_hold_many_sites_stay_finite():
    community = survey(4000, 5, 2)
    points = np.repeat([[0, 0], [1e-7, 0], [0, 2e-7], [5e6, 5e6], [5e6, 5e6 + 1e-3]], 800, axis=0)
    sites = dataclasses.replace(community.fitted_sites, points=points)
    community = dataclasses.replace(community, fitted_sites=sites, structure=Structure(coordinates=("x", "y")))
    model = FactorModel.build(community, ModelSettings(factors=2))
    draws = model.advance(model.init(1, 0), 300, Schedule(150, 1))[1]
    assert np.isfinite(draws["beta"]).all() and np.isfinite(draws["spatial_range"]).all()
    assert draws["accept_ranges"].mean() > 0.1
