"""Show that a run survives kills, signals, damage and a lost worker, and measure what that safety costs.

All of it uses the real `py_c` sampler on simulated communities, and processes of its own on this machine.
"""

import argparse
import collections
import contextlib
import hashlib
import json
import logging
import multiprocessing
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import gjamclust as gc
from benchmarks.common import command, table
from gjamclust.errors import GjamclustError
from gjamclust.runs import chain, job
from gjamclust.store import writer
from gjamclust.store.reader import Store, run_id

SEED = 1


def community(folder: Path, sites: int, species: int) -> Path:
    tables = folder / f"{sites}x{species}"
    if not tables.exists():
        gc.simulate(sites, species, seed=SEED, out=tables)
    return tables / "occurrences.csv"


def survey(folder: Path, sites: int, species: int, kind: str) -> dict[str, Any]:
    """The data and model of a fit. All but `plain` have slopes by plot, years, space, own fields, traits and a tree."""
    if kind == "plain":
        return {"occurrences": str(community(folder, sites, species))}
    tables = folder / f"{sites}x{species} {kind}"
    design = {"covariates": 3, "plots": sites // 5, "years": 5, "spatial_range": 200, "traits": 1, "phylo_signal": 0.5}
    seen: dict[str, Any] = {"visits": 3} if kind == "visits" else {"response": "abundance"}
    gc.simulate(sites, species, seed=SEED, out=tables, overwrite=True, **design, **seen)
    settings = {name: str(tables / f"{name}.csv") for name in ("occurrences", "sites", "traits")}
    settings |= {"tree": str(tables / "tree.nwk"), "trait_formula": "t1"}
    settings |= {"formula": "x1 + x2 + (x2 | plot)", "time": "year", "coordinates": "x,y"}
    if kind == "visits":
        return settings | {"visit_column": "visit", "visits": str(tables / "visits.csv"), "detection": "w1"}
    return settings | seen


def fingerprint(path: Path) -> str:
    """A hash of every draw and of the final states."""
    store, digest = Store(path), hashlib.sha256()
    states = [store.record(f"state/{number}") for number in range(store.plan.chains)]
    for arrays in (store.draws(), *states):
        for name in sorted(arrays):
            digest.update(np.asarray(arrays[name]).tobytes())
    return digest.hexdigest()


def _phase(path: Path) -> str:
    if not path.exists():
        return "before the file"
    store = Store(path)
    if store.outcome:
        return "after the merge"
    if store.length == store.plan.limit:
        return "in the last check or the merge"
    if store.parts.draft.exists():
        return "in a checkpoint"
    return "in sampling" if store.length else "in warm-up"


def _survives(work: Callable[[], object], seconds: float | None) -> bool:
    """Do the work in a process that is killed after this long.

    It is forked, so it is at work from its first instant. It checkpoints after every stretch of sweeps, so that many
    kills land in a write.
    """

    def eagerly() -> None:
        chain.CHECKPOINT_SECONDS = (0.0, 0.0)
        work()

    process = multiprocessing.get_context("fork").Process(target=eagerly)
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"A resumed run failed with status {process.exitcode}.")
    return process.exitcode == 0


