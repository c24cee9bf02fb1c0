"""What a model knows of fitted or new sites: their terms and effort, and their groups, times and places."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from gjamclust.data.visits import Visits
from gjamclust.errors import InputError
from gjamclust.record import Record
from gjamclust.tables.table import Table
from gjamclust.wording import joined_by_and

Rows = slice | np.ndarray
"""A slice, positions, or a mask."""
ALL = slice(None)
CELLS = "(cells)"
"""The name of the level that `cell_size` makes."""
FIELD = "(field)"
"""The name of the level in whose cells each species has a smooth field of its own."""
LevelKind = Literal["groups", "time", "cells", "field"]
_FIELD_CELLS = 100
_SITES_IN_A_CELL = 4
EARTH_RADIUS = 6371.0
"""In km."""
LONGITUDE = re.compile(r"(.*[\W_]|decimal)?(lon|long|lng|longitude)([\W_].*|dd)?", re.IGNORECASE)
LATITUDE = re.compile(r"(.*[\W_]|decimal)?(lat|latitude)([\W_].*|dd)?", re.IGNORECASE)
_NEAR_EQUATOR = 10
"""Within so many degrees of it, degrees are as good as planar."""


@dataclass(frozen=True, eq=False)
class Sites:
    """Some sites, fitted or new. Every field has an entry for each site, in the same order."""

    labels: Sequence[str]
    design: np.ndarray
    """Sites by terms, float64, in the covariates' own units."""
    effort: np.ndarray | None = None
    """Sampling effort, which scales the counts, and may be a term of the design too."""
    covariates: Mapping[str, Any] = field(default_factory=dict)
    """At fitted sites, the columns that the formula uses: a float64 array, or a list of text for a category."""
    units: Mapping[str, Any] = field(default_factory=dict)
    """For each level of groups, and for cells, a list of the units' labels. New sites may lack a level."""
    times: np.ndarray | None = None
    """float64, in the unit in which the range of time is reported."""
    points: np.ndarray | None = None
    """Sites by axes, float64. Distances between them are Euclidean, in the unit in which ranges are reported."""
    suspects: Mapping[str, Mapping[str, np.ndarray]] = field(default_factory=dict)
    """At fitted sites, the groupings and coordinates that the model leaves out. See `reading/search.py`."""
    visits: Visits | None = None
    """Where detection is imperfect, the visits behind the values that go with these sites."""

    def __len__(self) -> int:
        return len(self.design)

    def take(self, rows: Rows) -> Self:
        """Return these sites alone."""
        return type(self)(**{name: taken(value, rows) for name, value in vars(self).items()})


def taken(value: Any, rows: Rows) -> Any:
    """Return these rows of an array, a list, visits, or a mapping of such columns. None stays None."""
    if value is None:
        return None
    if isinstance(value, Visits):
        return value.take(rows)
    if isinstance(value, Mapping):
        return {name: taken(column, rows) for name, column in value.items()}
    if isinstance(value, np.ndarray) or isinstance(rows, slice):
        return value[rows]
    positions = np.flatnonzero(rows) if rows.dtype == bool else rows
    return type(value)(value[row] for row in positions.tolist())


class Slope(NamedTuple):
    """A term whose slope varies among the units of a level."""

    level: str
    term: str
    column: int
    """The term's place in `Sites.design`."""

    @property
    def name(self) -> str:
        """Its name as a level of its own."""
        return f"{self.term}|{self.level}"


