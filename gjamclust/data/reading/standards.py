"""What eBird, Camtrap DP and Darwin Core say of their records, beyond site, species and value."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gjamclust.data.reading.codes import PRESENT, Codes
from gjamclust.data.reading.records import Records
from gjamclust.errors import InputError
from gjamclust.tables.labels import heading_like, listed
from gjamclust.tables.table import Table
from gjamclust.wording import counted


class Mark(NamedTuple):
    """A kind of record: those with one of these values in the column whose heading is like this one."""

    heading: str = ""
    values: Collection[str] = ()

    def among(self, records: Records) -> np.ndarray:
        """Return a mask of the records of this kind."""
        if not (column := heading_like(self.heading, records.columns)):
            return np.zeros(len(records), bool)
        texts = records.distinct(column).texts(column)
        return np.array([text.casefold() in self.values for text in texts])[records.columns[column].codes]


@dataclass(frozen=True)
class Standard:
    """What a standard for records says beyond site, species and value."""

    name: str
    headings: Sequence[str]
    """Any of these columns shows that a table follows it."""
    no_species: Mark = Mark()
    """Records that show only that their site was surveyed."""
    unexamined: Mark = Mark()
    """Records that do not even show that."""
    overlapping: Mark = Mark()
    """Records that may be of the same individuals, and so cannot be added up."""
    unit: str = ""
    """The column with the unit of each value."""

    def columns(self, header: Sequence[str]) -> list[str]:
        """Return the columns of a header that bear on what its records mean."""
        wanted = [self.no_species.heading, self.overlapping.heading, self.unit, "occurrenceStatus"]
        return [column for heading in wanted if (column := heading_like(heading, header))]


EBIRD = Standard(
    "eBird",
    ["SAMPLING EVENT IDENTIFIER", "Submission ID"],
    no_species=Mark("CATEGORY", ["spuh", "slash", "hybrid"]),
)
CAMTRAP_DP = Standard(
    "Camtrap DP",
    ["deploymentID", "observationType", "observationLevel"],
    no_species=Mark("observationType", ["human", "vehicle", "blank", "unknown", "unclassified"]),
    unexamined=Mark("observationType", ["unknown", "unclassified"]),
    overlapping=Mark("observationLevel", ["media"]),
)
DARWIN_CORE = Standard(
    "Darwin Core",
    ["eventID", "occurrenceID", "gbifID", "occurrenceStatus", "individualCount", "organismQuantity"],
    unit="organismQuantityType",
)
NO_STANDARD = Standard("", [])
EBIRD_LISTS = ("ALL SPECIES REPORTED", "All Obs Reported", "GROUP IDENTIFIER")
"""The columns that say whether a checklist is complete, in either export, and with whom it is shared."""


def standard_of(header: Sequence[str]) -> Standard:
    """Return the first standard of which this header has a column."""
    for standard in (EBIRD, CAMTRAP_DP, DARWIN_CORE):
        if any(heading_like(heading, header) for heading in standard.headings):
            return standard
    return NO_STANDARD


def record_values(records: Records, column: str | None, standard: Standard, codes: Codes) -> np.ndarray:
    """Return the value of each record. It is 1 without a column of values, and 0 where the status says absent.

    In the standards a count is optional, so a blank one means present, but not counted.
    """
    values = np.ones(len(records))
    if column is not None:
        values = records.numbers(column, codes)
    status = heading_like("occurrenceStatus", records.columns)
    if status and status != column:
        values[records.numbers(status, Codes(), " As a status, write present or absent.") == 0] = 0
    if standard is not NO_STANDARD and column != status and (uncounted := np.isnan(values)).any():
        values[uncounted] = PRESENT
        codes.seen.add(PRESENT)
    return values


def refuse_mixed_units(records: Records, standard: Standard, amounts: np.ndarray) -> None:
    """Refuse values in several units, such as individuals and cover, among the records of the mask `amounts`."""
    if column := heading_like(standard.unit, records.columns):
        names, places = records.numbered(column)
        units = {names[place].casefold() for place in np.unique(places[amounts]).tolist() if place >= 0}
        if len(units) > 1:
            raise InputError(
                f"{records.head.name}: the values are in several units, {listed(sorted(units))}. Choose one, as in "
                f"--where {shlex.quote(f'{column}={names[places[amounts].max()]}')}, or pass --binarize."
            )


def remarks_on_ranks(species: Sequence[str]) -> list[str]:
    """Return sentences on scientific names that are above the rank of species, or that are of one species."""
    by_binomial = defaultdict(list)
    for name in species:
        by_binomial[" ".join(name.split()[:2])].append(name)
    remarks = []
    higher = [name for name in species if re.fullmatch(r"[A-Z][a-z]+( spp?\.?)?", name)]
    if 0 < 2 * len(higher) < len(species):
        remarks.append(
            f"These seem to be above the rank of species, and are fitted as if they were species: {listed(higher)}."
        )
    if split := [name for names in by_binomial.values() if len(names) > 1 for name in names]:
        remarks.append(f"These share their first two words, and are fitted as different species: {listed(split)}.")
    return remarks


def refuse_incomplete_lists(sites: Table, where: str | None) -> None:
    """Refuse eBird's checklists on which not all species were reported, since their zeros would be no absences."""
    for heading in EBIRD_LISTS[:2]:
        if (column := heading_like(heading, sites.columns)) and (incomplete := sites.numbers(column) == 0).any():
            complete = sites.texts(column)[int(incomplete.argmin())] if not incomplete.all() else "1"
            condition = " & ".join(filter(None, [where, f"{column}={complete}"]))
            raise InputError(
                f"{sites.name}: not all species were reported on {counted(incomplete.sum(), 'checklist')}, so others "
                f"may have been there: {listed(sites.take(incomplete).labels, 3)}. "
                f"Pass --where {shlex.quote(condition)}."
            )


def shared_lists(sites: Table) -> list[list[int]]:
    """Return the rows of each set of eBird's checklists that a party shared, the one with the lowest number first."""
    parties = defaultdict(list)
    if column := heading_like(EBIRD_LISTS[2], sites.columns):
        for row, party in enumerate(sites.texts(column)):
            if party:
                parties[party].append(row)
    numbers = [(len(name), name) for name in sites.labels]
    return [sorted(rows, key=numbers.__getitem__) for rows in parties.values() if len(rows) > 1]


def parent_events(sites: Table) -> set[str]:
    """Return the events of Darwin Core that hold other events, and so are no sites."""
    column = heading_like("parentEventID", sites.columns)
    return set(sites.texts(column)) if column else set()
