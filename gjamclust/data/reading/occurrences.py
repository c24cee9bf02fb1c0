"""A table of occurrences in any layout, as one matrix of sites by species."""

import dataclasses
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gjamclust.data.reading.codes import Codes
from gjamclust.data.reading.layout import Known, Layout, layout_of, orientation
from gjamclust.data.reading.records import Records, read_records
from gjamclust.data.reading.standards import (
    CAMTRAP_DP,
    DARWIN_CORE,
    NO_STANDARD,
    Standard,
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
from gjamclust.tables.labels import find, heading_like, listed, names_survey, shown, two_spellings
from gjamclust.tables.reader import Reader, joined, starts_with_values
from gjamclust.tables.table import Table, refuse_size
from gjamclust.tables.where import Condition, conditions
from gjamclust.wording import counted, tell

LABEL_ADVICE = (
    " Pass --label-column NAME if another column has the labels, --label-column A:B if several name a row together, "
    "or --label-column none if none does."
)
_VISITS_ADVICE = (
    " If the rows are repeated visits, name their column in --visit-column to fit occupancy; --detection and --visits "
    "add what affects detection."
)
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
    """Sentences on what was made of the records."""
    selected_by: Sequence[str] = ()
    """The columns whose conditions of --where chose records, and so choose no sites."""
    visits: "Occurrences | None" = None
    """With --visit-column, a row for each visit: `sites` has its site, and `others` its covariates."""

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
        _refuse_repeated_columns(table, "The header must name each site once.")
        if settings.repeats is None:
            advice = " Pass --repeats sum or --repeats max to merge a species' rows, or --label-column NAME."
            dataclasses.replace(table, advice=advice).refuse_repeats()
        others = None
        sites: Sequence[str] = table.columns
        species, values = table.labels, np.ascontiguousarray(table.cells.T)
    else:
        if reader.from_file and not (settings.label_column or known.sites or known.species):
            _refuse_values_as_labels(table)
        if settings.repeats is None:
            _refuse_repeated_columns(table, "Pass --repeats sum or --repeats max to merge a species' columns.")
        sites, species, values = table.labels, table.columns, table.cells
    read = Occurrences(table.name, sites, species, values, layout, table.labelled, codes=codes.seen, others=others)
    return _merge_species(read, settings)


def _refuse_repeated_columns(table: Table, remedy: str) -> None:
    """Refuse a table in which two columns have one name."""
    if repeated := [name for name, count in Counter(table.columns).items() if count > 1]:
        raise InputError(f"{table.name}: column names are repeated: {listed(repeated)}. {remedy}")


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
    wide = layout.kind != "transposed"
    remedy = " If the column is no species, name those that are in --species-columns." if wide else ""
    labels: list[str] = []
    stack, rest, seen = _Stack(), [], set[str]()
    for chunk in reader.chunks(layout.key, numeric=layout.key == reader.head.heading and not others):
        if wide:
            for_records = " For records of site, species and value, pass --layout long." if len(inside) < 3 else ""
            for_visits = _VISITS_ADVICE if layout.key in reader.header else ""
            dataclasses.replace(chunk, advice=chunk.advice + for_records + for_visits).refuse_repeats(seen)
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
            "take the largest. If they are visits to be kept apart, name a site by several columns, "
            "as in plot:year, in --label-column or --record-columns, or fit occupancy by --visit-column."
        )
    if codes:
        raise InputError(f"{place}: a blank count, X or + cannot be added up. Pass --repeats max or --binarize.")
    return np.add


def _merged(values: np.ndarray, starts: np.ndarray, merge: np.ufunc, settings: DataSettings) -> np.ndarray:
    """Return one value for each run of rows, of which `starts` has the first.

    A negative value stays, for `check_values` to name, unless the response allows it.
    """
    merged = merge.reduceat(values.astype(np.float64), starts)
    lowest = np.fmin.reduceat(values, starts)
    return compact(merged if settings.says(Continuous.name) else np.where(lowest < 0, lowest, merged))


