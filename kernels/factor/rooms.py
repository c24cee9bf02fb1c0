"""Keep the urn's weights up to date while the species choose their atoms one after another.

So that a sweep does not cost species times clusters, the atoms can be dealt at random into rooms, which no species
leaves until they are dealt again. One room is open at a time. The first column of its choices stands for a new atom,
the second for the null cluster, and the others for the room's atoms. A null species is dealt into a room by itself.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms
from gjamclust_kernels.factor.state import Columns
from gjamclust_kernels.factor.urn import Urn, log_gain
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import simd, vectors
from gjamclust_kernels.numerics.random import integer, uniform
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, load, padded

ROOM = 256
"""The number of clusters in a room that warm-up aims to stay under."""
NEW_COLUMN = 0
NULL_COLUMN = 1
_FIRST_ATOM = 2
CLOSED = -1e30
"""The log weight of a column that cannot be chosen."""


class Rooms(NamedTuple):
    """The rooms into which the atoms are dealt, and which is open."""

    number: np.ndarray
    """How many rooms there are, in an array of one element."""
    sizes: np.ndarray
    """Species per atom."""
    order: np.ndarray
    """The species, room by room."""
    homes: np.ndarray
    """For each species, the first atom of its room."""
    start: np.ndarray
    stop: np.ndarray
    """The open room's first atom and one past its last, each in an array of one element."""
    empty: np.ndarray
    """How many of its atoms are empty, likewise."""


class Choices(NamedTuple):
    """The open room's atoms, as float32 columns."""

    atoms: np.ndarray
    """(p + r, column); the loadings' rows are used."""
    prior: np.ndarray
    """Log weights."""
    posterior: np.ndarray
    length: np.ndarray
    """How many columns are in use, in an array of one element."""


class DealWork(NamedTuple):
    """The working space of `deal`."""

    renamed: np.ndarray
    filled: np.ndarray
    deck: np.ndarray
    values: np.ndarray
    """The atom of each species."""


def new_rooms(number: np.ndarray, species: int, atoms: int) -> Rooms:
    """Return empty rooms. `number` is shared with the chain's state."""
    return Rooms(
        number, np.zeros(atoms, np.int64), np.arange(species), np.zeros(species, np.int64), *np.zeros((3, 1), np.int64)
    )


def new_choices(columns: Columns, atoms: int) -> Choices:
    """Allocate the columns for a room of up to this many atoms."""
    length = padded(atoms + _FIRST_ATOM)
    prior, posterior = aligned_zeros((2, length))
    return Choices(aligned_zeros((columns.size, length)), prior, posterior, np.zeros(1, np.int64))


def new_deal_work(columns: Columns, species: int, atoms: int) -> DealWork:
    """Allocate the working space of `deal`."""
    renamed, filled, deck = np.zeros((3, atoms), np.int64)
    return DealWork(renamed, filled, deck, columns.rows(species))


