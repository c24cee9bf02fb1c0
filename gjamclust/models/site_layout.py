"""A survey's levels and places as the kernels take them, with the neighbours of each place (Vecchia 1988)."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gjamclust.data.sites import Level, Places, Sites, centroids, maximin_order
from gjamclust_kernels.factor.site_effects.field import Neighbourhoods, factorise, new_field, new_precision
from gjamclust_kernels.factor.site_effects.levels import OwnField
from gjamclust_kernels.factor.site_effects.pairs import LinkedUnits
from gjamclust_kernels.factor.site_effects.units import Overlaps

FIELD_NUGGET = 1e-4
"""The share of the own field's variance that is not smooth. It keeps the cells' correlations definite."""
_MOST_ORDERED = 5000
"""Maximin ordering takes the square of the places. Beyond this many, a random order is nearly as good."""


def _order(points: np.ndarray) -> np.ndarray:
    """Return the order in which the places are regressed on earlier ones."""
    if len(points) > _MOST_ORDERED:
        return np.argsort(np.arange(len(points), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15), kind="stable")
    return maximin_order(points, len(points))


def earlier_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    """Return each place's `count` nearest earlier places. Where there are fewer, len(points) fills the row."""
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
    """Return the distances among the places in each row of `members`, as an upper triangle. A missing one is far."""
    first, second = np.triu_indices(members.shape[1], 1)
    spots = np.vstack([points, np.full(points.shape[1], np.nan)])[members]
    distances = np.empty((len(members), len(first)), np.float32)
    for pair, (a, b) in enumerate(zip(first, second, strict=True)):
        distances[:, pair] = np.nan_to_num(np.linalg.norm(spots[:, a] - spots[:, b], axis=1), nan=1e30)
    return distances


@dataclass(frozen=True, eq=False)
class SiteLayout:
    """The levels and places in the kernels' form, none of which changes while a model is sampled."""

    levels: list[Level]
    starts: np.ndarray
    places: Places | None
    units: np.ndarray
    multipliers: np.ndarray
    """(level, tile, site). The kernels' `SiteTiles` and `Levels` explain these and the rest."""
    families: np.ndarray
    members: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray
    grams: np.ndarray
    gaps: np.ndarray
    field: OwnField
    linked_units: LinkedUnits
    hoods: Neighbourhoods
    overlaps: Overlaps


def _tiled(index: np.ndarray, spare: int, shape: tuple[int, int]) -> np.ndarray:
    """Return each site's index in tiles of this shape, with `spare` in the padding."""
    tiles = np.full(shape, spare, np.uint32)
    tiles.ravel()[: len(index)] = index
    return tiles


