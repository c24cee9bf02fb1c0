import errno
import io
import json
import resource
import shutil
import signal
import warnings

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import gjamclust as gc
from gjamclust.api.fitting import sample
from gjamclust.cli.main import main
from gjamclust.errors import GjamclustError, InputError
from gjamclust.settings.run import RunSettings
from gjamclust.store import writer
from gjamclust.store.hdf5 import FORMAT_VERSION, read_record, write_record
from gjamclust.store.reader import Store
from gjamclust.tables import atomic
from tests.runs.toy import Toy, beta, expected, spying, start

DRAWS = 150
WHOLE = expected(Toy(), 1, 2, DRAWS)


class Killed(BaseException):
    pass


@pytest.fixture
def unmerged(eager, path, monkeypatch):
    """A run that has all its draws, in many parts."""

    def die(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(writer.Writer, "merge", die)
        sample(Toy(), RunSettings(out=path, draws=DRAWS, chains=2, seed=1))
    return Store(path)


def flip(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def sweeps_to_finish(path, monkeypatch):
    counts, advance = [], Toy.advance
    monkeypatch.setattr(Toy, "advance", lambda self, *args: counts.append(args[1]) or advance(self, *args))
    np.testing.assert_array_equal(beta(gc.resume(path)), WHOLE)
    assert not Store(path).parts.folder.exists()
    return sum(counts)


def test_death_at_each_step_of_writing_loses_no_draw(eager, tmp_path, monkeypatch):
    """The folder is copied just before and after each rename, as a kill at that instant would leave it."""
    live, copies, replace = tmp_path / "live", [], atomic.Path.replace

    def snapshot():
        if (live / "run.h5").exists():
            copies.append(shutil.copytree(live, tmp_path / str(len(copies))))

    with monkeypatch.context() as patch:
        patch.setattr(atomic.Path, "replace", lambda old, new: (snapshot(), replace(old, new), snapshot()))
        patch.setattr(writer, "_JOIN_AFTER", 2)
        sample(Toy(), RunSettings(out=live / "run.h5", draws=25, chains=2, seed=1))
        gc.resume(live / "run.h5", draws=30)
    assert len(copies) > 30
    for copy in copies:
        run = gc.resume(copy / "run.h5")
        np.testing.assert_array_equal(beta(run), WHOLE[:, : run.settings.draws])
        assert [file.name for file in copy.iterdir()] == ["run.h5"]


@pytest.mark.parametrize("harm", ["truncate", "flip", "delete"])
def test_only_a_lost_segment_is_sampled_again(unmerged, harm, monkeypatch, caplog):
    segment = unmerged.segments[1][1]
    if harm == "truncate":
        segment.path.write_bytes(segment.path.read_bytes()[:700])
    elif harm == "flip":
        flip(segment.path, -9)
    else:
        segment.path.unlink()
    np.testing.assert_array_equal(beta(gc.load(unmerged.path)), WHOLE[:, : segment.start])
    assert (f"{segment.path} is truncated or corrupt" in caplog.text) == (harm != "delete")
    assert sweeps_to_finish(unmerged.path, monkeypatch) == Toy.schedule.sweeps_for(segment.stop)


def test_a_damaged_state_falls_back_on_the_one_before(unmerged, monkeypatch):
    older, newest = unmerged.select("state", 0)
    flip(newest.path, 100)
    assert sweeps_to_finish(unmerged.path, monkeypatch) == newest.stop - older.stop


def test_a_segment_damaged_while_the_run_is_live_is_never_merged(eager, path):
    def harm(state, team):
        if state["sweep"][0] > 200 and (segments := Store(path).segments[0]) and segments[0].start == 0:
            flip(segments[0].path, -9)

    with pytest.raises(GjamclustError, match="corrupted since it was written"):
        sample(spying(harm), RunSettings(out=path, draws=DRAWS, chains=2, seed=1, jobs=1))
    np.testing.assert_array_equal(beta(gc.resume(path)), WHOLE)


def test_small_segments_are_joined(eager, path):
    def count(state, team):
        counts.append(len(Store(path).parts.scan()))

    counts = []
    run = sample(spying(count), RunSettings(out=path, draws=1000, chains=1, seed=1))
    assert len(counts) > 45 and max(counts) < 19
    np.testing.assert_array_equal(beta(run), expected(Toy(), 1, 1, 1000))


@pytest.mark.parametrize("limit", [2000, 25_000], ids=["at a checkpoint", "in the merge"])
def test_a_write_that_the_system_refuses_gives_a_message_and_loses_nothing(eager, path, limit):
    start(path, draws=DRAWS, chains=2)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(
            GjamclustError, match="Cannot write in .*is intact. Put that right, then run: gjamclust resume"
        ):
            gc.resume(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert (Store(path).length == DRAWS) == (limit > 2000)
    np.testing.assert_array_equal(beta(gc.resume(path)), WHOLE)


def test_a_full_disk_at_the_start_keeps_the_run_that_was_to_be_replaced(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    sample(Toy(), RunSettings(out=path, draws=DRAWS, chains=2, seed=1))
    monkeypatch.setattr(atomic.os, "fsync", full)
    with pytest.raises(GjamclustError, match="No space left on device"):
        sample(Toy(), RunSettings(out=path, overwrite=True))
    np.testing.assert_array_equal(beta(gc.load(path)), WHOLE)
    assert list(path.parent.iterdir()) == [path]


def test_parts_of_an_earlier_run_are_never_mixed_in(unmerged, path, caplog):
    path.unlink()
    other = sample(Toy(), RunSettings(out=path, draws=40, chains=2, seed=9))
    np.testing.assert_array_equal(beta(other), expected(Toy(), 9, 2, 40))
    assert "parts of an earlier run" in caplog.text and unmerged.parts.scan()
    sample(Toy(), RunSettings(out=path, draws=5, overwrite=True))
    assert unmerged.parts.scan()  # Their run may only have been renamed.
    with pytest.raises(InputError, match="replaced by another run"):
        beta(other)


def test_files_that_cannot_be_read_each_get_their_message(path, tmp_path, capsys):
    def complaint(file):
        assert {main([command, str(file)]) for command in ("summary", "status", "resume")} == {2}
        return capsys.readouterr().err

    sample(Toy(), RunSettings(out=path, draws=20))
    assert "No such file" in complaint(tmp_path / "absent.h5")
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:9000])
    assert "damaged" in complaint(tmp_path / "cut.h5")
    h5py.File(tmp_path / "other.h5", "w").close()
    assert "not a gjamclust run" in complaint(tmp_path / "other.h5")
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    assert "newer gjamclust" in complaint(path)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_change_of_machine_is_reported_and_recorded(path, monkeypatch, caplog):
    start(path, draws=20)
    elsewhere = writer.environment() | {"cpu": "another"}
    monkeypatch.setattr(writer, "environment", lambda: elsewhere)
    assert gc.resume(path).summary()["environments"][1:] == [elsewhere]
    assert "to another. The draws stay valid" in caplog.text


def test_stored_draws_index_like_an_array(unmerged):
    trace = unmerged.draws()["beta"]
    for index in np.s_[1, :, ...], np.s_[-1, -1], np.s_[:, 17:99:7, 1], np.s_[..., 0], np.s_[0, 5:5], np.s_[1]:
        np.testing.assert_array_equal(trace[index], WHOLE[index], strict=True)


def test_a_run_opens_in_h5py_xarray_and_arviz(path):
    xarray = pytest.importorskip("xarray")
    with warnings.catch_warnings(action="ignore"):
        arviz = pytest.importorskip("arviz")
    run = sample(Toy(), RunSettings(out=path, draws=DRAWS, chains=2, seed=1))
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == FORMAT_VERSION
        assert json.loads(file["run/json"][()])["record"]["plan"]["seed"] == 1
        assert tuple(file["posterior/species"].asstr()) == Toy.species
    with warnings.catch_warnings(action="error", category=UserWarning), xarray.open_datatree(path) as tree:
        assert tree["posterior"]["beta"].dims == ("chain", "draw", "species", "term")
        np.testing.assert_array_equal(tree["posterior"]["beta"].sel(species="007", term="höhe"), WHOLE[:, :, 1, 1])
    square = sample(Toy(species=("a", "b")), RunSettings(draws=2)).save(path.with_name("square.h5"))
    with warnings.catch_warnings(action="error", category=UserWarning), xarray.open_datatree(square.path) as tree:
        assert tree["state/0"]["x"].shape == (2, 2)
    ess = arviz.ess(arviz.from_netcdf(path), var_names=["beta"])["beta"]
    np.testing.assert_allclose(ess.values.ravel(), run.convergence().loc["coefficients", "ess_bulk"], rtol=1e-3)


_ARRAYS = arrays(st.sampled_from(["f4", "f8", "i1", "u8", "?"]), array_shapes(min_dims=0, min_side=0))
_KEYS = st.text(max_size=3) | st.sampled_from(["json", "axis0_1", "a/b", "a_b", "."])
_VALUES = st.recursive(
    _ARRAYS | st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(st.dictionaries(_KEYS, _VALUES, min_size=1))
def test_any_record_comes_back_as_it_was(record):
    with h5py.File(io.BytesIO(), "w") as file:
        write_record(file, "record", record)
        np.testing.assert_equal(read_record(file["record"]), record)


def test_statistics_are_kept_apart_and_are_nan_for_draws_made_without_them(eager, path, monkeypatch):
    monkeypatch.setattr(writer, "_JOIN_AFTER", 2)
    with monkeypatch.context() as patch:
        patch.setattr(Toy, "variables", {name: Toy.variables[name] for name in Toy.diagnosed})
        assert not sample(Toy(), RunSettings(out=path, draws=20, chains=2, seed=1)).sample_stats
        patch.setattr(writer.Writer, "merge", lambda *_: (_ for _ in ()).throw(Killed))
        with pytest.raises(Killed):
            gc.resume(path, draws=25)
    run = gc.resume(path, draws=DRAWS)
    assert set(run.draws) == set(Toy.diagnosed) and np.isnan(run.sample_stats["first"][:, :25]).all()
    np.testing.assert_array_equal(run.sample_stats["first"][:, 25:], WHOLE[:, 25:, 0].astype("f4"))
    with h5py.File(path) as file:
        assert "first" in file["sample_stats"] and "first" not in file["posterior"]
