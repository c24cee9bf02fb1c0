"""The `pair` dimension of a stored symmetric matrix: its upper triangle, row by row."""

import itertools
from collections.abc import Sequence


def pair_labels(names: Sequence[str]) -> list[str]:
    return [f"{first} ~ {second}" for first, second in itertools.combinations(names, 2)]