def kills(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Kill runs at random instants, and go on after each kill until the run ends.

    In turn the run is a new fit, a fit that overwrites a finished run, and a batch that does. After each kill the old
    run must still be there, unless the new one has finished.
    """
    data, chance, old = survey(folder, 200, 30, args.survey), random.Random(SEED), folder / "old.h5"
    settings = data | {"seed": SEED, "warmup": 400, "thin": 1, "max_draws": 500, "chains": 2, "jobs": 2}
    config, path = folder / "killed.toml", folder / "killed" / "py_c.h5"
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    config.write_text("\n".join(lines))
    gc.fit(**data, out=old, draws=20, warmup=20)
    gc.fit(out=folder / "whole.h5", **settings)
    old_id, old_bytes, wanted = run_id(old), old.read_bytes(), fingerprint(folder / "whole.h5")

    def fit() -> object:
        begun = run_id(path) not in (None, old_id)
        return gc.resume(path) if begun else gc.fit(out=path, overwrite=True, **settings)

    start = time.monotonic()
    _survives(fit, None)
    seconds = time.monotonic() - start
    scenarios = {"fit": fit, "fit --overwrite": fit, "batch --overwrite": lambda: gc.batch(config, overwrite=True)}
    counts = collections.Counter({"kills": 0, "runs": 0, "identical runs": 0, "old runs lost": 0, "files left": 0})
    while counts["kills"] < args.kills:
        scenario = list(scenarios)[(counts["runs"] + 1) % len(scenarios)]
        path.unlink()
        if scenario != "fit":
            shutil.copy(old, path)
        # The square makes early kills common, as the two runs change places in the first instants.
        while not _survives(
            scenarios[scenario], chance.random() ** 2 * seconds if counts["kills"] < args.kills else None
        ):
            phase = "before the file" if run_id(path) == old_id else _phase(path)
            counts.update(["kills", f"kills of {scenario}", phase])
            if scenario != "fit" and phase != "after the merge":
                places = [path, *path.parent.glob("*.parts/*-replaced.h5")]
                counts["old runs lost"] += not any(place.read_bytes() == old_bytes for place in places)
        counts["runs"] += 1
        counts["identical runs"] += fingerprint(path) == wanted
        counts["files left"] += len(list(path.parent.rglob("*"))) - 1
    return dict(counts)


def _all_of(path: Path) -> str:
    """A hash of all that a result can read from a run."""
    run = gc.load(path)
    store = run.store
    records = [store.record(name) for name in ("run", "model", "diagnostics")]
    statistics = [np.asarray(trace) for trace in store.statistics().values()]
    content = (fingerprint(path), store.coords, records, statistics, str(run.summary()), store.checksum)
    return hashlib.sha256(pickle.dumps(content)).hexdigest()


def _metadata_of(path: Path) -> np.ndarray:
    """The positions of the bytes that are neither the numbers of an array nor padding."""
    content = np.fromfile(path, np.uint8)
    chosen = np.convolve(content > 0, np.ones(9), "same") > 0

    def leave_out(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.chunks:
            for chunk in map(item.id.get_chunk_info, range(item.id.get_num_chunks())):
                chosen[chunk.byte_offset : chunk.byte_offset + chunk.size] = False
        elif isinstance(item, h5py.Dataset) and item.dtype.kind != "O" and (start := item.id.get_offset()):
            chosen[start : start + item.id.get_storage_size()] = False

    with h5py.File(path) as file:
        file.visititems(leave_out)
    return np.flatnonzero(chosen)


def damage(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Open damaged copies of a run. Each must give the same results, or be called damaged."""
    source, path, chance = args.run or folder / "intact.h5", folder / "damaged.h5", random.Random(SEED)
    if not args.run:
        gc.fit(**survey(folder, 60, 12, args.survey), out=source, seed=SEED, chains=2, warmup=50, thin=1, draws=300)
    whole, metadata = source.read_bytes(), _metadata_of(source)
    path.write_bytes(whole)
    wanted, slowest = _all_of(path), 0.0
    counts = collections.Counter({"copies": args.copies, "same": 0, "damaged": 0, "wrong": 0})
    for number in range(args.copies):
        content, at = bytearray(whole), chance.randrange(len(whole))
        harm = ("metadata bit", "any bit", "metadata bit", "zeroed block", "truncation")[number % 5]
        if harm == "truncation":
            del content[at:]
        elif harm == "zeroed block":
            block = slice(at // 4096 * 4096, at // 4096 * 4096 + 4096)
            content[block] = bytes(len(content[block]))
        else:
            content[chance.choice(metadata) if harm == "metadata bit" else at] ^= 1 << chance.randrange(8)
        path.write_bytes(content)
        start = time.monotonic()
        try:
            outcome = "same" if _all_of(path) == wanted else "wrong"
        except GjamclustError as error:
            outcome = "damaged" if "is damaged" in str(error) else "wrong"
        slowest = max(slowest, time.monotonic() - start)
        counts.update([outcome, f"{harm}: {outcome}"])
    return {**counts, "slowest seconds": slowest}


def signals(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """The time from a signal to the exit of a `gjamclust` process, with up to a million cells."""
    path, result = folder / "signalled.h5", {}
    gc.fit(community(folder, args.cells // 200, 200), out=path, draws=10**4, seed=SEED, max_time=0.001)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        before = Store(path).parts.read_note("progress")
        with subprocess.Popen([sys.executable, "-m", "gjamclust", "resume", path], stderr=subprocess.PIPE) as process:
            assert process.stderr is not None
            while b"resuming" not in (line := process.stderr.readline()) and line:
                pass
            time.sleep(args.patience)
            start = time.monotonic()
            process.send_signal(number)
            process.communicate()
        result[f"{number.name} seconds"], result[f"{number.name} status"] = time.monotonic() - start, process.returncode
        kept = writer.Writer(Store(path))
        result[f"{number.name} sweeps kept"] = sum(map(kept.sweeps, range(4))) - sum(before["sweeps"])
    return result


@contextlib.contextmanager
def _timing(spent: collections.Counter[str], title: str, owner: Any, name: str) -> Iterator[None]:
    original = getattr(owner, name)

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        try:
            return original(*arguments, **keywords)
        finally:
            spent[title] += time.perf_counter() - start

    setattr(owner, name, timed)
    try:
        yield
    finally:
        setattr(owner, name, original)


def checkpoints(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Shares of the wall time of a default fit on one thread, at the size of the Bauges data and with more cells."""
    result = {}
    gc.fit(community(folder, 30, 6), draws=4, warmup=1)
    for sites, species in ((800, 111), (args.cells // 200, 200)):
        data, spent = community(folder, sites, species), collections.Counter[str]()
        with (
            _timing(spent, "checkpoints", writer.Writer, "add_draws"),
            _timing(spent, "checkpoints", writer.Writer, "add_state"),
            _timing(spent, "checkpoints", job.RunProgress, "_note"),
            _timing(spent, "diagnostics", job, "assess"),
            _timing(spent, "merge", writer.Writer, "merge"),
        ):
            start = time.perf_counter()
            gc.fit(data, out=folder / "timed.h5", overwrite=True, seed=SEED, jobs=1, max_time=args.seconds)
            seconds = time.perf_counter() - start
        result[f"{sites} x {species}: seconds"] = seconds
        result |= {f"{sites} x {species}: {title} %": 100 * part / seconds for title, part in spent.items()}
    return result


def memory(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Peak memory of a whole process that stores every sweep, as the run grows tenfold."""
    result = {}
    for sweeps in (args.sweeps // 10, args.sweeps):
        path = folder / f"{sweeps}.h5"
        length = "--chains", 1, "--thin", 1, "--draws", sweeps
        cost = command("fit", community(folder, 50, 12), "--out", path, *length)[1]
        result[f"{sweeps:,} sweeps: peak MB"] = cost["peak_mb"]
        result[f"{sweeps:,} sweeps: file MB"] = path.stat().st_size / 1e6
    return result


@contextlib.contextmanager
def loopback_cluster(folder: Path) -> Iterator[Any]:
    """A client of a scheduler and two worker processes that listen on 127.0.0.1 alone."""
    from distributed import Client

    contact = folder / "scheduler.json"
    private = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    lines = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * 2]
    with contextlib.ExitStack() as stack:
        for line in lines:
            words = [sys.executable, "-m", "dask", *line, *private, "--scheduler-file", contact]
            process = subprocess.Popen(words, stderr=subprocess.DEVNULL, cwd=tempfile.mkdtemp(dir=folder))
            stack.enter_context(process)
            stack.callback(process.kill)
        client = stack.enter_context(Client(scheduler_file=str(contact), set_as_default=False, timeout=120))
        client.wait_for_workers(2, timeout=120)
        yield client


def _kill_a_busy_worker(client: Any, over: Callable[[], bool]) -> bool:
    """Kill the first worker that is seen at its fourth task."""
    processes, seen = client.run(os.getpid), collections.defaultdict(set)
    while not over():
        for worker, tasks in client.processing().items():
            seen[worker].update(tasks)
            if tasks and len(seen[worker]) >= 4:
                os.kill(processes[worker], signal.SIGKILL)
                return True
        time.sleep(0.02)
    return False


def workers(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """The same fit on one thread, on two, and on Dask while a worker is killed."""
    data, settings = community(folder, 200, 30), {"seed": SEED, "warmup": 500, "thin": 10, "draws": 150}
    paths = [folder / f"{name}.h5" for name in ("one", "two", "dask")]
    for jobs in (1, 2):
        gc.fit(data, out=paths[jobs - 1], jobs=jobs, **settings)
    with loopback_cluster(folder) as client, ThreadPoolExecutor(1) as aside:
        fit = aside.submit(gc.fit, data, out=paths[2], scheduler=client.scheduler.address, **settings)
        killed = _kill_a_busy_worker(client, fit.done)
        fit.result()
    one, two, dask = map(fingerprint, paths)
    return {"two threads identical": two == one, "worker killed in mid-run": killed, "Dask identical": dask == one}


PARTS = {part.__name__: part for part in (kills, damage, signals, checkpoints, memory, workers)}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--survey", choices=("plain", "biomass", "visits"), default="plain", help="To kill and damage.")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--copies", type=int, default=1000, help="The number of damaged copies.")
    parser.add_argument("--run", type=Path, help="The finished run to damage. Default: a new one.")
    parser.add_argument("--sweeps", type=int, default=10**6, help="The length of the longer run of `memory`.")
    parser.add_argument("--cells", type=int, default=10**6, help="The size of the larger table.")
    parser.add_argument("--seconds", type=float, default=30, help="The time limit of each fit of `checkpoints`.")
    parser.add_argument("--patience", type=float, default=3, help="Seconds of sampling before each signal.")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        results = {name: part(args, Path(folder)) for name, part in PARTS.items() if name in args.only}
    rows = [{"part": name, "figure": key, "value": value} for name in results for key, value in results[name].items()]
    print(json.dumps(results) if args.json else table(rows))
    return results


if __name__ == "__main__":
    main(None)
