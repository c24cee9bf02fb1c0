"""From the user's tables and settings to one checked `Community`, by way of occurrences joined to their sites."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gjamclust.data.community import Community, Reading, without_tables
from gjamclust.data.phylogeny import check_phylogeny, read_phylogeny
from gjamclust.data.reading import values as checks
from gjamclust.data.reading.codes import refuse_codes
from gjamclust.data.reading.effort import (
    check_effort,
    counts_of,
    effort_column,
    refuse_empty_sites,
    site_totals,
    with_default_effort,
    with_effort,
    with_sizes,
)
from gjamclust.data.reading.grouping import column_names, named_levels
from gjamclust.data.reading.layout import Known, layout_of, open_table
from gjamclust.data.reading.levels import asked_structure
from gjamclust.data.reading.occurrences import LABEL_ADVICE, Occurrences
from gjamclust.data.reading.search import place_fitted
from gjamclust.data.reading.standards import EBIRD_LISTS, parent_events, refuse_incomplete_lists, shared_lists
from gjamclust.data.reading.visits import fitted_visits, read_by_site
from gjamclust.data.responses import Percent, Presence, ResponseTypes
from gjamclust.data.sites import Sites
from gjamclust.data.terms import check_design
from gjamclust.data.traits import load_traits
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula, covariates_of
from gjamclust.formula.syntax import names_in, split_groups
from gjamclust.settings.data import FROM_COUNTS, DataSettings
from gjamclust.tables.labels import (
    find,
    find_key,
    heading_like,
    key_columns,
    key_parts,
    listed,
    names_labels,
    names_survey,
    natural_key,
    positions,
    shown,
    suggestion,
)
from gjamclust.tables.reader import Clues, Reader, label_column, labelled_by
from gjamclust.tables.table import Table
from gjamclust.tables.where import conditions, matching
from gjamclust.wording import counted

MIN_SITES = 3
MAX_SPECIES = 20_000


@dataclass(frozen=True, eq=False)
class Survey:
    """Occurrences joined to their sites: the first step of a fit, and of scoring one on other data."""

    occurrences: Occurrences
    sites: Table
    """A row for each site of the occurrences, in their order. It may have no columns."""
    chosen: np.ndarray
    """The mask of the sites that meet --where."""
    ignored_rows: int = 0
    """Rows of the sites table without occurrences."""
    empty_sites: int = 0
    """Sites that long records leave out, and that were added as empty."""


def read_survey(settings: DataSettings, known: Known | None = None) -> Survey:
    """Read the occurrences and the sites, and join them in the order of the occurrences.

    `known` is what a run knows, if the survey is read to score it.
    """
    if settings.occurrences is None:
        raise InputError("No occurrences are given. Name the table, or set occurrences in the config file.")
    table, sites = _read_tables(settings, known or Known())
    recorded = len(table.sites)
    if not (table.labelled and sites.labelled):
        table, sites = _paired_in_order(table, sites)
    joined = sites.rows_for(table.sites, f"sites of {table.name}")
    may_be_empty = table.implied_zeros and settings.visits is None  # A table of visits says which sites had any.
    if may_be_empty and recorded < len(sites) and settings.unrecorded_sites != "ignore":
        table = _with_empty_sites(table, sites, settings)
        joined = sites.rows_for(table.sites, "sites")
    chosen = matching(joined, settings.where, settings.date_order, table.selected_by)
    survey = Survey(table, joined, chosen, len(sites) - len(joined), len(joined) - recorded)
    return _as_checklists(survey, settings.where)


def _read_tables(settings: DataSettings, known: Known) -> tuple[Occurrences, Table]:
    """Return the occurrences and the sites table, with the columns of the sites that stand among the occurrences."""
    beside = None if settings.sites is None else open_table(settings.sites, "sites", settings, known)
    reader = open_table(settings.occurrences, "occurrences", settings, known)
    if beside is None and reader.holds_sites:
        beside = open_table(settings.occurrences, "sites", settings, known)
    headers = [reader.header, *([beside.header] if beside else [])]
    if settings.visits is not None:
        headers.append(Reader(settings.visits, "visits").header)
    _refuse_unknown_columns(settings, headers)
    known = dataclasses.replace(known, per_site=known.named)
    for header in headers:
        known = _with_named_columns(known, settings, header)
    if _given_twice(settings) and (settings.visit_column or layout_of(reader, settings, known).kind == "long"):
        beside = None
    if beside is None:
        table = read_by_site(reader, settings, known)
        return table, _own_sites(table, settings, known)
    return _read_together(reader, beside, settings, known)


def _read_together(reader: Reader, beside: Reader, settings: DataSettings, known: Known) -> tuple[Occurrences, Table]:
    """Return the occurrences of `reader`, and the sites table of `beside` labelled as they are.

    Each helps to read the other: the sites' labels show the layout, and the occurrences' the column to join by.
    """
    sites = dataclasses.replace(beside.whole(), advice=LABEL_ADVICE if beside.head.labelled else "")
    asked = settings.label_column or known.fitted.label_column
    if asked == "none" and settings.label_column is None and sites.heading not in known.named:
        asked = None  # The fitted table had no labels, but this one may.
    clues = Clues(asked if sites.labelled else "none", known.named)
    keyed = sites.keyed_by(label_column(sites, clues))
    known = dataclasses.replace(known, sites=set(keyed.labels if keyed.labelled else ()), site_columns=keyed.columns)
    table = read_by_site(reader, settings, known)
    table, sites = _joinable(sites, table, clues, settings)
    if table.layout.others and set(table.species) <= set(sites.columns):  # The one table was given twice.
        sites = sites.without(set(table.species))
    if (own := table.others) is not None and own.labelled and sites.labelled:
        wanted = own.columns if known.species else {*known.named, *key_columns(own.heading, own.columns)}
        sites = sites.beside(own, wanted)
    return table, sites


def _given_twice(settings: DataSettings) -> bool:
    """Return whether the sites table is the occurrences again, as a run stores it if they describe their own sites."""
    if isinstance(settings.sites, str | os.PathLike) and isinstance(settings.occurrences, str | os.PathLike):
        return os.path.abspath(settings.sites) == os.path.abspath(settings.occurrences)
    return settings.sites is settings.occurrences


def _own_sites(table: Occurrences, settings: DataSettings, known: Known) -> Table:
    """Return the sites table that the occurrences themselves hold, which may have no columns."""
    own = table.others
    if own is not None and own.columns:
        told = settings.species_columns or known.fitted.species_columns or set(known.named).intersection(own.columns)
        if told or table.layout.kind == "long" or key_columns(own.heading, own.columns):
            return own
    heading = None if table.layout.kind == "transposed" else table.layout.key
    return Table(table.name, heading or "site", table.sites, (), np.empty((len(table.sites), 0)))


def _joinable(sites: Table, table: Occurrences, clues: Clues, settings: DataSettings) -> tuple[Occurrences, Table]:
    """Return the occurrences, with any remark on the join, and the sites table labelled as they are."""
    own = table.others
    if own is not None and len(parts := key_columns(own.heading, own.columns)) > 1:
        shared = [part for part in parts if find(part, sites.header)]
        key = find_key(":".join(shared), sites.header) if shared else None
        if shared == parts:
            return table, labelled_by(sites, key)
        if key and _tells_apart(sites, key):
            return _joined_by_plot(labelled_by(sites, key), table, own.keyed_by(":".join(shared)).labels, settings)
    partner = None if table.layout.kind == "transposed" else table.layout.key
    labels = table.sites if table.labelled else ()
    key = label_column(sites, dataclasses.replace(clues, partner=partner, labels=labels, numbers_will_do=not partner))
    if key and not _tells_apart(sites, key):
        pairs = (f"{key}:{column}" for column in filter(names_survey, sites.columns))
        if pair := next((pair for pair in pairs if find_key(pair, sites.header) and _tells_apart(sites, pair)), None):
            sites = dataclasses.replace(
                sites, advice=f" If each row is a site, pass --label-column {shlex.quote(pair)}."
            )
    return table, labelled_by(sites, key)


def _tells_apart(sites: Table, key: str) -> bool:
    """Return whether no two rows have the same label under this key."""
    names = list(filter(None, sites.keyed_by(key).labels))
    return len(set(names)) == len(names)


def _joined_by_plot(
    plots: Table, table: Occurrences, plot_of: Sequence[str], settings: DataSettings
) -> tuple[Occurrences, Table]:
    """Return the occurrences with remarks on the join, and for each site such as plot:year the row of its plot."""
    rows = plots.rows_for(plot_of, f"sites of {table.name}")
    remarks = [f"The sites table is joined by {shown(plots.heading)} alone, so a row serves all its visits."]
    if unused := sorted(set(plots.labels).difference(plot_of), key=natural_key):
        if settings.unrecorded_sites == "empty" and not table.selected_by:
            raise InputError(
                f"{plots.name}: {listed(unused)} have no record, and cannot be taken as empty, since nothing says how "
                f"often they were visited. Give the table a row for each {table.layout.key}, or remove those rows."
            )
        remarks.append(f"Ignored {counted(len(unused), 'row')} of it without occurrences: {listed(unused, 5)}.")
    sites = dataclasses.replace(rows, heading=str(table.layout.key), labels=table.sites)
    return dataclasses.replace(table, remarks=[*table.remarks, *remarks]), sites


def _refuse_unknown_columns(settings: DataSettings, headers: Sequence[Sequence[str]]) -> None:
    """Refuse a column of --label-column or --where that none of these headers has."""
    asked = [("--where", condition.column) for condition in conditions(settings.where)]
    if settings.label_column not in (None, "none"):
        asked.append(("--label-column", settings.label_column))
    columns = [column for header in headers for column in header if column]
    for option, name in asked:
        if not any(find_key(name, header) for header in headers):
            lacking = [part for part in key_parts(name) if not find(part, columns)]
            remedy = " Pass the table that has it as --sites." if len(headers) == 1 and option == "--where" else ""
            raise InputError(
                f"{option} names {shown(name)}, but no table has such a column.{suggestion(lacking, columns)}{remedy} "
                f"The columns are: {listed(columns, 30)}."
            )


def _with_named_columns(known: Known, settings: DataSettings, header: Sequence[str]) -> Known:
    """Return what is known, with the columns of this header that the formula or an option names."""
    formula, groups = split_groups(settings.formula or "1")
    levels = named_levels([*(term.level for term in groups), settings.site_groups or ""], header)
    names = [settings.time, *column_names(settings.coordinates or "", header)]
    names += [column for name, columns in levels.items() if name != "none" for column in columns]
    names.append(settings.effort_column)
    covariates = {*known.covariates, *names_in(formula, header)}
    per_site = {*known.per_site, *covariates, *(found for name in names if name and (found := find(name, header)))}
    choosing = [find(part.column, header) for part in conditions(settings.where) if not names_labels(part.column)]
    named = {*known.named, *per_site, *filter(None, choosing)}
    return dataclasses.replace(known, named=named, covariates=covariates, per_site=per_site)


def _as_checklists(survey: Survey, where: str | None) -> Survey:
    """Refuse eBird's incomplete checklists, and make one site of those that a party shared. Other surveys stay."""
    described, own = survey.sites, survey.occurrences.others
    if own is not None and survey.occurrences.layout.kind == "long":
        described = described.beside(own, [name for name in own.columns if heading_like(name, EBIRD_LISTS)])
    rows = np.flatnonzero(survey.chosen)
    lists = described.take(rows)
    refuse_incomplete_lists(lists, where)
    table, kept = survey.occurrences, np.ones(len(described), bool)
    for party in shared_lists(lists):
        table.values[rows[party[0]]] = np.fmax.reduce(table.values[rows[party]])
        kept[rows[party[1:]]] = False
    if kept.all():
        return survey
    sites = survey.sites.take(kept)
    remark = (
        f"Merged {counted((~kept).sum(), 'shared checklist')} into the first of each party, taking the largest count."
    )
    table = dataclasses.replace(table, sites=sites.labels, values=table.values[kept], remarks=[*table.remarks, remark])
    return dataclasses.replace(survey, occurrences=table, sites=sites, chosen=survey.chosen[kept])


