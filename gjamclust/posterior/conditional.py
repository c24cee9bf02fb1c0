"""The residuals z - beta x at a site, given what was observed there, under one draw at a time.

Factor models integrate over the site scores by cubature, and have a shortcut for many species. Models with a free
correlation matrix use particles.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from gjamclust_kernels.numerics.random import random_keys
from gjamclust_kernels.numerics.simd import LANES, padded
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.prediction import particles, propagation, site_integral

Bounds = tuple[np.ndarray, np.ndarray]
"""The ends of each residual, sites by species. Both are infinite where nothing is known."""

SiteScales = Callable[[int], tuple[np.ndarray, np.ndarray]]
"""Under a draw: a root of the covariance of each site's scores, and its multiple of the species' own variances."""

_FIRST_SOBOL = threading.Lock()
"""Some releases of SciPy let a second thread read the direction numbers while the first is still loading them."""

_ALIKE = np.empty((0, 0, 0)), np.empty(0)
"""The scales of sites that do not differ."""
_NO_MISSES = np.empty((0, 0), np.float32)

MANY_SPECIES = 64
"""From here on, a site's scores are nearly normal given its species."""
_LEAST_PROPAGATED_VARIANCE = 1e-3
"""With less variance of a species' own, rounding would spoil the removal of its term."""


def propagates(species: int, factors: int, count: int | None) -> bool:
    """Return whether `Propagation` suits a model of this size. A user's `count` of particles asks for cubature."""
    return count is None and factors > 0 and species >= max(MANY_SPECIES, 6 * factors)


