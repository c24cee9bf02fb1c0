import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from gjamclust.models.sampler import Variable
from gjamclust.posterior import diagnostics
from gjamclust.posterior.convergence import Judge, assess
from gjamclust.posterior.diagnostics import diagnose
from gjamclust.posterior.quantities import chosen_pairs, diagnosis, quantities_of, stored_quantities


def wandering(shape, memory, seed=0):
    return lfilter([1.0], [1.0, -memory], np.random.default_rng(seed).standard_normal(shape), axis=1)


def cells(draws):
    return quantities_of({"x": ["species"]}, {"species": [f"s{j}" for j in range(draws.shape[2])]})


def ours(draws, **options):
    return diagnose({"x": draws}, cells(draws)[0], **options)


def reference(draws):
    axes = {"chain_axis": 0, "draw_axis": 1}
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    return np.column_stack([array_stats.rhat(draws, **axes), array_stats.ess(draws, method="bulk", **axes), tail])


@pytest.mark.parametrize("length", [4, 6, 10, 22, 100, 3000])
@pytest.mark.parametrize("memory", [-0.6, 0.0, 0.8, 0.999])
def test_agrees_with_arviz(length, memory):
    draws = wandering((4, length, 6), memory)
    draws[..., 1] = 1e9 + draws[..., 1]
    draws[..., 2] = np.round(draws[..., 2] * 2)
    draws[0, :, 3] *= 3
    draws[1, :, 4] += 2
    draws = np.round(draws * 2**14) / 2**14  # Else rounding decides whether the two middle draws tie when folded.
    found, wanted = ours(draws), reference(draws)
    np.testing.assert_allclose(found[:, 0], wanted[:, 0], rtol=1e-4)
    np.testing.assert_allclose(found[:, 1:], wanted[:, 1:], rtol=1e-3)


def test_blocks_batches_and_threads_change_nothing(monkeypatch):
    draws = wandering((3, 201, 40), 0.5)
    whole = ours(draws)
    np.testing.assert_allclose(whole[:, :2], reference(draws)[:, :2], rtol=1e-3)
    for name in ("_READ_BYTES", "_BATCH_VALUES", "_SPOOL_BYTES"):
        monkeypatch.setattr(diagnostics, name, 5000)
    np.testing.assert_array_equal(ours(draws, jobs=2), whole)


def test_a_very_long_run_is_thinned_and_its_ess_not_overstated():
    found = ours(wandering((2, 100_000, 2), 0.98))
    np.testing.assert_allclose(found[:, 1], 200_000 * 0.02 / 1.98, rtol=0.2)


