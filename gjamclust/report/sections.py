"""What the report says, and in which order: responses, amounts or detection, groups, species, design, checks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from gjamclust.data.phylogeny import FEW_SPECIES
from gjamclust.data.responses import ResponseTypes
from gjamclust.errors import InputError
from gjamclust.machine import thread_pool
from gjamclust.posterior.clusters.count import agreement
from gjamclust.posterior.clusters.guilds import Guilds
from gjamclust.posterior.clusters.trait_ratios import MOST_TESTED, group_agreement
from gjamclust.posterior.dependence import ALARM
from gjamclust.posterior.site_effects.parts import has_effects
from gjamclust.posterior.trait_effects import caveat
from gjamclust.prediction.scores import overall
from gjamclust.report import listings
from gjamclust.report.catalogue import Comparison, RunFigures
from gjamclust.report.figures.plot import Plot
from gjamclust.report.figures.style import styled
from gjamclust.report.findings import verdict_of
from gjamclust.report.methods import methods, methods_of_comparison, references
from gjamclust.report.page import Chapter, Item, Printed, Section, check_folder, write_page
from gjamclust.report.summary import judgement
from gjamclust.tables.labels import listed

Parts = list[str | Item]
_FIT = "gjamclust.load(RUN)"
"""How a recipe gets the fit."""
_BOLD = "Bold marks a 95% interval that excludes 0."
_WHAT_GROUPS_ARE = {
    "associations": (
        "A {noun} is a set of species that occur together more than the covariates explain. They may share a habitat "
        "that was not measured, and need not interact."
    ),
    "niche": "A {noun} is a set of species that respond alike to the covariates.",
    "both": "A {noun} is a set of species that occur together, because of the covariates or beyond them.",
}


def write_report(runs: Comparison, out: Any) -> Path:
    """Write the page and its files into the folder `out`, and return the path of the page."""
    folder = check_folder(out)
    figures = {name: runs.figures_of(fit) for name, fit in runs.fits.items()}
    for run in figures.values():
        run.prepare_report()
    chapters, verdicts, cited = [], [], []
    with styled(runs.look), thread_pool(1) as pool:
        compared = _comparison(runs)
        scores = {item.name: item.table for item in Chapter("", compared).items}
        for number, (name, run) in enumerate(figures.items(), 1):
            items = _Items(f"run{number}_" if len(figures) > 1 else "", "RUN")
            summary = run.fit.summary()
            run.start_slow_results(pool)
            sections = [make(run, items) for make in _ABOUT_A_RUN]
            sections += compared if len(figures) == 1 else []
            sections.append(_diagnostics(run, items, summary["dependence"]))
            tables = {item.name.removeprefix(items.prefix): item.table for item in Chapter(name, sections).items}
            paragraph, supplement = methods(run, summary, tables)
            paragraphs = [f"{paragraph} {methods_of_comparison(tables)}".strip(), f"Supplement. {supplement}"]
            sections.append(Section("Methods", paragraphs, _raw_tables(run, items)))
            chapters.append(Chapter(name, [section for section in sections if section.parts or section.folded]))
            verdicts.append(verdict_of(name, run, summary, tables))
            cited += paragraphs
    if len(figures) > 1:
        cited.append(methods_of_comparison(scores))
        chapters.insert(0, Chapter("All runs", [*compared, Section("Methods", cited[-1:])] if compared else []))
    return write_page(folder, verdicts, chapters, references(cited), runs.inputs)


@dataclass(frozen=True)
class _Items:
    """Makes the items of one chapter, whose files share a prefix."""

    prefix: str = ""
    subject: str = "RUNS"
    """What a recipe passes to `gjamclust.plot`."""
    not_drawn: list[str] = field(default_factory=list)
    """Why figures were left out."""
    keywords: str = ""
    """What a recipe passes after the figure's name."""

    def of_plot(self, name: str, drawn: Plot, shown: Printed | None = None) -> Item:
        """Return the figure of this name as an item, with any table that is `shown` folded under it."""
        recipe = f'gjamclust.plot({self.subject}, "{name}"{self.keywords}).save("{name}.svg")'
        return Item(self.prefix + name, drawn.title, drawn.caption, drawn.table, recipe, drawn.image(), shown)

    def figures(
        self, *draws: Callable[[], Plot], under: Callable[[pd.DataFrame], Printed | None] | None = None
    ) -> Parts:
        """Return the figures that the run can have, and note why not the others. `under` lists a figure's table."""
        parts: Parts = []
        for draw in draws:
            try:
                drawn = draw()
            except InputError as reason:
                self.not_drawn.append(str(reason))
            else:
                parts.append(self.of_plot(draw.__name__, drawn, under and under(drawn.table)))
        return parts

    def table(self, name: str, title: str, caption: str, table: pd.DataFrame, call: str, shown: Printed | None) -> Item:
        """Return an item with this table as its CSV, which a fit's method `call` gives. The page prints `shown`."""
        return Item(self.prefix + name, title, caption, table, f"{_FIT}.{call}", shown=shown)


