"""The few traces worth looking at."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gjamclust.posterior.convergence import Convergence, shortfalls, varying_rows
from gjamclust.posterior.diagnostics import quantity_values
from gjamclust.posterior.draws import Draws, blocks
from gjamclust.posterior.quantities import Quantities

_MOST_POINTS = 500


def worst_and_median_traces(draws: Draws, quantities: Sequence[Quantities], found: Convergence) -> pd.DataFrame:
    """Return evenly spaced draws of the slowest and of the median quantity of each kind, by chain and draw."""
    chains, length = next(iter(draws.values())).shape[:2]
    points, columns = min(length, _MOST_POINTS), {}
    for group in quantities:
        rows = found.values[group.variable]
        varying = varying_rows(rows)
        ranked = varying[np.argsort(-shortfalls(rows[varying]), kind="stable")]
        chosen = dict(zip(("Worst", "Median"), dict.fromkeys(ranked[[0, len(ranked) // 2]]), strict=False))
        read = blocks(draws, [group.variable], chains * points)
        values = np.concatenate(
            [quantity_values(group, block[group.variable])[:, list(chosen.values())] for block in read]
        )
        for (rank, index), trace in zip(chosen.items(), values.T, strict=True):
            labels = ", ".join(group.labels(index))
            columns[f"{rank} of the {group.title}: {labels}" if labels else group.title.capitalize()] = trace
    axes = [range(1, chains + 1), 1 + found.discarded + np.arange(points) * length // points]
    return pd.DataFrame(columns, pd.MultiIndex.from_product(axes, names=["chain", "draw"]))
