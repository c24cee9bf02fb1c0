"""The response types. Under each, an observation is an interval, or a value, of a latent normal z.

z is on the correlation scale, so that z ~ N(x'beta, 1) at a new site.

- A type with classes cuts z. The k-th class that a species shows holds the z between its cut points k - 1 and k.
  Its first cut point is 0.
- A scaled type multiplies z by the species' scale. The product is the link, on which `link_bounds` places a value.

All that differs between types is in their classes below. Other code asks for a property, and never compares a name.
"""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit

from gjamclust.data.counts import LOG, CountLink

Ends = tuple[np.ndarray, np.ndarray]
"""The lower and the upper end of each observation."""
SQUEEZE = 0.975
"""Under a hurdle, a fraction is multiplied by this before its logit is taken, so that full cover has a finite one."""


class ResponseType(abc.ABC):
    """What a species' values may be, and how they stand for z."""

    name: str
    kernel_code: int
    """Its number in the kernels of expectations."""
    lowest: float = 0
    highest: float
    allowed: str
    """The values that it takes, in words."""
    scaled = False
    """Whether each species has a scale, in place of cut points."""
    discrete = False
    """Whether the values are whole, so that each has a probability and none a density."""
    has_presences = True
    """Whether a value above 0 means present, and 0 absent."""
    present_above_zero = True
    """Whether a species is present just where z > 0, whatever its scale."""
    binary = False
    """Whether a value says no more than present or absent."""
    graded = False
    """Whether the data say which classes a species has."""
    counted = False
    """Whether the effort and the link of counts apply."""
    additive = False
    """Whether the values are amounts, which can be added up over species."""
    divisor = 1.0
    """The values are divided by it as they are read."""
    amount_row = ""
    """The type of the second latent row that a hurdle gives it, if it can have one."""

    @property
    def fitted_name(self) -> str:
        """The name of the type that the values have once they are read."""
        return self.name

    def classes(self, values: np.ndarray) -> np.ndarray:
        """Return the classes of a species with these values. Unless the type is graded, they are 0 and 1."""
        return np.array([0.0, 1.0])

    def ceiling(self, values: np.ndarray, effort: np.ndarray | None, count_link: CountLink) -> float:
        """Return the link beyond which a species with these values grows linearly. Only counts have a finite one."""
        return np.inf

    def is_exact(self, value: float) -> bool:
        """Return whether this value fixes z, rather than an interval of it."""
        return False

    @abc.abstractmethod
    def bounds(self, values: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: int) -> Ends:
        """Return the ends of one fitted species' values: links if the type is scaled, else indices into its edges."""

    @abc.abstractmethod
    def observe(
        self, link: np.ndarray, edges: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: np.ndarray
    ) -> np.ndarray:
        """Return the values of the fitted species at these positions, given `link` (draw, site, species).

        The link of a type with classes is z itself, and `edges` (draw, species, edge) cuts it.
        """


class Ordinal(ResponseType):
    """Ordered classes."""

    name = "ordinal"
    kernel_code = 1
    highest = 1e6
    allowed = "a whole number from 0 up"
    discrete = True
    graded = True

    def classes(self, values: np.ndarray) -> np.ndarray:
        """Return the classes that are seen, and at least two."""
        seen = np.unique(values[~np.isnan(values)]).astype(np.float64)
        if seen.size > 1:
            return seen
        return np.array([0.0, seen.max(initial=1.0)])

    def bounds(self, values: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: int) -> Ends:
        """Return the edges around each value's class. An unfitted class is the nearest, but no presence becomes 0."""
        classes = fitted.classes[species, : fitted.class_counts[species]]
        rank = np.searchsorted((classes[1:] + classes[:-1]) / 2, values)
        if classes[0] == 0:
            rank[(values > 0) & (rank == 0)] = 1
        missing = np.isnan(values)
        return np.where(missing, 0, rank), np.where(missing, len(classes), rank + 1)

    def observe(
        self, link: np.ndarray, edges: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: np.ndarray
    ) -> np.ndarray:
        cuts_passed = sum(link > edges[:, None, :, cut] for cut in range(1, edges.shape[-1] - 1))
        return fitted.classes[species, cuts_passed]


class Presence(Ordinal):
    """The two classes 0 and 1, whichever of them are seen."""

    name = "presence"
    kernel_code = 0
    highest = 1
    allowed = "0 or 1"
    binary = True
    graded = False

    def classes(self, values: np.ndarray) -> np.ndarray:
        return np.array([0.0, 1.0])


