"""Response curves, with the data that they were fitted to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from gjamclust.data.community import Community
from gjamclust.data.responses import TYPES, ResponseTypes
from gjamclust.prediction.curves import EVERY_SPECIES
from gjamclust.report.figures import style
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import largest, legend, panel_width, panels, shortened, styled, wrapped

_MOST_PANELS = 12
_MOST_CURVES = len(style.MARKERS)
_USUAL_CURVES = 4
_MOST_RICHNESS_ROWS = 4
_MOST_GREY = 150
_MOST_BINS = 8
_SITES_IN_BIN = 8
_MOST_RUG_MARKS = 500


@dataclass(frozen=True, eq=False)
class _Covariate:
    """The curves of all species along one covariate, and the sites on it."""

    name: str
    curves: pd.DataFrame
    grid: list[Any]
    sites: np.ndarray
    """Their places along the axis. Levels are at 0, 1, ..."""
    is_category: bool

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, values: Any) -> "_Covariate":
        """Take the curves along the covariate `name` from a table of curves. `values` are those of the sites."""
        curves = table.loc[[name]].droplevel("covariate")
        points = curves.loc[[curves.index[0]], "value"]
        grid = points.tolist()
        is_category = style.are_levels(points)
        return cls(name, curves, grid, pd.Index(grid).get_indexer(values) if is_category else values, is_category)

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
            style.name_levels(axes, self.grid)
        else:
            marks = np.unique(np.quantile(self.sites, np.linspace(0, 1, _MOST_RUG_MARKS), method="nearest"))
            axes.vlines(marks, 0, 0.025, "0.3", linewidth=0.3, transform=axes.get_xaxis_transform())
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3))
            axes.ticklabel_format(axis="x", scilimits=(-3, 5))
        axes.set_xlabel(wrapped(self.name, panel_width(axes)))


def _data_style(number: int) -> dict[str, Any]:
    """Return the colour and the open marker for the species of this number."""
    marking = {"color": style.PALETTE[number], "marker": style.MARKERS[number]}
    return {**marking, "markersize": 3.2, "markerfacecolor": "white", "markeredgewidth": 0.7}


def _key(figure: Figure, names: Iterable[str]) -> None:
    """Put a legend under the figure, with the `_data_style` of each name in turn."""
    legend(figure, {name: Line2D([], [], **_data_style(number)) for number, name in enumerate(names)})


def _caption(others: str) -> str:
    how = {"held": "at their median or commonest level", "moving": "moving with it as at the fitted sites"}[others]
    return (
        f"Posterior means and 95% intervals along each covariate, with the others {how}. Open marks are the observed "
        "means in each level or in bins of the sites, where the other covariates vary. Ticks at the bottom are sites."
    )


@styled()
def response_curves(
    table: pd.DataFrame,
    community: Community,
    covariates: Sequence[str] | None,
    species: Sequence[str] | None,
    others: str = "held",
) -> Plot:
    """Draw the table of `Fit.response_curves`, for any `covariates` and `species` that the user asked for.

    Each covariate gets a panel, but a single one gets a panel for each species.
    """
    means = table.groupby(["covariate", "species"], sort=False)["mean"]
    change = means.max() - means.min()
    caption = _caption(others)
    if covariates is None:
        covariates = list(largest(change.groupby("covariate", sort=False).sum(), _MOST_PANELS))
        if len(covariates) < len(table.index.unique("covariate")):
            caption += f" These are the {len(covariates)} covariates that matter most; the CSV has all."
    along = [_Covariate.of(name, table, community.covariates[name]) for name in covariates]

    ranked = list(change[list(covariates)].groupby("species", sort=False).sum().sort_values(ascending=False).index)
    room = _MOST_CURVES if len(along) > 1 else _MOST_PANELS * (1 if species is None else 2)
    named = list(species or table.index.unique("species"))
    if len(named) > room:
        named = ranked[: _USUAL_CURVES if len(along) > 1 else room]
        caption += " The species that change most are named" + ("; others are grey." if len(along) > 1 else ".")
    observed = {name: _observed(community, name) for name in named}
    figure = _by_covariate(along, observed) if len(along) > 1 else _by_species(along[0], observed)
    for axes in figure.axes:
        if (place := axes.get_subplotspec()) and place.is_first_col():
            axes.set_ylabel("Probability" if ResponseTypes(community.responses).binary.all() else "Expected value")
    return Plot(figure, table, "Response curves", caption)


def _observed(community: Community, species: str) -> np.ndarray:
    """Return a species' values at the sites. Counts are brought to the median effort, at which the curves are."""
    column = community.species.index(species)
    values = community.values[:, column].astype(float)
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


def _by_species(covariate: _Covariate, observed: Mapping[str, np.ndarray]) -> Figure:
    """Draw a panel for each species of `observed`, along one covariate."""
    figure, grid = panels(len(observed), 3 if len(observed) <= _MOST_PANELS else 4, 2.6, 2.0)
    for axes, (species, values) in zip(grid, observed.items(), strict=True):
        covariate.draw(axes, species, values, _data_style(0))
        covariate.finish(axes)
        axes.set_title(shortened(species, panel_width(axes), 8))
    return figure


@styled()
def richness_curves(table: pd.DataFrame, community: Community, clusters: Mapping[str, np.ndarray], others: str) -> Plot:
    """Draw the table of `Fit.richness_curves`. `clusters` maps the name of each one to draw to its mask of species."""
    means = table.groupby(["covariate", "group"], sort=False)["mean"]
    change = (means.max() - means.min()).groupby("covariate", sort=False).sum()
    covariates = list(largest(change, _MOST_RICHNESS_ROWS if clusters else _MOST_PANELS))
    drawn = [name for name in clusters if name in table.index.unique("group")][:_MOST_CURVES]
    shares = table.assign(**{name: table[name] / table["n_species"] for name in ("mean", "lower", "upper")})
    present = pd.DataFrame(community.values > 0, dtype=float).mask(np.isnan(community.values))
    present.loc[:, ~ResponseTypes(community.responses).has_presences] = np.nan
    richness = present.mean(axis=1).to_numpy() * table["n_species"].max()
    observed = {cluster: present.loc[:, clusters[cluster]].mean(axis=1).to_numpy() for cluster in drawn}
    figure, grid = panels(len(covariates) * (2 if drawn else 1), 2 if drawn else 3, 3.4, 2.0)
    free = iter(grid)
    for name in covariates:
        axes, along = next(free), _Covariate.of(name, table, community.covariates[name])
        along.draw(axes, EVERY_SPECIES, richness, _data_style(0) | {"color": "black"})
        along.finish(axes)
        axes.set_ylabel("Expected richness")
        if axes is not grid[0]:
            axes.sharey(grid[0])
            axes.autoscale(axis="y")
        if not drawn:
            continue
        axes, along = next(free), _Covariate.of(name, shares, community.covariates[name])
        along.draw_several(axes, observed)
        along.finish(axes)
        axes.set_ylabel("Share of a cluster present")
    caption = _caption(others)
    if drawn:
        _key(figure, observed)
        caption += " The largest groups are drawn; the CSV has the expected number of species of every cluster."
    if len(covariates) < len(change):
        caption += f" These are the {len(covariates)} covariates that matter most."
    return Plot(figure, table, "Richness along the covariates", caption)
