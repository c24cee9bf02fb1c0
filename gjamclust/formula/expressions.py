"""The fixed set of functions that a formula may use: arithmetic, and bases equal to R's `poly`, `bs` and `ns`.

`bind` and the `fit_*` functions learn from the fitted sites, and return plain data. From that, `evaluate` and
`evaluate_basis` give the same columns at any new site.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gjamclust.formula.syntax import FormulaError, Tree
from gjamclust.record import Record

CATEGORY = ("C", "factor", "as.factor")
_BASES = ("poly", "bs", "ns")
_UNARY: dict[str, Any] = {
    "I": np.positive,
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")},
}
_BINARY: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "pmin": np.minimum,
    "pmax": np.maximum,
}


_FUNCTIONS = (*_UNARY, "pmin", "pmax", "scale", "center", *_BASES, *CATEGORY)


def columns_of(tree: Tree) -> list[str]:
    """Return the names of the columns that an expression uses, each once."""
    if not isinstance(tree, list):
        return []
    if tree[0] == "column":
        return [tree[1]]
    arguments = *tree[1], *tree[2].values()
    return list(dict.fromkeys(name for argument in arguments for name in columns_of(argument)))


def is_comparison(tree: Tree) -> bool:
    """Return whether an expression is a comparison such as `x > 0`, perhaps inside `I()`."""
    if isinstance(tree, list) and tree[0] == "I" and len(tree[1]) == 1:
        return is_comparison(tree[1][0])
    return isinstance(tree, list) and tree[0] in ("<", "<=", ">", ">=", "==", "!=")


def check_functions(tree: Tree) -> None:
    """Refuse an expression that calls a function outside the fixed set."""
    if isinstance(tree, list) and tree[0] != "column":
        if tree[0] == "cr":
            raise FormulaError("cr() is not available. For a natural cubic spline, write ns()")
        if tree[0] == "offset":
            column = next(iter(columns_of(tree)), "COLUMN")
            raise FormulaError(f"in place of offset(), pass the effort itself, not its log, as --effort {column}")
        if tree[0] not in (*_FUNCTIONS, *_BINARY, "c"):
            raise FormulaError(f"{tree[0]}() is not available. The functions are: {', '.join(_FUNCTIONS)}")
        for argument in (*tree[1], *tree[2].values()):
            check_functions(argument)


def constant(tree: Tree) -> Any:
    """Return the value of an argument that may use no column, such as a degree or c(1, 2)."""
    if not isinstance(tree, list):
        return tree
    if columns_of(tree):
        raise FormulaError(f"a number is needed in place of {columns_of(tree)[0]!r}")
    return [constant(item) for item in tree[1]] if tree[0] == "c" else float(evaluate(bind(tree, {}), {}))


def bind(tree: Tree, columns: Mapping[str, Any]) -> Tree:
    """Return an expression ready for `evaluate`, with the centres and scales of these fitted columns written in."""
    if isinstance(tree, str):
        raise FormulaError(f"the text {tree!r} cannot be used in arithmetic. Use the column as a category")
    if not isinstance(tree, list) or tree[0] == "column":
        return tree
    function, arguments, options = tree
    if function in (*_BASES, *CATEGORY, "c"):
        raise FormulaError(f"{function}() cannot stand inside another function")
    if function in ("scale", "center") and len(arguments) == 1 and set(options) <= {"center", "scale"}:
        centre = constant(options.get("center", True))
        spread = constant(options.get("scale", function == "scale"))
        return _scaled(bind(arguments[0], columns), columns, centre, spread)
    if function == "log" and len(arguments) + len(options) == 2 and set(options) <= {"base"}:
        value, base = arguments + list(options.values())
        return bind(["/", [["log", [value], {}], ["log", [base], {}]], {}], columns)
    if options or len(arguments) != (1 if function in _UNARY else 2) or function in ("scale", "center"):
        raise FormulaError(f"{function}() does not take these arguments")
    return [function, [bind(argument, columns) for argument in arguments], {}]


@np.errstate(all="ignore")
def _scaled(tree: Tree, columns: Mapping[str, Any], centre: Any, spread: Any) -> Tree:
    """Return the bound expression (tree - centre) / spread. As in R, TRUE asks for the mean, or for the sd about it."""
    if not isinstance(centre, int | float) or not isinstance(spread, int | float):
        raise FormulaError("center and scale must each be TRUE, FALSE or one number")
    values = np.ravel(evaluate(tree, columns))
    values = values[np.isfinite(values)]  # `Formula.design` names the others.
    if centre is True:
        centre = values.sum() / max(len(values), 1)
    if spread is True:
        spread = np.sqrt(((values - centre) ** 2).sum() / max(len(values) - 1, 1))
    return ["/", [["-", [tree, float(centre)], {}], float(spread) or 1.0], {}]


def evaluate(tree: Tree, columns: Mapping[str, Any]) -> Any:
    """Return the value of a bound expression for these columns. It may be infinite or NaN."""
    if not isinstance(tree, list):
        return float(tree)
    if tree[0] == "column":
        return columns[tree[1]]
    with np.errstate(all="ignore"):
        arguments = [evaluate(argument, columns) for argument in tree[1]]
        value = np.asarray((_UNARY | _BINARY)[tree[0]](*arguments), dtype=np.float64)
        return np.where(np.isnan(arguments[0]) | np.isnan(arguments[-1]), np.nan, value)


def fit_poly(x: np.ndarray, degree: int = 1, raw: bool = False) -> Record:
    """Return the basis of R's `poly` for the values x: plain powers if `raw`, and else orthonormal polynomials.

    These follow P[k+1] = (x - alpha[k]) P[k] - norm[k] / norm[k-1] P[k-1].
    """
    degree = _whole(degree, "the degree", 1, 20)
    if raw:
        return {"kind": "powers", "width": degree}
    if len(np.unique(x)) <= degree:
        raise ValueError(f"degree {degree} needs more than {degree} distinct values")
    centre, spread = float(x.mean()), float(x.std())
    if spread == 0:
        raise ValueError("the values are too small to square: use a smaller unit")
    x = (x - centre) / spread
    alpha, norm = [], [1.0, float(len(x))]
    before, current = np.zeros_like(x), np.ones_like(x)
    for k in range(degree):
        alpha.append(float(x @ current**2) / norm[-1])
        before, current = current, (x - alpha[k]) * current - norm[k + 1] / norm[k] * before
        norm.append(float(current @ current))
    return {"kind": "poly", "width": degree, "centre": centre, "spread": spread, "alpha": alpha, "norm": norm}


def fit_bs(x: np.ndarray, df: int | None = None, knots: Any = None, degree: int = 3) -> Record:
    """Return the basis of R's `bs` for the values x: B-splines, without the first."""
    degree = _whole(degree, "the degree", 1, 5)
    inner = 0 if df is None else _whole(df, "df", degree, 100) - degree
    padded = _knots(x, knots, inner, degree)
    weights = np.eye(len(padded) - degree - 1)[:, 1:]
    return {"kind": "bs", "width": weights.shape[1], "degree": degree, "knots": padded, "weights": weights.tolist()}


