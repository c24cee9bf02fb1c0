"""Traits and a tree, from the files to the results."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import gjamclust
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.models.probit import CONSTANTS
from gjamclust.posterior.trait_effects import TraitRegression
from gjamclust.prediction.new_species import new_species
from gjamclust.settings.prediction import PredictSettings
from gjamclust.simulation.community import simulate_community
from tests.models.pooled_prior import shared_lengths
from tests.montecarlo import z_scores
from tests.report.printing import faults

TRUTH = gjamclust.simulate(200, 80, traits=2, trait_share=0.6, phylo_signal=0.8, seed=3)
SURVEYED = TRUTH.occurrences.columns[:60]
RUN = {"model": "full", "chains": 1, "warmup": 100, "thin": 1, "seed": 1, "jobs": 1}
"""The Geweke tests compile this model with traits and a tree anyway."""


def fitted(occurrences=TRUTH.occurrences[SURVEYED], **settings):
    return gjamclust.fit(occurrences, TRUTH.sites, **{"formula": "x1 + x2", "draws": 300} | RUN | settings)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    """Its input files are gone, and one species lacks a trait."""
    folder = tmp_path_factory.mktemp("niches")
    TRUTH.write(folder / "data")
    traits = pd.read_csv(folder / "data" / "traits.csv")
    traits.loc[0, "t1"] = np.nan
    traits.to_csv(folder / "data" / "traits.csv", index=False)
    files = {"traits": folder / "data" / "traits.csv", "tree": folder / "data" / "tree.nwk"}
    fitted(**files, trait_formula="t1 + t2", out=folder / "run.h5")
    shutil.rmtree(folder / "data")
    return gjamclust.load(folder / "run.h5")


def test_the_effects_the_signal_and_the_shares_are_recovered(fit):
    effects = fit.trait_effects().drop("Intercept", level="trait")
    assert (abs(effects["mean"] - TRUTH.trait_effects.stack()) < 3.5 * effects["sd"]).all()
    assert effects["sd"].max() < 0.05
    signal = fit.phylo_signal()
    assert signal["p_positive"] > 0.99 and 0.2 < signal["lower"] < 0.8 < signal["upper"]
    beta = TRUTH.coefficients.loc[SURVEYED]
    explained = 1 - (beta - TRUTH.traits.loc[SURVEYED] @ TRUTH.trait_effects.T).var() / beta.var()
    np.testing.assert_allclose(fit.trait_shares()["mean"][explained.index], explained, atol=0.12)
    centre = fit.mean_response()
    assert (abs(centre["mean"] - beta.mean()) < 2 * centre["sd"]).all()
    assert "t1, t2; sampled for 1 species" in str(fit.summary())
    pd.testing.assert_frame_equal(gjamclust.load(fit.path).trait_effects(), fit.trait_effects())


def test_the_units_of_traits_and_covariates_change_only_the_units_of_the_effects():
    plain = fitted(traits=TRUTH.traits, trait_formula="t1", formula="x1")
    moved = fitted(traits=TRUTH.traits, trait_formula="I(10 * t1 + 50)", formula="I(1000 * x1 + 1e6)")
    mean, sd = plain.trait_effects()[["mean", "sd"]].iloc[3]
    error = sd * np.sqrt(2 / 100)  # Rounding parts the two chains, each of which has about 100 effective draws.
    assert moved.trait_effects()["mean"].iloc[3] * 1e4 == pytest.approx(mean, abs=3 * error)
    standardised = [one.trait_effects(standardised=True)["mean"] for one in (plain, moved)]
    np.testing.assert_allclose(*standardised, atol=0.015)


def test_shuffled_traits_explain_nothing():
    shuffled = TRUTH.traits.sample(frac=1, random_state=0).set_axis(TRUTH.traits.index)
    assert abs(fitted(traits=shuffled, trait_formula="t1 + t2").trait_shares().loc["(all slopes)", "mean"]) < 0.08


def test_new_tips_have_the_mean_that_dense_kriging_gives():
    community, truth = simulate_community(sites=20, species=30, traits=1, phylo_signal=0.9, seed=2)
    new = community.species[24:]
    surveyed = community.with_species(np.arange(24))
    draws = {"beta": np.broadcast_to(truth.beta[:24], (1, 3000, 24, 3))}
    found = TraitRegression.of(surveyed, draws, CONSTANTS._replace(tail=1e6), 1, new)
    shared = shared_lengths(community.phylogeny.pruned(surveyed.species, new))[:30, :24]
    errors = []
    for effects, signal, departures in zip(found.effects, found.signals, found.departures, strict=True):
        covariance = signal * shared[:24] + (1 - signal) * np.eye(24)
        errors.append(departures - signal * shared[24:] @ np.linalg.solve(covariance, truth.beta[:24] - effects[0]))
    assert np.abs(z_scores(errors, 0)).max() < 4 < np.abs(z_scores(found.departures, 0)).max()


def test_new_species_are_predicted_from_their_traits_and_relatives(fit, tmp_path):
    new = TRUTH.occurrences.columns[60:]
    truth = ndtr(fit.community.design @ TRUTH.coefficients.loc[new].T)
    TRUTH.write(tmp_path)
    line = ["predict", fit.path, tmp_path / "sites.csv", "--new-species", tmp_path / "traits.csv"]
    assert main([*map(str, line), "--out", str(tmp_path / "new.csv")]) == 0
    assert main([*map(str, line), "--out", str(tmp_path / "traits.csv")]) == 2
    found = pd.read_csv(tmp_path / "new.csv", index_col=0)
    assert list(found) == list(new)
    unrelated = fit.predict(new_species=TRUTH.traits.loc[new].add_prefix("x", axis=0), missing_tips="root")
    typical = fitted().predict(new_species=list(new))
    errors = [np.mean((table.to_numpy() - truth.to_numpy()) ** 2) for table in (found, unrelated, typical)]
    assert errors[0] < 0.8 * errors[1] < 0.6 * errors[2]


def test_an_unknown_trait_widens_a_new_species_coefficients(fit):
    traits = pd.DataFrame({"t1": [0.0, np.nan], "t2": [0.0, np.nan]}, ["known", "unknown"])
    request = PredictSettings(new_species=traits, missing_tips="root")
    spreads = new_species(fit.community, fit.draws, CONSTANTS, 1, request)[1]["beta"].var(axis=(0, 1)).sum(axis=1)
    assert spreads[1] > 1.5 * spreads[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"new_species": TRUTH.traits, "given": True}, "takes no --given"),
        ({"new_species": TRUTH.traits, "type": "communities"}, "goes with --type mean"),
        ({"new_species": TRUTH.traits[:60]}, "has all of these species"),
        ({"new_species": TRUTH.traits[["t1"]]}, "no column 't2'"),
        ({"new_species": TRUTH.traits.rename({"sp80": "sp.80"})}, "lacks 1 of the 20 species.*'sp80' for 'sp.80'"),
        ({"tree": TRUTH.tree}, "--tree goes with --new-species"),
    ],
)
def test_new_species_that_cannot_be_predicted_are_refused(fit, settings, message):
    with pytest.raises(InputError, match=message):
        fit.predict(**settings)


def test_a_run_says_what_it_lacks():
    counts = fitted(response="count", draws=5)
    with pytest.raises(InputError, match="--binarize"):
        counts.predict(new_species=["other"])
    for method in (counts.trait_effects, counts.trait_shares, counts.weighted_traits, counts.phylo_signal):
        with pytest.raises(InputError, match="Fit it with --t"):
            method()


def test_weighted_traits_are_means_weighted_by_the_probabilities(fit):
    curve = fit.weighted_traits("x1").loc["x1"].loc["t1"]
    typical = np.quantile(TRUTH.sites["x2"], 0.5, method="lower")
    design = np.column_stack([np.ones(len(curve)), curve["value"], np.full(len(curve), typical)])
    weights = ndtr(design @ fit.draws["beta"][0][:, 1:].mT)
    expected = weights @ TRUTH.traits["t1"].to_numpy()[1:60] / weights.sum(axis=2)
    np.testing.assert_allclose(curve["mean"], expected.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(curve["upper"], np.quantile(expected, 0.975, axis=0), atol=1e-4)


def test_a_resumed_run_has_the_same_draws(fit, tmp_path):
    traits = fit.community.traits.table
    short = fitted(traits=traits, trait_formula="t1 + t2", tree=TRUTH.tree, draws=20, out=tmp_path / "run.h5")
    longer = gjamclust.resume(short.path, 40)
    for name in ("beta", "phylo_signal"):
        np.testing.assert_array_equal(longer.draws[name][0], fit.draws[name][0, :40])


def test_the_report_needs_no_file_and_its_figures_fit_the_page(fit, tmp_path):
    text = fit.report(tmp_path).read_text(encoding="utf-8")
    assert "the phylogenetic signal is 0." in text and "of their 6 effects" in text
    for name in ("fourth_corner", "tree_responses", "weighted_traits"):
        assert (tmp_path / f"{name}.svg").exists() and not faults(fit.plot(name).figure), name


def test_the_grid_beside_the_tree_has_each_species_own_signs_in_the_order_of_the_tips(fit):
    drawn = fit.plot("tree_responses", show_species=list(SURVEYED[:25]))
    cells = drawn.figure.axes[1]
    species = [label.get_text() for label in cells.get_yticklabels()]
    table = fit.coefficients(standardised=True)
    signs = ((table["lower"] > 0).astype(int) - (table["upper"] < 0)).unstack().loc[species]
    np.testing.assert_array_equal(cells.images[0].get_array(), signs)
    shared = shared_lengths(fit.community.phylogeny.pruned(species))[:25, :25]
    assert (np.triu(np.diff(shared, axis=1)) < 1e-9).all()


def test_mixed_response_types_are_warned_of_once(fit, caplog):
    types = ["ordinal", *["presence"] * (len(SURVEYED) - 1)]
    mixed = fitted(traits=TRUTH.traits, trait_formula="t1", response=types, warmup=10, draws=20)
    for run, warnings in ((gjamclust.load(fit.path), 0), (mixed, 1)):
        run.trait_effects()
        run.trait_shares()
        assert caplog.text.count("intercepts compare only within one type") == warnings
