"""Which clusters are groups, how clear they are, how they join into fewer, and what their members have in common.

A cluster is only a set of species with alike loadings. It may be one species, or many whose loadings are all near 0.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.values import row_blocks
from gjamclust.data.responses import ResponseTypes
from gjamclust.posterior import associations
from gjamclust.posterior.clusters.partition import GROUP, KINDS, LONE, UNASSOCIATED, Partition
from gjamclust.posterior.clusters.search import by_size
from gjamclust.posterior.draws import Draws, gather, posterior_mean
from gjamclust.wording import Summary, counted, joined_by_and

_MOST_WITHIN = 0.6
"""Groups are claimed only if the share of the loadings' variance within clusters is surely (95%) no more than this."""
_CLARITY = {0.02: "as good as tied", 0.3: "clear", 1.0: "loose"}
"""By the largest posterior mean of that share."""
_NO_GROUPS = "no clear groups"
_TYPICAL_SITES = 5


def merges(principal: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs of clusters in the order in which Ward's (1963) method joins them, and what each join costs.

    It works on the rows of the mean correlations L L', with `principal` as L. The first of a pair is the lower number,
    and stands for the union from then on. SciPy's linkage cannot start from clusters, and its distances would take 1.6
    GB at 20,000 species, so this follows a chain of nearest neighbours (Murtagh 1983).
    """
    rows = principal.astype(np.float64) * np.linalg.norm(principal, axis=0)  # As far apart as the rows of L L'.
    centres = cluster_means(rows, labels)
    sizes = np.bincount(labels).astype(np.float64)
    squares = (centres**2).sum(axis=1)
    pairs: list[list[int]] = []
    costs: list[float] = []
    reached = np.zeros(len(sizes))
    chain: list[int] = []
    while len(pairs) < len(sizes) - 1:
        chain = chain or [0]
        last = chain[-1]
        added = (squares + squares[last] - 2 * (centres @ centres[last])) / (1 / sizes + 1 / sizes[last])
        added[last] = np.inf
        added[chain[:-2]] = np.inf  # Rounding among equal costs must not close a loop.
        nearest = int(added.argmin())
        if len(chain) == 1 or added[nearest] < added[chain[-2]]:
            chain.append(nearest)
            continue
        reached_by_both = max(added[chain[-2]], *reached[chain[-2:]])  # Nor put a join before its parts.
        kept, gone = sorted([chain.pop(), chain.pop()])
        pairs.append([kept, gone])
        costs.append(reached_by_both)
        reached[kept] = reached_by_both
        centres[kept] = np.average(centres[[kept, gone]], axis=0, weights=sizes[[kept, gone]])
        sizes[kept] += sizes[gone]
        squares[kept] = centres[kept] @ centres[kept]
        squares[gone] = np.inf
    order = np.argsort(costs, kind="stable")
    return np.array(pairs, np.int64).reshape(-1, 2)[order], np.array(costs)[order]


def cut(labels: np.ndarray, pairs: np.ndarray, most: int) -> np.ndarray:
    """Return the labels once enough of the `pairs` have joined to leave `most` clusters. They are not consecutive."""
    union = np.arange(len(pairs) + 1)
    for kept, gone in pairs[: max(len(union) - most, 0)][::-1]:
        union[gone] = union[kept]
    return np.asarray(union[labels])


def cluster_means(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` in each cluster."""
    sizes = np.bincount(labels)
    sums = np.add.reduceat(values[np.argsort(labels, kind="stable")], np.cumsum(sizes) - sizes)
    return np.asarray((sums.T / sizes.astype(sums.dtype)).T)


class Estimates:
    """The partitions of a run, and the species' correlations in the form that sorts and joins their clusters."""

    def __init__(self, draws: Draws, species: Sequence[str], atoms: int) -> None:
        self.draws = draws
        self._species = species
        self._atoms = atoms
        self._loadings = associations.sampled_loadings(draws)
        self._principal = associations.principal_loadings(self._loadings)
        self._associated = associations.associated(self._loadings, self._principal)
        self._optimal: dict[str, Partition] = {}
        self._merges: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._capped: dict[tuple[str, int], Partition] = {}

    def optimal(self, loss: str = "vi") -> Partition:
        """Return the partition with the least expected `loss`. The search runs once."""
        if loss not in self._optimal:
            self._optimal[loss] = self._classified(Partition.estimate(self.draws, self._species, loss))
        return self._optimal[loss]

    def merges(self, loss: str = "vi") -> tuple[np.ndarray, np.ndarray]:
        """Return the `merges` of the optimal partition's clusters."""
        if loss not in self._merges:
            self._merges[loss] = merges(self._principal, self.optimal(loss).labels)
        return self._merges[loss]

    def partition(self, loss: str = "vi", most: int | None = None) -> Partition:
        """Return the optimal partition, with its clusters joined down to `most` and to the number of atoms.

        The optimum leaves unsure species alone, so it can have more clusters than the model has atoms.
        """
        found = self.optimal(loss)
        most = min(most or self._atoms, self._atoms)
        if found.n_clusters <= most:
            return found
        if (loss, most) not in self._capped:
            labels = cut(found.labels, self.merges(loss)[0], most)
            self._capped[loss, most] = self._classified(dataclasses.replace(found, labels=labels, merged=True))
        return self._capped[loss, most]

    def within(self, labels: np.ndarray) -> np.ndarray:
        """Return the posterior mean correlation between the members of each cluster. NaN for a cluster of one."""
        sizes = np.bincount(labels)
        of_mean = _mean_squares(cluster_means(self._loadings, labels))
        of_members = cluster_means(_mean_squares(self._loadings), labels)
        return np.asarray((sizes * of_mean - of_members) / np.where(sizes > 1, sizes - 1, np.nan))

    def _classified(self, found: Partition) -> Partition:
        """Return the same clusters with their kinds, numbered by kind and then by falling size."""
        labels = by_size(found.labels)
        sizes = np.bincount(labels)
        linked = np.bincount(labels, self._associated)
        kinds = np.where(2 * linked >= sizes, LONE, UNASSOCIATED)
        if sizes.size > 1:
            kinds[(linked > 1) & (self.within(labels) >= associations.SMALLEST_CORRELATION)] = GROUP
        order = np.argsort(kinds, kind="stable")
        return dataclasses.replace(
            found, labels=np.argsort(order)[labels], kinds=kinds[order], associated=self._associated
        )

    def strongest(self, labels: np.ndarray) -> np.ndarray:
        """Return the size of each cluster's strongest mean correlation with another."""
        means = cluster_means(self._principal, labels)
        return np.array([np.delete(np.abs(means @ mean), k).max(initial=0) for k, mean in enumerate(means)])


def _mean_squares(loadings: np.ndarray) -> np.ndarray:
    """Return the mean over the draws of each row's squared length, from (row, factor, draw)."""
    return np.asarray(np.einsum("jfd,jfd->j", loadings, loadings) / loadings.shape[2], np.float64)


def clarity(found: Partition, draws: Draws) -> Summary:
    """Return how many groups there are, how clear they are, and how many species are in none, also as text."""
    counts = dict(zip(KINDS, np.bincount(found.species_kinds, minlength=len(KINDS)).tolist(), strict=True))
    shares = gather(draws, "within_share") if "within_share" in draws else None
    word, sentence = _how_clear(found, shares)
    figures: dict[str, Any] = {"clarity": word, "within_share": None if shares is None else float(shares.mean())}
    figures |= {"groups": found.n_groups, "grouped": counts["group"]}
    figures |= {"lone": counts["lone"], "unassociated": counts["unassociated"]}
    return Summary(figures, f"{sentence} {_census(figures)}")


def _how_clear(found: Partition, shares: np.ndarray | None) -> tuple[str, str]:
    """Return how clear the groups are, in a few words and in a sentence. `shares` is None for a model with ties."""
    if found.n_clusters == 1:
        return _NO_GROUPS, f"There are {_NO_GROUPS}: the estimate puts all species in one cluster."
    if not found.n_groups:
        return _NO_GROUPS, f"There are {_NO_GROUPS}: no cluster has members that go together."
    if shares is None:
        return "tied by the model", "The model ties a cluster's loadings, so it cannot tell how clear the groups are."
    within = "of the variation between species' loadings"
    if (most := np.quantile(shares, 0.95)) > _MOST_WITHIN:
        return _NO_GROUPS, f"There are {_NO_GROUPS}: as much as {most:.0%} {within} may lie within clusters."
    word = next(word for limit, word in _CLARITY.items() if shares.mean() <= limit)
    if found.merged:  # The share is that within the sampled clusters.
        return "joined", (
            f"The groups are joined from finer clusters, and so are looser than those, which are {word}: "
            f"{shares.mean():.0%} {within} lies within them."
        )
    return word, f"The groups are {word}: {shares.mean():.0%} {within} lies within clusters."


def _census(figures: dict[str, Any]) -> str:
    """Return the sentence that counts the species of each kind."""
    parts = []
    if figures["groups"]:
        parts.append(f"{figures['grouped']:,} species in {counted(figures['groups'], 'group')}")
    if figures["lone"]:
        parts.append(f"{figures['lone']:,} lone species")
    if figures["unassociated"]:
        parts.append(f"{figures['unassociated']:,} species associated with nothing")
    return f"The estimate has {joined_by_and(parts)}."


def cluster_profiles(
    community: Community, found: Partition, estimates: Estimates, traits: pd.DataFrame | None = None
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
            "correlation": estimates.within(found.labels),
            "prevalence": clusters["prevalence"].mean(),
        }
    )
    responses = cluster_means(posterior_mean(estimates.draws, "beta")[:, 1:], found.labels)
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
