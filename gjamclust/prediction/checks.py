"""Checks of a fit against its own data: replicated tables, calibration, and quantile residuals."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, stdtrit

from gjamclust import wording
from gjamclust.data.community import Community
from gjamclust.data.sites import ALL, Rows
from gjamclust.errors import InputError
from gjamclust.machine import slices
from gjamclust.posterior import histories
from gjamclust.posterior.draws import median_and_range
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.occupancy import visits_of
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.communities import replicate
from gjamclust.prediction.predictor import Predictor
from gjamclust.tables.labels import abridged
from gjamclust_kernels.numerics.random import random_keys

_HELD_CELLS = 1 << 22
_EDGES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
"""Between the bins of predicted probability."""
PREDICTION = "(prediction)"
ALL_SPECIES = "(all)"
_FAR_BEYOND = 1.5
"""A count is far off if it lies this many times as far from the replicates' mean as their range reaches."""
_MOST_BINS = 8
_BIN_SITES = 12
_FINEST_TAIL = 1e-7
"""The chances are summed in float32."""
_FALSE_ALARMS = 0.05
"""The chance that a right model is said to miss any pair."""
_NAMED_PAIRS = 3


def with_presences(posterior: Posterior) -> np.ndarray:
    """Return the mask of the species that can be present or absent. Refuse a run that has none."""
    counted = posterior.responses.has_presences
    if not counted.any():
        raise InputError("Every response is continuous, so there are no presences to check.")
    return counted


