"""Stochastic approximation of the exact gradient, with E[T] estimated from persistent Gibbs chains."""

import itertools
import logging
import math
import time

import numpy as np
from scipy.linalg import blas

from gjamclust.markov_network import newton
from gjamclust.markov_network.parameters import (
    log_prior,
    prior_curvature,
    statistics,
    total_statistics,
    unpack,
    variances,
)
from gjamclust.markov_network.pseudo import Pseudolikelihood
from gjamclust_kernels.markov import gibbs

STEPS = 600
_RATE, _LONGEST_MOVE = 0.05, 0.1
_FURTHER_SWEEPS = 200
_BLOCK_CELLS = 1 << 24
_QUIET_SECONDS = 15

log = logging.getLogger(__name__)


class Approximation:
    """Gibbs chains that start at the rows of the data, as several copies of the survey."""

    def __init__(self, pseudo: Pseudolikelihood, start: np.ndarray, seed: int) -> None:
        self.pseudo, self.theta = pseudo, start
        self.observed = total_statistics(pseudo.presences, pseudo.design)
        self.solve = pseudo.expand(start, tolerance=0.1)[1]
        # At least 1,000 chains, and up to four a site while a sweep stays cheap.
        self.copies = max(math.ceil(1000 / len(pseudo.design)), min(4, 10**6 // pseudo.presences.size))
        self.states = np.ascontiguousarray(np.tile(pseudo.presences, (self.copies, 1)))
        self.design = np.tile(pseudo.design, (self.copies, 1))
        self.key, self.sweeps = np.random.SeedSequence(seed).generate_state(1, np.uint64), itertools.count()

    def _sweep(self) -> np.ndarray:
        """Move every chain once, and return the gradient of the log posterior that they estimate."""
        gamma, beta = unpack(self.theta, self.pseudo.species)
        gibbs(self.states, self.pseudo.design @ gamma, beta, self.key, next(self.sweeps), 1, False)
        expected = total_statistics(self.states, self.design) / self.copies
        return self.observed - expected + log_prior(self.theta, self.pseudo.scale)[1]

    def climb(self) -> np.ndarray:
        """Take short steps along H^-1 g, with the H of the pseudolikelihood, and settle at the later half's mean."""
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

    def assess(self, units: np.ndarray, whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """From further states: the standard errors, and the Newton step that would still be taken.

        The errors come from the `whole` of Cov[T], or else from one regression a species.
        """
        chains, species = self.states.shape
        sites, size = len(self.pseudo.design), self.theta.size
        if whole:  # Noise in Cov[T] inflates its inverse, so take 100 surveys if that is affordable.
            wanted = max(20_000, min(100 * sites, int(2e12 / size**2)))
        else:
            wanted = min(100 * sites, 5_000_000 // species, int(2e11 / species**3))
        count = min(max(math.ceil(wanted / chains), 1 + whole), _FURTHER_SWEEPS // 2)
        thin = _FURTHER_SWEEPS // count
        kept, gradient = np.empty((count, chains, species), np.int8), np.zeros(size)
        for draw in range(count):
            gradient += sum(self._sweep() for _ in range(thin))
            kept[draw] = self.states
        if whole:
            factor = newton.cholesky(self._information(kept), prior_curvature(self.theta, self.pseudo.scale))
            errors = np.sqrt(variances(newton.root_covariance(factor), units, species))
        else:
            rows = kept.reshape(-1, species).astype(float)
            regressions = Pseudolikelihood(rows, np.tile(self.design, (count, 1)), self.pseudo.scale)
            errors = regressions.regression_errors(self.theta, units, count * self.copies)
        return errors, self.solve(gradient / (count * thin))

    def _information(self, kept: np.ndarray) -> np.ndarray:
        """The upper triangle of Cov[T] summed over the sites, from the scatter of each chain about its own mean."""
        count, chains, species = kept.shape
        size = self.theta.size
        scatter, step = np.zeros((size, size), np.float32, order="F"), max(_BLOCK_CELLS // (count * size), 1)
        for start in range(0, chains, step):
            states = kept[:, start : start + step].reshape(-1, species).astype(np.float32)
            design = np.tile(self.design[start : start + step].astype(np.float32), (count, 1))
            rows = statistics(states, design).reshape(count, -1, size)
            rows -= rows.mean(axis=0)
            scatter = blas.ssyrk(1.0, rows.reshape(-1, size).T, beta=1.0, c=scatter, lower=True, overwrite_c=True)
        return np.divide(scatter.T, (count - 1) * self.copies, dtype=float)
