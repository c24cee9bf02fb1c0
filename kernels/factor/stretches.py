"""Step 2: move rho and psi with what they scale stretched along, and with the coefficients integrated out.

These are the non-centred halves of an interweaving (Yu and Meng 2011). `atoms` has the centred halves, which alone
crawl where the data say little of the loadings. g_j and A_j are as in `scatter`.
"""

import math

import numpy as np

from gjamclust_kernels.factor.atoms import Atoms, step_scatter
from gjamclust_kernels.factor.effects import Sums, conditional, fitted
from gjamclust_kernels.factor.scatter import ScatterWork, set_gradients
from gjamclust_kernels.factor.state import FactorConstants, Species
from gjamclust_kernels.factor.terms import DiagonalPrior
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import simd, vectors
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.numerics.simd import LANES, load
from gjamclust_kernels.sweeps import count

_STRETCH_STEPS = (0.05, 0.2, 0.8)
"""Standard deviations of the random-walk steps on logit rho, each taken four times."""


@inner
def _sum_along(
    species: Species, atoms: Atoms, anchor: float, prior: DiagonalPrior, sums: Sums, work: ScatterWork
) -> tuple[float, float]:
    """Return the sums over species of d_j'g_j and d_j'A_j d_j, where d_j is lambda_j less `anchor` times its atom."""
    terms, _, size = species.columns
    deviation = work.row
    set_gradients(species, prior, sums, work)
    vectors.clear(deviation)
    slope = 0.0
    curvature = 0.0
    for j in range(atoms.labels.size):
        for a in range(terms, size):
            deviation[a] = species.effects[j, a] - anchor * atoms.values[atoms.labels[j], a]
        slope += vectors.dot(deviation, work.gradients[j])
        for i in range(0, deviation.size, LANES):
            variance, _ = conditional(prior, sums.sites, j, i)
            fit = fitted(species.columns, sums.gram, deviation, i)
            curvature += simd.total(fit * (load(deviation, i) - variance * fit))
    return slope, curvature


@inner
def stretch_scatter(
    species: Species,
    atoms: Atoms,
    prior: DiagonalPrior,
    sums: Sums,
    constants: FactorConstants,
    work: ScatterWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Move rho by Metropolis steps on its logit, and stretch every deviation by sqrt(new rho / old rho)."""
    terms, factors, size = species.columns
    slope, curvature = _sum_along(species, atoms, 1.0, prior, sums, work)
    entries = 0
    squares = 0.0
    for k in range(atoms.first.size):
        if atoms.first[k] >= 0:
            entries += factors
            for a in range(factors):
                for b in range(factors):
                    squares += atoms.precision[a, b] * atoms.values[k, terms + a] * atoms.values[k, terms + b]
    start = atoms.scatter[0]
    current = _log_stretched(start, start, slope, curvature, entries, squares)
    for _ in range(4):
        for spread in _STRETCH_STEPS:
            new = step_scatter(atoms.scatter[0], spread, stream)
            proposed = _log_stretched(new, start, slope, curvature, entries, squares)
            if count(accepted, new > constants.scatter_floor and math.log(uniform(stream)) < proposed - current):
                atoms.scatter[0] = new
                current = proposed
    growth = math.sqrt(atoms.scatter[0] / start) - 1.0
    for j in range(atoms.labels.size):
        for a in range(terms, size):
            species.effects[j, a] += growth * (species.effects[j, a] - atoms.values[atoms.labels[j], a])


@inner
def _log_stretched(scatter: float, start: float, slope: float, curvature: float, entries: int, squares: float) -> float:
    """Return the log density of logit rho: the likelihood, the prior of the atoms' `entries`, and the Jacobian."""
    growth = math.sqrt(scatter / start) - 1.0
    likelihood = growth * slope - 0.5 * growth * growth * curvature
    atoms = -0.5 * entries * math.log1p(-scatter) - 0.5 * squares / (1.0 - scatter)
    return likelihood + atoms + math.log(scatter * (1.0 - scatter))


@inner
def stretch_scale(
    species: Species,
    atoms: Atoms,
    prior: DiagonalPrior,
    sums: Sums,
    constants: FactorConstants,
    work: ScatterWork,
    accepted: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Draw a factor t, and multiply the loadings and atoms by t, and D and psi by t^2.

    t has the density t exp(linear t - quadratic t^2 / 2). Its Gaussian part proposes, and the factor t decides.
    """
    terms, factors, size = species.columns
    slope, curvature = _sum_along(species, atoms, 0.0, prior, sums, work)
    for j in range(atoms.labels.size, len(species.effects)):  # The amounts of a hurdle, whose beta is held.
        row = species.effects[j]
        for a in range(terms, size):
            slope += row[a] * (sums.products[j, a] - vectors.dot(sums.gram[a], row))
            for b in range(terms, size):
                curvature += row[a] * sums.gram[a, b] * row[b]
    quadratic = curvature + 2.0 * atoms.scale[0] / constants.atom_scale_mean
    t = (slope + curvature) / quadratic + normal(stream) / math.sqrt(quadratic)
    if count(accepted, uniform(stream) < t):
        atoms.scale[0] *= t * t
        for a in range(factors):
            for b in range(factors):
                atoms.precision[a, b] /= t * t
        for j in range(len(species.effects)):
            for a in range(terms, size):
                species.effects[j, a] *= t
                if j < atoms.labels.size and atoms.first[atoms.labels[j]] == j:
                    atoms.values[atoms.labels[j], a] *= t
