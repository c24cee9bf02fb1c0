import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.community import Reading
from gjamclust.data.reading.new_sites import read_new_sites, read_observed
from gjamclust.data.reading.survey import load_community
from gjamclust.data.traits import read_groups, read_traits
from gjamclust.errors import InputError
from gjamclust.settings.config import read_config
from gjamclust.settings.data import DataSettings
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.prediction import SiteSettings

INDEX = pd.Index(["007", "1e3", "NA", "d", "e", "f"], name="site")
COUNTS = pd.DataFrame({"NA": [3, 1, 0, 0, 2, 0], "007": [0, 2, 1, 4, 0, 0], "Poa a": [0, 0, 0, 0, 0, 5]}, INDEX)
SITES = pd.DataFrame(
    {"x": [1.5, 2, 4, 3, 9, 7], "soil": list("babaab"), "split": ["train"] * 5 + ["test"], "hours": [1, 2, 1, 2, 4, 1]},
    INDEX,
)
RECORDS = COUNTS.rename_axis(columns="species").stack().rename("count").loc[lambda count: count > 0].reset_index()
CONFIGS = Path(__file__).parents[3] / "configs"


def load(occurrences=COUNTS, sites=SITES, formula="x + soil", response="count", **settings):
    return load_community(DataSettings(occurrences, sites, formula, response=response, **settings))


def changed(frame, row, column, value):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


def assert_same(first, second):
    assert (first.sites, first.species, first.terms) == (second.sites, second.species, second.terms)
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(first.design, second.design)


def test_tables_are_joined_by_label():
    extra = pd.DataFrame({"x": [np.nan], "soil": ["peat"]}, ["unused"])
    community = load(sites=pd.concat([extra, SITES.iloc[::-1]]), effort="hours", effort_term="no")
    assert_same(community, load())
    assert community.design.tolist()[:2] == [[1, 1.5, 1], [1, 2, 0]]
    assert community.values.tolist() == COUNTS.to_numpy().tolist()
    assert community.effort.tolist() == SITES.hours.tolist()
    assert community.reading.ignored_rows == 1
    json.dumps([community.reading.to_record(), community.formula])


@pytest.mark.parametrize(
    "table",
    [
        COUNTS.T.rename_axis("species"),
        COUNTS.T,
        RECORDS.set_index("site"),
        RECORDS.set_index("species"),
        RECORDS.set_axis(["where", "what", "n"], axis=1).set_index("where"),
        RECORDS.assign(observer="A").set_index("site"),
        RECORDS,
    ],
)
def test_layouts_are_worked_out(tmp_path, table):
    table.to_csv(tmp_path / "table.csv")
    with_na = {"layout": "long"} if len(table) == len(RECORDS) else {}  # In a file of records, NA may be a blank.
    assert_same(load(tmp_path / "table.csv", **with_na), load())
    assert_same(load(table), load())


def test_numbered_rows_and_columns_need_the_layout():
    square, sites = pd.DataFrame(np.triu(np.ones((4, 4))), list("1234"), list("1234")), pd.DataFrame(index=list("1234"))
    with pytest.raises(InputError, match="--layout"):
        load(square, sites, "1")
    assert load(square, sites, "1", layout="transposed").values[0].tolist() == [1, 0, 0, 0]


def test_sites_without_a_record_are_neither_lost_nor_invented():
    records = RECORDS[RECORDS.site != "d"]
    with pytest.raises(InputError, match="no record for 1 site.*'d'.*--unrecorded-sites"):
        load(records)
    community = load(records, unrecorded_sites="empty")
    assert (community.sites[-1], community.values[-1].tolist(), community.design[-1, 1]) == ("d", [0, 0, 0], 3)
    assert "d" not in load(records, unrecorded_sites="ignore").sites
    assert len(load(RECORDS[RECORDS.site != "f"], where="split=train").sites) == 5


def test_arrays_pair_in_order():
    community = load(COUNTS.to_numpy(), SITES[["x"]].to_numpy(), "x1")
    assert (community.species, community.design[:, 1].tolist()) == (("sp1", "sp2", "sp3"), SITES.x.tolist())
    assert load(COUNTS.to_numpy()).sites == tuple(INDEX)


def test_the_callers_tables_are_left_alone():
    counts = COUNTS.astype(float).replace(0, np.nan) + 0.1
    before = counts.copy()
    community = load(counts, empty_cells="zero", binarize=True)
    assert (community.values == (COUNTS > 0)).all(axis=None)
    assert set(community.responses) == {"presence"}
    pd.testing.assert_frame_equal(counts, before)


def test_rare_species_are_counted_over_the_whole_table():
    assert load(where="split=train").species == ("NA", "007", "Poa a")
    community = load(min_presences=2, effort="sum")
    assert community.species == ("NA", "007")
    assert "fewer than 2 presences): 'Poa a'" in community.reading.notes()[0]
    assert community.effort.tolist() == COUNTS.sum(axis=1).tolist()


def test_a_constant_exact_species_is_dropped_by_name():
    community = load(where="split=train", response="continuous")
    assert community.reading.dropped_species == [["Poa a", "constant at the fitted sites"]]


