"""The factor models' posteriors against independent references."""

import dataclasses
import functools

import numpy as np
import pytest

from gjamclust.models.factor import FactorModel
from gjamclust.models.sampler import Schedule
from gjamclust.settings.model import ModelSettings
from tests.models.factor_prior import community_of, draw_partition, marginal_log_likelihood
from tests.models.plain_gibbs import plain_gibbs
from tests.montecarlo import two_sample_z, z_scores

LIMIT = 4.2
CLUSTERED = [("dp", "urn"), ("dp_c", "urn"), ("py_c", "urn"), ("dp", "stick"), ("dp_c", "stick")]


def sample(model, draws, thin=1):
    schedule = Schedule(300, thin)
    return model.advance(model.init(3, 0), schedule.sweeps_for(draws), schedule)[1]


def build(community, model, clusters, **settings):
    clusters = clusters if model in ("dp_c", "py_c") else None
    return FactorModel.build(community, ModelSettings(model=model, clusters=clusters, **settings))


def with_extra_atoms(model):
    """A wrong urn, which offers new atoms too readily."""
    return dataclasses.replace(model, prior=dataclasses.replace(model.prior, atoms=2 * model.prior.atoms))


def _no_data_z(model, law):
    counts = sample(model, 15_000, thin=2)["n_clusters"]
    below = np.cumsum(law)
    (sizes,) = np.nonzero((below > 0.02) & (below < 0.98))
    return np.abs(z_scores(counts[:, None] <= sizes + 1, below[sizes])).max()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"allocation": allocation}) for name, allocation in CLUSTERED),
        ("py_c", {"discount": 0.8}),  # alpha is negative
        ("py_c", {"discount": 0.25, "atoms": 6}),
    ],
)
def test_without_data_and_null_cluster_k_follows_its_exact_law(name, settings):
    model = build(community_of(np.full((2, 14), np.nan), np.ones((2, 1))), name, 4, factors=1, **settings)
    model = dataclasses.replace(model, factor_constants=model.factor_constants._replace(null_weight=0.0))
    assert _no_data_z(model, model.prior.pmf) < LIMIT
    assert _no_data_z(with_extra_atoms(model), model.prior.pmf) > LIMIT


PARTITIONS = np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [0, 1, 2]])
TINY = np.repeat([[1, 1, 0], [0, 0, 1], [1, 1, 1], [0, 0, 0], [1, 0, 1]], [4, 3, 2, 2, 1], axis=0)


@functools.cache
def tiny_evidence(hyper, trend_variance, draws=60_000):
    """Each partition's likelihood at draws of everything else from the prior, in 20 batches."""
    rng = np.random.default_rng(5)
    precision = rng.chisquare(1 + hyper.degrees, (draws, 1)) / (
        hyper.intercept_floor + rng.exponential(hyper.intercept_mean, (draws, 1))
    )
    precision = precision * rng.gamma(hyper.tail / 2, 2 / hyper.tail, (draws, 3))
    pooled = rng.normal(0, np.sqrt(hyper.mean_variance), (draws, 1)) + rng.normal(0, precision**-0.5)
    atoms = rng.standard_normal((draws, 3)) * np.sqrt(0.5 / rng.chisquare(3, (draws, 1)))
    trend = rng.normal(0, np.sqrt(trend_variance), (draws, 1))
    each = [marginal_log_likelihood(TINY, pooled + trend * atoms[:, labels], atoms[:, labels]) for labels in PARTITIONS]
    return np.exp(each).reshape(len(PARTITIONS), 20, -1).mean(axis=2).T


def _which(labels):
    together = labels[:, :, None] == labels[:, None]
    return np.stack([(together == (row[:, None] == row)).all(axis=(1, 2)) for row in PARTITIONS], axis=1)


@pytest.mark.parametrize(("name", "allocation"), CLUSTERED)
def test_the_partition_matches_enumeration(name, allocation):
    model = build(community_of(TINY, np.ones((len(TINY), 1))), name, 1.7, factors=1, scatter=0, allocation=allocation)
    rng = np.random.default_rng(6)
    prior = _which(np.array([draw_partition(rng, model.prior)[0] for _ in range(20_000)]))
    joint = tiny_evidence(model.constants, model.factor_constants.trend_variance) * prior.reshape(
        20, -1, len(PARTITIONS)
    ).mean(axis=1)
    expected = joint.sum(axis=0) / joint.sum()
    error = (joint - expected * joint.sum(axis=1, keepdims=True)).std(axis=0, ddof=1) * np.sqrt(20) / joint.sum()
    assert np.abs(z_scores(_which(sample(model, 30_000)["cluster"]), expected, error)).max() < LIMIT
    assert np.abs(z_scores(_which(sample(with_extra_atoms(model), 30_000)["cluster"]), expected, error)).max() > LIMIT


def _identified(beta, loadings, clusters):
    correlation = (loadings @ loadings.transpose(0, 2, 1))[:, *np.triu_indices(beta.shape[1], 1)]
    first = np.column_stack([beta.reshape(len(beta), -1), correlation])
    return np.column_stack([first, first**2, clusters])


@pytest.mark.parametrize(("name", "factors", "scatter"), [("sdm", 0, None), ("lvm", 2, None), ("dp_c", 2, 0)])
def test_the_tuned_sweep_matches_plain_gibbs(name, factors, scatter):
    rng = np.random.default_rng(7)
    design = np.column_stack([np.ones(40), rng.normal(10, 3, 40)])
    latent = np.outer(design[:, 1] - 10, [0.2, 0.1, -0.2, 0.0, 0.3]) + np.outer(rng.normal(size=40), [1, 1, -1, 0, 0.5])
    presences = latent + rng.normal(size=latent.shape) > [0, 0.5, 0, -0.5, 1]
    model = build(community_of(presences, design), name, 2.5, factors=factors or None, scatter=scatter)
    model = dataclasses.replace(model, factor_constants=model.factor_constants._replace(atom_scale_mean=0.0))
    terms, prior = model.data.units.terms, model.prior
    clustering = {"atoms": prior.atoms, "alpha_prior": (prior.alpha_shape, prior.alpha_rate)} if prior else {}
    plain = plain_gibbs(
        rng,
        presences,
        design @ terms.T,
        factors,
        model.constants,
        model.factor_constants.trend_variance,
        16_000,
        **clustering,
    )
    beta, loadings, clusters = (np.array(values)[400:] for values in zip(*plain, strict=True))
    reference = _identified(beta @ terms, loadings, clusters)

    def worst_z(model):
        draws = sample(model, 10_000)
        tuned = _identified(
            draws["beta"], draws.get("loadings", np.zeros((10_000, 5, 0))), draws.get("n_clusters", np.full(10_000, 5))
        )
        return np.abs(two_sample_z(tuned, reference)).max()

    assert worst_z(model) < LIMIT
    model.data.design[:, 1] *= 0.9  # The blocked update now wrongly takes X'X for n I.
    assert worst_z(model) > LIMIT
