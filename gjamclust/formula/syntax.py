"""From the text of a formula to its terms. The text is only ever parsed, never run."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gjamclust.tables.cells import label
from gjamclust.tables.labels import find

MAX_LENGTH = 20_000
MAX_TERMS = 500

Tree = Any
"""A constant, ["column", name], or [function or operator, arguments, keywords]."""

_TOKEN = re.compile(
    r"""`(?P<quoted>[^`]+)`|(?P<number>(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)|(?P<name>[^\W\d][\w.]*|\.[\w.]+)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<mark>\*\*|[<>=!]=|[-+*/^:(),=<>~.])"""
)
_OUTLINE = re.compile(r"""`[^`]*`|"[^"]*"|(?<!\w)'[^']*'|[()+]|\|\|?""")
"""The marks that delimit a group term, and the quoted text in which they mean nothing."""
_NO_COLUMN = re.compile(r"\s*(\(|=(?!=))")
"""What follows the name of a function or of an argument."""
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_CONSTANTS = {
    "TRUE": True,
    "FALSE": False,
    "True": True,
    "False": False,
    "T": True,
    "F": False,
    "pi": 3.141592653589793,
}


class FormulaError(ValueError):
    """A fault in the formula itself."""


@dataclass(frozen=True)
class GroupTerm:
    """A term such as `(1 | plot)` or `(x + w | region/plot)`, as the text on each side of its bar."""

    varying: str
    """The formula of what varies among the units: `1` for the intercepts alone."""
    level: str
    """The columns that make the units, written as for `--site-groups`."""

    def __str__(self) -> str:
        return f"({self.varying}|{self.level})"


def split_groups(text: str) -> tuple[str, list[GroupTerm]]:
    """Return a formula without its group terms, and those terms. Each must be a summand of its own, in brackets."""
    summands, groups = [], []
    body = text.strip().removeprefix("~")
    for summand in _split_outside_brackets(body, "+"):
        inside = summand.strip()
        sides = _split_outside_brackets(inside[1:-1], "|") if inside[:1] + inside[-1:] == "()" else []
        if len(sides) == 2 and all(side.strip() for side in sides):
            groups.append(GroupTerm(sides[0].strip(), sides[1].strip()))
        else:
            summands.append(summand)
    if not groups:
        return text, []
    return "+".join(summands).strip() or "1", groups


def _split_outside_brackets(text: str, mark: str) -> list[str]:
    """Return the parts of a text between the marks outside brackets and quotes. Unpaired brackets leave it whole."""
    parts = []
    start = depth = 0
    for found in _OUTLINE.finditer(text):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth < 0:
            return [text]
        if depth == 0 and found[0].startswith(mark):
            parts.append(text[start : found.start()])
            start = found.end()
    return [*parts, text[start:]] if depth == 0 else [text]


@dataclass(frozen=True)
class _Token:
    kind: str
    """The name of a group in `_TOKEN`."""
    text: str
    start: int
    end: int


def _tokens(text: str, columns: Sequence[str]) -> list[_Token]:
    """Return the tokens of a formula. A column whose name has spaces, or starts with a digit, needs no backticks."""
    unusual = [name for name in columns if re.fullmatch(r"[\w. ]+", name) and re.search(r"[^\W\d]", name)]
    whole_name = re.compile(f"(?:{'|'.join(map(re.escape, sorted(unusual, key=len, reverse=True)))})(?![\\w.])")
    tokens, at = [], 0
    while (at := len(text) - len(text[at:].lstrip())) < len(text):
        if unusual and (match := whole_name.match(text, at)):
            kind, content = "name", match[0]
        elif match := _TOKEN.match(text, at):
            kind, content = str(match.lastgroup), match[str(match.lastgroup)]
        elif text[at] == "|":
            raise FormulaError("a | belongs only in a term of its own in --formula, such as + (1|plot)")
        else:
            raise FormulaError(f"{text[at]!r} is not understood. Put a column name with such marks in `backticks`")
        at = match.end()
        if kind == "quoted" or (kind == "name" and content not in _CONSTANTS and not _NO_COLUMN.match(text, at)):
            content = find(content, columns) or content
        tokens.append(_Token(kind, content, match.start(), at))
    return tokens


