"""Compare partitions, and search locally for the one with the least posterior expected loss.

With f(n) = n log2 n for the variation of information, or n (n - 1) / 2 for Binder's loss, the expected loss is

    constant + sum_k f(|cluster k|) - 2 sum_B P(B) sum_k f(|B and cluster k|),

where B runs over the distinct sets of species that are a cluster in some draw. Each B keeps a short list of the
clusters that it meets, so placing a species costs no more than the smaller of its sets and the number of clusters.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics.random import integer, shuffle, uniform

TINY = 1e-9
UNPLACED = -1
# A set's record in `Search.overlaps`: the draws that have it, the length of its list, then the list.
_DRAWS, _LENGTH, _LIST = range(3)
# An entry of the list: a cluster that the set meets, and in how many species.
_CLUSTER, _COUNT, _ENTRY_SIZE = range(3)


@inline
def share_together(one: np.ndarray, other: np.ndarray) -> float:
    """Return the share of draws in which two species have one label."""
    together = np.int32(0)
    for draw in range(one.size):
        together = np.int32(together + (one[draw] == other[draw]))  # A count in this form is vectorised.
    return together / one.size


@lean
def similarity(rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with `share_together` of each species in `rows` and each in `columns`, both species by draws."""
    for j in range(columns.shape[0]):
        for i in range(rows.shape[0]):
            out[i, j] = share_together(rows[i], columns[j])


@lean
def distances(
    draws: np.ndarray, order: np.ndarray, edges: np.ndarray, steps: np.ndarray, counts: np.ndarray, out: np.ndarray
) -> None:
    """Overwrite `out` with the loss between the estimate and each row of `draws`.

    That is sum f(sizes of the draw) + sum f(sizes of the estimate) - 2 sum f(overlaps). Cluster k of the estimate is
    `order[edges[k]:edges[k + 1]]`, `steps` holds f(n + 1) - f(n), and `counts` is 0 before and after.
    """
    for draw in range(draws.shape[0]):
        labels = draws[draw]
        total = 0.0
        for k in range(edges.size - 1):
            for at in range(edges[k], edges[k + 1]):
                label = labels[order[at]]
                total += steps[at - edges[k]] - 2.0 * steps[counts[label]]
                counts[label] += 1
            for at in range(edges[k], edges[k + 1]):
                counts[labels[order[at]]] = 0
        for label in labels:
            total += steps[counts[label]]
            counts[label] += 1
        for label in labels:
            counts[label] = 0
        out[draw] = max(total, 0.0)


class Search(NamedTuple):
    """A partition under construction, with its overlaps with the sampled sets."""

    starts: np.ndarray
    """The sets of species i are `sets[starts[i]:starts[i + 1]]`."""
    sets: np.ndarray
    """Where their records start in `overlaps`."""
    overlaps: np.ndarray
    """The sets' records, end to end."""
    steps: np.ndarray
    """f(n + 1) - f(n)."""
    per_draw: float
    """2 / draws."""
    labels: np.ndarray
    """A cluster for each species, or `UNPLACED`."""
    sizes: np.ndarray
    """One entry for each cluster allowed."""
    reach: np.ndarray
    """Clusters from this one on are empty."""
    costs: np.ndarray
    """For `best_place`: what a species shares with each cluster."""
    queue: np.ndarray
    """The species that may move."""
    saved: np.ndarray
    """The labels before a perturbation."""
    work: np.ndarray
    """Counts the list entries visited: a clock that is the same on every machine."""


@inline
def _find(overlaps: np.ndarray, head: int, cluster: int) -> int:
    """Return where the entry of a cluster lies in the list of the set at `head`. The list must have it."""
    at = head + _LIST
    while overlaps[at + _CLUSTER] != cluster:
        at += _ENTRY_SIZE
    return at


