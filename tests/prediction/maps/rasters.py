"""Small rasters, written and read with rasterio alone."""

import numpy as np
import pandas as pd
import rasterio


def from_origin(west, north, width, height):
    return rasterio.Affine(width, 0, west, 0, -height, north)


UTM = {"crs": "EPSG:32632", "transform": from_origin(400_000, 5_200_000, 500, 500)}
SHORT = {"chains": 1, "warmup": 100, "thin": 1, "draws": 100, "seed": 1}


def save(path, *bands, names=None, **profile):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.array(bands)
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **UTM | profile) as dataset:
        dataset.write(bands)
        if names:
            dataset.descriptions = names
    return path


def save_folder(folder, layers, **profile):
    for name, values in layers.items():
        save(folder / f"{name}.tif", values, **profile)
    return folder


def as_table(layers):
    """A row for each cell, row by row."""
    table = pd.DataFrame({name: np.ravel(values) for name, values in layers.items()})
    return table.set_axis(pd.Index([f"c{cell}" for cell in table.index], name="site"))


def read_map(path):
    with rasterio.open(path) as dataset:
        return as_table(dict(zip(dataset.descriptions, dataset.read(), strict=True)))


def assert_same(found, expected, atol=2e-6):
    assert list(found.columns) == list(expected.columns)
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=atol)
