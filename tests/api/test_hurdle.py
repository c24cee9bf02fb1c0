"""The hurdle as a user meets it: by default, with a design, traits and a tree, and against the censored model."""

import io

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from benchmarks.hurdle import biomass
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.posterior.correlation import excludes_zero
from gjamclust.posterior.parameters import Posterior
from gjamclust.posterior.site_effects.fitted import draws_of_species
from gjamclust.prediction.predictor import Predictor

SHORT = {"chains": 1, "warmup": 150, "draws": 150, "thin": 1, "seed": 1, "jobs": 1}
MODEL = {"formula": "wet + rich", "response": "abundance", "factors": 2}
SURVEY = biomass(np.random.default_rng(3), sites=240, species=10)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    return gc.fit(SURVEY.values, SURVEY.sites, **MODEL, **SHORT, out=tmp_path_factory.mktemp("hurdle") / "run.h5")


@pytest.fixture(scope="module")
def with_everything():
    """Cover in plots that differ in their amounts alone. The last species is never absent, and one is ordinal."""
    random = np.random.default_rng(2)
    sites = SURVEY.sites.assign(plot=[f"p{i % 12}" for i in range(240)], x=random.random(240), y=random.random(240))
    values = SURVEY.values * np.exp(random.normal(0, 1.2, (12, 10)))[np.arange(240) % 12]
    values = (values / 20).clip(upper=1).assign(sp0=np.arange(240) % 3, sp9=random.uniform(0.2, 0.8, 240))
    traits = pd.DataFrame({"height": SURVEY.amount_slopes}, values.columns)
    taxonomy = pd.DataFrame({"genus": list("aabbccddee")}, values.columns)
    model = MODEL | {"formula": "wet + rich + (rich | plot)", "response": ["ordinal"] + ["fraction"] * 9}
    return gc.fit(
        values, sites, coordinates="x,y", traits=traits, trait_formula="height", taxonomy=taxonomy, **model, **SHORT
    )


def clear(table, term, level="term"):
    return excludes_zero(table.xs(term, level=level)).mean()


def test_each_part_has_its_own_covariate_where_the_censored_model_mixes_them(fit):
    presence, amount = fit.coefficients(), fit.coefficients(part="amount")
    assert presence.index.equals(amount.index) and presence.equals(fit.coefficients(part="presence"))
    assert clear(presence, "wet") >= 0.7 and clear(amount, "rich") >= 0.7
    assert clear(presence, "rich") <= 0.2 and clear(amount, "wet") <= 0.2
    censored = gc.fit(SURVEY.values, SURVEY.sites, **MODEL, **SHORT, zeros="censored")
    assert clear(censored.coefficients(), "rich") >= 0.4
    assert gc.loo({"hurdle": fit, "censored": censored})["difference"]["censored"] < -100
    with pytest.raises(InputError, match="has no hurdle"):
        censored.coefficients(part="amount")


def test_the_slopes_of_the_amounts_times_their_scale_are_those_of_the_log(fit):
    slopes = np.asarray(fit.draws["amount_beta"])[0, :, :, 2] * np.asarray(fit.draws["amount_scale"])[0]
    assert np.abs((slopes.mean(axis=0) - SURVEY.amount_slopes) / slopes.std(axis=0)).max() < 3.5


def test_predictions_and_contrasts_are_of_the_whole_unless_a_part_is_named(fit):
    whole, presence, amount = (fit.predict(part=part) for part in (None, "presence", "amount"))
    pd.testing.assert_frame_equal(presence, fit.predict(type="presence"))
    np.testing.assert_allclose(presence * amount, whole, rtol=0.1, atol=0.01)
    assert whole.sum().sum() == pytest.approx(SURVEY.values.sum().sum(), rel=0.1)
    tables = [fit.contrasts("rich", part=part) for part in (None, "presence", "amount")]
    assert [table.attrs["summed"] for table in tables] == [["(richness)", "(total)"], ["(richness)"], []]
    assert tables[1].loc["(richness)", "mean"].item() == pytest.approx(tables[1]["mean"].iloc[1:].sum(), abs=1e-4)
    assert np.corrcoef(np.sign(SURVEY.amount_slopes), np.sign(tables[2]["mean"]))[0, 1] > 0.7
    assert "where they are present" in tables[2].attrs["question"]


def test_the_checks_pass_and_the_scores_have_a_column_for_presence(fit):
    assert fit.check_totals(draws=100)["p_value"].between(0.01, 0.99).all()
    assert np.std(fit.residuals(normal=True).to_numpy()) == pytest.approx(1, abs=0.06)
    chances, found = fit.predict(type="presence").to_numpy(), SURVEY.values.to_numpy() > 0
    scores = fit.evaluate()
    np.testing.assert_allclose(scores["presence_log_score"], np.log(np.where(found, chances, 1 - chances)).mean(axis=0))
    pd.testing.assert_frame_equal(fit.of_part("amount").evaluate(), scores)


def test_a_skewed_species_that_is_never_absent_is_predicted_so_and_with_its_total():
    always = np.exp(SURVEY.sites["rich"] + np.random.default_rng(1).normal(size=240))
    fit = gc.fit(SURVEY.values.assign(sp9=always), SURVEY.sites, **MODEL, **SHORT)
    assert fit.predict(type="presence")["sp9"].mean() > 0.98
    assert fit.predict()["sp9"].sum() == pytest.approx(always.sum(), rel=0.15)


