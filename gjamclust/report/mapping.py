"""Predictions at places, for the figures `map` and `change`: from layers, or from a table with coordinates."""

import dataclasses
import math
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.grid import GridSites
from gjamclust.data.reading.grouping import column_names
from gjamclust.data.reading.new_sites import Chunk
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import axes_of
from gjamclust.errors import InputError
from gjamclust.posterior.draws import Draws
from gjamclust.prediction.curves import predicts_presence
from gjamclust.prediction.extrapolation import RangeCheck
from gjamclust.prediction.outputs import Output
from gjamclust.prediction.request import check_request, requested_sites
from gjamclust.prediction.scenarios import Change
from gjamclust.report.figures.maps import MOST_MAPS, Mapped, Places
from gjamclust.settings.prediction import DrawSettings, PredictSettings
from gjamclust.settings.results import FigureSettings
from gjamclust.tables.layers import open_layers
from gjamclust.tables.rasters import Grid, Window, is_layers
from gjamclust.tables.reader import Reader

_DRAWS = 200
_MOST_CELLS = 160_000
"""Of a larger grid, evenly spaced cells are drawn."""
_READ_CELLS = 1 << 18


def predicted(
    community: Community, draws: Draws, source: Any, asked: FigureSettings, species: Sequence[str] | None
) -> Mapped:
    """Predict these `species`, or else expected richness, at the places of `source` or at the fitted sites."""
    if species and len(species) > MOST_MAPS:
        raise InputError(f"A figure has room for {MOST_MAPS} maps, but --show-species names {len(species)}.")
    if not species and not ResponseTypes(community.responses).has_presences.any():
        raise InputError("Continuous responses have no richness. Name those to map with --show-species.")
    if not species and community.part == "amount":
        raise InputError("Amounts have no richness. Name the species to map with --show-species.")
    request = PredictSettings(type="mean" if species else "expected-richness", **_site_options(source, asked))
    check_request(community, source, request)
    output = Output(community, draws, request, DrawSettings(draws=_DRAWS, effects=asked.effects))
    columns = [output.columns.index(name) for name in species or ["mean"]]
    ranges = RangeCheck(community, "cell" if is_layers(source) else "site")

    def values(chunks: Iterable[Chunk]) -> np.ndarray:
        """Return a row for every place of the chunks: its predictions, and how many covariates are out of range."""
        rows = []
        for chunk in chunks:
            ranges.add(chunk.sites, chunk.complete.size, chunk.unfitted)
            means = output.values(chunk.sites, None, 0)[:, 0, columns]
            rows.append(chunk.filled(np.column_stack([means, ranges.ranges.flags(chunk.sites)[:, 0]])))
        return np.concatenate(rows)

    if is_layers(source):
        with open_layers(source) as layers:
            cells = GridSites(community, layers, request, output.predictor.posterior.effects is not None)
            places, step = _grid_places(cells.grid, asked)
            found = values(_spaced_cells(cells.read(window), window, step) for window in _bands(cells.grid, step))
    else:
        places = _table_places(community, source, asked)
        found = values(requested_sites(community, source, request, 20_000))
    ranges.warn("The map marks them.")
    label = "Expected richness"
    if species:
        label = "Expected amount where present" if community.are_amounts(species) else "Expected value"
        label = "Probability of presence" if predicts_presence(community) else label
    return Mapped(places, pd.DataFrame(found[:, :-1], columns=species or ["richness"]), found[:, -1] > 0, label)


