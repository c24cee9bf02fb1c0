"""The correlations between species and between clusters: those of the residuals, and those due to the covariates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.posterior.associations import is_supported
from gjamclust.posterior.draws import COLUMNS, FEWEST_DRAWS, Derived, Draws, summarise
from gjamclust.posterior.residuals import residual_model

_MOST_PAIR_DRAWS = 400_000_000
"""Bounds the time that the intervals take: with very many pairs, evenly spaced draws stand in for all."""


def has_correlations(draws: Draws) -> bool:
    """Return whether the model lets the species' residuals be correlated."""
    return residual_model(draws).correlated


def mean_correlation(draws: Draws) -> np.ndarray:
    """Return the posterior mean of the residual correlations R. A model with independent species has the identity."""
    mean = residual_model(draws).mean_correlation(draws)
    np.fill_diagonal(mean, 1.0)
    return mean


def species_pairs(draws: Draws, species: Sequence[str], probability: float) -> pd.DataFrame:
    """Return a row for each pair of species, with the mean, sd, interval and support of their correlation."""
    summaries = _summaries(draws, None, probability)
    summaries[:, COLUMNS.index("mean")] = squareform(mean_correlation(draws), checks=False)
    return _pair_table(summaries, species, "species")


def cluster_pairs(draws: Draws, labels: np.ndarray, probability: float, kept: np.ndarray | None = None) -> pd.DataFrame:
    """Return a row for each pair of clusters, or of those `kept`, on the mean correlation between their members."""
    clusters = pd.Index(np.unique(labels) if kept is None else kept)
    return _pair_table(_summaries(draws, clusters.get_indexer(pd.Index(labels)), probability), clusters + 1, "cluster")


def excludes_zero(table: pd.DataFrame) -> pd.Series:
    """Return whether the credible interval of each row lies on one side of 0."""
    return (table["lower"] > 0) | (table["upper"] < 0)


def _pair_table(summaries: np.ndarray, names: Sequence[str] | pd.Index, unit: str) -> pd.DataFrame:
    """Label the `summaries` of all pairs of `names`, which are of one `unit` such as species, and add their support."""
    members = [pd.Index(names)[side] for side in np.triu_indices(len(names), 1)]
    table = pd.DataFrame(summaries, pd.MultiIndex.from_arrays(members, names=[f"{unit}_1", f"{unit}_2"]), COLUMNS)
    return table.assign(
        support=np.maximum(table["p_positive"], 1 - table["p_positive"]),
        supported=is_supported(table["mean"], table["lower"], table["upper"]),
    )


def _summaries(draws: Draws, labels: np.ndarray | None, probability: float) -> np.ndarray:
    """Return the `COLUMNS` of the correlation of each pair of species or, with `labels`, of clusters.

    It goes a row of the upper triangle at a time, so that the draws of all pairs are never held at once.
    """
    species = draws["beta"].shape[2]
    size = species if labels is None else int(labels.max()) + 1
    limit = max(_MOST_PAIR_DRAWS // max(size * (size - 1) // 2, 1), FEWEST_DRAWS)
    if size < 2:
        return np.empty((0, len(COLUMNS)))
    pieces = residual_model(draws).pair_correlations(draws, labels, limit)
    return np.concatenate([summarise(piece, probability) for piece in pieces])


def covariance_root(design: np.ndarray) -> np.ndarray:
    """Return W, terms by axes, whose W W' is the covariance of the terms over the sites. The intercept's row is 0."""
    centred = design[:, 1:] - design[:, 1:].mean(axis=0)
    root = np.transpose(np.linalg.qr(centred, mode="r")) / np.sqrt(len(design))
    return np.pad(root, ((1, 0), (0, 0)))


def as_factor_model(community: Community, draws: Draws) -> Draws:
    """Return draws whose loadings give the correlations of x'beta over the fitted sites (Pollock et al. 2014)."""
    if not community.has_niches:
        raise InputError("The run has no covariates, so the species have no responses to share.")
    root = covariance_root(community.niche_design)
    beta = draws["beta"]

    def directions(chain: int, window: slice) -> np.ndarray:
        """Return each species' x'beta over the sites as a unit vector, for these draws of a chain."""
        vectors = np.asarray(beta[chain, window]) @ root
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32)

    return {"beta": beta, "loadings": Derived((*beta.shape[:-1], root.shape[1]), directions)}
