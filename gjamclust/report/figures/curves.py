"""Response curves, with the data that they were fitted to."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from gjamclust.data.community import Community
from gjamclust.data.responses import TYPES, ResponseTypes
from gjamclust.errors import InputError
from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.prediction.curves import EVERY_SPECIES, held_values, interacting_category, predicts_presence
from gjamclust.report.figures import style
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import largest, legend, panel_width, panels, shortened, styled, wrapped
from gjamclust.tables.cells import label
from gjamclust.wording import counted, first_few, joined_by_and, rounded

_MOST_PANELS = 12
_MOST_CURVES = len(style.MARKERS)
_USUAL_CURVES = 4
_MOST_ROWS = 4
_MOST_BANDS = 4
_MOST_HELD = 8
_LONGEST_LEVEL = 0.7
"""In inches. Longer names would squeeze the panels."""
_MOST_GREY = 150
_MOST_BINS = 8
_SITES_IN_BIN = 8
_MOST_RUG_MARKS = 500


@dataclass(frozen=True, eq=False)
class Conditions:
    """What the other covariates do along a curve, as --others and --colour-by say. `by` may be "auto"."""

    community: Community
    others: str
    by: str | None

    def category(self, covariate: str) -> str | None:
        """Return the category for each of whose levels the curves along this covariate have a line, if there is one."""
        if self.by == "auto" and self.by not in self.community.covariates:
            return interacting_category(self.community, covariate)
        return None if self.by == covariate else self.by

    def sentence(self, table: pd.DataFrame) -> str:
        """Return a caption's sentence on the other covariates, for a table of the curves that are drawn."""
        drawn = list(table.index.unique("covariate"))
        held = {
            name: value
            for name, value in held_values(self.community).items()
            if any(name not in (along, self.category(along)) for along in drawn)
        }
        if not held:
            return ""
        if self.others == "moving":
            return "The other covariates move with the one shown, as at the fitted sites."
        values = [f"{style.display_name(name)} at {_held_text(value)}" for name, value in held.items()]
        return f"Where not shown, the covariates are held: {first_few(values, _MOST_HELD)}."


def _held_text(value: str | float) -> str:
    if isinstance(value, str):
        return style.display_name(value)
    return f"{value:.0f}" if value == round(value) else rounded(value)


