import dataclasses

import numpy as np
import pytest
from scipy import optimize, special, stats

import gjamclust
from gjamclust.data.counts import CountLink
from gjamclust.errors import InputError
from gjamclust.models import registry
from gjamclust.models.count_power import SingleSpeciesFits, choose_power
from gjamclust.posterior.parameters import Posterior
from gjamclust.prediction.predictor import Predictor
from gjamclust.settings.model import ModelSettings
from gjamclust.simulation.community import simulate_community
from gjamclust.store import upgrade


def counts(power, **settings):
    return simulate_community(
        **{"sites": 200, "species": 20, "response": "count", "seed": 1} | settings, count_power=power
    )


def test_the_link_is_the_box_cox_transform_and_rounds_back_to_the_count():
    values = np.array([[0.0, 0], [1, 0], [7, np.nan], [40, 0]])
    effort = np.array([1.0, 2, 4, 8])
    link = CountLink.centred(0.3, values, np.array([True, True]), effort)
    np.testing.assert_allclose(link.centres, [stats.gmean([1 / 2, 7 / 4, 5]), 0.5 / 3])
    one = link.take(0)
    low, high = one.bounds(values[:, 0], effort)
    expected = np.log(one.centres) + special.boxcox((values[:, 0] + 0.5) / effort / one.centres, 0.3)
    np.testing.assert_allclose(high, expected)
    assert low[0] == -np.inf
    for inside in (low + 1e-6, high - 1e-6):
        np.testing.assert_array_equal(np.rint(effort * one.rate(inside)), values[:, 0])


def test_the_quick_fit_finds_the_maximum_that_scipy_finds():
    community = counts(0.3, sites=1500, species=1, effort=5, missing=0.1)[0]
    seen = community.take(~np.isnan(community.values[:, 0]))
    low, high = community.count_link.take(0).bounds(seen.values[:, 0].astype(float), seen.effort)

    def deviance(x):
        law = stats.norm(seen.design @ x[1:], np.exp(x[0]))
        return -np.log(np.maximum(law.cdf(high) - law.cdf(low), 1e-300)).sum()

    best = optimize.minimize(deviance, np.zeros(4)).fun
    assert SingleSpeciesFits(community).log_likelihoods(0.3).sum() == pytest.approx(-best, abs=0.01)


@pytest.mark.parametrize("size", [{}, {"sites": 40, "species": 150}, {"sites": 2500, "response": "mixed", "effort": 9}])
def test_the_data_choose_their_own_power(size):
    assert choose_power(counts(0.0, **size)[0]) == 0
    assert choose_power(counts(0.3, **size)[0]) == pytest.approx(0.3, abs=0.11)


@pytest.mark.parametrize("cells", [[0], [0, 1], [3], [0] * 99 + [1e9]])
def test_counts_that_say_nothing_of_the_power_keep_the_log(cells):
    community = counts(0.0)[0]
    values = np.tile(np.resize(np.array(cells, float), 200)[:, None], (1, 20))
    assert choose_power(dataclasses.replace(community, values=values)) == 0


def test_the_simulated_truth_is_on_the_scale_of_a_fit():
    community, truth = counts(0.4, sites=4000, species=4, effort=4)
    draws = {"beta": truth.beta[None, None], "scale": truth.scale[None, None]}
    mean = Predictor(Posterior(community, draws), jobs=1).average(community.fitted_sites, ("mean",))["mean"]
    errors = community.values - mean
    assert np.all(np.abs(errors.mean(axis=0)) < 4 * stats.sem(errors))


def test_a_fit_stores_its_power_and_uses_it_throughout(tmp_path):
    made = gjamclust.simulate(sites=300, species=6, factors=1, response="count", count_power=0.4, seed=2)
    length = {"model": "lvm", "factors": 1, "chains": 1, "warmup": 100, "draws": 100, "thin": 1, "seed": 1}
    data = {"occurrences": made.occurrences, "sites": made.sites, "formula": "x1 + x2", "response": "count"}
    gjamclust.fit(**data, **length, out=tmp_path / "run.h5")
    fit = gjamclust.load(tmp_path / "run.h5")
    assert fit.summary()["count_power"] == pytest.approx(0.4, abs=0.11)
    assert "chosen from the data" in str(fit.summary())
    total = made.occurrences.to_numpy().sum()
    for predicted in (fit.predict(), fit.predict(given=True, draws=20), fit.communities() / 100):
        assert predicted.to_numpy().sum() == pytest.approx(total, rel=0.06)
    log = gjamclust.fit(**data, **length, count_power=0)
    assert "log link" in str(log.summary())
    gain = gjamclust.loo({"power": fit, "log": log}).loc["log"]
    assert gain["difference"] < -2 * gain["difference_se"]


def test_a_record_without_a_power_has_the_log_and_its_tangent():
    model = registry.build(counts(0.4)[0], ModelSettings(model="sdm"))
    record = model.to_record()
    del record["community"]["count_link"], record["settings"]["count_power"]
    old = registry.restore("factor", upgrade.model("factor", record))
    assert model.settings.count_power > 0 == old.settings.count_power
    draws = {"beta": np.zeros((1, 1, 20, 3))}
    assert np.isfinite(Posterior(old.community, draws).responses.ceilings).all()
    assert np.isinf(Posterior(model.community, draws).responses.ceilings).all()


@pytest.mark.parametrize("power", [-0.1, 0.001, 1.5, "best"])
def test_a_bad_power_is_refused(power):
    with pytest.raises(InputError, match="--count-power"):
        ModelSettings(count_power=power)
