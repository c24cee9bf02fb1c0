"""Simulation-based calibration of the graphical model under both forms of the Fiedler prior."""

from collections import defaultdict

import numpy as np
from scipy.spatial.distance import squareform

from gjamclust.graphical.sampler import TAU_RATE, GraphModel
from gjamclust.models.blocks import BLOCK_CONSTANTS
from gjamclust.models.sampler import Schedule

SIZE, ROWS = 5, 12
DELTA = np.array([9.0, 4.0, 1.5, 1.5])
SCHEDULES = {"partition": Schedule(500, 100), "spectral": Schedule(300, 40)}


def definite(pairs: np.ndarray) -> np.ndarray | None:
    """The matrix with a unit diagonal and these entries above it, if it is positive definite."""
    omega = squareform(pairs)
    np.fill_diagonal(omega, 1.0)
    return omega if np.linalg.eigvalsh(omega)[0] > 0 else None


def partition_prior(rng: np.random.Generator, size: int) -> dict[str, np.ndarray]:
    """Omega, the labels and the levels, by rejection from the untruncated prior."""
    first, second = np.triu_indices(size, 1)
    prior = BLOCK_CONSTANTS
    assert prior.concentration == 1, "The labels are drawn for this concentration."
    while True:
        labels = np.arange(size)
        for j in range(size):
            labels[j] = labels[rng.integers(j + 1)]
        levels = rng.gamma(prior.level_shape, [1 / prior.inside_rate, 1 / prior.outside_rate])
        omega = definite(rng.laplace(scale=0.5 / levels[(labels[first] != labels[second]).astype(int)]))
        if omega is not None and levels[0] < levels[1]:
            return {"omega": omega, "labels": labels, "levels": levels}


def spectral_prior(rng: np.random.Generator, delta: np.ndarray) -> np.ndarray:
    """Omega, by rejection from the lasso with the smallest weight."""
    size = delta.size + 1
    while True:
        omega = definite(rng.laplace(scale=0.5 / delta.min(), size=size * (size - 1) // 2))
        if omega is not None:
            values = np.linalg.eigvalsh(np.diag(np.abs(omega).sum(axis=1)) - np.abs(omega))
            if rng.exponential() > (delta - delta.min()) @ values[1:]:
                return omega


def correlations(covariance: np.ndarray) -> np.ndarray:
    sd = np.sqrt(np.diag(covariance))
    return squareform(covariance / np.outer(sd, sd), checks=False)


def _quantities(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    partial = draws["partial_correlation"]
    return {
        "sd": draws["sd"][..., 0],
        "correlation": draws["correlation"][..., -1],
        "partial_correlation": partial[..., 0],
        "sum_abs_partial_correlation": np.abs(partial).sum(axis=-1),
        "largest_partial_correlation": np.abs(partial).max(axis=-1),
    }


def ranks(replicates: int, seed: int) -> dict[str, np.ndarray]:
    """The rank of the truth among 99 draws, for each quantity and replicate."""
    rng, found = np.random.default_rng(seed), defaultdict(list)
    for replicate in range(replicates):
        for form, schedule in SCHEDULES.items():
            delta = DELTA if form == "spectral" else None
            omega = partition_prior(rng, SIZE)["omega"] if delta is None else spectral_prior(rng, delta)
            covariance, tau = np.linalg.inv(omega), rng.exponential(1 / TAU_RATE, SIZE)
            values = rng.multivariate_normal(np.zeros(SIZE), covariance, ROWS) / tau
            model = GraphModel(("",) * SIZE, values.T @ values, ROWS, np.ones(SIZE), delta)
            _, draws = model.advance(model.init(seed, replicate), schedule.sweeps_for(99), schedule)
            truth = {
                "sd": np.sqrt(np.diag(covariance)) / tau,
                "correlation": correlations(covariance),
                "partial_correlation": -correlations(omega),
            }
            for name, series in _quantities(draws).items():
                found[f"{form} {name}"].append(np.sum(series < _quantities(truth)[name]))
    return {name: np.array(values) for name, values in found.items()}