@dataclass(frozen=True, eq=False)
class _Covariate:
    """The curves of all species along one covariate, and the sites on it."""

    name: str
    curves: pd.DataFrame
    grid: list[Any]
    sites: np.ndarray
    """Their places along the axis. Levels are at 0, 1, ..."""
    is_category: bool
    lines: dict[str, np.ndarray]
    """If a species has a line for each level of a category: the mask of each level's sites."""
    category: str | None

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, conditions: Conditions) -> "_Covariate":
        """Take the curves along the covariate `name` from a table of curves."""
        curves = table.loc[[name]].droplevel("covariate")
        points = curves.loc[[curves.index[0]], "value"].drop_duplicates()
        grid, covariates = points.tolist(), conditions.community.covariates
        is_category = style.are_levels(points)
        sites: Any = covariates[name]
        lines = {}
        if category := conditions.category(name):
            of_sites = np.array([label(level) for level in covariates[category]], object)
            lines = {level: of_sites == level for level in curves["level"].unique()[: len(style.LEVEL_COLOURS)]}
        return cls(
            name,
            curves,
            grid,
            pd.Index(grid).get_indexer(sites) if is_category else sites,
            is_category,
            lines,
            category,
        )

    def binned(self, observed: np.ndarray) -> pd.DataFrame:
        """Return the mean `place` and observed `value` in each level, or in bins of about equally many sites."""
        sites = pd.DataFrame({"place": self.sites, "value": observed}).dropna()
        bins = sites["place"]
        if not self.is_category and bins.nunique() > _MOST_BINS:
            bins = pd.qcut(bins, int(np.clip(len(sites) // _SITES_IN_BIN, 2, _MOST_BINS)), False, duplicates="drop")
        return sites.groupby(bins.to_numpy()).mean()

    def draw(self, axes: Axes, species: str, observed: np.ndarray, marking: dict[str, Any], shift: float = 0.0) -> None:
        """Draw a species' curve and its binned data, in a `_data_style`. `shift` keeps the marks of a level apart."""
        style.draw_curve(axes, self.curves.loc[[species]], marking["color"], shift)
        means = self.binned(observed)
        x = means["place"] + (shift if self.is_category else 0)
        axes.plot(x, means["value"], linestyle="none", zorder=4, **marking)

    def draw_one(self, axes: Axes, species: str, observed: np.ndarray, colour: str = style.BLUE) -> None:
        """Draw a species alone in its panel: in this colour, or else with a line for each level."""
        if not self.lines:
            self.draw(axes, species, observed, _data_style(0) | {"color": colour})
        curves = self.curves.loc[[species]]
        for number, (level, sites) in enumerate(self.lines.items()):
            curve, marking = curves[curves["level"] == level], _level_style(number)
            shift = (number - (len(self.lines) - 1) / 2) * 0.7 / len(self.lines)
            if self.is_category or len(self.lines) <= _MOST_BANDS:
                own = replace(self, curves=curve)
                own.draw(axes, species, np.where(sites, observed, np.nan), marking, shift)
            else:
                axes.plot(curve["value"].to_numpy(float), curve["mean"], color=marking["color"], zorder=3 - number / 20)

    def draw_several(self, axes: Axes, observed: Mapping[str, np.ndarray]) -> None:
        """Draw each species of `observed` in a colour of its own."""
        for number, (species, values) in enumerate(observed.items()):
            shift = (number - (len(observed) - 1) / 2) * 0.7 / len(observed)
            self.draw(axes, species, values, _data_style(number), shift)

    def draw_others(self, axes: Axes, named: Sequence[str]) -> None:
        """Draw the mean curves of the species that are not `named`, in grey."""
        means = self.curves["mean"].drop(list(named)).to_numpy().reshape(-1, len(self.grid))
        if len(means) and not self.is_category:
            lines = [np.c_[self.grid, mean] for mean in means[:: -(-len(means) // _MOST_GREY)]]
            alpha = min(4 / len(lines) ** 0.6, 0.6)
            axes.add_collection(LineCollection(lines, colors="0.6", linewidths=0.4, alpha=alpha, zorder=0))

    def finish(self, axes: Axes) -> None:
        """Name the levels, or mark the sites along the bottom."""
        if self.is_category:
            for place in range(1, len(self.grid), 2):
                axes.axvspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
            style.name_levels(axes, self.grid, _LONGEST_LEVEL)
        else:
            marks = np.unique(np.quantile(self.sites, np.linspace(0, 1, _MOST_RUG_MARKS), method="nearest"))
            ends = np.c_[marks.repeat(2), np.tile([0, 0.025], len(marks))]  # One path draws far quicker than many.
            rug = PathPatch(Path(ends, [Path.MOVETO, Path.LINETO] * len(marks)), fill=False, color="0.3", linewidth=0.3)
            axes.add_artist(rug).set(transform=axes.get_xaxis_transform(), in_layout=False)
            axes.update_datalim([(marks[0], 0), (marks[-1], 0)], updatey=False)
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
            axes.ticklabel_format(axis="x", scilimits=(-3, 5))
        axes.set_xlabel(wrapped(self.name, panel_width(axes)))


def _data_style(number: int) -> dict[str, Any]:
    """Return the colour and the open marker for the species of this number."""
    marking = {"color": style.PALETTE[number], "marker": style.MARKERS[number]}
    return {**marking, "markersize": 3.2, "markerfacecolor": "white", "markeredgewidth": 0.7}


def _level_style(number: int) -> dict[str, Any]:
    """Return the colour and the open marker for the level of this number. The first, the reference, is black."""
    colours = [style.BLACK, *(colour for colour in style.LEVEL_COLOURS if colour != style.BLACK)]
    return _data_style(number % _MOST_CURVES) | {"color": colours[number]}


def _key(figure: Figure, names: Iterable[str]) -> None:
    """Put a legend under the figure, with the `_data_style` of each name in turn."""
    legend(figure, {name: Line2D([], [], **_data_style(number)) for number, name in enumerate(names)})


def _key_of_levels(figure: Figure, covariates: Sequence[_Covariate]) -> str:
    """Put any levels that have lines in a legend, and return the caption's sentences on them."""
    lined = {one.category: one for one in covariates if one.lines}
    if not lined:
        return ""
    keys = {}
    for category, one in lined.items():
        start = f"{style.display_name(category)}: " if len(lined) > 1 else ""
        for number, level in enumerate(one.lines):
            keys[start + style.display_name(level)] = Line2D([], [], color=_level_style(number)["color"], linewidth=2)
    legend(figure, keys, style.plain(next(iter(lined))) if len(lined) == 1 else None)
    text = f"There is a line for each level of {joined_by_and([style.display_name(name) for name in lined])}."
    if any(len(one.lines) > _MOST_BANDS and not one.is_category for one in lined.values()):
        text += f" Over {_MOST_BANDS} lines have no room for bands or marks; the CSV has their intervals."
    if any(len(set(one.curves["level"]) - {""}) > len(one.lines) for one in lined.values()):
        text += f" Only the first {len(style.LEVEL_COLOURS)} levels are drawn."
    return text


def _caption(conditions: Conditions, table: pd.DataFrame, covariates: Sequence[_Covariate], *more: str) -> str:
    """Return the caption of the curves of a `table` along these covariates, ending in `more` sentences."""
    sentences = ["Posterior means and 95% intervals.", conditions.sentence(table.loc[[one.name for one in covariates]])]
    if any(one.is_category or len(one.lines) <= _MOST_BANDS for one in covariates):
        sentences.append("Open marks are observed means, at sites where the other covariates vary.")
        if conditions.community.fitted_sites.visits:
            sentences.append("They count only what was seen, and so tend to lie below the curves of occupancy.")
    sentences += more
    if left_out := len(table.index.unique("covariate")) - len(covariates):
        sentences.append(f"The CSV also has {counted(left_out, 'other covariate')}; --show-covariates chooses.")
    return " ".join(filter(None, sentences))


def _changes(table: pd.DataFrame) -> pd.Series:
    """Return the span of each curve's means, by covariate and by species or group."""
    means = table.groupby(level=[0, 1], sort=False)["mean"]
    return means.max() - means.min()


@styled()
def response_curves(
    table: pd.DataFrame, conditions: Conditions, covariates: Sequence[str] | None, species: Sequence[str] | None
) -> Plot:
    """Draw the table of `Fit.response_curves`, for any `covariates` and `species` that the user asked for.

    Each covariate gets a panel. But a single one, or those with a line for each level, get one for each species.
    """
    community, change = conditions.community, _changes(table)
    if covariates is None:
        totals = change.groupby("covariate", sort=False).sum()
        lined = totals[[conditions.category(name) is not None for name in totals.index]]
        covariates = list(largest(lined, _MOST_ROWS) if len(lined) else largest(totals, _MOST_PANELS))
    along = [_Covariate.of(name, table, conditions) for name in covariates]
    by_species = len(along) == 1 or any(one.lines for one in along)

    ranked = list(change[list(covariates)].groupby("species", sort=False).sum().sort_values(ascending=False).index)
    room = max(_MOST_PANELS * (1 if species is None else 2) // len(along), 1) if by_species else _MOST_CURVES
    named, note = list(species or table.index.unique("species")), ""
    if len(named) > room:
        named = ranked[: room if by_species else _USUAL_CURVES]
        note = "These are the species that change most." if by_species else "The species that change most are named."
    observed = {name: _observed(community, name) for name in named}
    figure = _by_species(along, observed) if by_species else _by_covariate(along, observed)
    drawn = named if by_species else ranked
    expected = "Amount where present" if community.are_amounts(drawn) else "Expected value"
    for axes in figure.axes:
        if (place := axes.get_subplotspec()) and place.is_first_col():
            axes.set_ylabel("Probability" if predicts_presence(community) else expected)
    caption = _caption(conditions, table, along, _key_of_levels(figure, along), note)
    return Plot(figure, table, "Response curves", caption)


def _observed(community: Community, species: str) -> np.ndarray:
    """Return a species' values at the sites, as its curve describes them. Counts are brought to the median effort."""
    column = community.species.index(species)
    values = community.values[:, column].astype(float)
    if community.part == "presence":
        return np.sign(values)
    if community.part == "amount" and species in community.hurdle_species:
        return np.where(values > 0, values, np.nan)
    if community.effort is not None and TYPES[community.responses[column]].counted:
        values *= np.median(community.effort) / community.effort
    return values


def _by_covariate(covariates: Sequence[_Covariate], observed: Mapping[str, np.ndarray]) -> Figure:
    """Draw a panel for each covariate, with the species of `observed` in colour and the others in grey."""
    figure, grid = panels(len(covariates), 2 if len(covariates) == 4 else 3, 3.2, 2.2)
    for axes, covariate in zip(grid, covariates, strict=True):
        covariate.draw_others(axes, list(observed))
        covariate.draw_several(axes, observed)
        covariate.finish(axes)
        means = covariate.curves["mean"]
        if means.min() >= 0 and means.max() > 30 * max(means.median(), 1):
            top = 1.2 * axes.dataLim.y1
            axes.set_yscale("symlog", linthresh=1, linscale=0.5)
            axes.set_ylim(-0.1, top)
    _key(figure, observed)
    return figure


def _by_species(covariates: Sequence[_Covariate], observed: Mapping[str, np.ndarray]) -> Figure:
    """Draw a panel for each species of `observed` along each covariate."""
    count = len(covariates) * len(observed)
    figure, grid = panels(count, 3 if count <= _MOST_PANELS else 4, 2.6, 2.0)
    for axes, (covariate, species) in zip(grid, itertools.product(covariates, observed), strict=True):
        covariate.draw_one(axes, species, observed[species])
        covariate.finish(axes)
        axes.set_title(shortened(species, panel_width(axes), 8))
    return figure


def _shares_present(community: Community, members: np.ndarray) -> np.ndarray:
    """Return for each site the share of these species that were found, among those with presences that were sought."""
    values = community.values[:, members & ResponseTypes(community.responses).has_presences]
    sought = np.count_nonzero(~np.isnan(values), axis=1)
    return np.asarray(np.count_nonzero(values > 0, axis=1) / np.where(sought, sought, np.nan))


def _of_groups(
    table: pd.DataFrame, community: Community, found: Grouping, noun: str
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return richness curves as shares of their species, and the observed shares of the largest groups, by name."""
    shares = table.assign(**{name: table[name] / table["n_species"] for name in ("mean", "lower", "upper")})
    names = {}
    observed = {}
    for number in range(1, min(found.n_groups, _MOST_CURVES) + 1):
        if f"cluster {number}" in table.index.unique("group"):
            members = found.groups == number
            names[f"cluster {number}"] = name = f"{noun.capitalize()} {number} ({members.sum():,} species)"
            observed[name] = _shares_present(community, members)
    return shares.rename(index=names, level="group"), observed


@styled()
def richness_curves(table: pd.DataFrame, conditions: Conditions, found: Grouping | None) -> Plot:
    """Draw the table of `Fit.richness_curves`: richness along each covariate, and beside it the groups `found`.

    Where richness has a line for each level of a category, the groups are left to the table.
    """
    community = conditions.community
    totals = _changes(table).groupby("covariate", sort=False).sum()
    shares, observed = table, dict[str, np.ndarray]()
    if found and "level" not in table:
        shares, observed = _of_groups(table, community, found, found.noun)
    names = largest(totals, _MOST_ROWS if observed else _MOST_PANELS)
    along = [_Covariate.of(name, table, conditions) for name in names]
    richness = _shares_present(community, np.ones(len(community.species), bool)) * table["n_species"].max()
    figure, grid = panels(len(along) * (2 if observed else 1), 2 if observed else 3, 3.4, 2.0)
    free = iter(grid)
    for covariate in along:
        axes = next(free)
        covariate.draw_one(axes, EVERY_SPECIES, richness, "0.35" if "level" in table else style.BLACK)
        covariate.finish(axes)
        axes.set_ylabel("Expected richness")
        if axes is not grid[0]:
            axes.sharey(grid[0])
            axes.autoscale(axis="y")
        if found and observed:
            axes, of_groups = next(free), _Covariate.of(covariate.name, shares, conditions)
            of_groups.draw_several(axes, observed)
            of_groups.finish(axes)
            axes.set_ylabel(f"Share of a {found.noun} present")
    if observed:
        _key(figure, observed)
    note = ""
    if found and len(observed) < found.n_groups:
        note = f"The CSV has the curves of all {counted(found.n_groups, found.noun)}."
    caption = _caption(conditions, table, along, _key_of_levels(figure, along), note)
    return Plot(figure, table, "Richness along the covariates", caption)


@styled()
def niche_curves(table: pd.DataFrame, conditions: Conditions, found: Grouping) -> Plot:
    """Draw each niche guild's mean probability of presence along the covariates, from a table of richness curves."""
    shares, observed = _of_groups(table, conditions.community, found, "niche guild")
    if not observed:
        raise InputError("The species of the niche guilds have no presences, so the guilds have no curves.")
    names = largest(_changes(table).groupby("covariate", sort=False).sum(), _MOST_PANELS)
    along = [_Covariate.of(name, shares, conditions) for name in names]
    figure, grid = panels(len(along), 2 if len(along) == 4 else 3, 3.2, 2.2)
    for axes, covariate in zip(grid, along, strict=True):
        covariate.draw_several(axes, observed)
        covariate.finish(axes)
        if (place := axes.get_subplotspec()) and place.is_first_col():
            axes.set_ylabel("Mean probability")
    _key(figure, observed)
    note = "The largest guilds are drawn." if len(observed) < found.n_groups else ""
    shown = shares.drop(EVERY_SPECIES, level="group")
    return Plot(figure, shown, "The niche guilds along the covariates", _caption(conditions, table, along, note))
