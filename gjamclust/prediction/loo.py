"""PSIS-LOO (Vehtari, Gelman and Gabry 2017) and WAIC over whole sites, with their latent values integrated out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from gjamclust.data.community import Community
from gjamclust.data.responses import TYPES
from gjamclust.errors import InputError
from gjamclust.machine import in_parallel, slices
from gjamclust.posterior.conditional import Bounds
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Parameters, Posterior
from gjamclust.prediction.request import unit_levels
from gjamclust.wording import warn

MIN_DRAWS = 100
_SHORTEST_TAIL = MIN_DRAWS // 5
_ROUNDING_SD = 1e-4
_REPEATED_DRAWS = 16
_WIDEST_SPACING = 32
_HELD_CELLS = 1 << 22


def log_likelihood(
    observed: ObservedValues,
    parameters: Parameters,
    count: int,
    seed: tuple[int, ...],
    particles: int | None = None,
    jobs: int | None = None,
) -> np.ndarray:
    """Return the joint log probability of each site's observations, as the first `count` draws by sites.

    Expectation propagation is rough under most draws. The few where it is precise give the others a start, and measure
    their error.
    """
    integrals = parameters.conditioner(observed.sites, particles, *seed)

    def under(method: Callable[[int, Bounds], Any], draws: range) -> list[Any]:
        return in_parallel(lambda draw: method(draw, observed.residual_bounds(parameters, draw)), draws, jobs)

    if quick := integrals.propagation:
        spacing = min(parameters.beta.shape[1] // 10, _WIDEST_SPACING)  # Few species are more skewed, and cheaper.
        precise, terms = zip(*under(quick.log_likelihood, range(0, count, spacing)), strict=True)
        rough = functools.partial(quick.rough_log_likelihood, start=np.mean(terms, axis=0))
        values = np.array(under(rough, range(count)))
        values += np.mean(precise - values[::spacing], axis=0)
    else:
        values = np.array(under(integrals.log_likelihood, range(count)))
    return values + observed.log_jacobian(parameters)[:count]


def site_criteria(
    posterior: Posterior, seed: int = 0, particles: int | None = None, jobs: int | None = None
) -> pd.DataFrame:
    """Return PSIS-LOO, its Pareto k and WAIC, with a row for each fitted site that has an observation.

    `integration_variance` is that of the site's estimated log likelihood under one draw, found by repeating some. To
    first order it is also how far the noise lowers `elpd_loo`.
    """
    if posterior.size < MIN_DRAWS <= posterior.wanted:
        raise InputError(
            f"PSIS-LOO needs at least {MIN_DRAWS} draws, but the run keeps the effects of its units and places for "
            f"{posterior.size}. Fit more --chains, or compare the models with 'gjamclust cv'."
        )
    if posterior.size < MIN_DRAWS:
        raise InputError(f"PSIS-LOO needs at least {MIN_DRAWS} draws, but has {posterior.size}. Use more.")
    community, tables = posterior.community, []
    fitted = ObservedValues.fitted(posterior)
    surveyed = np.flatnonzero(fitted.surveyed.any(axis=1))
    for rows in slices(len(surveyed), _HELD_CELLS // max(posterior.size, 12 * len(community.species))):
        observed = fitted.take(surveyed[rows])
        draws = np.concatenate(
            [
                log_likelihood(observed, block, len(block), (seed, rows.start, 0), particles, jobs)
                for block in posterior.blocks()
            ]
        )
        block = next(posterior.blocks())
        again = log_likelihood(observed, block, _REPEATED_DRAWS, (seed, rows.start, 1), particles, jobs)
        elpd, pareto_k, penalty = smoothed_loo(draws)
        variance = draws.var(axis=0, ddof=1)
        columns = {
            "elpd_loo": elpd,
            "p_loo": penalty,
            "pareto_k": pareto_k,
            "high_pareto_k": np.isnan(pareto_k) | (pareto_k > highest_pareto_k(len(draws))),
            "elpd_waic": elpd + penalty - variance,
            "p_waic": variance,
            "integration_variance": ((again - draws[: len(again)]) ** 2).mean(axis=0) / 2,
        }
        tables.append(pd.DataFrame(columns, pd.Index(observed.sites.labels, name="site")))
    table = pd.concat(tables)
    _warn(table, posterior.size)
    table.attrs["question"] = question([community])
    return table


def question(communities: Iterable[Community]) -> str:
    """Return the sentences that tell a user what LOO measures for these designs."""
    structures = [community.structure for community in communities]
    levels = dict.fromkeys(name for structure in structures for name in unit_levels(structure))
    setting = [f"in a fitted {' and '.join(levels)}"] if levels else []
    if any(structure.coordinates for structure in structures):
        setting.append("among the fitted places")
    return (
        f"LOO asks how well one more site is predicted, {', '.join(setting) or 'like the fitted ones'}. "
        "For new units or areas, use 'gjamclust cv' with --fold-by or --fold-blocks."
    )


def highest_pareto_k(draws: int) -> float:
    """Return the largest k at which this many draws give a reliable estimate (Vehtari et al. 2024)."""
    return float(min(1 - 1 / np.log10(draws), 0.7))


def smoothed_loo(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each site's elpd, Pareto k and effective parameters, from log likelihoods as draws by sites.

    A site whose weights differ only by rounding, or whose largest weights tie, has no tail to fit. It keeps its raw
    weights, with k = 0.
    """
    from arviz_stats.base import array_stats

    elpd = np.log(len(draws)) - logsumexp(-draws, axis=0)
    pareto_k = np.zeros(elpd.size)
    tied = (draws == draws.min(axis=0)).sum(axis=0) >= _SHORTEST_TAIL
    tailed = ~(tied | (draws.std(axis=0) < _ROUNDING_SD))
    if tailed.any():
        log_weights, pareto_k[tailed] = array_stats.psislw(draws.T[tailed])
        elpd[tailed] = logsumexp(log_weights + draws.T[tailed], axis=1)
    return elpd, pareto_k, logsumexp(draws, axis=0) - np.log(len(draws)) - elpd


