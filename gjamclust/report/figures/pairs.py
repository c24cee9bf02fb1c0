"""Figures of pairs of species: heat maps, and networks with their nodes on a circle."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from scipy.spatial.distance import squareform

from gjamclust.posterior.associations import SUPPORT
from gjamclust.posterior.clusters.grouping import seriate
from gjamclust.report.figures import style
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import (
    figure_width,
    name_ticks,
    names_width,
    new_figure,
    plain,
    shortened,
    styled,
    wrapped,
)

LEAST_REACH = 0.3
"""A scale of colours or widths goes at least this far, so that noise does not look strong."""
_MOST_EDGES = 300
_SHORTEST_NAME = 0.3
"""The share of the radius that is always left for the names."""
_SIGNS: tuple[tuple[int, str, Any], ...] = ((1, style.POSITIVE, "solid"), (-1, style.NEGATIVE, "dashed"))
CAUTION = "A residual correlation is not evidence of an interaction: any covariate that the model lacks causes one too."
_MOST_NODES = 80
_ARROWS: dict[Any, str] = {(False, False): "neither", (True, False): "min", (False, True): "max", (True, True): "both"}
"""The arrows of a colour bar, by whether any values lie below its scale and above it."""


@styled()
def heatmap(
    matrix: pd.DataFrame,
    label: str,
    limits: tuple[float, float] | None = None,
    groups: Sequence[object] | np.ndarray | None = None,
    colours: str = style.DIVERGING,
    unit: str = "species",
    marks: np.ndarray | None = None,
) -> Figure:
    """Draw a matrix in the order given. NaN is grey, and the cells where `marks` is true get a dot.

    `label` names the colour scale, which is symmetric about 0 unless `limits` says otherwise. In a matrix of pairs,
    runs of equal `groups` are boxed on the diagonal, and named on the right, unless they are 0.
    `unit` is what the rows are.
    """
    values = matrix.to_numpy(dtype=np.float32)
    if limits is None:
        reach = float(np.abs(values[np.isfinite(values)]).max(initial=LEAST_REACH))
        limits = (-reach, reach)
    rows, columns = list(matrix.index), list(matrix.columns)
    height = style.rows_height(len(rows))
    beside = names_width(rows, height) + (0.15 if groups is None else 0.4)
    across = figure_width(max(beside + 0.3 * len(columns), 4.0)) - beside
    named = rows != columns or len(columns) * style.LINE <= across
    if rows == columns:
        lines = -(-len(rows) // style.named_places(rows, height)[2])
        height = max(across, lines * style.LINE if len(rows) <= style.MOST_LABELS else 0)
    below = names_width(columns, across) if named else 0.2
    figure = new_figure(beside + across, height + below + 0.55)
    figure.set_layout_engine("constrained", hspace=0)
    axes, bar = figure.subplots(2, height_ratios=[height, 0.08])
    axes.set_facecolor("0.8")
    image = axes.imshow(values, colours, vmin=limits[0], vmax=limits[1], interpolation="none", aspect="auto")
    beyond = _ARROWS[np.any(values < limits[0]), np.any(values > limits[1])]
    figure.colorbar(image, bar, orientation="horizontal", extend=beyond)
    bar.set_xlabel(wrapped(label, across))
    bar.locator_params(nbins=6)
    axes.spines[:].set_visible(True)
    name_ticks(axes.yaxis, rows, height, unit)
    if named:
        name_ticks(axes.xaxis, columns, across, unit if rows == columns else "columns")
    else:
        axes.set(xticks=[], xlabel=wrapped(f"The same {unit}, in the same order", across))
    if marks is not None:
        row, column = np.nonzero(marks)
        dark = np.abs(values[row, column]) > 0.6 * max(np.abs(limits))
        axes.scatter(column, row, 4, np.where(dark, "white", "black"), linewidths=0)
    if groups is not None:
        _box_groups(axes, np.asarray(groups), height)
    return figure


def sure_below(means: pd.Series, sure: pd.Series, order: np.ndarray) -> np.ndarray:
    """Return pairs, given as an upper triangle, as a matrix in this `order`: below the diagonal, 0 unless `sure`."""
    square, kept = (squareform(values.to_numpy(float))[np.ix_(order, order)] for values in (means, sure))
    square[np.tri(len(order), dtype=bool) & (kept == 0)] = 0.0
    return np.asarray(square)


def pair_map(
    square: np.ndarray, names: pd.Index, label: str, groups: np.ndarray | None, unit: str = "species"
) -> Figure:
    """Draw a matrix of pairs as a `heatmap` with a grey diagonal."""
    shown = pd.DataFrame(square, names, names).mask(np.eye(len(names), dtype=bool))
    return heatmap(shown, label, groups=groups, unit=unit)


def _box_groups(axes: Axes, members: np.ndarray, height: float) -> None:
    """Box each run of equal `members` but 0 on the diagonal, and name it if the axis' `height` gives room."""
    edges = np.flatnonzero(np.r_[True, members[1:] != members[:-1], True]) - 0.5
    boxed = members[(edges[:-1] + 1).astype(int)] != 0
    boxes = [Rectangle((a, a), b - a, b - a) for a, b in zip(edges[:-1][boxed], edges[1:][boxed], strict=True)]
    axes.add_collection(PatchCollection(boxes, facecolor="none", edgecolor="black", linewidth=0.6), autolim=False)
    wide = np.flatnonzero(boxed & (np.diff(edges) * height / len(members) >= 0.999 * style.LINE))
    right = axes.secondary_yaxis("right")
    right.set_ticks((edges[wide] + edges[wide + 1]) / 2, [plain(members[int(edges[box] + 1)]) for box in wide])
    right.tick_params(length=0)


