"""Repeated visits to some sites: which species each visit found, and the terms that may explain their detection."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from gjamclust.record import Record, fields_only

UNSOUGHT, UNSEEN, SEEN = range(3)
"""The codes of a species on a visit."""


@dataclass(frozen=True, eq=False)
class Visits:
    """Each site has as many visits as the most visited one. On those that were not made, no species was sought."""

    codes: np.ndarray
    """int8 (site, visit, species)."""
    design: np.ndarray
    """float64 (site, visit, term), in the covariates' own units."""
    terms: tuple[str, ...]
    formula: Record = field(default_factory=dict)
    """The fitted formula of detection, as plain data."""

    __getstate__ = fields_only

    @cached_property
    def made(self) -> np.ndarray:
        """Whether each visit was made, as sites by visits."""
        return np.asarray((self.codes != UNSOUGHT).any(axis=2))

    @cached_property
    def times_sought(self) -> np.ndarray:
        """On how many visits each species was looked for, as sites by species."""
        return np.asarray(np.count_nonzero(self.codes, axis=1))

    @cached_property
    def times_seen(self) -> np.ndarray:
        return np.asarray(np.count_nonzero(self.codes == SEEN, axis=1))

    @property
    def values(self) -> np.ndarray:
        """Sites by species: 1 if it was seen at least once, 0 if never, and NaN if it was never sought."""
        return np.where(self.times_sought > 0, self.times_seen > 0, np.float32(np.nan))

    def take(self, rows: slice | np.ndarray) -> Self:
        """Return the visits to these sites alone."""
        return dataclasses.replace(self, codes=self.codes[rows], design=self.design[rows])

    def with_species(self, kept: np.ndarray | list[int]) -> Self:
        """Return what the visits found of the species at these positions."""
        return dataclasses.replace(self, codes=self.codes.take(kept, axis=2))

    def to_record(self) -> Record:
        return fields_only(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(record["codes"], record["design"], tuple(record["terms"]), record["formula"])
