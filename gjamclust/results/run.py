"""What every fitted model has: its draws, settings, convergence and summary, and its tables by name."""

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Literal, Self, TypeVar

import pandas as pd

from gjamclust.errors import InputError
from gjamclust.models.sampler import Description, Sampler
from gjamclust.posterior.convergence import Convergence
from gjamclust.posterior.draws import Draws
from gjamclust.report.summary import RunSummary, convergence_of, summarise, verdict
from gjamclust.store.naming import copy_run
from gjamclust.store.plan import Plan
from gjamclust.store.reader import Store
from gjamclust.tables.labels import listed, suggestion
from gjamclust.wording import counted, resume_command, warn

Model = TypeVar("Model", bound=Sampler)
Warn = Literal["now", "on use", "never"]
"""When a result says that it has not converged. One that is unfinished waits for the first use of its draws."""
_NO_TABLE = ("None", "Path", "Self", "Plot", "Summary", "RunSummary")
"""What the methods that write, draw or describe return."""


class Run(Generic[Model]):
    """A run as it was when loaded. Its draws stay on disk, in a temporary file if it was given no `out`."""

    def __init__(self, store: Store, model: type[Model], sampler: Model | None = None, warn: Warn = "on use") -> None:
        """Open a run. Without a `sampler`, the class `model` reads one from the store when it is needed."""
        self.store = store
        self._model = model
        self._sampler = sampler
        self._draws = store.posterior()
        self._length = store.length
        self._warned = warn == "never"
        self._said: set[str] = set()
        if warn == "now" and self.finished:
            self._warn_at_end()

    @property
    def path(self) -> Path | None:
        """The run file, or None if the run has not been saved."""
        return self.store.path if self.store.name else None

    @property
    def settings(self) -> Plan:
        """The seed, chains, warm-up, thinning and planned length, with the defaults filled in."""
        return self.store.plan

    @property
    def sampler(self) -> Model:
        """The model with its data, its settings and its prior."""
        if self._sampler is None:
            self._sampler = self._model.from_record(self.store.record("model"))
        return self._sampler

    @property
    def draws(self) -> Draws:
        """Each variable as (chain, draw, ...), read when it is indexed. The first use warns if it has not converged."""
        self._check_draws()
        return self._draws

    @property
    def sample_stats(self) -> Draws:
        """The sampler's own figures, such as acceptance rates, as (chain, draw, ...). NaN where there is none."""
        return self.store.statistics()

    @property
    def finished(self) -> bool:
        """Whether the run has reached its planned end, converged or not."""
        return self.store.outcome is not None

    @functools.cached_property
    def diagnostics(self) -> Convergence:
        """The figures behind the verdict. A finished run has them stored."""
        return convergence_of(self.store, self._draws)

    @property
    def converged(self) -> bool:
        """Whether the draws so far meet the convergence rule. A partition has its own: see `verdict`."""
        return self.diagnostics.converged

    @property
    def verdict(self) -> str:
        """Whether the run has converged, in plain words, with the worst species and how to go on."""
        return verdict(self.store, self.diagnostics)

    def _check_draws(self) -> None:
        """Refuse a run without draws, and warn once if they have not converged."""
        if not self._length:
            name = self.store.name
            raise InputError(f"{name or 'The run'} has no draws yet. Continue it with: {resume_command(name)}")
        self._warn_if_unconverged()

    def _warn_once(self, text: str) -> None:
        """Give this warning, unless it is empty or this result has given it before."""
        if text and text not in self._said:
            self._said.add(text)
            warn(text)

    def _warn_at_end(self) -> None:
        """Warn of each problem of a run that has just finished."""
        self._warn_if_unconverged()

    def _warn_if_unconverged(self) -> None:
        if not self._warned and not self.diagnostics.sound:
            warn(self.verdict)
        self._warned = True

    def convergence(self) -> pd.DataFrame:
        """Return R-hat and bulk and tail ESS, by the kind of quantity and its labels. A constant has no R-hat."""
        rows = [
            (group.title, ", ".join(group.labels(index)), *figures)
            for group in self.store.quantities
            for index, figures in enumerate(self.diagnostics.values[group.variable].tolist())
        ]
        table = pd.DataFrame(rows, columns=["quantity", "label", "rhat", "ess_bulk", "ess_tail"])
        return table.set_index(["quantity", "label"])

    def _description(self) -> Description:
        """Return what `summary` says of the data and the model. A subclass adds what the draws show."""
        return self.sampler.describe()

    def summary(self) -> RunSummary:
        """Return the data, model, groups and convergence, as a dictionary that prints as text."""
        return summarise(self.store, self.diagnostics, self._description())

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Self:
        """Copy the run to a file, and read from that file from now on."""
        copy_run(self.store, path, overwrite)
        self.store = Store(path)
        self._draws, self._length = self.store.posterior(), self.store.length
        self._forget()
        return self

    def _forget(self) -> None:
        """Drop all that was worked out and kept, since it may hold other draws than are now meant."""
        for name, member in inspect.getmembers(type(self)):
            if isinstance(member, functools.cached_property):
                vars(self).pop(name, None)

    def __repr__(self) -> str:
        size = f"{counted(self.settings.chains, 'chain')} of {counted(self._length, 'draw')}"
        state = "" if self.finished else ", unfinished"
        return f"<{type(self).__name__} {self.store.name or '(not saved)'}: {size}{state}>"


def table_methods(result: object) -> dict[str, Callable[..., Any]]:
    """Return the public methods of a result that give tables. Their annotations tell, so no list names them."""
    found = {}
    for name, function in inspect.getmembers(type(result), inspect.isfunction):
        returned = inspect.signature(function).return_annotation
        if not name.startswith("_") and str(getattr(returned, "__name__", returned)) not in _NO_TABLE:
            found[name] = getattr(result, name)
    return found


def table_method(result: object, name: str) -> Callable[..., Any]:
    """Return the method of a result that gives the table `name`, or refuse the name."""
    methods = table_methods(result)
    if name not in methods:
        raise InputError(f"The run has no table {name!r}.{suggestion([name], methods)} It has: {', '.join(methods)}.")
    return methods[name]


def table_in(returned: Any, name: str, part: str) -> pd.DataFrame:
    """Return as one table what the method `name` has `returned`. `part` chooses, if that holds several."""
    parts = _tables_in(returned)
    if not parts:
        raise InputError(f"{name} gives no table.")
    if not part and len(parts) == 1:
        (part,) = parts
    if part not in parts:
        choices = listed([f"{name}.{one}".rstrip(".") for one in parts], len(parts))
        raise InputError(f"Name the table of {name} as one of: {choices}.")
    table = parts[part]
    if isinstance(table, pd.Series):
        return table.rename_axis(table.index.name or "statistic").to_frame(table.name or name)
    return table


def _tables_in(returned: Any) -> dict[str, pd.DataFrame | pd.Series]:
    """Return the tables in what a method has returned, by name. The name is empty if it is the only table."""
    if isinstance(returned, pd.DataFrame | pd.Series):
        return {"": returned}
    if callable(getattr(returned, "table", None)):
        return {"": returned.table()}
    names = [field.name for field in dataclasses.fields(returned)] if dataclasses.is_dataclass(returned) else []
    values = {name: getattr(returned, name) for name in names}
    return {name: value for name, value in values.items() if isinstance(value, pd.DataFrame | pd.Series)}
