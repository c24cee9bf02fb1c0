"""Values and covariates as people write them."""

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.reading.codes import first_code
from gjamclust.data.reading.new_sites import read_given, read_observed
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from tests.data.surveys import COUNTS, PLOTS, SITES, assert_cells, load, new_sites, records

SCALE = [".", "r", "+", "1", "2m", "2a", "2b", "3", "4", "5"]
CLASSES = COUNTS.assign(Quarta=[8, 9, 6, 0, 5, 4, 3, 0])
COVER = CLASSES.map(SCALE.__getitem__)
WET = [True, True, False, True, False, False, True, False]


def test_braun_blanquet_codes_are_ordered_classes_or_presences(save):
    for table in (save(COVER.T.rename_axis("taxon")), COVER, records(COVER)):
        assert_cells(load(table, response="ordinal", empty_cells="zero"), CLASSES)
        assert_cells(load(table, binarize=True, empty_cells="zero"), CLASSES.clip(upper=1))


def test_other_tables_of_a_run_are_on_its_scale_even_without_a_code():
    community = load(COVER, response="ordinal", empty_cells="zero")
    plain = pd.DataFrame([[0, 1, 2, 5]], ["new"], COVER.columns)
    assert read_observed(community, plain)[1].tolist() == [[0, 3, 5, 9]]
    with pytest.raises(InputError, match="cover code.*as in the fitted table"):
        read_observed(load(CLASSES, response="ordinal"), COVER.replace(".", "0"))


def test_labels_and_covariates_that_look_like_codes_are_none(save):
    table = COUNTS.set_axis(pd.Index(["1", "2a", "2b", "r", "3", "4", "5", "x"], name="trap"))
    assert_cells(load(save(table), response="ordinal"), table)
    with pytest.raises(InputError, match="'x' is not a number"):
        load(save(COUNTS.assign(depth=["x", *range(7)])), formula="depth", species_columns="* *")


@pytest.mark.parametrize(
    ("present", "absent"), [("X", "0"), ("present", "absent"), ("x", ""), ("+", "-"), ("yes", "no"), ("Y", "N")]
)
def test_marks_of_presence(save, present, absent):
    marks = COUNTS.map(lambda count: present if count else absent)
    for table in (save(marks), records(marks, ("site", "species", "occurrenceStatus"))):
        assert_cells(load(table, response="presence", empty_cells="zero"), COUNTS.clip(upper=1))


def test_an_uncounted_presence_is_neither_one_individual_nor_missing():
    checklists = records(COUNTS).astype(str).replace("7", "X")
    assert_cells(load(checklists, binarize=True), COUNTS.clip(upper=1))
    with pytest.raises(InputError, match="site 'P5', species 'Una prima': the value is present, but not counted") as e:
        load(checklists)
    assert "NA" not in str(e.value)
    with pytest.raises(InputError, match="cannot be added up"):
        load(pd.concat([checklists] * 2), repeats="sum")


def test_percent_cover(save):
    percent = 12 * COUNTS
    for table in (percent, save(percent.map("{}%".format))):
        community = load(table, response="percent")
        assert_cells(community, percent / 100)
        assert set(community.responses) == {"fraction"}
        np.testing.assert_array_equal(read_observed(community, table)[1], community.values)
    mixed = load(percent, response=["percent", "count", "count"])
    assert mixed.values[0].tolist() == read_given(mixed, percent, PLOTS)[0].tolist() == [0.36, 0, 12]


@pytest.mark.parametrize(
    ("table", "response", "message"),
    [
        (COVER, "presence", "cover code r.*--response ordinal.*--binarize"),
        (COVER.replace("5", "7"), "ordinal", "7 is not on the Braun-Blanquet scale"),
        (12 * COUNTS, "fraction", "--response .*percent"),
        (20 * COUNTS, "percent", "140.*from 0 to 100"),
        (COUNTS / 10, "percent", "look like fractions"),
        (COUNTS.replace(7, -9999), "continuous", "site 'P5', species 'Una prima': -9999 .*no data"),
    ],
)
def test_values_that_do_not_suit_their_type(table, response, message):
    with pytest.raises(InputError, match=message):
        load(table, response=response, empty_cells="zero")


@pytest.mark.parametrize("code", [-9999, -999, -99.9, 9999, -32768, -3.4e38])
def test_a_code_for_no_data_is_refused_unless_it_is_real(save, code):
    coded = save(SITES.assign(depth=SITES.depth.mask(PLOTS.isin(["P3", "P4"]), code)))
    with pytest.raises(InputError, match="table.csv, row 'P3', column 'depth': .*no data.*--keep-extremes"):
        load(COUNTS, coded, "depth")
    assert load(COUNTS, coded, "depth", keep_extremes=True).design[2, 1] == code
    assert load(COUNTS, coded, "hours").terms == ("Intercept", "hours")
    with pytest.raises(InputError, match="row 'P3', column 'depth': .*no data"):
        new_sites(load(COUNTS, SITES, "depth"), coded)
    assert read_observed(load(COUNTS, SITES, "depth"), COUNTS, coded, keep_extremes=True)[0].design[2, 1] == code


