"""Geweke's test of the move for rare species, with correlated covariates."""

import dataclasses

import numpy as np
import pytest

from gjamclust.models.sampler import Schedule
from gjamclust_kernels.factor import sweep
from tests.models.factor_prior import CASES, TwoTiles, small_model
from tests.models.faults import fault
from tests.models.geweke import LIMIT, statistics, worst_z
from tests.models.pooled_prior import with_traits_and_tree
from tests.models.site_effect_prior import structured

SWEEPS = 3000


def correlated(community):
    design = community.design.copy()
    design[:, 2] += design[:, 1]
    return dataclasses.replace(community, fitted_sites=dataclasses.replace(community.fitted_sites, design=design))


def rare_model(case, change=correlated, **options):
    """Five of its six species are rare, and each sweep moves them four times.

    They never take step 4, but with sticks, where nothing else moves them into the null cluster.
    """
    model = small_model(CASES[case], terms=3, change=change, **options)
    model.__dict__["is_rare"] = np.arange(6) > 0
    model.__dict__["periods"] = np.where(model.is_rare, 3 if "sticks" in case else 10**9, 1)
    model.__dict__["calls"] = [
        call for call in model.calls for _ in range(4 if "accept_rare" in call.step.rates else 1)
    ]
    return model


def worst(model, rooms=1):
    def with_intercepts(state):
        beta, loadings = state["beta"][1:], state["loadings"][1:]
        spread = np.sum(beta[:, 1:] ** 2, axis=1) + np.sum(loadings**2, axis=1)
        return np.r_[statistics(state), np.tanh(spread / 2).mean(), np.tanh(beta[:, 0] ** 2).mean()]

    return worst_z(model, rooms=rooms, steps=SWEEPS, statistics=with_intercepts)


@pytest.mark.parametrize(("case", "rooms"), [("lvm", 1), ("py_c", 2), ("dp_c, sticks", 1)])
def test_rare_species_keep_the_prior(case, rooms):
    assert worst(rare_model(case), rooms) < LIMIT


def test_rare_species_keep_the_prior_with_levels_traits_and_a_tree():
    def everything(community):
        return with_traits_and_tree(structured(correlated(community), groups=("plot",), time=False, space=False))

    model = rare_model("py_c", everything, sites=18, kind=TwoTiles)
    assert 0.2 < model.advance(model.init(1, 0), 50, Schedule(0, 50))[1]["accept_rare"][0] < 1
    assert worst(model) < LIMIT


@pytest.mark.parametrize(
    "name", [None, "a rare move without its Jacobian", "a rare move without its correction", "z kept after a rare move"]
)
def test_a_wrong_move_of_rare_species_is_caught(name):
    with fault(name, sweep, "move_rare_species"):
        assert (worst(rare_model("py_c")) > LIMIT) == bool(name)
