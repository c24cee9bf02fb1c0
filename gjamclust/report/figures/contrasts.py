"""The figure of `Fit.contrasts`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gjamclust.prediction.contrasts import RICHNESS, TOTAL
from gjamclust.report.figures import style
from gjamclust.report.figures.effects import SIGNS, draw_intervals
from gjamclust.report.figures.plot import Plot

_MOST_PANELS = 12
_MOST_ROWS = 40
_NARROWEST_PANEL = 1.3
_BETWEEN = 0.55
"""The inches that a panel's title and ticks take."""
_DRAWN = ("mean", "lower", "upper")


def clearest(table: pd.DataFrame, names: Sequence[str], count: int) -> list[str]:
    """Return the `count` of these species or sets whose contrasts are surely largest, the largest first.

    That is by the end of the interval nearest to 0, and among the differences between levels if there are any.
    """
    if table.attrs["within"]:
        table = table[~table.index.isin(_levels(table), level="within")]
    sure = np.maximum(table["lower"], -table["upper"])
    sure = sure.where(sure > 0, sure / table["sd"].clip(lower=1e-30))  # Else those that are nearly 0 would come first.
    return list(sure.groupby("species").max()[list(names)].nlargest(count).index)


def _levels(table: pd.DataFrame) -> pd.Index:
    """Return the labels under `within` that are levels, and not differences from the first."""
    labels = table.index.unique("within")
    return labels[: (len(labels) + 1) // 2]


@style.styled()
def contrasts(table: pd.DataFrame, species: Sequence[str] | None = None) -> Plot:
    """Draw a table of `Fit.contrasts`: richness, the total, any sets, and these `species` or else the clearest."""
    asked = table.attrs
    summed = asked["summed"]
    fitted = list(table.index.unique("species")[len(summed) :])
    single = len(table) == len(summed) + len(fitted)
    labels = _row_labels(table)
    room = _MOST_ROWS if single else _layout(labels[:_MOST_ROWS])[1]
    notes = []
    overall = [name for name in summed if name in (RICHNESS, TOTAL)]
    sets = summed[len(overall) :]
    if len(sets) > (most := max(room // 2, 1)):
        notes.append(f"Of {len(sets):,} sets, the {most} clearest are drawn.")
        summed = [*overall, *clearest(table, sets, most)]
    if species is None:
        species = clearest(table, fitted, max(room - len(summed), 1))
        if len(species) < len(fitted):
            notes.append(f"These are the {len(species)} clearest of {len(fitted):,} species; --show-species chooses.")
    if single:
        figure = _in_one_column(table.droplevel(["contrast", "within"]), summed, species)
    else:
        figure = _in_panels(table, [*summed, *species], labels[:_MOST_ROWS])
        if len(labels) > _MOST_ROWS:
            notes.append(f"Of {len(labels):,} contrasts, the first {_MOST_ROWS} are drawn.")
    name = style.plain(asked["covariate"])
    title = f"Change for each unit of {name}"
    if asked["reference"] is not None:
        level = style.plain(table.index[0][1]) if len(table.index.unique("contrast")) == 1 else name
        title = f"Difference of {level} from {style.plain(asked['reference'])}"
    keys = {sign: Line2D([], [], color=colour, marker=".") for sign, colour in SIGNS.items()}
    style.legend(figure, keys, title)
    caption = " ".join([f"Posterior means and {100 * asked['interval']:g}% intervals.", asked["question"], *notes])
    return Plot(figure, table, "Contrasts", caption)


def _in_one_column(table: pd.DataFrame, summed: Sequence[str], species: Sequence[str]) -> Figure:
    """Return a figure with a row for each species, under panels of their own for richness and for the other sums."""
    richness = [name for name in summed if name == RICHNESS]
    blocks = [richness, list(summed[len(richness) :]), list(species)]
    blocks = [sorted(block, key=lambda name: -table.loc[name, "mean"]) for block in blocks if block]
    heights = [min(0.15 * len(block) + 0.1, style.rows_height(len(block))) for block in blocks]
    figure = style.new_figure(4.5, sum(heights) + 0.3 * len(blocks) + 0.5)
    grid = figure.subplots(len(blocks), squeeze=False, height_ratios=heights).ravel()
    for axes, block, height in zip(grid, blocks, heights, strict=True):
        draw_intervals(axes, *(table.loc[block, column] for column in _DRAWN))
        style.name_ticks(axes.yaxis, block, height)
    return figure


def _row_labels(table: pd.DataFrame) -> list[str]:
    """Return a label for each contrast of one species, without the part that all of them share."""
    rows = table.loc[table.index[0][0]].index
    if not table.attrs["within"]:
        return [style.display_name(contrast) for contrast, _ in rows]
    if len(rows.unique("contrast")) == 1:
        return [style.display_name(level) for _, level in rows]
    return [f"{style.display_name(contrast)}: {style.display_name(level)}" for contrast, level in rows]


def _layout(labels: Sequence[str]) -> tuple[int, int, float, float]:
    """Return how many panels with these rows fit across and on a page, and the inches of one's height and labels."""
    height = max(0.125 * len(labels), 0.4)
    beside = style.names_width(labels, height) + 0.1
    columns = int(np.clip((style.figure_width() - beside) / _NARROWEST_PANEL, 1, 4))
    bands = max(int((style.PAGE_HEIGHT - 0.5) / (height + _BETWEEN)), 1)
    return columns, min(columns * bands, _MOST_PANELS), height, beside


def _in_panels(table: pd.DataFrame, names: Sequence[str], labels: Sequence[str]) -> Figure:
    """Return a figure with a panel for each name, and in it a row for each of the first contrasts' `labels`."""
    is_level = table.index[: len(labels)].isin(_levels(table), level="within")
    columns, _, height, beside = _layout(labels)
    columns = min(columns, len(names))
    bands = -(-len(names) // columns)
    figure = style.new_figure(max(beside + 1.7 * columns, 4.0), bands * (height + _BETWEEN) + 0.5)
    grid = figure.subplots(bands, columns, squeeze=False).ravel()
    room = (figure.get_figwidth() - beside) / columns - 0.1
    for axes, name in zip(grid, names, strict=False):
        draw_intervals(axes, *(table.loc[name, column].iloc[: len(labels)] for column in _DRAWN))
        for edge in np.flatnonzero(np.diff(is_level)):
            axes.axhline(edge + 0.5, color="0.6", linewidth=0.4)
        axes.set_title(style.wrapped(name, room, style.SMALLEST_TYPE), size=style.SMALLEST_TYPE)
        if axes.get_subplotspec().is_first_col():
            style.name_ticks(axes.yaxis, labels, height, "contrasts")
    for unused in grid[len(names) :]:
        unused.remove()
    return figure
