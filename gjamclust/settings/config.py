"""Read TOML files: settings, and named groups of traits or covariates.

The keys of settings are the options with underscores, and paths are relative to the file.
"""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gjamclust.decoding import read_text
from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, split


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the contents of a TOML file, or refuse it with the place of its fault."""
    try:
        return tomllib.loads(read_text(path))
    except RecursionError:
        raise InputError(
            f"{path}: its brackets are nested too deeply. No setting takes a list within a list."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Write key = "text" with straight quotes, and paths with /.'
        ) from None


def resolve(values: Mapping[str, Any], path: str | os.PathLike[str], *groups: type[Settings]) -> dict[str, Any]:
    """Return the checked settings that came from the file `path`, with any paths joined to its folder."""
    specs = {name: spec for group in groups for name, spec in group.specs().items()}
    if unknown := {name: value for name, value in values.items() if name not in specs}:
        split(unknown, *groups, source=str(path))  # Raises, with the nearest key.
    resolved = {}
    for name, value in values.items():
        spec = specs[name]
        if spec.path and not isinstance(value, str):
            raise InputError(f"{path}: {name} takes text in quotes, not {value!r}.")
        if spec.path and value not in spec.choices:
            value = str(Path(path).parent / os.path.expanduser(value))
        try:
            resolved[name] = spec.checked(name, value)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return resolved


def files_of(*groups: Settings) -> dict[str, Any]:
    """Return the path of each setting that names a file, by the setting's name."""
    values = [(name, spec, getattr(group, name)) for group in groups for name, spec in group.specs().items()]
    return {
        name: value
        for name, spec, value in values
        if spec.path and isinstance(value, str | os.PathLike) and value not in spec.choices
    }


def read_config(path: str | os.PathLike[str], *groups: type[Settings]) -> dict[str, Any]:
    """Return the checked keywords that a file sets, for `split`. Merge options over them, so that options win."""
    return resolve(read_toml(path), path, *groups)


def read_trait_groups(source: Any) -> dict[str, list[str]]:
    """Return the traits in each named group, from a mapping or a TOML file."""
    return _read_groups(source, "trait", 'light = ["log(height)", "SLA"]')


def read_covariate_groups(source: Any) -> dict[str, list[str]]:
    """Return the covariates in each named group, from a mapping or a TOML file."""
    return _read_groups(source, "covariate", 'climate = ["temperature", "rain"]')


def _read_groups(source: Any, kind: str, line: str) -> dict[str, list[str]]:
    """Return the members of each group. Messages call a member a `kind`, and show `line` as an example."""
    from_file = isinstance(source, str | os.PathLike)
    name, groups = (source, read_toml(source)) if from_file else (f"{kind}_groups", source)
    if isinstance(groups, Mapping) and list(groups) == ["groups"] and isinstance(groups["groups"], Mapping):
        groups = groups["groups"]
    example = f"Write each group like this: {line}."
    if not isinstance(groups, Mapping) or not groups:
        raise InputError(f"{name}: there is no group of {kind}s. {example}")
    for group, members in groups.items():
        if not isinstance(members, list | tuple) or not members or not all(isinstance(one, str) for one in members):
            raise InputError(f"{name}: {group!r} is not a list of {kind} names. {example}")
    return {str(group): list(dict.fromkeys(members)) for group, members in groups.items()}
