"""Say what dependence between sites is left in the residuals, and how to mend it.

The command that fits a run again, with the dependence between sites that it left out.

Say how large the fitted effects of a survey's design are.
"""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.grouping import quoted
from gjamclust.data.sites import Structure
from gjamclust.models.registry import Probit
from gjamclust.models.sampler import Description
from gjamclust.posterior.dependence import ALARM
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.site_effects.parts import has_effects, sizes_and_ranges
from gjamclust.settings.declare import option
from gjamclust.wording import command_line, first_few

_CELLS_ACROSS = 5


def _changes(alarming: pd.DataFrame, sampler: Probit) -> dict[str, Any]:
    """The settings to change. A column of numbers may only mirror another, so it counts only as the strongest."""
    community = sampler.community
    structure = community.structure
    groups = [":".join(map(quoted, structure.columns_of(level))) for level in structure.groups]
    changes: dict[str, Any] = {}
    for rank, (name, kind) in enumerate(alarming["kind"].items()):
        if kind == "time" and "time" not in changes:
            changes["time"] = name
        elif kind == "groups" or (kind == "numbers" and rank == 0):
            groups.append(quoted(str(name)))
            changes["site_groups"] = ",".join(groups)
        elif kind == "cells":
            changes["cell_size"] = _cell_size(community)
        elif kind in ("coordinates", "lonlat") and "coordinates" not in changes:
            changes |= {"coordinates": name, "lonlat": kind == "lonlat"}
    if sampler.kind != "factor" or ("coordinates" in changes and sampler.settings.model == "sdm"):
        changes["model"] = "lvm"
    return changes


def _cell_size(community: Community) -> float:
    points = community.fitted_sites.points
    assert points is not None
    extent = np.linalg.norm(np.ptp(points, axis=0)) / np.sqrt(len(community.structure.coordinates))
    return float(f"{extent / _CELLS_ACROSS:.1g}")


def mending_command(alarming: pd.DataFrame, sampler: Probit, run: str | None) -> str:
    """The run's own data and model, with the changes. Tables that were in memory can be fitted only from Python."""
    settings = {
        field.name: getattr(group, field.name)
        for group in (sampler.community.reading.settings, sampler.settings)
        for field in dataclasses.fields(group)
        if getattr(group, field.name) != field.default
    }
    changes = {name: value for name, value in _changes(alarming, sampler).items() if value}
    paths = [settings.get(name, "") for name in ("occurrences", "sites", "response", "traits", "tree", "taxonomy")]
    if not paths[0] or any(path.startswith("<") for path in paths):
        return f"gjamclust.fit(..., {', '.join(f'{name}={value!r}' for name, value in changes.items())})"
    stem = os.path.splitext(run or "run")[0]
    words = []
    for name, value in (settings | changes | {"out": f"{stem}_mended.h5"}).items():
        text = f"{value:.12g}" if isinstance(value, float) else str(value)
        if value is True:
            words.append(option(name))
        elif text.startswith("-"):
            words.append(f"{option(name)}={text}")
        else:
            words += [option(name), text]
    return command_line("fit", *words)


_NAMED = 4


def of_dependence(tests: pd.DataFrame, sampler: Probit, run: str | None) -> Description:
    """From the table of `Fit.dependence`. `run` is the name of the run's file."""
    if tests.empty:
        return Description({"dependence": None})
    figures: dict[str, Any] = {"tests": tests.reset_index().to_dict("records"), "command": None}
    alarming = tests[tests["z"] > ALARM]
    method = "We tested the residuals for dependence by Moran's I (Moran 1950)"
    if alarming.empty:
        findings = f"{_findings(tests)}; the limit is {ALARM:g}"
        figures["sentence"] = f"{method}, and found none {findings}."
        return Description({"dependence": figures}, {"Residuals": f"No dependence found {findings}."})
    figures["sentence"] = f"{method}, and FOUND some that the model leaves out, {_findings(alarming)}."
    figures["command"] = mending_command(alarming, sampler, run)
    warning = (
        f"The residuals of related sites are alike {_findings(alarming)}. The intervals may be too narrow, most of all "
        f"for covariates that such sites share. Mend it with: {figures['command']}"
    )
    return Description({"dependence": figures}, warnings=(warning,))


def _findings(tests: pd.DataFrame) -> str:
    named = [f"{name} (z = {z:.1f})" for name, z in tests["z"].items()]
    return f"by {first_few(named, _NAMED)}"


def of_effects(structure: Structure, draws: Draws) -> Description:
    if not has_effects(draws):
        return Description()
    table = sizes_and_ranges(structure, draws, 0.95)
    sentences = []
    for level, rows in table.groupby("level", sort=False):
        sizes = [_size(str(quantity), row) for quantity, row in rows.droplevel("level").iterrows()]
        sentences.append(f"{level}: {', '.join(sizes)}.")
    sentences.append("These are medians and 95% intervals. Shares are of the residual variance.")
    return Description({"site_effects": table.reset_index().to_dict("records")}, {"Effects": " ".join(sentences)})


def _size(quantity: str, row: pd.Series) -> str:
    form = "{:.0%}".format if quantity == "share" else _rounded
    unit = ""
    if quantity == "range":
        unit = " " + row["unit"].replace("as ", "units of ", 1)
    return f"{quantity} {form(row['median'])} ({form(row['lower'])} to {form(row['upper'])}){unit}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.12g}"
