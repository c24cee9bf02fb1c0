"""What the report says, and in which order. Each function returns the parts of one section."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gjamclust.data.phylogeny import FEW_SPECIES
from gjamclust.errors import InputError
from gjamclust.posterior.associations import SMALLEST_CORRELATION, SUPPORT
from gjamclust.posterior.clusters.count import agreement
from gjamclust.posterior.clusters.trait_ratios import MOST_TESTED, group_agreement
from gjamclust.posterior.dependence import ALARM
from gjamclust.posterior.site_effects.parts import has_effects, sizes_and_ranges
from gjamclust.posterior.trait_effects import caveat
from gjamclust.prediction.scores import overall
from gjamclust.report.catalogue import Comparison, RunFigures
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import styled
from gjamclust.report.findings import findings, methods
from gjamclust.report.page import Chapter, Item, Section, Verdict, check_folder, write_page
from gjamclust.report.summary import judgement, next_command
from gjamclust.tables.labels import listed

if TYPE_CHECKING:
    from gjamclust.results.fit import Fit

Parts = list[str | Item]
FIT = "gjamclust.load(RUN)"
"""How a recipe gets the fit."""
_LISTED_CLUSTERS = 100
_LISTED_MEMBERS = 50
_LISTED_COLUMNS = 12
_LISTED_ROWS = 5000


@dataclass(frozen=True)
class Items:
    """Makes the items of one chapter, whose files share a prefix."""

    prefix: str = ""
    subject: str = "RUNS"
    """What a recipe passes to `gjamclust.plot`."""

    def figure(self, draw: Callable[[], Plot]) -> Item:
        """Draw a figure, and return it as an item with the name of the method `draw`."""
        name = draw.__name__
        return Item.of_plot(self.prefix + name, draw(), f'gjamclust.plot({self.subject}, "{name}").save("{name}.svg")')

    def figures(self, *draws: Callable[[], Plot]) -> Parts:
        """Return the figures as items, and for those that do not apply, each reason once."""
        parts: Parts = []
        for draw in draws:
            try:
                parts.append(self.figure(draw))
            except InputError as reason:
                parts += [] if str(reason) in parts else [str(reason)]
        return parts

    def table(
        self, name: str, title: str, caption: str, table: pd.DataFrame, recipe: str, shown: pd.DataFrame | None = None
    ) -> Item:
        """Return an item with this table as its CSV. The page prints `shown`, or else the table."""
        return Item(self.prefix + name, title, caption, table, recipe, shown=table if shown is None else shown)


def convergence(run: RunFigures, items: Items) -> Item:
    """Return the table of R-hat and ESS for each kind of quantity."""
    found = run.fit.diagnostics
    names = {"rhat": "R\u2011hat", "ess_bulk": "bulk ESS", "ess_tail": "tail ESS"}
    rows = {
        title: {
            "number": group["count"],
            **{f"{point} {names[name]}": group[name][point] for name in names for point in ("median", "worst")},
            "converged": "yes" if group["converged"] else "no",
        }
        for title, group in found.groups.items()
    }
    shown = pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantities")
    caption = f"The rule: {found.brief()['rule']}. The CSV has every quantity."
    return items.table("convergence", "Diagnostics", caption, run.fit.convergence(), f"{FIT}.convergence()", shown)


def predictive(run: RunFigures, items: Items) -> Parts:
    """Return the scores at the fitted sites, and the figures that check the fit against the data."""
    scores = run.checked.scores()
    means = pd.DataFrame({"mean": overall(scores)}).dropna().rename_axis("score")
    means["species"] = scores.count()
    caption = (
        f"At {run.checked.which}, from their covariates and any effects of groups, time and space. The page has "
        "means over species, and the CSV each species. The model has seen these sites, so AUC and Tjur R² would be "
        "lower at new ones: 'gjamclust cv' and 'gjamclust evaluate' score those."
    )
    return [
        items.table("fitted_scores", "Scores at the fitted sites", caption, scores, f"{FIT}.evaluate()", means),
        *items.figures(run.calibration, run.residuals, run.residual_trends),
        *items.figures(run.totals_check, run.richness_check, run.cooccurrence_check),
    ]


def partition(run: RunFigures, items: Items) -> Parts:
    """Return the clusters' members and profiles, and the figures of their tree and number."""
    if not run.clustered:
        return items.figures(run.cluster_count)
    found = run.partition
    return [
        str(found.summary()),
        *_profiles(run, items),
        *items.figures(run.cluster_tree, run.similarity),
        str(found),
        str(run.fit.cluster_count()),
        *items.figures(run.cluster_count),
    ]


