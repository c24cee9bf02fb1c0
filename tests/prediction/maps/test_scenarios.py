"""Extrapolation, draws, change and curves."""

import numpy as np
import pandas as pd
import pytest
from rasterio.warp import transform
from scipy.special import ndtr

import gjamclust as gc
from benchmarks.maps import changes
from gjamclust.cli.main import main
from gjamclust.data.reading.new_sites import read_new_sites, read_paired_sites
from gjamclust.data.reading.survey import load_community
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings
from gjamclust.settings.prediction import SiteSettings
from tests.prediction.maps.rasters import SHORT, as_table, assert_same, from_origin, read_map, save_folder


def test_sites_out_of_range_are_counted_by_covariate(fit, survey, tmp_path, caplog):
    sites = survey[1]
    assert not fit.predict(sites.astype({"temp": "float32"}), type="extrapolation").any(axis=None)
    assert not fit.predict(type="extrapolation").any(axis=None) and "outside" not in caplog.text
    low, high = sites["temp"].min(), sites["temp"].max()
    warmer = sites.assign(temp=sites["temp"] + 4, rain=[0.0] + [700.0] * 149)
    above = warmer["temp"] > high
    counts = fit.write_predictions(tmp_path / "out.csv", warmer)
    assert counts["outside_by_covariate"] == {
        "temp": {"below": 0, "above": above.sum()},
        "rain": {"below": 1, "above": 0},
    }
    assert f"{above[1:].sum() + 1} of 150 sites" in caplog.text and f"temp: 0 below and {above.sum()}" in caplog.text
    assert pd.read_csv(tmp_path / "out.csv", index_col=0).columns.tolist() == fit.species.tolist()
    flags = fit.predict(warmer, type="extrapolation")
    np.testing.assert_allclose(flags["temp"], (warmer["temp"] - high).clip(lower=0) / (high - low))
    assert flags["rain"].iloc[0] < 0 and flags["(outside)"].sum() == above.sum() + 1


@pytest.mark.parametrize("options", [{}, {"interval": 0.9}, {"type": "expected-richness"}, {"given": True}])
def test_a_site_with_a_missing_covariate_gets_a_blank_row(counts, survey, caplog, options):
    sites = survey[1][:8].copy()
    if "given" in options:
        options = {"given": (survey[0][:8] > 0) * 2}
    whole = counts.predict(sites, **options)
    sites.loc["s1", "temp"] = sites.loc["s3", "hours"] = sites.loc["s4", "soil"] = np.nan
    whole.loc[["s1", "s3", "s4"]] = np.nan
    pd.testing.assert_frame_equal(counts.predict(sites, **options), whole, rtol=1e-4)
    assert "Left 3 of 8 sites blank" in caplog.text
    assert counts.predict(sites[1:2], **options).isna().all(axis=None)


def test_an_unseen_level_blanks_its_rows_with_one_warning(counts, survey, tmp_path, caplog):
    sites = survey[1][:6].copy()
    expected = counts.predict(sites)
    sites.loc[["s1", "s2", "s4"], "soil"] = ["lake", "Sand", "lake"]
    expected.loc[["s1", "s2", "s4"]] = np.nan
    sites.to_csv(tmp_path / "grid.csv", index=False)
    caplog.clear()
    assert_same(counts.predict(tmp_path / "grid.csv"), expected)
    (warning,) = caplog.messages
    assert "Left 3 sites blank, where 'soil' has a level that no fitted site had: 'lake', 'Sand'. Near" in warning
    assert counts.change(survey[1][:6], sites).sites["change"].isna().tolist() == expected["b"].isna().tolist()
    with pytest.raises(InputError, match="'lake'.*The levels are: 'loam'"):
        counts.write_predictions(tmp_path / "out.csv", sites[1:2])
    assert not (tmp_path / "out.csv").exists()


