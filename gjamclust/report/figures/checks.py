"""Figures that check a fit: replicates of the data, residuals, held-out scores, and the chains' traces."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from gjamclust.prediction.checks import PREDICTION, missed_pairs
from gjamclust.report.figures import style
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import legend, new_figure, panel_width, panels, plain, shortened, styled, wrapped
from gjamclust.wording import counted

_MOST_BARS = 40
_MOST_PAIRS = 20_000
_TAILS = np.array([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4])
_FALSE_DISCOVERIES = 0.05
_MOST_PANELS = 12
_MOST_NAMED = 5
_MOST_CHAINS = 8


def richness_step(observed: np.ndarray) -> int:
    """Return how many values of richness share a step of the figure, given the `observed` richness of each site."""
    span = int(np.ptp(observed)) + 1
    return 1 if span <= _MOST_BARS else -(-2 * span // _MOST_BARS)


@styled()
def richness(table: pd.DataFrame, width: int) -> Plot:
    """Draw the table of `richness_check`, whose rows each count the sites with `width` values of richness."""
    figure = new_figure(6.0, 3.4)
    axes, edges = figure.subplots(), np.r_[table.index, table.index[-1] + width] - 0.5
    lower = table["lower"].to_numpy()
    keys = {
        "Observed": axes.scatter(edges[1:] - width / 2, table["observed"], 12, style.BLACK, linewidths=0, zorder=3),
        "Replicates: mean": axes.stairs(table["mean"], edges, baseline=None, color=style.BLUE, zorder=2),
        "95% range": axes.stairs(table["upper"], edges, baseline=lower, fill=True, color=style.SKY, alpha=0.4),
    }
    axes.set(xlabel="Species at a site", ylabel="Sites")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(figure, keys)
    caption = (
        "The fitted table against replicates drawn from the posterior. Runs of points outside the band are misfit."
    )
    if width > 1:
        caption += f" Each step spans {width} species."
    return Plot(figure, table, "Predictive check of richness", caption)


@styled()
def cooccurrence(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.check_cooccurrence`: the sites that each pair shares, observed and replicated."""
    figure, (left, right) = panels(2, 2, 4.0, 3.2)
    shown = table.iloc[:: -(-len(table) // _MOST_PAIRS)]
    size = np.clip(3000 / len(shown), 2, 20)
    left.scatter(shown["mean"], shown["observed"], size, linewidths=0, alpha=0.5)
    missed = table[table["missed"]].iloc[:_MOST_PAIRS]
    left.scatter(missed["mean"], missed["observed"], max(size, 8), style.VERMILION, marker="x", linewidths=0.8)
    left.axline((0, 0), slope=1, color=style.BLACK, linewidth=0.8)
    left.set(xlabel="Sites shared in replicates", ylabel="Sites shared in the data")
    right.hist(table["p_value"], 20, range=(0, 1), color=style.SKY)
    right.set(xlabel="Share of replicates with more shared sites", ylabel="Pairs")
    caption = (
        f"Each point is a pair of species{'' if len(shown) == len(table) else ', from an even sample of them'}. "
        "A pile of pairs near 0 is attraction that the model misses, and one near 1 is avoidance."
    )
    if len(missed):
        caption += f" {missed_pairs(table)} Crosses mark these pairs."
    return Plot(figure, table, "Predictive check of co-occurrence", caption)


@styled()
def totals(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.check_totals`: each species' zeros and total, observed and replicated."""
    statistics = table.index.unique("statistic")
    figure, grid = panels(len(statistics), 2, 3.5, 2.8)
    for axes, statistic in zip(grid, statistics, strict=True):
        rows = table.loc[statistic]
        outside = (rows["observed"] < rows["lower"]) | (rows["observed"] > rows["upper"])
        keys = {}
        for label, some, colour in (
            ("95% range of the replicates holds the data", rows[~outside], style.BLUE),
            ("It does not", rows[outside], style.VERMILION),
        ):
            axes.vlines(some["observed"], some["lower"], some["upper"], colour, linewidth=0.6, alpha=0.5)
            keys[label] = axes.scatter(some["observed"], some["mean"], 8, colour, linewidths=0)
        span = rows["observed"].min(), rows["observed"].max()
        axes.plot(span, span, color=style.BLACK, linewidth=0.8)
        if statistic == "total" and span[0] >= 0 and span[1] > 100 * max(span[0], 1):
            axes.set(xscale="symlog", yscale="symlog")
            axes.set_ylim(bottom=min(rows["lower"].min(), 0))
        what = {"zeros": "Zeros", "total": "Total"}[statistic]
        axes.set(xlabel=f"{what} in the data", ylabel=f"{what} in replicates")
        axes.set_title(f"{outside.sum():,} of {len(rows):,} species outside")
    legend(figure, keys)
    caption = (
        "Each species' number of zeros and its total over the fitted sites, against their mean and range in replicates "
        "drawn from the posterior. Points above the diagonal are overpredicted."
    )
    return Plot(figure, table, "Predictive check of zeros and totals", caption)


@styled()
def distribution(residuals: np.ndarray, responses: tuple[str, ...]) -> Plot:
    """Draw uniform quantile residuals, sites by species, as a histogram and a Q-Q plot for each response type."""
    shares = np.r_[_TAILS, 0.5, 1 - _TAILS[::-1]]
    table = pd.DataFrame(index=pd.Index(ndtri(shares), name="expected"))
    figure, (left, right) = panels(2, 2, 3.5, 2.6)
    keys = {}
    for number, response in enumerate(dict.fromkeys(responses)):
        values = residuals[:, np.array(responses) == response]
        values = values[~np.isnan(values)]
        table[response] = ndtri(np.quantile(values, shares))
        marking = style.series_style(number)
        left.stairs(*np.histogram(values, 20, (0, 1), density=True), baseline=None, **marking)
        (keys[response],) = right.plot(table[response], marker=style.MARKERS[number], markersize=2.5, **marking)
    left.axhline(1, color=style.GREY, linewidth=0.8, zorder=0)
    left.set(xlabel="Quantile residual", ylabel="Density", ylim=(0, max(left.get_ylim()[1], 1.5)))
    right.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, zorder=0)
    right.set(xlabel="Normal quantile", ylabel="Residual, as a normal score")
    legend(figure, keys)
    caption = (
        "Randomised quantile residuals of the fitted cells, by type of response. They follow the "
        "grey lines if the model has the right distribution. With few sites they are a little too narrow, as the "
        "model has seen them. Those of presences look right even under a poor model."
    )
    return Plot(figure, table, "Distribution of the residuals", caption)


@styled()
def trends(table: pd.DataFrame, asked: Sequence[str] | None) -> Plot:
    """Draw the table of `Fit.check_residuals`, along the covariates `asked` for or those with the clearest trends."""
    tests, clear = trend_tests(table)
    named = list(clear.index.unique("species")[:_MOST_NAMED])
    least = tests.groupby(level="against", sort=False).min()
    shown = least.index[least.rank(method="first") <= _MOST_PANELS]
    if asked is not None:
        shown = pd.Index([PREDICTION, *asked])
    figure, grid = panels(len(shown), 3, 2.36, 1.8)
    for axes, against in zip(grid, shown, strict=True):
        flagged = clear.index[clear.index.get_level_values("against") == against].get_level_values("species")
        _trend_panel(axes, table.loc[against], flagged, named)
        axes.set_xlabel("Rank of the prediction" if against == PREDICTION else wrapped(against, panel_width(axes)))
        axes.set_title(f"{len(flagged):,} of {len(tests[against]):,} with a trend")
    figure.supylabel("Mean residual, as a normal score", fontsize="medium")
    if named:
        legend(figure, {name: grid[0].plot([], [], color=style.PALETTE[k])[0] for k, name in enumerate(named)})
    caption = (
        "A line for each species, through its mean residuals in bins of sites. Lines in black or colour have a trend, "
        f"by a chi-squared test at a false discovery rate of {_FALSE_DISCOVERIES:.0%}; the legend names the clearest. "
        "A hump or a trough asks for a curved term, such as poly(x, 2)."
    )
    if len(shown) < len(least):
        caption += f" The CSV also has {counted(len(least) - len(shown), 'other panel')}."
    return Plot(figure, table, "Residuals against predictions and covariates", caption)


def trend_tests(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return the p-values in a table of `Fit.check_residuals`, by panel and species: all, and those of clear trends."""
    tests = table["p_value"].groupby(level=["against", "species"], sort=False).first().fillna(1.0)
    return tests, _discoveries(tests)


def _discoveries(p_values: pd.Series) -> pd.Series:
    """Return the p-values that pass the rule of Benjamini and Hochberg (1995), the least first.

    SciPy has it too, but takes 0.3 s to load its statistics.
    """
    rising = p_values.sort_values()
    passed = np.flatnonzero(rising <= _FALSE_DISCOVERIES * np.arange(1, len(rising) + 1) / len(rising))
    return rising.iloc[: passed.max(initial=-1) + 1]


def _trend_panel(axes: Axes, bins: pd.DataFrame, flagged: pd.Index, named: list[str]) -> None:
    """Draw each species' mean residuals in bins: in black if `flagged`, in colour if also `named`, else in grey."""
    categories = style.are_levels(bins["value"])
    if categories:
        places, levels = pd.factorize(bins["value"], sort=True)
        bins = bins.assign(value=places)
        style.name_levels(axes, list(levels))
    points = bins[["value", "mean"]].to_numpy(float)
    layers = [(~bins.index.isin(flagged), "0.75", 0.4), (bins.index.isin(flagged), style.BLACK, 0.5)]
    layers += [(bins.index == name, style.PALETTE[k], 1.4) for k, name in enumerate(named) if name in flagged]
    for rows, colour, width in layers:
        if categories:
            axes.scatter(points[rows, 0], points[rows, 1], 8 * width, colour, linewidths=0)
        elif rows.any():
            species = bins.index[rows]
            lines = np.split(points[rows], np.flatnonzero(species[1:] != species[:-1]) + 1)
            axes.add_collection(LineCollection(lines, colors=colour, linewidths=width, zorder=1))
    axes.axhline(0, color=style.BLACK, linewidth=0.8, linestyle=":")
    axes.autoscale_view()


@styled()
def calibration(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.check_calibration`: the share of presences against their predicted probability."""
    figure = new_figure(4.5, 3.6)
    axes = figure.subplots()
    keys = {
        "Observed": axes.scatter(table["predicted"], table["observed"], 14, style.BLACK, linewidths=0, zorder=3),
        "95% range if calibrated": axes.vlines(
            table["predicted"], table["lower"], table["upper"], style.SKY, linewidth=4
        ),
    }
    axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, zorder=0)
    axes.set(xlabel="Predicted probability of presence", ylabel="Share present", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    legend(figure, keys)
    caption = (
        "The cells of the fitted sites, pooled over species by their predicted probability. Points that are steeper "
        "than the diagonal are usual with few sites, where the prior moderates predictions of the fitted data."
    )
    return Plot(figure, table, "Calibration of presences", caption)


@styled()
def autocorrelation(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.autocorrelation`: Moran's I of the residuals against distance."""
    figure = new_figure(6.0, 3.2)
    axes = figure.subplots()
    keys = {}
    for number, (given, rows) in enumerate(table.groupby("given", sort=False)):
        keys[f"Beyond the {given}"] = axes.errorbar(
            rows.index.get_level_values("distance"),
            rows["moran"],
            2 * rows["se"],
            color=style.PALETTE[number],
            marker=style.MARKERS[number],
            markersize=4,
            capsize=2,
        )
    distances = table.index.get_level_values("distance")
    if distances.min() > 0:
        axes.set_xscale("log")
    else:
        nearest = distances[distances > 0].min() if distances.any() else 1.0
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(nearest)), linscale=0.7)
    axes.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
    axes.set(xlabel=f"Distance ({plain(table['unit'].iloc[0], 60)})", ylabel="Moran's I of the residuals")
    legend(figure, keys)
    caption = (
        "The correlation between the residuals of two sites, averaged over the species. Without dependence it lies "
        "near 0, or a little below where effects were fitted. The bars are two standard errors for independent sites, "
        "so they show whether a point differs from 0, and not whether two points differ."
    )
    return Plot(figure, table, "Residual autocorrelation", caption)


def _differences(axes: Axes, difference: pd.Series, error: pd.Series, label: str) -> None:
    """Draw a row for each model: its `difference` from the best, with two of its standard `error`s."""
    rows = np.arange(len(difference))
    axes.errorbar(difference, rows, xerr=2 * error.fillna(0), fmt="o", capsize=2)
    axes.axvline(0, color=style.GREY, linewidth=0.8, zorder=0)
    axes.set_yticks(
        rows, [shortened(name, 0.3 * axes.figure.bbox.width / axes.figure.dpi) for name in difference.index]
    )
    axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    axes.locator_params("x", nbins=4)


@styled()
def cross_validation(scores: pd.DataFrame) -> Plot:
    """Draw the table that `cv` writes: each model's held-out scores, less those of the best."""
    titles = {
        "log_score": "Log score",
        "presence_log_score": "Presence's log score",
        "auc": "AUC",
        "tjur_r2": "Tjur R²",
    }
    drawn = [name for name in titles if f"{name}_difference" in scores and scores[name].notna().any()]
    figure, grid = panels(len(drawn), 2 if len(drawn) == 4 else 3, 3.0, 0.8 + 0.3 * len(scores), sharey=True)
    for axes, name in zip(grid, drawn, strict=True):
        _differences(axes, scores[f"{name}_difference"], scores[f"{name}_difference_se"], f"{titles[name]} difference")
    caption = "Held-out scores, less those of the model with the best log score, with two standard errors."
    return Plot(figure, scores, "Cross-validation", caption)


@styled()
def loo(totals: pd.DataFrame) -> Plot:
    """Draw the table that `loo` writes: each run's elpd, less that of the best if there are several."""
    figure = new_figure(5.5, 1.2 + 0.3 * len(totals))
    if len(totals) > 1:
        _differences(figure.subplots(), totals["difference"], totals["difference_se"], "elpd, less that of the best")
    else:
        _differences(figure.subplots(), totals["elpd_loo"], totals["elpd_loo_se"], "elpd")
    caption = (
        "The expected log predictive density of a site left out (PSIS-LOO), summed over sites, with two standard "
        "errors. Higher is better. Where many sites have a high Pareto k, trust cross-validation instead."
    )
    return Plot(figure, totals, "Leave-one-site-out", caption)


@styled()
def traces(table: pd.DataFrame) -> Plot:
    """Draw the table of `Fit.traces`: a panel for each quantity, with a line for each chain."""
    figure, grid = panels(table.shape[1], 2 if table.shape[1] <= 12 else 3, 3.6, 1.5, sharex=True)
    keys = {}
    for axes, (name, trace) in zip(grid, table.items(), strict=True):
        for number, (chain, values) in enumerate(list(trace.groupby("chain"))[:_MOST_CHAINS]):
            marking: dict[str, Any] = {"color": style.PALETTE[number], "marker": "." if len(values) < 30 else ""}
            (keys[f"Chain {chain}"],) = axes.plot(values.droplevel("chain"), linewidth=0.5, alpha=0.75, **marking)
        kind, _, labels = str(name).partition(": ")
        names, room = labels.split(", "), panel_width(axes) + 0.1
        labels = ", ".join(style.plain(name, 240) for name in names)
        if style.text_width(labels) > room:  # Cut as one text, two names could pass for one.
            labels = ", ".join(shortened(name, room / len(names) - 0.08) for name in names)
        title = f"{shortened(kind, room)}\n{labels}".strip()
        axes.set_title(title, size=style.SMALLEST_TYPE)
        axes.tick_params(labelbottom=True)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    for axes in grid[-2:]:
        axes.set_xlabel("Draw")
    legend(figure, keys)
    for key in figure.legends[0].get_lines():
        key.set(linewidth=2, alpha=1)
    caption = "Chains that have converged overlap, and none drifts. The worst is the one farthest from the rule."
    return Plot(figure, table, "Traces", caption)
