"""The traits of a fit, and the candidates for those that are unknown."""

import numpy as np
import pandas as pd
import pytest

from gjamclust.data.traits import MOST_CANDIDATES, Traits, load_traits
from gjamclust.errors import InputError
from gjamclust.tables.reader import read_table

SPECIES = [f"sp {j}" for j in range(60)]
TABLE = pd.DataFrame(
    {"mass": np.arange(1.0, 61), "diet": ["seeds"] * 30 + ["fish"] * 30, "flies": np.arange(60) % 3 == 0}, SPECIES
)


def rows_of(candidates, species):
    return candidates.design[candidates.first[species] : candidates.first[species + 1]]


def test_an_unknown_trait_is_filled_from_the_most_alike_species_through_the_formula(caplog):
    table = TABLE.drop("sp 9").rename(index={"sp 8": "sp_8"})
    table.loc["sp 0", "diet"] = None
    table.loc["sp 59", "mass"] = np.nan
    traits = load_traits(table, "log(mass) * diet", SPECIES)
    assert traits.formula.terms == ("Intercept", "log(mass)", "diet[seeds]", "log(mass):diet[seeds]")
    assert traits.incomplete == ["sp 0", "sp 9", "sp 59"] and "no row for 1 species: 'sp 9'" in caplog.text
    np.testing.assert_array_equal(rows_of(traits.candidates, 0), [[1, 0, 1, 0]] * MOST_CANDIDATES)
    np.testing.assert_allclose(rows_of(traits.candidates, 8), [[1, np.log(9), 1, np.log(9)]])
    assert set(rows_of(traits.candidates, 9)[:, 2]) == {0, 1}
    masses = np.exp(rows_of(traits.candidates, 59)[:, 1]).round()
    assert len(set(masses)) == MOST_CANDIDATES and masses.min() > 30


def test_a_file_with_logical_and_unreadable_columns_is_stored_and_serves_new_species(tmp_path):
    table = TABLE.assign(height=["1-2", *range(59)], code=np.arange(60) % 4)
    table.to_csv(tmp_path / "traits.csv")
    text = "poly(mass, 2) + flies + C(code) + diet"
    traits = load_traits(tmp_path / "traits.csv", text, SPECIES)
    stored = Traits.from_record(traits.to_record(), SPECIES)
    assert list(stored.table) == ["mass", "diet", "flies", "code"] and "flies[TRUE]" in stored.formula.terms
    np.testing.assert_allclose(stored.candidates_of(read_table(table)).design, traits.candidates.design)
    measures = stored.measures()
    assert measures["mass"].tolist() == TABLE["mass"].tolist() and measures["diet[fish]"].sum() == 30


def test_a_rare_level_is_named(caplog):
    load_traits(TABLE.assign(diet=["nectar", *TABLE["diet"][1:]]), "diet", SPECIES)
    assert "levels of diet, whose effects will mean little: 'nectar'" in caplog.text


@pytest.mark.parametrize(
    ("table", "formula", "message"),
    [
        (TABLE, None, "--traits needs --trait-formula.*'mass', 'diet'"),
        (TABLE.set_axis([""] * 60), "mass", "no row has a label of its own"),
        (TABLE, "mas", "'mass' for 'mas'"),
        (TABLE.assign(name=SPECIES), "name", "60 terms for only 60 species"),
        (TABLE.assign(twice=2 * TABLE["mass"]), "mass + twice", "collinear with 'mass' in the fitted species"),
        (TABLE.assign(diet="fish"), "diet", "constant: 'fish' in every fitted species"),
        (TABLE.assign(mass=TABLE["mass"].where(TABLE["mass"] < 20)), "mass", "41 of the 60 species lack 'mass'"),
        (TABLE.assign(mass=TABLE["mass"] - 1), "log(mass)", "row 'sp 0': log\\(mass\\) is -inf"),
    ],
)
def test_traits_that_cannot_be_fitted_are_refused(table, formula, message):
    with pytest.raises(InputError, match=message):
        load_traits(table, formula, SPECIES)


def test_classes_that_start_like_numbers_are_a_category_but_one_slip_is_refused(save):
    classes = save(TABLE.assign(height=["1-5 m", "5-9 m"] * 30))
    assert load_traits(classes, "height", SPECIES).formula.terms == ("Intercept", "height[5-9 m]")
    with pytest.raises(InputError, match="'1-5 m' is not a number"):
        load_traits(save(TABLE.assign(height=["1-5 m", *range(59)])), "height", SPECIES)


def test_the_candidates_are_the_nearest_donors_and_ties_fall_differently_for_each_species():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"a": random.random(300), "b": random.choice(list("xyz"), 300), "c": np.arange(300.0)})
    table.index = [f"s{j}" for j in range(300)]
    table.iloc[200:, 2] = np.nan
    table.iloc[250:, 0] = np.nan
    candidates = load_traits(table, "a + b + c", list(table.index)).candidates
    chosen = [rows_of(candidates, j)[:, -1].astype(int) for j in range(300)]
    ranks = np.searchsorted(np.sort(table["a"][:200]), table["a"]) / 200
    for j in range(200, 250):
        distances = np.abs(ranks[:200] - ranks[j]) + (table["b"][:200] != table["b"].iloc[j]).to_numpy()
        np.testing.assert_allclose(np.sort(distances[chosen[j]]), np.sort(distances)[:MOST_CANDIDATES], atol=1e-12)
    assert all(set(table["b"].iloc[chosen[j]]) == {table["b"].iloc[j]} for j in range(250, 300))
    assert len(np.unique(chosen[250:])) > 150


def test_placeholder_rows_may_repeat_but_a_fitted_species_may_not(save):
    placeholders = pd.DataFrame(".", [".", "."], TABLE.columns)
    traits = load_traits(save(pd.concat([TABLE[:9], placeholders, TABLE[9:]])), "mass", SPECIES)
    assert traits.table["mass"].tolist() == TABLE["mass"].tolist()
    with pytest.raises(InputError, match="labels are repeated: 'sp 0'"):
        load_traits(save(pd.concat([TABLE, placeholders, TABLE[:1]])), "mass", SPECIES)
