"""What the factor models hand to their sweep: a chain's arrays, and the optional parts."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from gjamclust.models.probit import coefficient_prior_of
from gjamclust.models.sampler import Cost, Description, State, Variable
from gjamclust.priors.partition import PartitionPrior
from gjamclust_kernels.factor.atoms import Atoms
from gjamclust_kernels.factor.context import FactorChain
from gjamclust_kernels.factor.labels import STICK, UNCLUSTERED, URN, Allocation, new_allocation
from gjamclust_kernels.factor.rooms import new_rooms
from gjamclust_kernels.factor.state import Columns, SiteTiles, Species
from gjamclust_kernels.factor.urn import new_urn
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.steps import Step


class ModelPart(Protocol):
    """An optional part of a factor model, such as site effects. A part with constants of its own also has a record."""

    name: ClassVar[str]
    """Tells its arrays from those of the other parts."""

    @property
    def variables(self) -> Mapping[str, Variable]:
        """What it adds to each stored draw, but for the acceptance rates, which its steps declare."""

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        """The labels along each new dimension of its variables."""

    @property
    def cost(self) -> Cost:
        """What it adds to the cost of a chain."""

    @property
    def edits(self) -> Mapping[Step, Sequence[Step]]:
        """The steps of the sweep that it changes, each with the steps that take its place."""

    def describe(self) -> Description:
        """Return its rows of the summary, and its sentences of the methods."""

    def start(self, state: State, generator: np.random.Generator) -> State:
        """Return the entries that it adds to a new `state`."""

    def unpack(self, state: State, chain: FactorChain, draws: State) -> tuple[FactorChain, Any]:
        """Return the chain as it is with this part, and the named tuple that its steps get."""

    def pack(self, chain: FactorChain, part: Any, state: State, draws: State) -> None:
        """After the sweeps, copy into `state` and `draws` what `unpack` could not share with them."""


def _allocation(
    state: State, prior: PartitionPrior | None, method: str, columns: Columns, null_weight: float
) -> Allocation:
    """Return how the sweep allots species to atoms, under this prior and `--allocation`."""
    species = len(state["labels"])
    if prior is None:
        urn = new_urn(species, species, state["urn"])
        return new_allocation(UNCLUSTERED, urn, new_rooms(state["rooms"], species, species), columns, 0.0)
    numbers = (prior.discount, prior.alpha or 0.0, prior.alpha_shape or 0.0, prior.alpha_rate or 0.0)
    urn = new_urn(species, prior.atoms, state["urn"], *numbers)
    rooms = new_rooms(state["rooms"], species, prior.atoms)
    return new_allocation({"urn": URN, "stick": STICK}[method], urn, rooms, columns, null_weight)


def unpack(state: State, prior: PartitionPrior | None, method: str, null_weight: float = 0.0) -> FactorChain:
    """Return the kernels' view of a state at independent sites. It shares memory, but for what `pack` copies back."""
    tiles, count, length = state["latent"].shape
    factors, terms = state["trends"].shape
    columns = Columns(terms, factors, terms + factors)
    allocation = _allocation(state, prior, method, columns, null_weight)
    labels = state["labels"]
    species = Species(columns, columns.rows(count), state["thresholds"], columns.rows(factors))
    species.effects[:, :terms] = state["beta"]
    species.effects[:, terms : columns.size] = state["loadings"]
    species.trends[:, :terms] = state["trends"]
    sites = SiteTiles(
        predictors=aligned_zeros((tiles, columns.size, length)),
        latent=state["latent"],
        holds_z=state["holds_z"],
        units=np.zeros((0, tiles, length), np.uint32),
        multipliers=np.zeros((0, tiles, length), np.float32),
        linked=0,
        families=np.zeros(0, np.int64),
        intercepts=aligned_zeros((1, padded(count))),
        offsets=np.zeros((tiles, 0, length), np.float32),
    )
    sites.predictors[:, terms:] = state["site_scores"]
    atoms = Atoms(
        values=columns.rows(allocation.urn.atoms + 1),
        labels=labels,
        precision=state["atom_precision"],
        scatter=state["scatter"],
        scale=state["atom_scale"],
        first=np.zeros(allocation.urn.atoms, np.int64),
        following=np.zeros(len(labels), np.int64),
    )
    atoms.values[labels, terms : columns.size] = state["atoms"]
    return FactorChain(state["key"], species, sites, atoms, allocation, *coefficient_prior_of(state))


def pack(chain: FactorChain, state: State) -> None:
    """Copy back into `state` what `unpack` could not share with it."""
    terms, _, size = chain.species.columns
    state["beta"][...] = chain.species.effects[:, :terms]
    state["loadings"][...] = chain.species.effects[:, terms:size]
    state["atoms"][...] = chain.atoms.values[chain.atoms.labels, terms:size]
    state["trends"][...] = chain.species.trends[:, :terms]
    state["site_scores"][...] = chain.sites.predictors[:, terms:]
