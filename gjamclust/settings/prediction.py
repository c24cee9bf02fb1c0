"""The settings of prediction, scoring and cross-validation."""

from dataclasses import dataclass
from typing import Any

from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings, check_one_tree
from gjamclust.settings.declare import Settings, Spec, interval_setting, jobs_setting, option, setting
from gjamclust.settings.run import ChainSettings

TYPES = (
    "mean",
    "presence",
    "observation",
    "richness",
    "communities",
    "missing",
    "expected-richness",
    "site-effects",
    "extrapolation",
)
_NEW_SPECIES_TYPES = ("mean", "presence", "expected-richness", "extrapolation")
PARTS = ("presence", "amount")
"""Of a hurdle."""
FOLD_DRAWS = 300


@dataclass(frozen=True)
class SiteSettings(Settings):
    """New sites."""

    where: str | None = DataSettings.reused("where", "Predict only these sites, such as split=test.")
    label_column: str | None = DataSettings.reused(
        "label_column",
        "The column of site labels, or 'none' to number the rows. Default: the first, if it is one.",
    )
    effort: Any = setting(
        None,
        None,
        "The sampling effort: a column of the sites, or one number for all. Default: the column of the fit.",
        metavar="COLUMN|NUMBER",
    )
    keep_extremes: bool = DataSettings.reused("keep_extremes")
    epsg: int | None = setting(
        None,
        int,
        "For layers: the coordinate system of the fit's --coordinates. Default: the layers', or 4326 after --lonlat.",
        metavar="CODE",
        low=1,
        high=10**6,
    )

    @property
    def effort_asked(self) -> float | str | None:
        """Return --effort as one number for all sites or as the name of a column, or None."""
        if self.effort is None:
            return None
        try:
            number = float(Spec(float, "").checked("effort", self.effort))
        except InputError:
            return str(self.effort)
        if not 1e-30 < number < 1e30:
            raise InputError(f"--effort is {self.effort}, but must be above 0.")
        return number

    @property
    def uses_effort(self) -> bool:
        """Return whether the result depends on the sites' effort."""
        return True


@dataclass(frozen=True)
class PredictSettings(SiteSettings):
    """Prediction."""

    type: str = setting(
        "mean",
        str,
        "The expected value, the probability of presence, the range of a new observation, species richness, "
        "joint draws of whole communities, the missing cells of the fitted table, the sum of the probabilities, "
        "the effects of units, time and space, or how far each covariate lies outside its fitted range.",
        choices=TYPES,
    )
    interval: float | None = interval_setting(None, "Add a central interval with this probability, such as 0.95.")
    given: Any = setting(
        None,
        None,
        "Species observed at the sites. Blank cells are unknown, and each species is predicted from the others.",
        metavar="OCCURRENCES",
        path=True,
    )
    visits: Any = DataSettings.reused("visits", "After a fit to visits, the covariates of the visits in --given.")
    unrecorded_sites: str | None = DataSettings.reused(
        "unrecorded_sites",
        "Whether the --visits that long records never mention found nothing, or are to be ignored. Default: as in the "
        "fit.",
    )
    part: str | None = setting(
        None,
        str,
        "After a hurdle, predict the probability of presence, or the amount where present. Default: both as one mean.",
        choices=PARTS,
    )
    each_draw: bool = setting(False, bool, "Give the mean or the presence under each draw, 200 by default.")
    new_species: Any = setting(
        None,
        None,
        "Predict the presence of species that were never surveyed, from this table of their traits and from their "
        "relatives. After a fit without traits, it needs only their names.",
        metavar="TRAITS",
        path=True,
    )
    tree: Any = DataSettings.reused("tree", "A tree of the fitted and the new species. Default: that of the fit.")
    taxonomy: Any = DataSettings.reused("taxonomy", "The same as a table of ranks.")
    missing_tips: str | None = DataSettings.reused("missing_tips")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.interval is not None and self.type == "communities":
            raise InputError("--type communities gives draws, not an interval. Use --type observation for one.")
        if self.each_draw and (self.interval is not None or self.type not in ("mean", "presence", "site-effects")):
            raise InputError("--each-draw goes with --type mean, presence or site-effects, and without --interval.")
        if self.visits is not None and (self.given is None or isinstance(self.given, bool)):
            raise InputError("--visits describes the visits in a table of --given. Predictions are of occupancy.")
        if self.unrecorded_sites and self.visits is None:
            raise InputError("In a prediction, --unrecorded-sites goes with --visits.")
        if self.part and self.type not in ("mean", "site-effects", self.part):
            raise InputError(f"--part {self.part} goes with --type mean or site-effects, not {self.type}.")
        if self.part == "amount" and self.new_species is not None:
            raise InputError("--new-species predicts presences. Leave out --part amount.")
        check_one_tree(self.tree, self.taxonomy)
        if self.new_species is None:
            for name in ("tree", "taxonomy", "missing_tips"):
                if getattr(self, name) is not None:
                    raise InputError(f"{option(name)} goes with --new-species.")
        elif self.given is not None and self.given is not False:
            raise InputError("New species have no known correlations with others, so --new-species takes no --given.")
        elif self.type not in _NEW_SPECIES_TYPES:
            raise InputError(f"--new-species goes with --type {', '.join(_NEW_SPECIES_TYPES)}, not {self.type}.")

    @property
    def probability(self) -> float:
        """Return the probability in any interval that the type of prediction has."""
        return self.interval or 0.95

    @property
    def uses_effort(self) -> bool:
        return self.type not in ("site-effects", "extrapolation")


