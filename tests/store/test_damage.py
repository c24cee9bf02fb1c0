"""A damaged run file gives the same results, or is called damaged."""

import shutil

import h5py
import numpy as np
import pytest

import gjamclust as gc
from benchmarks import reliability
from gjamclust.api.fitting import sample
from gjamclust.errors import GjamclustError, InputError
from gjamclust.settings.run import RunSettings
from gjamclust.store import integrity
from tests.runs.conftest import STORED
from tests.runs.toy import Toy, beta, expected, start


@pytest.fixture(params=[1, 2], ids=["format 1", "today's format"])
def stored(request, path):
    if request.param == 1:
        shutil.copy(STORED / "format_1.h5", path)
    else:
        sample(Toy(), RunSettings(out=path, draws=20, chains=2, seed=1))
    return path


def overwrite(path, start, content):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(content)


def test_seeded_damage_never_changes_a_result():
    found = reliability.main(["--only", "damage", "--copies", "15"])["damage"]
    assert found["same"] + found["damaged"] == 15 and found["damaged"] > 5


@pytest.mark.parametrize("harm", ["zeroed chunk", "chunk index", "label"])
def test_damage_that_hdf5_does_not_notice_is_found(stored, harm):
    content = stored.read_bytes()
    with h5py.File(stored) as file:
        chunk = file["posterior/beta"].id.get_chunk_info(0)
    if harm == "zeroed chunk":
        overwrite(stored, chunk.byte_offset, bytes(chunk.size))
    elif harm == "chunk index":
        overwrite(stored, content.index(b"TREE") + 6, b"\0")  # The number of its entries.
    else:
        overwrite(stored, content.index("Carex ×".encode()), b"K")
    with h5py.File(stored) as file:
        assert file["posterior/beta"][...].size
    with pytest.raises(InputError, match="is damaged"):
        gc.load(stored)


def test_a_heap_on_which_hdf5_spins_is_called_damaged(path):
    sample(Toy(), RunSettings(out=path, draws=5, chains=1))
    overwrite(path, path.read_bytes().index(b"GCOL") + 16, bytes(64))
    with pytest.raises(InputError, match="is damaged.*cannot get through"):
        gc.status(path)


def test_a_note_added_by_another_program_is_no_damage_but_a_changed_draw_is(path):
    sample(Toy(), RunSettings(out=path, draws=20, chains=2, seed=1))
    with h5py.File(path, "r+") as file:
        file.attrs["archived"] = "yes"
    np.testing.assert_array_equal(beta(gc.load(path)), expected(Toy(), 1, 2, 20))
    with h5py.File(path, "r+") as file:
        file["sample_stats/first"][1, 3, 0] = 0
    with pytest.raises(InputError, match="/sample_stats/first fails its checksum"):
        gc.load(path)


def test_a_check_that_cannot_run_calls_nothing_damaged(path, monkeypatch):
    shutil.copy(STORED / "format_1.h5", path)
    monkeypatch.setattr(integrity.sys, "executable", shutil.which("false"))
    with pytest.raises(GjamclustError, match="Cannot check"):
        gc.load(path)


def test_a_changed_digit_in_the_plan_note_is_not_obeyed(path, caplog):
    start(path, draws=20)
    store = gc.resume(path, draws=30, max_time=0.0001).store
    (note,) = store.parts.folder.glob("*plan.json")
    note.write_text(note.read_text().replace('"thin": 2', '"thin": 3'))
    assert gc.load(path).settings.thin == 2 and "is damaged" in caplog.text
