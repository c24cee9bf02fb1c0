"""New sites, and what was observed at them, read as a fit read its own: to predict there, or to score the fit."""

import dataclasses
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.codes import refuse_codes
from gjamclust.data.reading.effort import effort_column, scored_effort
from gjamclust.data.reading.layout import Known, open_table
from gjamclust.data.reading.levels import Placer, excused
from gjamclust.data.reading.occurrences import LABEL_ADVICE, Occurrences
from gjamclust.data.reading.records import sites_of_records
from gjamclust.data.reading.survey import read_survey
from gjamclust.data.reading.values import (
    as_fractions,
    binarized,
    check_values,
    count_missing,
    decode,
    settle_empty_cells,
)
from gjamclust.data.reading.visits import new_visits, read_by_site
from gjamclust.data.responses import Count, Percent
from gjamclust.data.sites import Sites, taken
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.settings.data import WRITTEN_RESPONSES, DataSettings
from gjamclust.settings.prediction import SiteSettings
from gjamclust.tables.cells import label
from gjamclust.tables.dates import date_form
from gjamclust.tables.labels import find, find_key, listed, positions, shown, suggestion, unmatched
from gjamclust.tables.reader import Clues, Reader, label_column, read_table
from gjamclust.tables.table import Table
from gjamclust.tables.where import conditions, matching
from gjamclust.wording import counted, warn

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some rows of a table or cells of a map. Those that are `complete` can be predicted, and are the `sites`."""

    labels: Sequence[str]
    """Of all the rows. The cells of a map need none."""
    complete: np.ndarray
    sites: Sites
    given: np.ndarray | None = None
    """What is known of the species at the `sites`."""
    unfitted: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    """By category and level, the rows that are not complete because no fitted site had that level."""

    def only(self, complete: np.ndarray) -> Self:
        """Return the chunk with only these rows complete, all of which must be so already."""
        kept = complete[self.complete]
        if kept.all():
            return self
        return type(self)(self.labels, complete, self.sites.take(kept), taken(self.given, kept), self.unfitted)

    def part(self, rows: slice) -> Self:
        """Return the chunk of these rows alone. The first part keeps the count of the `unfitted`."""
        first = int(self.complete[: rows.start].sum())
        kept = slice(first, first + int(self.complete[rows].sum()))
        unfitted = Counter() if rows.start else self.unfitted
        return type(self)(
            self.labels[rows], self.complete[rows], self.sites.take(kept), taken(self.given, kept), unfitted
        )

    def filled(self, values: np.ndarray) -> np.ndarray:
        """Return the values of the `sites` spread over all the rows, with NaN in those that are not complete."""
        if self.complete.all():
            return values
        rows = np.full((self.complete.size, *values.shape[1:]), np.nan)
        rows[self.complete] = values
        return rows


def _needed_columns(community: Community, effort: str | None) -> list[str]:
    """Return the columns that a sites table must have. `effort` is the name of that column, if there is one."""
    return list(dict.fromkeys([*community.covariates, *([] if effort is None else [effort])]))


def _refuse_extremes(community: Community, sites: Table) -> None:
    """Refuse a numeric covariate that holds a code for no data, such as -9999, unless the fit kept those."""
    for column, fitted in community.covariates.items():
        if isinstance(fitted, np.ndarray) and not community.reading.settings.keep_extremes:
            refuse_codes(sites, column, fitted)


class SiteMaker:
    """Turns new rows into sites, as the fit did its own. Unless `quiet`, it says if it assumes their effort."""

    def __init__(self, community: Community, request: SiteSettings, quiet: bool = False) -> None:
        self._community = community
        self._keep_extremes = request.keep_extremes
        self.placer = Placer(community.structure, community.fitted_sites)
        self.formula = Formula.from_record(community.formula)
        self._effort = request.effort_asked or community.reading.effort_column
        if community.effort is not None and not request.uses_effort:
            self._effort = self._median_effort()
        if self._effort is None and community.effort is not None:
            self._effort = self._median_effort()
            if not quiet:
                log.info("Predictions are for the median effort of the fitted sites, %g.", self._effort)
        self.effort_column = self._effort if isinstance(self._effort, str) else None
        self.needed = _needed_columns(community, self.effort_column)

    def require_effort(self, source: str, has: Callable[[str], object]) -> None:
        """Refuse a source that `has` every covariate but not the effort, and say how to give one."""
        column = self._community.reading.effort_column
        if column and column == self.effort_column and not has(column) and all(map(has, self._community.covariates)):
            raise InputError(
                f"{source} lacks {shown(column)}, the sampling effort. Add it, or give one for all, such as "
                f"the median of the fitted sites: --effort {self._median_effort():g}."
            )

    def _median_effort(self) -> float:
        assert self._community.effort is not None
        return float(np.median(self._community.effort))

    def chunk(self, table: Table, given: np.ndarray | None = None) -> Chunk:
        """Return the rows of a table as a chunk. Those that lack a covariate, or have a new level, are not complete."""
        self.require_effort(table.name, lambda column: find(column, [table.heading, *table.columns]))
        complete = np.ones(len(table), bool)
        for column in self.needed:
            if column in self.formula.levels:
                complete &= np.array(table.texts(column), object) != ""
            else:
                complete &= ~np.isnan(table.numbers(column))
        unfitted: Counter[tuple[str, str]] = Counter()
        for column, fitted in self.formula.levels.items():
            if fitted != ["FALSE", "TRUE"]:  # The formula reads true and false in any spelling, and nothing else.
                levels = np.array(table.levels(column), object)
                unseen = complete & ~_is_fitted(levels, fitted)
                unfitted.update((column, level) for level in levels[unseen].tolist())
                complete &= ~unseen
        sites = self.sites(table if complete.all() else table.take(complete))
        return Chunk(table.labels, complete, sites, taken(given, complete), unfitted)

    def sites(self, table: Table) -> Sites:
        """Return the sites, with their design, effort, groups and places, of rows that are all complete."""
        if not len(table):
            return self._community.fitted_sites.take(slice(0))
        if not self._keep_extremes:
            _refuse_extremes(self._community, table)
        effort = None
        if isinstance(self._effort, str):
            effort = effort_column(table, self._effort)
        elif self._effort is not None:
            effort = np.full(len(table), self._effort)
        design = self.formula.design(table, effort)
        return self.placer(table, Sites(table.labels, design, effort, self.formula.values(table)))


def _is_fitted(levels: np.ndarray, fitted: Sequence[str]) -> np.ndarray:
    """Return whether each of these levels is a fitted one. Among codes, 007 is 7, as it is to the formula."""
    known = set(fitted)
    if all(map(str.isdecimal, fitted)):
        codes = {code.lstrip("0") for code in fitted}
        known = {level for level in set(levels) if level.isdecimal() and level.lstrip("0") in codes}
    return np.array([level in known for level in levels.tolist()], bool)


def _with_fitted_columns(community: Community, sites: Any, effort: str | None) -> Any:
    """Return `sites` with an array's columns named as in the fitted table, and a vector or Series as one site."""
    needed = _needed_columns(community, effort)
    if getattr(sites, "ndim", 0) == 1 and hasattr(sites, "iloc"):
        one_site = needed and set(needed) <= set(map(label, sites.index))
        return sites.to_frame().T.infer_objects() if one_site else sites
    if not (needed and isinstance(sites, np.ndarray | list | tuple)):
        return sites
    table, fitted = read_table(sites, "sites"), list(community.reading.site_columns)
    if len(needed) > 1 and np.ndim(sites) == 1:
        table = dataclasses.replace(table, labels=["0"], cells=table.cells.T)
    # The needed columns alone are safe only if the table and the formula have them in the same order.
    forms = [fitted, needed] if needed == [name for name in fitted if name in needed] else [fitted]
    for columns in forms:
        if len(columns) == table.cells.shape[1]:
            return dataclasses.replace(table, columns=tuple(columns))
    raise InputError(
        f"An array of sites needs the {len(fitted)} columns of the fitted table, not {table.cells.shape[1]}: "
        f"{listed(fitted, 30)}. Or pass a DataFrame with {listed(needed, 30)}."
    )


