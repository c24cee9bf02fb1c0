"""The law of the residuals z - beta x. Every summary and prediction asks it, and never reads how it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import squareform

from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.posterior.conditional import Conditioner, Cubature, Particles, in_lanes, standard_normal
from gjamclust.posterior.draws import FEWEST_DRAWS, Draws, affordable, blocks, gather, posterior_mean
from gjamclust_kernels.numerics.simd import LANES

FACTORS = "(factors)"
RESIDUAL = "(residual)"
"""Names of the parts of the variance."""

_LEADING_AXES = 10
_SMALLEST_VARIANCE = 1e-6
"""Stored loadings and correlations are rounded, which could leave a species no variance of its own."""

Covariances = Callable[[slice], np.ndarray]
"""Gives those of some pairs of latent rows at some rows of the sites: (site, pair, lane), or one site if all agree."""


class SiteLaw(ABC):
    """The residuals at any sites, under a block of draws."""

    def mean(self, sites: Sites, draws: int | slice) -> np.ndarray | None:
        """Return the mean of the residuals as (draw,) site, species. None stands for 0 everywhere."""
        return None

    def mean_scores(self, sites: Sites, draw: int) -> np.ndarray | float:
        """Return the mean of the site scores under one draw, on the axes of the stored loadings."""
        return 0.0

    def add_to_lanes(self, sites: Sites, rows: slice, means: np.ndarray) -> np.ndarray:
        """Add the mean at these rows to `means` (site, species, lane), and return one over the residuals' sd."""
        return np.ones((1, means.shape[1], LANES), np.float32)

    def covariances(self, sites: Sites, first: np.ndarray, second: np.ndarray) -> Covariances:
        """Return the covariances between the latent rows `first` and `second`, as the two parts of hurdles need."""
        raise NotImplementedError

    @abstractmethod
    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        """Draw residuals less their mean, for each site on its own, as draws by sites by species."""

    @abstractmethod
    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Conditioner:
        """Return the integrals over the residuals less their mean, with `count` nodes or particles."""


@dataclass(frozen=True, eq=False)
class Residuals(SiteLaw):
    """The law at a site that has nothing in common with the fitted ones. The class methods summarise a whole run."""

    block: Mapping[str, np.ndarray]
    """`beta`, and those of the variables below that were read. Draws are along the first axis."""

    variables: ClassVar[tuple[str, ...]] = ()
    """All that this law is stored in."""
    share_variables: ClassVar[tuple[str, ...]] = ()
    """Those that `shares` needs."""
    correlated: ClassVar[bool] = True
    loo_draws: ClassVar[int] = 1000
    """How many draws LOO uses by default, which is fewer where the integrals are costly."""

    def shares(self) -> dict[str, np.ndarray]:
        """Return the variance of each part of the residuals by name, as draws by species. They add up to 1."""
        return {RESIDUAL: np.ones(self.block["beta"].shape[:2])}

    def as_loadings(self) -> np.ndarray:
        """Return vectors, as (draw, species, axis), whose inner products between species are R or come near it."""
        return np.zeros((*self.block["beta"].shape[:2], 0))

    @classmethod
    def factor_count(cls, draws: Draws) -> int:
        return 0

    @classmethod
    def within_clusters(cls, draws: Draws, labels: np.ndarray) -> np.ndarray:
        """Return the posterior mean correlation between the members of each cluster. NaN for a cluster of one."""
        sizes = np.bincount(labels)
        return np.asarray(cls._summed_within(draws, labels) / np.where(sizes > 1, sizes * (sizes - 1.0), np.nan))

    @classmethod
    def _summed_within(cls, draws: Draws, labels: np.ndarray) -> np.ndarray:
        """Return the sum of the mean correlations over the ordered pairs of distinct members of each cluster."""
        return np.zeros(labels.max() + 1)

    @classmethod
    @abstractmethod
    def mean_correlation(cls, draws: Draws) -> np.ndarray:
        """Return the posterior mean of the residual correlations R. Its diagonal is not to be used."""

    @classmethod
    @abstractmethod
    def pair_correlations(cls, draws: Draws, labels: np.ndarray | None, limit: int) -> Iterator[np.ndarray]:
        """Yield up to `limit` draws of the upper triangle of R, row by row, in arrays of pairs by draws.

        The caller may change them. With `labels`, a pair is of clusters, and has the mean correlation of their members.
        """