def _responses(run: RunFigures, items: _Items) -> Section:
    """Return the section on what the covariates do, first in the data's own units and then standardised."""
    if not run.fit.community.covariates:
        return Section("Responses", [], items.figures(run.variance_shares))
    parts = items.figures(run.richness_curves, run.response_curves)
    contrasts = listings.contrasts(run)
    for name in [name for name, table in contrasts.items() if table.attrs["within"]][:1]:
        parts.append(items.of_plot("contrasts", run.draw_contrasts(contrasts[name])))
    if contrasts:
        table = pd.concat(contrasts, names=["covariate"])
        caption = (
            "The change for one unit of a measurement, or a level's difference from the reference, averaged over the "
            "fitted sites, with 95% intervals. Richness is in species, and a total in the units of the data. "
            f"{_BOLD} The CSV has each species."
        )
        if len(contrasts) < len(run.fit.community.covariates):
            caption += " For other covariates, use --show-covariates or 'gjamclust table RUN.h5 contrasts'."
        summed = listings.summed_contrasts(table, {name: one.attrs["reference"] for name, one in contrasts.items()})
        parts.append(items.table("changes", "Changes in the data's units", caption, table, "contrasts(NAME)", summed))
    table, shown = listings.mean_responses(run)
    caption = f"The mean of the species' standardised coefficients. {_BOLD}"
    parts += [
        *items.figures(run.coefficient_grid),
        items.table("mean_response", "The mean response", caption, table, "mean_response(standardised=True)", shown),
    ]
    table = run.fit.variance_shares(0.95, run.extras.covariate_groups, True).droplevel("species").T
    table = table.rename_axis(index="part", columns=None)
    caption = "Means over the species, with 95% intervals. What is in brackets is not explained by the covariates."
    shown = Printed(table, dict.fromkeys(table, "z.1%"))
    shares = items.table("mean_shares", "Mean shares", caption, table, "variance_shares(0.95, overall=True)", shown)
    return Section("Responses", parts, [*items.figures(run.variance_shares), shares])


def _amounts(run: RunFigures, items: _Items) -> Section:
    """Return the section on the amounts of any hurdle."""
    community = run.fit.community
    if not community.hurdle_species:
        return Section("Amounts", [])
    run, items = run.of_amounts(), replace(items, prefix=f"{items.prefix}amount_", keywords=', part="amount"')
    parts: Parts = [
        "The model has two parts: whether a species is present, and how much there is where it is. This section is of "
        "the amounts. Elsewhere, coefficients, correlations and groups are of presence, and curves, totals and checks "
        "are of both parts together."
    ]
    folded = items.figures(run.variance_shares) + items.figures(run.correlation, under=listings.supported_pairs)
    if community.covariates:
        parts += items.figures(run.coefficient_grid)
        folded = items.figures(run.response_curves) + folded
    if community.traits and community.traits.formula.covariates:
        folded += items.figures(run.fourth_corner, under=listings.intervals)
    if community.phylogeny:
        folded += items.figures(run.tree_responses)
    caption, call = "For one unit of each term, and so not standardised.", 'coefficients(part="amount")'
    folded.append(items.table("coefficients", "Coefficients: amount", caption, run.fit.coefficients(), call, None))
    return Section("Amounts", parts, folded)


