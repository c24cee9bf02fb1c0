"""The results of a fit to visits: how well each species is seen, and which sites it occupies given the histories."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from gjamclust.data.community import Community
from gjamclust.data.visits import Visits
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.machine import in_parallel, slices
from gjamclust.models.sampler import Description
from gjamclust.posterior import histories
from gjamclust.posterior.coefficients import standardising
from gjamclust.posterior.conditional import Cubature
from gjamclust.posterior.draws import (
    COLUMNS,
    Draws,
    central_interval,
    gather,
    median_and_range,
    summarise_variable,
)
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Parameters, Posterior
from gjamclust.tables.labels import listed

LEAST_FOUND = 0.3
"""A species that the visits find at a smaller share of its sites is doubtful."""
_SURE = 0.95
_DRAWS = 400
_MOST_CELLS = 100_000
"""Mean chances are taken over evenly spaced visits or sites, which have about this many cells in all."""
_FEWEST_ROWS = 200
_HELD_CELLS = 1 << 22


def visits_of(community: Community) -> Visits:
    """Return the fitted visits, or refuse a run that has none."""
    if community.fitted_sites.visits is None:
        raise InputError("The run takes detection as perfect. To tell it from occupancy, fit with --visit-column.")
    return community.fitted_sites.visits


def detection_coefficients(community: Community, draws: Draws, probability: float, standardised: bool) -> pd.DataFrame:
    """Return a row for each species and term of detection, as `coefficients` does for occupancy."""
    visits = visits_of(community)
    terms, change = visits.terms, None
    if standardised:
        if len(terms) == 1:
            raise InputError("Detection has no covariates, so it has no standardised coefficients.")
        terms, change = terms[1:], standardising(Formula.from_record(visits.formula), visits.design[visits.made])
    index = pd.MultiIndex.from_product([community.species, terms], names=["species", "term"])
    return pd.DataFrame(summarise_variable(draws, "detection", probability, change), index, COLUMNS)


def _mean_found(visits: Visits, detection: np.ndarray) -> np.ndarray:
    """Return the mean of 1 - q over the sites where each species was sought, as species by draws."""
    sites, _, species = visits.codes.shape
    visits = visits.take(slice(None, None, max(sites // max(_MOST_CELLS // species, _FEWEST_ROWS), 1)))
    pieces = slices(len(detection), _HELD_CELLS // visits.times_sought.size)
    sums = [-np.expm1(histories.log_chances(visits, detection[part])[0]).sum(axis=1) for part in pieces]
    return np.asarray(np.concatenate(sums) / np.maximum(np.count_nonzero(visits.times_sought, axis=0), 1)).T


def detectability(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return the columns of `Fit.detection` that need no occupancy."""
    visits = visits_of(community)
    detection = gather(draws, "detection", _DRAWS)
    single = Visits(visits.codes[visits.made][:, None], visits.design[visits.made][:, None], visits.terms)
    chances = _mean_found(single, detection)
    table = pd.DataFrame({"chance": chances.mean(axis=1)}, pd.Index(community.species, name="species"))
    table[["chance_lower", "chance_upper"]] = central_interval(chances, probability)
    needed = np.log1p(-_SURE) / np.log1p(-table["chance"].clip(1e-9, _SURE))
    table["visits_needed"] = np.ceil(needed).astype(np.int64)
    table["found"] = _mean_found(visits, detection).mean(axis=1)
    table["seen_again"] = np.count_nonzero(visits.times_seen > 1, axis=0)
    table["doubtful"] = (table["seen_again"] == 0) | (table["found"] < LEAST_FOUND)
    return table


def doubts(table: pd.DataFrame) -> str:
    """Return a sentence on the doubtful species in a table of `detectability`, or "" if there are none."""
    if not (names := list(table.index[table["doubtful"]])):
        return ""
    return (
        f"The visits cannot tell occupancy from detection for {len(names):,} species, never seen twice at a site or "
        f"found at under {LEAST_FOUND:.0%} of their sites, so their occupancy rests on the others: {listed(names)}."
    )


def describe_doubts(community: Community, draws: Draws) -> Description:
    """Return the doubtful species as a run's summary has them."""
    table = detectability(community, draws, 0.95)
    sentence = doubts(table)
    return Description({"doubtful": list(table.index[table["doubtful"]])}, {"Doubtful": sentence} if sentence else {})


@dataclass(frozen=True, eq=False)
class Occupancy:
    """Which of the fitted sites each species occupies, given all the histories."""

    community: Community
    chances: np.ndarray
    """Sites by species."""
    richness: np.ndarray
    shares: np.ndarray
    """Draws of the number of species at each site, and of each species' share of the sites. Draws come last."""

    @classmethod
    def of(cls, posterior: Posterior, seed: int, particles: int | None, jobs: int | None) -> Self:
        """Draw each site's scores given its histories, and then the occupancy of each species given those."""
        visits = visits_of(posterior.community)
        observed = ObservedValues.fitted(posterior)

        def work(parameters: Parameters, cubature: Cubature, draw: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            random = np.random.default_rng([seed, parameters.first + draw])
            means, sd = cubature.drawn_means(draw, observed.residual_bounds(parameters, draw), random)
            psi = ndtr((means + parameters.latent_mean(observed.sites, draw)) / sd)
            hidden = psi * parameters.misses(visits, draw)
            chances = np.where(visits.times_seen > 0, 1.0, hidden / np.maximum(1.0 - psi + hidden, 1e-300))
            occupied = random.random(chances.shape) < chances
            return chances, occupied.sum(axis=1), occupied.mean(axis=0)

        total = np.zeros(observed.values.shape)
        richness, shares = [], []
        for parameters in posterior.blocks():
            cubature = parameters.conditioner(observed.sites, particles, seed)
            assert isinstance(cubature, Cubature)
            for part in slices(len(parameters), max(_HELD_CELLS // total.size, 2)):
                for drawn in in_parallel(partial(work, parameters, cubature), range(part.start, part.stop), jobs):
                    total += drawn[0]
                    richness.append(drawn[1])
                    shares.append(drawn[2])
        return cls(posterior.community, total / posterior.size, np.column_stack(richness), np.column_stack(shares))

    def table(self) -> pd.DataFrame:
        """Return the probabilities, sites by species."""
        return pd.DataFrame(self.chances, pd.Index(self.community.sites, name="site"), list(self.community.species))

    def by_site(self, probability: float) -> pd.DataFrame:
        """Return the number of species `seen` at each site, and the `mean` and interval of the number there."""
        _, lower, upper = median_and_range(self.richness, probability, axis=1).T
        seen = np.count_nonzero(self.community.values > 0, axis=1)
        columns = {"seen": seen, "mean": self.chances.sum(axis=1), "lower": lower, "upper": upper}
        return pd.DataFrame(columns, pd.Index(self.community.sites, name="site"))

    def by_species(self, probability: float) -> pd.DataFrame:
        """Return the share of the sites at which each species was `seen`, and that `occupied`, with an interval."""
        lower, upper = central_interval(self.shares.copy(), probability).T
        columns = {"seen": np.mean(self.community.values > 0, axis=0), "occupied": self.chances.mean(axis=0)}
        columns |= {"occupied_lower": lower, "occupied_upper": upper}
        return pd.DataFrame(columns, pd.Index(self.community.species, name="species"))