@pytest.mark.parametrize(
    ("where", "sites"),
    [
        ("hours=1.0", "007 NA f"),
        ("x >= 3 & split != test", "NA d e"),
        ("hours=2,4", "1e3 d e"),
        ("site!=007,d,e", "1e3 NA f"),
    ],
)
def test_where(where, sites):
    assert load(where=where, formula="x").sites == tuple(sites.split())


def test_missing_cells_stay_missing_and_incomplete_sites_go_on_request():
    community = load(changed(COUNTS, "d", "007", None), changed(SITES, "e", "soil", None), drop_incomplete_sites=True)
    assert np.argwhere(np.isnan(community.values)).tolist() == [[3, 1]]
    assert (community.reading.dropped_sites, len(community.sites)) == (["e"], 5)


def test_types_per_species(tmp_path):
    (tmp_path / "types.csv").write_text("species;response\nPoa a;Abundance\nother;count\n007;ordinal\nNA;count\n")
    expected = ("count", "ordinal", "abundance")
    for response in (tmp_path / "types.csv", list(expected), dict(zip(COUNTS, expected, strict=True))):
        assert load(response=response).responses == expected


def test_large_counts_keep_every_digit():
    assert load(changed(COUNTS, "d", "007", 2**24 + 1)).values[3, 1] == 2**24 + 1


def test_coordinates_and_their_squares_are_not_collinear():
    assert len(load(sites=SITES.assign(x=1e6 + 100 * SITES.x), formula="x + I(x^2)").terms) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"response": "presence"}, "site '007', species 'NA': the value is 3.*--response ordinal or count.*--binarize"),
        ({"response": "fraction"}, "from 0 to 1"),
        ({"response": "counts"}, "neither a file nor a type"),
        ({"response": {"NA": "count"}}, "no row for 2 of the 3 species"),
        ({"occurrences": changed(COUNTS, "d", "007", 0.5)}, "whole number"),
        ({"occurrences": changed(COUNTS, "d", "007", -9), "binarize": True}, "the value is -9"),
        ({"occurrences": changed(COUNTS, "d", "007", np.inf), "response": "continuous"}, "finite"),
        ({"occurrences": COUNTS.replace(0, np.nan)}, "--empty-cells zero"),
        ({"occurrences": COUNTS.assign(Total=COUNTS.sum(axis=1))}, "'Total' looks like a sum"),
        ({"occurrences": COUNTS.iloc[[0, 1, 2, 0]]}, "repeated: '007'"),
        ({"occurrences": COUNTS.iloc[:, [0, 1, 0]]}, "repeated: 'NA'"),
        ({"occurrences": pd.concat([RECORDS, RECORDS.iloc[[1]]])}, "site '1e3', species 'NA': .* more than one record"),
        ({"occurrences": changed(RECORDS, 0, "species", "poa a")}, "two spellings"),
        ({"occurrences": COUNTS.to_numpy()[:5]}, "no labels to join by"),
        ({"occurrences": changed(COUNTS, "f", "Poa a", 0), "effort": "total"}, "nothing was counted: 'f'"),
        ({"sites": SITES.rename({"007": "7"})}, "no row for 1 of the 6 sites.*Near-matches there: '7' for '007'"),
        ({"sites": changed(SITES, "d", "x", None)}, "row 'd', column 'x': the value is missing.*--drop-incomplete"),
        ({"sites": changed(SITES, "d", "x", "<0.1")}, "row 'd', column 'x': '<0.1' is not a number"),
        ({"sites": changed(SITES, "d", "soil", "A")}, "two spellings"),
        ({"sites": changed(SITES, "d", "split", "Train"), "where": "split=train"}, "also has the spelling 'Train'"),
        ({"sites": SITES.assign(x=0.1)}, "x is constant"),
        ({"sites": SITES.assign(y=1e6 - 3 * SITES.x), "formula": "x + soil + y"}, "y is collinear with 'x' at"),
        ({"sites": changed(SITES, "d", "hours", 0), "effort": "hours"}, "row 'd', column 'hours': the effort is 0"),
        ({"formula": "x + split", "where": "split=train"}, "split is constant"),
        ({"formula": None}, "--formula 1.*'x', 'soil'"),
        ({"formula": "C(x) + soil"}, "7 terms for only 6 sites"),
        ({"sites": None}, "--sites"),
        ({"where": "split=trian"}, "The values are: 'test', 'train'"),
        ({"where": "split"}, "COLUMN=VALUE"),
        ({"where": "split=test"}, "3 sites or more"),
        ({"min_presences": 9}, "no species is left"),
        ({"effort": "total", "response": "ordinal"}, "--response count"),
    ],
)
def test_faults_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        load(**settings)


def test_subset():
    part = load(effort="hours").take(np.array([4, 0]))
    assert (part.sites, part.effort.tolist(), part.covariates["soil"]) == (("e", "007"), [4, 1], ["a", "b"])
    assert part.design[:, 1].tolist() == part.covariates["x"].tolist() == [9, 1.5]
    assert part.values[:, 0].tolist() == [2, 3]