def _detection(run: RunFigures, items: _Items) -> Section:
    """Return the section on what any repeated visits missed."""
    if not (visits := run.fit.community.fitted_sites.visits):
        return Section("Detection", [])
    parts: Parts = [
        "The repeated visits tell a species that was missed from one that is absent. All other sections describe "
        "occupancy, but the scores and checks under Diagnostics are of what was seen."
    ]
    parts += items.figures(run.occupancy, under=listings.detection)
    parts += items.figures(run.corrected_richness, *([run.detection_effects] if len(visits.terms) > 1 else []))
    caption = "The probability that each species occupies each site, given all the visits there."
    table = run.fit.occupancy(draws=run.replicates)
    folded = items.figures(run.detections_check)
    folded.append(items.table("site_occupancy", "Occupancy of each site", caption, table, "occupancy()", None))
    caption = "On the probit scale, for one unit of each term."
    table, call = run.fit.detection_coefficients(), "detection_coefficients()"
    folded.append(items.table("detection_coefficients", "Coefficients of detection", caption, table, call, None))
    return Section("Detection", parts, folded)


def _groups(run: RunFigures, items: _Items) -> Section:
    """Return the section on the guilds or clusters, and on the correlations behind them."""
    if not run.fit.has_grouping:
        return Section("Groups of species", [])
    found = run.grouping
    by = found.by if isinstance(found, Guilds) else "associations"
    parts: Parts = [f"{_WHAT_GROUPS_ARE[by].format(noun=found.noun)} {found.summary()}"]
    if found.n_groups:
        caption = (
            f"Stability is 1 for a {found.noun} that is the same in every draw; below 0.5, another survey would hardly "
            "find it. Correlation is the mean between its species, and prevalence their mean share of sites. The other "
            "numbers are their mean standardised coefficients, and any mean traits."
        )
        table, shown = listings.groups(run)
        parts.append(items.table("group_summary", f"The {found.noun}s", caption, table, "cluster_profiles()", shown))
    parts += items.figures(run.correlation, under=listings.supported_pairs)
    if run.fit.community.covariates:
        if by != "niche":
            parts.append(f"{_WHAT_GROUPS_ARE['niche'].format(noun='niche guild')} {run.niche_guilds.summary()}")
        parts += items.figures(run.niche_curves)
    asked = run.groups is not None or run.extras.traits is not None
    compared = _known_species(run, items)
    folded = items.figures(run.ordination, run.network, run.shared_responses)
    if isinstance(found, Guilds):
        folded += items.figures(run.guild_path)
    else:
        folded += items.figures(run.cluster_tree, run.similarity)
    if "cluster" in run.fit.draws and (not isinstance(found, Guilds) or run.fit.sampler.settings.clusters):
        folded += [*items.figures(run.cluster_count), str(run.fit.cluster_count())]
    if asked:
        return Section("Groups of species", parts + compared, folded)
    return Section("Groups of species", parts, folded + compared)


def _known_species(run: RunFigures, items: _Items) -> Parts:
    """Return the comparison of the groups with any traits and known groups."""
    parts: Parts = []
    if run.traits is not None and run.grouping.n_groups:
        parts += items.figures(run.trait_ratios)
    if parts:
        caption = f"The mean ratio of each set of traits, against {run.PERMUTATIONS} permutations of the species."
        if len(run.fit.species) > MOST_TESTED:
            caption += f" The test is of at most {MOST_TESTED:,} species, chosen at random; the figure has all."
        for name, species in run.ratios.left_out.items():
            caption += f" Left out of {name!r} for lack of traits: {listed(species, 10)}." if species else ""
        table = run.ratios.summary
        parts.append(items.table("trait_test", "Trait ratios", caption, table, "trait_ratios(TRAITS)", Printed(table)))
    if run.groups is not None:
        caption = "The adjusted Rand index is 1 for the same grouping, and about 0 for an unrelated one."
        table = group_agreement(run.groups, run.grouping.separate_labels)
        title = "Agreement with known groups"
        parts.append(items.table("group_agreement", title, caption, table, "compare_groups(GROUPS)", Printed(table)))
    return parts


