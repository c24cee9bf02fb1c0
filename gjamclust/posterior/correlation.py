"""Residual correlations, whether a model records them directly or as loadings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import squareform

from gjamclust.posterior.draws import Draws, blocks
from gjamclust.posterior.intervals import COLUMNS, FEWEST_DRAWS, gather, posterior_mean, summarise

MOST_PAIR_DRAWS = 400_000_000
"""Bounds the time that the intervals take: with very many pairs, evenly spaced draws stand in for all."""


def has_correlations(draws: Draws) -> bool:
    return "loadings" in draws or "correlation" in draws


def mean_correlation(draws: Draws) -> np.ndarray:
    """The posterior mean of R over all draws. A model with independent species has the identity."""
    chains, length, species = draws["beta"].shape[:3]
    mean = np.zeros((species, species))
    if "correlation" in draws:
        mean = squareform(posterior_mean(draws, "correlation"))
    elif "loadings" in draws:
        for block in blocks(draws, ["loadings"]):
            stacked = block["loadings"].transpose(1, 0, 2).reshape(species, -1).astype(np.float64)
            mean += stacked @ stacked.T / (chains * length)
    np.fill_diagonal(mean, 1.0)
    return mean


def species_pairs(draws: Draws, species: Sequence[str], level: float) -> pd.DataFrame:
    """One row for each pair of species. The mean is over all draws, like that of `mean_correlation`."""
    table = _pair_table(_summaries(draws, None, level), species, "species")
    table["mean"] = squareform(mean_correlation(draws), checks=False)
    return table


def cluster_pairs(draws: Draws, labels: np.ndarray, level: float) -> pd.DataFrame:
    """For each pair of clusters, the posterior of the mean correlation between their members."""
    return _pair_table(_summaries(draws, labels, level), range(1, labels.max() + 2), "cluster")


def supported(pairs: pd.DataFrame) -> pd.Series:
    """Whether the credible interval lies on one side of 0."""
    return (pairs["lower"] > 0) | (pairs["upper"] < 0)


def _pair_table(summaries: np.ndarray, names: Sequence[str] | range, unit: str) -> pd.DataFrame:
    members = [pd.Index(names)[side] for side in np.triu_indices(len(names), 1)]
    table = pd.DataFrame(summaries, pd.MultiIndex.from_arrays(members, names=[f"{unit}_1", f"{unit}_2"]), COLUMNS)
    return table.assign(support=np.maximum(table["p_positive"], 1 - table["p_positive"]))


def _summaries(draws: Draws, labels: np.ndarray | None, level: float) -> np.ndarray:
    """Summarise the upper triangle a row at a time, so that the draws of all pairs are never formed at once."""
    species = draws["beta"].shape[2]
    size = species if labels is None else int(labels.max()) + 1
    limit = max(MOST_PAIR_DRAWS // max(size * (size - 1) // 2, 1), FEWEST_DRAWS)
    if size < 2:
        return np.empty((0, len(COLUMNS)))
    if "correlation" in draws:
        values = gather(draws, "correlation", limit).T
        if labels is not None:
            numbers = squareform(np.arange(size * (size - 1) // 2)) - np.eye(size, dtype=int)
            first, second = np.triu_indices(species, 1)
            values = _averages(numbers[labels[first], labels[second]]) @ values
        rows = (values[start : start + size].copy() for start in range(0, len(values), size))
    else:
        loadings = np.ascontiguousarray(gather(draws, "loadings", limit).transpose(1, 2, 0), dtype=np.float32)
        if labels is not None:
            loadings = (_averages(labels) @ loadings.reshape(species, -1)).reshape(size, *loadings.shape[1:])
        rows = (np.einsum("jfd,fd->jd", loadings[i + 1 :], loadings[i]) for i in range(size - 1))
    return np.concatenate([summarise(row, level) for row in rows])


def _averages(groups: np.ndarray) -> sparse.csr_array:
    """The matrix that averages the rows in each group. Group -1 is left out."""
    rows = np.flatnonzero(groups >= 0)
    weights = 1.0 / np.bincount(groups[rows])[groups[rows]]
    return sparse.csr_array((weights.astype(np.float32), (groups[rows], rows)), (groups.max() + 1, groups.size))
