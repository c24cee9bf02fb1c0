"""Each species as a vector u_j in every draw, whose inner products with the others are correlations.

With lambda_j the loadings, and b_j = W beta_j where W'W is the covariance of the terms over the fitted sites:

    by associations   u_j = lambda_j                              the residual correlations
    by niche          u_j = b_j / sqrt(1 + b_j'b_j)               the part of z's correlations that covariates cause
    by both           u_j = (b_j, lambda_j) / sqrt(1 + b_j'b_j)   the whole correlations of z

Only inner products within a draw are used, so draws need no alignment. Time and memory are linear in the species.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gjamclust.machine import slices
from gjamclust.posterior.associations import SMALLEST_CORRELATION, principal_axes
from gjamclust.posterior.correlation import covariance_root
from gjamclust.posterior.draws import MOST_VALUES, Draws, blocks
from gjamclust.posterior.residuals import residual_model

LEAST_STRENGTH = math.sqrt(SMALLEST_CORRELATION)
"""Two species with this projection on one direction have the smallest correlation that counts."""
_SURE = 0.975
_DRAWS = (100, 400)
_BLOCK_VALUES = 500_000


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors along the last axis scaled to length 1. One of length 0 stays 0."""
    return np.asarray(vectors / np.maximum(np.sqrt(_dots(vectors, vectors)), 1e-30)[..., None])


def _dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the inner products of matching vectors, which lie along the last axis."""
    return np.asarray(np.einsum("...a,...a->...", first, second))


class SpeciesVectors:
    """The vectors of 100 to 400 evenly spaced draws. They are read again on each pass, unless small enough to keep."""

    def __init__(self, draws: Draws, by: str = "associations", design: np.ndarray | None = None) -> None:
        """`by` is associations, niche or both. The last two need the `design` matrix of the fitted sites."""
        self.draws = draws
        self.by = by
        self._root = None if design is None or by == "associations" else covariance_root(design)
        self._names = [] if by == "niche" else list(residual_model(draws).variables)
        if self._root is not None:
            self._names.append("beta")
        chains, length = draws[self._names[0]].shape[:2]
        width = sum(math.prod(draws[name].shape[2:]) for name in self._names)
        self.count = min(int(np.clip(MOST_VALUES // max(width, 1), *_DRAWS)), chains * length)
        """The number of draws in use."""
        self._block_draws = max(_BLOCK_VALUES // max(width, 1), 1)
        self._kept: list[np.ndarray] = []

    def blocks(self) -> Iterator[np.ndarray]:
        """Yield the vectors a few draws at a time, as float32 (draw, species, axis)."""
        if self._kept:
            yield from self._kept
            return
        kept = []
        for block in blocks(self.draws, self._names, self.count, self._block_draws):
            vectors = self._vectors(block)
            if vectors[0].size * self.count <= MOST_VALUES:
                kept.append(vectors)
            yield vectors
        self._kept = kept

    def _vectors(self, block: dict[str, np.ndarray]) -> np.ndarray:
        """Return the vectors of a block of stored variables."""
        parts = [] if self.by == "niche" else [residual_model(self.draws)(block).as_loadings()]
        if self._root is None:
            return np.asarray(parts[0], np.float32)
        niches = block["beta"] @ self._root
        sds = np.sqrt(1.0 + _dots(niches, niches))
        return np.asarray(np.concatenate([niches, *parts], axis=2) / sds[..., None], np.float32)

    @cached_property
    def axes(self) -> np.ndarray:
        """The matrix P, species by axes, whose P P' is nearest to the posterior mean of the vectors' inner products."""
        return principal_axes(lambda: (np.hstack(list(block)) for block in self.blocks()), next(self.blocks())[0])

    @cached_property
    def associated(self) -> np.ndarray:
        """Whether each species surely goes with the others, and strongly enough to count.

        In a draw, v_j is the direction of the sum over l != j of (p_j'p_l) u_l, where its partners say that it lies.
        u_j'v_j must be positive in 97.5% of the draws, with a mean of at least `LEAST_STRENGTH`.
        """
        axes = self.axes
        own_weights = _dots(axes, axes)[:, None]
        positive, total = np.zeros((2, len(axes)))
        for block in self.blocks():
            projections = _dots(block, unit(axes @ (axes.T @ block) - own_weights * block))
            positive += np.count_nonzero(projections > 0, axis=0)
            total += projections.sum(axis=0)
        if len(axes) == 1:
            return np.zeros(1, bool)
        return (positive >= _SURE * self.count) & (total >= LEAST_STRENGTH * self.count)

    def closeness(self, groups: np.ndarray) -> "Closeness":
        """Return how close the species lie to the centres of these groups, which count from 1. 0 is no group."""
        placed = np.flatnonzero(groups)
        count = int(groups.max())
        nearest, projections = np.zeros((2, groups.size, count))
        if not count:
            return Closeness(nearest, projections, None, None, None)
        own = groups[placed] - 1
        members = np.equal.outer(np.arange(1, count + 1), groups).astype(np.float32)
        shares = np.zeros(3)
        for block in self.blocks():
            for some in slices(len(block), max(_BLOCK_VALUES // nearest.size, 1)):
                onto, shares_by_draw = _project(block[some], members, placed, own)
                for choices, vectors in zip(onto.argmax(axis=2), block[some], strict=True):
                    has_direction = vectors.any(axis=1)
                    nearest[has_direction, choices[has_direction]] += 1
                projections += onto.sum(axis=0)
                shares += shares_by_draw.sum(axis=1)
        captured, captured_by_one, border = (shares / self.count).tolist()
        means = nearest / self.count, projections / self.count
        return Closeness(*means, captured, captured_by_one, border if count > 1 else None)


@dataclass(frozen=True, eq=False)
class Closeness:
    """How species lie among the centres of some groups, as posterior means. The shares are None without groups.

    In a draw, a group's centre is the direction of its members' sum, leaving out the species that is being judged.
    """

    nearest: np.ndarray
    """(species, group): the probability that this centre is the nearest."""
    projections: np.ndarray
    """(species, group): the projection of the species' vector on the centre."""
    captured: float | None
    """The share of the members' squared lengths that lies along their centres."""
    captured_by_one: float | None
    """That share if all the groups were one."""
    border: float | None
    """The share of the members, weighted by length, in the middle third between their centre and the nearest other."""


def _project(
    block: np.ndarray, members: np.ndarray, placed: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the projections on the centres as (draw, species, group), and the three shares of `Closeness` by draw.

    `members` is the indicator matrix of groups by species. The species at `placed` are in the groups `own`.
    """
    sums = members @ block
    centres = unit(sums)
    onto = block @ centres.mT
    vectors = block[:, placed]
    squares = _dots(vectors, vectors)
    own_centres = unit(sums[:, own] - vectors)
    strengths = _dots(vectors, own_centres)
    strengths_in_one = _dots(vectors, unit(sums.sum(axis=1, keepdims=True) - vectors))

    onto[:, placed, own] = -np.inf
    rivals = np.take_along_axis(centres, onto.argmax(axis=2)[:, placed, None], axis=1)
    onto[:, placed, own] = strengths
    lengths = np.sqrt(squares)
    midway = strengths - _dots(vectors, rivals) < lengths * (1 - _dots(own_centres, rivals)) / 3

    parts = [np.maximum(strengths, 0) ** 2, np.maximum(strengths_in_one, 0) ** 2, np.where(midway, lengths, 0)]
    wholes = np.sum([squares, squares, lengths], axis=2, dtype=float)
    return onto, np.sum(parts, axis=2, dtype=float) / np.maximum(wholes, 1e-30)