class Scaled(ResponseType):
    """The link itself, but censored at and below `floor`, and at and above `top`."""

    scaled = True
    floor = -np.inf
    top = np.inf

    def is_exact(self, value: float) -> bool:
        return bool(self.floor < value < self.top)

    def link_bounds(self, values: np.ndarray, effort: np.ndarray | None, count_link: CountLink = LOG) -> Ends:
        """Return the links that give each of one species' values. Equal ends are exact, and NaN allows any link."""
        values = values.astype(np.float64)
        return np.where(values > self.floor, values, -np.inf), np.where(values < self.top, values, np.inf)

    def bounds(self, values: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: int) -> Ends:
        return self.link_bounds(values, effort)

    def observe(
        self, link: np.ndarray, edges: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: np.ndarray
    ) -> np.ndarray:
        return np.clip(link, self.floor, self.top)


class Continuous(Scaled):
    """A measurement of either sign, in which 0 is nothing special."""

    name = "continuous"
    kernel_code = 3
    lowest = -1e30
    highest = 1e30
    allowed = "finite, and within 1e30 of 0"
    has_presences = False
    present_above_zero = False


class LogitCover(Continuous):
    """The link of a fraction under a hurdle, censored at full cover. No user names this type."""

    name = "logit_cover"
    top = float(logit(SQUEEZE))


class Abundance(Scaled):
    """An amount such as biomass, censored at 0."""

    name = "abundance"
    kernel_code = 4
    highest = 1e30
    allowed = "from 0 to 1e30"
    additive = True
    amount_row = Continuous.name
    floor = 0.0


class Fraction(Scaled):
    """A share such as cover, censored at 0 and at 1."""

    name = "fraction"
    kernel_code = 5
    highest = 1
    allowed = "from 0 to 1"
    additive = True
    amount_row = LogitCover.name
    floor = 0.0
    top = 1.0


class Percent(Fraction):
    """A fraction that is written times 100. No fitted species has this type."""

    name = "percent"
    fitted_name = Fraction.name
    highest = 100
    allowed = "from 0 to 100"
    divisor = 100.0


class Count(Scaled):
    """The effort times a rate, rounded to a whole number. The link is a power of the rate: see `CountLink`.

    With the log, the rate is exp(link) up to a ceiling, the species' largest observed rate, and the tangent line
    beyond. No fitted count lies above the ceiling, so the posterior is that of a log link, but the mean is not ruled
    by a lognormal tail that nobody saw.
    """

    name = "count"
    kernel_code = 2
    highest = 1e12
    allowed = "a whole number from 0 to 1e12"
    discrete = True
    present_above_zero = False
    counted = True
    additive = True

    def is_exact(self, value: float) -> bool:
        return False

    def link_bounds(self, values: np.ndarray, effort: np.ndarray | None, count_link: CountLink = LOG) -> Ends:
        low, high = count_link.bounds(values.astype(np.float64), effort)
        return low, np.where(np.isnan(values), np.inf, high)

    def ceiling(self, values: np.ndarray, effort: np.ndarray | None, count_link: CountLink) -> float:
        if count_link.power:
            return np.inf
        tops = self.link_bounds(values, effort)[1]
        tops = tops[np.isfinite(tops)]
        return float(tops.max()) if tops.size else 0.0

    def bounds(self, values: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: int) -> Ends:
        ends = np.array(self.link_bounds(values, effort, fitted.count_link.take(species)))
        ceiling = fitted.ceilings[species]
        beyond = ends > ceiling
        ends[beyond] = ceiling + np.expm1(ends[beyond] - ceiling)
        return ends[0], ends[1]

    def observe(
        self, link: np.ndarray, edges: np.ndarray, effort: np.ndarray | None, fitted: "Responses", species: np.ndarray
    ) -> np.ndarray:
        ceiling = fitted.ceilings[species]
        rate = fitted.count_link.take(species).rate(np.minimum(link, ceiling))
        rate *= 1.0 + np.maximum(link - ceiling, 0.0)
        if effort is not None:
            rate = rate * effort[:, None]
        return np.asarray(np.rint(rate))


TYPES: dict[str, ResponseType] = {
    kind.name: kind for kind in (Presence(), Ordinal(), Count(), Fraction(), Percent(), Abundance(), Continuous())
}
"""Every type that a user can name, from the fewest values allowed to the most."""
_ROW_TYPES = TYPES | {LogitCover.name: LogitCover()}


