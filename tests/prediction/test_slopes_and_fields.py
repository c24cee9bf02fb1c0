"""Every kind of prediction and check, for a fit with slopes that vary by plot and with each species' own field."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gjamclust as gc
from tests.prediction.maps.rasters import as_table, assert_same, from_origin, read_map, save_folder

SHORT = {"chains": 1, "warmup": 150, "thin": 1, "draws": 50, "seed": 1, "jobs": 1, "factors": 1}
DESIGN = {"formula": "x2 + (x2 | plot)", "coordinates": "x,y", "response": "continuous"}


@pytest.fixture(scope="module")
def made():
    parts = {"plots": 40, "slope_sd": 1.5, "spatial_range": 300, "field_sd": 1.5, "level_sd": 0.1, "level_factor_sd": 0}
    return gc.simulate(480, 8, covariates=3, factors=1, response="continuous", seed=1, **parts)


@pytest.fixture(scope="module")
def fit(made):
    return gc.fit(made.occurrences, made.sites, **DESIGN | {"formula": "x1 + x2 + x3 + (x2 | plot)"}, **SHORT)


@pytest.fixture(scope="module")
def presences(made):
    return gc.fit((made.occurrences > 0) * 1, made.sites, **DESIGN | {"response": "presence"}, **SHORT)


def test_the_simulated_parts_are_recovered(made, fit):
    found = fit.site_effects().xs("sd", level=1).loc[["x2|plot", "(field)"]]
    assert (np.abs(found["mean"] - made.site_effects.loc[found.index, "sd"]) < 4 * found["sd"]).all()


def test_predictions_and_contrasts_follow_each_plots_own_slope(made, fit, caplog):
    sites = made.sites
    caplog.set_level("INFO", "gjamclust")
    slopes = (fit.predict(sites.assign(x2=sites["x2"] + 1)) - fit.predict(sites)).groupby(sites["plot"]).mean()
    assert "plot: 480 of 480" in caplog.text and "|" not in caplog.text and "(field)" not in caplog.text
    raw = [np.polyfit(plot["x2"], made.occurrences.loc[plot.index], 1)[0] for _, plot in sites.groupby("plot")]
    assert np.corrcoef(slopes.to_numpy().ravel(), np.ravel(raw))[0, 1] > 0.97
    fitted, new = (fit.contrasts("x2", effects=effects) for effects in ("all", "none"))
    np.testing.assert_allclose(fitted["mean"], slopes.mean(), atol=1e-3)
    assert (new["sd"].to_numpy() > 1.5 * fitted["sd"].to_numpy()).mean() > 0.7
    assert "fitted plot and place, with their own slopes" in fitted.attrs["question"]


@pytest.mark.parametrize("effects", ["all", "none"])
def test_contrasts_and_change_are_those_of_predictions(made, presences, effects):
    def richness(step):
        moved = made.sites.assign(x2=made.sites["x2"] + step)
        return presences.predict(moved, effects=effects).sum(axis=1)

    slope = presences.contrasts("x2", effects=effects).loc[("(richness)", "x2", "all")]
    assert slope["mean"] == pytest.approx((richness(0.01) - richness(-0.01)).mean() / 0.02, abs=0.02 * slope["sd"])
    change = presences.change(made.sites, made.sites.assign(x2=made.sites["x2"] + 1), effects=effects)
    np.testing.assert_allclose(change.sites["change"], richness(1) - richness(0), atol=1e-4)


def test_a_map_has_the_field_and_the_slopes_of_its_plots(made, presences, tmp_path):
    layers = {"x2": np.linspace(-2, 2, 20).reshape(4, 5), "plot": np.resize([1.0, 2.0, np.nan], (4, 5))}
    folder = save_folder(tmp_path / "layers", layers, transform=from_origin(0, 800, 200, 200))
    (folder / "plot.csv").write_text("code,plot\n1,plot01\n2,plot07\n")
    rows, columns = np.indices((4, 5))
    table = as_table(layers | {"x": 100 + 200 * columns, "y": 700 - 200 * rows})
    table["plot"] = table["plot"].map({1: "plot01", 2: "plot07"})
    presences.write_predictions(tmp_path / "map.tif", folder)
    assert_same(read_map(tmp_path / "map.tif"), presences.predict(table), 2e-5)
    for dropped in (["plot"], ["x", "y"]):
        assert (presences.predict(table.drop(columns=dropped)) - presences.predict(table)).abs().max(axis=None) > 0.2


def test_the_checks_find_no_misfit_but_would_without_the_effects(fit, presences):
    assert stats.kstest(fit.residuals().to_numpy().ravel(), "uniform").statistic < 0.04
    assert fit.evaluate()["log_score"].mean() > fit.evaluate(effects="none")["log_score"].mean() + 0.5
    assert presences.check_totals()["p_value"].between(0.01, 0.99).all()
    spreads = [presences.check_cooccurrence(effects=effects)["sd"].mean() for effects in ("all", "none")]
    assert spreads[0] < spreads[1]


def test_cross_validation_gains_by_the_slopes(made):
    short = {key: value for key, value in SHORT.items() if key != "factors"} | {"warmup": 60, "draws": 20}
    formulas = ["x2 + (x2 | plot)", "x2 + (1 | plot)"]
    found = gc.cv(made.occurrences, made.sites, **DESIGN | {"formula": formulas}, factors=1, folds=2, **short)
    loss = found.scores.iloc[1]
    assert loss["log_score_difference"] < -4 * loss["log_score_difference_se"]
    assert "in a fitted plot." in found.question and "|" not in found.question and "(field)" not in found.question


def test_far_sites_are_warned_of_without_factors(made, caplog):
    short = {key: value for key, value in SHORT.items() if key != "factors"} | {"warmup": 5}
    fit = gc.fit(made.occurrences, made.sites, model="sdm", **DESIGN, **short)
    fit.predict(pd.DataFrame({"x2": [0], "x": [1e6], "y": [1e6]}))
    assert "1 of 1 sites lie far from every fitted site" in caplog.text
