import dataclasses

import numpy as np
import pandas as pd
import pytest

from gjamclust.graphical.sampler import GraphModel
from gjamclust.models.sampler import Schedule
from gjamclust_kernels.matrix import spectral
from gjamclust_kernels.matrix.precision import INVERT_EVERY, Precision, new_row_work, new_target, update_row
from tests.models.stretches import same_in_stretches
from tests.montecarlo import batch_error, z_scores

SCATTER = np.array([[10.0, 6, -1], [6, 12, 2], [-1, 2, 8]])
QUADRATURE_ERROR = 4e-5
FORMS = {"partition": lambda size: None, "spectral": lambda size: np.r_[12.0, 12.0, np.full(size - 3, 2.0)]}


@pytest.fixture(scope="module")
def reference(shared):
    return pd.read_csv(shared / "reference" / "fiedler_p3.csv").set_index("case")


def small_model(n, delta):
    return GraphModel(("a", "b", "c"), SCATTER * (n > 0), n, np.ones(3), delta)


def quantities(pairs):
    """What the reference holds, from draws of omega_01, omega_02 and omega_12."""
    weights = np.abs(pairs.astype(float))
    total = weights.sum(axis=1)
    gap = np.sqrt(np.maximum((weights**2).sum(axis=1) - (weights * np.roll(weights, 1, axis=1)).sum(axis=1), 0))
    return {
        **dict(zip(("omega_01", "omega_02", "omega_12"), pairs.T, strict=True)),
        "omega_product": pairs.prod(axis=1),
        "abs_omega_01": weights[:, 0],
        "omega_01_squared": weights[:, 0] ** 2,
        "lambda_2": total - gap,
        "lambda_3": total + gap,
    }


def worst(rows, series):
    return max(abs(z_scores(series[row.quantity], row.mean, QUADRATURE_ERROR)) for row in rows.itertuples())


def sampled(model, sweeps, **tuning):
    state = model.init(1, 0) | {"chances": np.full(3, 0.7), **tuning}
    _, draws = model.advance(state, sweeps, Schedule(200, 1))
    pairs = -draws["partial_correlation"].astype(float)
    c_00 = (1 - pairs[:, 2] ** 2) / (1 + 2 * pairs.prod(axis=1) - (pairs**2).sum(axis=1))
    return {**quantities(pairs), "tau_0": np.sqrt(np.abs(c_00)) / draws["sd"][:, 0]}


def with_fixed_tau(update, sweeps):
    matrix, stream = Precision(np.eye(3), np.eye(3)), np.array([5], np.uint64)
    target, work = new_target(3, 10), new_row_work(3)
    target.scatter[:] = SCATTER
    pairs = np.empty((sweeps, 3))
    for sweep in range(sweeps):
        update(stream, matrix, target, work)
        pairs[sweep] = matrix.omega.flat[[1, 2, 5]]
    return quantities(pairs)


@pytest.mark.parametrize("case", ["prior_flat", "prior_equal", "prior_fiedler", "prior_mixed", "post_tau_free"])
def test_spectral_form_matches_quadrature(reference, case):
    rows = reference.loc[case]
    model = small_model(int(rows.n.iloc[0]), rows[["delta_2", "delta_3"]].to_numpy(float)[0])
    assert worst(rows, sampled(model, 100_000)) < 4


def test_a_regression_move_whose_guide_is_not_corrected_for_is_caught(reference):
    model = small_model(10, np.array([8.0, 1.0]))
    assert worst(reference.loc["post_tau_free"], sampled(model, 30_000, ridge=np.zeros(3))) > 6


def test_without_data_tau_is_exponential():
    tau = sampled(small_model(0, np.array([2.0, 2.0])), 20_000)["tau_0"]
    assert np.abs(z_scores(np.c_[tau, tau**2, tau < 0.5], [1, 2, 1 - np.exp(-0.5)])).max() < 4