def test_the_column_of_labels_can_be_named(fit, survey, tmp_path):
    path = tmp_path / "new.csv"
    survey[1][:3].reset_index().assign(batch="a")[["batch", "temp", "rain", "site"]].to_csv(path, index=False)
    with pytest.raises(InputError, match="repeated.*--label-column none"):
        fit.predict(path)
    pd.testing.assert_frame_equal(fit.predict(path, label_column="site"), fit.predict(survey[1][:3]))
    assert fit.change(path, path, label_column="none").sites.index.tolist() == ["1", "2", "3"]
    with pytest.raises(InputError, match="no column 'name'"):
        fit.predict(path, label_column="name")


def drawn(fit, sites):
    table = fit.predict(sites, type="presence", each_draw=True)
    return table.to_numpy().reshape(len(sites), -1, table.shape[1])


def test_the_draws_give_the_mean_the_interval_and_the_expected_richness(counts, survey):
    sites = survey[1][:5]
    chances = drawn(counts, sites)
    summary = counts.predict(sites, type="presence", interval=0.8).to_numpy().reshape(5, 3, -1)
    np.testing.assert_allclose(summary[:, 0], chances.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose(summary[:, 2], np.quantile(chances, 0.9, axis=1), rtol=1e-5)
    totals = chances.sum(axis=2)
    expected = np.column_stack([totals.mean(axis=1), totals.std(axis=1), *np.quantile(totals, [0.1, 0.9], axis=1)])
    np.testing.assert_allclose(counts.predict(sites, type="expected-richness", interval=0.8), expected, rtol=1e-4)


def test_change_is_taken_draw_by_draw(fit, survey, monkeypatch):
    monkeypatch.setattr("gjamclust.posterior.parameters._BLOCK_DRAWS", 40)
    monkeypatch.setattr("gjamclust.prediction.scenarios._CHUNK_SITES", 64)
    monkeypatch.setattr("gjamclust.prediction.scenarios._TASK_SITES", 5)
    sites = survey[1]
    warmer = sites.assign(temp=sites["temp"] + 2)
    found = fit.change(sites, warmer[::-1], interval=0.8, jobs=2)
    p, q = drawn(fit, sites), drawn(fit, warmer)
    for table, expected, axis in zip((found.species, found.sites), changes(p, q), (0, 1), strict=True):
        for name, values in expected.items():
            summary = np.column_stack([values.mean(axis), *np.quantile(values, [0.1, 0.9], axis)])
            np.testing.assert_allclose(table[[name, f"{name}_lower", f"{name}_upper"]], summary, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found.species["after"], q.sum(0).mean(0), rtol=1e-5)
    np.testing.assert_allclose(found.sites["before"], p.sum(2).mean(1), rtol=1e-5)
    assert found.sites["outside_after"].tolist() == (warmer["temp"] > sites["temp"].max()).tolist()
    assert found.species.loc["Abies alba", "p_increase"] == 1 and "Abies alba" in str(found)
    assert fit.change(sites, warmer, interval=0.8, jobs=1).species.equals(found.species)


def test_the_intervals_of_change_cover_the_truth():
    """A third of the species ignore the covariate. The same intervals must miss a truth that is half as large."""
    rng = np.random.default_rng(4)
    sites = pd.DataFrame({"x": rng.normal(size=300)})
    intercepts, slopes = rng.normal(0, 0.5, 150), rng.normal(0, 0.5, 150) * (np.arange(150) % 3 > 0)
    latent = intercepts + np.outer(sites["x"], slopes)
    found = pd.DataFrame(latent + rng.normal(size=latent.shape) > 0).add_prefix("sp") * 1
    species = (
        gc.fit(found, sites, formula="x", model="sdm", **SHORT | {"draws": 400})
        .change(sites, sites + 1, interval=0.9)
        .species
    )
    truth = changes(ndtr(latent), ndtr(latent + slopes))[0]["net"]
    covered = [((species["net_lower"] <= net) & (net <= species["net_upper"])).mean() for net in (truth, truth / 2)]
    assert abs(covered[0] - 0.9) < 3 * np.sqrt(0.9 * 0.1 / 150) and covered[1] < 0.7


def test_change_pairs_by_label_and_guards_its_files(fit, survey, tmp_path, capsys):
    sites = survey[1][:6]
    sites.to_csv(tmp_path / "sites.csv")
    sites.assign(temp=[np.nan, 1, 2, 3, 4, 5]).to_csv(tmp_path / "warm.csv")
    line = ["change", str(fit.path), str(tmp_path / "sites.csv"), str(tmp_path / "warm.csv"), "--out"]
    assert [main([*line, str(tmp_path / "out"), *more]) for more in ([], [], ["--overwrite"])] == [0, 2, 0]
    assert main([*line, str(tmp_path), "--overwrite"]) == 2 and "sites.csv is an input" in capsys.readouterr().err
    written = pd.read_csv(tmp_path / "out" / "sites.csv", index_col=0)
    assert written.isna().all(axis=1).tolist() == [True] + [False] * 5
    expected = fit.change(sites[1:], tmp_path / "warm.csv").species
    assert_same(pd.read_csv(tmp_path / "out" / "species.csv", index_col=0), expected)
    with pytest.raises(InputError, match="no row for the site 's5'"):
        fit.change(sites, sites[:5])
    with pytest.raises(InputError, match="both be tables"):
        fit.change(sites, tmp_path)


def test_change_of_layers_is_that_of_their_cells_by_area(fit, layers, tmp_path):
    warmer = layers | {"temp": layers["temp"] + 2}
    warmer["temp"][19, 0] = np.nan
    expected = fit.change(as_table(layers), as_table(warmer))
    folders = save_folder(tmp_path / "now", layers), save_folder(tmp_path / "then", warmer)
    found = fit.change(*folders, out=tmp_path / "out")
    assert_same(read_map(tmp_path / "out" / "sites.tif"), expected.sites)
    np.testing.assert_allclose(found.species.iloc[:, :11], expected.species.iloc[:, :11] * 0.25, rtol=1e-3, atol=1e-5)
    assert found.unit == "km2" and found.counts == expected.counts
    degrees = {"crs": "EPSG:4326", "transform": from_origin(0, 80, 1, 1)}
    save_folder(folders[1], warmer, **degrees)
    with pytest.raises(InputError, match="then.temp.tif is not on the grid of .*now.temp.tif"):
        fit.change(*folders, out=tmp_path / "other")
    found = fit.change(save_folder(folders[0], layers, **degrees), folders[1], out=tmp_path / "other")
    x, y = transform("EPSG:4326", "EPSG:6933", [1] * 21, list(range(80, 59, -1)))
    areas = x[0] * -np.diff(y).repeat(37) / 1e6
    assert found.species["net"].sum() == pytest.approx((expected.sites["change"] * areas).sum(), rel=1e-4)


def test_change_leaves_no_sites_of_an_earlier_scenario(fit, survey, layers, tmp_path):
    folder, table = save_folder(tmp_path / "now", layers), survey[1][:3]
    for source, name in ((table, "sites.csv"), (folder, "sites.tif"), (table, "sites.csv")):
        fit.change(source, source, out=tmp_path / "out", overwrite=True)
        assert {path.name for path in (tmp_path / "out").glob("s*")} == {"species.csv", name}
    (tmp_path / "out" / "sites.tif.ovr").write_text("mine")
    with pytest.raises(InputError, match="sites.tif.ovr would be taken"):
        fit.change(folder, folder, out=tmp_path / "out", overwrite=True)


def test_curves_of_clusters_add_up_to_richness_at_typical_sites(fit, survey):
    curves = fit.richness_curves("temp").loc["temp"]
    total = curves.loc["all"]
    sites = pd.DataFrame({"temp": total["value"].to_numpy(), "rain": survey[1]["rain"].quantile(0.5, "lower")})
    statistics = ["mean", "lower", "upper"]
    assert_same(total[statistics], fit.predict(sites, type="expected-richness")[statistics])
    members = fit.clusters().query("cluster == 1").index
    np.testing.assert_allclose(curves.loc["cluster 1", "mean"], fit.predict(sites)[members].sum(axis=1), rtol=1e-4)
    assert_same(curves.drop("all").groupby("value")[["mean", "n_species"]].sum(), total[["mean", "n_species"]])


def test_other_covariates_can_move_with_the_focal_one(fit, counts, survey):
    sites = survey[1]
    curve = fit.response_curves("temp", others="moving").loc["temp"].loc["b"]
    rain = np.polyval(np.polyfit(sites["temp"], sites["rain"], 1), curve["value"])
    expected = fit.predict(pd.DataFrame({"temp": curve["value"].to_numpy(), "rain": rain}))["b"]
    np.testing.assert_allclose(curve["mean"], expected, rtol=1e-4)
    effort = sites["hours"].median()
    curves = counts.response_curves(others="moving").xs("b", level="species")
    ends = pd.DataFrame({"temp": [sites["temp"].min(), sites["temp"].max()], "soil": ["peat", "sand"]})
    by_soil = sites.groupby("soil", as_index=False)["temp"].mean()
    for found, table in ((curves.loc["temp"].iloc[[0, -1]], ends), (curves.loc["soil"], by_soil)):
        np.testing.assert_allclose(found["mean"], counts.predict(table, effort=effort)["b"], rtol=1e-4)
    with pytest.raises(InputError, match="held, moving"):
        fit.richness_curves(others="free")


def test_sites_without_an_effort_are_told_how_to_give_one(counts, survey, layers, tmp_path):
    sites = survey[1]
    advice = f"lacks 'hours'.*--effort {sites['hours'].median():g}"
    with pytest.raises(InputError, match=advice):
        counts.change(sites, sites.drop(columns="hours"))
    with pytest.raises(InputError, match=advice):
        counts.write_predictions(tmp_path / "map.tif", save_folder(tmp_path / "now", layers | {"soil": layers["rain"]}))
    with pytest.raises(InputError, match="no column 'temp'"):
        counts.predict(sites[["soil"]])


def test_the_change_of_a_small_area_is_printed_with_its_digits(fit, layers, tmp_path):
    fine = {"transform": from_origin(400_000, 5_200_000, 10, 10)}
    now = save_folder(tmp_path / "now", layers, **fine)
    later = save_folder(tmp_path / "later", layers | {"temp": layers["temp"] + 2}, **fine)
    found = fit.change(now, later, out=tmp_path / "out")
    printed = str(found).partition("Abies alba")[2].split()[2]
    assert float(printed) == pytest.approx(found.species.loc["Abies alba", "net"], rel=0.05)


@pytest.mark.parametrize("fitted", ["25/01/2020", "2020-01-25"])
def test_dates_are_read_in_the_form_of_the_whole_table(fitted):
    days = [fitted.replace("25", day) for day in ("25", "26", "27")] * 4
    community = load_community(
        DataSettings(np.eye(3)[np.arange(12) % 3], pd.DataFrame({"day": days}), formula="1", time="day")
    )
    new = pd.DataFrame({"day": ["03/04/2020"] * 5 + ["03/25/2020"]})
    iso = pd.DataFrame({"day": ["2020-03-04"] * 5 + ["2020-03-25"]})
    pairs = list(read_paired_sites(community, new, iso, SiteSettings(), 2))
    for chunks in (read_new_sites(community, new, SiteSettings(), 2), *zip(*pairs, strict=True)):
        assert np.concatenate([chunk.sites.times for chunk in chunks]).tolist() == [18325] * 5 + [18346]
