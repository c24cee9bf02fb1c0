"""Expected values along a covariate: each species' response, richness, and community-weighted mean traits."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.responses import TYPES
from gjamclust.data.sites import Sites
from gjamclust.data.traits import Traits
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.draws import Draws, mean_and_interval
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.predictor import Predictor
from gjamclust.prediction.request import need_presences
from gjamclust.settings.results import ReportSettings
from gjamclust.tables.cells import label
from gjamclust.tables.labels import find, listed

EVERY_SPECIES = "all"
_CURVE_DRAWS = 500
_GRID_POINTS = 30
_NEAREST_SHARE = 0.2
_STATISTICS = ["mean", "lower", "upper"]


def response_curves(
    community: Community,
    draws: Draws,
    covariate: str | None,
    probability: float,
    others: str = "held",
    by: str | None = None,
) -> pd.DataFrame:
    """Return the expected response of each species along one covariate or each, at each level of any category `by`."""
    predictor = _curve_predictor(community, draws)

    def compute(sites: Sites) -> np.ndarray:
        return predictor.interval(sites, "mean", probability).mT

    return _curves(community, covariate, others, by, pd.Index(community.species, name="species"), compute)


def richness_curves(
    community: Community,
    draws: Draws,
    clusters: np.ndarray | None,
    covariate: str | None,
    probability: float,
    others: str,
    by: str | None = None,
) -> pd.DataFrame:
    """Return the expected number of species along one covariate or each: in all, and in each of the `clusters`."""
    need_presences(community, "A curve of richness")
    predictor = _curve_predictor(community, draws)
    groups = {EVERY_SPECIES: predictor.posterior.responses.has_presences}
    for number in [] if clusters is None else np.unique(clusters):
        groups[f"cluster {number}"] = groups[EVERY_SPECIES] & (clusters == number)
    sizes = pd.Series({name: members.sum() for name, members in groups.items() if members.any()}).rename_axis("group")
    members = np.array([groups[name] for name in sizes.index])

    def compute(sites: Sites) -> np.ndarray:
        return predictor.expected_richness(sites, members, lambda drawn: mean_and_interval(drawn, probability))

    table = _curves(community, covariate, others, by, sizes.index, compute)
    return table.assign(n_species=sizes[table.index.get_level_values("group")].to_numpy())


def _curve_predictor(community: Community, draws: Draws) -> Predictor:
    """Return a predictor for sites in new groups and places, with enough draws for a smooth curve."""
    return Predictor(Posterior(community, draws, _CURVE_DRAWS, effects=False), jobs=1)


def covariate_named(community: Community, name: str) -> str:
    """Return the covariate of this name as the fit spells it. Refuse a name that the formula does not use."""
    if not isinstance(name, str) or (found := find(name, community.covariates)) is None:
        raise InputError(f"The run has no covariate {name!r}. It has: {listed(community.covariates, 30) or 'none'}.")
    return found


def covariate_levels(community: Community, name: str) -> list[Any]:
    """Return a category's levels, the reference first, or the values of a number that has only two. Else none."""
    values = community.covariates[name]
    if _is_measured(values):
        return []
    return Formula.from_record(community.formula).levels.get(name) or np.unique(values).tolist()


def interacting_category(community: Community, covariate: str) -> str | None:
    """Return the first category, or number with two values, that shares a term of the formula with the covariate."""
    terms = Formula.from_record(community.formula).term_covariates
    partners = (name for names in terms if covariate in names for name in names if name != covariate)
    return next((name for name in partners if covariate_levels(community, name)), None)


def held_values(community: Community) -> dict[str, Any]:
    """Return the value at which curves hold each covariate: its commonest level, or its lower median.

    Among equally common levels, the reference comes first. A 0/1 covariate is never held at one half.
    """
    levels = Formula.from_record(community.formula).levels
    held: dict[str, Any] = {}
    for name, values in community.covariates.items():
        if name in levels:
            held[name] = max(levels[name], key=Counter(values).__getitem__)
        else:
            held[name] = float(np.quantile(values, 0.5, method="lower"))
    return held


