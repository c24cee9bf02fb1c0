"""Overwriting, renaming and protecting a run."""

import errno
import os
import shutil

import h5py
import numpy as np
import pytest

import gjamclust as gc
from gjamclust.api.fitting import sample
from gjamclust.errors import InputError
from gjamclust.settings.run import RunSettings
from tests.runs.toy import Toy, beta, expected, start


def finished(path, **settings):
    return sample(Toy(), RunSettings(out=path, **{"draws": 20, "chains": 2, "seed": 1, **settings}))


def kept(path):
    return list(path.parent.glob("*.parts/*-replaced.h5"))


@pytest.mark.parametrize("hard_links", [True, False])
def test_every_overwritten_run_is_kept_until_one_finishes(path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not hard_links:
        monkeypatch.setattr(os, "link", refuse)
    finished(path)
    old = path.read_bytes()
    start(path, overwrite=True, draws=20, seed=2)
    start(path, overwrite=True, draws=20, seed=3)
    assert len(kept(path)) == 2 and old in [file.read_bytes() for file in kept(path)]
    np.testing.assert_array_equal(beta(gc.resume(path)), expected(Toy(), 3, 4, 20))
    assert list(path.parent.iterdir()) == [path]


def test_an_unfinished_run_can_be_had_back_with_its_checkpoints(path):
    sweeps = start(path, draws=20).store.select("state", 0)[-1].stop
    start(path, overwrite=True, draws=20, seed=2)
    kept(path)[0].replace(path)
    assert gc.load(path).store.select("state", 0)[-1].stop == sweeps
    np.testing.assert_array_equal(beta(gc.resume(path)), expected(Toy(), 1, 4, 20))


@pytest.mark.parametrize("harm", [slice(0), slice(100), slice(3000), slice(5000), slice(4096, None)], ids=str)
def test_what_is_left_of_a_run_can_be_overwritten(path, harm):
    finished(path)
    path.write_bytes(path.read_bytes()[harm])
    assert finished(path, overwrite=True).finished and list(path.parent.iterdir()) == [path]


def test_a_file_that_is_no_run_is_never_overwritten(tmp_path):
    (tmp_path / "notes.txt").write_text("field notes")
    with h5py.File(tmp_path / "climate.h5", "w") as file:
        file["rain"] = np.arange(9)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for file in before:
        with pytest.raises(InputError, match="is not a run"):
            finished(file, overwrite=True)
        with pytest.raises(InputError, match="is not a run"):
            finished(None).save(file, overwrite=True)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_run_keeps_its_protection_mode_and_links(path):
    finished(path)
    path.chmod(0o444)
    for change in (lambda: finished(path, overwrite=True), lambda: gc.resume(path, draws=30)):
        with pytest.raises(InputError, match="write-protected"):
            change()
    assert gc.resume(path).finished
    path.chmod(0o600)
    (link := path.with_name("link.h5")).symlink_to(path)
    start(link, overwrite=True, draws=20)
    assert {file.stat().st_mode & 0o777 for file in path.parent.rglob("*.h5")} == {0o600}
    assert gc.resume(link).finished and link.is_symlink() and path.stat().st_mode & 0o777 == 0o600


def test_a_renamed_run_finds_its_parts(path):
    run = start(path, draws=10**4, chains=1, warmup=0)
    length, renamed = run.store.length, path.rename(path.with_name("renamed.h5"))
    finished(path, seed=2)
    assert gc.load(renamed).store.length == length > 0
    assert gc.resume(renamed, draws=length).store.length == length
    assert sorted(path.parent.iterdir()) == [renamed, path]


def test_a_copy_leaves_the_parts_of_its_original_and_names_them(path, caplog):
    parts = start(path, draws=20).store.parts
    names = parts.names()
    gc.resume(shutil.copy(path, path.with_name("copy.h5")))
    assert parts.names() == names and f"Those of its original are in {parts.folder}" in caplog.text


def test_a_backup_does_not_take_the_kept_run_for_its_own_parts(path):
    finished(path)
    backup = shutil.copy(path, path.with_name("backup.h5"))
    start(path, overwrite=True)
    assert gc.resume(backup, draws=30).finished and len(kept(path)) == 1