class _SiteTable:
    """A table of new sites, read `rows` at a time. `role` names it in messages if it is no file."""

    def __init__(self, community: Community, source: Any, request: SiteSettings, rows: int, role: str) -> None:
        self._community = community
        self.maker = SiteMaker(community, request, quiet=role == "scenario")
        self._source = _with_fitted_columns(community, source, self.maker.effort_column)
        self._rows = rows
        self._role = role
        self._asked = request.label_column
        self.seen: set[str] = set()
        """The labels of the rows so far."""

    def chosen(self, where: str | None) -> Iterator[Table]:
        """Yield the rows that `where` chooses, and refuse repeated labels."""
        chosen = None if where is None else self._matching(where)
        for number, chunk in enumerate(self._chunks(self._rows)):
            if number == 0 and len(chunk) >= self._rows:
                self._settle_dates(chunk.header)
            if chosen is not None:
                mask, chosen = chosen[: len(chunk)], chosen[len(chunk) :]
                chunk = chunk.take(mask)
            if len(chunk):
                chunk.refuse_repeats(self.seen)
                yield chunk

    def _chunks(self, rows: int) -> Iterator[Table]:
        """Return all the rows from the start, so many at a time."""
        if isinstance(self._source, Table):
            return iter([self._source])
        reader = Reader(self._source, "sites")
        if not reader.from_file:
            reader.head = dataclasses.replace(reader.head, name=reader.head.name.replace("sites", self._role))
        reader.head = dataclasses.replace(reader.head, advice=LABEL_ADVICE)
        fitted = [find_key(name, reader.header) for name in self._community.reading.record_columns_read[:2]]
        if self._asked is None and fitted and all(fitted):  # Records like the fitted ones give a row for each site.
            needed = [column for name in self.maker.needed if (column := find(name, reader.header))]
            reader = Reader(sites_of_records(reader, str(fitted[0]), needed), "sites")
            return reader.chunks(reader.head.heading, rows)
        if self._asked is None:
            return reader.chunks(_label_column(self._community, reader), rows)
        if self._asked != "none" and not find_key(self._asked, reader.head.header):
            reader.head.position(self._asked)  # Refuses it, and lists the columns.
        return reader.chunks(label_column(reader.head, Clues(self._asked)), rows)

    def _matching(self, where: str) -> np.ndarray:
        """Return the mask of the rows that `where` chooses. It is judged on the whole of the columns that it names."""
        labels: list[str] = []
        cells = []
        wanted = {part.column.casefold() for part in conditions(where)}
        for chunk in self._chunks(self._rows):
            named = [j for j, column in enumerate(chunk.columns) if column.casefold() in wanted]
            labels += chunk.labels
            cells.append(chunk.cells[:, named])
        whole = dataclasses.replace(chunk.select(named), labels=labels, cells=np.concatenate(cells))
        order = self._community.reading.settings.date_order
        try:
            return matching(whole, where, order)
        except InputError:  # Judge it again with every column, so that the message can list them.
            return matching(next(self._chunks(len(labels))), where, order)

    def _settle_dates(self, header: Sequence[str]) -> None:
        """Make the sites read their dates in the form of the whole table, which one chunk may not show."""
        structure, order = self._community.structure, self._community.reading.settings.date_order
        forms = dict(structure.date_forms)
        unread: set[str] = set()
        for column, fitted in forms.items():
            if find(column, header):
                with excused(column, column == structure.time and "time" in structure.unasked, unread):
                    chunks = (chunk.keyed_by(None) for chunk in self._chunks(self._rows))
                    forms[column] = date_form(chunks, column, fitted, order)
        if unread:
            structure = dataclasses.replace(structure, time=None)
        self.maker.placer = Placer(dataclasses.replace(structure, date_forms=forms), self._community.fitted_sites)


