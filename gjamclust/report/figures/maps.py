"""Maps of predictions, and the figure of what a scenario changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D
from matplotlib.transforms import Affine2D

from gjamclust.errors import InputError
from gjamclust.report.figures import style
from gjamclust.report.figures.effects import SIGNS, draw_intervals
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import new_figure, panel_width, shortened, styled, wrapped

MOST_MAPS = 12
_MOST_SPECIES = 30
_STRIPED_PIXELS = 600


@dataclass(frozen=True, eq=False)
class Places:
    """Where the values of a map lie: at scattered points, or in the cells of a grid, row by row."""

    points: pd.DataFrame
    """Two columns, named after the axes."""
    lonlat: bool
    shape: tuple[int, ...] | None = None
    """The rows and columns of a grid."""
    to_map: np.ndarray | None = None
    """The affine matrix from a grid's (column, row) to the map's coordinates."""
    step: int = 1
    """Of the layers' rows and columns, the grid has one in this many."""

    @property
    def xy(self) -> tuple[np.ndarray, np.ndarray]:
        """The points as they are drawn. Scattered ones that span the date line are put side by side."""
        x, y = self.points.to_numpy().T
        if self.lonlat and self.shape is None and _span(x % 360) < _span(x) - 1:
            x = x % 360
        return x, y

    @property
    def stretch(self) -> float:
        """How many times longer a unit of y is on the ground than one of x."""
        return 1 / max(np.cos(np.radians(np.nanmean(self.xy[1]))), 0.05) if self.lonlat else 1.0

    @property
    def tallness(self) -> float:
        """The map's height over its width, kept between 0.3 and 2."""
        x, y = self.xy
        return float(np.clip(self.stretch * _span(y) / max(_span(x), 1e-12), 0.3, 2.0))


def _span(values: np.ndarray) -> float:
    return float(np.fmax.reduce(values) - np.fmin.reduce(values))


@dataclass(frozen=True, eq=False)
class Mapped:
    """Values at places, with a column for each map, and NaN where there is no prediction."""

    places: Places
    values: pd.DataFrame
    outside: np.ndarray
    """Whether each place has a covariate outside its fitted range."""
    label: str

    def __post_init__(self) -> None:
        if not self.drawn.any():
            raise InputError("No place has all its covariates and coordinates, so there is nothing to map.")

    @property
    def drawn(self) -> np.ndarray:
        """Whether each place has a value and coordinates."""
        return np.asarray(self.values.notna().any(axis=1) & self.places.points.notna().all(axis=1))

    def table(self) -> pd.DataFrame:
        """Return a row for each place that is drawn: its coordinates, its values, and whether it is `outside`."""
        outside = pd.Series(self.outside, name="outside")
        return pd.concat([self.places.points, self.values, outside], axis=1)[self.drawn]

    def notes(self) -> str:
        """Return the caption's sentences on extrapolation, and on places that are not drawn."""
        drawn, gridded = self.drawn, self.places.shape is not None
        text = "Every place lies within the fitted range of each covariate."
        if share := self.outside[drawn].mean():
            text = (
                f"{'Stripes' if gridded else 'Crosses'} mark the {100 * share:.2g}% of the places where a covariate "
                "lies outside its fitted range, so that the model extrapolates."
            ).replace("1e+02", "100")
        if self.places.step > 1:
            text += f" One cell in {self.places.step} is drawn along each axis."
        if not gridded and not drawn.all():
            text += f" Left out: {np.count_nonzero(~drawn):,} sites without a prediction or coordinates."
        return text


def _draw_map(axes: Axes, mapped: Mapped, column: str, scale: dict[str, Any], inches: float) -> None:
    """Draw one column as a map about this wide, with its colour bar. `scale` has the colours, and any limits."""
    places, values = mapped.places, mapped.values[column].to_numpy()
    x, y = places.xy
    if places.shape is None:
        drawn, outside = mapped.drawn, mapped.drawn & mapped.outside
        size = np.clip(2200 * inches**2 * places.tallness / len(x), 1, 30)
        edge = 0.2 if len(x) <= 1000 else 0
        marks: Any = axes.scatter(x[drawn], y[drawn], size, values[drawn], edgecolors="0.4", linewidths=edge, **scale)
        axes.scatter(x[outside], y[outside], max(size, 4), "black", marker="x", linewidths=0.3)
    else:
        marks = _draw_grid(axes, places, values, mapped.outside, scale)
    axes.set_aspect(places.stretch)
    axes.locator_params(nbins=3)
    axes.ticklabel_format(style="plain", useOffset=False)
    axes.tick_params("y", labelrotation=90)
    for label in axes.get_yticklabels():
        label.set_verticalalignment("center")
    axes.set(xlabel=shortened(places.points.columns[0], 1.5), ylabel=shortened(places.points.columns[1], 1.0))
    bar = axes.figure.colorbar(marks, ax=axes, location="bottom", fraction=0.04, aspect=25, pad=0.03)
    bar.set_label(wrapped(mapped.label, panel_width(axes), style.SMALLEST_TYPE), size=style.SMALLEST_TYPE)
    bar.ax.locator_params(nbins=4)


