"""Many fits from one TOML file."""

import functools
import os
from typing import Any

import pandas as pd

from gjamclust.data.loading import load_community
from gjamclust.models import registry
from gjamclust.runs.batch import Batch
from gjamclust.runs.stopping import Stop
from gjamclust.settings.batch import read_batch


def batch(config: str | os.PathLike[str], **settings: Any) -> pd.DataFrame:
    """Run or resume the fits of a batch file that are not finished. The keywords are the options of `gjamclust batch`.

    Returns a row for each fit: its `state` (finished, unfinished, missing or failed), `draws`, `converged` and `path`.
    """
    options, members = read_batch(config, settings)
    stop, community = Stop(options.max_time), functools.lru_cache(maxsize=1)(load_community)
    fits = Batch(options, members, lambda member: registry.build(community(member.data), member.model))
    fits.check()
    if not options.dry_run:
        fits.run(stop)
    return pd.DataFrame(map(fits.row, members)).set_index("name")
