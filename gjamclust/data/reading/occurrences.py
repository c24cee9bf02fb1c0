"""A table of occurrences in any layout, as one matrix of sites by species."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gjamclust.data.reading.codes import PRESENT, Codes
from gjamclust.data.reading.layout import Known, Layout, layout_of, orientation, starts_with_values
from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.settings.data import DataSettings
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed, names_status, names_survey, plain, shown, two_spellings
from gjamclust.tables.reader import Reader, joined
from gjamclust.tables.table import Table

MAX_CELLS = 2_000_000_000
LABEL_ADVICE = " If another column has the labels, pass --label-column NAME, or --label-column none if none has."
_TOTAL = re.compile(r"(grand |row |column )?totals?|sum", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Occurrences:
    name: str
    sites: Sequence[str]
    species: Sequence[str]
    values: np.ndarray
    """NaN where missing. float32 if that loses nothing, else float64."""
    layout: Layout
    labelled: bool = True
    implied_zeros: bool = False
    """Long records leave out absences, so a site or species without a record may have been looked for."""
    codes: Collection[float] = ()
    """The codes that stand among the values."""
    others: Table | None = None
    """The columns of a wide table that are no species."""
    repeats: int = 0
    """Records that were merged into an earlier one."""
    nameless: int = 0
    """Records without a species."""

    def place(self, site: int, species: int) -> str:
        return f"{self.name}, site {shown(self.sites[site])}, species {shown(self.species[species])}"


def read_occurrences(reader: Reader, settings: DataSettings, known: Known) -> Occurrences:
    codes = Codes(percent=settings.says("percent"))
    reader.head = dataclasses.replace(reader.head, advice=LABEL_ADVICE)
    layout = layout_of(reader, settings, known)
    if layout.kind == "long":
        return _from_records(reader, layout, settings, known, codes)
    table, others = _matrix(reader, layout, codes)
    if layout.kind == "either":
        layout = dataclasses.replace(layout, kind=orientation(table.name, table.labels, table.columns, known.sites))
    if total := [name for name in (*table.columns, table.labels[-1]) if _TOTAL.fullmatch(name)]:
        remedy = "Remove or rename it"
        if layout.kind == "wide" and total[0] in table.columns:
            remedy += ", or name the species in --species-columns"
        raise InputError(f"{table.name}: {total[0]!r} looks like a sum, not a site or species. {remedy}.")
    if layout.kind == "transposed":
        if not known.species and (named := [name for name in table.labels if name in known.named]):
            raise InputError(
                f"{table.name}: the formula or another option names the rows {listed(named)}, so they are no species. "
                "Move them to the sites table, or rename them if they are species."
            )
        if not known.species and (named := list(filter(names_survey, table.labels))):
            raise InputError(
                f"{table.name}: the rows {listed(named)} seem to describe the sites. "
                "Move them to the sites table, or rename them if they are species."
            )
        return _from_species_rows(table, layout, settings, codes.seen)
    if reader.from_file and not (settings.label_column or known.sites or known.species):
        _refuse_values_as_labels(table)
    return Occurrences(
        table.name, table.labels, table.columns, table.cells, layout, table.labelled, codes=codes.seen, others=others
    )


def compact(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if ((single == values) | np.isnan(single)).all() else values


def _refuse_size(name: str, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise InputError(f"{name}: {rows:,} by {columns:,} is more than the limit of {MAX_CELLS:,} cells.")


def _matrix(reader: Reader, layout: Layout, codes: Codes) -> tuple[Table, Table | None]:
    """The columns with values as numbers, and the others as they came."""
    head = reader.head.keyed_by(layout.key)
    others = set(layout.others)
    inside = [j for j, name in enumerate(head.columns) if name not in others]
    outside = [j for j, name in enumerate(head.columns) if name in others]
    head = head.select(inside)
    if not head.columns:
        raise InputError(f"{head.name}: no column holds numbers. For records, pass --record-columns SITE,SPECIES.")
    if repeated := [name for name, count in Counter(head.columns).items() if count > 1]:
        raise InputError(
            f"{head.name}: column names are repeated: {listed(repeated)}. The header must name each column once."
        )
    wide = layout.kind != "transposed"
    remedy = " If the column is no species, name those that are in --species-columns." if wide else ""
    labels: list[str] = []
    stack, rest, seen = _Stack(), [], set[str]()
    for chunk in reader.chunks(layout.key, numeric=layout.key == reader.head.heading and not others):
        if wide:
            for_records = " For records of site, species and value, pass --layout long." if len(inside) < 3 else ""
            dataclasses.replace(chunk, advice=chunk.advice + for_records).refuse_repeats(seen)
        labels += chunk.labels
        _refuse_size(head.name, len(labels), len(inside))
        stack.add(compact(codes.into(chunk.select(inside)).matrix(remedy)))
        if wide and others:
            rest.append(chunk.select(outside))
    table = dataclasses.replace(head, labels=labels, cells=stack.values().reshape(len(labels), -1))
    return table, joined(rest) if rest else None


class _Stack:
    """Rows of numbers in a buffer that grows in place, so that a table is never in memory twice."""

    def __init__(self) -> None:
        self._buffer, self._dtype = bytearray(), np.dtype(np.float32)

    def add(self, rows: np.ndarray) -> None:
        if rows.itemsize > self._dtype.itemsize:
            self._buffer, self._dtype = bytearray(self.values().astype(rows.dtype)), rows.dtype
        self._buffer += rows.astype(self._dtype, copy=False).tobytes()

    def values(self) -> np.ndarray:
        return np.frombuffer(self._buffer, self._dtype)


def _refuse_values_as_labels(table: Table) -> None:
    """For a table whose labels no sites table confirms."""
    if not starts_with_values(table):
        return
    raise InputError(
        f"{table.name}: the first column, {shown(table.heading)}, holds numbers that do not look like labels: "
        f"{listed(table.labels, 3)}. If it is a species, pass --label-column none. If it has the labels, pass "
        f"--label-column {shown(table.heading)}."
    )


def _numbered(cells: Sequence[Any], index: dict[str, int], blanks: Collection[str] = ("",)) -> np.ndarray:
    """The place of each label in `index`, to which new ones are added. A blank is -1."""
    places = dict.fromkeys(cells, -1)
    for cell in places:
        if (name := label(cell)) not in blanks:
            places[cell] = index.setdefault(name, len(index))
    return np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))


def _merging(settings: DataSettings, codes: Collection[float], place: str) -> np.ufunc:
    """How the repeated records of a cell become one."""
    if settings.binarize or settings.says("presence") or settings.repeats == "max":
        return np.fmax
    if settings.repeats is None:
        raise InputError(
            f"{place}: there is more than one record. Pass --repeats sum to add such records up, or --repeats max to "
            "take the largest. If they are visits to be kept apart, give each its own site label."
        )
    if codes:
        raise InputError(f"{place}: codes such as X or + cannot be added up. Pass --repeats max or --binarize.")
    return np.add


def _merged(values: np.ndarray, starts: np.ndarray, merge: np.ufunc, settings: DataSettings) -> np.ndarray:
    """A negative value stays, for `check_values` to name, unless the response allows it."""
    merged = merge.reduceat(values.astype(np.float64), starts)
    lowest = np.fmin.reduceat(values, starts)
    return compact(merged if settings.says("continuous") else np.where(lowest < 0, lowest, merged))


def _from_species_rows(table: Table, layout: Layout, settings: DataSettings, codes: Collection[float]) -> Occurrences:
    """A species may have several rows, as in the layers of a relevé."""
    index: dict[str, int] = {}
    rows = _numbered(table.labels, index)
    values = table.cells
    if len(index) < len(table):
        if settings.repeats is None:
            advice = " Pass --repeats sum or --repeats max to merge a species' rows, or --label-column NAME."
            dataclasses.replace(table, advice=advice).refuse_repeats()
        order = np.argsort(rows, kind="stable")
        starts = np.flatnonzero(np.diff(rows[order], prepend=-1))
        blank_is_zero = settings.empty_cells == "zero"
        values = np.where(np.isnan(values) & blank_is_zero, 0, values)[order]
        values = _merged(values, starts, _merging(settings, codes, table.name), settings)
    values = np.ascontiguousarray(values.T)
    repeats = len(table) - len(index)
    return Occurrences(
        table.name, table.columns, list(index), values, layout, table.labelled, codes=codes, repeats=repeats
    )


def _status(chunk: Table, column: str) -> np.ndarray:
    """`PRESENT` or 0, and NaN for a blank. Any other word might mean an absence, so it is refused."""
    status = Codes().into(chunk).numbers(column, " As a status, write present or absent.")
    return np.where(status > 0, PRESENT, status)


def _record_values(chunk: Table, column: str | None, codes: Codes) -> np.ndarray:
    """Darwin Core's status makes an absence of a record, and a presence of one without a count."""
    values = np.ones(len(chunk)) if column is None else codes.into(chunk).numbers(column)
    if (heading := next(filter(names_status, chunk.columns), column)) != column:
        status = _status(chunk, str(heading))
        uncounted = np.isnan(values) & (status == PRESENT)
        values[status == 0] = 0
        if uncounted.any():
            values[uncounted] = PRESENT
            codes.seen.add(PRESENT)
    return values


