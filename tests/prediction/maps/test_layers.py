"""Legends, masks, areas and strips, without a fit."""

import contextlib

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.crs import CRS
from rasterio.warp import transform

from gjamclust.errors import InputError
from gjamclust.tables import rasters
from gjamclust.tables.layers import csv_legend, open_layers, own_legend
from gjamclust.tables.rasters import Grid, Window
from tests.prediction.maps.rasters import from_origin, save

SOILS = {1.0: "clay", 2.0: "sand", 3.0: "peat"}
LEVELS = ["clay", "peat", "sand"]


def from_csv(folder, text, levels=LEVELS):
    (folder / "soil.csv").write_text(text, "utf-8")
    return csv_legend(folder / "soil.csv", "soil", levels)


def from_sidecar(folder, text, levels=LEVELS, band=1):
    page = f'<PAMDataset><PAMRasterBand band="1">{text}</PAMRasterBand></PAMDataset>'
    (folder / "soil.tif.aux.xml").write_text(page, "utf-8")
    return own_legend(folder / "soil.tif", band, "soil", levels)


def attribute_table(fields, rows, binning=""):
    """Each field is a name, GDAL's type and GDAL's usage."""
    head = "".join("<FieldDefn><Name>{}</Name><Type>{}</Type><Usage>{}</Usage></FieldDefn>".format(*f) for f in fields)
    body = "".join(f"<Row>{''.join(f'<F>{cell}</F>' for cell in row)}</Row>" for row in rows)
    return f"<GDALRasterAttributeTable {binning}>{head}{body}</GDALRasterAttributeTable>"


def category_names(*names):
    return f"<CategoryNames>{''.join(f'<Category>{name}</Category>' for name in names)}</CategoryNames>"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(order=st.permutations(range(4)), rows=st.permutations(list(SOILS)), code=st.sampled_from(["code", "VALUE"]))
def test_a_legend_is_read_by_its_headings_in_any_order(tmp_path_factory, order, rows, code):
    table = [["id", code, "soil", "colour"], *([row, f"{c:g}", SOILS[c], "red"] for row, c in enumerate(rows, 1))]
    text = "\n".join(",".join(str(line[column]) for column in order) for line in table)
    assert from_csv(tmp_path_factory.getbasetemp(), text) == SOILS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,class,soil\n1,3,peat\n2,1,clay", "any of 'id', 'class'"),
        ("id,code,soil\n1,3,peat\n2,3,clay", "numbers once"),
        ("code,now,then\n1,clay,peat\n2,peat,clay", "no one column"),
    ],
)
def test_a_legend_that_could_be_read_two_ways_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        from_csv(tmp_path, text)


def test_the_categories_in_a_sidecar_are_the_legend(tmp_path):
    assert from_sidecar(tmp_path, category_names("", "clay", "sand", "peat")) == SOILS
    assert from_sidecar(tmp_path, category_names(1, 2, 3), ["1", "2", "3"]) == {0: "1", 1: "2", 2: "3"}
    rows = [(7, 3, "peat", "wet"), (8, 1, "clay", "dry"), (9, 2, "sand", "dry")]
    for code in (("ID", 0, 5), ("Value", 0, 0)):
        assert from_sidecar(tmp_path, attribute_table([("n", 0, 1), code, ("a", 2, 2), ("b", 2, 0)], rows)) == SOILS
    binned = attribute_table([("n", 1, 1), ("class", 2, 2)], enumerate(SOILS.values()), 'Row0Min="1" BinSize="1"')
    assert from_sidecar(tmp_path, binned) == SOILS


def test_a_sidecar_without_fitted_levels_is_no_legend(tmp_path):
    assert not from_sidecar(tmp_path, category_names("clay"), band=2)
    assert not from_sidecar(tmp_path, category_names("water", "forest"), ["0", "1"])
    assert not from_sidecar(tmp_path, attribute_table([("Value", 0, 5), ("Count", 0, 1)], [(1, 2), (2, 1)]), ["1", "2"])


PIECES = '<|>|</Row>|<Row>|<F>|</F>|<F/>|&|&#0;|"|,|;|\t|\n|code|soil|1|inf|1e999|NA|é|\0|<FieldDefn/>'.split("|")  # noqa: SIM905