def _paired_in_order(table: Occurrences, sites: Table) -> tuple[Occurrences, Table]:
    """Return both tables with the labels of the one that has any."""
    if len(table.sites) != len(sites):
        raise InputError(
            f"{table.name} has {len(table.sites):,} rows and {sites.name} has {len(sites):,}. "
            "With no labels to join by, both need the same rows in the same order."
        )
    labels: Any = table.sites if table.labelled else sites.labels
    return dataclasses.replace(table, sites=labels), dataclasses.replace(sites, labels=labels)


def _with_empty_sites(table: Occurrences, sites: Table, settings: DataSettings) -> Occurrences:
    """Return the occurrences with zeros for the chosen sites that have no record, or ask what those sites are."""
    unrecorded = (positions(sites.labels, table.sites) < 0) & matching(
        sites, settings.where, settings.date_order, table.selected_by
    )
    names = sorted(set(sites.take(unrecorded).labels) - parent_events(sites), key=natural_key)
    if not names:
        return table
    if settings.unrecorded_sites is None:
        raise InputError(
            f"{table.name} has no record for {counted(len(names), 'site')} of {sites.name}: {listed(names)}. Pass "
            "--unrecorded-sites empty if they were surveyed and nothing was found, or --unrecorded-sites ignore."
        )
    values = np.pad(table.values, ((0, len(names)), (0, 0)))
    return dataclasses.replace(table, sites=[*table.sites, *names], values=values)


