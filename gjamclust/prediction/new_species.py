"""Species that were never surveyed, as a community with draws of its own coefficients."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.counts import LOG
from gjamclust.data.phylogeny import check_phylogeny, read_phylogeny
from gjamclust.data.responses import TYPES, Presence
from gjamclust.data.traits import Candidates, species_positions
from gjamclust.errors import InputError
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.trait_effects import TraitRegression
from gjamclust.settings.prediction import PredictSettings
from gjamclust.tables.labels import listed
from gjamclust.tables.reader import read_keyed
from gjamclust.tables.table import Table
from gjamclust.wording import tell, warn
from gjamclust_kernels.probit.observations import Constants


def new_species(
    community: Community, draws: Draws, constants: Constants, seed: int, request: PredictSettings
) -> tuple[Community, Draws]:
    """Return the community of the unsurveyed species in `request`, and draws of their coefficients.

    These come from the reported regression on traits and relatives. The species have no loadings and no site effects.
    """
    if scaled := sorted(name for name in community.responses if not TYPES[name].present_above_zero):
        raise InputError(
            f"--new-species predicts presences, which the coefficients of {scaled[0]} responses do not give without "
            "each species' own scale. Fit with --binarize."
        )
    if phylogeny := read_phylogeny(request.tree, request.taxonomy, community.species):
        missing_tips = request.missing_tips or community.reading.settings.missing_tips
        for note in check_phylogeny(phylogeny, community.species, missing_tips):
            tell(note)
        community = dataclasses.replace(community, phylogeny=phylogeny)
    table = _unfitted(request.new_species, community)
    names = tuple(table.labels)
    if community.phylogeny and request.missing_tips is None:
        community.phylogeny.require(names, f" pass a --{community.phylogeny.kind} that also has them,")
    candidates = Candidates.of_intercept(len(names))
    if community.traits and community.traits.formula.covariates:
        candidates = community.traits.candidates_of(table, request.keep_extremes)
        _warn_if_outside(names, candidates.means, community.traits.candidates.means, community.traits.formula.terms)
    elif community.phylogeny is None:
        warn("the run has neither traits nor a tree, so each new species is just a typical one.")

    found = TraitRegression.of(community, draws, constants, seed, names)
    beta = found.departures
    generator = np.random.default_rng(seed)
    for draw, effects in zip(beta, found.effects, strict=True):
        draw += candidates.design[generator.integers(candidates.first[:-1], candidates.first[1:])] @ effects
    unsurveyed = dataclasses.replace(
        community,
        fitted_sites=dataclasses.replace(community.fitted_sites, visits=None),
        species=names,
        values=np.broadcast_to(np.float32(np.nan), (len(community.sites), len(names))),
        responses=(Presence.name,) * len(names),
        count_link=LOG,
        traits=None,
    )
    return unsurveyed, {"beta": beta[None]}


def _unfitted(source: Any, community: Community) -> Table:
    """Return the rows of the species that the run does not have. A list of names is a table without traits."""
    if isinstance(source, list | tuple | pd.Index):
        source = pd.DataFrame(index=pd.Index(source, name="species"))
    tips = community.phylogeny.tips if community.phylogeny else ()
    table = read_keyed(source, "new species", [*community.species, *tips])
    fitted = species_positions(table.labels, community.species) >= 0
    if fitted.all():
        raise InputError(f"{table.name}: the run has all of these species. Predict them without --new-species.")
    if fitted.any():
        tell(f"Left out {fitted.sum():,} species of {table.name} that the run was fitted to.")
    return table.take(~fitted)


def _warn_if_outside(names: Sequence[str], new: np.ndarray, fitted: np.ndarray, terms: Sequence[str]) -> None:
    """Warn of each trait term in which some new species lie outside the fitted species' range."""
    outside = (new < fitted.min(axis=0)) | (new > fitted.max(axis=0))
    for term in np.flatnonzero(outside.any(axis=0)).tolist():
        species = [names[j] for j in np.flatnonzero(outside[:, term]).tolist()]
        warn(f"{terms[term]} lies outside its range among the fitted species for {listed(species)}.")
