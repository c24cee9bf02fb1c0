"""The fitted units and places with the draws of their effects, and where any site stands among them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform

from gjamclust.data.community import Community
from gjamclust.data.sites import Level, Places, Sites
from gjamclust.errors import InputError
from gjamclust.models.factor import FactorModel
from gjamclust.models.full_draws import FullDraws, full_draws
from gjamclust.models.sampler import State, Variable
from gjamclust.models.site_layout import SiteLayout
from gjamclust.posterior.draws import COLUMNS, MOST_VALUES, Draws, VariableDraws, affordable, gather, picked, summarise
from gjamclust.posterior.hurdle import SET_ASIDE
from gjamclust.posterior.site_effects.own_field import FieldCells, KrigedSites
from gjamclust.posterior.site_effects.parts import ResidualParts, has_effects, part_variables
from gjamclust.tables.cells import label
from gjamclust.wording import counted, warn

_KRIGING_NEIGHBOURS = 15
_FEW_DRAWS = 30
_MOST_HELD_DRAWS = 1000
_FEWEST_HELD_DRAWS = 100


@dataclass(frozen=True, eq=False)
class OwnSites(Sites):
    """The very surveys that were fitted, to be joined with their own values.

    Each takes its spatial scores from the other sites alone, or its values would count twice.
    """

    rows: np.ndarray = field(kw_only=True)


def own_sites(community: Community) -> OwnSites:
    """Return the fitted sites, marked as the very surveys whose values the fit has seen."""
    return OwnSites(**vars(community.fitted_sites), rows=np.arange(len(community.sites)))


def unit_labels(level: Level, sites: Sites) -> Any:
    """Return each site's time or label in a level, or None if they have none. Slopes have those of their units."""
    if level.kind == "time":
        return sites.times
    return sites.units.get(level.slope.level if level.slope else level.name)


