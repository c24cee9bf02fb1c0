"""The cells of raster layers as new sites of a fitted community.

Where the cells of a grid lie, in the coordinates of a fit.
"""

import logging
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from gjamclust.data import sites
from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import Chunk, SiteMaker
from gjamclust.errors import InputError
from gjamclust.settings.prediction import SiteSettings
from gjamclust.tables.cells import Notation, label
from gjamclust.tables.labels import listed, shown
from gjamclust.tables.rasters import Grid, Layers, Window
from gjamclust.wording import counted

_LONLAT = 4326
_LATTICE = 21
"""Points along a side of the grid, to find its extent in another system."""


class GridPoints:
    """`epsg` is the system of the fit's coordinates, and `name` that of the layers."""

    def __init__(self, community: Community, grid: Grid, epsg: int | None, name: str) -> None:
        self._structure = community.structure
        self._grid = grid
        self._name = name
        self._target = self._system_of_fit(epsg)
        assert community.fitted_sites.points is not None
        self._check_overlap(sites.axes_of(community.structure, community.fitted_sites.points).copy())

    def _system_of_fit(self, epsg: int | None) -> Any:
        """What the grid's coordinates must be turned into, or None if they are taken as they are."""
        from rasterio.crs import CRS
        from rasterio.errors import CRSError

        lonlat = self._structure.lonlat
        if epsg is None and (not lonlat or self._grid.crs is None):
            return None
        if self._grid.crs is None:
            raise InputError(f"{self._name}: the layers name no coordinate system to convert from. Leave out --epsg.")
        try:
            target = CRS.from_epsg(epsg or _LONLAT)
        except CRSError:
            raise InputError(f"--epsg {epsg} is no known coordinate system.") from None
        if lonlat and not target.is_geographic:
            raise InputError(f"The run was fitted with --lonlat, but --epsg {epsg} is projected. Leave it out.")
        return None if target == self._grid.crs else target

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Points by x and y. One that the fit's system does not reach is NaN."""
        from rasterio._err import CPLE_BaseError
        from rasterio.warp import transform

        points = self._grid.position(rows, columns)
        if self._target is None or not len(points):
            return points
        try:
            points = np.column_stack(transform(self._grid.crs, self._target, *points.T.tolist()))
        except CPLE_BaseError:  # One such point fails them all.
            if len(points) == 1:
                return np.full((1, 2), np.nan)
            halves = zip(np.array_split(rows, 2), np.array_split(columns, 2), strict=True)
            return np.concatenate([self.at(*half) for half in halves])
        return np.where(np.isfinite(points), points, np.nan)

    def _check_overlap(self, fitted: np.ndarray) -> None:
        """A grid in other units, or in another projection, would silently lose the spatial effects."""
        grid = self._grid
        rows, columns = np.indices((_LATTICE, _LATTICE)).reshape(2, -1) / (_LATTICE - 1)
        mapped = self.at(rows * grid.height, columns * grid.width)
        low = np.fmin.reduce(mapped)
        high = np.fmax.reduce(mapped)
        if self._structure.lonlat:
            middle = (low[0] + high[0]) / 2
            fitted[:, 0] = middle + sites.wrapped(fitted[:, 0] - middle)
        reach = np.ptp(fitted, axis=0).max()
        near = ((low - reach <= fitted) & (fitted <= high + reach)).all(axis=1).any()
        system = self._target or grid.crs
        in_degrees = system is not None and system.is_geographic
        if near and (not in_degrees or (np.abs(fitted) <= (540, 90)).all()):
            return
        raise InputError(
            f"{self._name}: the grid has {self._extent(low, high)}, but the fitted sites have "
            f"{self._extent(fitted.min(axis=0), fitted.max(axis=0))}. If they are in another system, name it with "
            f"--epsg. If in other units or another order, add the layers {listed(self._structure.coordinates)}. "
            "For another region, pass --effects none."
        )

    def _extent(self, low: np.ndarray, high: np.ndarray) -> str:
        ends = zip(self._structure.coordinates, low, high, strict=True)
        return " and ".join(f"{axis} from {start:.8g} to {stop:.8g}" for axis, start, stop in ends)


