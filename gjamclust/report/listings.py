"""The tables that the page prints, made for a reader: a row for each species, for each group, and for each change."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gjamclust.data.reading.values import count_presences
from gjamclust.data.responses import ResponseTypes
from gjamclust.posterior.clusters.grouping import GROUP, Grouping
from gjamclust.posterior.convergence import Convergence
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.prediction.contrasts import ALL_SITES, RICHNESS, TOTAL
from gjamclust.prediction.curves import covariate_levels, interacting_category
from gjamclust.prediction.sets import mean_responses as means_of_sets
from gjamclust.report.catalogue import PROBABILITY, RunFigures
from gjamclust.report.dependence import size_text
from gjamclust.report.figures.effects import by_term, chosen_terms, is_residual
from gjamclust.report.figures.style import cut
from gjamclust.report.page import Printed
from gjamclust.wording import with_interval

MOST_ROWS = 20_000
_MOST_PAIRS = 2000
_MOST_TERMS = 6
_GROUP_TERMS = 3
_GROUP_TRAITS = 2
_NAMED_MEMBERS = 3
_LONGEST_NAME = 32
_MOST_CONTRASTED = 6
_MOST_CASES = 64
"""The most combinations of levels for which the report predicts the fitted sites."""
_CONTRAST_CELLS = 200_000_000
"""A larger table gets contrasts of fewer covariates and draws, to predict about this many cells."""
_FEWEST_DRAWS = 100


def species(run: RunFigures) -> tuple[pd.DataFrame, Printed]:
    """Return a row for each species, with its group and its standardised coefficients, whole and as printed."""
    community, names = run.fit.community, run.fit.species
    found_at = count_presences(community.values).astype(np.int64)
    table = pd.DataFrame(
        {"sites": pd.arrays.IntegerArray(found_at, ~ResponseTypes(community.responses).has_presences)}, names
    )
    if run.fit.has_grouping:
        found = run.grouping
        members = found.table()
        table[found.noun] = _group_numbers(found)
        table["kind"] = members["kind"]
        table["certainty"] = members["certainty"].where(members["kind"] == "group")
        table["runner-up"] = members["next_cluster"].where(members["next_cluster"].le(found.n_groups).fillna(False))
        if community.covariates and run.niche_guilds is not found:
            table["niche guild"] = _group_numbers(run.niche_guilds)
    rows = np.sort(run.choice.commonest[:MOST_ROWS])
    if not community.covariates:
        return table, Printed(table.iloc[rows], {"certainty": "z.2f"})
    table["explained"] = run.shares[[part for part in run.shares if not is_residual(part)]].sum(axis=1)
    means = by_term(run.standardised["mean"], names, community.terms[1:])
    terms, _ = chosen_terms(run.standardised, run.choice.terms, _MOST_TERMS)
    bold = by_term(excludes_zero(run.standardised), names[rows], terms)
    forms = {**dict.fromkeys(terms, "+z.2f"), "certainty": "z.2f", "explained": "z.0%"}
    shown = pd.concat([table, means[terms]], axis=1).rename_axis("species").iloc[rows]
    return pd.concat([table, means], axis=1).rename_axis("species"), Printed(shown, forms, bold)


def _group_numbers(found: Grouping) -> pd.arrays.IntegerArray:
    """Return each species' group from 1, missing for one whose own kind is not `group`."""
    return pd.arrays.IntegerArray(found.labels.astype(np.int64) + 1, found.species_kinds != GROUP)


def groups(run: RunFigures) -> tuple[pd.DataFrame, Printed]:
    """Return a row for each group, with what its members share and the surest of them, whole and as printed."""
    found, community = run.grouping, run.fit.community
    profiles = run.profiles.head(found.n_groups)
    members = found.table().query("kind == 'group'").sort_values(["certainty", "strength"], ascending=False)
    by_group = members.reset_index().groupby("cluster")["species"]
    surest = by_group.agg(lambda names: ", ".join(cut(name, _LONGEST_NAME) for name in names.iloc[:_NAMED_MEMBERS]))
    parts: list[pd.Series | pd.DataFrame] = [by_group.size().rename("species"), surest.rename("surest members")]
    parts.append(profiles[["stability", "correlation", "prevalence"]])
    forms = {"stability": "z.2f", "correlation": "z.2f", "prevalence": "z.0%"}
    if community.covariates:
        terms, _ = chosen_terms(run.standardised, run.choice.terms, _GROUP_TERMS)
        parts.append(
            by_term(run.standardised["mean"], members.index, terms).groupby(members["cluster"].to_numpy()).mean()
        )
        forms |= dict.fromkeys(terms, "+z.2f")
    traits = profiles.filter(regex="^trait_")
    if community.traits and (modelled := [f"trait_{name}" for name in community.traits.formula.covariates]):
        traits = traits.filter(items=modelled)
    traits = traits.iloc[:, :_GROUP_TRAITS]
    parts.append(traits.rename(columns=lambda name: name.removeprefix("trait_")))
    table = pd.concat(parts, axis=1).dropna(axis=1, how="all").rename_axis(found.noun)
    return table, Printed(table, forms)


