"""Figures of a fit to visits: occupancy beside what was seen, the effects on detection, and its predictive check."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from gjamclust.prediction.checks import ALL_SPECIES, uneven_detection
from gjamclust.report.figures import effects, style
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import legend, name_ticks, new_figure, rows_height, styled


@styled()
def occupancy(table: pd.DataFrame, species: Sequence[str], sort: bool) -> Plot:
    """Draw the table of `Fit.detection`, with a row for each of some `species`. `sort` goes by occupancy."""
    shown = table.loc[list(species)]
    if sort:
        shown = shown.sort_values("occupied", ascending=False)
    rows, height = np.arange(len(shown)), rows_height(len(shown))
    figure = new_figure(7.0, height + 0.9)
    left, right = figure.subplots(1, 2)
    size = 10 if len(rows) < 66 else 5
    keys = {"Seen": left.scatter(shown["seen"], rows, size, "white", edgecolors=style.BLACK, linewidths=0.6, zorder=3)}
    kinds = {"Estimate": (~shown["doubtful"], style.BLUE), "Doubtful estimate": (shown["doubtful"], style.VERMILION)}
    for axes, name, label in ((left, "occupied", "Share of\nthe sites"), (right, "chance", "Chance on\none visit")):
        axes.barh(rows[1::2], 1, 1, color="0.95", transform=axes.get_yaxis_transform(), zorder=0)
        for kind, (chosen, colour) in kinds.items():
            if len(some := shown[chosen]):
                axes.hlines(rows[chosen], some[f"{name}_lower"], some[f"{name}_upper"], colour, linewidth=0.9)
                keys[kind] = axes.scatter(some[name], rows[chosen], size, colour, linewidths=0, zorder=4)
        axes.set(xlim=(-0.02, 1.02), xlabel=label, ylim=(len(rows) - 0.5, -0.5), yticks=[])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines["left"].set_visible(False)
    left.set_title("Occupancy")
    right.set_title("Detection")
    name_ticks(left.yaxis, list(shown.index), height)
    legend(figure, keys)
    caption = (
        "The share of the surveyed sites that each species occupies, and its chance to be seen on one visit where it "
        "is, averaged over the visits: posterior means and 95% intervals."
    )
    return Plot(figure, table, "Occupancy and detection", caption)


@styled()
def corrected_richness(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.corrected_richness`: the species at each site against those seen there."""
    figure = new_figure(4.5, 3.6)
    axes = figure.subplots()
    ranks = table.groupby("seen")["mean"].rank(method="first") - 0.5
    places = table["seen"] + 0.6 * (ranks / table.groupby("seen")["mean"].transform("size") - 0.5)
    keys = {
        "Mean": axes.scatter(places, table["mean"], 5, style.BLUE, linewidths=0, zorder=3),
        "95% interval": axes.vlines(places, table["lower"], table["upper"], style.SKY, linewidth=0.5, alpha=0.5),
        "None missed": axes.axline((places.min(), places.min()), slope=1, color=style.BLACK, linewidth=0.8),
    }
    axes.set(xlabel="Species seen at a site", ylabel="Species there")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(figure, keys)
    caption = (
        "Each point is a site, and those where as many species were seen stand side by side. Only the fitted species "
        "count, so a species that was never seen anywhere does not."
    )
    return Plot(figure, table, "Corrected richness", caption)


def coefficients(table: pd.DataFrame, species: Sequence[str], sort: bool) -> Plot:
    """Draw the standardised table of `Fit.detection_coefficients`, as the coefficients of occupancy are drawn."""
    caption = (
        "Posterior means and 95% intervals: the change in the probit of detection for one standard deviation of the "
        "term over the visits. A square or an interaction counts only for what it adds to simpler terms."
    )
    drawn = effects.coefficients(table, species, None, sort, standardised=True)
    if len(drawn.figure.axes) < len(table.index.unique("term")):
        caption += " The CSV also has the terms with fewer clear effects."
    return dataclasses.replace(drawn, title="Effects on detection", caption=caption)


@styled()
def times_seen(table: pd.DataFrame) -> Plot:
    """Draw the rows of `Fit.check_detections` for all species together."""
    rows = table.loc[ALL_SPECIES]
    figure = new_figure(4.5, 3.0)
    axes = figure.subplots()
    keys = {
        "Observed": axes.scatter(rows.index, rows["observed"], 14, style.BLACK, linewidths=0, zorder=3),
        "95% range of replicates": axes.vlines(rows.index, rows["lower"], rows["upper"], style.SKY, linewidth=4),
    }
    axes.set(xlabel="Visits on which a species was seen at a site", ylabel="Sites, summed over the species")
    axes.set(xlim=(0.5, len(rows) + 0.5), ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(figure, keys)
    caption = "The fitted histories against replicates drawn from the posterior. The CSV has each species."
    return Plot(figure, table, "Predictive check of repeated detections", caption).noting(uneven_detection(table))
