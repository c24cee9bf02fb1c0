"""A run in sentences: its main findings, and a paragraph of methods."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from scipy.special import bdtrc

from gjamclust.formula.formula import INTERCEPT
from gjamclust.posterior.associations import SUPPORT
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.report.catalogue import RunFigures
from gjamclust.report.figures.effects import is_residual
from gjamclust.report.figures.style import display_name
from gjamclust.report.figures.traits import intercepts_compare
from gjamclust.wording import counted, joined_by_and

_BY_CHANCE = 0.05
"""The share of 95% intervals that may exclude 0 where there is no effect."""
_NAMED = 3
_LOSSES = {"vi": "variation of information", "binder": "Binder loss"}


def findings(run: RunFigures, tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Return a sentence for each main result, read from the `tables` of the report's items, by name."""
    community = run.fit.community
    readers: dict[str, Callable[[pd.DataFrame], str]] = {
        "fitted_scores": lambda scores: _scores(scores, run.checked.which),
        "variance_shares": _shares,
        "coefficient_grid": _effects,
        "fourth_corner": lambda table: _trait_effects(table, intercepts_compare(community.responses)),
        "phylo_signal": _signal,
        "correlation": lambda pairs: _correlations(pairs, len(run.shown), len(community.species)),
    }
    sentences = [f"The run has {len(community.species):,} species at {counted(len(community.sites), 'site')}."]
    sentences += [read(tables[name]) for name, read in readers.items() if name in tables]
    if run.clustered:
        sentences.append(str(run.partition.summary()))
    return [sentence for sentence in sentences if sentence]


def _scores(scores: pd.DataFrame, sites: str) -> str:
    """Return the finding on the scores at the fitted sites, which `sites` names."""
    if not scores["auc"].count():
        return ""
    return (
        f"At {sites}, the mean AUC is {scores['auc'].mean():.2f} and the mean Tjur R² is "
        f"{scores['tjur_r2'].mean():.2f}; at new sites they would be lower."
    )


def _shares(table: pd.DataFrame) -> str:
    """Return the finding on how much of the variance the covariates explain."""
    means = table.mean()
    covariates = means[[not is_residual(part) for part in means.index]]
    if covariates.empty:
        return ""
    sentence = f"On average the covariates explain {covariates.sum():.0%} of a species' latent variance"
    largest = covariates[covariates >= 0.01].nlargest(_NAMED)
    if len(covariates) > 1 and len(largest):
        sentence += ", most of all " + joined_by_and([f"{display_name(name)} ({x:.0%})" for name, x in largest.items()])
    return f"{sentence}."


def _effects(table: pd.DataFrame) -> str:
    """Return the finding on the term with the most clear coefficients."""
    clear = excludes_zero(table).groupby("term", sort=False).sum()
    term, species = clear.idxmax(), len(table) // len(clear)
    if not clear[term]:
        return "No term has a clear effect on any species: every 95% interval includes 0."
    rows = table.xs(term, level="term")
    sentence = (
        f"The term with the most clear effects (95% intervals that exclude 0) is {display_name(term)}: positive for "
        f"{(rows['lower'] > 0).sum():,} species and negative for {(rows['upper'] < 0).sum():,}."
    )
    if bdtrc(clear[term] - 1, species, _BY_CHANCE) * len(clear) > _BY_CHANCE:
        sentence += " So few could arise by chance."
    return sentence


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
    strongest = clear["mean"].abs().argmax()
    term, trait = map(display_name, clear.index[strongest])
    direction = "rises" if clear["mean"].iloc[strongest] > 0 else "falls"
    subject = "how common a species is" if clear.index[strongest][0] == INTERCEPT else f"the response to {term}"
    sentence = (
        f"Traits have {counted(len(clear), 'clear effect')} out of {len(effects):,}. "
        f"The strongest is that {subject} {direction} with {trait}."
    )
    if bdtrc(len(clear) - 1, len(effects), _BY_CHANCE) > _BY_CHANCE:
        sentence += " So few could arise by chance."
    return sentence


def _signal(table: pd.DataFrame) -> str:
    signal = table.iloc[0]
    return f"The phylogenetic signal is {signal['mean']:.2f} ({signal['lower']:.2f} to {signal['upper']:.2f})."


def _correlations(pairs: pd.DataFrame, shown: int, species: int) -> str:
    """Return the finding on the residual correlations among `shown` of the run's `species`."""
    supported = pairs.loc[pairs["supported"], "mean"]
    among = f" among {shown:,} of the species" if shown < species else ""
    if supported.empty:
        return f"No residual correlation is supported{among}."
    strongest = supported.abs().argmax()
    first, second = map(display_name, supported.index[strongest])
    return (
        f"Of {counted(len(pairs), 'pair')}{among}, {(supported > 0).sum():,} occur together more than the "
        f"covariates explain, and {(supported < 0).sum():,} less. The strongest residual correlation is that of "
        f"{first} and {second} ({supported.iloc[strongest]:.2f}); it need not mean that they interact."
    )


def methods(model: Sequence[str], summary: Mapping[str, Any], found: Partition | None) -> str:
    """Return the methods paragraph: the `model`'s own sentences, how it was run, and any partition `found`."""
    versions = ", ".join(dict.fromkeys(str(environment["gjamclust"]) for environment in summary["environments"]))
    text = [
        *model,
        f"We ran {counted(summary['chains'], 'MCMC chain')} in gjamclust {versions} (seed {summary['seed']}), "
        f"discarded {summary['warmup']:,} sweeps of each, and then stored one sweep in {summary['thin']:,}, for "
        f"{summary['draws']:,} draws a chain.",
        f"The run {'met' if summary['converged'] else 'did NOT meet'} the convergence rule: "
        f"{summary['convergence']['rule']} (rank-normalised; Vehtari et al. 2021).",
    ]
    if summary["too_few_factors"]:
        text.append("All the factors were in use, so they may have been TOO FEW.")
    if found:
        text.append(f"The partition {'met' if summary['partition_converged'] else 'did NOT meet'} its own limits.")
        text.append(
            f"The reported partition is the one with the least posterior expected {_LOSSES[found.loss]} that a local "
            f"search found (Wade and Ghahramani 2018)."
        )
        if found.merged:
            text.append(
                f"Its clusters were then joined into {found.n_clusters}, by Ward's method on the species' mean "
                "residual correlations."
            )
    if summary["model"] != "sdm":
        text.append(f"A correlation counts as supported if {SUPPORT}.")
    return " ".join([*text, "Coefficients are on the correlation scale, and intervals are central 95% intervals."])
