"""Choose the terms whose slopes vary among the units of each level: those that the formula names, or the default."""

import dataclasses
from collections.abc import Collection

import numpy as np

from gjamclust.data.reading.grouping import named_levels
from gjamclust.data.sites import Level, Sites, Slope, Structure, levels_of
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.formula.syntax import GroupTerm, split_groups
from gjamclust.settings.data import DataSettings
from gjamclust.tables.table import Table

MOST_DEFAULT = 8
MOST_NAMED = 20
"""Both count one level's columns of the design."""


def with_slopes(
    structure: Structure, settings: DataSettings, table: Table, sites: Sites, formula: Formula
) -> Structure:
    """Return the structure with the slopes that the formula's group terms name, and the default for other levels."""
    levels = {level.name: level for level in levels_of(structure, sites)}
    named: dict[str, set[int]] = {}
    for term in split_groups(settings.formula or "1")[1]:
        for name in named_levels([term.level], table.columns):
            named.setdefault(name, set()).update(_named_columns(term, levels[name], table, sites.design, formula))
            if len(named[name]) > MOST_NAMED:
                raise InputError(f"The formula gives {name} more than the limit of {MOST_NAMED} slopes. Name fewer.")
    slopes = tuple(Slope(name, formula.terms[k], k) for name, columns in named.items() for k in sorted(columns))
    structure = dataclasses.replace(structure, slopes=slopes)
    return with_default_slopes(structure, settings, sites, formula, set(levels).difference(named))


def with_default_slopes(
    structure: Structure, settings: DataSettings, sites: Sites, formula: Formula, names: Collection[str]
) -> Structure:
    """Return the structure with the default slopes added to the levels of these names, unless --slopes is none."""
    added = []
    for level in levels_of(structure, sites):
        if level.name in names and level.has_factors and settings.slopes != "none":
            added += [Slope(level.name, formula.terms[k], k) for k in _default_columns(level, sites.design, formula)]
    if not added:
        return structure
    unasked = tuple(dict.fromkeys([*structure.unasked, "slopes"]))
    return dataclasses.replace(structure, slopes=(*structure.slopes, *added), unasked=unasked)


def _named_columns(term: GroupTerm, level: Level, table: Table, design: np.ndarray, formula: Formula) -> list[int]:
    """Return the columns of the design that stand before a group term's bar. Refuse one whose slope cannot vary."""
    varying = Formula.fit(term.varying, table)
    columns = []
    for key, (first, *_) in varying.whole_terms.items():
        name = ":".join(varying.factors[factor]["name"] for factor, _ in varying.products[first])
        if key not in formula.whole_terms:
            raise InputError(f"The formula has {term}, but no term {name} for the mean of those slopes. Add + {name}.")
        if not _varying_units(level, design[:, formula.whole_terms[key]]).any():
            raise InputError(
                f"The formula has {term}, but {name} is constant within each {level.name}, so a unit has no slope. "
                "Remove it before the bar."
            )
        columns += formula.whole_terms[key]
    return columns


def _default_columns(level: Level, design: np.ndarray, formula: Formula) -> list[int]:
    """Return up to `MOST_DEFAULT` columns, of whole terms that vary within at least half of the level's units.

    In an interaction some one column must do so. The trend of each of eight treatments, which are given to whole plots,
    would only repeat the plots' own trends. Main effects come first, and then the terms that vary most within units.
    """
    ranked = []
    for factors, columns in formula.whole_terms.items():
        judged = [columns] if len(factors) == 1 else [[column] for column in columns]
        if len(columns) <= MOST_DEFAULT and any(
            _varying_units(level, design[:, some]).mean() >= 0.5 for some in judged
        ):
            ranked.append((len(factors), between_share(level.index, design[:, columns]), columns))
    chosen: list[int] = []
    for *_, columns in sorted(ranked):
        if len(chosen) + len(columns) <= MOST_DEFAULT:
            chosen += columns
    return sorted(chosen)


def _varying_units(level: Level, values: np.ndarray) -> np.ndarray:
    """Return whether any column of `values` (site, column) varies within each unit, by more than rounding."""
    first = np.unique(level.index, return_index=True)[1]
    differs = np.abs(values - values[first][level.index]) > 1e-9 * np.ptp(values, axis=0)
    return np.bincount(level.index, differs.any(axis=1)) > 0


def between_share(codes: np.ndarray, values: np.ndarray) -> float:
    """Return the share of the variance of `values` (site, column) that lies between the units numbered by `codes`."""
    centred = values - values.mean(axis=0)
    between = sum((np.bincount(codes, column) ** 2 / np.bincount(codes)).sum() for column in centred.T)
    return float(between / ((centred**2).sum() or 1.0))
