"""Dependence between sites, in words: how much the model fitted, how much it left out, and how to mend that."""

import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.grouping import quoted, without_none
from gjamclust.data.reading.search import has_blanks
from gjamclust.models.factor import FactorModel
from gjamclust.models.registry import Probit
from gjamclust.models.sampler import Description
from gjamclust.posterior.dependence import ALARM
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.site_effects.parts import has_effects, sizes_and_ranges
from gjamclust.settings.declare import option
from gjamclust.wording import command_line, first_few, joined_by_and, rounded

_CELLS_ACROSS = 5
_NAMED = 4


def of_effects(community: Community, draws: Draws) -> Description:
    """Describe the fitted site effects: each level's share, standard deviation and range."""
    if not has_effects(draws):
        return Description()
    table = sizes_and_ranges(community, draws, 0.95)
    sentences = []
    slopes = [slope.name for slope in community.structure.slopes]
    for level, rows in table.drop(index=slopes, level="level").groupby("level", sort=False):
        sizes = [f"{quantity} {size_text(str(quantity), row)}" for quantity, row in rows.droplevel("level").iterrows()]
        sentences.append(f"{level}: {', '.join(sizes)}.")
    if slopes:
        sds = table.xs("sd", level="quantity").loc[slopes].sort_values("median", ascending=False)
        sizes = [f"{name} sd {size_text('sd', row)}" for name, row in sds.iterrows()]
        sentences.append(f"Slopes, for one sd of the term: {first_few(sizes, _NAMED)}.")
    sentences.append("These are medians and 95% intervals. Shares are of the residual variance.")
    return Description({"site_effects": table.reset_index().to_dict("records")}, {"Effects": " ".join(sentences)})


def size_text(quantity: str, row: pd.Series) -> str:
    """Return a row of `sizes_and_ranges` as its median and interval, such as "45% (31% to 57%)"."""
    form: Callable[[float], str] = "{:.0%}".format if quantity == "share" else functools.partial(rounded, digits=2)
    unit = ""
    if quantity == "range":
        unit = " " + row["unit"].replace("as ", "units of ", 1)
    return f"{form(row['median'])} ({form(row['lower'])} to {form(row['upper'])}){unit}"


def of_dependence(tests: pd.DataFrame, sampler: Probit, run: str | None) -> Description:
    """Describe the table of `Fit.dependence`, and warn of any dependence in it. `run` is the name of the run's file.

    Of its figures, `command` fits the run again with that dependence, and `options` is only what the command changes.
    """
    if tests.empty:
        return Description({"dependence": None})
    figures: dict[str, Any] = {"tests": tests.reset_index().to_dict("records"), "command": None}
    alarming = tests[tests["z"] > ALARM]
    method = "By Moran's I (Moran 1950), the residuals"
    if alarming.empty:
        figures["sentence"] = f"{method} showed no dependence among {_related_sites(tests)}."
        findings = f"{_by_which(tests)}; the limit is {ALARM:g}"
        return Description({"dependence": figures}, {"Residuals": f"No dependence found {findings}."})
    changes = _mending_settings(alarming, sampler)
    figures["sentence"] = f"{method} remained correlated among {_related_sites(alarming)}."
    figures["command"] = _mending_command(changes, sampler, run)
    figures["options"] = command_line(*_as_options(changes)).removeprefix("gjamclust ")
    figures["problem"] = (
        f"The residuals are alike among {_related_sites(alarming)}. The intervals may be too narrow, most of all "
        "for covariates that such sites share."
    )
    if "site_groups" in changes:
        figures["problem"] += (
            " If such a column was derived from the species, as a vegetation type is, leave it out: as a level it "
            "would shrink the slopes."
        )
    return Description({"dependence": figures}, warnings=(f"{figures['problem']} Mend it with: {figures['command']}",))


