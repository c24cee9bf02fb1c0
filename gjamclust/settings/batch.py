"""Expand lists of settings into a fit for each combination, for `cv` and for batch files.

A batch file has shared settings, and `[[fit]]` tables in which a list stands for one fit per value.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.config import read_toml, resolve
from gjamclust.settings.data import DataSettings
from gjamclust.settings.declare import items_of, setting, split
from gjamclust.settings.model import ModelSettings, unused_by
from gjamclust.settings.run import ChainSettings, RunSettings, WorkSettings, merged

_LISTED = ("model", "factors", "clusters", "scatter", "count_power", "zeros")
"""The settings that `cv` takes lists of."""
MOST_CANDIDATES = 100
MOST_FITS = 10_000
_LENGTHS = ("draws", "max_draws")


def combinations(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the settings of each choice from the lists in `values`. A listed model skips those meant for another."""
    models = values.get("model", ModelSettings.model)
    for model in models if isinstance(models, list) else [models]:
        skipped = {"model"} | (unused_by(model) - unused_by(models))
        lists = {key: one if isinstance(one, list) else [one] for key, one in values.items() if key not in skipped}
        for choice in itertools.product(*lists.values()):
            yield dict(zip(lists, choice, strict=True), model=model)


def _listed(name: str, value: Any) -> list[Any]:
    """Return the distinct, checked values of a model's setting, or its default alone."""
    if value is None:
        return [getattr(ModelSettings, name)]
    spec = ModelSettings.specs()[name]
    return list(dict.fromkeys(spec.checked(name, item) for item in items_of(name, value)))


def formulas(given: Any, models: int) -> list[str | None]:
    """Return the formulas that `cv` compares, each under so many `models`. Text is one formula, commas and all."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    texts = [DataSettings(formula=text).formula for text in (given if several else [given])]
    if not texts:
        raise InputError("--formula is an empty list.")
    texts = list(dict.fromkeys(texts))
    _check_count(len(texts) * models)
    return texts


def _check_count(models: int) -> None:
    if models > MOST_CANDIDATES:
        raise InputError(f"The lists make more than the limit of {MOST_CANDIDATES} models. Shorten them.")


def _shown(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def candidates(given: Mapping[str, Any], configured: Mapping[str, Any]) -> dict[str, ModelSettings]:
    """Return the models that `cv` compares, by name.

    The `given` options win over those `configured` in a file, of which one that no model uses is skipped in silence.
    """
    values = {name: given.get(name, configured.get(name)) for name in ModelSettings.specs()}
    values |= {name: _listed(name, values[name]) for name in _LISTED}
    varied = [name for name in _LISTED[1:] if len(values[name]) > 1]
    values |= dict.fromkeys(unused_by(values["model"]) - set(given))
    found = {}
    for chosen in combinations(values):
        words = [f"{name}={_shown(chosen[name])}" for name in varied if chosen.get(name) is not None]
        found[" ".join([chosen["model"], *words])] = ModelSettings(**chosen)
        _check_count(len(found))
    return found


@dataclass(frozen=True)
class BatchSettings(WorkSettings):
    """Batch."""

    out: Any = setting(
        None, None, "The folder for the runs. Default: the file's name without .toml.", metavar="DIR", path=True
    )
    overwrite: bool = setting(False, bool, "Replace the runs that are damaged, or whose settings or data have changed.")
    dry_run: bool = setting(False, bool, "Check every fit and list what is missing, without sampling.")


@dataclass(frozen=True)
class BatchFit:
    name: str
    data: DataSettings
    model: ModelSettings
    run: RunSettings
    given: frozenset[str]
    """The settings that the file gives. The others have their defaults."""


def _name(values: dict[str, Any], named: list[str], prefix: Any) -> str:
    """Return a fit's name, such as `py_c_clusters-16_seed-2`, from any prefix and its values of the `named` keys.

    It depends on no other fit, so adding one renames none.
    """
    words = [str(prefix)] if prefix else []
    words += [str(values["model"])] if not prefix or "model" in named else []
    for key in sorted(set(named) - {"model"}):
        text = str(values[key])
        simple = re.fullmatch(r"[a-z0-9_.]{1,24}", text)
        words.append(f"{key}-{text if simple else hashlib.sha256(text.encode()).hexdigest()[:8]}")
    return "_".join(words)


def _expand(shared: dict[str, Any], table: dict[str, Any], path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and settings of each fit that one `[[fit]]` table of the file `path` stands for."""
    table = dict(table)
    prefix = table.pop("name", None)
    if prefix is not None and not (isinstance(prefix, str) and re.fullmatch(r"\w[\w.-]*", prefix)):
        raise InputError(f"{path}: name is {prefix!r}. It names a file, so use letters, digits, '_', '-' and '.'.")
    if misplaced := sorted(set(table) & set(BatchSettings.specs())):
        raise InputError(f"{path}: {misplaced[0]} applies to the whole batch. Move it above the first [[fit]].")
    values = merged(shared, table)
    axes = values.get("coordinates")
    if isinstance(axes, list) and not any(axis == "none" or "," in str(axis) for axis in axes):
        values["coordinates"] = tuple(axes)  # ["x", "y"] is one pair, and not two fits.
    lists = {key: value for key, value in values.items() if isinstance(value, list)}
    if empty := [key for key, value in lists.items() if not value]:
        raise InputError(f"{path}: the list of {empty[0]} is empty. Give it a value, or remove it.")
    named = [*lists, *(key for key in table if key not in _LENGTHS and not prefix)]
    fits = itertools.islice(combinations(values), MOST_FITS + 1)
    return [(_name(fit, [key for key in named if key in fit], prefix), fit) for fit in fits]


def read_batch(file: str | os.PathLike[str], options: dict[str, Any]) -> tuple[BatchSettings, list[BatchFit]]:
    """Return a batch file's own settings and its checked fits. `options` win over the former."""
    path = Path(file)
    shared = read_toml(path)
    tables = shared.pop("fit", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise InputError(f"{path}: start each fit, or set of fits, with a line [[fit]].")
    own = {key: shared.pop(key) for key in BatchSettings.specs() if key in shared}
    (batch,) = split(merged(resolve(own, path, BatchSettings), options), BatchSettings)
    folder = Path(os.path.expanduser(batch.out or path.with_suffix("")))
    members: dict[str, BatchFit] = {}
    for table in tables:
        fits = _expand(shared, table, path)
        if len(members) + len(fits) > MOST_FITS:
            raise InputError(f"{path}: a batch has at most {MOST_FITS:,} fits. Shorten the lists.")
        for name, values in fits:
            if name.casefold() in members:
                raise InputError(f"{path}: two fits would both be {name}.h5. Remove one, or give its [[fit]] a name.")
            values = resolve(values, path, DataSettings, ModelSettings, ChainSettings) | {"out": folder / f"{name}.h5"}
            data, model, run = split(values, DataSettings, ModelSettings, RunSettings)
            members[name.casefold()] = BatchFit(name, data, model, run, frozenset(values))
    return batch, list(members.values())
