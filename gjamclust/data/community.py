"""The checked data of one fit, and the account of how they were read."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gjamclust.data.counts import LOG, CountLink
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.responses import Presence, ResponseTypes
from gjamclust.data.sites import Rows, Sites, Structure
from gjamclust.data.traits import Traits
from gjamclust.data.visits import Visits
from gjamclust.formula.formula import EFFORT_TERM
from gjamclust.record import Record
from gjamclust.settings.config import files_of
from gjamclust.settings.data import FROM_COUNTS, DataSettings
from gjamclust.tables.labels import listed
from gjamclust.wording import counted


@dataclass(frozen=True)
class Reading:
    """How a community was read: the settings, and what became of the input. Other tables are then read alike."""

    settings: DataSettings = field(default_factory=DataSettings)
    """As `without_tables` leaves them."""
    site_columns: Sequence[str] = ()
    """All columns of the sites table, used or not."""
    site_label: str | None = None
    """The heading of the sites table's labels, or None if it had none."""
    layout_read: str = "wide"
    row_label: str | None = None
    """The same for the rows of the occurrences."""
    record_columns_read: Sequence[str] = ()
    other_columns: Sequence[str] = ()
    """The columns of the occurrences that were neither sites nor species."""
    cover_codes: bool = False
    """Whether ordinal values were on the Braun-Blanquet scale."""
    percent_species: Sequence[str] = ()
    merged_records: int = 0
    nameless_records: int = 0
    species_everywhere: Sequence[str] = ()
    remarks: Sequence[str] = ()
    """Sentences on what a standard for records, such as eBird's, made of the input."""
    sites_read: int = 0
    species_read: int = 0
    sites_outside_where: int = 0
    dropped_sites: Sequence[str] = ()
    dropped_species: Sequence[Sequence[str]] = ()
    """Pairs of a species and the reason."""
    ignored_rows: int = 0
    empty_sites: int = 0
    missing_cells: int = 0

    @property
    def effort_column(self) -> str | None:
        """The column of the sites table that held the effort, if one did."""
        return self.settings.effort_column

    def notes(self) -> list[str]:
        """Return what was dropped, ignored or assumed, as sentences."""
        dropped: dict[str, list[str]] = {}
        for species, reason in self.dropped_species:
            dropped.setdefault(reason, []).append(species)
        sentences = [f"Dropped {len(names):,} species ({why}): {listed(names, 5)}." for why, names in dropped.items()]
        if incomplete := self.dropped_sites:
            gap = "covariate or no counts" if self.settings.effort in FROM_COUNTS else "covariate"
            sentences.append(f"Dropped {len(incomplete):,} sites with a missing {gap}: {listed(incomplete, 5)}.")
        if others := self.other_columns:
            kind = "species" if self.layout_read == "wide" else "sites"
            sentences.append(f"Columns that are not {kind}: {listed(others, 10)}.")
        if self.merged_records:
            how = {"sum": "their sum", "max": "the largest"}.get(self.settings.repeats or "")
            if self.settings.binarize or self.settings.says(Presence.name):
                how = "one presence"
            what = {"long": "record", "wide": "column"}.get(self.layout_read, "row")
            sentences.append(f"Merged {counted(self.merged_records, f'repeated {what}')}, taking {how}.")
        if self.nameless_records:
            sentences.append(f"Took only the site from {counted(self.nameless_records, 'record')} without a species.")
        sentences += self.remarks
        if self.cover_codes:
            sentences.append("The cover codes r, +, 1, 2m, 2 or 2a, 2b, 3, 4 and 5 are the classes 1 to 9.")
        if self.percent_species:
            sentences.append("Percentages are divided by 100, so results are fractions.")
        if self.ignored_rows:
            sentences.append(f"Ignored {counted(self.ignored_rows, 'row')} of the sites table without occurrences.")
        if self.empty_sites:
            sentences.append(f"Took {counted(self.empty_sites, 'site')} without a record as empty.")
        if self.missing_cells:
            sentences.append(
                f"{self.missing_cells:,} cells are missing. They are integrated out, not taken as absences."
            )
        if names := self.species_everywhere:
            sentences.append(
                f"Warning: the results of species that are at every site rest on the prior: {listed(names, 20)}."
            )
        return sentences

    def to_record(self) -> Record:
        """Return one flat record, the settings first."""
        record = dataclasses.asdict(self)
        return record.pop("settings") | record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        rest = dict(record)
        settings = {name: rest.pop(name) for name in DataSettings.specs() if name in rest}
        return cls(DataSettings(**settings), **rest)


