"""The HTML page, its references, and the files beside it. The page embeds its figures, so it can be sent alone."""

import base64
import functools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from gjamclust import __version__
from gjamclust.errors import InputError
from gjamclust.report.figures.plot import Plot
from gjamclust.tables.labels import listed
from gjamclust.tables.writing import (
    ResultFolder,
    output_folder,
    replacing,
    write_csv,
    write_text,
)

MOST_BYTES = 50_000_000
"""Of the page and its files together."""
FLOAT_FORMAT = "%.8g"
_FLOAT_BYTES = len(FLOAT_FORMAT % -1.2345678e-300)
_SOURCES = (
    ("Binder loss", "Binder, D. A. (1978). Bayesian cluster analysis. Biometrika 65, 31-38."),
    (
        "Bystrova et al. 2021",
        "Bystrova, D., Poggiato, G., Bektaş, B., Arbel, J., Clark, J. S., Guglielmi, A. and Thuiller, W. (2021). "
        "Clustering species with residual covariance matrix in joint species distribution models. Frontiers in "
        "Ecology and Evolution 9, 601384.",
    ),
    (
        "multivariate probit",
        "Chib, S. and Greenberg, E. (1998). Analysis of multivariate probit models. Biometrika 85, 347-361.",
    ),
    (
        "joint species distribution model",
        "Clark, J. S., Nemergut, D., Seyednasrollah, B., Turner, P. J. and Zhang, S. (2017). Generalized joint "
        "attribute modeling for biodiversity analysis: median-zero, multivariate, multifarious data. Ecological "
        "Monographs 87, 34-56.",
    ),
    (
        "Dunn and Smyth 1996",
        "Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational and Graphical "
        "Statistics 5, 236-244.",
    ),
    ("Procrustes", "Gower, J. C. (1975). Generalized Procrustes analysis. Psychometrika 40, 33-51."),
    (
        "Vecchia 1988",
        "Guinness, J. (2018). Permutation and grouping methods for sharpening Gaussian process approximations. "
        "Technometrics 60, 415-429.",
    ),
    ("adjusted Rand", "Hubert, L. and Arabie, P. (1985). Comparing partitions. Journal of Classification 2, 193-218."),
    (
        "Kowal and Canale 2020",
        "Kowal, D. R. and Canale, A. (2020). Simultaneous transformation and rounding (STAR) models for "
        "integer-valued data. Electronic Journal of Statistics 14, 1744-1772.",
    ),
    (
        "Lijoi et al. 2020",
        "Lijoi, A., Prünster, I. and Rigon, T. (2020). The Pitman-Yor multinomial process for mixture modelling. "
        "Biometrika 107, 891-906.",
    ),
    (
        "variation of information",
        "Meilă, M. (2007). Comparing clusterings: an information based distance. Journal of Multivariate Analysis "
        "98, 873-895.",
    ),
    ("Moran's I", "Moran, P. A. P. (1950). Notes on continuous stochastic phenomena. Biometrika 37, 17-23."),
    (
        "Ovaskainen et al. 2017",
        "Ovaskainen, O., Tikhonov, G., Norberg, A., Blanchet, F. G., Duan, L., Dunson, D., Roslin, T. and Abrego, N. "
        "(2017). How to make more out of community data? A conceptual framework and its implementation as models "
        "and software. Ecology Letters 20, 561-576.",
    ),
    (
        "Pollock et al. 2014",
        "Pollock, L. J., Tingley, R., Morris, W. K., Golding, N., O'Hara, R. B., Parris, K. M., Vesk, P. A. and "
        "McCarthy, M. A. (2014). Understanding co-occurrence by modelling species simultaneously with a joint "
        "species distribution model (JSDM). Methods in Ecology and Evolution 5, 397-406.",
    ),
    (
        "Bystrova et al. 2021",
        "Taylor-Rodríguez, D., Kaufeld, K., Schliep, E. M., Clark, J. S. and Gelfand, A. E. (2017). Joint species "
        "distribution modeling: dimension reduction using Dirichlet processes. Bayesian Analysis 12, 939-967.",
    ),
    (
        "Tjur",
        "Tjur, T. (2009). Coefficients of determination in logistic regression models. A new proposal: the "
        "coefficient of discrimination. The American Statistician 63, 366-372.",
    ),
    (
        "Vecchia 1988",
        "Vecchia, A. V. (1988). Estimation and model identification for continuous spatial processes. Journal of the "
        "Royal Statistical Society B 50, 297-312.",
    ),
    (
        "PSIS-LOO",
        "Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out "
        "cross-validation and WAIC. Statistics and Computing 27, 1413-1432.",
    ),
    (
        "Vehtari et al. 2021",
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). Rank-normalization, folding, "
        "and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718.",
    ),
    (
        "Wade and Ghahramani 2018",
        "Wade, S. and Ghahramani, Z. (2018). Bayesian cluster analysis: point estimation and credible balls. "
        "Bayesian Analysis 13, 559-626.",
    ),
    (
        "Ward's method",
        "Ward, J. H. (1963). Hierarchical grouping to optimize an objective function. Journal of the American "
        "Statistical Association 58, 236-244.",
    ),
)
log = logging.getLogger(__name__)
_LIMIT = f"{MOST_BYTES // 10**6} MB"
_LINK_BYTES = 500
"""Allowed for the markup that goes with a file."""
_SIGNATURE = b'<meta name="generator" content="gjamclust'


