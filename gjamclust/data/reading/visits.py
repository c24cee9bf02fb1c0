"""Occurrences with a row, or records, for each visit: read them, sum them up by site, and give each visit its terms."""

import dataclasses

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading import values as checks
from gjamclust.data.reading.codes import refuse_codes
from gjamclust.data.reading.grouping import column_names, quoted
from gjamclust.data.reading.layout import Known
from gjamclust.data.reading.occurrences import Occurrences, read_occurrences
from gjamclust.data.reading.records import sites_of_records
from gjamclust.data.responses import Presence
from gjamclust.data.sites import Sites
from gjamclust.data.terms import check_design
from gjamclust.data.visits import UNSEEN, UNSOUGHT, Visits
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.formula.syntax import names_in, split_groups
from gjamclust.machine import require_memory
from gjamclust.settings.data import DataSettings
from gjamclust.tables.labels import find, find_key, key_columns, listed, positions, shown, site_headings, suggestion
from gjamclust.tables.reader import Clues, Reader, label_column, labelled_by
from gjamclust.tables.table import Table
from gjamclust.tables.where import conditions, meeting
from gjamclust.wording import counted

_FEW_REPEATS = 20
_FEW_REPEATS_SHARE = 0.1
"""A warning is due if fewer sites than the first, or than this share of them, were visited again."""
_UNRECORDED = -1.0
"""The value of a visit that only the visits table lists, until --where has chosen."""


def read_by_site(reader: Reader, settings: DataSettings, known: Known) -> Occurrences:
    """Read the occurrences. With --visit-column, a value says whether the species was seen at the site at all."""
    if settings.visit_column is None:
        return read_occurrences(reader, settings, known)
    site, rows = _read_by_visit(reader, settings, known)
    rows = _chosen(_with_table(rows, settings), site, settings, known)
    table = rows.others
    assert table is not None
    required = [name for name in table.columns if name in known.per_site and not find(name, known.site_columns)]
    sites = sites_of_records(Reader(table, "visits"), site, required)
    rows = dataclasses.replace(rows, sites=table.keyed_by(site).labels)
    values = np.full((len(sites), len(rows.species)), np.nan, np.float32)
    np.fmax.at(values, positions(rows.sites, sites.labels), rows.values)
    of_key = key_columns(table.heading, table.columns)
    layout = dataclasses.replace(rows.layout, key=site, others=[n for n in rows.layout.others if n not in of_key])
    return dataclasses.replace(rows, sites=sites.labels, values=values, layout=layout, others=sites, visits=rows)


def _read_by_visit(reader: Reader, settings: DataSettings, known: Known) -> tuple[str, Occurrences]:
    """Return the column of the sites, and checked detections with a row for each visit, labelled like P1:2."""
    header, asked = reader.header, str(settings.visit_column)
    if not (visit := find_key(asked, header)):
        raise InputError(
            f"{reader.head.name}: there is no column {shown(asked)} to tell a site's visits apart, as --visit-column "
            f"says.{suggestion([asked], header)} The columns are: {listed(header, 30)}."
        )
    records = column_names(settings.record_columns or known.fitted.record_columns or "", header)
    if not (settings.record_columns or all(find_key(name, header) for name in records)):
        records = []
    site = _site_column(reader.head, visit, next(iter(records), settings.label_column or known.fitted.label_column))
    key = f"{site}:{visit}"
    named = names_in(settings.detection or "1", header)
    known = dataclasses.replace(
        known, named={*known.named, *named}, covariates={*known.covariates, *named}, per_site={*known.per_site, *named}
    )
    record_columns = ",".join([key, *map(quoted, records[1:])]) if records else None
    rows = read_occurrences(
        reader, dataclasses.replace(settings, label_column=key, record_columns=record_columns), known
    )
    if rows.others is None:
        raise InputError(f"{rows.name}: visits need a row for each site and visit, or long records.")
    if settings.binarize:
        rows = dataclasses.replace(rows, values=checks.binarized(rows.values))
    responses = (Presence.name,) * len(rows.species)
    checks.decode(rows, responses, cover=False)
    checks.settle_empty_cells(rows, settings.empty_cells, responses)
    if (rows.values > 1).any():
        place = rows.place(*np.argwhere(rows.values > 1)[0])
        raise InputError(f"{place}: a detection must be 0 or 1. Pass --binarize to take a count above 0 as one.")
    checks.check_values(rows, responses, fitted=True)
    return site, dataclasses.replace(rows, codes=())


