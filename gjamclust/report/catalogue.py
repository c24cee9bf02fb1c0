"""The figures of one run and of several. A figure is a method here, and its files in the report have its name."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from gjamclust.data.sites import axes_of
from gjamclust.data.traits import read_groups, read_traits
from gjamclust.errors import InputError
from gjamclust.posterior.clusters.count import sensitivity_table
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.profiles import cluster_profiles
from gjamclust.posterior.clusters.trait_ratios import TraitRatios, grouped_traits, trait_ratios
from gjamclust.posterior.coefficients import group_of, standardised_coefficients
from gjamclust.posterior.correlation import as_factor_model, cluster_pairs, has_correlations, species_pairs
from gjamclust.posterior.ordination import ordinate_space
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.parts import draws_of_part, has_effects, parts_by_name
from gjamclust.prediction.checks import cooccurrence_check
from gjamclust.prediction.curves import response_curves, richness_curves, weighs_amounts
from gjamclust.report.figures import checks, clusters, curves, effects, ordination, pairs, traits
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import Look, display_name, styled
from gjamclust.report.selection import MOST_SHOWN, CheckedSites, Choice, Shown, look_of, site_colours
from gjamclust.settings.config import files_of, read_covariate_groups
from gjamclust.settings.declare import split
from gjamclust.settings.results import PartitionSettings, ReportSettings
from gjamclust.tables.reader import read_table

if TYPE_CHECKING:
    from gjamclust.results.fit import Fit

_PROBABILITY = 0.95
_REPLICATED_CELLS = 40_000_000


def figure_names(owner: type) -> list[str]:
    """Return the names of a class's figures: its methods that take no argument and return a `Plot`."""
    methods = {name: inspect.signature(one) for name, one in vars(owner).items() if inspect.isfunction(one)}
    return [name for name, form in methods.items() if form.return_annotation is Plot and len(form.parameters) == 1]


