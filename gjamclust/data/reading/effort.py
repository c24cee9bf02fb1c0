"""The sites' sampling effort: where it comes from, and whether it is a term besides scaling the counts.

Rounding makes small counts respond more strongly to effort than the offset allows, and presences have no offset.
Without the term, a covariate that goes with the effort takes up the rest.
"""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.layout import names_reads
from gjamclust.data.reading.occurrences import Occurrences
from gjamclust.data.reading.values import row_blocks
from gjamclust.data.responses import Count, ResponseTypes
from gjamclust.data.sizes import fit_size_coefficients, size_factors
from gjamclust.data.terms import check_design, estimable
from gjamclust.decoding import unpacked_suffix
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.settings.data import FROM_COUNTS, DataSettings
from gjamclust.tables.labels import find, listed, positions
from gjamclust.tables.table import Table


def with_default_effort(settings: DataSettings, table: Occurrences, responses: Sequence[str]) -> DataSettings:
    """Return the settings with --effort total, if they name no effort and the table is recognised as one of reads."""
    if settings.effort is not None:
        return settings
    is_biom = isinstance(settings.occurrences, str | os.PathLike) and unpacked_suffix(settings.occurrences) == ".biom"
    if not (is_biom or names_reads(table.layout, table.species)):
        return settings
    if settings.binarize and (settings.effort_term == "no" or not _holds_counts(table)):
        return settings
    if settings.binarize or ResponseTypes(responses).counted.all():
        return dataclasses.replace(settings, effort="total")
    return settings


def check_effort(settings: DataSettings, responses: Sequence[str]) -> None:
    """Refuse an --effort or --effort-term that these species or tables cannot use."""
    has_counts = ResponseTypes(responses).counted.any()
    if settings.effort in (None, "none"):
        if settings.effort_term == "yes":
            raise InputError("--effort-term needs --effort, which says where the effort is.")
    elif settings.effort_term == "no" and not has_counts:
        raise InputError("No species is fitted as a count, so the effort can only be a term. Leave out --effort-term.")
    elif settings.effort in FROM_COUNTS and not (has_counts or settings.binarize):
        raise InputError(
            f"--effort {settings.effort} is worked out from counts, but no species is read as a count. "
            "Pass --response count, or --binarize to fit the presences in a table of counts."
        )
    elif settings.effort_column and settings.sites is None:
        raise InputError(f"--effort {settings.effort} names a column of the sites table. Pass --sites too.")


def effort_column(sites: Table, column: str) -> np.ndarray:
    """Return a column of efforts, and refuse one that is missing, infinite or not above 0."""
    effort = sites.numbers(column)
    if not (usable := (effort > 0) & (effort < np.inf)).all():
        row = int(usable.argmin())
        state = "missing" if np.isnan(effort[row]) else f"{effort[row]:g}"
        raise InputError(f"{sites.place(row, column)}: the effort is {state}. Give a number above 0, or drop the site.")
    return effort


def _holds_counts(table: Occurrences) -> bool:
    """Return whether all values are whole numbers, and not just presences."""
    blocks = [block for _, block in row_blocks(table.values)]
    if table.codes or any((block > np.floor(block)).any() for block in blocks):
        return False
    return any((block > 1).any() for block in blocks)


def counts_of(table: Occurrences, responses: Sequence[str], settings: DataSettings) -> np.ndarray:
    """Return the mask of the species whose counts give the effort. The table must not have been binarized yet."""
    if not settings.binarize:
        return ResponseTypes(responses).counted
    if not _holds_counts(table):
        raise InputError(
            f"{table.name}: --effort {settings.effort} is worked out from the counts before --binarize, but the table "
            "has fractions, marks or only presences. Give the counts, or take the effort from a column."
        )
    return np.ones(len(table.species), bool)


def site_totals(table: Occurrences, summed: np.ndarray) -> np.ndarray:
    """Return each site's total of the species in the mask `summed`."""
    blocks = row_blocks(table.values)
    return np.concatenate([np.nansum(block[:, summed], axis=1, dtype=np.float64) for _, block in blocks])


