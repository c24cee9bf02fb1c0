"""The head of a run's report: its verdict in one line with one remedy, and its main findings."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from scipy.special import bdtrc, ndtri

from gjamclust.data.community import Community
from gjamclust.formula.formula import INTERCEPT, Formula
from gjamclust.posterior.clusters.grouping import NO_GROUPS, Grouping
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.occupancy import doubts
from gjamclust.prediction.checks import missed_pairs, uneven_detection
from gjamclust.prediction.contrasts import ALL_SITES, RICHNESS
from gjamclust.prediction.curves import covariate_levels
from gjamclust.report.catalogue import RunFigures
from gjamclust.report.figures.checks import trend_tests
from gjamclust.report.figures.effects import is_residual
from gjamclust.report.figures.style import cut, display_name
from gjamclust.report.figures.traits import intercepts_compare
from gjamclust.report.page import Verdict
from gjamclust.report.summary import more_factors, next_command
from gjamclust.wording import command_line, counted, joined_by_and, with_interval

_BY_CHANCE = 0.05
"""The share of 95% intervals that may exclude 0 where there is no effect."""
_NAMED = 3
_CURVED_SHARE = 0.25
_LONGEST_NAME = 40
_LEAST_SIGNAL = 0.95
"""A phylogenetic signal is claimed if it has this probability of not being 0."""


def verdict_of(name: str, run: RunFigures, summary: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> Verdict:
    """Return the head of a run's report. A report is passed on, so the remedy names no folder."""
    fit, found = run.fit, run.fit.diagnostics
    problems, options = [], []
    if not found.converged:
        problems.append("the chains have not converged")
    elif found.overall_shortfall > 1:
        problems.append("the chains disagree on the clusters")
    if "options" in (summary["dependence"] or {}):
        problems.append("the model leaves out dependence between the sites")
        options.append(summary["dependence"]["options"])
    if curved := _curved(run, tables.get("residual_trends")):
        problems.append(
            f"many species respond to {joined_by_and(list(map(display_name, curved)))} in a way that the formula misses"
        )
        options.append(_with_squares(fit.community, curved))
    if found.too_few_factors:
        problems.append("the factors may be too few")
        options.append(more_factors(fit.store))
    headline = "The chains have converged."
    if problems:
        only_groups = found.converged and not options
        headline = f"{'The groups' if only_groups else 'These results'} are provisional: {joined_by_and(problems)}."
    remedy = None
    if any(options):  # A new fit replaces this one, so more draws of it would be wasted.
        remedy = "Fit it again with", " ".join(filter(None, options))
    elif command := next_command(fit.store, found, fit.path.name if fit.path else None):
        remedy = (
            "Look at the traces under Diagnostics, and then run" if found.changed_state else "Continue with",
            command,
        )
    subject = f"{len(fit.species):,} species at {counted(len(fit.community.sites), 'site')}"
    return Verdict(name, subject, headline, bool(problems), remedy, findings(run, tables))


def _curved(run: RunFigures, trends: pd.DataFrame | None) -> list[str]:
    """Return the measurements along which the residuals of a quarter of the species, and two or more, have a trend."""
    if trends is None:
        return []
    tests, clear = trend_tests(trends)
    counts, community = clear.groupby("against").size(), run.fit.community
    measured = [name for name in counts.index if name in community.covariates and not covariate_levels(community, name)]
    return [name for name in measured if counts[name] >= max(_CURVED_SHARE * len(tests[name]), 2)]


def _with_squares(community: Community, curved: list[str]) -> str:
    """Return the option --formula with the square of each of these covariates that has only a straight line so far."""
    formula = Formula.from_record(community.formula)
    straight = [name for name in curved if name.isidentifier() and name in formula.terms]
    squares = [
        f"I({name}^2)" for name in straight if [list(used) for used in formula.term_covariates].count([name]) == 1
    ]
    if not squares:
        return ""
    return command_line("--formula", " + ".join([formula.text, *squares])).removeprefix("gjamclust ")


def _beyond_chance(table: pd.DataFrame, most: int, among: int) -> bool:
    """Return whether some effects are too many, or one is too strong, for chance alone.

    The table's rows fall into sets of `among` effects, and `most` is the largest number of clear ones in a set.
    """
    too_many = bdtrc(most - 1, among, _BY_CHANCE) * len(table) / among <= _BY_CHANCE
    strongest = (table["mean"].abs() / table["sd"]).where(excludes_zero(table), 0).max()
    return bool(too_many or strongest > -ndtri(_BY_CHANCE / 2 / len(table)))