@pytest.mark.parametrize("values", [[200, 999, 1400], [-120, -99, -80], [3, 99, 12], [1, 2, 50_000], [0, 700, 999]])
def test_ordinary_values_and_outliers_are_no_codes(values):
    assert first_code(np.array(values, float)) is None


def test_an_effort_of_9999_is_a_code():
    with pytest.raises(InputError, match="column 'hours': 9999"):
        load(COUNTS, SITES.replace(40, 9999), "depth", effort="hours")


@pytest.mark.parametrize("ordered", [True, False])
def test_a_categorical_keeps_its_order(ordered):
    levels = ["none", "light", "unused", "heavy"]
    grazing = pd.Categorical(["heavy", "light", "none", "light"] * 2, levels, ordered)
    sites = SITES.assign(grazing=grazing)
    assert load(COUNTS, sites, "grazing").terms[1:] == ("grazing[light]", "grazing[heavy]")
    assert load(COUNTS, sites, "C(grazing, ref = 'light')").terms[1:] == ("C(grazing)[none]", "C(grazing)[heavy]")


def test_a_logical_covariate_is_a_category(save):
    sites = SITES.assign(wet=WET)
    slopes = np.column_stack([~sites.wet * sites.depth, sites.wet * sites.depth])
    for table in (sites, sites[["wet", "depth"]], save(sites)):
        assert load(COUNTS, table, "wet").terms == ("Intercept", "wet[TRUE]")
        community = load(COUNTS, table, "wet:depth")
        assert community.terms[1:] == ("wet[FALSE]:depth", "wet[TRUE]:depth")
        np.testing.assert_array_equal(community.design[:, 1:], slopes)
    formula = Formula.from_record(community.formula)
    for wet in (WET, np.array(WET, int), list(map(str, WET))):
        np.testing.assert_array_equal(formula.design(sites.assign(wet=wet))[:, 1:], slopes)
    with pytest.raises(InputError, match="the level '2'"):
        formula.design(sites.assign(wet=2))


def test_a_comparison_is_a_category():
    community = load(COUNTS, SITES, "I(hours > 19):depth")
    assert community.terms[1:] == ("I(hours > 19)[FALSE]:depth", "I(hours > 19)[TRUE]:depth")
    np.testing.assert_array_equal(community.design[:, 2], (SITES.hours > 19) * SITES.depth)
    assert community.covariates["hours"].tolist() == SITES.hours.tolist()


def test_a_stored_formula_keeps_a_logical_as_the_number_that_it_was():
    factors = [{"name": name, "tree": ["column", name]} for name in ("wet", "depth")]
    stored = Formula.from_record({"text": "wet:depth", "factors": factors, "products": [[], [[0, 0], [1, 0]]]})
    assert stored.terms == ("Intercept", "wet:depth")
    np.testing.assert_array_equal(stored.design(SITES.assign(wet=WET))[:, 1], SITES.depth * WET)


def test_a_column_is_found_in_another_case_unless_one_matches_exactly():
    community = load(COUNTS, SITES, "DEPTH + log(Hours)", effort="HOURS", where="Shade = open,closed")
    assert list(community.covariates) == ["depth", "hours"]
    new = new_sites(community, SITES.rename(columns=str.upper), where="shade=open")
    np.testing.assert_array_equal(new.design, community.design[::2])
    both = SITES.assign(DEPTH=SITES.hours)
    assert load(COUNTS, both, "DEPTH").design[:, 1].tolist() == SITES.hours.tolist()
    with pytest.raises(InputError, match="no column 'Depth'"):
        load(COUNTS, both, "Depth")


def test_an_offset_points_to_the_effort():
    with pytest.raises(InputError, match="--effort hours"):
        load(COUNTS, SITES, "depth + offset(log(hours))")


@pytest.mark.parametrize("word", ["yes", "Y"])
def test_yes_beside_numbers_is_a_species_only_if_the_user_says_so(save, word):
    presences = COUNTS.clip(upper=1)
    path = save(presences.assign(last=word))
    with pytest.raises(InputError, match="Include any of 'last'.*FIRST:LAST"):
        load(path, response="presence")
    assert_cells(load(path, response="presence", species_columns="*"), presences.assign(last=1))


@pytest.mark.parametrize(("first", "second"), [(-999, -555), (-998, -999), (888, 999), (-88, -99), (-555, -777)])
def test_two_codes_do_not_hide_each_other(first, second):
    sites = SITES.assign(depth=SITES.depth.replace({4.5: first, 7.0: second}))
    with pytest.raises(InputError, match=f"row 'P3', column 'depth': {first} .*{second} at .*row 'P6'"):
        load(COUNTS, sites, "depth")
