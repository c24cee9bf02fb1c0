"""The cores and the memory that this process may use, and threads that keep within --jobs, BLAS included.

A container or a batch scheduler sets its limits through Linux's control groups. joblib and Dask read neither the
process's own group nor SLURM's allocation.
"""

import contextlib
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import psutil
from threadpoolctl import ThreadpoolController

from gjamclust.errors import InputError
from gjamclust.wording import size_text

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")
_CPUS = Path("/sys/devices/system/cpu")


def _folders(controller: str) -> Iterator[Path]:
    """Yield the folders of the process's control group and of those above it, in versions 1 and 2."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = PurePosixPath(name.lstrip("/"))
                yield from (_ROOT / controllers / level for level in (group, *group.parents))


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these `files` for each control group that sets a limit. Others hold "max" or -1."""
    for folder in _folders(controller):
        with contextlib.suppress(OSError, ValueError):
            numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def usable_cores() -> int:
    """Return how many threads may run at once, within the affinity mask, a CPU quota and SLURM's allocation."""
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits = [len(_allowed_cpus()), *(math.ceil(quota / period) for quota, period in quotas)]
    if (allocated := os.environ.get("SLURM_CPUS_PER_TASK", "")).isdecimal():
        limits.append(int(allocated))
    return max(min(limits), 1)


def physical_cores() -> int:
    """Return `usable_cores`, with the hyperthreads of a core counted once."""
    try:
        cores = len({(_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in _allowed_cpus()})
    except OSError:
        cores = psutil.cpu_count(logical=False) or usable_cores()
    return min(cores, usable_cores())


def _allowed_cpus() -> Collection[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return range(os.cpu_count() or 1)


def free_memory() -> int:
    """Return the bytes that this process may still take, within the limits of a scheduler, container or `ulimit`."""
    process, machine = psutil.Process(), psutil.virtual_memory()
    used, free = process.memory_info(), machine.available
    with contextlib.suppress(RuntimeError, OSError):  # Windows may have its performance counters switched off.
        free += psutil.swap_memory().free
    if sys.platform == "darwin":  # Its swap grows on demand, so little of it is ever free.
        free = max(free, machine.total - used.rss)
    of_groups = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    limits = [free, *(limit - used.rss for (limit,) in of_groups)]
    if hasattr(psutil, "RLIMIT_AS") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(addresses - used.vms)
    return max(min(limits), 0)


def require_memory(size: int, subject: str, remedy: str) -> None:
    """Refuse work, called `subject`, that needs more bytes than are free. The system would kill it without a word."""
    if size > (free := free_memory()):
        raise InputError(
            f"{subject} needs about {size_text(size)} of memory, and {size_text(free)} is available. "
            f"Give the job more memory, or {remedy}."
        )


Item = TypeVar("Item")
Result = TypeVar("Result")


@functools.cache
def _blas() -> ThreadpoolController:
    """Return the controller of the threads of NumPy's and SciPy's BLAS."""
    import scipy.linalg  # noqa: F401  It brings a second BLAS, which must be loaded to be limited.

    return ThreadpoolController()


class _OneBlasThread(contextlib.ContextDecorator):
    """Limits BLAS to one thread while anyone is inside.

    Some libraries are limited for each thread and some for the whole process. So each thread sets the limit as it
    enters, and whichever leaves last restores what the first one found.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._limits: list[Any] = []

    def __enter__(self) -> None:
        with self._turn:
            self._limits.append(_blas().limit(limits=1).__enter__())

    def __exit__(self, *details: object) -> None:
        with self._turn:
            self._limits.pop().__exit__(*details)


one_blas_thread = _OneBlasThread()


@contextlib.contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of threads in which BLAS starts no others."""
    with one_blas_thread, ThreadPoolExecutor(threads, "gjamclust", lambda: _blas().limit(limits=1)) as pool:
        yield pool


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], jobs: int | None) -> list[Result]:
    """Return `work(item)` for each item, in order, with at most `jobs` threads busy, BLAS included."""
    with thread_pool(jobs or usable_cores()) as pool:
        return list(pool.map(work, items))


def slices(length: int, size: float) -> list[slice]:
    """Return the slices that cut `length` items into blocks of `size`, or of one item if `size` is below 1."""
    step = max(int(size), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
