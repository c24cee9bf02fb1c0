"""A request for predictions: whether it makes sense, the sites that it is about, and what is said of them."""

import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.reading.grid import extent
from gjamclust.data.reading.new_sites import Chunk, read_given, read_new_sites
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import FIELD, Sites, Structure, axes_of, level_names
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.site_effects.fitted import FittedEffects, own_sites
from gjamclust.settings.data import FROM_COUNTS
from gjamclust.settings.prediction import PredictSettings, SiteSettings
from gjamclust.tables.labels import shown
from gjamclust.tables.rasters import is_layers
from gjamclust.wording import tell, warn

log = logging.getLogger(__name__)

_SECONDS = 30


def check_request(community: Community, sites: Any, request: PredictSettings) -> None:
    """Refuse options of `predict` that contradict each other, the `sites` or the fit."""
    if request.type == "missing" and not (sites is request.given is request.effort is None):
        raise InputError("--type missing fills in the fitted table. Leave out the sites, --given and --effort.")
    if sites is None and request.where is not None:
        raise InputError("--where chooses rows of a sites table. Pass that table too.")
    if sites is None and request.label_column is not None:
        raise InputError("--label-column names a column of a sites table. Pass that table too.")
    if sites is not None and request.given is True:
        raise InputError("At new sites, --given needs the table of the species observed there.")
    if community.fitted_sites.visits and request.type == "observation":
        raise InputError(
            "After a fit to visits, predictions are of occupancy, which is never observed. Use --type mean."
        )
    if is_given(request.given) and request.type in ("expected-richness", "site-effects", "extrapolation"):
        raise InputError(f"--type {request.type} takes no --given.")
    if request.type in ("presence", "richness", "expected-richness"):
        need_presences(community, f"--type {request.type}")
    check_sites(community, sites, request)


def check_sites(community: Community, sites: Any, request: SiteSettings) -> None:
    """Refuse an --effort or --epsg that these `sites`, or this fit, cannot use. Warn of an unfitted effort."""
    effort = request.effort_asked
    if effort is not None and community.effort is None:
        raise InputError("The run was fitted without --effort, so its predictions do not depend on one.")
    if effort in FROM_COUNTS or (sites is None and isinstance(effort, str)):
        raise InputError(f"--effort {request.effort} is neither a number nor a column of a sites table.")
    if isinstance(effort, float) and community.effort is not None and community.has_effort_term:
        low, high = community.effort.min(), community.effort.max()
        if not low <= effort <= high:
            warn(f"--effort {effort:g} lies outside the fitted {low:g} to {high:g}, so its term is extrapolated.")
    if request.epsg is not None and not (is_layers(sites) and len(community.structure.coordinates) == 2):
        raise InputError("--epsg places the cells of layers, for a fit with --coordinates X,Y. Leave it out.")


def need_presences(community: Community, asker: str) -> None:
    """Refuse a fit in which no species can be present or absent. `asker` names what needs them."""
    if not ResponseTypes(community.responses).has_presences.any():
        raise InputError(f"{asker} needs presences, but every response is continuous.")


def is_given(given: Any) -> bool:
    """Return whether the option `given` asks to predict from other species: it is a table, or True."""
    return given is not None and given is not False


def given_values(community: Community, given: Any, sites: Sites, own: np.ndarray) -> np.ndarray | None:
    """Return what is known of the species at the sites, or None. `given` is a table, or True for the `own` values."""
    if not is_given(given):
        return None
    return own if given is True else read_given(community, given, sites.labels)


def requested_sites(community: Community, table: Any, request: PredictSettings, rows: int) -> Iterator[Chunk]:
    """Yield the sites of `table` about `rows` at a time, or else all the fitted ones, with any given values."""
    effort = request.effort_asked
    if table is None:
        sites = own_sites(community) if is_given(request.given) else community.fitted_sites
        if effort is not None:
            efforts = np.full(len(sites), effort)
            design = Formula.from_record(community.formula).with_effort(sites.design, efforts)
            sites = dataclasses.replace(sites, design=design, effort=efforts)
        known = given_values(community, request.given, sites, community.values)
        yield Chunk(sites.labels, np.ones(len(sites), bool), sites, known)
        return
    given = request.given if is_given(request.given) else None
    effort_unknown = effort is None and community.reading.settings.effort in FROM_COUNTS
    counts = ResponseTypes(community.responses).counted
    reading = {"visits": request.visits, "unrecorded_sites": request.unrecorded_sites}
    for chunk in read_new_sites(community, table, request, rows, given, **reading):
        if effort_unknown and chunk.given is not None and not np.isnan(chunk.given[:, counts]).all():
            raise InputError(
                "The run took its effort from the counts. To give counts, pass their totals or sizes as --effort."
            )
        yield chunk


