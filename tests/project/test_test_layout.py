"""A test file can be moved, split or deleted by itself, because what tests share is in `tests/support`."""

import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# This searches text and not syntax trees, since the code that tests give to other processes imports too.
IMPORT = re.compile(r"\bfrom ([\w.]+) import (\([^)]*\)|[\w, ]+)|\bimport ([\w., ]+)")


def imported_names(source):
    """Dotted names: `from a import b` gives "a.b"."""
    for package, members, modules in IMPORT.findall(source):
        for name in re.findall(r"[\w.]+", members or modules):
            yield f"{package}.{name}" if package else name


def is_test_module(name):
    return any(part.startswith("test_") or part == "conftest" for part in name.split("."))


def imports_in(folder):
    sources = (path for path in folder.rglob("*.py") if path != Path(__file__))
    return [(path, name) for path in sources for name in imported_names(path.read_text(encoding="utf-8"))]


def test_nothing_imports_a_test():
    assert not [f"{path} imports {name}" for path, name in imports_in(TESTS) if is_test_module(name)]


def test_support_imports_no_other_folder():
    ours = [(path, name) for path, name in imports_in(TESTS / "support") if name.startswith("tests.")]
    assert ours
    assert not [f"{path} imports {name}" for path, name in ours if not name.startswith("tests.support.")]


@pytest.mark.parametrize(
    "source",
    [
        "from tests.nn.test_module import Net",
        "from tests.nn import (\n    helper,\n    test_module,\n)",
        "from .test_module import Net",
        "from tests.conftest import dtypes",
        "python('import sys, tests.nn.test_module as other; other.main()')",
    ],
)
def test_each_way_to_import_a_test_is_seen(source):
    assert any(map(is_test_module, imported_names(source)))
