"""Declare a setting once, as a field of a frozen dataclass. Its checks and its help then serve every entrance."""

import dataclasses
import difflib
import inspect
import math
import numbers
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from inspect import Parameter
from typing import Any, TypeVar

from gjamclust.errors import InputError


@dataclasses.dataclass(frozen=True)
class Spec:
    """What one setting takes, and its help."""

    kind: type | None
    """int, float, bool or str. None takes any object, such as a table or its path."""
    help: str
    metavar: str | None = None
    choices: tuple[str, ...] = ()
    """The only values of a text setting, or the words that a number may be instead."""
    low: float = -math.inf
    high: float = math.inf
    exclusive: bool = False
    """Whether `low` and `high` themselves are refused."""
    path: bool = False
    """In a TOML file, the value is relative to that file."""

    def checked(self, name: str, value: Any) -> Any:
        """Return a value of the setting `name` as its declared kind, or refuse it. A number may come as text."""
        if self.kind is None:
            return value
        if isinstance(value, str) and value in self.choices:
            return value
        if self.kind in (int, float):
            return self._number(name, value)
        if not isinstance(value, self.kind):
            raise InputError(f"{option(name)} takes {'true or false' if self.kind is bool else 'text'}, not {value!r}.")
        if self.choices and value not in self.choices:
            raise InputError(f"{option(name)} is {value!r}. Choose from: {', '.join(self.choices)}.")
        return value

    def _number(self, name: str, value: Any) -> float:
        """Return a value as an int or float within the limits, or refuse it."""
        number: Any = value
        if isinstance(value, str):
            try:
                number = int(value) if value.strip().isdecimal() else float(value)
            except ValueError:
                number = None
        real = isinstance(number, numbers.Real) and not isinstance(number, bool) and -1e300 < float(number) < 1e300
        if not real or (self.kind is int and number != int(number)):
            wanted = " or ".join([*self.choices, "a whole number" if self.kind is int else "a number"])
            raise InputError(f"{option(name)} takes {wanted}, not {value!r}.")
        if self.exclusive and not self.low < number < self.high:
            raise InputError(f"{option(name)} is {value}, but must lie between {self.low} and {self.high}.")
        if number < self.low:
            raise InputError(f"{option(name)} is {value}, but must be at least {self.low}.")
        if number > self.high:
            raise InputError(f"{option(name)} is {value}, but must be at most {self.high}.")
        return int(number) if self.kind is int else float(number)


def setting(default: Any, kind: type | None, help: str, **details: Any) -> Any:
    """Return a field of a `Settings` class. A default of None is worked out from the data, as `help` explains."""
    return dataclasses.field(default=default, metadata={"spec": Spec(kind, help, **details)})


def interval_setting(default: float | None, help: str) -> Any:
    """Return the field for the probability in an interval."""
    return setting(default, float, help, metavar="LEVEL", low=0, high=1, exclusive=True)


def jobs_setting() -> Any:
    """Return the field for the number of threads."""
    return setting(
        None, int, "Total number of busy threads. Default: all the cores that the process may use.", low=1, high=4096
    )


def option(name: str) -> str:
    """Return a setting's name as the command line writes it."""
    return "--" + name.replace("_", "-")


def items_of(name: str, value: Any) -> list[Any]:
    """Return the values of a setting that takes one value, a list, or text with commas."""
    if isinstance(value, str):
        value = value.split(",")
    items = list(value) if isinstance(value, Iterable) else [value]
    if not items:
        raise InputError(f"{option(name)} is an empty list.")
    return [item.strip() if isinstance(item, str) else item for item in items]


@dataclasses.dataclass(frozen=True)
class Settings:
    """A group of settings, checked when it is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = field.default if value is None else field.metadata["spec"].checked(field.name, value)
            object.__setattr__(self, field.name, value)

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        """Return the `Spec` of each setting, by name."""
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def reused(cls, name: str, help: str | None = None, **default: Any) -> Any:
        """Return one of these settings as a field for another group, perhaps with another `help` or `default`."""
        spec = cls.specs()[name]
        spec = dataclasses.replace(spec, help=help or spec.help)
        return dataclasses.field(**{"default": getattr(cls, name)} | default, metadata={"spec": spec})


def split(values: Mapping[str, Any], *groups: type[Settings], source: str = "") -> tuple[Any, ...]:
    """Return an instance of each group, made from its own keywords in `values`, and refuse an unknown keyword.

    `source` names the file that they came from.
    """
    known = [name for group in groups for name in group.specs()]
    for name in values:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(known)}."
            raise InputError(f"{source}{': ' if source else ''}unknown setting {name!r}. {remedy}")
    return tuple(group(**{name: values[name] for name in group.specs() if name in values}) for group in groups)


Function = TypeVar("Function", bound=Callable)


def takes(*groups: type[Settings], without: Collection[str] = ()) -> Callable[[Function], Function]:
    """Return a decorator that shows these groups' settings in a function's signature and docstring, for `help`.

    Annotate `**settings` as `Unpack["keywords.NAME"]`. docs/make_reference.py writes that class for type checkers.
    """
    fields = [field for group in groups for field in dataclasses.fields(group) if field.name not in without]

    def declare(function: Function) -> Function:
        written = inspect.signature(function)
        parameters = {name: one for name, one in written.parameters.items() if one.kind is not one.VAR_KEYWORD}
        for field in fields:
            keyword = Parameter(field.name, Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
            parameters.setdefault(field.name, keyword)
        if "scheduler" in parameters:
            parameters["executor"] = parameters["scheduler"].replace(name="executor")
        vars(function)["__signature__"] = written.replace(parameters=list(parameters.values()))
        vars(function)["written_signature"] = written
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *map(_entry, fields)])
        return function

    return declare


def _entry(field: dataclasses.Field) -> str:
    """Return the lines that describe one setting in a docstring."""
    spec = field.metadata["spec"]
    text = f"{field.name}: {spec.help}"
    if spec.choices and not spec.metavar:
        text += f" One of {', '.join(spec.choices)}."
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="        ")
