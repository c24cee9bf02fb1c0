"""Sampling effort as a term: when it is one, and that every prediction uses it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import gjamclust as gc
from gjamclust.data.reading.survey import load_community
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings

TERM = "log(effort)"
CHAIN = {"chains": 1, "warmup": 100, "draws": 100, "thin": 1, "seed": 1, "jobs": 1, "model": "lvm", "factors": 2}


@pytest.fixture(scope="module")
def survey():
    return gc.simulate(sites=300, species=12, factors=2, effort=30, seed=1)


@pytest.fixture(scope="module")
def fit(survey):
    return gc.fit(survey.occurrences, survey.sites, formula="x1 + x2", effort="effort", **CHAIN)


def load(survey, **settings):
    sites = survey.sites.assign(flat=2.0, plot=np.arange(300) % 20, minutes=60 * survey.sites["effort"])
    settings = {"formula": "x1", "effort": "effort", "response": "count"} | settings
    return load_community(DataSettings(3 * survey.occurrences.assign(sp01=1), sites, **settings))


@pytest.mark.parametrize(
    ("settings", "has_term", "has_effort"),
    [
        ({}, True, True),
        ({"binarize": True}, True, True),
        ({"response": "ordinal"}, True, True),
        ({"effort_term": "no"}, False, True),
        ({"formula": "x1 + effort"}, False, True),
        ({"formula": "x1 + effort", "effort_term": "yes"}, True, True),
        ({"formula": "log(minutes)"}, False, True),
        ({"formula": "log(minutes)", "binarize": True}, False, False),
        ({"effort": "flat"}, False, True),
        ({"effort": "total"}, False, True),
        ({"effort": "total", "effort_term": "yes"}, True, True),
        ({"effort": "total", "binarize": True}, True, True),
    ],
)
def test_when_the_effort_is_a_term(survey, settings, has_term, has_effort):
    community = load(survey, **settings)
    assert (TERM in community.terms, community.effort is not None) == (has_term, has_effort)
    assert has_effort or "adds nothing" in community.notes[-1]
    if has_term:
        np.testing.assert_allclose(community.design[:, -1], np.log(community.effort / np.median(community.effort)))


@pytest.mark.parametrize("effort", ["total", "sum"])
def test_binarizing_keeps_the_effort_that_the_counts_give(survey, effort):
    np.testing.assert_array_equal(load(survey, effort=effort, binarize=True).effort, load(survey, effort=effort).effort)


def test_the_term_has_no_slopes_by_level(survey):
    assert [slope.term for slope in load(survey, site_groups="plot").structure.slopes] == ["x1"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effort_term": "yes"}, "needs --effort"),
        ({"effort": "effort", "effort_term": "no"}, "can only be a term"),
        ({"effort": "total"}, "no species is read as a count"),
        ({"effort": "total", "binarize": True}, "only presences"),
    ],
)
def test_an_effort_that_presences_cannot_use_is_refused(survey, settings, message):
    with pytest.raises(InputError, match=message):
        load_community(DataSettings(survey.occurrences, survey.sites, "x1", **settings))


def test_the_simulated_slopes_are_found(survey, fit):
    found = fit.coefficients().xs(TERM, level="term")
    assert (abs(found["mean"] - survey.coefficients[TERM]) < 4 * found["sd"]).all() and (found["lower"] > 0).all()


def test_predictions_follow_the_effort_however_it_is_given(survey, fit, caplog):
    def expected(effort):
        design = np.column_stack([np.ones(300), survey.sites[["x1", "x2"]], np.log(effort / median)])
        return ndtr(design @ np.asarray(fit.draws["beta"][0, :]).mT).mean(axis=0)

    own, median = survey.sites["effort"], survey.sites["effort"].median()
    np.testing.assert_allclose(fit.predict(), expected(own), atol=1e-4)
    np.testing.assert_allclose(fit.predict(survey.sites), expected(own), atol=1e-4)
    for sites in (None, survey.sites.drop(columns="effort")):
        np.testing.assert_allclose(fit.predict(sites, effort=3), expected(np.full(300, 3.0)), atol=1e-4)
    assert "extrapolated" not in caplog.text
    fit.predict(effort=100)
    assert "extrapolated" in caplog.text


def test_scores_and_contrasts_are_at_each_sites_own_effort(survey, fit):
    pd.testing.assert_frame_equal(fit.evaluate(survey.occurrences, survey.sites), fit.evaluate())
    below, above = (fit.predict(survey.sites.assign(x1=survey.sites["x1"] + step)).mean() for step in (-0.05, 0.05))
    found = fit.contrasts("x1")["mean"].droplevel([1, 2])[fit.species]
    np.testing.assert_allclose(found, (above - below) / 0.1, atol=1e-3)


def test_the_effort_has_a_share_but_is_no_niche(survey, fit):
    assert list(fit.variance_shares())[:3] == ["x1", "x2", TERM]
    assert set(fit.response_curves().index.get_level_values("covariate")) == {"x1", "x2"}
    responses = survey.sites[["x1", "x2"]].to_numpy() @ np.asarray(fit.draws["beta"][0, :])[..., 1:3].mT
    expected = np.mean([np.corrcoef(draw.T) for draw in responses], axis=0)
    np.testing.assert_allclose(fit.correlation(due_to="covariates"), expected, atol=1e-4)


def test_the_term_improves_held_out_scores_and_is_stored(survey, fit, tmp_path):
    without = gc.fit(survey.occurrences, survey.sites, formula="x1 + x2", **CHAIN)
    assert fit.loo()["elpd_loo"].sum() > without.loo()["elpd_loo"].sum() + 50
    fit.save(tmp_path / "run.h5")
    pd.testing.assert_frame_equal(gc.load(tmp_path / "run.h5").predict(survey.sites), fit.predict(survey.sites))