@styled()
def network(
    weights: pd.DataFrame,
    label: str,
    shown: np.ndarray | None = None,
    sizes: Sequence[float] | np.ndarray | None = None,
    order: Sequence[int] | np.ndarray | None = None,
) -> Figure:
    """Draw the off-diagonal of a symmetric matrix as chords, whose width is the size of `label`.

    `shown` is a boolean matrix of the edges to draw. Of too many edges, or too many nodes to name, the strongest are
    drawn, and the legend says so. `sizes` sets the areas of the nodes. Without an `order`, positively linked nodes
    become neighbours.
    """
    values = np.nan_to_num(weights.to_numpy(dtype=float)) * (1 - np.eye(len(weights)))
    if shown is not None:
        values = np.where(shown, values, 0.0)
    longest = max(len(plain(name)) for name in weights.index)
    side = figure_width(3.2 + 0.12 * longest + 0.06 * len(weights))
    radius = side / 2 - 0.08
    kept = np.argsort(-np.abs(values).max(axis=1), kind="stable")[
        : int(2 * np.pi * (1 - _SHORTEST_NAME) * radius / style.LINE)
    ]
    if kept.size < len(weights):
        label += f", for the {kept.size} most strongly linked of {len(weights):,}"
    kept = np.sort(kept)
    kept = kept[seriate(values[np.ix_(kept, kept)])] if order is None else np.asarray(order)[np.isin(order, kept)]
    count = kept.size
    angles = np.pi / 2 - 2 * np.pi * np.arange(count) / count
    places = np.c_[np.cos(angles), np.sin(angles)]

    names = [
        shortened(name, min(0.55 * radius, radius - count * style.LINE / (2 * np.pi))) for name in weights.index[kept]
    ]
    inner = radius - max(map(style.text_width, names))
    spacing = 72 * 2 * np.pi * inner / count
    widest = min(0.6 * spacing, 8) if sizes is None else min(0.85 * spacing, 20)
    circle = inner - (widest / 2 + 2) / 72
    figure = new_figure(side, side + 0.6)
    axes = figure.add_axes((0, 0.6 / (side + 0.6), 1, side / (side + 0.6)), frame_on=False, xticks=[], yticks=[])
    figure.set_layout_engine(None)  # The axes are in inches, which a layout would change.
    axes.set(xlim=(-side / 2, side / 2), ylim=(-side / 2, side / 2))
    _draw_names(axes, names, angles, inner)
    areas = np.ones(count) if sizes is None else np.asarray(sizes, dtype=float)[kept] / np.max(sizes)
    places *= circle
    axes.scatter(places[:, 0], places[:, 1], s=np.maximum(areas * widest**2, 7), color="0.25", linewidths=0, zorder=3)
    _draw_edges(figure, axes, places, values[np.ix_(kept, kept)], label)
    return figure


def _draw_names(axes: Axes, names: Sequence[str], angles: np.ndarray, radius: float) -> None:
    """Write each name outwards from a circle of this radius, at its angle."""
    for text, angle in zip(names, angles, strict=True):
        left = np.cos(angle) < -1e-9
        turn = np.degrees(angle) + (180 if left else 0)
        marking = {"size": style.SMALLEST_TYPE, "rotation": turn, "rotation_mode": "anchor", "va": "center"}
        axes.text(radius * np.cos(angle), radius * np.sin(angle), text, marking, ha="right" if left else "left")


def _draw_edges(figure: Figure, axes: Axes, places: np.ndarray, values: np.ndarray, label: str) -> None:
    """Draw the strongest `values` as chords between the nodes at `places`, and a legend titled `label`."""
    first, second = np.nonzero(np.triu(values, 1))
    if not first.size:
        axes.text(0, 0, "No link to show", ha="center", va="center", color="0.4")
        return
    kept = np.argsort(np.abs(values[first, second]))[-_MOST_EDGES:]
    note = f": the {kept.size} strongest of {first.size:,} links" if kept.size < first.size else ""
    start, end, weights = places[first[kept], None], places[second[kept], None], values[first[kept], second[kept]]
    t = np.linspace(0, 1, 16)[:, None]
    chords = (1 - t) ** 2 * start + 0.5 * t * (1 - t) * (start + end) + t**2 * end
    strongest, widest = np.abs(weights).max(initial=LEAST_REACH), 4.0 if kept.size < 60 else 1.4
    keys = []
    for sign, colour, dashes in _SIGNS:
        own = np.sign(weights) == sign
        widths = np.maximum(widest * np.abs(weights[own]) / strongest, 0.3)
        if own.any():
            lines = LineCollection(list(chords[own]), colors=colour, linewidths=widths, linestyles=dashes, alpha=0.7)
            axes.add_collection(lines, autolim=False)
        keys.append(Line2D([], [], color=colour, linewidth=widest, linestyle=dashes, label=f"{sign * strongest:+.2g}"))
    title = wrapped(label + note, figure.get_figwidth() - 0.2, style.SMALLEST_TYPE)
    figure.legend(handles=keys, title=title, loc="lower center", ncols=2, handlelength=4)