def read_new_sites(
    community: Community, sites: Any, request: SiteSettings, rows: int, given: Any = None, **reading: Any
) -> Iterator[Chunk]:
    """Yield the sites of a table in its order, `rows` at a time, with the values that the table `given` has there.

    `reading` has the keys of `ReadingSettings` for that table, such as its `visits`.
    """
    source = _SiteTable(community, sites, request, rows, "sites")
    observed = None if given is None else _Given(community, given, **reading)
    for table in source.chosen(request.where):
        values = None if observed is None else observed.at(table.labels, len(source.seen) - len(table))
        chunk = source.maker.chunk(table, values)
        if observed is not None and observed.visits:
            visited = new_visits(community, observed.visits, chunk.sites, table.take(chunk.complete), np.nan)
            chunk = dataclasses.replace(chunk, sites=visited)
        yield chunk
    if observed is not None:
        observed.report_join(source.seen)


def read_paired_sites(
    community: Community, sites: Any, scenario: Any, request: SiteSettings, rows: int
) -> Iterator[tuple[Chunk, Chunk]]:
    """Yield chunks of a table's sites, each with the same sites in `scenario`. Only rows out of step are held."""
    before = _SiteTable(community, sites, request, rows, "sites")
    after = _SiteTable(community, scenario, request, rows, "scenario")
    others = after.chosen(None)
    waiting: dict[str, np.ndarray] = {}
    for table in before.chosen(request.where):
        for name in table.labels:
            while name not in waiting:
                if (following := next(others, None)) is None:
                    raise InputError(
                        f"The scenario has no row for the site {shown(name)} of {table.name}."
                        f"{suggestion([name], waiting)} Give both tables the same labels."
                    )
                other = following
                waiting.update(zip(other.labels, other.cells, strict=True))
        cells = np.array([waiting.pop(name) for name in table.labels])
        yield before.maker.chunk(table), after.maker.chunk(dataclasses.replace(other, labels=table.labels, cells=cells))
    if request.where is None and (extra := len(waiting) + sum(map(len, others))):
        warn(f"Ignored {counted(extra, 'row')} that only the scenario has.")