def _merge_species(table: Occurrences, settings: DataSettings) -> Occurrences:
    """Return the table with one column for each species, which may have had several rows or columns, as for layers."""
    places, species = pd.factorize(np.array(table.species, object))
    if len(species) == len(table.species):
        return table
    order = np.argsort(places, kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    values = table.values.T[order]
    if settings.empty_cells == "zero":
        values[np.isnan(values)] = 0
    values = np.ascontiguousarray(_merged(values, starts, _merging(settings, table.codes, table.name), settings).T)
    return dataclasses.replace(table, species=list(species), values=values, repeats=len(places) - len(species))


class _Choice(NamedTuple):
    """The records that are left after --where, and without those that have no site."""

    records: Records
    """Those that describe the sites."""
    findings: np.ndarray
    """The mask of those among them that count as findings."""
    site_table: Table
    selected_by: list[str]
    remarks: list[str]


def _choose_records(reader: Reader, layout: Layout, settings: DataSettings, known: Known) -> _Choice:
    """Read the records, choose among them as the settings say, and make the table of their sites."""
    of_findings = {str(layout.species), str(layout.value or layout.species)}
    of_findings.update(standard_of(reader.header).columns(reader.header))
    required = [column for column in reader.header if column in known.per_site and not find(column, known.site_columns)]
    own = _own_conditions(settings, reader.header, known)
    records = read_records(reader, str(layout.key), {*of_findings, *required, *(part.column for part in own)})
    records, on_sites = _with_sites(records, settings, known)
    selecting = [part for part in own if part.column in of_findings or records.varies(part.column, required)]
    if inherited := [str(part) for part in selecting if part.lenient]:
        tell(f"{reader.head.name}: as in the fit, only the records with {' & '.join(inherited)} are used.")
    records, findings, on_where = _selected(records, selecting, layout, settings)
    selected_by = [part.column for part in selecting]
    return _Choice(records, findings, records.site_table(of_findings, required), selected_by, on_sites + on_where)


def _from_records(reader: Reader, layout: Layout, settings: DataSettings, known: Known, codes: Codes) -> Occurrences:
    """Read long records. A pair of a site and a species without a record is 0."""
    name, key, heading = reader.head.name, str(layout.key), str(layout.species)
    standard = standard_of(reader.header)
    records, chosen, others, selected_by, remarks = _choose_records(reader, layout, settings, known)
    sites, site_of = records.numbered(key)
    unexamined = np.bincount(site_of[~standard.unexamined.among(records)], minlength=len(sites)) == 0
    records, site_of = records.take(chosen), site_of[chosen]
    named = _named(records, layout, standard, settings, known)
    if left_out := records.take(standard.no_species.among(records)).numbered(heading, MISSING)[0]:
        remarks.append(f"Left out what {standard.name} does not count as a species: {listed(left_out)}.")
    records, site_of = records.take(named), site_of[named]
    species, species_of = records.numbered(heading)
    _refuse_labels(name, sites, species, heading, settings)
    if len(sites) == len(records) and len(reader.header) > 3 and standard is NO_STANDARD:
        _ask_if_wide(name, heading, settings, known)
    numbers = _amounts(records, layout, standard, settings, codes)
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
    if table.repeats and settings.visit_column is None and (visit := heading_like("visit", reader.header)):
        remarks.append(f"To tell occupancy from detection by the visits, pass --visit-column {shlex.quote(visit)}.")
    return dataclasses.replace(table, nameless=int((~named).sum()), remarks=remarks, selected_by=selected_by)


def _own_conditions(settings: DataSettings, header: Sequence[str], known: Known) -> list[Condition]:
    """Return the conditions on columns that the records have and the sites table lacks, as the header spells them.

    Those of a run follow as lenient ones, unless --where names the same column.
    """
    asked = conditions(settings.where)
    overruled = {part.column.casefold() for part in asked}
    fitted = [part for part in conditions(known.fitted.where) if part.column.casefold() not in overruled]
    own = []
    for condition in [*asked, *(part._replace(lenient=True) for part in fitted)]:
        if (column := find(condition.column, header)) and not find(column, known.site_columns):
            own.append(condition._replace(column=column))
    return own


def _with_sites(records: Records, settings: DataSettings, known: Known) -> tuple[Records, list[str]]:
    """Return the records that have a site, and a remark on any others. These are refused unless they may be dropped."""
    as_written = settings.layout or known.fitted.layout == "long" or not records.from_file
    sites, site_of = records.numbered(records.key, [""] if as_written else ["", "NA"])
    lacking = site_of < 0
    if not sites:
        raise InputError(f"{records.head.name}: {shown(records.key)} names no site. Name another in --record-columns.")
    if not lacking.any():
        return records, []
    if not (settings.drop_incomplete_sites or known.fitted.drop_incomplete_sites):
        raise InputError(
            f"{records.place(int(lacking.argmax()), records.key)}: the site is missing, as it is in "
            f"{counted(lacking.sum(), 'record')} in all. Fill it in, or pass --drop-incomplete-sites to drop them, or "
            "--layout long if NA is the name of a site."
        )
    return records.take(~lacking), [f"Dropped {counted(lacking.sum(), 'record')} without a site."]


def _selected(
    records: Records, selecting: Sequence[Condition], layout: Layout, settings: DataSettings
) -> tuple[Records, np.ndarray, list[str]]:
    """Return the records that describe the sites, a mask of those that meet the conditions, and remarks.

    A site was surveyed whatever species or values are chosen. If other conditions leave it no record, that is unknown.
    """
    surveyed, found = np.ones((2, len(records)), bool)
    if not selecting:
        return records, found, []
    for condition in selecting:
        mask = found if condition.column in (layout.species, layout.value) else surveyed
        mask &= records.meeting(condition, settings.date_order, labels=condition.column == layout.species)
    found &= surveyed
    text = " & ".join(map(str, selecting))
    if not found.any():
        raise InputError(f"{records.head.name}: no record meets --where {text!r}.")
    remarks = [f"Left out {counted((~found).sum(), 'record')} by --where {text}."]
    sites, site_of = records.numbered(records.key)
    emptied = np.bincount(site_of[surveyed], minlength=len(sites)) == 0
    if emptied.any():
        names = listed([sites[site] for site in np.flatnonzero(emptied).tolist()], 5)
        if settings.unrecorded_sites is None:
            raise InputError(
                f"{records.head.name}: --where {text!r} leaves no record of {counted(emptied.sum(), 'site')}: {names}. "
                "Pass --unrecorded-sites empty if they were surveyed and nothing was found, or else ignore."
            )
        if settings.unrecorded_sites == "empty":
            surveyed |= emptied[site_of]
        fate = "empty" if settings.unrecorded_sites == "empty" else "ignored"
        remarks.append(f"Sites that it leaves no record are {fate}: {names}.")
    return records.take(surveyed), found[surveyed], remarks


def _ask_if_wide(name: str, heading: str, settings: DataSettings, known: Known) -> None:
    """Refuse supposed records of which each site has just one, unless an option or a run says that they are records."""
    if not (settings.layout or settings.record_columns or known.species):
        raise InputError(
            f"{name}: there is a column {shown(heading)}, but only one row for each site. Pass --layout wide if the "
            "species have a column each, or --layout long if these are records."
        )


def _amounts(records: Records, layout: Layout, standard: Standard, settings: DataSettings, codes: Codes) -> np.ndarray:
    """Return the value of each record, and refuse amounts that the standard does not let one compare or add up."""
    numbers = compact(record_values(records, layout.value, standard, codes))
    if not _presences_only(settings):
        refuse_mixed_units(records, standard, numbers > 0)
        if settings.repeats == "sum" and standard.overlapping.among(records).any():
            raise InputError(
                f"{records.head.name}: there are records of single media, so a sum would count an animal many times. "
                "Pass --where observationLevel=event, --repeats max or --binarize."
            )
    return numbers


def _named(records: Records, layout: Layout, standard: Standard, settings: DataSettings, known: Known) -> np.ndarray:
    """Return a mask of the records that are of a species, and refuse one that has found something without a name."""
    heading = str(layout.species)
    above_species = standard is DARWIN_CORE and heading == "species" and "scientificName" in records.head.header
    names_optional = above_species or (standard is CAMTRAP_DP and heading_like("observationType", records.columns))
    blanks = [""]
    if (
        (names_optional or layout.value is None or records.from_file)
        and settings.layout is None
        and "NA" not in known.species
    ):
        blanks.append("NA")  # As R writes a blank.
    nameless = records.numbered(heading, blanks)[1] < 0
    if nameless.any() and not names_optional:
        unnamed = records.take(nameless)
        if (found := np.abs(record_values(unnamed, layout.value, NO_STANDARD, Codes(percent=True))) > 0).any():
            raise InputError(
                f"{unnamed.place(int(found.argmax()), heading)}: the species is empty or NA. Fill it in, or pass "
                f"--layout long if NA is its name. To keep only their sites, pass "
                f"--where {shlex.quote(heading + '!=NA')}."
            )
    return ~nameless & ~standard.no_species.among(records)


def _refuse_labels(
    name: str, sites: Sequence[str], species: Sequence[str], heading: str, settings: DataSettings
) -> None:
    """Refuse records with no species, with too many labels, or with one label in two spellings."""
    if not species:
        raise InputError(f"{name}: the column {shown(heading)} names no species. Name another in --record-columns.")
    refuse_size(name, len(sites), len(species))
    if settings.layout is None and (total := next(filter(_TOTAL.fullmatch, [*species, *sites]), None)):
        raise InputError(
            f"{name}: {total!r} looks like a sum, not a site or species. "
            "Remove it, or pass --layout long to take the labels as they are."
        )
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
