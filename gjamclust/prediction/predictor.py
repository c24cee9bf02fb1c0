"""Posterior predictions at any sites, alone or given other species there."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from gjamclust.data.community import Community
from gjamclust.data.hurdle import Hurdles
from gjamclust.data.sites import ALL, Sites, taken
from gjamclust.data.visits import Visits
from gjamclust.machine import in_parallel, slices
from gjamclust.posterior import histories
from gjamclust.posterior.conditional import (
    MANY_SPECIES,
    Conditioner,
    Cubature,
    Propagation,
    in_lanes,
    particle_count,
    propagates,
)
from gjamclust.posterior.draws import Draws, mean_and_interval
from gjamclust.posterior.observed import Latent, ObservedValues
from gjamclust.posterior.parameters import Parameters, Posterior
from gjamclust.posterior.residuals import residual_model
from gjamclust.settings.prediction import DrawSettings
from gjamclust_kernels.numerics.simd import LANES, aligned_zeros, padded
from gjamclust_kernels.prediction import expectations, hurdles
from gjamclust_kernels.prediction.expectations import SITES_AT_ONCE, summed_chances
from gjamclust_kernels.prediction.tiles import TILE

EFFECTS = "site-effects"
"""The quantity that is the shift of z by the fitted groups, times and places."""

_CHANCE_SITES = 15 * SITES_AT_ONCE
_CACHED_CELLS = 1 << 20
_HELD_CELLS = 1 << 22
_GIVEN_DRAWS = 200
_SUMMED_SITES = 256

Summariser = Callable[[np.ndarray], np.ndarray]
LaneValues = Iterator[tuple[str, slice, np.ndarray]]
"""A quantity, some rows, and its value at each of those sites, species and draws of a block, padded to a vector."""


class _Quantities:
    """Computes from the law of z at some sites the quantities that are `named`.

    They are `mean`, `presence`, and for the values `scored` those of `ObservedValues.chances`. Unless values are
    scored, the `mean` is that of any part of a hurdle that the community names.
    """

    def __init__(self, posterior: Posterior, sites: Sites, named: tuple[str, ...], scored: np.ndarray | None) -> None:
        self.named = named
        self._responses = responses = posterior.responses
        self._part = posterior.community.part if scored is None else None
        self._kinds = responses.rows.kernel_codes
        link = responses.count_link
        centres = np.ones(len(responses.names)) if link.centres is None else link.centres
        self._rates = expectations.Rates(link.power, np.log(centres), responses.ceilings)
        self._effort = np.ones(len(sites)) if sites.effort is None else np.array(sites.effort, np.float64)
        if "presence" in (*named, self._part):
            self._thresholds = responses.presence_thresholds(self._effort)
        if scored is not None:
            self._scored = ObservedValues(responses, sites, scored)

    def compute(self, quantity: str, latent: Latent, rows: slice, out: np.ndarray) -> np.ndarray:
        """Overwrite and return `out` (site, species, lane), for those rows of the sites that `latent` describes."""
        law = latent.mean, latent.inverse_sd, latent.scale
        if quantity == "mean" and self._part == "presence":
            quantity = "presence"
        if quantity == "mean":
            classes = self._responses.classes
            expectations.means(*law, latent.edges, self._kinds, classes, self._rates, self._effort[rows], out)
            if isinstance(self._responses, Hurdles):
                links = self._responses.links
                hurdles.means(latent.of_hurdles(len(links.species)), links, self._part == "amount", out)
        elif quantity == "presence":
            expectations.chances_above(*law, self._thresholds[rows], out)
            out[:, ~self._responses.has_presences] = np.nan
        else:
            self._scored.chances(quantity, latent, rows, out)
        return out


def _weighted_sum(quantity: str, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted sum over the last axis. Log scores are summed as probabilities, and returned as a log."""
    if quantity != "log_score":
        return values @ weights if weights.ndim == 1 else np.vecdot(values, weights)
    values = np.where(weights > 0, values, np.float32(-1e30))
    top = values.max(axis=-1, keepdims=True)
    return top[..., 0] + np.log(np.vecdot(np.exp(np.maximum(values - top, -60.0)), weights), dtype=np.float64)


