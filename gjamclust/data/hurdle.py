"""A hurdle gives a species two latent rows: its presence, and the link of its amount where it is present (Cragg 1971).

The link of an abundance is its log. As for counts, it turns into its tangent beyond a ceiling that no fitted amount
exceeds, so that the mean is not ruled by a tail that nobody saw. The link of a fraction is the logit of `SQUEEZE` times
it, and full cover is any link above that of 1.

The latent rows are those of all the species, and then the amounts of those with a hurdle.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from gjamclust.data.community import Community
from gjamclust.data.responses import SQUEEZE, TYPES, Presence, Responses
from gjamclust_kernels.prediction.hurdles import Links

_HEADROOM = 10.0
"""The ceiling is the largest amount, or this many times the geometric mean if that is more."""


def with_hurdles(community: Community) -> Community:
    """Return the community with a hurdle for each species whose type allows one.

    A species that is never absent gets one too. The censored model would predict absences for it if it is skewed.
    """
    kinds = zip(community.species, community.responses, strict=True)
    names = tuple(name for name, kind in kinds if TYPES[kind].amount_row)
    return dataclasses.replace(community, hurdle_species=names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Hurdles(Responses):
    """The responses of species of which some have a hurdle. `rows` has those of the latent rows."""

    positions: np.ndarray
    """Of the species with a hurdle. The other arrays here have an entry for each of them."""
    amount_ceilings: np.ndarray

    @cached_property
    def is_cover(self) -> np.ndarray:
        return np.array([self[j].highest == 1 for j in self.positions], bool)

    @cached_property
    def links(self) -> Links:
        """What the kernels of expectations need."""
        return Links(self.positions, self.is_cover, self.amount_ceilings, SQUEEZE)

    @cached_property
    def rows(self) -> Responses:
        names = [*self.names, *(self[j].amount_row for j in self.positions)]
        for j in self.positions:
            names[j] = Presence.name
        species = np.r_[np.arange(len(self.names)), self.positions]
        arrays = self.classes[species], self.class_counts[species], self.ceilings[species]
        return Responses(names, *arrays, self.count_link.take(species))

    def row_values(self, values: np.ndarray) -> np.ndarray:
        """Return the values of the latent rows. An amount is its link, and is missing where its species is absent."""
        amounts = _amounts(values, self.positions)
        links = np.minimum(np.log(amounts), self.amount_ceilings)
        links += np.maximum(amounts / np.exp(self.amount_ceilings) - 1.0, 0.0)
        links[:, self.is_cover] = logit(SQUEEZE * amounts[:, self.is_cover])
        rows = np.column_stack([values, links])
        rows[:, self.positions] = np.sign(values[:, self.positions])
        return rows

    def log_slopes(self, values: np.ndarray) -> np.ndarray:
        """Return the log derivative of each amount's link, which takes its density to the data's units, or else 0."""
        amounts = _amounts(values, self.positions)
        slopes = -np.minimum(np.log(amounts), self.amount_ceilings)
        covers = amounts[:, self.is_cover]
        slopes[:, self.is_cover] = np.where(covers < 1, -np.log(covers * (1.0 - SQUEEZE * covers)), 0.0)
        return np.nan_to_num(slopes)

    def observe(
        self, latent: np.ndarray, scale: np.ndarray, edges: np.ndarray, effort: np.ndarray | None
    ) -> np.ndarray:
        values, links = np.split(self.rows.observe(latent, scale, edges, effort), [len(self.names)], axis=-1)
        amounts = np.exp(np.minimum(links, self.amount_ceilings)) * np.maximum(1.0 + links - self.amount_ceilings, 1.0)
        covers = links[..., self.is_cover]
        amounts[..., self.is_cover] = np.where(covers < logit(SQUEEZE), expit(covers) / SQUEEZE, 1.0)
        values[..., self.positions] *= amounts
        return values


def _amounts(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the values of the species at these positions, with NaN for an absence."""
    return np.where(values[:, positions] > 0, values[:, positions], np.nan).astype(np.float64)


def _centres(links: np.ndarray) -> np.ndarray:
    """Return the mean of each column's known links, or that of all of them where it has none."""
    counts = np.count_nonzero(~np.isnan(links), axis=0)
    sums = np.nansum(links, axis=0)
    return np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / max(counts.sum(), 1))


def responses_of(community: Community) -> Responses:
    """Return the responses of a fitted community, which are `Hurdles` if it has any."""
    plain = Responses.fitted(community.responses, community.values, community.effort, community.count_link)
    if not (positions := community.hurdles).size:
        return plain
    logs = np.log(_amounts(community.values, positions))
    ceilings = np.fmax(np.fmax.reduce(logs), _centres(logs) + np.log(_HEADROOM))
    fields = (plain.names, plain.classes, plain.class_counts, plain.ceilings, plain.count_link)
    return Hurdles(*fields, positions=positions, amount_ceilings=ceilings)


def latent_rows(community: Community) -> Community:
    """Return the community as a sampler sees it, with a column for each latent row."""
    if not community.hurdles.size:
        return community
    hurdles = responses_of(community)
    return dataclasses.replace(
        community,
        species=(*community.species, *(f"{community.species[j]} (amount)" for j in community.hurdles)),
        values=hurdles.row_values(community.values),
        responses=tuple(hurdles.rows.names),
        count_link=hurdles.rows.count_link,
        hurdle_species=(),
    )


def standard_links(links: np.ndarray) -> list[tuple[float, float]]:
    """Return a centre and a unit for each column of amounts' links, in which the prior of its scale is stated.

    The unit is the sd within all the species, since a rare one's own would be mere noise.
    """
    centres = _centres(links)
    known = ~np.isnan(links)
    squares = np.nansum((links - centres) ** 2)
    degrees = known.sum() - known.any(axis=0).sum()
    unit = float(np.sqrt((squares + 1.0) / (degrees + 1)))
    return [(centre, unit) for centre in centres.tolist()]
