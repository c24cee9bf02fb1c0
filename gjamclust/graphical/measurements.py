"""A user's table of continuous variables, checked for the graphical model."""

import dataclasses
import logging
import os
from typing import Any, NamedTuple

import numpy as np

from gjamclust.data.reading.codes import code_message, first_code
from gjamclust.errors import InputError
from gjamclust.settings.networks import MAX_VARIABLES, GraphSettings
from gjamclust.tables.labels import listed, names_sites
from gjamclust.tables.reader import read_chunks
from gjamclust.tables.table import Table
from gjamclust.wording import warn

log = logging.getLogger(__name__)

MIN_ROWS = 3


class Measurements(NamedTuple):
    name: str
    variables: tuple[str, ...]
    values: np.ndarray


def _starts_with_variable(table: Table, settings: GraphSettings) -> bool:
    """Return whether the column that the reader took for labels is a variable. Where in doubt, tell the user."""
    heading = table.heading
    if settings.first_column == "variable" and not heading:
        raise InputError(f"{table.name}: the first column has no name, so it cannot be a variable. Name it.")
    if settings.first_column:
        return settings.first_column == "variable"
    if settings.columns is not None:
        return heading in settings.columns
    if not heading or names_sites(heading) or not table.keyed_by(None).is_numeric(heading):
        return False
    whole = all(text.isdecimal() for text in table.labels)
    if whole and (np.diff([float(text) for text in table.labels]) == 1).all():
        remedy = "If it is a variable, pass --first-column variable."
        warn(f"{table.name}: the first column, {heading!r}, counts up by one and is taken as labels. {remedy}")
        return False
    say = warn if whole else log.info
    say(f"{table.name}: the first column, {heading!r}, is a variable. If it holds labels, pass --first-column labels.")
    return True


def _numbers(table: Table, variables: tuple[str, ...]) -> np.ndarray:
    """Return these columns of a table as an array, or refuse a cell that is missing or no finite number."""
    columns = []
    for variable in variables:
        columns.append(table.finite(variable, " To leave a column out, list the others in --columns.", 1e100))
        table.refuse_missing(variable, np.isnan(columns[-1]), "Fill it in or remove the row.")
    return np.column_stack(columns)


def _warn_if_collinear(name: str, variables: tuple[str, ...], values: np.ndarray) -> None:
    """Warn of columns that follow exactly from others, unless too few rows make them all do so."""
    spectrum, axes = np.linalg.eigh(np.corrcoef(values.T))
    tied = (axes[:, spectrum < 1e-9] ** 2).sum(axis=1) > 1e-6
    if len(values) > len(variables) and tied.any():
        warn(
            f"{name}: some columns follow exactly from others: {listed(np.array(variables, object)[tied])}. "
            "Their precision is bounded by the prior alone, and their partial correlations say little. Leave one out."
        )


def load_measurements(source: Any, settings: GraphSettings) -> Measurements:
    """Read a file, DataFrame or array of continuous variables, and refuse one that the model cannot take."""
    parts: list[np.ndarray] = []
    labels: list[str] = []
    for table in read_chunks(source, "data"):
        if not parts:
            unlabelled = isinstance(source, str | os.PathLike) and _starts_with_variable(table, settings)
        if unlabelled:
            table = table.keyed_by(None, len(labels) + 1)
        variables = tuple(dict.fromkeys(settings.columns)) if settings.columns else table.columns
        if not 2 <= len(variables) <= MAX_VARIABLES:
            raise InputError(
                f"{table.name}: the graphical model takes from 2 to {MAX_VARIABLES} variables, one in each column, "
                f"not {len(variables):,}. Choose them with --columns."
            )
        parts.append(_numbers(table, variables))
        labels += table.labels
    if len(labels) < MIN_ROWS:
        raise InputError(f"{table.name}: the graphical model needs at least {MIN_ROWS} rows, not {len(labels)}.")
    values = np.concatenate(parts)
    constant = np.ptp(values, axis=0) <= np.maximum(1e-14 * np.abs(values).max(axis=0), 1e-100)
    if constant.any():
        raise InputError(
            f"{table.name}: a constant column has no correlations: {listed(np.array(variables, object)[constant])}. "
            "Remove it, or list the others in --columns."
        )
    for variable, column in () if settings.keep_extremes else zip(variables, values.T, strict=True):
        if (row := first_code(column)) is not None:
            place = dataclasses.replace(table, labels=labels).place(row, variable)
            raise InputError(code_message(place, column[row], "remove the row"))
    _warn_if_collinear(table.name, variables, values)
    return Measurements(table.name, variables, values)