def unit_levels(structure: Structure) -> list[str]:
    """Return the names of the levels whose units a user knows: not those of slopes, nor the species' own field."""
    return [name for name in level_names(dataclasses.replace(structure, slopes=())) if name != FIELD]


class KnownCount:
    """Counts the predicted sites that share a unit with the fitted ones, or lie near them. Silent without `effects`."""

    def __init__(self, community: Community, effects: FittedEffects | None) -> None:
        self._structure = community.structure
        self._effects = effects
        self._fitted_points = community.fitted_sites.points
        self._far = 0
        self._far_example = ""
        self._sites = 0
        self._with_points = 0
        self._known = np.zeros(len(effects.levels) if effects else 0, int)
        self._unnamed = self._known.copy()

    def add(self, sites: Sites) -> None:
        """Count these sites."""
        if self._effects is None:
            return
        self._sites += len(sites)
        for number, standing in enumerate(self._effects.standings(sites)):
            self._known[number] += standing.known.sum()
            self._unnamed[number] += len(sites) - standing.named.sum()
        if sites.points is not None:
            self._with_points += int(np.isfinite(sites.points[:, 0]).sum())
            self._add_far(sites, sites.points)

    def _add_far(self, sites: Sites, points: np.ndarray) -> None:
        """Count the points that lie beyond the fitted places by more than the extent of those."""
        fitted = self._fitted_points
        assert fitted is not None
        reach = np.ptp(fitted, axis=0).max()
        far = ((points < fitted.min(axis=0) - reach) | (points > fitted.max(axis=0) + reach)).any(axis=1)
        if far.any() and not self._far:
            axes, row = self._structure.coordinates, int(far.argmax())
            place = ", ".join(f"{value:.8g}" for value in axes_of(self._structure, points[[row]])[0])
            fitted_range = extent(axes, axes_of(self._structure, fitted))
            self._far_example = f"{shown(sites.labels[row])} is at ({place}), but the fitted sites have {fitted_range}."
        self._far += int(far.sum())

    def report(self) -> None:
        """Tell the counts, and warn of sites whose coordinates are far from all the fitted ones."""
        if self._effects is None:
            return
        for level, known, unnamed in zip(self._effects.levels, self._known, self._unnamed, strict=True):
            if level.name not in unit_levels(self._structure):
                continue
            text = f"{level.name}: {known:,} of {self._sites:,} sites are in a fitted unit"
            if new := self._sites - known - unnamed:
                text += f"; {new:,} are in a new one"
            if unnamed:
                text += f"; {unnamed:,} have no value, and each counts as a new one"
            tell(f"{text}.")
        if self._structure.coordinates:
            text = f"Space: {self._with_points:,} of {self._sites:,} sites have coordinates"
            if self._with_points < self._sites:
                text += "; the others count as far from every fitted site"
            tell(f"{text}.")
        if self._far:
            warn(
                f"{self._far:,} of {self._sites:,} sites lie far from every fitted site, and so get next to no spatial "
                f"effect. {self._far_example} Check the units and the order of the coordinates, and blank any code for "
                "no data."
            )


class PredictionProgress:
    """Says now and then how many of `total` sites or cells a long prediction has done."""

    def __init__(self, noun: str, total: int | None = None) -> None:
        self._what = noun if total is None else f"of {total:,} {noun}"
        self._done = 0
        self._told = time.monotonic()

    def add(self, count: int) -> None:
        """Count so many more as done, and say so if nothing has been said for a while."""
        self._done += count
        if time.monotonic() - self._told > _SECONDS:
            log.info(f"Predicted {self._done:,} {self._what} so far. Fewer --draws would be quicker.")
            self._told = time.monotonic()
