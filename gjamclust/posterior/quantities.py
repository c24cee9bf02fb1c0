"""Which numbers of a run are diagnosed, and what they are called."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gjamclust.models.sampler import Variable
from gjamclust.record import Record

_PAIRS_PER_SPECIES = 5
_SUBJECTS = ("species", "variable")
LOADINGS = ("loadings", "amount_loadings")
"""These can rotate freely, so only the correlations that they give are diagnosed."""


def chosen_pairs(species: int) -> np.ndarray:
    """Return the pairs to diagnose, as two rows of species: all if they are few, else ten for each species."""
    reach = (species - 1) // 2
    if species - 1 <= 2 * _PAIRS_PER_SPECIES:
        return np.array(np.triu_indices(species, 1), np.int64)
    gaps = 1 + np.arange(_PAIRS_PER_SPECIES) * (reach - 1) // (_PAIRS_PER_SPECIES - 1)
    first = np.repeat(np.arange(species, dtype=np.int64), _PAIRS_PER_SPECIES)
    return np.sort([first, (first + np.tile(gaps, species)) % species], axis=0)


@dataclass(frozen=True, eq=False)
class Quantities:
    """The diagnosed numbers of one variable: all its cells, or the chosen pairs of species."""

    variable: str
    title: str
    axes: tuple[Sequence[str], ...]
    """The labels along each dimension. For pairs, the species alone."""
    pairs: np.ndarray | None = None
    species_axes: tuple[int, ...] = ()
    loose: bool = False
    """Whether the looser limits suffice."""

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes)) if self.pairs is None else self.pairs.shape[1]

    @property
    def columns(self) -> np.ndarray:
        """Where the pairs lie in the upper triangle, row by row."""
        assert self.pairs is not None
        first, second = self.pairs
        return first * (2 * len(self.axes[0]) - first - 3) // 2 + second - 1

    def labels(self, index: int) -> list[str]:
        """Return the labels of the quantity at this position, such as its species and its term."""
        if self.pairs is not None:
            return [self.axes[0][species] for species in self.pairs[:, index]]
        places = np.unravel_index(index, [len(axis) for axis in self.axes]) if self.axes else ()
        return [axis[int(place)] for axis, place in zip(self.axes, places, strict=True)]

    def species(self, index: int) -> list[str]:
        """Return the species that the quantity at this position belongs to: none, one or a pair."""
        labels = self.labels(index)
        return labels if self.pairs is not None else [labels[axis] for axis in self.species_axes]


def quantities_of(
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, Sequence[str]],
    titles: Mapping[str, str] | None = None,
    loose: Collection[str] = (),
) -> list[Quantities]:
    """Return the quantities of each variable in `dims`, which names its dimensions. Empty variables are left out."""
    subject = next((coords[name] for name in _SUBJECTS if name in coords), ())
    found = []
    for variable, names in dims.items():
        title = (titles or {}).get(variable, variable.replace("_", " "))
        axes = tuple(coords[name] for name in names)
        triangle = tuple(names) == ("pair",) and 2 * len(axes[0]) == len(subject) * (len(subject) - 1)
        if variable in LOADINGS or triangle:
            found.append(Quantities(variable, title, (subject,), chosen_pairs(len(subject)), loose=variable in loose))
        else:
            species_axes = tuple(axis for axis, name in enumerate(names) if name in _SUBJECTS)
            found.append(Quantities(variable, title, axes, None, species_axes, variable in loose))
    return [quantities for quantities in found if quantities.size]


def diagnosis(variables: Mapping[str, Variable]) -> Record:
    """Return the entries of a run's header that say which variables are diagnosed, and how."""
    diagnosed = {name: one for name, one in variables.items() if one.limits and not one.statistic}
    return {
        "diagnosed": list(diagnosed),
        "titles": {name: one.title for name, one in diagnosed.items() if one.title},
        "loose": [name for name, one in diagnosed.items() if one.limits == "loose"],
    }


def stored_quantities(header: Record, coords: Mapping[str, Sequence[str]]) -> list[Quantities]:
    """Return the quantities that a run diagnoses, from its header."""
    dims = {name: header["variables"][name]["dims"] for name in header["diagnosed"]}
    return quantities_of(dims, coords, header["titles"], header["loose"])
