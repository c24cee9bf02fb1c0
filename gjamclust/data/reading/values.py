"""Which response type each species has, and whether its values suit that type."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gjamclust.data.reading import codes
from gjamclust.data.reading.codes import code_message, first_code
from gjamclust.data.reading.occurrences import Occurrences, compact
from gjamclust.data.responses import TYPES, ResponseTypes
from gjamclust.errors import InputError
from gjamclust.settings.data import WRITTEN_RESPONSES
from gjamclust.tables.reader import read_keyed
from gjamclust.wording import counted

MAX_CLASSES = 30
_TYPES = ", ".join(WRITTEN_RESPONSES)


def row_blocks(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield views of a few rows with the number of the first, so that no temporary is as large as the table."""
    size = max((1 << 18) // max(values.shape[1], 1), 1)
    return ((start, values[start : start + size]) for start in range(0, len(values), size))


def read_responses(response: Any, species: Sequence[str]) -> tuple[str, ...]:
    """Return one type for each species, from a type's name, a list in the species' order, a mapping, or a table."""
    if isinstance(response, str) and response in WRITTEN_RESPONSES:
        return (response,) * len(species)
    if isinstance(response, str | os.PathLike) and not (Path(response).suffix or os.path.exists(response)):
        raise InputError(f"--response {Path(response).name!r} is neither a file nor a type. The types are: {_TYPES}.")
    if isinstance(response, list | tuple | np.ndarray):
        if len(response) != len(species):
            raise InputError(f"response lists {len(response)} types for {len(species)} species. Give one for each.")
        response = dict(zip(species, response, strict=True))
    table = read_keyed(response, "response", species).rows_for(species, "species")
    column = table.columns[0] if len(table.columns) == 1 else "response"
    types = tuple(text.casefold() for text in table.texts(column))
    for row, name in enumerate(types):
        if name not in WRITTEN_RESPONSES:
            raise InputError(f"{table.place(row, column)}: {name!r} is no type. Choose from: {_TYPES}.")
    return types


def _first_misfit(values: np.ndarray, responses: Sequence[str]) -> tuple[int, int] | None:
    """Return the row and column of the first value that its species' type does not allow, or None."""
    types = ResponseTypes(responses)
    low = np.array([kind.lowest for kind in types], values.dtype)
    high = np.array([kind.highest for kind in types], values.dtype)
    for start, block in row_blocks(values):
        wrong = (block < low) | (block > high) | (types.discrete & (block > np.floor(block)))
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            return start + row, column
    return None


def check_values(table: Occurrences, responses: Sequence[str], fitted: bool = False) -> None:
    """Refuse a value that its species' type does not allow. If a run has `fitted` the types, no other is offered."""
    if (misfit := _first_misfit(table.values, responses)) is None:
        return
    row, column = misfit
    kind, value = TYPES[responses[column]], table.values[row, column]
    remedy = "Correct it"
    if not fitted:
        candidates = [name for name, other in TYPES.items() if other.has_presences or value < 0]
        if suitable := [name for name in candidates if not _first_misfit(table.values[:, [column]], [name])]:
            remedy += f", or pass --response {' or '.join(suitable)}"
        if value < 0 and first_code(table.values[:, column]) is not None:
            remedy = "If it is a code for no data, write NA in its place"
        if kind.binary and value > 0:
            remedy += ", or --binarize to keep only presences"
        elif table.repeats and value > kind.highest:
            remedy += ". If it is a sum of repeated records or layers, --repeats max takes the largest"
        if kind.counted and 0 < value < kind.highest:
            cells = sum(int((block > np.floor(block)).sum()) for _, block in row_blocks(table.values))
            remedy = (
                f"The table has {counted(cells, 'such value')}, as half hits or means give. Pass --response abundance "
                "to fit them as they are, or --binarize to fit presences, or round them in the table"
            )
    raise InputError(
        f"{table.place(row, column)}: the value is {value:.10g}, but the response '{kind.name}' must be "
        f"{kind.allowed}. {remedy}."
    )


def uses_cover_codes(table: Occurrences, responses: Sequence[str]) -> bool:
    """Return whether the ordinal values are on the Braun-Blanquet scale, as a code such as r or 2a shows."""
    return ResponseTypes(responses).graded.any().item() and not set(table.codes) <= {codes.PRESENT}


def decode(table: Occurrences, responses: Sequence[str], cover: bool, fitted: bool = False) -> None:
    """Put numbers in place of the codes. With `cover`, ordinal values are on the Braun-Blanquet scale."""
    if not (table.codes or cover):
        return
    types = ResponseTypes(responses)
    scale = np.array(sorted(codes.COVER_CLASSES))
    classes = np.array([codes.COVER_CLASSES[value] for value in scale])
    for start, block in row_blocks(table.values):
        block[np.isin(block, codes.PRESENCE_MARKS) & types.binary] = 1
        graded = types.graded & cover & ~np.isnan(block)
        wrong = np.where(graded, ~np.isin(block, scale), np.isin(block, list(table.codes)))
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            fault = _code_fault(float(block[row, column]), responses[column], fitted)
            raise InputError(f"{table.place(start + row, column)}: {fault}")
        block[graded] = classes[np.searchsorted(scale, block[graded])]


def _code_fault(value: float, response: str, fitted: bool) -> str:
    """Return why a species of this type cannot have this value, and the remedy."""
    if value not in codes.SPELLINGS:
        return f"{value:.10g} is not on the Braun-Blanquet scale (r, +, 1, 2m, 2a, 2b, 3, 4, 5) of other cells."
    remedy = "Pass --response ordinal for ordered classes, or --binarize for presences."
    if value == codes.PRESENT:
        remedy = "Fill in the number, or pass --binarize to fit presences."
    if fitted:
        remedy = "Write it as in the fitted table."
    return f"the value is {codes.SPELLINGS[value]}, which the response '{response}' cannot take. {remedy}"


def as_fractions(table: Occurrences, responses: Sequence[str]) -> Occurrences:
    """Return the table with its percentages divided by 100."""
    divisors = np.array([kind.divisor for kind in ResponseTypes(responses)])
    if (divisors == 1).all():
        return table
    return dataclasses.replace(table, values=compact(table.values / divisors))


def settle_empty_cells(table: Occurrences, meaning: str | None, responses: Sequence[str]) -> None:
    """Set the blanks to 0 if `meaning` is "zero". Without a meaning, ask for one if no other cell shows an absence."""
    blocks = [block for _, block in row_blocks(table.values)]
    if meaning == "zero":
        for block in blocks:
            block[np.isnan(block)] = 0
    if meaning or not ResponseTypes(responses).has_presences.any() or any((block == 0).any() for block in blocks):
        return
    if missing := count_missing(table.values):
        raise InputError(
            f"{table.name}: {missing:,} cells are blank or NA and none is 0, so they may be absences. "
            "Pass --empty-cells zero if they are, or --empty-cells missing if they were not surveyed."
        )


def check_measurements(table: Occurrences, responses: Sequence[str]) -> None:
    """Refuse what is within its type's range, but probably means something else."""
    types = ResponseTypes(responses)
    percent = [kind.divisor > 1 for kind in types]
    if any(percent) and np.fmax.reduce(table.values, axis=0)[percent].max() <= 1:
        raise InputError(
            f"{table.name}: no percentage is above 1, so they look like fractions. If they are, pass --response "
            "fraction. If not, pass --keep-extremes."
        )
    for column in np.flatnonzero(~types.has_presences).tolist():
        if (row := first_code(table.values[:, column])) is not None:
            raise InputError(code_message(table.place(row, column), table.values[row, column]))


def everywhere(values: np.ndarray, responses: Sequence[str]) -> np.ndarray:
    """Return a mask of the species that are present, and in one class, wherever they were looked for."""
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    return (lowest > 0) & (lowest == highest) & ~ResponseTypes(responses).scaled


def binarized(values: np.ndarray) -> np.ndarray:
    """Overwrite the values above 0 with 1, and return them. Negative and infinite ones stay for `check_values`."""
    for _, block in row_blocks(values):
        block[(block > 0) & (block < np.inf)] = 1
    return compact(values) if values.dtype != np.float32 else values


def count_presences(values: np.ndarray) -> np.ndarray:
    """Return for each species the number of sites with a value other than 0."""
    return np.sum([(np.abs(block) > 0).sum(axis=0) for _, block in row_blocks(values)], axis=0)


def count_missing(values: np.ndarray) -> int:
    return sum(int(np.isnan(block).sum()) for _, block in row_blocks(values))


def unfittable(values: np.ndarray, responses: Sequence[str]) -> dict[int, str]:
    """Return the species, by position, that no model can take at these sites, and why.

    A constant presence, class, count or censored value is an interval of the latent normal, which is harmless.
    One exact value at every site would have a scale of zero.
    """
    lowest, highest = np.fmin.reduce(values, axis=0), np.fmax.reduce(values, axis=0)
    reasons = {}
    for column, (kind, low, high) in enumerate(zip(ResponseTypes(responses), lowest, highest, strict=True)):
        if np.isnan(low):
            reasons[column] = "missing at every fitted site"
        elif low == high and kind.is_exact(low):
            reasons[column] = "constant at the fitted sites"
    return reasons


def check_classes(name: str, species: Sequence[str], values: np.ndarray, responses: Sequence[str]) -> None:
    """Refuse an ordinal species with more than `MAX_CLASSES` classes. `name` is that of the table."""
    for column in np.flatnonzero(ResponseTypes(responses).graded).tolist():
        if (classes := int(np.isfinite(np.unique(values[:, column])).sum())) > MAX_CLASSES:
            raise InputError(
                f"{name}, species {species[column]!r}: {classes} classes are more than the limit of {MAX_CLASSES} "
                "for an ordinal response. Merge classes, or pass --response count or abundance."
            )
