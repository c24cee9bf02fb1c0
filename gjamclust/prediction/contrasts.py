"""Slopes and differences in the units of the data, averaged over the fitted sites.

These are average predictive comparisons (Gelman and Pardoe 2007). Under each draw, every fitted site is predicted with
one covariate changed and all else as it was: the other covariates, the effort, and the effects of its units, time and
place. `within` a category, every site is also given each level in turn. All levels are thus compared on the same sites,
and differences between their plots do not pass for an effect. Slopes that vary by unit move with their terms.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.terms import whiten
from gjamclust.errors import InputError
from gjamclust.formula.expressions import columns_of
from gjamclust.formula.formula import Formula
from gjamclust.posterior.draws import COLUMNS, Draws, summarise
from gjamclust.prediction.curves import covariate_levels, covariate_named, predicts_presence, weighs_amounts
from gjamclust.prediction.predictor import Predictor, predictor_for
from gjamclust.prediction.request import unit_levels
from gjamclust.prediction.sets import Sets
from gjamclust.settings.prediction import DrawSettings
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed
from gjamclust.wording import counted, joined_by_and, warn

RICHNESS = "(richness)"
TOTAL = "(total)"
ALL_SITES = "all"
"""What stands under `within` if no category was named."""

_MOST_COMBINATIONS = 400
_PREDICTED_VALUES = 1 << 29
"""By default, draws are thinned until about this many probabilities are needed."""
_COUNT_COST = 8
"""The mean of a count, or of a hurdle, takes as long as this many probabilities."""
_FEWEST_DRAWS = 200
_EXTRAPOLATED_SHARE = 0.25
"""By chance, a level of n sites leaves 2 / (n + 1) of the others outside its range."""
_TINY_STEP = 1e-6
"""In standard deviations of the covariate. The terms are differentiated over it, in float64."""
_STEP = 0.02
"""In standard deviations of the whitened terms. Predictions are differentiated over it, in float32."""


class _Setting(NamedTuple):
    """The fitted sites under other values of the covariates, and the weight of each one's prediction in a sum."""

    design: np.ndarray
    weights: np.ndarray


def contrasts(
    community: Community,
    draws: Draws,
    covariate: str,
    within: str | None,
    sets: Sets,
    probability: float,
    options: DrawSettings,
    own_sites: bool = False,
) -> pd.DataFrame:
    """Return a number's slope, or each level's difference from the reference, for richness, totals, sets and species.

    The index is `species`, `contrast` and `within`. The table's `attrs` say in words what it answers.
    With `own_sites`, each level of `within` is averaged over the sites that have it, and not over all.
    """
    covariate = covariate_named(community, covariate)
    levels = covariate_levels(community, covariate)
    within, strata = _strata(community, covariate, within)
    if own_sites and within is None:
        raise InputError("--own-sites averages each level of --within over its own sites. Name that category.")
    cases = len(strata) * max(len(levels), 2)
    if cases > _MOST_COMBINATIONS:
        raise InputError(
            f"These contrasts need predictions for {cases:,} combinations of levels, and the limit is "
            f"{_MOST_COMBINATIONS}. Choose a covariate, or a --within, with fewer levels."
        )
    predictor = predictor_for(community, draws, options, False, _default_draws(community, draws, cases))
    is_category = covariate in Formula.from_record(community.formula).levels
    names = levels[1:] if is_category else [covariate]

    drawn = []
    for held in strata.values():
        columns = {**community.covariates, **held}
        if levels:
            settings = _at_levels(community, columns, covariate, levels, is_category)
        else:
            settings = _either_side(community, columns, covariate)
        if own_sites and within:
            own = np.asarray(community.covariates[within]) == held[within]
            settings = _only_at(settings, own)
        means = np.array([_weighted_sums(predictor, setting, sets) for setting in settings])
        drawn.append(means[1:] - means[0])
    labels = list(strata)
    labels += [f"{level} - {labels[0]}" for level in labels[1:]]
    drawn += [values - drawn[0] for values in drawn[1:]]

    by_row = np.array(drawn).transpose(2, 1, 0, 3)
    rows = [*_summed_rows(community, sets), *community.species]
    codes = np.indices(by_row.shape[:3]).reshape(3, -1)  # Codes in this order spare a user pandas' warning on look-up.
    index = pd.MultiIndex([rows, names, labels], list(codes), names=["species", "contrast", "within"])
    table = pd.DataFrame(summarise(by_row.reshape(len(index), -1), probability), index, COLUMNS)
    table.attrs = {"covariate": covariate, "within": within, "reference": levels[0] if is_category else None}
    table.attrs |= {"interval": probability, "summed": rows[: -len(community.species)]}
    doubts = [_extrapolation(community, covariate)] if levels else []
    if within and not own_sites and (doubt := _extrapolation(community, within)):
        doubts.append(f"{doubt} --own-sites averages each level over its own sites.")
    table.attrs["extrapolation"] = " ".join(filter(None, doubts))
    if table.attrs["extrapolation"]:
        warn(table.attrs["extrapolation"])
    question = _question(predictor, table.attrs, bool(sets), own_sites)
    table.attrs["question"] = f"{question} {table.attrs['extrapolation']}".rstrip()
    return table


