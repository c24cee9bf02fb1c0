"""The pseudolikelihood: half the sum of each species' log likelihood given the others.

Each beta occurs in two conditionals. Without the half, the data would count twice against the prior.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from gjamclust.machine import slices
from gjamclust.markov_network import parameters
from gjamclust.markov_network.parameters import pack, pairs, prior_curvature, size, unpack, variances

FACTORED_SIZE = 1000
"""Up to this many coefficients H is factorised. Beyond it, conjugate gradients are quicker."""
_BLOCK_CELLS = 1 << 22


class Pseudolikelihood:
    """The pseudolikelihood of a survey. H is its negative Hessian plus that of a logistic prior of this `scale`."""

    def __init__(self, presences: np.ndarray, design: np.ndarray, scale: float) -> None:
        self.presences, self.design, self.scale = presences, design, scale
        self.species, self.terms = presences.shape[1], design.shape[1]
        self.size = size(self.species, self.terms)
        self.predictors = np.hstack([design, presences])

    def _log_odds(self, theta: np.ndarray) -> np.ndarray:
        """Return the log odds of each species at each site, given the other species."""
        return self.predictors @ np.vstack(unpack(theta, self.species))

    def _gather(self, by_cell: np.ndarray) -> np.ndarray:
        """Return the transpose of the linear map `_log_odds`, applied to an array of sites by species."""
        sums = self.predictors.T @ by_cell
        return pack(sums[: self.terms], sums[self.terms :] + sums[self.terms :].T)

    def value(self, theta: np.ndarray) -> float:
        return -0.5 * float(np.logaddexp(0.0, (1.0 - 2.0 * self.presences) * self._log_odds(theta)).sum())

    def _residuals_and_weights(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope and the negative curvature of each cell's term, in its log odds."""
        chance = expit(self._log_odds(theta))
        return 0.5 * (self.presences - chance), 0.5 * chance * (1.0 - chance)

    def _regressions(self, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each species the places in theta of its logistic regression, and that regression's information."""
        places = np.vstack(unpack(np.arange(self.size), self.species))
        for i in range(self.species):
            others = np.arange(len(places)) != self.terms + i
            rows = self.predictors * np.sqrt(weights[:, i, None])
            yield places[others, i], (rows.T @ rows)[np.ix_(others, others)]

    def _factor(self, theta: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the lower Cholesky factor of H."""
        information = np.zeros((self.size, self.size))
        for places, block in self._regressions(weights):
            information[np.ix_(places, places)] += block
        return parameters.cholesky(information, prior_curvature(theta, self.scale))

    def _iterative_solver(self, theta: np.ndarray, weights: np.ndarray, tolerance: float) -> parameters.Solver:
        """Return a function that applies H^-1 by conjugate gradients, to this relative `tolerance`.

        The preconditioner eliminates Gamma exactly, and keeps the diagonal of what is left.
        """
        curvature = prior_curvature(theta, self.scale)
        gamma_curvature, beta_curvature = unpack(curvature, self.species)
        sums = np.stack([(weights * term[:, None]).T @ self.predictors for term in self.design.T], axis=1)
        own, cross = sums[:, :, : self.terms], sums[:, :, self.terms :]
        own_inverse = np.linalg.inv(own + gamma_curvature.T[:, :, None] * np.eye(self.terms))
        slopes = own_inverse @ cross
        left = weights.T @ self.presences - (cross * slopes).sum(axis=1)
        diagonal = left + left.T + beta_curvature
        np.fill_diagonal(diagonal, np.inf)

        def precondition(vector: np.ndarray) -> np.ndarray:
            gamma, beta = unpack(vector, self.species)
            explained = np.einsum("ki,ikj->ij", gamma, slopes)
            beta = (beta - explained - explained.T) / diagonal
            return pack(np.einsum("ikl,li->ki", own_inverse, gamma) - np.einsum("ikj,ij->ki", slopes, beta), beta)

        shape = (self.size, self.size)
        hessian = LinearOperator(
            shape, lambda v: self._gather(weights * self._log_odds(v)) + curvature * v, dtype=float
        )
        guess = LinearOperator(shape, precondition, dtype=float)
        return lambda vector: cg(hessian, vector, rtol=tolerance, maxiter=500, M=guess)[0]

    def expand(self, theta: np.ndarray, tolerance: float = 1e-2) -> tuple[np.ndarray, parameters.Solver]:
        """Return the gradient at theta without the prior's, and a function that applies H^-1."""
        residuals, weights = self._residuals_and_weights(theta)
        if self.size <= FACTORED_SIZE:
            return self._gather(residuals), parameters.solver(self._factor(theta, weights))
        return self._gather(residuals), self._iterative_solver(theta, weights, tolerance)

    def inverse_solver(self, theta: np.ndarray) -> parameters.Solver:
        """Return a function that applies H^-1 from the whole inverse, which is quickest for hundreds of uses."""
        inverse = parameters.inverse(self._factor(theta, self._residuals_and_weights(theta)[1]))
        return lambda vector: blas.dsymv(1.0, inverse.T, vector)

    def sandwich_errors(self, theta: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Return for each coefficient the larger standard error of H^-1 and of H^-1 (J + P) H^-1.

        J sums the outer products of the sites' scores, and P is the curvature of the prior.
        """
        residuals, weights = self._residuals_and_weights(theta)
        inverse = parameters.inverse(self._factor(theta, weights))
        curvature, (first, second) = prior_curvature(theta, self.scale), pairs(self.species)
        variance = np.zeros(self.size)
        for block in slices(max(len(residuals), self.size), _BLOCK_CELLS // self.size):
            r, y, x = residuals[block], self.presences[block], self.design[block]
            by_term = (x[:, :, None] * r[:, None, :]).reshape(len(r), self.terms * self.species)
            scores = np.hstack([by_term, r[:, first] * y[:, second] + r[:, second] * y[:, first]])
            for rows in (scores @ inverse, inverse[block] * np.sqrt(curvature[block, None])):
                variance += variances(rows.T, units, self.species)
        del inverse
        plain = variances(parameters.root_covariance(self._factor(theta, weights)), units, self.species)
        return np.sqrt(np.maximum(variance, plain))

    def regression_errors(self, theta: np.ndarray, units: np.ndarray, surveys: int = 1) -> np.ndarray:
        """Return standard errors from each species' own logistic regression; for a pair, the smaller of its two.

        The rows are `surveys` copies of the sites. Since Cov[T] exceeds the mean covariance of T given all species
        but one, these errors are upper bounds on those of the exact likelihood when the rows come from the model.
        """
        weights = self._residuals_and_weights(theta)[1] * (2.0 / surveys)
        curvature, variance = prior_curvature(theta, self.scale), np.full(self.size, np.inf)
        for places, information in self._regressions(weights):
            root = parameters.root_covariance(parameters.cholesky(information, curvature[places]))
            variance[places] = np.minimum(variance[places], variances(root, units, 1))
        return np.sqrt(variance)
