"""Repeated visits, in the forms in which people keep them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import read_observed
from gjamclust.errors import InputError
from tests.data.surveys import PLOTS, SITES, load

SPECIES = ["Una prima", "Dua rara", "Tria minor"]


def survey(seed=0):
    """Detections and covariates, with a row for each of two to four visits to a plot."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(2, 5, len(PLOTS))
    keys = pd.DataFrame({"site": PLOTS.repeat(counts), "round": np.concatenate([np.arange(n) + 1 for n in counts])})
    seen = rng.integers(2, size=(len(keys), 3))
    seen[0], seen[-counts[-1] :] = 1, 0
    return keys.join(pd.DataFrame(seen, columns=SPECIES)), keys.assign(wind=rng.permutation(len(keys)) / 2)


SEEN, VISITS = survey()


def read(seen=SEEN, visits=VISITS, **settings):
    asked = {"response": "presence", "visit_column": "round", "detection": "wind + shade", "visits": visits}
    return load(seen, SITES, "depth", **asked | settings)


def as_records(seen):
    return seen.melt(["site", "round"], var_name="species", value_name="count").query("count > 0")


def assert_read(community, seen, visits):
    """The wind tells the visits apart, in whatever order they were read."""
    found = community.fitted_sites.visits
    wind = found.design[found.made][:, found.terms.index("wind")]
    cells = pd.DataFrame(found.codes[found.made] - 1.0, wind, community.species).replace(-1, np.nan)
    cells["site"] = np.array(community.sites)[np.nonzero(found.made)[0]]
    expected = seen.merge(visits).set_index("wind").sort_index()
    np.testing.assert_array_equal(cells.sort_index()[SPECIES], expected[SPECIES])
    assert list(cells.sort_index()["site"]) == list(expected["site"])
    at_all = expected.groupby("site")[SPECIES].max().loc[list(community.sites), list(community.species)]
    np.testing.assert_array_equal(community.values, at_all)


@given(st.integers(0, 1000), st.sampled_from(["two tables", "one table", "records", "counts"]))
def test_every_form_and_order_gives_the_same_histories(seed, form):
    seen, visits = (table.sample(frac=1, random_state=seed + k) for k, table in enumerate(survey(seed)))
    arguments = {
        "two tables": {"seen": seen, "visits": visits},
        "one table": {"seen": seen.merge(visits), "visits": None, "species_columns": "Una prima:Tria minor"},
        "records": {"seen": as_records(seen), "visits": visits, "unrecorded_sites": "empty"},
        "counts": {"seen": seen.assign(**(3 * seen[SPECIES])), "visits": visits, "binarize": True},
    }
    assert_read(read(**arguments[form]), seen, visits)


def test_a_blank_cell_drops_a_visit_for_one_species_and_a_blank_row_for_all(save):
    seen = SEEN.astype(dict.fromkeys(SPECIES, float))
    seen.loc[0, "Dua rara"] = seen.loc[1, SPECIES] = np.nan
    visits = VISITS.assign(wind=VISITS["wind"].mask(VISITS.index == 1))
    community = read(save(seen, "seen.csv", index=False, sep=";"), save(visits, "visits.csv", index=False))
    assert_read(community, seen.drop(1), visits)
    assert_read(Community.from_record(community.to_record()), seen.drop(1), visits)


def test_a_column_of_the_sites_serves_all_their_visits():
    community = read()
    visits = community.fitted_sites.visits
    is_open = (SITES.loc[list(community.sites), "shade"] == "open").to_numpy()
    np.testing.assert_array_equal(visits.design[:, :, -1], visits.made * is_open[:, None])
    assert "only 8 sites had a second visit" in " ".join(community.notes)


def test_a_dot_leaves_out_the_labels_of_sites_and_visits():
    assert read(detection=".").fitted_sites.visits.terms == ("Intercept", "wind")
    assert read(detection=". + round").fitted_sites.visits.terms == ("Intercept", "round", "wind")


def test_only_records_without_an_empty_visit_are_said_to_lack_those():
    with_zeros = SEEN.melt(["site", "round"], var_name="species", value_name="count")
    for records, warned in ((with_zeros, False), (as_records(SEEN), True)):
        community = read(records, None, detection="1", unrecorded_sites="ignore")
        assert ("found nothing" in " ".join(community.reading.notes())) == warned


def test_where_and_gaps_drop_single_visits():
    assert_read(read(where="round<3"), SEEN.query("round < 3"), VISITS)
    gappy = VISITS.assign(wind=VISITS["wind"].mask(VISITS.index == 1))
    assert_read(read(visits=gappy, drop_incomplete_sites=True), SEEN.drop(1), VISITS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"visit_column": None, "detection": None, "visits": None}, "--visit-column to fit occupancy; --detection"),
        ({"visit_column": None}, "--detection needs --visit-column"),
        ({"visit_column": "rund"}, "no column 'rund'.*'round'"),
        ({"seen": SEEN.query("round == 1")}, "no site has two visits"),
        ({"seen": pd.concat([SEEN, SEEN[:1]])}, "P1:1"),
        ({"seen": SEEN.assign(**(2 * SEEN[SPECIES]))}, "P1:1.*--binarize"),
        ({"seen": as_records(SEEN)}, "no record for.*--unrecorded-sites"),
        ({"visits": VISITS[1:]}, "P1:1"),
        ({"visits": VISITS.drop(columns="round")}, "joined by 'site', 'round'"),
        ({"visits": VISITS.assign(wind=VISITS["wind"].mask(VISITS.index == 1))}, "P1:2.*--drop-incomplete-sites"),
        ({"visits": VISITS.assign(wind=3.0)}, "wind is constant"),
        ({"detection": "wnd"}, "wind"),
        ({"detection": "(1 | shade)"}, r"C\(shade\)"),
        ({"response": "count"}, "--binarize"),
        ({"effort": "hours"}, "name it in --detection"),
    ],
)
def test_bad_visits_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        read(**changes)


def test_other_visits_are_read_with_the_fitted_terms():
    community = read(detection="scale(wind) + shade")
    fitted = community.fitted_sites.visits.take(slice(3))
    sites, values = read_observed(community, SEEN[SEEN["site"] <= "P3"], SITES, visits=VISITS)
    np.testing.assert_allclose(sites.visits.design[sites.visits.made], fitted.design[fitted.made])
    np.testing.assert_array_equal(sites.visits.times_seen, fitted.times_seen)
    np.testing.assert_array_equal(values, community.values[:3])
    with pytest.raises(InputError, match="detection uses 'wind'.*--visits"):
        read_observed(community, SEEN, SITES)
