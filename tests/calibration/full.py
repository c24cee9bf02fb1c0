"""Simulation-based calibration of the probit models with a full matrix, `full` and `fiedler`."""

from collections import defaultdict

import numpy as np

from gjamclust.data.terms import whiten
from gjamclust.models.matrix import MATRIX_CONSTANTS
from gjamclust.models.probit import CONSTANTS
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.probit.trait_prior import TraitData
from tests.calibration.graph import correlations, definite, partition_prior
from tests.models.factor_prior import community_of
from tests.models.pooled_prior import draw_pool, draw_rows

SITES, SPECIES = 30, 4
SCHEDULE = Schedule(warmup=500, thin=60)


def ridge_prior(rng: np.random.Generator, size: int) -> dict[str, np.ndarray]:
    """Omega and delta, by rejection from the untruncated prior."""
    while True:
        ridge = rng.exponential(MATRIX_CONSTANTS.ridge_mean * size, 1)
        strong = rng.random(size * (size - 1) // 2) < MATRIX_CONSTANTS.strong_partners / (size - 1)
        omega = definite(rng.normal(scale=np.where(strong, MATRIX_CONSTANTS.strong_sd, ridge**-0.5)))
        if omega is not None:
            return {"omega": omega, "ridge": ridge}


MATRIX_PRIORS = {"full": ridge_prior, "fiedler": partition_prior}


def coefficient_prior(
    rng: np.random.Generator,
    omega: np.ndarray,
    terms: int,
    trait_data: TraitData | None = None,
    hyper: Constants = CONSTANTS,
) -> dict[str, np.ndarray]:
    pool = draw_pool(rng, hyper, len(omega), terms, trait_data)
    trend_precisions = rng.gamma(MATRIX_CONSTANTS.gamma_shape, 1 / MATRIX_CONSTANTS.gamma_rate, terms)
    trends = draw_rows(rng, omega, terms) / np.sqrt(trend_precisions)[:, None]
    return pool | {"beta": pool["beta"] + trends.T, "trends": trends, "trend_precisions": trend_precisions}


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
            omega = matrix_prior(rng, SPECIES)["omega"]
            covariance, beta = np.linalg.inv(omega), coefficient_prior(rng, omega, 2)["beta"] @ whiten(design)
            latent = design @ beta.T + draw_rows(rng, omega, SITES)
            model = build(community_of(latent > 0, design), ModelSettings(model=name))
            _, draws = model.advance(model.init(seed, replicate), SCHEDULE.sweeps_for(99), SCHEDULE)
            truth = _quantities(beta / np.sqrt(np.diag(covariance))[:, None], correlations(covariance))
            for quantity, series in _quantities(draws["beta"], draws["correlation"]).items():
                found[f"{name} {quantity}"].append(np.sum(series < truth[quantity]))
    return {name: np.array(values) for name, values in found.items()}
