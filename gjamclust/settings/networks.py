"""The settings of `graph` and `markov`."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.data import DESIGN, NICHES, VISITS, DataSettings
from gjamclust.settings.declare import Settings, interval_setting, items_of, setting

MAX_VARIABLES, MAX_SPECTRAL_VARIABLES = 500, 200
MAX_DELTA = 1e4


@dataclass(frozen=True)
class GraphSettings(Settings):
    """Graphical model."""

    form: str | None = setting(
        None,
        str,
        "The form of the Fiedler prior. Default: partition, or spectral if --delta is given.",
        choices=("partition", "spectral"),
    )
    delta: Any = setting(
        None,
        None,
        "Spectral form: the weights of the Laplacian's eigenvalues from the second on. The last weight serves all "
        "the rest, so one number gives the graphical lasso. Default: chosen by held-out likelihood.",
        metavar="D2,D3,...",
    )
    columns: Any = setting(None, None, "The columns to use. Default: all.", metavar="A,B,...")
    first_column: str | None = setting(
        None,
        str,
        "What a file's first column holds. Default: labels if it is text, unnamed, named like site or id, or "
        "counts up by one; else a variable.",
        choices=("labels", "variable"),
    )
    keep_extremes: bool = DataSettings.reused("keep_extremes")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delta is not None:
            if self.form == "partition":
                raise InputError("--delta belongs to --form spectral. The partition form learns its own weights.")
            try:
                delta = [float(item) for item in items_of("delta", self.delta)]
            except (TypeError, ValueError):
                delta = [math.nan]
            if not all(0 <= weight <= MAX_DELTA for weight in delta):
                raise InputError(f"--delta takes numbers from 0 to {MAX_DELTA:g}, such as 13,13,3, not {self.delta!r}.")
            object.__setattr__(self, "delta", delta)
        if self.columns is not None:
            object.__setattr__(self, "columns", [str(item) for item in items_of("columns", self.columns)])
        object.__setattr__(self, "form", self.form or ("partition" if self.delta is None else "spectral"))


@dataclass(frozen=True)
class NetworkOutput(Settings):
    """What `graph` and `markov` are both told of their results."""

    out: Any = setting(None, None, "The folder for the tables, the figure and any run.", metavar="DIR", path=True)
    overwrite: bool = setting(False, bool, "Replace results that are already in the folder.")
    interval: float = interval_setting(0.95, "Probability in an interval.")


@dataclass(frozen=True)
class GraphOutput(NetworkOutput):
    """Output."""

    blocks: int | None = setting(
        None,
        int,
        "Number of blocks to report. Default: at the largest gap in the spectrum, up to 8.",
        metavar="K",
        low=1,
    )

    def check_blocks(self, variables: int) -> None:
        """Refuse more blocks than there are variables."""
        if self.blocks is not None and self.blocks > variables:
            raise InputError(f"--blocks is {self.blocks}, but there are only {variables} variables.")


METHODS = ("auto", "exact", "pseudolikelihood", "stochastic")

_DEFAULTS = {"min_presences": 0}
PresenceSettings: Any = dataclasses.make_dataclass(
    "PresenceSettings",
    [
        (item.name, item.type, DataSettings.reused(item.name, default=_DEFAULTS.get(item.name, item.default)))
        for item in dataclasses.fields(DataSettings)
        if item.name not in ("occurrences", "response", "effort", "effort_term", *DESIGN, *NICHES, *VISITS)
    ],
    bases=(Settings,),
    namespace={"__doc__": "Data.\n\nThose of `DataSettings` that apply to presences. No species is dropped unasked."},
    frozen=True,
)


@dataclass(frozen=True)
class MarkovSettings(NetworkOutput):
    """Model and output."""

    method: str = setting(
        "auto",
        str,
        "auto is exact up to 25 species (fewer with covariates), and stochastic approximation beyond.",
        choices=METHODS,
    )
    prior_scale: float = setting(
        2.0, float, "Scale of the logistic prior on every coefficient.", metavar="SCALE", low=0.01, high=100
    )
    posterior: bool = setting(
        False, bool, "Also draw from the posterior, until converged. The options for sampling imply it."
    )
