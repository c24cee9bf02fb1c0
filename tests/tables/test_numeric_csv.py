import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gjamclust.tables.writing import write_csv, write_numbers
from gjamclust_kernels.digits import CELL_BYTES, format_rows


def formatted(values):
    out = np.zeros(1 + CELL_BYTES * len(values), np.uint8)
    table = np.array([values])
    table.flags.writeable = False
    length = format_rows(np.frombuffer(b"", np.uint8), np.zeros(1, np.int64), table, out)
    return out[:length].tobytes().decode()[1:-1].split(",")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
@example([0.9999995, 0.99999949, 9.9999951e-5, 99999.95, 999999.4, 999999.6, -999999499999999.9, 1e15, 1.5e308, 1e-289])
def test_numbers_read_back_to_six_digits(values):
    for value, text in zip(values, formatted(values), strict=True):
        assert len(text) < CELL_BYTES
        assert float(text) == pytest.approx(value, rel=1e-5 if abs(value) > 1e300 else 5.01e-6, abs=1e-290)


def test_numbers_look_as_python_prints_them():
    random = np.random.default_rng(0)
    values = [0.0, 1.0, 100.0, 0.5, *(random.uniform(-1, 1, 5000) * 10.0 ** random.integers(-30, 6, 5000))]
    assert formatted(values) == [f"{value:.6g}" for value in values]
    assert formatted([np.nan, 123456789.0, 999999.0]) == ["", "123456789", "999999"]


def test_labels_are_written_as_write_csv_writes_them(tmp_path):
    labels = ["=1+1", 'a,"b"', "two\nlines", "007", "Carex ×alpina", "-3"]
    frame = pd.DataFrame(np.eye(6) + 0.5, pd.Index(labels, name="site"), labels)
    for table in (frame, frame.set_index(pd.Index(range(6), name="draw"), append=True)):
        write_numbers([table[:2], table[2:]], tmp_path / "fast.csv")
        write_csv(table, tmp_path / "plain.csv")
        fast, plain = (
            [*csv.reader((tmp_path / name).read_text("utf-8").splitlines(True))] for name in ("fast.csv", "plain.csv")
        )
        assert fast == plain and len(fast) == 7
