"""The stretch of all latent means, repeated alone: the sweep's other moves would hide a fault in it."""

import dataclasses

import numpy as np
import pytest

from gjamclust.models.sampler import Schedule
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.site_effects import common_stretch, steps
from gjamclust_kernels.steps import Call
from tests.models.factor_prior import draw_state, observe
from tests.models.geweke import LIMIT
from tests.models.test_site_effects_geweke import model_of


def sizes(state):
    values = [*state["level_sd"], state["atom_scale"][0], np.trace(state["atom_precision"])]
    return np.log([*values, *(np.sum(state[name] ** 2) for name in ("beta", "loadings", "atoms", "unit_intercepts"))])


def worst_z(model, kernel, count=1200):
    """Ten moves of the `kernel` from each of many draws of the `model`'s prior, compared with their own start."""
    assert Call(common_stretch.stretch_all, 0, "site_effects") in kernel.calls
    kernel = dataclasses.replace(kernel)
    own = [Call(step, 0, "site_effects") for step in (common_stretch.stretch_all, steps.refresh_offsets)]
    opening = [Call(steps.open_levels, 0, "site_effects"), Call(sweep.begin), Call(sweep.rotate_terms)]
    kernel.__dict__.update(data=model.data, calls=[*opening, *own * 10, Call(sweep.rotate_back)])
    rng, start, changes = np.random.default_rng(2), kernel.init(1, 0), []
    for number in range(count):
        state = start | draw_state(rng, model) | {"sweep": np.array([number])}
        observe(rng, model, state)
        changes.append(sizes(kernel.advance(state, 1, Schedule(0, 10**9))[0]) - sizes(state))
    assert np.std(changes, axis=0)[0] > 0.05
    return np.max(np.abs(np.mean(changes, axis=0)) / np.maximum(np.std(changes, axis=0), 1e-9) * count**0.5)


@pytest.mark.parametrize("case", ["py_c", "py_c, ties"])
def test_it_keeps_the_prior_but_not_with_another_prior_of_the_taus(case):
    model = model_of(case, groups=("plot",), time=False, field=True)
    assert worst_z(model, model) < LIMIT
    effects = dataclasses.replace(model.site_effects, prior=model.site_effects.prior._replace(level_sd=0.7))
    assert worst_z(model, dataclasses.replace(model, site_effects=effects)) > LIMIT