def fit_ns(x: np.ndarray, df: int | None = None, knots: Any = None) -> Record:
    """Return the basis of R's `ns` for the values x: cubic B-splines, combined to have no curvature at the ends."""
    from scipy.interpolate import BSpline

    padded = _knots(x, knots, 0 if df is None else _whole(df, "df", 1, 100) - 1, 3)
    splines = np.eye(len(padded) - 4)[:, 1:]
    curvature = BSpline(padded, splines, 3)([padded[0], padded[-1]], nu=2)
    weights = splines @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
    return {"kind": "ns", "width": weights.shape[1], "degree": 3, "knots": padded, "weights": weights.tolist()}


FITTERS: dict[str, Any] = {"poly": fit_poly, "bs": fit_bs, "ns": fit_ns}


def _whole(value: Any, name: str, low: int, high: int) -> int:
    """Return an argument as an int, or raise ValueError unless it is a whole number from `low` to `high`."""
    if not isinstance(value, int | float) or not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def _knots(x: np.ndarray, knots: Any, count: int, degree: int) -> list[float]:
    """Return the inner `knots`, or else `count` quantiles of x, between `degree + 1` copies of each end of x."""
    inner = np.quantile(x, np.arange(1, count + 1) / (count + 1)) if knots is None else np.sort(np.ravel(knots))
    if not (np.diff([x.min(), *inner, x.max()]) > 0).all():
        raise ValueError("the knots must differ and lie inside the data: lower df, or give knots = c(...)")
    return [float(knot) for knot in [x.min()] * (degree + 1) + list(inner) + [x.max()] * (degree + 1)]


def evaluate_basis(basis: Record, x: np.ndarray) -> np.ndarray:
    """Return a fitted basis at x, as values by columns. Beyond the data `ns` is linear, and the others polynomial."""
    if basis["kind"] == "powers":
        return x[:, None] ** np.arange(1, basis["width"] + 1)
    if basis["kind"] == "poly":
        x, norm = (x - basis["centre"]) / basis["spread"], basis["norm"]
        columns = [np.zeros_like(x), np.ones_like(x)]
        for k, alpha in enumerate(basis["alpha"]):
            columns.append((x - alpha) * columns[-1] - norm[k + 1] / norm[k] * columns[-2])
        return np.column_stack(columns[2:]) / np.sqrt(norm[2:])
    from scipy.interpolate import BSpline

    spline = BSpline(basis["knots"], np.array(basis["weights"]), basis["degree"])
    if basis["kind"] == "bs":
        return spline(x)
    inside = np.clip(x, basis["knots"][0], basis["knots"][-1])
    return spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