def _observation_levels(chunk: Table) -> set[str]:
    """Camtrap DP may list an animal once for its event, and again for each picture of it."""
    columns = [column for column in chunk.columns if plain(column) == "observationlevel"]
    return {text for column in columns for text in chunk.texts(column)}


def _from_records(reader: Reader, layout: Layout, settings: DataSettings, known: Known, codes: Codes) -> Occurrences:
    name, heading = reader.head.name, str(layout.species)
    reader.head = dataclasses.replace(reader.head, advice="")
    sites: dict[str, int] = {}
    species: dict[str, int] = {}
    parts, nameless, levels = [], 0, set[str]()
    cameras = "observationtype" in map(plain, reader.header)
    blanks = [""]
    if (cameras or layout.value is None) and settings.layout is None and "NA" not in known.species:
        blanks += ["NA"]  # As R writes a blank. Elsewhere the record's value shows whether anything was found.
    for chunk in reader.chunks(layout.key):
        rows = _numbered(chunk.labels, sites)
        columns = _numbered(chunk.cells[:, chunk.position(heading)].tolist(), species, blanks)
        levels |= _observation_levels(chunk)
        numbers = _record_values(chunk, layout.value, codes)
        if not (named := columns >= 0).all():  # A site where nothing was found, or a camera's blank picture.
            if not cameras and (lost := ~named & (np.abs(numbers) > 0)).any():
                raise InputError(
                    f"{chunk.place(int(lost.argmax()), heading)}: the species is empty or NA. Fill it in, or pass "
                    "--layout long if NA is its name. If nothing was found, remove the row and pass "
                    "--unrecorded-sites empty."
                )
            nameless += int((~named).sum())
            rows, columns, numbers = rows[named], columns[named], numbers[named]
        parts.append((rows, columns, compact(numbers)))
        _refuse_size(name, len(sites), len(species))
    if not species:
        raise InputError(f"{name}: the column {shown(heading)} names no species. Name another in --record-columns.")
    if settings.layout is None and (pair := two_spellings(species) or two_spellings(sites)):
        raise InputError(
            f"{name}: {shown(pair[0])} and {shown(pair[1])} look like two spellings of one label. "
            "Correct one, or pass --layout long to take the labels as they are."
        )
    rows, columns, numbers = (np.concatenate(part) for part in zip(*parts, strict=True))
    del parts
    subject = f"{name}, as a table of {len(sites):,} sites by {len(species):,} species,"
    require_memory(2 * len(sites) * len(species) * numbers.itemsize, subject, "keep fewer sites or species in the file")
    cells = rows.astype(np.int64) * len(species) + columns
    del rows, columns
    records = len(cells)
    if (twice := np.flatnonzero(np.diff(np.sort(cells)) == 0)).size:
        order = np.argsort(cells, kind="stable")
        cells = cells[order]
        site, one = divmod(int(cells[twice[0]]), len(species))
        merge = _merging(
            settings, codes.seen, f"{name}, site {shown(list(sites)[site])}, species {shown(list(species)[one])}"
        )
        if merge is np.add and {"event", "media"} <= levels:
            raise InputError(
                f"{name}: there are records of events and of single media, so a sum would count an animal many times. "
                "Save a table of the rows whose observationLevel is event, or pass --repeats max or --binarize."
            )
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        cells, numbers = cells[starts], _merged(numbers[order], starts, merge, settings)
    values = np.zeros((len(sites), len(species)), numbers.dtype)
    values.ravel()[cells] = numbers
    table = Occurrences(name, list(sites), list(species), values, layout, implied_zeros=len(cells) < values.size)
    return dataclasses.replace(table, codes=codes.seen, repeats=records - len(cells), nameless=nameless)