class Predictor:
    """Averages and quantiles over the draws. A site's result depends on neither the other sites nor the threads.

    `given` holds the observed values at the sites, NaN where unknown. Each species is then predicted from the
    others, never from itself.
    """

    def __init__(
        self, posterior: Posterior, seed: int = 0, particles: int | None = None, jobs: int | None = None
    ) -> None:
        self.posterior, self.seed, self.jobs = posterior, seed, jobs
        self.species = len(posterior.community.species)
        self._latent_rows = posterior.community.row_count
        self._hurdles = posterior.community.hurdles
        fewest = 32 if posterior.factors else 64
        self.particles = particle_count(self._latent_rows, posterior.factors, particles, fewest)
        # Propagation leaves out one row at a time, and so would predict a presence from its own amount.
        self._propagates = propagates(self._latent_rows, posterior.factors, particles) and not self._hurdles.size
        # On the principal axes of the fitted design, terms such as year and year^2 do not cancel in float32.
        design = posterior.community.design
        sizes = np.linalg.norm(design, axis=0)
        sizes[sizes == 0] = 1.0
        axes = np.linalg.svd(np.linalg.qr(design / sizes, mode="r"))[2].T
        self._design_axes, self._beta_axes = axes / sizes[:, None], axes * sizes[:, None]

    def average(
        self,
        sites: Sites,
        quantities: tuple[str, ...],
        given: np.ndarray | None = None,
        scored: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Return each quantity's mean over the draws, as sites by species.

        `log_score` is the log of the mean probability of the values `scored`. If these come from the sites' visits,
        all the quantities are of what is seen, and not of occupancy.
        """
        presences = self.posterior.responses.binary.all() and not (sites.visits and scored is not None)
        if presences and given is None and self.posterior.standard and quantities in (("mean",), ("presence",)):
            return {quantities[0]: self._mean_chances(sites)}

        def work(rows: np.ndarray, given: np.ndarray | None) -> np.ndarray:
            totals = np.zeros((len(rows), len(quantities), self.species))
            by_name = dict(zip(quantities, totals.swapaxes(0, 1), strict=True))
            if "log_score" in by_name:
                by_name["log_score"][:] = -np.inf
            for block, lanes in self._by_block(sites.take(rows), quantities, given, taken(scored, rows)):
                count = block.stop - block.start
                weights = (np.arange(padded(count)) < count).astype(np.float32)
                for quantity, part, values in lanes:
                    add = np.logaddexp if quantity == "log_score" else np.add
                    total = by_name[quantity][part]
                    add(total, _weighted_sum(quantity, values, weights), out=total)
            for quantity, total in by_name.items():
                if quantity == "log_score":
                    total -= np.log(draws)
                else:
                    total /= draws
            return totals

        draws = self.posterior.size
        size = np.clip(len(sites) // 8, 64, _CACHED_CELLS // self.species // 4 + 64)
        table = self._shared_out(work, len(sites), given, len(quantities), size)
        return dict(zip(quantities, table.swapaxes(0, 1), strict=True))

    def interval(self, sites: Sites, quantity: str, probability: float, given: np.ndarray | None = None) -> np.ndarray:
        """Return a quantity's mean and the ends of its central credible interval, as sites by 3 by species."""

        def summary(draws: np.ndarray) -> np.ndarray:
            return mean_and_interval(draws, probability).mT

        return self._summarised(sites, quantity, given, summary, 3)

    def each_draw(self, sites: Sites, quantity: str, given: np.ndarray | None = None) -> np.ndarray:
        """Return a quantity under every draw, as sites by draws by species."""
        return self._summarised(sites, quantity, given, np.matrix_transpose, self.posterior.size)

    def expected_richness(self, sites: Sites, members: np.ndarray, summary: Summariser) -> np.ndarray:
        """Return `summary` of the expected number of species in each set, which it gets as sites by sets by draws.

        `members` is a mask of sets by species. Continuous responses have no presence, and are not counted.
        """
        weights = members.astype(np.float32)
        uncounted = ~self.posterior.responses.has_presences

        def work(rows: slice) -> np.ndarray:
            drawn = np.empty((rows.stop - rows.start, len(members), self.posterior.size))
            for part, draws, chances in self.by_lanes(sites.take(rows), "presence"):
                chances[:, uncounted] = 0.0
                drawn[part, :, draws] = (weights @ chances)[..., : draws.stop - draws.start]
            return summary(drawn)

        size = min(_CACHED_CELLS // (len(members) * self.posterior.size), self.posterior.most_sites)
        return np.concatenate(in_parallel(work, slices(len(sites), size), self.jobs))

    def weighted_sums(self, sites: Sites, quantities: tuple[str, ...], weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return each quantity's sum over the sites, with these `weights`, as species by draws."""

        def work(rows: slice) -> np.ndarray:
            sums = np.zeros((len(quantities), self.species, self.posterior.size))
            own_weights = weights[rows].astype(np.float32)
            for draws, lanes in self._by_block(sites.take(rows), quantities, None, None):
                for quantity, part, values in lanes:
                    summed = np.tensordot(own_weights[part], values, 1)
                    sums[quantities.index(quantity), :, draws] += summed[:, : draws.stop - draws.start]
            return sums

        size = min(max(len(sites) // 8, _SUMMED_SITES), self.posterior.most_sites)
        total = np.sum(in_parallel(work, slices(len(sites), size), self.jobs), axis=0)
        return dict(zip(quantities, total, strict=True))

    def by_lanes(
        self, sites: Sites, quantity: str, given: np.ndarray | None = None
    ) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Yield some rows of the sites, some draws, and the quantity there as (site, species, lane).

        The lanes are those draws and some padding. The next yield may overwrite the values.
        """
        for draws, lanes in self._by_block(sites, (quantity,), given, None):
            for _, rows, values in lanes:
                yield rows, draws, values

    def _summarised(
        self, sites: Sites, quantity: str, given: np.ndarray | None, summary: Summariser, depth: int
    ) -> np.ndarray:
        """Return `summary` of a quantity's draws. It maps (site, species, draw) to (site, `depth`, species)."""

        def work(rows: np.ndarray, given: np.ndarray | None) -> np.ndarray:
            drawn = np.empty((len(rows), self.species, self.posterior.size), np.float32)
            for part, draws, values in self.by_lanes(sites.take(rows), quantity, given):
                drawn[part, :, draws] = values[..., : draws.stop - draws.start]
            return summary(drawn)

        return self._shared_out(work, len(sites), given, depth, _HELD_CELLS // (self.species * self.posterior.size))

    def _mean_chances(self, sites: Sites) -> np.ndarray:
        """Return the posterior mean of Phi(x'beta), as sites by species."""
        table = np.zeros((len(sites), self.species))

        def work(rows: slice) -> None:
            count = rows.stop - rows.start
            design = aligned_zeros((sites.design.shape[1], -(-count // SITES_AT_ONCE) * SITES_AT_ONCE))
            design[:, :count] = (sites.design[rows] @ self._design_axes).T
            sums = aligned_zeros((self.species, design.shape[1]))
            for parameters in self.posterior.blocks(joint=False):
                beta = (parameters.beta @ self._beta_axes).swapaxes(0, 1)
                summed_chances(design, np.ascontiguousarray(beta, np.float32), sums)
                table[rows] += sums.T[:count]
            table[rows] /= self.posterior.size

        in_parallel(work, slices(len(sites), _CHANCE_SITES), self.jobs)
        return table

    def _shared_out(
        self,
        work: Callable[[np.ndarray, np.ndarray | None], np.ndarray],
        count: int,
        given: np.ndarray | None,
        depth: int,
        size: float,
    ) -> np.ndarray:
        """Return the results of `work(rows, given)` for `count` sites, as sites by `depth` by species.

        Threads take up to `size` rows at a time, all of which need the same kind of conditioning, or none.
        """
        table = np.empty((count, depth, self.species))
        size = min(size, self.posterior.most_sites)
        informed = np.zeros(count, bool)
        quick = np.zeros(count, bool)
        if given is not None and self.posterior.residual_model.correlated:
            informed = ~np.isnan(given).all(axis=1)
            quick = self._is_well_known(given)
        slow = min(size, _CACHED_CELLS // (4 * self.species * self.particles), informed.sum() // 4 + 8)
        groups = (
            (np.flatnonzero(quick), np.clip(size, LANES, TILE)),
            (np.flatnonzero(informed & ~quick), slow),
            (np.flatnonzero(~informed), size),
        )

        def task(rows: np.ndarray) -> None:
            table[rows] = work(rows, taken(given, rows) if informed[rows[0]] else None)

        in_parallel(task, [rows[part] for rows, step in groups for part in slices(len(rows), step)], self.jobs)
        return table

    def _is_well_known(self, given: np.ndarray) -> np.ndarray:
        """Return whether enough species are given at each site for expectation propagation."""
        return np.asarray(self._propagates & ((~np.isnan(given)).sum(axis=1) >= MANY_SPECIES))

    def _by_block(
        self, sites: Sites, quantities: tuple[str, ...], given: np.ndarray | None, scored: np.ndarray | None
    ) -> Iterator[tuple[slice, LaneValues]]:
        """Yield some draws at a time, with the quantities under them, each by the method that suits `given`."""
        if sites.visits and scored is not None:
            for draws, lanes in self._by_block(sites, ("presence",), given, None):
                yield draws, self._of_histories(sites.visits, quantities, draws, lanes)
            return
        wanted = _Quantities(self.posterior, sites, quantities, scored)
        for parameters in self.posterior.blocks(joint=given is not None):
            first = parameters.first
            if given is None:
                yield slice(first, first + len(parameters)), self._alone(sites, wanted, parameters)
                continue
            observed = ObservedValues(self.posterior.responses, sites, given)
            quick = None
            if self._is_well_known(given).all():
                quick = parameters.conditioner(sites, None, self.seed).propagation
            if quick:
                for draws in slices(len(parameters), LANES):
                    lanes = self._by_propagation(observed, wanted, parameters, quick, draws)
                    yield slice(first + draws.start, first + draws.stop), lanes
            else:
                integrals = parameters.conditioner(sites, self.particles, self.seed)
                if isinstance(integrals, Cubature):
                    integrals.amount_rows = self.posterior.community.rows_of("amount")
                yield slice(first, first + len(parameters)), self._by_particles(observed, wanted, parameters, integrals)

    @functools.cached_property
    def _detection(self) -> np.ndarray:
        """The coefficients of detection under all the draws in use."""
        return np.concatenate([parameters.detection for parameters in self.posterior.blocks(joint=False)])

    def _of_histories(self, visits: Visits, quantities: tuple[str, ...], draws: slice, lanes: LaneValues) -> LaneValues:
        """Yield the quantities of the visits' histories, from the probabilities of occupancy under these draws."""
        for _, rows, psi in lanes:
            values = histories.scored(quantities, visits.take(rows), self._detection[draws], psi)
            yield from zip(quantities, itertools.repeat(rows), values)

    def _alone(self, sites: Sites, wanted: _Quantities, parameters: Parameters) -> LaneValues:
        """Yield the quantities under a block of draws, with no species given.

        The means are those of `Parameters.latent_mean`, formed in float32 and in the kernels' layout.
        """
        design = (sites.design @ self._design_axes).astype(np.float32)
        beta = in_lanes((parameters.beta @ self._beta_axes).mT)
        scale = in_lanes(parameters.scale)
        edges = in_lanes(parameters.edges)
        pieces = slices(len(design), _CACHED_CELLS // scale.size)
        means = np.empty((pieces[0].stop, *scale.shape), np.float32)
        out = np.empty((len(means), self.species, means.shape[2]), np.float32)
        covariances = None
        if self._hurdles.size:
            amounts = np.arange(self.species, self._latent_rows)
            covariances = parameters.residuals.covariances(sites, self._hurdles, amounts)
        for rows in pieces:
            count = rows.stop - rows.start
            if wanted.named == (EFFECTS,):
                means[:] = 0.0
                parameters.residuals.add_to_lanes(sites, rows, means[:count])
                community = self.posterior.community
                yield EFFECTS, rows, means[:count, community.rows_of(community.part)]
                continue
            np.matmul(design[rows], beta.reshape(len(beta), -1), out=means[:count].reshape(count, -1))
            inverse_sd = parameters.residuals.add_to_lanes(sites, rows, means[:count])
            latent = Latent(means[:count], inverse_sd, scale, edges, covariances(rows) if covariances else None)
            for quantity in wanted.named:
                yield quantity, rows, wanted.compute(quantity, latent, rows, out[:count])

    def _by_propagation(
        self, observed: ObservedValues, wanted: _Quantities, parameters: Parameters, quick: Propagation, draws: slice
    ) -> LaneValues:
        """Yield the quantities of each species given the others, by expectation propagation.

        Each latent value is then normal under a draw, so the draws fill the lanes.
        """
        laws = np.empty((draws.stop - draws.start, 2, len(observed.sites), self._latent_rows), np.float32)
        for draw, law in enumerate(laws, draws.start):
            law[:] = quick.leave_each_out(draw, observed.residual_bounds(parameters, draw))
            law[0] += parameters.latent_mean(observed.sites, draw)
        means, sds = in_lanes(laws)
        latent = Latent(means, 1.0 / sds, in_lanes(parameters.scale[draws]), in_lanes(parameters.edges[draws]))
        for quantity in wanted.named:
            out = np.empty((len(means), self.species, means.shape[2]), np.float32)
            yield quantity, ALL, wanted.compute(quantity, latent, ALL, out)

    def _by_particles(
        self, observed: ObservedValues, wanted: _Quantities, parameters: Parameters, integrals: Conditioner
    ) -> LaneValues:
        """Yield the quantities of each species given the others, averaged over each draw's particles."""
        sites = observed.sites
        shape = (len(sites), self.species, padded(len(parameters)))
        results = {quantity: np.zeros(shape, np.float32) for quantity in wanted.named}
        out = np.empty((len(sites), self.species, self.particles), np.float32)
        for draw in range(len(parameters)):
            means, weights, spread = integrals.leave_each_out(draw, observed.residual_bounds(parameters, draw))
            means += parameters.latent_mean(sites, draw).astype(np.float32)[..., None]
            inverse_sd = (1.0 / spread).astype(np.float32)[..., None].repeat(LANES, axis=-1)
            scale, edges = (
                array[draw, ..., None].astype(np.float32).repeat(self.particles, axis=-1)
                for array in (parameters.scale, parameters.edges)
            )
            for quantity, values in results.items():
                wanted.compute(quantity, Latent(means, inverse_sd, scale, edges), ALL, out)
                values[..., draw] = _weighted_sum(quantity, out, weights)
        for quantity, values in results.items():
            yield quantity, ALL, values


def predictor_for(
    community: Community, draws: Draws, options: DrawSettings, given: bool, default: int | None = None
) -> Predictor:
    """Return a predictor that uses `options.draws` draws, or else `default`.

    Without either it uses all, but few if species are `given`, since each draw then needs conditioning.
    """
    if default is None and given and residual_model(draws).correlated:
        default = _GIVEN_DRAWS
    posterior = Posterior(community, draws, options.draws or default, options.effects != "none")
    return Predictor(posterior, options.seed, options.particles, options.jobs)