@dataclass(frozen=True)
class ChangeSettings(SiteSettings):
    """Change."""

    interval: float = interval_setting(0.95, "The probability in each central interval.")
    overwrite: bool = setting(False, bool, "Replace the results in --out.")


@dataclass(frozen=True)
class ReadingSettings(Settings):
    """Data to score."""

    where: str | None = DataSettings.reused("where")
    layout: str | None = DataSettings.reused("layout")
    label_column: str | None = DataSettings.reused("label_column")
    species_columns: Any = DataSettings.reused("species_columns")
    record_columns: Any = DataSettings.reused("record_columns")
    headerless: str | None = DataSettings.reused("headerless")
    date_order: str | None = DataSettings.reused("date_order")
    repeats: str | None = DataSettings.reused("repeats")
    keep_extremes: bool = DataSettings.reused("keep_extremes")
    empty_cells: str | None = DataSettings.reused("empty_cells")
    unrecorded_sites: str | None = DataSettings.reused("unrecorded_sites")
    visits: Any = DataSettings.reused("visits")


@dataclass(frozen=True)
class DrawSettings(Settings):
    """Draws."""

    draws: int | None = setting(
        None,
        int,
        "Use this many evenly spaced draws of the run. Default: all, or fewer where each is costly.",
        low=1,
    )
    effects: str = setting(
        "all",
        str,
        "Use the fitted units, times and places, or take each site as in new units and far from the others.",
        choices=("all", "none"),
    )
    particles: int | None = setting(
        None, int, "Points in each integral over a site's other species. Default: 32 to 1024.", low=16, high=8192
    )
    seed: int = setting(0, int, "Seed of the simulation and the integrals.", low=0)
    jobs: int | None = jobs_setting()


@dataclass(frozen=True)
class FoldSettings(Settings):
    """Cross-validation."""

    folds: int | None = setting(
        None, int, "Number of folds. Default: 5, fewer if the units are too few.", metavar="K", low=2
    )
    fold_by: str | None = setting(
        None, str, "Hold out together the sites that share a value in this column.", metavar="COLUMN"
    )
    fold_blocks: float | None = setting(
        None,
        float,
        "Hold out whole squares of this side, in the unit of --coordinates, or in km with --lonlat.",
        metavar="D",
        low=0,
        exclusive=True,
    )
    given: bool = setting(False, bool, "Predict each held-out species given the others at its site.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fold_by is not None and self.fold_blocks is not None:
            raise InputError("--fold-by and --fold-blocks each say which sites are held out together. Pass one.")


@dataclass(frozen=True)
class FoldChainSettings(ChainSettings):
    """Sampling of each fold.

    Scores rest on posterior means, which settle long before the tails that a fit must report.
    """

    chains: int = ChainSettings.reused("chains", default=2)
    draws: int | None = ChainSettings.reused("draws", f"Stored draws a chain. Default: {FOLD_DRAWS}.")
    max_draws: int | None = ChainSettings.reused(
        "max_draws", "Go on until converged by the rule of fit instead, for at most this many draws."
    )
    seed: int = ChainSettings.reused("seed", "Seed of the folds and their chains.", default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.draws is None and self.max_draws is None:
            object.__setattr__(self, "draws", FOLD_DRAWS)
