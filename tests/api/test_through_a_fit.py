import csv

import numpy as np
import pandas as pd

import gjamclust as gc
from gjamclust.cli.main import main

SPECIES = ["007", "1e3", "NA", "Carex (sect.) ×alpina"]
SITES = ["007", "1e3", "NA", "Forêt, nord", *(f"s{number}" for number in range(26))]


def test_labels_survive_and_the_form_of_the_files_changes_no_draw(tmp_path):
    simulation, index = gc.simulate(30, 4, seed=1), pd.Index(SITES, name="site")
    occurrences = simulation.occurrences.set_axis(index).set_axis(SPECIES, axis=1)
    sites = simulation.sites.set_axis(index).assign(soil=["sand", "clay", "peat"] * 10)
    occurrences.T.rename_axis("species").to_excel(tmp_path / "occurrences.xlsx")
    sites.sample(frac=1, random_state=1).to_csv(tmp_path / "sites.csv", sep=";", decimal=",")
    settings = {"formula": "poly(x1, 2) + soil", "chains": 1, "warmup": 5, "draws": 5, "seed": 1, "jobs": 1}
    clean = gc.fit(occurrences, sites, **settings)
    run = gc.fit(tmp_path / "occurrences.xlsx", tmp_path / "sites.csv", out=tmp_path / "run.h5", **settings)
    np.testing.assert_array_equal(run.draws["beta"][:], clean.draws["beta"][:])

    assert main(["predict", str(run.path), str(tmp_path / "sites.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines())
    assert header == ["site", *SPECIES]
    written = {row[0]: list(map(float, row[1:])) for row in rows}
    assert set(written) == set(SITES)
    np.testing.assert_allclose(clean.predict(sites.loc[["NA"]]), [written["NA"]], atol=1e-5)
