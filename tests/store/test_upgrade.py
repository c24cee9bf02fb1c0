"""A run stored by any release opens whole in every later one, and goes on.

Never make the stored runs again: if a test here fails, teach `store/upgrade.py` the old form. All hold simulated data.

- format_1.h5, from 0.1.0: py_c on presences, cover classes and counts.
- format_2.h5, from 0.2.0 like those below: py_c on counts, with plots, years, coordinates, traits and a taxonomy.
- format_2_KIND.h5: the other samplers.
- format_2_unfinished.zip: py_c, stopped between two draws with its chains at 10 and 6 of 16.
- format_3.h5, from 0.3.0 like those below: hurdles and counts with effort, slopes, own fields, traits and a taxonomy.
- format_3_visits.h5: repeated visits, with the same design.
- format_3_reads.h5: reads with their size factor, at independent sites.
- format_3_full.h5: `full`, with the prior that lets strong pairs through.
"""

import shutil
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.store import upgrade
from gjamclust.store.reader import Store, chain_states
from tests.runs.conftest import STORED

SITE = pd.DataFrame({"x": [0.5]})
FINISHED = sorted(file.name for file in STORED.glob("format_*.h5"))


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copy(STORED / name, tmp_path)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return shutil.copy(STORED / "format_1.h5", tmp_path_factory.mktemp("first"))


def test_it_loads_and_summarises(path):
    fit = gc.load(path)
    summary = fit.summary()
    assert (summary["model"], summary["sites"], summary["draws"], summary["seed"]) == ("py_c", 30, 8, 1)
    assert summary["responses"] == {"presence": 2, "ordinal": 1, "count": 1}
    assert summary["n_clusters"]["prior_mean"] == pytest.approx(2)
    assert list(fit.clusters().index) == ["007", "Carex \u00d7alpina", "cover", "seedlings"]
    with h5py.File(path) as file:
        np.testing.assert_allclose(fit.coefficients()["mean"], file["posterior/beta"][0].mean(axis=0).ravel())


def test_it_predicts_what_it_did_when_it_was_stored(path):
    predicted = gc.load(path).predict(pd.DataFrame({"x": [0.5], "soil": ["sand"]}))
    np.testing.assert_allclose(predicted, [[0.33933, 0.252606, 0.487269, 0.905001]], rtol=1e-4)


def test_a_run_with_every_part_predicts_what_it_did(copy):
    fit = gc.load(copy("format_2.h5"))
    site = pd.DataFrame({"x1": [0.5], "x2": [0.0], "plot": ["plot1"], "year": [2006], "x": [100.0], "y": [500.0]})
    np.testing.assert_allclose(fit.predict(site), [[41.3188, 1.3328, 32.12, 7.8044, 3.4051, 1.2054]], rtol=1e-3)
    assert len(fit.trait_effects()) == 6


@pytest.mark.parametrize(
    ("kind", "predicted", "correlation"),
    [
        ("full", [0.67668, 0.55378, 1.17043, 8.91786], 0.375156),
        ("fiedler", [0.64329, 0.51825, 0.61243, 0.59926], 0.247008),
    ],
)
def test_a_run_with_a_full_matrix_gives_the_results_that_it_gave(copy, kind, predicted, correlation):
    fit = gc.load(copy(f"format_2_{kind}.h5"))
    np.testing.assert_allclose(fit.predict(SITE), [predicted], rtol=1e-4)
    assert fit.correlation().iloc[0, 1] == pytest.approx(correlation, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "predicted", "correlation"),
    [
        ("format_3.h5", [11.63565, 0.1525, 1.31706, 0.05165], 0.223599),
        ("format_3_visits.h5", [0.16303, 0.20973, 0.09483, 0.24395], -0.077034),
        ("format_3_reads.h5", [49.35001, 2.52887, 4.7402, 58.41525], -0.008217),
        ("format_3_full.h5", [0.97735, 0.19062, 0.45096, 0.97686], 0.007958),
    ],
)
def test_a_run_of_format_3_gives_the_results_that_it_gave(copy, name, predicted, correlation):
    fit = gc.load(copy(name))
    site = pd.DataFrame([{"x1": 0.5, "x2": 0.0, "plot": "plot1", "year": 2006, "x": 100.0, "y": 500.0, "effort": 1.0}])
    first = fit.predict(site if "x1" in fit.community.terms else None).iloc[0]
    np.testing.assert_allclose(first[:4], predicted, rtol=1e-3)
    assert fit.correlation().iloc[0, 1] == pytest.approx(correlation, abs=1e-5)