def contrasts(run: RunFigures) -> dict[str, pd.DataFrame]:
    """Return the contrasts of the covariates asked for, or that explain most, each within any that interacts."""
    community = run.fit.community
    names = run.choice.covariates
    if names is None:
        shares = run.shares.mean().reindex(list(community.covariates), fill_value=0)
        interacts = pd.Series({name: interacting_category(community, name) is not None for name in shares.index})
        affordable = int(np.clip(_CONTRAST_CELLS // (_FEWEST_DRAWS * community.values.size), 1, _MOST_CONTRASTED))
        names = list(shares.mask(interacts, shares + 1).nlargest(affordable).index)
    tables = {}
    for name in names:
        within = interacting_category(community, name)
        cases = max(len(covariate_levels(community, name)), 2)
        if within:
            cases *= len(covariate_levels(community, within))
        if cases <= _MOST_CASES:
            draws = int(np.clip(_CONTRAST_CELLS // (2 * cases * community.values.size), _FEWEST_DRAWS, 1000))
            tables[name] = run.fit.contrasts(name, within, draws=draws, **run.sets)
    return tables


def summed_contrasts(table: pd.DataFrame, references: Mapping[str, str | None]) -> Printed | None:
    """Return the contrasts of richness and of the total side by side, or None if the run has neither.

    `references` has each covariate's reference level, or None for a measurement.
    """
    texts, bold = {}, {}
    for name in (RICHNESS, TOTAL):
        if name in table.index.unique("species"):
            rows = table.xs(name, level="species")
            ends = rows[["mean", "lower", "upper"]].to_numpy()
            texts[name.strip("()")] = pd.Series([with_interval(*row) for row in ends], rows.index)
            bold[name.strip("()")] = excludes_zero(rows)
    if not texts:
        return None
    shown, labels = pd.DataFrame(texts), []
    for name, level, within in shown.index:
        step = f"{name} + 1" if references[name] is None else f"{name} {level} - {references[name]}"
        labels.append(step if within == ALL_SITES else f"{step}, in {within}")
    return Printed(shown.set_axis(pd.Index(labels, name="change")), bold=pd.DataFrame(bold))


def mean_responses(run: RunFigures) -> tuple[pd.DataFrame, Printed]:
    """Return the mean standardised coefficients of all species and of any sets or taxa, whole and as printed."""
    community = run.fit.community
    everyone = {"all species": np.ones(len(community.species), bool)}
    table = means_of_sets(community, run.fit.draws, everyone, PROBABILITY, True)
    if run.sets_means is None:
        return table, intervals(table.droplevel("set"))
    table = pd.concat([table, run.sets_means])
    terms, _ = chosen_terms(run.standardised, run.choice.terms, _MOST_TERMS)
    names = table.index.unique("set")
    shown = by_term(table["mean"], names, terms).rename_axis("set")
    shown.insert(0, "species", table["n_species"].groupby("set").first(), allow_duplicates=True)
    return table, Printed(shown, dict.fromkeys(terms, "+z.2f"), by_term(excludes_zero(table), names, terms))


def intervals(table: pd.DataFrame) -> Printed:
    """Return the means and intervals of a table of standardised effects."""
    shown = table[["mean", "lower", "upper"]]
    bold = excludes_zero(table).to_frame("mean")
    return Printed(shown, dict.fromkeys(shown, "+z.2f"), bold, "Table of the same numbers, with intervals")


def detection(table: pd.DataFrame) -> Printed:
    """Return the table of `Fit.detection` without its intervals."""
    shown = table[["seen", "occupied", "chance", "visits_needed", "doubtful"]].head(MOST_ROWS)
    forms = dict.fromkeys(["seen", "occupied", "chance"], "z.0%")
    return Printed(shown, forms, heading="Table with the visits needed to see each species with probability 0.95")


def supported_pairs(table: pd.DataFrame) -> Printed | None:
    """Return the strongest of the supported pairs in a table of correlations, or None if there is none."""
    pairs = table.loc[table["supported"], ["mean", "lower", "upper"]]
    if pairs.empty:
        return None
    strongest = pairs.sort_values("mean", key=abs, ascending=False).head(_MOST_PAIRS)
    which = "the" if len(strongest) == len(pairs) else f"the {len(strongest):,} strongest"
    return Printed(strongest, dict.fromkeys(pairs, "+z.2f"), heading=f"Table of {which} supported pairs")


def sizes(table: pd.DataFrame) -> Printed:
    """Return the table of `Fit.site_effects` with a row for each level, and each estimate as text."""
    rows: dict[str, dict[str, str]] = {}
    for (level, quantity), (_, row) in zip(table.index, table.iterrows(), strict=True):
        rows.setdefault(level, {})[quantity] = size_text(quantity, row)
    return Printed(pd.DataFrame.from_dict(rows, orient="index").rename_axis("effect of"))


def convergence(found: Convergence) -> Printed:
    """Return the median and the worst R-hat and ESS of each kind of quantity."""
    names = {"rhat": "R\u2011hat", "ess_bulk": "bulk ESS", "ess_tail": "tail ESS"}
    columns = {f"{point} {title}": (name, point) for name, title in names.items() for point in ("median", "worst")}
    rows = {
        title: {
            "number": group["count"],
            **{column: group[name][point] for column, (name, point) in columns.items()},
            "converged": bool(group["converged"]),
        }
        for title, group in found.groups.items()
    }
    forms = {column: "z.3f" if name == "rhat" else ",.0f" for column, (name, _) in columns.items()}
    return Printed(pd.DataFrame.from_dict(rows, orient="index").rename_axis("quantities"), forms)
