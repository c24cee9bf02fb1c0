"""The linear map W -> W M where each factor has its own spatial prior, which rules out the Wishart draw.

M has the log density N log |det M| - sum_k (M'A_k M)[k, k] / 2, relative to its group's Haar measure. It is built from
draws along subgroups (Liu and Sabatti 2000), after each of which every A_k becomes M'A_k M.
"""

import math

import numpy as np

from gjamclust_kernels.factor.basis import Basis
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics.linalg import cholesky, identity, rotate_form, rotate_pair, solve_upper, square
from gjamclust_kernels.numerics.random import gamma, normal, uniform, von_mises


@inner
def _replace_column(forms: np.ndarray, k: int, basis: Basis) -> None:
    """Multiply M from the right by the identity with `basis.vector` as its column k, and update the forms."""
    size = len(basis.root)
    column = basis.vector
    products = basis.square[0]
    for b in range(size):
        value = 0.0
        for a in range(size):
            value += column[a] * basis.root[a, b]
        basis.root[k, b] = value
    for index in range(len(forms)):
        form = forms[index]
        own = 0.0
        for a in range(size):
            value = 0.0
            for b in range(size):
                value += form[a, b] * column[b]
            products[a] = value
            own += column[a] * value
        for a in range(size):
            form[a, k] = products[a]
            form[k, a] = products[a]
        form[k, k] = own


@inner
def _scale_column(forms: np.ndarray, k: int, degrees: float, basis: Basis, stream: np.ndarray) -> None:
    """Draw a new scale for factor k."""
    for a in range(len(basis.root)):
        basis.vector[a] = 0.0
    basis.vector[k] = math.sqrt(2.0 * gamma(stream, 0.5 * degrees) / forms[k, k, k])
    _replace_column(forms, k, basis)


@inline
def _swapped(a: int, k: int, last: int) -> int:
    """Return index a as it is after k and `last` have changed places."""
    if a == k:
        return last
    return k if a == last else a


@inner
def _mix_column(forms: np.ndarray, k: int, degrees: float, basis: Basis, stream: np.ndarray) -> None:
    """Replace factor k with a random combination v of all factors.

    v_k is +-sqrt(chi2(N - r + 1) A_k^-1[k, k]), and the other entries follow from N(0, A_k^-1) given it.
    Such maps have the Haar measure dv / abs(v_k)^r.
    """
    size = len(basis.root)
    last = size - 1
    column = basis.vector
    for a in range(size):
        column[a] = normal(stream)
        for b in range(a + 1):
            basis.matrix[a, b] = forms[k, _swapped(a, k, last), _swapped(b, k, last)]
    column[last] = math.copysign(math.sqrt(2.0 * gamma(stream, 0.5 * (degrees - last))), column[last])
    cholesky(basis.matrix, size)
    solve_upper(basis.matrix, column, size)
    column[k], column[last] = column[last], column[k]
    _replace_column(forms, k, basis)


@inner
def _rotate_pair(forms: np.ndarray, k: int, other: int, root: np.ndarray, stream: np.ndarray) -> None:
    """Rotate two factors by a random angle t, so that w_k becomes w_k cos t + w_other sin t. 2 t is von Mises."""
    along = -0.25 * (forms[k, k, k] - forms[other, k, k] - forms[k, other, other] + forms[other, other, other])
    across = -0.5 * (forms[k, k, other] - forms[other, k, other])
    angle = 0.5 * (math.atan2(across, along) + von_mises(stream, math.sqrt(along * along + across * across)))
    if uniform(stream) < 0.5:
        angle += math.pi
    cosine = math.cos(angle)
    sine = math.sin(angle)
    rotate_pair(root, k, other, cosine, -sine)
    for index in range(len(forms)):
        rotate_form(forms[index], k, other, cosine, -sine)


@inner
def draw_spatial_map(forms: np.ndarray, degrees: float, basis: Basis, stream: np.ndarray) -> None:
    """Draw M into `basis.root` and `basis.square`. The scales come first, since the ranges just moved without them."""
    size = len(basis.root)
    for a in range(size):
        for b in range(size):
            basis.root[a, b] = identity(a, b)
    for k in range(size):
        _scale_column(forms, k, degrees, basis, stream)
    for k in range(size):
        _mix_column(forms, k, degrees, basis, stream)
    for k in range(size):
        for other in range(k):
            _rotate_pair(forms, k, other, basis.root, stream)
    square(basis.root, basis.square)
