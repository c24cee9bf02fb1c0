"""The draws that a stored run reports: its guilds, its one signal, and what is left after a discard."""

import json

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.models.probit import CONSTANTS
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.posterior.diagnostics import diagnose
from gjamclust.posterior.quantities import Quantities
from gjamclust.posterior.trait_effects import TraitRegression
from gjamclust.simulation.community import simulate_community
from gjamclust.store.reader import Store

SHORT = {"formula": "x1 + x2", "chains": 1, "warmup": 200, "draws": 100, "thin": 1, "seed": 1, "jobs": 1}
LABELS = np.arange(15) // 5


@pytest.fixture(scope="module")
def survey():
    """Three groups by loadings, and across them three by niche."""
    random = np.random.default_rng(1)
    covariates = random.normal(size=(300, 2))
    slopes = np.array([[1, 0], [-0.5, 0.9], [-0.5, -0.9]])[np.arange(15) % 3]
    latent = covariates @ slopes.T + random.normal(size=(300, 3))[:, LABELS] + random.normal(size=(300, 15))
    return pd.DataFrame(latent > 0, dtype=int).add_prefix("sp"), pd.DataFrame(covariates, columns=["x1", "x2"])


@pytest.mark.parametrize("model", ["sdm", "lvm", "dp", "dp_c", "py_c", "full", "fiedler"])
def test_every_model_has_guilds(survey, model):
    fit = gc.fit(*survey, model=model, **SHORT | {"chains": 2})  # One chain cannot show that its labels are stuck.
    by_niche = np.arange(15) % 3
    assert adjusted_rand(fit.clusters(guilds_by="niche")["cluster"], by_niche) == 1
    assert adjusted_rand(fit.clusters()["cluster"], by_niche if model == "sdm" else LABELS) == 1
    assert fit.summary()["groups"]["guilds_by"] == ("niche" if model == "sdm" else "associations")
    within = fit.correlation().to_numpy()[:5, :5][~np.eye(5, dtype=bool)].mean()
    assert fit.cluster_profiles().loc[1, "correlation"] == pytest.approx(within, abs=1e-4)