def _cross_table(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return a sparse table of how often each pair of a row and a column occurs."""
    return sparse.coo_array((np.ones(rows.size), (rows.ravel(), columns.ravel())), shape).tocsr()


def _column(level: Level) -> int:
    """Return the place of a level's multiplier among the terms. The intercept is the first."""
    return level.slope.column if level.slope else 0


def _trade_weights(first: Level, second: Level, design: np.ndarray) -> np.ndarray | None:
    """Return what each unit of `first` must gain to make up for a loss of 1 in `second`, or None if it cannot.

    Levels with the same multiplier trade evenly. Intercepts can also make up for slopes of a term that is constant
    within their units. The field never trades.
    """
    if "field" in (first.kind, second.kind):
        return None
    weights = np.ones(len(first.units))
    if _column(first) == _column(second):
        return weights
    weights[first.index] = multipliers = second.multipliers(design)
    return weights if first.slope is None and np.array_equal(weights[first.index], multipliers) else None


def _linked_units(levels: list[Level], indices: np.ndarray, starts: np.ndarray, design: np.ndarray) -> LinkedUnits:
    """Return, for each pair of levels that can trade, the sets of units that shared sites connect.

    `indices` is (level, site).
    """
    paired: list[int] = []
    sides = [np.zeros(0, np.int64)]
    weights = [np.zeros(0)]
    for pair in itertools.combinations(range(len(indices)), 2):
        of_first = _trade_weights(levels[pair[0]], levels[pair[1]], design)
        if of_first is None:
            continue
        links = _cross_table(indices[pair[0]], indices[pair[1]], (starts[-1], starts[-1]))
        part_of = connected_components(links, directed=False)[1]
        by_level = []
        for level in pair:
            own = part_of[starts[level] : starts[level + 1]]
            order = np.argsort(own, kind="stable")
            by_level.append(np.split(order + starts[level], np.flatnonzero(np.diff(own[order])) + 1))
        for both in zip(*by_level, strict=True):
            paired += pair
            sides += both
            weights += [of_first[both[0] - starts[pair[0]]], np.ones(len(both[1]))]
    ends = np.cumsum([len(side) for side in sides])
    return LinkedUnits(np.array(paired, np.int64), ends, np.concatenate(sides), np.concatenate(weights))


def _neighbourhoods(places: Places | None, neighbours: np.ndarray, shape: tuple[int, int]) -> Neighbourhoods:
    """Return each place's neighbours, their distances, and the places that have it as a neighbour."""
    total = len(neighbours)
    members = np.column_stack([neighbours, np.arange(total)]).astype(np.uint32)
    index, counts, points = np.zeros(0, int), np.zeros(0), np.zeros((0, 1))
    if places:
        index, counts, points = places.index, places.counts, places.points
    entries = np.argsort(members, axis=None, kind="stable")
    readers, slots = np.divmod(entries.astype(np.uint32), np.uint32(members.shape[1]))
    return Neighbourhoods(
        places=_tiled(index, total, shape),
        counts=np.append(counts, 1).astype(np.float32),
        repeats=len(index) - total,
        members=members,
        distances=member_distances(points, members),
        starts=np.searchsorted(members.ravel()[entries], np.arange(total + 1)),
        readers=readers,
        slots=slots,
    )


def level_starts(levels: list[Level]) -> np.ndarray:
    """Return each level's first unit among those of all levels, and then their number."""
    return np.cumsum([0, *(len(level.units) for level in levels)])


def field_correlation(distances: np.ndarray, field_range: float | np.ndarray) -> np.ndarray:
    """Return the Matern 3/2 correlation of the own field at these distances, less the share of its tiny nugget."""
    scaled = math.sqrt(3) * distances / field_range
    return np.asarray((1 - FIELD_NUGGET) * (1 + scaled) * np.exp(-scaled))


def _own_field(levels: list[Level], points: np.ndarray | None, ranges: np.ndarray) -> OwnField:
    """Return the eigensystem of the own field's prior at each of its ranges, or an empty one if there is no field."""
    choice = np.zeros(1, np.int64)
    for number, level in enumerate(levels):
        if level.kind == "field" and points is not None:
            roots = np.sqrt(np.bincount(level.index))
            centres = centroids(level, points)
            correlations = field_correlation(cdist(centres, centres), ranges[:, None, None])
            correlations += FIELD_NUGGET * np.eye(len(roots))
            values, vectors = np.linalg.eigh(roots[:, None] * correlations * roots)
            return OwnField(number, ranges, choice, np.ascontiguousarray(vectors.mT / roots), values)
    return OwnField(-1, np.ones(1), choice, np.zeros((1, 0, 0)), np.zeros((1, 0)))


def _families(levels: list[Level]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the family of each level, the padded members of each family, and their numbers."""
    names = [level.name for level in levels]
    families = np.array([names.index(level.slope.level if level.slope else level.name) for level in levels], np.int64)
    sizes = np.bincount(families)
    members = np.zeros((len(sizes), sizes.max(initial=1)), np.int64)
    for family, size in enumerate(sizes):
        members[family, :size] = np.flatnonzero(families == family)
    return families, members, sizes


def lay_out(
    levels: list[Level],
    sites: Sites,
    places: Places | None,
    neighbours: np.ndarray,
    field_ranges: np.ndarray,
    shape: tuple[int, int],
) -> SiteLayout:
    """Return the layout for tiles whose `shape` is (tiles, sites in each)."""
    starts = level_starts(levels)
    indices = np.zeros((len(levels), len(sites)), np.int64)
    units = np.zeros((len(levels), *shape), np.uint32)
    multipliers = np.zeros(units.shape, np.float32)
    gaps = np.full(starts[-1] + 1, np.inf)
    for number, level in enumerate(levels):
        indices[number] = starts[number] + level.index
        units[number] = _tiled(indices[number], starts[-1], shape)
        multipliers[number].ravel()[: len(sites)] = level.multipliers(sites.design)
        if level.is_serial:
            gaps[starts[number] + 1 : starts[number + 1]] = np.diff(level.units)
    families, members, sizes = _families(levels)
    grams = np.zeros((starts[len(sizes)], members.shape[1], members.shape[1]))
    for family, size in enumerate(sizes):
        own = multipliers[members[family, :size]].reshape(size, -1)[:, : len(sites)].astype(np.float64)
        for a, b in itertools.product(range(size), repeat=2):
            grams[:, a, b] += np.bincount(indices[family], own[a] * own[b], len(grams))
    linked = indices[: sum(level.has_factors for level in levels)]
    place_of = places.index if places else np.zeros(len(sites), int)
    table = _cross_table(linked, np.broadcast_to(place_of, linked.shape), (starts[-1], place_of.max() + 1))
    return SiteLayout(
        levels=levels,
        starts=starts,
        places=places,
        units=units,
        multipliers=multipliers,
        families=families,
        members=members,
        sizes=sizes,
        counts=np.bincount(indices.ravel(), minlength=starts[-1] + 1).astype(np.float64),
        grams=grams,
        gaps=gaps,
        field=_own_field(levels, sites.points, field_ranges),
        linked_units=_linked_units(levels, indices, starts, sites.design),
        hoods=_neighbourhoods(places, neighbours, shape),
        overlaps=Overlaps(
            table.indptr.astype(np.int64), table.indices.astype(np.uint32), table.data.astype(np.float32)
        ),
    )


def site_conditionals(
    layout: SiteLayout, shares: np.ndarray, ranges: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior mean and variance of each entry of eps, sites by factors, given eps at all other sites."""
    places = layout.places
    assert places is not None
    hoods = layout.hoods
    total, size = hoods.members.shape
    precision = new_precision(hoods, len(shares), shares, ranges)
    factorise(hoods, precision, new_field(hoods, len(shares)))
    counts = places.counts[places.index]
    pulls, curvatures = np.empty((2, *scores.shape))
    for k, share in enumerate(shares):
        entries = precision.weights[:, :, k].ravel().astype(float), hoods.members.ravel(), np.arange(total + 1) * size
        root = sparse.csr_array(entries, (total, total + 1))[:, :total]
        means = np.bincount(places.index, scores[:, k]) / places.counts
        pulls[:, k] = (root.T @ (root @ means))[places.index] / counts
        pulls[:, k] += (scores[:, k] - means[places.index]) / (1 - share)
        curvatures[:, k] = root.power(2).sum(axis=0)[places.index] / counts**2 + (1 - 1 / counts) / (1 - share)
    return scores - pulls / curvatures, 1 / curvatures
