"""The associations of reads, relative to the median taxon.

Reads fix no loading that all taxa share: any error in a sample's size is one. So in each draw the loadings go onto the
link, lose their geometric median over the taxa, and return to the correlation scale with the same own noise. Whatever
shows associations uses these. Predictions, checks and the shares of variance keep the fitted ones.
"""

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.responses import ResponseTypes
from gjamclust.posterior.draws import Derived, Draws
from gjamclust.posterior.residuals import Factors

_STEPS = 20
_NEAREST = 1e-6
"""The distance within which a taxon counts as lying on the median."""


def geometric_median(points: np.ndarray) -> np.ndarray:
    """Return, for (draw, point, axis), each draw's point with the least sum of distances, by Weiszfeld's iteration."""
    middle = points.mean(axis=1, keepdims=True, dtype=np.float64)
    around = points - middle
    squares = np.einsum("dpa,dpa->dp", around, around)[:, None]
    median = np.zeros_like(middle)
    for _ in range(_STEPS):
        distances = squares - 2 * median @ around.mT + median @ median.mT
        weights = 1 / np.sqrt(np.maximum(distances, _NEAREST**2))
        median = weights @ around / weights.sum(axis=2, keepdims=True)
    return np.asarray(middle + median)[:, 0]


def centred_loadings(
    community: Community, loadings: np.ndarray, scale: np.ndarray, medians: np.ndarray | None = None
) -> np.ndarray:
    """Return loadings (draw, species, factor) as associations are shown: those of reads centred, and others unchanged.

    `medians` are the draws' `geometric_median` on the link, if they are known already.
    """
    if not community.is_composition or not loadings.size:
        return loadings
    reads = ResponseTypes(community.responses).counted
    on_link = scale[:, reads, None] * loadings[:, reads]
    on_link -= (geometric_median(on_link) if medians is None else medians)[:, None]
    noise = scale[:, reads] ** 2 * Factors({"loadings": loadings[:, reads]}).own_variance
    centred = loadings.copy()
    centred[:, reads] = on_link / np.sqrt((on_link**2).sum(axis=2) + noise)[..., None]
    return centred


def association_draws(community: Community, draws: Draws) -> Draws:
    """Return the draws from which associations are shown: the same, but with `centred_loadings`, made on use."""
    if not community.is_composition or "loadings" not in draws:
        return draws
    chains, length, _, factors = draws["loadings"].shape
    medians = np.full((chains, length, factors), np.nan)
    reads = ResponseTypes(community.responses).counted

    def read(chain: int, window: slice) -> np.ndarray:
        """Return the centred loadings of these draws of a chain. Their medians are kept, being slow to find."""
        loadings, scale = (np.asarray(draws[name][chain, window]) for name in ("loadings", "scale"))
        if np.isnan(medians[chain, window]).any():
            medians[chain, window] = geometric_median(scale[:, reads, None] * loadings[:, reads])
        return centred_loadings(community, loadings, scale, medians[chain, window])

    return {**draws, "loadings": Derived(draws["loadings"].shape, read)}
