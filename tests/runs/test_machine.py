"""Quotas, busy cores, BLAS and memory on machines that are only simulated."""

import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import threadpoolctl

from gjamclust import machine
from gjamclust.api.fitting import sample
from gjamclust.errors import InputError
from gjamclust.machine import free_memory
from gjamclust.runs.chain import Pace
from gjamclust.runs.workers import open_workers
from gjamclust.settings.run import RunSettings, WorkSettings
from gjamclust.store import plan
from tests.runs.toy import Toy


@pytest.fixture
def write_limits(tmp_path, monkeypatch):
    """32 hyperthreads on 16 cores, and a function that writes the files of its control groups."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    write({f"cpu{cpu}/topology/thread_siblings_list": f"{cpu % 16},{cpu % 16 + 16}" for cpu in range(32)})
    write({"self": "4:memory:/job/step\n3:cpu,cpuacct:/docker/1f\n0::/job/step\n"})
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_CPUS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    return write


@pytest.mark.parametrize(
    ("files", "slurm", "jobs", "team"),
    [
        ({"job/step/cpu.max": "max 100000\n"}, "", 32, 16),
        ({"job/step/cpu.max": "max 100000\n", "job/cpu.max": "200000 100000\n"}, "", 2, 2),
        ({"cpu.max": "50000 100000\n"}, "", 1, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "250000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, "", 3, 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"}, "6", 6, 6),
    ],
)
def test_the_default_jobs_and_the_teams_keep_within_quotas(write_limits, monkeypatch, files, slurm, jobs, team):
    write_limits(files)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    with open_workers(WorkSettings()) as default, open_workers(WorkSettings(jobs=64)) as many:
        assert (default.jobs, default.team_threads, many.jobs, many.team_threads) == (jobs, team, 64, team)


def test_cores_are_counted_without_linux(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "absent")
    monkeypatch.setattr(machine, "_CPUS", tmp_path / "absent")
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    for found, physical in ((6, 6), (None, 12)):
        monkeypatch.setattr(psutil, "cpu_count", lambda logical, found=found: found)
        assert (machine.usable_cores(), machine.physical_cores()) == (12, physical)


def paced_seconds(team_cost, sweep_seconds, total):
    """The time of `total` seconds of one thread's work, if the team takes `team_cost(share done)` times as long."""
    pace, left, spent = Pace(sweep_seconds / 3), round(total / sweep_seconds), 0.0
    while left:
        most, together = pace.next(has_team=True)
        sweeps = min(most, left)
        factor = team_cost(1 - left * sweep_seconds / total) if together else 1
        seconds = sweep_seconds * (0.5 + sweeps * factor)  # A task also copies the state.
        pace.record(sweeps, seconds, seconds, 0.3)
        left, spent = left - sweeps, spent + seconds
    return spent


@pytest.mark.parametrize("sweep_seconds", [1e-4, 1e-3, 0.02])
@pytest.mark.parametrize(
    ("team_cost", "total", "most"),
    [
        (lambda done: 30, 10, 1.2),
        (lambda done: 100 if done > 0.9 else 0.5, 100, 1.2),
        (lambda done: 30, 600, 1.1),
        (lambda done: 1.6, 600, 1.1),
        (lambda done: 0.25, 600, 0.3),
        (lambda done: 30 if done < 0.2 else 0.25, 600, 0.55),
        (lambda done: 30 if int(200 * done) % 2 else 0.25, 600, 1.2),
    ],
)
def test_a_team_is_dropped_while_it_loses_and_used_while_it_gains(team_cost, total, most, sweep_seconds):
    assert paced_seconds(team_cost, sweep_seconds, total) < most * total


@pytest.mark.parametrize(("cpu_seconds", "together"), [(0.29, True), (0.15, False)])
def test_no_team_starts_while_one_thread_shares_its_core(cpu_seconds, together):
    pace = Pace(0.001)
    pace.record(pace.next(has_team=True)[0], 0.3, cpu_seconds, 0.3)
    assert pace.next(has_team=True)[1] == together


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Set from a thread that ends, so that threadpoolctl leaves BLAS to whoever comes next."""

    def aside(action):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(action).result()

    limits = aside(lambda: machine._blas().limit(limits=2))
    try:
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no limit for the whole process")
        yield aside
    finally:
        aside(limits.restore_original_limits)


def test_the_limit_on_blas_is_given_back_to_other_threads(two_blas_threads):
    def limited():
        with threadpoolctl.threadpool_limits(1):
            return blas_threads()

    assert machine.in_parallel(lambda _: blas_threads(), range(3), 2) == [{1}] * 3
    assert blas_threads() == {2}
    assert two_blas_threads(limited) == {1}


def test_the_limit_on_blas_lasts_until_the_last_thread_leaves(two_blas_threads):
    with ThreadPoolExecutor(1) as other:
        with machine.one_blas_thread:
            other.submit(machine.one_blas_thread.__enter__).result()
        assert other.submit(blas_threads).result() == {1}
        other.submit(machine.one_blas_thread.__exit__, None, None, None).result()
        assert blas_threads() == {2}


def test_a_library_that_is_limited_by_thread_is_limited_in_the_pool(monkeypatch):
    limited, real = set(), machine._blas()

    def limit(limits):
        limited.add(threading.get_ident())
        return real.limit(limits=limits)

    monkeypatch.setattr(machine, "_blas", lambda: types.SimpleNamespace(limit=limit))
    assert all(machine.in_parallel(lambda _: threading.get_ident() in limited, range(4), 2))


@pytest.mark.parametrize("error", [RuntimeError("PdhAddEnglishCounterW failed"), OSError(5, "Access is denied")])
def test_a_fit_starts_where_swap_cannot_be_read(monkeypatch, error):
    def swap_memory():
        raise error

    monkeypatch.setattr(psutil, "swap_memory", swap_memory)
    assert sample(Toy(), RunSettings(draws=5, chains=1)).draws["beta"].shape[1] == 5


@pytest.mark.parametrize("file", ["job/memory.max", "memory/job/step/memory.limit_in_bytes"])
def test_a_limit_on_memory_must_also_hold_the_process_and_the_compiler(write_limits, file):
    used = psutil.Process().memory_info().rss
    write_limits({file: str(used + plan.COMPILING_BYTES // 2)})
    with pytest.raises(InputError, match="Give the job more memory"):
        sample(Toy(), RunSettings(draws=5))
    write_limits({file: str(used + 2 * plan.COMPILING_BYTES)})
    assert free_memory() > plan.COMPILING_BYTES


def test_macos_may_use_more_than_is_free(write_limits, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=10**8, total=16 * 10**9))
    monkeypatch.setattr(psutil, "swap_memory", lambda: types.SimpleNamespace(free=0))
    for system, ample in (("linux", False), ("darwin", True)):
        monkeypatch.setattr(sys, "platform", system)
        assert (free_memory() > 10**10) == ample
