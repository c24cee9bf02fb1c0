"""The settings of what is read from a finished run."""

from dataclasses import dataclass
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.declare import Settings, jobs_setting, option, setting
from gjamclust.settings.prediction import DrawSettings, PredictSettings, SiteSettings


@dataclass(frozen=True)
class PartitionSettings(Settings):
    """Optimal partition."""

    loss: str = setting(
        "vi", str, "Minimise the expected variation of information, or Binder's loss.", choices=("vi", "binder")
    )
    max_clusters: int | None = setting(
        None,
        int,
        "Join clusters with alike correlations until at most K are left. Default: no cap.",
        metavar="K",
        low=1,
    )


@dataclass(frozen=True)
class GroupingSettings(Settings):
    """Groups of species."""

    grouping: str = setting(
        "auto",
        str,
        "Guilds are the best summary in a few groups, and the mixture's clusters are the model's own. auto gives "
        "guilds, but clusters after a fit with --scatter 0, after --clusters if they are of use, or if they are many "
        "and distinct.",
        choices=("auto", "guilds", "mixture"),
    )
    guilds_by: str | None = setting(
        None,
        str,
        "Make guilds by the residual correlations, by the responses to the covariates, or by both. "
        "Default: associations, but niche for sdm.",
        choices=("associations", "niche", "both"),
    )
    guilds: int | None = setting(
        None, int, "Make this many guilds. Default: as many as pay their way, up to 20.", metavar="K", low=1, high=1000
    )
    max_clusters: int | None = PartitionSettings.reused(
        "max_clusters", "Make at most K guilds, or join the mixture's clusters until K are left. Default: no cap."
    )
    loss: str | None = PartitionSettings.reused(
        "loss",
        "Give the mixture's clusters with the least expected variation of information, or Binder's loss.",
        default=None,
    )

    def __post_init__(self) -> None:
        """Refuse options that ask for guilds together with those that ask for the mixture."""
        super().__post_init__()
        if self._asks_for("guilds") and self._asks_for("mixture"):
            raise InputError(
                f"{self._asks_for('guilds')} asks for guilds, but {self._asks_for('mixture')} for the mixture's "
                "clusters. Leave out one of them."
            )
        if self.guilds and self.max_clusters and self.guilds > self.max_clusters:
            raise InputError(f"--guilds {self.guilds} is more than --max-clusters {self.max_clusters}. Leave out one.")

    @property
    def method(self) -> str:
        """The way to group that these settings name or imply: guilds, mixture, or else auto."""
        return next((method for method in ("guilds", "mixture") if self._asks_for(method)), "auto")

    def _asks_for(self, method: str) -> str:
        """Return a given option that asks for this way to group, or an empty text."""
        if self.grouping == method:
            return f"--grouping {method}"
        implying = {"guilds": ("guilds_by", "guilds"), "mixture": ("loss",)}[method]
        return next((option(name) for name in implying if getattr(self, name)), "")


@dataclass(frozen=True)
class ReportSettings(Settings):
    """What is shown."""

    traits: Any = setting(
        None,
        None,
        "Table of species by traits, for the trait ratios. Default: that of the fit.",
        metavar="FILE",
        path=True,
    )
    trait_groups: Any = setting(
        None, None, "TOML file of named lists of traits. Default: all traits as one.", metavar="FILE", path=True
    )
    groups: Any = setting(
        None, None, "Table of species by known groupings, to compare with the clusters.", metavar="FILE", path=True
    )
    covariate_groups: Any = setting(
        None, None, "TOML file of named lists of covariates that share the variance as one.", metavar="FILE", path=True
    )
    cv: Any = setting(None, None, "The table of scores that `gjamclust cv` wrote.", metavar="FILE", path=True)
    loo: Any = setting(None, None, "The table that `gjamclust loo` wrote.", metavar="FILE", path=True)
    show_species: Any = setting(
        None, None, "The species in the figures. Default: all, or 40 of over 130.", metavar="A,B,..."
    )
    show_covariates: Any = setting(
        None, None, "The covariates in the figures. Default: as many as there is room for.", metavar="A,B,..."
    )
    display_names: Any = setting(
        None,
        None,
        "Table of two columns: a species, covariate or level, and what the figures call it.",
        metavar="FILE",
        path=True,
    )
    colour_by: str | None = setting(
        None,
        str,
        "A category with a line for each level in the curves, or any column that colours the ordination's sites. "
        "Default: in the curves, any category that interacts.",
        metavar="COLUMN",
    )
    sites: Any = setting(
        None,
        None,
        "Table with the column for --colour-by, or the layers or table for `map` and `change`. Default: the run's own.",
        metavar="FILE",
        path=True,
    )
    sets: Any = setting(
        None,
        None,
        "Sets of species for mean responses and contrasts: a taxonomic rank, a column of the traits, or clusters.",
        metavar="COLUMN",
    )
    standardised: bool = setting(False, bool, "Draw `coefficients` for one standard deviation of each term.")
    others: str = setting(
        "held",
        str,
        "Along a curve, hold the other covariates at a typical value, or move them with the one shown.",
        choices=("held", "moving"),
    )
    width: float | None = setting(
        None, float, "Width of the figures in mm. Default: as suits each, up to 180.", metavar="MM", low=80, high=600
    )


@dataclass(frozen=True)
class FigureSettings(Settings):
    """For single figures."""

    part: str | None = PredictSettings.reused(
        "part", "The part of a hurdle to draw. Default: presence, but both as one mean in curves, contrasts and maps."
    )
    within: str | None = setting(
        None,
        str,
        "Give the contrasts at each level of this category. Default: any that interacts.",
        metavar="COLUMN|none",
    )
    own_sites: bool = setting(False, bool, "Average each level of --within over its own sites, and not over all.")
    effects: str = DrawSettings.reused("effects")
    scenario: Any = setting(None, None, "The places of --sites, with other covariates.", metavar="FILE", path=True)
    coordinates: str | None = setting(
        None, str, "The columns that place the rows of --sites. Default: those of the fit.", metavar="X,Y"
    )
    label_column: str | None = SiteSettings.reused("label_column")
    effort: Any = SiteSettings.reused("effort")
    epsg: int | None = SiteSettings.reused("epsg")


@dataclass(frozen=True)
class DemoSettings(Settings):
    """Demo."""

    out: Any = setting("demo", None, "The folder for the tables, the run and the report.", metavar="DIR", path=True)
    seed: int = setting(1, int, "Seed of the simulation and of the fit.", low=0, high=2**63 - 1)
    jobs: int | None = jobs_setting()
    overwrite: bool = setting(False, bool, "Replace a run in the folder that is not this demo's own.")
