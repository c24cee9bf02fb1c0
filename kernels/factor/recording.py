"""Store a factor model's draw on the correlation scale."""

import math
from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.atoms import NULL, Atoms
from gjamclust_kernels.factor.state import Columns, Species
from gjamclust_kernels.factor.urn import Urn, concentration
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import vectors
from gjamclust_kernels.probit.observations import Observations
from gjamclust_kernels.probit.recording import Marginals, Units, record_species


class Trace(NamedTuple):
    """The stored draws. The kernel fills them all, also those that a model does not keep."""

    units: Units
    marginals: Marginals
    loadings: np.ndarray
    cluster: np.ndarray
    n_clusters: np.ndarray
    alpha: np.ndarray
    scatter: np.ndarray
    atom_scale: np.ndarray
    within_share: np.ndarray
    score_root: np.ndarray
    own_variance: np.ndarray
    """The symmetric root of the scores' covariance at a new site, and the variance of all else in one element."""
    variances: np.ndarray
    """Of each species' z there."""
    row: np.ndarray
    mapped: np.ndarray
    """Working space."""


def new_trace(columns: Columns, units: Units, marginals: Marginals) -> Trace:
    """Allocate a trace for as many draws as `marginals` has."""
    draws, species, _ = marginals.beta.shape
    return Trace(
        units=units,
        marginals=marginals,
        loadings=np.zeros((draws, species, columns.factors), np.float32),
        cluster=np.zeros((draws, species), np.int32),
        n_clusters=np.zeros(draws, np.int32),
        alpha=np.zeros(draws),
        scatter=np.zeros(draws),
        atom_scale=np.zeros(draws),
        within_share=np.zeros(draws),
        score_root=np.eye(columns.factors),
        own_variance=np.ones(1),
        variances=np.zeros(species),
        row=columns.rows(),
        mapped=np.zeros(columns.factors),
    )


@inner
def record_effects(trace: Trace, draw: int, observations: Observations, species: Species) -> None:
    """Store beta_j + G lambda_j and the loadings, each over the standard deviation of z at a new site."""
    terms, factors, _ = species.columns
    for j in range(len(species.effects)):
        row = species.effects[j]
        variance = trace.own_variance[0]
        vectors.copy(trace.row, row)
        for a in range(factors):
            vectors.add(trace.row, row[terms + a], species.trends[a])
            trace.mapped[a] = 0.0
            for b in range(factors):
                trace.mapped[a] += trace.score_root[a, b] * row[terms + b]
            variance += trace.mapped[a] ** 2
        trace.variances[j] = variance
        spread = math.sqrt(variance)
        record_species(trace.marginals, draw, j, trace.row, spread, species.thresholds, observations, trace.units)
        for a in range(factors):
            trace.loadings[draw, j, a] = trace.mapped[a] / spread


@inner
def _within_share(loadings: np.ndarray, atoms: Atoms) -> float:
    """Return the sum of squares of the loadings around their clusters' means, over that around their overall mean."""
    species, factors = loadings.shape
    within = 0.0
    overall = 0.0
    for a in range(factors):
        total = 0.0
        for j in atoms.first:
            size = 0
            cluster_total = 0.0
            while j >= 0:
                size += 1
                cluster_total += loadings[j, a]
                within += np.float64(loadings[j, a]) ** 2
                overall += np.float64(loadings[j, a]) ** 2
                j = atoms.following[j]
            within -= cluster_total**2 / max(size, 1)
            total += cluster_total
        overall -= total**2 / species
    return max(within, 0.0) / overall if overall > 0.0 else 1.0


@inner
def record_partition(trace: Trace, draw: int, atoms: Atoms, urn: Urn) -> None:
    """Store the clusters, named in order of first appearance, and their prior's parameters.

    The null cluster gets a name like any other, but is not counted. `record_effects` must come first.
    """
    clusters = 0
    first_null = -1
    for j in range(atoms.labels.size):
        first = atoms.first[atoms.labels[j]]
        if atoms.labels[j] == NULL:
            if first_null < 0:
                first_null = j
            first = first_null
        if first == j:
            trace.cluster[draw, j] = clusters
            clusters += 1
        else:
            trace.cluster[draw, j] = trace.cluster[draw, first]
    trace.n_clusters[draw] = clusters if first_null < 0 else clusters - 1
    trace.alpha[draw] = concentration(urn)
    trace.scatter[draw] = atoms.scatter[0]
    trace.atom_scale[draw] = atoms.scale[0]
    if atoms.scatter[0] > 0.0:
        trace.within_share[draw] = _within_share(trace.loadings[draw][: atoms.labels.size], atoms)
