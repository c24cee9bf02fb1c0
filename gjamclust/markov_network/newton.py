"""Maximise a concave log likelihood plus the log prior, and invert its curvature."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gjamclust.errors import GjamclustError
from gjamclust.markov_network.parameters import log_prior

Solver = Callable[[np.ndarray], np.ndarray]
"""Applies H^-1, with H the negative Hessian of the log posterior."""

_TOLERANCE = 1e-10
_STEPS = 200
_LONGEST_MOVE = 5.0


def cholesky(information: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The lower factor L of information + diag(curvature). It reads the upper triangle, and reuses its memory."""
    information.flat[:: len(information) + 1] += curvature
    try:
        return linalg.cholesky(information.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise GjamclustError(
            "The data and the prior together do not determine every coefficient. Use a smaller --prior-scale."
        ) from None


def solver(factor: np.ndarray) -> Solver:
    return lambda vector: linalg.cho_solve((factor, True), vector, check_finite=False)


def root_covariance(factor: np.ndarray) -> np.ndarray:
    """L^-T, whose product with its transpose is H^-1. It reuses the factor's memory."""
    return linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T


def inverse(factor: np.ndarray) -> np.ndarray:
    """H^-1. It reuses the factor's memory."""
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
    """Take Newton steps with Armijo halving until g'H^-1 g is negligible.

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
