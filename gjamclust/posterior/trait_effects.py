"""What the traits and the tree explain of the species' responses, by a regression of the reported coefficients.

The sampler's own Gamma holds the loadings fixed, and so misses what the traits do through them. Instead each stored
draw of the coefficients is regressed anew, by the same update. Nothing of this feeds back into the fit.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.terms import whiten
from gjamclust.formula.formula import Formula
from gjamclust.models import trait_prior
from gjamclust.models.probit import ProbitModel, coefficient_prior_of, start_pool
from gjamclust.models.trait_prior import candidates_of
from gjamclust.posterior.coefficients import standardising
from gjamclust.posterior.draws import (
    COLUMNS,
    FEWEST_DRAWS,
    MOST_VALUES,
    Derived,
    Draws,
    VariableDraws,
    affordable,
    blocks,
    summarise,
)
from gjamclust.record import Record
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.summaries.trait_regression import Regressions, regress

_FIRST_ROUNDS = 30
_LATER_ROUNDS = 2
_MEAN_VARIANCE = 1e8
"""The reported intercept of a continuous response can be any number of standard deviations, so mu's prior is flat."""
_NO_SIGNAL = 0.5
"""The prior probability that the signal is 0, also for a run that was sampled without that possibility."""
_ALL_SLOPES = "(all slopes)"


