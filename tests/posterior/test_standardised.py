import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.posterior.coefficients import standardised_coefficients

SHORT = {"model": "sdm", "chains": 1, "warmup": 20, "draws": 30, "thin": 1, "seed": 1, "jobs": 1, "site_groups": "none"}


@pytest.fixture(scope="module")
def truth():
    return gc.simulate(60, 4, covariates=2, seed=1)


def test_a_plain_term_is_multiplied_by_its_standard_deviation(truth):
    sites = truth.sites.assign(x1=900 + 70 * truth.sites["x1"], soil=["a", "b", "c"] * 20)
    fit = gc.fit(truth.occurrences, sites, formula="x1 + soil", **SHORT)
    expected = fit.coefficients(0.8).drop("Intercept", level="term")
    expected[["mean", "sd", "lower", "upper"]] *= np.tile(fit.community.design[:, 1:].std(axis=0), 4)[:, None]
    pd.testing.assert_frame_equal(fit.coefficients(0.8, standardised=True), expected, rtol=1e-4, check_dtype=False)


def test_squares_and_interactions_depend_on_no_zero_or_unit(truth):
    """The same latent values, written in two systems of units, have the same standardised coefficients."""
    other = truth.sites.assign(x1=32 + 1.8 * truth.sites["x1"], x2=5 + 0.1 * truth.sites["x2"])
    first, second = (
        gc.fit(truth.occurrences, one, formula="x1 * x2 + I(x1**2)", **SHORT) for one in (truth.sites, other)
    )
    beta = np.asarray(first.draws["beta"][:, :], dtype=float)
    restated = beta @ np.linalg.lstsq(second.community.design, first.community.design)[0].T
    assert not np.allclose(restated[..., 1] * other["x1"].std(), beta[..., 1] * truth.sites["x1"].std(), atol=0.1)
    found = standardised_coefficients(second.community, {"beta": restated}, 0.95)
    pd.testing.assert_frame_equal(found, first.coefficients(standardised=True), atol=1e-5)
