"""Expected values along a covariate: each species' response, richness, and community-weighted mean traits."""

import functools
from collections.abc import Iterator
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
from gjamclust.tables.labels import listed

EVERY_SPECIES = "all"
_CURVE_DRAWS = 500
_GRID_POINTS = 30
_NEAREST_SHARE = 0.2
_STATISTICS = ["mean", "lower", "upper"]


def response_curves(
    community: Community, draws: Draws, covariate: str | None, probability: float, others: str = "held"
) -> pd.DataFrame:
    """Return the expected response of each species along one covariate, or along each."""
    predictor = _curve_predictor(community, draws)
    species = pd.Index(community.species, name="species")
    return pd.concat(
        _curve_table(name, grid, species, predictor.interval(sites, "mean", probability).mT)
        for name, grid, sites in _gradients(community, covariate, others)
    )


def richness_curves(
    community: Community,
    draws: Draws,
    clusters: np.ndarray | None,
    covariate: str | None,
    probability: float,
    others: str,
) -> pd.DataFrame:
    """Return the expected number of species along one covariate or each: in all, and in each of the `clusters`."""
    need_presences(community, "A curve of richness")
    predictor = _curve_predictor(community, draws)
    groups = {EVERY_SPECIES: predictor.posterior.responses.has_presences}
    for number in [] if clusters is None else np.unique(clusters):
        groups[f"cluster {number}"] = groups[EVERY_SPECIES] & (clusters == number)
    sizes = pd.Series({name: members.sum() for name, members in groups.items() if members.any()}).rename_axis("group")
    members = np.array([groups[name] for name in sizes.index])

    summary = functools.partial(mean_and_interval, probability=probability)
    table = pd.concat(
        _curve_table(name, grid, sizes.index, predictor.expected_richness(sites, members, summary))
        for name, grid, sites in _gradients(community, covariate, others)
    )
    return table.assign(n_species=sizes[table.index.get_level_values("group")].to_numpy())


def _curve_predictor(community: Community, draws: Draws) -> Predictor:
    """Return a predictor for sites in new groups and places, with enough draws for a smooth curve."""
    return Predictor(Posterior(community, draws, _CURVE_DRAWS, effects=False), jobs=1)


def _curve_table(covariate: str, grid: list[Any], curves: pd.Index, values: np.ndarray) -> pd.DataFrame:
    """Return a table with a row for each curve and point, from `values` as points by curves by statistics."""
    index = pd.MultiIndex.from_product([[covariate], curves, grid], names=["covariate", curves.name, "value"])
    return pd.DataFrame(values.swapaxes(0, 1).reshape(-1, 3), index, _STATISTICS).reset_index("value")


def _gradients(community: Community, covariate: str | None, others: str) -> Iterator[tuple[str, list[Any], Sites]]:
    """Yield one covariate or each, with its values along the curve and invented sites that have them."""
    formula = Formula.from_record(community.formula)
    moving = ReportSettings(others=others).others == "moving"
    if not formula.covariates:
        raise InputError("The run has no covariates, so there are no response curves.")
    if covariate is not None and covariate not in formula.covariates:
        raise InputError(f"The run has no covariate {covariate!r}. It has: {listed(formula.covariates, 30)}.")
    typical = {name: _typical(values) for name, values in community.covariates.items()}
    for name in formula.covariates if covariate is None else [covariate]:
        focal = community.covariates[name]
        grid = formula.levels.get(name) or _grid(np.asarray(focal))
        columns = typical
        if moving:
            columns = {other: _following(values, focal, grid) for other, values in community.covariates.items()}
        sites = pd.DataFrame({**columns, name: grid}, pd.Index([f"{name} = {value}" for value in grid], name="site"))
        effort = None if community.effort is None else np.full(len(grid), np.median(community.effort))
        yield name, grid, Sites(list(sites.index), formula.design(sites), effort)


def _typical(values: Any) -> Any:
    """Return the commonest level, or the lower median, so that a 0/1 covariate is never held at one half."""
    if isinstance(values, np.ndarray):
        return float(np.quantile(values, 0.5, method="lower"))
    return pd.Series(values).mode()[0]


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


def _grid(values: np.ndarray) -> list[float]:
    """Return evenly spaced points over the range of the values, or the values themselves if there are only two."""
    distinct = np.unique(values)
    return list(map(float, distinct if distinct.size <= 2 else np.linspace(distinct[0], distinct[-1], _GRID_POINTS)))


def weighs_amounts(community: Community) -> bool:
    """Return whether all species have amounts of one kind, which can therefore be added."""
    return len(set(community.responses)) == 1 and TYPES[community.responses[0]].additive


def weighted_traits(
    community: Community, traits: Traits, draws: Draws, covariate: str | None, probability: float, others: str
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
    tables = []
    for name, grid, sites in _gradients(community, covariate, others):
        drawn = np.empty((len(sites), values.shape[1], predictor.posterior.size))
        for rows, lanes, weights in predictor.by_lanes(sites, quantity):
            weights = np.nan_to_num(weights[..., : lanes.stop - lanes.start])
            drawn[rows, :, lanes] = summed[0] @ weights / np.maximum(summed[1] @ weights, 1e-300)
        tables.append(_curve_table(name, grid, values.columns.rename("trait"), mean_and_interval(drawn, probability)))
    return pd.concat(tables)
