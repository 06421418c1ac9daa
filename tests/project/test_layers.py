"""Imports go down the layers: never up, and never between two packages of one layer."""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

import numtensor
from numtensor.compilation.reads import purity

PACKAGE = Path(numtensor.__file__).parent
LAYERS = [  # every package and top-level module, lowest first
    {"errors"},
    {"base"},
    {"kernels"},
    {"core"},
    {"primitives"},
    {"interop"},
    {"history"},
    {"transforms"},
    {"operations"},
    {"autograd"},
    {"tensor_api"},
    {"userops", "compilation"},
    {"control"},
    {"utils", "testing"},
    {"distributed"},
    {"nn"},
    {"optim", "serialization", "amp"},
    {"fft", "signal", "special", "func", "linalg", "cpu", "cuda", "backends", "return_types", "overrides"},
    {"distributions", "hub", "profiler", "migrations", "accelerator"},
    {"compat"},
    {"__init__"},
    {"cli"},  # these two use the package as a script does
    {"__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}

# The modules that may name a higher one in a string. No `import` statement is ever excused.
UPWARD_STRINGS = {
    "base/index.py": "says which module has each public name that loads on first use",
    "base/namespaces.py": "asks `compat` for a name or a module that a namespace lacks",
    "compilation/reads/purity.py": "lists the functions that a trace must refuse, to know them when they run",
}
# The modules that find others by a name which they compute, so that no search of the source can check it.
COMPUTED_IMPORTS = {
    "base/first_use.py": "loads the modules that the index and the namespaces give as strings",
    "base/namespaces.py": "finds the namespace that is being published",
    "cli/check.py": "looks up the names that a user's program takes from PyTorch",
    "compat/aliasing.py": "imports the module that a name below `torch` stands for",
    "compat/lookup.py": "loads the sources that the tables name",
    "compilation/reads/access/variables.py": "guards the modules that a traced function imports",
    "compilation/reads/purity.py": "asks whether running code belongs to the module that it names",
    "control/attributes.py": "asks whether a class that a traced body reaches belongs to a module of the user",
    "kernels/__init__.py": "loads a back end, which is one of its own packages",
    "kernels/cpu/runtime/cache.py": "loads a kernel's builder from kernels/cpu/native when the cache misses",
    "kernels/cuda/runtime/cache.py": "likewise, from kernels/cuda/native",
    "kernels/scalar/deferred.py": "loads a scalar function from kernels/scalar when a kernel first calls it",
    "kernels/sources.py": "finds the package's folder, to hash the sources of a kernel",
    "migrations/pickles.py": "gives old pickles the modules that they name, and finds their contents when one loads",
    "serialization/values.py": "looks for a checkpoint's classes among the modules that the program has imported",
}

TREES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}


def part_of_file(path):
    return path.partition("/")[0].removesuffix(".py")


def part_of_name(dotted):
    """`numtensor` itself, and a public name such as `numtensor.Tensor`, belong to `__init__`."""
    part = dotted.partition(".")[2].partition(".")[0]
    return part if part in HEIGHTS else "__init__"


def goes_down(path, dotted):
    source = part_of_file(path)
    target = part_of_name(dotted)
    return source == target or HEIGHTS[target] < HEIGHTS[source]


def running(node):
    """The nodes of the code that can run, inside functions too. That leaves out `if TYPE_CHECKING:`."""
    yield node
    for_types_only = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if for_types_only else ast.iter_child_nodes(node):
        yield from running(child)


def imports(tree):
    for node in running(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_in_strings(tree):
    for node in running(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            is_a_name = re.fullmatch(r"numtensor(\.\w+)+\.?", node.value)
            if is_a_name and node.value.split(".")[1] in HEIGHTS:
                yield node.value


def imports_by_computed_name(tree):
    """Whether it uses `import_module`, `__import__` or `sys.modules` with anything but a plain string."""
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    for node in running(tree):
        if not isinstance(node, (ast.Name, ast.Attribute)):
            continue
        if ast.unparse(node) not in ("importlib.import_module", "import_module", "__import__", "sys.modules"):
            continue
        match parents[node]:
            case (
                ast.Call(args=[ast.Constant()]) | ast.Subscript(slice=ast.Constant()) | ast.Compare(left=ast.Constant())
            ):
                continue
        return True
    return False


def upward_imports(path, tree):
    return [name for name in imports(tree) if name.split(".")[0] == "numtensor" and not goes_down(path, name)]


def upward_strings(path, tree):
    return [name for name in modules_in_strings(tree) if not goes_down(path, name)]


def test_each_package_and_module_is_in_one_layer():
    assert sorted(name for names in LAYERS for name in names) == sorted(set(map(part_of_file, TREES)))


def test_imports_go_down():
    assert not [f"{path} imports {name}" for path, tree in TREES.items() for name in upward_imports(path, tree)]


def test_strings_that_go_up_are_declared():
    assert {path for path, tree in TREES.items() if upward_strings(path, tree)} == set(UPWARD_STRINGS)


def test_computed_imports_are_declared():
    assert {path for path, tree in TREES.items() if imports_by_computed_name(tree)} == set(COMPUTED_IMPORTS)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from numtensor.nn import Module",
        "from numtensor import Tensor",
        "import numtensor.userops",
        "importlib.import_module('numtensor.optim')",
        "sys.modules['numtensor.nn.module']",
        "sys.modules.get(name)",
    ],
)
def test_each_way_up_is_found(source):
    path = "compilation/new.py"
    tree = ast.parse(source)
    assert upward_imports(path, tree) or upward_strings(path, tree) or imports_by_computed_name(tree)


def test_the_impure_functions_are_where_the_compiler_expects_them():
    """One that had moved would be replayed as if it were pure."""
    for module, functions in purity._IMPURE_FUNCTIONS.items():
        if module.startswith("numtensor."):
            source = Path(importlib.util.find_spec(module).origin).read_text(encoding="utf-8")
            assert all(f"def {name}(" in source for name in functions or ()), module


def test_no_peer_is_imported():
    names = [name for tree in TREES.values() for name in imports(tree)]
    assert not [name for name in names if name.split(".")[0] in ("torch", "jax", "paddle")]


def test_the_architecture_page_has_these_layers_and_names_real_files():
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.partition("## Layers")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [set(re.findall(r"\w+", cell)) for cell in reversed(first_cells)] == LAYERS

    paths = re.findall(r"`(?!tests/|numtensor/)(\w+/[\w/.]*)`", page)
    assert paths
    assert not [path for path in paths if not (PACKAGE / path).exists()]
