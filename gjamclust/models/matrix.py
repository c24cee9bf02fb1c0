"""`full` and `fiedler`: latent rows N(Bx, Omega^-1) with a unit diagonal in Omega, so R = cor(Omega^-1)."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.models import description
from gjamclust.models.blocks import BLOCK_CONSTANTS, starting_blocks
from gjamclust.models.probit import ProbitModel, coefficient_prior_of, copied
from gjamclust.models.sampler import Cost, Description, Schedule, State, Team, Variable, pair_labels
from gjamclust.models.sweeps import by_name, next_sweeps, rate_variables, with_tally
from gjamclust.record import Record
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.matrix import sweep
from gjamclust_kernels.matrix.correlated import CorrelatedPart
from gjamclust_kernels.matrix.fiedler import BlockConstants, Blocks
from gjamclust_kernels.matrix.precision import Precision
from gjamclust_kernels.matrix.species import species_rows
from gjamclust_kernels.numerics.simd import padded

MATRIX_CONSTANTS = sweep.MatrixConstants(
    gamma_shape=2.0, gamma_rate=0.05, ridge_mean=2.0, strong_partners=0.5, strong_sd=0.4
)
"""The constants of a new run."""
MAX_SPECIES = 500
_ALL_PAIRS = "A residual correlation was estimated for every pair of species."
_STARTING_SITES = 5000


def chain_of(state: State) -> sweep.MatrixChain:
    """Return the kernels' view of a state, which shares all its memory but `beta`. The key `trends` holds gamma."""
    coefficient_prior, pool = coefficient_prior_of(state)
    return sweep.MatrixChain(
        key=state["key"],
        rows=species_rows(state["latent"][0], state["beta"], state["thresholds"]),
        matrix=Precision(state["omega"], state["covariance"]),
        blocks=Blocks(state.get("labels", np.zeros(0, np.int64)), state.get("levels", np.zeros(0))),
        ridge=state.get("ridge", np.zeros(1)),
        coefficient_prior=coefficient_prior,
        pool=pool,
        correlated_part=CorrelatedPart(state["trends"], state["trend_precisions"]),
        tally=state["tally"],
    )


