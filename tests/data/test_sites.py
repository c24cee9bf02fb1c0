"""Reading groups, times and places, for a fit and for new sites."""

import datetime
import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gjamclust as gc
from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import read_new_sites
from gjamclust.data.reading.survey import load_community
from gjamclust.data.sites import CELLS, axes_of
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings
from gjamclust.settings.prediction import SiteSettings
from gjamclust.tables.dates import read_dates
from gjamclust.tables.reader import read_table

CONFIGS = Path(__file__).parents[2] / "configs" / "sets"
ROW = np.arange(24)
INDEX = pd.Index([f"s{row}" for row in ROW], name="site")
RANDOM = np.random.default_rng(1)
PRESENCES = pd.DataFrame(RANDOM.integers(0, 2, (24, 3)), INDEX, ["a", "b", "c"])
SITES = pd.DataFrame(
    {
        "light": RANDOM.normal(size=24).round(3),
        "rain": np.array([3.5, 1.5, 4.5, 2.5, 6.5, 0.5])[ROW // 4],
        "plot": [f"p{row // 4}" for row in ROW],
        "corner": ROW % 2 + 1,
        "region": np.where(ROW < 12, "north", "south"),
        "year": np.array([2001, 2002, 2005, 2006, 2010, 2011])[ROW % 6],
        "east": 1000.0 * (ROW // 2),
        "north": 500.0 * (ROW // 2 % 3),
        "lon": 179.5 + ROW / 10,
        "lat": 60.0,
    },
    INDEX,
)


def load(sites=SITES, formula="light", **settings):
    """Load with only the parts that are named: without the columns that the search would take."""
    named = " ".join(map(str, [formula, *settings.values()])).casefold()
    if sites is not None:
        sites = sites.drop(columns=[name for name in ("plot", "year") if name in sites and name not in named])
    return load_community(DataSettings(PRESENCES, sites, formula, **settings))


def read(community, table):
    return next(read_new_sites(community, table, SiteSettings(), 100)).sites


def new(community, **columns):
    table = pd.DataFrame(columns).assign(light=0.0).rename(index=lambda row: f"n{row}")
    return read(community, table)


def changed(column, value):
    sites = SITES.astype({column: object})
    sites.loc["s5", column] = value
    return sites


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"site_groups": "plot, year"}, {"plot": 6, "year": 6}),
        ({"site_groups": ["PLOT", "year"]}, {"plot": 6, "year": 6}),
        ({"site_groups": "plot:corner, none"}, {"plot:corner": 12}),
        ({"site_groups": "region/plot/corner"}, {"region": 2, "region:plot": 6, "region:plot:corner": 12}),
        ({"formula": "light + (1|plot:corner)", "site_groups": "none"}, {"plot:corner": 12}),
        ({"formula": "(1|plot) + light + (1 | year)"}, {"plot": 6, "year": 6}),
        ({"formula": "~ light + (1|plot/corner)", "site_groups": "plot"}, {"plot": 6, "plot:corner": 12}),
    ],
)
def test_named_levels(settings, levels):
    community = load(**settings)
    assert {name: len(set(community.fitted_sites.units[name])) for name in community.structure.groups} == levels
    assert community.terms == ("Intercept", "light")


def test_marks_in_names_and_labels_join_nothing():
    sites = SITES.assign(**{"a/b": np.where(ROW < 12, "1:2", "1"), "c,d": np.where(ROW < 12, "3", "2:3")})
    assert load(sites, site_groups="a/b").structure.groups == ("a/b",)
    assert len(set(load(sites, site_groups="`a/b`:`c,d`").fitted_sites.units["a/b:c,d"])) == 2


def test_markov_takes_no_levels():
    with_plots, without = (gc.markov(PRESENCES, sites, formula="rain") for sites in (SITES, SITES[["rain"]]))
    pd.testing.assert_frame_equal(with_plots.interactions(), without.interactions())
    with pytest.raises(InputError, match=r"Remove \(1\|plot\)"):
        gc.markov(PRESENCES, SITES, formula="rain + (1|plot)")


