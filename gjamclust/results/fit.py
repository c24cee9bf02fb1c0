"""A fitted joint species distribution model, and what can be read from it."""

import copy
import dataclasses
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import pandas as pd

from gjamclust import keywords
from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import index_of, read_observed
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.traits import Traits, read_groups, read_traits
from gjamclust.errors import InputError
from gjamclust.models.factor import FactorModel
from gjamclust.models.registry import Probit
from gjamclust.models.sampler import Description
from gjamclust.posterior import coefficients, correlation, dependence, trait_effects
from gjamclust.posterior.centring import association_draws
from gjamclust.posterior.clusters.choice import Groupings
from gjamclust.posterior.clusters.count import ClusterCount
from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.posterior.clusters.groups import Estimates
from gjamclust.posterior.clusters.partition import CredibleBall, Partition
from gjamclust.posterior.clusters.profiles import cluster_profiles
from gjamclust.posterior.clusters.trait_ratios import TraitRatios, group_agreement, grouped_traits, trait_ratios
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.hurdle import amount_draws
from gjamclust.posterior.occupancy import Occupancy, describe_doubts, detectability, detection_coefficients
from gjamclust.posterior.ordination import Ordination, ordinate, ordinate_space
from gjamclust.posterior.parameters import Posterior, refuse_unread_variables
from gjamclust.posterior.residuals import Factors, residual_model
from gjamclust.posterior.site_effects import parts
from gjamclust.posterior.site_effects.fitted import DrawsWithEffects, effects_of, unit_slopes
from gjamclust.posterior.traces import worst_and_median_traces
from gjamclust.posterior.trait_effects import SignalDraws, TraitRegression
from gjamclust.prediction import checks, curves
from gjamclust.prediction.contrasts import contrasts
from gjamclust.prediction.extrapolation import RangeCheck
from gjamclust.prediction.loo import site_criteria
from gjamclust.prediction.new_species import new_species
from gjamclust.prediction.outputs import prediction_tables, write_map
from gjamclust.prediction.predictor import Predictor, predictor_for
from gjamclust.prediction.scenarios import Change, change
from gjamclust.prediction.scores import evaluate, fitted_scores
from gjamclust.prediction.sets import Sets, mean_responses, species_sets
from gjamclust.report.dependence import of_dependence, of_effects
from gjamclust.results.run import Run
from gjamclust.settings.config import files_of, read_covariate_groups
from gjamclust.settings.declare import Spec, option, split, takes
from gjamclust.settings.prediction import ChangeSettings, DrawSettings, PredictSettings, ReadingSettings
from gjamclust.settings.results import FigureSettings, GroupingSettings, PartitionSettings, ReportSettings
from gjamclust.store.reader import chain_states
from gjamclust.tables.rasters import is_layers, names_geotiff
from gjamclust.tables.writing import StoredInput, check_output, write_csv, write_numbers
from gjamclust.wording import Summary, resume_command, tell, warn

if TYPE_CHECKING:  # Matplotlib is slow to load, so only the methods that draw import the figures.
    from gjamclust.report.figures.plot import Plot

_CHECKED_DRAWS = 400


def _probability(interval: Any) -> float:
    """Return the keyword `interval` as a probability, or refuse it."""
    return PredictSettings(interval=interval).interval or 0.95


def _indexed_like(table: pd.DataFrame, sites: Any) -> pd.DataFrame:
    """Return the table with the index labels of the user's DataFrame of `sites`, so that the two align."""
    index = index_of(sites)
    if index and index.keys() >= set(table.index.unique(0)):
        return table.rename(index=index, level=0)
    return table


