"""Predictions and scores of species with a hurdle, against brute force in SciPy."""

import dataclasses
import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, logit

from gjamclust.data.community import Community
from gjamclust.data.hurdle import responses_of, with_hurdles
from gjamclust.data.sites import Sites
from gjamclust.posterior.hurdle import amount_draws
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.fitted import DrawsWithEffects
from gjamclust.prediction.communities import communities
from gjamclust.prediction.loo import log_likelihood
from gjamclust.prediction.predictor import Predictor
from tests.posterior.quadrature import DESIGN, GRID, NAN, WEIGHTS, repeated
from tests.posterior.structured import NEW, MadeUp

TYPES = ("abundance", "presence", "fraction", "abundance")
VALUES = np.array(
    [[0, 1, 0.4, 1.0], [2.5, 0, 0, 0.3], [40, 1, 1, 2.0], [0.1, NAN, 0.02, 0.5], [NAN, 0, NAN, NAN], [0, 0, 0, 0.2]]
)
SITES = Sites(tuple("abcdef"), DESIGN, None)
COMMUNITY = Community(SITES, tuple("ABCD"), VALUES, TYPES, ("Intercept", "x"), hurdle_species=("A", "C"))
SECOND_ROWS = [4, 1, 5, 3]
LARGEST = 40.0
NORMALS = np.linspace(-7, 7, 141)[:, None]


def by_row():
    """Two draws of six latent rows. The parts of A are correlated by about 0.75, and those of C by about -0.6."""
    random = np.random.default_rng(1)
    angles = np.array([0.0, 0.8, 1.5, 2.5, 0.3, 4.2]) + random.normal(0, 0.1, (1, 2, 6))
    return {
        "beta": random.normal(0, 0.5, (6, 2)) + random.normal(0, 0.1, (1, 2, 6, 2)) + np.outer(np.eye(6)[4], [1, 0]),
        "loadings": np.array([0.9, 0.7, 0.8, 0.6, 0.88, 0.8])[:, None] * np.stack([np.cos(angles), np.sin(angles)], -1),
        "scale": np.array([1, 1, 1, 1.2, 1.5, 2.5]) ** random.uniform(0.9, 1.1, (1, 2, 6)),
    }


def stored(rows, second=SECOND_ROWS):
    own = {name: rows[name] for name in ("beta", "loadings", "scale")}
    amounts = {f"amount_{name}": values[:, :, second] for name, values in own.items()}
    return rows | {name: values[:, :, : len(second)] for name, values in own.items()} | amounts


ROWS = by_row()
DRAWS = stored(ROWS)


@functools.cache
def laws(draw, site):
    """Each latent row's law given the site scores of the grid, on its link."""
    beta, loadings, scale = (ROWS[name][0, draw] for name in ("beta", "loadings", "scale"))
    means, sds = (beta @ DESIGN[site])[:, None] + loadings @ GRID, np.sqrt(1 - (loadings**2).sum(axis=1))
    return tuple(stats.norm(unit * mean, unit * sd) for unit, mean, sd in zip(scale, means, sds, strict=True))


def link_and_slope(species, value):
    if species == 2:
        return logit(0.975 * value), 1 / (value * (1 - 0.975 * value))
    return (np.log(value), 1 / value) if value <= LARGEST else (np.log(LARGEST) + value / LARGEST - 1, 1 / LARGEST)


def chance(law, species, value, kind="log_score"):
    """The probability or density of a value on the grid, or that of a lower one, or of one no higher."""
    first, second = law[species], law[SECOND_ROWS[species]]
    if np.isnan(value):
        return np.full(WEIGHTS.shape, float(kind != "below"))
    if value == 0:
        return first.cdf(0) * (kind != "below")
    if species == 1:
        return {"log_score": first.sf(0), "below": first.cdf(0), "up_to": np.ones_like(WEIGHTS)}[kind]
    if species == 3:
        return first.pdf(value) if kind == "log_score" else first.cdf(value)
    link, slope = link_and_slope(species, value)
    full = species == 2 and value == 1
    if kind == "log_score":
        return first.sf(0) * (second.sf(link) if full else second.pdf(link) * slope)
    return first.cdf(0) + first.sf(0) * (1.0 if full and kind == "up_to" else second.cdf(link))