def test_a_graph_and_a_markov_network_give_the_results_that_they_gave(copy):
    precision = gc.load(copy("format_2_graph.h5")).precision()
    np.testing.assert_allclose(precision.iloc[0], [0.76258, 0.00937, -0.64856, -0.06256], atol=1e-5)
    pair = gc.load(copy("format_2_markov.h5")).interactions().loc["a", "b"]
    assert list(pair[["estimate", "se", "mean"]]) == pytest.approx([0.698985, 0.995817, 0.182463], abs=1e-5)


@pytest.mark.parametrize("name", FINISHED)
def test_each_run_extends_and_keeps_its_draws_and_its_model(copy, name):
    run = gc.load(copy(name))
    before = {variable: np.asarray(trace) for variable, trace in run.draws.items()}
    model = run.store.record("model")
    longer = gc.resume(run.path, draws=16)
    assert longer.finished and set(longer.draws) == set(before) and longer.summary()["draws"] == 16
    for variable, draws in before.items():
        np.testing.assert_array_equal(longer.draws[variable][:, :8], draws)
    first = longer.draws[next(iter(before))][0]
    assert len(np.unique(first.reshape(16, -1), axis=0)) == 16
    for part in (part for part in model if part.endswith("constants")):
        assert longer.store.record("model")[part].items() >= model[part].items()


@pytest.mark.parametrize("name", FINISHED)
def test_an_upgraded_state_has_every_entry_of_a_new_one(copy, name):
    run = gc.load(copy(name))
    new = run.sampler.init(1, 0)
    for state in chain_states(run.store):
        shapes = {entry: value.shape for entry, value in state.items()}
        assert all(shapes.get(entry) == new[entry].shape for entry in new.keys() - {"tally", "rate_counts"})


@pytest.mark.parametrize("name", FINISHED)
def test_upgrading_changes_nothing_that_this_release_stores(copy, name):
    sampler = gc.load(copy(name)).sampler
    np.testing.assert_equal(upgrade.model(sampler.kind, sampler.to_record()), sampler.to_record())
    np.testing.assert_equal(upgrade.state(sampler.kind, sampler.init(1, 0)), sampler.init(1, 0))


def test_a_run_of_format_1_has_fixed_scales_exact_ties_and_the_log_link(path):
    model = Store(path).record("model")
    assert model["constants"]["scale_mean"] == model["factor_constants"]["atom_scale_mean"] == 0
    assert model["settings"]["scatter"] == model["settings"]["count_power"] == 0


def test_an_unfinished_run_opens_with_its_checkpoints_and_keeps_every_draw(tmp_path):
    with zipfile.ZipFile(STORED / "format_2_unfinished.zip") as archive:
        archive.extractall(tmp_path)
    fit = gc.load(tmp_path / "format_2_unfinished.h5")
    assert not fit.finished and gc.status(fit.path)["draws"] == 6
    np.testing.assert_allclose(fit.predict(SITE), [[0.65354, 0.54663, 1.24539, 9.75691]], rtol=1e-4)
    before = [np.empty((10, 4, 2)), np.empty((6, 4, 2))]
    for chain, draws in enumerate(before):
        fit.store.read("beta", chain, 0, draws)
    beta = gc.resume(fit.path).draws["beta"][:]
    assert beta.shape == (2, 16, 4, 2) and list(tmp_path.iterdir()) == [fit.path]
    for chain, draws in enumerate(before):
        np.testing.assert_array_equal(beta[chain, : len(draws)], draws)
