"""Joint draws of whole communities, and what is read from them: richness, and the range of a new observation."""

from collections.abc import Callable

import numpy as np

from gjamclust.data.responses import Responses
from gjamclust.data.sites import Sites, taken
from gjamclust.machine import in_parallel, slices
from gjamclust.posterior.conditional import Cubature
from gjamclust.posterior.draws import median_and_range
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Parameters
from gjamclust.posterior.site_effects.law import EffectsLaw, JointDraws
from gjamclust.prediction.predictor import Predictor
from gjamclust_kernels.numerics.random import random_keys

_HELD_CELLS = 1 << 22


def replicate(responses: Responses, parameters: Parameters, draws: slice, sites: Sites, key: np.uint64) -> np.ndarray:
    """Return one simulated survey of the sites under each of these draws, as draws by sites by species."""
    latent = parameters.latent_mean(sites, draws)
    latent += parameters.residuals.simulate(sites, draws, key)
    return responses.observe(latent, parameters.scale[draws], parameters.edges[draws], sites.effort)


def _residuals(
    predictor: Predictor,
    parameters: Parameters,
    sites: Sites,
    given: np.ndarray | None,
    place: tuple[int, ...],
    shared: tuple[int, ...] | None,
) -> np.ndarray:
    """Return simulated z less its mean under each draw, given the known values, by draw, site and latent row.

    `place` seeds these sites' own noise. `shared`, if it is given, seeds the effects that sites have in common.
    """
    law = parameters.residuals
    key = random_keys(1, *place)[0]
    joint = None
    if shared is not None and isinstance(law, EffectsLaw):
        joint = JointDraws(law, shared).simulate(sites, key)
    if given is None or not (predictor.posterior.residual_model.correlated or sites.visits):
        return law.simulate(sites, slice(None), key) if joint is None else joint
    observed = ObservedValues(predictor.posterior.responses, sites, given)
    integrals = parameters.conditioner(sites, predictor.particles, *place)
    bounds = enumerate(observed.residual_bounds(parameters, draw) for draw in range(len(parameters)))
    if joint is None:
        return np.array([integrals.complete(draw, ends) for draw, ends in bounds])
    assert isinstance(integrals, Cubature)
    return np.array([integrals.correct(draw, ends, joint[draw]) for draw, ends in bounds])


def communities(
    predictor: Predictor,
    sites: Sites,
    given: np.ndarray | None = None,
    batch: int = 0,
    summary: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """Return simulated surveys as sites by draws by species, or `summary` of them for each site.

    The unknown cells are drawn given the known, which stay as they are. A species that visits never saw is in doubt
    too. A summary needs no dependence between sites. `batch` tells one call's noise from another's.
    """
    posterior = predictor.posterior

    def work(rows: slice) -> np.ndarray:
        some = sites.take(rows)
        known = taken(given, rows)
        surveys = []
        for block, turn, count in posterior.turns():
            number = block.first + turn * posterior.size
            shared = None if summary else (predictor.seed, number)
            latent = block.latent_mean(some)
            latent += _residuals(predictor, block, some, known, (predictor.seed, batch, rows.start, number), shared)
            surveys.append(posterior.responses.observe(latent, block.scale, block.edges, some.effort)[:count])
        drawn = np.concatenate(surveys)
        if known is not None:
            np.copyto(drawn, known, where=known > 0 if some.visits else ~np.isnan(known))
        return (summary or np.asarray)(drawn.swapaxes(0, 1))

    size = min(_HELD_CELLS // (predictor.species * posterior.wanted), posterior.most_sites)
    return np.concatenate(in_parallel(work, slices(len(sites), size), predictor.jobs))


def observation_interval(
    predictor: Predictor, sites: Sites, probability: float, given: np.ndarray | None = None, batch: int = 0
) -> np.ndarray:
    """Return the median and the interval's ends of a new observation, as sites by 3 by species."""
    return communities(predictor, sites, given, batch, lambda drawn: median_and_range(drawn, probability, axis=1))


def richness(
    predictor: Predictor, sites: Sites, probability: float, given: np.ndarray | None = None, batch: int = 0
) -> np.ndarray:
    """Return the number of species that a survey would find, as sites by mean, sd, median, lower and upper end.

    Continuous responses have no presence, and are not counted.
    """
    counted = predictor.posterior.responses.has_presences

    def summary(drawn: np.ndarray) -> np.ndarray:
        found = np.count_nonzero((drawn > 0) & counted, axis=2)
        return np.column_stack([found.mean(axis=1), found.std(axis=1), median_and_range(found, probability, axis=1)])

    table = communities(predictor, sites, given, batch, summary)
    if given is None:  # The mean then needs no simulation.
        table[:, 0] = predictor.average(sites, ("presence",))["presence"][:, counted].sum(axis=1)
    return table
