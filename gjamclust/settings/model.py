"""The settings that define the probit models."""

from dataclasses import dataclass

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, option, setting
from gjamclust.wording import warn

CLUSTERED = ("dp", "dp_c", "py_c")
MODELS = ("sdm", "lvm", *CLUSTERED, "full", "fiedler")
LEAST_SCATTER = 1e-4
"""Below this, float32 cannot tell a loading from its atom."""
LEAST_COUNT_POWER = 0.01
"""Below this, float32 cannot invert the link."""
_USED_BY = {
    "factors": ("lvm", *CLUSTERED),
    "scatter": CLUSTERED,
    "clusters": ("dp_c", "py_c"),
    "clusters_sd": ("dp_c", "py_c"),
    "discount": ("py_c",),
    "atoms": CLUSTERED,
    "allocation": ("dp", "dp_c"),
}


def unused_by(models: object) -> set[str]:
    """Return the names of the settings that mean nothing to a model, or to any in a list."""
    listed = models if isinstance(models, list) else [models]
    return {name for name, users in _USED_BY.items() if not any(str(model) in users for model in listed)}


@dataclass(frozen=True)
class ModelSettings(Settings):
    """Model."""

    model: str = setting("py_c", str, "The model of the residual correlations.", choices=MODELS)
    factors: str | int | None = setting(
        None,
        int,
        "Latent factors: a number, or auto for a short pilot run to choose. Default: auto, but 5 with --scatter 0.",
        metavar="R",
        choices=("auto",),
        low=1,
        high=50,
    )
    scatter: str | float | None = setting(
        None,
        float,
        "The share of the loadings' variance that lies within clusters: learn, or a number below 1. "
        "0 ties the loadings of a cluster, as in Bystrova et al. (2021). Default: learn.",
        metavar="SHARE",
        choices=("learn",),
        low=0,
        high=0.999,
    )
    clusters: float | None = setting(
        None,
        float,
        "Prior mean K* of the number of clusters, if every species has associations. Default: round(sqrt(species)).",
        metavar="K",
        low=1,
    )
    clusters_sd: float | None = setting(
        None, float, "Prior standard deviation of the number of clusters.", metavar="SD", low=0
    )
    discount: float | None = setting(
        None, float, "Pitman-Yor discount of py_c. Default: 0.5.", metavar="S", low=0, high=1
    )
    atoms: int | None = setting(
        None,
        int,
        "Number of atoms, which is the most clusters possible. Default: one per species.",
        low=1,
        high=1_000_000,
    )
    allocation: str = setting(
        "urn", str, "Draw labels by Polya urn, or by stick-breaking (dp, dp_c).", choices=("urn", "stick")
    )
    count_power: str | float | None = setting(
        None,
        float,
        "The Box-Cox power of the link of counts: auto, or a number up to 1. 0 is the log. "
        "Default: auto, the power from 0 to 0.5 that fits best.",
        metavar="P",
        choices=("auto",),
        low=0,
        high=1,
    )
    zeros: str | None = setting(
        None,
        str,
        "How abundance, fraction and percent get their zeros. A hurdle models presence and amount apart; censored "
        "gives them one set of coefficients. Default: hurdle, but censored for full and fiedler.",
        choices=("hurdle", "censored"),
    )

    def __post_init__(self) -> None:
        """Set aside what the model has no use for, so that one command line can be tried with every model."""
        super().__post_init__()
        if (self.model, self.allocation) == ("py_c", "stick"):
            raise InputError("--allocation stick is for dp and dp_c, not py_c. Use the default, urn.")
        if self.zeros == "hurdle" and self.model in ("full", "fiedler"):
            raise InputError(f"--model {self.model} has no hurdle. Use --zeros censored, or a model such as lvm.")
        if isinstance(self.scatter, float) and 0 < self.scatter < LEAST_SCATTER:
            raise InputError(f"--scatter is {self.scatter:g}, but must be 0 or at least {LEAST_SCATTER:g}.")
        if isinstance(self.count_power, float) and 0 < self.count_power < LEAST_COUNT_POWER:
            raise InputError(f"--count-power is {self.count_power:g}, but must be 0 or at least {LEAST_COUNT_POWER:g}.")
        for name in sorted(unused_by(self.model)):
            if getattr(self, name) != (default := getattr(ModelSettings, name)):
                users = ", ".join(_USED_BY[name])
                warn(f"--model {self.model} ignores {option(name)}, which is for {users}.")
                object.__setattr__(self, name, default)
