"""A sweep as a list of steps that are called by address, on pinned tuples."""

import functools
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np
import pytest

from gjamclust_kernels import cache, steps
from gjamclust_kernels.steps import Call, step
from gjamclust_kernels.sweeps import Sweeps, count
from gjamclust_kernels.team import Member

ALONE = Member(0, 1, np.zeros(16, np.int64))


class Log(NamedTuple):
    entries: np.ndarray
    filled: np.ndarray
    open: bool


class Context(NamedTuple):
    log: Log
    base: float


class Part(NamedTuple):
    values: np.ndarray


@step("second", "first")
def note_time(context, now, _):
    log = context.log
    if log.open:
        log.entries[log.filled[0]] = context.base + 10 * now.sweep + now.this_pass
        log.filled[0] += 1
    count(now.tally[0], now.sweep > 2)
    count(now.tally[1], True)


@step("own")
def note_draw(context, now, part):
    if now.draw >= 0:
        part.values[now.draw, 1] = now.sweep
    count(now.tally[0], False)


@step()
def only_compiled(context, now, _):
    context.log.filled[0] = 7


def new_context():
    return Context(Log(np.zeros(10), np.zeros(1, np.int64), True), 0.5)


def test_steps_run_in_order_with_their_own_part_and_rates():
    calls = steps.edited([Call(note_time, 0), Call(note_time, 1)], "part", {note_time: [note_time, note_draw]})
    context, part = new_context(), Part(np.zeros((2, 3), np.float32))
    rates = np.zeros((2, 3), np.float32)
    steps.run(calls, context, {"part": part}, Sweeps(1, 5, 1, 2), np.zeros((3, 2), np.int64), rates, ALONE)
    assert context.log.entries.tolist() == [10 * sweep + turn + 0.5 for sweep in range(1, 6) for turn in (0, 1)]
    assert part.values.tolist() == [[0, 3, 0], [0, 5, 0]]
    found = dict(zip(steps.rates_of(calls), rates.T.tolist(), strict=True))
    assert found == {"second": [0.5, 1], "first": [1, 1], "own": [0, 0]}


def test_another_process_compiles_a_step_that_this_one_then_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    fresh, context = step()(only_compiled.kernel.py_func), new_context()
    wanted = steps.uncompiled([Call(fresh)], context, {})[0]
    cache.compile_share([wanted, wanted], 1, 2)
    assert not wanted.is_wanted_on_disk()
    steps.run([Call(fresh)], context, {}, Sweeps(1, 1, 1, 1), np.zeros((0, 2), np.int64), np.zeros((0, 0), "f"), ALONE)
    assert (context.log.filled[0], fresh.kernel.stats.cache_hits.total()) == (7, 1)


@pytest.mark.parametrize("python", ["/no/such/python", "false"])
def test_compiling_goes_on_where_no_other_process_can_help(tmp_path, monkeypatch, python):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(subprocess, "Popen", lambda _, start=subprocess.Popen, **given: start([python], **given))
    calls, context = [Call(step()(only_compiled.kernel.py_func)) for _ in range(3)], new_context()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(functools.partial(cache.compile_share, steps.uncompiled(calls, context, {})), [1, 0], [2, 2]))
    steps.run(calls, context, {}, Sweeps(1, 1, 1, 1), np.zeros((0, 2), np.int64), np.zeros((0, 0), "f"), ALONE)
    assert context.log.filled[0] == 7