@dataclass(frozen=True, eq=False)
class ResponseTypes:
    """The types of some species, in their order. Each property is that of `ResponseType`, for all species at once."""

    names: Sequence[str]

    def __iter__(self) -> Iterator[ResponseType]:
        return (_ROW_TYPES[name] for name in self.names)

    def __getitem__(self, species: int) -> ResponseType:
        return _ROW_TYPES[self.names[species]]

    @property
    def kernel_codes(self) -> np.ndarray:
        return np.array([kind.kernel_code for kind in self])

    @cached_property
    def scaled(self) -> np.ndarray:
        return np.array([kind.scaled for kind in self], bool)

    @cached_property
    def discrete(self) -> np.ndarray:
        return np.array([kind.discrete for kind in self], bool)

    @cached_property
    def has_presences(self) -> np.ndarray:
        return np.array([kind.has_presences for kind in self], bool)

    @cached_property
    def binary(self) -> np.ndarray:
        return np.array([kind.binary for kind in self], bool)

    @cached_property
    def graded(self) -> np.ndarray:
        return np.array([kind.graded for kind in self], bool)

    @cached_property
    def counted(self) -> np.ndarray:
        return np.array([kind.counted for kind in self], bool)


@dataclass(frozen=True, eq=False)
class Responses(ResponseTypes):
    """The types of the fitted species, with what the fitted data fix of each. It goes between observations and z."""

    classes: np.ndarray
    """Species by classes, with the last repeated to fill the row. A scaled species has 0 and 1."""
    class_counts: np.ndarray
    ceilings: np.ndarray
    """The link of a count species beyond which its rate grows linearly. Infinite unless the link is the log."""
    count_link: CountLink = LOG

    @classmethod
    def fitted(cls, names: Sequence[str], values: np.ndarray, effort: np.ndarray | None, count_link: CountLink) -> Self:
        """Return the responses of species with these types and fitted values (site, species)."""
        columns = list(zip(ResponseTypes(names), values.T, strict=True))
        classes = [kind.classes(column) for kind, column in columns]
        ceilings = np.array([kind.ceiling(column, effort, count_link) for kind, column in columns])
        counts = np.array([len(own) for own in classes])
        padded = np.array([np.pad(own, (0, counts.max() - len(own)), "edge") for own in classes])
        return cls(names, padded, counts, ceilings, count_link)

    @property
    def rows(self) -> "Responses":
        """The responses of the latent rows. Without a hurdle, each species has one."""
        return self

    def row_values(self, values: np.ndarray) -> np.ndarray:
        """Return the values (site, species) as those of the latent rows."""
        return values

    def bounds(self, values: np.ndarray, effort: np.ndarray | None) -> Ends:
        """Return the ends of values (site, species): links for a scaled species, else indices into its `edges`."""
        missing = np.isnan(values)
        low = np.where(missing, 0.0, values > 0)  # All presences at once, which is far quicker than one by one.
        high = np.where(missing, self.class_counts, low + 1.0)
        for j in np.flatnonzero(~self.binary).tolist():
            low[:, j], high[:, j] = self[j].bounds(values[:, j], effort, self, j)
        return low, high

    def presence_thresholds(self, effort: np.ndarray) -> np.ndarray:
        """Return the link above which each species is present, by site and species. It is -inf without a class 0."""
        ones = np.broadcast_to(1.0, (len(effort), len(self.names)))
        thresholds = np.where(self.counted, self.bounds(ones, effort)[0], 0.0)
        return np.where(self.classes[:, 0] > 0, -np.inf, thresholds)

    def edges(self, cutpoints: np.ndarray) -> np.ndarray:
        """Return the cut points (..., species, cut) with -inf in front, and inf from each species' last class on."""
        edges = np.full((*cutpoints.shape[:-1], self.classes.shape[1] + 1), np.inf)
        edges[..., 0] = -np.inf
        edges[..., 1:-1] = cutpoints[..., : edges.shape[-1] - 2]
        return np.where(np.arange(edges.shape[-1]) < self.class_counts[:, None], edges, np.inf)

    def observe(
        self, latent: np.ndarray, scale: np.ndarray, edges: np.ndarray, effort: np.ndarray | None
    ) -> np.ndarray:
        """Return the observations that z (draw, site, species) stands for, under each draw's scales and edges."""
        values = (latent > 0).astype(np.float64)  # All presences at once.
        for name in dict.fromkeys(self.names):
            kind = _ROW_TYPES[name]
            if kind.binary:
                continue
            species = np.flatnonzero(np.array(self.names) == name)
            link = latent[..., species]
            if kind.scaled:
                link = link * scale[:, None, species]
            values[..., species] = kind.observe(link, edges[:, species], effort, self, species)
        return values
