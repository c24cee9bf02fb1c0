import json
import shutil
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.prediction import outputs as prediction_tables

SHORT = {"chains": 1, "warmup": 100, "thin": 1, "draws": 100, "seed": 1}
SHORT_OPTIONS = [text for name, value in SHORT.items() for text in (f"--{name}", value)]


def read(path, levels=1):
    return pd.read_csv(path, index_col=list(range(levels)))


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Every response type, with missing cells and effort. The first 120 sites are fitted."""
    folder = tmp_path_factory.mktemp("survey")
    gc.simulate(200, 12, response="mixed", missing=0.1, effort=10, clusters=2, factors=2, seed=1, out=folder)
    sites = read(folder / "sites.csv").assign(split=["train"] * 120 + ["test"] * 80, block=np.arange(200) // 50)
    sites.to_csv(folder / "sites.csv")
    paths = {name: folder / f"{name}.csv" for name in ("occurrences", "sites")}
    options = {"formula": "x1 + x2", "response": folder / "responses.csv", "effort": "effort", "effort_term": "no"}
    options["site_groups"] = "none"
    fits = {
        model: gc.fit(**paths, **options, **SHORT, where="split=train", model=model, out=folder / f"{model}.h5")
        for model in ("sdm", "py_c", "full")
    }
    observed = read(paths["occurrences"])
    return types.SimpleNamespace(**paths, **fits, options=options, table=sites, observed=observed)


def command(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main([str(argument) for argument in arguments]) == status
    printed = capsys.readouterr()
    return printed.err if status else printed.out


@pytest.mark.parametrize(
    ("options", "levels"),
    [
        ({}, 1),
        ({"type": "presence", "interval": 0.9}, 2),
        ({"type": "observation"}, 2),
        ({"type": "richness", "seed": 3}, 1),
        ({"type": "communities", "draws": 4}, 2),
    ],
)
@pytest.mark.parametrize("given", [False, True])
def test_the_file_holds_what_python_returns(survey, tmp_path, capsys, options, levels, given):
    options = {**options, "where": "block=3", **({"given": survey.occurrences} if given else {})}
    arguments = [text for name, value in options.items() for text in (f"--{name}", value)]
    command(capsys, "predict", survey.py_c.path, "--out", tmp_path / "out.csv", survey.sites, *arguments)
    written, expected = read(tmp_path / "out.csv", levels), survey.py_c.predict(survey.table, **options)
    pd.testing.assert_frame_equal(written, expected, check_dtype=False, rtol=1e-5)
    assert written.index.unique("site").tolist() == survey.table.index[150:].tolist()


def test_chunks_and_where_change_no_prediction(survey, monkeypatch):
    table = pd.concat([survey.table] * 6).set_axis([f"p{row}" for row in range(1200)])
    table.loc["p5", "x1"] = np.nan  # Outside the chosen rows.
    whole = survey.py_c.predict(table[table["split"] == "test"])
    monkeypatch.setattr(prediction_tables, "_HELD_CELLS", 1200)
    pd.testing.assert_frame_equal(survey.py_c.predict(table, where="split=test"), whole, rtol=1e-5)
    pd.testing.assert_frame_equal(survey.py_c.predict(), survey.py_c.predict(survey.table[:120]), rtol=1e-5)


def test_covariates_in_other_units_get_a_warning(survey, caplog):
    survey.py_c.predict(survey.table)
    assert "far outside" not in caplog.text
    with pytest.raises(InputError, match="code for no data"):
        survey.py_c.predict(survey.table.assign(x2=-9999))
    assert np.isfinite(survey.py_c.predict(survey.table.assign(x2=-9999), keep_extremes=True)).all(axis=None)
    assert "200 sites lie far outside" in caplog.text and "x2 is -9999" in caplog.text


def test_effort_scales_the_counts_alone(survey):
    sites = survey.table.assign(hours=1000.0).drop(columns="effort")
    by_column, doubled = survey.py_c.predict(sites, effort="hours"), survey.py_c.predict(sites, effort="2000")
    factors = np.where(np.array(survey.py_c.community.responses) == "count", 2, 1)
    np.testing.assert_allclose(doubled, by_column * factors, rtol=1e-3)


@pytest.mark.parametrize("model", ["py_c", "full"])
def test_the_other_species_improve_held_out_scores(survey, tmp_path, capsys, model):
    arguments = "evaluate", getattr(survey, model).path, survey.occurrences, "--sites", survey.sites, "--json"
    alone, given, from_file = (
        json.loads(command(capsys, *arguments, "--where", "split=test", "--out", tmp_path / "scores.csv", *more))
        for more in ((), ("--given",), ("--given", survey.occurrences))
    )
    assert all(given[key] > alone[key] + 0.03 for key in ("auc", "tjur_r2", "log_score", "spearman"))
    assert given == from_file and 0.6 < alone["auc"] < given["auc"] < 0.97
    assert read(tmp_path / "scores.csv")["auc"].mean() == pytest.approx(given["auc"])


def test_a_blank_or_absent_column_is_unknown(survey):
    few, blanked = survey.observed.iloc[:, [3, 0]], survey.observed.copy()
    blanked.iloc[:, [1, 2, *range(4, 12)]] = np.nan
    found = survey.py_c.predict(survey.table[:9], given=few[::-1])
    pd.testing.assert_frame_equal(found, survey.py_c.predict(survey.table[:9], given=blanked))
    pd.testing.assert_frame_equal(survey.sdm.predict(survey.table, given=few), survey.sdm.predict(survey.table))


def test_missing_cells_are_predicted_from_the_rest_of_their_site(survey, tmp_path, capsys):
    cells = survey.py_c.predict_missing(interval=0.9)
    command(capsys, "predict", survey.py_c.path, "--type", "missing", "--interval", 0.9, "--out", tmp_path / "out.csv")
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv", 2), cells, rtol=1e-5)
    expected = survey.py_c.predict(given=True).where(survey.observed[:120].isna()).stack().dropna()
    assert cells.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(cells["mean"], expected, rtol=1e-4, atol=1e-6)
    assert (cells["lower"] <= cells["upper"]).all() and (cells["lower"] < cells["upper"]).any()


def test_loo_prefers_the_joint_models_and_refuses_other_data(survey, tmp_path, capsys):
    paths = survey.sdm.path, survey.py_c.path, survey.full.path
    command(capsys, "loo", *paths, "--out", tmp_path / "loo.csv", "--out-sites", tmp_path / "sites.csv")
    table = read(tmp_path / "loo.csv")
    assert table.loc["sdm.h5", "difference"] < -5 * table.loc["sdm.h5", "difference_se"] < 0
    assert table.loc["full.h5", "elpd_loo"] > table.loc["sdm.h5", "elpd_loo"] and table["integration_bias"].max() < 1
    assert read(tmp_path / "sites.csv", 2).loc["sdm.h5", "elpd_loo"].sum() == pytest.approx(table["elpd_loo"].iloc[0])
    other = gc.fit(survey.occurrences, survey.sites, **survey.options, **SHORT, model="sdm")
    with pytest.raises(gc.InputError, match="differ in their sites"):
        gc.loo(survey.sdm, other)
    listed = gc.loo([survey.sdm, survey.sdm], draws=100)
    assert len(listed) == 2 and listed.equals(gc.loo(survey.sdm, survey.sdm, draws=100))


def test_the_checks_show_what_independent_species_miss(survey):
    separate, joint = (
        (fit.check_cooccurrence()["p_value"] - 0.5).abs().gt(0.45).sum() for fit in (survey.sdm, survey.py_c)
    )
    assert joint < 2 < separate
    assert survey.py_c.check_richness()["observed"].sum() == 120


def test_cv_compares_a_list_of_models(survey, tmp_path, capsys):
    options = [text for name, value in survey.options.items() for text in (f"--{name.replace('_', '-')}", value)]
    arguments = "cv", survey.occurrences, "--sites", survey.sites, *options, *SHORT_OPTIONS, "--folds", 3, "--given"
    printed = command(capsys, *arguments, "--model", "sdm,lvm", "--factors", "1,2", "--out", tmp_path / "cv.csv")
    table = read(tmp_path / "cv.csv")
    assert table.index.tolist() == ["sdm", "lvm factors=1", "lvm factors=2"] and "lvm factors=2" in printed
    assert table.loc["sdm", "log_score_difference"] < -5 * table.loc["sdm", "log_score_difference_se"] < 0
    assert table["log_score_difference"].max() == 0


def test_cv_says_when_its_chains_are_too_short(survey, caplog):
    options = {**survey.options, "model": "sdm", "folds": 2}
    assert gc.cv(survey.occurrences, survey.sites, **options).scores["settled_folds"].item() == 2
    assert "disagree" not in caplog.text
    short = gc.cv(survey.occurrences, survey.sites, **options, warmup=0, thin=1, draws=8)
    assert short.scores["settled_folds"].item() == 0 and "disagree" in caplog.text


def test_cv_survives_a_level_and_species_that_one_fold_alone_has(survey):
    sites = survey.table.assign(soil=np.repeat(["clay", "sand", "sand", "peat"], 50), x2=survey.table["x2"] + 1e6)
    observed = survey.observed.copy()
    observed.iloc[50:, [0, 1, 2, 4]] = 0
    observed.iloc[50:, [3, 5]] = np.nan
    options = {**survey.options, **SHORT, "formula": "x1 + x2 + soil", "fold_by": "block", "model": ["lvm", "full"]}
    result = gc.cv(observed, sites, **options)
    assert (pd.crosstab(sites["block"], result.folds) > 0).sum().tolist() == [1] * 4
    assert np.isfinite(result.scores).all(axis=None) and np.isfinite(result.species["log_score"]).all()
    assert np.isfinite(result.species.query("response != 'continuous'")[["auc", "tjur_r2"]]).all(axis=None)
    with ThreadPoolExecutor(2) as executor:
        pd.testing.assert_frame_equal(gc.cv(observed, sites, **options, executor=executor).species, result.species)


def test_cv_never_scores_a_site_that_it_fitted():
    random = np.random.default_rng(0)
    noise, covariates = random.integers(0, 2, (40, 20)), random.normal(size=(40, 8))
    options = {"formula": " + ".join(f"x{k + 1}" for k in range(8)), "model": "sdm", **SHORT}
    inside = gc.fit(noise, covariates, **options).evaluate(noise, covariates)["auc"].mean()
    assert gc.cv(noise, covariates, **options).scores.loc["sdm", "auc"] < 0.56 < 0.65 < inside


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop(columns="x2"), (), "x2"),
        (lambda table: table.drop(columns="effort"), (), "effort"),
        (lambda table: table.assign(x1=table["x1"].mask(table.index == "site177", np.inf)), (), "site177"),
        (lambda table: table.assign(x1=table["x1"].mask(table.index == "site177", -3.4e38)), (), "site177"),
        (None, ("--where", "split=tst"), "tst"),
        (None, ("--where", "splt=test"), "split"),
        (None, ("--interval", "95"), "between 0 and 1"),
        (None, ("--effort", "0"), "above 0"),
        (None, ("--type", "missing"), "fitted table"),
        (None, ("--given", "given.csv"), "Poa"),
    ],
)
def test_bad_input_is_named_and_leaves_no_file(survey, tmp_path, monkeypatch, capsys, change, options, message):
    monkeypatch.chdir(tmp_path)
    (change or pd.DataFrame)(survey.table).to_csv("new.csv")
    survey.observed.assign(Poa=1).to_csv("given.csv")
    assert message in command(capsys, "predict", survey.py_c.path, "new.csv", "--out", "out.csv", *options, status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["given.csv", "new.csv"]


def test_an_output_replaces_neither_an_input_nor_a_run(survey, tmp_path, capsys):
    run, sites = survey.py_c.path, shutil.copy(survey.sites, tmp_path / "new.csv")
    scoring = "evaluate", run, survey.occurrences, "--sites", sites
    for out in (run, survey.sdm.path, sites, survey.occurrences):
        before = out.read_bytes()
        for arguments in (("predict", run, sites), scoring, ("cv", survey.occurrences, "--sites", sites)):
            assert "Choose another name" in command(capsys, *arguments, "--out", out, status=2)
        assert out.read_bytes() == before


def test_extrapolation_needs_no_effort(survey):
    expected = survey.py_c.predict(survey.table, type="extrapolation")
    found = survey.py_c.predict(survey.table.drop(columns="effort"), type="extrapolation")
    pd.testing.assert_frame_equal(found, expected)
