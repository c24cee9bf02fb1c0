"""The factor models' prior and likelihood, simulated forwards without any kernel."""

import dataclasses
import functools

import numpy as np
from scipy import stats

from gjamclust.data.community import Community
from gjamclust.data.hurdle import latent_rows, with_hurdles
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import Sites
from gjamclust.models.factor import FactorModel
from gjamclust.models.probit import CONSTANTS
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.probit.observations import SCALED
from tests.models.detection_prior import draw_detection, observe_visits
from tests.models.pooled_prior import draw_pool, draw_rows, draw_wishart
from tests.models.site_effect_prior import draw_structure, offsets

TIGHT = CONSTANTS._replace(tail=6.0, mean_variance=0.3, degrees=5.0, scale=1.5, scale_mean=1.5, no_signal=0.3)
"""Tighter than the default, so that a Geweke chain crosses it quickly."""
MIXED = ["presence", "ordinal", "count", "continuous", "abundance", "fraction"]
CASES = {
    "sdm": {"model": "sdm"},
    "lvm": {"model": "lvm", "factors": 2},
    "dp": {"model": "dp", "factors": 2},
    "dp_c": {"model": "dp_c", "factors": 2, "clusters": 2.5},
    "py_c": {"model": "py_c", "factors": 2, "clusters": 2.5},
    "py_c, few atoms": {"model": "py_c", "factors": 1, "clusters": 2.0, "atoms": 3},
    "dp, sticks": {"model": "dp", "factors": 2, "allocation": "stick"},
    "dp_c, sticks": {"model": "dp_c", "factors": 2, "clusters": 2.5, "allocation": "stick"},
    "py_c, fixed scatter": {"model": "py_c", "factors": 2, "clusters": 2.5, "scatter": 0.2},
    "py_c, ties": {"model": "py_c", "factors": 2, "clusters": 2.5, "scatter": 0},
    "dp_c, sticks, ties": {"model": "dp_c", "factors": 2, "clusters": 2.5, "allocation": "stick", "scatter": 0},
}
_LOG_T = np.linspace(-5, 5, 20_001)
_LOG_T_CDF = np.cumsum(np.exp(-0.5 * (np.exp(_LOG_T) / 10) ** 2 - 0.5 / (2 * np.exp(_LOG_T)) ** 2))
_AMOUNT_LOG_T_CDF = np.cumsum(np.exp(-0.5 * (np.exp(_LOG_T) / 2) ** 2 - 0.5 / (0.8 * np.exp(_LOG_T)) ** 2))


class TwoTiles(FactorModel):
    count_tiles = staticmethod(lambda community: 2)


def taking_turns(model):
    """Its species wait for step 4, as those of a large table do."""
    waiting = dataclasses.replace(model)
    waiting.__dict__["periods"] = 1 + np.arange(len(model.periods)) % 3
    return waiting


def community_of(values, design, responses=None, effort=None):
    sites, species = values.shape
    return Community(
        Sites(tuple(f"site{i}" for i in range(sites)), design, effort),
        tuple(f"sp{j}" for j in range(species)),
        np.asarray(values, float),
        tuple(responses or ["presence"] * species),
        ("Intercept", *(f"x{k}" for k in range(1, design.shape[1]))),
    )


def small_model(
    settings, responses=("presence",) * 6, sites=7, constants=TIGHT, terms=2, kind=FactorModel, change=None
):
    rng = np.random.default_rng(0)
    start = {"presence": np.arange(sites) % 2, "ordinal": np.arange(sites) % 4, "count": np.arange(sites)}
    values = np.column_stack([start.get(response, np.linspace(0, 1, sites)) for response in responses]).astype(float)
    values[-1, ::2] = np.nan
    design = np.column_stack([np.ones(sites), rng.normal(3, 2, (sites, terms - 1))])
    community = community_of(values, design, responses, rng.uniform(0.3, 3, sites))
    community = change(community) if change else community
    community = with_hurdles(community) if settings.get("zeros") == "hurdle" else community
    return dataclasses.replace(kind.build(community, ModelSettings(**settings)), constants=constants)


def draw_partition(rng, prior, null_weight=0.0):
    """Seat the species in a restaurant, then give each table an atom. Returns the labels and the urn's parameter.

    Species in the null cluster get the label -1, and at least two are not in it.
    """
    placed = np.ones(prior.species, bool)
    while null_weight and (placed := rng.random(prior.species) > rng.beta(null_weight, 1)).sum() < 2:
        pass
    alpha = rng.gamma(prior.alpha_shape) / prior.alpha_rate if prior.alpha is None else prior.alpha
    sizes, seats = [1], [0]
    for seated in range(1, placed.sum()):
        weights = np.cumsum([size - prior.discount for size in sizes])
        seats.append(int(np.searchsorted(weights, rng.random() * (seated + alpha))))
        sizes = np.bincount(seats)
    parameter = rng.gamma(alpha / prior.discount + len(sizes)) if prior.discount else alpha
    labels = np.full(prior.species, -1)
    labels[placed] = rng.integers(prior.atoms, size=len(sizes))[seats]
    return labels, parameter