def _replicates(
    posterior: Posterior, seed: int, summary: Callable[[np.ndarray], np.ndarray], by_visit: bool = False
) -> Iterator[np.ndarray]:
    """Yield `summary` of one replicate of the fitted table after another, each with new site scores.

    A large table is summarised in pieces of sites, whose summaries are joined end to end. Missing cells stay missing.
    With visits a value says whether a species was seen, or `by_visit` how often.
    """
    observed = ObservedValues.fitted(posterior)
    pieces = [observed.take(rows) for rows in slices(len(observed.sites), _HELD_CELLS // observed.values.shape[1])]
    for parameters, turn, count in posterior.turns():
        for draw in slices(count, 1):
            keys = random_keys(len(pieces), seed, parameters.first + turn * posterior.size + draw.start)
            summaries = []
            for piece, key in zip(pieces, keys, strict=True):
                values = replicate(posterior.responses, parameters, draw, piece.sites, key)[0]
                if visits := piece.sites.visits:
                    times = histories.times_seen(visits, parameters.detection[draw.start], random_keys(1, int(key))[0])
                    values *= times if by_visit else times > 0
                values[~piece.surveyed] = np.nan
                summaries.append(summary(values))
            yield np.concatenate(summaries)


def _replicated_presences(posterior: Posterior, seed: int) -> Iterator[np.ndarray]:
    """Yield the presences of each replicate. A cell that was not surveyed is an absence, as in the data."""
    counted = with_presences(posterior)
    return _replicates(posterior, seed, lambda values: (values > 0)[:, counted])


def _compared(observed: np.ndarray, replicated: np.ndarray, probability: float, index: pd.Index) -> pd.DataFrame:
    """Return statistics of the data beside the mean and range of their replicates, and the share of those with more."""
    _, lower, upper = median_and_range(replicated, probability)
    columns = {"observed": observed, "mean": replicated.mean(axis=0), "lower": lower, "upper": upper}
    columns["p_value"] = (1.0 + np.sign(replicated - observed).mean(axis=0)) / 2
    return pd.DataFrame(columns, index)


def totals_check(posterior: Posterior, probability: float = 0.95, seed: int = 0) -> pd.DataFrame:
    """Return each species' zeros and total: `observed`, the replicates' `mean`, `lower` and `upper`, and `p_value`.

    That is the share of replicates with more, ties counting half. Continuous species have no row of zeros.
    """

    def summary(values: np.ndarray) -> np.ndarray:
        return np.r_[np.count_nonzero(values == 0, axis=0), np.nansum(values, axis=0, dtype=np.float64)][None]

    observed = summary(ObservedValues.fitted(posterior).values)[0]
    replicated = np.array([pieces.sum(axis=0) for pieces in _replicates(posterior, seed, summary)])
    index = pd.MultiIndex.from_product(
        [["zeros", "total"], posterior.community.species], names=["statistic", "species"]
    )
    has_zeros = posterior.responses.has_presences
    return _compared(observed, replicated, probability, index)[np.r_[has_zeros, np.ones_like(has_zeros)]]


def richness_check(posterior: Posterior, probability: float = 0.95, seed: int = 0, width: int = 1) -> pd.DataFrame:
    """Return how many sites have each richness: `observed`, and the replicates' `mean`, `lower` and `upper`.

    A row counts `width` values of richness, from that of its index.
    """
    counted = with_presences(posterior)

    def histogram(found: np.ndarray) -> np.ndarray:
        return np.bincount(found.sum(axis=1) // width, minlength=counted.sum() // width + 1)

    observed = histogram(ObservedValues.fitted(posterior).values[:, counted] > 0)
    replicated = np.array([histogram(found) for found in _replicated_presences(posterior, seed)])
    _, lower, upper = median_and_range(replicated, probability)
    table = pd.DataFrame({"observed": observed, "mean": replicated.mean(axis=0), "lower": lower, "upper": upper})
    shown = np.flatnonzero(observed + upper)
    return table.set_axis(table.index * width).iloc[shown.min() : shown.max() + 1].rename_axis("richness")


def detections_check(posterior: Posterior, probability: float = 0.95, seed: int = 0) -> pd.DataFrame:
    """Return at how many sites each species, and all together, were seen on 1, 2, ... visits, as `totals_check` does.

    If detection varies among sites in a way that the formula misses, there are too many of the highest counts.
    """
    visits = visits_of(posterior.community)
    _, most, species = visits.codes.shape

    def summary(times: np.ndarray) -> np.ndarray:
        cells = np.nan_to_num(times).astype(np.intp) + (most + 1) * np.arange(species)
        counts = np.bincount(cells.ravel(), minlength=species * (most + 1)).reshape(species, -1)[:, 1:]
        return np.vstack([counts.sum(axis=0), counts]).reshape(1, -1)

    replicated = np.array([pieces.sum(axis=0) for pieces in _replicates(posterior, seed, summary, by_visit=True)])
    names = [[ALL_SPECIES, *posterior.community.species], range(1, most + 1)]
    index = pd.MultiIndex.from_product(names, names=["species", "times"])
    return _compared(summary(visits.times_seen)[0], replicated, probability, index)


def uneven_detection(table: pd.DataFrame) -> str:
    """Return a sentence if a table of `detections_check` has too many of the highest count, and fits badly, or ""."""
    rows = table.loc[ALL_SPECIES]
    rows = rows[rows["observed"] > 0]
    most = rows.iloc[2:].tail(1)  # With two visits, the chance of detection alone fits any counts.
    excess = most["observed"] - most["mean"] > _FAR_BEYOND * (most["upper"] - most["mean"])
    lack = rows["mean"] - rows["observed"] > _FAR_BEYOND * (rows["mean"] - rows["lower"])
    if not (excess.any() or (lack.any() and (most["observed"] > most["upper"]).any())):
        return ""
    return (
        "Species were seen on most visits to a site more often than the model expects. So detection varies among the "
        "sites, as it does with abundance, and occupancy is likely to be underestimated."
    )


def cooccurrence_check(posterior: Posterior, seed: int = 0) -> pd.DataFrame:
    """Return how many sites each pair shares: `observed`, the replicates' `mean` and `sd`, `p_value`, `z` and `missed`.

    `p_value` is the share of replicates with more shared sites, ties counting half: near 0, the model misses an
    attraction. `z` is the pair's log odds ratio less the replicates' mean, over their sd. Unlike the shared sites, that
    ratio hardly depends on how common the two are. A pair is `missed` if its z passes Bonferroni's limit for all pairs.
    """
    counted = with_presences(posterior)
    first, second = np.triu_indices(counted.sum(), 1)
    pairs = first * counted.sum() + second

    def associations(found: np.ndarray) -> np.ndarray:
        """Return the shared sites of each pair, and its log odds ratio with half a site added to each count."""
        matrix = found.astype(np.float32)
        both, occupied = (matrix.T @ matrix).take(pairs), matrix.sum(axis=0)
        only_first, only_second = occupied[first] - both, occupied[second] - both
        neither = len(matrix) - both - only_first - only_second
        return np.array([both, np.log((both + 0.5) * (neither + 0.5) / ((only_first + 0.5) * (only_second + 0.5)))])

    observed = associations(ObservedValues.fitted(posterior).values[:, counted] > 0)
    excess, squares = np.zeros((2, *observed.shape))
    signs = np.zeros(len(pairs))
    for found in _replicated_presences(posterior, seed):
        difference = associations(found) - observed
        excess += difference
        squares += difference**2
        signs += np.sign(difference[0])
    excess, squares, signs = (total / posterior.wanted for total in (excess, squares, signs))
    sd = np.sqrt(np.maximum(squares - excess**2, 0.0))
    # Two rare species share no site in most replicates, so their sd is too small. A Poisson count gives a floor.
    least_sd = (observed[0] + np.maximum(excess[0], 0.0) + 0.5) ** -0.5
    z = -excess[1] / np.maximum(sd[1], least_sd)
    limit = -stdtrit(max(posterior.wanted - 1, 1), _FALSE_ALARMS / 2 / max(len(pairs), 1))
    species = pd.Index(posterior.community.species)[counted]
    return pd.DataFrame(
        {
            "observed": observed[0].astype(int),
            "mean": observed[0] + excess[0],
            "sd": sd[0],
            "p_value": (1.0 + signs) / 2,
            "z": z,
            "missed": np.abs(z) > limit,
        },
        pd.MultiIndex.from_arrays([species[first], species[second]], names=["species_1", "species_2"]),
    )


def missed_pairs(table: pd.DataFrame) -> str:
    """Return two sentences on the pairs that `cooccurrence_check` marks as missed, worst first, or "" for none."""
    missed = table.loc[table["missed"], "z"].sort_values(key=np.abs, ascending=False)
    if missed.empty:
        return ""
    named = [
        f"{abridged(first)} and {abridged(second)} meet {'more' if z > 0 else 'less'} often than it expects"
        for (first, second), z in zip(missed.index, missed, strict=True)
    ]
    count, names = wording.counted(len(missed), "pair"), wording.first_few(named, _NAMED_PAIRS)
    return (
        f"The fit misses {count}: {names}. "
        "Factors can miss a single pair, which --model full can find at independent sites."
    )


def calibration_check(predictor: Predictor, probability: float, rows: Rows = ALL) -> pd.DataFrame:
    """Return the `calibration` of the predicted presences at these rows of the fitted sites."""
    counted = with_presences(predictor.posterior)
    observed = ObservedValues.fitted(predictor.posterior, rows)
    chances = predictor.average(observed.sites, ("presence",), scored=observed.values)["presence"]
    return calibration(observed.values[:, counted], chances[:, counted], probability)


def calibration(values: np.ndarray, chances: np.ndarray, probability: float) -> pd.DataFrame:
    """Return, for each bin of `chances`, their mean, the share of presences `observed`, and the range expected.

    The range allows for the correlation between the species of a site, by a variance that is summed over sites.
    """
    known = ~np.isnan(values)
    chance = chances[known]
    bins = np.searchsorted(_EDGES, chance)
    shape = (len(values), _EDGES.size + 1)
    places = np.nonzero(known)[0] * shape[1] + bins

    def by_site(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(places, weights, np.prod(shape)).reshape(shape)

    cells = by_site(None)
    used = cells.any(axis=0)
    cells = cells[:, used]
    expected = by_site(chance)[:, used]
    errors = by_site(values[known] > 0)[:, used] - expected
    count = cells.sum(axis=0)
    bias = errors.sum(axis=0) / count
    predicted = expected.sum(axis=0) / count
    variance = np.maximum(((errors - bias * cells) ** 2).sum(axis=0), count * predicted * (1.0 - predicted))
    reach = ndtri(0.5 + probability / 2) * np.sqrt(variance) / count
    columns = {
        "cells": count,
        "predicted": predicted,
        "observed": (predicted + bias).clip(0.0, 1.0),
        "lower": np.maximum(predicted - reach, 0.0),
        "upper": np.minimum(predicted + reach, 1.0),
    }
    return pd.DataFrame(columns, pd.Index(np.r_[_EDGES, 1.0][used], name="up_to"))


def quantile_residuals(predictor: Predictor, normal: bool = False, rows: Rows = ALL) -> np.ndarray:
    """Return randomised quantile residuals (Dunn and Smyth 1996) of the fitted cells, as sites by species.

    Each is a uniform draw between the predicted chances of a lower value and of one no higher. They are uniform from 0
    to 1 if the model is right, or standard `normal`, and NaN where the cell is missing.
    """
    observed = ObservedValues.fitted(predictor.posterior, rows)
    chances = predictor.average(observed.sites, ("below", "up_to"), scored=observed.values)
    residuals = np.random.default_rng(predictor.seed).random(observed.values.shape)
    residuals *= chances["up_to"] - chances["below"]
    residuals += chances["below"]
    residuals[~observed.surveyed] = np.nan
    residuals.clip(_FINEST_TAIL, 1.0 - _FINEST_TAIL, out=residuals)
    return ndtri(residuals) if normal else residuals


def residual_trends(predictor: Predictor, rows: Rows = ALL) -> pd.DataFrame:
    """Return each species' mean residual, as a normal score, in bins of its predictions and of each covariate."""
    community = predictor.posterior.community
    if not community.covariates:
        raise InputError("The run has no covariates to check the residuals against.")
    scores = quantile_residuals(predictor, normal=True, rows=rows)
    sites = ObservedValues.fitted(predictor.posterior, rows).sites
    predicted = pd.DataFrame(predictor.average(sites, ("mean",))["mean"])
    ranks = predicted.rank(pct=True).to_numpy()
    count = int(np.clip(len(scores) // _BIN_SITES, 3, _MOST_BINS))
    bins = (np.ceil(ranks * count) - 1).astype(int)
    tables = {PREDICTION: _binned(community, scores, bins, (np.arange(count) + 0.5) / count)}
    for name, values in sites.covariates.items():
        bins, places = _bins_of(values, count)
        tables[name] = _binned(community, scores, bins[:, None], places)
    return pd.concat(tables, names=["against"])


def _bins_of(values: np.ndarray | list[str], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's bin, and each bin's level or mean. A number with many values gets `count` even bins."""
    levels, bins = np.unique(values, return_inverse=True)
    if not isinstance(values, np.ndarray) or len(levels) <= count:
        return bins, levels.astype(object)
    ranks = pd.Series(values).rank(pct=True).to_numpy()
    bins = np.unique(np.ceil(ranks * count), return_inverse=True)[1]
    return bins, np.bincount(bins, values) / np.bincount(bins)


def _binned(community: Community, scores: np.ndarray, bins: np.ndarray, places: np.ndarray) -> pd.DataFrame:
    """Return each species' mean score in each bin that has a site, with a chi-squared test that its bins agree."""
    shape = (len(community.species), len(places))
    surveyed = ~np.isnan(scores)
    cells = (bins + len(places) * np.arange(shape[0]))[surveyed]
    sites = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
    sums = np.bincount(cells, scores[surveyed], np.prod(shape)).reshape(shape)
    means = sums / np.maximum(sites, 1)
    between = (sums * means).sum(axis=1) - sums.sum(axis=1) ** 2 / np.maximum(sites.sum(axis=1), 1)
    degrees = np.count_nonzero(sites, axis=1) - 1
    p_values = np.where(degrees > 0, chdtrc(np.maximum(degrees, 1), np.maximum(between, 0.0)), np.nan)
    species, place = np.nonzero(sites)
    columns = {"value": places[place], "sites": sites[species, place], "mean": means[species, place]}
    index = pd.Index(community.species, name="species")[species]
    return pd.DataFrame({**columns, "p_value": p_values[species]}, index)