def test_fixed_tau_matches_quadrature_only_with_the_acceptance_step(reference):
    spectrum = spectral.Spectrum(1.0, np.array([0.0, 7.0, 0.0]), np.zeros((3, 3)))
    spectral.average_slope(np.array([[1, -0.25, 0.1], [-0.25, 1, -0.1], [0.1, -0.1, 1]]), spectrum, 1.0)
    saved, accepted = spectral.new_spectral_work(3), np.zeros(2, np.int64)

    def exact(stream, matrix, target, work):
        spectral.update_rows_in_batches(stream, matrix, target, spectrum, saved, work, accepted)

    def always_accepted(stream, matrix, target, work):
        target.rates[:] = 2 * spectrum.common + spectrum.slope
        for j in range(3):
            update_row(stream, matrix, target, j, work)

    assert worst(reference.loc["post_tau_fixed"], with_fixed_tau(exact, 40_000)) < 4
    assert 10_000 < accepted[0] < accepted[1] == 40_000
    assert worst(reference.loc["post_tau_fixed"], with_fixed_tau(always_accepted, 15_000)) > 6


def test_partition_form_matches_quadrature(reference):
    rows, model = reference.loc["post_partition"], small_model(10, None)
    on_labels = rows.quantity.str.startswith("same")
    assert worst(rows[~on_labels], sampled(model, 300_000)) < 4
    state, labels = model.init(2, 0), []
    for _ in range(10_000):
        state, _ = model.advance(state, 10, Schedule(10**9, 1))
        labels.append(state["labels"])
    first, second, third = np.array(labels).T
    assert worst(rows[on_labels], {"same_01": first == second, "same_02": first == third}) < 4


def test_partition_form_fails_under_another_prior_of_the_levels(reference):
    model = small_model(10, None)
    model = dataclasses.replace(model, block_constants=model.block_constants._replace(level_shape=3.0))
    rows = reference.loc["post_partition"]
    assert worst(rows[~rows.quantity.str.startswith("same")], sampled(model, 30_000)) > 6


def correlated_model(rows, size, form):
    rng = np.random.default_rng(rows)
    values = rng.normal(size=(rows, size)) + 2 * rng.normal(size=(rows, 3))[:, np.arange(size) % 3]
    values[:, 0] = values[:, 1] + values[:, 2] + 0.1 * rng.normal(size=rows)
    return GraphModel.build(values, [f"v{j}" for j in range(size)], FORMS[form](size))


@pytest.mark.parametrize("form", FORMS)
def test_nearly_collinear_variables_mix(form):
    model = correlated_model(1000, 6, form)
    series = model.advance(model.init(1, 0), 4300, Schedule(300, 1))[1]["partial_correlation"]
    assert np.max(len(series) * (batch_error(series) / series.std(axis=0)) ** 2) < 30


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("rows", "size"), [(100, 12), (8, 30)])
def test_the_inverse_is_kept_until_each_refactorisation(form, rows, size):
    model = correlated_model(rows, size, form)
    state, _ = model.advance(model.init(1, 0), INVERT_EVERY - 1, model.schedule)
    for _ in range(10):
        assert np.abs(state["covariance"] @ state["omega"] - np.eye(size)).max() < 1e-8
        state, _ = model.advance(state, INVERT_EVERY, model.schedule)
    assert np.abs(state["omega"] - np.eye(size)).max() > 0.1


@pytest.mark.parametrize("form", FORMS)
def test_the_draws_do_not_depend_on_how_a_run_is_cut(form):
    _, draws = same_in_stretches(correlated_model(30, 9, form), Schedule(13, 3), (0, 5, 8, 1, 2, 23, 31))
    assert {len(trace) for trace in draws.values()} == {19}


@pytest.mark.parametrize("form", FORMS)
def test_a_numerical_failure_shows_in_the_state(form):
    model = correlated_model(30, 5, form)
    state = model.init(1, 0)
    state["tau"][:] = np.nan
    state, _ = model.advance(state, 25, model.schedule)
    assert not np.isfinite(state["omega"]).all()
