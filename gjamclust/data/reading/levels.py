"""Put fitted and new sites in the units, times and places that a `Structure` names."""

import contextlib
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gjamclust.data.reading import grouping
from gjamclust.data.sites import (
    CELLS,
    FIELD,
    LATITUDE,
    LONGITUDE,
    Level,
    Sites,
    Structure,
    check_degrees,
    field_cells,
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


def asked_structure(settings: DataSettings, table: Table) -> Structure:
    """Return the levels and coordinates that the options and the formula name, before any cell is read."""
    time = None if settings.time in (None, "none") else find(settings.time, table.columns) or settings.time
    levels = grouping.named_levels([grouping.without_none(settings.site_groups)[0]], table.columns)
    in_formula = grouping.named_levels([term.level for term in split_groups(settings.formula or "1")[1]], table.columns)
    levels |= {name: columns for name, columns in in_formula.items() if name != time}
    axes = []
    if settings.coordinates not in (None, "none"):
        axes = grouping.column_names(settings.coordinates, table.columns)
        _check_axes(axes, settings.lonlat)
    structure = Structure(
        groups=tuple(levels),
        joined={name: list(columns) for name, columns in levels.items() if len(columns) > 1},
        time=time,
        coordinates=tuple(axes),
        lonlat=settings.lonlat,
        cell_size=None if isinstance(settings.cell_size, str) else settings.cell_size,
        neighbours=settings.neighbours,
    )
    if structure and settings.sites is None:
        raise InputError(f"The site effects use {listed(structure.columns)}. Pass the table that has them as --sites.")
    if structure.time in structure.groups:
        raise InputError(
            f"{structure.time!r} is both the time and another level. Keep --time if near times are alike, or the "
            "level if they are independent."
        )
    return structure


def _check_axes(columns: Sequence[str], lonlat: bool) -> None:
    """Refuse too few or too many columns of coordinates, or a latitude that is named first."""
    if len(set(columns)) < len(columns) or len(columns) not in ((2,) if lonlat else (1, 2)):
        wanted = "longitude and latitude, with --lonlat" if lonlat else "one column or two, as in x,y"
        raise InputError(f"--coordinates names {listed(columns)}, but takes {wanted}.")
    if lonlat and (LATITUDE.fullmatch(columns[0]) or LONGITUDE.fullmatch(columns[1])):
        raise InputError(f"With --lonlat the longitude comes first: pass --coordinates {columns[1]},{columns[0]}.")


def placed(structure: Structure, settings: DataSettings, table: Table, sites: Sites) -> tuple[Structure, Sites]:
    """Return the fitted sites with the units, times and points in their rows of `table`, or refuse these.

    The structure comes back with what was learnt on the way: the form of any dates, the origin and the own field.
    """
    for column in structure.columns:
        table.filled(column)
    forms: dict[str, str] = {}
    units: dict[str, Any] = {name: grouping.unit_labels(table, structure.columns_of(name)) for name in structure.groups}
    times = points = None
    if structure.time:
        times = fitted_times(table, structure.time, forms, settings.date_order)
    if structure.coordinates:
        points = fitted_points(structure, table, forms, settings)
        _warn_if_nearly_repeated(np.unique(points, axis=0), structure.coordinates, table.name)
        own_field = settings.cell_size is None
        structure = dataclasses.replace(structure, origin=origin_of(structure, points), own_field=own_field)
        if structure.cell_size:
            units[CELLS] = squares(structure, points, structure.cell_size)
        if structure.own_field:
            units[FIELD] = field_cells(points)
    sites = dataclasses.replace(sites, units=units, times=times, points=points)
    _check_levels(levels_of(structure, sites), table.name)
    return dataclasses.replace(structure, date_forms=forms), sites


def fitted_times(table: Table, column: str, forms: dict[str, str], date_order: str | None) -> np.ndarray:
    """Return the time of each fitted site. Add the form of any dates to `forms`."""
    return _without_rounding(_fitted_axis(table, column, forms, date_order)[:, None], [column], table.name)[:, 0]


def _fitted_axis(table: Table, column: str, forms: dict[str, str], date_order: str | None) -> np.ndarray:
    """Return a column as numbers, or its dates as days. Add the form of any dates to `forms`."""
    if not holds_dates(table, column, date_order):
        return table.finite(column, limit=_FARTHEST)
    days, forms[column] = read_dates(table, column, order=date_order)
    return days


def fitted_points(structure: Structure, table: Table, forms: dict[str, str], settings: DataSettings) -> np.ndarray:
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


def _check_levels(levels: Sequence[Level], source: str) -> None:
    """Refuse too many levels, or two that are the same, and warn of doubtful ones. `source` names the table."""
    levels = [level for level in levels if level.kind != "field"]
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
        if re.fullmatch(r"\((cells|field|space|site|residual)\)", level.name):
            raise InputError(f"{source}: the results use the name {level.name!r} themselves. Rename that column.")
        if (twin := first.setdefault(grouping.codes_of(level.index).tobytes(), level.name)) != level.name:
            raise InputError(f"{source}: {twin!r} and {level.name!r} have the same units. Keep one as a level.")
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


@contextlib.contextmanager
def excused(part: str, unasked: bool, warned: set[str]) -> Iterator[None]:
    """Turn a refusal of new sites in a `with` block into a warning, if the fit took this part unasked.

    The part joins the set `warned`, and is not warned of if it is there already.
    """
    try:
        yield
    except InputError as error:
        if not unasked:
            raise
        if part not in warned:
            warn(f"Going on without the effects of {part}, which the fit took unasked. {error}")
        warned.add(part)


class Placer:
    """Places new sites as the fitted ones were. A column that is absent, or a blank cell, leaves that part unknown.

    So does a fault in a part that the fit took unasked: it is warned of, once, and not refused.
    """

    def __init__(self, structure: Structure, fitted: Sites) -> None:
        self._structure = structure
        self._units = {name: _KnownUnits(name, fitted.units[name]) for name in structure.groups}
        self._warned: set[str] = set()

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
            if columns and present.issuperset(columns):
                with excused(name, name in structure.found, self._warned):
                    units[name] = self._units[name].matched(grouping.unit_labels(table, columns), table)
        times = points = None
        if structure.time and structure.time in present:
            with excused(structure.time, "time" in structure.unasked, self._warned):
                times = self._axis(table, structure.time)
        if present.intersection(structure.coordinates):
            with excused("the coordinates", "coordinates" in structure.unasked, self._warned):
                points = self._points(table)
        if points is not None and structure.cell_size:
            units[CELLS] = squares(structure, points, structure.cell_size)
        return dataclasses.replace(sites, units=units, times=times, points=points)

    def _points(self, table: Table) -> np.ndarray:
        """Return the point of each site, which is NaN if any of its coordinates is blank."""
        columns = self._structure.coordinates
        points = np.column_stack([self._axis(table, column) for column in columns])
        points[np.isnan(points).any(axis=1)] = np.nan
        if not self._structure.lonlat:
            return points
        check_degrees(table, columns, points)
        return on_sphere(points)

    def _axis(self, table: Table, column: str) -> np.ndarray:
        """Return a time or coordinate, read as at the fit: numbers, or dates as days."""
        if column in self._structure.date_forms:
            return read_dates(table, column, self._structure.date_forms[column])[0]
        return table.finite(column, limit=_FARTHEST)


def _plain_numbers(unit: str) -> str:
    """Return a label without the zeros that a spreadsheet adds to whole numbers or drops: 007 and 7.00 are 7."""
    return re.sub(r"(?<![^:])(?:0(?=\d))*+(\d++)(?:[.,]0++)?(?![^:])", r"\1", unit)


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
