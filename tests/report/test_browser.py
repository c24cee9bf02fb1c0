"""Reports in a browser: at the widths of a desktop, a phone and an A4 page, and sent on without their folder."""

import base64
import io
import json
import os
import re
import shutil
import subprocess
import urllib.parse

import pandas as pd
import pytest

import gjamclust as gc

SHORT = {"chains": 2, "warmup": 100, "draws": 50, "thin": 1, "seed": 1, "jobs": 1, "factors": 2}
NAMES = [
    *("Anser anser", "Mergus merganser", "Anser anser rubrirostris", "Poa", "Poa alpina", "Épilobe_hérissé", "樹"),
    *("<b>x</b>", 'a,"b"', "???", "Otu0412_Arthropoda_Insecta_Diptera_Culicidae_Culex_pipiens_size=20817_n=912"),
    *(f"sp{number}" for number in range(20, 0, -1)),
]
WIDTHS = {"desktop": 1280, "phone": 390, "print": 680}
REPORTS = {"design": ["all_species"], "validated": ["all_species"], "several": ["run1_all_species", "run2_all_species"]}
PROBE = """<script>addEventListener("load", () => {
    const seen = {tables: {}};
    const cells = row => [...row.cells].map(cell => cell.textContent);
    seen.folded = [...document.querySelectorAll(".fold")].map(fold => fold.open);
    seen.traces = [...document.querySelectorAll('img[alt="Traces"]')].map(image => image.checkVisibility());
    seen.images = [...document.images].map(image => image.naturalWidth > 0);
    seen.links = [...document.querySelectorAll("a[download]")].map(a => [a.download, a.textContent, a.protocol]);
    seen.verdict = document.querySelector(".verdict").getBoundingClientRect().bottom;
    scrollTo(0, 3000);
    seen.menu = document.querySelector("nav").getBoundingClientRect().top;
    for (const table of document.querySelectorAll("table[id$=all_species]")) {
        const figure = table.closest("figure"), box = figure.querySelector("input");
        const rows = () => [...table.tBodies[0].rows].filter(row => row.offsetHeight).map(cells);
        const search = text => { box.value = text; box.dispatchEvent(new Event("input")); return rows(); };
        const sort = column => { table.querySelectorAll("th button")[column].click(); return rows(); };
        const own = seen.tables[table.id] = {headings: cells(table.tHead.rows[0])};
        dispatchEvent(new Event("pageshow"));
        own.first = [rows().length, figure.querySelector("output").value];
        own.heights = [...table.tBodies[0].rows].map(row => row.offsetHeight);
        own.found = Object.fromEntries(NAMES.map(name => [name, search(name)]));
        own.loose = ["ans ANS", "epilobe heris", "culex", ".*"].map(text => search(text).map(row => row[0]));
        box.value = "Poa";
        dispatchEvent(new Event("pageshow"));
        own.restored = rows().length;
        search("");
        figure.querySelector(".search button").click();
        own.rising = sort(own.headings.length - 1).map(row => +row.at(-1));
        own.falling = sort(own.headings.length - 1).map(row => +row.at(-1));
        own.csv = figure.querySelector("a[download]").href;
    }
    dispatchEvent(new Event("beforeprint"));
    document.querySelectorAll("details").forEach(fold => fold.open = true);
    seen.width = document.documentElement.scrollWidth;
    seen.hidden = [...document.querySelectorAll("tr")].filter(row => !row.offsetHeight).length;
    console.log("seen " + encodeURIComponent(JSON.stringify([location.pathname.split("/").pop(), seen])));
})</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three reports: with site effects, with cross-validation, and of several runs."""
    if not (shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    truth = gc.simulate(120, len(NAMES), clusters=3, factors=2, plots=20, seed=1)
    data = truth.occurrences.set_axis(NAMES, axis=1), truth.sites.assign(soil=["clay", "loam", "peat", "sand"] * 30)
    alone = {**SHORT, "formula": "x1", "site_groups": "none"}
    runs = {
        "mixture": gc.fit(*data, scatter=0, **alone),
        "apart": gc.fit(*data, model="sdm", **alone | {"factors": None}),
    }
    gc.fit(*data, formula="x1 * soil + x2 + (1|plot)", **SHORT).report(folder / "design")
    runs["apart"].report(folder / "validated", cv=gc.cv(*data, model="sdm,lvm", folds=2, **alone))
    gc.write_report(runs, folder / "several")
    return folder


@pytest.fixture(scope="module")
def seen(folder):
    """What the probe saw in each page, by report and width. The pages lie apart from their folders."""
    frames = []
    for report in REPORTS:
        page = (folder / report / "index.html").read_text("utf-8")
        page = page.replace("</body>", PROBE.replace("NAMES", json.dumps(NAMES)))
        for name, width in WIDTHS.items():
            printed = page.replace("@media screen", "@media speech").replace("@media print", "@media all")
            (folder / f"{report}-{name}.html").write_text(printed if name == "print" else page, "utf-8")
            frames.append(f'<iframe src="{report}-{name}.html" width="{width}" height="800"></iframe>')
    (folder / "all.html").write_text("".join(frames), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --hide-scrollbars --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    command = [browser, *flags.split(), f"--user-data-dir={folder / 'profile'}", (folder / "all.html").as_uri()]
    log = subprocess.run(command, capture_output=True, text=True, timeout=240, check=True).stderr
    console = [line for line in log.splitlines() if "CONSOLE" in line]
    assert all('"seen ' in line for line in console) and len(console) == len(frames), [line[:300] for line in console]
    found = (json.loads(urllib.parse.unquote(re.search(r'"seen (\S+)"', line)[1])) for line in console)
    return {tuple(name.removesuffix(".html").split("-")): probed for name, probed in found}


def same(text, value):
    """Whether a cell of the page is the CSV's value, rounded."""
    if pd.isna(value) or isinstance(value, str):
        return text == (value if isinstance(value, str) else "")
    return float(text.rstrip("%")) / (100 if text.endswith("%") else 1) == pytest.approx(value, abs=0.00501)


@pytest.mark.parametrize("width", ["desktop", "phone"])
@pytest.mark.parametrize("report", REPORTS)
def test_each_species_is_found_first_by_its_name_with_the_numbers_of_the_csv(folder, seen, report, width):
    assert list(seen[report, width]["tables"]) == REPORTS[report]
    for name, probed in seen[report, width]["tables"].items():
        table = pd.read_csv(folder / report / f"{name}.csv").set_index("species", drop=False)
        assert list(table.index) == NAMES and {"kind", "certainty", "runner-up", "x1"} <= set(probed["headings"])
        for species, rows in probed["found"].items():
            assert all(map(same, rows[0], table.loc[species, probed["headings"]])), (species, rows[0])
        assert [row[0] for row in probed["found"]["Anser anser"]] == ["Anser anser", "Anser anser rubrirostris"]
        assert probed["loose"] == [["Anser anser", "Anser anser rubrirostris"], ["Épilobe_hérissé"], [NAMES[10]], []]
        assert probed["first"] == [12, f"Showing 12 of {len(NAMES)} rows."] and probed["restored"] == 2
        assert probed["rising"] == pytest.approx(sorted(table[probed["headings"][-1]]), abs=0.00501)
        assert probed["falling"] == probed["rising"][::-1] and max(probed["heights"]) < 150
        embedded = pd.read_csv(io.BytesIO(base64.b64decode(probed["csv"].partition(",")[2])))
        pd.testing.assert_frame_equal(embedded, table.reset_index(drop=True))


@pytest.mark.parametrize("width", ["desktop", "phone"])
@pytest.mark.parametrize("report", REPORTS)
def test_a_page_alone_fits_the_screen_and_has_its_verdict_menu_and_files_in_reach(folder, seen, report, width):
    probed = seen[report, width]
    assert probed["width"] <= WIDTHS[width] and probed["verdict"] < 400 and probed["menu"] == 0
    assert not any(probed["folded"]) and probed["traces"] == [False] * len(REPORTS[report])
    figures = {path.name for path in (folder / report).glob("*.svg")}
    assert probed["images"] == [True] * len(figures) and figures <= {name for name, _, _ in probed["links"]}
    assert all(name == text and protocol == "data:" for name, text, protocol in probed["links"])


@pytest.mark.parametrize("report", REPORTS)
def test_in_print_every_row_and_column_is_on_the_page(seen, report):
    assert seen[report, "print"]["width"] <= WIDTHS["print"] and seen[report, "print"]["hidden"] == 0
