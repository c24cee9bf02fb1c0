"""The latent factor probit models: `sdm`, `lvm`, and the clustered `dp`, `dp_c` and `py_c`.

A factor model's state, as its kernels want it.

How often each species takes step 4 of the factor sweep. The limits were chosen by effective draws a second.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.models import description, site_layout
from gjamclust.models import site_effects as full_draws
from gjamclust.models.probit import ProbitModel, coefficient_prior_of, copied
from gjamclust.models.sampler import Cost, Description, Schedule, State, Team, Variable
from gjamclust.models.site_effects import SiteEffects
from gjamclust.models.site_layout import SiteLayout, lay_out
from gjamclust.models.sweeps import by_name, next_sweeps, rate_variables, with_tally
from gjamclust.priors.calibration import calibrate
from gjamclust.priors.partition import PartitionPrior
from gjamclust.record import Record
from gjamclust.settings.model import CLUSTERED, ModelSettings
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.atoms import Atoms
from gjamclust_kernels.factor.labels import STICK, UNCLUSTERED, URN, Allocation, new_allocation
from gjamclust_kernels.factor.recording import new_trace
from gjamclust_kernels.factor.rooms import new_rooms
from gjamclust_kernels.factor.state import Columns, FactorConstants, SiteTiles, Species
from gjamclust_kernels.factor.sweep import FactorChain
from gjamclust_kernels.factor.urn import new_urn
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.team import SPACING, Member


def upgraded(state: State, constants: FactorConstants) -> State:
    """With the entries that a state of format 1 lacks."""
    return {
        "atoms": state["loadings"],
        "scatter": np.zeros(1),
        "atom_scale": np.array([constants.atom_scale]),
    } | state


def _allocation(state: State, prior: PartitionPrior | None, method: str, columns: Columns) -> Allocation:
    species = len(state["labels"])
    if prior is None:
        urn = new_urn(species, species, state["urn"])
        return new_allocation(UNCLUSTERED, urn, new_rooms(state["rooms"], species, species), columns)
    numbers = (prior.discount, prior.alpha or 0.0, prior.alpha_shape or 0.0, prior.alpha_rate or 0.0)
    urn = new_urn(species, prior.atoms, state["urn"], *numbers)
    rooms = new_rooms(state["rooms"], species, prior.atoms)
    return new_allocation({"urn": URN, "stick": STICK}[method], urn, rooms, columns)


def unpack(state: State, prior: PartitionPrior | None, method: str, units: np.ndarray | None = None) -> FactorChain:
    """The chain shares memory with `state`, except for what `pack` copies back. `units` are those of any levels."""
    tiles, count, length = state["latent"].shape
    factors, terms = state["trends"].shape
    columns = Columns(terms, factors, terms + factors)
    allocation = _allocation(state, prior, method, columns)
    labels = state["labels"]
    species = Species(columns, columns.rows(count), state["thresholds"], columns.rows(factors))
    species.effects[:, :terms] = state["beta"]
    species.effects[:, terms : columns.size] = state["loadings"]
    species.trends[:, :terms] = state["trends"]
    intercepts = state.get("unit_intercepts", np.zeros((0, count)))
    sites = SiteTiles(
        predictors=aligned_zeros((tiles, columns.size, length)),
        latent=state["latent"],
        units=np.zeros((0, tiles, length), np.uint32) if units is None else units,
        intercepts=aligned_zeros((len(intercepts) + 1, padded(count))),
        offsets=aligned_zeros((tiles, padded(count) if len(intercepts) else 0, length)),
    )
    sites.intercepts[:-1, :count] = intercepts
    sites.predictors[:, terms:] = state["site_scores"]
    atoms = Atoms(
        values=columns.rows(allocation.urn.atoms),
        labels=labels,
        precision=state["atom_precision"],
        scatter=state["scatter"],
        scale=state["atom_scale"],
        first=np.zeros(allocation.urn.atoms, np.int64),
        following=np.zeros(count, np.int64),
    )
    atoms.values[labels, terms : columns.size] = state["atoms"]
    return FactorChain(state["key"], species, sites, atoms, allocation, *coefficient_prior_of(state), state["tally"])


def pack(chain: FactorChain, state: State) -> None:
    terms, _, size = chain.species.columns
    state["beta"][...] = chain.species.effects[:, :terms]
    state["loadings"][...] = chain.species.effects[:, terms:size]
    state["atoms"][...] = chain.atoms.values[chain.atoms.labels, terms:size]
    state["trends"][...] = chain.species.trends[:, :terms]
    state["site_scores"][...] = chain.sites.predictors[:, terms:]
    if "unit_intercepts" in state:
        state["unit_intercepts"][...] = chain.sites.intercepts[:-1, : len(state["beta"])]


_FEW_CELLS = 20_000
_RARE = 0.015
_LONGEST = 3


def every_sweep(values: np.ndarray) -> np.ndarray:
    return np.ones(values.shape[1], np.int64)


def by_rarity(values: np.ndarray) -> np.ndarray:
    """The sweeps from one step 4 of each species to its next.

    That step is the dearest. A species needs it less the more of its cells differ from its commonest value.
    A small table gains nothing by waiting.
    """
    if values.size < _FEW_CELLS:
        return every_sweep(values)
    counts = [np.unique(column[~np.isnan(column)], return_counts=True)[1] for column in values.T]
    shares = np.array([each.sum() - each.max(initial=0) for each in counts]) / len(values)
    return np.clip(np.ceil(shares / _RARE), 1, _LONGEST).astype(np.int64)


FORMAT_1_FACTOR_CONSTANTS = FactorConstants(
    atom_degrees=2.0, atom_scale=0.5, atom_scale_mean=0.0, scatter_floor=1e-4, trend_variance=0.5, revised=False
)
"""What a stored run means by a constant that it lacks. These never change."""
FACTOR_CONSTANTS = FORMAT_1_FACTOR_CONSTANTS._replace(atom_scale_mean=0.5, revised=True)
"""The constants of a new run. With exact ties, as in Bystrova et al. (2021), the scale of D's prior is not learned."""
FACTORS = 10
TIED_FACTORS = 5
_STARTING_SCATTER = 0.02
_TILE_SITES = 1024


