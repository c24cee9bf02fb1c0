"""Stored draws, read a block at a time, and their means and credible intervals in a bounded amount of memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gjamclust.machine import slices

BLOCK_BYTES = 1 << 25
_BLOCK_DRAWS = 1 << 16
MOST_VALUES = 20_000_000
"""A summary holds about this many values of a variable, but never fewer than `FEWEST_DRAWS` draws."""
FEWEST_DRAWS = 400
COLUMNS = ("mean", "sd", "lower", "upper", "p_positive")
_SORTED_CELLS = 32


class VariableDraws(Protocol):
    """The draws of one variable, shaped (chain, draw, ...). A NumPy array is one; a run file gives a lazy one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: Any) -> Any:
        """Return the draws at an index of integers and forward slices."""


Draws = Mapping[str, VariableDraws]


@dataclass(frozen=True)
class Derived:
    """A variable that is worked out as it is read. It is indexed only as `blocks` does: by a chain and a slice."""

    shape: tuple[int, ...]
    read: Callable[[int, slice], np.ndarray]

    def __getitem__(self, index: tuple[int, slice]) -> np.ndarray:
        return self.read(*index)


def picked(trace: VariableDraws, chains: np.ndarray, numbers: np.ndarray, part: Any = ...) -> Derived:
    """Return chosen draws of a variable as one chain, read on use.

    They are given, in rising order, by their `chains` and their `numbers` within those. `part` indexes each draw.
    """

    def read(_: int, window: slice) -> np.ndarray:
        pieces = []
        for chain in np.unique(chains[window]).tolist():
            rows = numbers[window][chains[window] == chain]
            step = max(int(np.gcd.reduce(rows - rows[0])), 1)
            spaced = np.asarray(trace[chain, int(rows[0]) : int(rows[-1]) + 1 : step])
            pieces.append(spaced[(rows - rows[0]) // step][:, part])
        return np.concatenate(pieces)

    return Derived((1, len(chains), *np.empty((0, *trace.shape[2:]))[:, part].shape[1:]), read)


def last_half(trace: VariableDraws) -> Derived:
    """Return the last half of each chain's draws of a variable, read on use."""
    chains, length, *shape = trace.shape
    later = range(length // 2, length)

    def read(chain: int, window: slice) -> np.ndarray:
        rows = later[window]
        return np.asarray(trace[chain, rows.start : rows.stop : rows.step])

    return Derived((chains, len(later), *shape), read)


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
    width = sum(8 * int(np.prod(draws[name].shape[2:])) for name in names)
    span = min(max(BLOCK_BYTES // max(width, 1), 1), _BLOCK_DRAWS)
    done = 0
    while done < count:
        chain, first = divmod(done * total // count, length)
        rows = np.arange(done, min(done + min(size or span, span), count)) * total // count - chain * length
        taken = rows[rows < min(first + span, length)]
        window = slice(first, int(taken[-1]) + 1)
        yield {name: np.asarray(draws[name][chain, window])[taken - first] for name in names}
        done += taken.size


def affordable(draws: Draws, name: str, limit: int | None = None) -> int:
    """Return how many draws of a variable to use: all, unless there are over `limit` or they are too large."""
    chains, length, *shape = draws[name].shape
    fitting = max(MOST_VALUES // max(int(np.prod(shape)), 1), FEWEST_DRAWS)
    return min(chains * length, fitting, limit or fitting)


def gather(draws: Draws, name: str, limit: int | None = None, part: Any = ...) -> np.ndarray:
    """Return the `affordable` draws of one variable, evenly spaced, as (draw, ...). `part` indexes each draw."""
    count, filled = affordable(draws, name, limit), 0
    first = np.asarray(draws[name][0, :1])[:, part]
    values = np.empty((count, *first.shape[1:]), first.dtype)
    for block in blocks(draws, [name], count):
        values[filled : filled + len(block[name])] = block[name][:, part]
        filled += len(block[name])
    return values


def posterior_mean(draws: Draws, name: str) -> np.ndarray:
    """Return the mean of a variable over all its draws."""
    chains, length = draws[name].shape[:2]
    return np.asarray(sum(block[name].sum(axis=0, dtype=float) for block in blocks(draws, [name])) / (chains * length))


def summarise_variable(draws: Draws, name: str, probability: float, times: np.ndarray | None = None) -> np.ndarray:
    """Return the `COLUMNS` of each cell of a variable, in the order of its dimensions. The mean is over all draws.

    With a matrix `times`, they are those of the variable times that matrix.
    """
    count, shape, found = affordable(draws, name), draws[name].shape[2:], []
    for part in slices(shape[0], 2 * MOST_VALUES // (count * int(np.prod(shape[1:])))):
        cells = gather(draws, name, part=part)
        if times is not None:
            cells = cells @ times.astype(cells.dtype)
        cells = cells.reshape(count, -1).T
        found += [summarise(cells[rows].copy(), probability) for rows in slices(len(cells), _SORTED_CELLS)]
        del cells
    summaries = np.concatenate(found)
    mean = posterior_mean(draws, name)
    summaries[:, COLUMNS.index("mean")] = (mean if times is None else mean @ times).ravel()
    return summaries


def summarise(values: np.ndarray, probability: float) -> np.ndarray:
    """Return the `COLUMNS` of each row of draws. Sorts the rows in place."""
    ends = central_interval(values, probability)
    return np.c_[values.mean(axis=1), values.std(axis=1), ends, np.count_nonzero(values > 0, axis=1) / values.shape[1]]


def central_interval(values: np.ndarray, probability: float) -> np.ndarray:
    """Return the two ends of the central interval, in place of the last axis, which holds the draws.

    Sorts `values` along that axis in place, which is quicker than np.quantile.
    """
    values.sort()
    positions = (values.shape[-1] - 1) * np.array([1 - probability, 1 + probability]) / 2
    below = values[..., np.floor(positions).astype(int)]
    above = values[..., np.ceil(positions).astype(int)]
    return np.asarray(below + positions % 1 * (above - below))


def mean_and_interval(drawn: np.ndarray, probability: float) -> np.ndarray:
    """Return the mean and the ends of the central interval, in place of the last of three axes. Sorts that axis."""
    return np.dstack([drawn.mean(axis=2), central_interval(drawn, probability)])


def median_and_range(drawn: np.ndarray, probability: float, axis: int = 0) -> np.ndarray:
    """Return the median and the ends of the central interval, in place of an axis. Each is a value that was drawn."""
    ordered = np.moveaxis(drawn, axis, -1).copy()
    ordered.sort()
    shares = [0.5, 0.5 - probability / 2, 0.5 + probability / 2]
    ranks = np.quantile(np.arange(ordered.shape[-1]), shares, method="inverted_cdf")
    points = ordered[..., ranks.astype(int)]
    largest = ordered[..., -1:]
    return np.moveaxis(np.where(np.isnan(largest), largest, points), -1, axis)  # A NaN sorts last, and spoils all.
