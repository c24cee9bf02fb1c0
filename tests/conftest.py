import logging
import os
from pathlib import Path

import pytest
from hypothesis import settings

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with the real data (`data/`) and expected values (`reference/`)."""
    if not SHARED.is_dir():
        pytest.skip("the real data and reference values in ../shared are absent")
    return SHARED


@pytest.fixture(autouse=True)
def _default_log_level():
    """The command line and the benchmarks set a level, which must not reach the next test."""
    logging.getLogger("gjamclust").setLevel(logging.NOTSET)


@pytest.fixture
def save(tmp_path):
    """Write a DataFrame or text to a file, and give its path."""

    def saved(table, name="table.csv", encoding="utf-8", **options):
        text = table if isinstance(table, str) else table.to_csv(**options)
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return saved
