"""Sets of species, such as families or growth forms, and their mean coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.traits import read_groups, species_positions
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.coefficients import standardising
from gjamclust.posterior.draws import COLUMNS, Draws, affordable, blocks, summarise
from gjamclust.tables.cells import Notation, label
from gjamclust.tables.labels import find, listed, natural_key, shown, suggestion

Sets = dict[str, np.ndarray]
"""The mask of each set's species, by the set's name."""


def species_sets(community: Community, sets: Any, table: Any = None) -> Sets:
    """Return the sets that `sets` names: a column of `table` or of the fitted traits, or a rank of the taxonomy.

    `sets` may also be a Series or a mapping from species to their sets. A species without a value is in no set.
    Without `sets` or a `table`, there are none.
    """
    if sets is None and table is None:
        return {}
    if isinstance(sets, Mapping | pd.Series):
        name = label(getattr(sets, "name", None)) or "set"
        column = pd.Series({label(species): label(value) for species, value in sets.items()}, dtype=object)
        table = column.reindex(column.index.union(community.species, sort=False)).to_frame(name)
        sets = name
    if sets is None:
        choices = listed(read_groups(table, community.species), 20)
        raise InputError(f"--traits gives the table for --sets. Name one of its columns as --sets: {choices}.")
    if not isinstance(sets, str):
        raise InputError("--sets takes the name of a column or a rank, or in Python a mapping from species to sets.")
    columns = _fitted_columns(community) if table is None else dict(read_groups(table, community.species).items())
    if (found := find(sets, columns)) is None:
        source = "The run has no trait or rank" if table is None else "The table of species has no column"
        raise InputError(
            f"{source} {shown(sets)}.{suggestion([sets], columns)} It has: {listed(columns, 20) or 'none'}. "
            "Pass a table of species that has the column as --traits, or use --sets clusters."
        )
    names = np.array([label(value) for value in columns[found].fillna("").tolist()], object)
    distinct = sorted(set(names) - {""}, key=natural_key)
    if not distinct:
        raise InputError(f"No fitted species has a value of {shown(found)}, so there are no sets.")
    if all(name.isdecimal() for name in distinct):
        return {f"{found} {name}": names == name for name in distinct}
    if not np.isnan([Notation().number_or_nan(name) for name in distinct]).any():
        raise InputError(f"{shown(found)} is a measurement, which makes no sets. Name a category.")
    return {name: names == name for name in distinct}


def _fitted_columns(community: Community) -> dict[str, pd.Series]:
    """Return the ranks of the run's taxonomy and the columns of its traits, each with a value for every species."""
    columns = {}
    if (phylogeny := community.phylogeny) is not None:
        tips = species_positions(community.species, phylogeny.tips)
        for rank, names in phylogeny.ranks.items():
            columns[rank] = pd.Series([names[tip] if tip >= 0 else "" for tip in tips.tolist()], dtype=object)
    if community.traits is not None:
        columns |= community.traits.table.items()
    return columns


def mean_responses(
    community: Community, draws: Draws, sets: Sets, probability: float, standardised: bool
) -> pd.DataFrame:
    """Return a row for each set and term, on the mean of its members' coefficients, with their number `n_species`.

    It describes these very species, so its interval leaves out how others of their kind might differ.
    """
    members = np.array(list(sets.values()))
    sizes = members.sum(axis=1)
    read = blocks(draws, ["beta"], affordable(draws, "beta"))
    means = np.concatenate([(members / sizes[:, None]) @ block["beta"] for block in read])
    terms = community.terms
    if standardised:
        means = means @ standardising(Formula.from_record(community.formula), community.design)
        terms = terms[1:]
    index = pd.MultiIndex.from_product([list(sets), terms], names=["set", "term"])
    table = pd.DataFrame(summarise(means.reshape(len(means), -1).T.copy(), probability), index, COLUMNS)
    return table.assign(n_species=sizes.repeat(len(terms)))
