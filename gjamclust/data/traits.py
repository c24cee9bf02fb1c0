"""Tables about species, and the traits of a fit: their table, its formula, and the rows that the formula makes of it.

A species with an unknown trait gets several candidate rows, each filled in from a species that is like it in the traits
that are known. The sampler chooses among them.
"""

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gjamclust.data.reading.codes import refuse_codes
from gjamclust.data.terms import check_design
from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula, covariates_of
from gjamclust.formula.syntax import MAX_TERMS
from gjamclust.record import Record
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed, positions, two_spellings, unmatched
from gjamclust.tables.reader import read_keyed, read_table
from gjamclust.tables.table import Table
from gjamclust.wording import tell, warn

log = logging.getLogger(__name__)

MOST_CANDIDATES = 20
_FEW_MEMBERS = 3


def spaced(name: str) -> str:
    """Return a species' name with spaces for its underscores, since Newick writes the one as the other."""
    return name.replace("_", " ")


def species_positions(species: Sequence[str], available: Sequence[str]) -> np.ndarray:
    """Return each species' position among the available names, or -1. An exact match wins over a `spaced` one."""
    exact = positions(species, available)
    loose = positions(list(map(spaced, species)), list(map(spaced, available)))
    return np.where((exact >= 0) | np.isin(loose, exact), exact, loose)


def lacking_species(species: Sequence[str], available: Sequence[str]) -> str:
    """Return the end of a message: the species that are not available, and near-matches among the unused names."""
    places = species_positions(species, available)
    left_over = np.setdiff1d(np.arange(len(available)), places)
    return unmatched(
        [species[j] for j in np.flatnonzero(places < 0).tolist()], [available[k] for k in left_over.tolist()]
    )


def species_table(source: Any, role: str, species: Sequence[str] = ()) -> Table:
    """Read a table about species, labelled by the column that holds these species or else by the first."""
    table = read_keyed(source, role, species, only_these=len(species) > 0)
    if not len(table):
        raise InputError(f"{table.name}: no row has a label of its own. A column must hold the species' names.")
    if not table.columns:
        raise InputError(f"{table.name}: there is only one column. The species comes first, then its {role}.")
    return table


def joined(table: Table, species: Sequence[str]) -> Table:
    """Return the rows of the species that have one, in their order and under their names. Warn of the others."""
    if not table.labelled and len(table) == len(species):
        return dataclasses.replace(table, labels=species)
    rows = species_positions(species, table.labels)
    lacking = int((rows < 0).sum())
    if lacking == len(species):
        raise InputError(
            f"{table.name}: no row for any species of the run: {unmatched(species, table.labels)} "
            f"A column must hold the names used in the occurrences."
        )
    if lacking:
        warn(f"{table.name} has no row for {lacking:,} species: {lacking_species(species, table.labels)}")
    if unused := len(table) - len(species) + lacking:
        log.info("Ignored %d rows of %s for species that the run does not have.", unused, table.name)
    return dataclasses.replace(
        table.take(rows[rows >= 0]), labels=[species[j] for j in np.flatnonzero(rows >= 0).tolist()]
    )


def _frame(columns: dict[str, Any], table: Table, species: Sequence[str]) -> pd.DataFrame:
    """Return columns of `table` as a frame with a row for each species in turn, which is NaN if the table has none."""
    return pd.DataFrame(columns, index=list(table.labels)).reindex(pd.Index(list(species), name="species"))


def text_trait(table: Table, column: str) -> list[str | None]:
    """Return a column as the levels of a category, with None where unknown."""
    if table.is_logical(column):
        return [{0: "FALSE", 1: "TRUE"}.get(value) for value in table.numbers(column).tolist()]
    levels = table.levels(column)
    if pair := two_spellings(levels):
        warn(f"{table.name}: {pair[0]!r} and {pair[1]!r} in {column} are taken as different, but look alike.")
    return [text or None for text in levels]


def _trait(table: Table, column: str) -> Any:
    """Return a column as levels if it is a category, and else as numbers."""
    if table.is_category(column, declarable=False):
        return text_trait(table, column)
    return table.finite(column, " If the trait is a category, start its levels with a letter.")


def trait_columns(table: Table, species: Sequence[str], needed: Sequence[str]) -> pd.DataFrame:
    """Return the traits in a `joined` table by species. An unreadable column is left out, or refused if `needed`."""
    columns = {}
    for column in dict.fromkeys([*table.columns, *needed]):
        try:
            columns[column] = _trait(table, column)
        except InputError as fault:
            if column in needed:
                raise
            tell(f"The run does not keep the trait {column!r}. {fault}")
    return _frame(columns, table, species)


