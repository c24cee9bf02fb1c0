"""Figures of the residuals' axes and parts: the ordination, spatial scores, and correlations by level."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.transforms import Bbox

from gjamclust.data.sites import Structure
from gjamclust.posterior.ordination import Ordination
from gjamclust.report.figures import style
from gjamclust.report.figures.pairs import LEAST_REACH, sure_below
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import panel_width, panels, shortened, styled, wrapped
from gjamclust.tables.labels import natural_key

_MOST_NAMED = 14
_MOST_AVOIDED = 2000
_OTHERS = "0.65"
_NAME: dict[str, Any] = {"size": style.SMALLEST_TYPE, "ha": "center", "va": "center"}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0}
_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
_OFFSETS = [(x * reach, y * reach) for reach in (3, 9, 17, 27, 40, 55) for x, y in _DIRECTIONS]
"""Where a name may stand, in points from its species, the nearest first."""
_MOST_AXES = 4
_LEAST_SHARE = 0.05
_LEAST_SCORE = 2.0
"""The colours reach at least two prior sds, so that a field which the data do not show looks faint."""


@styled()
def ordination(
    axes_of: Ordination,
    groups: np.ndarray | None,
    colours: pd.Series | None,
    asked: Sequence[str] | None,
    noun: str = "group",
) -> Plot:
    """Draw the sites and species on the first two axes, naming the species `asked` for or else outlying ones.

    `groups` colour the species, from 1, with 0 for none. `colours` has a value for each site.
    """
    figure, (left, right) = panels(2, 2, 3.6, 3.3 if groups is None and colours is None else 3.9)
    sites, species = _plane(axes_of.sites), _plane(axes_of.species)
    _draw_sites(left, sites, colours)
    size = np.clip(3000 / len(species), 7, 22)
    if groups is None or not groups.any():
        right.scatter(species[:, 0], species[:, 1], size, linewidths=0)
    else:
        _draw_levels(right, species, size, groups, [group for group in range(1, 15) if group in groups], noun.title())
    names = [f"Axis {number + 1} ({share:.0%})" for number, share in enumerate(axes_of.shares[:2])]
    for axes, title in ((left, "Sites"), (right, "Species")):
        axes.set(title=title, xlabel=names[0], ylabel=names[1] if names[1:] else "Rank on axis 1")
        axes.axvline(0, color="0.85", linewidth=0.8, zorder=0)
        axes.axhline(0, color="0.85", linewidth=0.8, zorder=0)
        axes.locator_params(nbins=5)
    right.margins(0.2, 0.12)
    distance = pd.Series(np.hypot(*(species / np.maximum(np.ptp(species, axis=0), 1e-9)).T), axes_of.species.index)
    wanted = list(asked or distance.nlargest(3 * _MOST_NAMED).index)
    points = species[axes_of.species.index.get_indexer(wanted)]
    avoided = points if asked else np.r_[points, species[:: -(-len(species) // _MOST_AVOIDED)]]
    figure.draw_without_rendering()  # Lays it out, so that the room for names is known.
    _name_points(right, points, wanted, avoided, len(asked or ()) or _MOST_NAMED)

    frames = {"species": axes_of.species.rename_axis("name"), "site": axes_of.sites.rename_axis("name")}
    if colours is not None:
        frames["site"] = frames["site"].assign(colour=colours.to_numpy())
    caption = (
        "Sites and species on the two main axes of what the covariates leave. A species is more likely than the "
        "covariates predict at the sites that lie in its direction from the centre. "
        f"{'Outlying species' if asked is None else 'The species asked for'} are named, where there is room."
    )
    return Plot(figure, pd.concat(frames, names=["kind"]), "Ordination of the residuals", caption)


def _plane(scores: pd.DataFrame) -> np.ndarray:
    """Return two coordinates for each row of scores: the first two axes, or the only one and the rank on it."""
    return scores.to_numpy()[:, :2] if scores.shape[1] > 1 else np.c_[scores, scores.rank(method="first")]


def _draw_sites(axes: Axes, points: np.ndarray, colours: pd.Series | None) -> None:
    """Draw the sites at `points`, coloured by a scale or by level, with its key."""
    x, y = points.T
    size = np.clip(5000 / len(points), 3, 16)
    if colours is None:
        axes.scatter(x, y, size, "0.35", linewidths=0, alpha=0.6)
    elif colours.dtype.kind == "f" and colours.nunique() > 2:
        scale = colormaps["viridis"].with_extremes(bad=_OTHERS)
        marks = axes.scatter(x, y, size, colours.to_numpy(), cmap=scale, plotnonfinite=True, linewidths=0)
        bar = axes.figure.colorbar(marks, axes.inset_axes((0, -0.25, 1, 0.03)), orientation="horizontal")
        bar.set_label(wrapped(colours.name, panel_width(axes)))
        bar.ax.locator_params(nbins=4)
    else:
        levels = colours.map(style.level_name, na_action="ignore")
        commonest = sorted(levels.value_counts().index[: len(style.LEVEL_COLOURS)], key=natural_key)
        _draw_levels(axes, points, size, levels.to_numpy(), commonest, colours.name)


def _draw_levels(
    axes: Axes, points: np.ndarray, size: float, levels: np.ndarray, named: Sequence[Any], title: object
) -> None:
    """Draw points with a colour and shape for each `named` level, the rest in grey, and a key under the panel."""
    keys, others = {}, np.ones(len(points), dtype=bool)
    for number, level in enumerate(named):
        marking: dict[str, Any] = {
            "color": style.LEVEL_COLOURS[number],
            "marker": style.MARKERS[(number + number // 7) % 7],
        }
        x, y = points[levels == level].T
        keys[level] = axes.scatter(x, y, size, linewidths=0, zorder=2 - number / 20, **marking)
        others &= levels != level
    if others.any():
        keys["Others"] = axes.scatter(points[others, 0], points[others, 1], size / 2, _OTHERS, linewidths=0, zorder=1)
    room = panel_width(axes)
    names = [shortened(level, room / 2 - 0.3) for level in keys]
    axes.legend(
        list(keys.values()),
        names,
        title=shortened(title, room),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.2,
        ncols=style.legend_shape(names, room, 0.25)[1],
        handlelength=1,
        handletextpad=0.3,
        columnspacing=1,
        markerscale=np.sqrt(18 / size),
    )


def _name_points(axes: Axes, points: np.ndarray, names: Sequence[str], avoided: np.ndarray, most: int) -> None:
    """Name up to `most` of the points, where a name covers no other name and none of the `avoided` points."""
    scale = 72 / axes.figure.dpi
    room = Bbox(axes.bbox.get_points() * scale)
    places = axes.transData.transform(points) * scale
    marks = axes.transData.transform(avoided) * scale
    taken: list[Bbox] = []
    for point, place, name in zip(points, places, names, strict=True):
        text = shortened(name, 0.5 * room.width / 72)
        size = np.array([72 * style.text_width(text) + 2, style.SMALLEST_TYPE + 1])
        for offset in _OFFSETS if len(taken) < most else ():
            centre = place + offset + np.sign(offset) * size / 2
            box = Bbox([centre - size / 2, centre + size / 2])
            if room.count_contains(box.corners()) == 4 and not (
                box.count_overlaps(taken) or box.padded(1).count_contains(marks)
            ):
                taken.append(box)
                x, y = axes.transData.inverted().transform(centre / scale)
                axes.text(x, y, text, _NAME, bbox=_BACKING, in_layout=False)
                end = axes.transData.inverted().transform((place + offset) / scale)
                axes.plot(*np.c_[point, end], color="0.3", linewidth=0.3, scalex=False, scaley=False)
                break


@styled()
def level_correlations(pairs: Mapping[str, pd.DataFrame], order: np.ndarray) -> Plot:
    """Draw a heat map for each part of the residual correlations in `pairs`, with the species in this `order`."""
    table = pd.concat(pairs, names=["level"])
    reach = max(table["mean"].abs().max(), LEAST_REACH)
    first, second = (table.index.get_level_values(level) for level in (1, 2))
    names = list(first[:1].append(second).unique()[order])
    height = style.rows_height(len(names))
    room = (style.figure_width() - style.names_width(names, height)) / len(pairs) - 0.1
    height = max(min(room, 3.0), min(height, len(names) * style.LINE))
    figure = style.new_figure(style.PAGE_WIDTH, height + 1.3)
    grid = list(figure.subplots(1, len(pairs), squeeze=False)[0])
    for axes, (name, rows) in zip(grid, pairs.items(), strict=True):
        means = sure_below(rows["mean"], rows["supported"], order)
        image = axes.imshow(means, cmap=style.DIVERGING, vmin=-reach, vmax=reach, interpolation="none", aspect="auto")
        axes.set(title=wrapped(name, room), xticks=[], yticks=[])
        axes.spines[:].set_visible(True)
    style.name_ticks(grid[0].yaxis, names, height)
    figure.colorbar(image, ax=grid, label="Part of the correlation", location="bottom", aspect=50, pad=0.02)
    caption = (
        "The residual correlations are the sums of these parts, and columns are in the order of the rows. Above the "
        "diagonal, all posterior means; below it, only those of supported pairs. The CSV has the intervals."
    )
    return Plot(figure, table, "Correlations by level", caption)


@styled()
def spatial_scores(axes_of: Ordination, structure: Structure, coordinates: np.ndarray) -> Plot:
    """Draw the sites' spatial scores on the leading axes, at their `coordinates` as the user gave them."""
    shares = axes_of.shares[:_MOST_AXES]
    shares = shares[shares >= min(_LEAST_SHARE, shares.max())]
    names = [shortened(name, 2.5) for name in structure.coordinates]
    x = coordinates[:, 0]
    if structure.lonlat and np.ptp(x % 360) < np.ptp(x) - 1:  # The survey spans the date line.
        x = x % 360
    if structure.coordinates[0] in structure.date_forms:
        x = (x * 86_400).astype("datetime64[s]")
    reach = max(float(np.quantile(axes_of.sites[shares.index].abs(), 0.99)), _LEAST_SCORE)
    columns, width, height = 2, 3.5, 2.0
    if names[1:]:
        stretch = 1 / max(np.cos(np.radians(coordinates[:, 1].mean())), 0.05) if structure.lonlat else 1.0
        shape = np.clip(stretch * np.ptp(coordinates[:, 1]) / max(np.ptp(x), 1e-12), 0.3, 3.0)
        columns, width = (4, 1.75) if shape > 1.6 else (2, 3.5)
        height = shape * (width - 0.5) + 0.8
    figure, grid = panels(len(shares), columns, width, height, sharex=True, sharey=True)
    figure.set_layout_engine("compressed" if names[1:] else "constrained")
    marking: dict[str, Any] = {
        "s": np.clip(6000 / len(x), 1, 30),
        "cmap": style.DIVERGING,
        "vmin": -reach,
        "vmax": reach,
    }
    marking |= {"edgecolors": "0.5", "linewidths": 0.15 if len(x) <= 2000 else 0}
    for axes, (axis, share) in zip(grid, shares.items(), strict=True):
        scores = axes_of.sites[axis].to_numpy()
        y = coordinates[:, 1] if names[1:] else scores
        marks = axes.scatter(x, y, c=scores, **marking)
        axes.set_title(f"Axis {str(axis).rpartition('_')[2]} ({share:.0%})")
        axes.tick_params("x", labelrotation=90 if names[1:] else 45)
        if names[1:]:
            axes.set_aspect(stretch)
            axes.ticklabel_format(style="plain", useOffset=False)
            axes.locator_params(nbins=4)
    for axes in grid:
        if (cell := axes.get_subplotspec()) and cell.is_last_row():
            axes.set_xlabel(wrapped(names[0], panel_width(axes)))
    figure.supylabel(names[1] if names[1:] else "Score", size="medium")
    if names[1:]:
        figure.colorbar(marks, ax=grid, label="Score", shrink=0.5, extend="both")
    sites = axes_of.sites.copy()
    for position, name in enumerate(structure.coordinates):
        sites.insert(position, name, coordinates[:, position])
    frames = {"site": sites.rename_axis("name"), "species": axes_of.species.rename_axis("name")}
    caption = (
        "Posterior means of the smooth part of the site scores, on the principal axes of the species' spatial "
        "loadings, with each axis' share of the spatial variance. A species with a positive loading is more likely "
        "than the covariates predict where the score is high. The CSV has every axis, and the loadings."
    )
    return Plot(figure, pd.concat(frames, names=["kind"]), "Spatial scores", caption)
