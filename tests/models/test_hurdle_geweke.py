"""Geweke's test of the sweep where species have a hurdle, and so a second latent row."""

import numpy as np
import pytest

from gjamclust_kernels.factor import amounts, sweep
from tests.models.factor_prior import CASES, small_model
from tests.models.faults import fault
from tests.models.geweke import LIMIT, statistics, worst_z
from tests.models.pooled_prior import trait_statistics, with_traits_and_tree
from tests.models.site_effect_prior import SITES, structured
from tests.models.test_site_effects_geweke import structure_statistics

RESPONSES = ["presence", "abundance", "fraction", "abundance", "fraction", "abundance"]


def hurdle_model(case, sites=5, **options):
    model = small_model(CASES[case] | {"zeros": "hurdle"}, RESPONSES, sites, **options)
    assert model.community.row_count == 11
    return model


def amount_state(state):
    own = {name.removeprefix("amount_"): value for name, value in state.items() if name.startswith("amount_")}
    return own | {name: state[name][6:] for name in ("beta", "loadings", "thresholds")}


def amount_statistics(state):
    own = amount_state(state)
    beta, loadings, precision = own["beta"], own["loadings"], own["pool_precision"]
    offsets, t = beta - own.get("pool_means", own["pool_mean"]), own["thresholds"][:, 0]
    values = [
        beta.mean(axis=0), abs(beta).mean(axis=1), own["pool_mean"], own["pool_mean"] * state["pool_mean"],
        own["pool_scale"], own["pool_intercept_scale"] / 3, precision.ravel() * own["pool_scale"] / 6,
        own["pool_weights"][:2], [np.mean((offsets @ precision * offsets).T * own["pool_weights"])],
        [np.mean(offsets[:, 0] * offsets[:, 1]) * precision[0, 1], np.log(t).mean()], t / 3, t * abs(beta[:, 1]) / 3,
        np.sum(loadings**2, axis=1), [np.sum(loadings @ state["atom_precision"] * loadings) / 10],
        [loadings[0] @ loadings[1], loadings[0] @ state["loadings"][1]],
        np.sum((offsets.T @ loadings) ** 2, axis=1) / 3, np.sum(offsets.T @ loadings * state["trends"].T, axis=1),
    ]  # fmt: skip
    return np.tanh(np.concatenate(values))


def both_parts(state):
    return np.concatenate([statistics(state), amount_statistics(state)])


def test_hurdles_keep_the_prior():
    assert worst_z(hurdle_model("py_c"), steps=3000, statistics=both_parts) < LIMIT


def test_hurdles_with_every_other_part_keep_the_prior():
    def everything(community):
        return with_traits_and_tree(structured(community, field=True, slopes=[("plot", 1), ("year", 2)]))

    model = hurdle_model("py_c", SITES, terms=3, change=everything)

    def all_statistics(state):
        first = state | {name: state[name][:6] for name in ("beta", "loadings")}
        of_traits = trait_statistics(model.trait_data, first)
        of_amounts = trait_statistics(model.amounts.trait_data, amount_state(state))
        return np.concatenate([structure_statistics(model, state), amount_statistics(state), of_traits, of_amounts])

    assert worst_z(model, steps=8000, statistics=all_statistics) < LIMIT


@pytest.mark.parametrize(
    "name", [None, "amounts left out of the shift", "amounts left out of D", "amounts with a diagonal V"]
)
def test_a_fault_is_caught_where_the_amounts_skip_step_4(name):
    """That step draws their effects all but exactly, and so would hide the others' faults."""
    with fault(name, sweep, "move_basis", "sum_clusters"), fault(name, amounts, "update_effects"):
        model = hurdle_model("lvm")
        model.__dict__["periods"] = np.repeat([1, 10**9], [6, 5])
        assert (worst_z(model, steps=3000, statistics=both_parts) > LIMIT) == bool(name)
