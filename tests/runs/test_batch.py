"""A batch with broken members, with members that others hold, and with members begun under other defaults."""

import contextlib
import dataclasses
import zipfile
from pathlib import Path

import numpy as np
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.models import registry
from gjamclust.runs import batch
from gjamclust.store.naming import locked
from gjamclust.store.reader import run_id

FIRST, SECOND = Path("study/py_c_seed-1.h5"), Path("study/py_c_seed-2.h5")


@pytest.fixture
def old(tmp_path, monkeypatch):
    """A batch of one fit, which release 0.1.0 left with its 8 draws a chain still in parts. Never make it again."""
    with zipfile.ZipFile(Path(__file__).with_name("format_1_batch.zip")) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("study.toml")


@pytest.fixture
def config(old):
    """The same batch with two fits, neither begun."""
    for file in (*Path("study").glob("*/*"), FIRST):
        file.unlink()
    old.write_text(old.read_text().replace("[1]", "[1, 2]"))
    return old


def test_an_unfinished_member_of_format_1_is_the_same_request_and_keeps_its_draws(old):
    before, identity = np.asarray(gc.load(FIRST).draws["beta"]), run_id(FIRST)
    assert before.mean() == pytest.approx(-0.151532466389805)
    old.write_text(old.read_text().replace("draws = 8", "draws = 12"))
    assert list(gc.batch(old, overwrite=True)["state"]) == ["finished"] and run_id(FIRST) == identity
    run = gc.load(FIRST)
    np.testing.assert_array_equal(run.draws["beta"][:, :8], before)
    assert run.sample_stats and all(np.isnan(trace[:, :8]).all() for trace in run.sample_stats.values())
    assert any(np.isfinite(trace[:, 8:]).all() for trace in run.sample_stats.values())
    old.write_text(old.read_text() + "factors = 1\n")
    with pytest.raises(InputError, match="was begun with other factors"):
        gc.batch(old)


def test_members_begun_under_other_defaults_are_named_and_kept(config, monkeypatch, caplog):
    def with_factors(number):
        def build(community, settings):
            return original(community, dataclasses.replace(settings, factors=settings.factors or number))

        monkeypatch.setattr(registry, "build", build)

    original = registry.build
    with_factors(2)
    assert not gc.batch(config)["other_defaults"].any()
    identity = run_id(FIRST)
    SECOND.unlink()
    with_factors(1)
    assert list(gc.batch(config, overwrite=True)["other_defaults"]) == [True, False]
    assert "other defaults, so that a new fit would differ in" in caplog.text and "factors" in caplog.text
    config.write_text(config.read_text() + "factors = 2\n")
    fits = gc.batch(config, overwrite=True)
    assert run_id(FIRST) == identity and not fits["other_defaults"].any()
    assert gc.load(SECOND).draws["loadings"].shape[-1] == 2


def test_a_missing_input_is_named_and_replaces_nothing(config, capsys):
    Path("other.csv").write_bytes(Path("occurrences.csv").read_bytes())
    config.write_text(config.read_text() + '[[fit]]\n[[fit]]\nname = "other"\noccurrences = "other.csv"\n')
    gc.batch(config)
    Path("other.csv").unlink()
    FIRST.unlink()
    assert main(["batch", "study.toml", "--overwrite"]) == 1
    assert "other.csv: cannot be read (No such file" in capsys.readouterr().err
    assert gc.load(FIRST).finished and gc.load("study/other_seed-1.h5").finished


def test_a_damaged_member_fails_alone_until_it_is_overwritten(config, caplog):
    gc.batch(config)
    FIRST.write_bytes(FIRST.read_bytes()[:5000])
    SECOND.unlink()
    assert list(gc.batch(config)["state"]) == ["failed", "finished"] and "is damaged" in caplog.text
    SECOND.write_text("notes")
    assert list(gc.batch(config, overwrite=True)["state"]) == ["finished", "failed"]
    assert SECOND.read_text() == "notes"


def test_a_fit_whose_holder_dies_meanwhile_is_taken_up(config, monkeypatch):
    def start(*arguments):
        job = original(*arguments)
        holder.close()
        return job

    original = batch.start
    monkeypatch.setattr(batch, "start", start)
    with contextlib.ExitStack() as holder:
        holder.enter_context(locked(FIRST))
        assert list(gc.batch(config)["state"]) == ["finished", "finished"]


def test_a_member_that_runs_out_of_memory_fails_alone(config, monkeypatch):
    def start(sampler, settings, *rest):
        if settings.seed == 1:
            raise MemoryError
        return original(sampler, settings, *rest)

    original = batch.start
    monkeypatch.setattr(batch, "start", start)
    assert list(gc.batch(config)["state"]) == ["failed", "finished"]
