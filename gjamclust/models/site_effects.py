"""Groups, time and space as a part of a factor model: their prior, state, steps and description."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.spatial import KDTree

from gjamclust.data.community import Community
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import Level, Places, Structure, centroids, levels_of, places_of
from gjamclust.models import full_draws
from gjamclust.models.probit import tile_shape
from gjamclust.models.sampler import Cost, Description, State, Variable
from gjamclust.models.site_layout import SiteLayout, earlier_neighbours, lay_out, level_starts
from gjamclust.record import Record, fields_only
from gjamclust.wording import counted, joined_by_and
from gjamclust_kernels.factor import sweep
from gjamclust_kernels.factor.context import FactorChain
from gjamclust_kernels.factor.site_effects import common_stretch, level_stretch, steps
from gjamclust_kernels.factor.site_effects.field import new_field, new_precision
from gjamclust_kernels.factor.site_effects.levels import Levels, SiteEffectPrior
from gjamclust_kernels.factor.site_effects.recording import new_site_effect_trace
from gjamclust_kernels.numerics.simd import aligned_zeros, padded
from gjamclust_kernels.probit.latent import JITTER, WIDE_JITTER
from gjamclust_kernels.steps import Step

LEVEL_SD = 1.0
MAP_SD = 1.0
FIELD_RANGES = 50
"""Given z, the data fix the range to within about a tenth. A chain could not step between values much farther apart."""
SPATIAL_CAP = 0.99
"""The nugget that this leaves keeps the neighbours' covariances definite in float32."""
_LEAST_RANGE_SPREAD = 0.5
_LEAST_TIME_SPREAD = 1.0
_STRETCHED_CELLS = 20_000
"""In a smaller table, the two passes over the cells that `common_stretch` takes add little to a sweep."""


def _spacing_and_reach(points: np.ndarray) -> tuple[float, float]:
    """Return the median distance from a point to the next, and half the diagonal of their bounding box."""
    near = float(np.median(KDTree(points).query(points, [2])[0]))
    return near, float(np.linalg.norm(np.ptp(points, axis=0))) / 2


def _log_normal(points: np.ndarray, least_spread: float) -> tuple[float, float]:
    """Return the centre and sd of the prior of a log range, which lies between the points' spacing and reach."""
    near, far = _spacing_and_reach(points)
    return 0.5 * math.log(near * far), max(math.log(far / near) / 4, least_spread)


def _field_ranges(cells: np.ndarray) -> np.ndarray:
    """Return the ranges that the own field may have, from half the spacing of its cells' centres to their reach."""
    if len(cells) < 2:
        return np.ones(FIELD_RANGES)
    near, far = _spacing_and_reach(cells)
    return np.geomspace(near / 2, max(far, near), FIELD_RANGES)


