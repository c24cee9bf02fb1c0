"""Search the sites table for the time, the coordinates and the levels that nobody named.

A column is taken for its name, or for how the covariates lie in it, and never just because its residuals are alike: a
vegetation type that was derived from the species would pass that test, and as a level it would shrink the slopes.
A run keeps such columns as its suspects, to test after the fit. Nothing that is found here causes a refusal.
"""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.codes import refuse_codes
from gjamclust.data.reading.grouping import FEW_UNITS, codes_of, quoted, unit_labels, without_none
from gjamclust.data.reading.levels import MAX_LEVELS, MAX_UNITS, fitted_points, fitted_times, placed
from gjamclust.data.reading.slopes import between_share, with_default_slopes, with_slopes
from gjamclust.data.sites import FIELD, LATITUDE, LONGITUDE, Sites, Structure, axes_of, levels_of, looks_like_degrees
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.settings.data import DataSettings
from gjamclust.tables.dates import holds_dates, read_dates
from gjamclust.tables.table import Table

_FEWEST_UNITS = 3
_MOST_COLUMNS = 20
"""So many columns are tried in pairs, and so many are kept as suspects."""
_BLANK_UNIT = "(site "
"""Starts the label of the unit that a site gets for a blank in a level that was found."""
_PLACES = ("region", "site", "block", "transect", "station", "plot", "subplot")
"""Words for units, from the largest to the smallest."""
_UNIT = re.compile(rf"({'|'.join(_PLACES)}|observer)[\W_]?(id|name|code|no|nr|number)?", re.IGNORECASE)
_YEAR = re.compile(r"((sampling|sample|survey|event|census|visit|collection|observation)[\W_]?)?(year|yr|date)", re.I)
_TIME = re.compile(r"(.*[\W_]|sampling|sample|survey|event)?(year|yr|date|time|day|doy)([\W_].*)?", re.IGNORECASE)
"""The names of times that are only suspects."""
_AXIS = r"(.*[\W_]|coord|utm|point)?({})([\W_].*|coord|utm)?|utm_?{}"
_PAIRS = (
    (re.compile(_AXIS.format("x|easting", "e"), re.I), re.compile(_AXIS.format("y|northing", "n"), re.I)),
    (LONGITUDE, LATITUDE),
)
_ALIKE = 3.0
"""The z of Moran's I above which near sites are alike."""
_MOST_SPECIES = 100
_MOST_SITES = 20_000
"""So many species and sites are enough for that test."""

Suspects = dict[str, dict[str, np.ndarray]]


class _Candidate(NamedTuple):
    """A way to divide the sites into units."""

    name: str
    columns: Sequence[str]
    """Those that label its units. The ties of a covariate have none."""
    codes: np.ndarray
    proof: str = ""
    """A covariate that puts it beyond doubt, as `Structure.found` has it."""


def place_fitted(
    structure: Structure, settings: DataSettings, table: Table, sites: Sites, formula: Formula, values: np.ndarray
) -> tuple[Structure, Sites, list[str]]:
    """Add to the asked `structure` what the fitted rows of `table` show, and place the sites in it.

    `values` (site, species) judges any coordinates. The notes say what was seen but could not be used.
    """
    notes: list[str] = []
    if settings.time is None and len(structure.groups) < MAX_LEVELS - 1:
        structure = _with_time(structure, settings, table, sites, notes)
    if settings.coordinates is None:
        structure = _with_coordinates(structure, settings, table, sites, values, notes)
    structure, sites = placed(structure, settings, table, sites)
    groupings = _groupings(table, settings.effort)
    if not without_none(settings.site_groups)[1]:
        structure, sites = _with_levels(structure, table, sites, groupings)
    sites = dataclasses.replace(sites, suspects=_suspects(table, structure, sites, groupings))
    return with_slopes(structure, settings, table, sites, formula), sites, notes


