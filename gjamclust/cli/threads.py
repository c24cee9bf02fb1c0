"""Keep a command that samples within its --jobs."""

import os
import sys


def start_blas_with_one_thread() -> None:
    """BLAS starts a spinning thread on every core as it loads, before any limit can be set on it."""
    if "numpy" not in sys.modules:
        os.environ.update(dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
