import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gjamclust.errors import InputError
from gjamclust.formula.formula import Formula
from gjamclust.formula.syntax import split_groups
from gjamclust.tables.reader import read_table

RANDOM = np.random.default_rng(0)
SITES = pd.DataFrame(
    {
        "x": RANDOM.normal(size=60),
        "n": RANDOM.integers(1, 30, 60),
        "a": np.tile(["p", "q", "r"], 20),
        "b": np.repeat(["u", "v"], 30),
        "code": np.tile([10, 2, 1, 2], 15),
        "soil pH": RANDOM.uniform(4, 8, 60),
        "log.AREA": RANDOM.normal(size=60),
        "depth (m)": RANDOM.uniform(1, 2, 60),
    }
)


def fitted(text, sites=SITES):
    formula = Formula.fit(text, read_table(sites, "sites"))
    return Formula.from_record(json.loads(json.dumps(formula.to_record())))


@pytest.mark.parametrize(
    "text",
    ["a * b", "a:b", "a / x", "a + a:b", "(x + n + b)^2", "x:a + x:b", "x:n + x:a", "x * n - x:n", "poly(x, 3):b"]
    + ["bs(x, df=5) + a", "C(code) * x", "scale(x) + log(n)"],
)
def test_the_design_spans_what_formulaic_spans_and_no_more(text):
    ours, theirs = fitted(text).design(SITES), formulaic.model_matrix(text, SITES).to_numpy()
    assert (ours[:, 0] == 1).all()
    rank = np.linalg.matrix_rank
    assert ours.shape[1] == rank(ours) == rank(theirs) == rank(np.hstack([ours, theirs]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(n^2)", SITES.n**2),
        ("I(-n^2 + 1)", 1 - SITES.n**2),
        ("I(n**2 / 2^-1)", 2 * SITES.n**2),
        ("log(n, base = 2)", np.log2(SITES.n)),
        ("center(log(2, base = soil pH))", 1 / np.log2(SITES["soil pH"]) - (1 / np.log2(SITES["soil pH"])).mean()),
        ("np.log(soil pH)", np.log(SITES["soil pH"])),
        ("~ log.AREA", SITES["log.AREA"]),
        ("sqrt(`depth (m)`)", np.sqrt(SITES["depth (m)"])),
        ("scale(x)", (SITES.x - SITES.x.mean()) / SITES.x.std()),
        ("scale(x, scale = FALSE)", SITES.x - SITES.x.mean()),
        ("I(x > 0)", SITES.x > 0),
        ("poly(x, 2, raw = TRUE)", SITES.x**2),
        ("sin(2 * pi * x)", np.sin(2 * np.pi * SITES.x)),
    ],
)
def test_expressions(text, expected):
    np.testing.assert_allclose(fitted(text).design(SITES)[:, -1], expected, rtol=1e-12)


def test_natural_splines_equal_those_of_r_inside_and_beyond_the_data():
    x = [1, 2.5, 3, 4.25, 7, 8, 9.5, 12, 15, 20, 21, 30]
    expected = [  # predict(splines::ns(x, df = 3), c(-3, 10, 40))
        [0.2273162082, -0.5471189128, 0.3198027046],
        [0.0853152630, 0.5931833731, -0.3378516555],
        [-0.9275802184, 0.4678523883, 1.4597278300],
    ]
    np.testing.assert_allclose(fitted("ns(x, df = 3)", {"x": x}).design({"x": [-3, 10, 40]})[:, 1:], expected, 1e-8)


def test_polynomials_are_orthonormal_far_from_zero():
    sites = {"x": 6.5e6 + SITES.x}
    columns = fitted("poly(x, 4)", sites).design(sites)[:, 1:]
    np.testing.assert_allclose(columns.T @ columns, np.eye(4), atol=1e-8)


def test_one_new_row_gets_the_design_that_it_had_among_all():
    formula = fitted("poly(x, 2) * a + bs(n, df = 4) + ns(soil pH, 3) + I(scale(log.AREA)^2) + C(code)")
    np.testing.assert_allclose(formula.design(SITES.iloc[[7]]), formula.design(SITES)[[7]], rtol=1e-13)
    np.testing.assert_allclose(formula.design(SITES.iloc[7].to_dict()), formula.design(SITES)[[7]], rtol=1e-13)


def test_terms_name_their_levels_and_covariates():
    formula = fitted("x:b + C(code) + factor(a, ref = 'r') + I(x * n)")
    names = ("C(code)[2]", "C(code)[10]", "factor(a)[p]", "factor(a)[q]", "I(x * n)", "x:b[u]", "x:b[v]")
    assert formula.terms == ("Intercept", *names)
    assert formula.term_covariates[::3] == ((), ("a",), ("x", "b"))
    assert formula.levels == {"code": ["1", "2", "10"], "a": ["r", "p", "q"], "b": ["u", "v"]}
    assert fitted(". - b", SITES[["x", "b", "n"]]).terms == ("Intercept", "x", "n")


