"""A simulated survey's plots, years and places, and what they add to the latent values."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gjamclust.data.sites import FIELD, Sites, Slope, Structure, field_cells, levels_of, places_of
from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.settings.declare import option
from gjamclust.settings.simulate import CommunitySettings

SIDE = 1000.0
"""Of the square that holds the places."""
_WAVES = 1000
_FIRST_YEAR = 2000


@dataclass(frozen=True, eq=False)
class SiteDesign:
    """The simulated sites' groups, years and places. It has no columns if the sites are independent."""

    structure: Structure
    sites: Sites
    """Without labels or terms."""

    @property
    def columns(self) -> dict[str, Any]:
        """Return its columns of the sites table."""
        columns = {name: self.sites.units[name] for name in self.structure.groups}
        if self.sites.times is not None:
            columns["year"] = self.sites.times.astype(int)
        if self.sites.points is not None:
            columns |= dict(zip(self.structure.coordinates, self.sites.points.T, strict=True))
        return columns

    def place(self, sites: Sites) -> Sites:
        """Return the sites with these groups, years and places."""
        return dataclasses.replace(sites, units=self.sites.units, times=self.sites.times, points=self.sites.points)


@dataclass(frozen=True, eq=False)
class Effects:
    """The parts of the latent values that sites share, in the terms of the fitted model."""

    settings: CommunitySettings
    maps: dict[str, np.ndarray] = field(default_factory=dict)
    """L of each level."""
    units: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=list)
    """For each level: the unit of each site, what a unit adds to the scores, and its intercepts."""
    smooth: np.ndarray | None = None
    """The smooth part of the sites' scores, with variance 1."""
    slopes: dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]] = field(default_factory=dict)
    """For each slope that varies: the plot of each site, its standardised covariate, and each plot's slopes."""
    own_fields: np.ndarray | None = None
    """Each species' own field, as sites by species."""

    def _whitener(self) -> np.ndarray:
        """Return Omega^(-1/2), which gives the sum of the sites' and the units' scores a variance of 1."""
        values, vectors = np.linalg.eigh(np.eye(self.settings.factors) + sum(L.T @ L for L in self.maps.values()))
        return np.asarray(vectors / np.sqrt(values) @ vectors.T)

    @property
    def _own_variance(self) -> float:
        """Return the variance of a species' own noise plus its intercepts, its slopes and its field."""
        settings = self.settings
        levels = len(self.maps) * settings.level_sd**2
        return 1 + levels + len(self.slopes) * settings.slope_sd**2 + settings.field_sd**2

    def added(self, rows: slice, scores: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard normal scores and noise of these sites with the effects mixed in, still standard."""
        if self.smooth is not None:
            share = self.settings.spatial_share
            scores = np.sqrt(share) * self.smooth[rows] + np.sqrt(1 - share) * scores
        if self.own_fields is not None:
            noise = noise + self.own_fields[rows]
        if not self.units:
            return scores, noise / np.sqrt(self._own_variance)
        for index, multipliers, slopes in self.slopes.values():
            noise = noise + multipliers[rows, None] * slopes[index[rows]]
        for index, unit_scores, intercepts in self.units:
            scores = scores + unit_scores[index[rows]]
            noise = noise + intercepts[index[rows]]
        return scores @ self._whitener(), noise / np.sqrt(self._own_variance)

    def table(self, loadings: np.ndarray) -> dict[str, dict[str, float]]:
        """Return for each level and for space its sd, its range, and its mean share of the residual variance."""
        settings = self.settings
        raw = loadings @ self._whitener()
        own = (1 - (loadings**2).sum(axis=1)) / self._own_variance
        rows = {}
        for name, level_map in self.maps.items():
            share = ((raw @ level_map.T) ** 2).sum(axis=1) + settings.level_sd**2 * own
            rows[name] = {"share": share.mean(), "sd": settings.level_sd}
        if settings.years:
            rows["year"]["range"] = settings.time_range
        if self.own_fields is not None:
            sd = settings.field_sd
            rows[FIELD] = {"share": sd**2 * own.mean(), "sd": sd, "range": settings.spatial_range}
        for name in self.slopes:
            rows[name] = {"share": settings.slope_sd**2 * own.mean(), "sd": settings.slope_sd}
        if self.smooth is not None:
            share = settings.spatial_share * (raw**2).sum(axis=1)
            rows["(space)"] = {"share": share.mean(), "range": settings.spatial_range}
        return rows


def draw_design(settings: CommunitySettings, random: np.random.Generator) -> SiteDesign:
    """Return random groups, years and places for the sites.

    Plots lie within regions, and each is one place. Observers and years are crossed with them and each other.
    """
    count = settings.sites
    for name in ("plots", "observers", "years"):
        if 2 * (getattr(settings, name) or 0) > count:
            raise InputError(f"{option(name)} is {getattr(settings, name):,}, more than half of the {count:,} sites.")
    if settings.regions and settings.regions >= (settings.plots or 0):
        raise InputError("--regions groups the plots. Pass --plots too, with a larger number.")
    plots = np.arange(count) * (settings.plots or count) // count
    units = {}
    if settings.regions and settings.plots:
        units["region"] = numbered("region", plots * settings.regions // settings.plots)
    if settings.plots:
        units["plot"] = numbered("plot", plots)
    if settings.observers:
        units["observer"] = numbered("observer", random.permutation(count) % settings.observers)
    structure = Structure(groups=tuple(units))
    times = None
    if settings.years:
        years = _FIRST_YEAR + random.integers(1, 4, settings.years).cumsum()
        times = years[random.permutation(count) % settings.years].astype(float)
        structure = dataclasses.replace(structure, time="year")
    points = None
    if settings.spatial_range:
        points = random.uniform(0, SIDE, (plots[-1] + 1, 2)).round(2)[plots]
        structure = dataclasses.replace(structure, coordinates=("x", "y"), origin=tuple(points.min(axis=0).tolist()))
        if settings.field_sd:
            structure = dataclasses.replace(structure, own_field=True)
            units[FIELD] = field_cells(points)
    if settings.slope_sd and settings.plots:
        last = settings.covariates - 1 if settings.spatial_range else settings.covariates
        if last < 2:  # As `draw_covariates` has them, x1 and any smooth last one are constant within a plot.
            raise InputError("--slope-sd needs a covariate that varies within the plots. Raise --covariates.")
        slopes = tuple(Slope("plot", f"x{column}", column) for column in range(2, last + 1))
        structure = dataclasses.replace(structure, slopes=slopes)
    return SiteDesign(structure, Sites((), np.empty((count, 0)), units=units, times=times, points=points))


def numbered(prefix: str, codes: np.ndarray) -> list[str]:
    """Return labels such as plot01 for codes from 0. They count from 1, and sort as the codes do."""
    width = len(str(codes.max() + 1))
    return [f"{prefix}{code + 1:0{width}}" for code in codes.tolist()]


def draw_covariates(settings: CommunitySettings, design: SiteDesign, random: np.random.Generator) -> np.ndarray:
    """Return standard normal covariates. With places the last is smooth; with plots the first is per plot."""
    covariates = random.standard_normal((settings.sites, settings.covariates))
    if settings.covariates and design.sites.points is not None and settings.spatial_range:
        covariates[:, -1] = _fields(design.sites.points, settings.spatial_range, 1, random)[:, 0]
    if settings.covariates and settings.plots:
        _, first, index = np.unique(design.sites.units["plot"], return_index=True, return_inverse=True)
        covariates[:, 0] = covariates[first[index], 0]
    return covariates.round(4)


def draw_effects(
    settings: CommunitySettings, structure: Structure, sites: Sites, rows: int, random: np.random.Generator
) -> Effects:
    """Return random effects for each level's units, and smooth fields over any places, for so many latent rows."""
    factors = settings.factors
    maps = {}
    units = []
    levels = levels_of(structure, sites)
    for level in (level for level in levels if level.has_factors):
        size = (len(level.units), factors + rows)
        require_memory(16 * size[0] * size[1], "This simulation", f"ask for fewer --{level.name}s or --species")
        draws = random.standard_normal(size)
        if level.kind == "time":
            for unit, kept in enumerate(np.exp(-np.diff(level.units) / settings.time_range), 1):
                draws[unit] = kept * draws[unit - 1] + np.sqrt(1 - kept**2) * draws[unit]
        maps[level.name] = random.normal(0.0, settings.level_factor_sd / np.sqrt(max(factors, 1)), (factors, factors))
        units.append((level.index, draws[:, :factors] @ maps[level.name], settings.level_sd * draws[:, factors:]))
    smooth = None
    own_fields = None
    if sites.points is not None and settings.spatial_range:
        smooth = _fields(sites.points, settings.spatial_range, factors, random)
        if structure.own_field:
            require_memory(24 * len(sites) * rows, "This simulation", "ask for fewer --sites or --species")
            own_fields = settings.field_sd * _fields(sites.points, settings.spatial_range, rows, random, 3)
    slopes = {}
    for level in (level for level in levels if level.slope):
        drawn = random.normal(0.0, settings.slope_sd, (len(level.units), rows))
        slopes[level.name] = (level.index, level.multipliers(sites.design), drawn)
    return Effects(settings, maps, units, smooth, slopes, own_fields)


def _fields(points: np.ndarray, scale: float, count: int, random: np.random.Generator, degrees: int = 1) -> np.ndarray:
    """Return `count` random fields of variance 1 and range `scale`, as points by fields.

    Their correlation is Matern's with smoothness `degrees` / 2, so by default exp(-distance / scale). They are sums of
    waves with its spectrum, a bivariate t law of those degrees (Shinozuka and Jan 1972). The cost is linear in places.
    """
    frequencies = random.standard_normal((2, _WAVES))
    frequencies = frequencies / np.sqrt((random.standard_normal((degrees, _WAVES)) ** 2).mean(axis=0)) / scale
    cosines, sines = random.standard_normal((2, _WAVES, count)) / np.sqrt(_WAVES)
    places = places_of(points)
    values = []
    for block in np.array_split(places.points, len(places.points) // 2000 + 1):
        phases = block @ frequencies
        values.append(np.cos(phases) @ cosines + np.sin(phases) @ sines)
    return np.asarray(np.vstack(values)[places.index])
