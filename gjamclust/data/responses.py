"""The one mechanism behind all response types: an observation is an interval, or a value, of a latent normal.

Write z for the latent value on the correlation scale, so that z ~ N(x'beta, 1) at a new site.

- `presence` and `ordinal` have classes. The k-th class that a species shows holds the z between its cut points
  k - 1 and k. Its first cut point is 0.
- The other types have a scale: `scale * z` is on the link scale, where `link_bounds` places the observations.
"""

import numpy as np

from gjamclust.settings.data import RESPONSES as RESPONSES

SCALED = ("count", "continuous", "abundance", "fraction")


def classes(response: str, values: np.ndarray) -> np.ndarray:
    """The classes that the model gives one species: those seen, and at least two."""
    seen = np.unique(values[~np.isnan(values)]).astype(np.float64)
    if response == "presence" or seen.size == 0:
        return np.array([0.0, 1.0])
    return seen if seen.size > 1 else np.array([0.0, max(seen[0], 1.0)])


def link_bounds(response: str, values: np.ndarray, effort: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The interval on the link scale of each value of one scaled species. Equal ends are an exact value.

    A count is `effort * exp(link)` rounded to the nearest whole number. An abundance is the link censored at 0,
    and a fraction is censored at 1 too. A missing value allows the whole line.
    """
    low, high = values.astype(np.float64), values.astype(np.float64)
    if response == "count":
        offset = 0.0 if effort is None else np.log(effort)
        with np.errstate(divide="ignore"):
            low, high = np.log(np.maximum(low - 0.5, 0.0)) - offset, np.log(high + 0.5) - offset
    if response in ("abundance", "fraction"):
        low[values <= 0] = -np.inf
    if response == "fraction":
        high[values >= 1] = np.inf
    missing = np.isnan(values)
    low[missing], high[missing] = -np.inf, np.inf
    return low, high
