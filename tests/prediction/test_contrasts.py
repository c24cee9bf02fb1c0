"""Contrasts and the means of sets, against the same numbers worked out from `predict` and the draws."""

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.errors import InputError
from gjamclust.posterior.draws import COLUMNS
from gjamclust.prediction.curves import held_values
from gjamclust.report.figures.contrasts import clearest
from gjamclust.report.figures.contrasts import contrasts as draw_contrasts
from gjamclust.report.figures.style import Look, styled

SHORT = {"chains": 1, "warmup": 40, "thin": 1, "draws": 40, "seed": 1, "jobs": 1, "factors": 2}
FORMS = {"sp1": "grass", "sp2": "forb", "sp3": "grass", "sp5": "forb"}


def experiment(response, formula, **options):
    """A fit to twelve plots under three treatments, with its sites."""
    made = gc.simulate(96, 6, response=response, plots=12, years=4, seed=2)
    sites = made.sites.assign(
        treatment=np.resize(np.repeat(["none", "warm", "wet"], 8), 96),
        dose=np.exp(2 * made.sites["x2"]),
        fenced=np.arange(96) % 2 * 5.0,
        hours=1 + np.arange(96) % 3,
    )
    fit = gc.fit(made.occurrences, sites, formula=formula, response=made.responses[["response"]], **options, **SHORT)
    return fit, sites


@pytest.fixture(scope="module")
def mixed():
    """One species of each response type."""
    return experiment(
        "mixed", "(year + log(dose)) * treatment + fenced + I(year^2)", site_groups="plot", time="year", slopes="none"
    )


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    traits = pd.DataFrame({"form": list("abaabc"), "mass": np.arange(6) / 7}, [f"sp{j}" for j in range(1, 7)])
    out = tmp_path_factory.mktemp("contrasts") / "run.h5"
    options = {"effort": "hours", "site_groups": "none", "traits": traits, "trait_formula": "mass", "out": out}
    return experiment("count", "x1 * treatment + x2", **options)


def predicted(fit, sites, weights=1.0, **options):
    """Each draw's mean over the sites, of every species and of richness."""
    means, chances = (
        fit.predict(sites, type=kind, each_draw=True, **options)
        .astype(float)
        .mul(pd.Series(weights, sites.index), axis=0, level="site")
        .groupby("draw")
        .mean()
        for kind in ("mean", "presence")
    )
    sums = {f"({name})": chances[[one for one in FORMS if FORMS[one] == name]].sum(axis=1) for name in FORMS.values()}
    return means.assign(**{"(richness)": chances.sum(axis=1), "(total)": means.sum(axis=1)}, **sums)


def assert_summarises(found, drawn, tolerance):
    """The tolerance is a share of each row's posterior sd."""
    drawn = drawn[found.index]
    expected = np.column_stack([drawn.mean(), drawn.std(ddof=0), *drawn.quantile([0.025, 0.975]).to_numpy()])
    assert np.abs((found.iloc[:, :4] - expected).div(found["sd"], axis=0)).max(axis=None) < tolerance
    np.testing.assert_allclose(found["p_positive"], (drawn > 0).mean(), atol=0.051)


@pytest.mark.parametrize("effects", ["all", "none"])
def test_differences_are_those_of_predictions_at_each_level(mixed, effects):
    fit, sites = mixed
    table = fit.contrasts("treatment", sets=FORMS, effects=effects)
    assert list(table.index.unique("species")) == ["(richness)", "(forb)", "(grass)", *fit.species]
    assert tuple(table.columns) == COLUMNS and ("in a new plot" in table.attrs["question"]) == (effects == "none")
    at = {level: predicted(fit, sites.assign(treatment=level), effects=effects) for level in ("none", "warm", "wet")}
    for level in ("warm", "wet"):
        assert_summarises(table.xs((level, "all"), level=[1, 2]), at[level] - at["none"], 1e-3)


def test_slopes_within_levels_are_derivatives_of_predictions(mixed):
    fit, sites = mixed
    table, slopes = fit.contrasts("dose", "treatment", FORMS).droplevel("contrast"), {}
    for level in ("none", "warm", "wet"):
        moved = (sites.assign(treatment=level, dose=sites["dose"] * factor) for factor in (0.99, 1.01))
        low, high = (predicted(fit, one, 1 / (0.02 * sites["dose"])) for one in moved)
        slopes[level] = high - low
    slopes |= {f"{level} - none": slopes[level] - slopes["none"] for level in ("warm", "wet")}
    assert list(table.index.unique("within")) == list(slopes)
    for name, drawn in slopes.items():
        assert_summarises(table.xs(name, level="within"), drawn, 0.01)


