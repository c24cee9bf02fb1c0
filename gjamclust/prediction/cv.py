"""Cross-validation: which sites each fold holds out, and the models' held-out scores with paired errors."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.reading.survey import MIN_SITES
from gjamclust.data.sites import levels_of, squares
from gjamclust.data.terms import estimable
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.convergence import PARTITION_VARIABLES, Convergence
from gjamclust.posterior.draws import Draws
from gjamclust.prediction.request import unit_levels
from gjamclust.prediction.scores import QUANTITIES, overall, scored_predictions, species_scores
from gjamclust.settings.prediction import DrawSettings, FoldSettings
from gjamclust.tables.labels import listed
from gjamclust.tables.table import Table
from gjamclust.wording import tell

log = logging.getLogger(__name__)

_DEFAULT_FOLDS = 5
SETTLED_RHAT = 1.1


class FoldFit(Protocol):
    """A fit to the sites outside one fold."""

    @property
    def community(self) -> Community: ...
    @property
    def draws(self) -> Draws: ...


def common_sites(communities: Sequence[Community]) -> list[np.ndarray]:
    """Return for each community, the same table under another formula, its rows at the sites that all keep."""
    common = set.intersection(*(set(community.sites) for community in communities))
    if any(community.species != communities[0].species for community in communities) or len(common) < MIN_SITES:
        raise InputError(
            "The formulas leave different species to fit, or too few sites in common. "
            "Remove the sites with missing covariates first."
        )
    if len(common) < max(len(community.sites) for community in communities):
        tell(f"The formulas are compared at the {len(common):,} sites that have the covariates of all of them.")
    return [np.flatnonzero([site in common for site in community.sites]) for community in communities]


def without_each_covariate(community: Community) -> dict[str, Community]:
    """Return for each covariate the community without any term that uses it."""
    formula = Formula.from_record(community.formula)
    used = formula.term_covariates
    return {
        covariate: community.with_terms([term for term, names in enumerate(used) if covariate not in names])
        for covariate in formula.covariates
    }


def site_groups(community: Community, sites: Table, settings: FoldSettings) -> np.ndarray:
    """Return for each site the number of the block that it is held out with. By default, each is alone."""
    column = settings.fold_by
    if settings.fold_blocks:
        if (points := community.fitted_sites.points) is None:
            raise InputError("--fold-blocks needs --coordinates, which names their columns.")
        return pd.factorize(np.array(squares(community.structure, points, settings.fold_blocks)))[0]
    if column is None:
        return np.arange(len(sites))
    if column in community.structure.groups:
        return pd.factorize(np.array(community.fitted_sites.units[column]))[0]
    if not sites.columns:
        raise InputError(f"--fold-by {column} names a column of the sites table. Pass --sites too.")
    texts = sites.texts(column)
    if not all(texts):
        raise InputError(f"{sites.place(texts.index(''), column)}: the value is missing, but --fold-by needs it.")
    return pd.factorize(np.array(texts))[0]


def assign_folds(groups: np.ndarray, settings: FoldSettings, seed: int) -> np.ndarray:
    """Return each site's fold, from 0. Whole `groups` go to the smallest fold so far, largest first, else at random."""
    sizes = np.bincount(groups)
    count = settings.folds or max(min(_DEFAULT_FOLDS, len(sizes)), 2)
    if count > len(sizes):
        what = f"values of {settings.fold_by}" if settings.fold_by else "sites"
        if settings.fold_blocks:
            what = f"squares of side {settings.fold_blocks:g} with sites in them"
        raise InputError(f"{count} folds need as many {what}, but there are only {len(sizes)}.")
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    fold_of, filled = np.empty(len(sizes), int), np.zeros(count, int)
    for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        fold_of[group] = filled.argmin()
        filled[fold_of[group]] += sizes[group]
    if len(groups) - filled.max() < MIN_SITES:
        raise InputError(f"One fold would leave fewer than {MIN_SITES} sites to fit. Use more folds or sites.")
    return fold_of[groups]


