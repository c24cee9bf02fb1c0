"""What all probit models share: their data as the kernels take it, their constants, and their starting values."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.hurdle import latent_rows, standard_links
from gjamclust.data.responses import ResponseTypes, Scaled
from gjamclust.data.terms import whiten
from gjamclust.models import trait_prior
from gjamclust.models.sampler import State, Variable
from gjamclust.record import Record, fields_only
from gjamclust.settings.model import ModelSettings
from gjamclust_kernels.numerics import normal
from gjamclust_kernels.numerics.random import chain_key
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.probit.coefficient_prior import CoefficientPrior, Pool, new_pool
from gjamclust_kernels.probit.observations import CLASSES, SCALED, TWO_CLASSES, Constants, Observations
from gjamclust_kernels.probit.recording import Marginals, Units
from gjamclust_kernels.probit.trait_prior import TraitData


@dataclass(frozen=True)
class ProbitData:
    """A community as the probit kernels take it."""

    observations: Observations
    design: np.ndarray
    """float32 (tile, whitened term, site), with X'X = sites * I. The first term is 1, and 0 in the padding."""
    units: Units
    intercepts: np.ndarray
    """With `thresholds`, values that roughly fit each species' frequencies."""
    thresholds: np.ndarray


def _standard_link(response: Scaled, low: np.ndarray, high: np.ndarray) -> tuple[float, float]:
    """Return a centre and a unit for one species' link values. The prior on its scale is stated in this unit."""
    typical = np.where(np.isfinite(high), high, low)
    seen, exact = np.isfinite(typical), low == high
    centre = float(typical[seen].mean()) if seen.any() else 0.0
    if response.counted or not exact.any():
        return centre, 1.0
    return centre, float(np.sqrt(np.mean((typical[exact] - centre) ** 2))) or abs(centre) or 1.0


def _fill(tiles: np.ndarray, values: np.ndarray, padding: float) -> None:
    """Write one value for each site into tiles, and `padding` into the rest."""
    flat = np.full(tiles.size, padding, tiles.dtype)
    flat[: values.size] = values
    tiles[...] = flat.reshape(tiles.shape)


