"""What a report holds, in which order, and what it may replace."""

import csv
import html.parser
import os
import re
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.cli.main import main
from gjamclust.report import listings
from gjamclust.report.catalogue import Comparison
from gjamclust.report.findings import verdict_of
from gjamclust.report.methods import SOURCES
from gjamclust.tables.writing import RECORD

USUAL = """
    richness_curves response_curves coefficient_grid variance_shares correlation niche_curves ordination network
    shared_responses guild_path traces calibration residual_trends richness_check cooccurrence_check
""".split()  # noqa: SIM905
"""The figures of a default fit of presences to covariates."""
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
TWO = {**SHORT, "factors": 2}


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
    gc.fit(occurrences, sites, formula="x1 + soil", out=folder / "run.h5", **{**TWO, "warmup": 300, "draws": 100})
    known = truth.clusters.set_axis(NAMES).rename_axis("species").rename(columns={"cluster": "=<u>$c_$"})
    known.iloc[1:].to_csv(folder / "traits.csv")
    (folder / "groups.toml").write_text('"$g_$" = ["=<u>$c_$"]')
    files = {"--traits": "traits.csv", "--groups": "traits.csv", "--trait-groups": "groups.toml", "--out": "report"}
    options = [word for option, name in files.items() for word in (option, str(folder / name))]
    assert main(["report", str(folder / "run.h5"), *options]) == 0
    return folder


def test_the_page_leads_with_its_verdict_and_one_remedy_and_folds_the_diagnostics(folder):
    source = (folder / "report" / "index.html").read_text("utf-8")
    head = source[source.index("<main") : source.index("<ul>")]
    assert re.findall("<strong>(.*?)</strong>", head)[0].startswith(
        "These results are provisional: the chains have not"
    )
    assert len(re.findall("<code>", head)) == 1
    sections = ["Responses", "Groups of species", "Species", "Diagnostics", "Methods", "References"]
    assert re.findall("<h2.*?>(.*?)</h2>", source) == sections
    unfolded = re.sub('<details class="fold">.*?(?=<h2)', "", source, flags=re.S)
    shown = {"richness_curves", "response_curves", "coefficient_grid", "correlation", "niche_curves", "trait_ratios"}
    assert set(re.findall(r'download="(\w+)\.svg"', unfolded)) == shown
    assert {path.stem for path in (folder / "report").glob("*.svg")} == {*USUAL, "trait_ratios", "autocorrelation"}


def test_the_page_is_offline_and_names_every_file(folder):
    page = Page(folder / "report" / "index.html")
    assert all(place.startswith(("#", "data:")) for place in page.places)
    assert all(name in page.text for name in set(os.listdir(folder / "report")) - {RECORD, "index.html"})
    assert not re.search(r"\de-\d", page.text.partition("// Search and sort")[0])


def test_the_methods_need_no_editing_and_cite_exactly_the_references(folder):
    text = Page(folder / "report" / "index.html").text.partition("// Search and sort")[0]
    methods, _, sources = text[text.index("We fitted a joint") :].rpartition("References")
    paragraph, supplement, *_ = filter(None, methods.splitlines())
    assert "had not converged" in paragraph and "Sites were assumed independent" in paragraph
    assert not re.search(r"py_c|FOUND|NOT|its own limits|Dropped|prior|--", paragraph) and "t prior" in supplement
    cited = re.findall(r"([\w-]+(?: et al\.| and \w+)?) \(?((?:19|20)\d\d)[);]", methods)
    assert len(cited) > 8 and sorted({SOURCES[" ".join(one)] for one in cited}) == list(
        filter(None, sources.splitlines())
    )


def test_the_counts_of_the_findings_the_groups_and_the_species_agree(folder):
    page, table = Page(folder / "report" / "index.html"), pd.read_csv(folder / "report" / "all_species.csv")
    groups = pd.read_csv(folder / "report" / "group_summary.csv", index_col="guild")
    assert table["guild"].value_counts().to_dict() == groups["species"].to_dict()
    assert table["guild"].notna().equals(table["kind"] == "group")
    assert f"{table['guild'].count()} of {len(NAMES)} species" in page.text
    term, positive, negative = re.search(
        r"term is (\w+)\..*?for (\d+) species and negative for (\d+)", page.text
    ).groups()
    source = (
        (folder / "report" / "index.html").read_text("utf-8").partition('id="all_species"')[2].partition("</table>")[0]
    )
    bold = [re.findall("<td.*?</td>", row)[list(table).index(term)] for row in source.split("<tr>")[2:]]
    assert (str(bold).count("<b>+"), str(bold).count("<b>-")) == (int(positive), int(negative))


