"""Independent pieces of work on threads, for kernels that release the interpreter."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_blas = functools.cache(ThreadpoolController)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], jobs: int | None) -> list[Result]:
    """The results in order, with at most `jobs` threads busy, BLAS included."""
    with _blas().limit(limits=1), ThreadPoolExecutor(jobs or usable_cores()) as pool:
        return list(pool.map(work, items))


def slices(length: int, size: float) -> list[slice]:
    step = max(int(size), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def random_keys(count: int, *place: int) -> np.ndarray:
    """Keys for the kernels that depend on the seed and the place in the work, and not on the threads."""
    return np.random.SeedSequence(place).generate_state(count, np.uint64)
