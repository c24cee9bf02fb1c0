"""The settings that define the probit models."""

from dataclasses import dataclass

from gjamclust.settings.declare import Settings, setting

CLUSTERED = ("dp", "dp_c", "py_c")
MODELS = ("sdm", "lvm", *CLUSTERED, "full", "fiedler")
_USED_BY = {
    "factors": ("lvm", *CLUSTERED),
    "clusters": ("dp_c", "py_c"),
    "clusters_sd": ("dp_c", "py_c"),
    "discount": ("py_c",),
    "atoms": CLUSTERED,
    "allocation": ("dp", "dp_c"),
}


def unused_by(models: object) -> set[str]:
    """The settings that mean nothing to a model, or to any in a list."""
    listed = models if isinstance(models, list) else [models]
    return {name for name, users in _USED_BY.items() if not any(str(model) in users for model in listed)}


@dataclass(frozen=True)
class ModelSettings(Settings):
    """Model."""

    model: str = setting("py_c", str, "The model of the residual correlations.", choices=MODELS)
    factors: int | None = setting(
        None,
        int,
        "Latent factors. Default: 5, fewer if the species are too few.",
        metavar="R",
        low=1,
        high=50,
    )
    clusters: float | None = setting(
        None,
        float,
        "Prior mean K* of the number of clusters. Default: round(sqrt(species)).",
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
