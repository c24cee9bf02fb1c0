"""The study of docs/beech.md: which fungi need large logs in well-connected forest."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import gjamclust
from benchmarks.common import DATA, command, plot_for_manual, tables_of

_FORMULA = "log(DBH.CM) + poly(AVERDP, 2) + CONNECT10 + log.AREA + TEMPR + PRECIP"
_TRAIT_FORMULA = "FB.type + Sp.log.vol.µ3"
_COVARIATE_GROUPS = {"log": ["DBH.CM", "AVERDP"], "forest": ["CONNECT10", "log.AREA"], "climate": ["TEMPR", "PRECIP"]}
_SHOWN = {"DBH.CM": "Diameter of the log (cm)", "AVERDP": "Stage of decay", "CONNECT10": "Connectivity of the forest"}


def sample(data: Path, run: Path) -> None:
    tables, folder, traits = tables_of("beech_fungi", data), data / "beech_fungi", run.with_name("traits.csv")
    text = (folder / "traits.csv").read_text("utf-8")
    traits.write_text(text.replace("auricula-judae", "auricula.judae"), "utf-8")
    sites = "--sites", tables["sites"], "--formula", _FORMULA, "--site-groups", "REGION,RESERVE"
    species = "--min-presences", 20, "--traits", traits, "--trait-formula", _TRAIT_FORMULA
    command("fit", tables["occurrences"], *sites, *species, "--tree", folder / "tree.nwk", "--seed", 1, "--out", run)


def clear_signs(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"positive": table["lower"] > 0, "negative": table["upper"] < 0})


def findings(fit: gjamclust.Fit) -> dict[str, object]:
    trends = fit.check_residuals()["p_value"].groupby(["against", "species"]).first()
    effects = fit.trait_effects()
    return {
        "Summary": fit.summary(),
        "Species with a residual trend at p < 0.05": (trends < 0.05).groupby("against").sum(),
        "Logs with under three species": fit.check_richness().loc[:2, ["observed", "mean"]].sum(),
        "Shares of the variance": fit.variance_shares(0.95, _COVARIATE_GROUPS, overall=True),
        "Clear responses": clear_signs(fit.coefficients(standardised=True)).groupby("term").sum(),
        "Clear trait effects": effects[clear_signs(effects).any(axis=1)].drop("Intercept", level="trait"),
        "Explained by traits": fit.trait_shares(),
        "Phylogenetic signal": fit.phylo_signal(),
        "Groups": fit.cluster_profiles().query("kind == 'group'")[["size", "stability", "correlation", "members"]],
    }


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--out", type=Path, default=Path("results/beech"), help="A run that is there is used again.")
    parser.add_argument("--figure", type=Path, default=Path("docs/beech.png"))
    args = parser.parse_args(argv)
    run = args.out / "run.h5"
    args.out.mkdir(parents=True, exist_ok=True)
    if not run.exists():
        sample(args.data, run)
    with pd.option_context("display.max_columns", None, "display.width", 200, "display.max_colwidth", 100):
        for title, found in findings(gjamclust.load(run)).items():
            print(f"{title}\n{found}\n")
    plot_for_manual(run, "richness_curves", _SHOWN, args.figure, "--show-covariates", ",".join(_SHOWN))


if __name__ == "__main__":
    main(None)
