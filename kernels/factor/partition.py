"""Step 6 with scatter: a scan of the labels given the loadings, with the atoms integrated out.

The loadings are first whitened, so that D = I. Beside m others whose sum is s, a species' loadings are then
N((1 - rho) s / t, rho (1 + (1 - rho) / t) I) with t = rho + m (1 - rho), which also holds for m = 0.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms
from gjamclust_kernels.factor.rooms import Choices, Rooms, atom_of, choose, column_of, open_room, resize, weigh_new_atom
from gjamclust_kernels.factor.state import Columns, Species
from gjamclust_kernels.factor.urn import Urn
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import simd, vector_normal
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, fma, load, padded, store
from gjamclust_kernels.numerics.vectors import exponentiate


class PartitionWork(NamedTuple):
    """The working space of the scan."""

    whitened: np.ndarray
    """(species, factor)."""
    root: np.ndarray
    sums: np.ndarray
    """(factor, column of the open room): s."""
    counts: np.ndarray
    """m, by column."""


def new_partition_work(columns: Columns, species: int, atoms: int) -> PartitionWork:
    """Allocate the working space of the scan."""
    factors = columns.factors
    return PartitionWork(
        whitened=aligned_zeros((species, factors)),
        root=np.zeros((factors, factors)),
        sums=aligned_zeros((factors, padded(atoms + 2))),
        counts=aligned_zeros((padded(atoms + 2),)),
    )


@inner
def _whiten(species: Species, atoms: Atoms, work: PartitionWork) -> None:
    """Write the loadings into `work.whitened`, in a basis where D = I."""
    terms, factors, _ = species.columns
    copy_matrix(work.root, atoms.precision)
    cholesky(work.root, factors)
    for j in range(atoms.labels.size):
        for a in range(factors):
            value = 0.0
            for b in range(a, factors):
                value += work.root[b, a] * species.effects[j, terms + b]
            work.whitened[j, a] = value


@inline
def _tally_member(work: PartitionWork, j: int, column: int, change: int) -> None:
    """Add species j to a column's count and sum, or take it out if `change` is -1."""
    work.counts[column] += change
    for a in range(len(work.sums)):
        work.sums[a, column] += change * work.whitened[j, a]
        if work.counts[column] == 0:
            work.sums[a, column] = 0.0


@inner
def _open_room(labels: np.ndarray, rooms: Rooms, urn: Urn, choices: Choices, place: int, work: PartitionWork) -> None:
    """Open the room whose species begin at this `place` of the order, and sum their loadings."""
    open_room(rooms, urn, choices, rooms.homes[rooms.order[place]])
    length = min(rooms.stop[0] - rooms.start[0] + 2 + LANES, work.counts.size)
    for i in range(0, length, LANES):
        store(work.counts, i, simd.splat(0.0))
        for a in range(len(work.sums)):
            store(work.sums, (a, i), simd.splat(0.0))
    for j in rooms.order[place:]:
        if rooms.homes[j] >= rooms.stop[0]:
            break
        if labels[j] != NULL:
            _tally_member(work, j, column_of(rooms, labels[j]), 1)


@inner
def scan_labels(
    species: Species, atoms: Atoms, rooms: Rooms, urn: Urn, choices: Choices, work: PartitionWork, stream: np.ndarray
) -> None:
    """Draw each label in turn from its conditional law (Neal 2000, algorithm 3). The rooms must be freshly dealt.

    Given the loadings, no species can enter or leave the null cluster.
    """
    labels = atoms.labels
    scatter = atoms.scatter[0]
    factors = len(work.sums)
    _whiten(species, atoms, work)
    for place in range(labels.size):
        j = rooms.order[place]
        if labels[j] == NULL:
            continue
        if rooms.homes[j] >= rooms.stop[0]:
            _open_room(labels, rooms, urn, choices, place, work)
        resize(rooms, urn, choices, labels[j], -1)
        weigh_new_atom(rooms, urn, choices)
        _tally_member(work, j, column_of(rooms, labels[j]), -1)
        for i in range(0, choices.length[0], LANES):
            shrink = (1.0 - scatter) / fma(load(work.counts, i), 1.0 - scatter, scatter)
            variance = fma(shrink, scatter, scatter)
            squares = simd.splat(0.0)
            for a in range(factors):
                offset = fma(-shrink, load(work.sums, (a, i)), work.whitened[j, a])
                squares = fma(offset, offset, squares)
            misfit = fma(factors, vector_normal.log(variance), squares / variance)
            store(choices.posterior, i, fma(-0.5, misfit, load(choices.prior, i)))
        _, total = exponentiate(choices.posterior, choices.posterior, choices.length[0])
        labels[j] = atom_of(rooms, choose(choices.posterior, choices.length[0], total, stream), labels[j])
        resize(rooms, urn, choices, labels[j], 1)
        _tally_member(work, j, column_of(rooms, labels[j]), 1)
