"""The atoms, around which the loadings of a cluster lie, and the updates of their prior given the loadings.

lambda_j ~ N(atom, rho D),   atom ~ N(0, (1 - rho) D),   D ~ inverse Wishart(r + degrees, psi I)

rho = 0 ties the loadings to their atoms. With the atoms integrated out, a cluster of n loadings with mean m and centred
sum of squares E adds E / rho + n m m' / t(n) to D's conditional scale Q, where t(n) = rho + n (1 - rho).

A species in the null cluster has no atom, and loadings of exactly 0. Such species have no scatter, so in an ordinary
cluster they would pull rho towards 0 and shatter the real groups. They count for nothing in the updates here.
"""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.state import Columns, FactorConstants, Species
from gjamclust_kernels.jit import inline, inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.numerics.linalg import cholesky, copy_matrix, identity, solve_upper, wishart
from gjamclust_kernels.numerics.random import normal, uniform
from gjamclust_kernels.sweeps import count

NULL = -1
"""The label of the null cluster. As an index it gives the spare row of `Atoms.values`, which stays 0."""
_SCATTER_STEPS = (0.15, 0.4, 1.2)
"""Standard deviations of the random-walk steps on logit rho."""


class Atoms(NamedTuple):
    """The atoms, their members, and the parameters of the loadings' prior."""

    values: np.ndarray
    """(atom, row like `effects`), with a spare row. Only the loadings' entries of occupied atoms mean anything."""
    labels: np.ndarray
    """The atom of each species, or `NULL`. Without clusters, each has its own. The amounts of a hurdle have none."""
    precision: np.ndarray
    """D^-1."""
    scatter: np.ndarray
    """The scatter rho, in an array of one element so that a kernel can update it."""
    scale: np.ndarray
    """The scale psi of D's prior, likewise."""
    first: np.ndarray
    """Each atom's first species, or -1."""
    following: np.ndarray
    """Each species' successor in its cluster, or -1."""


class ClusterMoments(NamedTuple):
    """The moments of the loadings in each occupied atom, with working space. Only lower triangles count."""

    clusters: np.ndarray
    """How many rows of the next three arrays are in use. It has one element."""
    atoms: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    within: np.ndarray
    """The sum of E."""
    matrix: np.ndarray
    root: np.ndarray
    vector: np.ndarray


def new_cluster_moments(columns: Columns, species: int) -> ClusterMoments:
    """Allocate the moments for as many clusters as there are species."""
    factors = columns.factors
    atoms, sizes = np.zeros((2, species), np.int64)
    within, matrix, root = np.zeros((3, factors, factors))
    means = np.zeros((species, factors))
    return ClusterMoments(np.zeros(1, np.int64), atoms, sizes, means, within, matrix, root, np.zeros(factors))


@inner
def list_members(atoms: Atoms) -> None:
    """Bring `first` and `following` up to date with the labels."""
    for k in range(atoms.first.size):
        atoms.first[k] = -1
    for j in range(atoms.labels.size - 1, -1, -1):
        if atoms.labels[j] != NULL:
            atoms.following[j] = atoms.first[atoms.labels[j]]
            atoms.first[atoms.labels[j]] = j


@inner
def embed_prior(columns: Columns, atoms: Atoms, share: float, out: np.ndarray) -> None:
    """Write the precision of N(0, share D) into the loadings' corner of an otherwise empty system."""
    vectors.clear(out)
    for a in range(columns.factors):
        for b in range(columns.factors):
            out[columns.terms + a, columns.terms + b] = atoms.precision[a, b] / share


@inline
def step_scatter(scatter: float, spread: float, stream: np.ndarray) -> float:
    """Return a random-walk proposal for rho, on its logit. The Jacobian is rho (1 - rho)."""
    odds = scatter / (1.0 - scatter) * math.exp(spread * normal(stream))
    return odds / (1.0 + odds)


@inner
def sum_clusters(species: Species, atoms: Atoms, out: ClusterMoments) -> None:
    """Write each cluster's size and mean loadings into `out`, and the sum of squares within all clusters.

    The loadings of a hurdle's amounts are N(0, D), so each counts as a cluster of one, which has no atom to draw.
    """
    terms, factors, _ = species.columns
    clusters = 0
    for k in range(atoms.first.size):
        j = atoms.first[k]
        if j < 0:
            continue
        mean = out.means[clusters]
        size = 0
        for a in range(factors):
            mean[a] = 0.0
        while j >= 0:
            size += 1
            for a in range(factors):
                mean[a] += species.effects[j, terms + a]
            j = atoms.following[j]
        for a in range(factors):
            mean[a] /= size
        out.atoms[clusters] = k
        out.sizes[clusters] = size
        clusters += 1
    out.clusters[0] = clusters
    for a in range(factors):
        for b in range(factors):
            out.within[a, b] = 0.0
    for cluster in range(clusters):
        j = atoms.first[out.atoms[cluster]]
        while j >= 0 and atoms.scatter[0] > 0.0:
            for a in range(factors):
                out.vector[a] = species.effects[j, terms + a] - out.means[cluster, a]
                for b in range(a + 1):
                    out.within[a, b] += out.vector[a] * out.vector[b]
            j = atoms.following[j]
    for j in range(atoms.labels.size, len(species.effects)):
        cluster = out.clusters[0]
        for a in range(factors):
            out.means[cluster, a] = species.effects[j, terms + a]
        out.atoms[cluster] = NULL
        out.sizes[cluster] = 1
        out.clusters[0] += 1


