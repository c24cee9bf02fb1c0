"""The figures `map` and `change` show what `predict` and `change` give, in the right places."""

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.report import mapping
from tests.report.printing import faults

SHORT = {"chains": 1, "warmup": 50, "draws": 40, "thin": 1, "seed": 1, "jobs": 1, "model": "sdm"}
RAIN = np.add.outer(np.linspace(-1, 1, 6), np.linspace(0, 1, 10))
RAIN[0, 0], RAIN[5, 9] = np.nan, 4.0
"""Six rows by ten columns, with no data in the north-west and a value out of range in the south-east."""


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    truth = gc.simulate(80, 5, seed=1)
    return gc.fit(truth.occurrences, truth.sites, formula="x1", out=tmp_path_factory.mktemp("map") / "run.h5", **SHORT)


@pytest.fixture
def table():
    rows, columns = np.indices(RAIN.shape).reshape(2, -1)
    return pd.DataFrame({"east": 105.0 + 10 * columns, "north": 195.0 - 10 * rows, "x1": RAIN.ravel()})


def layers(folder, values):
    rasterio = pytest.importorskip("rasterio")
    folder.mkdir()
    corner = rasterio.Affine(10, 0, 100, 0, -10, 200)
    with rasterio.open(folder / "x1.tif", "w", "GTiff", 10, 6, 1, "EPSG:32633", corner, "float64") as file:
        file.write(values[None])
    return folder


def test_a_table_is_mapped_as_predicted_with_extrapolation_crossed(fit, table):
    drawn = fit.plot("map", sites=table, coordinates="east,north")
    expected = fit.predict(table, type="expected-richness")["mean"][1:]
    np.testing.assert_allclose(drawn.table["richness"], expected, rtol=1e-5)
    places, outside = drawn.figure.axes[0].collections
    assert outside.get_offsets().tolist() == [[195, 145]] and len(places.get_offsets()) == 59
    assert "Crosses mark the 1.7%" in drawn.caption and "1 site" in drawn.caption


@pytest.mark.parametrize("step", [1, 2])
def test_layers_are_mapped_as_the_table_of_their_cells(fit, table, tmp_path, monkeypatch, step):
    monkeypatch.setattr(mapping, "_MOST_CELLS", RAIN.size // step**2)
    monkeypatch.setattr(mapping, "_READ_CELLS", 40)
    drawn = fit.plot("map", sites=layers(tmp_path / "now", RAIN), show_species="sp3,sp1")
    expected = table.join(fit.predict(table)).set_index(["east", "north"])
    found = drawn.table.set_index(["x", "y"])
    assert len(found) == RAIN.size // step**2 - 1 and faults(drawn.figure) == []
    np.testing.assert_allclose(found[["sp3", "sp1"]], expected.loc[found.index, ["sp3", "sp1"]], rtol=1e-5)
    axes = drawn.figure.axes[0]
    assert axes.get_title() == "sp3" and (axes.get_xlim(), axes.get_ylim()) == ((100, 200), (140, 200))
    image = axes.images[0]
    north_west = (image.get_transform() - axes.transData).transform((0, 0))
    assert image.get_array().mask[0, 0] and north_west == pytest.approx((100, 200))
    assert len(axes.images) == (2 if step == 1 else 1) and ("Stripes" in drawn.caption) == (step == 1)


def test_the_figure_of_change_has_the_numbers_of_change(fit, table, tmp_path):
    wetter = table.assign(x1=table["x1"] + 0.5)
    found = fit.change(table, wetter)
    placed = fit.plot("change", sites=table, scenario=wetter, coordinates="east,north")
    pd.testing.assert_frame_equal(placed.table, found.species)
    assert len(fit.plot("change", sites=table, scenario=wetter).figure.axes) == 1
    gridded = fit.plot("change", sites=layers(tmp_path / "now", RAIN), scenario=layers(tmp_path / "then", RAIN + 0.5))
    ((image, _),) = [axes.images for axes in gridded.figure.axes if axes.images]
    np.testing.assert_allclose(image.get_array().filled(np.nan).ravel(), found.sites["change"], atol=1e-5)


def test_a_grid_without_labels_is_mapped_from_the_command_line(fit, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("grid.csv", index=False)
    assert (
        main(["plot", str(fit.path), "map", "--sites", "grid.csv", "--coordinates", "east,north", "--out", "m.pdf"])
        == 0
    )
    assert list(pd.read_csv("m.csv")) == ["east", "north", "richness", "outside"] and len(pd.read_csv("m.csv")) == 59


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("map", "Pass layers, or a table with coordinates"),
        ("map --sites grid.csv", "Pass --coordinates X,Y"),
        ("map --sites grid.csv --coordinates east,nort", "'north'"),
        ("map --sites grid.csv --coordinates east,north --scenario grid.csv", "no use for --scenario"),
        ("change --sites grid.csv", "--scenario"),
    ],
)
def test_a_map_that_cannot_be_drawn_says_why(fit, table, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    table.to_csv("grid.csv", index=False)
    assert main(["plot", str(fit.path), *words.split(), "--out", "map.png"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "map.png").exists()
