"""Put fitted and new sites in their groups, times and places.

A run also keeps its suspects: the columns that it does not use, but along which its residuals may be alike.
"""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading import grouping
from gjamclust.data.sites import (
    CELLS,
    LATITUDE,
    LONGITUDE,
    Level,
    Sites,
    Structure,
    check_degrees,
    levels_of,
    looks_like_degrees,
    on_sphere,
    origin_of,
    squares,
)
from gjamclust.errors import InputError
from gjamclust.formula.syntax import split_groups
from gjamclust.settings.data import DataSettings
from gjamclust.tables.dates import holds_dates, read_dates
from gjamclust.tables.labels import find, listed, two_spellings
from gjamclust.tables.table import Table
from gjamclust.wording import warn

MAX_LEVELS = 10
MAX_UNITS = 100_000
_FARTHEST = 1e18
"""No time or coordinate is as large, or spans as little as its inverse."""
_ROUNDING = 1e-6
"""Times or places that differ by less than this share of their span are one."""
_NEARLY_REPEATED = 1e-3
"""The share of an even spacing below which a place nearly repeats another."""
_BLANK_UNIT = "(site "
"""Starts the label of the unit that a site gets for a blank in a level that was found."""
_MOST_SUSPECTS = 20
_FEWEST_UNITS = 3
_TIME = re.compile(r"(.*[\W_]|sampling|sample|survey|event)?(year|yr|date|time|day|doy)([\W_].*)?", re.IGNORECASE)
_AXIS = r"(.*[\W_]|coord|utm|point)?({})([\W_].*|coord|utm)?|utm_?{}"
_PAIRS = (
    (re.compile(_AXIS.format("x|easting", "e"), re.I), re.compile(_AXIS.format("y|northing", "n"), re.I)),
    (LONGITUDE, LATITUDE),
)

Suspects = dict[str, dict[str, np.ndarray]]


def asked_structure(settings: DataSettings, table: Table) -> Structure:
    """Return the levels and coordinates that the options and the formula name, before any cell is read."""
    lists = []
    for term in split_groups(settings.formula or "1")[1]:
        if term.varying != "1":
            raise InputError(f"The formula has {term}, but only intercepts vary by unit. Write (1|{term.level}).")
        if settings.site_groups == "none":
            raise InputError(f"The formula has {term}, but --site-groups is none. Remove one of the two.")
        lists.append(term.level)
    if settings.site_groups not in (None, "none"):
        lists.insert(0, settings.site_groups)

    def spelt(column: str) -> str:
        return find(column, table.columns) or column

    named = [tuple(map(spelt, columns)) for columns in grouping.named_levels(lists, table.columns).values()]
    levels = {":".join(columns): columns for columns in named}
    structure = Structure(
        groups=tuple(levels),
        joined={name: list(columns) for name, columns in levels.items() if len(columns) > 1},
        time=settings.time and spelt(settings.time),
        coordinates=tuple(map(spelt, grouping.column_names(settings.coordinates or "", table.columns))),
        lonlat=settings.lonlat,
        cell_size=settings.cell_size,
        neighbours=settings.neighbours,
    )
    if structure and settings.sites is None:
        raise InputError(f"The site effects use {listed(structure.columns)}. Pass the table that has them as --sites.")
    if structure.time in structure.groups:
        raise InputError(
            f"{structure.time!r} is both the time and another level. Keep --time if near times are alike, or the "
            "level if they are independent."
        )
    if settings.coordinates:
        _check_axes(structure.coordinates, settings.lonlat)
    return structure


def _check_axes(columns: Sequence[str], lonlat: bool) -> None:
    """Refuse too few or too many columns of coordinates, or a latitude that is named first."""
    if len(set(columns)) < len(columns) or len(columns) not in ((2,) if lonlat else (1, 2)):
        wanted = "longitude and latitude, with --lonlat" if lonlat else "one column or two, as in x,y"
        raise InputError(f"--coordinates names {listed(columns)}, but takes {wanted}.")
    if lonlat and (LATITUDE.fullmatch(columns[0]) or LONGITUDE.fullmatch(columns[1])):
        raise InputError(f"With --lonlat the longitude comes first: pass --coordinates {columns[1]},{columns[0]}.")


