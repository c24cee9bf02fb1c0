"""What the results of `markov` and `graph` share: their files, and the folder into which they write them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gjamclust.errors import GjamclustError, InputError
from gjamclust.results.run import Run
from gjamclust.settings.networks import NetworkOutput
from gjamclust.store.naming import check_destination, delete_run
from gjamclust.store.reader import Store
from gjamclust.tables.writing import ResultFolder, output_folder, write_csv, write_text
from gjamclust.wording import Summary

if TYPE_CHECKING:
    from gjamclust.report.figures.plot import Plot

RUN_FILE = "run.h5"


def _run_at(path: Path) -> Store | None:
    """Return the run in a file, or None if there is no whole one."""
    try:
        return Store(path)
    except GjamclustError:
        return None


class NetworkResult:
    """A result with some tables, one figure and a summary. It may also be a `Run`."""

    COMMAND: ClassVar[str]
    TABLES: ClassVar[tuple[str, ...]]
    """The methods whose tables are written, each to a file of its name."""
    FIGURE: ClassVar[str]
    """The name of the figure's files."""
    chosen: Mapping[str, Any] = {}
    """The output settings, such as `interval`, of the call that made or opened the result."""

    def plot(self) -> "Plot":
        raise NotImplementedError

    def summary(self) -> Summary:
        raise NotImplementedError

    @property
    def inputs(self) -> Sequence[object]:
        """The files that it was made from, which no output replaces."""
        return self.store.inputs() if isinstance(self, Run) else ()

    def _defaults(self) -> Mapping[str, Any]:
        """Return the output settings that hold where a method is given none."""
        return self.chosen

    def _probability(self, interval: float | None) -> float:
        """Return the probability in an interval: `interval` if that is given, and else the result's default."""
        if interval is None:
            return self._defaults().get("interval", NetworkOutput.interval)
        return NetworkOutput(interval=interval).interval

    @classmethod
    def _files(cls) -> list[str]:
        figure = [f"{cls.FIGURE}.{ending}" for ending in ("svg", "png", "csv")]
        return [*(f"{table}.csv" for table in cls.TABLES), *figure, "summary.txt"]

    def write(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the tables, the figure and the summary into a folder, as the command does."""
        stale = self._other_run(folder, overwrite)
        with ResultFolder(folder, self.COMMAND, overwrite, self.inputs).writing(self._files()) as paths:
            *tables, svg, png, figure_table, summary = paths
            for method, path in zip(self.TABLES, tables, strict=True):
                write_csv(getattr(self, method)(), path)
            self.plot().write([svg, png], figure_table)
            write_text(f"{self.summary()}\n", summary)
            if stale:
                delete_run(stale)

    def _other_run(self, folder: Any, overwrite: bool) -> Store | None:
        """Return another run of this command in the folder, which would pass for the source of the new results."""
        path = output_folder(folder) / RUN_FILE
        store = _run_at(path)
        if store is None or store.header["kind"] != self.COMMAND:
            return None
        if isinstance(self, Run) and self.store.header["id"] == store.header["id"]:
            return None
        if not overwrite:
            raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite to delete it.")
        check_destination(path, overwrite)
        return store


def check_results(result: type[NetworkResult], output: NetworkOutput, inputs: Sequence[object], sampled: bool) -> None:
    """Refuse before the work a folder that would be refused after it. A `sampled` result also writes its run there."""
    if sampled:
        path = output_folder(output.out) / RUN_FILE
        if (store := _run_at(path)) and store.header["kind"] != result.COMMAND:
            raise InputError(f"{path} is a run of another command, so it is never replaced. Choose another --out.")
        check_destination(path, output.overwrite, inputs)
    ResultFolder(output.out, result.COMMAND, output.overwrite, inputs).check(result._files())