def known_species(run: RunFigures, items: Items) -> Parts:
    """Return the comparison of the clusters with any traits and known groups."""
    parts: Parts = []
    if not run.clustered:
        asked = run.groups is not None or (run.traits is not None and run.fit.community.traits is None)
        return ["There are no clusters to compare them with."] if asked else []
    if run.traits == {}:
        parts += items.figures(run.trait_ratios)
    elif run.traits is not None:
        caption = f"The mean ratio of each group of traits, against {run.PERMUTATIONS} permutations of the species."
        if len(run.fit.species) > MOST_TESTED:
            caption += f" The test is of at most {MOST_TESTED:,} species, chosen at random; the figure has all."
        parts += [
            *items.figures(run.trait_ratios),
            items.table("trait_test", "Trait ratios", caption, run.ratios.summary, f"{FIT}.trait_ratios(TRAITS)"),
        ]
        parts += [
            f"Left out of {group!r} for lack of traits: {listed(names, 100)}."
            for group, names in run.ratios.left_out.items()
            if names
        ]
    if run.groups is not None:
        caption = "The adjusted Rand index is 1 for the same partition, and about 0 for an unrelated one."
        table = group_agreement(run.groups, run.partition.labels)
        recipe = f"{FIT}.compare_groups(GROUPS)"
        parts.append(items.table("group_agreement", "Agreement with known groups", caption, table, recipe))
    return parts


def compared_clusters(runs: Comparison, items: Items) -> Parts:
    """Return the number of clusters in each of several runs, and how well their partitions agree."""
    try:
        table = runs.table()
    except InputError as reason:
        return [str(reason)]
    conflicts = list(table.index[table["contradicts_prior"]])
    caption = "Means and 95% intervals of the number of clusters. The estimate is the number in the optimal partition."
    return [
        f"The data contradict the prior of: {', '.join(conflicts)}." if conflicts else "No prior is contradicted.",
        items.table("runs", "Number of clusters", caption, table, "gjamclust.sensitivity(RUNS)"),
        *items.figures(runs.cluster_counts, runs.sensitivity),
        items.table(
            "run_agreement",
            "Agreement between the optimal partitions",
            "Adjusted Rand indices, over the species that two runs share.",
            agreement(runs.partitions()),
            f'{FIT}.compare_groups(gjamclust.load(OTHER).clusters()[["cluster"]])',
        ),
    ]


def _profiles(run: RunFigures, items: Items) -> Parts:
    """Return the table of each cluster's members, and that of what the groups are like."""
    found = run.partition
    profiles = run.profiles()
    listed_clusters = profiles.head(_LISTED_CLUSTERS)
    members = listed_clusters[["kind", "size", "certainty"]].assign(species=found.members(_LISTED_MEMBERS))
    caption = (
        f"A pair is supported if {SUPPORT}. A species with no supported pair is unassociated. A group has two or more "
        f"associated species and a mean correlation of at least {SMALLEST_CORRELATION}; the rest are lone. "
        "A species' certainty is its probability of sharing a cluster with one of its mates here, or of being alone "
        "if it has none. The table averages it, and names the surest first. The CSV has a row for each species, with "
        "its cluster in the coarsest, the finest and the farthest partition of the credible ball."
    )
    if len(profiles) > _LISTED_CLUSTERS or profiles["size"].max() > _LISTED_MEMBERS:
        caption += f" The page names up to {_LISTED_MEMBERS} species of up to {_LISTED_CLUSTERS} clusters."
    species = found.table().join(found.credible_ball().bounds.add_prefix("ball_"))
    parts: Parts = [items.table("partition", "The optimal partition", caption, species, f"{FIT}.clusters()", members)]
    if found.n_groups:
        groups = listed_clusters.head(found.n_groups)
        traits = groups.drop(columns=["kind", "size", "certainty", "typical_sites", "members"])
        shown = traits.iloc[:, :_LISTED_COLUMNS].join(groups["typical_sites"])
        caption = (
            "Means over each group's species: of the correlation between them, the share of sites where they occur, "
            "their coefficients for each unit of a term, and any traits. The typical sites are those where they do "
            "best beside the other species. The CSV has every cluster and column."
        )
        shown = shown.rename(columns=lambda column: column.replace("_", " ", 1))
        parts.append(
            items.table("profiles", "What the groups are", caption, profiles, f"{FIT}.cluster_profiles()", shown)
        )
    return parts