def draw_state(rng, model):
    """The entries of a chain's state, drawn from the prior."""
    hyper, observations, factors = model.constants, model.data.observations, model.factors
    species, terms = len(model.community.species), model.data.design.shape[1]
    own = model.factor_constants
    labels, parameter = draw_partition(rng, model.prior, own.null_weight) if model.prior else (np.arange(species), 0.0)
    pool = draw_pool(rng, hyper, species, terms, model.trait_data)
    atom_scale = rng.exponential(own.atom_scale_mean) if own.atom_scale_mean else own.atom_scale
    atom_precision = draw_wishart(rng, factors + own.atom_degrees, atom_scale, factors)
    scatter = rng.uniform(own.scatter_floor, 1) if model.learns_scatter else model.settings.scatter or 0.0
    atoms = np.sqrt(1 - scatter) * draw_rows(rng, atom_precision, max(labels.max() + 1, species))[labels]
    placed = labels[:, None] >= 0
    thresholds = np.cumsum(rng.gamma(2, 0.5, model.data.thresholds.shape), axis=1)
    thresholds -= thresholds[:, :1]
    t = np.exp(np.interp(rng.random(species), _LOG_T_CDF / _LOG_T_CDF[-1], _LOG_T))
    amounts = len(observations.kinds) - species
    if amounts:
        t = np.r_[t, np.exp(np.interp(rng.random(amounts), _AMOUNT_LOG_T_CDF / _AMOUNT_LOG_T_CDF[-1], _LOG_T))]
        second = draw_pool(rng, hyper, amounts, terms, model.amounts.trait_data)
        pool["beta"] = np.vstack([pool["beta"], second.pop("beta")])
        pool |= {f"amount_{name}": value for name, value in second.items()}
    thresholds[:, 0] = np.where(observations.kinds == SCALED, t, 0)
    design = model.data.design
    trends = rng.normal(0, np.sqrt(own.trend_variance), (factors, terms))
    residuals = rng.standard_normal((len(design), factors, design.shape[2]), np.float32) * design[:, :1]
    structure = {}
    if getattr(model, "site_effects", None):
        structure, scores = draw_structure(rng, model.site_effects)
        tile, place = np.divmod(np.arange(len(scores)), design.shape[2])
        residuals[tile, :, place] = scores
    if getattr(model, "detection", None):
        pool |= draw_detection(rng, model)
    loadings = placed * (atoms + np.sqrt(scatter) * draw_rows(rng, atom_precision, species))
    return (
        structure
        | pool
        | {
            "loadings": np.vstack([loadings, draw_rows(rng, atom_precision, amounts)]) if amounts else loadings,
            "atoms": placed * atoms,
            "scatter": np.array([scatter]),
            "atom_scale": np.array([atom_scale]),
            "labels": labels,
            "site_scores": trends @ design + residuals,
            "trends": trends,
            "thresholds": thresholds * (np.arange(thresholds.shape[1]) < observations.cuts[:, None]),
            "atom_precision": atom_precision,
            "urn": np.array([parameter], float),
        }
    )


_latent_rows = functools.lru_cache(1)(latent_rows)


def observe(rng, model, state):
    """Overwrite the model's observations with new ones drawn given `state`. Missing cells stay missing."""
    data, community = model.data, _latent_rows(model.community)
    observations, sites = data.observations, len(community.sites)
    mean = np.hstack(state["beta"] @ data.design + state["loadings"] @ state["site_scores"])
    tile, place = np.divmod(np.arange(sites), data.design.shape[2])
    latent = mean[:, :sites] + rng.standard_normal((len(mean), sites))
    if "unit_intercepts" in state:
        latent += offsets(model.site_effects, state)
    if "detection" in state:
        observe_visits(rng, model, state, latent.T > 0)
        return
    for j, (kind, count, row) in enumerate(
        zip(observations.kinds, observations.cuts, observations.bound_rows, strict=True)
    ):
        if "holds_z" in state and state["holds_z"][j]:  # Its z fixes its data.
            continue
        missing, thresholds = np.isnan(community.values[:, j]), state["thresholds"][j, :count]
        if kind != SCALED:
            observations.codes[tile, j, place] = np.where(missing, 0, 1 + np.searchsorted(thresholds, latent[j]))
            continue
        centre, unit, response = data.units.link_centres[j], data.units.link_units[j], community.responses[j]
        values = centre + unit * latent[j] / thresholds[0]
        if response == "count":
            values = np.round(community.effort * np.exp(np.minimum(values, 600)))
        elif response in ("abundance", "fraction"):
            values = np.clip(values, 0, 1 if response == "fraction" else None)
        elif response == "logit_cover":
            values = np.minimum(values, np.log(39.0 + 1e-9))
        bounds = ResponseTypes([response])[0].link_bounds(np.where(missing, np.nan, values), community.effort)
        observations.bounds[tile, row, :, place] = (np.transpose(bounds) - centre) / unit


def marginal_log_likelihood(presences, beta, loadings):
    """For an intercept and one factor: `beta` and `loadings` are (draw, species). The score is integrated out."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    chance = stats.norm.cdf(beta[..., None] + loadings[..., None] * nodes)
    patterns, counts = np.unique(presences.astype(bool), axis=0, return_counts=True)
    each = [
        np.where(pattern[:, None], chance, 1 - chance).prod(axis=1) @ weights / weights.sum() for pattern in patterns
    ]
    return counts @ np.log(np.maximum(each, 1e-300))
