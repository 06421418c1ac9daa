"""Checks that each need a process in which numtensor has been imported and not yet used."""

import gc
import importlib
import inspect
import math
import os
import pickle
import re
import sys
import threading
import traceback
import warnings
from functools import partial
from unittest import mock

import numtensor as torch
from numtensor.base import index
from numtensor.primitives.families.pointwise import TensorAlgebra
from tests.support.imports import PACKAGE

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def is_loaded(module):
    return f"numtensor.{module}" in sys.modules


@check
def listing_loads_nothing():
    namespaces = torch, torch.Tensor, torch.nn, torch.nn.functional, torch.optim
    before = set(sys.modules)
    listed = {name for each in namespaces for name in dir(each)}
    assert {"cov", "igamma_", "LSTM", "grid_sample", "LBFGS"} <= listed
    assert not hasattr(torch.nn, "no_such_layer") and set(sys.modules) == before


@check
def dicts_of_namespaces_are_complete():
    assert torch.optim.__dict__["NAdam"] is torch.optim.NAdam and "GRU" in vars(torch.nn)
    assert vars(torch.nn.functional)["grid_sample"] is torch.nn.functional.grid_sample
    assert "einsum" in vars(torch) and not is_loaded("distributions") and gc.isenabled()


@check
def import_statements():
    from numtensor.nn import GRUCell
    from numtensor.nn.functional import affine_grid

    names = {}
    exec("from numtensor.optim import *", names)
    assert GRUCell is torch.nn.GRUCell and affine_grid is torch.nn.functional.affine_grid
    assert names["ASGD"] is torch.optim.ASGD


@check
def modules_below_a_namespace():
    assert torch.optim.lbfgs.LBFGS is torch.optim.LBFGS and torch.nn.parameter.Parameter is torch.nn.Parameter


@check
def methods_on_the_class_and_through_super():
    class Sub(torch.Tensor):
        def tril(self):
            return super().tril() * 2

    assert not is_loaded("operations.matrices") and not is_loaded("operations.covariance")
    assert torch.ones(2, 2).as_subclass(Sub).tril().tolist() == [[2, 0], [2, 2]]
    assert torch.Tensor.cov is torch.cov is vars(torch.Tensor)["cov"]
    assert "gradient" in inspect.signature(torch.Tensor.backward).parameters


@check
def replaced_members_stay_replaced():
    torch.Tensor.cov = torch.corrcoef = mine = object()
    assert callable(torch.cov) and callable(torch.Tensor.corrcoef) and vars(torch)["corrcoef"] is mine
    assert torch.Tensor.cov is mine
    with mock.patch.object(torch.Tensor, "triu", mine):
        assert torch.Tensor.triu is mine
    assert torch.Tensor.triu is torch.triu


@check
def pickles():
    named = pickle.loads(b"(cnumtensor\neinsum\ncnumtensor.nn.functional\nmish\ncnumtensor.nn.utils\nskip_init\nt.")
    assert named == (torch.einsum, torch.nn.functional.mish, torch.nn.utils.skip_init)
    assert pickle.loads(b"cnumtensor.ops.matrices\ntril\n.") is torch.tril
    assert b"construction" not in pickle.dumps(named)


@check
def a_checkpoint_loads_the_classes_that_it_names_and_no_others():
    from numtensor.serialization.values import known_class

    assert known_class("numtensor.nn.layers.recurrent", "GRU") is torch.nn.GRU
    assert known_class("numtensor.distributed.collectives", "ReduceOp") is torch.distributed.ReduceOp
    assert not is_loaded("distributions") and not is_loaded("optim")
    assert known_class("numtensor.cli.main", "Path") is None and not is_loaded("cli")


def heard_by_a_mode(function):
    heard = []

    class Listening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            heard.append(func)
            return func(*args, **(kwargs or {}))

    with Listening():
        function()
    return heard