def correlations(run: RunFigures, items: Items) -> Parts:
    """Return the figures of the correlations, with a table of the supported pairs."""
    parts = items.figures(run.correlation, run.shared_responses, run.network, run.ordination)
    if isinstance(first := parts[0], Item):
        pairs = first.table[first.table["supported"]].drop(columns="supported")
        strongest = pairs.sort_values("mean", key=abs, ascending=False).head(_LISTED_ROWS)
        which = "the" if len(strongest) == len(pairs) else f"the {len(strongest):,} strongest"
        if len(pairs):
            parts[0] = replace(first, shown=strongest, listing=f"Table of {which} supported pairs")
    return parts


def covariates(run: RunFigures, items: Items) -> Parts:
    """Return the figures of the coefficients, the curves and the shares of the variance."""
    grid, intervals, curves, shares = run.coefficient_grid, run.coefficients, run.response_curves, run.variance_shares
    return [
        *(_with_species(run, part) for part in items.figures(grid, intervals)),
        *items.figures(curves, run.richness_curves),
        *(_with_species(run, part) for part in items.figures(shares)),
        items.table(
            "mean_shares",
            "Mean shares of the variance",
            "Means over the species, with 95% intervals. A covariate's share is that of its estimated effects, and the "
            "upper end also counts what is uncertain about them. Without overall, the recipe gives each species.",
            run.mean_shares(),
            f"{FIT}.variance_shares(0.95, overall=True)",
        ),
    ]


