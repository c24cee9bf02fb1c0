import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gjamclust.data.community import Community
from gjamclust.data.sites import Sites
from gjamclust.errors import InputError
from gjamclust.prediction.cv import HeldOut, assign_folds, compare
from gjamclust.settings.batch import candidates
from gjamclust.settings.prediction import FoldSettings


@given(st.lists(st.integers(3, 9), min_size=5, max_size=30), st.integers(2, 5), st.integers(0, 99))
def test_folds_are_even_and_keep_groups_together(sizes, count, seed):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = assign_folds(groups, FoldSettings(count), seed)
    assert len(set(zip(groups, folds, strict=True))) == len(sizes) and len(set(folds)) == count
    assert np.ptp(np.bincount(folds)) <= max(sizes)


def test_too_many_folds_are_refused():
    with pytest.raises(InputError, match="only 2"):
        assign_folds(np.arange(20) % 2, FoldSettings(3, "region"), 0)


def test_the_error_of_a_difference_is_paired_over_groups():
    random = np.random.default_rng(0)
    names = tuple(map(str, range(40)))
    values = 1.0 * random.integers(0, 2, (40, 3))
    community = Community(Sites(names, np.ones((40, 1))), names[:3], values, ("presence",) * 3, ("Intercept",))
    first = {name: random.random((40, 3)) for name in ("mean", "presence", "log_score")}
    gaps = -random.random((40, 3))
    predicted = {"worse": {**first, "log_score": first["log_score"] + gaps}, "best": first}
    models = {name: HeldOut.of(community, cells, np.arange(40) // 4, 2) for name, cells in predicted.items()}
    table = compare(models, {}, pd.Series([1, 2]), "").scores
    assert table["log_score_difference"].tolist() == pytest.approx([gaps.mean(), 0])
    assert table["log_score_difference_se"].tolist() == pytest.approx([stats.sem(gaps.reshape(10, -1).mean(1)), 0])


def test_a_model_skips_the_settings_that_are_meant_for_another(caplog):
    found = candidates({"model": "sdm, dp,py_c", "factors": [2, 3], "clusters": "4"}, {"discount": 0.25})
    assert [(name, one.factors, one.clusters, one.discount) for name, one in found.items()] == [
        ("sdm", None, None, None),
        ("dp factors=2", 2, None, None),
        ("dp factors=3", 3, None, None),
        ("py_c factors=2", 2, 4, 0.25),
        ("py_c factors=3", 3, 4, 0.25),
    ]
    assert candidates({"model": "sdm"}, {"factors": 3})["sdm"].factors is None
    assert not caplog.text
    assert candidates({"model": "sdm", "factors": 3}, {})["sdm"].factors is None and "ignores --factors" in caplog.text


def test_a_list_of_scatters_names_each_clustered_model():
    found = candidates({"model": "lvm,py_c", "scatter": "0,learn"}, {})
    scatters = {name: settings.scatter for name, settings in found.items()}
    assert scatters == {"lvm": None, "py_c scatter=0": 0, "py_c scatter=learn": "learn"}
