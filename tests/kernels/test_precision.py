import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from gjamclust_kernels.matrix.precision import (
    Precision,
    invert,
    new_inverse_work,
    new_row_work,
    new_target,
    roots,
    update_row,
)
from gjamclust_kernels.matrix.regression import draw_tau
from gjamclust_kernels.matrix.spectral import Spectrum, average_slope, remainder, shifted_laplacian
from tests.kernels.updates import misfit

seeds, sizes = st.integers(0, 10**6), st.integers(3, 9)


def random_omega(seed, size):
    return np.corrcoef(np.random.default_rng(seed).normal(size=(size, 2 * size + 2)))


def penalty(omega, extra):
    return remainder(omega, Spectrum(0.0, extra, np.zeros_like(omega)))


@given(seeds, sizes)
def test_equal_weights_give_the_lasso(seed, size):
    omega = random_omega(seed, size)
    assert penalty(omega, np.full(size, 1.5)) == pytest.approx(2 * 1.5 * np.abs(np.triu(omega, 1)).sum())


@given(seeds, st.lists(sizes, min_size=1, max_size=4))
def test_each_block_gives_a_zero_eigenvalue(seed, blocks):
    values = np.linalg.eigvalsh(shifted_laplacian(block_diag(*(random_omega(seed, size) for size in blocks))))
    assert values[0] == pytest.approx(-1)
    assert 1 + np.sum(np.abs(values) < 1e-10) == len(blocks)


@given(seeds, sizes)
def test_the_slope_matches_finite_differences(seed, size):
    omega, extra = random_omega(seed, size), np.r_[0.0, 9.0, 4.0, np.zeros(size - 3)]
    spectrum = Spectrum(0.0, extra, np.zeros((size, size)))
    average_slope(omega, spectrum, 1.0)
    for i, k in zip(*np.triu_indices(size, 1), strict=True):
        step = np.zeros((size, size))
        step[i, k] = step[k, i] = 1e-7 * np.sign(omega[i, k])
        difference = (penalty(omega + step, extra) - penalty(omega - step, extra)) / 2e-7
        assert spectrum.slope[i, k] == pytest.approx(difference, abs=1e-5)


@given(seeds, sizes)
def test_the_determinant_vanishes_at_the_ends_of_the_interval(seed, size):
    matrix = Precision(random_omega(seed, size), np.empty((size, size)))
    invert(matrix, new_inverse_work(size))
    omega, c = matrix
    inverse = np.linalg.inv(omega[1:, 1:])
    ends = roots(inverse[0, 0], inverse[0] @ omega[0, 1:], 1 / c[0, 0])
    q = np.sqrt(c[0, 0] * c[1, 1])
    assert ends == pytest.approx((-1 / (q + c[0, 1]), 1 / (q - c[0, 1])))
    for end in ends:
        moved = omega.copy()
        moved[0, 1] = moved[1, 0] = omega[0, 1] + end
        assert abs(np.linalg.det(moved)) < 1e-12


def central_misfit(draws, grid, log_density):
    """Of the mean and the variance."""
    mean = np.average(grid, weights=np.exp(log_density - log_density.max()))
    return misfit(draws - mean, grid - mean, log_density)


@pytest.mark.parametrize(
    ("n", "pull", "rate", "ridge"),
    [(0, 0, 0, 6), (3, -4, 0, 2), (800, 900, 0, 500), (800, -120, 100, 0), (2, 30, 9, 4)],
)
def test_one_entry_follows_its_density(n, pull, rate, ridge):
    matrix, stream = Precision(np.eye(2), np.eye(2)), np.array([1], np.uint64)
    target, work = new_target(2, n), new_row_work(2)
    target.scatter[:], target.rates[:], target.ridge[:] = pull, rate, ridge
    draws = np.empty(10_100)
    for index in range(draws.size):
        update_row(stream, matrix, target, 0, work)
        draws[index] = matrix.omega[0, 1]
    grid = np.linspace(-1, 1, 200_001)[1:-1]
    log_density = n / 2 * np.log1p(-(grid**2)) - pull * grid - rate * np.abs(grid) - ridge * grid**2 / 2
    assert central_misfit(draws[100:], grid, log_density) < 4 < central_misfit(draws[100:], grid, 1.3 * log_density)


@pytest.mark.parametrize(
    ("power", "a", "b"), [(10, 10, 3), (800, 2500, -1700), (1, 0.5, -4), (4, 0, 2), (90, 90, -2000)]
)
def test_tau_follows_its_density(power, a, b):
    stream = np.array([2], np.uint64)
    draws = np.array([draw_tau(stream, float(power), float(a), float(b)) for _ in range(20_000)])
    grid = np.linspace(0, 30, 300_001)[1:]
    assert central_misfit(draws, grid, power * np.log(grid) - a * grid**2 / 2 - b * grid) < 4