def test_a_trend_holds_the_effects_of_the_years(mixed):
    """The continuous species is linear in its terms, so its trend follows from the coefficients alone."""
    fit, sites = mixed
    species = fit.community.responses.index("continuous")
    draws = fit.draws.effects.draws
    beta = pd.DataFrame(
        (draws["beta"][0, :] * draws["scale"][0, :][..., None])[:, species], columns=fit.community.terms
    )
    trend = beta["year"] + 2 * sites["year"].mean() * beta.filter(like="^2").squeeze()
    found = fit.contrasts("year", "treatment").loc[fit.species[species], "year", "none"]
    assert found["mean"] == pytest.approx(trend.mean(), abs=0.01 * trend.std())


def test_a_number_with_two_values_gets_the_slope_between_them_and_serves_as_a_category(mixed):
    fit, sites = mixed
    drawn = (predicted(fit, sites.assign(fenced=5.0)) - predicted(fit, sites.assign(fenced=0.0))) / 5
    assert_summarises(fit.contrasts("fenced").droplevel([1, 2]), drawn, 1e-3)
    assert list(fit.contrasts("treatment", "fenced").index.unique("within")) == ["0", "5", "5 - 0"]


def test_counts_keep_their_effort_and_add_up_over_sets(counts):
    fit, sites = counts
    table = fit.contrasts("x2", sets="form").droplevel([1, 2])
    low, high = (predicted(fit, sites.assign(x2=sites["x2"] + step)) for step in (-0.01, 0.01))
    drawn = (high - low) / 0.02
    drawn = drawn.assign(**{"(a)": drawn.eval("sp1 + sp3 + sp4"), "(b)": drawn.eval("sp2 + sp5"), "(c)": drawn["sp6"]})
    assert list(table.index[:5]) == ["(richness)", "(total)", "(a)", "(b)", "(c)"]
    assert_summarises(table, drawn, 0.01)
    assert fit.contrasts("x2", jobs=1).equals(fit.contrasts("x2", jobs=2))


def test_sets_are_also_the_groups_found_and_the_ranks_of_a_taxonomy():
    made = gc.simulate(300, 8, clusters=2, factors=2, seed=1)
    ranks = pd.DataFrame({"order": list("AAAAABBB"), "family": list("aaabbccc")}, made.occurrences.columns)[::-1]
    fit = gc.fit(made.occurrences, made.sites, formula="x1", taxonomy=ranks, **SHORT)
    means = fit.contrasts("x1", sets="family").droplevel([1, 2])["mean"]
    assert means["(b)"] == pytest.approx(means["sp4"] + means["sp5"])
    found = fit.grouping()
    first = fit.contrasts("x1", sets="clusters").loc[f"({found.noun} 1)", "mean"].item()
    assert first == pytest.approx(means[fit.species[found.groups == 1]].sum())


def test_the_mean_response_of_a_set_is_that_of_its_members(counts):
    fit = counts[0]
    for standardised in (False, True):
        members = fit.coefficients(standardised=standardised).loc[["sp1", "sp3"], "mean"]
        found = fit.mean_response(sets=FORMS, standardised=standardised).loc["grass"]
        np.testing.assert_allclose(found["mean"], members.groupby("term", sort=False).mean(), atol=1e-6)
        assert (found["n_species"] == 2).all()
    plain, standard = fit.mean_response(), fit.mean_response(standardised=True)
    assert standard.loc["x2", "mean"] == pytest.approx(plain.loc["x2", "mean"] * counts[1]["x2"].std(ddof=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": "x3"}, "no covariate 'x3'. It has: 'x1'"),
        ({"within": "x2"}, "another category of the formula. It has: 'treatment'"),
        ({"sets": "forms"}, "no trait or rank 'forms'.*'form'"),
        ({"sets": "mass"}, "is a measurement"),
        ({"sets": {"other": "a"}}, "No fitted species"),
        ({"guilds": 2}, "--guilds goes with --sets clusters"),
        ({"own_sites": True}, "Name that category"),
        ({"traits": pd.DataFrame({"a": list("xyxyxy")}, [f"sp{j}" for j in range(1, 7)])}, "--traits"),
    ],
)
def test_a_question_that_the_run_cannot_answer_is_refused(counts, options, message):
    with pytest.raises(InputError, match=message):
        counts[0].contrasts(**{"covariate": "x1"} | options)


@pytest.mark.parametrize("term", ["I(x2 > 0)", "sqrt(cover)"])
def test_a_term_without_a_slope_is_refused(counts, term):
    sites = counts[1].assign(cover=counts[1]["x2"].clip(lower=0))
    fit = gc.fit(np.eye(3)[np.arange(96) % 3], sites, formula=term, site_groups="none", **SHORT | {"factors": 1})
    with pytest.raises(InputError, match="no mean slope"):
        fit.contrasts(*fit.community.covariates)


