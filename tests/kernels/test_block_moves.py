"""Each move alone changes the labels, or delta_out. The reference is importance sampling from the prior."""

import numpy as np
import pytest
from scipy import special

from gjamclust_kernels.matrix import block_moves, fiedler, precision
from gjamclust_kernels.matrix.regression import TauTarget, update_tau
from tests.kernels.updates import alone, repeated
from tests.montecarlo import z_scores

SIZE = 4
PAIRS = np.triu_indices(SIZE, 1)
ROWS = np.array([[1.0, 0.9, -0.2, 0.5], [-0.8, -1.1, 0.9, 0.3], [0.3, 0.1, 1.0, 1.2], [0.4, -0.3, -0.6, -0.9]])
DATA = TauTarget(4.0, ROWS.T @ ROWS, 1.0)
CONSTANTS = fiedler.BlockConstants(concentration=1.5, level_shape=3.0, inside_rate=0.5, outside_rate=0.8)
LABELS = np.array([0, 0, 1, 1])
LEVELS = np.array([1.2, 5.0])


def quantities(omega, tau, labels, outside):
    together = labels[..., PAIRS[0]] == labels[..., PAIRS[1]]
    entries = omega[..., PAIRS[0], PAIRS[1]]
    return np.concatenate([together, entries, entries**2, tau, outside[..., None]], axis=-1)


def reference(labels, outside, random):
    """The posterior means and their errors, from prior draws of the labels and of delta_out."""
    count = len(labels)
    levels = np.where(labels[:, PAIRS[0]] == labels[:, PAIRS[1]], LEVELS[0], outside[:, None])
    omega = np.tile(np.eye(SIZE), (count, 1, 1))
    omega[:, PAIRS[0], PAIRS[1]] = omega[:, PAIRS[1], PAIRS[0]] = random.laplace(0, 0.5 / levels)
    tau = random.gamma(5, 0.25, (count, SIZE))
    minors = np.array([np.linalg.det(omega[:, :size, :size]) for size in (2, 3, 4)])
    log_weights = 0.5 * DATA.n * np.log(np.abs(minors[-1])) + ((DATA.n - 4) * np.log(tau) + 3 * tau).sum(axis=1)
    log_weights -= 0.5 * np.einsum("ni,nk,nik,ik->n", tau, tau, omega, DATA.scatter)
    weights = special.softmax(np.where((minors > 0).all(axis=0) & (outside > LEVELS[0]), log_weights, -np.inf))
    values = quantities(omega, tau, labels, outside)
    means = weights @ values
    return means, np.sqrt(weights**2 @ (values - means) ** 2)


def misfit(move, expected, columns):
    stream = np.array([3], np.uint64)
    matrix = precision.Precision(np.eye(SIZE), np.eye(SIZE))
    point = block_moves.Point(matrix.omega, np.ones(SIZE), fiedler.Blocks(LABELS.copy(), LEVELS.copy()))
    labels, levels = point.blocks
    target = precision.new_target(SIZE, DATA.n)
    row_work = precision.new_row_work(SIZE)
    work = block_moves.new_move_work(SIZE, precision.new_inverse_work(SIZE))

    def sweep():
        update_tau(stream, point.tau, point.omega, DATA)
        target.scatter[:] = DATA.scatter * np.outer(point.tau, point.tau)
        target.rates[:] = 2 * np.where(labels[:, None] == labels, *levels)
        for j in range(SIZE):
            precision.update_row(stream, matrix, target, j, row_work)
        for _ in range(2):
            move(stream, point, matrix.covariance, work)

    draws = repeated(sweep, lambda: quantities(point.omega, point.tau, labels, levels[1]), 5000)
    assert matrix.covariance @ matrix.omega == pytest.approx(np.eye(SIZE), abs=1e-6)
    return np.abs(z_scores(draws[:, columns], *(part[columns] for part in expected))).max()


@pytest.fixture(scope="module")
def with_free_labels():
    random = np.random.default_rng(0)
    labels = np.tile(np.arange(SIZE), (200_000, 1))
    for j in range(1, SIZE):  # Join an earlier variable, or keep a label of one's own.
        chosen = np.minimum(random.uniform(0, j + CONSTANTS.concentration, len(labels)).astype(int), j)
        labels[:, j] = labels[np.arange(len(labels)), chosen]
    return reference(labels, np.full(len(labels), LEVELS[1]), random)


def splitting(function, is_alone):
    return lambda stream, point, covariance, work: function(stream, point, covariance, DATA, CONSTANTS, is_alone, work)


@pytest.mark.parametrize("is_alone", [False, True])
def test_split_or_merge(with_free_labels, is_alone):
    assert misfit(splitting(block_moves.split_or_merge, is_alone), with_free_labels, np.s_[:-1]) < 4


def test_split_or_merge_without_its_jacobian_is_caught(with_free_labels, monkeypatch):
    carry = block_moves._carry_entries
    monkeypatch.setattr(block_moves, "_carry_entries", lambda *arguments: 0.0 * carry(*arguments))
    for name in ("_copy_point", "_unused_label", "distinct_pair"):
        monkeypatch.setattr(block_moves, name, alone(getattr(block_moves, name)))
    assert misfit(splitting(block_moves.split_or_merge.py_func, False), with_free_labels, np.s_[:-1]) > 4


def test_stretch_outside():
    random = np.random.default_rng(1)
    outside = random.gamma(CONSTANTS.level_shape, 1 / CONSTANTS.outside_rate, 200_000)
    expected = reference(np.tile(LABELS, (outside.size, 1)), outside, random)

    def under(constants):
        def move(stream, point, covariance, work):
            block_moves.stretch_outside(stream, point, covariance, DATA, constants, work)

        return misfit(move, expected, np.s_[len(PAIRS[0]) :])

    assert under(CONSTANTS) < 4 < under(CONSTANTS._replace(level_shape=CONSTANTS.level_shape - 1))