def read_traits(source: Any, species: Sequence[str]) -> pd.DataFrame:
    """Read a row of traits for each species in turn: float64 for numbers and else text, with NaN where unknown."""
    table = joined(species_table(source, "traits", species), species)
    return trait_columns(table, species, table.columns)


def read_groups(source: Any, species: Sequence[str]) -> pd.DataFrame:
    """Read a row for each species in turn, with a column of text for each known grouping and NaN where unknown."""
    table = joined(species_table(source, "groups", species), species)
    return _frame({column: text_trait(table, column) for column in table.columns}, table, species)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The possible rows of some species' traits, one species after another."""

    design: np.ndarray
    """Candidates by the terms of the formula, `Intercept` first."""
    first: np.ndarray
    """Species j has the rows from first[j] up to first[j + 1]."""

    @classmethod
    def of_intercept(cls, species: int) -> Self:
        """Return the candidates of so many species without traits: one row each, which holds the intercept."""
        return cls(np.ones((species, 1)), np.arange(species + 1))

    @property
    def counts(self) -> np.ndarray:
        """The number of candidates of each species."""
        return np.diff(self.first)

    @property
    def means(self) -> np.ndarray:
        """The mean of each species' candidates, as species by terms."""
        return np.asarray(np.add.reduceat(self.design, self.first[:-1]) / self.counts[:, None])


@dataclass(frozen=True, eq=False)
class Traits:
    """The traits of the fitted species, and what the formula makes of them."""

    table: pd.DataFrame
    """A row for each fitted species, as `read_traits` gives it. It also has the columns that the formula leaves out."""
    formula: Formula
    candidates: Candidates

    @property
    def incomplete(self) -> list[str]:
        """The species that lack a trait of the formula."""
        return list(self.table.index[self.table[list(self.formula.covariates)].isna().any(axis=1)])

    def measures(self) -> pd.DataFrame:
        """Return the formula's traits as numbers, by species, with NaN where unknown.

        A category has a column for each level. A polynomial or spline has the values that it is made of.
        """
        columns = []
        for factor in self.formula.factors:
            plain = {key: value for key, value in factor.items() if key != "basis"}
            if "basis" in factor:
                plain["name"] = re.sub(r"^\w+\((.*?)(,[^()]*)?\)$", r"\1", factor["name"])
            alone = Formula(factors=[plain], products=[[[0, k]] for k in range(len(factor.get("levels", [0])))])
            known = self.table[list(alone.covariates)].dropna()
            columns.append(pd.DataFrame(alone.design(known), known.index, alone.terms))
        table = pd.concat(columns, axis=1).reindex(self.table.index)
        return table.loc[:, ~table.columns.duplicated()]

    def candidates_of(self, new: Table, keep_extremes: bool = False) -> Candidates:
        """Return the candidate rows of species that were not fitted. Fitted ones fill in the traits that they lack."""
        fitted = self.table[list(self.formula.covariates)]
        numeric = fitted.select_dtypes("number")
        if not keep_extremes:
            for name in numeric:
                refuse_codes(new, name, numeric[name].to_numpy())
        columns = {name: new.numbers(name) if name in numeric else text_trait(new, name) for name in fitted}
        filled, first = _filled(pd.DataFrame(columns, list(new.labels)), fitted, new)
        with _about_species():
            return Candidates(self.formula.design(filled), first)

    def to_record(self) -> Record:
        columns = {
            name: column.to_numpy() if column.dtype.kind == "f" else column.fillna("").tolist()
            for name, column in self.table.items()
        }
        return {"columns": columns, "formula": self.formula.to_record(), **vars(self.candidates)}

    @classmethod
    def from_record(cls, record: Record, species: Sequence[str]) -> Self:
        table = pd.DataFrame(record["columns"], pd.Index(list(species), name="species")).replace("", None)
        return cls(table, Formula.from_record(record["formula"]), Candidates(record["design"], record["first"]))


