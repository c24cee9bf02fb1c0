"""The numbers that each type of prediction gives for a site, and the tables and maps that hold them."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gjamclust import __version__
from gjamclust.data.community import Community
from gjamclust.data.reading.grid import GridSites
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.machine import slices, usable_cores
from gjamclust.posterior.draws import Draws, central_interval
from gjamclust.posterior.site_effects.fitted import own_sites
from gjamclust.prediction import communities
from gjamclust.prediction.extrapolation import FLAGS_ADVICE, OUTSIDE, FittedRanges, RangeCheck
from gjamclust.prediction.predictor import EFFECTS, Predictor, predictor_for
from gjamclust.prediction.request import KnownCount, PredictionProgress, check_request, is_given, requested_sites
from gjamclust.record import Record
from gjamclust.settings.prediction import DrawSettings, PredictSettings
from gjamclust.tables.layers import open_layers
from gjamclust.tables.rasters import check_map, writing_map
from gjamclust.wording import Summary

log = logging.getLogger(__name__)

_SIMULATED_DRAWS = {"observation": 1000, "richness": 1000, "communities": 100}
_LISTED_DRAWS = 200


class Output:
    """One requested type of prediction. A site has a value in each of `columns`, once or for each entry of `inner`."""

    def __init__(self, community: Community, draws: Draws, request: PredictSettings, options: DrawSettings) -> None:
        self.request = request
        self.conditional = request.type == "missing" or is_given(request.given)
        default = _LISTED_DRAWS if request.each_draw else _SIMULATED_DRAWS.get(request.type)
        self.predictor = predictor_for(community, draws, options, self.conditional, default)
        posterior = self.predictor.posterior
        if self.conditional and not posterior.residual_model.correlated:
            log.info("The species of this model are independent, so one tells nothing about another.")
            self.conditional = False
        if request.type == EFFECTS and posterior.effects is None:
            raise InputError(f"--type {EFFECTS} needs a fit with groups, times or coordinates, and not --effects none.")
        self._ranges = FittedRanges(community)
        self.columns = {
            "richness": ["mean", "sd", "median", "lower", "upper"],
            "expected-richness": ["mean", "sd", "lower", "upper"],
            "extrapolation": [OUTSIDE, *self._ranges.names],
        }.get(request.type, list(community.species))
        self.inner: pd.Index | None = None
        if request.type == "communities":
            self.inner = pd.RangeIndex(1, posterior.wanted + 1, name="draw")
        elif request.each_draw:
            self.inner = pd.RangeIndex(1, posterior.size + 1, name="draw")
        elif request.type == "observation":
            self.inner = pd.Index(["median", "lower", "upper"], name="statistic")
        elif request.interval is not None and request.type in ("mean", "presence", EFFECTS):
            self.inner = pd.Index(["mean", "lower", "upper"], name="statistic")
        self.depth = 1 if self.inner is None else len(self.inner)

    def values(self, sites: Sites, given: np.ndarray | None, batch: int) -> np.ndarray:
        """Return the prediction as sites by `depth` by columns. `batch` tells one call's noise from another's."""
        shape = (len(sites), self.depth, len(self.columns))
        return self._computed(sites, given, batch).reshape(shape) if len(sites) else np.empty(shape)

    def _computed(self, sites: Sites, given: np.ndarray | None, batch: int) -> np.ndarray:
        """Return the numbers of `values` for one site or more, in any shape that keeps their order."""
        predictor = self.predictor
        kind = self.request.type
        probability = self.request.probability
        if kind == "extrapolation":
            return self._ranges.flags(sites)
        if kind == "richness":
            return communities.richness(predictor, sites, probability, given, batch)
        if kind == "expected-richness":
            everyone = np.ones((1, predictor.species), bool)
            return predictor.expected_richness(sites, everyone, lambda drawn: _summary(drawn, probability))
        if kind == "communities":
            return communities.communities(predictor, sites, given, batch)
        if kind == "observation":
            return communities.observation_interval(predictor, sites, probability, given, batch)
        if self.request.each_draw:
            return predictor.each_draw(sites, kind, given)
        if self.request.interval is not None:
            return predictor.interval(sites, kind, probability, given)
        return predictor.average(sites, (kind,), given)[kind]


def _summary(drawn: np.ndarray, probability: float) -> np.ndarray:
    """Return the mean, sd and interval's ends over the last of three axes, which holds the draws."""
    return np.dstack([drawn.mean(axis=2), drawn.std(axis=2), central_interval(drawn, probability)])


_HELD_CELLS = 1 << 21


