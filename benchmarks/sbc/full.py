"""Simulation-based calibration of the probit models with a full matrix, `full` and `fiedler`."""

from collections import defaultdict

import numpy as np
from scipy import stats

from benchmarks.sbc.graph import correlations, definite, partition_prior
from gjamclust.data.community import Community
from gjamclust.models.probit import whiten
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.coefficient_prior import Hyperprior

SITES, SPECIES = 30, 4
SCHEDULE = Schedule(warmup=500, thin=60)


def ridge_prior(rng: np.random.Generator, size: int) -> dict[str, np.ndarray]:
    """Omega and delta, by rejection from the untruncated prior."""
    while True:
        ridge = rng.exponential(2.0 * size, 1)
        omega = definite(rng.normal(scale=ridge**-0.5, size=size * (size - 1) // 2))
        if omega is not None:
            return {"omega": omega, "ridge": ridge}


MATRIX_PRIORS = {"full": ridge_prior, "fiedler": partition_prior}


def coefficient_prior(rng: np.random.Generator, species: int, terms: int) -> dict[str, np.ndarray]:
    hyper = Hyperprior()
    mean = rng.normal(scale=np.sqrt(hyper.mean_variance), size=terms)
    precision = stats.wishart.rvs(terms + hyper.degrees, np.eye(terms) / hyper.scale, random_state=rng)
    weights = rng.gamma(hyper.tail / 2, 2 / hyper.tail, species)
    noise = np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=(terms, species))).T
    beta = mean + noise / np.sqrt(weights)[:, None]
    return {"beta": beta, "pool_mean": mean, "pool_precision": precision, "pool_weights": weights}


def community_of(values: np.ndarray, design: np.ndarray, responses: tuple[str, ...] | None = None) -> Community:
    sites, species, terms = (tuple(map(str, range(count))) for count in (*values.shape, design.shape[1]))
    return Community(sites, species, values, responses or ("presence",) * len(species), terms, design)


def _quantities(beta: np.ndarray, correlation: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "intercept": beta[..., 0, 0],
        "slope": beta[..., -1, 1],
        "correlation": correlation[..., 0],
        "sum_abs_correlation": np.abs(correlation).sum(axis=-1),
    }


def ranks(replicates: int, seed: int) -> dict[str, np.ndarray]:
    """The rank of the truth among 99 draws, for each quantity and replicate."""
    rng, found = np.random.default_rng(seed), defaultdict(list)
    design = np.column_stack([np.ones(SITES), np.linspace(0, 3, SITES)])
    for replicate in range(replicates):
        for name, matrix_prior in MATRIX_PRIORS.items():
            covariance = np.linalg.inv(matrix_prior(rng, SPECIES)["omega"])
            beta = coefficient_prior(rng, SPECIES, 2)["beta"] @ whiten(design)
            latent = design @ beta.T + rng.multivariate_normal(np.zeros(SPECIES), covariance, SITES)
            model = build(community_of(np.float32(latent > 0), design), ModelSettings(model=name))
            _, draws = model.advance(model.init(seed, replicate), SCHEDULE.sweeps_for(99), SCHEDULE)
            truth = _quantities(beta / np.sqrt(np.diag(covariance))[:, None], correlations(covariance))
            for quantity, series in _quantities(**draws).items():
                found[f"{name} {quantity}"].append(np.sum(series < truth[quantity]))
    return {name: np.array(values) for name, values in found.items()}
