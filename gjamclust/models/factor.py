"""The latent factor probit models: `sdm`, `lvm`, and the clustered `dp`, `dp_c` and `py_c`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.models.probit import ProbitModel, copied, pool_of
from gjamclust.models.sampler import Cost, Schedule, State, Team, Variable
from gjamclust.priors.calibration import calibrate
from gjamclust.priors.partition import PartitionPrior
from gjamclust.record import Record
from gjamclust.settings.declare import option
from gjamclust.settings.model import CLUSTERED, ModelSettings
from gjamclust_kernels import factor_sweep
from gjamclust_kernels.coefficient_prior import Hyperprior
from gjamclust_kernels.factor_choice import Menu
from gjamclust_kernels.factor_labels import STICK, UNCLUSTERED, URN, Allocation, Expansions
from gjamclust_kernels.factor_scores import ScoreMap
from gjamclust_kernels.factor_state import Scratch, Sites, Species
from gjamclust_kernels.simd import aligned_zeros, padded
from gjamclust_kernels.team import SPACING, Member
from gjamclust_kernels.urn import Prior, Urn

_TILE_SITES = 1024
_MOST_THREADS = 1024


@dataclass(frozen=True, eq=False)
class FactorModel(ProbitModel):
    kind: ClassVar[str] = "factor"
    prior: PartitionPrior | None
    hyperprior: Hyperprior = Hyperprior()
    trend_variance: float = 0.5
    passes: int = 1
    rounds: int = 1

    @classmethod
    def build(cls, community: Community, settings: ModelSettings) -> Self:
        model, species = settings.model, len(community.species)
        if model == "sdm" and settings.factors is not None:
            raise InputError("--model sdm has no factors. Drop --factors, or use --model lvm.")
        if settings.allocation == "stick" and model not in ("dp", "dp_c"):
            raise InputError(f"--allocation stick is for dp and dp_c, not {model}. Use the default, urn.")
        if model != "sdm":
            settings = dataclasses.replace(settings, factors=settings.factors or min(5, max(species // 2, 1)))
        if model not in CLUSTERED:
            for name in ("clusters", "clusters_sd", "discount", "atoms"):
                if getattr(settings, name) is not None:
                    raise InputError(f"--model {model} has no clusters. Drop {option(name)}, or use --model py_c.")
            return cls(community, settings, None)
        prior = calibrate(model, species, settings.clusters, settings.clusters_sd, settings.discount, settings.atoms)
        return cls(community, settings, prior)

    @property
    def factors(self) -> int:
        return self.settings.factors or 0

    @property
    def tiles(self) -> int:
        """Even where there are several, so that two threads get equal shares."""
        count = math.ceil(len(self.community.sites) / _TILE_SITES)
        return count + (count % 2 if count > 1 else 0)

    @property
    def variables(self) -> Mapping[str, Variable]:
        variables = dict(super().variables)
        if self.factors:
            variables["loadings"] = Variable(("species", "factor"), "float32")
        if self.prior:
            variables["cluster"] = Variable(("species",), "int32")
            variables["n_clusters"] = Variable((), "int32")
            variables["alpha"] = Variable((), "float64")
        return variables

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        factors = {"factor": [str(k + 1) for k in range(self.factors)]} if self.factors else {}
        return {**super().coords, **factors}

    @property
    def diagnosed(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if name not in ("cluster", "alpha"))

    @property
    def schedule(self) -> Schedule:
        return Schedule(warmup=1000, thin=10 if self.prior else 4)

    @property
    def cost(self) -> Cost:
        sites, species = self.community.values.shape
        size, cells = len(self.community.terms) + self.factors, padded(sites) * species
        seconds = 1e-9 * (cells * (3.0 + 0.1 * size + 0.012 * size**2) + species * (500.0 + 8.0 * size**2))
        state = 4 * (cells + (sites + species) * size)
        return Cost(seconds, state, 2 * state + cells)

    def init(self, seed: int, chain: int) -> State:
        """Chains start in turn from K* random clusters and from as many as possible, so R-hat can see a stuck partition."""
        state, generator = self.start(seed, chain)
        tiles, species, length = state["latent"].shape
        labels, parameter = np.arange(species), 0.0
        if prior := self.prior:
            clusters = min(prior.atoms, species) if chain % 2 else max(round(prior.mean), 1)
            labels = generator.permutation(species) % clusters
            parameter = prior.alpha_shape / prior.alpha_rate if prior.alpha is None else prior.alpha
            parameter = parameter / prior.discount + clusters if prior.discount else parameter
        scores = generator.standard_normal((tiles, self.factors, length), np.float32)
        return state | {
            "loadings": generator.normal(0.0, 0.3, (species, self.factors))[labels],
            "labels": labels,
            "site_scores": scores * self.data.design[:, :1],
            "atom_precision": 4.0 * np.eye(self.factors),
            "trends": np.zeros((self.factors, padded(state["beta"].shape[1] + self.factors + 1)), np.float32),
            "urn": np.array([parameter], np.float64),
            "rooms": np.ones(1, np.int64),
        }

    def advance(
        self, state: State, sweeps: int, schedule: Schedule, team: Team | None = None
    ) -> tuple[State, dict[str, np.ndarray]]:
        state, data, done = copied(state), self.data, int(state["sweep"][0])
        (tiles, count, length), terms = state["latent"].shape, data.design.shape[1]
        factors, size = self.factors, terms + self.factors
        width = padded(size + 1)

        effects, prior_rows = aligned_zeros((count, width)), aligned_zeros((3, width))
        effects[:, :terms], effects[:, terms:size], prior_rows[2, :terms] = state["beta"], state["loadings"], 1.0
        species = Species(
            terms,
            size,
            effects,
            state["labels"],
            state["thresholds"],
            state["atom_precision"],
            state["trends"],
            self.trend_variance,
            state["pool_weights"],
            prior_rows,
        )
        sites = Sites(
            aligned_zeros((tiles, size, length)), state["latent"], aligned_zeros((tiles, count + size, width))
        )
        sites.predictors[:, terms:] = state["site_scores"]

        if prior := self.prior:
            method = STICK if self.settings.allocation == "stick" else URN
            law = Prior(
                prior.atoms,
                float(prior.discount),
                float(prior.alpha or 0),
                float(prior.alpha_shape or 0),
                float(prior.alpha_rate or 0),
            )
        else:
            method, law = UNCLUSTERED, Prior(count, 0.0, 0.0, 0.0, 0.0)
        urn = Urn(state["urn"], np.zeros(1, np.int64), np.zeros((3, count + 2)))
        allocation = Allocation(
            method, law, urn, np.zeros(law.atoms, np.int64), state["rooms"], np.arange(count), np.zeros(law.atoms)
        )
        columns = padded(law.atoms + 1)
        menu = Menu(
            aligned_zeros((size, columns)),
            aligned_zeros((2, columns)),
            np.zeros(1, np.int64),
            aligned_zeros((size + 1, width)),
            np.zeros(1),
        )
        expansions = Expansions(
            aligned_zeros((tiles, size + 1, width)), aligned_zeros((tiles, 8), np.float64), aligned_zeros((width,))
        )
        scores = ScoreMap(*(aligned_zeros((factors, length)) for length in (count, size, factors)))
        shared = factor_sweep.Shared(
            np.zeros((terms, terms)),
            scores,
            aligned_zeros((factors, width)),
            np.ones(count),
            aligned_zeros((count + size, width)),
        )
        scratch = Scratch(
            np.zeros(1, np.uint64),
            aligned_zeros((4, size + 1, width)),
            aligned_zeros((4, width)),
            aligned_zeros((count, width)),
            np.zeros((3, size, size)),
            np.zeros((3, max(count, law.atoms)), np.int64),
        )

        stored = schedule.draws_after(done + sweeps) - schedule.draws_after(done)
        draws, marginals = self.empty_draws(stored)
        trace = factor_sweep.Trace(
            marginals,
            draws.get("loadings", np.zeros((stored, count, 0), np.float32)),
            draws.get("cluster", np.zeros((stored, count), np.int32)),
            draws.get("n_clusters", np.zeros(stored, np.int32)),
            draws.get("alpha", np.zeros(stored)),
            np.zeros(1),
        )
        plan = factor_sweep.Plan(done + 1, done + sweeps, schedule.warmup, schedule.thin, self.passes, self.rounds)
        arrivals = np.zeros(SPACING * tiles, np.int64)

        def work(part: int, parts: int) -> None:
            if part < tiles:
                rows, stream = aligned_zeros((max(2 * factors + 1, tiles + 2), length)), np.zeros(1, np.uint64)
                factor_sweep.run(
                    data.observations,
                    data.design,
                    data.units,
                    self.hyperprior,
                    plan,
                    state["key"],
                    species,
                    sites,
                    pool_of(state),
                    allocation,
                    menu,
                    expansions,
                    shared,
                    scratch,
                    trace,
                    rows,
                    stream,
                    Member(part, min(parts, tiles), arrivals),
                )

        if team is None:
            work(0, 1)
        else:
            team(work)
        state["sweep"] += sweeps
        state["beta"][...], state["loadings"][...] = effects[:, :terms], effects[:, terms:size]
        state["site_scores"][...] = sites.predictors[:, terms:]
        self.__dict__["acc"] = trace.accepted[0] / max(stored * count, 1)
        return state, draws

    def to_record(self) -> Record:
        return {**super().to_record(), "prior": self.prior and self.prior.to_record()}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        prior = record["prior"] and PartitionPrior.from_record(record["prior"])
        return cls(Community.from_record(record["community"]), ModelSettings(**record["settings"]), prior)
