"""A table of occurrences in any layout, as one matrix of sites by species."""

import dataclasses
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gjamclust.data.reading.codes import Codes
from gjamclust.data.reading.layout import Known, Layout, layout_of, orientation
from gjamclust.data.reading.records import (
    CAMTRAP_DP,
    DARWIN_CORE,
    NO_STANDARD,
    Records,
    Standard,
    read_records,
    record_values,
    refuse_mixed_units,
    remarks_on_ranks,
    standard_of,
)
from gjamclust.data.responses import Continuous, Percent, Presence
from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.settings.data import DataSettings
from gjamclust.tables.cells import MISSING
from gjamclust.tables.labels import heading_like, listed, names_survey, shown, two_spellings
from gjamclust.tables.reader import Reader, joined, starts_with_values
from gjamclust.tables.table import Table, refuse_size

LABEL_ADVICE = " If another column has the labels, pass --label-column NAME, or --label-column none if none has."
_TOTAL = re.compile(r"(grand |row |column )?totals?|sum", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Occurrences:
    """The values of sites by species as they were read, with any codes still among them."""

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
    """The columns of a wide table that are no species, or those of records that are constant within each site."""
    repeats: int = 0
    """Records that were merged into an earlier one."""
    nameless: int = 0
    """Records without a species."""
    remarks: Sequence[str] = ()
    """Sentences on what the standard of the records made of them."""

    def place(self, site: int, species: int) -> str:
        """Return which cell this is, to begin a message."""
        return f"{self.name}, site {shown(self.sites[site])}, species {shown(self.species[species])}"


def read_occurrences(reader: Reader, settings: DataSettings, known: Known) -> Occurrences:
    """Work out the layout of a table, and read it as sites by species."""
    codes = Codes(percent=settings.says(Percent.name))
    reader.head = dataclasses.replace(reader.head, advice=LABEL_ADVICE)
    layout = layout_of(reader, settings, known)
    if layout.kind == "long":
        return _from_records(reader, layout, settings, known, codes)
    table, others = _matrix(reader, layout, codes)
    if layout.kind == "either":
        layout = dataclasses.replace(layout, kind=orientation(table.name, table.labels, table.columns, known.sites))
    _refuse_totals(table, layout)
    if layout.kind == "transposed":
        if not known.species:
            _refuse_rows_of_covariates(table, known)
        return _from_species_rows(table, layout, settings, codes.seen)
    if reader.from_file and not (settings.label_column or known.sites or known.species):
        _refuse_values_as_labels(table)
    return Occurrences(
        table.name, table.labels, table.columns, table.cells, layout, table.labelled, codes=codes.seen, others=others
    )


def _refuse_totals(table: Table, layout: Layout) -> None:
    """Refuse a column, or a last row, that is named like a total."""
    if totals := [name for name in (*table.columns, table.labels[-1]) if _TOTAL.fullmatch(name)]:
        remedy = "Remove or rename it"
        if layout.kind == "wide" and totals[0] in table.columns:
            remedy += ", or name the species in --species-columns"
        raise InputError(f"{table.name}: {totals[0]!r} looks like a sum, not a site or species. {remedy}.")


def _refuse_rows_of_covariates(table: Table, known: Known) -> None:
    """Refuse rows of a transposed table that describe the sites."""
    remedy = "Move them to the sites table, or rename them if they are species."
    if named := [name for name in table.labels if name in known.named]:
        raise InputError(
            f"{table.name}: the formula or another option names the rows {listed(named)}, so they are no species. "
            f"{remedy}"
        )
    if named := list(filter(names_survey, table.labels)):
        raise InputError(f"{table.name}: the rows {listed(named)} seem to describe the sites. {remedy}")


def compact(values: np.ndarray) -> np.ndarray:
    """Return the values as float32 if that loses nothing, and else as they are."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    return single if ((single == values) | np.isnan(single)).all() else values


def _matrix(reader: Reader, layout: Layout, codes: Codes) -> tuple[Table, Table | None]:
    """Read a wide or transposed table, and return its columns of values as numbers, and the others as they came."""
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
        refuse_size(head.name, len(labels), len(inside))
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
    """Refuse a table whose first column may be a species, where no sites table confirms its labels."""
    if not starts_with_values(table):
        return
    raise InputError(
        f"{table.name}: the first column, {shown(table.heading)}, holds numbers that do not look like labels: "
        f"{listed(table.labels, 3)}. If it is a species, pass --label-column none. If it has the labels, pass "
        f"--label-column {shown(table.heading)}."
    )


def _presences_only(settings: DataSettings) -> bool:
    """Return whether every value above 0 will be fitted as one presence."""
    return settings.binarize or settings.says(Presence.name)


def _merging(settings: DataSettings, codes: Collection[float], place: str) -> np.ufunc:
    """Return the function that makes one value of a cell's repeated records, or ask for --repeats."""
    if _presences_only(settings) or settings.repeats == "max":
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
    """Return one value for each run of rows, of which `starts` has the first.

    A negative value stays, for `check_values` to name, unless the response allows it.
    """
    merged = merge.reduceat(values.astype(np.float64), starts)
    lowest = np.fmin.reduceat(values, starts)
    return compact(merged if settings.says(Continuous.name) else np.where(lowest < 0, lowest, merged))


def _from_species_rows(table: Table, layout: Layout, settings: DataSettings, codes: Collection[float]) -> Occurrences:
    """Turn a transposed table round. A species may have several rows, as in the layers of a relevé."""
    rows, index = pd.factorize(np.array(table.labels, object))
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


def _from_records(reader: Reader, layout: Layout, settings: DataSettings, known: Known, codes: Codes) -> Occurrences:
    """Read long records. A pair of a site and a species without a record is 0."""
    name, key, heading = reader.head.name, str(layout.key), str(layout.species)
    standard = standard_of(reader.header)
    records = read_records(reader, key, {heading, layout.value or heading, *standard.columns(reader.header)})
    sites, site_of = records.numbered(key)
    if (site_of < 0).any():
        raise InputError(f"{records.place(int(site_of.argmin()), key)}: the site is empty. Label the row.")
    others = records.site_table(sites, site_of, key, (key, heading, layout.value or heading))
    unexamined = np.bincount(site_of[~records.marked(standard.unexamined)], minlength=len(sites)) == 0
    named = _named(records, layout, standard, settings, known)
    remarks = []
    if left_out := records.take(records.marked(standard.no_species)).numbered(heading, MISSING)[0]:
        remarks.append(f"Left out what {standard.name} does not count as a species: {listed(left_out)}.")
    if not named.all():
        records, site_of = records.take(named), site_of[named]
    species, species_of = records.numbered(heading)
    _refuse_labels(name, sites, species, heading, settings)
    numbers = compact(record_values(records, layout.value, standard, codes))
    if not _presences_only(settings):
        refuse_mixed_units(records, standard, numbers > 0)
    if settings.repeats == "sum" and not _presences_only(settings) and records.marked(standard.overlapping).any():
        raise InputError(
            f"{name}: there are records of single media, so a sum would count an animal many times. "
            "Save a table of the rows whose observationLevel is event, or pass --repeats max or --binarize."
        )
    del records
    table = Occurrences(name, sites, species, np.empty((0, 0)), layout, codes=codes.seen, others=others)
    table = _tabulated(table, site_of, species_of, numbers, settings)
    if unexamined.any():
        table.values[unexamined] = np.nan
        remarks.append(
            f"Nothing is known of sites without a classified record: {listed(others.take(unexamined).labels)}."
        )
    if standard is not NO_STANDARD:
        remarks += remarks_on_ranks(species)
    return dataclasses.replace(table, nameless=int((~named).sum()), remarks=remarks)


def _named(records: Records, layout: Layout, standard: Standard, settings: DataSettings, known: Known) -> np.ndarray:
    """Return a mask of the records that are of a species, and refuse one that has found something without a name."""
    heading = str(layout.species)
    above_species = standard is DARWIN_CORE and heading == "species" and "scientificName" in records.head.header
    names_optional = above_species or (standard is CAMTRAP_DP and heading_like("observationType", records.columns))
    blanks = [""]
    if (names_optional or layout.value is None) and settings.layout is None and "NA" not in known.species:
        blanks.append("NA")  # As R writes a blank. Elsewhere the record's value shows whether anything was found.
    nameless = records.numbered(heading, blanks)[1] < 0
    if nameless.any() and not names_optional:
        unnamed = records.take(nameless)
        if (found := np.abs(record_values(unnamed, layout.value, NO_STANDARD, Codes(percent=True))) > 0).any():
            raise InputError(
                f"{unnamed.place(int(found.argmax()), heading)}: the species is empty or NA. Fill it in, or pass "
                "--layout long if NA is its name. If nothing was found, remove the row and pass "
                "--unrecorded-sites empty."
            )
    return ~nameless & ~records.marked(standard.no_species)


def _refuse_labels(
    name: str, sites: Sequence[str], species: Sequence[str], heading: str, settings: DataSettings
) -> None:
    """Refuse records with no species, with too many labels, or with one label in two spellings."""
    if not species:
        raise InputError(f"{name}: the column {shown(heading)} names no species. Name another in --record-columns.")
    refuse_size(name, len(sites), len(species))
    if settings.layout is None and (pair := two_spellings(species) or two_spellings(sites)):
        raise InputError(
            f"{name}: {shown(pair[0])} and {shown(pair[1])} look like two spellings of one label. "
            "Correct one, or pass --layout long to take the labels as they are."
        )


def _tabulated(
    table: Occurrences, site_of: np.ndarray, species_of: np.ndarray, numbers: np.ndarray, settings: DataSettings
) -> Occurrences:
    """Return the table with the records' numbers as its values. `site_of` and `species_of` give each record's cell."""
    sites, species = len(table.sites), len(table.species)
    subject = f"{table.name}, as a table of {sites:,} sites by {species:,} species,"
    require_memory(2 * sites * species * numbers.itemsize, subject, "keep fewer sites or species in the file")
    cells = site_of.astype(np.int64) * species + species_of
    if (twice := np.flatnonzero(np.diff(np.sort(cells)) == 0)).size:
        order = np.argsort(cells, kind="stable")
        cells = cells[order]
        merge = _merging(settings, table.codes, table.place(*divmod(int(cells[twice[0]]), species)))
        starts = np.flatnonzero(np.diff(cells, prepend=-1))
        cells, numbers = cells[starts], _merged(numbers[order], starts, merge, settings)
    values = np.zeros((sites, species), numbers.dtype)
    values.ravel()[cells] = numbers
    return dataclasses.replace(table, values=values, implied_zeros=len(cells) < values.size, repeats=twice.size)