@dataclass(frozen=True, eq=False)
class SiteEffects:
    """The effects that sites share through their groups, times and places. It is a `ModelPart`."""

    name: ClassVar[str] = "site_effects"
    community: Community
    factors: int
    tiles: int
    prior: SiteEffectPrior
    neighbours: np.ndarray
    """Of each place. They define the spatial prior, so a run stores them. Without factors there are no places."""
    field_ranges: np.ndarray
    """The equally likely ranges of the species' own field. It is empty if they have none."""

    @classmethod
    def build(cls, community: Community, factors: int, tiles: int) -> Self | None:
        """Return the site effects of a community with their default prior, or None if its sites are independent."""
        structure = community.structure
        sites = community.fitted_sites
        levels = levels_of(structure, sites)
        time = space = (0.0, 1.0)
        neighbours = np.zeros((0, 1), np.int32)
        field_ranges = np.zeros(0)
        for level in levels:
            if level.kind == "field" and sites.points is not None:
                field_ranges = _field_ranges(centroids(level, sites.points))
            if level.kind == "time" and len(level.units) > 1:
                time = _log_normal(level.units[:, None], _LEAST_TIME_SPREAD)
        if factors and sites.points is not None and len(points := places_of(sites.points).points) > 1:
            space = _log_normal(points, _LEAST_RANGE_SPREAD)
            neighbours = earlier_neighbours(points, structure.neighbours)
        if not levels and not len(neighbours):
            return None
        return cls(
            community,
            factors,
            tiles,
            SiteEffectPrior(LEVEL_SD, MAP_SD, *time, SPATIAL_CAP, *space),
            neighbours,
            field_ranges,
        )

    __getstate__ = fields_only

    @functools.cached_property
    def levels(self) -> list[Level]:
        return levels_of(self.community.structure, self.community.fitted_sites)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Each level's first unit among those of all levels, and then their number."""
        return level_starts(self.levels)

    @property
    def linked(self) -> int:
        """How many levels, from the first, have factors."""
        return sum(level.has_factors for level in self.levels) if self.factors else 0

    @functools.cached_property
    def places(self) -> Places | None:
        points = self.community.fitted_sites.points
        return places_of(points) if points is not None and len(self.neighbours) else None

    @functools.cached_property
    def layout(self) -> SiteLayout:
        """The levels and places in the kernels' tiles."""
        sites = self.community.fitted_sites
        shape = tile_shape(len(sites), self.tiles)
        return lay_out(self.levels, sites, self.places, self.neighbours, self.field_ranges, shape)

    @property
    def passes(self) -> int:
        """How often a sweep runs steps 1 to 3. An odd number does best: two over-relaxed steps undo each other."""
        taking_turns = [level for level in self.levels if level.kind != "field" and not level.slope]
        return 3 if len(taking_turns) > 1 else 1

    @property
    def jitter(self) -> float:
        """The noise in the reflected quantiles of z. The small sds of slopes mix twice as fast with a wide one."""
        return WIDE_JITTER if any(level.slope for level in self.levels) else JITTER

    @property
    def variables(self) -> dict[str, Variable]:
        """What a draw stores. Factors swap places, so nothing of one factor is diagnosed."""
        variables = {}
        if self.levels:
            variables["level_sd"] = Variable(
                ("level",), "float64", title="level sds", limits="loose", role="site_effects"
            )
            variables["level_share"] = Variable(
                ("level",), "float64", title="level shares", limits="loose", role="summary"
            )
        if self.levels and self.factors:
            variables["level_map"] = Variable(
                ("level", "level_factor", "factor"), "float32", limits=None, role="site_effects"
            )
        if self.community.structure.time:
            variables["time_range"] = Variable((), "float64", limits="loose", role="site_effects")
        if len(self.field_ranges):
            variables["field_range"] = Variable((), "float64", limits="loose", role="site_effects")
        if self.places:
            variables["spatial_share"] = Variable((), "float64", limits="loose", role="summary")
            variables["spatial_range"] = Variable((), "float64", limits="loose", role="summary")
            variables["factor_spatial_share"] = Variable(("factor",), "float64", limits=None, role="site_effects")
            variables["factor_spatial_range"] = Variable(("factor",), "float64", limits=None, role="site_effects")
        return variables

    @property
    def coords(self) -> dict[str, Sequence[str]]:
        labels = {
            "level": [level.name for level in self.levels],
            "level_factor": [str(k + 1) for k in range(self.factors if self.levels else 0)],
        }
        return {name: values for name, values in labels.items() if values}

    @property
    def cost(self) -> Cost:
        """What these steps add to the cost of a chain."""
        sites, species = len(self.community.sites), self.community.row_count
        cells = padded(sites) * species
        places = len(self.neighbours)
        members = self.neighbours.shape[1] + 1
        size = len(self.community.terms) + self.factors
        each_pass = species * size * (4.0 * int(self.starts[-1]) + 2.0 * size * len(self.levels))
        seconds = 1e-9 * (self.passes * each_pass + 8.3 * places * members**2)
        state = full_draws.slot_count(self._full_shapes) * full_draws.slot_bytes(self._full_shapes)
        work = 36 * int(self.starts[-1]) * species + 8 * places * members * padded(self.factors)
        if self.levels:
            work += 4 * cells
        return Cost(seconds, state, 2 * state + work)

    def describe(self) -> Description:
        """Return the design's row of the summary, and its sentences of the methods."""
        structure = self.community.structure
        parts = [_sized(level, structure) for level in self.levels if not level.slope]
        places = len(self.neighbours)
        if places:
            parts.append(f"space by {' and '.join(structure.coordinates)} ({counted(places, 'place')})")
        figures = {
            "levels": {level.name: len(level.units) for level in self.levels},
            "found": dict(structure.found),
            "slopes": [slope.name for slope in structure.slopes],
            "time": structure.time,
            "coordinates": list(structure.coordinates),
            "places": places,
        }
        row = ", ".join(parts)
        if structure.slopes:
            row += f"; slopes of {_slopes_by_level(structure)}"
        row = " ".join([f"{row}.", *structure.notes()])
        scale = "Coefficients and correlations refer to a new site that shares no effect with the fitted ones."
        described = _of_levels(self) | _of_slopes(self) | _of_time(self) | _of_space(self) | _of_field(self)
        return described | Description({"design": figures}, {"Design": row}, details=(scale,))

    @property
    def edits(self) -> dict[Step, list[Step]]:
        """The steps that take the place of some of those at independent sites."""
        edits = {
            sweep.begin: [steps.open_levels, sweep.begin],
            sweep.update_scores: [steps.update_scores, steps.sum_sites],
            sweep.move_basis: self._basis_steps,
            sweep.record: [steps.set_total_variance, sweep.record, steps.record],
        }
        if self.linked:
            edits[sweep.map_scores] = [sweep.map_scores, steps.map_unit_scores]
        if self.places:
            edits[sweep.begin] = [steps.open_levels, steps.open_space, sweep.begin]
            edits[sweep.map_scores] = [steps.map_gradients]
            edits[sweep.update_scores] = [steps.update_scores, steps.move_field, steps.sum_sites]
        if self.levels:
            edits[sweep.add_tiles] = [sweep.add_tiles, steps.integrate_level, steps.whiten_terms]
            edits[sweep.restore_coefficients] = [sweep.restore_coefficients, steps.restore_level]
            edits[sweep.carry_sites] = [sweep.carry_sites, steps.refresh_offsets]
        if self.stretches_all:
            edits[sweep.move_labels] = [sweep.move_labels, common_stretch.stretch_all, steps.refresh_offsets]
        if self.stretches_levels:
            edits.setdefault(sweep.move_labels, [sweep.move_labels]).append(level_stretch.stretch_levels)
        if len(self.layout.linked_units.levels):
            edits[sweep.restore_coefficients].append(steps.trade_level_intercepts)
        return edits

    @property
    def stretches_all(self) -> bool:
        """Whether the move of `common_stretch` pays: for a small table of presences, with the species' own field."""
        is_small = self.community.values.size < _STRETCHED_CELLS
        return is_small and len(self.field_ranges) > 0 and bool(ResponseTypes(self.community.responses).binary.all())

    @property
    def stretches_levels(self) -> bool:
        """Whether the move of `level_stretch` pays: for presences and classes, with a level other than the field."""
        has_classes = set(self.community.responses) <= {"presence", "ordinal"}
        return has_classes and any(level.kind != "field" for level in self.levels)

    @property
    def _basis_steps(self) -> list[Step]:
        """The part of step 3 that needs factors."""
        listed = []
        if self.linked:
            listed += [steps.draw_unit_factors, steps.move_units, steps.trade_intercepts]
        if self.linked > 1:
            listed.append(steps.trade_level_factors)
        listed.append(steps.shift_scores)
        if self.linked:
            listed.append(steps.move_map_sd)
        if self.places:
            listed += [steps.move_ranges, steps.draw_map_in_space]
        else:
            listed.append(steps.draw_map)
        return [*listed, steps.finish_basis]

    def start(self, state: State, generator: np.random.Generator) -> State:
        """Return its entries of a new state."""
        levels = len(self.levels)
        units = self.starts[-1]
        spatial = self.factors if self.places else 0
        maps = np.zeros((levels, self.factors, self.factors))
        maps[: self.linked] = generator.normal(0.0, 0.1, maps[: self.linked].shape)
        factors = np.zeros((units, self.factors))
        factors[: self.starts[self.linked]] = generator.standard_normal((self.starts[self.linked], self.factors))
        return {
            "unit_factors": factors,
            "unit_intercepts": np.zeros((units, self.community.row_count), np.float32),
            "level_map": maps,
            "level_sd": generator.uniform(0.1, 0.5, levels),
            "level_map_sd": np.full(levels, 0.5),
            "time_range": np.exp(generator.normal(self.prior.time_centre, 0.5, 1)),
            "factor_spatial_share": generator.uniform(0.2, 0.7, spatial),
            "factor_spatial_range": np.exp(generator.normal(self.prior.range_centre, 0.5, spatial)),
            "field_choice": generator.integers(max(len(self.field_ranges), 1), size=1),
            "range_steps": np.full(spatial, 0.3),
            **full_draws.start(self._full_shapes),
        }

    def unpack(self, state: State, chain: FactorChain, draws: State) -> tuple[FactorChain, steps.SitePart]:
        """Return the chain with its sites in their units, and the arrays of these steps."""
        layout = self.layout
        tiles, species, length = state["latent"].shape
        intercepts = aligned_zeros((self.starts[-1] + 1, padded(species)))
        intercepts[:-1, :species] = state["unit_intercepts"]
        offsets = aligned_zeros((tiles, padded(species) if self.levels else 0, length))
        sites = chain.sites._replace(
            units=layout.units,
            multipliers=layout.multipliers,
            linked=self.linked,
            families=layout.families,
            intercepts=intercepts,
            offsets=offsets,
        )
        levels = self._unpack_levels(state)
        work = steps.new_site_effect_work(chain.species.columns, sites, levels, len(self.neighbours))
        trace = new_site_effect_trace(len(draws["beta"]), len(self.levels), self.factors)
        part = steps.SitePart(self.prior, levels, layout.linked_units, self._unpack_space(state), work, trace)
        return chain._replace(sites=sites), part

    def _unpack_levels(self, state: State) -> Levels:
        kinds = [level.kind for level in self.levels]
        carry, diagonal, below = np.zeros((3, len(self.layout.gaps)))
        return Levels(
            starts=self.starts,
            linked=self.linked,
            time=kinds.index("time") if "time" in kinds else -1,
            field=self.layout.field._replace(choice=state["field_choice"]),
            families=self.layout.families,
            members=self.layout.members,
            sizes=self.layout.sizes,
            sites=len(self.community.sites),
            counts=self.layout.counts,
            grams=self.layout.grams,
            gaps=self.layout.gaps,
            factors=np.vstack([state["unit_factors"], np.zeros(self.factors)]),
            maps=state["level_map"],
            sds=state["level_sd"],
            map_sds=state["level_map_sd"],
            time_range=state["time_range"],
            carry=carry,
            diagonal=diagonal,
            below=below,
        )

    def _unpack_space(self, state: State) -> steps.Space:
        hoods = self.layout.hoods
        given = (hoods, self.factors, state["factor_spatial_share"], state["factor_spatial_range"])
        present, proposed = new_precision(*given), new_precision(*given)
        field = new_field(hoods, self.factors)
        return steps.Space(hoods, self.layout.overlaps, present, proposed, state["range_steps"], field)

    def pack(self, chain: FactorChain, part: steps.SitePart, state: State, draws: State) -> None:
        """Copy into `state` and `draws` what `unpack` could not share with them."""
        spatial = len(state["range_steps"])
        state["unit_intercepts"][...] = chain.sites.intercepts[:-1, : self.community.row_count]
        state["unit_factors"][...] = part.levels.factors[:-1]
        state["factor_spatial_share"][...] = part.space.precision.shares[:spatial]
        state["factor_spatial_range"][...] = part.space.precision.ranges[:spatial]
        for name in self.variables:
            draws[name][...] = getattr(part.trace, name)

    def residual_scores(self, design: np.ndarray, state: State) -> np.ndarray:
        """Return eps, the scores less their prior mean, as sites by factors. `design` is (tile, term, site)."""
        scores = np.hstack(list(state["site_scores"] - state["trends"] @ design))[:, : len(self.community.sites)].T
        for number, level in enumerate(self.levels[: self.linked]):
            units = state["unit_factors"][self.starts[number] : self.starts[number + 1]]
            scores = scores - (units @ state["level_map"][number])[level.index]
        return scores

    @property
    def _full_shapes(self) -> list[tuple[int, int]]:
        """The shapes of what `full_draw` returns."""
        units = int(self.starts[-1])
        sites = len(self.community.sites) if self.places else 0
        return [(units, self.factors), (units, self.community.row_count), (sites, self.factors)]

    def full_draw(self, design: np.ndarray, state: State) -> list[np.ndarray]:
        """Return xi, u and eps of a state. Without coordinates, eps has no sites."""
        scores = self.residual_scores(design, state) if self.places else np.zeros((0, self.factors))
        return [state["unit_factors"], state["unit_intercepts"], scores]

    def to_record(self) -> Record:
        return {"prior": self.prior._asdict(), "neighbours": self.neighbours, "field_ranges": self.field_ranges}

    @classmethod
    def from_record(cls, record: Record, community: Community, factors: int, tiles: int) -> Self:
        return cls(
            community, factors, tiles, SiteEffectPrior(**record["prior"]), record["neighbours"], record["field_ranges"]
        )


