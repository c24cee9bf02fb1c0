"""Groups of traits, from a mapping or a TOML file of lines such as `light = ["log(height)", "SLA"]`."""

import os
from collections.abc import Mapping
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.config import read_toml


def read_trait_groups(source: Any) -> dict[str, list[str]]:
    from_file = isinstance(source, str | os.PathLike)
    name, groups = (source, read_toml(source)) if from_file else ("trait_groups", source)
    if isinstance(groups, Mapping) and list(groups) == ["groups"] and isinstance(groups["groups"], Mapping):
        groups = groups["groups"]
    example = 'Write each group like this: light = ["log(height)", "SLA"].'
    if not isinstance(groups, Mapping) or not groups:
        raise InputError(f"{name}: there is no group of traits. {example}")
    for group, traits in groups.items():
        if not isinstance(traits, list | tuple) or not traits or not all(isinstance(trait, str) for trait in traits):
            raise InputError(f"{name}: {group!r} is not a list of trait names. {example}")
    return {str(group): list(dict.fromkeys(traits)) for group, traits in groups.items()}
