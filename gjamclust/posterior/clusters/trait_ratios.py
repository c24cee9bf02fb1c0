"""Whether the clusters mean something: how alike their traits are, and how they agree with known groups."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.errors import InputError
from gjamclust.machine import slices
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.settings.config import read_trait_groups
from gjamclust.tables.labels import listed, suggestion
from gjamclust_kernels.summaries.partition import within_means

log = logging.getLogger(__name__)

MOST_TESTED = 2000
"""A permutation visits every pair of mates, so past this many species a random sample of them is tested."""
_HELD_DISTANCES = 100_000


@dataclass(frozen=True, eq=False)
class TraitRatios:
    """A species' mean trait distance to the others in its cluster, over its mean distance to all other species."""

    species: pd.DataFrame
    """Species by trait group. NaN for a species without the traits, or with no cluster mate that has them."""
    summary: pd.DataFrame
    """For each trait group, the mean ratio, its central 95% range under permutation, and a one-sided p-value."""
    left_out: dict[str, list[str]]
    """For each trait group, the species that have none of its traits."""


def grouped_traits(traits: pd.DataFrame, trait_groups: Any) -> dict[str, pd.DataFrame]:
    """Return the table of each group of traits. Without `trait_groups`, all that are usable form one, if any is."""
    if trait_groups is not None:
        groups = read_trait_groups(trait_groups)
    else:
        usable = [str(name) for name, values in traits.items() if _is_usable(values)]
        groups = {"all traits": usable} if usable else {}
    return {group: pd.DataFrame({name: _trait(traits, name) for name in names}) for group, names in groups.items()}


def _is_usable(values: pd.Series) -> bool:
    """Return whether a column varies and is a trait. Text that is different for most species is a name."""
    return values.nunique() > 1 and (values.dtype.kind == "f" or 2 * values.nunique() <= values.count())


def _trait(traits: pd.DataFrame, name: str) -> pd.Series:
    """Return the trait that a group names, as a column or as `log(column)`. Refuse one that cannot be used."""
    logged = None if name in traits else re.fullmatch(r"log\((.+)\)", name)
    column = logged[1] if logged else name
    if column not in traits:
        raise InputError(
            f"The traits table has no column {column!r}.{suggestion([column], traits.columns)} "
            f"It has: {listed(traits.columns, 30)}."
        )
    values = traits[column]
    if values.nunique() < 2:
        raise InputError(f"The trait {column!r} does not vary among the species. Leave it out.")
    if logged and values.dtype.kind != "f":
        raise InputError(f"{name} needs numbers, but the trait {column!r} is text.")
    if logged and (values <= 0).any():
        raise InputError(f"{name} needs positive values, but species {values.idxmin()!r} has {values.min():g}.")
    return np.log(values) if logged else values


