"""The latent factor probit models: `sdm`, `lvm`, and the clustered `dp`, `dp_c` and `py_c`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.hurdle import latent_rows
from gjamclust.errors import InputError
from gjamclust.models import description, factor_count, factor_sweep, full_draws, waiting
from gjamclust.models.amounts import Amounts
from gjamclust.models.detection import Detection
from gjamclust.models.factor_sweep import ModelPart
from gjamclust.models.probit import ProbitModel, copied
from gjamclust.models.sampler import Cost, Description, Schedule, State, Team, Variable
from gjamclust.models.site_effects import SiteEffects
from gjamclust.models.sweeps import by_name, next_sweeps, rate_variables
from gjamclust.priors.calibration import calibrate
from gjamclust.priors.partition import PartitionPrior
from gjamclust.record import Record
from gjamclust.settings.model import CLUSTERED, ModelSettings
from gjamclust_kernels import steps
from gjamclust_kernels.cache import compile_share
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.context import Context, Given, new_thread_work, new_work
from gjamclust_kernels.factor.recording import new_trace
from gjamclust_kernels.factor.state import RELAXATION, FactorConstants
from gjamclust_kernels.numerics.simd import padded
from gjamclust_kernels.probit.latent import JITTER
from gjamclust_kernels.steps import Call, Step
from gjamclust_kernels.team import SPACING, Member

FACTOR_CONSTANTS = FactorConstants(
    atom_degrees=2.0,
    atom_scale=0.5,
    atom_scale_mean=0.5,
    scatter_floor=1e-4,
    trend_variance=0.5,
    null_weight=1.0,
    amount_finest=2.0,
    amount_widest=0.8,
)
"""The constants of a new run. With exact ties, as in Bystrova et al. (2021), the scale of D's prior is not learned."""
TIED_FACTORS = 5
_STARTING_SCATTER = 0.02
_TILE_SITES = 1024
_LIGHT_RELAXATION = 0.98
"""That of the scores and the effects, where a sweep has a light pass."""


FactorChoice = Literal["given", "pending", "chosen"]
"""Whether the number of factors was set beforehand, or a pilot has yet to choose it, or has done so."""


def _first_factors(settings: ModelSettings, species: int) -> tuple[int, FactorChoice]:
    """Return the number of factors before any pilot has run, and whether one must."""
    most = max(species - 1, 1)
    if settings.model == "sdm":
        return 0, "given"
    if isinstance(settings.factors, int):
        return settings.factors, "given"
    if settings.factors is None and settings.scatter == 0:
        return min(TIED_FACTORS, most), "given"
    return min(factor_count.FIRST_TRY, most), "pending"


def _alone(work: Callable[[int, int], Any]) -> None:
    """Be a `Team` of one."""
    work(0, 1)