log = logging.getLogger(__name__)

_MOST_CODES = 1000


class GridSites:
    """`placed` says whether groups, times and places are wanted."""

    def __init__(self, community: Community, layers: Layers, request: SiteSettings, placed: bool) -> None:
        if request.where is not None:
            raise InputError("--where chooses rows of a table. To leave cells out, make them no-data in a layer.")
        self.layers = layers
        self._maker = SiteMaker(community, request)
        self._maker.require_effort(layers.name, lambda name: name in layers)
        needed = self._maker.needed
        wanted = list(dict.fromkeys([*needed, *(community.structure.columns if placed else ())]))
        self._axes = axes = community.structure.coordinates
        from_grid = len(axes) == 2 and not set(axes).isdisjoint(wanted) and not all(axis in layers for axis in axes)
        if from_grid:
            wanted = [name for name in wanted if name not in axes]
        layers.use([name for name in wanted if name in needed or name in layers])
        self.grid = layers.grid
        self._points = GridPoints(community, self.grid, request.epsg, layers.name) if from_grid else None
        self._codes = {name: self._fitted_codes(name, levels) for name, levels in self._maker.formula.levels.items()}
        self._unfitted: dict[str, Counter[float]] = {name: Counter() for name in self._codes}
        for level in community.structure.groups:
            columns = community.structure.columns_of(level)
            for position, name in enumerate(columns):
                if name in layers.used and name not in self._codes:
                    units = set(community.fitted_sites.units[level])
                    if len(columns) > 1:
                        units = {unit.split(":")[position] for unit in units}
                    self._fitted_codes(name, units)

    def _fitted_codes(self, name: str, levels: Collection[str]) -> list[float]:
        """The layer's numbers that stand for fitted levels. Without a legend, a level is its own number."""
        layers = self.layers
        if not layers.use_legend(name):
            numbers = {Notation().number_or_nan(level): level for level in levels}
            layers.legends[name] = {code: level for code, level in numbers.items() if not np.isnan(code)}
        codes = [code for code, level in layers.legends[name].items() if level in levels]
        if not codes:
            raise InputError(
                f"{layers.used[name]} holds numbers, and none is known to mean a level of {name}: "
                f"{listed(sorted(levels))}. Put a file {name}.csv beside it, with the columns code and {name}."
            )
        return codes

    def read(self, window: Window) -> Chunk:
        """A cell is complete if it has every covariate, and a fitted level of each category."""
        columns = self.layers.read(window)
        complete = np.ones(window.shape, bool).ravel()
        for name in self._maker.needed:
            if name in columns:
                complete &= ~np.isnan(columns[name])
        if not columns.keys() & set(self._maker.needed):  # Without covariates, a layer still gives the outline.
            complete = ~np.isnan(self.layers.first.read(window))
        for name, codes in self._codes.items():
            unfitted = complete & ~np.isin(columns[name], codes)
            found, counts = np.unique(columns[name][unfitted], return_counts=True)
            self._unfitted[name].update(dict(zip(found.tolist(), counts.tolist(), strict=True)))
            if len(self._unfitted[name]) > _MOST_CODES or (found != np.rint(found)).any():
                raise InputError(
                    f"{self.layers.used[name]} has values like {found[np.argmax(found % 1)]:g}, but {name} is a "
                    "category. If the layer was resampled, do that by the nearest neighbour."
                )
            complete &= ~unfitted
        if self._points:
            points = np.full((complete.size, 2), np.nan)
            points[complete] = self._points.at(*(axis[complete] for axis in window.centres()))
            columns |= zip(self._axes, points.T, strict=True)
            complete &= ~np.isnan(points).any(axis=1)
        cells = self.layers.cells(window, columns, complete)
        return Chunk((), complete, self._maker.sites(cells))

    def warn(self) -> None:
        for name, counts in self._unfitted.items():
            if counts:
                levels = [self.layers.legends[name].get(code, label(code)) for code, _ in counts.most_common()]
                log.warning(
                    f"Warning: left {counted(counts.total(), 'cell')} blank, where {shown(name)} has a level that "
                    f"no fitted site had: {listed(levels)}."
                )
