"""Simulation-based calibration of the factor models, under their default priors."""

import functools

import numpy as np

from gjamclust.models.factor import FactorModel
from gjamclust.models.probit import CONSTANTS
from gjamclust.models.sampler import State
from tests.calibration.ranking import SITES, ranks_under
from tests.models.detection_prior import visited
from tests.models.factor_prior import CASES, MIXED, small_model
from tests.models.site_effect_prior import structured


def _quantities(model: FactorModel, state: State) -> dict[str, float]:
    """On the correlation scale, as a draw is stored."""
    loadings = state["loadings"]
    maps = state.get("level_map", np.zeros((0, model.factors, model.factors)))
    sds = state.get("level_sd", np.zeros(0))
    total = np.hstack([loadings, *(loadings @ maps.mT)])
    variances = 1 + np.sum(sds**2) + np.sum(total**2, axis=1)
    spread = np.sqrt(variances)[:, None]
    beta = (state["beta"] + loadings @ state["trends"]) @ model.data.units.terms / spread
    values = {"intercept": beta[0, 0], "slope": beta[2, 1], "largest slope": np.abs(beta[:, 1]).max()}
    values |= {"mean slope": state["pool_mean"][1], "scale of V": state["pool_scale"][0]}
    values["intercept's scale of V"] = state["pool_intercept_scale"][0]
    if model.factors:
        values["correlation"] = total[1] @ total[4] / np.sqrt(variances[1] * variances[4])
        values["shared variance"] = total[3] @ total[3] / variances[3]
    if model.amounts:
        values |= {"amount's intercept": beta[-1, 0], "amount's slope": beta[-2, 1]}
        values["amount's scale"] = spread[-1, 0] / state["thresholds"][-1, 0]
        values["correlation of the parts"] = total[5] @ total[-1] / np.sqrt(variances[5] * variances[-1])
        values |= {
            "amounts' mean slope": state["amount_pool_mean"][1],
            "amounts' scale of V": state["amount_pool_scale"][0],
        }
    if model.detection:
        alpha = state["detection"]
        values |= {"detection's intercept": alpha[0, 0], "detection's slope": alpha[2, 1]}
        values["probit of occupancy plus that of detection"] = beta[1, 0] + alpha[1, 0]
        values["detection's mean intercept"] = state["detection_pool_mean"][0]
        values["detection's scale of V"] = state["detection_pool_scale"][0]
    if model.prior:
        values["clusters"] = len(set(state["labels"]) - {-1})
        values["null species"] = np.sum(state["labels"] < 0)
    values |= {name: state[name][0] for name in ("scatter", "atom_scale", "time_range") if name in model.variables}
    for number, level in enumerate(model.coords.get("level", ())):
        values[f"sd of {level}"] = sds[number]
        if model.site_effects and number < model.site_effects.linked:  # The others have no factors, and so no kappa.
            values[f"kappa of {level}"] = state["level_map_sd"][number]
        values[f"share of {level}"] = np.mean(
            (np.sum((maps[number] @ loadings.T) ** 2, axis=0) + sds[number] ** 2) / variances
        )
    if "field_range" in model.variables:
        values["field range"] = state["field_choice"][0]
    if "spatial_share" in model.variables:
        shares = state["factor_spatial_share"] * np.mean((loadings / spread) ** 2, axis=0)
        values["spatial share"] = shares.sum()
        values["spatial range"] = np.exp(np.average(np.log(state["factor_spatial_range"]), weights=shares))
    return values


def ranks(replicates: int, seed: int) -> dict[str, np.ndarray]:
    models = {name: small_model(settings, sites=SITES, constants=CONSTANTS) for name, settings in CASES.items()}
    models["py_c, all responses"] = small_model(CASES["py_c"], MIXED, SITES, CONSTANTS)
    models["py_c, hurdles"] = small_model(CASES["py_c"] | {"zeros": "hurdle"}, MIXED, SITES, CONSTANTS)
    models["py_c, visits"] = small_model(CASES["py_c"], sites=SITES, constants=CONSTANTS, change=visited)
    models["py_c, levels and space"] = small_model(CASES["py_c"], sites=SITES, constants=CONSTANTS, change=structured)
    everything = functools.partial(structured, field=True, slopes=[("plot", 1), ("year", 1)])
    models["lvm, slopes and field"] = small_model(CASES["lvm"], sites=SITES, constants=CONSTANTS, change=everything)
    return ranks_under(models, _quantities, replicates, seed)
