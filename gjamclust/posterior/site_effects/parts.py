"""The residuals of a run, divided among its levels, space, the site and each species' own noise.

A run stores the loadings Omega^(1/2) lambda_j / sqrt(V_j), where Omega = I + sum_l L_l'L_l is the covariance of the
scores and V_j = 1 + lambda_j' Omega lambda_j + sum_l tau_l^2 is the variance of z_j, on average over
the fitted sites if some of the levels are slopes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.data.sites import CELLS, FIELD, Level, Sites, Structure, level_names, levels_of
from gjamclust.errors import InputError
from gjamclust.posterior.conditional import Cubature, in_lanes, standard_normal
from gjamclust.posterior.correlation import mean_correlation
from gjamclust.posterior.draws import COLUMNS, Derived, Draws, blocks, gather, summarise
from gjamclust.posterior.residuals import RESIDUAL, Covariances, Factors, SiteLaw
from gjamclust.tables.labels import listed, suggestion

EFFECT_VARIABLES = (
    "level_sd",
    "level_map",
    "time_range",
    "field_range",
    "factor_spatial_share",
    "factor_spatial_range",
)
"""What `ResidualParts` and `EffectsLaw` read, besides the coefficients and the loadings."""
SPACE = "(space)"
SITE = "(site)"

Part = int | str
"""The number of a level, `SPACE` or `SITE`."""
_SHARE = "of the residual variance"


def has_effects(draws: Draws) -> bool:
    """Return whether the run has site effects: of groups, of time or of space."""
    return any(name in draws for name in EFFECT_VARIABLES)


def part_variables(draws: Draws) -> list[str]:
    """Return the names of the variables that `ResidualParts` needs of these draws."""
    return [name for name in ("beta", "loadings", *EFFECT_VARIABLES) if name in draws]


def parts_by_name(structure: Structure, draws: Draws, correlated: bool = False) -> dict[str, Part]:
    """Return the parts of the run's residuals by the names that a user gives them: all, or those `correlated`.

    Cells, the own field and slopes are independent between species.
    """
    names = level_names(structure)
    if correlated:
        names = names[: len(structure.groups) + bool(structure.time)]
    parts: dict[str, Part] = {name: level for level, name in enumerate(names)}
    if "factor_spatial_share" in draws:
        parts[SPACE] = SPACE
    return parts | {SITE: SITE}


def part_named(structure: Structure, draws: Draws, name: object) -> Part:
    """Return the part of the residuals that a user calls `name`, or refuse the name."""
    parts = parts_by_name(structure, draws)
    if str(name) not in parts:
        raise InputError(f"The run has no level {name!r}.{suggestion([str(name)], parts)} It has: {listed(parts, 12)}.")
    return parts[str(name)]


def _part_labels(structure: Structure) -> list[str]:
    """Return the levels' names as in a formula, so that none can be that of a covariate or of another part."""
    slopes = [f"({slope.name})" for slope in structure.slopes]
    names = level_names(structure)[: len(level_names(structure)) - len(slopes)]
    return [name if name in (CELLS, FIELD) else f"(1|{name})" for name in names] + slopes


