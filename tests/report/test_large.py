"""Reports on more species than a figure can show, and on more than fits in the folder."""

import html
import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import false_discovery_control

import gjamclust as gc
from gjamclust.posterior import draws as intervals
from gjamclust.posterior.clusters import trait_ratios
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.ordination import Ordination
from gjamclust.report import catalogue, selection
from gjamclust.report import page as budget
from gjamclust.report.figures.checks import _discoveries
from gjamclust.report.figures.ordination import ordination
from gjamclust.tables.writing import write_csv

SHORT = {"formula": "x1", "chains": 2, "warmup": 100, "draws": 30, "thin": 1, "seed": 1, "jobs": 1}


@pytest.fixture(scope="module")
def fits():
    truth = gc.simulate(80, 14, clusters=5, response="mixed", seed=2)
    data = truth.occurrences, truth.sites
    models = {"py_c": {"factors": 2, "scatter": 0}, "full": {}}
    return {name: gc.fit(*data, response=truth.responses, model=name, **SHORT, **own) for name, own in models.items()}


@pytest.mark.parametrize("model", ["py_c", "full"])
def test_chosen_species_have_the_numbers_of_the_whole_run(fits, model):
    fit = fits[model]
    names = list(fit.species[[1, 4, 5, 12]])
    pairs = fit.plot("correlation", show_species=",".join(names[::-1])).table
    assert len(pairs) == 6
    pd.testing.assert_frame_equal(pairs, fit.correlation_pairs().loc[pairs.index], atol=1e-6)
    curves = fit.plot("response_curves", show_species=names).table
    pd.testing.assert_frame_equal(curves, fit.response_curves().query("species in @names"), rtol=1e-4)


@pytest.mark.parametrize(
    ("asked", "message"), [("SP01,sp02", "'sp01' for 'SP01'"), ("sp01", "two species or more"), (7, "'7'")]
)
def test_a_bad_choice_of_species_is_named(fits, asked, message):
    with pytest.raises(gc.InputError, match=message):
        fits["py_c"].plot("correlation", show_species=asked)


def test_a_large_report_says_what_it_leaves_out_and_its_recipes_work(fits, tmp_path, monkeypatch):
    for module in (catalogue, selection):
        monkeypatch.setattr(module, "MOST_SHOWN", 6)
    monkeypatch.setattr(budget, "MOST_BYTES", 400_000)
    monkeypatch.chdir(tmp_path)
    fit, folder = fits["py_c"], tmp_path / "report"
    page = html.unescape(fit.report(folder).read_text("utf-8"))
    assert 200_000 < sum(path.stat().st_size for path in folder.iterdir()) < 400_000
    assert page.count("has 6 of the 14 species: the commonest") >= 6
    similarity = pd.read_csv(folder / "similarity.csv", index_col=0)
    np.testing.assert_allclose(similarity, fit.similarity().loc[similarity.index, similarity.columns], atol=1e-7)
    assert similarity.shape == (6, 6) and len(pd.read_csv(folder / "all_species.csv")) == 14
    assert set(re.findall(r'download="(\w+\.\w+)"', page)) <= {path.name for path in folder.glob("*.???")}
    name, recipe = re.search(r"MB:</strong> (\w+\.svg).*?<code>(.*?)</code>", page, re.DOTALL).groups()
    eval(recipe, {"gjamclust": gc, "RUN": fit})
    assert (tmp_path / name).exists() and not (folder / name).exists()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text('=",é樹\n a'), st.floats(), st.integers(-(2**63), 2**63 - 1)), min_size=1))
def test_no_csv_is_larger_than_its_bound(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["name", "x", "n"]).eval("again = name").set_index(["name", "n"])
    path = tmp_path_factory.mktemp("bound") / "table.csv"
    write_csv(table, path, float_format=budget.FLOAT_FORMAT)
    assert path.stat().st_size <= budget.csv_bytes(table)


def test_the_check_of_richness_keeps_its_band_for_many_species():
    fit = gc.fit(
        gc.simulate(40, 600, factors=1, clusters=1, seed=1).occurrences, model="sdm", **SHORT | {"formula": "1"}
    )
    drawn = fit.plot("richness_check")
    width, richness = drawn.table.index[1] - drawn.table.index[0], fit.community.values.sum(axis=1)
    assert width > 1 and "95% range" in [text.get_text() for text in drawn.figure.legends[0].texts]
    assert drawn.table["observed"].tolist() == [np.sum(richness // width * width == low) for low in drawn.table.index]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-6, 0.3), min_size=1))
def test_the_trends_that_are_flagged_are_those_that_scipy_flags(values):
    p_values = pd.Series(values) * np.pi / 3  # So that none lies exactly on the limit.
    assert set(_discoveries(p_values).index) == set(p_values.index[false_discovery_control(p_values) < 0.05])


def test_an_image_does_not_grow_with_the_species():
    points = pd.DataFrame(np.random.default_rng(0).normal(size=(8000, 2)), list(map(str, range(8000))))
    drawn = ordination(Ordination(points, points[:10], pd.Series([0.6, 0.4])), None, None, None)
    assert len(drawn.image()) < 300_000


def test_clusters_and_traits_hold_no_matrix_of_species(monkeypatch):
    monkeypatch.setattr(trait_ratios, "MOST_TESTED", 300)
    random, truth = np.random.default_rng(0), np.arange(3000) % 7
    draws = np.where(random.random((10, 3000)) < 0.1, 7, truth)
    heights = {"height": pd.DataFrame(truth + random.normal(size=3000))}

    def summarise(count):
        found = Partition.estimate({"cluster": draws[None, :, :count]}, list(map(str, range(count))))
        return (
            found,
            found.table(),
            trait_ratios.trait_ratios({"height": heights["height"][:count]}, found.labels, 19, 0),
        )

    summarise(10)  # Loads the kernels.
    tracemalloc.start()
    found, table, ratios = summarise(3000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000**2  # Less than a byte for each pair.
    mates = (found.labels == found.labels[2999]) & (np.arange(3000) != 2999)
    assert table["certainty"].iloc[2999] == pytest.approx((draws[:, mates] == draws[:, [2999]]).mean())
    distances = (heights["height"][0] - heights["height"][0][2999]).abs()
    assert ratios.species["height"][2999] == pytest.approx(distances[mates].mean() / distances[:2999].mean(), 1e-5)
    assert ratios.summary.loc["height", ["species", "p_value"]].tolist() == [300, 1 / 20]


def test_intervals_do_not_depend_on_how_many_species_are_held_at_once(fits, monkeypatch):
    whole = fits["py_c"].coefficients()
    monkeypatch.setattr(intervals, "MOST_VALUES", 200)
    pd.testing.assert_frame_equal(fits["py_c"].coefficients(), whole)