@inner
def set_scale_matrix(moments: ClusterMoments, constants: FactorConstants, scatter: float, scale: float) -> float:
    """Put Q in `moments.matrix`, and return the degrees of freedom of D's conditional law."""
    matrix = moments.matrix
    degrees = len(matrix) + constants.atom_degrees
    for a in range(len(matrix)):
        for b in range(a + 1):
            matrix[a, b] = scale * identity(a, b)
            if scatter > 0.0:
                matrix[a, b] += moments.within[a, b] / scatter
    for cluster in range(moments.clusters[0]):
        size = moments.sizes[cluster]
        mean = moments.means[cluster]
        weight = size / (scatter + size * (1.0 - scatter))
        degrees += size if scatter > 0.0 else 1
        for a in range(len(matrix)):
            for b in range(a + 1):
                matrix[a, b] += weight * mean[a] * mean[b]
    return degrees


@inner
def _log_density(moments: ClusterMoments, constants: FactorConstants, scatter: float, scale: float) -> float:
    """Return the log density of the loadings given rho and psi, with the atoms and D integrated out."""
    factors = len(moments.matrix)
    degrees = set_scale_matrix(moments, constants, scatter, scale)
    value = 0.5 * factors * (factors + constants.atom_degrees) * math.log(scale)
    value -= degrees * cholesky(moments.matrix, factors)
    if scatter > 0.0:
        log_scatter = math.log(scatter)
        for size in moments.sizes[: moments.clusters[0]]:
            if size > 1:
                value -= 0.5 * factors * ((size - 1) * log_scatter + math.log(scatter + size * (1.0 - scatter)))
    return value


@inner
def move_scatter(
    atoms: Atoms, moments: ClusterMoments, constants: FactorConstants, accepted: np.ndarray, stream: np.ndarray
) -> None:
    """Move rho by random-walk Metropolis on its logit, with the atoms and D integrated out (Liu 1994)."""
    current = _log_density(moments, constants, atoms.scatter[0], atoms.scale[0])
    for spread in _SCATTER_STEPS:
        old = atoms.scatter[0]
        new = step_scatter(old, spread, stream)
        proposed = _log_density(moments, constants, new, atoms.scale[0])
        log_ratio = proposed - current + math.log(new * (1.0 - new) / (old * (1.0 - old)))
        if count(accepted, new > constants.scatter_floor and math.log(uniform(stream)) < log_ratio):
            atoms.scatter[0] = new
            current = proposed


@inner
def move_scale(
    atoms: Atoms, moments: ClusterMoments, constants: FactorConstants, accepted: np.ndarray, stream: np.ndarray
) -> None:
    """Move psi by random-walk Metropolis on its log, with the atoms and D integrated out (Liu 1994)."""
    factors = len(atoms.precision)
    spread = 3.0 / math.sqrt(factors * (factors + constants.atom_degrees))
    current = _log_density(moments, constants, atoms.scatter[0], atoms.scale[0])
    for _ in range(3):
        old = atoms.scale[0]
        step = spread * normal(stream)
        new = old * math.exp(step)
        proposed = _log_density(moments, constants, atoms.scatter[0], new)
        log_ratio = proposed - current + step - (new - old) / constants.atom_scale_mean
        if count(accepted, math.log(uniform(stream)) < log_ratio):
            atoms.scale[0] = new
            current = proposed


@inner
def draw_precision(atoms: Atoms, moments: ClusterMoments, constants: FactorConstants, stream: np.ndarray) -> None:
    """Draw D^-1 given the loadings, from its conjugate law (Taylor-Rodriguez et al. 2017)."""
    degrees = set_scale_matrix(moments, constants, atoms.scatter[0], atoms.scale[0])
    wishart(stream, degrees, moments.matrix, moments.root, atoms.precision)


@inner
def draw_atoms(columns: Columns, atoms: Atoms, moments: ClusterMoments, stream: np.ndarray) -> None:
    """Draw each occupied atom from N((1 - rho) n m / t(n), rho (1 - rho) D / t(n)). It needs a scatter above 0."""
    terms, factors, _ = columns
    scatter = atoms.scatter[0]
    noise = moments.vector
    copy_matrix(moments.matrix, atoms.precision)
    cholesky(moments.matrix, factors)
    for cluster in range(moments.clusters[0]):
        if moments.atoms[cluster] == NULL:
            continue
        size = moments.sizes[cluster]
        shrink = (1.0 - scatter) / (scatter + size * (1.0 - scatter))
        for a in range(factors):
            noise[a] = math.sqrt(scatter * shrink) * normal(stream)
        solve_upper(moments.matrix, noise, factors)
        for a in range(factors):
            atoms.values[moments.atoms[cluster], terms + a] = shrink * size * moments.means[cluster, a] + noise[a]
