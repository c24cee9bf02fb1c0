"""Simulation-based calibration of the Markov network's HMC sampler."""

import itertools

import numpy as np
from scipy.special import softmax

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.markov_network import log_likelihood
from gjamclust.markov_network.estimate import estimate
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.models.sampler import Schedule

SITES, SPECIES, DRAWS = 40, 3, 99
SCHEDULE = Schedule(warmup=50, thin=3)
_STATES = np.array(list(itertools.product([0.0, 1.0], repeat=SPECIES)))
_PRODUCTS = np.array([a * b for a, b in itertools.combinations(_STATES.T, 2)])


def _replicate(random: np.random.Generator) -> dict[str, int]:
    covariate = random.normal(size=SITES)
    covariate = (covariate - covariate.mean()) / covariate.std(ddof=1)  # The prior is stated on this scale.
    design = np.c_[np.ones(SITES), covariate]
    gamma, beta = random.logistic(0, 2, (2, SPECIES)), random.logistic(0, 2, len(_PRODUCTS))
    chances = softmax(design @ gamma @ _STATES.T + beta @ _PRODUCTS, axis=1)
    presences = random.multinomial(1, chances) @ _STATES

    sites, species = (tuple(map(str, range(count))) for count in presences.shape)
    community = Community(Sites(sites, design), species, presences, ("presence",) * SPECIES, ("Intercept", "x"))
    model = MarkovModel(community, estimate(presences, design, "exact"))
    trace = model.advance(model.init(int(random.integers(2**32)), 0), SCHEDULE.sweeps_for(DRAWS), SCHEDULE)[1]
    draws = np.c_[trace["coefficient"].transpose(0, 2, 1).reshape(DRAWS, -1), trace["interaction"]]
    thetas = np.vstack([np.r_[gamma.ravel(), beta], draws])
    quantities = {
        "intercept": thetas[:, 0],
        "slope": thetas[:, SPECIES + 1],
        "interaction": thetas[:, -1],
        "largest interaction": np.abs(thetas[:, 2 * SPECIES :]).max(axis=1),
        "log likelihood": np.array([log_likelihood(theta, presences, covariate) for theta in thetas]),
    }
    return {name: int(np.sum(values[1:] < values[0])) for name, values in quantities.items()}


def ranks(replicates: int, seed: int) -> dict[str, np.ndarray]:
    """For each quantity, the rank (0 to 99) of the truth among 99 posterior draws in each replicate."""
    rows = [_replicate(np.random.default_rng([seed, replicate])) for replicate in range(replicates)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