class RunFigures:
    """The figures of one run. One that the run cannot have raises an `InputError` that says why."""

    PERMUTATIONS: ClassVar = 999

    def __init__(self, fit: "Fit", search: PartitionSettings, extras: ReportSettings) -> None:
        """Read the user's tables now, so that a fault in one stops the report before any work."""
        self.fit, self.search, species = fit, search, fit.community.species
        self.clustered = "cluster" in fit.draws
        self._trait_table = fit.community.traits and fit.community.traits.table
        if extras.traits is not None:
            self._trait_table = read_traits(extras.traits, species)
        elif extras.trait_groups is not None and self._trait_table is None:
            raise InputError("--trait-groups names columns of the traits table. Pass --traits too.")
        self.traits = None if self._trait_table is None else grouped_traits(self._trait_table, extras.trait_groups)
        self.groups = None if extras.groups is None else read_groups(extras.groups, species)
        self.choice = Choice(fit.community, extras)
        self._colours = site_colours(fit.community, extras, fit.inputs)
        self.shown = Shown(fit, self.choice, (lambda: self.partition) if self.clustered else None)
        self._standardise = extras.standardised
        self._others = extras.others
        self._covariate_groups = extras.covariate_groups
        if extras.covariate_groups is not None:
            group_of(fit.community, read_covariate_groups(extras.covariate_groups))
        self.checked = CheckedSites(fit.community, fit.draws, self._replicates)

    @property
    def partition(self) -> Partition:
        return self.fit.partition(**vars(self.search))

    @functools.cached_property
    def ratios(self) -> TraitRatios:
        if self.traits is None:
            raise InputError("Trait ratios need a table of traits. Pass it as --traits.")
        return trait_ratios(self.traits, self.partition.labels, self.PERMUTATIONS, seed=0)

    def profiles(self) -> pd.DataFrame:
        return cluster_profiles(self.fit.community, self.partition, self.fit.draws, self._trait_table)

    def traces(self) -> Plot:
        return checks.traces(self.fit.traces())

    def cluster_count(self) -> Plot:
        return clusters.cluster_counts({self.fit.model: self.fit.cluster_count().table()})

    def cluster_tree(self) -> Plot:
        found = self.fit.estimates.optimal(self.search.loss)
        if found.n_clusters == 1:
            raise InputError("The estimate is one cluster, so there is no tree.")
        return clusters.cluster_tree(*self.fit.estimates.merges(found.loss), found.names(display_name), found.n_groups)

    def similarity(self) -> Plot:
        found, ordered = self.partition, self.shown.positions[self.shown.order]
        pictured = np.isin(self.shown.order, self.shown.pictured)
        drawn = clusters.similarity(found.similarity(ordered), found.groups[ordered], pictured)
        return self.shown.noted_map(drawn, "similarity")

    def correlation(self) -> Plot:
        drawn = pairs.correlation(self._pairs, self.shown.species, self.shown.pictured, self.shown.groups)
        return self.shown.noted_map(drawn)

    def shared_responses(self) -> Plot:
        community, draws = self.shown.posterior
        if len(self.shown) < 2:
            raise InputError("Shared responses need two species or more.")
        table = species_pairs(as_factor_model(community, draws), community.species, _PROBABILITY)
        drawn = pairs.shared_responses(table, self.shown.species, self.shown.pictured, self.shown.groups)
        return self.shown.noted_map(drawn)

    def network(self) -> Plot:
        if not self.clustered or not self.partition.n_groups:
            drawn = pairs.species_network(self._pairs, self.shown.species)
            return self.shown.noted(drawn, "correlation_pairs")
        found = self.partition
        kept = pairs.strongest_then_first(found.strongest(), MOST_SHOWN)
        table = cluster_pairs(self.fit.draws, found.labels, _PROBABILITY, kept)
        drawn = pairs.cluster_network(table, found.names(display_name)[kept], np.bincount(found.labels)[kept])
        if kept.size == found.n_clusters:
            return drawn
        note = f"The CSV has {kept.size} of the clusters, chosen likewise. In Python, fit.cluster_network() has all."
        return drawn.noting(note)

    def ordination(self) -> Plot:
        groups = self.partition.groups if self.clustered else None
        return ordination.ordination(self.fit.ordination(), groups, self._colours, self._asked)

    def trait_ratios(self) -> Plot:
        if not self.ratios.summary["species"].any():
            raise InputError("No two species with traits share a cluster, so there is no trait ratio.")
        return clusters.trait_ratios(self.ratios.species, self.ratios.summary)

    def fourth_corner(self) -> Plot:
        table = self.fit.trait_effects(standardised=True)
        if table.index.unique("trait").size == 1:
            raise InputError("The run has no traits. Fit it with --traits and --trait-formula.")
        return traits.fourth_corner(table, self.choice.terms, self.fit.community.responses)

    def tree_responses(self) -> Plot:
        signal = self.fit.phylo_signal()
        community = self.fit.community
        assert community.phylogeny is not None
        pruned = community.phylogeny.pruned(self._asked or community.species)
        return traits.tree_responses(pruned, self._standardised, self.choice.terms, signal)

    def weighted_traits(self) -> Plot:
        names = self._curve_covariates
        table = pd.concat(self.fit.weighted_traits(name, _PROBABILITY, self._others) for name in names)
        community = self.fit.community
        assert community.traits is not None
        return traits.weighted_traits(table, community.traits.measures().std(), weighs_amounts(community))

    def coefficients(self) -> Plot:
        table, choice = self._standardised if self._standardise else self.fit.coefficients(), self.choice
        return self._of_chosen(
            effects.coefficients(table, choice.species, choice.terms, not self._asked, self._standardise)
        )

    def coefficient_grid(self) -> Plot:
        choice = self.choice
        return self._of_chosen(
            effects.coefficient_grid(self._standardised, choice.species, choice.terms, not self._asked)
        )

    def response_curves(self) -> Plot:
        community, draws = self.shown.posterior
        covariates = self.choice.covariates
        table = pd.concat(
            response_curves(community, draws, name, _PROBABILITY, self._others) for name in self._curve_covariates
        )
        drawn = curves.response_curves(table, community, covariates, self._asked, self._others)
        return self.shown.noted(drawn, "response_curves")

    def richness_curves(self) -> Plot:
        community, draws = self.fit.community, self.fit.draws
        labels = self.partition.labels + 1 if self.clustered else None
        names = self._curve_covariates
        table = pd.concat(richness_curves(community, draws, labels, name, _PROBABILITY, self._others) for name in names)
        numbers = range(1, self.partition.n_groups + 1) if self.clustered else ()
        groups = {f"cluster {number}": self.partition.groups == number for number in numbers}
        return curves.richness_curves(table, community, groups, self._others)

    def variance_shares(self) -> Plot:
        table, choice = self.fit.variance_shares(None, self._covariate_groups, False), self.choice
        return self._of_chosen(effects.variance_shares(table, choice.species, choice.covariates, not self._asked))

    def mean_shares(self) -> pd.DataFrame:
        """Return each part's share of the variance, averaged over the species, with its interval."""
        shares = self.fit.variance_shares(_PROBABILITY, self._covariate_groups, True)
        return shares.droplevel("species").T.rename_axis(index="part", columns=None)

    def residuals(self) -> Plot:
        return checks.distribution(self.checked.residuals(), self.fit.community.responses).noting(self.checked.note)

    def residual_trends(self) -> Plot:
        drawn = checks.trends(self.checked.trends(*self.shown.posterior), self.choice.covariates)
        return self.shown.noted(drawn.noting(self.checked.note), "check_residuals")

    def calibration(self) -> Plot:
        return checks.calibration(self.checked.calibration(_PROBABILITY)).noting(self.checked.note)

    def totals_check(self) -> Plot:
        return checks.totals(self.fit.check_totals(draws=self._replicates))

    def richness_check(self) -> Plot:
        return checks.richness(self.fit.check_richness(draws=self._replicates))

    def cooccurrence_check(self) -> Plot:
        if (table := cooccurrence_check(Posterior(*self.shown.posterior, self._replicates))).empty:
            raise InputError("There is no pair of species whose co-occurrence could be checked.")
        return self.shown.noted(checks.cooccurrence(table), "check_cooccurrence")

    def autocorrelation(self) -> Plot:
        return checks.autocorrelation(self.fit.autocorrelation())

    def level_correlations(self) -> Plot:
        community, draws = self.shown.posterior
        if not (has_effects(draws) and has_correlations(draws)) or len(self.shown) < 2:
            raise InputError("Correlations by level need factors, and --site-groups, --time or --coordinates.")
        parts = parts_by_name(community.structure, draws, correlated=True)
        table = {
            name: species_pairs(draws_of_part(draws, parts[name]), community.species, _PROBABILITY) for name in parts
        }
        return self.shown.noted_map(ordination.level_correlations(table, self.shown.pictured))

    def spatial_scores(self) -> Plot:
        community = self.fit.community
        scores = ordinate_space(community, self.fit.draws)
        assert community.fitted_sites.points is not None
        coordinates = axes_of(community.structure, community.fitted_sites.points)
        return ordination.spatial_scores(scores, community.structure, coordinates)

    @property
    def _curve_covariates(self) -> list[str | None]:
        """The covariates that were asked for, or one None, which stands for all."""
        return [*(self.choice.covariates or ())] or [None]

    @property
    def _replicates(self) -> int:
        """The number of draws that the checks use: fewer for a larger table."""
        return int(np.clip(_REPLICATED_CELLS // self.fit.community.values.size, 40, 400))

    @functools.cached_property
    def _standardised(self) -> pd.DataFrame:
        return standardised_coefficients(self.fit.community, self.fit.draws, _PROBABILITY)

    @property
    def _asked(self) -> list[str] | None:
        """The names of --show-species, if it was given."""
        return None if self.choice.asked_species is None else self.choice.species

    def _of_chosen(self, drawn: Plot) -> Plot:
        return drawn.noting(self.choice.note())

    @functools.cached_property
    def _pairs(self) -> pd.DataFrame:
        if not has_correlations(self.fit.draws) or len(self.fit.species) < 2:
            raise InputError(
                f"This {self.fit.model} model of {len(self.fit.species)} species has no residual correlations."
            )
        if len(self.shown) < 2:
            raise InputError("A figure of pairs needs two species or more in --show-species.")
        community, draws = self.shown.posterior
        return species_pairs(draws, community.species, _PROBABILITY)


@dataclass(frozen=True)
class Comparison:
    """The figures that span runs, or that need more than a run."""

    fits: Mapping[str, "Fit"]
    search: PartitionSettings
    extras: ReportSettings

    @classmethod
    def of(cls, fits: Mapping[str, "Fit"], settings: Mapping[str, Any]) -> Self:
        return cls(fits, *split(settings, PartitionSettings, ReportSettings))

    def plot(self, name: str) -> Plot:
        """Draw the figure of this name: one that spans the runs, or one of the only run."""
        with styled(self.look):
            return dataclasses.replace(getattr(self._owner(name), name)(), inputs=self.inputs)

    @functools.cached_property
    def look(self) -> Look:
        return look_of(self.extras, [fit.community for fit in self.fits.values()])

    def _owner(self, name: str) -> Self | RunFigures:
        """Return the object whose method draws the figure of this name, or refuse the name."""
        of_one, of_several = figure_names(RunFigures), figure_names(Comparison)
        if name in of_several:
            return self
        if name not in of_one:
            raise InputError(f"There is no figure {name!r}. Choose from: {', '.join(of_one + of_several)}.")
        if len(self.fits) > 1:
            raise InputError(f"The figure {name!r} shows one run. Those of several are: {', '.join(of_several)}.")
        (fit,) = self.fits.values()
        return RunFigures(fit, self.search, self.extras)

    @property
    def inputs(self) -> list[object]:
        """The files behind the runs and the figures."""
        return [*files_of(self.extras).values(), *(one for fit in self.fits.values() for one in fit.inputs)]

    @property
    def clustered(self) -> dict[str, "Fit"]:
        found = {name: fit for name, fit in self.fits.items() if "cluster" in fit.draws}
        if not found:
            raise InputError("None of the runs has clusters to compare. The models dp, dp_c and py_c do.")
        return found

    def partitions(self) -> dict[str, Partition]:
        return {name: fit.partition(**vars(self.search)) for name, fit in self.clustered.items()}

    def table(self) -> pd.DataFrame:
        """Return a row for each clustered run: its numbers of clusters, and whether it has converged."""
        found = self.partitions()
        runs = {name: (fit.model, fit.cluster_count(), found[name]) for name, fit in self.clustered.items()}
        judged = [self.fits[name].diagnostics for name in runs]
        return sensitivity_table(runs).assign(
            converged=[check.overall_shortfall <= 1 for check in judged],
            too_few_factors=[check.too_few_factors for check in judged],
        )

    def cluster_counts(self) -> Plot:
        return clusters.cluster_counts({name: fit.cluster_count().table() for name, fit in self.clustered.items()})

    def sensitivity(self) -> Plot:
        return clusters.sensitivity(self.table())

    def cross_validation(self) -> Plot:
        return checks.cross_validation(_scores(getattr(self.extras.cv, "scores", self.extras.cv), "cv", "log_score"))

    def loo(self) -> Plot:
        return checks.loo(_scores(self.extras.loo, "loo", "elpd_loo"))


def _scores(source: Any, command: str, column: str) -> pd.DataFrame:
    """Read the scores that `command` returned or wrote, or refuse a table that lacks its `column`."""
    if source is None:
        raise InputError(f"This figure needs the result of 'gjamclust {command}'. Pass it as --{command}.")
    table = read_table(source, command)
    if column not in table.columns or not any(name.endswith("difference_se") for name in table.columns):
        raise InputError(f"{table.name} is not the table that 'gjamclust {command}' writes to --out.")
    columns = {name: table.numbers(name) if table.is_numeric(name) else table.texts(name) for name in table.columns}
    return pd.DataFrame(columns, pd.Index(table.labels, name=table.heading or "model"))
