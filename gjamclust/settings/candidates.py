"""The models that lists in `--model`, `--factors` and `--clusters` ask to compare."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.declare import option
from gjamclust.settings.model import ModelSettings, unused_by

LISTED = ("model", "factors", "clusters")
MOST_CANDIDATES = 100


def _listed(name: str, value: Any) -> list[Any]:
    if value is None:
        return [getattr(ModelSettings, name)]
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    spec = ModelSettings.specs()[name]
    checked = [spec.checked(name, item.strip() if isinstance(item, str) else item) for item in items]
    if not checked:
        raise InputError(f"{option(name)} is an empty list.")
    return list(dict.fromkeys(checked))


def candidates(given: Mapping[str, Any], configured: Mapping[str, Any]) -> dict[str, ModelSettings]:
    """Each distinct combination by name. A model skips a setting that is meant for another, or comes from a file."""
    values = {name: given.get(name, configured.get(name)) for name in ModelSettings.specs()}
    lists = {name: _listed(name, values[name]) for name in LISTED}
    skippable = set(values) - (unused_by(lists["model"]) & set(given))
    found = {}
    for combination in itertools.product(*lists.values()):
        chosen = values | dict(zip(LISTED, combination, strict=True))
        chosen |= dict.fromkeys(skippable & unused_by(chosen["model"]))
        varied = [f"{name}={chosen[name]:g}" for name in LISTED[1:] if len(lists[name]) > 1 and chosen[name]]
        found[" ".join([chosen["model"], *varied])] = ModelSettings(**chosen)
        if len(found) > MOST_CANDIDATES:
            raise InputError(f"The lists make more than the limit of {MOST_CANDIDATES} models. Shorten them.")
    return found
