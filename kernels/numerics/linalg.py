"""Small dense linear algebra without allocation. Triangular factors are lower, and in place."""

import math

import numpy as np

from gjamclust_kernels.jit import inline, inner, lean
from gjamclust_kernels.numerics.random import gamma, normal


@inline
def identity(row: int, column: int) -> np.float32:
    """Return an entry of the identity matrix."""
    return np.float32(1.0 if row == column else 0.0)


@lean
def cholesky(matrix: np.ndarray, size: int) -> float:
    """Overwrite the lower triangle of the leading block with its Cholesky factor L, and return log det L.

    That is NaN if the block is not definite.
    """
    log_det = 0.0
    product = 1.0
    for j in range(size):
        pivot = matrix[j, j]
        for k in range(j):
            pivot -= matrix[j, k] * matrix[j, k]
        pivot = math.sqrt(pivot) if pivot > 0.0 else math.nan
        matrix[j, j] = pivot
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_det += math.log(product)
            product = 1.0
        inverse = 1.0 / pivot
        for i in range(j + 1, size):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = value * inverse
    return log_det + math.log(product)


@lean
def solve_lower(factor: np.ndarray, vector: np.ndarray, size: int) -> float:
    """Replace the leading part of `vector` with L^-1 vector, and return its squared length."""
    squares = 0.0
    for i in range(size):
        value = vector[i]
        for k in range(i):
            value -= factor[i, k] * vector[k]
        value /= factor[i, i]
        vector[i] = value
        squares += value * value
    return squares


