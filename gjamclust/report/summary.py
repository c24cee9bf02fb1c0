"""A run in plain words: whether it has converged, how to go on, and all that `summary` prints."""

import dataclasses
import math
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from gjamclust.models.sampler import Description
from gjamclust.posterior.convergence import SHARE, Convergence
from gjamclust.posterior.draws import Draws
from gjamclust.runs.progress import last_note
from gjamclust.settings.model import ModelSettings
from gjamclust.store.reader import Store
from gjamclust.tables.labels import abridged
from gjamclust.wording import NO_RESUMING, Summary, counted, cut_lineage, resume_command

_LEFT_TO_SUMMARY = ("Run", "Data", "Terms", "Prior", "Clusters", "Factors", "Traits", "Tree", "Taxonomy", "Residuals")
"""The rows that a run does not print as it ends: it began with them, or only a statistician needs them."""


def convergence_of(store: Store, draws: Draws) -> Convergence:
    """Return the convergence of these draws of the run. A finished run has it stored."""
    length = store.plan.discard + next(iter(draws.values())).shape[1]
    return store.stored_convergence(length) or store.judge().assess(draws)


def next_command(store: Store, found: Convergence, name: str | None) -> str | None:
    """Return the command that takes the run further, if it should go further. `name` is what to call its file."""
    if not store.outcome:
        return None if NO_RESUMING in (last_note(store).get("error") or "") else resume_command(name)
    if found.overall_shortfall <= 1:
        return None
    if found.changed_state:
        return resume_command(name, discard=(found.discarded + found.draws) // 2)
    wanted = max(found.draws * min(max(found.overall_shortfall * 1.2, 2), 10), 200)
    unit = 10 ** (int(math.log10(wanted)) - 1)
    return resume_command(name, math.ceil(wanted / unit) * unit)


def worst_sentence(species: list[str]) -> str:
    """Return a sentence, after a space, that names the species that mix worst, or nothing if there are none."""
    names = [name if abridged(name) == name else cut_lineage(name, 40) or abridged(name) for name in species]
    return f" Worst species: {', '.join(names)}." if species else ""


def verdict(store: Store, found: Convergence) -> str:
    """Return the `judgement` of a run, and the command that takes it further."""
    if command := next_command(store, found, store.name):
        return f"{judgement(store, found)} Continue with: {command}"
    return judgement(store, found)


def judgement(store: Store, found: Convergence) -> str:
    """Return whether the coefficients and correlations have converged, and then the factors and the partition."""
    sentences = [_verdict_on_parameters(store, found)]
    if found.too_few_factors:
        sentences.append(
            "All factors are in use, so some correlations may be missed, and another seed may miss others. "
            f"Try {more_factors(store)}."
        )
    if found.converged and found.awaits_partition:
        sentences.append(_verdict_on_partition(store, found))
    if found.converged and not store.outcome:
        sentences.append("The run is unfinished.")
    return " ".join(sentences)


def heading_of(converged: bool, all_awaited: bool, too_few_factors: bool) -> str:
    """Return the first words of a verdict. A bare "Converged" is kept for a run with nothing against it."""
    if not converged:
        return "Not converged"
    heading = "Converged" if all_awaited else "Converged, except for the partition"
    return f"{heading}, but with too few factors" if too_few_factors else heading


def _verdict_on_parameters(store: Store, found: Convergence) -> str:
    """Return whether the coefficients and correlations have converged, and if not, which quantities fall short."""
    heading = heading_of(found.converged, found.overall_shortfall <= 1, found.too_few_factors)
    length = f"{counted(found.draws, 'draw')} a chain"
    if found.discarded:
        length += f" (the first {found.discarded:,} discarded)"
    if found.converged:
        how = "the run stopped by its rule" if store.outcome == "converged" else "the rule holds"
        text = f"{heading}: {how} at {length}."
        if store.plan.chains == 1:
            text += " With one chain, R-hat can only compare its halves, and cannot show that it is stuck."
        return text
    ends = {"cap": "the run stopped at its cap of", None: "the run is unfinished, with"}
    if found.changed_state:
        return (
            f"{heading}: {ends.get(store.outcome, 'the run has')} {length}, and the chains changed state in: "
            f"{', '.join(found.changed_state)}. The last half of the draws is steady there, but need not be the right "
            "state, so look at the traces before you discard the first half."
        )
    judged = any(group["rhat"]["worst"] is not None or group["constant"] for group in found.groups.values())
    why = f"too few to rely on for: {', '.join(found.failing)}" if judged else "too few to judge"
    worst = worst_sentence(found.worst_species)
    return f"{heading}: {ends.get(store.outcome, 'the run has')} {length}, {why}.{worst}"


def more_factors(store: Store) -> str:
    """Return the option to try if all the factors are in use."""
    factors = len(store.coords["factor"])
    most = min(len(store.coords["species"]) - 1, ModelSettings.specs()["factors"].high)
    more = min(max(2 * factors, 10), most)
    return f"--factors {more:g}" if more > factors else "--model full"


def _verdict_on_partition(store: Store, found: Convergence) -> str:
    """Return whether the partition has converged, and if not, which quantities fall short."""
    assert found.partition is not None
    if found.partition_converged:
        return "The partition meets its own limits."
    text = (
        f"The chains do not yet agree on which species go together (R-hat {found.partition['mates_rhat']:.3f}). "
        "Take the mixture's clusters as provisional."
    )
    if store.outcome == "slow_partition":
        text += " The run did not wait, since they would need over twice its cap."
    return text


def convergence_lines(groups: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return the lines of a table of R-hat and ESS, with a row for each kind of quantity in `groups`."""
    if not any(group["rhat"]["worst"] is not None for group in groups.values()):
        return []
    width = max(map(len, groups)) + 2
    columns: dict[str, Callable[[float], str]] = {"rhat": "{:.3f}".format, "ess_bulk": "{:,.0f}".format}
    columns["ess_tail"] = columns["ess_bulk"]
    points = [f"{'median':>9}{share:>7.0%}{'worst':>7}" for share in (SHARE, 1 - SHARE, 1 - SHARE)]
    lines = [
        " " * (width + 7) + "".join(f"{name:>23}" for name in ("R-hat", "bulk ESS", "tail ESS")),
        f"{'count':>{width + 7}}" + "".join(points),
    ]
    for title, group in groups.items():
        cells = "  the same in every draw"
        if group["rhat"]["worst"] is not None:
            rows = ([form(point) for point in group[name].values()] for name, form in columns.items())
            cells = "".join(f"{median:>9}{most:>7}{worst:>7}" for median, most, worst in rows)
        lines.append(f"{title:<{width}}{group['count']:>7,}{cells}")
    return ["", *lines]


def titled_lines(rows: Mapping[str, str]) -> list[str]:
    """Return each row as wrapped text, with its title in the margin."""
    layout: dict[str, Any] = {"subsequent_indent": " " * 10, "break_long_words": False, "break_on_hyphens": False}
    return [textwrap.fill(f"{name:<9} {text}", 110, **layout) for name, text in rows.items()]


def sampling_of(store: Store) -> tuple[dict[str, Any], str]:
    """Return how the run was sampled, as figures and as a line of text."""
    plan = store.plan
    figures = {"path": store.name, "kind": store.header["kind"], **dataclasses.asdict(plan), "draws": store.length}
    figures |= {"requested_draws": plan.draws, "finished": bool(store.outcome), "stopped_by": store.outcome}
    text = (
        f"{counted(plan.chains, 'chain')} of {counted(store.length, 'draw')}, "
        f"warm-up {plan.warmup:,}, thin {plan.thin}, seed {plan.seed}"
    )
    return figures, text


def _factor_row(eigenvalues: list[float]) -> str:
    values = ", ".join(f"{value:,.2f}" for value in eigenvalues)
    last = eigenvalues[-1] / (sum(eigenvalues) or 1.0)
    return f"Variance that each explains, summed over the species: {values}. The last has {last:.1%} of it."


class RunSummary(Summary):
    """A run's summary, with the `short` text that is printed as the run ends."""

    short: str


def summarise(store: Store, found: Convergence, described: Description) -> RunSummary:
    """Return a run's summary, from its convergence and from what its model says of itself."""
    sampling, line = sampling_of(store)
    words = verdict(store, found)
    result = {
        **sampling,
        **described.figures,
        "warnings": list(described.warnings),
        "converged": found.converged,
        "partition_converged": found.partition_converged,
        "too_few_factors": found.too_few_factors,
        "verdict": words,
        "next_command": next_command(store, found, store.name),
        "convergence": found.brief(),
        "created": store.header["created"],
        "checksum": store.checksum,
        "environments": store.environments,
    }
    rows = {**({"Run": store.name} if store.name else {}), **described.rows}
    if found.factors:
        result["factor_eigenvalues"] = found.factors["eigenvalues"]
        rows["Factors"] = _factor_row(found.factors["eigenvalues"])
    warnings = [f"Warning: {warning}" for warning in described.warnings]  # Unwrapped, since one may hold a command.
    lines = [*titled_lines({**rows, "Sampling": line}), *convergence_lines(found.groups), ""]
    summary = RunSummary(result, "\n".join([*warnings, *lines, *titled_lines({"Rule": found.rule}), words]))
    chosen = {title: row for title, row in rows.items() if title not in _LEFT_TO_SUMMARY}
    summary.short = "\n".join([*titled_lines(chosen), *warnings, words])
    return summary