@dataclass(frozen=True, eq=False)
class ResidualParts:
    """The parts under a block of draws, which are along the first axis of every array, on the correlation scale."""

    block: Mapping[str, np.ndarray]

    @cached_property
    def total(self) -> Factors:
        """The law of all the parts together. A model with independent species has no factors."""
        return Factors({"loadings": np.zeros((*self.block["beta"].shape[:2], 0)), **self.block})

    @property
    def spatial(self) -> bool:
        return "factor_spatial_share" in self.block

    @cached_property
    def level_sds(self) -> np.ndarray:
        """The sd tau of each level's own intercepts, as (draw, level)."""
        return self.block.get("level_sd", np.zeros((len(self.block["beta"]), 0)))

    @cached_property
    def maps(self) -> np.ndarray:
        """The matrix L that takes each level's factors to the site scores, as (draw, level, factor, factor)."""
        factors = self.total.loadings.shape[2]
        return self.block.get("level_map", np.zeros((*self.level_sds.shape, factors, factors))).astype(np.float64)

    @cached_property
    def spatial_shares(self) -> np.ndarray:
        """The share of each factor's variance that is smooth in space, as (draw, factor)."""
        return self.block.get("factor_spatial_share", np.zeros(self.total.loadings.shape[::2]))

    @cached_property
    def whitening(self) -> np.ndarray:
        """Omega^(-1/2), which takes scores to the axes of the stored loadings."""
        values, vectors = np.linalg.eigh((self.maps.mT @ self.maps).sum(axis=1) + np.eye(self.maps.shape[2]))
        return np.asarray(vectors / np.sqrt(values[:, None]) @ vectors.mT)

    @cached_property
    def loadings(self) -> np.ndarray:
        """The loadings lambda_j / sqrt(V_j) on the sampler's own scores, as (draw, species, factor)."""
        return np.asarray(self.total.loadings @ self.whitening)

    @cached_property
    def noise(self) -> np.ndarray:
        """1 / V_j, the variance that is left to each species at each site."""
        return np.asarray(self.total.own_variance / (1.0 + (self.level_sds**2).sum(axis=1, keepdims=True)))

    def loadings_of(self, part: Part) -> np.ndarray:
        """Return the loadings whose inner products are one part's covariances between species."""
        if isinstance(part, int):
            return np.asarray(self.loadings @ self.maps[:, part].mT)
        shares = self.spatial_shares if part == SPACE else 1.0 - self.spatial_shares
        return np.asarray(self.loadings * np.sqrt(shares[:, None]))

    def variance_of(self, part: Part) -> np.ndarray:
        """Return one part's variance as (draw, species). That of a level includes the species' own intercepts."""
        if not isinstance(part, int):
            return np.asarray((self.loadings_of(part) ** 2).sum(axis=2))
        variance = self.level_sds[:, part, None] ** 2 * self.noise
        if self.maps[:, part].any():
            variance += (self.loadings_of(part) ** 2).sum(axis=2)
        return np.asarray(variance)

    def shares(self, structure: Structure) -> dict[str, np.ndarray]:
        """Return the variance of every part by its name, as (draw, species). They add up to 1."""
        shares = {label: self.variance_of(level) for level, label in enumerate(_part_labels(structure))}
        if self.spatial:
            shares[SPACE] = self.variance_of(SPACE)
        if self.loadings.shape[2]:
            shares[SITE] = self.variance_of(SITE)
        return shares | {RESIDUAL: self.noise}


@dataclass(frozen=True, eq=False)
class NewUnitsLaw(SiteLaw):
    """The law of the residuals at sites that share no effect with the fitted ones, in a run with slopes by level.

    A new unit's slope adds tau^2 h^2 at a site whose standardised term is h. V_j holds the mean of that, tau^2.
    """

    parts: ResidualParts
    slopes: Sequence[Level]
    """The last of the levels."""

    def _inflations(self, design: np.ndarray) -> np.ndarray:
        """Return each site's multiple of the variance that the factors leave, as (draw, site)."""
        variances = self.parts.level_sds**2
        excess = np.array([level.multipliers(design) ** 2 - 1 for level in self.slopes])
        return np.asarray(1 + variances[:, -len(self.slopes) :] @ excess / (1 + variances.sum(axis=1, keepdims=True)))

    @cached_property
    def _own_lanes(self) -> np.ndarray:
        return in_lanes(self.parts.total.own_variance)

    def add_to_lanes(self, sites: Sites, rows: slice, means: np.ndarray) -> np.ndarray:
        variances = in_lanes(self._inflations(sites.design[rows]) - 1)[:, None] * self._own_lanes
        variances += 1
        return np.asarray(np.reciprocal(np.sqrt(variances, out=variances), out=variances))

    def simulate(self, sites: Sites, draws: slice, key: np.uint64) -> np.ndarray:
        loadings = self.parts.total.loadings[draws].astype(np.float32)
        count, species, factors = loadings.shape
        noise = standard_normal(key, count, len(sites), species + factors)
        variances = self._inflations(sites.design)[draws, :, None] * self.parts.total.own_variance[draws, None]
        return noise[..., :species] * np.sqrt(variances, dtype=np.float32) + noise[..., species:] @ loadings.mT

    def covariances(self, sites: Sites, first: np.ndarray, second: np.ndarray) -> Covariances:
        return self.parts.total.covariances(sites, first, second)

    def conditioner(self, sites: Sites, count: int | None, seed: tuple[int, ...]) -> Cubature:
        total, inflations = self.parts.total, self._inflations(sites.design)
        roots = np.tile(np.eye(total.loadings.shape[2]), (len(sites), 1, 1))
        return Cubature(total.loadings, total.own_variance, count, seed, lambda draw: (roots, inflations[draw]))