@dataclass(frozen=True, eq=False)
class Standing:
    """Where some sites stand in one level. Units count through all the levels."""

    unit: np.ndarray
    gap: np.ndarray
    """A fitted unit, and the time since it: 0 in that very unit, and infinite if there is none."""
    next_unit: np.ndarray
    next_gap: np.ndarray
    """Likewise for the next fitted time."""
    named: np.ndarray
    """Whether the site has a label, a time or a point at all."""

    @property
    def known(self) -> np.ndarray:
        """Whether each site lies in a fitted unit."""
        return np.asarray(self.gap == 0)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The nearest fitted places of the sites that have coordinates. Sites with the same ones come together."""

    rows: np.ndarray
    places: np.ndarray
    """In rising order for each site."""
    distances: np.ndarray


@dataclass(frozen=True, eq=False)
class FittedEffects:
    """The site effects of a run, at the few draws for which its chains keep them."""

    layout: SiteLayout
    full: FullDraws
    draws: Draws
    """The stored variables at the sweeps of the full draws, as one chain."""
    points: np.ndarray | None = None
    """Of the fitted sites, if they have any."""

    @classmethod
    def read(cls, model: FactorModel, draws: Draws, states: Callable[[], Iterable[State]], discarded: int = 0) -> Self:
        """Read the effects that the chains keep in their `states`, and warn if they are of too few draws.

        `draws` lacks the first `discarded` stored draws of each chain.
        """
        layout = model.site_effects.layout if model.site_effects else None
        assert layout
        chains, length = draws["beta"].shape[:2]
        full = full_draws(states(), discarded + length)
        if discarded:
            later = {name: values[full.draw >= discarded] for name, values in vars(full).items()}
            full = FullDraws(**later | {"draw": later["draw"] - discarded})
        if not len(full.draw):
            raise InputError("The run has gone on, and has dropped the site effects of these draws. Load it again.")
        if len(full.draw) < min(_FEW_DRAWS, chains * length // 2):
            warn(
                f"The run keeps its site effects for only {counted(len(full.draw), 'draw')}, so predictions "
                "are rough. If it has gone on since it was loaded, load it again. Otherwise, fit more --chains."
            )
        kept = {name: picked(trace, full.chain, full.draw) for name, trace in draws.items()}
        return cls(layout, full, kept, model.community.fitted_sites.points)

    def with_species(self, kept: np.ndarray, rows: np.ndarray, by_species: Iterable[str]) -> Self:
        """Return the effects of the species `kept`, which have these latent `rows`. Variables `by_species` are cut."""
        numbers = np.arange(len(self.full.draw))
        draws = {name: picked(self.draws[name], np.zeros_like(numbers), numbers, kept) for name in by_species}
        full = dataclasses.replace(self.full, unit_intercepts=self.full.unit_intercepts[..., rows])
        return dataclasses.replace(self, full=full, draws={**self.draws, **draws})

    @property
    def levels(self) -> list[Level]:
        return self.layout.levels

    @property
    def starts(self) -> np.ndarray:
        return self.layout.starts

    @property
    def places(self) -> Places | None:
        return self.layout.places

    @property
    def field(self) -> int | None:
        """The number of the level that is the species' own field, if they have one."""
        return next((number for number, level in enumerate(self.levels) if level.kind == "field"), None)

    @cached_property
    def _field_cells(self) -> FieldCells:
        assert self.field is not None and self.points is not None
        return FieldCells(self.levels[self.field], self.points)

    @cached_property
    def _labels(self) -> list[dict[object, int]]:
        """For each level, the number of each unit by its label."""
        return [{label: unit for unit, label in enumerate(level.units.tolist())} for level in self.levels]

    @cached_property
    def _tree(self) -> KDTree:
        assert self.places
        return KDTree(self.places.points)

    def standings(self, sites: Sites) -> list[Standing]:
        """Return where these sites stand in each level."""
        return [self._standing(number, sites) for number in range(len(self.levels))]

    def _standing(self, number: int, sites: Sites) -> Standing:
        level = self.levels[number]
        unit = next_unit = np.zeros(len(sites), np.int64)
        gap = next_gap = np.full(len(sites), np.inf)
        named = np.zeros(len(sites), bool)
        if level.kind == "time" and sites.times is not None:
            later = np.searchsorted(level.units, sites.times, side="right")
            ends = np.r_[-np.inf, level.units, np.inf]
            named = ~np.isnan(sites.times)
            gap = np.where(named, sites.times - ends[later], np.inf)
            next_gap = np.where(named, ends[later + 1] - sites.times, np.inf)
            unit = np.maximum(later - 1, 0)
            next_unit = np.minimum(later, len(level.units) - 1)
        elif level.kind == "field" and sites.points is not None:
            found = level.index[sites.rows] if isinstance(sites, OwnSites) else self._field_cells.cells_at(sites.points)
            named = ~np.isnan(sites.points[:, 0])
            gap = np.where(found < 0, np.inf, 0.0)
            unit = np.maximum(found, 0)
        elif level.kind in ("groups", "cells") and (labels := unit_labels(level, sites)) is not None:
            fitted = self._labels[number]
            named = np.array([label is not None for label in labels], bool)
            found = np.array([fitted.get(label, -1) for label in labels], np.int64)
            gap = np.where(found < 0, np.inf, 0.0)
            unit = np.maximum(found, 0)
        return Standing(self.starts[number] + unit, gap, self.starts[number] + next_unit, next_gap, named)

    def kriged(self, sites: Sites, standings: list[Standing]) -> KrigedSites | None:
        """Return the sites that have a point but no cell of the own field, or None if there are none."""
        if self.field is None or sites.points is None:
            return None
        rows = np.flatnonzero(standings[self.field].named & ~standings[self.field].known)
        return KrigedSites(self._field_cells, sites.points, rows) if rows.size else None

    def neighbours(self, sites: Sites) -> Neighbours | None:
        """Return the sites' nearest fitted places, or None if no site has a place in the spatial fields."""
        if not self.places or sites.points is None:
            return None
        rows = np.flatnonzero(~np.isnan(sites.points[:, 0]))
        if not rows.size:
            return None
        count = min(_KRIGING_NEIGHBOURS, len(self.places.counts))
        distances, places = self._tree.query(sites.points[rows], np.arange(1, count + 1))
        rising = places.argsort(axis=1)
        places = np.take_along_axis(places, rising, axis=1)
        distances = np.take_along_axis(distances, rising, axis=1)
        order = np.lexsort(places.T)
        return Neighbours(rows[order], places[order], np.minimum(distances[order], 1e30).astype(np.float32))


