"""Made-up draws of a run with groups, time and space, and the law of new sites under them by dense conditioning."""

import dataclasses

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist

from gjamclust.data.sites import CELLS, Sites
from gjamclust.models.full_draws import FullDraws
from gjamclust.models.site_effects import SiteEffects
from gjamclust.posterior.site_effects.fitted import DrawsWithEffects, FittedEffects
from tests.models.site_effect_prior import POINTS, SITES, draw_structure, site_precision, structured
from tests.posterior import quadrature as small

NAN = np.nan
NEW = Sites(
    labels=tuple("stuvwx"),
    design=small.DESIGN,
    effort=small.EFFORT,
    units={
        "plot": ["a", "new", "new", None, "g", None],
        "region": ["x", "y", "far", "far", "z", None],
        CELLS: ["True", "other", "other", "False", "other", None],
    },
    times=np.array([1.0, 1.7, 2.1, 4.3, -0.4, NAN]),
    points=np.array([POINTS[1], [2.0, 2.5], [2.2, 2.5], [9.0, 9.0], [9.0, 9.3], [NAN, NAN]]),
)
"""Known, new and unnamed units; times at, between and beyond the fitted; places on, among and far from them."""


class MadeUp:
    """`native` has each draw on the sampler's scale, and `draws` has them as a run stores them."""

    def __init__(self, count=3, factors=2, types=small.TYPES, seed=0, **design):
        rng = np.random.default_rng(seed)
        community = dataclasses.replace(small.COMMUNITY.take(np.arange(SITES) % 6), responses=types)
        self.community = structured(community, **{"cells": True, **design})
        self.effects = SiteEffects.build(self.community, factors, 1)
        self.native = [self._draw(rng) for _ in range(count)]
        self.set_draws()

    def _draw(self, rng):
        state, scores = draw_structure(rng, self.effects)
        for level, first in enumerate(self.effects.starts[:-1]):
            scores -= (state["unit_factors"] @ state["level_map"][level])[first + self.effects.levels[level].index]
        loadings = rng.normal(0, 0.8, (7, self.effects.factors))
        return {**state, "eps": scores, "lambda": loadings, "beta": rng.normal(0, 0.5, (7, 2))}

    def set_draws(self):
        stored = [self._stored(draw) for draw in self.native]
        draws = {name: np.array([[draw[name] for draw in stored]]) for name in stored[0]}
        kept = [np.float32([draw[name] for draw in self.native]) for name in ("unit_factors", "unit_intercepts", "eps")]
        full = FullDraws(np.zeros(len(stored), int), np.arange(len(stored)), *kept)
        points = self.community.fitted_sites.points
        self.draws = DrawsWithEffects(draws, lambda: FittedEffects(self.effects.layout, full, draws, points))

    def total_sd(self, draw):
        of_levels = ((draw["lambda"] @ draw["level_map"].mT) ** 2).sum(axis=(0, 2))
        return np.sqrt(1 + (draw["lambda"] ** 2).sum(axis=1) + of_levels + (draw["level_sd"] ** 2).sum())

    def _stored(self, draw):
        sd = self.total_sd(draw)
        names = {"level_sd", "level_map", "factor_spatial_share", "factor_spatial_range"} & set(self.effects.variables)
        stored = {name: draw[name] for name in names}
        if "time_range" in self.effects.variables:
            stored["time_range"] = draw["time_range"][0]
        if "field_range" in self.effects.variables:
            stored["field_range"] = self.effects.field_ranges[draw["field_choice"][0]]
        if self.effects.factors:
            total = np.eye(self.effects.factors) + sum(matrix.T @ matrix for matrix in draw["level_map"])
            stored["loadings"] = draw["lambda"] @ linalg.sqrtm(total) / sd[:, None]
        return stored | {"beta": draw["beta"] / sd[:, None], "scale": self.scale(sd), "cutpoints": self.cutpoints(sd)}

    def scale(self, sd):
        return np.where(np.isin(self.community.responses, ["presence", "ordinal"]), 1.0, sd)

    def cutpoints(self, sd):
        return np.outer(1 / sd, [0.0, 1.3])

    def spatial(self, draw, k, sites):
        """The mean and covariance of eps_k at new sites, given it at every fitted site."""
        if not self.effects.places:
            return np.zeros(len(sites)), np.eye(len(sites))
        points = np.vstack([self.community.fitted_sites.points, sites.points])
        share = draw["factor_spatial_share"][k]
        covariance = np.nan_to_num(share * np.exp(-cdist(points, points) / draw["factor_spatial_range"][k]))
        np.fill_diagonal(covariance, 1.0)
        return given_first(covariance, draw["eps"][:, k])

    def given_other_sites(self, draw, k, sites):
        """Likewise for each fitted site alone."""
        precision = site_precision(self.effects, draw["factor_spatial_share"][k], draw["factor_spatial_range"][k])
        variances = 1 / np.diag(precision)
        return draw["eps"][:, k] - precision @ draw["eps"][:, k] * variances, np.diag(variances)

    def law(self, draw, sites, spatial=None):
        """The mean of z (site, species), and the covariances of its factors' part and of its own part.

        Each of those is (site, species, site, species).
        """
        loadings = draw["lambda"]
        mean = sites.design @ draw["beta"].T
        own = np.eye(len(sites))
        shared = np.zeros((*mean.shape, *mean.shape))
        for number, level in enumerate(self.effects.levels):
            units = slice(*self.effects.starts[number : number + 2])
            of_level = loadings @ draw["level_map"][number].T
            fitted = draw["unit_factors"][units] @ of_level.T + draw["unit_intercepts"][units]
            if level.kind == "field":
                shift, covariance = given_first(self._field_covariance(draw, level, sites), fitted)
            else:
                shift, covariance = given_first(_level_covariance(level, sites, draw["time_range"]), fitted)
            if level.slope:
                term = self.community.design[:, level.slope.column]
                times = (sites.design[:, level.slope.column] - term.mean()) / term.std()
                shift, covariance = shift * times[:, None], covariance * np.outer(times, times)
            mean += shift
            shared += np.einsum("ab,ij->aibj", covariance, of_level @ of_level.T)
            own += covariance * draw["level_sd"][number] ** 2
        for k, column in enumerate(loadings.T):
            shift, covariance = (spatial or self.spatial)(draw, k, sites)
            mean += np.outer(shift, column)
            shared += np.einsum("ab,i,j->aibj", covariance, column, column)
        return mean, shared, np.einsum("ab,ij->aibj", own, np.eye(7))

    def _field_covariance(self, draw, level, sites):
        """Of the cells, and then the sites. A site at a fitted place is its cell, nugget and all."""
        fitted = self.community.fitted_sites.points
        centres = np.array([fitted[level.index == cell].mean(axis=0) for cell in range(len(level.units))])
        points = np.vstack([centres, np.full((len(sites), 2), NAN) if sites.points is None else sites.points])
        distances = 3**0.5 * cdist(points, points) / self.effects.field_ranges[draw["field_choice"][0]]
        covariance = np.nan_to_num(0.9999 * (1 + distances) * np.exp(-distances))
        np.fill_diagonal(covariance, 1.0)
        same = np.arange(len(points))
        for row, point in enumerate(points[len(centres) :]):
            if (at := np.flatnonzero((fitted == point).all(axis=1))).size:
                same[len(centres) + row] = level.index[sites.rows[row] if hasattr(sites, "rows") else at[0]]
        return covariance[np.ix_(same, same)]

    def plain_draws(self, sites, row, spatial=None):
        """The draws of a model of independent sites that gives this one site the same law."""
        found = []
        for draw in self.native:
            mean, shared, own = self.law(draw, sites, spatial)
            sd = np.sqrt(np.diag((shared + own)[row, :, row]))
            found.append({"beta": np.c_[mean[row] / sd, np.zeros(7)], "scale": self.scale(sd)})
            found[-1]["cutpoints"] = self.cutpoints(sd)
            if factors := self.effects.factors:
                values, vectors = np.linalg.eigh(shared[row, :, row])
                found[-1]["loadings"] = vectors[:, -factors:] * np.sqrt(values[-factors:]) / sd[:, None]
        return {name: np.array([[draw[name] for draw in found]]) for name in found[0]}


def _level_covariance(level, sites, time_range):
    """Of the fitted units, and then the sites."""
    if level.kind == "time":
        times = np.r_[level.units, sites.times]
        covariance = np.nan_to_num(np.exp(-abs(times[:, None] - times) / (1e-9 if level.slope else time_range)))
    else:
        labels = [*level.units, *sites.units[level.slope.level if level.slope else level.name]]
        covariance = np.array([[float(a is not None and a == b) for a in labels] for b in labels])
    np.fill_diagonal(covariance, 1.0)
    return covariance


def given_first(covariance, values):
    known = len(values)
    weights = np.linalg.solve(covariance[:known, :known], covariance[:known, known:]).T
    return weights @ values, covariance[known:, known:] - weights @ covariance[:known, known:]
