"""Open and write GeoTIFF files on this machine, and nothing else that GDAL could take a name to mean."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.atomic import remove
from gjamclust.tables.writing import check_output, is_stream, replacing, together

SUFFIXES = (".tif", ".tiff")
MOST_BANDS = 65_535
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RASTER_COMPANIONS = (".ovr", ".msk")
"""GDAL opens NAME.tif.ovr and NAME.tif.msk unasked, in whatever format they are."""
SIDECAR = ".aux.xml"
"""GDAL keeps in NAME.tif.aux.xml what the GeoTIFF itself cannot hold."""
_CACHE_BYTES = 1 << 27
_MOST_ROW_BYTES = 1 << 30
_WINDOW_VALUES = 1 << 23
_SAME_CORNER = 0.05
"""In cells. Programs round the corners of one grid differently, and CHELSA's lie 1/60 off WorldClim's."""
_HEIGHT_KEYS = ("vunits", "vto_meter", "geoidgrids", "geoid_crs")
LONLAT = 4326
_EQUATOR_KM = 6378.137
_SQUARED_ECCENTRICITY = 0.00669438
"""Of the ellipsoid WGS 84."""
_LATTICE = 21
_AREA_STEP = 0.1
"""In cells: the side of the small square whose area on the ground gives that of its cell."""


def names_geotiff(path: Any) -> bool:
    """Return whether this is a path that ends in .tif or .tiff."""
    return isinstance(path, str | os.PathLike) and os.fspath(path).lower().endswith(SUFFIXES)


def is_layers(source: Any) -> bool:
    """Return whether `source` names a folder or a GeoTIFF, and so no table."""
    return names_geotiff(source) or (
        isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source))
    )


@contextlib.contextmanager
def gdal() -> Iterator[Any]:
    """Yield rasterio, with a bounded cache. Everything that touches a raster runs inside this."""
    try:
        import rasterio
    except ImportError:
        raise InputError('Maps need rasterio. Run pip install ".[maps]" in the checkout of gjamclust.') from None
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield rasterio


def _literal(path: Path) -> str:
    """Return a name of the file that GDAL cannot take for an address, a driver's prefix or a /vsi file system."""
    name = os.fspath(path.absolute())
    return f"/.{name}" if name.startswith("/vsi") else name


def open_geotiff(path: Path) -> Any:
    """Return the rasterio dataset of a local GeoTIFF, for the caller to close. Refuse any other file."""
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
    for companion in companions(path, _RASTER_COMPANIONS):
        open_geotiff(companion).close()
    try:
        dataset = rasterio.open(_literal(path), driver="GTiff")
        elsewhere, _ = dataset.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"), dataset.descriptions  # Names may not decode.
    except (rasterio.errors.RasterioError, UnicodeDecodeError) as error:
        raise unreadable(path, error) from None
    if elsewhere:
        dataset.close()
        raise InputError(f"{path} takes its overviews from another file, which is not opened. Save it without them.")
    return dataset


def unreadable(path: Path, error: Exception) -> InputError:
    """Return the error for a file that a library failed to read."""
    return InputError(f"{path} is damaged or incomplete ({error.__cause__ or error}). Copy or save it again.")


