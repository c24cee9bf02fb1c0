"""Sequencing reads as compositions: the size factor, the default, and centred associations."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import gjamclust as gc
from gjamclust.data.community import Community
from gjamclust.data.reading.new_sites import read_observed
from gjamclust.data.reading.survey import load_community
from gjamclust.data.sizes import fit_size_coefficients, size_factors
from gjamclust.errors import InputError
from gjamclust.posterior.centring import centred_loadings, geometric_median
from gjamclust.posterior.correlation import excludes_zero, mean_correlation, species_pairs
from gjamclust.settings.data import DataSettings
from gjamclust.store import upgrade

SAMPLES, TAXA, GUILD = 200, 30, 6
SITES = pd.DataFrame({"x": np.arange(SAMPLES) % 2})
DESIGN = np.column_stack([np.ones(SAMPLES), SITES["x"]])


def bloom():
    """Return reads in which the first taxon blooms with x and the last ones form a guild, and the true sizes."""
    random = np.random.default_rng(1)
    noise = random.normal(size=(SAMPLES, TAXA))
    noise[:, -GUILD:] = 0.5 * noise[:, -GUILD:] + random.normal(size=(SAMPLES, 1))
    rates = np.exp(random.normal(0, 1, TAXA) + 0.7 * noise)
    rates[:, 0] = np.exp(3 + 1.5 * SITES["x"] + noise[:, 0])
    sizes = 5000 * np.exp(0.7 * random.normal(size=SAMPLES)) / rates.sum(axis=1)
    return pd.DataFrame(random.poisson(sizes[:, None] * rates)).add_prefix("ASV"), sizes


READS, SIZES = bloom()
PLAIN = READS.rename(columns=lambda name: name.replace("ASV", "t"))


def load(reads=READS, **settings):
    return load_community(DataSettings(reads, SITES, "x", **{"response": "count"} | settings))


@pytest.fixture(scope="module")
def fit():
    chain = {"chains": 1, "warmup": 200, "draws": 200, "thin": 1, "seed": 1, "jobs": 1}
    return gc.fit(READS, SITES, formula="x", response="count", model="lvm", factors=3, **chain)


def sizes_of(counts):
    return size_factors(counts, DESIGN, fit_size_coefficients(counts, DESIGN))


@pytest.mark.parametrize("table", ["whole", "gaps", "rare taxa"])
def test_sizes_follow_the_depth_and_not_the_bloom(table):
    random, counts = np.random.default_rng(2), READS.to_numpy(float, copy=True)
    if table == "gaps":
        counts[:, 1:][random.random((SAMPLES, TAXA - 1)) < 0.2] = np.nan
    if table == "rare taxa":  # They outnumber the others, and each is in one treated sample.
        counts = np.hstack([counts, np.eye(SAMPLES)[:, 1:100:2]])
    errors = np.log(sizes_of(counts) / SIZES)
    assert errors.std() < 0.25 and abs(errors[1::2].mean() - errors[::2].mean()) < 0.1
    assert np.median(sizes_of(counts)) == pytest.approx(np.median(np.nansum(counts, axis=1)), rel=0.01)


def test_ten_times_the_expected_reads_give_ten_times_the_size():
    coefficients = fit_size_coefficients(READS.to_numpy(float), DESIGN)
    expected = np.exp(DESIGN[:4] @ coefficients.T) * [[100], [100], [1000], [1000]]
    np.testing.assert_allclose(size_factors(expected, DESIGN[:4], coefficients), [100, 100, 1000, 1000], rtol=1e-4)


def test_sizes_do_not_depend_on_the_units_of_a_covariate():
    counts, design = READS.to_numpy(float), DESIGN * [1, -1e3] + [0, 1e7]
    found = size_factors(counts, design, fit_size_coefficients(counts, design))
    np.testing.assert_allclose(found, sizes_of(counts), rtol=0.02)


def test_only_tables_of_reads_get_the_size_factor_unasked(tmp_path):
    qiime, biom = tmp_path / "qiime.tsv", tmp_path / "table.biom"
    PLAIN.T.rename_axis("#OTU ID").to_csv(qiime, sep="\t")
    rows, columns = ([{"id": str(name), "metadata": None} for name in axis] for axis in PLAIN.T.axes)
    content = {"rows": rows, "columns": columns, "shape": PLAIN.T.shape, "data": PLAIN.T.to_numpy().tolist()}
    biom.write_text(json.dumps({"matrix_type": "dense", **content}))
    for reads in (READS, qiime, biom):
        np.testing.assert_allclose(load(reads).effort, load(PLAIN, effort="total").effort)
    assert load(PLAIN).effort is None and load(effort="none").effort is None
    assert load(READS.clip(upper=1), binarize=True).effort is None and load(READS / 7, binarize=True).effort is None
    assert load(effort="sum").effort.tolist() == READS.sum(axis=1).tolist()
    assert load().is_composition and not load(effort="sum").is_composition


def test_presences_have_the_size_as_a_term_and_are_not_centred():
    community = load(binarize=True)
    assert community.terms[-1] == "log(effort)" and not community.is_composition
    np.testing.assert_allclose(community.effort, load().effort)


@pytest.mark.parametrize("settings", [{}, {"binarize": True}, {"min_presences": 195}])
def test_a_scored_sample_gets_the_size_that_it_had_in_the_fit(settings):
    community = load(**settings)
    scored, _ = read_observed(community, READS.iloc[5:8, ::-1], SITES)
    np.testing.assert_allclose(scored.effort, community.effort[5:8], rtol=1e-4)
    np.testing.assert_allclose(scored.design, community.design[5:8], atol=1e-4)


def test_a_sample_without_reads_is_refused_or_dropped():
    reads = READS.mul(READS.index != 3, axis=0)
    with pytest.raises(InputError, match=r"nothing was counted: '3'.*--drop-incomplete-sites"):
        load(reads)
    assert load(reads, drop_incomplete_sites=True).reading.dropped_sites == ["3"]
    with pytest.raises(InputError, match="none of the fitted species"):
        load(reads.assign(ASV99=1 * (READS.index == 3)), min_presences=2)


def test_the_geometric_median_has_the_least_sum_of_distances():
    points = np.random.default_rng(3).standard_exponential((25, 3))
    best = minimize(lambda median: np.linalg.norm(points - median, axis=1).sum(), np.zeros(3))
    np.testing.assert_allclose(geometric_median(points[None])[0], best.x, atol=1e-3)


def test_a_loading_that_all_taxa_share_leaves_the_centred_ones_alone():
    random, community = np.random.default_rng(4), load()
    on_link, noise = random.normal(size=(2, TAXA, 3)), random.uniform(0.5, 2, (2, TAXA))
    on_link[:, :20] = 0
    found = []
    for shared in ([0, 0, 0], [2, -1, 0.5]):
        scale = np.sqrt(((on_link + shared) ** 2).sum(axis=2) + noise)
        found.append(centred_loadings(community, (on_link + shared) / scale[..., None], scale))
    np.testing.assert_allclose(found[1], found[0], atol=1e-5)
    np.testing.assert_allclose(found[1], on_link / np.sqrt((on_link**2).sum(axis=2) + noise)[..., None], atol=1e-5)


def test_a_bloom_gives_the_others_no_slopes_and_a_guild_few_false_pairs(fit):
    supported = excludes_zero(fit.coefficients().xs("x", level="term"))
    assert supported["ASV0"] and supported.sum() <= 5
    pairs = fit.correlation_pairs()
    within = pairs.index.to_frame().isin(list(READS.columns[-GUILD:])).all(axis=1)
    uncentred = species_pairs(fit.draws, fit.species, 0.95)
    assert pairs["supported"][within].all()
    assert pairs["supported"][~within].sum() < uncentred["supported"][~within].sum() / 3
    assert fit.grouping().groups.tolist() == [0] * (TAXA - GUILD) + [1] * GUILD
    assert "most taxa do not move together" in str(fit.summary())


def test_every_result_shows_the_centred_associations(fit):
    centred = fit.correlation().to_numpy()
    assert np.abs(mean_correlation(fit.draws) - centred).max() > 0.08
    within, axes = centred[-GUILD:, -GUILD:][np.triu_indices(GUILD, 1)], fit.ordination().species.to_numpy()
    assert fit.cluster_profiles()["correlation"].iloc[0] == pytest.approx(within.mean(), abs=1e-4)
    assert fit.cluster_network()["mean"].iloc[0] == pytest.approx(centred[-GUILD:, :-GUILD].mean(), abs=1e-4)
    assert np.abs(np.triu(axes @ axes.T - centred, 1)).max() < 0.03
    shown = fit.plot("correlation", show_species=["ASV1", "ASV29"]).table
    assert shown["mean"].item() == pytest.approx(centred[1, 29], abs=1e-3)


def test_a_stored_run_keeps_its_sizes(fit, tmp_path):
    stored = gc.load(fit.save(tmp_path / "run.h5").path)
    pd.testing.assert_frame_equal(stored.correlation(), fit.correlation())
    pd.testing.assert_frame_equal(stored.evaluate(READS, SITES), fit.evaluate(), rtol=1e-4)


def test_total_in_an_older_run_means_sum():
    record = load(effort="sum").to_record()
    del record["size_coefficients"], record["source"]["effort_term"]
    record["source"]["effort"] = "total"
    community = Community.from_record(upgrade.model("markov", {"community": record})["community"])
    assert community.reading.settings.effort == "sum" and not community.is_composition
    header = {"inputs": [], "request": {"effort": "total"}, "given": ["effort"]}
    assert upgrade.header(header, dict)["request"]["effort"] == "sum"