def place_fitted(structure: Structure, settings: DataSettings, table: Table, sites: Sites) -> tuple[Structure, Sites]:
    """Read the fitted sites' units, times and points from their rows of `table`, and search it for levels.

    Return `structure` with what was found, and `sites` with their places and their suspects.
    """
    for column in structure.columns:
        table.filled(column)
    forms: dict[str, str] = {}
    times = None
    if structure.time:
        times = _fitted_axis(table, structure.time, forms, settings.date_order)
        times = _without_rounding(times[:, None], [structure.time], table.name)[:, 0]
    points = None
    if structure.coordinates:
        points = _fitted_points(structure, table, forms, settings)
        structure = dataclasses.replace(structure, origin=origin_of(structure, points))
    structure = dataclasses.replace(structure, date_forms=forms)
    if settings.site_groups is None and not structure.groups:
        found = grouping.found_levels(table, sites.covariates, [] if times is None else [times])
        structure = dataclasses.replace(structure, groups=tuple(found), found=found)
    units: dict[str, Any] = {}
    for name in structure.groups:
        labels = zip(grouping.unit_labels(table, structure.columns_of(name)), table.labels, strict=True)
        units[name] = [unit or f"{_BLANK_UNIT}{site})" for unit, site in labels]
    if points is not None and structure.cell_size:
        units[CELLS] = squares(structure, points, structure.cell_size)
    sites = dataclasses.replace(sites, units=units, times=times, points=points)
    _check_levels(levels_of(structure, sites), sites, table.name)
    return structure, dataclasses.replace(sites, suspects=_suspects(table, structure, sites, settings.effort))


def with_shared_levels(communities: Sequence[Community]) -> list[Community]:
    """Return these fits of the same sites under several formulas, each with the levels found for any of them."""
    donors = {name: community for community in communities for name in community.structure.found}
    shared = []
    for community in communities:
        found = dict(community.structure.found)
        groups = list(community.structure.groups)
        units = dict(community.fitted_sites.units)
        for name, donor in donors.items():
            labels = donor.fitted_sites.units[name]
            codes = grouping.codes_of(labels)
            if not any(np.array_equal(codes, grouping.codes_of(units[own])) for own in groups):
                groups.append(name)
                units[name] = labels
                found[name] = donor.structure.found[name]
        structure = dataclasses.replace(community.structure, groups=tuple(groups), found=found)
        sites = dataclasses.replace(community.fitted_sites, units=units)
        shared.append(dataclasses.replace(community, fitted_sites=sites, structure=structure))
    return shared


def _fitted_axis(table: Table, column: str, forms: dict[str, str], date_order: str | None) -> np.ndarray:
    """Return a column as numbers, or its dates as days. Add the form of any dates to `forms`."""
    if not holds_dates(table, column, date_order):
        return table.finite(column, limit=_FARTHEST)
    days, forms[column] = read_dates(table, column, order=date_order)
    return days


def _fitted_points(structure: Structure, table: Table, forms: dict[str, str], settings: DataSettings) -> np.ndarray:
    """Return the checked points of the fitted sites (site, axis). Add the form of any dates to `forms`."""
    columns = structure.coordinates
    if len(columns) == 1:
        points = _fitted_axis(table, columns[0], forms, settings.date_order)[:, None]
    else:
        points = np.column_stack([table.finite(column, limit=_FARTHEST) for column in columns])
    if structure.lonlat:
        check_degrees(table, columns, points)
        points = on_sphere(points)
    elif not settings.planar and looks_like_degrees(columns, points):
        raise InputError(
            f"{table.name}: are {columns[0]!r} and {columns[1]!r} in degrees? If they are, pass --lonlat, with the "
            "longitude first. If they are distances on a map, pass --planar."
        )
    points = _without_rounding(points, columns, table.name)
    if (points == points[0]).all():
        raise InputError(f"{table.name}: all sites have the same {listed(columns)}. Leave out --coordinates.")
    _warn_if_nearly_repeated(np.unique(points, axis=0), columns, table.name)
    return points