def _draw_grid(axes: Axes, places: Places, values: np.ndarray, outside: np.ndarray, scale: dict[str, Any]) -> Any:
    """Draw a value in each cell of a grid, with stripes over those that are `outside`, and return the image."""
    assert places.shape is not None
    rows, columns = places.shape
    to_map = Affine2D(places.to_map)
    placing: dict[str, Any] = {"extent": (0, columns, rows, 0), "transform": to_map + axes.transData}
    image = axes.imshow(values.reshape(rows, columns), interpolation="nearest", **placing, **scale)
    if outside.any():
        zoom = max(_STRIPED_PIXELS // max(rows, columns), 1)
        fine = outside.reshape(rows, columns).repeat(zoom, axis=0).repeat(zoom, axis=1)
        phase = np.add.outer(*map(np.arange, fine.shape)) % 8
        stripes = np.ma.masked_where(~fine | (phase > 1), phase)  # A light line and a dark one show on any colour.
        axes.imshow(stripes, ListedColormap(["white", "0.2"]), vmin=0, vmax=1, interpolation="nearest", **placing)
    corners = to_map.transform([(0, 0), (columns, 0), (0, rows), (columns, rows)])
    low, high = corners.min(axis=0), corners.max(axis=0)
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    return image


@styled()
def predicted(mapped: Mapped) -> Plot:
    """Draw a map of each column of predictions. Probabilities share one scale."""
    count = mapped.values.shape[1]
    width = {1: 5.5, 2: 3.5, 4: 3.5}.get(count, 2.36)
    width = min(width, style.figure_width(), 6.5 / mapped.places.tallness)
    height = mapped.places.tallness * (width - 0.5) + 1.15
    figure, grid = style.panels(count, 2 if count == 4 else 3, width, height)
    scale: dict[str, Any] = {"cmap": "viridis"}
    if mapped.label.startswith("Probability"):
        scale |= {"vmin": 0, "vmax": 1}
    for axes, name in zip(grid, mapped.values.columns, strict=True):
        _draw_map(axes, mapped, name, scale, width - 0.5)
        if mapped.label != "Expected richness":
            axes.set_title(shortened(name, panel_width(axes), 8))
    return Plot(figure, mapped.table(), mapped.label, f"Posterior means. {mapped.notes()}")


@styled()
def change(species: pd.DataFrame, unit: str, mapped: Mapped | None, asked: Sequence[str] | None) -> Plot:
    """Draw the net change of the species `asked` for, or of those that change most, under any map of the change.

    `species` is the table of `Fit.change`, whose ranges are in this `unit`.
    """
    net = species["net"].dropna()
    names = list(asked or net[net.abs().nlargest(_MOST_SPECIES).index].sort_values(ascending=False).index)
    heights = [style.rows_height(len(names)) + 0.9]
    if mapped:
        heights.insert(0, min(mapped.places.tallness * (style.figure_width(5.5) - 0.5), 2.7) + 1.0)
    figure = new_figure(5.5, sum(heights))
    parts: Any = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)
    axes = parts[-1, 0].subplots()
    draw_intervals(axes, *(species.loc[names, column] for column in ("net", "net_lower", "net_upper")))
    style.name_ticks(axes.yaxis, names, heights[-1] - 0.9)
    axes.set_xlabel(f"Net change in range ({unit.replace('km2', 'km²')})")
    style.legend(figure, {name: Line2D([], [], color=colour, marker=".") for name, colour in SIGNS.items()})
    caption = "Each species' expected gain less its loss, with a 95% interval, if it can reach every place."
    if not asked and len(names) < len(net):
        caption += f" These are the {len(names)} of {len(net):,} species that change most; --show-species chooses."
    if mapped:
        reach = max(float(mapped.values["change"].abs().max()), 1e-6)
        scale = {"cmap": style.DIVERGING, "vmin": -reach, "vmax": reach}
        _draw_map(parts[0, 0].subplots(), mapped, "change", scale, (heights[0] - 1.0) / mapped.places.tallness)
        caption = f"Above, the posterior mean change in richness. {mapped.notes()} Below: e{caption[1:]}"
    return Plot(figure, species, "Change under the scenario", caption)
