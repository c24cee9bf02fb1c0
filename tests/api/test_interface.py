"""The public names: those of earlier releases, and what `help` and a type checker show."""

import argparse
import ast
import dataclasses
import inspect
import pydoc
from pathlib import Path

import pytest

import gjamclust as gc
from gjamclust import markov_network
from gjamclust.api.fitting import FIT_SETTINGS
from gjamclust.cli.main import functions_of
from gjamclust.graphical.result import Graph
from gjamclust.markov_network.result import MarkovNetwork
from gjamclust.models.registry import build
from gjamclust.settings.model import MODELS, ModelSettings
from gjamclust.simulation.community import simulate_community

OWNERS = {
    "gjamclust": gc,
    "markov_network": markov_network,
    "Fit": gc.Fit,
    "MarkovNetwork": MarkovNetwork,
    "Graph": Graph,
}
RELEASED = [
    line.split()
    for file in sorted(Path(__file__).parent.glob("names_*.txt"))
    for line in file.read_text(encoding="utf-8").splitlines()[1:]
]


def test_the_python_names_of_earlier_releases_keep_their_arguments_in_order():
    for name, *arguments in (line for line in RELEASED if "." in line[0]):
        owner, member = name.split(".")
        found = getattr(OWNERS[owner], member)
        if arguments:
            now = inspect.signature(found).parameters
            positional = [one for one in now if one != "self" and now[one].kind < now[one].KEYWORD_ONLY]
            by_place = arguments[: arguments.index("*")] if "*" in arguments else arguments
            assert set(arguments) - {"*"} <= set(now), name
            assert positional[: len(by_place)] == by_place, name


def test_the_commands_of_earlier_releases_keep_their_options():
    for command, *options in (line for line in RELEASED if "." not in line[0]):
        parser = argparse.ArgumentParser()
        functions_of(command)[0](parser)
        assert set(options) <= set(parser.format_help().split()), command


def test_help_shows_every_setting_with_its_default_and_meaning():
    text = " ".join(pydoc.render_doc(gc.fit, renderer=pydoc.plaintext).split())
    parameters = inspect.signature(gc.fit).parameters
    for group in FIT_SETTINGS:
        for name, spec in group.specs().items():
            assert parameters[name].default == getattr(group, name) and f"{name}: {spec.help}" in text
    assert "executor" in parameters and inspect.signature(gc.fit).return_annotation is gc.Fit


def test_type_checkers_see_the_names_that_are_imported_on_first_use():
    source = Path(gc.__file__).read_text(encoding="utf-8")
    imports = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)]
    seen = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert seen == {name: getattr(gc, name).__module__ for name in gc.__all__}


@pytest.mark.parametrize("model", MODELS)
def test_a_model_describes_itself_by_its_stored_prior(model):
    community, _ = simulate_community(sites=30, species=6, seed=1)
    sampler = build(community, ModelSettings(model))
    sampler = dataclasses.replace(sampler, constants=sampler.constants._replace(tail=3.5))
    described = type(sampler).from_record(sampler.to_record()).describe()
    text = " ".join(described.methods + described.details)
    assert described.figures["model"] == model and described.rows["Model"].startswith(model)
    assert "(3.5 degrees of freedom)" in text and "Sites were assumed independent" in text
    assert ("Pitman-Yor" in text) == (model == "py_c") and ("Dirichlet" in text) == (model in ("dp", "dp_c"))