Screen = Callable[[Survey, DataSettings], None]
"""A model's own demands on the table as it was read. It raises before any general remedy can be offered.

Such a model names its own constant species.
"""


def load_community(settings: DataSettings, screen: Screen | None = None) -> Community:
    """Read and check all the data of a fit. What the user should be told of them is left to `tell_overview`."""
    return load_with_sites(settings, screen)[0]


def load_with_sites(settings: DataSettings, screen: Screen | None = None) -> tuple[Community, Table]:
    """Return what `load_community` does, and the fitted rows of the sites table with all its columns."""
    survey = read_survey(settings)
    if settings.sites is None and survey.sites.columns:
        settings = dataclasses.replace(settings, sites=settings.occurrences, formula=settings.formula or "1")
    text = _formula_text(settings, survey.sites)
    structure = asked_structure(settings, survey.sites)
    written = _responses(settings, survey)
    if screen is None:
        settings = with_default_effort(settings, survey.occurrences, written)
    check_effort(settings, written)
    reading = _reading(settings, survey, written)
    totals = counts = None
    if settings.effort in FROM_COUNTS:
        totals = site_totals(survey.occurrences, counts_of(survey.occurrences, written, settings))
    if settings.effort == "total" and settings.binarize:
        counts = survey.occurrences.values.copy()
    survey = _with_values(survey, settings, written, screen)
    table, responses = survey.occurrences, tuple(kind.fitted_name for kind in ResponseTypes(written))

    of_detection = names_in(settings.detection or "1", survey.sites.columns)
    rows, incomplete = _fitted_rows(settings, survey, text, [*structure.columns, *of_detection], totals)
    sites = survey.sites.take(rows)
    formula = Formula.fit(text, sites)
    if not settings.keep_extremes:
        measured = [column for column in formula.covariates if column not in formula.levels]
        for column in filter(None, [*measured, reading.effort_column, structure.time, *structure.coordinates]):
            refuse_codes(sites, column)
    design = formula.design(sites)
    check_design(design, formula.terms, sites.name)
    effort = None
    if settings.effort_column:
        effort = effort_column(sites, settings.effort_column)
    elif totals is not None:
        effort = totals[rows]
        refuse_empty_sites(effort, sites.labels, table.name, "Pass --drop-incomplete-sites, or --effort none.")
    fitted = Sites(tuple(sites.labels), design, None, formula.values(sites))
    values = table.values if len(rows) == len(table.values) else table.values[rows]
    structure, fitted, notes = place_fitted(structure, settings, sites, fitted, formula, values)

    dropped = _dropped_species(table, values, responses, settings.min_presences)
    kept = [column for column, name in enumerate(table.species) if name not in dropped]
    name, species = table.name, tuple(table.species[column] for column in kept)
    responses = tuple(responses[column] for column in kept)
    if table.visits:
        visits, warnings = fitted_visits(table.visits, sites, settings)
        fitted = dataclasses.replace(fitted, visits=visits.with_species(kept))
        notes += warnings
    del survey, table  # Else three copies of a large table would be alive at once.
    if dropped:
        values = values.take(kept, axis=1)
    checks.check_classes(name, species, values, responses)
    reading = dataclasses.replace(
        reading,
        dropped_sites=incomplete,
        dropped_species=[list(pair) for pair in dropped.items()],
        missing_cells=checks.count_missing(values),
        species_everywhere=[] if screen else [species[j] for j in np.flatnonzero(checks.everywhere(values, responses))],
    )
    community = Community(fitted, species, values, responses, formula.terms, formula.to_record(), reading, structure)
    community = dataclasses.replace(community, notes=notes)
    if settings.effort == "total":
        community, effort = with_sizes(community, values if counts is None else counts[rows][:, kept], name)
    if effort is not None:
        community = with_effort(community, effort, sites.name)
    return _with_traits_and_tree(community, settings), sites


