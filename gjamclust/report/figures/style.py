"""What all figures share: colours and type, panels and legends, and users' names fitted to their place.

A figure is drawn at the size at which it is printed, so its type is never scaled. Sizes are in inches.
Nothing touches pyplot or a global setting, so drawing needs no display and leaves a user's session alone.
"""

import contextlib
import functools
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from gjamclust.wording import cut_lineage

# The colours of Okabe and Ito, which stay distinct under colour blindness.
BLUE, VERMILION, GREEN, ORANGE = "#0072B2", "#D55E00", "#009E73", "#E69F00"
PURPLE, SKY, BLACK, GREY = "#CC79A7", "#56B4E9", "#000000", "#999999"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY, BLACK, GREY)
LEVEL_COLOURS = (*PALETTE[:7], "#882255", "#999933", "#332288", "#44AA99", "#661100", "#AA4499", "#117733")
POSITIVE, NEGATIVE = VERMILION, BLUE
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
DIVERGING, SEQUENTIAL = "RdBu_r", "Blues"

MM = 1 / 25.4
PAGE_WIDTH, PAGE_HEIGHT = 180 * MM, 240 * MM
SMALLEST_TYPE = 7
"""In points."""
MISSING_GLYPH = "Glyph .* missing from"
FONT = "DejaVu Sans"
_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": [FONT],
    **dict.fromkeys(["font.size", "axes.titlesize", "axes.labelsize", "figure.labelsize", "figure.titlesize"], 8),
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize", "legend.title_fontsize"], SMALLEST_TYPE),
    **dict.fromkeys(["axes.linewidth", "xtick.major.width", "ytick.major.width"], 0.6),
    "axes.formatter.min_exponent": 7,  # Exponents would be in smaller type.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "savefig.dpi": 300,
    "svg.hashsalt": "gjamclust",
    "svg.fonttype": "none",
    "text.hinting": "no_hinting",  # So that text takes the same room in every format.
    "text.usetex": False,
    "text.parse_math": True,
}
_LOWEST_PANEL = 1.0
MOST_LABELS = 130
"""The most names that a page has room for."""
LINE = 1.1 * SMALLEST_TYPE / 72
"""The inches from one name to the next."""
_TALLEST = MOST_LABELS / 2 * LINE
LONGEST_NAME = 1.75


@dataclass(frozen=True)
class Look:
    """What the user asked of every figure."""

    width: float | None = None
    """Without it, each figure takes the width that suits it, up to the page's."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What to print in place of the names in the data."""


_LOOK: ContextVar[Look] = ContextVar("look", default=Look())  # noqa: B039


@contextlib.contextmanager
def styled(look: Look | None = None) -> Iterator[None]:
    """Apply the shared style and the user's `look`, in a block or as `@styled()`. Nested uses inherit the look."""
    token = _LOOK.set(look or _LOOK.get())
    try:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", MISSING_GLYPH)
            yield
    finally:
        _LOOK.reset(token)


def figure_width(wanted: float = PAGE_WIDTH) -> float:
    """Return the width that the user asked of every figure, or else the `wanted` one, up to the page's."""
    return _LOOK.get().width or min(wanted, PAGE_WIDTH)


def display_name(label: object) -> str:
    """Return what the user wants a name to be called. Pass it through `plain` to draw it."""
    return _LOOK.get().names.get(label, label) if isinstance(label, str) else str(label)


