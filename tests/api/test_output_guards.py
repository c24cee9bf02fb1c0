"""No command's output replaces an input, or leaves a stale file beside it."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.tables.writing import RECORD


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    gc.simulate(40, 6, seed=1, out=folder / "data")
    (folder / "fit.toml").write_text('sites = "data/sites.csv"\nformula = "x1"\nwarmup = 10\ndraws = 10')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["fit", "data/occurrences.csv", "--config", "fit.toml", "--out", "run.h5"]) == 0
    return folder


@pytest.fixture
def moved(fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(fitted, tmp_path / "moved") / "data")
    return tmp_path / "moved"


def refused(capsys, *words):
    before = Path(words[-1]).read_bytes()
    status = main([*map(str, words)])
    return status == 2 and "is an input" in capsys.readouterr().err and Path(words[-1]).read_bytes() == before


def test_an_input_is_known_from_any_folder_and_after_a_move(fitted, moved, tmp_path, capsys):
    for command in ("predict", "clusters", "loo"):
        for name in ("occurrences.csv", "sites.csv", "../fit.toml"):
            assert refused(capsys, command, "../run.h5", "--out", name)
    with open("sites.csv", "a") as edited:
        edited.write("\n")
    assert refused(capsys, "predict", "../run.h5", "--out", "sites.csv")
    alone = shutil.move(moved / "run.h5", tmp_path)
    assert refused(capsys, "predict", alone, "--out", fitted / "data" / "sites.csv")
    assert refused(capsys, "predict", alone, "--out", shutil.move("occurrences.csv", "renamed.csv"))


def test_a_result_may_share_only_its_name_with_an_input(moved):
    for _ in range(2):
        assert main(["predict", "../run.h5", "--out", "../results/sites.csv"]) == 0


def test_a_figure_does_not_replace_an_input_with_its_table(moved):
    Path("sites.png").write_bytes(b"a map of the sites")
    with pytest.raises(InputError, match="is an input"):
        gc.plot("../run.h5", "traces").save("sites.svg")
    assert not Path("sites.svg").exists()


def test_a_run_of_format_1_guards_its_inputs_by_name(tmp_path, capsys):
    run = shutil.copy(Path(__file__).parents[1] / "runs" / "format_1.h5", tmp_path)
    survey = tmp_path / Path(gc.load(run).community.files[0]).name
    survey.write_text("the survey")
    assert refused(capsys, "clusters", run, "--out", survey)


def test_markov_leaves_nothing_stale(moved):
    table = pd.read_csv("occurrences.csv", index_col=0)
    gc.markov(table.iloc[:, :3], draws=5, out="net")
    assert gc.markov("net/run.h5", out="net", overwrite=True) and Path("net/run.h5").exists()
    gc.markov(table.iloc[:, 3:], draws=10**6, max_time=0.0001, out="net", overwrite=True)
    assert sorted(file.name for file in Path("net").iterdir()) == [RECORD, "run.h5", "run.h5.parts"]
    with pytest.raises(InputError, match="run.h5 already exists"):
        gc.markov(table.iloc[:, :2], out="net")
    gc.markov(table.iloc[:, :2], out="net", overwrite=True)
    assert not list(Path("net").glob("run.h5*"))
    gc.markov(table.iloc[:, :2], out=moved, overwrite=True)
    assert isinstance(gc.load(moved / "run.h5"), gc.Fit)


@pytest.mark.parametrize("option", ["--out", "--out-species", "--out-importance"])
def test_no_output_of_cv_replaces_an_input(moved, capsys, option):
    for name in ("occurrences.csv", "sites.csv", "../fit.toml"):
        assert refused(capsys, "cv", "occurrences.csv", "--config", "../fit.toml", option, name)


def test_out_may_come_before_the_name_of_a_table(moved):
    assert main(["table", "../run.h5", "--out", "slopes.csv", "coefficients", "--interval", "0.5"]) == 0
    assert "x1" in Path("slopes.csv").read_text()


def test_a_table_of_a_network_does_not_replace_its_input(moved, capsys):
    pd.read_csv("occurrences.csv", index_col=0).iloc[:, :3].to_csv("three.csv")
    gc.markov("three.csv", draws=5, jobs=1, out="net")
    assert refused(capsys, "table", "net/run.h5", "interactions", "--out", "three.csv")
    gc.graph("sites.csv", draws=5, warmup=5, jobs=1, out="graph")
    assert refused(capsys, "table", "graph/run.h5", "precision", "--out", "sites.csv")


def test_a_network_never_replaces_the_run_of_another_command(tmp_path):
    run = Path(shutil.copy(Path(__file__).parents[1] / "runs" / "format_2_full.h5", tmp_path / "run.h5"))
    before = run.read_bytes()
    with pytest.raises(InputError, match="run of another command"):
        gc.markov(pd.DataFrame({"a": [0, 1, 1], "b": [1, 0, 1]}), draws=5, out=tmp_path, overwrite=True)
    assert run.read_bytes() == before
