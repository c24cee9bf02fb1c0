"""A formula fitted to the sites of a run: plain data from which the design of any new site follows."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gjamclust.errors import InputError
from gjamclust.formula import expressions
from gjamclust.formula.syntax import MAX_TERMS, FormulaError, Tree, parse
from gjamclust.record import Record
from gjamclust.tables.cells import label
from gjamclust.tables.labels import listed, natural_key, positions, suggestion, two_spellings
from gjamclust.tables.reader import read_table
from gjamclust.tables.table import Table

INTERCEPT = "Intercept"
EFFORT_TERM = "log(effort)"
_TRUTHS = ["FALSE", "TRUE"]


@dataclass(frozen=True)
class Formula:
    text: str = "1"
    factors: Sequence[Record] = ()
    """Each has a `name` and a `tree`. A category has `levels`, and a polynomial or spline has a `basis`.

    A `logical` one is a category whose tree has the value 0 or 1.
    """
    products: Sequence[Sequence[Sequence[int]]] = ((),)
    """For each term, the pairs (factor, its column) that are multiplied."""
    typical_effort: float | None = None
    """If set, `EFFORT_TERM` follows those terms. It is the log of a site's effort over this one, and no covariate."""

    @classmethod
    def fit(cls, text: str, sites: Table) -> Self:
        """Return the formula `text` with the levels, centres and bases of these sites."""
        with _reported(text):
            terms = parse(text, sites.columns, sites.heading)
            trees = dict(itertools.chain.from_iterable(terms))
            factors = [_fit_factor(name, tree, sites) for name, tree in trees.items()]
            indices = [[list(trees).index(name) for name, _ in term] for term in terms]
            return cls(text, factors, _products(indices, factors))

    def to_record(self) -> Record:
        return vars(self) | {"factors": list(self.factors), "products": list(self.products)}

    @classmethod
    def from_record(cls, record: Record) -> Self:
        return cls(**record)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the columns of the design."""
        names = [_column_names(factor) for factor in self.factors]
        written = (":".join(names[f][k] for f, k in product) or INTERCEPT for product in self.products)
        return (*written, *self._added)

    @property
    def _added(self) -> list[str]:
        """The terms that are not written in the formula."""
        return [] if self.typical_effort is None else [EFFORT_TERM]

    @property
    def term_covariates(self) -> tuple[tuple[str, ...], ...]:
        """For each term, the columns of the sites table that it is made from. `EFFORT_TERM` has its own name."""
        used = [expressions.columns_of(factor["tree"]) for factor in self.factors]
        written = (tuple(dict.fromkeys(name for f, _ in product for name in used[f])) for product in self.products)
        return (*written, *((term,) for term in self._added))

    @property
    def whole_terms(self) -> dict[frozenset[str], list[int]]:
        """The design's columns for each term as it is written, such as all those of a category or of `poly(x, 2)`.

        A key has an entry for each factor of the term. It is the same however the term is spaced or ordered.
        """
        keys = [repr((factor["tree"], factor.get("basis"))) for factor in self.factors]
        terms: dict[frozenset[str], list[int]] = {}
        for column, product in enumerate(self.products[1:], 1):
            terms.setdefault(frozenset(keys[f] for f, _ in product), []).append(column)
        return terms

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(itertools.chain.from_iterable(self.term_covariates[: len(self.products)])))

    @property
    def levels(self) -> dict[str, list[str]]:
        """The levels of each category, the reference first."""
        return {column: factor["levels"] for column, factor in self._categories.items()}

    @property
    def _categories(self) -> dict[str, Record]:
        """The factors that are a column's levels."""
        return {one["tree"][1]: one for one in self.factors if "levels" in one and one["tree"][0] == "column"}

    def values(self, sites: Table) -> dict[str, Any]:
        """Return each covariate at these sites: a list of text for a category, else a float64 array."""
        values = {column: _levels_at(factor, sites) for column, factor in self._categories.items()}
        return {name: values[name] if name in values else _measured(sites, name) for name in self.covariates}

    def design(self, sites: Any, effort: np.ndarray | None = None) -> np.ndarray:
        """Return the matrix of sites by terms, for a Table, DataFrame, mapping of columns or path.

        Without an `effort`, the sites have the typical one.
        """
        sites = read_table(sites, "sites")
        blocks = [_factor_columns(factor, sites) for factor in self.factors]
        design = np.ones((len(sites), len(self.products)))
        with np.errstate(all="ignore"):
            for term, product in enumerate(self.products):
                for factor, column in product:
                    design[:, term] *= blocks[factor][:, column]
        for values, name, covariates in zip(design.T, self.terms, self.term_covariates, strict=False):
            _refuse_undefined(values, name, covariates, sites)
        return self.with_effort(design, effort)

    def with_effort(self, design: np.ndarray, effort: np.ndarray | None) -> np.ndarray:
        """Return a design with any `EFFORT_TERM` set to that of this effort, or of the typical one."""
        if self.typical_effort is None:
            return design
        term = np.zeros(len(design)) if effort is None else np.log(effort / self.typical_effort)
        return np.column_stack([design[:, : len(self.products)], term])