def test_levels_apart_on_a_gradient_are_warned_of_and_can_keep_their_own_sites(counts, caplog):
    sites = counts[1].assign(zone=np.where(counts[1]["x2"] > 0, "high", "low"))
    alone = {"site_groups": "none", "time": "none"}
    fit = gc.fit(np.eye(3)[np.arange(96) % 3], sites, formula="x2 * zone", **alone, **SHORT | {"factors": 1})
    assert "extrapolate: where zone is" in fit.contrasts("zone").attrs["question"]
    assert "--own-sites" in fit.contrasts("x2", "zone").attrs["question"] and "--own-sites" in caplog.text
    table, low = fit.contrasts("x2", "zone", own_sites=True), sites.query("zone == 'low'")
    below, above = (fit.predict(low.assign(x2=low["x2"] + step)).mean() for step in (-0.01, 0.01))
    np.testing.assert_allclose(table.xs("low", level="within")["mean"][1:], (above - below) / 0.02, atol=1e-4)
    assert not table.attrs["extrapolation"]


def test_the_table_command_gives_the_contrasts_and_says_what_they_are(counts, tmp_path, capsys):
    (tmp_path / "species.csv").write_text("species,habit\n" + "".join(f"sp{j},h{j % 2}\n" for j in range(1, 7)))
    options = ["--covariate", "x1", "--within", "treatment", "--sets", "habit", "--traits", tmp_path / "species.csv"]
    assert main([*map(str, ["table", counts[0].path, "contrasts", *options, "--out", tmp_path / "out.csv"])]) == 0
    assert "for each unit of x1, averaged over the 96 fitted sites" in capsys.readouterr().err
    written = pd.read_csv(tmp_path / "out.csv", index_col=[0, 1, 2])
    expected = counts[0].contrasts("x1", "treatment", "habit", traits=tmp_path / "species.csv")
    pd.testing.assert_frame_equal(written, expected, check_index_type=False)


def test_the_figure_draws_each_contrast_of_the_chosen_species(counts):
    table = counts[0].contrasts("x1", "treatment")
    panels = draw_contrasts(table, ["sp2"]).figure.axes
    assert [axes.get_title() for axes in panels] == ["(richness)", "(total)", "sp2"]
    np.testing.assert_allclose(panels[2].collections[1].get_offsets()[:, 0], table.loc["sp2", "mean"])
    crowded = counts[0].contrasts("x1", "treatment", {name: name for name in counts[0].species} | {"sp6": "z"})
    with styled(Look(width=3.0)):
        assert [axes.get_title() for axes in draw_contrasts(crowded).figure.axes][:2] == ["(richness)", "(total)"]
    single = counts[0].contrasts("x2")
    assert [len(axes.get_yticks()) for axes in draw_contrasts(single).figure.axes] == [1, 1, 6]
    single.loc["sp4", ["lower", "upper"]] = 1e3
    assert clearest(single, counts[0].species, 1) == ["sp4"]


def test_curves_have_a_line_for_each_level_over_its_own_range(counts):
    fit, sites = counts
    table = fit.response_curves(by="auto")
    assert table.groupby("covariate")["level"].unique().map(list).to_dict() == {
        "x1": ["none", "warm", "wet"],
        "x2": [""],
        "treatment": [""],
    }
    line = table.xs(("x1", "sp2")).query("level == 'wet'")
    seen = sites.query("treatment == 'wet'")["x1"]
    assert line["value"].iloc[[0, -1]].tolist() == [seen.min(), seen.max()]
    along = pd.DataFrame({"x1": line["value"].tolist(), "treatment": "wet", "x2": held_values(fit.community)["x2"]})
    np.testing.assert_allclose(line["mean"], fit.predict(along, effort=2)["sp2"], rtol=1e-4)
    richness = fit.richness_curves("x1", by="treatment").xs(("x1", "all")).query("level == 'wet'")
    np.testing.assert_allclose(richness["mean"], fit.predict(along, effort=2, type="presence").sum(axis=1), rtol=1e-4)
    assert "level" not in fit.response_curves() and "level" not in fit.response_curves("x2", by="auto")
    with pytest.raises(InputError, match="x2 is a measurement"):
        fit.response_curves("x1", by="x2")


def test_among_equally_common_levels_curves_hold_the_reference():
    fit = experiment("presence", "C(treatment, ref='wet')", site_groups="none")[0]
    assert held_values(fit.community) == {"treatment": "wet"}
