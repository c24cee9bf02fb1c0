"""Occupancy from repeated visits, from the files to the results."""

import numpy as np
import pandas as pd
import pytest

import gjamclust
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.prediction.checks import ALL_SPECIES, uneven_detection
from tests.report.printing import faults

TRUTH = gjamclust.simulate(400, 10, factors=2, clusters=3, visits=4, detection=0.35, seed=2)
MODEL = {"formula": "x1 + x2", "visit_column": "visit", "detection": "w1 + w2", "factors": 2}
RUN = {"chains": 1, "warmup": 300, "draws": 200, "thin": 2, "seed": 1, "jobs": 1}


def fitted(occurrences=TRUTH.occurrences, **settings):
    return gjamclust.fit(occurrences, TRUTH.sites, **{"visits": TRUTH.visits} | MODEL | RUN | settings)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visits")
    TRUTH.write(folder)
    fitted(folder / "occurrences.csv", visits=folder / "visits.csv", out=folder / "run.h5")
    return gjamclust.load(folder / "run.h5")


def test_both_sets_of_coefficients_are_recovered(fit):
    for table, truth in ((fit.coefficients(), TRUTH.coefficients), (fit.detection_coefficients(), TRUTH.detection)):
        assert (abs(table["mean"] - truth.stack()) < 3.5 * table["sd"]).all() and table["sd"].median() < 0.13


def test_occupancy_restores_the_species_that_were_missed(fit):
    occupancy, richness, species = fit.occupancy(), fit.corrected_richness(), fit.detection()
    unseen = fit.community.values == 0
    missed = TRUTH.occupancy.to_numpy()[unseen]
    assert (occupancy.to_numpy()[~unseen] == 1).all()
    assert occupancy.to_numpy()[unseen].sum() == pytest.approx(missed.sum(), rel=0.2) and missed.sum() > 200
    np.testing.assert_allclose(richness["mean"], occupancy.sum(axis=1))
    assert TRUTH.occupancy.sum(axis=1).between(richness["lower"], richness["upper"]).mean() > 0.93
    assert TRUTH.occupancy.mean().between(species["occupied_lower"], species["occupied_upper"]).sum() >= 8
    np.testing.assert_allclose(fit.predict(TRUTH.sites).mean(), species["occupied"], atol=0.03)


def test_other_visits_are_scored_and_given_as_the_fitted_ones_are(fit):
    new = {"visits": TRUTH.visits, "draws": 32}
    scores = fit.evaluate(TRUTH.occurrences, TRUTH.sites, **new)
    pd.testing.assert_frame_equal(scores, fit.evaluate(draws=32), atol=1e-5)
    given = fit.predict(TRUTH.sites, given=TRUTH.occurrences, **new)
    pd.testing.assert_frame_equal(given, fit.predict(given=True, draws=32), atol=1e-5)
    records = TRUTH.occurrences.reset_index().melt(["site", "visit"], var_name="species").query("value > 0")
    pd.testing.assert_frame_equal(given, fit.predict(TRUTH.sites, given=records, unrecorded_sites="empty", **new))
    with pytest.raises(InputError, match="a 0 may be a species that was missed"):
        fit.predict(TRUTH.sites, given=TRUTH.occupancy)


def test_held_out_histories_score_as_loo_says_and_prefer_the_true_formula(fit):
    settings = MODEL | RUN | {"visits": TRUTH.visits, "formula": ["x1 + x2", "1"], "draws": 50, "folds": 2}
    scores = gjamclust.cv(TRUTH.occurrences, TRUTH.sites, **settings).scores["log_score"]
    assert scores.iloc[1] < scores.iloc[0] < fit.evaluate()["log_score"].mean() < scores.iloc[0] + 0.03
    assert fit.loo(draws=100)["elpd_loo"].sum() > fitted(detection="1").loo(draws=100)["elpd_loo"].sum() + 50


def test_detection_that_varies_among_sites_is_noticed_and_a_species_seen_only_once_is_named(fit):
    assert not uneven_detection(fit.check_detections())
    seen = TRUTH.occurrences.copy()
    abundant = seen.index.isin(TRUTH.sites.index[::3])
    seen.iloc[abundant, 1:] = seen.groupby("site").transform("max").iloc[abundant, 1:]
    seen["sp01"] *= seen.groupby("site")["sp01"].cumsum() == 1
    uneven = fitted(seen)
    assert "underestimated" in uneven_detection(uneven.check_detections())
    assert uneven.summary()["doubtful"] == ["sp01"] and not fit.summary()["doubtful"]


@pytest.mark.parametrize(
    ("observed", "noticed"), [((690, 610, 425), True), ((650, 690, 425), False), ((750, 610, 370), False)]
)
def test_a_slight_excess_of_full_histories_counts_only_beside_a_great_lack_of_others(observed, noticed):
    mean = np.array([650, 710, 370])
    index = pd.MultiIndex.from_product([[ALL_SPECIES], [1, 2, 3]])
    table = pd.DataFrame({"observed": observed, "mean": mean, "lower": mean - 40, "upper": mean + 40}, index)
    assert bool(uneven_detection(table)) == noticed


def test_the_commands_give_the_tables_and_the_report(fit, tmp_path, capsys):
    assert main(["table", str(fit.path)]) == 0 and "\ndetection_coefficients " in capsys.readouterr().out
    assert main(["table", str(fit.path), "detection", "--out", str(tmp_path / "table.csv")]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv", index_col=0), fit.detection(), atol=1e-4)
    page = fit.report(tmp_path / "report").read_text(encoding="utf-8")
    assert "One visit sees the median species" in page and "MacKenzie, D. I." in page
    for name in ("occupancy", "corrected_richness", "detection_effects", "detections_check"):
        assert (tmp_path / "report" / f"{name}.svg").exists() and not faults(fit.plot(name).figure)


def test_what_cannot_go_with_visits_is_refused(fit):
    with pytest.raises(InputError, match="takes detection as perfect"):
        fitted(model="full", factors=None)
    with pytest.raises(InputError, match="never observed"):
        fit.predict(type="observation")
    with pytest.raises(InputError, match="--detection needs --visits"):
        gjamclust.simulate(20, 3, detection=0.3)
    plain = gjamclust.fit(TRUTH.occupancy, factors=2, **RUN)
    for method in (plain.occupancy, plain.detection, plain.detection_coefficients, plain.check_detections):
        with pytest.raises(InputError, match="--visit-column"):
            method()
