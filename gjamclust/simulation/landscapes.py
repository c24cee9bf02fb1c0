"""The simulated landscapes of Harris (2016): presences from a Markov network with known interactions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gjamclust.errors import InputError
from gjamclust.settings.simulate import SCENARIOS
from gjamclust_kernels.markov import gibbs

ROUNDS = 1000
MAX_CELLS = 10**7
MAX_SPECIES = 500
_EXTRA_UPDATES = 2 * 10**8
"""The cap on the rounds that wait for an absent species, in updates of one cell."""


@dataclass(frozen=True, eq=False)
class Landscape:
    """Simulated tables and the truth behind them."""

    occurrences: pd.DataFrame
    """Sites by species, 0 or 1."""
    sites: pd.DataFrame
    """The covariates `x1` and `x2`. It has no columns unless the environment varies."""
    coefficients: pd.DataFrame
    """Species by terms: alpha as `Intercept`, then the slopes."""
    interactions: pd.DataFrame
    """One row a pair, indexed by `species_1` and `species_2`, with the column `beta`."""


def draw_presences(
    alpha: np.ndarray,
    beta: np.ndarray,
    rng: np.random.Generator,
    *,
    rounds: int = ROUNDS,
    counts: bool = False,
    every_species: bool = False,
) -> np.ndarray:
    """Return presences from one Gibbs chain for each row of `alpha` (sites by species), begun without interactions.

    With `counts` the species interact through Poisson abundances, of which only the presences are returned.
    With `every_species` the chains go on until each species occurs somewhere.
    """
    alpha, beta = np.ascontiguousarray(alpha, dtype=float), np.ascontiguousarray(beta, dtype=float)
    states, key = np.zeros(alpha.shape), rng.integers(2**64, size=1, dtype=np.uint64)
    gibbs(states, alpha, np.zeros_like(beta), key, 0, 1, counts)
    gibbs(states, alpha, beta, key, 1, rounds, counts)
    extra, cap = 0, min(_EXTRA_UPDATES // states.size, 100 * ROUNDS)
    while every_species and not (seen := states.any(axis=0)).all():
        if extra == cap:
            raise InputError(
                f"After {rounds + extra:,} Gibbs rounds, {np.sum(~seen)} of the {seen.size} species still occur at no "
                "site: their competitors exclude them. Pass --allow-absent, or ask for more sites or fewer species."
            )
        extra += 1
        gibbs(states, alpha, beta, key, 1 + extra, 1, counts)
    return (states > 0).astype(np.int8)


def simulate_landscape(
    sites: int = 200,
    species: int = 20,
    scenario: str = "constant",
    seed: int | None = None,
    *,
    every_species: bool = True,
) -> Landscape:
    """Return a random network, and a landscape drawn from it.

    Interactions have size Exp(1), and three in four are negative; alpha is N(-1, 1). The scenario `environment`
    adds two N(0, 1) covariates with slopes of sd 2. In `abundance` all interactions are negative and act per
    individual, and alpha is N(5, 1), so the presences do not follow a Markov network.
    """
    if scenario not in SCENARIOS:
        raise InputError(f"The scenario is {scenario!r}. Choose from: {', '.join(SCENARIOS)}.")
    if sites < 1 or not 1 <= species <= MAX_SPECIES or sites * species > MAX_CELLS:
        raise InputError(
            f"A Markov landscape has 1 to {MAX_SPECIES} species and 1 to {MAX_CELLS:,} cells, "
            f"but {sites:,} sites by {species:,} species were asked for."
        )
    rng, counts = np.random.default_rng(seed), scenario == "abundance"
    first, second = np.triu_indices(species, 1)
    negative = rng.random(first.size) < (1.0 if counts else 0.75)
    strengths = rng.exponential(size=first.size) * np.where(negative, -1.0, 1.0)
    beta = np.zeros((species, species))
    beta[first, second] = beta[second, first] = strengths
    intercepts = rng.normal(5.0 if counts else -1.0, 1.0, species)
    covariates = ["x1", "x2"] if scenario == "environment" else []
    slopes = rng.normal(0.0, 2.0, (len(covariates), species))
    environment = rng.normal(size=(sites, len(covariates)))
    presences = draw_presences(intercepts + environment @ slopes, beta, rng, counts=counts, every_species=every_species)

    names = pd.Index([f"sp{j + 1}" for j in range(species)])
    labels = pd.Index([f"site{i + 1}" for i in range(sites)], name="site")
    pairs = pd.MultiIndex.from_arrays([names[first], names[second]], names=["species_1", "species_2"])
    return Landscape(
        occurrences=pd.DataFrame(presences, labels, names),
        sites=pd.DataFrame(environment, labels, covariates),
        coefficients=pd.DataFrame(np.c_[intercepts, slopes.T], names.rename("species"), ["Intercept", *covariates]),
        interactions=pd.DataFrame({"beta": strengths}, pairs),
    )
