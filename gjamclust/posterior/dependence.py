"""Whether the residuals of related sites are alike, which would make the intervals too narrow.

With d the product of two sites' residuals, averaged over the species, Moran's I is the mean of d over some pairs.
Under independence the d are uncorrelated, so z = sum d / sqrt(sum d^2) is about standard normal. Fitted effects
take up some of the noise too, which lowers z.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.special import ndtr

from gjamclust.data.community import Community
from gjamclust.data.reading.grouping import codes_of
from gjamclust.data.sites import Sites, Structure, on_sphere
from gjamclust.errors import InputError
from gjamclust.machine import slices
from gjamclust.models.count_power import truncated_mean
from gjamclust.posterior.conditional import in_lanes
from gjamclust.posterior.draws import Draws
from gjamclust.posterior.observed import ObservedValues
from gjamclust.posterior.parameters import Parameters, Posterior

ALARM = 4.0
"""A z above this is reported."""
_PARTNERS = 5
_MOST_CELLS = 2_000_000
_LEAST_SITES = 500
_DRAWS = 16
_STRAY = 0.1
"""The share of the sites, or of their spread, that may lie apart from the rest of their unit."""
_CLASSES = 12
_PAIRED_SITES = 1500
_LEAST_PAIRS = 30


class _SiteResiduals:
    """The expected residuals of a run at its fitted sites, or at a random sample of them if they are many."""

    def __init__(self, community: Community, draws: Draws) -> None:
        most = max(_MOST_CELLS // len(community.species), _LEAST_SITES)
        rows = np.sort(np.random.default_rng(0).permutation(len(community.sites))[:most])
        self.structure = community.structure
        self.sites = community.fitted_sites.take(rows)
        self._values = community.values[rows]
        self._posterior = Posterior(community, draws, _DRAWS)
        self._known: dict[tuple[str, ...], np.ndarray] = {}

    def given_effects(self, *but: str) -> np.ndarray:
        """Return the residuals beyond the covariates and the fitted site effects, except those of the levels `but`."""
        if but not in self._known:
            units = {name: labels for name, labels in self.sites.units.items() if name not in but}
            self._known[but] = self._at(dataclasses.replace(self.sites, units=units))
        return self._known[but]

    def given_covariates(self) -> np.ndarray:
        """Return the residuals beyond the covariates alone, as if no site effect had been fitted."""
        if not self.structure:
            return self.given_effects()
        return self._at(dataclasses.replace(self.sites, units={}, times=None, points=None))

    def _at(self, sites: Sites) -> np.ndarray:
        """Return the expected residuals as sites by latent rows, each row standardised, and 0 for a missing cell."""
        observed = ObservedValues(self._posterior.responses, sites, self._values)
        bounds = np.zeros((2, len(sites), self._posterior.community.row_count))
        misses = np.zeros(bounds.shape[1:] if sites.visits else 0)
        for parameters in self._posterior.blocks():
            inverse_sd = _inverse_sd(parameters, sites) if self.structure else 1.0
            for draw in range(len(parameters)):
                bounds += np.multiply(observed.residual_bounds(parameters, draw), inverse_sd)
                if sites.visits:
                    misses += parameters.misses(sites.visits, draw) / self._posterior.size
        residuals = truncated_mean(*bounds / self._posterior.size)
        if sites.visits:  # If the species would have been missed anyway, its expected residual is 0.
            telling = (1.0 - misses) * ndtr(bounds[1] / self._posterior.size)
            residuals *= np.divide(telling, telling + misses, out=np.ones_like(misses), where=misses > 0)
        seen = observed.known_rows
        counts = np.maximum(seen.sum(axis=0), 1)
        residuals = np.where(seen, residuals - residuals.sum(axis=0) / counts, 0.0)
        sizes = np.sqrt((residuals**2).sum(axis=0) / counts)
        return np.asarray(residuals / np.maximum(sizes, 1e-6), np.float32)


def _inverse_sd(parameters: Parameters, sites: Sites) -> np.ndarray:
    """Return one over the sd of z about its mean, as sites by species, averaged over the draws."""
    lanes = in_lanes(parameters.scale)
    inverse = np.empty((len(sites), len(lanes)))
    for rows in slices(len(sites), max(_MOST_CELLS // lanes.size, 1)):
        means = np.zeros((len(inverse[rows]), *lanes.shape), np.float32)
        inverse[rows] = parameters.residuals.add_to_lanes(sites, rows, means)[..., : len(parameters)].mean(axis=2)
    return inverse


def group_pairs(codes: np.ndarray) -> np.ndarray:
    """Return pairs of sites with the same code: each with the next few of its group, in a seeded random order."""
    order = np.random.default_rng(0).permutation(len(codes))
    order = order[np.argsort(codes[order], kind="stable")]
    pairs = np.vstack([np.column_stack([order[:-step], order[step:]]) for step in range(1, _PARTNERS + 1)])
    return np.asarray(pairs[codes[pairs[:, 0]] == codes[pairs[:, 1]]])


def near_pairs(points: np.ndarray, partners: int = _PARTNERS) -> np.ndarray:
    """Return the pairs of each site that has a point with its nearest few, and no pair twice."""
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(rows) < 2:
        return np.zeros((0, 2), int)
    points = points[rows]
    ties = 1e-9 * np.ptp(points, axis=0).max() * np.random.default_rng(0).standard_normal(points.shape)
    points = points - points.min(axis=0) + ties
    nearest = KDTree(points).query(points, min(partners + 1, len(rows)))[1]
    return _once(rows.repeat(nearest.shape[1]), rows[nearest].ravel())


def _once(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the distinct unordered pairs among `first` and `second` as rows, without a site paired with itself."""
    base = max(first.max(), second.max()) + 1
    keys = np.unique((np.minimum(first, second) * base + np.maximum(first, second))[first != second])
    return np.column_stack(np.divmod(keys, base))


