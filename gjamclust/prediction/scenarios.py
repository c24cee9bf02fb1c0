"""What a scenario changes between two tables of sites, or two sets of layers.

The change is taken under each draw in turn, so that what the two predictions share cancels. A site keeps its residuals.
With p and q a species' probabilities before and after, it is then gained with probability max(q - p, 0) and lost with
probability max(p - q, 0).
"""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.grid import GridSites
from gjamclust.data.reading.new_sites import Chunk, read_paired_sites
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.machine import slices, thread_pool, usable_cores
from gjamclust.posterior.draws import Draws, central_interval
from gjamclust.prediction.extrapolation import RangeCheck
from gjamclust.prediction.outputs import map_tags
from gjamclust.prediction.predictor import Predictor, predictor_for
from gjamclust.prediction.request import KnownCount, PredictionProgress, check_sites, need_presences
from gjamclust.record import Record
from gjamclust.settings.prediction import ChangeSettings, DrawSettings
from gjamclust.tables.layers import open_layers, refuse_other_grid
from gjamclust.tables.rasters import is_layers, refuse_stray_companions, writing_map
from gjamclust.tables.writing import ResultFolder, write_numbers
from gjamclust.wording import counted, warn
from gjamclust_kernels.prediction.expectations import compare

_SITE_COLUMNS = ["before", "after"]
_SITE_COLUMNS += [name + end for name in ("change", "gain", "loss", "turnover") for end in ("", "_lower", "_upper")]
_SPECIES_COLUMNS = ["before", "after"]
_SPECIES_COLUMNS += [name + end for name in ("gain", "loss", "net", "relative") for end in ("", "_lower", "_upper")]
_TASK_SITES = 1024
_DRAWS = 1000
_CHUNK_SITES = 20_000
_COLUMNS = [*_SITE_COLUMNS, "outside_before", "outside_after"]
_MOST_SHOWN = 5