def question(community: Community, settings: FoldSettings, folds: np.ndarray) -> str:
    """Return the sentences that tell a user what scores on these folds measure."""
    structure = community.structure
    known = []
    for level in levels_of(structure, community.fitted_sites):
        if level.name not in unit_levels(structure):
            continue
        counts = pd.crosstab(level.index, folds).to_numpy()
        if share := counts[counts < counts.sum(axis=1, keepdims=True)].sum() / len(folds):
            known.append(f"{share:.0%} of the held-out sites are in a fitted {level.name}")
    if settings.fold_blocks:
        text = f"The scores are for new areas, as whole squares of side {settings.fold_blocks:g} are held out."
    elif settings.fold_by:
        text = f"The scores are for sites in a new {settings.fold_by}."
    else:
        text = "The scores are for one more site among the fitted ones."
        if structure:
            text += " Random folds reward interpolation: --fold-by tests new units, and --fold-blocks new areas."
    if known:
        text += f" {'; '.join(known)}."
    if settings.fold_blocks or settings.fold_by:
        text += (
            " AUC and Tjur R2 are pooled over the folds. Where prevalence differs between folds, that lowers them, AUC"
            " even below 0.5, and inflates the AUC lost without a covariate: compare by the log score."
        )
    return text


def fold_seed(seed: int, fold: int) -> int:
    """Return the seed of one fold's chains."""
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])


def note_lost_terms(community: Community, folds: np.ndarray) -> None:
    """Log, for each fold, the terms that the remaining sites cannot estimate."""
    for fold in range(folds.max() + 1):
        if lost := np.delete(community.terms, estimable(community.design[folds != fold])).tolist():
            log.info(f"Fold {fold + 1} is predicted without {listed(lost)}, which the other folds cannot estimate.")


def split_fold(community: Community, held_out: np.ndarray) -> tuple[Community, Community]:
    """Return the community to fit and the one to predict, both without the terms that the first cannot estimate."""
    reduced = community.with_terms(estimable(community.design[~held_out]))
    return reduced.take(~held_out), reduced.take(held_out)


def has_settled(diagnostics: Convergence) -> bool:
    """Return whether the chains agree on 95% of each kind of quantity that predictions use. Constants pass."""
    rhats = [values[:, 0] for name, values in diagnostics.values.items() if name not in PARTITION_VARIABLES]
    return not np.isnan(rhats[0]).all() and all(np.mean(rhat > SETTLED_RHAT) <= 0.05 for rhat in rhats)