def covariates_of(text: str, sites: Table) -> list[str]:
    """Return the columns that a formula needs, without fitting it."""
    with _reported(text):
        trees = [tree for term in parse(text, sites.columns, sites.heading) for _, tree in term]
        for tree in trees:
            expressions.check_functions(tree)
    return list(dict.fromkeys(name for tree in trees for name in expressions.columns_of(tree)))


@contextlib.contextmanager
def _reported(text: str) -> Iterator[None]:
    """Turn a `FormulaError` in a `with` block into an `InputError` that quotes the formula."""
    try:
        yield
    except FormulaError as error:
        raise InputError(f"In the formula {text[:200]!r}: {error}.") from None


def _refuse_undefined(values: np.ndarray, term: str, columns: Sequence[str], sites: Table) -> None:
    """Refuse the first site at which a term is NaN or beyond 1e100, and quote its values of `columns`."""
    if not (usable := np.abs(values) < 1e100).all():
        row = int(usable.argmin())
        given = ", ".join(f"{column} is {sites.texts(column)[row]}" for column in columns)
        raise InputError(
            f"{sites.name}, row {sites.labels[row]!r}: {term} is {values[row]:g}, because {given}. "
            "Correct the value, or change the formula."
        )


def _measured(sites: Table, column: str) -> np.ndarray:
    """Return a column as numbers, and refuse any that is missing or infinite."""
    values = sites.finite(column, f" If the column is a category, fit it as C({column}).")
    sites.refuse_missing(column, np.isnan(values))
    return values


def _evaluated(tree: Tree, sites: Table) -> np.ndarray:
    """Return the value of a bound expression at each site."""
    return expressions.evaluate(tree, {column: _measured(sites, column) for column in expressions.columns_of(tree)})


def _levels_at(factor: Mapping[str, Any], sites: Table) -> list[str]:
    """Return the level of a categorical factor at each site."""
    if not factor.get("logical"):
        return sites.filled(factor["tree"][1])
    values = _evaluated(factor["tree"], sites)
    return [{0: _TRUTHS[0], 1: _TRUTHS[1]}.get(value) or label(value) for value in values.tolist()]


def _logical(name: str, tree: Tree) -> Record:
    """Return the factor, with the levels FALSE and TRUE, of an expression whose value is 0 or 1."""
    return {"name": name, "tree": tree, "levels": list(_TRUTHS), "logical": True}


def _fit_category(name: str, column: str, reference: Any, sites: Table) -> Record:
    """Return the factor whose levels are the values of `column`, sorted, but with any `reference` first."""
    factor = {"name": name, "tree": ["column", column]}
    if sites.is_logical(column):
        factor = _logical(name, ["column", column])
        reference = reference.upper() if isinstance(reference, str) else reference
    declared = {level: place for place, level in enumerate(sites.orders.get(column, ()))}
    levels = sorted(set(_levels_at(factor, sites)), key=lambda level: (declared.get(level, 0), natural_key(level)))
    if name == column and (pair := two_spellings(levels)):
        raise InputError(
            f"{sites.name}: {pair[0]!r} and {pair[1]!r} in {column} look like two spellings of one level. "
            f"Correct one, or write C({column}) to take the levels as they are."
        )
    if len(levels) == 1:
        raise InputError(
            f"{sites.name}: {column} is constant: {levels[0]!r} at every fitted site. Remove it from the formula."
        )
    if reference is not None:
        if label(reference) not in levels:
            raise FormulaError(f"{column} has no level {label(reference)!r}. Its levels are: {listed(levels)}")
        levels.sort(key=lambda level: level != label(reference))
    return factor | {"levels": levels}


