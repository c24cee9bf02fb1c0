"""Each species' own smooth field at any point, given its values in the fitted cells.

A site at a fitted place has that place's cell, as in the fit. Any other is kriged from the centroids of all the cells.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from gjamclust.data.sites import Level, centroids
from gjamclust.models.site_layout import FIELD_NUGGET, field_correlation

_SAME_PLACE = 1e-9
"""Points are one place if they lie within this share of the extent of the survey."""
_WAVES = 64


@dataclass(frozen=True, eq=False)
class FieldCells:
    """The cells of the field, with the points of the fitted sites in them."""

    level: Level
    points: np.ndarray

    @cached_property
    def centres(self) -> np.ndarray:
        return centroids(self.level, self.points)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def cells_at(self, points: np.ndarray) -> np.ndarray:
        """Return the cell of the fitted place at each point, or -1 where there is none or the point is unknown."""
        rows = np.flatnonzero(~np.isnan(points[:, 0]))
        reach = _SAME_PLACE * max(float(np.ptp(self.points, axis=0).max()), 1e-100)
        nearest = self._tree.query(points[rows], distance_upper_bound=reach)[1]
        cells = np.full(len(points), -1)
        cells[rows] = np.append(self.level.index, -1)[nearest]
        return cells

    def inverse_root(self, field_range: float) -> np.ndarray:
        """Return the inverse of the Cholesky factor of the cells' correlations."""
        identity = np.eye(len(self.centres))
        correlations = field_correlation(cdist(self.centres, self.centres), field_range) + FIELD_NUGGET * identity
        return np.asarray(linalg.solve_triangular(np.linalg.cholesky(correlations), identity, lower=True))


class KrigedSites:
    """The sites at which the field must be kriged, with their weights at each range that has been asked for."""

    def __init__(self, cells: FieldCells, points: np.ndarray, rows: np.ndarray) -> None:
        """`points` has a row for every site, and those at the rising positions `rows` are to be kriged."""
        self.rows = rows
        self._cells = cells
        self._points = points[rows]
        self._distances = np.minimum(cdist(self._points, cells.centres), 1e30)
        self._known: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def at(self, field_range: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights of the cells, as (site, cell), and the share of the field's variance that they leave."""
        if field_range not in self._known:
            inverse_root = self._cells.inverse_root(field_range)
            whitened = field_correlation(self._distances, field_range) @ inverse_root.T
            left = np.maximum(1.0 - (whitened**2).sum(axis=1), FIELD_NUGGET)
            weights = whitened @ inverse_root
            weights[np.abs(weights) < 1e-12] = 0.0  # Subnormal numbers would slow the products in float32.
            self._known[field_range] = weights.astype(np.float32), left
        return self._known[field_range]

    def errors(self, field_range: float, species: int, random: np.random.Generator) -> np.ndarray:
        """Draw what kriging misses of fields of variance 1, as (site, species), but for the sites' own nuggets.

        That is a field from the prior, less its own kriged values (Journel 1974). It is a sum of waves whose
        frequencies are Student's t with 3 degrees of freedom, the spectrum of Matern 3/2. The numbers that are taken
        from `random` do not depend on the sites.
        """
        centres = self._cells.centres
        frequencies = random.standard_normal((centres.shape[1], _WAVES))
        frequencies /= field_range * np.sqrt(random.chisquare(3, _WAVES) / 3)
        angles = (np.vstack([centres, self._points]) - centres[0]) @ frequencies
        waves = np.hstack([np.cos(angles), np.sin(angles)]) * np.sqrt((1 - FIELD_NUGGET) / _WAVES)
        fields = waves @ random.standard_normal((2 * _WAVES, species))
        in_cells, at_sites = np.split(fields, [len(centres)])
        in_cells += np.sqrt(FIELD_NUGGET) * random.standard_normal(in_cells.shape)
        return np.asarray(at_sites - self.at(field_range)[0] @ in_cells)
