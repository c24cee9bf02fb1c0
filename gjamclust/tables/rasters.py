"""Open and write GeoTIFF files on this machine, and nothing else that GDAL could take a name to mean.

Named raster layers on one grid, read a window at a time as a table with a row for each cell.
"""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.cells import label
from gjamclust.tables.labels import find, listed, shown, suggestion
from gjamclust.tables.reader import read_table
from gjamclust.tables.table import Table
from gjamclust.tables.writing import check_output, is_stream, replacing, together

SUFFIXES = (".tif", ".tiff")
MOST_BANDS = 65_535
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTER_COMPANIONS = (".ovr", ".msk")
"""GDAL opens NAME.tif.ovr and NAME.tif.msk unasked, in whatever format they are."""
_CACHE_BYTES = 1 << 27
_WINDOW_VALUES = 1 << 23
_SAME_CORNER = 0.01
"""In cells. Programs round the corners of one grid differently."""


def names_geotiff(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(SUFFIXES)


@contextlib.contextmanager
def gdal() -> Iterator[Any]:
    """rasterio, with a bounded cache. Everything that touches a raster runs inside this."""
    try:
        import rasterio
    except ImportError:
        raise InputError('Maps need rasterio. Run pip install ".[maps]" in the checkout of gjamclust.') from None
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def _literal(path: Path) -> str:
    """A name that GDAL cannot take for an address, a driver's prefix or one of its /vsi file systems."""
    name = os.fspath(path.absolute())
    return f"/.{name}" if name.startswith("/vsi") else name


def open_geotiff(path: Path) -> Any:
    """The dataset, for the caller to close."""
    import rasterio

    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    try:
        with path.open("rb") as file:
            signature = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if signature not in _SIGNATURES:
        raise InputError(f"{path} is not a GeoTIFF. Convert it, as with terra's writeRaster or gdal_translate.")
    for companion in _companions(path, _RASTER_COMPANIONS):
        open_geotiff(companion).close()
    try:
        dataset = rasterio.open(_literal(path), driver="GTiff")
    except rasterio.errors.RasterioError as error:
        raise unreadable(path, error) from None
    if dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
        dataset.close()
        raise InputError(f"{path} takes its overviews from another file, which is not opened. Save it without them.")
    return dataset


def unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged or incomplete ({error.__cause__ or error}). Copy or save it again.")


def _companions(path: Path, suffixes: Sequence[str]) -> list[Path]:
    names = {f"{path.name}{suffix}".lower() for suffix in suffixes}
    return [other for other in path.parent.glob("*") if other.name.lower() in names]


@dataclass(frozen=True)
class Window:
    """A rectangle of cells."""

    rows: range
    columns: range

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.rows.start, self.rows.stop), (self.columns.start, self.columns.stop)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each cell in turn, as `Grid.position` takes them."""
        rows, columns = np.indices(self.shape).reshape(2, -1) + 0.5
        return rows + self.rows.start, columns + self.columns.start


@dataclass(frozen=True, eq=False)
class Grid:
    """Where the cells of a raster lie."""

    height: int
    width: int
    transform: Any
    crs: Any
    """None if the file names no coordinate system."""

    @classmethod
    def of(cls, dataset: Any) -> "Grid":
        return cls(dataset.height, dataset.width, dataset.transform, dataset.crs or None)

    def difference(self, other: "Grid") -> str | None:
        """How it differs from another, for a message."""
        if (self.height, self.width) != (other.height, other.width):
            return f"{self.height:,} rows by {self.width:,} columns against {other.height:,} by {other.width:,}"
        if self.crs != other.crs and not (self.crs and other.crs and self._same_system(other)):
            return f"the coordinate system {str(self.crs)[:60]} against {str(other.crs)[:60]}"
        rows, columns = np.array([0, 0, self.height]), np.array([0, self.width, 0])
        ours, theirs = self.position(rows, columns), other.position(rows, columns)
        gaps = np.hypot(*(ours - theirs).T)
        if gaps.max() <= _SAME_CORNER * abs(self.transform.determinant) ** 0.5:
            return None
        (x, y), (other_x, other_y) = ours[gaps.argmax()], theirs[gaps.argmax()]
        return f"a corner at ({x:.10g}, {y:.10g}) against ({other_x:.10g}, {other_y:.10g})"

    def _same_system(self, other: "Grid") -> bool:
        """Programs describe one system in different words."""
        return bool(self.crs.to_dict()) and self.crs.to_dict() == other.crs.to_dict()

    def position(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Points by x and y. The centre of the first cell is at row 0.5 and column 0.5."""
        a, b, c, d, e, f = self.transform[:6]
        return np.column_stack([a * columns + b * rows + c, d * columns + e * rows + f])

    def windows(self, side: int) -> list[Window]:
        return [
            Window(range(top, min(top + side, self.height)), range(left, min(left + side, self.width)))
            for top in range(0, self.height, side)
            for left in range(0, self.width, side)
        ]


