"""Groups, time and space in a factor model: their prior, what is stored of them, and their part of a chain's state.

The neighbours on which the spatial prior regresses each place (Vecchia 1988).

Draws of the units' effects and of the spatial scores. They are large, so a chain's state keeps a few of them.

A chain keeps every draw whose number, counted from 1, is a multiple of a stride. That doubles when the slots fill,
and each new draw then takes the place of one that the new stride skips.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from gjamclust.data.community import Community
from gjamclust.data.sites import Level, Places, levels_of, places_of
from gjamclust.models.sampler import State, Variable
from gjamclust.record import Record, fields_only
from gjamclust_kernels.factor.site_effects.levels import SiteEffectPrior

_MOST_ORDERED = 5000
"""Maximin ordering takes the square of the places. Beyond this many, a random order is nearly as good."""


def _order(points: np.ndarray) -> np.ndarray:
    """Each place in turn is the farthest from all before it (Guinness 2018)."""
    if len(points) > _MOST_ORDERED:
        return np.argsort(np.arange(len(points), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15), kind="stable")
    order = [int(np.argmin(np.sum((points - points.mean(axis=0)) ** 2, axis=1)))]
    nearest = np.full(len(points), np.inf)
    for _ in range(len(points) - 1):
        np.minimum(nearest, np.sum((points - points[order[-1]]) ** 2, axis=1), out=nearest)
        nearest[order[-1]] = -1.0
        order.append(int(np.argmax(nearest)))
    return np.array(order)


def earlier_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """For each place, its `count` nearest earlier places. Where there are fewer, len(points) fills the row."""
    total = len(points)
    order = _order(points)
    ordered = points[order]
    found = np.full((total, min(count, total - 1)), total)
    start = 1
    while start < total:
        stop = min(2 * start, total)
        tree = KDTree(ordered[:stop])
        pending = np.arange(start, stop)
        reach = 3 * count
        while pending.size:
            near = tree.query(ordered[pending], list(range(1, min(reach, stop) + 1)))[1]
            earlier = near < pending[:, None]
            first = np.argsort(~earlier, axis=1, kind="stable")[:, : found.shape[1]]
            chosen = np.where(np.take_along_axis(earlier, first, 1), np.take_along_axis(near, first, 1), total)
            found[pending, : chosen.shape[1]] = chosen
            pending = pending[earlier.sum(axis=1) < np.minimum(pending, count)]
            reach *= 4
        start = stop
    neighbours = np.empty_like(found, np.int32)
    neighbours[order] = np.append(order, total)[found]
    return neighbours


def member_distances(points: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Between the places in each row of `members`, as its upper triangle. A missing one is far from all."""
    first, second = np.triu_indices(members.shape[1], 1)
    spots = np.vstack([points, np.full(points.shape[1], np.nan)])[members]
    distances = np.empty((len(members), len(first)), np.float32)
    for pair, (a, b) in enumerate(zip(first, second, strict=True)):
        distances[:, pair] = np.nan_to_num(np.linalg.norm(spots[:, a] - spots[:, b], axis=1), nan=1e30)
    return distances


LEVEL_SD = 1.0
MAP_SD = 1.0
SPATIAL_CAP = 0.99
"""The nugget that this leaves keeps the neighbours' covariances definite in float32."""
_LEAST_RANGE_SPREAD = 0.5
_LEAST_TIME_SPREAD = 1.0


def _log_normal(points: np.ndarray, least_spread: float) -> tuple[float, float]:
    """The centre and sd of a log range: between the median distance to the next point, and half the diagonal."""
    near = float(np.median(KDTree(points).query(points, [2])[0]))
    far = float(np.linalg.norm(np.ptp(points, axis=0))) / 2
    return 0.5 * math.log(near * far), max(math.log(far / near) / 4, least_spread)