def _with_values(survey: Survey, settings: DataSettings, written: tuple[str, ...], screen: Screen | None) -> Survey:
    """Return the survey with checked numbers in place of the codes and percentages. `written` are the types."""
    table = survey.occurrences
    if settings.binarize:
        table = dataclasses.replace(table, values=checks.binarized(table.values))
    checks.decode(table, written, checks.uses_cover_codes(table, written))
    if screen:
        screen(dataclasses.replace(survey, occurrences=table), settings)
    checks.settle_empty_cells(table, settings.empty_cells, written)
    checks.check_values(table, written)
    if not settings.keep_extremes:
        checks.check_measurements(table, written)
    return dataclasses.replace(survey, occurrences=checks.as_fractions(table, written))


def _with_traits_and_tree(community: Community, settings: DataSettings) -> Community:
    """Return the community with the traits and the tree that the settings name, and the notes on them."""
    traits = None
    if settings.traits is not None:
        traits = load_traits(settings.traits, settings.trait_formula, community.species, settings.keep_extremes)
    notes = list(community.notes)
    if phylogeny := read_phylogeny(settings.tree, settings.taxonomy, community.species):
        notes += check_phylogeny(phylogeny, community.species, settings.missing_tips)
    return dataclasses.replace(community, traits=traits, phylogeny=phylogeny, notes=notes)


