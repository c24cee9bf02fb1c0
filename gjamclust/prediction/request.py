"""A request for predictions: whether it makes sense, and the sites that it is about.

How many of the predicted sites have something in common with the fitted ones.

Say now and then how far a long prediction has come.
"""

import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import Chunk, read_given, read_new_sites
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.posterior.site_effects.fitted import FittedEffects, own_sites
from gjamclust.settings.prediction import PredictSettings, SiteSettings
from gjamclust.tables.rasters import is_layers
from gjamclust.wording import tell


def check_request(community: Community, sites: Any, request: PredictSettings) -> None:
    if request.type == "missing" and not (sites is request.given is request.effort is None):
        raise InputError("--type missing fills in the fitted table. Leave out the sites, --given and --effort.")
    if sites is None and request.where is not None:
        raise InputError("--where chooses rows of a sites table. Pass that table too.")
    if sites is not None and request.given is True:
        raise InputError("At new sites, --given needs the table of the species observed there.")
    if is_given(request.given) and request.type in ("expected-richness", "site-effects", "extrapolation"):
        raise InputError(f"--type {request.type} takes no --given.")
    if request.type in ("presence", "richness", "expected-richness"):
        need_presences(community, f"--type {request.type}")
    check_sites(community, sites, request)


def check_sites(community: Community, sites: Any, request: SiteSettings) -> None:
    effort = request.effort_asked
    if effort is not None and community.effort is None:
        raise InputError("The run was fitted without --effort, so its predictions cannot be scaled by one.")
    if effort == "total" or (sites is None and isinstance(effort, str)):
        raise InputError(f"--effort {request.effort} is neither a number nor a column of a sites table.")
    if request.epsg is not None and not (is_layers(sites) and len(community.structure.coordinates) == 2):
        raise InputError("--epsg places the cells of layers, for a fit with --coordinates X,Y. Leave it out.")


def need_presences(community: Community, asker: str) -> None:
    if not ResponseTypes(community.responses).has_presences.any():
        raise InputError(f"{asker} needs presences, but every response is continuous.")


def is_given(given: Any) -> bool:
    return given is not None and given is not False


def given_values(community: Community, given: Any, sites: Sites, own: np.ndarray) -> np.ndarray | None:
    """What is known at the sites. `given` is a table, or True for the sites' `own` values."""
    if not is_given(given):
        return None
    return own if given is True else read_given(community, given, sites.labels)


def requested_sites(community: Community, table: Any, request: PredictSettings, rows: int) -> Iterator[Chunk]:
    """The sites of `table` in chunks of about `rows`, or else all the fitted ones, with the values given there."""
    effort = request.effort_asked
    if table is None:
        sites = own_sites(community) if is_given(request.given) else community.fitted_sites
        if effort is not None:
            sites = dataclasses.replace(sites, effort=np.full(len(sites), effort))
        known = given_values(community, request.given, sites, community.values)
        yield Chunk(sites.labels, np.ones(len(sites), bool), sites, known)
        return
    given = request.given if is_given(request.given) else None
    effort_unknown = effort is None and community.reading.settings.effort == "total"
    counts = ResponseTypes(community.responses).counted
    for chunk in read_new_sites(community, table, request, rows, given):
        if effort_unknown and chunk.given is not None and not np.isnan(chunk.given[:, counts]).all():
            raise InputError("The run took row totals as the effort. To give counts, pass their totals as --effort.")
        yield chunk


class KnownCount:
    """Says nothing if no effects are in use."""

    def __init__(self, effects: FittedEffects | None) -> None:
        self._effects = effects
        self._sites = 0
        self._with_points = 0
        self._known = np.zeros(len(effects.levels) if effects else 0, int)
        self._unnamed = self._known.copy()

    def add(self, sites: Sites) -> None:
        if self._effects is None:
            return
        self._sites += len(sites)
        for number, standing in enumerate(self._effects.standings(sites)):
            self._known[number] += standing.known.sum()
            self._unnamed[number] += len(sites) - standing.named.sum()
        if sites.points is not None:
            self._with_points += int(np.isfinite(sites.points[:, 0]).sum())

    def report(self) -> None:
        if self._effects is None:
            return
        for level, known, unnamed in zip(self._effects.levels, self._known, self._unnamed, strict=True):
            text = f"{level.name}: {known:,} of {self._sites:,} sites are in a fitted unit"
            if new := self._sites - known - unnamed:
                text += f"; {new:,} are in a new one"
            if unnamed:
                text += f"; {unnamed:,} have no value, and each counts as a new one"
            tell(f"{text}.")
        if self._effects.places:
            text = f"Space: {self._with_points:,} of {self._sites:,} sites have coordinates"
            if self._with_points < self._sites:
                text += "; the others count as far from every fitted site"
            tell(f"{text}.")


log = logging.getLogger(__name__)

_SECONDS = 30


class Progress:
    def __init__(self, noun: str, total: int | None = None) -> None:
        self._what = noun if total is None else f"of {total:,} {noun}"
        self._done = 0
        self._told = time.monotonic()

    def add(self, count: int) -> None:
        self._done += count
        if time.monotonic() - self._told > _SECONDS:
            log.info(f"Predicted {self._done:,} {self._what} so far. Fewer --draws would be quicker.")
            self._told = time.monotonic()
