import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from tests.prediction.maps.rasters import SHORT


@pytest.fixture(scope="package")
def survey():
    """Presences along `temp` and `rain`, which are correlated, on three soils."""
    rng = np.random.default_rng(1)
    temp = rng.uniform(0, 10, 150)
    sites = pd.DataFrame(
        {
            "temp": temp,
            "rain": 900 - 40 * temp + rng.normal(0, 60, 150),
            "soil": np.where(temp + rng.normal(0, 1, 150) > 4, rng.choice(["sand", "sand", "loam"], 150), "peat"),
            "hours": rng.uniform(1, 4, 150),
        },
        pd.Index([f"s{site}" for site in range(150)], name="site"),
    )
    latent = np.outer(temp - 5, [0.4, 0.3, 0.3, -0.4, -0.2, 0]) + np.outer(sites["rain"] - 700, [0.004] * 6)
    latent += rng.normal(size=latent.shape)
    return pd.DataFrame(latent, sites.index, ["Abies alba", "b", "c", "d", "e", "Æ <&>"]), sites


@pytest.fixture(scope="package")
def fit(survey, tmp_path_factory):
    latent, sites = survey
    out = tmp_path_factory.mktemp("run") / "run.h5"
    return gc.fit((latent > 0) * 1, sites, formula="poly(temp, 2) + rain", factors=2, out=out, **SHORT)


@pytest.fixture(scope="package")
def counts(survey):
    latent, sites = survey
    found = np.rint(np.exp(latent / 2).mul(sites["hours"], axis=0))
    return gc.fit(found, sites, formula="temp + soil", response="count", effort="hours", factors=2, **SHORT)


@pytest.fixture
def layers():
    rng = np.random.default_rng(2)
    temp = rng.uniform(1, 9, (20, 37))
    temp[:16, :16] = np.nan  # A whole window, where they are small.
    rain = rng.uniform(600, 800, temp.shape)
    rain[18, 30] = np.nan
    return {"temp": temp, "rain": rain}


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr("gjamclust.tables.rasters._WINDOW_VALUES", 1)
