"""The tests of the residuals, and what the summary makes of them."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.models.count_power import truncated_mean
from gjamclust.posterior.dependence import ALARM, group_pairs, moran, near_pairs

SHORT = {"model": "lvm", "factors": 2, "chains": 1, "warmup": 100, "draws": 40, "thin": 2, "seed": 1, "jobs": 1}
UNSEARCHED = {"site_groups": "none", "time": "none", "coordinates": "none"}
NOTHING = {"level_sd": 0, "level_factor_sd": 0}


def simulated(**design):
    return gc.simulate(400, 12, model="lvm", factors=2, seed=3, **design)


def fitted(survey, sites=None, **settings):
    sites = survey.sites if sites is None else sites
    return gc.fit(survey.occurrences, sites, response=survey.responses, **{"formula": "x1 + x2", **SHORT, **settings})


def alarms(fit):
    tests = fit.dependence()
    return set(tests.index[tests["z"] > ALARM])


def test_truncated_means_hold_in_the_tails():
    low, high = np.array([[-np.inf, 0], [0.5, np.inf], [-1, 2], [30, np.inf], [-31, -30], [-np.inf, np.inf]]).T
    np.testing.assert_allclose(truncated_mean(low, high), stats.truncnorm.mean(low, high), rtol=1e-8, atol=1e-12)
    assert truncated_mean(np.array([1.5, -2]), np.array([1.5, -2])).tolist() == [1.5, -2]


@pytest.mark.parametrize("pair", [group_pairs, near_pairs])
def test_z_is_standard_for_independent_sites(pair):
    random = np.random.default_rng(1)
    codes = random.integers(0, 30, 300)
    pairs = pair(codes if pair is group_pairs else random.normal(size=(30, 2))[codes])
    assert len(np.unique(np.sort(pairs), axis=0)) == len(pairs) and (pairs[:, 0] != pairs[:, 1]).all()
    z = [moran(random.exponential(size=(300, 3)) - 1, pairs)[2] for _ in range(400)]
    assert abs(np.mean(z)) < 0.25 and abs(np.std(z) - 1) < 0.15


@pytest.mark.parametrize("settings", [UNSEARCHED, {"site_groups": "plot,none", "time": "year"}])
def test_nothing_is_found_where_there_is_nothing(settings):
    survey = simulated(plots=40, regions=8, observers=5, years=6, response="mixed", missing=0.1, **NOTHING)
    points = np.random.default_rng(1).uniform(0, 100, (400, 2))
    fit = fitted(survey, survey.sites.assign(x=points[:, 0], y=points[:, 1]), **settings)
    assert len(fit.dependence()) >= 3 and fit.dependence()["z"].max() < 3
    assert not fit.summary()["warnings"] and "No dependence found" in str(fit.summary())
    table = fit.autocorrelation().loc["covariates"]
    assert (table["moran"] < 3.5 * table["se"]).all()


def test_what_is_left_beside_the_fitted_levels_is_found():
    survey = simulated(plots=80, regions=8, observers=5, years=6, level_sd=0.7, time_range=1)
    fit = fitted(survey, site_groups="plot,none", time="none")
    assert alarms(fit) == {"region", "observer", "year"} and fit.dependence().loc["region", "among"] == "plot"
    command = fit.summary()["dependence"]["command"]
    assert "time='year'" in command and "site_groups='plot," in command
    assert not alarms(fitted(survey, site_groups="region,plot,observer", time="year"))


def test_space_is_found_among_plots_whose_effects_take_it_up():
    fit = fitted(simulated(plots=100, spatial_range=300, **NOTHING), coordinates="none")
    assert fit.community.structure.groups == ("plot",) and alarms(fit) == {"x,y"}


def test_the_command_that_the_summary_leads_with_mends_the_fit(tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    simulated(spatial_range=150, out="my data")
    fit = gc.fit(
        "my data/occurrences.csv", "my data/sites.csv", formula="x1 + x2", coordinates="none", out="run.h5", **SHORT
    )
    summary = fit.summary()
    assert str(summary).startswith("Warning: The residuals are alike among nearby sites")
    assert summary["warnings"][0] in caplog.text
    before = fit.autocorrelation().loc["covariates", "moran"]
    assert before.iloc[0] > 0.05 > before.iloc[-3:].max()

    chains = ["--chains", "1", "--warmup", "100", "--draws", "40", "--thin", "2", "--seed", "1"]
    assert main([*shlex.split(summary["dependence"]["command"])[1:], *chains]) == 0
    assert "Warning" not in capsys.readouterr().out
    (tmp_path / "my data" / "sites.csv").unlink()
    mended = gc.load("run_mended.h5")
    assert mended.community.structure.coordinates == ("x", "y") and mended.sampler.factors == 2
    assert mended.autocorrelation().loc["site effects", "moran"].iloc[0] < 0.02
    page = gc.load("run.h5").report("report").read_text("utf-8")
    assert "alike among nearby sites" in page and "--coordinates x,y" in page


def test_the_summary_gives_sds_and_ranges_in_the_users_units():
    survey = simulated(plots=40, years=8, spatial_range=300)
    sites = survey.sites.assign(day=survey.sites["year"].astype(str) + "-06-01")
    sites = sites.assign(lon=sites["x"] / 111.2, lat=sites["y"] / 111.2)
    fit = fitted(survey, sites, time="day", coordinates="lon,lat", lonlat=True)
    summary = fit.summary()
    found = {(row["level"], row["quantity"]): row for row in summary["site_effects"]}
    for key, truth in {("plot", "sd"): 0.5, ("day", "range"): 5 * 365, ("(space)", "range"): 300}.items():
        assert found[key]["lower"] / 1.5 < truth < found[key]["upper"] * 1.5
    assert "Took plot as a level" in str(summary) and summary["design"]["places"] == 40
    methods = " ".join(fit.sampler.describe().methods + fit.sampler.describe().details)
    assert "plot (40 units) and day (8 times)" in methods and "Vecchia" in methods and "as independent" not in methods
    assert "random slopes of" in methods and "own spatial field over 40 cells" in methods
    assert re.search(r"Effects plot: share .* days\..* \(space\): share .* km\.", " ".join(str(summary).split()))


def test_a_batch_keeps_the_levels_that_its_runs_were_begun_with(tmp_path):
    simulated(plots=20, out=tmp_path)
    text = 'occurrences = "occurrences.csv"\nsites = "sites.csv"\nformula = "x1"\nmodel = "sdm"\nchains = 1\n'
    text += "warmup = 5\ndraws = 5\n"
    config = tmp_path / "batch.toml"
    config.write_text(text)
    first = gc.batch(config)
    config.write_text(text + 'site_groups = "plot"')
    pd.testing.assert_frame_equal(gc.batch(config), first)
    config.write_text(text + 'site_groups = "none"')
    with pytest.raises(gc.InputError, match="other site_groups"):
        gc.batch(config)