def _with_time(structure: Structure, settings: DataSettings, table: Table, sites: Sites, notes: list[str]) -> Structure:
    """Return the structure with a time, if a column is named like a year or date and has 5 to n / 2 values.

    Of several, the one with the fewest values is taken. One that cannot be read adds to `notes`.
    """
    used = [unit_labels(table, structure.columns_of(name)) for name in structure.groups] + _categories(sites)
    usable, faults = {}, []
    for column in filter(_YEAR.fullmatch, table.columns):
        if table.columns.count(column) > 1 or column in structure.coordinates:
            continue
        codes = codes_of(unit_labels(table, [column]))
        if not _has_units(codes, FEW_UNITS) or any(np.array_equal(codes, codes_of(other)) for other in used):
            continue
        try:
            _refuse_gaps(table, [column], settings)
            times = fitted_times(table, column, {}, settings.date_order)
        except InputError as error:
            faults.append(f"Did not take {column} as the time. {error}")
            continue
        if (count := len(np.unique(times))) >= FEW_UNITS:
            usable[column] = count
    if not usable:
        notes += faults[:1]
        return structure
    return dataclasses.replace(structure, time=min(usable, key=usable.__getitem__), unasked=("time",))


def _refuse_gaps(table: Table, columns: Sequence[str], settings: DataSettings) -> None:
    """Refuse a blank in these columns, or a code for no data, as an option that named them would."""
    for column in columns:
        table.refuse_missing(column, np.array(table.texts(column)) == "", "Fill it in.")
        if not settings.keep_extremes:
            refuse_codes(table, column)


