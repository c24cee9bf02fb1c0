"""The levels, time, coordinates and slopes that a fit takes unasked. Each rule has tables for and against."""

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import read_new_sites
from gjamclust.data.reading.search import has_blanks, with_shared_levels
from gjamclust.data.reading.survey import load_community
from gjamclust.data.sites import FIELD, Slope
from gjamclust.errors import InputError
from gjamclust.markov_network.presences import load_presences
from gjamclust.models import registry
from gjamclust.settings.data import DataSettings
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.prediction import SiteSettings

RANDOM = np.random.default_rng(0)
ROW = np.arange(240)
PLOT = ROW // 10
YEAR = 2000 + ROW % 10
LABELS = np.array([f"u{plot}" for plot in PLOT])
LIGHT, WIND = RANDOM.normal(size=(2, 240))
RAIN, HEAT = RANDOM.normal(size=(2, 24))[:, PLOT]
X, Y = RANDOM.uniform(0, 1000, (2, 240))
NOISE = RANDOM.integers(0, 2, (240, 8))
PATCHY = (np.sin(np.outer(X, RANDOM.normal(size=8)) / 150 + np.outer(Y, RANDOM.normal(size=8)) / 150) > 0).astype(int)
WITH_GAP = np.where(ROW == 5, np.nan, 1)


def load(columns, formula="light", values=NOISE, **settings):
    sites = pd.DataFrame({"light": LIGHT, "wind": WIND, **columns})
    return load_community(DataSettings(pd.DataFrame(values).add_prefix("sp"), sites, formula, **settings))


def new_sites(community, **columns):
    return next(iter(read_new_sites(community, pd.DataFrame(columns), SiteSettings(), 100))).sites


def slopes(community):
    assert all(community.terms[slope.column] == slope.term for slope in community.structure.slopes)
    return [slope.name for slope in community.structure.slopes]