def companions(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files beside `path` whose names are its own plus one of these suffixes, in any case."""
    names = {f"{path.name}{suffix}".lower() for suffix in suffixes}
    return [other for other in path.parent.glob("*") if other.name.lower() in names]


@dataclass(frozen=True)
class Window:
    """A rectangle of cells."""

    rows: range
    columns: range

    @property
    def ranges(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Return the first and the end of its rows, and of its columns, as rasterio takes a window."""
        return (self.rows.start, self.rows.stop), (self.columns.start, self.columns.stop)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the column of each cell's centre in turn, as `Grid.position` takes them."""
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
        """Return the grid of a rasterio dataset."""
        return cls(dataset.height, dataset.width, dataset.transform, dataset.crs or None)

    def difference(self, other: "Grid") -> str | None:
        """Return how this grid differs from another, for a message, or None if they are alike."""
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
        """Return whether both have one horizontal coordinate system, in whatever words they describe it."""
        ours, theirs = (
            {key: value for key, value in grid.crs.to_dict().items() if key not in _HEIGHT_KEYS}
            for grid in (self, other)
        )
        return bool(ours) and ours == theirs

    def position(self, rows: np.ndarray, columns: np.ndarray, crs: Any = None) -> np.ndarray:
        """Return points (x, y) in the system `crs`, or the grid's own. The first cell's centre is at 0.5 and 0.5."""
        a, b, c, d, e, f = self.transform[:6]
        points = np.column_stack([a * columns + b * rows + c, d * columns + e * rows + f])
        return points if crs is None else _converted(points, self.crs, crs)

    def lattice(self, crs: Any = None) -> np.ndarray:
        """Return the `position` of a few hundred points that span the grid evenly."""
        rows, columns = np.indices((_LATTICE, _LATTICE)).reshape(2, -1) / (_LATTICE - 1)
        return self.position(rows * self.height, columns * self.width, crs)

    @functools.cached_property
    def on_earth(self) -> bool:
        """Return whether the grid's coordinates can be turned into longitude and latitude."""
        placed = self.crs is not None and (self.crs.is_geographic or self.crs.is_projected)
        return placed and not np.isnan(self.lattice(LONLAT)).all()

    def areas(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the areas on the ground, in km2, of the cells with these centres. One off the globe has none.

        They are measured in space, so neither the projection, nor a pole, nor the date line makes a difference.
        """
        half = _AREA_STEP / 2
        sides = (rows - half, columns), (rows + half, columns), (rows, columns - half), (rows, columns + half)
        top, bottom, left, right = (_in_space(self.position(y, x, LONLAT)) for y, x in sides)
        return np.nan_to_num(np.linalg.norm(np.cross(bottom - top, right - left), axis=1) / _AREA_STEP**2)

    def windows(self, side: int) -> list[Window]:
        """Return the squares of this side that cover the grid, row by row, cut short at its edges."""
        return [
            Window(range(top, min(top + side, self.height)), range(left, min(left + side, self.width)))
            for top in range(0, self.height, side)
            for left in range(0, self.width, side)
        ]


def _converted(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """Return points (x, y) in another coordinate system, with NaN for any that it does not reach."""
    from rasterio._err import CPLE_BaseError, CPLE_NotSupportedError
    from rasterio.warp import transform

    if not len(points):
        return points
    try:
        converted = np.column_stack(transform(source, target, *points.T.tolist()))
    except CPLE_BaseError as error:  # One such point fails them all.
        if len(points) == 1 or isinstance(error, CPLE_NotSupportedError):
            return np.full(points.shape, np.nan)
        return np.concatenate([_converted(half, source, target) for half in np.array_split(points, 2)])
    return np.where(np.isfinite(converted), converted, np.nan)


def _in_space(degrees: np.ndarray) -> np.ndarray:
    """Return longitudes and latitudes as points on the ellipsoid, in km from its centre along three axes."""
    east, north = np.radians(degrees).T
    radius = _EQUATOR_KM / np.sqrt(1 - _SQUARED_ECCENTRICITY * np.sin(north) ** 2)
    ring, height = radius * np.cos(north), radius * (1 - _SQUARED_ECCENTRICITY) * np.sin(north)
    return np.column_stack([ring * np.cos(east), ring * np.sin(east), height])


def _window_side(bands: int, sources: Sequence[Any]) -> int:
    """Return the side of a map's tiles: the largest for which its values, and the strips under it, fit in memory."""
    sides = [side for side in (256, 128, 64, 32) if side * side * bands <= _WINDOW_VALUES]
    return next((side for side in sides if _strip_bytes(sources, side) <= _MOST_ROW_BYTES), 16)


def _strip_bytes(sources: Sequence[Any], side: int) -> int:
    """Return the cache that lets a row of windows decode each strip of these datasets, and its mask, only once."""
    total = 0
    for dataset in sources:
        height, width = dataset.block_shapes[0]
        if width >= dataset.width:
            total += (side + height) * dataset.width * (dataset.count * np.dtype(dataset.dtypes[0]).itemsize + 1)
    return total


def check_map(out: Any, *inputs: Any) -> None:
    """Refuse an output that fails `check_output`, or is not a file that ends in .tif."""
    check_output(out, *inputs)
    if not names_geotiff(out) or is_stream(out):
        raise InputError(f"From layers the result is a map, so {out} must name a file that ends in .tif.")


def refuse_stray_companions(path: Path) -> None:
    """Refuse to write a map where there is none, if files are there that would pass for its own and so be deleted."""
    if not path.exists() and (stray := companions(path, (*_RASTER_COMPANIONS, SIDECAR))):
        raise InputError(f"{stray[0]} would be taken for part of the new map. Move it, or choose another --out.")


class MapWriter:
    """A GeoTIFF that is being written. Its bands are float32, with NaN for no data."""

    def __init__(self, dataset: Any, windows: list[Window]) -> None:
        self._dataset = dataset
        self.windows = windows
        """Its tiles, in the order in which to compute and write them."""

    def write(self, window: Window, filled: np.ndarray, values: np.ndarray) -> None:
        """Write `values` (band, cell) into the cells of the window that the flat mask `filled` marks."""
        if filled.all():
            bands = np.ascontiguousarray(values, np.float32)
        else:
            bands = np.full((len(values), filled.size), np.nan, np.float32)
            for band, row in zip(bands, values, strict=True):
                band[filled] = row
        with _without_stderr():
            self._dataset.write(bands.reshape(-1, *window.shape), window=window.ranges)

    def note(self, tags: Mapping[str, object]) -> None:
        """Store these tags in the file."""
        self._dataset.update_tags(**tags)


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Discard what is written to standard error meanwhile. libtiff prints there, past GDAL, when a write fails."""
    with contextlib.ExitStack() as restoring:
        with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # There may be no standard error.
            original = os.dup(2)
            restoring.callback(os.close, original)
            restoring.callback(os.dup2, original, 2)
            os.dup2(nowhere.fileno(), 2)
        yield


@contextlib.contextmanager
def writing_map(
    out: Any, grid: Grid, names: Sequence[str], sources: Sequence[Any], threads: int
) -> Iterator[MapWriter]:
    """Yield a map with a band for each name, which replaces `out` and that file's companions once it is complete.

    `sources` are the datasets that will be read for each of its windows.
    """
    import rasterio

    if len(names) > MOST_BANDS:
        raise InputError(f"The map would have {len(names):,} bands, and a GeoTIFF has at most {MOST_BANDS:,}.")
    side = _window_side(len(names), sources)
    profile = {"height": grid.height, "width": grid.width, "transform": grid.transform, "crs": grid.crs}
    profile |= {"count": len(names), "dtype": "float32", "nodata": np.nan}
    profile |= {"tiled": True, "blockxsize": side, "blockysize": side, "interleave": "band", "bigtiff": "if_safer"}
    profile |= {"compress": "deflate", "zlevel": 1, "predictor": 3, "num_threads": threads}
    path = Path(out).expanduser()
    cache = rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES + _strip_bytes(sources, side))
    with cache, together(companions(path, (*_RASTER_COMPANIONS, SIDECAR))), replacing(out) as draft:
        name = _literal(Path(draft.name))
        sidecar = Path(f"{draft.name}{SIDECAR}")
        try:
            dataset = rasterio.open(name, "w", "GTiff", **profile)
            try:
                dataset.descriptions = tuple(names)
                yield MapWriter(dataset, grid.windows(side))
            finally:
                with _without_stderr():
                    dataset.close()
            with rasterio.open(name, driver="GTiff") as dataset:
                whole = _is_whole(dataset, os.path.getsize(name)) and dataset.descriptions[-1]
                whole = whole and bool(dataset.crs) == bool(grid.crs)
            if sidecar.exists():  # It holds a coordinate system that GeoTIFF's keys cannot.
                with replacing(f"{path}{SIDECAR}") as file:
                    file.write(sidecar.read_bytes())
        except rasterio.errors.RasterioIOError:
            whole = False
        finally:
            remove(sidecar)
        if not whole:
            draft.seek(0, os.SEEK_END)
            draft.write(bytes(1 << 20))  # GDAL does not pass the system's reason on, but this raises it.
            raise OSError("the map was not written whole")


def _is_whole(dataset: Any, size: int) -> bool:
    """Return whether every tile lies within the file's `size`. rasterio raises nothing if closing it fails."""
    for (row, column), _ in dataset.block_windows(1):
        for band in dataset.indexes:
            start = dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band)
            length = dataset.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", band)
            if not (start and length) or int(start) + int(length) > size:
                return False
    return True
