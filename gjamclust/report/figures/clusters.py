"""Figures of the clusters: their number, their members, their tree, and their traits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FixedLocator, MaxNLocator, NullLocator, ScalarFormatter

from gjamclust.posterior.clusters.guilds import PRICE
from gjamclust.report.figures import style
from gjamclust.report.figures.pairs import heatmap
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import legend, new_figure, panels, plain, shortened, styled

MOST_LEAVES = 60


@styled()
def guild_path(path: pd.DataFrame, by: str) -> Plot:
    """Draw the cohesion against the number of guilds, from the `path` of guilds that were made `by` this."""
    figure = new_figure(4.5, 2.8)
    axes, chosen = figure.subplots(), path[path["chosen"]]
    keys: dict[str, Any] = {
        "Cohesion": axes.plot(path["cohesion"], "o-", markersize=3)[0],
        f"Less {PRICE:g} for each guild": axes.plot(path["score"], "s--", markersize=3, color=style.GREY)[0],
        "Chosen": axes.scatter(chosen.index, chosen["cohesion"], 80, "none", edgecolors=style.VERMILION, zorder=3),
    }
    axes.set(xlabel=f"Number of guilds by {by}", ylabel="Cohesion")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(figure, keys)
    caption = (
        "Cohesion is 1 if the species of each guild are exactly alike. By default, the number of guilds is where the "
        "dashed line peaks. A sharp bend shows distinct guilds. Without one, other numbers would serve too."
    )
    return Plot(figure, path, "How many guilds", caption)


@styled()
def cluster_counts(laws: Mapping[str, pd.DataFrame]) -> Plot:
    """Draw the `prior` and `posterior` probabilities of the number of clusters, in a panel for each run of `laws`."""
    figure, grid = panels(len(laws), 3, 6.0 if len(laws) == 1 else 3.2, 2.6, sharex=True)
    table = pd.concat(laws, names=["run"])
    seen = table.index.get_level_values("n_clusters")[table.max(axis=1) > 1e-4]
    for axes, (name, law) in zip(grid, laws.items(), strict=True):
        visible = law.iloc[: seen.max() + 1]
        edges = np.arange(len(visible) + 1) + 0.5
        keys = {"Posterior": axes.stairs(visible["posterior"], edges, fill=True, color=style.SKY)}
        if law["prior"].notna().any():
            keys["Prior"] = axes.stairs(visible["prior"], edges, color=style.BLACK, linewidth=1.2)
        axes.set(xlim=(0, seen.max() + 1), title=plain(name) if len(laws) > 1 else "")
        axes.set(xlabel="Number of clusters", ylabel="Probability")
        axes.tick_params(labelbottom=True)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    legend(figure, keys)
    caption = "The posterior counts the clusters of every draw. A posterior far out in the prior's tail contradicts it."
    return Plot(figure, table if len(laws) > 1 else law, "Number of clusters, before and after the data", caption)


@styled()
def sensitivity(runs: pd.DataFrame) -> Plot:
    """Draw the table of `gjamclust.sensitivity`: each run's posterior number of clusters against its prior mean."""
    figure = new_figure(5.5, 4.5)
    axes, keys = figure.subplots(), {}
    for number, (model, rows) in enumerate(runs.sort_values("prior_mean").groupby("model")):
        marking: dict[str, Any] = {"color": style.PALETTE[number], "marker": style.MARKERS[number]}
        axes.vlines(rows["prior_mean"], rows["posterior_lower"], rows["posterior_upper"], marking["color"], alpha=0.6)
        (keys[model],) = axes.plot(rows["prior_mean"], rows["posterior_mean"], **marking)
    keys["Posterior = prior"] = axes.axline((0, 0), slope=1, color=style.GREY, linestyle=":")
    axes.set(xlim=(0, None), ylim=(0, None), xlabel="Prior mean number of clusters, K*")
    axes.set_ylabel("Posterior number of clusters")
    legend(figure, keys)
    caption = "Means and 95% intervals. A flat line says that the data decide; the diagonal, that the prior does."
    return Plot(figure, runs, "Sensitivity to the prior", caption)


def similarity(together: pd.DataFrame, groups: np.ndarray, pictured: np.ndarray) -> Plot:
    """Draw the probabilities of sharing a cluster, for the mask `pictured`. `groups` are from 1, and 0 is none."""
    shown = together.iloc[pictured, pictured]
    figure = heatmap(shown, "Probability of sharing a cluster", (0, 1), groups[pictured], style.SEQUENTIAL)
    caption = (
        "Boxes are the groups, numbered on the right. Colour outside them is doubt that one partition cannot show."
    )
    return Plot(figure, together, "Which species go together", caption)