_UNITS = {"groups": "unit", "time": "time", "cells": "square", "field": "cell"}


def _sized(level: Level, structure: Structure) -> str:
    """Return a level's name with its number of units, as in "plot (24 units)"."""
    size = counted(len(level.units), _UNITS[level.kind])
    if level.kind == "cells":
        return f"cells ({size} of side {structure.cell_size:g}{' km' if structure.lonlat else ''})"
    if level.kind == "field":
        return f"each species' own field ({size})"
    return f"{level.name} ({size})"


def _slopes_by_level(structure: Structure) -> str:
    """Return which slopes vary, as in "x and w by plot, and x by year". Levels with the same terms stand together."""
    levels: dict[str, list[str]] = {}
    for level in dict.fromkeys(slope.level for slope in structure.slopes):
        terms = joined_by_and([slope.term for slope in structure.slopes if slope.level == level])
        levels.setdefault(terms, []).append(level)
    return ", and of ".join(f"{terms} by {joined_by_and(names)}" for terms, names in levels.items())


def _of_levels(effects: SiteEffects) -> Description:
    """Describe the random effects of the design's levels."""
    structure = effects.community.structure
    levels = [_sized(level, structure) for level in effects.levels if level.kind != "field" and not level.slope]
    if not levels:
        return Description()
    method = f"Each species had random intercepts for {joined_by_and(levels)}."
    details = [
        "The random intercepts were normal, with one standard deviation for each level, which had a half-normal prior "
        f"of scale {effects.prior.level_sd:g}."
    ]
    if effects.linked:
        names = joined_by_and([level.name for level in effects.levels[: effects.linked]])
        details.append(
            f"The units of {names} also had factors of their own, which a matrix for each level turned into site "
            f"scores; the size of that matrix had a half-normal prior of scale {effects.prior.map_sd:g}."
        )
    for level, covariate in structure.found.items():
        if covariate:
            details.append(f"We included {level} because {covariate} was constant within its units.")
    return Description(methods=(method,), details=tuple(details))


