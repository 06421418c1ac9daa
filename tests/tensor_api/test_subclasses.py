"""Subclasses of Tensor and Parameter, and `__torch_function__`."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pytest

import numtensor as torch
import numtensor.nn.functional as F
from numtensor import nn, overrides
from numtensor.autograd import forward_ad
from tests.support.overriding import EXPECTED, Witness, logging_class


class Marked(torch.Tensor):
    pass


class Tagged(nn.Parameter):
    def __new__(cls, data, tag):
        made = super().__new__(cls, data)
        made.tag = tag
        return made


class Scaled(torch.Tensor):
    """Its `sin` is `factor` times the true one, so that a dropped override shows in the numbers."""

    factor = 3.0

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result * args[0].factor if func is torch.sin else result


def scaled(values, factor=2.0):
    x = torch.tensor(values).as_subclass(Scaled)
    x.factor = factor
    return x


def close(result, expected):
    np.testing.assert_allclose(result.tolist(), expected, rtol=1e-5)


@pytest.mark.parametrize("program", EXPECTED, ids=lambda each: each.__name__)
def test_as_in_pytorch(program):
    assert program(torch) == EXPECTED[program]


def test_as_subclass_shares_memory_and_history():
    leaf = torch.ones(2, requires_grad=True)
    y = leaf * 2
    x = y.as_subclass(Marked)
    x.mul_(3)
    (x * x).sum().backward()
    assert (y.tolist(), leaf.grad.tolist(), type(leaf.grad)) == ([6, 6], [72, 72], torch.Tensor)
    with pytest.raises(TypeError, match="subclass"):
        y.as_subclass(int)


def test_a_factory_makes_a_leaf():
    leaf = torch.ones_like(Marked(1), requires_grad=True)
    (leaf * 2).backward()
    assert (type(leaf), leaf.grad.tolist()) == (Marked, [2])


def test_a_subclass_may_have_slots():
    class Slotted(torch.Tensor):
        __slots__ = ("unit",)

    result = Slotted([1.0]) + 1
    assert (type(result), result.tolist()) == (Slotted, [2])
    with pytest.raises(TypeError, match="__slots__"):
        torch.vmap(torch.sin)(result)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_and_attributes(duplicate):
    x, weight, wrapped = map(duplicate, (scaled([1.0]), Tagged(torch.ones(1), "a"), nn.Parameter(Marked([1.0]))))
    assert (type(x), x.factor, x.tolist()) == (Scaled, 2, [1])
    assert (type(weight), weight.tag, weight.requires_grad) == (Tagged, "a", True)
    assert type(wrapped) is Marked and isinstance(wrapped, nn.Parameter)


def test_a_module_trains_and_converts_members_that_override():
    net = nn.Module()
    net.weight, net.shift = nn.Parameter(Scaled([0.0])), nn.Buffer(Marked([1.0]))
    optimizer = torch.optim.SGD(net.double().parameters(), lr=1)
    net.weight.sin().sum().backward()
    optimizer.step()
    assert [(type(x), x.tolist()) for x in net.state_dict().values()] == [(Scaled, [-3]), (Marked, [1])]


def test_an_override_hears_of_an_op_and_not_of_its_parts_or_derivatives():
    heard = []
    x = torch.ones(2, 2, requires_grad=True).as_subclass(logging_class(torch, heard))
    y = F.layer_norm(x * x, (2,))
    torch.autograd.grad(y.as_subclass(torch.Tensor).sum(), x)
    assert heard == [torch.Tensor.mul, F.layer_norm]


def test_out_and_in_place_ops_return_their_target():
    out = Marked(2)
    assert torch.add(torch.ones(2), 1, out=out) is out
    assert torch.exp(torch.zeros(2), out=out) is out
    assert out.add_(1) is out


def test_operators_leave_other_types_to_them():
    class Right:
        def __radd__(self, other):
            return "reflected"

    class Unrelated(torch.Tensor):
        pass

    x = Marked([1.0])
    assert (x + Right(), x != None, type(np.ones(1) * x)) == ("reflected", True, Marked)  # noqa: E711
    with pytest.raises(TypeError, match=r"no implementation.*Marked, Unrelated"):
        torch.add(x, Unrelated([1.0]))


def test_torch_dispatch_is_refused():
    class Dispatching(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(*args)

    x = torch.ones(1)
    for make in (
        lambda: Dispatching([1.0]), lambda: x.as_subclass(Dispatching), lambda: setattr(x, "__class__", Dispatching),
        lambda: torch.Tensor._make_subclass(Dispatching, x), lambda: torch.Tensor._make_wrapper_subclass(Marked, (1,)),
    ):  # fmt: skip
        with pytest.raises(NotImplementedError, match="__torch_dispatch__"):
            make()


def test_a_users_function_can_be_overridden():
    @overrides.wrap_torch_function(lambda x: (x,))
    def double(x):
        return x * 2

    assert double(Witness()) is double
    assert type(double(Marked([1.0]))) is Marked
    assert not overrides.has_torch_function((torch.ones(1), nn.Parameter(), 1))
    assert [overrides.is_tensor_like(each) for each in (torch.ones(1), Witness(), 1)] == [True, True, False]
    members = torch.Tensor.shape.__get__, torch.Tensor.view, F.linear
    assert list(map(overrides.is_tensor_method_or_property, members)) == [True, True, False]


def test_signatures_and_warnings_outlast_the_first_instance():
    x = Marked([1.0]).requires_grad_()
    assert list(inspect.signature(torch.Tensor.size).parameters) == ["self", "dim"]
    with warnings.catch_warnings(action="error"):
        assert float(x) == 1
    with pytest.warns(UserWarning) as caught:
        torch.tensor(x)
    assert caught[0].filename == __file__


def test_autocast_keeps_the_class_and_casts():
    x = Marked([[1.0]])
    with torch.autocast("cpu"):
        results = x @ x, torch.ones(1, 1) @ x, torch.mm(x, x), torch.ones(1, 1) @ torch.ones(1, 1)
    assert [type(each) for each in results] == [Marked, Marked, Marked, torch.Tensor]
    assert {each.dtype for each in results} == {torch.bfloat16}


# Transforms and compile

VALUES = np.array([0.5, 1.0])
ONES = torch.ones(2)


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0].factor * ctx.saved_tensors[0].cos()


def unpacked_sine(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, ONES).sin())


SAME_VALUES = {
    "dual": lambda x: unpacked_sine(x).primal,
    "vmap": torch.vmap(torch.sin),
    "vmap of the last dim": lambda x: torch.vmap(torch.sin, in_dims=-1, chunk_size=1)(x),
    "vmap of a captured tensor": lambda x: torch.vmap(lambda one: one * x.sin())(ONES)[0],
    "functionalize": torch.func.functionalize(lambda x: x.mul_(1).sin()),
    "vjp": lambda x: torch.func.vjp(torch.sin, x)[0],
    "jvp": lambda x: torch.func.jvp(torch.sin, (x,), (ONES,))[0],
    "checkpoint": lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x.requires_grad_(), use_reentrant=False),
    "Function": Sine.apply,
    "vmap of a Function": torch.vmap(Sine.apply),
}
SLOPES = {
    "dual": lambda x: unpacked_sine(x).tangent,
    "grad": torch.func.grad(lambda x: x.sin().sum()),
    "vmap of grad": torch.vmap(torch.func.grad(torch.sin)),
    "grad of vmap": torch.func.grad(lambda x: torch.vmap(torch.sin)(x).sum()),
    "jvp": lambda x: torch.func.jvp(torch.sin, (x,), (ONES,))[1],
    "jacrev": lambda x: torch.func.jacrev(torch.sin)(x).diagonal(),
    "jacfwd": lambda x: torch.func.jacfwd(torch.sin)(x).diagonal(),
    "jacobian": lambda x: torch.autograd.functional.jacobian(torch.sin, x).diagonal(),
    "Function": lambda x: torch.autograd.grad(Sine.apply(x.requires_grad_()).sum(), x)[0],
    "grad of a Function": torch.func.grad(lambda x: Sine.apply(x).sum()),
}


@pytest.mark.parametrize("name", SAME_VALUES)
def test_transforms_keep_overrides_attributes_and_class(name):
    result = SAME_VALUES[name](scaled(VALUES.tolist()))
    assert type(result) is Scaled
    close(result, 2 * np.sin(VALUES))


@pytest.mark.parametrize("name", SLOPES)
def test_derivatives_are_those_of_the_override(name):
    close(SLOPES[name](scaled(VALUES.tolist())), 2 * np.cos(VALUES))


def test_compile_replays_overrides_and_tells_classes_and_attributes_apart():
    compiled = torch.compile(lambda x: x.sin() + 1, fullgraph=True)
    for factor in (2.0, 2.0, None, 5.0, 2.0, None):
        x = torch.tensor(VALUES.tolist()) if factor is None else scaled(VALUES.tolist(), factor)
        result = compiled(x)
        assert type(result) is type(x)
        close(result, (factor or 1) * np.sin(VALUES) + 1)
    with torch._C.DisableTorchFunctionSubclass():
        close(compiled(scaled(VALUES.tolist())), np.sin(VALUES) + 1)


def test_compile_gives_results_their_attributes_and_gradients():
    def tagged(x):
        y = (x * x).as_subclass(Scaled)
        y.factor = 4.0
        return y

    compiled = torch.compile(tagged, fullgraph=True)
    for _ in range(2):
        x = torch.zeros(1).add_(1).requires_grad_()
        close(torch.autograd.grad(compiled(x).sin().sum(), x)[0], [8 * np.cos(1)])


def test_compile_runs_eagerly_for_overrides_with_side_effects():
    heard = []

    class Counting(overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            heard.append(func)
            return func(*args, **kwargs)

    compiled = torch.compile(lambda x: x.sin())
    compiled(ONES)
    with pytest.warns(UserWarning, match="TorchFunctionMode"), Counting():
        compiled(ONES)
    logged = ONES.as_subclass(logging_class(torch, heard))
    for _ in range(6):
        compiled(logged)
    assert heard == [torch.sin] * 7


def test_tensor_likes_work_under_transforms_and_compile():
    class Diagonal:
        def __init__(self, values):
            self.values = values

        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func(*[each.values.diag() if isinstance(each, cls) else each for each in args], **(kwargs or {}))

    slopes = torch.vmap(torch.func.grad(lambda x: torch.matmul(Diagonal(x), x).sum()))(torch.eye(2))
    assert slopes.tolist() == [[2, 0], [0, 2]]
    compiled = torch.compile(lambda matrix: ONES @ matrix, fullgraph=True)
    assert [compiled(Diagonal(ONES * k)).tolist() for k in (1, 2, 3)] == [[1, 1], [2, 2], [3, 3]]
