"""Where chains run: this process's threads, any executor, or a Dask cluster."""

import contextlib
import functools
import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from dataclasses import dataclass
from typing import Any

from gjamclust.errors import GjamclustError, InputError
from gjamclust.machine import one_blas_thread, physical_cores, thread_pool, usable_cores
from gjamclust.models.sampler import Sampler, Team
from gjamclust.settings.run import WorkSettings
from gjamclust.wording import warn

_CONNECT_SECONDS = 15
_REMINDER_SECONDS = 300


def _together(pool: Executor, parts: int, work: Callable[[int, int], Any]) -> None:
    """Call `work(part, parts)` for every part at once, the first on this thread, and wait for all."""
    others = [pool.submit(work, part, parts) for part in range(1, parts)]
    try:
        work(0, parts)
    finally:
        wait(others)
    for other in others:
        other.result()


@dataclass(frozen=True)
class Workers:
    executor: Executor
    jobs: int
    """The threads that this process may keep busy."""
    slots: Callable[[], int]
    """How many chains can run at once."""
    spare: Executor | None = None
    """The threads of the teams, when the chains run in this process."""
    team_threads: int = 1
    """The threads of all teams together. They wait for one another, so each needs a whole core."""
    share: Callable[[Sampler], Any] = lambda sampler: sampler
    """What to pass to tasks in place of the sampler, so that it travels once."""

    @property
    def local(self) -> bool:
        return self.spare is not None

    def task_seconds(self, sampler: Sampler) -> float:
        """Return how long a task should last. A stop waits for local ones, and remote ones must repay the journey."""
        return 0.3 if self.local else min(max(sampler.cost.state_bytes / 1e7, 2.0), 30.0)

    def team(self, chain: int, chains: int) -> Team | None:
        """Return the team of threads for one of so many `chains`, or None if its share is a single thread."""
        size = len(range(chain, self.team_threads, chains))
        return functools.partial(_together, self.spare, size) if self.spare and size > 1 else None


def _connect(address: str) -> Any:
    """Return a Dask client of the scheduler at `address`, or refuse with the reason."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError('--scheduler needs Dask. In the checkout of gjamclust, run: pip install ".[dask]"') from None
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r} ({error}). Give the address that 'dask scheduler' prints."
        ) from error
    except Exception as error:  # Releases of Dask that do not understand each other fail in many ways.
        raise InputError(
            f"The Dask scheduler at {address!r} answers in a way that this Dask does not understand ({error}). "
            "Install the same versions of dask and distributed here, on the scheduler and on the workers."
        ) from error


def _on_dask(client: Any, jobs: int) -> Workers:
    """Return the workers of a Dask client. `jobs` threads stay for this process's own work."""

    def share(sampler: Sampler) -> Any:
        # A task and not scattered data, so that the scheduler can make it again when its worker dies.
        return client.submit(pickle.loads, pickle.dumps(sampler, pickle.HIGHEST_PROTOCOL), pure=False)

    reminder = -math.inf

    def slots() -> int:
        nonlocal reminder
        try:
            threads = sum(client.nthreads().values())
        except (OSError, RuntimeError, AttributeError) as error:
            raise GjamclustError(f"The Dask scheduler no longer answers ({error}).") from error
        if threads:
            reminder = -math.inf
        elif time.monotonic() >= reminder:
            warn("The Dask scheduler has no workers. Waiting for one: start it with 'dask worker ADDRESS'.")
            reminder = time.monotonic() + _REMINDER_SECONDS
        return max(threads, 1)

    return Workers(client.get_executor(pure=False), jobs, slots, share=share)


@contextlib.contextmanager
def open_workers(settings: WorkSettings) -> Iterator[Workers]:
    """Yield the workers that the settings ask for, with BLAS on one thread, and close those that were opened here."""
    jobs, given = settings.jobs or usable_cores(), settings.scheduler
    with one_blas_thread, contextlib.ExitStack() as stack:
        if given is None:
            pools = [stack.enter_context(thread_pool(jobs)) for _ in range(2)]
            yield Workers(pools[0], jobs, lambda: jobs, spare=pools[1], team_threads=min(jobs, physical_cores()))
        elif isinstance(given, str):
            yield _on_dask(stack.enter_context(contextlib.closing(_connect(given))), jobs)
        elif hasattr(given, "get_executor"):
            yield _on_dask(given, jobs)
        else:
            yield Workers(given, jobs, lambda: jobs)
