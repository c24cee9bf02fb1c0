"""Repeated visits and the prior of detection, simulated forwards without any kernel."""

import dataclasses

import numpy as np

from gjamclust.data.visits import Visits
from tests.models.pooled_prior import draw_pool


def visited(community, most=3):
    """One to `most` visits to a site, with a covariate. One species was not sought on the second visits."""
    sites, species = community.values.shape
    made = np.arange(most) < most - np.arange(sites)[:, None] % most
    codes = np.where(made[..., None], np.nan_to_num(community.values + 1)[:, None], 0).astype(np.int8)
    codes[:, 1, -1] = 0
    design = np.dstack([made, made * np.random.default_rng(5).normal(2, 3, made.shape)])
    visits = Visits(codes, design, ("Intercept", "w"))
    return dataclasses.replace(community, fitted_sites=dataclasses.replace(community.fitted_sites, visits=visits))


def draw_detection(rng, model):
    pool = draw_pool(rng, model.constants, len(model.community.species), len(model.detection.whitening))
    own = {"detection": pool.pop("beta"), "cell_codes": np.zeros_like(model.data.observations.codes)}
    return own | {f"detection_{name}": value for name, value in pool.items()}


def observe_visits(rng, model, state, occupied):
    """Overwrite the model's histories, and the codes in `state`, which are 0 where no visit would see the species."""
    part = model.detection
    sought = part.visits.codes > 0
    means = part.visits.design @ part.whitening.T @ state["detection"].T
    would_see = sought & (means > rng.standard_normal(means.shape))
    tiles, species, length = state["cell_codes"].shape
    tile, place = np.divmod(np.arange(len(occupied)), length)
    histories = sought.astype(np.int8) + (would_see & occupied[:, None])
    part.tiles.codes.reshape(tiles, species, -1, length)[tile, :, :, place] = histories.mT
    state["cell_codes"][tile, :, place] = would_see.any(axis=1) * (1 + occupied)