def prediction_tables(
    community: Community, draws: Draws, sites: Any, request: PredictSettings, options: DrawSettings, ranges: RangeCheck
) -> Iterator[pd.DataFrame]:
    """Yield the predictions in the order of the sites, a few at a time. Without `sites`, they are the fitted ones.

    `ranges` counts the sites, and warns of them at the end.
    """
    check_request(community, sites, request)
    output = Output(community, draws, request, options)
    if request.type == "missing":
        yield _missing_cells(output.predictor, request.interval)
        return
    depth = output.depth if request.type == "communities" or request.each_draw else 1
    rows = int(np.clip(_HELD_CELLS // (depth * len(community.species)), 1, 1000 if output.conditional else 20_000))
    chunks = requested_sites(community, sites, request, max(rows, 1000))
    known = KnownCount(community, output.predictor.posterior.effects)
    progress = PredictionProgress("sites")
    for batch, chunk in enumerate(whole.part(part) for whole in chunks for part in slices(len(whole.labels), rows)):
        ranges.add(chunk.sites, chunk.complete.size, chunk.unfitted)
        known.add(chunk.sites)
        values = chunk.filled(output.values(chunk.sites, chunk.given, batch))
        index = pd.Index(chunk.labels, name="site")
        if output.inner is not None:
            index = pd.MultiIndex.from_product([index, output.inner])
        yield pd.DataFrame(values.reshape(len(index), -1), index, output.columns, copy=False)
        progress.add(len(chunk.labels))
    ranges.warn("" if request.type == "extrapolation" else FLAGS_ADVICE)
    known.report()


def _missing_cells(predictor: Predictor, probability: float | None) -> pd.DataFrame:
    """Return a prediction for each missing cell. With `probability`, add the interval of an observation."""
    community = predictor.posterior.community
    missing = np.isnan(community.values)
    if not missing.any():
        raise InputError("The fitted table has no missing cell.")
    incomplete = missing.any(axis=1)
    sites = own_sites(community).take(incomplete)
    given = community.values[incomplete]
    columns = predictor.average(sites, ("mean", "presence"), given)
    if probability is not None:
        ends = communities.observation_interval(predictor, sites, probability, given)
        columns |= {"lower": ends[:, 1], "upper": ends[:, 2]}
    cells = np.nonzero(missing[incomplete])
    index = pd.MultiIndex.from_arrays(
        [pd.Index(sites.labels, name="site")[cells[0]], pd.Index(community.species, name="species")[cells[1]]]
    )
    return pd.DataFrame({name: values[cells] for name, values in columns.items()}, index)


def write_map(
    community: Community,
    draws: Draws,
    source: Any,
    out: Any,
    request: PredictSettings,
    options: DrawSettings,
    inputs: Sequence[object],
) -> Summary:
    """Write predictions from the layers `source` to the GeoTIFF `out`, and return the counts of its cells."""
    check_request(community, source, request)
    if is_given(request.given):
        raise InputError("--given joins by the sites' labels, so it needs a table of sites and not layers.")
    output = Output(community, draws, request, options)
    effects = output.predictor.posterior.effects
    names = _band_names(output)
    kind = f"{request.type} of {community.part}" if community.part else request.type
    with open_layers(source) as layers:
        cells = GridSites(community, layers, request, effects is not None)
        check_map(out, *layers.files, *inputs)
        grid = cells.grid
        ranges = RangeCheck(community, "cell")
        known = KnownCount(community, effects)
        progress = PredictionProgress("cells", grid.height * grid.width)
        with writing_map(out, grid, names, layers.datasets, options.jobs or usable_cores()) as written:
            for batch, window in enumerate(written.windows):
                chunk = cells.read(window)
                ranges.add(chunk.sites, chunk.complete.size, chunk.unfitted)
                known.add(chunk.sites)
                values = output.values(chunk.sites, None, batch)
                written.write(window, chunk.complete, values.reshape(len(values), len(names)).T)
                progress.add(chunk.complete.size)
            written.note(map_tags(kind, output.predictor.posterior.size, request.probability, ranges))
            ranges.warn("" if request.type == "extrapolation" else FLAGS_ADVICE)
    known.report()
    return ranges.figures()


def map_tags(kind: str, draws: int, probability: float, ranges: RangeCheck) -> Record:
    """Return what a map stores about how it was made."""
    return {
        "TIFFTAG_SOFTWARE": f"gjamclust {__version__}",
        "type": kind,
        "draws": draws,
        "interval": probability,
        "cells_outside_fitted_range": ranges.figures()["outside"],
    }


def _band_names(output: Output) -> list[str]:
    """Return the names of a map's bands. The means come first and are plain, so that an interval only adds bands."""
    if output.inner is None:
        return output.columns
    endings = [f" draw {key}" if output.inner.name == "draw" else f" {key}" for key in output.inner]
    return [column + ending.removesuffix(" mean") for ending in endings for column in output.columns]