@inline
def _leave(overlaps: np.ndarray, head: int, cluster: int) -> int:
    """Take one species from a set's overlap with a cluster, and return how many are left."""
    at = _find(overlaps, head, cluster)
    left = overlaps[at + _COUNT] - 1
    overlaps[at + _COUNT] = left
    if left == 0:
        overlaps[head + _LENGTH] -= _ENTRY_SIZE
        last = head + _LIST + overlaps[head + _LENGTH]
        overlaps[at + _CLUSTER] = overlaps[last + _CLUSTER]
        overlaps[at + _COUNT] = overlaps[last + _COUNT]
    return left


@inline
def _join(overlaps: np.ndarray, head: int, cluster: int) -> int:
    """Add one species to a set's overlap with a cluster, and return how many there were."""
    end = head + _LIST + overlaps[head + _LENGTH]
    overlaps[end + _CLUSTER] = cluster  # A spare entry, which ends the search if the cluster is new.
    overlaps[end + _COUNT] = 0
    at = _find(overlaps, head, cluster)
    before = overlaps[at + _COUNT]
    overlaps[at + _COUNT] = before + 1
    if at == end:
        overlaps[head + _LENGTH] += _ENTRY_SIZE
    return before


@inner
def move(search: Search, species: int, new: int) -> float:
    """Give a species another label, and return the change in loss."""
    old = search.labels[species]
    if old == new:
        return 0.0
    overlaps = search.overlaps
    steps = search.steps
    shared = 0.0
    for position in range(search.starts[species], search.starts[species + 1]):
        head = search.sets[position]
        if old != UNPLACED:
            shared -= overlaps[head + _DRAWS] * steps[_leave(overlaps, head, old)]
        if new != UNPLACED:
            shared += overlaps[head + _DRAWS] * steps[_join(overlaps, head, new)]
    search.work[0] += 4 * (search.starts[species + 1] - search.starts[species])
    change = 0.0
    if old != UNPLACED:
        search.sizes[old] -= 1
        change -= steps[search.sizes[old]]
    if new != UNPLACED:
        change += steps[search.sizes[new]]
        search.sizes[new] += 1
        search.reach[0] = max(search.reach[0], new + 1)
    while search.reach[0] > 0 and search.sizes[search.reach[0] - 1] == 0:
        search.reach[0] -= 1
    search.labels[species] = new
    return change - search.per_draw * shared


@inner
def best_place(search: Search, species: int) -> int:
    """Return the cluster, perhaps an empty one, where a species costs least. Ties leave it. Overwrites `costs`."""
    own = search.labels[species]
    overlaps = search.overlaps
    steps = search.steps
    shared = search.costs[: search.reach[0] + 1]
    for k in range(shared.size):
        shared[k] = 0.0
    work = shared.size
    for position in range(search.starts[species], search.starts[species + 1]):
        head = np.uint64(search.sets[position])  # An unsigned index saves Numba's test for a negative one.
        draws = overlaps[head + np.uint64(_DRAWS)]
        length = overlaps[head + np.uint64(_LENGTH)]
        for entry in range(_LIST, _LIST + length, _ENTRY_SIZE):
            at = head + np.uint64(entry)
            k = overlaps[at + np.uint64(_CLUSTER)]
            others = overlaps[at + np.uint64(_COUNT)]
            if k == own:
                others -= 1
            shared[np.uint64(k)] += draws * steps[np.uint64(others)]
        work += 2 + length // _ENTRY_SIZE
    search.work[0] += work
    best = own
    least = math.inf
    for k in range(shared.size):
        if k == own:
            cost = steps[search.sizes[k] - 1] - search.per_draw * shared[k] - TINY
        else:
            cost = steps[search.sizes[k]] - search.per_draw * shared[k]
        if cost < least:
            best = k
            least = cost
    return best


@lean
def assign(search: Search, labels: np.ndarray) -> float:
    """Move the search to the partition `labels`, and return the change in loss."""
    change = 0.0
    for species in range(labels.size):
        change += move(search, species, labels[species])
    return change