def _species(run: RunFigures, items: _Items) -> Section:
    """Return the section with a row for each species."""
    table, shown = listings.species(run)
    caption = "A species was found at this many sites, and the covariates explain this share of its variance."
    if run.fit.has_grouping:
        noun = run.grouping.noun
        meaning = "belongs there" if isinstance(run.grouping, Guilds) else "shares a cluster with each other member"
        caption += (
            f" Certainty is the probability that it {meaning}, and the runner-up is the next likeliest {noun}. An "
            f"unassociated species goes with no other; a lone one, or one of a remainder, goes with no {noun}."
        )
    if run.fit.community.covariates:
        caption += f" The last columns are standardised coefficients. {_BOLD}"
    if len(shown.table) < len(table) or shown.table.shape[1] < table.shape[1]:
        caption += " The CSV has every species and term."
    return Section(
        "Species", [items.table("all_species", "A row for each species", caption, table, "clusters()", shown)]
    )


def _traits(run: RunFigures, items: _Items) -> Section:
    """Return the section on what any traits and tree explain of the species' responses."""
    fit, community = run.fit, run.fit.community
    parts: Parts = [note] if (community.traits or community.phylogeny) and (note := caveat(community)) else []
    folded: Parts = []
    if community.traits and community.traits.formula.covariates:
        parts += items.figures(run.fourth_corner, under=listings.intervals)
        caption = (
            "The share of the variance among the species' coefficients. It is negative if they do worse than none."
        )
        table = fit.trait_shares()
        shown = Printed(table[["mean", "lower", "upper"]], dict.fromkeys(table, "z.0%"))
        folded.append(items.table("trait_shares", "Explained by traits", caption, table, "trait_shares()", shown))
        folded += items.figures(run.weighted_traits)
    if community.phylogeny:
        caption = (
            "The share that ancestry explains of what any traits leave of the responses: 0 if relatives are no more "
            "alike than others, and 1 if they are as alike as the tree predicts. p_positive is the probability that "
            "it is not 0."
        )
        if len(fit.species) < FEW_SPECIES:
            caption += f" With under {FEW_SPECIES} species it means little."
        table = fit.phylo_signal().to_frame().T.rename_axis("quantity")
        shown = Printed(table, dict.fromkeys(table, "z.2f"))
        parts.append(items.table("phylo_signal", "Phylogenetic signal", caption, table, "phylo_signal()", shown))
        parts += items.figures(run.tree_responses)
    return Section("Traits and relatives", parts, folded)


def _design(run: RunFigures, items: _Items) -> Section:
    """Return the section on any effects of the survey's units, of time and of space."""
    if not has_effects(run.fit.draws):
        return Section("Design", [])
    caption = (
        "Medians and 95% intervals. A share is of the variance that the covariates leave, averaged over the species. "
        "An sd is that of the species' own effects, beyond what they share. Over a range, correlation falls below 0.5."
    )
    if run.fit.community.structure.slopes:
        caption += " A row such as x|plot is how much the slope of x differs between plots."
    table = run.fit.site_effects()
    parts: Parts = [
        items.table("site_effects", "Units, time and space", caption, table, "site_effects()", listings.sizes(table))
    ]
    if run.fit.community.structure.coordinates:
        parts += items.figures(run.spatial_scores)
    return Section("Design", parts, items.figures(run.level_correlations))


_ABOUT_A_RUN = (_responses, _amounts, _detection, _groups, _species, _traits, _design)