def test_names_stay_text(folder):
    page = Page(folder / "report" / "index.html")
    assert all(name in page.text for name in NAMES) and not {"i", "u"} & set(page.tags)
    assert page.tags.count("script") == 1
    for figure in ("correlation", "coefficient_grid", "variance_shares"):
        assert {name for name in NAMES if len(name) < 30} <= svg_texts(folder / "report" / f"{figure}.svg")
    for table in (folder / "report").glob("*.csv"):
        with table.open(encoding="utf-8", newline="") as file:
            assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row), table


@pytest.mark.parametrize(
    ("data", "settings", "drawn"),
    [
        (
            {"species": 1},
            {"model": "py_c", "factors": 1},
            "ordination richness_curves response_curves coefficient_grid calibration residual_trends richness_check",
        ),
        (
            {"species": 2},
            {"model": "dp_c", "formula": "1", "chains": 1, "draws": 1, "factors": 1},
            "correlation ordination network calibration richness_check cooccurrence_check",
        ),
        (
            {"sites": 200, "species": 12, "clusters": 2, "response": "mixed", "missing": 0.1},
            {"model": "full", "warmup": 100},
            " ".join({*USUAL, "residuals", "totals_check"} - {"ordination"}),
        ),
        (
            {"response": "continuous"},
            {"model": "sdm"},
            "response_curves coefficient_grid shared_responses guild_path residual_trends residuals totals_check",
        ),
    ],
    ids=["one species", "no covariates", "mixed responses", "continuous and independent"],
)
def test_every_kind_of_run_is_reported_as_far_as_it_applies(data, settings, drawn, tmp_path):
    truth = gc.simulate(**{"sites": 60, "species": 6, "seed": 1, **data})
    fit = gc.fit(truth.occurrences, truth.sites, response=truth.responses, **{"formula": "x1", **SHORT, **settings})
    text = Page(fit.report(tmp_path)).text
    assert {path.stem for path in tmp_path.glob("*.svg")} == {*drawn.split(), "variance_shares", "traces"}
    with pytest.raises(gc.InputError) as reason:
        fit.plot("ordination" if "ordination" not in drawn else "guild_path")
    assert str(reason.value) in text


def test_runs_are_compared(truth, tmp_path):
    data = truth.occurrences, truth.sites
    runs = {
        "few": gc.fit(*data, formula="1", clusters=2, scatter=0, **TWO | {"draws": 50}),
        "all": gc.fit(*data, formula="1", model="dp", **TWO | {"draws": 50}),
    }
    gc.cv(*data, formula="x1", model="sdm,lvm", folds=2, out=tmp_path / "cv.csv", **TWO)
    gc.write_report(runs, tmp_path / "report", cv=tmp_path / "cv.csv", loo=gc.loo(runs), max_clusters=2)
    table = pd.read_csv(tmp_path / "report" / "runs.csv", index_col=0)
    assert table.loc["few", "prior_mean"] == pytest.approx(2) and table["estimate"].max() <= 2
    assert table.loc["all", "posterior_mean"] == pytest.approx(runs["all"].draws["n_clusters"][:, :].mean())
    drawn = {path.stem for path in (tmp_path / "report").glob("*.svg")}
    assert {"sensitivity", "cluster_counts", "cross_validation", "loo", "run1_similarity", "run2_traces"} <= drawn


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
    assert "Fit it again with --site-groups plot" in Page(page).text
    options |= {"site_groups": "plot", "model": "sdm", "factors": None}
    other = gc.fit(home / "occurrences.csv", home / "sites.csv", out=home / "other.h5", **options)
    head = verdict_of("other", Comparison.of({}, {}).figures_of(other), other.summary(), {})
    assert head.remedy[1].startswith("gjamclust resume other.h5 --draws")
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
    assert (again / "notes.csv").exists() and not (again / "correlation.svg").exists()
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
        ("report run.h5 --out new --sets family", "no trait or rank 'family'"),
        ("report run.h5 --out new --guilds 8", "a guild needs two species"),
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


def test_a_groups_responses_are_the_means_of_its_species_whatever_the_unit(truth):
    fit = gc.fit(truth.occurrences, 1e4 * truth.sites, formula="x1", **TWO | {"warmup": 300, "draws": 100})
    table, _ = listings.groups(Comparison.of({}, {}).figures_of(fit))
    members = fit.clusters().query("kind == 'group'")["cluster"]
    means = fit.coefficients(standardised=True)["mean"].xs("x1", level="term").groupby(members).mean()
    assert table["x1"].tolist() == pytest.approx(means.tolist()) and means.abs().max() > 0.1
