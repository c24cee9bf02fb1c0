"""Named raster layers on one grid, and their legends, read a window at a time as a table with a row for each cell."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gjamclust.errors import InputError
from gjamclust.tables.cells import Notation, label
from gjamclust.tables.labels import find, listed, shown, suggestion
from gjamclust.tables.rasters import SIDECAR, Grid, Window, companions, gdal, names_geotiff, open_geotiff, unreadable
from gjamclust.tables.reader import Reader
from gjamclust.tables.table import Table

Legend = dict[float, str]
"""The level that each of a layer's numbers stands for."""
_Places = dict[str, list[tuple[Path, int | None]]]
"""For each name of a layer, the files that have one, with its band unless it is the whole file."""

_DECLARED = "(value)"
_MOST_COLUMNS = 1000
_TEXT_TYPE = "2"
_VALUE_USAGE = "5"
"""GDAL's GFT_String and GFU_MinMax, as a sidecar describes the columns of an attribute table."""


@dataclass(frozen=True, eq=False)
class Layer:
    """One band of an open GeoTIFF."""

    path: Path
    dataset: Any
    band: int

    def __str__(self) -> str:
        return f"{self.path}, band {self.band}" if self.dataset.count > 1 else str(self.path)

    @property
    def packing(self) -> tuple[float, float]:
        """Return the scale and the offset that turn a stored number into a value."""
        return self.dataset.scales[self.band - 1], self.dataset.offsets[self.band - 1]

    def read(self, window: Window) -> np.ndarray:
        """Return the values of the window's cells row by row, with NaN for no data."""
        import rasterio

        try:
            stored = self.dataset.read(self.band, window=window.ranges, masked=not self._alpha_is_a_layer())
        except rasterio.errors.RasterioError as error:
            raise unreadable(self.path, error) from None
        values = np.ma.filled(stored.astype(np.float64), np.nan).ravel()
        if (no_data := self.dataset.nodatavals[self.band - 1]) is not None:  # GDAL lets a mask band override it.
            values[np.ravel(np.ma.getdata(stored) == no_data)] = np.nan
        scale, offset = self.packing
        with np.errstate(all="ignore"):  # An infinite value is refused later, with its place.
            return np.asarray(values * scale + offset)

    def _alpha_is_a_layer(self) -> bool:
        """Return whether GDAL would mask by a named band. It takes the last of four bands of bytes for transparency."""
        from rasterio.enums import MaskFlags

        last_name = self.dataset.descriptions[-1] or "alpha"
        return last_name.casefold() != "alpha" and MaskFlags.alpha in self.dataset.mask_flag_enums[self.band - 1]


@dataclass(frozen=True, eq=False)
class Cells(Table):
    """Cells of a grid as the rows of a table. A layer's numbers stand for text where it has a legend."""

    sources: Mapping[str, str] = field(default_factory=dict)
    legends: Mapping[str, Legend] = field(default_factory=dict)

    how_to_blank = "declare it as the file's no-data value"

    def place(self, row: int, column: str) -> str:
        """Return the file and the cell of a value, for a message."""
        return f"{self.sources.get(column, self.name)}, cell {self.labels[row]}"

    def texts(self, column: str) -> list[str]:
        """Return each cell's level in the layer's legend, or else its number as text."""
        codes, rows = np.unique(self.numbers(column), return_inverse=True)
        legend = self.legends.get(column, {})
        names = np.array([legend.get(code, label(code)) for code in codes.tolist()], object)
        return list(names[rows].tolist())


