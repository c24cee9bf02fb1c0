"""The layout of theta, its logistic prior, and Newton's method for its posterior mode.

theta holds Gamma (terms by species, so the intercepts alpha come first), then the upper triangle of beta row by
row. The statistics T of a site are x_k y_i and y_i y_j, in the same order. H is the negative Hessian of the log
posterior.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from gjamclust.errors import GjamclustError


@functools.cache
def pairs(species: int) -> tuple[np.ndarray, ...]:
    """Return the first and the second species of each pair, in the order of theta."""
    return np.triu_indices(species, 1)


def size(species: int, terms: int) -> int:
    """Return the length of theta."""
    return terms * species + species * (species - 1) // 2


def unpack(theta: np.ndarray, species: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Gamma, and beta as a symmetric matrix with a zero diagonal."""
    first, second = pairs(species)
    split = theta.size - first.size
    beta = np.zeros((species, species), theta.dtype)
    beta[first, second] = beta[second, first] = theta[split:]
    return theta[:split].reshape(-1, species), beta


def pack(gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """Return theta from Gamma and the upper triangle of beta."""
    return np.concatenate([gamma.ravel(), beta[pairs(len(beta))]])


def total_statistics(presences: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the statistics T, summed over the sites."""
    return pack(design.T @ presences, presences.T @ presences)


def standardise(design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the design with centred and scaled covariates, and the matrix that takes Gamma back to their units."""
    centre, spread = design.mean(axis=0), design.std(axis=0, ddof=1)
    centre[0], spread[0] = 0.0, 1.0
    units = np.diag(1.0 / spread)
    units[0] -= centre / spread
    return (design - centre) / spread, units


def in_units(theta: np.ndarray, units: np.ndarray, species: int) -> np.ndarray:
    """Return theta, or each column of a matrix of them, with Gamma in the covariates' own `units`."""
    split = len(units) * species
    gamma = units @ theta[:split].reshape(len(units), -1)
    return np.concatenate([gamma.reshape(theta[:split].shape), theta[split:]])


def variances(root: np.ndarray, units: np.ndarray, species: int) -> np.ndarray:
    """Return the diagonal of theta's covariance `root @ root.T`, in the covariates' own `units`."""
    split = len(units) * species
    return np.concatenate([np.vecdot(rows, rows) for rows in (in_units(root[:split], units, species), root[split:])])


def log_prior(theta: np.ndarray, scale: float) -> tuple[float, np.ndarray]:
    """Return the log density of independent logistic priors with location 0, and its gradient."""
    ratio = np.abs(theta) / scale
    value = -(ratio + 2.0 * np.log1p(np.exp(-ratio))).sum() - theta.size * math.log(scale)
    return float(value), np.tanh(theta * (0.5 / scale)) / -scale


def prior_curvature(theta: np.ndarray, scale: float) -> np.ndarray:
    """Return minus the second derivative of the log prior in each entry, (1 - tanh^2(theta / 2s)) / 2s^2."""
    tail = np.exp(-np.abs(theta) / scale)
    return 2.0 * tail / (scale * (1.0 + tail)) ** 2


Solver = Callable[[np.ndarray], np.ndarray]
"""Applies H^-1, with H the negative Hessian of the log posterior."""

_TOLERANCE = 1e-10
_STEPS = 200
_LONGEST_MOVE = 5.0


def cholesky(information: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Return the lower factor L of H = information + diag(curvature), from its upper triangle and in its memory."""
    information.flat[:: len(information) + 1] += curvature
    try:
        return linalg.cholesky(information.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise GjamclustError(
            "The data and the prior together do not determine every coefficient. Use a smaller --prior-scale."
        ) from None


def solver(factor: np.ndarray) -> Solver:
    """Return the function that applies H^-1, from H's lower Cholesky `factor`."""
    return lambda vector: linalg.cho_solve((factor, True), vector, check_finite=False)


def root_covariance(factor: np.ndarray) -> np.ndarray:
    """Return L^-T, whose product with its transpose is H^-1. It overwrites the Cholesky `factor` L."""
    return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T


def inverse(factor: np.ndarray) -> np.ndarray:
    """Return H^-1. It overwrites H's Cholesky `factor`."""
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    for row in range(1, len(lower)):
        lower[:row, row] = lower[row, :row]
    return lower.T


def maximise(
    value: Callable[[np.ndarray], float],
    expand: Callable[[np.ndarray], tuple[np.ndarray, Solver]],
    theta: np.ndarray,
    scale: float,
) -> np.ndarray:
    """Return the posterior mode, by Newton steps from `theta` with Armijo halving until g'H^-1 g is negligible.

    `value` is the log likelihood, and `expand` gives its gradient with the solver at that point. The last call of
    `expand` is within rounding of the result, so its curvature serves for the standard errors.
    """
    height = value(theta) + log_prior(theta, scale)[0]
    for _ in range(_STEPS):
        gradient, solve = expand(theta)
        gradient = gradient + log_prior(theta, scale)[1]
        step = solve(gradient)
        rise = gradient @ step
        if rise < _TOLERANCE:
            return theta + step
        length = min(1.0, _LONGEST_MOVE / np.abs(step).max())
        while length > 1e-12:
            trial = theta + length * step
            reached = value(trial) + log_prior(trial, scale)[0]
            if reached - height >= 1e-4 * length * rise - 1e-13 * abs(height):
                break
            length /= 2
        theta, height = trial, reached
    raise GjamclustError(f"The fit did not converge in {_STEPS} Newton steps. Use a smaller --prior-scale.")
