"""A simulation of either model as labelled tables and as files, and how well a fit recovers it."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform

from gjamclust.data.community import Community
from gjamclust.data.phylogeny import as_dendropy
from gjamclust.data.responses import ResponseTypes
from gjamclust.errors import InputError
from gjamclust.posterior.clusters.grouping import Grouping
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.settings.declare import option, split
from gjamclust.settings.run import chosen_seed
from gjamclust.settings.simulate import CommunitySettings, SimulateSettings
from gjamclust.simulation.community import Amounts, Truth, correlation_of, simulate_community
from gjamclust.simulation.design import SiteDesign
from gjamclust.simulation.visits import visit_tables
from gjamclust.tables.writing import ResultFolder, output_folder, write_csv, write_text

MOST_CORRELATED = 2000
SENTENCES = (
    "Clusters      {n_clusters} found, {true_clusters} true; adjusted Rand index {adjusted_rand:.2f} (1 is perfect)\n"
    "Correlations  slope of estimate on truth {correlation_slope:.2f}; "
    "{correlation_coverage:.0%} of the 95% intervals hold the truth\n"
    "Coefficients  slope of estimate on truth {coefficient_slope:.2f}; "
    "{coefficient_coverage:.0%} of the 95% intervals hold the truth"
)
"""The text for the figures of `recovery`."""
_NEEDS = {
    "level_sd": ("plots", "observers", "years"),
    "level_factor_sd": ("plots", "observers", "years"),
    "slope_sd": ("plots",),
    "field_sd": ("spatial_range",),
    "time_range": ("years",),
    "trait_share": ("traits",),
    "spatial_share": ("spatial_range",),
    "detection": ("visits",),
}


@dataclass(frozen=True, eq=False)
class Simulation:
    """The tables to fit, and the truth behind them. A table that the model does not have is None."""

    seed: int
    occurrences: pd.DataFrame
    sites: pd.DataFrame
    coefficients: pd.DataFrame
    """Species by terms. Those of the probit model are on the correlation scale."""
    correlation: pd.DataFrame | None = None
    """None past `MOST_CORRELATED` species."""
    loadings: pd.DataFrame | None = None
    """Species by factors, in place of a correlation that is too large. Off its diagonal, that is L L'."""
    clusters: pd.DataFrame | None = None
    """The column `cluster`, numbered from 1 in order of first appearance."""
    responses: pd.DataFrame | None = None
    """Each species' `response`, with its `scale` or cut points. It serves as the `response` of a fit."""
    interactions: pd.DataFrame | None = None
    site_effects: pd.DataFrame | None = None
    """For each level, slope and field, and for space, the `share`, `sd` and `range` that a fit reports."""
    traits: pd.DataFrame | None = None
    trait_effects: pd.DataFrame | None = None
    """Terms by traits."""
    tree: Any = None
    """A DendroPy tree."""
    visits: pd.DataFrame | None = None
    """The covariate of each visit. The `occurrences` then have a row for each visit too."""
    detection: pd.DataFrame | None = None
    """Species by terms of detection."""
    occupancy: pd.DataFrame | None = None
    """Sites by species: the presences that the visits sought."""
    amount_coefficients: pd.DataFrame | None = None
    """Those of the amounts, for the species with a hurdle. Their other tables, but for `scale`, are of presence."""
    amount_correlation: pd.DataFrame | None = None

    def write(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write each table as NAME.csv, and the tree as tree.nwk."""
        results = {f"{name}.csv": table for name, table in vars(self).items() if isinstance(table, pd.DataFrame)}
        if self.tree is not None:
            results["tree.nwk"] = self.tree.as_string("newick", suppress_rooting=True)
        with ResultFolder(folder, "simulate", overwrite).writing(list(results)) as paths:
            for path, result in zip(paths, results.values(), strict=True):
                if isinstance(result, str):
                    write_text(result, path)
                else:
                    write_csv(result, path, na_rep="NA", float_format="%.12g")


def run_simulation(keywords: Mapping[str, Any]) -> Simulation:
    """Return a simulation for the keywords of `CommunitySettings` and `SimulateSettings`, written to any `out`."""
    sizes, settings = split(keywords, CommunitySettings, SimulateSettings)
    given = {name: getattr(sizes, name) for name in sizes.specs() if keywords.get(name) is not None}
    given["seed"] = chosen_seed(sizes.seed)
    allowed = {"sites", "species", "seed"} if settings.model == "markov" else set(sizes.specs())
    allowed -= {"lvm": {"clusters", "scatter"}, "sdm": {"clusters", "scatter", "factors"}}.get(settings.model, set())
    idle = sorted(set(given) - allowed)
    idle += [name for name in ("scenario", "allow_absent") if getattr(settings, name) and settings.model != "markov"]
    if idle:
        raise InputError(f"{option(idle[0])} has no meaning for --model {settings.model}. Leave it out.")
    for name, needs in _NEEDS.items():
        if name in given and given.keys().isdisjoint(needs):
            raise InputError(f"{option(name)} needs {' or '.join(map(option, needs))}.")
    if settings.out is not None:
        output_folder(settings.out)
    if settings.model == "markov":
        from gjamclust.simulation.landscapes import simulate_landscape

        landscape = simulate_landscape(
            scenario=settings.scenario or "constant", every_species=not settings.allow_absent, **given
        )
        simulation = Simulation(given["seed"], **vars(landscape))
    elif settings.model in ("lvm", "sdm"):
        given |= {"clusters": sizes.species, "factors": sizes.factors if settings.model == "lvm" else 0}
        simulation = dataclasses.replace(as_tables(*simulate_community(**given), given["seed"]), clusters=None)
    else:
        simulation = as_tables(*simulate_community(**given), given["seed"])
    if settings.out is not None:
        simulation.write(settings.out, settings.overwrite)
    return simulation


def as_tables(community: Community, truth: Truth, seed: int) -> Simulation:
    """Return a simulated community and its truth as labelled tables."""
    sites, species = pd.Index(community.sites, name="site"), pd.Index(community.species, name="species")
    types, values = ResponseTypes(community.responses), community.values
    if types.discrete.all() and not np.isnan(values.sum()):
        values = values.astype(np.int64 if types.counted.any() else np.int8)
    effort = {} if community.effort is None else {"effort": community.effort}
    responses = pd.DataFrame({"response": list(types.names)}, species)
    if types.scaled.any():
        scale = np.where(types.scaled, truth.scale, np.nan)
        if truth.amounts:
            scale[truth.amounts.positions] = truth.amounts.scale
        responses["scale"] = scale
    if types.graded.any():
        for cut, points in enumerate(truth.cutpoints.T):
            responses[f"cut_{cut}"] = np.where(types.graded, points, np.nan)
    correlation = loadings = None
    if len(species) <= MOST_CORRELATED:
        correlation = pd.DataFrame(truth.correlation, species, species.rename(None))
    else:
        loadings = pd.DataFrame(truth.loadings, species).rename(columns=lambda factor: f"factor_{factor + 1}")
    site_effects = None
    if truth.site_effects:
        site_effects = pd.DataFrame(truth.site_effects, ["share", "sd", "range"]).T.rename_axis("level")
    traits = trait_effects = None
    if community.traits and truth.trait_effects is not None:
        traits = community.traits.table
        trait_effects = pd.DataFrame(truth.trait_effects.T, pd.Index(community.terms, name="term"), traits.columns)
    survey = SiteDesign(community.structure, community.fitted_sites)
    simulation = Simulation(
        seed=seed,
        occurrences=pd.DataFrame(values, sites, species.rename(None)),
        sites=pd.DataFrame({**community.covariates, **effort, **survey.columns}, sites),
        coefficients=pd.DataFrame(truth.beta, species, list(community.terms)),
        correlation=correlation,
        loadings=loadings,
        clusters=pd.DataFrame({"cluster": truth.cluster + 1}, species),
        responses=responses,
        site_effects=site_effects,
        traits=traits,
        trait_effects=trait_effects,
        tree=community.phylogeny and as_dendropy(community.phylogeny),
    )
    if truth.amounts:
        simulation = _with_amounts(simulation, truth.amounts)
    if not (visits := community.fitted_sites.visits):
        return simulation
    detections, of_visits, of_sites = visit_tables(community, visits)
    return dataclasses.replace(
        simulation,
        occurrences=detections,
        sites=simulation.sites.join(of_sites),
        visits=of_visits,
        detection=pd.DataFrame(truth.detection, species, list(visits.terms)),
        occupancy=pd.DataFrame(truth.occupancy, sites, species.rename(None)),
    )


def _with_amounts(simulation: Simulation, amounts: Amounts) -> Simulation:
    """Return the simulation with the tables of its hurdles' amounts."""
    species = simulation.coefficients.index[amounts.positions]
    correlation = None
    if len(species) <= MOST_CORRELATED:
        correlation = pd.DataFrame(correlation_of(amounts.loadings), species, species.rename(None))
    coefficients = pd.DataFrame(amounts.beta, species, simulation.coefficients.columns)
    return dataclasses.replace(simulation, amount_coefficients=coefficients, amount_correlation=correlation)


def recovery(truth: Simulation, found: Grouping, pairs: pd.DataFrame, coefficients: pd.DataFrame) -> dict[str, float]:
    """Return figures on how well a fit's partition, correlations and coefficients match the simulated truth."""
    assert truth.clusters is not None and truth.correlation is not None
    labels, species = truth.clusters["cluster"].loc[found.species], found.species
    true_coefficients = truth.coefficients.reindex(species, columns=coefficients.index.unique("term"), fill_value=0.0)
    figures = {
        "n_clusters": found.n_clusters,
        "true_clusters": labels.nunique(),
        "adjusted_rand": adjusted_rand(labels.to_numpy(), found.separate_labels),
    }
    for name, table, values in (
        ("correlation", pairs, squareform(truth.correlation.loc[species, species].to_numpy(), checks=False)),
        ("coefficient", coefficients, true_coefficients.to_numpy().ravel()),
    ):
        figures[f"{name}_slope"] = float(np.polyfit(values, table["mean"], 1)[0])
        figures[f"{name}_coverage"] = float(((table["lower"] <= values) & (values <= table["upper"])).mean())
    return figures
