import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.api import reporting
from gjamclust.cli.main import main

ROOT = Path(__file__).resolve().parents[2]


def run_examples(page):
    """Run a page's gjamclust commands and Python blocks, and return the names that those define."""
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            assert program in ("make", "pip") or (program == "gjamclust" and main(words) == 0)
    return names


def test_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(ROOT / "README.md")
    assert names["fit"].converged and names["correlation"].shape == (20, 20)
    assert pd.read_csv("predicted.csv", index_col="site").shape == (300, 20) and Path("report/index.html").exists()


def test_the_tutorial_runs_and_recovers_its_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(ROOT / "docs" / "tutorial.md")
    assert names["fit"].converged and names["agreement"].loc["cluster", "adjusted_rand"] > 0.9
    written = pd.read_csv("clusters.csv")
    assert list(written)[:3] == ["species", "cluster", "certainty"]
    assert written["cluster"].tolist() == names["clusters"]["cluster"].tolist()
    assert written["species"].tolist() == list(pd.read_csv("survey/occurrences.csv", index_col=0))
    assert Path("report/index.html").exists() and Path("correlation.png").exists()


def test_demo_recovers_its_truth_and_takes_up_its_own_run(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(reporting, "_TRUTH", {"sites": 400, "species": 18, "clusters": 3})
    monkeypatch.setitem(reporting._FIT, "max_draws", 50)
    assert main(["demo", "--out", str(tmp_path), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["adjusted_rand"] > 0.8 and found["coefficient_slope"] == pytest.approx(1, abs=0.15)
    assert (tmp_path / "index.html").exists()
    monkeypatch.setattr(gc.Fit, "report", lambda *_, **__: tmp_path / "index.html")
    written = (tmp_path / "run.h5").stat().st_mtime_ns
    assert gc.demo(tmp_path) == found and (tmp_path / "run.h5").stat().st_mtime_ns == written
    with pytest.raises(gc.InputError, match="already exists"):
        gc.demo(tmp_path, seed=2)
