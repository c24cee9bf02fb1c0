"""Step 1 with coordinates: over-relax the scores place by place (Datta et al. 2016), given the likelihood's gradient.

With P = Lambda'Lambda, a place's mean has the precision n P + diag_k(Q_k[place, place]), and a site's deviation from it
P + diag_k(1 / (1 - s_k)). The two blocks are independent.
"""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.factor.scores import ScoreMap, ScoreWork, TileWork, relax_inverse, sum_moments
from gjamclust_kernels.factor.site_effects.field import (
    Field,
    Neighbourhoods,
    Precision,
    average_places,
    move_place,
    pull_at,
)
from gjamclust_kernels.factor.state import NOISE, RELAXATION, Columns, Species
from gjamclust_kernels.jit import inner
from gjamclust_kernels.numerics import gaussian, vectors
from gjamclust_kernels.numerics.linalg import identity
from gjamclust_kernels.numerics.products import combine
from gjamclust_kernels.numerics.random import split
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, load, padded, store
from gjamclust_kernels.numerics.vector_normal import fill_normal
from gjamclust_kernels.numerics.vectors import add_by_unit


class FieldScoreWork(NamedTuple):
    """The working space of step 1 with coordinates."""

    gradients: np.ndarray
    """(tile, factor, site): of the log likelihood in the scores. Later, the steps of the deviations."""
    means: np.ndarray
    """Their means by place."""
    steps: np.ndarray
    """Of the places' means."""
    curvature: np.ndarray
    """P."""
    system: np.ndarray
    pulls: np.ndarray
    diagonal: np.ndarray
    noise: np.ndarray
    noise_map: np.ndarray
    gains: np.ndarray


def new_field_score_work(columns: Columns, tiles: int, length: int, places: int) -> FieldScoreWork:
    """Allocate the working space of step 1 for this many places."""
    factors = columns.factors
    width = padded(factors + 1)
    return FieldScoreWork(
        gradients=aligned_zeros((tiles if places else 0, factors, length)),
        means=aligned_zeros((places + 1, width)),
        steps=aligned_zeros((places + 1, width)),
        curvature=aligned_zeros((factors, width)),
        system=aligned_zeros((factors, width)),
        pulls=aligned_zeros((width,)),
        diagonal=aligned_zeros((width,)),
        noise=aligned_zeros((width,)),
        noise_map=aligned_zeros((factors, factors)),
        gains=aligned_zeros((width,)),
    )


@inner
def map_gradients(species: Species, out: ScoreMap, score_work: ScoreWork, work: FieldScoreWork) -> None:
    """Make the tiles compute Lambda'(z - offsets - B x - Lambda omega) in place of new scores."""
    terms, factors, size = species.columns
    moments = score_work.moments
    sum_moments(species, moments)
    for a in range(factors):
        for j in range(len(species.effects)):
            out.latent[a, j] = species.effects[j, terms + a]
        for k in range(size):
            out.predictors[a, k] = -moments[a, k]
        for b in range(factors):
            work.curvature[a, b] = moments[a, terms + b]


@inner
def move_places(
    hoods: Neighbourhoods, weights: np.ndarray, field: Field, work: FieldScoreWork, stream: np.ndarray
) -> None:
    """Draw the step of each place's mean, one place after another."""
    factors = len(work.system)
    system = work.system
    average_places(hoods, work.gradients, factors, field.sums, work.means)
    for place in range(len(hoods.members)):
        sites = hoods.counts[place]
        for i in range(0, factors, LANES):
            pull, curvature = pull_at(hoods, weights, field, place, i)
            store(work.pulls, i, (1.0 + RELAXATION) * (sites * load(work.means, (place, i)) - pull))
            store(work.diagonal, i, curvature)
        for i in range(0, system.size, LANES):
            store(system, i, sites * load(work.curvature, i))
        for a in range(factors):
            system[a, a] += work.diagonal[a]
            system[a, factors] = work.pulls[a]
        fill_normal(split(stream), work.noise)
        gaussian.eliminate(system, 0, factors, factors)
        gaussian.draw(system, 0, factors, factors, work.steps[place], work.noise, NOISE)
        for i in range(0, factors, LANES):
            move_place(hoods, weights, field, place, i, load(work.steps, (place, i)))


@inner
def move_deviations(
    hoods: Neighbourhoods,
    precision: Precision,
    field: Field,
    residuals: np.ndarray,
    score_work: ScoreWork,
    tile_work: TileWork,
    work: FieldScoreWork,
    stream: np.ndarray,
) -> None:
    """Replace each site's gradient with a step of its own, and take those steps' means off the places' steps."""
    factors = len(work.system)
    for a in range(factors):
        for b in range(factors):
            score_work.precision[a, b] = work.curvature[a, b] + identity(a, b) / (1.0 - precision.shares[a])
    relax_inverse(score_work, RELAXATION, work.noise_map)
    for tile in range(len(residuals)):
        gradients = work.gradients[tile]
        for a in range(factors):
            vectors.add(gradients[a], -1.0 / (1.0 - precision.shares[a]), residuals[tile, a])
        fill_normal(split(stream), tile_work.noise)
        for a in range(factors):
            for b in range(factors):
                work.gains[b] = (1.0 + RELAXATION) * score_work.inverse[a, b]
            combine(work.gains, gradients, tile_work.scores[a], False)
            combine(work.noise_map[a], tile_work.noise, tile_work.scores[a], True)
        vectors.copy(gradients, tile_work.scores)
    average_places(hoods, work.gradients, factors, field.sums, work.means)
    vectors.add(work.steps, -1.0, work.means)


@inner
def take_steps(hoods: Neighbourhoods, predictors: np.ndarray, work: FieldScoreWork) -> None:
    """Add the steps to the scores, which are the last rows of each tile of `predictors`."""
    factors = len(work.system)
    spare = len(hoods.members)
    for tile in range(len(predictors)):
        for a in range(factors):
            scores = predictors[tile, predictors.shape[1] - factors + a]
            add_by_unit(scores, hoods.places[tile], work.steps, a, 1.0)
            if not hoods.repeats:
                continue
            for i in range(scores.size):
                if hoods.places[tile, i] != spare:
                    scores[i] += work.gradients[tile, a, i]
