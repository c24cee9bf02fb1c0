"""The spectral form of the Fiedler prior: p(Omega) is proportional to exp(-sum_j delta_j lambda_j).

lambda_j are the ascending eigenvalues of the Laplacian of |Omega|. Write delta_j = delta* + e_j. The first part is the
lasso 2 delta* sum_{i<j} |omega_ij|. Rows are proposed with F = sum e_j lambda_j replaced by a linear function of
|Omega|, and a Metropolis-Hastings step corrects for the difference (Christen and Fox 2005).
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner, kernel
from gjamclust_kernels.matrix.precision import Precision, RowWork, Target, update_row
from gjamclust_kernels.numerics.linalg import copy_matrix
from gjamclust_kernels.numerics.random import shuffle, uniform
from gjamclust_kernels.sweeps import count

BATCH = 4
"""Rows that are accepted together, at the price of one set of eigenvalues."""


class Spectrum(NamedTuple):
    common: float
    """delta*."""
    extra: np.ndarray
    """e_j, not negative. The first belongs to the eigenvalue 0 and has no effect."""
    slope: np.ndarray
    """f_ij, the slope of the linear function. Any values give an exact update."""


@kernel
def shifted_laplacian(omega: np.ndarray) -> np.ndarray:
    """Return L - 11'/p, for the Laplacian L of |Omega|. Only the constant eigenvector changes its eigenvalue, to -1."""
    size = len(omega)
    out = np.empty((size, size))
    for i in range(size):
        degree = 0.0
        for k in range(size):
            if k != i:
                degree += abs(omega[i, k])
                out[i, k] = -abs(omega[i, k]) - 1.0 / size
        out[i, i] = degree - 1.0 / size
    return out


@kernel
def average_slope(omega: np.ndarray, spectrum: Spectrum, weight: float) -> None:
    """Move `spectrum.slope` by `weight` toward the gradient of F in |omega_ij|, sum_m e_m (v_mi - v_mj)^2."""
    laplacian = shifted_laplacian(omega)
    if spectrum.extra.sum() == 0.0 or not math.isfinite(laplacian.sum()):
        return
    vectors = np.linalg.eigh(laplacian)[1]
    for i in range(len(omega)):
        for k in range(len(omega)):
            gradient = 0.0
            for m in range(1, len(omega)):
                if spectrum.extra[m] > 0.0:
                    gradient += spectrum.extra[m] * (vectors[i, m] - vectors[k, m]) ** 2
            spectrum.slope[i, k] += weight * (gradient - spectrum.slope[i, k])


@kernel
def remainder(omega: np.ndarray, spectrum: Spectrum) -> float:
    """Return h = F - sum_{i<j} f_ij |omega_ij|, what the linear function misses. Without extra weights it is 0."""
    if spectrum.extra.sum() == 0.0:
        return 0.0
    laplacian = shifted_laplacian(omega)
    if not math.isfinite(laplacian.sum()):
        return math.nan
    values = np.linalg.eigvalsh(laplacian)
    total = 0.0
    for i in range(1, len(omega)):
        total += spectrum.extra[i] * values[i]
        for k in range(i):
            total -= spectrum.slope[i, k] * abs(omega[i, k])
    return total


@inner
def set_spectral_rates(spectrum: Spectrum, rates: np.ndarray) -> None:
    """Overwrite `rates` with the lasso's rate for each entry of Omega, r_ij = 2 delta* + f_ij."""
    for i in range(len(rates)):
        for k in range(len(rates)):
            rates[i, k] = 2.0 * spectrum.common + spectrum.slope[i, k]


class SpectralWork(NamedTuple):
    saved: Precision
    """The last accepted Omega and C."""
    saved_remainder: np.ndarray
    """Their h, as one number."""
    proposed_tau: np.ndarray
    order: np.ndarray


def new_spectral_work(size: int) -> SpectralWork:
    saved = Precision(np.zeros((size, size)), np.zeros((size, size)))
    return SpectralWork(saved, np.zeros(1), np.zeros(size), np.zeros(size, np.int64))


@kernel
def accept_or_restore(stream: np.ndarray, matrix: Precision, spectrum: Spectrum, work: SpectralWork) -> bool:
    """Test a move of `matrix` that was reversible under the linear function, and return whether it stands.

    If so it overwrites the saved matrices in `work`, and otherwise they overwrite it.
    """
    proposed = remainder(matrix.omega, spectrum)
    if math.log(uniform(stream)) > work.saved_remainder[0] - proposed:
        copy_matrix(matrix.omega, work.saved.omega)
        copy_matrix(matrix.covariance, work.saved.covariance)
        return False
    copy_matrix(work.saved.omega, matrix.omega)
    copy_matrix(work.saved.covariance, matrix.covariance)
    work.saved_remainder[0] = proposed
    return True


@kernel
def save(stream: np.ndarray, matrix: Precision, spectrum: Spectrum, work: SpectralWork) -> None:
    """Save Omega and C in `work` before a first move, by a test that must accept."""
    work.saved_remainder[0] = math.inf
    accept_or_restore(stream, matrix, spectrum, work)


@kernel
def update_rows_in_batches(
    stream: np.ndarray,
    matrix: Precision,
    target: Target,
    spectrum: Spectrum,
    work: SpectralWork,
    row_work: RowWork,
    accepted: np.ndarray,
) -> None:
    """Update every row of `matrix` once, in random batches whose tests are counted in `accepted`."""
    size = work.order.size
    set_spectral_rates(spectrum, target.rates)
    for j in range(size):
        work.order[j] = j
    shuffle(stream, work.order)
    save(stream, matrix, spectrum, work)
    for first in range(0, size, BATCH):
        for j in work.order[first : first + BATCH]:
            update_row(stream, matrix, target, j, row_work)
        count(accepted, accept_or_restore(stream, matrix, spectrum, work))