@dataclass(frozen=True, eq=False)
class Propagation:
    """Expectation propagation, which is many times quicker than cubature. It has no noise, but a slight bias."""

    loadings: np.ndarray
    own_variance: np.ndarray
    site_scales: SiteScales | None
    seed: tuple[int, ...]

    def _model(self, draw: int) -> tuple[np.ndarray, ...]:
        """Return a draw's loadings and own variances, and each site's covariance of scores and multiple of those."""
        roots, inflations = self.site_scales(draw) if self.site_scales else _ALIKE
        return self.loadings[draw], self.own_variance[draw], roots @ roots.mT, inflations

    def log_likelihood(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's log likelihood, and a start for `rough_log_likelihood` under other draws."""
        return propagation.log_likelihood(*bounds, *self._model(draw), np.empty((0, 0), np.float32))

    def rough_log_likelihood(self, draw: int, bounds: Bounds, start: np.ndarray) -> np.ndarray:
        """Return each site's log likelihood quickly from a `start`, with an error that hardly changes by draw."""
        return propagation.log_likelihood(*bounds, *self._model(draw), start)[0]

    def leave_each_out(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of each residual given the others at its site, as sites by species.

        Most of the error depends on which species share a group, so each draw deals them out afresh.
        """
        order = np.random.default_rng([*self.seed, 1 + draw]).permutation(self.loadings.shape[1])
        means, sds = propagation.leave_each_out(*bounds, *self._model(draw), order)
        return means.T[: len(bounds[0])], sds.T[: len(bounds[0])]


class Conditioner(Protocol):
    """The integrals over the residuals of some sites that scores and conditional predictions need."""

    propagation: Propagation | None
    """The shortcut, where it suits."""

    def log_likelihood(self, draw: int, bounds: Bounds) -> np.ndarray:
        """Return the joint log probability, or density, of the residuals' bounds at each site."""

    def leave_each_out(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each residual's law given the others, a normal mixture: means and weights by particle, and one sd."""

    def complete(self, draw: int, bounds: Bounds) -> np.ndarray:
        """Return one joint draw of the residuals at each site, given the bounds. Use only the residuals in doubt."""


def particle_count(species: int, factors: int, wanted: int | None, fewest: int) -> int:
    """Return the number of particles or nodes, a power of 2: about those `wanted`, or else a default.

    Few species leave a site's posterior skewed, and are cheap, so by default they get more.
    """
    count = wanted or np.clip(2048 // species, fewest, 1024) * (1 + factors // 6)
    return int(2 ** np.ceil(np.log2(max(count, LANES))))


class Cubature:
    """A `Conditioner` for factor models, which integrates over each site's scores.

    The nodes are mirrored scrambled Sobol points of a Student t, whose tails outweigh any site's posterior.
    """

    def __init__(
        self,
        loadings: np.ndarray,
        own_variance: np.ndarray,
        count: int | None,
        seed: tuple[int, ...],
        site_scales: SiteScales | None = None,
    ) -> None:
        self.loadings = loadings
        self._own_variance = own_variance
        self._count = count
        self._seed = seed
        self._site_scales = site_scales
        self._misses: Callable[[int], np.ndarray] | None = None
        self.propagation: Propagation | None = None
        _, species, factors = loadings.shape
        self.amount_rows = np.arange(species)
        """The row that `leave_each_out` leaves out together with each species' own. Only a hurdle has another."""
        if propagates(species, factors, count) and own_variance.min() > _LEAST_PROPAGATED_VARIANCE:
            self.propagation = Propagation(loadings, own_variance, site_scales, seed)

    def allow_misses(self, misses: Callable[[int], np.ndarray]) -> None:
        """Let each cell say nothing, with the chance that `misses` gives for a draw. `Propagation` cannot do so."""
        self._misses = misses
        self.propagation = None

    @cached_property
    def _nodes(self) -> np.ndarray:
        """The nodes as (draw, factor, node), with a last row of log weights after the factors."""
        from scipy.stats import qmc

        draws, species, factors = self.loadings.shape
        pairs = (particle_count(species, factors, self._count, 64) if factors else LANES) // 2
        degrees = 6 + 2 * factors
        with _FIRST_SOBOL:
            engine = qmc.Sobol(factors + 1, seed=np.random.default_rng(self._seed))
        points = engine.random_base2(int(np.ceil(np.log2(pairs * draws))))[: pairs * draws] + 2.0**-31
        nodes = special.ndtri(points[:, 1:]) * np.sqrt(degrees / special.chdtri(degrees, points[:, :1]))
        nodes = nodes.reshape(draws, pairs, factors).mT
        nodes = np.concatenate([nodes, -nodes], axis=2)
        squares = (nodes**2).sum(axis=1, keepdims=True)
        log_weights = 0.5 * (degrees + factors) * np.log1p(squares / degrees)
        log_weights -= special.logsumexp(log_weights - 0.5 * squares, axis=2, keepdims=True)
        return np.ascontiguousarray(np.concatenate([nodes, log_weights], axis=1), np.float32)

    def _model(self, draw: int) -> "_Model":
        roots, inflations = self._site_scales(draw) if self._site_scales else _ALIKE
        misses = self._misses(draw) if self._misses else _NO_MISSES
        return _Model(self.loadings[draw], self._own_variance[draw], self._nodes[draw], roots, inflations, misses)

    def drawn_means(self, draw: int, bounds: Bounds, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean of each residual under one draw of its site's scores given the bounds, and its own sd."""
        model = self._model(draw)
        return model.drawn_means(bounds, random), model.own_sd

    def log_likelihood(self, draw: int, bounds: Bounds) -> np.ndarray:
        return site_integral.integrate(*bounds, *self._model(draw), np.zeros(len(bounds[0])))[0]

    def mean_scores(self, draw: int, bounds: Bounds) -> np.ndarray:
        """Return the posterior mean of each site's scores, given the bounds of its residuals."""
        model = self._model(draw)
        return model.scores(site_integral.integrate(*bounds, *model, np.zeros(len(bounds[0])))[1])

    def leave_each_out(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model = self._model(draw)
        means, weights = site_integral.leave_each_out(*bounds, *model, self.amount_rows)
        return means, weights, model.own_sd

    def complete(self, draw: int, bounds: Bounds) -> np.ndarray:
        random = np.random.default_rng([*self._seed, 1 + draw])
        model = self._model(draw)
        means = model.drawn_means(bounds, random)
        if not model.misses.size:
            return means + random.standard_normal(means.shape) * model.own_sd
        low, high = model.unless_missed(bounds, means, random)
        return means + model.own_sd * _normal_between(
            (low - means) / model.own_sd, (high - means) / model.own_sd, random
        )

    def correct(self, draw: int, bounds: Bounds, prior: np.ndarray) -> np.ndarray:
        """Return a joint draw like `complete`, by moving a draw of the `prior` only as far as the bounds ask.

        This is Matheron's rule. Each site gets its exact posterior, and sites whose prior draws hang together still do.
        """
        random = np.random.default_rng([*self._seed, 1 + draw])
        model = self._model(draw)
        known = np.isfinite(bounds[0]) | np.isfinite(bounds[1])
        means = model.drawn_means(bounds, random)
        low, high = model.unless_missed(bounds, means, random) if model.misses.size else bounds
        means = means[known]
        sd = np.broadcast_to(model.own_sd, known.shape)[known]
        gaps = np.zeros(known.shape)
        gaps[known] = means + sd * _normal_between((low[known] - means) / sd, (high[known] - means) / sd, random)
        gaps[known] -= prior[known]
        weights = known / model.own_sd**2
        factors = model.loadings.shape[1]
        squares = (model.loadings[:, :, None] * model.loadings[:, None]).reshape(-1, factors**2)
        precision = model.roots.mT @ (weights @ squares).reshape(-1, factors, factors) @ model.roots + np.eye(factors)
        pull = model.roots.mT @ (weights * gaps @ model.loadings)[..., None]
        shifts = model.scores(np.linalg.solve(precision, pull)[..., 0]) @ model.loadings.T
        return np.asarray(prior + np.where(known, gaps, shifts))


class _Model(NamedTuple):
    """The parameters of one draw and the scales of the sites, as the kernels of the cubature take them."""

    loadings: np.ndarray
    own_variance: np.ndarray
    nodes: np.ndarray
    roots: np.ndarray
    inflations: np.ndarray
    misses: np.ndarray

    @property
    def own_sd(self) -> np.ndarray:
        """The sd of each species' own noise, as sites by species, with one site if all are alike."""
        inflations = self.inflations if self.inflations.size else 1.0
        return np.sqrt(np.outer(inflations, self.own_variance))

    def scores(self, standard: np.ndarray) -> np.ndarray:
        """Return the sites' scores from `standard` ones, which have an identity covariance a priori."""
        return np.einsum("ikm,im->ik", self.roots, standard) if self.inflations.size else standard

    def drawn_means(self, bounds: Bounds, random: np.random.Generator) -> np.ndarray:
        """Return the loadings times a draw of each site's scores from their posterior, as sites by species."""
        standard = site_integral.integrate(*bounds, *self, random.random(len(bounds[0])))[2]
        return np.asarray(self.scores(standard) @ self.loadings.T)

    def unless_missed(self, bounds: Bounds, means: np.ndarray, random: np.random.Generator) -> Bounds:
        """Draw which cells say nothing, given the residuals' `means`, and return the bounds without theirs."""
        low, high = bounds
        inside = special.ndtr((high - means) / self.own_sd) - special.ndtr((low - means) / self.own_sd)
        missed = random.random(means.shape) * (self.misses + (1.0 - self.misses) * inside) < self.misses
        return np.where(missed, -np.inf, low), np.where(missed, np.inf, high)


def _normal_between(low: np.ndarray, high: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Draw standard normals truncated to these ends, by inversion in the lower tail. Equal ends give that value."""
    sign = np.where(low > -high, -1.0, 1.0)
    bottom, top = special.log_ndtr(np.sort([sign * low, sign * high], axis=0))
    uniform = random.uniform(1e-12, 1.0, low.shape)
    return np.asarray(sign * special.ndtri_exp(np.logaddexp(bottom + np.log1p(-uniform), top + np.log(uniform))))


class Particles:
    """A `Conditioner` for a free correlation matrix, by particles. `matrix` gives that matrix for a draw."""

    propagation: Propagation | None = None

    def __init__(
        self, matrix: Callable[[int], np.ndarray], species: int, count: int | None, seed: tuple[int, ...]
    ) -> None:
        self._matrix = matrix
        self._seed = seed
        self._count = particle_count(species, 0, count, LANES)

    def _run(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """Return each site's log likelihood and one joint draw of its residuals, from one pass of the particles."""
        low, high = bounds
        chances = special.ndtr(high) - special.ndtr(low)
        chances[np.isinf(low) & np.isinf(high)] = 2.0  # The unknown go last.
        orders = chances.argsort(axis=1)  # The least likely go first, which evens out the weights (Genz 1992).
        keys = random_keys(len(low), *self._seed, draw)
        return particles.complete(low, high, orders, self._matrix(draw), self._count, keys)

    def log_likelihood(self, draw: int, bounds: Bounds) -> np.ndarray:
        return self._run(draw, bounds)[0]

    def leave_each_out(self, draw: int, bounds: Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        key = random_keys(1, *self._seed, draw)[0]
        return particles.leave_each_out(*bounds, self._matrix(draw), self._count, key)

    def complete(self, draw: int, bounds: Bounds) -> np.ndarray:
        return self._run(draw, bounds)[1]


def in_lanes(draws: np.ndarray) -> np.ndarray:
    """Return the draws as float32 along the last axis, with the last of them repeated to fill a SIMD vector."""
    rows = np.minimum(np.arange(padded(len(draws))), len(draws) - 1)
    return np.ascontiguousarray(np.moveaxis(draws[rows], 0, -1), np.float32)


def standard_normal(key: np.uint64, *shape: int) -> np.ndarray:
    """Return float32 standard normals of this shape, which depend on the `key` alone."""
    size = int(np.prod(shape))
    noise = np.empty(padded(size), np.float32)
    fill_normal(key, noise)
    return noise[:size].reshape(shape)
