"""A prior on the partition of the species."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from gjamclust.priors.law import ClusterLaw
from gjamclust.record import Record


@dataclass(frozen=True)
class PartitionPrior:
    """The Pitman-Yor multinomial prior on `atoms` atoms (Lijoi et al. 2020).

    With a discount of 0, which `py_c` may have too, it is the Dirichlet-multinomial.
    """

    model: str
    species: int
    atoms: int
    alpha: float | None
    """Above -discount. None for `dp_c`, where alpha ~ Gamma(alpha_shape, alpha_rate)."""
    discount: float = 0.0
    alpha_shape: float | None = None
    alpha_rate: float | None = None

    @functools.cached_property
    def pmf(self) -> np.ndarray:
        """P(K = 1), P(K = 2), ..., up to the smaller of the species and the atoms."""
        law = ClusterLaw(self.species, self.atoms, self.discount)
        if self.alpha is not None:
            return law.pmf(law.tables(self.alpha))
        assert self.alpha_shape is not None and self.alpha_rate is not None
        return law.pmf(law.gamma_tables(self.alpha_shape, self.alpha_rate))

    @property
    def mean(self) -> float:
        return float(self.pmf @ np.arange(1, self.pmf.size + 1))

    @property
    def variance(self) -> float:
        return float(self.pmf @ (np.arange(1, self.pmf.size + 1) - self.mean) ** 2)

    def interval(self, level: float = 0.95) -> tuple[int, int]:
        """The central interval of K."""
        low, high = np.searchsorted(np.cumsum(self.pmf)[:-1], [(1 - level) / 2, (1 + level) / 2]) + 1
        return int(low), int(high)

    def to_dict(self) -> Record:
        """The parameters with the law of K, as `calibrate --json` prints them."""
        return {**self.to_record(), "mean": self.mean, "variance": self.variance, "pmf": self.pmf.tolist()}

    def to_record(self) -> Record:
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record)

    def __str__(self) -> str:
        alpha = (
            f"alpha ~ Gamma(shape {self.alpha_shape:.6g}, rate {self.alpha_rate:.6g})"
            if self.alpha is None
            else f"alpha {self.alpha:.6g}"
        )
        discount = f", discount {self.discount:.6g}" if self.model == "py_c" else ""
        low, high = self.interval()
        return (
            f"{self.model} prior for {self.species} species on {self.atoms} atoms: {alpha}{discount}.\n"
            f"Number of clusters: mean {self.mean:.4g}, sd {self.variance**0.5:.4g}, 95% interval {low} to {high}."
        )
