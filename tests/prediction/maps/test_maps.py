import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import rasterio
from rasterio.warp import transform
from scipy.special import ndtr

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.data.sites import axes_of
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from tests.prediction.maps.rasters import SHORT, UTM, as_table, assert_same, from_origin, read_map, save, save_folder


def mapped(fit, source, **options):
    out = source.parent / "map.tif"
    fit.write_predictions(out, source, **options)
    return read_map(out)


def test_a_map_is_the_mean_of_phi_on_the_layers_grid(fit, layers, tmp_path, capsys):
    folder = save_folder(tmp_path / "layers", layers)
    assert main(["predict", str(fit.path), str(folder), "--out", str(tmp_path / "map.tif"), "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)
    assert (counts["predicted"], counts["blank"], counts["outside"]) == (483, 257, 0)
    table, found = as_table(layers).dropna(), read_map(tmp_path / "map.tif")
    design = Formula.from_record(fit.community.formula).design(table)
    expected = ndtr(design @ np.asarray(fit.draws["beta"][0]).mT).mean(axis=0)
    assert_same(found.dropna(), pd.DataFrame(expected, columns=fit.species))
    assert found.dropna(how="all").index.equals(table.index)
    with rasterio.open(tmp_path / "map.tif") as dataset:
        assert (dataset.crs, dataset.transform) == (UTM["crs"], UTM["transform"]) and np.isnan(dataset.nodata)
    assert {path.name for path in tmp_path.iterdir()} == {"layers", "map.tif"}


@pytest.mark.parametrize("kind", ["presence", "expected-richness", "extrapolation"])
def test_named_bands_give_what_the_table_gives(fit, layers, tmp_path, kind):
    layers["temp"] += 3
    stack = save(tmp_path / "stack.tif", layers["rain"], layers["rain"], layers["temp"], names=["x", "Rain", "temp"])
    assert_same(mapped(fit, stack, type=kind), fit.predict(as_table(layers), type=kind))


def test_a_stack_may_lie_beside_single_layers(fit, layers, tmp_path):
    folder, expected = tmp_path / "layers", fit.predict(as_table(layers))
    save(folder / "climate.tif", layers["temp"], layers["rain"] * 0, names=["Temp", "rain"])
    save(folder / "rain.tif", layers["rain"])
    (folder / "damaged.tif").write_text("not needed")
    fit.write_predictions(folder / "flags.tif", folder, type="extrapolation")
    assert_same(mapped(fit, folder), expected)
    save(folder / "bio_1.tif", layers["temp"], names=["Temp"])
    with pytest.raises(InputError, match="several layers are named 'temp', in 'bio_1.tif', 'climate.tif'"):
        mapped(fit, folder)


def test_intervals_and_draws_add_bands(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers)
    found, table = mapped(fit, folder, interval=0.9), fit.predict(as_table(layers), interval=0.9)
    endings = {"mean": "", "lower": " lower", "upper": " upper"}
    assert_same(found, pd.concat([table.xs(key, level=1).add_suffix(end) for key, end in endings.items()], axis=1))
    drawn = fit.predict(as_table(layers), each_draw=True, draws=3)
    np.testing.assert_allclose(mapped(fit, folder, each_draw=True, draws=3)["b draw 2"], drawn["b"][:, 2], atol=1e-6)


def test_a_survey_has_a_wider_range_of_richness_than_its_expectation(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers)
    surveyed, expected = (mapped(fit, folder, type=kind).dropna() for kind in ("richness", "expected-richness"))
    np.testing.assert_allclose(surveyed["mean"], expected["mean"], rtol=1e-5)
    assert (surveyed["sd"] > expected["sd"]).all()


def test_packed_integers_are_scaled_and_masks_are_no_data(fit, layers, tmp_path):
    packed = np.nan_to_num(np.rint((layers["temp"] - 2) * 100), nan=-32768).astype(np.int16)
    with rasterio.open(save(tmp_path / "in" / "temp.tif", packed, nodata=-32768), "r+") as dataset:
        dataset.scales, dataset.offsets = [0.01], [2.0]
    with rasterio.open(save(tmp_path / "in" / "rain.TIFF", np.nan_to_num(layers["rain"])), "r+") as dataset:
        dataset.write_mask(~np.isnan(layers["rain"]))
    assert_same(mapped(fit, tmp_path / "in"), fit.predict(as_table(layers | {"temp": layers["temp"].round(2)})))


def test_a_code_for_no_data_is_found_under_a_scale(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers)
    packed = np.nan_to_num((layers["temp"] + 273.15) * 10, nan=65535).astype(np.uint16)
    with rasterio.open(save(folder / "temp.tif", packed), "r+") as dataset:
        dataset.scales, dataset.offsets = [0.1], [-273.15]
    with pytest.raises(InputError, match="temp.tif, cell R1C1: 65535 .* no-data value"):
        mapped(fit, folder)


def test_a_system_that_geotiff_cannot_hold_goes_beside_the_map(fit, layers, tmp_path):
    rotated = "+proj=ob_tran +o_proj=longlat +o_lat_p=39.25 +o_lon_p=0 +lon_0=18 +datum=WGS84"
    folder = save_folder(tmp_path / "layers", layers, crs=rotated, transform=from_origin(0, 0, 0.1, 0.1))
    mapped(fit, folder)
    with rasterio.open(tmp_path / "map.tif") as found, rasterio.open(folder / "temp.tif") as layer:
        assert found.crs and found.crs == layer.crs
    assert {path.name for path in tmp_path.iterdir()} == {"layers", "map.tif", "map.tif.aux.xml"}


def test_a_layers_own_category_names_are_its_legend(counts, layers, tmp_path):
    layers["soil"] = np.arange(740, dtype=np.uint8).reshape(20, 37) % 2
    folder = save_folder(tmp_path / "layers", layers)
    names = "<CategoryNames><Category>sand</Category><Category>loam</Category></CategoryNames>"
    (folder / "soil.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{names}</PAMRasterBand></PAMDataset>'
    )
    table = as_table(layers).replace({"soil": {0: "sand", 1: "loam"}})
    assert_same(mapped(counts, folder, effort=1), counts.predict(table, effort=1))


def test_categories_and_effort_come_from_layers(counts, layers, tmp_path, caplog):
    codes = np.arange(740).reshape(20, 37) % 4 * 10
    layers |= {"soil": codes.astype(np.uint8), "hours": 1.0 + codes / 7}
    folder = save_folder(tmp_path / "layers", layers)
    with pytest.raises(InputError, match="soil.tif holds numbers.*soil.csv"):
        mapped(counts, folder)
    (folder / "soil.csv").write_text("value,soil\n0,sand\n10,peat\n20,loam\n30,lake\n")
    table = as_table(layers).replace({"soil": {0: "sand", 10: "peat", 20: "loam", 30: None}})
    assert_same(mapped(counts, folder), counts.predict(table))
    assert "Left 121 cells blank, where 'soil' has a level that no fitted site had: 'lake'" in caplog.text
    (folder / "soil.csv").write_text("0,sand\n10,peat\n20,loam\n")
    with pytest.raises(InputError, match="soil.csv is read as the legend.*needs a header"):
        mapped(counts, folder)
    (folder / "soil.csv").write_text('"";"ID";"class"\r\n"1";20;"loam"\r\n"2";0;"sand"\r\n"3";10;"peat"\r\n')
    assert_same(mapped(counts, folder, effort=2), counts.predict(table, effort=2))
    save(folder / "soil.tif", codes + 0.5)
    with pytest.raises(InputError, match="nearest neighbour"):
        mapped(counts, folder)


@pytest.mark.parametrize(
    ("profile", "rows", "message"),
    [
        ({}, 19, "19 rows by 37 columns against 20 by 37"),
        ({"crs": "EPSG:32633"}, 20, "EPSG:32633 against EPSG:32632"),
        ({"transform": from_origin(400_250, 5_200_000, 500, 500)}, 20, r"corner at \(400250"),
        ({"transform": from_origin(400_000, 5_200_000, 501, 500)}, 20, r"corner at \(418537"),
    ],
)
def test_another_grid_is_refused_by_name(fit, layers, tmp_path, profile, rows, message):
    folder = save_folder(tmp_path / "layers", layers)
    save(folder / "rain.tif", layers["rain"][:rows], **profile)
    with pytest.raises(InputError, match=f"rain.tif is not on the grid of .*temp.tif: .*{message}"):
        mapped(fit, folder)
    save(folder / "rain.tif", layers["rain"], transform=from_origin(400_000.001, 5_200_000, 500, 500))
    assert len(mapped(fit, folder).dropna()) == 483


def test_one_system_in_other_words_is_the_same_grid(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers)
    save(folder / "rain.tif", layers["rain"], crs="+proj=tmerc +lon_0=9 +k=0.9996 +x_0=500000 +datum=WGS84")
    assert len(mapped(fit, folder).dropna()) == 483


def test_faulty_layers_are_named_and_leave_the_earlier_map(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers)
    earlier = mapped(fit, folder)
    whole = (folder / "rain.tif").read_bytes()
    faults = {
        "no layer 'rain'.*'rains'": lambda: (folder / "rain.tif").rename(folder / "rains.tif"),
        "rain.tif has 2 bands": lambda: save(folder / "rain.tif", layers["rain"], layers["rain"]),
        "rain.tif is damaged": lambda: (folder / "rain.tif").write_bytes(whole[:3000]),
        "R19C31.*-3.4.*no-data value": lambda: save(folder / "rain.tif", np.nan_to_num(layers["rain"], nan=-3.4e38)),
    }
    for message, spoil in faults.items():
        spoil()
        with pytest.raises(InputError, match=message):
            mapped(fit, folder)
    with pytest.raises(InputError, match="bands have no names"):
        mapped(fit, save(folder / "stack.tif", *layers.values()))
    assert_same(read_map(tmp_path / "map.tif"), earlier)
    assert not list(tmp_path.rglob(".*"))


def test_no_output_replaces_a_layer_or_has_the_wrong_form(fit, layers, tmp_path):
    folder = save_folder(tmp_path / "layers", layers | {"unused": layers["rain"]})
    for name in ("rain.tif", "unused.tif"):
        with pytest.raises(InputError, match="is an input"):
            fit.write_predictions(folder / name, folder)
    with pytest.raises(InputError, match="ends in .tif"):
        fit.write_predictions(tmp_path / "map.csv", folder)
    with pytest.raises(InputError, match="needs layers"):
        fit.write_predictions(tmp_path / "map.tif", as_table(layers))
    with pytest.raises(InputError, match="write_predictions"):
        fit.predict(folder)


def test_what_a_gis_kept_of_an_earlier_map_goes_with_it(fit, layers, tmp_path):
    for name in ("map.tif.ovr", "map.tif.aux.xml"):
        (tmp_path / name).write_text("earlier")
    mapped(fit, save_folder(tmp_path / "layers", layers))
    assert {path.name for path in tmp_path.iterdir()} == {"layers", "map.tif"}


def test_names_stay_names_and_only_geotiffs_are_opened(fit, layers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = mapped(fit, save_folder(tmp_path / "layers", layers))
    save(tmp_path / "stack.tif", *layers.values(), names=list(layers)).rename("GTIFF_DIR:1:a!b?.tif")
    fit.write_predictions("zip:map.tif", "GTIFF_DIR:1:a!b?.tif")
    assert_same(read_map(tmp_path / "zip:map.tif"), expected)
    memory = rasterio.MemoryFile((tmp_path / "map.tif").read_bytes(), ext=".tif")
    with memory, pytest.raises(InputError, match="no such file"):
        fit.write_predictions("out.tif", memory.name)
    for name in ("rain.tif.msk", "rain.tif"):
        (tmp_path / "layers" / name).write_text('<VRTDataset rasterXSize="37" rasterYSize="20"></VRTDataset>')
        with pytest.raises(InputError, match=f"{name} is not a GeoTIFF"):
            mapped(fit, tmp_path / "layers")


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_map_that_does_not_fit_on_the_disk_is_an_error(tmp_path):
    program = """
import resource, sys, numpy as np
from rasterio.transform import from_origin
from gjamclust.tables import rasters
from gjamclust.tables.atomic import WriteError
rasters._WINDOW_VALUES = 1
grid = rasters.Grid(32, 32, from_origin(5, 5, 1, 1), None)
for limit in (100, 2000, 7000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
    try:
        with rasters.gdal(), rasters.writing_map(sys.argv[1], grid, "ab", [], 2) as written:
            for window in written.windows:
                written.write(window, np.ones(256, bool), np.random.default_rng(1).random((2, 256)))
    except WriteError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-Bc", program, tmp_path / "map.tif"], capture_output=True, text=True)
    assert done.stdout.count("File too large") == 3 and "tiff" not in done.stderr, done.stderr
    assert not list(tmp_path.iterdir())


def test_without_rasterio_the_extra_is_named(fit, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(InputError, match=r"\[maps\]"):
        mapped(fit, tmp_path)


def test_a_layer_of_groups_gives_their_effects(survey, layers, tmp_path):
    latent, sites = survey
    plots = np.arange(150) % 10
    found = (latent.add(plots - 4.5, axis=0) > 0) * 1
    fit = gc.fit(found, sites.assign(plot=plots), formula="temp + (1|plot)", factors=2, **SHORT)
    layers["plot"] = np.resize([0, 9, 77, np.nan, 3], (20, 37))
    found = mapped(fit, save_folder(tmp_path / "layers", layers))
    assert_same(found, fit.predict(as_table(layers)))
    assert found[0::5].mean(axis=None) + 0.5 < found[1::5].mean(axis=None)


def centres(profile, shape):
    rows, columns = np.indices(shape).reshape(2, -1)
    return np.array(rasterio.transform.xy(profile["transform"], rows, columns))


@pytest.fixture(scope="module", params=["planar", "lonlat"])
def spatial(request, survey):
    """A fit of species that thrive in the east, beyond what `temp` explains."""
    latent, sites = survey
    rng = np.random.default_rng(3)
    east, north = rng.uniform((400_000, 5_190_000), (418_500, 5_200_000), (150, 2)).T
    found = (latent.add((east - east.mean()) / 3000, axis=0) > 0) * 1
    lonlat = request.param == "lonlat"
    x, y = transform(UTM["crs"], "EPSG:4326", east, north) if lonlat else (east, north)
    return gc.fit(found, sites.assign(x=x, y=y), formula="temp", coordinates="x,y", lonlat=lonlat, factors=2, **SHORT)


def test_cells_get_the_spatial_effects_of_their_centres(spatial, layers, tmp_path):
    lonlat = spatial.community.structure.lonlat
    degrees = {"crs": "EPSG:4326", "transform": from_origin(7.69, 46.95, 0.0065, 0.0045)}
    for profile in (UTM, degrees):
        folder = save_folder(tmp_path / "layers", layers, **profile)
        x, y = transform(profile["crs"], "EPSG:4326" if lonlat else UTM["crs"], *centres(profile, (20, 37)))
        options = {}
        if profile is degrees and not lonlat:
            with pytest.raises(InputError, match="x from 7.69 to .* --epsg"):
                mapped(spatial, folder)
            options = {"epsg": 32632}
        assert_same(mapped(spatial, folder, **options), spatial.predict(as_table(layers).assign(x=x, y=y)), 2e-5)
    effects = mapped(spatial, folder, type="site-effects", **options).mean(axis=1).to_numpy().reshape(20, 37)
    assert effects[-1, :5].mean() < -0.3 < 0.3 < effects[-1, -5:].mean()
    assert_same(mapped(spatial, folder, effects="none"), spatial.predict(as_table(layers), effects="none"))


def test_a_grid_that_starts_with_its_coordinates_has_no_labels(spatial, survey, tmp_path):
    x, y = axes_of(spatial.community.structure, spatial.community.fitted_sites.points)[[0, 0, 1]].T
    grid = pd.DataFrame({"x": x, "y": y, "temp": [1, 2, 3]}, ["1", "2", "3"])
    grid.to_csv(tmp_path / "grid.csv", index=False)
    pd.testing.assert_frame_equal(spatial.predict(tmp_path / "grid.csv"), spatial.predict(grid))


def test_a_table_far_from_the_fitted_sites_gets_a_warning(spatial, survey, caplog):
    x, y = axes_of(spatial.community.structure, spatial.community.fitted_sites.points).T
    spatial.predict(survey[1].assign(x=x, y=y))
    assert "far from every" not in caplog.text
    spatial.predict(survey[1].assign(x=x, y=np.r_[y[:140], y[140:] / 1000]))
    assert "10 of 150 sites lie far from every fitted site" in caplog.text and "'s140' is at" in caplog.text


def test_coordinates_that_were_taken_unasked_do_not_refuse_a_map_far_away(tmp_path, caplog):
    simulated = gc.simulate(200, 6, covariates=1, spatial_range=300, seed=1)
    fit = gc.fit(simulated.occurrences, simulated.sites, formula="x1", factors=2, **SHORT)
    assert fit.community.structure.unasked == ("coordinates",)
    profile = {"crs": "EPSG:32618", "transform": from_origin(500_000, 4_500_000, 900, 900)}
    folder = save_folder(tmp_path / "layers", {"x1": np.zeros((2, 3))}, **profile)
    assert_same(mapped(fit, folder), fit.predict(as_table({"x1": np.zeros(6)})), 2e-3)
    assert "Going on without the effects of the coordinates" in caplog.text


def test_coordinates_that_are_covariates_keep_the_fits_longitudes_in_any_region(survey, tmp_path):
    latent, sites = survey
    sites = sites.assign(lon=np.linspace(284, 286, 150), lat=40 + np.arange(150) % 7 / 7)
    fit = gc.fit((latent > 0) * 1, sites, formula="lon", coordinates="lon,lat", lonlat=True, factors=2, **SHORT)
    for zone, effects in ((18, "all"), (15, "none")):
        profile = {"crs": f"EPSG:326{zone}", "transform": from_origin(500_000, 4_500_000, 900, 900)}
        folder = save_folder(tmp_path / "layers", {"outline": np.ones((2, 3))}, **profile)
        lon, lat = np.array(transform(profile["crs"], "EPSG:4326", *centres(profile, (2, 3))))
        expected = fit.predict(as_table({"lon": lon + 360, "lat": lat}), effects=effects)
        assert_same(mapped(fit, folder, effects=effects), expected, 2e-5)
    save_folder(folder, {"outline": np.ones((2, 3))}, **profile | {"crs": None})
    with pytest.raises(InputError, match="fitted sites have lon from -76 to -74 .* name no coordinate system"):
        mapped(fit, folder)


def test_a_scenario_keeps_the_places_that_it_does_not_repeat(spatial, survey):
    x, y = axes_of(spatial.community.structure, spatial.community.fitted_sites.points).T
    same = spatial.change(survey[1].assign(x=x, y=y), survey[1])
    assert (same.sites[["change", "turnover_upper"]] == 0).all(axis=None)


def test_blank_groups_times_and_places_on_one_side_are_no_change(survey, caplog):
    latent, sites = survey
    rng = np.random.default_rng(5)
    sites = sites.assign(plot=np.arange(150) % 10 + 1.0, year=np.arange(150) % 7 + 2000.0, x=rng.uniform(0, 900, 150))
    design = {"site_groups": "plot", "time": "year", "coordinates": "x", "cell_size": 100}
    fit = gc.fit((latent > 0) * 1, sites, formula="temp", factors=2, **design, **SHORT)
    holes = sites.copy()
    for first, column in enumerate(["plot", "year", "x"]):
        holes.loc[holes.index[first::4], column] = np.nan
    caplog.set_level("INFO", "gjamclust")
    expected = fit.change(sites, sites).sites
    for pair in ((sites, holes), (holes, sites), (sites[["temp"]], sites)):
        caplog.clear()
        pd.testing.assert_frame_equal(fit.change(*pair).sites, expected)
        assert "plot: 150 of 150 sites are in a fitted unit" in caplog.text and "another unit" not in caplog.text
    moved = sites.copy()
    moved.loc["s0", "plot"], moved.loc["s1", "year"], moved.loc["s2", "x"] = 5, 2050, 1e4
    assert (fit.change(sites, moved).sites["turnover"] > 0).sum() == 3 and "gives 3 sites another unit" in caplog.text
