import dataclasses
import gc as garbage
import logging
import shlex
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import gjamclust as gc
from gjamclust.api.fitting import sample, sample_all
from gjamclust.errors import GjamclustError, InputError
from gjamclust.models.sampler import Cost, Schedule
from gjamclust.runs import progress, workers
from gjamclust.runs.chain import Pace
from gjamclust.settings.run import RunSettings, WorkSettings, seconds_in
from gjamclust.store.plan import make_plan
from gjamclust.store.reader import Store
from gjamclust.store.writer import Writer
from tests.runs.toy import Toy, beta, expected, spying, start


@pytest.mark.parametrize("jobs", [1, 2, 7])
def test_the_draws_do_not_depend_on_threads_or_checkpoints(eager, jobs):
    run = sample(Toy(), RunSettings(draws=130, chains=3, seed=5, jobs=jobs, warmup=7, thin=3))
    np.testing.assert_array_equal(beta(run), expected(Toy(), 5, 3, 130, Schedule(7, 3)))


def test_any_executor_gives_the_same_draws():
    with ThreadPoolExecutor(2) as pool:
        run = sample(Toy(), RunSettings(draws=50, seed=5, scheduler=pool))
    np.testing.assert_array_equal(beta(run), expected(Toy(), 5, 4, 50))


def test_a_run_stopped_again_and_again_ends_where_an_uninterrupted_one_does(path):
    whole = sample(Toy(), RunSettings(seed=1))
    run, stops = start(path), 0
    while not run.finished and stops < 100:
        run, stops = gc.resume(path, max_time=0.0001, jobs=1), stops + 1
    assert stops > 5 and run.converged and whole.summary()["stopped_by"] == "converged"
    assert beta(whole).shape[1] > 100
    np.testing.assert_array_equal(beta(run), beta(whole))
    assert [file.name for file in path.parent.iterdir()] == ["run.h5"]


def test_extending_equals_asking_for_more_at_once_and_asking_for_less_changes_nothing(path):
    sample(Toy(), RunSettings(out=path, draws=30, seed=2))
    np.testing.assert_array_equal(beta(gc.resume(path, draws=75)), expected(Toy(), 2, 4, 75))
    before = path.read_bytes()
    assert beta(gc.resume(path, draws=10)).shape[1] == beta(gc.resume(path)).shape[1] == 75
    assert path.read_bytes() == before


def test_an_interrupted_extension_remembers_its_goal(path):
    sample(Toy(), RunSettings(out=path, draws=30, seed=2))
    assert not gc.resume(path, draws=400, max_time=0.0001, jobs=1).finished
    np.testing.assert_array_equal(beta(gc.resume(path)), expected(Toy(), 2, 4, 400))


def test_a_shorter_goal_keeps_every_draw_already_made(path):
    start(path, draws=10**5)
    furthest = Writer(Store(path)).furthest()
    assert beta(gc.resume(path, draws=1)).shape[1] == furthest > 1


def test_the_cap_is_named_with_the_worst_species_and_a_command_that_works(tmp_path, caplog):
    path = tmp_path / "it's a $run.h5"
    sample(Toy(stuck=True), RunSettings(out=path, max_draws=170, seed=1))
    caplog.clear()
    run = gc.load(path)
    assert run.draws and run.draws and caplog.text.count("Not converged") == 1
    summary = run.summary()
    assert (summary["stopped_by"], summary["draws"], summary["converged"]) == ("cap", 170, False)
    assert summary["convergence"]["worst_species"][0] == "=1+1" and "cap of 170 draws" in str(summary)
    assert shlex.split(summary["next_command"])[:4] == ["gjamclust", "resume", str(path), "--draws"]
    assert gc.resume(path, max_draws=250).summary()["draws"] == 250


def test_one_draw_of_one_chain_only_warns(caplog):
    assert beta(sample(Toy(), RunSettings(draws=1, chains=1))).shape == (1, 1, 3, 2)
    assert "too few to judge" in caplog.text


def test_the_default_cap_bounds_the_file_and_the_time():
    def cap(sampler):
        return make_plan(sampler, RunSettings()).max_draws

    assert cap(Toy()) == 10_000
    assert cap(Toy(species=("a",) * 10_000)) == 1500
    assert cap(Toy(pause=1.0)) == 1700


def test_a_run_without_a_file_can_be_extended_and_saved_and_leaves_nothing(path):
    run = gc.resume(sample(Toy(), RunSettings(draws=20)), draws=40)
    scratch = run.store.path.parent
    assert run.path is None and scratch.exists()
    assert run.save(path).path == path
    garbage.collect()
    assert not scratch.exists()
    np.testing.assert_array_equal(beta(gc.load(path)), expected(Toy(), run.settings.seed, 4, 40))
    with pytest.raises(InputError, match="already exists"):
        sample(Toy(), RunSettings(draws=5)).save(path)


def test_ctrl_c_returns_the_draws_so_far(eager, path):
    def interrupt(state, team):
        if state["sweep"][0] > 150:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        run = sample(spying(interrupt), RunSettings(draws=5000, seed=1))
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    count = beta(run).shape[1]
    assert 50 < count < 5000 and not run.finished
    np.testing.assert_array_equal(beta(run), expected(Toy(), 1, 4, count))
    run.save(path)
    np.testing.assert_array_equal(beta(gc.resume(path, draws=200)), expected(Toy(), 1, 4, 200))