@dataclass(frozen=True, eq=False)
class SiteEffects:
    community: Community
    factors: int
    prior: SiteEffectPrior
    neighbours: np.ndarray
    """Of each place. They define the spatial prior, so a run stores them. Without factors there are no places."""

    @classmethod
    def build(cls, community: Community, factors: int) -> Self | None:
        """None if the sites are independent."""
        structure = community.structure
        sites = community.fitted_sites
        levels = levels_of(structure, sites)
        time = space = (0.0, 1.0)
        neighbours = np.zeros((0, 1), np.int32)
        for level in levels:
            if level.kind == "time" and len(level.units) > 1:
                time = _log_normal(level.units[:, None], _LEAST_TIME_SPREAD)
        if factors and sites.points is not None and len(points := places_of(sites.points).points) > 1:
            space = _log_normal(points, _LEAST_RANGE_SPREAD)
            neighbours = earlier_neighbours(points, structure.neighbours)
        if not levels and not len(neighbours):
            return None
        return cls(community, factors, SiteEffectPrior(LEVEL_SD, MAP_SD, *time, SPATIAL_CAP, *space), neighbours)

    __getstate__ = fields_only

    @functools.cached_property
    def levels(self) -> list[Level]:
        return levels_of(self.community.structure, self.community.fitted_sites)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each level's first unit among those of all levels, and then their number."""
        return np.cumsum([0, *(len(level.units) for level in self.levels)])

    @property
    def linked(self) -> int:
        """How many levels, from the first, have factors."""
        return sum(level.kind != "cells" for level in self.levels) if self.factors else 0

    @functools.cached_property
    def places(self) -> Places | None:
        points = self.community.fitted_sites.points
        return places_of(points) if points is not None and len(self.neighbours) else None

    @property
    def variables(self) -> dict[str, Variable]:
        """Factors swap places, so nothing of one factor is diagnosed. The rest mix slower than the coefficients."""
        variables = {}
        if self.levels:
            variables["level_sd"] = Variable(
                ("level",), "float64", title="level sds", limits="loose", role="site_effects"
            )
            variables["level_share"] = Variable(
                ("level",), "float64", title="level shares", limits="loose", role="summary"
            )
        if self.levels and self.factors:
            variables["level_map"] = Variable(
                ("level", "level_factor", "factor"), "float32", limits=None, role="site_effects"
            )
        if self.community.structure.time:
            variables["time_range"] = Variable((), "float64", limits="loose", role="site_effects")
        if self.places:
            variables["spatial_share"] = Variable((), "float64", limits="loose", role="summary")
            variables["spatial_range"] = Variable((), "float64", limits="loose", role="summary")
            variables["factor_spatial_share"] = Variable(("factor",), "float64", limits=None, role="site_effects")
            variables["factor_spatial_range"] = Variable(("factor",), "float64", limits=None, role="site_effects")
        return variables

    @property
    def coords(self) -> dict[str, Sequence[str]]:
        labels = {
            "level": [level.name for level in self.levels],
            "level_factor": [str(k + 1) for k in range(self.factors if self.levels else 0)],
        }
        return {name: values for name, values in labels.items() if values}

    @property
    def rates(self) -> list[str]:
        """The rows of the tally that its steps count in."""
        rates = ["accept_level_sd"] if self.levels else []
        if self.linked:
            rates.append("accept_level_map_sd")
        if any(len(level.units) >= 2 * self.factors for level in self.levels[: self.linked]):
            rates.append("accept_level_basis")
        if self.places:
            rates.append("accept_ranges")
        return rates

    def start(self, generator: np.random.Generator) -> State:
        """Its part of a new state."""
        levels = len(self.levels)
        units = self.starts[-1]
        spatial = self.factors if self.places else 0
        maps = np.zeros((levels, self.factors, self.factors))
        maps[: self.linked] = generator.normal(0.0, 0.1, maps[: self.linked].shape)
        factors = np.zeros((units, self.factors))
        factors[: self.starts[self.linked]] = generator.standard_normal((self.starts[self.linked], self.factors))
        return {
            "unit_factors": factors,
            "unit_intercepts": np.zeros((units, len(self.community.species)), np.float32),
            "level_map": maps,
            "level_sd": generator.uniform(0.1, 0.5, levels),
            "level_map_sd": np.full(levels, 0.5),
            "time_range": np.exp(generator.normal(self.prior.time_centre, 0.5, 1)),
            "factor_spatial_share": generator.uniform(0.2, 0.7, spatial),
            "factor_spatial_range": np.exp(generator.normal(self.prior.range_centre, 0.5, spatial)),
            "range_steps": np.full(spatial, 0.3),
        }

    def to_record(self) -> Record:
        return {"prior": self.prior._asdict(), "neighbours": self.neighbours}

    @classmethod
    def from_record(cls, record: Record, community: Community, factors: int) -> Self:
        return cls(community, factors, SiteEffectPrior(**record["prior"]), record["neighbours"])