@dataclass(frozen=True, eq=False)
class FactorModel(ProbitModel):
    """A factor model bound to its data. It is a `Sampler`."""

    kind: ClassVar[str] = "factor"
    prior: PartitionPrior | None
    factor_constants: FactorConstants = dataclasses.field(default_factory=lambda: FACTOR_CONSTANTS)
    site_effects: SiteEffects | None = None
    factor_choice: FactorChoice = "given"
    moved_terms: int = 10
    """The most coefficients that move with a label. With more, the Gaussian stand-in is too often rejected."""

    @classmethod
    def build(cls, community: Community, settings: ModelSettings) -> Self:
        """Return the model that the settings ask for, with their defaults filled in.

        With `--factors auto` it has the pilot's first number of factors, until `after_pilot`.
        """
        species = len(community.species)
        if isinstance(settings.factors, int) and settings.factors > species:
            raise InputError(f"--factors is {settings.factors}, but there are only {species} species. Ask for fewer.")
        constants = FACTOR_CONSTANTS
        if settings.model == "sdm" or settings.scatter == 0:
            constants = constants._replace(atom_scale_mean=0.0)
        factors, choice = _first_factors(settings, species)
        settings = dataclasses.replace(settings, factors=factors or None)
        prior = None
        if settings.model in CLUSTERED:
            if settings.scatter is None:
                settings = dataclasses.replace(settings, scatter="learn")
            belief = (settings.clusters, settings.clusters_sd, settings.discount, settings.atoms)
            prior = calibrate(settings.model, species, *belief)
        site_effects = SiteEffects.build(community, factors, cls.count_tiles(community))
        if site_effects or not settings.scatter:  # Step 4 holds the site effects, so species would seldom switch.
            constants = constants._replace(null_weight=0.0)
        return cls(community, settings, prior, constants, site_effects, choice)

    def after_pilot(self, team: Team | None = None) -> Self:
        """Return the model with the number of factors that a pilot chooses, or itself if that number is settled."""
        if self.factor_choice != "pending":
            return self
        unclustered = ModelSettings(model="lvm", count_power=self.settings.count_power)
        pilot = dataclasses.replace(self, settings=unclustered, prior=None, factor_constants=FACTOR_CONSTANTS)
        factors = factor_count.choose(
            len(self.community.species), lambda tried: factor_count.pilot_loadings(pilot._with_factors(tried), team)
        )
        return dataclasses.replace(self._with_factors(factors), factor_choice="chosen")

    def _with_factors(self, factors: int) -> Self:
        """Return the same model with another number of factors."""
        settings = dataclasses.replace(self.settings, factors=factors)
        site_effects = self.site_effects and dataclasses.replace(self.site_effects, factors=factors)
        return dataclasses.replace(self, settings=settings, site_effects=site_effects)

    @property
    def factors(self) -> int:
        return int(self.settings.factors or 0)

    @property
    def learns_scatter(self) -> bool:
        return self.settings.scatter == "learn"

    @functools.cached_property
    def amounts(self) -> Amounts | None:
        """The second latent rows, or None if no species has a hurdle."""
        if not self.community.hurdles.size:
            return None
        has_levels = bool(self.site_effects and self.site_effects.levels)
        return Amounts(self.community, self.constants, self.factors, has_levels)

    @functools.cached_property
    def detection(self) -> Detection | None:
        """The chances to see the species, or None if the sites were not visited repeatedly."""
        visits = self.community.fitted_sites.visits
        return None if visits is None else Detection(self.community, visits, self.data, self.constants)

    @property
    def parts(self) -> list[ModelPart]:
        """The optional parts that this model has."""
        return [part for part in (self.traits, self.site_effects, self.amounts, self.detection) if part]

    @property
    def _has_free_loadings(self) -> bool:
        """Whether each species has loadings of its own, and they are not tied to its atom."""
        return self.factors > 0 and self.settings.scatter != 0

    @functools.cached_property
    def keeps_z(self) -> np.ndarray:
        """Whether each latent row may hold z between sweeps.

        Step 5, the common stretch and the steps of detection need quantiles.
        """
        stretches_all = self.site_effects is not None and self.site_effects.stretches_all
        return self.response_types.binary & (self.detection is None and not stretches_all)

    @functools.cached_property
    def is_rare(self) -> np.ndarray:
        """Whether each latent row takes the move for rare species."""
        return waiting.are_rare(latent_rows(self.community).values, self.keeps_z & self._has_free_loadings)

    @functools.cached_property
    def has_light_pass(self) -> bool:
        """Whether the second pass is light, which serves presences at independent sites."""
        return self._has_free_loadings and bool(self.keeps_z.all()) and not self.site_effects

    @property
    def passes(self) -> int:
        """How often a sweep runs steps 1 to 3. A second pass pays for itself, unless ties make the partition slow."""
        if self.site_effects:
            return self.site_effects.passes
        return 1 if self.settings.scatter == 0 else 2

    @functools.cached_property
    def periods(self) -> np.ndarray:
        """Those of the latent rows. Amounts never wait, since their missing cells slow every other step."""
        species = len(self.community.species)
        values = latent_rows(self.community).values[:, :species]
        first = waiting.periods(values, self.is_rare[:species], self.has_light_pass)
        return np.r_[first, np.ones_like(self.community.hurdles)]

    def _steps_of_pass(self, this_pass: int) -> list[Step]:
        """Return steps 1 to 3. Every second pass is quicker: it stretches neither rho nor psi."""
        if this_pass > 0 and self.has_light_pass:
            return [sweep.map_scores, sweep.update_scores, sweep.add_tiles, sweep.update_effects_lightly]
        listed = [sweep.map_scores, sweep.update_scores, sweep.add_tiles, sweep.set_coefficients_aside]
        if self.has_thresholds:
            listed.append(sweep.stretch_species)
        if self.settings.scatter:
            listed.append(sweep.update_loadings)
        elif self.factors:
            listed.append(sweep.update_tied_atoms)
        if self.learns_scatter and this_pass % 2 == 0:
            listed.append(sweep.stretch_scatter)
        if self.factor_constants.atom_scale_mean and this_pass % 2 == 0:
            listed.append(sweep.stretch_scale)
        listed.append(sweep.restore_coefficients)
        if self.factors:
            listed.append(sweep.move_basis)
        return [*listed, sweep.carry_sites]

    def _last_steps(self) -> list[Step]:
        """Return steps 4 to 6, and the one that stores the draw."""
        listed = [sweep.move_labels]
        if self.is_rare.any():
            listed.append(sweep.move_rare_species)
        if self.has_thresholds:
            listed.append(sweep.move_thresholds)
        listed += [sweep.rotate_back, sweep.update_pool]
        if self.settings.scatter:
            listed += [sweep.scan_labels, sweep.sum_clusters, sweep.split_and_merge]
        listed.append(sweep.sum_clusters)
        if self.learns_scatter:
            listed.append(sweep.move_scatter)
        if self.factor_constants.atom_scale_mean:
            listed.append(sweep.move_scale)
        listed.append(sweep.draw_loading_prior)
        if self.prior:
            listed.append(sweep.update_urn)
        return [*listed, sweep.record]

    @functools.cached_property
    def calls(self) -> list[Call]:
        """The whole sweep."""
        calls = [Call(sweep.begin), Call(sweep.rotate_terms)]
        for this_pass in range(self.passes):
            calls += [Call(step, this_pass) for step in self._steps_of_pass(this_pass)]
        calls += [Call(step) for step in self._last_steps()]
        for part in self.parts:
            calls = steps.edited(calls, part.name, part.edits)
        return calls

    @functools.cached_property
    def rates(self) -> list[str]:
        """The names of the acceptance rates, in the order of the rows of a state's `rate_counts`."""
        return steps.rates_of(self.calls)

    @staticmethod
    def count_tiles(community: Community) -> int:
        """Return the number of tiles. Several come in an even number, so that two threads get equal shares."""
        count = math.ceil(len(community.sites) / _TILE_SITES)
        return count if count == 1 else 2 * math.ceil(count / 2)

    @property
    def tiles(self) -> int:
        return self.count_tiles(self.community)

    @functools.cached_property
    def variables(self) -> Mapping[str, Variable]:
        variables = dict(super().variables)
        if self.factors:
            variables["loadings"] = Variable(("species", "factor"), "float32", title="correlations")
        if self.prior:
            variables["cluster"] = Variable(("species",), "int32", limits=None, role="summary")
            variables["n_clusters"] = Variable((), "int32", title="clusters", limits="loose", role="summary")
            variables["alpha"] = Variable((), "float64", limits=None, role="summary")
        if self.settings.scatter:
            variables["scatter"] = Variable(
                (), "float64", limits="loose" if self.learns_scatter else None, role="summary"
            )
            variables["within_share"] = Variable((), "float64", limits=None, role="summary")
        if self.factor_constants.atom_scale_mean:
            variables["atom_scale"] = Variable((), "float64", limits=None, role="summary")
        for part in self.parts:
            variables |= part.variables
        return variables | rate_variables(self.rates)

    @functools.cached_property
    def coords(self) -> Mapping[str, Sequence[str]]:
        coords = dict(super().coords)
        if self.factors:
            coords["factor"] = [str(k + 1) for k in range(self.factors)]
        for part in self.parts:
            coords |= part.coords
        return coords

    @property
    def schedule(self) -> Schedule:
        return Schedule(warmup=1000, thin=5 if self.prior else 3)

    @property
    def cost(self) -> Cost:
        """The needs of one chain. The time was fitted to 53 timings, which lay within 0.7 to 1.5 times it."""
        sites, species = len(self.community.sites), self.community.row_count
        size = len(self.community.terms) + self.factors
        cells = padded(sites) * species
        moved = min(size, self.moved_terms + self.factors)
        effort = 1.0 + np.mean(~self.response_types.binary)
        each_pass = cells * (0.45 * effort + 0.045 * size) + 8.0 * sites * self.factors
        step_4 = np.mean(1 / self.periods) * cells * (1.4 * effort + 0.025 * moved**2)
        nanoseconds = 20_000 + self.passes * each_pass + step_4 + species * (1300.0 + 10.0 * size**2)
        state = 4 * (cells + (sites + species) * size)
        return sum((part.cost for part in self.parts), Cost(1e-9 * float(nanoseconds), state, 2 * state + cells))

    def describe(self) -> Description:
        parts = description.of_probit(self.community, self.settings)
        parts |= description.of_factors(self.settings, self.factor_constants, self.factor_choice)
        if self.prior:
            parts |= description.of_partition(self.prior, bool(self.factor_constants.null_weight))
        parts |= description.of_coefficients(self.constants)
        if self.factors:
            parts |= description.of_trends(self.factor_constants)
        for part in self.parts:
            parts |= part.describe()
        return parts if self.site_effects else parts | description.INDEPENDENT_SITES

    def init(self, seed: int, chain: int) -> State:
        """Return a new state.

        Chains start in turn from K* clusters and from the most, so R-hat sees a stuck partition.
        """
        state, generator = self.start(seed, chain)
        tiles, rows, length = state["latent"].shape
        species = len(self.community.species)
        labels, parameter = np.arange(species), 0.0
        if prior := self.prior:
            clusters = min(prior.atoms, species) if chain % 2 else max(round(prior.mean), 1)
            labels = generator.permutation(species) % clusters
            parameter = (prior.alpha_shape or 0.0) / (prior.alpha_rate or 1.0) if prior.alpha is None else prior.alpha
            parameter = parameter / prior.discount + clusters if prior.discount else parameter
        scores = generator.standard_normal((tiles, self.factors, length), np.float32)
        atoms = generator.normal(0.0, 0.3, (species, self.factors))[labels]
        scatter = _STARTING_SCATTER if self.learns_scatter else self.settings.scatter or 0.0
        for part in self.parts:
            state |= part.start(state, generator)
        return state | {
            "rate_counts": np.zeros((len(self.rates), 2), np.int64),
            "loadings": np.vstack([atoms, np.zeros((rows - species, self.factors))]),
            "atoms": atoms,
            "scatter": np.array([scatter]),
            "atom_scale": np.array([self.factor_constants.atom_scale]),
            "labels": labels,
            "holds_z": np.zeros(rows, bool),
            "site_scores": scores * self.data.design[:, :1],
            "atom_precision": 4.0 * np.eye(self.factors),
            "trends": np.zeros((self.factors, state["beta"].shape[1])),
            "urn": np.array([parameter], np.float64),
            "rooms": np.ones(1, np.int64),
        }

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        run = functools.partial(self._run, schedule=schedule, team=team or _alone)
        if self.site_effects is None:
            return run(state, sweeps)
        full_draw = functools.partial(self.site_effects.full_draw, self.data.design)
        return full_draws.advance(state, sweeps, schedule, run, full_draw)

    @functools.cached_property
    def given(self) -> Given:
        data = self.data
        jitter = self.site_effects.jitter if self.site_effects else JITTER
        own = self.factor_constants
        constants = self.constants, self.constants._replace(finest=own.amount_finest, widest=own.amount_widest), own
        relaxation = _LIGHT_RELAXATION if self.has_light_pass else RELAXATION
        waits = self.periods, self.is_rare, self.keeps_z
        return Given(data.observations, data.design, *waits, *constants, self.passes, jitter, relaxation)

    def _run(self, state: State, sweeps: int, schedule: Schedule, team: Team) -> tuple[State, dict[str, np.ndarray]]:
        """Do what `advance` does, but for keeping full draws."""
        state = copied(state)
        if len(state.get("rate_counts", ())) != len(self.rates):  # The release that stored it had other steps.
            state["rate_counts"] = np.zeros((len(self.rates), 2), np.int64)
        planned, stored = next_sweeps(state, sweeps, schedule)
        draws, marginals = self.empty_draws(stored)
        chain = factor_sweep.unpack(state, self.prior, self.settings.allocation, self.factor_constants.null_weight)
        arrays = {}
        for part in self.parts:
            chain, arrays[part.name] = part.unpack(state, chain, draws)
        given = self.detection.with_codes(self.given, state) if self.detection else self.given
        columns = chain.species.columns
        tiles, _, length = self.data.design.shape
        work = new_work(chain, len(self.community.sites), self.moved_terms)
        trace = new_trace(columns, self.data.units, marginals)
        rates = np.zeros((stored, len(self.rates)), np.float32)
        arrivals = np.zeros(SPACING * tiles, np.int64)

        def context_of(thread: int, threads: int) -> Context:
            member = Member(thread, min(threads, tiles), arrivals)
            return Context(given, chain, work, trace, new_thread_work(columns, tiles, length), member)

        def run(thread: int, threads: int) -> None:
            if thread >= tiles:
                return
            try:
                context = context_of(thread, threads)
                steps.run(self.calls, context, arrays, planned, state["rate_counts"], rates, context.member)
            finally:  # If this thread fails, the others must not wait for it for ever.
                arrivals[SPACING * thread] = np.iinfo(np.int64).max

        if sweeps == 0:
            team(functools.partial(compile_share, steps.uncompiled(self.calls, context_of(0, 1), arrays)))
        team(run)
        state["sweep"] += sweeps
        factor_sweep.pack(chain, state)
        for part in self.parts:
            part.pack(chain, arrays[part.name], state, draws)
        recorded = trace._asdict() | by_name(self.rates, rates)
        if self.amounts:
            recorded |= self.amounts.by_species(trace)
        return state, {name: recorded.get(name, values) for name, values in draws.items()}

    def to_record(self) -> Record:
        return {
            **super().to_record(),
            "prior": self.prior and self.prior.to_record(),
            "factor_constants": self.factor_constants._asdict(),
            "factor_choice": self.factor_choice,
            "site_effects": self.site_effects and self.site_effects.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields = cls.stored_fields(record)
        community = fields["community"]
        if stored := record["site_effects"]:
            factors = fields["settings"].factors or 0
            fields["site_effects"] = SiteEffects.from_record(stored, community, factors, cls.count_tiles(community))
        prior = record["prior"] and PartitionPrior.from_record(record["prior"])
        constants = FactorConstants(**record["factor_constants"])
        return cls(**fields, prior=prior, factor_constants=constants, factor_choice=record["factor_choice"])