class _Changes:
    """Takes the sites a chunk at a time, and keeps only each species' sums under each draw."""

    def __init__(self, predictor: Predictor, probability: float) -> None:
        self._predictor = predictor
        self._probability = probability
        self._species = np.zeros((predictor.species, 3, predictor.posterior.size))

    def add(self, before: Sites, after: Sites, areas: np.ndarray) -> np.ndarray:
        """Add these sites to the species' sums, weighted by their `areas`, and return their `_SITE_COLUMNS`."""
        table = np.empty((len(before), len(_SITE_COLUMNS)))

        def work(rows: slice) -> np.ndarray:
            sites, species = self._sums(before.take(rows), after.take(rows), areas[rows])
            table[rows] = self._site_summary(*sites.swapaxes(0, 1))
            return species

        threads = self._predictor.jobs or usable_cores()
        tasks = slices(len(before), min(_TASK_SITES, self._predictor.posterior.most_sites))
        with thread_pool(threads) as pool:
            for some in slices(len(tasks), 8 * threads):  # Few sums wait, and they are added in one order.
                for species in pool.map(work, tasks[some]):
                    self._species += species
        return table

    def _sums(self, before: Sites, after: Sites, areas: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability before, the gain and the loss, summed by site and by species, with the draws last."""
        predictor = self._predictor
        size = predictor.posterior.size
        sites = np.empty((len(before), 3, size), np.float32)
        species = np.zeros((predictor.species, 3, size), np.float32)
        pieces = zip(predictor.by_lanes(before, "presence"), predictor.by_lanes(after, "presence"), strict=True)
        for (rows, draws, first), (_, _, second) in pieces:
            by_site = np.empty((len(first), 3, first.shape[2]), np.float32)
            by_species = np.zeros((predictor.species, *by_site.shape[1:]), np.float32)
            compare(first, second, areas[rows], by_site, by_species)
            sites[rows, :, draws] = by_site[..., : draws.stop - draws.start]
            species[..., draws] += by_species[..., : draws.stop - draws.start]
        return sites, species

    def _site_summary(self, before: np.ndarray, gain: np.ndarray, loss: np.ndarray) -> np.ndarray:
        """Return the `_SITE_COLUMNS`. Turnover is the share of the species ever present that are so only once."""
        return self._summary(before, gain - loss, [gain - loss, gain, loss, _ratio(gain + loss, before + gain)])

    def _summary(self, before: np.ndarray, net: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
        """Return the means before and after, then the mean and interval of each of `others`. Draws are columns."""
        columns = [before.mean(axis=1), (before + net).mean(axis=1)]
        for drawn in others:
            columns += [drawn.mean(axis=1), central_interval(drawn, self._probability)]
        return np.column_stack(columns)

    def species(self) -> pd.DataFrame:
        """Return the table of each species' change, summed over all the sites so far."""
        before, gain, loss = self._species.copy().swapaxes(0, 1)
        net = gain - loss
        rising = (net > 0).mean(axis=1)
        table = np.column_stack([self._summary(before, net, [gain, loss, net, _ratio(net, before)]), rising])
        posterior = self._predictor.posterior
        table[~posterior.responses.has_presences] = np.nan
        return pd.DataFrame(
            table, pd.Index(posterior.community.species, name="species"), [*_SPECIES_COLUMNS, "p_increase"]
        )


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Return part / whole, and 0 where both are 0."""
    return np.asarray(part / np.maximum(whole, 1e-30))


def _placed_like(sites: Sites, other: Sites) -> Sites:
    """Return the sites with any group, time or place that they lack taken from `other`.

    Otherwise an effect that only one side has would pass for a change.
    """
    units = {**other.units, **sites.units}
    for level in sites.units.keys() & other.units.keys():
        pairs = zip(sites.units[level], other.units[level], strict=True)
        units[level] = [theirs if own is None else own for own, theirs in pairs]
    times = _filled(sites.times, other.times)
    points = _filled(sites.points, other.points)
    return dataclasses.replace(sites, units=units, times=times, points=points)


def _filled(own: np.ndarray | None, other: np.ndarray | None) -> np.ndarray | None:
    """Return `own` with the values of `other` wherever it is NaN or None."""
    if own is None:
        return other
    if other is None:
        return own
    return np.where(np.isnan(own), other, own)


def _count_moved(before: Sites, after: Sites) -> int:
    """Return how many of these sites, which are placed like each other, get another unit, time or place."""
    moved = np.zeros(len(before), bool)
    for level, labels in before.units.items():
        moved |= np.array(labels, object) != np.array(after.units[level], object)
    if before.times is not None and after.times is not None:
        moved |= np.abs(after.times - before.times) > 0
    if before.points is not None and after.points is not None:
        moved |= (np.abs(after.points - before.points) > 0).any(axis=1)
    return int(moved.sum())


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What a scenario does to each species, and to each site."""

    species: pd.DataFrame
    sites: pd.DataFrame
    """It has no rows for layers, whose cells go into a map."""
    unit: str
    """Of the species' ranges: sites, cells or km2."""
    counts: Record
    """The sites that were predicted, left blank, and out of range, `before` and `after`."""

    def __repr__(self) -> str:
        species = self.species.dropna()
        rising = species[species["net_lower"] > 0].nlargest(len(species), "net")
        falling = species[species["net_upper"] < 0].nsmallest(len(species), "net")
        text = (
            f"Of {len(species):,} species, {len(rising):,} clearly gain and {len(falling):,} clearly lose: "
            "the interval of their net change excludes 0."
        )
        shown = pd.concat([rising.head(_MOST_SHOWN), falling.head(_MOST_SHOWN)[::-1]])
        if shown.empty:
            return text
        decimals = int(np.clip(1 - np.floor(np.log10(shown["net"].abs().min())), 1, 8))  # Two digits of each change.
        columns = shown[["before", "after", "net", "net_lower", "net_upper"]]
        table = columns.to_string(float_format=lambda value: f"{value:,.{decimals}f}")
        return f"{text}\n\nThe largest changes, in {self.unit}:\n{table}"


class _Comparison:
    """One call of `change`: it adds up the sites or cells, and counts those to warn of."""

    def __init__(
        self, community: Community, draws: Draws, request: ChangeSettings, options: DrawSettings, noun: str
    ) -> None:
        self.community = community
        self.request = request
        self.predictor = predictor_for(community, draws, options, False, _DRAWS)
        self.changes = _Changes(self.predictor, request.interval)
        self.before = RangeCheck(community, noun, "the baseline")
        self.after = RangeCheck(community, noun, "the scenario")
        self.known = KnownCount(community, self.predictor.posterior.effects)
        self.moved = 0
        self.noun = noun

    def add(self, before: Chunk, after: Chunk, areas: np.ndarray) -> tuple[Chunk, np.ndarray]:
        """Count the rows that are complete on both sides. Return the chunk of those, and their `_COLUMNS`."""
        complete = before.complete & after.complete
        before, after = before.only(complete), after.only(complete)
        self.before.add(before.sites, complete.size, before.unfitted | after.unfitted)
        self.after.add(after.sites, complete.size)
        first = _placed_like(before.sites, after.sites)
        second = _placed_like(after.sites, before.sites)
        self.known.add(first)
        if self.predictor.posterior.effects:
            self.moved += _count_moved(first, second)
        outside = [self.before.ranges.flags(chunk.sites)[:, 0] for chunk in (before, after)]
        return before, np.column_stack([self.changes.add(first, second, areas[complete]), *outside])

    def of_tables(self, sites: Any, scenario: Any) -> Change:
        """Return the change between two tables of the same sites."""
        progress = PredictionProgress("sites")
        tables = []
        for before, after in read_paired_sites(self.community, sites, scenario, self.request, _CHUNK_SITES):
            chunk, values = self.add(before, after, np.ones(before.complete.size))
            tables.append(pd.DataFrame(chunk.filled(values), pd.Index(before.labels, name="site"), _COLUMNS))
            progress.add(chunk.complete.size)
        return self.result(pd.concat(tables), "sites")

    def of_layers(self, sources: Sequence[Any], out: Any, inputs: Sequence[object]) -> Change:
        """Compare two sets of layers, and write the map and the table of species into the folder `out`."""
        posterior = self.predictor.posterior
        with contextlib.ExitStack() as closing:
            layers = [closing.enter_context(open_layers(source)) for source in sources]
            before, after = (GridSites(self.community, one, self.request, bool(posterior.effects)) for one in layers)
            refuse_other_grid(after.layers.first, before.layers.first)
            inputs = [*inputs, *before.layers.files, *after.layers.files]
            folder = ResultFolder(out, "change", self.request.overwrite, inputs)
            species_path, map_path = closing.enter_context(folder.writing(["species.csv", "sites.tif"]))
            refuse_stray_companions(map_path)
            grid = before.grid
            datasets = [*before.layers.datasets, *after.layers.datasets]
            progress = PredictionProgress("cells", grid.height * grid.width)
            with writing_map(map_path, grid, _COLUMNS, datasets, self.predictor.jobs or usable_cores()) as written:
                for window in written.windows:
                    first, second = before.read(window), after.read(window)
                    areas = np.ones(first.complete.size)
                    if grid.on_earth:
                        areas[first.complete] = grid.areas(*(axis[first.complete] for axis in window.centres()))
                    chunk, values = self.add(first, second, areas)
                    written.write(window, chunk.complete, values.T)
                    progress.add(chunk.complete.size)
                written.note(map_tags("change", posterior.size, self.request.interval, self.after))
            result = self.result(pd.DataFrame(columns=_COLUMNS), "km2" if grid.on_earth else "cells")
            write_numbers([result.species], species_path)
        return result

    def result(self, sites: pd.DataFrame, unit: str) -> Change:
        """Give the warnings, and return the change with this table of sites and this unit of ranges."""
        self.before.warn("outside_before flags them.")
        self.after.warn("outside_after flags them.", blanks=False)
        self.known.report()
        if self.moved:
            warn(
                f"The scenario gives {counted(self.moved, self.noun)} another unit, time or place, so the "
                "change includes that of their effects. For the covariates' part alone, leave those out of it."
            )
        counts = {"before": self.before.figures(), "after": self.after.figures()}
        return Change(self.changes.species(), sites, unit, counts)


def change(
    community: Community,
    draws: Draws,
    sources: tuple[Any, Any],
    out: Any,
    request: ChangeSettings,
    options: DrawSettings,
    inputs: Sequence[object],
) -> Change:
    """Return the change between the two `sources`, the sites and the scenario, and write it into any folder `out`."""
    need_presences(community, "change")
    if any(source is None for source in sources):
        raise InputError("change needs both the sites and the scenario.")
    check_sites(community, sources[0], request)
    gridded = is_layers(sources[0])
    if gridded != is_layers(sources[1]):
        raise InputError("The sites and the scenario must both be tables, or both be layers.")
    if gridded and out is None:
        raise InputError("From layers the result is a map. Pass the folder for it as out.")
    comparison = _Comparison(community, draws, request, options, "cell" if gridded else "site")
    if gridded:
        return comparison.of_layers(sources, out, inputs)
    if out is None:
        return comparison.of_tables(*sources)
    folder = ResultFolder(out, "change", request.overwrite, [*inputs, *sources])
    with folder.writing(["species.csv", "sites.csv"]) as (species_path, sites_path):
        result = comparison.of_tables(*sources)
        write_numbers([result.species], species_path)
        write_numbers([result.sites], sites_path)
    return result
