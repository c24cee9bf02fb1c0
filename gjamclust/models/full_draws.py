"""Draws of the units' effects and of the spatial scores. They are large, so a chain's state keeps only a few.

A chain keeps every draw whose number, counted from 1, is a multiple of a stride. That doubles when the slots fill,
and each new draw then takes the place of one that the new stride skips.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gjamclust.models.probit import copied
from gjamclust.models.sampler import Schedule, State

SLOTS = 50
LEAST_SLOTS = 5
BYTES = 64 * 2**20
"""A chain has as many slots as fit in this, within those two limits."""
PARTS = ("kept_unit_factors", "kept_unit_intercepts", "kept_site_scores")
KEYS = ("kept_draws", *PARTS)
"""Their entries in a state. These are never changed in place."""

Advanced = tuple[State, dict[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class FullDraws:
    """The full draws of all chains. Each array has a first axis of draws."""

    chain: np.ndarray
    draw: np.ndarray
    """Which stored draw each belongs to, counted from 0."""
    unit_factors: np.ndarray
    """xi: the units of all levels, by factors."""
    unit_intercepts: np.ndarray
    """u, in residual standard deviations: units by species."""
    site_scores: np.ndarray
    """eps: sites by factors. Without coordinates it has no sites."""


def slot_bytes(shapes: Sequence[tuple[int, int]]) -> int:
    """Return the size of one full draw, whose `PARTS` have these shapes."""
    return 4 * sum(rows * columns for rows, columns in shapes)


def slot_count(shapes: Sequence[tuple[int, int]]) -> int:
    """Return how many full draws a chain keeps."""
    return min(max(BYTES // slot_bytes(shapes), LEAST_SLOTS), SLOTS)


def start(shapes: Sequence[tuple[int, int]]) -> State:
    """Return the empty slots of a new state."""
    slots = slot_count(shapes)
    parts = {name: np.zeros((slots, *shape), np.float32) for name, shape in zip(PARTS, shapes, strict=True)}
    return {"kept_draws": np.zeros(slots, np.int64), **parts}


def _stride(draws: int, slots: int) -> int:
    """Return the least power of 2 whose multiples up to `draws` fit in the slots."""
    stride = 1
    while draws > stride * slots:
        stride *= 2
    return stride


def due(state: State, done: int, last: int) -> Iterator[int]:
    """Yield the numbers of the draws to keep, after `done` and up to `last`."""
    slots = len(state["kept_draws"])
    return (number for number in range(done + 1, last + 1) if number % _stride(number, slots) == 0)


def _keep(kept: State, number: int, values: Sequence[np.ndarray]) -> None:
    """Write the `PARTS` of draw `number` into a free slot of `kept`."""
    numbers = kept["kept_draws"]
    slot = np.argmax((numbers == 0) | (numbers % _stride(number, len(numbers)) != 0))
    numbers[slot] = number
    for name, value in zip(PARTS, values, strict=True):
        kept[name][slot] = value


def advance(
    state: State,
    sweeps: int,
    schedule: Schedule,
    run: Callable[[State, int], Advanced],
    parts_of: Callable[[State], Sequence[np.ndarray]],
) -> Advanced:
    """Advance a state by `run`, stopping at each draw that is due to keep the `PARTS` that `parts_of` gives."""
    kept = {name: state[name] for name in KEYS}
    state = {name: value for name, value in state.items() if name not in kept}
    last = int(state["sweep"][0]) + sweeps
    numbers = list(due(kept, schedule.draws_after(last - sweeps), schedule.draws_after(last)))
    if numbers:
        kept = copied(kept)
    pieces = []
    for number in numbers:
        state, draws = run(state, schedule.sweeps_for(number) - int(state["sweep"][0]))
        _keep(kept, number, parts_of(state))
        pieces.append(draws)
    if not pieces or last > state["sweep"][0]:
        state, draws = run(state, last - int(state["sweep"][0]))
        pieces.append(draws)
    return state | kept, {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def full_draws(states: Iterable[State], length: int) -> FullDraws:
    """Return the full draws that the chains' states hold, among each chain's first `length` draws."""
    found = []
    for chain, state in enumerate(states):
        numbers = state["kept_draws"]
        slots = np.flatnonzero((numbers > 0) & (numbers <= length))
        slots = slots[np.argsort(numbers[slots])]
        found.append((np.full(len(slots), chain), numbers[slots] - 1, *(state[name][slots] for name in PARTS)))
    return FullDraws(*(np.concatenate(arrays) for arrays in zip(*found, strict=True)))
