"""The exact law of the number of clusters.

Species sit at T tables of a Pitman-Yor restaurant, and each table then picks one of N atoms uniformly. K atoms
end up occupied. Entry i of every array here belongs to the count i + 1.
"""

import numpy as np

from gjamclust_kernels.jit import lean

NEGLIGIBLE = 1e-100


@lean
def stirling_ratios(discount: float, ratios: np.ndarray, growth: np.ndarray) -> None:
    """Fill `ratios` with C(S, t - 1) / C(S, t), where C(n + 1, t) = (n - t discount) C(n, t) + C(n, t - 1).

    The numbers overflow, but their ratios do not, and need no logarithm. `growth` is a work array of the same size.
    """
    ratios[0] = 0.0
    for n in range(1, ratios.size):
        for i in range(n):
            growth[i] = n - (i + 1) * discount + ratios[i]
        for i in range(n - 1):
            ratios[i + 1] *= growth[i] / growth[i + 1]
        ratios[n] = growth[n - 1]


@lean
def add_tables(
    ratios: np.ndarray, discount: float, alphas: np.ndarray, weights: np.ndarray, pmf: np.ndarray, terms: np.ndarray
) -> None:
    """Add to `pmf` the weighted laws of T, one for each alpha (Pitman 2006, section 3.3).

    Each goes from its mode outwards by P(t + 1) / P(t) = (alpha + t discount) / ratio. `terms` is a work array.
    """
    size = ratios.size
    for node in range(alphas.size):
        alpha = alphas[node]
        mode = 0
        while mode + 1 < size and alpha + (mode + 1) * discount > ratios[mode + 1]:
            mode += 1
        terms[mode] = 1.0
        total = 1.0
        low = mode
        while low > 0 and terms[low] > NEGLIGIBLE:
            terms[low - 1] = terms[low] * (ratios[low] / (alpha + low * discount))
            low -= 1
            total += terms[low]
        high = mode
        while high + 1 < size and terms[high] > NEGLIGIBLE:
            high += 1
            terms[high] = terms[high - 1] * ((alpha + high * discount) / ratios[high])
            total += terms[high]
        share = weights[node] / total
        for i in range(low, high + 1):
            pmf[i] += share * terms[i]


@lean
def occupancy_moments(atoms: float, mean: np.ndarray, variance: np.ndarray) -> None:
    """Overwrite `mean` and `variance` with those of the number K of occupied atoms, given each number T of tables."""
    mean[0] = 1.0
    variance[0] = 0.0
    for i in range(1, mean.size):
        empty_share = 1.0 - mean[i - 1] / atoms
        mean[i] = mean[i - 1] + empty_share
        variance[i] = variance[i - 1] * (1.0 - 2.0 / atoms) + empty_share * (1.0 - empty_share)


@lean
def add_occupancy(tables: np.ndarray, atoms: float, pmf: np.ndarray, given: np.ndarray) -> None:
    """Add to `pmf` the law of K, from the law of T.

    `given`, zeroed and like `pmf`, holds the law of K given each T in turn. It is negligible outside `low` to `high`.
    """
    low = 0
    high = 0
    given[0] = 1.0
    for t in range(tables.size):
        for i in range(low, high + 1):
            pmf[i] += tables[t] * given[i]
        if high + 1 < pmf.size and given[high] > NEGLIGIBLE:
            high += 1
        for i in range(high, low, -1):
            given[i] = given[i] * ((i + 1) / atoms) + given[i - 1] * (1.0 - i / atoms)
        given[low] *= (low + 1) / atoms
        if low < high and given[low] < NEGLIGIBLE:
            low += 1
