"""Simulation-based calibration of traits, a tree and the scale of V's prior, under the default priors."""

import numpy as np

from gjamclust.models.factor import FactorModel
from gjamclust.models.probit import CONSTANTS
from gjamclust.models.sampler import State
from tests.calibration.ranking import SITES, ranks_under
from tests.models.factor_prior import CASES, small_model
from tests.models.pooled_prior import with_traits_and_tree


def _quantities(_: FactorModel, state: State) -> dict[str, float]:
    return {
        "signal": state["phylo_signal"][0],
        "effect on the intercept": state["trait_effects"][0, 0],
        "effect on the slope": state["trait_effects"][1, 1],
        "mean slope": state["pool_mean"][1],
        "scale": state["pool_scale"][0],
        "own weight": state["own_weights"][2],
        "unknown trait": state["chosen_traits"][1],
        "slope": state["beta"][3, 1],
    }


def ranks(replicates: int, seed: int) -> dict[str, np.ndarray]:
    models = {
        name: small_model(CASES[name], sites=SITES, constants=CONSTANTS, change=with_traits_and_tree)
        for name in ("sdm", "py_c")
    }
    return ranks_under(models, _quantities, replicates, seed)