@styled()
def trait_ratios(ratios: pd.DataFrame, summary: pd.DataFrame) -> Plot:
    """Draw each species' trait ratio, and from the `summary` their mean and its range by chance."""
    figure = new_figure(6.5, 1.5 + 0.6 * len(summary))
    axes, rows = figure.subplots(), np.arange(len(summary))
    keys: dict[str, Any] = {}
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, ratios.shape)
    size = 14 if len(ratios) < 200 else 5
    keys["Species"] = axes.scatter(ratios.to_numpy(), rows + jitter, size, style.SKY, linewidths=0)
    width = summary["null_upper"] - summary["null_lower"]
    keys["Mean by chance (95%)"] = axes.barh(rows, width, 0.7, summary["null_lower"], color="0.85", zorder=0)
    (keys["Mean"],) = axes.plot(summary["mean_ratio"], rows, "D", color=style.BLACK)
    axes.axvline(1, color=style.GREY, linewidth=0.8)
    axes.set_yticks(rows, [f"{plain(name)}\np = {p:.2g}" for name, p in summary["p_value"].items()])
    axes.set(xlabel="Grouped-trait ratio", xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
    legend(figure, keys)
    caption = (
        "A species' mean trait distance to the others of its group, over that to all other species: below 1, its group "
        "is alike in these traits. Species that are alone have no ratio. The p-value is the share of random "
        "reassignments of the species whose mean is as low."
    )
    return Plot(figure, ratios, "Traits within the groups", caption)


@styled()
def cluster_tree(pairs: np.ndarray, costs: np.ndarray, names: pd.Index, groups: int) -> Plot:
    """Draw the order in which clusters join under a falling cap, from the `pairs` and `costs` of their merges.

    The first `groups` of the clusters in `names` are groups.
    """
    count = len(names)
    caps = np.arange(count - 1, 0, -1)
    leaves = min(count, MOST_LEAVES)
    drawn = pairs[:, 1] < leaves  # A union goes by its lowest number, so the other is a leaf too.
    branches = {leaf: [leaf] for leaf in range(leaves)}
    for kept, gone in pairs[drawn]:
        branches[kept] += branches.pop(gone)
    order = branches[0]

    figure = new_figure(6.5, 0.8 + 0.135 * leaves)
    axes = figure.subplots()
    rows = np.argsort(order).astype(float)
    ends = np.full(leaves, count + 0.5)
    for (kept, gone), cap in zip(pairs[drawn], caps[drawn] + 0.5, strict=True):
        across = [ends[kept], cap, cap, ends[gone]]
        axes.plot(across, rows[[kept, kept, gone, gone]], color=style.BLUE, linewidth=1.1)
        rows[kept] = (rows[kept] + rows[gone]) / 2
        ends[kept] = cap
    axes.plot([ends[0], 1], rows[[0, 0]], color=style.BLUE, linewidth=1.1)
    axes.set(xscale="log", xlim=(count + 0.5, 1), ylim=(leaves - 0.5, -0.5), xlabel="Clusters left (--max-clusters)")
    ticks = np.unique(np.r_[1:5, 6, np.round(2.0 ** np.arange(3, 15, 0.5 if count < 100 else 1))])
    axes.xaxis.set(major_locator=FixedLocator(ticks.tolist()), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.grid(axis="x", color="0.9")
    axes.set_yticks(range(leaves), [shortened(names[leaf], 0.35 * figure.get_figwidth()) for leaf in order])
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    for leaf, label in zip(order, axes.get_yticklabels(), strict=True):
        label.set(fontweight="bold" if leaf < groups else "normal")

    table = pd.DataFrame({"cluster_1": pairs[:, 0] + 1, "cluster_2": pairs[:, 1] + 1, "cost": costs})
    caption = (
        "The clusters of the estimate without a cap, with the groups in bold. Those whose species have the most alike "
        "correlations join first (Ward's method). An upright line at a number cuts the tree into the clusters that "
        "--max-clusters gives."
    )
    if leaves < count:
        caption += f" The figure has the first {leaves} of {count:,} clusters, and the CSV has all."
    return Plot(figure, table.set_index(pd.Index(caps, name="max_clusters")), "What a coarser cut joins", caption)