class Layers:
    """A folder of GeoTIFFs, or one. A layer is a NAME.tif, or a band with that name. `open_layers` makes it."""

    def __init__(self, source: Any, closing: contextlib.ExitStack) -> None:
        self.name = os.fspath(source)
        self._closing = closing
        path = Path(source).expanduser()
        self._folder = path if path.is_dir() else path.parent
        files = [path]
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if names_geotiff(file) and not file.name.startswith("."))
        if not files:
            raise InputError(f"{self.name}: the folder has no .tif file. Give it a NAME.tif for each covariate.")
        self.files = files
        """No output may replace them."""
        self._places = _folder_layers(files) if path.is_dir() else _file_layers(path)
        self._names = list(self._places)
        self._datasets: dict[Path, Any] = {}
        self.used: dict[str, Layer] = {}
        self.legends: dict[str, Legend] = {}

    def __contains__(self, name: str) -> bool:
        return find(name, self._names) is not None

    def use(self, names: Sequence[str]) -> None:
        """Open these layers, and refuse them unless they share a grid."""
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
        """Open and return the one layer of this name."""
        (path, band), *others = self._places[find(name, self._names) or name]
        if others:
            where = listed(dict.fromkeys([path.name, *(other.name for other, _ in others)]))
            raise InputError(f"{self.name}: several layers are named {shown(name)}, in {where}. Keep one.")
        dataset = self._dataset(path)
        if band is None and dataset.count > 1:
            raise InputError(f"{path} has {dataset.count} bands. Name one {shown(name)}, or save that one alone.")
        if "complex" in dataset.dtypes[0]:
            raise InputError(f"{path} holds complex numbers. Save the covariate as real ones.")
        return Layer(path, dataset, band or 1)

    def _dataset(self, path: Path) -> Any:
        """Return the file's rasterio dataset, which is opened on first use."""
        if path not in self._datasets:
            self._datasets[path] = self._closing.enter_context(open_geotiff(path))
        return self._datasets[path]

    @property
    def datasets(self) -> list[Any]:
        """Return the rasterio datasets that are read."""
        return list(self._datasets.values())

    @property
    def first(self) -> Layer:
        """Return the layer whose grid the others have. Where none is used, any will do."""
        return next(iter(self.used.values()), None) or Layer(self.files[0], self._dataset(self.files[0]), 1)

    def use_legend(self, name: str, levels: Collection[str]) -> Legend:
        """Find, keep and return the legend of the layer `name`, a category that was fitted with these `levels`.

        It is NAME.csv, or else the layer's own if that has any of the levels. Otherwise a level is its own number.
        """
        tables = {file.stem: file for file in self._folder.glob("*") if file.suffix.lower() == ".csv"}
        if (found := find(name, list(tables))) is not None:
            self.files.append(tables[found])
            legend = csv_legend(tables[found], name, levels)
        else:
            legend = own_legend(self.used[name].path, self.used[name].band, name, levels)
        if not legend:
            numbers = {Notation().number_or_nan(level): level for level in levels}
            legend = {code: level for code, level in numbers.items() if not np.isnan(code)}
        self.legends[name] = legend
        return legend

    def read(self, window: Window) -> dict[str, np.ndarray]:
        """Return the values of each layer in use, for the window's cells row by row."""
        return {name: layer.read(window) for name, layer in self.used.items()}

    def cells(self, window: Window, columns: Mapping[str, np.ndarray], chosen: np.ndarray) -> Cells:
        """Return the `chosen` cells of a window, from columns that hold them all. R3C5 is in row 3 and column 5."""
        rows = np.array([f"R{row + 1}" for row in window.rows], object)
        labels: Any = np.add.outer(rows, np.array([f"C{column + 1}" for column in window.columns], object)).ravel()
        values = np.array([column[chosen] for column in columns.values()]).reshape(len(columns), chosen.sum())
        sources = {name: str(layer) for name, layer in self.used.items()}
        return Cells(self.name, "", labels[chosen], tuple(columns), values.T, sources=sources, legends=self.legends)


def _file_layers(path: Path) -> _Places:
    """Return the layers of one GeoTIFF: its named bands. A single band also goes by the name of the file."""
    places: _Places = {}
    with open_geotiff(path) as dataset:
        for band, name in enumerate(map(label, dataset.descriptions), 1):
            if name:
                places.setdefault(name, []).append((path, band))
        if dataset.count == 1:
            places[label(path.stem)] = [(path, 1)]
    return places


def _folder_layers(files: Sequence[Path]) -> _Places:
    """Return the layers of a folder's files. A NAME.tif comes before a band of that name in another file.

    The maps that gjamclust wrote there give no bands, since some of theirs are named after the covariates.
    """
    by_file: _Places = {}
    by_band: _Places = {}
    for path in files:
        names = []
        with contextlib.suppress(InputError), open_geotiff(path) as dataset:  # It is refused if it is needed.
            if not dataset.tags().get("TIFFTAG_SOFTWARE", "").startswith("gjamclust"):
                names = list(map(label, dataset.descriptions))
        for band, name in enumerate(names, 1):
            by_band.setdefault(name, []).append((path, band))
        if len(names) < 2 or not any(names):
            by_file.setdefault(label(path.stem), []).append((path, None))
    taken = {"", *(name.casefold() for name in by_file)}
    return by_file | {name: bands for name, bands in by_band.items() if name.casefold() not in taken}


def refuse_other_grid(layer: Layer, model: Layer) -> None:
    """Refuse a layer whose cells are not those of the layer `model`."""
    if difference := Grid.of(layer.dataset).difference(Grid.of(model.dataset)):
        raise InputError(
            f"{layer} is not on the grid of {model}: it has {difference}. "
            "Bring them onto one grid, as with terra's project or gdalwarp."
        )


@contextlib.contextmanager
def open_layers(source: Any) -> Iterator[Layers]:
    """Yield the layers of a folder or a GeoTIFF, and close their files afterwards."""
    with gdal(), contextlib.ExitStack() as closing:
        yield Layers(source, closing)


def csv_legend(path: Path, name: str, levels: Collection[str]) -> Legend:
    """Return the legend that a CSV file gives for the layer `name`, which was fitted with these `levels`."""
    table = Reader(path, "legend").whole()
    if not table.heading and len(table.columns) == 1:  # Beside more columns, these are R's or pandas' row numbers.
        table = replace(table, heading="code")
    if table.heading.isdecimal():
        raise _no_legend(table, name, "it needs a header")
    table = table.keyed_by(None)
    return _legend(_narrow(table), name, table.columns, levels)


