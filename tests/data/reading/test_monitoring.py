"""Plots that are surveyed year after year: sites that several columns name, and records that describe them."""

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.reading.new_sites import read_observed
from gjamclust.data.reading.records import read_site_column
from gjamclust.errors import InputError
from tests.data.surveys import COUNTS, SITES, assert_cells, load, new_sites, records

RANDOM = np.random.default_rng(1)
VISITS = pd.DataFrame(
    [(f"P{plot}", year) for plot in range(1, 7) for year in (2018, 2019, 2021)], columns=["plot", "year"]
)
VISITS["temp"] = RANDOM.normal(10, 2, len(VISITS)).round(1)
PLOTS = pd.DataFrame({"plot": VISITS["plot"].unique(), "soil": ["clay", "sand"] * 3})
FOUND = pd.DataFrame(RANDOM.integers(0, 4, (len(VISITS), 3)) + [1, 0, 0], columns=COUNTS.columns)
EXPECTED = FOUND.set_axis(VISITS["plot"] + ":" + VISITS.year.astype(str))
WIDE = VISITS.join(FOUND)
LONG = WIDE.melt(list(VISITS), var_name="species", value_name="count").query("count > 0").reset_index(drop=True)
NAMED = {"record_columns": "plot:year,species,count"}
KEY = {"label_column": "plot:year"}


def assert_visits(community):
    assert_cells(community, EXPECTED)
    temp = VISITS.temp.set_axis(EXPECTED.index)
    assert community.covariates["temp"].tolist() == temp[list(community.sites)].tolist()


@pytest.mark.parametrize(
    ("table", "settings"),
    [(LONG, NAMED), (LONG, KEY), (LONG.iloc[::-1, ::-1], KEY), (WIDE, KEY | {"species_columns": "* *"})],
)
@pytest.mark.parametrize("options", [None, {"index": False}, {"sep": ";", "decimal": ","}])
def test_the_occurrences_supply_covariates_units_and_times(save, table, settings, options):
    source = table if options is None else save(table, **options)
    community = load(source, None, "temp", site_groups="plot", time="year", **settings)
    assert_visits(community)
    assert_visits(load(source, source, "temp", **settings))
    pairs = zip(community.fitted_sites.units["plot"], community.fitted_sites.times, strict=True)
    assert [f"{plot}:{year:g}" for plot, year in pairs] == list(community.sites)
    scored, values = read_observed(community, source)
    np.testing.assert_array_equal(values, community.values)
    np.testing.assert_array_equal(scored.times, community.fitted_sites.times)


@pytest.mark.parametrize(("table", "settings"), [(LONG, NAMED), (LONG, KEY), (WIDE, KEY)])
def test_a_sites_table_is_joined_by_the_same_columns(save, table, settings):
    table = table.drop(columns="temp")
    labelled = VISITS[["temp"]].set_axis(EXPECTED.index)
    for visits in (
        VISITS,
        VISITS.astype({"year": float}).iloc[::-1, ::-1],
        VISITS.set_index(["plot", "year"]),
        labelled,
    ):
        assert_visits(load(table, visits, "temp", time="year", **settings))
        assert_visits(load(save(table), save(visits, "visits.csv"), "temp", **settings))


def test_new_sites_are_named_as_the_fitted_ones():
    community = load(LONG, None, "temp", **NAMED)
    assert new_sites(community, VISITS).labels == list(EXPECTED.index)
    np.testing.assert_array_equal(new_sites(community, LONG).design, community.design)


def test_a_column_that_the_fit_did_not_use_can_be_read_later(save):
    for source in (save(LONG), VISITS, VISITS.set_axis(EXPECTED.index)[["temp"]]):
        table = read_site_column(source, "plot:year", "temp").rows_for(EXPECTED.index, "sites")
        assert table.numbers("temp").tolist() == VISITS.temp.tolist()


