"""Choose a method, and find the MAP with its standard errors."""

import logging
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from gjamclust.errors import InputError
from gjamclust.markov_network import parameters
from gjamclust.markov_network.exact import Likelihood
from gjamclust.markov_network.parameters import in_units, log_prior, prior_curvature, size, standardise, variances
from gjamclust.markov_network.pseudo import Pseudolikelihood
from gjamclust.settings.run import chosen_seed
from gjamclust.wording import warn

EXACT_SPECIES, EXACT_STATES = 25, 1 << 31
"""The default is exact up to this many species, and this many states over all distinct rows of covariates."""
FORCED_SPECIES, FORCED_STATES = 30, 1 << 35
"""The same limits when the exact method is asked for."""
MAX_SPECIES, MAX_TERMS, MAX_CELLS = 500, 100, 20_000_000
WHOLE_SIZE = 4000
"""With more coefficients, too few states can be afforded for the whole of Cov[T], and regressions do better."""
_UNSETTLED = 0.3

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Estimate:
    """The MAP and its standard errors, in the covariates' own units."""

    method: str
    scale: float
    """The scale of the logistic prior."""
    theta: np.ndarray
    errors: np.ndarray
    error_source: str
    log_likelihood: float | None = None
    log_posterior: float | None = None
    """Known for the exact method. The prior is that of the standardised coefficients."""
    mode: np.ndarray | None = None
    root: np.ndarray | None = None
    """For the exact method, the standardised MAP and L^-T, where L L' is the negative Hessian there."""
    gap: float | None = None
    """For stochastic approximation, the RMS of one more Newton step for the interactions, in standard errors."""
    seed: int | None = None


def within_exact(species: int, design: np.ndarray, forced: bool = False) -> bool:
    """Return whether so many species at these sites are within the exact method's limits, the wider if `forced`."""
    most_species, most_states = (FORCED_SPECIES, FORCED_STATES) if forced else (EXACT_SPECIES, EXACT_STATES)
    if species > most_species:
        return False
    return len(design) << species <= most_states or len(np.unique(design, axis=0)) << species <= most_states


def choose_method(species: int, design: np.ndarray, method: str = "auto", posterior: bool = False) -> str:
    """Return the method for a table of this size, or refuse one that is too large for what was asked."""
    sites, terms = design.shape
    if species > MAX_SPECIES:
        raise InputError(
            f"{species:,} species are more than the limit of {MAX_SPECIES} for a Markov network. "
            "Drop the rare ones with --min-presences."
        )
    if terms > MAX_TERMS:
        raise InputError(
            f"The formula has {terms} terms, and the limit for a Markov network is {MAX_TERMS}. Use fewer."
        )
    if sites * species > MAX_CELLS:
        raise InputError(
            f"{sites:,} sites by {species} species are more than the limit of {MAX_CELLS:,} cells for a Markov "
            "network. Fit a part of them with --where or --min-presences."
        )
    if method == "auto":
        method = "exact" if within_exact(species, design) else "stochastic"
    if posterior and method != "exact":
        raise InputError(
            f"Posterior draws need the exact likelihood, but the method for these {species} species is {method}. "
            f"The exact limit is {EXACT_SPECIES} species, and 2^31 for 2^species times the distinct rows of "
            "covariates. Fit fewer species with --min-presences, or leave out --posterior and the sampling options."
        )
    if method == "exact" and not within_exact(species, design, forced=True):
        raise InputError(
            f"{species} species at these sites are past the limit of --method exact: {FORCED_SPECIES} species, and "
            "2^35 for 2^species times the distinct rows of covariates. Leave out --method, or raise --min-presences."
        )
    return method


def _exact(presences: np.ndarray, design: np.ndarray, units: np.ndarray, start: np.ndarray, scale: float) -> Estimate:
    """Return the exact MAP, found by Newton's method from `start`, under a logistic prior of this `scale`.

    `design` is standardised, and `units` takes coefficients back to the covariates' own units.
    """
    likelihood, species = Likelihood(presences, design), presences.shape[1]
    factor = np.empty(0)

    def expand(theta: np.ndarray) -> tuple[np.ndarray, parameters.Solver]:
        nonlocal factor
        gradient, information = likelihood.gradient_and_information(theta)
        factor = parameters.cholesky(information, prior_curvature(theta, scale))
        return gradient, parameters.solver(factor)

    mode = parameters.maximise(likelihood.value, expand, start, scale)
    if design.shape[1] == 1:  # Cheap here, and it puts the errors at the mode to the last digit.
        expand(mode)
    root, height = parameters.root_covariance(factor), likelihood.value(mode)
    errors = np.sqrt(variances(root, units, species))
    top = height + log_prior(mode, scale)[0]
    return Estimate("exact", scale, in_units(mode, units, species), errors, "exact Hessian", height, top, mode, root)


def estimate(
    presences: np.ndarray, design: np.ndarray, method: str, scale: float = 2.0, seed: int | None = 0
) -> Estimate:
    """Return the MAP by `exact`, `pseudolikelihood` or `stochastic`. The first column of `design` is 1."""
    presences, (design, units) = np.asarray(presences, dtype=float), standardise(design)
    (sites, species), terms = presences.shape, design.shape[1]
    theta = np.zeros(size(species, terms))
    theta[:species] = logit((presences.sum(axis=0) + 1) / (sites + 2))
    if method == "exact" and terms == 1:
        return _exact(presences, design, units, theta, scale)

    pseudo = Pseudolikelihood(presences, design, scale)
    theta, whole = parameters.maximise(pseudo.value, pseudo.expand, theta, scale), theta.size <= WHOLE_SIZE
    if method == "exact":  # With covariates its steps are dear, and this start saves about half of them.
        return _exact(presences, design, units, theta, scale)
    if method == "pseudolikelihood":
        errors = pseudo.sandwich_errors(theta, units) if whole else pseudo.regression_errors(theta, units)
        source = "sandwich formula" if whole else "regression of each species"
        return Estimate(method, scale, in_units(theta, units, species), errors, source)

    from gjamclust.markov_network.stochastic import StochasticApproximation  # Only this method needs Numba.

    log.info(f"Fitting {theta.size:,} coefficients by pseudolikelihood, then stochastic approximation.")
    seed = chosen_seed(seed)
    approximation = StochasticApproximation(pseudo, theta, seed, whole)
    theta = approximation.climb()
    errors, step = approximation.assess(units)
    gap = float(np.sqrt(np.mean((step / errors)[terms * species :] ** 2)))
    if not gap < _UNSETTLED:
        warn(
            f"the stochastic approximation has not settled, and may be {gap:.2f} standard errors from the "
            "MAP. Compare another --seed and --method pseudolikelihood, add covariates, or fit fewer species."
        )
    source = "simulated Hessian" if whole else "regression of each species"
    return Estimate(method, scale, in_units(theta, units, species), errors, source, gap=gap, seed=seed)
