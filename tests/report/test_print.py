"""Every figure of the catalogue can be printed as it is: see `printing.faults`."""

import numpy as np
import pandas as pd
import pytest

import gjamclust as gc
from gjamclust.report.catalogue import OPTIONS, Comparison, RunFigures, figure_names
from gjamclust.report.figures.pairs import network
from gjamclust.report.figures.style import MM, Look, new_figure, plain, styled, wrapped
from tests.report.printing import drawn_texts, faults

SHORT = {"chains": 2, "warmup": 60, "draws": 50, "thin": 1, "seed": 1, "jobs": 1, "factors": 2}
LONG = "Pseudotsuga menziesii subsp. glauca $_$ {}"
COVARIATE = "Mean_temperature_of_the_warmest_quarter_in_degrees"
ROWS = ["correlation", "coefficients", "coefficient_grid", "variance_shares"]
OF_VISITS = ["occupancy", "corrected_richness", "detection_effects", "detections_check"]


@pytest.fixture(scope="module")
def run():
    """More species than can be named, with long names, in a run that has every part of the model."""
    truth = gc.simulate(80, 140, clusters=4, factors=2, covariates=4, plots=10, spatial_range=0.3, seed=1)
    species = pd.Index([LONG.format(number) for number in range(truth.occurrences.shape[1])], name="species")
    soils = [f"Calcareous brown earth $_$ {number}" for number in range(4)]
    sites = truth.sites.rename(columns={"x2": COVARIATE}).assign(soil=soils * 20)
    sites["x3"] = 1e6 + 1e5 * sites["x3"]
    random = np.random.default_rng(0)
    traits = pd.DataFrame({COVARIATE: random.normal(size=len(species)), "form": random.choice(soils, len(species))})
    taxonomy = pd.DataFrame({"family": truth.clusters["cluster"].map("Family {}".format).to_numpy()}, species)
    fit = gc.fit(
        truth.occurrences.set_axis(species, axis=1),
        sites,
        formula=f"x1 * {COVARIATE} + x3 + x4 + soil + (1|plot)",
        coordinates="x,y",
        traits=traits.set_axis(species),
        trait_formula=f"{COVARIATE} + form",
        taxonomy=taxonomy,
        **SHORT,
    )
    return Comparison.of({}, {"colour_by": "soil"}).figures_of(fit)


@pytest.fixture(scope="module")
def comparison():
    truth = gc.simulate(40, 6, seed=1)
    data, short = (truth.occurrences, truth.sites), {**SHORT, "formula": "x1", "warmup": 10}
    runs = {LONG.format(model): gc.fit(*data, model=model, **short) for model in ("dp", "py_c")}
    return Comparison.of(runs, {"cv": gc.cv(*data, model="sdm,lvm", folds=2, **short), "loo": gc.loo(runs)})


@pytest.fixture(scope="module")
def visited():
    truth = gc.simulate(60, 45, visits=3, seed=1)
    occurrences = truth.occurrences.rename(
        columns=lambda name: name if name in ("site", "visit") else LONG.format(name)
    )
    visits = truth.visits.rename(columns={"w1": COVARIATE})
    fit = gc.fit(
        occurrences, truth.sites, formula="x1", visit_column="visit", visits=visits, detection=COVARIATE, **SHORT
    )
    return Comparison.of({}, {}).figures_of(fit)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_figure_fits_a_page_and_a_column(run, comparison, visited, name):
    owner = visited if name in OF_VISITS else run if name in figure_names(RunFigures) else comparison
    present = pd.DataFrame(run.fit.community.covariates).assign(x=np.arange(80) % 9, y=np.arange(80) // 9)
    options = {
        "contrasts": {"show_covariates": "x1", "within": "soil"},
        "change": {"sites": present, "scenario": present.assign(x1=present["x1"] + 1), "effects": "none"},
    }

    def draw():
        return run.fit.plot(name, width=width, **options[name]) if name in options else getattr(owner, name)()

    width = None
    assert faults(draw().figure) == []
    with styled(Look(width=(width := 85) * MM)):
        narrow = draw().figure
    assert narrow.get_figwidth() == 85 * MM and faults(narrow, 85, np.inf) == []


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("asked", [None, 130])
def test_all_the_species_of_a_figure_are_named(run, name, asked):
    species = run.fit.species
    drawn = run.fit.plot(name, show_species=asked and species[:asked])
    numbers = {text.rpartition(" ")[2] for text, _, _ in drawn_texts(drawn.figure) if text.startswith("Pseudo")}
    assert len(numbers) == (asked or 40) and f"{asked or 40} of the {len(species)} species" in drawn.caption
    assert asked is None or faults(drawn.figure) == []


@pytest.mark.parametrize(
    ("name", "letters", "text"),
    [
        ("Otu0412_Arthropoda_Insecta_Diptera_Culex_pipiens_size=20817_n=912", 30, "Otu0412…Diptera_Culex_pipiens"),
        ("Otu0412_Arthropoda_Insecta_Diptera_Culex_pipiens_size=20817_n=912", 16, "Otu0412…Culex_p…"),
        ("ASV7;Fungi;Ascomycota;Helotiales;unclassified;NA;NA", 24, "ASV7…Helotiales"),
        ("Pseudotsuga menziesii subsp. glauca", 24, "Pseudotsuga men…. glauca"),
    ],
)
def test_a_long_name_keeps_its_code_and_its_lowest_taxon(name, letters, text):
    assert plain(name, letters) == text


def test_a_title_breaks_only_between_words():
    assert wrapped("t:C(treatment)[PNW]", 0.9, 7).split("\n") == ["t:C(treatment)", "[PNW]"]
    assert wrapped("Mean_temperature_warmest", 0.8, 7).split("\n") == ["Mean_", "temperature_", "warmest"]


def test_a_taxonomy_of_many_species_names_its_families(run):
    assert {f"Family {number}" for number in range(1, 5)} <= {
        text for text, _, _ in drawn_texts(run.tree_responses().figure)
    }


def test_a_network_of_too_many_names_its_most_linked_nodes():
    names = [f"Species {number}" for number in range(300)]
    weights = pd.DataFrame(0.0, names, names)
    weights.iloc[[298, 299], [299, 298]] = [[0.5, 0], [0, 0.5]]
    figure = network(weights, "Correlation")
    assert faults(figure) == [] and {"Species 298", "Species 299"} <= {text for text, _, _ in drawn_texts(figure)}


def test_the_check_catches_each_fault():
    figure = new_figure(3, 10)
    figure.text(0.1, 0.1, "small", size=6.9)
    figure.text(0.9, 0.3, "over the edge")
    figure.text(0.5, 0.5, "one", rotation=45)
    figure.text(0.5, 0.5, "other")
    assert faults(figure) == [
        "76 by 254 mm",
        "'small' has 6.9 pt",
        "'over the edge' is clipped",
        "'one' covers 'other'",
    ]
