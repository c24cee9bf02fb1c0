"""Stochastic approximation of the exact gradient, with E[T] estimated from persistent Gibbs chains."""

import itertools
import logging
import math
import time

import numpy as np
from scipy.linalg import blas

from gjamclust.machine import slices
from gjamclust.markov_network import parameters
from gjamclust.markov_network.parameters import (
    log_prior,
    pack,
    pairs,
    prior_curvature,
    size,
    total_statistics,
    unpack,
    variances,
)
from gjamclust.markov_network.pseudo import Pseudolikelihood
from gjamclust_kernels.markov import TILE, WORDS, gibbs_in_tiles, joint_counts

STEPS = 600
_RATE, _LONGEST_MOVE = 0.05, 0.1
_FURTHER_SWEEPS = 200
_BLOCK_CELLS = 1 << 22
_WHOLE_IN_FLOAT32 = 1 << 24
"""Sums of whole numbers are exact in float32 up to here."""
_CACHED_ROWS = 1024
_QUIET_SECONDS = 15

log = logging.getLogger(__name__)


class StochasticApproximation:
    """Gibbs chains that start at the rows of the data, as several copies of the survey."""

    def __init__(self, pseudo: Pseudolikelihood, start: np.ndarray, seed: int, whole: bool) -> None:
        """Begin at the theta `start`. `whole` says that a matrix over all the coefficients is affordable."""
        self.whole = whole
        self.pseudo, self.theta = pseudo, start
        self.observed = total_statistics(pseudo.presences, pseudo.design)
        self.solve = pseudo.inverse_solver(start) if whole else pseudo.expand(start, tolerance=0.1)[1]
        # At least 1,000 chains, and up to four a site while a sweep stays cheap.
        self.copies = max(math.ceil(1000 / len(pseudo.design)), min(4, 10**6 // pseudo.presences.size))
        self.design = np.tile(pseudo.design, (self.copies, 1))
        count = len(self.design)
        self._tiles = np.zeros((pseudo.predictors.shape[1], count + -count % TILE), np.float32)
        self.predictors = self._tiles[:, :count]
        self.predictors[:] = np.tile(pseudo.predictors.T, self.copies)
        self.key, self.sweeps = np.random.SeedSequence(seed).generate_state(1, np.uint64), itertools.count()

    def _sweep(self) -> np.ndarray:
        """Move every chain once, and return the gradient of the log posterior that they estimate."""
        terms = self.pseudo.terms
        weights = np.vstack(unpack(self.theta, self.pseudo.species)).T
        gibbs_in_tiles(self._tiles, np.ascontiguousarray(weights, np.float32), self.key, next(self.sweeps))
        states = self.predictors[terms:]
        species = np.arange(len(states))
        expected = pack(self.predictors[:terms] @ states.T, _together(states > 0, species, species)) / self.copies
        return self.observed - expected + log_prior(self.theta, self.pseudo.scale)[1]

    def climb(self) -> np.ndarray:
        """Return the MAP: the mean of the later half of short steps along H^-1 g, with the pseudolikelihood's H."""
        total, reported = np.zeros_like(self.theta), time.monotonic()
        for step in range(STEPS):
            move = _RATE * self.solve(self._sweep())
            self.theta = self.theta + move * (_LONGEST_MOVE / max(np.abs(move).max(), _LONGEST_MOVE))
            if step >= STEPS // 2:
                total += self.theta
            if time.monotonic() - reported > _QUIET_SECONDS:
                log.info(f"Stochastic approximation: step {step + 1} of {STEPS}.")
                reported = time.monotonic()
        self.theta = total / (STEPS - STEPS // 2)
        return self.theta

    def assess(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard errors, and the Newton step that would still be taken, from further states.

        The errors come from the whole of Cov[T], or else from one regression a species.
        """
        chains = len(self.design)
        species = self.pseudo.species
        sites = len(self.pseudo.design)
        if self.whole:  # Noise in Cov[T] inflates its inverse, so take 100 surveys if that is affordable.
            wanted = max(20_000, min(100 * sites, int(2e12 / self.theta.size**2)))
        else:
            wanted = min(100 * sites, 5_000_000 // species, int(2e11 / species**3))
        count = min(max(math.ceil(wanted / chains), 2 if self.whole else 1), _FURTHER_SWEEPS // 2)
        thin = _FURTHER_SWEEPS // count
        kept, gradient = np.empty((chains, count, species), np.int8), np.zeros_like(self.theta)
        for draw in range(count):
            gradient += sum(self._sweep() for _ in range(thin))
            kept[:, draw] = self.predictors[self.pseudo.terms :].T
        if self.whole:
            information = chain_scatter(kept, self.design)
            information /= (count - 1) * self.copies
            factor = parameters.cholesky(information, prior_curvature(self.theta, self.pseudo.scale))
            errors = np.sqrt(variances(parameters.root_covariance(factor), units, species))
        else:
            rows = kept.reshape(-1, species).astype(float)
            regressions = Pseudolikelihood(rows, self.design.repeat(count, axis=0), self.pseudo.scale)
            errors = regressions.regression_errors(self.theta, units, count * self.copies)
        return errors, self.solve(gradient / (count * thin))


def _together(present: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return in how many states both of two pairs of species are present, as an upper triangle.

    `present` is species by states. `first` and `second` are the members of each pair.
    """
    bits = np.zeros((len(present), -(-present.shape[1] // (64 * WORDS)) * WORDS * 8), np.uint8)
    bits[:, : -(-present.shape[1] // 8)] = np.packbits(present, axis=1)
    return joint_counts(bits.view(np.uint64).T.copy(), first, second)


def chain_scatter(kept: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the upper triangle of T's scatter about each chain's own mean. `kept` is (chain, draw, species)."""
    chains, count, species = kept.shape
    first, second = pairs(species)
    split = design.shape[1] * species
    scatter = _products(kept.reshape(-1, species), design.repeat(count, axis=0))
    for rows in slices(chains, min(_BLOCK_CELLS // (species * max(species, count)), _WHOLE_IN_FLOAT32 // count**2)):
        states = kept[rows].astype(np.float32)
        by_term = (design[rows, :, None] * states.sum(axis=1)[:, None]).reshape(len(states), -1)
        by_pair = (states.mT @ states).reshape(len(states), -1).take(first * species + second, axis=1)
        scatter[:split] -= (by_term.T / count) @ np.hstack([by_term, by_pair])
        scatter[split:, split:] -= blas.ssyrk(1.0, by_pair.T, lower=True).T / np.float64(count)
    return scatter


def _products(states: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the upper triangle of the sum of T T' over the states. The first column of `design` is 1."""
    terms = design.shape[1]
    species = states.shape[1]
    split = terms * species
    first, second = (np.r_[:species, members] for members in pairs(species))  # An intercept's statistic is y_i y_i.
    binary = np.r_[:species, split : size(species, terms)]
    products = np.zeros((size(species, terms),) * 2)
    products[np.ix_(binary, binary)] = _together(states.T, first, second)
    if terms == 1:
        return products
    for i in range(species):  # The statistic x_k y_i is 0 where species i is absent.
        present = np.flatnonzero(states[:, i])
        for part in slices(len(present), _CACHED_ROWS):
            rows = states[present[part]].astype(float)
            covariates = design[present[part]]
            for k in range(1, terms):
                weighted = rows * covariates[:, k, None]
                products[k * species + i] += pack(covariates.T @ weighted, weighted.T @ rows)
    products[:species, species:split] = products[species:split, :species].T
    return products