def _strata(community: Community, covariate: str, within: str | None) -> tuple[str | None, dict[str, dict[str, Any]]]:
    """Return the category `within` as the fit spells it, and for each of its levels the value that all sites get."""
    if within is None:
        return None, {ALL_SITES: {}}
    within = covariate_named(community, within)
    if within == covariate or not (levels := covariate_levels(community, within)):
        others = [name for name in community.covariates if name != covariate and covariate_levels(community, name)]
        raise InputError(f"--within takes another category of the formula. It has: {listed(others) or 'none'}.")
    return within, {label(level): {within: level} for level in levels}


def _default_draws(community: Community, draws: Draws, cases: int) -> int:
    """Return how many draws to use for so many predictions of the fitted table: all, unless that would be slow."""
    costs = np.where(ResponseTypes(community.responses).counted, _COUNT_COST, 1)
    costs[community.hurdles] = _COUNT_COST
    cost = len(community.sites) * costs.sum() * cases
    chains, length = draws["beta"].shape[:2]
    return int(max(min(_PREDICTED_VALUES // cost, chains * length), _FEWEST_DRAWS))


def _design(community: Community, columns: Mapping[str, Any]) -> np.ndarray:
    """Return the design of the fitted sites for these covariates, each a column or one value for all."""
    sites = pd.DataFrame(columns, pd.Index(community.sites, name="site"))
    return Formula.from_record(community.formula).design(sites, community.effort)


def _at_levels(
    community: Community, columns: Mapping[str, Any], covariate: str, levels: Sequence[Any], is_category: bool
) -> Iterator[_Setting]:
    """Yield the sites at each level in turn. The two values of a number are weighted to give the slope between them."""
    unit = 1.0 if is_category else levels[1] - levels[0]
    weights = np.full(len(community.sites), 1.0 / (len(community.sites) * unit))
    for level in levels:
        yield _Setting(_design(community, {**columns, covariate: level}), weights)


def _only_at(settings: Iterator[_Setting], chosen: np.ndarray) -> Iterator[_Setting]:
    """Yield the settings weighted for a mean over the `chosen` sites alone."""
    for design, weights in settings:
        yield _Setting(design, np.where(chosen, weights / chosen.mean(), 0.0))


def _extrapolation(community: Community, category: str) -> str:
    """Return a sentence on the level whose own range of a covariate leaves out most sites, if those are many."""
    own = np.asarray(community.covariates[category])
    found = []
    for name, values in community.covariates.items():
        if isinstance(values, np.ndarray) and name != category:
            for level in covariate_levels(community, category):
                low, high = values[own == level].min(), values[own == level].max()
                found.append((np.mean((values < low) | (values > high)), label(level), name, low, high))
    if not found or max(found)[0] < _EXTRAPOLATED_SHARE:
        return ""
    share, level, name, low, high = max(found)
    return (
        f"These contrasts extrapolate: where {category} is {level}, {name} was seen only from {low:.4g} to {high:.4g}, "
        f"and {share:.0%} of the sites lie outside that."
    )


def _either_side(community: Community, columns: Mapping[str, Any], covariate: str) -> Iterator[_Setting]:
    """Yield the sites a step below and a step above their own value, weighted to give the mean derivative.

    The step follows the tangent of the terms, so it neither leaves their domain nor grows where they are steep.
    """
    whitening = whiten(community.design).T
    tangent, rougher = (_tangent(community, columns, covariate, step) for step in (_TINY_STEP, 10 * _TINY_STEP))
    speed = np.linalg.norm(tangent @ whitening, axis=1)
    unsteady = np.linalg.norm((tangent - rougher) @ whitening, axis=1) > 0.1 * speed + 0.01 * speed.mean()
    factors = Formula.from_record(community.formula).factors
    if unsteady.any() or any("levels" in one and covariate in columns_of(one["tree"]) for one in factors):
        raise InputError(
            f"The response has no mean slope in {covariate}, because a term of the formula jumps or is vertical, as "
            "a comparison does, or a square root at 0. Compare two tables of sites with `change` or `predict`."
        )
    steps = _STEP / np.maximum(speed, 1e-3 / np.std(columns[covariate]))
    design, shift = _design(community, columns), steps[:, None] * tangent
    weights = 1.0 / (2 * steps * len(steps))
    yield _Setting(design - shift, weights)
    yield _Setting(design + shift, weights)


def _tangent(community: Community, columns: Mapping[str, Any], covariate: str, step: float) -> np.ndarray:
    """Return the derivative of each site's terms in the covariate, by a difference that stays in its fitted range."""
    values = columns[covariate]
    scale = np.minimum(values.std(), values) if values.min() > 0 else values.std()  # A log is steep near 0.
    low, high = (np.clip(values + side * step * scale, values.min(), values.max()) for side in (-1, 1))
    below, above = (_design(community, {**columns, covariate: end}) for end in (low, high))
    return np.asarray((above - below) / (high - low)[:, None])


def _with_presences(community: Community) -> np.ndarray:
    """Return the mask of the species whose presence is described. In the amounts of a hurdle, none is."""
    return ResponseTypes(community.responses).has_presences & (community.part != "amount")


def _summed_rows(community: Community, sets: Sets) -> dict[str, tuple[str, np.ndarray]]:
    """Return for richness, the total and each set which quantity it adds up, and the weight of each species.

    A set adds its members' amounts where those add up, and otherwise their presences. If no species has presences, it
    takes the mean of its members.
    """
    has_presences = _with_presences(community)
    rows = {}
    if has_presences.any():
        rows[RICHNESS] = ("presence", has_presences)
    if weighs_amounts(community):
        rows[TOTAL] = ("mean", np.ones(len(community.species)))
    for name, members in sets.items():
        row = f"({name})"
        while row in rows or row in community.species:
            row = f"({row})"
        if weighs_amounts(community):
            rows[row] = ("mean", members)
        elif not has_presences.any():
            rows[row] = ("mean", members / members.sum())
        elif (members & has_presences).any():
            rows[row] = ("presence", members & has_presences)
    return rows


def _weighted_sums(predictor: Predictor, setting: _Setting, sets: Sets) -> np.ndarray:
    """Return the weighted sum of the predictions over the sites, for the `_summed_rows` and the species, by draws."""
    community = predictor.posterior.community
    quantities: tuple[str, ...] = ("mean", "presence")
    if predicts_presence(community) or not _with_presences(community).any():
        quantities = ("mean",)
    sites = dataclasses.replace(community.fitted_sites, design=setting.design)
    sums = predictor.weighted_sums(sites, quantities, setting.weights)
    sums["presence"] = np.nan_to_num(sums.get("presence", sums["mean"]))
    summed = [weights @ sums[quantity] for quantity, weights in _summed_rows(community, sets).values()]
    return np.vstack([*summed, sums["mean"]])


def _question(predictor: Predictor, asked: Mapping[str, Any], has_sets: bool, own_sites: bool) -> str:
    """Return the sentences that say what the contrasts are, in which units, and for which plots."""
    community = predictor.posterior.community
    covariate, structure = asked["covariate"], community.structure
    what = f"the change in the expected value for each unit of {covariate}"
    if asked["reference"] is not None:
        what = f"the expected value at a level of {covariate} less that at {asked['reference']}"
    text = f"Each contrast is {what}, averaged over the {counted(len(community.sites), 'fitted site')}"
    if own_sites:
        text += f", each level of {asked['within']} over its own"
    elif asked["within"]:
        text += f" as if all had the same {asked['within']}"
    text += f". Species are in {_units(community)}"
    if RICHNESS in asked["summed"]:
        text += ", and richness in species"
    if has_sets:
        text += f". A set has {_set_measure(community)}"
    parts = [*unit_levels(structure), *(["place"] if structure.coordinates else [])]
    if predictor.posterior.effects:
        varying = ", with their own slopes" if structure.slopes else ""
        text += f". Each site keeps its fitted {joined_by_and(parts)}{varying}; --effects none asks about new ones"
    elif parts:
        text += f". Each site is taken to be in a new {joined_by_and(parts)}"
    return f"{text}."


def _units(community: Community) -> str:
    """Return words for the unit of the species' expected values."""
    types = ResponseTypes(community.responses)
    if predicts_presence(community):
        return "probability of presence" + (" at each site's own effort" if community.has_effort_term else "")
    if types.counted.all():
        return "counts a site" if community.effort is None else "counts at each site's own effort"
    if types.graded.all():
        return "mean classes, as those are numbered"
    units = "the units of their data"
    if community.are_amounts(community.species):
        units += " where they are present"
    elif community.hurdle_species:
        units += ", where present for those with a hurdle" if community.part else ", absences included"
    return f"{units}, with percentages as fractions of 1" if community.reading.percent_species else units


def _set_measure(community: Community) -> str:
    """Return words for what the row of a set of species holds."""
    if weighs_amounts(community):
        return "the total of its members"
    if _with_presences(community).any():
        return "the number of its members that are present"
    return "the mean of its members"
