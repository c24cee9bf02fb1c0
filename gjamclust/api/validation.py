"""Compare models by how well they predict sites that they were not fitted to."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
import pandas as pd

from gjamclust import keywords
from gjamclust.api.fitting import FIT_SETTINGS, sample_all
from gjamclust.api.stored import Fits, load_fits
from gjamclust.data.community import Community
from gjamclust.data.reading.overview import tell_overview
from gjamclust.data.reading.search import with_shared_levels
from gjamclust.data.reading.survey import load_with_sites
from gjamclust.errors import InputError
from gjamclust.models import registry
from gjamclust.prediction import cv as folding
from gjamclust.prediction.cv import CrossValidation, HeldOut, compare
from gjamclust.settings.batch import MOST_CANDIDATES, candidates, formulas
from gjamclust.settings.config import files_of, read_config
from gjamclust.settings.data import DataSettings
from gjamclust.settings.declare import split, takes
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.prediction import DrawSettings, FoldChainSettings, FoldSettings
from gjamclust.settings.run import RunSettings, merged
from gjamclust.tables.labels import listed
from gjamclust.tables.table import Table
from gjamclust.tables.writing import check_outputs, write_csv
from gjamclust.wording import tell, warn

log = logging.getLogger(__name__)


class Candidate(NamedTuple):
    """A model to cross-validate, with its data."""

    community: Community
    settings: ModelSettings


def _save(out: Any, table: pd.DataFrame | None) -> None:
    """Write the table to `out`, unless either is None."""
    if out is not None and table is not None:
        write_csv(table, out)


@takes(DataSettings, ModelSettings, FoldSettings, FoldChainSettings)
def cv(
    occurrences: Any = None,
    sites: Any = None,
    *,
    formula: str | Sequence[str] | None = None,
    model: str | Sequence[str] | None = None,
    factors: int | str | Sequence[int] | None = None,
    clusters: float | str | Sequence[float] | None = None,
    scatter: float | str | Sequence[float | str] | None = None,
    count_power: float | str | Sequence[float | str] | None = None,
    zeros: str | Sequence[str] | None = None,
    importance: bool = False,
    config: Any = None,
    out: Any = None,
    out_species: Any = None,
    out_importance: Any = None,
    **settings: Unpack["keywords.CrossValidation"],
) -> CrossValidation:
    """Cross-validate a model, or compare several on the same folds.

    `formula`, `model`, `factors`, `clusters`, `scatter`, `count_power` and `zeros` take lists. `importance` also fits
    each model without each of its covariates. The keywords are the options of `gjamclust cv`.
    """
    lists = {"model": model, "factors": factors, "clusters": clusters, "scatter": scatter, "count_power": count_power}
    lists["zeros"] = zeros
    given = merged({}, {"occurrences": occurrences, "sites": sites, **lists, **settings})
    configured = read_config(config, *FIT_SETTINGS) if config else {}
    models = candidates(given, configured)
    elsewhere = {*ModelSettings.specs(), "out", "overwrite"}
    rest = {name: value for name, value in merged(configured, given).items() if name not in elsewhere}
    data, plan, chains = split(rest, DataSettings, FoldSettings, FoldChainSettings)
    texts = formulas(data.formula if formula is None else formula, len(models))
    check_outputs([out, out_species, out_importance], [config, *files_of(data).values()])

    communities, table = _load_each(data, texts)
    whole = {
        name if len(texts) == 1 else f"{name} ~ {text}": Candidate(community, model_settings)
        for text, community in zip(texts, communities, strict=True)
        for name, model_settings in models.items()
    }
    reduced = _reduced(whole) if importance or out_importance is not None else {}
    for candidate in whole.values():
        registry.build(*candidate)  # Any refusal comes before the first fold is sampled.
    groups = folding.site_groups(communities[0], table, plan)
    folds = folding.assign_folds(groups, plan, chains.seed)
    for community in communities:
        folding.note_lost_terms(community, folds)

    labelled = [*whole.items(), *((" without ".join(key), candidate) for key, candidate in reduced.items())]
    scored = iter(_held_out(labelled, folds, groups, plan.given, chains))
    result = compare(
        {name: next(scored) for name in whole},
        {key: next(scored) for key in reduced},
        pd.Series(folds + 1, pd.Index(communities[0].sites, name="site"), name="fold"),
        folding.question(communities[0], plan, folds),
    )
    _save(out, result.scores)
    _save(out_species, result.species)
    _save(out_importance, result.importance)
    return result


def _load_each(data: DataSettings, texts: Sequence[str | None]) -> tuple[list[Community], Table]:
    """Return the community under each formula, all with the same sites and levels, and the table of those sites."""
    loaded = [load_with_sites(dataclasses.replace(data, formula=text)) for text in texts]
    first, table = loaded[0]
    tell_overview(first)
    if len(loaded) == 1:
        return [first], table
    communities = [community for community, _ in loaded]
    kept = folding.common_sites(communities)
    shared = with_shared_levels([community.take(rows) for community, rows in zip(communities, kept, strict=True)])
    if shared[0].structure.notes() != first.structure.notes():
        for note in shared[0].structure.notes():
            tell(note)
    return shared, table.take(kept[0])


def _reduced(whole: Mapping[str, Candidate]) -> dict[tuple[str, str], Candidate]:
    """Return each candidate without each of its covariates, by the names of both."""
    reduced = {
        (name, covariate): Candidate(community, candidate.settings)
        for name, candidate in whole.items()
        for covariate, community in folding.without_each_covariate(candidate.community).items()
    }
    if not reduced:
        raise InputError("--importance drops each covariate in turn, but the formula has none.")
    if len(reduced) > MOST_CANDIDATES:
        raise InputError(
            f"--importance would fit {len(reduced):,} more models, and the limit is {MOST_CANDIDATES}. "
            "Compare a few formulas instead."
        )
    return reduced


def _held_out(
    labelled: Sequence[tuple[str, Candidate]],
    folds: np.ndarray,
    groups: np.ndarray,
    given: bool,
    chains: FoldChainSettings,
) -> list[HeldOut]:
    """Fit each candidate without each fold, all on one set of workers, and return its held-out scores."""
    count = folds.max() + 1

    def samplers() -> Iterator[tuple[Any, RunSettings]]:
        for (label, candidate), fold in itertools.product(labelled, range(count)):
            log.info(f"Fitting {label}, holding out fold {fold + 1} of {count}.")
            training = folding.split_fold(candidate.community, folds == fold)[0]
            sampler = registry.build(training, candidate.settings, quiet=True)
            yield sampler, RunSettings(**{**vars(chains), "seed": folding.fold_seed(chains.seed, fold)})

    runs = sample_all(samplers(), chains)
    options = DrawSettings(seed=chains.seed, jobs=chains.jobs)
    scored = []
    for _, (community, _) in labelled:
        fits = runs[:count]
        del runs[:count]  # Each keeps its data once it is read.
        predicted = folding.predict_held_out(community, folds, fits, given, options)
        settled = sum(folding.has_settled(fit.diagnostics) for fit in fits)
        scored.append(HeldOut.of(community, predicted, groups, settled))
    if short := [label for (label, _), one in zip(labelled, scored, strict=True) if one.settled_folds < count]:
        warn(
            f"In some folds of {listed(short)} the chains disagree (R-hat above {folding.SETTLED_RHAT}), "
            "so the scores may still move. Raise --draws."
        )
    return scored


@takes(DrawSettings, without=["effects"])
def loo(*runs: Fits, out: Any = None, out_sites: Any = None, **settings: Unpack["keywords.Loo"]) -> pd.DataFrame:
    """Return PSIS-LOO and WAIC of fits of the same occurrences, with each one's difference from the best.

    `runs` are fits or paths, a list of them, or a mapping from names to them.
    """
    from gjamclust.prediction import loo as criteria

    given: Any = runs[0] if len(runs) == 1 else runs
    fits = load_fits(given, lambda fit: fit.path.name if fit.path else fit.model)
    criteria.require_same_data({name: fit.community for name, fit in fits.items()})
    for fit in fits.values():
        check_outputs([out, out_sites], fit.inputs)
    sites = {name: fit.loo(**settings) for name, fit in fits.items()}
    table = criteria.compare(sites)
    table.attrs["question"] = criteria.question(fit.community for fit in fits.values())
    _save(out, table)
    _save(out_sites, pd.concat(sites, names=["run"]))
    return table
