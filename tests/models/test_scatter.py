"""Loadings that scatter around their atoms: the moves given the loadings, and what a fit finds."""

import dataclasses
import itertools

import numpy as np
import pytest
from scipy import special, stats

from gjamclust.models import factor_sweep
from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.factor import partition, rooms, split_merge
from gjamclust_kernels.jit import lean
from tests.models.factor_prior import community_of, small_model
from tests.montecarlo import two_sample_z, z_scores

LIMIT = 4.2
LOADINGS = np.array([[0.9, 0.1], [0.5, 0.4], [-0.4, 0.6], [-0.1, 0.9], [0.3, -0.3]])
COVARIANCE = np.array([[0.5, 0.1], [0.1, 0.3]])


@lean
def _scan(species, own, allocation, work, out, stream):
    for draw in range(len(out)):
        rooms.deal(own, allocation.rooms, allocation.deal_work, stream)
        partition.scan_labels(species, own, allocation.rooms, allocation.urn, allocation.choices, work, stream)
        for j in range(out.shape[1]):
            out[draw, j] = own.labels[j]


@lean
def _split_and_merge(species, own, sizes, urn, scale_matrix, work, out, tally, stream):
    for draw in range(len(out)):
        split_merge.split_or_merge(species, own, sizes, urn, scale_matrix, 9.0, work, tally, stream)
        for j in range(out.shape[1]):
            out[draw, j] = own.labels[j]


def _together(labels):
    first, second = np.triu_indices(labels.shape[1], 1)
    return labels[:, first] == labels[:, second]


def _between(labels, scatter):
    return scatter * np.eye(len(labels)) + (1 - scatter) * (labels[:, None] == labels)


def _normal(between):
    return stats.multivariate_normal.logpdf(LOADINGS.ravel(), cov=np.kron(between, COVARIANCE))


def _scale_matrix(between):
    return 0.3 * np.eye(2) + LOADINGS.T @ np.linalg.solve(between, LOADINGS)


def _matrix_t(between):
    """With D inverse Wishart(4, 0.3 I)."""
    return -np.linalg.slogdet(between)[1] - 4.5 * np.linalg.slogdet(_scale_matrix(between))[1]


def _worst_z(labels, log_density, scatter):
    """Against the chance of each pair to share an atom, over all labellings by 4 atoms under alpha = 5."""
    labellings = np.array(list(itertools.product(range(4), repeat=len(LOADINGS))))
    densities = [
        log_density(_between(one, scatter)) + special.gammaln(np.bincount(one, minlength=4) + 5 / 4).sum()
        for one in labellings
    ]
    return np.abs(z_scores(_together(labels), special.softmax(densities) @ _together(labellings))).max()


def _five_species(room_count=1):
    model = small_model({"model": "dp", "factors": 2, "atoms": 4}, ("presence",) * 5)
    state = model.init(1, 0) | {"loadings": LOADINGS, "atom_precision": np.linalg.inv(COVARIANCE)}
    state |= {"scatter": np.array([0.2]), "rooms": np.array([room_count])}
    return factor_sweep.unpack(state, model.prior, "urn"), np.zeros((200_000, 5), int), np.ones(1, np.uint64)


@pytest.mark.parametrize("room_count", [1, 2])
def test_the_scan_of_the_labels_matches_enumeration(room_count):
    chain, labels, stream = _five_species(room_count)
    work = partition.new_partition_work(chain.species.columns, 5, 4)
    _scan(chain.species, chain.atoms, chain.allocation, work, labels, stream)
    assert _worst_z(labels, _normal, 0.2) < LIMIT < _worst_z(labels, _normal, 0.25)


def test_splits_and_merges_match_enumeration():
    chain, labels, stream = _five_species()
    start, work = chain.atoms.labels, split_merge.new_split_work(chain.species.columns, 5)
    given = np.bincount(start, minlength=4), chain.allocation.urn, _scale_matrix(_between(start, 0.2))
    _split_and_merge(chain.species, chain.atoms, *given, work, labels, np.zeros(2, int), stream)
    assert _worst_z(labels, _matrix_t, 0.2) < LIMIT < _worst_z(labels, _matrix_t, 0.3)