@functools.cache
def mean(law, species):
    """A hurdle's expected value on the grid."""
    second = law[SECOND_ROWS[species]]
    links = second.mean() + second.std() * NORMALS
    amounts = np.minimum(expit(links) / 0.975, 1)
    if species == 0:
        amounts = np.where(links < np.log(LARGEST), np.exp(links), LARGEST * (1 + links - np.log(LARGEST)))
    return law[species].sf(0) * (amounts * stats.norm.pdf(NORMALS)).sum(axis=0) * 0.1


def expected(of_species, species, others=False):
    """By site, draw and species, the mean over the grid of `of_species(law, site, j)`, perhaps given the others."""
    found = np.zeros((6, 2, len(species)))
    for site, draw in np.ndindex(6, 2):
        law = laws(draw, site)
        known = np.array([chance(law, j, VALUES[site, j]) if others else np.ones_like(WEIGHTS) for j in range(4)])
        for column, j in enumerate(species):
            weights = WEIGHTS * np.delete(known, j, axis=0).prod(axis=0)
            found[site, draw, column] = weights @ of_species(law, site, j) / weights.sum()
    return found


def predictor(part=None, times=1, **options):
    community, draws = dataclasses.replace(COMMUNITY, part=part), repeated(DRAWS, times)
    return Predictor(Posterior(community, amount_draws(community, draws) if part == "amount" else draws), **options)


def test_every_abundance_and_fraction_gets_a_hurdle():
    assert (
        with_hurdles(COMMUNITY).hurdle_species == ("A", "C", "D")
        and COMMUNITY.rows_of("amount").tolist() == SECOND_ROWS
    )


@pytest.mark.parametrize("others", [False, True])
def test_means_and_chances_are_those_of_brute_force(others):
    """Given the others, neither of a species' own rows may count."""
    known, tolerance = (VALUES, 0.01) if others else (None, 2e-3)
    scored = np.where(VALUES == 2.5, 100, VALUES)  # One amount lies beyond the largest that was fitted.
    kinds = ("log_score", "below", "up_to")
    found = predictor(particles=8192).average(SITES, ("mean", "presence", *kinds), known, scored)
    means = expected(lambda law, site, j: mean(law, j), [0, 2], others)
    np.testing.assert_allclose(found["mean"][:, [0, 2]], means.mean(axis=1), rtol=tolerance)
    presences = expected(lambda law, site, j: law[j].sf(0), range(4), others)
    np.testing.assert_allclose(found["presence"], presences.mean(axis=1), rtol=tolerance)
    found["log_score"] = np.exp(found["log_score"])
    for kind in kinds:
        chances = expected(lambda law, site, j, kind=kind: chance(law, j, scored[site, j], kind), range(4), others)
        np.testing.assert_allclose(found[kind], chances.mean(axis=1), rtol=tolerance, atol=1e-6)


def test_the_parts_multiply_to_the_mean():
    presence, amount, whole = (predictor(part).each_draw(SITES, "mean") for part in ("presence", "amount", None))
    np.testing.assert_allclose((presence * amount)[..., [0, 2]], whole[..., [0, 2]], rtol=1e-5)
    np.testing.assert_allclose(presence, predictor().each_draw(SITES, "presence"))
    np.testing.assert_allclose(amount[..., [1, 3]], whole[..., [1, 3]])


def test_the_mean_equals_simulation_but_not_if_the_parts_are_taken_as_independent():
    drawn = communities(predictor(times=10_000), SITES)
    error = drawn.std(axis=1) / np.sqrt(drawn.shape[1])
    apart = DRAWS | {"amount_loadings": 0 * DRAWS["amount_loadings"]}
    right, wrong = (Predictor(Posterior(COMMUNITY, draws)).average(SITES, ("mean",)) for draws in (DRAWS, apart))
    assert np.abs((right["mean"] - drawn.mean(axis=1)) / error).max() < 4
    assert np.abs((wrong["mean"] - drawn.mean(axis=1)) / error)[:, [0, 2]].min() > 4


