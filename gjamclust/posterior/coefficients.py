"""What the covariates do: the coefficients, raw or standardised, and their shares of each species' latent variance.

With C the covariance of the terms, x'beta has variance beta'C beta. Its posterior mean grows with every uncertain
coefficient, so that a category of noise with many levels would get a large share. The shares are therefore those of
the posterior mean b. In a draw, b explains 2 beta'C b - b'C b, which is what x'beta varies less what x'(beta - b) does.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.draws import (
    COLUMNS,
    MOST_VALUES,
    Draws,
    blocks,
    central_interval,
    posterior_mean,
    summarise_variable,
)
from gjamclust.posterior.residuals import residual_model
from gjamclust.posterior.site_effects.parts import ResidualParts, has_effects, part_variables
from gjamclust.tables.labels import listed, suggestion

Groups = Mapping[str, Sequence[str]]
_FEWEST_DRAWS = 100
_MOST_DRAWS = 2000


def coefficients(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return a row for each species and term, with the mean, sd, interval and p_positive of its coefficient."""
    index = pd.MultiIndex.from_product([community.species, community.terms], names=["species", "term"])
    return pd.DataFrame(summarise_variable(draws, "beta", probability), index, COLUMNS)


def standardised_coefficients(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return the table of `coefficients` for one standard deviation of each term, without the intercept."""
    if len(community.terms) == 1:
        raise InputError("The run has no covariates, so there are no standardised coefficients.")
    index = pd.MultiIndex.from_product([community.species, community.terms[1:]], names=["species", "term"])
    change = standardising(Formula.from_record(community.formula), community.design)
    return pd.DataFrame(summarise_variable(draws, "beta", probability, change), index, COLUMNS)


def beyond_simpler_terms(formula: Formula, design: np.ndarray) -> np.ndarray:
    """Return the change of basis of the centred design that leaves each term what simpler ones cannot give.

    Those simpler than an interaction are the terms of its own covariates. A square has the earlier terms of its
    covariate too. The levels of a category stay as they are.
    """
    used = [set(names) for names in formula.term_covariates]
    centred = design - design.mean(axis=0)
    change, sizes = np.eye(len(used)), np.linalg.norm(centred, axis=0)
    for term, names in enumerate(used):
        simpler = [other for other, part in enumerate(used) if part and part < names]
        if names.isdisjoint(formula.levels):
            simpler += [other for other in range(term) if used[other] == names]
        if simpler:
            slopes = np.linalg.lstsq(centred[:, simpler] / sizes[simpler], centred[:, term])[0]
            change[simpler, term] = -slopes / sizes[simpler]
    return change


def standardising(formula: Formula, design: np.ndarray) -> np.ndarray:
    """Return the matrix that standardises a row of coefficients, multiplying from the right. It drops the intercept.

    The unit of a term is the standard deviation, over the rows of the design, of what it adds to simpler terms.
    """
    change = beyond_simpler_terms(formula, design)
    units = (design @ change).std(axis=0)
    return np.asarray((np.linalg.inv(change).T * units)[:, 1:])


def variance_shares(
    community: Community,
    draws: Draws,
    probability: float | None = None,
    groups: Groups | None = None,
    overall: bool = False,
) -> pd.DataFrame:
    """Return the share of each part in each species' latent variance, as species by parts.

    With a `probability`, each species has three rows. `overall` gives the mean over species instead.
    """
    covariates = _Covariates(community, groups or {})
    mean = posterior_mean(draws, "beta")
    sums: dict[str, np.ndarray] = {}
    for _, parts in _with_residual_parts(community, draws):
        sums = {name: sums.get(name, 0.0) + part.sum(axis=0) for name, part in parts.items()}
    residual = np.column_stack(list(sums.values())) / np.prod(draws["beta"].shape[:2])
    shares = _normalised(covariates.variances(mean, mean), residual)
    columns = [*covariates.names, *sums]
    index = pd.Index(community.species, name="species")
    if overall:
        shares = shares.mean(axis=0, keepdims=True)
        index = pd.Index(["(mean)"], name="species")
    if probability is None:
        return pd.DataFrame(shares, index, columns)

    limit = int(np.clip(MOST_VALUES // (2 * shares.size), _FEWEST_DRAWS, _MOST_DRAWS))
    drawn = []
    for beta, parts in _with_residual_parts(community, draws, limit):
        residual = np.dstack(list(parts.values()))
        both = np.array([_normalised(covariates.variances(beta, known), residual) for known in (mean, beta)])
        drawn.append((both.mean(axis=2, keepdims=True) if overall else both).astype(np.float32))
    ends = central_interval(np.moveaxis(np.concatenate(drawn, axis=1), 1, -1), probability)
    lower = np.minimum(ends[..., 0].min(axis=0), shares)
    upper = np.maximum(ends[..., 1].max(axis=0), shares)
    rows = pd.MultiIndex.from_product([index, ["mean", "lower", "upper"]], names=["species", "statistic"])
    return pd.DataFrame(np.stack([shares, lower, upper], axis=1).reshape(len(rows), -1), rows, columns)


def _with_residual_parts(
    community: Community, draws: Draws, limit: int | None = None
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield blocks of beta, each with the variance of every part of the residuals as draws by species."""
    model = residual_model(draws)
    if has_effects(draws):
        for block in blocks(draws, part_variables(draws), limit):
            yield block["beta"], ResidualParts(block).shares(community.structure)
    else:
        for block in blocks(draws, ["beta", *model.share_variables], limit):
            yield block["beta"], model(block).shares()


def _normalised(explained: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Return the variances that the covariates explain and then those of the residuals' parts, as shares of all."""
    return np.asarray(np.concatenate([explained, residual], axis=-1) / (1.0 + explained.sum(axis=-1, keepdims=True)))


class _Covariates:
    """The division of the variance of x'beta. The terms of one covariate, group or interaction count together."""

    def __init__(self, community: Community, groups: Groups) -> None:
        formula = Formula.from_record(community.formula)
        group = group_of(community, groups)
        grouped = [tuple(dict.fromkeys(group.get(name, name) for name in names)) for names in formula.term_covariates]
        parts = {frozenset(names): ":".join(names) for names in grouped if names}
        self.names = list(parts.values())
        self._members = np.array([[frozenset(names) == part for part in parts] for names in grouped], dtype=float)
        centred = community.design - community.design.mean(axis=0)
        change = beyond_simpler_terms(formula, community.design)
        centred = centred @ change
        self._inverse = np.linalg.inv(change)
        self._covariance = centred.T @ centred / len(centred)

    def variances(self, beta: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Return the variance of x'beta that the coefficients `known` explain, with the parts in place of the terms.

        What correlated parts explain jointly is divided in proportion to what each would explain alone.
        """
        known = known @ self._inverse.T
        other = 2.0 * beta @ self._inverse.T - known
        explained = (known @ self._covariance * other).sum(axis=-1, keepdims=True)
        alone = (known @ (self._covariance * (self._members @ self._members.T)) * other) @ self._members
        alone = np.maximum(alone, 0.0)
        return np.asarray(alone / np.maximum(alone.sum(axis=-1, keepdims=True), 1e-300) * np.maximum(explained, 0.0))


def group_of(community: Community, groups: Groups) -> dict[str, str]:
    """Return the name of each covariate's group, or its own if no group has it. Refuse groups that do not fit."""
    covariates = Formula.from_record(community.formula).covariates
    found: dict[str, str] = {}
    for group, names in groups.items():
        if unknown := [name for name in names if name not in covariates]:
            raise InputError(
                f"The group {group!r} names {listed(unknown)}, which the formula lacks."
                f"{suggestion(unknown, covariates)} It has: {listed(covariates, 30)}."
            )
        if twice := [name for name in names if name in found]:
            raise InputError(f"{twice[0]!r} is in the groups {found[twice[0]]!r} and {group!r}. Keep it in one.")
        found |= dict.fromkeys(names, group)
    alone = [name for name in covariates if name not in found]
    if taken := [name for name in alone if name in groups]:
        raise InputError(f"The group {taken[0]!r} has the name of a covariate outside it. Rename the group.")
    return found | {name: name for name in alone}
