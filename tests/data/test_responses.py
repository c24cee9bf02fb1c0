"""Each response type's way from z to a value, and back to an interval of z."""

import numpy as np
import pytest

from gjamclust.data.counts import CountLink
from gjamclust.data.responses import TYPES, Responses, ResponseTypes
from gjamclust.settings.data import RESPONSES, WRITTEN_RESPONSES
from gjamclust_kernels.prediction import expectations

FITTED = np.array([[0, 0, 0, -1, 0, 0], [1, 2, 3, 0, 2, 0.5], [1, 5, 9, 1, 4, 1]], float)
SCALE = np.array([[1, 1, 1.5, 2, 2, 0.6]])


def test_the_settings_and_the_kernels_know_the_same_types():
    assert set(TYPES) == set(WRITTEN_RESPONSES)
    assert {kind.fitted_name for kind in TYPES.values()} == set(RESPONSES)
    assert ResponseTypes(RESPONSES).kernel_codes.tolist() == [getattr(expectations, name.upper()) for name in RESPONSES]


@pytest.mark.parametrize("power", [0.0, 0.3])
def test_an_observed_value_is_allowed_and_its_bounds_hold_its_z(power):
    random = np.random.default_rng(0)
    link = CountLink.centred(power, FITTED, ResponseTypes(RESPONSES).counted, None)
    responses = Responses.fitted(RESPONSES, FITTED, None, link)
    edges = responses.edges(np.tile([0.0, 0.7], (1, 6, 1)))
    z = random.normal(0.3, 1.2, (500, 6))
    effort = random.uniform(0.5, 3, 500)
    values = responses.observe(z[None], SCALE, edges, effort)[0]
    ends = np.array(responses.bounds(values, effort))
    for j, kind in enumerate(responses):
        low, high = ends[..., j] / SCALE[0, j] if kind.scaled else edges[0, j, ends[..., j].astype(int)]
        assert ((low - 1e-9 <= z[:, j]) & (z[:, j] <= high + 1e-9)).all()
        assert kind.lowest <= values[:, j].min() and values[:, j].max() <= kind.highest
        assert kind.discrete == (values[:, j] % 1 == 0).all()
        assert (low == high).tolist() == [kind.is_exact(value) for value in values[:, j]]
        assert kind.present_above_zero == (kind.has_presences and ((values[:, j] > 0) == (z[:, j] > 0)).all())


def test_a_missing_value_allows_every_z():
    responses = Responses.fitted(RESPONSES, FITTED, None, CountLink())
    low, high = responses.bounds(np.full((1, 6), np.nan), None)
    assert low.tolist() == [[0, 0, *[-np.inf] * 4]]
    assert high.tolist() == [[2, 3, *[np.inf] * 4]]