def _fit_factor(name: str, tree: Tree, sites: Table) -> Record:
    """Return one entry of `Formula.factors`: a category, a basis or a number, as fitted to these sites."""
    expressions.check_functions(tree)
    if tree[0] == "column" and sites.is_category(tree[1]):
        return _fit_category(name, tree[1], None, sites)
    if tree[0] in expressions.CATEGORY:
        match tree[1]:
            case [["column", column]] if set(tree[2]) <= {"ref"}:
                return _fit_category(f"{tree[0]}({column})", column, tree[2].get("ref"), sites)
        raise FormulaError(f"{tree[0]}() takes one column and, if you like, ref = 'level'")
    columns = {column: _measured(sites, column) for column in expressions.columns_of(tree)}
    if not columns:
        raise FormulaError(f"{name} uses no column")
    if expressions.is_comparison(tree):
        return _logical(name, expressions.bind(tree, columns))
    if tree[0] not in expressions.FITTERS:
        return {"name": name, "tree": expressions.bind(tree, columns)}
    if not tree[1]:
        raise FormulaError(f"in {name}, the values must come first, without a keyword")
    function, (first, *arguments), options = tree
    inner = expressions.bind(first, columns)
    values = expressions.evaluate(inner, columns)
    _refuse_undefined(np.broadcast_to(values, len(sites)), name, list(columns), sites)
    try:
        named = {key: expressions.constant(value) for key, value in options.items()}
        basis = expressions.FITTERS[function](values, *map(expressions.constant, arguments), **named)
    except TypeError:
        raise FormulaError(f"{name} has arguments that {function}() does not take") from None
    except ValueError as error:
        raise FormulaError(f"in {name}, {error}") from None
    return {"name": name, "tree": inner, "basis": basis}


def _column_names(factor: Record) -> list[str]:
    """Return the names of a factor's columns: one for each level or basis function, or else its own name."""
    if "levels" in factor:
        return [f"{factor['name']}[{level}]" for level in factor["levels"]]
    if "basis" in factor:
        return [f"{factor['name']}[{k + 1}]" for k in range(factor["basis"]["width"])]
    return [factor["name"]]


def _products(terms: list[list[int]], factors: list[Record]) -> list[list[list[int]]]:
    """Return `Formula.products` for terms that are lists of positions in `factors`.

    As in R, a category loses its reference level where the rest of its term is already in the model.
    """
    categories = {f for f, factor in enumerate(factors) if "levels" in factor}
    products: list[list[list[int]]] = [[]]
    for position, term in enumerate(terms):
        alike = [set(other) for other in [[], *terms[:position]] if set(other) - categories == set(term) - categories]
        choices = []
        for f in term:
            columns = [[f, k] for k in range(len(_column_names(factors[f])))]
            if f in categories and any(set(term) - {f} <= other for other in alike):
                columns = columns[1:]
            choices.append(columns)
        if len(products) + math.prod(map(len, choices)) > MAX_TERMS:
            names = ":".join(factors[f]["name"] for f in term)
            raise FormulaError(f"with {names} it has more than the limit of {MAX_TERMS} terms")
        cells = [list(cell[::-1]) for cell in itertools.product(*choices[::-1])]
        if alike and categories.intersection(term) and all(k == 0 for _, k in cells[0]):
            cells = cells[1:]  # All of them would add up to an earlier term.
        products += cells
    return products


def _factor_columns(factor: Mapping[str, Any], sites: Table) -> np.ndarray:
    """Return a factor as sites by its columns, and refuse a level that was not fitted."""
    if "levels" in factor:
        column, levels = expressions.columns_of(factor["tree"])[0], factor["levels"]
        texts = _levels_at(factor, sites)
        codes = positions(texts, levels)
        if (codes < 0).any() and all(text.isdecimal() for text in (*texts, *levels)):  # pandas reads 007 as 7.
            codes = positions([text.lstrip("0") for text in texts], [level.lstrip("0") for level in levels])
        if (codes < 0).any():
            row = int(codes.argmin())
            raise InputError(
                f"{sites.place(row, column)}: the level {texts[row]!r} was not at any fitted site."
                f"{suggestion([texts[row]], levels)} The levels are: {listed(levels, 20)}."
            )
        return codes[:, None] == np.arange(len(levels))
    values = _evaluated(factor["tree"], sites)
    with np.errstate(all="ignore"):
        return expressions.evaluate_basis(factor["basis"], values) if "basis" in factor else values[:, None]