def test_codes_stay_as_written_and_match_as_pandas_reads_them():
    formula = fitted("plot_type", {"plot_type": ["007", "010", "007"]})
    assert formula.terms == ("Intercept", "plot_type[010]")
    assert formula.design({"plot_type": [10.0, 7.0]})[:, 1].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x + x^2", r"write I\(x\^2\)"),
        ("x - 1", "intercept cannot be removed"),
        ("0 + x", "intercept cannot be removed"),
        ("y ~ x", "right of ~"),
        ("x + (1 | a)", "a term of its own in --formula"),
        ("x +", "not understood"),
        ("", "empty"),
        ("2 * x", "not understood|inside I"),
        ("log(x", "never closed"),
        ("log()", "uses no column"),
        ("log(x)", "row '1': log.x. is nan, because x is -0.13"),
        ("log(a)", "column 'a': 'p' is not a number"),
        ("x_", "no column 'x_'. Near-matches there: 'x'"),
        ("x - m", "no column 'm'"),
        ("poly(code, 3)", "more than 3 distinct"),
        ("poly(x, n)", "number is needed"),
        ("poly(x, order = 2)", "does not take"),
        ("bs(code, df = 9)", "knots must differ"),
        ("C(a, ref = 'z')", "no level 'z'"),
        ("C(x):C(n)", "limit of 500 terms"),
        ("(x + n + a + b)^40", "limit of 500 terms"),
        ("I(" * 500 + "x" + ")" * 500, "too long"),
        (" * ".join(f"(I(x + {k}) + n)" for k in range(12)), "limit of 500 terms"),
        ("(x)^999999999", "limit of 500 terms"),
        ("scale(x, center = c(1, 2))", "TRUE, FALSE or one number"),
        ("scale(x, scale = 'a')", "TRUE, FALSE or one number"),
        ("(x + n)^02", "not understood"),
        ("poly(x * 1e-200)", "too small to square"),
        ("bs(degree = n)", "values must come first"),
        ("print(x)", r"print\(\) is not available"),
        ("cr(x, 3)", r"write ns\(\)"),
        ("{x}", "not understood"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(InputError, match=message):
        fitted(text).design(SITES)


def test_text_is_never_run(tmp_path):
    for text in (f"I(open('{tmp_path}/ran', 'w'))", f"poly(x, open('{tmp_path}/ran', 'w'))", "I(x.__class__)"):
        with pytest.raises(InputError):
            fitted(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": 1, "a": "P"}, "level 'P' was not at any fitted site. Near-matches there: 'p'"),
        ({"x": np.nan, "a": "p"}, "column 'x': the value is missing"),
        ({"x": np.inf, "a": "p"}, "column 'x': the value is infinite"),
        ({"x": 1, "a": None}, "column 'a': the value is missing"),
        ({"a": "p"}, "no column 'x'"),
    ],
)
def test_faults_at_new_sites_are_named(row, message):
    with pytest.raises(InputError, match=message):
        fitted("x + a").design(row)


def test_a_dot_works_up_to_the_limit_and_names_it_beyond():
    def terms(text, columns):
        frame = pd.DataFrame(np.random.default_rng(1).normal(size=(3, columns))).add_prefix("x")
        return len(Formula.fit(text, read_table(frame, "sites")).terms)

    assert terms(".", 499) == terms(". - x0 + x1:x2", 499) == 500
    for columns in (500, 2500):
        with pytest.raises(InputError, match="more than the limit of 500 terms"):
            terms(".", columns)


@pytest.mark.parametrize(
    ("text", "rest", "groups"),
    [
        ("x + (1|a) + n", "x + n", [("1", "a")]),
        ("~ (1 || a/b)", "1", [("1", "a/b")]),
        ("(x + log(n + 1) | a:b) + x + (1|`c|+(`)", "x", [("x + log(n + 1)", "a:b"), ("1", "`c|+(`")]),
        ("(1|Jo's) + C(a, ref = '|)') + (1|Al's)", "C(a, ref = '|)')", [("1", "Jo's"), ("1", "Al's")]),
        ("x * (1|a)", "x * (1|a)", []),
        ("(1|a):(x)", "(1|a):(x)", []),
        ("(x + n) + (|a)", "(x + n) + (|a)", []),
    ],
)
def test_group_terms_are_taken_out_whole(text, rest, groups):
    left, terms = split_groups(text)
    assert (left, [(term.varying, term.level) for term in terms]) == (rest, groups)


VALUES = st.sampled_from(["x", "n", "a", "2", "-1", "1e308", "1e999", "TRUE", "'p'", "c(1, 2)", "c()", "exp(x * 200)"])
CALLS = st.builds(
    "{}({}, {} = {})".format,
    st.sampled_from(["scale", "log", "poly", "bs", "ns", "C"]),
    VALUES,
    st.sampled_from(["center", "scale", "base", "degree", "df", "knots", "ref"]),
    VALUES,
)
FORMULAS = st.recursive(
    CALLS | VALUES | st.sampled_from(["999999999", "1"]),
    lambda inner: st.builds("({}) {} {}".format, inner, st.sampled_from("+*:/^-|"), inner),
    max_leaves=3,
)


@settings(max_examples=200)
@given(FORMULAS)
def test_any_formula_gives_a_finite_matrix_or_a_message_that_quotes_it_or_the_table(text):
    try:
        assert np.isfinite(fitted(split_groups(text)[0]).design(SITES)).all()
    except InputError as error:
        assert str(error).startswith(("In the formula", "the sites table"))
