"""A factor model's run keeps the prior that it was begun with, whatever becomes of the defaults."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import gjamclust as gc
from gjamclust.data.hurdle import with_hurdles
from gjamclust.models import factor, probit, site_effects
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.factor.state import FactorConstants
from gjamclust_kernels.probit.observations import Constants
from tests.models.pooled_prior import with_traits_and_tree
from tests.models.site_effect_prior import structured
from tests.models.test_factor import survey

DEFAULTS = [
    *((probit, "CONSTANTS", field) for field in Constants._fields),
    *((factor, "FACTOR_CONSTANTS", field) for field in FactorConstants._fields),
    *((site_effects, name, None) for name in ("LEVEL_SD", "MAP_SD", "SPATIAL_CAP")),
]


def change(monkeypatch, module, name, field):
    old = getattr(module, name)
    if field is None:
        value = (0.8 if name == "SPATIAL_CAP" else 0.2) * old
    else:
        constant = getattr(old, field)
        value = old._replace(**{field: 0.9 * constant + 0.3})
    monkeypatch.setattr(module, name, value)


@pytest.mark.parametrize(("module", "name", "field"), DEFAULTS)
def test_a_changed_default_reaches_new_runs_but_not_stored_ones(monkeypatch, module, name, field):
    def build():
        community = survey(30, 6, 2) if field == "null_weight" else structured(survey(30, 6, 2))
        if str(field).startswith("amount_"):
            amounts = community.values * np.random.default_rng(0).lognormal(size=community.values.shape)
            community = with_hurdles(dataclasses.replace(community, values=amounts, responses=("abundance",) * 6))
        return FactorModel.build(with_traits_and_tree(community), ModelSettings(factors=2))

    def draws(model):
        return model.advance(model.init(1, 0), 60, Schedule(0, 20))[1]["beta"]

    record, before = build().to_record(), draws(build())
    change(monkeypatch, module, name, field)
    np.testing.assert_array_equal(draws(FactorModel.from_record(record)), before)
    assert not np.array_equal(draws(build()), before)


def test_a_run_in_format_1_keeps_its_draws_and_resumes_with_its_prior_under_any_defaults(monkeypatch, tmp_path):
    stored = Path(__file__).parents[1] / "runs" / "format_1.h5"
    old = np.array(gc.load(stored).draws["beta"])
    unchanged = np.array(gc.resume(shutil.copy(stored, tmp_path / "first.h5"), draws=16).draws["beta"])
    for default in DEFAULTS:
        change(monkeypatch, *default)
    fit = gc.resume(shutil.copy(stored, tmp_path / "second.h5"), draws=16)
    np.testing.assert_array_equal(fit.draws["beta"], unchanged)
    np.testing.assert_array_equal(unchanged[:, : old.shape[1]], old)
    assert (fit.sampler.constants.scale_mean, fit.sampler.factor_constants.atom_scale_mean) == (0, 0)
