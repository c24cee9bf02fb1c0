"""Imperfect detection as a part of a factor model: the visits in tiles, and the part's state, steps and description."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from gjamclust.data.community import Community
from gjamclust.data.terms import whiten
from gjamclust.data.visits import Visits
from gjamclust.formula.formula import Formula
from gjamclust.models.probit import ProbitData, coefficient_prior_of, start_pool
from gjamclust.models.sampler import Cost, Description, State, Variable
from gjamclust.wording import joined_by_and
from gjamclust_kernels.factor import detection, sweep
from gjamclust_kernels.factor.context import FactorChain, Given
from gjamclust_kernels.factor.visits import VisitTiles
from gjamclust_kernels.numerics.simd import aligned_zeros
from gjamclust_kernels.probit.observations import Constants
from gjamclust_kernels.steps import Step

PREFIX = "detection_"
"""Starts the names under which a state holds the pool of the detection coefficients."""


def in_tiles(values: np.ndarray, tiles: int, length: int, dtype: type) -> np.ndarray:
    """Return an array of (site, visit, row) as `VisitTiles` lays it out, with zeros for the sites that pad a tile."""
    sites, visits, rows = values.shape
    whole = np.pad(values, ((0, tiles * length - sites), (0, 0), (0, 0)))
    out = aligned_zeros((tiles, rows, visits, length), dtype)
    out[...] = whole.reshape(tiles, length, visits, rows).transpose(0, 3, 2, 1)
    return out.reshape(tiles, rows, -1)


@dataclass(frozen=True, eq=False)
class Detection:
    """The chance to see a species where it is, as a `ModelPart`. The community defines it, so it has no record.

    The coefficients alpha have their own copy of the prior of beta, with the same constants.
    """

    name: ClassVar[str] = "detection"
    community: Community
    visits: Visits
    data: ProbitData
    constants: Constants

    @functools.cached_property
    def whitening(self) -> np.ndarray:
        """(whitened term, user's term), over the visits that were made."""
        return whiten(self.visits.design[self.visits.made])

    @functools.cached_property
    def tiles(self) -> VisitTiles:
        count, _, length = self.data.design.shape
        design = in_tiles(self.visits.design @ self.whitening.T, count, length, np.float32)
        return VisitTiles(design, in_tiles(self.visits.codes, count, length, np.int8))

    @property
    def variables(self) -> dict[str, Variable]:
        dims = ("species", "detection_term")
        return {"detection": Variable(dims, "float64", title="detection", role="marginal")}

    @property
    def coords(self) -> dict[str, Sequence[str]]:
        return {"detection_term": self.visits.terms}

    @property
    def cost(self) -> Cost:
        sites, visits, species = self.visits.codes.shape
        terms = len(self.visits.terms)
        nanoseconds = sites * species * (visits + 2) * (2.0 + 0.1 * terms + 0.02 * terms**2) + 1000.0 * species
        return Cost(1e-9 * nanoseconds, sites * species, sites * (2 * species + visits * (species + 4 * terms)))

    @property
    def edits(self) -> dict[Step, list[Step]]:
        added = [detection.update_detection_pool, detection.move_detection, detection.record_detection]
        return {sweep.move_labels: [sweep.move_labels, *added]}

    def describe(self) -> Description:
        visits = self.visits
        formula = Formula.from_record(visits.formula)
        counts = visits.made.sum(axis=1)
        text = formula.text.lstrip("~ ")
        row = f"~ {text}, from {counts.sum():,} visits. All other results are of occupancy."
        if both := [name for name in formula.covariates if name in self.community.covariates]:
            row += f" Only the repeated visits tell the two effects of {joined_by_and(both)} apart."
        span = str(counts.max()) if counts.min() == counts.max() else f"{counts.min()} to {counts.max()}"
        method = (
            f"Each site had {span} visits, from which occupancy was told from detection (MacKenzie et al. 2002; "
            "Dorazio and Royle 2005; Tobler et al. 2019). Where a species was present, its probability of detection on "
            f"a visit followed a probit regression with the formula ~ {text}."
        )
        detail = (
            "The coefficients of detection had a pooled prior of their own, of the same form as that of occupancy. We "
            "assumed that occupancy did not change between visits, and that there were no false detections."
        )
        figures = {"detection": {"terms": list(visits.terms), "visits": int(counts.sum())}}
        return Description(figures, {"Detection": row}, (method,), details=(detail,))

    def start(self, state: State, generator: np.random.Generator) -> State:
        """Return its entries of a new state. The intercepts scatter around how often a species is seen again."""
        seen, sought = self.visits.times_seen, self.visits.times_sought
        again = np.sum(seen - 1, axis=0, where=seen > 0) + 0.5
        chances = np.sum(sought - 1, axis=0, where=seen > 0) + 1.0
        terms = len(self.whitening)
        alpha = generator.normal(0.0, 0.3 / np.sqrt(terms), (len(again), terms))
        alpha[:, 0] += ndtri(again / chances)
        pool = {PREFIX + name: value for name, value in start_pool(alpha, self.constants, None, generator).items()}
        return pool | {
            "detection": alpha,
            "detection_reach": np.ones(len(alpha)),
            "cell_codes": self.data.observations.codes.copy(),
        }

    @staticmethod
    def with_codes(given: Given, state: State) -> Given:
        """Return the sweep's data with the chain's own codes, which say where a species would have been missed."""
        return given._replace(observations=given.observations._replace(codes=state["cell_codes"]))

    def unpack(self, state: State, chain: FactorChain, draws: State) -> tuple[FactorChain, detection.DetectionPart]:
        alpha = state["detection"]
        own = {name.removeprefix(PREFIX): value for name, value in state.items() if name.startswith(PREFIX)}
        return chain, detection.DetectionPart(
            self.tiles,
            alpha,
            *coefficient_prior_of(own),
            reach=own["reach"],
            trace=np.zeros((len(draws["detection"]), *alpha.shape)),
            key=np.zeros(1, np.uint64),
            accepted=np.zeros(len(alpha), bool),
            work=detection.new_move_work(chain.species.columns, self.tiles, state["latent"].shape[2]),
        )

    def pack(self, chain: FactorChain, part: detection.DetectionPart, state: State, draws: State) -> None:
        """Store the draws of alpha in the covariates' own units."""
        draws["detection"][...] = part.trace @ self.whitening
