"""Plain data that a run file can hold, or a worker be sent."""

import dataclasses
from typing import Any

Record = dict[str, Any]
"""Each value is a numeric NumPy array, a nested `Record`, or anything that JSON holds (tuples return as lists)."""


def fields_only(instance: Any) -> dict[str, Any]:
    """Return a dataclass's fields without its cached properties, to serve as its `__getstate__`."""
    return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