def index_of(sites: Any) -> dict[str, Any]:
    """Return, for a DataFrame's labels that are not text, the original of each by its text, to align a result."""
    if not hasattr(sites, "columns") or not hasattr(sites, "iloc"):
        return {}
    keys = sites.iloc[:, 0] if list(sites.columns[:1]) == ["site"] else sites.index
    return {label(key): key for key in keys.tolist() if not isinstance(key, str)}


def _label_column(community: Community, reader: Reader) -> str | None:
    """Return the column with the labels of new sites, or None if they have none, by what the fit knows of its own."""
    reading, head = community.reading, reader.head
    needed = _needed_columns(community, reading.effort_column)
    structure = community.structure
    unlabelled = [*needed, *structure.coordinates]
    if reading.settings.label_column == "none":
        unlabelled += reading.site_columns
    elif len(set(head.labels)) < len(head):  # A column of plots or years can label a table that has each once.
        unlabelled += [*structure.columns, *reading.site_columns]
    fitted = find_key(reading.site_label, head.header) if reading.site_label else None
    asked = None
    if fitted and (reading.settings.label_column or fitted not in head.header or head.heading in reading.site_columns):
        asked = fitted
    elif find(head.heading, unlabelled) and head.heading != fitted and head.heading not in head.columns:
        asked = "none"
    partner = fitted if fitted in head.columns[:1] and fitted not in needed else None
    return label_column(head, Clues(asked, [*needed, *reading.site_columns], partner, numbers_will_do=True))


