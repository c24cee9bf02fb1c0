"""Fast, exact Gibbs samplers for clustered joint species distribution models."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.3.0"

# Each public name is imported on first use, so that `gjamclust --help` loads no numerical library.
# Type checkers cannot follow that, and read the imports instead.
if TYPE_CHECKING:
    # isort: off
    from gjamclust.api.fitting import batch as batch, check as check, fit as fit, resume as resume
    from gjamclust.api.networks import graph as graph, markov as markov
    from gjamclust.api.reporting import plot as plot, sensitivity as sensitivity, write_report as write_report
    from gjamclust.api.reporting import demo as demo
    from gjamclust.api.stored import load as load
    from gjamclust.api.tools import calibrate as calibrate, simulate as simulate
    from gjamclust.api.validation import cv as cv, loo as loo
    from gjamclust.errors import GjamclustError as GjamclustError, InputError as InputError
    from gjamclust.report.status import status as status
    from gjamclust.results.fit import Fit as Fit
else:
    _PUBLIC = {
        "api.fitting": ["fit", "resume", "batch", "check"],
        "api.stored": ["load"],
        "report.status": ["status"],
        "results.fit": ["Fit"],
        "api.tools": ["simulate", "calibrate"],
        "api.validation": ["cv", "loo"],
        "api.reporting": ["write_report", "plot", "sensitivity", "demo"],
        "api.networks": ["markov", "graph"],
        "errors": ["GjamclustError", "InputError"],
    }
    __all__ = [name for names in _PUBLIC.values() for name in names]

    def __getattr__(name: str) -> object:
        for module, names in _PUBLIC.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