@inner
def _move_until_stable(search: Search, stream: np.ndarray, count: int) -> float:
    """Move the queue's first `count` species to their best places until none moves. Return the change in loss."""
    shuffle(stream, search.queue[:count])
    change = 0.0
    stable = 0
    turn = 0
    while stable < count:
        species = search.queue[turn % count]
        place = best_place(search, species)
        if place != search.labels[species]:
            change += move(search, species, place)
            stable = 0
        stable += 1
        turn += 1
    return change


@inner
def _perturb(search: Search, stream: np.ndarray, first: int, second: int) -> float:
    """Merge or rebuild the clusters of two species, and keep the result if it is better. Return the change in loss."""
    labels = search.labels
    one = labels[first]
    other = labels[second]
    count = 0
    for species in range(labels.size):
        search.saved[species] = labels[species]
        if labels[species] == one or labels[species] == other:
            search.queue[count] = species
            count += 1
    target = UNPLACED
    if one != other and uniform(stream) < 0.7:
        target = one
    change = 0.0
    for member in range(count):
        change += move(search, search.queue[member], target)
    change += _move_until_stable(search, stream, count)
    if change >= -TINY:
        change += assign(search, search.saved)
    return change


@inline
def _random_member(search: Search, stream: np.ndarray, cluster: int) -> int:
    """Return a species drawn uniformly from a cluster."""
    to_pass = integer(stream, search.sizes[cluster])
    species = -1
    while to_pass >= 0:
        species += 1
        if search.labels[species] == cluster:
            to_pass -= 1
    return species


@inline
def _similar_outsider(search: Search, stream: np.ndarray, guide: np.ndarray, member: int) -> int:
    """Return a random species of another cluster, likely one that is often with `member`. Without any, `member`."""
    best = member
    closest = -1.0
    for species in range(search.labels.size):
        closeness = (share_together(guide[member], guide[species]) + 0.01) * uniform(stream)
        if search.labels[species] != search.labels[member] and closeness > closest:
            best = species
            closest = closeness
    search.work[0] += search.labels.size * (2 + guide.shape[1] // 16)
    return best


@lean
def descend(search: Search, stream: np.ndarray, guide: np.ndarray, patience: int, budget: int) -> float:
    """Improve the search's partition until `patience` rounds gain nothing or the work passes `budget`.

    Returns the change in loss. A round moves single species, then perturbs each cluster once: alone, or with the
    cluster of an outsider that is alike to a member in `guide`, which has a few draws' labels as species by draws.
    """
    change = 0.0
    idle_rounds = 0
    while True:
        for species in range(search.labels.size):
            search.queue[species] = species
        change += _move_until_stable(search, stream, search.labels.size)
        if idle_rounds >= patience or search.work[0] > budget:
            return change
        round_change = 0.0
        for cluster in range(search.sizes.size):
            if search.sizes[cluster] == 0 or search.work[0] > budget:
                continue
            first = _random_member(search, stream, cluster)
            second = first
            if search.sizes[cluster] == 1 or uniform(stream) < 0.75:
                second = _similar_outsider(search, stream, guide, first)
            round_change += _perturb(search, stream, first, second)
        change += round_change
        idle_rounds += 1
        if round_change < -1e3 * TINY:
            idle_rounds = 0


@lean
def within_means(distances: np.ndarray, members: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with each species' mean distance to its cluster mates, skipping NaN. It is NaN if none is known.

    Cluster k is `members[edges[k]:edges[k + 1]]`.
    """
    for k in range(edges.size - 1):
        mates = members[edges[k] : edges[k + 1]]
        for species in mates:
            row = distances[species]
            total = 0.0
            count = 0.0
            for mate in mates:
                known = row[mate] >= 0.0
                total += row[mate] if known else 0.0  # A branch would be mispredicted.
                count += known
            out[species] = total / count
