import json
import shutil
from pathlib import Path

import pytest

import gjamclust as gc
from gjamclust.cli.main import main

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture
def config(tmp_path):
    simulation = gc.simulate(40, 6, seed=1)
    simulation.occurrences.assign(ghost=0).to_csv(tmp_path / "occurrences.csv")
    simulation.sites.assign(soil=["clay", "sand"] * 20).to_csv(tmp_path / "sites.csv")
    path = tmp_path / "fit.toml"
    path.write_text('occurrences = "occurrences.csv"\nsites = "sites.csv"\nformula = "x1 + soil"\nout = "run.h5"\n')
    return path


def test_it_says_what_was_read_and_dropped_and_writes_nothing(config, capsys):
    before = set(config.parent.iterdir())
    assert main(["check", "--config", str(config)]) == 0
    text = capsys.readouterr().out
    for phrase in ("40 sites by 7 species", "(never found): 'ghost'", "soil: 2 levels, 'clay', 'sand'", "Memory"):
        assert phrase in text
    assert set(config.parent.iterdir()) == before


def test_options_win_and_the_estimates_grow_with_the_run(config, capsys):
    assert main(["check", "--config", str(config), "--formula", "x2", "--draws", "1000", "--json"]) == 0
    short, long = json.loads(capsys.readouterr().out), gc.check(config=config, formula="x2", draws=100_000)
    assert (short["terms"], short["dropped_species"]) == (["Intercept", "x2"], {"ghost": "never found"})
    assert long["seconds"] > 10 * short["seconds"] > 0
    assert long["file_bytes"] == pytest.approx(100 * short["file_bytes"], rel=0.05)


def test_labels_that_do_not_join_get_near_matches(config, capsys):
    sites = config.with_name("sites.csv")
    sites.write_text(sites.read_text().replace("site07", "Site_07"))
    assert main(["check", "--config", str(config)]) == 2
    assert "'Site_07' for 'site07'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"), [({"clusters": 6}, "--clusters"), ({"draws": 10**9, "chains": 1000}, "--draws")]
)
def test_it_refuses_what_fit_refuses(config, settings, message):
    with pytest.raises(gc.InputError, match=message):
        gc.check(config=config, **settings)


@pytest.mark.parametrize("model", ["dp", "dp_c", "py_c"])
def test_the_bauges_configs_are_the_published_analysis(shared, model):
    found = gc.check(config=CONFIGS / f"bauges_{model}.toml")
    assert (found["model"], found["sites"], found["species"], len(found["terms"])) == (model, 797, 111, 5)


def test_the_demo_config_fits_what_simulate_writes(tmp_path):
    gc.simulate(out=tmp_path / "demo", seed=1)
    (tmp_path / "configs").mkdir()
    found = gc.check(config=shutil.copy(CONFIGS / "demo.toml", tmp_path / "configs"))
    assert (found["sites"], found["species"], found["terms"]) == (900, 60, ["Intercept", "x1", "x2"])
