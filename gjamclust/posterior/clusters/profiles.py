"""What the members of each cluster have in common: their responses, their traits, and where they are found."""

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.values import row_blocks
from gjamclust.data.responses import ResponseTypes
from gjamclust.posterior.clusters.grouping import KINDS, Grouping, cluster_means
from gjamclust.posterior.draws import Draws, posterior_mean
from gjamclust.posterior.residuals import residual_model

_TYPICAL_SITES = 5


def cluster_profiles(
    community: Community, found: Grouping, draws: Draws, traits: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return a row that describes each cluster. `traits`, a row for each species, replaces the community's own."""
    if traits is None and community.traits is not None:
        traits = community.traits.table
    means, prevalence = _means_and_prevalence(community)
    clusters = found.table().assign(prevalence=prevalence).groupby("cluster")
    table = pd.DataFrame(
        {
            "kind": np.array(KINDS)[found.kinds],
            "size": clusters.size(),
            "certainty": clusters["certainty"].mean(),
            "stability": found.stability,
            "correlation": residual_model(draws).within_clusters(draws, found.labels),
            "prevalence": clusters["prevalence"].mean(),
        }
    )
    responses = cluster_means(posterior_mean(draws, "beta")[:, 1:], found.labels)
    parts = [table, pd.DataFrame(responses, table.index, community.terms[1:]).add_prefix("response_")]
    if traits is not None:
        parts.append(_typical_traits(traits, found.labels + 1).add_prefix("trait_"))
    return pd.concat(parts, axis=1).assign(
        typical_sites=_typical_sites(community, means, found.labels), members=found.members()
    )


def _means_and_prevalence(community: Community) -> tuple[np.ndarray, np.ndarray]:
    """Return each species' mean value, and its share of sites above 0, which is NaN if it has no presences."""
    seen, total, present = np.zeros((3, len(community.species)))
    for _, block in row_blocks(community.values):
        seen += (~np.isnan(block)).sum(axis=0)
        total += np.nansum(block, axis=0, dtype=np.float64)
        present += (block > 0).sum(axis=0)
    present[~ResponseTypes(community.responses).has_presences] = np.nan
    return total / np.maximum(seen, 1), present / np.maximum(seen, 1)


def _typical_sites(community: Community, means: np.ndarray, labels: np.ndarray) -> list[str]:
    """Return for each cluster the sites where its members are most often above their `means`, beside all species."""
    best = np.empty((labels.max() + 1, 0))
    sites = np.empty(best.shape, np.int64)
    for start, block in row_blocks(community.values):
        above = (block > means).astype(np.float64)
        excess = cluster_means(above.T, labels) - above.mean(axis=1)
        best = np.hstack([best, excess])
        sites = np.hstack([sites, np.broadcast_to(start + np.arange(len(block)), excess.shape)])
        kept = np.argsort(-best, axis=1, kind="stable")[:, :_TYPICAL_SITES]
        best = np.take_along_axis(best, kept, axis=1)
        sites = np.take_along_axis(sites, kept, axis=1)
    typical = np.where(best > 0, sites, -1).tolist()
    return [", ".join(community.sites[site] for site in row if site >= 0) for row in typical]


def _typical_traits(traits: pd.DataFrame, clusters: np.ndarray) -> pd.DataFrame:
    """Return each cluster's mean of each number, and its commonest value of each category. Names are left out."""
    columns = {}
    for name, values in traits.items():
        if values.dtype.kind == "f":
            columns[name] = values.groupby(clusters).mean()
        elif values.dropna().duplicated().any():
            counts = pd.DataFrame({"cluster": clusters, "level": values.to_numpy()}).value_counts(sort=False)
            commonest = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates("cluster")
            columns[name] = commonest.set_index("cluster")["level"]
    return pd.DataFrame(columns, pd.RangeIndex(1, clusters.max() + 1, name="cluster"))