@settings(max_examples=150, derandomize=True, deadline=None)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from(PIECES)), min_size=1, max_size=3))
def test_a_spoilt_legend_is_read_or_refused(tmp_path_factory, edits):
    table = attribute_table([("value", 0, 0), ("soil", 2, 2)], SOILS.items())
    for read, text in ((from_csv, "id,code,soil\n1,3,peat\n2,1,clay\n"), (from_sidecar, table)):
        for share, length, piece in edits:
            at = int(share * len(text))
            text = text[:at] + piece + text[at + length :]
        with contextlib.suppress(InputError):
            legend = read(tmp_path_factory.getbasetemp(), text)
            assert np.isfinite(list(legend)).all() and all(isinstance(level, str) for level in legend.values())


def first_row(path, name):
    with open_layers(path) as layers:
        layers.use([name])
        return layers.read(Window(range(1), range(3)))[name]


def test_a_name_that_is_not_utf8_is_refused(tmp_path):
    page = '<PAMDataset><PAMRasterBand band="1"><Description>é</Description></PAMRasterBand></PAMDataset>'
    (tmp_path / "a.tif.aux.xml").write_text(page, "latin-1")
    with pytest.raises(InputError, match="a.tif is damaged"):
        first_row(save(tmp_path / "b.tif", np.ones((1, 3))).rename(tmp_path / "a.tif"), "a")


def test_a_mask_and_the_no_data_value_both_count(tmp_path):
    with rasterio.open(save(tmp_path / "a.tif", np.float32([[1, -9999, 3]]), nodata=-9999), "r+") as dataset:
        dataset.write_mask(np.array([[True, True, False]]))
    np.testing.assert_array_equal(first_row(tmp_path, "a"), [1, np.nan, np.nan])


@pytest.mark.parametrize(("last", "expected"), [("d", [5, 6, 7]), ("", [5, np.nan, 7])])
def test_a_fourth_band_of_bytes_masks_the_others_only_if_it_is_no_layer(tmp_path, last, expected):
    bands = np.uint8([[[5, 6, 7]]] * 3 + [[[255, 0, 255]]])
    np.testing.assert_array_equal(first_row(save(tmp_path / "s.tif", *bands, names=[*"abc", last]), "a"), expected)


def test_grids_may_differ_by_a_sixtieth_of_a_cell_and_by_their_heights():
    cell = 1 / 120
    plain = Grid(9, 9, from_origin(10, 60, cell, cell), CRS.from_epsg(4326))
    shifted = from_origin(10 - cell / 60, 60 - cell / 60, cell, cell)
    assert Grid(9, 9, shifted, CRS.from_string("EPSG:4326+5773")).difference(plain) is None
    assert "corner" in Grid(9, 9, from_origin(10 + cell / 10, 60, cell, cell), plain.crs).difference(plain)


@pytest.mark.parametrize(
    ("system", "east", "north"),
    [(f"EPSG:{code}", 10, 60) for code in (4326, 3857, 32632, 3035, 4087, 3034)]
    + [("ESRI:54030", 10, 60), ("EPSG:3413", 0, 90), ("EPSG:3832", 180, -40), ("EPSG:2263", -74, 41)],
)
def test_a_cells_area_is_that_of_its_corners_in_an_equal_area_system(system, east, north):
    (x,), (y,) = transform("EPSG:4326", system, [east], [north])
    side = 0.1 if system == "EPSG:4326" else 10_000
    grid = Grid(1, 1, from_origin(x - side / 2, y + side / 2, side, side), CRS.from_string(system))
    equal_area = CRS.from_string(f"+proj=laea +lon_0={east} +lat_0={north} +datum=WGS84 +units=km")
    x, y = grid.position(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 0]), equal_area).T
    expected = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    assert grid.areas(np.array([0.5]), np.array([0.5])) == pytest.approx(expected, rel=1e-3)


def test_a_grid_of_another_planet_has_no_areas():
    assert not Grid(2, 2, from_origin(0, 2, 1, 1), CRS.from_string("+proj=longlat +R=3396190")).on_earth


def test_the_cache_holds_the_strips_under_a_row_of_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "_CACHE_BYTES", 1 << 20)
    values, caches = np.zeros((16, 4096), np.float32), {}
    for tiled in (True, False):
        with open_layers(save(tmp_path / "a.tif", values, tiled=tiled)) as layers:
            layers.use(["a"])
            grid = Grid.of(layers.first.dataset)
            with rasters.writing_map(tmp_path / "map.tif", grid, ["a"], layers.datasets, 1):
                caches[tiled] = rasterio.env.get_gdal_config("GDAL_CACHEMAX")
    assert caches[True] == 1 << 20 and caches[False] > caches[True] + values.nbytes
