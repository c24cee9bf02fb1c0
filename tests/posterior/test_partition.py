import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gjamclust.posterior.clusters.count import ClusterCount
from gjamclust.posterior.clusters.partition import Partition
from gjamclust.posterior.clusters.search import adjusted_rand, distances
from gjamclust.priors.calibration import calibrate


@functools.cache
def all_partitions(species):
    rows = [(0,)]
    for _ in range(species - 1):
        rows = [(*row, label) for row in rows for label in range(max(row) + 2)]
    return np.array(rows)


def reference_loss(candidates, draw, loss):
    """From the definitions, through each species' own cluster."""
    ours, theirs = candidates[:, :, None] == candidates[:, None, :], draw[:, None] == draw
    if loss == "binder":
        return (ours != theirs).sum(axis=(1, 2)) / 2
    return np.log2(ours.sum(axis=2) * theirs.sum(axis=1) / (ours & theirs).sum(axis=2) ** 2).mean(axis=1)


def noisy_draws(random, species, count):
    """A posterior with several modes and noise around each."""
    modes = random.integers(random.integers(2, 6), size=(random.integers(1, 5), species))
    draws = modes[random.integers(len(modes), size=count)]
    return np.where(
        random.random(draws.shape) < random.uniform(0, 0.6), random.integers(species, size=draws.shape), draws
    )


def estimate(draws, loss="vi"):
    return Partition.estimate({"cluster": draws[None]}, [f"s{j}" for j in range(draws.shape[1])], loss)


@pytest.mark.parametrize("loss", ["vi", "binder"])
def test_distances_follow_the_definition(loss):
    candidates, draw = all_partitions(6), np.array([0, 0, 1, 2, 1, 0])
    np.testing.assert_allclose(distances(draw, candidates, loss), reference_loss(candidates, draw, loss), atol=1e-12)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([1, 2, 5, 7, 8, 9]), st.sampled_from(["vi", "binder"]))
def test_search_finds_the_enumerated_optimum(seed, species, loss):
    draws = noisy_draws(np.random.default_rng(seed), species, 25)
    candidates = all_partitions(species)
    labels = [np.unique(draw, return_inverse=True)[1] for draw in draws]
    best = np.mean([distances(draw, candidates, loss) for draw in labels], axis=0).min()
    found = estimate(draws, loss)
    assert found.expected_loss == pytest.approx(best, abs=1e-9)


def test_search_goes_beyond_the_sampled_partitions():
    random, truth = np.random.default_rng(1), np.repeat(np.arange(6), 10)
    draws = np.where(random.random((200, 60)) < 0.25, random.integers(12, size=(200, 60)), truth)
    assert distances(truth, draws, "vi").min() > 0
    assert adjusted_rand(estimate(draws).labels, truth) == 1


def test_certainty_similarity_and_ball_of_a_worked_case():
    draws = np.array([[0, 0, 0, 1]] * 14 + [[0, 0, 1, 1]] * 3 + [[0, 0, 1, 2]] * 2 + [[0, 1, 2, 3]])
    found = estimate(draws, "binder")
    table = found.table()
    assert table["cluster"].tolist() == [1, 1, 1, 2]
    assert table["certainty"].tolist() == pytest.approx([0.825, 0.825, 0.7, 0.85])
    assert table["next_similarity"].tolist() == pytest.approx([0, 0, 0.15, 0.05])
    assert found.similarity().loc["s0", "s1"] == pytest.approx(0.95)
    ball = found.credible_ball(0.8)
    assert ball.radius == 2
    assert ball.bounds["coarsest"].tolist() == [1, 1, 1, 2] and ball.bounds["finest"].tolist() == [1, 1, 2, 3]


def test_adjusted_rand_of_a_worked_case():
    assert adjusted_rand(np.array(list("aabb")), np.array([0, 0, 1, 2])) == pytest.approx(4 / 7)
    assert adjusted_rand(np.zeros(5), np.ones(5)) == 1


@pytest.mark.parametrize(("sampled", "words"), [(58, "ask for more"), (2, "ask for fewer"), (17, "do not contradict")])
def test_conflict_with_the_prior_is_named(sampled, words):
    count = ClusterCount.from_draws({"n_clusters": np.full((2, 5), sampled)}, calibrate("py_c", 111, 16))
    assert words in str(count)
    assert count.table().loc[sampled, "posterior"] == 1


def test_the_prior_of_k_is_that_of_the_species_that_are_not_null():
    prior, loadings = calibrate("py_c", 82, 16), np.ones((1, 5, 82, 2))
    loadings[:, :, 12:] = 0
    draws = {"n_clusters": np.full((1, 5), 3), "scatter": np.ones((1, 5)), "loadings": loadings}
    count = ClusterCount.from_draws(draws, prior)
    assert prior.interval()[0] > 3 and not count.contradicts_prior
    assert "for the 12 species" in str(count) and count.table()["prior"].iloc[:12].sum() == pytest.approx(1)
