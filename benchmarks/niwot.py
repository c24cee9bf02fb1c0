"""The study of docs/niwot.md: what added snow, nitrogen and warming did to an alpine meadow."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import gjamclust
from benchmarks.common import command, plot_for_manual
from benchmarks.studies import STUDIES

_RECORDS = "--record-columns", "plot:year,species,hits", "--where", "species!=bare,litter,moss,lichen,rock"
_MODEL = "--response", "abundance", "--min-presences", 20, "--formula", "factor(block) + year * C(treatment, ref='XXX')"
_SHOWN = {"DESCAE": "Deschampsia cespitosa", "GEUROS": "Geum rossii"}


def main(argv: Sequence[str] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/niwot"), help="A run that is there is used again.")
    parser.add_argument("--figure", type=Path, default=Path("docs/niwot.png"))
    args = parser.parse_args(argv)
    run = args.out / "run.h5"
    args.out.mkdir(parents=True, exist_ok=True)
    if not run.exists():
        command("fit", STUDIES / "niwot" / "records.csv", *_RECORDS, *_MODEL, "--seed", 1, "--out", run)
    fit = gjamclust.load(run)
    trends = fit.contrasts("year", within="treatment", sets="growth_habit", traits=STUDIES / "niwot" / "species.csv")
    print(fit.summary(), fit.check_totals().loc["total"].to_string(), sep="\n")
    print(trends.loc[["(richness)", "(total)", "(forb)", "(graminoid)", *_SHOWN]].to_string())
    print(fit.cluster_profiles()[["kind", "size", "stability", "correlation", "prevalence", "members"]].to_string())
    options = "--show-covariates", "year", "--within", "treatment", "--show-species", ",".join(_SHOWN)
    plot_for_manual(run, "contrasts", _SHOWN, args.figure, *options)


if __name__ == "__main__":
    main(None)
