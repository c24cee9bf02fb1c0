import json
import shlex

import h5py
import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust import markov_network
from gjamclust.cli.main import main
from gjamclust.markov_network import estimate
from gjamclust.simulation.landscapes import simulate_landscape

LANDSCAPE = simulate_landscape(150, 5, "environment", seed=2)
TABLE, SITES = LANDSCAPE.occurrences, LANDSCAPE.sites
SHORT = {"chains": 2, "warmup": 20, "seed": 3}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv")
    return "table.csv"


def test_the_command_recovers_a_simulated_landscape(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(shlex.split("simulate --model markov --scenario environment --sites 2000 --species 7 --seed 1 --out truth"))
    capsys.readouterr()
    assert (
        main(shlex.split("markov truth/occurrences.csv --sites truth/sites.csv --formula x1+x2 --out fit --json")) == 0
    )
    assert json.loads(capsys.readouterr().out)["method"] == "exact"
    found, truth = (pd.read_csv(f"{folder}/interactions.csv") for folder in ("fit", "truth"))
    assert list(found) == ["species_1", "species_2", "estimate", "se", "lower", "upper", "method"]
    assert found[["species_1", "species_2"]].equals(truth[["species_1", "species_2"]])
    assert (found["upper"] - found["lower"]).to_numpy() == pytest.approx(2 * 1.959964 * found["se"])
    assert ((found["estimate"] - truth["beta"]) / found["se"]).abs().max() < 3.5
    slopes = pd.read_csv("fit/coefficients.csv", index_col=[0, 1])
    true_slopes = pd.read_csv("truth/coefficients.csv", index_col=0).stack()
    assert list(slopes.index) == list(true_slopes.index)
    assert np.abs((slopes["estimate"] - true_slopes.to_numpy()) / slopes["se"]).max() < 3.5
    assert len(pd.read_csv("fit/network.csv")) == (found["lower"] * found["upper"] > 0).sum() > 0
    assert "sp7" in (tmp_path / "fit/network.svg").read_text() and not (tmp_path / "fit/run.h5").exists()


def test_an_intercept_only_formula_equals_no_formula():
    assert gc.markov(TABLE, SITES, formula="1").interactions().equals(gc.markov(TABLE).interactions())
    assert not gc.markov(TABLE, SITES, formula="x1").interactions().equals(gc.markov(TABLE).interactions())


def test_sites_join_by_label_and_their_units_do_not_matter():
    plain = gc.markov(TABLE, SITES, formula="x1 + x2")
    moved = gc.markov(TABLE, (1000 * SITES + 1e6).iloc[::-1], formula="x1 + x2")
    assert moved.matrix().to_numpy() == pytest.approx(plain.matrix().to_numpy(), abs=1e-7)
    slopes = [
        network.coefficients().xs("x2", level="term")[["estimate", "se"]].to_numpy() for network in (plain, moved)
    ]
    assert 1000 * slopes[1] == pytest.approx(slopes[0], rel=1e-6)
    value = markov_network.log_likelihood(moved.theta, TABLE, 1000 * SITES + 1e6)
    assert value == pytest.approx(plain.summary()["log_likelihood"])


def test_the_options_of_the_input_layer_apply():
    sites, counts = SITES.assign(half=np.where(np.arange(150) < 80, "a", "b")), (3 * TABLE).assign(rare=0)
    chosen = gc.markov(counts, sites, formula="1", where="half=a", binarize=True, min_presences=1)
    assert chosen.interactions().equals(gc.markov(TABLE.iloc[:80]).interactions())


@pytest.mark.parametrize("method", ["exact", "pseudolikelihood", "stochastic"])
def test_degenerate_species_fit_finitely_with_a_warning(method, caplog):
    odd = TABLE.assign(never=0, always=1, twin=TABLE["sp2"], foe=1 - TABLE["sp2"])
    network = gc.markov(odd, method=method, seed=1)
    found = network.interactions()
    assert len(found) == 36 and found[["estimate", "se"]].abs().to_numpy().max() < 20
    assert found.loc[("sp2", "twin"), "estimate"] > 2 and found.loc[("sp2", "foe"), "estimate"] < -2
    assert set(found["method"]) == {method}
    for words in ("no fitted site: 'never'", "every fitted site: 'always'", "identical columns: 'sp2 = twin'"):
        assert words in caplog.text


def test_past_the_exact_limit_the_method_is_named_and_a_seed_repeats_it(caplog):
    wide = np.random.default_rng(1).integers(0, 2, (100, 26))
    network = gc.markov(wide)
    summary = network.summary()
    assert network.method == summary["method"] == "stochastic" and "stochastic approximation" in str(summary)
    assert gc.markov(wide, seed=summary["seed"]).interactions().equals(network.interactions())
    assert "Warning" not in caplog.text


def test_an_unsettled_approximation_warns(monkeypatch, caplog):
    monkeypatch.setattr(estimate, "_UNSETTLED", 1e-4)
    gc.markov(TABLE, method="stochastic", seed=1)
    assert "has not settled" in caplog.text


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE.replace({"sp3": {1: 2}}), "", "'sp3': the value is 2, but a Markov network takes only 0 or 1"),
        (TABLE.replace({"sp3": {1: 0.5}}), "", "--binarize"),
        (TABLE.replace({"sp3": {1: -9}}), "--binarize", "the value is -9"),
        (TABLE.replace({"sp3": {1: np.nan}}), "", "'sp3': the value is missing"),
        (TABLE[["sp1"]], "", "two species or more"),
        (pd.DataFrame(np.eye(5, 501, dtype=int)).add_prefix("s"), "", "limit of 500"),
        (pd.DataFrame(np.eye(5, 26, dtype=int)).add_prefix("s"), "--posterior", "need the exact likelihood"),
        (TABLE, "--method pseudolikelihood --draws 10", "need the exact likelihood"),
        (TABLE, "--response count", "unrecognized"),
        (TABLE, "--prior-scale 0", "at least"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, capsys, frame, options, message):
    frame.to_csv(tmp_path / "table.csv", index_label="site")
    assert main(["markov", str(tmp_path / "table.csv"), "--out", str(tmp_path / "fit"), *options.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "fit").exists()


def test_no_result_or_input_is_replaced_unasked(table, tmp_path, capsys):
    (tmp_path / "network.csv").write_text(TABLE.to_csv())
    for arguments, message in (
        ([table, "--out", ".", "--overwrite"], "did not write"),
        (["network.csv", "--out", ".", "--overwrite"], "is an input"),
        ([table, "--out", f"{table}/fit"], "not a folder"),
        ([table], "needs --out"),
    ):
        assert main(["markov", *arguments]) == 2
        assert message in capsys.readouterr().err
    assert (tmp_path / "network.csv").read_text() == TABLE.to_csv()


def test_names_stay_text(tmp_path):
    gc.markov(TABLE.set_axis(["=1+1", "$a_$", "<b>x</b>", "007", "NA"], axis=1), out=tmp_path)
    lines = (tmp_path / "interactions.csv").read_text().splitlines()
    assert lines[-1].startswith("007,NA,") and "=1+1" in lines[1] and not lines[1].startswith("=")
    assert "<b>" not in (tmp_path / "network.svg").read_text()


def test_a_crowded_figure_keeps_only_the_linked_species(monkeypatch):
    monkeypatch.setattr("gjamclust.report.figures.style.MOST_LABELS", 2)
    plot = gc.markov(pd.DataFrame({"a": [0, 1] * 40, "alone": [0, 0, 1, 1] * 20, "b": [1, 0] * 40})).plot()
    assert sorted(text.get_text() for text in plot.figure.axes[0].texts) == ["a", "b"]


def test_a_run_resumes_bit_for_bit_and_its_results_can_be_written_again(table, capsys):
    whole = gc.markov(TABLE, draws=30, jobs=2, **SHORT)
    options = [f"--{name}={value}" for name, value in SHORT.items()]
    assert main(["markov", table, "--out", "fit", "--draws", "10", "--jobs", "1", *options]) == 0
    assert "Not converged" in capsys.readouterr().err
    assert main(["markov", table, "--out", "fit", "--posterior"]) == 2
    assert main(["resume", "fit/run.h5", "--draws", "30"]) == 0
    with h5py.File("fit/run.h5") as file:
        assert file["posterior/interaction"].shape == (2, 30, 10)
        for name in ("interaction", "coefficient"):
            assert np.array_equal(file["posterior"][name], whole.draws[name][:, :])
    assert gc.load("fit/run.h5").coefficients().equals(whole.coefficients())
    assert main(["markov", "fit/run.h5", "--out", "fit", "--overwrite", "--draws", "50"]) == 2
    assert main(["markov", "fit/run.h5", "--out", "fit", "--overwrite", "--interval", "0.8"]) == 0
    written, draws = pd.read_csv("fit/interactions.csv"), whole.draws["interaction"][:, :].reshape(60, 10)
    assert written["estimate"].to_numpy() == pytest.approx(gc.markov(TABLE).interactions()["estimate"].to_numpy())
    assert written[["lower", "upper"]].to_numpy() == pytest.approx(np.quantile(draws, [0.1, 0.9], axis=0).T)


def test_the_posterior_runs_until_converged():
    run = gc.markov(TABLE, posterior=True, seed=1, jobs=1)
    assert run.converged and "credible interval" in str(run.summary())
    assert ("interaction", "sp1, sp2") in run.convergence().index