SLOTS = 50
LEAST_SLOTS = 5
BYTES = 64 * 2**20
"""A chain has as many slots as fit in this, within those two limits."""
PARTS = ("kept_unit_factors", "kept_unit_intercepts", "kept_site_scores")
KEYS = ("kept_draws", *PARTS)
"""In the state. They are never changed in place."""


@dataclass(frozen=True, eq=False)
class FullDraws:
    """Each array has a first axis of draws."""

    chain: np.ndarray
    draw: np.ndarray
    """Which stored draw each belongs to, counted from 0."""
    unit_factors: np.ndarray
    """xi: the units of all levels, by factors."""
    unit_intercepts: np.ndarray
    """u, in residual standard deviations: units by species."""
    site_scores: np.ndarray
    """eps: sites by factors. Without coordinates it has no sites."""


def _shapes(effects: SiteEffects) -> list[tuple[int, int]]:
    units = int(effects.starts[-1])
    sites = len(effects.community.sites) if effects.places else 0
    return [(units, effects.factors), (units, len(effects.community.species)), (sites, effects.factors)]


def slot_bytes(effects: SiteEffects) -> int:
    return 4 * sum(rows * columns for rows, columns in _shapes(effects))


def slot_count(effects: SiteEffects) -> int:
    return min(max(BYTES // slot_bytes(effects), LEAST_SLOTS), SLOTS)


def start(effects: SiteEffects) -> State:
    slots = slot_count(effects)
    parts = {name: np.zeros((slots, *shape), np.float32) for name, shape in zip(PARTS, _shapes(effects), strict=True)}
    return {"kept_draws": np.zeros(slots, np.int64), **parts}


def _stride(draws: int, slots: int) -> int:
    stride = 1
    while draws > stride * slots:
        stride *= 2
    return stride


def due(state: State, done: int, last: int) -> Iterator[int]:
    """The numbers of the draws to keep, after `done` and up to `last`."""
    slots = len(state["kept_draws"])
    return (number for number in range(done + 1, last + 1) if number % _stride(number, slots) == 0)


def residual_scores(effects: SiteEffects, design: np.ndarray, state: State) -> np.ndarray:
    """eps, sites by factors. `design` is (tile, term, site)."""
    scores = np.hstack(list(state["site_scores"] - state["trends"] @ design))[:, : len(effects.community.sites)].T
    for number, level in enumerate(effects.levels[: effects.linked]):
        units = state["unit_factors"][effects.starts[number] : effects.starts[number + 1]]
        scores = scores - (units @ state["level_map"][number])[level.index]
    return scores


def keep(effects: SiteEffects, design: np.ndarray, state: State, number: int, kept: State) -> None:
    """Write the present state, which is that of draw `number`, into a free slot of `kept`."""
    numbers = kept["kept_draws"]
    slot = np.argmax((numbers == 0) | (numbers % _stride(number, len(numbers)) != 0))
    numbers[slot] = number
    kept["kept_unit_factors"][slot] = state["unit_factors"]
    kept["kept_unit_intercepts"][slot] = state["unit_intercepts"]
    if effects.places:
        kept["kept_site_scores"][slot] = residual_scores(effects, design, state)


def full_draws(states: Iterable[State], length: int) -> FullDraws:
    """Those among each chain's first `length` draws."""
    found = []
    for chain, state in enumerate(states):
        numbers = state["kept_draws"]
        slots = np.flatnonzero((numbers > 0) & (numbers <= length))
        slots = slots[np.argsort(numbers[slots])]
        found.append((np.full(len(slots), chain), numbers[slots] - 1, *(state[name][slots] for name in PARTS)))
    return FullDraws(*(np.concatenate(arrays) for arrays in zip(*found, strict=True)))
