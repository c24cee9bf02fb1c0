"""What the commands print: their help, and the few lines of a fit."""

import argparse
import json
import sys

import pytest

import gjamclust as gc
from gjamclust.cli.main import functions_of, main
from gjamclust.wording import rounded

FIT = "fit occurrences.csv --sites sites.csv --formula x1 --chains 2 --warmup 20 --draws 20 --jobs 1 --out run.h5"


@pytest.fixture
def survey(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gc.simulate(60, 6, seed=1, out=tmp_path)


def test_help_starts_with_what_most_fits_need_and_ends_with_fine_tuning():
    parser = argparse.ArgumentParser()
    functions_of("fit")[0](parser)
    options = [line.split()[0] for line in parser.format_help().splitlines() if line.startswith("  --")]
    assert {"--sites", "--formula", "--response", "--out"} <= set(options[:6])
    assert {"--allocation", "--discount", "--atoms"} <= set(options[-8:])


def test_a_fit_prints_a_dozen_lines_and_its_verdict_once_and_last(survey, monkeypatch, capsys):
    with open("printed", "w", encoding="utf-8") as terminal, monkeypatch.context() as patched:
        patched.setattr(sys, "stdout", terminal)
        patched.setattr(sys, "stderr", terminal)
        assert main(FIT.split()) == 0
    with open("printed", encoding="utf-8") as terminal:
        text = terminal.read()
    lines = [line for line in text.splitlines() if not line.startswith("Compiling")]
    assert len(lines) <= 14 and lines[-1].startswith("Not converged") and text.count("Not converged") == 1
    assert main(["summary", "run.h5"]) == 0
    whole = capsys.readouterr().out
    assert [word for word in ("Rule", "alpha", "atoms", "R-hat") if word in text or word not in whole] == []


def test_a_fit_whose_output_goes_elsewhere_still_warns(survey, capsys):
    assert main([*FIT.split(), "--json"]) == 0
    printed = capsys.readouterr()
    assert "Warning: Not converged" in printed.err and "rule" in json.loads(printed.out)["convergence"]


@pytest.mark.parametrize(
    ("value", "text"), [(6.503e-9, "0.00000000650"), (-0.12345, "-0.123"), (1234567.8, "1,234,568"), (-0.0, "0")]
)
def test_a_number_has_three_digits_and_no_exponent(value, text):
    assert rounded(value) == text
