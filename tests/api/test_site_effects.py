"""What a user does with a fit that has groups, years and coordinates."""

import json
import logging

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from tests.report.printing import faults

SPECIES = 12
DESIGN = {"formula": "moisture", "site_groups": "plot", "time": "year", "coordinates": "x,y", "planar": True}
DESIGN |= {"slopes": "none", "cell_size": "none"}
SHORT = {"model": "lvm", "factors": 2, "warmup": 100, "thin": 1, "seed": 1, "jobs": 1}


@pytest.fixture(scope="module")
def survey():
    """Strong effects of 12 plots, and one smooth gradient that no covariate holds."""
    rng = np.random.default_rng(0)
    plots = rng.integers(12, size=360)
    sites = pd.DataFrame({"moisture": rng.standard_normal(360), "plot": [f"P{plot}" for plot in plots]})
    sites[["x", "y"]] = rng.uniform(0, 100, (360, 2))
    sites["year"] = rng.choice([2000, 2001, 2003, 2004, 2008], 360)
    sites["split"] = np.where(np.arange(360) < 260, "train", "test")
    sites.index = pd.Index([f"s{site}" for site in range(360)], name="site")
    latent = np.outer(sites["moisture"], rng.normal(0, 0.5, SPECIES)) + rng.standard_normal((12, SPECIES))[plots]
    latent += np.outer(np.sin(sites["x"] / 15), np.resize([1.5, -1.5], SPECIES)) + rng.standard_normal(latent.shape)
    table = pd.DataFrame(latent > 0, sites.index, [f"sp{j}" for j in range(SPECIES)], float)
    table.iloc[::9, 0] = np.nan
    return table, sites


@pytest.fixture(scope="module")
def fit(survey, tmp_path_factory):
    out = tmp_path_factory.mktemp("effects") / "run.h5"
    return gc.fit(*survey, where="split=train", **DESIGN, **SHORT, chains=2, draws=120, out=out)


def test_known_plots_and_places_each_improve_held_out_scores(fit, survey):
    table, sites = survey

    def score(dropped=(), **options):
        return fit.evaluate(table, sites.drop(columns=list(dropped)), where="split=test", **options)["log_score"].mean()

    assert score() > max(score(["plot"]), score(["x", "y"])) + 0.04
    assert score(["plot", "x", "y", "year"]) == pytest.approx(score(effects="none"), abs=0.005)
    assert score(["x", "y"], given=True) > score(["x", "y"]) + 0.02


def test_predict_says_how_many_sites_had_known_units(fit, survey, caplog):
    new = survey[1].iloc[:5].assign(plot=["P1", "P2", "other", "other", None], year=2002, x=[1, 2, 3, 4, np.nan])
    with caplog.at_level(logging.INFO, "gjamclust"):
        fit.predict(new)
    assert "plot: 2 of 5 sites are in a fitted unit; 2 are in a new one; 1 " in caplog.text
    assert "year: 0 of 5 sites are in a fitted unit; 5 are in a new one." in caplog.text
    assert "4 of 5 sites have coordinates" in caplog.text


def test_a_new_plot_is_drawn_once_for_all_its_sites(fit):
    def spread(plots):
        drawn = fit.communities(pd.DataFrame({"moisture": np.zeros(40), "plot": plots}), draws=200)
        assert drawn.shape == (40 * 200, SPECIES)
        return drawn.groupby("draw").mean().std().mean()

    assert spread("new") > 2 * spread([f"new{site}" for site in range(40)])


def test_every_kind_of_prediction_agrees_with_the_mean(fit):
    mean = fit.predict()
    assert fit.communities().groupby("site").mean().sub(mean).abs().mean(axis=None) < 0.04
    assert (fit.richness()["median"] - mean.sum(axis=1)).abs().max() < 1
    filled = fit.predict_missing(interval=0.9)["mean"].droplevel("species")
    np.testing.assert_allclose(filled, fit.predict(given=True).loc[filled.index, "sp0"], atol=0.02)
    check = fit.check_richness()
    assert check["mean"].sum() == pytest.approx(260, abs=2)
    assert check["observed"].between(check["lower"], check["upper"]).mean() > 0.7