@given(st.integers(1, 200))
def test_the_pairs_are_few_distinct_and_cover_every_species(species):
    first, second = pairs = chosen_pairs(species)
    assert len({*zip(first, second, strict=True)}) == first.size == min(5 * species, species * (species - 1) // 2)
    assert (first < second).all() and (np.bincount(pairs.ravel(), minlength=species) == min(10, species - 1)).all()


def test_loadings_and_a_triangle_stand_for_the_same_correlations():
    loadings = wandering((2, 60, 15, 3), 0.3)
    full = np.einsum("cdif,cdjf->cdij", loadings, loadings)
    draws = {"loadings": loadings, "correlation": full[:, :, *np.triu_indices(15, 1)]}
    coords = {"species": list("abcdefghijklmno"), "factor": list("123"), "pair": [""] * 105}
    for group in quantities_of({"loadings": ["species", "factor"], "correlation": ["pair"]}, coords):
        np.testing.assert_allclose(diagnose(draws, group), reference(full[:, :, *group.pairs]), rtol=2e-3)
        assert group.species(1) == ["a", "c"]


def test_the_rule_passes_thousands_of_good_quantities_but_not_one_bad_one():
    draws = wandering((4, 500, 3000), 0.4)
    found = assess({"x": draws}, cells(draws))
    assert found.converged and found.groups["x"]["rhat"]["worst"] > 1.01
    draws[2, :, 1234] += 1
    found = assess({"x": draws}, cells(draws))
    assert not found.converged and found.worst_species[0] == "s1234"


def test_the_rule_fails_when_many_quantities_are_a_little_short():
    draws = wandering((4, 500, 50), 0.75)
    found = assess({"x": draws}, cells(draws))
    assert found.groups["x"]["ess_bulk"]["worst"] > 100 and 1 < found.shortfall < 4


@pytest.mark.parametrize(("memory", "converged"), [(0.75, True), (0.97, False)])
def test_a_variable_may_ask_for_the_looser_limits_alone(memory, converged):
    draws = {"x": wandering((4, 500, 50), memory), "y": wandering((4, 500, 50), 0.99)}
    variables = {
        "x": Variable(("species",), "f8", title="shares", limits="loose"),
        "y": Variable((), "f8", limits=None),
    }
    header = {"variables": {"x": {"dims": ["species"]}}, **diagnosis(variables)}
    found = assess(draws, stored_quantities(header, {"species": [f"s{j}" for j in range(50)]}))
    assert found.converged == converged and bool(found.worst_species) != converged
    assert list(found.groups) == ["shares"] and found.brief()["rule"].endswith("only the looser limits for shares")


def test_a_constant_has_converged_unless_the_chains_disagree_on_it():
    draws = np.full((4, 100, 1), 0.1)
    found = assess({"x": draws}, cells(draws))
    assert found.converged and found.groups["x"]["constant"] == 1
    assert not assess({"x": draws[:, :50]}, cells(draws)).converged
    draws[3] = 0.2
    found = assess({"x": draws}, cells(draws))
    assert not found.converged and found.values["x"][0, 0] == np.inf


def test_constants_do_not_make_up_the_share_that_the_rule_asks_for():
    draws = np.ones((4, 500, 40))  # The scales of 39 presence species, and of one counted species.
    draws[..., 0] = wandering((4, 500), 0.75)
    found = assess({"x": draws}, cells(draws))
    assert 100 < found.groups["x"]["ess_bulk"]["worst"] < 400 and found.groups["x"]["rhat"]["worst"] < 1.05
    assert not found.converged


def scalars(*names):
    return quantities_of(dict.fromkeys(names, ()), {}, loose=names)


@pytest.mark.parametrize(
    ("scatter", "clusters", "awaited"),
    [(0.0, None, True), ("learn", 16, True), ("learn", None, False), (0.1, None, False)],
)
def test_the_partition_is_judged_by_its_mates_alone_and_waited_for_only_if_asked(scatter, clusters, awaited):
    draws = {"x": wandering((4, 300), 0.0), "n_clusters": wandering((4, 300), 0.999)}
    draws |= {"scatter": wandering((4, 300), 0.999), "cluster": np.tile(np.arange(12) // 4, (4, 300, 1))}
    judge = Judge(scalars("x", "n_clusters", "scatter"), {"settings": {"scatter": scatter, "clusters": clusters}})
    found = judge.assess(draws)
    assert found.sound and found.partition_converged and not found.failing
    assert found.groups["scatter"]["ess_bulk"]["worst"] < 20
    draws["cluster"][3] = np.arange(12) % 3
    found = judge.assess(draws)
    assert found.converged and not found.partition_converged and found.sound != awaited


@pytest.mark.parametrize(
    ("choice", "factors", "too_few"), [("given", 2, True), ("chosen", 2, False), ("chosen", 25, True)]
)
def test_factors_that_a_pilot_chose_are_too_few_only_at_its_cap(choice, factors, too_few):
    loadings = np.random.default_rng(0).normal(
        0.6 * np.eye(factors).repeat(2, axis=0), 0.01, (1, 20, 2 * factors, factors)
    )
    assert Judge([], {"factor_choice": choice}).assess({"loadings": loadings}).too_few_factors == too_few


def test_chains_that_take_a_step_changed_state_but_one_that_stays_apart_did_not():
    draws = wandering((4, 1000, 5), 0.2)
    for chain, step in enumerate([110, 220, 430]):
        draws[chain, :step, 3] -= 10
    found = assess({"x": draws}, cells(draws))
    assert not found.converged and found.changed_state == ["x (s3)"]
    assert assess({"x": draws[:, 500:]}, cells(draws)).converged
    draws[2, :, 3] -= 10
    assert assess({"x": draws}, cells(draws)).changed_state == []


@pytest.mark.parametrize("memory", [0.8, 0.9, 0.95, 0.99])
def test_chains_that_are_only_too_short_did_not_change_state(memory):
    """Their ESS is from twice to a twentieth of the looser limit."""
    runs = wandering((50 * 4, 1000), memory)[:, 500:].reshape(50, 4, 500)
    assert not any(assess({"x": draws}, scalars("x")).changed_state for draws in runs)


@pytest.mark.parametrize(("visit", "converged"), [(0.05, True), (0.6, False)])
def test_a_signal_that_is_mostly_0_is_judged_by_the_error_of_its_mean(visit, converged):
    signals = np.zeros((4, 400))
    signals[0, 100:200] = np.random.default_rng(0).uniform(0.5, 1.5, 100) * visit
    assert not assess({"x": signals}, scalars("x")).converged
    assert assess({"phylo_signal": signals}, scalars("phylo_signal")).converged == converged


@pytest.mark.parametrize(("visit", "converged"), [(0.0, True), (0.05, True), (0.8, False)])
def test_a_species_that_is_nearly_always_null_stalls_no_run_unless_its_visits_matter(visit, converged):
    loadings = 0.7 + 0.03 * wandering((4, 400, 4, 1), 0.0)
    loadings[:, :, 0] = 0
    loadings[0, 100:200, 0, 0] = visit
    draws = {"loadings": loadings, "scatter": np.zeros((4, 400))}
    quantities = quantities_of({"loadings": ["species", "factor"]}, {"species": list("abcd"), "factor": ["1"]})
    found = assess(draws, quantities)
    assert found.converged == converged and ("a" in found.worst_species) != converged
    assert (found.groups["loadings"]["rhat"]["worst"] > 1.05) == bool(visit)


def test_null_species_do_not_make_up_the_share_that_the_rule_asks_for():
    loadings = np.zeros((4, 500, 11, 1))
    loadings[:, ::50] = 0.1
    loadings[:, :, :2] = 0.7 + 0.03 * wandering((4, 500, 2, 1), 0.75)
    coords = {"species": list("abcdefghijk"), "factor": ["1"]}
    draws = {"loadings": loadings, "scatter": np.zeros((4, 500))}
    found = assess(draws, quantities_of({"loadings": ["species", "factor"]}, coords))
    assert 100 < found.groups["loadings"]["ess_bulk"]["worst"] < 400 and not found.converged
