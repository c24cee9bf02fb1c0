import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.errors import InputError

SHORT = {"model": "lvm", "factors": 1, "chains": 1, "warmup": 10, "draws": 10, "seed": 1}
PLOTS = pd.Index(range(140, 100, -1))
SITES = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), PLOTS, ["t", "p", "unused"])
FOUND = pd.DataFrame(np.random.default_rng(1).integers(2, size=(40, 4)), PLOTS, list("abcd"))


@pytest.fixture(scope="module")
def fit():
    return gc.fit(FOUND, SITES, formula="t + p", **SHORT)


def test_predictions_keep_the_index_of_the_sites(fit):
    predicted = fit.predict(SITES)
    assert predicted.index.equals(PLOTS) and (FOUND - predicted).notna().all(axis=None)
    assert fit.predict(SITES.rename_axis("site").reset_index()).equals(predicted)
    assert fit.predict(SITES, interval=0.9).xs("mean", level="statistic").index.equals(PLOTS)


def test_an_array_has_the_columns_of_the_fitted_table(fit):
    expected = fit.predict(SITES).to_numpy()
    for array in (SITES.to_numpy(), SITES[["t", "p"]].to_numpy()):
        assert fit.predict(array).to_numpy() == pytest.approx(expected)
    for site in (SITES.iloc[3], SITES.to_numpy()[3], SITES.iloc[3].to_dict()):
        assert fit.predict(site).to_numpy() == pytest.approx(expected[[3]])
    assert fit.evaluate(FOUND.to_numpy(), SITES.to_numpy()).equals(fit.evaluate(FOUND, SITES))


def test_an_array_whose_order_is_in_doubt_is_refused():
    with pytest.raises(InputError, match="the 3 columns of the fitted table"):
        gc.fit(FOUND, SITES, formula="p + t", **SHORT).predict(SITES[["t", "p"]].to_numpy())


def test_given_blanks_mean_what_they_did_in_the_fit():
    blank = FOUND.replace(0, np.nan)
    fit = gc.fit(blank, SITES, formula="t", empty_cells="zero", **SHORT)
    assert fit.predict(SITES, given=blank).equals(fit.predict(SITES, given=FOUND))


def test_a_crowded_landscape_may_have_absent_species():
    assert not gc.simulate(5, 60, model="markov", allow_absent=True, seed=1).occurrences.any().all()


def test_records_with_numeric_species_codes_are_recognised():
    records = FOUND.set_axis([11, 12, 13, 14], axis=1).stack().rename_axis(["plot", "code"]).rename("count")
    community = gc.fit(records[records > 0].to_frame(), **SHORT).community
    assert dict(zip(community.species, community.values.sum(axis=0), strict=True)) == dict(
        zip(["11", "12", "13", "14"], FOUND.sum(), strict=True)
    )
