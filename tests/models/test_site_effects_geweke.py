"""Geweke's (2004) test, and one of single sweeps from the prior, with groups, time and space."""

import dataclasses
import functools

import numpy as np
import pytest

from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust_kernels.factor.site_effects import steps
from tests.models.factor_prior import CASES, MIXED, TwoTiles, draw_state, observe, small_model
from tests.models.faults import fault
from tests.models.geweke import BEYOND_DOUBT, LIMIT, statistics, worst_z
from tests.models.pooled_prior import trait_statistics, with_traits_and_tree
from tests.models.site_effect_prior import SITES, site_precision, structured

PRESENCES = ("presence",) * 5


def model_of(case="py_c", responses=PRESENCES, sites=SITES, kind=FactorModel, **design):
    return small_model(CASES[case], responses, sites, kind=kind, change=functools.partial(structured, **design))


def structure_statistics(model, state):
    effects = model.site_effects
    xi, u, maps, sds = (state[name] for name in ("unit_factors", "unit_intercepts", "level_map", "level_sd"))
    eps = effects.residual_scores(model.data.design, state)
    shares, ranges = state["factor_spatial_share"], state["factor_spatial_range"]
    values = [sds, state["level_map_sd"][: effects.linked], np.sum(maps**2, axis=(1, 2)), shares, np.log(ranges) / 2]
    values += [
        np.mean(eps**2, axis=0),
        eps[1] * eps[2],
        eps[0] * eps[7],
        (eps[4] - eps[5])[: len(shares)] ** 2 * shares,
    ]
    values.append(eps.mean(axis=0) * state["trends"][:, 0])
    for number, level in enumerate(effects.levels):
        own_xi, own_u = (table[effects.starts[number] : effects.starts[number + 1]] for table in (xi, u))
        own_u = own_u / sds[number]
        mapped = own_xi @ maps[number]
        values.append(
            [np.sum(own_xi**2) / own_u.size, np.mean(own_u**2), np.mean(own_u[:, 1] ** 2), own_u[0] @ own_u[1] / 5]
        )
        values.append(
            [own_u[:, 0].mean() * state["beta"][0, 0], own_u[0] @ u[0] / 5, own_xi[-1] @ own_xi[-2], own_xi[0] @ xi[0]]
        )
        values.append([np.sum(mapped[level.index] * eps) / SITES, mapped.mean(axis=0) @ state["trends"][:, 0]])
        values.append(
            [
                own_u[0] @ state["loadings"] @ mapped[0],
                np.sum(maps[number] ** 2) / state["level_map_sd"][number] ** 2 / 2,
            ]
        )
        if level.slope:
            values.append([own_u[:, 0].mean() * state["beta"][0, level.slope.column], sds[number] * np.mean(own_u**2)])
        if level.kind == "field":
            choice = state["field_choice"][0] / 25
            values.append([choice, choice * sds[number], choice * np.mean((own_u[1] - own_u[2]) ** 2), choice == 0])
        if level.kind == "time":
            values.append(
                [np.log(state["time_range"][0]), state["time_range"][0] * np.mean((own_u[2] - own_u[3]) ** 2)]
            )
    return np.concatenate([statistics(state), np.tanh(np.concatenate(values))])


def geweke(model, sweeps=4000):
    return worst_z(model, steps=sweeps, statistics=functools.partial(structure_statistics, model))


@pytest.mark.parametrize(
    ("case", "design"),
    [
        ("py_c", {}),
        ("py_c, ties", {"space": False}),
        ("lvm", {"groups": (), "time": False}),
        ("sdm", {"groups": ("plot",), "cells": True}),
        ("sdm", {"groups": (), "time": False, "field": True}),
    ],
)
def test_the_sweep_keeps_the_prior(case, design):
    assert geweke(model_of(case, **design)) < LIMIT


def test_every_response_type_in_two_tiles_with_cells_keeps_the_prior():
    assert geweke(model_of("dp_c", MIXED, 18, TwoTiles, groups=("plot",), cells=True), 8000) < LIMIT


def test_every_part_at_once_keeps_the_prior():
    def everything(community):
        slopes = [("plot", 1), ("region", 1), ("year", 1), ("year", 2)]
        return with_traits_and_tree(structured(community, field=True, slopes=slopes))

    model = small_model(CASES["py_c"], MIXED, SITES, terms=3, change=everything)
    assert model.learns_scatter and {"level_sd", "spatial_share", "field_range", "phylo_signal"} <= set(model.variables)

    def all_statistics(state):
        return np.concatenate([structure_statistics(model, state), trait_statistics(model.trait_data, state)])

    assert worst_z(model, statistics=all_statistics) < LIMIT


def single_sweep_z(model, count=3500):
    """One sweep from each of many draws of the prior, compared with its own start.

    The logs of eps_k'Q_l eps_k change if a map of the factors ignores their different spatial priors.
    """
    rng = np.random.default_rng(2)
    effects = model.site_effects

    def forms(state):
        eps = effects.residual_scores(model.data.design, state)
        pairs = zip(state["factor_spatial_share"], state["factor_spatial_range"], strict=True)
        squares = np.log([np.sum(eps * (site_precision(effects, *pair) @ eps), axis=0) for pair in pairs])
        return np.concatenate([[np.trace(squares), squares.sum()], structure_statistics(model, state)])

    changes = []
    start = model.init(1, 0)
    for number in range(count):
        state = start | draw_state(rng, model) | {"sweep": np.array([number])}
        state["latent"] = rng.random(state["latent"].shape, np.float32)
        observe(rng, model, state)
        changes.append(forms(model.advance(state, 1, Schedule(0, 10**9))[0]) - forms(state))
        if len(changes) % 500 == 0:
            z = np.mean(changes, axis=0) / np.maximum(np.std(changes, axis=0), 1e-9) * len(changes) ** 0.5
            if (worst := np.abs(z).max()) > BEYOND_DOUBT:
                break
    return worst


class FourPasses(FactorModel):
    """So that a fault adds up within one sweep."""

    passes = 4


def spatial_model():
    """Ranges so long that the factors' priors differ much."""
    model = model_of(kind=FourPasses, groups=("plot",), time=False)
    effects = dataclasses.replace(model.site_effects, prior=model.site_effects.prior._replace(range_centre=2.5))
    return dataclasses.replace(model, site_effects=effects)


def test_one_sweep_keeps_each_factors_spatial_prior():
    assert single_sweep_z(spatial_model()) < LIMIT


@pytest.mark.parametrize(
    "name",
    [
        "ranges without det E",
        "ranges without the repeated sites",
        "a rotation with the wrong sign",
        "tau without its Jacobian",
    ],
)
def test_a_fault_in_the_kernels_source_is_caught(name):
    with fault(name, steps, "move_ranges", "draw_map_in_space", "integrate_level"):
        assert single_sweep_z(spatial_model()) > LIMIT


def test_the_wishart_map_in_space_is_caught(monkeypatch):
    monkeypatch.setattr(steps, "draw_map_in_space", steps.draw_map)
    assert single_sweep_z(spatial_model()) > LIMIT


@pytest.mark.parametrize(
    "name",
    [None, "a slope's units without their weights", "a step of a slope's tau taken as symmetric", "a range without d"],
)
def test_slopes_and_the_own_field_keep_the_prior_but_not_with_a_fault(name):
    with fault(name, steps, "integrate_level"):
        model = model_of("sdm", kind=FourPasses, groups=("region",), time=False, field=True, slopes=[("region", 1)])
        assert (geweke(model) > LIMIT) == bool(name)