def predict_held_out(
    community: Community, folds: np.ndarray, fits: Iterable[FoldFit], given: bool, options: DrawSettings
) -> dict[str, np.ndarray]:
    """Return the `QUANTITIES` of each cell, as sites by species, from the fit that left out its fold.

    Each fit has its own community, with its own link of counts.
    """
    predicted = {quantity: np.empty(community.values.shape) for quantity in QUANTITIES}
    for fold, fit in enumerate(fits):
        testing = split_fold(community, folds == fold)[1]
        cells = scored_predictions(fit.community, fit.draws, testing.fitted_sites, testing.values, given, options)
        for quantity, values in cells.items():
            predicted[quantity][folds == fold] = values
    return predicted


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One model's scores, pooled over the folds so that no fold needs to hold every species."""

    species: pd.DataFrame
    influence: np.ndarray
    """What each group of sites adds to the mean log score, beyond its due."""
    settled_folds: int

    @classmethod
    def of(cls, community: Community, predicted: Mapping[str, np.ndarray], groups: np.ndarray, settled: int) -> Self:
        """Return the scores of held-out predictions. `groups` numbers the sites that were held out together."""
        table = species_scores(community.species, community.responses, community.values, predicted)
        centred = predicted["log_score"] - table["log_score"].to_numpy()
        shares = 1.0 / table["sites"].to_numpy() / len(table)
        by_site = np.where(np.isnan(community.values), 0.0, centred * shares).sum(axis=1)
        return cls(table, np.bincount(groups, by_site), settled)

    def error(self, other: Self) -> float:
        """Return the cluster-robust standard error of the difference in log score from another model."""
        return float(np.sqrt(len(self.influence) * np.var(self.influence - other.influence, ddof=1)))

    def less(self, other: Self, suffix: str) -> dict[str, float]:
        """Return each score less the other model's, and its standard error, under names that end in `suffix`.

        The error is over groups of sites for the log score, and otherwise over species.
        """
        found = {}
        for score in overall(self.species):
            gaps = self.species[score] - other.species[score]
            found[f"{score}_{suffix}"] = gaps.mean()
            found[f"{score}_{suffix}_se"] = gaps.sem()
        return found | {f"log_score_{suffix}_se": self.error(other)}


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cv` returns: the held-out scores of each model. Print it for the comparison."""

    scores: pd.DataFrame
    """A row for each model: mean scores over species, and differences from the best log score's model."""
    species: pd.DataFrame
    """The scores of each model and species."""
    folds: pd.Series
    """The fold, from 1, that held out each site."""
    errors: pd.DataFrame
    """Models by models: the standard error of each difference in log score."""
    importance: pd.DataFrame | None = None
    """If asked for, a row for each model and covariate: the scores lost without it, the largest loss first."""
    question: str = ""
    """What the scores measure, given how the folds were made."""

    def __repr__(self) -> str:
        scores = self.scores.dropna(axis=1, how="all")
        shown = pd.DataFrame(index=scores.index.rename(None))
        for name in filter(scores.__contains__, ("log_score", "presence_log_score", "auc", "tjur_r2", "spearman")):
            shown[name] = scores[name].map("{:.4f}".format)
            if len(scores) > 1 and name in ("log_score", "auc"):
                shown[f"{name} - best (se)"] = _with_errors(scores, f"{name}_difference")
        lines = [f"Means over species of the held-out scores, in {self.folds.max()} folds:", shown.to_string()]
        if self.importance is not None:
            losses = self.importance.droplevel("model") if len(scores) == 1 else self.importance
            names = filter(scores.__contains__, ("log_score", "auc"))
            shown = pd.DataFrame({f"{name} (se)": _with_errors(losses, f"{name}_loss") for name in names}, losses.index)
            lines += ["", "Scores lost without each covariate:", shown.to_string()]
        return "\n".join([*lines, self.question]).rstrip()


def _with_errors(table: pd.DataFrame, column: str) -> list[str]:
    """Return each value of a column as text with its standard error, or as nothing where it is 0."""
    pairs = zip(table[column], table[f"{column}_se"], strict=True)
    return [f"{gap:+.4f} ({error:.4f})" if gap else "" for gap, error in pairs]


def compare(
    models: Mapping[str, HeldOut], reduced: Mapping[tuple[str, str], HeldOut], folds: pd.Series, question: str
) -> CrossValidation:
    """Return the comparison of the `models`. `reduced` has some without one covariate, by model and covariate."""
    best = max(models.values(), key=lambda model: model.species["log_score"].mean())
    rows: dict[str, dict[str, Any]] = {}
    for name, model in models.items():
        rows[name] = overall(model.species) | model.less(best, "difference")
        rows[name] |= {"folds": folds.max(), "settled_folds": model.settled_folds}
    scores = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    errors = [[first.error(second) for second in models.values()] for first in models.values()]
    return CrossValidation(
        scores,
        pd.concat({name: model.species for name, model in models.items()}, names=["model"]),
        folds,
        pd.DataFrame(errors, scores.index, scores.index.rename(None)),
        _importance(models, reduced) if reduced else None,
        question,
    )


def _importance(models: Mapping[str, HeldOut], reduced: Mapping[tuple[str, str], HeldOut]) -> pd.DataFrame:
    """Return the scores that each model loses without each covariate, the largest loss first."""
    rows = {(name, covariate): models[name].less(without, "loss") for (name, covariate), without in reduced.items()}
    order = sorted(rows, key=lambda key: (list(models).index(key[0]), -rows[key]["log_score_loss"]))
    return pd.DataFrame([rows[key] for key in order], pd.MultiIndex.from_tuples(order, names=["model", "covariate"]))