def test_a_table_of_plots_serves_all_their_visits(save):
    community = load(save(LONG, sep=";", decimal=","), save(PLOTS, "plots.csv"), "temp + soil", time="year", **NAMED)
    assert_visits(community)
    assert community.covariates["soil"] == [["sand", "clay"][int(site[1]) % 2] for site in community.sites]
    with pytest.raises(InputError, match="no row for 3 of the 18 sites.*'P6'"):
        load(LONG, PLOTS[:5], "soil", **NAMED)


def test_a_plot_without_a_record_is_named_and_is_never_empty():
    table = LONG.query("plot != 'P6'")
    joined, ignored = load(table, PLOTS, "soil", **NAMED).reading.remarks
    assert "by 'plot' alone" in joined and "'P6'" in ignored
    with pytest.raises(InputError, match="'P6' have no record, and cannot be taken as empty"):
        load(table, PLOTS, "soil", unrecorded_sites="empty", **NAMED)


def test_thousands_keep_their_meaning_in_a_table_of_another_notation(save):
    table = save(LONG.assign(area=np.where(LONG.year == 2018, "1.230", "0,5")), sep=";", decimal=",")
    assert set(load(table, save(PLOTS, "plots.csv"), "area", **NAMED).covariates["area"]) == {1230, 0.5}


def test_a_visit_without_a_record_is_neither_lost_nor_invented():
    table = LONG.query("plot != 'P2' or year != 2019")
    with pytest.raises(InputError, match="no record for 1 site.*'P2:2019'"):
        load(table, VISITS, "temp", **NAMED)
    expected = EXPECTED.copy()
    expected.loc["P2:2019"] = 0
    assert_cells(load(table, VISITS, "temp", unrecorded_sites="empty", **NAMED), expected)


def test_a_colon_in_a_cell_does_not_make_two_sites_one():
    table = pd.DataFrame({"a": ["x:y", "x", "z"], "b": ["z", "y:z", "z"], "one": [1, 2, 3], "two": [0, 1, 0]})
    assert len(set(load(table, label_column="a:b").sites)) == 3


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (LONG, {"time": "year"}, "'year' varies within the site 'P1', where it is '2018' in row 1 .* plot:year"),
        (LONG.assign(temp=LONG.index), NAMED | {"formula": "temp"}, "'temp' varies within the site 'P1:20"),
        (LONG, {}, "more than one record.*plot:year"),
        (
            LONG,
            {"sites": VISITS.set_index("plot"), "formula": "1", "repeats": "sum"},
            "repeated.*--label-column plot:year",
        ),
        (LONG.replace(2019, None), NAMED, "'plot:year': the site is missing.*--drop-incomplete-sites"),
        (LONG, {"record_columns": "plot:yr,species"}, "no such column"),
        (LONG, {"record_columns": "plot:species,species"}, "two or three columns"),
        (LONG, {"label_column": "plot:yeer"}, "Near-matches there: 'year'"),
        (LONG, {"where": "yeer=2019"}, "--where names 'yeer'.*'year' for 'yeer'.*--sites"),
        (LONG.replace("Dua rara", "Total"), NAMED, "'Total' looks like a sum"),
        (COUNTS.replace(7, -999), {}, "a code for no data, write NA"),
        (LONG.assign(plot=""), {}, "sites of the records could be.*--record-columns"),
        (pd.concat([WIDE] * 2), KEY | {"species_columns": "* *"}, "repeated: 'P1:2018'"),
        (COUNTS.assign(Species="Host plant"), {}, "--layout wide"),
        (COUNTS.assign(Species="Host plant", cover=5), {}, "only one row for each site.*--layout wide"),
        (COUNTS / 2, {}, "has 10 such values, as half hits.*--response abundance.*--binarize.*round"),
        (COUNTS.iloc[:, [0, 1, 0]], {}, "repeated: 'Una prima'.*--repeats sum"),
    ],
)
def test_doubt_is_a_question_that_names_the_option(table, settings, message):
    with pytest.raises(InputError, match=message):
        load(table, **settings)


