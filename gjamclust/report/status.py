"""How far a run has come: what `status` prints."""

import os
from typing import Any

from gjamclust.report.summary import (
    convergence_lines,
    convergence_of,
    heading_of,
    sampling_of,
    titled_lines,
    verdict,
    worst_sentence,
)
from gjamclust.runs.progress import last_note
from gjamclust.store.reader import Store
from gjamclust.wording import Summary, time_text


def status(path: str | os.PathLike[str]) -> Summary:
    """Return the progress, time left and convergence so far of a run, as a dictionary that prints as text."""
    store = Store(path)
    plan, note = store.plan, {} if store.outcome else last_note(store)
    state = _state(store, note)
    sampling, line = sampling_of(store)
    found = None if state == "running" and note["convergence"] else convergence_of(store, store.posterior())
    brief = found.brief() if found else note["convergence"]  # A running writer has already diagnosed its draws.
    expected = store.length if store.outcome else plan.draws or note.get("expected_draws") or plan.next_stop(0)
    sweeps = note.get("sweeps") or [plan.schedule.sweeps_for(store.length) if store.length else 0] * plan.chains
    share = min(sum(sweeps) / (plan.chains * plan.schedule.sweeps_for(expected)), 1.0)
    left = 0.0 if store.outcome else note.get("seconds_left")
    rows = {"Run": str(store.name), "State": state, "Sampling": line}
    if note.get("writer"):
        rows["State"] += f", as process {note['writer']['pid']} on {note['writer']['host']}"
    if state == "failed":
        rows["State"] += f": {note['error']}"
    if not store.outcome:
        goal = f"{expected:,} draws"
        if not plan.draws:
            goal = f"about {goal} (until converged, at most {plan.limit:,})"
        rows["Progress"] = f"{share:.0%} of {goal}" + ("" if left is None else f", {time_text(left)} left")
    if found and state != "running":
        words = verdict(store, found)
    else:
        worst = worst_sentence(brief["worst_species"])
        words = f"Not converged yet at {brief['draws']:,} draws a chain.{worst}"
        if brief["converged"]:
            waiting = brief.get("awaits_partition") and not brief["partition_converged"]
            heading = heading_of(True, not waiting, brief.get("too_few_factors", False))
            words = f"{heading} at {brief['draws']:,} draws a chain."
    result = {
        **sampling,
        "state": state,
        "sweeps": sweeps,
        "expected_draws": expected,
        "progress": share,
        "seconds_left": left,
        "error": note.get("error"),
        "damaged": [str(part.path) for part in store.damaged],
        "converged": brief["converged"],
        "partition_converged": brief.get("partition_converged"),
        "too_few_factors": brief.get("too_few_factors", False),
        "verdict": words,
        "convergence": brief,
    }
    return Summary(result, "\n".join([*titled_lines(rows), *convergence_lines(brief["quantities"]), "", words]))


def _state(store: Store, note: dict[str, Any]) -> str:
    """Return "finished", "running", "failed" or "stopped", from the run and the last note of its writer."""
    if store.outcome:
        return "finished"
    if note["writer"]:
        return "running"
    return "failed" if note.get("error") else "stopped"
