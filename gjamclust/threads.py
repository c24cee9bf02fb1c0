"""Keep within --jobs threads, BLAS included, and deal independent pieces of work out to them."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  It brings a second BLAS, which must be loaded to be limited.

    return ThreadpoolController()


class _OneBlasThread(contextlib.ContextDecorator):
    """Limits BLAS to one thread while anyone is inside. The limit is the whole process's, hence the count."""

    def __init__(self) -> None:
        self._turn, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._turn:
            if not self._inside:
                self._limits = _blas().limit(limits=1)
            self._inside += 1

    def __exit__(self, *details: object) -> None:
        with self._turn:
            self._inside -= 1
            if not self._inside:
                self._limits.restore_original_limits()


one_blas_thread = _OneBlasThread()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], jobs: int | None) -> list[Result]:
    """The results in order, with at most `jobs` threads busy, BLAS included."""
    with one_blas_thread, ThreadPoolExecutor(jobs or usable_cores()) as pool:
        return list(pool.map(work, items))


def slices(length: int, size: float) -> list[slice]:
    step = max(int(size), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def random_keys(count: int, *place: int) -> np.ndarray:
    """Keys for the kernels that depend on the seed and the place in the work, and not on the threads."""
    return np.random.SeedSequence(place).generate_state(count, np.uint64)
