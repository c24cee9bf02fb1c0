"""Losses between partitions, and the search for the least posterior expected loss (Wade and Ghahramani 2018).

A partition is an array of labels from 0, and draws of it are rows. Many short descents on a subset of the draws find
the promising basins, and the best of them go on with all draws. Effort is counted in work done and not in seconds, so
the same draws always give the same partition.
"""

from collections.abc import Iterator

import numpy as np

from gjamclust_kernels.summaries import partition
from gjamclust_kernels.summaries.partition import Search, assign, descend

_SCOUT_CELLS = 50_000
_WORK_PER_SPECIES = 300_000
_WORK_RANGE = (60_000_000, 300_000_000)
_STARTS = (6, 60)
_FINALISTS = 4
_GUIDE_DRAWS = 128


def _loss_steps(loss: str, species: int) -> np.ndarray:
    """Return f(n + 1) - f(n) for n from 0, with the f of the kernels that gives VI in bits, or Binder's pairs."""
    n = np.arange(species + 2, dtype=np.float64)
    if loss == "vi":
        return np.diff(n * np.log2(np.maximum(n, 1)) / species)
    return np.diff(n * (n - 1) / 2)


def distances(estimate: np.ndarray, draws: np.ndarray, loss: str) -> np.ndarray:
    """Return the loss of one partition against each draw. Their mean is its posterior expected loss."""
    draws = np.ascontiguousarray(draws, dtype=np.int32)
    edges = np.r_[0, np.cumsum(np.bincount(estimate))]
    out, counts = np.empty(len(draws)), np.zeros(int(draws.max()) + 1, np.int64)
    partition.distances(draws, np.argsort(estimate), edges, _loss_steps(loss, len(estimate)), counts, out)
    return out


def similarity(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the share of draws in which each species of `rows` has the label of each of `columns`.

    Both are labels, as species by draws.
    """
    out = np.empty((len(rows), len(columns)))
    partition.similarity(np.ascontiguousarray(rows, np.int32), np.ascontiguousarray(columns, np.int32), out)
    return out


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """Return Hubert and Arabie's index for labels of any type: 1 for equal partitions, about 0 for unrelated ones."""
    a, b = (np.unique(np.asarray(labels), return_inverse=True)[1] for labels in (first, second))
    in_a, in_b, in_both = (_pairs_together(labels) for labels in (a, b, a * len(a) + b))
    expected = in_a * in_b / max(len(a) * (len(a) - 1) / 2, 1)
    room = (in_a + in_b) / 2 - expected
    return (in_both - expected) / room if room else 1.0


def _pairs_together(labels: np.ndarray) -> float:
    sizes = np.unique(labels, return_counts=True)[1]
    return float(sizes @ (sizes - 1)) / 2


def search(draws: np.ndarray, loss: str) -> np.ndarray:
    """Return the partition with the least expected loss that is found, as labels from 0, the largest cluster first."""
    species = draws.shape[1]
    budget = int(np.clip(_WORK_PER_SPECIES * species, *_WORK_RANGE))
    stream = np.zeros(1, np.uint64)
    sample = draws[:: max(len(draws) // max(_SCOUT_CELLS // species, 100), 1)]
    guide = np.ascontiguousarray(draws[:: -(-len(draws) // _GUIDE_DRAWS)].T)
    state = _new_search(sample, loss)
    found = {}
    for number, start in enumerate(_starts(sample, loss)):
        if number >= _STARTS[0] and state.work[0] > budget:
            break
        assign(state, start)
        descend(state, stream, guide, 1, state.work[0] + budget // _STARTS[0])
        labels = by_size(state.labels)
        found[labels.tobytes()] = labels

    def expected_loss(labels: np.ndarray) -> float:
        return float(distances(labels, draws, loss).mean())

    state = _new_search(draws, loss)
    polished = []
    for labels in sorted(found.values(), key=expected_loss)[:_FINALISTS]:
        assign(state, labels)
        descend(state, stream, guide, 3, state.work[0] + budget)
        polished.append(by_size(state.labels))
        if state.work[0] > 2 * budget:
            break
    return min(polished, key=expected_loss)


def by_size(labels: np.ndarray) -> np.ndarray:
    """Return the labels renumbered from 0 by falling cluster size, and equal clusters by their first species."""
    _, first, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[inverse].astype(np.int64)


def _starts(draws: np.ndarray, loss: str) -> Iterator[np.ndarray]:
    """Yield starts: one cluster, then by turns nothing placed, a draw (the most central first), and random labels."""
    species, random = draws.shape[1], np.random.default_rng(0)
    yield np.zeros(species, np.int64)
    sampled = sorted(draws[:: max(len(draws) // 50, 1)], key=lambda labels: distances(labels, draws, loss).sum())
    for turn in range(_STARTS[1] // 3):
        yield np.full(species, -1)
        labels = by_size(sampled[turn % len(sampled)])
        yield labels
        yield random.integers(random.integers(min(species, labels.max() + 2)) + 1, size=species)


def _new_search(draws: np.ndarray, loss: str) -> Search:
    """Return the state of a search with no species placed, listing the draws' distinct clusters of two or more.

    A sum of random 64-bit keys of its members identifies each such cluster.
    """
    count, species = draws.shape
    widths = draws.max(axis=1) + 1
    clusters = draws + (np.cumsum(widths) - widths)[:, None].astype(np.int32)
    sizes = np.bincount(clusters.ravel())
    keys = np.zeros(sizes.size, np.uint64)
    random = np.random.default_rng(0)
    for column in clusters.T:
        keys[column] += random.integers(2**64, dtype=np.uint64)
    _, first, repeats = np.unique(np.where(sizes > 1, keys, 0), return_index=True, return_counts=True)
    first, repeats = first[sizes[first] > 1], repeats[sizes[first] > 1]
    order = np.argsort(first)
    first, repeats = first[order], repeats[order]

    room = 4 + 2 * sizes[first]
    heads = np.full(sizes.size, -1, np.int32)
    heads[first] = np.cumsum(room) - room
    overlaps = np.zeros(room.sum(), np.int32)
    overlaps[heads[first]] = repeats
    sets = np.ascontiguousarray(heads[clusters].T)
    steps = _loss_steps(loss, species)
    return Search(
        starts=np.r_[0, np.cumsum((sets >= 0).sum(axis=1))],
        sets=sets[sets >= 0],
        overlaps=overlaps,
        steps=steps / steps[1],
        per_draw=2.0 / count,
        labels=np.full(species, -1),
        sizes=np.zeros(species, np.int64),
        reach=np.zeros(1, np.int64),
        costs=np.empty(species),
        queue=np.empty(species, np.int64),
        saved=np.empty(species, np.int64),
        work=np.zeros(1, np.int64),
    )
