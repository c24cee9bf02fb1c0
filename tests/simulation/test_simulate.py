import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from scipy.spatial.distance import pdist, squareform

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.data.reading.survey import load_community
from gjamclust.data.responses import TYPES
from gjamclust.models.site_layout import field_correlation
from gjamclust.settings.data import DataSettings
from gjamclust.simulation.community import simulate_community
from gjamclust.simulation.design import _fields

SITES = 20_000


def latent_quantiles(community, truth, effort):
    """A uniform draw from each cell's interval of Phi(z - mean), which is uniform under the stated mechanism."""
    random, columns = np.random.default_rng(0), []
    for j, response in enumerate(community.responses):
        values = community.values[:, j]
        if TYPES[response].scaled:
            bounds = np.array(TYPES[response].link_bounds(values, effort)) / truth.scale[j]
        else:
            cuts = np.r_[-np.inf, truth.cutpoints[j, : None if response == "ordinal" else 1], np.inf]
            bounds = cuts[[values.astype(int), values.astype(int) + 1]]
        columns.append(random.uniform(*stats.norm.cdf(bounds - community.design @ truth.beta[j])))
    return columns


def test_every_type_follows_the_mechanism_that_the_models_assume():
    community, truth = simulate_community(sites=SITES, species=6, response="mixed", zeros="censored", effort=10, seed=1)
    assert 9 < community.effort.max() / community.effort.min() < 10.01
    assert min(stats.kstest(u, "uniform").pvalue for u in latent_quantiles(community, truth, community.effort)) > 1e-3
    without_effort = latent_quantiles(community, truth, None)[community.responses.index("count")]
    assert stats.kstest(without_effort, "uniform").pvalue < 1e-6


@pytest.mark.parametrize("design", [{}, {"plots": 5000, "slope_sd": 0.3}])
def test_a_hurdle_draws_presence_and_amount_from_their_own_coefficients(design):
    made = gc.simulate(SITES, 4, response="abundance,fraction", factors=0, seed=1, **design)
    terms = np.column_stack([np.ones(SITES), made.sites[["x1", "x2"]]])
    for name, values in made.occurrences.items():
        present = values.to_numpy() > 0
        assert present.mean() == pytest.approx(stats.norm.cdf(terms @ made.coefficients.loc[name]).mean(), abs=0.02)
        response, scale = made.responses.loc[name, ["response", "scale"]]
        links = np.log(values[present]) if response == "abundance" else special.logit(0.975 * values[present])
        slopes = np.linalg.lstsq(terms[present], links / scale)[0]
        np.testing.assert_allclose(slopes, made.amount_coefficients.loc[name], atol=0.07)
        assert np.std(links / scale - terms[present] @ slopes) == pytest.approx(1, abs=0.04)
    with pytest.raises(gc.InputError, match="--zeros is for abundances"):
        gc.simulate(20, 4, zeros="hurdle")


def test_the_residuals_have_the_true_correlation():
    community, truth = simulate_community(sites=SITES, species=12, response="continuous", seed=2)
    residuals = community.values / truth.scale - community.design @ truth.beta.T
    np.testing.assert_allclose(np.cov(residuals.T), truth.correlation, atol=4 * np.sqrt(2 / SITES))


@pytest.mark.parametrize("seed", range(5))
def test_the_default_clusters_are_well_separated(seed):
    community, truth = simulate_community(seed=seed)
    together = truth.cluster[:, None] == truth.cluster
    assert (community.values.shape, np.bincount(truth.cluster).tolist()) == ((900, 60), [10] * 6)
    assert truth.correlation[together].min() > truth.correlation[~together].max() + 0.1
    assert list(dict.fromkeys(truth.cluster)) == list(range(6))


@pytest.mark.parametrize("share", [0, 0.05, 0.5])
def test_scatter_is_the_share_of_the_loadings_that_lies_within_clusters(share):
    truth = simulate_community(sites=2, species=3000, scatter=share, seed=1)[1]
    loadings = pd.DataFrame(truth.loadings / np.sqrt(1 - (truth.loadings**2).sum(axis=1, keepdims=True)))
    within = loadings - loadings.groupby(truth.cluster).transform("mean")
    assert (within**2).sum().sum() / (loadings**2).sum().sum() == pytest.approx(share, rel=0.05, abs=1e-12)


def test_the_files_read_back_as_the_simulated_community(tmp_path):
    keywords = {"sites": 200, "species": 12, "response": "mixed", "effort": 10, "missing": 0.2, "seed": 3}
    assert main(["simulate", "--out", str(tmp_path), *(f"--{key}={value}" for key, value in keywords.items())]) == 0
    files = {name: tmp_path / f"{name}.csv" for name in ("occurrences", "sites")}
    options = {"formula": "x1+x2", "response": tmp_path / "responses.csv", "effort": "effort", "effort_term": "no"}
    read = load_community(DataSettings(**files, **options))
    community, truth = simulate_community(**keywords)
    assert (read.sites, read.species, read.responses) == (community.sites, community.species, community.responses)
    for name in ("values", "design", "effort"):
        np.testing.assert_array_equal(getattr(read, name), getattr(community, name))
    assert np.isnan(read.values).mean() == pytest.approx(0.2, abs=0.03)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "coefficients.csv", index_col=0), truth.beta)
    assert (pd.read_csv(tmp_path / "clusters.csv").cluster == truth.cluster + 1).all()


