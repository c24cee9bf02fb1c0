"""Open stored runs, each as the result that belongs to its kind of sampler."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gjamclust.errors import InputError
from gjamclust.graphical.result import Graph
from gjamclust.graphical.sampler import GraphModel
from gjamclust.markov_network.result import MarkovRun
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.models.registry import PROBIT
from gjamclust.models.sampler import Sampler
from gjamclust.results.fit import Fit, run_name
from gjamclust.results.run import Run, Warn
from gjamclust.store.reader import Store

KINDS: dict[str, tuple[type[Sampler], type[Run]]] = {
    **{kind: (model, Fit) for kind, model in PROBIT.items()},
    MarkovModel.kind: (MarkovModel, MarkovRun),
    GraphModel.kind: (GraphModel, Graph),
}
"""The class of sampler and the class of result for each kind of run."""

FitSource = Fit | str | os.PathLike[str]
Fits = FitSource | Iterable[FitSource] | Mapping[str, FitSource]


def result_of(store: Store, sampler: Sampler | None = None, warn: Warn = "on use") -> Any:
    """Return the result of a stored run's kind. `warn` says when it warns that it has not converged."""
    kind = store.header["kind"]
    if kind not in KINDS:
        raise InputError(f"{store.name} is a run of the kind {kind!r}, which this release lacks. Upgrade gjamclust.")
    model, result = KINDS[kind]
    return result(store, model, sampler, warn)


def load(path: str | os.PathLike[str]) -> Fit | Any:
    """Open a run, finished or not, and also while it is being written.

    A run of `markov` or `graph` is not a `Fit`, but what that function returns. `Any` stands for those.
    """
    return result_of(Store(path))


def load_fit(run: FitSource) -> Fit:
    """Return a `Fit` as it is, or the one in a file. Refuse a run of `markov` or `graph`."""
    found = load(run) if isinstance(run, str | os.PathLike) else run
    if not isinstance(found, Fit):
        raise InputError(
            f"{run} is not a run of 'gjamclust fit', which this command needs. "
            "'gjamclust markov' and 'gjamclust graph' write the tables and the figure of their own runs."
        )
    return found


def load_fits(runs: Fits, name_of: Callable[[Fit], str] = run_name) -> dict[str, Fit]:
    """Return one fit or several, each under its key in a mapping or else under `name_of(fit)`."""
    if isinstance(runs, Mapping):
        fits = {str(name): load_fit(run) for name, run in runs.items()}
    else:
        single = isinstance(runs, str | os.PathLike) or not isinstance(runs, Iterable)
        given: Any = [runs] if single else runs
        loaded = [load_fit(run) for run in given]
        fits = dict(zip(_distinct_names([name_of(fit) for fit in loaded]), loaded, strict=True))
    if not fits:
        raise InputError("There is no run. Give at least one.")
    return fits


def _distinct_names(names: Sequence[str]) -> list[str]:
    """Return the names, with its position in the list added to each one that repeats."""
    return [name if names.count(name) == 1 else f"{name} ({place + 1})" for place, name in enumerate(names)]