def _of_slopes(effects: SiteEffects) -> Description:
    """Describe the slopes that vary among units."""
    structure = effects.community.structure
    if not structure.slopes:
        return Description()
    detail = (
        "The random slopes, of terms scaled to unit variance, were normal and independent of the intercepts, with one "
        f"standard deviation for each term and level, with a half-normal prior of scale {effects.prior.level_sd:g}."
    )
    return Description(
        methods=(f"Each species had random slopes of {_slopes_by_level(structure)}.",), details=(detail,)
    )


def _of_field(effects: SiteEffects) -> Description:
    """Describe the smooth field that each species has of its own."""
    cells = [len(level.units) for level in effects.levels if level.kind == "field"]
    if not cells:
        return Description()
    method = f"Each species had its own spatial field over {cells[0]} cells, with a Matérn correlation of order 3/2."
    detail = (
        f"The fields shared a standard deviation, with a half-normal prior of scale {effects.prior.level_sd:g}, and a "
        f"range, which was uniform on {len(effects.field_ranges)} values between the cells' spacing and extent."
    )
    return Description(methods=(method,), details=(detail,))


def _of_time(effects: SiteEffects) -> Description:
    """Describe how the effects of near times are correlated."""
    if not (time := effects.community.structure.time):
        return Description()
    method = f"The correlation between the effects of {time} fell exponentially with the time between them."
    return Description(methods=(method,), details=("The range in time had a log-normal prior.",))


def _of_space(effects: SiteEffects) -> Description:
    """Describe the spatial fields of the site scores."""
    if not effects.places:
        return Description()
    distance = "chordal distance on a sphere" if effects.community.structure.lonlat else "distance"
    method = (
        f"The factors were spatial Gaussian processes over {counted(len(effects.neighbours), 'place')}, with a nugget "
        f"and a correlation that fell exponentially with {distance}."
    )
    details = (
        f"The Gaussian processes were approximated with {counted(effects.neighbours.shape[1], 'neighbour')} of each "
        "place (Vecchia 1988; Guinness 2018).",
        f"Each factor's spatial share was uniform from 0 to {effects.prior.spatial_cap:g}, and its range was "
        "log-normal, centred between the spacing of the places and half their extent.",
    )
    return Description(methods=(method,), details=details)
