"""Posterior predictive checks: the fitted table against replicates of it, with new site scores.

Whether species are found as often as their predicted probabilities say.

Randomised quantile residuals (Dunn and Smyth 1996), and their trends along predictions and covariates.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from gjamclust.data.community import Community
from gjamclust.data.sites import ALL, Rows
from gjamclust.errors import InputError
from gjamclust.machine import slices
from gjamclust.posterior.draws import median_and_range
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.fitted import own_sites
from gjamclust.prediction.communities import replicate
from gjamclust.prediction.predictor import Predictor
from gjamclust_kernels.numerics.random import random_keys

_HELD_CELLS = 1 << 22


def with_presences(posterior: Posterior) -> np.ndarray:
    counted = posterior.responses.types != "continuous"
    if not counted.any():
        raise InputError("Every response is continuous, so there are no presences to check.")
    return counted


def _replicates(posterior: Posterior, seed: int, summary: Callable[[np.ndarray], np.ndarray]) -> Iterator[np.ndarray]:
    """Under each draw, the summaries of a replicate's pieces of sites, end to end. Missing cells stay missing."""
    community = posterior.community
    missing = np.isnan(community.values)
    pieces = slices(len(missing), _HELD_CELLS // len(community.species))
    groups = list(map(own_sites(community).take, pieces))
    for parameters, turn, count in posterior.turns():
        for draw in slices(count, 1):
            keys = random_keys(len(pieces), seed, parameters.first + turn * posterior.size + draw.start)
            summaries = []
            for rows, sites, key in zip(pieces, groups, keys, strict=True):
                values = replicate(posterior.responses, parameters, draw, sites, key)[0]
                values[missing[rows]] = np.nan
                summaries.append(summary(values))
            yield np.concatenate(summaries)


def _replicated_presences(posterior: Posterior, seed: int) -> Iterator[np.ndarray]:
    """A cell that was not surveyed counts as an absence, as it does in the data."""
    counted = with_presences(posterior)
    return _replicates(posterior, seed, lambda values: (values > 0)[:, counted])


def totals_check(posterior: Posterior, probability: float = 0.95, seed: int = 0) -> pd.DataFrame:
    """Each species' zeros and total: `observed`, the replicates' `mean`, `lower` and `upper`, and `p_value`.

    That is the share of replicates with more, ties counting half. Continuous species have no row of zeros.
    """

    def summary(values: np.ndarray) -> np.ndarray:
        return np.r_[np.count_nonzero(values == 0, axis=0), np.nansum(values, axis=0, dtype=np.float64)][None]

    community = posterior.community
    observed = summary(community.values)[0]
    replicated = np.array([pieces.sum(axis=0) for pieces in _replicates(posterior, seed, summary)])
    _, lower, upper = median_and_range(replicated, probability)
    columns = {"observed": observed, "mean": replicated.mean(axis=0), "lower": lower, "upper": upper}
    columns["p_value"] = (1.0 + np.sign(replicated - observed).mean(axis=0)) / 2
    index = pd.MultiIndex.from_product([["zeros", "total"], community.species], names=["statistic", "species"])
    has_zeros = posterior.responses.types != "continuous"
    return pd.DataFrame(columns, index)[np.r_[has_zeros, np.ones_like(has_zeros)]]


def richness_check(posterior: Posterior, probability: float = 0.95, seed: int = 0) -> pd.DataFrame:
    """How many sites have each richness: `observed`, and the replicates' `mean`, `lower` and `upper`."""
    counted = with_presences(posterior)

    def histogram(found: np.ndarray) -> np.ndarray:
        return np.bincount(found.sum(axis=1), minlength=counted.sum() + 1)

    observed = histogram(posterior.community.values[:, counted] > 0)
    replicated = np.array([histogram(found) for found in _replicated_presences(posterior, seed)])
    _, lower, upper = median_and_range(replicated, probability)
    table = pd.DataFrame({"observed": observed, "mean": replicated.mean(axis=0), "lower": lower, "upper": upper})
    shown = np.flatnonzero(observed + upper)
    return table.iloc[shown.min() : shown.max() + 1].rename_axis("richness")


def cooccurrence_check(posterior: Posterior, seed: int = 0) -> pd.DataFrame:
    """The sites that each pair shares: `observed`, the replicates' `mean` and `sd`, and `p_value`.

    That is the share of replicates with more shared sites, ties counting half: near 0, the model misses an attraction.
    """
    counted = with_presences(posterior)
    first, second = np.triu_indices(counted.sum(), 1)
    pairs = first * counted.sum() + second

    def shared(found: np.ndarray) -> np.ndarray:
        matrix = found.astype(np.float32)
        return (matrix.T @ matrix).take(pairs)

    observed = shared(posterior.community.values[:, counted] > 0)
    excess, squares, signs = np.zeros((3, len(pairs)))
    for found in _replicated_presences(posterior, seed):
        difference = shared(found) - observed
        excess += difference
        squares += difference**2
        signs += np.sign(difference)
    excess, squares, signs = (total / posterior.wanted for total in (excess, squares, signs))
    species = pd.Index(posterior.community.species)[counted]
    return pd.DataFrame(
        {
            "observed": observed.astype(int),
            "mean": observed + excess,
            "sd": np.sqrt(np.maximum(squares - excess**2, 0.0)),
            "p_value": (1.0 + signs) / 2,
        },
        pd.MultiIndex.from_arrays([species[first], species[second]], names=["species_1", "species_2"]),
    )


_EDGES = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])