def changed(
    change: Callable[..., Change], community: Community, source: Any, asked: FigureSettings
) -> tuple[Change, Mapped | None]:
    """Return what the scenario changes, by calling `change`, and the change in richness at any known places."""
    if source is None or asked.scenario is None:
        raise InputError("The figure 'change' needs the present as --sites, and the same places as --scenario.")
    options = {**_site_options(source, asked), "draws": _DRAWS, "effects": asked.effects}
    names = ["change", "outside_before", "outside_after"]
    if is_layers(source):
        with tempfile.TemporaryDirectory() as folder:
            found = change(source, asked.scenario, out=folder, **options)
            with open_layers(Path(folder, "sites.tif")) as layers:
                layers.use(names)
                grid = Grid.of(layers.first.dataset)
                places, step = _grid_places(grid, asked)
                bands = [pd.DataFrame(layers.read(window))[_spaced(window, step)] for window in _bands(grid, step)]
        sites = pd.concat(bands, ignore_index=True)
    elif asked.coordinates is None and len(community.structure.coordinates) != 2:
        return change(source, asked.scenario, **options), None
    else:
        places = _table_places(community, source, asked)
        found = change(source, asked.scenario, **options)
        sites = found.sites.reset_index(drop=True)
    outside = (sites[names[1:]] > 0).any(axis=1).to_numpy()
    return found, Mapped(places, sites[["change"]], outside, "Change in expected richness")


def _site_options(source: Any, asked: FigureSettings) -> dict[str, Any]:
    """Return the keywords for reading the places. A table that starts with one of --coordinates has no labels."""
    labels = asked.label_column
    if labels is None and asked.coordinates is not None and source is not None and not is_layers(source):
        table = Reader(source, "sites").head
        if table.heading in column_names(asked.coordinates, table.header):
            labels = "none"
    return {"effort": asked.effort, "epsg": asked.epsg, "label_column": labels}


def _table_places(community: Community, source: Any, asked: FigureSettings) -> Places:
    """Return the coordinates of a table's rows, or without a table those of the fitted sites."""
    structure = community.structure
    axes = structure.coordinates if asked.coordinates is None else column_names(asked.coordinates, ())
    lonlat = structure.lonlat and tuple(axes) == structure.coordinates
    if source is None and (len(structure.coordinates) != 2 or asked.coordinates is not None):
        raise InputError("The map needs places. Pass layers, or a table with coordinates, as --sites.")
    if len(axes) != 2:
        raise InputError("The map needs the two columns of --sites that place its rows. Pass --coordinates X,Y.")
    if source is None:
        assert community.fitted_sites.points is not None
        points = axes_of(structure, community.fitted_sites.points)
    else:
        table = Reader(source, "sites").whole().keyed_by(None)
        points = np.column_stack([table.numbers(axis) for axis in axes])
    return Places(pd.DataFrame(points, columns=list(axes)), lonlat)


def _grid_places(grid: Grid, asked: FigureSettings) -> tuple[Places, int]:
    """Return the places of the grid's cells that are drawn, and the step from one of them to the next."""
    if asked.coordinates is not None:
        raise InputError("Layers know where their cells lie. Leave out --coordinates.")
    step = math.ceil(math.sqrt(grid.height * grid.width / _MOST_CELLS))
    rows, columns = np.mgrid[: grid.height : step, : grid.width : step] + 0.5
    lonlat = grid.crs is not None and grid.crs.is_geographic
    points = grid.position(rows.ravel(), columns.ravel())
    a, b, c, d, e, f = grid.transform[:6]
    to_map = np.array([[step * a, step * b, c], [step * d, step * e, f], [0, 0, 1]])
    axes = ["longitude", "latitude"] if lonlat else ["x", "y"]
    return Places(pd.DataFrame(points, columns=axes), lonlat, rows.shape, to_map, step), step


def _bands(grid: Grid, step: int) -> list[Window]:
    """Return windows of whole rows that cover the grid from the top, each starting at a multiple of `step`."""
    height = step * max(_READ_CELLS // (step * grid.width), 1)
    tops = range(0, grid.height, height)
    return [Window(range(top, min(top + height, grid.height)), range(grid.width)) for top in tops]


def _spaced(window: Window, step: int) -> np.ndarray:
    """Return the mask of a window's cells, row by row, that lie in every `step`th row and column."""
    mask = np.zeros(window.shape, bool)
    mask[::step, ::step] = True
    return mask.ravel()


def _spaced_cells(chunk: Chunk, window: Window, step: int) -> Chunk:
    """Return a window's chunk with only its `_spaced` cells."""
    if step == 1:
        return chunk
    kept = _spaced(window, step)
    return dataclasses.replace(chunk.only(chunk.complete & kept), complete=chunk.complete[kept])
