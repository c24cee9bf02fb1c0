"""Step 2 of a light pass: over-relax each species' coefficients and loadings as one block, given its atom (Adler 1981).

The block's precision is [X W]'[X W], plus w_j V^-1 for beta and D^-1 / rho for lambda. Without clusters, rho is 1 and
the atom 0. The corner of beta is diagonal, so beta is eliminated by formula. Each lane holds a species.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms
from gjamclust_kernels.factor.effects import Sums
from gjamclust_kernels.factor.state import Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import gaussian, simd
from gjamclust_kernels.numerics.random import split
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, entry, fma, load, store
from gjamclust_kernels.numerics.vector_normal import fill_normal


class LightWork(NamedTuple):
    """The working space for 16 species, in lanes."""

    products: np.ndarray
    """z_j'[X W]. The rows of the terms come to hold the whole linear term of beta."""
    centres: np.ndarray
    """The prior mean of the effects."""
    weights: np.ndarray
    has_loadings: np.ndarray
    """0 for a species in the null cluster, and else 1."""
    variances: np.ndarray
    """Of each coefficient, given the loadings."""
    systems: np.ndarray
    """Of the loadings."""
    draws: np.ndarray


def new_light_work(columns: Columns) -> LightWork:
    """Allocate the working space of a light pass."""
    terms, factors, size = columns
    products, centres, draws = aligned_zeros((3, size, LANES))
    weights, has_loadings = aligned_zeros((2, LANES))
    variances, systems = aligned_zeros((terms, LANES)), aligned_zeros((factors, factors + 1, LANES))
    return LightWork(products, centres, weights, has_loadings, variances, systems, draws)


@inner
def _gather(
    species: Species, atoms: Atoms, prior: DiagonalPrior, sums: Sums, clustered: bool, first: int, work: LightWork
) -> None:
    """Copy the sums and priors of the 16 species from `first` on into the lanes. Spare lanes repeat the last."""
    terms, _, size = species.columns
    for lane in range(LANES):
        j = min(first + lane, len(prior.means) - 1)
        atom = atoms.values[atoms.labels[j] if clustered else NULL]
        work.weights[lane] = prior.weights[j]
        work.has_loadings[lane] = atoms.labels[j] != NULL
        for a in range(size):
            work.products[a, lane] = entry(sums.products, (j, a))
            work.centres[a, lane] = entry(prior.means, (j, a)) if a < terms else entry(atom, (a,))


@inner
def _set_systems(
    columns: Columns, atoms: Atoms, prior: DiagonalPrior, sums: Sums, share: float, gain: float, work: LightWork
) -> None:
    """Write the loadings' systems, with beta eliminated and `share` for rho. Linear terms are multiplied by `gain`."""
    terms, factors, _ = columns
    gram = sums.gram
    for k in range(terms):
        precision = prior.precisions[k] * load(work.weights, 0)
        store(work.variances, (k, 0), 1.0 / (precision + sums.sites))
        store(work.products, (k, 0), gain * fma(precision, load(work.centres, (k, 0)), load(work.products, (k, 0))))
    inverse_share = 1.0 / share
    for a in range(factors):
        linear = load(work.products, (terms + a, 0))
        for b in range(factors):
            linear = fma(inverse_share * entry(atoms.precision, (a, b)), load(work.centres, (terms + b, 0)), linear)
        linear *= gain
        for b in range(a, factors):
            curvature = entry(gram, (terms + a, terms + b)) + inverse_share * entry(atoms.precision, (a, b))
            store(work.systems, (a, b, 0), simd.splat(curvature))
        for k in range(terms):
            slope = -entry(gram, (k, terms + a)) * load(work.variances, (k, 0))
            linear = fma(slope, load(work.products, (k, 0)), linear)
            for b in range(a, factors):
                store(work.systems, (a, b, 0), fma(slope, entry(gram, (k, terms + b)), load(work.systems, (a, b, 0))))
        store(work.systems, (a, factors, 0), linear)


@inner
def update_effects(
    species: Species,
    atoms: Atoms,
    prior: DiagonalPrior,
    sums: Sums,
    clustered: bool,
    relaxation: float,
    work: LightWork,
    stream: np.ndarray,
) -> None:
    """Over-relax every species' effects. Clusters must have scatter. Without them, each atom follows its species."""
    terms, factors, size = species.columns
    spread = np.sqrt(1.0 - relaxation**2)
    draws = work.draws
    for first in range(0, len(prior.means), LANES):
        _gather(species, atoms, prior, sums, clustered, first, work)
        _set_systems(species.columns, atoms, prior, sums, atoms.scatter[0] if clustered else 1.0, 1 + relaxation, work)
        fill_normal(split(stream), draws)
        gaussian.eliminate_lanes(work.systems, factors, factors)
        gaussian.draw_lanes(work.systems, factors, factors, draws[terms:], spread)
        for a in range(terms, size):
            store(draws, (a, 0), load(work.has_loadings, 0) * load(draws, (a, 0)))
        for k in range(terms):
            linear = load(work.products, (k, 0))
            for a in range(terms, size):
                linear = fma(-entry(sums.gram, (k, a)), load(draws, (a, 0)), linear)
            variance = load(work.variances, (k, 0))
            store(draws, (k, 0), fma(spread * simd.sqrt(variance), load(draws, (k, 0)), variance * linear))
        for lane in range(min(LANES, len(prior.means) - first)):
            effects = species.effects[first + lane]
            for a in range(size):
                effects[a] = entry(draws, (a, lane)) - np.float32(relaxation) * effects[a]
            if not clustered:
                for a in range(terms, size):
                    atoms.values[atoms.labels[first + lane], a] = effects[a]
