"""What `check` and a fit say of their input."""

import logging

import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from tests.data.surveys import COUNTS, SITES, records

SHORT = {"model": "sdm", "chains": 1, "warmup": 5, "draws": 5, "seed": 1, "jobs": 1}


def test_check_names_the_columns_the_labels_and_the_reference(save):
    text = str(gc.check(save(records(COUNTS)), save(SITES, "sites.csv"), formula="shade", response="count"))
    for phrase in (
        "sites in 'site', species in 'species' and values in 'count'",
        "sites.csv: the sites table, labelled by 'site'",
        "'P1', 'P2', 'P3', 'P4', 'P5' and 3 more",
        "Species   'Una prima', 'Tria minor', 'Dua rara'",
        "the reference is 'closed'",
    ):
        assert phrase in text


def test_python_says_what_the_command_line_says(save, tmp_path, capsys, monkeypatch):
    counts = save(COUNTS.clip(upper=1).assign(Nulla=0, Semper=1))
    sites = save(SITES.replace(3.0, None), "sites.csv")
    options = [f"--{name}={value}" for name, value in SHORT.items()]
    options += ["--sites", str(sites), "--formula", "depth + shade", "--drop-incomplete-sites"]
    assert main(["fit", str(counts), *options, "--out", str(tmp_path / "run.h5")]) == 0
    head = capsys.readouterr().err.partition("the reference is 'closed'")[0]
    for phrase in ("(never found): 'Nulla'", "missing covariate: 'P4'", "rest on the prior: 'Semper'"):
        assert phrase in head

    log = logging.getLogger("gjamclust")
    monkeypatch.setattr(log, "propagate", False)  # As in a session in which nobody has set up logging.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "level", logging.NOTSET)
    fit = gc.fit(counts, sites, formula="depth + shade", drop_incomplete_sites=True, **SHORT)
    assert capsys.readouterr().err.startswith(head)
    summary = " ".join(str(fit.summary()).split())
    for phrase in ("species dropped: 'Nulla'", "site dropped: 'P4'", "the reference is shade 'closed'"):
        assert phrase in summary


def test_long_names_are_shortened_in_messages():
    names = [f"{'ACGT' * 60}{number:03}" for number in range(60)]
    table = COUNTS.reindex(columns=[*COUNTS, *names], fill_value=0)
    found = gc.check(table, response="count")
    assert len(str(found)) < 3500
    assert list(found["dropped_species"]) == names
    with pytest.raises(gc.InputError, match=r"species 'ACGT.{20}\.\.\..{9}000'"):
        gc.check(table.assign(**{names[0]: -1}), response="count")


def test_a_run_that_would_fail_again_is_not_to_be_resumed(tmp_path, monkeypatch):
    sampler = type(gc.fit(COUNTS, response="count", **SHORT).sampler)
    advance = sampler.advance

    def breaking(self, *arguments):
        state, draws = advance(self, *arguments)
        if state["sweep"].max() >= 60:
            raise ArithmeticError("injected")
        return state, draws

    monkeypatch.setattr(sampler, "advance", breaking)
    with pytest.raises(gc.GjamclustError, match="another --seed"):
        gc.fit(COUNTS, response="count", out=tmp_path / "run.h5", **SHORT | {"draws": 100})
    status = str(gc.status(tmp_path / "run.h5"))
    assert "another --seed" in " ".join(status.split())
    assert "gjamclust resume" not in status