@inline
def _room_size(rooms: Rooms) -> int:
    """Return the number of atoms in a full room."""
    return -(-rooms.sizes.size // rooms.number[0])


@inline
def fit_number(rooms: Rooms) -> None:
    """Set the number of rooms to the fewest that hold the present clusters, `ROOM` to a room."""
    clusters = 0
    for size in rooms.sizes:
        if size > 0:
            clusters += 1
    rooms.number[0] = -(-clusters // ROOM)


@inline
def count_rooms(rooms: Rooms) -> int:
    """Return how many rooms have atoms. Rounding their size up can leave fewer than `rooms.number`."""
    return -(-rooms.sizes.size // _room_size(rooms))


@inner
def _list_by_room(rooms: Rooms, places: np.ndarray) -> None:
    """Sort the species into `rooms.order` by their homes. `places` is working space, with an entry for each atom."""
    for home in range(places.size):
        places[home] = 0
    for home in rooms.homes:
        places[home] += 1
    before = 0
    for home in range(places.size):
        before += places[home]
        places[home] = before - places[home]
    for j in range(rooms.homes.size):
        rooms.order[places[rooms.homes[j]]] = j
        places[rooms.homes[j]] += 1


@inner
def deal(atoms: Atoms, rooms: Rooms, work: DealWork, stream: np.ndarray) -> None:
    """Deal the atoms into rooms, occupied ones first in each, and list the species by room. No room is then open."""
    labels = atoms.labels
    renamed = work.renamed
    filled = work.filled
    deck = work.deck
    values = work.values
    room_size = _room_size(rooms)
    for k in range(deck.size):
        renamed[k] = -1
        filled[k] = 0
        deck[k] = k
        rooms.sizes[k] = 0
    dealt = 0
    for j in range(labels.size):
        vectors.copy(values[j], atoms.values[labels[j]])
        if labels[j] == NULL:
            rooms.homes[j] = room_size * integer(stream, count_rooms(rooms))
            continue
        if renamed[labels[j]] < 0:
            pick = dealt
            if rooms.number[0] > 1:
                pick += integer(stream, deck.size - dealt)
            room = deck[pick] // room_size
            deck[pick] = deck[dealt]
            dealt += 1
            renamed[labels[j]] = room * room_size + filled[room]
            filled[room] += 1
        labels[j] = renamed[labels[j]]
        rooms.sizes[labels[j]] += 1
        rooms.homes[j] = labels[j] - labels[j] % room_size
    for j in range(labels.size):
        vectors.copy(atoms.values[labels[j]], values[j])
    _list_by_room(rooms, filled)
    rooms.stop[0] = 0


@inline
def column_of(rooms: Rooms, atom: int) -> int:
    """Return the column of the choices that stands for an atom of the open room."""
    return atom - rooms.start[0] + _FIRST_ATOM


@inner
def open_room(rooms: Rooms, urn: Urn, choices: Choices, start: int) -> None:
    """Open the room whose first atom is `start`, with the urn's weights for its occupied atoms."""
    stop = min(start + _room_size(rooms), rooms.sizes.size)
    rooms.start[0] = start
    rooms.stop[0] = stop
    rooms.empty[0] = 0
    for column in range(min(stop - start + _FIRST_ATOM + LANES, choices.prior.size)):
        choices.prior[column] = CLOSED
    for k in range(start, stop):
        if rooms.sizes[k] > 0:
            choices.prior[column_of(rooms, k)] = log_gain(urn, rooms.sizes[k])
        else:
            rooms.empty[0] += 1
    choices.length[0] = _FIRST_ATOM + stop - start - rooms.empty[0]


@inner
def resize(rooms: Rooms, urn: Urn, choices: Choices, atom: int, change: int) -> None:
    """Add `change` members to an atom of the open room, and bring the urn's weights up to date."""
    column = column_of(rooms, atom)
    if rooms.sizes[atom] == 0:
        rooms.empty[0] -= 1
    rooms.sizes[atom] += change
    if rooms.sizes[atom] == 0:
        rooms.empty[0] += 1
    choices.length[0] = max(choices.length[0], column + 1)
    choices.prior[column] = CLOSED
    if rooms.sizes[atom] > 0:
        choices.prior[column] = log_gain(urn, rooms.sizes[atom])


@inner
def weigh_new_atom(rooms: Rooms, urn: Urn, choices: Choices) -> None:
    """Set the urn's weight of a new atom in the open room, for a species that has left its own."""
    choices.prior[NEW_COLUMN] = CLOSED
    if rooms.empty[0] > 0:
        choices.prior[NEW_COLUMN] = log_gain(urn, 0) + math.log(rooms.empty[0])


@inline
def atom_of(rooms: Rooms, column: int, own: int) -> int:
    """Return the atom that a column stands for.

    A new one is the species' `own` if that is empty, or the first empty.
    """
    if column == NULL_COLUMN:
        return NULL
    if column != NEW_COLUMN:
        return rooms.start[0] + column - _FIRST_ATOM
    if own != NULL and rooms.sizes[own] == 0:
        return own
    atom = rooms.start[0]
    while rooms.sizes[atom] > 0:
        atom += 1
    return atom


@inner
def choose(posterior: np.ndarray, length: int, total: float, stream: np.ndarray) -> int:
    """Draw one of the first `length` columns by their `posterior` weights, which sum to `total`."""
    rest = uniform(stream) * total
    start = 0
    while start + LANES < length:
        mass = simd.total(load(posterior, start))
        if rest <= mass:
            break
        rest -= mass
        start += LANES
    chosen = start
    while chosen < start + LANES - 1:
        rest -= posterior[chosen]
        if rest <= 0.0:
            break
        chosen += 1
    while chosen > 0 and not posterior[chosen] > 0.0:  # Rounding can leave a rest after the last open column.
        chosen -= 1
    return chosen
