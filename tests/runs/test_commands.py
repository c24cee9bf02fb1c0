"""`fit`, `resume`, `status`, `summary` and `batch`, with the real models."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from benchmarks.common import CONFIGS
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.settings.batch import read_batch
from gjamclust.store.naming import locked

SHORT = ["--warmup", "10", "--draws", "12", "--seed", "3"]
BATCH = """
occurrences = "occurrences.csv"
warmup = 5
draws = 6
chains = 2
seed = [1, 2]

[[fit]]
model = "sdm"

[[fit]]
clusters = [2, 3]
seed = 1
"""


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables") / "data"
    gc.simulate(60, 8, seed=1, out=folder)
    return folder


@pytest.fixture
def here(tables, tmp_path, monkeypatch):
    for name in ("occurrences.csv", "sites.csv"):
        shutil.copy(tables / name, tmp_path)
    (tmp_path / "study.toml").write_text(BATCH)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main([*arguments, "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def test_fit_prints_a_summary_that_summary_repeats(here, capsys, printed):
    assert main(["fit", "occurrences.csv", "--out", "new/run.h5", "--clusters", "3", *SHORT]) == 0
    fitted = capsys.readouterr()
    assert "Not converged" in fitted.err and "gjamclust resume new/run.h5 --draws" in fitted.out
    assert main(["summary", "new/run.h5"]) == 0
    assert set(fitted.out.splitlines()) < set(capsys.readouterr().out.splitlines())
    summary = printed("summary", "new/run.h5")
    assert (summary["sites"], summary["model"], summary["seed"]) == (60, "py_c", 3)
    assert summary["n_clusters"]["prior_mean"] == pytest.approx(3)
    assert summary["n_clusters"]["posterior_mean"] == pytest.approx(np.mean(gc.load("new/run.h5").draws["n_clusters"]))


@pytest.mark.parametrize("model", ["sdm", "py_c"])
def test_options_a_config_python_and_resuming_give_the_same_draws(here, printed, model):
    covariate = pd.read_csv("sites.csv").columns[1]
    data = ["occurrences.csv", "--sites", "sites.csv", "--formula", covariate, "--model", model]
    printed("fit", *data, "--out", "a.h5", *SHORT)
    (here / "sub").mkdir()
    (here / "sub" / "fit.toml").write_text(
        f'occurrences = "../occurrences.csv"\nsites = "../sites.csv"\nformula = "{covariate}"\nmodel = "{model}"\n'
        'out = "b.h5"\nwarmup = 10\nmax_draws = 500\nseed = 99\n'
    )
    assert printed("fit", "--config", "sub/fit.toml", "--seed", "3", "--draws", "5")["draws"] == 5
    frames = [pd.read_csv(name, index_col=0, dtype=str).astype(float) for name in ("occurrences.csv", "sites.csv")]
    (here / "occurrences.csv").unlink()
    assert printed("resume", "sub/b.h5", "--draws", "12")["draws"] == 12
    fit = gc.fit(*frames, formula=covariate, model=model, warmup=10, draws=12, seed=3)
    assert isinstance(fit, gc.Fit)
    for path in ("a.h5", "sub/b.h5"):
        for name, trace in gc.load(path).draws.items():
            np.testing.assert_array_equal(trace, fit.draws[name])


def test_a_time_limit_exits_cleanly_and_status_says_how_far_the_run_came(here, printed):
    limited = printed("fit", "occurrences.csv", "--out", "run.h5", "--draws", "20", "--max-time", "0.001")
    status = printed("status", "run.h5")
    assert not limited["finished"] and status["state"] == "stopped" and 0 < status["progress"] < 1
    assert "Continue with: gjamclust resume run.h5" in printed("summary", "run.h5")["verdict"]
    assert printed("resume", "run.h5")["finished"] and printed("status", "run.h5")["progress"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["occurrences.csv"], "needs --out"),
        (["--out", "run.h5"], "needs the table"),
        (["occurrences.csv", "--out", "run.h5", "--drwas", "5"], "--drwas 5. See 'gjamclust fit --help'"),
        (["absent.csv", "--out", "new/run.h5"], "absent.csv"),
        (["occurrences.csv", "--out", "occurrences.csv", "--overwrite"], "is an input"),
        (["occurrences.csv", "--out", "sites.csv"], "already exists"),
        (["occurrences.csv", "--out", "sites.csv/run.h5"], "Cannot write"),
        (["occurrences.csv", "--out", "."], "is a folder"),
        (["occurrences.csv", "--out", "x" * 300], "Cannot write"),
        (["occurrences.csv", "--out", "run.h5", "--draws", "5", "--max-draws", "9"], "not both"),
        (["occurrences.csv", "--out", "run.h5", "--chains", "0"], "at least 1"),
        (["occurrences.csv", "--out", "run.h5", "--clusters", "50"], "50"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(here, capsys, arguments, message):
    before = {file: file.read_bytes() for file in here.iterdir()}
    assert main(["fit", *arguments]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert {file: file.read_bytes() for file in here.iterdir()} == before


def test_a_batch_does_only_what_is_missing(here, printed):
    names = ["sdm_seed-1", "sdm_seed-2", "py_c_clusters-2_seed-1", "py_c_clusters-3_seed-1"]
    assert [row["name"] for row in printed("batch", "study.toml", "--dry-run")] == names
    assert not (here / "study").exists()
    assert list(gc.batch("study.toml", max_time=0.001, jobs=1)["state"]) == ["unfinished", *["missing"] * 3]
    with locked(here / "study" / "sdm_seed-2.h5"):
        assert list(gc.batch("study.toml")["state"]) == ["finished", "missing", "finished", "finished"]
    stamps = {file: file.stat().st_mtime_ns for file in (here / "study").iterdir()}
    assert {row["state"] for row in printed("batch", str(here / "study.toml"), "--jobs", "5")} == {"finished"}
    assert {file: file.stat().st_mtime_ns for file in stamps} == stamps

    (here / "study.toml").write_text(BATCH.replace("draws = 6", "draws = 9"))
    alone = gc.fit("occurrences.csv", clusters=3, warmup=5, draws=9, chains=2, seed=1)
    member = gc.load(gc.batch("study.toml").loc[names[3], "path"])
    np.testing.assert_array_equal(member.draws["beta"], alone.draws["beta"])


def test_a_batch_notices_that_its_data_have_changed(here):
    gc.batch("study.toml")
    pd.read_csv("occurrences.csv").head(50).to_csv("occurrences.csv", index=False)
    with pytest.raises(InputError, match="was begun with other occurrences"):
        gc.batch("study.toml")
    assert gc.load(gc.batch("study.toml", overwrite=True)["path"].iloc[0]).summary()["sites"] == 50


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("clusters = 500", "py_c_clusters-500_seed-1"),
        ("model = 'sdm'", "two fits would both be"),
        ("factors = []", "is empty"),
        ("factor = 2", "Did you mean 'factors'"),
        ("jobs = 2", "applies to the whole batch"),
        ("name = '../x'", "names a file"),
    ],
)
def test_a_bad_member_stops_the_batch_before_any_sampling(here, extra, message):
    (here / "study.toml").write_text(f"{BATCH}\n[[fit]]\n{extra}\n")
    with pytest.raises(InputError, match=message):
        gc.batch("study.toml")
    assert not (here / "study").exists()


def test_a_model_given_as_an_option_skips_the_settings_of_the_file_that_it_cannot_use(here, printed, caplog):
    (here / "fit.toml").write_text('occurrences = "occurrences.csv"\nclusters = 3\nfactors = 2\n')
    settings = printed("fit", "--config", "fit.toml", "--model", "lvm", "--out", "run.h5", *SHORT)["settings"]
    assert (settings["model"], settings["factors"], settings["clusters"]) == ("lvm", 2, None)
    assert "ignores" not in caplog.text
    printed("fit", "--config", "fit.toml", "--model", "lvm", "--clusters", "3", "--out", "other.h5", *SHORT)
    assert "--model lvm ignores --clusters" in caplog.text


def test_each_model_of_a_batch_varies_over_its_own_settings(here):
    (here / "study.toml").write_text(
        'occurrences = "occurrences.csv"\nclusters = [2, 3]\n'
        '[[fit]]\nmodel = ["sdm", "lvm", "py_c"]\nfactors = [1]\n[[fit]]\nmodel = "full"\n'
    )
    names = [member.name for member in read_batch("study.toml", {})[1]]
    assert names == ["sdm", "lvm_factors-1", "py_c_clusters-2_factors-1", "py_c_clusters-3_factors-1", "full"]


def test_the_sensitivity_study_is_that_of_the_paper():
    members = read_batch(CONFIGS / "sensitivity.toml", {})[1]
    wanted = [(model, clusters) for model in ("dp_c", "py_c") for clusters in (8, 16, 56)]
    assert [(member.model.model, member.model.clusters) for member in members] == [*wanted, ("dp", None)]
