"""What a detection history says, where a species that is present may be missed.

With psi the probability of occupancy, and q that of missing the species on every visit, a history of zeros has the
probability 1 - psi + psi q. Any other has psi times its probability at an occupied site.
"""

import numpy as np

from gjamclust.data.visits import UNSOUGHT, Visits
from gjamclust.posterior.conditional import standard_normal
from gjamclust_kernels.numerics.simd import padded
from gjamclust_kernels.prediction.histories import log_histories

_LEAST_CHANCE = np.float32(1e-35)


def log_chances(visits: Visits, detection: np.ndarray) -> np.ndarray:
    """Return log q, and the log probability of each history if the site is occupied, as (2, draw, site, species).

    `detection` has the coefficients, as (draw, species, term).
    """
    sites, most, species = visits.codes.shape
    spare = (0, padded(species) - species)
    codes = np.pad(visits.codes, ((0, 0), (0, 0), spare))
    design = visits.design.reshape(sites * most, -1)
    out = np.empty((len(detection), 2, sites, codes.shape[2]), np.float32)
    for alpha, own in zip(np.pad(detection, ((0, 0), spare, (0, 0))), out, strict=True):
        log_histories((design @ alpha.T).reshape(codes.shape), codes, own)
    return out.swapaxes(0, 1)[..., :species]


def misses(visits: Visits, alpha: np.ndarray) -> np.ndarray:
    """Return q under one draw where a species was never seen, and 0 where it was, as sites by species."""
    return np.where(visits.times_seen > 0, np.float32(0), np.exp(log_chances(visits, alpha[None])[0, 0]))


def scored(quantities: tuple[str, ...], visits: Visits, detection: np.ndarray, psi: np.ndarray) -> list[np.ndarray]:
    """Return quantities of a `Predictor` for the histories, from psi (site, species, lane). The lanes are the draws.

    `log_score` is of the whole history. The others are of the value 1 for seen at least once, and 0 for never.
    """
    lanes = np.minimum(np.arange(psi.shape[2]), len(detection) - 1)
    log_missed, log_history = np.moveaxis(log_chances(visits, detection[lanes]), 1, -1).copy()
    seen = (visits.times_seen > 0)[..., None]
    hidden = psi * np.exp(log_missed)
    never = 1.0 - psi + hidden

    def compute(quantity: str) -> np.ndarray:
        if quantity == "log_score":
            return np.asarray(np.log(np.maximum(np.where(seen, psi, never), _LEAST_CHANCE)) + seen * log_history)
        if quantity == "below":
            return np.asarray(seen * never)
        return np.asarray(np.maximum(never, seen) if quantity == "up_to" else psi - hidden)

    return [compute(quantity) for quantity in quantities]


def times_seen(visits: Visits, alpha: np.ndarray, key: np.uint64) -> np.ndarray:
    """Draw on how many of the visits each species would be seen if it were at every site, as sites by species."""
    seen = visits.design @ alpha.T > standard_normal(key, *visits.codes.shape)
    return np.asarray(np.count_nonzero(seen & (visits.codes != UNSOUGHT), axis=1))
