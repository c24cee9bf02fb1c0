"""Whether guilds repeat in real surveys, and whether the default converges on studies that are hard for it.

Agreement is the adjusted Rand index, with each species that is in no group taken as alone.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, INDEPENDENT, SETS, table
from benchmarks.groups import agreement

STUDIES = DATA.parent / "cases" / "studies"
SURVEYS = ("bauges", "beech_fungi", "swiss_birds", "finnish_birds", "finnish_counts")
HARD = ("finnish_birds", "niwot", "sparse")
WAYS: dict[str, dict[str, str]] = {
    "associations": {"guilds_by": "associations"},
    "niche": {"guilds_by": "niche"},
    "mixture": {"grouping": "mixture"},
}
Rows = Iterator[dict[str, Any]]


def _finnish_birds(folder: Path, counts: bool) -> dict[str, Any]:
    """The 137 routes of 2014, as Ovaskainen and Abrego (2020, section 11.1) fit them, as presences or `counts`."""
    study, tree = STUDIES / "finnish_birds", folder / "birds.nwk"
    tree.write_text((study / "Ctree.tre").read_text().removeprefix("birds"))
    surveys = pd.read_csv(study / "counts.csv").query("Year == 2014").set_index("Route")
    return {
        "occurrences": surveys.loc[:, "Phylloscopus_trochilus":],
        "response": "count" if counts else "presence",
        "binarize": not counts,
        "sites": surveys[["Habitat", "AprMay", "x", "y"]],
        "formula": "Habitat + poly(AprMay, degree = 2, raw = TRUE)",
        "coordinates": "x,y",
        "traits": study / "traits.csv",
        "trait_formula": "Migration + log(Mass)",
        "tree": tree,
    }


def _niwot() -> dict[str, Any]:
    """The vascular plants of 48 plots in 15 years, under added snow, nitrogen and warming."""
    records = pd.read_csv(STUDIES / "niwot" / "records.csv")
    records["visit"] = records["plot"].astype(str) + "_" + records["year"].astype(str)
    sites = records.groupby("visit")[["year", "block", "plot", "treatment"]].first()
    plants = records[~records["species"].isin(["bare", "litter", "moss", "lichen", "rock", "FORB_SP", "SALGLA"])]
    return {
        "occurrences": plants.pivot_table("hits", "visit", "species", "sum", 0).astype(int),
        "sites": sites.assign(t=sites["year"] - 2006),
        "formula": "factor(block) + t * C(treatment, ref='XXX')",
        "response": "count",
        "min_presences": 20,
        "site_groups": "plot",
        "time": "year",
    }


def sparse_survey() -> dict[str, Any]:
    """Presences of about 1,200 taxa in five samples from each of 50 plots, with 95% zeros and a taxonomy."""
    random, plots, samples, taxa = np.random.default_rng(1), 50, 250, 1300
    plot = np.arange(samples) % plots
    genus = random.integers(260, size=taxa)
    sites = pd.DataFrame({"pH": random.normal(size=samples), "water": random.normal(size=plots)[plot], "plot": plot})
    slopes = random.normal(0, 0.3, (260, 2))[genus] + random.normal(0, 0.3, (taxa, 2))
    scores = 0.7 * (random.normal(size=(samples, 4)) + random.normal(size=(plots, 4))[plot])
    latent = sites[["pH", "water"]].to_numpy() @ slopes.T + scores @ random.normal(0, 0.4, (4, taxa))
    latent += random.normal(-2.8, 0.7, taxa) + random.normal(0, 0.5, (plots, taxa))[plot]
    occurrences = pd.DataFrame(latent + random.normal(size=latent.shape) > 0).astype(int).add_prefix("otu")
    ranks = {"order": genus // 20, "family": genus // 5, "genus": genus}
    taxonomy = pd.DataFrame({rank: [f"{rank}{k}" for k in of] for rank, of in ranks.items()}, occurrences.columns)
    return {"occurrences": occurrences, "sites": sites, "formula": "pH + water + (1 | plot)", "taxonomy": taxonomy}


def settings_of(name: str, folder: Path) -> dict[str, Any]:
    """The arguments of a survey's fit, with `sites` as a table. It has only the design that it was published with."""
    if name.startswith("finnish"):
        return _finnish_birds(folder, counts=name == "finnish_counts") | {"cell_size": "none"}
    if name == "swiss_birds":
        sites = pd.read_csv(DATA / "birds" / name / "sites.csv", index_col=0)
        return {"config": CONFIGS / "swiss_birds.toml", "sites": sites, "min_presences": 5} | INDEPENDENT
    sites = pd.read_csv(DATA / name / "sites.csv", index_col=0)
    if name == "bauges":
        return {"config": SETS[name], "sites": sites, "min_presences": 20} | INDEPENDENT
    return {"config": SETS[name], "sites": sites, "min_presences": 20, "site_groups": "RESERVE,none", "slopes": "none"}


