"""The probit models, and which of them a user's settings ask for."""

import dataclasses

from gjamclust.data.community import Community
from gjamclust.data.hurdle import with_hurdles
from gjamclust.data.reading.search import as_independent
from gjamclust.data.responses import ResponseTypes
from gjamclust.data.sites import Structure
from gjamclust.errors import InputError
from gjamclust.models.count_power import count_link
from gjamclust.models.factor import FactorModel
from gjamclust.models.matrix import FiedlerModel, FullModel
from gjamclust.record import Record
from gjamclust.settings.model import ModelSettings
from gjamclust.wording import tell, warn

Probit = FactorModel | FullModel | FiedlerModel
PROBIT: dict[str, type[Probit]] = {model.kind: model for model in (FactorModel, FullModel, FiedlerModel)}


def build(community: Community, settings: ModelSettings, quiet: bool = False) -> Probit:
    """Return the model that the settings ask for, with their defaults filled in.

    `quiet` is for a part of a community that has had its warnings.
    """
    kind = PROBIT.get(settings.model, FactorModel)
    if community.fitted_sites.visits and kind is not FactorModel:
        raise InputError(
            f"--model {settings.model} takes detection as perfect. For visits, choose another, such as lvm."
        )
    structure = community.structure
    if structure and kind is not FactorModel:
        _refuse_site_effects(structure, settings.model)
        community = as_independent(community)
        if not quiet:
            tell(f"--model {settings.model} takes the sites as independent, so it has none of these site effects.")
    elif (
        settings.model == "sdm" and structure.coordinates and not (structure.cell_size or structure.own_field or quiet)
    ):
        warn("--model sdm has no factors, so --coordinates does nothing with --cell-size none.")
    if not ResponseTypes(community.responses).counted.any() and isinstance(settings.count_power, float) and not quiet:
        warn("--count-power does nothing, as no species is fitted as a count.")
    community = dataclasses.replace(community, count_link=count_link(community, settings.count_power))
    zeros = None
    if any(response.amount_row for response in ResponseTypes(community.responses)):
        zeros = settings.zeros or ("hurdle" if kind is FactorModel else "censored")
        if zeros == "hurdle" and (community.values != 0).all() and not quiet:
            warn("No species is ever absent. Read the results with --part amount, or fit the logs as continuous.")
    elif settings.zeros and not quiet:
        warn("--zeros does nothing, as no species is fitted as an abundance, a fraction or a percentage.")
    community = with_hurdles(community) if zeros == "hurdle" else dataclasses.replace(community, hurdle_species=())
    return kind.build(community, dataclasses.replace(settings, count_power=community.count_power, zeros=zeros))


def _refuse_site_effects(structure: Structure, model: str) -> None:
    """Refuse, for a model that takes sites as independent, a site effect that was asked for or is beyond doubt."""
    cause = f"--model {model} takes the sites as independent"
    remedy = "Choose a model with factors, such as lvm, or"
    axes = {name for name in ("time", "coordinates") if getattr(structure, name)}
    if set(structure.groups).difference(structure.found) or axes.difference(structure.unasked):
        raise InputError(f"{cause}, so it has no --site-groups, --time or --coordinates. {remedy} leave these out.")
    for level, covariate in structure.found.items():
        if covariate:
            raise InputError(
                f"{cause}, but {covariate} is constant within each {level}, so its intervals would be too narrow. "
                f"{remedy} pass --site-groups none to go on regardless."
            )


def restore(kind: str, record: Record) -> Probit:
    """Return the model of a stored run."""
    return PROBIT[kind].from_record(record)
