"""Let several threads run one kernel side by side, each on its own tiles of sites."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from gjamclust_kernels.jit import inline

_give_way = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())
SPACING = 16
"""Entries of `Member.arrivals` per thread, so that no two counters share a cache line."""


class Member(NamedTuple):
    """One of `parts` threads. Part 0 also does the work that cannot be split."""

    part: int
    parts: int
    arrivals: np.ndarray


@intrinsic
def _publish(typing: Any, counters: Any, index: Any, value: Any) -> Any:
    """Write a counter, so that another thread that reads it also sees all that this one wrote before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        builder.store_atomic(values[2], builder.gep(data, [values[1]]), "release", 8)
        return context.get_dummy_value()

    return types.void(counters, types.intp, types.int64), emit


@intrinsic
def _observe(typing: Any, counters: Any, index: Any) -> Any:
    """Read a counter that another thread published."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(counters)(context, builder, values[0]).data
        return builder.load_atomic(builder.gep(data, [values[1]]), "acquire", 8)

    return types.int64(counters, types.intp), emit


@inline
def meet(member: Member) -> None:
    """Wait until every thread has come here. Waits last microseconds, so it spins before it gives up its core."""
    if member.parts > 1:
        arrival = member.arrivals[SPACING * member.part] + 1
        _publish(member.arrivals, SPACING * member.part, arrival)
        for other in range(member.parts):
            spins = 0
            while _observe(member.arrivals, SPACING * other) < arrival:
                spins += 1
                if spins > 20_000:
                    _give_way()


@inline
def share(member: Member, count: int) -> range:
    """Return this thread's range of `count` items."""
    return range(count * member.part // member.parts, count * (member.part + 1) // member.parts)
