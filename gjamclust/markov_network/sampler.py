"""Hamiltonian Monte Carlo (Neal 2011) for the exact posterior of a Markov network.

The chain moves in z, where theta = MAP + L^-T z and L L' is the negative Hessian at the MAP, so the posterior is
close to a standard normal. The work is in matrix products, which is why this sampler needs no kernel.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.markov_network.estimate import Estimate
from gjamclust.markov_network.exact import Likelihood
from gjamclust.markov_network.parameters import in_units, log_prior, standardise
from gjamclust.models import description
from gjamclust.models.sampler import Cost, Description, Schedule, State, Team, Variable, pair_labels
from gjamclust.models.sweeps import by_name, next_sweeps, rate_variables, with_tally
from gjamclust.record import Record
from gjamclust_kernels.numerics.random import chain_key
from gjamclust_kernels.sweeps import HITS, TRIALS, is_stored

RATES = ("accept_path", "divergent_paths")
"""The rows of the tally."""

_PATH_LENGTH = 2.0
_FIRST_STEP = 0.2
_MOST_STEPS = 100
_ACCEPTANCE = 0.85
"""The rate to which warm-up tunes the step."""
_DIVERGENCE = 100.0
"""The range of energies at which a path is given up."""


class PathPoint(NamedTuple):
    """A position z, with the log posterior and its gradient there."""

    position: np.ndarray
    log_density: float
    gradient: np.ndarray


@dataclass(frozen=True, eq=False)
class MarkovModel:
    kind: ClassVar[str] = "markov"
    variables: ClassVar[Mapping[str, Variable]] = {
        "coefficient": Variable(("species", "term"), "float64"),
        "interaction": Variable(("pair",), "float64"),
        **rate_variables(RATES),
    }

    community: Community
    estimate: Estimate
    """The MAP, with the scale of the prior. Only an exact one can centre and scale a chain."""

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        species = self.community.species
        return {"species": species, "term": self.community.terms, "pair": pair_labels(species)}

    @property
    def schedule(self) -> Schedule:
        return Schedule(warmup=200, thin=1)

    @property
    def cost(self) -> Cost:
        rows = len(self._likelihood.design)
        species = self._likelihood.species
        size = self.estimate.theta.size
        gradient = 8e-5 + rows * (1.5e-10 * 2**species + 1e-8 * 2 ** (species / 2))
        table = 2**species if rows > 1 else 2 ** (2 * species / 3)
        return Cost(10 * gradient, state_bytes=8 * size + 32, memory_bytes=int(64 * min(table + rows * 64, 2**22)))

    def describe(self) -> Description:
        scale = self.estimate.scale
        rows = {"Model": f"Markov network, with a logistic prior of scale {scale:g}"}
        return description.of_data(self.community) | Description({"model": self.kind, "prior_scale": scale}, rows)

    @functools.cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        return standardise(np.ascontiguousarray(self.community.design))

    @functools.cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood(np.ascontiguousarray(self.community.values, dtype=float), self._standardised[0])

    @functools.cached_property
    def _root(self) -> np.ndarray:
        return np.ascontiguousarray(self.estimate.root)

    def _theta(self, position: np.ndarray) -> np.ndarray:
        """Return the standardised theta at a position z."""
        return self.estimate.mode + self._root @ position

    def _point(self, position: np.ndarray) -> PathPoint:
        theta = self._theta(position)
        likelihood, likelihood_gradient = self._likelihood.value_and_gradient(theta)
        prior, prior_gradient = log_prior(theta, self.estimate.scale)
        return PathPoint(position, likelihood + prior, (likelihood_gradient + prior_gradient) @ self._root)

    def _leapfrog(
        self, point: PathPoint, momentum: np.ndarray, step: float, steps: int
    ) -> tuple[PathPoint | None, float]:
        """Return the end of a path of leapfrog steps, or None if it diverged, and the chance to accept it."""
        first = lowest = highest = energy = 0.5 * momentum @ momentum - point.log_density
        for _ in range(steps):
            momentum = momentum + 0.5 * step * point.gradient
            point = self._point(point.position + step * momentum)
            momentum = momentum + 0.5 * step * point.gradient
            energy = 0.5 * momentum @ momentum - point.log_density
            lowest = min(energy, lowest)
            highest = max(energy, highest)
            if not highest - lowest < _DIVERGENCE:  # The reversed path has the same range, so this stays exact.
                return None, 0.0
        return point, math.exp(min(first - energy, 0.0))

    def _move(
        self, point: PathPoint, step: float, random: np.random.Generator, tally: np.ndarray
    ) -> tuple[PathPoint, float]:
        """Return the point after one Hamiltonian move, and its chance of acceptance. Count it in `tally`."""
        steps = min(math.ceil(_PATH_LENGTH / step), _MOST_STEPS)
        momentum = random.standard_normal(point.position.size)
        end, chance = self._leapfrog(point, momentum, step * random.uniform(0.5, 1.2), steps)
        accepted = random.random() < chance
        if accepted:
            tally[0, HITS] += 1
        if end is None:
            tally[1, HITS] += 1
        tally[:, TRIALS] += 1
        if end is None or not accepted:
            return point, chance
        return end, chance

    def init(self, seed: int, chain: int) -> State:
        key = chain_key(seed, chain)
        position = np.random.default_rng([key[0], 0]).standard_normal(self.estimate.theta.size)
        # Where the posterior falls far faster than a normal, a start must be drawn in or no path could leave it.
        top = self._point(0.0 * position).log_density
        while top - self._point(position).log_density > position.size + 10:
            position *= 0.8
        state = {"sweep": np.zeros(1, np.int64), "key": key, "position": position, "step": np.array([_FIRST_STEP])}
        return with_tally(state, RATES)

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        planned, stored = next_sweeps(state, sweeps, schedule)
        species = len(self.community.species)
        terms = len(self.community.terms)
        point = self._point(state["position"].copy())
        step = float(state["step"][0])
        tally = with_tally(state, RATES)["tally"].copy()
        thetas = np.empty((stored, point.position.size))
        rates = np.empty((stored, len(RATES)), np.float32)
        draw = 0
        for sweep in range(planned.first, planned.last + 1):
            point, chance = self._move(point, step, np.random.default_rng([int(state["key"][0]), sweep]), tally)
            if sweep <= schedule.warmup:  # The step is tuned as in Robbins and Monro (1951).
                step *= math.exp(3.0 * (chance - _ACCEPTANCE) / (sweep + 10) ** 0.7)
                tally[:] = 0
            elif is_stored(sweep, schedule.warmup, schedule.thin):
                thetas[draw] = in_units(self._theta(point.position), self._standardised[1], species)
                rates[draw] = tally[:, HITS] / tally[:, TRIALS]
                tally[:] = 0
                draw += 1
        moved = {"sweep": state["sweep"] + sweeps, "position": point.position, "step": np.array([step]), "tally": tally}
        return state | moved, {
            "coefficient": thetas[:, : terms * species].reshape(-1, terms, species).transpose(0, 2, 1).copy(),
            "interaction": thetas[:, terms * species :].copy(),
            **by_name(RATES, rates),
        }

    def to_record(self) -> Record:
        return {"community": self.community.to_record(), "estimate": dataclasses.asdict(self.estimate)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(Community.from_record(record["community"]), Estimate(**record["estimate"]))
