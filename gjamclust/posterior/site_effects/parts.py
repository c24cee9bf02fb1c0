"""The residuals of a run, divided among its levels, space, the site and each species' own noise.

A run stores the loadings Omega^(1/2) lambda_j / sqrt(V_j), where Omega = I + sum_l L_l'L_l is the covariance of the
scores and V_j = 1 + lambda_j' Omega lambda_j + sum_l tau_l^2 is the variance of z_j.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gjamclust.data.sites import CELLS, Structure, level_names
from gjamclust.errors import InputError
from gjamclust.posterior.correlation import mean_correlation
from gjamclust.posterior.draws import COLUMNS, Derived, Draws, blocks, gather, summarise
from gjamclust.posterior.residuals import RESIDUAL, Factors
from gjamclust.tables.labels import listed, suggestion

EFFECT_VARIABLES = ("level_sd", "level_map", "time_range", "factor_spatial_share", "factor_spatial_range")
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


def parts_by_name(structure: Structure, draws: Draws) -> dict[str, Part]:
    """Return the parts of the run's residuals that have correlations, by the names that a user gives them."""
    parts: dict[str, Part] = {name: level for level, name in enumerate(level_names(structure))}
    if "factor_spatial_share" in draws:
        parts[SPACE] = SPACE
    return parts | {SITE: SITE}


def part_named(structure: Structure, draws: Draws, name: object) -> Part:
    """Return the part of the residuals that a user calls `name`, or refuse the name."""
    parts = parts_by_name(structure, draws)
    if str(name) not in parts:
        raise InputError(f"The run has no level {name!r}.{suggestion([str(name)], parts)} It has: {listed(parts, 12)}.")
    return parts[str(name)]


def _part_label(level: str) -> str:
    """Return a level's name as in a formula, so that it cannot be that of a covariate or of another part."""
    return level if level == CELLS else f"(1|{level})"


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
        variance = (self.loadings_of(part) ** 2).sum(axis=2)
        if isinstance(part, int):
            variance += self.level_sds[:, part, None] ** 2 * self.noise
        return np.asarray(variance)

    def shares(self, structure: Structure) -> dict[str, np.ndarray]:
        """Return the variance of every part by its name, as (draw, species). They add up to 1."""
        shares = {_part_label(name): self.variance_of(level) for level, name in enumerate(level_names(structure))}
        if self.spatial:
            shares[SPACE] = self.variance_of(SPACE)
        if self.loadings.shape[2]:
            shares[SITE] = self.variance_of(SITE)
        return shares | {RESIDUAL: self.noise}


def draws_of_part(draws: Draws, part: Part) -> Draws:
    """Return the draws of a factor model whose correlations between species are those that come from one part."""
    if "loadings" not in draws:
        return {"beta": draws["beta"]}

    def read(chain: int, window: slice) -> np.ndarray:
        block = {name: np.asarray(draws[name][chain, window]) for name in part_variables(draws)}
        return ResidualParts(block).loadings_of(part).astype(np.float32)

    return {"beta": draws["beta"], "loadings": Derived(draws["loadings"].shape, read)}


def sizes_and_ranges(structure: Structure, draws: Draws, probability: float) -> pd.DataFrame:
    """Return a row for each share, sd and range of the levels and of space. Shares are means over the species."""
    rows = {}
    for number, name in enumerate(level_names(structure)):
        rows[name, "share"] = gather(draws, "level_share", part=number), _SHARE
        rows[name, "sd"] = gather(draws, "level_sd", part=number), "sds of a species' own noise"
        if name == structure.time and number == len(structure.groups):
            rows[name, "range"] = gather(draws, "time_range"), _unit(structure, [name])
    if "spatial_share" in draws:
        rows[SPACE, "share"] = gather(draws, "spatial_share"), _SHARE
        unit = "km" if structure.lonlat else _unit(structure, list(structure.coordinates))
        rows[SPACE, "range"] = gather(draws, "spatial_range"), unit
    sampled = np.array([values for values, _ in rows.values()])
    table = pd.DataFrame(
        summarise(sampled, probability), pd.MultiIndex.from_tuples(rows, names=["level", "quantity"]), COLUMNS
    )
    table.insert(1, "median", np.median(sampled, axis=1))
    return table.drop(columns="p_positive").assign(unit=[unit for _, unit in rows.values()])


def _unit(structure: Structure, columns: list[str]) -> str:
    """Return the unit of a range along these columns, in words."""
    return "days" if columns[0] in structure.date_forms else f"as {' and '.join(columns)}"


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