@dataclass(frozen=True, eq=False)
class FactorModel(ProbitModel):
    kind: ClassVar[str] = "factor"
    prior: PartitionPrior | None
    periods: np.ndarray
    """The sweeps from one step 4 of each species to its next."""
    factor_constants: FactorConstants = dataclasses.field(default_factory=lambda: FACTOR_CONSTANTS)
    site_effects: SiteEffects | None = None
    moved_terms: int = 10
    """The most coefficients that move with a label. With more, the Gaussian stand-in is too often rejected."""

    @classmethod
    def build(cls, community: Community, settings: ModelSettings) -> Self:
        model, species = settings.model, len(community.species)
        if (settings.factors or 0) > species:
            raise InputError(f"--factors is {settings.factors}, but there are only {species} species. Ask for fewer.")
        constants = FACTOR_CONSTANTS
        factors = FACTORS
        if model == "sdm" or settings.scatter == 0:
            constants = constants._replace(atom_scale_mean=0.0)
            factors = TIED_FACTORS
        if model != "sdm":
            settings = dataclasses.replace(settings, factors=settings.factors or min(factors, max(species - 1, 1)))
        site_effects = SiteEffects.build(community, settings.factors or 0)
        periods = by_rarity(community.values)
        if model not in CLUSTERED:
            return cls(community, settings, None, periods, constants, site_effects)
        if settings.scatter is None:
            settings = dataclasses.replace(settings, scatter="learn")
        prior = calibrate(model, species, settings.clusters, settings.clusters_sd, settings.discount, settings.atoms)
        return cls(community, settings, prior, periods, constants, site_effects)

    @property
    def factors(self) -> int:
        return self.settings.factors or 0

    @property
    def learns_scatter(self) -> bool:
        return self.settings.scatter == "learn"

    @property
    def priors(self) -> sweep.Priors:
        """With traits or a tree, the species do not share one prior mean."""
        shifts_mean = self.factor_constants.revised and self.trait_data is None
        mean_variance = self.constants.mean_variance if shifts_mean else 0.0
        return sweep.Priors(self.constants, self.factor_constants, self.learns_scatter, mean_variance)

    @property
    def passes(self) -> int:
        """Of steps 1 to 3 in a sweep, chosen by effective draws per second.

        A second pays for itself, unless exact ties make the partition the slow part. With site effects an odd number
        does best, since two over-relaxed steps undo each other.
        """
        if self.site_effects:
            return 3 if len(self.site_effects.levels) > 1 else 1
        return 1 if self.settings.scatter == 0 else 2

    @property
    def tiles(self) -> int:
        """Even where there are several, so that two threads get equal shares."""
        count = math.ceil(len(self.community.sites) / _TILE_SITES)
        return count + (count % 2 if count > 1 else 0)

    @functools.cached_property
    def site_layout(self) -> SiteLayout | None:
        tiles, _, length = self.data.design.shape
        return lay_out(self.site_effects, (tiles, length)) if self.site_effects else None

    @property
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
        if self.site_effects:
            variables |= self.site_effects.variables
        return variables | rate_variables(self._rates)

    @property
    def _rates(self) -> list[str]:
        """The rows of the tally that this model's steps count in."""
        rates = ["accept_labels", "failed_expansions", *self.threshold_rates]
        if self.settings.scatter:
            rates.append("accept_split_merge")
        if self.learns_scatter:
            rates += ["accept_scatter_stretch", "accept_scatter"]
        if self.factor_constants.atom_scale_mean:
            rates += ["accept_scale_stretch", "accept_atom_scale"]
        if self.site_effects:
            rates += self.site_effects.rates
        return rates

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        factors = {"factor": [str(k + 1) for k in range(self.factors)]} if self.factors else {}
        return {**super().coords, **factors, **(self.site_effects.coords if self.site_effects else {})}

    @property
    def schedule(self) -> Schedule:
        return Schedule(warmup=1000, thin=5 if self.prior else 3)

    @property
    def cost(self) -> Cost:
        sites, species = self.community.values.shape
        size, cells = len(self.community.terms) + self.factors, padded(sites) * species
        moved = min(size, self.moved_terms + self.factors)
        effort = 1.0 + np.mean([response != "presence" for response in self.community.responses])
        seconds = 1e-9 * (effort * cells * (2.5 + 0.1 * size + 0.015 * moved**2) + species * (900.0 + 5.0 * size**2))
        state = 4 * (cells + (sites + species) * size)
        work = cells
        if self.site_effects:
            levels = len(self.site_effects.levels)
            places = len(self.site_effects.neighbours)
            members = self.site_effects.neighbours.shape[1] + 1
            seconds += 1e-9 * (2.0 * cells * levels + places * 10.0 * members**2)
            state += full_draws.slot_count(self.site_effects) * full_draws.slot_bytes(self.site_effects)
            work += 4 * cells * bool(levels)
            work += 36 * int(self.site_effects.starts[-1]) * species + 8 * places * members * padded(self.factors)
        return Cost(float(seconds), state, 2 * state + work)

    def describe(self) -> Description:
        parts = description.of_probit(self.community, self.settings)
        parts |= description.of_factors(self.settings, self.factor_constants)
        if self.prior:
            parts |= description.of_partition(self.prior)
        parts |= description.of_coefficients(self.constants)
        if self.factors:
            parts |= description.of_trends(self.factor_constants)
        return parts | description.of_traits_and_tree(self.community) | description.of_site_effects(self.site_effects)

    def init(self, seed: int, chain: int) -> State:
        """Chains start in turn from K* random clusters and from the most possible, so R-hat sees a stuck partition."""
        state, generator = self.start(seed, chain)
        tiles, species, length = state["latent"].shape
        labels, parameter = np.arange(species), 0.0
        if prior := self.prior:
            clusters = min(prior.atoms, species) if chain % 2 else max(round(prior.mean), 1)
            labels = generator.permutation(species) % clusters
            parameter = (prior.alpha_shape or 0.0) / (prior.alpha_rate or 1.0) if prior.alpha is None else prior.alpha
            parameter = parameter / prior.discount + clusters if prior.discount else parameter
        scores = generator.standard_normal((tiles, self.factors, length), np.float32)
        atoms = generator.normal(0.0, 0.3, (species, self.factors))[labels]
        scatter = _STARTING_SCATTER if self.learns_scatter else self.settings.scatter or 0.0
        if self.site_effects:
            state |= self.site_effects.start(generator) | full_draws.start(self.site_effects)
        return with_tally(state, sweep.RATES) | {
            "loadings": atoms.copy(),
            "atoms": atoms,
            "scatter": np.array([scatter]),
            "atom_scale": np.array([self.factor_constants.atom_scale]),
            "labels": labels,
            "site_scores": scores * self.data.design[:, :1],
            "atom_precision": 4.0 * np.eye(self.factors),
            "trends": np.zeros((self.factors, state["beta"].shape[1])),
            "urn": np.array([parameter], np.float64),
            "rooms": np.ones(1, np.int64),
        }

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        """With site effects, the sweeps are cut at each draw that is kept in full."""
        effects = self.site_effects
        if effects is None:
            return self._run(state, sweeps, schedule, team)
        kept = {name: state[name] for name in full_draws.KEYS}
        state = {name: value for name, value in state.items() if name not in kept}
        last = int(state["sweep"][0]) + sweeps
        numbers = list(full_draws.due(kept, schedule.draws_after(last - sweeps), schedule.draws_after(last)))
        if numbers:
            kept = copied(kept)
        pieces = []
        for number in numbers:
            state, draws = self._run(state, schedule.sweeps_for(number) - int(state["sweep"][0]), schedule, team)
            full_draws.keep(effects, self.data.design, state, number, kept)
            pieces.append(draws)
        if not pieces or last > state["sweep"][0]:
            state, draws = self._run(state, last - int(state["sweep"][0]), schedule, team)
            pieces.append(draws)
        return state | kept, {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}

    def _run(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None
    ) -> tuple[State, dict[str, np.ndarray]]:
        state = self.working_copy(upgraded(with_tally(state, sweep.RATES), self.factor_constants))
        planned, stored = next_sweeps(state, sweeps, schedule)
        layout = self.site_layout
        chain = unpack(state, self.prior, self.settings.allocation, layout.units if layout else None)
        structure = site_layout.unpack(layout, state, chain, stored) if layout else None
        data = sweep.Data(self.data.observations, self.data.design, self.periods)
        work = sweep.new_work(chain, data.observations.sites, self.passes, self.moved_terms)
        draws, marginals = self.empty_draws(stored)
        trace = new_trace(chain.species.columns, self.data.units, marginals, len(sweep.RATES))
        niches = self.trait_prior_of(state, draws)
        arrivals = np.zeros(SPACING * self.tiles, np.int64)

        def run(part: int, parts: int) -> None:
            if part < self.tiles:
                own = sweep.new_thread_work(chain.species.columns, self.tiles, data.design.shape[2])
                member = Member(part, min(parts, self.tiles), arrivals)
                sweep.run(data, self.priors, chain, structure, niches, work, own, planned, trace, member)

        if team is None:
            run(0, 1)
        else:
            team(run)
        pack(chain, state)
        state["sweep"] += sweeps
        recorded = trace._asdict() | by_name(sweep.RATES, trace.rates)
        if structure:
            site_layout.pack(structure, state)
            recorded |= structure.trace._asdict()
        return state, {
            name: recorded.get(name, values).astype(values.dtype, copy=False) for name, values in draws.items()
        }

    def to_record(self) -> Record:
        return {
            **super().to_record(),
            "prior": self.prior and self.prior.to_record(),
            "periods": self.periods,
            "factor_constants": self.factor_constants._asdict(),
            "site_effects": self.site_effects and self.site_effects.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        if record["prior"]:
            record = record | {"settings": {"scatter": 0.0} | record["settings"]}  # Format 1 had exact ties alone.
        fields = cls.stored_fields(record)
        if stored := record.get("site_effects"):
            fields["site_effects"] = SiteEffects.from_record(
                stored, fields["community"], fields["settings"].factors or 0
            )
        return cls(
            **fields,
            prior=record["prior"] and PartitionPrior.from_record(record["prior"]),
            periods=record.get("periods", every_sweep(fields["community"].values)),
            factor_constants=FORMAT_1_FACTOR_CONSTANTS._replace(**record.get("factor_constants", {})),
        )