def _products(residuals: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the product of the two sites' residuals for each pair, averaged over the species."""
    products = np.zeros(len(pairs))
    for part in slices(len(pairs), max(_MOST_CELLS // 4 // residuals.shape[1], 1)):
        products[part] = np.einsum("pj,pj->p", residuals[pairs[part, 0]], residuals[pairs[part, 1]])
    return products / residuals.shape[1]


def moran(residuals: np.ndarray, pairs: np.ndarray) -> tuple[int, float, float]:
    """Return the number of these pairs of sites, Moran's I of their residuals, and its z."""
    products = _products(residuals, pairs)
    if not products.any():
        return len(pairs), 0.0, 0.0
    return len(pairs), float(products.mean()), float(products.sum() / np.linalg.norm(products))


def _suspects(structure: Structure, sites: Sites) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yield the kind, the columns, and the codes or points of each source of dependence that the model leaves out.

    Fitted coordinates without cells count too, since each species may have a spatial pattern of its own.
    """
    for kind, columns in sites.suspects.items():
        for name, values in columns.items():
            yield kind, name, on_sphere(values) if kind == "lonlat" else values
    if sites.points is not None and not structure.cell_size:
        yield "cells", ",".join(structure.coordinates), sites.points


def _unit_means(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` that have each code."""
    return pd.DataFrame(values).groupby(codes).mean().to_numpy()


def _of_units(codes: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Return the group or point that each unit has among the sites' `values`. None if the units straddle those."""
    if values.ndim == 1:
        counts = pd.DataFrame({"unit": codes, "group": values}).value_counts().reset_index()
        commonest = counts.drop_duplicates("unit").sort_values("unit")["group"].to_numpy()
        return commonest if np.mean(commonest[codes] != values) < _STRAY else None
    centres = _unit_means(values, codes)
    within = np.nansum((values - centres[codes]) ** 2)
    return centres if within < _STRAY * np.nansum((values - _unit_means(values, 0 * codes)) ** 2) else None


def _tests(residuals: _SiteResiduals, values: np.ndarray) -> Iterator[tuple[str, int, float, float]]:
    """Yield what is paired, and its `moran`, for a suspect's codes or points: the sites, then each finer level's units.

    The effects of a finer level take up what its units share, so the sites alone would not show it.
    """
    pair = group_pairs if values.ndim == 1 else near_pairs
    yield "sites", *moran(residuals.given_effects(), pair(values))
    levels = {name: codes_of(residuals.sites.units[name]) for name in residuals.structure.groups}
    for name, codes in levels.items():
        if (of_units := _of_units(codes, values)) is not None:
            nested = [other for other in levels if _of_units(levels[other], codes) is not None]
            means = _unit_means(residuals.given_effects(*nested), codes)
            means = (means - means.mean(axis=0)) / np.maximum(means.std(axis=0), 1e-6)
            yield name, *moran(means, pair(of_units))


def dependence_tests(community: Community, draws: Draws) -> pd.DataFrame:
    """Return Moran's I and its z for each source of dependence that the model leaves out, the greatest z first."""
    rows = []
    if any(_suspects(community.structure, community.fitted_sites)):
        residuals = _SiteResiduals(community, draws)
        for kind, name, values in _suspects(residuals.structure, residuals.sites):
            rows.append((name, kind, *max(_tests(residuals, values), key=lambda test: test[-1])))
    table = pd.DataFrame(rows, columns=["columns", "kind", "among", "pairs", "moran", "z"])
    return table.sort_values("z", ascending=False).set_index("columns")


def autocorrelation(community: Community, draws: Draws) -> pd.DataFrame:
    """Return Moran's I in classes of distance: beyond the covariates, and beyond the site effects if there are any."""
    residuals = _SiteResiduals(community, draws)
    points, unit = _points(community.structure, residuals.sites)
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    sample = np.random.default_rng(0).permutation(rows)[:_PAIRED_SITES]
    pairs = np.vstack([sample[np.column_stack(np.triu_indices(len(sample), 1))], near_pairs(points, 2 * _PARTNERS)])
    if len(pairs):
        pairs = _once(*pairs.T)
    distances = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    if not distances.any():
        raise InputError("The sites all lie at one place, so there is no autocorrelation by distance.")
    classes = _distance_classes(distances)
    given = {"covariates": residuals.given_covariates()}
    if community.structure:
        given["site effects"] = residuals.given_effects()
    table = []
    for name, values in given.items():
        for members in classes:
            products = _products(values, pairs[members])
            near, middle, far = np.quantile(distances[members], [0, 0.5, 1])
            table.append((name, middle, near, far, len(members), products.mean(), np.linalg.norm(products)))
    frame = pd.DataFrame(table, columns=["given", "distance", "nearest", "farthest", "pairs", "moran", "se"])
    return frame.assign(se=frame["se"] / frame["pairs"], unit=unit).set_index(["given", "distance"])


def _points(structure: Structure, sites: Sites) -> tuple[np.ndarray, str]:
    """Return the sites' fitted coordinates, or else those that are suspected, and the name of their unit."""
    if sites.points is not None and structure.date_forms.keys() >= set(structure.coordinates):
        return sites.points, "days"
    if sites.points is not None:
        return sites.points, "km" if structure.lonlat else f"units of {','.join(structure.coordinates)}"
    for kind, name, values in sorted(_suspects(structure, sites), key=lambda suspect: -suspect[2].size):
        if kind in ("coordinates", "lonlat"):
            return values, "km" if kind == "lonlat" else f"units of {name}"
    raise InputError("The run has no coordinates, so there is no autocorrelation by distance.")


def _distance_classes(distances: np.ndarray) -> list[np.ndarray]:
    """Return the positions of the pairs in each class of distance: 0, then classes of equal width in log distance.

    A class keeps a sample of at most 20,000 pairs, and one with too few is left out.
    """
    apart = np.sort(distances[distances > 0])
    first = apart[min(10 * _LEAST_PAIRS, len(apart) // 10)]
    number = np.searchsorted(np.r_[0, np.geomspace(first, apart[-1], _CLASSES)[:-1]], distances)
    order = np.random.default_rng(0).permutation(len(distances))
    classes = [order[number[order] == each][:20_000] for each in np.unique(number)]
    return [members for members in classes if len(members) >= _LEAST_PAIRS] or [order]