@pytest.mark.parametrize(
    ("columns", "formula", "found"),
    [
        ({"pond": LABELS, "rain": RAIN}, "light + I(rain^2)", {"pond": "rain"}),
        ({"pond": LABELS, "twin": PLOT * 7 % 24, "rain": RAIN}, "rain", {"pond": "rain"}),
        ({"pond": PLOT, "rain": np.sort(RAIN)}, "rain", {"pond": ""}),
        ({"pond": LABELS[ROW // 60 * 10], "rain": RAIN[ROW // 60 * 10]}, "rain", {"pond": ""}),
        ({"pond": LABELS}, "light", {}),
        ({"pond": LABELS, "soil": [f"{label}x" for label in LABELS]}, "soil", {}),
        ({"depth": HEAT, "rain": PLOT % 5}, "rain", {}),
        ({"Plot_ID": LABELS, "observer": ROW % 7}, "light", {"Plot_ID": "", "observer": ""}),
        ({"plot": PLOT}, "light + plot", {"plot": ""}),
        ({"plot": PLOT}, "light + C(plot)", {}),
        ({"plot": ROW // 120, "block": ROW * 2 // 3, "plot_type": ROW % 4, "station": HEAT}, "light", {}),
        ({"region": ROW // 60, "plot": PLOT}, "light", {"region": "", "plot": ""}),
        ({"region": ROW // 60, "plot": PLOT % 6}, "light", {"region": "", "region:plot": ""}),
        ({"block": PLOT, "plot": ROW % 10}, "light", {"block": ""}),
        ({"lake": ROW // 60, "bay": PLOT % 6, "rain": RAIN.round(1)}, "rain", {"lake:bay": ""}),
        ({"lake": ROW // 60, "bay": PLOT % 6}, "light", {}),
        ({"rain": RAIN}, "rain", {"(same rain)": ""}),
        ({"rain": RAIN[ROW // 60 * 10].round(2)}, "rain", {"(same rain)": ""}),
        ({"rain": RAIN.round(1), "heat": HEAT.round(1)}, "rain + heat", {"(same rain and heat)": ""}),
        ({"rain": LIGHT.round(1), "heat": WIND.round(1)}, "rain + heat", {}),
        ({"rain": LIGHT.round(1), "heat": np.exp(LIGHT.round(1)).round(1)}, "rain", {}),
        ({"rain": (3 * LIGHT).round() / 3, "heat": (3 * LIGHT).round() / 7}, "rain + I(heat^2)", {}),
        ({"rain": PLOT * 37 % 101}, "rain", {}),
    ],
)
def test_the_levels_that_are_found(columns, formula, found):
    community = load(columns, formula)
    assert community.structure.found == found
    assert Community.from_record(community.to_record()).structure == community.structure
    assert not load(columns, formula, site_groups="none").structure


def test_a_type_that_is_derived_from_the_species_is_only_a_suspect():
    community = load({"vegetation": [f"t{code}" for code in PATCHY[:, :3] @ [1, 2, 4]]}, values=PATCHY)
    assert not community.structure and list(community.fitted_sites.suspects["groups"]) == ["vegetation"]


def test_naming_a_level_does_not_stop_the_search_and_the_limit_refuses_nothing():
    assert load({"plot": PLOT, "crew": ROW % 7}, site_groups="crew").structure.groups == ("crew", "plot")
    (note,) = load({"plot": PLOT, "crew": ROW % 7}, "1", site_groups="crew").structure.notes()
    assert note == "Took plot as a level. To undo that, pass --site-groups crew,none."
    assert load({"plot": PLOT, "crew": ROW % 7}, site_groups="crew,none").structure.groups == ("crew",)
    many = {f"c{k}": RANDOM.permutation(24)[PLOT] // 2 * 2 + PLOT % 2 for k in range(14)}
    assert len(load(many | {"odd": PLOT % 2}, "odd").structure.groups) == 9


def test_a_blank_is_a_unit_of_its_own_and_the_ties_of_new_sites_are_new_units():
    units = load({"plot": PLOT * WITH_GAP}).fitted_sites.units["plot"]
    assert len(set(units)) == 25 and units.count(units[5]) == 1
    assert new_sites(load({"rain": RAIN}, "rain"), rain=RAIN[:2]).units == {}


@pytest.mark.parametrize(
    ("columns", "formula", "settings", "time", "note"),
    [
        ({"Year": YEAR}, "Year", {}, "Year", ""),
        ({"date": [f"{year}-05-0{1 + row % 3}" for row, year in enumerate(YEAR)], "year": YEAR}, "1", {}, "year", ""),
        ({"eventDate": [f"{year}-05-01" for year in YEAR]}, "1", {}, "eventDate", ""),
        ({"year": YEAR}, "C(year)", {}, None, ""),
        ({"year": YEAR}, "year + (1|year)", {}, None, ""),
        ({"year": YEAR}, "1", {"time": "none"}, None, ""),
        ({"year": YEAR % 4, "date": ROW, "year_planted": YEAR, "time": YEAR}, "1", {}, None, ""),
        ({"year": YEAR * WITH_GAP}, "1", {}, None, "Did not take year as the time"),
        ({"date": [f"0{1 + year % 9}/02/2020" for year in YEAR]}, "1", {}, None, "--date-order"),
    ],
)
def test_the_time_that_is_found(caplog, columns, formula, settings, time, note):
    community = load(columns, formula, **settings)
    assert community.structure.time == time and not caplog.messages
    assert [note in text for text in community.notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("columns", "values", "coordinates", "note"),
    [
        ({"x": X, "y": Y}, PATCHY, ("x", "y"), ""),
        ({"lat": 45 + Y / 1000, "lon": X / 1000}, PATCHY, ("lon", "lat"), ""),
        ({"x": X, "y": Y}, NOISE, (), ""),
        ({"u": X, "v": Y}, PATCHY, (), ""),
        ({"x": X * WITH_GAP, "y": Y}, PATCHY, (), "the value is missing"),
        ({"x": X / 1000, "y": 45 + Y / 1000}, PATCHY, (), "in degrees?"),
        ({"x": X * 1e-200, "y": Y * 1e-200}, NOISE, (), ""),
    ],
)
def test_the_coordinates_that_are_found(columns, values, coordinates, note):
    community = load(columns, values=values)
    structure = community.structure
    assert (structure.coordinates, structure.lonlat) == (coordinates, "lon" in coordinates)
    assert structure.own_field == (FIELD in community.fitted_sites.units) == bool(coordinates)
    assert [note in text for text in community.notes] == ([True] if note else [])
    assert not load(columns, values=values, coordinates="none").structure


@pytest.mark.parametrize("cell_size", [200, "none"])
def test_a_cell_size_replaces_the_own_field(cell_size):
    assert not load({"x": X, "y": Y}, coordinates="x,y", cell_size=cell_size).structure.own_field


EVERYTHING = {"plot": LABELS, "year": YEAR, "x": X, "y": Y}


def test_one_sentence_says_what_was_taken_and_its_options_undo_it():
    (note,) = load(EVERYTHING, values=PATCHY).structure.notes()
    assert note.startswith("Took plot as a level, year as the time, x,y as coordinates and slopes to vary")
    assert note.endswith("--site-groups none --time none --coordinates none --slopes none.")
    assert not load(EVERYTHING, values=PATCHY, site_groups="none", time="none", coordinates="none").structure
    assert not load(EVERYTHING, "light + (1|plot) + (light|year)", time="year").structure.notes()


@pytest.mark.parametrize("model", ["full", "fiedler"])
def test_models_of_independent_sites_leave_out_what_was_found_unless_it_is_asked_for_or_beyond_doubt(model):
    fitted = registry.build(load(EVERYTHING, values=PATCHY), ModelSettings(model=model)).community
    tested = {kind: list(columns) for kind, columns in fitted.fitted_sites.suspects.items()}
    assert not fitted.structure and tested == {"groups": ["plot"], "time": ["year"], "coordinates": ["x,y"]}
    with pytest.raises(InputError, match="rain is constant within each plot.*--site-groups none"):
        registry.build(load(EVERYTHING | {"rain": RAIN}, "rain"), ModelSettings(model=model))
    with pytest.raises(InputError, match="leave these out"):
        registry.build(load(EVERYTHING, time="year"), ModelSettings(model=model))


def test_a_fault_at_new_sites_is_refused_only_in_a_part_that_was_asked_for(caplog):
    faulty = {"light": [0.0], "plot": "U1", "year": "soon", "x": 1.0}
    sites = new_sites(load(EVERYTHING, values=PATCHY), **faulty)
    assert (sites.units, sites.times, sites.points) == ({}, None, None)
    assert caplog.text.count("Going on without the effects") == 3
    for asked in ({"site_groups": "plot"}, {"time": "year"}, {"coordinates": "x,y"}):
        with pytest.raises(InputError):
            new_sites(load(EVERYTHING, values=PATCHY, **asked), **faulty)


def test_dates_of_new_sites_that_cannot_be_read_leave_out_a_time_that_was_found(caplog):
    community = load({"date": [f"{year}-05-01" for year in YEAR]})
    assert new_sites(community, light=[0.0, 1.0], date=["2003-05-01", "May"]).times is None
    assert caplog.text.count("Going on without the effects of date") == 1


def test_markov_searches_for_nothing():
    values = pd.DataFrame(PATCHY[:, :3]).add_prefix("sp")
    assert not load_presences(DataSettings(values, pd.DataFrame(EVERYTHING), "1")).structure


SURVEY = {
    "arm": PLOT % 4,
    "plot": LABELS,
    "year": YEAR,
    "rain": RAIN,
    "soil": [f"s{row % 7}" for row in ROW],
    "after": YEAR > 2004,
}


@pytest.mark.parametrize(
    ("formula", "settings", "expected"),
    [
        ("light + rain + year", {}, ["light|plot", "year|plot", "light|year", "rain|year"]),
        ("light + year", {"slopes": "none"}, []),
        ("light + year + (1|plot)", {}, ["light|year"]),
        ("light + year + (year | PLOT) + (1|year)", {"time": "year"}, ["year|plot"]),
        ("light + (light|plot)", {"slopes": "none"}, ["light|plot"]),
        ("light * wind + (wind:light|plot)", {"time": "none"}, ["light:wind|plot"]),
        ("poly(light, 2) + (poly(light,2)|plot)", {"time": "none"}, [f"poly(light, 2)[{k}]|plot" for k in (1, 2)]),
        ("I(after * (rain > 1.2)) + I(after * (rain < 1.2)) + (1|year)", {}, ["I(after * (rain < 1.2))|plot"]),
        ("light * C(arm)", {"time": "none"}, ["light|plot"]),
        ("poly(light, 9) + wind", {"time": "none"}, ["wind|plot"]),
    ],
)
def test_the_slopes_of_each_level(formula, settings, expected):
    assert slopes(load(SURVEY, formula, **settings)) == expected


def test_default_slopes_are_eight_columns_of_whole_terms_with_main_effects_and_the_most_variable_first():
    columns = SURVEY | {"slight": RAIN + 0.01 * RANDOM.normal(size=240)}
    community = load(columns, "light:wind + slight + soil + light + wind", time="none")
    assert slopes(community) == [*(f"soil[s{k}]|plot" for k in range(1, 7)), "light|plot", "wind|plot"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("light + (wind|plot)", r"no term wind for the mean of those slopes. Add \+ wind"),
        ("rain + (rain|plot)", "rain is constant within each plot"),
        ("light + (0 + light|plot)", "intercept cannot be removed"),
        ("poly(light, 12) + poly(wind, 12) + (poly(light, 12) + poly(wind, 12)|plot)", "limit of 20 slopes"),
    ],
)
def test_slopes_that_cannot_be_fitted_are_refused(formula, message):
    with pytest.raises(InputError, match=message):
        load(SURVEY, formula)


def test_slopes_follow_their_terms_when_some_are_dropped():
    community = load({"plot": PLOT}, "light + wind").with_terms([0, 2])
    assert community.structure.slopes == (Slope("plot", "wind", 1),)


def test_formulas_that_are_compared_share_what_was_found_for_any():
    values = (np.sin(X[:, None] / 150 + np.arange(8) / 99) > 0).astype(int)
    columns = {"pond": LABELS, "rain": RAIN, "x": X, "y": Y, "side": values[:, 0], "year": YEAR}
    alone = [load(columns, formula, values) for formula in ("light + side + C(year)", "wind + rain")]
    assert not alone[0].structure
    first, second = with_shared_levels(alone)
    assert (first.structure.groups, first.structure.time, first.structure.coordinates) == (
        ("pond",),
        "year",
        ("x", "y"),
    )
    assert first.fitted_sites.units == second.fitted_sites.units and second.structure == alone[1].structure
    assert "light|pond" in slopes(first)


def test_a_run_keeps_the_unused_columns_to_test_and_knows_their_blanks():
    columns = {"pond": LABELS, "size": ROW % 7 * WITH_GAP, "day": ROW % 9, "lon": X / 99 * WITH_GAP, "lat": Y / 99}
    sites = load(columns | {"tags": [[1], [2]] * 120}).fitted_sites
    names = {kind: list(columns) for kind, columns in sites.suspects.items()}
    assert names == {"groups": ["pond"], "numbers": ["size"], "time": ["day"], "lonlat": ["lon,lat"]}
    assert [has_blanks(sites, name) for name in ("pond", "size", "lon,lat")] == [False, True, True]
    assert load({"pond": LABELS, "x": np.nan, "y": Y}, site_groups="pond").fitted_sites.suspects == {}


@pytest.mark.parametrize(
    ("name", "formula", "groups", "time", "coordinates"),
    [
        ("beetle", "pH + Moist", (), None, ()),
        ("birds", "rlength + elev", (), None, ("coordx", "coordy")),
        ("eucalypts", "VallyBotFlat + T0", (), None, ("longitude", "latitude")),
        ("kelpforest", "PERCENT_ROCKY + KELP_FRONDS + YEAR", ("SITE", "SITE:TRANSECT"), "YEAR", ()),
        ("beech_fungi", "TEMPR", ("RESERVE", "REGION"), None, ()),
    ],
)
def test_real_surveys_give_their_design_and_no_rounded_covariate(shared, name, formula, groups, time, coordinates):
    folder = shared / "data" / name
    settings = DataSettings(folder / "occurrences.csv", folder / "sites.csv", formula, binarize=True)
    structure = load_community(settings).structure
    assert (structure.groups, structure.time, structure.coordinates) == (groups, time, coordinates)