def series_style(number: int) -> dict[str, Any]:
    """Return the colour and dashes for the line of this number. They tell up to 28 lines apart."""
    return {"color": PALETTE[number % 7], "linestyle": ("-", "--", ":", "-.")[number // 7 % 4]}


def level_name(level: str | float) -> str:
    """Return a level as text. The levels of a covariate with two values are numbers."""
    return level if isinstance(level, str) else f"{level:g}"


def plain(label: object, width: int = 32) -> str:
    """Return a user's name as figure text: no mathtext, on one line, and cut to `width` letters."""
    text = re.sub(r"[\x00-\x1f\x7f\ufffe\uffff]", " ", display_name(label))
    return cut(text, width).replace("$", r"\$")


def cut(name: str, width: int) -> str:
    """Return a name in at most `width` letters: a sequence's code and lowest taxa, or else its start and its end."""
    if len(name) <= width:
        return name
    return cut_lineage(name, width) or f"{name[: width - 1 - width // 3]}…{name[-(width // 3) :]}"


def text_width(text: str, points: float = SMALLEST_TYPE) -> float:
    """Return the inches that text takes in type of this size: a little too many, as kerning is ignored."""
    return points * sum(map(_letter_width, text)) / 72


@functools.cache
def _letter_width(letter: str) -> float:
    """Return a letter's width as a share of the type's size. One that the font lacks counts as wide."""
    font = get_font(findfont(FONT))
    if not font.get_char_index(ord(letter)):
        return 1.0
    font.set_size(72, 72)
    return float(font.load_char(ord(letter)).linearHoriAdvance / 65536 / 72)


def shortened(label: object, inches: float, points: float = SMALLEST_TYPE, most: int = 80) -> str:
    """Return a user's name as `plain` text of at `most` so many letters, cut until it fits these inches."""
    letters = min(len(display_name(label)), most)
    while letters > 4 and text_width(plain(label, letters), points) > inches:
        letters -= 1
    return plain(label, letters)


def wrapped(label: object, inches: float, points: float = 8) -> str:
    """Return a user's name as `plain` text on up to three lines of this width, broken only between its words."""
    lines = [""]
    for word in re.split(r"(?<=[ _:])(?![ _:])|(?=\[)", plain(label, 240).replace(r"\$", "$")):
        if lines[-1] and text_width((lines[-1] + word).rstrip(), points) > inches:
            lines.append("")
        lines[-1] += word
    if len(lines) > 3 and cut_lineage(display_name(label), 80):
        return shortened(label, inches, points)
    if len(lines) > 3:
        lines[2:] = ["".join(lines[2:])]
    return "\n".join(shortened(line.rstrip(), inches, points, 240) for line in lines)


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure, which keeps its labels inside its edges. A width that the user asked for wins."""
    return Figure(figsize=(figure_width(width), height), layout="constrained")


def panels(count: int, columns: int, width: float, height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels of at most this size, in rows of at most `columns`."""
    columns = min(columns, count, max(round(columns * figure_width() / PAGE_WIDTH), 1))
    rows = -(-count // columns)
    if rows > 1 and figure_width() >= PAGE_WIDTH:
        height = min(height, max((PAGE_HEIGHT - 1.0) / rows, _LOWEST_PANEL))
    figure = new_figure(max(columns * width, 4.5), rows * height + 0.3)
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).ravel())
    for unused in grid[count:]:
        unused.remove()
    return figure, grid[:count]


def panel_width(axes: Axes) -> float:
    """Return about how many inches there are for a panel's title, or its label along the bottom."""
    grid = axes.get_gridspec()
    assert grid is not None
    return float(axes.figure.bbox.width / axes.figure.dpi / grid.ncols - 0.55)


def legend_shape(names: Sequence[str], room: float, beside: float) -> tuple[int, int]:
    """Return the rows and columns of the lowest legend that fits `room` inches, with `beside` for each key."""
    rows = -(-len(names) // max(int(room / (beside + max(map(text_width, names)))), 1))
    return rows, -(-len(names) // rows)


def legend(figure: Figure, keys: Mapping[Any, Any], title: str | None = None) -> None:
    """Put a legend under the figure. `keys` maps users' names to what was drawn, and `title` is `plain` text."""
    room = figure.get_figwidth() - 0.1
    names = [shortened(name, min(room - 0.6, 2.8)) for name in keys]
    rows, columns = legend_shape(names, room, 0.48)
    figure.set_figheight(figure.get_figheight() + 0.15 * (rows - 1))
    figure.legend(list(keys.values()), names, loc="outside lower center", ncols=columns, title=title)


class SpacedTicks(MaxNLocator):
    """Round ticks along the bottom of a panel, so few that their numbers do not touch, but never 0 alone."""

    def __init__(self) -> None:
        super().__init__(4, min_n_ticks=1)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        assert isinstance(self.axis, Axis)
        inches = self.axis.axes.bbox.width / self.axis.axes.figure.dpi
        for steps, bins in itertools.product(([1, 2, 5, 10], [2.5]), (4, 3, 2, 1)):
            self.set_params(nbins=bins, steps=steps)
            ticks = super().tick_values(vmin, vmax)
            widest = max(text_width(f"{tick:.6g}0") for tick in ticks)
            spaced = (ticks[1] - ticks[0]) / abs(vmax - vmin) * inches > widest + 0.04
            if spaced and any(tick != 0 and vmin <= tick <= vmax for tick in ticks):
                return ticks
        return [max((tick for tick in MaxNLocator(4).tick_values(vmin, vmax) if vmin <= tick <= vmax), key=abs)]


def largest(sizes: pd.Series, most: int) -> pd.Index:
    """Return the labels of the `most` largest sizes, in the order of the series."""
    return sizes.index[sizes.index.isin(sizes.nlargest(most).index)]


def rows_height(count: int) -> float:
    """Return the inches of axis along which `name_ticks` can name this many rows."""
    return float(np.clip(0.15 * count, 0.6, _TALLEST))


def name_ticks(
    axis: Axis, names: Sequence[object], inches: float, unit: str = "species", longest: float = LONGEST_NAME
) -> None:
    """Name positions 0, 1, ... along an axis of at least this length, in names of at most `longest` inches.

    If they are too close, every other name stands farther out, on a line. If even that fails, some go unnamed.
    """
    places, texts, tiers = named_places(names, inches, longest)
    across = axis is axis.axes.xaxis
    upright = across and max(map(text_width, texts), default=0) > inches / max(len(names), 1) - 0.05
    turn = 90 if upright else 0
    axis.set_ticks(places[::tiers], texts[::tiers])
    axis.set_tick_params(length=0 if len(texts[::tiers]) == len(names) else 2, width=0.3, pad=2, labelrotation=turn)
    if tiers == 2:
        axis.set_ticks(places[1::2], texts[1::2], minor=True)
        length = 72 * max(map(text_width, texts[::2])) + 6
        axis.set_tick_params(which="minor", length=length, width=0.3, color="0.6", pad=1, labelrotation=turn)
    if len(places) < len(names):
        axis.set_label_text(f"{len(names):,} {unit}, of which {len(places)} are named")


def names_width(names: Sequence[object], inches: float) -> float:
    """Return the inches that `name_ticks` takes for these names, beside an axis that is `inches` long."""
    places, texts, tiers = named_places(names, inches)
    widths = [max(map(text_width, texts[tier::tiers]), default=0) + 0.08 for tier in range(tiers)]
    return sum(widths) + (0.2 if len(places) < len(names) else 0)


def named_places(names: Sequence[object], inches: float, longest: float = LONGEST_NAME) -> tuple[range, list[str], int]:
    """Return the positions along an axis that get a name, their texts, and in how many tiers they stand."""
    room = max(int(inches / LINE + 1e-6), 1)
    tiers = 2 if room < len(names) <= 2 * room else 1
    places = range(0, len(names), max(-(-len(names) // (tiers * room)), 1))
    longest = min(longest, (0.4 if tiers == 1 else 0.2) * figure_width())
    return places, [shortened(names[place], longest) for place in places], tiers


def are_levels(values: pd.Series) -> bool:
    """Return whether these values of a covariate are text, or no more than two numbers."""
    return isinstance(values.iloc[0], str) or values.nunique() <= 2


def draw_curve(axes: Axes, curve: pd.DataFrame, colour: str, shift: float = 0.0) -> None:
    """Draw `mean`, `lower` and `upper` against `value`: as a band, or for levels as bars at 0, 1, ... + `shift`."""
    if are_levels(curve["value"]):
        places = np.arange(len(curve)) + shift
        axes.vlines(places, curve["lower"], curve["upper"], colour, linewidth=0.9)
        axes.scatter(places, curve["mean"], 22, colour, marker="_", linewidths=1.4)
    else:
        places = curve["value"].to_numpy(float)
        axes.fill_between(places, curve["lower"], curve["upper"], color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, curve["mean"], color=colour)


def name_levels(axes: Axes, levels: Sequence[Any], longest: float = LONGEST_NAME) -> None:
    """Name the levels that lie at 0, 1, ... along the bottom of a panel, in at most `longest` inches each."""
    name_ticks(axes.xaxis, list(map(level_name, levels)), panel_width(axes), "levels", longest)
    axes.set_xlim(-0.5, len(levels) - 0.5)