def _with_coordinates(
    structure: Structure, settings: DataSettings, table: Table, sites: Sites, values: np.ndarray, notes: list[str]
) -> Structure:
    """Return the structure with coordinates, if two columns are so named and near sites are alike.

    They triple the cost of a fit, hence the test. A pair that passes it, but cannot be used, adds to `notes`.
    """
    if not (axes := _coordinate_columns(table)):
        return structure
    points = np.column_stack([table.numbers(column) for column in axes])
    known = np.flatnonzero((np.abs(points) < 1e100).all(axis=1))
    rows = np.random.default_rng(0).permutation(known)[:_MOST_SITES]
    columns = slice(None, None, -(-values.shape[1] // _MOST_SPECIES))
    if _moran_z(points[rows], sites.design[rows], values[:, columns][rows]) < _ALIKE:
        return structure
    lonlat = bool(LONGITUDE.fullmatch(axes[0])) and looks_like_degrees(axes, points[known])
    found = dataclasses.replace(
        structure, coordinates=tuple(axes), lonlat=lonlat, unasked=(*structure.unasked, "coordinates")
    )
    try:
        _refuse_gaps(table, axes, settings)
        fitted_points(found, table, {}, settings)
    except InputError as error:
        notes.append(f"Near sites are alike, but --coordinates {','.join(map(quoted, axes))} was not taken. {error}")
        return structure
    return found


def _moran_z(points: np.ndarray, design: np.ndarray, values: np.ndarray) -> float:
    """Return the z of Moran's I between each place and its five nearest, pooled over the species (Moran 1950).

    Each species' ranks are regressed on the design alone, and its residuals are averaged within each place.
    """
    from scipy.spatial import KDTree

    places, place_of = np.unique(points, axis=0, return_inverse=True)
    if len(places) < 10:
        return 0.0
    ranks = pd.DataFrame(values).rank()
    centred = (ranks - ranks.mean()).fillna(0.0).to_numpy()
    residuals = centred - design @ np.linalg.lstsq(design, centred)[0]
    means = pd.DataFrame(residuals).groupby(place_of).mean().to_numpy()
    means = (means - means.mean(axis=0)) / np.maximum(means.std(axis=0), 1e-6)
    nearest = KDTree(places).query(places, range(1, 7))[1]
    pairs = np.unique(np.sort([np.arange(len(places)).repeat(6), nearest.ravel()], axis=0), axis=1)
    first, second = pairs[:, pairs[0] != pairs[1]]
    products = np.vecdot(means[first], means[second])
    return float(products.sum() / (np.linalg.norm(products) or 1.0))


def _coordinate_columns(table: Table) -> list[str]:
    """Return the first two columns of numbers that are named like x and y, or like longitude and latitude."""
    for patterns in _PAIRS:
        named = [[column for column in table.columns if pattern.fullmatch(column)] for pattern in patterns]
        axes = [columns[0] for columns in named if columns and table.columns.count(columns[0]) == 1]
        if len(set(axes)) == 2 and all(table.number_share(column) == 1 for column in axes):
            return axes
    return []


def _groupings(table: Table, effort: str | None) -> dict[str, np.ndarray]:
    """Return the `codes_of` each column, but the effort, that has from 2 values to half as many as there are sites."""
    names = Counter(table.columns)
    groupings = {}
    for column, cells in zip(table.columns, table.cells.T, strict=True):
        if column == effort or names[column] > 1:
            continue
        distinct = set(map(str, cells)) if cells.dtype == object else pd.unique(cells)
        if len(distinct) > 0.75 * len(table):  # Spares most columns the reading of their labels.
            continue
        if _has_units(codes := codes_of(unit_labels(table, [column])), 2):
            groupings[column] = codes
    return groupings


def _has_units(codes: np.ndarray, fewest: int = _FEWEST_UNITS) -> bool:
    """Return whether there are from `fewest` units to half as many as there are sites."""
    return bool(fewest <= codes.max() + 1 <= min(len(codes) / 2, MAX_UNITS))


def _categories(sites: Sites) -> list[Any]:
    """Return the levels of each category of the formula, by site."""
    return [column for column in sites.covariates.values() if not isinstance(column, np.ndarray)]


def _is_constant(values: np.ndarray, codes: np.ndarray) -> bool:
    """Return whether the values are constant within each unit that `codes` numbers."""
    of_unit = np.empty(codes.max() + 1, values.dtype)
    of_unit[codes] = values
    return np.array_equal(of_unit[codes], values)


def _crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the codes of the units that two sets of codes make together."""
    return np.asarray(pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0], np.int32)


def _with_levels(
    structure: Structure, table: Table, sites: Sites, groupings: Mapping[str, np.ndarray]
) -> tuple[Structure, Sites]:
    """Return the structure and the sites with each level that a rule finds, and that divides the sites in a new way."""
    labels = {column: codes for column, codes in groupings.items() if not _is_measured(table, column)}
    taken = [codes_of(level.index) for level in levels_of(structure, sites) if level.has_factors]
    seen = {codes.tobytes() for codes in [*taken, *map(codes_of, _categories(sites))]}
    found, joined, units = {}, dict(structure.joined), dict(sites.units)
    for candidate in itertools.chain(
        _by_constant_covariate(table, sites, labels),
        _by_name(labels),
        _by_pairs(sites, labels, taken),  # These two see the levels that were added to `taken` before them.
        _by_ties(sites, taken),
    ):
        name, columns, codes, proof = candidate
        clashes = name in units or name == structure.time or (len(columns) == 1 and name.startswith("("))
        if clashes or not _has_units(codes) or codes.tobytes() in seen or len(taken) >= MAX_LEVELS - 1:
            continue
        seen.add(codes.tobytes())
        taken.append(codes)
        found[name] = proof
        if len(columns) != 1:
            joined[name] = list(columns)
        written = unit_labels(table, columns) if columns else [str(code + 1) for code in codes.tolist()]
        units[name] = [unit or f"{_BLANK_UNIT}{site})" for unit, site in zip(written, table.labels, strict=True)]
    structure = dataclasses.replace(structure, groups=(*structure.groups, *found), found=found, joined=joined)
    return structure, dataclasses.replace(sites, units=units)


def _is_measured(table: Table, column: str) -> bool:
    """Return whether a column holds numbers that are not all whole, and so is no list of labels."""
    return table.number_share(column) == 1 and bool((np.floor(numbers := table.numbers(column)) < numbers).any())


def _comparable(sites: Sites) -> dict[str, np.ndarray]:
    """Return each covariate as an array: its numbers, or the codes of its levels."""
    return {
        name: column if isinstance(column, np.ndarray) else codes_of(column)
        for name, column in sites.covariates.items()
    }


def _by_constant_covariate(table: Table, sites: Sites, labels: Mapping[str, np.ndarray]) -> Iterator[_Candidate]:
    """Yield the columns, outside the formula, within whose units some covariate is constant.

    That is beyond doubt with five units or more, unless the column's numbers only rise or fall with the covariate.
    """
    covariates = _comparable(sites)
    for column, codes in labels.items():
        constant = [name for name, values in covariates.items() if _is_constant(values, codes)]
        if column in covariates or not constant:
            continue
        if table.number_share(column) == 1:
            numbers = table.numbers(column)
            measured = [name for name in constant if isinstance(sites.covariates[name], np.ndarray)]
            constant = [name for name in constant if name not in measured or not _recodes(numbers, covariates[name])]
        yield _Candidate(column, [column], codes, constant[0] if constant and _has_units(codes, FEW_UNITS) else "")


def _recodes(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns of numbers have the same ties, and one only rises or only falls with the other."""
    pairs = np.unique(np.column_stack([first, second])[~np.isnan(first)], axis=0)
    steps = np.diff(pairs, axis=0).prod(axis=1)
    return bool((steps > 0).all() or (steps < 0).all())


def _by_name(labels: Mapping[str, np.ndarray]) -> Iterator[_Candidate]:
    """Yield the columns that are named like units. Plots that each region numbers afresh come as region:plot."""
    words = {column: match[1].casefold() for column in labels if (match := _UNIT.fullmatch(column))}
    places = sorted((column for column in words if words[column] in _PLACES), key=lambda one: _PLACES.index(words[one]))
    larger = None
    for column in places:
        own = _Candidate(column, [column], labels[column])
        if larger and not (_is_constant(larger.codes, own.codes) or _is_constant(own.codes, larger.codes)):
            own = _Candidate(f"{larger.name}:{column}", [*larger.columns, column], _crossed(larger.codes, own.codes))
        larger = own
        yield own
    yield from (_Candidate(column, [column], labels[column]) for column in words if column not in places)


def _by_pairs(sites: Sites, labels: Mapping[str, np.ndarray], taken: Sequence[np.ndarray]) -> Iterator[_Candidate]:
    """Yield, for each covariate that is constant in no level so far, the coarsest pair of columns in which it is."""
    pairs = [
        _Candidate(f"{a}:{b}", [a, b], _crossed(labels[a], labels[b]))
        for a, b in itertools.combinations(list(labels)[:_MOST_COLUMNS], 2)
    ]
    pairs = sorted((pair for pair in pairs if _has_units(pair.codes)), key=lambda pair: pair.codes.max())
    for values in _comparable(sites).values():
        if any(_is_constant(values, codes) for codes in taken):
            continue
        alone = {column for column, codes in labels.items() if _is_constant(values, codes)}
        fitting = (pair for pair in pairs if alone.isdisjoint(pair.columns) and _is_constant(values, pair.codes))
        yield from itertools.islice(fitting, 1)


def _by_ties(sites: Sites, taken: Sequence[np.ndarray]) -> Iterator[_Candidate]:
    """Yield the sites that share the value of a measured covariate, where no level so far accounts for that.

    Rounding makes ties too. So it must be ruled out, or a second covariate must tie nearly the same sites.
    """
    tied = {}
    for name, values in sites.covariates.items():
        if isinstance(values, np.ndarray) and (np.floor(values) < values).any() and _has_units(codes_of(values)):
            tied[name] = values

    def is_open(name: str) -> bool:
        return all(between_share(codes, tied[name][:, None]) < 0.99 for codes in taken)

    for a, b in itertools.combinations(list(tied)[:_MOST_COLUMNS], 2):
        first, second = codes_of(tied[a]), codes_of(tied[b])
        both = _crossed(first, second)
        nearly_same = both.max() + 1 <= 1.5 * (min(first.max(), second.max()) + 1)
        if nearly_same and is_open(a) and is_open(b) and not _recodes(tied[a], tied[b]):
            yield _Candidate(f"(same {a} and {b})", [], both)
    for name, values in tied.items():
        if is_open(name) and not _is_rounded(values):
            yield _Candidate(f"(same {name})", [], codes_of(values))


def _is_rounded(values: np.ndarray) -> bool:
    """Return whether rounding could explain the ties among these values.

    It could if many values stand alone, or if the distinct ones lie within a few steps of one another. A step is their
    last decimal, or their least gap if all gaps are multiples of it.
    """
    distinct, counts = np.unique(values, return_counts=True)
    gaps = np.diff(distinct)
    whole = (10.0**-digits for digits in range(1, 13) if np.allclose(distinct, distinct.round(digits), 1e-12, 0))
    step = next(whole, 0.0)
    multiples = gaps / gaps.min()
    if np.allclose(multiples, multiples.round(), 0, 0.02):
        step = gaps.min()
    return bool(np.mean(counts == 1) > 0.2 or np.median(gaps) < 3.5 * step)


def with_shared_levels(communities: Sequence[Community]) -> list[Community]:
    """Return these fits of the same sites under several formulas, each with what was found for any of them."""
    shared = []
    for community in communities:
        structure, sites = community.structure, community.fitted_sites
        for donor in communities:
            structure, sites = _with_found(structure, sites, donor)
        added = {*structure.groups, structure.time or ""} - {*community.structure.groups, community.structure.time}
        formula = Formula.from_record(community.formula)
        structure = with_default_slopes(structure, community.reading.settings, sites, formula, added)
        shared.append(dataclasses.replace(community, fitted_sites=sites, structure=structure))
    return shared


def _with_found(structure: Structure, sites: Sites, donor: Community) -> tuple[Structure, Sites]:
    """Return the structure and its sites with the levels, time and coordinates that only the donor's search found."""
    given, placed_sites = donor.structure, donor.fitted_sites
    own = {codes_of(level.index).tobytes() for level in levels_of(structure, sites) if level.has_factors}
    new = [name for name in given.found if codes_of(placed_sites.units[name]).tobytes() not in own]
    units = {**sites.units, **{name: placed_sites.units[name] for name in new}}
    structure = dataclasses.replace(
        structure,
        groups=(*structure.groups, *new),
        found={**structure.found, **{name: given.found[name] for name in new}},
        joined={**structure.joined, **{name: given.joined[name] for name in new if name in given.joined}},
    )
    if "time" in given.unasked and not structure.time and codes_of(placed_sites.times).tobytes() not in own:
        forms = {**structure.date_forms, **given.date_forms}
        structure = dataclasses.replace(
            structure, time=given.time, date_forms=forms, unasked=(*structure.unasked, "time")
        )
        sites = dataclasses.replace(sites, times=placed_sites.times)
    if "coordinates" in given.unasked and not structure.coordinates:
        space = {name: getattr(given, name) for name in ("coordinates", "lonlat", "origin", "own_field")}
        structure = dataclasses.replace(structure, **space, unasked=(*structure.unasked, "coordinates"))
        sites = dataclasses.replace(sites, points=placed_sites.points)
        if given.own_field:
            units[FIELD] = placed_sites.units[FIELD]
    return structure, dataclasses.replace(sites, units=units)


def as_independent(community: Community) -> Community:
    """Return the community without its site effects. Their columns become suspects, so that they are still tested."""
    structure, sites = community.structure, community.fitted_sites
    suspects = {kind: dict(columns) for kind, columns in sites.suspects.items()}
    for name in filter(structure.columns_of, structure.groups):
        suspects.setdefault("groups", {})[name] = codes_of(sites.units[name])
    if structure.time:
        suspects.setdefault("time", {})[structure.time] = codes_of(sites.times)
    if sites.points is not None:
        kind = "lonlat" if structure.lonlat else "coordinates"
        suspects.setdefault(kind, {})[",".join(map(quoted, structure.coordinates))] = axes_of(structure, sites.points)
    sites = dataclasses.replace(sites, units={}, times=None, points=None, suspects=suspects)
    return dataclasses.replace(community, structure=Structure(), fitted_sites=sites)


def _suspects(table: Table, structure: Structure, sites: Sites, groupings: Mapping[str, np.ndarray]) -> Suspects:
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
    excluded = {*sites.covariates, *axes, *structure.coordinates}.difference(trends)
    fitted = _categories(sites) + [level.index for level in levels_of(structure, sites)]
    seen = {codes_of(column).tobytes() for column in fitted}
    found = {column: codes for column, codes in groupings.items() if column not in excluded and _has_units(codes)}
    kinds = {column: "numbers" if table.number_share(column) == 1 else "groups" for column in found}
    kinds |= {column: "time" for column in times if column in found and not structure.time}
    for column in sorted(found, key=lambda column: kinds[column] == "numbers"):
        if found[column].tobytes() not in seen and len(seen) < len(fitted) + _MOST_COLUMNS:
            seen.add(found[column].tobytes())
            blank = np.array(table.texts(column)) == ""
            suspects[kinds[column]][column] = np.where(blank, -1 - found[column], found[column])
    for column, values in times.items():
        if 2 * len(np.unique(values)) > len(table) and not structure.coordinates:
            suspects["coordinates"][quoted(column)] = values[:, None]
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
    return {"lonlat" if degrees else "coordinates": {",".join(map(quoted, axes)): points}}


def _time_columns(table: Table, used: Sequence[str]) -> dict[str, np.ndarray]:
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
    """Return whether the suspect of this name has a blank, which an option that named it would refuse."""
    values = next((columns[name] for columns in sites.suspects.values() if name in columns), np.zeros(0))
    return bool((values < 0).any() if values.ndim == 1 else np.isnan(values).any())