def smallest_that_fit(sizes: Mapping[str, int], taken: int) -> set[str]:
    """Return the names of the most files that fit within `MOST_BYTES`, beside the bytes already `taken`."""
    names = sorted(sizes, key=sizes.__getitem__)
    totals = taken + np.cumsum([sizes[name] for name in names])
    return {name for name, total in zip(names, totals, strict=True) if total < MOST_BYTES}


def csv_bytes(table: pd.DataFrame) -> int:
    """Return an upper bound on a table's size as CSV, without formatting its numbers."""
    header = pd.Series([*table.index.names, *table.columns], dtype=object)
    labels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
    return sum(map(_column_bytes, [header, *labels, *(column for _, column in table.items())]))


def _column_bytes(column: pd.Series | pd.Index) -> int:
    """Return an upper bound on a column's size as CSV, with separators, quotes and a guard for text."""
    if column.dtype.kind == "f":
        return len(column) * (_FLOAT_BYTES + 1)
    texts = [(str(cell), count) for cell, count in column.value_counts(dropna=False).items()]
    return sum((len(text.encode()) + text.count('"') + 4) * int(count) for text, count in texts)


def references(texts: Iterable[str]) -> list[str]:
    """Return the sources whose cue occurs in any of the texts, in alphabetical order.

    Brackets and case do not count.
    """
    text = re.sub(r"[()]", "", " ".join(texts)).casefold()
    return [source for cue, source in _SOURCES if re.search(rf"\b{re.escape(cue.casefold())}\b", text)]


@dataclass(frozen=True, eq=False)
class Item:
    """A figure or a table. Its files are `name`.svg and `name`.csv."""

    name: str
    title: str
    caption: str
    table: pd.DataFrame
    recipe: str
    """The Python that makes it, for a reader of a report that had no room for it."""
    image: bytes | None = None
    shown: pd.DataFrame | None = None
    """What the page prints in place of an image, or folds away under it."""
    listing: str = ""
    """The heading of that fold."""

    @classmethod
    def of_plot(cls, name: str, plot: Plot, recipe: str) -> "Item":
        return cls(name, plot.title, plot.caption, plot.table, recipe, plot.image())

    def sizes(self) -> dict[str, int]:
        """Return the most bytes that each of its files adds to the report. An image is in the page too."""
        sizes = {f"{self.name}.csv": csv_bytes(self.table) + _LINK_BYTES}
        if self.image:
            sizes[f"{self.name}.svg"] = len(self.image) + len(self.source) + _LINK_BYTES
        return sizes

    @functools.cached_property
    def cells(self) -> tuple[list[str], list[bool], list[list[str]]]:
        """The headings of what is `shown`, whether each column holds numbers, and the rows as text."""
        assert self.shown is not None
        table = self.shown.reset_index(allow_duplicates=True)
        rows = [list(map(_cell, row)) for row in table.itertuples(index=False, name=None)]
        return list(map(str, table.columns)), [dtype.kind in "iuf" for dtype in table.dtypes], rows

    @property
    def source(self) -> str:
        """The image as a data URL."""
        return "data:image/svg+xml;base64," + base64.b64encode(self.image or b"").decode()


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Item]
    """Text is a paragraph."""