def _site_column(head: Table, visit: str, asked: str | None) -> str:
    """Return the column or columns that name the sites: those `asked` for, or else the likeliest beside the visits."""
    of_visit = key_columns(visit, head.header)
    others = [name for name in head.header if name not in of_visit]
    site = find_key(asked or "", head.header) or next(iter(site_headings(others or [""])), None)
    site = site or label_column(head.without(of_visit), Clues())
    if not site or not set(key_columns(site, head.header)).isdisjoint(of_visit):
        raise InputError(
            f"{head.name}: the sites need a column of their own, besides {shown(visit)}. Name it in --label-column."
        )
    return site


def _with_table(rows: Occurrences, settings: DataSettings) -> Occurrences:
    """Return the rows with the columns of --visits. Long records gain the visits that it lists and they do not."""
    own = rows.others
    assert own is not None
    if settings.visits is None:
        if rows.layout.kind != "long" or not (rows.values > 0).any(axis=1).all():
            return rows
        remark = "Visits that found nothing have no record. Unless --visits lists them, detection will seem too high."
        return dataclasses.replace(rows, remarks=[*rows.remarks, remark])
    table = Reader(settings.visits, "visits").whole()
    if not (key := find_key(own.heading, table.header)):
        raise InputError(
            f"{table.name}: the visits are joined by {listed(key_columns(own.heading, own.columns))}, as in "
            f"{rows.name}. Add or rename those columns. The columns are: {listed(table.header, 30)}."
        )
    table = labelled_by(table, key)
    joined = table.rows_for(rows.sites, f"visits of {rows.name}")
    remarks = list(rows.remarks)
    if rows.layout.kind == "long" and settings.unrecorded_sites != "ignore":
        unrecorded = np.flatnonzero(positions(table.labels, rows.sites) < 0)
        joined = table.take(np.r_[positions(rows.sites, table.labels), unrecorded])
    elif ignored := len(table) - len(joined):
        remarks.append(f"Ignored {counted(ignored, 'row')} of the visits table without occurrences.")
    values = np.pad(rows.values, ((0, len(joined) - len(own)), (0, 0)), constant_values=_UNRECORDED)
    others = joined.beside(own, own.columns)
    return dataclasses.replace(rows, sites=joined.labels, values=values, others=others, remarks=remarks)


def _chosen(rows: Occurrences, site: str, settings: DataSettings, known: Known) -> Occurrences:
    """Return the visits that were made, that meet --where, and that are not to be dropped for a gap."""
    table = rows.others
    assert table is not None
    kept = ~np.isnan(rows.values).all(axis=1)
    remarks, selected_by = list(rows.remarks), list(rows.selected_by)
    site_of = np.array(table.keyed_by(site).labels, object)
    for condition in conditions(settings.where):
        if not (column := find(condition.column, table.columns)) or find(column, known.site_columns):
            continue
        if column in selected_by or pd.Series(table.levels(column)).groupby(site_of).nunique().max() > 1:
            met = meeting(table, condition, settings.date_order)
            remarks.append(f"Left out {counted((kept & ~met).sum(), 'visit')} by --where {condition}.")
            selected_by.append(column)
            kept &= met
    if settings.drop_incomplete_sites:
        for column in sorted(names_in(settings.detection or "1", table.columns)):
            if (gaps := kept & _gaps(table, column)).any():
                remarks.append(f"Dropped {counted(gaps.sum(), 'visit')} without {column}.")
                kept &= ~gaps
    if not kept.any():
        raise InputError(f"{rows.name}: no visit is left. Check the table, and any --where.")
    table, values = table.take(kept), rows.values[kept]
    if unrecorded := table.take(values[:, 0] == _UNRECORDED).labels:
        if settings.unrecorded_sites is None:
            raise InputError(
                f"{rows.name} has no record for {counted(len(unrecorded), 'visit')} of {table.name}: "
                f"{listed(unrecorded)}. Pass --unrecorded-sites empty if they were made and nothing was found, or "
                "--unrecorded-sites ignore."
            )
        remarks.append(f"Took {counted(len(unrecorded), 'visit')} without a record as empty.")
        values[values == _UNRECORDED] = 0
    return dataclasses.replace(
        rows, sites=table.labels, values=values, others=table, remarks=remarks, selected_by=selected_by
    )