def _curves(
    community: Community,
    covariate: str | None,
    others: str,
    by: str | None,
    curves: pd.Index,
    compute: Callable[[Sites], np.ndarray],
) -> pd.DataFrame:
    """Return a row for each covariate, curve and point. `compute` gives sites by `curves` by statistics.

    With a category `by`, or "auto" for any that interacts, a curve has a line for each `level`. Elsewhere that is "".
    """
    moving = ReportSettings(others=others).others == "moving"
    if not community.covariates:
        raise InputError("The run has no covariates, so there are no response curves.")
    automatic = by == "auto" and by not in community.covariates
    if by is not None and not automatic and not covariate_levels(community, by := covariate_named(community, by)):
        raise InputError(f"{by} is a measurement, so the curves cannot have a line for each level. Name a category.")
    formula = Formula.from_record(community.formula)
    tables = []
    for name in formula.covariates if covariate is None else [covariate_named(community, covariate)]:
        category = interacting_category(community, name) if automatic else by
        points = pd.concat(_lines(community, name, category, moving), names=["level"])
        labels = [f"{name} = {value}, point {row}" for row, value in enumerate(points[name], 1)]
        effort = None if community.effort is None else np.full(len(points), np.median(community.effort))
        values = compute(Sites(labels, formula.design(points.set_axis(pd.Index(labels, name="site"))), effort))
        index = pd.MultiIndex.from_product([[name], curves.repeat(len(points))], names=["covariate", curves.name])
        table = pd.DataFrame(values.swapaxes(0, 1).reshape(-1, len(_STATISTICS)), index, _STATISTICS)
        table.insert(0, "value", points[name].tolist() * len(curves))
        table.insert(1, "level", points.index.get_level_values("level").tolist() * len(curves))
        tables.append(table)
    table = pd.concat(tables)
    if by is None or (automatic and (table["level"] == "").all()):
        return table.drop(columns="level")
    return table


def _lines(community: Community, name: str, category: str | None, moving: bool) -> dict[str, pd.DataFrame]:
    """Return the covariates of invented sites along the covariate `name`, for each level of the category, or for "".

    A level's line spans the values that its own sites have, so that none is drawn where it was not seen.
    """
    focal = community.covariates[name]

    def line(seen: Any) -> pd.DataFrame:
        grid = covariate_levels(community, name) or np.linspace(seen.min(), seen.max(), _GRID_POINTS).tolist()
        columns = held_values(community)
        if moving:
            columns = {other: _following(values, focal, grid) for other, values in community.covariates.items()}
        return pd.DataFrame({**columns, name: grid})

    if category is None or category == name:
        return {"": line(focal)}
    lines = {}
    for level in covariate_levels(community, category):
        seen = np.asarray(focal)[np.asarray(community.covariates[category]) == level]
        lines[label(level)] = line(seen if len(set(seen)) > 1 else focal)
        lines[label(level)][category] = level
    return lines


def _is_measured(values: Any) -> bool:
    """Return whether a covariate is a number with more than two values."""
    return isinstance(values, np.ndarray) and np.unique(values).size > 2


def _following(values: Any, focal: Any, grid: list[Any]) -> Any:
    """Return what a covariate tends to be at each value in `grid` of the focal one.

    A measurement follows its regression on the focal covariate, within its fitted range. A category, or a 0/1
    covariate, takes its commonest value among the nearest sites.
    """
    if _is_measured(focal) and _is_measured(values):
        return np.clip(np.polynomial.Polynomial.fit(focal, values, 1)(np.array(grid)), values.min(), values.max())
    if _is_measured(focal):
        gaps = np.abs(np.subtract.outer(grid, focal))
        nearest = gaps <= np.quantile(gaps, _NEAREST_SHARE, axis=1, keepdims=True)
    else:
        nearest = np.equal.outer(np.array(grid, object), np.array(focal, object))
    if _is_measured(values):
        return nearest @ values / nearest.sum(axis=1)
    column = pd.Series(values)
    return [column[near].mode()[0] for near in nearest]


def predicts_presence(community: Community) -> bool:
    """Return whether every expected value is a probability of presence."""
    return community.part == "presence" or all(TYPES[name].binary for name in community.responses)


def weighs_amounts(community: Community) -> bool:
    """Return whether all species have amounts of one kind, which can therefore be added. No part of a hurdle can."""
    return not community.part and len(set(community.responses)) == 1 and TYPES[community.responses[0]].additive


def weighted_traits(
    community: Community,
    traits: Traits,
    draws: Draws,
    covariate: str | None,
    probability: float,
    others: str,
    by: str | None = None,
) -> pd.DataFrame:
    """Return the community-weighted mean of each trait along one covariate or each.

    A species weighs as much as its expected amount, or else its probability of presence. One that lacks a trait is left
    out of that trait's mean.
    """
    need_presences(community, "A weighted mean of traits")
    predictor = _curve_predictor(community, draws)
    quantity = "mean" if weighs_amounts(community) else "presence"
    values = traits.measures()
    known = values.notna().to_numpy().T & predictor.posterior.responses.has_presences
    summed = np.stack([np.where(known, values.T, 0.0), known])

    def compute(sites: Sites) -> np.ndarray:
        drawn = np.empty((len(sites), values.shape[1], predictor.posterior.size))
        for rows, lanes, weights in predictor.by_lanes(sites, quantity):
            weights = np.nan_to_num(weights[..., : lanes.stop - lanes.start])
            drawn[rows, :, lanes] = summed[0] @ weights / np.maximum(summed[1] @ weights, 1e-300)
        return mean_and_interval(drawn, probability)

    return _curves(community, covariate, others, by, values.columns.rename("trait"), compute)
