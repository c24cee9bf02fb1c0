"""The prior of groups, time and space, simulated forwards with dense matrices and without any kernel."""

import dataclasses

import numpy as np
from scipy.spatial.distance import cdist

from gjamclust.data.sites import CELLS, FIELD, Slope, Structure

SITES = 14
PLOTS = list("aabbccddeeffgg")
REGIONS = list("xxxxyyyyyyzzzz")
YEARS = np.array([0.0, 1, 1, 3, 0, 3, 3.5, 0, 1, 3.5, 3, 0, 1, 3.5])
POINTS = np.random.default_rng(3).uniform(0, 5, (10, 2))[[0, 1, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8, 8, 9]]


def structured(
    community, groups=("plot", "region"), time=True, space=True, cells=False, neighbours=3, field=False, slopes=()
):
    """Two nested levels, an irregular time that crosses them, and places that repeat. The 14 sites are cycled."""
    rows = np.arange(len(community.sites)) % SITES
    units = {
        "plot": PLOTS,
        "region": REGIONS,
        CELLS: [str(x > 2.5) for x in POINTS[:, 0]],
        FIELD: list("abbcccddeefffa"),
    }
    sites = dataclasses.replace(
        community.fitted_sites,
        units={name: [labels[row] for row in rows] for name, labels in units.items()},
        times=YEARS[rows] if time else None,
        points=POINTS[rows] if space else None,
    )
    structure = Structure(
        groups=groups,
        time="year" if time else None,
        coordinates=("x", "y") if space else (),
        cell_size=2.5 if cells else None,
        neighbours=neighbours,
        own_field=field,
        slopes=tuple(Slope(level, community.terms[column], column) for level, column in slopes),
    )
    return dataclasses.replace(community, fitted_sites=sites, structure=structure)


def level_covariance(level, time_range):
    if level.kind != "time" or level.slope:
        return np.eye(len(level.units))
    return np.exp(-abs(level.units[:, None] - level.units) / time_range)


def field_covariance(effects, level, field_range):
    """Matern 3/2 between the means of the cells' points, with its nugget."""
    points = effects.community.fitted_sites.points
    centres = [points[level.index == cell].mean(axis=0) for cell in range(len(level.units))]
    distances = 3**0.5 * cdist(centres, centres) / field_range
    return 0.9999 * (1 + distances) * np.exp(-distances) + 0.0001 * np.eye(len(centres))


def multipliers(effects, level):
    if level.slope is None:
        return 1.0
    term = effects.community.design[:, level.slope.column]
    return (term - term.mean()) / term.std()


def site_precision(effects, share, spatial_range):
    """Q, from each place's regression on its neighbours."""
    places = effects.places
    total = len(places.counts)
    covariance = share * np.exp(-cdist(places.points, places.points) / spatial_range)
    covariance += np.diag((1 - share) / places.counts)
    root = np.eye(total)
    for place, near in enumerate(effects.neighbours):
        near = near[near < total]
        weights = np.linalg.solve(covariance[np.ix_(near, near)], covariance[near, place])
        root[place, near] = -weights
        root[place] /= np.sqrt(covariance[place, place] - weights @ covariance[near, place])
    member = np.eye(total)[places.index]
    average = member.T / places.counts[:, None]
    return average.T @ root.T @ root @ average + (np.eye(len(member)) - member @ average) / (1 - share)


def draw_structure(rng, effects):
    """The entries of a chain's state, and the scores less G'x as sites by factors."""
    prior, factors, levels = effects.prior, effects.factors, effects.levels
    sites, species = len(effects.community.sites), effects.community.row_count
    sds = abs(rng.normal(0, prior.level_sd, len(levels)))
    map_sds = abs(rng.normal(0, prior.map_sd, len(levels)))
    linked = np.arange(len(levels)) < effects.linked
    maps = (
        rng.standard_normal((len(levels), factors, factors))
        * (linked * map_sds)[:, None, None]
        / max(factors, 1) ** 0.5
    )
    time_range = np.exp(rng.normal(prior.time_centre, prior.time_spread, 1))
    field_choice = rng.integers(max(len(effects.field_ranges), 1), size=1)
    spatial = factors if effects.places else 0
    shares = rng.uniform(0, prior.spatial_cap, spatial)
    ranges = np.exp(rng.normal(prior.range_centre, prior.range_spread, spatial))
    scores = rng.standard_normal((sites, factors))
    for k in range(spatial):
        scores[:, k] = np.linalg.solve(
            np.linalg.cholesky(site_precision(effects, shares[k], ranges[k])).T, scores[:, k]
        )
    unit_factors, intercepts = [np.zeros((0, factors))], [np.zeros((0, species))]
    for number, level in enumerate(levels):
        covariance = level_covariance(level, time_range)
        if level.kind == "field":
            covariance = field_covariance(effects, level, effects.field_ranges[field_choice[0]])
        root = np.linalg.cholesky(covariance)
        unit_factors.append(linked[number] * root @ rng.standard_normal((len(root), factors)))
        intercepts.append(sds[number] * root @ rng.standard_normal((len(root), species)))
        scores += (unit_factors[-1] @ maps[number])[level.index]
    state = {
        "unit_factors": np.vstack(unit_factors),
        "unit_intercepts": np.vstack(intercepts).astype(np.float32),
        "level_map": maps,
        "level_sd": sds,
        "level_map_sd": map_sds,
        "time_range": time_range,
        "field_choice": field_choice,
        "factor_spatial_share": shares,
        "factor_spatial_range": ranges,
        "range_steps": np.ones(spatial),
    }
    return state, scores


def offsets(effects, state):
    """Species by sites."""
    return sum(
        state["unit_intercepts"][start + level.index].T * multipliers(effects, level)
        for start, level in zip(effects.starts, effects.levels, strict=False)
    )