class Factors(Residuals):
    """Site scores N(0, I) times the loadings, and each species' own noise."""

    variables = share_variables = ("loadings",)

    @property
    def loadings(self) -> np.ndarray:
        return self.block["loadings"]

    @cached_property
    def own_variance(self) -> np.ndarray:
        """What the factors leave of each species' variance."""
        return np.maximum(1.0 - (self.loadings**2).sum(axis=-1), _SMALLEST_VARIANCE)

    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        loadings = self.loadings[draws].astype(np.float32)
        count, species, factors = loadings.shape
        noise = standard_normal(key, count, len(sites), species + factors)
        own = noise[..., :species] * np.sqrt(self.own_variance[draws, None], dtype=np.float32)
        return own + noise[..., species:] @ loadings.mT

    def covariances(self, sites: Sites, first: np.ndarray, second: np.ndarray) -> Covariances:
        lanes = in_lanes(np.vecdot(self.loadings[:, first], self.loadings[:, second]))
        return lambda rows: lanes[None]

    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Cubature:
        return Cubature(self.loadings, self.own_variance, count, seed)

    def shares(self) -> dict[str, np.ndarray]:
        shared = (self.loadings**2).sum(axis=2)
        return {FACTORS: shared, RESIDUAL: 1 - shared}

    def as_loadings(self) -> np.ndarray:
        return self.loadings

    @classmethod
    def factor_count(cls, draws: Draws) -> int:
        return draws["loadings"].shape[3]

    @classmethod
    def _summed_within(cls, draws: Draws, labels: np.ndarray) -> np.ndarray:
        sizes, averages = np.bincount(labels), _averages(labels)
        count = affordable(draws, "loadings", FEWEST_DRAWS)
        total = np.zeros(sizes.size)
        for block in blocks(draws, ["loadings"], count):
            for loadings in block["loadings"]:
                total += sizes**2 * ((averages @ loadings) ** 2).sum(axis=1)
            total -= np.bincount(labels, (block["loadings"] ** 2).sum(axis=(0, 2), dtype=float))
        return total / count

    @classmethod
    def gather_loadings(cls, draws: Draws, limit: int) -> np.ndarray:
        """Return at most `limit` evenly spaced draws of the loadings, as (draw, species, factor)."""
        return gather(draws, "loadings", limit)

    @classmethod
    def mean_correlation(cls, draws: Draws) -> np.ndarray:
        chains, length, species = draws["beta"].shape[:3]
        mean = np.zeros((species, species))
        for block in blocks(draws, ["loadings"]):
            stacked = block["loadings"].transpose(1, 0, 2).reshape(species, -1).astype(np.float64)
            mean += stacked @ stacked.T / (chains * length)
        return mean

    @classmethod
    def pair_correlations(cls, draws: Draws, labels: np.ndarray | None, limit: int) -> Iterator[np.ndarray]:
        if labels is None:
            sampled = cls.gather_loadings(draws, limit)
        else:
            averages = _averages(labels)
            read = blocks(draws, ["loadings"], affordable(draws, "loadings", limit))
            sampled = np.array([averages @ draw for block in read for draw in block["loadings"]])
        loadings = np.ascontiguousarray(sampled.transpose(1, 2, 0), dtype=np.float32)
        for row in range(len(loadings) - 1):
            yield np.einsum("jfd,fd->jd", loadings[row + 1 :], loadings[row])


