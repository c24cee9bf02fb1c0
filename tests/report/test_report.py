import csv
import html.parser
import json
import os
import re
import shutil
import subprocess
import urllib.parse
from types import SimpleNamespace
from xml.etree import ElementTree

import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.report import sections
from gjamclust.report.catalogue import RunFigures, figure_names
from gjamclust.report.sections import Items, _profiles, _verdict
from gjamclust.settings.results import PartitionSettings, ReportSettings
from gjamclust.tables.writing import RECORD

NEED_OTHER_PARTS = ("level_correlations", "spatial_scores", "fourth_corner", "tree_responses", "weighted_traits")
NEED_MORE = ("trait_ratios", "autocorrelation", *NEED_OTHER_PARTS)
"""Figures that need more than covariates."""
NAMES = [
    "<b>x</b>",
    "$a_$",
    "=1+1",
    "<script>console.error(1)</script>",
    "_hidden",
    'a,"b"',
    "{{ 7*7 }}",
    "樹",
    r"\$x$",
]
SHORT = {"chains": 2, "warmup": 20, "draws": 20, "thin": 1, "seed": 1, "jobs": 1}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.places = [], "", []
        self.feed(path.read_text("utf-8").partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.places += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def svg_texts(path):
    return {text.text for text in ElementTree.parse(path).iterfind(".//{*}text")}


@pytest.fixture(scope="module")
def truth():
    return gc.simulate(300, 9, clusters=3, factors=2, seed=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, truth):
    """A run whose species, levels, traits and groups have awkward names, and its report from the command line."""
    folder = tmp_path_factory.mktemp("awkward")
    sites = truth.sites.assign(soil=["$b_$", "<i>"] * 150, x=range(300), y=0)
    occurrences = truth.occurrences.set_axis(NAMES, axis=1)
    gc.fit(occurrences, sites, formula="x1 + soil", out=folder / "run.h5", **{**SHORT, "warmup": 300, "draws": 100})
    known = truth.clusters.set_axis(NAMES).rename_axis("species").rename(columns={"cluster": "=<u>$c_$"})
    known.iloc[1:].to_csv(folder / "traits.csv")
    (folder / "groups.toml").write_text('"$g_$" = ["=<u>$c_$"]')
    files = {"--traits": "traits.csv", "--groups": "traits.csv", "--trait-groups": "groups.toml", "--out": "report"}
    options = [word for option, name in files.items() for word in (option, str(folder / name))]
    assert main(["report", str(folder / "run.h5"), *options]) == 0
    return folder


def test_page_is_offline_and_complete_with_the_verdict_first(folder):
    page = Page(folder / "report" / "index.html")
    assert page.text.split()[:5] == ["gjamclust", "report", "run", "Not", "converged:"]
    for words in ("not evidence of an interaction", "Sites were assumed independent", "did NOT meet", "lack of traits"):
        assert words in page.text
    assert "coefficients shared a multivariate t prior" in page.text
    files = {place for place in page.places if not place.startswith(("#", "data:"))}
    assert files | {"index.html"} == set(os.listdir(folder / "report")) - {RECORD}
    assert {
        f"{name}.{form}" for name in set(figure_names(RunFigures)) - {*NEED_OTHER_PARTS} for form in ("svg", "csv")
    } <= files


def test_findings_follow_the_verdict_and_references_end_the_page(folder):
    text = Page(folder / "report" / "index.html").text
    assert (
        text.index("Not converged")
        < text.index("provisional")
        < text.index("9 species at 300")
        < text.index("R\u2011hat")
    )
    body, _, sources = text.rpartition("References")
    cited = set(re.findall(r"(\w+)(?: et al\.| and \w+)? \(?((?:19|20)\d\d)\)", body))
    assert len(cited) > 3 and "Vecchia" not in sources
    assert [(name, year) for name, year in cited if not re.search(rf"^{name},.*\({year}\)", sources, re.M)] == []


def test_names_stay_text(folder):
    page = Page(folder / "report" / "index.html")
    assert all(name in page.text for name in NAMES) and not {"b", "i", "u"} & set(page.tags)
    assert page.tags.count("script") == 1
    for figure in ("similarity", "correlation", "coefficients", "coefficient_grid", "variance_shares"):
        assert {name for name in NAMES if len(name) < 30} <= svg_texts(folder / "report" / f"{figure}.svg")
    for table in (folder / "report").glob("*.csv"):
        with table.open(encoding="utf-8", newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row), table


PROBE = """<img src="absent.svg"><script>onload = () => {
    const table = document.getElementById("coefficients"), fold = table.closest("details");
    const visible = () => [...table.tBodies[0].rows].filter(row => row.offsetHeight)
        .map(row => [...row.cells].map(cell => cell.textContent));
    const means = () => visible().map(row => +row[2]);
    const sort = column => table.querySelectorAll("th button")[column].click();
    const search = text => Object.assign(fold.querySelector("input"), {value: text}).dispatchEvent(new Event("input"));
    fold.querySelector("summary").click();
    const seen = {images: [...document.images].map(image => image.naturalWidth > 0), unsorted: means()};
    sort(2); seen.rising = means();
    sort(2); seen.falling = means();
    sort(1); seen.terms = visible().map(row => row[1]);
    search("X1 <B>"); sort(3); seen.found = visible().map(row => row.slice(0, 2));
    seen.count = fold.querySelector("output").value;
    search(".*"); seen.none = visible().length;
    search(""); seen.cleared = visible().length;
    console.log("seen " + encodeURIComponent(JSON.stringify(seen)));
}</script>"""


def test_page_opens_searches_and_sorts_in_chromium(folder, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("chromium is not on PATH")
    page = tmp_path / "index.html"
    page.write_text((folder / "report" / "index.html").read_text("utf-8").replace("</body>", PROBE), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stderr
    console = [line for line in log.splitlines() if "CONSOLE" in line]
    assert len(console) == 1, console
    seen = json.loads(urllib.parse.unquote(re.search(r'"seen (\S+)"', console[0])[1]))
    assert seen["images"] == [True] * len(list((folder / "report").glob("*.svg"))) + [False]  # The last is a control.

    table = pd.read_csv(folder / "report" / "coefficients.csv")
    assert seen["rising"] == pytest.approx(sorted(table["mean"]), rel=1e-3) and seen["rising"] != seen["unsorted"]
    assert seen["falling"] == seen["rising"][::-1]
    assert seen["terms"] == sorted(table["term"], key=str.lower)
    assert seen["found"] == [["<b>x</b>", "x1"]] and seen["count"] == f"1 of {len(table)} rows"
    assert seen["none"] == 0 and seen["cleared"] == len(table)


@pytest.mark.parametrize(
    ("data", "settings", "absent"),
    [
        ({"species": 1}, {"model": "py_c"}, "correlation shared_responses cluster_tree network cooccurrence_check"),
        (
            {"species": 2},
            {"model": "dp_c", "formula": "1", "chains": 1, "draws": 1},
            "coefficient_grid response_curves richness_curves cluster_tree shared_responses residual_trends",
        ),
        ({"response": "mixed", "missing": 0.1}, {"model": "lvm"}, "cluster_count cluster_tree similarity"),
        ({}, {"model": "full"}, "cluster_count cluster_tree similarity ordination"),
        (
            {"response": "continuous"},
            {"model": "sdm"},
            "cluster_count cluster_tree similarity ordination correlation network richness_check cooccurrence_check"
            " richness_curves calibration",
        ),
    ],
)
def test_every_kind_of_run_is_reported_as_far_as_it_applies(data, settings, absent, tmp_path):
    truth = gc.simulate(**{"sites": 60, "species": 6, "seed": 1, **data})
    fit = gc.fit(truth.occurrences, truth.sites, response=truth.responses, **{"formula": "x1", **SHORT, **settings})
    text = Page(fit.report(tmp_path)).text
    assert set(figure_names(RunFigures)) - {path.stem for path in tmp_path.glob("*.svg")} == {
        *absent.split(),
        *NEED_MORE,
    }
    with pytest.raises(gc.InputError) as reason:
        fit.plot(absent.split()[0])
    assert str(reason.value) in text


def test_runs_are_compared(truth, tmp_path):
    data = truth.occurrences, truth.sites
    runs = {
        "few": gc.fit(*data, formula="1", clusters=2, **SHORT | {"draws": 50}),
        "all": gc.fit(*data, formula="1", model="dp", **SHORT | {"draws": 50}),
    }
    gc.cv(*data, formula="x1", model="sdm,lvm", folds=2, out=tmp_path / "cv.csv", **SHORT)
    gc.write_report(runs, tmp_path / "report", cv=tmp_path / "cv.csv", loo=gc.loo(runs), max_clusters=2)
    table = pd.read_csv(tmp_path / "report" / "runs.csv", index_col=0)
    assert table.loc["few", "prior_mean"] == pytest.approx(2) and table["estimate"].max() <= 2
    assert table.loc["all", "posterior_mean"] == pytest.approx(runs["all"].draws["n_clusters"][:, :].mean())
    drawn = {path.stem for path in (tmp_path / "report").glob("*.svg")}
    assert {"sensitivity", "cluster_counts", "cross_validation", "loo", "run1_traces", "run2_traces"} <= drawn


def test_a_figure_saves_itself_with_its_table(folder, tmp_path):
    fit = gc.load(folder / "run.h5")
    assert fit.plot("correlation").save(tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    assert pd.read_csv(tmp_path / "r.csv")["mean"].tolist() == pytest.approx(fit.correlation_pairs()["mean"].tolist())
    drawn = fit.plot("cluster_count")
    drawn.save(tmp_path / "r.svg")
    assert "posterior" in pd.read_csv(tmp_path / "r.csv")
    for name in ("field.csv", "field.pdf", "field.png"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(gc.InputError, match="did not write"):
        drawn.save(tmp_path / "field.png")
    assert {path.read_text() for path in tmp_path.glob("field.*")} == {"mine"}


def test_no_file_of_a_report_shows_a_folder(tmp_path):
    """The run has not converged and has left out its plots, so the report has both remedies."""
    home = tmp_path / "Ann's private"
    truth = gc.simulate(200, 8, plots=40, level_sd=1.0, seed=2, out=home)
    pd.DataFrame({"legs": 6}, truth.occurrences.columns.rename("species")).to_csv(home / "legs.csv")
    options = {"formula": "x2", "site_groups": "none", "coordinates": "none", "factors": 1, **SHORT, "draws": 50}
    gc.fit(home / "occurrences.csv", home / "sites.csv", out=home / "run.h5", **options)
    gc.loo(home / "run.h5", out=home / "loo.csv")
    page = gc.write_report(home / "run.h5", tmp_path / "report", traits=home / "legs.csv", loo=home / "loo.csv")
    assert "--site-groups plot" in Page(page).text and "gjamclust resume run.h5" in Page(page).text
    for form in ("pdf", "png"):
        gc.plot(home / "run.h5", "traces").save(page.parent / f"own.{form}")
    for path in page.parent.iterdir():
        assert b"private" not in path.read_bytes() and tmp_path.name.encode() not in path.read_bytes(), path


def test_a_report_replaces_only_an_earlier_report(folder, tmp_path):
    fit = gc.fit(gc.simulate(30, 2, seed=1).occurrences, model="sdm", **SHORT)
    again = shutil.copytree(folder / "report", tmp_path / "again")
    (again / "notes.csv").write_text("mine")
    (again / "network.svg").write_text("edited")
    fit.report(again)
    assert (again / "network.svg").read_text() == "edited"
    assert (again / "notes.csv").exists() and not (again / "similarity.svg").exists()
    for name in ("index.html", "traces.csv"):
        (mine := tmp_path / name / name).parent.mkdir()
        mine.write_text("mine")
        with pytest.raises(gc.InputError, match=name):
            fit.report(mine.parent)
        assert list(mine.parent.iterdir()) == [mine] and mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("report run.h5 --out new --trait-groups groups.toml", "Pass --traits too"),
        ("report run.h5 --out new --traits absent.csv", "absent.csv"),
        ("report run.h5 --out new --cv traits.csv", "is not the table"),
        ("report run.h5 --out run.h5", "is not a folder"),
        ("clusters run.h5 --out run.h5", "is a run"),
        ("clusters run.h5 --out new --loss hamming", "vi, binder"),
        ("demo --out .", "already exists"),
    ],
)
def test_bad_input_leaves_nothing_behind(words, message, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    before = sorted(os.listdir())
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err and sorted(os.listdir()) == before


def test_traits_with_nothing_usable_do_not_stop_the_report(folder, tmp_path):
    traits = pd.DataFrame({"common name": [f"name {j}" for j in range(len(NAMES))], "legs": 6}, NAMES)
    assert "No trait varies among the species" in Page(gc.load(folder / "run.h5").report(tmp_path, traits=traits)).text


@pytest.mark.parametrize(
    ("converged", "sound", "words"),
    [(True, True, ""), (True, False, "The groups of species are provisional"), (False, False, "These are provisional")],
)
def test_a_slow_partition_leaves_only_the_groups_provisional(converged, sound, words, monkeypatch):
    diagnostics = SimpleNamespace(converged=converged, sound=sound, too_few_factors=False)
    fit = SimpleNamespace(summary=lambda: {"dependence": None}, diagnostics=diagnostics, store=None, path=None)
    for name in ("judgement", "next_command"):
        monkeypatch.setattr(sections, name, lambda *_: "")
    assert _verdict("run", fit, []).provisional == words


def test_a_groups_response_to_a_covariate_in_small_units_keeps_its_digits(truth):
    fit = gc.fit(truth.occurrences, 1e4 * truth.sites, formula="x1", **SHORT | {"warmup": 300, "draws": 100})
    profiles = _profiles(RunFigures(fit, PartitionSettings(), ReportSettings()), Items())[-1]
    headings, _, rows = profiles.cells
    printed = [float(row[headings.index("response x1")]) for row in rows]
    means = fit.coefficients()["mean"].xs("x1", level="term").groupby(fit.clusters()["cluster"]).mean()
    assert printed == pytest.approx(means.tolist()[: fit.partition().n_groups], rel=1e-3)
