"""Figures of what the traits and the tree explain."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from gjamclust.data.community import Community
from gjamclust.data.phylogeny import Phylogeny
from gjamclust.data.responses import TYPES
from gjamclust.formula.formula import INTERCEPT
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.report.figures import style
from gjamclust.report.figures.pairs import heatmap
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import largest, legend, name_ticks, names_width, panels, styled, wrapped

_MOST_TERMS = 24
_MOST_COVARIATES = 4
_MOST_TRAITS = 6
_LONGEST_TAXON = 1.1
_LONGEST_LEVEL = 0.5
"""In inches. Longer names would squeeze the low panels."""
_SIGNS = {"Negative": style.NEGATIVE, "Interval includes 0": "0.94", "Positive": style.POSITIVE}


def _grid(values: pd.Series) -> pd.DataFrame:
    """Return a series as a table: the first level of its index by the second, each in its own order."""
    rows, columns = (values.index.unique(level) for level in range(2))
    return pd.DataFrame(values.to_numpy().reshape(len(rows), len(columns)), rows, columns)


def _terms(clear: pd.DataFrame, asked: Sequence[str] | None) -> tuple[list[str], str]:
    """Return the terms `asked` for, or the columns with the most `clear` effects, and a sentence on any left out."""
    if asked or clear.shape[1] <= _MOST_TERMS:
        return list(asked or clear.columns), ""
    note = f" These are the {_MOST_TERMS} terms with the most clear effects; the CSV has all."
    return list(largest(clear.sum(), _MOST_TERMS)), note


def intercepts_compare(community: Community) -> bool:
    """Return whether a higher intercept means a commoner species. Each type of response has its own zero."""
    responses = community.responses
    return len(set(responses)) == 1 and TYPES[responses[0]].has_presences and community.part != "amount"


def fourth_corner(table: pd.DataFrame, asked: Sequence[str] | None, with_intercepts: bool) -> Plot:
    """Draw the standardised table of `Fit.trait_effects` as a heat map, for any terms that were `asked` for."""
    means = _grid(table["mean"]).T.drop(INTERCEPT)
    clear = _grid(excludes_zero(table)).T.drop(INTERCEPT)
    terms, note = _terms(clear, asked)
    label = "Change in the standardised coefficient for one sd of the trait"
    figure = heatmap(means[terms], label, unit="traits", marks=clear[terms].to_numpy())
    intercepts = "Intercept says nothing of how common they are, as the responses do not share a zero"
    if with_intercepts:
        intercepts = "Under Intercept, it means that they are commoner at an average site"
    caption = (
        "How each trait (rows) changes the response to each term (columns), given the other traits, both "
        "standardised. Red means that species with more of the trait respond more positively. "
        f"{intercepts}. Dots mark 95% intervals that exclude 0.{note}"
    )
    return Plot(figure, table, "Traits and responses (the fourth corner)", caption)


@styled()
def tree_responses(
    tree: Phylogeny, table: pd.DataFrame, asked: Sequence[str] | None, signal: pd.Series, taxa: pd.Series | None
) -> Plot:
    """Draw the tree beside the signs of its tips' coefficients in `table`, for any terms that were `asked` for.

    Any `taxa` of the tips are named too, and in place of species that are too many to name.
    """
    rows = _rows(tree)
    species = [tree.tips[tip] for tip in np.argsort(rows[: len(tree.tips)])]
    signs = _grid(np.sign(table["mean"]) * excludes_zero(table)).loc[species]
    terms, note = _terms(signs.abs(), asked)
    height = style.rows_height(len(species))
    named = taxa is None or len(species) <= style.MOST_LABELS
    beside = names_width(species, height) if named else 0.0
    if taxa is not None:
        beside += min(max(style.text_width(style.plain(name)) for name in taxa.unique()), _LONGEST_TAXON) + 0.1
    width = style.figure_width(beside + 2.2 + 0.3 * len(terms))
    across = min(0.3 * len(terms), 0.65 * (width - beside))
    figure = style.new_figure(width, height + names_width(terms, across) + 0.4)
    figure.set_layout_engine("constrained", wspace=0, w_pad=0.02)
    branches, cells = figure.subplots(1, 2, width_ratios=[width - beside - across, across])
    _draw_branches(branches, tree, rows)
    colours = ListedColormap(list(_SIGNS.values()))
    cells.imshow(signs[terms], colours, vmin=-1, vmax=1, interpolation="none", aspect="auto")
    cells.vlines(np.arange(1, len(terms)) - 0.5, 0, 1, "white", linewidth=0.8, transform=cells.get_xaxis_transform())
    cells.spines[:].set_visible(False)
    cells.yaxis.tick_right()
    cells.yaxis.set_label_position("right")
    name_ticks(cells.yaxis, species if named else [], height)
    if taxa is not None:
        _name_taxa(branches, cells, taxa[species].to_numpy(), height)
    name_ticks(cells.xaxis, terms, across, "terms")
    legend(figure, {name: Patch(color=colour) for name, colour in _SIGNS.items()})
    caption = (
        f"The {tree.kind} of the species, and the signs of the standardised coefficients whose 95% intervals exclude "
        f"0. The phylogenetic signal is {signal['mean']:.2f} ({signal['lower']:.2f} to {signal['upper']:.2f}).{note}"
    )
    return Plot(figure, table.loc[species], "Responses of relatives", caption)


def _rows(tree: Phylogeny) -> np.ndarray:
    """Return each node's row in the figure: a tip's own, or the middle of its children's. Small clades come first."""
    parents = tree.parents[:-1]
    sizes = tree.counts_below(np.arange(len(tree.tips)))
    taken = np.zeros(len(sizes))
    starts = np.zeros(len(sizes))
    for node in np.argsort(sizes[:-1], kind="stable"):
        starts[node] = taken[parents[node]]
        taken[parents[node]] += sizes[node]
    for node in reversed(range(len(parents))):
        starts[node] += starts[parents[node]]
    low = np.where(np.arange(len(sizes)) < len(tree.tips), starts, np.inf)
    high = np.where(np.isinf(low), -np.inf, low)
    for node, parent in enumerate(parents):
        middle = (low[node] + high[node]) / 2
        low[parent] = min(low[parent], middle)
        high[parent] = max(high[parent], middle)
    return np.asarray((low + high) / 2)


