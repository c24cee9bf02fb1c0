"""The coefficients as tables: for each unit of a term, or standardised to depend on neither its zero nor its unit."""

import numpy as np
import pandas as pd

from gjamclust.data.community import Community
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.posterior.draws import COLUMNS, Draws, summarise_variable


def coefficients(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return a row for each species and term, with the mean, sd, interval and p_positive of its coefficient."""
    index = pd.MultiIndex.from_product([community.species, community.terms], names=["species", "term"])
    return pd.DataFrame(summarise_variable(draws, "beta", probability), index, COLUMNS)


def standardised_coefficients(community: Community, draws: Draws, probability: float) -> pd.DataFrame:
    """Return the table of `coefficients` for one standard deviation of each term, without the intercept."""
    if len(community.terms) == 1:
        raise InputError("The run has no covariates, so there are no standardised coefficients.")
    index = pd.MultiIndex.from_product([community.species, community.terms[1:]], names=["species", "term"])
    change = standardising(Formula.from_record(community.formula), community.design)
    return pd.DataFrame(summarise_variable(draws, "beta", probability, change), index, COLUMNS)


def beyond_simpler_terms(formula: Formula, design: np.ndarray) -> np.ndarray:
    """Return the change of basis of the centred design that leaves each term what simpler ones cannot give.

    Those simpler than an interaction are the terms of its own covariates. A square has the earlier terms of its
    covariate too. The levels of a category stay as they are.
    """
    used = [set(names) for names in formula.term_covariates]
    centred = design - design.mean(axis=0)
    change, sizes = np.eye(len(used)), np.linalg.norm(centred, axis=0)
    for term, names in enumerate(used):
        simpler = [other for other, part in enumerate(used) if part and part < names]
        if names.isdisjoint(formula.levels):
            simpler += [other for other in range(term) if used[other] == names]
        if simpler:
            slopes = np.linalg.lstsq(centred[:, simpler] / sizes[simpler], centred[:, term])[0]
            change[simpler, term] = -slopes / sizes[simpler]
    return change


def standardising(formula: Formula, design: np.ndarray) -> np.ndarray:
    """Return the matrix that standardises a row of coefficients, multiplying from the right. It drops the intercept.

    The unit of a term is the standard deviation, over the rows of the design, of what it adds to simpler terms.
    """
    change = beyond_simpler_terms(formula, design)
    units = (design @ change).std(axis=0)
    return np.asarray((np.linalg.inv(change).T * units)[:, 1:])