def tile_shape(sites: int, tiles: int) -> tuple[int, int]:
    """Return the number of tiles, and the padded number of sites in each."""
    length = padded(-(-sites // tiles))
    if length % 512 == 0:
        length += 16  # Rows a power of two apart would compete for the same cache sets.
    return tiles, length


def prepare(community: Community, tiles: int = 1) -> ProbitData:
    """Return a community's latent rows as tiles of codes, bounds and whitened terms, with values to start from."""
    first_amount = len(community.species)
    community = latent_rows(community)
    amounts = dict(enumerate(standard_links(community.values[:, first_amount:]), first_amount))
    sites, species = community.values.shape
    _, length = tile_shape(sites, tiles)
    types = ResponseTypes(community.responses)
    scaled = types.scaled
    kinds = np.full(species, SCALED)
    cut_counts = np.ones(species, np.int64)
    bound_rows = np.where(scaled, scaled.cumsum() - 1, 0)
    codes = np.zeros((tiles, species, length), np.int8)
    bounds = aligned_zeros((tiles, max(scaled.sum(), 1), 2, length))
    link_centres, link_units, intercepts = np.zeros((3, species))
    starts, support = [], []
    for j, response in enumerate(types):
        values = np.ascontiguousarray(community.values[:, j])
        if isinstance(response, Scaled):
            low, high = response.link_bounds(values, community.effort, community.count_link.take(j))
            centre, unit = amounts.get(j) or _standard_link(response, low, high)
            link_centres[j] = centre
            link_units[j] = unit
            _fill(bounds[:, bound_rows[j], 0], (low - centre) / unit, -np.inf)
            _fill(bounds[:, bound_rows[j], 1], (high - centre) / unit, np.inf)
            intercepts[j] = min(_probit((np.sum(low > -np.inf) + 0.5) / (np.sum(~np.isnan(values)) + 1)), 0.0)
            starts.append([1.0])
            support.append([2 * np.isfinite(high - low).sum()])
            continue
        levels = response.classes(values)
        code = np.asarray(np.sum(values >= levels[:, None], axis=0, dtype=np.int8))
        _fill(codes[:, j], code, 0)
        counts = np.bincount(code, minlength=len(levels) + 1)[1:]
        cuts = np.array([_probit(share) for share in np.cumsum(counts + 0.5)[:-1] / np.sum(counts + 0.5)])
        kinds[j] = CLASSES if cuts.size > 1 else TWO_CLASSES
        cut_counts[j] = cuts.size
        intercepts[j] = -cuts[0]
        starts.append(list(cuts - cuts[0]))
        support.append(list(counts[:-1]))

    def table(rows: list[list[Any]]) -> np.ndarray:
        return np.array([row + [0] * (cut_counts.max() - len(row)) for row in rows], np.float64)

    terms = whiten(community.design)
    design = aligned_zeros((tiles, len(terms), length))
    for k, column in enumerate(terms @ community.design.T):
        _fill(design[:, k], column, 0.0)
    observations = Observations(sites, kinds, cut_counts, bound_rows, codes, bounds, table(support))
    return ProbitData(observations, design, Units(terms, link_centres, link_units), intercepts, table(starts))


def _probit(share: float) -> float:
    """Return the standard normal quantile of a share."""
    return normal.quantile_of_log(float(np.log(share)))


CONSTANTS = Constants(
    tail=8.0,
    mean_variance=4.0,
    degrees=2.0,
    scale=0.5,
    scale_mean=0.5,
    intercept_floor=1.0,
    intercept_mean=2.0,
    no_signal=0.5,
    gap_shape=2.0,
    gap_rate=2.0,
    finest=10.0,
    widest=2.0,
)
"""The constants of a new run."""


def coefficient_prior_of(state: State) -> tuple[CoefficientPrior, Pool]:
    """Return what the steps see of the coefficients' prior, and what updates it. Both share memory with `state`."""
    weights = state["pool_weights"]
    means = state["pool_means"] if "pool_means" in state else np.tile(state["pool_mean"], (len(weights), 1))
    pool = new_pool(state["pool_mean"], state["pool_scale"], state["pool_intercept_scale"])
    return CoefficientPrior(means, state["pool_precision"], weights), pool


def start_pool(beta: np.ndarray, constants: Constants, data: TraitData | None, generator: np.random.Generator) -> State:
    """Return the entries of a new state that hold the coefficients' prior."""
    species, terms = beta.shape
    state = {
        "pool_mean": beta.mean(axis=0),
        "pool_precision": np.eye(terms),
        "pool_scale": np.array([constants.scale]),
        "pool_intercept_scale": np.array([constants.intercept_floor + constants.intercept_mean]),
        "pool_weights": np.ones(species),
    }
    if data is not None:
        state |= trait_prior.start(data, state["pool_mean"], generator)
    return state


def copied(state: State) -> State:
    """Return a copy of a state for the kernels to work on, aligned for vector loads."""
    copy = {name: aligned_zeros(value.shape, value.dtype) for name, value in state.items()}
    for name, value in state.items():
        copy[name][...] = value
    return copy


@dataclass(frozen=True, eq=False)
class ProbitModel:
    """The part of a probit sampler that does not depend on how the species are correlated."""

    community: Community
    settings: ModelSettings
    constants: Constants = dataclasses.field(default_factory=lambda: CONSTANTS, kw_only=True)

    @property
    def tiles(self) -> int:
        return 1

    @functools.cached_property
    def data(self) -> ProbitData:
        return prepare(self.community, self.tiles)

    @functools.cached_property
    def response_types(self) -> ResponseTypes:
        """The types of the latent rows."""
        return ResponseTypes(latent_rows(self.community).responses)

    @functools.cached_property
    def traits(self) -> trait_prior.TraitsAndTree | None:
        """The traits and the tree, or None if the model has neither."""
        if not trait_prior.has_traits_or_tree(self.community):
            return None
        return trait_prior.TraitsAndTree(self.community, trait_prior.lay_out(self.community))

    @property
    def trait_data(self) -> TraitData | None:
        return self.traits.data if self.traits else None

    __getstate__ = fields_only

    @functools.cached_property
    def cuts(self) -> int:
        """The length of the stored `cutpoints`, or 0 if no species has more than two classes."""
        graded = np.flatnonzero(self.response_types.graded).tolist()
        most = max((len(self.response_types[j].classes(self.community.values[:, j])) for j in graded), default=0)
        return most - 1 if most > 2 else 0

    @property
    def has_thresholds(self) -> bool:
        """Whether any species has a scale or cut points to sample."""
        return bool(self.cuts or self.response_types.scaled.any())

    @functools.cached_property
    def threshold_rates(self) -> list[str]:
        """The acceptance rates that the steps on scales and cut points have here."""
        if self.response_types.scaled.any():
            return ["accept_thresholds", "accept_stretch"]
        return ["accept_thresholds"] if self.cuts else []

    @property
    def variables(self) -> Mapping[str, Variable]:
        variables = {"beta": Variable(("species", "term"), "float64", title="coefficients", role="marginal")}
        if self.response_types.scaled[: len(self.community.species)].any():
            variables["scale"] = Variable(("species",), "float64", role="marginal")
        if self.cuts:
            variables["cutpoints"] = Variable(("species", "cut"), "float32", role="marginal")
        return variables | (self.traits.variables if self.traits else {})

    @property
    def coords(self) -> Mapping[str, Sequence[str]]:
        cuts = {"cut": [str(k) for k in range(self.cuts)]} if self.cuts else {}
        return {"species": self.community.species, "term": self.community.terms, **cuts}

    def start(self, seed: int, chain: int) -> tuple[State, np.random.Generator]:
        """Return the shared part of a new state, and a generator for the rest.

        The intercepts scatter around the species' frequencies, and `latent` holds the quantiles of z.
        """
        data, key = self.data, chain_key(seed, chain)
        generator = np.random.default_rng(key)
        species, terms = len(data.intercepts), data.design.shape[1]
        beta = generator.normal(0.0, 0.5 / np.sqrt(terms), (species, terms))
        beta[:, 0] += data.intercepts
        state = {
            "sweep": np.zeros(1, np.int64),
            "key": key,
            "latent": generator.random(data.observations.codes.shape, np.float32),
            "thresholds": data.thresholds * generator.uniform(0.8, 1.25, (species, 1)),
            "beta": beta,
        }
        return state | start_pool(beta[: len(self.community.species)], self.constants, None, generator), generator

    def empty_draws(self, count: int) -> tuple[dict[str, np.ndarray], Marginals]:
        """Return zeros for `count` draws of every variable, and the kernels' view of the marginal ones.

        With a hurdle, the kernels get arrays of their own, which have all the latent rows.
        """
        coords = self.coords
        draws = {
            name: np.zeros((count, *(len(coords[dim]) for dim in variable.dims)), variable.dtype)
            for name, variable in self.variables.items()
        }
        if (rows := self.community.row_count) > len(self.community.species):
            beta, cutpoints = np.zeros((count, rows, len(coords["term"]))), np.zeros((count, rows, self.cuts), "f4")
            return draws, Marginals(beta, np.zeros((count, rows)), cutpoints)
        scale, cutpoints = np.zeros((0, 0)), np.zeros((0, 0, 0), np.float32)
        return draws, Marginals(draws["beta"], draws.get("scale", scale), draws.get("cutpoints", cutpoints))

    def to_record(self) -> Record:
        return {
            "community": self.community.to_record(),
            "settings": dataclasses.asdict(self.settings),
            "constants": self.constants._asdict(),
        }

    @staticmethod
    def stored_fields(record: Record) -> dict[str, Any]:
        """Return the fields that all probit models have, from what `to_record` stored."""
        return {
            "community": Community.from_record(record["community"]),
            "settings": ModelSettings(**record["settings"]),
            "constants": Constants(**record["constants"]),
        }
