"""Step 6 with scatter: split a cluster, or merge two, by sequential allocation (Dahl 2003).

The atoms and D are integrated out, as in `atoms`. Given D, two groups that were once merged would stay so, because D
grows to hold their difference. The allocation is guided by the D that suits the merged state, whichever way it goes.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms
from gjamclust_kernels.factor.state import Columns, Species
from gjamclust_kernels.factor.urn import Urn, log_gain
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, solve_lower
from gjamclust_kernels.numerics.random import distinct_pair, shuffle, uniform
from gjamclust_kernels.sweeps import count


class SplitWork(NamedTuple):
    """The working space of one attempt."""

    members: np.ndarray
    """The species of the merged cluster. The first two begin the two parts of the split."""
    parts: np.ndarray
    """0 or 1 for each member."""
    sums: np.ndarray
    sizes: np.ndarray
    """Of the loadings in each part."""
    merged: np.ndarray
    split: np.ndarray
    """D's conditional scale Q in the two states."""
    root: np.ndarray
    whitened: np.ndarray


def new_split_work(columns: Columns, species: int) -> SplitWork:
    """Allocate the working space of one attempt."""
    factors = columns.factors
    members, parts = np.zeros((2, species), np.int64)
    merged, split, root = np.zeros((3, factors, factors))
    return SplitWork(
        members, parts, np.zeros((2, factors)), np.zeros(2, np.int64), merged, split, root, np.zeros(factors)
    )


@inner
def _pick_members(labels: np.ndarray, work: SplitWork, stream: np.ndarray) -> int:
    """Pick two species, and list them with the rest of their clusters in random order. Return how many they are."""
    first, second = distinct_pair(stream, labels.size)
    work.members[0] = first
    work.members[1] = second
    size = 2
    for j in range(labels.size):
        if (labels[j] == labels[first] or labels[j] == labels[second]) and j != first and j != second:
            work.members[size] = j
            size += 1
    shuffle(stream, work.members[2:size])
    for place in range(size):
        work.parts[place] = labels[work.members[place]] == labels[second]
    work.parts[0] = 0
    return size


@inner
def _empty_parts(work: SplitWork) -> None:
    """Set the size and the sum of both parts to 0."""
    for part in range(2):
        work.sizes[part] = 0
        for a in range(work.whitened.size):
            work.sums[part, a] = 0.0


@inner
def _add_split(species: Species, scatter: float, size: int, sign: float, work: SplitWork, out: np.ndarray) -> float:
    """Add `sign` times what the split adds to Q. Return the rest of what it adds to the log density."""
    terms, factors, _ = species.columns
    _empty_parts(work)
    for place in range(size):
        work.sizes[work.parts[place]] += 1
        for a in range(factors):
            work.sums[work.parts[place], a] += species.effects[work.members[place], terms + a]
    first = work.sums[0]
    second = work.sums[1]
    t_first = scatter + work.sizes[0] * (1.0 - scatter)
    t_second = scatter + work.sizes[1] * (1.0 - scatter)
    t_merged = scatter + size * (1.0 - scatter)
    for a in range(factors):
        for b in range(a + 1):
            change = (first[a] + second[a]) * (first[b] + second[b]) / t_merged
            change -= first[a] * first[b] / t_first + second[a] * second[b] / t_second
            out[a, b] += sign * change * (1.0 - scatter) / scatter
    return 0.5 * factors * math.log(scatter * t_merged / (t_first * t_second))


@inner
def _log_joining(urn: Urn, scatter: float, part: int, work: SplitWork) -> float:
    """Return the log weight with which the species in `work.whitened` joins a part, as in the scan of `partition`."""
    size = work.sizes[part]
    shrink = (1.0 - scatter) / (scatter + size * (1.0 - scatter))
    variance = scatter * (1.0 + shrink)
    squares = 0.0
    for a in range(work.whitened.size):
        squares += (work.whitened[a] - shrink * work.sums[part, a]) ** 2
    return log_gain(urn, size) - 0.5 * (work.whitened.size * math.log(variance) + squares / variance)


@inner
def _allocate(
    species: Species,
    urn: Urn,
    scatter: float,
    degrees: float,
    size: int,
    draws: bool,
    work: SplitWork,
    stream: np.ndarray,
) -> float:
    """Put the members in turn in their parts, which it `draws` or takes as given. `root` is the factor of `merged`.

    Return the log of the urn's odds for the split, less the log chance of this allocation.
    """
    terms, factors, _ = species.columns
    _empty_parts(work)
    log_ratio = 0.0
    for place in range(size):
        for a in range(factors):
            work.whitened[a] = math.sqrt(degrees) * species.effects[work.members[place], terms + a]
        solve_lower(work.root, work.whitened, factors)
        if place >= 2:
            log_odds = _log_joining(urn, scatter, 1, work) - _log_joining(urn, scatter, 0, work)
            log_total = np.logaddexp(0.0, log_odds)
            if draws:
                work.parts[place] = uniform(stream) < math.exp(log_odds - log_total)
            log_ratio -= work.parts[place] * log_odds - log_total
        part = work.parts[place]
        log_ratio += log_gain(urn, work.sizes[part]) - log_gain(urn, place)
        work.sizes[part] += 1
        for a in range(factors):
            work.sums[part, a] += work.whitened[a]
    return log_ratio


@inner
def split_or_merge(
    species: Species,
    atoms: Atoms,
    sizes: np.ndarray,
    urn: Urn,
    scale_matrix: np.ndarray,
    degrees: float,
    work: SplitWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Try once to split the cluster of two random species, or to merge their two clusters.

    `scale_matrix` is Q, with these `degrees`. It and the atoms' `sizes` are kept up to date.
    """
    labels = atoms.labels
    scatter = atoms.scatter[0]
    factors = species.columns.factors
    if labels.size < 2:
        return
    size = _pick_members(labels, work, stream)
    home = labels[work.members[0]]
    if home == NULL or labels[work.members[1]] == NULL:
        return
    splitting = labels[work.members[1]] == home
    vacant = 0
    empty_when_merged = 0 if splitting else 1
    for k in range(sizes.size - 1, -1, -1):
        if sizes[k] == 0:
            vacant = k
            empty_when_merged += 1

    copy_matrix(work.merged, scale_matrix)
    if not splitting:
        _add_split(species, scatter, size, -1.0, work, work.merged)
    copy_matrix(work.root, work.merged)
    log_ratio = math.log(empty_when_merged) + degrees * cholesky(work.root, factors)
    log_ratio += _allocate(species, urn, scatter, degrees, size, splitting, work, stream)
    copy_matrix(work.split, work.merged)
    log_ratio += _add_split(species, scatter, size, 1.0, work, work.split)
    copy_matrix(work.root, work.split)
    log_ratio -= degrees * cholesky(work.root, factors)

    if count(accepted, math.log(uniform(stream)) < (log_ratio if splitting else -log_ratio)):
        copy_matrix(scale_matrix, work.split if splitting else work.merged)
        target = vacant if splitting else home
        for place in range(size):
            if work.parts[place]:
                j = work.members[place]
                sizes[labels[j]] -= 1
                sizes[target] += 1
                labels[j] = target