@pytest.mark.parametrize(
    ("sites", "settings", "message"),
    [
        (changed("plot", "NA"), {"site_groups": "plot"}, "row 's5', column 'plot': the value is missing"),
        (changed("east", ""), {"coordinates": "east,north"}, "row 's5', column 'east': the value is missing"),
        (changed("east", "inf"), {"coordinates": "east,north"}, "row 's5', column 'east'"),
        (changed("lat", 91), {"coordinates": "lon,lat", "lonlat": True}, "row 's5'.*91 is no latitude"),
        (changed("year", "soon"), {"time": "year"}, "row 's5', column 'year': 'soon'"),
        (SITES, {"coordinates": "lon,lat"}, r"in degrees\? If they are, pass --lonlat"),
        (SITES.assign(x=6 + ROW / 99, y=45 + ROW / 99), {"coordinates": "x,y"}, r"in degrees\?"),
        (SITES, {"coordinates": "lat,lon", "lonlat": True}, "pass --coordinates lon,lat"),
        (SITES, {"coordinates": "east,north,lon"}, "one column or two"),
        (SITES, {"coordinates": "lat"}, "all sites have the same"),
        (SITES, {"site_groups": "lat"}, "has one unit"),
        (SITES, {"site_groups": "lon"}, "no two sites in one unit"),
        (SITES, {"time": "lon"}, "belong in --coordinates"),
        (SITES, {"coordinates": "east", "cell_size": 1e6}, "Lower --cell-size"),
        (SITES, {"site_groups": "plot,rain"}, "have the same units"),
        (SITES, {"site_groups": "plott"}, "no column 'plott'"),
        (SITES, {"site_groups": ""}, "pass none"),
        (SITES, {"cell_size": 3}, "--cell-size needs --coordinates"),
        (None, {"formula": "(1|plot)"}, "--sites"),
    ],
)
def test_bad_designs_are_refused(sites, settings, message):
    with pytest.raises(InputError, match=message):
        load(sites, **settings)


def test_too_many_levels_are_refused():
    columns = {f"g{k}": np.random.default_rng(k).permutation(24) % 6 for k in range(11)}
    with pytest.raises(InputError, match="limit of 10"):
        load(SITES.assign(**columns), site_groups=list(columns))


def test_doubtful_designs_get_a_warning(caplog):
    with caplog.at_level(logging.WARNING):
        load(formula="year", site_groups="region", time="year")
        load(changed("plot", "P1"), site_groups="plot")
        gc.check(PRESENCES, SITES, formula="light", model="sdm", coordinates="east,north", cell_size="none")
    for words in ("only 2 units", "'P1' and 'p1'", "does nothing with --cell-size none"):
        assert words in caplog.text


def test_none_undoes_time_and_coordinates():
    assert not load(time="none", coordinates="none", lonlat=True).structure


def test_incomplete_sites_can_be_dropped():
    assert "s5" not in load(changed("plot", ""), site_groups="plot", drop_incomplete_sites=True).sites


def dates(*texts):
    return read_dates(read_table(pd.DataFrame({"when": texts}).rename(index="s{}".format)), "when")[0]


FORMS = ("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%d %B %Y", "%Y%m%d")


@given(st.lists(st.dates(datetime.date(1850, 1, 1), datetime.date(2100, 1, 1)), max_size=5), st.sampled_from(FORMS))
def test_dates_are_read_however_they_are_written(days, form):
    days.append(datetime.date(2020, 2, 29))
    expected = [(day - datetime.date(1970, 1, 1)).days for day in days]
    assert dates(*(day.strftime(form) for day in days)).tolist() == expected


def test_times_of_day_and_months():
    assert dates("1970-01-02T06:00:00Z", "1970-01-02 6:00 PM", "1970-01-03").tolist() == [1.25, 1.75, 2]
    assert dates("Feb 1970", "March 1970").tolist() == dates("1970-02", "1970-03").tolist() == [31, 59]
    assert dates(pd.Timestamp("1970-01-05"), pd.NaT)[0] == dates("5th January 1970")[0] == 4


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (("01/01/2020", "03/04/2020"), "row 's1'.*whether the day or the month comes first"),
        (("13/01/2020", "01/13/2020"), "row 's1'.*not written like the dates above"),
        (("2020-02-28", "2020-02-30"), "row 's1'.*cannot be read as a date"),
        (("13/01/20", "14/01/20"), "row 's0'.*four digits"),
    ],
)
def test_doubtful_dates_are_refused(texts, message):
    with pytest.raises(InputError, match=message):
        dates(*texts)