@check
def overrides_hear_of_later_ops_and_not_of_their_loading():
    x = torch.ones(2, 2, requires_grad=True)
    total = x.sum()
    heard = heard_by_a_mode(lambda: (x.tril(), torch.narrow_copy(x, 0, 0, 1), total.backward(), vars(torch.nn)))
    assert heard == [torch.tril, torch.narrow_copy, torch.Tensor.backward]
    assert torch.overrides.is_tensor_method_or_property(torch.triu)


@check
def all_can_load_after_the_first_override():
    heard_by_a_mode(lambda: None)
    torch.base.namespaces.load_deferred()
    assert heard_by_a_mode(partial(torch.tril, torch.ones(2, 2))) == [torch.tril]


@check
def autocast_reaches_later_ops():
    x = torch.ones(2, 2)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert torch.einsum("ij,jk", x, x).dtype is torch.nn.functional.linear(x, x).dtype is torch.bfloat16


@check
def inside_a_transform():
    gradient = torch.vmap(torch.func.grad(lambda x: torch.nn.Flatten(0)(x.tril()).sum()))
    assert gradient(torch.ones(1, 2, 2)).tolist() == [[[1, 0], [1, 1]]]


@check
def inside_a_trace():
    warnings.simplefilter("error")
    runs = []

    def function(x):
        return torch.nn.functional.pad(torch.Tensor.tril(x).flipud(), (1, 0))

    compiled = torch.compile(function, fullgraph=True)
    x = torch.ones(2, 2)
    first = compiled(x)
    vars(torch), torch.Tensor.cov, torch.nn.functional.mish, torch.nn.GRU
    sys.setprofile(lambda frame, *_: frame.f_code is function.__code__ and runs.append(frame))
    second = compiled(x)
    sys.setprofile(None)
    assert first.tolist() == second.tolist() == [[0, 1, 1], [0, 1, 0]] and not runs


@check
def elementwise_knows_the_special_functions():
    @torch.elementwise
    def function(x):
        return math.lgamma(x)

    assert function(torch.ones(1, device="meta")).shape == (1,)


@check
def in_several_threads():
    """Python's `import` takes its own locks, and a name's first use takes ours."""
    sys.setswitchinterval(1e-5)
    uses = [
        lambda: torch.nn.LSTM, lambda: torch.optim.Adam, lambda: torch.Tensor.tril, lambda: torch.Tensor.triu,
        lambda: torch.nn.functional.grid_sample, lambda: torch.Tensor.backward, lambda: vars(torch.nn)["GRU"],
        lambda: importlib.import_module("numtensor.utils.data").DataLoader,
    ]  # fmt: skip
    found = []
    threads = [threading.Thread(target=lambda use=use: found.append(use()), daemon=True) for use in uses]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert len(found) == len(uses) and all(map(callable, found))


def _import_first(module):
    importlib.import_module(module)
    assert "llvmlite" not in sys.modules, f"{module} runs a kernel, which a transform or a trace would see"


@check
def any_module_can_be_the_first():
    modules = {module for table in (index.OPS, index.IMPORTS) for rows in table.values() for module in rows}
    for module in sorted(modules - sys.modules.keys()):
        assert not (failure := failure_in_child(partial(_import_first, module))), failure


def _find_what_rules_name(path):
    importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    for name in re.findall(r"\bf\.(\w+)", path.read_text(encoding="utf-8")):
        assert hasattr(TensorAlgebra(), name), f"{path.name} must import the module that has the primitive {name}"


@check
def rules_find_the_pointwise_functions_that_they_name():
    for path in (PACKAGE / "primitives").rglob("*.py"):
        if "lambda f" in path.read_text(encoding="utf-8"):
            assert not (failure := failure_in_child(partial(_find_what_rules_name, path))), failure


def failure_in_child(function):
    """The traceback, or an empty string."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            function()
        except BaseException:
            os.write(writing, traceback.format_exc().encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        failure = pipe.read()
    return failure or ("the process died" if os.waitpid(child, 0)[1] else "")


def run_all():
    return {name: failure_in_child(function) for name, function in CHECKS.items()}
