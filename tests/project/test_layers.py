"""Imports go downward only, and never to a peer."""

from pathlib import Path

from tests.support.imports import PACKAGE, imported_by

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
