"""The factor model as the runner sees it, and at the edges of its input."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.hurdle import with_hurdles
from gjamclust.data.terms import whiten
from gjamclust.errors import InputError
from gjamclust.models import factor
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from tests.models.factor_prior import community_of, taking_turns
from tests.models.stretches import assert_finite, assert_same_in_threads, same_in_stretches

RESPONSES = ("presence", "ordinal", "count", "continuous", "abundance", "fraction")
SETTINGS = [{"model": name} for name in ("sdm", "lvm", "dp", "dp_c", "py_c")] + [
    {"model": "dp_c", "allocation": "stick"},
    {"model": "py_c", "scatter": 0},
]


def survey(sites, species, terms, seed=0, responses=RESPONSES):
    rng = np.random.default_rng(seed)
    design = np.column_stack([np.ones(sites), rng.normal(size=(sites, terms - 1))])
    latent = design @ rng.normal(0, terms**-0.5, (terms, species)) + rng.normal(size=(sites, species))
    forms = {
        "presence": latent > 0,
        "ordinal": np.digitize(latent, [0, 0.5, 1]),
        "count": np.round(np.exp(2 * latent)),
        "continuous": 1e6 + latent,
        "abundance": np.maximum(latent, 0),
        "fraction": np.clip(latent, 0, 1),
    }
    kinds = [responses[j % len(responses)] for j in range(species)]
    values = np.column_stack([forms[kind][:, j] for j, kind in enumerate(kinds)]).astype(float)
    values[rng.random(values.shape) < 0.1] = np.nan
    return community_of(values, design, kinds)


@given(st.sampled_from(SETTINGS), st.integers(1, 70), st.integers(3, 20), st.integers(1, 20), st.integers(0, 30))
def test_a_run_is_finite_and_the_same_however_it_is_cut(settings, sites, species, terms, cut):
    community = survey(sites, species, terms)
    model = FactorModel.build(with_hurdles(community) if cut % 3 else community, ModelSettings(**settings))
    end, draws = same_in_stretches(model, Schedule(8, 3), (cut, 30 - cut), chain=cut)
    assert_finite(model, end, draws)
    assert len(draws["beta"]) == 7


def test_only_the_species_of_a_large_table_wait_for_step_4():
    values = (np.arange(5000)[:, None] < [0, 50, 100, 2500, 4950, 2500]).astype(float)
    values[10:, 5] = np.nan
    large, small = (community_of(part, np.ones((len(part), 1))) for part in (values, values[::10]))
    model = FactorModel.build(large, ModelSettings())
    assert model.periods.tolist() == [10, 2, 4, 6, 2, 10]
    assert FactorModel.build(large, ModelSettings(scatter=0)).periods.tolist() == [1, 1, 2, 3, 1, 1]
    same_in_stretches(model, Schedule(4, 2), (5, 7))
    assert (FactorModel.build(small, ModelSettings()).periods == 1).all()


@pytest.mark.parametrize(("scatter", "waits"), [(0, False), (0.05, False), (0.3, True)])
def test_no_species_waits_near_ties(scatter, waits):
    model = FactorModel.build(survey(40, 9, 2), ModelSettings(scatter=scatter))
    ends = [one.advance(one.init(1, 0), 5, Schedule(0, 1))[0]["beta"] for one in (model, taking_turns(model))]
    assert np.array_equal(*ends) != waits


@pytest.mark.parametrize("parts", [2, 3, 5])
def test_threads_within_a_chain_change_no_draw(parts):
    community = survey(3300, 12, 3)
    model = FactorModel.build(with_hurdles(community) if parts == 3 else community, ModelSettings())
    assert model.tiles == 4
    assert_same_in_threads(model, parts)


def test_several_tiles_give_the_least_squares_fit_in_the_users_units():
    rng = np.random.default_rng(2)
    x = rng.normal(5e5, 100, 2500)
    design = np.column_stack([np.ones(x.size), x])
    values = 40 + np.outer(x - 5e5, [0.02, -0.01]) + rng.normal(0, [1, 3], (x.size, 2))
    model = FactorModel.build(community_of(values, design, ["continuous"] * 2), ModelSettings(model="sdm"))
    draws = model.advance(model.init(1, 0), 600, Schedule(100, 1))[1]
    raw = draws["beta"] * draws["scale"][..., None]
    fitted, squares = np.linalg.lstsq(design, values)[:2]
    spread = np.sqrt(squares / x.size)
    errors = np.outer(spread, np.sqrt(np.diag(np.linalg.inv(design.T @ design))))
    assert np.abs((raw.mean(axis=0) - fitted.T) / errors).max() < 0.3
    np.testing.assert_allclose(raw.std(axis=0), errors, rtol=0.2)
    np.testing.assert_allclose(draws["scale"].mean(axis=0), spread, rtol=0.005)


@pytest.mark.parametrize("name", ["sdm", "py_c"])
def test_a_close_fit_reaches_its_small_residual(name):
    rng = np.random.default_rng(3)
    design = np.column_stack([np.ones(2000), rng.normal(size=2000)])
    values = design[:, 1:] + rng.normal(0, [0.02, 0.05, 1.0], (2000, 3))
    model = FactorModel.build(community_of(values, design, ["continuous"] * 3), ModelSettings(model=name))
    scale = model.advance(model.init(1, 0), 400, Schedule(200, 1))[1]["scale"]
    np.testing.assert_allclose(scale.mean(axis=0), np.sqrt(np.linalg.lstsq(design, values)[1] / 2000), rtol=0.03)


def test_labels_are_in_order_of_first_appearance_and_share_their_loadings():
    model = FactorModel.build(survey(60, 20, 2), ModelSettings(atoms=6, clusters=3, scatter=0))
    draws = model.advance(model.init(1, 1), 200, Schedule(50, 5))[1]
    for labels, loadings, count in zip(draws["cluster"], draws["loadings"], draws["n_clusters"], strict=True):
        names, first = np.unique(labels, return_index=True)
        assert names.tolist() == list(range(count)) and count <= 6 and (np.diff(first) > 0).all()
        np.testing.assert_array_equal(loadings, loadings[first][labels])


def test_whitening_leaves_out_what_does_not_vary():
    x = np.random.default_rng(0).normal(1e6, 1e3, 50)
    design = np.column_stack([np.ones(50), x, x**2, np.zeros(50), 2 * x])
    white = design @ whiten(design).T
    np.testing.assert_allclose(white.T @ white / 50, np.eye(3), atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "py_c", "allocation": "stick"}, "stick is for dp and dp_c"),
        ({"model": "lvm", "factors": 7}, "--factors is 7"),
        ({"scatter": 1e-6}, "must be 0 or at least 0.0001"),
        ({"scatter": "some"}, "takes learn or a number"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        FactorModel.build(survey(10, 6, 1), ModelSettings(**settings))


@pytest.mark.parametrize(
    ("model", "name"),
    [("sdm", "factors"), ("lvm", "clusters"), ("dp", "clusters"), ("dp_c", "discount"), ("full", "atoms")],
)
def test_a_setting_meant_for_another_model_is_named_and_set_aside(model, name, caplog):
    assert ModelSettings(model=model, **{name: 1}) == ModelSettings(model=model)
    assert f"--model {model} ignores --{name}" in caplog.text


def test_a_thread_that_fails_leaves_no_other_waiting(monkeypatch):
    model, allocate = FactorModel.build(survey(1100, 4, 2), ModelSettings(factors=1)), factor.new_thread_work
    attempts = iter([allocate, mock.Mock(side_effect=MemoryError)])
    monkeypatch.setattr(factor, "new_thread_work", lambda *given: next(attempts)(*given))
    with ThreadPoolExecutor(2) as pool, pytest.raises(MemoryError):
        model.advance(model.init(1, 0), 2, Schedule(0, 1), lambda work: list(pool.map(work, [0, 1], [2, 2])))