def without_tables(settings: DataSettings) -> DataSettings:
    """Return the settings as plain data, with the name of its type in place of a table in memory."""
    return DataSettings(**{name: _plain(value) for name, value in vars(settings).items()})


def _plain(value: Any) -> Any:
    """Return a path as text, text or a number as it is, and for a table in memory the name of its type."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if isinstance(value, str | float | int | None) else f"<{type(value).__name__}>"


@dataclass(frozen=True, eq=False)
class Community:
    """Sites by species. Nothing downstream checks it again."""

    fitted_sites: Sites
    species: tuple[str, ...]
    values: np.ndarray
    """Sites by species, NaN where missing. float32 if that loses nothing, else float64."""
    responses: tuple[str, ...]
    """The response type of each species."""
    terms: tuple[str, ...]
    """The columns of the design, `Intercept` first."""
    formula: Record = field(default_factory=dict)
    """The fitted formula as plain data: `Formula.from_record` makes the design of new sites from it."""
    reading: Reading = field(default_factory=Reading)
    structure: Structure = field(default_factory=Structure)
    traits: Traits | None = None
    phylogeny: Phylogeny | None = None
    """The whole tree that was read, with any species that were not fitted."""
    count_link: CountLink = LOG
    """Set when a model is built, so predict from the model's own community."""
    hurdle_species: tuple[str, ...] = ()
    """The species whose presence and amount are modelled apart. Like `count_link`, it is set when a model is built."""
    part: str | None = None
    """The part of their hurdle that results describe: presence, or the amount where present. None for the whole."""
    size_coefficients: np.ndarray | None = None
    """With --effort total, the b of `data/sizes.py` for the taxa that were read as counts, to size other samples."""
    notes: Sequence[str] = ()
    """Sentences on the design, the traits and the tree, which the overview gives once. A run does not store them."""

    @property
    def sites(self) -> Sequence[str]:
        """The labels of the sites."""
        return self.fitted_sites.labels

    @property
    def design(self) -> np.ndarray:
        return self.fitted_sites.design

    @property
    def effort(self) -> np.ndarray | None:
        return self.fitted_sites.effort

    @property
    def has_effort_term(self) -> bool:
        """Whether the last term is the log of the effort, which the formula does not have."""
        return self.formula.get("typical_effort") is not None and self.terms[-1] == EFFORT_TERM

    @property
    def hurdles(self) -> np.ndarray:
        """The positions of the species with a hurdle."""
        names = set(self.hurdle_species)
        return np.flatnonzero([name in names for name in self.species]) if names else np.zeros(0, np.int64)

    def are_amounts(self, species: Sequence[str]) -> bool:
        """Return whether the results for all these species are amounts where present, which needs a hurdle."""
        return self.part == "amount" and set(species).issubset(self.hurdle_species)

    @property
    def row_species(self) -> np.ndarray:
        """The species of each latent row. All the species come first, and then the amounts of those with a hurdle."""
        return np.concatenate([np.arange(len(self.species)), self.hurdles])

    @property
    def row_count(self) -> int:
        return len(self.row_species)

    def rows_of(self, part: str | None) -> np.ndarray:
        """Return each species' latent row in this part, by default presence. Without a hurdle it has only one."""
        rows = np.arange(len(self.species))
        if part == "amount":
            rows[self.hurdles] = np.arange(len(rows), self.row_count)
        return rows

    @property
    def is_composition(self) -> bool:
        """Whether counts are fitted relative to the median taxon."""
        return self.size_coefficients is not None and not self.reading.settings.binarize

    @property
    def niche_design(self) -> np.ndarray:
        """The design with all sites at one effort, since a shared response to effort is no shared niche."""
        if not self.has_effort_term:
            return self.design
        return np.column_stack([self.design[:, :-1], np.zeros(len(self.design))])

    @property
    def has_niches(self) -> bool:
        """Whether there is a term besides the intercept and the effort."""
        return len(self.terms) > (2 if self.has_effort_term else 1)

    @property
    def covariates(self) -> Mapping[str, Any]:
        return self.fitted_sites.covariates

    @property
    def count_power(self) -> float | None:
        """The power of the counts' link, or None if no species is counted."""
        return self.count_link.power if ResponseTypes(self.responses).counted.any() else None

    @property
    def files(self) -> list[Any]:
        """What it was read from, which no output may replace."""
        return list(files_of(self.reading.settings).values())

    def take(self, rows: Rows) -> Self:
        """Return these sites alone. Species, terms and fitted bases stay as they are."""
        return dataclasses.replace(self, fitted_sites=self.fitted_sites.take(rows), values=self.values[rows])

    def with_species(self, kept: np.ndarray) -> Self:
        """Return the species at these positions alone, without their traits."""
        visits = self.fitted_sites.visits
        return dataclasses.replace(
            self,
            fitted_sites=dataclasses.replace(self.fitted_sites, visits=visits and visits.with_species(kept)),
            species=tuple(self.species[j] for j in kept),
            values=self.values[:, kept],
            responses=tuple(self.responses[j] for j in kept),
            traits=None,
            count_link=self.count_link.take(kept),
        )

    def with_terms(self, kept: Sequence[int]) -> Self:
        """Return the community with these columns of the design alone, and only their slopes by level."""
        sites = dataclasses.replace(self.fitted_sites, design=self.design.take(kept, axis=1))
        moved = {old: new for new, old in enumerate(kept)}
        slopes = (
            slope._replace(column=moved[slope.column]) for slope in self.structure.slopes if slope.column in moved
        )
        structure = dataclasses.replace(self.structure, slopes=tuple(slopes))
        terms = tuple(self.terms[term] for term in kept)
        return dataclasses.replace(self, fitted_sites=sites, terms=terms, structure=structure)

    def to_record(self) -> Record:
        return {
            "sites": self.sites,
            "species": self.species,
            "values": self.values,
            "responses": self.responses,
            "terms": self.terms,
            "design": self.design,
            "effort": self.effort,
            "formula": self.formula,
            "covariates": self.covariates,
            "structure": self.structure.to_record(),
            "units": self.fitted_sites.units,
            "times": self.fitted_sites.times,
            "points": self.fitted_sites.points,
            "suspects": self.fitted_sites.suspects,
            "visits": self.fitted_sites.visits and self.fitted_sites.visits.to_record(),
            "traits": self.traits and self.traits.to_record(),
            "phylogeny": self.phylogeny and self.phylogeny.to_record(),
            "count_link": self.count_link.to_record(),
            "hurdle_species": self.hurdle_species,
            "size_coefficients": self.size_coefficients,
            "source": self.reading.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        placed = {name: record[name] for name in ("units", "times", "points", "suspects")}
        placed["visits"] = record["visits"] and Visits.from_record(record["visits"])
        return cls(
            Sites(tuple(record["sites"]), record["design"], record["effort"], record["covariates"], **placed),
            tuple(record["species"]),
            record["values"],
            tuple(record["responses"]),
            tuple(record["terms"]),
            record["formula"],
            Reading.from_record(record["source"]),
            Structure.from_record(record["structure"]),
            traits=Traits.from_record(record["traits"], record["species"]) if record["traits"] else None,
            phylogeny=Phylogeny.from_record(record["phylogeny"]) if record["phylogeny"] else None,
            count_link=CountLink.from_record(record["count_link"]),
            hurdle_species=tuple(record["hurdle_species"]),
            size_coefficients=record["size_coefficients"],
        )