def findings(run: RunFigures, tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Return a sentence or two for each main result, read from the `tables` of the report's items, by name."""
    community = run.fit.community
    readers: dict[str, Callable[[pd.DataFrame], str]] = {
        "variance_shares": lambda table: _shares(table, " of presence" if community.hurdle_species else ""),
        "changes": _richness,
        "contrasts": _interaction,
        "coefficient_grid": lambda table: _effects(table, " on presence" if community.hurdle_species else ""),
        "amount_coefficient_grid": lambda table: _effects(table, " on amounts"),
        "occupancy": _missed,
        "detections_check": uneven_detection,
        "all_species": lambda _: _groups(run.grouping) if run.fit.has_grouping else "",
        "correlation": lambda pairs: _correlations(pairs, len(run.shown), len(community.species)),
        "cooccurrence_check": missed_pairs,
        "fourth_corner": lambda table: _trait_effects(table, intercepts_compare(community)),
        "phylo_signal": _signal,
        "site_effects": _design,
        "cross_validation": _held_out,
    }
    return [sentence for name, read in readers.items() if name in tables and (sentence := read(tables[name]))]


def _shares(table: pd.DataFrame, part: str) -> str:
    """Return the finding on how much of the variance the covariates explain. `part` names that of a hurdle."""
    means = table.mean()
    covariates = means[[not is_residual(part) for part in means.index]]
    if covariates.empty:
        return ""
    share = f"{covariates.sum():.0%} of the variance{part}"
    sentence = f"For the average species, the covariates explain {share} on the model's scale"
    largest = covariates[covariates >= 0.01].nlargest(_NAMED)
    if len(covariates) > 1 and len(largest):
        sentence += ", most of all " + joined_by_and([f"{display_name(name)} ({x:.0%})" for name, x in largest.items()])
    return f"{sentence}."


def _richness(table: pd.DataFrame) -> str:
    """Return the finding on the clearest contrast of richness, if one is clearer than chance would make it."""
    interacts = list(table.index.unique("within")) != [ALL_SITES]  # One average would then hide too much.
    if interacts or RICHNESS not in table.index.unique("species"):
        return ""
    rows = table.xs(RICHNESS, level="species").query("sd > 0")
    scores = rows["mean"].abs() / rows["sd"]
    if rows.empty or not _beyond_chance(rows, 0, len(rows)):
        return ""
    row = rows.iloc[scores.argmax()]
    covariate, contrast, _ = map(display_name, rows.index[scores.argmax()])
    step = (
        f"for one unit more of {covariate}"
        if contrast == covariate
        else f"from the reference {covariate} to {contrast}"
    )
    change = with_interval(row["mean"], row["lower"], row["upper"])
    return f"Averaged over the sites, richness changes by {change} species {step}."


def _interaction(table: pd.DataFrame) -> str:
    """Return the finding on the level of a category at which a covariate's contrasts most often differ."""
    if table.attrs["extrapolation"]:  # The levels were seen over other ranges, so the formula decides too much.
        return ""
    covariate, category = display_name(table.attrs["covariate"]), display_name(table.attrs["within"])
    labels = table.index.unique("within")
    count = (len(labels) + 1) // 2  # The levels come first, and then their differences from the first.
    rows = table.drop(table.attrs["summed"], level="species").drop(labels[:count], level="within")
    clear = excludes_zero(rows).groupby(["contrast", "within"], sort=False).sum()
    species = len(rows) // len(clear)
    if not _beyond_chance(rows, clear.max(), species):
        return f"There is no good evidence that the effect of {covariate} differs between the levels of {category}."
    level = labels[labels.get_indexer([clear.index[clear.argmax()][1]])[0] - count + 1]
    return (
        f"The effect of {covariate} depends on {category}. In the data's units, it differs most often between "
        f"{display_name(level)} and {display_name(labels[0])}: clearly so for {clear.max():,} of {species:,} species."
    )


def _missed(table: pd.DataFrame) -> str:
    """Return the finding on what the visits missed, and on the species for which they cannot say."""
    return (
        f"One visit sees the median species with a chance of {table['chance'].median():.0%} where it is. The average "
        f"site has {table['occupied'].sum():.1f} species, of which {table['seen'].sum():.1f} were seen. {doubts(table)}"
    ).strip()


def _groups(found: Grouping) -> str:
    """Return the finding on the guilds or clusters."""
    summary = found.summary()
    if found.n_groups < 2 or summary["clarity"] == NO_GROUPS:
        return str(summary)
    alike = "respond alike" if summary["guilds_by"] == "niche" else "occur together"
    return (
        f"The species form {found.n_groups:,} {found.noun}s, whose members {alike}. These hold "
        f"{summary['grouped']:,} of the {len(found.species):,}, and are {summary['clarity']}."
    )


def _effects(table: pd.DataFrame, part: str) -> str:
    """Return the finding on the term with the most clear standardised coefficients. `part` names that of a hurdle."""
    clear = excludes_zero(table).groupby("term", sort=False).sum()
    term, species = clear.idxmax(), len(table) // len(clear)
    if not _beyond_chance(table, clear[term], species):
        if not clear[term]:
            return f"No covariate has a clear effect{part or ' on any species'}: every 95% interval includes 0."
        return (
            f"The evidence for any effect of the covariates{part} is weak. The clearest term, {display_name(term)}, "
            f"has a 95% interval that excludes 0 for {clear[term]:,} of {species:,} species, which chance alone could "
            "give."
        )
    rows = table.xs(term, level="term")
    return (
        f"{f'The term with the clearest effect{part}' if part else 'The clearest term'} is {display_name(term)}. "
        "Its standardised coefficient is positive for "
        f"{(rows['lower'] > 0).sum():,} species and negative for {(rows['upper'] < 0).sum():,}, by 95% intervals that "
        "exclude 0."
    )


def _trait_effects(table: pd.DataFrame, with_intercepts: bool) -> str:
    """Return the finding on the traits' effects, which counts those on the intercept only `with_intercepts`."""
    effects = table.drop(INTERCEPT, level="trait")
    if not with_intercepts:
        effects = effects.drop(INTERCEPT, level="term")
    if effects.empty:
        return ""
    clear = effects[excludes_zero(effects)]
    if clear.empty:
        return "No trait has a clear effect on any response."
    count = f"{len(clear):,} of their {counted(len(effects), 'effect')} {'is' if len(clear) == 1 else 'are'} clear"
    if not _beyond_chance(effects, len(clear), len(effects)):
        return f"The evidence that the traits matter is weak: {count}, which chance alone could give."
    strongest = (clear["mean"].abs() / clear["sd"]).argmax()
    term, trait = map(display_name, clear.index[strongest])
    direction = "rises" if clear["mean"].iloc[strongest] > 0 else "falls"
    subject = "how common a species is" if clear.index[strongest][0] == INTERCEPT else f"the response to {term}"
    return f"The traits matter: {count}. The clearest is that {subject} {direction} with {trait}."


def _signal(table: pd.DataFrame) -> str:
    """Return the finding on the phylogenetic signal."""
    signal = table.iloc[0]
    claim = "Relatives tend to respond alike"
    if signal["p_positive"] < _LEAST_SIGNAL:
        claim = "There is no clear sign that relatives respond alike"
    return (
        f"{claim}: the phylogenetic signal is {signal['mean']:.2f} ({signal['lower']:.2f} to {signal['upper']:.2f}), "
        "on a scale from 0 to 1."
    )


def _design(table: pd.DataFrame) -> str:
    """Return the finding on the shares of the units, of time and of space."""
    shares = table.xs("share", level=1)["median"].sort_values(ascending=False)
    names = {"(space)": "space", "(field)": "the species' own patches"}
    names |= {level: "the slopes of {} by {}".format(*level.rsplit("|", 1)) for level in shares.index if "|" in level}
    parts = [f"{share:.0%} to {names.get(level, level)}" for level, share in shares.head(_NAMED).items()]
    return f"Of the variance that the covariates leave, the model puts {joined_by_and(parts)}."


def _held_out(scores: pd.DataFrame) -> str:
    """Return the finding on the best model of a cross-validation."""
    best = scores["log_score"].idxmax()
    if "auc" not in scores or pd.isna(auc := scores["auc"][best]):
        return ""
    return f"At held-out sites, the best model compared ({best}) has a mean AUC of {auc:.2f}, where 0.5 is chance."


def _correlations(pairs: pd.DataFrame, shown: int, species: int) -> str:
    """Return the finding on the residual correlations among `shown` of the run's `species`."""
    supported = pairs.loc[pairs["supported"], "mean"]
    among = f" among {shown:,} of the species" if shown < species else ""
    if supported.empty:
        return f"No pair{among} clearly occurs together more, or less, than the covariates explain."
    strongest = supported.abs().argmax()
    first, second = (cut(display_name(name), _LONGEST_NAME) for name in supported.index[strongest])
    return (
        f"Of {counted(len(pairs), 'pair')}{among}, the species occur together more than the covariates explain in "
        f"{(supported > 0).sum():,}, and less in {(supported < 0).sum():,}. The strongest residual correlation is that "
        f"of {first} and {second} ({supported.iloc[strongest]:.2f}); it need not mean that they interact."
    )
