"""The context of the factor models' sweep: all the arrays that its steps read and write."""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor import effects, light, partition, rare, scatter, scores
from gjamclust_kernels.factor.atoms import Atoms, ClusterMoments, new_cluster_moments
from gjamclust_kernels.factor.basis import Basis, new_basis
from gjamclust_kernels.factor.labels import Allocation, LabelWork, new_label_work
from gjamclust_kernels.factor.recording import Trace
from gjamclust_kernels.factor.split_merge import SplitWork, new_split_work
from gjamclust_kernels.factor.state import Columns, FactorConstants, SiteTiles, Species
from gjamclust_kernels.factor.terms import DiagonalPrior, TermMap, new_diagonal_prior, new_term_map
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool
from gjamclust_kernels.probit.observations import Constants, Observations
from gjamclust_kernels.team import Member


class Given(NamedTuple):
    """The data and the constants, which no step changes. With detection, the codes of the observations are state."""

    observations: Observations
    design: np.ndarray
    """(tile, whitened term, site)."""
    periods: np.ndarray
    """The sweeps from one step 4 of each species to its next."""
    is_rare: np.ndarray
    """Whether each species takes the move for rare species."""
    keeps_z: np.ndarray
    """Whether each species may keep its z while it waits for step 4. A later step needs the others' quantiles."""
    constants: Constants
    amount_constants: Constants
    """The same, but with the prior of the scales of a hurdle's amounts."""
    factor_constants: FactorConstants
    passes: int
    """How often a sweep runs steps 1 to 3."""
    jitter: float
    """The half-width of the noise in the reflected quantiles of z."""
    relaxation: float
    """That of the scores, and of the effects in a light pass."""


class FactorChain(NamedTuple):
    """All that one sweep hands to the next."""

    key: np.ndarray
    species: Species
    sites: SiteTiles
    atoms: Atoms
    allocation: Allocation
    coefficient_prior: CoefficientPrior
    pool: Pool


class Work(NamedTuple):
    """What the threads share within a sweep."""

    stream: np.ndarray
    """The leader's random numbers."""
    rotation: TermMap
    prior: DiagonalPrior
    """The coefficients' prior after the rotation."""
    effect_prior: DiagonalPrior
    """The same as step 2 sees it. Levels give that step terms of its own."""
    stretched: np.ndarray
    """How many values the stretch of one species multiplies, in an array of one element."""
    score_map: scores.ScoreMap
    scores: scores.ScoreWork
    tile_sums: np.ndarray
    """The rows of `sums` for each tile. The leader adds the others to the first."""
    sums: effects.Sums
    effects: effects.EffectWork
    light: light.LightWork
    basis: Basis
    labels: LabelWork
    rare: rare.RareWork
    scatter: scatter.ScatterWork
    partition: partition.PartitionWork
    split: SplitWork
    moments: ClusterMoments
    threshold_tally: np.ndarray
    """A row for each species."""


class ThreadWork(NamedTuple):
    """What each thread has for itself."""

    tile: scores.TileWork
    means: np.ndarray
    """(tile, site), of one species."""
    squares: np.ndarray
    """Two arrays of 16 sites by the species of a block."""
    stream: np.ndarray


class Context(NamedTuple):
    """One thread's view of a sweep."""

    given: Given
    chain: FactorChain
    work: Work
    trace: Trace
    own: ThreadWork
    member: Member


def new_work(chain: FactorChain, sites: int, moved_terms: int) -> Work:
    """Allocate the shared working space. Step 4 moves at most `moved_terms` coefficients of a species."""
    columns = chain.species.columns
    tiles, species, _ = chain.sites.latent.shape
    tile_sums = columns.rows(tiles, species + columns.size)
    prior = new_diagonal_prior(columns, chain.coefficient_prior.weights, species - len(chain.atoms.labels))
    has_levels = len(chain.sites.units) > 0
    return Work(
        stream=np.zeros(1, np.uint64),
        rotation=new_term_map(columns),
        prior=prior,
        effect_prior=new_diagonal_prior(columns, prior.weights) if has_levels else prior,
        stretched=np.array([sites]),
        score_map=scores.new_score_map(columns, chain.sites),
        scores=scores.new_score_work(columns),
        tile_sums=tile_sums,
        sums=effects.Sums(sites, tile_sums[0, :species], tile_sums[0, species:]),
        effects=effects.new_effect_work(columns, len(chain.atoms.labels), species),
        light=light.new_light_work(columns),
        basis=new_basis(columns),
        labels=new_label_work(columns, species, tiles, moved_terms, chain.atoms.scatter),
        rare=rare.new_rare_work(columns),
        scatter=scatter.new_scatter_work(columns, species),
        partition=partition.new_partition_work(columns, species, len(chain.atoms.first)),
        split=new_split_work(columns, species),
        moments=new_cluster_moments(columns, species),
        threshold_tally=np.zeros((species, 2), np.int64),
    )


def new_thread_work(columns: Columns, tiles: int, length: int) -> ThreadWork:
    """Allocate one thread's working space, for tiles of `length` sites."""
    return ThreadWork(
        tile=scores.new_tile_work(columns, length),
        means=aligned_zeros((tiles, length)),
        squares=aligned_zeros((2, LANES, LANES)),
        stream=aligned_zeros((8,), np.uint64),
    )