def _standardised(traits: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the traits as numbers, and the most that each can add to a squared distance.

    Each trait adds 2 on average over all pairs. Any two levels of a text trait are equally far apart.
    """
    values = np.empty(traits.shape)
    caps = np.full(traits.shape[1], np.inf)
    for number, (_, trait) in enumerate(traits.items()):
        if trait.dtype.kind == "f":
            values[:, number] = (trait - trait.mean()) / trait.std()
            continue
        sizes = trait.value_counts()
        alike = (sizes * (sizes - 1)).sum() / (trait.count() * (trait.count() - 1))
        caps[number] = 2 / (1 - alike)
        values[:, number] = np.where(trait.isna(), np.nan, pd.factorize(trait)[0] * caps[number])
    return values, caps


def trait_distances(traits: np.ndarray, caps: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
    """Return the distances from the species at `rows` to all, with each trait's square held to its cap.

    They are Euclidean over the traits that both have, scaled up to the full number. They are NaN if the two have none,
    and from a species to itself.
    """
    own = np.arange(len(traits))[rows]
    squares, shared = np.zeros((2, own.size, len(traits)), np.float32)
    for trait, cap in zip(np.ascontiguousarray(traits.T, np.float32), caps.tolist(), strict=True):
        square = np.minimum((trait[rows, None] - trait) ** 2, cap)
        squares += np.fmax(square, 0)
        shared += square >= 0
    shared[np.arange(own.size), own] = 0
    return np.sqrt(squares * traits.shape[1] / np.where(shared > 0, shared, np.nan))


def trait_ratios(groups: Mapping[str, pd.DataFrame], labels: np.ndarray, permutations: int, seed: int) -> TraitRatios:
    """Return the ratios of each group of traits, tested by dealing the species out to the same clusters at random."""
    if not groups:
        raise InputError("No trait varies among the species, other than by naming them, so there is no trait ratio.")
    ratios, summary, left_out = {}, {}, {}
    for group, traits in groups.items():
        known = traits.notna().any(axis=1).to_numpy()
        left_out[group] = list(traits.index[~known])
        if left_out[group]:
            log.info("Left out of %r for lack of traits: %s.", group, listed(left_out[group], 20))
        values, caps = _standardised(traits[known])
        found = _species_ratios(values, caps, labels[known])
        ratios[group] = pd.Series(found, traits.index[known]).reindex(traits.index)
        summary[group] = _permutation_test(values, caps, labels[known], permutations, seed)
    table = pd.DataFrame.from_dict(summary, orient="index").rename_axis("trait_group")
    return TraitRatios(pd.DataFrame(ratios), table, left_out)


def _species_ratios(traits: np.ndarray, caps: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each species' mean trait distance to its cluster mates, over that to all other species."""
    ratios = np.empty(len(labels))
    for rows in slices(len(labels), _HELD_DISTANCES // max(len(labels), 1)):
        distances = trait_distances(traits, caps, rows)
        known = distances >= 0
        mates = known & (labels[rows, None] == labels)
        with np.errstate(invalid="ignore"):
            within, overall = (distances.sum(1, float, where=among) / among.sum(1) for among in (mates, known))
            ratios[rows] = within / overall
    return ratios


def _permutation_test(
    traits: np.ndarray, caps: np.ndarray, labels: np.ndarray, permutations: int, seed: int
) -> dict[str, float]:
    """Return the mean ratio, its range under permutation and a p-value, among at most `MOST_TESTED` species."""
    random = np.random.default_rng(seed)
    if len(labels) > MOST_TESTED:
        sample = random.choice(len(labels), MOST_TESTED, replace=False)
        traits, labels = traits[sample], labels[sample]
    distances, members = trait_distances(traits, caps), np.argsort(labels)
    edges = np.r_[0, np.cumsum(np.bincount(labels))]
    overall, within = np.empty(len(labels)), np.empty((1 + permutations, len(labels)))
    within_means(distances, members, edges[[0, -1]], overall)
    for row in within:
        within_means(distances, members, edges, row)
        random.shuffle(members)
    ratios = pd.DataFrame(within / np.where(overall > 0, overall, np.nan))
    mean, null = ratios.iloc[0].mean(), ratios.iloc[1:].mean(axis=1)
    return {
        "species": ratios.iloc[0].count(),
        "mean_ratio": mean,
        "null_lower": null.quantile(0.025),
        "null_upper": null.quantile(0.975),
        "p_value": np.nan if np.isnan(mean) else (1 + (null <= mean + 1e-9).sum()) / (1 + null.count()),
    }


def group_agreement(groups: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """Return the adjusted Rand index of `labels` with each column, over the species that have a group in it."""
    rows = {}
    for name, column in groups.items():
        known = column.notna().to_numpy()
        index = adjusted_rand(column.to_numpy()[known], labels[known]) if known.sum() > 1 else np.nan
        rows[name] = {"species": known.sum(), "groups": column.nunique(), "adjusted_rand": index}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("grouping")