class DrawsWithEffects(dict[str, VariableDraws]):
    """The draws of a run with groups, time or space. Their effects are large, and are read on first use."""

    def __init__(self, draws: Mapping[str, VariableDraws], read: Callable[[], FittedEffects]) -> None:
        super().__init__(draws)
        self._read = read
        self._effects: FittedEffects | None = None

    @classmethod
    def of_run(
        cls, model: FactorModel, draws: Draws, states: Callable[[], Iterable[State]], discarded: int = 0
    ) -> Self:
        """Return a run's draws with its site effects. `states` reads the newest state of each chain."""
        return cls(draws, partial(FittedEffects.read, model, draws, states, discarded))

    @property
    def effects(self) -> FittedEffects:
        self._effects = self._effects or self._read()
        return self._effects


def effects_of(draws: Draws) -> FittedEffects | None:
    """Return the fitted site effects that come with these draws, or None if the run took its sites as independent."""
    if not has_effects(draws):
        return None
    assert isinstance(draws, DrawsWithEffects), "These draws have lost the effects of their units and places."
    return draws.effects


def draws_of_species(community: Community, draws: Draws, variables: Mapping[str, Variable], kept: np.ndarray) -> Draws:
    """Return evenly spaced draws as one chain in memory, for the species at the rising positions `kept`."""
    share = kept.size / draws["beta"].shape[2]
    width = share * sum(np.prod(trace.shape[2:]) for trace in draws.values())
    limit = int(np.clip(MOST_VALUES // width, _FEWEST_HELD_DRAWS, _MOST_HELD_DRAWS))
    count = min(affordable(draws, name, limit) for name in draws)
    dims = {name: variables[name.removeprefix(SET_ASIDE)].dims for name in draws}
    found = {}
    for name in draws:
        match dims[name]:
            case ("species", *_):
                values = gather(draws, name, count, kept)
            case ("pair",):
                pairs = squareform(np.arange(draws[name].shape[2]))
                values = gather(draws, name, count, squareform(pairs[np.ix_(kept, kept)]))
            case _:
                values = gather(draws, name, count)
        found[name] = values[None]
    if not isinstance(draws, DrawsWithEffects):
        return found
    by_species = [name for name in draws if dims[name][:1] == ("species",)]
    rows = np.flatnonzero(np.isin(community.row_species, kept))
    return DrawsWithEffects(found, lambda: draws.effects.with_species(kept, rows, by_species))


def unit_slopes(community: Community, effects: FittedEffects, probability: float) -> pd.DataFrame:
    """Return a row for each unit, term and species on that unit's own coefficient: the mean one, plus its departure."""
    drawn = {name: np.asarray(effects.draws[name][0, :]) for name in part_variables(effects.draws)}
    scales = np.sqrt(ResidualParts(drawn).noise)
    rows = community.rows_of(community.part)
    tables = []
    for first, level in zip(effects.starts, effects.levels, strict=False):
        if not level.slope:
            continue
        units = level.units
        if level.kind == "time" and level.slope.level in community.structure.date_forms:
            units = pd.to_datetime(units, unit="D").astype(str).to_numpy()
        summaries = []
        for unit in range(first, first + len(units)):
            departures = effects.full.unit_intercepts[:, unit, rows] * scales / level.spread
            summaries.append(summarise((drawn["beta"][..., level.slope.column] + departures).T.copy(), probability))
        labels = [[level.slope.level], [level.slope.term], list(map(label, units.tolist())), community.species]
        index = pd.MultiIndex.from_product(labels, names=["level", "term", "unit", "species"])
        tables.append(pd.DataFrame(np.concatenate(summaries), index, COLUMNS))
    return pd.concat(tables)
