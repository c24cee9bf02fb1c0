"""The prior on the partition of the species, and the law of the number of clusters K that it implies."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gjamclust.record import Record
from gjamclust_kernels.summaries import cluster_law


class ClusterLaw:
    """The prior law of K for one discount and any alpha. Making it takes quadratic time, and each alpha linear.

    The species sit at the tables of a Chinese restaurant, and each table picks an atom, so K is at most the number of
    tables. A law of that number comes from `tables` or `gamma_tables`, and goes to `moments` or `pmf`.
    """

    def __init__(self, species: int, atoms: int, discount: float) -> None:
        self.species, self.atoms, self.discount = species, atoms, float(discount)
        self._ratios, self._scratch, self._mean, self._variance = np.empty((4, species))
        cluster_law.stirling_ratios(self.discount, self._ratios, self._scratch)
        cluster_law.occupancy_moments(float(atoms), self._mean, self._variance)

    def tables(self, alpha: float) -> np.ndarray:
        """Return the probabilities of 1, 2, ... tables at a fixed alpha."""
        return self._mixture(np.array([alpha], dtype=np.float64), np.ones(1))

    def gamma_tables(self, shape: float, rate: float, moments_only: bool = False) -> np.ndarray:
        """Return the probabilities of 1, 2, ... tables for alpha ~ Gamma(shape, rate).

        The integral is by the trapezoid rule in log alpha, whose error falls exponentially with the step.
        The step must resolve the gamma density and, unless only moments are wanted, each single probability.
        """
        top = (shape + 9.0 * math.sqrt(shape) + 36.0) / rate
        bottom = max((shape - 9.0 * math.sqrt(shape)) / rate, 1e-13 * min(1.0 / rate, 1.0))
        tables_variance = 0.0 if moments_only else min(top * math.log1p(self.species / top), self.species / 4)
        step = 0.7 / math.sqrt(shape + tables_variance + 6.0)
        alphas = np.exp(np.arange(math.log(bottom), math.log(top) + step, step))
        weights = step * np.exp(shape * np.log(rate * alphas) - rate * alphas - math.lgamma(shape))
        if shape > 5.0:
            weights /= weights.sum()
        tables = self._mixture(alphas, weights)
        tables[0] += max(1.0 - weights.sum(), 0.0)  # Below the grid, all species sit at one table.
        return tables

    def moments(self, tables: np.ndarray) -> tuple[float, float]:
        """Return the mean and variance of K, given the probabilities of the number of tables."""
        mean = float(tables @ self._mean)
        return mean, float(tables @ (self._variance + (self._mean - mean) ** 2))

    def pmf(self, tables: np.ndarray) -> np.ndarray:
        """Return P(K = 1), P(K = 2), ..., given the probabilities of the number of tables."""
        pmf = np.zeros(min(self.species, self.atoms))
        cluster_law.add_occupancy(tables[: np.flatnonzero(tables)[-1] + 1], float(self.atoms), pmf, np.zeros_like(pmf))
        return pmf

    def _mixture(self, alphas: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted sum, over these alphas, of the probabilities of 1, 2, ... tables."""
        tables = np.zeros(self.species)
        cluster_law.add_tables(self._ratios, self.discount, alphas, weights, tables, self._scratch)
        return tables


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

    def interval(self, probability: float = 0.95) -> tuple[int, int]:
        """Return the central interval that holds K with this prior probability."""
        low, high = np.searchsorted(np.cumsum(self.pmf)[:-1], [(1 - probability) / 2, (1 + probability) / 2]) + 1
        return int(low), int(high)

    def to_dict(self) -> Record:
        """Return the parameters with the law of K, as `calibrate --json` prints them."""
        return {**self.to_record(), "mean": self.mean, "variance": self.variance, "pmf": self.pmf.tolist()}

    def to_record(self) -> Record:
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record)

    def __str__(self) -> str:
        if self.alpha is None:
            alpha = f"alpha ~ Gamma(shape {self.alpha_shape:.6g}, rate {self.alpha_rate:.6g})"
        else:
            alpha = f"alpha {self.alpha:.6g}"
        discount = f", discount {self.discount:.6g}" if self.model == "py_c" else ""
        low, high = self.interval()
        return (
            f"{self.model} prior for {self.species} species on {self.atoms} atoms: {alpha}{discount}.\n"
            f"Number of clusters: mean {self.mean:.4g}, sd {self.variance**0.5:.4g}, 95% interval {low} to {high}."
        )
