import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.graphical.delta import Candidate, choose_delta, search
from gjamclust.graphical.measurements import load_measurements
from gjamclust.settings.networks import GraphSettings

SHORT = {"draws": 30, "warmup": 50, "thin": 2, "chains": 2, "seed": 1, "jobs": 1}
NAMES = ["007", "=1+1", "$a_$", "<b>x</b>", "pH", "Carex ×alpina", "g", "h"]
BLOCKS = np.array([1, 2, 1, 2, 2, 1, 1, 2])
UNITS = 10.0 ** np.arange(-3, 5)
COVARIANCE = (np.eye(8) + np.equal.outer(BLOCKS, BLOCKS)) * np.outer(UNITS, UNITS)


@pytest.fixture(scope="module")
def table():
    noise = np.random.default_rng(1).normal(size=(1500, 8))
    return pd.DataFrame(5 * UNITS + noise @ np.linalg.cholesky(COVARIANCE).T, columns=NAMES)


def test_the_command_recovers_the_precision_and_the_blocks_in_the_tables_units(table, tmp_path, capsys):
    table.to_csv(tmp_path / "table.csv", index=False)
    command = ["graph", str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), "--seed", "1", "--json"]
    assert main(command) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["variables"], summary["block_sizes"], summary["converged"]) == (8, [4, 4], True)

    def read(name):
        return pd.read_csv(tmp_path / "out" / name, index_col=0, converters={0: str})

    precision, pairs, truth = read("precision.csv"), read("partial_correlations.csv"), np.linalg.inv(COVARIANCE)
    assert list(precision.index) == list(precision.columns) == [name.replace("=", "'=") for name in NAMES]
    assert np.abs((precision.to_numpy() - truth) * np.outer(UNITS, UNITS)).max() < 0.1
    assert read("blocks.csv")["block"].tolist() == BLOCKS.tolist()
    partial = 0.25 * np.equal.outer(BLOCKS, BLOCKS)[np.triu_indices(8, 1)]
    assert ((pairs["lower"] < partial) & (partial < pairs["upper"])).mean() > 0.85
    assert "&lt;b&gt;x" in (tmp_path / "out" / "partial_correlations.svg").read_text()
    assert main(command) == 2 and "already exists" in capsys.readouterr().err


@pytest.mark.parametrize("form", [{}, {"delta": "13,13,3"}])
def test_a_resumed_run_equals_an_unbroken_one(table, tmp_path, form):
    gc.graph(table[:40], **SHORT, **form).save(tmp_path / "run.h5")
    resumed, whole = gc.resume(tmp_path / "run.h5", draws=70), gc.graph(table[:40], **SHORT | {"draws": 70}, **form)
    pd.testing.assert_frame_equal(resumed.precision(), whole.precision(), check_exact=True)
    assert resumed.summary().get("delta") == ([13, 13, 3, 3, 3, 3, 3] if form else None)


def test_a_stored_run_is_written_again_with_other_blocks(table, tmp_path):
    gc.graph(table, **SHORT).save(tmp_path / "run.h5")
    assert main(["graph", str(tmp_path / "run.h5"), "--out", str(tmp_path), "--blocks", "3"]) == 0
    assert pd.read_csv(tmp_path / "blocks.csv")["block"].max() == 3
    with pytest.raises(gc.InputError, match="--seed has no effect"):
        gc.graph(tmp_path / "run.h5", seed=1)


def test_more_variables_than_rows():
    covariance = block_diag(*[0.5 * np.eye(10) + 1] * 3)
    values = np.random.default_rng(2).multivariate_normal(np.zeros(30), covariance, 20)
    result = gc.graph(values, **SHORT | {"draws": 150})
    assert np.linalg.eigvalsh(result.precision())[0] > 0
    assert (result.blocks(3)["block"] == np.repeat([1, 2, 3], 10)).mean() >= 0.9


def test_exactly_collinear_columns_are_named_and_give_a_finite_precision(table, caplog):
    precision = gc.graph(table.assign(total=table["g"] + table["h"]), **SHORT).precision()
    assert "follow exactly from others: 'g', 'h', 'total'" in caplog.text
    assert precision.loc["pH", "pH"] * 100 == pytest.approx(0.8, rel=0.15)


def test_held_out_likelihood_shrinks_harder_where_there_is_less_to_find(table):
    noise = np.random.default_rng(3).normal(size=(40, 4))
    weak, strong = (choose_delta(values, seed=1)[0] for values in (noise, noise + 3 * noise[:, ::-1]))
    assert weak.min() > strong.min()
    result = gc.graph(noise, form="spectral", **SHORT)
    best = result.delta_scores().sort_values("log_likelihood").iloc[-1]
    assert result.summary()["delta"] == weak.tolist() == Candidate(*best[:3]).delta(4).tolist()


def test_a_grid_grows_when_its_edge_wins():
    def score(candidate):
        return -abs(np.log(candidate.common / 48)) - abs(candidate.k - 6) - abs(np.log((candidate.extra + 1) / 161))

    scores = search(score, size=20)
    assert max(scores, key=scores.get) == Candidate(48, 6, 160)


