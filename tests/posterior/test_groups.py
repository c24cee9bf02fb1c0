import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster import hierarchy

from gjamclust.posterior import associations
from gjamclust.posterior.clusters import groups
from gjamclust.posterior.clusters.groups import Estimates
from gjamclust.posterior.clusters.profiles import cluster_profiles
from gjamclust.posterior.clusters.search import adjusted_rand
from gjamclust.posterior.clusters.vectors import SpeciesVectors
from gjamclust.posterior.convergence import MATES_RHAT
from gjamclust.posterior.correlation import species_pairs
from gjamclust.posterior.diagnostics import mates_rhat
from gjamclust.report.figures.pairs import correlation, strongest_then_first
from gjamclust.simulation.community import simulate_community


def posterior(centres, labels, sd=0.02, **scalars):
    """Draws around these loadings, each turned at random, with a partition that is certain."""
    random, centres = np.random.default_rng(0), np.array(centres, float)
    turns = np.linalg.qr(random.normal(size=(200, centres.shape[1], centres.shape[1])))[0]
    draws = {
        "loadings": random.normal(centres, sd, (200, *centres.shape)) @ turns,
        "cluster": np.tile(labels, (200, 1)),
        "beta": np.tile(np.arange(3.0 * len(labels)).reshape(-1, 3), (200, 1, 1)),
        **{name: np.full(200, value) for name, value in scalars.items()},
    }
    return {name: values[None] for name, values in draws.items()}


def estimates(draws, atoms=100):
    return Estimates(SpeciesVectors(draws), [f"s{j}" for j in range(draws["beta"].shape[2])], atoms)


# Five species that go with nothing, a group of three, a lone species, and a group of two.
CENTRES = [[0, 0, 0.15]] * 5 + [[0.7, 0, 0]] * 3 + [[0.1, -0.6, 0]] + [[0, 0.6, 0]] * 2
LABELS = [0] * 5 + [1] * 3 + [2] + [3] * 2


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_clusters_join_as_by_wards_method_on_the_rows_of_the_correlations(seed, clusters):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(clusters), random.integers(clusters, size=15)]
    principal = associations.principal_loadings(random.normal(size=(clusters, 3))[labels][:, :, None])
    tree = hierarchy.linkage(principal @ principal.T, "ward")
    pairs, costs = groups.merges(principal, labels)
    np.testing.assert_allclose(costs, tree[15:, 2] ** 2 / 2, rtol=1e-6)
    for most in range(1, clusters + 1):
        assert adjusted_rand(groups.cut(labels, pairs, most), hierarchy.fcluster(tree, most, "maxclust")) == 1


def test_clusters_that_are_all_alike_still_join():
    labels = np.arange(9)
    assert len(set(groups.cut(labels, groups.merges(np.full((9, 2), 0.3), labels)[0], 4))) == 4


def test_a_cap_joins_a_species_to_its_like_and_not_to_the_largest_cluster():
    draws = posterior([[0.7, 0]] * 8 + [[-0.6, 0.2]] * 2 + [[-0.5, 0.4]], [0] * 8 + [1] * 2 + [2])
    assert estimates(draws).partition(most=2).labels.tolist() == [0] * 8 + [1] * 3
    assert estimates(draws, atoms=2).partition(most=5).n_clusters == 2
    assert not estimates(draws).partition(most=3).merged


def test_a_sure_but_tiny_correlation_is_not_supported_and_makes_no_group():
    draws = posterior(CENTRES, LABELS, within_share=0.1)
    found = estimates(draws).partition()
    pairs = species_pairs(draws, found.species, 0.95)
    assert pairs.loc[("s0", "s1"), "lower"] > 0 and not pairs.loc[("s0", "s1"), "supported"]
    assert pairs.loc[("s5", "s8"), "supported"]
    table = found.table()
    assert table["cluster"].tolist() == [4] * 5 + [1] * 3 + [3] + [2] * 2
    assert table["kind"].tolist() == ["unassociated"] * 5 + ["group"] * 3 + ["lone"] + ["group"] * 2
    assert found.names().tolist() == ["1: 3 species", "2: 2 species", "3: s8", "4: 5 species, unassociated"]
    assert found.order(np.arange(11), np.eye(11))[5] == 8
    assert "5 species in 2 groups, 1 lone species and 5 species associated with nothing" in str(found.summary())


