"""The pilot that chooses the number of factors."""

import numpy as np
import pytest

import gjamclust as gc
from gjamclust.models import factor_count
from gjamclust.models.factor import FactorModel
from gjamclust.settings.model import ModelSettings
from tests.models.factor_prior import community_of


def blocks(count, sites=500, species=60, seed=0):
    """Presences of species in equal blocks, correlated 0.6 within each. With no block they are independent."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(sites, species))
    if count:
        latent += 1.5**0.5 * rng.normal(size=(sites, count))[:, np.arange(species) % count]
    return community_of(latent > 0, np.ones((sites, 1)))


@pytest.mark.parametrize(("true", "chosen"), [(0, [2]), (4, [4, 5]), (14, [15])])
def test_the_pilot_takes_one_factor_more_than_there_are(true, chosen):
    model = FactorModel.build(blocks(true), ModelSettings()).after_pilot()
    assert model.factors in chosen and model.factor_choice == "chosen"


@pytest.mark.parametrize("species", [8, 400])
def test_only_factors_that_keep_their_direction_are_firm_however_each_draw_is_rotated(species):
    rng = np.random.default_rng(1)
    loadings = rng.normal(0, 0.05, (60, species, 4))
    loadings[..., :2] = np.linalg.qr(rng.normal(size=(species, 2)))[0] * species**0.5
    rotations = np.linalg.qr(rng.normal(size=(60, 4, 4)))[0]
    assert factor_count.count_firm_and_large(loadings @ rotations) == (2, 2)


@pytest.mark.parametrize("wandering", [0.1, 0.3])
def test_tiny_factors_beside_wandering_ones_are_neither_firm_nor_large(wandering):
    rng = np.random.default_rng(2)
    loadings = rng.normal(0, 0.01, (60, 12, 6))
    loadings[..., :2] += 2 * np.eye(12, 2) + rng.normal(0, wandering, (60, 12, 2))
    assert factor_count.count_firm_and_large(loadings) == (2, 2)


@pytest.mark.parametrize(("species", "chosen"), [(1, 1), (2, 1), (3, 2), (12, 11), (500, 25)])
def test_the_choice_stops_at_its_cap(species, chosen):
    assert factor_count.choose(species, lambda tried: np.tile(9 * np.eye(species, tried), (5, 1, 1))) == chosen


@pytest.mark.parametrize(
    ("settings", "factors", "choice"),
    [
        ({"scatter": 0}, 5, "given"),
        ({"scatter": 0, "factors": "auto"}, 10, "pending"),
        ({"factors": 3}, 3, "given"),
        ({"model": "sdm"}, 0, "given"),
    ],
)
def test_only_auto_needs_a_pilot(settings, factors, choice):
    model = FactorModel.build(blocks(0, sites=20), ModelSettings(**settings))
    assert (model.factors, model.factor_choice) == (factors, choice)


def test_the_choice_is_stored_and_depends_on_no_seed(tmp_path, monkeypatch):
    values = blocks(3, sites=200, species=18).values
    short = {"chains": 1, "warmup": 10, "draws": 5, "jobs": 1}
    first, second = (gc.fit(values, seed=seed, out=tmp_path / f"{seed}.h5", **short) for seed in (1, 2))
    assert first.sampler.factors == second.sampler.factors == first.draws["loadings"].shape[-1] < 10
    monkeypatch.delattr(factor_count, "choose")
    assert gc.resume(tmp_path / "1.h5", draws=8).draws["loadings"].shape == (1, 8, 18, first.sampler.factors)
