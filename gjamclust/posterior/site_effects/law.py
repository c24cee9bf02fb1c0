"""The residuals at a site, given the effects of the fitted units and places. Each part adds a mean and a variance.

A known unit gives its effects. A new group gives 0 and the prior variance, and a new time the Markov bridge between its
fitted neighbours. A site with coordinates gets its scores eps kriged from the nearest places, and each
species' own field from its cells. A slope's mean is multiplied by the site's standardised term, and its variance by
the square of that.
"""

import dataclasses
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gjamclust.data.sites import Level, Sites
from gjamclust.models.site_layout import FIELD_NUGGET, site_conditionals
from gjamclust.posterior.conditional import Cubature, in_lanes, standard_normal
from gjamclust.posterior.residuals import Covariances, SiteLaw
from gjamclust.posterior.site_effects.fitted import FittedEffects, Neighbours, OwnSites, Standing, unit_labels
from gjamclust.posterior.site_effects.own_field import KrigedSites
from gjamclust.posterior.site_effects.parts import ResidualParts
from gjamclust_kernels.numerics.random import random_keys
from gjamclust_kernels.numerics.simd import padded
from gjamclust_kernels.prediction import site_effects as kernels

_HALVINGS = 12
"""New times are independent, given their surroundings, below this many halvings of the gap that they lie in."""
_WAVES = 64


class EffectMoments(NamedTuple):
    """The means and variances of the site effects at some sites. Sites are on the first axis, and lanes on the last."""

    units: np.ndarray
    weights: np.ndarray
    """The mean effect of the levels is a weighted sum of those of a few fitted units. A kriged field is apart."""
    scores: np.ndarray
    """The mean of the scores, by factor."""
    unknown: np.ndarray
    """The multiple of its prior variance that each level has, and then each factor of eps."""


@dataclass(eq=False)
class Position:
    """Where some sites stand, with their moments under the last block of draws that was asked for."""

    standings: list[Standing]
    neighbours: Neighbours | None
    kriged: KrigedSites | None
    last: tuple[int, EffectMoments] | None = None


Positions = WeakKeyDictionary[Sites, Position]


