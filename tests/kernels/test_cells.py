"""The likelihood and the latent update of single cells, against SciPy and mpmath, far tails included."""

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from gjamclust_kernels.factor import state
from gjamclust_kernels.numerics import normal, products
from gjamclust_kernels.probit.latent import JITTER, WIDE_JITTER, mirror, refresh
from gjamclust_kernels.probit.likelihood import expand
from gjamclust_kernels.probit.observations import CLASSES, SCALED, TWO_CLASSES, Cells
from tests.kernels.updates import alone

INF = np.inf
CUTS = np.array([0.0, 0.7, 2.0])
CELLS = [
    (TWO_CLASSES, 1, -INF, 0.0),
    (TWO_CLASSES, 2, 0.0, INF),
    (TWO_CLASSES, 0, -INF, INF),
    (CLASSES, 3, 0.7, 2.0),
    (CLASSES, 4, 2.0, INF),
    (SCALED, 0, -INF, -1.0),
    (SCALED, 0, 0.5, 0.625),
    (SCALED, 0, 3.0, 3.0 + 2**-8),
]
MEANS = [-40.0, -8.5, -1.5, 0.3, 4.0, 12.0]


def alike(kind, code, low, high, count):
    bounds = np.repeat(np.float32([[low], [high]]) / 2, count, axis=1)
    thresholds = {TWO_CLASSES: CUTS[:1], CLASSES: CUTS, SCALED: np.array([2.0])}[kind]
    return Cells(kind, count, np.full(count, code, np.int8), bounds, thresholds)


def exact_log_mass(low, high):
    low, high = (-high, -low) if low > -high else (low, high)
    return mpmath.log(mpmath.ncdf(high) - mpmath.ncdf(low))


@pytest.mark.parametrize("mean", MEANS)
@pytest.mark.parametrize("cell", CELLS)
def test_the_likelihood_and_its_derivatives(cell, mean):
    derivatives = np.zeros((2, 32), np.float32)
    value = expand(alike(*cell, 32), np.full(32, mean, np.float32), derivatives) / 32
    exact = [float(x) for x in mpmath.diffs(lambda m: exact_log_mass(cell[2] - m, cell[3] - m), mean, 2)]
    assert value == pytest.approx(exact[0], rel=1e-6, abs=3e-6)
    assert derivatives[0, 0] == pytest.approx(exact[1], rel=2e-3, abs=1e-5)
    assert derivatives[1, 0] == pytest.approx(-exact[2], abs=2e-3 + 2e-5 * mean**2)


def test_an_exact_value_has_its_density_and_stays_put():
    cells, mean = alike(SCALED, 0, 1.5, 1.5, 16), np.linspace(-30, 30, 16, dtype=np.float32)
    expected = np.sum(stats.norm.logpdf(1.5 - mean.astype(float)) + np.log(2))
    assert expand(cells, mean, np.zeros((2, 16), np.float32)) == pytest.approx(expected, rel=1e-6)
    latent = np.full(16, 0.3, np.float32)
    for had_z in (False, True):
        refresh(cells, mean, latent, np.uint64(1), had_z, True, JITTER)
        np.testing.assert_allclose(latent, 1.5, atol=1e-5)


@pytest.mark.parametrize(("jitter", "reversal"), [(JITTER, -0.95), (WIDE_JITTER, -0.5)])
@pytest.mark.parametrize("mean", MEANS)
@pytest.mark.parametrize("cell", CELLS)
def test_the_latent_update_keeps_the_truncated_normal(cell, mean, jitter, reversal):
    count = 8192
    cells, means = alike(*cell, count), np.full(count, mean, np.float32)
    latent = np.random.default_rng(1).random(count, np.float32)
    for step in range(3):
        before = latent.copy()
        refresh(cells, means, latent, np.uint64(step << 40), step > 0, True, jitter)
    law = stats.truncnorm(cell[2] - mean, cell[3] - mean, loc=mean)
    assert stats.kstest(latent, law.cdf).pvalue > 1e-3
    assert stats.spearmanr(before, latent).statistic < reversal
    if cell[3] - cell[2] > 1 and abs(mean) < 2:
        assert stats.kstest(latent, stats.truncnorm(law.a, law.b, loc=mean + 0.1).cdf).pvalue < 1e-3
    shares = law.cdf(latent)
    refresh(cells, means, latent, np.uint64(0), True, False, 0.0)
    assert min(np.abs(latent - shares).max(), np.abs(1 - latent - shares).max()) < 5e-3