def _formula_text(settings: DataSettings, sites: Table) -> str:
    """Return the formula without its group terms, and refuse a formula without sites, or the reverse."""
    if settings.sites is not None and settings.formula is None:
        raise InputError(
            f"--sites needs --formula, or --formula 1 for no covariates. {sites.name} has: {listed(sites.columns, 40)}."
        )
    text = "1" if settings.formula is None else split_groups(settings.formula)[0]
    if settings.sites is None and (needed := covariates_of(text, sites)):
        raise InputError(f"The formula uses {listed(needed)}. Pass the table that has the covariates as --sites.")
    return text


def _responses(settings: DataSettings, survey: Survey) -> tuple[str, ...]:
    """Return each species' response type as its values are written."""
    responses = checks.read_responses(settings.response, survey.occurrences.species)
    if settings.binarize:
        responses = (Presence.name,) * len(responses)
    return responses


def _fitted_rows(
    settings: DataSettings, survey: Survey, formula: str, placing: list[str], totals: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """Return the rows to fit, and the labels of those dropped for a gap in the formula's columns or in `placing`.

    If the effort comes from the counts, a 0 among the sites' `totals` is a gap too.
    """
    incomplete = np.zeros(len(survey.sites), bool)
    if settings.drop_incomplete_sites:
        effort = [settings.effort_column] if settings.effort_column else []
        for column in covariates_of(formula, survey.sites) + effort + placing:
            incomplete |= survey.chosen & np.array([not text for text in survey.sites.texts(column)])
        if totals is not None:
            incomplete |= survey.chosen & (totals == 0)
    rows = np.flatnonzero(survey.chosen & ~incomplete)
    if len(rows) < MIN_SITES:
        raise InputError(f"{survey.occurrences.name}: a fit needs {MIN_SITES} sites or more, but has {len(rows)}.")
    return rows, [survey.sites.labels[row] for row in np.flatnonzero(incomplete).tolist()]


def _dropped_species(table: Occurrences, values: np.ndarray, responses: Sequence[str], fewest: int) -> dict[str, str]:
    """Return the species that are too rare in the table, or cannot be fitted to these values, each with the reason."""
    reasons = checks.unfittable(values, responses)
    for column in np.flatnonzero(checks.count_presences(table.values) < fewest).tolist():
        reasons[column] = "never found" if fewest == 1 else f"fewer than {fewest} presences"
    dropped = {table.species[column]: reasons[column] for column in sorted(reasons)}
    if not (count := len(table.species) - len(dropped)):
        why = " or ".join(dict.fromkeys(dropped.values()))
        raise InputError(f"{table.name}: no species is left to fit ({why}). Check the table and --min-presences.")
    if count > MAX_SPECIES:
        raise InputError(
            f"{table.name}: {count:,} species are more than the limit of {MAX_SPECIES:,}. "
            "Raise --min-presences, or pass --layout transposed if the columns are sites."
        )
    return dropped


def _reading(settings: DataSettings, survey: Survey, written: tuple[str, ...]) -> Reading:
    """Return the account of how the survey was read, before any site or species is dropped."""
    table, layout = survey.occurrences, survey.occurrences.layout
    record_columns = [name for name in (layout.key, layout.species, layout.value) if name is not None]
    return Reading(
        without_tables(settings),
        site_columns=list(survey.sites.columns),
        site_label=survey.sites.heading if survey.sites.labelled else None,
        layout_read=layout.kind,
        row_label=layout.key if table.labelled else None,
        record_columns_read=record_columns if layout.kind == "long" else [],
        other_columns=list(layout.others),
        cover_codes=checks.uses_cover_codes(table, written),
        percent_species=[name for name, kind in zip(table.species, written, strict=True) if kind == Percent.name],
        merged_records=table.repeats,
        nameless_records=table.nameless,
        remarks=list(table.remarks),
        sites_read=len(table.sites),
        species_read=len(table.species),
        sites_outside_where=int((~survey.chosen).sum()),
        ignored_rows=survey.ignored_rows,
        empty_sites=survey.empty_sites,
    )