def _bridge(gap: np.ndarray, next_gap: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the weights of a time's two neighbours and its variance given them, from gaps in units of the range."""
    fresh = -np.expm1(-2 * gap)
    next_fresh = -np.expm1(-2 * next_gap)
    both = -np.expm1(-2 * (gap + next_gap))
    return np.exp(-gap) * next_fresh / both, np.exp(-next_gap) * fresh / both, fresh * next_fresh / both


@dataclass(frozen=True, eq=False)
class EffectsLaw(SiteLaw):
    """The law of the residuals in a run with site effects, under a block of the draws that keep those effects."""

    block: Mapping[str, np.ndarray]
    effects: FittedEffects
    numbers: np.ndarray
    """Of the block's draws among the full draws."""
    positions: Positions
    """Shared by all the blocks, so that sites are looked up once."""

    @cached_property
    def parts(self) -> ResidualParts:
        return ResidualParts(self.block)

    def position(self, sites: Sites) -> Position:
        """Return where these sites stand among the fitted units and places. They are looked up only once."""
        if sites not in self.positions:
            neighbours = None if isinstance(sites, OwnSites) else self.effects.neighbours(sites)
            standings = self.effects.standings(sites)
            self.positions[sites] = Position(standings, neighbours, self.effects.kriged(sites, standings))
        return self.positions[sites]

    def moments(self, sites: Sites) -> EffectMoments:
        """Return the means and variances of the effects at these sites, which are kept until another block asks."""
        position = self.position(sites)
        last = position.last
        if last is None or last[0] != self.numbers[0]:
            last = position.last = (int(self.numbers[0]), self._moments(sites, position))
        return last[1]

    def _moments(self, sites: Sites, position: Position) -> EffectMoments:
        levels = self.effects.levels
        scores, variances = self.spatial_scores(sites)
        slots: list[tuple[Level, np.ndarray, np.ndarray]] = []
        unknown = np.empty((len(sites), len(levels) + scores.shape[1], scores.shape[2]), np.float32)
        unknown[:, len(levels) :] = variances
        for number, (level, standing) in enumerate(zip(levels, position.standings, strict=True)):
            multipliers = level.multipliers(sites.design)[:, None]
            weight = standing.known[:, None]
            left = ~weight
            if level.is_serial and not standing.known.all():
                ranges = in_lanes(self.block["time_range"])
                weight, next_weight, left = _bridge(standing.gap[:, None] / ranges, standing.next_gap[:, None] / ranges)
                slots.append((level, standing.next_unit, next_weight * multipliers))
            if weight.any():
                slots.append((level, standing.unit, weight * multipliers))
            unknown[:, number] = left * multipliers**2
        if kriged := position.kriged:
            ranges = self.block["field_range"]
            unknown[kriged.rows, self.effects.field] = in_lanes(np.array([kriged.at(one)[1] for one in ranges]))
        units = np.empty((len(sites), len(slots)), np.int64)
        weights = np.empty((*units.shape, scores.shape[2]), np.float32)
        for slot, (level, unit, weight) in enumerate(slots):
            units[:, slot] = unit
            weights[:, slot] = weight
            if level.has_factors:
                scores += weights[:, slot, None] * self.unit_scores[unit]
        return EffectMoments(units, weights, scores, unknown)

    @cached_property
    def _field_values(self) -> list[tuple[float, np.ndarray, np.ndarray]]:
        """Each range of the own field, with the draws that have it and their values as (cell, species, draw)."""
        field, ranges = self.effects.field, self.block["field_range"]
        assert field is not None
        values = self._species_lanes[0][self.effects.starts[field] : self.effects.starts[field + 1]]
        draws = {float(one): np.flatnonzero(ranges == one) for one in np.unique(ranges)}
        return [(one, lanes, np.ascontiguousarray(values[..., lanes])) for one, lanes in draws.items()]

    def spatial_scores(self, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of the sites' spatial scores eps, as (site, factor, lane)."""
        if self.parts.spatial and isinstance(sites, OwnSites):
            return self._given_other_sites[0][sites.rows], self._given_other_sites[1][sites.rows]
        shape = (len(sites), self.parts.loadings.shape[2], padded(len(self.numbers)))
        means = np.zeros(shape, np.float32)
        variances = np.ones(shape, np.float32)
        if near := self.position(sites).neighbours:
            means[near.rows], variances[near.rows] = self.krige(near, np.s_[:], self._place_means)
        return means, variances

    def krige(self, near: Neighbours, places: slice | np.ndarray, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of the scores kriged at the sites of `near`, as (site, factor, lane).

        `near` numbers its neighbours among the fitted `places`, and `means` holds the mean scores of those places.
        """
        fitted = self.effects.places
        assert fitted
        shares = in_lanes(self.parts.spatial_shares).ravel()
        ranges = in_lanes(self.block["factor_spatial_range"]).ravel()
        known = fitted.points[places], fitted.counts[places], means.reshape(len(means), -1)
        mean, variance = kernels.krige(near.places, near.distances, *known, shares, ranges)
        return mean.reshape(-1, *means.shape[1:]), variance.reshape(-1, *means.shape[1:])

    @cached_property
    def _place_means(self) -> np.ndarray:
        """The mean of the scores eps over the sites of each fitted place, as (place, factor, lane)."""
        places = self.effects.places
        assert places
        scores = in_lanes(self.effects.full.site_scores[self.numbers])[np.argsort(places.index)]
        sums = np.add.reduceat(scores, np.cumsum(places.counts) - places.counts)
        return np.divide(sums, places.counts[:, None, None], dtype=np.float32)

    @cached_property
    def _given_other_sites(self) -> np.ndarray:
        """The mean and variance of eps at each fitted site, given it at all the others."""
        scores = self.effects.full.site_scores
        found = np.empty((len(self.numbers), 2, *scores.shape[1:]), np.float32)
        for draw, ranges in enumerate(self.block["factor_spatial_range"]):
            shares = self.parts.spatial_shares[draw]
            found[draw] = site_conditionals(self.effects.layout, shares, ranges, scores[self.numbers[draw]])
        return in_lanes(found)

    @cached_property
    def unit_scores(self) -> np.ndarray:
        """What each fitted unit with factors adds to the scores of its sites, L'xi, as (unit, factor, lane)."""
        starts = self.effects.starts[: 1 + sum(level.has_factors for level in self.effects.levels)]
        scores = self.effects.full.unit_factors[self.numbers, : starts[-1]]
        for level, (first, stop) in enumerate(pairwise(starts)):
            scores[:, first:stop] = scores[:, first:stop] @ self.parts.maps[:, level]
        return in_lanes(scores)

    @cached_property
    def _species_lanes(self) -> tuple[np.ndarray, ...]:
        """The intercepts, the loadings, the variance of each part that `EffectMoments.unknown` lists, and the noise."""
        parts = self.parts
        intercepts = in_lanes(self.effects.full.unit_intercepts[self.numbers])
        intercepts *= in_lanes(np.sqrt(parts.noise))
        variances = np.dstack([*map(parts.variance_of, range(len(self.effects.levels))), parts.loadings**2])
        return intercepts, in_lanes(parts.loadings), in_lanes(variances), in_lanes(parts.noise)

    def add_to_lanes(self, sites: Sites, rows: slice, means: np.ndarray) -> np.ndarray:
        inverse_sd = np.empty_like(means)
        kernels.add_effects(*(array[rows] for array in self.moments(sites)), *self._species_lanes, means, inverse_sd)
        if kriged := self.position(sites).kriged:
            first, stop, _ = rows.indices(len(sites))
            among = slice(*np.searchsorted(kriged.rows, [first, stop]))
            for field_range, lanes, values in self._field_values:
                shifts = np.tensordot(kriged.at(field_range)[0][among], values, 1)
                kernels.add_in_lanes(shifts, kriged.rows[among] - first, lanes, means)
        return inverse_sd

    def covariances(self, sites: Sites, first: np.ndarray, second: np.ndarray) -> Covariances:
        """Return the sum over the levels and the factors of what each shares between two rows, where it is unknown."""
        parts = self.parts
        levels = map(parts.loadings_of, range(len(self.effects.levels)))
        of_levels = [np.vecdot(loadings[:, first], loadings[:, second]) for loadings in levels]
        shared = in_lanes(np.dstack([*of_levels, parts.loadings[:, first] * parts.loadings[:, second]]))
        return lambda rows: np.einsum("ipk,hpk->ihk", self.moments(sites).unknown[rows], shared, order="C")

    def mean(self, sites: Sites, draws: int | slice) -> np.ndarray:
        lanes = np.arange(len(self.numbers))[draws]
        if lanes.ndim:
            return np.array([self.mean(sites, lane) for lane in lanes.tolist()])
        moments = self.moments(sites)
        intercepts = self.effects.full.unit_intercepts[self.numbers[draws]]
        own = np.einsum("is,isj->ij", moments.weights[..., draws], intercepts[moments.units])
        if kriged := self.position(sites).kriged:
            first = self.effects.starts[self.effects.field]
            weights = kriged.at(float(self.block["field_range"][lanes]))[0]
            own[kriged.rows] += weights @ intercepts[first : first + weights.shape[1]]
        return np.asarray(
            moments.scores[..., draws] @ self.parts.loadings[draws].T + own * np.sqrt(self.parts.noise[draws])
        )

    def mean_scores(self, sites: Sites, draw: int) -> np.ndarray:
        return np.asarray(self.moments(sites).scores[..., draw] @ self.parts.whitening[draw])

    def unknown(self, sites: Sites, draws: slice) -> np.ndarray:
        """Return the multiple of its prior variance that each level and factor has, as (draw, site, part)."""
        return np.moveaxis(self.moments(sites).unknown[..., : len(self.numbers)][..., draws], -1, 0).copy()

    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        return self.simulate_parts(self.unknown(sites, draws), draws, key)

    def simulate_parts(self, unknown: np.ndarray, draws: slice, key: np.uint64) -> np.ndarray:
        """Draw independent residuals as (draw, site, species), with the multiples `unknown` of each part's variance."""
        parts = self.parts
        levels = len(self.effects.levels)
        loadings = parts.loadings[draws].astype(np.float32)
        _, species, factors = loadings.shape
        linked = sum(level.has_factors for level in self.effects.levels)
        noise = standard_normal(key, *unknown.shape[:2], species + (linked + 1) * factors)
        own, *standard = np.split(noise, species + factors * np.arange(linked + 1), axis=2)
        sds = np.sqrt(unknown)
        scores = standard[linked] * sds[..., levels:]
        for level in range(linked):
            scores += (standard[level] * sds[..., level, None]) @ parts.maps[draws, level]
        own *= np.sqrt(1.0 + unknown[..., :levels] @ parts.level_sds[draws, :, None] ** 2, dtype=np.float32)
        own *= np.sqrt(parts.noise[draws, None], dtype=np.float32)
        return np.asarray(own + scores @ loadings.mT)

    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Cubature:
        parts = self.parts
        levels = len(self.effects.levels)
        covariances = parts.maps.mT @ parts.maps
        unknown = self.moments(sites).unknown

        def site_scales(draw: int) -> tuple[np.ndarray, np.ndarray]:
            of_levels, of_factors = np.split(unknown[..., draw].astype(np.float64), [levels], axis=1)
            covariance = np.tensordot(of_levels, covariances[draw], 1)
            np.einsum("ikk->ik", covariance)[...] += of_factors
            return parts.whitening[draw] @ np.linalg.cholesky(covariance), 1.0 + of_levels @ parts.level_sds[draw] ** 2

        return Cubature(parts.total.loadings, parts.noise, count, seed, site_scales)


@dataclass(frozen=True, eq=False)
class JointDraws:
    """Joint draws under a block, in which sites share the effects of their new group, time or neighbourhood.

    Each effect depends on the seed and on its label, time or point alone, so it is the same in every chunk of sites.
    """

    law: EffectsLaw
    seed: tuple[int, ...]

    def simulate(self, sites: Sites, key: np.uint64) -> np.ndarray:
        """Draw the residuals less their mean, as (draw, site, species). `key` seeds what no two sites share."""
        law = self.law
        parts = law.parts
        levels = len(law.effects.levels)
        unknown = law.unknown(sites, np.s_[:])
        shared = np.zeros((*unknown.shape[:2], parts.noise.shape[1]), np.float32)
        for number, level in enumerate(law.effects.levels):
            own_sd = parts.level_sds[:, number, None] * np.sqrt(parts.noise)
            if level.kind == "field":
                if kriged := law.position(sites).kriged:
                    shared[:, kriged.rows] += own_sd[:, None] * self._field_errors(kriged)
                    unknown[:, kriged.rows, number] = FIELD_NUGGET
                continue
            loadings, multipliers = parts.loadings_of(number), level.multipliers(sites.design)
            for rows, effect in self._new_units(sites, number):
                factors, intercepts = np.split(effect, [loadings.shape[2]], axis=1)
                of_unit = np.einsum("djk,dk->dj", loadings, factors) + own_sd * intercepts
                shared[:, rows] += of_unit[:, None] * multipliers[rows, None]
                unknown[:, rows, number] = 0.0
        if near := law.position(sites).neighbours:
            assert sites.points is not None
            shared[:, near.rows] += self._kriging_errors(sites.points[near.rows], near) @ parts.loadings.mT
            unknown[:, near.rows, levels:] = 1.0 - parts.spatial_shares[:, None]
        return np.asarray(shared + law.simulate_parts(unknown, np.s_[:], key))

    def _new_units(self, sites: Sites, number: int) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield the rows of each named but unfitted unit of a level, with its xi and u / tau less their means."""
        level = self.law.effects.levels[number]
        standing = self.law.position(sites).standings[number]
        labels = unit_labels(level, sites)
        members = defaultdict(list)
        for row in np.flatnonzero(standing.named & ~standing.known).tolist():
            members[labels[row]].append(row)
        for label, rows in members.items():
            effect = self._bridged if level.is_serial else self._noise
            yield rows, effect(number, label)

    def _field_errors(self, kriged: KrigedSites) -> np.ndarray:
        """Draw what kriging misses of the species' own fields, in units of their sd, as (draw, site, species)."""
        random = np.random.default_rng(self._key("own fields"))
        species = self.law.parts.noise.shape[1]
        return np.array([kriged.errors(one, species, random) for one in self.law.block["field_range"]])

    def _key(self, name: str) -> int:
        """Return a 64-bit random key that depends on the seed and on `name` alone."""
        return int.from_bytes(hashlib.blake2b(f"{self.seed} {name}".encode(errors="replace"), digest_size=8).digest())

    def _noise(self, level: int, label: object) -> np.ndarray:
        """Return the standard normals of one unit of a level, as draws by factors and then species."""
        draws, species, factors = self.law.parts.loadings.shape
        return standard_normal(np.uint64(self._key(f"{level} {label}")), draws, factors + species)

    def _bridged(self, level: int, time: float) -> np.ndarray:
        """Return the value at `time` of one path that is 0 at the fitted times, by Levy's midpoint construction."""
        fitted = self.law.effects.levels[level].units
        ranges = self.law.block["time_range"][:, None]
        later = np.searchsorted(fitted, time)
        ends = np.r_[-np.inf, fitted, np.inf][later : later + 2].tolist()
        values = [np.zeros(1), np.zeros(1)]
        reach = max(float(np.ptp(fitted)), 1.0)
        halvings = 0
        while True:
            if np.isinf(ends).any():
                middle = ends[0] + reach if ends[1] == np.inf else ends[1] - reach
                reach *= 2
                if middle in ends:
                    continue
            else:
                middle = (ends[0] + ends[1]) / 2 if halvings < _HALVINGS else time
                halvings += 1
            weight, next_weight, variance = _bridge((middle - ends[0]) / ranges, (ends[1] - middle) / ranges)
            value = weight * values[0] + next_weight * values[1] + np.sqrt(variance) * self._noise(level, float(middle))
            if middle == time:
                return np.asarray(value)
            side = 1 if middle > time else 0
            ends[side] = middle
            values[side] = value

    def _kriging_errors(self, points: np.ndarray, near: Neighbours) -> np.ndarray:
        """Return what kriging misses of a field drawn from the prior (Journel 1974), as (draw, site, factor)."""
        places = self.law.effects.places
        assert places
        shares = self.law.parts.spatial_shares
        used, renumbered = np.unique(near.places, return_inverse=True)
        smooth = self._field(np.vstack([points, places.points[used]]) - places.points[0])
        keys = random_keys(len(places.counts), self._key("nuggets"))[used]
        nuggets = np.stack([standard_normal(key, *shares.shape) for key in keys], axis=1)
        means = smooth[:, len(points) :] + nuggets * np.sqrt((1.0 - shares[:, None]) / places.counts[used, None])
        among_used = dataclasses.replace(near, places=renumbered.reshape(near.places.shape))
        kriged = self.law.krige(among_used, used, in_lanes(means))[0]
        return np.asarray(smooth[:, : len(points)] - np.moveaxis(kriged[..., : len(shares)], -1, 0))

    def _field(self, points: np.ndarray) -> np.ndarray:
        """Draw fields with covariance share * exp(-distance / range) at these points, as (draw, point, factor).

        Each is a sum of waves with Cauchy frequencies (Shinozuka 1971).
        """
        shares = self.law.parts.spatial_shares
        random = np.random.default_rng(self._key("waves"))
        field = np.empty((len(shares), len(points), shares.shape[1]))
        for draw, ranges in enumerate(self.law.block["factor_spatial_range"]):
            normals = random.standard_normal((points.shape[1] + 1, len(ranges), _WAVES))
            frequencies = normals[1:] / (normals[0] * ranges[:, None])
            angles = np.tensordot(points, frequencies, 1).astype(np.float32)
            angles += random.uniform(0, 2 * np.pi, angles.shape[1:]).astype(np.float32)
            field[draw] = np.cos(angles, out=angles) @ np.ones(_WAVES, np.float32)
        return np.asarray(field * np.sqrt(2 * shares[:, None] / _WAVES))