def test_a_covariate_may_stand_in_one_record_of_its_site():
    assert_visits(
        load(LONG.assign(temp=LONG.temp.mask(LONG.duplicated(["plot", "year"], "last"))), None, "temp", **NAMED)
    )


def test_records_without_a_site_go_on_request():
    table = pd.concat([LONG, LONG[:2].assign(plot="", species="Nova")], ignore_index=True)
    community = load(table, drop_incomplete_sites=True, **NAMED)
    assert_cells(community, EXPECTED)
    assert community.reading.remarks == ["Dropped 2 records without a site."]


def test_where_chooses_sites_by_a_constant_column_and_records_by_any_other():
    stages = pd.concat(
        [LONG.assign(stage="adult"), LONG.assign(stage="young", temp=0, count="many")], ignore_index=True
    )
    community = load(stages, None, "temp", where="stage=adult & year>2018 & species!=Dua rara", **NAMED)
    assert_cells(community, EXPECTED[VISITS.year.to_numpy() > 2018].drop(columns="Dua rara"))
    assert community.reading.sites_outside_where == 6
    np.testing.assert_array_equal(read_observed(community, stages, where="year>2018")[1], community.values)


def test_where_chooses_sites_by_label_without_a_sites_table():
    assert_cells(load(COUNTS, where="site!=P1,P2"), COUNTS[2:])


def test_a_column_that_is_blank_in_some_records_describes_no_site_unless_it_is_named():
    flagged = LONG.assign(nest=np.where(LONG.species == "Una prima", "yes", ""))
    assert "nest" not in load(flagged, **NAMED).reading.site_columns
    assert_cells(load(flagged, where="nest=yes", **NAMED), EXPECTED[["Una prima"]])


def test_the_total_of_a_scored_site_leaves_out_the_species_that_the_fit_did():
    bare = pd.concat([LONG, VISITS.assign(species="bare", count=9)], ignore_index=True)
    community = load(bare, where="species!=bare", effort="total", **NAMED)
    for table in (bare, LONG):
        np.testing.assert_allclose(read_observed(community, table)[0].effort, community.effort)


def test_a_site_stays_whatever_species_and_values_are_chosen():
    assert_cells(load(LONG, where="count>2", **NAMED), EXPECTED.where(EXPECTED > 2, 0))


def test_a_site_that_where_leaves_no_record_is_a_question():
    table = LONG.query("plot != 'P2' or year == 2018")
    later = FOUND[VISITS.year == 2019].set_axis(PLOTS["plot"]).drop("P2")
    with pytest.raises(InputError, match="leaves no record of 1 site: 'P2'.*--unrecorded-sites"):
        load(table, where="year=2019")
    assert_cells(load(table, where="year=2019", unrecorded_sites="ignore"), later)
    assert_cells(load(table, where="year=2019", unrecorded_sites="empty"), later.reindex(PLOTS["plot"], fill_value=0))


def test_the_events_of_cameras_can_be_chosen_and_added_up():
    events = records(COUNTS, ("deploymentID", "scientificName", "count")).assign(observationLevel="event")
    both = pd.concat([events, events, events.assign(observationLevel="media")], ignore_index=True)
    assert_cells(load(both, repeats="sum", where="observationLevel=event"), 2 * COUNTS)


def test_the_columns_of_a_species_merge_as_its_rows_do(save):
    twice = save(COUNTS.iloc[:, [0, 1, 2, 0]])
    assert_cells(load(twice, repeats="sum"), COUNTS * [2, 1, 1])
    assert_cells(load(twice, repeats="max"), COUNTS)


def test_the_effort_may_stand_among_the_species_beside_a_sites_table():
    community = load(COUNTS.assign(nights=range(1, 9)), SITES[::-1], "depth", effort="nights")
    assert_cells(community, COUNTS)
    assert community.effort.tolist() == list(range(1, 9))