def window_side(bands: int) -> int:
    """The side of a map's tiles, each of which is computed and written in one go."""
    return next((side for side in (256, 128, 64, 32) if side * side * bands <= _WINDOW_VALUES), 16)


def check_map(out: Any, *inputs: Any) -> None:
    check_output(out, *inputs)
    if not names_geotiff(out) or is_stream(out):
        raise InputError(f"From layers the result is a map, so {out} must name a file that ends in .tif.")


class MapWriter:
    """A GeoTIFF that is being written. Its bands are float32, with NaN for no data."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def write(self, window: Window, filled: np.ndarray, values: np.ndarray) -> None:
        """`values` is bands by cells, for the cells of the window that the flat mask `filled` marks."""
        if filled.all():
            bands = np.ascontiguousarray(values, np.float32)
        else:
            bands = np.full((len(values), filled.size), np.nan, np.float32)
            for band, row in zip(bands, values, strict=True):
                band[filled] = row
        self._dataset.write(bands.reshape(-1, *window.shape), window=window.ranges)

    def note(self, tags: Mapping[str, object]) -> None:
        self._dataset.update_tags(**tags)


@contextlib.contextmanager
def writing_map(out: Any, grid: Grid, names: Sequence[str], side: int, threads: int) -> Iterator[MapWriter]:
    """The map takes the place of `out` once it is complete. What a GIS kept beside an earlier map is deleted."""
    import rasterio

    if len(names) > MOST_BANDS:
        raise InputError(f"The map would have {len(names):,} bands, and a GeoTIFF has at most {MOST_BANDS:,}.")
    layout = {"tiled": True, "blockxsize": side, "blockysize": side, "interleave": "band", "bigtiff": "if_safer"}
    packing = {"compress": "deflate", "zlevel": 1, "predictor": 3, "num_threads": threads}
    stale = _companions(Path(out).expanduser(), (*_RASTER_COMPANIONS, ".aux.xml"))
    with together(stale), replacing(out) as draft:
        name = _literal(Path(draft.name))
        bands = {"count": len(names), "dtype": "float32", "nodata": np.nan}
        try:
            with rasterio.open(name, "w", "GTiff", **vars(grid), **bands, **layout, **packing) as dataset:
                dataset.descriptions = tuple(names)
                yield MapWriter(dataset)
            with rasterio.open(name, driver="GTiff") as dataset:
                whole = _is_whole(dataset, os.path.getsize(name)) and dataset.descriptions[-1]
        except rasterio.errors.RasterioIOError:
            whole = False
        if not whole:
            draft.seek(0, os.SEEK_END)
            draft.write(bytes(1 << 20))  # GDAL does not pass the system's reason on, but this raises it.
            raise OSError("the map was not written whole")


def _is_whole(dataset: Any, size: int) -> bool:
    """Whether every tile lies within the file. rasterio raises nothing if a write fails as the file is closed."""
    for (row, column), _ in dataset.block_windows(1):
        for band in dataset.indexes:
            start = dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band)
            length = dataset.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", band)
            if not (start and length) or int(start) + int(length) > size:
                return False
    return True


def is_layers(source: Any) -> bool:
    """Whether it names a folder or a GeoTIFF, and so no table."""
    return names_geotiff(source) or (
        isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))
    )


@dataclass(frozen=True, eq=False)
class Layer:
    path: Path
    dataset: Any
    band: int

    def __str__(self) -> str:
        return f"{self.path}, band {self.band}" if self.dataset.count > 1 else str(self.path)

    def read(self, window: Window) -> np.ndarray:
        """The cells row by row, with the file's scale and offset applied, and NaN for no data."""
        import rasterio

        try:
            stored = self.dataset.read(self.band, window=window.ranges, masked=True)
        except rasterio.errors.RasterioError as error:
            raise unreadable(self.path, error) from None
        values = stored.astype(np.float64).filled(np.nan).ravel()
        return np.asarray(values * self.dataset.scales[self.band - 1] + self.dataset.offsets[self.band - 1])


@dataclass(frozen=True, eq=False)
class Cells(Table):
    """Cells of a grid as the rows of a table. A layer's numbers stand for text where it has a legend."""

    sources: Mapping[str, str] = field(default_factory=dict)
    legends: Mapping[str, Mapping[float, str]] = field(default_factory=dict)

    how_to_blank = "declare it as the file's no-data value"

    def place(self, row: int, column: str) -> str:
        return f"{self.sources.get(column, self.name)}, cell {self.labels[row]}"

    def texts(self, column: str) -> list[str]:
        codes, rows = np.unique(self.numbers(column), return_inverse=True)
        legend = self.legends.get(column, {})
        names = np.array([legend.get(code, label(code)) for code in codes.tolist()], object)
        return list(names[rows].tolist())