def _fitted(run: Path, args: argparse.Namespace, **settings: Any) -> tuple[gc.Fit, float | None]:
    """The fit and its CPU seconds, or the one that is already in the file `run`."""
    if run.exists():
        return gc.resume(run, jobs=args.jobs), None
    start = time.process_time()
    return gc.fit(**settings, out=run, jobs=args.jobs), time.process_time() - start


def halves(args: argparse.Namespace, folder: Path) -> Rows:
    """The agreement between random halves of the sites, each fitted with two chains of 150 draws."""
    for name in args.sets:
        settings, found = settings_of(name, folder), []
        for split in range(1, args.splits + 1):
            half = np.random.default_rng(split).permutation(len(settings["sites"])) % 2
            short = settings | {"sites": settings["sites"].assign(half=half), "chains": 2, "draws": 150, "seed": split}
            fits = [_fitted(folder / f"{name} {split} {k}.h5", args, **short, where=f"half={k}")[0] for k in (0, 1)]
            found.append({way: agreement(*(fit.grouping(**WAYS[way]).groups for fit in fits)) for way in WAYS})
        by_split = pd.DataFrame(found)
        yield {"halves of": name, **by_split.mean(), "least by associations": by_split["associations"].min()}


def seeds(args: argparse.Namespace, folder: Path) -> Rows:
    """The default grouping of each whole survey, and its agreement between two default fits."""
    for name in args.sets:
        settings = settings_of(name, folder)
        fits = [_fitted(folder / f"{name} seed {seed}.h5", args, **settings, seed=seed)[0] for seed in (1, 2)]
        groupings = [fit.grouping() for fit in fits]
        summary = groupings[0].summary()
        yield {
            "seeds of": name,
            "species": len(fits[0].species),
            **{key: summary[key] for key in ("grouping", "groups", "grouped", "captured", "clarity")},
            "largest": max(np.mean(grouping.groups == 1) for grouping in groupings),
            "agreement": agreement(*(grouping.groups for grouping in groupings)),
            "by niche": agreement(*(fit.grouping(guilds_by="niche").groups for fit in fits)),
        }


def convergence(args: argparse.Namespace, folder: Path) -> Rows:
    """Default fits of the two studies and of the sparse survey, with a cap of 3,000 draws."""
    studies = {"finnish_birds": _finnish_birds(folder, counts=False), "niwot": _niwot(), "sparse": sparse_survey()}
    for name in args.studies:
        settings = studies[name]
        for seed in range(1, args.seeds + 1):
            fit, seconds = _fitted(folder / f"{name} default {seed}.h5", args, **settings, max_draws=3000, seed=seed)
            row = {"study": name, "seed": seed, "converged": fit.converged, "draws": fit.draws["beta"].shape[1]}
            row |= {"factors": fit.draws["loadings"].shape[-1], "CPU s": seconds}
            if name == "niwot":
                row["time range"] = float(np.mean(fit.draws["time_range"][:]))
                row["share of the years"] = float(
                    np.mean(fit.draws["level_share"][:, :, fit.sampler.coords["level"].index("year")])
                )
            else:
                row["signal"] = fit.phylo_signal()["mean"]
            yield row


