"""The sentences that open the report, and the references that end it."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.report.catalogue import Comparison
from gjamclust.report.findings import findings, verdict_of
from gjamclust.report.methods import references

SHORT = {"model": "lvm", "factors": 1, "chains": 1, "warmup": 200, "draws": 200, "thin": 2, "seed": 1, "jobs": 1}


def found(effects, loadings):
    random = np.random.default_rng(0)
    x, hidden, noise = random.normal(size=(500, 2)), random.normal(size=(500, 1)), random.normal(size=(500, 6))
    values = pd.DataFrame(x[:, :1] * effects + hidden * loadings + noise > 0, columns=list("ABCDEF")).astype(int)
    fit = gc.fit(values, pd.DataFrame(x, columns=["rain", "noise"]), formula="noise + rain", **SHORT)
    run = Comparison.of({}, {}).figures_of(fit)
    names = ("variance_shares", "coefficient_grid", "correlation")
    return " ".join(findings(run, {name: getattr(run, name)().table for name in names}))


def test_the_findings_are_what_was_planted():
    text = found([1, 1, 1, 1, -1, -1], [0, 1.5, 0, 0, -1.5, 0])
    assert "most of all rain" in text and "positive for 4 species and negative for 2," in text
    assert "that of B and E (-0." in text and "chance" not in text
    share = int(re.search(r"covariates explain (\d+)%", text)[1])
    assert share == pytest.approx(100 * (4 / 2 + 2 / 4.25) / 6, abs=6)


def test_noise_gives_no_finding():
    text = found(0, 0)
    assert "No pair clearly occurs" in text and ("No covariate has" in text or "chance alone could give" in text)
    assert "most of all" not in text


def test_a_trait_that_only_marks_the_type_of_response_is_no_finding():
    random = np.random.default_rng(0)
    latent = random.normal(size=(100, 12))
    values = pd.DataFrame(np.c_[latent[:, :6] > 0, np.rint(np.exp(3 + latent[:, 6:]))]).add_prefix("sp")
    traits = pd.DataFrame({"size": np.repeat([0.0, 1.0], 6) + random.normal(0, 0.1, 12)}, values.columns)
    types = dict(zip(values, ["presence"] * 6 + ["count"] * 6, strict=True))
    sites = pd.DataFrame({"rain": random.normal(size=100)})
    fit = gc.fit(values, sites, formula="rain", response=types, traits=traits, trait_formula="size", **SHORT)
    run = Comparison.of({}, {}).figures_of(fit)
    drawn = run.fourth_corner()
    assert drawn.table.loc[("Intercept", "size"), "lower"] > 0 and "commoner" not in drawn.caption
    assert "No trait has a clear effect on any response." in findings(run, {"fourth_corner": drawn.table})


def test_a_straight_line_through_humps_is_provisional_and_its_remedy_mends_it():
    random = np.random.default_rng(0)
    sites = pd.DataFrame({"elev": random.normal(size=500)})
    values = pd.DataFrame(random.normal(size=(500, 6)) + 1 - sites.to_numpy() ** 2 > 0).add_prefix("sp")

    def head(formula):
        fit = gc.fit(values, sites, formula=formula, **SHORT)
        run = Comparison.of({}, {}).figures_of(fit)
        return verdict_of("run", run, fit.summary(), {"residual_trends": run.residual_trends().table})

    straight = head("elev")
    assert "respond to elev in a way that the formula misses" in straight.headline
    assert "formula misses" not in head(shlex.split(straight.remedy[1])[1]).headline


@pytest.mark.parametrize(("z", "words"), [(2.2, "chance alone could give"), (4.7, "snow rises with leaf")])
def test_one_strong_effect_among_many_is_not_put_down_to_chance(z, words):
    index = pd.MultiIndex.from_product([["snow", *"abcdef"], ["leaf", "height", "Intercept"]], names=["term", "trait"])
    table = pd.DataFrame({"mean": np.r_[z, np.zeros(20)], "sd": 1.0}, index).eval("lower = mean - 2\nupper = mean + 2")
    run = SimpleNamespace(fit=SimpleNamespace(community=SimpleNamespace(part=None, responses=("presence",))))
    assert words in findings(run, {"fourth_corner": table})[0]


def test_only_the_sources_that_are_cited_are_listed():
    listed = references(["By Moran's I, as in Tjur (2009), with neighbours (Vecchia 1988; Guinness 2018)."])
    assert [source.partition(",")[0] for source in listed] == ["Guinness", "Tjur", "Vecchia"]


@pytest.mark.parametrize(
    ("state", "options", "headline", "remedy"),
    [
        ({}, None, "The chains have converged.", None),
        ({"overall_shortfall": 2}, None, "The groups are provisional", "gjamclust resume"),
        ({"overall_shortfall": 2, "converged": False}, None, "These results are provisional", "gjamclust resume"),
        ({"overall_shortfall": 2, "converged": False}, "--time year", "These results are", "--time year"),
        ({"too_few_factors": True}, "--time year", "These results are provisional", "--time year --factors 10"),
    ],
)
def test_the_verdict_has_one_remedy_and_a_new_fit_comes_before_more_draws(state, options, headline, remedy):
    sound = {"converged": True, "overall_shortfall": 1, "too_few_factors": False, "changed_state": [], "draws": 100}
    store = SimpleNamespace(outcome="cap", coords={"factor": range(2), "species": range(30)})
    fit = SimpleNamespace(diagnostics=SimpleNamespace(**sound | state), store=store, path=Path("/home/ann/run.h5"))
    fit.species, fit.community = range(30), SimpleNamespace(sites=range(9))
    head = verdict_of("run", SimpleNamespace(fit=fit), {"dependence": options and {"options": options}}, {})
    assert head.headline.startswith(headline) and head.provisional == (remedy is not None)
    assert head.remedy is None if remedy is None else head.remedy[1].startswith(remedy) and "ann" not in head.remedy[1]


def test_the_mending_command_runs_though_its_column_has_a_blank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = gc.simulate(200, 8, plots=40, level_sd=1.0, seed=2)
    truth.sites.iloc[0, truth.sites.columns.get_loc("plot")] = None
    truth.occurrences.to_csv("y.csv")
    truth.sites[["x2", "plot"]].to_csv("sites.csv")
    fit = gc.fit("y.csv", "sites.csv", formula="x2", site_groups="none", **SHORT | {"factors": "auto"})
    words = shlex.split(fit.summary()["dependence"]["command"])[2:]
    assert "--factors" not in words and "plot,none" in words and main(["check", *words]) == 0
