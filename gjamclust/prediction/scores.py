"""Scores of predictions against observations, for each species and over all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import ALL, Rows, Sites
from gjamclust.errors import InputError
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.site_effects.fitted import effects_of, own_sites
from gjamclust.prediction.extrapolation import RangeCheck
from gjamclust.prediction.predictor import predictor_for
from gjamclust.prediction.request import KnownCount, given_values, is_given
from gjamclust.settings.prediction import DrawSettings
from gjamclust.wording import warn

QUANTITIES = ("mean", "presence", "log_score")
"""What the scores need of a `Predictor`."""
_LEAST_CHANCE = 1e-7
"""The chances are summed in float32."""
_NAMES = {
    "auc": "AUC",
    "tjur_r2": "Tjur R2",
    "log_score": "Log score",
    "presence_log_score": "  presence",
    "spearman": "Spearman",
}
"""The scores that can be averaged over species."""


def species_scores(
    species: Sequence[str], responses: Sequence[str], values: np.ndarray, predicted: Mapping[str, np.ndarray]
) -> pd.DataFrame:
    """Return a row of scores for each species, over the sites where it was surveyed. An undefined one is NaN."""
    observed = pd.DataFrame(values, columns=pd.Index(species, name="species"), dtype=np.float64)
    mean, chance, log_score = (
        pd.DataFrame(predicted[quantity], columns=observed.columns).where(observed.notna()) for quantity in QUANTITIES
    )
    types = ResponseTypes(responses)
    present, absent = observed > 0, observed <= 0
    presences, absences = present.sum().where(types.has_presences), absent.sum()
    table = pd.DataFrame(
        {"response": list(responses), "sites": observed.count(), "presences": presences.astype("Int64")}
    )
    table["auc"] = (chance.rank()[present].mean() - (presences + 1) / 2) / absences.where(absences > 0)
    table["tjur_r2"] = chance[present].mean() - chance[absent].mean()
    table["log_score"] = log_score.mean()
    if (two_parts := np.array([bool(kind.amount_row) for kind in types])).any():
        chance_of_seen = chance.where(present, 1.0 - chance).clip(lower=_LEAST_CHANCE)
        table["presence_log_score"] = chance_of_seen.apply(np.log).mean().where(two_parts)
    if (amounts := ~types.binary).any():
        error, variance = ((observed - mean) ** 2).mean(), observed.var(ddof=0)
        table["rmse"] = np.sqrt(error).where(amounts)
        table["r2"] = (1.0 - error / variance.where(variance > 0)).where(amounts)
        first, second = (ranks - ranks.mean() for ranks in (observed.rank(), mean.rank()))
        norm = np.sqrt((first**2).sum() * (second**2).sum())
        table["spearman"] = ((first * second).sum() / norm.where(norm > 0, np.inf)).where(amounts & (variance > 0))
    return table


def overall(table: pd.DataFrame) -> dict[str, float]:
    """Return the mean of each score over the species that have it. Scores in a species' own units are left out."""
    return {name: float(table[name].mean()) for name in _NAMES if name in table}


def describe(table: pd.DataFrame) -> str:
    """Return the `overall` scores of a table of `species_scores` as text."""
    fewest, most = table["sites"].min(), table["sites"].max()
    sites = f"{most:,}" if fewest == most else f"{fewest:,} to {most:,}"
    lines = [f"Means over species, each at {sites} sites:"]
    for score, mean in overall(table).items():
        if count := table[score].count():
            lines.append(f"  {_NAMES[score]:<10}{mean:9.4f}   ({count:,} of {len(table):,} species)")
    return "\n".join(lines)


def scored_predictions(
    community: Community, draws: Draws, sites: Sites, values: np.ndarray, given: Any, options: DrawSettings
) -> dict[str, np.ndarray]:
    """Return the `QUANTITIES` for these observed `values`. `given` is a table, or True for those values."""
    predictor = predictor_for(community, draws, options, is_given(given))
    return predictor.average(sites, QUANTITIES, given_values(community, given, sites, values), values)


def fitted_scores(
    community: Community, draws: Draws, given: Any, options: DrawSettings, rows: Rows = ALL
) -> pd.DataFrame:
    """Return a row of scores for each species, at these rows of the sites that it was fitted to."""
    values = community.values[rows]
    predicted = scored_predictions(community, draws, own_sites(community).take(rows), values, given, options)
    return species_scores(community.species, community.responses, values, predicted)


def evaluate(
    community: Community, draws: Draws, sites: Sites, values: np.ndarray, given: Any, options: DrawSettings
) -> pd.DataFrame:
    """Return a row of scores for each species at other sites, and warn of any that are out of range or fitted."""
    if np.isnan(values).all():
        raise InputError("Every cell of the occurrences to score is missing.")
    ranges = RangeCheck(community)
    ranges.add(sites)
    ranges.warn()
    if fitted := len(set(community.sites).intersection(sites.labels)):
        warn(
            f"{fitted:,} of the {len(sites):,} sites have the label of a fitted site. "
            "If they are the same sites, the scores are too hopeful."
        )
    predicted = scored_predictions(community, draws, sites, values, given, options)
    known = KnownCount(community, effects_of(draws) if options.effects != "none" else None)
    known.add(sites)
    known.report()
    return species_scores(community.species, community.responses, values, predicted)
