"""Step 4: the Metropolis-Hastings move of a species' label and effects together, with z integrated out.

Expand the species' log posterior t to second order, q, at its current effects. Under q, run the urn and draw new
effects (`proposal`). With Z the urn's total weight, the log acceptance ratio is

    [t(new) - q_old(new) + log Z_old] - [t(old) - q_new(old) + log Z_new].

With sticks, the atoms' weights and the empty atoms are drawn first, and no atom is new (Ishwaran and James 2001). With
no clusters, every atom is. So it is for the amounts of a hurdle, which move last.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms, list_members
from gjamclust_kernels.factor.expansion import Expansions, Likelihood, expand_tiles, gather, new_expansions, pass_over
from gjamclust_kernels.factor.proposal import Proposal, new_proposal, prepare, propose, weigh_way_back
from gjamclust_kernels.factor.rooms import (
    CLOSED,
    NEW_COLUMN,
    NULL_COLUMN,
    Choices,
    DealWork,
    Rooms,
    atom_of,
    column_of,
    count_rooms,
    deal,
    new_choices,
    new_deal_work,
    open_room,
    resize,
    weigh_new_atom,
)
from gjamclust_kernels.factor.state import Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.factor.urn import Urn, break_sticks, concentration
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import gaussian, vectors
from gjamclust_kernels.numerics.random import split, uniform
from gjamclust_kernels.numerics.simd import LANES
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.sweeps import count
from gjamclust_kernels.team import Member, meet

UNCLUSTERED = 0
URN = 1
STICK = 2
NEAR_TIES = 0.1
"""Below this rho, the loadings hold a label so firmly that it hardly moves outside this step."""


class Allocation(NamedTuple):
    """How species are allotted to atoms: the method, its prior and the open room."""

    method: int
    urn: Urn
    rooms: Rooms
    choices: Choices
    deal_work: DealWork
    sticks: np.ndarray
    """Log weights of the atoms."""
    null_weight: float
    """As in `FactorConstants`."""


class Due(NamedTuple):
    """Which species move in this sweep: none during the `hold`, and else species j once in `periods[j]` sweeps."""

    hold: bool
    sweep: int
    periods: np.ndarray
    is_rare: np.ndarray
    keeps_z: np.ndarray
    """The last three are as in `Given`."""


class LabelWork(NamedTuple):
    """The working space of step 4."""

    expansions: Expansions
    proposal: Proposal
    noise: np.ndarray
    """Standard normal, like `effects`."""
    atom_noise: np.ndarray


def new_allocation(method: int, urn: Urn, rooms: Rooms, columns: Columns, null_weight: float) -> Allocation:
    """Return an allocation by this method, with new working space."""
    atoms = len(rooms.sizes)
    deal_work = new_deal_work(columns, len(rooms.order), atoms)
    return Allocation(method, urn, rooms, new_choices(columns, atoms), deal_work, np.zeros(atoms), null_weight)


def new_label_work(columns: Columns, species: int, tiles: int, moved_terms: int, scatter: np.ndarray) -> LabelWork:
    """Allocate the working space of step 4, which moves at most `moved_terms` coefficients."""
    held = max(columns.terms - moved_terms, 0)
    expansions = new_expansions(columns, tiles, held)
    return LabelWork(expansions, new_proposal(columns, held, scatter), columns.rows(species), columns.rows())


@inline
def _offer(columns: Columns, values: np.ndarray, rooms: Rooms, choices: Choices, atom: int) -> None:
    """Copy an atom into its column of the open room's choices."""
    for a in range(columns.terms, columns.size):
        choices.atoms[a, column_of(rooms, atom)] = values[atom, a]


@inline
def _offer_new_alone(choices: Choices) -> None:
    """Close every column but that of a new atom, so that the loadings have the prior N(0, D)."""
    choices.length[0] = 1
    choices.prior[NEW_COLUMN] = 0.0
    for column in range(1, LANES):
        choices.prior[column] = CLOSED


