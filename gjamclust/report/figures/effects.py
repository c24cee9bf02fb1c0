"""Figures of the coefficients and of the shares of the variance. Each has a row for each of some `species`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from gjamclust.formula.formula import INTERCEPT
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.residuals import RESIDUAL
from gjamclust.report.figures import style
from gjamclust.report.figures.pairs import LEAST_REACH, heatmap
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import (
    figure_width,
    largest,
    legend,
    name_ticks,
    new_figure,
    rows_height,
    styled,
    wrapped,
)

_MOST_PANELS = 12
_MOST_COLUMNS = 24
_MOST_COVARIATES = 6
_NARROWEST_PANEL = 0.85
SIGNS = {"Positive": style.POSITIVE, "Negative": style.NEGATIVE, "Interval includes 0": style.GREY}
_UNITS = "in residual standard deviations for each unit of the term"
_STANDARD_UNITS = (
    "standardised: for one standard deviation of the term, in standard deviations of what the covariates leave. A "
    "square or an interaction counts only for what it adds to simpler terms"
)


def chosen_terms(table: pd.DataFrame, asked: Sequence[str] | None, most: int) -> tuple[list[str], str]:
    """Return the terms `asked` for, or the `most` with the most clear effects, and a sentence on any left out."""
    if asked is not None:
        return list(asked), ""
    terms = [term for term in table.index.unique("term") if term != INTERCEPT] or [INTERCEPT]
    if len(terms) <= most:
        return terms, ""
    clearest = largest(excludes_zero(table).groupby("term").sum()[terms], most)
    note = f" These are the {most} of {len(terms)} terms with the most clear effects; --show-covariates chooses others."
    return list(clearest), note


def by_term(values: pd.Series, species: Sequence[str] | pd.Index, terms: Sequence[str]) -> pd.DataFrame:
    """Return values that are indexed by species and term as a table of these species by these terms."""
    cells = values.reindex(pd.MultiIndex.from_product([list(species), terms])).to_numpy()
    return pd.DataFrame(cells.reshape(len(species), -1), list(species), list(terms))


@styled()
def coefficients(
    table: pd.DataFrame, species: Sequence[str], terms: Sequence[str] | None, sort: bool, standardised: bool
) -> Plot:
    """Draw the table of `Fit.coefficients` as intervals, in a panel for each term. `sort` goes by the first term."""
    height = max(0.85 * rows_height(len(species)), 0.8) if len(species) < 50 else rows_height(len(species))
    beside = style.names_width(species, height) + 0.1
    columns = max(int((figure_width() - beside) / _NARROWEST_PANEL), 1)
    bands = max(int((style.PAGE_HEIGHT - 0.4) / (height + 0.9)), 1)
    drawn, note = chosen_terms(table, terms, min(columns * bands, _MOST_PANELS))
    bands = -(-len(drawn) // columns)
    columns = -(-len(drawn) // bands)
    if sort:
        species = list(by_term(table["mean"], species, drawn[:1]).sort_values(drawn[0], ascending=False).index)
    means, lower, upper = (by_term(table[column], species, drawn) for column in ("mean", "lower", "upper"))

    figure = new_figure(max(beside + 1.8 * columns, 4.0), bands * (height + 0.9) + 0.4)
    grid = figure.subplots(bands, columns, squeeze=False, sharex=standardised).ravel()
    room = (figure.get_figwidth() - beside) / columns - 0.1
    for axes, term in zip(grid, drawn, strict=False):
        draw_intervals(axes, means[term], lower[term], upper[term])
        axes.set_title(wrapped(term, room, style.SMALLEST_TYPE), size=style.SMALLEST_TYPE)
        if axes.get_subplotspec().is_first_col():
            name_ticks(axes.yaxis, species, height)
    for unused in grid[len(drawn) :]:
        unused.remove()
    keys = {name: Line2D([], [], color=colour, marker=".") for name, colour in SIGNS.items()}
    legend(figure, keys, "Standardised coefficient" if standardised else "Coefficient")
    caption = f"Posterior means and 95% intervals, {_STANDARD_UNITS if standardised else _UNITS}.{note}"
    return Plot(figure, table, "Coefficients", caption)


def draw_intervals(axes: Axes, means: pd.Series, lower: pd.Series, upper: pd.Series) -> None:
    """Draw a row for each mean and its interval, coloured by its sign if the interval excludes 0."""
    rows = np.arange(len(means))
    colours = list(np.select([lower > 0, upper < 0], [style.POSITIVE, style.NEGATIVE], style.GREY))
    axes.barh(rows[1::2], 1, 1, color="0.95", transform=axes.get_yaxis_transform(), zorder=0)
    axes.hlines(rows, lower, upper, colours, linewidth=0.9)
    axes.scatter(means, rows, 9 if len(rows) < 66 else 5, colours, linewidths=0, zorder=3)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set(yticks=[], ylim=(len(rows) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    axes.use_sticky_edges = False
    axes.xaxis.set_major_locator(style.SpacedTicks())
    axes.ticklabel_format(axis="x", scilimits=(-4, 5))
    axes.tick_params(labelbottom=True)


@styled()
def coefficient_grid(table: pd.DataFrame, species: Sequence[str], terms: Sequence[str] | None, sort: bool) -> Plot:
    """Draw standardised coefficients as a heat map of species by terms. `sort` puts alike species together."""
    drawn, note = chosen_terms(table, terms, round(_MOST_COLUMNS * min(figure_width() / style.PAGE_WIDTH, 1) ** 1.5))
    means = by_term(table["mean"], species, drawn)
    if sort:
        centred = (means - means.mean()).to_numpy()
        direction = np.linalg.svd(centred, full_matrices=False)[2][0]
        means = means.iloc[np.argsort(-centred @ direction * np.sign(direction.sum()), kind="stable")]
    clear = by_term(excludes_zero(table), list(means.index), drawn).to_numpy()
    reach = max(float(np.quantile(means.abs(), 0.98, method="higher")), LEAST_REACH)
    figure = heatmap(means, "Standardised coefficient", (-reach, reach), marks=clear)
    caption = f"Posterior means, {_STANDARD_UNITS}. A dot marks a 95% interval that excludes 0.{note}"
    return Plot(figure, table, "Standardised coefficients", caption)


def is_residual(part: str) -> bool:
    """Return whether a part of the variance is one that no covariate explains. Those are named in brackets."""
    return part.startswith("(") and part.endswith(")")


@styled()
def variance_shares(table: pd.DataFrame, species: Sequence[str], asked: Sequence[str] | None, sort: bool) -> Plot:
    """Draw the table of `Fit.variance_shares` as stacked bars. Covariates `asked` for get colours of their own."""
    residuals = [part for part in table.columns if is_residual(part)]
    covariates = table.drop(columns=residuals)
    own = covariates.mean().sort_values(ascending=False, kind="stable").index
    if asked is not None and own.isin(asked).any():
        own = own[own.isin(asked)]
    most = _MOST_COVARIATES if covariates.shape[1] <= _MOST_COVARIATES else _MOST_COVARIATES - 1
    shown = covariates[own[:most]]
    if shown.shape[1] < covariates.shape[1]:
        shown = shown.assign(**{"Other covariates": covariates.drop(columns=shown.columns).sum(axis=1)})
    greys = np.linspace(0.25, 0.65, len(residuals) - 1) if len(residuals) > 2 else [0.5] * (len(residuals) - 1)
    colours = [*style.PALETTE[: shown.shape[1]], *map(str, greys), "0.9"]
    shown = shown.join(table[residuals])
    order = table.index[np.lexsort((table[RESIDUAL], -covariates.sum(axis=1)))]
    rows = shown.loc[order[order.isin(species)] if sort else list(species)]

    height = rows_height(len(rows))
    figure = new_figure(7.0, height + 1.15)
    figure.set_layout_engine("constrained", hspace=0)
    top, axes = figure.subplots(2, sharex=True, height_ratios=[0.15, height])
    _draw_stacks(top, shown.mean().to_frame(f"Mean of {len(table):,} species").T, colours, 0.15)
    bars = _draw_stacks(axes, rows, colours, height)
    top.spines["bottom"].set_visible(False)
    top.tick_params(bottom=False)
    axes.set(xlim=(0, 1), xlabel="Share of the latent variance")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, {f"{style.display_name(part)} {shown[part].mean():.0%}": bar for part, bar in bars.items()})
    caption = (
        "Shares of the variance over the fitted sites; the legend averages them over all species. The factors carry "
        "the residual variance that species share, if the model has any."
    )
    return Plot(figure, table, "Shares of the variance", caption)


def _draw_stacks(axes: Axes, shares: pd.DataFrame, colours: Sequence[str], height: float) -> dict[object, object]:
    """Draw each row of `shares` as a stacked bar, on an axis `height` inches high, and return the legend's keys."""
    rows, ends = np.arange(len(shares)), shares.cumsum(axis=1)
    thickness = 0.8 * 72 * height / len(shares)
    bars: dict[object, object] = {}
    for part, colour in zip(shares.columns, colours, strict=True):
        axes.hlines(rows, ends[part] - shares[part], ends[part], colour, linewidth=min(thickness, 10))
        bars[part] = Line2D([], [], color=colour, linewidth=6, solid_capstyle="butt")
    axes.set(ylim=(len(shares) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    name_ticks(axes.yaxis, list(shares.index), height)
    return bars
