"""Imports go downward only, and never to a peer."""

import ast
from pathlib import Path

import numtensor

PACKAGE = Path(numtensor.__file__).parent
LAYERS = [
    {"errors", "base"},
    {"kernels"},
    {"core"},
    {"primitives"},
    {"interop"},
    {"history"},
    {"transforms"},
    {"operations"},
    {"autograd"},
    {"tensor_api"},
]
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def height(name):
    """What no layer lists stands on top of them all, and below the package's own `__init__`."""
    if name in ("", "__init__", "__main__", "cli"):  # the last two use the package as a script does
        return len(LAYERS) + 1
    return next((level for level, names in enumerate(LAYERS) if name in names), len(LAYERS))


def imports(node):
    """The dotted names that a module imports when it runs, inside functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    else:
        for_types_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
        for child in node.orelse if for_types_only else ast.iter_child_nodes(node):
            yield from imports(child)


def imported_by(path):
    return [name.split(".") for name in imports(ast.parse((PACKAGE / path).read_text(encoding="utf-8")))]


def test_the_layers_exist():
    assert set().union(*LAYERS) <= {Path(path.parts[0]).stem for path in MODULES}


def test_imports_go_downward():
    upward = [
        f"{path} imports {'.'.join(name)}"
        for path in MODULES
        for name in imported_by(path)
        if name[0] == "numtensor" and height("".join(name[1:2])) > height(Path(path.parts[0]).stem)
    ]
    assert not upward


def test_no_peer_is_imported():
    assert not [path for path in MODULES for name in imported_by(path) if name[0] in ("torch", "jax", "paddle")]