def _warn(table: pd.DataFrame, draws: int) -> None:
    """Warn if the `site_criteria` in `table` have high Pareto k, or noisy integrals."""
    if high := int(table["high_pareto_k"].sum()):
        warn(
            f"Pareto k is above {highest_pareto_k(draws):.2f}, the limit for {draws:,} draws, at {high:,} of "
            f"{len(table):,} sites, where LOO and WAIC are too hopeful. If that is many, compare the models with "
            "'gjamclust cv'."
        )
    if (bias := table["integration_variance"].sum()) > 4.0:
        warn(f"Noise in the integrals lowers elpd by about {bias:.0f}. Raise --particles to reduce it.")


def require_same_data(runs: Mapping[str, Community]) -> None:
    """Refuse runs that differ in their cells or kinds of outcome. Their order makes no difference."""
    if not runs:
        raise InputError("Give at least one run.")

    def cells(community: Community) -> pd.DataFrame:
        kinds = ["discrete" if TYPES[kind].discrete else kind for kind in community.responses]
        columns = pd.MultiIndex.from_arrays([community.species, kinds])
        values = community.values
        if visits := community.fitted_sites.visits:  # A whole history is scored, so the runs must have the same visits.
            values = visits.times_seen - 1.0 / (1 + visits.times_sought)
        return pd.DataFrame(values, community.sites, columns, np.float64).sort_index().sort_index(axis=1)

    first, *others = runs
    for name in others:
        if not cells(runs[name]).equals(cells(runs[first])):
            raise InputError(
                f"{name} and {first} differ in their sites, species, values, visits or response types, "
                "so their log probabilities cannot be compared."
            )


def compare(runs: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return each run's totals of `site_criteria`, and its difference from the best, with errors over sites."""
    best = max(runs.values(), key=lambda table: table["elpd_loo"].sum())

    def error(values: pd.Series) -> float:
        return float(values.std() * np.sqrt(len(values)))

    rows = {}
    for name, table in runs.items():
        difference = table["elpd_loo"] - best["elpd_loo"]
        rows[name] = {
            "elpd_loo": table["elpd_loo"].sum(),
            "elpd_loo_se": error(table["elpd_loo"]),
            "difference": difference.sum(),
            "difference_se": error(difference),
            "p_loo": table["p_loo"].sum(),
            "elpd_waic": table["elpd_waic"].sum(),
            "p_waic": table["p_waic"].sum(),
            "waic": -2.0 * table["elpd_waic"].sum(),
            "high_pareto_k": int(table["high_pareto_k"].sum()),
            "integration_bias": table["integration_variance"].sum(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("run")
