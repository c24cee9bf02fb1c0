"""The figures of one run and of several. A figure is a method here, and its files in the report have its name."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np
import pandas as pd

from gjamclust.data.sites import axes_of
from gjamclust.data.traits import read_groups, read_traits
from gjamclust.errors import InputError
from gjamclust.posterior.clusters.count import sensitivity_table
from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.posterior.clusters.guilds import Guilds
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.profiles import cluster_profiles
from gjamclust.posterior.clusters.trait_ratios import TraitRatios, grouped_traits, trait_ratios
from gjamclust.posterior.coefficients import group_of, standardised_coefficients
from gjamclust.posterior.correlation import as_factor_model, cluster_pairs, has_correlations, species_pairs
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.parts import draws_of_part, has_effects, parts_by_name
from gjamclust.prediction.checks import cooccurrence_check, richness_check
from gjamclust.prediction.curves import (
    covariate_levels,
    interacting_category,
    response_curves,
    richness_curves,
    weighs_amounts,
)
from gjamclust.report import mapping
from gjamclust.report.figures import (
    checks,
    clusters,
    contrasts,
    curves,
    detection,
    effects,
    maps,
    ordination,
    pairs,
    traits,
)
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import MOST_LABELS, Look, display_name, styled
from gjamclust.report.selection import MOST_SHOWN, CheckedSites, Choice, Shown, look_of, main_taxa, site_colours
from gjamclust.settings.config import files_of, read_covariate_groups
from gjamclust.settings.declare import option, split
from gjamclust.settings.results import FigureSettings, GroupingSettings, ReportSettings
from gjamclust.tables.labels import listed
from gjamclust.tables.reader import read_table

if TYPE_CHECKING:
    from gjamclust.results.fit import Fit

PROBABILITY = 0.95
_REPLICATED_CELLS = 40_000_000
_SLOW_RESULTS = ("ordination", "spatial_scores", "autocorrelation")
_GROUPING = tuple(GroupingSettings.specs())
_SHOWN = ("show_species", "show_covariates")
_ALONG = ("show_covariates", "others")
_NEW_SITES = ("sites", "coordinates", "label_column", "effort", "epsg", "effects", "show_species")
_PARTS = {
    "presence": "This is of presence; --part amount draws the amounts.",
    "amount": "This is of how much there is of a species where it is present, and not of whether it is.",
}

OPTIONS: dict[str, tuple[str, ...]] = {}
"""The name of each figure, and the options that it takes."""
Draw = TypeVar("Draw", bound=Callable[..., Plot])


def figure(*options: str) -> Callable[[Draw], Draw]:
    """Register a method as a figure that takes these options, and also --width and --display-names."""

    def register(method: Draw) -> Draw:
        OPTIONS[method.__name__] = (*options, "display_names", "width")
        return method

    return register


def figure_of_part(default: str | None, *options: str) -> Callable[[Draw], Draw]:
    """Register a figure that also takes --part, and says which part of a hurdle it shows. None stands for both."""

    def register(method: Draw) -> Draw:
        @functools.wraps(method)
        def draw(run: "RunFigures") -> Plot:
            drawn, community = method(run), run.fit.community
            if not community.hurdle_species or not (part := community.part or default):
                return drawn
            drawn = dataclasses.replace(drawn, title=f"{drawn.title}: {part}")
            if len(community.hurdle_species) < len(community.species) and (default or part == "amount"):
                return drawn.noting(f"{_PARTS[part]} A species without a hurdle is drawn with its only model.")
            return drawn.noting(_PARTS[part])

        return figure(*options, "part")(cast(Draw, draw))

    return register


def figure_names(owner: type) -> list[str]:
    """Return the names of the figures that a class draws."""
    return [name for name in vars(owner) if name in OPTIONS]


class RunFigures:
    """The figures of one run. One that the run cannot have raises an `InputError` that says why."""

    PERMUTATIONS: ClassVar = 999

    def __init__(self, fit: "Fit", search: GroupingSettings, extras: ReportSettings, own: FigureSettings) -> None:
        """Read the user's tables now, so that a fault in one stops the report before any work."""
        self.fit, self.search, self.extras, self._own = fit, search, extras, own
        species = fit.community.species
        self._trait_table = fit.community.traits and fit.community.traits.table
        if extras.traits is not None:
            self._trait_table = read_traits(extras.traits, species)
        elif extras.trait_groups is not None and self._trait_table is None:
            raise InputError("--trait-groups names columns of the traits table. Pass --traits too.")
        self.traits = None if self._trait_table is None else grouped_traits(self._trait_table, extras.trait_groups)
        self.groups = None if extras.groups is None else read_groups(extras.groups, species)
        self.choice = Choice(fit.community, extras)
        self._colours = site_colours(fit.community, extras, fit.inputs)
        self._grouped = fit.has_grouping or search != GroupingSettings()
        self.shown = Shown(fit, self.choice, (lambda: self.grouping) if self._grouped else None)
        self._fewer = self.shown
        """The species of the figures of pairs that a report folds away."""
        self._started: dict[str, Future[Any]] = {}
        if extras.covariate_groups is not None:
            group_of(fit.community, read_covariate_groups(extras.covariate_groups))
        self.checked = CheckedSites(fit.community, fit.draws, self.replicates)
        self.lines_by = extras.colour_by or "auto"
        """The category for each of whose levels a curve has a line."""

    @functools.cached_property
    def grouping(self) -> Grouping:
        """The guilds or clusters that the figures follow."""
        return self.fit.grouping(**vars(self.search))

    @property
    def niche_guilds(self) -> Grouping:
        """The guilds by the responses to the covariates: the `grouping` itself, if that is what it is."""
        if isinstance(self.grouping, Guilds) and self.grouping.by == "niche":
            return self.grouping
        return self.fit.grouping(guilds_by="niche", max_clusters=self.search.max_clusters)

    @property
    def partition(self) -> Partition:
        """The mixture's clusters, whatever the `grouping`."""
        return self.fit.partition(self.search.loss or "vi", self.search.max_clusters)

    @functools.cached_property
    def ratios(self) -> TraitRatios:
        """How alike the traits are within the groups."""
        if self.traits is None:
            raise InputError("Trait ratios need a table of traits. Pass it as --traits.")
        return trait_ratios(self.traits, self.grouping.separate_labels, self.PERMUTATIONS, seed=0)

    @functools.cached_property
    def standardised(self) -> pd.DataFrame:
        """The standardised coefficients."""
        return standardised_coefficients(self.fit.community, self.fit.draws, PROBABILITY)

    @functools.cached_property
    def shares(self) -> pd.DataFrame:
        """Each species' shares of the variance."""
        return self.fit.variance_shares(None, self.extras.covariate_groups, False)

    @property
    def sets(self) -> dict[str, Any]:
        """The keywords by which a method of `Fit` gets the --sets, if there are any."""
        if self._sets_are_groups:
            groups = pd.Series(self.grouping.groups, self.fit.species, name=self.grouping.noun)
            return {"sets": groups[groups > 0]}
        return {} if self.extras.sets is None else {"sets": self.extras.sets, "traits": self.extras.traits}

    @functools.cached_property
    def sets_means(self) -> pd.DataFrame | None:
        """The mean standardised coefficients of the --sets, or else of the taxa of any taxonomy."""
        community = self.fit.community
        if self.sets:
            return self.fit.mean_response(PROBABILITY, standardised=True, **self.sets)
        taxa = main_taxa(community.phylogeny, community.species)
        return None if taxa is None else self.fit.mean_response(PROBABILITY, taxa, standardised=True)

    @property
    def replicates(self) -> int:
        """The number of draws that the checks use: fewer for a larger table."""
        return int(np.clip(_REPLICATED_CELLS // self.fit.community.values.size, 40, 400))

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """The table of `Fit.cluster_profiles`, with any traits that the user gave."""
        return cluster_profiles(self.fit.community, self.grouping, self.fit.association_draws, self._trait_table)

    @figure_of_part(None, *_SHOWN, "others", "colour_by")
    def response_curves(self) -> Plot:
        community, draws = self.shown.posterior
        table = self._along(lambda name: response_curves(community, draws, name, *self._curve_options))
        drawn = curves.response_curves(table, self._conditions, self.choice.covariates, self._asked)
        return self.shown.noted(drawn, "response_curves")

    @figure(*_ALONG, "colour_by", *_GROUPING)
    def richness_curves(self) -> Plot:
        community, draws = self.fit.community, self.fit.draws
        found = self.grouping if self._grouped else None
        labels = found.labels + 1 if found else None
        table = self._along(lambda name: richness_curves(community, draws, labels, name, *self._curve_options))
        return curves.richness_curves(table, self._conditions, found)

    @figure(*_ALONG, "guilds_by", "guilds", "max_clusters")
    def niche_curves(self) -> Plot:
        community, draws, others = self.fit.community, self.fit.draws, self.extras.others
        if not (found := self.niche_guilds).n_groups:
            raise InputError("No two species clearly share a response to the covariates, so there is no niche guild.")
        table = self._along(lambda name: richness_curves(community, draws, found.labels + 1, name, PROBABILITY, others))
        return curves.niche_curves(table, curves.Conditions(community, others, None), found)

    @figure_of_part(None, *_SHOWN, "within", "own_sites", "sets", "traits", "effects", *_GROUPING)
    def contrasts(self) -> Plot:
        community = self.fit.community
        if len(names := self.choice.covariates or list(community.covariates)) != 1:
            raise InputError(f"Contrasts are of one covariate. Name it as --show-covariates: {listed(names, 30)}.")
        within = self._own.within or interacting_category(community, names[0])
        if within == "none" and within not in community.covariates:
            within = None
        asked = {"own_sites": self._own.own_sites, "effects": self._own.effects, **self.sets}
        return self.draw_contrasts(self.fit.contrasts(names[0], within, **asked))

    def draw_contrasts(self, table: pd.DataFrame) -> Plot:
        """Draw a table of `Fit.contrasts`, with any species that were asked for."""
        drawn = contrasts.contrasts(table, self._asked)
        return drawn.noting(self._which_groups) if self._sets_are_groups else drawn

    @figure_of_part("presence", *_SHOWN, "standardised")
    def coefficients(self) -> Plot:
        choice, standardised = self.choice, self.extras.standardised
        table = self.standardised if standardised else self.fit.coefficients()
        drawn = effects.coefficients(table, choice.species, choice.terms, not self._asked, standardised)
        return drawn.noting(choice.note())

    @figure_of_part("presence", *_SHOWN)
    def coefficient_grid(self) -> Plot:
        choice = self.choice
        drawn = effects.coefficient_grid(self.standardised, choice.species, choice.terms, not self._asked)
        return drawn.noting(choice.note())

    @figure_of_part("presence", *_SHOWN, "covariate_groups")
    def variance_shares(self) -> Plot:
        choice = self.choice
        drawn = effects.variance_shares(self.shares, choice.species, choice.covariates, not self._asked)
        return drawn.noting(choice.note())

    @figure_of_part(None, *_NEW_SITES)
    def map(self) -> Plot:
        community, draws = self.shown.posterior if self._asked else (self.fit.community, self.fit.draws)
        return maps.predicted(mapping.predicted(community, draws, self.extras.sites, self._own, self._asked))

    @figure(*_NEW_SITES, "scenario")
    def change(self) -> Plot:
        found, mapped = mapping.changed(self.fit.change, self.fit.community, self.extras.sites, self._own)
        return maps.change(found.species, found.unit, mapped, self._asked)

    @figure_of_part("presence", "show_species", *_GROUPING)
    def correlation(self) -> Plot:
        shown = self.shown
        drawn = pairs.correlation(self._pairs, shown.species, shown.pictured, shown.groups, self.fit.community.part)
        return shown.noted_map(drawn.noting(self._which_groups))

    @figure_of_part("presence", "show_species", *_GROUPING)
    def shared_responses(self) -> Plot:
        community, draws = self._fewer.posterior
        if len(self._fewer) < 2:
            raise InputError("Shared responses need two species or more.")
        table = species_pairs(as_factor_model(community, draws), community.species, PROBABILITY)
        drawn = pairs.shared_responses(table, self._fewer.species, self._fewer.pictured, self._fewer.groups)
        return self._fewer.noted_map(drawn)

    @figure_of_part("presence", "show_species", *_GROUPING)
    def network(self) -> Plot:
        """Draw the links between the groups, or between the species if some were asked for or the groups are few."""
        if self._asked or not has_correlations(self.fit.draws) or self.grouping.n_groups < 2:
            return self.shown.noted(pairs.species_network(self._pairs, self.shown.species), "correlation_pairs")
        found = self.grouping
        kept = pairs.strongest_then_first(found.strongest(), MOST_SHOWN)
        table = cluster_pairs(self.fit.association_draws, found.labels, PROBABILITY, kept)
        drawn = pairs.cluster_network(
            table, found.names(display_name)[kept], np.bincount(found.labels)[kept], found.noun
        )
        if kept.size == found.n_clusters:
            return drawn
        note = f"The CSV has {kept.size} of the clusters, chosen likewise. In Python, fit.cluster_network() has all."
        return drawn.noting(note)

    @figure_of_part("presence", "show_species", "colour_by", "sites", *_GROUPING)
    def ordination(self) -> Plot:
        self._refuse_idle_sites()
        axes, found = self._result("ordination"), self.grouping
        return ordination.ordination(axes, found.groups, self._colours, self._asked, found.noun).noting(
            self._which_groups
        )

    @figure("guilds_by", "guilds", "max_clusters")
    def guild_path(self) -> Plot:
        found = self.fit.grouping(**vars(dataclasses.replace(self.search, grouping="guilds")))
        assert isinstance(found, Guilds)
        if len(found.path) < 2:
            raise InputError("Too few species go together to compare numbers of guilds.")
        return clusters.guild_path(found.path, found.by)

    @figure("traits", "trait_groups", *_GROUPING)
    def trait_ratios(self) -> Plot:
        if not self.ratios.summary["species"].any():
            raise InputError("No two species with traits share a group, so there is no trait ratio.")
        return clusters.trait_ratios(self.ratios.species, self.ratios.summary)

    @figure()
    def cluster_count(self) -> Plot:
        return clusters.cluster_counts({self.fit.model: self.fit.cluster_count().table()})

    @figure("loss")
    def cluster_tree(self) -> Plot:
        found = self.fit.estimates.optimal(self.search.loss or "vi")
        if found.n_clusters == 1:
            raise InputError("The estimate is one cluster, so there is no tree.")
        return clusters.cluster_tree(*self.fit.estimates.merges(found.loss), found.names(display_name), found.n_groups)

    @figure("show_species", "loss", "max_clusters")
    def similarity(self) -> Plot:
        found = self.partition
        shown = Shown(self.fit, self.choice, lambda: found)
        ordered, pictured = shown.positions[shown.order], np.isin(shown.order, shown.pictured)
        drawn = clusters.similarity(found.similarity(ordered), found.groups[ordered], pictured)
        return shown.noted_map(drawn, "similarity")

    @figure_of_part("presence", "show_covariates")
    def fourth_corner(self) -> Plot:
        table = self.fit.trait_effects(standardised=True)
        if table.index.unique("trait").size == 1:
            raise InputError("The run has no traits. Fit it with --traits and --trait-formula.")
        return traits.fourth_corner(table, self.choice.terms, traits.intercepts_compare(self.fit.community))

    @figure_of_part("presence", *_SHOWN)
    def tree_responses(self) -> Plot:
        signal = self.fit.phylo_signal()
        community = self.fit.community
        assert community.phylogeny is not None
        species = self._asked or community.species
        taxa = main_taxa(community.phylogeny, species)
        return traits.tree_responses(
            community.phylogeny.pruned(species), self.standardised, self.choice.terms, signal, taxa
        )

    @figure(*_ALONG)
    def weighted_traits(self) -> Plot:
        table = self._along(lambda name: self.fit.weighted_traits(name, PROBABILITY, self.extras.others))
        community = self.fit.community
        assert community.traits is not None
        drawn = traits.weighted_traits(table, community.traits.measures().std(), weighs_amounts(community))
        return drawn.noting(curves.Conditions(community, self.extras.others, None).sentence(table))

    @figure_of_part("presence", "show_species", *_GROUPING)
    def level_correlations(self) -> Plot:
        community, draws = self._fewer.posterior
        if not (has_effects(draws) and has_correlations(draws)) or len(self._fewer) < 2:
            raise InputError("Correlations by level need factors, and --site-groups, --time or --coordinates.")
        parts = parts_by_name(community.structure, draws, correlated=True)
        tables = {
            name: species_pairs(draws_of_part(draws, parts[name]), community.species, PROBABILITY) for name in parts
        }
        return self._fewer.noted_map(ordination.level_correlations(tables, self._fewer.pictured))

    @figure_of_part("presence")
    def spatial_scores(self) -> Plot:
        community = self.fit.community
        scores = self._result("spatial_scores")
        assert community.fitted_sites.points is not None
        coordinates = axes_of(community.structure, community.fitted_sites.points)
        return ordination.spatial_scores(scores, community.structure, coordinates)

    @figure("show_species")
    def occupancy(self) -> Plot:
        drawn = detection.occupancy(self.fit.detection(draws=self.replicates), self.choice.species, not self._asked)
        return drawn.noting(self.choice.note())

    @figure()
    def corrected_richness(self) -> Plot:
        return detection.corrected_richness(self.fit.corrected_richness(draws=self.replicates))

    @figure("show_species")
    def detection_effects(self) -> Plot:
        table = self.fit.detection_coefficients(standardised=True)
        return detection.coefficients(table, self.choice.species, not self._asked).noting(self.choice.note())

    @figure()
    def detections_check(self) -> Plot:
        return detection.times_seen(self.fit.check_detections(draws=self.replicates))

    @figure()
    def traces(self) -> Plot:
        return checks.traces(self.fit.traces())

    @figure()
    def autocorrelation(self) -> Plot:
        return checks.autocorrelation(self._result("autocorrelation"))

    @figure()
    def calibration(self) -> Plot:
        drawn = checks.calibration(self.checked.calibration(PROBABILITY)).noting(self.checked.note)
        return drawn.noting("Present here means seen at least once." if self.fit.community.fitted_sites.visits else "")

    @figure()
    def residuals(self) -> Plot:
        return checks.distribution(self.checked.residuals(), self.fit.community.responses).noting(self.checked.note)

    @figure(*_SHOWN)
    def residual_trends(self) -> Plot:
        drawn = checks.trends(self.checked.trends(*self.shown.posterior), self.choice.covariates)
        return self.shown.noted(drawn.noting(self.checked.note), "check_residuals")

    @figure()
    def totals_check(self) -> Plot:
        return checks.totals(self.fit.check_totals(draws=self.replicates))

    @figure()
    def richness_check(self) -> Plot:
        community = self.fit.community
        width = checks.richness_step((community.values > 0).sum(axis=1))
        posterior = Posterior(community, self.fit.draws, self.replicates)
        return checks.richness(richness_check(posterior, PROBABILITY, width=width), width)

    @figure("show_species")
    def cooccurrence_check(self) -> Plot:
        if (table := cooccurrence_check(Posterior(*self._fewer.posterior, self.replicates))).empty:
            raise InputError("There is no pair of species whose co-occurrence could be checked.")
        return self._fewer.noted(checks.cooccurrence(table), "check_cooccurrence")

    def prepare_report(self) -> None:
        """Refuse, before any work, an option that no part of the report could use, and settle those that parts share.

        A --colour-by that is no category of the formula is left to the ordination.
        """
        self._fewer = Shown(self.fit, self.choice, (lambda: self.grouping) if self._grouped else None, MOST_LABELS)
        self._refuse_idle_sites()
        name, community = self.extras.colour_by, self.fit.community
        if name is not None and not (name in community.covariates and covariate_levels(community, name)):
            self.lines_by = "auto"
            if "loadings" not in self.fit.draws:
                raise InputError(f"--colour-by {name} is no category of the formula, and the run has no ordination.")
        if self._grouped or self.groups is not None or self.extras.traits is not None:
            _ = self.grouping
        if self.extras.sets is not None:
            _ = self.sets_means

    def of_amounts(self) -> "RunFigures":
        """Return the same figures for the amounts of a hurdle."""
        return RunFigures(self.fit.of_part("amount"), self.search, self.extras, self._own)

    def start_slow_results(self, pool: Executor) -> None:
        """Have the pool work out the slowest results, while this thread draws other figures."""
        self._started = {name: pool.submit(getattr(self.fit, name)) for name in _SLOW_RESULTS}

    def _result(self, name: str) -> Any:
        """Return what the fit's method of this name gives, which may have been started earlier."""
        return self._started[name].result() if name in self._started else getattr(self.fit, name)()

    def _refuse_idle_sites(self) -> None:
        """Refuse --sites where it could only serve a --colour-by that is not given."""
        if self.extras.sites is not None and self.extras.colour_by is None:
            raise InputError("--sites holds the column that colours the sites. Name it with --colour-by.")

    def _along(self, curves_of: Callable[[str | None], pd.DataFrame]) -> pd.DataFrame:
        """Return the curves along the covariates that were asked for, or else along all: `curves_of(None)`."""
        table = pd.concat([curves_of(name) for name in self.choice.covariates or ()] or [curves_of(None)])
        return table.fillna({"level": ""})

    @property
    def _sets_are_groups(self) -> bool:
        return isinstance(self.extras.sets, str) and self.extras.sets == "clusters"

    @property
    def _which_groups(self) -> str:
        """A caption's sentence on how the groups were made, if there are any."""
        if not (found := self.grouping).n_groups:
            return ""
        return f"The groups are guilds by {found.by}." if isinstance(found, Guilds) else "The groups are the mixture's."

    @property
    def _curve_options(self) -> tuple[float, str, str]:
        return PROBABILITY, self.extras.others, self.lines_by

    @property
    def _conditions(self) -> curves.Conditions:
        return curves.Conditions(self.fit.community, self.extras.others, self.lines_by)

    @property
    def _asked(self) -> list[str] | None:
        """The names of --show-species, if it was given."""
        return None if self.choice.asked_species is None else self.choice.species

    @functools.cached_property
    def _pairs(self) -> pd.DataFrame:
        """The residual correlations of the species that are `shown`."""
        if not has_correlations(self.fit.draws) or len(self.fit.species) < 2:
            raise InputError(
                f"This {self.fit.model} model of {len(self.fit.species)} species has no residual correlations."
            )
        if len(self.shown) < 2:
            raise InputError("A figure of pairs needs two species or more in --show-species.")
        return species_pairs(self.shown.associations, list(self.shown.species), PROBABILITY)


@dataclass(frozen=True)
class Comparison:
    """The figures that span runs, or that need more than a run."""

    fits: Mapping[str, "Fit"]
    search: GroupingSettings
    extras: ReportSettings
    own: FigureSettings = FigureSettings()

    @classmethod
    def of(cls, fits: Mapping[str, "Fit"], settings: Mapping[str, Any]) -> Self:
        """Take the keywords of a report."""
        return cls(fits, *split(settings, GroupingSettings, ReportSettings))

    def figures_of(self, fit: "Fit") -> RunFigures:
        return RunFigures(fit.of_part(self.own.part), self.search, self.extras, self.own)

    @functools.cached_property
    def look(self) -> Look:
        return look_of(self.extras, [fit.community for fit in self.fits.values()])

    @property
    def inputs(self) -> list[object]:
        """The files behind the runs and the figures."""
        given = files_of(self.extras, self.own).values()
        return [*given, *(one for fit in self.fits.values() for one in fit.inputs)]

    @property
    def clustered(self) -> dict[str, "Fit"]:
        """The runs of a mixture model."""
        found = {name: fit for name, fit in self.fits.items() if "cluster" in fit.draws}
        if not found:
            raise InputError("None of the runs has clusters to compare. The models dp, dp_c and py_c do.")
        return found

    def table(self) -> pd.DataFrame:
        """Return a row for each clustered run: its numbers of clusters, and whether it has converged."""
        search = self.search.loss or "vi", self.search.max_clusters
        runs = {
            name: (fit.model, fit.cluster_count(), fit.estimates.partition(*search))
            for name, fit in self.clustered.items()
        }
        judged = [self.fits[name].diagnostics for name in runs]
        return sensitivity_table(runs).assign(
            converged=[bool(check.converged and check.partition_converged) for check in judged],
            too_few_factors=[check.too_few_factors for check in judged],
        )

    @figure()
    def cluster_counts(self) -> Plot:
        return clusters.cluster_counts({name: fit.cluster_count().table() for name, fit in self.clustered.items()})

    @figure("loss", "max_clusters")
    def sensitivity(self) -> Plot:
        return clusters.sensitivity(self.table())

    @figure("cv")
    def cross_validation(self) -> Plot:
        return checks.cross_validation(_scores(getattr(self.extras.cv, "scores", self.extras.cv), "cv", "log_score"))

    @figure("loo")
    def loo(self) -> Plot:
        return checks.loo(_scores(self.extras.loo, "loo", "elpd_loo"))


def plot(fits: Mapping[str, "Fit"], name: str, settings: Mapping[str, Any]) -> Plot:
    """Draw the figure of this name, of the runs or of the only one. Refuse an option that it would not use."""
    runs = Comparison(fits, *split(settings, GroupingSettings, ReportSettings, FigureSettings))
    if name not in OPTIONS:
        raise InputError(f"There is no figure {name!r}. Choose from: {', '.join(OPTIONS)}.")
    given = [key for key, value in settings.items() if value is not None and value is not False]
    if unused := [option(key) for key in given if key not in OPTIONS[name]]:
        taken = ", ".join(map(option, OPTIONS[name]))
        raise InputError(f"The figure {name!r} has no use for {', '.join(unused)}. It takes: {taken}.")
    owner: Comparison | RunFigures = runs
    if name not in figure_names(Comparison):
        if len(fits) > 1:
            several = ", ".join(figure_names(Comparison))
            raise InputError(f"The figure {name!r} shows one run. Those of several are: {several}.")
        owner = runs.figures_of(*fits.values())
    with styled(runs.look):
        drawn: Plot = getattr(owner, name)()
    return dataclasses.replace(drawn, inputs=runs.inputs)


def _scores(source: Any, command: str, column: str) -> pd.DataFrame:
    """Read the scores that `command` returned or wrote, or refuse a table that lacks its `column`."""
    if source is None:
        raise InputError(f"This figure needs the result of 'gjamclust {command}'. Pass it as --{command}.")
    table = read_table(source, command)
    if column not in table.columns or not any(name.endswith("difference_se") for name in table.columns):
        raise InputError(f"{table.name} is not the table that 'gjamclust {command}' writes to --out.")
    columns = {name: table.numbers(name) if table.is_numeric(name) else table.texts(name) for name in table.columns}
    return pd.DataFrame(columns, pd.Index(table.labels, name=table.heading or "model"))
