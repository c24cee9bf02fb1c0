"""What Windows, macOS and clusters do to files and processes, with each system's error injected."""

import builtins
import errno
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import gjamclust as gc
from gjamclust import machine
from gjamclust.api.fitting import sample
from gjamclust.cli.main import main
from gjamclust.errors import GjamclustError, InputError
from gjamclust.posterior import diagnostics
from gjamclust.runs import signals
from gjamclust.settings.run import RunSettings, seconds_in
from gjamclust.store.reader import DamagedError
from gjamclust.tables import atomic
from gjamclust.wording import resume_command
from tests.runs.toy import Toy, beta, expected, spying, start

WHOLE = expected(Toy(), 1, 2, 40)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(atomic, "PATIENCE_SECONDS", 0.2)


def fit(path, sampler=None):
    return sample(sampler or Toy(), RunSettings(out=path, draws=40, chains=2, seed=1, jobs=1))


def inject(patch, owner, name, code, when=lambda *_: True, times=10**9):
    """Make a call fail with this errno. Returns the list of the failed calls."""
    original, failed = getattr(owner, name), []

    def call(*arguments, **keywords):
        if len(failed) < times and when(*arguments):
            failed.append(arguments)
            raise OSError(code, os.strerror(code))
        return original(*arguments, **keywords)

    patch.setattr(owner, name, call)
    return failed


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def test_without_flock_a_run_is_refused_and_a_batch_fails(tmp_path, monkeypatch, capsys, code):
    gc.simulate(30, 4, seed=1, out=tmp_path)
    (tmp_path / "study.toml").write_text('occurrences = "occurrences.csv"\nmodel = "sdm"\ndraws = 5')
    inject(monkeypatch, fcntl, "flock", code)
    assert main(["batch", str(tmp_path / "study.toml")]) == 1
    assert "has no flock" in capsys.readouterr().err and not list(tmp_path.glob("study/*"))


def test_parts_that_a_windows_reader_holds_are_left_for_later(eager, path, monkeypatch):
    with monkeypatch.context() as patch:
        failed = inject(patch, Path, "unlink", errno.EACCES, lambda file: file.suffix == ".h5")
        np.testing.assert_array_equal(beta(fit(path)), WHOLE)
    assert failed and gc.resume(path).finished and list(path.parent.iterdir()) == [path]


def test_a_run_file_that_is_open_on_windows_is_waited_for_and_then_named(path, monkeypatch):
    start(path, draws=40, chains=2)
    with monkeypatch.context() as patch, pytest.raises(GjamclustError, match="Close the program that has .*run.h5"):
        inject(patch, Path, "replace", errno.EACCES, lambda _, target: target == path)
        gc.resume(path)
    failed = inject(monkeypatch, Path, "replace", errno.EACCES, lambda _, target: target == path, times=2)
    np.testing.assert_array_equal(beta(gc.resume(path)), WHOLE)
    assert len(failed) == 2


def test_an_overwrite_that_windows_refuses_leaves_the_old_run_alone(path, monkeypatch):
    fit(path)
    inject(monkeypatch, Path, "replace", errno.EACCES, lambda _, target: target == path)
    with pytest.raises(GjamclustError, match="Close the program"):
        start(path, overwrite=True)
    assert gc.load(path).finished and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EACCES], ids=["NFS", "Windows"])
@pytest.mark.parametrize("ending", ["run.h5", ".h5"])
def test_a_reader_tries_again_when_a_file_has_just_been_replaced(path, monkeypatch, code, ending):
    length = start(path, draws=10**4, chains=1, warmup=0).store.length

    def chosen(file, *_):
        return str(file).endswith(ending) and (ending == "run.h5" or ".parts" in str(file))

    failed = inject(monkeypatch, builtins, "open", code, chosen, times=2)
    run = gc.load(path)
    assert len(failed) == 2
    failed.clear()
    np.testing.assert_array_equal(run.store.draws()["beta"], expected(Toy(), 1, 1, length, run.settings.schedule))


def test_a_disk_that_fails_to_read_does_not_make_a_run_damaged(path, monkeypatch):
    fit(path)
    inject(monkeypatch, builtins, "open", errno.EIO, lambda file, *_: file == path)
    with pytest.raises(InputError, match="Cannot open the run") as caught:
        gc.load(path)
    assert not isinstance(caught.value, DamagedError)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT], ids=errno.errorcode.get)
