"""The probit models, and which of them a user's settings ask for."""

import dataclasses

from gjamclust.data.community import Community
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import Structure
from gjamclust.errors import InputError
from gjamclust.models.count_power import count_link
from gjamclust.models.factor import FactorModel
from gjamclust.models.matrix import FiedlerModel, FullModel
from gjamclust.record import Record
from gjamclust.settings.model import ModelSettings
from gjamclust.wording import warn

Probit = FactorModel | FullModel | FiedlerModel
PROBIT: dict[str, type[Probit]] = {model.kind: model for model in (FactorModel, FullModel, FiedlerModel)}


def build(community: Community, settings: ModelSettings, quiet: bool = False) -> Probit:
    """Return the model that the settings ask for, with their defaults filled in.

    `quiet` is for a part of a community that has had its warnings.
    """
    kind = PROBIT.get(settings.model, FactorModel)
    structure = community.structure
    if structure and kind is not FactorModel:
        raise _refusal(structure, settings.model)
    if settings.model == "sdm" and structure.coordinates and not structure.cell_size and not quiet:
        warn("--model sdm has no factors, so --coordinates does nothing without --cell-size.")
    if not ResponseTypes(community.responses).counted.any() and isinstance(settings.count_power, float) and not quiet:
        warn("--count-power does nothing, as no species is fitted as a count.")
    community = dataclasses.replace(community, count_link=count_link(community, settings.count_power))
    return kind.build(community, dataclasses.replace(settings, count_power=community.count_power))


def _refusal(structure: Structure, model: str) -> InputError:
    """Return the error for a model that takes sites as independent, where the survey has a design."""
    cause = f"--model {model} takes the sites as independent"
    remedy = "Choose a model with factors, such as lvm, or"
    if structure.found and not (structure.time or structure.coordinates):
        level, covariate = next(iter(structure.found.items()))
        return InputError(
            f"{cause}, but {covariate} is constant within each {level}, so its intervals would be too narrow. "
            f"{remedy} pass --site-groups none to go on regardless."
        )
    return InputError(f"{cause}, so it has no groups, --time or --coordinates. {remedy} leave these out.")


def restore(kind: str, record: Record) -> Probit:
    """Return the model of a stored run."""
    return PROBIT[kind].from_record(record)