def signal(args: argparse.Namespace, folder: Path) -> Rows:
    """The phylogenetic signal in ten simulated surveys of 300 sites and 40 species, for each true value."""
    for true in (0.0, 0.5, 0.9):
        found = []
        for seed in range(1, 11):
            data = folder / f"signal {true} {seed}"
            gc.simulate(300, 40, phylo_signal=true, seed=seed, out=data, overwrite=True)
            files = {"occurrences": data / "occurrences.csv", "sites": data / "sites.csv", "tree": data / "tree.nwk"}
            fit = _fitted(data / "run.h5", args, **files, formula="x1 + x2", chains=2, draws=200, seed=seed)[0]
            found.append(fit.phylo_signal())
        estimates = pd.DataFrame(found)
        yield {"true signal": true, "mean": estimates["mean"].mean(), "above 0": int((estimates["lower"] > 0).sum())}


def metabarcoding(args: argparse.Namespace, folder: Path) -> Rows:
    """Presences among the reads of 120 samples. 1,500 taxa, mostly rare, lie in a continuum along four factors."""
    random, samples, taxa = np.random.default_rng(1), 120, 1500
    scores, loadings = random.normal(size=(samples, 5)), random.normal(0, 0.7, (taxa, 5))
    abundance = np.exp(random.normal(0, 2, taxa) + scores @ loadings.T + random.normal(size=(samples, taxa)))
    depths = np.round(random.lognormal(np.log(3000), 0.5, samples)).astype(int)
    reads = random.multinomial(depths, abundance / abundance.sum(axis=1, keepdims=True))
    settings = {"occurrences": pd.DataFrame(reads > 0).astype(int).add_prefix("otu"), "formula": "pH + log(depth)"}
    settings["sites"] = pd.DataFrame({"pH": scores[:, 0], "depth": depths})
    settings["max_draws"] = 600
    fits = [_fitted(folder / f"reads {seed}.h5", args, **settings, seed=seed) for seed in (1, 2)]
    for way in ("associations", "mixture"):
        groupings = [fit.grouping(**WAYS[way]) for fit, _ in fits]
        summary, (fit, seconds) = groupings[0].summary(), fits[0]
        yield {
            "taxa": len(fit.species),
            "converged": fit.converged,
            "CPU s": seconds,
            **{key: summary[key] for key in ("grouping", "groups", "grouped", "clarity")},
            "largest cluster": np.bincount(groupings[0].labels).max() / len(fit.species),
            "largest group": np.mean(groupings[0].groups == 1),
            "between seeds": agreement(*(grouping.groups for grouping in groupings)),
        }


PARTS = {part.__name__: part for part in (halves, seeds, convergence, signal, metabarcoding)}


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=SURVEYS, default=SURVEYS, help="For halves and seeds.")
    parser.add_argument("--splits", type=int, default=4, help="The random splits into halves.")
    parser.add_argument("--studies", nargs="+", choices=HARD, default=HARD, help="For convergence.")
    parser.add_argument("--seeds", type=int, default=4, help="For convergence.")
    parser.add_argument("--out", type=Path, help="Keep the runs here, and take up those that are there.")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args(argv)
    logging.getLogger("gjamclust").setLevel(logging.ERROR)
    results: dict[str, Any] = {name: [] for name in args.parts}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in args.parts:
            for row in PARTS[name](args, folder):
                results[name].append(row)
                print(row, file=sys.stderr)
            print(table(results[name]), end="\n\n", flush=True)
    return results


if __name__ == "__main__":
    main(None)
