"""Guilds, on made-up draws whose answer is known or can be worked out densely."""

import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import squareform

from gjamclust.errors import InputError
from gjamclust.posterior.clusters import guilds, vectors
from gjamclust.posterior.clusters.choice import Groupings
from gjamclust.posterior.clusters.grouping import mean_best_jaccard
from gjamclust.posterior.clusters.guilds import Guilds, best_centres
from gjamclust.posterior.clusters.profiles import cluster_profiles
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.posterior.clusters.vectors import SpeciesVectors
from gjamclust.posterior.draws import Derived
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.results import GroupingSettings
from gjamclust.simulation.community import simulate_community

DESIGN = np.c_[np.ones(40), np.random.default_rng(0).normal(size=(40, 2)) @ [[2.0, 1.0], [0.0, 0.5]] + 3]


def posterior(loadings, sd=0.03, count=120, seed=0, slopes=None):
    """Draws around these loadings, each turned at random."""
    random, loadings = np.random.default_rng(seed), np.array(loadings, float)
    species, factors = loadings.shape
    turns = np.linalg.qr(random.normal(size=(count, factors, factors)))[0]
    beta = random.normal(size=(species, 3)) if slopes is None else np.c_[np.ones(species), slopes]
    return {
        "loadings": (random.normal(loadings, sd, (count, species, factors)) @ turns)[None],
        "beta": random.normal(beta, sd, (1, count, species, 3)),
    }


def names(draws):
    return [f"s{j}" for j in range(draws["beta"].shape[2])]


def estimate(draws, by="associations", design=DESIGN, **asked):
    return Guilds.estimate(SpeciesVectors(draws, by, design), names(draws), **asked)


