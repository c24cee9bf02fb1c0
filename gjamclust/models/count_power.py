"""Choose one power for the link of all counted species, by the summed likelihood of single-species fits."""

import dataclasses

import numpy as np
from scipy.special import log_ndtr

from gjamclust.data.community import Community
from gjamclust.data.counts import LOG, CountLink
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.terms import whiten


def log_mass_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return log(Phi(high) - Phi(low)), worked in the nearer tail."""
    flip = low > -high
    top = log_ndtr(np.where(flip, -low, high))
    bottom = log_ndtr(np.where(flip, -high, low))
    return np.asarray(top + np.log(np.maximum(-np.expm1(bottom - top), 1e-300)))


def truncated_mean(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the mean of a standard normal between two ends, which may be equal or infinite.

    SciPy's `truncnorm.mean` agrees, but is over 500 times slower.
    """
    sign = np.where(low > -high, -1.0, 1.0)  # In the left tail, the masses keep their digits.
    low, high = np.minimum(sign * low, sign * high), np.maximum(sign * low, sign * high)
    with np.errstate(all="ignore"):
        log_mass = log_mass_between(low, high)
        mean = (np.exp(-(low**2) / 2 - log_mass) - np.exp(-(high**2) / 2 - log_mass)) / np.sqrt(2 * np.pi)
        return np.asarray(sign * np.where(high - low < 1e-6, high, mean))


POWERS = tuple(step / 20 for step in range(11))
_MOST_SITES = 2000
_MOST_CELLS = 200_000
_MOST_PRODUCTS = 200_000_000
"""Of cells and pairs of terms. Beyond these limits a sample of the sites and species chooses."""
_LEAST_PRESENCES = 3
_LEAST_GAIN = 3.0
_RIDGE = 0.5
"""The prior precision of the whitened slopes, which keeps the fit of a rare species finite."""
_TOLERANCE = 1e-3
_MOST_STEPS = 50
_OPEN_END = 1e4


def count_link(community: Community, power: str | float | None) -> CountLink:
    """Return the link of the counts for `--count-power`, whose power is chosen from the data unless it is a number."""
    counted = ResponseTypes(community.responses).counted
    if not counted.any():
        return LOG
    if isinstance(power, float):
        return CountLink.centred(power, community.values, counted, community.effort)
    link = CountLink.centred(choose_power(community), community.values, counted, community.effort)
    return dataclasses.replace(link, chosen=True)


def choose_power(community: Community) -> float:
    """Return the power that fits best, found by climbing the grid until the likelihood falls.

    The log stays unless the gain is clear. Its error is taken over sites, because the species are correlated.
    """
    sample = _sample(community)
    if not sample.species:
        return 0.0
    fits = SingleSpeciesFits(sample)
    of_log = highest = fits.log_likelihoods(0.0)
    best = 0.0
    for power in POWERS[1:]:
        by_site = fits.log_likelihoods(power)
        if by_site.sum() < highest.sum():
            break
        best = power
        highest = by_site
    gains = highest - of_log
    error = gains.std() * np.sqrt(len(gains))
    return best if gains.sum() > max(_LEAST_GAIN, 2 * error) else 0.0