def test_the_likelihood_of_a_site_is_a_density_in_the_units_of_the_data():
    posterior = Posterior(COMMUNITY, DRAWS)
    found = log_likelihood(ObservedValues.fitted(posterior), next(posterior.blocks()), 2, (0,), 2048)
    for draw, site in np.ndindex(2, 6):
        law = laws(draw, site)
        joint = WEIGHTS @ np.prod([chance(law, j, VALUES[site, j]) for j in range(4)], axis=0)
        assert found[draw, site] == pytest.approx(np.log(joint), abs=0.01)


@given(st.floats(-6, 6), st.floats(-0.93, 0.93), st.floats(0.05, 3), st.floats(-3, 3))
def test_the_mean_far_below_the_ceiling_has_its_closed_form(m, r, sd, centre):
    values = np.array([[0.0], [1e15]])
    community = with_hurdles(
        Community(Sites(("a", "b"), np.ones((2, 1)), None), ("A",), values, ("abundance",), ("1",))
    )
    size = np.sqrt(abs(r))
    rows = {"beta": [[m], [centre / sd]], "loadings": [[size], [np.copysign(size, r)]], "scale": [1, sd]}
    draws = stored({name: np.array([[value]]) for name, value in rows.items()}, [1])
    found = Predictor(Posterior(community, draws)).average(community.fitted_sites, ("mean",))["mean"]
    np.testing.assert_allclose(found, np.exp(centre + sd**2 / 2) * stats.norm.cdf(m + sd * r), rtol=5e-3)


@given(st.floats(1e-6, 1e4), st.floats(1e-6, 1))
def test_an_amount_comes_back_from_its_link(abundance, cover):
    responses = responses_of(COMMUNITY)
    values = np.array([[abundance, 1, cover, 1], [0, 0, 0, 0]])
    latent = np.nan_to_num(responses.row_values(values))
    back = responses.observe(latent[None], np.ones((1, 6)), responses.rows.edges(np.zeros((1, 6, 1))), None)
    np.testing.assert_allclose(back[0], values, rtol=1e-9)


@pytest.mark.parametrize("effects", [True, False])
def test_the_parts_share_only_those_site_effects_that_are_unknown(effects):
    made = MadeUp(types=("abundance",) * 7, slopes=[("plot", 1)], field=True)
    values = np.tile([[0.0, 1, 1, 1, 0], [1e15] * 5], (len(made.community.sites), 1))[: len(made.community.sites)]
    five = made.community.with_species(np.arange(5))
    community = dataclasses.replace(five, values=values, hurdle_species=five.species[::4])
    plain = stored({name: value for name, value in made.draws.items() if name != "cutpoints"}, [5, 1, 2, 3, 6])
    draws = DrawsWithEffects(plain, lambda: dataclasses.replace(made.draws.effects, draws=plain))
    sites = NEW
    if not effects:
        sites = dataclasses.replace(NEW, units=dict.fromkeys(NEW.units, [None] * 6))
        sites = dataclasses.replace(sites, times=np.full(6, NAN), points=np.full((6, 2), NAN))
    found = Predictor(Posterior(community, draws, effects=effects)).each_draw(sites, "mean")
    for number, draw in enumerate(made.native):
        means, shared, own = made.law(draw, sites)
        covariance = np.einsum("iaib->iab", shared + own)
        for j, row in ((0, 5), (4, 6)):
            presence = stats.norm.cdf((means[:, j] + covariance[:, j, row]) / np.sqrt(covariance[:, j, j]))
            closed = np.exp(means[:, row] + covariance[:, row, row] / 2) * presence
            np.testing.assert_allclose(found[:, number, j], closed, rtol=0.01)