def test_tables_are_replaced_only_on_request(tmp_path):
    (tmp_path / "sites.csv").write_text("mine")
    assert main(["simulate", "--out", str(tmp_path), "--overwrite"]) == 2
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("sites.csv", "mine")]
    (tmp_path / "sites.csv").unlink()
    gc.simulate(20, 4, out=tmp_path)
    assert main(["simulate", "--out", str(tmp_path)]) == 2
    gc.simulate(20, 4, out=tmp_path, overwrite=True, model="markov", scenario="environment", seed=1)
    assert {path.stem for path in tmp_path.glob("[!.]*")} == {"occurrences", "sites", "coefficients", "interactions"}


def test_a_simulation_leaves_the_users_own_traits_and_tree(tmp_path):
    gc.simulate(20, 6, out=tmp_path)
    for name in ("traits.csv", "tree.nwk"):
        (tmp_path / name).write_text("mine")
    gc.simulate(30, 6, out=tmp_path, overwrite=True)
    with pytest.raises(gc.InputError, match="would replace traits.csv in .* did not write"):
        gc.simulate(40, 6, traits=1, out=tmp_path, overwrite=True)
    assert (tmp_path / "traits.csv").read_text() == (tmp_path / "tree.nwk").read_text() == "mine"
    assert len(pd.read_csv(tmp_path / "sites.csv")) == 30


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"clusters": 61}, "--clusters is 61"),
        ({"response": "counts"}, "--response has 'counts'"),
        ({"model": "lvm", "scatter": 0.1}, "--scatter has no meaning"),
        ({"model": "markov", "factors": 2}, "--factors has no meaning"),
        ({"scenario": "constant"}, "--scenario has no meaning"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(keywords, message):
    with pytest.raises(gc.InputError, match=message):
        gc.simulate(**keywords)


def test_simulated_fields_have_their_covariance():
    points = np.array([[0.0, 0.0], [30.0, 40.0], [0.0, 200.0]])
    found = np.cov(_fields(points, 100.0, 5000, np.random.default_rng(1)))[0]
    np.testing.assert_allclose(found, np.exp([0, -0.5, -2]), atol=0.06)


def test_simulated_effects_leave_the_truth_on_the_correlation_scale():
    survey = gc.simulate(20_000, 6, plots=5000, response="continuous", covariates=1, level_factor_sd=1, seed=1)
    latent = survey.occurrences / survey.responses["scale"]
    residuals = latent - np.c_[np.ones(20_000), survey.sites["x1"]] @ survey.coefficients.to_numpy().T
    np.testing.assert_allclose(residuals.cov(), survey.correlation, atol=0.06)
    shared = (residuals.to_numpy()[::4] * residuals.to_numpy()[1::4]).mean()
    assert shared == pytest.approx(survey.site_effects.loc["plot", "share"], abs=0.04)
    assert survey.sites.groupby("plot")["x1"].nunique().max() == 1


def test_a_large_simulation_has_loadings_in_place_of_its_correlation():
    large = gc.simulate(3, 2001, factors=2, seed=1)
    assert large.correlation is None and large.loadings.shape == (2001, 2)


def residuals_of(made):
    """The values of continuous species on the latent scale, less the part of the covariates."""
    terms = made.sites.assign(Intercept=1.0)[made.coefficients.columns]
    return made.occurrences / made.responses["scale"] - terms @ made.coefficients.T


def test_slopes_vary_among_plots_by_their_stated_share():
    made = gc.simulate(4000, 30, plots=40, slope_sd=0.6, factors=0, response="continuous", seed=1)
    assert list(made.site_effects.index) == ["plot", "x2|plot"]
    share, residuals = made.site_effects.loc["x2|plot", "share"], residuals_of(made)
    assert share == pytest.approx(0.36 / 1.61) and residuals.var().mean() == pytest.approx(1, abs=0.04)
    slopes = [np.polyfit(plot["x2"], residuals.loc[plot.index], 1)[0] for _, plot in made.sites.groupby("plot")]
    assert np.var(slopes) == pytest.approx(share + 1 / 1.61 / 100, rel=4 * np.sqrt(2 / 1200))
    with pytest.raises(gc.InputError, match="varies within the plots"):
        gc.simulate(40, 3, plots=4, slope_sd=1, spatial_range=100)


def test_each_species_has_a_matern_field_of_its_own():
    made = gc.simulate(300, 400, spatial_range=100, field_sd=2, factors=0, response="continuous", seed=1)
    assert made.site_effects.loc["(field)"].tolist() == pytest.approx([0.8, 2, 100])
    assert list(made.sites.columns) == ["x1", "x2", "x", "y"]
    distances = pdist(made.sites[["x", "y"]])
    products = squareform(residuals_of(made) @ residuals_of(made).T / 400, checks=False)
    for low in (10, 50, 100, 200):
        near = (low < distances) & (distances < low + 20)
        assert products[near].mean() == pytest.approx(0.8 * field_correlation(distances[near], 100).mean(), abs=0.04)