def planted(sizes, length=0.7, factors=None):
    """Loadings with each guild on an axis of its own, and the labels."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return length * np.eye(factors or len(sizes))[labels], labels


def arc(count, angle):
    angles = np.linspace(0, angle, count)
    return 0.7 * np.c_[np.cos(angles), np.sin(angles)]


def test_the_vectors_reproduce_the_correlations_of_the_residuals_and_of_z():
    draws = posterior(np.random.default_rng(1).uniform(-0.4, 0.4, (7, 3)), count=3)
    loadings, beta = draws["loadings"][0], draws["beta"][0]
    shared = np.array([np.cov(one @ DESIGN.T, bias=True) for one in beta])
    sds = np.sqrt(1 + np.einsum("djj->dj", shared))
    scale = sds[:, :, None] * sds[:, None]
    residual = loadings @ loadings.mT
    for by, wanted in {"associations": residual, "niche": shared / scale, "both": (shared + residual) / scale}.items():
        (found,) = SpeciesVectors(draws, by, DESIGN).blocks()
        np.testing.assert_allclose(found @ found.mT, wanted, atol=1e-6)


def test_a_stored_matrix_gives_the_vectors_of_its_factors():
    loadings, labels = planted([4, 4, 4])
    matrix = loadings @ loadings.T
    draws = {"correlation": np.tile(squareform(matrix, checks=False), (1, 50, 1)), "beta": np.zeros((1, 50, 12, 1))}
    (found,) = SpeciesVectors(draws).blocks()
    np.testing.assert_allclose(found[0] @ found[0].T, matrix, atol=1e-5)
    assert estimate(draws).labels.tolist() == labels.tolist()


def test_the_axes_are_the_leading_ones_of_the_mean_correlations():
    draws = posterior(np.random.default_rng(2).normal(0, 0.3, (30, 3)), sd=0.1)
    mean = np.mean(draws["loadings"][0] @ draws["loadings"][0].mT, axis=0)
    values, basis = np.linalg.eigh(mean)
    axes = SpeciesVectors(draws).axes
    np.testing.assert_allclose(axes @ axes.T, basis[:, -3:] * values[-3:] @ basis[:, -3:].T, atol=1e-5)


@pytest.mark.parametrize("by", ["associations", "niche", "both"])
def test_turning_each_draw_or_changing_the_units_of_a_term_changes_nothing(by):
    draws = posterior(np.random.default_rng(3).normal(0, 0.3, (24, 3)), sd=0.1)
    turns = np.linalg.qr(np.random.default_rng(4).normal(size=(120, 3, 3)))[0]
    change = np.array([[1, 273.0, 0], [0, 1000, 0], [0, 0, -0.01]])
    other = {"loadings": draws["loadings"] @ turns, "beta": draws["beta"] @ np.linalg.inv(change).T}
    first, second = estimate(draws, by), estimate(other, by, DESIGN @ change)
    assert first.n_groups > 1 and first.labels.tolist() == second.labels.tolist()
    for column in ("certainty", "strength"):
        np.testing.assert_allclose(first.table()[column], second.table()[column], atol=1e-4)


@given(st.integers(0, 10**6), st.integers(2, 3))
def test_the_search_equals_brute_force_on_nine_species(seed, count):
    random = np.random.default_rng(seed)
    points = random.normal(size=(9, 3)) * random.uniform(0.1, 1, (9, 1))
    every = np.eye(count)[np.array(list(itertools.product(range(count), repeat=8)))]
    sums = every.mT @ points[1:]
    sums[:, 0] += points[0]
    best = np.linalg.norm(sums, axis=2).sum(axis=1).max() / np.linalg.norm(points, axis=1).sum()
    assert best_centres(points, count)[1] == pytest.approx(best, abs=1e-6)


def dense_figures(drawn, groups):
    """The definitions, a species and a draw at a time."""
    placed, count = np.flatnonzero(groups), groups.max()
    wins, strengths, shares = np.zeros((len(groups), count)), np.zeros(len(groups)), []

    def centre(u, members, without):
        total = u[members & (np.arange(len(u)) != without)].sum(axis=0)
        return total / np.linalg.norm(total)

    for u in drawn:
        captured = by_one = midway = 0
        for j in range(len(groups)):
            centres = np.array([centre(u, groups == g + 1, j) for g in range(count)])
            onto = centres @ u[j]
            wins[j, onto.argmax()] += 1 / len(drawn)
            if own := groups[j]:
                rival = max(set(range(count)) - {own - 1}, key=onto.__getitem__)
                length = np.linalg.norm(u[j])
                strengths[j] += onto[own - 1] / len(drawn)
                captured += max(onto[own - 1], 0) ** 2
                by_one += max(u[j] @ centre(u, groups > 0, j), 0) ** 2
                midway += length * (onto[own - 1] - onto[rival] < length * (1 - centres[own - 1] @ centres[rival]) / 3)
        squares = (u[placed] ** 2).sum(axis=1)
        shares.append([captured / squares.sum(), by_one / squares.sum(), midway / np.sqrt(squares).sum()])
    return wins, strengths, np.mean(shares, axis=0)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_figures_equal_dense_ones(monkeypatch, streamed):
    if streamed:
        monkeypatch.setattr(vectors, "MOST_VALUES", 0)
        monkeypatch.setattr(vectors, "_BLOCK_VALUES", 250)
    draws = posterior(np.r_[arc(14, 5.0), np.zeros((2, 2))], sd=0.15, count=60)
    found = estimate(draws, count=3)
    assert bool(found.vectors._kept) != streamed and found.groups[-2:].tolist() == [0, 0]
    wins, strengths, shares = dense_figures(draws["loadings"][0], found.groups)
    table, summary = found.table(), found.summary()
    np.testing.assert_allclose(table["certainty"][:14], wins[np.arange(14), found.labels[:14]], atol=1e-6)
    np.testing.assert_allclose(table["strength"][:14], strengths[:14], atol=1e-5)
    np.testing.assert_allclose([summary[name] for name in ("captured", "captured_by_one", "border")], shares, atol=1e-5)
    wins[np.arange(14), found.labels[:14]] = -1
    np.testing.assert_allclose(table["next_similarity"], [*wins[:14].max(axis=1), np.nan, np.nan], atol=1e-6)
    np.testing.assert_allclose(wins[range(14), table["next_cluster"][:14].to_numpy(int) - 1], wins[:14].max(axis=1))
    assert table["certainty"].min() < 0.8 and table[["certainty", "strength"]][14:].isna().all(axis=None)


def test_the_jaccard_index_of_a_worked_case():
    others = [np.array([5, 5, 2, 2, 2]), np.array([0, 0, 0, 1, 1])]
    assert mean_best_jaccard(np.array([0, 0, 0, 1, 1]), others) == pytest.approx([(2 / 3 + 1) / 2] * 2)


def test_clusters_are_found_beside_species_that_go_with_nothing_and_one_that_avoids_all():
    loadings, labels = planted([5, 8, 6], factors=4)
    draws = posterior(np.r_[loadings, np.zeros((6, 4)), [[-0.3, -0.3, -0.3, 0]]], sd=0.05)
    found = estimate(draws, most=3)
    table, summary = found.table(), found.summary()
    assert table["cluster"].tolist() == [3] * 5 + [1] * 8 + [2] * 6 + [4] * 7
    assert table["kind"].tolist() == ["group"] * 19 + ["unassociated"] * 6 + ["lone"]
    assert adjusted_rand(found.separate_labels, np.r_[labels, 3 + np.arange(7)]) == 1
    assert found.stability.tolist() == pytest.approx([1, 1, 1, np.nan], nan_ok=True)
    assert found.names()[-1] == "4: 7 species, in no guild"
    assert (summary["clarity"], summary["grouping"], summary["guilds_by"]) == ("distinct", "guilds", "associations")
    assert str(summary).startswith("3 guilds by associations hold 19 of 26 species")
    assert "That leaves 1 lone species and 6 species associated with nothing" in str(summary)


def test_the_number_of_guilds_is_chosen_capped_or_given():
    draws = posterior(planted([6] * 5)[0])
    found = estimate(draws)
    assert found.n_groups == 5 and found.path.index.tolist() == list(range(1, 9))
    assert found.path["score"].idxmax() == found.path["chosen"].idxmax() == 5
    assert found.path["cohesion"][[1, 5]].tolist() == pytest.approx([5**-0.5, 1], abs=0.01)
    assert estimate(draws, most=3).n_groups == 3 and estimate(draws, count=2).n_groups == 2
    assert estimate(draws, count=5).labels.tolist() == found.labels.tolist()
    with pytest.raises(InputError, match="--guilds is 16, but a guild needs two species, and 30 can .* allows 15"):
        estimate(draws, count=16)


def test_a_continuum_is_called_one_and_its_guilds_are_unstable():
    found = estimate(posterior(arc(60, 2 * np.pi * 59 / 60), sd=0.1))
    assert found.summary()["clarity"] == "cuts through a continuum" and found.stability.max() < 0.8
    assert found.summary()["border"] == pytest.approx(1 / 3, abs=0.05)


def test_species_that_differ_only_in_strength_are_one_gradient():
    found = estimate(posterior(np.c_[np.linspace(0.3, 0.8, 12), np.zeros(12)]))
    summary = found.summary()
    assert (summary["clarity"], summary["groups"], summary["border"]) == ("one gradient", 1, None)
    assert summary["captured"] == pytest.approx(summary["captured_by_one"])
    assert found.table()["next_cluster"].isna().all()


def test_niche_guilds_may_be_the_ends_of_a_gradient():
    slopes = np.c_[np.repeat([-0.5, 0.5], 5), np.zeros(10)]
    found = estimate(posterior(np.zeros((10, 2)), slopes=slopes), "niche")
    assert found.labels.tolist() == [0] * 5 + [1] * 5 and "ends of a gradient" in str(found.summary())


@pytest.mark.parametrize(
    ("loadings", "sd", "kinds"),
    [
        ([[0.7]], 0.03, ["unassociated"]),
        ([[0.7], [0.6]], 0.03, ["group"] * 2),
        ([[0.7], [-0.6]], 0.03, ["lone"] * 2),
        (np.zeros((30, 4)), 0.2, ["unassociated"] * 30),
        (np.zeros((4, 2)), 0.0, ["unassociated"] * 4),
        ([[0.7, 0]] * 3 + [[0, 0.7]] * 3, 0.0, ["group"] * 6),
    ],
    ids=["one species", "two alike", "two opposed", "independent", "exactly 0", "exact ties"],
)
def test_the_smallest_and_emptiest_cases(loadings, sd, kinds):
    draws = posterior(loadings, sd)
    found = estimate(draws)
    community = simulate_community(sites=8, species=len(kinds), clusters=1, factors=1, seed=1)[0]
    assert found.table()["kind"].tolist() == kinds
    assert (found.summary()["clarity"] == "no clear groups") == ("group" not in kinds)
    assert cluster_profiles(community, found, draws)["size"].sum() == len(kinds)


def peak_bytes(species):
    """Of guilds and all their figures, from draws that are made as they are read."""
    loadings, labels = planted([species // 4] * 4)

    def read(_, window):
        return np.array([np.random.default_rng(draw).normal(loadings, 0.1) for draw in range(20)[window]], np.float32)

    draws = {"loadings": Derived((1, 20, species, 4), read), "beta": Derived((1, 20, species, 1), None)}
    tracemalloc.start()
    found = estimate(draws)
    assert adjusted_rand(found.table()["cluster"], labels) == 1 and found.stability.min() > 0.99
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_is_linear_in_the_species(monkeypatch):
    monkeypatch.setattr(vectors, "MOST_VALUES", 0)
    monkeypatch.setattr(vectors, "_BLOCK_VALUES", 0)
    monkeypatch.setattr(guilds, "_SEARCHED_SPECIES", 100)
    peak_bytes(100)
    assert peak_bytes(8000) < 4.5 * peak_bytes(2000) < 10 * 2**20


def groupings(loadings, labels, converged=True, share=0.1, design=DESIGN, **model):
    draws = posterior(loadings)
    if labels is not None:
        draws["cluster"] = np.tile(labels, (1, 120, 1))
    if labels is not None and model.get("scatter") != 0:
        draws["within_share"] = np.full((1, 120), share)
    if model.get("model") == "sdm":
        del draws["loadings"]
    community = SimpleNamespace(
        species=names(draws), design=design, niche_design=design, has_niches=design.shape[1] > 1
    )
    return Groupings(community, draws, ModelSettings(**model), 100, lambda: converged)


ANGLES = np.array([0, 0.3, 2.0, 2.3])
FOUR = planted([5] * 4)
ALL_IN_ONE = FOUR[0], np.zeros(20, int)
MOST_IN_ONE = FOUR[0], np.r_[np.zeros(17, int), [1] * 3]
MANY = np.repeat(arc(12, 2 * np.pi * 11 / 12), 4, axis=0), np.repeat(np.arange(12), 4)
SPLIT = np.repeat(0.7 * np.c_[np.cos(ANGLES), np.sin(ANGLES)], 4, axis=0), np.repeat(np.arange(4), 4)
"""Two groups that the mixture cuts in halves, which are distinct but hardly differ."""
BLURRED = arc(48, 2 * np.pi * 47 / 48), MANY[1]


@pytest.mark.parametrize(
    ("case", "fitted", "method", "words"),
    [
        (FOUR, {}, "guilds", ""),
        ((FOUR[0], None), {"model": "lvm"}, "guilds", "by associations"),
        ((FOUR[0], None), {"model": "sdm"}, "guilds", "by niche"),
        (ALL_IN_ONE, {"scatter": 0}, "mixture", "all species in one cluster"),
        (FOUR, {"clusters": 6}, "mixture", "20 species in 4 groups"),
        (FOUR, {"clusters": 6, "converged": False}, "mixture", ""),
        (ALL_IN_ONE, {"clusters": 6}, "guilds", "since the mixture has no group"),
        (ALL_IN_ONE, {"clusters": 6}, "guilds", "--guilds 6 does"),
        (MOST_IN_ONE, {"clusters": 6}, "guilds", "leaves 85% of the species in one cluster that is no group"),
        (MANY, {}, "mixture", "they are distinct, and 6 guilds would carry less"),
        (MANY, {"converged": False}, "guilds", ""),
        (MANY, {"share": 0.4}, "guilds", ""),
        (BLURRED, {}, "guilds", "continuum"),
    ],
)
def test_each_branch_of_the_default(case, fitted, method, words):
    summary = groupings(*case, **fitted).choose(GroupingSettings()).summary()
    assert summary["grouping"] == method and words in str(summary)


@pytest.mark.parametrize(
    ("asked", "method", "groups"),
    [
        ({"grouping": "guilds"}, "guilds", 4),
        ({"guilds": 2}, "guilds", 2),
        ({"guilds_by": "associations", "max_clusters": 3}, "guilds", 3),
        ({"max_clusters": 3}, "mixture", 3),
    ],
)
def test_options_overrule_the_default_but_a_cap_does_not(asked, method, groups):
    found = groupings(*FOUR, clusters=4).choose(GroupingSettings(**asked))
    assert (found.method, found.n_groups) == (method, groups)
    assert groupings(*FOUR).choose(GroupingSettings(loss="binder")).loss == "binder"


@pytest.mark.parametrize(
    ("fitted", "asked", "words"),
    [
        ({}, {"guilds": 3, "loss": "vi"}, "--guilds asks for guilds, but --loss for the mixture"),
        ({}, {"grouping": "guilds", "loss": "vi"}, "--grouping guilds asks for guilds, but --loss"),
        ({}, {"grouping": "mixture", "guilds_by": "niche"}, "--guilds-by asks for guilds, but --grouping mixture"),
        ({}, {"guilds": 5, "max_clusters": 4}, "--guilds 5 is more than --max-clusters 4"),
        ({"model": "lvm"}, {"grouping": "mixture"}, "lvm has no mixture"),
        ({"model": "sdm"}, {"guilds_by": "both"}, "needs associations"),
        ({"design": DESIGN[:, :1]}, {"guilds_by": "niche"}, "needs covariates"),
        ({"model": "sdm", "design": DESIGN[:, :1]}, {}, "neither associations nor niches"),
    ],
)
def test_a_conflict_or_a_part_that_the_run_lacks_is_refused(fitted, asked, words):
    with pytest.raises(InputError, match=words):
        groupings(FOUR[0], None, **fitted).choose(GroupingSettings(**asked))


def test_clusters_that_hardly_differ_lose_to_guilds_though_they_are_distinct_and_twice_as_many():
    clusters = groupings(*SPLIT).choose(GroupingSettings(grouping="mixture"))
    assert clusters.n_groups == 4 and clusters.closeness.border < guilds.DISTINCT
    assert groupings(*SPLIT).choose(GroupingSettings()).n_groups == 2
