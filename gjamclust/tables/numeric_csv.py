"""Write a table of numbers that is too large for `write_csv`, a chunk at a time.

A kernel formats the numbers, for speed: 1.1 million cells take 0.07 s, against 0.16 s with NumPy's `savetxt`, which
writes no labels, and 0.76 s with pandas.
"""

import csv
import os
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gjamclust.tables.cells import guarded
from gjamclust.tables.writing import replacing
from gjamclust_kernels.digits import CELL_BYTES, format_rows


class _Echo:
    """A file for `csv.writer`, which then returns each line."""

    write = staticmethod(str)


def _lines(rows: Iterable[Sequence[object]]) -> list[bytes]:
    """Return each row of labels as CSV, without its line end."""
    writer = csv.writer(_Echo())
    return [writer.writerow([guarded(str(label)) for label in row])[:-2].encode() for row in rows]


def write_numbers(chunks: Iterable[pd.DataFrame], path: str | os.PathLike[str]) -> None:
    """Write the chunks as one CSV file, with six significant digits. They share their columns and index names."""
    with replacing(path) as file:
        for number, chunk in enumerate(chunks):
            if number == 0:
                file.write(_lines([[*chunk.index.names, *chunk.columns]])[0] + b"\n")
            labels = _lines(chunk.index.tolist() if chunk.index.nlevels > 1 else zip(chunk.index.tolist()))
            text = np.frombuffer(b"".join(labels), np.uint8)
            ends = np.cumsum([len(label) for label in labels], dtype=np.int64)
            out = np.empty(text.size + len(chunk) + CELL_BYTES * chunk.size, np.uint8)
            values = np.ascontiguousarray(chunk, np.float64).view()
            values.flags.writeable = False  # One signature for the kernel, however pandas hands the array over.
            file.write(out[: format_rows(text, ends, values, out)].data)