def test_a_full_disk_or_quota_asks_for_room(path, monkeypatch, code):
    start(path, draws=40)
    inject(monkeypatch, os, "fsync", code)
    with pytest.raises(GjamclustError, match="Make room, then run: gjamclust resume"):
        gc.resume(path)
    with pytest.raises(GjamclustError, match="set TMPDIR"):
        fit(None)


def test_sampling_needs_no_tmpdir_and_a_reader_names_it(path, tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "_SPOOL_BYTES", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert fit(path).finished
    unfinished = gc.resume(path, draws=10**5, max_time=0.0001)
    inject(monkeypatch, tempfile, "TemporaryFile", errno.ENOSPC)
    with pytest.raises(GjamclustError, match="absent: No space left on device. Make room or set TMPDIR"):
        unfinished.summary()


def test_macos_flushes_the_drive_before_the_parts_go(path, monkeypatch):
    start(path, draws=40, chains=2)
    had_parts = []
    monkeypatch.setattr(atomic, "sys", type("sys", (), {"platform": "darwin"}))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda *_: had_parts.append(bool(list(path.parent.glob("*/*draws*")))))
    gc.resume(path)
    assert had_parts == [True, True]


def test_a_command_is_quoted_for_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert resume_command("runs\\relevés.h5") == "gjamclust resume runs\\relevés.h5"
    assert resume_command("R&D\\my run.h5", 9) == 'gjamclust resume "R&D\\my run.h5" --draws 9'


def test_a_time_without_a_unit_is_said_to_be_seconds(caplog):
    assert seconds_in(720) == 720 and not caplog.text
    assert seconds_in("720") == 720 and "write 720m" in caplog.text


@pytest.mark.parametrize("event", ["terminal", "Windows console"])
def test_closing_the_window_makes_a_checkpoint(path, monkeypatch, event):
    def close(state, team):
        if event == "terminal":
            signal.raise_signal(signal.SIGHUP)
        else:
            assert signals._console_closing(2)

    monkeypatch.setattr(signals, "time", type("time", (), {"sleep": id, "monotonic": time.monotonic}))
    number, received = signal.SIGHUP if event == "terminal" else signal.SIGTERM, []
    previous = signal.signal(number, lambda *_: received.append(number))
    try:
        run = sample(spying(close), RunSettings(out=path, draws=10**5, jobs=1))
    finally:
        signal.signal(number, previous)
    assert received and not run.finished and run.store.select("state", 0)


_DEAF = """
import hashlib, sys
import gjamclust
from gjamclust.cli import main
from gjamclust.runs import signals
signals.GRACE_SECONDS = signals._ECHO_SECONDS = 0.2

def work(path):
    if path == "checkpointing":
        signals.checkpointing.set()
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2 * 10**9)  # Minutes in compiled code.

gjamclust.status = work
sys.exit(main.main())
"""


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_signal_ends_compiled_code_and_a_second_ends_a_checkpoint(checkpointing):
    line = [sys.executable, "-c", _DEAF, "status", "checkpointing" if checkpointing else "busy"]
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            time.sleep(0.2)
            process.terminate()
            if checkpointing:
                time.sleep(0.8)
                assert process.poll() is None
                process.terminate()
            assert process.wait(30) == 143
        finally:
            process.kill()


def test_a_table_too_large_for_memory_is_refused_before_it_is_made(tmp_path, monkeypatch, capsys):
    (tmp_path / "long.csv").write_text("site,species\n" + "".join(f"s{i},sp{i}\n" for i in range(1000)))
    monkeypatch.setattr(machine, "free_memory", lambda: 10**6)
    assert main(["check", str(tmp_path / "long.csv")]) == 2
    assert main(["simulate", "--sites", "1000", "--species", "1000", "--out", str(tmp_path / "new")]) == 2
    assert capsys.readouterr().err.count("1 MB is available") == 2


def test_other_failures_of_the_system_get_one_message_each(path, tmp_path, monkeypatch, capsys):
    fit(path)
    (tmp_path / "deep.toml").write_text("formula = " + "[" * 5000 + "]" * 5000)
    assert main(["check", "--config", str(tmp_path / "deep.toml")]) == 2
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main(["status", str(path)]) == 1
    monkeypatch.setattr(gc, "status", lambda _: np.empty(2**55))
    assert main(["status", str(path)]) == 1
    lines = capsys.readouterr().err.splitlines()
    assert all(map(str.__contains__, lines, ["too deeply", "No space left", "Out of memory"])) and len(lines) == 3