def _related_sites(tests: pd.DataFrame) -> str:
    """Return the first few tests in a paper's words, such as "sites of the same plot (z = 9.2) and nearby sites"."""
    phrases = []
    for name, test in tests.head(_NAMED).iterrows():
        sites = "nearby sites" if test["kind"] in ("coordinates", "lonlat", "cells") else f"sites of the same {name}"
        phrases.append(f"{sites} (z = {test['z']:.1f})")
    return joined_by_and(phrases)


def _by_which(tests: pd.DataFrame) -> str:
    """Return the first few tests as a phrase, such as "by plot (z = 9.2)"."""
    named = [f"{name} (z = {z:.1f})" for name, z in tests["z"].items()]
    return f"by {first_few(named, _NAMED)}"


def _mending_settings(alarming: pd.DataFrame, sampler: Probit) -> dict[str, Any]:
    """Return the settings to change, so that a new fit has an effect for each of the `alarming` tests.

    A column of numbers may only mirror another, so it counts only if its test is the strongest.
    """
    community = sampler.community
    structure = community.structure
    groups = [
        ":".join(map(quoted, structure.columns_of(level))) for level in structure.groups if level not in structure.found
    ]
    changes: dict[str, Any] = {}
    named: list[str] = []
    for rank, (name, kind) in enumerate(zip(alarming.index, alarming["kind"], strict=True)):
        if kind == "time" and "time" not in changes:
            changes["time"] = name
            named.append(name)
        elif kind == "groups" or (kind == "numbers" and rank == 0):
            groups.append(quoted(name) if name in community.reading.site_columns else name)  # Or a pair, as a:b.
            changes["site_groups"] = ",".join(groups)
            named.append(name)
        elif kind == "cells":
            changes["cell_size"] = _cell_size(community)
        elif kind in ("coordinates", "lonlat") and "coordinates" not in changes:
            changes |= {"coordinates": name, "lonlat": kind == "lonlat"}
            named.append(name)
    if "site_groups" in changes and without_none(community.reading.settings.site_groups)[1]:
        changes["site_groups"] += ",none"
    changes["drop_incomplete_sites"] = any(has_blanks(community.fitted_sites, name) for name in named)
    if sampler.kind != "factor":
        changes["model"] = "lvm"
    return {name: value for name, value in changes.items() if value}


def _cell_size(community: Community) -> float:
    """Return a round side for square cells, of which about five span the sites."""
    points = community.fitted_sites.points
    assert points is not None
    extent = np.linalg.norm(np.ptp(points, axis=0)) / np.sqrt(len(community.structure.coordinates))
    return float(f"{extent / _CELLS_ACROSS:.1g}")


def _mending_command(changes: dict[str, Any], sampler: Probit, run: str | None) -> str:
    """Return the command that fits the run's data and model with the `changes`: a call, if a table was in memory."""
    settings = {
        field.name: getattr(group, field.name)
        for group in (sampler.community.reading.settings, sampler.settings)
        for field in dataclasses.fields(group)
        if getattr(group, field.name) != field.default
    }
    if isinstance(sampler, FactorModel) and sampler.factor_choice != "given":  # The new fit needs its own pilot.
        settings.pop("factors", None)
    if settings.get("scatter") == "learn":  # The default, as it was filled in.
        del settings["scatter"]
    paths = [settings.get(name, "") for name in ("occurrences", "sites", "response", "traits", "tree", "taxonomy")]
    if not paths[0] or any(path.startswith("<") for path in paths):
        return f"gjamclust.fit(..., {', '.join(f'{name}={value!r}' for name, value in changes.items())})"
    stem = os.path.splitext(run or "run")[0]
    return command_line("fit", *_as_options(settings | changes | {"out": f"{stem}_mended.h5"}))


def _as_options(settings: dict[str, Any]) -> list[str]:
    """Return the words that give these settings on the command line."""
    words = []
    for name, value in settings.items():
        text = f"{value:.12g}" if isinstance(value, float) else str(value)
        if value is True:
            words.append(option(name))
        elif text.startswith("-"):
            words.append(f"{option(name)}={text}")
        else:
            words += [option(name), text]
    return words