def load_traits(source: Any, text: str | None, species: Sequence[str], keep_extremes: bool = False) -> Traits:
    """Read the traits of these species, and fit the formula `text` to them."""
    table = joined(species_table(source, "traits", species), species)
    if text is None:
        raise InputError(f"--traits needs --trait-formula. {table.name} has: {listed(table.columns, 40)}.")
    used = covariates_of(text, table)
    if not keep_extremes:
        for column in used:
            refuse_codes(table, column)
    values = trait_columns(table, species, used)
    _check_known(values[used], table.name)
    filled, first = _filled(values[used], values[used], table)
    with _about_species():
        formula = Formula.fit(text, filled.take(first[:-1]))
        traits = Traits(values, formula, Candidates(formula.design(filled), first))
        if len(formula.terms) >= len(species):
            raise InputError(
                f"--trait-formula has {len(formula.terms)} terms for only {len(species)} species. "
                "Use fewer traits or levels."
            )
        check_design(traits.candidates.means, formula.terms, table.name)
    for name in formula.levels:
        members = values[name].value_counts(sort=False)
        if rare := list(map(label, members.index[members < _FEW_MEMBERS])):
            warn(
                f"Fewer than {_FEW_MEMBERS} species have these levels of {name}, "
                f"whose effects will mean little: {listed(rare)}."
            )
    if incomplete := traits.incomplete:
        tell(f"Unknown traits are sampled for {len(incomplete):,} species: {listed(incomplete, 20)}.")
    return traits


@contextlib.contextmanager
def _about_species() -> Iterator[None]:
    """Reword the errors raised in a `with` block, since a formula takes the rows of any table to be sites."""
    try:
        yield
    except InputError as error:
        raise InputError(re.sub(r"at (every|any|the) fitted sites?", r"in \1 fitted species", str(error))) from None


def _check_known(values: pd.DataFrame, name: str) -> None:
    """Refuse traits that most species lack, or that no species has all of, or a category with too many levels."""
    for trait, unknown in values.isna().sum().items():
        if 2 * unknown > len(values):
            raise InputError(
                f"{name}: {unknown:,} of the {len(values):,} species lack {trait!r}. "
                "Fill it in, or leave it out of --trait-formula."
            )
        if values[trait].dtype.kind != "f" and values[trait].nunique() > MAX_TERMS:
            raise InputError(f"{name}: {trait!r} has more levels than the limit of {MAX_TERMS} terms. Merge some.")
    if values.isna().any(axis=1).all():
        raise InputError(f"{name}: no species has all the traits of --trait-formula. Use fewer of them.")


def _filled(values: pd.DataFrame, fitted: pd.DataFrame, source: Table) -> tuple[Table, np.ndarray]:
    """Return a table of the candidates for each row of `values`, and the position of each row's first candidate.

    The complete rows of `fitted` fill the gaps. `source` is the table from which `values` was read.
    """
    donors = fitted.dropna()
    unknown = values.isna().to_numpy()
    counts = np.where(unknown.any(axis=1), min(MOST_CANDIDATES, len(donors)), 1)
    first = np.r_[0, counts.cumsum()]
    sources = np.zeros(first[-1], int)
    if unknown.any():
        incomplete = unknown.any(axis=1)
        sources[np.repeat(incomplete, counts)] = _nearest_donors(values[incomplete], donors).ravel()
    owners = np.repeat(np.arange(len(values)), counts)
    cells = np.where(unknown[owners], donors.to_numpy(object)[sources], values.to_numpy(object)[owners])
    table = read_table(values, "traits").take(owners)
    categories = frozenset(donors.select_dtypes(exclude="number").columns)
    return dataclasses.replace(table, name=source.name, cells=cells, categories=categories, orders=source.orders), first


def _nearest_donors(values: pd.DataFrame, donors: pd.DataFrame) -> np.ndarray:
    """Return, for each row of `values`, the positions of the donors that are nearest in the traits that it has.

    The distance is a sum over traits, after Gower (1971). A different level counts 1. Two numbers count the share of
    the donors that lie between them, so a skewed trait needs no transform. A small random axis breaks the ties.
    """
    from scipy.spatial import KDTree

    both = pd.concat([donors, values])
    axes = []
    for name, column in donors.items():
        if column.dtype.kind == "f":
            axes.append(np.searchsorted(np.sort(column), both[name].to_numpy(float))[:, None] / len(donors))
        else:
            axes.append(np.column_stack([both[name] == level for level in column.unique()]) / 2)
    tie_breaker = np.random.default_rng(0).random((len(both), 1)) / (2 * len(donors))
    nearest = np.empty((len(values), min(MOST_CANDIDATES, len(donors))), int)
    patterns, pattern_of = np.unique(values.notna(), axis=0, return_inverse=True)
    for number, known in enumerate(patterns):
        rows = np.flatnonzero(pattern_of == number)
        used = np.r_[: len(donors), len(donors) + rows]
        points = np.hstack([axis[used] for axis in (tie_breaker, *itertools.compress(axes, known))])
        tree = KDTree(points[: len(donors)])
        nearest[rows] = tree.query(points[len(donors) :], range(1, nearest.shape[1] + 1), p=1)[1]
    return nearest
