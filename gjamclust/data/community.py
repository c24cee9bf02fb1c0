"""The checked data of one fit."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gjamclust.record import Record


@dataclass(frozen=True, eq=False)
class Community:
    """Sites by species, with the covariates in the same row order. Nothing downstream checks it again."""

    sites: tuple[str, ...]
    species: tuple[str, ...]
    values: np.ndarray
    """Sites by species, NaN where missing. float32 if that loses nothing, else float64."""
    responses: tuple[str, ...]
    """The response type of each species."""
    terms: tuple[str, ...]
    """`Intercept` first."""
    design: np.ndarray
    """Sites by terms, float64, in the covariates' own units."""
    effort: np.ndarray | None = None
    """Sampling effort at each site, which scales the counts."""
    formula: Record = field(default_factory=dict)
    """The fitted formula as plain data: `Formula.from_record` makes the design of new sites from it."""
    covariates: Mapping[str, Any] = field(default_factory=dict)
    """The columns that the formula uses: a float64 array, or a list of text for a category."""
    source: Record = field(default_factory=dict)
    """How it was read: file names, data settings, and what was dropped or ignored."""

    @property
    def files(self) -> list[Any]:
        """What it was read from, which no output may replace."""
        return [self.source.get(role) for role in ("occurrences", "sites", "response")]

    def subset(self, rows: Any) -> Self:
        """These sites alone, by position or by mask. Species, terms and fitted bases stay as they are."""
        rows = np.arange(len(self.sites))[rows]
        return dataclasses.replace(
            self,
            sites=tuple(self.sites[row] for row in rows),
            values=self.values[rows],
            design=self.design[rows],
            effort=None if self.effort is None else self.effort[rows],
            covariates={
                name: column[rows] if isinstance(column, np.ndarray) else [column[row] for row in rows]
                for name, column in self.covariates.items()
            },
        )

    def to_record(self) -> Record:
        return {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        labels = {name: tuple(record[name]) for name in ("sites", "species", "responses", "terms")}
        return cls(**{**record, **labels})
