"""A figure with the table behind it, and its files."""

import io
import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from gjamclust.errors import InputError
from gjamclust.report.figures.style import MISSING_GLYPH, MM, styled
from gjamclust.tables.writing import ResultFolder, check_output, replacing, together, write_csv
from gjamclust.wording import warn

_MOST_VECTOR_MARKS = 1000
_FORMS = (".svg", ".png", ".pdf")


@dataclass(frozen=True, eq=False)
class Plot:
    """A matplotlib figure, the numbers that it shows, and how to read it."""

    figure: Figure
    table: pd.DataFrame
    title: str = ""
    caption: str = ""
    inputs: Sequence[object] = ()
    """The files behind it, which `save` never replaces."""

    def noting(self, sentence: str) -> Self:
        """Return the same plot, with this sentence at the end of its caption."""
        return replace(self, caption=f"{self.caption} {sentence}".strip())

    def image(self, form: str = "svg") -> bytes:
        """Return the figure as the bytes of an svg, a pdf, or a png at 300 dpi."""
        buffer, layout = io.BytesIO(), self.figure.get_layout_engine()
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(form)
        _rasterize_dense(self.figure)
        with styled(), warnings.catch_warnings(record=True) as caught:
            if form != "svg":  # An SVG keeps the text, and its viewer finds a font.
                warnings.filterwarnings("always", MISSING_GLYPH)
            edges = self._laid_out()
            self.figure.set_layout_engine(None)  # Else saving would lay it out again.
            try:
                self.figure.savefig(buffer, format=form, metadata=undated, bbox_inches=edges)
            finally:
                self.figure.set_layout_engine(layout)
        if any(re.match(MISSING_GLYPH, str(warning.message)) for warning in caught):
            warn(f"{self.title}: the font lacks some letters of the names. Save it as .svg, which keeps them.")
        return buffer.getvalue()

    def _laid_out(self) -> Bbox:
        """Lay the figure out, and return its edges. They give way to any text that finds no room."""
        if layout := self.figure.get_layout_engine():
            layout.execute(self.figure)
        edges = Bbox.union([self.figure.bbox_inches, self.figure.get_tightbbox()])
        if edges.width > self.figure.get_figwidth() + MM:
            warn(f"{self.title}: the text needs a width of {edges.width / MM:.0f} mm. Show less, or widen it.")
        return edges

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the image in the format that the suffix names, and the table beside it as a CSV of the same name."""
        path = Path(path).expanduser()
        path = path if path.suffix else path.with_suffix(".svg")
        if path.suffix.lower() not in _FORMS:
            raise InputError(f"{path}: a figure is saved as .svg, .png or .pdf.")
        check_output(path, *self.inputs)
        with ResultFolder(path.parent, "plot", inputs=self.inputs).writing([path.with_suffix(".csv").name]) as (table,):
            self.write([path], table)
        return path

    def write(self, images: Sequence[Path], table: Path) -> None:
        """Write the figure to each of the `images` and its numbers to `table`, all or none. The caller checks them."""
        with together():
            for path in images:
                with replacing(path) as file:
                    file.write(self.image(path.suffix[1:].lower()))
            write_csv(self.table, table)

    def _repr_svg_(self) -> str:
        return self.image().decode()


def _rasterize_dense(figure: Figure) -> None:
    """Turn marks that are too many to tell apart into pixels, so that an image does not grow with the data."""
    for axes in figure.axes:
        for marks in axes.collections:
            if max(np.size(marks.get_offsets()) // 2, len(marks.get_paths())) > _MOST_VECTOR_MARKS:
                marks.set_rasterized(True)