@dataclass(frozen=True)
class Chapter:
    """The sections on one run, or on the comparison of several."""

    title: str
    sections: Sequence[Section] = field(default_factory=list)

    @property
    def items(self) -> list[Item]:
        return [part for part in _parts([self]) if isinstance(part, Item)]


@dataclass(frozen=True)
class Verdict:
    """The head of a run's report: whether it can be relied on, and its findings."""

    run: str
    provisional: str
    """Which findings are in doubt. It is empty for a sound run."""
    text: str
    findings: Sequence[str]


def check_folder(out: object) -> Path:
    """Return the report's folder, or refuse one whose index.html is not a report. Call it before any work."""
    folder = output_folder(out)
    if (page := folder / "index.html").exists() and not _is_report(page):
        raise InputError(f"{page} is not a report of gjamclust, and would be replaced. Choose another --out.")
    return folder


def _is_report(page: Path) -> bool:
    return page.is_file() and _SIGNATURE in page.read_bytes()[:1000]


def _earlier_files(page: Path) -> list[str]:
    """Return the names of an earlier report's page, and of the files that it lists in its head."""
    if not _is_report(page):
        return []
    head = page.read_text("utf-8").partition('<meta name="files" content="')[2]
    return [page.name, *head.partition('"')[0].split()]


def write_page(
    folder: Path, verdicts: Sequence[Verdict], chapters: Sequence[Chapter], inputs: Iterable[object] = ()
) -> Path:
    """Write the page and its files in place of an earlier report, and return the page's path. `inputs` are kept."""
    items = [item for chapter in chapters for item in chapter.items]
    sizes = {name: size for item in items for name, size in item.sizes().items()}
    text_bytes = len(_render(verdicts, chapters, [], list(sizes)).encode())
    names = sorted(smallest_that_fit(sizes, text_bytes))
    left_out = [name for name in sizes if name not in names]
    page = folder / "index.html"
    html = _render(verdicts, chapters, names, left_out)
    with ResultFolder(folder, "report", inputs=inputs, listed=_earlier_files(page)).writing([page.name, *names]):
        write_text(html, page)
        for item in items:
            if f"{item.name}.csv" in names:
                write_csv(item.table, folder / f"{item.name}.csv", float_format=FLOAT_FORMAT)
            if item.image and f"{item.name}.svg" in names:
                with replacing(folder / f"{item.name}.svg") as file:
                    file.write(item.image)
    if left_out:
        log.info(f"Left out to stay under {_LIMIT}: {listed(left_out)}. The page says how to get them.")
    return page


def _parts(chapters: Sequence[Chapter]) -> list[str | Item]:
    return [part for chapter in chapters for section in chapter.sections for part in section.parts]


def _render(verdicts: Sequence[Verdict], chapters: Sequence[Chapter], files: list[str], left_out: list[str]) -> str:
    """Return the page's HTML, which links to `files`, and says how to get those `left_out`."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader("gjamclust.report", ""), autoescape=True)
    parts = _parts(chapters)
    texts = [part if isinstance(part, str) else part.caption for part in parts]
    return templates.get_template("page.html").render(
        version=__version__,
        files=files,
        left_out=left_out,
        limit=_LIMIT,
        verdicts=verdicts,
        chapters=chapters,
        references=references(texts),
    )


def _cell(value: object) -> str:
    """Return a value as the page's tables print it."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.4g}") if isinstance(value, float) else str(value)
