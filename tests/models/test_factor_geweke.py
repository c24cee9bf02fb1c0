"""Geweke's test of the factor models at independent sites."""

import dataclasses

import numpy as np
import pytest

from gjamclust.models.probit import CONSTANTS
from gjamclust.models.sampler import Schedule
from gjamclust_kernels.factor import sweep
from tests.models.factor_prior import CASES, MIXED, TwoTiles, small_model, taking_turns
from tests.models.faults import fault
from tests.models.geweke import LIMIT, STEPS, statistics, worst_z
from tests.models.pooled_prior import trait_statistics, with_traits_and_tree

FAULTY_STEPS = "update_effects_lightly", "move_basis", "move_labels", "split_and_merge", "draw_loading_prior"


@pytest.mark.parametrize("case", CASES)
def test_presence_sweep_keeps_the_prior(case):
    assert worst_z(small_model(CASES[case])) < LIMIT


@pytest.mark.parametrize(("case", "steps"), [("py_c", 2 * STEPS), ("py_c, ties", STEPS)])
def test_labels_moved_within_rooms_keep_the_prior(case, steps):
    assert worst_z(small_model(CASES[case]), rooms=2, steps=steps) < LIMIT


@pytest.mark.parametrize(("case", "rooms"), [("lvm", 1), ("py_c", 2), ("dp_c, sticks", 1)])
def test_species_that_take_turns_keep_the_prior(case, rooms):
    assert worst_z(taking_turns(small_model(CASES[case])), rooms=rooms) < LIMIT


def test_labels_moved_with_some_coefficients_held_keep_the_prior():
    assert worst_z(dataclasses.replace(small_model(CASES["dp_c"]), moved_terms=1)) < LIMIT


@pytest.mark.parametrize("case", ["py_c", "py_c, ties"])
def test_every_response_type_keeps_the_prior(case):
    assert worst_z(small_model(CASES[case], MIXED, sites=5), steps=2 * STEPS) < LIMIT


def wide_model(responses=MIXED):
    """Two tiles, and rows of effects whose loadings straddle two vectors. A tight prior makes up for the many terms."""
    tight = CONSTANTS._replace(
        tail=6.0, mean_variance=0.01, degrees=12.0, scale=0.2, scale_mean=0.0, intercept_mean=0.0
    )
    model = small_model(CASES["py_c"], responses, sites=19, constants=tight, terms=15, kind=TwoTiles)
    return dataclasses.replace(model, factor_constants=model.factor_constants._replace(trend_variance=0.02))


def test_several_tiles_and_wide_rows_keep_the_prior():
    model = wide_model()
    assert model.data.design.shape == (2, 15, 16) and model.data.design[1].any()
    assert worst_z(model) < LIMIT


def test_stale_quantiles_in_the_second_tile_alone_are_caught():
    model, powers = wide_model(["presence"] * 6), np.array([1.0, 3.0], np.float32)[:, None, None]

    def kernel(state):
        return model.advance(state | {"latent": state["latent"] ** powers}, 1, Schedule(0, 10**9))[0]

    assert worst_z(model, kernel) > LIMIT


def _shrunken_mean(model):
    """gjam's fault: z is drawn around a mean that is already on the correlation scale."""

    def kernel(state):
        spread = np.sqrt(1 + np.sum(state["loadings"] ** 2, axis=1, keepdims=True))
        shrunk = state | {"beta": state["beta"] / spread, "loadings": state["loadings"] / spread}
        return model.advance(shrunk, 1, Schedule(0, 10**9))[0]

    return kernel


def _stale_quantiles(model):
    """The quantiles of z are not those of the current means."""
    return lambda state: model.advance(state | {"latent": state["latent"] ** 4}, 1, Schedule(0, 10**9))[0]


def _forgotten_atoms(model):
    """The urn is run as if the atoms were unlimited."""
    wrong = dataclasses.replace(model, prior=dataclasses.replace(model.prior, atoms=200))
    wrong.__dict__["data"] = model.data
    return lambda state: wrong.advance(state, 1, Schedule(0, 10**9))[0]


def _missing_jacobian(model):
    """The scale moves count one site too many."""
    wrong = dataclasses.replace(model)
    observations = model.data.observations._replace(sites=model.data.observations.sites + 1)
    wrong.__dict__["data"] = dataclasses.replace(model.data, observations=observations)
    return lambda state: wrong.advance(state, 1, Schedule(0, 10**9))[0]


@pytest.mark.parametrize(
    ("case", "responses", "wrong"),
    [
        ("lvm", None, _shrunken_mean),
        ("sdm", None, _stale_quantiles),
        ("py_c", None, _forgotten_atoms),
        ("dp_c, sticks", None, _forgotten_atoms),
        ("py_c", MIXED, _missing_jacobian),
    ],
)
def test_a_wrong_kernel_is_caught(case, responses, wrong):
    model = small_model(CASES[case], responses, sites=5) if responses else small_model(CASES[case])
    assert worst_z(model, wrong(model)) > LIMIT


@pytest.mark.parametrize(
    ("name", "null_weight"),
    [
        (None, 0.0),
        ("atoms left out of the map", 0.0),
        ("two degrees of freedom too many in the map", 0.0),
        ("mu left behind by the shift", 0.0),
        ("D for rho D in the label move", 0.0),
        ("z taken for quantiles", 0.0),
        ("D for rho D in the light pass", 0.0),
        ("a split that forgets the empty atoms", 0.0),
        ("a null cluster without the urn's total", 1.0),
        ("null species in the degrees of D", 1.0),
    ],
)
def test_a_fault_in_the_kernels_source_is_caught(name, null_weight):
    """Null species would only hide the faults that do not concern them."""
    with fault(name, sweep, *FAULTY_STEPS):
        model = small_model(CASES["py_c"])
        constants = model.factor_constants._replace(null_weight=null_weight)
        model = taking_turns(dataclasses.replace(model, factor_constants=constants))
        assert (worst_z(model) > LIMIT) == bool(name)


@pytest.mark.parametrize("name", [None, "pool.mean left behind by the shift"])
def test_mu_moves_with_the_shift_where_there_are_traits_and_a_tree(name):
    with fault(name, sweep, "move_basis"):
        model = small_model(CASES["lvm"], change=with_traits_and_tree)

        def all_statistics(state):
            return np.concatenate([statistics(state), trait_statistics(model.trait_data, state)])

        assert (worst_z(model, statistics=all_statistics) > LIMIT) == bool(name)
