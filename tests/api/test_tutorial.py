import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.api import demo
from gjamclust.cli.main import main

TUTORIAL = Path(__file__).resolve().parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_runs_and_recovers_its_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for program, *words in map(shlex.split, code.replace("\\\n", "").splitlines()):
            assert program == "gjamclust" and main(words) == 0
    assert names["fit"].converged and names["agreement"].loc["cluster", "adjusted_rand"] > 0.9
    written = pd.read_csv("clusters.csv")
    assert list(written)[:3] == ["species", "cluster", "certainty"]
    assert written["cluster"].tolist() == names["clusters"]["cluster"].tolist()
    assert written["species"].tolist() == list(pd.read_csv("survey/occurrences.csv", index_col=0))
    assert Path("report/index.html").exists() and Path("correlation.png").exists()


def test_demo_recovers_its_truth_and_takes_up_its_own_run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "_TRUTH", {"sites": 400, "species": 18, "clusters": 3})
    monkeypatch.setitem(demo._FIT, "max_draws", 50)
    assert main(["demo", "--out", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["adjusted_rand"] > 0.8 and found["coefficient_slope"] == pytest.approx(1, abs=0.15)
    assert (tmp_path / "index.html").exists()
    monkeypatch.setattr(gc.Fit, "report", lambda *_, **__: tmp_path / "index.html")
    written = (tmp_path / "run.h5").stat().st_mtime_ns
    assert gc.demo(tmp_path) == found and (tmp_path / "run.h5").stat().st_mtime_ns == written
    with pytest.raises(gc.InputError, match="already exists"):
        gc.demo(tmp_path, seed=2)