@pytest.mark.parametrize("mean", [-8.5, -1.5, 0.3, 1.2, 4.0])
@pytest.mark.parametrize("cell", CELLS)
def test_mirroring_keeps_the_truncated_normal_and_moves_every_cell_that_may(cell, mean):
    law = stats.truncnorm(cell[2] - mean, cell[3] - mean, loc=mean)
    before = law.rvs(8192, random_state=1).astype(np.float32)
    latent, image = before.copy(), 2 * mean - before
    mirror(alike(*cell, 8192), np.full(8192, mean, np.float32), latent)
    assert stats.kstest(latent, law.cdf).pvalue > 1e-3
    np.testing.assert_allclose(latent, np.where((cell[2] < image) & (image < cell[3]), image, before), atol=1e-5)


@given(st.floats(-1e4, 8))
def test_float64_tails_match_scipy(x):
    assert normal.log_cdf(x) == pytest.approx(special.log_ndtr(x), rel=1e-12)
    assert normal.quantile_of_log(special.log_ndtr(x)) == pytest.approx(x, rel=1e-9, abs=1e-12)


@given(st.integers(1, 15), st.integers(1, 5), st.integers(1, 12))
def test_products_match_numpy(count, height, vectors):
    rng = np.random.default_rng(count)
    rows, left = (rng.standard_normal((size, 16 * vectors), np.float32) for size in (count, height))
    out, combined = np.zeros((16, 16), np.float32), left[0].copy()
    products.cross(left, rows, out)
    np.testing.assert_allclose(out[:height, :count], left @ rows.T, atol=1e-4)
    assert not out[height:].any() and not out[:, count:].any()
    products.weighted_gram(rows, left[0], out, 0)
    np.testing.assert_allclose(np.triu(out[:count, :count]), np.triu(rows * left[0] @ rows.T), atol=1e-4)
    products.combine(left[0], rows, combined, True)
    np.testing.assert_allclose(combined, left[0] + left[0, :count] @ rows, atol=1e-4)


@pytest.mark.parametrize(("height", "count", "length"), [(1, 1, 16), (5, 7, 64), (12, 3, 208), (4, 0, 32)])
def test_a_blocked_product_has_the_bits_of_its_rows_taken_singly(height, count, length):
    rng = np.random.default_rng(height)
    weights, rows, start = (
        rng.normal(size=shape).astype(np.float32) for shape in [(height, 11), (count, length), (height + 1, length)]
    )
    for keep in (False, True):
        blocked, singly = start.copy(), start.copy()
        products.combine_all(weights, 2, rows, blocked[:height], keep)
        for own, out in zip(weights, singly, strict=False):
            products.combine(own[2:], rows, out, keep)
        np.testing.assert_array_equal(blocked, singly)


def three_levels(rng):
    """Two tiles of 48 sites in nine units. The last level holds slopes of the second."""
    units = rng.integers(9, size=(3, 2, 48)).astype(np.uint32)
    multipliers = rng.normal(size=units.shape).astype(np.float32)
    intercepts, unused = rng.normal(size=(9, 32)).astype(np.float32), np.zeros(0)
    return state.SiteTiles(
        unused, unused, np.zeros(0, bool), units, multipliers, 0, np.array([0, 1, 1]), intercepts, unused
    )


@pytest.mark.parametrize(("skip", "levels"), [(-1, [0, 1, 2]), (1, [0])])
def test_gathered_levels_are_sums_of_the_units_rows_times_the_multipliers(skip, levels):
    sites = three_levels(np.random.default_rng(1))
    out, square = np.zeros((16, 48), np.float32), np.zeros((16, 16), np.float32)
    alone(state.gather_levels)(sites, 1, skip, 16, square, out)
    expected = sum(sites.intercepts[sites.units[level, 1], 16:].T * sites.multipliers[level, 1] for level in levels)
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_a_familys_sums_by_unit_are_weighted_by_its_multipliers():
    rng = np.random.default_rng(2)
    sites, rows = three_levels(rng), rng.normal(size=(5, 48)).astype(np.float32)
    table, expected = np.zeros((2, 9, 32))
    alone(state.sum_family)(sites, 1, 1, rows, np.ones((2, 16, 16), np.float32), table, 16)
    for level in (1, 2):
        np.add.at(expected[:, 16:21], sites.units[level, 1], (rows * sites.multipliers[level, 1]).T)
    np.testing.assert_allclose(table, expected, atol=1e-5)