class Layers:
    """A folder with a NAME.tif for each layer, or one GeoTIFF whose bands have names. `open_layers` makes it."""

    def __init__(self, source: Any, closing: contextlib.ExitStack) -> None:
        self.name = os.fspath(source)
        self._closing = closing
        path = Path(source).expanduser()
        self._folder = path if path.is_dir() else path.parent
        self._available: list[tuple[str, Path, int | None]] = []
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if names_geotiff(file) and not file.name.startswith("."))
            self._available = [(label(file.stem), file, None) for file in files]
        else:
            files = [path]
            with open_geotiff(path) as dataset:
                self._available = [(label(name), path, band) for band, name in enumerate(dataset.descriptions, 1)]
            if len(self._available) == 1:
                self._available += [(label(path.stem), path, 1)]
        if not files:
            raise InputError(f"{self.name}: the folder has no .tif file. Give it a NAME.tif for each covariate.")
        self.files = files
        """No output may replace them."""
        self._names = list(dict.fromkeys(name for name, _, _ in self._available if name))
        self._datasets: dict[Path, Any] = {}
        self.used: dict[str, Layer] = {}
        self.legends: dict[str, dict[float, str]] = {}

    def __contains__(self, name: str) -> bool:
        return find(name, self._names) is not None

    def use(self, names: Sequence[str]) -> None:
        """Open these layers, and check that they share a grid."""
        if lacking := [name for name in names if name not in self]:
            has = f"The layers are: {listed(self._names, 30)}."
            if not self._names:
                has = "Its bands have no names. Name each after its covariate, or pass a folder of NAME.tif."
            raise InputError(
                f"{self.name}: there is no layer {listed(lacking)}.{suggestion(lacking, self._names)} {has}"
            )
        for name in names:
            self.used[name] = self._layer(name)
            refuse_other_grid(self.used[name], self.first)

    def _layer(self, name: str) -> Layer:
        found = {(path, band) for other, path, band in self._available if other == find(name, self._names)}
        if len(found) > 1:
            raise InputError(f"{self.name}: several layers are named {shown(name)}. Keep one.")
        path, band = found.pop()
        dataset = self._dataset(path)
        if band is None and dataset.count > 1:
            raise InputError(f"{path} has {dataset.count} bands, but a layer in a folder has one. Save that one alone.")
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{path} holds complex numbers. Save the covariate as real ones.")
        return Layer(path, dataset, band or 1)

    def _dataset(self, path: Path) -> Any:
        if path not in self._datasets:
            self._datasets[path] = self._closing.enter_context(open_geotiff(path))
        return self._datasets[path]

    @property
    def first(self) -> Layer:
        """The layer whose grid the others have. Where none is used, any will do."""
        return next(iter(self.used.values()), None) or Layer(self.files[0], self._dataset(self.files[0]), 1)

    @property
    def grid(self) -> Grid:
        return Grid.of(self.first.dataset)

    def use_legend(self, name: str) -> bool:
        """Read the codes of a category from NAME.csv beside the layers. Returns whether there is such a file."""
        tables = {file.stem: file for file in self._folder.glob("*") if file.suffix.lower() == ".csv"}
        if (found := find(name, list(tables))) is None:
            return False
        table = read_table(tables[found], "legend")
        if not table.heading and len(table.columns) > 1:  # R and pandas number the rows.
            table = table.keyed_by(table.columns[0])
        if table.columns and find(name, [table.heading]):
            table = table.keyed_by(table.columns[0])
        codes = np.array([table.notation.number_or_nan(code) for code in table.labels])
        column = find(name, table.columns) or (table.columns[0] if len(table.columns) == 1 else None)
        if column is None or table.heading.isdecimal() or np.isnan(codes).any() or len(set(codes)) < len(codes):
            raise InputError(
                f"{table.name} is read as the legend of the layer {shown(name)}. "
                f"It needs a header, each of the layer's numbers once, and then the levels as {shown(name)}."
            )
        self.legends[name] = dict(zip(codes.tolist(), table.levels(column), strict=True))
        self.files.append(tables[found])
        return True

    def read(self, window: Window) -> dict[str, np.ndarray]:
        return {name: layer.read(window) for name, layer in self.used.items()}

    def cells(self, window: Window, columns: Mapping[str, np.ndarray], chosen: np.ndarray) -> Cells:
        """The `chosen` cells of a window, from columns that hold all of them. R3C5 is in row 3 and column 5."""
        rows = np.array([f"R{row + 1}" for row in window.rows], object)
        labels: Any = np.add.outer(rows, np.array([f"C{column + 1}" for column in window.columns], object)).ravel()
        values = np.array([column[chosen] for column in columns.values()]).reshape(len(columns), chosen.sum())
        sources = {name: str(layer) for name, layer in self.used.items()}
        return Cells(self.name, "", labels[chosen], tuple(columns), values.T, sources=sources, legends=self.legends)


def refuse_other_grid(layer: Layer, model: Layer) -> None:
    if difference := Grid.of(layer.dataset).difference(Grid.of(model.dataset)):
        raise InputError(
            f"{layer} is not on the grid of {model}: it has {difference}. "
            "Bring them onto one grid, as with terra's project or gdalwarp."
        )


@contextlib.contextmanager
def open_layers(source: Any) -> Iterator[Layers]:
    with gdal(), contextlib.ExitStack() as closing:
        yield Layers(source, closing)
