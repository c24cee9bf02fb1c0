"""The one process that may change a run: it adds checkpoints, and merges them at the end."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np

from gjamclust.errors import GjamclustError
from gjamclust.models.sampler import Sampler, State
from gjamclust.posterior.convergence import Convergence
from gjamclust.record import Record
from gjamclust.store.parts import Part, covering
from gjamclust.store.plan import Plan
from gjamclust.store.reader import Store, newest_state, usable_states
from gjamclust.store.runfile import described, environment, write_run_file
from gjamclust.tables.atomic import flush_drive, publish, remove
from gjamclust.wording import resume_command, warn

SEGMENT_BYTES = 1 << 22
"""Draws are written once they take this much memory, and smaller segments are joined up to about this size."""
_JOIN_AFTER = 16


class Writer:
    """Adds to a store whose lock the caller holds."""

    def __init__(self, store: Store) -> None:
        self.store = store
        for part in store.damaged:
            with contextlib.suppress(OSError):
                part.path.replace(part.path.with_suffix(".damaged"))
        store.trust_new_parts()

    def adopt(self, plan: Plan) -> None:
        """Record that the run now follows `plan`, and any change of versions or CPU."""
        self.note_environment(environment(), "Changed since this run was last sampled")
        if plan != self.store.plan:
            self._write_plan(plan)

    def note_environment(self, found: Record, heading: str) -> None:
        """Record versions and a CPU that are new to the run, and warn under this `heading` how they differ."""
        store = self.store
        if found not in store.environments:
            last = store.environments[-1]
            changes = [f"{key} {last.get(key)} to {new}" for key, new in found.items() if new != last.get(key)]
            warn(
                f"{heading}: {', '.join(changes)}. The draws stay valid, "
                "but may differ from those of an uninterrupted run on one machine."
            )
            store.environments = [*store.environments, found]
            self._write_plan(store.plan)

    def _write_plan(self, plan: Plan) -> None:
        store = self.store
        store.parts.write_note("plan", {"plan": dataclasses.asdict(plan), "environments": store.environments})
        store.plan = plan

    def sweeps(self, chain: int) -> int:
        """Return the number of sweeps behind a chain's newest state."""
        if states := usable_states(self.store, chain):
            return states[-1].stop
        return self.store.header["sweeps"][chain] if self.store.merged else 0

    def state(self, chain: int) -> State | None:
        """Return a chain's newest state, or None if it has not begun."""
        return newest_state(self.store, chain)

    def gap_end(self, chain: int) -> int | None:
        """Return the draw at which a chain's intact draws start again after a lost segment, or None without one."""
        starts = [part.start for part in self.store.select("draws", chain) if part.start > self.store.stored(chain)]
        return min(starts, default=None)

    def furthest(self) -> int:
        """Return the most draws that any chain has reached."""
        store = self.store
        ends = [
            part.stop if part.kind == "draws" else store.plan.schedule.draws_after(part.stop) for part in store.found
        ]
        return max([store.merged, *ends])

    def _add(self, part: Part, replaced: list[Part]) -> None:
        """Enter a newly written part in the store, and delete the parts that it has `replaced`."""
        store = self.store
        store.found = [other for other in store.found if other not in (part, *replaced)] + [part]
        store.segments[part.chain] = covering(store.select("draws", part.chain), store.merged)
        for old in replaced:
            remove(old.path)

    def add_draws(self, chain: int, draws: dict[str, np.ndarray]) -> None:
        """Write a chain's next draws as a new segment."""
        start, count = self.store.stored(chain), len(next(iter(draws.values())))
        self._add(self.store.parts.write("draws", chain, start, start + count, draws), [])
        self._join(chain, SEGMENT_BYTES * count / max(sum(array.nbytes for array in draws.values()), 1))

    def _join(self, chain: int, full: float) -> None:
        """Join a chain's newest small segments, or a week of checkpoints would make a million files.

        `full` is the number of draws in a segment of the usual size.
        """
        small: list[Part] = []
        for segment in reversed(self.store.segments[chain]):
            if small and (segment.stop != small[0].start or small[-1].stop - segment.start > 2 * full):
                break
            small.insert(0, segment)
        if len(small) >= _JOIN_AFTER and all(segment.path.exists() and segment.intact() for segment in small):
            pieces = [segment.read() for segment in small]
            for segment, piece in zip(small, pieces, strict=True):
                for name in pieces[-1].keys() - piece.keys():  # A statistic that an earlier release did not record.
                    newest = pieces[-1][name]
                    piece[name] = np.full((segment.stop - segment.start, *newest.shape[1:]), np.nan, newest.dtype)
            joined = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[-1]}
            self._add(self.store.parts.write("draws", chain, small[0].start, small[-1].stop, joined), small)

    def add_state(self, chain: int, state: State) -> None:
        """Write a chain's state, once the draws before it are written, and delete all but the newest two."""
        sweeps = int(state["sweep"][0])
        older = [part for part in self.store.select("state", chain) if part.stop < sweeps]
        self._add(self.store.parts.write("state", chain, sweeps, sweeps, state), older[:-1])

    def verify(self, kind: str, poll: Callable[[], None]) -> None:
        """Raise an error if a part of this `kind` has been deleted or changed since it was written."""
        for part in self.store.found:
            poll()
            if part.kind == kind and not (part.path.exists() and part.intact()):
                raise GjamclustError(
                    f"{part.path} has been deleted or corrupted since it was written. "
                    f"To sample what it held again, run: {resume_command(self.store.name)}"
                )

    def merge(self, sampler: Sampler, outcome: str, convergence: Convergence, poll: Callable[[], None]) -> None:
        """Replace the run file with one that holds everything, and only then delete the parts."""
        store, chains = self.store, range(self.store.plan.chains)
        header: Record = store.header | {
            "plan": dataclasses.asdict(store.plan),
            "environments": store.environments,
            "statistics": described(sampler, statistic=True),
            "sizes": {dim: len(labels) for dim, labels in sampler.coords.items()},
            "draws": store.length,
            "sweeps": [self.sweeps(chain) for chain in chains],
            "outcome": outcome,
        }
        self.verify("state", poll)
        states = filter(None, map(self.state, chains))
        draws = store.traces(header["variables"] | header["statistics"], header["sizes"])
        store.verify()  # Else the new checksums could vouch for damaged draws.
        write_run_file(store.parts.run_draft, store.path, header, sampler, draws, states, convergence, poll)
        flush_drive(store.parts.run_draft)
        publish(store.parts.run_draft, store.path)
        flush_drive(store.path)
        store.parts.clear()
        store.refresh()