def refuse_empty_sites(totals: np.ndarray, sites: Sequence[str], name: str, remedy: str = "Remove them.") -> None:
    """Refuse the sites of the table `name` whose total is 0."""
    if empty := [sites[row] for row in np.flatnonzero(totals == 0).tolist()]:
        raise InputError(
            f"{name}: the effort comes from the counts, but nothing was counted: {listed(empty)}. {remedy}"
        )


def _reads(community: Community, counts: np.ndarray) -> np.ndarray:
    """Return the columns of `counts`, sites by fitted species, that were read as counts."""
    counted = ResponseTypes(community.responses).counted
    return counts if community.reading.settings.binarize or counted.all() else counts[:, counted]


def with_sizes(community: Community, counts: np.ndarray, name: str) -> tuple[Community, np.ndarray]:
    """Return the community with its `size_coefficients`, and its sites' sizes. `name` is that of the occurrences.

    `counts` are the community's values as they were before any binarizing.
    """
    reads = _reads(community, np.where(community.values == 0, 0, counts))
    remedy = "They have none of the fitted species. Remove them, lower --min-presences, or pass --effort sum."
    refuse_empty_sites(np.nansum(reads, axis=1), community.sites, name, remedy)
    coefficients = fit_size_coefficients(reads, community.design)
    sizes = size_factors(reads, community.design, coefficients)
    return dataclasses.replace(community, size_coefficients=coefficients), sizes


def scored_effort(community: Community, table: Occurrences, sites: Table) -> np.ndarray | None:
    """Return the effort of the sites of a table that is scored, found as the fit found its own."""
    fitted = community.reading.settings
    if community.effort is None:
        return None
    if fitted.effort_column:
        return effort_column(sites, fitted.effort_column)
    types = dict(zip(community.species, community.responses, strict=True))
    summed = counts_of(table, [types.get(name, Count.name) for name in table.species], fitted)
    if community.size_coefficients is None:
        totals = site_totals(table, summed)
        refuse_empty_sites(totals, table.sites, table.name)
        return totals
    columns = positions(community.species, table.species)
    reads = _reads(community, np.where(columns < 0, 0, table.values[:, columns]))
    refuse_empty_sites(np.nansum(reads, axis=1), table.sites, table.name)
    design = Formula.from_record(community.formula).design(sites)[:, : community.size_coefficients.shape[1]]
    return size_factors(reads, design, community.size_coefficients)


def with_effort(community: Community, effort: np.ndarray, name: str) -> Community:
    """Return the community with this effort, and with its term where that is due. `name` is that of the sites table."""
    settings, notes = community.reading.settings, list(community.notes)
    has_counts = ResponseTypes(community.responses).counted.any()
    formula = dataclasses.replace(Formula.from_record(community.formula), typical_effort=float(np.median(effort)))
    design = formula.with_effort(community.design, effort)
    if settings.effort_term:
        wanted = settings.effort_term == "yes"
    elif settings.effort_column:
        wanted = find(settings.effort_column, formula.covariates) is None
    else:
        wanted = not has_counts
    if wanted and len(community.terms) in estimable(design):
        check_design(design, formula.terms, name)
        sites = dataclasses.replace(community.fitted_sites, design=design, effort=effort)
        return dataclasses.replace(community, fitted_sites=sites, terms=formula.terms, formula=formula.to_record())
    if has_counts:
        return dataclasses.replace(community, fitted_sites=dataclasses.replace(community.fitted_sites, effort=effort))
    notes.append(f"--effort {settings.effort} adds nothing: it is constant, or the formula already allows for it.")
    reading = dataclasses.replace(community.reading, settings=dataclasses.replace(settings, effort=None))
    return dataclasses.replace(community, reading=reading, notes=notes)


def effort_source(community: Community) -> str:
    """Return words for where the effort comes from."""
    effort = str(community.reading.settings.effort)
    return {"total": "the size factor of the reads", "sum": "each site's total"}.get(effort, effort)


def effort_uses(community: Community) -> str:
    """Return words for what the model does with the effort."""
    uses = ["the offset of counts"] if ResponseTypes(community.responses).counted.any() else []
    if community.has_effort_term:
        uses.append(f"the term {community.terms[-1]}, centred on its median")
    return " and ".join(uses)
