"""The public names change only on purpose, type checkers see them all, and nothing internal shows among them."""

import ast
import doctest
import inspect
import os
import pickle
import pickletools
import subprocess
import sys

import pytest

import numtensor as torch
from numtensor.compat import lookup
from tests.support.api_files import index, listing, stubs
from tests.support.imports import PACKAGE

REMEDY = "If you mean this, run `python -m tests.support.api_files`"
NAMESPACES = {module.__name__: module for module in listing.namespaces()}
each_namespace = pytest.mark.parametrize("module", NAMESPACES.values(), ids=NAMESPACES)


def test_names_and_signatures_are_the_recorded_ones():
    recorded = set(listing.RECORD.read_text(encoding="utf-8").splitlines())
    found = set(listing.public_api())
    changes = [f"- {each}" for each in sorted(recorded - found)] + [f"+ {each}" for each in sorted(found - recorded)]
    assert not changes, "\n".join([f"{REMEDY}:", *changes])


def test_the_index_is_current():
    assert index.PATH.read_text(encoding="utf-8") == index.text(), REMEDY


def test_the_stubs_are_current():
    stale = [str(path) for path, text in stubs.all_stubs().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, f"The ops differ from {stale}. {REMEDY}."


@each_namespace
def test_dir_shows_the_public_names_alone(module):
    assert dir(module) == sorted(module.__all__)
    for name in dir(module):
        assert not name.startswith("_")
        assert hasattr(module, name)


def test_no_internal_package_is_public():
    internal = {"base", "cli", "compilation", "core", "errors", "history", "kernels", "operations", "primitives"}
    assert internal.isdisjoint(dir(torch))


@pytest.mark.parametrize("name", ["ops", "compiler", "layout"])
def test_names_that_mean_something_else_in_pytorch_are_left_to_the_compatibility_layer(name):
    assert getattr(torch, name) is lookup.find_name("numtensor", name)


def modules_named_by(value):
    stored = pickle.dumps(value, protocol=2, fix_imports=False)
    named = {argument.split()[0] for code, argument, _ in pickletools.genops(stored) if code.name == "GLOBAL"}
    return {name for name in named if name.startswith("numtensor")}


@each_namespace
def test_public_names_pickle_and_functions_name_no_internal_module(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isfunction(value):
            assert modules_named_by(value) <= set(NAMESPACES), name
        if inspect.isclass(value) or inspect.isfunction(value):
            assert pickle.loads(pickle.dumps(value)) is value


def test_pickles_of_methods_name_no_internal_module():
    methods = [torch.Tensor.view, torch.Tensor.add_, torch.Tensor.float, torch.Tensor.where, torch.Tensor.type]
    assert pickle.loads(pickle.dumps(methods)) == methods
    assert modules_named_by(methods) <= set(NAMESPACES)


def test_a_pickled_generator_goes_on_where_it_was():
    generator = torch.Generator().manual_seed(3)
    torch.rand(5, generator=generator)
    loaded = pickle.loads(pickle.dumps(generator))
    assert torch.rand(3, generator=loaded).tolist() == torch.rand(3, generator=generator).tolist()


def printed_by(script):
    return subprocess.check_output([sys.executable, "-c", f"import sys, numtensor\n{script}"], text=True).split()


def test_names_are_listed_before_they_are_imported():
    assert printed_by("print(*dir(numtensor))") == torch.__all__


@pytest.mark.parametrize("name", torch._DEFERRED)
def test_any_deferred_name_can_be_the_first(name):
    assert printed_by(f"print(numtensor.{name}.__name__)") == [getattr(torch, name).__name__]


# It starts a thread that uses `nn` first, and stays inside that import for a while.
IMPORT_UNDER_WAY = """
import threading, time
has_begun = threading.Event()

def delay(event, args):
    if event == "import" and args[0] == "numtensor.nn.hooks":
        has_begun.set()
        time.sleep(0.5)

sys.addaudithook(delay)
threading.Thread(target=lambda: print(numtensor.nn.Module.__name__, flush=True)).start()
has_begun.wait()
"""


def test_two_threads_may_each_be_the_first_to_use_a_namespace():
    printed = printed_by(f"{IMPORT_UNDER_WAY}numtensor.func, numtensor.optim.Adam")
    assert printed == ["Module"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_may_use_a_namespace_that_another_thread_was_importing():
    script = """
import os, signal
if not os.fork():
    signal.alarm(20)
    numtensor.nn.Linear
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert printed_by(IMPORT_UNDER_WAY + script) == ["Module"]


def test_a_compiled_function_may_be_the_first_to_use_a_namespace():
    script = """
import warnings
warnings.simplefilter("error")  # as when the function runs eagerly
calls = numtensor.compile(lambda x: numtensor.func.grad(lambda y: numtensor.linalg.vector_norm(y, 1))(x))
print([calls(numtensor.ones(())).item() for _ in range(4)][-1])
"""
    assert printed_by(script) == ["1.0"]


def test_a_checkpoint_may_be_the_first_to_use_a_namespace(tmp_path):
    torch.save(torch.distributed.ReduceOp.SUM, tmp_path / "op.pt")
    assert printed_by(f"print(numtensor.load({str(tmp_path / 'op.pt')!r}).name)") == ["SUM"]


def test_the_top_level_holds_public_namespaces_alone():
    modules = {f"numtensor.{path.stem}" for path in PACKAGE.glob("[a-z]*.py")}
    assert modules - set(NAMESPACES) == {"numtensor.errors"}


def test_the_source_of_a_public_class_can_be_shown():
    for cls in (torch.nn.Linear, torch.optim.Adam, torch.utils.data.DataLoader, torch.Generator):
        assert inspect.getsource(cls).startswith(f"class {cls.__name__}")


def test_doctest_finds_every_example():
    """It looks for a function or class only in the module that its `__module__` names."""
    written = set()
    found = set()
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        documented = [node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
        written |= {text for text in map(ast.get_docstring, documented) if ">>>" in (text or "")}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "numtensor":
            found |= {inspect.cleandoc(test.docstring) for test in doctest.DocTestFinder().find(module)}
    assert written <= found
