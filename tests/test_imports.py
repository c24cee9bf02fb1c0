"""The layers of the package. Every import counts, also one inside a function or for annotations alone.

The one exception is that the report, which a `Fit` writes, may name `Fit` in its annotations.
"""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = """
    errors record keywords wording machine decoding
    settings tables formula data priors models posterior
    prediction store runs report results markov_network graphical simulation api cli
""".split()  # noqa: SIM905


def sources():
    for folder, package in {"gjamclust": "gjamclust", "kernels": "gjamclust_kernels"}.items():
        for path in (ROOT / folder).rglob("*.py"):
            name = ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts])
            yield name.removesuffix(".__init__"), path.read_text(encoding="utf-8")


def import_graph(texts):
    """The modules among `texts` that each one imports. Every import runs the top module, so its version is free."""
    graph = {name: set() for name in texts}
    for name, text in texts.items():
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                named = [f"{node.module}.{alias.name}" for alias in node.names if alias.name != "__version__"]
                graph[name] |= {one if one in texts else node.module for one in named}
    return {name: imported & texts.keys() for name, imported in graph.items()}


@pytest.fixture(scope="module")
def graph():
    texts = dict(sources())
    for name in texts:
        if name.startswith("gjamclust.report."):
            texts[name] = texts[name].replace("if TYPE_CHECKING:\n    from gjamclust.results.fit import Fit\n", "")
    return import_graph(texts)


def rank(module):
    package, _, rest = module.partition(".")
    if package == "gjamclust_kernels":
        return -1
    return LAYERS.index({"": "api", "__main__": "cli"}.get(rest, rest.partition(".")[0]))


def test_imports_point_only_to_earlier_layers(graph):
    assert [f"{name}: {other}" for name in graph for other in graph[name] if rank(other) > rank(name)] == []


def test_no_modules_import_each_other(graph):
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


@pytest.mark.parametrize("back", ["def f():\n from p import a", "if TYPE_CHECKING:\n from p.a import A", "import p.a"])
def test_a_hidden_cycle_is_found(back):
    graph = import_graph({"p.a": "from p.b import B", "p.b": "import p.c", "p.c": back})
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_only_the_entrances_import_by_name():
    """Two do so to keep `--help` quick, and one is a compiling process. Elsewhere a name could hide a cycle."""
    by_name = {name for name, text in sources() if any(call in text for call in ("import_module(", "resolve_name("))}
    assert by_name == {"gjamclust", "gjamclust.cli.main", "gjamclust_kernels.cache"}


def test_the_benchmarks_need_no_tests():
    """Some tests run a benchmark at a small size, so imports go that way alone."""
    texts = [path.read_text(encoding="utf-8") for path in (ROOT / "benchmarks").glob("*.py")]
    assert texts and not any("from tests" in text or "import tests" in text for text in texts)
