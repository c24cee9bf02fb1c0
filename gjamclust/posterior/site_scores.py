"""The site scores of a factor model, which a run does not store."""

from collections.abc import Iterator

import numpy as np

from gjamclust.data.community import Community
from gjamclust.posterior.conditional import Cubature
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.parameters import Observations, Posterior


def site_scores(
    community: Community, draws: Draws, limit: int | None = None, seed: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each draw, its loadings (species, factor) and the fitted sites' mean scores (site, factor) in their axes."""
    posterior = Posterior(community, draws, limit)
    observations = Observations(posterior.responses, community.design, community.values, community.effort)
    for parameters in posterior.blocks():
        cubature = Cubature(parameters, None, seed)
        for draw, loadings in enumerate(parameters.loadings):
            yield loadings, cubature.mean_scores(draw, observations.residual_bounds(parameters, draw))
