"""The case study of Bystrova et al. (2021): seven fits of the Bauges plants, their report, and the tables of the docs.

Finished fits are kept in the output folder, so the command can be stopped and run again.
"""

import argparse
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import gjamclust as gc
from benchmarks.common import CONFIGS, DATA, ROOT, table, tables_of
from gjamclust.settings.config import read_toml

PUBLISHED = {"dp": "dp", "dp_c": "dp_c_clusters-16", "py_c": "py_c_clusters-16"}
"""The fits of the batch that match the paper's three."""


def run_batch(args: argparse.Namespace) -> dict[str, gc.Fit]:
    """Run configs/sensitivity.toml with the paths and lengths asked for."""
    shared = read_toml(CONFIGS / "sensitivity.toml") | tables_of("bauges", args.data) | {"out": "."}
    shared |= {name: value for name in ("chains", "warmup", "draws", "thin") if (value := getattr(args, name))}
    fits = shared.pop("fit")
    blocks = ["".join(f"{key} = {json.dumps(value)}\n" for key, value in block.items()) for block in (shared, *fits)]
    args.out.mkdir(parents=True, exist_ok=True)
    (config := args.out / "batch.toml").write_text("\n[[fit]]\n".join(blocks))
    done = gc.batch(config, jobs=args.jobs)
    if not (done["state"] == "finished").all():
        raise SystemExit(f"Some fits did not finish:\n{done}")
    return {name: gc.load(path) for name, path in done["path"].items()}


def cluster_rows(fits: dict[str, gc.Fit], data: Path) -> list[dict[str, Any]]:
    rows = []
    for name, run in gc.sensitivity(fits).sort_values(["model", "prior_mean"]).iterrows():
        scores = fits[name].evaluate(**tables_of("bauges", data), where="split=test", draws=400)
        rows.append(
            {
                "Model": f"`{run.model}`",
                "Prior K (95%)": f"{run.prior_mean:.0f} ({run.prior_lower} to {run.prior_upper})",
                "Posterior K (95%)": f"{run.posterior_mean:.1f} ({run.posterior_lower} to {run.posterior_upper})",
                "Prior contradicted": "yes" if run.contradicts_prior else "no",
                "Clusters in the estimate": run.estimate,
                "Test AUC": float(scores["auc"].mean()),
                "Converged": "yes" if run.converged else "no",
            }
        )
    return rows


def trait_rows(fits: dict[str, gc.Fit], data: Path) -> list[dict[str, Any]]:
    rows = []
    for model, name in PUBLISHED.items():
        found = fits[name].trait_ratios(data / "bauges" / "traits.csv", CONFIGS / "bauges_traits.toml").summary
        cells = {group: f"{row.mean_ratio:.2f} (p = {row.p_value:.3f})" for group, row in found.iterrows()}
        rows.append({"Model": f"`{model}`", **cells})
    return rows


def published_rows(fits: dict[str, gc.Fit], data: Path) -> list[dict[str, Any]]:
    """Our estimate against theirs, also when it is held to their number of clusters."""
    rows, groups = [], pd.read_csv(data / "bauges" / "published_clusters.csv", index_col=0)
    for model, name in PUBLISHED.items():
        theirs = groups[model].nunique()
        free, capped = (fits[name].compare_groups(groups, max_clusters=cap)["adjusted_rand"] for cap in (None, theirs))
        rows.append(
            {
                "Model": f"`{model}`",
                "Published clusters": theirs,
                "Ours": fits[name].partition().n_clusters,
                "ARI with published": f"{free[model]:.2f}",
                "With published, capped": f"{capped[model]:.2f}",
                "ARI with functional groups": f"{free['PFG']:.2f}",
                "With functional groups, capped": f"{capped['PFG']:.2f}",
            }
        )
    return rows


def main(argv: Sequence[str] | None = ()) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="The folder that holds bauges/.")
    parser.add_argument("--out", type=Path, default=ROOT / "results" / "bauges", help="For the runs and the report.")
    parser.add_argument("--page", type=Path, help="Put the tables between the markers of this page, docs/bauges.md.")
    for name in ("chains", "warmup", "draws", "thin", "jobs"):
        parser.add_argument(f"--{name}", type=int, help="As for fit.")
    args = parser.parse_args(argv)

    fits, folder = run_batch(args), args.data / "bauges"
    known = {"traits": folder / "traits.csv", "groups": folder / "published_clusters.csv"}
    start = time.process_time()
    page = gc.write_report(fits, args.out / "report", trait_groups=CONFIGS / "bauges_traits.toml", **known)
    report_seconds = (time.process_time() - start) / len(fits)
    tables = {
        "Number of clusters, and sensitivity to the prior": cluster_rows(fits, args.data),
        "Mean grouped-trait ratio": trait_rows(fits, args.data),
        "Agreement with the published partitions": published_rows(fits, args.data),
    }
    text = "\n\n".join(f"### {title}\n\n{table(rows)}" for title, rows in tables.items())
    print(f"{text}\n\nReport: {page} ({report_seconds:.1f} CPU seconds a run)")
    if args.page:
        before, _, after = re.split(r"<!-- /?tables -->", args.page.read_text("utf-8"))
        args.page.write_text(f"{before}<!-- tables -->\n{text}\n<!-- /tables -->{after}", "utf-8")
    return {"tables": tables, "report_cpu_seconds_per_run": report_seconds}


if __name__ == "__main__":
    main(None)
