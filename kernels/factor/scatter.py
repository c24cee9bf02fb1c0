"""Step 2 with scatter: the atoms and the loadings together, with the coefficients integrated out.

Given z and the scores, species j contributes exp(g_j's - s'A_j s / 2) to a step s of its loadings. The step is its
atom's plus that of its own deviation d_j from the atom. Eliminating d_j leaves what the species says about the atom.
Sixteen species are eliminated at once, one in each lane.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms, embed_prior
from gjamclust_kernels.factor.effects import Sums, conditional, fitted
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import gaussian, simd, vectors
from gjamclust_kernels.numerics.random import split
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, fma, load, padded, store
from gjamclust_kernels.numerics.vector_normal import fill_normal


class ScatterWork(NamedTuple):
    """The working space of step 2 with scatter."""

    order: np.ndarray
    """The species that have an atom, cluster by cluster, padded with any species to whole vectors."""
    gradients: np.ndarray
    """g_j, like `effects`."""
    atom_steps: np.ndarray
    """Like `effects`, in the row of a cluster's first species."""
    systems: np.ndarray
    """In lanes, with the unknowns: step of the deviation, step of the atom."""
    steps: np.ndarray
    """Those unknowns."""
    deviations: np.ndarray
    weights: np.ndarray
    variances: np.ndarray
    """In lanes: d_j, the weight of beta's prior, and h_j."""
    atom_prior: np.ndarray
    atom_system: np.ndarray
    row: np.ndarray


def new_scatter_work(columns: Columns, species: int) -> ScatterWork:
    """Allocate the working space of step 2 with scatter."""
    terms, factors, _ = columns
    return ScatterWork(
        order=np.zeros(padded(species), np.int64),
        gradients=columns.rows(species),
        atom_steps=columns.rows(species),
        systems=aligned_zeros((2 * factors, 2 * factors + 1, LANES)),
        steps=aligned_zeros((2 * factors, LANES)),
        deviations=aligned_zeros((factors, LANES)),
        weights=aligned_zeros((LANES,)),
        variances=aligned_zeros((terms, LANES)),
        atom_prior=columns.system(),
        atom_system=columns.system(),
        row=columns.rows(),
    )


@inner
def set_gradients(species: Species, prior: DiagonalPrior, sums: Sums, work: ScatterWork) -> None:
    """Write each g_j = W'(z_j - W lambda_j - X m_j) into `work.gradients`, where m_j is beta's conditional mean."""
    means = work.row
    for j in range(len(prior.means)):
        for i in range(0, means.size, LANES):
            variance, pull = conditional(prior, sums.sites, j, i)
            unexplained = load(sums.products, (j, i)) - fitted(species.columns, sums.gram, species.effects[j], i)
            store(work.gradients, (j, i), unexplained)
            store(means, i, variance * (unexplained + pull))
        for k in range(species.columns.terms):
            vectors.add(work.gradients[j], -means[k], sums.gram[k])


@inner
def _eliminate_deviations(
    species: Species, atoms: Atoms, prior: DiagonalPrior, sums: Sums, start: int, work: ScatterWork
) -> None:
    """Fill `work.systems` for the 16 species from place `start` of the order, and eliminate their deviations.

    The linear terms are multiplied by 1 + RELAXATION.
    """
    terms, factors, _ = species.columns
    systems = work.systems
    gram = sums.gram
    linear = 2 * factors
    for lane in range(LANES):
        j = work.order[start + lane]
        work.weights[lane] = prior.weights[j]
        for a in range(factors):
            work.deviations[a, lane] = species.effects[j, terms + a] - atoms.values[atoms.labels[j], terms + a]
            systems[a, linear, lane] = work.gradients[j, terms + a]
    for k in range(terms):
        store(work.variances, (k, 0), 1.0 / fma(prior.precisions[k], load(work.weights, 0), sums.sites))
    for a in range(factors):
        gradient = load(systems, (a, linear, 0))
        store(systems, (factors + a, linear, 0), (1.0 + RELAXATION) * gradient)
        for b in range(factors):
            gradient = fma(-atoms.precision[a, b] / atoms.scatter[0], load(work.deviations, (b, 0)), gradient)
        store(systems, (a, linear, 0), (1.0 + RELAXATION) * gradient)
        for b in range(a, factors):
            curvature = simd.splat(gram[terms + a, terms + b])
            for k in range(terms):
                curvature = fma(-gram[k, terms + a] * gram[k, terms + b], load(work.variances, (k, 0)), curvature)
            store(systems, (a, b, 0), curvature + atoms.precision[a, b] / atoms.scatter[0])
            store(systems, (a, factors + b, 0), curvature)
            store(systems, (b, factors + a, 0), curvature)
            store(systems, (factors + a, factors + b, 0), curvature)
    gaussian.eliminate_lanes(systems, factors, linear)


@inner
def _add_to_atom(columns: Columns, atoms: Atoms, j: int, lane: int, noise: np.ndarray, work: ScatterWork) -> None:
    """Add what species j says to its atom's system. After a cluster's last member, draw the atom's step."""
    terms, factors, size = columns
    system = work.atom_system
    first = atoms.first[atoms.labels[j]]
    if j == first:
        vectors.copy(system, work.atom_prior)
        for a in range(terms, size):
            pull = vectors.dot(work.atom_prior[a], atoms.values[atoms.labels[j]])
            system[a, size] = -(1.0 + RELAXATION) * pull
    for a in range(factors):
        for b in range(a, factors + 1):
            system[terms + a, terms + b] += work.systems[factors + a, factors + b, lane]
    if atoms.following[j] < 0:
        gaussian.eliminate(system, terms, size, size)
        gaussian.draw(system, terms, size, size, work.atom_steps[first], noise[first], NOISE)


@inner
def update_loadings(
    species: Species,
    atoms: Atoms,
    prior: DiagonalPrior,
    sums: Sums,
    noise: np.ndarray,
    work: ScatterWork,
    stream: np.ndarray,
) -> None:
    """Over-relax each atom with its members' loadings as one Gaussian block. `noise` is like `effects`."""
    terms, factors, _ = species.columns
    set_gradients(species, prior, sums, work)
    embed_prior(species.columns, atoms, 1.0 - atoms.scatter[0], work.atom_prior)
    total = 0
    for j in atoms.first:
        while j >= 0:
            work.order[total] = j
            total += 1
            j = atoms.following[j]
    for start in range(0, total, LANES):
        _eliminate_deviations(species, atoms, prior, sums, start, work)
        for lane in range(min(LANES, total - start)):
            _add_to_atom(species.columns, atoms, work.order[start + lane], lane, noise, work)
    for start in range(0, total, LANES):
        _eliminate_deviations(species, atoms, prior, sums, start, work)
        fill_normal(split(stream), work.steps[:factors])
        for lane in range(LANES):
            first = atoms.first[atoms.labels[work.order[start + lane]]]
            for a in range(factors):
                work.steps[factors + a, lane] = work.atom_steps[first, terms + a]
        gaussian.draw_lanes(work.systems, factors, 2 * factors, work.steps, NOISE)
        for lane in range(min(LANES, total - start)):
            row = species.effects[work.order[start + lane]]
            for a in range(factors):
                row[terms + a] += work.steps[a, lane] + work.steps[factors + a, lane]
    for k in range(atoms.first.size):
        if atoms.first[k] >= 0:
            vectors.add(atoms.values[k], 1.0, work.atom_steps[atoms.first[k]])
