"""Put a probit model's draw on the identified scale, in the user's units."""

from typing import NamedTuple

import numpy as np

from gjamclust_kernels.jit import inner
from gjamclust_kernels.probit.observations import SCALED, Observations


class Units(NamedTuple):
    """What takes the sampler's scale back to the user's."""

    terms: np.ndarray
    """(whitened term, user's term): coefficients times this are in the user's units."""
    link_centres: np.ndarray
    link_units: np.ndarray
    """By these each scaled species' link values were standardised."""


class Marginals(NamedTuple):
    """The stored draws that concern each species alone. `scale` and `cutpoints` are empty where no species has any."""

    beta: np.ndarray
    scale: np.ndarray
    cutpoints: np.ndarray


@inner
def record_species(
    out: Marginals,
    draw: int,
    species: int,
    beta: np.ndarray,
    spread: float,
    thresholds: np.ndarray,
    observations: Observations,
    units: Units,
) -> None:
    """Write one species' coefficients, scale and cut points into `out`. Its z has the sd `spread` at a new site."""
    for term in range(units.terms.shape[1]):
        value = 0.0
        for k in range(units.terms.shape[0]):
            value += beta[k] * units.terms[k, term]
        out.beta[draw, species, term] = value / spread
    scale = 1.0
    last = observations.cuts[species] - 1
    scaled = observations.kinds[species] == SCALED
    if scaled:
        scale = units.link_units[species] * spread / thresholds[species, 0]
        out.beta[draw, species, 0] += units.link_centres[species] / scale
    if out.scale.size:
        out.scale[draw, species] = scale
    for cut in range(out.cutpoints.shape[2]):
        out.cutpoints[draw, species, cut] = 0.0 if scaled else thresholds[species, min(cut, last)] / spread
