"""The draws of a run with hurdles, arranged for each use.

A run stores both parts by species, with the presences under the plain names. Tables of the amounts want those in their
place instead, and predictions want both at once, by latent row.
"""

from collections.abc import Callable

import numpy as np

from gjamclust.data.community import Community
from gjamclust.models.amounts import PREFIX
from gjamclust.posterior.draws import Derived, Draws
from gjamclust.posterior.site_effects.parts import SPACE, ResidualParts, part_variables

AMOUNT_VARIABLES = ("amount_beta", "amount_scale", "amount_loadings")
SET_ASIDE = "presence_"
"""The prefix of the presences' variables, once the amounts have taken their names."""
_OF_EACH_PART = ("beta", "loadings")


def amount_draws(community: Community, draws: Draws) -> Draws:
    """Return the draws with the amounts' coefficients, loadings and shares of the levels under the plain names."""
    swapped = dict(draws)
    for name in filter(draws.__contains__, _OF_EACH_PART):
        swapped[SET_ASIDE + name] = draws[name]
        swapped[name] = draws[PREFIX + name]

    def mean_share(name: str, shares_of: Callable[[ResidualParts], np.ndarray]) -> Derived:
        """Return the variable `name` as the mean over the hurdles of some shares, which have the species last."""

        def read(chain: int, window: slice) -> np.ndarray:
            parts = ResidualParts({one: np.asarray(swapped[one][chain, window]) for one in part_variables(swapped)})
            return np.asarray(shares_of(parts)[..., community.hurdles].mean(axis=-1))

        return Derived(draws[name].shape, read)

    if "level_share" in draws:
        levels = range(draws["level_share"].shape[2])
        swapped["level_share"] = mean_share(
            "level_share", lambda parts: np.stack([parts.variance_of(level) for level in levels], axis=1)
        )
    if "spatial_share" in draws:
        swapped["spatial_share"] = mean_share("spatial_share", lambda parts: parts.variance_of(SPACE))
    return swapped


def by_latent_row(community: Community, draws: Draws) -> Draws:
    """Return the draws with the rows of any amounts after those of all the species. They may be `amount_draws`."""
    hurdles = community.hurdles
    if not hurdles.size:
        return draws

    def stacked(first: str, second: str) -> Derived:
        def read(chain: int, window: slice) -> np.ndarray:
            amounts = np.asarray(draws[second][chain, window])[:, hurdles]
            return np.concatenate([draws[first][chain, window], amounts], axis=1)

        chains, length, _, *rest = draws[first].shape
        return Derived((chains, length, community.row_count, *rest), read)

    rows = dict(draws)
    for name in filter(draws.__contains__, _OF_EACH_PART):
        rows[name] = stacked(SET_ASIDE + name if SET_ASIDE + name in draws else name, PREFIX + name)
    rows["scale"] = stacked("amount_scale", "amount_scale")  # No scale changes a presence, so it may have any.
    if "cutpoints" in draws:
        rows["cutpoints"] = stacked("cutpoints", "cutpoints")  # Nor do cut points change an amount.
    return rows