class Fit(Run[Probit]):
    """What `fit`, `load` and `resume` return. Tables keep the species in the order of the data.

    `interval` is the probability in a central credible interval. Methods that use groups of species take the
    keywords of `grouping`. Those that predict or check take `draws` (how many evenly spaced ones to use), `particles`,
    `seed` and `jobs`. After a hurdle, `part` is "presence" or "amount": see `of_part`.
    """

    _whole: "Fit | None" = None
    _hurdle_part: str | None = None
    """These two are set in what `of_part` returns."""

    @property
    def model(self) -> str:
        """The name of the model, such as `py_c`."""
        return self.sampler.settings.model

    @cached_property
    def community(self) -> Community:
        """The fitted data: `sites`, `species`, `values`, `terms` and the `design` matrix."""
        community = self.sampler.community
        return dataclasses.replace(community, part=self._hurdle_part) if self._hurdle_part else community

    @property
    def draws(self) -> Draws:
        """Each variable as (chain, draw, ...), read when it is indexed. The first use warns if it has not converged."""
        self._check_draws()
        return self._draws_with_effects

    @property
    def association_draws(self) -> Draws:
        """The `draws` behind correlations, ordinations and guilds. For reads, their loadings are centred."""
        draws = self.draws
        return self._association_draws if self.community.is_composition else draws

    @property
    def inputs(self) -> list[StoredInput]:
        """The files that the run was made from, which no output replaces."""
        return self.store.inputs()

    @property
    def species(self) -> pd.Index:
        """The fitted species, without those that were dropped."""
        return pd.Index(self.community.species, name="species")

    @property
    def partition_converged(self) -> bool | None:
        """Whether the chains agree on the mixture's clusters. None for a model without any."""
        return self.diagnostics.partition_converged

    @property
    def has_grouping(self) -> bool:
        """Whether the species can be grouped, as they can unless the model is `sdm` without covariates."""
        return self._groupings.possible

    def of_part(self, part: str | None) -> Self:
        """Return the fit whose results describe one `part` of its hurdle: "presence", or the "amount" where present.

        Without a part, results on the model's scale are of presence, and those in the data's units are of both parts
        together. Guilds are always those of presence, and checks and scores always of the whole.
        """
        if part is None or PredictSettings(part=part).part == self._hurdle_part:
            return self
        if not self.community.hurdle_species:
            if part == "presence" and ResponseTypes(self.community.responses).binary.all():
                return self
            raise InputError(f"{self._subject()} has no hurdle, so it has no parts. Leave out --part.")
        self._check_draws()
        if part not in self._parts:
            view = copy.copy(self)
            view._forget()
            view._whole, view._hurdle_part = self._whole or self, part
            self._parts[part] = view
        return self._parts[part]

    def coefficients(self, interval: float = 0.95, standardised: bool = False, part: str | None = None) -> pd.DataFrame:
        """Return each species' coefficients on the correlation scale: mean, sd, lower, upper and p_positive.

        `standardised` gives them for one standard deviation of each term, so that terms can be compared.
        """
        table = coefficients.standardised_coefficients if standardised else coefficients.coefficients
        return table(*self._of(part), _probability(interval))

    def response_curves(
        self,
        covariate: str | None = None,
        interval: float = 0.95,
        others: str = "held",
        by: str | None = None,
        part: str | None = None,
    ) -> pd.DataFrame:
        """Return the expected response of each species along one covariate, or along each.

        The `others` are "held" at their median or commonest level, or "moving" with it as at the fitted sites.
        `by` names a category, or is "auto" for any that interacts: there is then a line for each `level`.
        """
        return curves.response_curves(*self._of(part), covariate, _probability(interval), others, by)

    @takes(GroupingSettings, DrawSettings, without=["particles", "seed"])
    def contrasts(
        self,
        covariate: str,
        within: str | None = None,
        sets: Any = None,
        interval: float = 0.95,
        traits: Any = None,
        own_sites: bool = False,
        part: str | None = None,
        **settings: Unpack["keywords.Contrasts"],
    ) -> pd.DataFrame:
        """Return a number's slope, or each level's difference from the reference, in the units of the data.

        They are averaged over the fitted sites, for each species, for richness, and for the total of any amounts.
        `within` names a category, and gives them at each of its levels and less those at its reference. `sets` adds
        sets of species: "clusters", a rank of the taxonomy, or a column of the fitted traits or of the table `traits`.
        `effects="none"` asks about new plots, and not the fitted ones. `own_sites` averages each level of `within` over
        its own sites, for levels that lie in different parts of a gradient.
        """
        grouping = {name: value for name, value in settings.items() if name in GroupingSettings.specs()}
        options = split(settings, GroupingSettings, DrawSettings)[1]
        asked = self._sets(sets, traits, **grouping), _probability(interval), options, own_sites
        fit = self.of_part(part)
        return contrasts(fit.community, fit.draws, covariate, within, *asked)

    @takes(GroupingSettings)
    def richness_curves(
        self,
        covariate: str | None = None,
        interval: float = 0.95,
        others: str = "held",
        by: str | None = None,
        **settings: Unpack["keywords.Grouping"],
    ) -> pd.DataFrame:
        """Return the expected richness, in all and by guild or cluster, along covariates as in `response_curves`."""
        clusters = self.grouping(**settings).labels + 1 if self.has_grouping else None
        return curves.richness_curves(
            self.community, self.draws, clusters, covariate, _probability(interval), others, by
        )

    def variance_shares(
        self,
        interval: float | None = None,
        covariate_groups: Any = None,
        overall: bool = False,
        part: str | None = None,
    ) -> pd.DataFrame:
        """Return the shares of each species' latent variance due to each covariate, the factors, and the rest.

        With an `interval`, a species has the rows mean, lower and upper. `covariate_groups` maps names to lists of
        covariates that count together, or is a TOML file that does. `overall` gives the mean over the species.
        """
        probability = None if interval is None else _probability(interval)
        groups = None if covariate_groups is None else read_covariate_groups(covariate_groups)
        return coefficients.variance_shares(*self._of(part), probability, groups, overall)

    def trait_effects(
        self, interval: float = 0.95, standardised: bool = False, part: str | None = None
    ) -> pd.DataFrame:
        """Return the change in each term's coefficient for a unit of each trait, in rows like `coefficients`.

        `standardised` gives them for one standard deviation of both, with each `Intercept` at the mean.
        """
        if self.community.phylogeny is None:
            self._fitted_traits()
        regression = self.of_part(part)._regression
        return trait_effects.trait_effects(self.community, regression, _probability(interval), standardised)

    def trait_shares(self, interval: float = 0.95, part: str | None = None) -> pd.DataFrame:
        """Return the share of each coefficient's variance among species that traits explain. It can be negative."""
        self._fitted_traits()
        return trait_effects.trait_shares(self.community, self.of_part(part)._regression, _probability(interval))

    def phylo_signal(self, interval: float = 0.95, part: str | None = None) -> pd.Series:
        """Return the share that the tree explains of what the traits leave of the coefficients' variance.

        It has a mean, sd and interval, and `p_positive`, the probability that it is not 0.
        """
        if self.community.phylogeny is None:
            raise InputError(f"{self._subject()} has no tree. Fit it with --tree or --taxonomy.")
        self._warn_of_caveat()
        return trait_effects.phylo_signal(self.of_part(part).draws, _probability(interval))

    def mean_response(
        self,
        interval: float = 0.95,
        sets: Any = None,
        standardised: bool = False,
        traits: Any = None,
        part: str | None = None,
    ) -> pd.DataFrame:
        """Return the community's mean response: for each term, the coefficient of a species of average traits.

        With `sets` and `traits` as in `contrasts`, return instead the mean coefficients of each set's species.
        `standardised` is as in `coefficients`.
        """
        if members := self._sets(sets, traits):
            return mean_responses(*self._of(part), members, _probability(interval), standardised)
        regression = self.of_part(part)._regression
        return trait_effects.mean_response(self.community, regression, _probability(interval), standardised)

    def weighted_traits(
        self, covariate: str | None = None, interval: float = 0.95, others: str = "held", by: str | None = None
    ) -> pd.DataFrame:
        """Return the community-weighted mean of each trait, along covariates as in `response_curves`."""
        traits = self._fitted_traits()
        return curves.weighted_traits(self.community, traits, self.draws, covariate, _probability(interval), others, by)

    @takes(DrawSettings)
    def occupancy(self, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return the probability that each species occupies each fitted site, given all the visits there."""
        return self._occupancy(settings).table()

    @takes(DrawSettings)
    def corrected_richness(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return the number of species `seen` on the visits to each site, and the mean and interval of those there."""
        return self._occupancy(settings).by_site(_probability(interval))

    @takes(DrawSettings)
    def detection(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return each species' shares of sites `seen` and `occupied`, its `chance` on a visit, and `visits_needed`.

        So many visits see it with probability 0.95, and those made `found` it with this probability. It is `doubtful`
        if that is under 0.3, or if it was `seen_again` at no site.
        """
        shares = self._occupancy(settings).by_species(_probability(interval))
        return shares.join(detectability(self.community, self.draws, _probability(interval)))

    def detection_coefficients(self, interval: float = 0.95, standardised: bool = False) -> pd.DataFrame:
        """Return each species' effects on the probit of detection, in rows like `coefficients`."""
        return detection_coefficients(self.community, self.draws, _probability(interval), standardised)

    def site_effects(self, interval: float = 0.95, part: str | None = None) -> pd.DataFrame:
        """Return the `share` of each level and of space, the `sd` of intercepts and slopes, and the ranges."""
        if not parts.has_effects(self.draws):
            raise InputError(f"{self._subject()} has no effects of --site-groups, --time or --coordinates.")
        return parts.sizes_and_ranges(*self._of(part), _probability(interval))

    def unit_slopes(self, interval: float = 0.95, part: str | None = None) -> pd.DataFrame:
        """Return each unit's own coefficient of each term whose slope varies, in rows like `coefficients`."""
        community, draws = self._of(part)
        if not community.structure.slopes or not (effects := effects_of(draws)):
            raise InputError(f"{self._subject()} has no slopes by level, as (x | plot) in a formula gives.")
        return unit_slopes(community, effects, _probability(interval))

    def correlation(self, level: str | None = None, due_to: str = "residuals", part: str | None = None) -> pd.DataFrame:
        """Return the posterior mean of the residual correlation matrix. For `sdm` it is the identity.

        `level` gives the part that comes from one level, from "(space)" or from "(site)". The parts add up to it.
        `due_to="covariates"` gives instead the correlations that shared responses cause over the fitted sites.
        """
        draws = self.of_part(part)._correlated(due_to, level)
        if level is None:
            matrix = correlation.mean_correlation(draws)
        else:
            matrix = parts.correlation_of(draws, self._part(level))
        return pd.DataFrame(matrix, self.species, self.species.rename(None))

    def correlation_pairs(
        self, interval: float = 0.95, level: str | None = None, due_to: str = "residuals", part: str | None = None
    ) -> pd.DataFrame:
        """Return each pair's correlation, in rows like `coefficients`. `support` is that of the likelier sign.

        A pair is `supported` if its interval excludes 0 and its mean is at least 0.05 in size. `level` and `due_to`
        are as in `correlation`.
        """
        draws = self.of_part(part)._correlated(due_to, level)
        if len(self.species) < 2:
            raise InputError(f"{self._subject()} has no pairs to correlate.")
        if not correlation.has_correlations(draws):
            raise InputError(f"{self._subject()} has no residual correlations.")
        if level is not None:
            draws = parts.draws_of_part(draws, self._part(level))
        return correlation.species_pairs(draws, self.community.species, _probability(interval))

    def ordination(self, part: str | None = None) -> Ordination:
        """Return the tables `species` and `sites` on common axes, from draws that are aligned first."""
        if not issubclass(residual_model(self.draws), Factors):
            raise InputError(
                f"{self._subject()} has no latent factors to ordinate by. The models lvm, dp, dp_c and py_c have them."
            )
        return ordinate(*self._of(part))

    def spatial_scores(self, part: str | None = None) -> Ordination:
        """Return an `ordination` of the smooth spatial fields alone."""
        return ordinate_space(*self._of(part))

    def cluster_count(self) -> ClusterCount:
        """Return the prior and the posterior of the number of clusters. Print it to see whether they conflict."""
        return ClusterCount.from_draws(self._cluster_draws(), self.sampler.prior)

    def partition(self, loss: str = "vi", max_clusters: int | None = None) -> Partition:
        """Return the mixture's optimal partition, with its `n_clusters`, `n_groups` and `expected_loss`.

        Clusters with alike correlations are joined until there are at most `max_clusters`, and no more than atoms.
        """
        asked = PartitionSettings(loss, max_clusters)
        found = self.estimates.partition(asked.loss, asked.max_clusters)
        self._warn_if_labels_unconverged()
        return found

    @takes(GroupingSettings)
    def grouping(self, **settings: Unpack["keywords.Grouping"]) -> Grouping:
        """Return the guilds or the mixture's partition, with their `labels`, `n_groups`, `table()` and `summary()`."""
        (asked,) = split(settings, GroupingSettings)
        self._check_draws()
        found = self._groupings.choose(asked)
        if found.method == "mixture":
            self._warn_if_labels_unconverged()
        return found

    @takes(GroupingSettings)
    def clusters(
        self, loss: str | None = None, max_clusters: int | None = None, **settings: Unpack["keywords.Clusters"]
    ) -> pd.DataFrame:
        """Return each species' guild or `cluster`, its `certainty`, `kind` and `strength`. Groups come first."""
        return self.grouping(loss=loss, max_clusters=max_clusters, **settings).table()

    @takes(GroupingSettings)
    def cluster_profiles(self, traits: Any = None, **settings: Unpack["keywords.Grouping"]) -> pd.DataFrame:
        """Return each guild's or cluster's stability, correlation, prevalence, responses, traits, sites and members.

        A response is the members' mean coefficient, not standardised. Without a table of `traits`, they are those that
        the run was fitted with.
        """
        table = None if traits is None else read_traits(traits, self.community.species)
        return cluster_profiles(self.community, self.grouping(**settings), self.association_draws, table)

    @takes(GroupingSettings)
    def write_clusters(
        self,
        out: Any,
        loss: str | None = None,
        max_clusters: int | None = None,
        **settings: Unpack["keywords.Clusters"],
    ) -> Summary:
        """Write `clusters` to a CSV file, or to nothing if `out` is None, and return the figures of the grouping."""
        check_output(out, *self.inputs)
        found = self.grouping(loss=loss, max_clusters=max_clusters, **settings)
        table, groups = found.table(), found.summary()
        figures = {**groups, "n_clusters": found.n_clusters, "clusters": table, "converged": self.converged}
        figures["too_few_factors"] = self.diagnostics.too_few_factors
        text = str(groups)
        if "cluster" in self.draws:
            figures |= self.cluster_count().figures()
        if isinstance(found, Partition):
            figures |= found.figures() | {"converged": self.converged and self.partition_converged}
            text += f"\n{self.cluster_count()}"
        if out is None:
            text = f"{table.round(3).to_string()}\n\n{text}"
        else:
            write_csv(table, out, float_format="%.4g")
        return Summary(figures, text)

    def similarity(self) -> pd.DataFrame:
        """Return the posterior probability that each two species share a cluster of the mixture."""
        return self.partition().similarity()

    @takes(PartitionSettings)
    def credible_ball(self, interval: float = 0.95, **partition: Unpack["keywords.Partition"]) -> CredibleBall:
        """Return the credible ball around the mixture's partition: its `radius`, and the partitions at its `bounds`."""
        (asked,) = split(partition, PartitionSettings)
        return self.partition(asked.loss, asked.max_clusters).credible_ball(_probability(interval))

    @takes(GroupingSettings)
    def cluster_network(self, interval: float = 0.95, **settings: Unpack["keywords.Grouping"]) -> pd.DataFrame:
        """Return the mean residual correlation between the species of each pair of guilds or clusters."""
        labels = self.grouping(**settings).labels
        if not correlation.has_correlations(self.draws):
            raise InputError(f"{self._subject()} has no residual correlations.")
        return correlation.cluster_pairs(self.association_draws, labels, _probability(interval))

    @takes(GroupingSettings)
    def trait_ratios(
        self,
        traits: Any = None,
        trait_groups: Any = None,
        permutations: int = 999,
        seed: int = 0,
        **settings: Unpack["keywords.Grouping"],
    ) -> TraitRatios:
        """Return how alike the traits are within guilds or clusters, as grouped-trait ratios with a permutation test.

        `trait_groups` maps names to lists of traits, or is a TOML file that does. Without a table of `traits`, they are
        those that the run was fitted with.
        """
        permutations = Spec(int, "Size of the null.", low=1, high=100_000).checked("permutations", permutations)
        seed = Spec(int, "Seed of the permutations.", low=0).checked("seed", seed)
        table = self._fitted_traits(False).table if traits is None else read_traits(traits, self.community.species)
        groups = grouped_traits(table, trait_groups)
        return trait_ratios(groups, self.grouping(**settings).separate_labels, permutations, seed)

    @takes(GroupingSettings)
    def compare_groups(self, groups: Any, **settings: Unpack["keywords.Grouping"]) -> pd.DataFrame:
        """Return the adjusted Rand index between the guilds or clusters and each column of a table of known groups."""
        return group_agreement(read_groups(groups, self.community.species), self.grouping(**settings).separate_labels)

    @takes(PredictSettings, DrawSettings)
    def predict(self, sites: Any = None, **settings: Unpack["keywords.Predict"]) -> pd.DataFrame:
        """Return the posterior mean of each species at `sites`, or at the fitted sites, in the units of the data.

        The keywords are the options of `gjamclust predict`. With `given`, each species is predicted from the others
        observed at its site; `given=True` takes them from the fitted table.
        """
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
    def change(self, sites: Any, scenario: Any, *, out: Any = None, **settings: Unpack["keywords.Change"]) -> Change:
        """Return the tables `species` and `sites` of what is gained and lost from `sites` to a `scenario`.

        Both are tables, or both are layers. The results are also written into the folder `out`, which layers need.
        """
        request, options = split(settings, ChangeSettings, DrawSettings)
        found = change(self.community, self.draws, (sites, scenario), out, request, options, self.inputs)
        return dataclasses.replace(found, sites=_indexed_like(found.sites, sites))

    @takes(PredictSettings, DrawSettings, without=["type", "part"])
    def richness(self, sites: Any = None, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """Return the number of species that a survey of each site would find: mean, sd, median and interval."""
        return self.predict(sites, type="richness", **settings)

    @takes(PredictSettings, DrawSettings, without=["type", "part"])
    def communities(self, sites: Any = None, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """Return joint draws of all the species, indexed by site and draw."""
        return self.predict(sites, type="communities", **settings)

    @takes(PredictSettings, DrawSettings, without=["type", "part"])
    def predict_missing(self, **settings: Unpack["keywords.PredictOneType"]) -> pd.DataFrame:
        """Predict the missing cells of the fitted table, each given the rest of its site."""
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
        """Return each species' scores on other data, or else at the fitted sites, where they are too hopeful.

        `given=True` predicts each species from the others in the scored table.
        """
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
        """Return PSIS-LOO, its Pareto k, and WAIC for each fitted site. `gjamclust.loo` totals and compares them."""
        (options,) = split(settings, DrawSettings)
        if options.effects == "none":
            raise InputError("LOO takes no effects='none': without their effects, the sites are not independent.")
        posterior = self._posterior(options, residual_model(self.draws).loo_draws)
        return site_criteria(posterior, options.seed, options.particles, options.jobs)

    @takes(DrawSettings)
    def residuals(self, normal: bool = False, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return randomised quantile residuals, sites by species: uniform under a right model, or `normal` scores."""
        values = checks.quantile_residuals(self._predictor(settings), normal)
        return pd.DataFrame(values, pd.Index(self.community.sites, name="site"), self.species.rename(None))

    @takes(DrawSettings)
    def check_residuals(self, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return each species' mean residual in bins of its predictions and of each covariate, with a trend test."""
        return checks.residual_trends(self._predictor(settings))

    @takes(DrawSettings)
    def check_calibration(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return the share of presences among the fitted cells of each predicted probability, and its due range."""
        return checks.calibration_check(self._predictor(settings), _probability(interval))

    @takes(DrawSettings)
    def check_totals(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return each species' number of zeros and its total, as observed and in replicates of the fitted table."""
        (options,) = split(settings, DrawSettings)
        return checks.totals_check(self._posterior(options, _CHECKED_DRAWS), _probability(interval), options.seed)

    @takes(DrawSettings)
    def check_richness(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return the number of sites with each richness, as observed and in replicates of the fitted table."""
        (options,) = split(settings, DrawSettings)
        return checks.richness_check(self._posterior(options, _CHECKED_DRAWS), _probability(interval), options.seed)

    @takes(DrawSettings)
    def check_cooccurrence(self, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return the number of sites that each pair of species shares, as observed and in replicates of the table.

        A pair whose association the fit does not repeat is `missed`, and is named in a note.
        """
        (options,) = split(settings, DrawSettings)
        table = checks.cooccurrence_check(self._posterior(options, _CHECKED_DRAWS), options.seed)
        if note := checks.missed_pairs(table):
            tell(note)
        return table

    @takes(DrawSettings)
    def check_detections(self, interval: float = 0.95, **settings: Unpack["keywords.Draws"]) -> pd.DataFrame:
        """Return at how many sites each species was seen on 1, 2, ... visits, as observed and in replicates."""
        (options,) = split(settings, DrawSettings)
        return checks.detections_check(self._posterior(options, _CHECKED_DRAWS), _probability(interval), options.seed)

    def dependence(self) -> pd.DataFrame:
        """Return Moran's I of the residuals, and its z, by each column of the sites that the model leaves out."""
        self._check_draws()
        return self._dependence_tests.copy()

    def autocorrelation(self) -> pd.DataFrame:
        """Return Moran's I of the residuals by distance, beyond the covariates and beyond any site effects."""
        return dependence.autocorrelation(self.community, self.draws)

    def traces(self) -> pd.DataFrame:
        """Return the draws of the worst-mixing and of a typical quantity of each kind, indexed by chain and draw."""
        return worst_and_median_traces(self.draws, self.store.quantities, self.diagnostics)

    @takes(ReportSettings, FigureSettings, GroupingSettings)
    def plot(self, name: str, **settings: Unpack["keywords.Plot"]) -> "Plot":
        """Draw one figure of the report, by the name of its file. The keywords are those of `report`."""
        from gjamclust.report.catalogue import plot

        return plot({run_name(self): self}, name, settings)

    @takes(ReportSettings, GroupingSettings)
    def report(self, out: Any, **settings: Unpack["keywords.Report"]) -> Path:
        """Write the report into the folder `out`, and return the path of its page. See `write_report`."""
        from gjamclust.report.catalogue import Comparison
        from gjamclust.report.sections import write_report

        return write_report(Comparison.of({run_name(self): self}, settings), out)

    @property
    def estimates(self) -> Estimates:
        """What `partition` and the report draw on: the mixture's partitions, and the order in which clusters join."""
        self._cluster_draws()
        return self._groupings.mixture

    @cached_property
    def _parts(self) -> dict[str, Self]:
        """What `of_part` has returned."""
        return {}

    def _of(self, part: str | None) -> tuple[Community, Draws]:
        """Return the community and the draws that describe this part of any hurdle."""
        fit = self.of_part(part)
        return fit.community, fit.draws

    @cached_property
    def _part_draws(self) -> Draws:
        """The stored draws, or their `amount_draws` if this fit describes the amounts."""
        if self._hurdle_part != "amount":
            return self._draws
        draws = dict(amount_draws(self.community, self._draws))
        if "phylo_signal" in draws:
            draws["phylo_signal"] = SignalDraws(draws["beta"], partial(self.store.record, "model"), self.settings.seed)
        return draws

    @cached_property
    def _groupings(self) -> Groupings:
        if self._whole:
            return self._whole._groupings
        atoms = self.sampler.prior.atoms if self.sampler.prior else 0
        draws = self._association_draws
        return Groupings(self.community, draws, self.sampler.settings, atoms, lambda: self.partition_converged)

    @cached_property
    def _association_draws(self) -> Draws:
        """The `association_draws`, without a warning about convergence."""
        return association_draws(self.community, self._part_draws)

    @cached_property
    def _draws_with_effects(self) -> Draws:
        """The `draws`, without a warning about convergence. Any site effects are read on first use."""
        refuse_unread_variables(self._draws, self.sampler.variables)
        if not parts.has_effects(self._draws):
            return self._part_draws
        assert isinstance(self.sampler, FactorModel)
        return DrawsWithEffects.of_run(
            self.sampler, self._part_draws, partial(chain_states, self.store), self.settings.discard
        )

    @cached_property
    def _dependence_tests(self) -> pd.DataFrame:
        return dependence.dependence_tests(self.community, self._draws_with_effects)

    @cached_property
    def _regression(self) -> TraitRegression:
        """The regression of the stored coefficients on the traits and the tree. Its first use warns of any caveat."""
        self._warn_of_caveat()
        return TraitRegression.of(self.community, self.draws, self.sampler.constants, self.settings.seed)

    def _warn_of_caveat(self) -> None:
        """Warn once of what makes the tables of traits and tree hard to read, if anything does."""
        self._warn_once(trait_effects.caveat(self.community))

    def _warn_if_labels_unconverged(self) -> None:
        """Warn once if the mixture's labels have not converged, where the verdict did not, since no one waited."""
        found = self.diagnostics
        if found.partition and not (found.partition_converged or found.awaits_partition):
            self._warn_once(
                f"The chains do not yet agree on the mixture's clusters (R-hat {found.partition['mates_rhat']:.3f}), "
                "so take those as provisional. A run waits for them only if it is given --clusters. To extend this "
                f"one: {resume_command(self.store.name, max(2 * found.draws, 200))}"
            )

    def _posterior(self, options: DrawSettings, default_draws: int) -> Posterior:
        return Posterior(self.community, self.draws, options.draws or default_draws, options.effects != "none")

    @cached_property
    def _occupancies(self) -> dict[DrawSettings, Occupancy]:
        return {}

    def _occupancy(self, settings: Mapping[str, Any]) -> Occupancy:
        """Return the occupancy of the fitted sites. The last one is kept, since three tables share it."""
        (options,) = split(settings, DrawSettings)
        if options not in self._occupancies:
            self._occupancies.clear()
            posterior = self._posterior(options, _CHECKED_DRAWS)
            self._occupancies[options] = Occupancy.of(posterior, options.seed, options.particles, options.jobs)
        return self._occupancies[options]

    def _predictor(self, settings: Mapping[str, Any]) -> Predictor:
        return predictor_for(self.community, self.draws, split(settings, DrawSettings)[0], False, _CHECKED_DRAWS)

    def _correlated(self, due_to: str, level: str | None) -> Draws:
        """Return draws whose residual correlations are those `due_to` the residuals or to the covariates."""
        if Spec(str, "The cause.", choices=("residuals", "covariates")).checked("due_to", due_to) == "residuals":
            return self.association_draws
        if level is not None:
            raise InputError("Only the residual correlations have levels. Leave out --level or --due-to.")
        return correlation.as_factor_model(self.community, self.draws)

    def _sets(self, sets: Any, traits: Any, **grouping: Any) -> Sets:
        """Return the sets of species that the keywords `sets` and `traits` ask for, if any."""
        if isinstance(sets, str) and sets == "clusters" and traits is None:
            found = self.grouping(**grouping)
            if not found.n_groups:
                raise InputError(f"The species form no {found.noun}s, so --sets clusters has no sets.")
            sets = pd.Series(found.groups, self.species, name=found.noun)[found.groups > 0]
        elif any(value is not None for value in grouping.values()):
            raise InputError(f"{option(next(iter(grouping)))} goes with --sets clusters.")
        return species_sets(self.community, sets, traits)

    def _fitted_traits(self, modelled: bool = True) -> Traits:
        """Return the run's traits. Refuse a run that has none or, if they must be `modelled`, none in its formula."""
        traits = self.community.traits
        if traits is None or (modelled and not traits.formula.covariates):
            raise InputError(f"{self._subject()} has no traits. Fit it with --traits and --trait-formula.")
        return traits

    def _predicted(self, request: PredictSettings) -> tuple[Community, Draws]:
        """Return the species to predict, which are the fitted ones or the new ones asked for, and their draws."""
        if request.new_species is None:
            return self._of(request.part)
        return new_species(self.community, self.draws, self.sampler.constants, self.settings.seed, request)

    def _part(self, level: str) -> parts.Part:
        """Return the part of the residuals that the user calls `level`."""
        if not parts.has_effects(self.draws):
            raise InputError(f"{self._subject()} has no levels, so its correlations have no parts.")
        return parts.part_named(self.community.structure, self.draws, level)

    def _cluster_draws(self) -> Draws:
        """Return the draws, or refuse a model without clusters."""
        if "cluster" not in self.sampler.variables:
            raise InputError(f"{self._subject()} has no clusters. The models dp, dp_c and py_c have them.")
        return self.draws

    def _subject(self) -> str:
        """Return the words that name this model at the start of an error."""
        return f"This {self.model} model of {len(self.species)} species"

    def _description(self) -> Description:
        """Describe the data and the model, and what the draws show of groups, site effects and dependence."""
        described = self.sampler.describe()
        if self._length and self.has_grouping:
            groups = self._groupings.choose(GroupingSettings()).summary()
            described |= Description({"groups": dict(groups)}, {"Groups": str(groups)})
        if self._length and "cluster" in self._draws:
            count = ClusterCount.from_draws(self._draws, self.sampler.prior)
            described |= Description({"n_clusters": count.figures()}, {"Clusters": str(count)})
        if self.community.structure and self._length:
            described |= of_effects(self.community, self._draws)
        if self.community.fitted_sites.visits and self._length:
            described |= describe_doubts(self.community, self._draws)
        return described | self._describe_dependence()

    def _describe_dependence(self) -> Description:
        """Describe any dependence between sites that the model leaves out. An unfinished run is not tested."""
        sites = self.community.fitted_sites
        if not self.finished or not (sites.suspects or sites.points is not None):
            return Description({"dependence": None})
        return of_dependence(self._dependence_tests, self.sampler, self.store.name)

    def _warn_at_end(self) -> None:
        """Warn of each problem of a run that has just finished, dependence between its sites included."""
        super()._warn_at_end()
        for warning in self._describe_dependence().warnings:
            warn(warning)


def run_name(fit: Fit) -> str:
    """Return the name of a run's file without its suffix, or the name of its model if it has no file."""
    return fit.path.stem if fit.path else fit.model