@pytest.mark.parametrize(
    ("text", "settings", "variables"),
    [
        ("a,b\n0.5,1\n0.5,2\n1.5,4\n", {}, "ab"),
        ("a,b\n300,1\n120,2\n990,4\n", {}, "ab"),
        ("a;b\n0,5;1,5\n2,5;2\n1,25;4\n", {}, "ab"),
        ("name,a,b\nx,1,1\nx,3,2\ny,2,4\n", {}, "ab"),
        ("site,a,b\n17,1,1\n4,3,2\n9,2,4\n", {}, "ab"),
        (",a,b\n1,1,1\n2,3,2\n3,2,4\n", {}, "ab"),
        ("t,a,b\n1,1,1\n2,3,2\n3,2,4\n", {}, "ab"),
        ("t,a,b\n1,1,1\n2,3,2\n3,2,4\n", {"first_column": "variable"}, "tab"),
        ("t,a,b\n17,1,1\n4,3,2\n9,2,4\n", {"first_column": "labels"}, "ab"),
        ("t,a,b,kind\n1,1,1,x\n2,3,2,y\n3,2,4,x\n", {"columns": "b, t"}, "bt"),
    ],
)
def test_the_first_column_is_a_variable_unless_it_holds_labels(tmp_path, caplog, text, settings, variables):
    (tmp_path / "table.csv").write_text(text)
    found = load_measurements(tmp_path / "table.csv", GraphSettings(**settings))
    assert found.variables == tuple(variables) and found.values[:, variables.index("b")][1:].tolist() == [2, 4]
    assert ("taken as labels" in caplog.text) == (text[0] == "t" and not settings)


def test_a_first_column_of_decimal_commas_reads_like_the_others(tmp_path):
    (tmp_path / "table.csv").write_text("a;b\n0,5;1\n2,125;2\n1,25;4\n")
    assert load_measurements(tmp_path / "table.csv", GraphSettings()).values[:, 0].tolist() == [0.5, 2.125, 1.25]


GOOD = "site,a,b,c\nx,1,5,2\ny,2,4,9\nz,4,7,1\n"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("site,a,b\nx,1,0.1\ny,2,0.1\nz,4,0.1\n", [], "constant column has no correlations: 'b'"),
        ("a,b\n0.1,1\n0.1,2\n0.1,4\n", [], "constant column has no correlations: 'a'"),
        ("site,a,b\nx,1,5\ny,NA,4\nz,4,7\n", [], "row 'y', column 'a': the value is missing"),
        ("site,a,b\nx,1,5\ny,inf,4\nz,4,7\n", [], "row 'y', column 'a': the value is infinite"),
        ("a,b\n0.5,5\n1.o,4\n2.5,7\n", [], "row '2', column 'a': '1.o' is not a number"),
        ("site,a,a\nx,1,5\ny,2,4\nz,4,7\n", [], "several columns are named 'a'"),
        ("site,a\nx,1\ny,2\nz,4\n", [], "from 2 to 500 variables"),
        ("site,a,b\nx,1,5\ny,2,4\n", [], "at least 3 rows"),
        (pd.DataFrame(np.eye(3, 501)).add_prefix("v").to_csv(), [], "from 2 to 500 variables"),
        (pd.DataFrame(np.eye(3)[:, [0] * 201]).add_prefix("v").to_csv(), ["--form", "spectral"], "at most 200"),
        (GOOD, ["--blocks", "4"], "only 3 variables"),
        (GOOD, ["--columns", "a,d"], "no column 'd'"),
        (GOOD, ["--delta", "-1"], "numbers from 0"),
        (GOOD, ["--delta", "1,2,3"], "2 eigenvalues"),
        (GOOD, ["--delta", "3", "--form", "partition"], "belongs to --form spectral"),
        (GOOD, ["--form", "spectral"], "Give --delta"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, capsys, text, options, message):
    (tmp_path / "table.csv").write_text(text)
    assert main(["graph", str(tmp_path / "table.csv"), "--out", str(tmp_path / "out"), *options]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_result_never_replaces_the_table(tmp_path, capsys):
    (tmp_path / "blocks.csv").write_text(GOOD)
    assert main(["graph", str(tmp_path / "blocks.csv"), "--out", str(tmp_path), "--overwrite"]) == 2
    assert "is an input" in capsys.readouterr().err and (tmp_path / "blocks.csv").read_text() == GOOD


def test_a_code_for_no_data_is_refused_unless_it_is_real():
    coded = pd.DataFrame({"ph": [5.1, 6.2, 4.9, 7.0, 6.6], "lead": [0.3, 1.2, -9999, 0.8, 2.0]}, list("abcde"))
    with pytest.raises(gc.InputError, match="row 'c', column 'lead': -9999 .*--keep-extremes"):
        load_measurements(coded, GraphSettings())
    assert load_measurements(coded, GraphSettings(keep_extremes=True)).values.min() == -9999