def test_tables_follow_the_chosen_grouping_also_of_a_tied_run(survey, tmp_path, capsys):
    fit = gc.fit(*survey, scatter=0, out=tmp_path / "run.h5", **SHORT)
    assert fit.summary()["groups"]["grouping"] == "mixture" and fit.diagnostics.awaits_partition
    known = pd.DataFrame({"block": LABELS, "niche": np.arange(15) % 3}, fit.species)
    for asked, column in [({}, "block"), ({"grouping": "guilds"}, "block"), ({"guilds_by": "niche"}, "niche")]:
        assert fit.compare_groups(known, **asked)["adjusted_rand"].idxmax() == column
        assert fit.trait_ratios(known, {"one": [column]}, 9, **asked).summary.loc["one", "mean_ratio"] < 0.3
    assert len(fit.cluster_network(guilds=2)) == 1 and len(fit.cluster_profiles(guilds=2)) == 2
    capsys.readouterr()
    assert main(["clusters", str(fit.path), "--guilds-by", "niche", "--guilds", "2", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["grouping"], printed["guilds_by"], printed["groups"]) == ("guilds", "niche", 2)
    assert 0 < printed["captured_by_one"] < printed["captured"] < 1 and 0 <= printed["border"] <= 1
    assert main(["table", str(fit.path), "cluster_profiles", "--guilds", "2"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 3


def test_the_table_the_trace_and_the_verdict_have_one_signal_also_after_resuming():
    truth = gc.simulate(100, 20, phylo_signal=0.8, seed=1)
    settings = SHORT | {"model": "full", "chains": 2, "draws": 40}
    fit = gc.fit(truth.occurrences, truth.sites, tree=truth.tree, **settings)
    first = np.asarray(fit.draws["phylo_signal"])
    fit = gc.resume(fit, 80)
    signals = fit.draws["phylo_signal"][:]
    np.testing.assert_allclose(signals[:, :40], first, atol=1e-9)
    assert not np.allclose(signals, fit.store.draws()["phylo_signal"][:], atol=0.05)
    assert fit.phylo_signal()[["mean", "p_positive"]].tolist() == pytest.approx([signals.mean(), np.mean(signals > 0)])
    np.testing.assert_array_equal(fit.traces()["Signal"], signals.ravel())
    judged = fit.convergence().loc["signal"].to_numpy()
    np.testing.assert_allclose(judged, diagnose({"x": signals}, Quantities("x", "x", ())))


def test_discarded_draws_are_in_no_result_but_can_be_taken_back(tmp_path):
    truth = gc.simulate(80, 6, plots=10, seed=1)
    whole = gc.fit(truth.occurrences, truth.sites, model="lvm", factors=2, out=tmp_path / "run.h5", **SHORT)
    beta, predicted = whole.draws["beta"][:], whole.predict()
    kept = whole.draws.effects.full
    assert main(["resume", str(whole.path), "--discard", "60"]) == 0
    fit = gc.load(whole.path)
    np.testing.assert_array_equal(fit.draws["beta"], beta[:, 60:])
    np.testing.assert_allclose(fit.coefficients()["mean"], beta[:, 60:].mean(axis=(0, 1)).ravel())
    np.testing.assert_array_equal(fit.draws.effects.full.unit_factors, kept.unit_factors[kept.draw >= 60])
    np.testing.assert_array_equal(fit.draws.effects.draws["beta"][0, :], beta[0, kept.draw[kept.draw >= 60]])
    wanted = diagnose({"beta": beta[:, 60:]}, fit.store.quantities[0])
    np.testing.assert_allclose(fit.convergence().loc["coefficients"], wanted)
    assert (
        fit.finished and "100 draws a chain (the first 60 discarded)" in fit.verdict == gc.status(fit.path)["verdict"]
    )
    assert fit.traces().index[0] == (1, 61) and Store(fit.path).length == 100
    with pytest.raises(gc.InputError, match="--discard is 97, but the run has 100 draws a chain"):
        gc.resume(fit, discard=97)
    pd.testing.assert_frame_equal(gc.resume(fit, discard=0).predict(), predicted)
    assert gc.resume(fit.path, 120, discard=30).draws["beta"].shape[1] == 90


def test_the_verdict_on_chains_that_changed_state_offers_to_discard(survey, monkeypatch):
    advance = gc.fit(*survey, model="sdm", **SHORT).sampler.__class__.advance

    def stepping(self, state, sweeps, schedule, team=None):
        before = schedule.draws_after(int(state["sweep"][0]))
        state, draws = advance(self, state, sweeps, schedule, team)
        draws["beta"][: max(300 - before, 0), 4, 1] += 5
        return state, draws

    monkeypatch.setattr("gjamclust.models.factor.FactorModel.advance", stepping)
    fit = gc.fit(*survey, model="sdm", **SHORT | {"chains": 2, "thin": 3, "draws": 1000})
    assert "the chains changed state in: coefficients (sp4, x1)" in fit.verdict and "too few" not in fit.verdict
    assert fit.verdict.endswith("gjamclust.resume(fit, discard=500)")
    assert gc.resume(fit, discard=500).diagnostics.groups["coefficients"]["rhat"]["worst"] < 1.05


@pytest.mark.parametrize(("signal", "least", "most"), [(0.0, 0.0, 0.08), (0.6, 0.45, 0.75)])
def test_a_signal_can_be_0_also_in_a_run_that_was_sampled_without_that_possibility(signal, least, most):
    means = []
    for seed in range(10):
        community, truth = simulate_community(sites=30, species=40, covariates=4, phylo_signal=signal, seed=seed)
        draws = {"beta": np.tile(truth.beta, (1, 100, 1, 1))}
        means.append(TraitRegression.of(community, draws, CONSTANTS._replace(no_signal=0.0), seed).signals.mean())
    assert least <= np.mean(means) < most