def _without_rounding(points: np.ndarray, columns: Sequence[str], source: str) -> np.ndarray:
    """Return points (site, axis) in which those that differ only by rounding are all the first of them.

    Taken as distinct, they would draw the range of their correlation towards 0.
    """
    span = np.ptp(points, axis=0).max()
    if 0 < span < 1 / _FARTHEST:
        raise InputError(f"{source}: the values of {listed(columns)} span only {span:.1g}. Use a smaller unit.")
    tolerance = _ROUNDING * span + 1e-14 * np.abs(points).max() or 1.0
    keys = []
    for axis in points.T:
        distinct, position = np.unique(axis, return_inverse=True)
        starts = distinct[np.r_[True, np.diff(distinct) > tolerance]]
        start = starts[np.searchsorted(starts, distinct, "right") - 1]
        keys += [start[position], ((distinct - start) // (2 * tolerance))[position]]  # A long run is not one point.
    _, first, group = np.unique(np.column_stack(keys), axis=0, return_index=True, return_inverse=True)
    return np.asarray(points[first[group]])


def _warn_if_nearly_repeated(places: np.ndarray, columns: Sequence[str], source: str) -> None:
    """Warn if most of these distinct places (place, axis) lie far nearer to another than their number explains."""
    from scipy.spatial import KDTree

    gap = np.median(KDTree(places).query(places, [2])[0])
    if gap < _NEARLY_REPEATED * np.ptp(places, axis=0).max() / len(places) ** (1 / len(columns)):
        warn(
            f"{source}: {listed(columns)} nearly repeat, as half of the places are within {gap:.2g} of another. If "
            "those are one place, give them the same coordinates, or the spatial range may shrink to that distance."
        )


def _check_levels(levels: Sequence[Level], sites: Sites, source: str) -> None:
    """Refuse too many levels, or two that are the same, and warn of doubtful ones. `source` names the table."""
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{source}: the levels {listed((level.name for level in levels), 20)} are more than the limit of "
            f"{MAX_LEVELS}. Name fewer in --site-groups."
        )
    first: dict[bytes, str] = {}
    for level in levels:
        _check_size(level, source)
        if level.kind != "groups":
            continue
        if re.fullmatch(r"\((cells|space|site|residual)\)", level.name):
            raise InputError(f"{source}: the results use the name {level.name!r} themselves. Rename that column.")
        if (twin := first.setdefault(grouping.codes_of(level.index).tobytes(), level.name)) != level.name:
            raise InputError(f"{source}: {twin!r} and {level.name!r} have the same units. Keep one as a level.")
        if level.name in sites.covariates:
            warn(
                f"{level.name} is both a level and a covariate of the formula, so the two share one effect. "
                "Keep both only for a trend with departures from it."
            )
        if pair := two_spellings(level.units.tolist()):
            warn(f"{pair[0]!r} and {pair[1]!r} in {level.name} are taken as two units.")


def _check_size(level: Level, source: str) -> None:
    """Refuse a level with one unit, too many units or no shared unit, and warn of one with few."""
    count = len(level.units)
    name, if_one, if_many = {
        "groups": (f"the level {level.name!r}", "Leave it out", "Name a column that sites share"),
        "time": (f"the time {level.name!r}", "Leave out --time", "Times that hardly repeat belong in --coordinates"),
        "cells": ("the level of cells", "Lower --cell-size", "Raise --cell-size"),
    }[level.kind]
    if count == 1:
        raise InputError(f"{source}: {name} has one unit, which holds every fitted site. {if_one}.")
    if count == len(level.index):
        raise InputError(f"{source}: {name} has no two sites in one unit. {if_many}.")
    if count > MAX_UNITS:
        raise InputError(f"{source}: {name} has {count:,} units, more than the limit of {MAX_UNITS:,}. {if_many}.")
    if count < grouping.FEW_UNITS:
        warn(f"{name} has only {count} units, so the prior sets much of its variance.")


class Placer:
    """Places new sites as the fitted ones were. A column that is absent, or a blank cell, leaves that part unknown."""

    def __init__(self, structure: Structure, fitted: Sites) -> None:
        self._structure = structure
        self._units = {name: _KnownUnits(name, fitted.units[name]) for name in structure.groups}

    def __call__(self, table: Table, sites: Sites) -> Sites:
        """Return `sites` with the units, times and points in their rows of `table`."""
        structure = self._structure
        if find(table.heading, structure.columns) and not find(table.heading, table.columns):  # A row for each plot.
            cells = np.column_stack([np.array(table.labels, object), table.cells])
            table = dataclasses.replace(table, columns=(table.heading, *table.columns), cells=cells)
        present = {column for column in structure.columns if find(column, table.columns)}
        units: dict[str, Any] = {}
        for name in structure.groups:
            columns = structure.columns_of(name)
            if present.issuperset(columns):
                units[name] = self._units[name].matched(grouping.unit_labels(table, columns), table)
        times = None
        if structure.time and structure.time in present:
            times = self._axis(table, structure.time)
        points = None
        if present.intersection(structure.coordinates):
            points = np.column_stack([self._axis(table, column) for column in structure.coordinates])
            points[np.isnan(points).any(axis=1)] = np.nan
            if structure.lonlat:
                check_degrees(table, structure.coordinates, points)
                points = on_sphere(points)
            if structure.cell_size:
                units[CELLS] = squares(structure, points, structure.cell_size)
        return dataclasses.replace(sites, units=units, times=times, points=points)

    def _axis(self, table: Table, column: str) -> np.ndarray:
        """Return a time or coordinate, read as at the fit: numbers, or dates as days."""
        if column in self._structure.date_forms:
            return read_dates(table, column, self._structure.date_forms[column])[0]
        return table.finite(column, limit=_FARTHEST)


def _plain_numbers(unit: str) -> str:
    """Return a label without the zeros that a spreadsheet adds to whole numbers or drops: 007 and 7.00 are 7."""
    return re.sub(r"(?<![^:])0*(\d+)(?:[.,]0+)?(?![^:])", r"\1", unit)


def _loosely(unit: str) -> str:
    """Return a label without any difference of case, spacing or such zeros."""
    return " ".join(_plain_numbers(unit).casefold().split())


class _KnownUnits:
    """The fitted units of one level, so that one which is written in another way does not pass for a new one."""

    def __init__(self, level: str, labels: Sequence[str]) -> None:
        self._level = level
        self._alike: dict[str, list[str]] = defaultdict(list)
        for unit in sorted(set(labels)):
            self._alike[_loosely(unit)].append(unit)

    def matched(self, labels: list[str | None], table: Table) -> list[str | None]:
        """Return new sites' labels, with numbers written as in the fit. Refuse one that only resembles a unit."""
        fitted: dict[str | None, str] = {}
        for unit in filter(None, dict.fromkeys(labels)):
            alike = self._alike.get(_loosely(unit), [unit])
            if unit in alike:
                continue
            if len(alike) > 1 or _plain_numbers(unit) != _plain_numbers(alike[0]):
                raise InputError(
                    f"{table.place(labels.index(unit), self._level)}: {unit!r} is not a fitted unit, but looks like "
                    f"{listed(alike)}. Write it as in the fit, or give a new unit a name of its own."
                )
            fitted[unit] = alike[0]
        return [fitted.get(unit, unit) for unit in labels]


def _suspects(table: Table, structure: Structure, sites: Sites, effort: str | None) -> Suspects:
    """Return the unused columns that could group or place the sites, by kind and then by name as in an option.

    `groups` (text), `numbers` and `time` have a code for each site, and a blank has a negative one of its own.
    `coordinates` and `lonlat` have a point for each site, or NaN.
    """
    suspects: Suspects = {kind: {} for kind in ("groups", "numbers", "time", "coordinates", "lonlat")}
    axes = _coordinate_columns(table)
    if axes and not structure.coordinates:
        suspects |= _of_points(table, axes)
    times = _time_columns(table, structure.columns)
    trends = [column for column in times if isinstance(sites.covariates.get(column), np.ndarray)]
    excluded = {*sites.covariates, *axes, *structure.coordinates, effort or ""}.difference(trends)
    categories = [column for column in sites.covariates.values() if not isinstance(column, np.ndarray)]
    fitted = [level.index for level in levels_of(structure, sites)]
    seen = {grouping.codes_of(column).tobytes() for column in categories + fitted}
    found = dict(grouping.groupings(table, _FEWEST_UNITS, excluded))
    kinds = {column: "numbers" if table.number_share(column) == 1 else "groups" for column in found}
    kinds |= {column: "time" for column in times if column in found and not structure.time}
    for column in sorted(found, key=lambda column: kinds[column] == "numbers"):
        if found[column].tobytes() not in seen and len(seen) < len(categories + fitted) + _MOST_SUSPECTS:
            seen.add(found[column].tobytes())
            blank = np.array(table.texts(column)) == ""
            suspects[kinds[column]][column] = np.where(blank, -1 - found[column], found[column])
    for column, values in times.items():
        if 2 * len(np.unique(values)) > len(table) and not structure.coordinates:
            suspects["coordinates"][grouping.quoted(column)] = values[:, None]
    return {kind: columns for kind, columns in suspects.items() if columns}


def _of_points(table: Table, axes: list[str]) -> Suspects:
    """Return the suspect that two columns of coordinates make, or none if they do not vary."""
    points = np.column_stack([table.numbers(column) for column in axes])
    usable = np.isfinite(points).all(axis=1)
    points[~usable] = np.nan
    known = points[usable]
    if (known == known[:1]).all():
        return {}
    degrees = looks_like_degrees(axes, known) and np.abs(known[:, 1]).max() <= 90
    return {"lonlat" if degrees else "coordinates": {",".join(map(grouping.quoted, axes)): points}}


def _coordinate_columns(table: Table) -> list[str]:
    """Return the first two columns of numbers that are named like x and y, or like longitude and latitude."""
    for patterns in _PAIRS:
        named = [[column for column in table.columns if pattern.fullmatch(column)] for pattern in patterns]
        axes = [columns[0] for columns in named if columns and table.columns.count(columns[0]) == 1]
        if len(set(axes)) == 2 and all(table.number_share(column) == 1 for column in axes):
            return axes
    return []


def _time_columns(table: Table, used: Collection[str]) -> dict[str, np.ndarray]:
    """Return the values of each column outside `used` that is named like a time, and that `--time` could read."""
    times = {}
    for column in filter(_TIME.fullmatch, table.columns):
        try:
            values = read_dates(table, column)[0] if holds_dates(table, column) else table.numbers(column)
        except InputError:
            continue
        if column not in used and np.isfinite(values).all():
            times[column] = values
    return times


def has_blanks(sites: Sites, name: str) -> bool:
    """Return whether a suspect or a found level has a blank, which an option that named it would refuse."""
    if name in sites.units:
        return any(unit.startswith(_BLANK_UNIT) for unit in sites.units[name])
    for columns in sites.suspects.values():
        if name in columns:
            values = columns[name]
            return bool((values < 0).any() if values.ndim == 1 else np.isnan(values).any())
    return False