def calibration_check(predictor: Predictor, probability: float, rows: Rows = ALL) -> pd.DataFrame:
    """At the fitted sites."""
    community, counted = predictor.posterior.community, with_presences(predictor.posterior)
    chances = predictor.average(own_sites(community).take(rows), ("presence",))["presence"]
    return calibration(community.values[rows][:, counted], chances[:, counted], probability)


def calibration(values: np.ndarray, chances: np.ndarray, probability: float) -> pd.DataFrame:
    """Cells pooled by their probability of presence: its mean, the share `observed`, and the range that it should have.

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


PREDICTION = "(prediction)"
_MOST_BINS = 8
_BIN_SITES = 12
_FINEST_TAIL = 1e-7
"""The chances are summed in float32."""


def quantile_residuals(predictor: Predictor, normal: bool = False, rows: Rows = ALL) -> np.ndarray:
    """Sites by species: a uniform draw between the predicted chances of a lower value, and of one no higher.

    They are uniform from 0 to 1 if the model is right, or standard `normal`, and NaN where the cell is missing.
    """
    community = predictor.posterior.community
    values = community.values[rows]
    chances = predictor.average(own_sites(community).take(rows), ("below", "up_to"), scored=values)
    residuals = np.random.default_rng(predictor.seed).random(values.shape)
    residuals *= chances["up_to"] - chances["below"]
    residuals += chances["below"]
    residuals[np.isnan(values)] = np.nan
    residuals.clip(_FINEST_TAIL, 1.0 - _FINEST_TAIL, out=residuals)
    return ndtri(residuals) if normal else residuals


def residual_trends(predictor: Predictor, rows: Rows = ALL) -> pd.DataFrame:
    """Each species' mean residual, as a normal score, in bins of its own predictions and of each covariate."""
    community = predictor.posterior.community
    if not community.covariates:
        raise InputError("The run has no covariates to check the residuals against.")
    scores = quantile_residuals(predictor, normal=True, rows=rows)
    sites = own_sites(community).take(rows)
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
    """Each site's bin, and each bin's level or mean. A number with many values gets `count` bins of about one size."""
    levels, bins = np.unique(values, return_inverse=True)
    if not isinstance(values, np.ndarray) or len(levels) <= count:
        return bins, levels.astype(object)
    ranks = pd.Series(values).rank(pct=True).to_numpy()
    bins = np.unique(np.ceil(ranks * count), return_inverse=True)[1]
    return bins, np.bincount(bins, values) / np.bincount(bins)


def _binned(community: Community, scores: np.ndarray, bins: np.ndarray, places: np.ndarray) -> pd.DataFrame:
    """A row for each species and bin that has a site. `p_value` is of the chi-squared test that the bins agree."""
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