def _gaps(table: Table, column: str) -> np.ndarray:
    """Return a mask of the rows that lack a value in this column."""
    return np.asarray(np.array(table.texts(column), object) == "")


def _at(rows: Occurrences, sites: Table, text: str) -> tuple[Table, np.ndarray, np.ndarray]:
    """Return the visits to these sites, with the sites' columns that a formula names; their sites; and their values."""
    assert rows.others is not None
    site_of = positions(rows.sites, sites.labels)
    kept = site_of >= 0
    table = rows.others.take(kept)
    of_sites = dataclasses.replace(sites.take(site_of[kept]), labels=table.labels)
    return table.beside(of_sites, names_in(text, sites.columns)), site_of[kept], rows.values[kept]


def _laid_out(formula: Formula, table: Table, site_of: np.ndarray, values: np.ndarray, sites: int) -> Visits:
    """Return the visits in `table`, with these sites and values, in a row for each site."""
    number = pd.Series(site_of).groupby(site_of).cumcount().to_numpy()
    shape = (sites, int(number.max(initial=0)) + 1)
    size = 3 * shape[0] * shape[1] * (values.shape[1] + 8 * len(formula.terms))
    require_memory(size, f"{table.name}, with up to {shape[1]:,} visits to a site,", "join visits into longer ones")
    codes = np.zeros((*shape, values.shape[1]), np.int8)
    codes[site_of, number] = np.where(np.isnan(values), UNSOUGHT, UNSEEN + values)
    design = np.zeros((*shape, len(formula.terms)))
    if len(table):
        design[site_of, number] = formula.design(table)
    return Visits(codes, design, formula.terms, formula.to_record())


def fitted_visits(rows: Occurrences, sites: Table, settings: DataSettings) -> tuple[Visits, list[str]]:
    """Return the visits to the fitted sites with the terms of --detection, and a warning if few sites have two."""
    text, groups = split_groups(settings.detection or "1")
    if groups:
        raise InputError(f"--detection has no effects by level, such as {groups[0]}. Write C({groups[0].level}).")
    table, site_of, values = _at(rows, sites, text)
    counts = np.bincount(site_of, minlength=len(sites))
    if not counts.all():
        raise InputError(
            f"{rows.name}: nothing says how often {listed(sites.take(counts == 0).labels)} were visited. List the "
            "visits in --visits, or pass --unrecorded-sites ignore."
        )
    if counts.max() < 2:
        raise InputError(
            f"{rows.name}: no site has two visits, so a species that was missed cannot be told from one that is "
            "absent. Check --visit-column, or fit without it and --detection."
        )
    named = names_in(text, table.columns)
    table = table.without(set(key_columns(table.heading, table.columns)) - named)  # A dot stands for the others.
    for column in sorted(named):
        table.refuse_missing(column, _gaps(table, column), "Fill it in, or pass --drop-incomplete-sites.")
        if not settings.keep_extremes and not table.is_category(column):
            refuse_codes(table, column)
    visits = _laid_out(Formula.fit(text, table), table, site_of, values, len(sites))
    check_design(visits.design[visits.made], visits.terms, table.name)
    repeated = int(np.sum(counts > 1))
    if repeated >= max(_FEW_REPEATS, _FEW_REPEATS_SHARE * len(sites)):
        return visits, []
    return visits, [f"Warning: only {counted(repeated, 'site')} had a second visit, on which all detection rests."]


def new_visits(community: Community, rows: Occurrences, sites: Sites, described: Table, fill: float) -> Sites:
    """Return new sites with their visits, for the fitted terms and species. A species that they lack is `fill`.

    `described` has the sites' rows of their table.
    """
    assert community.fitted_sites.visits
    formula = Formula.from_record(community.fitted_sites.visits.formula)
    table, site_of, values = _at(rows, described, formula.text)
    if lacking := [column for column in formula.covariates if not find(column, table.columns)]:
        raise InputError(f"The run's detection uses {listed(lacking)}. Pass the table that has them as --visits.")
    columns = positions(community.species, rows.species)
    values = np.where(columns < 0, fill, values[:, columns])
    return dataclasses.replace(sites, visits=_laid_out(formula, table, site_of, values, len(sites)))