def draws_of_part(draws: Draws, part: Part) -> Draws:
    """Return the draws of a factor model whose correlations between species are those that come from one part."""
    if "loadings" not in draws:
        return {"beta": draws["beta"]}

    def read(chain: int, window: slice) -> np.ndarray:
        block = {name: np.asarray(draws[name][chain, window]) for name in part_variables(draws)}
        return ResidualParts(block).loadings_of(part).astype(np.float32)

    return {"beta": draws["beta"], "loadings": Derived(draws["loadings"].shape, read)}


def sizes_and_ranges(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return a row for each share, sd and range of the levels and of space. Shares are means over the species.

    The `sd` of a slope is for one sd of its term. Its `slope_sd` is on the scale of that term's coefficients.
    """
    structure, rows = community.structure, {}
    distance = "km" if structure.lonlat else _unit(structure, list(structure.coordinates))
    for number, level in enumerate(levels_of(structure, community.fitted_sites)):
        shares = gather(draws, "level_share", part=number)
        rows[level.name, "share"] = shares, _SHARE
        rows[level.name, "sd"] = gather(draws, "level_sd", part=number), "sds of a species' own noise"
        if level.slope:
            rows[level.name, "slope_sd"] = np.sqrt(shares) / level.spread, f"as the coefficients of {level.slope.term}"
        elif level.kind == "time":
            rows[level.name, "range"] = gather(draws, "time_range"), _unit(structure, [level.name])
        elif level.kind == "field":
            rows[level.name, "range"] = gather(draws, "field_range"), distance
    if "spatial_share" in draws:
        rows[SPACE, "share"] = gather(draws, "spatial_share"), _SHARE
        rows[SPACE, "range"] = gather(draws, "spatial_range"), distance
    sampled = np.array([values for values, _ in rows.values()])
    table = pd.DataFrame(
        summarise(sampled, probability), pd.MultiIndex.from_tuples(rows, names=["level", "quantity"]), COLUMNS
    )
    table.insert(1, "median", np.median(sampled, axis=1))
    return table.drop(columns="p_positive").assign(unit=[unit for _, unit in rows.values()])


def _unit(structure: Structure, columns: list[str]) -> str:
    """Return the unit of a range along these columns, in words."""
    return "days" if structure.date_forms.keys() & columns else f"as {' and '.join(columns)}"


def correlation_of(draws: Draws, part: Part) -> np.ndarray:
    """Return the posterior mean of one part of R. The site's diagonal has the species' own noise, so they sum to R."""
    chains, length, species = draws["beta"].shape[:3]
    variances = np.zeros(species)
    for parts in map(ResidualParts, blocks(draws, part_variables(draws))):
        variances += parts.variance_of(part).sum(axis=0)
        if part == SITE:
            variances += parts.noise.sum(axis=0)
    matrix = mean_correlation(draws_of_part(draws, part))
    np.fill_diagonal(matrix, variances / (chains * length))
    return matrix
