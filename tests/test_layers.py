"""The import graph follows the layers, has no cycle, and keeps samplers apart from problems."""

import ast
import graphlib
from pathlib import Path

import pytest

import cardiax

LAYERS = [
    "errors",
    "checks",
    "_validation",
    "_io",
    "_text",
    "_current_units",
    "_cache",
    "_parallel",
    "curves",
    "models",
    "simulation",
    "recordings",
    "problem",
    "posterior",
    "inference",
    "analysis",
    "exchange",
    "prc",
    "sensors",
    "plots",
    "cohort",
    "cli",
]


def read_import_graph(package_directory):
    """Map each module to those that it imports, also in functions and for type checking."""
    paths = {}
    for path in package_directory.rglob("*.py"):
        parts = path.relative_to(package_directory.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {}
    for module, path in paths.items():
        imported = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                submodules = (f"{node.module}.{alias.name}" for alias in node.names)
                imported |= {name if name in paths else node.module for name in submodules}
        graph[module] = imported & paths.keys() - {package_directory.name}
    del graph[package_directory.name]
    return graph


def find_cycle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def find_dependencies(graph, module):
    """Return every module that `module` imports, directly or not."""
    return graph[module].union(*(find_dependencies(graph, name) for name in graph[module]))


@pytest.fixture(scope="module")
def import_graph():
    return read_import_graph(Path(cardiax.__file__).parent)


def test_imports_point_to_earlier_layers(import_graph):
    def get_layer_index(module):
        return LAYERS.index(module.split(".")[1])

    violations = [
        (module, imported)
        for module, imports in import_graph.items()
        for imported in imports
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert violations == []


def test_import_graph_has_no_cycle(import_graph):
    assert find_cycle(import_graph) is None


def test_find_cycle_sees_an_import_inside_a_function(tmp_path):
    package_directory = tmp_path / "package"
    package_directory.mkdir()
    (package_directory / "__init__.py").touch()
    (package_directory / "first.py").write_text("from package import second")
    (package_directory / "second.py").write_text("def run():\n    from package.first import x")
    cycle = find_cycle(read_import_graph(package_directory))
    assert set(cycle) == {"package.first", "package.second"}


def test_samplers_see_only_the_log_density(import_graph):
    samplers = [name for name in import_graph if name.startswith("cardiax.inference.samplers.")]
    dependencies = set().union(*(find_dependencies(import_graph, name) for name in samplers))
    assert {name for name in dependencies if name.startswith("cardiax.problem")} == {
        "cardiax.problem.log_density",
        "cardiax.problem.random_keys",
    }


def test_kinds_of_data_are_imported_only_in_problem(import_graph):
    importers = {
        module.split(".")[1]
        for module, imports in import_graph.items()
        if any(name.startswith("cardiax.problem.kinds") for name in imports)
    }
    assert importers == {"problem"}
