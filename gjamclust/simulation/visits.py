"""Repeated visits to a simulated community, on which a species that is there may be missed."""

import dataclasses

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gjamclust.data.community import Community
from gjamclust.data.visits import UNSEEN, UNSOUGHT, Visits
from gjamclust.formula.formula import Formula
from gjamclust.settings.simulate import CommunitySettings
from gjamclust.tables.table import Table

VISIT, OF_VISITS, OF_SITES = "visit", "w1", "w2"
"""The column of the visits, and the two covariates of detection. The second is constant within a site."""
_INTERCEPT_SD = 0.25
_SLOPE_SD = 0.3


def draw_visits(
    community: Community, settings: CommunitySettings, random: np.random.Generator
) -> tuple[Community, np.ndarray]:
    """Return what visits find of a community of presences, and the coefficients of detection as species by terms."""
    assert settings.visits
    sites, species = community.values.shape
    covariates = random.standard_normal((sites, settings.visits, 2)).round(4)
    covariates[:, :, 1] = covariates[:, :1, 1]
    labels = tuple(np.repeat(community.sites, settings.visits).tolist())
    table = Table("the simulated visits", "site", labels, (OF_VISITS, OF_SITES), covariates.reshape(-1, 2))
    formula = Formula.fit(f"{OF_VISITS} + {OF_SITES}", table)
    design = formula.design(table).reshape(sites, settings.visits, -1)

    alpha = random.normal(0.0, _SLOPE_SD, (species, len(formula.terms)))
    alpha[:, 0] = random.normal(ndtri(settings.detection), _INTERCEPT_SD, species)
    codes = np.empty((sites, settings.visits, species), np.int8)
    for visit in range(settings.visits):
        seen = (design[:, visit] @ alpha.T > random.standard_normal((sites, species))) & (community.values > 0)
        codes[:, visit] = np.where(np.isnan(community.values), UNSOUGHT, UNSEEN + seen)

    visits = Visits(codes, design, formula.terms, formula.to_record())
    fitted = dataclasses.replace(community.fitted_sites, visits=visits)
    return dataclasses.replace(community, fitted_sites=fitted, values=visits.values), alpha


def visit_tables(community: Community, visits: Visits) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Return the detections and the table of the visits, each with a row for a visit, and the sites' covariate."""
    _, count, species = visits.codes.shape
    index = pd.MultiIndex.from_product([community.sites, range(1, count + 1)], names=["site", VISIT])
    values = visits.codes.reshape(-1, species) - np.int8(UNSEEN)
    detections = pd.DataFrame(values, index, list(community.species))
    covariates = pd.DataFrame({OF_VISITS: visits.design[:, :, 1].ravel()}, index)
    of_sites = pd.Series(visits.design[:, 0, 2], community.sites, name=OF_SITES)
    return detections.where(values >= 0).reset_index(VISIT), covariates.reset_index(VISIT), of_sites
