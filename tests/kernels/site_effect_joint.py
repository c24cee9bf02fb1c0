"""A small chain with groups, time and space, and its joint density in dense form."""

import functools

import numpy as np
from scipy import linalg

from gjamclust.models import factor_sweep
from gjamclust_kernels.factor import context
from gjamclust_kernels.factor.site_effects import field
from gjamclust_kernels.factor.site_effects.levels import set_precision
from tests.kernels.updates import alone
from tests.models.factor_prior import CASES, draw_state, small_model
from tests.models.site_effect_prior import SITES, level_covariance, site_precision, structured

SPECIES, TERMS, FACTORS = 6, 2, 2
PLOT, TIME = 0, 2
LINKED = 3
"""Plots, regions and time have factors. The squares, which come last, have only intercepts."""
TREND_VARIANCE = 0.5


@functools.cache
def _model(space):
    return small_model(CASES["py_c"], sites=SITES, change=functools.partial(structured, space=space, cells=space))


class Joint:
    """`xi`, `u`, `trends`, `maps`, `beta` and `scores` are views of the kernels' arrays."""

    def __init__(self, space=True):
        model, rng = _model(space), np.random.default_rng(2)
        self.effects = effects = model.site_effects
        state = model.init(1, 0) | draw_state(rng, model)
        state["level_map"][:LINKED] = np.eye(FACTORS) * 0.8 + rng.normal(0, 0.3, (LINKED, FACTORS, FACTORS))
        state["level_sd"][:] = rng.uniform(0.5, 1.4, len(effects.levels))
        state["level_map_sd"][:] = rng.uniform(0.6, 1.2, len(effects.levels))
        state["time_range"][:] = 1.5
        state["loadings"] = rng.normal(0, 0.6, (SPECIES, FACTORS))
        if space:
            state["factor_spatial_share"][:] = 0.4, 0.8
            state["factor_spatial_range"][:] = 0.8, 3.0
        chain, part = effects.unpack(state, factor_sweep.unpack(state, model.prior, "urn"), model.empty_draws(0)[0])
        self.chain = chain
        self.prior, self.levels, self.parts, self.space, self.work, _ = part
        assert (self.levels.time, self.levels.linked) == (TIME, LINKED)
        for level in range(len(effects.levels)):
            alone(set_precision)(self.levels, level)
        field.factorise(self.space.hoods, self.space.precision, self.space.field)
        self.sweep_work = context.new_work(chain, SITES, TERMS)
        self.beta_prior = self.sweep_work.prior
        self.beta_prior.precisions[:TERMS] = 3.0, 0.7
        self.beta_prior.means[:, :TERMS] = rng.normal(size=(SPECIES, TERMS))
        self.stream = np.ones(1, np.uint64)

        chain.sites.predictors[:, :TERMS] = model.data.design
        self.x = chain.sites.predictors[0, :TERMS, :SITES].T.astype(float)
        self.scores = chain.sites.predictors[0, TERMS:, :SITES].T
        self.beta = chain.species.effects[:, :TERMS]
        self.loadings = chain.species.effects[:, TERMS : TERMS + FACTORS].astype(float)
        self.trends = chain.species.trends[:, :TERMS]
        self.xi = self.levels.factors[:-1]
        self.u = chain.sites.intercepts[:-1, :SPECIES]
        self.maps = self.levels.maps[:LINKED]
        self.units = [slice(*ends) for ends in zip(effects.starts[:-1], effects.starts[1:], strict=True)]
        self.members = [np.eye(len(self.xi))[self.units[n]][level.index] for n, level in enumerate(effects.levels)]
        """For each level, sites by the units of all levels."""
        self.unit_precision = linalg.block_diag(*(np.linalg.inv(level_covariance(one, 1.5)) for one in effects.levels))
        spatial = zip(state["factor_spatial_share"], state["factor_spatial_range"], strict=True)
        self.site_precisions = np.array([site_precision(effects, *pair) for pair in spatial] or [np.eye(SITES)])
        """Q for each factor, or one for all."""
        self.z = rng.normal(self.means())

    def means(self):
        return self.x @ self.beta.T + self.scores @ self.loadings.T + sum(self.members) @ self.u

    def regressors(self):
        return np.hstack([self.x, *(member @ self.xi for member in self.members[:LINKED])])

    def eps(self):
        return self.scores - self.regressors() @ np.vstack([self.trends.T, *self.maps])

    def grams(self, *columns):
        return np.hstack(columns).T @ self.site_precisions @ np.hstack(columns)

    def _moving(self):
        return {name: getattr(self, name) for name in ("xi", "u", "trends", "maps", "beta", "scores")}

    def point(self):
        return np.concatenate([values.ravel() for values in self._moving().values()])

    def go_to(self, point):
        for values in self._moving().values():
            values.flat = point[: values.size]
            point = point[values.size :]

    def direction(self, **steps):
        return np.concatenate([steps.get(name, 0.0 * values).ravel() for name, values in self._moving().items()])

    def entries(self, name, rows=slice(None)):
        """A direction for each entry in these rows of an array."""
        values = getattr(self, name)
        chosen = np.arange(values.size).reshape(values.shape)[rows].ravel()
        return [self.direction(**{name: step}) for step in np.eye(values.size)[chosen]]

    def _residuals(self):
        """The log joint density is minus half their sum of squares."""
        unit_root = linalg.cholesky(self.unit_precision)
        site_roots = np.linalg.cholesky(self.site_precisions).transpose(0, 2, 1)
        beta_precisions = self.beta_prior.weights[:, None] * self.beta_prior.precisions[:TERMS]
        parts = (
            self.z - self.means(),
            site_roots @ self.eps().T[:, :, None],
            unit_root @ self.xi,
            unit_root @ self.u / np.repeat(self.levels.sds, np.diff(self.effects.starts))[:, None],
            self.trends / TREND_VARIANCE**0.5,
            self.maps * FACTORS**0.5 / self.levels.map_sds[:LINKED, None, None],
            (self.beta - self.beta_prior.means[:, :TERMS]) * beta_precisions**0.5,
        )
        return np.concatenate([part.ravel() for part in parts])

    def law_along(self, directions):
        """The precision and linear term of the distances from here. The residuals must be linear in them."""
        start, here, slopes = self.point(), self._residuals(), []
        for direction in directions:
            self.go_to(start + direction)
            slopes.append(self._residuals() - here)
        self.go_to(start)
        return np.inner(slopes, slopes), -np.inner(slopes, here)
