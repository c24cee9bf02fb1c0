import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gjamclust.errors import InputError
from gjamclust.posterior.clusters.trait_ratios import group_agreement, grouped_traits, trait_distances, trait_ratios
from gjamclust.settings.config import read_trait_groups

TRAITS = pd.DataFrame(
    {"height": [1.0, 2.0, 4.0, 8.0, 16.0, np.nan], "depth": [0.0, 1, 1, 2, 3, np.nan], "family": list("aabbcc")},
    list("uvwxyz"),
)


def test_ratios_of_a_worked_case():
    groups = grouped_traits(TRAITS, {"size": ["log(height)"]})
    found = trait_ratios(groups, np.array([0, 0, 1, 1, 2, 2]), 99, seed=0)
    expected = [4 / 10, 4 / 7, 4 / 6, 4 / 7, np.nan, np.nan]
    np.testing.assert_allclose(found.species["size"], expected, rtol=1e-6)
    assert found.left_out == {"size": ["z"]}
    assert found.summary.loc["size", ["species", "mean_ratio"]].tolist() == pytest.approx([4, np.nanmean(expected)])


def test_text_traits_count_as_much_as_numbers_and_names_do_not_count():
    table = pd.DataFrame({"form": list("aabbcc"), "name": list("uvwxyz"), "flat": 1.0})
    groups = grouped_traits(table, None)
    assert list(groups["all traits"]) == ["form"]
    ratios = trait_ratios(groups, np.array([0, 0, 1, 1, 1, 1]), 9, seed=0).species["all traits"]
    np.testing.assert_allclose(ratios, [0, 0, *[(2 / 3) / (4 / 5)] * 4], rtol=1e-6)
    two = pd.DataFrame({"text": list("aabbbb"), "coded": [0.0, 0, 1, 1, 1, 1], "size": [1.0, 3, 2, 5, 4, 9]})
    both = grouped_traits(two, {"text": ["text", "size"], "coded": ["coded", "size"]})
    found = trait_ratios(both, np.arange(6) % 2, 9, seed=0).species
    np.testing.assert_allclose(found["text"], found["coded"], rtol=1e-5)
    with pytest.raises(InputError, match="No trait varies"):
        trait_ratios(grouped_traits(table[["name", "flat"]], None), np.zeros(6, int), 9, seed=0)


def test_a_missing_trait_scales_the_distance_up():
    distances = trait_distances(np.array([[0, 0], [3, 4], [1, np.nan], [np.nan, 2]]), np.full(2, np.inf))
    np.testing.assert_allclose(distances[0, 1:], [5, 2**0.5, 8**0.5], rtol=1e-6)
    assert np.isnan(distances[2, 3])


def test_p_values_are_uniform_under_the_null_and_small_with_a_signal():
    random, labels = np.random.default_rng(0), np.arange(30) % 5
    noise = {str(case): pd.DataFrame(random.standard_normal((30, 2))) for case in range(100)}
    assert stats.kstest(trait_ratios(noise, labels, 199, seed=1).summary["p_value"], "uniform").pvalue > 0.01
    signal = {"signal": noise["0"].add(2.0 * labels, axis=0)}
    assert trait_ratios(signal, labels, 199, seed=1).summary.loc["signal", "p_value"] == 1 / 200


def test_clusters_of_one_have_no_ratio():
    found = trait_ratios(grouped_traits(TRAITS, None), np.arange(6), 9, seed=0)
    assert found.species["all traits"].isna().all() and found.summary["p_value"].isna().all()


@pytest.mark.parametrize(
    ("trait", "message"), [("hieght", "'height' for 'hieght'"), ("log(family)", "is text"), ("log(depth)", "'u' has 0")]
)
def test_unusable_traits_are_named(trait, message):
    with pytest.raises(InputError, match=message):
        grouped_traits(TRAITS, {"group": [trait]})


def test_groups_come_from_a_file_or_a_mapping(tmp_path):
    (tmp_path / "groups.toml").write_text('[groups]\n"a b" = ["x", "y"]\n')
    assert read_trait_groups(tmp_path / "groups.toml") == read_trait_groups({"a b": ("x", "y")}) == {"a b": ["x", "y"]}
    with pytest.raises(InputError, match="not a list"):
        read_trait_groups({"a": "x"})


def test_agreement_leaves_out_species_without_a_group():
    known = pd.DataFrame({"guild": ["a", "a", "b", "b", None]})
    assert group_agreement(known, np.array([1, 1, 0, 0, 1])).loc["guild"].tolist() == [4, 2, 1.0]