def test_degrees_become_kilometres_across_the_date_line():
    community = load(coordinates="lon,lat", lonlat=True, cell_size=50)
    sites = community.fitted_sites
    np.testing.assert_allclose(np.linalg.norm(np.diff(sites.points, axis=0), axis=1), 5.5597, rtol=1e-4)
    np.testing.assert_allclose(axes_of(community.structure, sites.points)[-1], [-178.2, 60])
    assert max(map(sites.units[CELLS].count, sites.units[CELLS])) == 9
    assert load(coordinates="lon,lat", planar=True).fitted_sites.points[0].tolist() == [179.5, 60]


def test_a_stored_community_places_new_sites_as_it_placed_its_own():
    sites = SITES.assign(day=[f"{10 + row % 6}/03/2020" for row in ROW])
    fitted = load(sites, site_groups="plot/corner", time="day", coordinates="east,north", cell_size=2500)
    community = Community.from_record(fitted.to_record())
    assert community.structure == fitted.structure
    again = read(community, sites.iloc[20:])
    own = fitted.fitted_sites.take(slice(20, None))
    assert again.units == own.units and len(own.units) == 3
    np.testing.assert_array_equal(np.c_[again.times, again.points], np.c_[own.times, own.points])
    assert new(community, day=["01/04/2020"]).times == dates("2020-04-01")


def test_what_new_sites_lack_is_unknown():
    community = load(site_groups="plot", time="year", coordinates="east,north", cell_size=2500)
    bare = new(community, other=[1])
    assert (bare.units, bare.times, bare.points) == ({}, None, None)
    sites = new(community, Plot=["p1", "", "p9"], year=[None, 2003, 2003], east=[0, 0, None], north=[0, 0, 0])
    assert sites.units == {"plot": ["p1", None, "p9"], CELLS: ["0,0", "0,0", None]}
    assert np.isnan(sites.times[0]) and np.isnan(sites.points[2]).all()
    with pytest.raises(InputError, match="no column 'north'"):
        new(community, east=[0])
    by_plot = pd.DataFrame({"light": [0.0]}, pd.Index(["p3"], name="plot"))
    assert read(community, by_plot).units == {"plot": ["p3"]}


def test_a_fitted_unit_in_another_format_is_not_a_new_one():
    community = load(SITES.assign(code=[f"00{row // 4}" for row in ROW]), site_groups="code,region:corner")
    sites = new(community, code=[1.0, "2.00", 7], region="north", corner=[1.0, "02", 3])
    assert sites.units == {"code": ["001", "002", "7"], "region:corner": ["north:1", "north:2", "north:3"]}
    with pytest.raises(InputError, match="'North:1' is not a fitted unit, but looks like 'north:1'"):
        new(community, region=["North"], corner=[1])


@pytest.mark.parametrize(
    ("sites", "settings", "message"),
    [
        (SITES, {"site_groups": "YEAR", "time": "year"}, "'year' is both the time and another level"),
        (SITES.rename(columns={"plot": "(site)"}), {"site_groups": "(site)"}, "Rename that column"),
        (SITES.assign(x=ROW * 1e-200), {"coordinates": "x"}, "span only 2e-199"),
        (SITES.assign(x=ROW // 4 * 1e-200), {"time": "x"}, "span only 5e-200"),
        (SITES.assign(x=1000 + ROW * 1e-13), {"coordinates": "x"}, "all sites have the same 'x'"),
    ],
)
def test_levels_and_axes_that_the_model_could_not_tell_apart_are_refused(sites, settings, message):
    with pytest.raises(InputError, match=message):
        load(sites, **settings)


@pytest.mark.parametrize(("noise", "places", "warned"), [(1e-12, 12, False), (1e-4, 12, False), (0.3, 24, True)])
def test_places_that_differ_by_rounding_are_one_and_near_repeats_are_warned_of(caplog, noise, places, warned):
    sites = SITES.assign(east=SITES["east"] + noise * (ROW % 2), year=SITES["year"] + 1e-11 * ROW)
    fitted = load(sites, coordinates="east,north", time="year").fitted_sites
    assert (len(np.unique(fitted.points, axis=0)), len(np.unique(fitted.times))) == (places, 6)
    np.testing.assert_allclose(fitted.points, sites[["east", "north"]], atol=1e-3)
    assert ("nearly repeat" in caplog.text) == warned
