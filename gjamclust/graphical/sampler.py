"""The Gaussian graphical model of a continuous table, under either form of the Fiedler prior."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from gjamclust.models.blocks import BLOCK_CONSTANTS, starting_blocks
from gjamclust.models.sampler import Cost, Description, Schedule, State, Team, Variable, pair_labels
from gjamclust.models.sweeps import by_name, next_sweeps, rate_variables, with_tally
from gjamclust.record import Record
from gjamclust_kernels.matrix import graph
from gjamclust_kernels.matrix.block_moves import new_move_work
from gjamclust_kernels.matrix.fiedler import BlockConstants, Blocks, new_block_work
from gjamclust_kernels.matrix.precision import Precision
from gjamclust_kernels.matrix.regression import Approximation, TauTarget
from gjamclust_kernels.matrix.spectral import Spectrum, new_spectral_work
from gjamclust_kernels.numerics.random import chain_key

TAU_RATE = 1.0
"""The rate of tau's exponential prior in a new run."""


@dataclass(frozen=True, eq=False)
class GraphModel:
    """Rows are N(0, Theta^-1) once centred and scaled. The data enter through their scatter matrix alone."""

    kind: ClassVar[str] = "graph"

    names: tuple[str, ...]
    scatter: np.ndarray
    """Y'Y of the scaled columns."""
    degrees: int
    """The number of rows, less one if they were centred."""
    spread: np.ndarray
    """What each column was divided by. `sd` is recorded in the table's own units."""
    delta: np.ndarray | None = None
    """The weights of the eigenvalues lambda_2, lambda_3, ... in the spectral form. None gives the partition form."""
    source: Record = field(default_factory=dict)
    """The file, the settings, and how delta was chosen."""
    tau_rate: float = field(default_factory=lambda: TAU_RATE)
    block_constants: BlockConstants = field(default_factory=lambda: BLOCK_CONSTANTS)

    @classmethod
    def build(
        cls, values: np.ndarray, names: Sequence[str], delta: np.ndarray | None = None, source: Record | None = None
    ) -> Self:
        """Return the model of a table of rows by variables, whose columns it centres and scales."""
        spread = values.std(axis=0, ddof=1)
        scaled = (values - values.mean(axis=0)) / spread
        return cls(tuple(names), scaled.T @ scaled, len(values) - 1, spread, delta, source or {})

    @property
    def variables(self) -> Mapping[str, Variable]:
        rates = ["accept_length", "accept_levels", "accept_split_merge", "accept_stretch"]
        if self.delta is not None:
            rates = ["accept_length", "accept_rows", "accept_regression"]
        return {
            "sd": Variable(("variable",), "float64"),
            # The mean of the correlations is inverted, and may be nearly singular.
            "correlation": Variable(("pair",), "float64", title="correlations"),
            "partial_correlation": Variable(("pair",), "float32"),
        } | rate_variables(rates)

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        return {"variable": self.names, "pair": pair_labels(self.names)}

    @property
    def schedule(self) -> Schedule:
        """The default schedule. Blocks form and part slowly, so the partition form is thinned more."""
        if self.delta is not None:
            return Schedule(warmup=300, thin=5)
        return Schedule(warmup=300, thin=int(np.clip(0.05 / self.cost.sweep_seconds, 10, 25)))

    @property
    def cost(self) -> Cost:
        size = len(self.names)
        seconds = 5e-8 * size**2 + 2.5e-10 * size**3
        if self.delta is None:
            seconds *= 2
        elif np.ptp(self.delta) > 0:
            seconds += 5e-9 * size**3 + 7e-12 * size**4
        return Cost(seconds, state_bytes=32 * size**2, memory_bytes=120 * size**2)

    def describe(self) -> Description:
        rows = self.degrees + 1
        size = len(self.names)
        figures: dict[str, Any] = {"model": self.kind, "rows": rows, "variables": size, "form": "partition"}
        prior = "partition form"
        if self.delta is not None:
            weights = self.delta[: np.flatnonzero(self.delta != self.delta[-1]).max(initial=-1) + 2]
            how = "chosen by held-out likelihood" if self.source.get("tried") else "as given"
            figures |= {"form": "spectral", "delta": self.delta.tolist()}
            prior = f"spectral form with delta {','.join(f'{weight:g}' for weight in weights)}, {how}"
        lines = {"Data": f"{rows:,} rows by {size:,} variables", "Model": f"Fiedler graphical model, {prior}"}
        return Description(figures, lines)

    def _rough_fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a rough tau, the ridge r that stands in for its prior, and (S + diag(r))^-1, which is like Theta."""
        size = len(self.names)
        tau = np.ones(size)
        for _ in range(30):
            ridge = (size + self.tau_rate * tau) / tau**2 + 1e-13 * self.degrees
            inverse = np.linalg.inv(self.scatter + np.diag(ridge))
            tau = np.sqrt((self.degrees + size + 1) * np.diag(inverse))
        return tau, ridge, (inverse + inverse.T) / 2

    def init(self, seed: int, chain: int) -> State:
        """Return a new state, with Omega = I unless some variables are so collinear that this is far off.

        The more collinear a variable, the more often its regression is moved. With few rows that move hardly helps.
        """
        size = len(self.names)
        tau, ridge, inverse = self._rough_fit()
        chances = np.minimum(tau / 5 * min(self.degrees / (2 * size), 1.0), 1.0) ** 3
        omega = inverse / np.sqrt(np.outer(np.diag(inverse), np.diag(inverse)))
        if chances.max() < 1:
            omega = np.eye(size)
            tau = np.ones(size)
        covariance = np.linalg.inv(omega)
        state = {
            "sweep": np.zeros(1, np.int64),
            "key": chain_key(seed, chain),
            "omega": omega,
            "covariance": (covariance + covariance.T) / 2,
            "tau": tau,
            "ridge": ridge,
            "root": np.linalg.cholesky(inverse),
            "chances": chances,
        }
        if self.delta is None:
            state |= starting_blocks(self.scatter, chain)
        else:
            state["slope"] = np.zeros((size, size))
        return with_tally(state, graph.RATES)

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        state = {name: value.copy() for name, value in with_tally(state, graph.RATES).items()}
        planned, stored = next_sweeps(state, sweeps, schedule)
        size = len(self.names)
        data = TauTarget(float(self.degrees), np.array(self.scatter, np.float64, order="C"), self.tau_rate)
        chain = graph.GraphChain(
            key=state["key"],
            tau=state["tau"],
            matrix=Precision(state["omega"], state["covariance"]),
            approximation=Approximation(state["ridge"], state["root"]),
            chances=state["chances"],
            tally=state["tally"],
        )
        work = graph.new_graph_work(size, data.n)
        out = graph.new_graph_draws(stored, size)
        if self.delta is None:
            blocks = Blocks(state["labels"], state["levels"])
            graph.run_partition_form(
                data,
                chain,
                blocks,
                self.block_constants,
                work,
                new_block_work(size),
                new_move_work(size, work.inverse),
                planned,
                out,
            )
        else:
            common = float(self.delta.min())
            spectrum = Spectrum(common, np.append(0.0, self.delta - common), state["slope"])
            graph.run_spectral_form(data, chain, spectrum, work, new_spectral_work(size), planned, out)
        state["sweep"] += sweeps
        recorded = out._asdict() | {"sd": out.sd * self.spread} | by_name(graph.RATES, out.rates)
        return state, {name: recorded[name] for name in self.variables}

    def to_record(self) -> Record:
        record = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        return record | {"block_constants": self.block_constants._asdict()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        constants = BlockConstants(**record["block_constants"])
        fields: Record = record | {"names": tuple(record["names"]), "block_constants": constants}
        return cls(**fields)