def names_in(text: str, columns: Sequence[str]) -> set[str]:
    """Return those of the columns that a formula spells out. Its faults are left for `parse` to find."""
    if len(text) > MAX_LENGTH:
        return set()
    try:
        tokens = _tokens(text, columns)
    except FormulaError:
        return set()
    named = (token for token in tokens if token.kind in ("name", "quoted") and not _NO_COLUMN.match(text, token.end))
    return {token.text for token in named}.intersection(columns)


def _tree(tokens: list[_Token], columns: Sequence[str]) -> Tree:
    """Return the tree of one function call. Python's parser reads it, once names are replaced and ^ is a power."""

    def convert(node: ast.AST) -> Tree:
        match node:
            case ast.Name(id=name):
                token = tokens[int(name[1:])]
                if token.kind in ("number", "text"):
                    return float(token.text) if token.kind == "number" else token.text[1:-1]
                known = token.kind == "name" and token.text in _CONSTANTS and token.text not in columns
                return _CONSTANTS[token.text] if known else ["column", token.text]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return ["*", [-1.0 if isinstance(sign, ast.USub) else 1.0, convert(operand)], {}]
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return [_OPERATORS[type(op)], [convert(left), convert(right)], {}]
            case ast.Compare(left=left, ops=[test], comparators=[right]):
                return [_COMPARISONS[type(test)], [convert(left), convert(right)], {}]
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords) if all(k.arg for k in keywords):
                named = {tokens[int(str(keyword.arg)[1:])].text: convert(keyword.value) for keyword in keywords}
                function = tokens[int(name[1:])].text.removeprefix("np.")
                if function == "Q" and len(args) == 1 and isinstance(column := convert(args[0]), str):
                    return ["column", column]
                if function != "column":
                    return [function, [convert(arg) for arg in args], named]
        raise SyntaxError

    if len(tokens) > 400:
        raise FormulaError(f"the expression in {tokens[0].text}() is too long. Compute it as a column of the sites")
    source = " ".join(t.text.replace("^", "**") if t.kind == "mark" else f"t{i}" for i, t in enumerate(tokens))
    try:
        return convert(ast.parse(source, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise FormulaError(f"the arguments of {tokens[0].text}() are not understood") from None


def _closing(tokens: list[_Token], opening: int) -> int:
    """Return the position of the bracket that closes the one at the position `opening`."""
    depth = 0
    for at in range(opening, len(tokens)):
        if tokens[at].kind == "mark":
            depth += {"(": 1, ")": -1}.get(tokens[at].text, 0)
        if depth == 0:
            return at
    raise FormulaError("a bracket is never closed")


def parse(text: str, columns: Sequence[str], heading: str) -> list[list[tuple[str, Tree]]]:
    """Return the terms after the intercept, main effects first. Each is a product of factors, as (name, tree).

    A dot stands for all columns but `heading`, which holds the labels. Take out group terms first, by `split_groups`.
    """
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
    text = label(text).removeprefix("~")
    tokens = _tokens(text, columns)
    factors: dict[str, tuple[str, Tree]] = {}
    symbols: dict[str, str] = {}

    def symbol(name: str, tree: Tree) -> str:
        key = symbols.setdefault(repr(tree), f"f{len(symbols)}")
        factors.setdefault(key, (name, tree))
        return key

    outline, at = [], 0
    while at < len(tokens):
        token, last = tokens[at], at
        if token.kind == "name" and [following.text for following in tokens[at + 1 : at + 2]] == ["("]:
            last = _closing(tokens, at + 1)
            outline.append(symbol(text[token.start : tokens[last].end], _tree(tokens[at : last + 1], columns)))
        elif token.kind in ("name", "quoted"):
            outline.append(symbol(token.text, ["column", token.text]))
        elif token.text == "." and columns:
            every = [symbol(name, ["column", name]) for name in columns if name != heading]
            outline.append(f"( {' + '.join(every)} )")
        elif token.text == "~":
            raise FormulaError("give only what stands to the right of ~")
        else:
            outline.append(token.text)
        at = last + 1
    if len(factors) > 4 * MAX_TERMS:  # Some may be taken out again, but multiplying so many out would take long.
        raise FormulaError(f"its {len(factors):,} columns are more than the limit of {MAX_TERMS} terms")
    terms = _expand(" ".join(outline), {key: name for key, (name, _) in factors.items()})
    for _, tree in factors.values():  # A misspelt name after a minus sign would otherwise pass unseen.
        if tree[0] == "column" and tree[1] not in columns:
            return [[(tree[1], tree)]]
    return [[factors[key] for key in term] for term in terms]


def _products_formed(root: Any) -> float:
    """Return how many products formulaic would form from its syntax tree, before it merges the equal ones.

    The number can grow exponentially. A sum is as deep a tree as it has terms, which rules out recursion.
    """
    nodes = [root]
    for node in nodes:
        nodes.extend(getattr(node, "args", ()))
    formed: dict[int, float] = {}
    for node in reversed(nodes):
        counts = [min(formed[id(argument)], 1e6) for argument in getattr(node, "args", ())]
        if len(counts) == 2 and node.operator.symbol in ("^", "**"):
            formed[id(node)] = max(counts[0], 2) ** min(int(str(node.args[1])), 40)
        elif len(counts) == 2 and node.operator.symbol == "*":
            formed[id(node)] = counts[0] * counts[1] + sum(counts)
        elif len(counts) == 2 and node.operator.symbol == ":":
            formed[id(node)] = counts[0] * counts[1]
        else:
            formed[id(node)] = sum(counts) or 1.0
    return formed[id(root)]


def _expand(outline: str, names: dict[str, str]) -> list[list[str]]:
    """Return the terms of a formula in the symbols f0, f1, ..., each as a list of them. `names` is for messages."""
    if re.fullmatch(r"(1|f\d+)( \+ (1|f\d+))*", outline):  # A plain sum is spared the import of formulaic.
        return [[key] for key in names]
    if not outline:
        raise FormulaError("it is empty. Write 1 for no covariates")
    if power := re.search(r"(f\d+) (?:\^|\*\*) (\S+)", outline):
        raise FormulaError(f"outside I(), ^ crosses terms. For a power write I({names[power[1]]}^{power[2]})")
    if beside := re.search(r"(f\d+) (f\d+)", outline):
        first, second = names[beside[1]], names[beside[2]]
        raise FormulaError(f"{first + ' ' + second!r} is not a column. Check the name, or put + between the two")
    import formulaic
    from formulaic.parser import DefaultFormulaParser

    try:
        large = _products_formed(DefaultFormulaParser().get_ast(outline)) > 40 * MAX_TERMS
        expanded = [] if large else formulaic.SimpleFormula.from_spec(outline)
        terms = [[str(factor.expr) for factor in term.factors] for term in expanded]
    except Exception:  # formulaic lets many kinds through: SyntaxError, TypeError, StopIteration and more.
        raise FormulaError("it is not understood. Join terms with +, * or :, and put arithmetic inside I()") from None
    if large:
        raise FormulaError(f"multiplied out, it has more than the limit of {MAX_TERMS} terms")
    if ["1"] not in terms:
        raise FormulaError("the intercept cannot be removed")
    terms.remove(["1"])
    if any(key not in names for term in terms for key in term):
        raise FormulaError("put arithmetic with numbers inside I()")
    return terms