@dataclass(frozen=True)
class Structure:
    """The levels and coordinates that a fit was given, or found. `Sites` holds each site's unit and point."""

    groups: tuple[str, ...] = ()
    """The levels of groups, by their names in `Sites.units`."""
    time: str | None = None
    """The column behind `Sites.times`."""
    coordinates: tuple[str, ...] = ()
    """The columns behind `Sites.points`."""
    lonlat: bool = False
    cell_size: float | None = None
    """With this, `Sites.units` has the level `CELLS` too."""
    neighbours: int = 10
    joined: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The columns of each level that joins several. Any other level has the name of its column."""
    date_forms: Mapping[str, str] = field(default_factory=dict)
    """The time or coordinate that was read as dates, and so is in days since 1970, with the order of their parts."""
    origin: tuple[float, ...] = ()
    """A corner of the grid of squares, in the user's coordinates."""
    found: Mapping[str, str] = field(default_factory=dict)
    """The levels of groups that nobody asked for. If one is beyond doubt, a covariate that is constant in each of its
    units stands beside it, and else "". A level that is made of a covariate's ties has no columns in `joined`."""
    unasked: tuple[str, ...] = ()
    """Those of `time`, `coordinates` and `slopes` that nobody asked for."""
    own_field: bool = False
    """With this, `Sites.units` has the level `FIELD` too, as `field_cells` gives it."""
    slopes: tuple[Slope, ...] = ()
    """The terms whose slopes vary among the units of a level of groups or time."""

    def __bool__(self) -> bool:
        """Return whether there is any level or coordinate, and so any site effect."""
        return bool(self.groups or self.time or self.coordinates)

    def columns_of(self, level: str) -> Sequence[str]:
        """Return the columns of the sites table that make this level of groups."""
        return self.joined.get(level, [level])

    @property
    def columns(self) -> list[str]:
        """All the columns of the sites table that the levels and coordinates use."""
        grouping = [column for level in self.groups for column in self.columns_of(level)]
        return list(dict.fromkeys([*grouping, *filter(None, [self.time]), *self.coordinates]))

    def notes(self) -> list[str]:
        """Return a sentence on the parts that nobody asked for, and the options that undo them, or no sentence."""
        taken = {}
        if self.found:
            kept = ",".join([*(name for name in self.groups if name not in self.found), "none"])
            taken[f"--site-groups {kept}"] = (
                f"{', '.join(self.found)} as {'levels' if len(self.found) > 1 else 'a level'}"
            )
        if "time" in self.unasked:
            taken["--time none"] = f"{self.time} as the time"
        if "coordinates" in self.unasked:
            taken["--coordinates none"] = f"{','.join(self.coordinates)} as coordinates"
        if "slopes" in self.unasked and self.slopes:
            taken["--slopes none"] = "slopes to vary by unit"
        if not taken:
            return []
        return [f"Took {joined_by_and(list(taken.values()))}. To undo that, pass {' '.join(taken)}."]

    def to_record(self) -> Record:
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields: Record = {name: tuple(value) if isinstance(value, list) else value for name, value in record.items()}
        fields["slopes"] = tuple(Slope(*slope) for slope in record.get("slopes", ()))
        return cls(**fields)


@dataclass(frozen=True, eq=False)
class Level:
    """A division of the fitted sites into units."""

    name: str
    kind: LevelKind
    """A level of slopes has the kind of the level whose units it shares."""
    units: np.ndarray
    """Their sorted labels, or for time their rising times."""
    index: np.ndarray
    """The unit of each site."""
    slope: Slope | None = None
    centre: float = 0.0
    spread: float = 1.0
    """The mean and sd of a slope's term over the fitted sites."""

    @property
    def has_factors(self) -> bool:
        """Whether its units also shift the site scores. Cells, the field and slopes have only the species' own u."""
        return self.kind in ("groups", "time") and self.slope is None

    @property
    def is_serial(self) -> bool:
        """Whether near times have alike effects. The slopes of a time do not, or they would stand in for trends."""
        return self.kind == "time" and self.slope is None

    def multipliers(self, design: np.ndarray) -> np.ndarray:
        """Return the number by which each site multiplies its unit's effect: 1, or a slope's standardised term."""
        if self.slope is None:
            return np.ones(len(design))
        return np.asarray((design[:, self.slope.column] - self.centre) / self.spread)


@dataclass(frozen=True, eq=False)
class Places:
    """The distinct points among the fitted sites."""

    points: np.ndarray
    index: np.ndarray
    """The place of each site."""
    counts: np.ndarray
    """Sites per place."""


def _named_kinds(structure: Structure) -> list[tuple[str, LevelKind]]:
    """Return the name and kind of each level: groups, then time, then cells or the field. Slopes are left out."""
    levels: list[tuple[str, LevelKind]] = [(name, "groups") for name in structure.groups]
    if structure.time:
        levels.append((structure.time, "time"))
    if structure.cell_size:
        levels.append((CELLS, "cells"))
    if structure.own_field:
        levels.append((FIELD, "field"))
    return levels


def level_names(structure: Structure) -> list[str]:
    """Return the name of each level, in the order of `levels_of`."""
    return [*(name for name, _ in _named_kinds(structure)), *(slope.name for slope in structure.slopes)]


def levels_of(structure: Structure, sites: Sites) -> list[Level]:
    """Return every level with its units among these fitted sites, in the order in which a run stores them.

    That is groups, then time, then cells or the field, and then the slopes.
    """
    levels = {}
    for name, kind in _named_kinds(structure):
        values = sites.times if kind == "time" else sites.units[name]
        levels[name] = Level(name, kind, *np.unique(np.asarray(values), return_inverse=True))
    slopes = []
    for slope in structure.slopes:
        term = sites.design[:, slope.column]
        spread = float(term.std()) if np.ptp(term) else 1.0
        level = levels[slope.level]
        slopes.append(Level(slope.name, level.kind, level.units, level.index, slope, float(term.mean()), spread))
    return [*levels.values(), *slopes]


