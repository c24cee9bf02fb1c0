"""`full`, `fiedler`, `graph` and `markov` resume under the prior that they began with, and report their rates."""

import dataclasses

import numpy as np
import pytest

from gjamclust.graphical import sampler as graphical
from gjamclust.models import matrix, probit
from gjamclust.models.registry import build
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community
from gjamclust.store import upgrade
from tests.graphical.test_graph import correlated_model
from tests.markov_network import test_sampler as test_markov

SCHEDULE = Schedule(warmup=6, thin=2)
NEW_IN_FORMAT_2 = ("constants", "matrix_constants", "block_constants", "tau_rate")
NAMES = ("full", "fiedler", "partition", "spectral", "markov")


def new_model(name):
    if name == "markov":
        return test_markov.model(test_markov.NEVER_TOGETHER)
    if name in ("partition", "spectral"):
        return correlated_model(30, 6, name)
    return build(simulate_community(sites=40, species=6, response="mixed", seed=1)[0], ModelSettings(model=name))


def defaults():
    """Each default of a prior, with a model that uses it."""
    for field in probit.CONSTANTS._fields:
        if field != "no_signal":  # It needs a tree, as the factor models' test has.
            yield "full", probit, "CONSTANTS", field
    for field in matrix.MATRIX_CONSTANTS._fields:
        yield "full", matrix, "MATRIX_CONSTANTS", field
    for field in matrix.BLOCK_CONSTANTS._fields:
        yield "fiedler", matrix, "BLOCK_CONSTANTS", field
        yield "partition", graphical, "BLOCK_CONSTANTS", field
    for name in ("partition", "spectral"):
        yield name, graphical, "TAU_RATE", None


def next_draws(model, state):
    draws = model.advance(state, 40, SCHEDULE)[1]
    return np.concatenate([draws[name].ravel() for name, kept in model.variables.items() if not kept.statistic])


@pytest.mark.parametrize(("name", "module", "default", "field"), list(defaults()))
def test_a_changed_default_reaches_new_runs_but_not_resumed_ones(monkeypatch, name, module, default, field):
    model = new_model(name)
    state = model.advance(model.init(1, 0), 9, SCHEDULE)[0]
    record, expected = model.to_record(), next_draws(model, state)
    old_record = {key: value for key, value in record.items() if key not in NEW_IN_FORMAT_2}
    expected_of_format_1 = next_draws(model.from_record(upgrade.model(model.kind, old_record)), state)
    old = getattr(module, default)
    monkeypatch.setattr(module, default, old._replace(**{field: getattr(old, field) * 7}) if field else old * 7)
    np.testing.assert_array_equal(next_draws(model.from_record(record), state), expected)
    format_1 = model.from_record(upgrade.model(model.kind, old_record))
    np.testing.assert_array_equal(next_draws(format_1, state), expected_of_format_1)

    changed = new_model(name)
    changed_record = changed.to_record()
    assert not np.array_equal(next_draws(changed, state), expected)
    monkeypatch.undo()
    np.testing.assert_array_equal(next_draws(model.from_record(changed_record), state), next_draws(changed, state))


def test_a_markov_network_stores_the_scale_of_its_prior():
    model = new_model("markov")
    narrow = dataclasses.replace(model, estimate=dataclasses.replace(model.estimate, scale=0.3))
    state = model.init(1, 0)
    np.testing.assert_array_equal(next_draws(model.from_record(narrow.to_record()), state), next_draws(narrow, state))
    assert not np.array_equal(next_draws(narrow, state), next_draws(model, state))


@pytest.mark.parametrize("name", NAMES)
def test_a_state_without_a_tally_goes_on_alike(name):
    model = new_model(name)
    state = model.advance(model.init(1, 0), 9, SCHEDULE)[0]
    format_1 = {key: value for key, value in state.items() if key != "tally"}
    np.testing.assert_array_equal(next_draws(model, format_1), next_draws(model, state))


@pytest.mark.parametrize("name", NAMES)
def test_the_rates_cover_the_sweeps_since_the_last_draw(name):
    model = new_model(name)
    start = model.init(1, 0)
    each, thinned = (model.advance(start, 260, Schedule(200, thin))[1] for thin in (1, 3))
    for rate in (key for key, kept in model.variables.items() if kept.statistic):
        by_draw = each[rate].reshape(-1, 3)
        assert np.all(np.nanmin(by_draw, axis=1) <= thinned[rate]), rate
        assert np.all(thinned[rate] <= np.nanmax(by_draw, axis=1)), rate
        least = 0.03 if rate == "accept_split_merge" else 0.1  # Most splits and merges are meant to fail.
        assert (np.nanmean(each[rate]) > least) == rate.startswith("accept"), rate


@pytest.mark.parametrize(("name", "held"), [("full", "ridge"), ("fiedler", "levels"), ("partition", "levels")])
def test_a_short_warm_up_stores_no_draw_with_the_prior_held(name, held):
    model = new_model(name)
    start = model.init(1, 0)
    halfway = model.advance(start, 3, SCHEDULE)[0]
    assert np.array_equal(halfway[held], start[held])
    assert not np.array_equal(model.advance(halfway, 3, SCHEDULE)[0][held], start[held])


def test_a_markov_path_that_diverges_is_counted_and_rejected():
    model = new_model("markov")
    state = model.init(1, 0) | {"step": np.array([1e3])}
    end, draws = model.advance(state, 5, Schedule(0, 5))
    assert (draws["divergent_paths"], draws["accept_path"]) == (1, 0)
    assert np.array_equal(end["position"], state["position"])