def _sample(community: Community) -> Community:
    """Return a sample of the sites, and of the counted species that say something of the power. It is seeded."""
    random = np.random.default_rng(0)
    if len(community.sites) > _MOST_SITES:
        community = community.take(np.sort(random.choice(len(community.sites), _MOST_SITES, replace=False)))
    presences = np.count_nonzero(community.values > 0, axis=0)
    informative = np.flatnonzero((ResponseTypes(community.responses).counted) & (presences >= _LEAST_PRESENCES))
    cells = min(_MOST_CELLS, _MOST_PRODUCTS // len(community.terms) ** 2)
    return community.with_species(random.permutation(informative)[: max(cells // len(community.sites), 10)])


class SingleSpeciesFits:
    """An interval regression of each species' link on the terms, by Newton's method.

    A cell has probability Phi(t high - x'b) - Phi(t low - x'b), whose log is concave in b and t (Pratt 1981).
    The search for one power starts at the estimates for the last.
    """

    def __init__(self, community: Community) -> None:
        self._community = community
        self._design = community.design @ whiten(community.design).T
        terms = self._design.shape[1]
        self._precision = np.r_[0.01, np.full(terms - 1, _RIDGE), 0.01]
        self.estimates = np.zeros((len(community.species), terms + 1))
        """b and then t of each species, for links less the log of its centre."""
        self.estimates[:, -1] = 0.5
        counted = np.ones(len(community.species), bool)
        self._centred = CountLink.centred(1.0, community.values, counted, community.effort)

    def log_likelihoods(self, power: float) -> np.ndarray:
        """Fit every species under this power, and return each site's log likelihood, summed over the species."""
        low, high = self._bounds(power)
        value, gradient, information = self._expand(self.estimates, low, high)
        lengths = np.ones(len(value))
        for _ in range(_MOST_STEPS):
            steps = np.linalg.solve(information, gradient[..., None])[..., 0]
            moving = np.flatnonzero(lengths * np.vecdot(steps, gradient) > _TOLERANCE)
            if not moving.size:
                break
            tried = self.estimates[moving] + lengths[moving, None] * steps[moving]
            found = self._expand(tried, low[moving], high[moving])
            better = found[0] > value[moving]
            for kept, new in zip((self.estimates, value, gradient, information), (tried, *found), strict=True):
                kept[moving[better]] = new[better]
            lengths[moving] = np.where(better, 1.0, lengths[moving] / 2)
        return np.asarray(log_mass_between(*self._standardised(self.estimates, low, high)).sum(axis=0))

    def _bounds(self, power: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's ends on the link, as species by sites. A missing cell allows the whole line."""
        values, effort, centres = self._community.values, self._community.effort, self._centred.centres
        assert centres is not None
        link = CountLink(power, centres) if power else LOG
        low, high = link.bounds(values.astype(np.float64), None if effort is None else effort[:, None])
        high[np.isnan(values)] = np.inf
        return np.ascontiguousarray((low - np.log(centres)).T), np.ascontiguousarray((high - np.log(centres)).T)

    def _standardised(self, estimates: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of each cell's residual. They are NaN where t is not above 0, so that no step goes there."""
        mean = estimates[:, :-1] @ self._design.T
        factor = np.where(estimates[:, -1:] > 0, estimates[:, -1:], np.nan)
        return np.maximum(factor * low - mean, -_OPEN_END), np.minimum(factor * high - mean, _OPEN_END)

    def _expand(self, estimates: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each species' log posterior, its gradient, and minus its Hessian."""
        design = self._design
        below, above = self._standardised(estimates, low, high)
        log_mass = log_mass_between(below, above)
        at_below = np.exp(-0.5 * below**2 - log_mass) / np.sqrt(2 * np.pi)
        at_above = np.exp(-0.5 * above**2 - log_mass) / np.sqrt(2 * np.pi)
        low = np.maximum(low, -_OPEN_END)
        high = np.minimum(high, _OPEN_END)
        by_mean = at_below - at_above
        by_factor = high * at_above - low * at_below
        bend_below = below * at_below
        bend_above = above * at_above
        mean_mean = by_mean**2 + bend_above - bend_below
        mean_factor = by_mean * by_factor - high * bend_above + low * bend_below
        factor_factor = by_factor**2 + high**2 * bend_above - low**2 * bend_below

        gradient = np.c_[by_mean @ design, by_factor.sum(axis=1)] - estimates * self._precision
        information = np.empty((*estimates.shape, estimates.shape[1]))
        information[:, :-1, :-1] = (mean_mean[:, None] * design.T) @ design
        information[:, -1, :-1] = information[:, :-1, -1] = mean_factor @ design
        information[:, -1, -1] = factor_factor.sum(axis=1)
        value = log_mass.sum(axis=1) - 0.5 * estimates**2 @ self._precision
        return value, gradient, information + np.diag(self._precision)