def maximin_order(points: np.ndarray, count: int) -> np.ndarray:
    """Return the first `count` of an order of distinct points, each the farthest from all before (Guinness 2018)."""
    order = [int(np.argmin(np.sum((points - points.mean(axis=0)) ** 2, axis=1)))]
    nearest = np.full(len(points), np.inf)
    for _ in range(count - 1):
        np.minimum(nearest, np.sum((points - points[order[-1]]) ** 2, axis=1), out=nearest)
        nearest[order[-1]] = -1.0
        order.append(int(np.argmax(nearest)))
    return np.array(order)


def field_cells(points: np.ndarray) -> list[str]:
    """Return the label of each fitted site's cell of the own field: the nearest of up to 100 well-spread places."""
    from scipy.spatial import KDTree

    places = np.unique(points, axis=0)
    count = min(_FIELD_CELLS, len(places), max(len(points) // _SITES_IN_A_CELL, 2))
    nearest = KDTree(places[maximin_order(places, count)]).query(points)[1]
    return [f"{cell:02d}" for cell in nearest.tolist()]


def centroids(level: Level, points: np.ndarray) -> np.ndarray:
    """Return the mean point of the fitted sites in each of a level's units, as (unit, axis)."""
    return np.column_stack([np.bincount(level.index, axis) for axis in points.T]) / np.bincount(level.index)[:, None]


def places_of(points: np.ndarray) -> Places:
    """Return the distinct rows of `points` (site, axis), and which of them each site has."""
    distinct, index, counts = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    return Places(distinct, index.ravel(), counts)


def looks_like_degrees(columns: Sequence[str], axes: np.ndarray) -> bool:
    """Return whether two columns could be longitude and latitude, in either order, by their names or their values."""
    sizes = np.abs(axes)
    could_be_latitude = sizes.max(axis=0) <= 90
    if len(columns) != 2 or sizes.max() > 360 or not could_be_latitude.any():
        return False
    if any(LONGITUDE.fullmatch(name) or LATITUDE.fullmatch(name) for name in columns):
        return True
    return bool((could_be_latitude & (sizes.min(axis=0) > _NEAR_EQUATOR)).any())


def check_degrees(table: Table, columns: Sequence[str], degrees: np.ndarray) -> None:
    """Refuse a site whose longitude or latitude, in `degrees` (site, 2), is out of range."""
    for axis, (name, limit) in enumerate([("longitude", 360), ("latitude", 90)]):
        if (beyond := np.abs(degrees[:, axis]) > limit).any():
            row = int(beyond.argmax())
            raise InputError(
                f"{table.place(row, columns[axis])}: {degrees[row, axis]:g} is no {name}, which is at most {limit} "
                "degrees. With --lonlat the longitude comes first. Projected coordinates take no --lonlat."
            )


def on_sphere(degrees: np.ndarray) -> np.ndarray:
    """Return longitudes and latitudes (site, 2) as points in three dimensions, in km."""
    east = np.radians(wrapped(degrees[:, 0]))
    north = np.radians(degrees[:, 1])
    return EARTH_RADIUS * np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])


def axes_of(structure: Structure, points: np.ndarray) -> np.ndarray:
    """Return points in the user's coordinates: as they are, or from the sphere back to degrees."""
    if not structure.lonlat:
        return points
    x, y, z = points.T
    return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))


def origin_of(structure: Structure, points: np.ndarray) -> tuple[float, ...]:
    """Return the corner of the squares: each coordinate's least, but the mean longitude, which shears least."""
    origin = axes_of(structure, points).min(axis=0)
    if structure.lonlat:
        origin[0] = axes_of(structure, points.mean(axis=0, keepdims=True))[0, 0]
    return tuple(origin.tolist())


def squares(structure: Structure, points: np.ndarray, side: float) -> list[str | None]:
    """Return the label of each point's square, or None for NaN. The sphere takes the sinusoidal projection."""
    axes = axes_of(structure, points)
    offsets = axes - structure.origin
    if structure.lonlat:
        offsets[:, 0] = wrapped(offsets[:, 0]) * np.cos(np.radians(axes[:, 1]))
        offsets = EARTH_RADIUS * np.radians(offsets)
    corners = np.floor(offsets / side + 1e-9)  # On a grid, rounding must not move a point off its line.
    known = ~np.isnan(corners).any(axis=1)
    labels = (",".join(f"{number:.0f}" for number in corner) for corner in corners.tolist())
    return [text if found else None for text, found in zip(labels, known, strict=True)]


def wrapped(longitudes: np.ndarray) -> np.ndarray:
    """Return longitudes as degrees from -180 up to 180."""
    return (longitudes + 180) % 360 - 180