@inner
def _begin(atoms: Atoms, allocation: Allocation, work: LabelWork, stream: np.ndarray) -> None:
    """Draw the sweep's noise, factorise the prior of new loadings, deal the rooms and break any sticks."""
    fill_normal(split(stream), work.noise)
    prepare(atoms, work.proposal)
    if allocation.method == UNCLUSTERED:
        _offer_new_alone(allocation.choices)
        return
    deal(atoms, allocation.rooms, allocation.deal_work, stream)
    if allocation.method == STICK:
        break_sticks(allocation.urn, allocation.rooms.sizes, allocation.sticks, stream)


@inner
def _draw_atom(out: np.ndarray, share: float, work: LabelWork, stream: np.ndarray) -> None:
    """Write a draw from N(0, share D) into the loadings' entries of `out`."""
    terms, _, size = work.proposal.columns
    fill_normal(split(stream), work.atom_noise)
    gaussian.draw(work.proposal.new_law, terms, size, size, out, work.atom_noise, math.sqrt(share))


@inner
def offer_room(columns: Columns, atoms: Atoms, allocation: Allocation, home: int) -> None:
    """Open the room that begins at `home`, and offer its occupied atoms."""
    rooms = allocation.rooms
    open_room(rooms, allocation.urn, allocation.choices, home)
    for k in range(rooms.start[0], rooms.stop[0]):
        if rooms.sizes[k] > 0:
            _offer(columns, atoms.values, rooms, allocation.choices, k)


@inner
def _offer_sticks(atoms: Atoms, allocation: Allocation, work: LabelWork, stream: np.ndarray) -> None:
    """Weigh the open room's atoms by their sticks. Draw its empty atoms from their prior, and offer them too."""
    rooms = allocation.rooms
    choices = allocation.choices
    for k in range(rooms.start[0], rooms.stop[0]):
        choices.prior[column_of(rooms, k)] = max(allocation.sticks[k], CLOSED)
        choices.length[0] = column_of(rooms, k) + 1
        if rooms.sizes[k] == 0:
            _draw_atom(atoms.values[k], 1.0 - atoms.scatter[0], work, stream)
            _offer(work.proposal.columns, atoms.values, rooms, choices, k)


@inline
def _resize(allocation: Allocation, atom: int, change: int) -> None:
    """Add `change` members to an atom. With the urn, also bring its weights up to date."""
    if atom == NULL:
        return
    if allocation.method == URN:
        resize(allocation.rooms, allocation.urn, allocation.choices, atom, change)
    else:
        allocation.rooms.sizes[atom] += change


@inner
def _weigh_new_and_null(allocation: Allocation, nulls: int, placed: int) -> None:
    """Set the prior weights of a new atom and of the null cluster, for a species that has left its own.

    Of the other species, `nulls` are null and `placed` have an atom. At least two species always have one.
    The urn's weights add up to alpha + `placed`, and the rooms share the null cluster equally.
    """
    urn = allocation.urn
    choices = allocation.choices
    total = 1.0
    if allocation.method == URN:
        weigh_new_atom(allocation.rooms, urn, choices)
        total = concentration(urn) + placed
    choices.prior[NULL_COLUMN] = CLOSED
    if allocation.null_weight and placed >= 2:
        odds = (nulls + allocation.null_weight) / (placed + 1)
        choices.prior[NULL_COLUMN] = math.log(odds * total / count_rooms(allocation.rooms))


@inline
def count_nulls(atoms: Atoms) -> int:
    """Return the number of species in the null cluster."""
    nulls = 0
    for label in atoms.labels:
        if label == NULL:
            nulls += 1
    return nulls


@inner
def leave(atoms: Atoms, allocation: Allocation, j: int, nulls: int) -> int:
    """Take species j out of its cluster, and weigh its choices. Return the new number of null species."""
    _resize(allocation, atoms.labels[j], -1)
    if atoms.labels[j] == NULL:
        nulls -= 1
    _weigh_new_and_null(allocation, nulls, len(atoms.labels) - 1 - nulls)
    return nulls


