"""Which species wait for step 4, the dearest step, and for how long. Effective draws a second chose these limits."""

import numpy as np

from gjamclust_kernels.factor.rare import MOST_PRESENCES

_FEW_CELLS = 20_000
"""A smaller table gains nothing by waiting."""
_SHARE_PER_SWEEP = 0.015
_LONGEST_PERIOD = 3
_RARE_PERIOD = 10
_RARE_SHARE = 0.1


def are_rare(values: np.ndarray, binary: np.ndarray) -> np.ndarray:
    """Return which species have two classes, and so few presences that the move for rare species suits them."""
    presences = np.sum(values > np.nanmin(values, axis=0, initial=np.inf), axis=0)
    return binary & (presences <= min(MOST_PRESENCES, _RARE_SHARE * len(values))) & (values.size >= _FEW_CELLS)


def periods(values: np.ndarray, is_rare: np.ndarray, has_light_pass: bool) -> np.ndarray:
    """Return the sweeps from one step 4 of each species to its next.

    A species needs that step less the more of its cells differ from its commonest value. A light pass, and the move
    for rare species, do some of its work.
    """
    if values.size < _FEW_CELLS:
        return np.ones(values.shape[1], np.int64)
    counts = [np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in values.T]
    shares = np.array([each.sum() - each.max(initial=0) for each in counts]) / len(values)
    usual = np.clip(np.ceil(shares / _SHARE_PER_SWEEP), 1, _LONGEST_PERIOD).astype(np.int64)
    return np.where(is_rare, _RARE_PERIOD, 2 * usual if has_light_pass else usual)
