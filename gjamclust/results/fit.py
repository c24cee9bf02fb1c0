"""A fitted joint species distribution model, and what can be read from it."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from gjamclust import keywords
from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import index_of, read_observed
from gjamclust.errors import InputError
from gjamclust.models.factor import FactorModel
from gjamclust.models.registry import Probit
from gjamclust.models.sampler import Description
from gjamclust.results.run import Run
from gjamclust.settings.config import files_of
from gjamclust.settings.declare import Spec, split, takes
from gjamclust.settings.prediction import ChangeSettings, DrawSettings, PredictSettings, ReadingSettings
from gjamclust.settings.results import PartitionSettings, ReportSettings
from gjamclust.tables.rasters import is_layers, names_geotiff
from gjamclust.tables.writing import StoredInput, check_output, write_csv
from gjamclust.wording import Summary

if TYPE_CHECKING:
    from gjamclust.data.traits import Traits
    from gjamclust.posterior.clusters.count import ClusterCount
    from gjamclust.posterior.clusters.groups import Estimates
    from gjamclust.posterior.clusters.partition import CredibleBall, Partition
    from gjamclust.posterior.clusters.trait_ratios import TraitRatios
    from gjamclust.posterior.draws import Draws
    from gjamclust.posterior.ordination import Ordination
    from gjamclust.posterior.parameters import Posterior
    from gjamclust.posterior.site_effects.fitted import DrawsWithEffects
    from gjamclust.posterior.site_effects.parts import Part
    from gjamclust.posterior.trait_effects import NicheRegression
    from gjamclust.prediction.predictor import Predictor
    from gjamclust.prediction.scenarios import Change
    from gjamclust.report.figures.plot import Plot

log = logging.getLogger(__name__)

# The modules that compute are imported where they are used, so that `fit` and `summary` do not wait for them.

_CHECKED_DRAWS = 400


def _level(interval: Any) -> float:
    return PredictSettings(interval=interval).level


def _indexed_like(table: pd.DataFrame, sites: Any) -> pd.DataFrame:
    """With the labels of a DataFrame of sites as they were, so that the two can be aligned."""
    index = index_of(sites)
    return table.rename(index=index, level=0) if index and index.keys() >= set(table.index.unique(0)) else table


class Fit(Run[Probit]):
    """What `fit`, `load` and `resume` return. Tables keep the species in the order of the data.

    `interval` is the probability in a central credible interval. Methods that use the optimal partition take its
    settings, `loss` ("vi" or "binder") and `max_clusters`. Those that predict or check take `draws` (how many evenly
    spaced ones to use), `particles`, `seed` and `jobs`.
    """

    _known: "Estimates | None" = None
    _joined: "DrawsWithEffects | None" = None
    _tests: "tuple[Draws, pd.DataFrame] | None" = None
    _regressed: "tuple[Draws, NicheRegression] | None" = None

    @property
    def model(self) -> str:
        """The name of the model, such as `py_c`."""
        return self.sampler.settings.model

    @property
    def community(self) -> Community:
        """The fitted data: `sites`, `species`, `values`, `terms` and the `design` matrix."""
        return self.sampler.community

    @property
    def draws(self) -> "Draws":
        """Each variable as (chain, draw, ...), read when it is indexed. The first use warns if it has not converged."""
        return self._with_effects(super().draws)

    @property
    def inputs(self) -> list[StoredInput]:
        """The files that the run was made from, which no output replaces."""
        return self.store.inputs(self.community.files)

    @property
    def species(self) -> pd.Index:
        """The fitted species, without those that were dropped."""
        return pd.Index(self.community.species, name="species")

    @property
    def partition_converged(self) -> bool | None:
        """Whether the partition meets its own limits. None for a model without clusters."""
        return self.diagnostics.partition_converged

    def coefficients(self, interval: float = 0.95, standardised: bool = False) -> pd.DataFrame:
        """A row for each species and term: mean, sd, lower, upper and p_positive, on the correlation scale.

        `standardised` gives them for one standard deviation of each term, so that terms can be compared.
        """
        from gjamclust.posterior.coefficients import coefficients, standardised_coefficients

        summarise = standardised_coefficients if standardised else coefficients
        return summarise(self.community, self.draws, _level(interval))

    def response_curves(
        self, covariate: str | None = None, interval: float = 0.95, others: str = "held"
    ) -> pd.DataFrame:
        """The expected response along one covariate or each.

        The `others` are "held" at their median or commonest level, or "moving" with it as at the fitted sites.
        """
        from gjamclust.prediction.curves import response_curves

        return response_curves(self.community, self.draws, covariate, _level(interval), others)

    @takes(PartitionSettings)
    def richness_curves(
        self,
        covariate: str | None = None,
        interval: float = 0.95,
        others: str = "held",
        **partition: Unpack["keywords.Partition"],
    ) -> pd.DataFrame:
        """The expected number of species, in all and in each cluster, along covariates as in `response_curves`."""
        from gjamclust.prediction.curves import richness_curves

        clusters = self._partition(partition).labels + 1 if "cluster" in self.draws else None
        return richness_curves(self.community, self.draws, clusters, covariate, _level(interval), others)

    def variance_shares(
        self, interval: float | None = None, covariate_groups: Any = None, overall: bool = False
    ) -> pd.DataFrame:
        """The shares of each species' latent variance due to each covariate, the factors, and the rest.

        With an `interval`, a species has the rows mean, lower and upper. `covariate_groups` maps names to lists of
        covariates that count together, or is a TOML file that does. `overall` gives the mean over the species.
        """
        from gjamclust.posterior.shares import variance_shares
        from gjamclust.settings.config import read_covariate_groups

        level = None if interval is None else _level(interval)
        groups = None if covariate_groups is None else read_covariate_groups(covariate_groups)
        return variance_shares(self.community, self.draws, level, groups, overall)

    def trait_effects(self, interval: float = 0.95, standardised: bool = False) -> pd.DataFrame:
        """A row for each term and trait, like those of `coefficients`: the change in that coefficient for each unit.

        `standardised` gives them for one standard deviation of both, with each `Intercept` at the mean.
        """
        from gjamclust.posterior.trait_effects import trait_effects

        if self.community.phylogeny is None:
            self._fitted_traits()
        return trait_effects(self.community, self._regression(), _level(interval), standardised)

    def trait_shares(self, interval: float = 0.95) -> pd.DataFrame:
        """The share of each coefficient's variance among the species that the traits explain. It can be negative."""
        from gjamclust.posterior.trait_effects import trait_shares

        self._fitted_traits()
        return trait_shares(self.community, self._regression(), _level(interval))

    def phylo_signal(self, interval: float = 0.95) -> pd.Series:
        """The share that the tree explains of what the traits leave of the coefficients: mean, sd, lower and upper."""
        from gjamclust.posterior.trait_effects import phylo_signal

        if self.community.phylogeny is None:
            raise InputError(f"{self._subject()} has no tree. Fit it with --tree or --taxonomy.")
        return phylo_signal(self._regression(), _level(interval))

    def mean_response(self, interval: float = 0.95) -> pd.DataFrame:
        """The community's mean response: a row for each term, with the coefficient of a species of average traits."""
        from gjamclust.posterior.trait_effects import mean_response

        return mean_response(self.community, self._regression(), _level(interval))

    def weighted_traits(
        self, covariate: str | None = None, interval: float = 0.95, others: str = "held"
    ) -> pd.DataFrame:
        """The community-weighted mean of each trait, along covariates as in `response_curves`."""
        from gjamclust.prediction.curves import weighted_traits

        return weighted_traits(self.community, self._fitted_traits(), self.draws, covariate, _level(interval), others)

    def site_effects(self, interval: float = 0.95) -> pd.DataFrame:
        """The `share` of each level and of space, the `sd` of a level's own intercepts, and the ranges, with units."""
        from gjamclust.posterior.site_effects.parts import has_effects, sizes_and_ranges

        if not has_effects(self.draws):
            raise InputError(f"{self._subject()} has no effects of --site-groups, --time or --coordinates.")
        return sizes_and_ranges(self.community.structure, self.draws, _level(interval))

    def correlation(self, level: str | None = None, due_to: str = "residuals") -> pd.DataFrame:
        """The posterior mean of the residual correlation matrix. For `sdm` it is the identity.

        `level` gives the part that comes from one level, from "(space)" or from "(site)". The parts add up to it.
        `due_to="covariates"` gives instead the correlations that shared responses cause over the fitted sites.
        """
        from gjamclust.posterior.correlation import mean_correlation
        from gjamclust.posterior.site_effects.parts import correlation_of

        draws = self._correlated(due_to, level)
        matrix = mean_correlation(draws) if level is None else correlation_of(draws, self._part(level))
        return pd.DataFrame(matrix, self.species, self.species.rename(None))

    def correlation_pairs(
        self, interval: float = 0.95, level: str | None = None, due_to: str = "residuals"
    ) -> pd.DataFrame:
        """A row for each pair of species, like those of `coefficients`. `support` is that of the likelier sign.

        A pair is `supported` if its interval excludes 0 and its mean is at least 0.05 in size. `level` and `due_to`
        are as in `correlation`.
        """
        from gjamclust.posterior.correlation import has_correlations, species_pairs
        from gjamclust.posterior.site_effects.parts import draws_of_part

        draws = self._correlated(due_to, level)
        if len(self.species) < 2:
            raise InputError(f"{self._subject()} has no pairs to correlate.")
        if not has_correlations(draws):
            raise InputError(f"{self._subject()} has no residual correlations.")
        if level is not None:
            draws = draws_of_part(draws, self._part(level))
        return species_pairs(draws, self.community.species, _level(interval))

    def ordination(self) -> "Ordination":
        """Tables `species` and `sites` on common axes, from draws that are aligned first."""
        from gjamclust.posterior.ordination import ordinate
        from gjamclust.posterior.residuals import Factors, residual_model

        if not issubclass(residual_model(self.draws), Factors):
            raise InputError(
                f"{self._subject()} has no latent factors to ordinate by. The models lvm, dp, dp_c and py_c have them."
            )
        return ordinate(self.community, self.draws)

    def spatial_scores(self) -> "Ordination":
        """Like `ordination`, for the smooth spatial fields alone."""
        from gjamclust.posterior.ordination import ordinate_space

        return ordinate_space(self.community, self.draws)

    def cluster_count(self) -> "ClusterCount":
        """The prior and the posterior of the number of clusters. Print it to see whether they conflict."""
        from gjamclust.posterior.clusters.count import ClusterCount

        return ClusterCount.from_draws(self._cluster_draws(), self.sampler.prior)

    def partition(self, loss: str = "vi", max_clusters: int | None = None) -> "Partition":
        """The optimal partition, with its `n_clusters`, `n_groups` and `expected_loss`. The search runs once.

        Clusters with alike correlations are joined until there are at most `max_clusters`, and no more than atoms.
        """
        asked = PartitionSettings(loss, max_clusters)
        return self.estimates.partition(asked.loss, asked.max_clusters)

    def clusters(self, loss: str = "vi", max_clusters: int | None = None) -> pd.DataFrame:
        """Each species' `cluster` in the optimal partition, its `certainty`, and its `kind`. Groups come first."""
        return self.partition(loss, max_clusters).table()

    @takes(PartitionSettings)
    def cluster_profiles(self, traits: Any = None, **partition: Unpack["keywords.Partition"]) -> pd.DataFrame:
        """A row for each cluster: its kind, correlation within, prevalence, responses, traits, sites and members.

        A response is the members' mean coefficient, not standardised. Without a table of `traits`, they are those that
        the run was fitted with.
        """
        from gjamclust.data.traits import read_traits
        from gjamclust.posterior.clusters.groups import cluster_profiles

        table = None if traits is None else read_traits(traits, self.community.species)
        return cluster_profiles(self.community, self._partition(partition), self.estimates, table)

    def write_clusters(self, out: Any, loss: str = "vi", max_clusters: int | None = None) -> Summary:
        """Write `clusters` to a CSV file, or to nothing if `out` is None, and return the figures of the partition."""
        from gjamclust.posterior.clusters.groups import clarity

        check_output(out, *self.inputs)
        found, count = self.partition(loss, max_clusters), self.cluster_count()
        groups = clarity(found, self.draws)
        table, text = found.table(), f"{groups}\n{count}\n{found}"
        if out is not None:
            write_csv(table, out, float_format="%.4g")
        figures = {**found.figures(), **groups, **count.figures(), "clusters": table}
        figures["converged"] = self.converged and self.partition_converged
        figures["too_few_factors"] = self.diagnostics.too_few_factors
        return Summary(figures, f"{table.round(3).to_string()}\n\n{text}" if out is None else text)

    def similarity(self) -> pd.DataFrame:
        """The posterior probability that two species share a cluster."""
        return self.partition().similarity()

    @takes(PartitionSettings)
    def credible_ball(self, interval: float = 0.95, **partition: Unpack["keywords.Partition"]) -> "CredibleBall":
        """Its `radius` around the optimal partition, and the partitions at its `bounds`."""
        return self._partition(partition).credible_ball(_level(interval))

    @takes(PartitionSettings)
    def cluster_network(self, interval: float = 0.95, **partition: Unpack["keywords.Partition"]) -> pd.DataFrame:
        """A row for each pair of clusters: the mean residual correlation between their species."""
        from gjamclust.posterior.correlation import cluster_pairs

        return cluster_pairs(self.draws, self._partition(partition).labels, _level(interval))

    @takes(PartitionSettings)
    def trait_ratios(
        self,
        traits: Any = None,
        trait_groups: Any = None,
        permutations: int = 999,
        seed: int = 0,
        **partition: Unpack["keywords.Partition"],
    ) -> "TraitRatios":
        """The grouped-trait ratios. `trait_groups` maps names to lists of traits, or is a TOML file that does.

        Without a table of `traits`, they are those that the run was fitted with.
        """
        from gjamclust.data.traits import read_traits
        from gjamclust.posterior.clusters.trait_ratios import grouped_traits, trait_ratios

        permutations = Spec(int, "Size of the null.", low=1, high=100_000).checked("permutations", permutations)
        seed = Spec(int, "Seed of the permutations.", low=0).checked("seed", seed)
        table = self._fitted_traits(False).table if traits is None else read_traits(traits, self.community.species)
        groups = grouped_traits(table, trait_groups)
        return trait_ratios(groups, self._partition(partition).labels, permutations, seed)

    @takes(PartitionSettings)
    def compare_groups(self, groups: Any, **partition: Unpack["keywords.Partition"]) -> pd.DataFrame:
        """The adjusted Rand index between the optimal partition and each column of a table of known groups."""
        from gjamclust.data.traits import read_groups
        from gjamclust.posterior.clusters.trait_ratios import group_agreement

        return group_agreement(read_groups(groups, self.community.species), self._partition(partition).labels)

    @takes(PredictSettings, DrawSettings)
    def predict(self, sites: Any = None, **settings: Unpack["keywords.Predict"]) -> pd.DataFrame:
        """The posterior mean of each species at `sites`, or at the fitted sites, in the units of the data.

        The keywords are the options of `gjamclust predict`. With `given`, each species is predicted from the others
        observed at its site; `given=True` takes them from the fitted table.
        """
        from gjamclust.prediction.extrapolation import RangeCheck
        from gjamclust.prediction.outputs import prediction_tables

        if is_layers(sites):
            raise InputError(f"{sites} names layers, whose result is a map. Use write_predictions('map.tif', layers).")
        request, options = split(settings, PredictSettings, DrawSettings)
        tables = prediction_tables(*self._predicted(request), sites, request, options, RangeCheck(self.community))
        return _indexed_like(pd.concat(tables), sites)

    @takes(PredictSettings, DrawSettings)
    def write_predictions(self, out: Any, sites: Any = None, **settings: Unpack["keywords.Predict"]) -> Summary:
        """Write what `predict` returns to a CSV file, or from layers to a GeoTIFF, a few sites at a time.

        Returns how many sites were predicted, left blank, and outside the fitted range.
        """
        from gjamclust.prediction.extrapolation import RangeCheck
        from gjamclust.prediction.outputs import prediction_tables, write_map
        from gjamclust.tables.numeric_csv import write_numbers

        request, options = split(settings, PredictSettings, DrawSettings)
        inputs = [*files_of(request).values(), *self.inputs]
        if is_layers(sites):
            return write_map(*self._predicted(request), sites, out, request, options, inputs)
        check_output(out, sites, *inputs)
        if names_geotiff(out):
            raise InputError(f"A map such as {out} needs layers: a folder of NAME.tif, or a GeoTIFF with named bands.")
        ranges = RangeCheck(self.community)
        write_numbers(prediction_tables(*self._predicted(request), sites, request, options, ranges), out)
        return ranges.figures()

    @takes(ChangeSettings, DrawSettings, without=["particles", "seed"])
    def change(self, sites: Any, scenario: Any, *, out: Any = None, **settings: Unpack["keywords.Change"]) -> "Change":
        """Tables `species` and `sites` of what is gained and lost under a scenario, for two tables or sets of layers.

        They are also written into the folder `out`, which layers need for their map.
        """
        from gjamclust.prediction.scenarios import change

        request, options = split(settings, ChangeSettings, DrawSettings)
        found = change(self.community, self.draws, (sites, scenario), out, request, options, self.inputs)
        return dataclasses.replace(found, sites=_indexed_like(found.sites, sites))

    @takes(PredictSettings, DrawSettings, without=["type"])
    def richness(self, sites: Any = None, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """The number of species that a survey of each site would find: mean, sd, median and interval."""
        return self.predict(sites, type="richness", **settings)

    @takes(PredictSettings, DrawSettings, without=["type"])
    def communities(self, sites: Any = None, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """Joint draws of all the species, indexed by site and draw."""
        return self.predict(sites, type="communities", **settings)

    @takes(PredictSettings, DrawSettings, without=["type"])
    def predict_missing(self, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """The missing cells of the fitted table, each given the rest of its site."""
        return self.predict(type="missing", **settings)

    @takes(ReadingSettings, DrawSettings)
    def evaluate(
        self,
        occurrences: Any = None,
        sites: Any = None,
        given: Any = None,
        *,
        out: Any = None,
        **settings: Unpack["keywords.Evaluate"],
    ) -> pd.DataFrame:
        """Each species' scores on other data, or else at the fitted sites, where they are too hopeful.

        `given=True` predicts each species from the others in the scored table.
        """
        from gjamclust.prediction.scores import evaluate, fitted_scores

        reading, options = split(settings, ReadingSettings, DrawSettings)
        check_output(out, occurrences, sites, given, *self.inputs)
        if occurrences is not None:
            scored_sites, values = read_observed(self.community, occurrences, sites, **vars(reading))
            table = evaluate(self.community, self.draws, scored_sites, values, given, options)
        elif sites is not None or reading != ReadingSettings():
            raise InputError("Give the occurrences to score. Without them, all the fitted sites are scored.")
        else:
            table = fitted_scores(self.community, self.draws, given, options)
        if out is not None:
            write_csv(table, out)
        return table

    @takes(DrawSettings, without=["effects"])
    def loo(self, **settings: Unpack["keywords.Loo"]) -> pd.DataFrame:
        """PSIS-LOO, its Pareto k, and WAIC for each fitted site. `gjamclust.loo` totals and compares them."""
        from gjamclust.posterior.residuals import residual_model
        from gjamclust.prediction.loo import site_criteria

        (options,) = split(settings, DrawSettings)
        if options.effects == "none":
            raise InputError("LOO takes no effects='none': without their effects, the sites are not independent.")
        posterior = self._posterior(options, residual_model(self.draws).loo_draws)
        return site_criteria(posterior, options.seed, options.particles, options.jobs)

    @takes(DrawSettings)
    def residuals(self, normal: bool = False, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Randomised quantile residuals, sites by species: uniform under a right model, or else `normal` scores."""
        from gjamclust.prediction.checks import quantile_residuals

        values = quantile_residuals(self._predictor(settings), normal)
        return pd.DataFrame(values, pd.Index(self.community.sites, name="site"), self.species.rename(None))

    @takes(DrawSettings)
    def check_residuals(self, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Each species' mean residual in bins of its predictions and of each covariate, with a test for a trend."""
        from gjamclust.prediction.checks import residual_trends

        return residual_trends(self._predictor(settings))

    @takes(DrawSettings)
    def check_calibration(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """The share of presences among the fitted cells with each predicted probability, and the range expected."""
        from gjamclust.prediction.checks import calibration_check

        return calibration_check(self._predictor(settings), _level(interval))

    @takes(DrawSettings)
    def check_totals(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Each species' number of zeros and its total, as observed and in replicates of the fitted table."""
        from gjamclust.prediction.checks import totals_check

        (options,) = split(settings, DrawSettings)
        return totals_check(self._posterior(options, _CHECKED_DRAWS), _level(interval), options.seed)

    @takes(DrawSettings)
    def check_richness(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """The number of sites with each richness, as observed and in replicates of the fitted table."""
        from gjamclust.prediction.checks import richness_check

        (options,) = split(settings, DrawSettings)
        return richness_check(self._posterior(options, _CHECKED_DRAWS), _level(interval), options.seed)

    @takes(DrawSettings)
    def check_cooccurrence(self, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """The number of sites that each pair of species shares, as observed and in replicates of the fitted table."""
        from gjamclust.prediction.checks import cooccurrence_check

        (options,) = split(settings, DrawSettings)
        return cooccurrence_check(self._posterior(options, _CHECKED_DRAWS), options.seed)

    def dependence(self) -> pd.DataFrame:
        """Moran's I of the residuals, and its z, by each grouping or coordinates that the model leaves out."""
        return self._tested(self.draws).copy()

    def autocorrelation(self) -> pd.DataFrame:
        """Moran's I of the residuals in classes of distance, beyond the covariates and beyond any site effects."""
        from gjamclust.posterior.dependence import autocorrelation

        return autocorrelation(self.community, self.draws)

    def traces(self) -> pd.DataFrame:
        """The draws of the worst-mixing and of a typical quantity of each kind, indexed by chain and draw."""
        from gjamclust.posterior.traces import worst_and_median_traces

        return worst_and_median_traces(self.draws, self.store.quantities, self.diagnostics)

    @takes(PartitionSettings, ReportSettings)
    def plot(self, name: str, **settings: Unpack["keywords.Report"]) -> "Plot":
        """One figure of the report, by the name of its file. The keywords are those of `report`."""
        from gjamclust.report.catalogue import Comparison

        return Comparison.of({run_name(self): self}, settings).plot(name)

    @takes(PartitionSettings, ReportSettings)
    def report(self, out: Any, **settings: Unpack["keywords.Report"]) -> Path:
        """Write the report into the folder `out`, and return the path of its page. See `write_report`."""
        from gjamclust.report.catalogue import Comparison
        from gjamclust.report.sections import write_report

        return write_report(Comparison.of({run_name(self): self}, settings), out)

    @property
    def estimates(self) -> "Estimates":
        """What `partition` and the report draw on: the optimal partitions, and the order in which clusters join."""
        self._cluster_draws()
        return self._estimates()

    def _estimates(self) -> "Estimates":
        """Without a warning, and made again if the draws are read anew."""
        from gjamclust.posterior.clusters.groups import Estimates

        if self._known is None or self._known.draws is not self._draws:
            assert self.sampler.prior is not None
            self._known = Estimates(self._draws, self.community.species, self.sampler.prior.atoms)
        return self._known

    def _partition(self, settings: Mapping[str, Any]) -> "Partition":
        return self.partition(**vars(split(settings, PartitionSettings)[0]))

    def _posterior(self, options: DrawSettings, default: int) -> "Posterior":
        from gjamclust.posterior.parameters import Posterior

        return Posterior(self.community, self.draws, options.draws or default, options.effects != "none")

    def _with_effects(self, draws: "Draws") -> "Draws":
        from gjamclust.posterior.site_effects.fitted import DrawsWithEffects
        from gjamclust.posterior.site_effects.parts import has_effects
        from gjamclust.store.reader import chain_states

        if not has_effects(draws):
            return draws
        if self._joined is None or self._joined["beta"] is not draws["beta"]:
            assert isinstance(self.sampler, FactorModel)
            self._joined = DrawsWithEffects.of_run(self.sampler, draws, functools.partial(chain_states, self.store))
        return self._joined

    def _correlated(self, due_to: str, level: str | None) -> "Draws":
        """The draws whose residual correlations are those asked for."""
        from gjamclust.posterior.correlation import as_factor_model

        if Spec(str, "The cause.", choices=("residuals", "covariates")).checked("due_to", due_to) == "residuals":
            return self.draws
        if level is not None:
            raise InputError("Only the residual correlations have levels. Leave out --level or --due-to.")
        return as_factor_model(self.community, self.draws)

    def _predictor(self, settings: Mapping[str, Any]) -> "Predictor":
        from gjamclust.prediction.predictor import predictor_for

        return predictor_for(self.community, self.draws, split(settings, DrawSettings)[0], False, _CHECKED_DRAWS)

    def _fitted_traits(self, modelled: bool = True) -> "Traits":
        traits = self.community.traits
        if traits is None or (modelled and not traits.formula.covariates):
            raise InputError(f"{self._subject()} has no traits. Fit it with --traits and --trait-formula.")
        return traits

    def _regression(self) -> "NicheRegression":
        """Made again if the draws are read anew."""
        from gjamclust.posterior.trait_effects import NicheRegression, caveat

        if self._regressed is None and (text := caveat(self.community)):
            log.warning(f"Warning: {text}")
        if self._regressed is None or self._regressed[0] is not self._draws:
            found = NicheRegression.of(self.community, self.draws, self.sampler.constants, self.settings.seed)
            self._regressed = (self._draws, found)
        return self._regressed[1]

    def _predicted(self, request: PredictSettings) -> tuple[Community, "Draws"]:
        """The species to predict, and their draws."""
        if request.new_species is None:
            return self.community, self.draws
        from gjamclust.prediction.new_species import new_species

        return new_species(self.community, self.draws, self.sampler.constants, self.settings.seed, request)

    def _part(self, level: str) -> "Part":
        from gjamclust.posterior.site_effects.parts import has_effects, part_named

        if not has_effects(self.draws):
            raise InputError(f"{self._subject()} has no levels, so its correlations have no parts.")
        return part_named(self.community.structure, self.draws, level)

    def _description(self) -> Description:
        described = self.sampler.describe()
        if "cluster" in self._draws and self._length:
            from gjamclust.posterior.clusters.count import ClusterCount
            from gjamclust.posterior.clusters.groups import clarity

            count = ClusterCount.from_draws(self._draws, self.sampler.prior)
            groups = clarity(self._estimates().partition(), self._draws)
            figures = {"n_clusters": count.figures(), "groups": dict(groups)}
            described |= Description(figures, {"Groups": str(groups), "Clusters": str(count)})
        if self.community.structure and self._length:
            from gjamclust.report.dependence import of_effects

            described |= of_effects(self.community.structure, self._draws)
        return described | self._of_dependence()

    def _of_dependence(self) -> Description:
        """An unfinished run is not tested."""
        sites = self.community.fitted_sites
        if not self.finished or not (sites.suspects or sites.points is not None):
            return Description({"dependence": None})
        from gjamclust.report.dependence import of_dependence

        return of_dependence(self._tested(self._with_effects(self._draws)), self.sampler, self.store.name)

    def _tested(self, draws: "Draws") -> pd.DataFrame:
        """Made again if the draws are read anew."""
        from gjamclust.posterior.dependence import dependence_tests

        if self._tests is None or self._tests[0] is not draws:
            self._tests = (draws, dependence_tests(self.community, draws))
        return self._tests[1]

    def _warn_at_end(self) -> None:
        super()._warn_at_end()
        for warning in self._of_dependence().warnings:
            log.warning(f"Warning: {warning}")

    def _subject(self) -> str:
        return f"This {self.model} model of {len(self.species)} species"

    def _cluster_draws(self) -> "Draws":
        if "cluster" not in self.sampler.variables:
            raise InputError(f"{self._subject()} has no clusters. The models dp, dp_c and py_c have them.")
        return self.draws


def run_name(fit: Fit) -> str:
    """A run goes by the name of its file, or of its model if it has none."""
    return fit.path.stem if fit.path else fit.model
