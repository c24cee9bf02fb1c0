import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.posterior.convergence import Convergence
from gjamclust.runs.job import outcome_of
from gjamclust.store.plan import Plan


def two_blocks():
    """Two unrelated blocks of five species. One factor can follow either, and a chain stays with its choice."""
    random = np.random.default_rng(0)
    return pd.DataFrame(np.repeat(random.normal(size=(150, 2)), 5, axis=1) + 0.5 * random.normal(size=(150, 10)))


def test_too_few_factors_never_give_a_bare_converged(tmp_path, caplog):
    two_blocks().add_prefix("sp").to_csv(tmp_path / "two.csv", index_label="site")
    settings = "occurrences = 'two.csv'\nresponse = 'continuous'\nmodel = 'lvm'\nchains = 1\nseed = 3\nfactors = [1, 9]"
    (tmp_path / "runs.toml").write_text(settings)
    runs = gc.batch(tmp_path / "runs.toml")
    assert runs["converged"].all() and runs["too_few_factors"].tolist() == [True, False]
    few, enough = map(gc.load, runs["path"])
    few.correlation()
    page = few.report(tmp_path / "report").read_text()
    for text in (few.verdict, str(few.summary()), str(gc.status(few.path)), caplog.text, page):
        assert "Converged, but with too few factors" in text and "--factors 9" in text and "Converged:" not in text
    assert "verdict warning" in page and enough.verdict.startswith("Converged:")


@pytest.mark.parametrize("seed", [3, 55])
def test_two_answers_from_one_factor_are_called_too_few(shared, seed):
    table = shared / "cases" / "runs" / "converged-two-answers" / "two.csv"
    verdict = gc.fit(table, formula="1", response="continuous", factors=1, seed=seed, max_draws=400).verdict
    assert "All factors are in use" in verdict and not verdict.startswith("Converged:")


@pytest.mark.parametrize(("factors", "words"), [(0, "no clear groups"), (4, "distinct")])
def test_the_default_factors_are_enough_for_none_or_four(factors, words):
    truth = gc.simulate(400, 24, clusters=4, factors=factors, scatter=0.1, seed=1)
    fit = gc.fit(truth.occurrences, truth.sites, formula="x1 + x2", chains=2, warmup=500, draws=100, seed=1)
    summary = fit.summary()
    assert not summary["too_few_factors"] and summary["groups"]["clarity"] == words
    assert summary["groups"]["groups"] == factors


@pytest.mark.parametrize(
    ("draws", "rest", "partition", "outcome"),
    [
        (400, 0.9, 0.9, "converged"),
        (400, 0.9, 3, None),
        (400, 0.9, np.inf, None),
        (3200, 0.2, 5, None),
        (3200, 0.2, 7, "slow_partition"),
        (3200, 1.5, 7, None),
        (10_000, 0.2, 1.5, "cap"),
    ],
)
def test_a_run_waits_for_its_partition_unless_that_is_hopeless(draws, rest, partition, outcome):
    found = Convergence(draws, rest, {}, [], {}, {"shortfall": partition, "awaited": True})
    assert outcome_of(Plan(1, 4, 0, 1, None, 10_000), found) == outcome
    found.partition["awaited"] = False
    assert outcome_of(Plan(1, 4, 0, 1, None, 10_000), found) == ("converged" if rest <= 1 else None)


def test_a_slow_partition_has_its_own_verdict(monkeypatch):
    monkeypatch.setattr("gjamclust.posterior.diagnostics.mates_rhat", lambda labels: np.array([1.6]))
    truth = gc.simulate(100, 6, seed=1)
    fit = gc.fit(truth.occurrences, clusters=2, seed=1, max_draws=2500)
    assert fit.converged and fit.partition_converged is False and fit.summary()["stopped_by"] == "slow_partition"
    assert fit.verdict.startswith("Converged, except for the partition") and "go together (R-hat 1.600)" in fit.verdict
    assert "Continue with" in fit.verdict and not fit.write_clusters(None, "vi")["converged"]


def test_a_run_that_is_not_asked_about_clusters_does_not_wait_for_them(monkeypatch, caplog):
    monkeypatch.setattr("gjamclust.posterior.diagnostics.mates_rhat", lambda labels: np.array([1.6]))
    fit = gc.fit(gc.simulate(100, 6, seed=1).occurrences, seed=1, max_draws=2500)
    assert fit.verdict.startswith("Converged: the run stopped by its rule") and fit.partition_converged is False
    written = fit.write_clusters(None)
    assert written["grouping"] == "guilds" and written["converged"] and "Warning" not in caplog.text
    fit.clusters(grouping="mixture"), fit.similarity()
    assert caplog.text.count("do not yet agree on the mixture's clusters (R-hat 1.600)") == 1