def _with_species(run: RunFigures, part: str | Item) -> str | Item:
    """Return a figure with its table folded under it, for as many of the commonest species as the page takes."""
    if isinstance(part, str):
        return part
    species = run.fit.species
    listed_species = species[run.choice.commonest[: max(_LISTED_ROWS * len(species) // len(part.table), 1)]]
    which = "all" if len(listed_species) == len(species) else f"the {len(listed_species):,} commonest"
    rows = part.table[part.table.index.get_level_values("species").isin(listed_species)]
    return replace(part, shown=rows, listing=f"Table of {which} species")


def dependence(run: RunFigures, items: Items, tested: bool) -> Parts:
    """Return the tests of dependence between sites, if the run was `tested`, and any autocorrelation."""
    caption = (
        "Moran's I is the correlation between the residuals of sites that share a value or lie close together, "
        f"averaged over the species. A z above {ALARM:g} shows dependence that the model leaves out."
    )
    parts: Parts = []
    if tested:
        table = run.fit.dependence()
        parts.append(items.table("dependence", "Tests of the residuals", caption, table, f"{FIT}.dependence()"))
    return parts + [part for part in items.figures(run.autocorrelation) if isinstance(part, Item)]


def site_effects(run: RunFigures, items: Items) -> Parts:
    """Return the sizes of any site effects, and their figures."""
    if not has_effects(run.fit.draws):
        return []
    caption = (
        "A share is averaged over the species. An sd is that of the species' own intercepts, beyond what the factors "
        "give them. A range is the distance or time over which the correlation falls to 0.37. Intervals hold 95%."
    )
    table = sizes_and_ranges(run.fit.community, run.fit.draws, 0.95)
    figures = [part for part in items.figures(run.level_correlations, run.spatial_scores) if isinstance(part, Item)]
    return [items.table("site_effects", "Sizes and ranges", caption, table, f"{FIT}.site_effects()"), *figures]


def traits_and_tree(run: RunFigures, items: Items) -> Parts:
    """Return what any traits and tree explain of the species' responses."""
    fit = run.fit
    community = fit.community
    parts: Parts = []
    if community.traits and community.traits.formula.covariates:
        effects = "The change in each coefficient for one unit of the trait, with 95% intervals."
        shares = (
            "The share of the variance among the species' coefficients that the traits explain. It is negative where "
            "the estimated effects do worse than none."
        )
        if note := caveat(community):
            effects += f" {note}"
            shares += f" {note}"
        parts += [
            *items.figures(run.fourth_corner),
            items.table("trait_effects", "Trait effects", effects, fit.trait_effects(), f"{FIT}.trait_effects()"),
            items.table("trait_shares", "Explained by traits", shares, fit.trait_shares(), f"{FIT}.trait_shares()"),
            *items.figures(run.weighted_traits),
        ]
    if community.phylogeny:
        parts += [_signal(run, items), *items.figures(run.tree_responses)]
    if parts:
        caption = "The coefficients of a species with average traits, with 95% intervals."
        table = fit.mean_response()
        parts.append(items.table("mean_response", "The mean response", caption, table, f"{FIT}.mean_response()"))
    return parts


def _signal(run: RunFigures, items: Items) -> Item:
    caption = (
        "The share that shared ancestry explains of what any traits leave of the coefficients, with its 95% interval. "
        "Its prior is uniform, so the interval never includes 0: judge it by its upper end as well."
    )
    if len(run.fit.species) < FEW_SPECIES:
        caption += f" With under {FEW_SPECIES} species it means little."
    if note := caveat(run.fit.community):
        caption += f" {note}"
    table = run.fit.phylo_signal().to_frame().T.rename_axis("quantity")
    return items.table("phylo_signal", "Phylogenetic signal", caption, table, f"{FIT}.phylo_signal()")


def write_report(together: Comparison, out: Any) -> Path:
    """Write the page and its files into the folder `out`, and return the path of the page."""
    folder = check_folder(out)
    fits = together.fits
    figures = {name: RunFigures(fit, together.search, together.extras) for name, fit in fits.items()}
    chapters, verdicts = [], []
    with styled(together.look):
        compared = _comparison_sections(together)
        for number, (name, run) in enumerate(figures.items(), 1):
            prefix = f"run{number}_" if len(fits) > 1 else ""
            chapters.append(_run_chapter(name, run, prefix))
            tables = {item.name.removeprefix(prefix): item.table for item in chapters[-1].items}
            verdicts.append(_verdict(name, run.fit, findings(run, tables)))
    if len(fits) > 1:
        chapters.insert(0, Chapter("Comparison", compared))
    else:
        *results, methods = chapters[0].sections
        chapters = [Chapter(chapters[0].title, [*results, *compared, methods])]
    return write_page(folder, verdicts, chapters, together.inputs)


def _verdict(name: str, fit: "Fit", found: list[str]) -> Verdict:
    """Return the head of a run's report. A report is passed on, so its remedies name no folder."""
    checked, dependence = fit.diagnostics, fit.summary()["dependence"] or {}
    warnings = []
    if "problem" in dependence:
        warnings.append(f"{dependence['problem']} Fit it again with: {dependence['options']}")
    text = judgement(fit.store, checked)
    if command := next_command(fit.store, checked, fit.path.name if fit.path else None):
        text += f" Continue with: {command}"
    provisional = ""
    if warnings or not checked.converged or checked.too_few_factors:
        provisional = "These are provisional"
    elif not checked.sound:
        provisional = "The groups of species are provisional"
    return Verdict(name, provisional, "\n".join([*warnings, text]), found)


def _run_chapter(title: str, run: RunFigures, prefix: str) -> Chapter:
    """Return the sections on one run, whose files' names start with `prefix`."""
    items, fit = Items(prefix, "RUN"), run.fit
    summary, model = fit.summary(), fit.sampler.describe()
    tested = [summary["dependence"]["sentence"]] if summary["dependence"] else []
    paragraph = methods([*model.methods, *tested, *model.details], summary, run.partition if run.clustered else None)
    sections = [
        Section("Convergence", [convergence(run, items), *items.figures(run.traces)]),
        Section("Dependence between sites", dependence(run, items, bool(tested))),
        Section("Groups, time and space", site_effects(run, items)),
        Section("Clusters", partition(run, items)),
        Section("Traits and known groups", known_species(run, items)),
        Section("Residual correlations", correlations(run, items)),
        Section("Covariates", covariates(run, items)),
        Section("Traits and phylogeny", traits_and_tree(run, items)),
        Section("Predictive checks", predictive(run, items)),
        Section("Methods", [paragraph, *fit.community.reading.notes()]),
    ]
    return Chapter(title, [section for section in sections if section.parts])


def _comparison_sections(runs: Comparison) -> list[Section]:
    """Return the sections that compare runs or models: their clusters, cross-validation and LOO."""
    items, sections = Items(), []
    if len(runs.fits) > 1:
        sections.append(Section("Clusters of the runs", compared_clusters(runs, items)))
    for draw, scores in ((runs.cross_validation, runs.extras.cv), (runs.loo, runs.extras.loo)):
        if scores is not None:
            item = items.figure(draw)
            sections.append(Section(item.title, [replace(item, shown=item.table)]))
    return sections
