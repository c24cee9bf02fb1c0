"""Predictions and summaries with groups, time and space, against dense Gaussian conditioning."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gjamclust.data.sites import Sites
from gjamclust.posterior import correlation, ordination
from gjamclust.posterior.draws import blocks, picked
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects import parts
from gjamclust.posterior.site_effects.fitted import own_sites, unit_slopes
from gjamclust.posterior.site_effects.parts import SITE, SPACE
from gjamclust.prediction import communities, loo
from gjamclust.prediction.predictor import Predictor
from gjamclust.prediction.scores import QUANTITIES
from gjamclust_kernels.prediction.site_effects import krige
from tests.posterior import quadrature as small
from tests.posterior.structured import NEW, MadeUp, given_first

VARYING = {"cells": False, "field": True, "slopes": [("plot", 1), ("year", 1)]}
DESIGNS = {
    "everything": {},
    "slopes and own fields": VARYING,
    "those without factors": {**VARYING, "factors": 0},
    "independent species": {"factors": 0},
    "groups": {"time": False, "space": False, "cells": False},
    "space": {"groups": (), "time": False, "cells": False},
}
CONTINUOUS = ("continuous",) * 7


def predictions(community, draws, sites, values, effects=True):
    """Those that are exact, and those that need integrals, each with the sites first."""
    posterior = Posterior(community, draws, effects=effects)
    model = Predictor(posterior, particles=4096, jobs=1)
    exact = [*model.average(sites, QUANTITIES, scored=values).values(), model.interval(sites, "mean", 0.5)]
    integrated = list(model.average(sites, QUANTITIES, values, values).values())
    observed = ObservedValues(posterior.responses, sites, values)
    return exact, [*integrated, loo.log_likelihood(observed, next(posterior.blocks()), posterior.size, (0,), 4096).T]


def assert_as_plain(run, sites, values, spatial=None, effects=True):
    found = predictions(run.community, run.draws, sites, values, effects)
    for row in range(6):
        one = slice(row, row + 1)
        expected = predictions(run.community, run.plain_draws(sites, row, spatial), sites.take(one), values[one])
        for tolerance, results, references in zip([2e-4, 1e-2], found, expected, strict=True):
            for table, reference in zip(results, references, strict=True):
                np.testing.assert_allclose(table[one], reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("design", DESIGNS)
def test_every_prediction_at_new_sites_has_the_dense_law(design):
    assert_as_plain(MadeUp(**DESIGNS[design]), NEW, small.VALUES)


@pytest.mark.parametrize("design", [{}, VARYING])
def test_a_fitted_site_with_its_own_values_takes_its_scores_from_the_others(design):
    run = MadeUp(**design)
    assert_as_plain(run, own_sites(run.community), run.community.values, run.given_other_sites)
    with pytest.raises(AssertionError):
        assert_as_plain(run, run.community.fitted_sites, run.community.values, run.given_other_sites)


@pytest.mark.parametrize("design", [{}, VARYING])
def test_without_effects_every_site_is_new_and_far_away(design):
    run = MadeUp(**design)
    ignored = predictions(run.community, run.draws, NEW, small.VALUES, effects=False)[0]
    unplaced = predictions(run.community, run.draws, Sites(NEW.labels, NEW.design, NEW.effort), small.VALUES)[0]
    placed = predictions(run.community, run.draws, NEW, small.VALUES)[0]
    for first, second, third in zip(ignored, unplaced, placed, strict=True):
        np.testing.assert_allclose(first, second, rtol=2e-4, atol=2e-4)
        assert np.nanmax(abs(first - third)) > 0.05


UNPLACED = Sites(NEW.labels, NEW.design * [1, 2], NEW.effort, units={"plot": [None] * 6, "region": [None] * 6})


@pytest.mark.parametrize("factors", [0, 2])
def test_without_effects_a_sites_variance_depends_on_its_terms(factors):
    run = MadeUp(**VARYING, factors=factors)
    sites = dataclasses.replace(UNPLACED, times=np.full(6, np.nan), points=np.full((6, 2), np.nan))
    assert_as_plain(run, sites, small.VALUES, effects=False)
    run, draw = repeated(2000, **VARYING, factors=factors)
    model = Predictor(Posterior(run.community, run.draws, effects=False), jobs=1)
    mean, shared, own = run.law(draw, sites)
    drawn = communities.communities(model, sites).swapaxes(0, 1).reshape(-1, 42)
    assert max(abs(z).max() for z in z_of_moments(drawn, mean.ravel(), (shared + own).reshape(42, 42))) < 5
    assert np.ptp(np.einsum("ijij->ij", own)[:, 0]) > 2


def test_presences_without_effects_also_have_the_variance_of_the_slopes():
    run = MadeUp(**VARYING, types=("presence",) * 7)
    found, wanted = (
        Predictor(Posterior(run.community, run.draws, effects=effects)).average(UNPLACED, ("presence",))["presence"]
        for effects in (False, True)
    )
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_the_kriged_field_is_the_same_in_any_piece_of_the_sites(monkeypatch):
    run = MadeUp(count=20, **VARYING)
    model = Predictor(Posterior(run.community, run.draws), jobs=1)
    whole = model.each_draw(NEW, "site-effects")
    for draw, native in enumerate(run.native):
        shift = run.law(native, NEW)[0] - NEW.design @ native["beta"].T
        np.testing.assert_allclose(whole[:, draw], shift / run.total_sd(native), atol=1e-4)
    monkeypatch.setattr("gjamclust.prediction.predictor._CACHED_CELLS", 1)
    np.testing.assert_allclose(model.each_draw(NEW, "site-effects"), whole, atol=1e-6)


def test_what_kriging_misses_of_the_own_field_has_the_dense_covariance():
    run = MadeUp(count=1, **VARYING)
    effects, (draw,) = run.draws.effects, run.native
    draw["field_choice"][:] = 38
    kriged = effects.kriged(NEW, effects.standings(NEW))
    level, random = effects.levels[effects.field], np.random.default_rng(0)
    wanted = given_first(run._field_covariance(draw, level, NEW), np.zeros(len(level.units)))[1][1:5, 1:5]
    errors = [kriged.errors(run.effects.field_ranges[38], 20, random) for _ in range(1000)]
    products = np.array([one @ one.T / 20 for one in errors]) + 1e-4 * np.eye(4)
    assert kriged.rows.tolist() == [1, 2, 3, 4]
    assert abs((products.mean(axis=0) - wanted) / (products.std(axis=0) / np.sqrt(1000))).max() < 4


def test_a_units_slope_is_how_its_mean_changes_with_the_term():
    run = MadeUp(count=1, **VARYING | {"slopes": [("plot", 1)]})
    (draw,) = run.native
    table = unit_slopes(run.community, run.draws.effects, 0.95)["mean"]
    moved = dataclasses.replace(NEW, design=NEW.design + np.array([0, 1]))
    change = (run.law(draw, moved)[0] - run.law(draw, NEW)[0]) / run.total_sd(draw)
    for row, plot in [(0, "a"), (4, "g")]:
        np.testing.assert_allclose(table.xs(plot, level="unit"), change[row], rtol=1e-5)


def test_a_result_depends_on_neither_the_other_sites_nor_the_blocks_of_draws():
    run = MadeUp(count=150)
    model = Predictor(Posterior(run.community, run.draws, 100), jobs=1)
    together = model.average(NEW, ("presence",))["presence"]
    np.testing.assert_allclose(
        model.average(NEW.take(np.array([4, 1])), ("presence",))["presence"], together[[4, 1]], rtol=1e-5
    )
    run.native = [run.native[number * 150 // 100] for number in range(100)]
    plain = Predictor(Posterior(run.community, run.plain_draws(NEW, 2)), jobs=1)
    np.testing.assert_allclose(plain.average(NEW, ("presence",))["presence"][2], together[2], atol=1e-4)


def test_kriging_from_neighbours_is_the_dense_form_on_them():
    rng = np.random.default_rng(0)
    points, new = rng.uniform(0, 10, (60, 2)) + 5e6, np.repeat(rng.uniform(0, 10, (20, 2)), 3, axis=0) + 5e6
    new += rng.normal(0, 0.02, new.shape)
    counts = rng.choice([1, 3, 500], 60)
    shares, ranges = np.float32([np.linspace(0.05, 0.99, 32), rng.permutation(np.geomspace(0.05, 300, 32))])
    means = rng.standard_normal((60, 32)).astype(np.float32)
    near = np.sort(KDTree(points).query(new, 15)[1], axis=1)
    assert 0 < (near[1:] == near[:-1]).all(axis=1).sum() < 59
    found = krige(
        near, np.float32(np.take_along_axis(cdist(new, points), near, 1)), points, counts, means, shares, ranges
    )
    for site, members in enumerate(near):
        both = np.vstack([points[members], new[site]])
        for lane, (share, reach) in enumerate(np.float64([shares, ranges]).T):
            covariance = share * np.exp(-cdist(both, both) / reach) + np.diag((1 - share) / np.r_[counts[members], 1])
            mean, variance = given_first(covariance, means[members, lane])
            np.testing.assert_allclose([part[site, lane] for part in found], [mean[0], variance[0, 0]], atol=1e-3)


def repeated(count, **design):
    run = MadeUp(count=1, types=CONTINUOUS, seed=4, **design)
    draw = run.native[0]
    draw["level_sd"][:] = 0.8
    draw["time_range"][:] = 2.0
    draw["factor_spatial_share"][:] = 0.85
    draw["factor_spatial_range"][:] = 1.5
    run.native *= count
    run.set_draws()
    return run, draw


def z_of_moments(drawn, mean, covariance):
    """Of the mean and covariance of normal draws (draw, cell)."""
    variances = np.diag(covariance)
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / len(drawn))
    return (drawn.mean(axis=0) - mean) / np.sqrt(variances / len(drawn)), (np.cov(drawn.T) - covariance) / errors


@pytest.mark.parametrize("design", DESIGNS)
def test_joint_draws_have_the_dense_covariance_across_chunks(design):
    run, draw = repeated(2000, **DESIGNS[design])
    model = Predictor(Posterior(run.community, run.draws), jobs=1)
    mean, shared, own = run.law(draw, NEW)
    covariance = (shared + own).reshape(42, 42)
    chunks = [np.arange(start, 6, 2) for start in (0, 1)]
    for summary in (None, np.asarray):
        drawn = np.empty((6, 2000, 7))
        for batch, rows in enumerate(chunks):
            drawn[rows] = communities.communities(model, NEW.take(rows), None, batch, summary)
        of_mean, of_covariance = z_of_moments(drawn.swapaxes(0, 1).reshape(-1, 42), mean.ravel(), covariance)
        within_sites = np.kron(np.eye(6, dtype=bool), np.ones((7, 7), bool))
        assert max(abs(of_mean).max(), abs(of_covariance[within_sites]).max()) < 5
        assert (abs(of_covariance).max() < 5) == (summary is None)  # A summary draws each site alone.


def test_joint_draws_given_some_species_are_exact_at_each_site_and_still_shared():
    run, draw = repeated(2000)
    given = np.full((6, 7), np.nan)
    given[:, :3] = np.random.default_rng(1).normal(0, 3, (6, 3))
    drawn = communities.communities(Predictor(Posterior(run.community, run.draws), particles=512), NEW, given)
    mean, shared, own = run.law(draw, NEW)
    for row in range(6):
        shift, covariance = given_first((shared + own)[row, :, row], given[row, :3] - mean[row, :3])
        assert max(abs(z).max() for z in z_of_moments(drawn[row, :, 3:], mean[row, 3:] + shift, covariance)) < 5
    assert np.corrcoef(drawn[1, :, 6], drawn[2, :, 6])[0, 1] > 0.3
    assert abs(np.corrcoef(drawn[1, :, 6], drawn[5, :, 6])[0, 1]) < 0.1


def test_joint_draws_given_censored_values_have_the_predicted_means():
    run = MadeUp(count=4)
    given = np.where([True, True, True, False, True, True, False], small.VALUES, np.nan)
    expected = Predictor(Posterior(run.community, run.draws), particles=4096).average(NEW, ("mean",), given)["mean"]
    run.native *= 500
    run.set_draws()
    drawn = communities.communities(Predictor(Posterior(run.community, run.draws), particles=512), NEW, given)
    unknown = np.isnan(given)
    z = (drawn.mean(axis=1) - expected)[unknown] / (drawn.std(axis=1)[unknown] / np.sqrt(2000) + 1e-3)
    assert abs(z).max() < 4


@pytest.mark.parametrize("design", [{}, VARYING])
def test_correlations_and_variances_by_part_are_those_of_the_model(design):
    run = MadeUp(count=1, **design)
    (draw,) = run.native
    sd = run.total_sd(draw)
    loadings, shares = draw["lambda"] / sd[:, None], draw["factor_spatial_share"]
    expected = {SPACE: loadings * shares @ loadings.T, SITE: loadings * (1 - shares) @ loadings.T + np.diag(sd**-2)}
    for level, (matrix, tau) in enumerate(zip(draw["level_map"], draw["level_sd"], strict=True)):
        expected[level] = loadings @ matrix.T @ matrix @ loadings.T + np.diag((tau / sd) ** 2)
    for part, matrix in expected.items():
        np.testing.assert_allclose(parts.correlation_of(run.draws, part), matrix, atol=1e-6)
    np.testing.assert_allclose(sum(expected.values()), correlation.mean_correlation(run.draws), atol=1e-6)


def test_the_map_of_spatial_scores_ignores_the_order_and_signs_of_factors():
    run = MadeUp(count=1, groups=(), time=False, cells=False)
    (draw,) = run.native
    swapped = {name: draw[name][..., ::-1] for name in ("factor_spatial_share", "factor_spatial_range")}
    swapped |= {name: draw[name][:, ::-1] * [1, -1] for name in ("eps", "lambda")}
    run.native.append({**draw, **swapped})
    run.set_draws()
    found = ordination.ordinate_space(run.community, run.draws)
    sites = run.community.fitted_sites
    field = (run.law(draw, sites)[0] - sites.design @ draw["beta"].T) / run.total_sd(draw)
    np.testing.assert_allclose(found.sites.to_numpy() @ found.species.to_numpy().T, field, atol=1e-4)


def test_the_ordination_holds_each_sites_whole_score():
    run = MadeUp(count=1, types=CONTINUOUS)
    (draw,) = run.native
    sites, values = run.community.fitted_sites, run.community.values
    without_intercepts = run.law({**draw, "unit_intercepts": 0 * draw["unit_intercepts"]}, sites, run.given_other_sites)
    mean, shared, own = run.law(draw, sites, run.given_other_sites)
    ((loadings, scores),) = ordination.site_scores(run.community, run.draws)
    update = shared[1, :, 1] @ np.linalg.solve((shared + own)[1, :, 1], values[1] - mean[1])
    expected = without_intercepts[0][1] - draw["beta"] @ sites.design[1] + update
    np.testing.assert_allclose(loadings @ scores[1], expected / run.total_sd(draw), atol=0.01)


def test_picked_draws_are_those_asked_for():
    trace = np.arange(3 * 40 * 5).reshape(3, 40, 5)
    chains, numbers = np.array([0, 0, 0, 2, 2, 2, 2]), np.array([7, 15, 39, 1, 2, 9, 30])
    view = {"x": picked(trace, chains, numbers, np.array([1, 4]))}
    found = np.concatenate([block["x"] for block in blocks(view, ["x"], size=2)])
    np.testing.assert_array_equal(found, trace[chains, numbers][:, [1, 4]])
