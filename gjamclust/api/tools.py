"""What needs no data: a prior, and a simulated community."""

from typing import Unpack

from gjamclust import keywords
from gjamclust.priors import calibration
from gjamclust.priors.partition import PartitionPrior
from gjamclust.settings.declare import Spec, takes
from gjamclust.settings.model import ModelSettings
from gjamclust.settings.simulate import CommunitySettings, SimulateSettings
from gjamclust.simulation.tables import Simulation, run_simulation


def calibrate(
    model: str,
    species: int,
    clusters: float | None = None,
    clusters_sd: float | None = None,
    discount: float | None = None,
    atoms: int | None = None,
) -> PartitionPrior:
    """Return the prior that `fit` would use for this many species, with the exact law of its number of clusters.

    >>> round(calibrate("py_c", species=111, clusters=16).alpha, 4)
    0.4845
    """
    asked = ModelSettings(model=model, clusters=clusters, clusters_sd=clusters_sd, discount=discount, atoms=atoms)
    species = Spec(int, "Number of species.", low=1).checked("species", species)
    return calibration.calibrate(asked.model, species, asked.clusters, asked.clusters_sd, asked.discount, asked.atoms)


@takes(CommunitySettings, SimulateSettings)
def simulate(
    sites: int | None = None, species: int | None = None, **settings: Unpack["keywords.Simulate"]
) -> Simulation:
    """Simulate a community from the probit model or, with `model="markov"`, a Markov network.

    The keywords are the options of `gjamclust simulate`. Files are written only if `out` names a folder.
    """
    return run_simulation({"sites": sites, "species": species, **settings})