def test_the_parts_add_up_and_find_what_was_simulated(fit, survey):
    parts = {name: fit.correlation(level=name) for name in ("plot", "year", "(space)", "(site)")}
    np.testing.assert_allclose(sum(parts.values()), fit.correlation(), atol=1e-5)
    pairs = fit.correlation_pairs(level="(space)")
    assert pairs.loc[("sp0", "sp1"), "upper"] < 0
    assert pairs.loc[("sp0", "sp1"), "mean"] == pytest.approx(parts["(space)"].loc["sp0", "sp1"], abs=1e-5)
    shares = fit.variance_shares()
    assert list(shares) == ["moisture", "(1|plot)", "(1|year)", "(space)", "(site)", "(residual)"]
    assert shares["(1|year)"].mean() < 0.05 < 0.15 < min(shares["(1|plot)"].mean(), shares["(space)"].mean())
    table = fit.site_effects()
    assert table.loc[("plot", "share"), "mean"] == pytest.approx(np.diag(parts["plot"]).mean(), abs=1e-4)
    assert table.loc[("(space)", "share"), "mean"] == pytest.approx(np.diag(parts["(space)"]).mean(), abs=1e-4)
    assert 0.7 < table.loc[("plot", "sd"), "mean"] < 1.3
    assert table.loc[("(space)", "range"), "unit"] == "as x and y"
    scores = fit.spatial_scores().sites["axis_1"]
    assert abs(scores.corr(np.sin(survey[1]["x"] / 15))) > 0.9
    with pytest.raises(InputError, match=r"no level 'Plot'.*'plot', 'year', '\(space\)', '\(site\)'"):
        fit.correlation(level="Plot")


def test_loo_is_near_the_score_of_new_sites_in_the_same_plots_and_says_so(fit, survey, capsys):
    assert main(["loo", str(fit.path), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert "one more site is predicted, in a fitted plot and year, among the fitted places" in printed["question"]
    held_out = fit.evaluate(*survey, where="split=test")["log_score"].mean()
    assert printed["runs"][0]["elpd_loo"] / np.isfinite(fit.community.values).sum() == pytest.approx(held_out, abs=0.04)


def test_each_kind_of_fold_answers_its_own_question(survey):
    def validate(**folding):
        return gc.cv(*survey, **DESIGN, **SHORT, folds=2, chains=1, draws=40, **folding)

    random, by_plot, by_blocks = validate(), validate(fold_by="plot"), validate(fold_blocks=50)
    assert "reward interpolation" in str(random)
    assert "100% of the held-out sites are in a fitted plot" in random.question
    assert "a new plot" in by_plot.question and "fitted plot" not in by_plot.question
    assert "squares of side 50" in by_blocks.question
    assert ["pooled over the folds" in str(result) for result in (random, by_plot, by_blocks)] == [False, True, True]
    squares = (survey[1][["x", "y"]] - survey[1][["x", "y"]].min()) // 50
    assert (by_blocks.folds.groupby([squares["x"], squares["y"]]).nunique() == 1).all()
    assert random.scores["log_score"].item() > by_plot.scores["log_score"].item() + 0.04
    with pytest.raises(InputError, match="2 folds need as many squares of side 500"):
        validate(fold_blocks=500)
    with pytest.raises(InputError, match="--fold-blocks needs --coordinates"):
        gc.cv(*survey, formula="moisture", coordinates="none", fold_blocks=50)


def test_a_run_predicts_alike_when_it_has_been_extended_or_copied(survey, fit, tmp_path):
    short = gc.fit(*survey, where="split=train", **DESIGN, **SHORT, chains=2, draws=50)
    before = short.predict()
    pd.testing.assert_frame_equal(short.save(tmp_path / "copy.h5").predict(), before)
    pd.testing.assert_frame_equal(gc.resume(short, 120).predict(), fit.predict())


def test_an_unfinished_run_predicts_and_a_stale_one_says_so(survey, tmp_path, caplog):
    path = tmp_path / "run.h5"
    small = {**SHORT, "warmup": 10, "chains": 1, "formula": "moisture", "site_groups": "plot"}
    gc.fit(*survey, **small, draws=64, out=path)
    unfinished = gc.resume(path, draws=10**6, max_time=0.3, jobs=1)
    assert not unfinished.finished
    assert unfinished.predict().mean(axis=None) == pytest.approx(survey[0].mean(axis=None), abs=0.02)
    stale = gc.load(path)
    gc.resume(path, draws=6 * stale.draws["beta"].shape[1], jobs=1)
    stale.predict()
    assert "keeps its site effects for only" in caplog.text


def test_figures_of_some_species_use_their_effects(fit):
    some = fit.plot("cooccurrence_check", show_species="sp2,sp5,sp7").table
    whole = fit.check_cooccurrence().loc[some.index]
    assert (abs(some["mean"] - whole["mean"]) < 0.5 * whole["sd"]).all()


def test_the_report_has_the_table_and_figures_of_the_effects(fit, tmp_path):
    for name in ("level_correlations", "spatial_scores"):
        assert faults(fit.plot(name).figure) == []
    scores = fit.plot("spatial_scores").table.loc["site"]
    assert abs(scores["axis_1"].corr(np.sin(scores["x"] / 15))) > 0.9
    fit.report(tmp_path)
    written = pd.read_csv(tmp_path / "level_correlations.csv")
    assert list(written["level"].unique()) == ["plot", "year", "(space)", "(site)"]
    assert len(pd.read_csv(tmp_path / "site_effects.csv")) == len(fit.site_effects())


def test_the_maps_x_label_belongs_to_its_lowest_panels(fit):
    figure = fit.plot("spatial_scores").figure
    assert "x" in [axes.get_xlabel() for axes in figure.axes] and not figure.get_supxlabel()
    assert faults(figure) == []
