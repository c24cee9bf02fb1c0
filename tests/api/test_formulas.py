"""Cross-validation of several formulas, of each covariate's importance, and of the power of counts."""

import json

import numpy as np
import pandas as pd
import pytest

import gjamclust
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.models import count_power

SHORT = {"model": "sdm", "folds": 2, "chains": 1, "warmup": 50, "draws": 60, "thin": 1, "jobs": 1}
MADE = gjamclust.simulate(sites=200, species=10, factors=1, seed=4)
SITES = MADE.sites.assign(noise=np.random.default_rng(0).standard_normal(200))


def test_importance_is_the_paired_loss_of_the_formula_without_the_covariate():
    formulas = ["poly(x1, 2) * noise + x2", "noise + x2"]
    result = gjamclust.cv(MADE.occurrences, SITES, formula=formulas, importance=True, **SHORT)
    whole, without = (f"sdm ~ {text}" for text in formulas)
    gap, losses = result.scores.loc[without], result.importance.loc[whole]
    assert losses.loc["x1", "log_score_loss"] == pytest.approx(-gap["log_score_difference"], rel=1e-3)
    assert losses.loc["x1", "log_score_loss_se"] == pytest.approx(result.errors.loc[whole, without], rel=1e-3)
    assert result.errors.loc[without, whole] == gap["log_score_difference_se"]
    clear = losses["log_score_loss"] > 2 * losses["log_score_loss_se"]
    assert clear.to_dict() == {"x1": True, "x2": True, "noise": False} and clear.index[-1] == "noise"
    assert "lost without each covariate" in str(result)


def test_formulas_are_compared_at_the_sites_that_all_can_use():
    sites = SITES.assign(x1=SITES["x1"].mask(np.arange(200) < 20), x2=SITES["x2"].mask(np.arange(200) > 189))
    result = gjamclust.cv(MADE.occurrences, sites, formula=["x1", "x2"], drop_incomplete_sites=True, **SHORT)
    assert list(result.folds.index) == list(sites.dropna().index)
    assert set(result.species["sites"]) == {170}


def test_each_fold_chooses_its_power_and_is_scored_with_it(monkeypatch):
    sizes, choose = [], count_power.choose_power
    monkeypatch.setattr(count_power, "choose_power", lambda data: sizes.append(len(data.sites)) or choose(data))
    made = gjamclust.simulate(sites=400, species=10, response="count", count_power=0.5, seed=1)
    result = gjamclust.cv(made.occurrences, made.sites, formula="x1", response="count", count_power="auto,0", **SHORT)
    log = result.scores.loc["sdm count_power=0"]
    assert log["log_score_difference"] < -2 * log["log_score_difference_se"] and sizes[-2:] == [200, 200]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"formula": []}, "empty list"),
        ({"formula": ["x1", "x9"]}, "x9"),
        ({"formula": ["x1", 2]}, "takes text"),
        ({"formula": [f"I(x1^{power})" for power in range(101)]}, "limit of 100"),
        ({"formula": "1", "importance": True}, "has none"),
    ],
)
def test_refusals_come_before_any_fit(settings, message, caplog):
    with caplog.at_level("INFO"), pytest.raises(InputError, match=message):
        gjamclust.cv(MADE.occurrences, SITES, **settings, **SHORT)
    assert "Fitting" not in caplog.text


def test_the_command_takes_several_formulas_and_writes_the_importance(tmp_path, capsys):
    MADE.write(tmp_path)
    words = ["cv", f"{tmp_path}/occurrences.csv", "--sites", f"{tmp_path}/sites.csv", "--json"]
    words += [f"--{name}={value}" for name, value in SHORT.items()]
    assert main([*words, "--formula", "poly(x1, 2)", "--formula", "1", "--out-importance", f"{tmp_path}/lost.csv"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [row["model"] for row in printed["models"]] == ["sdm ~ poly(x1, 2)", "sdm ~ 1"]
    assert pd.read_csv(tmp_path / "lost.csv")["log_score_loss"][0] == pytest.approx(
        -printed["models"][1]["log_score_difference"], rel=1e-3
    )


def test_a_small_tree_is_warned_of_once_for_all_formulas(tmp_path, caplog):
    caplog.set_level("INFO", "gjamclust")
    made = gjamclust.simulate(60, 8, phylo_signal=0.5, seed=1, out=tmp_path)
    with pytest.raises(InputError, match="99 folds"):
        gjamclust.cv(made.occurrences, made.sites, formula=["x1", "x2"], tree=tmp_path / "tree.nwk", folds=99)
    assert caplog.text.count("With only 8 species") == 1