def read_given(community: Community, given: Any, sites: Sequence[str]) -> np.ndarray:
    """Return the values that the table `given` holds for these sites, with NaN where it has none."""
    if community.fitted_sites.visits:
        raise InputError(
            "After a fit to visits, a table of --given goes with a table of sites to predict. To use the fitted or "
            "scored visits themselves, pass --given alone, or given=True."
        )
    observed = _Given(community, given)
    observed.report_join(set(sites))
    return observed.at(sites)


class _Given:
    """What is known of the species at the sites to be predicted."""

    def __init__(self, community: Community, source: Any, **reading: Any) -> None:
        self._table = _given(community, source, reading)
        self.visits = self._table.visits
        self._rows = {name: row for row, name in enumerate(self._table.sites)}

    def at(self, sites: Sequence[str], first: int = 0) -> np.ndarray:
        """Return the values at these sites, NaN if unknown. An array's rows are taken in order from `first`."""
        if self._table.labelled:
            found = np.array([self._rows.get(name, -1) for name in sites])
        else:
            found = np.arange(first, first + len(sites)).clip(max=len(self._rows) - 1)
        return np.where(found[:, None] < 0, np.nan, self._table.values[found])

    def report_join(self, sites: set[str]) -> None:
        """Say how many of the `sites` that were predicted the table lacks, and refuse it if it has none."""
        table = self._table
        if not table.labelled:
            if len(sites) != len(table.sites):
                raise InputError(f"{table.name} has {len(table.sites):,} rows for {len(sites):,} sites.")
            return
        matched = len(sites.intersection(table.sites))
        if not matched:
            raise InputError(f"{table.name}: none of its sites is to be predicted: {unmatched(table.sites, [*sites])}")
        if matched < len(table.sites):
            log.info("Ignored %d sites of %s that are not to be predicted.", len(table.sites) - matched, table.name)
        if matched < len(sites):
            warn(f"{len(sites) - matched:,} sites are not in {table.name}, so nothing is given there.")


def _given(community: Community, source: Any, reading: dict[str, Any]) -> Occurrences:
    """Return a table of given occurrences with the fitted species as its columns. Refuse any other species."""
    settings = _settings(community, source, reading)
    known = _known(community)
    reader = open_table(source, "occurrences", settings, known)
    if settings.visits is None and not find_key(settings.visit_column or "", reader.header):
        settings = dataclasses.replace(settings, visit_column=None, detection=None)
    table = _named(community, read_by_site(reader, settings, known))
    if community.fitted_sites.visits and not table.visits and (table.values == 0).any():
        raise InputError(
            f"{table.name}: a 0 may be a species that was missed. Give a row for each visit, with the column "
            f"{shown(str(community.reading.settings.visit_column))} as in the fit, or else leave the zeros blank."
        )
    if unknown := [name for name in table.species if name not in known.species]:
        raise InputError(
            f"{table.name}: the run has no species {listed(unknown)}."
            f"{suggestion(unknown, set(known.species).difference(table.species))} "
            "Correct the names, or remove these species."
        )
    if (
        community.reading.settings.empty_cells == "zero"
        and not (table.values == 0).any()
        and count_missing(table.values)
    ):
        log.info("%s has no 0, so its blanks are absences, as they were in the fit.", table.name)
        settle_empty_cells(table, "zero", community.responses)
    return _aligned(community, table, np.nan)


def _known(community: Community) -> Known:
    """Return what the fit knows of its species and columns, which helps to recognise another table's layout."""
    reading = community.reading
    species = {*community.species, *(name for name, _ in reading.dropped_species)}
    named = _needed_columns(community, reading.effort_column)
    return Known(named=named, species=species, fitted=reading.settings, others=reading.other_columns)


