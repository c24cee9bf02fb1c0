"""Run a sweep that is a list of steps, each compiled alone and called by its address.

A model lists only the steps that it needs, so an optional part costs only the compilation of its own code.
Every thread of a team goes through the list. They share out some steps, and the leader alone runs the others.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from gjamclust_kernels import pinning
from gjamclust_kernels.cache import Compilation
from gjamclust_kernels.jit import by_address, lean
from gjamclust_kernels.sweeps import Sweeps, clear_tally, is_stored, record_rates
from gjamclust_kernels.team import Member, meet


class Now(NamedTuple):
    """Where a step stands in the run."""

    sweep: int
    """Counted from 1."""
    warmup: int
    this_pass: int
    """Some steps run in several passes of one sweep, which are counted from 0."""
    opening: bool
    """Whether this is the first sweep of a call, before which no working space is filled."""
    draw: int
    """The place of this sweep among the draws that the call stores, or -1 if it is not stored."""
    tally: np.ndarray
    """A row for each rate that the step declares, in that order."""


@dataclass(frozen=True, eq=False)
class Step:
    """A kernel that takes the sweep's context, a `Now`, and the arrays of its own part or None."""

    kernel: Any
    rates: tuple[str, ...]
    """The names under which a run stores how often the step's proposals were accepted."""
    shared: bool
    """Whether every thread runs it. The threads meet before it and after it."""


def step(*rates: str, shared: bool = False) -> Callable[[Callable[..., None]], Step]:
    """Return the decorator that makes a function a `Step`."""
    return lambda function: Step(by_address(function), rates, shared)


class Call(NamedTuple):
    """A step at its place in a sweep."""

    step: Step
    this_pass: int = 0
    part: str | None = None
    """The name of the optional part whose arrays it gets."""


def edited(calls: Iterable[Call], part: str, edits: Mapping[Step, Sequence[Step]]) -> list[Call]:
    """Return the calls with each step in `edits` replaced by its list, in which it may stand itself.

    The new steps get the arrays of `part`.
    """
    result = []
    for call in calls:
        for new in edits.get(call.step, [call.step]):
            result.append(call if new is call.step else Call(new, call.this_pass, part))
    return result


def rates_of(calls: Iterable[Call]) -> list[str]:
    """Return the name of each row of the tally. No two steps of one sweep may declare the same rate."""
    steps = sorted({call.step for call in calls}, key=lambda step: step.rates)
    return [name for step in steps for name in step.rates]


_ADDRESS, _SHARED, _PASS, _FIRST_RATE, _PART = range(5)
"""The columns of a table of calls. The last is 0, or one more than the part's place among the pinned parts."""


@intrinsic
def _call(typing: Any, address: Any, context_address: Any, now: Any, part_address: Any) -> Any:
    """Emit a call of the step at `address`, with its three arguments."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds = (types.voidptr, now, types.voidptr)
        pointer = context.get_value_type(types.voidptr)
        function = builder.inttoptr(values[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        arguments = (builder.inttoptr(values[1], pointer), values[2], builder.inttoptr(values[3], pointer))
        status, _ = context.call_conv.call_function(builder, function, types.none, kinds, arguments)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(address, context_address, now, part_address), emit


@lean
def _run(
    table: np.ndarray, addresses: np.ndarray, sweeps: Sweeps, tally: np.ndarray, rates: np.ndarray, member: Member
) -> None:
    """Run the table's calls for each sweep. `addresses` has that of the pinned context, and then those of the parts."""
    leads = member.part == 0
    stored = 0
    for sweep in range(sweeps.first, sweeps.last + 1):
        draw = -1
        if is_stored(sweep, sweeps.warmup, sweeps.thin):
            draw = stored
            stored += 1
        for row in range(len(table)):
            call = table[row]
            if call[_SHARED] or table[row - 1, _SHARED]:
                meet(member)
            if call[_SHARED] or leads:
                now = Now(sweep, sweeps.warmup, call[_PASS], sweep == sweeps.first, draw, tally[call[_FIRST_RATE] :])
                _call(call[_ADDRESS], addresses[0], now, addresses[call[_PART]])
        if leads and sweep == sweeps.warmup:
            clear_tally(tally)
        if leads and draw >= 0:
            record_rates(tally, rates[draw])


_NOW = numba.typeof(Now(0, 0, 0, False, 0, np.zeros((1, 2), np.int64)))


@dataclass(frozen=True)
class _Program:
    """The calls of a sweep, for one layout of its context and of each part."""

    calls: tuple[Call, ...]
    context: pinning.Layout
    parts: tuple[tuple[str, pinning.Layout], ...]

    def compilation(self, call: Call) -> Compilation:
        """Return a call's kernel with the types of its arguments."""
        part = dict(self.parts)[call.part].reference if call.part else types.none
        return Compilation(call.step.kernel, (self.context.reference, _NOW, part))

    @functools.cached_property
    def table(self) -> np.ndarray:
        """The calls as `_run` takes them. This compiles the steps, or loads them from the cache."""
        rates = rates_of(self.calls)
        names = [None, *dict(self.parts)]
        rows = []
        for call in self.calls:
            first_rate = rates.index(call.step.rates[0]) if call.step.rates else 0
            address = self.compilation(call).address()
            rows.append((address, call.step.shared, call.this_pass, first_rate, names.index(call.part)))
        return np.array(rows, np.int64)


_known_program = functools.lru_cache(256)(_Program)


def _program(calls: Sequence[Call], context: tuple, parts: dict[str, tuple]) -> _Program:
    """Return the program for these arguments. Its table is kept for the next call with the same types."""
    layouts = tuple((name, pinning.layout_of(part)) for name, part in parts.items())
    return _known_program(tuple(calls), pinning.layout_of(context), layouts)


def uncompiled(calls: Sequence[Call], context: tuple, parts: dict[str, tuple]) -> list[Compilation]:
    """Return the large pieces of code that `run` needs for these arguments, and that the cache lacks."""
    program = _program(calls, context, parts)
    layouts = [program.context, *dict(program.parts).values()]
    steps = dict.fromkeys(program.compilation(call) for call in calls)
    pins = [Compilation(pinning.write, layout.signature) for layout in layouts]
    return [each for each in (*steps, *pins) if each.is_wanted_on_disk()]


def run(
    calls: Sequence[Call],
    context: tuple,
    parts: dict[str, tuple],
    sweeps: Sweeps,
    tally: np.ndarray,
    rates: np.ndarray,
    member: Member,
) -> None:
    """Run `sweeps` as one member of a team. The acceptance rates of each stored draw go into a row of `rates`."""
    program = _program(calls, context, parts)
    pinned = [program.context.pin(context), *(layout.pin(parts[name]) for name, layout in program.parts)]
    addresses = np.array([memory.ctypes.data for memory in pinned], np.int64)
    _run(program.table, addresses, sweeps, tally, rates, member)
