"""Stored draws, read a block at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

BLOCK_BYTES = 1 << 25


class Trace(Protocol):
    """The draws of one variable, shaped (chain, draw, ...). A NumPy array is one; a run file gives a lazy one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any) -> Any:
        """Index with integers and forward slices."""


Draws = Mapping[str, Trace]


def blocks(
    draws: Draws, names: Sequence[str], limit: int | None = None, size: int | None = None
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the named variables, shaped (draw, ...), over all chains in turn.

    `limit` keeps that many evenly spaced draws in all. `size` caps the draws in a block, for a caller whose
    work per draw takes more memory than the draw itself.
    """
    chains, length = draws[names[0]].shape[:2]
    total = chains * length
    count = total if limit is None else min(limit, total)
    kept = np.arange(count) * total // max(count, 1)
    width = sum(8 * int(np.prod(draws[name].shape[2:])) for name in names)
    span = max(BLOCK_BYTES // max(width, 1), 1)
    for chain in range(chains):
        rows = kept[kept // length == chain] % length
        while rows.size:
            taken = rows[: np.searchsorted(rows, rows[0] + span)][:size]
            window = slice(int(taken[0]), int(taken[-1]) + 1)
            yield {name: np.asarray(draws[name][chain, window])[taken - taken[0]] for name in names}
            rows = rows[taken.size :]
