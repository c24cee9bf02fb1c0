"""The quantities of the model at any theta, for users' own analyses. Rows and columns are taken by position."""

import math
from typing import Any

import numpy as np

from gjamclust.errors import InputError
from gjamclust.markov_network import parameters
from gjamclust.markov_network.estimate import FORCED_SPECIES, within_exact
from gjamclust.markov_network.exact import Likelihood, StateLaw


def _numbers(values: Any, name: str, *dimensions: int) -> np.ndarray:
    """Return a user's argument `name` as a finite array, or refuse it. `dimensions` are those that it may have."""
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers alone. Make any labels the index of a DataFrame.") from None
    if array.ndim not in dimensions or not array.size:
        raise InputError(
            f"{name} has the shape {array.shape}, but needs {' or '.join(map(str, dimensions))} dimensions."
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name}{np.argwhere(~np.isfinite(array))[0].tolist()} is missing or infinite.")
    return array


def _design(covariates: Any, sites: int = 1) -> np.ndarray:
    """Return an intercept and the user's covariates as a design. Without covariates it has `sites` rows."""
    if covariates is None:
        return np.ones((sites, 1))
    columns = _numbers(covariates, "covariates", 1, 2)
    return np.c_[np.ones(len(columns)), columns]


def _species(theta: np.ndarray, terms: int) -> int:
    """Return the number of species that the length of theta implies, or refuse that length."""
    species = (math.isqrt((2 * terms - 1) ** 2 + 8 * theta.size) + 1) // 2 - terms
    if parameters.size(species, terms) != theta.size:
        raise InputError(
            f"theta has {theta.size} values, but S species need {terms} S + S (S - 1) / 2. Build it with pack()."
        )
    return species


def _checked(theta: Any, presences: Any, covariates: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return theta, the presences and the design as arrays, or refuse arguments that do not fit together."""
    theta, rows = _numbers(theta, "theta", 1), np.atleast_2d(_numbers(presences, "presences", 1, 2))
    if (wrong := (rows != 0) & (rows != 1)).any():
        raise InputError(f"presences{np.argwhere(wrong)[0].tolist()} is {rows[wrong][0]:g}, but must be 0 or 1.")
    design = _design(covariates, len(rows))
    if len(design) != len(rows):
        raise InputError(f"covariates has {len(design)} rows, but presences has {len(rows)}.")
    if (species := _species(theta, design.shape[1])) != rows.shape[1]:
        raise InputError(f"theta is for {species} species, but presences has {rows.shape[1]}.")
    return theta, rows, design


def _refuse_size(species: int, design: np.ndarray) -> None:
    if not within_exact(species, design, forced=True):
        raise InputError(
            f"Z for {species} species is past the limit: {FORCED_SPECIES} species, and 2^35 for 2^species times the "
            "distinct rows of covariates."
        )


def _likelihood(theta: Any, presences: Any, covariates: Any) -> tuple[np.ndarray, Likelihood]:
    """Return the checked theta, and the likelihood of the user's presences."""
    theta, rows, design = _checked(theta, presences, covariates)
    _refuse_size(rows.shape[1], design)
    return theta, Likelihood(rows, design)


def pack(alpha: Any, beta: Any) -> np.ndarray:
    """Build theta from the symmetric matrix beta and from alpha: one value a species, or terms by species."""
    alpha, beta = _numbers(alpha, "alpha", 1, 2), _numbers(beta, "beta", 2)
    if beta.shape != alpha.shape[-1:] * 2 or not np.allclose(beta, beta.T) or beta.diagonal().any():
        raise InputError(f"beta must be symmetric, {alpha.shape[-1]} by {alpha.shape[-1]}, and 0 on its diagonal.")
    return parameters.pack(alpha, beta)


def energy(theta: Any, presences: Any, covariates: Any = None) -> Any:
    """Return E(y) = -sum_i alpha_i y_i - sum_{i<j} beta_ij y_i y_j, for one community or for each row of a table."""
    theta, rows, design = _checked(theta, presences, covariates)
    gamma, beta = parameters.unpack(theta, rows.shape[1])
    energies = -np.vecdot(design @ gamma + 0.5 * rows @ beta, rows)
    return energies if np.ndim(presences) == 2 else float(energies[0])


def log_partition(theta: Any, covariates: Any = None) -> Any:
    """Return log Z, where Z sums exp(-E) over all 2^S communities. With covariates it has one value a site."""
    theta, design = _numbers(theta, "theta", 1), _design(covariates)
    species = _species(theta, design.shape[1])
    _refuse_size(species, design)
    gamma, beta = parameters.unpack(theta, species)
    distinct, sites = np.unique(design, axis=0, return_inverse=True)
    values = np.array([StateLaw(row @ gamma, beta).log_z for row in distinct])[sites.ravel()]
    return float(values[0]) if covariates is None else values


def log_likelihood(theta: Any, presences: Any, covariates: Any = None) -> float:
    """Return the sum over the sites of -E - log Z."""
    theta, likelihood = _likelihood(theta, presences, covariates)
    return likelihood.value(theta)


def gradient(theta: Any, presences: Any, covariates: Any = None) -> np.ndarray:
    """Return the gradient of the log likelihood: the observed statistics T, less their expectation."""
    theta, likelihood = _likelihood(theta, presences, covariates)
    return likelihood.value_and_gradient(theta)[1]


def information(theta: Any, presences: Any, covariates: Any = None) -> np.ndarray:
    """Return the negative Hessian of the log likelihood, which is Cov[T] summed over the sites."""
    theta, likelihood = _likelihood(theta, presences, covariates)
    return likelihood.gradient_and_information(theta)[1]
