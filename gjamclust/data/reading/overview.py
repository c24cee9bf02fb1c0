"""How the input was understood: the head of `check` and of every fit, in which a misread file shows."""

import numpy as np

from gjamclust.data.community import Community, Reading
from gjamclust.data.reading.effort import effort_source, effort_uses
from gjamclust.data.reading.values import count_presences
from gjamclust.data.sites import Structure, axes_of, levels_of, places_of
from gjamclust.formula.formula import Formula
from gjamclust.tables.labels import listed, shown
from gjamclust.wording import counted, tell

Lines = list[tuple[str, str]]
"""Pairs of a title, which is empty where a topic goes on, and a line."""


def as_text(lines: Lines) -> str:
    """Return the lines as text, with their titles in a margin."""
    return "\n".join(f"{title:<10}{line}" for title, line in lines)


def _titled(title: str, lines: list[str]) -> Lines:
    """Return the lines with this title on the first."""
    return [("" if number else title, line) for number, line in enumerate(lines)]


def overview(community: Community) -> Lines:
    """Return the lines that say what was read, dropped and assumed."""
    reading = community.reading
    sources = _sources(reading)
    if reading.sites_outside_where:
        sources.append(f"Left out {counted(reading.sites_outside_where, 'site')} by --where {reading.settings.where}.")
    lines = _titled("Read", sources + reading.notes())
    lines += [("Sites", listed(community.sites, 5)), ("Species", listed(community.species, 5))]
    lines += _titled("Values", _values(community)) + _titled("Columns", _covariates(community))
    if community.effort is not None:
        lines.append(("Effort", f"{effort_source(community)}: {_span(community.effort)}, as {effort_uses(community)}"))
    if visits := community.fitted_sites.visits:
        counts = visits.made.sum(axis=1)
        each = _span(counts) if np.ptp(counts) else counts[0]
        lines.append(("Visits", f"{counts.sum():,}, {each} to a site; detection by {listed(visits.terms)}"))
    return lines + _titled("Design", _design(community)) + _titled("Notes", list(community.notes))


def tell_overview(community: Community) -> None:
    tell(as_text(overview(community)))


def _labels(column: str | None) -> str:
    """Return the words for a table that this column labels."""
    if column is None:
        return "without labels"
    return f"labelled by {shown(column)}" if column else "labelled by the row names"


def _sources(reading: Reading) -> list[str]:
    """Return a line on the layout of each table that was read."""
    size = f"{counted(reading.sites_read, 'site')} by {reading.species_read:,} species"
    if reading.layout_read == "long":
        site, species, *value = map(shown, reading.record_columns_read)
        values = f"values in {value[0]}" if value else "no column of values"
        layout = f"long records with sites in {site}, species in {species} and {values}"
    else:
        row = "site" if reading.layout_read == "wide" else "species"
        layout = f"a row for each {row}, {_labels(reading.row_label)}"
    if visit := reading.settings.visit_column:
        layout = f"{layout.replace('each site', 'each visit')}, with visits in {shown(visit)}"
    lines = [f"{reading.settings.occurrences}: {size}, {layout}"]
    if reading.settings.sites == reading.settings.occurrences and reading.layout_read == "long":
        lines.append(f"Constant within a site, and so the sites table: {listed(reading.site_columns)}.")
    elif reading.settings.sites is not None and ":" in (reading.site_label or ""):
        lines.append(f"{reading.settings.sites}: the sites table")
    elif reading.settings.sites is not None:
        lines.append(f"{reading.settings.sites}: the sites table, {_labels(reading.site_label)}")
    return lines


def _values(community: Community) -> list[str]:
    """Return lines on the range of the values, and on how common the species are."""
    values, presences = community.values, count_presences(community.values)
    extent = f"{_span(values)}, {presences.sum() / values.size:.1%} of the cells other than 0"
    lines = [f"{extent}; a species is at {_span(presences)} sites"]
    if absent := [community.species[column] for column in np.flatnonzero(presences == 0).tolist()]:
        lines.append(f"Kept, though at none of the fitted sites: {listed(absent)}.")
    return lines


def _covariates(community: Community) -> list[str]:
    """Return a line on the range or the levels of each covariate."""
    levels = Formula.from_record(community.formula).levels
    lines = []
    for name, column in community.covariates.items():
        if name in levels:
            reference = f"the reference is {shown(levels[name][0])}"
            lines.append(f"{name}: {len(levels[name])} levels, {listed(levels[name])}; {reference}")
        else:
            lines.append(f"{name}: {_span(column)}")
    return lines


def _design(community: Community) -> list[str]:
    """Return lines on the units, times and places of the sites."""
    structure = community.structure
    sites = community.fitted_sites
    lines = []
    for level in levels_of(structure, sites):
        if level.slope or level.kind == "field":
            continue
        units = listed(level.units.tolist(), 3)
        if level.kind == "time":
            units = _axis_span(structure, level.name, level.units)
        sizes = np.bincount(level.index)
        size = _span(sizes) if np.ptp(sizes) else sizes[0]
        lines.append(f"{level.name}: {len(level.units):,} units of {size} sites, {units}")
        if terms := [slope.term for slope in structure.slopes if slope.level == level.name]:
            lines[-1] += f"; slopes of {', '.join(terms)}"
    if sites.points is not None:
        axes = zip(structure.coordinates, axes_of(structure, sites.points).T, strict=True)
        spans = ", ".join(f"{name} {_axis_span(structure, name, values)}" for name, values in axes)
        lines.append(f"{len(places_of(sites.points).counts):,} places: {spans}")
    return lines + structure.notes()


def _axis_span(structure: Structure, column: str, values: np.ndarray) -> str:
    """Return the range of a time or a coordinate, as dates if it was read as dates."""
    if column not in structure.date_forms:
        return _span(values)
    return " to ".join(str(np.datetime64(int(day // 1), "D")) for day in (values.min(), values.max()))


def _span(values: np.ndarray) -> str:
    """Return the range of the values, as "1 to 5"."""
    return f"{np.fmin.reduce(values, axis=None):.7g} to {np.fmax.reduce(values, axis=None):.7g}"
