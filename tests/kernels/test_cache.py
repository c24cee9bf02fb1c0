"""The kernels' cache on disk."""

import errno
import os
import time
from pathlib import Path

import numba
import pytest

from gjamclust_kernels import cache
from gjamclust_kernels.jit import lean


def double(x):
    return 2 * x


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def files(root):
    return sorted(path for path in root.rglob("*") if path.is_file())


def loads_and_compilations(*arguments):
    """What a new process would do."""
    kernel = lean(double)
    assert [kernel(x) for x in arguments] == [2 * x for x in arguments]
    return kernel.stats.cache_hits.total(), kernel.stats.cache_misses.total()


def test_processes_that_saw_none_of_each_others_files_keep_their_signatures_apart(root):
    assert loads_and_compilations(3) == (0, 1)
    first = {path: path.read_bytes() for path in files(root)}
    for path in first:
        path.unlink()
    assert loads_and_compilations(0.25) == (0, 1)
    for path, content in first.items():
        path.write_bytes(content)
    assert loads_and_compilations(3, 0.25) == (2, 0)


def test_changed_source_is_compiled_again(root, monkeypatch):
    loads_and_compilations(3)
    monkeypatch.setattr(cache, "_source_hash", lambda path: "edited")
    assert loads_and_compilations(3) == (0, 1)


@pytest.mark.parametrize("length", [0, 500])
def test_a_file_cut_short_is_replaced(root, length):
    loads_and_compilations(3)
    os.truncate(*files(root), length)
    assert loads_and_compilations(3) == (0, 1)
    assert loads_and_compilations(3) == (1, 0)


def test_a_full_disk_stops_nothing(root, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert loads_and_compilations(3) == (0, 1)
    assert not files(root)


def test_kernels_run_where_no_folder_is_writable(root, monkeypatch):
    def read_only(*arguments, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(os, "makedirs", read_only)
    assert loads_and_compilations(3) == (0, 1)
    assert not files(root)


def test_only_our_own_unused_files_are_removed(root):
    loads_and_compilations(3, 0.25)
    foreign = files(root)[0].with_name("another_package.nbc")
    foreign.touch()
    for path in files(root):
        os.utime(path, (0, time.time() - 2 * cache.UNUSED_SECONDS))
    cache._prune.cache_clear()
    assert loads_and_compilations(3, 1j) == (1, 1)
    assert loads_and_compilations(3, 0.25) == (1, 1)
    assert foreign.exists()
