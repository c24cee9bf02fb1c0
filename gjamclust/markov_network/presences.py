"""Read a table that a Markov network can take: complete, of 0 and 1, with at least two species."""

import dataclasses

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.survey import Survey, load_community
from gjamclust.data.reading.values import count_presences
from gjamclust.errors import InputError
from gjamclust.formula.syntax import split_groups
from gjamclust.settings.data import DataSettings
from gjamclust.tables.labels import listed
from gjamclust.wording import warn


def _refuse_cells(survey: Survey, settings: DataSettings) -> None:
    """Refuse a cell that is missing, or neither 0 nor 1.

    `load_community` would offer another response type or to integrate the cell out, which a Markov network cannot.
    """
    table, values = survey.occurrences, survey.occurrences.values
    wrong = (values < 0) | np.isinf(values) | ((values > 0) & (values != 1) & (not settings.binarize))
    if wrong.any():
        site, species = divmod(int(wrong.argmax()), values.shape[1])
        remedy = ", or pass --binarize to keep only presences" if 0 < values[site, species] < np.inf else ""
        raise InputError(
            f"{table.place(site, species)}: the value is {values[site, species]:.10g}, but a Markov network takes "
            f"only 0 or 1. Correct it{remedy}."
        )
    missing = np.isnan(values) & survey.chosen[:, None] & (count_presences(values) >= settings.min_presences)
    if missing.any() and settings.empty_cells != "zero":
        raise InputError(
            f"{table.place(*divmod(int(missing.argmax()), values.shape[1]))}: the value is missing "
            f"({missing.sum():,} in all), but a Markov network needs 0 or 1 in every cell. Remove such sites or "
            "species, or pass --empty-cells zero if they are absences."
        )


def load_presences(settings: DataSettings) -> Community:
    """Read the presences and covariates for a Markov network, whose sites are independent."""
    if groups := split_groups(settings.formula or "1")[1]:
        raise InputError(f"A Markov network takes the sites as independent. Remove {groups[0]} from the formula.")
    community = load_community(
        dataclasses.replace(settings, site_groups="none", time="none", coordinates="none"), _refuse_cells
    )
    if len(community.species) < 2:
        raise InputError(
            f"A network needs two species or more, but only {community.species[0]!r} is left to fit. "
            "Check the table and --min-presences."
        )
    return dataclasses.replace(community, fitted_sites=dataclasses.replace(community.fitted_sites, suspects={}))


def warn_if_degenerate(community: Community) -> None:
    """Warn of constant and of identical species, whose estimates are finite only thanks to the prior."""
    counts, names = community.values.sum(axis=0, dtype=float), np.array(community.species, dtype=object)
    absent, everywhere = counts == 0, counts == len(community.sites)
    for constant, where, remedy in (
        (absent, "no", " --min-presences 1 drops those never found."),
        (everywhere, "every", ""),
    ):
        if constant.any():
            warn(
                f"constant species, found at {where} fitted site: {listed(names[constant])}. "
                f"The data cannot show their interactions, so those estimates reflect the prior.{remedy}"
            )
    alike: dict[bytes, list[str]] = {}
    for column in np.flatnonzero(~(absent | everywhere)):
        alike.setdefault((community.values[:, column] > 0).tobytes(), []).append(names[column])
    if groups := [" = ".join(group) for group in alike.values() if len(group) > 1]:
        warn(
            f"species with identical columns: {listed(groups, 4)}. Only the prior keeps their interaction "
            "finite, and they share their effect on other species."
        )
