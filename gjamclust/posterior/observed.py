"""The likelihood of observed cells. All scoring, checking and conditioning gets it here, and never from the values.

Observations are by species, but z, its mean and its bounds are by latent row. Only a hurdle gives a species two.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gjamclust.data.hurdle import Hurdles
from gjamclust.data.responses import Responses
from gjamclust.data.sites import ALL, Rows, Sites
from gjamclust.posterior import histories
from gjamclust.posterior.conditional import Bounds
from gjamclust.posterior.parameters import Parameters, Posterior
from gjamclust.posterior.site_effects.fitted import own_sites
from gjamclust_kernels.numerics.simd import LANES
from gjamclust_kernels.prediction import expectations, hurdles


@dataclass(frozen=True, eq=False)
class Latent:
    """The normal law of z by site, latent row and lane. A lane is a draw or a particle, with its scales and edges."""

    mean: np.ndarray
    inverse_sd: np.ndarray
    """It has one site, or one vector of lanes, if the others would be the same."""
    scale: np.ndarray
    edges: np.ndarray
    covariance: np.ndarray | None = None
    """Between the two rows of each hurdle, shaped like `inverse_sd`. None if they are independent."""

    def of_hurdles(self, count: int) -> hurdles.Law:
        """Return this law as the kernels take it, for so many hurdles."""
        covariance = np.zeros((1, count, LANES), np.float32) if self.covariance is None else self.covariance
        return hurdles.Law(self.mean, self.inverse_sd, self.scale, covariance)


@dataclass(frozen=True, eq=False)
class ObservedValues:
    """What was observed at some sites, and what that says of z under any draw."""

    responses: Responses
    sites: Sites
    values: np.ndarray
    """Sites by species, NaN where the species was not surveyed."""

    @classmethod
    def fitted(cls, posterior: Posterior, rows: Rows = ALL) -> Self:
        """Return the observations that the run was fitted to, at these rows of its sites."""
        community = posterior.community
        return cls(posterior.responses, own_sites(community).take(rows), community.values[rows])

    def take(self, rows: Rows) -> Self:
        """Return the observations at these sites alone."""
        return type(self)(self.responses, self.sites.take(rows), self.values[rows])

    @cached_property
    def surveyed(self) -> np.ndarray:
        """Return whether each cell has an observation, as sites by species."""
        return ~np.isnan(self.values)

    @property
    def known_rows(self) -> np.ndarray:
        """Return whether each latent row has an observation, as sites by rows. An absence has no amount."""
        return ~np.isnan(self.responses.row_values(self.values))

    def residual_bounds(self, parameters: Parameters, draw: int) -> Bounds:
        """Return the lower and upper bounds on z less its mean under one draw, each as sites by latent rows."""
        mean = parameters.latent_mean(self.sites, draw)
        if (fixed := self._fixed_bounds) is not None:
            return fixed[0] - mean, np.subtract(fixed[1], mean, out=mean)
        low, high = (parameters.edges[draw].take(places) for places in self._edge_places)
        if (scaled := self.responses.rows.scaled).any():
            np.divide(self._ends[0], parameters.scale[draw], out=low, where=scaled)
            np.divide(self._ends[1], parameters.scale[draw], out=high, where=scaled)
        low -= mean
        high -= mean
        return low, high

    def log_jacobian(self, parameters: Parameters) -> np.ndarray:
        """Return what to add to a log density of residuals to get one of the observations, as draws by sites.

        For exact values that is a Jacobian, and for a species seen on some visits the probability of which they were.
        """
        if visits := self.sites.visits:
            seen = visits.times_seen > 0
            each = (histories.log_chances(visits, alpha[None])[1, 0] for alpha in parameters.detection)
            return np.array([np.sum(log_history, axis=1, where=seen, dtype=np.float64) for log_history in each])
        exact = self._ends[0] == self._ends[1]
        to_links = -np.log(parameters.scale) @ exact.T
        return to_links + self._log_slopes.sum(axis=1) if isinstance(self.responses, Hurdles) else to_links

    def chances(self, quantity: str, latent: Latent, rows: slice, out: np.ndarray) -> None:
        """Overwrite `out` (site, species, lane) with a chance of each cell at these rows, under the law `latent`.

        `log_score` is the log probability or density of the value. `below` is the probability of a lower value, and
        `up_to` that of one no higher.
        """
        law = latent.mean, latent.inverse_sd, latent.scale, latent.edges, self._kernel_codes
        low, high = (end[rows] for end in self._ends)
        if quantity == "log_score":
            expectations.log_chances(*law, low, high, out)
        elif quantity == "below":
            expectations.chances_below(*law, low, out)
        else:
            expectations.chances_below(*law, high, out)
        if isinstance(self.responses, Hurdles):
            both = latent.of_hurdles(len(self.responses.positions)), self.responses.links
            low, high = (end[:, len(self.responses.names) :].copy() for end in (low, high))
            if quantity == "log_score":
                hurdles.log_chances(*both, low, high, self._log_slopes[rows], out)
            else:
                hurdles.chances_below(*both, low, low if quantity == "below" else high, out)

    @cached_property
    def _log_slopes(self) -> np.ndarray:
        assert isinstance(self.responses, Hurdles)
        return np.ascontiguousarray(self.responses.log_slopes(self.values))

    @cached_property
    def _kernel_codes(self) -> np.ndarray:
        return self.responses.rows.kernel_codes

    @cached_property
    def _ends(self) -> Bounds:
        """Return the ends of each observation by site and latent row: links if it is scaled, else numbers of edges."""
        return self.responses.rows.bounds(self.responses.row_values(self.values), self.sites.effort)

    @cached_property
    def _edge_places(self) -> list[np.ndarray]:
        """Return the positions of the lower and the upper ends among a draw's flattened edges."""
        latent_rows, classes = self.responses.rows.classes.shape
        first_edge = np.arange(latent_rows) * (classes + 1)
        return [np.where(self.responses.rows.scaled, 0, end).astype(np.intp) + first_edge for end in self._ends]

    @cached_property
    def _fixed_bounds(self) -> np.ndarray | None:
        """Return the bounds on z if no draw moves them, as when all values are presences, and otherwise None."""
        if not self.responses.binary.all():
            return None
        return self.responses.edges(np.zeros((len(self.responses.names), 1))).take(self._edge_places)
