"""Read a sparse matrix a few rows at a time, so that it is never whole in memory as float64."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gjamclust.errors import InputError
from gjamclust.machine import require_memory
from gjamclust.tables.sheets import SAMPLE_ROWS, Block
from gjamclust.tables.table import refuse_size

_SAMPLE_CELLS = 1 << 22


class Sparse:
    """A matrix of `scipy.sparse`, with the parts of a `Sheet`. A cell that is not stored is 0.

    `header` names the labels and then each column, and `labels` each row.
    """

    def __init__(self, name: str, matrix: Any, header: Sequence[str], labels: Sequence[Any]) -> None:
        rows, columns = matrix.shape
        if not rows:
            raise InputError(f"{name}: there are no rows.")
        refuse_size(name, rows, columns)
        subject = f"{name}, as a table of {rows:,} by {columns:,} with its zeros,"
        require_memory(4 * rows * columns, subject, "leave out the rarest species first")
        self.name = name
        self.header = list(header)
        self._matrix = matrix.tocsr()
        self._labels = labels
        self.sample = next(self.blocks(min(SAMPLE_ROWS, _SAMPLE_CELLS // len(header) + 1), True))

    def blocks(self, size: int, numeric: bool) -> Iterator[Block]:
        """Yield so many rows at a time, as floats."""
        for start in range(0, len(self._labels), size):
            cells = self._matrix[start : start + size].astype(np.float64).toarray()
            yield Block(list(self._labels[start : start + size]), cells, range(start + 1, start + 1 + len(cells)))
