"""The site scores of a factor model, which a run does not store: their mean given a draw, and the integral over them."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from gjamclust.data.community import Community
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.parameters import Observations, Parameters, Posterior
from gjamclust_kernels.simd import LANES
from gjamclust_kernels.site_integral import integrate


def cubature(parameters: Parameters, count: int | None, *seed: int) -> np.ndarray:
    """Nodes and log weights for each draw, as `integrate` takes them.

    They are mirrored scrambled Sobol points of a Student t, whose tails outweigh those of any site's posterior.
    Few species leave that posterior skewed, and are cheap, so by default they get more nodes.
    """
    from scipy.stats import qmc

    draws, species, factors = parameters.loadings.shape
    if factors == 0:
        return np.full((draws, 1, LANES), -np.log(LANES), np.float32)
    count = count or int(np.clip(8192 // species, 64, 1024)) * (1 + factors // 4)
    pairs, degrees = 2 ** round(np.log2(max(count, LANES))) // 2, 6 + 2 * factors
    engine = qmc.Sobol(factors + 1, seed=np.random.default_rng([*seed, parameters.first]))
    points = engine.random_base2(int(np.ceil(np.log2(pairs * draws))))[: pairs * draws] + 2.0**-31
    nodes = special.ndtri(points[:, 1:]) * np.sqrt(degrees / special.chdtri(degrees, points[:, :1]))
    nodes = nodes.reshape(draws, pairs, factors).transpose(0, 2, 1)
    nodes = np.concatenate([nodes, -nodes], axis=2)
    squares = (nodes**2).sum(axis=1, keepdims=True)
    log_weights = 0.5 * (degrees + factors) * np.log1p(squares / degrees)
    log_weights -= special.logsumexp(log_weights - 0.5 * squares, axis=2, keepdims=True)
    return np.ascontiguousarray(np.concatenate([nodes, log_weights], axis=1), np.float32)


def integrate_draw(
    observations: Observations, parameters: Parameters, draw: int, nodes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log likelihood of each site's residuals, and its mean scores."""
    low, high = observations.residual_bounds(parameters, draw)
    return integrate(low, high, parameters.loadings[draw], parameters.own_variance[draw], nodes[draw])


def site_scores(
    community: Community, draws: Draws, limit: int | None = None, seed: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each draw, its loadings (species, factor) and the fitted sites' mean scores (site, factor) in their axes."""
    posterior = Posterior(community, draws, limit)
    observations = Observations(posterior.responses, community.design, community.values, community.effort)
    for parameters in posterior.blocks():
        nodes = cubature(parameters, None, seed)
        for draw in range(len(parameters)):
            yield parameters.loadings[draw], integrate_draw(observations, parameters, draw, nodes)[1]