def _draw_branches(axes: Axes, tree: Phylogeny, rows: np.ndarray) -> None:
    """Draw the tree from left to right, with each node in its row."""
    tips = len(tree.tips)
    depths = tree.depths
    corners = [
        [(depths[parent], rows[parent]), (depths[parent], rows[node]), (depths[node], rows[node])]
        for node, parent in enumerate(tree.parents[:-1])
    ]
    axes.add_collection(LineCollection(corners, colors="0.15", linewidths=float(np.clip(80 / tips, 0.15, 0.8))))
    axes.hlines(rows[:tips], depths[:tips], depths.max(), "0.8", linewidth=0.3)
    axes.set(xlim=(-0.01 * depths.max(), depths.max()), ylim=(tips - 0.5, -0.5))
    axes.set(xticks=[], yticks=[], frame_on=False)


def _name_taxa(branches: Axes, cells: Axes, taxa: np.ndarray, height: float) -> None:
    """Part the runs of rows that share a taxon, and name the largest that have room, left of the tree."""
    edges = np.flatnonzero(np.r_[True, taxa[1:] != taxa[:-1], True]) - 0.5
    middles, gap = (edges[1:] + edges[:-1]) / 2, style.LINE * len(taxa) / height
    places: list[float] = []
    for run in np.argsort(-np.diff(edges), kind="stable"):
        if taxa[int(middles[run])] and all(abs(middles[run] - place) >= gap for place in places):
            places.append(middles[run])
    branches.set_yticks(places, [style.shortened(taxa[int(place)], _LONGEST_TAXON) for place in places])
    branches.tick_params(length=0)
    for top, bottom in zip(edges[:-1:2], edges[1::2], strict=False):
        branches.axhspan(top, bottom, color="0.92", linewidth=0, zorder=0)
    cells.hlines(edges[1:-1], 0, 1, "black", linewidth=0.4, transform=cells.get_yaxis_transform())


@styled()
def weighted_traits(table: pd.DataFrame, spreads: pd.Series, amounts: bool) -> Plot:
    """Draw the table of `Fit.weighted_traits`, for the traits that change most against their `spreads` (sd).

    `amounts` says whether the weights are expected amounts, or else probabilities of presence.
    """
    means = table.groupby(["covariate", "trait"], sort=False)["mean"]
    change = _grid(means.max() - means.min()) / spreads
    covariates = largest(change.sum(axis=1), _MOST_COVARIATES)
    traits = largest(change.loc[covariates].sum(), _MOST_TRAITS)
    figure, grid = panels(len(covariates) * len(traits), len(covariates), 2.4, 1.45)
    curves = dict(list(table.groupby(["trait", "covariate"], sort=False)))
    for axes, (trait, covariate) in zip(grid, pd.MultiIndex.from_product([traits, covariates]), strict=True):
        curve = curves[trait, covariate]
        style.draw_curve(axes, curve, style.BLUE)
        if style.are_levels(curve["value"]):
            style.name_levels(axes, curve["value"].tolist(), _LONGEST_LEVEL)
        else:
            axes.locator_params("x", nbins=4)
            axes.ticklabel_format(axis="x", scilimits=(-3, 5))
        shown = table.loc[covariates].xs(trait, level="trait")
        axes.update_datalim([(0, shown["lower"].min()), (0, shown["upper"].max())], updatex=False)
        axes.locator_params("y", nbins=4)
        axes.set_xlabel(
            wrapped(covariate, 0.8 * style.panel_width(axes), style.SMALLEST_TYPE), size=style.SMALLEST_TYPE
        )
        if (place := axes.get_subplotspec()) and (place.is_first_col() or covariate == covariates[0]):
            axes.set_ylabel(wrapped(trait, 0.8, style.SMALLEST_TYPE), size=style.SMALLEST_TYPE)
    weight = "its expected amount" if amounts else "its probability of presence"
    caption = (
        f"The mean trait of the species along each covariate, each weighted by {weight}, with 95% intervals. For a "
        "level of a category, it is the share of the community that has it."
    )
    if len(covariates) * len(traits) < change.size:
        caption += " These are the traits and covariates with the largest changes; the CSV has all."
    return Plot(figure, table, "Community-weighted mean traits", caption)
