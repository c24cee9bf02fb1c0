"""Try the input of a fit without sampling."""

from typing import Any

from gjamclust.api.fitting import FIT_SETTINGS
from gjamclust.data.loading import load_with_sites
from gjamclust.models import registry
from gjamclust.runs.preview import preview
from gjamclust.runs.summary import Figures
from gjamclust.runs.writer import check_destination
from gjamclust.settings.config import read_config
from gjamclust.settings.declare import split
from gjamclust.settings.run import merged


def check(occurrences: Any = None, sites: Any = None, *, config: Any = None, **settings: Any) -> Figures:
    """Take the arguments of `fit`, raise what it would raise, and return a dictionary that prints as text.

    It says what was read and dropped. `seconds`, `memory_bytes` and `disk_bytes` are estimates for the longest run.
    """
    stored = read_config(config, *FIT_SETTINGS) if config else {}
    data, model, run = split(merged(stored, {"occurrences": occurrences, "sites": sites, **settings}), *FIT_SETTINGS)
    if run.out is not None:
        check_destination(run.out, run.overwrite, (data.occurrences, data.sites, data.response, config))
    return preview(registry.build(load_with_sites(data, quiet=True)[0], model), run)
