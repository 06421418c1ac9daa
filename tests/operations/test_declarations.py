"""One declaration gives every form of an op, and every form passes the border."""

import inspect
import pkgutil
import re
import sys
from collections import defaultdict
from operator import attrgetter
from typing import get_args

import pytest

import numtensor as torch
from numtensor import errors
from numtensor.base.namespaces import load_deferred
from numtensor.operations.declaring import declaration
from numtensor.operations.declaring.declaration import DECLARATIONS, Owner, declared_so_far, op, ops_in
from numtensor.tensor_api.basics import TensorBasics
from tests.support.imports import PACKAGE

# Public functions that compute no tensor from tensors.
NO_OPS = {
    "compile", "custom_op", "elementwise", "vmap", "from_dlpack", "from_numpy", "load", "save", "is_tensor",
    "promote_types", "manual_seed", "is_grad_enabled", "get_default_dtype", "get_num_threads", "set_default_dtype",
    "set_default_tensor_type", "set_float32_matmul_precision", "set_num_threads", "set_printoptions",
    "get_default_device", "set_default_device", "install_as_torch", "use_deterministic_algorithms",
    "are_deterministic_algorithms_enabled", "is_deterministic_algorithms_warn_only_enabled",
    *(name for name in torch.__all__ if "autocast" in name),
    "get_deterministic_debug_mode", "set_deterministic_debug_mode",
    "cond", "while_loop",  # like `vmap`, they run the ops of the functions that they are given
}  # fmt: skip
# Methods that tell of the tensor itself, or of its history.
NO_OP_METHODS = {*vars(TensorBasics), "backward", "detach_", "register_hook", "requires_grad_", "retain_grad"}
NO_OP_METHODS |= {"as_subclass", "register_post_accumulate_grad_hook", "set_", "storage", "untyped_storage"}


def public_ops():
    for module in (torch, torch.fft, torch.signal.windows, torch.special, torch.linalg, torch.nn.functional):
        for name in set(module.__all__) - NO_OPS:
            if inspect.isfunction(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value
    for name, value in vars(torch.Tensor).items():
        if inspect.isfunction(value) and not name.startswith("_") and name not in NO_OP_METHODS:
            yield f"Tensor.{name}", value


@pytest.fixture(autouse=True)
def all_ops_declared():
    load_deferred()


def test_every_public_op_is_declared():
    assert not [path for path, function in public_ops() if function not in DECLARATIONS]


@pytest.mark.parametrize("owner", get_args(Owner))
def test_every_declared_op_appears_where_it_says(owner):
    assert declared_so_far(owner).keys() == ops_in(owner).keys()
    members = vars(torch if owner == "numtensor" else attrgetter(owner)(torch))
    assert not [name for name, public in declared_so_far(owner).items() if members.get(name) is not public]


def test_every_op_is_reached_through_the_variable_that_a_hook_can_replace():
    x = torch.ones(1)
    reached = object()
    for public in DECLARATIONS:
        cell = public.__closure__[public.__code__.co_freevars.index("function")]
        function = cell.cell_contents
        cell.cell_contents = lambda *args: reached
        try:
            assert public(x) is reached, public
        finally:
            cell.cell_contents = function


@pytest.mark.parametrize("name", ["iadd", "imul", "ipow", "ixor", "neg", "abs", "invert"])
def test_operators_that_are_ops_pass_the_border(name):
    assert getattr(torch.Tensor, f"__{name}__") in DECLARATIONS


def test_every_module_that_declares_ops_is_imported():
    for path in PACKAGE.rglob("*.py"):
        if re.search(r"^@op\(", path.read_text(encoding="utf-8"), re.MULTILINE):
            assert ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) in sys.modules


@pytest.fixture
def empty_registry(monkeypatch):
    monkeypatch.setattr(declaration, "_OPS", defaultdict(dict))
    monkeypatch.setattr(declaration, "DECLARATIONS", {})


def test_one_declaration_gives_all_forms(empty_registry):
    @op("numtensor", "Tensor", out=True, in_place=True, aliases=["doubled", "linalg.dilate"])
    def twice(input):
        return input * 2

    methods = declared_so_far("Tensor")
    assert declared_so_far("numtensor") == {"twice": twice, "doubled": twice}
    assert declared_so_far("linalg") == {"dilate": twice}
    assert sorted(methods) == ["doubled", "doubled_", "twice", "twice_"]
    x = torch.ones(2)
    assert methods["doubled_"](x) is x
    assert twice(x, out=torch.empty(0)).tolist() == [4, 4]


def test_no_op_hides_another():
    for public in DECLARATIONS:
        assert pkgutil.resolve_name(f"{public.__module__}:{public.__qualname__}") is public


def test_an_op_that_a_factory_made_runs_under_its_own_name(empty_registry):
    """An error that the GPU reports later is named so."""
    assert op("numtensor", name="named")(lambda: errors.running_op())() == "named"
    assert torch.scatter_add.__wrapped__.__code__.co_name == "scatter_add"


def test_a_name_that_exists_is_not_marked_as_missing():
    class Example:
        def present(self):
            return 1

    errors.mark_missing(Example, "present absent")
    assert Example().present() == 1
    assert "absent" not in dir(Example())
    with pytest.raises(AttributeError, match="a part of PyTorch's API"):
        Example().absent()


def test_only_an_argument_is_blamed_for_being_no_tensor(empty_registry):
    @op("numtensor")
    def total(inputs):
        return inputs[0].sum() + sys.sum

    with pytest.raises(TypeError, match="total: expected a tensor, got float"):
        total([1.0])
    with pytest.raises(AttributeError, match="'sys' has no attribute 'sum'"):
        total([torch.ones(1)])