@lean
def solve_upper(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace the leading part of `vector` with L^-T vector."""
    for i in range(size - 1, -1, -1):
        value = vector[i] / factor[i, i]
        vector[i] = value
        for k in range(i):
            vector[k] -= factor[i, k] * value


@inline
def solve(factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace the leading part of `vector` with (L L')^-1 vector."""
    solve_lower(factor, vector, size)
    solve_upper(factor, vector, size)


@inner
def inverse_row(root: np.ndarray, factor: np.ndarray, row: int, out: np.ndarray) -> None:
    """Write one row of M^-1 = M'(M M')^-1 into `out`. `root` is M', and `factor` the Cholesky factor of M M'."""
    for k in range(out.size):
        out[k] = root[row, k]
    solve(factor, out, out.size)


@inner
def draw_from_factor(stream: np.ndarray, factor: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace the linear term b in `vector` with a draw from N(A^-1 b, A^-1), where A = L L'."""
    solve_lower(factor, vector, size)
    for i in range(size):
        vector[i] += normal(stream)
    solve_upper(factor, vector, size)


@inline
def draw_from_precision(stream: np.ndarray, precision: np.ndarray, vector: np.ndarray, size: int) -> None:
    """Replace the linear term b in `vector` with a draw from N(A^-1 b, A^-1).

    The lower triangle of `precision` holds A, and is overwritten with its Cholesky factor.
    """
    cholesky(precision, size)
    draw_from_factor(stream, precision, vector, size)


@inner
def copy_matrix(out: np.ndarray, source: np.ndarray) -> None:
    """Overwrite `out` with the corner of `source` that has its shape."""
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            out[i, k] = source[i, k]


@inner
def fill(out: np.ndarray, value: float) -> None:
    """Set every entry of a vector to one value."""
    for k in range(out.size):
        out[k] = value


@inner
def add_row(out: np.ndarray, factor: float, source: np.ndarray) -> None:
    """Add `factor` times the start of `source` to `out`. Neither needs padding."""
    for k in range(out.size):
        out[k] += factor * source[k]


@inner
def add_product(out: np.ndarray, factor: float, weights: np.ndarray, rows: np.ndarray) -> None:
    """Add `factor` times weights @ rows to `out`. Surplus rows and columns are ignored."""
    bulk = weights.size - weights.size % 4
    for i in range(0, bulk, 4):  # Four rows at a time save three in four of the stores.
        a, b, c, d = factor * weights[i], factor * weights[i + 1], factor * weights[i + 2], factor * weights[i + 3]
        first, second, third, fourth = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        for k in range(out.size):
            out[k] += (a * first[k] + b * second[k]) + (c * third[k] + d * fourth[k])
    for i in range(bulk, weights.size):
        add_row(out, factor * weights[i], rows[i])


@inner
def add_outer(matrix: np.ndarray, vector: np.ndarray, factor: float) -> None:
    """Add `factor` times the outer product of `vector` with itself to `matrix`."""
    for i in range(vector.size):
        row = matrix[i]
        weight = factor * vector[i]
        for k in range(vector.size):
            row[k] += weight * vector[k]


@inner
def matmul(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with the matrix product of `left` and `right`."""
    for i in range(out.shape[0]):
        for k in range(out.shape[1]):
            value = 0.0
            for m in range(len(right)):
                value += left[i, m] * right[m, k]
            out[i, k] = value


@inner
def square(root: np.ndarray, out: np.ndarray) -> None:
    """Overwrite `out` with root' root."""
    for i in range(len(out)):
        for k in range(len(out)):
            value = 0.0
            for row in range(len(root)):
                value += root[row, i] * root[row, k]
            out[i, k] = value


@inner
def wishart(stream: np.ndarray, degrees: float, scatter: np.ndarray, root: np.ndarray, out: np.ndarray) -> None:
    """Draw out = root' root ~ Wishart(degrees, scatter^-1), by Bartlett's (1933) decomposition.

    The lower triangle of `scatter` is read, and left holding its Cholesky factor.
    """
    size = len(out)
    cholesky(scatter, size)
    for i in range(size):
        for k in range(i):
            root[k, i] = normal(stream)
            root[i, k] = 0.0
        root[i, i] = math.sqrt(2.0 * gamma(stream, 0.5 * (degrees - i)))
    for i in range(size):
        solve_upper(scatter, root[i], size)
    square(root, out)


@inner
def rotate_at_random(stream: np.ndarray, matrix: np.ndarray, axis: np.ndarray) -> None:
    """Multiply `matrix` from the left by a uniformly random orthogonal one, made of reflections (Stewart 1980).

    `axis` is working space.
    """
    size = len(matrix)
    for first in range(size - 1, -1, -1):
        squares = 0.0
        for i in range(first, size):
            axis[i] = normal(stream)
            squares += axis[i] ** 2
        length = math.sqrt(squares)
        sign = math.copysign(1.0, axis[first])
        axis[first] += sign * length
        for column in range(size):
            matrix[first, column] *= -sign
            projection = 0.0
            for i in range(first, size):
                projection += axis[i] * matrix[i, column]
            for i in range(first, size):
                matrix[i, column] -= axis[i] * projection / (length * abs(axis[first]))


@inner
def rotate_pair(matrix: np.ndarray, i: int, j: int, cosine: float, sine: float) -> None:
    """Rotate rows i and j: i becomes cosine * i - sine * j."""
    for k in range(matrix.shape[1]):
        old = matrix[i, k]
        matrix[i, k] = cosine * old - sine * matrix[j, k]
        matrix[j, k] = sine * old + cosine * matrix[j, k]


@inner
def rotate_form(matrix: np.ndarray, i: int, j: int, cosine: float, sine: float) -> None:
    """Rotate rows i and j as `rotate_pair` does, and then the columns alike."""
    rotate_pair(matrix, i, j, cosine, sine)
    for k in range(len(matrix)):
        old = matrix[k, i]
        matrix[k, i] = cosine * old - sine * matrix[k, j]
        matrix[k, j] = sine * old + cosine * matrix[k, j]


@lean
def diagonalise(matrix: np.ndarray, vectors: np.ndarray, size: int) -> None:
    """Make a symmetric `matrix` diagonal by Jacobi's method, and write its eigenvectors into the rows of `vectors`."""
    for i in range(size):
        for k in range(size):
            vectors[i, k] = identity(i, k)
    for _ in range(50):
        settled = True
        for i in range(size):
            for j in range(i):
                if not matrix[i, j] ** 2 > 1e-22 * matrix[i, i] * matrix[j, j]:
                    continue
                settled = False
                ratio = 0.5 * (matrix[j, j] - matrix[i, i]) / matrix[i, j]
                tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1.0 + ratio * ratio))
                cosine = 1.0 / math.sqrt(1.0 + tangent * tangent)
                rotate_form(matrix, i, j, cosine, tangent * cosine)
                rotate_pair(vectors, i, j, cosine, tangent * cosine)
        if settled:
            return
