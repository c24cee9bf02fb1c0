"""What `plot` takes, and what its figures then show."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.report.findings import findings
from gjamclust.report.selection import Choice
from gjamclust.settings.results import ReportSettings
from tests.report.printing import drawn_texts

SHORT = {"chains": 1, "warmup": 50, "draws": 40, "thin": 1, "seed": 1, "jobs": 1, "site_groups": "none"}


def texts(drawn):
    return [text for text, _, _ in drawn_texts(drawn.figure)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    truth = gc.simulate(90, 9, covariates=2, seed=3)
    truth.occurrences.set_axis([f"Poa_{letter}" for letter in "abcdefghi"], axis=1).to_csv(folder / "y.csv")
    extra = {"soil": ["clay", "loam", "sand"] * 30, "grazed": [0, 1] * 45, "depth": np.arange(90.0), "who": "Ann"}
    truth.sites.assign(**extra).to_csv(folder / "sites.csv")
    formula = "x1 + I(x1**2) + x2 + soil + grazed"
    gc.fit(
        folder / "y.csv", folder / "sites.csv", formula=formula, model="lvm", factors=2, out=folder / "run.h5", **SHORT
    )
    return folder


@pytest.fixture(scope="module")
def fit(folder):
    return gc.load(folder / "run.h5")


@pytest.mark.parametrize("name", ["coefficients", "coefficient_grid", "variance_shares"])
def test_rows_are_the_species_asked_for_in_that_order(fit, name):
    drawn = fit.plot(name, show_species="Poa_g, Poa_a,Poa_c")
    assert [text for text in texts(drawn) if "Poa" in text] == ["Poa_g", "Poa_a", "Poa_c"]
    assert "3 of the 9 species" in drawn.caption


def test_a_covariate_brings_all_its_terms_with_their_display_names(fit):
    names = {"x1": "Rain ($)", "soil": "Soil", "loam": "Loam", "Poa a": "P. annua", "Poa_B": "P. bulbosa"}
    found = texts(fit.plot("coefficient_grid", show_covariates=["soil", "x1"], display_names=names))
    assert found[:4] == ["Soil[Loam]", "Soil[sand]", "Rain ($)", "I(Rain ($)**2)"]
    assert {"P. annua", "Poa_b"} <= set(found) and "x2" not in found


def test_a_misspelt_display_name_gets_a_warning(fit, caplog):
    fit.plot("variance_shares", display_names={"Poa_a": "P. annua", "Quercus": "Oak"})
    assert "--display-names" not in caplog.text
    fit.plot("variance_shares", display_names={"poa_B": "P. bulbosa"})
    assert "'Poa_b' for 'poa_B'" in caplog.text


def test_curves_show_the_data_and_do_not_join_levels(fit):
    values = fit.community.values[:, 2]
    for name in ("soil", "grazed"):
        (axes,) = fit.plot("response_curves", show_species="Poa_c", show_covariates=name).figure.axes
        (data,) = axes.lines
        assert data.get_linestyle() == "None"
        np.testing.assert_allclose(
            data.get_ydata(), pd.Series(values).groupby(np.array(fit.community.covariates[name])).mean()
        )
    (axes,) = fit.plot("response_curves", show_species="Poa_c", show_covariates="x2").figure.axes
    curve, data = axes.lines
    np.testing.assert_allclose(curve.get_ydata(), fit.response_curves("x2").loc[("x2", "Poa_c"), "mean"], rtol=1e-4)
    lowest = np.argsort(fit.community.covariates["x2"])[:12]
    assert len(data.get_xdata()) == 8 and data.get_ydata()[0] == pytest.approx(values[lowest].mean())


def test_sites_are_coloured_by_a_covariate_a_column_of_their_file_or_another_table(fit):
    by_soil = fit.plot("ordination", colour_by="soil")
    clay = by_soil.figure.axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(clay, by_soil.table.loc["site"].iloc[::3, :2].to_numpy(float))
    assert {"clay", "loam", "sand"} <= set(texts(by_soil))
    assert fit.plot("ordination", colour_by="depth").figure.axes[0].collections[0].get_array().tolist() == [*range(90)]
    other = pd.DataFrame({"slope": [np.nan, *range(89)]}, fit.community.sites).iloc[::-1]
    colours = fit.plot("ordination", colour_by="slope", sites=other).table.loc["site", "colour"]
    np.testing.assert_array_equal(colours, other["slope"][::-1])


@pytest.mark.parametrize("form", ["png", "svg", "pdf"])
def test_the_command_writes_a_file_of_the_width_asked(folder, tmp_path, form, capsys):
    (tmp_path / "names.csv").write_text("name,shown\nPoa_a,Poa annua\n")
    out = tmp_path / f"figure.{form}"
    options = ["--width", "85", "--display-names", str(tmp_path / "names.csv"), "--standardised", "--out", str(out)]
    assert main(["plot", str(folder / "run.h5"), "coefficients", *options]) == 0
    assert "one standard deviation" in capsys.readouterr().out and (tmp_path / "figure.csv").exists()
    if form == "png":
        points = Image.open(out).width / 300 * 72
    else:
        points = float(re.search(rb'(?:width="|/MediaBox \[ 0 0 )([\d.]+)', out.read_bytes())[1])
    assert points / 72 * 25.4 == pytest.approx(85, abs=0.1)
    assert b"/Type3" not in out.read_bytes() and (form != "svg" or b">Poa annua<" in out.read_bytes())


def test_letters_that_the_font_lacks_get_a_warning_unless_the_file_keeps_them(fit, caplog):
    drawn = fit.plot("variance_shares", display_names={"Poa_a": "樹"})
    assert "樹" in drawn.image("svg").decode() and "font" not in caplog.text
    drawn.image("pdf")
    assert "the font lacks" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"show_covariates": "soil"}, "has no use for --show-covariates. It takes: --show-species, --colour-by"),
        ({"show_species": []}, "is empty"),
        ({"colour_by": "dept"}, "'depth' for 'dept'"),
        ({"sites": "sites.csv"}, "--colour-by"),
        ({"width": 7}, "at least 80"),
        ({"display_names": pd.DataFrame({"a": ["x"], "b": ["y"]}, ["Poa_a"])}, "two columns"),
    ],
)
def test_a_bad_option_is_named(fit, settings, message):
    with pytest.raises(gc.InputError, match=message):
        fit.plot("ordination", **settings)


def test_curves_refuse_a_misspelt_covariate_and_colours_by_a_measurement(fit):
    with pytest.raises(gc.InputError, match="'soil' for 'Soil'"):
        fit.plot("response_curves", show_covariates="Soil")
    with pytest.raises(gc.InputError, match="x2 is a measurement"):
        fit.plot("richness_curves", colour_by="x2")


@pytest.fixture(scope="module")
def experiment():
    """Equally many sites of each treatment. Only under heat, which is first in the alphabet, do the species rise."""
    random = np.random.default_rng(0)
    sites = pd.DataFrame(
        {"t": random.normal(size=300), "treatment": ["heat", "none", "water"] * 100, "depth": range(300)}
    )
    latent = random.normal(size=(300, 4)) + (1.5 * sites["t"] * (sites["treatment"] == "heat")).to_numpy()[:, None]
    return gc.fit(
        pd.DataFrame(latent > 0).add_prefix("sp"),
        sites,
        formula="depth + t * C(treatment, ref='none')",
        model="sdm",
        **SHORT,
    )


@pytest.mark.parametrize("name", ["richness_curves", "response_curves"])
def test_curves_have_a_line_for_each_level_that_interacts(experiment, name):
    drawn = experiment.plot(name, show_covariates="t")
    curves = [line.get_ydata() for line in drawn.figure.axes[0].lines if line.get_linestyle() == "-"]
    rises = [(curve[-1] - curve[0]) / curve.max() for curve in curves]
    assert [text.get_text() for text in drawn.figure.legends[0].texts] == ["none", "heat", "water"]
    assert rises[1] > 0.9 and max(abs(rises[0]), abs(rises[2])) < 0.7
    assert "held: depth at 149." in drawn.caption and "a line for each level of treatment" in drawn.caption


def test_a_caption_names_the_level_that_is_held_and_colour_by_frees_it(experiment):
    assert "treatment at none" in experiment.plot("richness_curves", show_covariates="depth").caption
    drawn = experiment.plot("richness_curves", show_covariates="depth", colour_by="treatment")
    assert set(drawn.table["level"]) == {"none", "heat", "water"} and "treatment at" not in drawn.caption


def test_contrasts_are_drawn_within_the_category_that_interacts(experiment):
    drawn = experiment.plot("contrasts", show_covariates="t")
    pd.testing.assert_frame_equal(drawn.table, experiment.contrasts("t", "treatment"))
    assert "heat - none" in texts(drawn)
    assert (
        "between heat and none: clearly so for 4 of 4"
        in findings(SimpleNamespace(fit=experiment), {"contrasts": drawn.table})[0]
    )
    own = experiment.plot("contrasts", show_covariates="t", own_sites=True).table
    pd.testing.assert_frame_equal(own, experiment.contrasts("t", "treatment", own_sites=True))
    assert experiment.plot("contrasts", show_covariates="t", within="none").table.attrs["within"] is None
    with pytest.raises(gc.InputError, match="one covariate"):
        experiment.plot("contrasts")


def test_the_figures_of_groups_follow_the_grouping():
    truth = gc.simulate(300, 16, clusters=4, factors=3, scatter=0.02, seed=1)
    fit = gc.fit(truth.occurrences, truth.sites, formula="x1 + x2", factors=3, **SHORT | {"warmup": 200})
    for asked in ({"guilds": 2}, {"guilds_by": "niche"}, {"grouping": "mixture"}):
        found = fit.grouping(**asked)
        order = [text.get_text() for text in fit.plot("correlation", **asked).figure.axes[0].get_yticklabels()]
        groups = pd.Series(found.groups, fit.species)[order]
        assert (groups != groups.shift())[groups > 0].sum() == found.n_groups
        assert f"1: {np.sum(found.groups == 1)} species" in texts(fit.plot("network", **asked))
        assert len(fit.plot("ordination", **asked).figure.axes[1].collections[0].get_offsets()) == np.sum(
            found.groups == 1
        )
    path = fit.plot("guild_path", guilds=2).table
    assert list(path.index[path["chosen"]]) == [2]
    members = fit.species[fit.grouping(guilds_by="niche").groups == 1]
    means = fit.response_curves("x1").loc["x1"].loc[members].groupby("value")["mean"].mean()
    curve = fit.plot("niche_curves", show_covariates="x1").figure.axes[0].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), means, atol=1e-4)


def test_a_selection_has_the_small_groups_too():
    values = np.random.default_rng(0).random((60, 200)) < np.linspace(0.2, 0.8, 200)
    community = Community(Sites(range(60), np.ones((60, 1))), tuple(map(str, range(200))), 1.0 * values, (), ())
    groups = np.r_[[1] * 20, [2] * 3, [0] * 177]
    choice = Choice(community, ReportSettings())
    chosen = choice.selection(choice.across_groups(groups))
    assert np.bincount(groups[chosen])[2] == 3 and np.bincount(groups[chosen])[1] >= 16
    sites = community.values.sum(axis=0)
    assert sites[chosen[groups[chosen] == 0]].min() >= sites[np.setdiff1d(np.arange(23, 200), chosen)].max()