def own_legend(path: Path, band: int, name: str, levels: Collection[str]) -> Legend:
    """Return the categories that GDAL keeps for a band in NAME.tif.aux.xml, or none unless some are fitted `levels`.

    terra stores a factor there, as a list of names for the numbers from 0, or as an attribute table.
    """
    for sidecar in companions(path, [SIDECAR]):
        try:
            root = ElementTree.parse(sidecar).getroot()
        except (ElementTree.ParseError, LookupError, ValueError, OSError) as error:
            raise unreadable(sidecar, error) from None
        for attributes in root.iterfind(f"PAMRasterBand[@band='{band}']/GDALRasterAttributeTable"):
            table = _narrow(_attribute_table(attributes, str(sidecar)))
            named = [column for column in table.columns if column in table.categories or find(name, [column])]
            if any(set(table.levels(column)).intersection(levels) for column in named):
                return _legend(table, name, named, levels)
        categories = root.iterfind(f"PAMRasterBand[@band='{band}']/CategoryNames/Category")
        legend = {float(code): text for code, category in enumerate(categories) if (text := label(category.text))}
        if set(legend.values()).intersection(levels):
            return legend
    return {}


def _attribute_table(element: ElementTree.Element, source: str) -> Table:
    """Return GDAL's attribute table. A column that it declares to hold the layer's numbers is `_DECLARED`."""
    fields = element.findall("FieldDefn")
    columns = [label(one.findtext("Name")) for one in fields]
    texts = frozenset(name for name, one in zip(columns, fields, strict=True) if one.findtext("Type") == _TEXT_TYPE)
    rows = [[label(cell.text) for cell in row.findall("F")] for row in element.findall("Row")]
    if any(len(row) != len(fields) for row in rows):
        raise unreadable(Path(source), ValueError("a row of its attribute table does not fit the columns"))
    cells = np.array(rows, object).reshape(len(rows), len(fields))
    declared = [column for column, one in enumerate(fields) if one.findtext("Usage") == _VALUE_USAGE]
    first, step = (Notation().number_or_nan(element.get(name)) for name in ("Row0Min", "BinSize"))
    if declared:
        columns[declared[0]] = _DECLARED
    elif np.isfinite(first + step) and not find("value", columns):
        cells = np.column_stack([cells, np.array([first + step * row for row in range(len(rows))], object)])
        columns.append(_DECLARED)
    return Table(source, "", [str(row + 1) for row in range(len(rows))], tuple(columns), cells, categories=texts)


def _narrow(table: Table) -> Table:
    """Return the table of a legend, or refuse it if it has too many columns to search."""
    if len(table.columns) > _MOST_COLUMNS:
        raise InputError(f"{table.name}: a legend has at most {_MOST_COLUMNS:,} columns. Keep the codes and levels.")
    return table


def _legend(table: Table, name: str, candidates: Sequence[str], levels: Collection[str]) -> Legend:
    """Return the legend in a table. Its levels are in the column `name`, or the one candidate that has fitted ones.

    Its codes are in the column `code`, or else `value`, or else the only other column of distinct numbers.
    """
    distinct = {column: codes for column in table.columns if (codes := _distinct_numbers(table, column)) is not None}
    level_column = find(name, candidates)
    named = (find(heading, table.columns) for heading in (_DECLARED, "code", "value"))
    code_column = next((column for column in named if column and column != level_column), None)
    if code_column is None:
        numeric = [column for column in distinct if column != level_column]
        if len(numeric) > 1:
            raise _no_legend(table, name, f"any of {listed(numeric)} could hold the layer's numbers")
        code_column = next(iter(numeric), None)
    if code_column not in distinct:
        raise _no_legend(table, name, "it needs each of the layer's numbers once")
    if level_column is None:
        others = [column for column in candidates if column != code_column]
        fitting = [column for column in others if set(table.levels(column)).intersection(levels)] or others
        if len(fitting) != 1:
            raise _no_legend(table, name, "no one column is known to hold the levels")
        level_column = fitting[0]
    return dict(zip(distinct[code_column], table.levels(level_column), strict=True))


def _distinct_numbers(table: Table, column: str) -> list[float] | None:
    """Return the column as numbers if it has one in every row and none twice, and otherwise None."""
    numbers = [table.notation.number_or_nan(text) for text in table.texts(column)]
    if np.isfinite(numbers).all() and len(set(numbers)) == len(numbers):
        return numbers
    return None


def _no_legend(table: Table, name: str, cause: str) -> InputError:
    """Return the error for a table that does not serve as the legend of the layer `name`."""
    return InputError(
        f"{table.name} is read as the legend of the layer {shown(name)}, but {cause}. "
        f"Give {name}.csv the columns code and {name}."
    )