def test_cv_compares_the_two_models():
    short = SHORT | {"warmup": 60, "draws": 40, "model": "lvm"}
    scores = gc.cv(SURVEY.values, SURVEY.sites, **MODEL, **short, zeros="hurdle,censored", folds=2).scores
    assert list(scores.index) == ["lvm zeros=hurdle", "lvm zeros=censored"]
    assert (scores.loc["lvm zeros=censored", ["log_score_difference", "presence_log_score_difference"]] < 0).all()


def test_the_command_line_takes_the_part_and_a_resumed_run_keeps_its_hurdle(fit, capsys, tmp_path):
    assert main(["table", str(fit.path), "correlation", "--part", "amount"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col=0)
    np.testing.assert_allclose(printed, fit.correlation(part="amount"))
    assert np.abs(printed.to_numpy() - fit.correlation().to_numpy()).max() > 0.1
    longer = gc.resume(gc.load(fit.path).save(tmp_path / "copy.h5").path, draws=160)
    np.testing.assert_array_equal(longer.draws["amount_beta"][:, :150], fit.draws["amount_beta"][:])
    assert len(longer.convergence().loc["amounts' correlations"]) == 45 and "hurdle" in str(longer.summary())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.coefficients(part="amounts"), "Choose from: presence, amount"),
        (lambda fit: fit.predict(part="amount", type="richness"), "goes with --type mean"),
        (lambda fit: fit.predict(part="amount", new_species=["other"]), "predicts presences"),
        (lambda fit: fit.plot("calibration", part="amount"), "no use for --part"),
        (lambda fit: gc.fit(SURVEY.values, response="abundance", model="full", zeros="hurdle"), "full has no hurdle"),
    ],
)
def test_what_has_no_part_is_refused(fit, call, message):
    with pytest.raises(InputError, match=message):
        call(fit)


def test_the_design_and_the_traits_are_reported_for_each_part(with_everything):
    fit = with_everything
    assert fit.community.hurdle_species == tuple(f"sp{j}" for j in range(1, 10))
    for part in ("presence", "amount"):
        shares = fit.variance_shares(part=part)
        residual = shares.drop(columns=["wet", "rich"]).iloc[1:]
        table = fit.site_effects(part=part)
        if part == "amount":
            assert table["mean"]["plot", "share"] == pytest.approx((residual["(1|plot)"] / residual.sum(axis=1)).mean())
        by_unit = fit.unit_slopes(part=part)["mean"].groupby("species").mean()
        np.testing.assert_allclose(by_unit, fit.coefficients(part=part)["mean"].xs("rich", level="term"), atol=0.15)
        assert fit.ordination(part).sites.shape == fit.spatial_scores(part).sites.shape == (240, 2)
    presence, amount = (fit.trait_effects(part=part).loc["rich", "height"] for part in ("presence", "amount"))
    assert amount["lower"] > max(presence["mean"], 0)
    assert not fit.phylo_signal(part="amount").equals(fit.phylo_signal())
    pd.testing.assert_frame_equal(fit.of_part("amount").clusters(), fit.clusters())
    effects = [fit.predict(type="site-effects", part=part).std() for part in ("presence", "amount")]
    assert effects[1].iloc[1:9].mean() > effects[0].iloc[1:9].mean() and effects[1]["sp0"] == effects[0]["sp0"]


def test_a_species_without_a_hurdle_is_not_labelled_as_an_amount(with_everything):
    asked = {"part": "amount", "show_covariates": ["rich"]}
    for species, label in (("sp0", "Expected value"), ("sp1", "Amount where present")):
        drawn = with_everything.plot("response_curves", show_species=[species], **asked)
        assert drawn.figure.axes[0].get_ylabel() == label and "A species without a hurdle" in drawn.caption
    assert "for those with a hurdle" in with_everything.contrasts("rich", part="amount", draws=10).attrs["question"]
    assert "amounts tell anything: 'sp9'" in " ".join(str(with_everything.summary()).split())


@pytest.mark.parametrize("part", [None, "amount"])
def test_some_species_alone_are_predicted_as_among_all(with_everything, part):
    fit, kept = with_everything.of_part(part), np.array([0, 3, 7, 9])
    draws = draws_of_species(fit.community, fit.draws, fit.sampler.variables, kept)
    found = Predictor(Posterior(fit.community.with_species(kept), draws)).average(fit.community.fitted_sites, ("mean",))
    np.testing.assert_allclose(found["mean"], fit.predict().iloc[:, kept], rtol=1e-3, atol=1e-6)


def test_the_report_has_a_section_on_the_amounts(fit, tmp_path):
    page = fit.report(tmp_path).read_text(encoding="utf-8")
    assert "clearest effect on presence is wet" in page and "clearest effect on amounts is rich" in page
    table = pd.read_csv(tmp_path / "amount_coefficient_grid.csv")
    np.testing.assert_allclose(table["mean"], fit.coefficients(standardised=True, part="amount")["mean"], rtol=1e-4)
    assert "Standardised coefficients: presence" in page and "Cragg" in page