def correlation(
    pairs: pd.DataFrame, species: pd.Index, order: np.ndarray, groups: np.ndarray | None, part: str | None = None
) -> Plot:
    """Draw the map of the residual correlations in any `part`. The other arguments are those of `_map_of_pairs`."""
    together = "are plentiful together" if part == "amount" else "occur together"
    figure, reading = _map_of_pairs(pairs, species, order, groups, "Residual correlation")
    boxes = "Alike species are side by side" if groups is None or not groups.any() else "Boxes are the groups"
    return Plot(
        figure,
        pairs,
        "Residual correlations",
        f"Red pairs {together} more than the covariates explain, and blue ones less. {reading} {boxes}.",
    )


def shared_responses(pairs: pd.DataFrame, species: pd.Index, order: np.ndarray, groups: np.ndarray | None) -> Plot:
    """Draw the map of the correlations that the covariates cause. The arguments are those of `_map_of_pairs`."""
    figure, reading = _map_of_pairs(pairs, species, order, groups, "Correlation due to the covariates")
    caption = (
        "The correlation over the fitted sites between what the covariates add to two species' latent values, "
        f"in the order of any residual correlations. {reading} It tells how alike the responses are, and "
        "not how strong: with a single term, every draw is 1 or -1."
    )
    return Plot(figure, pairs, "Correlations due to shared responses", caption)


def _map_of_pairs(
    pairs: pd.DataFrame, species: pd.Index, order: np.ndarray, groups: np.ndarray | None, label: str
) -> tuple[Figure, str]:
    """Return the heat map of a table of pairs, and a sentence on how to read it.

    `pairs` and `groups` follow `species`, of which `order` has the positions to draw. Group 0 is none.
    """
    square = sure_below(pairs["mean"], pairs["supported"], order)
    figure = pair_map(square, species[order], label, None if groups is None else groups[order])
    reading = (
        f"Above the diagonal, all posterior means; below it, a mean only if {SUPPORT} "
        f"({pairs['supported'].sum():,} of {len(pairs):,} pairs)."
    )
    return figure, reading


def cluster_network(pairs: pd.DataFrame, names: pd.Index, sizes: np.ndarray, noun: str) -> Plot:
    """Draw the supported correlations between clusters, which have these `names` and `sizes`, the groups first."""
    links = _links(pairs, names)
    kept = strongest_then_first(links.abs().max().to_numpy(), _MOST_NODES)
    figure = network(links.iloc[kept, kept], "Mean correlation", sizes=sizes[kept])
    which = f"a {noun}, or a set of the species in none"
    if kept.size < len(names):
        which = f"one of {kept.size} {noun}s: those with the strongest links, then the largest groups"
    caption = (
        f"Each node is {which}. A link is the mean residual correlation between the species of two nodes, drawn "
        f"if {SUPPORT}. {CAUTION}"
    )
    return Plot(figure, pairs, f"Network of the {noun}s", caption)


def strongest_then_first(strongest_links: np.ndarray, most: int) -> np.ndarray:
    """Return the rising positions of at most `most` nodes: two thirds by their strongest link, then the first."""
    strongest = np.argsort(-strongest_links, kind="stable")[: 2 * most // 3]
    others = np.setdiff1d(np.arange(len(strongest_links)), strongest)
    return np.sort(np.r_[strongest, others][:most])


def _links(pairs: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Return a table of pairs as a matrix of their means, with 0 for a pair that is not supported."""
    return pd.DataFrame(squareform(pairs["mean"].where(pairs["supported"], 0).to_numpy(float)), names, names)


def species_network(pairs: pd.DataFrame, species: pd.Index) -> Plot:
    """Draw the supported residual correlations as a network of the species."""
    links, which = _links(pairs, species), ""
    if len(species) > style.MOST_LABELS:
        kept = links.abs().max().nlargest(_MOST_NODES).index
        links, which = links.loc[kept, kept], f", among the {_MOST_NODES} species with the strongest"
    figure = network(links, "Correlation")
    caption = f"A residual correlation is a link if {SUPPORT}{which}. {CAUTION}"
    return Plot(figure, pairs[pairs["supported"]], "Network of the species", caption)
