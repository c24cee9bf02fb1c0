"""The link of counts: a Box-Cox power of the rate, rounded (Kowal and Canale 2020).

With power p and a species' centre c, the link of a rate v is log c + ((v / c)^p - 1) / p. At p = 0 that is log v.
For every p it meets log v at c with the same slope, so one prior on the residual sd serves all powers.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gjamclust.record import Record


@dataclass(frozen=True, eq=False)
class CountLink:
    power: float = 0.0
    centres: np.ndarray | None = None
    """c of each species, which is 1 unless it is counted. The log needs none."""
    chosen: bool = False
    """Whether the data chose the power."""

    @classmethod
    def centred(cls, power: float, values: np.ndarray, counted: np.ndarray, effort: np.ndarray | None) -> Self:
        """Return the link that centres each counted species on the geometric mean of its positive rates.

        A species without any is centred on half a count.
        """
        if not power:
            return cls()
        log_effort = np.zeros(len(values)) if effort is None else np.log(effort)
        centres = np.where(counted, 0.5 / np.median(np.exp(log_effort)), 1.0)
        for j in np.flatnonzero(counted):
            found = values[:, j] > 0
            if found.any():
                centres[j] = np.exp(np.mean(np.log(values[found, j], dtype=np.float64) - log_effort[found]))
        return cls(power, centres)

    def take(self, species: Any) -> Self:
        """Return the link of the species at these positions, or of one."""
        if self.centres is None:
            return self
        return dataclasses.replace(self, centres=self.centres[species])

    def of_log_rate(self, log_rate: np.ndarray) -> np.ndarray:
        """Return the links of these log rates, which have the species along their last axis."""
        if self.centres is None:
            return log_rate
        log_centre = np.log(self.centres)
        return np.asarray(log_centre + np.expm1(self.power * (log_rate - log_centre)) / self.power)

    def rate(self, link: np.ndarray) -> np.ndarray:
        """Return the rates of these links (..., species). A link below that of the rate 0 gives 0."""
        if self.centres is None:
            return np.asarray(np.exp(link))
        base = np.maximum(1.0 + self.power * (link - np.log(self.centres)), 0.0)
        return np.asarray(self.centres * base ** (1.0 / self.power))

    def bounds(self, counts: np.ndarray, effort: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest link that rounds to each count. A count of 0 holds everything below."""
        offset = 0.0 if effort is None else np.log(effort)
        with np.errstate(divide="ignore"):
            low = self.of_log_rate(np.log(np.maximum(counts - 0.5, 0.0)) - offset)
        return np.where(counts > 0, low, -np.inf), self.of_log_rate(np.log(counts + 0.5) - offset)

    def to_record(self) -> Record:
        return {"count_power": self.power, "count_centres": self.centres, "source": {"chosen": self.chosen}}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(record["count_power"], record["count_centres"], record["source"]["chosen"])


LOG = CountLink()
