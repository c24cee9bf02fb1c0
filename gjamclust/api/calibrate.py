"""Turn a belief about the number of clusters into a prior."""

from gjamclust.priors import calibration
from gjamclust.priors.partition import PartitionPrior
from gjamclust.settings.declare import Spec
from gjamclust.settings.model import ModelSettings


def calibrate(
    model: str,
    species: int,
    clusters: float | None = None,
    clusters_sd: float | None = None,
    discount: float | None = None,
    atoms: int | None = None,
) -> PartitionPrior:
    """The prior that `fit` would use for this many species, with the exact law of its number of clusters.

    >>> round(calibrate("py_c", species=111, clusters=16).alpha, 4)
    0.4845
    """
    asked = ModelSettings(model=model, clusters=clusters, clusters_sd=clusters_sd, discount=discount, atoms=atoms)
    species = Spec(int, "Number of species.", low=1).checked("species", species)
    return calibration.calibrate(asked.model, species, asked.clusters, asked.clusters_sd, asked.discount, asked.atoms)
