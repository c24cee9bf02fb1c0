"""The study of docs/warming.md: map the plants of the Bauges, and warm the massif by two degrees.

The data come without rasters, so the layers are interpolated from the covariates of the surveyed sites.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import rasterio
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from scipy.spatial import KDTree

import gjamclust
from benchmarks.common import DATA, command, tables_of
from benchmarks.maps import write_layer
from gjamclust.report.figures import style as look
from gjamclust.report.figures.style import new_figure

_COVARIATES = ("bio_1_0", "bio_12_0", "slope")
_FORMULA = "poly(bio_1_0, 2) + poly(bio_12_0, 2) + slope"
_WARMING = 20
"""The mean annual temperature, bio_1_0, is in tenths of a degree."""
_CELL = 200
_REACH = 1500
"""In metres. A cell without a site so near has no data."""
_SPECIES_SHOWN = 6


def write_layers(sites: pd.DataFrame, folder: Path) -> None:
    """Each cell is the mean of its five nearest sites, weighted by their inverse squared distance."""
    x = np.arange(sites["x"].min() - _REACH, sites["x"].max() + _REACH, _CELL)
    y = np.arange(sites["y"].max() + _REACH, sites["y"].min() - _REACH, -_CELL)
    distances, nearest = KDTree(sites[["x", "y"]]).query(np.dstack(np.meshgrid(x, y)), 5)
    transform = rasterio.Affine(_CELL, 0, x[0] - _CELL / 2, 0, -_CELL, y[0] + _CELL / 2)
    for name in _COVARIATES:
        layer = np.average(sites[name].to_numpy()[nearest], axis=2, weights=1 / (distances**2 + 1))
        layer[distances[..., 0] > _REACH] = np.nan
        write_layer(folder / "now" / f"{name}.tif", layer, "EPSG:2154", transform)
        write_layer(folder / "warmer" / f"{name}.tif", layer + _WARMING * (name == "bio_1_0"), "EPSG:2154", transform)


def _draw_map(axes: Axes, values: np.ndarray, title: str, **style: object) -> None:
    image = axes.imshow(values, interpolation="nearest", **style)  # type: ignore[arg-type]
    axes.figure.colorbar(image, ax=axes, orientation="horizontal", label=title, shrink=0.9)
    axes.set_axis_off()


@look.styled()
def draw(change: Path, out: Path) -> None:
    with rasterio.open(change / "sites.tif") as dataset:
        bands = dict(zip(dataset.descriptions, dataset.read(), strict=True))
    species = pd.read_csv(change / "species.csv", index_col=0).sort_values("net")
    figure = new_figure(7.1, 2.9)
    maps, side = figure.subfigures(1, 2, width_ratios=[3, 1.1])
    now, difference, turnover = maps.subplots(1, 3)
    ranges = side.subplots()
    _draw_map(now, bands["before"], "Expected richness now", cmap="viridis")
    _draw_map(difference, bands["change"], "Change in richness", cmap="RdBu", norm=CenteredNorm())
    _draw_map(turnover, bands["turnover"], "Turnover", cmap="YlOrBr")
    for axes in (difference, turnover):
        axes.contourf(bands["outside_after"], [0.5, np.inf], colors="none", hatches=["//////"])
    now.plot([2, 2 + 10_000 / _CELL], [20, 20], color="black")
    now.annotate("10 km", (2, 15))
    shown = pd.concat([species.head(_SPECIES_SHOWN), species.tail(_SPECIES_SHOWN)])
    names = [str(name) for name in shown.index]
    ranges.hlines(names, shown["net_lower"], shown["net_upper"], "black", linewidth=0.8)
    ranges.plot(shown["net"], names, "o", color="black", markersize=3)
    ranges.axvline(0, color=look.GREY, linewidth=0.6)
    ranges.set(xlabel="Change of range (km²)", ylabel="Species")
    figure.savefig(out, dpi=170)
    for name in ("before", "change", "turnover", "outside_after"):
        print(f"Mean of {name}: {np.nanmean(bands[name]):.3g}")
    for name, clear in {"gain": bands["change_lower"] > 0, "lose": bands["change_upper"] < 0}.items():
        print(f"Cells that clearly {name} species: {clear.sum() / np.isfinite(bands['change']).sum():.0%}")


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--out", type=Path, default=Path("results/warming"), help="A run that is there is used again.")
    parser.add_argument("--figure", type=Path, default=Path("docs/warming.png"))
    args = parser.parse_args(argv)
    tables, out = tables_of("bauges", args.data), args.out
    write_layers(pd.read_csv(tables["sites"]), out)
    if not (out / "run.h5").exists():
        model = "--formula", _FORMULA, "--coordinates", "x,y", "--min-presences", 20
        command("fit", tables["occurrences"], "--sites", tables["sites"], *model, "--seed", 1, "--out", out / "run.h5")
    command("predict", out / "run.h5", out / "now", "--out", out / "species.tif")
    print(command("change", out / "run.h5", out / "now", out / "warmer", "--out", out / "change", "--overwrite")[0])
    draw(out / "change", args.figure)
    ranges = pd.read_csv(out / "change" / "species.csv", index_col=0)[["before", "net"]].assign(species=1)
    guilds = ranges.groupby(gjamclust.load(out / "run.h5").grouping().groups).sum()
    print(f"Ranges by guild, with 0 for species in none:\n{guilds.eval('relative = net / before')}")


if __name__ == "__main__":
    main(None)
