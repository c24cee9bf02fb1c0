"""What the runner needs from a model. Every sampler in the package has this shape."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np

from gjamclust.record import Record

State = dict[str, np.ndarray]
"""All that a chain needs to go on, its random key and tuning included. `state["sweep"][0]` counts its sweeps."""

Team = Callable[[Callable[[int, int], Any]], None]
"""Calls `work(part, parts)` for every part at once, and waits. The draws do not depend on `parts`."""


@dataclass(frozen=True)
class Schedule:
    """Sweep t, counted from 1, is stored if t > warmup and thin divides t - warmup."""

    warmup: int
    thin: int

    def draws_after(self, sweeps: int) -> int:
        """Return how many draws the first `sweeps` sweeps store."""
        return max(sweeps - self.warmup, 0) // self.thin

    def sweeps_for(self, draws: int) -> int:
        """Return how many sweeps it takes to store this many draws."""
        return self.warmup + draws * self.thin


Limits = Literal["strict", "loose"]
"""The limits on R-hat and ESS that a variable must meet. `posterior.convergence` states them."""

Role = Literal["marginal", "residual", "site_effects", "amount", "summary"]
"""What a variable says of the latent values z.

- `marginal`: each species' own mean, scale or cut points.
- `residual`: how the residuals of the species are correlated.
- `site_effects`: how the residuals divide among groups, time and space.
- `amount`: the marginal and residual variables of the second latent row that a hurdle gives a species.
- `summary`: nothing, once the other variables are known. Predictions do not read it.
"""


@dataclass(frozen=True)
class Variable:
    """A recorded quantity: its dimensions after chain and draw, how it is stored, and how it is diagnosed."""

    dims: tuple[str, ...]
    dtype: str
    statistic: bool = False
    """Whether it describes the sampler and not the posterior, as an acceptance rate does. It is a float, NaN where
    there is nothing to report or an earlier release did not record it. It is not diagnosed."""
    title: str | None = None
    """What the diagnostics call it, if not by its name. `loadings` is diagnosed by the correlations that it implies."""
    limits: Limits | None = "strict"
    """None for a variable that need not converge."""
    role: Role = "residual"


@dataclass(frozen=True)
class Description:
    """What a model, or a part of one, says of itself. `a | b` joins two, and `b` wins where they share a key."""

    figures: dict[str, Any] = field(default_factory=dict)
    """Entries of the summary, for programs."""
    rows: dict[str, str] = field(default_factory=dict)
    """Its lines of text, by titles of at most 9 characters."""
    methods: tuple[str, ...] = ()
    """Sentences of the methods paragraph, ready for a paper. `report.methods` has the sources that they cite."""
    warnings: tuple[str, ...] = ()
    """What the summary leads with."""
    details: tuple[str, ...] = ()
    """Sentences of the supplementary methods, such as the priors."""

    def __or__(self, other: "Description") -> "Description":
        return Description(
            self.figures | other.figures,
            self.rows | other.rows,
            self.methods + other.methods,
            self.warnings + other.warnings,
            self.details + other.details,
        )


@dataclass(frozen=True)
class Cost:
    """Rough needs of one chain, for `check` and for refusing a problem that cannot fit."""

    sweep_seconds: float
    state_bytes: int
    memory_bytes: int

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.sweep_seconds + other.sweep_seconds,
            self.state_bytes + other.state_bytes,
            self.memory_bytes + other.memory_bytes,
        )


class Sampler(Protocol):
    """A model bound to its data: immutable, picklable, and shared by all chains."""

    kind: ClassVar[str]
    """Its key in `api.stored.KINDS`."""

    @property
    def variables(self) -> Mapping[str, Variable]: ...

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        """The labels along each dimension that `variables` names."""

    @property
    def schedule(self) -> Schedule:
        """The default warm-up and thinning. They depend on the data and the model alone."""

    @property
    def cost(self) -> Cost: ...

    def describe(self) -> Description:
        """Return the data and the model in words, from what the run stores."""

    def init(self, seed: int, chain: int) -> State: ...

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        """Return the state `sweeps` later and the draws stored on the way, leaving `state` as it was.

        However a run is cut into calls, the bits are the same. A numerical failure shows as a non-finite
        value in what is returned. With 0 sweeps it only compiles, and may use the team for that.
        """

    def to_record(self) -> Record: ...

    @classmethod
    def from_record(cls, record: Record) -> Self: ...


@runtime_checkable
class Piloted(Protocol):
    """A sampler whose model may depend on a short pilot run, which comes before any chain starts."""

    def after_pilot(self, team: Team | None = None) -> Any:
        """Return the sampler that the chains run, and that the run stores."""


def pair_labels(names: Sequence[str]) -> list[str]:
    """Return the labels of the `pair` dimension of a symmetric matrix: its upper triangle, row by row."""
    return [f"{first} ~ {second}" for first, second in itertools.combinations(names, 2)]
