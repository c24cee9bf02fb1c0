from pathlib import Path

import pytest

from gjamclust.api.stored import KINDS
from gjamclust.results.run import Run
from gjamclust.runs import chain
from tests.runs import toy

STORED = Path(__file__).parent
"""The folder with the runs that earlier releases stored."""


@pytest.fixture(autouse=True)
def toy_is_registered(monkeypatch):
    monkeypatch.setitem(KINDS, "toy", (toy.Toy, Run))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.h5"


@pytest.fixture
def eager(monkeypatch):
    """Short tasks, with a checkpoint after each."""
    monkeypatch.setattr(chain, "CHECKPOINT_SECONDS", (0.0, 0.0))
    monkeypatch.setattr(chain, "SEGMENT_BYTES", 1000)