def test_new_sites_come_in_chunks_with_what_is_given():
    community = load(formula="poly(x, 2) + soil", effort="hours")
    chunks = list(read_new_sites(community, SITES, SiteSettings(), 4, COUNTS.loc[["e", "1e3"], ["007"]]))
    np.testing.assert_allclose(np.vstack([chunk.sites.design for chunk in chunks]), community.design)
    assert chunks[1].sites.effort.tolist() == [4, 1]
    values = np.vstack([chunk.given for chunk in chunks])
    assert np.argwhere(~np.isnan(values)).tolist() == [[1, 1], [4, 1]]
    assert values[1, 1] == 2
    with pytest.raises(InputError, match="no species 'Poa_a'. Near-matches there: 'Poa a'"):
        list(read_new_sites(community, SITES, SiteSettings(), 4, COUNTS.rename(columns={"Poa a": "Poa_a"})))
    with pytest.raises(InputError, match="repeated: '007'"):
        list(read_new_sites(community, SITES.iloc[[0, 1, 0]], SiteSettings(), 2))


def test_observed_values_are_read_as_the_fit_read_its_own():
    community = load(binarize=True, min_presences=2)
    observed, values = read_observed(community, COUNTS.iloc[:, ::-1], SITES.iloc[::-1], "soil=a")
    assert (observed.labels, values.tolist()) == (["1e3", "d", "e"], [[1, 1], [0, 1], [1, 0]])
    np.testing.assert_array_equal(observed.design, community.design[[1, 3, 4]])
    with pytest.raises(InputError, match="lacks species of the run: '007'"):
        read_observed(community, COUNTS.drop(columns="007"), SITES)
    with pytest.raises(InputError, match="the value is 3"):
        read_observed(dataclasses.replace(community, reading=Reading()), COUNTS, SITES)


def test_traits_and_groups_follow_the_species(tmp_path, caplog):
    (tmp_path / "traits.csv").write_text("species;height;form\nPoa.a;9;tree\n007;;01\nNA;0,5;herb\n")
    traits = read_traits(tmp_path / "traits.csv", COUNTS.columns)
    np.testing.assert_array_equal(traits.height, [0.5, np.nan, np.nan])
    assert "'Poa.a' for 'Poa a'" in caplog.text
    assert read_traits({"Poa_a": 3.0}, ["Poa a"]).iloc[0, 0] == 3
    assert read_groups(tmp_path / "traits.csv", COUNTS.columns).form.fillna("").tolist() == ["herb", "01", ""]
    assert read_groups({"007": 2, "NA": 1}, ["NA", "007"]).iloc[:, 0].tolist() == ["1", "2"]
    with pytest.raises(InputError, match="no row for any species"):
        read_traits(tmp_path / "traits.csv", ["other"])


def test_config_paths_are_relative_to_the_file(tmp_path):
    path = tmp_path / "fit.toml"
    path.write_bytes('\ufeffoccurrences = "data/é.csv"\r\nresponse = "count"\r\nclusters = 4\r\n'.encode())
    expected = {"occurrences": str(tmp_path / "data" / "é.csv"), "response": "count", "clusters": 4}
    assert read_config(path, DataSettings, ModelSettings) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-presences = 2", "Did you mean 'min_presences'"),
        ("min_presences = -2", "at least 0"),
        ("sites = 3", "takes text"),
        ("formula = x + y", "not valid TOML.*line 1"),
    ],
)
def test_config_faults_name_the_file(tmp_path, text, message):
    (tmp_path / "fit.toml").write_text(text)
    with pytest.raises(InputError, match=f"fit.toml: .*{message}"):
        read_config(tmp_path / "fit.toml", DataSettings)


def test_every_real_set_loads_from_its_config(shared):
    shapes = {
        path.stem: load_community(DataSettings(**read_config(path, DataSettings))).values.shape
        for path in (CONFIGS / "sets").glob("*.toml")
    }
    assert set(shapes) == {path.name for path in (shared / "data").iterdir() if path.is_dir()}
    assert (shapes["birds"], shapes["microbial"], shapes["forest_trees"]) == ((266, 145), (56, 985), (1617, 96))


@pytest.mark.parametrize("name", ["madagascar", "forest_trees"])
def test_real_records_equal_their_wide_table(shared, name):
    wide, long = (load(shared / "data" / name / file, None, None) for file in ("occurrences.csv", "records.csv"))
    wide, long = (pd.DataFrame(table.values, table.sites, table.species) for table in (wide, long))
    pd.testing.assert_frame_equal(long, wide, check_like=True)


def test_a_short_sites_table_never_turns_numbered_species_into_sites():
    table = pd.DataFrame(np.ones((12, 4)), range(1, 13), range(1, 5))
    with pytest.raises(InputError, match="--layout"):
        load(table, pd.DataFrame({"x": 1.0}, range(1, 6)), "1")
    assert len(load(table, pd.DataFrame({"x": 1.0}, range(1, 13)), "1").sites) == 12