def test_a_chain_that_breaks_down_stops_at_its_last_good_sweep(path):
    with pytest.raises(GjamclustError, match="Chain 2 failed in sweep 137: a value of 'x' was not finite"):
        sample(Toy(fails_at=137), RunSettings(out=path, draws=500, seed=1))
    assert Writer(Store(path)).state(1)["sweep"][0] == 136
    np.testing.assert_array_equal(beta(gc.load(path)), expected(Toy(), 1, 4, 58))
    assert gc.status(path)["state"] == "failed"


@pytest.mark.parametrize(("jobs", "chains", "teams"), [(2, 5, {1}), (5, 2, {2, 3})])
def test_jobs_threads_are_busy_and_no_more(jobs, chains, teams, monkeypatch):
    monkeypatch.setattr(workers, "physical_cores", lambda: 8)
    monkeypatch.setattr(Pace, "next", lambda self, has_team: (1000, has_team))
    busy, peaks, sizes, blas = [], [], set(), set()

    def work(part, parts):
        busy.append(part)
        sizes.add(parts)
        time.sleep(0.15)
        peaks.append(len(busy))
        busy.pop()

    def watch(state, team):
        blas.update(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
        team(work) if team else work(0, 1)

    with threadpoolctl.threadpool_limits(2):
        sample(spying(watch), RunSettings(draws=5, chains=chains, jobs=jobs))
    assert (max(peaks), sizes, blas) == (jobs, teams, {1})


def test_a_live_run_can_be_read_but_not_written_by_another(eager, path):
    reached, go_on = threading.Event(), threading.Event()

    def pause(state, team):
        if state["sweep"][0] > 100 and not reached.is_set():
            reached.set()
            go_on.wait(60)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(sample, spying(pause), RunSettings(out=path, draws=100, seed=1, jobs=1))
        try:
            assert reached.wait(60)
            status, live = gc.status(path), gc.load(path)
            assert status["state"] == "running" and 0 < status["draws"] < 100
            with pytest.raises(InputError, match="Another process is writing"):
                gc.resume(path)
            with pytest.raises(InputError, match="Another process is writing"):
                sample(Toy(), RunSettings(out=path, overwrite=True))
        finally:
            go_on.set()
        writer.result()
    # The parts that `live` was loaded from have since been merged and deleted.
    np.testing.assert_array_equal(beta(live), expected(Toy(), 1, 4, status["draws"]))
    assert gc.status(path)["state"] == "finished"


def test_many_runs_share_the_workers_without_announcing_each(caplog):
    caplog.set_level(logging.INFO, "gjamclust")
    runs = sample_all(((Toy(), RunSettings(draws=20, chains=1, seed=seed)) for seed in range(5)), WorkSettings(jobs=3))
    for seed, run in enumerate(runs):
        np.testing.assert_array_equal(beta(run), expected(Toy(), seed, 1, 20))
    assert len(runs) == 5 and "seed" not in caplog.text
    sample(Toy(), RunSettings(draws=5, seed=7))
    assert "seed 7" in caplog.text
    with pytest.raises(GjamclustError, match="before every fit had finished"):
        sample_all([(Toy(), RunSettings(draws=10**5))] * 2, WorkSettings(max_time=0.001))


def test_what_cannot_fit_is_refused_with_the_estimate_and_leaves_nothing(path):
    with pytest.raises(InputError, match=r"needs about 5,000\.0 TB of memory"):
        sample(Toy(state_bytes=10**15), RunSettings(out=path, jobs=1))
    with pytest.raises(InputError, match="TB of disk"):
        sample(Toy(species=("a",) * 10**4), RunSettings(out=path, draws=10**9))
    assert not list(path.parent.iterdir())


def test_at_most_two_states_of_a_busy_chain_are_in_memory(eager):
    size = 1 << 24

    class Heavy(Toy):
        cost = Cost(0.01, size, 2 * size)

        def init(self, seed, chain):
            return {**super().init(seed, chain), "latent": np.ones(size // 4, np.float32)}

        def advance(self, state, sweeps, schedule, team=None):
            return super().advance({**state, "latent": state["latent"].copy()}, sweeps, schedule)

    sample(Toy(), RunSettings(draws=4))  # Imports are not to be counted.
    tracemalloc.start()
    try:
        sample(Heavy(), RunSettings(draws=4, chains=2, jobs=1))
        assert tracemalloc.get_traced_memory()[1] < 3.3 * size
    finally:
        tracemalloc.stop()


def test_progress_is_a_log_line_or_on_a_terminal_a_bar(monkeypatch, caplog, capsys):
    monkeypatch.setattr(progress, "LOG_SECONDS", (0.0, 0.0))
    settings = RunSettings(draws=30, chains=2, jobs=1)
    with caplog.at_level(logging.INFO, "gjamclust"):
        sample(Toy(pause=0.003), settings)
    assert " of 30 draws, 0 s left." in caplog.text and "\r" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "_watched", lambda: True)
    sample(Toy(pause=0.003), dataclasses.replace(settings, seed=1))
    bar = capsys.readouterr().err
    assert "%|" in bar and " left" in bar


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (1e-5, 1e-5), ("12h", 43200), ("1d 1.5M", 86490), ("1-02:00:30", 93630)]
)
def test_durations(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["soon", "0s", "-5", "12:30", True, float("nan")])
def test_unclear_durations_are_refused(text):
    with pytest.raises(InputError, match="--max-time"):
        seconds_in(text)


def test_a_note_of_progress_that_falls_due_in_the_merge_leaves_no_folder(path, monkeypatch):
    monkeypatch.setattr(progress, "NOTE_SECONDS", 0.0)
    assert sample(Toy(), RunSettings(out=path, draws=5)).finished
    assert list(path.parent.iterdir()) == [path]
