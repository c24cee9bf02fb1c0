"""The cells of raster layers as new sites of a fitted community, in the coordinates of its fit."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.codes import code_message, first_code
from gjamclust.data.reading.levels import excused
from gjamclust.data.reading.new_sites import Chunk, SiteMaker
from gjamclust.data.sites import axes_of, wrapped
from gjamclust.errors import InputError
from gjamclust.settings.prediction import SiteSettings
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed
from gjamclust.tables.layers import Cells, Layers
from gjamclust.tables.rasters import LONLAT, Grid, Window

_MOST_CODES = 1000


class GridPoints:
    """Where the cells of a grid lie, in the coordinates of a fit, whose system is `epsg`. `name` is the layers'."""

    def __init__(self, community: Community, grid: Grid, epsg: int | None, name: str) -> None:
        self._community = community
        self._structure = community.structure
        self._grid = grid
        self._name = name
        self._target = self._system_of_fit(epsg)
        system = self._target or grid.crs
        self._in_degrees = system is not None and system.is_geographic

    def _system_of_fit(self, epsg: int | None) -> Any:
        """Return the system into which to turn the grid's coordinates, or None if they are taken as they are."""
        from rasterio.crs import CRS
        from rasterio.errors import CRSError

        lonlat = self._structure.lonlat
        if epsg is None and (not lonlat or self._grid.crs is None):
            return None
        if self._grid.crs is None:
            raise InputError(f"{self._name}: the layers name no coordinate system to convert from. Leave out --epsg.")
        try:
            target = CRS.from_epsg(epsg or LONLAT)
        except CRSError:
            raise InputError(f"--epsg {epsg} is no known coordinate system.") from None
        if lonlat and not target.is_geographic:
            raise InputError(f"The run was fitted with --lonlat, but --epsg {epsg} is projected. Leave it out.")
        return None if target == self._grid.crs else target

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the points (x, y) at these places of the grid, with NaN where the fit's system does not reach.

        A longitude that is also a covariate runs from 0 to 360 if the fitted ones do, and else from -180 to 180.
        """
        points = self._grid.position(rows, columns, self._target)
        fitted = self._community.covariates.get(self._structure.coordinates[0])
        if self._in_degrees and isinstance(fitted, np.ndarray):
            points[:, 0] = points[:, 0] % 360 if fitted.max() > 180 else wrapped(points[:, 0])
        return points

    def refuse_far(self) -> None:
        """Refuse a grid far from every fitted site: in other units it would silently lose the spatial effects."""
        assert self._community.fitted_sites.points is not None
        fitted = axes_of(self._structure, self._community.fitted_sites.points)
        mapped = self._grid.lattice(self._target)
        low, high = np.fmin.reduce(mapped), np.fmax.reduce(mapped)
        nearest = fitted.copy()
        if self._structure.lonlat:  # Of the ways to write a longitude, take the one closest to the grid.
            middle = (low[0] + high[0]) / 2
            nearest[:, 0] = middle + wrapped(fitted[:, 0] - middle)
        reach = np.ptp(nearest, axis=0).max()
        near = ((low - reach <= nearest) & (nearest <= high + reach)).all(axis=1).any()
        if near and (not self._in_degrees or (np.abs(nearest) <= (540, 90)).all()):
            return
        remedy = "If they are in another system, name it with --epsg."
        if self._grid.crs is None:
            remedy = "The layers name no coordinate system: if they are projected, give them theirs."
        axes = self._structure.coordinates
        raise InputError(
            f"{self._name}: the grid has {extent(axes, mapped)}, but the fitted sites have {extent(axes, fitted)}. "
            f"{remedy} If they are in other units or another order, add the layers {listed(axes)}. "
            "For another region, pass --effects none."
        )


def extent(axes: Sequence[str], points: np.ndarray) -> str:
    """Return the range of some points along each named axis, for a message."""
    ends = zip(axes, np.fmin.reduce(points), np.fmax.reduce(points), strict=True)
    return " and ".join(f"{axis} from {start:.8g} to {stop:.8g}" for axis, start, stop in ends)


class GridSites:
    """Reads windows of layers as new sites. `placed` says whether their groups, times and places are wanted."""

    def __init__(self, community: Community, layers: Layers, request: SiteSettings, placed: bool) -> None:
        if request.where is not None:
            raise InputError("--where chooses rows of a table. To leave cells out, make them no-data in a layer.")
        if request.label_column is not None:
            raise InputError("--label-column names a column of a table. The cells of layers need no labels.")
        self.layers = layers
        self._community = community
        self._keep_extremes = request.keep_extremes or community.reading.settings.keep_extremes
        self._maker = SiteMaker(community, request)
        self._maker.require_effort(layers.name, lambda name: name in layers)
        needed = self._maker.needed
        wanted = list(dict.fromkeys([*needed, *(community.structure.columns if placed else ())]))
        self._axes = axes = community.structure.coordinates
        from_grid = len(axes) == 2 and not set(axes).isdisjoint(wanted) and not all(axis in layers for axis in axes)
        if from_grid:
            wanted = [name for name in wanted if name not in axes]
        layers.use([name for name in wanted if name in needed or name in layers])
        self.grid = Grid.of(layers.first.dataset)
        self._points = GridPoints(community, self.grid, request.epsg, layers.name) if from_grid else None
        if self._points and placed:
            with excused("the coordinates", "coordinates" in community.structure.unasked, set()):
                self._points.refuse_far()  # If it is excused, the cells lie too far away for any effect.
        self._codes = {name: self._fitted_codes(name, levels) for name, levels in self._maker.formula.levels.items()}
        self._unfitted: dict[str, set[float]] = {name: set() for name in self._codes}
        for level in community.structure.groups:
            columns = community.structure.columns_of(level)
            for position, name in enumerate(columns):
                if name in layers.used and name not in self._codes:
                    units = set(community.fitted_sites.units[level])
                    if len(columns) > 1:
                        units = {unit.split(":")[position] for unit in units}
                    with excused(level, level in community.structure.found, set()):
                        self._fitted_codes(name, units)

    def _fitted_codes(self, name: str, levels: Collection[str]) -> list[float]:
        """Return the numbers of the layer `name` that stand for fitted `levels`. Refuse a layer without any."""
        codes = [code for code, level in self.layers.use_legend(name, levels).items() if level in levels]
        if not codes:
            raise InputError(
                f"{self.layers.used[name]} holds numbers, and none is known to mean a level of {name}: "
                f"{listed(sorted(levels))}. Put a file {name}.csv beside it, with the columns code and {name}."
            )
        return codes

    def read(self, window: Window) -> Chunk:
        """Return a window's cells. One is complete if it has every covariate, and a fitted level of each category."""
        columns = self.layers.read(window)
        complete = np.ones(window.shape, bool).ravel()
        for name in self._maker.needed:
            if name in columns:
                complete &= ~np.isnan(columns[name])
        if not columns.keys() & set(self._maker.needed):  # Without covariates, a layer still gives the outline.
            complete = ~np.isnan(self.layers.first.read(window))
        levels: Counter[tuple[str, str]] = Counter()
        for name, codes in self._codes.items():
            unfitted = complete & ~np.isin(columns[name], codes)
            found, counts = np.unique(columns[name][unfitted], return_counts=True)
            self._unfitted[name].update(found.tolist())
            if len(self._unfitted[name]) > _MOST_CODES or (found != np.rint(found)).any():
                raise InputError(
                    f"{self.layers.used[name]} has values like {found[np.argmax(found % 1)]:g}, but {name} is a "
                    "category. If the layer was resampled, do that by the nearest neighbour."
                )
            for code, count in zip(found.tolist(), counts.tolist(), strict=True):
                levels[name, self.layers.legends[name].get(code, label(code))] += count
            complete &= ~unfitted
        if self._points:
            points = np.full((complete.size, 2), np.nan)
            points[complete] = self._points.at(*(axis[complete] for axis in window.centres()))
            columns |= zip(self._axes, points.T, strict=True)
            complete &= ~np.isnan(points).any(axis=1)
        cells = self.layers.cells(window, columns, complete)
        if not self._keep_extremes:
            self._refuse_packed_codes(cells)
        return Chunk((), complete, self._maker.sites(cells), unfitted=levels)

    def _refuse_packed_codes(self, cells: Cells) -> None:
        """Refuse a stored number, such as 65535, that is a code for no data but is hidden by a scale or an offset."""
        for name, layer in self.layers.used.items():
            fitted = self._community.covariates.get(name)
            scale, offset = layer.packing
            if isinstance(fitted, np.ndarray) and (scale, offset) != (1, 0) and scale:
                stored = ((cells.numbers(name) - offset) / scale).round(3)
                if (row := first_code(stored, (fitted - offset) / scale)) is not None:
                    raise InputError(code_message(cells.place(row, name), stored[row], cells.how_to_blank))