@inner
def join(atoms: Atoms, allocation: Allocation, j: int, nulls: int) -> int:
    """Put species j in the cluster of its label. Return the new number of null species."""
    _resize(allocation, atoms.labels[j], 1)
    return nulls + 1 if atoms.labels[j] == NULL else nulls


@inner
def _accept(
    species: Species, atoms: Atoms, allocation: Allocation, j: int, column: int, work: LabelWork, stream: np.ndarray
) -> None:
    """Give species j the proposed effects and atom. A new atom is N((1 - rho) lambda, rho (1 - rho) D)."""
    terms, _, size = species.columns
    scatter = atoms.scatter[0]
    vectors.copy(species.effects[j], work.proposal.effects)
    if j >= atoms.labels.size:
        return
    if allocation.method != UNCLUSTERED:
        atoms.labels[j] = atom_of(allocation.rooms, column, atoms.labels[j])
    if column == NEW_COLUMN:
        atom = atoms.values[atoms.labels[j]]
        vectors.clear(atom)
        if scatter > 0.0:
            _draw_atom(atom, scatter * (1.0 - scatter), work, stream)
        for a in range(terms, size):
            atom[a] += (1.0 - scatter) * species.effects[j, a]
        _offer(species.columns, atoms.values, allocation.rooms, allocation.choices, atoms.labels[j])


@inner
def move_labels(
    likelihood: Likelihood,
    atoms: Atoms,
    prior: DiagonalPrior,
    allocation: Allocation,
    due: Due,
    work: LabelWork,
    tally: np.ndarray,
    stream: np.ndarray,
    member: Member,
) -> None:
    """Move the label and effects of each species that is due, and turn its z into quantiles.

    Near ties every species is due, but for the rare. That is exact, since rho stays as it is here.
    A species that waits keeps its z if it may, and else gets quantiles too.
    All threads expand, and the leader alone decides. `tally` counts the accepted moves, then the failed expansions.
    """
    species = likelihood.species
    leads = member.part == 0 and not due.hold
    clustered = allocation.method != UNCLUSTERED
    expansions = work.expansions
    proposal = work.proposal
    if leads:
        _begin(atoms, allocation, work, stream)
    meet(member)
    near_ties = clustered and atoms.scatter[0] < NEAR_TIES
    nulls = count_nulls(atoms)
    column = 0
    log_ratio = 0.0
    for place in range(len(species.effects)):
        j = allocation.rooms.order[place] if place < atoms.labels.size else place
        if leads and place == atoms.labels.size:
            clustered = False
            _offer_new_alone(allocation.choices)
        is_due = (near_ties and not due.is_rare[j]) or (due.sweep + j) % due.periods[j] == 0
        waits = due.hold or not is_due
        if member.part == 0:
            likelihood.sites.holds_z[j] = waits and due.keeps_z[j]
        if waits:
            if not due.keeps_z[j]:
                pass_over(likelihood, j, member)
            continue
        current = species.effects[j]
        expand_tiles(likelihood, j, current, True, expansions, member)
        if leads:
            if clustered:
                if allocation.rooms.homes[j] >= allocation.rooms.stop[0]:
                    offer_room(species.columns, atoms, allocation, allocation.rooms.homes[j])
                    if allocation.method == STICK:
                        _offer_sticks(atoms, allocation, work, stream)
                nulls = leave(atoms, allocation, j, nulls)
            old = gather(species.columns, expansions, prior, j, current, proposal.expansion)
            column, log_ratio = propose(proposal, current, allocation.choices, work.noise[j], stream)
            log_ratio -= old
        expand_tiles(likelihood, j, proposal.effects, False, expansions, member)
        if leads:
            log_ratio += gather(species.columns, expansions, prior, j, proposal.effects, proposal.expansion)
            log_ratio -= weigh_way_back(proposal, allocation.choices)
            count(tally[1], not log_ratio < math.inf)
            if count(tally[0], math.log(uniform(stream)) < log_ratio < math.inf):
                _accept(species, atoms, allocation, j, column, work, stream)
            if clustered:
                nulls = join(atoms, allocation, j, nulls)
    if leads:
        list_members(atoms)