def _settings(community: Community, occurrences: Any, given: dict[str, Any]) -> DataSettings:
    """Return the settings with which the fit read its occurrences, updated by those `given`.

    The layout that it was told holds only for the same file.
    """
    fitted = community.reading.settings
    if given.get("visits") is not None and not community.fitted_sites.visits:
        raise InputError("The run was fitted without --visit-column, so it has no use for --visits.")
    names = ["binarize", "repeats", "empty_cells", "unrecorded_sites", "date_order", "visit_column", "detection"]
    if isinstance(occurrences, str | os.PathLike) and os.fspath(occurrences) == fitted.occurrences:
        names.append("layout")
    stored = {name: getattr(fitted, name) for name in names}
    stored["response"] = fitted.response if fitted.response in WRITTEN_RESPONSES else Count.name
    return DataSettings(occurrences, **stored | {name: value for name, value in given.items() if value is not None})


def _named(community: Community, table: Occurrences) -> Occurrences:
    """Return the table with the fitted species' names, if it is an array with a column for each."""
    fits = not table.labelled and tuple(table.species) == tuple(f"sp{j + 1}" for j in range(len(community.species)))
    return dataclasses.replace(table, species=community.species) if fits else table


def _aligned(community: Community, table: Occurrences, fill: float) -> Occurrences:
    """Return the table with the fitted species as columns, decoded as in the fit. One that it lacks is `fill`."""
    columns = positions(community.species, table.species)
    values = table.values.take(columns, axis=1)
    values[:, columns < 0] = fill
    reading = community.reading
    values = binarized(values) if reading.settings.binarize else values
    table = dataclasses.replace(table, species=community.species, values=values)
    percent = set(reading.percent_species)
    written = [
        Percent.name if name in percent else kind for name, kind in zip(table.species, community.responses, strict=True)
    ]
    decode(table, written, reading.cover_codes, fitted=True)
    check_values(table, written, fitted=True)
    return as_fractions(table, written)


def read_observed(
    community: Community, occurrences: Any, sites: Any = None, where: str | None = None, **reading: Any
) -> tuple[Sites, np.ndarray]:
    """Return sites and their observed values, to score a fit. `reading` has the keys of `ReadingSettings`."""
    formula = Formula.from_record(community.formula)
    column = community.reading.effort_column
    settings = _settings(
        community, occurrences, reading | {"sites": _with_fitted_columns(community, sites, column), "where": where}
    )
    survey = read_survey(settings, _known(community))
    if sites is None and not survey.sites.columns and (needed := _needed_columns(community, column)):
        raise InputError(f"The run uses {listed(needed)}. Pass the table that has them as --sites.")
    settle_empty_cells(survey.occurrences, settings.empty_cells, community.responses)
    table, rows = _named(community, survey.occurrences), np.flatnonzero(survey.chosen)
    shared = set(community.species).intersection(table.species)
    if len(shared) < len(community.species) and not (table.implied_zeros and shared):
        raise InputError(
            f"{table.name} lacks species of the run: {unmatched(community.species, table.species)} "
            "Add a column for each, with NA where it was not surveyed."
        )
    if len(shared) < len(table.species):
        log.info("Ignored %d species of %s that the run does not have.", len(table.species) - len(shared), table.name)
    if survey.ignored_rows:
        log.info("Ignored %d rows of the sites table that have no occurrences.", survey.ignored_rows)
    chosen = survey.sites.take(rows)
    table = dataclasses.replace(table, sites=chosen.labels, values=table.values[rows])
    if not settings.keep_extremes:
        _refuse_extremes(community, chosen)
    values = _aligned(community, table, 0.0).values
    effort = scored_effort(community, table, chosen)
    scored = Sites(chosen.labels, formula.design(chosen, effort), effort, formula.values(chosen))
    scored = Placer(community.structure, community.fitted_sites)(chosen, scored)
    if table.visits:
        scored = new_visits(community, table.visits, scored, chosen, 0.0)
    return scored, values
