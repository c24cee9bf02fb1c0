"""A survey's levels and places, and their part of a chain's state, as the kernels want them."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from gjamclust.models.sampler import State
from gjamclust.models.site_effects import SiteEffects, member_distances
from gjamclust_kernels.factor.site_effects.field import Neighbourhoods, factorise, new_field, new_precision
from gjamclust_kernels.factor.site_effects.levels import Levels
from gjamclust_kernels.factor.site_effects.pairs import LinkedUnits
from gjamclust_kernels.factor.site_effects.recording import new_site_effect_trace
from gjamclust_kernels.factor.site_effects.steps import SitePart, Space, new_site_effect_work
from gjamclust_kernels.factor.site_effects.units import Overlaps
from gjamclust_kernels.factor.sweep import FactorChain


@dataclass(frozen=True, eq=False)
class SiteLayout:
    """What does not change while a model is sampled."""

    effects: SiteEffects
    units: np.ndarray
    """(level, tile, site)."""
    counts: np.ndarray
    gaps: np.ndarray
    parts: LinkedUnits
    hoods: Neighbourhoods
    overlaps: Overlaps


def _tiled(index: np.ndarray, spare: int, shape: tuple[int, int]) -> np.ndarray:
    tiles = np.full(shape, spare, np.uint32)
    tiles.ravel()[: len(index)] = index
    return tiles


def _cross_table(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.coo_array((np.ones(rows.size), (rows.ravel(), columns.ravel())), shape).tocsr()


def _parts(indices: np.ndarray, starts: np.ndarray) -> LinkedUnits:
    """`indices` is (level, site)."""
    levels: list[int] = []
    sides = [np.zeros(0, np.int64)]
    for pair in itertools.combinations(range(len(indices)), 2):
        links = _cross_table(indices[pair[0]], indices[pair[1]], (starts[-1], starts[-1]))
        part_of = connected_components(links, directed=False)[1]
        by_level = []
        for level in pair:
            own = part_of[starts[level] : starts[level + 1]]
            order = np.argsort(own, kind="stable")
            by_level.append(np.split(order + starts[level], np.flatnonzero(np.diff(own[order])) + 1))
        for both in zip(*by_level, strict=True):
            levels += pair
            sides += both
    return LinkedUnits(np.array(levels, np.int64), np.cumsum([len(side) for side in sides]), np.concatenate(sides))


def _neighbourhoods(effects: SiteEffects, shape: tuple[int, int]) -> Neighbourhoods:
    total = len(effects.neighbours)
    members = np.column_stack([effects.neighbours, np.arange(total)]).astype(np.uint32)
    index, counts, points = np.zeros(0, int), np.zeros(0), np.zeros((0, 1))
    if places := effects.places:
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


def lay_out(effects: SiteEffects, shape: tuple[int, int]) -> SiteLayout:
    """`shape` is (tiles, sites in each)."""
    starts = effects.starts
    sites = len(effects.community.sites)
    indices = np.zeros((len(effects.levels), sites), np.int64)
    units = np.zeros((len(effects.levels), *shape), np.uint32)
    gaps = np.full(starts[-1] + 1, np.inf)
    for number, level in enumerate(effects.levels):
        indices[number] = starts[number] + level.index
        units[number] = _tiled(indices[number], starts[-1], shape)
        if level.kind == "time":
            gaps[starts[number] + 1 : starts[number + 1]] = np.diff(level.units)
    place_of = effects.places.index if effects.places else np.zeros(sites, int)
    table = _cross_table(indices, np.broadcast_to(place_of, indices.shape), (starts[-1], place_of.max() + 1))
    overlaps = Overlaps(table.indptr.astype(np.int64), table.indices.astype(np.uint32), table.data.astype(np.float32))
    counts = np.bincount(indices.ravel(), minlength=starts[-1] + 1).astype(np.float64)
    return SiteLayout(effects, units, counts, gaps, _parts(indices, starts), _neighbourhoods(effects, shape), overlaps)


def unpack(layout: SiteLayout, state: State, chain: FactorChain, draws: int) -> SitePart:
    """With room for `draws`. It shares memory with `state`, except for what `pack` copies back."""
    effects = layout.effects
    factors = effects.factors
    kinds = [level.kind for level in effects.levels]
    carry, diagonal, below = np.zeros((3, len(layout.gaps)))
    levels = Levels(
        starts=effects.starts,
        linked=effects.linked,
        time=kinds.index("time") if "time" in kinds else -1,
        counts=layout.counts,
        gaps=layout.gaps,
        factors=np.vstack([state["unit_factors"], np.zeros(factors)]),
        maps=state["level_map"],
        sds=state["level_sd"],
        map_sds=state["level_map_sd"],
        time_range=state["time_range"],
        carry=carry,
        diagonal=diagonal,
        below=below,
    )
    hoods = layout.hoods
    precision = new_precision(hoods, factors, state["factor_spatial_share"], state["factor_spatial_range"])
    proposed = new_precision(hoods, factors, state["factor_spatial_share"], state["factor_spatial_range"])
    space = Space(hoods, layout.overlaps, precision, proposed, state["range_steps"], new_field(hoods, factors))
    weights = chain.coefficient_prior.weights
    work = new_site_effect_work(chain.species.columns, chain.sites, levels, len(hoods.members), weights)
    return SitePart(effects.prior, levels, layout.parts, space, work, new_site_effect_trace(draws, len(kinds), factors))


def pack(structure: SitePart, state: State) -> None:
    spatial = len(state["range_steps"])
    state["unit_factors"][...] = structure.levels.factors[:-1]
    state["factor_spatial_share"][...] = structure.space.precision.shares[:spatial]
    state["factor_spatial_range"][...] = structure.space.precision.ranges[:spatial]


def site_conditionals(
    layout: SiteLayout, shares: np.ndarray, ranges: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The prior mean and variance of each entry of eps, sites by factors, given eps at all other sites."""
    places = layout.effects.places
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
