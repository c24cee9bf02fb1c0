import numpy as np
import pandas as pd
import pytest

from gjamclust.data.reading.survey import load_community
from gjamclust.errors import InputError
from gjamclust.posterior.coefficients import variance_shares
from gjamclust.posterior.residuals import RESIDUAL
from gjamclust.settings.data import DataSettings

RANDOM = np.random.default_rng(0)
SITES = pd.DataFrame(RANDOM.standard_normal((200, 3)) @ [[1, 0.7, 0], [0, 0.7, 0], [0, 0, 1]], columns=list("abc"))
SITES["noise"] = RANDOM.choice([f"n{level}" for level in range(30)], 200)


def community(formula, species=1):
    occurrences = pd.DataFrame({f"s{j}": [0, 1] * 100 for j in range(species)})
    return load_community(DataSettings(occurrences=occurrences, sites=SITES, formula=formula))


def test_a_group_has_the_variance_of_the_sum_of_its_covariates():
    draws = {"beta": np.array([[[[0.2, 1.0, -0.8, 0.5]]]])}
    shares = variance_shares(community("a + b + c"), draws, groups={"climate": ["a", "b"]}).iloc[0]
    assert list(shares.index) == ["climate", "c", RESIDUAL]
    assert shares["climate"] / shares["c"] == pytest.approx(np.var(SITES.a - 0.8 * SITES.b) / np.var(0.5 * SITES.c))
    assert shares.sum() == pytest.approx(1)
    crossed = variance_shares(community("a * b + a * c"), {"beta": np.ones((1, 1, 1, 6))}, groups={"ab": ["a", "b"]})
    assert list(crossed) == ["ab", "c", "ab:c", RESIDUAL]


def test_uncertainty_earns_no_share_and_intervals_hold_the_truth():
    """The draws are the exact posterior of a regression with a known sd and a N(0, 0.3^2) prior."""
    fitted = community("a + noise", species=200)
    design, random = fitted.design, np.random.default_rng(1)
    covariance = np.linalg.inv(design.T @ design + np.eye(31) / 0.09)

    def shares(beta, **options):
        mean = (beta @ design.T + random.standard_normal((200, 200))) @ design @ covariance
        draws = mean + random.multivariate_normal(np.zeros(31), covariance, (1, 300, 200))
        return variance_shares(fitted, {"beta": draws}, 0.9, **options)

    beta = random.normal(0, 0.3, (200, 31))
    truth, found = variance_shares(fitted, {"beta": beta[None, None]}), shares(beta)
    lower, mean, upper = (found.xs(name, level="statistic") for name in ("lower", "mean", "upper"))
    assert ((lower <= mean) & (mean <= upper)).all(axis=None)
    assert (((lower <= truth) & (truth <= upper)).mean() > 0.9 - 3 * np.sqrt(0.09 / 200)).all()
    assert (upper - lower)["a"].mean() < 0.2
    beta[:, 2:] = 0
    noise = shares(beta, overall=True)["noise"].droplevel("species")
    assert noise["mean"] < 0.03 < 0.05 < noise["upper"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"g": ["a", "d"]}, "formula lacks"), ({"g": ["a"], "h": ["a", "b"]}, "Keep it in one"), ({"c": ["a"]}, "Rename")],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        variance_shares(community("a + b + c"), {"beta": np.ones((1, 1, 1, 4))}, groups=groups)
