"""The partition priors as one urn over N atoms, and the updates of its parameter (Lijoi et al. 2020).

Given one number, each prior is a product over atoms of g(size). For the Dirichlet-multinomial that number is alpha, and
g(m) the rising factorial of alpha / N. For the Pitman-Yor multinomial with discount s it is the auxiliary u, and
g(m) = sum_l C(m, l) (u / N)^l. Then h(m) = g(m) / m! obeys

    (m + 1) h(m + 1) = (s u / N) sum_i c(i) h(m - i),    c(i) = (1 - s) (2 - s) ... (i - s) / i!,

where term i is the chance that the first member shares its table with i others. So no table of C(m, l) is needed.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics.random import gamma, log_gamma_variate, uniform


class Urn(NamedTuple):
    """The partition prior, with a table of its weights that grows as needed."""

    atoms: int
    discount: float
    alpha: float
    """Ignored where alpha is learned."""
    alpha_shape: float
    """0 where alpha is fixed."""
    alpha_rate: float
    parameter: np.ndarray
    """alpha, or u with a discount, in an array of one element."""
    known: np.ndarray
    """For how many sizes, from 0, the next three arrays hold at this parameter. It has one element."""
    gains: np.ndarray
    """log(g(m + 1) / g(m))."""
    h: np.ndarray
    """Up to a common factor."""
    c: np.ndarray


def new_urn(
    species: int,
    atoms: int,
    parameter: np.ndarray,
    discount: float = 0.0,
    alpha: float = 0.0,
    shape: float = 0.0,
    rate: float = 0.0,
) -> Urn:
    """Return an urn with an empty table. `parameter` is shared with the chain's state."""
    gains, h, c = np.zeros((3, species + 2))
    return Urn(
        atoms, float(discount), float(alpha), float(shape), float(rate), parameter, np.zeros(1, np.int64), gains, h, c
    )


@inner
def concentration(urn: Urn) -> float:
    """Return the present alpha."""
    return urn.alpha if urn.discount else urn.parameter[0]


@inner
def _extend(urn: Urn, size: int) -> None:
    """Fill in the urn's table of weights up to clusters of this size."""
    h = urn.h
    c = urn.c
    share = urn.parameter[0] / urn.atoms
    for m in range(urn.known[0], size + 1):
        if urn.discount == 0.0:
            urn.gains[m] = math.log(m + share)
            continue
        if m == 0:
            h[0] = 1.0
            c[0] = 1.0
        else:
            c[m] = c[m - 1] * (m - urn.discount) / m
        value = 0.0
        for i in range(m + 1):
            value += c[i] * h[m - i]
        value *= urn.discount * share
        urn.gains[m] = math.log(value / h[m])
        h[m + 1] = value / (m + 1)
        if value > 1e280:
            for i in range(m + 2):
                h[i] *= 1e-20
    urn.known[0] = size + 1


@inner
def log_gain(urn: Urn, size: int) -> float:
    """Return the log weight with which a species joins an atom that has `size` others."""
    if size >= urn.known[0]:
        _extend(urn, size)
    return urn.gains[size]


@inner
def _tables(urn: Urn, size: int, stream: np.ndarray) -> int:
    """Draw the number of tables at which the members of one cluster sit."""
    count = 0
    if urn.discount == 0.0:
        share = urn.parameter[0] / urn.atoms
        for others in range(size):
            if others == 0 or uniform(stream) * (others + share) < share:
                count += 1
        return count
    log_gain(urn, size)
    while size > 0:
        rest = uniform(stream) * size * urn.h[size] * urn.atoms / (urn.discount * urn.parameter[0])
        for i in range(size):
            size -= 1
            rest -= urn.c[i] * urn.h[size]
            if rest <= 0.0:
                break
        count += 1
    return count


@inner
def update_parameter(urn: Urn, sizes: np.ndarray, stream: np.ndarray) -> None:
    """Draw u, or alpha (Escobar and West 1995), through the number of tables. A fixed alpha stays."""
    if urn.discount == 0.0 and urn.alpha_shape == 0.0:
        return
    species = 0
    tables = 0
    for size in sizes:
        if size > 0:
            species += size
            tables += _tables(urn, size, stream)
    if urn.discount > 0.0:
        value = gamma(stream, urn.alpha / urn.discount + tables)
    else:
        odds = log_gamma_variate(stream, species) - log_gamma_variate(stream, urn.parameter[0])
        value = gamma(stream, urn.alpha_shape + tables) / (urn.alpha_rate + np.logaddexp(0.0, odds))
    urn.parameter[0] = max(value, 1e-250)
    urn.known[0] = 0


@inner
def break_sticks(urn: Urn, sizes: np.ndarray, log_weights: np.ndarray, stream: np.ndarray) -> None:
    """Draw the atoms' log weights, where V_k ~ Beta(share + n_k, (N - k) share + later sizes) and share = alpha / N."""
    share = urn.parameter[0] / urn.atoms
    later = 0
    for size in sizes:
        later += size
    left = 0.0
    for k in range(sizes.size - 1):
        later -= sizes[k]
        taken = log_gamma_variate(stream, share + sizes[k])
        kept = log_gamma_variate(stream, share * (sizes.size - 1 - k) + later)
        whole = np.logaddexp(taken, kept)
        log_weights[k] = left + taken - whole
        left = left + kept - whole
    log_weights[sizes.size - 1] = left