@dataclass(frozen=True, eq=False)
class MatrixModel(ProbitModel):
    """What `full` and `fiedler` share, which is all but the prior of Omega."""

    kind: ClassVar[str]
    rates: ClassVar[tuple[str, ...]] = ("accept_beta", "failed_expansions")
    """The acceptance rates that it reports, besides those of the thresholds."""
    prior: ClassVar[None] = None
    matrix_constants: sweep.MatrixConstants = dataclasses.field(default_factory=lambda: MATRIX_CONSTANTS)
    block_constants: BlockConstants = dataclasses.field(default_factory=lambda: BLOCK_CONSTANTS)

    @classmethod
    def build(cls, community: Community, settings: ModelSettings) -> Self:
        species = len(community.species)
        if species < 2:
            raise InputError(f"--model {cls.kind} needs two species or more. Use --model sdm.")
        if species > MAX_SPECIES:
            raise InputError(
                f"--model {cls.kind} takes at most {MAX_SPECIES} species, not {species:,}. "
                "Use --model py_c or lvm, or drop rare species with --min-presences."
            )
        return cls(community, settings)

    @property
    def variables(self) -> Mapping[str, Variable]:
        correlation = Variable(("pair",), "float32", title="correlations")
        return {**super().variables, "correlation": correlation} | rate_variables([*self.rates, *self.threshold_rates])

    @functools.cached_property
    def coords(self) -> Mapping[str, Sequence[str]]:
        return {**super().coords, "pair": pair_labels(self.community.species)}

    @property
    def schedule(self) -> Schedule:
        return Schedule(warmup=1000, thin=40)

    @property
    def cost(self) -> Cost:
        sites, species = self.community.values.shape
        terms = len(self.community.terms)
        cells = padded(sites) * species
        seconds = 1e-9 * (cells * (5.0 + 0.04 * species + 0.02 * terms**2) + species**2 * (45.0 + 0.2 * species))
        state = 4 * cells + 16 * species**2
        return Cost(seconds, state, 3 * state + cells)

    def describe(self) -> Description:
        correlated_part = "An added Gaussian part let correlated species have similar coefficients."
        return (
            description.of_probit(self.community, self.settings)
            | Description(methods=(_ALL_PAIRS,), details=(self.describe_prior(),))
            | description.of_coefficients(self.constants)
            | description.of_traits_and_tree(self.community)
            | Description(details=(correlated_part,))
            | description.INDEPENDENT_SITES
        )

    def describe_prior(self) -> str:
        """Return the sentence on Omega's prior in the methods paragraph."""
        raise NotImplementedError

    def starting_prior(self, chain: int, generator: np.random.Generator) -> State:
        """Return a new state's entries for the parameters of Omega's prior: `ridge`, or `labels` and `levels`."""
        raise NotImplementedError

    def init(self, seed: int, chain: int) -> State:
        state, generator = self.start(seed, chain)
        species, terms = state["beta"].shape
        if self.traits:
            state |= self.traits.start(state, generator)
        state["omega"] = np.eye(species)
        state["covariance"] = np.eye(species)
        state["trends"] = np.zeros((terms, species))
        state["trend_precisions"] = generator.uniform(10.0, 50.0, (terms,))
        return with_tally(state, sweep.RATES) | self.starting_prior(chain, generator)

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        state = copied(with_tally(state, sweep.RATES))
        planned, stored = next_sweeps(state, sweeps, schedule)
        observations = self.data.observations
        design = self.data.design[0]
        priors = sweep.MatrixPriors(self.constants, self.matrix_constants, self.block_constants)
        chain = chain_of(state)
        work = sweep.new_matrix_work(chain, observations.sites)
        draws, marginals = self.empty_draws(stored)
        rates = np.empty((stored, len(sweep.RATES)), np.float32)
        out = sweep.MatrixDraws(self.data.units, marginals, draws["correlation"], rates)
        traits = self.traits.arrays(state, draws) if self.traits else None
        sweep.run(observations, design, priors, chain, traits, work, planned, out)
        state["sweep"] += sweeps
        state["beta"][...] = chain.rows.beta[:, : len(design)]
        recorded = draws | by_name(sweep.RATES, rates)
        return state, {name: recorded[name] for name in draws}

    def to_record(self) -> Record:
        return {
            **super().to_record(),
            "matrix_constants": self.matrix_constants._asdict(),
            "block_constants": self.block_constants._asdict(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(
            **cls.stored_fields(record),
            matrix_constants=sweep.MatrixConstants(**record["matrix_constants"]),
            block_constants=BlockConstants(**record["block_constants"]),
        )


class FullModel(MatrixModel):
    """An unrestricted correlation matrix. `precision.draw_strong_pairs` in the kernels states its prior."""

    kind = "full"

    def describe_prior(self) -> str:
        constants = self.matrix_constants
        species = len(self.community.species)
        sentence = (
            "The residual correlation matrix was unrestricted, with a normal prior on the partial correlations whose "
            f"precision was exponential with mean {constants.ridge_mean * species:g}."
        )
        if constants.strong_partners:
            sentence += (
                f" With probability {constants.strong_partners / (species - 1):.2g}, a pair's normal prior instead "
                f"had a standard deviation of {constants.strong_sd:g}."
            )
        return sentence

    def starting_prior(self, chain: int, generator: np.random.Generator) -> State:
        """Return a random ridge near 4 S. With a smaller one, few matrices would be positive definite."""
        return {"ridge": len(self.community.species) * generator.uniform(3.0, 8.0, 1)}


class FiedlerModel(MatrixModel):
    """The partition form of the Fiedler prior, which the kernel `matrix.fiedler` states."""

    kind = "fiedler"
    rates = (*MatrixModel.rates, "accept_levels")

    def describe_prior(self) -> str:
        concentration, shape, inside, outside = self.block_constants
        return (
            "The residual precision matrix had the partition form of the Fiedler prior, which favours blocks. These "
            f"followed a Chinese restaurant process with concentration {concentration:g}, and the penalties within "
            f"and between them were Gamma with shape {shape:g} and rates {inside:g} and {outside:g}."
        )

    def starting_prior(self, chain: int, generator: np.random.Generator) -> State:
        """Return blocks from the correlations of the observed values, less what a linear model of them explains."""
        step = math.ceil(len(self.community.sites) / _STARTING_SITES)
        values = np.ma.masked_invalid(self.community.values[::step])
        design = self.community.design[::step]
        centred = np.ma.filled(values - values.mean(axis=0, dtype=np.float64), 0.0)
        residuals = centred - design @ np.linalg.lstsq(design, centred)[0]
        return starting_blocks(residuals.T @ residuals, chain)
