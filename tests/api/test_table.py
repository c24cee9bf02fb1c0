import io

import pandas as pd
import pytest
from scipy import stats

import gjamclust
from gjamclust.cli.main import main
from gjamclust.results.fit import Fit
from gjamclust.results.run import table_methods


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    made = gjamclust.simulate(sites=60, species=6, factors=2, missing=0.05, seed=1)
    made.occurrences.rename(columns={"sp1": "=é()"}).to_csv(folder / "y.csv")
    length = {"chains": 1, "warmup": 20, "draws": 100, "thin": 1, "seed": 1}
    gjamclust.fit(folder / "y.csv", made.sites, formula="x1 + x2", factors=2, out=folder / "run.h5", **length)
    return str(folder / "run.h5")


def test_a_table_is_what_its_method_returns_in_a_file_or_on_standard_output(run, tmp_path, capsys):
    assert main(["table", run, "coefficients", "--interval", "0.5"]) == 0
    printed = capsys.readouterr().out
    found = pd.read_csv(io.StringIO(printed), index_col=[0, 1])
    assert found.to_numpy() == pytest.approx(gjamclust.load(run).coefficients(0.5).to_numpy())
    assert found.index[0][0] == "'=é()"
    assert main(["table", "--out", str(tmp_path / "a.csv"), run, "coefficients", "--interval=0.5"]) == 0
    assert (tmp_path / "a.csv").read_text("utf-8") == printed


def test_every_name_gives_a_table_or_says_what_it_needs(run, capsys):
    written = set()
    for name in table_methods(gjamclust.load(run)):
        status = main(["table", run, name])
        out, err = capsys.readouterr()
        assert status in (0, 2) and "gives no table" not in err, name
        if status == 0 and "," in out:
            written.add(name)
    assert written >= {"clusters", "cluster_count", "convergence", "correlation", "credible_ball", "loo", "predict"}


def test_a_new_method_is_a_table_at_once(run, capsys, monkeypatch):
    def twice(self, number: int, negate: bool = False) -> pd.Series:
        return pd.Series({"mean": -2 * number if negate else 2 * number})

    monkeypatch.setattr(Fit, "twice", twice, raising=False)
    assert main(["table", run, "twice", "--number", "4", "--negate"]) == 0
    assert capsys.readouterr().out == "statistic,twice\nmean,-8\n"
    assert main(["table", run]) == 0
    assert "twice" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("clusterz", "'clusters'"),
        ("save --path x", "no table 'save'"),
        ("report", "no table 'report'"),
        ("ordination", "ordination.sites"),
        ("clusters --interval 0.5", "unrecognized"),
        ("coefficients --interval 2", "--interval is 2"),
        ("coefficients --out {run}", "run.h5"),
        ("coefficients --out {folder}/y.csv", "y.csv"),
        ("predict --sites {folder}/new.csv --out {folder}/new.csv", "is an input"),
    ],
)
def test_refusals(run, capsys, words, message):
    folder = gjamclust.load(run).path.parent
    (folder / "new.csv").write_text("site,x1,x2\na,0,0\n")
    assert main(["table", run, *(word.format(run=run, folder=folder) for word in words.split())]) == 2
    assert message in capsys.readouterr().err


def test_the_checks_and_shares_of_a_fit(run, tmp_path, capsys):
    fit = gjamclust.load(run)
    residuals = fit.residuals()
    assert residuals.equals(fit.residuals(jobs=1)) and not residuals.equals(fit.residuals(seed=1))
    assert stats.norm.cdf(fit.residuals(normal=True)) == pytest.approx(residuals.to_numpy(), nan_ok=True)
    values = pd.DataFrame(fit.community.values, residuals.index, residuals.columns)
    assert fit.evaluate()["tjur_r2"].to_numpy() == pytest.approx(
        (fit.predict()[values == 1].mean() - fit.predict()[values == 0].mean()).to_numpy()
    )
    pairs = fit.correlation_pairs(due_to="covariates")
    assert pairs["mean"].iloc[0] == pytest.approx(fit.correlation(due_to="covariates").iloc[0, 1])
    assert pairs["mean"].iloc[0] != fit.correlation().iloc[0, 1]
    (tmp_path / "groups.toml").write_text('both = ["x1", "x2"]')
    words = ["--interval", "0.9", "--overall", "--covariate-groups", str(tmp_path / "groups.toml")]
    assert main(["table", run, "variance_shares", *words]) == 0
    shares = pd.read_csv(io.StringIO(capsys.readouterr().out), index_col="statistic")["both"]
    assert shares["lower"] < shares["mean"] < shares["upper"]
    assert shares["mean"] == pytest.approx(fit.variance_shares()[["x1", "x2"]].sum(axis=1).mean())
