"""Gibbs sampling of a Markov network, to simulate landscapes and to fit by stochastic approximation."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gjamclust_kernels.jit import inline, inner, kernel
from gjamclust_kernels.numerics import vector_normal as fast
from gjamclust_kernels.numerics.products import combine
from gjamclust_kernels.numerics.random import subkey, uniform
from gjamclust_kernels.numerics.simd import LANES, load, minimum, store, uniforms, where


@inline
def _poisson_quantile(field: float, u: float) -> int:
    """Return the u-quantile of Poisson(log(1 + exp(field))), whose chance of 0 is logistic(-field)."""
    mass = 1.0 / (1.0 + math.exp(field))
    if u <= mass:
        return 0
    mean = -math.log(mass)
    count = 0
    while u > mass > 0.0:
        u -= mass
        count += 1
        mass *= mean / count
    return count


@kernel
def gibbs(
    states: np.ndarray, alpha: np.ndarray, beta: np.ndarray, key: np.ndarray, step: int, rounds: int, counts: bool
) -> None:
    """Update `states` (chains by species) in place, `rounds` times over the species in order.

    Chain c lives at site c modulo the rows of `alpha`. With the field f = alpha_i + sum_j beta_ij y_j, species i
    is present with probability logistic(f) (Besag 1974) or, with `counts`, has Poisson(log(1 + exp(f))) individuals.
    """
    chains, species = states.shape
    field = np.empty(species)
    stream = np.empty(1, np.uint64)
    for chain in range(chains):
        stream[0] = subkey(subkey(key[0], step), chain)
        site = chain % alpha.shape[0]
        for j in range(species):
            field[j] = alpha[site, j]
        for i in range(species):
            value = states[chain, i]
            if value != 0.0:
                for j in range(species):
                    field[j] += value * beta[i, j]
        for _ in range(rounds):
            for i in range(species):
                u = uniform(stream)
                if counts:
                    value = float(_poisson_quantile(field[i], u))
                elif u * (1.0 + math.exp(field[i])) > 1.0:
                    value = 1.0
                else:
                    value = 0.0
                change = value - states[chain, i]
                if change != 0.0:
                    states[chain, i] = value
                    for j in range(species):
                        field[j] += change * beta[i, j]


TILE = 8 * LANES
"""Chains that move together."""
WORDS = 32
"""Of 64 states each, that are counted together."""


@kernel
def gibbs_in_tiles(chains: np.ndarray, weights: np.ndarray, key: np.ndarray, step: int) -> None:
    """Redraw each species in turn, with the log odds `weights[species] @ chains` (Besag 1974).

    `chains` has a row for each term and then for each species, and a column for each chain, in whole tiles.
    """
    rows, count = chains.shape
    terms = rows - len(weights)
    tile = np.empty((rows, TILE), np.float32)
    log_odds = np.empty(TILE, np.float32)
    for first in range(0, count, TILE):
        tile_key = subkey(subkey(key[0], step), first)
        for row in range(rows):
            for lane in range(0, TILE, LANES):
                store(tile, (row, lane), load(chains, (row, first + lane)))
        for i in range(len(weights)):
            combine(weights[i], tile, log_odds, False)
            for lane in range(0, TILE, LANES):
                odds = fast.exp(minimum(load(log_odds, lane), 80.0))
                state = where(uniforms(tile_key, i * TILE + lane) * (1.0 + odds) > 1.0, 1.0, 0.0)
                store(tile, (terms + i, lane), state)
                store(chains, (terms + i, first + lane), state)


@intrinsic
def _ones_in(typing: Any, word: Any) -> Any:
    """Return the number of set bits in a 64-bit word."""
    return types.int64(types.uint64), lambda context, builder, signature, values: builder.ctpop(values[0])


@inner
def _add_shared(both: np.ndarray, first: int, row: np.ndarray) -> None:
    """Add to `row` the number of states, within 8 words, that have both pair `first` and each later pair."""
    own = (
        both[0, first], both[1, first], both[2, first], both[3, first],
        both[4, first], both[5, first], both[6, first], both[7, first],
    )  # fmt: skip
    for pair in range(np.uint64(first), np.uint64(row.size)):
        shared = 0
        for word in range(8):
            shared += _ones_in(own[word] & both[word, pair])
        row[pair] += shared


@kernel
def joint_counts(bits: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return in how many states both of two pairs of species are present, as an upper triangle.

    `bits` is words by species, with a bit for each state and a multiple of `WORDS` words.
    """
    counts = np.zeros((first.size, first.size), np.int64)
    both = np.empty((WORDS, first.size), np.uint64)
    for start in range(0, len(bits), WORDS):
        for word in range(WORDS):
            for pair in range(first.size):
                both[word, pair] = bits[start + word, first[pair]] & bits[start + word, second[pair]]
        for pair in range(first.size):
            for word in range(0, WORDS, 8):
                _add_shared(both[word:], pair, counts[pair])
    return counts
