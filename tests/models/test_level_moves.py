"""Moves of the levels, each repeated alone: the sweep's other moves would hide a fault in them."""

import collections
import dataclasses

import numpy as np
import pytest

from gjamclust.models.sampler import Schedule
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.site_effects import common_stretch, intercepts, level_stretch, steps
from gjamclust_kernels.steps import Call
from tests.kernels import updates
from tests.models.factor_prior import CASES, TwoTiles, draw_state, observe, small_model
from tests.models.geweke import LIMIT
from tests.models.site_effect_prior import PLOTS, SITES, YEARS, offsets, structured
from tests.models.test_site_effects_geweke import model_of

ONCE = 1, Schedule(0, 10**9)
ROUNDING = 1e-4
ROTATE = updates.alone(intercepts._propose_rotation)
Taus = collections.namedtuple("Taus", "sds")


def sizes(model, state):
    values = [*state["level_sd"], state["atom_scale"][0], np.trace(state["atom_precision"])]
    values += [np.sum(own**2) for own in np.split(state["unit_intercepts"], model.site_effects.starts[1:-1])]
    return np.log([*values, *(np.sum(state[name] ** 2) for name in ("beta", "loadings", "atoms"))])


def alone(model, move, effects=None):
    """The model with a sweep of ten such moves. It sees the model's data, but may have other site effects."""
    assert Call(move, 0, "site_effects") in model.calls
    kernel = dataclasses.replace(model, site_effects=effects or model.site_effects)
    own = [Call(step, 0, "site_effects") for step in (move, steps.refresh_offsets)]
    opening = [Call(steps.open_levels, 0, "site_effects"), Call(sweep.begin), Call(sweep.rotate_terms)]
    kernel.__dict__.update(data=model.data, calls=[*opening, *own * 10, Call(sweep.rotate_back)])
    return kernel


def worst_z(model, kernel, count=1200, moved=0, least_sd=1e-9):
    """A sweep of the `kernel` from each of many draws of the `model`'s prior, compared with its own start.

    Entry `moved` of the `sizes` must change. Where others change only by rounding, `least_sd` must be `ROUNDING`.
    """
    rng, start, changes = np.random.default_rng(2), kernel.init(1, 0), []
    for number in range(count):
        state = start | draw_state(rng, model) | {"sweep": np.array([number])}
        observe(rng, model, state)
        changes.append(sizes(model, kernel.advance(state, *ONCE)[0]) - sizes(model, state))
    assert np.std(changes, axis=0)[moved] > 0.05
    return np.max(np.abs(np.mean(changes, axis=0)) / np.maximum(np.std(changes, axis=0), least_sd) * count**0.5)


def with_prior_sd(model, sd):
    return dataclasses.replace(model.site_effects, prior=model.site_effects.prior._replace(level_sd=sd))


@pytest.mark.parametrize("case", ["py_c", "py_c, ties"])
def test_the_common_stretch_keeps_the_prior_but_not_with_another_prior_of_the_taus(case):
    model, move = model_of(case, groups=("plot",), time=False, field=True), common_stretch.stretch_all
    assert worst_z(model, alone(model, move)) < LIMIT
    assert worst_z(model, alone(model, move, with_prior_sd(model, 0.7))) > LIMIT


def test_the_stretch_of_each_level_keeps_the_prior_but_not_with_another_prior_of_the_taus():
    design = {"groups": ("plot",), "space": False, "slopes": [("plot", 1)]}
    model, move = (
        model_of("lvm", ("presence", "ordinal", "presence"), 18, TwoTiles, **design),
        level_stretch.stretch_levels,
    )
    assert worst_z(model, alone(model, move), least_sd=ROUNDING) < LIMIT
    assert worst_z(model, alone(model, move, with_prior_sd(model, 0.3)), least_sd=ROUNDING) > LIMIT


@pytest.mark.parametrize("with_ratio", [True, False])
def test_rotations_of_the_taus_keep_a_known_law_but_not_without_their_ratio(with_ratio):
    """The taus are half-normal with unequal scales. The sweep's target is a density in log tau, as here."""
    rng, scales, stream = np.random.default_rng(1), np.array([0.5, 1.0, 2.0]), np.ones(1, np.uint64)
    before = np.abs(rng.normal(0, scales, (3000, 3)))
    after = before.copy()
    for sds in after:
        for threshold in -rng.exponential(size=5):
            new = sds.copy()
            log_ratio = with_ratio * ROTATE(Taus(new), np.arange(3), stream)
            if threshold < log_ratio + np.sum(np.log(new / sds) - 0.5 * (new**2 - sds**2) / scales**2):
                sds[:] = new
    changes = np.log(after / before)
    assert (np.abs(changes.mean(axis=0) / changes.std(axis=0)).max() * 3000**0.5 < LIMIT) == with_ratio


def test_an_accepted_stretch_of_the_levels_forgets_z():
    model = model_of("lvm", groups=("plot",), time=False, space=False)
    state = model.init(1, 0) | draw_state(np.random.default_rng(1), model)
    state["holds_z"][:], state["latent"][...] = True, -3.0
    after = alone(model, level_stretch.stretch_levels).advance(state, *ONCE)[0]
    assert after["level_sd"] != state["level_sd"] and not after["holds_z"].any() and after["latent"].min() > 0


@pytest.mark.parametrize("units", [PLOTS, YEARS], ids=["plots", "years"])
def test_intercepts_trade_with_the_slopes_of_a_term_that_is_constant_in_their_units(units):
    def constant(community):
        design = community.design.copy()
        design[:, 1] = np.cos(np.unique(units, return_inverse=True)[1])
        sites = dataclasses.replace(community.fitted_sites, design=design)
        return structured(dataclasses.replace(community, fitted_sites=sites), space=False, slopes=[("region", 1)])

    model = small_model(CASES["lvm"], sites=SITES, change=constant)
    effects, kernel = model.site_effects, alone(model, steps.trade_level_intercepts)
    before = model.init(1, 0) | draw_state(np.random.default_rng(1), model)
    after = kernel.advance(before, *ONCE)[0]
    np.testing.assert_allclose(offsets(effects, after), offsets(effects, before), atol=1e-4)
    assert (after["unit_intercepts"][-1] != before["unit_intercepts"][-1]).all()
    of_slopes = {"moved": -4, "least_sd": ROUNDING}
    assert worst_z(model, kernel, **of_slopes) < LIMIT

    def with_the_slopes_tau_doubled(state, *once):
        doubled = kernel.advance(state | {"level_sd": state["level_sd"] * [1, 1, 1, 2]}, *once)[0]
        return (doubled | {"level_sd": state["level_sd"]},)

    wrong = dataclasses.replace(kernel)
    wrong.__dict__["advance"] = with_the_slopes_tau_doubled
    assert worst_z(model, wrong, 200, **of_slopes) > LIMIT
