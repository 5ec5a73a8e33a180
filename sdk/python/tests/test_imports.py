import ast
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "src" / "goplugin"


def imports_of(path, modules):
    """Yields the package's modules that a file imports anywhere, even if only for their types."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.removeprefix("goplugin.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module in ("goplugin", None):
            yield from (alias.name if alias.name in modules else "__init__" for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.removeprefix("goplugin.")


def test_no_module_imports_itself_through_others():
    paths = {path.stem: path for path in PACKAGE.glob("*.py")}
    graph = {name: paths.keys() & imports_of(path, paths) for name, path in paths.items()}
    graphlib.TopologicalSorter(graph).prepare()
    graph["_errors"].add("_context")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()
