"""The key of a kernel in the disk cache holds all the source that the kernel is made from, on both devices."""

import ast
import shutil
from pathlib import Path

import pytest

import numtensor
from numtensor.kernels import disk_cache, sources
from numtensor.kernels.cpu.runtime import cache as cpu_cache
from numtensor.kernels.cuda.runtime import cache as cuda_cache
from numtensor.kernels.planning.fusion import Formula
from numtensor.kernels.scalar import deferred, generated

PACKAGE = Path(numtensor.__file__).parent


def forget_sources():
    for function in sources.digest, sources._file, sources._read:
        function.cache_clear()


@pytest.fixture
def package(tmp_path, monkeypatch):
    """An empty folder in which the keys look for the package."""
    monkeypatch.setattr(sources, "_FOLDER", tmp_path)
    forget_sources()
    yield tmp_path
    forget_sources()


def parsed_imports(module):
    """The modules of ours that its import statements name, according to Python's own parser."""
    for node in ast.walk(ast.parse(sources._file(module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("numtensor"))
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("numtensor"):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if sources._file(name) else node.module for name in names)


@pytest.mark.parametrize("native", [cpu_cache.NATIVE, cuda_cache.NATIVE])
def test_a_key_holds_every_module_that_the_parser_finds(native):
    builders = [f"{native}.{path.stem}" for path in sources._file(native).parent.glob("[a-z]*.py")]
    hashed = sources.with_imports(*builders)
    assert "numtensor.kernels.scalar.elementary" in hashed
    for module in hashed:
        assert set(parsed_imports(module)) == set(sources._read(module).imports), module


def test_no_kernel_reaches_a_callee_through_importlib():
    for path in [*PACKAGE.glob("kernels/*/native/*.py"), *PACKAGE.glob("kernels/scalar/**/*.py")]:
        if path == Path(deferred.__file__):  # its modules enter the key by name, which is tested below
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
                assert not ast.literal_eval(node.args[0]).startswith(("numtensor", ".")), path


class Found(Exception):
    pass


@pytest.fixture(
    params=[
        lambda function: cpu_cache._load("pointwise.loop", (function,)),
        lambda function: cuda_cache.compiled("pointwise.loop", (function,), (9, 0)),
    ],
    ids=["cpu", "cuda"],
)
def key_after_editing(request, package, monkeypatch):
    def stop(path):
        raise Found(path)

    def key(name, function="exp"):
        with (package / name).open("a") as file:
            file.write("# changed\n")
        forget_sources()
        with pytest.raises(Found) as found:
            request.param(function)
        return found.value.args[0]

    shutil.copytree(PACKAGE, package, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(disk_cache, "read", stop)
    monkeypatch.setattr(cuda_cache, "_toolchain", list)  # numba-cuda need not be installed
    return key


def test_a_key_changes_with_a_scalar_function_and_not_with_a_layer(key_after_editing):
    first = key_after_editing("nn/module.py")
    assert key_after_editing("nn/module.py") == first
    assert key_after_editing("kernels/scalar/elementary.py") != first


def test_a_deferred_function_is_in_the_keys_of_its_callers_alone(key_after_editing, monkeypatch):
    monkeypatch.setitem(deferred.HOMES, "seldom", "numtensor.seldom")
    source = generated.register("caller", "def function(a0):\n    v0 = seldom(a0)\n    return v0\n")
    statements = (("seldom", "float32", ("x0",)),), ((source, "float32", ("x0",)),)
    formulas = [Formula(("float32",) * 2, (), (0,), each, ((1, "t0"),)).register() for each in statements]
    for function in "seldom", source, *formulas:
        assert key_after_editing("seldom.py", function) != key_after_editing("seldom.py", function)
    assert key_after_editing("seldom.py") == key_after_editing("seldom.py")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import numtensor.a.b as b", ["a.b"]),
        ("import math, numtensor.a.b, numtensor.a.c", ["a.b", "a.c"]),
        ("from numtensor.a.b import x, y", ["a.b"]),
        ("from numtensor.a import b as c", ["a.b"]),
        ("from numtensor.a import (\n    b,  # one (of two)\n    c,\n)", ["a.b", "a.c"]),
        ("from numtensor.a import b, \\\n    c", ["a.b", "a.c"]),
        ("from numtensor.a import CONSTANT", ["a"]),
        ("from numtensor.a import *", ["a"]),
        ("def f():\n    from numtensor.a import c", ["a.c"]),
        ("import numtensor.cycle", ["cycle"]),
        ("import numtensor_extras\nfrom numba import numtensor", []),
    ],
)
def test_each_form_of_import_is_followed(source, expected, package):
    (package / "a").mkdir()
    for name in "__init__", "b", "c":
        (package / "a" / f"{name}.py").touch()
    (package / "cycle.py").write_text("import numtensor.kernel")
    (package / "kernel.py").write_text(source)
    assert sources.with_imports("numtensor.kernel")[1:] == [f"numtensor.{name}" for name in expected]


@pytest.mark.parametrize("source", ["from . import b", "import numtensor.moved", "from numtensor.moved import b"])
def test_an_import_that_cannot_be_followed_is_an_error(source, package):
    (package / "kernel.py").write_text(source)
    with pytest.raises(ImportError, match="kernel cache"):
        sources.digest("numtensor.kernel")