def _diagnostics(run: RunFigures, items: _Items, dependence: dict[str, Any] | None) -> Section:
    """Return the verdict in full, with the checks of the chains, the residuals and the fit folded under it."""
    fit, found = run.fit, run.fit.diagnostics
    parts: Parts = [judgement(fit.store, found)]
    caption = f"The rule: {found.brief()['rule']}. The CSV has every quantity."
    shown = listings.convergence(found)
    folded: Parts = [items.table("convergence", "Convergence", caption, fit.convergence(), "convergence()", shown)]
    folded += items.figures(run.traces)
    if dependence:
        parts += [dependence["problem"]] if "problem" in dependence else []
        caption = (
            "Moran's I is the correlation between the residuals of sites that share a value or lie close together, "
            f"averaged over the species. A z above {ALARM:g} shows dependence that the model leaves out."
        )
        table = fit.dependence()
        shown = Printed(table, {"moran": "z.3f", "z": "z.1f"})
        folded.append(items.table("dependence", "Dependence between sites", caption, table, "dependence()", shown))
    if dependence or fit.community.structure.coordinates:
        folded += items.figures(run.autocorrelation)
    scores = run.checked.scores()
    means = pd.DataFrame({"mean": overall(scores)}).dropna().rename_axis("score").assign(species=scores.count())
    caption = (
        f"These flatter the model, which has seen {run.checked.which}: quote those of 'gjamclust cv' instead. An AUC "
        "of 0.5 is chance, 0.7 is useful and 0.9 is excellent. Tjur R² is 0 for chance and 1 at best, and tends to be "
        "low for a rare species. The page has means, and the CSV each species."
    )
    folded.append(
        items.table("fitted_scores", "Scores at the fitted sites", caption, scores, "evaluate()", Printed(means))
    )
    folded += items.figures(run.calibration, run.residual_trends, run.richness_check, run.cooccurrence_check)
    if not ResponseTypes(fit.community.responses).binary.all():  # Presences pass these two under any model.
        folded += items.figures(run.residuals, run.totals_check)
    folded += fit.community.reading.notes()
    if items.not_drawn:
        folded.append(f"Some figures do not apply. {' '.join(dict.fromkeys(items.not_drawn))}")
    return Section("Diagnostics", parts, folded)


def _raw_tables(run: RunFigures, items: _Items) -> Parts:
    """Return the tables that are only offered as files, as a supplement may want them."""
    fit = run.fit
    caption = "For one unit of each term, and so not standardised."
    parts: Parts = [items.table("coefficients", "Coefficients", caption, fit.coefficients(), "coefficients()", None)]
    if fit.community.traits and fit.community.traits.formula.covariates:
        parts.append(
            items.table("trait_effects", "Trait effects", caption, fit.trait_effects(), "trait_effects()", None)
        )
    if fit.has_grouping:
        caption = "As 'gjamclust clusters' writes it."
        parts.append(items.table("partition", "Memberships", caption, run.grouping.table(), "clusters()", None))
        caption = "With all members, typical sites and mean traits, and mean coefficients that are not standardised."
        parts.append(
            items.table("profiles", "Profiles of the groups", caption, run.profiles, "cluster_profiles()", None)
        )
    return parts


def _comparison(runs: Comparison) -> list[Section]:
    """Return the sections that compare runs or models: their groups, cross-validation and LOO."""
    items, sections = _Items(), []
    for draw, scores in ((runs.cross_validation, runs.extras.cv), (runs.loo, runs.extras.loo)):
        if scores is not None:
            drawn = draw()
            item = items.of_plot(draw.__name__, drawn, Printed(drawn.table, heading="Table of the scores"))
            sections.append(Section(item.title, [item]))
    groupings = {name: fit.grouping(**vars(runs.search)) for name, fit in runs.fits.items() if fit.has_grouping}
    if len(groupings) < 2:
        return sections
    caption = "Adjusted Rand indices over the species that two runs share: 1 for the same groups, and 0 by chance."
    table = agreement(groupings)
    call = 'compare_groups(gjamclust.load(OTHER).clusters()[["cluster"]])'
    shown = Printed(table, dict.fromkeys(table, "z.2f"))
    parts: Parts = [items.table("run_agreement", "Agreement between the runs' groups", caption, table, call, shown)]
    if any("cluster" in fit.draws for fit in runs.fits.values()):
        table = runs.table()
        conflicts = ", ".join(table.index[table["contradicts_prior"]]) or "none"
        caption = (
            f"The mixture's number of clusters, with 95% intervals. The data contradict the prior of: {conflicts}."
        )
        item = items.table("runs", "Number of clusters", caption, table, "", Printed(table))
        parts += [
            replace(item, recipe="gjamclust.sensitivity(RUNS)"),
            *items.figures(runs.cluster_counts, runs.sensitivity),
        ]
    return [*sections, Section("Groups of the runs", parts)]
