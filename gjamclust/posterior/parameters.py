"""The draws of a probit model in the form that prediction and scoring use."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.responses import Responses
from gjamclust.errors import InputError
from gjamclust.posterior.draws import BLOCK_BYTES, Draws, blocks

_MARGINAL, _JOINT = ("beta", "scale", "cutpoints"), ("loadings", "correlation")
_BLOCK_DRAWS = 256
_KEPT_BYTES = 4 * BLOCK_BYTES
SMALLEST_VARIANCE = 1e-6
"""Stored loadings and correlations are rounded, which could leave a species no variance of its own."""


@dataclass(frozen=True, eq=False)
class Parameters:
    """Some draws, along the first axis of each array. At a site, z ~ N(beta x, R)."""

    first: int
    """The number of the first of them, among those in use."""
    beta: np.ndarray
    loadings: np.ndarray
    """Without factors for `sdm`, and for the models that have `correlation`."""
    correlation: np.ndarray | None
    scale: np.ndarray
    edges: np.ndarray

    def __len__(self) -> int:
        return len(self.beta)

    @cached_property
    def own_variance(self) -> np.ndarray:
        """What the factors leave of each species' variance."""
        return np.maximum(1.0 - (self.loadings**2).sum(axis=-1), SMALLEST_VARIANCE)

    def correlation_matrix(self, draw: int) -> np.ndarray:
        assert self.correlation is not None
        species = self.beta.shape[1]
        matrix = np.zeros((species, species))
        matrix[~np.tri(species, dtype=bool)] = self.correlation[draw] * (1.0 - SMALLEST_VARIANCE)
        return matrix + matrix.T + np.eye(species)

    @cached_property
    def correlation_roots(self) -> np.ndarray:
        return np.array([np.linalg.cholesky(self.correlation_matrix(draw)) for draw in range(len(self))], np.float32)


class Posterior:
    """The draws of a fit that are in use: all, or `limit` evenly spaced ones."""

    def __init__(self, community: Community, draws: Draws, limit: int | None = None) -> None:
        self.community = community
        self.responses = Responses.fitted(community.responses, community.values, community.effort)
        self.independent = not any(name in draws for name in _JOINT)
        self.factors = draws["loadings"].shape[3] if "loadings" in draws else 0
        stored = draws["beta"].shape[0] * draws["beta"].shape[1]
        if stored == 0:
            raise InputError("The run has no draws yet. Let it go on, or finish it with 'gjamclust resume'.")
        self.size = stored if limit is None else min(limit, stored)
        self._draws, self._turn = draws, threading.Lock()
        self._kept: dict[bool, list[Parameters]] = {}

    def blocks(self, joint: bool = True) -> Iterator[Parameters]:
        """All the draws in turn, with R if `joint`. They are read again each time, unless small enough to keep."""
        names = [name for name in _MARGINAL + (_JOINT if joint else ()) if name in self._draws]
        draw_bytes = sum(8 * int(np.prod(self._draws[name].shape[2:])) for name in names)
        reader = self._read(names, int(np.clip(BLOCK_BYTES // draw_bytes, 16, _BLOCK_DRAWS)))
        if self.size * draw_bytes > _KEPT_BYTES:
            return reader
        with self._turn:
            if joint not in self._kept:
                self._kept[joint] = list(reader)
        return iter(self._kept[joint])

    def _read(self, names: list[str], size: int) -> Iterator[Parameters]:
        first, count, pieces = 0, 0, []
        for piece in blocks(self._draws, names, self.size, size):
            pieces.append(piece)
            count += len(piece["beta"])
            if count >= size or first + count == self.size:
                joined = {name: np.concatenate([part[name] for part in pieces], dtype=np.float64) for name in names}
                yield self._parameters(first, joined)
                first, count, pieces = first + count, 0, []

    def _parameters(self, first: int, block: dict[str, np.ndarray]) -> Parameters:
        shape = block["beta"].shape[:2]
        return Parameters(
            first,
            block["beta"],
            block.get("loadings", np.zeros((*shape, 0))),
            block.get("correlation"),
            block.get("scale", np.ones(shape)),
            self.responses.edges(block.get("cutpoints", np.zeros((*shape, 1)))),
        )


class Observations:
    """Values at some sites, as intervals of the residual z - beta x under any draw."""

    def __init__(self, responses: Responses, design: np.ndarray, values: np.ndarray, effort: np.ndarray | None) -> None:
        self._design, self._scaled = design, responses.scaled
        self._ends = responses.bounds(values, effort)
        first_edge = np.arange(values.shape[1]) * (responses.classes.shape[1] + 1)
        self._places = [np.where(self._scaled, 0, end).astype(np.intp) + first_edge for end in self._ends]
        self._exact = self._ends[0] == self._ends[1]

    def residual_bounds(self, parameters: Parameters, draw: int) -> tuple[np.ndarray, np.ndarray]:
        mean = self._design @ parameters.beta[draw].T
        low, high = (parameters.edges[draw].take(places) for places in self._places)
        if self._scaled.any():
            np.divide(self._ends[0], parameters.scale[draw], out=low, where=self._scaled)
            np.divide(self._ends[1], parameters.scale[draw], out=high, where=self._scaled)
        return low - mean, high - mean

    def log_jacobian(self, parameters: Parameters) -> np.ndarray:
        """What takes a density of residuals to one of the exact values, for each draw and site."""
        return -np.log(parameters.scale) @ self._exact.T
