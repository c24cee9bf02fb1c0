"""Plain data that a run file can hold."""

from typing import Any

Record = dict[str, Any]
"""Each value is a numeric NumPy array, a nested `Record`, or anything that JSON holds (tuples return as lists)."""
