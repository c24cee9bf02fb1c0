"""Fit a Markov network or a graphical model, or write the results of a stored one again."""

import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, Unpack

from gjamclust import keywords
from gjamclust.api.fitting import sample
from gjamclust.api.stored import load
from gjamclust.data.reading.overview import tell_overview
from gjamclust.errors import InputError
from gjamclust.graphical.delta import weights_for
from gjamclust.graphical.measurements import load_measurements
from gjamclust.graphical.result import Graph
from gjamclust.graphical.sampler import GraphModel
from gjamclust.machine import one_blas_thread
from gjamclust.markov_network.estimate import choose_method, estimate
from gjamclust.markov_network.presences import load_presences, warn_if_degenerate
from gjamclust.markov_network.result import MarkovNetwork
from gjamclust.markov_network.sampler import MarkovModel
from gjamclust.results.folders import RUN_FILE, NetworkResult, check_results
from gjamclust.results.run import Run
from gjamclust.settings.data import DataSettings
from gjamclust.settings.declare import option, split, takes
from gjamclust.settings.networks import GraphOutput, GraphSettings, MarkovSettings, NetworkOutput, PresenceSettings
from gjamclust.settings.run import ChainSettings, RunSettings, chosen_seed, merged
from gjamclust.store.reader import run_id
from gjamclust.tables.writing import ResultFolder, discard
from gjamclust.wording import command_line

Result = TypeVar("Result", bound=NetworkResult)
log = logging.getLogger(__name__)


def _fitted_network(
    data: DataSettings, settings: MarkovSettings, chains: ChainSettings, posterior: bool
) -> MarkovNetwork:
    """Read the presences and return their MAP, with a run of draws from the `posterior` if that is asked for."""
    community = load_presences(data)
    method = choose_method(len(community.species), community.design, settings.method, posterior)
    tell_overview(community)
    warn_if_degenerate(community)
    with one_blas_thread:
        fit = estimate(community.values, community.design, method, settings.prior_scale, chains.seed)
    if not posterior:
        return MarkovNetwork(MarkovModel(community, fit))
    run = RunSettings(**vars(chains), out=_run_path(settings.out), overwrite=settings.overwrite)
    return sample(MarkovModel(community, fit), run, (data.occurrences, data.sites))


@takes(PresenceSettings, MarkovSettings, ChainSettings)
def markov(occurrences: Any, sites: Any = None, **settings: Unpack["keywords.Markov"]) -> MarkovNetwork:
    """Fit the Markov network of Harris (2016) to presences in a DataFrame, array or file.

    The keywords are the options of `gjamclust markov`. A plain call finds the MAP and its standard errors. With
    `posterior=True` or `draws` the result is also a run, which `resume` extends. Given the file of such a run in
    place of the occurrences, it fits nothing and writes the results again.
    """
    given = merged({}, {"sites": sites, **settings})
    presences, own, chains = split(given, PresenceSettings, MarkovSettings, ChainSettings)
    posterior = own.posterior or any(name in given for name in set(chains.specs()) - {"seed", "jobs"})
    data = DataSettings(occurrences, **vars(presences))
    fit = functools.partial(_fitted_network, data, own, chains, posterior)
    return _result(MarkovNetwork, (occurrences, sites), given, own, fit, posterior)


def _fitted_graph(table: Any, settings: GraphSettings, output: GraphOutput, chains: ChainSettings) -> Graph:
    """Read the table, choose any weights of the spectral form, and return the sampled model."""
    seed = chosen_seed(chains.seed)
    with one_blas_thread:
        data = load_measurements(table, settings)
        output.check_blocks(len(data.variables))
        delta, tried = weights_for(data.values, settings, seed, chains.jobs)
        source = {"table": data.name, "tried": tried, "output": {"blocks": output.blocks, "interval": output.interval}}
        model = GraphModel.build(data.values, data.variables, delta, source)
    run = RunSettings(**vars(chains) | {"seed": seed}, out=_run_path(output.out), overwrite=output.overwrite)
    return sample(model, run, (table,))


@takes(GraphSettings, GraphOutput, ChainSettings)
def graph(table: Any, **settings: Unpack["keywords.Graph"]) -> Graph:
    """Fit a Gaussian graphical model under the Fiedler prior to the columns of a DataFrame, array or file.

    The keywords are the options of `gjamclust graph`. The result is a run, which `resume` extends. Given the file of
    such a run in place of the table, it fits nothing and writes the results again.
    """
    given = merged({}, settings)
    model, output, chains = split(given, GraphSettings, GraphOutput, ChainSettings)
    return _result(Graph, (table,), given, output, lambda: _fitted_graph(table, model, output, chains), True)


def _run_path(folder: Any) -> Path | None:
    return None if folder is None else Path(folder).expanduser() / RUN_FILE


def _reopened(path: str | os.PathLike[str], command: str, given: Iterable[str]) -> Any:
    """Return the run of this `command` at `path`. Refuse any `given` setting that only a new fit could use."""
    if name := min(set(given) - set(GraphOutput.specs()), default=None):
        raise InputError(f"{path} is a run, so {option(name)} has no effect. To extend it, use 'gjamclust resume'.")
    if (run := load(path)).sampler.kind != command:
        raise InputError(f"{path} is not a run of 'gjamclust {command}'. Give a table.")
    return run


def _result(
    kind: type[Result],
    inputs: Sequence[Any],
    given: Mapping[str, Any],
    output: NetworkOutput,
    fit: Callable[[], Result],
    sampled: bool,
) -> Result:
    """Return the result of `fit`, or the stored run that the first input names, and write it if `output` has a folder.

    `sampled` says whether `fit` makes a run. One that is stopped writes no results, and deletes those of the run that
    it has replaced.
    """
    stored = isinstance(inputs[0], str | os.PathLike) and Path(inputs[0]).suffix == ".h5"

    def make() -> Result:
        result = _reopened(inputs[0], kind.COMMAND, given) if stored else fit()
        result.chosen = {name: getattr(output, name) for name in ("blocks", "interval") if name in given}
        return result

    if (path := _run_path(output.out)) is None:
        return make()
    check_results(kind, output, inputs, sampled and not stored)
    before, written = run_id(path), False
    try:
        result = make()
        if isinstance(result, Run) and not (result.finished or stored):
            again = command_line(kind.COMMAND, str(result.path), "--out", str(output.out), "--overwrite")
            log.info(f"Once the run has finished, write its tables with: {again}")
        else:
            result.write(output.out, output.overwrite)
            written = True
        return result
    finally:
        if not written and run_id(path) not in (before, None):
            for stale in ResultFolder(output.out, kind.COMMAND, inputs=inputs).stale():
                discard(stale)