@dataclass(frozen=True, eq=False)
class TraitRegression:
    """The regression's draws, along the first axis of each array. Terms and traits are in the user's units."""

    effects: np.ndarray
    """Gamma: (draw, term of the traits, term of the sites), with both intercepts."""
    signals: np.ndarray
    shares: np.ndarray
    """What the traits explain of the variance among species: of all slopes together, and then of each term.

    The terms are standardised, so the intercept is that at the mean site.
    """
    departures: np.ndarray
    """(draw, new species, term): how far each lies from what its traits predict."""

    @classmethod
    def of(cls, community: Community, draws: Draws, constants: Constants, seed: int, new: Sequence[str] = ()) -> Self:
        """Regress evenly spaced draws of the coefficients. The `new` species join as tips without data."""
        candidates = trait_prior.candidates_of(community)
        to_terms = whiten(community.design)
        to_centred = to_terms @ _centring(Formula.from_record(community.formula), community.design)
        to_traits = whiten(candidates.means).T
        traits = candidates.design @ to_traits
        parts = []
        cells = len(community.terms) * (len(new) + traits.shape[1])
        limit = affordable(draws, "beta", max(MOST_VALUES // cells, FEWEST_DRAWS))
        for beta, found in _regressions(community, draws["beta"], constants, seed, new, limit):
            residuals = beta - traits[found.chosen] @ found.effects
            shares = 1 - _variances(residuals, to_centred) / _variances(beta, to_centred)
            parts.append((to_traits @ found.effects @ to_terms, found.signals, shares, found.departures @ to_terms))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class SignalDraws:
    """The phylogenetic signal that is reported and judged, as (chain, draw): that of the regression of every draw.

    It is worked out on first use. A chain's regression is seeded and runs forwards, so later draws change nothing.
    The sampler's own signal describes only what the loadings leave of the coefficients, and is not shown.
    """

    dtype = np.dtype(np.float64)
    ndim = 2

    def __init__(self, beta: VariableDraws, model: Callable[[], Record], seed: int) -> None:
        """`model` reads the record of the run's sampler."""
        self.shape = beta.shape[:2]
        self._beta = beta
        self._model = model
        self._seed = seed

    @cached_property
    def _values(self) -> np.ndarray:
        if not self.shape[1]:
            return np.zeros(self.shape)
        fields = ProbitModel.stored_fields(self._model())
        count = math.prod(self.shape)
        found = _regressions(fields["community"], self._beta, fields["constants"], self._seed, (), count)
        return np.concatenate([regressions.signals for _, regressions in found]).reshape(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._values, dtype)

    def __getitem__(self, index: Any) -> Any:
        return self._values[index].copy()


def _variances(whitened: np.ndarray, to_terms: np.ndarray) -> np.ndarray:
    """Return variances among the species: the sum over the whitened slopes, then that of each term. NaN for 0."""
    variances = np.c_[whitened[..., 1:].var(axis=1).sum(axis=1), (whitened @ to_terms).var(axis=1)]
    return np.where(variances > 0, variances, np.nan)


def _regressions(
    community: Community, trace: VariableDraws, constants: Constants, seed: int, new: Sequence[str], limit: int
) -> Iterator[tuple[np.ndarray, Regressions]]:
    """Yield `limit` draws of the whitened coefficients in blocks, with their regressions. Each chain starts afresh."""
    design = community.design
    to_whitened = design.T @ (design @ whiten(design).T) / len(design)
    species = len(community.species)
    terms = to_whitened.shape[1]
    data = trait_prior.lay_out(community, new)
    traits = 1 + data.candidates.shape[1]
    constants = constants._replace(mean_variance=_MEAN_VARIANCE, no_signal=_NO_SIGNAL)
    chains = trace.shape[0]
    block_size = max(MOST_VALUES // (10 * species * max(terms, traits)), 1)
    for chain in range(chains):
        generator = np.random.default_rng([seed, chain, 1])
        stream = generator.integers(2**64, size=1, dtype=np.uint64)
        state = start_pool(np.asarray(trace[chain, 0]) @ to_whitened, constants, data, generator)
        prior, pool = coefficient_prior_of(state)
        unpacked = trait_prior.unpack(data, state, np.zeros(0))
        own = Derived((1, *trace.shape[1:]), lambda _, window, chain=chain: trace[chain, window])  # type: ignore[misc]
        for number, block in enumerate(blocks({"beta": own}, ["beta"], -(-limit // chains), block_size)):
            beta = block["beta"] @ to_whitened
            count = len(beta)
            rounds = np.full(count, _LATER_ROUNDS)
            if number == 0:
                rounds[0] = _FIRST_ROUNDS
            found = Regressions(
                effects=np.zeros((count, traits, terms)),
                signals=np.zeros(count),
                chosen=np.zeros((count, species), np.int64),
                departures=np.zeros((count, len(new), terms)),
            )
            regress(unpacked, prior, pool, beta, rounds, constants, stream, found)
            yield beta, found


def caveat(community: Community) -> str:
    """Return what the reader of these tables should be warned of, or an empty text."""
    if len(set(community.responses)) == 1:
        return ""
    return (
        "The species have several response types, and intercepts compare only within one type. The rows of the term "
        "Intercept and any phylogenetic signal may therefore reflect the types."
    )


def _table(values: np.ndarray, index: pd.Index, probability: float) -> pd.DataFrame:
    """Return the `COLUMNS` of `values`, which has a draw along its first axis and the rest in the index's order."""
    return pd.DataFrame(summarise(values.reshape(len(values), -1).T.copy(), probability), index, COLUMNS)


def trait_effects(community: Community, found: TraitRegression, probability: float, standardised: bool) -> pd.DataFrame:
    """Return a row for each term and trait, on the change in that coefficient for each unit of the trait."""
    formula = community.traits.formula if community.traits else Formula()
    effects = found.effects.mT
    if standardised:
        terms = _centring(Formula.from_record(community.formula), community.design)
        effects = terms.T @ effects @ _centring(formula, candidates_of(community).means)
    index = pd.MultiIndex.from_product([community.terms, formula.terms], names=["term", "trait"])
    return _table(effects, index, probability)


def _centring(formula: Formula, design: np.ndarray) -> np.ndarray:
    """Return the matrix that takes coefficients to the value at the design's mean row and the standardised slopes."""
    return np.column_stack([design.mean(axis=0), standardising(formula, design)])


def mean_response(community: Community, found: TraitRegression, probability: float, standardised: bool) -> pd.DataFrame:
    """Return a row for each term, on its coefficient for a species of average traits."""
    typical = candidates_of(community).means.mean(axis=0)
    effects, terms = typical @ found.effects, community.terms
    if standardised:
        effects, terms = effects @ standardising(Formula.from_record(community.formula), community.design), terms[1:]
    return _table(effects, pd.Index(terms, name="term"), probability)


def trait_shares(community: Community, found: TraitRegression, probability: float) -> pd.DataFrame:
    """Return a row for all slopes together and for each term, on the share of their variance that traits explain."""
    table = _table(found.shares, pd.Index([_ALL_SLOPES, *community.terms], name="term"), probability)
    return table if len(community.terms) > 1 else table.drop(_ALL_SLOPES)


def phylo_signal(draws: Draws, probability: float) -> pd.Series:
    """Return the mean, sd, interval and p_positive of the share that the tree explains of what the traits leave."""
    return _table(np.asarray(draws["phylo_signal"][:]).ravel(), pd.Index(["phylo_signal"]), probability).iloc[0]
