"""Long records, and what eBird, Camtrap DP and Darwin Core say of theirs."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gjamclust.data.reading.new_sites import read_observed
from gjamclust.data.reading.survey import read_survey
from gjamclust.errors import InputError
from gjamclust.settings.data import DataSettings
from tests.data.surveys import COUNTS, PLOTS, SITES, assert_cells, load, records

PRESENCES = COUNTS.clip(upper=1)
LIST = "SAMPLING EVENT IDENTIFIER"
BIRDS = records(COUNTS, (LIST, "SCIENTIFIC NAME", "OBSERVATION COUNT")).assign(CATEGORY="species")
LISTS = pd.DataFrame({"ALL SPECIES REPORTED": 1, "GROUP IDENTIFIER": ""}, PLOTS.rename(LIST))
ANIMALS = records(COUNTS, ("deploymentID", "scientificName", "count")).assign(observationType="animal")
EVENTS = records(COUNTS, ("eventID", "scientificName", "organismQuantity"))


def plus(table, *rows):
    return pd.concat([table, pd.DataFrame(rows, columns=table.columns)], ignore_index=True)


def test_an_incomplete_checklist_gives_no_absences():
    lists = LISTS.assign(**{"ALL SPECIES REPORTED": [1] * 6 + [0] * 2})
    for tables in ((BIRDS, lists, "1"), (BIRDS.join(lists, on=LIST),)):
        with pytest.raises(InputError, match="reported on 2 checklists.*--where 'ALL SPECIES REPORTED=1'"):
            load(*tables)
    assert_cells(load(BIRDS, lists, "1", where="ALL SPECIES REPORTED=1"), COUNTS[:6])


def test_a_shared_checklist_is_one_survey():
    lists = LISTS.assign(**{"GROUP IDENTIFIER": ["G1", "", "G2", "", "", "", "G1", ""]})
    expected = COUNTS.drop("P7")
    expected.loc["P1"] = [3, 4, 2]
    for tables in ((BIRDS[::-1], lists, "1"), (BIRDS.join(lists, on=LIST),)):
        community = load(*tables)
        assert_cells(community, expected)
        assert "Merged 1 shared checklist" in " ".join(community.reading.notes())


def test_spuhs_slashes_and_hybrids_are_no_species():
    birds = plus(BIRDS, ["P9", "Una sp.", 1, "spuh"], ["P1", "Una a/b", 2, "slash"], ["P1", "Una a x b", 1, "hybrid"])
    community = load(birds)
    assert_cells(community, COUNTS.reindex([*PLOTS, "P9"], fill_value=0))
    assert "eBird does not count as a species: 'Una sp.', 'Una a/b', 'Una a x b'" in community.reading.remarks[0]


@pytest.mark.parametrize("table", [ANIMALS, EVENTS])
def test_a_standard_record_without_a_count_is_a_presence(save, table):
    uncounted = save(table.replace({1: None, 2: None}), index=False)
    assert_cells(load(uncounted, binarize=True), PRESENCES)
    with pytest.raises(InputError, match="present, but not counted"):
        load(uncounted)


def test_a_plain_record_without_a_count_is_missing():
    assert load(records(COUNTS).replace(7, np.nan)).reading.missing_cells == 1


def test_media_are_never_added_up():
    media = pd.concat([ANIMALS] * 2).assign(observationLevel="media")
    assert_cells(load(media.reset_index(drop=True), repeats="max"), COUNTS)
    with pytest.raises(InputError, match="count an animal many times"):
        load(media.reset_index(drop=True), repeats="sum")


def test_people_are_no_species_and_unclassified_pictures_no_absences():
    more = ["P1", "Homo sapiens", 1, "human"], ["P9", "", None, "unclassified"], ["P2", "Aves", 1, "animal"]
    community = load(plus(ANIMALS, *more))
    assert_cells(community, COUNTS.assign(Aves=[0, 1] + [0] * 6).reindex([*PLOTS, "P9"]))
    assert "above the rank of species" in community.reading.remarks[-1]


def test_a_cameras_event_is_not_offered_as_the_site():
    passes = ANIMALS.rename(columns={"deploymentID": "camera"}).assign(eventID=range(len(ANIMALS)))
    with pytest.raises(InputError, match="could be in any of 'camera'.*--record-columns"):
        load(passes)


def test_quantities_in_two_units_are_not_fitted_as_one():
    mixed = EVENTS.assign(organismQuantityType=np.where(EVENTS.index % 2, "individuals", "% cover"))
    with pytest.raises(InputError, match="several units, '% cover', 'individuals'"):
        load(mixed)
    assert_cells(load(mixed, binarize=True), PRESENCES)
    assert_cells(load(mixed.replace("% cover", "Individuals")), COUNTS)


def test_gbifs_species_are_preferred_to_names_with_authors():
    authors = np.where(EVENTS.index % 2, " L.", " var. alba Mill.")
    named = EVENTS.assign(scientificName=EVENTS.scientificName + authors, species=EVENTS.scientificName)
    assert_cells(load(plus(named, ["P1", "Una L.", 2, ""])), COUNTS)
    split = load(named, record_columns="eventID,scientificName,organismQuantity")
    assert "share their first two words" in split.reading.remarks[0]
    np.testing.assert_array_equal(read_observed(load(named.drop(columns="species")), named)[1], split.values)


def test_a_parent_event_is_no_empty_site():
    events = pd.DataFrame({"parentEventID": ["trip"] * 9 + [""]}, pd.Index([*PLOTS, "P9", "trip"], name="eventID"))
    community = load(EVENTS, events, "1", unrecorded_sites="empty")
    assert_cells(community, COUNTS.reindex([*PLOTS, "P9"], fill_value=0))


@pytest.mark.parametrize(
    "table",
    [records(COUNTS)[["site", "count", "species"]], records(COUNTS), records(COUNTS).replace("^P", "", regex=True)],
)
def test_records_without_a_header_get_a_question_and_lose_no_row(save, table):
    path = save(table, sep="\t", header=False, index=False)
    expected = table.pivot_table("count", "site", "species", fill_value=0)
    for settings in ({}, {"layout": "long"}):
        with pytest.raises(InputError, match="no header.*--headerless occurrences"):
            load(path, **settings)
    columns = "V1,V3,V2" if table.columns[1] == "count" else "V1,V2,V3"
    with pytest.raises(InputError, match=f"--record-columns {columns} if 'P?1' is a site"):
        load(path, headerless="occurrences")
    community = load(path, headerless="occurrences", record_columns=columns)
    assert_cells(community, expected)
    np.testing.assert_array_equal(read_observed(community, path)[1], community.values)


def test_records_without_a_header_may_have_a_title_and_a_last_separator(save):
    text = "Survey of 2031,,,\n" + records(COUNTS).assign(last="").to_csv(header=False, index=False)
    with pytest.raises(InputError, match="--record-columns V1,V2,V3"):
        load(save(text), headerless="occurrences")
    assert_cells(load(save(text), headerless="occurrences", record_columns="V1,V2,V3"), COUNTS)


@pytest.mark.parametrize("first", ["0.886,1.717,0.2", "3,0,1"])
def test_a_first_row_of_numbers_is_no_header(save, first):
    with pytest.raises(InputError, match="no header"):
        load(save(f"{first}\n5,1,1\n6,2,0\n7,0,4\n"), response="abundance", label_column="none")


def test_na_in_a_file_of_records_is_a_name_only_on_request(save):
    table = plus(records(COUNTS), ["P1", "NA", 2], ["NA", "Una prima", 1])
    path = save(table, index=False)
    with pytest.raises(InputError, match="site is missing.*--layout long"):
        load(path)
    with pytest.raises(InputError, match="species is empty or NA.*--where 'species!=NA'"):
        load(path, drop_incomplete_sites=True)
    assert_cells(load(path, drop_incomplete_sites=True, where="species!=NA"), COUNTS)
    assert_cells(load(path, layout="long"), table.pivot_table("count", "site", "species", fill_value=0))


def test_wide_tables_without_a_header(save):
    counts, sites = save(COUNTS, header=False), save(SITES, "sites.csv", header=False)
    with pytest.raises(InputError, match="no header"):
        load(counts)
    community = load(counts, sites, "X2", headerless="both")
    assert_cells(community, COUNTS.set_axis(["V2", "V3", "V4"], axis=1))
    assert community.design[:, 1].tolist() == SITES.depth.tolist()


@pytest.mark.parametrize(("label_column", "option"), [("none", "--record-columns"), ("species", "--repeats")])
def test_records_without_a_column_of_sites_get_a_question(save, label_column, option):
    with pytest.raises(InputError, match=option):
        load(save(records(COUNTS).assign(year=1).iloc[:, 1:], index=False), layout="long", label_column=label_column)


CELLS = ["site", "species", "count", "eventID", "P1", "P2", "a b", "1", "0", "", '"', "NA", "X", "-999", "1e999"]


@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=3, max_size=3), min_size=2, max_size=6),
    st.sampled_from(",\t"),
    st.sampled_from([None, "wide", "long", "transposed"]),
    st.sampled_from([None, "none", "species"]),
)
def test_any_table_is_read_or_refused(tmp_path_factory, rows, separator, layout, label_column):
    path = tmp_path_factory.mktemp("any") / "table.csv"
    path.write_text("".join(separator.join(row) + "\n" for row in rows))
    with contextlib.suppress(InputError):
        assert read_survey(DataSettings(path, layout=layout, label_column=label_column)).occurrences.values.ndim == 2