def test_without_data_the_scatter_and_the_scale_follow_their_priors():
    community = community_of(np.full((2, 8), np.nan), np.ones((2, 1)))
    model = FactorModel.build(community, ModelSettings(factors=2))
    draws = model.advance(model.init(1, 0), 40_000, Schedule(1000, 2))[1]
    shares = np.array([0.1, 0.5, 0.9])
    assert np.abs(z_scores(draws["scatter"][:, None] < shares, shares)).max() < LIMIT
    assert np.abs(z_scores(draws["atom_scale"][:, None] < -0.5 * np.log1p(-shares), shares)).max() < LIMIT


def _grouped(rng, sites, spread):
    """36 species in four groups."""
    labels = np.arange(36) % 4
    loadings = np.array([[1.0, 0, 0], [0, 1, 0], [0, 0, 1], [-0.7, -0.7, 0]])[labels] + rng.normal(0, spread, (36, 3))
    latent = rng.standard_normal((sites, 3)) @ loadings.T + rng.standard_normal((sites, 36))
    return community_of(latent > 0.5, np.ones((sites, 1))), labels


def test_scatter_finds_the_groups_that_exact_ties_break_up():
    community, labels = _grouped(np.random.default_rng(1), 1000, 0.15)

    def draws(**settings):
        model = FactorModel.build(community, ModelSettings(**settings))
        return model.advance(model.init(1, 1), 1200, Schedule(600, 3))[1]

    scattered, tied = draws(), draws(scatter=0)
    assert np.mean((_together(scattered["cluster"]).mean(axis=0) > 0.5) == _together(labels[None])) > 0.98
    assert scattered["n_clusters"].mean() < 7 and tied["n_clusters"].mean() > 9
    assert 0.03 < scattered["within_share"].mean() < 0.2


def test_independent_species_join_the_null_cluster_and_leave_the_groups_whole():
    rng = np.random.default_rng(3)
    grouped, labels = _grouped(rng, 800, 0.15)
    community = community_of(np.c_[grouped.values, rng.random((800, 20)) < 0.3], grouped.design)
    model = FactorModel.build(community, ModelSettings(factors=4))
    draws = model.advance(model.init(1, 1), 1200, Schedule(600, 3))[1]
    null = ~draws["loadings"].any(axis=2)
    assert null[:, 36:].mean() > 0.9 and not null[:, :36].any()
    assert np.mean((_together(draws["cluster"][:, :36]).mean(axis=0) > 0.5) == _together(labels[None])) > 0.98
    np.testing.assert_array_equal(draws["n_clusters"], draws["cluster"].max(axis=1))


def test_at_the_floor_of_the_scatter_float32_gives_the_posterior_of_exact_ties():
    community, _ = _grouped(np.random.default_rng(2), 300, 0.0)

    def correlations(scatter):
        model = FactorModel.build(community, ModelSettings(scatter=scatter, factors=3, clusters=4))
        constants = model.factor_constants._replace(atom_scale_mean=0.0, null_weight=0.0)
        model = dataclasses.replace(model, factor_constants=constants)
        draws = model.advance(model.init(1, 1), 6600, Schedule(600, 2))[1]
        assert not draws["failed_expansions"].any()
        return np.einsum("df,djf->dj", draws["loadings"][:, 0], draws["loadings"][:, 1:9])

    assert np.abs(two_sample_z(correlations(1e-4), correlations(0))).max() < LIMIT


def test_the_within_share_is_that_of_the_stored_loadings():
    model = small_model({"factors": 2})
    draws = model.advance(model.init(1, 0), 40, Schedule(0, 4))[1]
    for labels, loadings, share in zip(draws["cluster"], draws["loadings"], draws["within_share"], strict=True):
        within = sum(np.sum((loadings[labels == k] - loadings[labels == k].mean(axis=0)) ** 2) for k in set(labels))
        assert share == pytest.approx(within / np.sum((loadings - loadings.mean(axis=0)) ** 2), abs=1e-4)