class Independent(Residuals):
    """Each species' own noise alone."""

    correlated = False

    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        count, species = self.block["beta"][draws].shape[:2]
        return standard_normal(key, count, len(sites), species)

    def covariances(self, sites: Sites, first: np.ndarray, second: np.ndarray) -> Covariances:
        return lambda rows: np.zeros((1, len(first), LANES), np.float32)

    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Cubature:
        shape = self.block["beta"].shape[:2]
        return Cubature(np.zeros((*shape, 0)), np.ones(shape), count, seed)

    @classmethod
    def mean_correlation(cls, draws: Draws) -> np.ndarray:
        return np.eye(draws["beta"].shape[2])

    @classmethod
    def pair_correlations(cls, draws: Draws, labels: np.ndarray | None, limit: int) -> Iterator[np.ndarray]:
        raise InputError("The species of this model are independent, so it has no residual correlations.")


class FreeMatrix(Residuals):
    """N(0, R), of which a run stores the upper triangle."""

    variables = ("correlation",)
    loo_draws = 400

    def matrix(self, draw: int) -> np.ndarray:
        """Return the whole correlation matrix of a draw, shrunk a little so that rounding leaves it definite."""
        matrix = squareform(self.block["correlation"][draw] * (1.0 - _SMALLEST_VARIANCE))
        return np.asarray(matrix + np.eye(len(matrix)))

    def as_loadings(self) -> np.ndarray:
        """Return R's leading eigenvectors, each times the root of its eigenvalue less the mean of those left out.

        They number 10, or half the species if that is fewer (Tipping and Bishop 1999).
        """
        drawn = []
        for draw in range(len(self.block["correlation"])):
            matrix = self.matrix(draw)
            species = len(matrix)
            kept = max(min(_LEADING_AXES, species // 2), 1)
            values, vectors = linalg.eigh(matrix, subset_by_index=(species - kept, species - 1))
            noise = (species - values.sum()) / max(species - kept, 1)
            drawn.append(vectors * np.sqrt(np.maximum(values - noise, 0.0)))
        return np.array(drawn)

    @classmethod
    def _summed_within(cls, draws: Draws, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, cls.mean_correlation(draws).sum(axis=1, where=labels[:, None] == labels))

    @cached_property
    def _roots(self) -> np.ndarray:
        return np.array([np.linalg.cholesky(self.matrix(draw)) for draw in range(len(self.block["beta"]))], np.float32)

    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        roots = self._roots[draws]
        return standard_normal(key, len(roots), len(sites), roots.shape[1]) @ roots.mT

    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Particles:
        return Particles(self.matrix, self.block["beta"].shape[1], count, seed)

    @classmethod
    def mean_correlation(cls, draws: Draws) -> np.ndarray:
        return squareform(posterior_mean(draws, "correlation"))

    @classmethod
    def pair_correlations(cls, draws: Draws, labels: np.ndarray | None, limit: int) -> Iterator[np.ndarray]:
        values = gather(draws, "correlation", limit).T
        size = draws["beta"].shape[2]
        if labels is not None:
            first, second = np.triu_indices(size, 1)
            size = int(labels.max()) + 1
            pair_of = squareform(np.arange(size * (size - 1) // 2)) - np.eye(size, dtype=int)
            values = _averages(pair_of[labels[first], labels[second]]) @ values
        for start in range(0, len(values), size):
            yield values[start : start + size].copy()


def residual_model(draws: Draws) -> type[Residuals]:
    """Return the law of the residuals that these draws store."""
    for model in (Factors, FreeMatrix):
        if all(name in draws for name in model.variables):
            return model
    return Independent


def _averages(groups: np.ndarray) -> sparse.csr_array:
    """Return the matrix that averages the rows in each group. Group -1 is left out."""
    rows = np.flatnonzero(groups >= 0)
    weights = 1.0 / np.bincount(groups[rows])[groups[rows]]
    return sparse.csr_array((weights.astype(np.float32), (groups[rows], rows)), (groups.max() + 1, groups.size))