@pytest.mark.parametrize(
    ("labels", "share", "words"),
    [
        (LABELS, 0.01, "as good as tied"),
        (LABELS, 0.2, "clear"),
        (LABELS, 0.5, "loose"),
        (LABELS, 0.7, "no clear groups"),
        (LABELS, np.linspace(0.1, 0.9, 200), "no clear groups"),
        ([0] * 11, 0.2, "no clear groups"),
    ],
)
def test_the_summary_says_how_clear_the_groups_are(labels, share, words):
    draws = posterior(CENTRES, labels, within_share=share)
    found = estimates(draws).partition().summary()
    assert found["clarity"] == words and f"are {words}:" in str(found)


def test_joined_groups_are_not_called_as_clear_as_their_parts():
    draws = posterior(CENTRES, LABELS, within_share=0.2)
    found = estimates(draws).partition(most=3).summary()
    assert found["clarity"] == "joined" and "looser than those, which are clear: 20%" in str(found)


@pytest.mark.parametrize(("own", "kind"), [(0.1, "remainder"), (0.6, "group")])
def test_the_largest_cluster_is_a_remainder_unless_it_is_more_correlated_than_all_pairs(own, kind):
    found = estimates(posterior([[0.4, own, 0]] * 7 + [[0.4, 0, 0.6]] * 3, [0] * 7 + [1] * 3)).partition()
    assert found.table()["kind"].tolist() == [kind] * 7 + ["group"] * 3
    assert found.groups[:7].any() == (kind == "group") and found.summary()["remainder"] == 7 * (kind == "remainder")


def test_profiles_of_a_worked_case():
    community = simulate_community(sites=8, species=11, seed=1)[0]
    community.values[:] = 0
    community.values[2, 5:8] = community.values[6, 5:7] = community.values[4] = 1
    traits = pd.DataFrame({"height": np.arange(11.0), "form": list("aaaaabccddd"), "name": list("abcdefghijk")})
    known = estimates(posterior(CENTRES, LABELS))
    table = cluster_profiles(community, known.partition(), known.draws, traits)
    assert table["kind"].tolist() == ["group", "group", "lone", "unassociated"]
    assert table["correlation"].tolist() == pytest.approx([0.49, 0.36, np.nan, 0.0225], abs=0.005, nan_ok=True)
    assert table.loc[1].drop(["kind", "correlation"]).to_dict() == {
        "size": 3,
        "certainty": 1,
        "stability": 1,
        "prevalence": pytest.approx(1 / 3),
        "response_x1": 19,
        "response_x2": 20,
        "trait_height": 6,
        "trait_form": "c",
        "typical_sites": "site3, site7",
        "members": "s5, s6, s7",
    }


def test_chains_that_agree_on_the_number_of_clusters_but_not_on_their_members_are_seen():
    random = np.random.default_rng(1)
    modes = np.array([np.arange(30) // 10, np.arange(30) % 3])
    noise = random.integers(3, size=(4, 200, 30))
    agreeing = np.where(random.random(noise.shape) < 0.3, noise, modes[0])
    stuck = np.where(random.random(noise.shape) < 0.3, noise, modes[[0, 0, 0, 1], None])
    assert mates_rhat(agreeing).max() < MATES_RHAT < mates_rhat(stuck).min()


@pytest.mark.parametrize(
    ("centres", "sd", "too_few"),
    [
        ([[0.7, 0]] * 3 + [[0, 0.5]] * 3, 0.02, True),
        ([[0.7, 0]] * 6, 0.02, False),
        ([[0, 0]] * 6, 0.2, False),
        ([[0.7, 0]] * 2 + [[0, 0.5]], 0.02, False),
    ],
    ids=["in use", "one to spare", "nothing to find", "no more possible"],
)
def test_the_factors_are_too_few_only_if_the_last_is_at_work(centres, sd, too_few):
    assert associations.factor_use(posterior(centres, [0] * len(centres), sd))["too_few"] is too_few


def test_noise_is_drawn_pale():
    species = pd.Index(list("abcd"))
    pairs = species_pairs(posterior([[0.1, 0]] * 4, [0] * 4), species, 0.95)
    assert correlation(pairs, species, np.arange(4), None).figure.axes[0].images[0].get_clim() == pytest.approx(
        (-0.3, 0.3)
    )


def test_the_network_keeps_the_strongest_links_among_the_last_clusters():
    centres = np.r_[np.full((20, 2), 0.3), [[0.9, 0], [-0.9, 0]]]
    known = estimates(posterior(centres, np.arange(22)))
    kept = strongest_then_first(known.partition().strongest(), 3)
    assert kept.tolist() == [0, 20, 21]


def test_the_table_has_each_species_probability_of_being_null():
    draws = posterior(CENTRES, LABELS)
    draws["loadings"][0, :, 0] = draws["loadings"][0, ::4, 1] = 0
    assert estimates(draws).partition().table()["p_null"].tolist() == [1, 0.25] + [0] * 9
